"""Hugging Face's struct of an image's bytes and path."""

import shlex

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.columns.images import encoded
from feedmill.errors import RowError, quoted, shown


def check_has_bytes(images: pa.Array, column: str) -> None:
    """A struct may only name a file, and must not then pass for a row with no image."""
    if not pa.types.is_struct((images := nested.unwrapped(images)).type):
        return
    fields = dict(zip(images.type.names, nested.fields_of(images), strict=True))
    is_named = np.asarray(fields["bytes"].is_null()) & np.asarray(fields["path"].is_valid())
    for row in np.flatnonzero(is_named)[:1].tolist():
        raise RowError(
            row,
            encoded.problem(
                column,
                f"has no bytes, only the path {shown(fields['path'][row].as_py())}",
                f"Add its file with read_files({quoted(column)}).drop({quoted(column)}) or "
                f"convert --read-files {shlex.quote(column)}. Then name the new column, "
                f'"bytes", in place of {quoted(column)}.',
            ),
        )


def with_bytes(images: pa.Array, contents: list[bytes | None]) -> pa.Array:
    """In the form that `images` has. A struct keeps its path."""
    if not pa.types.is_struct((images := nested.unwrapped(images)).type):
        is_fixed = pa.types.is_fixed_size_binary(images.type)
        return pa.array(contents, pa.binary() if is_fixed else images.type)
    fields = dict(zip(images.type.names, nested.fields_of(images), strict=True))
    fields["bytes"] = with_bytes(fields["bytes"], contents)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=images.is_null())
