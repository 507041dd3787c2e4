"""The commit protocol on S3, where any request may fail and a writer may be killed."""

import io
import itertools
import signal
import subprocess
import sys
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.engines import tasks
from feedmill.recipes.tfrecords import to_tfrecords
from feedmill.storage import arrow_client, locate
from tests.tables import contents, numbered, repeatable, write_parquet
from tests.writing.test_commit import NEW, OLD, Interrupted


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 1)
    return write_parquet(tmp_path / "in.parquet", NEW, row_group_size=30)


def what_a_reader_sees(bucket, key):
    parts = [name for name in bucket.sizes(key) if name.startswith("part-")]
    for name in parts:
        pq.read_table(pa.BufferReader(bucket.get(f"{key}/{name}")))  # None is half written.
    try:
        table = fm.read(bucket / key).to_arrow()
    except fm.FeedmillError as error:
        return "unfinished" if "is unfinished" in str(error) else str(error) if parts else "nothing"
    return "old" if table.equals(OLD) else "new" if table.equals(NEW) else "mixed"


def test_a_preprocessor_is_written_copied_saved_and_loaded_on_a_store(bucket):
    raw = pa.table({"user": [*"aab"], "price": [1, 2, 6]})
    fm.read(raw).vocab("user").normalize("price").write(bucket / "a")
    fm.read(bucket / "a").write(bucket / "b")
    fm.Preprocessor.load(bucket / "b").save(bucket / "saved")
    expected = fm.read(bucket / "a").to_arrow()
    for name in ("a", "b", "saved"):
        assert pa.table(fm.Preprocessor.load(bucket / name).batch(raw)).equals(expected)


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "hdf5"])
def test_a_store_gets_the_same_bytes_as_a_disk(bucket, source, tmp_path, format):
    dataset = fm.read(source).vocab("text").shuffle(seed=1)
    options = {"format": format, "shards": 3, **repeatable(format)}
    on_disk = dataset.write(tmp_path / "out", **options)
    assert dataset.write(bucket / "out", **options) == on_disk
    assert bucket.contents("out") == contents(tmp_path / "out")


def test_packs_spill_through_the_store_and_vocabularies_are_read_from_it(bucket, tmp_path):
    tokens = fm.read(pa.table({"ids": [[n] * (1 + n % 7) for n in range(200)]})).pack({"ids": 16})
    tokens.write(bucket / "packs")
    tokens.write(tmp_path / "packs")
    assert bucket.contents("packs") == contents(tmp_path / "packs")

    fm.read(pa.table({"w": ["b", "a", "b"]})).vocab("w").write(bucket / "train")
    numbered_by_it = fm.read(pa.table({"w": ["a", "b"]})).vocab(using=bucket / "train")
    assert numbered_by_it.to_arrow()["w"].to_pylist() == [2, 1]


def test_the_same_call_again_changes_nothing(bucket):
    source = bucket.put_parquet("in.parquet", NEW)
    first = fm.read(source).write(bucket / "out")
    bucket.proxy.taken()
    assert fm.read(source).write(bucket / "out") == first
    assert not [each for each in bucket.proxy.taken() if each.changes]


def test_an_overwrite_leaves_the_new_dataset_and_notes(bucket):
    fm.read(OLD).write(bucket / "out", shards=3)
    bucket.put("out/README.md", b"a note")
    with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
        fm.read(NEW).write(bucket / "out")
    (shard,) = fm.read(NEW).write(bucket / "out", overwrite=True).shards
    assert sorted(bucket.sizes("out")) == ["README.md", "_manifest.json", shard.name]
    assert pq.read_table(f"{bucket.name}/out/{shard.name}", filesystem=bucket.direct).equals(NEW)


def test_a_buckets_root_is_a_destination(bucket):
    fm.read(NEW).write(f"s3://{bucket.name}")
    assert fm.read(f"s3://{bucket.name}/").to_arrow().equals(NEW)


@pytest.mark.parametrize(
    ("dest", "problem"),
    [
        ("in", "holds the input"),
        ("in/out", "is inside the source"),
        ("other", "holds other data files"),
        ("other/y.parquet", "is a file"),
    ],
)
def test_a_destination_that_would_harm_other_data_is_refused(bucket, dest, problem):
    bucket.put_parquet("in/x.parquet", NEW)
    bucket.put_parquet("other/y.parquet", OLD)
    with pytest.raises(fm.FeedmillError, match=problem):
        fm.read(bucket / "in").write(bucket / dest, overwrite=True)
    assert [*bucket.sizes("in"), *bucket.sizes("other")] == ["x.parquet", "y.parquet"]


@pytest.mark.slow
@pytest.mark.parametrize("over_old", [False, True])
def test_the_store_may_stop_at_each_change(bucket, source, tmp_path, over_old):
    def write(dest):
        return fm.read(source).write(dest, shards=2, overwrite=True, workers=1)

    def refuse_from(first):
        changes = []

        def fault(request):
            changes.extend([request] * request.changes)
            return 403 if len(changes) > first else None

        return fault

    write(tmp_path / "clean")
    fm.read(OLD).write(tmp_path / "old")
    seen = []
    for first in itertools.count():
        for name, content in contents(tmp_path / "old").items() if over_old else ():
            bucket.put(f"{first}/{name}", content)
        bucket.proxy.fault = refuse_from(first)
        try:
            write(bucket / str(first))
            break
        except fm.FeedmillError as error:
            message = str(error)
        assert "the store refused access" in message
        bucket.proxy.fault = lambda request: None
        seen.append(what_a_reader_sees(bucket, str(first)))
        write(bucket / str(first))
        assert bucket.contents(str(first)) == contents(tmp_path / "clean"), first
    in_turn = [state for state, _ in itertools.groupby(seen)]
    assert in_turn == (["old", "new"] if over_old else ["nothing", "unfinished", "new"])


