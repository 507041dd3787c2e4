"""A source in which each file is a row, and each subfolder a class."""

import hashlib
import posixpath
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from itertools import pairwise, repeat
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import features, nested, sizes
from feedmill.columns.condition import Condition
from feedmill.columns.expressions import projected
from feedmill.errors import FeedmillError, UsageError, by_number, listed, quoted
from feedmill.formats.contract import Piece
from feedmill.formats.files import FORMAT, NO_TIME, FileList
from feedmill.formats.options import FOR_EVERY_SOURCE, ReadOptions
from feedmill.sources import file_tree
from feedmill.sources.conform import Conformer, merged_schema, sightings_in
from feedmill.sources.file_pieces import FilePieces, Sizes
from feedmill.sources.folder_classes import labelled
from feedmill.sources.folders import Folders
from feedmill.sources.origins import Origin, time_of
from feedmill.sources.source import BaseSource
from feedmill.sources.walk import Root
from feedmill.storage import File

PATH, BYTES, FOLDER, LABEL = "path", "bytes", "folder", "label"

# Opening a file takes as long as reading about this much.
_LEAST_BYTES_A_FILE = 4 << 10
# The files lie class by class, so a shuffle's window holds about as many classes as pieces. Each
# piece costs the Loader some 0.3 ms. Its saved states rest on these three.
_SMALL_PIECE_BYTES = 1 << 20
_SMALL_PIECE_FILES = 8
_SMALL_PIECES = range(256, 1 << 18)


