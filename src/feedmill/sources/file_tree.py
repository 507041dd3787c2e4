"""Lists a source for the format `files`, in the order of torchvision's ImageFolder."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested
from feedmill.errors import FeedmillError, UsageError
from feedmill.formats import placeholders
from feedmill.formats.files import NO_TIME, FileList
from feedmill.sources import listing, patterns
from feedmill.sources.entries import warn_of_links
from feedmill.sources.folders import Folders
from feedmill.sources.walk import Root, without_markers
from feedmill.storage import is_folder, reason

fits = partial(patterns.fits, is_hidden=lambda name: name.startswith("."))


Listed = tuple[str, int, int, int]
"""A file's name, size, time and inode. A store has no inodes, and gives 0."""
Level = list[str | None]
"""For each run, the folder that it lies in at one depth, if any."""
_Scans = dict[str, tuple[dict[str, os.DirEntry[str]], patterns.NameIndex]]
"""By folder, what a disk has listed."""

# Keeping what was listed takes memory, which is worth it only where more patterns share it.
_FEW_PATTERNS = 8


class Run(NamedTuple):
    """Files that come together, and lie in one folder."""

    parts: tuple[str, ...]
    """That folder, from the root's."""
    paths: bytes
    numbers: npt.NDArray[np.int64]
    """For each file: its path's length, and its numbers in `Listed`."""


class Tree(NamedTuple):
    files: FileList
    counts: list[int]
    """Of each run of files in one folder. Some are empty."""
    levels: list[Level]
    """Where the classes may be: first the paths' first folders, then any others that a list of
    sources names, and last those sources' own subfolders."""


def list_files(roots: Sequence[Root], folders: Folders) -> Tree:
    storage = roots[0].storage
    if other := next((root for root in roots if root.storage != storage), None):
        raise UsageError(
            f"{roots[0].name} and {other.name} are in different places, and the paths of format "
            '"files" start from one folder.\nRead them apart.'
        )
    folder, name = _shared_folder(roots)
    runs: list[Run] = []
    named: list[list[str]] = []
    matched = []
    sharing = Counter(root.path for root in roots)
    scans: _Scans = {}
    for root in roots:
        above = _folder_of(root)[len(folder) :]
        found = _walk(root, folders, scans if sharing[root.path] > _FEW_PATTERNS else None)
        own = [_run(parts, above, files, name) for parts, files in found]
        matched.append((root, any(run.paths for run in own)))
        runs += sorted(own, key=lambda run: (run.parts[:1], "/".join(run.parts)))
        named += [above.split("/")[:-1]] * len(own)
    listing.check_matched(matched, 'Names that start with "." are skipped.')

    whole = [(*above, *run.parts) for above, run in zip(named, runs, strict=True)]
    levels = [[_at(parts, depth) for parts in whole] for depth in range(max(map(len, named)))]
    levels.append([_at(run.parts, 0) for run in runs])
    lengths, sizes, times, inodes = np.concatenate([run.numbers for run in runs]).T
    buffers = [nested.offsets_of(lengths), b"".join(run.paths for run in runs)]
    paths = pa.LargeStringArray.from_buffers(len(sizes), *map(pa.py_buffer, buffers))
    files = FileList(storage, folder, name, paths, sizes.copy(), times.copy())
    if len(roots) > 1:
        _check_each_once(files)
    if storage.is_local:
        ordered = np.sort(inodes)
        twins = np.flatnonzero(np.isin(inodes, ordered[1:][ordered[1:] == ordered[:-1]]))
        warn_of_links(storage, list(map(files.file, twins.tolist())))
    return Tree(files, [len(run.numbers) for run in runs], levels)


def _folder_of(root: Root) -> str:
    return posixpath.join(posixpath.dirname(root.path) if root.file else root.path, "")


def _shared_folder(roots: Sequence[Root]) -> tuple[str, str]:
    """Its path and its name, each with its last slash."""
    levels = zip(*(each.split("/")[:-1] for each in set(map(_folder_of, roots))), strict=False)
    shared = "".join(f"{each[0]}/" for each in takewhile(lambda each: len(set(each)) == 1, levels))
    below, spelled = roots[0].path[len(shared) :], posixpath.join(roots[0].name, "")
    if not below:
        return shared, spelled
    is_alike = f"/{spelled}".endswith(f"/{below}/")
    return shared, spelled[: -len(below) - 1] if is_alike else shared


def _at(parts: Sequence[str], depth: int) -> str | None:
    return parts[depth] if depth < len(parts) else None


