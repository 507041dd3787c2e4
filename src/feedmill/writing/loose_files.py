"""Writes files that a recipe names, with no manifest, and leaves the folder's other files alone."""

import secrets
from collections.abc import Iterable
from contextlib import suppress

from feedmill.formats.contract import Writer
from feedmill.runtime import parallel
from feedmill.storage import renaming
from feedmill.writing import write
from feedmill.writing.cutting import ShardBlock
from feedmill.writing.shard_files import write_shards


def write_loose_files(
    dest: str, blocks: Iterable[ShardBlock], writer: Writer, names: Iterable[str]
) -> list[str]:
    """No file appears until all are whole, and a failure leaves none. Returns the names used."""
    destination = write.find_destination(dest)
    storage, folder = destination.storage, destination.path
    staging = f"{folder}/_staging-{secrets.token_hex(8)}"
    published: list[str] = []
    try:
        storage.make_folder(staging)
        try:
            if storage.is_local:
                renaming.check(f"{staging}/_rename")
            with parallel.limited_to(None):
                finished = list(
                    write_shards(blocks, writer, storage, staging, names, lambda _: None)
                )
            published += [each.shard.name for each in finished]
            storage.move_all(staging, folder, {name: name for name in published})
            storage.sync_folder(folder)
        except BaseException:
            # The first error says more than one in tidying up would.
            with suppress(OSError):
                for name in published:
                    storage.delete(f"{folder}/{name}")
            with suppress(OSError):
                storage.delete_folder(staging)
            raise
        storage.delete_folder(staging)
    except OSError as error:
        raise write.cannot_write(destination, error) from error
    write.warn_of(writer, finished)
    return published
