import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from tests.features import check_layouts, stepped
from tests.tables import write_parquet


def check_bits(values):
    expected = np.log1p(values.astype("float64")).astype("float32")
    found = stepped("log1p", values).to_numpy()
    np.testing.assert_array_equal(found.view("int32"), expected.view("int32"))


def test_layout_does_not_change_the_values_and_null_stays_null():
    check_layouts("log1p", -5.0, np.log1p([1, 3, 8]).astype("float32").tolist())


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_floats_of_every_size_equal_numpys_rounded_to_float32(kind):
    values = np.frombuffer(np.random.default_rng(0).bytes(2**21), kind)
    limits = np.finfo(kind)
    ends = [0.0, -0.0, np.inf, limits.max, limits.smallest_subnormal, limits.epsneg - 1]
    with np.errstate(invalid="ignore"):
        check_bits(np.append(values[values > -1], np.array(ends, kind)))


def test_ordinary_numbers_and_those_near_minus_one_equal_numpys():
    random = np.random.default_rng(0)
    check_bits(np.arange(200_000))
    check_bits(random.integers(2**64, size=50_000, dtype="uint64"))
    check_bits(random.uniform(-1, 3, 200_000))
    check_bits(2 ** random.uniform(-53, 0, 50_000) - 1)


def test_nan_stays():
    assert np.isnan(stepped("log1p", [np.nan, -np.nan]).to_numpy()).all()


@pytest.mark.parametrize("bad", [-1, -1.0, -2.5, -np.inf])
@pytest.mark.parametrize("as_lists", [False, True])
def test_minus_one_or_less_is_an_error_with_its_row_that_clip_mends(bad, as_lists, tmp_path):
    values = [[0, 0], None, [], [0, bad], [bad]] if as_lists else [0, None, 0, bad, bad]
    rows = fm.read(write_parquet(tmp_path / "in.parquet", pa.table({"x": values}), 2))
    message = rf'in.parquet, row 4: column "x" holds {bad}, .*\n.*clip\("x", min=0\)'
    with pytest.raises(fm.FeedmillError, match=message):
        rows.log1p("x").to_arrow()
    assert rows.clip("x", min=0).log1p("x").to_arrow()["x"][4].as_py() == ([0] if as_lists else 0)


def test_the_error_names_the_column_among_several():
    rows = fm.read(pa.table({"a": [1, 1], "b": [1, -7], "c": [1, 1]})).log1p("*")
    with pytest.raises(fm.FeedmillError, match='row 2: column "b" holds -7'):
        rows.to_arrow()
