"""Reading from S3: the same rows as from a disk, in few requests, many at a time."""

import gc
import gzip
import io
import pickle
import threading
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.parquet import footers, reader
from tests.tables import every_type, numbered, storable

FORMATS = ["parquet", "arrow", "tfrecord", "csv", "jsonl", "hdf5", "megatron", "webdataset"]
WIDE = pa.table(
    {name: np.random.default_rng(0).random(200_000) + i for i, name in enumerate("abcd")}
)


def kinds(requests):
    return Counter(each.kind for each in requests)


def upload(bucket, folder, key):
    for path in folder.iterdir():
        bucket.put(f"{key}/{path.name}", path.read_bytes())
    return bucket / key


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_reads_with_its_manifest_and_without(bucket, tmp_path, format):
    table = storable(numbered(500), format)
    fm.read(table).write(tmp_path, format=format, shards=2)
    assert fm.read(upload(bucket, tmp_path, "own")).to_arrow().equals(table)
    (tmp_path / "_manifest.json").unlink()
    bare = fm.read(upload(bucket, tmp_path, "bare"))
    assert bare.to_arrow().equals(fm.read(tmp_path).to_arrow())
    assert pickle.loads(pickle.dumps(bare)).to_arrow().equals(bare.to_arrow())


@pytest.mark.parametrize("dictionary", [False, True])
def test_arrow_shards_keep_every_type(bucket, dictionary):
    table = every_type() if dictionary else every_type().drop_columns("dictionary")
    fm.read(table).write(bucket / "out", format="arrow", compression="zstd")
    assert fm.read(bucket / "out").to_arrow().equals(table)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.arrow", "misnamed.csv"])
def test_files_of_many_fetches_read_whole(bucket, name):
    table, content = numbered(400_000), io.BytesIO()
    if name == "x.arrow":
        with pa.ipc.new_file(content, table.schema) as file:
            file.write_table(table, 10_000)
    else:
        (pq.write_table if "misnamed" in name else pacsv.write_csv)(table, content)
    content = gzip.compress(content.getvalue(), 1) if "gz" in name else content.getvalue()
    assert fm.read(bucket.put(name, content)).to_arrow().equals(table)
    assert kinds(bucket.proxy.taken())["GET"] < 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "compression"),
    [
        ("parquet", "auto"),
        ("arrow", None),
        ("jsonl", None),
        ("tfrecord", None),
        ("tfrecord", "gzip"),
    ],
)
def test_a_piece_of_a_shard_is_one_get_and_no_head(bucket, tmp_path, format, compression):
    table = pa.table({"x": np.random.default_rng(0).integers(0, 2**62, 2_200_000)})
    table = table if format in ("parquet", "arrow") else table[:500_000]
    fm.read(table).write(tmp_path, format=format, compression=compression, shards=1)
    dataset = fm.read(upload(bucket, tmp_path, "own"))
    assert not [each for each in bucket.proxy.taken() if "part-" in each.path]
    dataset.head(1)
    dataset.to_arrow()
    bucket.proxy.taken()
    assert dataset.to_arrow().equals(table)
    assert kinds(bucket.proxy.taken()) == {"GET": len(dataset._plan.source.pieces)}
    assert len(dataset._plan.source.pieces) > 1


def test_only_the_columns_wanted_are_fetched(bucket):
    uri = bucket.put_parquet("x.parquet", WIDE, row_group_size=50_000, use_dictionary=False)
    loader = fm.Loader(uri, 50_000, columns=["b", "d"], framework="numpy")
    bucket.proxy.taken()
    assert np.array_equal(np.concatenate([batch["d"] for batch in loader]), WIDE["d"])
    requests = bucket.proxy.taken()
    assert kinds(requests) == {"GET": 8, "HEAD": 4}
    assert sum(each.sent for each in requests) < 0.51 * WIDE.nbytes


def test_a_rank_fetches_only_its_share(bucket):
    uri = bucket.put_parquet("x.parquet", WIDE, row_group_size=10_000, use_dictionary=False)
    loader = fm.Loader(uri, 1000, rank=1, world_size=4, framework="numpy")
    assert sum(len(batch["a"]) for batch in loader) == len(WIDE) // 4
    assert sum(each.sent for each in bucket.proxy.taken()) < 0.3 * WIDE.nbytes


