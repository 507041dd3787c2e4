"""`packed`, `padded` and `sequence_length`: rows of tokens as a transformers model's arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import names, nested
from feedmill.columns.meaning import Meanings
from feedmill.errors import RowError, UsageError, by_number, listed, nearest, quoted
from feedmill.packing import collate, per_token
from feedmill.packing.collate import (
    ATTENTION_MASK,
    IGNORED,
    INPUT_IDS,
    LABELS,
    MASKS,
    POSITION_IDS,
    SEQ_LENGTHS,
    SEQ_LENS,
)
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import flag, one_of, whole_number
from feedmill.tensors import numbers
from feedmill.tensors.blocks import Gathered
from feedmill.tensors.layout import BatchLayout, flattened
from feedmill.tensors.numbers import Array

_OWN = frozenset([INPUT_IDS, LABELS, SEQ_LENS])


@dataclass(frozen=True)
class TokenOptions:
    padded: str | None
    """The side. With None, the rows are packed."""
    length: int | None
    """Of every sequence."""
    is_stream: bool
    """Whether the sequences are cut from the rows' tokens. streams.py then makes the batches."""
    pad_id: int | None
    per_token: tuple[str, ...]

    @classmethod
    def of(
        cls,
        packed: object,
        padded: Any,
        length: object,
        pad_id: object,
        per_token: names.Names | None,
    ) -> "TokenOptions | None":
        """None where the rows are not taken as tokens."""
        is_packed = flag("packed", packed)
        if padded is not None:
            one_of("padded", padded, ["right", "left"])
            if is_packed:
                raise UsageError("packed=True gives no padding. Leave out packed or padded.")
            if length is not None:
                raise UsageError(
                    "sequence_length joins rows, and padded keeps them apart. Leave one out."
                )
        elif length is None and pad_id is not None:
            raise UsageError(
                'pad_id needs padded="right" or "left", or sequence_length. Add that, or leave it '
                "out."
            )
        elif length is None and not is_packed:
            if per_token is not None:
                raise UsageError(
                    "per_token needs packed or padded, or sequence_length. Add one, or name it in "
                    "columns."
                )
            return None
        return cls(
            padded,
            None if length is None else whole_number("sequence_length", length),
            length is not None and not is_packed,
            None if pad_id is None else whole_number("pad_id", pad_id, least=0, most=2**63 - 1),
            () if per_token is None else tuple(names.flatten([per_token])),
        )

    def __str__(self) -> str:
        if self.is_stream:
            return "sequence_length"
        return f"padded={quoted(self.padded)}" if self.padded else "packed=True"

    def check_packs(self, is_packs: bool, schema: pa.Schema) -> None:
        has_lengths = SEQ_LENS in schema.names or SEQ_LENGTHS in per_token.boundary_columns(schema)
        if self.padded and (is_packs or has_lengths):
            raise UsageError(
                f"these rows are packs, and with {self} their samples would attend to each other."
                "\nUse packed=True, or load the rows as they were before pack()."
            )
        if is_packs and not has_lengths:
            raise UsageError(
                f"these rows are packs, and without {quoted(SEQ_LENS)} their samples would attend "
                "to each other.\nKeep that column, under that name."
            )


