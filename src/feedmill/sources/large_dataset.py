"""A source that is one of our own datasets, with too many shards to list or to hold the entries of.

A shard is opened, as a source of its own, when one of its pieces is first wanted.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from feedmill.columns.nested import offsets_of
from feedmill.formats import table
from feedmill.formats.contract import Format, Piece
from feedmill.formats.options import ReadOptions
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import Manifest
from feedmill.manifest.parts import UNKNOWN, Parts
from feedmill.manifest.saved_steps import Written
from feedmill.runtime.caching import once
from feedmill.sources import listing
from feedmill.sources.balance import Balance, first_balance
from feedmill.sources.by_shard import ByShard, place_of
from feedmill.sources.file_pieces import FilePieces, LazyPieces, tokens_of
from feedmill.sources.files import FileSource
from feedmill.sources.folders import Folders
from feedmill.sources.origins import Origin
from feedmill.sources.source import BaseSource
from feedmill.sources.walk import Root, Walk

# Enough for a rank with some dozens of lanes. Any more are opened again.
_SHARDS_KEPT = 4096


def suits(manifest: Manifest, options: ReadOptions) -> bool:
    """The other ways to read it must open every shard first."""
    is_plain = options.on_error == "error" and options.record != "raw" and not options.where
    parts = manifest._parts
    assert parts is not None
    # Appends of no rows leave one that was of format 1 in its order.
    if parts.writes > 1 and manifests.last_listed(parts) == parts.shard_count:
        return False
    return is_plain and table.named(manifest.format).piece_bytes is not None


class _Place(NamedTuple):
    root: Root
    head: Manifest
    """With no shards."""
    parts: Parts
    given: Format | None
    options: ReadOptions

    def opened(self, shard: int) -> FileSource:
        walk = Walk(self.root, False, None, Folders())
        files = list(walk.of_shards(self.head, [manifests.shard_of(self.parts.line(shard))]))
        return FileSource([self.root], files, self.given, self.options)

    def listed(self) -> FileSource:
        root, folders = self.root, Folders()
        folders.keep_to(root.storage, root.path, manifests.in_parts(self.head, self.parts))
        # That finds out whether it may be listed.
        folders.top(root.storage, root.path, root.name, ahead=False)
        files = listing.files_below([root], folders, self.given, salvage=False)
        return FileSource([root], files, self.given, self.options)


class LargeDataset(BaseSource):
    def __init__(
        self, root: Root, manifest: Manifest, given: Format | None, options: ReadOptions
    ) -> None:
        assert manifest._parts is not None
        self._place = _Place(
            root, manifests.with_only(manifest, []), manifest._parts, given, options
        )
        self.pieces = _Pieces(self._place)
        self._first = first = self.pieces.first
        self.schema, self.meanings, self.history = first.schema, first.meanings, first.history
        self.ranks = manifest._ranks

    @property
    def listed(self) -> FileSource:
        """The same rows, with every shard found."""
        return self.pieces.listed

    def identity(self) -> object:
        root, head, parts, _, options = self._place
        place = root.storage.resolve(root.path), head._id, parts.writes, parts.rows
        return [place, repr(sorted(options.given().items()))]

    def check_destination(self, path: str, name: str) -> None:
        self._first.check_destination(path, name)

    def would_read(self, path: str) -> bool:
        return self._first.would_read(path)

    def origins(self, most: int | None = None) -> Sequence[Origin] | None:
        # A plain write does not list it for that.
        return self.listed.origins() if most is None else None

    def only(self, origins: Sequence[int]) -> FileSource:
        return self.listed.only(origins)

    def datasets(self) -> Sequence[Written | None]:
        return self._first.datasets()

    def appended(self) -> list[list[range]]:
        ends = accumulate(self._place.parts.index.writes["shards"].tolist())
        return [[range(*pair) for pair in pairwise(self.pieces.firsts[list(ends)].tolist())]]

    def first_balance(self) -> Balance | None:
        return first_balance([manifests.in_parts(self._place.head, self._place.parts)])


def as_files(source: object) -> FileSource | None:
    """If it is of files. A large dataset's are listed for that."""
    if isinstance(source, LargeDataset):
        return source.listed
    return source if isinstance(source, FileSource) else None


class _Pieces(LazyPieces):
    def __init__(self, place: _Place) -> None:
        self._place, self._shards = place, place.parts.index.shards
        self.firsts = offsets_of(self._shards["blocks"].astype(np.int64))
        self.first = place.opened(int(np.argmax(self._shards["rows"] > 0)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_of_shard"}

    @once
    def listed(self) -> FileSource:
        return self._place.listed()

    @once
    def rows(self) -> ByShard:
        return self._by_shard("rows", self._shards["rows"])

    @once
    def nbytes(self) -> ByShard:
        """The totals are a guess, from the first shard."""
        own = self.first.pieces
        assert isinstance(own, FilePieces)
        width = sum(own.nbytes) / max(1, sum(own.rows))
        return self._by_shard("nbytes", self._shards["rows"] * width)

    @property
    def tokens(self) -> Sequence[int | None]:
        own, totals = self.first.pieces, self._shards["tokens"]
        assert isinstance(own, FilePieces)
        if None in own.tokens or (totals == UNKNOWN).any():
            return tokens_of(self.listed.pieces)
        return self._by_shard("tokens", totals)

    def piece(self, number: int) -> Piece:
        if "listed" in vars(self):
            return self.listed.pieces[number]
        shard, own = place_of(number, self.firsts)
        return self._of_shard(shard)[own]

    @once
    def _of_shard(self) -> Callable[[int], Sequence[Piece]]:
        place = self._place
        return lru_cache(_SHARDS_KEPT)(lambda shard: place.opened(shard).pieces)

    @once
    def _listed_pieces(self) -> int:
        return int(self.firsts[manifests.last_listed(self._place.parts)])

    def _by_shard(self, what: str, totals: Any) -> ByShard:
        ways = partial(self._of_shards, what), partial(self._everything, what)
        return ByShard(totals.astype(np.int64), self.firsts, *ways, self._listed_pieces)

    def _of_shards(self, what: str, shards: Sequence[int]) -> list[Sequence[int]]:
        each = self._place.root.storage.each if len(shards) > 1 else map
        return [getattr(pieces, what) for pieces in each(self._of_shard, shards)]

    def _everything(self, what: str) -> Any:
        return getattr(self.listed.pieces, what)
