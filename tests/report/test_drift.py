import json
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from benchmarks.drift import awkward, halves, lists, words
from tests.tables import every_type

N = 2_000
DAY = 86_400


@pytest.fixture
def random():
    return np.random.default_rng(0)


def report(new, old):
    new, old = (pa.table(each) if isinstance(each, dict) else each for each in (new, old))
    return fm.inspect(new, against=old)


def findings(new, old):
    return [each for each in report(new, old)["findings"] if each["kind"] == "drift"]


def drift(new, old):
    return {(".".join([e["column"], *e["field"]]), e["aspect"]) for e in findings(new, old)}


def aspects(new, old, name="x"):
    return {aspect for _, aspect in drift({name: new}, {name: old})}


def replaced(table, **columns):
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


@pytest.mark.parametrize("rows", [100, 5_000, 200_000])
def test_a_multiplied_and_a_half_blank_column_are_named_and_no_other(random, rows):
    new, old = halves(random, awkward(random, 2 * rows))
    blanked = pc.if_else(random.random(rows) < 0.5, None, new["zipf"])
    new = replaced(new, price=pc.multiply(new["price"], 100), zipf=blanked)
    price, zipf = findings(new, old)
    assert [(e["column"], e["aspect"]) for e in (price, zipf)] == [
        ("price", "distribution"),
        ("zipf", "nulls"),
    ]
    for side, table in (("ours", new), ("theirs", old)):
        assert price["figures"][side]["50"] == pytest.approx(np.median(table["price"]), rel=0.05)
    assert (zipf["figures"]["ours"], zipf["figures"]["theirs"]) == (blanked.null_count / rows, 0)


@pytest.mark.parametrize(("rows", "trials"), [(2, 3), (40, 8), (600, 4), (60_000, 1)])
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_random_parts_of_one_dataset_do_not_drift(random, rows, trials, share):
    for _ in range(trials):
        a, b = halves(random, awkward(random, rows), max(share, 1 / rows))
        assert not findings(a, b) + findings(b, a)


def test_nor_do_hundreds_of_columns_that_are_all_sampled(random):
    tables = [awkward(random, 12_000) for _ in range(16)]
    wide = {f"{n}{i}": each[n] for i, each in enumerate(tables) for n in each.column_names}
    assert not findings(*halves(random, pa.table(wide)))


def test_a_sure_difference_that_is_small_is_no_finding(random):
    rows = 200_000
    old = {"x": random.normal(0, 1, rows), "y": random.random(rows) < 0.5}
    assert not findings({"x": old["x"] + 0.1, "y": random.random(rows) < 0.53}, old)


@pytest.mark.parametrize("blank", [None, ""])
def test_empty_strings_are_blanks_and_not_new_values(random, blank):
    old = words(random.integers(0, 20, N))
    assert aspects(pc.if_else(random.random(N) < 0.5, blank, old), old) == {"nulls"}


def test_nulls_nans_and_empty_strings_count_alike(random):
    gone, numbers = random.random(N) < 0.3, random.random(N)
    assert aspects(np.where(gone, np.nan, numbers), numbers) == {"nulls"}
    assert not aspects(np.where(gone, np.nan, numbers), pa.array(numbers, mask=gone))
    texts = words(random.integers(0, 9, N))
    assert not aspects(pc.if_else(gone, "", texts), pc.if_else(gone, None, texts))


