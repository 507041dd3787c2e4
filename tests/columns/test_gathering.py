from decimal import Decimal
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest

from feedmill.columns import folding, gathering
from feedmill.columns.gathering import Gatherer
from tests.tables import every_type

LENGTHS = [0, 1, 7, 8, 15, 16, 17, 254, 255, 256, 700]
FIRST = np.zeros(1, np.uint32)


def lists(random, rows, items, kind=pa.ListArray, nulls=0.2):
    """The null rows have items of their own, and the first row's do not start the buffer."""
    offsets = np.cumsum([3, *random.choice(LENGTHS, rows)])
    mask = pa.array(random.random(rows) < nulls)
    return kind.from_arrays(offsets, items(offsets[-1] + 2)[2:], mask=mask)


def random_batch(random, rows):
    def holed(values, kind=None):
        return pa.array(values, kind, mask=random.random(len(values)) < random.choice([0, 0.3]))

    def integers(name):
        # Each batch needs its own number of bytes for them.
        bits = min(int(random.choice([8, 9, 16, 17, 32, 33, 64])), 8 * np.dtype(name).itemsize)
        return lambda count: holed(random.integers(0, 2**bits, count, np.uint64).astype(name))

    def strings(kind):
        return holed([random.bytes(size) for size in random.choice(LENGTHS, rows)], kind)

    def repeated(*values, kind):
        return lambda count: pa.array(values, kind).take(random.integers(0, len(values), count))

    shared = every_type().take(random.integers(0, 3, rows)).combine_chunks()
    columns = {name: shared[name].chunk(0) for name in shared.column_names}
    for name in ("int8", "uint16", "int32", "int64"):
        columns[f"list of {name}"] = lists(random, rows, integers(name))
    for kind in (
        pa.decimal32(5, 1),
        pa.decimal64(12, 1),
        pa.decimal128(20, 1),
        pa.decimal256(50, 1),
    ):
        make = repeated(Decimal("-1.5"), None, Decimal(7), kind=kind)
        columns |= {str(kind): make(rows), f"list of {kind}": lists(random, rows, make)}
    columns |= {
        "floats": lists(random, rows, lambda count: holed(random.random(count)), pa.LargeListArray),
        "triples": lists(random, rows, repeated(b"abc", b"\0\0\1", kind=pa.binary(3))),
        "flags": lists(random, rows, repeated(True, None, False, kind=pa.bool_())),
        "bytes": strings(pa.binary()),
        "long bytes": strings(pa.large_binary()),
        "nothing": repeated(b"", None, kind=pa.binary(0))(rows),
        "interval": repeated((1, 2, 3), None, kind=pa.month_day_nano_interval())(rows),
        "pairs": pa.FixedSizeListArray.from_arrays(integers("int32")(2 * rows), 2),
    }
    inner = [columns[name] for name in ("bool", "bytes", "list of int32", "uuid")]
    mask = pa.array(random.random(rows) < 0.2)
    columns["record"] = pa.StructArray.from_arrays(inner, ["a", "a", "b", "c"], mask=mask)
    return pa.record_batch(columns)


def check(random, batches):
    """Through both steps, as a shuffle goes."""
    expected = pa.Table.from_batches(batches)
    gatherer, rows = Gatherer(expected.schema), len(expected)
    first, second = (random.integers(0, rows, rows, np.uint32) for _ in range(2))
    ends = [0, 0, *sorted(random.integers(0, rows, 3).tolist()), rows]
    segments, others = zip(*map(gatherer.folded, batches), strict=True)
    content, sizes = gatherer.rows(segments).segments(first, np.diff(ends).tolist(), 2**40)
    others = list(gathering.taken([*chain(*others)], first, ends)) if gatherer.has_others else []
    moved = gatherer.rows([content[: sum(sizes[:2])], content[sum(sizes[:2]) :]])
    assert moved.numbers().tolist() == [2**40 + row for row in first.tolist()]
    found = list(gatherer.unfolded(moved, others, second, ends))
    assert list(map(len, found)) == np.diff(ends).tolist()
    table = pa.Table.from_batches(found)
    table.validate(full=True)
    assert table.columns == expected.take(first[second]).columns
    assert table.schema == expected.schema


@pytest.mark.parametrize("seed", range(8))
def test_rows_of_every_type_are_those_that_arrow_takes(seed):
    random = np.random.default_rng(seed)
    batches = [random_batch(random, rows + 9)[random.integers(9) :][:rows] for rows in (1, 64, 150)]
    check(random, [batches[0][:0], *batches])


def test_each_type_can_stand_alone_and_so_can_none():
    random = np.random.default_rng(0)
    batches = [random_batch(random, rows)[3:] for rows in (70, 140)]
    for names in [[], *([name] for name in batches[0].column_names)]:
        check(random, [batch.select(names) for batch in batches])


def test_a_batch_of_many_tiles_is_whole():
    random = np.random.default_rng(0)
    numbers = pa.array(random.integers(0, 10**9, 10_000), mask=random.random(10_000) < 0.1)
    check(random, [pa.record_batch({"number": numbers, "text": numbers.cast(pa.string())})])


def test_small_integers_in_lists_fold_into_few_bytes_unless_one_is_large():
    ids = np.arange(10_000)
    small = pa.ListArray.from_arrays([0, len(ids)], ids)
    large = pa.ListArray.from_arrays([0, len(ids)], np.append(ids[1:], -1))
    small, large = (pa.record_batch({"ids": each}) for each in (small, large))
    assert folding.fold(small).size < 2.1 * len(ids)
    assert folding.FoldedRows(large, [folding.fold(large)]).unfolded(FIRST) == large


def test_what_lay_under_a_null_list_is_gone():
    hiding = pa.ListArray.from_arrays([0, 2, 3], [1, 2, None], mask=pa.array([True, False]))
    batch = pa.record_batch({"ids": hiding})
    found = folding.FoldedRows(batch, [folding.fold(batch)]).unfolded(np.arange(2, dtype="u4"))
    assert found["ids"].to_pylist() == [None, [None]]
    assert len(found["ids"].values) == 1


def test_a_damaged_segment_or_a_place_past_the_last_is_refused():
    batch = pa.record_batch({"text": ["x" * 300], "ids": [[1, 2]]})
    whole = folding.fold(batch).to_pybytes()
    # Its counts, where its row starts and ends, and then the row's lengths.
    places = (0, 7, 8, 15, 32, 40, 50, 51, 52, 60)
    changed = [whole[:at] + b"\xff" + whole[at + 1 :] for at in places]
    for damaged in (whole[:-1], whole + bytes(8), whole[:3], *changed):
        with pytest.raises(ValueError, match="damaged"):
            folding.FoldedRows(batch, [damaged]).unfolded(FIRST)
    with pytest.raises(IndexError):
        folding.FoldedRows(batch, [whole]).segments(FIRST + 1, [1], 0)
