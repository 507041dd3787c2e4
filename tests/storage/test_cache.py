"""The Loader's cache_dir, by what the store is asked for."""

import errno
import fcntl
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.manifest import manifest as manifests
from feedmill.storage import File, cache, cache_entries, cache_folder, locate
from feedmill.storage.fsspec_client import FsspecClient

ROWS = 6000
EVERY_ID = list(range(ROWS))


def rows(first=0):
    noise = np.random.default_rng(0).integers(0, 2**62, ROWS)
    return pa.table({"id": range(first, first + ROWS), "noise": noise})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_wait(monkeypatch):
    """For files that have just been uploaded, and are never replaced."""
    monkeypatch.setattr(cache, "_COARSE_NS", 0)


def upload(bucket, folder):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            bucket.put(str(path), path.read_bytes())
    return bucket / folder


def stored(bucket, table=None, name="data", **options):
    fm.read(table or rows()).write(name, **{"shards": 4, "format": "arrow"} | options)
    return upload(bucket, name)


def loader(source, **options):
    return fm.Loader(source, 100, **{"framework": "numpy", "cache_dir": "cache"} | options)


def ids(batches):
    return sorted(np.concatenate([batch["id"] for batch in batches]).tolist())


def of_the_cache(caught):
    """Where another test has imported JAX, a Loader also warns of its int32."""
    return [each for each in caught if "cache_dir" in str(each.message)]


def downloads(bucket):
    taken = bucket.proxy.taken()
    return [each for each in taken if each.kind == "GET" and "/_" not in each.path]


def entries():
    return sorted(Path("cache").glob("*/*/*"))


def on_disk():
    total = 0
    for top, _, names in os.walk("cache"):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(f"{top}/{name}").st_size
    return total


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    "format", ["parquet", "tfrecord", "csv", "jsonl", "arrow", "hdf5", "webdataset"]
)
def test_later_epochs_and_runs_download_nothing(bucket, no_wait, format, has_manifest):
    named = {"id": "id.cls", "noise": "noise.cls"} if format == "webdataset" else {}
    dataset = fm.read(rows()[:600])
    (dataset.rename(named) if named else dataset).write("data", format=format, shards=2)
    if not has_manifest:
        os.remove("data/_manifest.json")
    uri, column = upload(bucket, "data"), named.get("id", "id")
    first = loader(uri, shuffle=True, columns=[column])
    list(first)
    assert downloads(bucket)
    for again in (first, loader(uri, shuffle=True, seed=1, columns=[column])):
        assert sorted(np.concatenate([each[column] for each in again])) == EVERY_ID[:600]
        assert downloads(bucket) == []


