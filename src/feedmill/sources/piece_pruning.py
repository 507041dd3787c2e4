"""Finds the pieces of files that a `where` rules out, by their folders' values and statistics."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.columns import bounds, expressions, fields, nested
from feedmill.columns.bounds import TRUE, Bounds, Outcomes
from feedmill.columns.condition import Condition, type_at
from feedmill.columns.expressions import Node
from feedmill.columns.fields import Path
from feedmill.engines import scanning
from feedmill.formats.contract import Piece, Scan
from feedmill.manifest.manifest import Manifest
from feedmill.runtime import progress
from feedmill.sources import write_pruning
from feedmill.sources.conform import Conformer
from feedmill.sources.entries import Entry
from feedmill.sources.file_pieces import FilePieces, Sizes
from feedmill.sources.scans import pieces_of, statistics_of

Stored = Callable[[int], Sequence[Piece]]


class Share(NamedTuple):
    """What is read of one file."""

    pieces: tuple[int, ...] | None
    """Among those that have rows. None for all."""
    is_settled: bool
    """Whether every row of those is known to match."""
    rest: str = ""
    """Digests the parts of the condition that some of the file's rows may fail."""


WHOLE, NOTHING = Share(None, True), Share((), True)


class Choice(NamedTuple):
    shares: Sequence[Share]
    grain: int = 0
    """Rows are left out only from and to multiples of this, counting through all the files."""
    belied: frozenset[str] = frozenset()
    """The columns of which a file is known to have other values than its folder's name says."""

    def of(self, stored: Stored, sizes: Sizes) -> tuple[Stored, Sizes]:
        """Takes the arguments of `FilePieces`, and gives them for the chosen pieces."""
        chosen, first = Sizes([], [], [], []), 0
        for share, count in zip(self.shares, sizes.per_file, strict=True):
            own = [first + at for at in (range(count) if share.pieces is None else share.pieces)]
            rows, nbytes = [sizes.rows[at] for at in own], [sizes.nbytes[at] for at in own]
            chosen.extend(Sizes([len(own)], rows, nbytes, [sizes.tokens[at] for at in own]))
            first += count
        return partial(_chosen, stored, self.shares), chosen


class Files(NamedTuple):
    entries: Sequence[Entry]
    scans: Sequence[Scan | Manifest]
    conformers: Sequence[Conformer]
    sizes: Sizes


def choose(where: Condition, schema: pa.Schema, files: Files, is_raw: bool) -> Choice:
    """Raw records have other columns than their manifest knows."""
    tree, counts = where.on(schema), np.array(files.sizes.per_file, np.int64)
    kinds = {path: type_at(path, schema) for path in expressions.paths_in(tree)}
    by_file = {
        path: Bounds.of_constants([_constant(path, each) for each in files.conformers], kind)
        for path, kind in kinds.items()
        if kind is not None
    }
    named = {key for each in files.conformers for key in each.constants}
    named.update(schema.names if is_raw else ())

    def of_files(part: Condition, tree: Node) -> Outcomes:
        known = write_pruning.by_file(files.entries, part, schema, named)
        return bounds.outcomes(tree, by_file, len(counts)) & known

    def of_pieces(verdicts: Outcomes, tree: Node) -> Outcomes:
        verdicts = verdicts.repeat(counts)
        verdicts[is_open.repeat(counts)] &= bounds.outcomes(tree, by_piece, counts[is_open].sum())
        return verdicts

    verdicts = of_files(where, tree)
    # Footers are read only where the folders' names and the manifests leave a doubt.
    is_open = (verdicts & TRUE > 0) & (verdicts != TRUE) & (counts > 0)
    by_piece, belied = _of_doubtful(np.flatnonzero(is_open).tolist(), files, by_file)
    where.check_bounds(by_piece)
    verdicts, ends = of_pieces(verdicts, tree), nested.offsets_of(counts)
    rests = [where.digest] * len(counts)
    if is_open.any() and len(parts := where.parts()) > 1:
        rests, owners = [""] * len(counts), np.arange(len(counts)).repeat(counts)
        for digest, part in sorted({each.digest: each for each in parts}.items()):
            own = part.on_some(schema)
            for file in np.unique(owners[of_pieces(of_files(part, own), own) != TRUE]).tolist():
                rests[file] += digest
    every, kept = verdicts.tolist(), verdicts & TRUE > 0
    shares = [_share(every[a:b], rest) for (a, b), rest in zip(pairwise(ends), rests, strict=True)]
    starts = nested.offsets_of(np.array(files.sizes.rows, np.int64))[1:-1]
    return Choice(shares, math.gcd(*starts[kept[1:] != kept[:-1]].tolist()), belied)


def _share(verdicts: list[int], rest: str) -> Share:
    if not (pieces := tuple(at for at, each in enumerate(verdicts) if each & TRUE)):
        return NOTHING
    is_settled = all(verdicts[at] == TRUE for at in pieces)
    if len(pieces) < len(verdicts):
        return Share(pieces, is_settled, rest)
    return WHOLE if is_settled else Share(None, False, rest)


