"""Our own shards, read through the manifest."""

import tempfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedmill as fm
from benchmarks import shapes
from tests.tables import every_type

pytestmark = pytest.mark.filterwarnings("ignore:TFRecord stores floats")


def round_trip(table, folder, **options):
    fm.read(table).write(f"{folder}/out", format="tfrecord", **options)
    back = fm.read(f"{folder}/out").to_arrow()
    back.validate(full=True)
    return back


def assert_same(found, expected):
    assert found.schema == expected.schema
    for name in expected.column_names:
        column = expected[name]
        if pa.types.is_dictionary(column.type):
            assert found[name].to_pylist() == column.to_pylist(), name
        else:
            assert found[name].equals(column), name


@pytest.mark.parametrize("record", ["auto", "sequence"])
@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_every_type_reads_back_as_it_was(tmp_path, record, compression):
    table = every_type()
    assert_same(round_trip(table, tmp_path, record=record, compression=compression), table)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_empty_shards_and_datasets_read_back(tmp_path, compression):
    table = every_type()
    assert_same(round_trip(table, tmp_path / "a", shards=5, compression=compression), table)
    assert_same(round_trip(table[:0], tmp_path / "b", compression=compression), table[:0])


@pytest.mark.parametrize("shape", shapes.ROWS)
def test_benchmark_shapes_read_back_on_every_cpu(tmp_path, instructions, shape):
    table = pa.table(getattr(shapes, shape)(np.random.default_rng(1), 3000))
    assert round_trip(table, tmp_path).equals(table)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_shard_of_many_blocks_is_many_pieces_in_order(tmp_path, compression):
    table = pa.table({"id": np.arange(400_000)})
    assert round_trip(table, tmp_path, shards=1, compression=compression).equals(table)
    assert len(fm.read(tmp_path / "out")._pipeline.source.pieces) > 2


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integers_of_every_size_read_back_in_lists_of_every_length(tmp_path, instructions, kind):
    random, bits = np.random.default_rng(2), np.iinfo(kind).bits
    rows = []
    for length in range(200):
        for top in (7, 14, 21, 28, 29, bits - 1):
            values = random.integers(0, 2**top, length) >> random.integers(0, top, length)
            rows.append(values.astype(kind))
        rows.append(~rows[-1][: length // 2])
    table = pa.table({"x": rows, "first": [row[0] if len(row) else None for row in rows]})
    assert round_trip(table, tmp_path).equals(table)


def test_keys_of_every_length_that_differ_in_one_byte_stay_apart(tmp_path):
    names = {"k" * at + "x" + "k" * (size - at - 1) for size in range(1, 24) for at in range(size)}
    names |= {"", *("k" * size for size in range(110, 130))}
    random = np.random.default_rng(3)
    table = pa.table(
        {
            name: pa.array(np.full(50, i), mask=random.random(50) < 0.5)
            for i, name in enumerate(sorted(names))
        }
    )
    assert round_trip(table, tmp_path).equals(table)


def test_only_the_wanted_columns_come_in_the_order_asked(tmp_path):
    table = every_type()
    round_trip(table, tmp_path)
    wanted = ["struct", "lists", "int8"]
    assert fm.read(tmp_path / "out", columns=wanted).to_arrow().equals(table.select(wanted))


def test_a_struct_whose_fields_are_all_absent_reads_as_null(tmp_path):
    table = pa.table({"s": [{"a": None, "b": None}, {"a": 1, "b": "x"}]})
    assert round_trip(table, tmp_path)["s"].to_pylist() == [None, {"a": 1, "b": "x"}]


def test_a_decimal_that_float32_rounded_out_of_its_type_reads_as_the_nearest(tmp_path):
    values = [Decimal("99999999.99"), None, Decimal("-99999999.99"), Decimal("0.10")]
    table = pa.table({"d": pa.array(values, pa.decimal128(10, 2))})
    assert round_trip(table, tmp_path).equals(table)


def test_dictionaries_that_together_outgrow_their_index_read_back(tmp_path):
    kind = pa.dictionary(pa.int8(), pa.string())
    chunks = [pa.array([f"{chunk}-{i}" for i in range(100)], kind) for chunk in range(5)]
    table = pa.table({"c": pa.chunked_array(chunks)})
    assert_same(round_trip(fm.read(table, types={"c": kind}), tmp_path), table)


def test_floats_keep_their_bits(tmp_path):
    bits = np.array([0x80000000, 0x7FC00001, 0xFF800000, 1], np.uint32)
    back = round_trip(pa.table({"x": bits.view(np.float32)}), tmp_path)
    assert back["x"].to_numpy().view(np.uint32).tolist() == bits.tolist()


def test_raw_records_of_our_own_shards_are_their_examples(tmp_path):
    table = pa.table({"x": [1, None, 3]})
    round_trip(table, tmp_path, compression="gzip")
    raw = fm.read(tmp_path / "out", record="raw").to_arrow()
    assert raw.to_pydict() == {"record": list(fm.read(table).examples())}


def _integers(name):
    return pa.type_for_alias(name), st.integers(int(np.iinfo(name).min), int(np.iinfo(name).max))


LEAVES = st.sampled_from(
    [
        *map(_integers, ["int8", "uint16", "int32", "uint32", "int64", "uint64"]),
        (pa.bool_(), st.booleans()),
        (pa.float32(), st.floats(width=32, allow_nan=False)),
        (pa.float64(), st.floats(width=32, allow_nan=False)),
        (pa.timestamp("ns", "UTC"), st.integers(-(2**63), 2**63 - 1)),
        (pa.date32(), st.integers(-(2**31), 2**31 - 1)),
        (pa.decimal128(5, 2), st.decimals("-999.99", "999.99", places=2)),
        (pa.string(), st.text(max_size=70)),
        (pa.large_string(), st.text(max_size=3)),
        (pa.binary(), st.binary(max_size=140)),
        (pa.binary(3), st.binary(min_size=3, max_size=3)),
    ]
)


@st.composite
def columns(draw):
    """A type, and its values that are not null."""
    kind, values = draw(LEAVES)
    for size in draw(st.lists(st.sampled_from([None, "large", 1, 3]), max_size=2)):
        if isinstance(size, int):
            kind, values = pa.list_(kind, size), st.lists(values, min_size=size, max_size=size)
        else:
            kind, values = (pa.large_list if size else pa.list_)(kind), st.lists(values, max_size=5)
    if draw(st.integers(0, 4)) == 0:
        kind = pa.struct([("a", kind), ("b", pa.int64())])
        values = st.fixed_dictionaries({"a": values, "b": st.none() | st.just(1)})
    return kind, values


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 10))
    arrays = {}
    for name in draw(st.lists(st.text("abé_", min_size=1, max_size=16), min_size=1, max_size=4)):
        kind, values = draw(columns())
        cells = draw(st.lists(st.none() | values, min_size=rows, max_size=rows))
        arrays[name] = pa.array(cells, kind)
    return pa.table(dict(sorted(arrays.items())))


@pytest.mark.slow
@settings(max_examples=200)
@given(tables(), st.sampled_from(["auto", "sequence"]))
def test_any_table_reads_back_as_it_was(table, record):
    with tempfile.TemporaryDirectory() as folder:
        assert_same(round_trip(table, folder, record=record), table)
