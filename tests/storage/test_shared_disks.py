"""Writes on file systems that lack a lock, a folder's sync or a rename.

The calls fail here as they do there. test_mounts.py has real mounts.
"""

import errno
import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem

import feedmill as fm
from feedmill.recipes.tfrecords import to_tfrecords
from feedmill.storage import LOCAL, lease, locate
from tests.damage import failing
from tests.tables import contents, write_parquet
from tests.writing.test_commit import NEW, OLD, what_a_reader_sees

FLOCKS = {
    "shared": fcntl.flock,
    "none": failing(errno.ENOSYS),
    "this machine's alone": lambda *_: None,
}


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)


@pytest.fixture
def as_store(tmp_path):
    """`tmp_path`, as the store that it would be a mount of."""
    filesystem = DirFileSystem(str(tmp_path), fsspec.filesystem("file"))
    assert not locate("out", filesystem)[0].is_local
    return filesystem


def write_with_pause(dest, meanwhile):
    def pause(batch):
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(meanwhile).result()
        return batch

    fm.read(NEW).map(pause, schema=NEW.schema).write(dest)


# The last is the kernel's own ENOTSUPP, which some drivers let out.
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EINVAL, 524])
def test_a_write_needs_no_flock(tmp_path, monkeypatch, number):
    fm.read(NEW).write(tmp_path / "plain", shards=2)
    monkeypatch.setattr(fcntl, "flock", failing(number))
    fm.read(NEW).write(tmp_path / "out", shards=2)
    assert contents(tmp_path / "out") == contents(tmp_path / "plain")
    assert len(os.listdir(tmp_path / "out")) == 3


@pytest.mark.parametrize("second", FLOCKS)
@pytest.mark.parametrize("first", FLOCKS)
def test_a_second_writer_is_refused_however_each_has_mounted_the_folder(
    tmp_path, monkeypatch, first, second
):
    def try_too():
        monkeypatch.setattr(fcntl, "flock", FLOCKS[second])
        monkeypatch.setattr(lease, "_machine", lambda: "elsewhere")
        with pytest.raises(fm.FeedmillError, match="another write to .* is running"):
            fm.read(OLD).write(tmp_path, overwrite=True)
        locks.append((tmp_path / "_lock").exists())

    locks = []
    monkeypatch.setattr(fcntl, "flock", FLOCKS[first])
    write_with_pause(tmp_path, try_too)
    assert (locks, what_a_reader_sees(tmp_path)) == ([True], "new")


def test_where_flock_works_a_stalled_writer_is_never_taken_over(tmp_path, monkeypatch):
    def try_too():
        with pytest.raises(fm.FeedmillError, match="another write to .* is running"):
            fm.read(OLD).write(tmp_path)

    monkeypatch.setattr(lease, "BEAT_SECONDS", 1000)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)
    write_with_pause(tmp_path, try_too)
    assert what_a_reader_sees(tmp_path) == "new"


def test_with_no_flock_a_stalled_writer_that_is_taken_over_changes_nothing(tmp_path, monkeypatch):
    def take_over():
        fm.read(OLD).write(tmp_path)
        left.update(contents(tmp_path))

    left = {}
    monkeypatch.setattr(fcntl, "flock", FLOCKS["none"])
    monkeypatch.setattr(lease, "BEAT_SECONDS", 1000)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)
    with pytest.raises(fm.FeedmillError, match="another write took .* over"):
        write_with_pause(tmp_path, take_over)
    assert (contents(tmp_path), what_a_reader_sees(tmp_path)) == (left, "old")


@pytest.mark.parametrize("change", ["create", "delete", "make_folder", "delete_folder", "move"])
def test_every_change_looks_for_the_claim(tmp_path, change):
    with LOCAL.lock(f"{tmp_path}/_lock") as guarded:
        shutil.rmtree(tmp_path / "_lock.claims")
        with pytest.raises(fm.FeedmillError, match="another write took"):
            getattr(guarded, change)(*[f"{tmp_path}/name"] * (1 + (change == "move")))


