"""lookup: adds the columns of a side table, which it holds whole, by key."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import (
    casting,
    content,
    hidden,
    meaning,
    names,
    nested,
    picking,
    row_hashes,
    sizes,
)
from feedmill.columns.buffers import bytes_of
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.columns.types import NANOSECONDS
from feedmill.columns.value_index import ValueIndex
from feedmill.errors import FeedmillError, UsageError, listed, quoted, shown
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.plan.step import Step
from feedmill.runtime import warning_counts
from feedmill.runtime.caching import once

Places = npt.NDArray[np.int64]

_TABLE = "table"
_MOST_BYTES = 2**31 - 1


@dataclass(eq=False)
class Lookup(Step):
    """`fitted` holds the side table, less any rows with a null key, which nothing can match."""

    name, is_quick = "lookup", True

    on: list[str]
    digest: str
    """Of the side table's names, types and values."""
    ids: dict[str, dict[str, Any]]
    """The meanings of the columns that it adds."""

    @classmethod
    def of(cls, schema: pa.Schema, side: Plan, on: names.Names) -> Self:
        keys = names.match([on], schema.names)
        _check(schema, side.schema, keys)
        # This saves a stream, which is read again to name the row of a repeated key.
        side.source.count_rows()
        with warning_counts.collected() as counted:
            prepared = side.prepare()
            batches = list(prepared.pipeline.stream(lambda batch: batch))
        warning_counts.report(counted)
        rows = _whole(batches, side.schema)
        kept = np.flatnonzero(_has_key([nested.unwrapped(rows.column(name)) for name in keys]))
        rows = picking.take(rows, kept) if len(kept) < len(rows) else rows
        table = pa.Table.from_arrays(list(map(hidden.cleared, rows.columns)), rows.schema.names)
        meanings = meaning.confirmed(side.meanings(prepared), counted)
        ids = {
            n: own.to_json() | {"size": own.size} for n, own in meanings.items() if n not in keys
        }
        step = cls(schema, keys, _digest(table), ids, fitted={_TABLE: table})
        step._refuse_repeats(prepared.pipeline, kept)
        return step

    def __post_init__(self) -> None:
        before, table = self.input_schema, self.fitted[_TABLE]
        _check(before, table.schema, self.on)
        self._side = _SideTable(table, self.on)
        self._added = dict.fromkeys(name for name in table.schema.names if name not in self.on)
        self._warning = (
            f"{{share}} of the keys in {listed(self.on)} ({{count}}) are not in the side table, "
            f"and got nulls for {listed(self._added)}."
        )
        keys = [nested.empty_array(before.field(name).type) for name in self.on]
        types = (each.type for each in self._looked_up(keys, list(self._added)))
        self.schema = pa.schema([*before, *zip(self._added, types, strict=True)])

    @property
    def effect(self) -> object:
        return self.record

    def meanings(self, before: Meanings) -> Meanings:
        own = {name: Meaning.from_json(each, each["size"]) for name, each in self.ids.items()}
        # A feature describes its column's whole type, which a key that is a list changes.
        changed = [n for n in own if self.schema.field(n).type != self._side.rows.column(n).type]
        return {**before, **meaning.without_features(own, changed)}

    def origin(self, column: str) -> str | None:
        return None if column in self._added else column

    def inputs_for(self, wanted: list[str]) -> list[str]:
        own = [name for name in wanted if name not in self._added]
        return own if len(own) == len(wanted) else list(dict.fromkeys(own + self.on))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if not (added := [name for name in wanted if name in self._added]):
            return batch
        found = self._looked_up([batch.column(name) for name in self.on], added)
        made = dict(zip(added, found, strict=True))
        arrays = [made[name] if name in made else batch.column(name) for name in wanted]
        return pa.RecordBatch.from_arrays(arrays, wanted)

    def change_from(self, fitted: Mapping[str, pa.Table]) -> str | None:
        """How it gives other values than an earlier side table, for a key that that one has.

        A Preprocessor keeps only nulls of the columns that no output is made from.
        """
        old = _SideTable(fitted[_TABLE], self.on)
        if sorted(old.rows.schema.names) != sorted(self._side.rows.schema.names):
            return f"it had the columns {listed(old.rows.schema.names)}"
        if not len(old.rows):
            return None
        pairs = zip(self.on, old.keys, self._side.keys, strict=True)
        for name, before, now in pairs:
            if _family(before.type) != _family(now.type):
                return f"column {quoted(name)} was {before.type}, and is {now.type}"
        places = self._side.find(old.keys)
        for row in np.flatnonzero(places == 0)[:1]:
            return f"it has lost the key {self._key_at(old.keys, int(row))}"
        for name in self._added:
            before, now = old.rows[name], picking.take(self._side.rows[name], places - 1)
            if before.null_count == len(before):
                continue
            if before.type != now.type:
                return f"column {quoted(name)} was {before.type}, and is {now.type}"
            hashes = row_hashes.of_columns([before]), row_hashes.of_columns([now])
            for row in np.flatnonzero(np.not_equal(*hashes).any(axis=1))[:1]:
                return f"the key {self._key_at(old.keys, int(row))} has another {quoted(name)}"
        return None

    def _key_at(self, keys: Sequence[pa.Array], row: int) -> str:
        values = (shown(casting.value_at(key, row)) for key in keys)
        return ", ".join(f"{quoted(n)} = {value}" for n, value in zip(self.on, values, strict=True))

    def _looked_up(self, keys: Sequence[pa.Array], columns: list[str]) -> list[pa.Array]:
        keys = [nested.unwrapped(key) for key in keys]
        for lists in (key for key in keys if nested.is_list(key.type)):
            offsets, items = nested.list_parts(lists)
            # Each item goes with its row's other keys.
            owners = np.repeat(np.arange(len(lists)), np.diff(offsets))
            inner = [items if key is lists else picking.take(key, owners) for key in keys]
            return [
                nested.lists_of(nested.list_type(lists.type, each.type), lists, offsets, each)
                for each in self._looked_up(inner, columns)
            ]
        places = self._side.find(keys)
        hits = given = int(np.count_nonzero(places))
        if hits == len(places):
            rows = nested.array_of(places - 1)
        else:
            rows = pa.array(places - 1, mask=places == 0)
            given = int(np.count_nonzero(_has_key(keys)))
        if given:
            warning_counts.add(self._warning, given - hits, given)
        for name in columns:
            self._side.check_room(name, places)
        return [picking.take(self._side.rows.column(name), rows) for name in columns]

    def _refuse_repeats(self, source: Pipeline, kept: npt.NDArray[np.intp]) -> None:
        """`kept` gives the number in `source` of each of the side table's rows."""
        keys = self._side.keys
        firsts = self._side.find(keys) - 1
        for row in np.flatnonzero(firsts != np.arange(len(firsts)))[:1]:
            (file, at), (first_file, first) = (
                source.locate(int(kept[n])) for n in (row, firsts[row])
            )
            key = self._key_at(keys, int(row))
            where = "" if first_file == file else f"{first_file}, "
            raise FeedmillError(
                f"{file}, row {at + 1:,}: the side table has the key {key} in {where}row "
                f"{first + 1:,} too.\nKeep one row for each key, or name more columns in on=."
            )


