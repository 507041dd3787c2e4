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
from feedmill.plan.route import Chunk, Route
from feedmill.plan.step import Step, Summary
from feedmill.runtime import progress, warning_counts
from feedmill.runtime.progress import Advance

# Each task's summaries must be merged, so tasks are as large as keeps every slot busy.
_MOST_TASK_BYTES = 1 << 30


def sharing_a_pass(steps: Sequence[Step]) -> dict[Step, Route]:
    """The first step and any that can be fitted with it, each with the way to its columns."""
    routes: dict[Step, Route] = {}
    for at, step in enumerate(steps):
        if step.needs_fit:
            route = Route(steps[:at], step.fit_columns)
            passed = zip(route.steps, route.needed[1:], strict=True)
            unfitted = ((each, name) for each, names in passed if each.needs_fit for name in names)
            if all(each.origin(name) is not None for each, name in unfitted):
                routes[step] = route
        elif step.needs_pass or step.needs_files or step.needs_model or step.changes == "rows":
            break
    return routes


def summarise(
    rows: Pipeline, routes: dict[Step, Route], runner: Engine
) -> tuple[dict[Step, Summary], set[str]]:
    """Also gives the keys of the warning counts, which show where a `map` changed ids."""
    rows.source.count_rows()
    task_bytes = min(_MOST_TASK_BYTES, sum(rows.piece_bytes) // runner.slots)
    pending = iter(tasks.by_bytes(rows.piece_bytes, max(1, task_bytes)))
    totals = {step: step.summary() for step in routes}
    work = partial(_summarise_task, rows, list(routes.items()))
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
    rows: Pipeline, fits: Sequence[tuple[Step, Route]], task: tasks.Task, advance: Advance
) -> tuple[list[Any], dict[int, Kept], list[str]]:
    """Also gives the rows that the filters kept, and the keys of the warning counts."""

    def for_each_fit(chunk: Chunk) -> list[Chunk]:
        return [
            route.apply(replace(chunk, batch=chunk.batch.select(route.needed[0])))
            for _, route in fits
        ]

    kept: dict[int, Kept] = {}
    summaries, piece = [step.summary() for step, _ in fits], None
    columns = list(dict.fromkeys(name for _, route in fits for name in route.needed[0]))
    # The steps will count their warnings again when the rows are written.
    with warning_counts.collected() as warnings:
        for chunks in rows.stream_chunks(for_each_fit, task.pieces, columns=columns, found=kept):
            starts_piece, piece = chunks[0].piece is not piece, chunks[0].piece
            for summary, chunk in zip(summaries, chunks, strict=True):
                chunk.run(partial(summary.add, starts_piece=starts_piece))
            advance(len(chunks[0]))
    return [summary.drained() for summary in summaries], kept, list(warnings)
