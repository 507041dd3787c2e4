"""Lists a source for the format `files`, in the order of torchvision's ImageFolder."""

import os
import posixpath
from array import array
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.errors import FeedmillError, UsageError
from feedmill.formats import placeholders
from feedmill.formats.files import NO_TIME, FileList
from feedmill.sources import listing, patterns
from feedmill.sources.folders import Folders
from feedmill.sources.walk import Root, without_markers
from feedmill.storage import is_folder, reason

fits = partial(patterns.fits, is_hidden=lambda name: name.startswith("."))


class Run(NamedTuple):
    """Files that come together, and lie in one folder."""

    root: Root
    parts: tuple[str, ...]
    """That folder, from the root's."""
    names: Sequence[str]
    sizes: Sequence[int]
    times: Sequence[int]


class Tree(NamedTuple):
    files: FileList
    counts: list[int]
    """Of each run of files in one folder."""
    firsts: list[str | None]
    """For each run, the first subfolder that it lies in, if any."""
    subfolders: set[str]
    """All of that level, with the empty ones."""


def list_files(roots: Sequence[Root], folders: Folders) -> Tree:
    storage = roots[0].storage
    if other := next((root for root in roots if root.storage != storage), None):
        raise UsageError(
            f"{roots[0].name} and {other.name} are in different places, and the paths of format "
            '"files" start from one folder.\nRead them apart.'
        )
    folder, name = _shared_folder(roots)
    paths, sizes, times = [], array("q"), array("q")
    counts, below_shared, below_root = [], [], []
    for root in roots:
        files_before, above = len(sizes), _folder_of(root)[len(folder) :].split("/")[:-1]
        for run in _runs(root, folders):
            start = "".join(f"{part}/" for part in (*above, *run.parts))
            paths += [start + each for each in run.names]
            sizes.extend(run.sizes)
            times.extend(run.times)
            counts.append(len(run.names))
            below_shared.append(start.partition("/")[0] or None)
            below_root.append(run.parts[0] if run.parts else None)
        if len(sizes) == files_before:
            raise listing.nothing_found(root, 'Names that start with "." are skipped.')

    # Of train/ and val/, the classes are their subfolders. Of train/cat/ and train/dog/, they are
    # those two themselves.
    holds_classes = all(first or not count for first, count in zip(below_root, counts, strict=True))
    firsts = below_root if holds_classes else below_shared
    numbers = np.array(sizes, np.int64), np.array(times, np.int64)
    files = FileList(storage, folder, name, _as_array(paths, name), *numbers)
    if len(roots) > 1:
        _check_each_once(files)
    held = [at for at, count in enumerate(counts) if count]
    subfolders = {first for first in firsts if first}
    return Tree(files, [counts[at] for at in held], [firsts[at] for at in held], subfolders)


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


def _runs(root: Root, folders: Folders) -> Iterator[Run]:
    if file := root.file:
        time = NO_TIME if file.modified_ns is None else file.modified_ns
        yield Run(root, (), [posixpath.basename(root.path)], [file.size], [time])
        return
    runs = []
    pending: list[tuple[tuple[str, ...], frozenset[str]]] = [((), frozenset())]
    while pending:
        parts, above = pending.pop()
        path, name = posixpath.join(root.path, *parts), posixpath.join(root.name, *parts)
        if (real := root.storage.resolve(path)) in above:
            raise FeedmillError(f"{name} is a link to a folder above it.\nRemove the link.")
        try:
            run, below = _children(root, parts, folders)
        except OSError as error:
            raise FeedmillError(
                f"{name} cannot be listed: {reason(error)}.\nCheck that you may read it."
            ) from error
        runs.append(run)
        pending += [((*parts, each), above | {real}) for each in below]
    yield from sorted(runs, key=lambda run: (run.parts[:1], "/".join(run.parts)))


def _children(root: Root, parts: tuple[str, ...], folders: Folders) -> tuple[Run, list[str]]:
    """A folder's files that the root means, and the subfolders that may hold more."""
    storage, pattern = root.storage, root.pattern or ()
    path, name = posixpath.join(root.path, *parts), posixpath.join(root.name, *parts, "")
    files, below = [], []

    def is_meant(base: str, *, partly: bool = False) -> bool:
        return fits((*parts, base), pattern, partly=partly) if pattern else base[0] != "."

    if storage.is_local:
        # Not `children`, whose objects for each file would take twice the time.
        with os.scandir(path) as entries:
            for entry in entries:
                if _is(entry, "is_dir"):
                    below += [entry.name] * is_meant(entry.name, partly=True)
                elif not is_meant(entry.name):
                    continue
                elif _is(entry, "is_file"):
                    status = entry.stat()
                    files.append((entry.name, status.st_size, status.st_mtime_ns))
                else:
                    raise FeedmillError(
                        placeholders.why_absent(storage, entry.path, name + entry.name)
                        or f"{name}{entry.name} is a broken link, a pipe or a device.\n"
                        "Mend it, or move it."
                    )
    else:
        for base, info in without_markers(folders.children(storage, path), name).items():
            if is_folder(info):
                below += [base] * is_meant(base, partly=True)
            elif is_meant(base):
                files.append((base, info.size, NO_TIME if info.mtime_ns is None else info.mtime_ns))
    files.sort()
    sizes, times = (array("q", map(itemgetter(at), files)) for at in (1, 2))
    return Run(root, parts, list(map(itemgetter(0), files)), sizes, times), below


def _is(entry: os.DirEntry[str], test: str) -> bool:
    """A link to itself is neither a file nor a folder."""
    try:
        return bool(getattr(entry, test)())
    except OSError:
        return False


def _as_array(paths: Sequence[str], folder: str) -> pa.Array:
    try:
        return pa.array(paths, pa.large_string())
    except UnicodeEncodeError as error:
        raise not_utf8(folder + error.object) from None


def not_utf8(name: str) -> FeedmillError:
    name = os.fsencode(name).decode(errors="backslashreplace")
    return FeedmillError(f"the name of {name} is not UTF-8.\nRename it, or move it.")


def _check_each_once(files: FileList) -> None:
    found = pc.value_counts(files.paths)
    if len(found) < len(files.paths):
        path = found.field("values")[int(np.argmax(found.field("counts")))].as_py()
        raise UsageError(
            f"{files.name}{path} is in the source twice, so its row would repeat.\nName it once."
        )
