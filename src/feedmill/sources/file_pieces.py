"""The pieces of many files, each made when it is first asked for.

Planning needs only their sizes, and a worker only its own few. Made all at once, those of 100,000
files would take seconds to pickle, and again for each worker to unpickle.
"""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self, overload

from feedmill.formats.contract import Piece
from feedmill.sources.conform import Conformer


class Sizes(NamedTuple):
    """Of some files' pieces that have rows."""

    per_file: list[int]
    """How many each file has."""
    rows: list[int]
    nbytes: list[int]
    tokens: list[int | None]

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> Self:
        """Of one file."""
        found = cls([], [], [], [])
        for piece in pieces:
            if piece.rows:
                found.rows.append(piece.rows)
                found.nbytes.append(piece.nbytes)
                found.tokens.append(piece.tokens)
        found.per_file.append(len(found.rows))
        return found

    def extend(self, more: "Sizes") -> None:
        self.per_file.extend(more.per_file)
        self.rows.extend(more.rows)
        self.nbytes.extend(more.nbytes)
        self.tokens.extend(more.tokens)


class LazyPieces(Sequence[Piece]):
    @property
    @abstractmethod
    def rows(self) -> Sequence[int]: ...

    @property
    @abstractmethod
    def nbytes(self) -> Sequence[int]: ...

    @property
    @abstractmethod
    def tokens(self) -> Sequence[int | None]: ...

    @abstractmethod
    def piece(self, number: int) -> Piece: ...

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Piece: ...

    @overload
    def __getitem__(self, index: slice) -> list[Piece]: ...

    def __getitem__(self, index: int | slice) -> Piece | list[Piece]:
        chosen = range(len(self))[index]
        return list(map(self.piece, chosen)) if isinstance(chosen, range) else self.piece(chosen)


class FilePieces(LazyPieces):
    """`stored` gives a file's own pieces by its number, and `conformers` has one for each file.

    Pieces with no rows are left out. If it `keeps` them, a number always gives the same object.
    """

    def __init__(
        self,
        stored: Callable[[int], Sequence[Piece]],
        conformers: Sequence[Conformer],
        sizes: Sizes,
        *,
        keeps: bool = True,
    ) -> None:
        self._keeps = keeps
        self._stored, self._conformers, self._sizes = stored, conformers, sizes
        self._firsts = [0, *accumulate(sizes.per_file)]
        self._own: dict[int, Sequence[Piece]] = {}
        self._made: dict[int, Piece] = {}

    @property
    def rows(self) -> list[int]:
        return self._sizes.rows

    @property
    def nbytes(self) -> list[int]:
        return self._sizes.nbytes

    @property
    def tokens(self) -> list[int | None]:
        tokens = list(self._sizes.tokens)
        for conformer, (start, stop) in zip(self._conformers, pairwise(self._firsts), strict=True):
            if not conformer.keeps_tokens:
                tokens[start:stop] = [None] * (stop - start)
        return tokens

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_own": {}, "_made": {}}

    def conformed_by(self, change: Callable[[Conformer], Conformer]) -> "FilePieces":
        # Most files share theirs.
        distinct = {id(each): each for each in self._conformers}
        changed = {at: change(each) for at, each in distinct.items()}
        conformers = [changed[id(each)] for each in self._conformers]
        return FilePieces(self._stored, conformers, self._sizes, keeps=self._keeps)

    def of_files(self, files: range) -> range:
        return range(self._firsts[files.start], self._firsts[files.stop])

    def piece(self, number: int) -> Piece:
        if number not in self._made:
            file = bisect_right(self._firsts, number) - 1
            own = self._with_rows(file)[number - self._firsts[file]]
            if not self._keeps:
                return self._conformers[file].piece(own)
            # Of two threads that get here, both must keep the first one's.
            self._made.setdefault(number, self._conformers[file].piece(own))
        return self._made[number]

    def _with_rows(self, file: int) -> Sequence[Piece]:
        if file not in self._own:
            own, (first, end) = self._stored(file), self._firsts[file : file + 2]
            # One file may have a hundred thousand, which it too makes on demand.
            is_full = len(own) == end - first
            self._own.setdefault(file, own if is_full else [each for each in own if each.rows])
        return self._own[file]


def rows_of(pieces: Sequence[Piece]) -> Sequence[int]:
    return pieces.rows if isinstance(pieces, LazyPieces) else [piece.rows for piece in pieces]


def tokens_of(pieces: Sequence[Piece]) -> Sequence[int | None]:
    return pieces.tokens if isinstance(pieces, LazyPieces) else [piece.tokens for piece in pieces]


def bytes_of(pieces: Sequence[Piece]) -> Sequence[int]:
    return pieces.nbytes if isinstance(pieces, LazyPieces) else [piece.nbytes for piece in pieces]
