import struct

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.parquet import decoder, reader, thrift
from feedmill.formats.parquet.row_group import RowGroup

NUMBERS = [
    *map(pa.type_for_alias, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]),
    pa.date32(),
    pa.time32("ms"),
    pa.time64("ns"),
    pa.timestamp("us", "Asia/Tokyo"),
    pa.duration("s"),
]
TEXTS = [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]


@pytest.fixture
def native_only(monkeypatch):
    def refuse(*_):
        raise AssertionError("pyarrow was asked to decode")

    monkeypatch.setattr(RowGroup, "_from_pyarrow", refuse)


def nulls(random, count, share):
    """In stretches as well as scattered, since the two are stored differently."""
    mask = random.random(count) < share
    return mask | np.repeat(random.random(count // 90 + 1) < share, 90)[:count]


def values(random, kind, count, null_share):
    distinct = int(random.choice([1, 2, 5, 300, 5000]))
    if kind in TEXTS:
        words = ["é" * (n % 3) + "x" * int(random.choice([0, 9, 40])) + str(n) for n in range(300)]
        entries = pa.array(["", *words], kind)[:distinct]
    else:
        # Any bits at all, but that times and floats stay comparable.
        data = np.frombuffer(random.bytes(distinct * kind.byte_width), f"u{kind.byte_width}")
        data = data % 86_400_000 if pa.types.is_time(kind) else data
        data = data >> 2 if pa.types.is_floating(kind) else data
        entries = pa.array(data).view(kind)
    picks = np.repeat(random.integers(0, len(entries), count), random.choice([1, 1, 30], count))
    return entries.take(pa.array(picks[:count], mask=nulls(random, count, null_share)))


def column(random, kind, rows):
    value_share, list_share = random.choice([0, 0, 0.02, 0.5, 1], 2)
    value = pa.field("element", kind, nullable=bool(value_share or random.integers(2)))
    if random.integers(2):
        return value, values(random, kind, rows, value_share)
    least, most = [(0, 2), (0, 6), (1, 6), (1, 60)][random.integers(4)]
    mask = nulls(random, rows, list_share)
    lengths = random.integers(least, most, rows) * ~mask
    lengths[0] *= 200
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    items = values(random, kind, offsets[-1], value_share)
    lists = pa.ListArray.from_arrays(offsets, items, pa.list_(value), mask=pa.array(mask))
    lists = lists.cast(pa.large_list(value)) if random.integers(3) == 0 else lists
    return pa.field("", lists.type, nullable=bool(list_share or random.integers(2))), lists


def random_table(random, rows, kinds=(*NUMBERS, *TEXTS)):
    fields, arrays = zip(*(column(random, kind, rows) for kind in kinds), strict=True)
    return pa.table(arrays, pa.schema(f.with_name(f"c{i}") for i, f in enumerate(fields)))


def assert_read_as_by_pyarrow(path):
    ours, theirs = fm.read(path).to_arrow(), pq.read_table(path)
    ours.validate(full=True)
    assert ours.column_names == theirs.column_names
    for name in ours.column_names:
        assert ours[name].equals(theirs[name]), name


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_short_ids_of_one_length_or_nearly(tmp_path, native_only, use_dictionary):
    random, rows = np.random.default_rng(0), 5000
    columns = {"number": np.arange(rows, dtype=np.int32)}
    for size in (0, 8, 16, 17):
        ids = [f"{n:017}"[17 - size :] for n in random.integers(0, 900, rows)]
        columns[f"even{size}"] = pa.array(ids, mask=nulls(random, rows, 0.05))
        columns[f"uneven{size}"] = [*ids[:3000], "odd", *ids[3001:]]
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", use_dictionary=use_dictionary)
    assert_read_as_by_pyarrow(tmp_path / "t.parquet")


def test_numbers_do_not_keep_long_texts_in_memory(tmp_path):
    table = pa.table({"id": range(2000), "text": [f"{n:02000}" for n in range(2000)]})
    pq.write_table(table, tmp_path / "t.parquet")
    before = pa.total_allocated_bytes()
    kept = [batch["id"] for batch in fm.read(tmp_path / "t.parquet").batches()]
    assert sum(map(len, kept)) == 2000
    assert pa.total_allocated_bytes() - before < table.nbytes / 4


@pytest.mark.parametrize("seed", range(12))
def test_any_usual_file_is_decoded_natively_as_pyarrow_does(
    tmp_path, monkeypatch, native_only, instructions, seed
):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", [7, 999, 65536][seed % 3])
    pq.write_table(
        random_table(random, [300, 5000, 7000][seed % 3]),
        tmp_path / "t.parquet",
        row_group_size=4500,
        compression=["snappy", "none", "zstd", "gzip"][seed % 4],
        data_page_version=["1.0", "2.0"][seed // 4 % 2],
        data_page_size=int(random.choice([50, 2000, 1 << 20])),
        write_batch_size=int(random.choice([13, 1024])),
        use_dictionary=seed % 5 > 0,
        dictionary_pagesize_limit=int(random.choice([500, 1 << 20])),
        write_page_checksum=bool(random.integers(2)),
    )
    assert_read_as_by_pyarrow(tmp_path / "t.parquet")


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "uncompressed"])
def test_files_of_polars_are_decoded_natively(tmp_path, native_only, compression):
    kinds = [pa.int64(), pa.uint16(), pa.float32(), pa.string()] * 4
    frame = pl.from_arrow(random_table(np.random.default_rng(1), 6000, kinds))
    frame.write_parquet(tmp_path / "t.parquet", compression=compression, data_page_size=3000)
    assert_read_as_by_pyarrow(tmp_path / "t.parquet")


def test_other_writers_samples_read_as_in_pyarrow(shared_data):
    paths = [p for p in shared_data.glob("**/*.parquet") if p.stat().st_size < 5e6]
    # One has timestamps that pyarrow wraps, and one has NaNs, which equal nothing.
    for path in (p for p in paths if "int96" not in p.name and "nans" not in p.name):
        assert_read_as_by_pyarrow(path)
    assert len(paths) > 10


def test_indices_of_every_width_are_unpacked(tmp_path, native_only, instructions):
    random = np.random.default_rng(0)
    table = pa.table({f"c{w}": random.integers(0, 2**w, 300_000, np.int32) for w in range(19)})
    pq.write_table(table, tmp_path / "t.parquet")
    assert fm.read(tmp_path / "t.parquet").to_arrow().equals(table)


def test_snappy_expands_repeats_at_every_distance(tmp_path, native_only):
    random = np.random.default_rng(0)
    periods = [*range(1, 70), 2047, 2048, 40_000]
    texts = [random.bytes(period) * int(random.integers(2, 40)) for period in periods * 3]
    table = pa.table({"text": texts})
    pq.write_table(table, tmp_path / "t.parquet", use_dictionary=False)
    assert fm.read(tmp_path / "t.parquet").to_arrow().equals(table)


def test_embeddings_keep_their_fixed_size(tmp_path, native_only):
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(30_000, dtype=np.float32), 30)
    pq.write_table(pa.table({"v": vectors}), tmp_path / "t.parquet")
    assert_read_as_by_pyarrow(tmp_path / "t.parquet")


