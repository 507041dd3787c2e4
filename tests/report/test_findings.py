import warnings

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from tests.tables import numbered, write_parquet

ROWS = 2000
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=ROWS)
IDS = RANDOM.integers(0, 300, ROWS)


def found(report):
    return [(finding["kind"], finding["column"]) for finding in report["findings"]]


def test_an_image_that_holds_its_bytes_needs_no_path(facts):
    images = [{"bytes": each.tobytes(), "path": None} for each in NOISE]
    assert not found(facts({"image": images}))


@pytest.mark.parametrize(
    ("kind", "name", "values", "words"),
    [
        ("constant", "x", ["a"] * ROWS, "--drop x"),
        ("constant", "x", [[0.5, 0.5]] * ROWS, "is 0.5 in every row"),
        ("constant", "x", [{"a": 1, "b": b} for b in NOISE], '"x.a" is 1'),
        ("all_null", "x", pa.nulls(ROWS, pa.int64()), "null in every row"),
        ("all_null", "x", pa.nulls(ROWS), "--drop x"),
        ("all_null", "x", [{"path": None, "b": b} for b in NOISE], "--drop x.path"),
        ("all_null", "x", pa.nulls(ROWS, pa.struct({"a": "int8"})), '"x" is null'),
        ("all_null", "x", [np.nan] * ROWS, "nothing but NaN"),
        ("all_null", "x", [[]] * ROWS, "lists with no values"),
        ("infinities", "x", np.append(NOISE, [np.inf, -np.inf]), "2 infinite values"),
        ("nans", "x", [[0.5, np.nan], [1.5]], "1 NaN"),
        ("sorted", "x", np.sort(IDS), "ascending"),
        ("sorted", "x", [1] * 50 + [0] * 50, "descending"),
        ("sorted", "x", [f"https://a.example/{i:05}" for i in range(ROWS)], "--shuffle"),
        ("sorted", "x", np.tile(np.sort(NOISE), 4), "long runs"),
        ("sorted", "x", np.repeat(IDS, 50).astype(str), "long runs"),
        ("float_ids", "user_id", IDS.astype(float), "--cast user_id=int64"),
        ("float_ids", "id", pa.array(IDS.astype(float), mask=IDS < 9), "cast("),
        ("float_ids", "movieId", IDS.astype("float32"), "float32"),
        ("float_ids", "user", RANDOM.permutation(ROWS).astype(float), "cannot be hashed"),
        ("float_ids", "user", IDS * 1e15, "merged"),
        ("float_ids", "id", pa.array(IDS * 1.0, pa.opaque(pa.float64(), "a", "b")), "floating"),
    ],
)
def test_a_finding_names_its_column_and_the_way_out(facts, kind, name, values, words):
    report = facts({name: values})
    assert found(report) == [(kind, name)]
    assert words in report["findings"][0]["message"] + report["findings"][0]["remedy"]


@pytest.mark.parametrize("rows", [1, 3, 30, ROWS])
def test_sound_data_has_no_findings(facts, rows):
    columns = {
        "x": NOISE,
        "user_id": IDS,
        "paid": IDS.astype(float),
        "mass": NOISE * 1e30,
        "rare": np.arange(ROWS) == 0,
        "flag": ["yes" if i % 2 == 0 else None for i in range(ROWS)],
        "mask": [[1] * (i + 1) for i in IDS],
    }
    assert found(facts(pa.table(columns)[:rows])) == []


def test_a_finding_in_a_struct_leads_to_its_field(facts):
    (finding,) = facts({"x": [{"a": {"b.c": np.inf}}]})["findings"]
    assert (finding["column"], finding["field"]) == ("x", ["a", "b.c"])


def test_one_fall_between_batches_means_that_it_is_not_sorted(profile):
    assert profile(pa.chunked_array([range(500), range(500, 999)]))["order"] == "ascending"
    assert profile(pa.chunked_array([range(500), range(498, 999)]))["order"] == "grouped"


