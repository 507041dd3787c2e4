import errno
import fcntl
import os
import time

import numpy as np
import pytest

from feedmill.storage import LOCAL
from feedmill.storage.sink import Sink

DATA = np.random.default_rng(0).bytes((12 << 20) + 5)


def written(path, size):
    with Sink(str(path)) as sink:
        sink.write([DATA[:7][:size], b"", memoryview(DATA)[7:size]])
        sink.sync()
    return path.read_bytes()


@pytest.mark.parametrize("size", [0, 1, 4 << 20, (4 << 20) + 1, len(DATA)])
@pytest.mark.parametrize("block_device", [False, True])
def test_every_byte_arrives(tmp_path, monkeypatch, size, block_device):
    monkeypatch.setattr(os, "major", lambda _: int(block_device))
    assert written(tmp_path / "file", size) == DATA[:size]


def test_short_writes_and_a_refusal_of_direct_ones_lose_nothing(tmp_path, monkeypatch):
    real = os.write

    def write(fd, data):
        if fcntl.fcntl(fd, fcntl.F_GETFL) & getattr(os, "O_DIRECT", 0):
            raise OSError(errno.EINVAL, "refused")
        return real(fd, data[:999_999])

    monkeypatch.setattr(os, "write", write)
    assert written(tmp_path / "file", len(DATA)) == DATA


@pytest.mark.parametrize("failing_block", [0, 2])
def test_a_failure_behind_the_scenes_reaches_the_writer(tmp_path, monkeypatch, failing_block):
    real, blocks = os.write, iter(range(9))

    def write(fd, data):
        if next(blocks) == failing_block:
            raise OSError(errno.ENOSPC, "full")
        return real(fd, data)

    monkeypatch.setattr(os, "write", write)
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


def test_blocks_wait_in_order_for_a_slow_disk(tmp_path, monkeypatch):
    real = os.write
    monkeypatch.setattr("feedmill.storage.sink._BLOCK_BYTES", 1 << 20)
    monkeypatch.setattr(os, "write", lambda fd, data: time.sleep(0.01) or real(fd, data))
    assert written(tmp_path / "file", len(DATA)) == DATA


@pytest.mark.parametrize("size", [100, (9 << 20) + 5])
def test_any_part_reads_back_as_it_was_written(tmp_path, size):
    content, path = os.urandom(size), str(tmp_path / "file")
    with LOCAL.create(path) as file:
        file.write([content])
    for offset, length in [(0, size), (1, 0), (7, size // 2), (size - 9, 9), (size - 9, 5000)]:
        assert LOCAL.read(path, offset, length).to_pybytes() == content[offset : offset + length]
