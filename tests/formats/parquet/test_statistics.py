"""Row groups that `where` leaves undecoded, and statistics that must not be believed."""

import datetime as dt
import math
import struct
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.formats.parquet import thrift

x = pc.field("x")
OLD_MOST, OLD_LEAST, NULLS, MOST, LEAST = 1, 2, 3, 5, 6
OLD = OLD_LEAST, OLD_MOST


def written(path, values, kind=None, **options):
    """Two rows to a row group."""
    table = pa.table({"id": range(len(values)), "x": pa.array(values, kind)})
    pq.write_table(table, path / "a.parquet", row_group_size=2, **options)
    return path / "a.parquet"


def ids(source, where, **options):
    return fm.read(source, where=where, **options).to_arrow()["id"].to_pylist()


def ruin_all_but(path, groups):
    metadata, content = pq.read_metadata(path), bytearray(path.read_bytes())
    for group in set(range(metadata.num_row_groups)) - set(groups):
        for chunk in map(metadata.row_group(group).column, range(metadata.num_columns)):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            size = chunk.total_compressed_size
            content[start : start + size] = b"\xff" * size
    path.write_bytes(content)
    with pytest.raises(fm.FeedmillError):
        fm.read(path).to_arrow()


def restate(path, statistics=None, *, writer=None, has_orders=True):
    """Gives "x" other statistics in the first row group."""
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = thrift.decode(content, start)
    if statistics is not None:
        kinds = {bytes: thrift.BINARY, int: thrift.I64}
        stated = {at: (kinds[type(value)], value) for at, value in sorted(statistics.items())}
        footer[4][1][1][0][1][1][1][1][3][1][12] = thrift.STRUCT, stated
    if writer:
        footer[6] = thrift.BINARY, writer.encode()
    if not has_orders:
        del footer[7]
    encoded = thrift.encode(footer)
    path.write_bytes(content[:start] + encoded + len(encoded).to_bytes(4, "little") + b"PAR1")


DAYS = [dt.datetime(2024, 1, day) for day in range(1, 7)]
PRICES = list(map(Decimal, ["-300", "-2.5", "-1", "1", "2.5", "300"]))


