"""A source's inputs, as an append needs them to tell which are in a dataset already."""

from collections.abc import Sequence
from typing import NamedTuple

from feedmill.manifest.manifest import Manifest
from feedmill.storage import File


class Origin(NamedTuple):
    """A file, a pair, a member of a zip archive, or a table in memory."""

    name: str
    place: str
    """As its storage resolves it. Empty for a table."""
    files: Sequence[File]
    size: int
    time: int | None
    """With `place` and `size`, it stands for the content. None where nothing does."""
    folders: str = ""
    """What its rows take from its path, such as partition values."""
    member: str = ""
    digest: str = ""
    """Of the content, where that is known with no read."""
    checksums: str = ""
    """Of one of our own shards, as its manifest gives them."""
    where: str | None = None
    """Digests the `where` that picks among its rows, or is empty if it is known to keep them all.
    None where only the plan's steps tell."""
    dataset: Manifest | None = None
    """That lists it."""
    lost_rows: int = 0
    """Of a shard, to `on_error="skip"`. Once it is restored, nothing else shows a change."""


def of_file(
    name: str, files: Sequence[File], place: str, folders: str = "", member: str = ""
) -> Origin:
    size = sum([file.size for file in files])
    return Origin(name, f"{place}\n{member}", files, size, time_of(files), folders, member)


def time_of(files: Sequence[File]) -> int | None:
    total = 0
    for file in files:
        if file.modified_ns is None and not file.is_fixed:
            return None
        total += file.modified_ns or 0
    return total
