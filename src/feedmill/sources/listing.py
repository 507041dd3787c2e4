"""Turns paths, folders and patterns into the files that they mean, in order."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import pyarrow.fs as pafs

from feedmill.errors import FeedmillError, UsageError, listed, quoted, warn
from feedmill.formats import detect, megatron, notes, placeholders
from feedmill.formats.contract import Format
from feedmill.formats.files import AS_FILES
from feedmill.formats.inputs import Input
from feedmill.formats.megatron.index import BIN
from feedmill.manifest import manifest as manifests
from feedmill.sources import braces, hf_folders, pairs
from feedmill.sources.folders import Folders
from feedmill.sources.patterns import WILDCARD
from feedmill.sources.table_formats import check_tables
from feedmill.sources.walk import Listed, Root, Walk
from feedmill.storage import File, Storage, is_folder, locate_sources, public_name, reason
from feedmill.storage.failures import Refused
from feedmill.storage.store import Store
from feedmill.storage.uri import parsed

_SKIPPED = f'Names that start with "_" or "." are skipped, as are notes such as README. {AS_FILES}'
# Past this, a range that is too long is told by its last name, before the rest are looked up.
_MANY_NAMES = 10_000


class NoMatch(FeedmillError):
    pass


def files_below(
    roots: Sequence[Root], folders: Folders, given: Format | None, *, salvage: bool
) -> list[Listed]:
    return _listed([Walk(root, salvage, None, folders) for root in roots], given)


def go_back(roots: Sequence[Root], folders: Folders, writes: int) -> None:
    """From now on, the dataset is as it was after so many."""
    root, name = roots[0], roots[0].name or "."
    is_one_folder = len(roots) == 1 and root.pattern == ()
    if not (manifest := is_one_folder and folders.manifest(root.storage, root.path, name)):
        raise UsageError(
            "as_of counts the writes of one dataset that Feedmill wrote, and the source is not "
            "the folder of one.\nName that folder alone, or leave as_of out."
        )
    folders.keep_to(root.storage, root.path, manifests.as_of(manifest, writes, name))


def open_roots(
    locations: Sequence[str], filesystem: object, given: Format | None, *, fetch_all: bool = True
) -> tuple[list[Root], Folders]:
    """With what a store holds below them, fetched at once if all of it is wanted."""
    folders = Folders()
    spelled = spelled_out(locations, filesystem, given)
    found = _find_roots([name for name, _ in spelled], filesystem, folders, given)
    roots = [replace(r, choice=c) if c else r for r, (_, c) in zip(found, spelled, strict=True)]
    by_folder: dict[tuple[Store, str], list[tuple[str, ...]]] = {}
    for root in roots if fetch_all else ():
        is_listed = root.pattern is not None and not folders.large(root.storage, root.path)
        if isinstance(root.storage, Store) and is_listed:
            by_folder.setdefault((root.storage, root.path), []).append(root.pattern or ())

    def fetch(place: tuple[Store, str]) -> None:
        # In turn, so that the first one's listings serve the rest.
        for pattern in by_folder[place]:
            folders.fetch(*place, pattern)

    roots[0].storage.each(fetch, by_folder)
    return roots, folders


def spelled_out(
    locations: Sequence[str], filesystem: object, given: Format | None
) -> list[tuple[str, str | None]]:
    """With the names that braces spell, wherever the braces are not part of a real name.

    Each comes with its `Root.choice`. Each number, and each folder above the first wildcard, is
    a choice of its own, and so must match.
    """
    found: list[tuple[str, str | None]] = []
    for location in locations:
        uri = parsed(location) if "{" in location else None
        start, path = (uri.scheme + uri.user, uri.place) if uri else ("", location)
        end = uri.query if uri else ""
        if "{" not in path or _finds_any(location, filesystem, given):
            found.append((location, None))
            continue
        # The deepest folder that is really named so.
        for folder in reversed([each.end() for each in re.finditer(r"\}[^/{}]*/", path)]):
            if _finds_any(start + path[:folder] + end, filesystem, given, as_pattern=False):
                start, path = start + path[:folder], path[folder:]
                break
        names, count = braces.expanded(path, public_name(location)), len(found)
        if len(names) > _MANY_NAMES:
            _find_roots([start + names[-1] + end], filesystem, Folders(), given)
        for name, numbers in zip(names, braces.numbers(path), strict=True):
            wildcard = WILDCARD.search(name)
            choice = wildcard and repr((count, numbers, posixpath.dirname(name[: wildcard.end()])))
            found.append((start + name + end, choice))
    return found


def _finds_any(
    location: str, filesystem: object, given: Format | None, *, as_pattern: bool = True
) -> bool:
    """Where it cannot tell, the names that the braces spell will meet the same fault."""
    try:
        (root,) = _find_roots([location], filesystem, folders := Folders(), given)
        if not root.pattern:
            return True
        walks = [Walk(each, False, [], folders) for each in (root, *pairs.as_prefixes(root))]
        return as_pattern and any(next(each.files(), None) or each.problems for each in walks)
    except (FeedmillError, OSError):
        return False


def _find_roots(
    locations: Sequence[str], filesystem: object, folders: Folders, given: Format | None
) -> list[Root]:
    if not all(locations):
        raise FeedmillError("the source's path is empty. Name a file, a folder or a pattern.")
    places = locate_sources(locations, filesystem)
    jobs = list(zip(places, locations, strict=True))
    if len(jobs) == 1:
        return [_root(*places[0], locations[0], folders, given, is_alone=True)]
    return places[0][0].each(
        lambda job: _root(*job[0], job[1], folders, given, is_alone=False), jobs
    )


def _root(
    storage: Storage,
    path: str,
    location: str,
    folders: Folders,
    given: Format | None,
    *,
    is_alone: bool,
) -> Root:
    name = public_name(location)

    def pair() -> Root | None:
        # Patterns are many, and each look costs a store two requests.
        is_cheap = storage.is_local or not WILDCARD.search(name)
        return pairs.at_prefix(storage, path, name) if is_cheap and _may_pair(given) else None

    try:
        # A name that exists is taken as it stands, even with a "[" in it.
        info = folders.top(storage, path, name, ahead=is_alone)
    except Refused:
        if found := pair():
            return found
        raise
    if info.is_file:
        return Root(storage, path, name, None, File.listed(storage, info, name))
    if is_folder(info):
        return Root(storage, path, name, ())
    if info.type != pafs.FileType.NotFound:
        raise FeedmillError(
            f"{name} is a pipe or a device, and Feedmill reads its input more than once.\n"
            "Save it to a file first."
        )
    if found := pair():
        return found
    if not WILDCARD.search(name):
        _check_bucket(storage, path)
        raise FeedmillError(
            placeholders.why_absent(storage, path, name)
            or f"{name} does not exist.\nCheck the path{_relative_to(storage, name)}."
        )
    pattern: tuple[str, ...] = ()
    while WILDCARD.search(path) and not is_folder(storage.info(path)):
        (path, last), name = posixpath.split(path), posixpath.dirname(name)
        pattern = (last, *pattern)
    return Root(storage, path, name, pattern)


def list_leniently(
    location: str, problems: list[str], ruled_out: Iterable[str] = ()
) -> tuple[Root, list[Listed]]:
    """Notes in `problems` what is wrong with a dataset's files, and goes on."""
    (root,) = _find_roots([location], None, folders := Folders(), None)
    folders.ruled_out.update((root.storage, path) for path in ruled_out)
    return root, _listed([Walk(root, False, problems, folders)], None)