class _SideTable:
    def __init__(self, table: pa.Table, on: list[str]) -> None:
        self._table, self._on = table, on
        self.rows = _whole(table.to_batches(), table.schema)

    def __reduce__(self) -> tuple[type["_SideTable"], tuple[object, ...]]:
        return _SideTable, (self._table, self._on)

    @once
    def keys(self) -> list[pa.Array]:
        return [nested.unwrapped(self.rows.column(name)) for name in self._on]

    def find(self, keys: Sequence[pa.Array]) -> Places:
        """Each key's place among the table's distinct ones, from 1. 0 if it has none."""
        if not len(self.rows) or any(key.null_count == len(key) for key in keys):
            return np.zeros(len(keys[0]), np.int64)
        (first, *later), pairs = self._indexes
        places = first.find(keys[0])
        for index, pair, key in zip(later, pairs, keys[1:], strict=True):
            places = pair.find(index.paired(places, key))
        return places

    def check_room(self, column: str, places: Places) -> None:
        """Arrow's `take` lets a list's 32-bit offsets wrap around, and says nothing."""
        longest, row_bytes = self._sizes.get(column, (0, places))
        if longest * len(places) > _MOST_BYTES and row_bytes[places].sum() > _MOST_BYTES:
            raise FeedmillError(
                f"the side table's column {quoted(column)} gives more than one batch can hold.\n"
                "Cast it there to a large type, such as large_string or large_list<float32>, "
                "or look up a path and then call read_files."
            )

    @once
    def _sizes(self) -> dict[str, tuple[int, Places]]:
        """Of each column with 32-bit offsets: the bytes of its longest row, and those by place."""
        found = {}
        for name, kind in zip(self.rows.schema.names, self.rows.schema.types, strict=True):
            if nested.holds(kind, _has_short_offsets) and not pa.types.is_dictionary(kind):
                own = np.diff(sizes.row_offsets(self.rows.select([name])), prepend=0)
                # Four bools count for a byte, and each takes an offset.
                own *= 4 if nested.holds(kind, pa.types.is_boolean) else 1
                found[name] = int(own.max()), own
        return found

    @once
    def _indexes(self) -> tuple[list["_KeyIndex"], list["_KeyIndex"]]:
        """One for each key column, and one for each later column paired with those before it."""
        columns, pairs = [_KeyIndex(key) for key in self.keys], []
        last, values = columns[0], self.keys[0]
        for index, key in zip(columns[1:], self.keys[1:], strict=True):
            values = index.paired(last.find(values), key)
            pairs.append(last := _KeyIndex(values))
        return columns, pairs


