"""The pieces of many files, each made when it is first asked for.

Planning needs only their sizes, and a worker only its own few. Made all at once, those of 100,000
files would take seconds to pickle, and again for each worker to unpickle.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, overload

from feedmill.formats.contract import Piece
from feedmill.sources.conform import Conformer


class FilePieces(Sequence[Piece]):
    """`stored` gives a file's own pieces by its number, and `conformers` has one for each file.

    Pieces with no rows are left out. A number always gives the same object.
    """

    def __init__(
        self, stored: Callable[[int], Sequence[Piece]], conformers: Sequence[Conformer]
    ) -> None:
        self.rows: list[int] = []
        self.nbytes: list[int] = []
        self.tokens: list[int | None] = []
        self._stored, self._conformers = stored, conformers
        self._firsts: list[int] = []
        self._made: dict[int, list[Piece]] = {}
        for file, conformer in enumerate(conformers):
            self._firsts.append(len(self.rows))
            for piece in stored(file):
                if piece.rows:
                    self.rows.append(piece.rows)
                    self.nbytes.append(piece.nbytes)
                    self.tokens.append(piece.tokens if conformer.keeps_tokens else None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_made": {}}

    def conformed_by(self, change: Callable[[Conformer], Conformer]) -> "FilePieces":
        # Most files share theirs.
        distinct = {id(each): each for each in self._conformers}
        changed = {at: change(each) for at, each in distinct.items()}
        return FilePieces(self._stored, [changed[id(each)] for each in self._conformers])

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Piece: ...

    @overload
    def __getitem__(self, index: slice) -> list[Piece]: ...

    def __getitem__(self, index: int | slice) -> Piece | list[Piece]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[number] for number in chosen]
        file = bisect_right(self._firsts, chosen) - 1
        if file not in self._made:
            conform = self._conformers[file].piece
            # Of two threads that get here, both must keep the first one's.
            self._made.setdefault(file, [conform(each) for each in self._stored(file) if each.rows])
        return self._made[file][chosen - self._firsts[file]]


def rows_of(pieces: Sequence[Piece]) -> Sequence[int]:
    return pieces.rows if isinstance(pieces, FilePieces) else [piece.rows for piece in pieces]


def tokens_of(pieces: Sequence[Piece]) -> Sequence[int | None]:
    return pieces.tokens if isinstance(pieces, FilePieces) else [piece.tokens for piece in pieces]


def bytes_of(pieces: Sequence[Piece]) -> Sequence[int]:
    return pieces.nbytes if isinstance(pieces, FilePieces) else [piece.nbytes for piece in pieces]
