"""What is exact, against Python's own arithmetic and pyarrow's."""

import datetime as dt
import math
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.tables import every_type


def picked(entry, keys):
    return tuple(entry[key] for key in keys.split())


def commonest(values):
    ranked = sorted(Counter(values).items(), key=lambda each: (-each[1], each[0]))
    return [{"value": value, "count": count} for value, count in ranked[:10]]


def in_pieces(values, kind, cut):
    """As two batches, the second of which starts at an odd offset."""
    array = pa.array(values, kind)
    return pa.chunked_array([array[:cut], array[cut:]])


@cache
def integers(kind):
    low, high = int(np.iinfo(kind).min), int(np.iinfo(kind).max)
    edges = st.integers(low, low + 9) | st.integers(high - 9, high)
    return st.lists(st.integers(low, high) | edges | st.none()).filter(any)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
@given(data=st.data())
def test_integers_are_exact_over_their_whole_range(profile, kind, data):
    values = data.draw(integers(kind))
    present = [value for value in values if value is not None]
    entry = profile(in_pieces(values, kind, 3))
    assert picked(entry, "min max distinct") == (min(present), max(present), len(set(present)))
    assert entry["mean"] == float(Fraction(sum(present), len(present)))
    assert picked(entry, "nulls top estimated") == (values.count(None), commonest(present), [])
    assert entry["percentiles"]["50"] == sorted(present)[(len(present) - 1) // 2]
    assert sum(entry["histogram"]["counts"]) == len(present)


@pytest.mark.parametrize("width", [16, 32, 64])
@given(data=st.data())
def test_nans_and_infinities_are_counted_apart_from_the_finite_floats(profile, width, data):
    values = data.draw(st.lists(st.floats(width=width) | st.none(), min_size=1))
    entry = profile(pa.array(values, pa.float64()).cast(f"float{width}"))
    present = [value for value in values if value is not None]
    finite = [value for value in present if math.isfinite(value)]
    unusual = sum(map(math.isnan, present)), sum(map(math.isinf, present))
    assert picked(entry, "nulls nans infinities") == (values.count(None), *unusual)
    assert picked(entry, "count distinct") == (len(finite), len(set(finite)))
    if finite:
        bounds = np.array(picked(entry, "min max"), f"float{width}").tolist()
        assert bounds == [min(finite), max(finite)]
        mean = float(sum(map(Fraction, finite)) / len(finite))
        assert entry["mean"] == pytest.approx(mean, abs=max(map(abs, finite)) * 1e-14 + 5e-324)
        assert entry["whole_numbers"] == all(value.is_integer() for value in finite)
        assert sum(entry["histogram"]["counts"]) == len(finite)


@pytest.mark.parametrize("coded", [False, True])
@given(
    st.lists(st.text("\0aé", max_size=12).map("".join) | st.none()).filter(any),
    st.text("x", max_size=20),
)
def test_strings_are_exact_whatever_start_they_share(profile, coded, values, start):
    values = [None if value is None else start + value for value in values * 9]
    present = [value for value in values if value is not None]
    array = in_pieces(values, pa.string(), 1)
    entry = profile(array.dictionary_encode() if coded else array)
    assert picked(entry, "min max distinct") == (min(present), max(present), len(set(present)))
    assert picked(entry, "nulls top") == (values.count(None), commonest(present))
    sizes = [len(value.encode()) for value in present]
    assert picked(entry["sizes"], "min max mean") == (min(sizes), max(sizes), np.mean(sizes))


def test_the_mean_of_booleans_is_the_share_that_is_true(profile):
    entry = profile(pa.array([False, True, None, True, False, True] * 100)[1:])
    assert (entry["min"], entry["max"], entry["mean"]) == (False, True, 300 / 499)
    assert entry["top"][0]["value"] is True


@pytest.mark.parametrize("kind", ["int16", "float32", "string"])
@pytest.mark.parametrize("start", [0, 3, 1027])
def test_nulls_are_left_out_wherever_a_long_array_starts(profile, instructions, kind, start):
    numbers = np.random.default_rng(0).integers(0, 1000, (2, 5000))
    array = pa.array(numbers[0], mask=numbers[1] < 300).cast(kind)[start:-5]
    entry, present = profile(array), array.drop_null().to_pylist()
    assert picked(entry, "nulls min max") == (array.null_count, min(present), max(present))
    assert picked(entry, "distinct top") == (len(set(present)), commonest(present))


@pytest.mark.parametrize("index", ["int8", "uint32"])
def test_a_dictionary_with_repeated_and_unused_entries_counts_as_its_values(profile, index):
    codes = pa.array([3, 0, None] * 50 + [2] * 50, index)
    coded = pa.DictionaryArray.from_arrays(codes, ["m", "a", "xyz", "m"])
    plain = profile(coded.dictionary_decode())
    assert profile(coded) == plain | {"type": "category<string>"}
    assert picked(plain, "min distinct order") == ("m", 2, "ascending")


def test_a_long_value_is_cut_and_says_so(profile):
    entry = profile(["x" + "é" * 500 + "a", "x" + "é" * 500 + "b"])
    assert entry["distinct"] == 2
    assert entry["min"] == {"starts_with": "x" + "é" * 99, "bytes": 1002}


@pytest.mark.parametrize(
    "kind", [pa.decimal32(9, 2), pa.decimal128(18, 2), pa.decimal128(38, 2), pa.decimal256(76, 2)]
)
def test_decimals_keep_every_digit(profile, kind):
    largest = "9" * (kind.precision - 2) + ".99"
    values = [Decimal(text) for text in ("1", largest, "-0.05", "-0.05", "-7")]
    entry = profile(pa.array([*values, None], kind)[1:])
    assert picked(entry, "min max nulls distinct") == ("-7.00", largest, 1, 3)
    assert entry["top"][0] == {"value": "-0.05", "count": 2}
    assert entry["mean"] == pytest.approx(float(sum(values[1:]) / 4))


def test_dates_and_times_come_as_text_to_the_nanosecond(profile):
    moments = profile(pa.array([1, 1_700_000_000_123_456_789], pa.timestamp("ns", "Asia/Tokyo")))
    assert moments["max"] == "2023-11-14T22:13:20.123456789Z"
    days = profile([dt.date(2024, 2, 27), dt.date(2024, 3, 2)])
    assert picked(days, "min mean") == ("2024-02-27", "2024-02-29")


def test_a_list_has_its_lengths_and_the_statistics_of_its_items(profile):
    entry = profile(pa.array([[9], [1, None, 1], None, [], [4]])[1:])
    assert picked(entry, "type nulls inner_nulls") == ("list<int64>", 1, 1)
    assert picked(entry, "count min max mean") == (3, 1, 4, 2)
    assert picked(entry["lengths"], "min max mean") == (0, 3, 4 / 3)


def test_what_lies_under_a_null_is_not_counted(profile):
    hidden = pa.array([False, True])
    fixed = profile(pa.FixedSizeListArray.from_arrays(pa.array([1, 2, 8, 9]), 2, mask=hidden))
    assert picked(fixed, "max count inner_nulls") == (2, 2, 0)
    struct = profile(pa.StructArray.from_arrays([pa.array([1, 9])], ["a"], mask=hidden))
    assert picked(struct["fields"]["a"], "max nulls") == (1, 1)


def test_fields_that_share_a_name_each_have_an_entry(profile):
    fields = [pa.array([1]), pa.array(["b"]), pa.array([2.5]), pa.array([True])]
    found = profile(pa.StructArray.from_arrays(fields, ["a", "a", "a (2)", "a"]))["fields"]
    maxima = [(name, entry["max"]) for name, entry in found.items()]
    assert maxima == [("a", 1), ("a (3)", "b"), ("a (2)", 2.5), ("a (4)", True)]


@pytest.mark.parametrize("kind", ["int8", "int32", "uint32", "int64", "float32", "float64"])
@pytest.mark.parametrize("nulls", [0, 0.2])
def test_long_arrays_of_numbers_agree_with_pyarrow(profile, instructions, kind, nulls):
    random = np.random.default_rng(0)
    pool = np.frombuffer(random.bytes(16_000) + bytes(64), kind)
    numbers = random.choice(pool, 9_000)
    array = pa.array(numbers, mask=random.random(9_000) < nulls)[3:]
    entry, finite = profile(array), array.filter(pc.is_finite(array)).to_pylist()
    assert entry["nans"] == pc.sum(pc.is_nan(array)).as_py()
    assert picked(entry, "count distinct") == (len(finite), len(set(finite)))
    assert np.array(picked(entry, "min max"), kind).tolist() == [min(finite), max(finite)]
    assert entry["mean"] == pytest.approx(float(sum(map(Fraction, finite)) / len(finite)))
    assert [top["count"] for top in entry["top"]] == [top["count"] for top in commonest(finite)]


@pytest.mark.parametrize("kind", ["string", "large_string"])
def test_a_string_is_the_same_value_among_strings_of_any_size(profile, instructions, kind):
    random = np.random.default_rng(0)
    words = [["".join(random.choice(["a", "\0"], size)) for _ in range(40)] for size in range(20)]
    runs = [*words[::4], words[3], [word for same in words for word in same]]
    values = [run[i] for run in runs for i in random.integers(0, len(run), 2_100)]
    entry = profile(pa.array(values, kind))
    assert picked(entry, "min max") == (min(values), max(values))
    assert picked(entry, "distinct top") == (len(set(values)), commonest(values))
    assert profile(pa.array(sorted(values), kind))["order"] == "ascending"
    assert profile(pa.array(sorted(values)[::-1], kind))["order"] == "descending"


@pytest.mark.parametrize("size", [3, 8, 20])
def test_ids_of_one_size_are_exact_whatever_lies_under_their_nulls(profile, instructions, size):
    random = np.random.default_rng(0)
    ids = [f"{number:0{size}}" for number in random.integers(0, 900, 6_000)]
    is_null = random.random(len(ids)) < 0.1
    stored = ["" if null else text for text, null in zip(ids, is_null, strict=True)]
    # As many bytes as if the nulls had none, but in the wrong row.
    is_null[3_000:3_002], stored[3_000:3_002] = (True, False), ("9" * size, "")
    valid = pa.array(~is_null).buffers()[1]
    array = pa.Array.from_buffers(pa.string(), len(ids), [valid, *pa.array(stored).buffers()[1:]])
    entry, present = profile(array[5:]), array[5:].drop_null().to_pylist()
    assert picked(entry, "count min max") == (len(present), "", max(present))
    assert picked(entry, "distinct top") == (len(set(present)), commonest(present))


def test_a_map_has_a_key_and_a_value(profile):
    rows = [[("z", 0)], [("a", 1), ("b", None)], None, [("a", 5)]]
    entry = profile(pa.array(rows, pa.map_(pa.string(), pa.int8()))[1:])
    assert (entry["nulls"], entry["lengths"]["max"]) == (1, 2)
    assert entry["fields"]["key"]["top"] == commonest("aba")
    assert picked(entry["fields"]["value"], "nulls mean") == (1, 3)


@pytest.mark.parametrize("rows", [0, 3])
def test_every_type_has_the_same_keys_and_its_nulls(facts, rows):
    table = every_type()
    others = {
        "interval": pa.array([(1, 2, 3), None, (0, 0, 0)], pa.month_day_nano_interval()),
        "view": pa.array(["a", None, "b"], pa.string_view()),
        "runs": pc.run_end_encode(pa.array([1, None, 1])),
        "null_entry": pa.DictionaryArray.from_arrays([0, 1, 0], ["a", None]),
        "no_fields": pa.array([{}, None, {}], pa.struct([])),
        "no_items": pa.array([[], None, []], pa.list_(pa.int8(), 0)),
        "union": pa.UnionArray.from_sparse(pa.array([0] * 3, pa.int8()), [pa.array([1, None, 2])]),
    }
    for name, array in others.items():
        table = table.append_column(name, array)
    columns = facts(table[:rows])["columns"]
    assert list(columns) == table.column_names
    for name, entry in columns.items():
        assert entry.keys() >= {"type", "nulls", "nans", "min", "max", "mean", "distinct", "top"}
        assert entry["nulls"] == (rows if name == "null" else rows // 3), name


def test_other_tools_parquet_agrees_with_pyarrow(facts, shared_data):
    paths = sorted((shared_data / "parquet").glob("*.parquet"))
    assert paths
    for path in paths:
        table, report = fm.read(path).to_arrow(), facts(path)
        assert report["rows"] == len(table)
        for name, entry in report["columns"].items():
            column = table[name]
            assert entry["nulls"] == column.null_count, (path.name, name)
            if not pa.types.is_nested(column.type) and not entry["nans"]:
                assert entry["distinct"] == pc.count_distinct(column).as_py(), (path.name, name)
            if pa.types.is_integer(column.type):
                assert picked(entry, "min max") == tuple(pc.min_max(column).as_py().values())


@pytest.mark.parametrize("dtype", ["int16", "float64"])
def test_a_histogram_agrees_with_numpy_and_sets_a_far_tail_apart(profile, dtype):
    values = np.append(np.random.default_rng(0).normal(0, 100, 5000), [30_000, 31_000]).astype(
        dtype
    )
    bins = profile(values)["histogram"]
    assert bins["counts"] == np.histogram(values, [*bins["starts"], bins["end"]])[0].tolist()
    assert bins["end"] < 1000
    assert (bins["below"], bins["above"]) == (0, (values > bins["end"]).sum())


def test_a_pack_over_the_capacity_counts_as_full_as_in_the_plan(facts, tmp_path):
    sizes, capacity = {"n": [50, 4]}, {"n": 10}
    fm.read(pa.table(sizes)).pack(capacity, oversize="alone").write(tmp_path / "out")
    filled = facts(tmp_path / "out")["fill"]["n"]
    assert filled["fill"] == fm.pack(sizes, capacity, oversize="alone").stats["fill"]["n"] == 0.7
    assert filled["loads"]["max"] == 50
