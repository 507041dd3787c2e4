"""A source's inputs, each with its format and, if it is one of our own shards, its manifest."""

import posixpath
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from feedmill.errors import FeedmillError, UsageError, counted, warn
from feedmill.formats import detect, table
from feedmill.formats.contract import Format
from feedmill.formats.files import AS_FILES
from feedmill.formats.inputs import Input
from feedmill.manifest.manifest import Manifest
from feedmill.manifest.shards import Shard
from feedmill.runtime import parallel
from feedmill.runtime.pickling import ByColumn
from feedmill.sources.walk import Listed, Root
from feedmill.storage import File, Storage

_FILES_A_JOB = 64


class Entry(NamedTuple):
    input: Input
    format: Format | None
    manifest: Manifest | None = None
    shard: Shard | None = None


class Entries(list[Entry]):
    """There may be a hundred thousand, and they go to every worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Not zip(*self), which would make an iterator for each entry.
        inputs, formats, manifests, shards = (list(map(itemgetter(i), self)) for i in range(4))
        files = ByColumn.of(File, [each.file for each in inputs])
        wrappers = [each.compression for each in inputs], [each.member for each in inputs]
        indexes = [each.index for each in inputs]
        own = ByColumn.of(Shard, shards) if all(shards) else shards
        return Entries, (
            ByColumn(Entry, ByColumn(Input, files, *wrappers, indexes), formats, manifests, own),
        )


def entries_of(files: Sequence[Listed], given: Format | None) -> tuple[Entries, Format]:
    """With their one format. Empty files of no format are left out."""
    _check_each_once(files)
    groups = [files[i : i + _FILES_A_JOB] for i in range(0, len(files), _FILES_A_JOB)]
    are_known = all(each.shard or each.format or each.inputs for each in files)
    spread = map if are_known else parallel.ordered
    entries = list(chain.from_iterable(spread(lambda each: _identify(each, given), groups)))
    return Entries([entry for entry in entries if entry.format]), _one_format(entries)


def shared_length(roots: Sequence[Root]) -> int:
    """Of the path, from its first slash, of the folder that they all share."""
    folders = [
        posixpath.dirname(root.path) if root.pattern is None else root.path for root in roots
    ]
    return len(posixpath.commonpath([f"/{folder.lstrip('/')}" for folder in folders]))


def folders_below_roots(entries: Sequence[Entry], roots: Sequence[Root]) -> list[str]:
    """Each input's folder, from the one that all the roots share."""
    shared, found = shared_length(roots), []
    for entry in entries:
        source = entry.input
        path = f"/{source.file.path.lstrip('/')}"[shared:]
        if source.member is not None:
            path = f"{posixpath.dirname(path)}/{source.member}"
        found.append(path.rpartition("/")[0])
    return found


def appended_files(entries: Sequence[Entry]) -> list[list[range]]:
    """For each dataset, which entries each write after its first added."""
    datasets = {id(each.manifest): each.manifest for each in entries if each.manifest}
    has_grown = any(manifest._added for manifest in datasets.values())
    # By name, since a pickle parts a manifest's shards from the entries'.
    known = ((at, each) for at, each in enumerate(entries if has_grown else ()) if each.shard)
    numbers = {(id(e.manifest), e.shard and e.shard.name): at for at, e in known}

    def among(manifest: Manifest, start: int, stop: int) -> range:
        keys = ((id(manifest), shard.name) for shard in manifest.shards[start:stop])
        own = [numbers[key] for key in keys if key in numbers]
        return range(min(own), max(own) + 1) if own else range(0)

    def by_write(manifest: Manifest) -> list[range]:
        ends = accumulate(manifest._added, initial=len(manifest.shards) - sum(manifest._added))
        return [among(manifest, *bounds) for bounds in pairwise(ends)]

    return list(map(by_write, datasets.values()))


def _identify(files: Sequence[Listed], given: Format | None) -> list[Entry]:
    entries = []
    for each in files:
        if each.format:
            entries.append(Entry(Input(each.file, index=each.index_file), each.format))
            continue
        if (manifest := each.manifest) is None:
            inputs = each.inputs or detect.identify(each.file, given)
            entries += [Entry(*found) for found in inputs]
            continue
        own = table.named(manifest.format)
        if given not in (None, own):
            raise UsageError(
                f"{each.file.name} is {own.name}, as its manifest says.\nLeave the format out."
            )
        compression = manifest._compression if each.file.path.endswith((".gz", ".zlib")) else None
        source = Input(each.file, compression, index=each.index_file)
        entries.append(Entry(source, own, manifest, each.shard))
    return entries


def _check_each_once(files: Sequence[Listed]) -> None:
    seen: set[str] = set()
    for each in files:
        if each.file.path in seen:
            raise UsageError(
                f"{each.file.name} is in the source twice, so its rows would repeat.\nName it once."
            )
        seen.add(each.file.path)
    if files and (storage := files[0].file.storage).is_local:
        warn_of_links(storage, [each.file for each in files])


def warn_of_links(storage: Storage, files: Sequence[File]) -> None:
    """Not an error: people link files to weight them, and caches keep equal files once."""
    targets = storage.resolve_all([each.path for each in files])
    if not (repeats := len(targets) - len(set(targets))):
        return
    names: dict[str, str] = {}
    for each, target in zip(files, targets, strict=True):
        if (first := names.setdefault(target, each.name)) != each.name:
            more = f", as do those of {counted(repeats - 1, 'more link')}" if repeats > 1 else ""
            warn(f"{first} and {each.name} are one file, so its rows repeat{more}.")
            return


def _one_format(entries: Sequence[Entry]) -> Format:
    examples = {entry.format.name: entry for entry in reversed(entries) if entry.format}
    if not examples:
        raise FeedmillError(
            f"{entries[0].input.name} is empty, and its name does not tell its format.\n"
            "Name the format with format= or --from. " + AS_FILES
        )
    if len(examples) > 1:
        each = ", ".join(f"{examples[name].input.name} is {name}" for name in sorted(examples))
        raise FeedmillError(
            f"the source has mixed formats: {each}.\n"
            "Read one at a time, with a pattern such as '*.parquet'. " + AS_FILES
        )
    return table.named(next(iter(examples)))
