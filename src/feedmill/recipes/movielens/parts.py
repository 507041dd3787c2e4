"""What Monolith's trainer reads: part_0.csv and so on, with row i in file i mod N."""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.columns import nested, picking
from feedmill.dataset import Dataset
from feedmill.engines.engine import Scratch
from feedmill.errors import FeedmillError, listed, warn
from feedmill.formats.contract import Rows, Writer
from feedmill.formats.table import check_write_options
from feedmill.manifest.manifest import MANIFEST, MARKER, VOCAB
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.workspace import Workspace
from feedmill.runtime import parallel, progress
from feedmill.storage import syncing
from feedmill.writing import write
from feedmill.writing.commit import STAGING, Destination

_PART = re.compile(r"part_\d+\.csv")
_OUR_START = re.compile(rb"\Z|\d+,\d+,[-+.\de]+\r?\n")
_VOCABULARIES = {name: f"{VOCAB}/{name}.parquet" for name in ("mov", "uid")}
_HELD_BYTES = 32 << 20


def write_parts(dataset: Dataset, dest: str, shards: int, *, overwrite: bool) -> tuple[int, int]:
    """Replaces an earlier run's files, once all the new ones are whole. Gives rows and bytes."""
    destination = write.local_destination(dest)
    folder = destination.path
    # Its own, so that a run that has lost the lock cannot append to the next one's files.
    staging = f"{folder}/{STAGING}/{secrets.token_hex(8)}"
    names = [f"part_{number}.csv" for number in range(shards)]
    writer = write.make_writer(dataset._plan, check_write_options(format="csv"))
    try:
        with destination.locked():
            storage, old = destination.storage, _earlier_parts(destination, overwrite)
            storage.delete_folder(f"{folder}/{STAGING}")
            try:
                storage.make_folder(f"{staging}/{VOCAB}")
                workspace = Workspace(scratch=lambda: Scratch(storage, staging))
                ratings, steps, *_ = dataset._plan.prepare(workspace)
                written = _deal(ratings, writer, [f"{staging}/{name}" for name in names])
                for column, table in (each for step in steps for each in step.vocabularies.items()):
                    names.append(_VOCABULARIES[column])
                    pq.write_table(table, f"{staging}/{names[-1]}")
                    storage.make_folder(f"{folder}/{VOCAB}")
                parallel.on_disk_threads(_sync, [f"{staging}/{name}" for name in names])
                # The old ones go first, so that a kill cannot leave a mixture of two runs.
                for name in (*old, *_VOCABULARIES.values()):
                    storage.delete(f"{folder}/{name}")
                storage.move_all(staging, folder, {name: name for name in names})
                storage.sync_folder(folder)
            finally:
                storage.delete_folder(f"{folder}/{STAGING}")
    except OSError as error:
        raise write.cannot_write(destination, error) from error
    if stale := sorted(set(old) - set(names)):
        warn(f"{destination.name}: removed {listed(stale)}, left by a run with more shards.")
    return written


def _earlier_parts(destination: Destination, overwrite: bool) -> list[str]:
    storage = destination.storage
    present = {info.base_name: info.path for info in storage.children(destination.path)}
    if MANIFEST in present or MARKER in present:
        raise FeedmillError(
            f"{destination.name} holds a Feedmill dataset, whose readers would refuse these files."
            "\nChoose another destination."
        )

    def is_ratings(name: str) -> bool:
        with storage.open(present[name]) as file:
            return bool(_OUR_START.match(file.read(100)))

    parts = sorted(filter(_PART.fullmatch, present))
    if not overwrite and (foreign := [name for name in parts if not is_ratings(name)]):
        raise FeedmillError(
            f"{destination.name} holds {listed(foreign)}, which this command did not write.\n"
            "Choose another destination, or replace every part_N.csv there with --overwrite."
        )
    return parts


def _deal(ratings: Pipeline, writer: Writer, paths: Sequence[str]) -> tuple[int, int]:
    """Opens one file at a time, so that there may be any number."""

    def by_shard(job: tuple[int, pa.RecordBatch]) -> tuple[Rows, list[int]]:
        first, batch = job
        shards = np.arange(first, first + len(batch)) % len(paths)
        order = nested.array_of(np.argsort(shards, kind="stable"))
        rows = writer.prepare(picking.take(batch, order))
        ends = np.cumsum(np.bincount(shards, minlength=len(paths)))
        return rows, [0, *rows.offsets[ends].tolist()]

    held: list[list[memoryview]] = [[] for _ in paths]
    count = size = flushed = 0
    with progress.bar("writing", ratings.known_rows()) as advance:
        for rows, cuts in parallel.ordered(by_shard, _numbered(ratings.stream(lambda each: each))):
            text = rows.encoded()
            for lines, start, end in zip(held, cuts, cuts[1:], strict=False):
                lines += [text[start:end]] if start < end else []
            count, size = count + len(rows), size + rows.nbytes
            advance(len(rows))
            if size - flushed >= _HELD_BYTES:
                flushed = size
                _append(paths, held)
        _append(paths, held)
    return count, size


def _numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    first = 0
    for batch in batches:
        yield first, batch
        first += len(batch)


def _append(paths: Sequence[str], held: Sequence[list[memoryview]]) -> None:
    for path, lines in zip(paths, held, strict=True):
        with open(path, "ab") as file:
            file.writelines(lines)
        lines.clear()


def _sync(path: str) -> None:
    with open(path, "ab") as file:
        syncing.sync_file(file.fileno())