def test_a_row_group_too_large_to_hold_comes_a_part_at_a_time(bucket, monkeypatch):
    monkeypatch.setattr(reader, "_LARGE_ROW_GROUP", 1 << 20)
    uri = bucket.put_parquet("x.parquet", WIDE, use_dictionary=False, data_page_size=1 << 16)
    assert fm.read(uri).to_arrow().equals(WIDE)
    sent = [each.sent for each in bucket.proxy.taken()]
    assert max(sent) < WIDE.nbytes / 4
    assert sum(sent) < 1.5 * WIDE.nbytes


def test_the_loader_keeps_more_pieces_in_flight_than_it_has_workers(bucket):
    uri = bucket.put_parquet("x.parquet", numbered(4000), row_group_size=100)
    loader = fm.Loader(uri, 100, columns="id", shuffle=True, workers=2, framework="numpy")
    bucket.proxy.delay = 0.1
    bucket.proxy.taken()
    assert sorted(np.concatenate([batch["id"] for batch in loader])) == list(range(4000))
    assert bucket.proxy.most_at_once >= 8


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_dataloaders_workers_have_connections_of_their_own(bucket, start):
    from torch.utils.data import DataLoader

    uri = bucket.put_parquet("x.parquet", numbered(2000), row_group_size=100)
    iterable = fm.Loader(uri, 50, columns="id").to_iterable()
    batches = DataLoader(iterable, None, num_workers=2, multiprocessing_context=start, timeout=200)
    assert sorted(int(i) for batch in batches for i in batch["id"]) == list(range(2000))
    assert fm.read(uri).to_arrow().equals(numbered(2000))


