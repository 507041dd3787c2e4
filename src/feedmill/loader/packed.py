"""`packed=True`: a batch's rows as one row of tokens, in a transformers model's arguments."""

from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import RowError, UsageError, listed, nearest, quoted
from feedmill.packing.collate import INPUT_IDS, LABELS, SEQ_LENS, mismatch, model_arguments
from feedmill.tensors.layout import BatchLayout

COLUMNS = (INPUT_IDS, LABELS, SEQ_LENS)

# The first two would let samples attend to each other. The others would be overwritten.
_TAKEN = ("attention_mask", "position_ids", "use_cache", "cu_seq_lens_q", "cu_seq_lens_k")


def check_arguments(schema: pa.Schema, layout: BatchLayout, padded: Any) -> None:
    if INPUT_IDS not in schema.names:
        raise UsageError(
            f"packed=True needs a column {quoted(INPUT_IDS)}. {nearest(INPUT_IDS, schema.names)}\n"
            "Make it with tokenize(), or rename() the column of tokens."
        )
    if layout.targets.columns or layout.keys is None or padded:
        raise UsageError(
            "packed=True gives one dict of a model's arguments, with no padding.\n"
            "Leave out label, pad, and a stack of all the columns."
        )
    if taken := [name for name in layout.keys if name in _TAKEN]:
        raise UsageError(f"packed=True sets {listed(taken)} itself. Leave it out of columns.")
    for name in set(COLUMNS) & set(schema.names):
        kind = nested.unwrapped_type(schema.field(name).type)
        if not (nested.is_list(kind) and pa.types.is_integer(kind.value_type)):
            raise UsageError(
                f"column {quoted(name)} is {kind}, and packed=True takes lists of integers.\n"
                "Cast it, or drop it."
            )


def check_rows(batch: pa.RecordBatch) -> None:
    """Before the shuffle, while a row can still be named."""
    parts = {
        name: nested.list_parts(nested.unwrapped(batch.column(name)))
        for name in COLUMNS
        if name in batch.schema.names
    }
    tokens = np.diff(parts.pop(INPUT_IDS)[0])
    for name, (offsets, items) in parts.items():
        found, negative = np.diff(offsets), np.zeros(len(batch), bool)
        if name == SEQ_LENS:
            lengths = items.to_numpy().astype(np.int64)
            found = np.diff(nested.offsets_of(lengths)[offsets])
            negative = np.diff(nested.offsets_of(lengths < 0)[offsets]) > 0
        if (wrong := (found != tokens) | negative).any():
            row = int(wrong.argmax())
            raise RowError(row, f"column {mismatch(name, int(found[row]), int(tokens[row]))}")


def collate(batch: dict[str, Any]) -> dict[str, Any]:
    """Any other columns that were asked for stay as they are."""
    ids, lengths = _flat(batch[INPUT_IDS])
    labels, _ = _flat(batch.get(LABELS, batch[INPUT_IDS]))
    if SEQ_LENS in batch:
        lengths, _ = _flat(batch[SEQ_LENS])
    others = {name: value for name, value in batch.items() if name not in COLUMNS}
    return others | model_arguments(ids, labels, lengths)


def _flat(lists: Any) -> tuple[Any, Any]:
    """The values, and each row's length."""
    if isinstance(lists, np.ndarray):
        return lists.ravel(), np.full(len(lists), lists.shape[1])
    return lists.values, np.diff(lists.offsets)
