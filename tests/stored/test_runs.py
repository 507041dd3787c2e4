"""`runs/` has two sources, states of version 2 for them, and the batches that each goes on with.

Running this module made it, and it never changes.
"""

import json
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm

pytestmark = pytest.mark.filterwarnings("ignore:a window")

FOLDER = Path(__file__).with_name("runs")
WEB, CODE, PACKS = (FOLDER / name for name in ("web", "code", "packs"))
THREE = {"web": WEB, "code": CODE, "more": CODE}
load = partial(fm.Loader, shuffle=True, seed=7, window=12, framework="numpy", rank=0, world_size=1)
stream = partial(load, sequence_length=8)

# Each Loader goes on from the one before it, which took the steps given.
RUNS = {
    "steps": [(partial(load, WEB, 7, steps=20, lanes=3), 9), (partial(load, WEB, 4, steps=30), 0)],
    "packs": [
        (partial(load, PACKS, 1, steps=20, world_size=4), 3),
        (partial(load, PACKS, 1, steps=20, rank=1, world_size=4), 0),
    ],
    "stream": [
        (partial(stream, WEB, 1, lanes=4, world_size=3), 3),
        (partial(stream, WEB, 2, sequence_length=5), 2),
        (partial(stream, WEB, 2, rank=1, world_size=2), 0),
    ],
    "mix": [
        (partial(stream, fm.mix({"web": WEB, "code": CODE}), 2, lanes=3, steps=9), 5),
        (partial(stream, fm.mix({"code": CODE}), 1, sequence_length=3, steps=9), 2),
        (partial(stream, fm.mix(THREE, {"web": 0.6, "code": 0.3, "more": 0.1}), 4, steps=12), 4),
        (partial(stream, fm.mix(THREE, schedule={20: dict.fromkeys(THREE, 1)}), 3, steps=40), 0),
    ],
}


def tokens(batches):
    found = (batch["input_ids"] for batch in batches)
    return [(ids.values if isinstance(ids, fm.Ragged) else ids).tolist() for ids in found]


def last_state(run):
    state = None
    for make, steps in run[:-1]:
        loader = make()
        if state:
            loader.load_state_dict(state)
        list(islice(loader, steps))
        state = loader.state_dict()
    return state


def rest(name, state):
    (loader := RUNS[name][-1][0]()).load_state_dict(state)
    return tokens(loader)


@pytest.mark.parametrize("name", RUNS)
def test_a_state_of_version_2_is_made_and_goes_on_as_it_always_has(name):
    saved = json.loads((FOLDER / f"{name}.json").read_text())
    assert rest(name, saved["state"]) == saved["rest"]
    assert last_state(RUNS[name]) == saved["state"]


if __name__ == "__main__":
    for path, first, rows in (WEB, 0, 40), (CODE, 1000, 9):
        offsets = np.concatenate([[0], np.cumsum(np.arange(rows) * 7 % 11)]).astype(np.int32)
        ids = pa.ListArray.from_arrays(offsets, first + np.arange(offsets[-1], dtype=np.int32))
        fm.read(pa.table({"input_ids": ids})).write(path, shards=rows // 8)
    fm.read(WEB).pack({"input_ids": 16}, ranks=4).write(PACKS, shards=2)
    for name in RUNS:
        saved = {"state": (state := last_state(RUNS[name])), "rest": rest(name, state)}
        (FOLDER / f"{name}.json").write_text(json.dumps(saved) + "\n")
