"""Reads repositories on the Hugging Face Hub, where requests are rationed.

Every path names a commit, so nothing changes, and nothing is asked twice: a folder costs one call
of the API, and a file one look-up of its link. Its ranges then come straight from the CDN.
"""

import os
import posixpath
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple, NoReturn
from urllib.parse import quote

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.storage.client import Client, Limits, Version
from feedmill.storage.contract import R, StoreError
from feedmill.storage.hub_address import HubAddress, hub_address
from feedmill.storage.hub_requests import HubRequests


class _Page(NamedTuple):
    """Of a listing."""

    infos: dict[str, pafs.FileInfo]
    next: str | None


class _Answers:
    """Threads that want the same answer wait for one request. A failure is not kept."""

    def __init__(self) -> None:
        self.known: dict[str, Any] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def get(self, url: str, ask: Callable[[], R]) -> R:
        # By process, since a fork may inherit a lock that is held.
        with self._locks.setdefault((os.getpid(), url), threading.Lock()):
            if url not in self.known:
                self.known[url] = ask()
            answer: R = self.known[url]
        return answer

    def forget(self, url: str, stale: object) -> None:
        with self._locks.setdefault((os.getpid(), url), threading.Lock()):
            if self.known.get(url) is stale:
                del self.known[url]


class HubClient(Client):
    scheme = "hf"
    is_fixed = is_rationed = True

    def __init__(self, requests: HubRequests, answers: _Answers | None = None) -> None:
        self._requests, self._answers = requests, answers or _Answers()
        self.server = requests.endpoint

    def __reduce__(self) -> tuple[Any, ...]:
        return HubClient, (self._requests,)

    def name(self, path: str) -> str:
        """Without the commit, so that a push that leaves a file as it is keeps a write's id."""
        address = hub_address(path)
        return f"hf://{address.root}/{address.path}".rstrip("/") if address else f"hf://{path}"

    def limited(self, limits: Limits) -> "HubClient":
        return HubClient(replace(self._requests, timeout=limits.silence), self._answers)

    def commit(self, address: HubAddress) -> str:
        """The one that the revision stands for now."""
        answer = self._requests.get(f"{self._api(address, 'revision')}?expand=sha")
        self._requests.check(answer, address)
        return str(answer.json()["sha"])

    def info(self, path: str) -> pafs.FileInfo:
        if not (address := hub_address(path)) or not address.is_pinned:
            return pafs.FileInfo(path, pafs.FileType.NotFound)
        if not address.path:
            return pafs.FileInfo(path, pafs.FileType.Directory)
        pages = self._pages(posixpath.dirname(path), False)
        found = (page.infos[path] for page in pages if path in page.infos)
        return next(found, pafs.FileInfo(path, pafs.FileType.NotFound))

    def listing(self, folder: str, recursive: bool) -> list[pafs.FileInfo]:
        return [info for page in self._pages(folder, recursive) for info in page.infos.values()]

    def read(self, path: str, version: Version | None, offset: int, length: int) -> pa.Buffer:
        address = hub_address(path)
        assert address is not None
        url = f"{self._requests.endpoint}/{address.root}/resolve/{address.revision}/"
        url += quote(address.path)
        headers = {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}
        link = partial(self._answers.get, url, partial(self._requests.link, url, address))
        if version and length == version[0] and url not in self._answers.known:
            # All of it at once, as of a small file: a look-up would only add a request.
            answer = self._requests.get(url, headers)
        else:
            answer = self._requests.get(used := link(), headers)
            if answer.status_code in (400, 401, 403, 404, 410):
                # Links expire.
                self._answers.forget(url, used)
                answer = self._requests.get(link(), headers)
        self._requests.check(answer, address)
        content = pa.py_buffer(answer.content)
        if answer.status_code != 206:
            # A server may send the whole file instead.
            return content[offset : offset + length]
        if not answer.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            raise OSError("it sends other bytes than those asked for")
        return content

    def upload(self, path: str, content: IO[bytes]) -> None:
        self._refuse(path)

    def copy(self, old: str, new: str, size: int) -> bool:
        self._refuse(new)

    def rename(self, old: str, new: str) -> None:
        self._refuse(new)

    def delete(self, path: str) -> None:
        self._refuse(path)

    make_folder = delete_folder = delete

    def _refuse(self, path: str) -> NoReturn:
        raise StoreError(f"{self.name(path)} is in a commit, which cannot be changed.")

    def _api(self, address: HubAddress, call: str) -> str:
        revision = quote(address.revision, safe="")
        return (
            f"{self._requests.endpoint}/api/{address.kind}/{address.repository}/{call}/{revision}"
        )

    def _pages(self, folder: str, recursive: bool) -> Iterator[_Page]:
        # A folder above the repository has no commit.
        if not (address := hub_address(folder)) or not address.is_pinned:
            return
        tree = f"{self._api(address, 'tree')}/{quote(address.path, safe='')}".rstrip("/")
        first = tree + "?recursive=true" * recursive
        page = self._answers.get(first, partial(self._first_page, first, address))
        yield page
        while page.next:
            page = self._answers.get(page.next, partial(self._later_page, page.next, address))
            yield page

    def _first_page(self, url: str, address: HubAddress) -> _Page:
        try:
            return self._page(url, address)
        except FileNotFoundError:
            return _Page({}, None)

    def _later_page(self, url: str, address: HubAddress) -> _Page:
        try:
            return self._page(url, address)
        except FileNotFoundError:
            # Or the folder would pass for absent, and its rows be left out.
            raise OSError("a page of a listing is missing") from None

    def _page(self, url: str, address: HubAddress) -> _Page:
        answer = self._requests.get(url)
        self._requests.check(answer, address)
        infos = (_file_info(address.below(entry["path"]), entry) for entry in answer.json())
        return _Page({info.path: info for info in infos}, answer.links.get("next", {}).get("url"))


def _file_info(path: str, entry: dict[str, Any]) -> pafs.FileInfo:
    if entry["type"] == "directory":
        return pafs.FileInfo(path, pafs.FileType.Directory)
    # A time only serves to tell whether a file has changed. Git's hash of the content does better.
    stamp = int(entry["oid"][:15], 16)
    return pafs.FileInfo(path, pafs.FileType.File, size=entry["size"], mtime_ns=stamp)
