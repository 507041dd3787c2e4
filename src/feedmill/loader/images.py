"""`decode`: a window holds images as they are stored, and each batch decodes its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import fields, nested
from feedmill.columns.buffers import bytes_of
from feedmill.columns.images import crops, encoded, header
from feedmill.columns.images.header import BadImage
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError, UsageError, quoted, shown, warn
from feedmill.loader.pieces import Pieces
from feedmill.runtime import randomness
from feedmill.tensors import image
from feedmill.tensors.forms import EncodedImages
from feedmill.tensors.image import Image
from feedmill.tensors.layout import flattened
from feedmill.tensors.numbers import Array
from feedmill.tensors.ragged import Ragged

_BYTES_AHEAD = 512 << 20
# Encoded and decoded. That is 20 ms of work or more, and what is ahead keeps 64 cores busy.
_BYTES_A_JOB = 8 << 20
# Each costs a read of its piece.
_MOST_NAMED = 10
_WAY_OUT = (
    'Pass on_error="zeros" to Image for a black one in its place, with which a saved state still '
    "loads. Or, for a new run, mend it, or write the data without such rows: "
    'resize_images({column}, SHORTER_SIDE, on_error="skip").write(FOLDER).'
)


class Origin(NamedTuple):
    """Some rows of a batch, all from one pass over one source."""

    source: str | None
    epoch: int
    slots: Offsets
    """In the batch."""
    rows: Offsets
    """Their numbers in the source."""
    dealt_as: Offsets
    """Those that they had when the pass began, which the source may have grown since."""


class Fault(NamedTuple):
    source: str | None
    row: int
    problem: str

    def error(self, sources: Mapping[str | None, Pieces]) -> FeedmillError:
        """It names the file, the row and the key."""
        error = sources[self.source].pipeline.fault(self.row, self.problem)
        return FeedmillError(f"source {quoted(self.source)}: {error}") if self.source else error


def by_column(decode: Mapping[str, Image], schema: pa.Schema) -> dict[str, Image]:
    """With its patterns spelled out. A name may also be that of a struct's field."""
    if not decode:
        return {}
    header.check_installed()
    kinds = dict(fields.columns_of(schema))
    kinds |= {fields.dotted(path): kind for path, kind in fields.within(kinds.items())}
    columns = {}
    # Names go last, since one beats a pattern.
    for key in sorted(decode, key=kinds.__contains__):
        if not isinstance(how := decode[key], Image):
            raise UsageError(
                f"decode[{quoted(key)}] must be an Image, such as feedmill.Image(224), "
                f"not {shown(how)}."
            )
        for name in fields.match([key], fields.columns_of(schema)):
            encoded.check_type(name, kinds[name], "decode")
            columns[name] = how
    return columns


@dataclass(frozen=True)
class AsBytes:
    """Makes images plain bytes, so that a mix's sources may store them in either way."""

    columns: Sequence[str]
    named: Sequence[str]
    """A struct's `path` is served only if it is among these."""
    is_packed: bool
    """A null in a pack's list is then a sample of text alone."""

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self.columns or self._are_plain(schema := batch.schema):
            return batch
        flat = flattened(batch)
        arrays = {}
        for name, array in zip(flat.schema.names, flat.columns, strict=True):
            column = name if name in (*self.columns, *schema.names) else name.rpartition(".")[0]
            if column not in self.columns or (name != column and name in self.named):
                arrays[name] = array
            if column in self.columns and column not in arrays:
                holder, *path = fields.path_of(column, schema)
                arrays[column] = self._bytes(column, fields.pick(path, batch[holder]))
        return pa.record_batch(arrays)

    def _are_plain(self, schema: pa.Schema) -> bool:
        """Whether there is nothing to flatten or to cast."""
        return all(
            kind == pa.large_binary()
            if name in self.columns
            else not (kind.num_fields or kind == pa.null())
            for name, kind in zip(schema.names, schema.types, strict=True)
        )

    def _bytes(self, column: str, array: pa.Array) -> pa.Array:
        if not nested.is_list((array := nested.unwrapped(array)).type):
            return encoded.as_bytes(array, column)
        offsets, items = nested.list_parts(
            nested.convert_items(array, partial(self._bytes, column))
        )
        if self.is_packed and items.null_count:
            offsets, items = nested.offsets_of(items.is_valid())[offsets], items.drop_null()
        return pa.LargeListArray.from_arrays(nested.array_of(offsets), items)


