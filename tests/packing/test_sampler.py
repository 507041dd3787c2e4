import json
import subprocess
import sys
from itertools import chain, islice

import numpy as np
import pytest

import feedmill as fm
from benchmarks.packing_baselines import pairs_met_again

SIZES = {"tokens": np.random.default_rng(0).integers(20, 90, 200)}
CAPACITY = {"tokens": 128}


def sampler(rank=0, world_size=2, **options):
    return fm.PackSampler(SIZES, CAPACITY, rank=rank, world_size=world_size, **options)


def test_the_first_epoch_deals_out_the_plan_of_pack():
    plan = fm.pack(SIZES, CAPACITY, ranks=3, seed=5)
    assert [list(sampler(rank, 3, seed=5)) for rank in range(3)] == [plan[r::3] for r in range(3)]


@pytest.mark.parametrize("world_size", [1, 4])
def test_every_epoch_is_packed_afresh_into_the_same_number_of_steps(world_size):
    # With two tight resources, the number of packs varies from draw to draw.
    a, b = np.random.default_rng(0).integers(1, 400, (2, 3000))
    ranks = [
        fm.PackSampler({"a": a, "b": b}, {"a": 900, "b": 900}, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    steps, before = len(ranks[0]), None
    for _ in range(8):
        by_rank = [list(each) for each in ranks]
        packs = list(chain(*by_rank))
        assert {*map(len, by_rank), *map(len, ranks)} == {steps}
        assert sorted(chain(*packs)) == list(range(3000))
        assert max(max(a[pack].sum(), b[pack].sum()) for pack in packs) <= 900
        assert before is None or pairs_met_again(before, packs) < 0.5
        before = packs


def test_set_epoch_picks_an_epoch_and_a_break_starts_it_afresh():
    running, picked = sampler(), sampler()
    epochs = [list(running) for _ in range(3)]
    for epoch in (2, 0, 0, 1):
        picked.set_epoch(epoch)
        assert next(iter(picked)) == epochs[epoch][0]
        assert list(picked) == epochs[epoch]


def test_neighbouring_ranks_get_the_same_packs_joined():
    alone = [list(sampler(rank, 4)) for rank in range(4)]
    for rank in range(4):
        pairs = zip(*alone[rank // 2 * 2 :][:2], strict=True)
        assert list(sampler(rank, 4, sp=2)) == [a + b for a, b in pairs]
    with pytest.raises(fm.FeedmillError, match="does not divide"):
        sampler(0, 4, sp=3)


def test_a_state_resumes_from_every_position_with_its_own_seed():
    running = sampler(seed=7)
    running.set_epoch(1)
    states, batches = [running.state_dict()], []
    for batch in running:
        batches.append(batch)
        states.append(json.loads(json.dumps(running.state_dict())))
    following = list(running)
    for done, state in enumerate(states):
        resumed = sampler(seed=0)
        resumed.load_state_dict(state)
        resumed.set_epoch(1)
        assert resumed.state_dict() == state
        assert (list(resumed), list(resumed)) == (batches[done:], following)


def test_a_state_counts_what_was_consumed_and_not_what_was_drawn_ahead():
    running, resumed = sampler(), sampler()
    batches = list(running)
    resumed.load_state_dict(running.state_dict(consumed=3))
    assert list(islice(resumed, 5)) == batches[3:8]
    assert resumed.state_dict(consumed=2)["step"] == 5
    with pytest.raises(fm.FeedmillError, match="consumed must be a whole number from 0 to 5"):
        resumed.state_dict(consumed=6)


def test_a_state_made_for_something_else_is_refused():
    state = sampler().state_dict()
    other_data = fm.PackSampler({"tokens": SIZES["tokens"][::-1]}, CAPACITY, rank=0, world_size=2)
    for target, given, message in [
        (sampler(0, 3), state, "world size of 2"),
        (other_data, state, "other sizes"),
        (sampler(), {**state, "version": 99}, "another version"),
        (sampler(), {**state, "step": 10_000}, "step must be"),
        (sampler(), {}, "not a PackSampler's state"),
    ]:
        with pytest.raises(fm.FeedmillError, match=message):
            target.load_state_dict(given)


@pytest.mark.parametrize(("drop_last", "steps"), [(False, [3, 2]), (True, [2, 2])])
def test_a_short_last_step_is_warned_of(drop_last, steps):
    for rank in range(2):
        with pytest.warns(fm.FeedmillWarning, match="too few samples"):
            short = fm.PackSampler(
                {"t": [8] * 5}, {"t": 8}, rank=rank, world_size=2, drop_last=drop_last
            )
        assert len(short) == len(list(short)) == len(list(short)) == steps[rank]


def test_it_needs_no_torch():
    code = "import sys, feedmill as fm; print(*fm.PackSampler({'t': [1]}, {'t': 1}), *sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert printed[0] == "[0]"
    assert "torch" not in printed


_RANK = """
import json, os, sys
import numpy as np, torch.distributed as dist
from torch.utils.data import DataLoader
import feedmill as fm

# So that only the process group can tell the sampler.
rank, _ = (int(os.environ.pop(name)) for name in ("RANK", "WORLD_SIZE"))
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=rank, world_size=2)
sizes = {"tokens": np.random.default_rng(0).integers(20, 90, 200)}

def train(state, last_step):
    sampler = fm.PackSampler(sizes, {"tokens": 128})
    if state:
        sampler.load_state_dict(state)
    loader = DataLoader(
        range(200), batch_sampler=sampler, num_workers=1, multiprocessing_context="fork"
    )
    for done, batch in enumerate(loader, 1):
        # A rank with a step too many or too few would wait here for ever.
        gathered = [None, None]
        dist.all_gather_object(gathered, (batch.tolist(), sampler.state_dict(consumed=done)))
        assert gathered[0][1] == gathered[1][1]
        print(json.dumps([pack for pack, _ in gathered]))
        if done == last_step:
            return json.loads(json.dumps(gathered[rank][1]))

train(train(None, last_step=7), last_step=None)
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_two_gloo_ranks_under_a_dataloader_resume_and_see_every_sample_once(forked, tmp_path):
    statuses, output = forked(_RANK, tmp_path / "store", ranks=2)
    assert statuses == {0}
    steps = [json.loads(line) for line in output.splitlines() if line.startswith("[[")]
    assert list(chain(*steps)) == list(fm.pack(SIZES, CAPACITY, ranks=2))


def test_a_loop_that_stops_at_the_last_pack_moves_on_as_lightnings_does():
    plain, stopped = sampler(), sampler()
    assert [list(islice(stopped, len(stopped))) for _ in range(3)] == [
        list(plain) for _ in range(3)
    ]


def test_a_third_start_of_one_epoch_is_warned_of_but_peeks_are_not():
    packs = sampler()
    for steps in 1, 2, 1, 1, 2:
        list(islice(packs, steps))
    with pytest.warns(fm.FeedmillWarning, match="epoch 0 has been started three times"):
        list(islice(packs, 2))
