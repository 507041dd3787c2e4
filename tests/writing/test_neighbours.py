"""Other tools read a lake of datasets as docs/writing.md says."""

import re
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as pads
import pytest

import feedmill as fm
from feedmill.formats import table
from feedmill.writing import commit

MANUAL = (Path(__file__).parents[2] / "docs/writing.md").read_text()


def day(number):
    ids = [2 * number, 2 * number + 1]
    rows = fm.read(pa.table({"id": ids, "part": ["a", "b"], "part-0": ["c", "d"], "x": [1.0, 2]}))
    return rows.vocab("part", "part-0").normalize("x")


@pytest.fixture
def lake(tmp_path, monkeypatch):
    """Ids 0 to 5, with every kind of side file, and a write that stopped before its commit."""

    def stop(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    day(0).write("lake/a")
    day(1).write("lake/deep/b", append=True)
    day(2).write("lake/deep/b", append=True)
    monkeypatch.setattr(commit.Destination, "publish", stop)
    with pytest.raises(KeyboardInterrupt):
        day(3).shuffle().write("lake/unfinished")
    return [str(path) for path in Path("lake").rglob("*") if path.is_file()]


def test_the_manuals_pattern_takes_the_shards_and_nothing_else(lake):
    (pattern,) = set(re.findall(r"FROM '(lake/[^']+)'", MANUAL))
    assert any("/_vocab/part-" in path for path in lake)
    assert duckdb.sql(f"SELECT id FROM '{pattern}' ORDER BY id").fetchall() == [*zip(range(6))]
    assert sorted(pl.read_parquet(pattern)["id"]) == [*range(6)]


def test_pyarrow_and_pandas_take_the_folder(lake):
    assert sorted(pads.dataset("lake").to_table()["id"].to_pylist()) == [*range(6)]
    assert sorted(pd.read_parquet("lake")["id"]) == [*range(6)]


def test_no_side_file_but_the_vocabularies_and_the_oldest_json_is_named_as_data(lake):
    side_files = [path for path in lake if "/_" in path]
    for kind in ("/_parts/", "/_fitted-", ".spill", ".shard", "/_unfinished"):
        assert any(kind in path for path in side_files)
    vocabulary = r"_vocab/[^/]+\.parquet|_staging/\w+/vocab-\d+\.parquet"
    manifest_or_receipt = r"_manifest\.json|_staging/\w+/\w+-\d+\.json"
    known = re.compile(rf".*/({vocabulary}|{manifest_or_receipt})")
    assert [
        path for path in side_files if table.by_suffix(path) and not known.fullmatch(path)
    ] == []
