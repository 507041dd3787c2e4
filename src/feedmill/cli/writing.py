"""What the commands that write a dataset share: their flags' meaning, and the summary line."""

import time
from typing import TYPE_CHECKING, Any

import click

from feedmill.errors import counted, printable
from feedmill.runtime import progress

if TYPE_CHECKING:
    from feedmill.dataset import Dataset
    from feedmill.manifest.manifest import Manifest

_OPTIONS = (
    "shards",
    "shard_size",
    "compression",
    "compression_level",
    "overwrite",
    "workers",
    "engine",
)


class Writing:
    """Takes the flags of `options.writing` out of `flags`, and starts the clock."""

    def __init__(self, dest: str, flags: dict[str, Any]) -> None:
        self._started = time.perf_counter()
        from feedmill.formats import table

        self.dest = dest
        self.options = {name: flags.pop(name) for name in _OPTIONS if name in flags}
        # It stays there too, since it also says where the input is scanned.
        flags["engine"] = self.options["engine"]
        output = table.write_format(dest, flags.pop("to"))
        self.options["format"] = output.name
        # --record describes whichever side is TFRecord, and the output where both are.
        if output.name == "tfrecord" and flags.get("record") not in (None, "raw"):
            self.options["record"] = flags.pop("record")

    def write(self, dataset: "Dataset", dest: str | None = None) -> "Manifest":
        dest = dest or self.dest
        with progress.shown() as report:
            manifest = dataset.write(dest, **self.options)
        started, self._started = self._started, time.perf_counter()
        click.echo(_summary(manifest, dest, report.reused_rows, self._started - started))
        return manifest


def _summary(manifest: "Manifest", dest: str, reused_rows: int, seconds: float) -> str:
    from feedmill.manifest.manifest import shard_files
    from feedmill.storage import public_name

    dest = public_name(dest) if "://" in dest else dest
    size = progress.in_bytes(sum(file.bytes for file in shard_files(manifest)))
    shards = counted(len(manifest.shards), f"{manifest.format} shard")
    what = f"{counted(manifest.rows, 'row')} in {shards} ({size})"
    if reused_rows == manifest.rows > 0:
        return f"{printable(dest)} is up to date: {what}"
    rate = progress.abbreviated((manifest.rows - reused_rows) / seconds)
    resumed = f", resuming after {counted(reused_rows, 'row')}" if reused_rows else ""
    return f"wrote {what} to {printable(dest)} in {seconds:.2f} s, {rate} rows/s{resumed}"
