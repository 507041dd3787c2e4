"""Framed records to batches: calls the native decoder, and gives its arrays their types."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from feedmill import _native
from feedmill.columns import nested, sizes
from feedmill.errors import FeedmillError, RowError, quoted
from feedmill.formats.tfrecord import restore
from feedmill.formats.tfrecord.damage import Damage, RecordPlace, Stop
from feedmill.formats.tfrecord.layout import ExampleLayout, Feature

RAW_COLUMN = "record"

# An absent feature takes no room in a record, but does in a batch.
_MOST_BATCH_CELLS = 1 << 22
# In the order of the native ValueType.
_DECODED = [pa.int32(), pa.int64(), pa.float32(), pa.binary()]
# A key, its place in _DECODED, and whether it has steps, lists and text.
_Wanted = tuple[str, int, bool, bool, bool]


@dataclass(frozen=True)
class Columns:
    """A schema, and the features that each of its columns is made of."""

    schema: pa.Schema
    features: Mapping[str, Sequence[Feature]]
    raw: bool = False
    _decoders: dict[tuple[str, ...], "RecordDecoder"] = field(default_factory=dict, compare=False)

    @classmethod
    def laid_out(cls, schema: pa.Schema, layout: ExampleLayout, *, raw: bool = False) -> "Columns":
        features: dict[str, list[Feature]] = {}
        for feature in layout.features:
            features.setdefault(feature.path[0], []).append(feature)
        return cls(schema, features, raw)

    def decoder(self, names: Sequence[str]) -> "RecordDecoder":
        key = tuple(dict.fromkeys(names))
        if key not in self._decoders:
            schema = pa.schema(self.schema.field(name) for name in key)
            features = [feature for name in key for feature in self.features[name]]
            self._decoders[key] = RecordDecoder(schema, features, self.raw)
        return self._decoders[key]


class RecordDecoder:
    """Any number of threads may use one at once."""

    def __init__(self, schema: pa.Schema, features: Sequence[Feature], raw: bool) -> None:
        self._schema, self._features, self._raw = schema, features, raw
        self._wanted = [_wanted(feature) for feature in features]
        self._columns = list(zip(schema.types, schema.names, strict=True))
        self._native = _native.ExampleReader(self._wanted, raw)
        decoded = self._decoded_schema()
        is_flat = not any(kind.num_fields for kind in map(nested.unwrapped_type, schema.types))
        self._is_restored = is_flat and decoded.types == schema.types
        self._usual_schema = schema if self._is_restored else decoded
        self._most_rows = min(sizes.MOST_BATCH_ROWS, _MOST_BATCH_CELLS // max(1, len(features)))

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordDecoder, (self._schema, self._features, self._raw)

    def batches(
        self, frames: memoryview, rows: int, start: RecordPlace, *, is_checked: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """`frames` should hold just `rows` records, of which the first is at `start`.

        `is_checked` says that a checksum of them all has held, so that their own are not needed.
        """
        done = used = 0
        most = self._most_rows
        while done < rows:
            place = RecordPlace(start.region, start.record + done, start.offset + used)
            asked = min(most, rows - done)
            try:
                batch, size = self._decode(frames[used:], asked, place, is_checked)
            except RowError as error:
                if asked == 1:
                    raise FeedmillError(f"{place}: {error.problem}") from error.__cause__
                # This closes in on a bad value, and also lets a narrow dictionary index suffice.
                most = asked // 2
                continue
            done, used = done + len(batch), used + size
            if done < rows or used == len(frames):
                yield batch
        if used < len(frames):
            place = RecordPlace(start.region, start.record + done, start.offset + used)
            raise Damage(place, Stop.INCOMPLETE, "there are more records than expected").error()

    def _decode(
        self, frames: memoryview, rows: int, place: RecordPlace, is_checked: bool
    ) -> tuple[pa.RecordBatch, int]:
        try:
            progress, batch = self._native.read(frames, rows, is_checked, self._importer)
        except _native.DecodeFault as fault:
            feature = self._features[fault.args[0]]
            raise RowError(
                fault.args[1],
                f"feature {quoted(feature.key)} does not fit its column's type, {feature.type}.\n"
                "Choose a type that holds it, or if the file has changed, copy or write it again.",
            ) from None
        rows, used, stop = progress
        if stop != Stop.ENOUGH:
            here = RecordPlace(place.region, place.record + rows, place.offset + used)
            raise Damage(here, Stop(stop)).error()
        if self._is_restored and batch.schema.equals(self._schema):
            return batch, used
        features = iter(batch.columns)
        arrays = [restore.column_of(kind, features, name) for kind, name in self._columns]
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema), used

    def _importer(self, not_text: list[int]) -> Callable[[int], pa.RecordBatch]:
        schema = self._decoded_schema(not_text) if not_text else self._usual_schema
        return partial(pa.RecordBatch._import_from_c, schema=schema)

    def _decoded_schema(self, not_text: Container[int] = ()) -> pa.Schema:
        return pa.schema(
            _decoded_field(wanted, at not in not_text) for at, wanted in enumerate(self._wanted)
        )


def _wanted(feature: Feature) -> _Wanted:
    leaf = nested.leaf_type(feature.type)
    if feature.kind == "int64":
        fits = not pa.types.is_null(leaf) and leaf.bit_width <= 32 and leaf != pa.uint32()
        decoded = pa.int32() if fits else pa.int64()
    else:
        decoded = pa.float32() if feature.kind == "float" else pa.binary()
    steps = feature.shape == "steps"
    lists = feature.step_is_list if steps else feature.shape == "list"
    return feature.key, _DECODED.index(decoded), steps, lists, nested.is_text(leaf)


def _decoded_field(wanted: _Wanted, is_valid_text: bool) -> pa.Field:
    _, kind, steps, lists, text = wanted
    decoded = pa.string() if text and is_valid_text else _DECODED[kind]
    for _ in range(steps + lists):
        decoded = pa.list_(decoded)
    return pa.field("", decoded)
