"""Random conditions on files from four writers, against pyarrow's filter of all the rows."""

import math
import operator
import random
from collections import Counter
from contextlib import suppress

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import types

import feedmill as fm
from feedmill.columns.expressions import text_of
from feedmill.columns.names import MissingColumn
from feedmill.formats.parquet.writer import ParquetWriter
from tests.differential import columns
from tests.differential.test_differential import SEEDS

SIGNS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt}
SIGNS |= {"<=": operator.le, ">": operator.gt, ">=": operator.ge}
# The files of one source may have any types of one family.
FAMILIES = [
    columns.INTEGERS,
    [pa.uint32(), pa.uint64()],
    columns.FLOATS,
    [pa.float32(), pa.float64(), pa.int32()],
    columns.DECIMALS,
    [*columns.TEXTS, pa.dictionary(pa.int32(), pa.string())],
    columns.BYTES,
    columns.MOMENTS,
    [pa.timestamp(unit, "America/New_York") for unit in columns.TICKS],
    [pa.bool_()],
]
LONG = ["a" * 70 + end for end in "amz"] + ["é" * 200, "\U0010ffff" * 80, "z" * 5000]
ROWS = 6


def draw_column(rng, kind, count):
    """In runs that often hold one value or few, or nothing would be ruled out."""
    values = []
    while len(values) < count:
        pool = columns.draw_values(rng, kind, rng.choice([1, 1, 2, 4]), 0.2, rng.choice([0, 0.6]))
        if columns.is_text(columns.unwrapped(kind)) and rng.random() < 0.3:
            pool = rng.sample(LONG, len(pool))
        values += rng.choices(pool, k=ROWS)
    return columns.build(rng, kind, values[:count])


def by_pyarrow(rng, table, path):
    choices = {"store_decimal_as_integer": 0.5, "write_statistics": 0.9, "store_schema": 0.8}
    choices |= {"use_deprecated_int96_timestamps": 0.15, "use_dictionary": 0.5}
    options = {name: rng.random() < share for name, share in choices.items()}
    pq.write_table(table, path / "a.parquet", row_group_size=ROWS, **options)


def by_duckdb(rng, table, path):
    """Its row groups are no smaller than 2,048 rows, so each run is a file."""
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as db:
        for start in range(0, len(table), ROWS):
            db.from_arrow(table.slice(start, ROWS)).write_parquet(str(path / f"{start}.parquet"))


def by_polars(rng, table, path):
    pl.from_arrow(table).write_parquet(path / "a.parquet", row_group_size=ROWS)


def by_feedmill(rng, table, path):
    fm.read(table).write(path, shards=rng.choice([1, 2]))


def draw_lake(rng, top):
    """False if a writer lacks one of the types, or cannot hold one of the values."""
    write = rng.choice([by_pyarrow, by_pyarrow, by_duckdb, by_polars, by_feedmill])
    families = {name: rng.choice(FAMILIES) for name in "abc"}
    kinds = {name: rng.choice(family) for name, family in families.items()}
    days = rng.choice([["1", "2", "10"], ["x", "01", "é"], ["1", "__HIVE_DEFAULT_PARTITION__"]])
    for number, day in enumerate(days):
        if number and rng.random() < 0.3:
            kinds["b"] = rng.choice(families["b"])
        count = rng.choice([ROWS, 3 * ROWS, 4 * ROWS + 1])
        own = {name: draw_column(rng, kind, count) for name, kind in kinds.items()}
        is_null = pa.array([rng.random() < 0.1 for _ in range(count)])
        own["s"] = pa.StructArray.from_arrays([own.pop("c")], ["c"], mask=is_null)
        if number and rng.random() < 0.2:
            del own[rng.choice("abs")]
        (folder := top / f"day={day}").mkdir(parents=True)
        table = pa.table({"id": range(100 * number, 100 * number + count), **own})
        try:
            write(rng, table, folder)
        except (pa.ArrowException, fm.FeedmillError, duckdb.Error, pl.exceptions.PolarsError):
            return False
        except pl.exceptions.PanicException:
            return False
    return True


def column_at(table, path):
    column = table[path[0]].combine_chunks()
    column = pc.struct_field(column, path[1:]) if path[1:] else column
    return column.dictionary_decode() if types.is_dictionary(column.type) else column


