"""What `where` asks of a store."""

import pyarrow as pa
import pytest

import feedmill as fm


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
