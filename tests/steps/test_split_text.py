import csv
import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.conftest import SHARED_DATA

TEXTS = ["a|b", "", None, "|", "a||é|", "c"]
PARTS = [["a", "b"], [], None, ["", ""], ["a", "", "é", ""], ["c"]]


def split(array, separator="|"):
    dataset = fm.read(pa.table({"x": array})).split_text("x", separator)
    table = dataset.to_arrow()
    table.validate(full=True)
    return table["x"].to_pylist()


@given(
    st.lists(st.none() | st.text("ab|.*\\é ", max_size=8), min_size=1),
    st.text("a|.*\\é ", min_size=1, max_size=2),
    st.integers(0, 3),
)
def test_parts_are_pythons_and_the_separator_is_never_a_regex(texts, separator, skip):
    expected = [text and text.split(separator) for text in texts[skip:]]
    found = split(pa.array(texts, pa.string())[skip:], separator)
    assert found == [[] if each == "" else each for each in expected]


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
def test_every_layout_of_text_gives_the_same_parts(kind):
    assert split(pa.array(["x", *TEXTS], kind)[1:]) == PARTS


def test_bytes_stay_bytes_and_nulls_stay_null():
    assert split(pa.array([b"\xff|a", None], pa.binary(3))) == [[b"\xff", b"a"], None]
    assert split(pa.nulls(2)) == [None, None]


def test_lists_are_split_by_element():
    assert split(pa.array([["x"], TEXTS, None, []])[1:]) == [PARTS, None, []]


def test_a_pattern_splits_each_column_and_the_others_keep_their_meanings():
    table = pa.table({"id": [5, 6, 7], "t1": ["a b", "c", "d"], "t2": ["", "e", "f g"]})
    dataset = fm.read(table).hash("id", buckets=9).split_text("t?", " ")
    assert dataset.vocab_sizes == {"id": 9}
    kept = dataset.filter(pc.list_value_length(pc.field("t2")) > 0)
    assert kept.count() == 2
    assert kept.head(1).select(["t1", "t2"]).to_pylist() == [{"t1": ["c"], "t2": ["e"]}]
    (batch,) = fm.Loader(kept.vocab("t2"), 2, shuffle=False, framework="numpy")
    assert batch["t2"].values.tolist() == [1, 2, 3]
    step = pickle.loads(pickle.dumps(dataset._plan.steps[-1]))
    assert step.apply(table.to_batches()[0], ["t1"])["t1"][0].as_py() == ["a", "b"]


@pytest.mark.parametrize(
    ("col", "separator", "message"),
    [
        ("text", "", 'separator must be a string such as "|", not ""'),
        ("text", None, "separator must be a string"),
        ([], "|", "needs a column"),
        ("n", "|", r'"n" is int64, and only text can be split.\n.*cast\({"n": "string"}\)'),
    ],
)
def test_a_wrong_call_fails_at_once(col, separator, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table({"n": [1], "text": ["a"]})).split_text(col, separator)


def test_movielens_genres_are_those_that_python_finds():
    if not (path := SHARED_DATA / "movielens/ml-latest-small/movies.csv").exists():
        pytest.skip("needs MovieLens")
    with path.open(encoding="utf-8", newline="") as file:
        expected = [row["genres"].split("|") for row in csv.DictReader(file)]
    assert fm.read(path).split_text("genres", "|").to_arrow()["genres"].to_pylist() == expected
