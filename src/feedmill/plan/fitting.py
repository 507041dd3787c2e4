"""One pass over the rows that fits a step, and the later ones that need none of its results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from feedmill.engines import tasks
from feedmill.engines.engine import Engine
from feedmill.plan.kept_rows import Kept
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.route import Chunk
from feedmill.plan.step import Step, Summary
from feedmill.runtime import progress, warning_counts
from feedmill.runtime.progress import Advance

# Each task's summaries must be merged, so tasks are as large as keeps every slot busy.
_MOST_TASK_BYTES = 1 << 30


def sharing_a_pass(steps: Sequence[Step]) -> list[Step]:
    """The first step, and any later ones whose columns wait for no fit."""
    fits: list[Step] = []
    waiting: set[str] = set()
    for step in steps:
        if step.needs_fit and waiting.isdisjoint(step.fit_columns):
            fits.append(step)
        elif not step.needs_fit and (
            step.needs_pass or step.needs_files or step.needs_model or step.changes == "rows"
        ):
            break
        if waiting.intersection(step.inputs_for([])):
            break
        waiting = {
            name
            for name in step.schema.names
            if (step.needs_fit and step.origin(name) is None)
            or (waiting and not waiting.isdisjoint(step.inputs_for([name])))
        }
    return fits


class _Walk:
    """Takes a batch through the steps once, and picks each fit's columns on the way."""

    def __init__(self, steps: Sequence[Step], fits: list[Step]) -> None:
        self.fits, self._steps = fits, steps[: steps.index(fits[-1]) + 1]
        self._wanted: list[list[str]] = []
        self.columns: list[str] = []
        for step in reversed(self._steps):
            self._wanted.insert(0, self.columns)
            later = step.inputs_for(self.columns) if self.columns else []
            self.columns = list(dict.fromkeys(later + (step.fit_columns if step in fits else [])))

    def __call__(self, chunk: Chunk) -> list[Chunk]:
        picked, fits = [], set(self.fits)
        for step, wanted in zip(self._steps, self._wanted, strict=True):
            if step in fits:
                picked.append(replace(chunk, batch=chunk.batch.select(step.fit_columns)))
            if wanted:
                chunk = replace(chunk, batch=chunk.run(partial(step.apply, wanted=wanted)))
        return picked


def summarise(
    rows: Pipeline, steps: Sequence[Step], runner: Engine
) -> tuple[dict[Step, Summary], set[str]]:
    """For the first step and those that share its pass. Also gives the keys of the warning counts,
    which show where a `map` changed ids."""
    walk = _Walk(steps, sharing_a_pass(steps))
    rows.source.count_rows()
    task_bytes = min(_MOST_TASK_BYTES, sum(rows.piece_bytes) // runner.slots)
    pending = iter(tasks.by_bytes(rows.piece_bytes, max(1, task_bytes)))
    totals = {step: step.summary() for step in walk.fits}
    work = partial(_summarise_task, rows, walk)
    kept: list[dict[int, Kept]] = []
    counted: set[str] = set()
    with progress.bar("counting values", rows.known_rows()) as advance:
        # In waves, so that the summaries that wait to be merged stay few.
        while some := list(islice(pending, runner.slots)):
            wave = runner.run(work, some, advance, None)
            kept += [found for _, found, _ in wave]
            counted.update(key for *_, keys in wave for key in keys)
            for total in totals.values():
                total.merge([drained.pop(0) for drained, _, _ in wave])
    rows.remember(kept)
    return totals, counted


def _summarise_task(
    rows: Pipeline, walk: _Walk, task: tasks.Task, advance: Advance
) -> tuple[list[Any], dict[int, Kept], list[str]]:
    """Also gives the rows that the filters kept, and the keys of the warning counts."""
    kept: dict[int, Kept] = {}
    summaries, piece = [step.summary() for step in walk.fits], None
    # The steps will count their warnings again when the rows are written.
    with warning_counts.collected() as warnings:
        for chunks in rows.stream_chunks(walk, task.pieces, columns=walk.columns, found=kept):
            starts_piece, piece = chunks[0].piece is not piece, chunks[0].piece
            for summary, chunk in zip(summaries, chunks, strict=True):
                chunk.run(partial(summary.add, starts_piece=starts_piece))
            advance(len(chunks[0]))
    return [summary.drained() for summary in summaries], kept, list(warnings)
