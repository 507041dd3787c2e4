"""The figures of packing in docs/benchmarks.md. Plans are deterministic, so these are too."""

from itertools import chain, pairwise

import pyarrow.parquet as pq
import pytest

import feedmill as fm
from benchmarks.packing_baselines import best_fit_decreasing, dist_ratio, loads_of, pairs_met_again


def lengths(shared_data, name):
    table = pq.read_table(shared_data / "lengths" / f"{name}.parquet")
    return {"tiles": table["vit_num"].to_numpy(), "tokens": table["token_num"].to_numpy()}


@pytest.mark.parametrize(
    ("tiles", "tokens", "bound", "margin"),
    [
        (9, 4096, 39_690, 0.001),
        (10, 4096, 28_055, 0.005),
        (18, 8192, 15_521, 0.002),
        (20, 8192, 13_969, 0.001),
        (24, 4778, 16_804, 0.015),
    ],
)
def test_internvl_packs_near_the_bound_into_even_steps(shared_data, tiles, tokens, bound, margin):
    sizes = lengths(shared_data, "omnibal_internvl_4sets")
    capacity = {"tiles": tiles, "tokens": tokens}
    plan = fm.pack(sizes, capacity)
    assert plan.stats["lower_bound"] == bound
    assert len(plan) <= bound * (1 + margin)
    packs = list(fm.pack(sizes, capacity, ranks=32, seed=1))
    for name, most in capacity.items():
        loads = loads_of(packs, sizes[name])
        assert max(loads) <= most
        assert dist_ratio(loads, 32) <= 0.005
    assert pairs_met_again(list(plan), packs) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("capacity", [2048, 4096, 32_768])
def test_chats_pack_as_well_as_best_fit_and_meet_others_each_epoch(shared_data, capacity):
    tokens = lengths(shared_data, "openchat_v1")["tokens"]
    sampler = fm.PackSampler({"tokens": tokens}, {"tokens": capacity})
    assert len(sampler) <= best_fit_decreasing(tokens.tolist(), capacity) * 1.0005
    epochs = [list(sampler) for _ in range(20)]
    assert max(pairs_met_again(*pair) for pair in pairwise(epochs)) < 0.01
    for packs in epochs:
        assert sorted(chain(*packs)) == list(range(len(tokens)))
        assert max(loads_of(packs, tokens)) <= capacity
    sampler.set_epoch(7)
    assert list(sampler) == epochs[7]


def test_parting_the_pairs_of_the_epoch_before_keeps_steps_even(shared_data):
    tokens = lengths(shared_data, "openchat_v1")["tokens"]
    ranks = [
        fm.PackSampler({"tokens": tokens}, {"tokens": 2048}, rank=rank, world_size=8)
        for rank in range(8)
    ]
    first, second = (list(chain(*zip(*map(list, ranks), strict=True))) for _ in range(2))
    assert dist_ratio(loads_of(second, tokens), 8) <= 0.005
    assert pairs_met_again(first, second) < 0.01
