import json
import pickle
from collections import Counter
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.rebuilding import rebuilt
from tests.steps.test_vocab import saved
from tests.tables import contents, write_parquet

RATINGS = Path(__file__).parents[3] / "shared/data/movielens/ml-latest-small/ratings.csv"
VIEWS = pa.table({"item": [7, 8, None], "history": [[9, 9, 8], None, [9, None]], "user": [*"aba"]})
IDS = {"item": [3, 2, 0], "history": [[1, 1, 2], None, [1, 0]], "user": [*"aba"]}


def files_of(folder):
    listed = json.loads((folder / "_manifest.json").read_text())["vocabularies"]
    return {column: file["name"] for column, file in listed.items()}


def rows_of(dataset):
    return dataset.to_arrow().to_pydict()


@pytest.fixture
def train(tmp_path):
    fm.read(VIEWS).vocab("item", "history", shared=True).vocab("user").write(tmp_path / "train")
    return tmp_path / "train"


@pytest.mark.parametrize(
    ("scalar", "scalars", "item", "items"),
    [
        (pa.int8(), [-128, -1, 0, 5], pa.uint64(), [0, 5, 255, 2**63 - 1]),
        (pa.uint64(), [1, 2**63, 2**64 - 1], pa.int64(), [0, 1, 2**63 - 1]),
        (pa.uint8(), [0, 255], pa.int32(), [-1, 255]),
        (pa.string(), ["", "a", "é"], pa.large_binary(), [b"", b"\xff", "é".encode()]),
        (pa.dictionary(pa.int8(), pa.string()), ["a", "b"], pa.string(), ["b", "c"]),
        (pa.null(), [None], pa.int16(), [1, 2]),
    ],
    ids=str,
)
@given(data=st.data(), min_count=st.integers(1, 3), max_size=st.none() | st.integers(1, 4))
def test_ids_go_by_the_count_over_all_columns(
    scalar, scalars, item, items, data, min_count, max_size
):
    lists = st.lists(st.sampled_from([None, *items]), max_size=3)
    rows = data.draw(st.lists(st.tuples(st.sampled_from([None, *scalars]), lists), max_size=12))
    one, many = [row[0] for row in rows], [row[1] for row in rows]
    table = pa.table({"one": pa.array(one, scalar), "many": pa.array(many, pa.list_(item))})

    def key(value):
        return value.encode() if isinstance(value, str) else value

    counts = Counter(key(v) for v in sum(many, one) if v is not None)
    ranked = sorted((v for v in counts if counts[v] >= min_count), key=lambda v: (-counts[v], v))
    ids = {value: rank for rank, value in enumerate(ranked[:max_size], 1)}
    dataset = fm.read(table).vocab("*", shared=True, min_count=min_count, max_size=max_size)
    assert rows_of(dataset) == {
        "one": [ids.get(key(value), 0) for value in one],
        "many": [[ids.get(key(value), 0) for value in each] for each in many],
    }
    assert dataset.vocab_sizes == dict.fromkeys(["one", "many"], len(ids) + 1)


@pytest.mark.skipif(not RATINGS.exists(), reason="needs MovieLens")
def test_every_movie_has_one_id_as_an_item_and_in_a_history(tmp_path):
    ratings = pl.read_csv(RATINGS).sort("userId", "timestamp")
    before = [pl.col("movieId").shift(back).over("userId") for back in (1, 2, 3)]
    frame = ratings.select(item="movieId", history=pl.concat_list(before).list.drop_nulls())
    source = write_parquet(tmp_path / "in.parquet", frame.to_arrow(), 10_000)
    dataset = fm.read(source).vocab("*", shared=True)
    for workers in (1, 5):
        dataset.write(tmp_path / f"{workers}", workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "5")
    counts = Counter(frame["item"]) + Counter(
        m for each in frame["history"].to_list() for m in each
    )
    ranked = sorted(counts, key=lambda movie: (-counts[movie], movie))
    ids = {movie: rank for rank, movie in enumerate(ranked, 1)}
    assert rows_of(fm.read(tmp_path / "1")) == {
        "item": [ids[movie] for movie in frame["item"]],
        "history": [[ids[movie] for movie in each] for each in frame["history"].to_list()],
    }
    assert saved(tmp_path / "1", "history")["count"] == [counts[movie] for movie in ranked]


def test_the_columns_have_one_table_one_meaning_and_one_file(train):
    dataset = fm.read(VIEWS).vocab("item", "history", shared=True)
    for each in (dataset, rebuilt(dataset)):
        step = pickle.loads(pickle.dumps(each._plan.prepare().steps[-1]))
        assert step.fitted["item"] is step.fitted["history"]
        assert rows_of(each) == IDS
    files, meanings = files_of(train), fm.read(train)._plan.meanings()
    assert files["item"] == files["history"] != files["user"]
    assert len(list(train.glob("_vocab/*"))) == 2
    assert meanings["item"] == meanings["history"]
    assert saved(train, "history") == {"value": [9, 8, 7], "id": [1, 2, 3], "count": [3, 2, 1]}


