"""`unstated_meanings/` has manifests with no `meanings`, and the state of a filtered Loader.

The version before that key made it by running this module, and it never changes.
"""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm

FOLDER = Path(__file__).with_name("unstated_meanings")
RAW = pa.table({"user": [20, 20, 10, 30], "item": [*"abab"]})
OTHER = pa.table({"user": [10, 10, 20, 30], "item": [*"abab"]})


def steps(table, **options):
    return fm.read(table).vocab("user", **options).hash("item", buckets=7).rename({"user": "uid"})


def filtered():
    rows = fm.read(pa.table({"id": range(100)})).filter(pc.field("id").isin(range(0, 100, 2)))
    with pytest.warns(fm.FeedmillWarning, match="counting the rows"):
        return fm.Loader(rows, 10, framework="numpy")


@pytest.mark.parametrize("name", ["fitted", "applied", "rewritten"])
def test_sizes_and_meanings_are_told_from_the_steps(name):
    stored = fm.read(FOLDER / name)
    assert stored.vocab_sizes == {"uid": 4, "item": 7}
    with pytest.raises(fm.FeedmillError, match="holds a vocabulary's ids already"):
        stored.rename({"uid": "user"}).vocab(using=FOLDER / "fitted")


def test_old_and_new_outputs_are_read_together_and_warn_only_if_their_ids_differ(tmp_path):
    steps(OTHER, using=FOLDER / "fitted").write(tmp_path / "applied")
    fm.read(FOLDER / "applied").write(tmp_path / "rewritten")
    old = [FOLDER / name for name in ("fitted", "applied", "rewritten")]
    assert fm.read([*old, tmp_path / "applied", tmp_path / "rewritten"]).count() == 20
    steps(OTHER).write(tmp_path / "other")
    for other in (FOLDER / "other", tmp_path / "other"):
        with pytest.warns(fm.FeedmillWarning, match='different vocabularies for "uid"'):
            fm.read([FOLDER / "fitted", other])


def test_a_state_that_was_saved_with_a_long_isin_goes_on():
    loader = filtered()
    loader.load_state_dict(json.loads((FOLDER / "filtered_loader.json").read_text()))
    assert [row for batch in loader for row in batch["id"].tolist()] == [*range(20, 100, 2)]


if __name__ == "__main__":
    steps(RAW).write(FOLDER / "fitted")
    steps(OTHER, using=FOLDER / "fitted").write(FOLDER / "applied")
    fm.read(FOLDER / "fitted").write(FOLDER / "rewritten")
    steps(OTHER).write(FOLDER / "other")
    next(iter(loader := filtered()))
    (FOLDER / "filtered_loader.json").write_text(json.dumps(loader.state_dict()) + "\n")