@pytest.mark.parametrize("large", [False, True])
def test_columns_left_to_pyarrow_stay_in_step_with_the_rest(tmp_path, monkeypatch, large):
    monkeypatch.setattr(reader, "_LARGE_ROW_GROUP", 100 if large else 1 << 30)
    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", 700)
    table = random_table(np.random.default_rng(0), 3000)
    table = table.add_column(2, "flag", pa.array(np.arange(3000) % 3 == 0))
    table = table.append_column("pair", pa.array([{"a": i, "b": str(i)} for i in range(3000)]))
    pq.write_table(
        table.append_column("delta", pa.array(range(3000))),
        tmp_path / "t.parquet",
        use_dictionary=False,
        column_encoding={"delta": "DELTA_BINARY_PACKED"},
        compression={"c0": "lz4", "c1": "brotli", "c2": "snappy"},
    )
    assert_read_as_by_pyarrow(tmp_path / "t.parquet")


@pytest.mark.parametrize("batches", [0, 1, 4])
def test_pyarrow_goes_on_from_the_row_where_the_decoder_gave_up(tmp_path, monkeypatch, batches):
    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", 700)
    calls, read = [], decoder.RowGroupDecoder.read

    def tiring(self, rows):
        calls.append(rows)
        if len(calls) > batches:
            raise decoder.GaveUp
        return read(self, rows)

    monkeypatch.setattr(decoder.RowGroupDecoder, "read", tiring)
    pq.write_table(pa.table({"id": range(3000)}), tmp_path / "t.parquet")
    assert fm.read(tmp_path / "t.parquet").to_arrow()["id"].to_pylist() == list(range(3000))
    assert len(calls) == batches + 1


@pytest.mark.parametrize("name", ["zstd", "gzip"])
@pytest.mark.parametrize("size", [99, 101])
def test_a_page_of_another_size_than_its_header_says_is_not_padded_or_cut(name, size):
    expand = decoder.CODECS[{"gzip": 2, "zstd": 6}[name]]
    page = expand(memoryview(pa.compress(b"x" * 100, name)), size)
    assert page is None or len(page) == 100


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_damage_anywhere_gives_an_error_or_what_pyarrow_gives(ram_path, compression):
    random, path = np.random.default_rng(0), ram_path / "t.parquet"
    table = random_table(random, 30, [pa.int64(), pa.int32(), pa.binary()] * 2)
    pq.write_table(table, path, compression=compression, store_schema=False)
    sound, outcomes = path.read_bytes(), set()
    for at in random.integers(4, len(sound) - 8, 400):
        path.write_bytes(
            sound[:at] + bytes([sound[at] ^ 1 << random.integers(8)]) + sound[at + 1 :]
        )
        try:
            ours = fm.read(path).to_arrow()
        except fm.FeedmillError as error:
            assert path.name in str(error)  # noqa: PT017
            outcomes.add("refused")
            continue
        try:
            theirs = pq.ParquetFile(path).read()
        except (pa.ArrowException, OSError):
            # Only in what neither needs, such as statistics.
            theirs = table
        assert ours.to_pylist() == theirs.to_pylist(), at
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def loaded(path, **options):
    batches = fm.Loader(path, 1000, framework="numpy", stack="int64", **options)
    return np.concatenate(list(batches))


