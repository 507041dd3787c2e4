"""Writes files that the caller names, with no manifest, and leaves the folder's others alone."""

import posixpath
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from feedmill.formats.contract import Writer
from feedmill.runtime import parallel
from feedmill.storage import Storage, renaming
from feedmill.storage.contract import NewFile
from feedmill.storage.store import Store
from feedmill.writing import write
from feedmill.writing.cutting import ShardBlock
from feedmill.writing.shard_files import write_shards


def write_loose_files(
    dest: str, blocks: Iterable[ShardBlock], writer: Writer, names: Iterable[str]
) -> list[str]:
    """No file appears until all are whole, and a failure leaves none. Returns the names used."""
    destination = write.find_destination(dest)
    storage, folder = destination.storage, destination.path
    try:
        with _staging(storage, folder) as staging, parallel.limited_to(None):
            drafts = map(_draft, count())
            finished = list(write_shards(blocks, writer, storage, staging, drafts, lambda _: None))
            moves = dict(zip((each.shard.name for each in finished), names, strict=False))
            try:
                storage.move_all(staging, folder, moves)
                storage.sync_folder(folder)
            except BaseException:
                with suppress(OSError):
                    for name in moves.values():
                        storage.delete(f"{folder}/{name}")
                raise
    except OSError as error:
        raise write.cannot_write(destination, error) from error
    write.warn_of(writer, finished)
    return list(moves.values())


@contextmanager
def loose_file(storage: Storage, path: str, check: Callable[[], None]) -> Iterator[NewFile]:
    """It replaces `path` at the end of the block, unless the block or `check` raises."""
    if isinstance(storage, Store) and storage.is_flat:
        # An object appears whole, so a draft would only cost a copy.
        with storage.create(path) as file:
            yield file
            check()
        return
    folder = posixpath.dirname(path)
    with _staging(storage, folder) as staging:
        with storage.create(draft := f"{staging}/{_draft(0)}") as file:
            if storage.is_local:
                # What replaces a private file is private too.
                with suppress(OSError):
                    shutil.copymode(path, draft)
            yield file
        check()
        storage.move(draft, path)
        storage.sync_folder(folder)


@contextmanager
def _staging(storage: Storage, folder: str) -> Iterator[str]:
    staging = posixpath.join(folder, f"_staging-{secrets.token_hex(8)}")
    try:
        storage.make_folder(staging)
        if storage.is_local:
            renaming.check(f"{staging}/_rename")
        yield staging
    except BaseException:
        # The first error says more than one in tidying up would.
        with suppress(Exception):
            storage.delete_folder(staging)
        raise
    storage.delete_folder(staging)


def _draft(number: int) -> str:
    """A kill leaves it behind, so no pattern for data may fit it."""
    return f"_{number}.tmp"
