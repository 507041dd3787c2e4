"""A Loader with `steps`: one run, across epochs."""

import copy
import pickle
from functools import partial
from itertools import chain, islice

import pyarrow as pa
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import feedmill as fm
from tests.loader import corpora
from tests.loader.corpora import APART, as_json, plain

pytestmark = pytest.mark.filterwarnings(
    "ignore:a window", "ignore:counting the", "ignore:This DataLoader will", "ignore:'set_vital'"
)

load = partial(fm.Loader, framework="numpy", shuffle=True)
TABLE = pa.table({"id": range(23)})
CORPORA = {f"s{n}": corpora.documents([3, 9, 1, 6] * 5, n * APART) for n in range(3)}


def resumed(loader, state):
    loader.load_state_dict(as_json(state))
    return loader


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("window", [None, 7])
def test_a_run_is_the_plain_epochs_with_no_short_batch(files, ids, shuffle, window):
    make = partial(load, files(30, 0, 11, group=8), 4, shuffle=shuffle, window=window, seed=3)
    run, epochs = make(steps=35), make()
    assert len(run) == 35
    assert set(map(len, batches := ids(run))) == {4}
    assert list(chain(*batches)) == [row for _ in range(4) for row in chain(*ids(epochs))][:140]


def test_a_batch_may_be_larger_than_the_data(ids):
    [batch] = ids(load(pa.table({"id": [5, 6]}), 7, steps=1, shuffle=False))
    assert batch == [5, 6, 5, 6, 5, 6, 5]


def test_the_state_counts_steps_whatever_their_size(ids):
    rows = list(chain(*ids(load(TABLE, 1, steps=60))))
    first = load(TABLE, 5, steps=8)
    assert list(chain(*ids(islice(first, 6)))) == rows[:30]
    longer = resumed(load(TABLE, 2, steps=11), first.state_dict())
    assert len(longer) == 11
    assert list(chain(*ids(longer))) == rows[30:40]
    assert longer.state_dict()["step"] == 11
    for steps in 11, 4:
        done = resumed(load(TABLE, 2, steps=steps), longer.state_dict())
        assert ids(done) == ids(done) == []
        assert done.state_dict() == longer.state_dict()


def test_a_pass_that_is_broken_off_goes_on_but_a_peek_counts_for_nothing(ids):
    whole, loader = ids(load(TABLE, 2, steps=9)), load(TABLE, 2, steps=9)
    assert ids(islice(loader, 1)) == whole[:1]
    assert ids(islice(loader, 3)) == whole[:3]
    loader.set_epoch(5)
    loader.sampler.set_epoch(6)
    loader = resumed(load(TABLE, 2, steps=9), loader.state_dict())
    loader.set_epoch(0)
    assert ids(islice(loader, 1)) == whole[3:4]
    assert ids(copy.copy(loader)) == ids(pickle.loads(pickle.dumps(loader))) == whole[3:]
    assert ids(loader) == whole[3:]


def test_a_peek_at_the_last_step_does_not_end_the_run(ids):
    list(islice(first := load(TABLE, 2, steps=5, shuffle=False), 4))
    assert ids(islice(first, 1)) == ids(first) == [[8, 9]]
    assert len(ids(first)) == 5


def test_a_finished_run_starts_again_and_warns_if_it_is_shuffled(ids):
    list(islice(first := load(TABLE, 2, steps=9), 4))
    for loader in first, resumed(load(TABLE, 2, steps=9), first.state_dict()):
        rest = ids(loader)
        with pytest.warns(fm.FeedmillWarning, match="run starts again"):
            assert ids(loader)[4:] == rest
    loader = load(TABLE, 2, steps=9, shuffle=False)
    assert ids(loader) == ids(loader) == ids(loader)


def test_a_run_keeps_its_lanes_when_the_world_grows_under_it(ids, monkeypatch):
    loader = load(TABLE, 2, steps=6)
    seen = ids(islice(loader, 2))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    rows = list(chain(*ids(load(TABLE, 1, steps=20, world_size=1))))
    assert list(chain(*seen, *ids(loader))) == rows[:4] + rows[4::2]


