"""Finds the images in a column: bytes, Hugging Face's structs, or lists of either."""

import shlex
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import numpy as np
import pyarrow as pa

from feedmill.columns import features, nested
from feedmill.columns.buffers import bytes_of
from feedmill.columns.images.header import BadImage
from feedmill.errors import RowError, UsageError, quoted, shown
from feedmill.runtime import parallel

R = TypeVar("R")

# Enough that handing them to a thread costs little beside their decoding.
_IMAGES_A_JOB = 16


def is_image(kind: pa.DataType) -> bool:
    """Whether a value of this type may be one image."""
    kind = nested.unwrapped_type(kind)
    if features.is_bytes_and_path(kind):
        kind = kind.field("bytes").type
    return nested.is_binary(kind) or bool(pa.types.is_null(kind))


def check_type(column: str, kind: pa.DataType, user: str) -> None:
    """It may also be lists of images, to any depth."""
    if not is_image(leaf := nested.leaf_type(kind)):
        paths = f"If it holds paths, add their files with read_files({quoted(column)})."
        raise UsageError(
            f"column {quoted(column)} is {kind}, and {user} takes the bytes of encoded images.\n"
            + (paths if nested.is_text(leaf) else "Name a column of bytes.")
        )


def as_bytes(images: pa.Array, column: str) -> pa.Array:
    """Images that are not in lists, as large_binary."""
    if not pa.types.is_struct((images := nested.unwrapped(images)).type):
        return images.cast(pa.large_binary())
    # A struct may only name a file, and must not then pass for a row with no image.
    fields = nested.fields_by_name(images)
    is_named = np.asarray(fields["bytes"].is_null()) & np.asarray(fields["path"].is_valid())
    for row in np.flatnonzero(is_named)[:1].tolist():
        raise RowError(
            row,
            problem(
                column,
                f"has no bytes, only the path {shown(fields['path'][row].as_py())}",
                f"Add its file with read_files({quoted(column)}).drop({quoted(column)}) or "
                f"convert --read-files {shlex.quote(column)}. Then name the new column, "
                f'"bytes", in place of {quoted(column)}.',
            ),
        )
    return fields["bytes"].cast(pa.large_binary())


def with_bytes(images: pa.Array, contents: list[bytes | None]) -> pa.Array:
    """In the form that `images` has. A struct keeps its path."""
    if not pa.types.is_struct((images := nested.unwrapped(images)).type):
        is_fixed = pa.types.is_fixed_size_binary(images.type)
        return pa.array(contents, pa.binary() if is_fixed else images.type)
    fields = nested.fields_by_name(images)
    fields["bytes"] = with_bytes(fields["bytes"], contents)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=images.is_null())


def contents(images: pa.Array) -> list[memoryview | None]:
    """Of what `as_bytes` gives. Nothing is copied."""
    offsets, content = bytes_of(images)
    ends, whole = offsets.tolist(), content.data
    is_valid = images.is_valid().to_pylist() if images.null_count else [True] * len(images)
    return [whole[ends[i] : ends[i + 1]] if held else None for i, held in enumerate(is_valid)]


def each_image(images: pa.Array, use: Callable[[memoryview], R], column: str) -> list[R | None]:
    """`use` of each that is not null, on the pool. BadImage becomes a RowError.

    For lists of images, call it from `nested.convert_leaves`, which finds the list's row.
    """
    every = contents(as_bytes(images, column))

    def one(row: int) -> R | None:
        try:
            return None if (data := every[row]) is None else use(data)
        except BadImage as error:
            raise RowError(row, problem(column, error, how_to_skip(column))) from None

    return on_pool(lambda rows: list(map(one, rows)), len(every))


def on_pool(work: Callable[[range], list[R]], count: int, size: int = _IMAGES_A_JOB) -> list[R]:
    """What `work` gives for runs of the numbers below `count`, each of which is an image's."""
    if count <= size:
        return work(range(count))
    runs = (range(at, min(count, at + size)) for at in range(0, count, size))
    with closing(parallel.ordered(work, runs)) as done:
        return [result for results in done for result in results]


def how_to_skip(column: str) -> str:
    """No image within the limit of pixels has a shorter side of 12,000."""
    return (
        f"Replace it, or leave out all such rows with resize_images({quoted(column)}, SIDE, "
        f'on_error="skip") or convert --resize-images {shlex.quote(f"{column}=SIDE")} '
        "--bad-images skip. A SIDE of 12000 resizes none."
    )


def problem(column: str, error: object, way_out: str) -> str:
    return f"the image in column {quoted(column)} {error}.\n{way_out}"
