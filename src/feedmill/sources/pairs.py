"""Makes one input of each Megatron pair among listed files, however it was named."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from feedmill.formats import megatron, placeholders, table
from feedmill.formats.megatron.index import BIN, CACHE, IDX, MAGIC
from feedmill.sources.walk import Listed, Root, Walk
from feedmill.storage import File, Storage
from feedmill.storage.failures import Refused

_HEAD_BYTES = 1024


def at_prefix(storage: Storage, path: str, name: str) -> Root | None:
    """The pair that has this prefix, by whichever of its files is there."""
    for suffix in (BIN, IDX):
        with suppress(Refused):
            if (info := storage.info(path + suffix)).is_file:
                file = File.listed(storage, info, name + suffix)
                return Root(storage, file.path, file.name, None, file, is_prefix=True)
    return None


def as_prefixes(root: Root) -> list[Root]:
    """What else a folder or a pattern may mean, where it gives no file as it stands."""
    if not root.pattern:
        found = at_prefix(root.storage, root.path.rstrip("/"), root.name.rstrip("/"))
        return [found] if found and root.pattern is not None else []
    *folders, last = root.pattern
    return [replace(root, pattern=(*folders, last + suffix)) for suffix in (BIN, IDX)]


def without_caches(files: list[Listed]) -> list[Listed]:
    paths = ((each, each.file.path) for each in files)
    return [each for each, path in paths if "_indices/" not in path or not CACHE.fullmatch(path)]


def may_hide_pairs(root: Root, files: list[Listed]) -> bool:
    """Whether a pattern has matched folders, and so may be meant to match prefixes too."""
    if not root.pattern or root.pattern[-1].endswith("*"):
        return False
    return not all(fnmatchcase(posixpath.basename(f.file.path), root.pattern[-1]) for f in files)


def joined(walk: Walk, files: list[Listed], *, is_sure: bool) -> list[Listed]:
    """Each pair once, where its first file was. `is_sure`: whether nothing else can be meant.

    Beside a pair, every .bin and .idx must be of one, so that none is read as something else.
    """
    halves = {each.file.path: each.file for each in files if _is_half(each)}
    is_sure = is_sure or any(each.index_file for each in files)
    if not (halves or is_sure):
        return files
    stems = {_stem(file): file for file in halves.values()}

    def pair(file: File) -> list[File | None]:
        return [halves.get(_stem(file) + end) or _beside(walk, file, end) for end in (BIN, IDX)]

    pairs = dict(zip(stems, walk.root.storage.each(pair, stems.values()), strict=True))
    if not is_sure and not any(_is_megatrons(*each) for each in pairs.values()):
        return files
    found: dict[str, Listed] = {}
    for each in files:
        if not _is_half(each):
            found.setdefault(each.file.path, each)
        elif both := pairs.pop(_stem(each.file), None):
            data, index = both
            if data and index:
                found[data.path] = Listed(data, format=megatron.FORMAT, index_file=index)
            else:
                walk.fail(_missing(each.file, IDX if data else BIN))
    return list(found.values())


def each_once(found: Sequence[tuple[Root, list[Listed]]]) -> Iterator[list[Listed]]:
    """Each root's files. A list that has both files of a pair, as a shell gives, means it once."""
    waiting: dict[tuple[Storage, str], str] = {}
    named = {each.file.path for root, files in found if root.file for each in files}
    for root, files in found:
        paths = [each.file.path for each in files]
        if not root.file and paths == [root.path.rstrip("/") + BIN] and paths[0] in named:
            files = []  # The folder of its cache, which the shell gives too.
        elif root.file and not root.is_prefix and files and files[0].index_file:
            pair = root.storage, files[0].file.path
            if waiting.setdefault(pair, root.path) != root.path:
                del waiting[pair]
                files = []
        yield files


def _is_half(each: Listed) -> bool:
    return not each.shard and each.file.path.endswith((BIN, IDX))


def _stem(file: File) -> str:
    return file.path.rpartition(".")[0]


def _beside(walk: Walk, file: File, suffix: str) -> File | None:
    folder, base = posixpath.split(path := _stem(file) + suffix)
    with suppress(Refused):
        children = walk.folders.walked.get((file.storage, folder))
        info = file.storage.info(path) if children is None else children.get(base)
        if info is not None and info.is_file:
            return File.listed(file.storage, info, file.name.rpartition(".")[0] + suffix)
    return None


def _is_megatrons(data: File | None, index: File | None) -> bool:
    """An index that is cut within its magic counts too, beside a .bin of no other format."""
    if index is None:
        return False
    head = index.read(0, len(MAGIC)).to_pybytes()
    if head == MAGIC or data is None or not MAGIC.startswith(head):
        return bool(head == MAGIC)
    return table.by_content(data.read(0, _HEAD_BYTES).to_pybytes()) is None


def _missing(file: File, suffix: str) -> str:
    path, name = _stem(file) + suffix, file.name.rpartition(".")[0] + suffix
    return placeholders.why_absent(file.storage, path, name) or (
        f"{name} is missing, and {file.name} is only half of a Megatron pair without it.\n"
        "Put the two side by side, or name just the other files."
    )
