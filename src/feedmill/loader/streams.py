"""A token stream's pieces, counted in tokens, and the sequences that are cut from them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import repeat
from math import prod
from typing import Any

import pyarrow as pa

from feedmill import _native
from feedmill.columns.meaning import Meanings
from feedmill.errors import FeedmillError
from feedmill.loader.lining_up import Preparation
from feedmill.loader.order import Window
from feedmill.loader.pieces import Defer, Gather, Pieces, skipping
from feedmill.loader.token_counts import token_counts
from feedmill.loader.tokens import TokenBatches
from feedmill.packing import collate
from feedmill.packing.collate import INPUT_IDS, LABELS, SEQ_LENS
from feedmill.plan.pipeline import Pipeline
from feedmill.tensors import forms
from feedmill.tensors.blocks import Run
from feedmill.tensors.numbers import Array

# A document's offsets in its block and its window.
_ROW_BYTES = 32

Cut = tuple[_native.Sequences, dict[str, Array]]
"""A batch that has yet to get an object for each of a model's arguments, and its other columns."""


def arrays_of(batch: Cut) -> dict[str, Any]:
    return collate.arrays_of(batch[0]) | batch[1]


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
        names = batch.schema.names
        labels, lengths = (batch.column(n) if n in names else None for n in (LABELS, SEQ_LENS))
        extras = [forms.split(form, batch[name])[1][0] for name, form in self._lists.items()]
        block = _native.TokenBlock(batch[INPUT_IDS], labels, lengths, extras, self.extra_sizes)
        return Run(block, 0, len(block))

    def cut(self, spans: _native.TokenSpans, starts: Array, lengths: Array) -> Iterator[Cut]:
        rows, length = starts.shape[1], self._length
        made = spans.cut(starts, lengths, rows, length, self._pad_id, self.extra_sizes)
        return zip(made, map(self._extras, made) if self._items else repeat({}), strict=False)

    def _extras(self, batch: _native.Sequences) -> dict[str, Array]:
        found, shape = {}, (batch.rows, batch.length)
        for (name, form), memory in zip(self._items.items(), batch.extras, strict=True):
            values = form.join(iter([memory]), prod(shape))
            found[name] = values.reshape(*shape, *values.shape[1:])
        return found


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

    def _read(self, piece: int, skip: int, scale: int) -> Generator[Run, None, None]:
        with closing(super()._read(piece, 0, scale)) as runs:
            yield from skipping(runs, skip)

    def _miscounted(self, piece: int) -> FeedmillError:
        return FeedmillError(
            f"{self.pipeline.source.pieces[piece].name}: it holds other tokens than were counted.\n"
            "If the file has changed, write it again. If a map makes the tokens, let it give the "
            "same every time, or write() the results first."
        )

    def _pack(self, batch: pa.RecordBatch) -> list[Run]:
        return [self._packer.pack(self._prepare(batch))]