def _listed(walks: Sequence[Walk], given: Format | None) -> list[Listed]:
    first = walks[0]
    noted, is_lenient = len(first.problems or ()), first.problems is not None
    found = [_paired(walk, given) for walk in walks]
    are_named = all(walk.root.file for walk in walks)
    # To check a file is not to take its rows for a table's.
    if not (are_named and is_lenient):
        others = [each.file for files in found for each in files if not each.shard]
        metadata = check_tables(
            others, first.folders, are_named=are_named, may_refuse=not is_lenient
        )
        found = [[each for each in files if each.file.path not in metadata] for files in found]
    data: list[tuple[Root, list[Listed]]] = []
    for walk, files in zip(walks, found, strict=True):
        data.append((walk.root, kept := _without_notes(files, given)))
        _report_left_out(walk, has_files=bool(kept))
        if not is_lenient and len(kept) > 1:
            start = len(posixpath.join(walk.root.name, ""))
            foreign = [each.file.name[start:] for each in kept if not each.shard]
            hf_folders.warn_of_mixed_splits(walk.root.name, foreign)
    if len(first.problems or ()) == noted:
        every = zip(walks, data, strict=True)
        check_matched([(w.root, bool(kept or w.passed_over)) for w, (_, kept) in every], _SKIPPED)
    return [each for files in pairs.each_once(data) for each in files]


