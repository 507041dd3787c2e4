"""Writes a dataset's vocabularies into its staging folder."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, repeat
from typing import NamedTuple

import pyarrow as pa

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


class _Vocabulary(NamedTuple):
    name: str
    column: str
    """The one that it was fitted on, as it was called at the step."""
    table: pa.Table
    holders: list[str]
    """The output's columns that hold its ids."""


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
    for number, (name, column, fitted, holders) in enumerate(_named(steps, meanings)):
        table, ids = fitted.replace_schema_metadata(), fitted_on(fitted)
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
        digests = meaning_of(fitted, file.checksum).digests
        for each in holders:
            meanings[each] = replace(meanings[each], digests=meanings[each].digests | digests)
    return files, moves


def _named(steps: Sequence[Step], meanings: Meanings) -> Iterator[_Vocabulary]:
    """Each vocabulary is named for the column that it was fitted on.

    Where a later one takes that name, it is named for the output's column that holds its ids.
    """
    names, places = list(meanings), defaultdict[str, list[int]](list)
    for place, each in enumerate(meanings.values()):
        for digest in each.digests:
            places[digest].append(place)
    fits = [
        (step, *ids) for step in steps if step.vocabularies for ids in step.meanings({}).items()
    ]
    last = {column: step for step, column, _ in fits}
    taken = set(last)
    for step, column, ids in fits:
        held_at = {place for digest in ids.digests for place in places[digest]}
        name, holders = column, [names[place] for place in sorted(held_at)]
        if step is not last[column]:
            numbered = (f"{column}.{number}" for number in count(1))
            taken.add(name := next(each for each in chain(holders, numbered) if each not in taken))
        yield _Vocabulary(name, column, step.vocabularies[column], holders)
