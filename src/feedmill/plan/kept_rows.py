"""Which rows the filters kept on one pass, so that a later pass can tell if it keeps others."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedmill.plan.route import Chunk
from feedmill.runtime import randomness


class Kept(NamedTuple):
    rows: int = 0
    digest: int = 0
    """Of the rows' numbers. It is a sum, so it does not depend on where batches end."""

    def plus(self, chunk: Chunk, filters: int) -> "Kept":
        numbers = chunk.rows_kept_by(filters).view(np.uint64)
        digest = self.digest + int(randomness.draws(0, numbers).sum())
        return Kept(self.rows + len(numbers), digest % 2**64)


@dataclass(frozen=True)
class KeptRows:
    filters: int
    """How many of the pipeline's filters, from the first, this is about."""
    by_piece: list[Kept] = field(default_factory=list)
    """Empty until a pass has found them."""

    def checked(
        self, chunks: Iterable[tuple[int, Chunk]], error: Callable[[int], Exception]
    ) -> Iterator[tuple[int, Chunk]]:
        """Takes whole pieces' chunks, each with its piece's number."""
        current, found, expected = -1, Kept(), Kept()
        for piece, chunk in chunks:
            if piece != current:
                if found != expected:
                    raise error(current)
                current, found, expected = piece, Kept(), self.by_piece[piece]
            found = found.plus(chunk, self.filters)
            # At once, since a reader that has all the rows it expects will ask for no more.
            if found.rows >= expected.rows and found != expected:
                raise error(piece)
            yield piece, chunk
        if found != expected:
            raise error(current)
