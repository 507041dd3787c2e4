"""Decodes the usual columns natively: numbers, strings and lists of them, plain or by dictionary.

It gives what pyarrow gives, or gives up. pyarrow then reads the rows, or says what is wrong.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import product
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill import _native
from feedmill.formats.contract import Packed, Packing
from feedmill.formats.deflate import FAST_ERROR, fast_zlib

Expand = Callable[[memoryview, int], bytes | pa.Buffer | None]
"""Decompresses a page, given its full size. None for a damaged one."""

MOST_BATCH_BYTES = 64 << 20
"""How far a batch may pass what the rows before it foretold."""

_GZIP = 31
_BYTES_PACKED_AT_ONCE, _ROWS_PACKED_AT_ONCE = 16 << 20, 1 << 18


class GaveUp(Exception):
    pass


class ValueShape(NamedTuple):
    stored_size: int
    """The bytes of a value, or 0 for strings."""
    size: int
    has_null_values: bool
    is_list: bool
    has_null_lists: bool


class ParquetColumn(NamedTuple):
    name: str
    field: pa.Field
    decoded: pa.Field
    """As the kernel makes it. A cast does the rest."""
    shape: ValueShape
    descriptions: tuple[tuple[int, int, int], ...]
    """What its chunks may state: the physical type, and the highest of each level or -1."""

    @property
    def is_fixed(self) -> bool:
        return self.shape.size > 0 and not self.shape.is_list

    def narrowed(self, size: int) -> "ParquetColumn":
        """Of signed integers, which are thought to fit. The kernel gives up on any that do not."""
        if size >= self.shape.size or self.field.type != self.decoded.type:
            return self
        field = self.field.with_type(pa.int16() if size == 2 else pa.int32())
        return self._replace(field=field, decoded=field, shape=self.shape._replace(size=size))


class ColumnChunk(NamedTuple):
    source: int | pa.Buffer
    """A file's descriptor, or bytes."""
    start: int
    stop: int
    levels: int
    codec: int | Expand
    may_hide_compression: bool


def _from_gzip(stored: memoryview, size: int) -> bytes | None:
    stream = fast_zlib.decompressobj(_GZIP)
    try:
        page: bytes = stream.decompress(stored, size + 1)
    except FAST_ERROR:
        return None
    return page if stream.eof and not stream.unused_data else None


_codec = cache(pa.Codec)


def by_pyarrow(codec: str, stored: memoryview, size: int) -> pa.Buffer | None:
    """For zstd, but not for every codec, pyarrow refuses a page that comes out too short."""
    try:
        return _codec(codec).decompress(stored, size)
    except (pa.ArrowException, OSError):
        return None


CODECS: dict[int, int | Expand] = {0: 0, 1: 1, 2: _from_gzip, 6: partial(by_pyarrow, "zstd")}
"""By their numbers in a footer. The kernel has the first two: none, and snappy."""

ENCODINGS = sum(1 << number for number in (0, 2, 3, 4, 8))
"""Plain, the two names of dictionaries, and the two that levels have."""

_INT32 = (pa.int32(), pa.uint32(), pa.date32(), pa.time32("ms"))
_NARROW = (pa.int8(), pa.uint8(), pa.int16(), pa.uint16())
_INT64 = (pa.int64(), pa.uint64(), pa.time64("us"), pa.time64("ns"))
_TEXTS = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
SIZES = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "BYTE_ARRAY": 0}
_NUMBERS = {"INT32": 1, "INT64": 2, "FLOAT": 4, "DOUBLE": 5, "BYTE_ARRAY": 6}
_PLAIN = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64"
_LETTERS = dict(zip(map(pa.type_for_alias, _PLAIN.split()), "cCsSiIlLfg", strict=True))


