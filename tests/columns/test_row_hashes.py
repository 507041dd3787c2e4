import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from feedmill import _native
from feedmill.columns import row_hashes
from tests.differential import columns


def hashes(*arrays):
    return [int(high) << 64 | int(low) for low, high in row_hashes.of_columns(arrays)]


def groups(values):
    """For each value, the place of the first that equals it."""
    first = {}
    return [first.setdefault(value, place) for place, value in enumerate(values)]


def test_bytes_of_every_length_hash_as_the_xxhash_library_says(instructions):
    rng = random.Random(0)
    values = [rng.randbytes(size) for size in (*range(2200), 4096, 100_001)]
    values += [fill * size for fill in (b"\0", b"\xff") for size in range(300)]
    assert hashes(pa.array(values)) == list(map(xxhash.xxh3_128_intdigest, values))


@pytest.mark.parametrize("seed", range(300))
def test_hashes_are_equal_just_where_values_are_whatever_their_layout(seed):
    rng = random.Random(seed)
    kind = columns.draw_type(rng)
    drawn = columns.draw_values(rng, kind, 25, rng.choice([0, 0.05, 0.4]), rng.choice([0, 0.4]))
    values = rng.choices(drawn, k=80)
    cuts = [0, *sorted(rng.sample(range(1, 80), 12)), 80]
    arrays = [columns.build(rng, kind, values[start:end]) for start, end in pairwise(cuts)]
    found = [each for array in arrays for each in hashes(array)]
    assert groups(found) == groups(map(columns.as_key, values)), kind


@pytest.mark.parametrize(
    "values",
    [
        [None, "", "\0"],
        [None, [], [None], [0], [0, 0], [0, None], [None, 0], [None, None]],
        [None, [], [""], ["", ""], [None], ["ab", "c"], ["a", "bc"], ["abc"]],
        [None, [], [[]], [None], [[], []], [[1], [2]], [[1, 2]], [[1, 2], []], [[], [1, 2]]],
        [None, {"a": None, "b": None}, {"a": 1, "b": None}, {"a": None, "b": 1}],
        [None, {}],
    ],
)
def test_values_that_only_look_alike_differ(values):
    assert len(set(hashes(pa.array(values)))) == len(values)


def test_columns_keep_apart():
    rows = [("ab", "c"), ("a", "bc"), ("c", "ab"), ("a", "a"), ("b", "b"), ("", None), (None, "")]
    assert len(set(hashes(*map(pa.array, zip(*rows, strict=True))))) == len(rows)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_every_nan_is_one_value_and_so_are_both_zeros(width):
    numbers = np.array([np.nan, -np.nan, np.inf, np.inf, 0.0, -0.0, np.inf, -np.inf], f"f{width}")
    numbers.view(f"u{width}")[2:4] += np.array([1, 5], f"u{width}")
    for array in (flat := pa.array(numbers), pa.ListArray.from_arrays(range(9), flat)):
        assert groups(hashes(array)) == [0, 0, 0, 0, 4, 4, 6, 7]
    assert np.signbit(numbers[5])


def test_a_dictionary_goes_by_its_values_even_repeated_and_null_ones():
    array = pa.DictionaryArray.from_arrays([0, 1, 2, 3, None], ["a", "b", "a", None])
    assert hashes(array) == hashes(pa.array(["a", "b", "a", None, None]))
    assert hashes(array[1:3]) == hashes(pa.array(["b", "a"]))


def test_a_union_goes_by_its_member_and_its_value():
    codes = pa.array([7, 3, 7, 3, 7, 3, 7], pa.int8())
    first, second = pa.array([9, 1, 9, 1, 9, None, 9]), pa.array([5, 8, 1, 8, 1, 8, None])
    places = pa.array(range(7), pa.int32())
    for array in (
        pa.UnionArray.from_sparse(codes, [first, second], type_codes=[3, 7]),
        pa.UnionArray.from_dense(codes, places, [first, second], type_codes=[3, 7]),
    ):
        assert groups(hashes(array)) == [0, 1, 2, 1, 2, 5, 5]
        assert hashes(array[2:4]) + hashes(array[4:5]) == hashes(array)[2:5]


def test_intervals_go_by_all_their_parts():
    values = [pa.MonthDayNano(each) for each in ([1, 0, 0], [0, 30, 0], [0, 0, 1], [1, 0, 0])]
    assert groups(hashes(pa.array(values))) == [0, 1, 2, 0]


@pytest.mark.parametrize("offsets", [[0, 4], [2, 1], [-1, 2], [0]])
def test_offsets_outside_the_bytes_are_refused(offsets):
    with pytest.raises(ValueError, match="offset"):
        _native.xxh3_128(b"abc", np.array(offsets, np.int64), np.empty(2, np.uint64))


@pytest.mark.parametrize("most", [0, 10_000, 60_002, 10**12])
def test_the_set_knows_each_hash_by_both_its_words_as_it_grows(most):
    rng = np.random.default_rng(0)
    words = np.append(rng.integers(0, 2**64, 298, np.uint64), np.array([0, 2**64 - 1], np.uint64))
    drawn = np.concatenate([rng.choice(words, (60_000, 2)), np.zeros((2, 2), np.uint64)])
    seen, is_new = _native.HashSet(most), np.empty(len(drawn), bool)
    for part, flags in zip(np.array_split(drawn, 7), np.array_split(is_new, 7), strict=True):
        seen.add(part, flags)
    assert np.flatnonzero(is_new).tolist() == sorted(set(groups(map(tuple, drawn.tolist()))))
