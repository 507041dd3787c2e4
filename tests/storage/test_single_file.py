import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm

ROWS = pa.table({"tags": [[1], [None]]})


def test_one_object_is_uploaded_once_and_replaced_only_with_overwrite(bucket):
    fm.read(ROWS).write_file(bucket / "out/o.parquet")
    assert [each.kind for each in bucket.proxy.taken() if each.changes] == ["PUT"]
    with pytest.raises(fm.FeedmillError, match="already exists"):
        fm.read(ROWS[:1]).write_file(bucket / "out/o.parquet")
    with pytest.raises(fm.FeedmillError, match="is a folder"):
        fm.read(ROWS).write_file(bucket / "out", overwrite=True)
    with pytest.raises(fm.FeedmillError, match="its own input"):
        fm.read(bucket / "out/o.parquet").write_file(bucket / "out/o.parquet", overwrite=True)
    with pytest.raises(fm.FeedmillError, match="row 2"):
        fm.read(ROWS).write_file(bucket / "out/o.parquet", format="tfrecord", overwrite=True)
    assert list(bucket.sizes("out")) == ["o.parquet"]
    assert pq.read_table(pa.py_buffer(bucket.get("out/o.parquet"))).to_pydict() == ROWS.to_pydict()

    fm.read(ROWS[:1]).write_file(bucket / "out/o.parquet", overwrite=True)
    assert len(pq.read_table(pa.py_buffer(bucket.get("out/o.parquet")))) == 1
