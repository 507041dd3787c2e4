import collections
import itertools
import math
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.runtime import randomness
from feedmill.steps import shuffle
from tests.tables import contents, every_type, numbered, write_parquet


@pytest.fixture
def small_runs(monkeypatch):
    """So that a few thousand rows take many tasks, runs and buckets."""
    monkeypatch.setattr(shuffle, "_LEAST_RUN_BYTES", 8_000)
    monkeypatch.setattr(shuffle, "_SEGMENT_BYTES", 200)
    monkeypatch.setattr(shuffle, "_LEAST_SEGMENT_BYTES_A_COLUMN", 1)


def splitmix(key, index):
    bits = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def defined_order(rows, seed):
    key = randomness.key(seed, "shuffle")
    return sorted(range(rows), key=lambda row: splitmix(key, row))


def ids(dataset):
    return dataset.to_arrow()["id"].to_numpy()


def cut_short(path):
    os.truncate(path, path.stat().st_size - 1)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


def is_plausible(counts):
    """Whether equally likely outcomes came this unevenly, within four deviations of chi-square."""
    counts = np.asarray(counts, float).ravel()
    score, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    return abs(score - freedom) < 4 * math.sqrt(2 * freedom)


@pytest.mark.parametrize("rows", [0, 1, 2, 1_000, 70_000])
def test_the_order_is_that_of_the_rows_draws(rows):
    table = numbered(rows)
    expected = table.take(pa.array(defined_order(rows, 7), pa.int64()))
    assert fm.read(table).shuffle(7).to_arrow().equals(expected)


@pytest.mark.usefixtures("small_runs")
@pytest.mark.parametrize("group", [50, 700, 5_000])
def test_the_order_does_not_depend_on_how_the_input_or_the_work_is_cut(tmp_path, group):
    dataset = fm.read(write_parquet(tmp_path / "in.parquet", numbered(5_000), group)).shuffle(3)
    assert len(dataset._pipeline.source.pieces) > 5
    assert ids(dataset).tolist() == defined_order(5_000, 3)


@pytest.mark.usefixtures("small_runs")
def test_shards_are_the_same_for_any_number_of_workers_and_no_spill_is_left(tmp_path):
    source = write_parquet(tmp_path / "in.parquet", numbered(5_000), 300)
    dataset = fm.read(source).filter(pc.field("id") >= 10).shuffle(1)
    for workers in (1, 5):
        dataset.write(tmp_path / f"{workers}", shards=3, workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "5")
    assert [path.name[:5] for path in sorted((tmp_path / "1").iterdir())] == [
        "_mani",
        *["part-"] * 3,
    ]
    assert (ids(fm.read(tmp_path / "1")) - 10).tolist() == defined_order(4_990, 1)


@pytest.mark.parametrize("fits", [False, True])
def test_the_order_is_the_same_whether_or_not_the_spill_stays_in_the_cache(monkeypatch, fits):
    monkeypatch.setattr(shuffle, "fits_cache", lambda nbytes: fits)
    # Enough for direct I/O.
    table = pa.table({"id": range(600), "wide": [bytes([i % 251]) * 9_001 for i in range(600)]})
    assert fm.read(table).shuffle().to_arrow().equals(table.take(defined_order(600, 0)))


def test_every_order_of_four_rows_is_as_likely():
    numbers = np.arange(4, dtype=np.uint64)
    keys = (randomness.key(seed, "shuffle") for seed in range(12_000))
    seen = collections.Counter(tuple(randomness.by_draw(key, numbers)) for key in keys)
    assert is_plausible([seen[order] for order in itertools.permutations(range(4))])


def test_where_a_row_lands_and_what_follows_it_are_uniform():
    rows, bins = 200_000, 40
    order = ids(fm.read(pa.table({"id": np.arange(rows)})).shuffle())
    assert is_plausible(np.histogram2d(order, np.arange(rows), bins)[0])
    assert is_plausible(np.histogram2d(order[:-1:2], order[1::2], bins)[0])
    assert is_plausible(np.bincount((order[1::2] - order[::2]) % 257))
    assert not is_plausible(np.histogram2d(np.sort(order), np.arange(rows), bins)[0])


@pytest.mark.usefixtures("small_runs")
def test_every_type_survives():
    table = pa.concat_tables([every_type()] * 100).append_column("", pa.array(range(300)))
    found = fm.read(table).shuffle().to_arrow()
    assert found.equals(table.take(defined_order(300, 0)))


@pytest.mark.usefixtures("small_runs")
def test_a_long_dictionary_keeps_its_values_and_an_ordered_one_its_order():
    words = pa.array([f"w{i}" for i in range(3_000)])
    sizes = pa.DictionaryArray.from_arrays([2, 0, 1] * 1_000, ["S", "M", "L", "XL"], ordered=True)
    table = pa.table({"word": words.dictionary_encode(), "size": sizes})
    found = fm.read(table).shuffle().to_arrow()
    assert found.to_pylist() == table.take(defined_order(3_000, 0)).to_pylist()
    assert all(chunk.dictionary == sizes.dictionary for chunk in found["size"].chunks)


