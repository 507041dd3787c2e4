import errno
import fcntl
import os
import time
from itertools import pairwise

import numpy as np
import pytest

from feedmill.storage import LOCAL
from feedmill.storage.sink import Sink

DATA = np.random.default_rng(0).bytes((12 << 20) + 5)


@pytest.fixture(autouse=True)
def _three_blocks_of_data(monkeypatch):
    monkeypatch.setattr("feedmill.storage.sink._BLOCK_BYTES", 4 << 20)


def written(path, size):
    with Sink(str(path)) as sink:
        sink.write([DATA[:7][:size], b""])
        for start in range(7, size, 5 << 20):
            sink.write([memoryview(DATA)[start : min(size, start + (5 << 20))]])
        sink.sync()
    return path.read_bytes()


@pytest.fixture(params=["block device", "other"])
def patch_writes(request, monkeypatch):
    """Gives a function that sends every write, of one buffer or several, through another."""
    monkeypatch.setattr(os, "major", lambda _: int(request.param == "block device"))

    def patch(write):
        monkeypatch.setattr(os, "write", write)
        monkeypatch.setattr(os, "writev", lambda fd, parts: write(fd, b"".join(parts)))

    return patch


@pytest.mark.parametrize("size", [0, 1, 4 << 20, (4 << 20) + 1, len(DATA)])
@pytest.mark.parametrize("block_device", [False, True])
def test_every_byte_arrives(tmp_path, monkeypatch, size, block_device):
    monkeypatch.setattr(os, "major", lambda _: int(block_device))
    assert written(tmp_path / "file", size) == DATA[:size]


def test_more_buffers_than_one_call_takes_arrive_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "major", lambda _: 0)
    monkeypatch.setattr("feedmill.storage.sink._LEAST_KEPT_BYTES", 50)
    cuts = np.cumsum(np.random.default_rng(0).integers(0, 100, 5000)).tolist()
    with Sink(str(tmp_path / "file")) as sink:
        sink.write([DATA[start:stop] for start, stop in pairwise([0, *cuts])])
    assert (tmp_path / "file").read_bytes() == DATA[: cuts[-1]]


def test_short_writes_and_a_refusal_of_direct_ones_lose_nothing(tmp_path, patch_writes):
    real = os.write

    def write(fd, data):
        if fcntl.fcntl(fd, fcntl.F_GETFL) & getattr(os, "O_DIRECT", 0):
            raise OSError(errno.EINVAL, "refused")
        return real(fd, data[:999_999])

    patch_writes(write)
    assert written(tmp_path / "file", len(DATA)) == DATA


@pytest.mark.parametrize("failing_block", [0, 2])
def test_a_failure_behind_the_scenes_reaches_the_writer(tmp_path, patch_writes, failing_block):
    real, blocks = os.write, iter(range(9))

    def write(fd, data):
        if next(blocks) == failing_block:
            raise OSError(errno.ENOSPC, "full")
        return real(fd, data)

    patch_writes(write)
    with pytest.raises(OSError, match="full"):
        written(tmp_path / "file", len(DATA))


def test_an_early_sync_that_fails_reaches_the_writer_who_expects_one(tmp_path, monkeypatch):
    """Linux reports a failed write-back once, so the last sync would pass."""

    def fail(fd):
        raise OSError(errno.EIO, "lost")

    monkeypatch.setattr(os, "fdatasync", fail, raising=False)
    monkeypatch.setattr(os, "major", lambda _: 1)
    monkeypatch.setattr(Sink, "_set_direct", lambda sink, direct: setattr(sink, "_direct", direct))
    assert written(tmp_path / "spill", len(DATA)) == DATA

    def write_shard():
        with Sink(str(tmp_path / "shard")) as sink:
            sink.expect_sync()
            sink.write([DATA])
            sink.sync()

    with pytest.raises(OSError, match="lost"):
        write_shard()


def test_blocks_wait_in_order_for_a_slow_disk(tmp_path, monkeypatch, patch_writes):
    real = os.write
    monkeypatch.setattr("feedmill.storage.sink._BLOCK_BYTES", 1 << 20)
    patch_writes(lambda fd, data: time.sleep(0.01) or real(fd, data))
    assert written(tmp_path / "file", len(DATA)) == DATA


@pytest.mark.parametrize("size", [100, (9 << 20) + 5])
def test_any_part_reads_back_as_it_was_written(tmp_path, size):
    content, path = os.urandom(size), str(tmp_path / "file")
    with LOCAL.create(path) as file:
        file.write([content])
    for offset, length in [(0, size), (1, 0), (7, size // 2), (size - 9, 9), (size - 9, 5000)]:
        assert LOCAL.read(path, offset, length).to_pybytes() == content[offset : offset + length]
