"""How a trainer's epochs move a Loader, and the warning where nothing does."""

import copy
from functools import partial
from itertools import islice

import pyarrow as pa
import pytest

import feedmill as fm

load = partial(fm.Loader, pa.table({"id": range(40)}), 4, shuffle=True, framework="numpy")


def place(loader):
    return loader.state_dict()["epoch"], loader.state_dict()["row"]


def test_the_sampler_moves_on_from_an_unfinished_pass_alone():
    loader = load()
    loader.sampler.set_epoch(4)
    assert place(loader) == (0, 0)
    list(loader)
    loader.sampler.set_epoch(5)
    assert place(loader) == (1, 0)
    list(islice(loader, 2))
    loader.sampler.set_epoch(6)
    assert place(loader) == (6, 0)


def test_the_sampler_never_goes_back_and_moves_on_with_a_trainer_that_lags():
    loader, epochs = load(), []
    loader.set_epoch(5)
    # A peek on one rank alone must not part it from the others.
    next(iter(loader))
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        list(islice(loader, 2))
        epochs.append(place(loader)[0])
    assert epochs == [5, 6, 7]


def test_the_sampler_never_moves_off_a_loaded_place():
    loader = load()
    loader.load_state_dict(loader.state_dict() | {"epoch": 1, "row": 8})
    iter(loader)
    for epoch in 0, 1, 2:
        loader.sampler.set_epoch(epoch)
        assert place(loader) == (1, 8)


def test_a_copy_has_a_place_of_its_own():
    loader = load()
    loader.sampler.set_epoch(0)
    other = copy.copy(loader)
    list(islice(other, 2))
    other.sampler.set_epoch(3)
    assert (place(loader), place(other)) == ((0, 0), (3, 0))


def test_a_subclass_may_have_a_sampler_of_its_own():
    class Mine(fm.Loader):
        def __init__(self):
            self.sampler = "mine"
            super().__init__(*load.args, **load.keywords)

    assert (Mine().sampler, len(list(Mine()))) == ("mine", 10)


def test_a_third_start_of_one_shuffled_epoch_is_warned_of_once():
    loader = load()
    for steps in 1, 2, 1, 1, 2:
        list(islice(loader, steps))
    with pytest.warns(fm.FeedmillWarning, match="epoch 0 has been started three times"):
        list(islice(loader, 2))
    list(islice(loader, 2))


def test_rows_in_order_and_resumed_passes_may_be_started_at_will():
    in_order, resumed = load(shuffle=False), load()
    state = resumed.state_dict() | {"row": 8}
    for _ in range(4):
        resumed.load_state_dict(state)
        assert len(list(islice(in_order, 3))) == len(list(islice(resumed, 3))) == 3
