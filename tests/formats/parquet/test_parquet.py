import datetime as dt
import gc

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats import columnar
from feedmill.formats.parquet import footers
from feedmill.formats.parquet.writer import ParquetWriter
from tests.tables import every_type, numbered, write_parquet


@pytest.fixture
def small_row_groups(monkeypatch):
    monkeypatch.setattr(ParquetWriter, "block_bytes", 2000)


@pytest.mark.parametrize("compression", ["auto", None, "snappy", "gzip", "lz4", "brotli"])
def test_row_groups_encoded_apart_make_one_file_that_others_read(
    tmp_path, small_row_groups, compression
):
    table = numbered(3000).append_column("tags", pa.array([[i] * (i % 3) for i in range(3000)]))
    (shard,) = fm.read(table).write(tmp_path, compression=compression).shards
    file = pq.ParquetFile(tmp_path / shard.name, page_checksum_verification=True)
    assert file.num_row_groups > 20
    assert file.metadata.num_rows == 3000
    assert file.read().equals(table)
    assert pl.read_parquet(tmp_path / shard.name).to_dicts() == table.to_pylist()
    last = file.metadata.row_group(file.num_row_groups - 1).column(0)
    assert last.statistics.max == 2999
    codec = {"auto": "ZSTD", None: "UNCOMPRESSED"}.get(compression) or compression.upper()
    assert last.compression.startswith(codec)


def test_every_type_comes_back_as_it_was(tmp_path, small_row_groups):
    table = pa.concat_tables([every_type()] * 5)
    fm.read(table).write(tmp_path)
    back = fm.read(tmp_path).to_arrow()
    assert back.schema == table.schema
    assert back.to_pylist() == table.to_pylist()


def test_every_sample_file_survives_a_rewrite(shared_data, tmp_path):
    for path in (shared_data / "parquet").glob("*.parquet"):
        fm.read(path).write(tmp_path / path.name)
        if path.name != "int96_from_spark.parquet":
            written, original = pq.read_table(tmp_path / path.name), pq.read_table(path)
            assert repr(written.to_pylist()) == repr(original.to_pylist())


