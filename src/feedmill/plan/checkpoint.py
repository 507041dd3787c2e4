"""Saves what a model makes every minute or two, so that a write runs it once on each row.

Shards and counting passes are planned from the saved rows, so a kill costs the same whatever the
shards' size.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from feedmill.columns import sizes
from feedmill.engines import tasks
from feedmill.engines.engine import Heavy
from feedmill.plan.pass_output import PassOutput, spilled_pieces
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.spill import spill
from feedmill.plan.step import Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime.progress import Advance


def checkpointed(
    rows: Pipeline, step: Step, workspace: Workspace, task_rows: int, device: Heavy
) -> Pipeline:
    counts = rows.counts(workspace.engine)
    planned = tasks.by_rows(counts, task_rows)
    made = rows.then(step)
    title = f"{step.name}: running the model"
    files = spill(workspace, partial(_batches, made), planned, title, sum(counts), device)
    pieces = spilled_pieces([(file, range(len(file))) for file in files], "the rows", rows.locate)
    return Pipeline(PassOutput(made.schema, pieces, made.ranks))


def _batches(
    made: Pipeline, task: tasks.Task, advance: Advance, note: dict[str, Any]
) -> Iterator[pa.RecordBatch]:
    for batch in made.stream(lambda batch: batch, task.pieces, task.skip, task.rows):
        advance(len(batch))
        yield from sizes.sliced(batch)