def test_a_folder_that_is_deleted_in_mid_write_is_not_blamed_on_another_writer(tmp_path):
    with pytest.raises(fm.FeedmillError, match="No such file or directory"):
        write_with_pause(tmp_path / "out", lambda: shutil.rmtree(tmp_path / "out"))


def test_with_no_flock_never_two_of_those_that_start_together_hold_the_lock(ram_path, monkeypatch):
    def compete(_):
        all_are_here.wait(60)
        try:
            with LOCAL.lock(f"{ram_path}/_lock"):
                all_are_here.wait(60)
                return 1
        except BlockingIOError:
            all_are_here.wait(60)
            return 0

    monkeypatch.setattr(fcntl, "flock", FLOCKS["none"])
    all_are_here = threading.Barrier(4)
    with ThreadPoolExecutor(4) as threads:
        assert {sum(threads.map(compete, range(4))) for _ in range(5)} - {0} == {1}


KILLED = """
import errno, fcntl, os, signal, sys
import feedmill as fm
from feedmill.writing.commit import Destination

def flock(*_):
    raise OSError(errno.ENOLCK, "")

fcntl.flock = flock
Destination.publish = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
fm.read(sys.argv[1]).write(sys.argv[2], shards=3)
"""


@pytest.mark.parametrize("elsewhere", [False, True])
def test_with_no_flock_a_killed_write_resumes(tmp_path, monkeypatch, elsewhere):
    source, dest = write_parquet(tmp_path / "in.parquet", NEW, 30), tmp_path / "out"
    killed = subprocess.run([sys.executable, "-c", KILLED, source, dest])
    assert killed.returncode == -signal.SIGKILL
    staged = {path.stat().st_mtime_ns for path in dest.glob("_staging/*/*.shard")}
    monkeypatch.setattr(fcntl, "flock", FLOCKS["none"])
    # On its own machine, nothing is waited for.
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.1 if elsewhere else 1000)
    if elsewhere:
        monkeypatch.setattr(lease, "_machine", lambda: "elsewhere")
    fm.read(source).write(dest, shards=3)
    assert {path.stat().st_mtime_ns for path in dest.glob("part-*")} == staged
    assert (what_a_reader_sees(dest), len(os.listdir(dest))) == ("new", 4)


@pytest.mark.skipif(sys.platform != "linux", reason="only /proc shows that a process is a zombie")
def test_a_killed_write_that_its_parent_has_not_waited_for_counts_as_dead(tmp_path):
    source, dest = write_parquet(tmp_path / "in.parquet", NEW, 30), tmp_path / "out"
    with subprocess.Popen([sys.executable, "-c", KILLED, source, dest]) as killed:
        os.waitid(os.P_PID, killed.pid, os.WEXITED | os.WNOWAIT)
        names = os.listdir(dest / "_lock.claims")
        assert {lease._has_surely_ended(name) for name in names} == {True}
    assert not lease._has_surely_ended(f"{lease._machine()}-{os.getppid()}-0badf00d")


@pytest.mark.parametrize("store_first", [False, True])
def test_writes_to_a_store_and_to_its_mount_notice_each_other(tmp_path, as_store, store_first):
    def pause(batch):
        with pytest.raises(fm.FeedmillError, match="another write to .* is running"):
            fm.read(OLD).write(**ways[not store_first])
        return batch

    ways = {"dest": tmp_path / "out"}, {"dest": "out", "filesystem": as_store}
    fm.read(NEW).map(pause, schema=NEW.schema).write(**ways[store_first])
    assert what_a_reader_sees(tmp_path / "out") == "new"