def test_ranks_find_each_others_pieces(bucket, no_wait):
    dataset = fm.read(bucket.put_parquet("a.parquet", rows(), row_group_size=500))
    ranks = [loader(dataset, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    downloads(bucket)
    assert ids(batch for rank in ranks for batch in rank) == EVERY_ID
    fetched = sum(each.sent for each in downloads(bucket))
    assert fetched < 1.5 * len(bucket.get("a.parquet"))
    downloads(bucket)
    assert ids(batch for rank in ranks for batch in rank) == EVERY_ID
    assert downloads(bucket) == []


def test_what_arrows_own_threads_read_is_kept(bucket, no_wait):
    # Only a file that is too large for its head to hold it.
    table = pa.concat_tables([rows()] * 4)
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    list(batches := loader(bucket.put("a.arrow", sink.getvalue())))
    downloads(bucket)
    assert len(ids(batches)) == len(table)
    assert downloads(bucket) == []


def test_a_dataset_too_large_to_list_is_kept(bucket, monkeypatch):
    monkeypatch.setattr(manifests, "MOST_LISTED", 2)
    uri = bucket / "data"
    fm.read(rows()).write(uri, shards=4)
    assert any(name.startswith("_parts/") for name in bucket.sizes("data"))
    assert ids(loader(uri, shuffle=True)) == EVERY_ID
    downloads(bucket)
    assert ids(loader(uri, shuffle=True, seed=1)) == EVERY_ID
    assert downloads(bucket) == []


def test_more_columns_fetch_only_what_is_missing(bucket):
    uri = stored(bucket, format="parquet", shards=1, compression=None)
    list(loader(uri, columns=["noise"]))
    assert ids(loader(uri)) == EVERY_ID
    (size,) = (size for name, size in bucket.sizes("data").items() if name.startswith("part"))
    assert sum(each.sent for each in downloads(bucket)) == size


def test_a_mix_of_token_streams_is_kept(bucket, no_wait):
    tokens = pa.table({"input_ids": [list(range(1, 51))] * 200})
    fm.read(tokens).write("theirs", format="megatron")
    os.remove("theirs/_manifest.json")
    sources = {
        "shards": stored(bucket, tokens, "shards", format="parquet"),
        "pairs": stored(bucket, tokens, "pairs", format="megatron"),
        "theirs": upload(bucket, "theirs"),
    }

    def run():
        mix = fm.mix(sources, dict.fromkeys(sources, 1))
        return [each["input_ids"].tolist() for each in loader(mix, sequence_length=64, steps=8)]

    first = run()
    assert downloads(bucket)
    assert run() == first
    assert downloads(bucket) == []


def test_files_that_are_rows_are_kept(bucket, no_wait):
    for number in range(5):
        bucket.put(f"mail/spam/{number}.eml", b"x" * number)
    batches = loader(fm.read(bucket / "mail", format="files"))
    first = [list(each["bytes"]) for each in batches]
    assert len(downloads(bucket)) == 4
    assert [list(each["bytes"]) for each in batches] == first
    assert downloads(bucket) == []


def test_loaders_that_share_a_dataset_keep_to_their_own_setting(bucket):
    dataset = fm.read(stored(bucket))
    plain, cached = loader(dataset, cache_dir=None), loader(dataset)
    started = iter(cached)
    next(started)
    assert ids(plain) == EVERY_ID
    list(started)
    downloads(bucket)
    for pair in zip(plain, cached, strict=True):
        assert ids(pair[:1]) == ids(pair[1:])
    assert len(downloads(bucket)) == 4
    assert dataset.to_arrow().equals(rows())
    assert len(downloads(bucket)) == 4


def test_a_local_source_leaves_no_trace():
    fm.read(rows()).write("data")
    assert ids(loader("data")) == EVERY_ID
    assert os.listdir() == ["data"]


@pytest.mark.slow
def test_data_loaders_workers_fill_it_and_read_it(bucket):
    data = pytest.importorskip("torch.utils.data")
    batches = loader(stored(bucket), framework="torch", shuffle=True).to_iterable()
    for epoch in range(2):
        batches.set_epoch(epoch)
        assert ids(data.DataLoader(batches, batch_size=None, num_workers=2)) == EVERY_ID
        assert bool(downloads(bucket)) == (epoch == 0)


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "swap", "ledger"])
def test_a_damaged_entry_is_fetched_again(bucket, no_wait, damage):
    # A format with no checksum of its own.
    for name, first in (("a", 10_000), ("b", 20_000)):
        lines = "".join(f"{number}\n" for number in range(first, first + 100))
        bucket.put(f"data/{name}.csv", f"id\n{lines}".encode())
    wanted = ids(loader(bucket / "data"))
    one, other = entries()
    content = one.read_bytes()
    changed = {"flip": content.replace(b"0042", b"0043"), "cut": content[:-1], "empty": b""}
    one.write_bytes(changed.get(damage, other.read_bytes()))
    if damage == "ledger":
        next(Path("cache").glob("*/ledger")).write_bytes(b"\xff" * 12)
    downloads(bucket)
    for count in (1, 0):
        assert ids(loader(bucket / "data")) == wanted
        assert len(downloads(bucket)) == count


@pytest.fixture
def timeless(monkeypatch):
    """A file system that tells no times, and so gives a mended file its old key."""

    def without_time(self, path, entry):
        if entry["type"] == "directory":
            return pafs.FileInfo(path, pafs.FileType.Directory)
        return pafs.FileInfo(path, pafs.FileType.File, size=entry["size"])

    monkeypatch.setattr(FsspecClient, "_file_info", without_time)
    memory = pytest.importorskip("fsspec").filesystem("memory")
    yield memory
    memory.rm("/cached", recursive=True)


@pytest.mark.parametrize(
    ("format", "columns", "is_noticed"),
    [("arrow", None, True), ("parquet", ["id"], True), ("arrow", None, False)],
)
def test_damage_from_the_store_does_not_outlast_its_mending(timeless, format, columns, is_noticed):
    (shard,) = fm.read(rows()).write("/cached", format=format, filesystem=timeless).shards
    sound = timeless.cat(path := f"/cached/{shard.name}")
    timeless.pipe(path, sound[:1000] + bytes([sound[1000] ^ 1]) + sound[1001:])
    dataset = fm.read("/cached", filesystem=timeless)
    if is_noticed:
        with pytest.raises(fm.FeedmillError, match=shard.name):
            list(loader(dataset, columns=columns))
    else:
        # As when a process is killed between the download and the check.
        with cache.using(cache.LocalCache("cache", None)):
            dataset._plan.source._files()[0].read(0, len(sound))
        assert entries()
    timeless.pipe(path, sound)
    assert ids(loader(fm.read("/cached", filesystem=timeless), columns=columns)) == EVERY_ID


