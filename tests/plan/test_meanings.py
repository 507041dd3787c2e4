"""A column's meaning follows it through steps, writes and reads."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from tokenizers import Tokenizer, models

import feedmill as fm
from feedmill.columns import sizes
from tests.tables import write_parquet


def column(*values, name="v"):
    return fm.read(pa.table({name: values}))


def values(dataset, name="v"):
    return dataset.to_arrow()[name].to_pylist()


def through(dataset, folder, **options):
    dataset.write(folder, **options)
    return fm.read(folder)


def loader(dataset, **options):
    return fm.Loader(dataset, 2, framework="numpy", **options)


def tokenizer(folder, *words):
    folder.mkdir()
    ids = {word: number for number, word in enumerate(words)}
    Tokenizer(models.WordLevel(ids, words[0])).save(str(folder / "tokenizer.json"))
    return folder


WAYS = {
    "as it is": lambda ids, folder: ids,
    "renamed and back": lambda ids, folder: ids.rename({"v": "w"}).rename({"w": "v"}),
    "rewritten": lambda ids, folder: through(ids.shuffle(), folder, format="csv"),
    "mapped": lambda ids, folder: ids.map(lambda batch: batch),
    "cast": lambda ids, folder: ids.cast({"v": "int32"}),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_vocabulary_is_not_applied_to_its_own_ids_or_anothers(way, tmp_path):
    ids = through(column(2, 2, 1, 3).vocab("v"), tmp_path / "first")
    assert values(ids) == [1, 1, 2, 3]
    column(3, 3, 1, 2).vocab("v").write(tmp_path / "second")
    for using in ("first", "second"):
        with pytest.raises(fm.FeedmillError, match="holds a vocabulary's ids already"):
            WAYS[way](ids, tmp_path / "copy").vocab("v", using=tmp_path / using)


def test_a_vocabulary_that_was_fitted_on_ids_takes_those_ids_alone(tmp_path):
    ids = through(column(*"aaabbc").vocab("v"), tmp_path / "all")
    ids.filter(pc.field("v") > 1).vocab("v").write(tmp_path / "rare")
    later = through(column(*"cb").vocab(using=tmp_path / "all"), tmp_path / "later")
    assert values(later.vocab(using=tmp_path / "rare")) == [2, 1]
    other = through(column(*"cccbba").vocab("v"), tmp_path / "other")
    with pytest.raises(fm.FeedmillError, match="was not fitted on those ids"):
        other.vocab(using=tmp_path / "rare")


def test_ids_that_a_map_has_turned_back_into_values_may_be_looked_up(tmp_path):
    ids = through(column(20, 20, 10).vocab("v"), tmp_path / "out")
    raw = ids.map(lambda batch: pa.record_batch({"v": pc.take([0, 20, 10], batch["v"])}))
    assert raw.vocab_sizes == {}
    assert values(raw.vocab(using=tmp_path / "out")) == [1, 1, 2]


@pytest.fixture(params=["vocabularies", "tokenizers", "hashes"])
def numbered(request, tmp_path):
    """The name of a kind of ids; and of that kind, two that are alike and one that differs."""
    words = column("a", "a", "b")
    if request.param == "vocabularies":
        alike = words.vocab("v"), column("b", "a", "a", "a").vocab("v")
        return request.param, *alike, column("b", "b", "a").vocab("v")
    if request.param == "hashes":
        return request.param, *(words.hash("v", buckets=count) for count in (5, 5, 6))
    saved = [tokenizer(tmp_path / str(n), *each) for n, each in enumerate(["ab", "ab", "ba"])]
    return request.param, *(words.tokenize("v", each, into="v") for each in saved)


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("name", ["v", "renamed"])
def test_ids_of_different_meanings_in_one_column_are_warned_of(numbered, tmp_path, name, rewritten):
    kind, *datasets = numbered
    folders = [tmp_path / each for each in ("first", "alike", "other")]
    for dataset, folder in zip(datasets, folders, strict=True):
        dataset = through(dataset, folder.with_suffix(".1")) if rewritten else dataset
        dataset.rename({"v": name}).write(folder)
    assert fm.read(folders[:2]).vocab_sizes == {name: datasets[0].vocab_sizes["v"]}
    with pytest.warns(fm.FeedmillWarning, match=f'different {kind} for "{name}"') as caught:
        fm.read(folders[1:])
    assert "from the raw data" in str(caught[0].message)


def test_a_mixture_that_was_rewritten_is_unlike_either_part(tmp_path):
    for name in ("ab", "ba"):
        column(name[0], *name).vocab("v").write(tmp_path / name)
    with pytest.warns(fm.FeedmillWarning, match="different vocabularies"):
        fm.read([tmp_path / "ab", tmp_path / "ba"]).write(tmp_path / "both")
    with pytest.warns(fm.FeedmillWarning, match="different vocabularies"):
        fm.read([tmp_path / "ab", tmp_path / "both"])


def test_sizes_come_from_the_dataset_the_manifest_and_the_loader_alike(tmp_path):
    table = pa.table({"user": [*"aab"], "item": [7, 8, 9], "text": [*"aba"], "x": [1, 2, 3]})
    dataset = fm.read(table).vocab("user").hash("item", buckets=10).hash("x")
    dataset = dataset.tokenize("text", tokenizer(tmp_path / "model", *"abcd"))
    expected = {"user": 3, "item": 10, "input_ids": 4}
    assert dataset.vocab_sizes == loader(dataset).vocab_sizes == expected
    assert dataset.write(tmp_path / "out").vocab_sizes == expected
    assert fm.read(tmp_path / "out").vocab_sizes == expected
    assert loader(tmp_path / "out", columns="x", label="user").vocab_sizes == {"user": 3}
    assert dataset.pack({"input_ids": 8}).vocab_sizes == expected


@pytest.mark.parametrize("declared", [False, True])
def test_a_map_keeps_the_sizes_of_just_the_columns_that_it_leaves_alone(tmp_path, declared):
    def shift(batch):
        return pa.record_batch({"b": pc.add(batch["b"], 10), "a": batch["a"], "new": [0] * 3})

    ids = fm.read(pa.table({"a": [*"xyx"], "b": [*"xyz"], "c": [*"xxx"]})).vocab("*")
    schema = pa.schema(dict.fromkeys(["b", "a", "new"], pa.int32())) if declared else None
    mapped = ids.map(shift, schema=schema)
    assert mapped.vocab_sizes == loader(mapped).vocab_sizes == {"a": 3}
    assert mapped.write(tmp_path / "out").vocab_sizes == {"a": 3}


def test_a_map_may_hand_a_column_on_under_another_name():
    mapped = column(*"aab").vocab("v").map(lambda batch: batch.rename_columns(["w"]))
    assert mapped.vocab_sizes == {"w": 3}


@pytest.fixture
def late(tmp_path, monkeypatch):
    """A map that changes ids in rows 1,500 to 1,599 alone, and fails at row 2,500 when told to."""
    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", 100)
    table = pa.table({"row": range(3000), "v": ["a", "b"] * 1500})
    failing = []

    def change(batch):
        if failing and 2500 in batch["row"].to_pylist():
            raise ValueError("stopped")
        is_changed = pc.equal(pc.divide(batch["row"], 100), 15)
        return batch.set_column(1, "v", pc.if_else(is_changed, 99, batch["v"]))

    source = fm.read(write_parquet(tmp_path / "in.parquet", table, 100))
    return source.hash("v", buckets=5).map(change, version=1), failing


@pytest.mark.parametrize("resumed", [False, True])
def test_a_write_stores_no_size_for_ids_that_a_map_changes_late(late, tmp_path, resumed):
    dataset, failing = late
    if resumed:
        failing.append(True)
        with pytest.raises(fm.FeedmillError, match="stopped"):
            dataset.write(tmp_path / "out", shard_size=1000, format="csv", workers=1)
        failing.clear()
    assert dataset.write(tmp_path / "out", shard_size=1000, format="csv").vocab_sizes == {}


def test_a_loader_warns_if_a_size_that_it_gave_turns_out_wrong(late):
    assert len(list(fm.Loader(late[0], 1000, framework="numpy"))) == 3
    asked = fm.Loader(late[0], 1000, framework="numpy")
    assert asked.vocab_sizes == {"v": 5}
    with pytest.warns(fm.FeedmillWarning, match='changed the ids in "v" after the first rows'):
        list(asked)
    assert asked.vocab_sizes == {}


def test_a_fill_past_the_last_id_makes_the_table_longer():
    hashed = column("a", None).hash("v", buckets=5)
    sizes = [hashed.fill_null({"v": fill}).vocab_sizes for fill in (0, 5, -1)]
    assert sizes == [{"v": 5}, {"v": 6}, {}]


def test_outputs_of_one_meaning_have_the_largest_of_their_sizes(tmp_path):
    hashed = column("a", None).hash("v", buckets=5)
    for fill in (0, 5):
        hashed.fill_null({"v": fill}).write(tmp_path / str(fill))
    assert fm.read(tmp_path).vocab_sizes == {"v": 6}


@pytest.mark.filterwarnings("ignore:.*are unknown to the vocabulary")
@pytest.mark.parametrize("numbered", ["tokenizers", "hashes"], indirect=True)
def test_a_vocabulary_warns_of_other_hashes_or_tokens_than_it_counted(numbered, tmp_path):
    _, first, alike, other = numbered
    first.vocab("v").write(tmp_path / "first")
    alike.vocab(using=tmp_path / "first").write(tmp_path / "alike")
    assert fm.read([tmp_path / "first", tmp_path / "alike"]).count() == 6
    with pytest.warns(fm.FeedmillWarning, match="may hold other ids than the vocabulary"):
        other.vocab(using=tmp_path / "first").write(tmp_path / "other")
    with pytest.warns(fm.FeedmillWarning, match="different vocabularies"):
        fm.read([tmp_path / "first", tmp_path / "other"])


def test_equal_vocabularies_of_different_ids_differ(tmp_path):
    for name in ("ab", "ba"):
        ids = through(column(name[0], *name).vocab("v"), tmp_path / f"{name}.1")
        ids.vocab("v").write(tmp_path / name)
    with pytest.warns(fm.FeedmillWarning, match="different vocabularies"):
        fm.read([tmp_path / "ab", tmp_path / "ba"])


def test_tokenizers_differ_by_their_numbers_too(tmp_path):
    for last in (1, 2):
        (folder := tmp_path / f"model{last}").mkdir()
        ids = {"a": 0, "b": last, "c": 3}
        Tokenizer(models.WordLevel(ids, "a")).save(str(folder / "tokenizer.json"))
        column("b").tokenize("v", folder).write(tmp_path / f"out/{last}")
    with pytest.warns(fm.FeedmillWarning, match="different tokenizers"):
        fm.read(tmp_path / "out")


@pytest.mark.parametrize("between", ["select", "shuffle"])
def test_a_vocabulary_that_counted_changed_ids_does_not_take_the_unchanged(tmp_path, between):
    ids = through(column(*"aab").vocab("v"), tmp_path / "ids")
    shifted = ids.map(lambda batch: pa.table({"v": pc.add(batch["v"], 1)}), schema=ids.schema)
    shifted = shifted.shuffle() if between == "shuffle" else shifted.select("v")
    shifted.vocab("v").write(tmp_path / "out")
    with pytest.raises(fm.FeedmillError, match="was not fitted on those ids"):
        ids.vocab(using=tmp_path / "out")


def test_a_vocabulary_and_one_of_its_ids_apply_in_a_row(tmp_path):
    ids = through(column(*"aaabbc").vocab("v"), tmp_path / "all")
    ids.vocab("v", max_size=2).write(tmp_path / "top")
    ids.vocab("v").write(tmp_path / "all.1")
    chained = column(*"ba").vocab(using=tmp_path / "all").vocab(using=tmp_path / "top")
    assert values(through(chained, tmp_path / "out")) == [2, 1]
    assert values(column(*"aaabbc").vocab("v").vocab(using=tmp_path / "all.1")) == [
        1,
        1,
        1,
        2,
        2,
        3,
    ]


def test_ids_are_refused_as_ids_before_their_type_is(tmp_path, feedmill):
    column(*"ab").vocab("v").write(out := tmp_path / "out")
    status, _, error = feedmill("convert", out, tmp_path / "again", "--vocab-from", out)
    assert (status != 0, "holds a vocabulary's ids already" in error) == (True, True)


@pytest.mark.parametrize("declared", [False, True])
def test_ids_survive_a_trip_through_pandas(tmp_path, declared):
    ids = column("a", None).hash("v", buckets=5)
    options = {"schema": ids.schema if declared else None, "version": 1}
    mapped = ids.map(lambda batch: pa.table(batch.to_pandas()), **options)
    manifest = mapped.write(tmp_path / "out")
    assert mapped.vocab_sizes == manifest.vocab_sizes == {"v": 5}
    assert manifest == mapped.write(tmp_path / "out")


def test_a_map_is_tried_on_the_ids_of_the_whole_fit():
    def change(batch):
        return pa.table({"v": pc.if_else(pc.greater(batch["v"], 2000), 0, batch["v"])})

    assert column(*range(5000, 0, -1)).vocab("v").map(change).vocab_sizes == {}


def test_a_column_that_was_not_read_leaves_no_meaning_to_its_name(tmp_path):
    fm.read(pa.table({"path": ["_manifest.json"], "bytes": ["a"]})).vocab("bytes").write(tmp_path)
    assert fm.read(tmp_path, columns="path").read_files("path", root=tmp_path).vocab_sizes == {}


def test_a_renamed_columns_old_name_is_free(tmp_path):
    raw = fm.read(pa.table({"v": [*"aab"], "other": [*"xyz"]}))
    renamed = raw.vocab("v").rename({"v": "first", "other": "v"})
    assert renamed.vocab_sizes == {"first": 3}
    both = renamed.vocab("v")
    assert both.write(tmp_path / "out").vocab_sizes == {"first": 3, "v": 4}
    saved = json.loads((tmp_path / "out/_manifest.json").read_text())["vocabularies"]
    assert {name: file.get("fitted_as") for name, file in saved.items()} == {
        "first": "v",
        "v": None,
    }

    later = raw.rename({"v": "first", "other": "v"}).vocab(using=tmp_path / "out")
    assert later.to_arrow().equals(both.to_arrow())
    with pytest.warns(fm.FeedmillWarning, match='rename the column to "first"'):
        raw.vocab("v", using=tmp_path / "out")


def test_a_dropped_columns_vocabulary_is_still_saved_beside_a_later_one_of_its_name(tmp_path):
    raw = fm.read(pa.table({"v": [*"aab"], "other": [*"xyz"]}))
    raw.vocab("v").drop("v").rename({"other": "v"}).vocab("v").write(tmp_path / "out")
    assert values(column("b", name="v.1").vocab("v.1", using=tmp_path / "out"), "v.1") == [2]
