"""Writes blocks into shard files. The pool finishes each block first, as by compressing it."""

import posixpath
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from feedmill import _native
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError
from feedmill.formats.checksums import CheckedFile
from feedmill.formats.contract import CUT, Notices, Writer
from feedmill.manifest.manifest import Manifest, shard_files, side_files, stored
from feedmill.manifest.parts import DamagedManifest
from feedmill.manifest.shards import IndexFile, Shard, SideFile
from feedmill.manifest.value_ranges import Ranges
from feedmill.runtime import parallel
from feedmill.runtime.progress import Advance
from feedmill.storage import Bytes, File, Storage, StoreError, temporary
from feedmill.storage.checksums import checksum_of, checksum_text
from feedmill.storage.contract import NewFile
from feedmill.writing.cutting import ShardBlock

# A shard has one writer, which hands the GIL over for each call that sums or writes.
_BYTES_A_WRITE = 24 << 20


@dataclass(frozen=True)
class Finished:
    """A shard that is whole and synced, under the name that it was written with."""

    shard: Shard
    notices: Notices
    ranges: Ranges = field(default_factory=dict)
    """They hold its rows, and perhaps more of its task's."""


class _Sealed(NamedTuple):
    content: object
    rows: int
    raw_bytes: int
    notices: Notices
    ends_shard: bool
    tokens: Offsets | None
    """Of each row, if the rows have any."""


def write_shards(
    blocks: Iterable[ShardBlock],
    writer: Writer,
    storage: Storage,
    folder: str,
    names: Iterable[str],
    advance: Advance,
) -> Iterator[Finished]:
    def create(name: str) -> AbstractContextManager[NewFile]:
        return storage.create(f"{folder}/{name}")

    scratch = folder if storage.is_local else temporary.root()
    sealed = _sealed(writer, blocks)
    for first, name in zip(sealed, names, strict=False):
        yield _write_shard(chain([first], sealed), writer, create, scratch, name, advance)


def write_whole(
    blocks: Iterable[ShardBlock], writer: Writer, file: NewFile, scratch: str, advance: Advance
) -> Finished:
    """One shard, even of no blocks, into an open file. `scratch` is a local folder."""
    with closing(_sealed(writer, blocks)) as sealed:
        # A fault in the first rows then shows before a byte is sent.
        rest = chain(list(islice(sealed, 1)), sealed)
        return _write_shard(rest, writer, lambda _: nullcontext(file), scratch, "", advance)


def _sealed(writer: Writer, blocks: Iterable[ShardBlock]) -> Generator[_Sealed, None, None]:
    if writer.seals_at_once:
        return (_seal(writer, block) for block in blocks)
    return parallel.ordered(partial(_seal, writer), blocks)


def _seal(writer: Writer, block: ShardBlock) -> _Sealed:
    tokens = [np.diff(part.tokens) for part in block.parts if part.tokens is not None]
    return _Sealed(
        writer.seal(block.parts) if block.parts else None,
        sum(map(len, block.parts)),
        sum(part.nbytes for part in block.parts),
        frozenset().union(*(part.notices for part in block.parts)),
        block.ends_shard,
        np.concatenate(tokens) if tokens else None,
    )


def _write_shard(
    blocks: Iterator[_Sealed],
    writer: Writer,
    create: Callable[[str], AbstractContextManager[NewFile]],
    scratch: str,
    name: str,
    advance: Advance,
) -> Finished:
    """Takes blocks up to the one that ends a shard."""
    file = writer.new_shard(scratch)
    rows, raw_bytes = 0, writer.header_bytes
    starts = []
    tokens: list[Offsets] = []
    notices: Notices = frozenset()
    index = None
    with closing(file):
        with _summed(create(name)) as sink:
            sink.write(file.begin())
            for block in blocks:
                if block.rows:
                    starts.append((rows, sink.size))
                    sink.write([CUT, *file.append(block.content)])
                if (each := block.tokens) is not None:
                    tokens.append(each if file.piece_rows else each.sum(keepdims=True))
                rows += block.rows
                raw_bytes += block.raw_bytes
                notices |= block.notices
                advance(block.rows)
                if block.ends_shard:
                    break
            for buffer in chain([CUT], file.end()):
                sink.write([buffer])
        if writer.index_suffix:
            stem, suffix = posixpath.splitext(name)
            index_name = stem + writer.index_suffix + suffix
            index = _write_index(file.index(), create(index_name), index_name)
    counts = np.concatenate(tokens) if tokens else None
    if counts is not None and file.piece_rows:
        # Only now is it known where the pieces are. Such a file is read by rows, not by offsets.
        firsts = range(0, rows, file.piece_rows(rows, raw_bytes))
        starts, counts = [(row, 0) for row in firsts], np.add.reduceat(counts, firsts)
    listed = tuple(starts), sink.checksums, None if counts is None else tuple(counts.tolist())
    return Finished(Shard(name, rows, sink.size, sink.checksum, raw_bytes, *listed, index), notices)


def _write_index(
    content: Iterable[Bytes], new_file: AbstractContextManager[NewFile], name: str
) -> IndexFile:
    with _summed(new_file) as sink:
        for buffer in content:
            sink.write([buffer])
    return IndexFile(name, sink.size, sink.checksum, sink.checksums)


class _SummedFile:
    """A new file, with its checksum so far at each CUT. Those are whole after `flush`."""

    def __init__(self, sink: NewFile) -> None:
        self._sink = sink
        self.size = self._summed = self._crc = 0
        self._cuts: dict[int, int] = {}
        self._held: list[Bytes] = []

    @property
    def checksum(self) -> str:
        return checksum_text(self._crc)

    @property
    def checksums(self) -> tuple[tuple[int, int], ...]:
        return tuple(cut for cut in self._cuts.items() if 0 < cut[0] < self.size)

    def write(self, buffers: Sequence[Bytes]) -> None:
        self._held += buffers
        self.size += sum(map(len, buffers))
        if self.size - self._summed >= _BYTES_A_WRITE:
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, []
        for buffer, crc in zip(held, _native.crc32c_running(held, self._crc), strict=True):
            if buffer is CUT:
                self._cuts[self._summed] = crc
            self._summed, self._crc = self._summed + len(buffer), crc
        self._sink.write(held)


@contextmanager
def _summed(new_file: AbstractContextManager[NewFile]) -> Iterator[_SummedFile]:
    with new_file as sink:
        sink.expect_sync()
        yield (file := _SummedFile(sink))
        file.flush()
        sink.sync()


def is_sound(storage: Storage, folder: str, manifest: Manifest) -> bool:
    """Whether each file that `manifest` names matches its checksums. It reads them all."""

    def matches(each: Shard | SideFile) -> bool:
        path = f"{folder}/{each.name}"
        if isinstance(each, SideFile) or each._checksums is None:
            return checksum_of(storage, path) == each.checksum
        file = File.listed(storage, storage.info(path), path, is_fixed=True)
        try:
            CheckedFile(file, stored(manifest, each)).check()
        except StoreError:
            raise
        except FeedmillError:
            return False
        return True

    try:
        if manifest._parts:
            manifest._parts.check()
    except DamagedManifest:
        return False
    files: list[Shard | SideFile] = [*side_files(manifest), *shard_files(manifest)]
    with closing(parallel.ordered(matches, files)) as verdicts:
        return all(verdicts)
