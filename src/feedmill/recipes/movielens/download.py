"""GroupLens' archives, fetched once into the user's cache."""

import os
import zipfile
import zlib
from typing import IO

from feedmill.errors import FeedmillError
from feedmill.runtime import progress
from feedmill.storage import LOCAL, public_name, reason, syncing

SIZES = ("100k", "1m", "10m", "20m", "25m", "32m", "latest-small", "latest")

_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_MIRROR = "FEEDMILL_MOVIELENS_URL"
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 20
_MOST_ATTEMPTS = 4
_PARTIAL_CONTENT, _PAST_THE_END = 206, 416


class _Broken(Exception):
    """The server or the network failed, and not this machine's disk."""


def archive(size: str) -> str:
    """The archive's path. Only one that is whole, by every checksum in it, ever has that name."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(cache, "feedmill", "movielens")
    path = os.path.join(folder, f"ml-{size}.zip")
    if os.path.isfile(path):
        return path
    url = f"{(os.environ.get(_MIRROR) or _GROUPLENS).rstrip('/')}/ml-{size}.zip"
    try:
        LOCAL.make_folder(folder)
        with LOCAL.lock(f"{path}.lock") as disk:
            if not os.path.isfile(path):
                _fetch(url, f"{path}.partial")
                disk.move(f"{path}.partial", path)
    except _Broken as error:
        raise FeedmillError(
            f"{public_name(url)} cannot be downloaded: {error}.\nRun this again to resume, "
            f"download it yourself and give its path, or name a mirror in {_MIRROR}."
        ) from error
    except BlockingIOError:
        raise FeedmillError(
            f"another process is downloading {path}.\nWait for it to end, then run this again."
        ) from None
    except OSError as error:
        raise FeedmillError(
            f"cannot write to {folder}: {reason(error)}.\nChoose another cache with XDG_CACHE_HOME."
        ) from error
    return path


def _fetch(url: str, path: str) -> None:
    for attempt in range(1, _MOST_ATTEMPTS + 1):
        with open(path, "ab") as file:
            had = file.tell()
            try:
                _append_rest(url, file)
            except _Broken:
                if file.tell() == had or attempt == _MOST_ATTEMPTS:
                    raise
                continue
            file.flush()
            syncing.sync_file(file.fileno())
        if _is_sound(path):
            return
        LOCAL.delete(path)
        # What was resumed may have been the start of an older archive.
        if not had:
            break
    raise _Broken("what came is not a sound zip archive")


def _append_rest(url: str, file: IO[bytes]) -> None:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    def broken(error: Exception) -> _Broken:
        cause = getattr(error, "reason", None)
        cause = cause if isinstance(cause, Exception) else error
        # Not `reason`: the numbers of DNS and TLS errors are not the system's.
        return _Broken(getattr(cause, "strerror", None) or str(cause) or type(cause).__name__)

    headers = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == _PAST_THE_END and headers:
            return
        raise broken(error) from error
    with response:
        if response.status != _PARTIAL_CONTENT:
            file.seek(file.truncate(0))
        length = response.headers.get("Content-Length", "")
        total = file.tell() + int(length) if length.isdecimal() else None
        with progress.bar("downloading", total, "bytes") as advance:
            advance(file.tell())
            while True:
                try:
                    chunk = response.read1(_CHUNK_BYTES)
                except (OSError, HTTPException) as error:
                    raise broken(error) from error
                if not chunk:
                    break
                advance(file.write(chunk))
    if total is not None and file.tell() < total:
        raise _Broken(f"the connection closed after {file.tell():,} of {total:,} bytes")


def _is_sound(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as opened:
            return opened.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError):
        return False
