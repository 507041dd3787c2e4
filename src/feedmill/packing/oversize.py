"""What becomes of rows that cannot fit a pack."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested, picking
from feedmill.columns.nested import Offsets
from feedmill.errors import RowError, UsageError, counted, quoted
from feedmill.packing import per_token
from feedmill.packing.rows import PackLayout, lengths_of
from feedmill.packing.samples import excess, too_large
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import one_of

_CUTS = ("split", "truncate")


def check_oversize(oversize: str, layout: PackLayout) -> None:
    one_of("oversize", oversize, ["error", "drop", "alone", *_CUTS])
    if oversize in _CUTS and not _can_cut(layout):
        raise UsageError(
            f"oversize={quoted(oversize)} cuts a list of tokens, and the capacity names none.\n"
            'Name one, or choose from "error", "drop" and "alone".'
        )


def fitted(
    batch: pa.RecordBatch, layout: PackLayout, oversize: str
) -> tuple[pa.RecordBatch, Offsets]:
    """The samples to pack, and the row that each came from. It counts what it drops or cuts."""
    batch = layout.aligned(batch)
    over = too_large(layout.sizes(batch), layout.capacity)
    rows = np.arange(len(batch))
    if oversize == "drop":
        warning_counts.add(
            "pack dropped {count} {count:sample|samples} ({share}) for being too large.",
            *_count(over),
        )
        return (picking.where(batch, ~over), rows[~over]) if over.any() else (batch, rows)
    if oversize in _CUTS:
        batch, rows = _cut(batch, layout, keeps_all=oversize == "split")
    if oversize == "alone" or not over.any():
        return batch, rows
    sizes = layout.sizes(batch)
    for sample in np.flatnonzero(too_large(sizes, layout.capacity))[:1].tolist():
        choices = (
            '"drop", "alone", "split" or "truncate"'
            if _fits_once_cut(batch[sample : sample + 1], layout)
            else '"drop" or "alone"'
        )
        raise RowError(
            int(rows[sample]),
            f"{excess(sizes, layout.capacity, sample)}.\n"
            f"Raise the capacity, or set oversize (--oversize) to {choices}.",
        )
    return batch, rows


def _can_cut(layout: PackLayout) -> bool:
    return layout.measured in layout.joined and layout.measured in layout.capacity


def _fits_once_cut(sample: pa.RecordBatch, layout: PackLayout) -> bool:
    """A cut leaves other costs, such as tiles, as they are."""
    if not _can_cut(layout):
        return False
    with warning_counts.collected():
        parts, _ = _cut(sample, layout, keeps_all=True)
    return not too_large(layout.sizes(parts), layout.capacity).any()


def _count(chosen: npt.NDArray[np.bool_]) -> tuple[int, int]:
    return int(np.count_nonzero(chosen)), len(chosen)


def _cut(
    batch: pa.RecordBatch, layout: PackLayout, keeps_all: bool
) -> tuple[pa.RecordBatch, Offsets]:
    """Cuts the tokens, and each list that is as long as they are in that row.

    Other lists, and other costs, stay with a sample's first part. Other columns are repeated.
    """
    most, tokens = layout.capacity[layout.measured], lengths_of(batch[layout.measured])
    long, limit = tokens > most, f"{counted(most, 'item')} of {quoted(layout.measured)}"
    if keeps_all:
        warning_counts.add(
            f"pack split {{count}} {{count:sample|samples}} ({{share}}) into parts of {limit}.",
            *_count(long),
        )
    else:
        warning_counts.add(
            f"pack truncated {{count}} {{count:sample|samples}} ({{share}}) to {limit}.",
            *_count(long),
        )
        lost = int((tokens[long] - most).sum())
        warning_counts.add(
            "That cut off {count} {count:item|items} ({share}).", lost, int(tokens.sum())
        )
    if not long.any():
        return batch, np.arange(len(batch))

    parts = np.maximum(1, -(-tokens // most)) if keeps_all else np.ones(len(batch), np.int64)
    rows = np.repeat(np.arange(len(batch)), parts)
    skipped = (np.arange(len(rows)) - nested.offsets_of(parts)[rows]) * most
    arrays = []
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        if name in layout.joined:
            offsets, items = nested.list_parts(array)
            own = np.diff(offsets)[rows]
            alongside = np.minimum(own - skipped, most)
            lengths = np.where(own == tokens[rows], alongside, np.where(skipped, 0, own))
            kept = nested.offsets_of(lengths)
            if kept[-1] < len(items):
                items = picking.take(
                    items, np.repeat(offsets[:-1] - kept[:-1], lengths) + np.arange(kept[-1])
                )
            array = nested.lists_of(array.type, nested.array_of(rows), kept, items)
        else:
            array = picking.take(array, rows)
            if name in layout.summed:
                array = pc.if_else(skipped > 0, pa.scalar(0, array.type), array)
        arrays.append(array)
    cut = pa.RecordBatch.from_arrays(arrays, schema=batch.schema)
    if per_token.label_columns(batch.schema):
        _count_unlabelled(batch, cut, rows, layout.measured, keeps_all)
    return cut, rows


def _count_unlabelled(
    whole: pa.RecordBatch, cut: pa.RecordBatch, rows: Offsets, tokens: str, keeps_all: bool
) -> None:
    emptied = per_token.unlabelled(cut, tokens) & ~per_token.unlabelled(whole, tokens)[rows]
    what = "parts" if keeps_all else "samples"
    warning_counts.add(
        f"That left {{count}} of the {what} with no label, and a batch of those alone has a loss "
        "of NaN. "
        'Raise the capacity, or set oversize (--oversize) to "drop".',
        int(emptied.sum()),
    )
