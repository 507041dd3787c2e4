"""The commit protocol, against real processes that are killed, stopped or run out of room."""

import resource
import signal
import subprocess
import sys
import time

import pytest

import feedmill as fm
from tests.tables import contents, numbered, write_parquet
from tests.writing.test_commit import NEW, OLD, what_a_reader_sees

# Dies at the nth call of one of the os module's functions.
DIE_AT = """
import itertools, os, signal, sys
import feedmill as fm

source, dest, function, nth = sys.argv[1:]
real, calls = getattr(os, function), itertools.count(1)

def call(*arguments, **keywords):
    if next(calls) == int(nth):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments, **keywords)

setattr(os, function, call)
fm.read(source).write(dest, shards=3, overwrite=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "nth", "seen"),
    [
        ("replace", 1, "old"),  # the trial of a rename
        ("replace", 2, "old"),  # the marker
        ("write", 2, "old"),  # inside a shard
        ("fsync", 5, "old"),  # the last shard
        ("replace", 5, "old"),  # between shards' renames
        ("replace", 7, "old"),  # the manifest
        ("unlink", 4, "new"),  # between the old shards' deletions
        ("rmdir", 1, "new"),
    ],
)
def test_a_kill_leaves_a_whole_dataset_and_the_same_call_finishes(tmp_path, function, nth, seen):
    source, dest = write_parquet(tmp_path / "in.parquet", NEW, 30), tmp_path / "out"
    fm.read(OLD).write(dest, shards=2)
    killed = subprocess.run([sys.executable, "-c", DIE_AT, source, dest, function, str(nth)])
    assert killed.returncode == -signal.SIGKILL
    assert what_a_reader_sees(dest) == seen

    for folder in (dest, tmp_path / "clean"):
        fm.read(source).write(folder, shards=3, overwrite=True)
    assert contents(dest) == contents(tmp_path / "clean")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_parquet(tmp_path_factory.mktemp("kill") / "in.parquet", numbered(300_000), 10_000)


def command(source, dest):
    options = "--to tfrecord --compression gzip --compression-level 9 --shards 30"
    return [sys.executable, "-m", "feedmill", "convert", source, dest, *options.split()]


@pytest.fixture
def paused(source, tmp_path):
    """A real conversion, stopped once it has finished some shards."""
    process = subprocess.Popen(command(source, tmp_path / "out"), stderr=subprocess.PIPE, text=True)
    while len(list(tmp_path.glob("out/_staging/*/*.done"))) < 3:
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(signal.SIGSTOP)
    yield process
    process.kill()
    process.communicate()


@pytest.mark.slow
def test_killed_write_resumes_without_redoing_finished_shards(source, paused, tmp_path, feedmill):
    arguments = command(source, tmp_path / "out")[3:]
    status, _, error = feedmill(*arguments)
    assert (status, "another write" in error) == (1, True)

    paused.kill()
    paused.wait()
    with pytest.raises(fm.FeedmillError, match="is unfinished"):
        fm.read(tmp_path / "out")
    done = [path for path in tmp_path.glob("out/_staging/*/*.done") if path.read_text()]
    shards = [next(path.parent.glob(f"{path.stem}-0-*.shard")).stat() for path in done]
    status, summary, _ = feedmill(*arguments)
    assert (status, "resuming after" in summary) == (0, True)
    published = [path.stat() for path in tmp_path.glob("out/part-*")]
    assert {(s.st_ino, s.st_mtime_ns) for s in shards} <= {
        (s.st_ino, s.st_mtime_ns) for s in published
    }
    assert fm.read(tmp_path / "out").to_arrow().equals(numbered(300_000))


@pytest.mark.slow
def test_ctrl_c_exits_with_130_and_no_traceback(paused, tmp_path):
    paused.send_signal(signal.SIGINT)
    paused.send_signal(signal.SIGCONT)
    _, error = paused.communicate(timeout=60)
    assert (paused.returncode, error.partition(":")[0]) == (130, "interrupted")
    assert what_a_reader_sees(tmp_path / "out") == "unfinished"


@pytest.mark.slow
def test_a_real_limit_on_space_is_reported_and_publishes_nothing(source, tmp_path):
    process = subprocess.run(
        command(source, tmp_path / "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, "File too large" in process.stderr) == (1, True)
    assert what_a_reader_sees(tmp_path / "out") == "unfinished"