class TokenBatches:
    """`prepare` makes the labels and takes out padding before the shuffle, and `collate` follows.

    `named` are the names and patterns in `columns=`. Of the masks, only those stay in the batch.
    """

    def __init__(
        self, options: TokenOptions, schema: pa.Schema, named: Sequence[str], meanings: Meanings
    ) -> None:
        self.options = options
        if INPUT_IDS not in schema.names:
            raise UsageError(
                f"{options} needs a column {quoted(INPUT_IDS)}. {nearest(INPUT_IDS, schema.names)}"
                "\nMake it with tokenize(), or rename() the column of tokens. For several, as of a "
                "preference pair, pad each with pad= instead."
            )
        flat = flattened(nested.empty_batch(schema)).schema
        self._has_structs = flat.names != schema.names
        self.extras = names.match(options.per_token, flat.names)
        collate.check_per_token(self.extras, () if options.padded else collate.MADE)
        used = [name for name in collate.USED if name in schema.names]
        if (
            ATTENTION_MASK in used
            and nested.leaf_type(schema.field(ATTENTION_MASK).type) == pa.null()
        ):
            used.remove(ATTENTION_MASK)
        self._bounds = per_token.boundary_columns(schema)
        used += [SEQ_LENGTHS] * (SEQ_LENGTHS in self._bounds)
        # A classifier's labels are not the tokens', and no mask applies to them.
        self._is_classified = bool(
            options.padded and LABELS in used and LABELS not in per_token.label_columns(schema)
        )
        unused = (LABELS, *MASKS) if self._is_classified else ()
        self._used = [name for name in used if name not in unused]
        self._masks = [name for name in self._used if name in MASKS]
        for name in self._used:
            self._check_type(schema.field(name))
        for name in self.extras:
            self._check_type(flat.field(name))
        asked = [*self.extras, *names.matching(named, [*MASKS, *self._bounds])]
        self._spent = [n for n in (ATTENTION_MASK, *MASKS, *self._bounds) if n not in asked]

        has_labels = bool(self._masks) or LABELS in self._used
        self.fills = {INPUT_IDS: self._pad_id(meanings)} | ({LABELS: IGNORED} if has_labels else {})
        self.fills |= dict.fromkeys(self.extras, 0)
        """The columns that come in line with the tokens, each with the value of its padding."""
        # Where the rows need nothing but a check, one native call makes it.
        order = schema.names
        is_plain = all(
            each.name in _OWN.intersection(self._used)
            and isinstance(each.type, pa.ListType | pa.LargeListType)
            for each in schema
        ) and (options.is_stream or not options.length)
        self._plain = [order.index(name) for name in self._used] if is_plain else None
        self._lengths = order.index(SEQ_LENS) if SEQ_LENS in order else -1
        self.schema: pa.Schema = self.prepare(nested.empty_batch(schema)).schema
        self.is_bare = not (options.padded or options.length) and {*self.schema.names} <= _OWN
        """Whether the rows are packed, and have nothing but what makes a model's arguments."""

    def check(self, layout: BatchLayout, pad: Any, into: str | None) -> None:
        keys, options = layout.keys, self.options
        if options.padded:
            padded = names.matching(pad or (), list(self.fills))
            if taken := [name for name in self.fills if name in padded or name not in (keys or ())]:
                raise UsageError(
                    f"{options} pads {listed(taken)} itself, and gives "
                    f"{by_number(taken, 'it', 'them')} among the features.\n"
                    f"Leave {by_number(taken, 'it', 'them')} out of label, weight and pad."
                )
        elif layout.targets.columns or keys is None or pad:
            rest = "" if options.length else ", with no padding"
            raise UsageError(
                f"{options} gives one dict of a model's arguments{rest}.\n"
                "Leave out label, pad, and a stack of all the columns."
            )
        elif taken := [name for name in keys if name in collate.MADE]:
            raise UsageError(
                f"{options} sets {listed(taken)} itself. "
                f"Leave {by_number(taken, 'it', 'them')} out of columns."
            )
        elif options.is_stream and (
            others := [name for name in keys if name not in (*self.fills, SEQ_LENS, into)]
        ):
            raise UsageError(
                f"a sequence holds parts of several rows, so it has no one value of "
                f"{listed(others)}.\nLeave {by_number(others, 'it', 'each')} out of columns, or "
                "if it has a value for each token, name it in per_token."
            )

    def prepare(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Raises RowError, while a row can still be named."""
        if self._plain and _native.are_in_line(batch, self._plain, self._lengths):
            return batch
        if self._has_structs:
            batch = flattened(batch)
        for name in {ATTENTION_MASK, SEQ_LENGTHS}.intersection(self._used):
            batch = per_token.filled(batch, name)
        self._check_rows(batch)
        if {ATTENTION_MASK, LABELS} <= {*self._used}:
            message = f"The Loader {collate.LOST_LABELS}{collate.LOAD_APART}"
            warning_counts.add(message, per_token.lost_labels(batch))
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        if SEQ_LENGTHS in self._used:
            columns[SEQ_LENS] = columns[SEQ_LENGTHS]
        if self._masks:
            columns[LABELS] = per_token.masked_labels(batch, self._masks)
        elif self._is_classified and pa.types.is_integer(columns[LABELS].type):
            # torch's losses take classes in no other type.
            columns[LABELS] = columns[LABELS].cast(pa.int64(), safe=False)
        own = [name for name in (*self.fills, SEQ_LENS) if name in columns]
        own += [POSITION_IDS] * (POSITION_IDS in self._spent)
        columns |= {name: per_token.varying(columns[name]) for name in own}
        batch = pa.record_batch(columns)
        if ATTENTION_MASK in self._used:
            # In a packed batch, the values of these too may be read in line with the tokens.
            known = () if self.options.padded else columns.keys() & collate.PER_TOKEN
            own += [name for name in known if name not in self._spent and _varies(batch, name)]
            batch, _ = per_token.without_padding(batch, set(own))
        if self.options.length and not self.options.is_stream:
            _check_lengths(batch, self.options.length)
        if POSITION_IDS in self._spent:
            warning_counts.add(f"The Loader {collate.RESTARTS}", per_token.restarts(batch))
        return batch.select([name for name in columns if name not in self._spent])

    def collate(self, batch: Any) -> Any:
        """Any other columns that were asked for stay as they are."""
        if isinstance(batch, tuple):
            return (self.collate(batch[0]), *batch[1:])
        tokens = {name: batch[name].values for name in self.fills}
        others = {name: each for name, each in batch.items() if name not in (*tokens, SEQ_LENS)}
        lengths = _lengths(batch)
        if self.options.length:
            return others | self._sequences(tokens, lengths, batch, self.options.length)
        make = self._padded if self.options.padded else collate.model_arguments
        return others | make(tokens, lengths)

    def joined(self, batch: Gathered) -> tuple[_native.Sequences, dict[str, Array]]:
        """In place of `collate`, where it `is_bare`. The result is like a stream's batch."""
        tokens = {name: batch.rest[name].values for name in self.fills}
        return collate.joined(tokens, _lengths(batch.rest)), {}

    def widened(self, name: str, values: Any) -> Any:
        """A key of a padded batch, with one more pad if it has any."""
        if (fill := {ATTENTION_MASK: 0, **self.fills}.get(name)) is None:
            return values
        edges = [(0, 0)] * values.ndim
        edges[1] = (1, 0) if self.options.padded == "left" else (0, 1)
        return np.pad(values, edges, constant_values=fill)

    def _padded(self, tokens: dict[str, Array], lengths: Array) -> dict[str, Array]:
        is_left, width = self.options.padded == "left", int(lengths.max(initial=0))
        real = np.arange(width)[:: -1 if is_left else 1] < lengths[:, None]
        found = self._matrices(tokens, real)
        if is_left and LABELS in found:
            # Models shift the labels by one, so a row's first would be predicted from padding.
            rows = np.flatnonzero(lengths)
            found[LABELS][rows, width - lengths[rows]] = IGNORED
        return {INPUT_IDS: found[INPUT_IDS], ATTENTION_MASK: real.astype(np.int64)} | found

    def _sequences(
        self, tokens: dict[str, Array], lengths: Array, batch: Any, width: int
    ) -> dict[str, Any]:
        """A row for each pack. Its padding is a sample of its own, with no labels."""
        counts = np.diff(batch[INPUT_IDS].offsets)
        real = np.arange(width) < counts[:, None]
        found = self._matrices({LABELS: tokens[INPUT_IDS]} | tokens, real)
        ends = batch[SEQ_LENS].offsets[1:] if SEQ_LENS in batch else np.arange(len(counts)) + 1
        flat = {name: each.reshape(real.size, *each.shape[2:]) for name, each in found.items()}
        made = collate.model_arguments(
            flat, np.insert(lengths.astype(np.int64), ends, width - counts)
        )
        return made | {
            name: made[name].reshape(*real.shape, *made[name].shape[2:])
            for name in (POSITION_IDS, *found)
        }

    def _matrices(self, tokens: dict[str, Array], real: Array) -> dict[str, Array]:
        found, fills = {}, {LABELS: IGNORED} | self.fills
        for name, values in tokens.items():
            dtype = np.int64 if name in (INPUT_IDS, LABELS) else values.dtype
            found[name] = np.full((*real.shape, *values.shape[1:]), fills[name], dtype)
            found[name][real] = values
        return found

    def _pad_id(self, meanings: Meanings) -> int:
        known = meanings[INPUT_IDS].pad_id if INPUT_IDS in meanings else None
        pad_id = known if self.options.pad_id is None else self.options.pad_id
        if pad_id is None and self.options.padded:
            raise UsageError(
                f"{self.options} needs pad_id, as no pad or end token is known for "
                f"{quoted(INPUT_IDS)}.\nPass pad_id=tokenizer.pad_token_id: classifiers find a "
                "row's last token by it."
            )
        return pad_id or 0

    def _check_type(self, field: pa.Field) -> None:
        kind = nested.unwrapped_type(field.type)
        if field.name in (INPUT_IDS, LABELS, SEQ_LENS, SEQ_LENGTHS):
            fits, what = per_token.is_integers(kind), f"{self.options} takes lists of integers"
        elif field.name in collate.USED:
            fits, what = per_token.is_numbers(kind), "a mask is a list of numbers, one a token"
        else:
            fits = nested.is_list(kind) and _is_dense(kind.value_type)
            what = "per_token takes lists of numbers, or of fixed-size lists of them"
        if not fits:
            raise UsageError(
                f"column {quoted(field.name)} is {kind}, and {what}.\nCast it, or drop it."
                + _how_to_join(field.name, kind)
            )

    def _check_rows(self, batch: pa.RecordBatch) -> None:
        tokens = np.diff(per_token.parts(batch, INPUT_IDS)[0])
        for name in (*self._used, *self.extras):
            lists = nested.unwrapped(batch.column(name))
            if lists.null_count and name in MASKS:
                row = int(np.argmax(lists.is_null()))
                raise RowError(row, f"column {collate.null_mask(name)}")
            if lists.null_count and self.options.is_stream:
                raise RowError(
                    int(np.argmax(lists.is_null())),
                    f"column {quoted(name)} has a null, and a stream takes a list.\nMake it an "
                    f"empty one with fill_null({{{quoted(name)}: []}}). A state still loads.",
                )
            numbers.refuse_nulls(lists, name)
            offsets, items = nested.list_parts(lists)
            if items.null_count and name in (*collate.USED, SEQ_LENGTHS):
                nested.convert_items(lists, partial(numbers.refuse_nulls, column=name))
            found, negative = np.diff(offsets), np.zeros(len(batch), bool)
            if name in (SEQ_LENS, SEQ_LENGTHS):
                lengths = items.to_numpy().astype(np.int64)
                negative = collate.counts_within(lengths < 0, found) > 0
                found = np.diff(nested.offsets_of(lengths)[offsets])
            if (wrong := (found != tokens) | negative).any():
                row = int(wrong.argmax())
                problem = collate.mismatch(name, int(found[row]), int(tokens[row]))
                raise RowError(row, f"column {problem}{_how_to_join(name, lists.type)}")


def _lengths(batch: dict[str, Any]) -> Any:
    """Of its samples."""
    return batch[SEQ_LENS].values if SEQ_LENS in batch else np.diff(batch[INPUT_IDS].offsets)


def _check_lengths(batch: pa.RecordBatch, most: int) -> None:
    if (is_long := (tokens := np.diff(per_token.parts(batch, INPUT_IDS)[0])) > most).any():
        row = int(is_long.argmax())
        raise RowError(
            row,
            f"it has {tokens[row]:,} tokens, and sequence_length is {most:,}.\nRaise that, pack "
            "the samples for it, or leave out packed=True to have the rows cut.",
        )


def _is_dense(kind: pa.DataType) -> bool:
    """Whether each value is a number, or an array of one shape."""
    kind = nested.unwrapped_type(kind)
    if pa.types.is_fixed_size_list(kind):
        return _is_dense(kind.value_type)
    return numbers.dtype_of(kind) is not None


def _varies(batch: pa.RecordBatch, name: str) -> bool:
    kind = batch.schema.field(name).type
    return nested.is_list(kind) and not pa.types.is_fixed_size_list(kind)


def _how_to_join(name: str, kind: pa.DataType) -> str:
    is_unjoined = nested.is_list(kind) and pa.types.is_fixed_size_list(kind.value_type)
    dtype = numbers.dtype_of(kind.value_type.value_type) if is_unjoined else None
    return collate.how_to_join(name, dtype)
