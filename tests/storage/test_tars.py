"""Other tools' tars on S3."""

import time

import pyarrow.fs as pafs
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.webdataset import walk
from feedmill.sources import heads
from tests.storage.proxy import Proxy
from tests.storage.test_reading import kinds
from tests.tars import numbered, packed, saved


@pytest.fixture(autouse=True)
def small_fetches(monkeypatch):
    monkeypatch.setattr(sizes, "BATCH_BYTES", 100_000)
    monkeypatch.setattr(heads, "_HEAD_BYTES", 16 << 10)
    monkeypatch.setattr(walk, "_HEADER_FETCH_BYTES", 600)


@pytest.fixture
def later(monkeypatch):
    """Past the second in which an object could be replaced unnoticed."""
    now = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now() + 5 * 10**9)


def pieces_of(source):
    return [(piece.first_row, piece.rows) for piece in fm.read(source)._plan.source.pieces]


def test_braces_name_objects_and_a_missing_one_is_an_error(bucket):
    for number in (8, 9, 10):
        bucket.put(f"in/s-{number:02}.tar", packed(numbered([number])))
    assert fm.read(bucket / "in/s-{10..08}.tar").to_arrow()["cls"].to_pylist() == [10, 9, 8]
    with pytest.raises(fm.FeedmillError, match="s-11.tar does not exist"):
        fm.read(bucket / "in/s-{08..11}.tar")
    assert fm.read(bucket.put("in/s-{08,09}.tar", packed(numbered([1])))).count() == 1


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_kept_scan_spares_the_download_and_a_piece_takes_one_request(
    bucket, tmp_path, monkeypatch, later, in_bucket
):
    if in_bucket:
        monkeypatch.setenv("FEEDMILL_CACHE_DIR", bucket / "cache")
    members = [("k" * 900 + ".cls", b"1"), *numbered(range(100), 10_000)]
    source = bucket.put("a.tar", (local := saved(tmp_path / "a.tar", members)).read_bytes())
    assert pieces_of(source) == pieces_of(local)
    bucket.proxy.taken()
    first, *_, last = fm.read(source)._plan.source.pieces
    assert kinds(bucket.proxy.taken())["GET"] == 1 + in_bucket
    assert sum(map(len, last.read(["jpg"]))) == last.rows < 101 - first.rows
    assert kinds(bucket.proxy.taken())["GET"] == 1
    assert fm.read(source).to_arrow().equals(fm.read(local).to_arrow())


def test_large_members_are_not_fetched_by_the_scan(bucket, monkeypatch):
    monkeypatch.setattr(walk, "_MOST_FETCHED_MEMBER_BYTES", 50_000)
    source = bucket.put("a.tar", packed((f"{n}.mp4", b"x" * 100_000) for n in range(5)))
    lengths, read = [], fm.storage.File.read
    monkeypatch.setattr(
        fm.storage.File, "read", lambda f, at, n: lengths.append(n) or read(f, at, n)
    )
    assert fm.read(source).count() == 5
    assert sum(lengths) < 100_000


@pytest.mark.parametrize("size", [1024, 1100, 2100])
def test_a_cut_object_is_an_error(bucket, size):
    source = bucket.put("a.tar", packed([("1.a", b"x"), ("2.a", b"y" * 999)])[:size])
    with pytest.raises(fm.FeedmillError, match="a.tar, byte 1,024: the tar is cut short"):
        fm.read(source).count()


def test_each_endpoint_has_its_own_kept_scan(bucket, s3_port, tmp_path, monkeypatch, later):
    monkeypatch.setenv("FEEDMILL_CACHE_DIR", str(tmp_path))
    source = bucket.put("a.tar", packed(numbered(range(3))))
    fm.read(source).count()
    with Proxy(s3_port) as other:
        store = pafs.S3FileSystem(endpoint_override=f"http://127.0.0.1:{other.port}")
        assert fm.read(source, filesystem=store).count() == 3
    assert len(list((tmp_path / "tars").iterdir())) == 2
