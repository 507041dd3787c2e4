import sys

import numpy as np
import pytest

from feedmill.tensors.slabs import allocate, allocate_whole

MEGABYTE = 1 << 20


def test_blocks_that_are_kept_are_never_written_over():
    random, kept = np.random.default_rng(0), {}
    for number in range(250):
        block = np.frombuffer(allocate(int(random.integers(1, 5 * MEGABYTE))), np.uint8)
        block[:] = number
        if number % 10 == 0:
            kept[number] = block[1:]
    assert all((block == number).all() for number, block in kept.items())


@pytest.mark.skipif(sys.platform != "linux", reason="slabs are for Linux alone")
def test_memory_is_reused_once_its_blocks_have_gone():
    def addresses():
        blocks = [allocate(MEGABYTE) for _ in range(80)]
        return {block.address for block in blocks}

    assert len(addresses() & addresses()) >= 64


@pytest.mark.skipif(sys.platform != "linux", reason="slabs are for Linux alone")
def test_a_large_batch_is_reused_only_once_it_has_gone():
    kept = np.frombuffer(allocate_whole(20 * MEGABYTE), np.uint8)[5:]
    other = allocate_whole(19 * MEGABYTE).address
    assert other != kept.ctypes.data - 5
    assert (allocate_whole(17 * MEGABYTE + 1).address, len(kept)) == (other, 20 * MEGABYTE - 5)
