"""An input file, which is read as it was when it was listed, or not at all."""

import errno
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.fs as pafs

from feedmill.errors import FeedmillError
from feedmill.runtime import parallel
from feedmill.storage import cache, ranges
from feedmill.storage.contract import Storage, StoreError, reason
from feedmill.storage.store import Store


@dataclass(frozen=True, slots=True)
class File:
    storage: Storage
    path: str
    name: str
    """What messages call it: the path as the user spelled it."""
    size: int
    modified_ns: int | None
    is_fixed: bool = False
    """Whether it never changes under this name, as a shard. Reads from a store skip the check."""
    head: pa.Buffer | None = field(default=None, compare=False, repr=False)
    """Its first bytes, where fetching them again would take a request."""

    @classmethod
    def listed(
        cls, storage: Storage, info: pafs.FileInfo, name: str, *, is_fixed: bool = False
    ) -> Self:
        is_fixed = is_fixed or (isinstance(storage, Store) and storage.is_fixed)
        return cls(storage, info.path, name, info.size, info.mtime_ns, is_fixed)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves `head` out."""
        return File, (
            self.storage,
            self.path,
            self.name,
            self.size,
            self.modified_ns,
            self.is_fixed,
        )

    def with_head(self, length: int) -> Self:
        return replace(self, head=self.read(0, length))

    def open(self, *, mapped: bool = False, span: range | None = None) -> pa.NativeFile:
        """`mapped` memory-maps a local file. `span` is all that will be read."""
        if not self.storage.is_local:
            held = {} if self.head is None else {0: self.head}
            return ranges.opened(self._fetch, self.size, held, span)
        return self._on_disk(mapped=mapped, checked=True)

    def open_ranges(self, wanted: Iterable[range]) -> pa.NativeFile:
        """From a store, these are fetched now and in parallel, and held until it is closed."""
        spans = ranges.merged(range(each.start, min(each.stop, self.size)) for each in wanted)
        if self.storage.is_local or (spans and spans[-1].stop <= len(self.head or b"")):
            return self.open()
        parts = self._fetched(spans) if spans else []
        held = {span.start: part for span, part in zip(spans, parts, strict=True)}
        return ranges.interleaved(self._fetch, self.size, held)

    def open_tail(self) -> pa.NativeFile:
        """For a footer. It skips the check for changes, which each later read of rows makes."""
        if self.storage.is_local:
            return self._on_disk(mapped=False, checked=False)
        # What goes into the cache must be of this version.
        return (self if cache.current() else replace(self, is_fixed=True)).open()

    def read(self, offset: int, length: int) -> pa.Buffer:
        """Fewer than `length` bytes only at the end of the file."""
        span = range(min(offset, self.size), min(offset + max(0, length), self.size))
        with self.open(span=span) as file:
            file.seek(span.start)
            return file.read_buffer(len(span))

    def check_unchanged(self) -> None:
        now = self.storage.info(self.path)
        if now.is_file and (now.size, now.mtime_ns) != (self.size, self.modified_ns):
            raise self.changed()
        if not now.is_file and not self.storage.is_local:
            raise StoreError(self.cannot_open("No such file or directory"))

    def forget(self) -> bool:
        """Drops it from the local cache, as when it proves damaged. False if it cannot be there."""
        if self.storage.is_local or not (kept := cache.current()):
            return False
        kept.forget(self)
        return True

    def _on_disk(self, *, mapped: bool, checked: bool) -> pa.NativeFile:
        try:
            if checked:
                self.check_unchanged()
            return pa.memory_map(self.path) if mapped else self.storage.open(self.path)
        except OSError as error:
            raise FeedmillError(self.cannot_open(reason(error))) from error

    def _fetch(self, offset: int, length: int) -> pa.Buffer:
        return self._fetched([range(offset, offset + length)])[0]

    def _fetched(self, spans: Sequence[range]) -> list[pa.Buffer]:
        kept = cache.current()
        return kept.read(self, spans, self._downloaded) if kept else self._downloaded(spans)

    def _downloaded(self, spans: Sequence[range]) -> list[pa.Buffer]:
        with parallel.waiting(for_store=True):
            if len(spans) <= 1:
                parts = list(map(self._unchecked, spans))
            else:
                parts = self.storage.each(self._unchecked, spans)
            # pyarrow can neither ask for one version of an object nor say which one it got. But
            # a file that is the same after a read was the same during it.
            if not self.is_fixed:
                self.check_unchanged()
        return parts

    def _unchecked(self, span: range) -> pa.Buffer:
        assert isinstance(self.storage, Store)
        version = self.size, self.modified_ns
        try:
            with suppress(FileNotFoundError):
                content = self.storage.read(self.path, span.start, len(span), version)
                if len(content) == len(span):
                    return content
        except StoreError:
            # A range past the end of a file that has shrunk is turned down.
            self.check_unchanged()
            raise
        self.check_unchanged()
        raise self.changed()

    def changed(self) -> FeedmillError:
        return (FeedmillError if self.storage.is_local else StoreError)(
            f"{self.name} has changed since it was listed.\n"
            "Wait until nothing writes to it, then read it again."
        )

    def cannot_open(self, why: str) -> str:
        return f"{self.name} cannot be opened: {why}.\n" + (
            "Raise the limit with `ulimit -n`, or read fewer sources or lanes at once."
            if why == os.strerror(errno.EMFILE)
            else "Check that it is still there, and that you may read it."
        )