def _may_pair(given: Format | None) -> bool:
    return given in (None, megatron.FORMAT)


def _paired(walk: Walk, given: Format | None) -> list[Listed]:
    noted, files = len(walk.problems or ()), _walked(walk)
    if not _may_pair(given) or walk.root.path in walk.passed_over:
        return files

    def by_prefix() -> list[Listed]:
        roots = pairs.as_prefixes(walk.root)
        return [each for root in roots for each in _walked(replace(walk, root=root))]

    if not (files := pairs.without_caches(files)) and len(walk.problems or ()) == noted:
        return pairs.joined(walk, by_prefix(), is_sure=True)
    found = pairs.joined(walk, files, is_sure=bool(given) or walk.root.is_prefix)
    if pairs.may_hide_pairs(walk.root, files):
        paths = [each.file.path for each in found]
        for each in pairs.joined(walk, by_prefix(), is_sure=False):
            own = each.file.path, each.file.path.removesuffix(BIN) + "/"
            if each.index_file and not any(path.startswith(own) for path in paths):
                found.append(each)
    return found


def _walked(walk: Walk) -> list[Listed]:
    try:
        return list(walk.files())
    except OSError as error:
        raise FeedmillError(
            f"{walk.root.name} cannot be listed: {reason(error)}.\nCheck that you may read it."
        ) from error


def _report_left_out(walk: Walk, *, has_files: bool) -> None:
    if walk.hidden_data:
        warn(
            f'left out {listed(walk.hidden_data)}, as names that start with "_" are hidden. '
            "To read one, name it."
        )
    if walk.unfetched:
        problem = placeholders.dvc_problem(walk.unfetched[0])
        # A pattern may be meant to take just what has been fetched.
        if has_files and walk.root.pattern:
            warn(problem.replace("\n", " "))
        else:
            walk.fail(problem)


def check_matched(found: Sequence[tuple[Root, bool]], advice: str) -> None:
    """Takes each root, and whether it has any file."""

    def stem(root: Root) -> tuple[str | None, ...]:
        *folders, last = root.pattern or ("",)
        return root.choice, *folders, last.partition(".")[0]

    stems = {stem(root) for root, has_files in found if has_files and root.choice}
    choices = {each[0] for each in stems}
    unmatched = [root for root, has_files in found if not has_files]
    if lacking := next((root for root in unmatched if root.choice not in choices), None):
        raise _nothing_found(lacking, advice)
    # An extension is often listed just in case. Another word may be a slip.
    if words := [root for root in unmatched if stem(root) not in stems]:
        patterns = (posixpath.join(root.name, *root.pattern or ()) for root in words)
        warn(f"no file matches {listed(patterns)}. The braces' other patterns are read.")


def _nothing_found(root: Root, advice: str) -> FeedmillError:
    if root.pattern:
        _check_bucket(root.storage, root.path)
        pattern = posixpath.join(root.name, *root.pattern)
        relative = _relative_to(root.storage, pattern)
        return NoMatch(f"no file matches {quoted(pattern)}.\nCheck the pattern{relative}.")
    return FeedmillError(f"{root.name} is an empty folder: it has no data files.\n{advice}")


def _without_notes(files: list[Listed], given: Format | None) -> list[Listed]:
    if not (unchosen := [each.file for each in files if each.may_be_note]):
        return files
    # Our own shards, and files that a pattern chose, are data, and show what the data is like.
    sure = (Input(each.file, index=each.index_file) for each in files if not each.may_be_note)
    inputs = [*map(Input, unchosen), *islice(sure, 1)]
    found = notes.find_notes(inputs, [each.file.size for each in inputs], given, detect.format_of)
    left_out = {unchosen[at].path for at in found if at < len(unchosen)}
    return [each for each in files if each.file.path not in left_out]


def _check_bucket(storage: Storage, path: str) -> None:
    if isinstance(storage, Store):
        storage.check_bucket(path)


def _relative_to(storage: Storage, name: str) -> str:
    is_relative = storage.is_local and "://" not in name and not name.startswith(("/", "~"))
    return f", which is relative to {os.getcwd()}" if is_relative else ""
