import traceback
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import feedmill as fm

pytestmark = pytest.mark.filterwarnings("ignore:a window of", "ignore:This DataLoader will create")

TABLE = pa.table({"id": range(43)})


def draw(batch, rng):
    return rng.integers(2**62)


load = partial(fm.Loader, TABLE, 4, transform=draw, shuffle=True, framework="numpy")


def test_draws_are_the_same_for_any_workers_and_after_a_resume():
    expected = list(load(workers=1))
    assert list(load(workers=4)) == expected
    assert list(DataLoader(load().to_iterable(), batch_size=None, num_workers=2)) == expected
    assert list(map(load().batch_at, range(11))) == expected
    for steps in range(1, 11):
        running, resumed = load(), load(seed=9)
        list(islice(running, steps))
        resumed.load_state_dict(running.state_dict())
        assert list(resumed) == expected[steps:]


def test_draws_differ_by_seed_epoch_step_and_rank():
    loaders = [load(seed=seed, rank=rank, world_size=2) for seed in (0, 1) for rank in (0, 1)]
    draws = [each for loader in loaders * 2 for each in loader]
    assert len(set(draws)) == len(draws) == 48


class Module(torch.nn.Module):
    def forward(self, batch, rng):
        return rng


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda batch, rng: rng, np.random.Generator),
        (lambda batch, rng, /: rng, np.random.Generator),
        (lambda batch, scale=2, *, rng: rng, np.random.Generator),
        (partial(lambda scale, batch, rng: rng, 2), np.random.Generator),
        (Module(), np.random.Generator),
        (lambda batch, rng="own": rng, str),
        (partial(lambda batch, rng: rng, rng="own"), str),
        (lambda rng: rng, dict),
        (dict, dict),
    ],
)
def test_only_a_required_parameter_named_rng_gets_one(transform, expected):
    assert isinstance(load(transform=transform).batch_at(0), expected)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_error_keeps_its_type_and_names_the_step_and_the_files(files, shuffle):
    def fail(batch):
        if 57 in batch["id"]:
            raise KeyError("mine")

    folder = files(*[10] * 8)
    make = partial(fm.Loader, folder, 4, shuffle=shuffle, framework="numpy")
    loader, plain = make(transform=fail), make()
    loader.set_epoch(3)
    with pytest.raises(KeyError, match="mine") as raised:
        list(loader)
    [step] = (step for step in range(20) if 57 in plain.batch_at(step, epoch=3)["id"])
    shown = "".join(traceback.format_exception_only(raised.value))
    assert f"step {step} of epoch 3" in shown
    assert f"batch_at({step}, epoch=3)" in shown
    named = {number for number in range(8) if str(folder / f"{number}.parquet") in shown}
    assert named == set(plain.batch_at(step, epoch=3)["id"] // 10)
