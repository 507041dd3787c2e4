"""The encoder, judged by TensorFlow's reader and protobuf's parser."""

import gzip
import warnings
import zlib
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.tables import every_type, numbered, write_parquet


def values(feature):
    kind = feature.WhichOneof("kind")
    return kind.removesuffix("_list"), list(getattr(feature, kind).value)


@pytest.fixture(scope="module")
def parse(tf):
    def parse_record(record):
        # An Example is a SequenceExample with a context alone.
        message = tf.train.SequenceExample.FromString(record)
        # protobuf writes the shortest form, with each list in one packed chunk.
        assert message.ByteSize() == len(record)
        row = {key: values(feature) for key, feature in message.context.feature.items()}
        for key, steps in message.feature_lists.feature_list.items():
            row[key] = [values(feature) for feature in steps.feature]
        return row

    return parse_record


@pytest.fixture
def records(tf, tmp_path):
    def write_and_read(source, compression=None, **options):
        dest = tmp_path / "out"
        manifest = fm.read(source).write(
            dest, format="tfrecord", compression=compression, overwrite=True, **options
        )
        paths = [str(dest / shard.name) for shard in manifest.shards]
        return list(tf.data.TFRecordDataset(paths, (compression or "").upper()).as_numpy_iterator())

    return write_and_read


def test_every_type_is_stored_as_the_table_says(records, parse, instructions):
    first, nulls, last = map(parse, records(every_type()))
    assert nulls == {}
    assert {key: (first.get(key), last.get(key)) for key in first | last} == {
        "int8": (("int64", [-128]), ("int64", [127])),
        "int16": (("int64", [-(2**15)]), ("int64", [2**15 - 1])),
        "int32": (("int64", [-(2**31)]), ("int64", [2**31 - 1])),
        "int64": (("int64", [-(2**63)]), ("int64", [2**63 - 1])),
        "uint8": (("int64", [0]), ("int64", [255])),
        "uint16": (("int64", [0]), ("int64", [2**16 - 1])),
        "uint32": (("int64", [0]), ("int64", [2**32 - 1])),
        "uint64": (("int64", [0]), ("int64", [-1])),
        "bool": (("int64", [1]), ("int64", [0])),
        "date32": (("int64", [-1]), ("int64", [19_782])),
        "date64": (("int64", [-86_400_000]), ("int64", [19_782 * 86_400_000])),
        "time32": (("int64", [1]), ("int64", [86_399])),
        "time64": (("int64", [1]), ("int64", [10**12 + 1])),
        "seconds": (("int64", [-1]), ("int64", [1_700_000_000])),
        "zoned": (("int64", [-1]), ("int64", [1_700_000_000_123_456_789])),
        "duration": (("int64", [-5]), ("int64", [7])),
        "float16": (("float", [1.5]), ("float", [-0.25])),
        "float32": (("float", [float(np.float32(0.1))]), ("float", [-3.0])),
        "float64": (("float", [0.5]), ("float", [2.0**100])),
        "decimal": (("float", [1.25]), ("float", [float(np.float32(-0.1))])),
        "string": (("bytes", [b"\xc3\xa9"]), ("bytes", [b""])),
        "large_string": (("bytes", [b"x" * 200]), ("bytes", [b"y"])),
        "binary": (("bytes", [b"\0\xff"]), ("bytes", [b""])),
        "large_binary": (("bytes", [b"a"]), ("bytes", [b"\0" * 4096])),
        "fixed_binary": (("bytes", [b"ab"]), ("bytes", [b"\0\0"])),
        "uuid": (("bytes", [bytes(15) + b"\1"]), ("bytes", [bytes(15) + b"\2"])),
        "dictionary": (("bytes", [b"a"]), ("bytes", [b"b"])),
        "list": (("int64", [1, -2]), ("int64", [])),
        "large_list": (("bytes", [b"a", b""]), ("bytes", [b"b"])),
        "fixed_list": (("float", [1, 2]), ("float", [3, 4])),
        "tensor": (("float", [1, 2, 3, 4]), ("float", [5, 6, 7, 8])),
        "lists": ([("int64", [1]), ("int64", []), ("int64", [56, 7])], []),
        "struct.a": (("int64", [1]), None),
        "struct.b.c": (("bytes", [b"x"]), ("bytes", [])),
    }


def test_a_slice_gives_the_records_of_its_rows():
    table = pa.concat_tables([every_type()] * 7).combine_chunks()
    whole = list(fm.read(table).examples())
    for start in range(len(table)):
        assert list(fm.read(table.slice(start, 5)).examples()) == whole[start : start + 5]


