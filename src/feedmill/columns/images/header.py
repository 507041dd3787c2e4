"""What an image says of itself before it is decoded."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from feedmill.errors import import_extra

Encoded = bytes | memoryview

MOST_PIXELS = 2**27

# Not all that Pillow opens: for some, such as EPS, it would start another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
_ORIENTATION_TAG = 0x0112
_APP1, _START_OF_SCAN = 0xE1, 0xDA


class BadImage(Exception):
    """Its text goes on from "the image", as in "is cut short"."""


class Jpeg(NamedTuple):
    width: int
    height: int
    is_cmyk: bool


@cache
def library(module: str) -> Any:
    return import_extra(module, "images")


def check_installed() -> None:
    for module in "PIL.Image", "simplejpeg":
        library(module)


def stored_size(data: Encoded) -> tuple[int, int]:
    """Width and height as Pillow gives them: whatever a JPEG's EXIF says of turning it."""
    if jpeg := of_jpeg(data):
        return jpeg.width, jpeg.height
    with opened(data) as image:
        return image.width, image.height


def of_jpeg(data: Encoded) -> Jpeg | None:
    """None unless it is a JPEG whose header simplejpeg takes."""
    if data[:3] != b"\xff\xd8\xff":
        return None
    try:
        height, width, space, _ = library("simplejpeg").decode_jpeg_header(data)
    except (ValueError, KeyError):  # The latter for a subsampling that it has no name for.
        return None
    return Jpeg(width, height, space in ("CMYK", "YCCK"))


def jpeg_orientation(data: Encoded) -> int:
    """Pillow is asked only if there is a segment for EXIF, since it holds the GIL."""
    if all(data[at + 1] != _APP1 for at in _jpeg_segments(data)):
        return 1
    with opened(data) as image:
        return orientation(image)


def is_jpeg_ended(data: bytes) -> bool:
    """Whether an end marker follows the headers, within which a thumbnail may have its own."""
    return data.find(b"\xff\xd9", max(_jpeg_segments(data), default=0)) >= 0


def _jpeg_segments(data: Encoded) -> Iterator[int]:
    """Where each starts, up to the first scan. Stray bytes between them are passed over."""
    at = 2
    while at + 4 <= len(data):
        if data[at] != 0xFF or data[at + 1] in (0, 0xFF):
            at += 1
            continue
        yield at
        if data[at + 1] == _START_OF_SCAN:
            return
        at += 2 + (data[at + 2] << 8 | data[at + 3])


def orientation(image: Any) -> int:
    """EXIF's number for how a Pillow image is stored: 1 for upright, up to 8."""
    try:
        found = image.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Cameras and editors leave all kinds of EXIF. Viewers show it as stored.
        return 1
    return int(found) if found in range(1, 9) else 1


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise BadImage(f"has {width:,} x {height:,} pixels, and the limit is {MOST_PIXELS:,}")


@contextmanager
def opened(data: Encoded) -> Iterator[Any]:
    """A Pillow image that is not yet decoded. Pillow's errors in the block become BadImage."""
    pillow = library("PIL.Image")
    try:
        yield pillow.open(io.BytesIO(data), formats=_FORMATS)
    except (BadImage, MemoryError, Warning):
        raise
    except pillow.DecompressionBombError as error:
        raise BadImage(f"has too many pixels: the limit is {MOST_PIXELS:,}") from error
    except pillow.UnidentifiedImageError:
        start = f"starts with {bytes(data[:16])!r}" if len(data) else "has no bytes"
        raise BadImage(f"is damaged, or in no format that is read here: it {start}") from None
    except Exception as error:  # Its decoders raise errors of many kinds.
        raise BadImage(f"is cut short or damaged ({error})") from error
