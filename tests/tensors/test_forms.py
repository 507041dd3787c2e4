import math
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm

LEAVES = st.sampled_from(
    [
        (pa.int32(), st.integers(-(2**31), 2**31 - 1)),
        (pa.bool_(), st.booleans()),
        (pa.float64(), st.floats(allow_nan=False)),
        (pa.string(), st.text(max_size=4)),
        (pa.large_binary(), st.binary(max_size=4)),
        (pa.binary(2), st.binary(min_size=2, max_size=2)),
    ]
)


def lists_of(item, size):
    kind, values = item
    if size < 0:
        return pa.list_(kind), st.lists(values, max_size=3)
    return pa.list_(kind, size), st.lists(values, min_size=size, max_size=size)


TYPES = st.recursive(
    LEAVES, lambda item: st.builds(lists_of, item, st.sampled_from([-1, -1, 2])), max_leaves=3
)


def load(column, **options):
    return next(iter(fm.Loader(pa.table({"x": column}), 99, framework="numpy", **options)))["x"]


def as_lists(batch):
    if not isinstance(batch, fm.Ragged):
        return batch if isinstance(batch, list) else batch.tolist()
    items = as_lists(batch.values)
    assert (batch.offsets[0], batch.offsets[-1]) == (0, len(items))
    return [items[start:stop] for start, stop in pairwise(batch.offsets)]


@given(TYPES, st.data())
def test_any_nesting_keeps_its_values_with_their_row(type_and_values, data):
    kind, values = type_and_values
    rows = data.draw(st.lists(values, min_size=2, max_size=12))
    table = pa.table({"id": range(len(rows)), "x": pa.array(rows, kind)}).slice(1)
    batches = list(fm.Loader(table, 3, shuffle=True, lanes=2, label="id", framework="numpy"))
    for features, ids in batches:
        assert as_lists(features["x"]) == [rows[row] for row in ids]


def test_lists_come_ragged_or_padded_to_the_longest():
    column = pa.array([[1, 2, 3], [], [4]], pa.list_(pa.int32()))
    values, offsets = load(column)
    assert (values.dtype, offsets.dtype) == (np.int32, np.int64)
    assert (values.tolist(), offsets.tolist()) == ([1, 2, 3, 4], [0, 3, 3, 4])
    assert load(column, pad={"x": -1}).tolist() == [[1, 2, 3], [-1, -1, -1], [4, -1, -1]]
    assert load(column[1:2], pad={"x": -1}).shape == (1, 0)
    assert load([[[1], [2, 3]], []], pad={"x": 0}).tolist() == [[[1, 0], [2, 3]], [[0, 0], [0, 0]]]


@pytest.mark.parametrize("axes", [[0, 1, 2], [2, 0, 1]])
def test_tensors_keep_their_shape(axes):
    stored = np.arange(120, dtype=np.uint8).reshape(5, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.uint8(), [2, 3, 4], permutation=axes)
    column = pa.ExtensionArray.from_storage(
        kind, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    )
    expected = np.stack([tensor.transpose(axes) for tensor in stored])
    np.testing.assert_array_equal(load(column), expected, strict=True)


def test_a_null_float_in_a_list_is_nan():
    np.testing.assert_array_equal(load([[1.5, None]]).values, [1.5, math.nan])


@pytest.mark.parametrize(
    "column",
    [
        ["a", "b", None],
        [[1.0], [], None],
        [[1, 2], [], [3, None]],
        [[["a"], ["b"]], [], [[None]]],
        pa.array([[1.0], [2.0], None], pa.list_(pa.float32(), 1)),
        pa.array(["a", "a", None]).dictionary_encode(),
    ],
)
def test_any_other_null_names_its_row_and_fill_null(column):
    with pytest.raises(fm.FeedmillError, match='row 3: column "x" has a null.*\n.*fill_null'):
        load(column)


@pytest.mark.parametrize(
    ("size", "advice", "fill"), [(2, r"2 items.*'x=\[ITEM,...\]'", "[0,0]"), (-1, r'"x": \[\]', [])]
)
def test_a_null_list_is_to_be_filled_with_a_whole_list(size, advice, fill):
    rows = fm.read(pa.table({"x": pa.array([[1, 2], None], pa.list_(pa.float32(), size))}))
    with pytest.raises(fm.FeedmillError, match=f"row 2.*\n.*{advice}"):
        list(fm.Loader(rows.fill_null({"x": 0}), 2, framework="numpy"))
    assert len(list(fm.Loader(rows.fill_null({"x": fill}), 2, framework="numpy"))) == 1


@pytest.mark.parametrize(
    ("column", "pad", "message"),
    [
        (pa.array([[1]], pa.list_(pa.uint8())), {"x": -100}, "cannot be padded with -100"),
        ([[1]], {"x": 0.5}, "cannot be padded"),
        ([[1.5]], {"x": "a"}, "cannot be padded"),
        ([1], {"x": 0}, "not a list"),
        ([["a"]], {"x": 0}, "holds strings"),
        ([Decimal("1.5")], None, "cast"),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), None, "which no tensor can"),
    ],
)
def test_what_cannot_be_a_tensor_fails_at_once(column, pad, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.Loader(pa.table({"x": column}), 1, pad=pad, framework="numpy")


def test_a_batch_is_its_own_to_keep_and_to_change():
    table = pa.table({"id": range(64), "x": [[i] for i in range(64)]})
    loader = fm.Loader(table, 8, cache=True, framework="numpy")
    for batch in loader:
        batch["id"][:] = batch["x"].values[:] = -1
    kept = list(loader)
    list(loader)
    assert np.concatenate([batch["id"] for batch in kept]).tolist() == list(range(64))
    assert np.concatenate([batch["x"].values for batch in kept]).tolist() == list(range(64))
