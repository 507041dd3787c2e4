"""`where` as text, on a table in memory."""

import datetime as dt
import math
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.errors import UsageError

MOMENTS = [dt.datetime(2024, 1, day, 9, 30) for day in (1, 2, 3)] + [None]
TABLE = pa.table(
    {
        "id": [0, 1, 2, 3],
        "small": pa.array([-5, 0, 100, None], pa.int8()),
        "huge": pa.array([0, 2**63, 2**64 - 1, None], pa.uint64()),
        "single": pa.array([0.1, math.nan, -0.0, None], pa.float32()),
        "double": [0.1, 2.0**53, math.inf, None],
        "half": pa.array([0.5, 1.0, 2.0, None], pa.float32()).cast("float16"),
        "price": pa.array([*map(Decimal, ["19.99", "-1", "20"]), None], pa.decimal128(6, 2)),
        "home town": ["New York", "a and b", "it's", None],
        "code": pa.array(["007", "7", "null", None]).dictionary_encode(),
        "raw": [b"a", b"b", b"\xff", None],
        "ok": [True, False, True, None],
        "date": pa.array(MOMENTS).cast("date32"),
        "at": pa.array(MOMENTS, pa.timestamp("s")),
        "zoned": pa.array(MOMENTS, pa.timestamp("ms")).cast(pa.timestamp("ms", "Europe/Berlin")),
        "clock": pa.array([dt.time(9), dt.time(9, 30, 0, 500_000), dt.time(23), None]),
        "wait": pa.array([1, 2, 3, None], pa.duration("s")),
        "user": [{"age": 17}, {"age": 18}, {"age": None}, None],
        "tags": [[1], [], [2], None],
        "blank": pa.nulls(4),
    }
)


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("id=1", [1]),
        ("  id == 1 ", [1]),
        ("id != 1 AND id<>2", [0, 3]),
        ("id > 0 and id <= 2", [1, 2]),
        ("id >= '2'", [2, 3]),
        ("small<-1", [0]),
        ("small != 0", [0, 2]),
        ("small = 1e2 and small = +100.0", [2]),
        ("huge > 9223372036854775808", [2]),
        ("single = 0.1", [0]),
        ("single = 0", [2]),
        ("single != 0.1", [1, 2]),
        ("double = 0.10000000000000001", [0]),
        ("double >= 9007199254740992 and double < inf", [1]),
        ("half > 0.5", [1, 2]),
        ("price > 19.990", [2]),
        ("'home town' = 'New York'", [0]),
        ('"home town" = "a and b"', [1]),
        ("`home town` = 'it''s'", [2]),
        ("'home town' != ''", [0, 1, 2]),
        ("code = '007'", [0]),
        ("code = 'null'", [2]),
        ("code = id", []),
        ("raw > a", [1, 2]),
        ("ok = true", [0, 2]),
        ("ok != True", [1]),
        ("date >= 2024-01-02", [1, 2]),
        ("at > 2024-01-02", [1, 2]),
        ("at = 2024-01-02 09:30 and id = 1", [1]),
        ("at < 2024-01-02T09:30:00.000", [0]),
        ("zoned = 2024-01-02T09:30Z", [1]),
        ("zoned = 2024-01-02 11:30:00+02:00", [1]),
        ("zoned = 2024-01-02 10:30", [1]),
        ("clock > 09:30 and clock <= 09:30:00.5", [1]),
        ("wait > 2", [2]),
        ("user.age >= 18", [1]),
        ("blank != 1", []),
        (pc.field("huge") > 0, [1, 2]),
        ((pc.scalar(2**63 - 1) < pc.field("huge")) & (pc.field("id") != 1), [2]),
        (pc.field("huge") > -1, [0, 1, 2]),
        (~(pc.field("huge") == -1), [0, 1, 2]),
        (pc.field("huge").isin([0, 5]), [0]),
        (" and ".join(["id > 1"] * 1500), [2, 3]),
    ],
    ids=lambda each: str(each)[:40],
)
def test_text_keeps_the_rows_that_it_reads_as(where, ids):
    assert fm.read(TABLE, where=where).to_arrow()["id"].to_pylist() == ids


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("id = 1 or id = 2", 'has no "or"'),
        ("id in (1, 2)", 'has no "in"'),
        ("id is null", 'has no "is"'),
        ("id = null", 'pc.field("id").is_null()'),
        ("", "ends where a column should come"),
        ("id = 1 and", "ends where a column should come"),
        ("id >", "ends where a value should come"),
        ("id => 1", "where one of = != < <= > >= should come"),
        ("home town = x", "goes in quotes"),
        ("code = New York", 'has "York" where and should come'),
        ("code = 'open", "where a value should come"),
        ("0 < id < 2", "where and should come"),
        ("id = print(1)", "where and should come"),
        ("smal = 1", 'Did you mean "small"?'),
        ("user.ag = 1", 'Did you mean "user.age"?'),
        ("id > 1.5", '"1.5", which its type, int64, cannot hold unchanged'),
        ("id = 0x10", "cannot hold"),
        ("small < 128", "int8, cannot hold"),
        ("huge > -1", "uint64, cannot hold"),
        ("single = 16777217", "cannot hold"),
        ("single = 0.123456789012", "cannot hold"),
        ("single > 1e-60", "cannot hold"),
        ("double < 1e999", "cannot hold"),
        ("double = 9007199254740993", "cannot hold"),
        ("double != nan", "cannot hold"),
        ("price > 19.995", "cannot hold"),
        ("ok = maybe", "true or false"),
        ("date = 2024-02-30", "Write it as 2024-01-31"),
        ("date > 2024-01-02T09:00", "cannot hold"),
        ("at > 2024-01-02T09:30:00.5", "cannot hold"),
        ("at > 2024-01-02T09:30Z", "cannot hold"),
        ("zoned > 2024-10-27 02:30", "twice.\nAdd its offset from UTC: 2024-10-27 02:30+02:00 or"),
        ("zoned > 2024-03-31T02:30", "skip.\nAdd its offset from UTC: 2024-03-31T02:30+01:00 or"),
        ("(id > 0) and (id < 2)", "takes no parentheses"),
        ("code = \udcff", "cannot hold"),
        ("tags = 1", 'cannot compare column "tags"'),
        (["id = 1"], "where takes text"),
        (pc.field("smal") > 1, 'Did you mean "small"?'),
        (pc.field("date") > "x", "does not fit the columns"),
        (pc.field("id") + 1, "not true or false"),
        (pc.field(0) > 1, "Give each by its name"),
    ],
    ids=lambda each: ascii(each)[:40],
)
def test_a_condition_that_cannot_be_kept_to_the_letter_is_refused(where, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        fm.read(TABLE, where=where)


def test_a_column_that_is_read_as_another_type_is_compared_in_it():
    found = fm.read(TABLE, where="id > 1.5", types={"id": "float64"}, columns="id")
    assert found.to_arrow().to_pydict() == {"id": [2.0, 3.0]}


def test_a_set_may_have_text_that_arrow_cannot_print():
    words = ["é" * 200, "a" + "é" * 200]
    table = pa.table({"word": [*words, "b"]})
    assert fm.read(table, where=pc.field("word").isin(words)).count() == 2


def test_the_offsets_that_an_error_gives_for_a_clock_change_are_its_two_moments():
    hours = [dt.datetime(2024, 11, 3, hour, 30, tzinfo=dt.UTC) for hour in (5, 6)]
    table = pa.table({"at": pa.array(hours, pa.timestamp("s", "America/New_York"))})
    with pytest.raises(UsageError) as caught:
        fm.read(table, where="at >= 2024-11-03 01:30")
    ways = re.findall(r"2024-11-03 01:30-[\d:]+", str(caught.value))
    found = [fm.read(table, where=f"at = {way}").to_arrow()["at"] for way in ways]
    assert found == [table["at"][:1], table["at"][1:]]


def test_arithmetic_on_large_unsigned_values_names_the_typed_scalar():
    with pytest.raises(fm.FeedmillError, match=re.escape("pa.scalar(0, pa.uint64())")):
        fm.read(TABLE, where=pc.field("huge") / 2 > 0).count()
    assert (
        fm.read(
            TABLE, where=pc.field("huge") / pa.scalar(2, "uint64") > pa.scalar(0, "uint64")
        ).count()
        == 2
    )
