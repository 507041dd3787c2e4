import datetime as dt
import json
import pickle

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from feedmill import steps
from tests.conftest import SHARED_DATA
from tests.tables import every_type, write_parquet

MOVIES = pa.table({"movie": [7, 3, 5], "title": ["Seven", "Three", None]})
RATINGS = pa.table({"movie": [3, 3, None, 7, 5], "stars": [1, 2, 3, 4, 5]})
MISSES = pytest.mark.filterwarnings("ignore:.*are not in the side table")


def found(keys, side_keys):
    """The side table's row for each key."""
    side = pa.table({"key": side_keys, "row": range(len(side_keys))})
    table = fm.read(pa.table({"key": keys})).lookup(side, "key").to_arrow()
    table.validate(full=True)
    return table["row"].to_pylist()


KEYS = st.tuples(
    *(st.sampled_from([None, *each]) for each in ([-1, 0, 1], ["", "a"], [False, True]))
)


@MISSES
@given(st.lists(KEYS), st.lists(KEYS), st.integers(1, 3))
def test_rows_are_those_of_a_left_join_by_polars(keys, side_keys, width):
    schema = dict([("a", pl.Int64), ("b", pl.String), ("c", pl.Boolean)][:width])
    rows = pl.DataFrame([key[:width] for key in keys], schema, orient="row")
    side = pl.DataFrame([key[:width] for key in side_keys], schema, orient="row")
    side = side.unique(maintain_order=True).with_row_index("row")
    expected = rows.join(side, list(schema), "left", maintain_order="left")
    assert fm.read(rows).lookup(side, list(schema)).to_arrow().to_pylist() == expected.to_dicts()


@MISSES
def test_a_column_of_any_type_is_added_unchanged(tmp_path):
    side = every_type().append_column("key", [[10, 11, 12]])
    dataset = fm.read(pa.table({"key": [12, 9, 10, 10, 11]})).lookup(side, "key")
    expected = every_type().take([2, None, 0, 0, 1])
    dataset.write(tmp_path / "out", format="arrow")
    assert fm.read(tmp_path / "out").drop("key").to_arrow().equals(expected)


NOON = dt.datetime(2024, 1, 2, 12, tzinfo=dt.UTC)


@MISSES
@pytest.mark.parametrize(
    ("keys", "side_keys", "rows"),
    [
        (pa.array([-1, 5], pa.int8()), pa.array([2**64 - 1, 255, 5], pa.uint64()), [None, 2]),
        (pa.array([2**64 - 1, 5], pa.uint64()), pa.array([5, -1], pa.int16()), [None, 0]),
        (pa.array(["x", "b", None, "b"]).dictionary_encode()[1:], ["a", "b"], [1, None, 1]),
        (pa.array(["é", ""], pa.large_string()), [b"", "é".encode()], [1, 0]),
        (["ab", "c"], pa.array([b"ab"], pa.binary(2)), [0, None]),
        (["b"], pa.array(["a", None, None, "b"]).dictionary_encode(), [3]),
        (pa.nulls(2), ["a"], [None, None]),
        ([1], pa.nulls(2), [None]),
        ([1], pa.array([], pa.int64()), [None]),
        (pa.array([NOON.date(), None]), pa.array([0, NOON.date()], pa.date64()), [1, None]),
        (
            pa.array([2000, 2001, None], pa.time32("ms")),
            pa.array([0, 2], pa.time32("s")),
            [1, None, None],
        ),
        (
            pa.array([2**55, -1], pa.duration("s")),
            pa.array([0, -(10**9)], pa.duration("ns")),
            [None, 1],
        ),
        (pa.array([NOON], pa.timestamp("s", "Asia/Tokyo")), pa.array([NOON]), [0]),
    ],
)
def test_keys_are_compared_by_value(keys, side_keys, rows):
    assert found(keys, side_keys) == rows


@MISSES
def test_a_list_is_looked_up_by_element():
    lists = pa.array([[3], [7, None, 9], None, [], [3, 3]])[1:]
    assert found(lists, [3, 7]) == [[1, None, None], None, [], [0, 0]]
    assert found(pa.array([[[7], None], []]), [3, 7]) == [[[1], None], []]
    assert found(pa.array([None, [7, 3]], pa.list_(pa.int8(), 2)), [3, 7]) == [None, [1, 0]]


