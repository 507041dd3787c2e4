"""Every test here has a server of its own on loopback, named as the mirror."""

import errno
import fcntl
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import feedmill as fm
from feedmill.recipes.movielens import get_preprocessed_dataset, ratings
from feedmill.storage import LOCAL
from tests.damage import failing
from tests.releases import RATINGS, files_of, folder_of, zip_of

ARCHIVE = zip_of(files_of("1m"))


class Mirror(HTTPServer):
    archive = ARCHIVE
    most_bytes = None
    takes_ranges = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.starts = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * mirror.takes_ranges
        mirror.starts.append(start)
        if self.path != "/ml-1m.zip" or start >= len(mirror.archive):
            self.send_error(416 if start else 404)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(mirror.archive) - start)
        self.end_headers()
        self.wfile.write(mirror.archive[start:][: mirror.most_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(monkeypatch, tmp_path):
    with Mirror() as server:
        monkeypatch.setenv("FEEDMILL_MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache" / "feedmill" / "movielens"


def assert_downloads(cache):
    assert ratings("1m").count() == len(RATINGS)
    assert {path.name: path.read_bytes() for path in cache.iterdir()} == {"ml-1m.zip": ARCHIVE}


def test_the_tf_dataset_is_of_1m_by_default(tf, cache):
    assert len(get_preprocessed_dataset()) == len(RATINGS)
    assert [path.name for path in cache.iterdir()] == ["ml-1m.zip"]


def test_a_size_is_downloaded_once(mirror, cache, feedmill):
    assert_downloads(cache)
    assert feedmill("movielens", "ml-1m", "out")[0] == 0
    assert mirror.starts == [0]


def test_a_folder_wins_over_the_size_of_its_name(mirror, tmp_path):
    folder_of(tmp_path / "1m", files_of("latest", RATINGS[:2]))
    assert ratings("1m").count() == 2
    assert mirror.starts == []


def test_a_dropped_connection_is_resumed(mirror, cache):
    mirror.most_bytes = len(ARCHIVE) // 2 + 1
    assert_downloads(cache)
    assert mirror.starts == [0, mirror.most_bytes]


def test_a_failed_download_says_so_and_the_next_call_resumes_it(mirror, cache):
    mirror.most_bytes = 10
    with pytest.raises(fm.FeedmillError, match=r"ml-1m.zip cannot be downloaded: .* after 40 of"):
        ratings("1m")
    assert not (cache / "ml-1m.zip").exists()
    mirror.most_bytes = None
    assert_downloads(cache)
    assert mirror.starts == [0, 10, 20, 30, 40]


@pytest.mark.parametrize(
    ("left", "takes_ranges"),
    [
        (ARCHIVE, True),
        (b"an older archive" * 9, True),
        (ARCHIVE * 2 + bytes(70_000), True),
        (ARCHIVE[:99], False),
    ],
    ids=["whole", "of another archive", "too long", "no ranges"],
)
def test_whatever_an_earlier_download_left_ends_as_the_archive(mirror, cache, left, takes_ranges):
    folder_of(cache, {"ml-1m.zip.partial": left})
    mirror.takes_ranges = takes_ranges
    assert_downloads(cache)


def test_what_is_not_a_zip_is_never_cached(mirror, cache):
    mirror.archive = b"<html>Please sign in</html>"
    with pytest.raises(fm.FeedmillError, match="not a sound zip"):
        ratings("1m")
    assert not [*cache.iterdir()]


def test_a_missing_archive_gives_its_address_and_the_ways_out(feedmill):
    status, _, error = feedmill("movielens", "100k", "out")
    assert status == 1
    assert "/ml-100k.zip cannot be downloaded: HTTP Error 404" in error
    assert "FEEDMILL_MOVIELENS_URL" in error


def test_two_downloads_never_share_a_file(mirror, cache):
    held = LOCAL.lock(f"{folder_of(cache, {})}/ml-1m.zip.lock")
    with held, pytest.raises(fm.FeedmillError, match="another process"):
        ratings("1m")
    assert mirror.starts == []


def test_the_cache_needs_no_flock(mirror, cache, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    ratings("1m")
    assert [path.name for path in cache.iterdir()] == ["ml-1m.zip"]


def test_a_cache_with_no_rename_is_refused_before_the_download(mirror, cache, monkeypatch):
    monkeypatch.setattr(os, "replace", failing(errno.ENOSYS))
    with pytest.raises(fm.FeedmillError, match="cannot rename files.*\n.*XDG_CACHE_HOME"):
        ratings("1m")
    assert mirror.starts == []
