"""Our own tars, written and read back. The manifest has their columns' names and types."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested
from feedmill.errors import FeedmillError, RowError, UsageError, how_to_drop, listed, quoted
from feedmill.formats.byte_rows import ByteRowWriter
from feedmill.formats.contract import Notices, Piece, Rows, ShardFile, Stored, Writer, cannot_store
from feedmill.formats.inputs import Input
from feedmill.formats.jsonl.shards import is_storable
from feedmill.formats.options import WriteOptions
from feedmill.formats.plaintext import values
from feedmill.formats.webdataset import contents, members, stored_values
from feedmill.formats.webdataset.contents import KEY
from feedmill.formats.webdataset.samples import Samples
from feedmill.formats.webdataset.walk import END, member_name

NULL_ROW = "_null"
"""The extension of the one, empty member of a row that has no value."""

_TASK_DIGITS, _ROW_DIGITS = 6, 10
# The library would end it early, or skip its members as hidden or as metadata.
_BAD_KEY = r"(?s)^$|[\x00\n]|/$|\.[^/]*$|^__[^/]*__/"
_OTHER_KEYS = (
    f'Keep it as a plain column with rename({{"{KEY}": "key"}}) or --rename {KEY}=key, and the '
    "rows get new keys."
)


class TarWriter(Writer):
    """Rows hold their members' contents until `seal`, as only `in_order` can give them keys."""

    def __init__(self, schema: pa.Schema, options: WriteOptions) -> None:
        _check_columns(schema)
        self._has_keys = KEY in schema.names
        end = members.END_OF_ARCHIVE
        self._bytes = ByteRowWriter(".tar", options, self.prepare, self.warning, footer=end)
        self.suffix, self.block_bytes = self._bytes.suffix, self._bytes.block_bytes
        self.header_bytes = self._bytes.header_bytes

    def prepare(self, batch: pa.RecordBatch) -> Rows:
        found: dict[str, pa.Array] = {}
        notices = set()
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            encoded = stored_values.encoded(array, name)
            found |= zip(stored_values.extensions(name, array.type), encoded, strict=True)
            if not _fits_extension(encoded[0], name):
                notices.add(("misnamed", name))
        key_lengths = np.full(len(batch), _TASK_DIGITS + 1 + _ROW_DIGITS)
        if self._has_keys:
            key_lengths = members.lengths(_checked_keys(found[KEY]))

        def sizes_of(name: str) -> nested.Offsets:
            return members.stored_bytes(key_lengths + 1 + len(name.encode()), found[name])

        sizes = sum(map(sizes_of, found.keys() - {KEY}), start=np.zeros(len(batch), np.int64))
        empty = members.binary(np.zeros(2, np.int64), b"")
        found[NULL_ROW] = empty.take(values.integers(np.zeros_like(sizes), sizes == 0))
        if not sizes.all():
            sizes += sizes_of(NULL_ROW)
            notices.add(("null_row", ""))
        return Rows(pa.record_batch(found), nested.offsets_of(sizes), frozenset(notices))

    def in_order(self, stream: Iterable[Rows], task: int, row: int) -> Iterator[Rows]:
        last = b""
        for rows in filter(len, stream):
            if not self._has_keys:
                keys = _new_keys(task, row, len(rows))
                rows = replace(rows, data=rows.data.append_column(KEY, keys))
            elif (keys := rows.data.column(KEY))[0].as_py() == last:
                raise FeedmillError(_repeated(last))
            last, row = keys[-1].as_py(), row + len(rows)
            yield rows

    def seal(self, parts: Sequence[Rows]) -> object:
        return self._bytes.block_of([_as_members(part.data) for part in parts])

    def new_shard(self, scratch_folder: str) -> ShardFile:
        return self._bytes.new_shard(scratch_folder)

    def warning(self, notices: Notices) -> str:
        lines = []
        if misnamed := sorted(name for kind, name in notices if kind == "misnamed"):
            lines.append(
                f"column {listed(misnamed)} has values that its name does not promise: txt is "
                "text, cls an integer, and json JSON. Feedmill reads them back, but the webdataset "
                "library's decode() will fail. Give it another name with rename() or --rename."
            )
        if ("null_row", "") in notices:
            lines.append(
                "some rows have no value to store. So that they are not lost, each has an empty "
                f"member, KEY.{NULL_ROW}, which other tools will see. Leave them out with filter()."
            )
        return "\n".join(lines)