def test_a_resumed_write_neither_makes_nor_fetches_finished_shards(bucket, source):
    function = Interrupted()
    mapped = function.start(fm.read(source), bucket / "out", shards=3)
    bucket.proxy.taken()
    mapped.write(bucket / "out", shards=3)
    assert 0 not in function.seen
    assert not [each for each in bucket.proxy.taken() if each.sent and ".shard" in each.path]
    assert fm.read(bucket / "out").to_arrow().equals(NEW)


def test_a_resumed_write_checks_a_shard_that_is_newer_than_its_receipt(bucket, source):
    mapped = Interrupted().start(fm.read(source), bucket / "out", shards=3)
    ((name, size),) = [each for each in bucket.sizes("out").items() if "/0-0-" in each[0]]
    time.sleep(1 - time.time() % 1)  # S3 keeps times to the second.
    bucket.put(f"out/{name}", bytes(size))
    mapped.write(bucket / "out", shards=3)
    assert fm.read(bucket / "out").to_arrow().equals(NEW)


@pytest.mark.parametrize("format", ["csv", "arrow", "hdf5", "parquet"])
def test_damage_in_a_store_is_found_and_an_overwrite_mends_it(bucket, format):
    (shard,) = fm.read(NEW).write(bucket / "out", format=format).shards
    content = bytearray(bucket.get(f"out/{shard.name}"))
    content[shard.bytes // 3] ^= 1
    bucket.put(f"out/{shard.name}", content)
    with pytest.raises(fm.FeedmillError, match=f"{shard.name} .* rows 1 to 90: .*checksum"):
        fm.read(bucket / "out").to_arrow()
    fm.read(NEW).write(bucket / "out", format=format, overwrite=True)
    assert fm.read(bucket / "out").to_arrow().equals(NEW)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "ending"), [("PUT", ".shard"), ("COPY", ".parquet")])
def test_a_killed_writer_resumes_at_once(bucket, source, tmp_path, feedmill, kind, ending):
    fm.read(OLD).write(bucket / "out")
    arguments = ["convert", source, bucket / "out", "--shards=6", "--workers=1", "--overwrite"]
    calls, killed = itertools.count(), threading.Event()

    def kill_at_the_fourth(request):
        if request.kind == kind and request.path.endswith(ending) and next(calls) == 3:
            writer.kill()
            killed.set()
        return 503 if killed.is_set() else None

    bucket.proxy.fault = kill_at_the_fourth
    with subprocess.Popen([sys.executable, "-m", "feedmill", *arguments]) as writer:
        assert writer.wait() == -signal.SIGKILL
    bucket.proxy.fault = lambda request: None
    assert what_a_reader_sees(bucket, "out") == "old"
    assert any(name.startswith("_lock/") for name in bucket.sizes("out"))

    bucket.proxy.taken()
    status, summary, _ = feedmill(*arguments)
    assert (status, "resuming after" in summary or "up to date" in summary) == (0, True)
    assert len([each for each in bucket.proxy.taken() if "_lock" in each.query]) < 8
    fm.read(source).write(tmp_path / "clean", shards=6)
    assert bucket.contents("out") == contents(tmp_path / "clean")


def test_a_shard_too_large_to_copy_is_uploaded_again(bucket, monkeypatch):
    monkeypatch.setattr(arrow_client, "MOST_COPIED_BYTES", 1000)
    table = numbered(600_000)
    fm.read(table).write(bucket / "out", format="arrow", shards=1)
    requests = bucket.proxy.taken()
    assert "COPY" not in {each.kind for each in requests}
    assert any("part-" in each.path and "partNumber=2" in each.query for each in requests)
    assert fm.read(bucket / "out").to_arrow().equals(table)


def test_an_upload_that_fails_halfway_publishes_nothing(bucket):
    class Failing(io.BytesIO):
        def read(self, length):
            if self.tell():
                raise ValueError("the source has gone")
            return super().read(length)

    store, path = locate(bucket.put("x", b"old"))
    with pytest.raises(fm.FeedmillError, match="the source has gone"):
        store._upload(path, Failing(bytes(30 << 20)))
    assert any("uploads" in each.query for each in bucket.proxy.taken())
    assert bucket.get("x") == b"old"


def test_a_shard_that_is_not_in_place_gets_no_manifest(bucket):
    def cut_the_staged_shard(request):
        if request.kind == "COPY":
            (staged,) = [name for name in bucket.sizes("out") if name.endswith(".shard")]
            bucket.put(f"out/{staged}", b"short")

    bucket.proxy.fault = cut_the_staged_shard
    with pytest.raises(fm.FeedmillError, match="does not hold .*part-00000.* as written"):
        fm.read(NEW).write(bucket / "out")
    bucket.proxy.fault = lambda request: None
    assert "_manifest.json" not in bucket.sizes("out")
    fm.read(NEW).write(bucket / "out")
    assert fm.read(bucket / "out").to_arrow().equals(NEW)


def test_loose_files_go_to_a_store_too(bucket):
    (uri,) = to_tfrecords(numbered(5).select(["id"]), bucket / "out")
    assert [bucket / f"out/{name}" for name in bucket.sizes("out")] == [uri]
    assert fm.read(uri).to_arrow()["id"].to_pylist() == list(range(5))
