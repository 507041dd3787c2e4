"""A bare number, date or time, against a column of text in any kind of source."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.errors import UsageError

DAYS = ["01", "05", "09", "10", "12"]
DATES = ["2024-01-01", "2024-01-02", "2024-01-10"]
MOMENTS = ["2024-01-01T08:00:00Z", "2024-01-01T10:00:00.5Z", "2024-01-02T00:00:00Z"]
SOURCES = ["table", "stream", "folders", "row groups", "jsonl", "grown"]


def ids(kind, values, top, where, types=None):
    table = pa.table({"id": range(len(values)), "k": values})
    source = {"table": table, "stream": table.to_reader()}.get(kind, top)
    if not any(top.iterdir()):
        if kind == "row groups":
            pq.write_table(table, top / "a.parquet", row_group_size=1)
        if kind == "jsonl":
            (top / "a.jsonl").write_text("".join(json.dumps(r) + "\n" for r in table.to_pylist()))
        for at, value in enumerate(values):
            if kind == "folders":
                (folder := top / f"k={value.replace('/', '%2F')}").mkdir()
                pq.write_table(table.select(["id"])[at : at + 1], folder / "a.parquet")
            if kind == "grown":
                fm.read(table[at : at + 1]).write(top, format="arrow", append=True)
    return sorted(fm.read(source, where=where, types=types or {}).to_arrow()["id"].to_pylist())


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize(
    ("values", "right"),
    [
        (DAYS, {"k >= 05": [1, 2, 3, 4], "k = 10": [3], "k >= '5'": []}),
        (["10115", "01067", "SW1A", "999"], {"k = 10115": [0], "k != 10115": [1, 2, 3]}),
        (DATES, {"k > 2024-01-02": [2], "k >= 2024-01": [0, 1, 2]}),
        (MOMENTS, {"k >= 2024-01-02": [2], "k < 2024-01-01T09:30": [0]}),
        (["10.0.0.1", "10.0.0.20"], {"k = 10.0.0.1": [0]}),
    ],
)
def test_a_value_in_the_columns_own_shape_is_compared(tmp_path, kind, values, right):
    assert {where: ids(kind, values, tmp_path, where) for where in right} == right


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize(
    ("values", "right"),
    [
        (DAYS, {"k >= 5": [1, 2, 3, 4], "k = 5": [1]}),
        (["9.5", "10.5", "-1", "-20"], {"k > -5": [0, 1, 2], "k < .5": [2, 3]}),
        (["-1.5", "-7.5"], {"k > -5.5": [0]}),
        (["0.5", "1.5"], {"k = 0.50": [0]}),
        (
            DATES,
            {"k >= 2024-01-02 00:00:00": [1, 2], "k >= 20240102": None, "k = 2024/01/02": None},
        ),
        (MOMENTS, {"k >= 2024-01-01 09:30": [1, 2], "k <= 2024-01-02": [0, 1, 2]}),
        (["2024-01-01T09:00:00+01:00"], {"k > 2024-01-01T09:30:00+02:00": [0]}),
        (["31/01/2024", "01/02/2024"], {"k > 15/01/2024": None}),
        (["1.9.0", "1.10.0"], {"k > 1.9.0": None}),
        (["18", "unknown"], {"k >= 18": None}),
    ],
)
def test_any_other_is_refused_with_ways_out_that_work(tmp_path, kind, values, right):
    for where, wanted in right.items():
        with pytest.raises(UsageError, match="letter by letter") as caught:
            ids(kind, values, tmp_path, where)
        types = re.search(r"types=(\{.*\})", str(caught.value))
        assert (types and ids(kind, values, tmp_path, where, json.loads(types[1]))) == wanted
        if like := re.search(r"does, like (\S+)\. ", str(caught.value)):
            assert ids(kind, values, tmp_path, f"k = {like[1]}") == [values.index(like[1])]


def test_the_folders_of_files_as_rows(tmp_path):
    for name in ("05", "10"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").write_text(name)
    with pytest.raises(UsageError, match="letter by letter"):
        fm.read(tmp_path, format="files", where="folder >= 5")