def open_shard(shard: Input, stored: Stored) -> list[Piece]:
    return values.stored_pieces(partial(_decode, shard), shard, stored)


def _decode(shard: Input, data: pa.Buffer, schema: pa.Schema) -> pa.Table:
    samples = Samples(shard, data, 0, END)

    def of(extension: str) -> pa.Array:
        return samples.members(extension.lower())

    return pa.table({each.name: stored_values.decoded(of, each.name, each.type) for each in schema})


def _check_columns(schema: pa.Schema) -> None:
    owners = {NULL_ROW: NULL_ROW}
    for name, kind in zip(schema.names, schema.types, strict=True):
        if not is_storable(kind):
            raise cannot_store("webdataset", (name,), kind, "Write Parquet or Arrow instead")
        if name == KEY and nested.unwrapped_type(kind).num_fields:
            raise UsageError(f"column {quoted(KEY)} is {kind}, and a key is text.\n{_OTHER_KEYS}")
        way_out = f"Rename it with rename() or --rename, or leave it out with {how_to_drop(name)}."
        is_reserved = name == NULL_ROW or (name != KEY and name.endswith("__"))
        if is_reserved or not name or {"/", "\0", "\n"} & set(name):
            raise UsageError(
                f"column {quoted(name)} cannot be the extension of a file in a WebDataset, which "
                f'has no "/" or line break, does not end in "__", and is not "{NULL_ROW}" or '
                f"empty.\n{way_out}"
            )
        for extension in stored_values.extensions(name, kind):
            if (owner := owners.setdefault(extension.lower(), name)) != name:
                raise UsageError(
                    f"columns {quoted(owner)} and {quoted(name)} would both have the extension "
                    f"{quoted(extension.lower())}, as WebDataset ignores case.\n{way_out}"
                )


def _fits_extension(encoded: pa.Array, column: str) -> bool:
    if (kind := contents.usual_type(column.lower())) != pa.binary() and column != KEY:
        try:
            contents.decoded(encoded, kind, column)
        except RowError:
            return False
    return True


def _checked_keys(keys: pa.Array) -> pa.Array:
    is_bad = pc.or_kleene(keys.is_null(), pc.match_substring_regex(keys, _BAD_KEY))
    if is_bad.true_count:
        key = keys[row := is_bad.to_pylist().index(True)].as_py()
        raise RowError(
            row,
            f"column {quoted(KEY)} is {'null' if key is None else member_name(key)}. A key is a "
            "file's path up to its first dot, so its last part is not empty and has no dot. It has "
            f"no line break, and its first folder is not named __so__.\n{_OTHER_KEYS}",
        )
    if len(keys) and (repeats := pc.equal(keys[1:], keys[:-1])).true_count:
        row = repeats.to_pylist().index(True) + 1
        raise RowError(row, _repeated(keys[row].as_py()))
    return keys


def _repeated(key: bytes) -> str:
    return (
        f"two rows in a row have the {KEY} {member_name(key)}, and would be read as one sample.\n"
        + _OTHER_KEYS
    )


def _new_keys(task: int, first: int, count: int) -> pa.Array:
    """Unique in the dataset, and in the rows' order."""
    start = np.frombuffer(b"%0*d_" % (_TASK_DIGITS, task), np.uint8)
    digits = np.arange(first, first + count)[:, None] // 10 ** np.arange(_ROW_DIGITS)[::-1] % 10
    keys = np.hstack([np.tile(start, (count, 1)), (digits + ord("0")).astype(np.uint8)])
    return members.binary(np.arange(count + 1) * keys.shape[1], keys.reshape(-1))


def _as_members(batch: pa.RecordBatch) -> memoryview:
    keys = batch.column(KEY)
    columns = zip(batch.schema.names, batch.columns, strict=True)
    held = [(name, each) for name, each in columns if name != KEY and each.null_count < len(each)]
    return members.joined([part for name, each in held for part in members.parts(keys, name, each)])