def test_a_type_that_parquet_lacks_is_refused_by_name(tmp_path):
    table = pa.table({"a": [1], "gap": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with pytest.raises(fm.FeedmillError, match='column "gap" .* Parquet cannot store'):
        fm.read(table).write(tmp_path)


def test_far_future_int96_timestamps_do_not_wrap(shared_data):
    column = fm.read(shared_data / "parquet/int96_from_spark.parquet").to_arrow()["a"]
    assert column.type == pa.timestamp("us")
    # As apache/parquet-testing documents them.
    assert column.cast(pa.int64()).to_pylist() == [
        1704141296123456,
        1704070800000000,
        253402225200000000,
        1735599600000000,
        None,
        9089380393200000000,
    ]


def write_int96(path, array):
    pq.write_table(
        pa.table({"t": array}), path, use_deprecated_int96_timestamps=True, store_schema=False
    )


def test_int96_keeps_nanoseconds_or_far_years_and_refuses_to_lose_either(tmp_path):
    far = [[dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)], None]
    write_int96(tmp_path / "far.parquet", pa.array(far))
    write_int96(tmp_path / "near.parquet", pa.array([[dt.datetime(2020, 1, 1)]]))
    assert fm.read(tmp_path).to_arrow()["t"].to_pylist() == [*far, [dt.datetime(2020, 1, 1)]]

    write_int96(tmp_path / "fine.parquet", pa.array([[123]], pa.list_(pa.timestamp("ns"))))
    assert fm.read(tmp_path / "fine.parquet").to_arrow()["t"][0][0].value == 123
    with pytest.raises(fm.FeedmillError, match='far.parquet, column "t" .*fine.parquet'):
        fm.read(tmp_path)


def test_a_dotted_name_is_not_taken_for_a_structs_field(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", pa.table({"a": [{"b": 1}], "a.b": [2]}))
    assert fm.read(path, columns=["a.b"]).to_arrow().to_pylist() == [{"a.b": 2}]
    assert fm.read(path, columns=["a"]).to_arrow().to_pylist() == [{"a": {"b": 1}}]


def test_batches_stay_small_where_a_dictionary_hides_large_values(tmp_path):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["x" * 50_000])
    pq.write_table(pa.table({"page": repeated}), tmp_path / "a.parquet", store_schema=False)
    found = [(len(b), b.get_total_buffer_size()) for b in fm.read(tmp_path).batches()]
    assert sum(rows for rows, _ in found) == 3000
    assert max(size for _, size in found) < 16 << 20


def test_a_wider_table_gets_no_more_row_groups_nor_batches(tmp_path, monkeypatch):
    """Each costs something for every column, so more of them would make the time quadratic."""
    monkeypatch.setattr(ParquetWriter, "block_bytes", 160_000)
    monkeypatch.setattr(columnar, "_USUAL_LEAVES", 10)
    counts = []
    for columns in (10, 50):
        table = pa.table({f"c{i}": np.arange(5000) for i in range(columns)})
        (shard,) = fm.read(table).write(tmp_path / str(columns)).shards
        counts.append(pq.read_metadata(tmp_path / str(columns) / shard.name).num_row_groups)
    assert counts == [3, 3]
    assert len({sizes.batch_rows(1, 8 * columns, columns) for columns in (3000, 15_000)}) == 1


def test_a_cut_file_is_named(tmp_path):
    path = write_parquet(tmp_path / "cut.parquet", numbered(100))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(fm.FeedmillError, match="cut.parquet cannot be read as Parquet"):
        fm.read(path)


def test_a_flipped_bit_in_our_own_shard_is_found(tmp_path):
    (shard,) = fm.read(numbered(1000)).write(tmp_path, compression=None).shards
    damaged = bytearray((tmp_path / shard.name).read_bytes())
    damaged[500] ^= 1
    (tmp_path / shard.name).write_bytes(damaged)
    with pytest.raises(fm.FeedmillError, match=f"{shard.name} cannot be read .*checksum"):
        fm.read(tmp_path).to_arrow()


def test_few_footers_are_kept_and_the_others_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(footers, "_MOST_CHUNKS", 0)
    for number in range(40):
        write_parquet(tmp_path / f"{number}.parquet", numbered(4, 4 * number), 2)
    dataset = fm.read(tmp_path)
    assert dataset.to_arrow().equals(numbered(160))
    kept = sum(type(each) is footers.Footer and bool(each.metadata) for each in gc.get_objects())
    # Two threads may read one footer at once, and it then takes two places.
    assert 0 < kept <= 16


@pytest.mark.parametrize(("kind", "count"), [("timestamp[s]", 5), ("date64", 86_400_000)])
def test_types_counts_time_in_the_unit_that_a_dataset_was_written_with(tmp_path, kind, count):
    moments = pa.array([count]).cast(kind)
    fm.read(pa.table({"at": moments, "all": pa.ListArray.from_arrays([0, 1], moments)})).write(
        tmp_path
    )
    found = fm.read(tmp_path, types={"at": "int64", "all": "list<int64>"}).to_arrow()
    assert found.to_pydict() == {"at": [count], "all": [[count]]}


@pytest.mark.parametrize("depth", [1, 2])
def test_a_required_list_of_fixed_size_below_a_null_is_refused(tmp_path, depth):
    kind, value = pa.list_(pa.int64(), 2), [1, 2]
    for _ in range(depth):
        kind, value = pa.struct([pa.field("a", kind, nullable=False)]), {"a": value}
    table = pa.table({"x": pa.array([value, None], kind)})
    with pytest.raises(fm.FeedmillError, match=r'row 2: column "x" holds None.*\nWrite Arrow'):
        fm.read(table).write(tmp_path / "a")
    for rows, format in ((table, "arrow"), (table[:1], "parquet")):
        fm.read(rows).write(tmp_path / format, format=format)
        assert fm.read(tmp_path / format).to_arrow().equals(rows)