class _KeyIndex:
    def __init__(self, keys: pa.Array) -> None:
        self._type = keys.type
        distinct = self._plain(keys).unique()
        self._index, self._size = ValueIndex(distinct), len(distinct)

    def find(self, keys: pa.Array) -> Places:
        return np.asarray(np.from_dlpack(self._index.find(self._plain(keys))), np.int64)

    def paired(self, earlier: Places, keys: pa.Array) -> pa.Array:
        """One integer for each pair of places. None with a 0 in it equals one without."""
        return nested.array_of(earlier * (self._size + 1) + self.find(keys))

    def _plain(self, keys: pa.Array) -> pa.Array:
        """As integers or bytes. A time that the table's unit cannot express becomes null."""
        if pa.types.is_boolean(keys.type):
            return keys.cast(pa.int8())
        if not pa.types.is_temporal(keys.type):
            return keys
        ticks = keys.view(f"int{keys.type.bit_width}")
        if (own := _tick(keys.type)) == (wanted := _tick(self._type)):
            return ticks
        numbers = ticks.fill_null(0).to_numpy().astype(np.int64)
        if own > wanted:
            most = (2**63 - 1) // (own // wanted)
            numbers, is_lost = numbers * (own // wanted), (numbers > most) | (numbers < -most)
        else:
            numbers, is_lost = numbers // (wanted // own), numbers % (wanted // own) != 0
        return pa.array(numbers, mask=is_lost | np.asarray(keys.is_null()))


def _has_short_offsets(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.MapType) or kind in (pa.string(), pa.binary())


def _tick(kind: pa.DataType) -> int:
    """In nanoseconds."""
    if pa.types.is_date(kind):
        return 86_400 * 10**9 if kind == pa.date32() else 10**6
    return NANOSECONDS[kind.unit]


def _family(kind: pa.DataType) -> str | None:
    """Keys of one family are compared by value. None for what cannot be a key."""
    if pa.types.is_timestamp(kind):
        return "instant" if kind.tz else "wall time"
    tests = {
        "null": pa.types.is_null,
        "bytes": nested.may_be_text,
        "integer": pa.types.is_integer,
        "bool": pa.types.is_boolean,
        "date": pa.types.is_date,
        "time": pa.types.is_time,
        "duration": pa.types.is_duration,
    }
    return next((name for name, test in tests.items() if test(kind)), None)


def _check(schema: pa.Schema, side: pa.Schema, on: list[str]) -> None:
    if not on:
        raise UsageError('lookup needs a key column, as in lookup("movies.csv", "movie").')
    for name in on:
        if name not in side.names:
            raise UsageError(
                f"the side table has no column {quoted(name)}. It has {listed(side.names)}.\n"
                f"Give its key that name, with read(table).rename({{OLD: {quoted(name)}}})."
            )
        _check_key(name, schema.field(name).type, side.field(name).type)
    lists = [name for name in on if nested.is_list(nested.unwrapped_type(schema.field(name).type))]
    if len(lists) > 1:
        raise UsageError(
            f"only one key may be a list, and {listed(lists)} are.\nJoin them into one with map()."
        )
    if len(side) == len(on):
        raise UsageError(f"the side table has no columns to add, besides {listed(on)}.")
    if both := [name for name in side.names if name in schema.names and name not in on]:
        raise UsageError(
            f"the rows and the side table both have {listed(both)}.\nRename or drop each on one "
            f"side, as in read(table).drop({quoted(both[0])}), or name it in on=."
        )


def _check_key(name: str, kind: pa.DataType, side_kind: pa.DataType) -> None:
    plain = nested.leaf_type(kind), nested.unwrapped_type(side_kind)
    own, side = map(_family, plain)
    if own and side and (own == side or "null" in (own, side)):
        return
    if any(each.num_fields for each in plain):
        raise UsageError(
            f"column {quoted(name)} is {kind}, and {side_kind} in the side table.\n"
            "Choose a key with one plain value in each row of the side table, and in the rows, "
            "such a value or a list of them."
        )
    target = str(plain[1]) if side not in (None, "null") else "int64"
    way_out = (
        f"Cast the rows' first, with {casting.how_to_cast(name, kind, target)}."
        if side
        else f'Cast the side table\'s first, as in read(table).cast({{{quoted(name)}: "int64"}}).'
    )
    rule = (
        "they must be of one kind"
        if own and side
        else "a key must be text, an integer, a bool, a date or a time"
    )
    raise UsageError(
        f"column {quoted(name)} is {kind}, and {side_kind} in the side table, but {rule}.\n"
        + way_out
    )


def _has_key(keys: Sequence[pa.Array]) -> npt.NDArray[np.bool_]:
    return reduce(np.logical_and, (np.asarray(key.is_valid()) for key in keys))


def _whole(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    return sizes.concatenated(batches or [nested.empty_batch(schema)])


def _digest(table: pa.Table) -> str:
    digest = hashlib.sha256(table.schema.serialize())
    for column in _whole(table.to_batches(), table.schema).columns:
        for part in content.parts(column, _flat_parts):
            digest.update(len(part).to_bytes(8, "little"))
            digest.update(part)
    return digest.hexdigest()[:32]


def _flat_parts(array: pa.Array) -> Iterator[content.Part]:
    """Strings as two buffers, since a side table may have millions."""
    if pa.types.is_union(array.type):
        yield repr(array.to_pylist()).encode()
    elif array.type.num_buffers == 3:
        offsets, text = bytes_of(array.cast(pa.large_binary()))
        yield np.diff(offsets).tobytes()
        yield text.data
    else:
        yield content.of_fixed_width(array)