def test_batch_at_and_a_transforms_draws_survive_a_resume():
    def noisy(batch, rng):
        if 22 in batch["id"]:
            raise KeyError("bad")
        return batch | {"noise": rng.random(1)}

    make = partial(load, TABLE, 2, steps=30, shuffle=False)
    whole = list(map(plain, islice(loader := make(transform=noisy), 5)))
    again = resumed(make(transform=noisy), loader.state_dict())
    assert [plain(again.batch_at(step)) for step in range(5)] == whole
    assert plain(next(iter(again))) == plain(loader.batch_at(5))
    with pytest.raises(KeyError) as raised:
        list(again)
    assert "batch_at(11, epoch=0)" in raised.value.__notes__[0]
    assert make().batch_at(11, epoch=0)["id"].tolist() == [22, 0]
    for step, epoch in (30, None), (0, 1):
        with pytest.raises(fm.FeedmillError, match="one run of 30 steps"):
            again.batch_at(step, epoch=epoch)


KINDS = {
    "plain": lambda: load(CORPORA["s0"], 2),
    "steps": lambda: load(CORPORA["s0"], 2, steps=5),
    "stream": lambda: load(CORPORA["s0"], 2, sequence_length=4),
    "stream with steps": lambda: load(CORPORA["s0"], 2, sequence_length=4, steps=5),
    "mix": lambda: load(fm.mix(CORPORA), 2, steps=5),
}


@pytest.mark.parametrize("saved", KINDS)
def test_a_state_is_refused_by_a_loader_that_counts_in_another_way(saved):
    state = KINDS[saved]().state_dict()
    assert state["version"] == (1 if saved == "plain" else 2)
    for name in KINDS.keys() - {saved}:
        with pytest.raises(fm.FeedmillError, match="in another way"):
            KINDS[name]().load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "Upgrade"),
        ({"shuffle": False}, "shuffle=False"),
        ({"row": 0}, "not a Loader's state"),
        ({"history": []}, "not a Loader's state"),
        ({"sources": []}, "not a Loader's state"),
        ({"step": -1}, "the state's step"),
        ({"history": [{"start": 0, "shares": [0, 0]}]}, "not a Loader's state"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    list(islice(loader := KINDS["mix"](), 2))
    with pytest.raises(fm.FeedmillError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def test_no_rows_cannot_fill_steps():
    with pytest.raises(fm.FeedmillError, match="no rows to fill the steps"):
        load(TABLE[:0], 2, steps=1)


def mixed(weights=None, length=5, sources=CORPORA):
    mix = fm.mix(sources, weights, schedule={9: dict.fromkeys(sources, 1) | {"s0": 5}})
    return fm.Loader(mix, 2, sequence_length=length, shuffle=True, steps=13, window=9)


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 100])
def test_a_dataloaders_workers_go_on_from_a_loaded_state(count):
    sources = {f"s{n}": CORPORA["s0"] for n in range(count)}
    list(islice(first := mixed(sources=sources), 4))
    make = partial(mixed, length=7, sources=sources)
    expected = list(map(plain, resumed(make(), first.state_dict())))
    batches = resumed(make(), first.state_dict()).to_iterable()
    assert list(map(plain, DataLoader(batches, batch_size=None, num_workers=2))) == expected

    running = DataLoader(make().to_iterable(), None, num_workers=2, persistent_workers=True)
    assert len(list(running)) == 13
    running.dataset.load_state_dict(first.state_dict())
    if count == 3:
        assert list(map(plain, running)) == expected
    else:
        with pytest.raises(fm.FeedmillError, match="before the DataLoader is first iterated"):
            list(running)


@pytest.mark.slow
def test_workers_never_fall_back_from_a_loaded_place_to_the_runs_start(ids):
    make = partial(fm.Loader, TABLE, 2, steps=30)
    list(islice(first := make(), 4))
    loader = resumed(make(), first.state_dict())
    batches = DataLoader(loader.to_iterable(), None, num_workers=1)
    assert ids(islice(batches, 6)) == ids(islice(batches, 6)) == ids(islice(first, 6))
    with pytest.warns(fm.FeedmillWarning, match="To resume a run, iterate the Loader itself"):
        loader.state_dict()


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_torchdata_resumes_a_mix_and_its_workers_refuse_other_weights(workers):
    def stateful(*changes):
        return StatefulDataLoader(mixed(*changes).to_iterable(), None, num_workers=workers)

    running, again = stateful(), stateful()
    before = list(map(plain, islice(running, 5)))
    again.load_state_dict(state := as_json(running.state_dict()))
    assert before + list(map(plain, again)) == list(map(plain, mixed()))
    for changes in [({"s0": 1, "s1": 2, "s2": 3},), (None, 6)] if workers else ():
        (other := stateful(*changes)).load_state_dict(state)
        with pytest.raises(fm.FeedmillError, match="workers cannot go on"):
            list(other)
