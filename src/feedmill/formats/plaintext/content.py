"""A file's content as UTF-8, whatever it was saved as."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from feedmill import _native
from feedmill.errors import FeedmillError, shown
from feedmill.formats.inputs import Input
from feedmill.formats.plaintext import encodings

Window = Callable[[int, int], pa.Buffer]
"""Bytes by offset and length, fewer only at the end. The offset never goes back."""

_CHUNK_BYTES = 256 << 10
_EXCERPT_BYTES = 256
_HEAD_BYTES = 16 << 10

# What cannot be decoded goes on as the byte 0xFF, which is never UTF-8. So whoever checks the
# rows finds it, and can name its line or skip it.
_AS_BAD_BYTE = "feedmill_bad_byte"
codecs.register_error(_AS_BAD_BYTE, lambda error: ("\udcff", getattr(error, "end", 0)))


@dataclass
class TextContent:
    """Offsets count bytes of UTF-8, from after any byte order mark."""

    input: Input
    encoding: str
    mark_bytes: int = 0
    is_guess: bool = False
    is_undecided: bool = False
    """All that was read so far is ASCII, and the first byte that is not will settle `encoding`.

    So a late accent costs no pass of its own, and what was made of the bytes before it stands.
    """

    @property
    def name(self) -> str:
        return self.input.name

    @property
    def is_seekable(self) -> bool:
        source = self.input
        return self.encoding == "utf-8" and source.compression is None and source.member is None

    @contextmanager
    def open(self, span: range | None = None) -> Iterator[Window]:
        """`span` is what will be read, which an object store can then send in one response."""
        with ExitStack() as stack:
            windows: dict[str, Window] = {}

            def read(offset: int, length: int) -> pa.Buffer:
                if self.encoding not in windows:
                    windows[self.encoding] = stack.enter_context(self._window(span))
                data = windows[self.encoding](offset, length)
                if not self.is_undecided or not any(_native.count_utf8(data)):
                    return data
                self.encoding = encodings.encoding_of(self.input, bytes(data), is_start=False)
                self.is_guess, self.is_undecided = self.encoding != "utf-8", False
                return read(offset, length) if self.is_guess else data

            yield read

    def head(self, length: int, start: int = 0) -> bytes:
        with self.open() as read:
            return bytes(read(start, length))

    def place(self, offset: int) -> str:
        """The file and the line, for a message. It reads up to `offset`."""
        line, after_return = 1, False
        with self.open() as read:
            for start in range(0, offset, _CHUNK_BYTES):
                data = bytes(read(start, min(_CHUNK_BYTES, offset - start)))
                line += _native.count_line_ends(data) - (after_return and data[:1] == b"\n")
                after_return = data.endswith(b"\r")
        return f"{self.name}, line {line:,}"

    def described(self, offset: int, problem: str) -> str:
        """The place and the problem, with the text that is there."""
        lines = self.head(_EXCERPT_BYTES, offset).splitlines()
        excerpt = lines[0].decode(errors="replace") if lines else ""
        return f"{self.place(offset)}: {problem}" + (f", at {shown(excerpt)}" if excerpt else "")

    def error(self, offset: int, problem: str) -> FeedmillError:
        return FeedmillError(f"{self.place(offset)}: {problem}")

    @contextmanager
    def _window(self, span: range | None) -> Iterator[Window]:
        stored = None
        if span is not None and self.is_seekable:
            stored = range(span.start + self.mark_bytes, span.stop + self.mark_bytes)
        with self.input.open(stored) as raw:
            if self.is_seekable:
                yield partial(self._read_at, raw)
                return
            raw.read(self.mark_bytes)
            chunks = iter(partial(raw.read, _CHUNK_BYTES), b"")
            yield _Stream(chunks if self.encoding == "utf-8" else self._recoded(chunks)).read

    def _read_at(self, file: pa.NativeFile, offset: int, length: int) -> pa.Buffer:
        size = self.input.file.size
        file.seek(start := min(self.mark_bytes + offset, size))
        return file.read_buffer(min(length, size - start))

    def _recoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)(_AS_BAD_BYTE)
        for chunk in chunks:
            yield decoder.decode(chunk).encode(errors="surrogateescape")
        yield decoder.decode(b"", final=True).encode(errors="surrogateescape")


class _Stream:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._held = memoryview(b"")
        self._end = 0

    def read(self, offset: int, length: int) -> pa.Buffer:
        parts = [self._held[max(0, len(self._held) - (self._end - offset)) :]]
        while self._end < offset + length and (chunk := next(self._chunks, None)) is not None:
            parts.append(memoryview(chunk)[max(0, offset - self._end) :])
            self._end += len(chunk)
        self._held = memoryview(b"".join(parts))
        return pa.py_buffer(self._held[:length])


def content_of(source: Input, given: str | None) -> TextContent:
    with source.open() as raw:
        head = raw.read(_HEAD_BYTES)
    if given:
        named = encodings.with_byte_order(codecs.lookup(given).name, head)
    elif head.isascii() and not encodings.has_zeros(head):
        return TextContent(source, "utf-8", is_undecided=True)
    else:
        named = encodings.encoding_of(source, head, is_start=True)
    encoding = named.removesuffix("-sig")
    # The codecs that are named with no byte order take the mark off by themselves.
    takes_mark = encoding in ("utf-16", "utf-32")
    mark = b"" if takes_mark else "\ufeff".encode(encoding, "ignore")
    is_guess = not given and not takes_mark and encoding != "utf-8"
    return TextContent(source, encoding, len(mark) if head.startswith(mark) else 0, is_guess)
