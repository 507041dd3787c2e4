"""Where in a Parquet file each column's bytes are, and which of them the native decoder takes."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill import _native
from feedmill.formats.contract import AnyWidth, Packing
from feedmill.formats.parquet import decoder
from feedmill.formats.parquet.decoder import ColumnChunk, ColumnSet, Expand, ParquetColumn

T = TypeVar("T")

# Arrow reads this far past each chunk in files of an old parquet-mr, which gave sizes too small.
_PADDING = 100
_MOST_SETS = 64


class ChunkPlace(NamedTuple):
    """A column chunk, as `ChunkPlace` in native/parquet/footer.h describes it."""

    start: int
    size: int
    levels: int
    codec: int
    encodings: int
    width: int
    full_size: int
    text_bytes: int
    statistics: int
    has_order: int
    type: int
    most_repetition: int
    most_definition: int

    def lies_within(self, file_size: int) -> bool:
        return _lies_within(self.start, self.size, self.levels, file_size)


def _lies_within(start: int, size: int, levels: int, file_size: int) -> bool:
    return 0 <= start < start + size <= file_size and levels > 0


_SIZE, _LEVELS, _CODEC, _WIDTH, _TEXT_BYTES, _TYPE = map(
    ChunkPlace._fields.index, ["size", "levels", "codec", "width", "text_bytes", "type"]
)
# All that `usual` looks at in a chunk, besides where it is.
_DESCRIPTION = np.r_[_CODEC : _WIDTH + 1, _TYPE : len(ChunkPlace._fields)]


class Numbers(NamedTuple):
    """A row group's columns of one number a row, and where their chunks are."""

    columns: ColumnSet
    codecs: list[int | Expand]
    rows: int
    starts: list[int]
    stops: list[int]


class _Described(NamedTuple):
    """What has been worked out from a schema. A folder's files mostly have the same."""

    tree: str
    schema: pa.Schema
    columns: dict[tuple[str, int | None], ParquetColumn | None]
    sets: dict[tuple[int, ...], ColumnSet]
    packings: dict[object, Any]


_recent: deque[_Described] = deque(maxlen=4)


def _described(stored: pq.ParquetSchema, schema: pa.Schema) -> _Described:
    # The first line is an address.
    tree, schema = repr(stored).partition("\n")[2], schema.remove_metadata()
    for each in _recent.copy():
        if each.tree == tree and each.schema.equals(schema, check_metadata=True):
            return each
    _recent.appendleft(made := _Described(tree, schema, {}, {}, {}))
    return made


class _Decodable(NamedTuple):
    """Those of the columns that were asked for whose types the native decoder takes."""

    names: list[str]
    widths: dict[str, int]
    columns: list[ParquetColumn]
    leaves: npt.NDArray[np.intp]


def _remembered(known: dict[Any, Any], key: object, make: Callable[..., T], *given: object) -> T:
    try:
        found: T = known[key]
    except KeyError:
        if len(known) >= _MOST_SETS:
            known.clear()
        found = known[key] = make(*given)
    return found