CHANGES = {
    "shifted": (lambda r: r.normal(0, 1, N), lambda x, r: x + 0.5, "distribution"),
    "wider": (lambda r: r.normal(0, 1, N), lambda x, r: x * 1.5, "distribution"),
    "few not zero": (
        lambda r: r.random(N) * (r.random(N) < 0.03),
        lambda x, r: x * 100,
        "distribution",
    ),
    "sentinels": (lambda r: r.random(N), lambda x, r: np.where(x < 0.03, -999, x), "range"),
    "new code": (
        lambda r: r.integers(0, 9, N) * 2,
        lambda x, r: x + (r.random(N) < 0.03),
        "unseen",
    ),
    "label gone": (lambda r: r.random(N) < 0.03, lambda x, r: x & False, "shares"),
    "birthdays": (
        lambda r: r.integers(0, 20_000, N).astype("datetime64[D]"),
        lambda x, r: x + 4_000,
        "distribution",
    ),
    "durations": (
        lambda r: r.integers(0, 99, N).astype("m8[s]"),
        lambda x, r: x * 2,
        "distribution",
    ),
    "decimals": (
        lambda r: pa.array(
            [Decimal(int(n)) / 100 for n in r.integers(0, 9_999, N)], pa.decimal128(30, 2)
        ),
        lambda x, r: pa.array([n * 100 for n in x.to_pylist()], pa.decimal128(12, 2)),
        "distribution",
    ),
    "shares": (
        lambda r: words(r.integers(0, 9, N)),
        lambda x, r: words(r.integers(0, 6, N)),
        "shares",
    ),
    "longer text": (lambda r: words(r.random(N)), lambda x, r: pc.binary_repeat(x, 2), "lengths"),
    "longer lists": (
        lambda r: lists([2] * N, r.random(2 * N)),
        lambda x, r: lists([3] * N, r.random(3 * N)),
        "lengths",
    ),
    "items": (
        lambda r: lists([2] * N, r.random(2 * N)),
        lambda x, r: lists([2] * N, r.random(2 * N) * 100),
        "distribution",
    ),
    "null items": (
        lambda r: lists([2] * N, r.random(2 * N)),
        lambda x, r: lists([2] * N, pa.array(r.random(2 * N), mask=r.random(2 * N) < 0.2)),
        "nulls",
    ),
    "to text": (lambda r: r.integers(0, 9, N), lambda x, r: words(x), "type"),
    "to floats": (lambda r: r.integers(0, 9, N), lambda x, r: x * 1.0, "type"),
    "all null": (lambda r: r.random(N), lambda x, r: pa.nulls(N), "nulls"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_each_kind_of_change_is_found_once(random, name):
    make, change, aspect = CHANGES[name]
    found = findings({"x": change(make(random), random)}, {"x": make(random)})
    assert [each["aspect"] for each in found] == [aspect]


def test_a_field_is_named_and_a_null_struct_does_not_blame_its_fields(random):
    def points(scale=1, gone=0):
        fields = [random.random(N) * scale, random.random(N)]
        return {
            "p": pa.StructArray.from_arrays(fields, "xy", mask=pa.array(random.random(N) < gone))
        }

    assert drift(points(scale=100), points()) == {("p.x", "distribution")}
    assert drift(points(gone=0.5), points()) == {("p", "nulls")}


def test_missing_and_new_columns_are_found():
    found = findings({"a": [1], "c": [1]}, {"a": [1], "b": ["x"]})
    assert [(each["message"], each["figures"]) for each in found] == [
        ('"c" is new: the other lacks it.', {"ours": "int64", "theirs": None}),
        ('"b" is missing: only the other has it.', {"ours": None, "theirs": "string"}),
    ]


def test_unseen_values_are_set_against_what_singletons_predict(random):
    old, new = (random.zipf(1.3, N) for _ in range(2))
    assert np.isin(new, old, invert=True).mean() > 0.1
    assert not aspects(words(new), words(old))
    new[: N // 4] = -7
    (found,) = findings({"x": words(new).dictionary_encode()}, {"x": words(old)})
    assert found["figures"]["examples"][0] == "-7"
    assert found["figures"]["ours"] == np.isin(new, old, invert=True).mean()
    assert found["figures"]["theirs"] == (np.unique(old, return_counts=True)[1] == 1).sum() / N


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ([0.1, 0.7, 2.3], ["float32", "float64"]),
        ([1, 2, 100], ["int8", "uint64"]),
        (["a", "b", "c" * 300], ["large_string", "binary"]),
        (np.array([1, 2, 1_700_000_000_123], "M8[ms]"), ["timestamp[ms]", "timestamp[ns]"]),
        ([date(2020, 1, 1), date(2021, 1, 1)], ["date32", "date64"]),
    ],
)
def test_a_width_unit_or_encoding_is_no_drift(values, kinds):
    a, b = (pa.concat_arrays([pa.array(values)] * 500).cast(kind) for kind in kinds)
    assert not aspects(a, b) | aspects(b, a)


def test_every_type_can_be_compared():
    table = pa.concat_tables([every_type()] * 50)
    assert not findings(table, table)
    assert findings(table.take([0] * 100), table.take([2] * 100))


def days(random, first, last):
    return random.integers(first * DAY, last * DAY, N) + 20_000 * DAY


MOVING = {
    "seen": lambda r, a, b: days(r, a, b).astype("M8[s]"),
    "on": lambda r, a, b: days(r, a, b).astype("M8[s]").astype("M8[D]"),
    "folder": lambda r, a, b: days(r, a, b).astype("M8[s]").astype("M8[D]").astype(str),
    "ts": days,
    "created_at": lambda r, a, b: days(r, a, b) + r.random(N),
    "day": lambda r, a, b: r.integers(a, b, N),
    "order_id": lambda r, a, b: r.choice(np.arange(a * 9_000, b * 9_000), N, replace=False),
    "session": lambda r, a, b: np.sort(r.integers(a * 30, b * 30, N)),
    "invoice": lambda r, a, b: [f"INV{n:06}" for n in np.sort(r.integers(a * 30, b * 30, N))],
}


@pytest.mark.parametrize("day", [9, 10, 300])
def test_columns_that_only_move_on_are_listed_and_are_no_finding(random, day):
    new, old = (
        {n: f(random, *span) for n, f in MOVING.items()} for span in [(day, day + 1), (0, 10)]
    )
    assert not findings(new, old)
    assert [each["column"] for each in report(new, old)["against"]["moved_on"]] == list(MOVING)


def test_a_leap_a_step_back_or_other_users_are_not_moving_on(random):
    old = days(random, 0, 10)
    assert aspects((days(random, 10, 11) * 3).astype("M8[s]"), old.astype("M8[s]"))
    assert aspects(days(random, -9, -8).astype("M8[s]"), old.astype("M8[s]"))
    assert aspects(days(random, 10, 11) * 1_000, old, "ts")
    assert aspects(np.arange(N, 2 * N) * 100, np.arange(N), "id")
    assert aspects(random.integers(100, 200, N), random.integers(0, 100, N), "user_id")


@pytest.mark.parametrize(
    ("name", "low", "high", "change"),
    [
        ("response_time", 180, 220, lambda x: x * 2),
        ("loadTime", 100, 900, lambda x: x * 10),
        ("wait_time_ms", 100, 900, lambda x: x * 0 + 9_999),
        ("waiting_days", 5, 30, lambda x: x * 3),
        ("visits_per_week", 0, 9, lambda x: x * 0),
        ("visits_per_week", 1, 9, lambda x: x * 5),
        ("birth_year", 1950, 2005, lambda x: x * 0 + 1),
        ("birth_year", 1950, 2005, lambda x: x * 0 + 9_999),
        ("month", 1, 13, lambda x: x * 10),
        ("ts", 17 * 10**8, 18 * 10**8, lambda x: x * 0 + 18 * 10**11),
        ("order_id", 0, 10**6, lambda x: x * 0 + 10**6),
    ],
)
def test_a_name_like_a_clocks_hides_no_drift(random, name, low, high, change):
    new, old = random.integers(low, high, (2, N))
    assert aspects(change(new), old, name)


@pytest.mark.parametrize(
    ("name", "new", "old"),
    [
        ("event_time", (17 * 10**8, 17 * 10**8 + DAY), (16 * 10**8, 17 * 10**8)),
        ("time", (900, 1_000), (0, 900)),
        ("day", (20250101, 20250102), (20241201, 20241232)),
        ("month", (202501, 202502), (202401, 202413)),
        ("year", (2025, 2026), (2015, 2025)),
    ],
)
def test_clocks_move_on_in_any_spelling(random, name, new, old):
    assert not aspects(random.integers(*new, N), random.integers(*old, N), name)


@pytest.mark.parametrize("share", [0.2, 1])
def test_another_share_of_infinities_is_drift(random, share):
    finite = random.random(N)
    a, b = np.where(random.random((2, N)) < share, np.inf, random.random((2, N)))
    assert aspects(a, finite) == aspects(finite, a) == {"range"}
    assert not aspects(a, b)


def test_dates_as_text_move_on_as_dates_do(random):
    old, new = (MOVING["folder"](random, *span) for span in [(0, 100), (100, 101)])
    assert aspects(np.full(N, "9999-12-31"), old)
    assert aspects(np.where(random.random(N) < 0.5, new, MOVING["folder"](random, 1, 9)), old)
    old[:2] = new[:2] = "1970-01-01", ""
    assert not aspects(new, old)


def test_one_day_has_one_place_in_the_calendar(random):
    names = np.array(["Mon", "Tue", "Wed"])
    old = {"day": random.integers(20, 32, N), "weekday": names[random.integers(0, 3, N)]}
    assert not findings({"day": [1] * N, "weekday": ["Tue"] * N}, old)
    assert len(findings({"day": [0] * N, "weekday": ["?"] * N}, old)) == 2


def as_csv(path, **columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]) + "\n")
    return path


