"""Writes blocks into shard files. The pool finishes each block first, as by compressing it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import numpy as np

from feedmill import _native
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError
from feedmill.formats.checksums import CheckedFile
from feedmill.formats.contract import CUT, Notices, Writer
from feedmill.manifest.manifest import Manifest, Shard, SideFile, side_files, stored
from feedmill.runtime import parallel
from feedmill.runtime.progress import Advance
from feedmill.storage import Bytes, File, Storage, StoreError, temporary
from feedmill.storage.checksums import checksum_of, checksum_text
from feedmill.writing.cutting import ShardBlock


@dataclass(frozen=True)
class Finished:
    """A shard that is whole and synced, under the name that it was written with."""

    shard: Shard
    notices: Notices


@dataclass(frozen=True)
class _Sealed:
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
    def seal(block: ShardBlock) -> _Sealed:
        tokens = [np.diff(part.tokens) for part in block.parts if part.tokens is not None]
        return _Sealed(
            writer.seal(block.parts) if block.parts else None,
            sum(map(len, block.parts)),
            sum(part.nbytes for part in block.parts),
            frozenset().union(*(part.notices for part in block.parts)),
            block.ends_shard,
            np.concatenate(tokens) if tokens else None,
        )

    sealed = parallel.ordered(seal, blocks)
    for first, name in zip(sealed, names, strict=False):
        yield _write_shard(chain([first], sealed), writer, storage, folder, name, advance)


def _write_shard(
    blocks: Iterator[_Sealed],
    writer: Writer,
    storage: Storage,
    folder: str,
    name: str,
    advance: Advance,
) -> Finished:
    """Takes blocks up to the one that ends a shard."""
    file = writer.new_shard(folder if storage.is_local else temporary.root())
    rows = size = crc = 0
    raw_bytes = writer.header_bytes
    starts = []
    tokens: list[Offsets] = []
    notices: Notices = frozenset()
    cuts: dict[int, int] = {}
    with closing(file), storage.create(f"{folder}/{name}") as sink:
        sink.expect_sync()

        def put(buffers: Sequence[Bytes]) -> None:
            nonlocal size, crc
            for buffer in buffers:
                if buffer is CUT:
                    cuts[size] = crc
                size += len(buffer)
                crc = _native.crc32c(buffer, crc)
            sink.write(buffers)

        put(file.begin())
        for block in blocks:
            if block.rows:
                starts.append((rows, size))
                put([CUT, *file.append(block.content)])
            if block.tokens is not None:
                tokens.append(block.tokens if file.piece_rows else block.tokens.sum(keepdims=True))
            rows += block.rows
            raw_bytes += block.raw_bytes
            notices |= block.notices
            advance(block.rows)
            if block.ends_shard:
                break
        for buffer in chain([CUT], file.end()):
            put([buffer])
        sink.sync()
    checksums = tuple(cut for cut in cuts.items() if 0 < cut[0] < size)
    counts = np.concatenate(tokens) if tokens else None
    if counts is not None and file.piece_rows:
        # Only now is it known where the pieces are. Such a file is read by rows, not by offsets.
        firsts = range(0, rows, file.piece_rows(rows, raw_bytes))
        starts, counts = [(row, 0) for row in firsts], np.add.reduceat(counts, firsts)
    listed = tuple(starts), checksums, None if counts is None else tuple(counts.tolist())
    return Finished(Shard(name, rows, size, checksum_text(crc), raw_bytes, *listed), notices)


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

    files: list[Shard | SideFile] = [*side_files(manifest), *manifest.shards]
    with closing(parallel.ordered(matches, files)) as verdicts:
        return all(verdicts)