def _of_doubtful(
    doubtful: list[int], files: Files, by_file: Mapping[Path, Bounds]
) -> tuple[dict[Path, Bounds], frozenset[str]]:
    """For each piece of those files. Also the columns that are belied."""
    if not doubtful:
        return {}, frozenset()
    storage = files.entries[0].input.file.storage
    stated = storage.each(lambda file: _stated(file, files, by_file), doubtful)
    owners = np.repeat(doubtful, np.take(files.sizes.per_file, doubtful))
    by_piece = {path: _by_piece(path, by_file[path], owners, stated) for path in by_file}
    belied = set()
    for (name, *inner), own in by_piece.items():
        values = [each.constants.get(name) for each in files.conformers]
        if inner or all(each is None for each in values):
            continue
        named = Bounds.of_constants(values, own.kind).take(owners)
        if not own.differs_from(named) and (seen := _as_named(name, own, named, owners, files)):
            by_piece[name,] = seen
        else:
            belied.add(name)
    return by_piece, frozenset(belied)


def _as_named(
    name: str, own: Bounds, named: Bounds, owners: nested.Offsets, files: Files
) -> Bounds | None:
    """Reads a column that is in a folder's name too, where no statistics show that both agree.

    None if they do not.
    """
    # Our own shards open with no read, which only a footer may add to.
    may_read = [
        isinstance(scan, Scan) or bool(entry.format and entry.format.shard_statistics)
        for entry, scan in zip(files.entries, files.scans, strict=True)
    ]
    is_unsure = own.has_values & (~named.has_values | (named.is_single & ~own.is_single))
    unsure = np.flatnonzero(is_unsure & np.take(may_read, owners))
    if not len(unsure):
        return own
    pieces = FilePieces(partial(pieces_of, *files[:2]), files.conformers, files.sizes)
    firsts = nested.offsets_of(np.array(files.sizes.per_file, np.int64))[owners[unsure]]
    numbers = (firsts + unsure - np.searchsorted(owners, owners[unsure])).tolist()
    values = named.take(unsure).least.cast(own.kind)
    jobs = zip(map(pieces.piece, numbers), values, strict=True)
    seen = named._replace(has_nulls=named.has_nulls.copy())
    with progress.bar("comparing with folders", sum(pieces.rows[n] for n in numbers)) as advance:
        for at, nulls in zip(
            unsure, scanning.each(partial(_nulls, name), jobs, advance), strict=True
        ):
            if nulls is None:
                return None
            seen.has_nulls[at] |= nulls > 0
    runs = np.arange(len(owners))
    # A zero may have either sign.
    runs[unsure] += 0 if pa.types.is_floating(own.kind) else len(owners)
    return Bounds.joined([own, seen]).take(runs)


def _nulls(name: str, job: tuple[Piece, pa.Scalar], advance: progress.Advance) -> int | None:
    """How many of a piece's rows are null. None if any has another value than the given one."""
    (piece, value), nulls = job, 0
    for batch in piece.read([name]):
        column = batch.column(name).cast(value.type)
        if not all(each.equals(value) for each in column.drop_null().unique()):
            return None
        nulls += column.null_count
        advance(len(batch))
    return nulls


def _chosen(stored: Stored, shares: Sequence[Share], file: int) -> Sequence[Piece]:
    if (numbers := shares[file].pieces) is None:
        return stored(file)
    pieces = [each for each in stored(file) if each.rows]
    return [pieces[at] for at in numbers]


def _constant(path: Path, file: Conformer) -> pa.Scalar | None:
    """None where the file has values of its own."""
    if path[0] in file.present or fields.holders(path[0], file.present):
        return None
    return file.constants.get(path[0], pa.NA)


def _stated(file: int, files: Files, wanted: Mapping[Path, Bounds]) -> dict[Path, Bounds]:
    """For each of the file's pieces, in the source's types."""
    if not (found := statistics_of(files.entries, files.scans, file)):
        return {}
    schema, statistics = found
    own = {}
    for path in wanted:
        # With `columns`, a struct's field may be a column of the source.
        is_picked = path[0] not in files.conformers[file].sightings
        start = fields.find(path[0], schema) if is_picked or path[0] in schema.names else None
        if start:
            own[path] = (*start, *path[1:])
    stated = statistics(list(own.values())) if own else {}
    return {
        path: each.cast(wanted[path].kind)
        for path in own
        if (each := stated.get(own[path])) and len(each.least) == files.sizes.per_file[file]
    }


def _by_piece(
    path: Path, by_file: Bounds, owners: nested.Offsets, stated: Sequence[Mapping[Path, Bounds]]
) -> Bounds:
    """`owners` are the pieces' files, and `stated` has an entry for each of those files."""
    is_stated = np.repeat([path in each for each in stated], np.unique_counts(owners).counts)
    numbers = np.where(is_stated, len(by_file.least) + is_stated.cumsum() - 1, owners)
    return Bounds.joined([by_file, *(each[path] for each in stated if path in each)]).take(numbers)
