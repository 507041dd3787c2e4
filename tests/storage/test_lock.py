"""One writer at a time, as far as a store allows."""

import itertools
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fsspec.implementations.memory import MemoryFileSystem

import feedmill as fm
from feedmill.storage import lease, locate, retries, store
from tests.writing.test_commit import NEW, OLD


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.1)


def test_a_live_writer_on_another_machine_is_noticed(bucket, monkeypatch):
    def try_to_write_too(batch):
        monkeypatch.setattr(lease, "_machine", lambda: "elsewhere")
        with pytest.raises(fm.FeedmillError, match="another write to s3://.* is running"):
            fm.read(OLD).write(bucket / "out", overwrite=True)
        tries.append(True)
        return batch

    tries = []
    fm.read(NEW).map(try_to_write_too, schema=NEW.schema).write(bucket / "out")
    assert tries
    assert fm.read(bucket / "out").to_arrow().equals(NEW)


def test_a_dead_writer_on_another_machine_is_waited_out(bucket, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.5)
    bucket.put("out/_lock/elsewhere-1-0badf00d", b"")
    (shard,) = fm.read(NEW).write(bucket / "out").shards
    assert sorted(bucket.sizes("out")) == ["_manifest.json", shard.name]


def test_a_writer_that_lost_its_lock_publishes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 1000)

    def stall(batch):
        (ours,) = bucket.sizes("out/_lock")
        bucket.delete(f"out/_lock/{ours}")
        bucket.put("out/_lock/elsewhere-1-0badf00d", b"")
        return batch

    with pytest.raises(fm.FeedmillError, match="another write took s3://.* over"):
        fm.read(NEW).map(stall, schema=NEW.schema).write(bucket / "out")
    assert not [name for name in bucket.sizes("out") if not name.startswith(("_st", "_un", "_lo"))]
    assert list(bucket.sizes("out/_lock")) == ["elsewhere-1-0badf00d"]


def test_of_writers_that_start_together_never_two_hold_the_lock(bucket):
    storage, path = locate(bucket / "out/_lock")
    all_have_looked, has_waited = threading.Barrier(3), set()
    outcomes, all_have_tried = [], threading.Barrier(3)

    def hold_back_first_claims(request):
        if request.kind == "PUT" and len(has_waited) < 3:
            has_waited.add(request.path)
            all_have_looked.wait(60)

    def compete(_):
        try:
            with storage.lock(path):
                outcomes.append("held")
                all_have_tried.wait(60)
        except BlockingIOError:
            outcomes.append("refused")
            all_have_tried.wait(60)

    bucket.proxy.fault = hold_back_first_claims
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(compete, range(3)))
    assert outcomes.count("refused") >= 2


class Faltering(MemoryFileSystem):
    """Calls `before` ahead of each change that its one writer makes."""

    cachable = False

    def __init__(self, before):
        super().__init__()
        self.before = before

    def _open(self, path, mode="rb", **options):
        if "w" in mode:
            self.before(path)
        return super()._open(path, mode, **options)

    def mv(self, old, new):
        self.before(new)
        MemoryFileSystem().mv(old, new)

    def rm_file(self, path):
        self.before(path)
        super().rm_file(path)

    def rmdir(self, path):
        self.before(path)
        super().rmdir(path)


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0.001)
    return MemoryFileSystem()


def files_in(memory):
    return {path: memory.cat_file(path) for path in memory.find("/out")}


@pytest.mark.filterwarnings("ignore:.*starting over")
def test_a_writer_that_is_taken_over_in_any_outage_changes_nothing_more(memory, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 1000)
    monkeypatch.setattr(lease, "_has_surely_ended", lambda name: True)
    monkeypatch.setattr(store, "_REQUESTS_AT_ONCE", 1)

    def outage(path):
        is_claiming = "_lock/" in path and not memory.exists(path)
        if not is_claiming and next(calls) == failing:
            # Another writer comes and goes, and a third takes the lock.
            newer = fm.read(NEW).write
            with ThreadPoolExecutor(1) as elsewhere:
                elsewhere.submit(newer, "/out", filesystem=memory, overwrite=True).result()
            memory.pipe_file("/out/_lock/elsewhere-1-0badf00d", b"")
            left.update(files_in(memory))
            interrupted.add(path.split("/")[2].partition("-")[0])
            raise ConnectionResetError

    interrupted = set()
    for failing in itertools.count():  # noqa: B007
        memory.store.clear()
        fm.read(OLD.slice(1)).write("/out", filesystem=memory)
        calls, left = itertools.count(), {}
        try:
            stalling = Faltering(outage)
            fm.read(OLD).shuffle().write("/out", filesystem=stalling, overwrite=True, workers=1)
        except fm.FeedmillError as error:
            assert "another write took memory:///out over" in str(error)  # noqa: PT017
        if not left:
            break
        assert files_in(memory) == left
        assert fm.read("/out", filesystem=memory).to_arrow().equals(NEW)
    assert interrupted >= {"_manifest.json", "_unfinished", "_staging", "part", "_lock"}


def test_a_late_heartbeat_does_not_bring_a_lost_lock_back(memory):
    def take_over(path):
        if (lost := memory.find("/out/_lock")) and not has_beaten.is_set():
            memory.rm(lost)
            has_beaten.set()

    has_beaten = threading.Event()
    storage, _ = locate("/out", Faltering(take_over))
    with storage.lock("/out/_lock") as guarded:
        assert has_beaten.wait(60)
        while not memory.find("/out/_lock"):
            time.sleep(0.001)
        with pytest.raises(fm.FeedmillError, match="another write took"):
            guarded.put("/out/late", b"")
    assert not files_in(memory)


def test_a_worker_in_another_process_checks_the_lock_too(bucket):
    storage, path = locate(bucket / "out")
    with storage.lock(f"{path}/_lock") as guarded:
        sent = pickle.loads(pickle.dumps(guarded))
        sent.put(f"{path}/early", b"")
        bucket.delete(f"out/_lock/{min(bucket.sizes('out/_lock'))}")
        with pytest.raises(fm.FeedmillError, match="another write took"):
            sent.put(f"{path}/late", b"")
    pickle.loads(pickle.dumps(storage)).put(f"{path}/unlocked", b"")
    assert sorted(bucket.sizes("out")) == ["early", "unlocked"]
