import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from tests.features import after_the_advised_cast, check_layouts, flat_layouts, stepped


def clipped(array, **bounds):
    return stepped("clip", array, **bounds).to_pylist()


def test_layout_does_not_change_the_values_and_null_stays_null():
    check_layouts("clip", 99.0, [2, 3, 5], min=2, max=5)


def test_a_column_keeps_its_type():
    for array in (*flat_layouts(0.0), pa.nulls(2)):
        assert stepped("clip", array, min=2).type == getattr(array.type, "value_type", array.type)


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_floats_equal_numpys(kind):
    values = np.append(np.random.default_rng(0).normal(size=999), [np.nan, np.inf, -np.inf])
    values = values.astype(kind)
    for low, high in ((-0.1, 0.7), (None, 0.3), (0, None), (-math.inf, 1), (1, 1)):
        found = stepped("clip", values, min=low, max=high).to_numpy()
        np.testing.assert_array_equal(found, np.clip(values, low, high).astype(kind), strict=True)


def test_integers_are_compared_exactly():
    big = 2**62
    assert clipped([big, big + 2, big + 4], min=big + 1, max=big + 3) == [big + 1, big + 2, big + 3]
    assert clipped([big + 2], max=Decimal(big + 1)) == [big + 1]
    assert clipped(pa.array([0, 2**64 - 1], "uint64"), min=1.0, max=2**64 - 2) == [1, 2**64 - 2]


@pytest.mark.parametrize("kind", [pa.decimal128(38, 20), pa.decimal256(50, 20)])
def test_decimals_keep_every_digit(kind):
    long = Decimal("1.23456789012345678901")
    array = pa.array([Decimal(-1), long, Decimal(20)], kind)
    assert clipped(array, min=1e-7, max=19.99) == [Decimal("1e-7"), long, Decimal("19.99")]


@pytest.mark.parametrize("kind", ["uint8", "int64", "float32", pa.decimal64(3, 1)])
@pytest.mark.parametrize("far", [1e300, 10**300, math.inf])
def test_a_bound_past_all_of_a_types_values_does_nothing(kind, far):
    assert clipped(pa.array([0, 99], kind), min=-far, max=far) == [0, 99]


@pytest.mark.parametrize(
    ("array", "bounds", "expected"),
    [
        ([0], {"min": 0.5}, 0.5),
        ([[[0]]], {"min": 0.5}, [[0.5]]),
        (pa.array([0], "int8"), {"min": 128}, 128),
        (pa.array([0], "uint8"), {"max": -1}, -1),
        (pa.array([0], "float32"), {"max": -1e300}, -1e300),
        (pa.array([0], pa.decimal128(3, 1)), {"min": 0.25}, 0.25),
        (pa.array([0], pa.decimal128(3, 1)), {"min": 100}, 100),
        (["7.5"], {"max": 7}, 7),
        ([["7.5"]], {"max": 8}, [7.5]),
        ([b"7.5"], {"max": 7}, 7),
        ([True], {"max": 7}, 1),
        (pa.array([9], pa.date32()), {"max": 7}, 7),
        (pa.array([9], pa.time32("s")), {"max": 7}, 7),
        (pa.array([9], pa.timestamp("ns", "UTC")), {"max": 7}, 7),
        (pa.array([9], pa.duration("s")), {"max": 7}, 7),
    ],
)
def test_a_type_that_does_not_fit_is_refused_with_a_cast_that_works(array, bounds, expected):
    table = after_the_advised_cast(pa.table({"x": array}), lambda rows: rows.clip("x", **bounds))
    assert table["x"].to_pylist() == [expected]


def test_a_struct_is_refused_and_its_fields_are_taken():
    rows = fm.read(pa.table({"s": [{"a": [9]}]}))
    with pytest.raises(fm.FeedmillError, match=r"takes numbers.\n.*select\(\)"):
        rows.clip("s", max=1)
    assert rows.select("s.a").clip("s.a", max=1).to_arrow().to_pylist() == [{"s.a": [1]}]


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({}, "needs min, max or both"),
        ({"min": 2, "max": 1}, "Swap them"),
        ({"max": Decimal("0.1234567890123456789")}, "too many digits"),
        *(
            ({"min": bad}, "min must be a finite number")
            for bad in (math.nan, math.inf, "1", True, 10**400, Decimal("NaN"), np.ones(2))
        ),
    ],
)
def test_wrong_bounds_fail_at_once(bounds, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table({"x": [1]})).clip("x", **bounds)


def test_patterns_name_the_columns_and_others_stay():
    rows = fm.read(pa.table({"I1": [-1], "C": [-1], "I2": [-1.5]}))
    assert rows.clip("I*", min=0).to_arrow().to_pylist() == [{"I1": 0, "C": -1, "I2": 0}]
    with pytest.raises(fm.FeedmillError, match="clip needs the columns"):
        rows.clip(min=0)
