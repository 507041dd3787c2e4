"""Cuts a pair into pieces, from a few of its index's entries.

Saved Loader states depend on these cuts, so they are integer arithmetic on the files' content.
"""

from collections.abc import Callable

import numpy as np

from feedmill.columns import nested
from feedmill.columns.nested import Offsets

Marks = Offsets
"""A row for each of some places between documents: the documents, sequences and bytes before it."""

# What a read takes for each: so a run of empty documents is cut too.
_BYTES_OF = np.array([8, 12, 1])


def cut(whole: Marks, piece_bytes: int, with_marks_at: Callable[[Marks, Offsets], Marks]) -> Marks:
    """`whole` is the start and the end. `with_marks_at` adds the marks before these documents.

    Each run that is too large is cut into equal numbers of documents, until none is.
    """
    marks = whole
    while True:
        documents, sizes = np.diff(marks[:, 0]), np.diff(marks @ _BYTES_OF)
        parts = np.minimum((sizes + piece_bytes // 2) // piece_bytes, documents)
        added = np.maximum(parts - 1, 0)
        if not added.any():
            break
        run = np.repeat(np.arange(len(added)), added)
        number = np.arange(1, len(run) + 1) - nested.offsets_of(added)[run]
        marks = with_marks_at(marks, marks[run, 0] + documents[run] * number // parts[run])
    # The search for a long document leaves short runs around it.
    nearest = (marks @ _BYTES_OF + piece_bytes // 2) // piece_bytes
    is_kept = np.diff(nearest, prepend=-1) > 0
    is_kept[-1] = True
    return np.compress(is_kept, marks, axis=0)
