"""What `where` asks of a store."""

import fsspec
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.storage.client import Client


@pytest.mark.parametrize("spelled", ["lake", "lake/**/*.parquet", "lake/day=*"])
def test_a_store_is_asked_nothing_of_a_folder_that_is_ruled_out(bucket, spelled):
    for day in range(3):
        for hour in range(2):
            key = f"lake/day={day}/hour={hour}/a.parquet"
            bucket.put_parquet(key, pa.table({"id": [2 * day + hour]}))
    bucket.put("lake/day=0/_manifest.json", b"{")
    for where, ids, unasked in [
        ("day > 0", [2, 3, 4, 5], "day=0"),
        ("day > 0 and hour = 1", [3, 5], "hour=0"),
    ]:
        bucket.proxy.taken()
        assert fm.read(bucket / spelled, where=where).to_arrow()["id"].to_pylist() == ids
        requests = bucket.proxy.taken()
        asked = [f"{each.path}?{each.query}".replace("%3D", "=") for each in requests]
        assert any("day=1" in each for each in asked)
        assert not [each for each in asked if unasked in each or "day=0" in each]
        # A listing with no delimiter is of a whole tree.
        trees = (each for each in asked if "list-type" in each and "delimiter" not in each)
        assert all("day=" in each or "max-keys=1" in each for each in trees)


def test_shards_on_a_store_are_ruled_out_by_their_footers(bucket):
    fm.read(pa.table({"id": range(6)})).write(bucket / "data", shards=3)
    dataset = fm.read(bucket / "data", where="id >= 4")
    bucket.proxy.taken()
    assert dataset.to_arrow()["id"].to_pylist() == [4, 5]
    assert all("part-00002" in each.path for each in bucket.proxy.taken())


@pytest.mark.parametrize("lists_levels", [True, False])
def test_a_store_that_lists_only_whole_trees_opens_no_more(tmp_path, monkeypatch, lists_levels):
    monkeypatch.setattr(Client, "lists_levels", lists_levels)
    memory = fsspec.filesystem("memory")
    memory.pipe(f"{tmp_path}/day=0/hour=0/a.parquet", b"PAR1 cut short")
    memory.pipe(f"{tmp_path}/day=1/hour=0/a.csv", b"id\n7\n")
    found = fm.read(str(tmp_path), filesystem=memory, where="day = 1").to_arrow()
    memory.rm(str(tmp_path), recursive=True)
    assert found.to_pylist() == [{"id": 7, "day": 1, "hour": 0}]