@pytest.mark.parametrize(
    ("rows", "uneven"),
    [([100, 100, 100, 5], False), ([1000, 10], True), ([9, 900, 9], True), ([5, 0, 5], True)],
)
def test_uneven_shards_are_found_and_a_short_last_one_is_not(facts, tmp_path, rows, uneven):
    paths = [write_parquet(tmp_path / f"{i}.parquet", numbered(n)) for i, n in enumerate(rows)]
    report = facts(tmp_path)
    assert [(each["rows"], each["bytes"]) for each in report["shards"]] == [
        (n, path.stat().st_size) for n, path in zip(rows, paths, strict=True)
    ]
    assert (("uneven_shards", None) in found(report)) == uneven


def hashed(tmp_path, ids, **options):
    users = pa.table({"user": np.random.default_rng(0).permutation(ids)})
    fm.read(users).hash("user", **options).rename({"user": "u"}).write(tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize("buckets", [10_000, 100_000, 1_000_000])
def test_the_collisions_to_expect_are_near_those_that_happened(facts, tmp_path, buckets):
    folder = hashed(tmp_path, 20_000, buckets=buckets)
    _, in_bucket = np.unique(fm.read(folder).to_arrow()["u"], return_counts=True)
    report = facts(folder)
    assert found(report) == [("hash_collisions", "u")]
    expected = report["columns"]["u"]["hash"]
    assert expected["collisions"] == pytest.approx(20_000 - len(in_bucket), rel=0.2)
    assert expected["share"] == pytest.approx(in_bucket[in_bucket > 1].sum() / 20_000, rel=0.2)


@pytest.mark.parametrize("buckets", [1, 10])
def test_full_buckets_give_no_figure_for_the_ids(facts, tmp_path, buckets):
    report = facts(hashed(tmp_path, 1000, buckets=buckets))
    assert ("hash_collisions", "u") in found(report)
    assert report["columns"]["u"]["hash"]["ids"] is None


def test_the_whole_hash_is_not_expected_to_collide(facts, tmp_path):
    report = facts(hashed(tmp_path, 1000))
    assert found(report) == []
    assert report["columns"]["u"]["hash"]["collisions"] == pytest.approx(499_500 / 2**63, abs=1e-20)


def test_values_that_took_the_place_of_hashes_are_not_said_to_collide(facts, tmp_path):
    users = pa.record_batch({"user": IDS[:500]})
    fm.read(users).hash("user", buckets=100).map(lambda _: users).write(tmp_path / "out")
    report = facts(tmp_path / "out")
    assert found(report) == []
    assert "hash" not in report["columns"]["user"]


@pytest.mark.parametrize(("name", "on", "off"), [("labels", 5, -100), ("loss_mask", 1.0, 0.0)])
def test_samples_with_no_label_are_counted_in_rows_and_in_packs(facts, name, on, off):
    # A first token is never a label, and nor is padding.
    marks = [[0, 1], [1, 0], [0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 1], []]
    real = [[1, 1], [1, 1], [1, 1], [0, 1, 1], [1, 1, 0], [0, 1, 1], []]
    rows = {"input_ids": [[*range(len(row))] for row in marks], "attention_mask": real}
    rows[name] = [[on if mark else off for mark in row] for row in marks]
    padded_pack = {key: [[value for row in each for value in row]] for key, each in rows.items()}
    padded_pack["seq_lens"] = [list(map(len, marks))]
    with warnings.catch_warnings(action="ignore"):  # Of the labels under padding.
        packs = fm.read(pa.table(rows)).pack({"input_ids": 5}).to_arrow()
    for source in rows, padded_pack, packs:
        (finding,) = (each for each in facts(source)["findings"] if each["kind"] == "no_labels")
        assert finding["message"].startswith("5 of 7 samples (71.4%) have no label")


@pytest.mark.parametrize(
    "columns",
    [
        {"input_ids": [[1], [2, 3]]},
        {"input_ids": [[1, 2], [3, 4]], "labels": [[-100, 2], [None, 4]]},
        {"input_ids": [[1, 2], [3, 4]], "labels": [0, 1]},
        {"input_ids": [[1, 2], [3, 4]], "labels": [[-100], None]},
        {"input_ids": [[1, 2], [3]], "labels": [[1, 2], [3]], "seq_lens": [[3, -1], None]},
        {"labels": [[1], [2]]},
    ],
)
def test_rows_whose_labels_are_present_or_not_per_token_lack_none(facts, columns):
    assert ("no_labels", None) not in found(facts(columns))
