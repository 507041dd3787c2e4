import gc

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm

ALL = 2**63 - 1


def hashed(array, **options):
    return fm.read(pa.table({"x": array})).hash("x", **options).to_arrow()["x"].to_pylist()


def test_known_values():
    assert hashed(["", "1", "Toy Story (1995)"]) == [
        1936946117179621456,
        80785766752259042,
        6159285749650107850,
    ]


def test_the_numbers_beside_it_pass_unchanged_and_are_freed():
    before = pa.total_allocated_bytes()
    ids = pa.array([str(n) for n in range(1000)])
    numbers = pa.array([n if n % 3 else None for n in range(1000)], pa.int16())
    table = pa.table({"a": numbers, "x": ids, "b": numbers.cast(pa.float32())}).slice(5)
    found = fm.read(table).hash("x").to_arrow()
    assert found.drop(["x"]).equals(table.drop(["x"]))
    assert found["x"].to_pylist() == hashed(ids)[5:]
    del ids, numbers, table, found
    gc.collect()
    assert pa.total_allocated_bytes() <= before


@pytest.mark.parametrize("buckets", [ALL, 1, 1000, 2**32, 10**18 + 9])
def test_every_length_equals_tensorflow(tf, buckets):
    random = np.random.default_rng(0)
    blobs = [random.bytes(length) for length in range(1101) for _ in range(3)]
    expected = tf.strings.to_hash_bucket_fast(blobs, buckets).numpy().tolist()
    assert hashed(blobs, buckets=buckets) == expected


@pytest.mark.parametrize("kind", ["int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"])
def test_integers_hash_as_their_decimal_text(tf, kind):
    numbers = [int(np.iinfo(kind).min), 0, 1, 100, int(np.iinfo(kind).max)]
    expected = tf.strings.to_hash_bucket_fast([str(n) for n in numbers], ALL).numpy().tolist()
    assert hashed(pa.array(numbers, kind)) == expected


def test_layout_does_not_change_the_hash_and_null_stays_null():
    one = 80785766752259042
    text = pa.array(["skipped", "1", None, "1", "1"])
    for array in (
        text,
        text.cast(pa.large_string()),
        text.cast(pa.string_view()),
        text.dictionary_encode(),
        pa.array([b"x", b"1", None, b"1", b"1"], pa.binary(1)),
    ):
        assert hashed(array.slice(1)) == [one, None, one, one]
    assert hashed(pa.nulls(2)) == [None, None]


def test_lists_hash_by_element():
    one = 80785766752259042
    assert hashed(pa.array([["x"], ["1", None], None, []]).slice(1)) == [[one, None], None, []]
    assert hashed([[[1], []]]) == [[[one], []]]
    assert hashed(pa.array([[2, 2], None, [1, 1]], pa.list_(pa.int8(), 2))[1:]) == [None, [one] * 2]


def test_buckets_by_column_become_vocab_sizes(tmp_path):
    table = pa.table({"C1": ["1"], "C2": ["1"], "user": ["1"]})
    dataset = fm.read(table).hash("C*", "user", buckets={"C2": 10, "C*": 1000})
    assert dataset.to_arrow().to_pylist() == [{"C1": 849, "C2": 9, "user": 80785766752259042}]
    changed = dataset.rename({"C1": "city"}).fill_null({"C2": 10})
    assert changed.write(tmp_path / "a").vocab_sizes == {"city": 1000, "C2": 11}
    assert fm.read(tmp_path / "a").drop("C2").write(tmp_path / "b").vocab_sizes == {"city": 1000}


@pytest.mark.parametrize("cell", [1.0, [1.0], True, {"a": 1}])
def test_floats_and_other_types_are_refused_at_once(cell):
    with pytest.raises(fm.FeedmillError, match='column "x" is .*only strings and integers'):
        fm.read(pa.table({"x": [cell]})).hash("x")


@pytest.mark.parametrize("buckets", [0, -1, 2**63, 1.5, True, {"y": 3}])
def test_bad_buckets_are_refused(buckets):
    with pytest.raises(fm.FeedmillError, match="buckets"):
        fm.read(pa.table({"x": [1], "y": [1]})).hash("x", buckets=buckets)
