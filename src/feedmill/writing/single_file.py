"""Writes all the rows as one plain file, under a name or to an open stream."""

import posixpath
import select
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Self

import pyarrow.fs as pafs

from feedmill.errors import FeedmillError, UsageError, listed, nearest, quoted, warn
from feedmill.formats import csv, table
from feedmill.formats.contract import Writer
from feedmill.formats.inputs import COMPRESSED_SUFFIXES
from feedmill.formats.options import WriteOptions
from feedmill.manifest.manifest import MANIFEST, MARKER
from feedmill.plan.plan import Plan
from feedmill.runtime import parallel, progress, warning_counts
from feedmill.runtime.arguments import flag, whole_number
from feedmill.storage import Bytes, Storage, is_folder, public_name, reason, temporary
from feedmill.storage.contract import NewFile
from feedmill.writing import cutting, write
from feedmill.writing.loose_files import loose_file
from feedmill.writing.shard_files import write_whole

_AS_FOLDER = "write a dataset, with write() or without --single-file"
_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_CODECS = {".gz": "gzip", ".gzip": "gzip", ".tgz": "gzip", ".zst": "zstd", ".zz": "zlib"}
# `write`'s other options: the values that one file can take, and why it can take no other.
_FOR_DATASETS: dict[str, tuple[tuple[object, ...], str]] = {
    "shards": ((None, 1), "one file cannot be cut into shards"),
    "shard_size": ((None,), "one file cannot be cut into shards"),
    "append": ((False,), "one file is written whole, and cannot be appended to"),
    "engine": (("local",), "one file is written by one machine"),
}


class Written(NamedTuple):
    rows: int
    bytes: int


@dataclass(frozen=True)
class FileOptions:
    encoding: WriteOptions
    delimiter: str
    overwrite: bool
    workers: int | None

    @classmethod
    def check(cls, path: str, given: Mapping[str, Any]) -> Self:
        """`given` are options of `write`. `path` decides those that they leave open."""
        own = {"format": None, "compression": "auto", "compression_level": None, "record": "auto"}
        known = [*own, "overwrite", "workers"]
        for name, value in given.items():
            if name in _FOR_DATASETS and value not in _FOR_DATASETS[name][0]:
                raise UsageError(
                    f"{_FOR_DATASETS[name][1]}.\n"
                    f"Leave out {name}= or --{name.replace('_', '-')}, or {_AS_FOLDER}."
                )
            if name not in (*known, *_FOR_DATASETS):
                raise UsageError(
                    f"write_file() has no option {quoted(name)}. {nearest(name, known)}"
                )
        chosen: dict[str, Any] = {name: given.get(name, default) for name, default in own.items()}
        format, name = table.write_format(path, chosen["format"]), public_name(path)
        stem, suffix = posixpath.splitext(name.lower())
        # Other tools go by the name, so it must not promise what the file is not.
        if suffix and chosen["format"] is None and not table.by_suffix(name):
            raise UsageError(
                f"{name} is named for no format that Feedmill writes.\n"
                "End the name in .csv, .jsonl, .parquet or the like, or give format= or --to."
            )
        if suffix in (*COMPRESSED_SUFFIXES, ".tgz"):
            # These compress their columns, and only Parquet is commonly named for that.
            if format.name in ("arrow", "hdf5"):
                raise UsageError(
                    f"{name} is named for a compressed file, and {format.name} is compressed "
                    f"inside.\nLeave {suffix} out of the name, and give compression= or "
                    "--compression."
                )
            if chosen["compression"] == "auto":
                chosen["compression"] = codec = _CODECS.get(suffix, suffix[1:])
                if codec not in format.compressions:
                    codecs = listed(each or "none" for each in format.compressions)
                    raise UsageError(
                        f"{name} is named for {codec}, and {format.name} takes {codecs}.\n"
                        f"Leave {suffix} out of the name."
                    )
            suffix = posixpath.splitext(stem)[1]
        if suffix == ".arrows" and format.name == "arrow":
            raise UsageError(
                f"{name} is named for Arrow's stream format, and Feedmill writes its file format."
                "\nEnd the name in .arrow."
            )
        workers = given.get("workers")
        return cls(
            table.check_write_options(path, shards=1, **chosen),
            _DELIMITERS.get(suffix, ","),
            flag("overwrite", given.get("overwrite", False)),
            None if workers is None else whole_number("workers", workers),
        )

    @property
    def is_text(self) -> bool:
        return self.encoding.format in ("csv", "jsonl") and not self.encoding.compression