@MISSES
def test_each_item_of_a_list_goes_with_its_rows_other_keys():
    prices = pa.table({"shop": ["a", "b", "b"], "item": [1, 1, 2], "price": [10, 20, 30]})
    carts = pa.table({"shop": ["b", "a", None], "item": [[2, 1], [1, 2], [1]]})
    table = fm.read(carts).lookup(prices, ["shop", "item"]).to_arrow()
    assert table["price"].to_pylist() == [[30, 20], [10, None], [None]]


def test_missing_keys_are_counted_in_one_warning_and_null_keys_are_not(tmp_path):
    path = write_parquet(tmp_path / "in.parquet", pa.table({"movie": [3, 4, None, 7, 7] * 400}), 99)
    with pytest.warns(fm.FeedmillWarning) as caught:
        fm.read(path).lookup(MOVIES, "movie").vocab("title").write(tmp_path / "out", shards=3)
    assert [str(each.message) for each in caught] == [
        '25% of the keys in "movie" (400) are not in the side table, and got nulls for "title".'
    ]


def test_a_repeated_key_is_named_with_both_its_rows(tmp_path):
    (tmp_path / "a.csv").write_text("movie,title\n,x\n1,x\n2,x\n")
    (tmp_path / "b.csv").write_text("movie,title\n,x\n3,y\n2,y\n")
    side = fm.read(tmp_path).filter(pc.field("movie").is_null() | (pc.field("movie") != 1))
    with pytest.raises(
        fm.FeedmillError, match=r'b.csv, row 3: .*"movie" = 2 in .*a.csv, row 3 too'
    ):
        fm.read(RATINGS).lookup(side, "movie")
    twice = pa.concat_tables([MOVIES.append_column("stars", [[1, 1, 1]])] * 2)
    with pytest.raises(fm.FeedmillError, match=r'row 4: .*"movie" = 7, .* in row 1 too'):
        fm.read(RATINGS).lookup(twice.to_reader(), ["movie", "stars"])


@pytest.mark.parametrize(
    ("keys", "side_keys", "kind"),
    [
        ([7], ["7"], "string"),
        ([["7"]], [7], "list<int64>"),
        ([7.0], [7], "int64"),
        (["2024-01-02"], [NOON.date()], "date32[day]"),
        ([NOON.replace(tzinfo=None)], [NOON], "timestamp[us, tz=UTC]"),
    ],
)
def test_keys_of_other_kinds_are_refused_with_a_cast_that_works(keys, side_keys, kind):
    rows, side = fm.read(pa.table({"k": keys})), pa.table({"k": side_keys, "n": [1]})
    with pytest.raises(fm.FeedmillError) as caught:
        rows.lookup(side, "k")
    assert f'cast({{"k": "{kind}"}})' in str(caught.value)
    assert rows.cast({"k": kind}).lookup(side, "k").to_arrow()["n"].to_pylist() in ([1], [[1]])


@pytest.mark.parametrize(
    ("side", "on", "message"),
    [
        (MOVIES, [], "needs a key column"),
        (MOVIES, "film", 'there is no column "film"'),
        (MOVIES, "stars", 'the side table has no column "stars"'),
        (MOVIES.select([0]), "movie", "no columns to add"),
        (RATINGS, "movie", 'both have "stars"'),
        (pa.table({"movie": [1.0], "n": [1]}), "movie", "Cast the side table's first"),
        (pa.table({"movie": [[1]], "n": [1]}), "movie", "one plain value"),
        (pa.table({"a": [1], "b": [1], "n": [1]}), ["a", "b"], "only one key may be a list"),
    ],
)
def test_a_wrong_call_fails_at_once(side, on, message):
    lists = pa.array([[1]] * 5)
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(RATINGS.append_column("a", lists).append_column("b", lists)).lookup(side, on)