def draw_value(rng, column):
    if rng.random() < 0.15 and (types.is_integer(column.type) or types.is_floating(column.type)):
        return pa.scalar(rng.choice([0, -1, 0.0, -0.0, 0.1, 1.5, 2**31, math.nan, math.inf]))
    return rng.choice(column)


def draw_expression(rng, table, paths, depth=0):
    if depth < 2 and rng.random() < 0.4:
        left, right = (draw_expression(rng, table, paths, depth + 1) for _ in range(2))
        return rng.choice([left & right, left | right, ~left, ~(left | right), pc.or_(left, right)])
    field, column = pc.field(*(path := rng.choice(paths))), column_at(table, path)
    compare, value = rng.choice(list(SIGNS.values())), draw_value(rng, column)
    some = column.take([rng.randrange(len(column)) for _ in range(rng.randint(1, 3))])
    return rng.choice(
        [compare(field, value)] * 5
        + [compare(pc.scalar(value), field), compare(field, pc.field(*rng.choice(paths)))]
        + [field.isin(some), field.isin(pa.repeat(value, 1)), ~field.isin(some)]
        + [field.is_null(), field.is_null(nan_is_null=True), field.is_valid(), field.is_nan()]
        + [pc.starts_with(field.cast("string"), rng.choice("-01a"))]
    )


def draw_text(rng, table, paths):
    """With the expression that it stands for. Arrow spells the values."""
    texts, expression = [], pc.scalar(True)
    for path in rng.choices(paths, k=rng.choice([1, 1, 2])):
        column, sign = column_at(table, path), rng.choice(list(SIGNS))
        value = column.slice(rng.randrange(len(column)), 1)
        if (text := value.cast("string")[0].as_py()) in (None, "nan"):
            raise pa.ArrowInvalid("it has no spelling")
        if not value.cast("string").cast(value.type).equals(value):
            raise pa.ArrowInvalid("its spelling is another value's")
        texts.append(f"""{".".join(path)} {sign} '{text.replace("'", "''")}'""")
        field = pc.field(*path)
        if types.is_float16(value.type):
            field, value = field.cast("float32"), value.cast("float32")
        expression &= SIGNS[sign](field, value[0])
    return " and ".join(texts), expression


def check_seed(seed, folder, seen):
    rng = random.Random(seed)
    if not draw_lake(rng, folder):
        return
    asked = rng.choice([None] * 4 + [{"a": "float64"}, {"a": "string"}, {"b": "int64"}])
    asked = asked or rng.choice([None, None, {"day": "string"}])
    try:
        whole = fm.read(folder, types=asked).to_arrow()
    except fm.FeedmillError:
        return  # The files' types have nothing in common.
    paths = [("a",), ("a",), ("b",), ("b",), ("s", "c"), ("day",)]
    # These types must not depend on which days are read, or the conditions would mean other things.
    asked = {each.name: each.type for each in whole.schema}
    for _ in range(12):
        expected = None
        with suppress(pa.ArrowException):
            where = expression = draw_expression(rng, whole, paths)
            if rng.random() < 0.3:
                where, expression = draw_text(rng, whole, paths)
            expected = whole.filter(expression)["id"].to_pylist()
        if expected is None:
            continue
        print(seed, text := text_of(where.__str__), whole.schema.types)
        try:
            dataset = fm.read(folder, where=where, types=asked, columns=rng.choice([None, "id"]))
        except MissingColumn:
            # A column may be in none but the days that are ruled out.
            assert "day" in text
            continue
        assert dataset.to_arrow()["id"].to_pylist() == expected
        rows_read = sum(piece.rows for piece in dataset._plan.source.pieces)
        seen.update(all=1, pruned=rows_read < len(whole), settled="filter" not in repr(dataset))


@pytest.mark.slow
@pytest.mark.parametrize("start", SEEDS[: max(1, len(SEEDS) // 4) : 10])
def test_where_keeps_the_rows_that_pyarrow_keeps(start, ram_path, monkeypatch):
    monkeypatch.setattr(ParquetWriter, "block_bytes", 200)
    seen = Counter()
    for seed in range(start, start + 10):
        check_seed(seed, ram_path / str(seed), seen)
    assert seen["pruned"] > seen["all"] / 4
    assert seen["settled"]
