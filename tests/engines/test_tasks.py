from itertools import accumulate, repeat

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from feedmill.engines import tasks
from feedmill.formats.contract import Rows
from feedmill.writing.cutting import Limit, cut

piece_rows = st.lists(st.integers(0, 300), max_size=12)


@given(piece_rows, st.integers(1, 40))
def test_shards_by_count_take_every_row_once_and_differ_by_at_most_one(pieces, shards):
    starts = [0, *accumulate(pieces)]
    taken, quotas = [], []
    for number, task in enumerate(tasks.by_count(pieces, shards)):
        rows = [row for i in task.pieces for row in range(starts[i], starts[i + 1])]
        taken += rows[task.skip : task.skip + sum(task.quotas)]
        quotas += task.quotas
        assert task.number == number
    assert taken == list(range(sum(pieces)))
    assert len(quotas) == shards
    assert quotas == sorted(quotas, reverse=True)
    assert quotas[0] - quotas[-1] <= 1


@given(piece_rows, st.integers(1, 40))
def test_little_is_decoded_twice_however_large_a_piece_is(pieces, shards):
    assert sum(task.skip for task in tasks.by_count(pieces, shards)) <= sum(pieces) / 16


@given(st.lists(st.integers(0, 2**30), max_size=30), st.integers(1, 2**29))
def test_tasks_by_size_take_every_piece_once(sizes, shard_size):
    planned = tasks.by_size(sizes, shard_size)
    assert [piece for task in planned for piece in task.pieces] == list(range(len(sizes)))


def cut_sizes(sizes, batch, limits, block_bytes):
    """Shards, as lists of blocks, as lists of their rows' sizes."""
    whole = Rows(pa.py_buffer(b""), np.array([0, *accumulate(sizes)]))
    stream = (whole.slice(i, min(i + batch, len(sizes))) for i in range(0, len(sizes), batch))
    shards, blocks = [], []
    for block in cut(stream, limits, block_bytes):
        blocks.append([int(size) for part in block.parts for size in np.diff(part.offsets)])
        if block.ends_shard:
            shards.append(blocks)
            blocks = []
    assert blocks == []
    return shards


@given(
    st.lists(st.integers(1, 50), max_size=60),
    st.integers(1, 20),
    st.integers(-5, 200),
    st.integers(1, 90),
)
def test_cuts_fill_shards_to_the_cap_wherever_batches_end(sizes, batch, cap, block_bytes):
    shards = cut_sizes(sizes, batch, repeat(Limit(bytes=cap)), block_bytes)
    assert shards == cut_sizes(sizes, 1000, repeat(Limit(bytes=cap)), block_bytes)
    flat = [[size for block in shard for size in block] for shard in shards]
    assert [size for shard in flat for size in shard] == sizes
    for shard, following in zip(flat, [*flat[1:], None], strict=False):
        assert sum(shard) <= cap or len(shard) == 1
        assert following is None or sum(shard) + following[0] > cap