@pytest.mark.filterwarnings("ignore:.*is read as text")
def test_csv_days_whose_types_are_guessed_differently_do_not_drift(tmp_path):
    a = as_csv(tmp_path / "a.csv", price=[1, 2] * 99, note=[""] * 198, code=["07", "1"] * 99)
    odd = {"price": [1, 2] * 99 + [1.5], "note": [""] * 198 + ["hi"]}
    b = as_csv(tmp_path / "b.csv", **odd, code=["07", "1"] * 99 + ["x"])
    fm.read(b).write(tmp_path / "train")
    assert not findings(a, b) + findings(a, tmp_path / "train")
    c = as_csv(tmp_path / "c.csv", n=[1, 2] * 99)
    d = as_csv(tmp_path / "d.csv", n=[1, 2] * 99 + ["lost"])
    assert not findings(c, d)
    assert drift(d, c) == {("n", "type")}


def test_a_rare_json_key_may_be_absent_and_a_common_one_may_not(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n' * 100)
    rows = [{"n": 1} for _ in range(100)]
    rows[0]["rare"] = 1
    for row in rows[:70]:
        row["common"] = 1
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert drift(tmp_path / "a.jsonl", tmp_path / "b.jsonl") == {("common", "column")}


def clicks(random, rows=N):
    columns = {"user": words(random.zipf(1.3, rows)), "item": words(random.integers(0, 50, rows))}
    return pa.table(columns | {"price": random.lognormal(3, 1, rows), "n": random.poisson(3, rows)})


@pytest.fixture
def train(random, tmp_path):
    fm.read(clicks(random)).vocab("user").hash("item").normalize("price").write(tmp_path / "train")
    return tmp_path / "train"


def test_raw_rows_are_given_the_others_steps(random, train):
    new = clicks(random)
    assert report(new, train)["against"] == {"rows": N, "steps": "applied", "moved_on": []}
    assert report(new, train)["columns"] == fm.inspect(new)["columns"]
    assert not findings(new, train)
    assert not findings(new, fm.read(train).sample(0.5))
    assert not findings(pa.RecordBatchReader.from_batches(new.schema, new.to_batches()), train)
    changed = replaced(
        new,
        user=pc.if_else(random.random(N) < 0.3, "stranger", new["user"]),
        item=words(random.integers(20, 70, N)),
        price=pc.multiply(new["price"], 100),
    )
    assert drift(changed, train) == {
        ("user", "unseen"),
        ("item", "unseen"),
        ("price", "distribution"),
    }


def test_rows_that_have_had_the_steps_are_compared_as_they_are(random, train):
    made = fm.Preprocessor.load(train).apply(clicks(random))
    with pytest.warns(fm.FeedmillWarning, match="unknown to the vocabulary"):
        assert not findings(made, train)
    assert not findings(fm.read(train).head(N // 2), train)


def test_what_the_steps_cannot_take_is_a_finding_and_the_rest_is_compared(random, train):
    new = replaced(clicks(random), price=["free"] * N, n=random.poisson(5, N), extra=[1] * N)
    assert drift(new.drop_columns("user"), train) == {
        ("user", "column"),
        ("price", "type"),
        ("n", "distribution"),
        ("extra", "column"),
    }


@pytest.mark.parametrize("limits", [{}, {"min_count": 3}, {"max_size": 400}])
def test_a_vocabulary_always_misses_more_of_other_rows_than_of_its_own(random, tmp_path, limits):
    new, old = ({"x": words(random.integers(0, 1_000, N))} for _ in range(2))
    fm.read(pa.table(old)).vocab("x", **limits).write(tmp_path / "train")
    assert not findings(new, tmp_path / "train")
    assert drift({"x": words(random.integers(800, 2_000, N))}, tmp_path / "train") == {
        ("x", "unseen")
    }


def test_nulls_show_though_a_vocabulary_would_miss_every_value_anyway(random, tmp_path):
    fm.read(pa.table({"x": words(random.random(N))})).vocab("x").write(tmp_path / "train")
    new = words(random.random(N))
    assert not findings({"x": new}, tmp_path / "train")
    blanked = pc.if_else(random.random(N) < 0.5, None, new)
    assert drift({"x": blanked}, tmp_path / "train") == {("x", "nulls")}


def test_nulls_in_text_that_is_split_are_not_taken_for_null_items(random, tmp_path):
    new, old = ({"x": random.choice(["a|b", "c", None], N).tolist()} for _ in range(2))
    fm.read(pa.table(old)).split_text("x", "|").vocab("x").write(tmp_path / "train")
    assert not findings(new, tmp_path / "train")


def test_ids_of_different_meanings_are_a_finding(random, train):
    own = fm.read(clicks(random)).vocab("user").hash("item", buckets=99).normalize("price")
    assert drift(own, train) >= {("user", "meaning"), ("item", "meaning")}
    assert report(own, train)["against"]["steps"] == "different"
    found = findings(fm.read(train).select("user"), clicks(random).select(["user"]))
    assert found[0]["message"] == '"user" holds the ids of a vocabulary, and the other string.'


def test_steps_that_cannot_be_repeated_are_refused_with_a_way_out(random, tmp_path):
    def same(batch):
        return batch

    fm.read(clicks(random)).map(same).write(tmp_path / "mapped")
    with pytest.raises(fm.FeedmillError, match=r"Preprocessor\.load"):
        report(clicks(random), tmp_path / "mapped")
    steps = fm.Preprocessor.load(tmp_path / "mapped", maps=[same])
    assert not findings(steps.apply(clicks(random)), tmp_path / "mapped")
    tokens = pa.table({"input_ids": [[1, 2], [3]]})
    fm.read(tokens).pack({"input_ids": 4}).write(tmp_path / "packed")
    with pytest.raises(fm.FeedmillError, match="holds packs"):
        report(tokens, tmp_path / "packed")


def test_no_rows_on_either_side_is_never_a_clean_result(random):
    table = clicks(random)
    assert [each["kind"] for each in report(table[:0], table)["findings"]] == ["no_rows"]
    with pytest.raises(fm.FeedmillError, match="no rows to compare with"):
        report(table, table[:0])


def test_a_dataset_is_inspected_after_its_steps(random):
    table = clicks(random)
    facts = fm.inspect(fm.read(table).filter(pc.field("n") > 3).shuffle().select("n"))
    assert facts["rows"] == (table["n"].to_numpy() > 3).sum()
    assert (list(facts["columns"]), facts["columns"]["n"]["min"]) == (["n"], 4)


def test_a_samples_weight_is_no_drift(random, tmp_path):
    fm.read(pa.table({"x": random.random(N)})).sample(0.5, weight="w").write(tmp_path)
    assert drift({"x": random.random(N)}, tmp_path) == set()
    assert drift({"x": 100 * random.random(N)}, tmp_path) == {("x", "distribution")}


def test_a_shift_that_no_percentile_shows_is_given_as_a_share():
    new, old = ({"late": [1] * ones + [0] * (1000 - ones)} for ones in (400, 100))
    (found,) = findings(new, old)
    assert "30% of its values have shifted, though the median is still 0" in found["message"]
