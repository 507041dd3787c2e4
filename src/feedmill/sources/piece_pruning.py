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
from feedmill.columns.fields import Path
from feedmill.formats.contract import Piece, Statistics
from feedmill.sources.conform import Conformer
from feedmill.sources.file_pieces import Sizes
from feedmill.storage import Storage

Stored = Callable[[int], Sequence[Piece]]


class Share(NamedTuple):
    """What is read of one file."""

    pieces: tuple[int, ...] | None
    """Among those that have rows. None for all."""
    is_settled: bool
    """Whether every row of those is known to match."""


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
    storage: Storage
    conformers: Sequence[Conformer]
    sizes: Sizes
    statistics: Callable[[int], tuple[pa.Schema, Statistics] | None]
    """By a file's number: its own schema, and how to get its statistics, if its format has any."""
    known: Outcomes
    """What each file's manifest says that the condition may give."""


def choose(where: Condition, schema: pa.Schema, files: Files) -> Choice:
    tree, counts = where.on(schema), np.array(files.sizes.per_file, np.int64)
    kinds = {path: type_at(path, schema) for path in expressions.paths_in(tree)}
    by_file = {
        path: Bounds.of_constants([_constant(path, each) for each in files.conformers], kind)
        for path, kind in kinds.items()
        if kind is not None
    }
    verdicts = bounds.outcomes(tree, by_file, len(counts)) & files.known
    # Footers are read only where the folders' names and the manifests leave a doubt.
    is_open = (verdicts & TRUE > 0) & (verdicts != TRUE) & (counts > 0)
    doubtful = np.flatnonzero(is_open).tolist()
    stated = files.storage.each(lambda file: _stated(file, files, by_file), doubtful)
    verdicts, belied = verdicts.repeat(counts), set()
    if any(stated):
        owners = np.repeat(doubtful, counts[doubtful])
        by_piece = {path: _by_piece(path, by_file[path], owners, stated) for path in by_file}
        verdicts[is_open.repeat(counts)] &= bounds.outcomes(tree, by_piece, len(owners))
        where.check_bounds(by_piece)
        for (name, *inner), own in by_piece.items():
            named = [each.constants.get(name) for each in files.conformers]
            if not inner and any(each is not None for each in named):
                is_belied = own.differs_from(Bounds.of_constants(named, own.kind).take(owners))
                belied |= {name} if is_belied else set()
    every, kept = verdicts.tolist(), verdicts & TRUE > 0
    shares = [_share(every[start:stop]) for start, stop in pairwise(nested.offsets_of(counts))]
    starts = nested.offsets_of(np.array(files.sizes.rows, np.int64))[1:-1]
    return Choice(shares, math.gcd(*starts[kept[1:] != kept[:-1]].tolist()), frozenset(belied))


def _share(verdicts: list[int]) -> Share:
    pieces = tuple(at for at, each in enumerate(verdicts) if each & TRUE)
    is_settled = all(verdicts[at] == TRUE for at in pieces)
    return Share(None if pieces and len(pieces) == len(verdicts) else pieces, is_settled)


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
    if not (found := files.statistics(file)):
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
