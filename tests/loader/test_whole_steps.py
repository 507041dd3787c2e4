"""A dataset that was packed for several ranks."""

from itertools import accumulate, chain, islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from feedmill.loader.order import Order, Steps
from feedmill.loader.whole_steps import EpochOfSteps

pytestmark = pytest.mark.filterwarnings("ignore:a window of")


def load(source, batch_size=1, **options):
    return fm.Loader(source, batch_size, **{"framework": "numpy", "shuffle": True, **options})


def packs(batches):
    """For each batch, the first sample of each pack."""
    found = (batch["source_rows"] for batch in batches)
    return [rows.values[rows.offsets[:-1]].tolist() for rows in found]


def write_packs(folder, ranks):
    lengths = np.random.default_rng(0).integers(1, 30, 600)
    table = pa.table({"input_ids": [[row] * length for row, length in enumerate(lengths)]})
    fm.read(table).pack({"input_ids": 64}, ranks=ranks).write(folder, shards=7)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_packs(tmp_path_factory.mktemp("packs"), ranks=4)


@pytest.fixture(scope="module")
def written_steps(folder):
    firsts = [rows[0] for rows in fm.read(folder).to_arrow()["source_rows"].to_pylist()]
    return [tuple(firsts[start : start + 4]) for start in range(0, len(firsts), 4)]


@given(st.lists(st.integers(0, 40), max_size=20), st.integers(2, 9), st.integers(1, 90), st.data())
def test_steps_stay_whole_across_pieces_and_a_short_one_stays_last(counts, size, window, data):
    starts, total = [0, *accumulate(counts)], sum(counts)
    epoch = EpochOfSteps(counts, Order(True, 0, 1, window), 0, size)

    def rows_from(first):
        found = []
        for each in epoch.windows(0, first):
            assert all(0 <= start < stop <= counts[piece] for piece, start, stop in each.parts)
            rows = np.concatenate([starts[p] + np.arange(a, b) for p, a, b in each.parts])
            assert len(rows) == each.stop - each.start <= max(window, size)
            rows = rows if each.key is None else rows[each.permutation()]
            found += rows[max(0, first - each.start) :].tolist()
        return found

    rows, first = rows_from(0), data.draw(st.integers(0, total))
    steps = [rows[start : start + size] for start in range(0, total, size)]
    assert sorted(steps) == [list(range(at, min(at + size, total))) for at in range(0, total, size)]
    assert rows_from(first) == rows[first:]


@given(st.integers(1, 40), st.integers(1, 6), st.integers(2, 6))
def test_the_last_two_steps_share_whole_steps_of_packs(count, batch, ranks):
    steps = Steps(0, count * ranks, batch, ranks, False, ranks)
    places = [steps.places(step) for step in range(len(steps))]
    assert list(chain(*places)) == list(range(count * ranks))
    assert all(len(each) % ranks == 0 and 0 < len(each) <= batch * ranks for each in places)


@pytest.mark.parametrize("window", [None, 30])
def test_rank_r_gets_pack_r_of_each_shuffled_step(folder, written_steps, window):
    loaders = [load(folder, rank=rank, world_size=4, window=window) for rank in range(4)]
    epochs = [list(zip(*(chain(*packs(each)) for each in loaders), strict=True)) for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(written_steps)
    assert written_steps != epochs[0] != epochs[1]


def test_fewer_ranks_with_larger_batches_run_the_same_steps(folder, written_steps):
    ranks = [packs(load(folder, 2, rank=rank, world_size=2)) for rank in range(2)]
    steps = [(a, b, c, d) for (a, c), (b, d) in zip(*ranks, strict=True)]
    assert sorted(steps) == sorted(written_steps)


def test_unshuffled_steps_come_as_they_were_written(folder, written_steps):
    found = packs(load(folder, shuffle=False, rank=3, world_size=4))
    assert found == [[step[3]] for step in written_steps]


def test_resuming_from_any_step_gives_the_same_packs(folder):
    options = {"rank": 1, "world_size": 4, "window": 30}
    loader = load(folder, **options)
    whole = packs(load(folder, **options))
    for taken in 1, 7, len(whole) - 1:
        packs(islice(loader, taken))
        again = load(folder, **options)
        again.load_state_dict(loader.state_dict())
        assert packs(again) == whole[taken:]


def test_lanes_that_would_part_a_step_are_refused(folder):
    with pytest.raises(fm.FeedmillError, match="packed for 4 ranks"):
        load(folder, lanes=4)


def test_packs_for_one_rank_have_a_lane_for_each_rank(tmp_path):
    assert load(write_packs(tmp_path, 1), 4, rank=0, world_size=2).state_dict()["lanes"] == 2


@pytest.mark.slow
def test_dist_ratios_of_what_32_ranks_are_given_stay_as_low_as_the_plans(shared_data, tmp_path):
    sizes = fm.read(shared_data / "lengths" / "omnibal_internvl_4sets.parquet")
    capacity = {"token_num": 4096, "vit_num": 10}
    sizes.select(*capacity).pack(capacity, ranks=32).write(tmp_path, shards=9)

    def dist_ratio(loads):
        most = loads.max(axis=1)
        return np.mean((most - loads.mean(axis=1)) / np.maximum(most, 1))

    written = fm.read(tmp_path).to_arrow()
    loaders = [load(tmp_path, rank=rank, world_size=32, window=9000) for rank in range(32)]
    batches = list(map(list, loaders))
    assert sum(len(batch["source_rows"].values) for batch in chain(*batches)) == sizes.count()
    for name in capacity:
        planned = np.reshape([sum(pack) for pack in written[name].to_pylist()], (-1, 32))
        given = np.array([[batch[name].values.sum() for batch in rank] for rank in batches]).T
        assert given.tolist() != planned.tolist()
        assert dist_ratio(given) == pytest.approx(dist_ratio(planned))
        assert dist_ratio(given) < 0.005