def sized_integers(bits):
    return st.integers(0, bits - 1).flatmap(lambda n: st.integers(-(2**n), 2**n - 1))


LEAVES = [
    (pa.int64(), "int64", sized_integers(64)),
    (pa.int64(), "int64", sized_integers(57).map(abs)),
    (pa.int32(), "int64", sized_integers(32)),
    (pa.int32(), "int64", sized_integers(29).map(abs)),
    (pa.int16(), "int64", sized_integers(16)),
    (pa.bool_(), "int64", st.booleans()),
    (pa.float32(), "float", st.floats(width=32, allow_nan=False)),
    (pa.float64(), "float", st.floats(width=32, allow_nan=False)),
    (pa.binary(), "bytes", st.binary(max_size=40)),
    (pa.large_binary(), "bytes", st.integers(0, 300).map(lambda n: b"\x80" * n)),
]


@st.composite
def tables_with_features(draw):
    rows = draw(st.integers(1, 9))
    key = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=3)
    padding = st.sampled_from([0, 0, 17, 19, 100, 115, 1020, 1030])
    keys = st.builds(lambda text, n: text + "k" * n, key, padding)
    columns, expected = {}, [{} for _ in range(rows)]
    for name in draw(st.lists(keys, min_size=1, max_size=4, unique=True)):
        kind, stored, value = draw(st.sampled_from(LEAVES))
        depth = draw(st.integers(0, 2))
        for level in range(depth):
            kind = draw(st.sampled_from([pa.list_, pa.large_list]))(kind)
            value = st.lists(value, max_size=3 if level else 40)
        cells = draw(st.lists(st.none() | value, min_size=rows, max_size=rows))
        columns[name] = pa.array(cells, kind)
        for row, cell in zip(expected, cells, strict=True):
            if cell is not None and depth == 2:
                row[name] = [(stored, step) for step in cell]
            elif cell is not None:
                row[name] = (stored, cell if depth else [cell])
    start = draw(st.integers(0, rows - 1))
    return pa.table(columns).slice(start), expected[start:]


@pytest.mark.slow
@given(tables_with_features())
def test_any_table_parses_back_to_its_values(parse, instructions, case):
    table, expected = case
    assert [parse(record) for record in fm.read(table).examples()] == expected


@pytest.mark.parametrize("kind", [pa.int32(), pa.int64()])
def test_long_lists_hold_integers_of_every_size(parse, instructions, kind):
    edges = [2**bits - less for bits in range(kind.bit_width - 1) for less in (0, 1)]
    random = np.random.default_rng(0)
    rows = [random.choice(edges[: 2 + i % len(edges)], i).tolist() for i in range(200)]
    rows += [[*row, -1, *row] for row in rows[::20]]
    table = pa.table({"x": pa.array(rows, pa.list_(kind))})
    assert [parse(record)["x"][1] for record in fm.read(table).examples()] == rows


@pytest.mark.parametrize("longest", [16, 40])
def test_neighbours_of_any_size_leave_each_other_whole(records, parse, instructions, longest):
    """Rows are written a column at a time, with stores that run past each value."""
    random, rows = np.random.default_rng(longest), 300
    makers = {
        "int64": lambda: int(random.integers(-(2**63), 2**63)) >> int(random.integers(64)),
        "float": lambda: float(np.float32(random.random())),
        "bytes": lambda: random.bytes(random.integers(longest + 1)),
    }
    types = {"int64": pa.int64(), "float": pa.float32(), "bytes": pa.binary()}
    kinds = {kind[0] * size: kind for size in (81, 80, 23, 7, 6, 1) for kind in makers}
    expected = [
        {key: (kind, [makers[kind]()]) for key, kind in kinds.items() if random.random() < share}
        for share in random.choice([0, 0.1, 0.9, 1], rows)
    ]
    columns = {
        key: pa.array([row[key][1][0] if key in row else None for row in expected], types[kind])
        for key, kind in kinds.items()
    }
    columns["b" * 7] = columns["b" * 7].cast(pa.large_binary())
    table = pa.table(columns).slice(3)
    written = records(table)
    assert [parse(record) for record in written] == expected[3:]
    assert list(fm.read(table).examples()) == written


def test_frames_of_every_length_pass_tensorflows_checksums(records, parse, instructions):
    random = np.random.default_rng(0)
    blobs = [random.bytes(n) for n in [*range(300), *range(2030, 2060), 6143, 6144, 70_001]]
    assert [parse(record)["b"][1][0] for record in records(pa.table({"b": blobs}))] == blobs


