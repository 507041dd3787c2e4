"""Random runs through real Loaders, which change all that may change at every resume.

`FEEDMILL_RUNS=0:5000 pytest tests/loader/test_any_change.py` runs more of them.
"""

import os
from functools import partial
from random import Random

import numpy as np
import pytest

import feedmill as fm
from tests.loader import corpora
from tests.loader.corpora import APART, Passes

pytestmark = pytest.mark.filterwarnings("ignore:a window", "ignore:counting the")

SEEDS = range(*map(int, os.environ.get("FEEDMILL_RUNS", "0:200").split(":")))
GROUPS = [SEEDS[start : start + 50] for start in range(0, len(SEEDS), 50)]
PAD = 99 * APART

LENGTHS = {
    "web": [Random(row).randint(1, 14) for row in range(90)],
    "fewer rows than lanes": [3, 2],
    "one token": [1],
    "empty documents": [0, 0, 5, 0, 0, 0, 0, 9, 1, 0, 4, 0, 0],
    "longer than a window": [2, 4, 300, 1, 3, 2, 5, 1, 1, 2, 3, 1],
}
NAMES = list(LENGTHS)
STARTS = {
    number * APART + int(start)
    for number, lengths in enumerate(LENGTHS.values())
    for start in np.cumsum([0, *lengths])
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("sources"), {}
    for number, (name, lengths) in enumerate(LENGTHS.items()):
        table = corpora.documents(lengths, number * APART)
        path = corpora.stored(folder / f"{number}.parquet", table, len(lengths) // 6 + 1)
        found[name] = fm.read(path)
    return found


def loaders_of(source, random, state, **options):
    world = random.randint(1, 4)
    make = partial(fm.Loader, source, random.randint(1, 4), framework="numpy", workers=1, **options)
    loaders = [make(rank=rank, world_size=world) for rank in range(world)]
    for pieces in (each for loader in loaders for each in loader._sources.pieces.values()):
        # So that some pieces stay open from window to window, as large ones do.
        pieces.reader_bytes = random.choice([0, 60, pieces.reader_bytes])
    for loader in loaders if state else ():
        loader.load_state_dict(corpora.as_json(state))
    return loaders


def ordering(random):
    window = random.choice([None, 1, 3, 20])
    return {"shuffle": random.random() < 0.7, "seed": random.randrange(99), "window": window}


def weights_for(names, random):
    weights = {name: random.choice([0, 1e-6, 0.3, 1, 1, 7]) for name in names}
    return weights if any(weights.values()) else weights | {names[0]: 1}


def run_a_mix(sources, seed):
    random = Random(seed)
    is_stream, lanes, how = seed % 3 > 0, random.randint(1, 6), ordering(random)
    passes, state, taken = Passes(lanes), None, 0
    for _ in range(random.randint(2, 4)):
        names = random.sample(NAMES, random.randint(1, len(NAMES)))
        schedule = {random.randrange(20): weights_for(names, random) for _ in range(2)}
        mix = fm.mix({n: sources[n] for n in names}, weights_for(names, random), schedule=schedule)
        own = {"sequence_length": random.randint(1, 12)} if is_stream else {"columns": "id"}
        count = random.randint(0, 8)
        steps = taken + count + random.randint(not taken + count, 2)
        loaders = loaders_of(mix, random, state, steps=steps, lanes=lanes, **how, **own)
        found = corpora.steps_of(loaders, count)
        assert len(found) == count
        for number, step in enumerate(found, taken):
            rows = corpora.rows_in_order(step, passes.place, "input_ids" if is_stream else "id")
            weights = ([mix.weights] + [w for at, w in mix.schedule.items() if at <= number])[-1]
            assert all(weights[NAMES[np.ravel(row)[0] // APART]] for row in rows)
            passes.add(rows)
            for batch in step if is_stream else ():
                corpora.check_parts(corpora.parts_of(batch), STARTS)
        state, taken = loaders[0].state_dict(), taken + count
        for name, stats in loaders[-1].mix_stats().items():
            assert stats["tokens" if is_stream else "rows"] == passes.count(NAMES.index(name))
    for number, lengths in enumerate(LENGTHS.values()):
        passes.check(number, sum(lengths) if is_stream else len(lengths))


def run_an_epoch(sources, seed):
    random = Random(seed)
    name, how = random.choice(NAMES), ordering(random) | {"lanes": random.randint(1, 6)}
    tokens, state = [], None
    while not state or not state["epoch"]:
        length = random.choice([1, 2, 5, 16, 40])
        loaders = loaders_of(
            sources[name], random, state, sequence_length=length, pad_id=PAD, **how
        )
        for step in corpora.steps_of(loaders, random.randint(1, 12)):
            for batch in step:
                corpora.check_parts(parts := corpora.parts_of(batch, PAD), STARTS)
                tokens += [token for part in parts for token in part]
        state = loaders[0].state_dict()
    assert sorted(tokens) == [NAMES.index(name) * APART + t for t in range(sum(LENGTHS[name]))]


@pytest.mark.parametrize("seeds", GROUPS, ids=str)
@pytest.mark.parametrize("run", [run_a_mix, run_an_epoch])
def test_no_change_at_a_resume_loses_or_repeats_a_row_or_a_token(sources, run, seeds):
    for seed in seeds:
        try:
            run(sources, seed)
        except Exception as error:
            error.add_note(f"FEEDMILL_RUNS={seed}:{seed + 1}")
            raise
