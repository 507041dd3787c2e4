"""What an image says of itself before it is decoded."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from feedmill.columns.images import jpeg
from feedmill.errors import import_extra

Encoded = jpeg.Encoded

MOST_PIXELS = 2**27
# Each row costs Pillow far more than a pixel does.
_LONGEST_SIDE = 2**20

# Not all that Pillow opens: for some, such as EPS, it would start another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
_ORIENTATION_TAG = 0x0112


class BadImage(Exception):
    """Its text goes on from "the image", as in "is cut short"."""


@cache
def library(module: str) -> Any:
    return import_extra(module, "images")


def check_installed() -> None:
    for module in "PIL.Image", "simplejpeg":
        library(module)


def stored_size(data: Encoded) -> tuple[int, int]:
    """Width and height as Pillow gives them: whatever a JPEG's EXIF says of turning it."""
    if headers := jpeg.headers_of(data):
        return headers.width, headers.height
    with opened(data) as image:
        return image.width, image.height


def jpeg_orientation(data: Encoded, headers: jpeg.Headers) -> int:
    """Pillow is asked only if there is a segment for EXIF, since it holds the GIL."""
    if not headers.has_exif:
        return 1
    with _as_bad_image(data):
        # Not by `open`, which warns of sizes that are within our limit.
        file = library("PIL.JpegImagePlugin").JpegImageFile(io.BytesIO(data[: headers.end]))
    return orientation(file)


def orientation(image: Any) -> int:
    """EXIF's number for how a Pillow image is stored: 1 for upright, up to 8."""
    try:
        found = image.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Cameras and editors leave all kinds of EXIF. Viewers show it as stored.
        return 1
    return int(found) if found in range(1, 9) else 1


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS or max(width, height) > _LONGEST_SIDE:
        raise BadImage(
            f"has {width:,} x {height:,} pixels, and the limit is {MOST_PIXELS:,}, with "
            f"{_LONGEST_SIDE:,} to a side"
        )


@contextmanager
def opened(data: Encoded) -> Iterator[Any]:
    """A Pillow image that is not yet decoded. Pillow's errors in the block become BadImage."""
    with _as_bad_image(data):
        yield library("PIL.Image").open(io.BytesIO(data), formats=_FORMATS)


@contextmanager
def _as_bad_image(data: Encoded) -> Iterator[None]:
    pillow = library("PIL.Image")
    try:
        yield
    except (BadImage, MemoryError, Warning):
        raise
    except pillow.DecompressionBombError as error:
        raise BadImage(f"has too many pixels: the limit is {MOST_PIXELS:,}") from error
    except pillow.UnidentifiedImageError:
        start = f"starts with {bytes(data[:16])!r}" if len(data) else "has no bytes"
        raise BadImage(f"is damaged, or in no format that is read here: it {start}") from None
    except Exception as error:  # Its decoders raise errors of many kinds.
        raise BadImage(f"is cut short or damaged ({error})") from error
