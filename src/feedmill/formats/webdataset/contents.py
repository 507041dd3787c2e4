"""What the members of other tools' tars hold, by their extension or by the type that is asked."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.columns import casting, json_values, nested
from feedmill.columns.buffers import bytes_of
from feedmill.errors import RowError, how_to_read_as, printable, quoted, shown
from feedmill.formats.plaintext import values

KEY = "__key__"

_TYPES = {"txt": pa.string(), "cls": pa.int64(), "json": json_values.JSON}
# With the rest of its batch, a larger member might not fit 32-bit offsets.
_MOST_BYTES = 1 << 30


def usual_type(column: str) -> pa.DataType:
    return pa.string() if column == KEY else _TYPES.get(column.rpartition(".")[2], pa.binary())


def read_type(column: str, largest: int, wanted: pa.DataType | None) -> pa.DataType:
    """What `decoded` makes, for the source to cast to what `types` wants."""
    kind = usual_type(column)
    if wanted is not None and not (plain := nested.unwrapped_type(wanted)).num_fields:
        if json_values.is_json(wanted):
            kind = json_values.JSON
        elif pa.types.is_integer(plain) and plain != pa.uint64():
            kind = pa.int64()
        else:
            kind = pa.binary() if nested.is_binary(plain) else pa.string()
    large = {pa.binary(): pa.large_binary(), pa.string(): pa.large_string()}
    return large.get(kind, kind) if largest > _MOST_BYTES else kind


def is_parsed(wanted: pa.DataType) -> bool:
    """Whether it is a number, a boolean or a time."""
    plain = nested.unwrapped_type(wanted)
    return bool(pa.types.is_primitive(plain) or pa.types.is_decimal(plain))


def decoded(members: pa.Array, kind: pa.DataType, column: str) -> pa.Array:
    """Takes large_binary. It accepts what the library does, and raises RowError for the rest."""
    if nested.is_binary(kind):
        return members.cast(kind)
    if json_values.is_json(kind):
        return pa.ExtensionArray.from_storage(kind, _json(members, column))
    if pa.types.is_integer(kind):
        with suppress(pa.ArrowInvalid):
            # Arrow would take 0x10.
            if bytes_of(members)[1].max(initial=0) <= ord("9"):
                return pc.ascii_trim_whitespace(members.cast(values.TEXT)).cast(kind)
        return _one_by_one(members, _integer, kind, column, "a 64-bit integer")
    try:
        return members.cast(kind)
    except pa.ArrowInvalid:
        row = casting.first_failure(members, lambda part: part.cast(values.TEXT))
        raise _bad(row, members[row].as_py(), column, "UTF-8 text") from None


def _json(members: pa.Array, column: str) -> pa.Array:
    offsets, data = bytes_of(members)
    with suppress(pa.ArrowInvalid):
        # A null has no bytes, and so is not JSON either.
        if len(_native.not_json(data.data, offsets.data)) == members.null_count:
            return members.cast(pa.string())
    return _one_by_one(members, _json_text, pa.string(), column, "JSON")


def _json_text(content: bytes) -> str:
    """Python also takes a byte order mark, UTF-16, deep nesting and half of a surrogate pair."""
    json.loads(text := content.decode(json.detect_encoding(content)))
    return text


def _integer(content: bytes) -> int:
    if not -(2**63) <= (number := int(content)) < 2**63:
        raise ValueError
    return number


def _one_by_one(
    members: pa.Array, parse: Callable[[bytes], Any], kind: pa.DataType, column: str, what: str
) -> pa.Array:
    found = []
    for row, content in enumerate(members.to_pylist()):
        try:
            found.append(None if content is None else parse(content))
        except (ValueError, RecursionError):
            raise _bad(row, content, column, what) from None
    return pa.array(found, kind)


def _bad(row: int, content: bytes, column: str, what: str) -> RowError:
    start = printable(shown(content[:100].decode(errors="backslashreplace")))
    kind = "binary" if _native.count_utf8(content)[1] else "string"
    return RowError(
        row,
        f"column {quoted(column)} holds {start}, which is not {what}.\n"
        f"Read it as it is with {how_to_read_as(kind, column)}.",
    )
