"""How a request may spell its values, and what is refused."""

import datetime as dt
import json
import math
from collections import OrderedDict
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import feedmill as fm

UTC, NOON = pa.timestamp("ms", "UTC"), dt.datetime(2024, 5, 17, 12)
POINT = pa.struct({"x": pa.int8(), "y": pa.string()})


def taking(kind, folder):
    fm.read(pa.table({"key": pa.nulls(1, kind)})).write(folder, format="arrow")
    return fm.Preprocessor.load(folder)


@pytest.mark.parametrize(
    ("kind", "given", "taken"),
    [
        (pa.float32(), 3, 3.0),
        (pa.float32(), 0.1, float(np.float32(0.1))),
        (pa.float32(), 1e20, float(np.float32(1e20))),
        (pa.float64(), 2**70, 2.0**70),
        (pa.float64(), Decimal("19.99"), 19.99),
        (pa.float64(), np.float32(0.5), 0.5),
        (pa.float64(), -math.inf, -math.inf),
        (pa.float16(), 2, 2.0),
        (pa.int8(), 3.0, 3),
        (pa.int64(), np.int16(-4), -4),
        (pa.int64(), pd.NA, None),
        (pa.uint64(), 2**64 - 1, 2**64 - 1),
        (pa.decimal128(6, 2), 19.99, Decimal("19.99")),
        (pa.decimal128(6, 2), "19.9", Decimal("19.90")),
        (pa.bool_(), np.True_, True),
        (pa.string(), np.str_("é"), "é"),
        (pa.binary(), "é", "é".encode()),
        (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
        (UTC, "2024-05-17T12:00:00.000Z", NOON.replace(tzinfo=dt.UTC)),
        (UTC, "2024-05-17T14:00:00+02:00", NOON.replace(tzinfo=dt.UTC)),
        (pa.timestamp("s"), "2024-05-17 12:00", NOON),
        (pa.timestamp("s"), np.datetime64("2024-05-17T12:00:00"), NOON),
        (pa.timestamp("ns"), "1969-12-31T23:59:59.123456789", pd.Timestamp(-876543211)),
        (pa.timestamp("us"), np.datetime64("2024-05-17"), NOON.replace(hour=0)),
        (pa.timestamp("us"), pd.NaT, None),
        (pa.date32(), "2024-05-17", NOON.date()),
        (pa.date64(), NOON.date(), NOON.date()),
        (pa.time32("ms"), "12:00:00.5", dt.time(12, 0, 0, 500_000)),
        (pa.duration("s"), dt.timedelta(days=-1), dt.timedelta(days=-1)),
        (pa.list_(pa.int32()), (1.0, None), [1, None]),
        (pa.list_(pa.float32(), 2), np.array([1, 2]), [1.0, 2.0]),
        (pa.list_(pa.date32()), ["2024-05-17"], [NOON.date()]),
        (POINT, {"x": 1.0, "z": 2}, {"x": 1, "y": None}),
        (POINT, {}, {"x": None, "y": None}),
        (pa.map_(pa.string(), pa.int8()), {"a": 1.0}, [("a", 1)]),
        (pa.json_(), {"b": [1, "é"], "a": None}, '{"b":[1,"é"],"a":null}'),
        (pa.json_(), '{"a": 1}', '{"a": 1}'),
        (pa.fixed_shape_tensor(pa.int8(), [1, 2]), [[1, 2]], [1, 2]),
    ],
    ids=str,
)
def test_a_value_may_be_spelled_as_json_or_another_library_does(kind, given, taken, tmp_path):
    pre = taking(kind, tmp_path)
    found = pre.row({"key": given})["key"]
    assert (found, isinstance(found, type(taken))) == (taken, True)
    for rows in ([{"key": None}, {"key": given}], {"key": [None, given]}):
        assert pre.batch(rows).schema == pre.schema
        assert pre.batch(rows)["key"].to_pylist() == [None, taken]


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        *((pa.int64(), each) for each in (3.5, "3", True, math.nan, math.inf, 2**63, 2.0**53, [3])),
        *((pa.uint8(), each) for each in (-1, 256, 256.0)),
        *((pa.float32(), each) for each in (2**24 + 1, 1e39, "0.5", False, 10**400)),
        (pa.float64(), 2**53 + 1),
        (pa.decimal128(6, 2), 1.234),
        (pa.decimal128(6, 2), "many"),
        *((pa.string(), each) for each in (7, b"a", math.nan, "\ud800", ["a"])),
        (pa.binary(2), b"abc"),
        *((pa.bool_(), each) for each in (1, "true")),
        *((UTC, each) for each in ("2024-05-17T12:00:00", 1715947200, "2024-05-17T12:00:00.0001Z")),
        *((pa.timestamp("us"), each) for each in ("2024-05-17T12:00:00Z", "17/05/2024")),
        (pa.timestamp("us"), "2024-05-17T12:00:00.1234567"),
        (pa.timestamp("ns"), "2500-01-01"),
        *((pa.date32(), each) for each in (NOON, "2024-02-30", 19000)),
        (pa.time32("s"), "12:00:00.5"),
        (pa.duration("s"), 5),
        *((pa.list_(pa.string()), each) for each in ("ab", [1], {"a": 1})),
        (pa.list_(pa.int8(), 2), [1]),
        *((POINT, each) for each in ({"x": 0.5}, [1, "a"])),
        (pa.null(), 1),
    ],
    ids=lambda each: ascii(each)[:40],
)
def test_what_cannot_be_taken_exactly_is_an_error_that_names_the_key(kind, given, tmp_path):
    pre = taking(kind, tmp_path)
    with pytest.raises(fm.FeedmillError, match='^the request: the key "key" holds .*\n.'):
        pre.row({"key": given})
    for rows in ([{"key": None}, {"key": given}], {"key": [None, given]}):
        with pytest.raises(fm.FeedmillError, match='^the batch, row 2: the key "key" holds'):
            pre.batch(rows)


