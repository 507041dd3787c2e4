"""Makes tar members, in GNU's format, with no time or owner, so that the same rows give the same
bytes. Unlike ustar it has room for any name and size, and unlike pax, every reader takes it."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested
from feedmill.columns.buffers import bytes_of
from feedmill.columns.nested import Offsets
from feedmill.formats.plaintext import values
from feedmill.formats.webdataset.walk import BLOCK

END_OF_ARCHIVE = bytes(2 * BLOCK)

_NAME_BYTES = 100
_SIZE, _CHECKSUM, _TYPE = slice(124, 136), slice(148, 154), 156
_FIELDS = b"0000644\0" + b"0000000\0" * 2 + b"00000000000\0" * 2 + b" " * 8
_BLANK = (bytes(_NAME_BYTES) + _FIELDS).ljust(257, b"\0") + b"ustar  ".ljust(BLOCK - 257, b"\0")


def lengths(array: pa.Array) -> Offsets:
    """Of large_binary values, where a null has no bytes."""
    return np.diff(bytes_of(array)[0])


def stored_bytes(name_lengths: Offsets, contents: pa.Array) -> Offsets:
    """What each member takes, with its headers. A null makes none."""
    long_name = np.where(name_lengths > _NAME_BYTES, BLOCK + _padded(name_lengths + 1), 0)
    return np.where(is_present(contents), long_name + BLOCK + _padded(lengths(contents)), 0)


def is_present(contents: pa.Array) -> npt.NDArray[np.bool_]:
    if not contents.null_count:
        return np.ones(len(contents), bool)
    return np.from_dlpack(contents.is_valid().cast(pa.uint8())).view(bool)


def parts(keys: pa.Array, extension: str, contents: pa.Array) -> list[pa.Array]:
    """Arrays whose values, joined by row and with nothing for a null, are the members."""
    names = pc.binary_join_element_wise(keys, _scalar(extension), _scalar("."))
    present, name_lengths, sizes = is_present(contents), lengths(names), lengths(contents)
    found = []
    if (is_long := present & (name_lengths > _NAME_BYTES)).any():
        links = pa.repeat(_scalar("././@LongLink"), len(names))
        found.append(_headers(links, name_lengths + 1, "L", is_long))
        found.append(names.take(values.integers(np.arange(len(names), dtype=np.int64), is_long)))
        found.append(_zeros((_padded(name_lengths + 1) - name_lengths) * is_long))
    return [*found, _headers(names, sizes, "0", present), contents, _zeros(-sizes % BLOCK)]


def joined(arrays: list[pa.Array]) -> memoryview:
    rows = pc.binary_join_element_wise(*arrays, _scalar(""), null_handling="replace")
    return bytes_of(rows)[1].data


def binary(offsets: Offsets, data: object) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _headers(names: pa.Array, sizes: Offsets, kind: str, wanted: npt.NDArray[np.bool_]) -> pa.Array:
    offsets, data = bytes_of(names)
    starts, name_lengths, sizes = offsets[:-1][wanted], np.diff(offsets)[wanted], sizes[wanted]
    headers = np.tile(np.frombuffer(_BLANK, np.uint8), (len(sizes), 1))
    places = np.arange(min(_NAME_BYTES, name_lengths.max(initial=0)))
    letters = data.take(starts[:, None] + places, mode="clip")
    headers[:, : len(places)] = letters * (places < name_lengths[:, None])
    headers[:, _SIZE][:, :11] = _octal(sizes, 11)
    for row in np.flatnonzero(sizes >= 8**11):
        headers[row, _SIZE] = list(b"\x80" + int(sizes[row]).to_bytes(11))
    headers[:, _TYPE] = ord(kind)
    sums = headers[:, : _TYPE + 1].sum(axis=1, dtype=np.int32) + sum(_BLANK[_TYPE + 1 :])
    headers[:, _CHECKSUM], headers[:, _CHECKSUM.stop] = _octal(sums, 6), 0
    return binary(nested.offsets_of(wanted * BLOCK), headers.reshape(-1))


def _octal(numbers: Offsets, digits: int) -> Offsets:
    return ord("0") + (numbers[:, None] >> 3 * np.arange(digits)[::-1] & 7)


def _zeros(counts: Offsets) -> pa.Array:
    offsets = nested.offsets_of(counts)
    return binary(offsets, bytes(offsets[-1]))


def _padded(sizes: Offsets) -> Offsets:
    return sizes + -sizes % BLOCK


def _scalar(text: str) -> pa.Scalar:
    return values.literals([text]).view(pa.large_binary())[0]
