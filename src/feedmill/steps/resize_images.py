"""resize_images: stores larger images smaller, as JPEG."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from feedmill.columns import nested
from feedmill.columns.images import decoding, encoded, header, structs
from feedmill.columns.images.decoding import Crop, Span
from feedmill.columns.meaning import Meanings
from feedmill.errors import quoted
from feedmill.plan.step import ColumnStep
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import one_of, whole_number

_LONGEST_JPEG_SIDE = 65_500
_WAY_OUT = 'Filter the row out, or make such images null with on_error="null" or --bad-images null.'


@dataclass(eq=False)
class ResizeImages(ColumnStep):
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
        one_of("on_error", self.on_error, ("error", "null"))
        header.check_installed()
        self.convert({name: partial(self._in_lists_too, name) for name in self.columns})

    def meanings(self, before: Meanings) -> Meanings:
        """They are still images."""
        return before

    def _in_lists_too(self, column: str, images: pa.Array) -> pa.Array:
        return nested.convert_leaves(images, partial(self._all_resized, column))

    def _all_resized(self, column: str, images: pa.Array) -> pa.Array:
        structs.check_has_bytes(images, column)
        found = encoded.each_image(images, self._resized_or_null, column, _WAY_OUT)
        done = [each for each in found if each is not None]
        warning_counts.add(
            f"resize_images made {{count}} of the images in {quoted(column)} null ({{share}}), "
            "since they cannot be decoded.",
            sum(content is None for content, _ in done),
            len(done),
        )
        warning_counts.add(
            f"resize_images left {{count}} of the larger images in {quoted(column)} alone, since "
            f"no side of a JPEG may pass {_LONGEST_JPEG_SIDE:,} pixels.",
            sum(is_too_long for _, is_too_long in done),
        )
        return structs.with_bytes(images, [each and each[0] for each in found])

    def _resized_or_null(self, data: memoryview) -> tuple[bytes | None, bool]:
        try:
            return self._resized(data)
        except header.BadImage:
            if self.on_error == "error":
                raise
            return None, False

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
