"""Keeps the footers that were read last. Parsed, one takes about 2 kB for each column chunk."""

import os
import threading
import weakref
from collections import OrderedDict

import pyarrow.parquet as pq

from feedmill.formats.parquet.places import Places

_MOST_CHUNKS = 50_000
# However large they are, or files that are read side by side would push each other out.
_FEWEST_FOOTERS = 16


class Footer:
    """One file's, or None once newer ones have taken its room, or in another process."""

    __slots__ = ("__weakref__", "metadata", "places")

    def __init__(self) -> None:
        self.metadata: pq.FileMetaData | None = None
        self.places: Places | None = None

    def __reduce__(self) -> tuple[type["Footer"], tuple[()]]:
        return Footer, ()

    def keep(self, metadata: pq.FileMetaData) -> None:
        self.metadata = metadata
        _kept.add(self, metadata.num_columns * (metadata.num_row_groups + 1) + 8)


class _FooterCache:
    def __init__(self) -> None:
        self._footers: OrderedDict[weakref.ref[Footer], int] = OrderedDict()
        # Only noted, since a footer may die on a thread that holds the lock.
        self._dead: list[weakref.ref[Footer]] = []
        self._chunks = 0
        self.unlock()

    def unlock(self) -> None:
        self._lock = threading.Lock()

    def add(self, footer: Footer, chunks: int) -> None:
        with self._lock:
            while self._dead:
                self._chunks -= self._footers.pop(self._dead.pop(), 0)
            # Pieces of one file may each have read it, side by side.
            if (key := weakref.ref(footer, self._dead.append)) not in self._footers:
                self._footers[key] = chunks
                self._chunks += chunks
            while self._chunks > _MOST_CHUNKS and len(self._footers) > _FEWEST_FOOTERS:
                oldest, freed = self._footers.popitem(last=False)
                self._chunks -= freed
                if alive := oldest():
                    alive.metadata = alive.places = None


_kept = _FooterCache()
os.register_at_fork(after_in_child=_kept.unlock)
