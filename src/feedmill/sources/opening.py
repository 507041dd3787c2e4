"""Picks the kind of source for whatever the user passed."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import pyarrow as pa

from feedmill.engines.engine import Engine
from feedmill.errors import FeedmillError, UsageError, by_number, listed
from feedmill.formats import parquet, placeholders, table
from feedmill.formats.contract import Format
from feedmill.formats.options import FOR_EVERY_SOURCE, ReadOptions
from feedmill.sources import hf_dataset, large_dataset, listing
from feedmill.sources.file_rows import FileRowSource
from feedmill.sources.files import FileSource
from feedmill.sources.folder_pruning import RuledOut
from feedmill.sources.frames import pandas_table, polars_table
from feedmill.sources.heads import identified
from feedmill.sources.large_dataset import LargeDataset
from feedmill.sources.matching_files import open_matching
from feedmill.sources.memory import MemorySource
from feedmill.sources.source import InputSource
from feedmill.sources.stream import StreamSource
from feedmill.sources.walk import Listed, Root
from feedmill.storage import StoreError

Choose = Callable[[list[Listed]], list[Listed]]
_choose: ContextVar[Choose] = ContextVar("choose", default=list)


@contextmanager
def choosing(choose: Choose) -> Iterator[None]:
    """Within it, a source of files with no `where` opens only those that this picks."""
    token = _choose.set(choose)
    try:
        yield
    finally:
        _choose.reset(token)


def open_source(
    source: Any,
    format_name: str | None,
    options: ReadOptions,
    filesystem: object = None,
    cluster: Callable[[], Engine] | None = None,
) -> InputSource:
    in_memory, is_hf = _as_table(source), hf_dataset.is_dataset(source)
    if in_memory is None and not is_hf and not hasattr(source, "__arrow_c_stream__"):
        given = None if format_name is None else table.named(format_name)
        if given and given.scan is None:
            return FileRowSource(
                *listing.open_roots(_locations(source), filesystem, given), options
            )
        roots, folders = listing.open_roots(
            _locations(source), filesystem, given, fetch_all=not options.where
        )
        if options.as_of:
            listing.go_back(roots, folders, options.as_of)
        large = len(roots) == 1 and folders.large(roots[0].storage, roots[0].path)
        if large and large_dataset.suits(large, options):
            return LargeDataset(roots[0], large, given, options)
        open_files = partial(_open_files, roots, given, options, cluster)
        if options.where:
            return open_matching(roots, folders, given, options, open_files)
        files = listing.files_below(roots, folders, given, salvage=options.on_error == "skip")
        return open_files(_choose.get()(files), RuledOut())

    for_files = {"format": format_name, "filesystem": filesystem}
    unfit = sorted(options.given().keys() - FOR_EVERY_SOURCE)
    if unfit := unfit + [name for name, value in for_files.items() if value is not None]:
        raise UsageError(
            f"{listed(unfit)} {by_number(unfit, 'applies', 'apply')} to files, not to data in "
            f"memory. Leave {by_number(unfit, 'it', 'them')} out."
        )
    if is_hf:
        return hf_dataset.open_dataset(source, options)
    if in_memory is not None:
        return MemorySource(in_memory, options)
    try:
        is_reader = isinstance(source, pa.RecordBatchReader)
        reader = source if is_reader else pa.RecordBatchReader.from_stream(source)
    except pa.ArrowInvalid:
        raise _unreadable(source) from None
    return StreamSource(reader, options)


def _open_files(
    roots: Sequence[Root],
    given: Format | None,
    options: ReadOptions,
    cluster: Callable[[], Engine] | None,
    files: Sequence[Listed],
    ruled_out: RuledOut,
) -> FileSource:
    believed = identified(files, given)
    try:
        return FileSource(roots, believed, given, options, cluster, ruled_out)
    except FeedmillError as error:
        if not any(each.format and each.file.storage.is_local for each in believed):
            # From a store, only the file at fault is worth a second look.
            for each in believed:
                is_at_fault = each.file.name in str(error) and not isinstance(error, StoreError)
                found = each.inputs[0][1] if each.inputs else each.format
                if is_at_fault and found is parquet.FORMAT:
                    placeholders.check_file(each.file, parquet.FORMAT)
            raise
    # A name may have lied, and content comes first.
    return FileSource(roots, files, given, options, cluster, ruled_out)


def _as_table(source: Any) -> pa.Table | None:
    if isinstance(source, pa.Table):
        return source
    if isinstance(source, pa.RecordBatch):
        return pa.Table.from_batches([source])
    # Where a library is not imported, the source cannot be its frame.
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return pandas_table(source)
    if (polars := sys.modules.get("polars")) and isinstance(source, polars.DataFrame):
        return polars_table(source)
    return None


def _locations(source: Any) -> list[str]:
    is_many = isinstance(source, Iterable) and not isinstance(source, str | bytes | dict)
    items = list(source) if is_many else [source]
    if not items:
        raise UsageError("the list of sources is empty. Name a file, a folder or a pattern.")
    for item in items:
        if hf_dataset.is_dataset(item):
            raise UsageError(
                "a list of sources takes paths, and not Hugging Face Datasets.\n"
                "Join those first, with datasets.concatenate_datasets([first, second])."
            )
        if not isinstance(item, str | os.PathLike):
            raise _unreadable(item)
    if isinstance(source, set | frozenset):
        items.sort(key=os.fspath)
    return [os.fspath(item) for item in items]


def _unreadable(source: object) -> UsageError:
    return UsageError(
        f"cannot read a {type(source).__name__} here. Pass a path, a pattern or a list of them, "
        "or one pandas or polars frame, Hugging Face Dataset, Arrow table or Arrow stream."
    )
