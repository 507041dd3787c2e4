"""The layout of an .idx, and checked reads of its parts. It is never mapped or read whole.

After the header come each sequence's length in tokens (int32), each sequence's offset in the .bin
in bytes (int64), each document's first sequence and then the number of sequences (int64), and in a
multimodal index, each sequence's mode (int8).
"""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError
from feedmill.formats import placeholders
from feedmill.storage import File, reason

BIN, IDX = ".bin", ".idx"
MAGIC = b"MMIDIDX\0\0"
VERSION = 1
HEADER = struct.Struct("<9sQBQQ")
"""The magic, the version, the type's code, the sequences, and the documents plus one."""
CODES = {
    "uint8": 1,
    "int8": 2,
    "int16": 3,
    "int32": 4,
    "int64": 5,
    "float64": 6,
    "float32": 7,
    "uint16": 8,
}
CACHE = re.compile(r"(.*)/cache/\w+Dataset_indices(/[^/]+)?")
"""Where training saves its orders, below a folder that has the prefix's name."""
COPY_AGAIN = "Copy both files again from one place, or tokenize the data again."

# On a store, a gap of this size takes less time to read than another request does.
_GAP_WORTH_READING = 256 << 10
_MOST_FETCHED_BYTES = 8 << 20

Numbers = npt.NDArray[Any]


def recognises(head: bytes) -> bool:
    return head.startswith(MAGIC)


class Section(NamedTuple):
    """One of the index's arrays."""

    offset: int
    dtype: str

    def span(self, start: int, stop: int) -> range:
        width = np.dtype(self.dtype).itemsize
        return range(self.offset + start * width, self.offset + stop * width)


LENGTHS = Section(HEADER.size, "<i4")


@dataclass(frozen=True)
class Index:
    file: File
    dtype: str
    sequences: int
    documents: int
    has_modes: bool

    @property
    def pointers(self) -> Section:
        return Section(HEADER.size + 4 * self.sequences, "<i8")

    @property
    def firsts(self) -> Section:
        return Section(HEADER.size + 12 * self.sequences, "<i8")

    @property
    def modes(self) -> Section:
        return Section(self.firsts.offset + 8 * (self.documents + 1), "i1")

    def read(self, *wanted: tuple[Section, int, int]) -> list[Numbers]:
        """Each section from one item up to another. A store is asked for them all at once."""
        spans = [section.span(start, stop) for section, start, stop in wanted]
        with self.file.open_ranges(spans) as opened:
            return [
                np.frombuffer(read_span(self.file, opened, span), section.dtype)
                for span, (section, _, _) in zip(spans, wanted, strict=True)
            ]

    def sample(self, section: Section, items: Offsets) -> Offsets:
        """Some items, in rising order, of a section of int64."""
        places = section.offset + 8 * items
        if not len(places):
            return places
        return (_from_disk if self.file.storage.is_local else _from_store)(self.file, places)

    def damaged(self, problem: str) -> FeedmillError:
        self.file.check_unchanged()
        return FeedmillError(f"{self.file.name} is damaged: {problem}.\n{COPY_AGAIN}")


def open_index(file: File) -> Index:
    head = file.read(0, HEADER.size).to_pybytes()
    if not MAGIC.startswith(head[: len(MAGIC)]):
        placeholders.check_file(file, None)
        raise FeedmillError(
            f"{file.name} does not start as Megatron's index does, with MMIDIDX.\n"
            f'If it was made with a --dataset-impl other than "mmap", make it again with that. '
            f"Else it is damaged. {COPY_AGAIN}"
        )
    if len(head) < HEADER.size:
        raise FeedmillError(f"{file.name} is cut short, within its header.\n{COPY_AGAIN}")
    _, version, code, sequences, bounds = HEADER.unpack(head)
    dtype = next((name for name in CODES if CODES[name] == code), None)
    if version != VERSION or dtype is None:
        raise FeedmillError(
            f"{file.name} has version {version} and type code {code}, and Feedmill knows version "
            f"{VERSION} and the codes 1 to 8.\nIf it is damaged, copy it again."
        )
    size = HEADER.size + 12 * sequences + 8 * bounds
    if not bounds or file.size not in (size, size + sequences):
        raise FeedmillError(
            f"{file.name} has {file.size:,} bytes, and its header calls for {size:,}. It is cut "
            f"short or damaged, or is fairseq's, which has no documents.\n{COPY_AGAIN}"
        )
    return Index(file, dtype, sequences, bounds - 1, has_modes=file.size > size)


def read_span(file: File, opened: pa.NativeFile, span: range) -> pa.Buffer:
    """A copy, since touching a map of a file that has shrunk kills the process."""
    try:
        opened.seek(span.start)
        content = opened.read_buffer(len(span))
    except OSError as error:
        raise _unreadable(file, reason(error)) from error
    if len(content) < len(span):
        raise _unreadable(file, "it ends early")
    return content


def _unreadable(file: File, why: str) -> FeedmillError:
    file.check_unchanged()
    return FeedmillError(f"{file.name} cannot be read: {why}.\n{COPY_AGAIN}")


def _from_disk(file: File, places: Offsets) -> Offsets:
    offsets = places.tolist()
    with file.open() as opened:
        descriptor = opened.fileno()
        # Told of them all first, a cold disk fetches many at once.
        with suppress(AttributeError, OSError):
            for offset in offsets:
                os.posix_fadvise(descriptor, offset, 8, os.POSIX_FADV_WILLNEED)
        try:
            content = b"".join([os.pread(descriptor, 8, offset) for offset in offsets])
        except OSError as error:
            raise _unreadable(file, reason(error)) from error
    if len(content) < 8 * len(offsets):
        raise _unreadable(file, "it ends early")
    return np.frombuffer(content, "<i8")


def _from_store(file: File, places: Offsets) -> Offsets:
    def fetch(run: Offsets) -> Offsets:
        with file.open_tail() as opened:
            content = read_span(file, opened, range(run[0], run[-1] + 8))
        picked: Offsets = np.frombuffer(content, "<i8")[(run - run[0]) // 8]
        return picked

    is_apart = (np.diff(places) > _GAP_WORTH_READING) | (np.diff(places // _MOST_FETCHED_BYTES) > 0)
    runs = np.split(places, np.flatnonzero(is_apart) + 1)
    return np.concatenate(file.storage.each(fetch, runs))
