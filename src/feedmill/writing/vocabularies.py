"""Writes a dataset's vocabularies into its staging folder."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count, repeat
from typing import NamedTuple

import pyarrow as pa

from feedmill.columns import sizes
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.engines.engine import Scratch
from feedmill.formats import parquet
from feedmill.formats.contract import Writer
from feedmill.formats.options import WriteOptions
from feedmill.manifest.manifest import VOCAB
from feedmill.manifest.shards import Shard, VocabFile
from feedmill.manifest.vocabularies import fitted_on, meaning_of, with_fitted_on
from feedmill.plan.step import Step
from feedmill.runtime import parallel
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
) -> tuple[dict[str, VocabFile], dict[str, str], dict[int, str]]:
    """Gives each column's file, the moves that publish them, and a key of each table by its `id`.

    Columns that share a table share its file. Each file's checksum joins `meanings`, since older
    outputs know a vocabulary by that alone.
    """
    files: dict[str, VocabFile] = {}
    moves: dict[str, str] = {}
    keys: dict[int, str] = {}
    taken: set[str] = set()
    named = list(_named(steps, meanings))
    firsts = {id(each.table): number for number, each in reversed(list(enumerate(named)))}

    def write(number: int) -> Shard:
        return _write(named[number].table, staging, f"vocab-{number}.parquet")

    written = dict(zip(firsts, parallel.run_tasks(write, firsts.values()), strict=True))
    for number, (name, column, table, holders) in enumerate(named):
        fitted_as = None if name == column else column
        if (key := keys.setdefault(id(table), name)) != name:
            files[name] = replace(files[key], fitted_as=fitted_as)
            continue
        file = written[id(table)]
        files[name] = _entry(file, table, _path(name, number, write_id, taken), fitted_as)
        moves[file.name] = files[name].name
        digests = meaning_of(table, file.checksum).digests
        for each in holders:
            meanings[each] = replace(meanings[each], digests=meanings[each].digests | digests)
    return files, moves, keys


def stage_grown(
    files: Mapping[str, VocabFile], grown: Mapping[str, pa.Table], staging: Scratch, write_id: str
) -> tuple[dict[str, VocabFile], dict[str, str]]:
    """A dataset's `files` with those in `grown` replaced, and the moves that publish these."""
    firsts = list({files[key].name: key for key in reversed(list(grown))}.values())

    def write(number: int) -> Shard:
        return _write(grown[firsts[number]], staging, f"vocab-{number}.parquet")

    found, moves, taken = dict(files), {}, set[str]()
    for number, file in enumerate(parallel.run_tasks(write, range(len(firsts)))):
        path = moves[file.name] = _path(first := firsts[number], number, write_id, taken)
        for key in (key for key, old in files.items() if old.name == files[first].name):
            found[key] = _entry(file, grown[first], path, files[key].fitted_as)
    return found, moves


def _path(name: str, number: int, write_id: str, taken: set[str]) -> str:
    # A column may be called anything, and some file systems ignore case.
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:100].strip("_") or "column"
    stem = f"{stem}.{number}" if stem.lower() in taken else stem
    taken.add(stem.lower())
    return f"{VOCAB}/{stem}-{write_id}.parquet"


def _entry(file: Shard, table: pa.Table, path: str, fitted_as: str | None) -> VocabFile:
    ids = fitted_on(table)
    spelled = ids.to_json() if ids else None
    return VocabFile(path, file.bytes, file.checksum, fitted_as, spelled, len(table))


def _write(fitted: pa.Table, staging: Scratch, name: str) -> Shard:
    # What it was fitted on goes in the manifest.
    table = with_fitted_on(fitted, None)
    writer = _writer(table.schema.serialize().to_pybytes())
    rows = (writer.prepare(part) for batch in table.to_batches() for part in sizes.sliced(batch))
    blocks = cutting.cut(rows, [cutting.Limit(rows=len(table))], writer.block_bytes)
    (done,) = write_shards(
        blocks, writer, staging.storage, staging.folder, repeat(name), lambda _: None
    )
    return done.shard


@lru_cache(maxsize=8)
def _writer(schema: bytes) -> Writer:
    """Making one takes as long as writing a small vocabulary, and most have the same schema."""
    assert parquet.FORMAT.writer is not None
    return parquet.FORMAT.writer(pa.ipc.read_schema(pa.py_buffer(schema)), _OPTIONS)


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