class Places:
    def __init__(self, file: pq.ParquetReader) -> None:
        # From the footer's bytes, since pyarrow's objects for chunks end the process where one is
        # damaged or encrypted.
        metadata = file.metadata
        found = _native.parquet_chunks(serialized(metadata), metadata.num_columns)
        if found is None:
            raise pa.ArrowInvalid("its row groups lack columns")
        shape = metadata.num_row_groups, metadata.num_columns, len(ChunkPlace._fields)
        self._chunks = np.frombuffer(found, np.int64).reshape(shape)
        self.schema, self.stored = file.schema_arrow, pq.ParquetSchema(metadata)
        self._may_hide_compression = _is_old_arrow(metadata)
        *_, self._columns, self._sets, self._packings = _described(self.stored, self.schema)
        self._last_decodable: _Decodable | None = None
        self._leaves: dict[str, list[int]] = {}
        self._paths: list[list[str]] = file.column_paths
        for leaf, path in enumerate(self._paths):
            self._leaves.setdefault(path[0], []).append(leaf)

    def leaves(self, names: Iterable[str]) -> list[int]:
        """By index, since pyarrow takes the name "a.b" for a struct's field too."""
        return sorted(leaf for name in set(names) for leaf in self._leaves.get(name, ()))

    def leaf_at(self, path: Sequence[str]) -> int | None:
        found = [leaf for leaf in self.leaves(path[:1]) if self._paths[leaf] == list(path)]
        return found[0] if len(found) == 1 else None

    def spans(self, group: int, names: Sequence[str]) -> list[range]:
        chunks = self._chunks[group, self.leaves(names), :2].tolist()
        return [range(max(0, start), start + size + _PADDING) for start, size in chunks]

    def stored_bytes(self, group: int, names: Sequence[str]) -> int:
        return int(self._chunks[group, self.leaves(names), _SIZE].sum())

    def decoded_bytes(self, group: int, leaves: list[int]) -> int:
        """A guess, from the counts that no encoding shrinks."""
        levels, text_bytes = (
            self._chunks[group, leaves][:, [_LEVELS, _TEXT_BYTES]].sum(axis=0).tolist()
        )
        return int(4 * levels + text_bytes)

    def text_bytes(self, group: int, names: Iterable[str]) -> list[int]:
        """Of these columns of strings, once decoded. It is -1 where the footer does not say."""
        found: list[int] = self._chunks[group, self.leaves(names), _TEXT_BYTES].tolist()
        return found

    def rows_stored(self, group: int) -> int:
        """By the counts of values in columns that have one a row, or 0 if there is none."""
        levels = self._chunks[group, self._unrepeated, _LEVELS]
        return int(levels.min()) if len(levels) else 0

    def usual(
        self, group: int, names: Sequence[str], file: pa.NativeFile
    ) -> list[tuple[ParquetColumn, ColumnChunk]]:
        """The columns that can be decoded natively. From a store, `file` should hold them."""
        found = self._usual(group, names, descriptor := _descriptor(file), file.size())
        return found if descriptor >= 0 else [(each, _fetched(c, file)) for each, c in found]

    def _usual(
        self, group: int, names: Sequence[str], descriptor: int, file_size: int
    ) -> list[tuple[ParquetColumn, ColumnChunk]]:
        narrow = names.narrow if isinstance(names, AnyWidth) else None
        widths = self._widths(group, narrow) if narrow else {}
        last = self._last_decodable
        if last is None or (last.names, last.widths) != (names, widths):
            known = {n: each for n in names if (each := self._column(n, widths.get(n)))}
            leaves = np.array([self._leaves[name][0] for name in known], np.intp)
            last = self._last_decodable = _Decodable([*names], widths, [*known.values()], leaves)
        found, hides = [], self._may_hide_compression
        for column, place in zip(
            last.columns, self._chunks[group, last.leaves].tolist(), strict=True
        ):
            start, size, levels, codec, encodings = place[:5]
            if (codec := decoder.CODECS.get(codec)) is None or encodings & ~decoder.ENCODINGS:
                continue
            # A chunk repeats part of the schema, and pyarrow refuses one that says otherwise.
            if tuple(place[_TYPE:]) not in column.descriptions:
                continue
            if not _lies_within(start, size, levels, file_size):
                continue
            found.append(
                (column, ColumnChunk(descriptor, start, start + size, levels, codec, hides))
            )
        return found

    def numbers(self, group: int, packing: Packing, file_size: int) -> Numbers | None:
        """As `usual`, before anything is fetched: all of the columns, or None.

        Row groups are mostly described alike, so Python seldom has to look at each column.
        """
        if (leaves := _remembered(self._packings, packing, self._leaves_of, packing)) is None:
            return None
        chunks = self._chunks[group].take(leaves, 0)
        starts, sizes, levels = chunks[:, :_CODEC].T.tolist()
        stops, rows = list(map(add, starts, sizes)), {*levels}
        if min(starts) < 0 or min(*sizes, *rows) <= 0 or max(stops) > file_size or len(rows) > 1:
            return None
        alike = packing, chunks.take(_DESCRIPTION, 1).tobytes()
        found = _remembered(self._packings, alike, self._all_usual, group, packing, file_size)
        return found and Numbers(*found, rows.pop(), starts, stops)

    def chunks(self, numbers: Numbers, file: pa.NativeFile) -> list[Any]:
        """Each is as a ColumnChunk."""
        _, codecs, rows, starts, stops = numbers
        descriptor, hides = _descriptor(file), self._may_hide_compression
        each = zip(repeat(descriptor), starts, stops, repeat(rows), codecs, repeat(hides))
        return list(each) if descriptor >= 0 else [_fetched(ColumnChunk(*c), file) for c in each]

    def _leaves_of(self, packing: Packing) -> npt.NDArray[np.intp] | None:
        columns = [self._column(name, None) for name in packing.columns]
        if [each and each.field.type for each in columns] != [*packing.columns.values()]:
            return None
        return np.array([self._leaves[name][0] for name in packing.columns])

    def _all_usual(
        self, group: int, packing: Packing, file_size: int
    ) -> tuple[ColumnSet, list[int | Expand]] | None:
        names = AnyWidth(packing.columns, frozenset(packing.columns))
        found = self._usual(group, names, -1, file_size)
        if len(found) < len(packing.columns):
            return None
        return self.set_of([each for each, _ in found]), [each.codec for _, each in found]

    def set_of(self, columns: Sequence[ParquetColumn]) -> ColumnSet:
        # The set keeps its columns alive, so no others can get their ids.
        return _remembered(self._sets, tuple(map(id, columns)), ColumnSet, columns)

    def place(self, group: int, leaf: int) -> ChunkPlace:
        return ChunkPlace._make(self._chunks[group, leaf].tolist())

    def chunk(self, place: ChunkPlace, codec: int | Expand, file: pa.NativeFile) -> ColumnChunk:
        span, hides = (place.start, place.start + place.size), self._may_hide_compression
        return _fetched(ColumnChunk(_descriptor(file), *span, place.levels, codec, hides), file)

    def _widths(self, group: int, names: frozenset[str]) -> dict[str, int]:
        """One for all, or the Loader would have to widen them again to lay them side by side."""
        signed = list(names & self._signed)
        widths = self._chunks[group, self.leaves(signed), _WIDTH]
        return dict.fromkeys(signed, widths.max(initial=2))

    def _column(self, name: str, width: int | None) -> ParquetColumn | None:
        if (name, width) not in self._columns:
            leaves, column = self._leaves.get(name, ()), None
            if len(leaves) == 1:
                column = decoder.column(self.schema.field(name), self.stored.column(leaves[0]))
            self._columns[name, width] = column.narrowed(int(width)) if column and width else column
        return self._columns[name, width]

    @cached_property
    def varying(self) -> set[str]:
        """The columns whose rows may differ in size."""
        return {field.name for field in self.schema if _varies(field.type)}

    @cached_property
    def _unrepeated(self) -> list[int]:
        return [i for i, leaf in enumerate(self.stored) if not leaf.max_repetition_level]

    @cached_property
    def _signed(self) -> set[str]:
        return {field.name for field in self.schema if pa.types.is_signed_integer(field.type)}