class BatchDecoder:
    """Decodes one batch, and keeps the `faults` of the images that it has made black."""

    def __init__(
        self,
        columns: Mapping[str, Image],
        sources: Mapping[str | None, Pieces],
        seed: int,
        origins: Sequence[Origin],
    ) -> None:
        self._columns, self._sources, self._seed, self._origins = columns, sources, seed, origins
        self.faults: list[Fault] = []
        self.nbytes = 0

    def decoded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.decoded(each) for key, each in value.items()}
        if isinstance(value, Ragged | EncodedImages):
            return self._column(value, [])
        return tuple(map(self.decoded, value)) if isinstance(value, tuple) else value

    def _column(self, value: Any, outer: list[Offsets]) -> Any:
        """`outer` holds the offsets of the lists that it is in."""
        if isinstance(value, Ragged):
            return value._replace(values=self._column(value.values, [*outer, value.offsets]))
        if not isinstance(value, EncodedImages):
            return value
        firsts = np.arange(sum(len(each.rows) for each in self._origins) + 1)
        for offsets in outer:
            firsts = offsets[firsts]
        return self._tensor(value.column, value.array, firsts)

    def _tensor(self, column: str, images: pa.Array, firsts: Offsets) -> Array:
        """Row i has the images from firsts[i] up to firsts[i + 1]."""
        how, count = self._columns[column], len(images)
        slots = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))
        draws = self._first_draws(column, slots, np.arange(count) - firsts[slots])
        shape = count, *image.shape_of(how)
        memory = _native.whole_slab(prod(shape) * np.dtype(how.dtype).itemsize)
        tensor: Array = np.frombuffer(memory, how.dtype).reshape(shape)
        self.nbytes += tensor.nbytes
        offsets, content = bytes_of(images)

        def fill(index: int) -> Fault | None:
            try:
                if images.null_count and not images[index].is_valid:
                    raise BadImage("is null")
                data = content[offsets[index] : offsets[index + 1]].data
                image.fill(tensor[index], how, data, int(draws[index]))
                return None
            except BadImage as error:
                image.blacken(tensor[index], how)
                return self._fault(column, int(slots[index]), error)

        def fill_run(run: range) -> list[Fault]:
            others = image.fill_usual(tensor, how, content, offsets, draws, run)
            return list(filter(None, map(fill, others)))

        together = max(1, count * _BYTES_A_JOB // max(1, content.nbytes + tensor.nbytes))
        faults = encoded.on_pool(fill_run, count, together)
        if faults and how.on_error == "error":
            raise faults[0].error(self._sources)
        self.faults += faults
        return tensor

    def _first_draws(self, column: str, slots: Offsets, places: Offsets) -> Array:
        """For each image, given its row in the batch and its place among that row's."""
        keys = np.empty(sum(len(each.rows) for each in self._origins), np.uint64)
        for source, epoch, own, _, rows in self._origins:
            key = randomness.key(self._seed, "image", quoted(source or ""), epoch, column)
            keys[own] = randomness.draws(key, rows.view(np.uint64))
        return keys[slots] + (places * crops.DRAWS).view(np.uint64)

    def _fault(self, column: str, slot: int, error: BadImage) -> Fault:
        origin = next(each for each in self._origins if slot in each.slots)
        if self._columns[column].on_error == "zeros":
            way_out = "A black one took its place."
        else:
            way_out = _WAY_OUT.format(column=quoted(column))
        row = int(origin.rows[origin.slots == slot][0])
        return Fault(origin.source, row, encoded.problem(column, error, way_out))


class DecodedPass:
    """Is told of each batch as it is handed over. The first few bad images are named."""

    def __init__(self, sources: Mapping[str | None, Pieces]) -> None:
        self._sources, self._count, self._largest = sources, 0, 0

    def batches_ahead(self) -> int:
        """Few will do, since each shares the cores among its images."""
        return max(2, _BYTES_AHEAD // (self._largest or _BYTES_AHEAD))

    def add(self, batch: BatchDecoder) -> None:
        self._largest = max(self._largest, batch.nbytes)
        for fault in batch.faults:
            self._count += 1
            if self._count <= _MOST_NAMED:
                warn(str(fault.error(self._sources)))
            elif str(self._count).rstrip("0") == "1":
                # A run may not end for weeks.
                self._warn_of_count()

    def end(self) -> None:
        if self._count > _MOST_NAMED and str(self._count).rstrip("0") != "1":
            self._warn_of_count()

    def _warn_of_count(self) -> None:
        warn(
            f"{self._count:,} images could not be decoded so far in this pass, and black ones "
            f"took their places. The first {_MOST_NAMED} were named."
        )
