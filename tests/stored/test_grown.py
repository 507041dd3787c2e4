"""`grown/` has a dataset of three writes, states from before, between and after them, and the
batches that each goes on with. Running this module made it, and it never changes.
"""

import json
import shutil
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from tests.stored import samples, test_runs
from tests.stored.test_runs import last_state, load, stream, tokens

pytestmark = pytest.mark.filterwarnings("ignore:a window")

FOLDER = Path(__file__).with_name("grown")


def web(writes):
    return fm.read(FOLDER / "web", as_of=writes)


def mixed(writes, steps, *names):
    sources = {"web": web(writes), "code": test_runs.CODE}
    return stream(fm.mix({name: sources[name] for name in names}), 3, lanes=2, steps=steps)


# Each Loader goes on from the one before it, which took the steps given.
RUNS = {
    "loader": [
        (lambda: load(web(2), 3, lanes=2), 2),
        (lambda: load(web(3), 2), 1),
        (lambda: load(web(3), 4), 0),
    ],
    "stream": [(lambda: stream(web(2), 2, lanes=3), 2), (lambda: stream(web(3), 3), 0)],
    "steps": [
        (lambda: load(web(1), 5, lanes=3, steps=20), 3),
        (lambda: load(web(2), 4, steps=20), 4),
        (lambda: load(web(3), 2, steps=20), 2),
        (lambda: load(web(3), 6, steps=20), 0),
    ],
    "mix": [
        (partial(mixed, 1, 30, "web", "code"), 4),
        (partial(mixed, 2, 30, "web", "code"), 3),
        (partial(mixed, 2, 30, "code"), 2),
        (partial(mixed, 3, 30, "web", "code"), 0),
    ],
}


def rest(name, state):
    """And without steps, the next epoch."""
    (loader := RUNS[name][-1][0]()).load_state_dict(state)
    return tokens(loader) + (tokens(loader) if state.get("step") is None else [])


@pytest.mark.parametrize("name", RUNS)
def test_a_state_of_data_that_grew_is_made_and_goes_on_as_it_always_has(name):
    saved = json.loads((FOLDER / f"{name}.json").read_text())
    assert rest(name, saved["state"]) == saved["rest"]
    assert last_state(RUNS[name]) == saved["state"]


@pytest.mark.filterwarnings("ignore:.*skipped", "ignore:.*no longer balanced")
def test_a_released_state_of_version_1_outlives_an_append(tmp_path):
    folder = shutil.copytree(FOLDER.with_name("v1"), tmp_path / "v1")
    for name in "parquet", "packed", "packed":
        rows = fm.read(folder / name).to_arrow()
        fm.read(rows[len(rows) // 2 :]).write(folder / name, append=True)
    readers = samples.readers(folder)
    for name in "loader", "packed_loader":
        saved = json.loads((folder / f"{name}.json").read_text())
        readers[name].load_state_dict(saved["state"])
        assert list(map(samples.plain, readers[name])) == saved["rest"]
    assert sorted(chain(*map(samples.plain, readers["loader"]))) == sorted(
        [*range(24), *range(12, 24)]
    )


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_a_released_state_of_version_2_outlives_an_append(tmp_path):
    folder = shutil.copytree(test_runs.WEB, tmp_path / "web")
    fm.read(documents(5, 5000)).write(folder, append=True)

    def check(name, loader, steps):
        saved = json.loads((test_runs.FOLDER / f"{name}.json").read_text())
        loader.load_state_dict(saved["state"])
        served = tokens(loader)
        assert served[:steps] == saved["rest"][:steps]
        return served

    check("stream", stream(folder, 2, rank=1, world_size=2), None)
    # It has had 63 rows, so 17 are left of its second pass over 40.
    assert 5001 in chain(*check("steps", load(folder, 4, steps=30), 4))
    sources, equal = test_runs.THREE | {"web": folder}, dict.fromkeys(test_runs.THREE, 1)
    sizes = {"web": 202, "code": 43, "more": 43}
    served = check("mix", stream(fm.mix(sources, sizes, schedule={20: equal}), 3, steps=40), 1)
    assert {*range(202), *range(5000, 5026)} <= set(np.ravel(served))


def documents(rows, first):
    offsets = np.concatenate([[0], np.cumsum(np.arange(rows) * 7 % 11)]).astype(np.int32)
    ids = pa.ListArray.from_arrays(offsets, first + np.arange(offsets[-1], dtype=np.int32))
    return pa.table({"input_ids": ids})


if __name__ == "__main__":
    for write, rows in enumerate([12, 7, 9]):
        fm.read(documents(rows, 100 * write)).write(FOLDER / "web", append=True, shards=2)
    for name in RUNS:
        saved = {"state": (state := last_state(RUNS[name])), "rest": rest(name, state)}
        (FOLDER / f"{name}.json").write_text(json.dumps(saved) + "\n")