@pytest.mark.parametrize(
    ("values", "kind", "where", "kept"),
    [
        (range(6), "int8", "x >= 3 and x < 4", [3]),
        (range(6), "int64", x.isin([0, 5, 9]), [0, 5]),
        (range(6), "int64", (x < 0.5) | ~(pc.scalar(5) > x), [0, 5]),
        ([1, 2, 2**31, 2**32 - 1, 3, 4], "uint32", "x > 4", [2, 3]),
        ([1, 2, 3, 2**63], "uint64", "x > 2", [2, 3]),
        ([1, 1, 1, 2], "int64", "x != 1", [3]),
        ([1.0, 2.0, math.nan, 3.0], "float32", "x > 2", [3]),
        ([-2.0, -1.0, -0.0, -0.0], "float64", "x >= 0", [2, 3]),
        ([1, 2, None, 3, None, None], "int64", x.is_null(), [2, 4, 5]),
        ([None, None, None, 3], "int64", x.is_valid(), [3]),
        ([None, None, "a", "b"], "string", "x != a", [3]),
        (["a", "b", "z", "é"], "string", "x > z", [3]),
        (["a", "b", "c", "d"], pa.dictionary(pa.int8(), pa.string()), "x = c", [2]),
        ([False, False, True, False], "bool", x, [2]),
        (PRICES, pa.decimal128(20, 2), "x > -2.5 and x < 1", [2]),
        (DAYS, "timestamp[s]", "x = 2024-01-03", [2]),
        (DAYS, pa.timestamp("us", "Asia/Tokyo"), "x > 2024-01-05 09:00", [5]),
        (DAYS, "date32", x > dt.datetime(2024, 1, 5), [5]),
        ([{"a": 1}, None, {"a": 2}, {"a": None}], None, "x.a = 2", [2]),
    ],
)
def test_a_row_group_that_is_ruled_out_is_not_decoded(tmp_path, values, kind, where, kept):
    ruin_all_but(path := written(tmp_path, list(values), kind), {row // 2 for row in kept})
    assert ids(path, where) == kept
    assert ids(path, where, columns="id") == kept


@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_other_writers_statistics_are_used(tmp_path, writer):
    path = tmp_path / "a.parquet"
    table = pa.table({"id": range(6144), "x": [f"{number:04}" for number in range(6144)]})
    if writer == "polars":
        pl.from_arrow(table).write_parquet(path, row_group_size=2048)
    else:
        duckdb.connect().from_arrow(table).write_parquet(str(path), row_group_size=2048)
    ruin_all_but(path, [1])
    assert ids(path, "id = 3000") == ids(path, "x = 3000") == [3000]


def test_nan_is_outside_every_bound(tmp_path):
    path = written(tmp_path, [1.0, math.nan, math.nan, math.nan, 1.0, 1.0])
    for where in ("x != 1", ~(x <= 1), x.is_nan(), x.isin([math.nan]), x.is_null(nan_is_null=True)):
        assert ids(path, where) == [1, 2, 3]
    assert ids(path, "x <= 1") == [0, 4, 5]
    assert ids(path, x.is_null(), types={"x": "int64"}) == [1, 2, 3]


def test_a_cast_may_change_the_order(tmp_path):
    assert ids(written(tmp_path, [9, 100, 2, 3]), "x < '2'", types={"x": "string"}) == [1]
    assert ids(written(tmp_path, ["10", "9", "2", "3"]), "x = 10", types={"x": "int8"}) == [0]
    assert ids(written(tmp_path, [0.05, 0.1]), "x >= 0.1", types={"x": "float32"}) == [1]


def ends(least, most, code="i", keys=(LEAST, MOST)):
    return {keys[0]: struct.pack(f"<{code}", least), keys[1]: struct.pack(f"<{code}", most)}


@pytest.mark.parametrize(
    ("values", "kind", "where", "stated", "how"),
    [
        # Cut, and not raised.
        (["ab", "abz"], "string", "x > ab", {LEAST: b"ab", MOST: b"ab"}, {}),
        ([b"a", b"a\xff\xff"], "binary", x > b"a\xff", {LEAST: b"a", MOST: b"a\xff"}, {}),
        (["a", "éa"], "string", "x > é", {LEAST: b"a", MOST: b"\xc3"}, {}),
        # In signed order.
        (["é", "z"], "string", "x < é", {OLD_LEAST: "é".encode(), OLD_MOST: b"z"}, {}),
        (["b", "é"], "string", "x > b", {OLD_LEAST: b"a", OLD_MOST: b"b"}, {}),
        (["b", "é"], "string", "x > c", {LEAST: b"a", MOST: b"b"}, {"has_orders": False}),
        ([2**31, 1], "uint32", "x < 2", ends(-(2**31), 1), {}),
        # Spoilt by a NaN.
        (
            [math.nan, 2],
            "float32",
            "x > 1",
            ends(math.nan, 0, code="f"),
            {},
        ),
        ([0, 2], "float32", "x > 1", ends(0, 0, code="f", keys=OLD), {}),
        # Absent, or no value of the type.
        ([1, None], "int32", x.is_null(), ends(1, 1), {}),
        ([1, None], "int32", x.is_null(), {NULLS: 0}, {}),
        ([1, 2], "int32", "x > 1", {LEAST: b"", MOST: b"\1"}, {}),
        (
            ["a", "b"],
            pa.dictionary(pa.int8(), pa.string()),
            "x > az",
            {LEAST: b"A", MOST: b"B"},
            {"writer": "parquet-cpp-arrow version 10.0.1"},
        ),
    ],
)
def test_doubtful_statistics_drop_no_row(tmp_path, values, kind, where, stated, how):
    restate(path := written(tmp_path, values, kind), stated, **how)
    assert ids(path, where) == [1]


def test_an_old_writers_bounds_of_signed_numbers_are_used(tmp_path):
    path = written(tmp_path, [-1, 2, 3, 4], "int32")
    restate(path, ends(-1, 2, keys=OLD), has_orders=False)
    ruin_all_but(path, [1])
    assert ids(path, "x > 2") == [2, 3]


def test_int96_has_no_order(tmp_path):
    path = written(tmp_path, DAYS, use_deprecated_int96_timestamps=True)
    restate(path, {LEAST: bytes(12), MOST: bytes(12)})
    assert ids(path, "x < 2024-01-03") == [0, 1]


def test_errors_count_the_rows_that_were_left_out(tmp_path):
    path = written(tmp_path, [1, 2, 3, 4, 5, 300])
    for where in ("id >= 4", "id >= 5"):
        with pytest.raises(fm.FeedmillError, match=r"a\.parquet, row 6: "):
            fm.read(path, where=where).cast({"x": "int8"}).to_arrow()