def write_file(plan: Plan, dest: str, options: FileOptions, filesystem: object = None) -> Written:
    if not dest or dest.endswith("/"):
        raise UsageError(
            f"{quoted(dest and f'{public_name(dest)}/')} is not the name of a file.\n"
            f"Name one, such as data.parquet, or {_AS_FOLDER}."
        )
    destination = write.find_destination(dest, filesystem)
    storage, name = destination.storage, destination.name
    try:
        resolved = storage.resolve(destination.path)
        # A link stays one, and its target is written.
        path = resolved if storage.is_local else destination.path

        def check() -> None:
            _check_free(storage, destination.path, name, overwrite=options.overwrite)

        if plan.source.would_read(resolved):
            raise FeedmillError(
                f"{name} is in the source, and a write never replaces or joins its own input.\n"
                "Choose a name that the source does not take in."
            )
        check()
        _check_folder(storage, folder := posixpath.dirname(path), name)
        scratch = folder if storage.is_local else temporary.root()
        return _write(plan, options, loose_file(storage, path, check), scratch)
    except OSError as error:
        raise write.cannot_write(destination, error) from error


def write_stream(plan: Plan, stream: IO[bytes], name: str, options: FileOptions) -> Written:
    """What has been sent cannot be taken back, so a failure leaves a part of the file."""
    try:
        return _write(plan, options, nullcontext(_Stream(stream)), temporary.root())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FeedmillError(
            f"cannot write to {name}: {reason(error)}.\nMend that, then run the command again."
        ) from error


def _write(
    plan: Plan, options: FileOptions, new_file: AbstractContextManager[NewFile], scratch: str
) -> Written:
    with parallel.limited_to(options.workers), warning_counts.collected() as warnings:
        writer = _make_writer(plan, options)
        write.warn_of_altered_tools(plan)
        with new_file as file:
            rows = (prepared := plan.prepare()).pipeline
            stream = writer.in_order(rows.stream(writer.prepare), 0, 0)
            blocks = cutting.cut(stream, [cutting.Limit()], writer.block_bytes)
            with progress.bar("writing", rows.known_rows()) as advance:
                finished = write_whole(blocks, writer, file, scratch, advance)
    warning_counts.report(warnings)
    write.warn_of(writer, [finished])
    pairs = zip(plan.steps, prepared.steps, strict=True)
    if lost := [name for step, fitted in pairs if step.needs_fit for name in fitted.vocabularies]:
        warn(
            f"the vocabulary of {listed(lost)} is not saved with a single file, so its ids cannot "
            f"be turned back into values, or given to new data. To keep it, {_AS_FOLDER}, and "
            "make the file from that."
        )
    return Written(finished.shard.rows, finished.shard.bytes)


def _make_writer(plan: Plan, options: FileOptions) -> Writer:
    if options.encoding.format == "megatron":
        raise UsageError(
            "megatron is a pair of files, a .bin and an .idx.\n"
            f"For one pair, {_AS_FOLDER}, and give shards=1 or --shards 1."
        )
    writer = write.make_writer(plan, options.encoding)
    if options.encoding.format == "csv" and options.delimiter != ",":
        return csv.shards.make_writer(plan.schema, options.encoding, options.delimiter)
    return writer


def _check_free(storage: Storage, path: str, name: str, *, overwrite: bool) -> None:
    if is_folder(info := storage.info(path)):
        raise FeedmillError(f"{name} is a folder.\nDelete it, or choose another name.")
    if info.type == pafs.FileType.Unknown:
        raise FeedmillError(
            f"{name} is a pipe or a device, which cannot be written whole or not at all.\n"
            "Name a file, or on the command line, - for standard output."
        )
    if info.is_file and not overwrite:
        raise FeedmillError(
            f"{name} already exists.\n"
            "Replace it with overwrite=True or --overwrite, or choose another name."
        )


def _check_folder(storage: Storage, folder: str, name: str) -> None:
    if _is_in_a_dataset(storage, folder):
        raise FeedmillError(
            f"{name} is in a dataset's folder, where other tools would mix it in with the shards."
            "\nChoose a name outside it."
        )


def _is_in_a_dataset(storage: Storage, folder: str) -> bool:
    if any(storage.info(posixpath.join(folder, each)).is_file for each in (MANIFEST, MARKER)):
        return True
    # On a store, credentials often reach no higher, and each level would cost requests.
    parent = posixpath.dirname(folder)
    return storage.is_local and parent != folder and _is_in_a_dataset(storage, parent)


class _Stream(NewFile):
    def __init__(self, stream: IO[bytes]) -> None:
        # Past its buffer, which would try a failed write again when the program ends.
        self._raw = getattr(stream, "raw", stream)

    def write(self, buffers: Sequence[Bytes]) -> None:
        for buffer in buffers:
            rest = memoryview(buffer)
            while rest:
                if (sent := self._raw.write(rest)) is None:  # Another process has set O_NONBLOCK.
                    select.select([], [self._raw], [])
                rest = rest[sent or 0 :]

    def expect_sync(self) -> None:
        pass

    def sync(self) -> None:
        pass