def test_tensorflows_fast_parser_reads_what_is_written(tf, records):
    table = pa.table({"id": [1234567890123456789, 2], "x": [0.5, 1.5], "tags": [[7] * 300, []]})
    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "x": tf.io.FixedLenFeature([], tf.float32),
        "tags": tf.io.RaggedFeature(tf.int64),
    }
    parsed = tf.io.parse_example(records(table), spec)
    assert parsed["id"].numpy().tolist() == [1234567890123456789, 2]
    assert parsed["x"].numpy().tolist() == [0.5, 1.5]
    assert parsed["tags"].to_list() == [[7] * 300, []]


def test_a_null_in_a_sequence_examples_context_is_left_out(tf, records):
    table = pa.table({"label": [None, 3], "steps": [[[1], [56]], []]})
    context, lists, _ = tf.io.parse_sequence_example(
        records(table),
        {"label": tf.io.FixedLenFeature([], tf.int64, default_value=-1)},
        {"steps": tf.io.RaggedFeature(tf.int64)},
    )
    assert context["label"].numpy().tolist() == [-1, 3]
    assert lists["steps"].to_list() == [[[1], [56]], []]


def test_record_sequence_gives_each_list_one_value_a_step(records, parse):
    table = every_type().select(["bool", "list", "fixed_list", "tensor"])
    assert parse(records(table, record="sequence")[0]) == {
        "bool": ("int64", [1]),
        "list": [("int64", [1]), ("int64", [-2])],
        "fixed_list": [("float", [1]), ("float", [2])],
        "tensor": ("float", [1, 2, 3, 4]),
    }


def test_a_tensors_shape_is_in_the_manifest(tmp_path):
    manifest = fm.read(every_type()).select("tensor").write(tmp_path / "t.tfrecord")
    assert manifest.schema.field("tensor").type.shape == [2, 2]


def test_fixed_size_lists_within_each_other_are_one_feature(parse):
    matrix = pa.list_(pa.list_(pa.int8(), 2), 2)
    table = pa.table({"m": pa.array([None, [[1, 2], [3, 4]], [[5, 6], None]], matrix)})
    assert [parse(r) for r in fm.read(table[:2]).examples()] == [{}, {"m": ("int64", [1, 2, 3, 4])}]
    with pytest.raises(fm.FeedmillError, match='row 3: column "m" has a null inside a list'):
        list(fm.read(table).examples())


def test_views_and_runs_are_stored_as_their_values(parse):
    lists = pa.array([[1], None, [2, 3]], pa.list_view(pa.int32())).take([2, 1, 0])
    table = pa.table(
        {
            "text": pa.array(["a", None, "long enough to leave the view"], pa.string_view()),
            "lists": lists,
            "runs": pc.run_end_encode(pa.array([4, 5, 5, 6])).slice(1),
        }
    )
    assert [parse(record) for record in fm.read(table).examples()] == [
        {"text": ("bytes", [b"a"]), "lists": ("int64", [2, 3]), "runs": ("int64", [5])},
        {"runs": ("int64", [5])},
        {
            "text": ("bytes", [b"long enough to leave the view"]),
            "lists": ("int64", [1]),
            "runs": ("int64", [6]),
        },
    ]


@pytest.mark.parametrize("cell", [[1, None, 3], [[1], None], [[1, None]], ["a", None], [0.5, None]])
def test_a_null_inside_a_list_names_the_file_row_and_column(tmp_path, cell):
    table = pa.table(
        {"keep": [i % 2 == 1 for i in range(2000)], "genres": [[]] * 1203 + [cell] * 797}
    )
    source = write_parquet(tmp_path / "ratings.parquet", table, row_group_size=500)
    with pytest.raises(fm.FeedmillError) as raised:
        fm.read(source).filter(pc.field("keep")).write(tmp_path / "out", format="tfrecord")
    assert 'ratings.parquet, row 1,204: column "genres" has a null inside' in str(raised.value)
    assert "--fill-null genres=VALUE" in str(raised.value)


def test_what_lies_under_a_null_row_does_not_count(parse):
    hidden = pa.array([True, False])
    lists = pa.ListArray.from_arrays([0, 2, 3], pa.array([None, 0.1, 0.5]), mask=hidden)
    struct = pa.StructArray.from_arrays([pa.array([0.1, 0.5])], ["x"], mask=hidden)
    rows = [parse(record) for record in fm.read(pa.table({"l": lists, "s": struct})).examples()]
    assert rows == [{}, {"l": ("float", [0.5]), "s.x": ("float", [0.5])}]