def test_planning_many_files_takes_few_requests_and_overlaps_them(bucket):
    for number in range(40):
        bucket.put_parquet(f"in/day={number // 4}/part-{number}.parquet", numbered(2, 2 * number))
    bucket.proxy.delay = 0.1
    dataset = fm.read(bucket / "in")
    assert bucket.proxy.most_at_once >= 16
    assert kinds(bucket.proxy.taken()) == {"LIST": 3, "HEAD": 42, "GET": 40}
    bucket.proxy.delay = 0
    assert dataset.to_arrow().to_pydict() == {
        **numbered(80).to_pydict(),
        "day": [row // 8 for row in range(80)],
    }


def test_a_dataset_is_looked_at_and_its_manifest_read_side_by_side(bucket):
    fm.read(numbered(10)).write(bucket / "out")
    first_two, turns = threading.Barrier(2, timeout=60), iter(range(2))

    def meet(request):
        if next(turns, None) is not None:
            first_two.wait()

    bucket.proxy.taken()
    bucket.proxy.fault = meet
    assert fm.read(bucket / "out").count() == 10
    assert not first_two.broken
    assert len(bucket.proxy.taken()) == 5


def test_the_footers_of_closed_datasets_push_out_none_in_use(bucket, monkeypatch):
    monkeypatch.setattr(footers, "_kept", footers._FooterCache())
    monkeypatch.setattr(footers, "_FEWEST_FOOTERS", 2)
    monkeypatch.setattr(footers, "_MOST_CHUNKS", 0)
    uri = bucket.put_parquet("in.parquet", numbered(10))
    in_use = fm.read(uri)
    for _ in range(3):
        fm.read(uri)
        gc.collect()
    bucket.proxy.taken()
    assert len(in_use.to_arrow()) == 10
    assert kinds(bucket.proxy.taken())["GET"] == 1


def test_a_small_text_file_is_fetched_once(bucket):
    for number in range(12):
        bucket.put(f"in/{number}.csv", f"x\n{number}\n".encode())
    assert fm.read(bucket / "in").to_arrow()["x"].to_pylist() == list(range(12))
    assert kinds(bucket.proxy.taken())["GET"] == 12


def test_a_listing_of_several_pages_loses_no_file(bucket):
    bucket.proxy.keys_a_page = 2
    fm.read(numbered(70)).write(bucket / "in/own", shards=7)
    assert fm.read(bucket / "in").to_arrow().equals(numbered(70))
    assert any("continuation-token" in each.query for each in bucket.proxy.taken())
    assert len(bucket.sizes("in")) == 8


@pytest.mark.parametrize(
    ("source", "ids"),
    [
        ("in", [1, 2, 3]),
        ("in/", [1, 2, 3]),
        ("in/*/?.parquet", [1, 2]),
        ("in/**/3*.parquet", [3]),
        ("in/b/c", [3]),
        ("in/b/c/3 #%3A+é.parquet", [3]),
    ],
)
def test_folders_patterns_and_odd_keys_mean_what_they_do_on_a_disk(bucket, source, ids):
    for number, key in enumerate(["_tmp/0", "a/1", "b/2", "b/c/3 #%3A+é"]):
        bucket.put_parquet(f"in/{key}.parquet", numbered(1, number))
    bucket.put_parquet("inside/4.parquet", numbered(1, 4))
    assert fm.read(bucket / source).to_arrow()["id"].to_pylist() == ids


def test_a_list_may_mix_a_store_and_a_disk(bucket, tmp_path):
    pq.write_table(numbered(2, 2), local := tmp_path / "b.parquet")
    uri = bucket.put_parquet("a.parquet", numbered(2))
    assert fm.read([uri, local]).to_arrow().equals(numbered(4))


def test_a_file_with_a_folders_name_is_not_passed_over(bucket):
    bucket.put_parquet("in/a/1.parquet", numbered(1))
    bucket.put("in/a", b"")
    assert fm.read(bucket / "in").count() == 1
    bucket.put_parquet("in/a", numbered(1))
    with pytest.raises(fm.FeedmillError, match="in/a is both a file and a folder"):
        fm.read(bucket / "in")


@pytest.mark.parametrize("change", ["same size", "longer", "shorter", "deleted"])
def test_a_file_that_changes_under_a_request_gives_no_row_of_its_new_self(bucket, change):
    def put(values):
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        return bucket.put_parquet("x.parquet", pa.table({"x": values}), row_group_size=9, **options)

    dataset = fm.read(put([1] * 90))
    assert dataset.count() == 90
    rows = {"same size": 90, "longer": 900, "shorter": 1}.get(change)
    time.sleep(1.1 if change == "same size" else 0)  # S3 keeps times to the second.

    def change_it(request):
        if request.kind == "GET":
            put([2] * rows) if rows else bucket.direct.delete_dir_contents(bucket.name)

    bucket.proxy.fault = change_it
    with pytest.raises(fm.FeedmillError, match="x.parquet (has changed since|cannot be opened)"):
        next(dataset.batches())


def test_verify_finds_a_damaged_shard_among_sound_ones(bucket, feedmill):
    shard = fm.read(numbered(900)).write(bucket / "out", format="tfrecord", shards=3).shards[1]
    assert feedmill("verify", bucket / "out")[:2] == (0, "ok: 3 files, 900 rows\n")
    content = bytearray(bucket.get(f"out/{shard.name}"))
    content[100] ^= 1
    bucket.put(f"out/{shard.name}", bytes(content))
    status, output, _ = feedmill("verify", bucket / "out")
    assert (status, f"{bucket / 'out'}/{shard.name} has the checksum" in output) == (1, True)
    assert "Sound: 2 files, 600 rows" in output


def test_a_piece_of_plain_text_is_one_get(bucket):
    lines = 2 * sizes.PIECE_BYTES // 100
    dataset = fm.read(bucket.put("x.txt", (b"a" * 99 + b"\n") * lines))
    assert dataset.count() == lines
    bucket.proxy.taken()
    assert len(dataset.to_arrow()) == lines
    assert kinds(bucket.proxy.taken())["GET"] <= len(dataset._plan.source.pieces)


def test_each_object_is_a_row_of_the_format_files(bucket):
    contents = {"cat/_1.gz": b"one", "cat/deep/2": b"", "dog/1.jpg": b"three"}
    for key, content in {**contents, "dog/.hidden": b"no"}.items():
        bucket.put(f"pets/{key}", content)
    rows = pickle.loads(pickle.dumps(fm.read(bucket / "pets/", format="files")))
    assert rows.to_arrow().to_pydict() == {
        "path": list(contents),
        "bytes": list(contents.values()),
        "folder": ["cat", "cat", "dog"],
        "label": [0, 0, 1],
    }
    bucket.delete("pets/dog/1.jpg")
    assert rows.drop("bytes").to_arrow().num_rows == 3
    with pytest.raises(fm.FeedmillError, match=r"pets/dog/1\.jpg cannot be opened"):
        rows.to_arrow()
