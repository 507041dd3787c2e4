"""`where` on a dataset that has grown, whose appends have stored their columns' ranges."""

import datetime as dt
import json
import operator
import tempfile

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedmill as fm
from feedmill.manifest import manifest as manifests
from feedmill.storage.disk import Disk
from feedmill.writing import write

FORMATS = ["parquet", "tfrecord", "arrow", "csv", "jsonl", "hdf5", "webdataset"]


def week(folder, days=range(7), **options):
    for day in days:
        rows = pa.table({"id": range(4 * day, 4 * day + 4), "day": [day] * 4})
        manifest = fm.read(rows).write(folder, append=True, **options)
    return manifest


def ids(source, where, **options):
    return fm.read(source, where=where, **options).to_arrow()["id"].to_pylist()


@pytest.mark.parametrize("format", FORMATS)
def test_the_other_days_are_not_opened_and_nothing_is_counted(ram_path, format, monkeypatch):
    shards = week(ram_path, format=format).shards
    (ram_path / shards[0].name).unlink()
    (ram_path / shards[3].name).write_bytes(b"damaged")
    read, shard_of = [], manifests.shard_of
    monkeypatch.setattr(manifests, "shard_of", lambda line: read.append(line) or shard_of(line))
    monkeypatch.setattr(Disk, "children", None)
    loader = fm.Loader(fm.read(ram_path, where="day >= 5"), 8, columns=["id"], framework="numpy")
    assert [batch["id"].tolist() for batch in loader] == [list(range(20, 28))]
    assert len(read) == 2
    assert ids(ram_path, "day >= 5 and id < 22") == [20, 21]
    assert ids(ram_path, "day >= 4", as_of=5) == [16, 17, 18, 19]
    assert ids(ram_path, "day > 9") == []
    with pytest.raises(fm.FeedmillError, match=shards[3].name):
        ids(ram_path, "day >= 3")


def test_ranges_serve_below_a_folder_and_under_another_type(ram_path):
    shards = week(ram_path / "lake" / "a", days=[2, 10]).shards
    (ram_path / "lake" / "a" / shards[0].name).write_bytes(bytes(shards[0].bytes))
    assert ids(ram_path / "lake", "day > 5") == [40, 41, 42, 43]
    assert ids(ram_path / "lake" / "a", "day > 5", types={"day": "float64"}) == [40, 41, 42, 43]
    week(ram_path / "b", days=[2, 10])
    assert ids(ram_path / "b", "day > '10'", types={"day": "string"}) == [8, 9, 10, 11]


def test_a_write_with_no_ranges_is_never_passed_over(ram_path):
    fm.read(pa.table({"id": [0, 1], "day": [0, 9]})).write(ram_path, format="tfrecord")
    assert "ranges" not in json.loads((ram_path / "_manifest.json").read_text())
    week(ram_path, days=[1, 8])
    assert ids(ram_path, "day > 7") == [1, 32, 33, 34, 35]


def test_damaged_ranges_are_an_error(ram_path):
    week(ram_path, days=[5])
    path = ram_path / "_manifest.json"
    path.write_text(path.read_text().replace('"day": [5, 5', '"day": [4, 4'))
    with pytest.raises(fm.FeedmillError, match="ranges do not match their checksum"):
        ids(ram_path, "day = 5")


def test_a_resumed_append_has_the_ranges_of_the_shards_that_it_reused(ram_path, monkeypatch):
    week(ram_path, days=[0], format="csv")
    rows, record = fm.read(pa.table({"id": [7, 8, 9], "day": [1, 2, 3]})), write.record_shard

    def stopping(staging, finished, first_row, counted):
        record(staging, finished, first_row, counted)
        if first_row == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(write, "record_shard", stopping)
        with pytest.raises(KeyboardInterrupt):
            rows.write(ram_path, append=True, shard_size=12)
    rows.write(ram_path, append=True, shard_size=12)
    assert [ids(ram_path, f"day = {day}") for day in (1, 2, 3)] == [[7], [8], [9]]


KINDS = {
    pa.int8(): st.integers(-128, 127),
    pa.uint64(): st.sampled_from([0, 1, 2**63 - 1, 2**63, 2**64 - 1]),
    pa.date32(): st.dates(dt.date(1969, 12, 29), dt.date(1970, 1, 3)),
    pa.timestamp("s", "Asia/Tokyo"): st.integers(-3, 3),
    pa.string(): st.sampled_from(["", "a", "b", "é", "\uffff", "\U0001f600", "a" * 70]),
}
TESTS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@settings(max_examples=40)
@given(st.sampled_from(list(KINDS)), st.data())
def test_ranges_never_drop_or_add_a_row(kind, data):
    values = KINDS[kind]
    days = data.draw(st.lists(st.lists(values | st.none(), max_size=3), min_size=2, max_size=3))
    tables, x = [], pc.field("x")
    with tempfile.TemporaryDirectory() as folder:
        for number, day in enumerate(days):
            own = pa.array([10 * number + row for row in range(len(day))], pa.int64())
            tables.append(pa.table({"id": own, "x": pa.array(day, kind)}))
            fm.read(tables[-1]).write(folder, append=True, format="arrow")
        value, every = pa.scalar(data.draw(values), kind), pa.concat_tables(tables)
        for where in [*(test(x, value) for test in TESTS), x.is_null(), ~(x > value)]:
            assert ids(folder, where) == every.filter(where)["id"].to_pylist()
