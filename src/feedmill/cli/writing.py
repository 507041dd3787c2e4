"""What the commands that write a dataset share: their flags' meaning, and the summary line."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from feedmill.cli.options import Flags, open_dataset
from feedmill.errors import UsageError, counted, printable
from feedmill.runtime import parallel, progress

if TYPE_CHECKING:
    from feedmill.dataset import Dataset
    from feedmill.manifest.manifest import Manifest
    from feedmill.manifest.saved_steps import Written
    from feedmill.plan.plan import Plan
    from feedmill.writing.single_file import FileOptions

_STDOUT = "-"
_OPTIONS = (
    "shards",
    "shard_size",
    "compression",
    "compression_level",
    "overwrite",
    "append",
    "workers",
    "engine",
)


class Writing:
    """Takes the flags of `options.writing` out of `flags`, and starts the clock."""

    def __init__(self, dest: str, flags: dict[str, Any]) -> None:
        self._started = time.perf_counter()
        from feedmill.formats import table
        from feedmill.storage import below

        self.dest = dest
        self.options = {name: flags.pop(name) for name in _OPTIONS if name in flags}
        # It stays there too, since it also says where the input is scanned.
        flags["engine"] = self.options["engine"]
        self._could_be_file = "single_file" in flags and _looks_like_a_file(dest)
        is_single, to = flags.pop("single_file", False), flags.pop("to")
        self.is_to_stdout = is_single and dest == _STDOUT
        self.added: progress.Added | None = None
        """By the last write, if it appended to a dataset."""
        self._folders = [below(dest, part) for part in flags.get("split") or ()] or [dest]
        self._datasets = (
            self._find_datasets() if self.options.get("append") and not is_single else []
        )
        self._left_out = 0
        if to is None and self._datasets and (first := self._datasets[0]):
            to = first.manifest.format
        if to is None and self.is_to_stdout:
            to = "csv"
        output = table.write_format(dest, to)
        self.options["format"] = output.name
        # --record describes whichever side is TFRecord, and the output where both are.
        if output.name == "tfrecord" and flags.get("record") not in (None, "raw"):
            self.options["record"] = flags.pop("record")
        self.file = self._file_options(to) if is_single else None

    def inputs(
        self, sources: Sequence[str], flags: Flags, *, has_steps: bool = True, by_row: bool = False
    ) -> Iterator["Dataset"]:
        """The rows to write. It gives two where a split `by_row` has a run to finish first."""
        from feedmill.appending.preview import previews
        from feedmill.dataset import Dataset

        def read() -> "Plan":
            return open_dataset(sources, flags)._plan

        if not self._datasets:
            yield Dataset(read())
            return
        with parallel.limited_to(self.options["workers"]):
            found = previews(read, self._datasets, has_steps=has_steps, splits_by_row=by_row)
        for plan, self._left_out in found:
            yield Dataset(plan)

    def to_extend(self, folder: str) -> str | None:
        """Where it is the one to append to, None until that holds a dataset."""
        from feedmill.writing.write import find_destination

        own = (find_destination(each).resolved for each in (self.dest, *self._folders[:1]))
        if self._datasets and find_destination(folder).resolved in own:
            return self._folders[0] if self._datasets[0] else None
        return folder

    def write(self, dataset: "Dataset", dest: str | None = None) -> "Manifest":
        dest = dest or self.dest
        with progress.shown() as report:
            manifest = dataset.write(dest, **self.options)
        started, self._started = self._started, time.perf_counter()
        seconds, self.added = self._started - started, report.added
        if added := self.added:
            added = added._replace(skipped_inputs=added.skipped_inputs + self._left_out)
            click.echo(_summary_of_append(manifest, dest, added, report.reused_rows, seconds))
            return manifest
        first = "; this is write 1" if self.options.get("append") else ""
        click.echo(_summary(manifest, dest, report.reused_rows, seconds) + first)
        if dest == self.dest and self._could_be_file:
            click.echo(f"{_name(dest)} is a folder. For one plain file, use --single-file.")
        return manifest

    def write_any(self, dataset: "Dataset") -> None:
        """A dataset, or with --single-file, a file."""
        if (options := self.file) is None:
            self.write(dataset)
            return
        from feedmill.writing.single_file import write_file, write_stream

        if self.is_to_stdout:
            name, out = "standard output", sys.stdout.buffer
            # A bar would be drawn over the rows, and a library's print would join them.
            with progress.hidden() if out.isatty() else nullcontext(), redirect_stdout(sys.stderr):
                rows, size = write_stream(dataset._plan, out, name, options)
        else:
            name, (rows, size) = _name(self.dest), write_file(dataset._plan, self.dest, options)
        seconds = time.perf_counter() - self._started
        click.echo(
            f"wrote {counted(rows, 'row')} as one {options.encoding.format} file "
            f"({progress.in_bytes(size)}) to {name} {_pace(rows, 0, seconds)}",
            err=self.is_to_stdout,
        )

    def _find_datasets(self) -> "list[Written | None]":
        from feedmill.appending.preview import dataset_at

        return [] if self.options["overwrite"] else list(map(dataset_at, self._folders))

    def _file_options(self, to: str | None) -> "FileOptions":
        from feedmill.writing.single_file import FileOptions

        options = FileOptions.check(self.dest, self.options | {"format": to})
        if self.is_to_stdout and sys.stdout is None:
            raise UsageError("standard output is closed.\nLeave it open, or name a file.")
        if self.is_to_stdout and not options.is_text and sys.stdout.isatty():
            raise UsageError(
                "this output is binary, and standard output is a terminal.\n"
                "Send it to a file with >, or to a program with |."
            )
        return options


def _looks_like_a_file(dest: str) -> bool:
    from feedmill.formats import table
    from feedmill.storage import public_name

    return dest == _STDOUT or (not dest.endswith("/") and bool(table.by_suffix(public_name(dest))))


def _name(dest: str) -> str:
    from feedmill.storage import public_name

    return printable(public_name(dest) if "://" in dest else dest)


def _pace(rows: int, reused_rows: int, seconds: float) -> str:
    rate = progress.abbreviated((rows - reused_rows) / seconds)
    resumed = f", resuming after {counted(reused_rows, 'row')}" if reused_rows else ""
    return f"in {seconds:.2f} s, {rate} rows/s{resumed}"


def _summary(manifest: "Manifest", dest: str, reused_rows: int, seconds: float) -> str:
    from feedmill.manifest.manifest import shard_files

    size = progress.in_bytes(sum(file.bytes for file in shard_files(manifest)))
    shards = counted(len(manifest.shards), f"{manifest.format} shard")
    what = f"{counted(manifest.rows, 'row')} in {shards} ({size})"
    if reused_rows == manifest.rows > 0:
        return f"{_name(dest)} is up to date: {what}"
    return f"wrote {what} to {_name(dest)} {_pace(manifest.rows, reused_rows, seconds)}"


def _summary_of_append(
    manifest: "Manifest", dest: str, added: progress.Added, reused_rows: int, seconds: float
) -> str:
    skipped = f"skipped {counted(added.skipped_inputs, 'input')} that it holds"
    total = f"{counted(manifest.rows, 'row')} as of write {manifest._writes}"
    if not added.inputs and not added.rows:
        return f"{_name(dest)} is up to date: {skipped}; {total}"
    shards = counted(added.shards, f"{manifest.format} shard")
    what = f"{counted(added.rows, 'row')} in {shards} ({progress.in_bytes(added.bytes)})"
    totals = f"{skipped}; {total}" if added.skipped_inputs else total
    return f"appended {what} to {_name(dest)} {_pace(added.rows, reused_rows, seconds)}\n{totals}"
