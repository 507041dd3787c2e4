"""A source that can be read once: anything with `__arrow_c_stream__` that is not a table."""

import threading
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from feedmill.columns import sizes
from feedmill.errors import FeedmillError
from feedmill.formats import arrow
from feedmill.formats.contract import Piece
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.formats.stored_index import without_unnamed_index
from feedmill.runtime import parallel
from feedmill.sources.conform import Conformer, merged_schema, sightings_in
from feedmill.sources.memory import table_pieces
from feedmill.sources.source import UNCOUNTED, BaseSource, Opened
from feedmill.storage import LOCAL, File, reason, temporary

NAME = "the stream"


class StreamSource(BaseSource):
    """A peek keeps what it saw, and a count keeps everything, in a temporary file."""

    def __init__(self, reader: pa.RecordBatchReader, options: ReadOptions) -> None:
        stored = without_unnamed_index(reader.schema)
        self.schema = merged_schema(sightings_in([(NAME, stored)]), options, lambda _: True)
        self._reader = reader
        self._conformer = Conformer(self.schema, stored.names)
        self._peeked: list[pa.RecordBatch] = []
        self._unread = threading.Lock()
        self._saved: temporary.TemporaryFolder | None = None
        whole = Piece(NAME, 0, UNCOUNTED, sizes.PIECE_BYTES, lambda _: self._drain())
        self.pieces = [self._conformer.piece(whole)]

    def count_rows(self) -> None:
        if self._saved is not None:
            return
        with temporary.explaining_errors(NAME, "give shard_size, which needs no count"):
            folder = temporary.TemporaryFolder()
            path = f"{folder.path}/stream.arrows"
            with folder.deleted_on_failure(), pa.ipc.new_stream(path, self._reader.schema) as out:
                for batch in self._drain():
                    out.write_batch(batch)
        file = File.listed(LOCAL, LOCAL.info(path), NAME)
        assert arrow.FORMAT.scan is not None
        (scan,) = arrow.FORMAT.scan([Input(file)], ReadOptions())
        self._saved = folder
        self.pieces = [self._conformer.piece(replace(piece, name=NAME)) for piece in scan.pieces]

    def peek(self, rows: int) -> Opened | None:
        if self._saved is not None or self._unread.locked():
            return None
        missing = rows - sum(map(len, self._peeked))
        while missing > 0 and (batch := self._next()) is not None:
            self._peeked.append(batch)
            missing -= len(batch)
        pieces = table_pieces(pa.Table.from_batches(self._peeked, self._reader.schema), NAME)
        return Opened(self.schema, [self._conformer.piece(piece) for piece in pieces])

    def identity(self) -> None:
        return None

    def _drain(self) -> Iterator[pa.RecordBatch]:
        # Never released: a second reader would get only what the first left, with no error.
        if not self._unread.acquire(blocking=False):
            raise FeedmillError(
                f"{NAME} has been read already, and can be read only once.\n"
                "Pass a new stream to read(), or a table: reader.read_all()."
            )
        while self._peeked:
            yield self._peeked.pop(0)
        while (batch := self._next()) is not None:
            yield batch

    def _next(self) -> pa.RecordBatch | None:
        try:
            with parallel.outside_pool():
                return self._reader.read_next_batch()
        except StopIteration:
            return None
        except Exception as error:
            # After a failure a reader says that it has ended, which must not pass for the truth.
            self._unread.acquire(blocking=False)
            raise FeedmillError(
                f"{NAME} failed: {reason(error)}.\nMend what feeds it, and pass read() a new one."
            ) from error
