"""Writes a dataset's vocabularies into its staging folder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, repeat

from feedmill.columns import sizes
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.engines.engine import Scratch
from feedmill.formats import parquet
from feedmill.formats.options import WriteOptions
from feedmill.manifest.manifest import VOCAB, VocabFile
from feedmill.manifest.vocabularies import fitted_on, meaning_of
from feedmill.plan.step import Step
from feedmill.writing import cutting
from feedmill.writing.shard_files import write_shards

_OPTIONS = WriteOptions("parquet", 1, None, "zstd", None, "auto")


def stage(
    steps: Sequence[Step], meanings: dict[str, Meaning], staging: Scratch, write_id: str
) -> tuple[dict[str, VocabFile], dict[str, str]]:
    """Gives each column's file, and the moves that publish them.

    Each file's checksum joins `meanings`, since older outputs know a vocabulary by that alone.
    """
    assert parquet.FORMAT.writer is not None
    files: dict[str, VocabFile] = {}
    moves: dict[str, str] = {}
    taken: set[str] = set()
    for number, (name, step, column) in enumerate(_named(steps, meanings)):
        table, ids = step.fitted[column].replace_schema_metadata(), fitted_on(step.fitted[column])
        writer = parquet.FORMAT.writer(table.schema, _OPTIONS)
        rows = (
            writer.prepare(part) for batch in table.to_batches() for part in sizes.sliced(batch)
        )
        blocks = cutting.cut(rows, [cutting.Limit(rows=len(table))], writer.block_bytes)
        staged = repeat(f"vocab-{number}.parquet")
        (done,) = write_shards(
            blocks, writer, staging.storage, staging.folder, staged, lambda _: None
        )
        # A column may be called anything, and some file systems ignore case.
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:100].strip("_") or "column"
        stem = f"{stem}.{number}" if stem.lower() in taken else stem
        taken.add(stem.lower())
        file = done.shard
        path = moves[file.name] = f"{VOCAB}/{stem}-{write_id}.parquet"
        fitted_as = None if name == column else column
        files[name] = VocabFile(
            path, file.bytes, file.checksum, fitted_as, ids.to_json() if ids else None
        )
        digests = meaning_of(step.fitted[column], file.checksum).digests
        for each in _holding_ids(step, column, meanings):
            meanings[each] = replace(meanings[each], digests=meanings[each].digests | digests)
    return files, moves


def _named(steps: Sequence[Step], meanings: Meanings) -> Iterator[tuple[str, Step, str]]:
    """Each vocabulary is named for the column that it was fitted on.

    Where a later one takes that name, it is named for the output's column that holds its ids.
    """
    # A fit that gives no ids is no vocabulary.
    fits = [(step, name) for step in steps if step.fitted for name in step.meanings({})]
    last = {column: step for step, column in fits}
    taken = set(last)
    for step, column in fits:
        name = column
        if step is not last[column]:
            numbered = (f"{column}.{number}" for number in count(1))
            names = chain(_holding_ids(step, column, meanings), numbered)
            taken.add(name := next(each for each in names if each not in taken))
        yield name, step, column


def _holding_ids(step: Step, column: str, meanings: Meanings) -> list[str]:
    digests = step.meanings({})[column].digests
    return [name for name, each in meanings.items() if not digests.isdisjoint(each.digests)]