RAW = pa.table({"user": ["a", "b", "a"], "n": [1, None, 3], "tags": [["x"], [], None]})


@pytest.fixture
def pre(tmp_path):
    fm.read(RAW).fill_null({"n": 0}).log1p("n").vocab("user", "tags").write(tmp_path / "out")
    return fm.Preprocessor.load(tmp_path / "out")


def test_every_form_of_a_batch_gives_the_same(pre, tmp_path):
    rows, frame = RAW.to_pylist(), RAW.to_pandas().assign(other=[object()] * 3)
    forms = [
        *(rows, tuple(rows), iter(rows), [OrderedDict(row) for row in rows]),
        *(RAW, RAW.to_batches()[0], RAW.to_reader(), pa.concat_tables([RAW[:1], RAW[1:]])),
        *(frame, frame.astype({"user": "category"}), pl.from_arrow(RAW), RAW.to_pydict()),
        {"user": np.array(["a", "b", "a"]), "n": np.array([1, 0, 3], ">i2"), "tags": RAW["tags"]},
        RAW.to_pydict() | {"n": np.ma.array([1, 5, 3], mask=[0, 1, 0])},
        {name: frame[name] for name in frame} | {"other": 1},
        json.loads(json.dumps(rows)),
    ]
    for form in forms:
        assert pa.table(pre.batch(form)).equals(fm.read(tmp_path / "out").to_arrow())
    for empty in ([], RAW[:0], {name: [] for name in RAW.column_names}):
        assert (len(pre.batch(empty)), pre.batch(empty).schema) == (0, pre.schema)


def test_a_frames_column_of_nothing_but_nan_is_null(pre):
    frame = pd.DataFrame({"user": [math.nan], "n": [math.nan], "tags": [math.nan]})
    assert pre.batch(frame).to_pylist() == [{"user": 0, "n": 0.0, "tags": None}]


def test_an_unknown_value_gives_no_warning_and_other_keys_are_ignored(pre):
    request = {"user": "new", "n": 0, "tags": ["x", "new"], "other": object()}
    assert pre.row(request) == {"user": 0, "n": 0.0, "tags": [1, 0]}
    assert pre.batch(pa.table({"user": ["new"], "n": [0], "tags": [["y"]]}))["user"][0].as_py() == 0


@pytest.mark.parametrize("key", RAW.column_names)
def test_a_needed_key_that_is_absent_is_an_error(pre, key):
    lacking = RAW.drop_columns(key)
    with pytest.raises(fm.FeedmillError, match=f'the request: the key "{key}" is missing'):
        pre.row(lacking.to_pylist()[0])
    with pytest.raises(fm.FeedmillError, match=f'row 2: the key "{key}" is missing'):
        pre.batch([RAW.to_pylist()[0], lacking.to_pylist()[1]])
    for form in (lacking, lacking.to_pydict(), lacking.to_pandas()):
        with pytest.raises(fm.FeedmillError, match=f'the key "{key}" is missing'):
            pre.batch(form)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (RAW.to_pydict() | {"n": [1, 2]}, '3 values of "user", and 2 of "n"'),
        (RAW.to_pydict() | {"tags": [[]]}, '3 values of "user", and 1 of "tags"'),
        (RAW.to_pylist()[0], '"user" is one str, and not a column'),
        ([["a", 1, []]], "row 1: it is a list"),
        ("a", "takes a list of dicts"),
        (pa.chunked_array([[1]]), "and not a ChunkedArray"),
        (pd.Series({"user": "a", "n": 1}), "and not a Series"),
        (RAW.set_column(0, "user", [[1, 2, 3]]), 'column "user" is int64, and the Prep.* string'),
        (RAW.set_column(1, "n", [[1, 2.5, 3]]), 'row 2: column "n" holds 2.5'),
        (RAW.set_column(1, "n", [[True] * 3]), 'column "n" is bool'),
    ],
)
def test_a_batch_of_the_wrong_shape_or_type_is_an_error(pre, rows, message):
    with pytest.raises(fm.FeedmillError, match=message):
        pre.batch(rows)


def test_a_steps_own_error_names_the_key_and_the_row(pre):
    good, bad = RAW.to_pylist()[0], {"user": "a", "n": -1, "tags": []}
    with pytest.raises(fm.FeedmillError, match='the request: column "n" holds -1, and log1p'):
        pre.row(bad)
    with pytest.raises(fm.FeedmillError, match='the batch, row 41: column "n" holds -1'):
        pre.batch([good] * 40 + [bad])
