import json
import shutil
import tempfile
import warnings
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedmill as fm
from tests.rebuilding import rebuilt
from tests.steps.test_vocab import VALUES, saved
from tests.steps.test_vocab_shared import RATINGS, VIEWS, files_of, rows_of
from tests.tables import write_parquet


def day(values, kind=None):
    return fm.read(pa.table({"v": pa.array(list(values), kind)}))


def extended(old, values, min_count=1, max_size=None):
    """`old` and the result give each value's count, in id order."""
    counts = Counter(value for value in values if value is not None)
    new = [value for value in counts if value not in old and counts[value] >= min_count]
    new.sort(key=lambda value: (-counts[value], value))
    room = None if max_size is None else max(0, max_size - len(old))
    return {value: old.get(value, 0) + counts[value] for value in [*old, *new[:room]]}


def sizes_if_same(*folders):
    """None if reading them together warns."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sizes = fm.read(list(folders)).vocab_sizes
    assert all("have different" in str(each.message) for each in caught)
    return None if caught else sizes


@pytest.fixture
def first(tmp_path):
    day("baa").vocab("v").write(tmp_path / "1")
    return tmp_path / "1"


@pytest.mark.parametrize("kind", VALUES, ids=str)
@settings(max_examples=20)
@given(data=st.data(), min_count=st.integers(1, 3), max_size=st.none() | st.integers(1, 6))
def test_old_ids_stay_and_new_values_follow_by_count(kind, data, min_count, max_size):
    old, new = (data.draw(st.lists(st.none() | VALUES[kind], max_size=n)) for n in (6, 25))
    counts = extended(extended({}, old), new, min_count, max_size)
    ids = {value: rank for rank, value in enumerate(counts, 1)}
    with tempfile.TemporaryDirectory() as folder:
        day(old, kind).vocab("v").write(folder)
        dataset = day(new, kind).vocab(extend=folder, min_count=min_count, max_size=max_size)
    assert rows_of(dataset) == {"v": [ids.get(value, 0) for value in new]}
    table = dataset._plan.fitted().steps[-1].fitted["v"].to_pydict()
    assert table == {"value": [*ids], "id": [*ids.values()], "count": [*counts.values()]}


@pytest.mark.skipif(not RATINGS.exists(), reason="needs MovieLens")
def test_no_movie_changes_its_id_as_the_years_are_added(tmp_path):
    ratings = pyarrow.csv.read_csv(RATINGS).sort_by("timestamp").select(["userId", "movieId"])
    counts, base = {}, None
    for number, start in enumerate(range(0, len(ratings), 25_000)):
        rows, dest = ratings.slice(start, 25_000), tmp_path / "out" / f"{number}"
        source = write_parquet(tmp_path / f"{number}.parquet", rows, 3_000)
        fm.read(source).vocab("*Id", extend=base).write(dest)
        counts, base = extended(counts, rows["movieId"].to_pylist()), dest
    stored, whole = saved(base, "movieId"), fm.read(tmp_path / "out")
    assert (stored["value"], stored["count"]) == ([*counts], [*counts.values()])
    decoded = pc.take(stored["value"], pc.subtract(whole.to_arrow()["movieId"], 1))
    assert decoded.equals(ratings["movieId"])
    assert whole.vocab_sizes == {"userId": 611, "movieId": len(counts) + 1}


@pytest.mark.parametrize(
    ("old", "old_type", "new", "new_type", "values"),
    [
        (["a"], pa.string(), [b"\xff", b"a"], pa.binary(), [b"a", b"\xff"]),
        ([5], pa.int8(), [2**64 - 1, 5], pa.uint64(), [5, 2**64 - 1]),
        ([5], pa.uint64(), [-1, 5], pa.int8(), [5, -1]),
        ([None], pa.null(), [4, 3], pa.int8(), [3, 4]),
        ([4], pa.int8(), [None], pa.null(), [4]),
    ],
)
def test_the_new_rows_may_have_another_type(tmp_path, old, old_type, new, new_type, values):
    day(old, old_type).vocab("v").write(tmp_path / "1")
    day(new, new_type).vocab(extend=tmp_path / "1").write(tmp_path / "2")
    assert saved(tmp_path / "2", "v")["value"] == values
    assert sizes_if_same(tmp_path / "1", tmp_path / "2") == {"v": len(values) + 1}


def test_a_negative_value_is_not_taken_for_a_large_one(tmp_path):
    day([2**64 - 1], pa.uint64()).vocab("v").write(tmp_path / "1")
    with pytest.raises(fm.FeedmillError, match='"v" would hold both negative'):
        day([-1]).vocab(extend=tmp_path / "1").to_arrow()


def test_a_folder_can_be_extended_in_place(first, feedmill):
    for values in ("cb", "d"):
        day(values).vocab(extend=first).write(first, overwrite=True)
    assert saved(first, "v") == {"value": [*"abcd"], "id": [1, 2, 3, 4], "count": [2, 2, 1, 1]}
    assert len(list(first.glob("_vocab/*"))) == 1
    assert feedmill("verify", first)[0] == 0


def test_a_changed_base_is_another_write(first, tmp_path):
    for _ in range(2):
        day("c").vocab(extend=first).write(tmp_path / "2")
    day("abb").vocab("v").write(first, overwrite=True)
    with pytest.raises(fm.FeedmillError, match="another dataset"):
        day("c").vocab(extend=first).write(tmp_path / "2")


def test_a_rebuilt_step_needs_no_base_and_still_extends_it(first, tmp_path):
    dataset = day("cb").vocab(extend=first)
    shutil.move(first, tmp_path / "moved")
    rebuilt(dataset).write(tmp_path / "2")
    assert rows_of(fm.read(tmp_path / "2")) == {"v": [3, 2]}
    assert sizes_if_same(tmp_path / "moved", tmp_path / "2") == {"v": 4}


def test_a_fit_from_other_rows_counts_unknown_values(first):
    step = day("c").vocab(extend=first)._plan.fitted().steps[-1]
    served = fm.Dataset(day("cz")._plan.then(replace(step, fitted_in="pre")))
    with pytest.warns(fm.FeedmillWarning, match="50% of the values .* vocabulary in pre"):
        assert rows_of(served) == {"v": [3, 0]}


@pytest.mark.parametrize("shared", [False, True])
def test_columns_that_shared_a_vocabulary_grow_it_together(tmp_path, shared):
    fm.read(VIEWS).vocab("item", "history", shared=True).write(tmp_path / "1")
    later = fm.read(pa.table({"item": [5, 6], "history": [[6, 7], [4]]}))
    later.vocab(extend=tmp_path / "1", shared=shared).write(tmp_path / "2")
    assert rows_of(fm.read(tmp_path / "2")) == {"item": [6, 4], "history": [[4, 3], [5]]}
    assert len(set(files_of(tmp_path / "2").values())) == 1
    assert sizes_if_same(tmp_path / "1", tmp_path / "2") == {"item": 7, "history": 7}
    with pytest.raises(fm.FeedmillError, match=r'"item" shares its vocabulary .* with "history"'):
        later.vocab("item", extend=tmp_path / "1", shared=shared)
    alone = later.drop("history").vocab("item", extend=tmp_path / "1", shared=shared)
    assert rows_of(alone) == {"item": [4, 5]}


def test_a_vocabulary_means_the_same_as_any_that_it_grew_from(first, tmp_path):
    for number, values in enumerate(["c", "a", "de", "f"], 2):
        day(values).vocab(extend=tmp_path / f"{number - 1}").write(tmp_path / f"{number}")
    day("a").vocab(using=tmp_path / "4").write(tmp_path / "val")
    day("g").vocab(extend=tmp_path / "val").write(tmp_path / "fork")
    fm.read([tmp_path / "2", tmp_path / "4"]).write(tmp_path / "joined")

    def sizes(*names):
        return sizes_if_same(*(tmp_path / name for name in names))

    assert sizes(*"15") == sizes(*"51") == sizes(*"31425") == sizes("joined", "5") == {"v": 7}
    assert sizes("1", "val") == sizes("1", "joined") == sizes("joined", "3") == {"v": 6}
    assert sizes(*"23") == {"v": 4}
    assert sizes("1", "joined", "fork") == {"v": 7}
    assert sizes("5", "fork") is sizes("1", "4", "5", "fork") is None


def test_two_extensions_of_one_base_differ_also_once_rewritten(first, tmp_path):
    for values in ("c", "d", "cc"):
        day(values).vocab(extend=first).write(tmp_path / values)
    assert sizes_if_same(first, tmp_path / "c", tmp_path / "cc") == {"v": 4}
    assert sizes_if_same(first, tmp_path / "c", tmp_path / "d") is None
    fm.read([first, tmp_path / "c"]).write(tmp_path / "joined")
    assert sizes_if_same(tmp_path / "joined", tmp_path / "d") is None
    with pytest.warns(fm.FeedmillWarning, match="different vocabularies"):
        fm.read([tmp_path / "c", tmp_path / "d"]).write(tmp_path / "mixed")
    assert sizes_if_same(first, tmp_path / "mixed") is None


def test_a_base_whose_manifest_states_no_meanings_is_known_again(first, tmp_path):
    manifest = json.loads((first / "_manifest.json").read_text())
    del manifest["meanings"]
    (first / "_manifest.json").write_text(json.dumps(manifest))
    day("a").vocab(extend=first).write(tmp_path / "2")
    day("c").vocab(extend=tmp_path / "2").write(tmp_path / "3")
    assert sizes_if_same(first, tmp_path / "3") == {"v": 4}


def test_an_extension_adds_nine_bytes_to_a_meaning(first):
    def size_after(value):
        day(value).vocab(extend=first).write(first, overwrite=True)
        return len(json.dumps(json.loads((first / "_manifest.json").read_text())["meanings"]))

    start = size_after("c")
    assert [size_after(value) - start for value in "dae"] == [9, 9, 18]


def test_a_vocabulary_of_hashes_is_extended_by_the_same_hashes_only(tmp_path):
    day("ab").hash("v", buckets=999).vocab("v").write(tmp_path / "1")
    day("c").hash("v", buckets=999).vocab(extend=tmp_path / "1").write(tmp_path / "2")
    assert sizes_if_same(tmp_path / "1", tmp_path / "2") == {"v": 4}
    with pytest.warns(fm.FeedmillWarning, match="may hold other ids"):
        day("c").hash("v", buckets=998).vocab(extend=tmp_path / "2").write(tmp_path / "3")
    assert sizes_if_same(tmp_path / "1", tmp_path / "3") is None


def test_a_vocabulary_of_ids_follows_the_one_that_made_them(first, tmp_path):
    def again(ids, **options):
        return fm.read(tmp_path / ids).rename({"v": "w"}).vocab("w", **options)

    for value in "cd":
        day(value).vocab(extend=first).write(tmp_path / value)
    again("1").write(tmp_path / "w1")
    again("c", extend=tmp_path / "w1").write(tmp_path / "w2")
    assert sizes_if_same(tmp_path / "w1", tmp_path / "w2") == {"w": 4}
    with pytest.raises(fm.FeedmillError, match="was not fitted on those ids"):
        again("d", extend=tmp_path / "w2")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda first: day("a").vocab(using=first, extend=first), "Leave one out"),
        (lambda first: day("a").vocab(extend=True), "extend takes the folder"),
        (lambda first: day("a").vocab(extend=first.parent), "holds no vocabularies"),
        (lambda first: day([1]).vocab(extend=first), "holds strings.\nCast it"),
        (lambda first: fm.read(first).vocab(extend=first), "holds a vocabulary's ids already"),
        (lambda first: fm.read(VIEWS).vocab("user", extend=first), 'no vocabulary for "user"'),
    ],
)
def test_wrong_usage_fails_at_once(first, call, message):
    with pytest.raises(fm.FeedmillError, match=message):
        call(first)
