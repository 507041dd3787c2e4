"""One row group's batches: the usual columns from our decoder, and the others from pyarrow."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import methodcaller

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.columns import sizes
from feedmill.formats.contract import SAMPLE, sample_or_usual, scale_of
from feedmill.formats.parquet.batch_stops import batch_stops
from feedmill.formats.parquet.decoder import ColumnChunk, GaveUp, ParquetColumn, RowGroupDecoder
from feedmill.formats.parquet.places import Places
from feedmill.runtime import arrow_threads, parallel

_FIRST_BATCH_ROWS = 256
_MOST_SHARES = 8
_SHORT_TEXT_BYTES = 32


@dataclass
class RowGroup:
    open_reader: Callable[[], pq.ParquetReader]
    file: pa.NativeFile
    places: Places
    number: int
    rows: int
    nbytes: int
    is_large: bool
    """Its columns are then decoded side by side, as few other pieces fit in memory beside it."""
    is_streamed: bool
    """From a store, by pyarrow alone."""
    check: Callable[[bool], None]
    """Called before pyarrow decodes pages, with whether our decoder gave up on them."""

    def __post_init__(self) -> None:
        self._size = _FIRST_BATCH_ROWS

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        usual = [] if self.is_streamed else self.places.usual(self.number, names, self.file)
        if len(usual) < len(set(names)):
            self.check(False)
        done = 0
        if usual and self.rows > 0:
            try:
                for batch in self._mixed(names, usual):
                    yield batch
                    done += len(batch)
                return
            except GaveUp:
                self.check(True)
        leaves = self.places.leaves(names)
        self._size = self._first_size(leaves)
        for batch in self._from_pyarrow(names):
            self._size = _next_size(batch, len(leaves))
            if done < len(batch):
                yield batch[done:] if done else batch
            done = max(0, done - len(batch))

    def _mixed(
        self, names: Sequence[str], usual: Sequence[tuple[ParquetColumn, ColumnChunk]]
    ) -> Iterator[pa.RecordBatch]:
        fixed = [each for each in usual if each[0].is_fixed]
        varying = [each for each in usual if not each[0].is_fixed]
        numbers, texts = sum(each[0].shape.size for each in fixed), self._short_texts(varying)
        if varying and sample_or_usual(names) == SAMPLE:
            texts = None
        # The Loader copies numbers and keeps the rest, and a step may keep just the numbers. So
        # they are apart, which costs a join of each batch, unless neither would hold much more.
        kinds = [usual] if texts is not None and numbers <= texts else [fixed, varying]
        shares = min(_MOST_SHARES, parallel.cores()) if self.is_large else 1
        dealt = (kind[share::shares] for kind in kinds for share in range(min(shares, len(kind))))
        decoders = [
            RowGroupDecoder(self.rows, self.places.set_of(columns), chunks)
            for columns, chunks in (zip(*each, strict=True) for each in dealt)
        ]
        taken = {column.name for column, _ in usual}
        rest = [name for name in names if name not in taken]
        count, left = len(usual) + len(self.places.leaves(rest)), self.rows
        # The footer counts numbers, in lists too, and so foretells the size of a large batch.
        are_numbers = len(usual) == count and all(column.shape.size for column, _ in usual)
        is_even = texts is not None and len(usual) == count
        scale = scale_of(names) if varying and (are_numbers or is_even) else 1
        if is_even:
            rows = scale * sizes.batch_rows(1, numbers + (texts or 0), count)
            self._size = min(rows, sizes.MOST_BATCH_ROWS)
        elif scale > 1:
            nbytes = sum(column.shape.size * chunk.levels for column, chunk in usual)
            self._size = scale * sizes.batch_rows(self.rows, nbytes, count)
        else:
            self._size = self._first_size(self.places.leaves(names))
        others = self._from_pyarrow(rest) if count > len(usual) else None
        while left:
            parts = [next(others, None)] if others else []
            rows = min(self._size, left)
            if parts and not (parts[0] is not None and 0 < (rows := len(parts[0])) <= left):
                raise GaveUp
            read = methodcaller("read", rows)
            parts += parallel.ordered(read, decoders) if shares > 1 else map(read, decoders)
            batch = _joined(parts, names)
            if not is_even or (varying and self.is_large):
                self._size = scale * _next_size(batch, count)
            left -= rows
            yield batch

    def _short_texts(self, varying: Sequence[tuple[ParquetColumn, ColumnChunk]]) -> int | None:
        """The bytes that a row has of these columns, if the footer shows all to be short texts."""
        if any(column.shape.is_list for column, _ in varying):
            return None
        stated = self.places.text_bytes(self.number, (column.name for column, _ in varying))
        if stated and not 0 <= min(stated) <= max(stated) <= _SHORT_TEXT_BYTES * self.rows:
            return None
        return sum(stated) // self.rows + 4 * len(stated)

    def _from_pyarrow(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        # Asked for batches, pyarrow checks neither count: it stops when rows or values run out.
        if (stored := self.places.rows_stored(self.number)) > self.rows:
            raise pa.ArrowInvalid(f"a row group of {self.rows:,} rows holds {stored:,}")
        stops = batch_stops(self.places, self.number, names, self.file, self.is_streamed)
        leaves, done = self.places.leaves(names), 0

        def size() -> int:
            at = bisect_right(stops, done)
            return min(self._size, stops[at] - done) if at < len(stops) else self._size

        use_threads = self.is_large and arrow_threads.are_usable()
        reader = self.open_reader()
        for batch in reader.iter_batches(size(), [self.number], leaves, use_threads):
            yield batch
            done += len(batch)
            reader.set_batch_size(size())
        if done != self.rows:
            raise pa.ArrowInvalid(f"a row group of {self.rows:,} rows holds {done:,}")

    def _first_size(self, leaves: list[int]) -> int:
        nbytes = max(self.nbytes, self.places.decoded_bytes(self.number, leaves))
        return min(_FIRST_BATCH_ROWS, sizes.batch_rows(self.rows, nbytes, len(leaves)))


def _next_size(batch: pa.RecordBatch, leaves: int) -> int:
    """The footer cannot say how far dictionaries expand, so a batch sizes the next."""
    return sizes.batch_rows(len(batch), batch.get_total_buffer_size(), leaves)


def _joined(parts: Sequence[pa.RecordBatch], names: Sequence[str]) -> pa.RecordBatch:
    if len(parts) == 1:
        return parts[0]
    arrays: dict[str, pa.Array] = {}
    for part in parts:
        arrays.update(zip(part.schema.names, part.columns, strict=True))
    return pa.RecordBatch.from_arrays([arrays[name] for name in names], list(names))
