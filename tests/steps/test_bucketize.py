import math
from bisect import bisect_right
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import quantiles, sizes
from tests.features import check_layouts, stepped


def buckets_of(array, **options):
    return stepped("bucketize", array, **options).to_pylist()


def test_layout_does_not_change_the_buckets_and_null_stays_null():
    check_layouts("bucketize", -5.0, [0, 2, 3], boundaries=[1.5, 3, 7])
    check_layouts("bucketize", -5.0, [0, 1, 2], quantiles=3)


EDGES = [0, 1, 127, 2**24, 2**31, 2**53, 2**62, 2**63, 2**64]
WHOLE = sorted({sign * edge + step for edge in EDGES for sign in (1, -1) for step in (-1, 0, 1)})
BOUNDARIES = sorted([*WHOLE, -1e300, -0.5, 5e-324, 0.1, 0.7, 126.5, 10**30 + 1, 1e300])


@pytest.mark.parametrize(
    "kind", ["int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_numbers_and_boundaries_are_compared_exactly_as_python_does(kind):
    if kind[0] == "f":
        with np.errstate(over="ignore"):
            near = np.array([*BOUNDARIES, -0.0, math.inf, -math.inf], float).astype(kind)
            values = np.concatenate([np.nextafter(near, to) for to in (near, near * 2, near / 2)])
    else:
        values = np.array([n for n in WHOLE if np.iinfo(kind).min <= n <= np.iinfo(kind).max], kind)
    for count in range(1, len(BOUNDARIES) + 1, 3):
        for some in (BOUNDARIES[:count], BOUNDARIES[-count:]):
            expected = [bisect_right(some, each) for each in values.tolist()]
            assert buckets_of(values, boundaries=some) == expected


def test_a_decimal_reaches_the_boundary_of_its_own_text():
    prices = [Decimal("19.98"), Decimal("19.99")]
    for boundary in (19.99, prices[1]):
        assert buckets_of(prices, boundaries=[boundary]) == [0, 1]


def test_nan_gives_null_and_is_left_out_of_a_fit():
    values = [[math.nan, 1.0], [math.nan] * 9, [2.0, None]]
    for options in (*({"boundaries": of([2])} for of in (np.array, pa.array)), {"quantiles": 2}):
        assert buckets_of(values, **options) == [[None, 0], [None] * 9, [1, None]]


def test_into_keeps_the_numbers_and_buckets_have_sizes(tmp_path):
    rows = fm.read(pa.table({"I1": [1, 2, 3, 4], "I2": [5, 5, 5, 5], "C": list("abcd")}))
    made = rows.bucketize("I*", quantiles=4, into="{}_bin").bucketize("I1", boundaries=[2, 9])
    assert made.select("I2_bin", "I1_bin").to_arrow()["I1_bin"].to_pylist() == [0, 1, 2, 3]
    assert made.schema.names == ["I1", "I2", "C", "I1_bin", "I2_bin"]
    assert made.to_arrow().to_pylist()[3] == {"I1": 1, "I2": 5, "C": "d", "I1_bin": 3, "I2_bin": 0}
    expected = {"I1": 3, "I1_bin": 4, "I2_bin": 1}
    assert made.vocab_sizes == made.write(tmp_path).vocab_sizes == expected
    assert fm.read(tmp_path).vocab_sizes == expected


def test_outputs_with_other_boundaries_warn_when_read_together(tmp_path):
    rows = fm.read(pa.table({"x": [1, 2]}))
    rows.bucketize("x", quantiles=2).write(tmp_path / "fitted")
    for boundary in (2.0, 3.0):
        rows.bucketize("x", boundaries=[boundary]).write(tmp_path / str(boundary))
    assert fm.read([tmp_path / "fitted", tmp_path / "2.0"]).vocab_sizes == {"x": 2}
    with pytest.warns(fm.FeedmillWarning, match='different boundaries for "x"'):
        fm.read([tmp_path / "fitted", tmp_path / "3.0"]).count()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give one of them"),
        ({"boundaries": [1], "quantiles": 2}, "Give one of them"),
        *(({"boundaries": bad}, "must be rising") for bad in ([], [2, 1], [1, 1.0], 5, "12")),
        *(({"boundaries": [bad]}, "finite number") for bad in (math.nan, math.inf, "1", None)),
        *(({"quantiles": bad}, "quantiles must") for bad in (1, 10_001, 2.5, True, [0.5])),
        *(({"quantiles": 2, "into": bad}, "two columns named") for bad in ("{}", "same")),
        *(({"quantiles": 2, "into": bad}, "into must be a name") for bad in ("", 1)),
    ],
)
def test_wrong_arguments_fail_at_once(options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table({"a": [1], "b": [2]})).bucketize("*", **options)


