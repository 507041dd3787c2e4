"""`classes/` has a manifest's classes and a Loader's state of a folder. Made once, by:

python -m tests.stored.test_classes
"""

import json
import tempfile
from pathlib import Path

import feedmill as fm

FOLDER = Path(__file__).with_name("classes")


def files(top):
    for number in range(600):
        (folder := top / ("cat", "dog", "ému")[number % 3]).mkdir(exist_ok=True)
        (folder / str(number)).write_bytes(b"x" * (number % 7))
    return fm.read(top, format="files")


def loader(rows):
    return fm.Loader(rows, 4, shuffle=True, window=60, framework="numpy")


def test_the_classes_are_known_again_and_a_state_goes_on(ram_path):
    stored, fresh = fm.read(FOLDER / "labels"), files(ram_path)
    assert (stored.classes, stored.vocab_sizes) == ({"label": ["cat", "dog", "ému"]}, {"label": 3})
    assert stored._plan.meanings() == fresh._plan.meanings()
    saved = json.loads((FOLDER / "loader.json").read_text())
    (resumed := loader(fresh)).load_state_dict(saved["state"])
    assert next(iter(resumed))["path"] == saved["next"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (rows := files(Path(scratch))).select("label").write(FOLDER / "labels")
        next(batches := iter(first := loader(rows)))
        saved = {"state": first.state_dict(), "next": next(batches)["path"]}
        (FOLDER / "loader.json").write_text(json.dumps(saved) + "\n")
