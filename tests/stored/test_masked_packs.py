"""`masked_packs/` has packs with padding and a mask in them, and states of Loaders on such rows.

The version that packed padding and read no masks made it by running this module, and it never
changes.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm

FOLDER = Path(__file__).with_name("masked_packs")
ROWS = [
    {
        "input_ids": [0] * (row % 3) + [100 + row, 7, 200 + row] + [0] * (row % 2),
        "attention_mask": [0] * (row % 3) + [1, 1, 1] + [0] * (row % 2),
        "completion_mask": [1] * (row % 3) + [0, 0, 1] + [1] * (row % 2),
    }
    for row in range(24)
]
COMMON = {"packed": True, "shuffle": True, "framework": "numpy"}


def packs():
    return fm.read(pa.Table.from_pylist(ROWS)).pack({"input_ids": 12})


def loaders(**options):
    return {
        "packs": fm.Loader(FOLDER / "packs", 2, **COMMON, **options),
        "rows": fm.Loader(pa.Table.from_pylist(ROWS), 2, **COMMON, **options),
    }


def rows_in(batches):
    ids = np.concatenate([batch["input_ids"][0] for batch in batches])
    return (ids[ids // 100 == 1] - 100).tolist()


def test_packs_with_padding_in_them_load_as_their_samples_do():
    (batch,) = fm.Loader(FOLDER / "packs", 99, **COMMON)
    assert sorted(order := rows_in([batch])) == list(range(24))
    assert batch["input_ids"][0].tolist() == [n for row in order for n in (100 + row, 7, 200 + row)]
    assert batch["labels"][0].tolist() == [n for row in order for n in (-100, -100, 200 + row)]
    assert batch["position_ids"][0].tolist() == [0, 1, 2] * 24


@pytest.mark.filterwarnings("ignore:a window of 7 rows")
@pytest.mark.parametrize("name", ["packs", "rows"])
def test_a_state_from_when_masks_were_not_read_goes_on_from_the_same_row(name):
    saved, loader = json.loads((FOLDER / "states.json").read_text())[name], loaders()[name]
    loader.load_state_dict(saved["state"])
    assert rows_in(loader) == saved["rest"]


def test_packs_with_padding_in_them_are_not_taken_as_up_to_date():
    # A write's id comes from its steps' records.
    (stored,), (record,) = fm.read(FOLDER / "packs")._plan.records, packs()._plan.records
    assert record == stored | {"drops_padding": True}
    assert [stored] == fm.read(pa.table({"input_ids": [[1]]})).pack({"input_ids": 12})._plan.records


if __name__ == "__main__":
    packs().write(FOLDER / "packs")
    states = {}
    for name, loader in loaders(window=7).items():  # Not the default, so the state must bring it.
        next(batches := iter(loader))
        states[name] = {"state": loader.state_dict(), "rest": rows_in(batches)}
    (FOLDER / "states.json").write_text(json.dumps(states) + "\n")
