import math
import statistics
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from tests.features import check_layouts, stepped
from tests.tables import write_parquet

STEPS_OF_ONE = np.random.default_rng(0).integers(0, 3, 1000)
NORMAL = np.random.default_rng(1).normal(size=1000)


def exactly(values):
    fractions = list(map(Fraction, values))
    mean, deviation = statistics.mean(fractions), Fraction(statistics.pstdev(fractions))
    return np.array([float((each - mean) / deviation) for each in fractions], "float32")


def test_layout_does_not_change_the_values_and_null_stays_null():
    check_layouts("normalize", math.inf, exactly([1, 3, 8]).tolist())


CASES = {
    "integers near 10**9": STEPS_OF_ONE + 10**9,
    "floats near 10**9": STEPS_OF_ONE + 1e9,
    "floats near 2**52": STEPS_OF_ONE + 2.0**52,
    "float32 near 2**23": (STEPS_OF_ONE + 2**23).astype("float32"),
    "near 2**62": STEPS_OF_ONE + (2**62 - 1),
    "near -2**63": STEPS_OF_ONE + -(2**63),
    "near 2**64": STEPS_OF_ONE.astype("uint64") + np.uint64(2**64 - 3),
    "around 0": STEPS_OF_ONE - 1,
    "all of int64": np.array([-(2**63), 2**63 - 1, 0, 2**61]),
    "huge": NORMAL * 1e307,
    "largest": np.array([-1, 1]) * np.finfo("float64").max,
    "tiny": NORMAL * 1e-300,
    "denormal": NORMAL * 1e-310,
    "denormal float32": (STEPS_OF_ONE * 2.0**-149).astype("float32"),
    "of every size": NORMAL * 10.0 ** np.linspace(-320, 300, 1000),
}


@pytest.mark.parametrize("name", CASES)
def test_values_equal_those_of_exact_arithmetic(name):
    found = stepped("normalize", CASES[name]).to_numpy()
    np.testing.assert_array_equal(found, exactly(CASES[name].tolist()), strict=True)


@pytest.mark.parametrize("value", [0, 0.1, -1e308, 5e-324, 2**62 + 1, Decimal("19.99")])
@pytest.mark.parametrize("rows", [1, 7])
def test_a_constant_column_is_only_centred(value, rows):
    assert stepped("normalize", [value] * rows).to_pylist() == [0] * rows


def test_nan_is_skipped_and_stays():
    found = stepped("normalize", [1, math.nan, 3]).to_numpy()
    np.testing.assert_array_equal(found, [-1, np.nan, 1])
    assert np.isnan(stepped("normalize", [math.nan]).to_numpy()).all()


def test_each_column_has_its_own_fit():
    rows = fm.read(pa.table({"I1": [1, 3], "C": [1, 3], "I2": [[50.0], [10.0]]})).normalize("I*")
    assert rows.to_arrow().to_pydict() == {"I1": [-1, 1], "C": [1, 3], "I2": [[1], [-1]]}


@pytest.mark.parametrize("bad", [math.inf, -math.inf])
@pytest.mark.parametrize("as_lists", [False, True])
def test_an_infinity_is_an_error_with_its_file_and_row_that_clip_mends(bad, as_lists, tmp_path):
    values = [bad, 1.0, 2.0, bad, None, bad]
    values = [[[1.0], [], [1.0, each]] for each in values] if as_lists else values
    table = pa.table({"x": values, "keep": [False, True, True, False, True, True]})
    write_parquet(tmp_path / "a.parquet", table[:3])
    write_parquet(tmp_path / "b.parquet", pa.concat_tables([table[:3], table[3:]]), 3)
    rows = fm.read(tmp_path).filter(pc.field("keep"))
    message = rf'b.parquet, row 6: column "x" holds {bad}, .*\n.*clip\("x", min=MIN, max=MAX\)'
    for before in (rows, rows.cast({"keep": "int8"}).vocab("keep"), rows.shuffle()):
        with pytest.raises(fm.FeedmillError, match=message):
            before.normalize("x").to_arrow()
    assert rows.clip("x", min=0, max=9).normalize("x").to_arrow().num_rows == 6


def test_a_distance_past_the_largest_float_is_an_error_and_never_an_infinity():
    with pytest.raises(fm.FeedmillError, match=r'row 1: column "x" holds 1.7e\+308'):
        stepped("normalize", [1.7e308, -1.7e308, -1.7e308])


def test_a_whole_decimal_that_no_float_holds_is_an_error_and_is_taken_as_an_integer():
    rows = fm.read(pa.table({"x": [Decimal(2**62), Decimal(2**62 + 2)]}))
    with pytest.raises(fm.FeedmillError, match="row 2: .* cannot become double unchanged"):
        rows.normalize("x").to_arrow()
    assert rows.cast({"x": "int64"}).normalize("x").to_arrow()["x"].to_pylist() == [-1, 1]