def _run(parts: tuple[str, ...], above: str, files: list[Listed], name: str) -> Run:
    """`above` leads to the root's folder from the shared one, which is called `name`."""
    start = above + "".join(f"{part}/" for part in parts)
    files.sort()
    try:
        paths = [(start + each[0]).encode() for each in files]
    except UnicodeEncodeError as error:
        raise not_utf8(name + error.object) from None
    numbers = np.empty((len(files), 4), np.int64)
    numbers[:, 0], numbers[:, 1] = list(map(len, paths)), [each[1] for each in files]
    # A time may lie outside the 584 years that 64 bits span.
    numbers.view(np.uint64)[:, 2] = [each[2] % 2**64 for each in files]
    numbers.view(np.uint64)[:, 3] = [each[3] for each in files]
    return Run(parts, b"".join(paths), numbers)


def _walk(
    root: Root, folders: Folders, scans: _Scans | None
) -> Iterator[tuple[tuple[str, ...], list[Listed]]]:
    """Each folder, from the root's, with its files. Neither is in any order."""
    if file := root.file:
        time = NO_TIME if file.modified_ns is None else file.modified_ns
        inode = os.stat(root.path).st_ino if root.storage.is_local else 0
        yield (), [(posixpath.basename(root.path), file.size, time, inode)]
        return
    pending: list[tuple[tuple[str, ...], frozenset[str]]] = [((), frozenset())]
    while pending:
        parts, above = pending.pop()
        path, name = posixpath.join(root.path, *parts), posixpath.join(root.name, *parts)
        if (real := root.storage.resolve(path)) in above:
            raise FeedmillError(f"{name} is a link to a folder above it.\nRemove the link.")
        try:
            files, below = _children(root, parts, folders, scans)
        except OSError as error:
            raise FeedmillError(
                f"{name} cannot be listed: {reason(error)}.\nCheck that you may read it."
            ) from error
        yield parts, files
        pending += [((*parts, each), above | {real}) for each in below]


def _children(
    root: Root, parts: tuple[str, ...], folders: Folders, scans: _Scans | None
) -> tuple[list[Listed], list[str]]:
    """A folder's files that the root means, and the subfolders that may hold more."""
    storage, pattern = root.storage, root.pattern or ()
    path, name = posixpath.join(root.path, *parts), posixpath.join(root.name, *parts, "")
    files, below = [], []

    def is_meant(base: str, *, partly: bool = False) -> bool:
        return fits((*parts, base), pattern, partly=partly) if pattern else base[0] != "."

    if storage.is_local:
        # Not `children`, which makes an object for each file, and hides more odd names.
        for entry in _scanned(path, parts, pattern, scans):
            if _is(entry.is_dir):
                below += [entry.name] * is_meant(entry.name, partly=True)
            elif not is_meant(entry.name):
                continue
            elif _is(entry.is_file):
                status = entry.stat()
                files.append((entry.name, status.st_size, status.st_mtime_ns, status.st_ino))
            else:
                raise FeedmillError(
                    placeholders.why_absent(storage, entry.path, name + entry.name)
                    or f"{name}{entry.name} is a broken link, a pipe or a device.\n"
                    "Mend it, or move it."
                )
    else:
        if (children := folders.walked.get((storage, path))) is None:
            children = without_markers(folders.children(storage, path), name)
            folders.walked[storage, path] = children
        for base in folders.candidates(storage, path, parts, pattern) if pattern else children:
            if is_folder(info := children[base]):
                below += [base] * is_meant(base, partly=True)
            elif is_meant(base):
                time = NO_TIME if info.mtime_ns is None else info.mtime_ns
                files.append((base, info.size, time, 0))
    return files, below


def _scanned(
    path: str, parts: Sequence[str], pattern: Sequence[str], scans: _Scans | None
) -> Iterator[os.DirEntry[str]]:
    if scans is None:
        with os.scandir(path) as entries:
            yield from entries
        return
    if path not in scans:
        found = {entry.name: entry for entry in _scanned(path, parts, pattern, None)}
        scans[path] = found, patterns.NameIndex(found, (n for n in found if _is(found[n].is_dir)))
    found, index = scans[path]
    yield from map(found.__getitem__, index.candidates(parts, pattern))


def _is(test: Callable[[], bool]) -> bool:
    """A link to itself is neither a file nor a folder."""
    try:
        return test()
    except OSError:
        return False


def not_utf8(name: str) -> FeedmillError:
    name = os.fsencode(name).decode(errors="backslashreplace")
    return FeedmillError(f"the name of {name} is not UTF-8.\nRename it, or move it.")


def _check_each_once(files: FileList) -> None:
    found = pc.value_counts(files.paths)
    if len(found) < len(files.paths):
        path = found.field("values")[int(np.argmax(found.field("counts").to_numpy()))].as_py()
        raise UsageError(
            f"{files.name}{path} is in the source twice, so its row would repeat.\nName it once."
        )