class FileRowSource(BaseSource):
    def __init__(self, roots: Sequence[Root], folders: Folders, options: ReadOptions) -> None:
        if unfit := sorted(options.given().keys() - FORMAT.read_options - FOR_EVERY_SOURCE):
            raise UsageError(
                f'{listed(unfit)} cannot apply to the format "files", which gives each file\'s '
                f"bytes as they are.\nLeave {by_number(unfit, 'it', 'them')} out."
            )
        tree = file_tree.list_files(roots, folders)
        self._roots, self._options = roots, options
        self._hold(_Rows(tree.files, *labelled(tree, options.classes)))
        self._finds_classes = bool(self._rows.classes) and options.classes is None
        if options.where and (matches := self._matches(options.where)) is not None:
            self._hold(self.only(matches)._rows)
            self.settled = options.where

    def origins(self, most: int | None = None) -> list[Origin] | None:
        files, classes = self.files, self._rows.classes
        if most is not None and len(files.paths) > most:
            return None
        labels = self._rows.labels.tolist() or repeat(None)
        times = [None if each == NO_TIME else each for each in files.times.tolist()]
        found, is_fixed = [], files.is_fixed
        each = zip(self._places(), files.sizes.tolist(), times, labels, strict=False)
        for (own, place), size, time, label in each:
            file = File(files.storage, files.folder + own, files.name + own, size, time, is_fixed)
            # Its name and its class are values of its row, so under others it is another row.
            folders = f"{'' if label is None else classes[label]}/{own.rpartition('/')[2]}"
            found.append(Origin(file.name, place, [file], size, time_of([file]), folders))
        return found

    def only(self, origins: Sequence[int]) -> Self:
        rows, numbers, source = self._rows, np.array(origins, np.int64), copy(self)
        labels = rows.labels[numbers] if rows.classes else rows.labels
        source._hold(_Rows(self.files.take(numbers), rows.classes, labels))
        return source

    def with_classes(self, classes: Sequence[str]) -> Self:
        """A copy whose labels are places in `classes`, if it found its own and all are there."""
        rows, numbers = self._rows, {name: number for number, name in enumerate(classes)}
        if not self._finds_classes or any(
            rows.classes[label] not in numbers for label in np.unique(rows.labels)
        ):
            return self
        labels = np.array([numbers.get(name, 0) for name in rows.classes], np.int32)[rows.labels]
        source = copy(self)
        source._hold(_Rows(self.files, list(classes), labels))
        return source

    def in_small_pieces(self) -> Self:
        count = len(self.files.sizes)
        usual = min(_SMALL_PIECE_FILES, 1 + count // _SMALL_PIECES.start)
        most_files = max(usual, count // _SMALL_PIECES.stop)
        source = copy(self)
        source.pieces = self._cut(_SMALL_PIECE_BYTES, max(1, _SMALL_PIECE_BYTES // most_files))
        return source

    def digest_of_names(self) -> str:
        rows, digest = self._rows, hashlib.blake2b(digest_size=16)
        for part in (*self.files.paths.buffers()[1:], self.files.sizes.data, rows.labels.data):
            digest.update(part)
        return digest.hexdigest() + (self._options.where.digest if self._options.where else "")

    def identity(self) -> object:
        files = self.files
        # With no time to go by, a changed file of the same size would pass for the old one.
        if NO_TIME in files.times and not files.is_fixed:
            return None
        return [
            FORMAT.name,
            files.storage.resolve(files.folder),
            self.digest_of_names(),
            hashlib.blake2b(files.times.data, digest_size=16).hexdigest(),
            self._rows.classes,
            self.schema.serialize().hex().decode(),
        ]

    def check_destination(self, path: str, name: str) -> None:
        """`path` is as its storage resolves it."""
        folder, files = posixpath.join(path, ""), self.files
        for own, place in self._places():
            if place.startswith(folder):
                raise FeedmillError(
                    f"{name} holds the input {files.name}{own}, and a write never replaces or "
                    "joins its own input.\nWrite to another folder, and swap them afterwards."
                )
        for root in self._roots:
            if root.would_include(f"{folder}part-00000", file_tree.fits):
                raise FeedmillError(
                    f"{name} is inside the source {root.name or '.'}, so the next read would take "
                    "the output for more input.\nChoose a destination outside it."
                )
            top = posixpath.join(files.storage.resolve(root.path), "")
            if self._finds_classes and root.pattern and folder.startswith(top):
                first, _, rest = folder[len(top) :].partition("/")
                is_new = not rest or first not in self._rows.classes
                is_top = posixpath.join(root.path, "") == files.folder
                if is_top and is_new and file_tree.fits([first], root.pattern, partly=True):
                    raise FeedmillError(
                        f"{name} is inside the source {root.name or '.'}, so the next read would "
                        f"take {quoted(first)} for a class, and labels would shift.\n"
                        "Choose a destination outside it."
                    )

    def would_read(self, path: str) -> bool:
        is_taken_in = any(root.would_include(path, file_tree.fits) for root in self._roots)
        return is_taken_in or any(place == path for _, place in self._places())

    def _places(self) -> Iterator[tuple[str, str]]:
        """Each file's own path, and its resolved one, since a link may lead anywhere."""
        files = self.files
        for start in range(0, len(files.paths), sizes.MOST_BATCH_ROWS):
            paths = files.paths[start : start + sizes.MOST_BATCH_ROWS].to_pylist()
            places = files.storage.resolve_all([files.folder + each for each in paths])
            yield from zip(paths, places, strict=True)

    def _matches(self, where: Condition) -> list[int] | None:
        """None where that cannot be told without opening the files."""
        where.check_ids(self.meanings)
        condition = where.as_expression(self.schema)
        if BYTES in where.names or not where.names:
            return None
        masks = []
        try:
            for batch in (batch for piece in self.pieces for batch in piece.read(where.names)):
                where.check_rows(batch)
                masks.append(projected(condition, batch).fill_null(False))
        except pa.ArrowInvalid:
            return None  # The filter names the row.
        return list(np.flatnonzero(pa.chunked_array(masks).to_numpy()))

    def _hold(self, rows: "_Rows") -> None:
        self.files, self._rows, stored = rows.files, rows, rows.schema
        self.schema = merged_schema(sightings_in([("", stored)]), self._options, lambda _: False)
        self._conformer = Conformer(self.schema, stored.names)
        has_labels = LABEL in self.schema.names
        self.meanings = {LABEL: features.of_classes(rows.classes)} if has_labels else {}
        self.pieces = self._cut(sizes.PIECE_BYTES, _LEAST_BYTES_A_FILE)

    def _cut(self, most_bytes: int, least_a_file: int) -> FilePieces:
        own = self.files.sizes
        starts = np.array(sizes.cuts(nested.offsets_of(own.clip(least_a_file)), most_bytes))
        held = self._rows.running_bytes(BYTES in self.schema.names)
        nbytes = np.diff(held[starts]).tolist()
        found = Sizes([len(nbytes)], np.diff(starts).tolist(), nbytes, [None] * len(nbytes))
        stored = [_Pieces(self._rows, starts, nbytes)].__getitem__
        # A Loader may ask for hundreds of thousands, which would take a kilobyte each.
        return FilePieces(stored, [self._conformer], found, keeps=False)


class _Rows:
    def __init__(self, files: FileList, classes: list[str], labels: npt.NDArray[np.int32]) -> None:
        self.files, self.classes, self.labels = files, classes, labels
        columns = {PATH: pa.string(), BYTES: pa.large_binary()}
        self.schema = pa.schema(
            columns | ({FOLDER: pa.string(), LABEL: pa.int64()} if classes else {})
        )

    def running_bytes(self, with_contents: bool) -> nested.Offsets:
        return self.files.path_starts + nested.offsets_of(self.files.sizes * with_contents + 32)

    def read(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        ends, most = [0, stop - start], sizes.BATCH_BYTES
        if BYTES in columns and self.files.sizes[start:stop].sum() > most:
            ends = sizes.cuts(nested.offsets_of(self.files.sizes[start:stop]), most)
        for first, end in pairwise(ends):
            yield pa.record_batch({n: self._column(n, start + first, start + end) for n in columns})

    def origin(self, row: int) -> tuple[str, int]:
        return self.files.file(row).name, 0

    def _column(self, name: str, start: int, stop: int) -> pa.Array:
        if name == BYTES:
            return self.files.contents(start, stop)
        if name == LABEL:
            return nested.array_of(self.labels[start:stop].astype(np.int64))
        # Without a kernel of Arrow's, each of which would hand the GIL to another thread.
        if name == FOLDER:
            names = [self.classes[label] for label in self.labels[start:stop].tolist()]
            return pa.array(names, pa.string())
        ends = self.files.path_starts[start : stop + 1]
        text = self.files.paths.buffers()[2][int(ends[0]) : int(ends[-1])]
        offsets = pa.py_buffer((ends - ends[0]).astype(np.int32))
        return pa.StringArray.from_buffers(stop - start, offsets, text)


class _Pieces(Sequence[Piece]):
    def __init__(self, rows: _Rows, starts: nested.Offsets, nbytes: list[int]) -> None:
        self._rows, self._starts, self._nbytes = rows, starts, nbytes

    def __len__(self) -> int:
        return len(self._nbytes)

    def __getitem__(self, index: Any) -> Any:
        rows, nbytes = self._rows, self._nbytes[index]
        start, stop = self._starts[index : index + 2].tolist()
        name, read = rows.files.name.rstrip("/") or ".", partial(rows.read, start, stop)
        return Piece(name, start, stop - start, nbytes, read, rows.origin)
