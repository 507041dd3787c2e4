"""A token stream's pieces, counted in tokens, and the sequences that are cut from them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import nested
from feedmill.columns.meaning import Meanings
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError
from feedmill.loader.lining_up import Preparation
from feedmill.loader.order import Window
from feedmill.loader.pieces import Defer, Gather, Pieces, skipping
from feedmill.loader.token_counts import token_counts
from feedmill.loader.tokens import TokenBatches
from feedmill.packing import collate, per_token
from feedmill.packing.collate import INPUT_IDS, LABELS, SEQ_LENS
from feedmill.plan.pipeline import Pipeline
from feedmill.tensors import forms
from feedmill.tensors.blocks import Run, letter_of
from feedmill.tensors.numbers import Array

# A document's offsets in its block and its window.
_ROW_BYTES = 32
# The batches of one call share 4 MB, which lasts as long as any of them.
_TOKENS_CUT_AT_ONCE = 170_000


class TokenBlock(NamedTuple):
    """The tokens of some rows, end to end. Integers come with Arrow's letter for their type."""

    ids: tuple[Array, str]
    labels: tuple[Array, str]
    extras: list[Array]
    rows: Offsets
    documents: Offsets


class TokenPacker:
    """Takes prepared batches of any source of a mix."""

    def __init__(self, tokens: TokenBatches) -> None:
        assert tokens.options.length
        self._length, self._pad_id = tokens.options.length, tokens.fills[INPUT_IDS]
        kinds = {name: tokens.schema.field(name).type for name in tokens.extras}
        self._lists = {name: forms.form_of(name, kind) for name, kind in kinds.items()}
        self._items = {name: forms.form_of(name, kind.value_type) for name, kind in kinds.items()}
        empty = (form.join(iter([pa.py_buffer(b"")]), 0) for form in self._items.values())
        self.extra_sizes = [each.itemsize * prod(each.shape[1:]) for each in empty]

    def pack(self, batch: pa.RecordBatch) -> Run:
        def integers(items: pa.Array) -> tuple[Array, str]:
            values = items.to_numpy()
            # Half the memory for a small vocabulary, and fresh pages cost more than the copy.
            if values.itemsize > 2 and (
                few := _native.narrowed_ids(values, letter_of(values.dtype))
            ):
                values = np.frombuffer(few, np.uint16)
            return values, letter_of(values.dtype)

        names, (rows, items) = batch.schema.names, per_token.parts(batch, INPUT_IDS)
        ids, documents = integers(items), rows
        labels = integers(per_token.parts(batch, LABELS)[1]) if LABELS in names else ids
        if SEQ_LENS in names:
            documents = nested.offsets_of(per_token.parts(batch, SEQ_LENS)[1].to_numpy())
        extras = [forms.split(form, batch[name])[1][0] for name, form in self._lists.items()]
        return Run(TokenBlock(ids, labels, extras, rows, documents), 0, int(rows[-1]))

    def cut(self, spans: _native.TokenSpans, starts: Array, lengths: Array) -> Iterator[Any]:
        rows, length = starts.shape[1], self._length
        count = max(1, _TOKENS_CUT_AT_ONCE // (rows * length))
        for first in range(0, len(starts), count):
            at, counts = starts[first : first + count], lengths[first : first + count]
            ids, documents, extras = spans.cut(
                at, counts, rows, length, self._pad_id, self.extra_sizes
            )
            shape = len(documents), rows, length
            matrices = np.frombuffer(ids, np.int64).reshape(-1, 3, rows, length)
            others = {}
            for (name, form), buffer in zip(self._items.items(), extras, strict=True):
                values = form.join(iter([buffer]), prod(shape))
                others[name] = values.reshape(*shape, *values.shape[1:])
            for step, (offsets, longest) in enumerate(documents):
                bounds = np.frombuffer(offsets, np.int32)
                own, positions, labels = matrices[step]
                batch = collate.as_arguments(own, positions, labels, bounds, longest)
                yield batch | {name: values[step] for name, values in others.items()}


class TokenPieces(Pieces):
    unit = "tokens"

    def __init__(
        self,
        pipeline: Pipeline,
        packer: TokenPacker,
        prepare: Preparation,
        meanings: Meanings,
        cache: bool,
        name: str | None,
    ) -> None:
        super().__init__(pipeline, token_counts(pipeline, name), prepare, meanings, cache)
        self._packer = packer
        lists = (each.type for each in prepare.schema if each.name in (INPUT_IDS, LABELS))
        width = sum(kind.value_type.byte_width for kind in lists) + sum(packer.extra_sizes)
        self._token_bytes: int = width + round(_ROW_BYTES * self.rows / max(1, self.size))

    @property
    def unit_bytes(self) -> int:
        return self._token_bytes

    def sampled(self) -> list[int]:
        """One is enough for a state, whose counts of tokens tell most other data apart."""
        return super().sampled()[:1]

    def filling(self, window: Window, defer: Defer) -> Callable[[list[Run]], _native.TokenWindow]:
        sizes = self._packer.extra_sizes
        return lambda runs: _native.TokenWindow(runs, sizes, window.key, window.follows)

    def joined(self, windows: Sequence[tuple[_native.TokenWindow, int, int]]) -> Gather:
        return partial(self._packer.cut, _native.TokenSpans(windows))

    def _read(self, piece: int, skip: int) -> Generator[Run, None, None]:
        with closing(super()._read(piece, 0)) as runs:
            yield from skipping(runs, skip)

    def _miscounted(self, piece: int) -> FeedmillError:
        return FeedmillError(
            f"{self.pipeline.source.pieces[piece].name}: it holds other tokens than were counted.\n"
            "If the file has changed, write it again. If a map makes the tokens, let it give the "
            "same every time, or write() the results first."
        )

    def _pack(self, batch: pa.RecordBatch) -> list[Run]:
        return [self._packer.pack(self._prepare(batch))]
