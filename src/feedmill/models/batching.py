"""Groups rows of similar length into batches, so that little is padded."""

import numpy as np
import numpy.typing as npt

Integers = npt.NDArray[np.int64]

# Past this share of a batch's tokens, padding costs more than another batch would.
_MOST_PADDING = 1 / 16


def by_length(lengths: Integers, tokens: int, most_rows: int | None = None) -> list[Integers]:
    """The rows of each batch, longest first, so that a lack of memory shows at once.

    Padded to its longest row, a batch has at most `tokens`, unless that row alone has more.
    """
    order = np.argsort(-lengths, kind="stable")
    descending = np.maximum(lengths[order], 1)
    batches = []
    start = 0
    while start < len(order):
        longest = int(descending[start])
        fitting = max(1, min(tokens // longest, most_rows or tokens))
        padding = np.cumsum(longest - descending[start : start + fitting])
        rows = int(np.searchsorted(padding, tokens * _MOST_PADDING, side="right"))
        batches.append(order[start : start + rows])
        start += rows
    return batches