@pytest.mark.parametrize(
    ("value", "large"),
    [("x" * 40_000, "large_string"), ([True] * 40_000, "large_list<bool>")],
    ids=["text", "list"],
)
def test_values_that_would_overflow_a_batch_are_refused(value, large, monkeypatch):
    rows, side = fm.read(pa.table({"k": [1] * 2**16})), fm.read(pa.table({"k": [1], "v": [value]}))
    with pytest.raises(fm.FeedmillError, match='"v" gives more than one batch can hold'):
        rows.lookup(side, "k").to_arrow()
    monkeypatch.setattr("feedmill.steps.lookup._MOST_BYTES", 0)
    assert rows.lookup(side.cast({"v": large}), "k").head(2)["v"].to_pylist() == [value] * 2


def test_filters_head_and_the_loader_see_the_added_columns():
    dataset = fm.read(RATINGS).filter(pc.field("stars") > 1).lookup(MOVIES, "movie")
    assert dataset.select("title").head(2).to_pydict() == {"title": ["Three", None]}
    titled = dataset.filter(pc.field("title").is_valid())
    assert titled.count() == 2
    (batch,) = fm.Loader(titled, 2, shuffle=False, framework="numpy", columns=["title"])
    assert list(batch["title"]) == ["Three", "Seven"]


def test_ids_keep_their_meanings_and_the_side_table_is_no_vocabulary(tmp_path):
    side = fm.read(MOVIES).vocab("title")
    dataset = fm.read(RATINGS).hash("stars", buckets=9).lookup(side, "movie")
    manifest = dataset.write(tmp_path / "out")
    assert dataset.vocab_sizes == manifest.vocab_sizes == {"stars": 9, "title": 3}
    assert dataset._plan.meanings()["title"] == side._plan.meanings(side._plan.fitted())["title"]
    assert not manifest._vocabularies


def test_a_saved_step_needs_no_files(tmp_path):
    path = write_parquet(tmp_path / "movies.parquet", MOVIES, 1)
    dataset = fm.read(RATINGS).lookup(fm.read(path).vocab("title"), "movie")
    (step,) = dataset._plan.steps
    path.unlink()
    saved = {
        name: pa.ipc.open_stream(as_stream(each)).read_all() for name, each in step.fitted.items()
    }
    again = steps.rebuild(json.loads(json.dumps(step.record)), RATINGS.schema, fitted=saved)
    for each in (again, pickle.loads(pickle.dumps(step))):
        made = fm.read(RATINGS)._then(each)
        assert made.to_arrow().equals(dataset.to_arrow())
        assert made.vocab_sizes == {"title": 3}


def as_stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue()


def test_only_a_change_to_the_tables_content_makes_another_write(tmp_path):
    def write(side):
        fm.read(RATINGS).lookup(side, "movie").write(tmp_path / "out")

    write(MOVIES)
    write(write_parquet(tmp_path / "movies.parquet", MOVIES, 1))
    write(pa.concat_tables([MOVIES, MOVIES]).combine_chunks()[3:])
    for titles in (["Seven", "Three", ""], ["Seve", "nThree", None], ["Seven", None, "Three"]):
        with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
            write(MOVIES.set_column(1, "title", [titles]))


def test_a_json_files_own_text_follows_a_column_through_the_steps_that_leave_it_alone(tmp_path):
    rows = [{"movie": 3, "tags": "a|b", "tool": {f"k{row}": row}} for row in range(20)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = fm.read(tmp_path / "in.jsonl").lookup(MOVIES, "movie").split_text("tags", "|")
    dataset = dataset.sample({3: 0.5}, per="movie", weight="w")
    plan, name = dataset._plan.with_json_text("tool")
    table = fm.Dataset(plan).to_arrow()
    assert table.drop_columns(name).equals(dataset.to_arrow())
    tools = [{k: v for k, v in each.items() if v is not None} for each in table["tool"].to_pylist()]
    assert list(map(json.loads, table[name].to_pylist())) == tools
    assert [dataset._plan.with_json_text(each) for each in ("title", "tags", "w")] == [None] * 3


def test_movielens_ratings_get_the_movies_that_polars_joins():
    if not (folder := SHARED_DATA / "movielens/ml-latest-small").exists():
        pytest.skip("needs MovieLens")
    ratings, movies = folder / "ratings.csv", folder / "movies.csv"
    expected = pl.read_csv(ratings).join(
        pl.read_csv(movies), "movieId", "left", maintain_order="left"
    )
    assert pl.DataFrame(fm.read(ratings).lookup(movies, "movieId").to_arrow()).equals(expected)