def column(field: pa.Field, leaf: pq.ColumnSchema) -> ParquetColumn | None:
    """None for one that is left to pyarrow."""
    is_list = isinstance(field.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    value = field.type.value_field if is_list else field
    has_null_lists = is_list and field.nullable
    levels = is_list, value.nullable + is_list + has_null_lists
    if levels != (leaf.max_repetition_level, leaf.max_definition_level):
        return None
    if (kind := _decoded_type(value.type, physical := leaf.physical_type)) is None:
        return None
    return ParquetColumn(
        field.name,
        pa.field(field.name, field.type),
        pa.field(field.name, pa.list_(value.with_type(kind)) if is_list else kind),
        ValueShape(SIZES[physical], SIZES[physical], value.nullable, is_list, has_null_lists),
        tuple(product([_NUMBERS[physical]], [levels[0], -1], [levels[1], -1])),
    )


def _decoded_type(kind: pa.DataType, physical: str) -> pa.DataType | None:
    if physical == "INT64":
        is_same = kind in _INT64 or isinstance(kind, pa.TimestampType | pa.DurationType)
    elif physical == "INT32":
        if kind in _NARROW:
            return pa.int32()
        is_same = kind in _INT32
    elif physical == "BYTE_ARRAY":
        return next((small for large, small in _TEXTS.items() if kind in (large, small)), None)
    else:
        is_same = (physical, kind) in (("FLOAT", pa.float32()), ("DOUBLE", pa.float64()))
    return kind if is_same else None


class ColumnSet:
    """Columns that are decoded together, with what is the same for all their row groups."""

    def __init__(self, columns: Sequence[ParquetColumn]) -> None:
        self.columns = columns
        self.shapes = [each.shape for each in columns]
        self.schema = pa.schema([each.field for each in columns])
        self.decoded = pa.schema([each.decoded for each in columns])
        self.needs_cast = self.schema != self.decoded
        kinds = enumerate(self.schema.types)
        self.fixed_lists = [i for i, kind in kinds if pa.types.is_fixed_size_list(kind)]

    @cached_property
    def for_packing(self) -> tuple[str, list[tuple[str, list[int]]], int]:
        """What each decodes to, those whose own type holds less, and the rows of one call."""
        kinds = enumerate(zip(self.schema.types, self.decoded.types, strict=True))
        declared = [(_LETTERS[own], [at]) for at, (own, decoded) in kinds if own != decoded]
        letters = "".join(_LETTERS[kind] for kind in self.decoded.types)
        fitting = _BYTES_PACKED_AT_ONCE // sum(each.size for each in self.shapes)
        return letters, declared, min(fitting + 1, _ROWS_PACKED_AT_ONCE)


class RowGroupDecoder:
    """Some columns of one row group. Any column of a batch keeps all of its memory alive."""

    def __init__(self, rows: int, columns: ColumnSet, chunks: Sequence[ColumnChunk]) -> None:
        self._columns = columns
        self._imported = partial(pa.RecordBatch._import_from_c, schema=columns.decoded)
        self._kernel = _native.ParquetDecoder(
            rows, columns.shapes, chunks, fast_zlib.crc32, MOST_BATCH_BYTES
        )

    def read(self, rows: int) -> pa.RecordBatch:
        batch, columns = self._kernel.read(rows, self._imported), self._columns
        # To fill a null list of fixed size, Arrow's cast reads the first item, even of none.
        if batch is None or any(batch.column(i).null_count == rows for i in columns.fixed_lists):
            raise GaveUp
        try:
            return batch.cast(columns.schema) if columns.needs_cast else batch
        except pa.ArrowInvalid:
            raise GaveUp from None

    def packed(self, packing: Packing, rows: range) -> Iterator[Packed]:
        """In place of `read`, as `PackingRead.pack`."""
        kinds, declared, most = self._columns.for_packing
        skip, left = rows.start, len(rows)
        while count := min(left, most):
            blocks = self._kernel.pack(skip, count, kinds, packing.groups, declared)
            is_short = sum(block[2] for block in blocks) < count
            yield blocks
            skip, left = 0, 0 if is_short else left - count
