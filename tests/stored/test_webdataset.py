"""`webdataset/` has our own tars, and a Loader's place in another tool's. It never changes:

python -m tests.stored.test_webdataset
"""

import json
from pathlib import Path

import pyarrow as pa
import pytest

import feedmill as fm
from tests.tars import by_library, saved

FOLDER = Path(__file__).with_name("webdataset")
TABLE = pa.table(
    {
        "jpg": [{"bytes": b"\xff\xd8", "path": "a.jpg"}, None, {"bytes": b"", "path": None}],
        "cls": pa.array([1, 2, None], pa.int8()),
        "Score": [0.1, None, 3.0],
        "boxes.json": [[{"x": 1.5}], [], None],
    }
)


def loader(folder):
    """Its tar has several pieces, and is made afresh, as it takes 25 MB."""
    samples = ([(f"{n}.cls", b"%d" % n), (f"{n}.jpg", bytes(n**3))] for n in range(100))
    saved(folder / "a.tar", [each for sample in samples for each in sample])
    return fm.Loader(folder, 10, columns=["cls"], shuffle=True, window=20, framework="numpy")


def test_stored_tars_open_with_their_types_and_checksums(feedmill):
    assert fm.read(FOLDER / "own").to_arrow().equals(TABLE)
    assert feedmill("verify", FOLDER / "own")[0] == 0


def test_the_library_opens_them():
    found = by_library(*sorted((FOLDER / "own").glob("part-*")))
    assert [each.get("jpg") for each in found] == [b"\xff\xd8", None, b""]


@pytest.mark.filterwarnings("ignore:a window of")
def test_a_saved_place_in_other_tools_tars_goes_on_with_the_same_rows(tmp_path):
    place = json.loads((FOLDER / "place.json").read_text())
    (resumed := loader(tmp_path)).load_state_dict(place["state"])
    assert [batch["cls"].tolist() for batch in resumed] == place["rest"]


if __name__ == "__main__":
    import tempfile

    fm.read(TABLE).write(FOLDER / "own", format="webdataset", compression="gzip", shards=2)
    with tempfile.TemporaryDirectory() as scratch:
        next(batches := iter(stopped := loader(Path(scratch))))
        place = {"state": stopped.state_dict(), "rest": [b["cls"].tolist() for b in batches]}
    (FOLDER / "place.json").write_text(json.dumps(place))
