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


def hashed():
    return fm.read(RAW).hash("item", buckets=7)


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


def test_outputs_of_either_version_that_agree_give_no_warning(tmp_path):
    assert fm.read([FOLDER / "fitted_and_hashed", FOLDER / "applied_and_hashed"]).count() == 8
    hashed().vocab(using=FOLDER / "of_hashes").write(tmp_path / "second")
    hashed().vocab(using=tmp_path / "second").write(tmp_path / "third")
    assert fm.read([FOLDER / "of_hashes", tmp_path]).count() == 12


def test_ids_whose_steps_are_lost_are_refused_by_their_size():
    with pytest.raises(fm.FeedmillError, match="holds a vocabulary's ids already"):
        fm.read(FOLDER / "merged").rename({"uid": "user"}).vocab(using=FOLDER / "fitted")


def test_where_it_cannot_be_told_what_ids_mean_a_vocabulary_is_applied_with_a_warning():
    with pytest.warns(fm.FeedmillWarning, match="may hold other ids"):
        raw_again = fm.read(FOLDER / "mapped").vocab(using=FOLDER / "fitted")
    assert raw_again.to_arrow()["user"].to_pylist() == [1, 1, 2, 3]
    with pytest.warns(fm.FeedmillWarning, match="may hold other ids"):
        fm.read(FOLDER / "other").vocab(using=FOLDER / "of_ids")


def test_a_state_that_was_saved_with_a_long_isin_goes_on():
    loader = filtered()
    loader.load_state_dict(json.loads((FOLDER / "filtered_loader.json").read_text()))
    assert [row for batch in loader for row in batch["id"].tolist()] == [*range(20, 100, 2)]


if __name__ == "__main__":
    steps(RAW).write(FOLDER / "fitted")
    steps(OTHER, using=FOLDER / "fitted").write(FOLDER / "applied")
    fm.read(FOLDER / "fitted").write(FOLDER / "rewritten")
    steps(OTHER).write(FOLDER / "other")
    for name in ("fitted", "applied"):
        fm.read(FOLDER / name).hash("uid", buckets=3).write(FOLDER / f"{name}_and_hashed")
    hashed().vocab("item").write(FOLDER / "of_hashes")
    fm.read(FOLDER / "fitted").vocab("uid").write(FOLDER / "of_ids")
    fm.read([FOLDER / "fitted", FOLDER / "applied"]).write(FOLDER / "merged")
    fm.read(RAW).vocab("user").map(lambda _: RAW, version=1).write(FOLDER / "mapped")
    next(iter(loader := filtered()))
    (FOLDER / "filtered_loader.json").write_text(json.dumps(loader.state_dict()) + "\n")