@pytest.mark.parametrize(
    "apply",
    [
        lambda data, train: data.vocab("history", "item", using=train),
        lambda data, train: data.vocab("item", "history", using=train, shared=True),
        lambda data, train: data.vocab("history", using=train).vocab("item", using=train),
        lambda data, train: data.vocab("item", "history", extend=train),
    ],
)
def test_a_saved_vocabulary_stays_shared(train, tmp_path, apply):
    apply(fm.read(VIEWS), train).write(tmp_path / "val")
    assert rows_of(fm.read(tmp_path / "val")) == IDS
    files = files_of(tmp_path / "val")
    assert files["item"] == files["history"]
    assert len(list(tmp_path.glob("val/_vocab/*"))) == 1


def test_a_new_column_can_join_a_saved_vocabulary(train):
    table = pa.table({"item": [7], "candidates": [[8, 9]]})
    dataset = fm.read(table).vocab("*", using=train, shared=True)
    assert rows_of(dataset) == {"item": [3], "candidates": [[2, 1]]}


def test_a_later_vocabulary_that_takes_one_of_the_names_leaves_the_shared_file(tmp_path):
    first = fm.read(VIEWS).vocab("item", "history", shared=True).rename({"item": "movie"})
    first.rename({"user": "item"}).vocab("item").write(tmp_path / "out")
    files = files_of(tmp_path / "out")
    assert files["movie"] == files["history"] != files["item"]


def test_commands_take_a_shared_file_and_report_its_damage_once(train, feedmill):
    assert feedmill("verify", train)[0] == feedmill("head", train)[0] == 0
    assert "no tokens to decode" in feedmill("head", train, "--decode")[2]
    file = train / files_of(train)["item"]
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    status, out, error = feedmill("verify", train)
    assert (status, (out + error).count(file.name)) == (1, 1)


def test_limits_go_by_column_and_others_get_the_default():
    table = pa.table({name: [*"aaabbc"] for name in ("C1", "C2", "C3", "user")})
    dataset = fm.read(table).vocab("*", min_count={"C*": 2, "C1": 3}, max_size={"C3": 1})
    assert dataset.vocab_sizes == {"C1": 2, "C2": 3, "C3": 2, "user": 4}
    assert rows_of(rebuilt(dataset))["C2"] == [1, 1, 1, 2, 2, 0]


def test_a_call_with_no_new_argument_keeps_its_record():
    record = {"step": "vocab", "columns": ["item"], "min_count": 1, "max_size": None}
    assert fm.read(VIEWS).vocab("item")._plan.records == [record]


def test_strings_and_integers_are_shared_once_they_are_cast():
    data = fm.read(pa.table({"history": [[7, 8]], "item": ["8"]}))
    with pytest.raises(fm.FeedmillError, match=r'"item" is string.*\n.*"history": "list<string>"'):
        data.vocab("*", shared=True)
    cast = data.cast({"history": "list<string>"}).vocab("*", shared=True)
    assert rows_of(cast) == {"history": [[2, 1]], "item": [1]}


def test_integers_with_the_same_bits_are_not_taken_for_one_value():
    data = fm.read(pa.table({"a": [-1], "b": pa.array([2**64 - 1], pa.uint64())}))
    with pytest.raises(fm.FeedmillError, match=r'"a".*"b" would hold both negative.*\nCast to str'):
        data.vocab("*", shared=True).to_arrow()
    assert rows_of(data.cast({"*": "string"}).vocab("*", shared=True)) == {"a": [1], "b": [2]}


def test_ids_are_shared_only_if_they_mean_the_same():
    def sizes(buckets):
        hashed = fm.read(VIEWS).hash("item", "history", buckets=buckets)
        return hashed.vocab("item", "history", shared=True).vocab_sizes

    assert sizes(10**6) == {"item": 4, "history": 4}
    with pytest.raises(fm.FeedmillError, match="ids of different vocabularies, hashes"):
        sizes({"item": 10, "history": 20})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda train: {"shared": "yes"}, "shared must be True or False"),
        (lambda train: {"min_count": {"user": 2}}, 'names "user", which is not among'),
        (lambda train: {"min_count": {"item": None}}, "min_count must be a whole number"),
        (lambda train: {"max_size": {"iten": 2}}, 'no column "iten"'),
        (lambda train: {"max_size": {"item": 2}, "shared": True}, "max_size differ"),
        (lambda train: {"min_count": {"item": 2}, "extend": train}, "max_size differ"),
        (lambda train: {"max_size": {"item": 2}, "using": train}, "Leave them out"),
    ],
)
def test_wrong_usage_fails_at_once(train, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(VIEWS).vocab("item", "history", **options(train))


@pytest.mark.parametrize("option", ["using", "extend"])
def test_saved_vocabularies_that_are_separate_are_never_joined(train, option):
    with pytest.raises(fm.FeedmillError, match="has separate vocabularies"):
        fm.read(VIEWS).vocab(shared=True, **{option: train})
