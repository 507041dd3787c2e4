"""`decode`: a window holds images as they are stored, and each batch decodes its own."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.columns.images import encoded, header, structs
from feedmill.columns.images.header import BadImage
from feedmill.columns.names import per_column
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError, UsageError, quoted, shown, warn
from feedmill.loader.pieces import Pieces
from feedmill.runtime import randomness
from feedmill.tensors import image, slabs
from feedmill.tensors.forms import EncodedImages
from feedmill.tensors.image import Image
from feedmill.tensors.layout import flattened
from feedmill.tensors.numbers import Array
from feedmill.tensors.ragged import Ragged

# Each costs a read of its piece.
_MOST_NAMED = 10
_WAY_OUT = (
    'Mend it, or filter its row out. Or pass on_error="zeros" to Image for a black one in its '
    "place, with which a saved state still loads."
)


class Origin(NamedTuple):
    """Some rows of a batch, all from one pass over one source."""

    source: str | None
    epoch: int
    slots: Offsets
    """In the batch."""
    rows: Offsets
    """Their numbers in the source."""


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
    flat = flattened(nested.empty_batch(schema)).schema
    kinds = {each.name: each.type for each in schema}
    # Not the fields of Hugging Face's struct, which a pattern would take for images too.
    whole = [name for name, kind in kinds.items() if encoded.is_image(nested.leaf_type(kind))]
    kinds |= {each.name: each.type for each in flat if each.name.rpartition(".")[0] not in whole}
    for name, how in (columns := per_column("decode", decode, list(kinds))).items():
        if not isinstance(how, Image):
            raise UsageError(
                f"decode[{quoted(name)}] must be an Image, such as feedmill.Image(224), "
                f"not {shown(how)}."
            )
        encoded.check_type(name, kinds[name], "decode")
    return columns


def as_bytes(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
    """With those columns' images as plain bytes, so that sources may store them in either way."""
    for index, name in enumerate(batch.schema.names):
        if name in columns:
            batch = batch.set_column(index, name, _as_bytes(name, batch.column(index)))
    return batch


def _as_bytes(column: str, array: pa.Array) -> pa.Array:
    """A null list is one of no images, as a sample of text alone has."""
    if not nested.is_list(nested.unwrapped_type(array.type)):
        structs.check_has_bytes(array, column)
        return encoded.as_bytes(array)
    lists = nested.convert_items(nested.unwrapped(array), partial(_as_bytes, column))
    offsets, items = nested.list_parts(lists)
    return pa.LargeListArray.from_arrays(nested.array_of(offsets), items)


def row_bytes(columns: Mapping[str, Image]) -> int:
    """Decoded, if a row has one image in each."""
    return sum(prod(image.shape_of(how)) * np.dtype(how.dtype).itemsize for how in columns.values())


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
        return self._tensor(value.column, encoded.contents(value.array), firsts)

    def _tensor(self, column: str, contents: list[memoryview | None], firsts: Offsets) -> Array:
        """Row i has the images from firsts[i] up to firsts[i + 1]."""
        how, count = self._columns[column], len(contents)
        slots = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))
        draws = self._draws(column, slots, np.arange(count) - firsts[slots])
        memory = slabs.allocate_whole(count * row_bytes({column: how}))
        tensor = np.frombuffer(memory, how.dtype).reshape(count, *image.shape_of(how))

        def fill(index: int) -> Fault | None:
            try:
                if (data := contents[index]) is None:
                    raise BadImage("is null")
                image.fill(tensor[index], how, data, draws[index].tolist())
                return None
            except BadImage as error:
                image.blacken(tensor[index], how)
                return self._fault(column, int(slots[index]), error)

        faults = [each for each in encoded.on_pool(fill, count) if each]
        if faults and how.on_error == "error":
            raise faults[0].error(self._sources)
        self.faults += faults
        return tensor

    def _draws(self, column: str, slots: Offsets, places: Offsets) -> Array:
        """For each image, given its row in the batch and its place among that row's."""
        keys = np.empty(sum(len(each.rows) for each in self._origins), np.uint64)
        for source, epoch, own, rows in self._origins:
            key = randomness.key(self._seed, "image", quoted(source or ""), epoch, column)
            keys[own] = randomness.draws(key, rows.view(np.uint64))
        numbers = places[:, None] * image.DRAWS + np.arange(image.DRAWS)
        words = randomness.draws(0, (keys[slots, None] + numbers.view(np.uint64)).ravel())
        return (words >> np.uint64(11)).reshape(-1, image.DRAWS) / 2**53

    def _fault(self, column: str, slot: int, error: BadImage) -> Fault:
        origin = next(each for each in self._origins if slot in each.slots)
        if self._columns[column].on_error == "zeros":
            way_out = "A black one took its place."
        else:
            way_out = _WAY_OUT
        row = int(origin.rows[origin.slots == slot][0])
        return Fault(origin.source, row, encoded.problem(column, error, way_out))


class FaultWarnings:
    """Of one pass. The first few images are named as their batches are handed over."""

    def __init__(self, sources: Mapping[str | None, Pieces]) -> None:
        self._sources, self._count = sources, 0

    def add(self, faults: Sequence[Fault]) -> None:
        for fault in faults:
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