@pytest.mark.parametrize(
    "array",
    [
        pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array([[[[1]]]]),
        pa.array([[{"a": 1}]]),
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
        pa.array([{}], pa.struct([])),
    ],
    ids=lambda array: str(array.type),
)
def test_a_type_that_tfrecord_lacks_is_refused_before_anything_is_written(tmp_path, array):
    with pytest.raises(fm.FeedmillError, match='column "odd" is .*\n.*--drop odd'):
        fm.read(pa.table({"odd": array})).write(tmp_path / "out", format="tfrecord")
    assert not (tmp_path / "out").exists()


def test_a_list_of_lists_is_refused_as_an_example(records):
    with pytest.raises(fm.FeedmillError, match='column "x" is a list of lists'):
        records(pa.table({"x": [[[1]]]}), record="example")


def test_a_flattened_name_may_not_hide_a_column(records):
    with pytest.raises(fm.FeedmillError, match='both be stored as "a.b"'):
        records(pa.table({"a": [{"b": 1}], "a.b": [2]}))


def test_one_warning_lists_what_float32_lost(records):
    table = pa.table(
        {
            "exact": [0.5, float("nan"), float("inf"), -0.0],
            "price": [0.1] * 4,
            "id": [1.0, 2.0, 3.0, 2.0**24 + 1],
            "huge": [[1e300]] * 4,
            "cents": pa.array([Decimal("0.10")] * 4),
            "serial": pa.array([Decimal(2**60 + 1)] * 4),
        }
    )
    with pytest.warns(fm.FeedmillWarning) as caught:
        records(table, shards=4)
    assert [str(each.message) for each in caught] == [
        'TFRecord stores floats as float32, so precision was lost in "huge", "id", "price", '
        '"serial". Whole numbers changed in "id", "serial": if they are ids, cast them to int64. '
        'Values overflowed to infinity in "huge": scale them down.'
    ]
    assert caught[0].filename == __file__


def test_examples_warns_before_the_first_row_that_loses_precision():
    with pytest.warns(fm.FeedmillWarning, match='lost in "x"'):
        assert type(next(fm.read(pa.table({"x": [0.1]})).examples())) is bytes


@pytest.mark.slow
@pytest.mark.parametrize(("compression", "level"), [("gzip", None), ("gzip", 6), ("zlib", None)])
def test_a_compressed_shard_is_one_stream_with_places_to_start(
    records, tmp_path, compression, level
):
    table = numbered(3000).append_column("pad", pa.repeat("padding " * 500, 3000))
    plain = records(table)
    (raw,) = (path.read_bytes() for path in (tmp_path / "out").glob("part-*"))
    assert records(table, compression, compression_level=level) == plain

    (path,) = (tmp_path / "out").glob("part-*")
    stream = zlib.decompressobj(wbits=47)
    assert stream.decompress(path.read_bytes()) == raw
    assert (stream.eof, stream.unused_data) == (True, b"")
    options = {"compression": compression, "compression_level": level}
    starts = fm.read(table).write(path.parent, format="tfrecord", **options).shards[0]._starts
    assert len(starts) == 3
    for row, offset in starts:
        rest = zlib.decompressobj(wbits=-15).decompress(path.read_bytes()[offset:])
        assert rest[12:].startswith(plain[row])


def test_a_higher_level_gives_smaller_files(tmp_path):
    def size(level):
        dest = tmp_path / f"{level}.tfrecord.gz"
        (shard,) = fm.read(numbered(20_000)).write(dest, compression_level=level).shards
        assert len(gzip.decompress((dest / shard.name).read_bytes())) == shard._raw_bytes
        return shard.bytes

    assert size(9) < size(None) < size(0)


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_an_empty_table_is_a_valid_empty_file(records, tmp_path, compression):
    assert records(numbered(0), compression) == []
    assert len(list((tmp_path / "out").glob("part-*"))) == 1


def test_every_sample_parquet_file_converts_or_names_its_column(shared_data, records, parse):
    refused = {}
    for path in sorted((shared_data / "parquet").glob("*.parquet")):
        try:
            with warnings.catch_warnings(action="ignore", category=fm.FeedmillWarning):
                rows = [parse(record) for record in records(path)]
        except fm.FeedmillError as error:
            refused[path.name] = str(error).split('column "')[1].split('"')[0]
            continue
        table = pq.read_table(path)
        assert len(rows) == len(table)
        for name in table.column_names:
            if pa.types.is_integer(table[name].type) or pa.types.is_binary(table[name].type):
                assert [row.get(name, (0, [None]))[1][0] for row in rows] == table[name].to_pylist()
    assert refused == {
        "list_columns.parquet": "int64_list",
        "nested_lists.snappy.parquet": "a",
        "nested_maps.snappy.parquet": "a",
    }
