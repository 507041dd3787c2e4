"""An object store, or any other file system but this machine's, where each call is a request."""

import hashlib
import io
import os
import pickle
import posixpath
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, lru_cache, partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.runtime import parallel
from feedmill.storage import failures, lease, ranges, retries
from feedmill.storage.client import ENDPOINT_SETTINGS, Client, Limits, Version
from feedmill.storage.contract import NewFile, R, Storage, StoreError, T, is_folder
from feedmill.storage.failures import Kind
from feedmill.storage.spool import Spool

_REQUESTS_AT_ONCE = 32


class Store:
    is_local = False

    def __init__(self, client: Client, secrets: tuple[str, ...] = ()) -> None:
        self._client = client
        self._secrets = secrets
        self._retries = retries.Retries(client, secrets)
        self._claim: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._pickled, self._retries.has_answered, self._claim)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self._client, self._secrets))

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with parallel.waiting(for_store=True):
            return parallel.on_io_threads(work, items, _REQUESTS_AT_ONCE)

    def info(self, path: str) -> pafs.FileInfo:
        return self._retries.request(path, lambda client: client.info(path))

    @property
    def is_flat(self) -> bool:
        return self._client.is_flat

    @property
    def lists_levels(self) -> bool:
        return self._client.lists_levels

    @property
    def is_fixed(self) -> bool:
        return self._client.is_fixed

    @property
    def is_rationed(self) -> bool:
        return self._client.is_rationed

    @property
    def server(self) -> str | None:
        return self._client.server

    @cached_property
    def identity(self) -> str:
        """Differs between stores that have the same paths, and where it can, not between runs."""
        if self.server is not None:
            return f"{self._client.scheme} {self.server}"
        pickler = pickle.Pickler(settings := io.BytesIO())
        pickler.fast = True  # Or equal strings would pickle by whether they are one object.
        try:
            pickler.dump([self._client, *map(os.environ.get, ENDPOINT_SETTINGS)])
        except Exception:
            return secrets.token_hex(16)
        return hashlib.sha256(settings.getvalue()).hexdigest()

    def ask(self, path: str, send: Callable[[Any], R]) -> R:
        """Any request, whose errors name `path`. `send` is given the client."""
        return self._retries.request(path, send)

    def children(self, folder: str) -> list[pafs.FileInfo]:
        return self._listing(folder, False) if self.lists_levels else self.tree(folder)[folder]

    def tree(self, top: str) -> dict[str, list[pafs.FileInfo]]:
        """The children of `top` and of each folder below it, from one listing."""
        tree: dict[str, dict[tuple[str, bool], pafs.FileInfo]] = {top: {}}
        for info in self._listing(top, True):
            if is_folder(info):
                tree.setdefault(info.path, {})
            while len(info.path) > len(top):
                parent = posixpath.dirname(info.path)
                tree.setdefault(parent, {})[info.path, is_folder(info)] = info
                info = pafs.FileInfo(parent, pafs.FileType.Directory)
        return {folder: list(found.values()) for folder, found in tree.items()}

    def check_bucket(self, path: str) -> None:
        """To most requests, a missing bucket looks like a missing file."""
        is_missing = False
        # Many who may use a bucket's objects may not ask about the bucket.
        with suppress(StoreError):
            bucket = path.partition("/")[0]
            is_missing = self.is_flat and self.info(bucket).type == pafs.FileType.NotFound
        if is_missing:
            raise failures.described(self.resolve(path), Kind.NO_BUCKET)

    def resolve(self, path: str) -> str:
        return self._client.name(path)

    def resolve_all(self, paths: Sequence[str]) -> list[str]:
        return list(map(self.resolve, paths))

    def open(self, path: str) -> pa.NativeFile:
        return ranges.opened(partial(self._whole_range, path), self._size(path))

    def read(
        self, path: str, offset: int, length: int, version: Version | None = None
    ) -> pa.Buffer:
        return self._retries.request(
            path, lambda client: client.read(path, version, offset, length)
        )

    def read_if_present(self, path: str) -> bytes | None:
        try:
            return bytes(self.read(path, 0, size)) if (size := self._size(path)) else b""
        except FileNotFoundError:
            return None

    @contextmanager
    def create(self, path: str) -> Iterator[NewFile]:
        with Spool() as spool:
            yield spool
            self._upload(path, spool.content)

    def put(self, path: str, content: bytes) -> None:
        self._put(path, f"{path}.{secrets.token_hex(4)}.tmp", content)

    def replace(self, path: str, content: bytes) -> None:
        self._put(path, f"{path}.tmp", content)

    def move(self, old: str, new: str) -> None:
        if self.is_flat:
            self._copy(old, new, self.info(old).size or 0)
            self.delete(old)
            return
        try:
            self._request_change(new, lambda client: client.rename(old, new))
        except FileNotFoundError:
            # An earlier try may have moved it, and its answer been lost.
            if not self.info(new).is_file:
                raise

    def move_all(self, old: str, new: str, names: Mapping[str, str]) -> None:
        paths = [(f"{old}/{before}", f"{new}/{after}") for before, after in names.items()]
        if not self.is_flat:
            self.each(lambda pair: self.move(*pair), paths)
        elif paths:
            # The sources stay, to be deleted with their folder, a thousand to a request.
            sizes = {info.path: info.size for info in self._listing(old, True)}
            self.each(lambda pair: self._copy(*pair, sizes.get(pair[0], 0)), paths)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._request_change(path, lambda client: client.delete(path))

    def make_folder(self, path: str) -> None:
        if not self.is_flat:
            self._request_change(path, lambda client: client.make_folder(path))

    def delete_folder(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._request_change(path, lambda client: client.delete_folder(path))

    def sync_folder(self, path: str) -> None:
        """What a store has acknowledged is durable."""

    def lock(self, path: str) -> AbstractContextManager[Storage]:
        return lease.held(self, path, self._guarded_by)

    def _guarded_by(self, claim: str) -> "Store":
        guarded = Store(self._client, self._secrets)
        guarded._retries, guarded._claim = self._retries, claim
        return guarded

    def _listing(self, folder: str, recursive: bool) -> list[pafs.FileInfo]:
        try:
            return self._retries.request(folder, lambda client: client.listing(folder, recursive))
        except FileNotFoundError:
            return []

    def _size(self, path: str) -> int:
        return self._retries.request(path, lambda client: client.size(path))

    def _whole_range(self, path: str, offset: int, length: int) -> pa.Buffer:
        if len(content := self.read(path, offset, length)) != length:
            raise StoreError(f"{self.resolve(path)} changed while it was read.\nRead it again.")
        return content

    def _put(self, path: str, draft: str, content: bytes) -> None:
        self._upload(path if self.is_flat else draft, io.BytesIO(content))
        if not self.is_flat:
            self.move(draft, path)

    def _copy(self, old: str, new: str, size: int) -> None:
        # A copy may take longer than any silence is waited for. An upload shows its progress.
        with suppress(failures.Silent):
            limits = retries.for_copy(size)
            if self._request_change(new, lambda client: client.copy(old, new, size), limits):
                return
        with self.open(old) as content:
            self._upload(new, content)

    def _upload(self, path: str, content: IO[bytes]) -> None:
        def from_the_start(client: Client) -> None:
            content.seek(0)
            client.upload(path, content)

        size, most = content.seek(0, io.SEEK_END), self._client.most_bytes
        if most is not None and size > most:
            raise failures.too_large(self.resolve(path), size, most)
        try:
            self._request_change(path, from_the_start, retries.for_upload(size))
        except FileNotFoundError:
            self.check_bucket(posixpath.dirname(path))
            raise

    def _request_change(
        self, path: str, send: Callable[[Client], R], limits: Sequence[Limits] = ()
    ) -> R:
        """Under a lock, checks before every try that it is still held: an outage may outlast it."""

        def checked(client: Client) -> R:
            claim = self._claim
            if claim and not self.ask(path, lambda each: each.info(claim)).is_file:
                folder = posixpath.dirname(posixpath.dirname(claim))
                raise lease.taken_over(self.resolve(folder))
            return send(client)

        return self._retries.request(path, checked, limits)


def _restored(pickled: bytes, has_answered: bool, claim: str | None) -> Store:
    store = _shared(pickled)
    store._retries.has_answered |= has_answered
    return store._guarded_by(claim) if claim else store


@lru_cache(maxsize=32)
def _shared(pickled: bytes) -> Store:
    """So that a worker's tasks share its connections, credentials and open files."""
    return Store(*pickle.loads(pickled))
