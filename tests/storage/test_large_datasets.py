"""Past 10,000 shards, a dataset's are found one by one. Here the limit is lowered."""

import threading

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.manifest import manifest as manifests
from feedmill.manifest.parts import Parts
from feedmill.runtime import parallel

TABLE = pa.table({"x": range(40)})


@pytest.fixture
def large(bucket, monkeypatch):
    monkeypatch.setattr(manifests, "MOST_LISTED", 2)
    fm.read(TABLE).write(bucket / "large", shards=4)
    return bucket / "large"


def test_a_pass_needs_no_permission_to_list(bucket, large, tmp_path):
    bucket.proxy.may_list = False
    fm.read(large).write(tmp_path)
    assert fm.read(tmp_path).to_arrow() == TABLE
    assert fm.inspect(large)["rows"] == 40


def test_a_pass_asks_for_several_shards_at_once(large, monkeypatch):
    rows, line, both = fm.read(large), Parts.line, threading.Barrier(2, timeout=20)

    def when_both_are_wanted(parts, shard):
        if shard in (1, 2):
            both.wait()
        return line(parts, shard)

    monkeypatch.setattr(Parts, "line", when_both_are_wanted)
    with parallel.limited_to(2):
        assert rows.to_arrow() == TABLE
