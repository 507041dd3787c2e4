"""Encoded bytes to upright RGB: by simplejpeg, and by Pillow for whatever that does not take."""

import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from feedmill import _native
from feedmill.columns.images import header, jpeg
from feedmill.columns.images.crops import Crop, Cropping, Span
from feedmill.columns.images.header import BadImage, Encoded, library

Pixels = npt.NDArray[np.uint8]
"""By row, column and channel."""

# What simplejpeg says of a kind that Pillow may still take. Anything else is damage.
_RARE_KIND = re.compile(
    "subsampling|color ?(space|conversion|transform)|precision|lossless|omitted"
)
_BYTES_KEPT = 16 << 20
_BITS_TAG = 258
# For each EXIF orientation: whether stored rows and columns are reversed, and then swapped.
_TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}


class Channels(NamedTuple):
    """How red, green and blue are written."""

    levels: npt.NDArray[Any]
    """By channel, what each of the 256 levels becomes. Bytes stay as they are."""
    are_planes: bool


_RGB = Channels(np.tile(np.arange(256, dtype=np.uint8), (3, 1)), False)


class _Stored(NamedTuple):
    width: int
    height: int
    orientation: int
    read: Callable[[float, Pixels | None], tuple[Pixels, int]]
    """Given how many times the wanted pixels it has each way: its pixels, and how it was shrunk.

    It may decode into the memory that it is given.
    """


class _Thread(threading.local):
    """The heap may give freed pages back, and new ones for each image cost a third more time."""

    def __init__(self) -> None:
        self.memory = np.empty(_BYTES_KEPT, np.uint8)


_this = _Thread()


def decoded(data: Encoded) -> Pixels:
    """The whole image, as a view that need not be contiguous. Raises BadImage."""
    stored = _open(data)
    up_down, left_right, is_swapped = _TURNS[stored.orientation]
    pixels = stored.read(1, None)[0][:: -1 if up_down else 1, :: -1 if left_right else 1]
    return pixels.swapaxes(0, 1) if is_swapped else pixels


def cropped(
    data: Encoded,
    choose: Callable[[int, int], Crop],
    channels: Channels = _RGB,
    is_flipped: bool = False,
    out: Any = None,
) -> Pixels:
    """What `choose` picks, given the upright width and height, resized as by Pillow's bilinear."""
    width, height, orientation, read = _open(data)
    up_down, left_right, is_swapped = _TURNS[orientation]
    crop = choose(height, width) if is_swapped else choose(width, height)
    if out is None:
        out = np.empty((crop.rows.size, crop.columns.size, 3), np.uint8)
    rows, columns = (crop.columns, crop.rows) if is_swapped else (crop.rows, crop.columns)
    spare = min((rows.stop - rows.start) / rows.size, (columns.stop - columns.start) / columns.size)
    pixels, factor = read(1 if crop.is_exact else spare, _this.memory)
    # Rows that are to be swapped are what a flip reverses.
    turn = up_down ^ (is_flipped & is_swapped), left_right ^ (is_flipped & (not is_swapped))
    _native.resize_pixels(
        pixels.data,
        pixels.shape[1],
        _as_decoded(rows, height, up_down, factor),
        _as_decoded(columns, width, left_right, factor),
        crop.is_cut_first,
        (*turn, is_swapped),
        channels.are_planes,
        channels.levels.data,
        out,
    )
    return out  # type: ignore[no-any-return]


def cropped_jpegs(
    content: npt.NDArray[np.uint8],
    offsets: npt.NDArray[np.int64],
    first_draws: npt.NDArray[np.uint64],
    cropping: Cropping,
    channels: Channels,
    out: Any,
    images: range,
) -> list[int]:
    """As `cropped`, for some of a batch's images, with no Python for each.

    It takes sound JPEGs that are not CMYK and have no EXIF, and gives the numbers of the others.
    """
    return _native.crop_jpegs(
        library("simplejpeg").decode_jpeg,
        content.data,
        offsets.data,
        first_draws.data,
        images.start,
        images.stop,
        cropping,
        channels.are_planes,
        channels.levels.data,
        header.MOST_PIXELS,
        _this.memory.data,
        out,
    )


def _as_decoded(
    span: Span, length: int, is_reversed: bool, factor: int
) -> tuple[float, float, int]:
    start, stop = (length - span.stop, length - span.start) if is_reversed else span[:2]
    return start / factor, stop / factor, span.size


def _open(data: Encoded) -> _Stored:
    if headers := jpeg.headers_of(data):
        header.check_pixels(headers.width, headers.height)
        read = partial(_read_jpeg, data, headers)
        return _Stored(headers.width, headers.height, header.jpeg_orientation(data, headers), read)
    pixels, orientation = _by_pillow(data)
    return _Stored(pixels.shape[1], pixels.shape[0], orientation, lambda *_: (pixels, 1))


def _read_jpeg(
    data: Encoded, headers: jpeg.Headers, spare: float, memory: Pixels | None
) -> tuple[Pixels, int]:
    # CMYK's colours would be a level off Pillow's, so it is only checked, at the smallest scale.
    factor = 8 if headers.is_cmyk else _native.jpeg_shrinking(spare, headers.width, headers.height)
    height, width = -(-headers.height // factor), -(-headers.width // factor)
    least = (height, width) if factor > 1 else (0, 0)
    pixels = _checked(data, least, memory if 3 * height * width <= _BYTES_KEPT else None)
    if pixels is not None and not headers.is_cmyk:
        return pixels, factor
    if not jpeg.is_ended(bytes(data), headers):
        raise BadImage("is cut short or damaged (it has no end marker)")
    return _by_pillow(data)[0], 1


def _checked(
    data: Encoded, least: tuple[int, int], memory: Pixels | None, tries: int = 3
) -> Pixels | None:
    """By libjpeg, whose warnings Pillow would hide. None if simplejpeg does not take it."""
    try:
        pixels: Pixels = library("simplejpeg").decode_jpeg(
            data, min_height=least[0], min_width=least[1], buffer=memory
        )
        return pixels
    except ValueError as error:
        warning = str(error)
    # Once for the headers, and once for padding.
    if tries > 1 and (tidy := jpeg.tidied(bytes(data), warning)) != data:
        return _checked(tidy, least, memory, tries - 1)
    if not _RARE_KIND.search(warning):
        raise BadImage(f"is cut short or damaged ({warning})")
    return None


def _by_pillow(data: Encoded) -> tuple[Pixels, int]:
    with header.opened(data) as image:
        header.check_pixels(*image.size)
        image.verify()  # Decoding skips a PNG's checksums.
    with header.opened(data) as image:
        image.load()
        return np.asarray(_as_rgb(image)), header.orientation(image)


def _as_rgb(image: Any) -> Any:
    """Alpha is dropped, as torchvision and transformers do."""
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these to 255. Only TIFF's are not yet scaled to 16 bits.
        bits = max(image.tag_v2[_BITS_TAG]) if image.format == "TIFF" else 16
        if image.mode == "F" or bits > 16 or (levels := np.asarray(image)).min() < 0:
            raise BadImage("holds floats, or signed or 32-bit integers, which have no set range")
        image = library("PIL.Image").fromarray((levels >> bits - 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")
