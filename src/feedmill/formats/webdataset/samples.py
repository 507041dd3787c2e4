"""The samples in one block of a tar, and their members as columns."""

from typing import TypeAlias

import pyarrow as pa

from feedmill import _native
from feedmill.errors import FeedmillError, printable, quoted
from feedmill.formats.inputs import Input
from feedmill.formats.webdataset import walk
from feedmill.formats.webdataset.contents import KEY
from feedmill.storage import Bytes

Content: TypeAlias = int | Bytes | pa.Buffer
"""A block's bytes, or the descriptor of the file that holds it."""


class Samples:
    """The headers are read again here, so that an index need not list every member."""

    def __init__(self, source: Input, content: Content, start: int, stop: int) -> None:
        self._source, self._content, self._start = source, content, start
        self._walk = _native.SampleWalk(start, 0)
        walk.check(source, self._walk.advance(content, start, stop))
        self.rows, self.stop = self._walk.rows, self._walk.next
        self.fields: dict[str, list[int]] = {}
        for number, (extension, _, _) in enumerate(self._walk.fields()):
            self.fields.setdefault(extension.decode(errors="replace").lower(), []).append(number)

    def members(self, column: str) -> pa.Array:
        """As large_binary. Only this column's bytes are copied."""
        if column == KEY:
            buffers = [None, *map(pa.py_buffer, self._walk.keys())]
            return pa.Array.from_buffers(pa.large_binary(), self.rows, buffers)
        fields = self.fields.get(column, [])
        found = self._walk.column(fields, self._content, self._start)
        if isinstance(found, int):
            self._source.file.check_unchanged()
            raise FeedmillError(
                f"{self._source.name}, after byte {self._start:,}: the sample "
                f"{printable(quoted(self.key(found)))} repeats its field {quoted(column)}, or is "
                "cut short.\nMake the tar again."
            )
        return pa.Array.from_buffers(pa.large_binary(), self.rows, list(found))

    def key(self, row: int) -> str:
        """For a message."""
        return str(self.members(KEY)[row].as_py(), errors="backslashreplace")