def test_a_file_with_no_time_is_not_kept(timeless):
    for value in (1, 2):
        timeless.pipe("/cached/a.parquet", _parquet(pa.table({"id": [value]})))
        with pytest.warns(fm.FeedmillWarning, match="tells no time") as caught:
            assert ids(loader(fm.read("/cached", filesystem=timeless))) == [value]
        assert len(of_the_cache(caught)) == 1
    assert not entries()


def _parquet(table):
    pq.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.slow
def test_a_file_that_is_replaced_at_once_by_one_of_its_size_is_not_served(bucket):
    time.sleep(1 - time.time() % 1)
    uri = bucket.put("a.csv", b"id\n1\n")
    assert ids(loader(uri)) == [1]
    assert entries()
    bucket.put("a.csv", b"id\n2\n")
    assert ids(loader(uri)) == [2]


def test_a_file_that_changes_under_a_loader_is_an_error_as_without_the_cache(bucket, no_wait):
    batches = loader(bucket.put_parquet("a.parquet", rows()))
    list(batches)
    bucket.put_parquet("a.parquet", rows()[1:])
    with pytest.raises(fm.FeedmillError, match="has changed since it was listed"):
        list(batches)


def test_stores_with_the_same_paths_and_times_are_kept_apart():
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.implementations.local import LocalFileSystem

    for value in (1, 2):
        os.mkdir(top := f"store{value}")
        Path(top, "a.csv").write_text(f"id\n{value}\n")
        os.utime(f"{top}/a.csv", (1e9, 1e9))
    for value in (1, 2, 1):
        store = DirFileSystem(os.path.abspath(f"store{value}"), LocalFileSystem())
        store = pickle.loads(pickle.dumps(store))
        dataset = fm.read("a.csv", filesystem=store)
        assert ids(pickle.loads(pickle.dumps(loader(dataset)))) == [value]
    assert len(entries()) == 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_what_does_not_fit_still_hits_the_part_that_does(bucket, shuffle):
    batches = loader(stored(bucket, shards=12), cache_size=(size := 110_000), shuffle=shuffle)
    list(batches)
    kept = entries()
    assert 4 <= len(kept) <= 8
    downloads(bucket)
    for _ in range(2):
        assert ids(batches) == EVERY_ID
        assert len(downloads(bucket)) == 12 - len(kept)
    assert entries() == kept
    assert on_disk() <= size


@pytest.mark.parametrize("is_made_early", [False, True])
def test_other_data_makes_way_but_no_file_that_is_not_the_caches(bucket, is_made_early):
    old, new = stored(bucket, name="old"), stored(bucket, name="new")
    size = 150_000
    early = loader(new, cache_size=size) if is_made_early else None
    list(loader(old, cache_size=size))
    own = entries()[0].parent
    foreign = [Path("cache/notes.txt"), own.parent / "0-10", own / "keep.me"]
    for path in foreign:
        path.write_text("mine")
    batches = early or loader(new, cache_size=size)
    list(batches)
    downloads(bucket)
    assert ids(batches) == EVERY_ID
    assert downloads(bucket) == []
    assert on_disk() <= size
    assert [path.read_text() for path in foreign] == ["mine"] * 3


