import sys

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill import _native

MEGABYTE = 1 << 20

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="slabs are for Linux alone")


def block(size, number=0):
    batch = pa.record_batch({"byte": np.full(size, number, np.uint8)})
    return np.frombuffer(_native.pack_rows(batch, [("C", [0])], False)[0], np.uint8)


def test_blocks_that_are_kept_are_never_written_over():
    random, kept = np.random.default_rng(0), {}
    for number in range(60):
        made = block(int(random.integers(1, 5 * MEGABYTE)), number)
        if number % 7 == 0:
            kept[number] = made[1:]
    assert all((made == number).all() for number, made in kept.items())


@on_linux
def test_memory_is_reused_once_its_blocks_have_gone():
    def addresses():
        blocks = [block(MEGABYTE) for _ in range(48)]
        return {each.ctypes.data for each in blocks}

    assert len(addresses() & addresses()) >= 32


@on_linux
def test_a_large_batch_is_reused_only_once_it_has_gone():
    def whole(size):
        return np.frombuffer(_native.whole_slab(size), np.uint8)

    kept = whole(20 * MEGABYTE)[5:]
    other = whole(19 * MEGABYTE).ctypes.data
    assert other != kept.ctypes.data - 5
    assert (whole(17 * MEGABYTE + 1).ctypes.data, len(kept)) == (other, 20 * MEGABYTE - 5)


def test_a_column_that_is_kept_outlasts_the_batches_that_follow():
    rows = np.arange(400_000)
    loader = fm.Loader(pa.table({"a": rows, "b": -rows}), 5000, framework="numpy")
    kept = [batch["b"][1:] for step, batch in enumerate(loader) if step % 9 == 0]
    assert sum(len(batch["a"]) for batch in loader) == len(rows)
    assert np.array_equal(kept, -rows.reshape(-1, 5000)[::9, 1:])
