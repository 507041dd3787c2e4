"""Brings a mix's sources to the same columns, by name, as the files of one source are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from feedmill.columns import meaning, nested
from feedmill.columns.meaning import Meanings
from feedmill.columns.types import widen
from feedmill.errors import RowError, UsageError, quoted
from feedmill.formats.options import ReadOptions
from feedmill.loader.images import AsBytes
from feedmill.loader.tokens import TokenBatches
from feedmill.packing import per_token
from feedmill.packing.collate import INPUT_IDS, LABELS, SEQ_LENS
from feedmill.plan.conform import Conform
from feedmill.sources.conform import merged_schema, sightings_in
from feedmill.tensors.blocks import BlockPacker
from feedmill.tensors.layout import flattened, lay_out

_PLURALS = {
    meaning.VOCABULARY: "vocabularies",
    meaning.HASH: "hashes",
    meaning.TOKENIZER: "tokenizers",
    meaning.CLASSES: "classes",
}


@dataclass(frozen=True)
class Preparation:
    """What one source's batches go through, between its steps and its windows."""

    schema: pa.Schema
    """Of the batches that it gives."""
    tokens: TokenBatches | None
    images: AsBytes
    stand_ins: Sequence[str] = ()
    """Labels or `seq_lens` that it lacks and another source has. Its ids say what they are."""
    constant: tuple[str, int] | None = None
    conform: Conform | None = None

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = self.images(batch)
        batch = self.added_to(self.tokens.prepare(batch) if self.tokens else batch)
        return self.conform.apply(batch, self.schema.names) if self.conform else batch

    def added_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if LABELS in self.stand_ins:
            batch = batch.append_column(LABELS, batch[INPUT_IDS])
        if SEQ_LENS in self.stand_ins:
            nulls = pa.nulls(len(batch), pa.list_(pa.int32()))
            batch = per_token.filled(batch.append_column(SEQ_LENS, nulls), SEQ_LENS)
        if self.constant:
            name, value = self.constant
            batch = batch.append_column(name, nested.array_of(np.full(len(batch), value, np.int64)))
        return batch


def union(schemas: Sequence[pa.Schema], into: str | None) -> pa.Schema:
    """For matching names. Types that disagree are no fault until their column is wanted."""
    kinds: dict[str, pa.DataType] = {}
    for column in (column for schema in schemas for column in schema):
        kind = kinds.setdefault(column.name, column.type)
        kinds[column.name] = kind if kind == column.type else widen(kind, column.type) or kind
    return pa.schema(({into: pa.int64()} if into else {}) | kinds)


def lined_up(
    sources: Mapping[str, Preparation], into: str | None, first: Sequence[str]
) -> tuple[pa.Schema, dict[str, Preparation]]:
    """The columns of a batch, those in `first` ahead, and how each source comes to them."""
    tokens = [each.tokens for each in sources.values() if each.tokens]
    is_stream = any(each.options.is_stream for each in tokens)
    shared = [LABELS] * any(LABELS in each.fills for each in tokens)
    shared += [SEQ_LENS] * any(SEQ_LENS in each.schema.names for each in tokens)
    added, schemas = {}, {}
    for index, (name, each) in enumerate(sources.items()):
        if into in each.schema.names:
            raise UsageError(
                f"source {quoted(name)} has a column {quoted(str(into))} already.\n"
                "Give into another name, or drop that column."
            )
        absent = [column for column in shared if column not in each.schema.names]
        added[name] = replace(each, stand_ins=absent, constant=(into, index) if into else None)
        schemas[name] = added[name].added_to(nested.empty_batch(each.schema)).schema
    found = sightings_in((f"source {quoted(name)}", each) for name, each in schemas.items())
    merged = merged_schema(found, ReadOptions(), lambda _: False)
    ranks = {name: rank for rank, name in enumerate(first)}
    merged = pa.schema(sorted(merged, key=lambda column: ranks.get(column.name, len(ranks))))
    leaves = _leaves(merged)

    for name, each in added.items():
        own, wanted = schemas[name], merged
        present = set(_leaves(own).names)
        for column in (column for column in leaves if column.name not in present):
            # A source of text alone has lists of no images.
            if not (column.name in each.images.columns and nested.is_list(column.type)):
                _check_absent(name, column)
        if is_stream:
            # Sequences are cut from ids of any width, and need no stand-ins.
            each, own = sources[name], sources[name].schema
            kept = INPUT_IDS, LABELS, SEQ_LENS
            wanted = pa.schema(c if c.name in kept else merged.field(c.name) for c in own)
        is_same = (own.names, own.types) == (wanted.names, wanted.types)
        conform = None if is_same else Conform.to(own, wanted)
        added[name] = replace(each, schema=wanted, conform=conform)
    return merged, added


def common_meanings(sources: Mapping[str, Meanings]) -> Meanings:
    """What the columns' ids mean, by the sources that say. It is an error if two disagree."""
    by_column: dict[str, dict[str, meaning.Meaning]] = {}
    for name, meanings in sources.items():
        for column, each in meanings.items():
            by_column.setdefault(column, {})[name] = each
    for column, known in by_column.items():
        if meaning.disagree(found := list(known.values())):
            names = list(known)
            last = next(n for n in range(len(found)) if meaning.disagree(found[: n + 1]))
            first = max(range(last), key=lambda n: meaning.disagree([found[n], found[last]]))
            kinds = {_PLURALS.get(found[n].kind) for n in (first, last)}
            what = (len(kinds) == 1 and kinds.pop()) or "meanings"
            raise UsageError(
                f"sources {quoted(names[first])} and {quoted(names[last])} have different {what} "
                f"for {quoted(column)}, so one id would stand for several values.\n"
                "Make that column in the same way for every source, from the raw data."
            )
    merged = {column: meaning.merged(list(each.values())) for column, each in by_column.items()}
    return {column: each for column, each in merged.items() if each}


def _leaves(schema: pa.Schema) -> pa.Schema:
    return flattened(nested.empty_batch(schema)).schema


def _check_absent(source: str, column: pa.Field) -> None:
    """It is null there. That fails now if it ever will, and not when the source's turn comes."""
    schema = pa.schema([column])
    try:
        BlockPacker(schema, lay_out(schema)).pack(
            pa.record_batch([pa.nulls(1, column.type)], schema)
        )
    except RowError:
        raise UsageError(
            f"source {quoted(source)} lacks the column {quoted(column.name)}, which another has, "
            "and a batch has no value for its nulls.\nName the columns that all the sources have "
            "in columns=, or add it to that source with map()."
        ) from None