def _descriptor(file: pa.NativeFile) -> int:
    return int(file.fileno()) if isinstance(file, pa.OSFile) else -1


def _fetched(chunk: ColumnChunk, file: pa.NativeFile) -> ColumnChunk:
    """With its bytes, if the file has no descriptor."""
    if chunk.source != -1:
        return chunk
    file.seek(chunk.start)
    size = chunk.stop - chunk.start
    return chunk._replace(source=file.read_buffer(size), start=0, stop=size)


def serialized(metadata: pq.FileMetaData) -> bytes:
    footer = pa.BufferOutputStream()
    metadata.write_metadata_file(footer)
    return bytes(footer.getvalue()[len(b"PAR1") :])


def _varies(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _varies(kind.storage_type)
    if isinstance(kind, pa.StructType | pa.FixedSizeListType):
        return any(_varies(kind.field(i).type) for i in range(kind.num_fields))
    is_fixed = isinstance(kind, pa.FixedSizeBinaryType | pa.DictionaryType)
    return not (is_fixed or pa.types.is_primitive(kind))


def _is_old_arrow(metadata: pq.FileMetaData) -> bool:
    """Arrow signed as "parquet-cpp" until 4.0. pyarrow knows which of those files to doubt."""
    try:
        writer = metadata.created_by.lower()
    except UnicodeDecodeError:
        return True
    return "parquet-cpp" in writer and not writer.startswith("parquet-cpp-arrow ")
