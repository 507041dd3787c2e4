"""Plans of two resources, against exact optima from HiGHS and the benchmark's lower bound."""

from itertools import chain, pairwise, product

import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import LinearConstraint, milp

import feedmill as fm
from benchmarks import packing_bound
from benchmarks.packing_baselines import loads_of, pairs_met_again
from feedmill.packing.plan import Plan
from feedmill.packing.samples import Samples


def every_pack(kinds, capacity):
    """How many of each kind, a row for each pack that fits."""
    sizes = np.stack([kinds.tiles, kinds.tokens], axis=1)
    most = (capacity // np.maximum(sizes, 1)).min(axis=1, where=sizes > 0, initial=99)
    packs = np.array(list(product(*(range(each + 1) for each in most))))
    return packs[(packs @ sizes <= capacity).all(axis=1)]


def fewest_packs(kinds, capacity):
    packs = every_pack(kinds, capacity)
    ones, covered = np.ones(len(packs)), LinearConstraint(packs.T, lb=kinds.counts)
    return round(milp(ones, constraints=covered, integrality=ones, options={"mip_rel_gap": 0}).fun)


def few_kinds(seed, samples):
    random = np.random.default_rng(seed)
    sizes = np.stack([random.integers(0, 6, 6), random.integers(20, 62, 6)])
    tiles, tokens = sizes[:, random.choice(6, samples, p=random.dirichlet([2] * 6))]
    return {"tiles": tiles, "tokens": tokens}, {"tiles": 9, "tokens": 120}


def assert_whole_and_within(packs, sizes, capacity):
    assert all(packs)
    assert sorted(chain(*packs)) == list(range(len(sizes["tiles"])))
    for name, most in capacity.items():
        loads = loads_of(packs, sizes[name])
        assert all(load <= most or len(p) == 1 for load, p in zip(loads, packs, strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_and_the_plan_are_either_side_of_the_optimum_and_near_it(seed):
    sizes, capacity = few_kinds(seed, 6000)
    kinds, plan = packing_bound.Kinds.of(*sizes.values()), fm.pack(sizes, capacity)
    fewest = fewest_packs(kinds, limits := tuple(capacity.values()))
    assert fewest - 1 <= packing_bound.lower_bound(kinds, limits, plan, knots=9) <= fewest
    assert packing_bound.lower_bound(kinds, limits, plan, knots=2) <= fewest
    assert fewest <= len(plan) <= fewest + 2
    assert_whole_and_within(list(plan), sizes, capacity)


@pytest.mark.parametrize("seed", range(12))
def test_any_prices_are_divided_by_the_dearest_of_all_packs(seed):
    sizes, capacity = few_kinds(seed, 500)
    kinds, limits = packing_bound.Kinds.of(*sizes.values()), tuple(capacity.values())
    prices = np.random.default_rng(seed).integers(-9, 100, len(kinds.counts)) << 3 * seed
    dearest = (every_pack(kinds, limits) @ prices).max()
    assert packing_bound.proven_by(prices, kinds, limits) == -(-(prices @ kinds.counts) // dearest)


@pytest.mark.parametrize(
    ("tiles", "tokens", "distinct"),
    [(1, 50, 2), (7, 7, 8), (12, 4096, 4), (40, 32_768, 13), (128, 2**31 - 1, 6)],
)
def test_patterns_lose_no_sample_overfill_no_pack_and_never_add_one(tiles, tokens, distinct):
    random = np.random.default_rng(tiles)
    some = random.choice(np.linspace(0, -(-tiles * 2 // 3), distinct).astype(int), 5000)
    shares = some / tiles * 0.8 + random.exponential(0.08, 5000) * (random.random(5000) < 0.9)
    sizes = {"tiles": some, "tokens": np.minimum(shares * tokens, 2**31 - 1).astype(int)}
    capacity = {"tiles": tiles, "tokens": tokens}
    samples = Samples.check(sizes, capacity, "alone")
    plan = Plan(samples, 1, 0)
    assert 1000 < len(plan) <= len(Plan(samples, 1, 0, version=1))
    assert_whole_and_within(list(plan), sizes, capacity)


def images(count):
    random = np.random.default_rng(0)
    tiles = random.choice([1, 3, 5], count, p=[0.1, 0.35, 0.55])
    return {"tiles": tiles, "tokens": 256 * tiles + 30 + random.exponential(90, count).astype(int)}


def test_every_epoch_of_patterns_has_the_same_steps_and_other_pairs():
    sizes, capacity = images(6000), {"tiles": 20, "tokens": 8192}
    sampler = fm.PackSampler(sizes, capacity)
    epochs = [list(sampler) for _ in range(3)]
    assert {*map(len, epochs)} == {len(sampler)}
    assert max(pairs_met_again(*pair) for pair in pairwise(epochs)) < 0.01
    assert_whole_and_within(epochs[-1], sizes, capacity)


def test_rows_are_packed_by_patterns_too():
    sizes, capacity = images(6000), {"tiles": 20, "tokens": 8192}
    packed = fm.read(pa.table(sizes)).pack(capacity)
    assert len(packed.to_arrow()) <= sizes["tiles"].sum() / 20 * 1.003
    assert packed._plan.records[0]["version"] == 2
