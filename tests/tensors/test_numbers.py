import datetime
import math
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm

DTYPES = ["bool", "float16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
EDGES = [
    sign * 2**power + step
    for sign in (1, -1)
    for power in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
    for step in (-1, 0, 1)
]


def one_batch(columns, /, **options):
    table = pa.table(columns)
    (batch,) = fm.Loader(table, len(table), framework="numpy", **options)
    return batch


def holds(dtype, value):
    if dtype == "bool":
        return value in (0, 1)
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            return float(np.array(float(value), dtype)) == value
    return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


@pytest.mark.slow
@pytest.mark.parametrize("columns", [1, 3, 8, 16, 17, 45])
def test_every_bit_survives_at_every_width(instructions, columns):
    random = np.random.default_rng(columns)
    for dtype, bits in [
        *product(["int64", "uint64", "float64"], (7, 8, 15, 16, 31, 32, 63)),
        ("float32", 31),
        ("int32", 9),
        ("int16", 7),
        ("int16", 15),
        ("uint8", 7),
    ]:
        size = np.dtype(dtype).itemsize
        matrix = random.integers(-(2**bits), 2**bits, (301, columns), f"i{size}").view(dtype)
        table = {"id": np.arange(301), **{f"c{i}": matrix[:, i] for i in range(columns)}}
        stacked, ids = one_batch(table, shuffle=True, label="id", stack=dtype)
        apart, _ = one_batch(table, shuffle=True, label="id")
        assert stacked.dtype == apart["c0"].dtype == dtype
        assert stacked.tobytes() == matrix[ids].tobytes()
        assert np.column_stack(list(apart.values())).tobytes() == matrix[ids].tobytes()


def test_row_groups_of_different_widths_mix_in_one_batch(tmp_path):
    values = np.repeat([1, -300, 70_000, -(2**40), 127, 128], 50)
    table = pa.table({"id": np.arange(300), "a": values, "b": -values})
    pq.write_table(table, tmp_path / "t.parquet", 50)
    options = {"shuffle": True, "label": "id", "stack": "int64", "framework": "numpy"}
    ((matrix, ids),) = fm.Loader(tmp_path, 300, **options)
    assert matrix.tolist() == [[value, -value] for value in values[ids]]


@pytest.mark.slow
@pytest.mark.parametrize("source", DTYPES)
def test_stack_converts_exactly_or_refuses(instructions, source):
    values = [value for value in EDGES if holds(source, value)]
    for target in DTYPES:
        good = [value for value in values if holds(target, value)] * 9
        matrix = one_batch({"x": np.array(good, source)}, stack=target)
        assert (matrix.dtype, matrix[:, 0].tolist()) == (target, good)
        for bad in [value for value in values if not holds(target, value)][::3]:
            message = f'row {len(good) + 1}: column "x" holds .* cannot become {target}'
            with pytest.raises(fm.FeedmillError, match=message):
                one_batch({"x": np.array([*good, bad, *good], source)}, stack=target)


@pytest.mark.parametrize("value", [0.9, -0.5, math.nan, math.inf])
def test_a_fraction_never_becomes_an_integer(value):
    with pytest.raises(fm.FeedmillError, match=f"row 2: .* holds {value}"):
        one_batch({"x": [1.0, value]}, stack="int64")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_null_float_is_nan_and_a_fraction_may_round(dtype):
    expected = np.array([0.1, math.nan, math.nan, -math.inf], dtype)
    matrix = one_batch({"x": [0.1, None, math.nan, -math.inf]}, stack=dtype)
    column = one_batch({"x": pa.array(expected, mask=np.arange(4) == 1)})["x"]
    np.testing.assert_array_equal(matrix[:, 0], expected, strict=True)
    np.testing.assert_array_equal(column, expected, strict=True)


@pytest.mark.parametrize("stack", [None, "int64", "float64"])
@pytest.mark.parametrize("values", [[2**53, None], [True, None], [datetime.date.min, None]])
def test_any_other_null_is_an_error_that_names_fill_null(values, stack):
    with pytest.raises(fm.FeedmillError, match='row 2: column "x" has a null.*\n.*fill_null'):
        one_batch({"x": values}, stack=stack)


def test_a_filled_integer_column_never_passes_through_floats():
    dataset = fm.read(pa.table({"x": [2**53 + 1, None]})).fill_null({"x": -1})
    assert next(iter(fm.Loader(dataset, 2, framework="numpy")))["x"].tolist() == [2**53 + 1, -1]


def test_times_dictionaries_and_structs_load_as_their_numbers():
    batch = one_batch(
        {
            "day": [datetime.date(1970, 1, 3), datetime.date(1969, 12, 31)],
            "at": pa.array([5, 2**60], pa.timestamp("ns", "UTC")),
            "code": pa.array([70, 80], pa.int16()).dictionary_encode(),
            "user": [{"ok": True, "geo": {"x": 1.5}}, {"ok": False, "geo": None}],
        }
    )
    assert repr({name: (str(each.dtype), each.tolist()) for name, each in batch.items()}) == repr(
        {
            "day": ("int32", [2, -1]),
            "at": ("int64", [5, 2**60]),
            "code": ("int16", [70, 80]),
            "user.ok": ("bool", [True, False]),
            "user.geo.x": ("float64", [1.5, math.nan]),
        }
    )


def test_stack_by_key_leaves_other_columns_beside_the_matrices():
    table = {"I1": [1], "C1": [3], "I2": [2.5], "Is_hit": [True], "name": ["a"]}
    stack = {"dense": ("I*", np.float32), "sparse": (["C1", "I1"], "int64")}
    features, label = one_batch(table, label="Is_hit", stack=stack)
    assert list(features) == ["dense", "sparse", "name"]
    assert (features["dense"].tolist(), features["sparse"].tolist()) == ([[1, 2.5]], [[3, 1]])
    assert (features["name"], label.tolist()) == (["a"], [True])


def test_columns_are_chosen_in_order_and_need_not_name_the_label():
    table = {"a": [1], "b": [2], "y": [3], "bad": [None]}
    features, label = one_batch(table, columns=["b", "a"], label="y", stack="int32")
    assert (features.tolist(), label.tolist()) == ([[2, 1]], [3])


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        ("int64", '"s" is string, and stack takes one number a row'),
        ({"m": ("a", "bfloat16")}, "cannot make a matrix"),
        ({"m": "a"}, "must be the columns and a type"),
        ({"s": ("a", "int64")}, "both a matrix in stack and a column"),
    ],
)
def test_a_wrong_stack_fails_at_once(stack, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.Loader(pa.table({"a": [1], "s": ["x"]}), 1, stack=stack, framework="numpy")
