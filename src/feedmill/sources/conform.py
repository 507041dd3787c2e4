"""Brings pieces of any origin to one schema, in batches of a useful size, and counts their rows."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from feedmill.columns import casting, fields, names, nested, sizes
from feedmill.columns.types import widen, with_wide_indices
from feedmill.errors import FeedmillError, RowError, quoted
from feedmill.formats.contract import AnyWidth, Packed, Packing, PackingRead, Piece, Read, scale_of
from feedmill.formats.options import ReadOptions
from feedmill.sources.source import UNCOUNTED

MOST_COLUMNS = 100_000
_SHORT_ENTRY_BYTES = 64
_MASK = "attention_mask"


Sightings = dict[str, dict[pa.DataType, str]]
"""For each column, its types, each with the first file that has it."""


def sightings_in(schemas: Iterable[tuple[str, pa.Schema]]) -> Sightings:
    found: Sightings = {}
    previous = None
    for name, schema in schemas:
        if schema is not previous and (previous is None or not schema.equals(previous)):
            _check_names(name, previous := schema)
            for column in schema:
                kind = nested.without_views_type(column.type)
                found.setdefault(column.name, {}).setdefault(kind, name)
    return found


def merged_schema(
    found: Sightings, options: ReadOptions, may_outgrow: Callable[[str], bool]
) -> pa.Schema:
    """Columns by name, in the order first seen or that of `columns`. Each is nullable.

    `may_outgrow` says whether a column's dictionaries, once joined, may need wider indices.
    A struct's field that `columns` names is a column of its own.
    """

    def merged(column: str) -> pa.DataType:
        kind = _merged_type(column, found[column])
        wide = with_wide_indices(kind)
        return wide if wide != kind and may_outgrow(holders.get(column, column)) else kind

    every = chosen = list(found)
    holders: dict[str, str] = {}
    if options.columns is not None:
        chosen = fields.match(options.columns, ((c, kind) for c in found for kind in found[c]))
        found, holders = _with_fields(found, [name for name in chosen if name not in found])
    wanted = {
        name: kind for key, kind in options.types.items() for name in names.match([key], every)
    }
    for column in wanted.keys() & chosen:
        for kind in found[column]:
            casting.check_castable(kind, wanted[column], column)
    return pa.schema(
        (column, wanted[column] if column in wanted else merged(column)) for column in chosen
    )


def _with_fields(found: Sightings, chosen: list[str]) -> tuple[Sightings, dict[str, str]]:
    """With these fields too, and the column that holds each."""
    added: Sightings = {}
    holders = {}
    for name in chosen:
        for column in fields.holders(name, found):
            for kind, file in found[column].items():
                if path := fields.find(name, pa.schema([(column, kind)])):
                    holders[name] = column
                    own = fields.pick(path[1:], nested.empty_array(kind)).type
                    added.setdefault(name, {}).setdefault(own, file)
    return found | added, holders


def _check_names(name: str, schema: pa.Schema) -> None:
    if len(schema) > MOST_COLUMNS:
        raise FeedmillError(
            f"{name} has {len(schema):,} columns, and the limit is {MOST_COLUMNS:,}.\n"
            "Store such rows as one list column."
        )
    try:
        repeated = names.repeated(list(map(_read_names, schema)))
    except UnicodeDecodeError as error:
        raise FeedmillError(
            f"{name} has a column or field whose name, {error.object!r}, is not UTF-8.\n"
            "If the file is damaged, copy or export it again."
        ) from None
    if repeated:
        raise FeedmillError(
            f"{name} has more than one column named {repeated}.\nGive each a name of its own."
        )


def _read_names(column: pa.Field) -> str:
    """Gives its own, and raises if it or any within it cannot be read."""
    for index in range(column.type.num_fields):
        _read_names(column.type.field(index))
    return str(column.name)


def _merged_type(column: str, files: Mapping[pa.DataType, str]) -> pa.DataType:
    merged = pa.null()
    for kind, name in files.items():
        merged = widen(merged, kind)
        if merged is None:
            other = min(files, key=lambda each: widen(each, kind) is not None)
            raise FeedmillError(
                f"column {quoted(column)} is {other} in {files[other]}, but {kind} in {name}.\n"
                + _way_out(column)
            )
    return merged


def _way_out(column: str) -> str:
    return (
        f'Choose one type with types={{{quoted(column)}: "string"}} or --types, '
        "or leave it out with columns= or --columns."
    )


class _Selection(NamedTuple):
    columns: list[str]
    schema: pa.Schema
    holders: Mapping[str, list[str]]
    """For each that is a struct's field, the file's columns that may hold it."""
    stored: Sequence[str]
    """What to read for them."""
    present: set[str]


class _Arriving(NamedTuple):
    """What follows from the schema in which a file's batches come."""

    found: pa.Schema
    wanted: pa.Schema
    narrow: frozenset[str]
    schema: pa.Schema
    """The wanted one, but for integers that may be narrower and came so."""
    dictionaries: list[int]