@pytest.mark.usefixtures("small_runs")
def test_a_stopped_shuffle_resumes_from_its_spill_and_redoes_a_damaged_file(tmp_path):
    seen, failing = [], True

    def before(batch):
        seen.extend(batch["id"].to_pylist())
        return batch

    def after(batch):
        if failing:
            raise RuntimeError("stopped")
        return batch

    dataset = fm.read(write_parquet(tmp_path / "in.parquet", numbered(5_000), 500))
    steady = {"schema": dataset.schema, "version": 1}
    dataset = dataset.map(before, **steady).shuffle().map(after, **steady)
    with pytest.raises(fm.FeedmillError, match="stopped"):
        dataset.write(tmp_path / "out")
    (first,) = tmp_path.glob("out/_staging/*/step2-0-*.spill")
    first.write_bytes(bytes(first.stat().st_size))
    seen.clear()
    failing = False
    dataset.write(tmp_path / "out")
    assert 0 < len(seen) <= 1_000
    assert ids(fm.read(tmp_path / "out")).tolist() == defined_order(5_000, 0)
    assert not (tmp_path / "out" / "_staging").exists()


@pytest.mark.usefixtures("small_runs")
def test_a_bad_row_is_named_by_where_it_stood_before_the_shuffle(tmp_path):
    lists = [[1, None] if row == 1_203 else [1] for row in range(3_000)]
    table = numbered(3_000).append_column("genres", pa.array(lists))
    dataset = fm.read(write_parquet(tmp_path / "in.parquet", table, 500))
    with pytest.raises(fm.FeedmillError, match=r'in\.parquet, row 1,204: column "genres"'):
        dataset.filter(pc.field("id") > 600).shuffle().write(tmp_path / "out.tfrecord")


def test_a_map_learns_its_schema_without_a_shuffle(tmp_path):
    seen = []
    dataset = fm.read(numbered(300_000))
    dataset = dataset.map(lambda batch: seen.append(len(batch)) or batch, schema=dataset.schema)
    assert dataset.shuffle().map(lambda batch: batch.select(["id"])).schema.names == ["id"]
    assert seen == [1024]


def test_a_stream_is_shuffled_like_a_table():
    assert ids(fm.read(numbered(500).to_reader(70)).shuffle()).tolist() == defined_order(500, 0)


def test_temporary_spill_goes_with_the_dataset(tmp_path, monkeypatch):
    import gc
    import tempfile

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dataset = fm.read(numbered(100)).shuffle()
    assert dataset.count() == 100
    assert list(tmp_path.glob("*/*.spill"))
    del dataset
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("harm", "why"),
    [(os.remove, "No such file"), (cut_short, "cut short"), (flip_a_bit, "damaged")],
)
def test_a_spill_file_that_is_harmed_between_the_passes_is_named(tmp_path, monkeypatch, harm, why):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    dataset = fm.read(numbered(100)).shuffle()
    dataset.count()
    (path,) = tmp_path.glob("*/*.spill")
    harm(path)
    with pytest.raises(fm.FeedmillError, match=f"{path.name} cannot be read: .*{why}"):
        dataset.to_arrow()


def test_spill_files_grow_with_the_root_of_the_input_and_past_the_limit_it_refuses(monkeypatch):
    for nbytes in (10**9, 10**10, 10**12, shuffle.MOST_BYTES):
        run, segments = shuffle.sizes_for(nbytes, nbytes // 100, 10)
        assert nbytes <= run * segments
        assert max(nbytes // run, segments) <= 4096
    monkeypatch.setattr(shuffle, "MOST_BYTES", 100)
    with pytest.raises(fm.FeedmillError, match="at most.\nsplit"):
        fm.read(numbered(100)).shuffle().count()


def test_the_loader_asks_for_a_shuffle_to_be_written_first():
    with pytest.raises(fm.FeedmillError, match="must be written"):
        fm.Loader(fm.read(numbered(10)).shuffle(), 2, framework="numpy")


def test_a_stream_is_planned_by_its_true_size(monkeypatch):
    monkeypatch.setattr(shuffle, "MOST_BYTES", 10 << 20)
    stream = pa.table({"id": np.arange(2 << 20)}).to_reader()
    with pytest.raises(fm.FeedmillError, match="at most"):
        fm.read(stream).shuffle().count()


def test_a_write_shuffles_paths_on_its_own_storage_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    (tmp_path / "cat").write_bytes(b"meow")
    dataset = fm.read(pa.table({"path": ["cat"]})).shuffle().read_files("path", root=tmp_path)
    first = dataset.write(tmp_path / "out")
    (tmp_path / "cat").write_bytes(b"purrr")
    assert dataset.write(tmp_path / "out", overwrite=True).shards != first.shards
