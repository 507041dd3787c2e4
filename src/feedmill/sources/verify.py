"""Checks files to their last row, and goes on past what is wrong."""

import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from feedmill.errors import FeedmillError, FeedmillWarning, UsageError, counted, listed
from feedmill.formats.checksums import RESTORE
from feedmill.formats.contract import Format, Piece
from feedmill.formats.options import ReadOptions
from feedmill.manifest import saved_steps, vocabularies
from feedmill.manifest.saved_steps import Written
from feedmill.runtime import parallel, progress
from feedmill.sources import listing, pairs
from feedmill.sources.files import FileSource
from feedmill.sources.folder_pruning import rule_out
from feedmill.sources.partitions import partition_values
from feedmill.sources.walk import Listed, Root
from feedmill.storage import File, StoreError
from feedmill.storage.checksums import checksum_of

# Threads that may work while others wait for a store.
_SPARE = 8


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    sound_files: int = 0
    sound_rows: int = 0


def verify(locations: Sequence[str], given: Format | None, options: ReadOptions) -> Findings:
    if given and given.scan is None:
        raise UsageError(
            "whole files have no checksums or records to verify.\n"
            "To see that each can be read, use inspect."
        )
    ruled_out = _ruled_out(locations, given, options)
    findings, options = Findings(), replace(options, where=None)
    listings = []
    matched, unmatched = set(), []
    for location, choice in listing.spelled_out(locations, None, given):
        try:
            listings.append(listing.list_leniently(location, findings.problems, ruled_out))
            matched.add(choice)
        except StoreError:
            raise
        except listing.NoMatch as error:
            unmatched.append((choice, str(error)))
        except FeedmillError as error:
            findings.problems.append(str(error))
    findings.problems += [text for choice, text in unmatched if not (choice and choice in matched)]
    once = zip(listings, pairs.each_once(listings), strict=True)
    files = [(root, each) for (root, _), found in once for each in found]
    if ruled_out and not files and not findings.problems:
        raise FeedmillError(
            "--where matches no folder with data, so nothing was verified.\n"
            "Check the condition against the folders' names."
        )

    _check_side_files([each for _, each in files], findings)

    def check(place: tuple[Root, Listed]) -> tuple[list[str], int | FeedmillError]:
        root, each = place
        problems = _checksum_problems(each)
        try:
            return problems, _read_through(FileSource([root], [each], given, options))
        except (UsageError, StoreError):
            raise
        except FeedmillError as error:
            return problems, error

    is_local = all(root.storage.is_local for root, _ in files)
    checks = map(check, files) if is_local else parallel.ordered(check, files, spare=_SPARE)
    with progress.bar("verifying", sum(each.file.size for _, each in files), "bytes") as advance:
        for (root, each), (problems, rows) in zip(files, checks, strict=True):
            if isinstance(rows, FeedmillError):
                problems.append(f"{rows}{_extent_of_damage(root, each, given, options)}")
            elif not problems:
                findings.sound_files += 1
                findings.sound_rows += rows
            findings.problems += problems
            advance(each.file.size)
    return findings


def _ruled_out(locations: Sequence[str], given: Format | None, options: ReadOptions) -> list[str]:
    if not (where := options.where):
        return []
    roots, folders = listing.open_roots(locations, None, given, fetch_all=False)
    out = rule_out(roots, folders, where, options.types, {})
    schema = pa.schema(out.types.items())
    where.on_some(schema)
    if others := [name for name in where.names if name not in out.types]:
        raise UsageError(
            f"verify checks whole files, so --where can only choose folders such as day=1/, and "
            f"none that it leaves is named for {listed(others)}.\nLeave that out of --where."
        )
    where.check_folders(schema, partition_values([*out.folders, *out.entered]))
    return [path for _, path in out.places]


def _check_side_files(files: Sequence[Listed], findings: Findings) -> None:
    datasets = {posixpath.dirname(each.file.path): each for each in files if each.manifest}
    for folder, each in datasets.items():
        name = posixpath.dirname(each.file.name) or "."
        saved = each.manifest._vocabularies.values() if each.manifest else ()
        for file in {file.name: file for file in saved}.values():
            try:
                vocabularies.load(each.file.storage, folder, name, file)
            except FeedmillError as error:
                findings.problems.append(str(error))
        try:
            if each.manifest:
                dataset = Written(each.manifest, each.file.storage, folder, name)
                saved_steps.in_dataset(dataset, with_vocabularies=False)
            if each.manifest and each.manifest._parts:
                each.manifest._parts.check()
        except FeedmillError as error:
            findings.problems.append(str(error))


def _checksum_problems(each: Listed) -> list[str]:
    if each.shard is None:
        return []
    problems = _mismatch(each.file, each.shard.checksum)
    if each.index_file and each.shard._index:
        problems += _mismatch(each.index_file, each.shard._index.checksum)
    return problems


def _mismatch(file: File, wanted: str) -> list[str]:
    try:
        found = checksum_of(file.storage, file.path)
    except OSError:
        return []  # Reading the rows will say why.
    if found == wanted:
        return []
    return [f"{file.name} has the checksum {found}, and the manifest says {wanted}.\n{RESTORE}"]


def _read_through(source: FileSource) -> int:
    def rows_of(piece: Piece) -> int:
        return sum(map(len, piece.read(source.schema.names)))

    return sum(parallel.ordered(rows_of, source.pieces))


def _extent_of_damage(root: Root, each: Listed, given: Format | None, options: ReadOptions) -> str:
    """A reader stops at a file's first fault. Salvage, where the format has it, counts them all."""
    with warnings.catch_warnings(record=True, action="always", category=FeedmillWarning) as caught:
        try:
            rows = _read_through(
                FileSource([root], [each], given, replace(options, on_error="skip"))
            )
        except FeedmillError:
            return ""
    skipped = " ".join(str(warning.message) for warning in caught)
    return f"\nWith --on-error skip, {counted(rows, 'row')} can be read. {skipped}".rstrip()
