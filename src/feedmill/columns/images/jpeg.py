"""A JPEG's markers: what its headers say, and the harmless oddities that cameras write."""

import re
from typing import NamedTuple

from feedmill import _native

Encoded = bytes | memoryview

_START, _END = b"\xff\xd8", b"\xff\xd9"
_APP0, _SCAN = 0xE0, 0xDA
_SEQUENTIAL = (0xC0, 0xC1)


class Headers(NamedTuple):
    width: int
    height: int
    is_cmyk: bool
    has_exif: bool
    end: int


def headers_of(data: Encoded) -> Headers | None:
    """None unless it is a JPEG, and they are all there."""
    found = _native.jpeg_headers(data)
    return found and Headers(*found)


def is_ended(data: bytes, headers: Headers) -> bool:
    """Within the headers, a thumbnail may have an end marker of its own."""
    return data.find(_END, headers.end) >= 0


def tidied(data: bytes, warning: str) -> bytes:
    """The same picture, without what libjpeg warns of though no pixel is wrong.

    It stops at its first warning, so one of those would hide any damage that follows.
    """
    parts, is_sequential, stop = [_START], False, 0
    for marker, start, stop in _native.jpeg_segments(data):
        part = data[start:stop]
        is_sequential |= marker in _SEQUENTIAL
        if marker == _APP0 and part[4:9] == b"JFIF\0" and len(part) > 9:
            part = part[:9] + b"\x01" + part[10:]  # The one version that there is.
        if marker == _SCAN and is_sequential:
            part = part[:-3] + b"\x00\x3f\x00"  # All the coefficients. Some phones leave zeros.
        parts.append(part)
    rest = data[stop:]
    # Other bytes that a scan leaves unread are the usual sign of damage within it.
    if unread := re.search(r"(\d+) extraneous bytes before marker 0xd9", warning):
        rest = rest.replace(bytes(int(unread[1])) + _END, _END, 1)
    return b"".join([*parts, rest])
