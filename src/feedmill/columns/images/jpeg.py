"""A JPEG's markers: what its headers say, and the harmless oddities that cameras write."""

import re
from collections.abc import Iterator
from typing import NamedTuple

Encoded = bytes | memoryview

_START, _END = b"\xff\xd8", b"\xff\xd9"
_APP0, _APP1, _SCAN = 0xE0, 0xE1, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1)
# Padding, and markers that have no length.
_BARE = frozenset([0, 1, 0xFF, *range(0xD0, 0xD9)])


class Headers(NamedTuple):
    width: int
    height: int
    is_cmyk: bool
    has_exif: bool
    end: int


def headers_of(data: Encoded) -> Headers | None:
    """None unless it is a JPEG, and they are all there."""
    frame, has_exif = None, False
    for marker, start, stop in _segments(data):
        if marker == _SCAN and frame:
            return Headers(*frame, has_exif, stop) if frame[0] and frame[1] else None
        if marker in _FRAMES and not frame and stop - start >= 10:
            tall, low, wide, rest, channels = data[start + 5 : start + 10]
            frame = wide << 8 | rest, tall << 8 | low, channels == 4
        has_exif |= marker == _APP1
    return None


def is_ended(data: bytes, headers: Headers) -> bool:
    """Within the headers, a thumbnail may have an end marker of its own."""
    return data.find(_END, headers.end) >= 0


def tidied(data: bytes, warning: str) -> bytes:
    """The same picture, without what libjpeg warns of though no pixel is wrong.

    It stops at its first warning, so one of those would hide any damage that follows.
    """
    parts, is_sequential, stop = [_START], False, 0
    for marker, start, stop in _segments(data):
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


def _segments(data: Encoded) -> Iterator[tuple[int, int, int]]:
    """Each whole one's marker and bounds, up to the first scan's. Stray bytes are passed over."""
    at, size = 2, len(data) if data[:2] == _START else 0
    while at + 4 <= size:
        if data[at] != 0xFF or (marker := data[at + 1]) in _BARE:
            at += 1
            continue
        start, at = at, at + 2 + max(2, data[at + 2] << 8 | data[at + 3])
        if at <= size:
            yield marker, start, at
        if marker == _SCAN:
            return
