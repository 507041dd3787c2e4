import hashlib
import json
import pickle
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from benchmarks.packing_baselines import best_fit_decreasing, dist_ratio, loads_of


@st.composite
def problems(draw, most_samples=120):
    limits = st.sampled_from([1, 2, 9, 100, 4096, 2**31 - 1])
    capacity = dict(zip("abc", draw(st.lists(limits, min_size=1, max_size=3)), strict=False))
    count = draw(st.integers(0, most_samples))
    sizes = {}
    for name, most in capacity.items():
        largest = draw(st.sampled_from([0, most // 7, most // 2, most, min(most + 3, 2**31 - 1)]))
        sizes[name] = draw(st.lists(st.integers(0, largest), min_size=count, max_size=count))
    return sizes, capacity


@given(problems(), st.integers(1, 9), st.integers(0, 3))
def test_every_sample_is_in_one_pack_that_fits_and_steps_are_whole(problem, ranks, seed):
    sizes, capacity = problem
    plan = fm.pack(sizes, capacity, ranks=ranks, seed=seed, oversize="alone")
    packs, count = list(plan), len(sizes["a"])
    assert sorted(chain(*packs)) == list(range(count))
    assert all(packs)
    assert len(packs) % ranks == 0 or len(packs) == count
    assert plan.stats["lower_bound"] <= plan.stats["packs"] == len(packs)
    for name, most in capacity.items():
        loads = loads_of(packs, sizes[name])
        assert all(load <= most or len(p) == 1 for load, p in zip(loads, packs, strict=True))
        assert plan.stats["dist_ratio"][name] == pytest.approx(dist_ratio(loads, ranks))
        filled = sum(min(load, most) for load in loads)
        assert plan.stats["fill"][name] * most * len(packs) == pytest.approx(filled)


def fewest_packs(lengths, capacity, rooms=()):
    if not lengths:
        return len(rooms)
    first, *rest = lengths
    ways = [(*rooms[:i], room - first, *rooms[i + 1 :]) for i, room in enumerate(rooms)]
    ways = [way for way in ways if min(way) >= 0] + [(*rooms, capacity - first)]
    return min(fewest_packs(rest, capacity, way) for way in ways)


@given(st.lists(st.integers(0, 12), max_size=7))
def test_the_lower_bound_is_never_over_the_true_optimum(lengths):
    bound = fm.pack({"t": lengths}, {"t": 12}).stats["lower_bound"]
    assert -(-sum(lengths) // 12) <= bound <= fewest_packs(lengths, 12)


@pytest.mark.parametrize(
    ("lengths", "bound"), [([51] * 10, 10), ([34] * 10, 5), ([70] * 4 + [31] * 6, 6), ([0, 0], 1)]
)
def test_the_lower_bound_counts_samples_too_large_to_share(lengths, bound):
    assert fm.pack({"t": lengths}, {"t": 100}).stats["lower_bound"] == bound


@pytest.mark.parametrize("count", [30, 1000, 40_000])
@pytest.mark.parametrize("shape", ["uniform", "middling", "thirds", "long-tailed", "two peaks"])
def test_one_resource_keeps_up_with_best_fit_decreasing(shape, count):
    random = np.random.default_rng(count)
    lengths = {
        "uniform": random.integers(1, 2049, count),
        "middling": random.integers(400, 1400, count),
        "thirds": random.integers(513, 1024, count),
        "long-tailed": random.lognormal(5.5, 1.2, count).clip(1, 2048).astype(int),
        "two peaks": random.choice([90, 1100], count) + random.integers(0, 50, count),
    }[shape]
    plan = fm.pack({"tokens": lengths, "tiles": 0 * lengths}, {"tokens": 2048, "tiles": 9})
    assert len(plan) <= best_fit_decreasing(lengths.tolist(), 2048) * 1.0005
    assert max(loads_of(plan, lengths)) <= 2048


def test_many_distinct_sizes_in_every_resource_still_pack_tightly():
    a, b = np.random.default_rng(0).integers(1, 40_000, (2, 20_000))
    plan = fm.pack({"a": a, "b": b}, {"a": 100_000, "b": 100_000})
    assert len(plan) <= 1.01 * plan.stats["lower_bound"]
    assert max(loads_of(plan, a) + loads_of(plan, b)) <= 100_000


def test_a_long_plan_is_scheduled_in_parts_that_lose_nothing():
    lengths = np.random.default_rng(0).integers(60, 100, 60_001)
    plan = fm.pack({"t": lengths}, {"t": 100}, ranks=3)
    assert sorted(chain(*plan)) == list(range(60_001))
    assert plan.stats["dist_ratio"]["t"] < 0.001


def test_the_plan_is_the_same_on_every_machine():
    """A change here changes stored data and saved states: add to packing.plan.VERSIONS."""
    tokens = np.arange(5000) ** 2 * 7919 % 2003 + 1
    two = fm.pack({"t": tokens, "v": tokens % 6}, {"t": 4096, "v": 9}, ranks=8, seed=3)
    one = fm.pack({"t": tokens}, {"t": 2048}, ranks=4)
    assert (
        hashlib.sha256(json.dumps([list(two), list(one)]).encode()).hexdigest()[:16]
        == "06b347d74124ecd2"
    )


def test_the_plan_rests_on_the_seed_and_not_on_how_the_sizes_are_given():
    tokens = np.random.default_rng(0).integers(1, 100, 300)
    plan = fm.pack({"t": tokens, "v": tokens % 3}, {"t": 256, "v": 6})
    forms = (list, pa.array, pd.Series, lambda x: x.astype(float), lambda x: x.astype(np.uint8))
    for form in forms:
        assert fm.pack({"v": form(tokens % 3), "t": form(tokens)}, {"v": 6, "t": 256}) == plan
    assert fm.pack({"t": tokens, "v": tokens % 3}, {"t": 256, "v": 6}, seed=1) != plan
    assert pickle.loads(pickle.dumps(plan)) == plan


def test_a_plan_reads_like_a_list_of_lists():
    plan = fm.pack({"t": [3, 3, 3]}, {"t": 3})
    assert plan[-1] == plan[np.int64(2)] == plan[1:][1]
    assert json.loads(json.dumps(plan.stats))["fill"] == {"t": 1.0}
    with pytest.raises(IndexError):
        plan[3]


def test_two_halves_share_a_pack_with_one_to_spare():
    assert [sorted(pack) for pack in fm.pack({"t": [4096, 4096]}, {"t": 8193})] == [[0, 1]]


def test_no_samples_make_no_packs():
    plan = fm.pack({"t": []}, {"t": 8}, ranks=4)
    assert (list(plan), plan.stats["lower_bound"], plan.stats["fill"]) == ([], 0, {"t": 0.0})


def test_fewer_samples_than_ranks_make_one_short_step():
    assert sorted(fm.pack({"t": [1, 1, 1]}, {"t": 8}, ranks=4)) == [[0], [1], [2]]


def test_samples_of_no_size_are_spread_over_the_packs():
    assert [len(pack) for pack in fm.pack({"t": [8, 8, 8] + [0] * 6}, {"t": 8})] == [3, 3, 3]


def test_an_oversize_sample_is_never_lost_in_silence():
    sizes, capacity = {"t": [4, 2, 3, 1]}, {"t": 3}
    with pytest.raises(fm.FeedmillError, match='index 0, "t" is 4, over the capacity of 3'):
        fm.pack(sizes, capacity)
    assert sorted(map(sorted, fm.pack(sizes, capacity, oversize="alone"))) == [[0], [1, 3], [2]]
    with pytest.warns(fm.FeedmillWarning, match="dropped 1 of 4 samples"):
        plan = fm.pack(sizes, capacity, oversize="drop")
    assert sorted(map(sorted, plan)) == [[1, 3], [2]]
    assert (plan.stats["samples"], plan.stats["dropped"]) == (4, 1)


@pytest.mark.parametrize(
    ("sizes", "found"),
    [
        ([1, -2], "-2"),
        ([1, 2.5], "2.5"),
        ([1, None], "null"),
        ([1, float("inf")], "inf"),
        ([1, 2**31], "2147483648"),
        ([1, 10**30], "1000"),
        (pa.array([1, None]), "null"),
        (pd.Series([1, None], dtype="Int64"), "null"),
        (np.ma.array([1, 2], mask=[False, True]), "null"),
    ],
)
def test_a_size_that_is_no_count_is_an_error_that_names_it(sizes, found):
    with pytest.raises(fm.FeedmillError, match=f'index 1: "t" is {found}'):
        fm.pack({"t": sizes}, {"t": 8}, oversize="drop")


@pytest.mark.parametrize(
    ("sizes", "capacity", "options", "message"),
    [
        ([1], {"t": 8}, {}, "sizes takes a dict"),
        ({"t": [1]}, 8, {}, "capacity takes a dict"),
        ({}, {}, {}, "must name 1 to"),
        ({"t": [1]}, {"u": 8}, {}, "the same keys"),
        ({"t": [1]}, {"t": 0}, {}, 'capacity of "t" must be a whole number'),
        ({"t": [1], "v": [1, 2]}, {"t": 8, "v": 8}, {}, '1 of "t" and 2 of "v"'),
        ({"t": [[1, 2], [3]]}, {"t": 8}, {}, "list of numbers"),
        ({"t": ["1"]}, {"t": 8}, {}, "list of numbers"),
        ({"t": [1]}, {"t": 8}, {"ranks": 0}, "ranks must be"),
        ({"t": [1]}, {"t": 8}, {"oversize": "split"}, "Use Dataset.pack"),
        ({"t": [1]}, {"t": 8}, {"oversize": "skip"}, "Choose from"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(sizes, capacity, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.pack(sizes, capacity, **options)