@pytest.mark.parametrize("use_dictionary", [True, False])
@pytest.mark.parametrize("edge", [2**7, 2**15, 2**31])
def test_the_loader_gets_integers_whole_at_the_edge_of_each_width(
    tmp_path, native_only, use_dictionary, edge
):
    rows = np.array([[-edge, edge - 1], [0, edge], [-edge - 1, 5], [1, -1]]).repeat(3, axis=0)
    small = np.clip(rows[:, 0], -(2**31), 2**31 - 1).astype(np.int32)
    table = pa.table({"a": rows[:, 0], "b": rows[:, 1], "c": small, "d": small.astype(np.int8)})
    pq.write_table(table, tmp_path / "t.parquet", 3, use_dictionary=use_dictionary)
    assert loaded(tmp_path / "t.parquet").tolist() == np.column_stack(table.columns).tolist()
    batch = next(iter(fm.Loader(tmp_path / "t.parquet", 12, framework="numpy")))
    assert [str(each.dtype) for each in batch.values()] == ["int64", "int64", "int32", "int8"]


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_statistics_that_lie_cut_no_value(tmp_path, use_dictionary):
    path, ids = tmp_path / "t.parquet", [*range(70_000), 2**40 + 7]
    pq.write_table(pa.table({"id": ids}), path, use_dictionary=use_dictionary)
    whole = path.read_bytes()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    lying = whole[start:].replace(struct.pack("<q", ids[-1]), struct.pack("<q", 2**20))
    path.write_bytes(whole[:start] + lying)
    assert pq.read_metadata(path).row_group(0).column(0).statistics.max == 2**20
    assert loaded(path)[:, 0].tolist() == ids


def test_a_footer_that_lacks_a_chunk_is_an_error_and_no_crash(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"a": [1], "b": [2]}), path)
    whole = path.read_bytes()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    footer = thrift.decode(whole[start:-8])
    footer[4][1][1][0][1][1][1].pop()
    encoded = thrift.encode(footer)
    path.write_bytes(whole[:start] + encoded + struct.pack("<I", len(encoded)) + b"PAR1")
    with pytest.raises(fm.FeedmillError, match=r"t\.parquet cannot be read as Parquet"):
        fm.read(path).to_arrow()


@pytest.mark.parametrize("stored", [pa.list_(pa.string(), 3), pa.list_(pa.string())])
def test_a_batch_of_null_lists_of_fixed_size_holds_no_stray_bytes(tmp_path, stored):
    rows, kind = ([["abc"] * 3] * 100 + [None] * 100) * 50, pa.list_(pa.string(), 3)
    pq.write_table(pa.table({"x": pa.array(rows, stored)}), tmp_path / "x.parquet", 100)
    found = fm.read(tmp_path / "x.parquet").cast({"x": kind}).to_arrow()["x"]
    found.validate(full=True)
    assert found.to_pylist() == rows
    assert all(chunk.values.null_count == 300 for chunk in found.chunks if chunk.null_count)


def test_a_row_group_whose_count_is_damaged_loses_no_rows_in_silence(tmp_path):
    pq.write_table(pa.table({"id": range(300)}), path := tmp_path / "x.parquet")
    # The last 300 in the footer is the row group's, and one bit makes it 268.
    path.write_bytes(b"\x16\x98\x04".join(path.read_bytes().rsplit(b"\x16\xd8\x04", 1)))
    with pytest.raises(fm.FeedmillError, match="x.parquet .* it has 300 rows, and its groups 268"):
        fm.read(path).to_arrow()


def test_lists_that_outgrow_their_estimate_hold_little_more_than_they_need(tmp_path):
    lengths = np.linspace(200, 2000, 4000).astype(np.int32)
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    ids = np.arange(offsets[-1], dtype=np.int32) % 1000
    table = pa.table({"ids": pa.ListArray.from_arrays(offsets, ids)})
    pq.write_table(table, tmp_path / "in.parquet")
    (piece,) = fm.read(tmp_path / "in.parquet")._plan.source.pieces
    batches = list(piece.read(["ids"]))
    assert pa.Table.from_batches(batches)["ids"].equals(table["ids"])
    held = pa.total_allocated_bytes()
    batches.clear()
    assert table.nbytes <= held - pa.total_allocated_bytes() < 1.35 * table.nbytes


def test_short_dictionaries_of_every_size_are_looked_up(tmp_path, native_only, instructions):
    random = np.random.default_rng(0)
    values = random.permutation(np.arange(-(2**15), 2**15))
    columns = {f"c{size}": np.resize(values[size : 2 * size], 2101) for size in range(1, 132)}
    columns = {name: random.permutation(each) for name, each in columns.items()}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet", data_page_size=700)
    # The Loader has these decoded in two bytes each.
    [batch] = fm.Loader(path, 2101, framework="numpy")
    assert all(np.array_equal(batch[name], each) for name, each in columns.items())
