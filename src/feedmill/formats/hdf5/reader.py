"""Reads ranges of an HDF5 file's rows. The file is opened for each, so forks share no handle."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, names, sizes
from feedmill.columns.fields import may_hold
from feedmill.errors import FeedmillError, RowError, listed, quoted, warn
from feedmill.formats.contract import Piece, Scan
from feedmill.formats.hdf5 import values
from feedmill.formats.hdf5.pages import Pages
from feedmill.formats.inputs import Input
from feedmill.formats.options import ReadOptions
from feedmill.runtime import threads

_MOST_DEPTH = 64
_ROWS_TO_MEASURE = 16
_WAY_OUT = "Name the datasets to read with columns= or --columns."


@contextmanager
def opened(source: Input, pages: Pages | None = None) -> Iterator[Any]:
    source.require_uncompressed("HDF5")
    if pages is None and not source.file.storage.is_local:
        pages = Pages(source.file, source.file.read)
    threads.park_if_exiting()
    with ExitStack() as stack:
        if not threads.is_ours():
            # A user's daemon thread that Python ended with h5py's lock would hang the exit.
            stack.enter_context(threads.delaying_exit())
        if pages is None:
            stack.enter_context(source.file.open())
        try:
            # By name where it can be, so that links to files beside it work.
            file = (
                values.h5py().File(pages, "r") if pages else by_path(source.file.path, source.name)
            )
            yield stack.enter_context(file)
        except (OSError, KeyError, RuntimeError) as error:
            raise source.unreadable("HDF5", error) from error
        finally:
            if pages:
                pages.raise_failure()


def by_path(path: str, name: str) -> Any:
    """HDF5's lock tells of a writer, whose unsaved rows would read as zeros.

    Where this process has the file open, HDF5 shares it, but only if asked to lock it in the same
    way. And some file systems have no locks.
    """
    errors = []
    for locking in (None, False, True, "best-effort"):
        try:
            return values.h5py().File(path, "r", locking=locking)
        except OSError as error:
            if isinstance(error, BlockingIOError) or "already open for write" in str(error):
                raise FeedmillError(
                    f"{name} is open for writing elsewhere, or its writer was killed, so it "
                    "may lack rows.\nClose it there, or wait for its writer to end."
                ) from error
            errors.append(error)
    raise errors[1]


def scan(inputs: Sequence[Input], options: ReadOptions) -> list[Scan]:
    # One after another, since h5py lets one thread in at a time.
    scanned = [_scan_one(source, options.columns) for source in inputs]
    if single := dict.fromkeys(name for _, skipped in scanned for name in skipped):
        warn(f"{inputs[0].name}: left out {listed(single)}, since a single value is no column.")
    return [scan for scan, _ in scanned]


def _scan_one(source: Input, wanted: Sequence[str] | None) -> tuple[Scan, list[str]]:
    with opened(source) as file:
        if any("pandas_type" in node.attrs for node in file.values() if node is not None):
            raise FeedmillError(
                f"{source.name} is in pandas' own layout, whose datasets are not its columns.\n"
                "Load it with pandas.read_hdf, and pass the frame to read()."
            )
        found = dict(_datasets(source, file, ""))
        if wanted is not None:
            structs = [name for name in may_hold(wanted, list(found)) if found[name].dtype.names]
            chosen = [*names.matching(wanted, list(found)), *structs]
            found = {name: found[name] for name in chosen} or found
        columns = {name: dataset for name, dataset in found.items() if dataset.shape}
        rows = _common_length(source, columns)
        fields, width = [], 0
        for name, dataset in columns.items():
            empty = np.empty((0, *dataset.shape[1:]), dataset.dtype)
            try:
                fields.append((name, values.to_arrow(empty, dataset.dtype).type))
            except TypeError:
                raise FeedmillError(
                    f"{source.name}: column {quoted(name)} holds {dataset.dtype}, for which Arrow "
                    f"has no type.\n{_WAY_OUT}"
                ) from None
            width += _row_bytes(dataset)
        chunk = max((each.chunks[0] for each in columns.values() if each.chunks), default=1)
    schema = pa.schema(fields)
    runs = pieces(source, rows, max(1, width), chunk, partial(_read, source))
    return Scan(schema, runs), [name for name in found if name not in columns]


def _datasets(source: Input, group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Unlike h5py's own walk, this follows links, each of which is a column."""
    for name, node in group.items():
        if node is None or prefix.count("/") > _MOST_DEPTH:
            raise FeedmillError(
                f"{source.name}: the link {quoted(prefix + name)} leads nowhere, or in a circle.\n"
                "Restore its target, or remove it."
            )
        if isinstance(node, values.h5py().Group):
            yield from _datasets(source, node, f"{prefix}{name}/")
        elif isinstance(node, values.h5py().Dataset):
            yield prefix + name, node


def _common_length(source: Input, columns: dict[str, Any]) -> int:
    lengths = {len(dataset): name for name, dataset in reversed(columns.items())}
    if len(lengths) > 1:
        each = [f"{quoted(name)} has {rows:,}" for rows, name in reversed(lengths.items())]
        raise FeedmillError(
            f"{source.name}: its datasets differ in rows: {', '.join(each[:4])}.\n{_WAY_OUT}"
        )
    return next(iter(lengths), 0)


def _row_bytes(dataset: Any) -> int:
    fixed = int(math.prod(dataset.shape[1:]) * dataset.dtype.itemsize)
    if dataset.dtype != object or not len(dataset):
        return fixed
    some = dataset[:: max(1, len(dataset) // _ROWS_TO_MEASURE)]
    total = sum(getattr(value, "nbytes", None) or len(value) for value in some.reshape(-1))
    return fixed + total // len(some)


def piece_rows(width: int, chunk: int) -> int:
    step = max(1, sizes.PIECE_BYTES // width)
    # Whole chunks, so that none is decompressed twice, unless that would take too much memory.
    return step - step % chunk if chunk <= step else min(chunk, 16 * step)


def pieces(
    source: Input,
    rows: int,
    width: int,
    chunk: int,
    read: Callable[[range, Sequence[str]], Iterator[pa.RecordBatch]],
) -> list[Piece]:
    step = piece_rows(width, chunk)
    spans = [range(start, min(rows, start + step)) for start in range(0, rows, step)]
    return [
        Piece(source.name, span.start, len(span), len(span) * width, partial(read, span))
        for span in spans
    ]


def _read(source: Input, span: range, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    with opened(source) as file:
        try:
            arrays = [_column(name, file[name], span) for name in columns]
        except RowError as error:
            raise error.at(source.name, span.start + error.row) from error.__cause__
    yield pa.RecordBatch.from_arrays(arrays, list(columns))


def _column(name: str, dataset: Any, span: range) -> pa.Array:
    data = dataset[span.start : span.stop]
    try:
        return values.to_arrow(data, dataset.dtype)
    except pa.ArrowInvalid as error:
        row = casting.first_failure(
            pa.array(range(len(data))), lambda rows: values.to_arrow(data[rows], dataset.dtype)
        )
        problem = f"column {quoted(name)} is marked as UTF-8, and is not.\nCorrect the value."
        raise RowError(row, problem) from error
