"""Lists a source for the format `files`, in the order of torchvision's ImageFolder."""

import os
import posixpath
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
from feedmill.sources.folders import Folders
from feedmill.sources.walk import Root, without_markers
from feedmill.storage import is_folder, reason

fits = partial(patterns.fits, is_hidden=lambda name: name.startswith("."))


Listed = tuple[str, int, int]
"""A file's name, size and time."""


class Run(NamedTuple):
    """Files that come together, and lie in one folder."""

    parts: tuple[str, ...]
    """That folder, from the root's."""
    paths: bytes
    numbers: npt.NDArray[np.int64]
    """For each file: its path's length, its size and its time."""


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
    runs: list[Run] = []
    below_shared = []
    for root in roots:
        above = _folder_of(root)[len(folder) :]
        own = [_run(parts, above, files, name) for parts, files in _walk(root, folders)]
        if not any(run.paths for run in own):
            raise listing.nothing_found(root, 'Names that start with "." are skipped.')
        runs += (own := sorted(own, key=lambda run: (run.parts[:1], "/".join(run.parts))))
        below_shared += [above.partition("/")[0] or _first(run) for run in own]

    # Of train/ and val/, the classes are their subfolders. Of train/cat/ and train/dog/, they are
    # those two themselves.
    holds_classes = all(run.parts or not run.paths for run in runs)
    firsts = list(map(_first, runs)) if holds_classes else below_shared
    counts = [len(run.numbers) for run in runs]
    lengths, sizes, times = np.concatenate([run.numbers for run in runs]).T
    buffers = [nested.offsets_of(lengths), b"".join(run.paths for run in runs)]
    paths = pa.LargeStringArray.from_buffers(len(sizes), *map(pa.py_buffer, buffers))
    files = FileList(storage, folder, name, paths, sizes.copy(), times.copy())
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


def _first(run: Run) -> str | None:
    return run.parts[0] if run.parts else None


def _run(parts: tuple[str, ...], above: str, files: list[Listed], name: str) -> Run:
    """`above` leads to the root's folder from the shared one, which is called `name`."""
    start = above + "".join(f"{part}/" for part in parts)
    files.sort()
    try:
        paths = [(start + each[0]).encode() for each in files]
    except UnicodeEncodeError as error:
        raise not_utf8(name + error.object) from None
    numbers = np.empty((len(files), 3), np.int64)
    numbers[:, 0], numbers[:, 1] = list(map(len, paths)), [each[1] for each in files]
    # A time may lie outside the 584 years that 64 bits span.
    numbers.view(np.uint64)[:, 2] = [each[2] % 2**64 for each in files]
    return Run(parts, b"".join(paths), numbers)


def _walk(root: Root, folders: Folders) -> Iterator[tuple[tuple[str, ...], list[Listed]]]:
    """Each folder, from the root's, with its files. Neither is in any order."""
    if file := root.file:
        time = NO_TIME if file.modified_ns is None else file.modified_ns
        yield (), [(posixpath.basename(root.path), file.size, time)]
        return
    pending: list[tuple[tuple[str, ...], frozenset[str]]] = [((), frozenset())]
    while pending:
        parts, above = pending.pop()
        path, name = posixpath.join(root.path, *parts), posixpath.join(root.name, *parts)
        if (real := root.storage.resolve(path)) in above:
            raise FeedmillError(f"{name} is a link to a folder above it.\nRemove the link.")
        try:
            files, below = _children(root, parts, folders)
        except OSError as error:
            raise FeedmillError(
                f"{name} cannot be listed: {reason(error)}.\nCheck that you may read it."
            ) from error
        yield parts, files
        pending += [((*parts, each), above | {real}) for each in below]


def _children(
    root: Root, parts: tuple[str, ...], folders: Folders
) -> tuple[list[Listed], list[str]]:
    """A folder's files that the root means, and the subfolders that may hold more."""
    storage, pattern = root.storage, root.pattern or ()
    path, name = posixpath.join(root.path, *parts), posixpath.join(root.name, *parts, "")
    files, below = [], []

    def is_meant(base: str, *, partly: bool = False) -> bool:
        return fits((*parts, base), pattern, partly=partly) if pattern else base[0] != "."

    if storage.is_local:
        # Not `children`, which makes an object for each file, and hides more odd names.
        with os.scandir(path) as entries:
            for entry in entries:
                if _is(entry.is_dir):
                    below += [entry.name] * is_meant(entry.name, partly=True)
                elif not is_meant(entry.name):
                    continue
                elif _is(entry.is_file):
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
    return files, below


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