@pytest.mark.parametrize(
    ("values", "count", "expected"),
    [
        ([0] * 8 + [5, 6], 4, [0] * 8 + [1, 1]),
        ([1, 2] + [9] * 8, 4, [0, 0] + [1] * 8),
        ([3, 1, 2], 10_000, [2, 0, 1]),
        ([-0.0, 0.0, -1.0, 0.0], 4, [1, 1, 0, 1]),
        ([math.inf, -math.inf, 0.0], 3, [2, 0, 1]),
        (pa.array([2**64 - 1, 2**64 - 2], "uint64"), 2, [1, 0]),
    ],
)
def test_equal_values_share_a_bucket_and_no_bucket_is_empty(values, count, expected):
    rows = fm.read(pa.table({"x": values})).bucketize("x", quantiles=count)
    assert rows.to_arrow()["x"].to_pylist() == expected
    assert rows.vocab_sizes == {"x": max(expected) + 1}


SHAPES = {
    "rising": lambda random, rows: np.arange(rows) + 2**62,
    "falling": lambda random, rows: -np.arange(rows, dtype="float32"),
    "skewed": lambda random, rows: random.lognormal(0, 6, rows),
    "counts": lambda random, rows: random.zipf(1.1, rows),
    "half one value": lambda random, rows: random.normal(size=rows) * random.integers(2, size=rows),
}


def check_ranks(values, count):
    """Each quantile starts a bucket, or else lies among values that are equal to a first one."""
    order = np.argsort(values)
    ordered, found = values[order], stepped("bucketize", values, quantiles=count).to_numpy()[order]
    assert found[0] == 0
    assert set(np.unique(np.diff(found))) == {0, 1}
    assert found[-1] < count
    starts = np.flatnonzero(np.diff(found, prepend=-1))
    ends = np.searchsorted(ordered, ordered[starts], side="right")
    for rank in np.arange(1, count) * len(values) / count:
        assert np.maximum(starts - rank, rank - ends).min() <= len(values) / 1000


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("rows", "piece_rows"),
    [
        (300_000, 300_000),
        (300_000, 1000),
        *(pytest.param(3_000_000, each, marks=pytest.mark.slow) for each in (3_000_000, 9000)),
    ],
)
def test_quantiles_are_within_a_thousandth_of_the_rows(shape, rows, piece_rows, monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 8 * piece_rows)
    check_ranks(SHAPES[shape](np.random.default_rng(0), rows), 97)


def test_common_zeros_have_a_bucket_to_themselves_among_many_distinct_values():
    random = np.random.default_rng(0)
    values = random.random(300_000) * random.integers(2, size=300_000)
    assert ((stepped("bucketize", values, quantiles=10).to_numpy() == 0) == (values == 0)).all()


def test_a_sketch_of_many_pieces_stays_small():
    sketch, part = quantiles.Sketch(), np.arange(8192)
    for start in range(0, 8192 * 600, 8192):
        sketch.add(quantiles.Weighted(part + start, np.ones_like(part)))
    whole = sketch.whole()
    assert whole.counts.sum() == 8192 * 600
    assert len(whole.values) < 300_000
