"""Encoded bytes to upright RGB: by simplejpeg, and by Pillow for whatever that does not take."""

import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from feedmill import _native
from feedmill.columns.images import header
from feedmill.columns.images.header import BadImage, Encoded, library

Pixels = npt.NDArray[np.uint8]
"""By row, column and channel."""

# libjpeg's warnings that mean wrong pixels. Its others are of oddities that cameras write.
_DAMAGE = re.compile(
    r"premature end|bad \w+ code|instead of RST|progression sequence"
    r"|(?P<unread>\d+) extraneous bytes before marker 0xd(?P<marker>[0-79])",
    re.IGNORECASE,
)
# A JPEG is decoded at a half, a quarter or an eighth only if that leaves this many times the
# pixels that are wanted each way. With fewer, fine textures stray by over a grey level.
_LEAST_LEFT = 4
_BYTES_KEPT = 16 << 20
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


class Span(NamedTuple):
    """Along one axis, what lies from `start` to `stop` becomes `size` pixels."""

    start: float
    stop: float
    size: int


class Crop(NamedTuple):
    rows: Span
    columns: Span
    is_cut_first: bool = False
    """Whether it is cut out and then resized, so that no pixel beyond its edge counts."""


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
    read: Callable[[int, Pixels | None], tuple[Pixels, int]]
    """Given by how much it may be shrunk: its pixels, and by how much it was.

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
    pixels, factor = read(int(spare / _LEAST_LEFT), _this.memory)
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


def _as_decoded(
    span: Span, length: int, is_reversed: bool, factor: int
) -> tuple[float, float, int]:
    start, stop = (length - span.stop, length - span.start) if is_reversed else span[:2]
    return start / factor, stop / factor, span.size


def _open(data: Encoded) -> _Stored:
    if jpeg := header.of_jpeg(data):
        header.check_pixels(jpeg.width, jpeg.height)
        read = partial(_read_jpeg, data, jpeg)
        return _Stored(jpeg.width, jpeg.height, header.jpeg_orientation(data), read)
    pixels, orientation = _by_pillow(data)
    return _Stored(pixels.shape[1], pixels.shape[0], orientation, lambda *_: (pixels, 1))


def _read_jpeg(
    data: Encoded, jpeg: header.Jpeg, most: int, memory: Pixels | None
) -> tuple[Pixels, int]:
    # The last block's padding counts as a part of the image, so a narrow one is not shrunk far.
    most = min(most, jpeg.width // 32, jpeg.height // 32)
    factor = 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1
    height, width = -(-jpeg.height // factor), -(-jpeg.width // factor)
    least = (height, width) if factor > 1 else (0, 0)
    memory = memory if 3 * height * width <= _BYTES_KEPT else None
    try:
        pixels = library("simplejpeg").decode_jpeg(
            data, min_height=least[0], min_width=least[1], buffer=memory
        )
        # Of CMYK it is only the check, since its colours are a level off Pillow's.
        if not jpeg.is_cmyk:
            return pixels, factor
    except ValueError as error:
        if _is_damage(str(error), bytes(data)):
            raise BadImage(f"is cut short or damaged ({error})") from None
    return _by_pillow(data)[0], 1


def _is_damage(warning: str, data: bytes) -> bool:
    """Bytes that a scan leaves unread are harmless only as zeros before the image's end."""
    found = _DAMAGE.search(warning)
    if found and found["marker"] == "9":
        return bytes(int(found["unread"])) + b"\xff\xd9" not in data
    return bool(found)


def _by_pillow(data: Encoded) -> tuple[Pixels, int]:
    with header.opened(data) as image:
        header.check_pixels(*image.size)
        # Pillow skips a PNG's checksums, and fills in a cut file if the program has told it to.
        image.verify()
        if image.format in ("JPEG", "MPO") and not header.is_jpeg_ended(bytes(data)):
            raise BadImage("is cut short or damaged (it has no end marker)")
    with header.opened(data) as image:
        image.load()
        return np.asarray(_as_rgb(image)), header.orientation(image)


def _as_rgb(image: Any) -> Any:
    """Alpha is dropped, as torchvision and transformers do."""
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these to 255.
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 0xFFFF:
            raise BadImage("holds floats, or integers of over 16 bits, which have no set range")
        image = library("PIL.Image").fromarray((levels >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")
