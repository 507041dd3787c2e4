"""Cuts rows again, by the bytes that read_files will add to them.

A thousand paths are a few kilobytes, and their files may be gigabytes. Tasks, batches and the
Loader's windows are all sized from pieces, so the pieces must reflect the files. The rows are
spilled, so that a small piece of a large row group can be read without decoding the rest.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested, sizes
from feedmill.engines import engine, tasks
from feedmill.engines.engine import Engine, Workspace
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.spill import spill
from feedmill.plan.stage_output import StageOutput, spilled_pieces
from feedmill.runtime.progress import Advance
from feedmill.steps.read_files import ReadFiles

_TITLE = "finding files"


def recut(rows: Pipeline, step: ReadFiles, workspace: Workspace) -> Pipeline:
    rows.source.count_rows()
    planned = tasks.by_bytes(rows.piece_bytes, sizes.PIECE_BYTES)
    files = spill(workspace, partial(_runs, rows, step), planned, _TITLE, rows.known_rows())
    pieces = spilled_pieces(
        [(file, range(len(file))) for file in files],
        "the rows",
        rows.locate,
        lambda file: np.array(file.note["bytes"], np.int64),
    )
    return Pipeline(StageOutput(rows.schema, pieces, rows.vocab_sizes, rows.ranks), (step,))


def digest_of_files(rows: Pipeline, step: ReadFiles, runner: Engine) -> str:
    """Changes when any of the files does."""
    planned = tasks.by_bytes(rows.piece_bytes, sizes.PIECE_BYTES)
    digests = engine.run(runner, partial(_digest, rows, step), planned, _TITLE, rows.known_rows())
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _digest(rows: Pipeline, step: ReadFiles, task: tasks.Task, advance: Advance) -> bytes:
    digest = hashlib.sha256()
    for added, stamp in rows.stream(step.measure, task.pieces, columns=[step.column]):
        digest.update(stamp)
        advance(len(added))
    return digest.digest()


def _runs(
    rows: Pipeline, step: ReadFiles, task: tasks.Task, advance: Advance, note: dict[str, Any]
) -> Iterator[pa.RecordBatch]:
    note["bytes"] = []
    for batch, added in rows.stream(lambda batch: (batch, step.measure(batch)[0]), task.pieces):
        running = sizes.row_offsets(batch) + nested.offsets_of(added)
        for start, stop in pairwise(sizes.cuts(running, sizes.PIECE_BYTES)):
            note["bytes"].append(int(running[stop] - running[start]))
            yield batch[start:stop]
        advance(len(batch))
