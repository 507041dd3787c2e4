"""Arrow's lists that have a value for each token: their padding, masks and labels."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested, picking
from feedmill.columns.nested import Offsets
from feedmill.packing.collate import (
    ATTENTION_MASK,
    IGNORED,
    INPUT_IDS,
    LABELS,
    MASKS,
    POSITION_IDS,
    SEQ_LENGTHS,
    SEQ_LENS,
    count_lost_labels,
    count_restarts,
    counts_within,
)

Chosen = npt.NDArray[np.bool_]


def is_integers(kind: pa.DataType) -> bool:
    kind = nested.unwrapped_type(kind)
    return nested.is_list(kind) and bool(pa.types.is_integer(kind.value_type))


def is_numbers(kind: pa.DataType) -> bool:
    """Whether it is a list that can serve as a mask."""
    kind = nested.unwrapped_type(kind)
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    return nested.is_list(kind) and any(test(kind.value_type) for test in tests)


def parts(batch: pa.RecordBatch, name: str) -> tuple[Offsets, pa.Array]:
    return nested.list_parts(nested.unwrapped(batch.column(name)))


def label_columns(schema: pa.Schema) -> list[str]:
    """Those that say which tokens have a label."""
    tests = {LABELS: is_integers} | dict.fromkeys(MASKS, is_numbers)
    return [
        name
        for name, test in tests.items()
        if name in schema.names and test(schema.field(name).type)
    ]


def has_labels(schema: pa.Schema) -> bool:
    has_ids = INPUT_IDS in schema.names and is_integers(schema.field(INPUT_IDS).type)
    return has_ids and bool(label_columns(schema))


def has_padding_mask(schema: pa.Schema) -> bool:
    return ATTENTION_MASK in schema.names and is_numbers(schema.field(ATTENTION_MASK).type)


def counted_columns(schema: pa.Schema) -> list[str]:
    """Those that `real_tokens` goes by. Empty unless the rows are tokens, and any mask is one."""
    if INPUT_IDS not in schema.names or not is_integers(schema.field(INPUT_IDS).type):
        return []
    if has_padding_mask(schema):
        return [INPUT_IDS, ATTENTION_MASK]
    mask = schema.field(ATTENTION_MASK).type if ATTENTION_MASK in schema.names else pa.null()
    return [INPUT_IDS] if nested.leaf_type(mask) == pa.null() else []


def real_tokens(batch: pa.RecordBatch) -> Offsets:
    """Running counts of the rows' ids, less their padding.

    A mask that is null, or is not as long as its row, leaves none out.
    """
    running = nested.list_parts(nested.unwrapped(batch[INPUT_IDS]))[0]
    if has_padding_mask(batch.schema):
        offsets, mask = parts(batch, ATTENTION_MASK)
        if not (real := _other_than(0, mask)).all():
            own, lengths = np.diff(offsets), np.diff(running)
            return nested.offsets_of(np.where(own == lengths, counts_within(real, own), lengths))
    return running


def boundary_columns(schema: pa.Schema) -> list[str]:
    """Those that may show, as `seq_lens` does, that a row holds several samples."""
    known = [POSITION_IDS] + [SEQ_LENGTHS] * (SEQ_LENS not in schema.names)
    return [field.name for field in schema if field.name in known and is_integers(field.type)]


def varying(lists: pa.Array) -> pa.Array:
    """Rows that were padded to one length are often stored as lists of a fixed size."""
    lists = nested.unwrapped(lists)
    if not pa.types.is_fixed_size_list(lists.type):
        return lists
    return nested.lists_of(pa.large_list(lists.type.value_type), lists, *nested.list_parts(lists))


def filled(batch: pa.RecordBatch, name: str, tokens: str = INPUT_IDS) -> pa.RecordBatch:
    """A null `attention_mask` becomes one of no padding, and a null `seq_lengths` one sample."""
    if not batch[name].null_count:
        return batch
    lists, offsets = varying(batch[name]), parts(batch, tokens)[0]
    if name == ATTENTION_MASK:
        items = np.ones(offsets[-1], np.int64)
    else:
        offsets, items = np.arange(len(offsets)), np.diff(offsets)
    typed = nested.array_of(items).cast(lists.type.value_type)
    fills = nested.lists_of(lists.type, nested.array_of(offsets[1:]), offsets, typed)
    return batch.set_column(batch.schema.get_field_index(name), name, pc.coalesce(lists, fills))


def lost_labels(batch: pa.RecordBatch, tokens: str = INPUT_IDS) -> int:
    """How many labels under padding do not look like padding. All lists must be as long."""
    if not all(is_numbers(batch[name].type) for name in (tokens, LABELS)):
        return 0
    if (real := _other_than(0, parts(batch, ATTENTION_MASK)[1])).all():
        return 0
    ids, labels = (parts(batch, n)[1].to_numpy(zero_copy_only=False) for n in (tokens, LABELS))
    return count_lost_labels(ids, labels, real)


def restarts(batch: pa.RecordBatch) -> int:
    """How often `position_ids` restart within a sample, in rows that have one for each token."""
    tokens, own = (np.diff(parts(batch, name)[0]) for name in (INPUT_IDS, POSITION_IDS))
    if not (fits := own == tokens).all():
        return restarts(picking.where(batch, fits))
    lengths = parts(batch, SEQ_LENS)[1].to_numpy() if SEQ_LENS in batch.schema.names else tokens
    return count_restarts(parts(batch, POSITION_IDS)[1].to_numpy(zero_copy_only=False), lengths)


def masked_labels(batch: pa.RecordBatch, masks: Iterable[str]) -> pa.Array:
    """The labels, or else the ids, with IGNORED where a mask is 0. All must be as long."""
    offsets, labels = parts(batch, LABELS if LABELS in batch.schema.names else INPUT_IDS)
    if not pa.types.is_signed_integer(labels.type):
        labels = labels.cast(pa.int64(), safe=False)
    for name in masks:
        is_kept = _other_than(0, parts(batch, name)[1])
        labels = pc.if_else(is_kept, labels, pa.scalar(IGNORED, labels.type))
    return nested.lists_of(pa.large_list(labels.type), batch.column(INPUT_IDS), offsets, labels)


def without_padding(
    batch: pa.RecordBatch, lists: Iterable[str]
) -> tuple[pa.RecordBatch, dict[str, int]]:
    """Less the tokens whose `attention_mask` is 0, and for each list, the rows that lost items.

    Each of `lists`, which vary in length, loses them in the rows where it is as long as the mask.
    """
    offsets, mask = parts(batch, ATTENTION_MASK)
    if (real := _other_than(0, mask)).all():
        return batch, {}
    tokens, columns = np.diff(offsets), dict(zip(batch.schema.names, batch.columns, strict=True))
    kept, shortened = counts_within(real, tokens), {}
    for name in lists:
        array = columns[name]
        offsets, items = nested.list_parts(array)
        own = np.diff(offsets)
        if name == SEQ_LENS:
            counts = counts_within(real, items.to_numpy().astype(np.int64))
            items = nested.array_of(counts).cast(items.type)
        elif (fits := own == tokens).any():
            chosen = real
            if not fits.all():
                chosen = np.ones(len(items), np.bool_)
                chosen[np.repeat(fits, own)] = real[np.repeat(fits, tokens)]
            items = picking.where(items, chosen)
            offsets = nested.offsets_of(np.where(fits, kept, own))
            shortened[name] = int(np.count_nonzero(fits & (kept < own)))
        columns[name] = nested.lists_of(array.type, array, offsets, items)
    return pa.RecordBatch.from_arrays(list(columns.values()), schema=batch.schema), shortened


def unlabelled(batch: pa.RecordBatch, tokens: str = INPUT_IDS) -> Chosen:
    """For each sample, of a pack too, whether it has no label past its first token.

    The first is never predicted. A row whose lists do not line up counts as one labelled sample.
    """
    schema, own = batch.schema, np.diff(parts(batch, tokens)[0])
    deciding = label_columns(schema)
    padding = [ATTENTION_MASK] * has_padding_mask(schema)
    found = {name: parts(batch, name) for name in deciding + padding}
    fits = np.logical_and.reduce([np.diff(offsets) == own for offsets, _ in found.values()])
    samples, lengths = np.ones(len(batch), np.int64), own
    if SEQ_LENS in schema.names and is_integers(schema.field(SEQ_LENS).type):
        offsets, items = parts(batch, SEQ_LENS)
        samples, lengths = np.diff(offsets), items.fill_null(0).to_numpy().astype(np.int64)
        fits &= np.diff(nested.offsets_of(lengths)[offsets]) == own
        fits &= counts_within(lengths < 0, samples) == 0
    if not fits.all():
        result = np.zeros(int(np.where(fits, samples, 1).sum()), np.bool_)
        result[np.repeat(fits, np.where(fits, samples, 1))] = unlabelled(
            picking.where(batch, fits), tokens
        )
        return result

    labelled = np.logical_and.reduce(
        [_other_than(IGNORED if name == LABELS else 0, found[name][1]) for name in deciding]
    )
    if padding:
        real = _other_than(0, found[ATTENTION_MASK][1])
        labelled, lengths = labelled[real], counts_within(real, lengths)
    labelled[nested.offsets_of(lengths)[:-1][lengths > 0]] = False
    none: Chosen = counts_within(labelled, lengths) == 0
    return none


def _other_than(value: int, items: pa.Array) -> Chosen:
    """A null is other."""
    other: Chosen = items.to_numpy(zero_copy_only=False) != value
    return other
