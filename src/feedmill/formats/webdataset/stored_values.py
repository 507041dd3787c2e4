"""Any column as members' contents and back, given its type, with nothing lost.

Bytes and text are stored as they are, other single values as text, and the rest as JSON.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, features, nested
from feedmill.errors import RowError, how_to_drop, quoted
from feedmill.formats.jsonl import shards as jsonl
from feedmill.formats.plaintext import values
from feedmill.formats.webdataset import members

_BYTES = pa.large_binary()


def extensions(column: str, kind: pa.DataType) -> list[str]:
    """Hugging Face's image or sound is its bytes, and beside those any path."""
    return [column, f"{column}.path"] if _is_file(kind) else [column]


def encoded(array: pa.Array, column: str) -> list[pa.Array]:
    """One large_binary array for each of `extensions`. No bytes lie under a null."""
    is_file, array = _is_file(array.type), nested.without_views(array)
    if is_file:
        fields = nested.fields_by_name(array)
        found = [*encoded(fields["bytes"], column), *encoded(fields["path"], column)]
        is_lost = pc.and_(array.is_valid(), pc.and_(found[0].is_null(), found[1].is_null()))
        if is_lost.true_count:
            raise RowError(
                is_lost.to_pylist().index(True),
                f"column {quoted(column)} has neither bytes nor a path, and would come back as "
                f"null.\nWrite Parquet, or leave it out with {how_to_drop(column)}.",
            )
        return found
    if _is_nested(array.type):
        plain = jsonl.as_json(array, column)
    elif not nested.is_binary((plain := nested.unwrapped(array)).type):
        plain = values.as_text(plain, column)
    plain = plain.cast(_BYTES)
    if plain.null_count and members.lengths(plain)[~members.is_present(plain)].any():
        plain = plain.take(nested.array_of(np.arange(len(plain))))
    return [plain]


def decoded(members_of: Callable[[str], pa.Array], column: str, kind: pa.DataType) -> pa.Array:
    """Undoes `encoded`. `members_of` takes an extension."""
    if _is_file(kind):
        places = dict(zip(("bytes", "path"), extensions(column, kind), strict=True))
        fields = [decoded(members_of, places[field.name], field.type) for field in kind]
        mask = pc.and_(fields[0].is_null(), fields[1].is_null())
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=mask)
    array, plain = members_of(column), nested.unwrapped_type(kind)
    if array.null_count == len(array):
        return casting.cast(pa.nulls(len(array)), kind, column)
    if _is_nested(kind):
        return jsonl.from_json(array.cast(values.TEXT), kind)
    if values.is_string(plain):
        array = array.cast(plain)
    else:
        array = values.restored(array.cast(values.TEXT).cast(values.parsed_type(plain)), plain)
    return casting.cast(array, kind, column)


def _is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(nested.unwrapped_type(nested.without_views_type(kind))))


def _is_file(kind: pa.DataType) -> bool:
    if not features.is_bytes_and_path(kind):
        return False
    content, path = kind.field("bytes").type, kind.field("path").type
    return nested.is_binary(content) and nested.may_be_text(path)
