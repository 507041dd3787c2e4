import json

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from tests.tables import write_parquet


def sales(seed, scale=1, rows=500):
    random = np.random.default_rng(seed)
    return pa.table({"price": random.random(rows) * scale, "shop": random.integers(0, 5, rows)})


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"train": sales(0), "same": sales(1), "dear": sales(2, 100)}.items():
        fm.read(table).write(name)


def drifted(feedmill, *arguments):
    status, out, err = feedmill("inspect", *arguments, "--json")
    assert (status, err) == (0, "")
    return [each["column"] for each in json.loads(out)["findings"] if each["kind"] == "drift"]


def test_the_function_gives_what_the_command_prints(feedmill):
    assert fm.inspect("dear") == json.loads(feedmill("inspect", "dear", "--json")[1])
    printed = feedmill("inspect", "dear", "--against", "train", "--json")[1]
    assert fm.inspect("dear", against=fm.read("train")) == json.loads(printed)


def test_strict_fails_on_findings_alone_and_still_reports(feedmill, tmp_path):
    assert feedmill("inspect", "same", "--against", "train", "--strict")[0] == 0
    assert feedmill("inspect", "dear", "--against", "train")[0] == 0
    status, out, _ = feedmill(
        "inspect", "dear", "--against", "train", "--strict", "--html", "a.html"
    )
    assert status == 1
    assert "against train: 500 rows" in out
    median = np.quantile(sales(2, 100)["price"], 0.5, method="inverted_cdf")
    assert f'"price" has drifted: its values have the median {median:.6g} ' in out
    assert (tmp_path / "a.html").exists()
    constant = write_parquet(tmp_path / "a.parquet", pa.table({"x": [1, 1]}))
    assert feedmill("inspect", constant, "--strict")[0] == 1


@pytest.mark.parametrize(
    ("ignored", "status"), [("drift", 0), ("pri*", 0), ("shop,nans", 1), ("prize", 2)]
)
def test_ignore_takes_kinds_and_columns(feedmill, ignored, status):
    assert (
        feedmill("inspect", "dear", "--against", "train", "--strict", "--ignore", ignored)[0]
        == status
    )


def test_columns_narrows_both_sides(feedmill, tmp_path):
    assert not drifted(feedmill, "dear", "--against", "train", "--columns", "shop")
    fm.read(sales(0)).normalize("price").vocab("shop").write("made")
    assert not drifted(feedmill, "dear", "--against", "made", "--columns", "shop")
    assert drifted(feedmill, "dear", "--against", "made", "--columns", "p*") == ["price"]
    for name, scale in (("a", 1), ("b", 100)):
        write_parquet(
            tmp_path / f"{name}.parquet", pa.table({"s": sales(3, scale).to_struct_array()})
        )
    assert not drifted(feedmill, "a.parquet", "--against", "b.parquet", "--columns", "s.shop")


def test_a_few_shards_of_a_large_dataset_bring_its_steps(feedmill):
    fm.read(sales(0, rows=2_000)).normalize("price").vocab("shop").write("made", shards=4)
    assert not drifted(feedmill, "same", "--against", "made/part-0000[01]-*")
    assert drifted(feedmill, "dear", "--against", "made/part-0000[01]-*") == ["price"]


def test_a_read_option_goes_to_each_side_that_takes_it(feedmill, tmp_path):
    rows = "".join(f"{row['price']}|{row['shop']}\n" for row in sales(3).to_pylist())
    (tmp_path / "bare.dat").write_text(rows)
    fm.read(sales(4)).write("as-csv", format="csv")
    write_parquet(tmp_path / "a.parquet", sales(5))
    options = ["--delimiter", "|", "--no-header", "--names", "price,shop"]
    for other in ("train", "as-csv", "a.parquet", "bare.dat"):
        assert not drifted(feedmill, "bare.dat", "--against", other, "--from", "csv", *options)
    assert not drifted(feedmill, "a.parquet", "--against", "bare.dat", *options)
    status, _, err = feedmill("inspect", "same", "--against", "train", *options)
    assert status == 2
    assert "cannot apply" in err


def test_the_way_out_of_a_type_finding_works(feedmill, tmp_path):
    table = sales(1).cast(pa.schema({"price": "float64", "shop": "string"}))
    write_parquet(tmp_path / "a.parquet", table.append_column("new", table["shop"]))
    assert "--types shop=string" in feedmill("inspect", "a.parquet", "--against", "train")[1]
    types = ["--types", "shop=string,new=int64"]
    assert drifted(feedmill, "a.parquet", "--against", "train", *types) == ["new"]


def test_one_days_folder_does_not_lack_its_day(feedmill, tmp_path):
    for day in range(3):
        write_parquet(tmp_path / "lake" / f"day={day}" / "a.parquet", sales(day))
    fm.read("lake").vocab("day").write("made")
    for other in ("lake", "made"):
        assert not drifted(feedmill, "lake/day=2", "--against", other)
        assert drifted(feedmill, "same", "--against", other) == ["day"]


def test_each_side_has_its_own_filter(feedmill):
    both = ["dear", "same", "--against", "train", "--against", "dear"]
    assert not drifted(feedmill, *both)
    assert drifted(feedmill, *both, "--where", "price < 1") == ["price"]
    assert not drifted(feedmill, *both, "--where", "price < 1", "--against-where", "price < 1")


def test_the_writes_of_a_dataset_that_grew_are_counted(feedmill):
    assert "writes" not in fm.inspect("train")
    fm.read(sales(1)).write("train", append=True)
    assert fm.inspect("train")["writes"] == 2
    assert feedmill("inspect", "train")[1].splitlines()[0].endswith(", 2 writes")


def test_tolerance_lets_a_slight_drift_pass_and_not_a_gross_one(feedmill):
    fm.read(sales(3, 0.85, rows=5000)).write("slight")
    fm.read(sales(4, rows=5000)).write("long")
    for tolerance, found in ((1, ["price"]), (3, [])):
        assert drifted(feedmill, "slight", "--against", "long", "--tolerance", tolerance) == found
    assert drifted(feedmill, "dear", "--against", "long", "--tolerance", 3) == ["price"]
    assert feedmill("inspect", "dear", "--tolerance", 3)[0] == 2
    assert feedmill("inspect", "dear", "--against", "long", "--tolerance", "nan")[0] == 2
