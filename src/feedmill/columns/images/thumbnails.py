"""Telling image bytes from others, and making them small enough to stand in a page."""

import base64
import io
import re
import warnings

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0",
    "TIFF": rb"II\*\0|MM\0\*",
    "AVIF": rb"....ftypavi[fs]",
    "JPEG2000": rb"\0\0\0\x0cjP  \r\n|\xffO\xffQ",
    "PPM": rb"P[4-6]\s+(#.*?\n\s*)?\d+\s+\d+\s",
}
_SIDE = 144
_MOST_PIXELS = 64_000_000
_MOST_BYTES_AS_IS = 24_000


def image_format(data: bytes) -> str | None:
    return next((name for name, mark in _SIGNATURES.items() if re.match(mark, data, re.S)), None)


def thumbnail(data: bytes) -> str | None:
    """A data: address. Without Pillow, only an image that is small already gets one."""
    if (name := image_format(data)) is None:
        return None
    try:
        name, data = _shrunk(name, data)
    except ImportError:
        if len(data) > _MOST_BYTES_AS_IS or name in ("TIFF", "JPEG2000", "PPM"):
            return None
    except Exception:  # Pillow's decoders raise errors of many kinds on damaged bytes.
        return None
    return f"data:image/{name.lower()};base64,{base64.b64encode(data).decode()}"


def _shrunk(name: str, data: bytes) -> tuple[str, bytes]:
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore"):
        opened = Image.open(io.BytesIO(data), formats=[name])
        if opened.width * opened.height > _MOST_PIXELS:
            raise ValueError("too large to decode for a thumbnail")
        opened.draft("RGB", (_SIDE, _SIDE))
        image = ImageOps.exif_transpose(opened) or opened
        if image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda level: level / 256)
        image = image.convert("RGBA")
    image.thumbnail((_SIDE, _SIDE))
    # A colour profile or a comment may be far larger than the thumbnail.
    image.info.clear()
    # JPEG has no transparency, and would smear a digit of 28 pixels.
    if max(image.size) <= 64 or image.getchannel("A").getextrema() != (255, 255):
        image.save(out := io.BytesIO(), "PNG")
        return "PNG", out.getvalue()
    image.convert("RGB").save(out := io.BytesIO(), "JPEG", quality=75)
    return "JPEG", out.getvalue()
