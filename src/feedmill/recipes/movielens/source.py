"""A release's ratings as a source, each with its movie's title in place of the movie's number."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting
from feedmill.errors import FeedmillError, RowError, listed, quoted, shown
from feedmill.formats.contract import Piece
from feedmill.formats.csv import reader
from feedmill.formats.options import ReadOptions
from feedmill.formats.plaintext.encodings import encoding_of
from feedmill.recipes.movielens.layouts import ReleaseFile
from feedmill.sources.source import BaseSource
from feedmill.storage import StoreError

_Finish = Callable[[pa.RecordBatch], pa.RecordBatch]

_RATINGS = pa.schema({"userId": pa.int64(), "movieId": pa.int64(), "rating": pa.float32()})
_MOVIES = pa.schema({"movieId": pa.int64(), "title": pa.string()})
_TITLE = pa.dictionary(pa.int32(), pa.string())
_MOST_ROWS_KEPT = 1 << 22
_WAY_OUT = "Correct it, or download the release again."


class RatingSource(BaseSource):
    schema = pa.schema({"mov": _TITLE, "uid": pa.int64(), "label": pa.float32()})

    def __init__(self, ratings: ReleaseFile, movies: ReleaseFile, *, is_read_twice: bool) -> None:
        self._files = (ratings.input.file, movies.input.file)
        join = partial(_with_titles, movies.input.name, *_titles(movies))
        self.pieces = _pieces(ratings, _RATINGS, finish=join)
        if is_read_twice and sum(piece.rows for piece in self.pieces) <= _MOST_ROWS_KEPT:
            self.pieces = [replace(piece, read=_CachedPiece(piece)) for piece in self.pieces]

    def identity(self) -> object:
        stamps = [(f.storage.resolve(f.path), f.size, f.modified_ns) for f in self._files]
        return ["movielens", stamps]

    def check_destination(self, path: str, name: str) -> None:
        """A write refuses a folder that holds a release, as it does any other data files."""


class _CachedPiece:
    """Reads a piece, and parses it only the first time."""

    def __init__(self, piece: Piece) -> None:
        self._piece = piece
        self._batches: list[pa.RecordBatch] | None = None

    def __call__(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self._batches is None:
            self._batches = list(self._piece.read(RatingSource.schema.names))
        return (batch.select(columns) for batch in self._batches)


def _with_titles(
    file: str, numbers: pa.Array, titles: pa.Array, ratings: pa.RecordBatch
) -> pa.RecordBatch:
    users, movies, stars = ratings.columns
    places = pc.index_in(movies, numbers)
    if places.null_count:
        row = int(np.argmax(places.is_null()))
        raise RowError(row, f"movie {movies[row]} is rated, but is not in {file}.")
    named = pa.DictionaryArray.from_arrays(places, titles, safe=False)
    return pa.record_batch([named, users, stars], RatingSource.schema)


def _titles(table: ReleaseFile) -> tuple[pa.Array, pa.Array]:
    """The movies' numbers, and their titles."""
    source, encoding = table.input, None
    if table.delimiter:
        # Named, it draws no warning: most of the old releases are not UTF-8.
        with source.open() as file:
            encoding = encoding_of(source, file.read(), is_start=True)
    pieces = _pieces(table, _MOVIES, encoding)
    batches = [batch for piece in pieces for batch in piece.read(_MOVIES.names)]
    movies = pa.Table.from_batches(batches, _MOVIES).sort_by("movieId")
    numbers, titles = (column.combine_chunks() for column in movies.columns)
    clashes = pc.and_(pc.equal(numbers[1:], numbers[:-1]), pc.not_equal(titles[1:], titles[:-1]))
    if clashes.true_count:
        first = int(np.argmax(clashes))
        raise FeedmillError(
            f"{source.name}: movie {numbers[first]} is both {shown(titles[first].as_py())} and "
            f"{shown(titles[first + 1].as_py())}.\n{_WAY_OUT}"
        )
    return numbers, titles


def _pieces(
    table: ReleaseFile,
    schema: pa.Schema,
    encoding: str | None = None,
    finish: _Finish | None = None,
) -> list[Piece]:
    """`finish` is given batches of `schema`, with no nulls. With no header, those come first."""
    if table.delimiter:
        stored = {f"column_{place}": field for place, field in enumerate(schema, 1)}
        options = ReadOptions(delimiter=table.delimiter, header=False, quoting="none", skip_rows=0)
    else:
        stored, options = {field.name: field for field in schema}, ReadOptions(header=True)
    types = {column: field.type for column, field in stored.items()}
    options = replace(options, columns=(*stored,), types=types, encoding=encoding)
    with _our_way_out():
        found = reader.scan([table.input], options, advise=False)[0]
    if missing := [field.name for key, field in stored.items() if key not in found.schema.names]:
        raise FeedmillError(f"{table.input.name} has no column for {listed(missing)}.\n{_WAY_OUT}")
    return [replace(each, read=partial(_read, each, stored, finish)) for each in found.pieces]


@contextmanager
def _our_way_out() -> Iterator[None]:
    """The reader's own ways out are options that this recipe does not take."""
    try:
        yield
    except StoreError:
        raise
    except FeedmillError as error:
        raise FeedmillError(f"{str(error).splitlines()[0]}\n{_WAY_OUT}") from error


def _read(
    piece: Piece, stored: Mapping[str, pa.Field], finish: _Finish | None, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    row = piece.first_row
    with _our_way_out():
        for batch in piece.read([*stored]):
            try:
                arrays = [_filled(batch[column], field) for column, field in stored.items()]
                typed = pa.record_batch(arrays, pa.schema(stored.values()))
                done = finish(typed) if finish else typed
            except RowError as error:
                raise error.at(piece.name, row + error.row) from None
            row += len(batch)
            yield done.select(columns)


def _filled(array: pa.Array, field: pa.Field) -> pa.Array:
    array = casting.cast(array, field.type, field.name)
    is_missing = array.is_null(nan_is_null=True)
    if is_missing.true_count:
        raise RowError(int(np.argmax(is_missing)), f"{quoted(field.name)} is missing.")
    if pa.types.is_floating(field.type) and (is_infinite := pc.is_inf(array)).true_count:
        raise RowError(int(np.argmax(is_infinite)), f"{quoted(field.name)} is infinite.")
    return array