@dataclass(frozen=True)
class Conformer:
    """Makes one file's pieces give the source's schema."""

    schema: pa.Schema
    present: Sequence[str]
    """The file's own columns."""
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    sightings: Sightings = field(default_factory=dict)

    def piece(self, raw: Piece) -> Piece:
        read: Read = partial(self._read, raw)
        if isinstance(raw.read, PackingRead):
            read = PackingRead(read, partial(self._pack, raw.read))
        tokens = raw.tokens if raw.tokens is not None and self.keeps_tokens else None
        return Piece(raw.name, raw.first_row, raw.rows, raw.nbytes, read, raw.origin, tokens)

    @cached_property
    def keeps_tokens(self) -> bool:
        """Whether the file's padding is still padding, so that its counts of tokens hold."""
        if _MASK not in self.present:
            return True
        if _MASK not in self.schema.names:
            return False
        # A narrower float may round to 0.
        others = self.sightings.get(_MASK, {}).keys() - {self.schema.field(_MASK).type}
        return not any(pa.types.is_floating(nested.leaf_type(kind)) for kind in others)

    @cached_property
    def _last_selection(self) -> list[_Selection]:
        return []

    @cached_property
    def _last_arriving(self) -> list[_Arriving]:
        return []

    def _arriving(self, found: pa.Schema, wanted: pa.Schema, narrow: frozenset[str]) -> _Arriving:
        """Worked out for every piece, it would hold the GIL for each column of each."""
        for last in self._last_arriving[:]:
            if last.wanted is wanted and last.narrow == narrow and last.found.equals(found):
                return last
        schema = _as_narrow(wanted, found, narrow) if narrow else wanted
        encoded = [at for at, kind in enumerate(found.types) if isinstance(kind, pa.DictionaryType)]
        self._last_arriving[:] = [made := _Arriving(found, wanted, narrow, schema, encoded)]
        return made

    def _select(self, columns: Sequence[str]) -> _Selection:
        """A pass asks every piece for the same columns."""
        for last in self._last_selection[:]:
            if last.columns == columns:
                return last
        present = set(self.present)
        schema = pa.schema(self.schema.field(name) for name in columns)
        holders = {
            name: fields.holders(name, self.present)
            for name in columns
            if name not in present and name not in self.sightings
        }
        own = [name for name in columns if name in present]
        stored = list(dict.fromkeys(chain(own, *holders.values()))) or self.present[:1]
        self._last_selection[:] = [made := _Selection([*columns], schema, holders, stored, present)]
        return made

    def _read(self, raw: Piece, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        _, wanted, holders, stored, present = self._select(columns)
        narrow: frozenset[str] = frozenset()
        if isinstance(columns, AnyWidth):
            narrow = columns.narrow
            stored = AnyWidth(stored, narrow.intersection(stored), columns.scale)
        batches = raw.read(stored) if stored else [pa.record_batch({"": pa.nulls(raw.rows)})]
        arrived = ((b, self._arriving(b.schema, wanted, narrow)) for b in filter(len, batches))
        rows = 0
        for batch, schema in _resized(arrived, 2 * scale_of(columns)):
            try:
                batch = _with_picked(batch, holders)
                conformed = self._conform(
                    batch, schema, {*batch.schema.names} if holders else present
                )
            except RowError as error:
                place = raw.locate(raw.first_row + rows + error.row)
                raise error.at(*place) from error.__cause__
            rows += len(batch)
            if rows > raw.rows != UNCOUNTED:
                break
            yield conformed
        if raw.rows not in (rows, UNCOUNTED):
            raise FeedmillError(
                f"{raw.name}: {raw.rows:,} rows should start at row {raw.first_row + 1:,}, but "
                f"{rows:,} were found.\nIt is damaged or has changed: copy or export it again."
            )

    def _pack(
        self, raw: PackingRead, packing: Packing, rows: range
    ) -> Generator[Packed, None, None]:
        if packing.columns.keys() <= {*self.present}:
            yield from raw.pack(packing, rows)

    def _conform(
        self, batch: pa.RecordBatch, schema: pa.Schema, present: set[str]
    ) -> pa.RecordBatch:
        if batch.schema.equals(schema, check_metadata=True):
            return batch
        if not len(schema):
            return batch.select([])
        arrays = []
        for column in schema:
            if column.name in present:
                array = batch.column(column.name)
            else:
                array = pa.repeat(self.constants.get(column.name, pa.NA), len(batch))
            if array.type != column.type:
                array = self._cast(array, column)
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _cast(self, array: pa.Array, column: pa.Field) -> pa.Array:
        try:
            return casting.cast(nested.without_views(array), column.type, column.name)
        except RowError as error:
            files = self.sightings.get(column.name, {})
            others = [f"{kind} in {name}" for kind, name in files.items() if kind != array.type]
            if not others:
                raise
            problem = error.problem.partition("\n")[0]
            raise RowError(
                error.row, f"{problem} It is {others[0]}.\n{_way_out(column.name)}"
            ) from error


def _with_picked(batch: pa.RecordBatch, holders: Mapping[str, list[str]]) -> pa.RecordBatch:
    """With each of these fields as a column, if this file's structs have it."""
    for name, columns in holders.items():
        plain = pa.record_batch({each: nested.without_views(batch[each]) for each in columns})
        if path := fields.find(name, plain.schema):
            batch = batch.append_column(name, fields.pick(path[1:], plain[path[0]]))
    return batch


def _as_narrow(schema: pa.Schema, found: pa.Schema, narrow: frozenset[str]) -> pa.Schema:
    kinds = {
        name: kind for name, kind in zip(found.names, found.types, strict=True) if name in narrow
    }
    return pa.schema(
        column.with_type(kind)
        if (kind := kinds.get(column.name))
        and pa.types.is_signed_integer(kind)
        and kind.bit_width < column.type.bit_width
        else column
        for column in schema
    )


def _resized(
    batches: Iterable[tuple[pa.RecordBatch, _Arriving]], slack: int
) -> Iterator[tuple[pa.RecordBatch, pa.Schema]]:
    """Slices batches of over `slack` times the usual size. Each comes with the schema it needs."""
    for batch, arriving in batches:
        # Most writers decode a dictionary, and long entries then take far more than their indices.
        entries = (batch.column(index).dictionary for index in arriving.dictionaries)
        means = (each.get_total_buffer_size() // max(1, len(each)) for each in entries)
        added = sum(mean for mean in means if mean > _SHORT_ENTRY_BYTES)
        # The first measure is quick, but counts the whole of any buffer that a slice shares.
        nbytes = batch.get_total_buffer_size() + added * len(batch)
        is_small = len(batch) <= slack * sizes.batch_rows(len(batch), nbytes, batch.num_columns)
        for part in [batch] if is_small else sizes.sliced(batch, slack, added):
            yield part, arriving.schema
