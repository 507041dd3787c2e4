"""How many tokens each piece gives: as its source has stored it, or else by one pass."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from feedmill.columns.kernels import Call
from feedmill.engines import engine, tasks
from feedmill.errors import quoted, warn
from feedmill.packing import per_token
from feedmill.plan.kept_rows import Kept
from feedmill.plan.pipeline import Pipeline
from feedmill.runtime import warning_counts
from feedmill.runtime.progress import Advance
from feedmill.sources.by_shard import ByShard
from feedmill.sources.file_pieces import rows_of, tokens_of

_COUNTING = (
    "counting the tokens{}, which takes one pass over the rows.\n"
    "To spare every run and every rank that pass, write() the dataset first."
)


def token_counts(pipeline: Pipeline, name: str | None = None) -> Sequence[int]:
    """For each piece, the `input_ids` that come out and are not padding. `name` is a mix's."""
    pipeline.source.count_rows()
    pieces = pipeline.source.pieces
    known = tokens_of(pieces) if _is_as_stored(pipeline) else [None] * len(pieces)
    if isinstance(known, ByShard):
        return known
    counts = [count or 0 for count in known]
    if all(counts):
        return counts
    rows, sizes = rows_of(pieces), pipeline.piece_bytes
    # Any other stored count is checked as its piece is served, but a piece of 0 never is.
    if not (unknown := [at for at, count in enumerate(counts) if not count and rows[at]]):
        return counts
    if any(known[piece] is None for piece in unknown):
        warn(_COUNTING.format("" if name is None else f" of {quoted(name)}"))
    planned = tasks.for_counting([sizes[piece] for piece in unknown])
    groups = [unknown[task.pieces.start : task.pieces.stop] for task in planned]
    total = sum(rows[piece] for piece in unknown)
    results = engine.run(engine.THREADS, partial(_count, pipeline), groups, "counting", total)
    pipeline.remember(kept for _, kept in results)
    for found, _ in results:
        for piece, count in found.items():
            counts[piece] = count
    return counts


def _is_as_stored(pipeline: Pipeline) -> bool:
    """Whether the rows, and the columns that are counted, are the source's own."""
    columns = per_token.counted_columns(pipeline.schema)
    if pipeline.has_filters or columns != per_token.counted_columns(pipeline.source.schema):
        return False
    return all(_is_handed_on(pipeline, column) for column in columns)


def _is_handed_on(pipeline: Pipeline, column: str) -> bool:
    # Not by `origin`, which a map gives for any column that it may have left alone.
    name = column
    for step in reversed(pipeline.steps):
        match step.call_for(name):
            case Call(None, [before]):
                name = before
            case _:
                return False
    return name == column


def _count(
    pipeline: Pipeline, pieces: list[int], advance: Advance
) -> tuple[dict[int, int], dict[int, Kept]]:
    columns = per_token.counted_columns(pipeline.schema)
    counts: dict[int, int] = {}
    kept: dict[int, Kept] = {}
    # The steps' warnings are left to the pass that serves the rows.
    with warning_counts.collected():
        for piece in pieces:
            one = range(piece, piece + 1)
            counts[piece] = sum(pipeline.stream(_tokens_in, one, columns=columns, found=kept))
            advance(pipeline.source.pieces[piece].rows)
    return counts, kept


def _tokens_in(batch: pa.RecordBatch) -> int:
    return int(per_token.real_tokens(batch)[-1])
