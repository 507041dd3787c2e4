import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.steps import cross
from tests.features import after_the_advised_cast, hiding

ALL = 2**63 - 1


def crossed(*arrays, buckets=ALL):
    names = [f"c{at}" for at in range(len(arrays))]
    dataset = fm.read(pa.table(list(arrays), names)).cross(*names, into="x", buckets=buckets)
    table = dataset.to_arrow()
    table.validate(full=True)
    assert table.schema == dataset.schema
    assert table.column_names == [*names, "x"]
    return table["x"].to_pylist()


def by_tensorflow(tf, *columns, buckets=ALL):
    def ragged(rows):
        lists = [row if isinstance(row, list) else [row] for row in rows]
        return tf.RaggedTensor.from_row_lengths(
            tf.constant([item for row in lists for item in row], type_of(lists)), [*map(len, lists)]
        )

    def type_of(lists):
        return tf.int64 if isinstance(next(filter(None, lists))[0], int) else tf.string

    return tf.ragged.cross_hashed(list(map(ragged, columns)), buckets).to_list()


@pytest.mark.parametrize("buckets", [1, 1000, 2**32, ALL])
def test_scalars_equal_tensorflow(tf, buckets):
    random = np.random.default_rng(0)
    blobs = [random.bytes(length) for length in range(300)]
    words = ["", "é", "日本", *map(str, range(297))]
    numbers = [0, -1, -(2**63), ALL, *random.integers(-ALL, ALL, 296).tolist()]
    for columns in ((blobs, words), (words, numbers), (numbers, numbers), (numbers, blobs, words)):
        expected = by_tensorflow(tf, *columns, buckets=buckets)
        assert [[each] for each in crossed(*columns, buckets=buckets)] == expected


@pytest.mark.parametrize("kind", ["int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64"])
def test_an_integer_of_any_width_enters_as_its_64_bits(tf, kind):
    numbers = np.array([np.iinfo(kind).min, 1, np.iinfo(kind).max], kind)
    expected = by_tensorflow(tf, numbers.astype("int64").tolist(), ["a"] * 3)
    assert [[each] for each in crossed(numbers, ["a"] * 3)] == expected


@pytest.mark.parametrize("run", [7, cross._RUN_COMBINATIONS])
def test_lists_equal_tensorflow(tf, run, monkeypatch):
    monkeypatch.setattr(cross, "_RUN_COMBINATIONS", run)
    random = np.random.default_rng(0)
    a, b = ([random.integers(-9, 9, n).tolist() for n in random.integers(4, size=99)] for _ in "ab")
    words, scalars = [list(map(str, row)) for row in b], list(range(99))
    for columns in ((a, words), (scalars, words), (words, scalars, a), (a, a, b)):
        assert crossed(*columns, buckets=1000) == by_tensorflow(tf, *columns, buckets=1000)


def test_order_matters_and_a_value_does_not_cancel_itself():
    ids = crossed(["a", "b", "a", "b"], ["b", "a", "a", "b"]) + crossed([1, 2, 1, 0], [2, 1, 1, 0])
    assert len({0, *ids}) == 9
    rows = fm.read(pa.table({"c": ["a"]})).cross("c", "c", into="x", buckets=ALL)
    assert rows.to_arrow()["x"].to_pylist() == [ids[2]]


def test_a_null_gives_null_and_an_empty_list_an_empty_one():
    (one,) = crossed(["a"], [1])
    assert crossed(["a", None, "a", None], [1, 1, None, None]) == [one, None, None, None]
    assert crossed(["a"] * 2, pa.nulls(2)) == [None, None]
    lists = [[1, None], None, [], [1], []]
    assert crossed(["a", "a", "a", None, None], lists) == [[one, None], None, [], None, None]
    assert crossed(["a"] * 2, [[], [None]]) == [[], [None]]
    assert crossed(pa.nulls(1), [[1]]) == [None]
    assert crossed(pa.nulls(0, pa.string()), pa.nulls(0, pa.list_(pa.int8()))) == []


def test_layout_does_not_change_the_ids():
    a, b = crossed(["a", "b"], [1, 1])
    text = hiding("z", ["a", None, "b"])
    for array in (
        text,
        *(text.cast(kind) for kind in (pa.large_string(), pa.string_view())),
        hiding(b"z", [b"a", None, b"b"], pa.binary(1)),
        text.dictionary_encode(),
        text.dictionary_encode(null_encoding="encode"),
    ):
        assert crossed(array, pa.array([1] * 3).dictionary_encode()) == [a, None, b]
        assert crossed(array, [[1]] * 3) == [[a], None, [b]]
        assert crossed(pa.ListArray.from_arrays([0, 3], array), [1]) == [[a, None, b]]
    for kind in (pa.list_(pa.string(), 2), pa.large_list(pa.string())):
        assert crossed(hiding(["y", "z"], [None, ["a", "b"]], kind), [1, 1]) == [None, [a, b]]


def test_a_cross_has_a_size_and_differs_from_a_hash(tmp_path):
    rows = fm.read(pa.table({"a": ["u"], "b": [1], "c": [2]}))
    made = rows.cross("a", "b", into="x", buckets=50).select("x")
    assert made.vocab_sizes == made.write(tmp_path / "cross").vocab_sizes == {"x": 50}
    rows.rename({"a": "x"}).select("x").hash("x", buckets=50).write(tmp_path / "hash")
    with pytest.warns(fm.FeedmillWarning, match="different hashes"):
        fm.read([tmp_path / "cross", tmp_path / "hash"]).count()


def test_too_many_combinations_are_an_error_with_their_row():
    with pytest.raises(fm.FeedmillError, match="row 2: the lists .* too many combinations"):
        crossed(*[[[1], [1] * 2000]] * 7)


@pytest.mark.parametrize("array", [[True], [[True]], [[2.0]], pa.array([1], pa.date32())])
def test_other_types_are_refused_with_a_cast_that_works(array):
    table = pa.table({"a": array, "b": [1]})
    assert after_the_advised_cast(table, lambda rows: rows.cross("*", into="x", buckets=9))


def test_fractions_are_crossed_by_their_buckets():
    rows = fm.read(pa.table({"a": [0.5, 1.5], "b": [1, 1]}))
    with pytest.raises(fm.FeedmillError, match=r'bucketize\("a", quantiles=10\)'):
        rows.cross("a", "b", into="x", buckets=ALL)
    made = rows.bucketize("a", quantiles=10).cross("a", "b", into="x", buckets=ALL)
    assert made.to_arrow()["x"].to_pylist() == crossed([0, 1], [1, 1])


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (["a"], {}, "two columns or more"),
        (["a", "nope"], {}, "nope"),
        (["a", "deep"], {}, "Flatten it first"),
        (["a", "struct"], {}, r"select\(\)"),
        (["a", "a"], {"into": "a"}, "Choose a new name"),
        *((["a", "a"], {"buckets": bad}, "buckets must") for bad in (0, 2**63, 1.5)),
    ],
)
def test_wrong_arguments_fail_at_once(columns, options, message):
    rows = fm.read(pa.table({"a": [1], "deep": [[[1]]], "struct": [{"b": 1}]}))
    with pytest.raises(fm.FeedmillError, match=message):
        rows.cross(*columns, **{"into": "x", "buckets": 9} | options)
