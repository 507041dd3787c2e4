"""resize_images: stores larger images smaller, as JPEG."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.columns.images import decoding, encoded, header
from feedmill.columns.images.crops import Crop, Span
from feedmill.columns.meaning import Meanings
from feedmill.errors import counted, listed, quoted
from feedmill.plan.faulty_rows import FaultyRows
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.step import ColumnStep
from feedmill.plan.workspace import Workspace
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import one_of, whole_number

_LONGEST_JPEG_SIDE = 65_500


@dataclass(eq=False)
class ResizeImages(ColumnStep):
    """With on_error="skip" it only leaves rows out, and one without that follows it."""

    name, is_quick = "resize_images", False
    libraries = ("simplejpeg", "pillow")

    columns: list[str]
    shorter_side: int
    quality: int
    on_error: str = "error"

    def __post_init__(self) -> None:
        for name in self.columns:
            encoded.check_type(name, self.input_schema.field(name).type, self.name)
        self.shorter_side = whole_number("shorter_side", self.shorter_side)
        self.quality = whole_number("quality", self.quality, most=100)
        one_of("on_error", self.on_error, ("error", "skip"))
        header.check_installed()
        resized = [] if self.changes == "rows" else self.columns
        self.convert({name: partial(self._in_lists_too, name) for name in resized})
        # Kept, so that the parts of a later split share one pass.
        self._last: FaultyRows | None = None

    @property
    def changes(self) -> Literal["values", "rows"]:  # type: ignore[override]
        return "rows" if self.on_error == "skip" else "values"

    @property
    def needs_count(self) -> bool:
        return self.changes == "rows"

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(wanted + self.columns)) if self.changes == "rows" else wanted

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        """A pass finds the bad images, so that no later one decodes any just to count rows."""
        if self.changes != "rows":
            return rows.then(self)
        if (bad := self._last) is None or bad.rows is not rows:
            bad = self._last = FaultyRows.find(
                rows, self.columns, self._problems, workspace.engine, "checking images"
            )
        message = (
            f"resize_images left out {{count}} of {counted(bad.total, 'row')} ({{share}}), "
            f"for an image in {listed(self.columns)} that cannot be decoded"
            + (f". The first {len(bad.named)}:" if bad.count > len(bad.named) else ":")
        )
        warning_counts.add("\n  ".join([message, *bad.named]), bad.count, bad.total)
        return bad.others

    def mask(self, batch: pa.RecordBatch) -> pa.Array:
        """For the first few rows, which need no pass."""
        return pa.array(np.isin(np.arange(len(batch)), list(self._problems(batch)), invert=True))

    def meanings(self, before: Meanings) -> Meanings:
        """They are still images."""
        return before

    def _problems(self, batch: pa.RecordBatch) -> dict[int, str]:
        found: dict[int, str] = {}
        for column in self.columns:
            reasons = nested.convert_leaves(batch[column], partial(_reasons, column))
            for row, reason in zip(*nested.rows_and_leaves(reasons), strict=True):
                found.setdefault(int(row), f"the image in column {quoted(column)} {reason}.")
        return dict(sorted(found.items()))

    def _in_lists_too(self, column: str, images: pa.Array) -> pa.Array:
        return nested.convert_leaves(images, partial(self._all_resized, column))

    def _all_resized(self, column: str, images: pa.Array) -> pa.Array:
        found = encoded.each_image(images, self._resized, column)
        warning_counts.add(
            f"resize_images left {{count}} of the larger images in {quoted(column)} alone, since "
            f"no side of a JPEG may pass {_LONGEST_JPEG_SIDE:,} pixels.",
            sum(is_too_long for _, is_too_long in filter(None, found)),
        )
        return encoded.with_bytes(images, [each and each[0] for each in found])

    def _resized(self, data: memoryview) -> tuple[bytes, bool]:
        """Its bytes, and whether they were left alone only for being too long."""
        size = header.stored_size(data)
        is_larger = min(size) > self.shorter_side
        if is_larger and max(self._new_size(*size)) <= _LONGEST_JPEG_SIDE:
            pixels = decoding.cropped(data, self._whole)
            encode = header.library("simplejpeg").encode_jpeg
            return encode(pixels, self.quality, "RGB", "444", fastdct=False), False
        # So that a damaged one is found now, and not in training.
        decoding.decoded(data)
        return bytes(data), is_larger

    def _new_size(self, width: int, height: int) -> tuple[int, int]:
        """The longer side is rounded down, as by torchvision's Resize."""
        shorter = min(width, height)
        return width * self.shorter_side // shorter, height * self.shorter_side // shorter

    def _whole(self, width: int, height: int) -> Crop:
        new_width, new_height = self._new_size(width, height)
        return Crop(Span(0, height, new_height), Span(0, width, new_width))


def _reasons(column: str, images: pa.Array) -> pa.Array:
    """Why each cannot be decoded, or else null."""
    return pa.array(encoded.each_image(images, _reason, column), pa.large_string())


def _reason(data: memoryview) -> str | None:
    try:
        # A JPEG's smallest scale shows the same damage, and is the quickest.
        decoding.cropped(data, lambda width, height: Crop(Span(0, height, 1), Span(0, width, 1)))
    except header.BadImage as error:
        return str(error)
    return None
