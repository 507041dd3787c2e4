"""Two real FUSE mounts of one folder, as two machines see it: locks and caches are not shared."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest

import feedmill as fm
from feedmill.storage import lease
from tests.storage.test_shared_disks import write_with_pause
from tests.writing.test_commit import NEW, OLD


@pytest.fixture
def mounts(tmp_path):
    if not shutil.which("bindfs") or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs bindfs, and leave to use FUSE")
    shared, *points = folders = [tmp_path / name for name in ("shared", "one", "two")]
    for folder in folders:
        folder.mkdir()
    with ExitStack() as stack:
        for point in points:
            cached = "attr_timeout=600,entry_timeout=600"
            command = ["bindfs", "-f", "--no-allow-other", "-o", cached, shared, point]
            server = stack.enter_context(subprocess.Popen(command))
            stack.callback(server.terminate)
            while not os.path.ismount(point):
                if server.poll() is not None:
                    pytest.skip("needs leave to mount")
                time.sleep(0.01)
        yield points


def test_a_writer_on_another_mount_is_refused(mounts, monkeypatch):
    def try_too():
        # From now on, so that a first look does not find the heartbeat just beginning.
        while len(os.listdir(one / "_lock.claims")) < 2:
            time.sleep(0.01)
        with pytest.raises(fm.FeedmillError, match="another write to .* is running"):
            fm.read(OLD).write(two)

    one, two = mounts
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    write_with_pause(one, try_too)
    assert fm.read(two).to_arrow().equals(NEW)


def test_a_writer_learns_that_it_was_taken_over_from_another_mount(mounts, monkeypatch):
    one, two = mounts
    monkeypatch.setattr(lease, "BEAT_SECONDS", 1000)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)
    with pytest.raises(fm.FeedmillError, match="another write took .* over"):
        write_with_pause(one, lambda: fm.read(OLD).write(two))
    assert fm.read(two).to_arrow().equals(OLD)
