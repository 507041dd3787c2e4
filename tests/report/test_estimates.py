"""Columns with too many distinct values to count."""

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill import _native
from feedmill.report import sketch
from feedmill.report.survey import survey
from feedmill.runtime import parallel
from tests.tables import write_parquet


@pytest.fixture(autouse=True)
def as_among_many_columns(monkeypatch):
    limits = sketch.limits(500)
    monkeypatch.setattr(sketch, "limits", lambda _: limits)


def mixed(rows=300_000):
    random = np.random.default_rng(0)
    zipf = random.zipf(1.3, rows)
    table = pa.table(
        {
            "zipf": zipf,
            "text": pa.array(zipf, mask=random.random(rows) < 0.1).cast(pa.string()),
            "normal": random.normal(size=rows),
            "few": random.integers(0, 700, rows) * 10**12,
            "drifting": np.arange(rows) // 400 + random.integers(0, 3, rows),
        }
    )
    return pa.Table.from_batches(table.to_batches(7_001))


@pytest.mark.parametrize("distinct", [6_000, 40_000, 1_000_000])
@pytest.mark.parametrize("kind", ["int64", "float64", "string"])
def test_distinct_values_are_within_three_percent(profile, distinct, kind):
    entry = profile(pa.array(np.tile(np.arange(distinct), 2)).cast(kind))
    assert entry["distinct"] == pytest.approx(distinct, rel=0.03)
    assert "distinct" in entry["estimated"]


@pytest.mark.parametrize(
    ("kind", "step"), [("int32", 1024), ("int64", -7), ("int64", 2**32), ("int64", 2**32 + 1)]
)
def test_ids_in_a_pattern_are_estimated_as_well(profile, kind, step):
    entry = profile((np.arange(2_000_000) * step).astype(kind).repeat(2))
    assert entry["distinct"] == pytest.approx(2_000_000, rel=0.03)


@pytest.mark.parametrize("step", [1, 10**9])
def test_counts_are_exact_up_to_the_limit_and_marked_past_it(profile, step):
    at_limit, past = (profile(np.tile(np.arange(n) * step, 20)) for n in (1024, 1025))
    assert (at_limit["distinct"], at_limit["estimated"]) == (1024, [])
    assert past["estimated"] == ["distinct", "top", "percentiles", "histogram"]
    assert (past["min"], past["max"], past["mean"]) == (0, 1024 * step, 512 * step)


def test_the_commonest_values_and_the_percentiles_are_near_the_truth(facts):
    table = mixed()
    columns = facts(table)["columns"]
    counts = np.bincount(np.minimum(table["zipf"], 10))
    assert [each["value"] for each in columns["zipf"]["top"][:3]] == [1, 2, 3]
    assert [each["value"] for each in columns["text"]["top"][:3]] == ["1", "2", "3"]
    assert [each["count"] for each in columns["zipf"]["top"][:3]] == pytest.approx(counts[1:4], 0.2)
    for percent, found in columns["normal"]["percentiles"].items():
        assert 100 * np.mean(table["normal"].to_numpy() <= found) == pytest.approx(
            int(percent), abs=3
        )


def test_a_dictionary_is_estimated_as_its_values_are(profile):
    plain = pa.array(np.random.default_rng(0).zipf(1.3, 60_000) % 3000).cast(pa.string())
    assert profile(plain.dictionary_encode()) == profile(plain) | {"type": "category<string>"}
    assert "top" in profile(plain)["estimated"]


def test_no_value_is_called_common_by_chance(profile):
    assert profile(np.random.default_rng(0).integers(0, 1500, 500_000))["top"] == []


def test_a_value_that_comes_late_or_in_a_rhythm_is_sampled_fairly(profile):
    values = np.arange(1 << 20)
    values[::4], values[-(1 << 18) :] = -1, -2
    shares = {each["value"]: each["count"] / len(values) for each in profile(values)["top"]}
    assert shares == pytest.approx({-1: 0.1875, -2: 0.25}, abs=0.03)


def test_the_report_is_the_same_on_any_number_of_workers(facts):
    def with_workers(count):
        with parallel.limited_to(count):
            return facts(table)

    # So many that a lone worker, but not each of several, starts to pass over most hashes.
    table = pa.concat_tables(
        [mixed(), pa.table({"normal": np.arange(1.5e6)})], promote_options="default"
    )
    assert with_workers(1) == with_workers(2) == with_workers(7)


def test_the_report_is_the_same_whichever_thread_scans_a_batch(tmp_path):
    table = mixed(100_000)
    parts = [table[:3], table[3:50_000], table[50_000:]]
    for number, part in enumerate(parts):
        write_parquet(tmp_path / f"{number}.parquet", part, 25_000)
    reports = []
    # Five pieces are enough to keep two workers busy, but not three.
    for workers in (2, 3):
        with parallel.limited_to(workers):
            reports.append(survey(fm.read(tmp_path)))
    assert reports[0].facts == reports[1].facts
    assert reports[0].first_rows == reports[1].first_rows == table[:8]


def test_the_report_is_the_same_with_any_instructions(facts, instructions):
    table = mixed(30_000)
    found = facts(table)
    _native.limit_instructions(0)
    assert found == facts(table)