def test_a_write_to_a_store_notices_one_to_its_mount_that_lost_its_lock_file(tmp_path, as_store):
    def try_too():
        (tmp_path / "out/_lock").unlink()  # As a writer does that was taken over, and wakes.
        with pytest.raises(fm.FeedmillError, match="another write to .* is running"):
            fm.read(OLD).write("out", filesystem=as_store, overwrite=True)

    write_with_pause(tmp_path / "out", try_too)
    assert what_a_reader_sees(tmp_path / "out") == "new"


def test_a_write_to_a_bucket_clears_the_lock_of_a_dead_one_to_its_mount(bucket, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)
    for name in ("_lock", "_lock.claims/elsewhere-1-0badf00d"):
        bucket.put(f"out/{name}", b"")
    (shard,) = fm.read(NEW).write(bucket / "out").shards
    assert sorted(bucket.sizes("out")) == ["_manifest.json", shard.name]


def fail_syncs(monkeypatch, is_kind, number):
    def fsync(descriptor):
        if is_kind(os.fstat(descriptor).st_mode):
            failing(number)()

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF])
def test_a_write_needs_no_sync_of_folders(tmp_path, monkeypatch, number):
    fail_syncs(monkeypatch, stat.S_ISDIR, number)
    fm.read(NEW).write(tmp_path / "out")
    assert what_a_reader_sees(tmp_path / "out") == "new"
    assert fm.read(to_tfrecords(NEW, tmp_path / "loose")).count() == len(NEW)


@pytest.mark.parametrize(
    ("is_kind", "number"),
    [(stat.S_ISREG, errno.EINVAL), (stat.S_ISREG, errno.EIO), (stat.S_ISDIR, errno.EIO)],
)
def test_any_other_failed_sync_publishes_nothing(tmp_path, monkeypatch, is_kind, number):
    fm.read(OLD).write(tmp_path)
    fail_syncs(monkeypatch, is_kind, number)
    with pytest.raises(fm.FeedmillError, match=os.strerror(number)):
        fm.read(NEW).write(tmp_path, overwrite=True)
    assert what_a_reader_sees(tmp_path) == "old"


@pytest.fixture
def macos(monkeypatch):
    """Takes what F_FULLFSYNC does. Gives the list of the syncs that succeed."""

    def patch(full_sync):
        def control(descriptor, command, *rest):
            if command != 51:
                return real(descriptor, command, *rest)
            full_sync()
            return syncs.append("full")

        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", control)
        monkeypatch.setattr(os, "fsync", lambda _: syncs.append("plain"))
        return syncs

    real, syncs = fcntl.fcntl, []
    return patch


@pytest.mark.parametrize(
    ("full_sync", "kind"), [(lambda: None, "full"), (failing(errno.ENOTSUP), "plain")]
)
def test_macos_flushes_the_drive_wherever_it_can(tmp_path, macos, full_sync, kind):
    syncs = macos(full_sync)
    fm.read(NEW).write(tmp_path)
    # The shard, two markers and the manifest, and five times the folder.
    assert syncs == [kind] * 9


def test_on_macos_a_failed_flush_is_not_papered_over(tmp_path, macos):
    syncs = macos(failing(errno.EIO))
    with pytest.raises(fm.FeedmillError, match="Input/output error"):
        fm.read(NEW).write(tmp_path)
    assert not syncs


@pytest.mark.parametrize(
    "number", [errno.ENOSYS, errno.ENOTSUP, errno.EXDEV, errno.EPERM, errno.EEXIST]
)
def test_no_rename_is_found_before_any_row_is_written(tmp_path, monkeypatch, number):
    def replace(old, new):
        if number != errno.EEXIST or os.path.exists(new):
            failing(number)()
        os.rename(old, new)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(type(LOCAL), "create", lambda *_: pytest.fail("a file was begun"))
    for write in (fm.read(NEW).write, lambda dest: to_tfrecords(NEW, dest)):
        with pytest.raises(fm.FeedmillError, match="cannot rename files.*\n.*as s3://bucket"):
            write(tmp_path)
        assert not os.listdir(tmp_path)
