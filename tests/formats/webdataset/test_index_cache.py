"""A scan is made once, and a kept one is never outdated or damaged."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import feedmill as fm
from feedmill.formats.webdataset import index_cache
from tests.tars import numbered, packed, saved


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(index_cache, "_LEAST_LOCAL_BYTES", 0)
    return tmp_path / "cache" / "tars"


@pytest.fixture
def walks(cache, monkeypatch):
    """The name of each tar that is walked."""
    found, walk = [], index_cache.index_of

    def noted(source, advance):
        found.append(os.path.basename(source.name))
        return walk(source, advance)

    monkeypatch.setattr(index_cache, "index_of", noted)
    return found


def settled(path):
    time.sleep(0.03)
    return path


@pytest.fixture
def tar(tmp_path):
    return settled(saved(tmp_path / "a.tar", numbered(range(9))))


def classes(path):
    return fm.read(path).to_arrow()["cls"].to_pylist()


def test_a_kept_scan_gives_the_same_rows_and_warnings(tmp_path, walks):
    (path := tmp_path / "a.tar").write_bytes(packed([("README", b""), *numbered(range(9))]) * 2)
    found = []
    for _ in range(2):
        with pytest.warns(fm.FeedmillWarning, match="skipped 2 members.*\n.*goes on") as caught:
            table = fm.read(settled(path)).to_arrow()
        found.append((table, [str(each.message) for each in caught]))
    assert (found[0], walks) == (found[1], ["a.tar"])


def test_a_changed_tar_is_walked_again_even_with_its_old_size_and_time(tar, cache, walks):
    before = tar.stat()
    assert classes(tar) == list(range(9))
    assert saved(tar, numbered(range(8))).stat().st_size == before.st_size
    os.utime(tar, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert classes(settled(tar)) == classes(tar) == list(range(8))
    assert (len(walks), len(os.listdir(cache))) == (2, 1)


def test_a_tar_that_may_yet_change_within_the_clocks_tick_is_not_kept(tar, walks, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: tar.stat().st_ctime_ns + 1000)
    assert classes(tar) == classes(tar) == list(range(9))
    assert len(walks) == 2


def test_a_damaged_entry_is_made_again(tar, cache, walks):
    classes(tar)
    (entry,) = cache.iterdir()
    sound = entry.read_bytes()
    for count, damaged in enumerate([b"", sound[:-9], sound.replace(b"[[[9,", b"[[[8,")], 2):
        entry.write_bytes(damaged)
        assert classes(tar) == list(range(9))
        assert (len(walks), entry.read_bytes()) == (count, sound)


def test_an_entry_that_does_not_fit_its_tar_gives_no_rows(tar, cache, monkeypatch):
    dataset = fm.read(tar)
    dataset.count()
    before = tar.stat()
    tar.write_bytes(tar.read_bytes()[:1024].ljust(before.st_size, b"\0"))
    os.utime(tar, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(fm.FeedmillError, match="a.tar has changed since it was scanned"):
        dataset.to_arrow()


def test_a_cache_that_cannot_be_written_is_no_error(tar, walks, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_DIR", str(tar / "below a file"))
    assert classes(tar) == classes(tar) == list(range(9))
    assert len(walks) == 2


def test_the_cache_is_in_the_users_cache_folder_and_not_beside_the_tar(tar, cache, monkeypatch):
    monkeypatch.delenv("FEEDMILL_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tar.parent / "home"))
    classes(tar)
    assert sorted(os.listdir(tar.parent)) == ["a.tar", "home"]
    assert len(os.listdir(tar.parent / "home/feedmill/tars")) == 1


def test_ranks_that_start_together_walk_each_tar_once(tmp_path, cache, walks, monkeypatch):
    (folder := tmp_path / "in").mkdir()
    names = [saved(folder / f"{n}.tar", numbered([n])).name for n in range(8)]
    walk, start = index_cache.index_of, threading.Barrier(4)
    monkeypatch.setattr(index_cache, "index_of", lambda *each: time.sleep(0.03) or walk(*each))
    settled(folder)

    def rank(_):
        start.wait()
        return classes(folder)

    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(rank, range(4))) == [list(range(8))] * 4
    assert (sorted(walks), len(os.listdir(cache))) == (names, 8)


def test_a_rank_that_has_stalled_holds_up_no_other_for_long(tar, cache, monkeypatch):
    monkeypatch.setattr(index_cache, "_LEAST_PATIENCE_SECONDS", 0.05)
    ((source, _),) = fm.read(tar)._plan.source.files()
    with index_cache._Entry(source).claimed(0) as is_held:
        assert is_held
        assert classes(tar) == list(range(9))


def test_two_file_systems_with_the_same_path_size_and_time_share_nothing(tmp_path, cache):
    for count in (1, 2):
        (folder := tmp_path / str(count)).mkdir()
        os.utime(saved(folder / "a.tar", numbered(range(count))), (1e9, 1e9))
        store = fsspec.filesystem("dir", path=str(folder), fs=fsspec.filesystem("file"))
        assert fm.read("a.tar", filesystem=store).count() == count
