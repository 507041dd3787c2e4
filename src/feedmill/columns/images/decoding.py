"""Encoded bytes to upright RGB: by simplejpeg, and by Pillow for whatever that does not take."""

import re
import threading
from collections.abc import Callable
from functools import partial
from math import ceil, floor
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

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


class _Stored(NamedTuple):
    width: int
    height: int
    orientation: int
    read: Callable[[int, Pixels | None], tuple[Pixels, int]]
    """Given by how much it may be shrunk: RGB and a spare channel, and by how much it was.

    It may decode into the memory that it is given.
    """


class _Thread(threading.local):
    """What is kept from image to image. The heap may give freed pages back to the system, and to
    get them again for each image takes a third more time.
    """

    def __init__(self) -> None:
        self.memory = np.empty(_BYTES_KEPT, np.uint8)
        self.resizer: Any = None


_this = _Thread()


def decoded(data: Encoded) -> Pixels:
    """The whole image, as a view that need not be contiguous. Raises BadImage."""
    stored = _open(data)
    return _upright(stored.read(1, None)[0], stored.orientation)[..., :3]


def cropped(data: Encoded, choose: Callable[[int, int], Crop]) -> Pixels:
    """As `decoded`, for what `choose` picks given the upright width and height.

    It is resized as by Pillow's bilinear filter, which is antialiased, and has a spare channel.
    """
    stored = _open(data)
    up_down, left_right, is_swapped = _TURNS[stored.orientation]
    if is_swapped:
        columns, rows, is_cut_first = choose(stored.height, stored.width)
    else:
        rows, columns, is_cut_first = choose(stored.width, stored.height)
    if up_down:
        rows = Span(stored.height - rows.stop, stored.height - rows.start, rows.size)
    if left_right:
        columns = Span(stored.width - columns.stop, stored.width - columns.start, columns.size)
    spare = min((rows.stop - rows.start) / rows.size, (columns.stop - columns.start) / columns.size)
    pixels, factor = stored.read(int(spare / _LEAST_LEFT), _this.memory)
    resized = _resized(pixels, Crop(rows, columns, is_cut_first), factor)
    return _upright(resized, stored.orientation)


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
    memory = memory if 4 * height * width <= _BYTES_KEPT else None
    try:
        pixels = library("simplejpeg").decode_jpeg(
            data, "RGBX", min_height=least[0], min_width=least[1], buffer=memory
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
        packed = _as_rgb(image).tobytes("raw", "RGBX")
        pixels = np.frombuffer(packed, np.uint8).reshape(image.height, image.width, 4)
        return pixels, header.orientation(image)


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


def _resized(pixels: Pixels, crop: Crop, factor: int) -> Pixels:
    resizer = library("cykooz_resizer")
    top, bottom, box_top, box_height = _needed(crop.rows, len(pixels), factor, crop.is_cut_first)
    left, right, box_left, box_width = _needed(
        crop.columns, pixels.shape[1], factor, crop.is_cut_first
    )
    # It takes only `bytes`, which a memoryview makes a row at a time, and numpy a value at a time.
    part = pixels.reshape(len(pixels), -1)[top:bottom, 4 * left : 4 * right].data.tobytes()
    kind = resizer.PixelType.U8x4
    result = resizer.ImageData(crop.columns.size, crop.rows.size, kind)
    options = resizer.ResizeOptions(
        resizer.ResizeAlg.convolution(resizer.FilterType.bilinear),
        use_alpha=False,
        crop_box=resizer.CropBox(box_left, box_top, box_width, box_height),
    )
    source = resizer.ImageData(right - left, bottom - top, kind, part)
    _this.resizer = _this.resizer or resizer.Resizer()
    _this.resizer.resize(source, result, options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(crop.rows.size, -1, 4)


def _needed(span: Span, length: int, factor: int, is_cut: bool) -> tuple[int, int, float, float]:
    """The decoded pixels that count, and the span's start and length among them."""
    start, stop = max(0, span.start / factor), min(length, span.stop / factor)
    reach = 0 if is_cut else max(1, (stop - start) / span.size)
    first, last = max(0, floor(start - reach)), min(length, ceil(stop + reach))
    # In 65,536ths, so that no rounding takes their sum past the edge, which the resizer refuses.
    start, stop = (round((edge - first) * 2**16) / 2**16 for edge in (start, stop))
    return first, last, start, stop - start


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    up_down, left_right, is_swapped = _TURNS[orientation]
    pixels = pixels[:: -1 if up_down else 1, :: -1 if left_right else 1]
    return pixels.swapaxes(0, 1) if is_swapped else pixels