def test_a_smaller_size_shrinks_it_and_the_default_is_half_of_the_room(bucket, monkeypatch):
    list(loader(uri := stored(bucket)))
    assert len(entries()) == 4
    assert ids(loader(uri, cache_size="80kB")) == EVERY_ID
    assert len(entries()) == 2
    nearly_full = shutil.disk_usage(".")._replace(free=20_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert ids(loader(uri)) == EVERY_ID
    assert len(entries()) <= 1


def test_it_may_be_deleted_at_any_time(bucket):
    list(batches := loader(stored(bucket)))
    shutil.rmtree("cache")
    for count in (4, 0):
        downloads(bucket)
        assert ids(batches) == EVERY_ID
        assert len(downloads(bucket)) == count


@pytest.mark.parametrize("fault", ["full", "read-only", "a file"])
def test_a_disk_that_fails_costs_one_warning(bucket, monkeypatch, fault):
    def refuse(*_):
        raise OSError(errno.ENOSPC if fault == "full" else errno.EROFS, "refused")

    uri = stored(bucket)
    if fault == "a file":
        Path("cache").write_text("mine")
    else:
        monkeypatch.setattr(*(cache_entries, "write") if fault == "full" else (os, "mkdir"), refuse)
    with pytest.warns(fm.FeedmillWarning, match="cannot write to the cache in cache") as caught:
        assert [ids(batches) for batches in [loader(uri)] * 2] == [EVERY_ID] * 2
    assert len(of_the_cache(caught)) == 1
    assert not entries()


_RUN = """
import json, os, sys
import feedmill as fm
from feedmill.storage import cache_entries

def die(file, entry, content):
    file.write(content[: len(content) // 2])
    file.flush()
    os.kill(os.getpid(), 9)

if sys.argv[3] == "killed":
    cache_entries.write = die
options = dict(framework="numpy", shuffle=True, cache_dir="cache", cache_size=int(sys.argv[2]))
loader = fm.Loader(sys.argv[1], 100, **options)
print(json.dumps([sorted(int(i) for each in loader for i in each["id"]) for _ in range(2)]))
"""


def run(uri, size, how="whole"):
    command = [sys.executable, "-c", _RUN, uri, str(size), how]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


@pytest.mark.slow
def test_a_kill_costs_no_room_and_another_process_finds_what_was_kept(bucket):
    uri = stored(bucket)
    with run(uri, size := 140_000, "killed") as process:
        assert process.wait() == -9
    assert {path.suffix for path in entries()} == {".tmp"}
    assert ids(loader(uri, cache_size=size)) == EVERY_ID
    assert [path.suffix for path in entries()] == [""] * 4
    downloads(bucket)
    with run(uri, size) as process:
        assert json.load(process.stdout) == [EVERY_ID] * 2
    assert downloads(bucket) == []


@pytest.mark.slow
def test_runs_at_once_keep_to_the_size_at_every_moment(bucket):
    uris = [stored(bucket, name=name, shards=12) for name in "ab"]
    processes, most = [run(uri, 100_000) for uri in [*uris, uris[0]]], 0
    with ThreadPoolExecutor() as threads:
        outputs = [threads.submit(each.communicate) for each in processes]
        while not all(each.done() for each in outputs):
            for path in Path("cache").glob("*/ledger"):
                # Or the walk could count a file, and then the one that took its place.
                with open(path) as ledger:
                    fcntl.flock(ledger, fcntl.LOCK_EX)
                    most = max(most, on_disk())
            time.sleep(0.005)
    assert [json.loads(each.result()[0]) for each in outputs] == [[EVERY_ID] * 2] * 3
    assert 30_000 < most <= 100_000


def test_a_process_that_stalls_with_the_lock_does_not_stop_the_others(bucket, monkeypatch):
    monkeypatch.setattr(cache_folder, "_PATIENCE_SECONDS", 0.05)
    list(loader(stored(bucket, name="a")))
    with open(next(Path("cache").glob("*/ledger"))) as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        assert ids(loader(stored(bucket, name="b"))) == EVERY_ID
    assert len(entries()) == 4


def test_any_ranges_give_the_files_bytes_and_none_is_fetched_twice(bucket, no_wait):
    random = np.random.default_rng(0)
    content = random.bytes(5 << 20)
    storage, path = locate(bucket.put("file", content))
    file, seen = File.listed(storage, storage.info(path), "file"), np.zeros(len(content), bool)
    with cache.using(cache.LocalCache("cache", None)):
        for scale in [2**22, 2**10, 2**21, 2**16] * 8:
            start = int(random.integers(len(content)))
            span = slice(start, start + int(random.integers(1, scale)))
            assert file.read(start, span.stop - start).to_pybytes() == content[span]
            assert sum(each.sent for each in downloads(bucket)) == (~seen[span]).sum()
            seen[span] = True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_dir": None, "cache_size": "1GB"}, "cache_size needs cache_dir"),
        ({"cache_dir": "s3://key:secret@bucket/c"}, r"on this machine, not .s3://bucket/c"),
        ({"cache_dir": True}, "on this machine"),
        ({"cache_size": "lots"}, "cache_size must be a size"),
        ({"cache_size": 0}, "cache_size"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        loader(rows(), **options)
