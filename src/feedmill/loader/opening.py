"""Opens a Loader's source, or each of a mix's, with just the columns that a batch needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from feedmill.columns import fields, meaning, nested
from feedmill.columns.meaning import Meanings
from feedmill.dataset import Dataset, read
from feedmill.errors import FeedmillError, UsageError, listed, quoted, warn
from feedmill.loader import images, lining_up
from feedmill.loader.growth import Growth
from feedmill.loader.lining_up import Preparation
from feedmill.loader.mix import Mix
from feedmill.loader.pieces import Pieces, RowPieces
from feedmill.loader.settings import check_lanes
from feedmill.loader.streams import TokenPacker, TokenPieces
from feedmill.loader.tokens import TokenBatches, TokenOptions
from feedmill.packing.collate import INPUT_IDS, MADE, POSITION_IDS, SEQ_LENGTHS, USED
from feedmill.packing.per_token import boundary_columns
from feedmill.plan.plan import Plan
from feedmill.sources.by_shard import total
from feedmill.storage import StoreError
from feedmill.tensors.blocks import BlockPacker
from feedmill.tensors.image import Image
from feedmill.tensors.layout import BatchLayout, Targets, lay_out

_COUNTING = (
    "counting the rows that {} keeps, which takes one pass over its columns.\n"
    "To spare every run and every rank that pass, write() the dataset first."
)
# A small source with a fair share is read again and again. A mix's sources share this equally.
_MOST_BYTES_KEPT = 64 << 20


@dataclass(frozen=True)
class Wanted:
    """What a batch is to hold."""

    columns: list[str] | None
    targets: Targets
    tokens: TokenOptions | None
    stack: Any
    pad: Any
    decode: dict[str, Image]


@dataclass(frozen=True)
class Sources:
    pieces: dict[str | None, Pieces]
    """By name. A source that is not in a mix has None."""
    layout: BatchLayout
    tokens: TokenBatches | None
    images: dict[str, Image]
    """The columns to decode."""
    shuffled: set[str | None]
    """Those that were written shuffled."""

    def vocab_sizes(self) -> dict[str, int]:
        found = [each.meanings() for each in self.pieces.values()]
        merged = {
            name: meaning.merged([each.get(name) for each in found])
            for name in dict.fromkeys(name for each in found for name in each)
        }
        return meaning.vocab_sizes({name: each for name, each in merged.items() if each})

    def warn_once(self, *, is_whole: bool) -> None:
        for each in self.pieces.values():
            each.warn_once(is_whole=is_whole)


def open_sources(source: Any, wanted: Wanted, lanes: int | None, cache: bool) -> Sources:
    into, options = source.into if isinstance(source, Mix) else None, wanted.tokens
    if options and into in (*USED, *MADE):
        raise UsageError(
            f"{options} has a use of its own for {quoted(str(into))}. Choose another into."
        )
    plans, wanted, spelled = _plans(source, wanted)
    named, decoded, pipelines = wanted.columns or (), list(wanted.decode), {}
    is_packed = bool(options and not options.padded)
    as_bytes = images.AsBytes(decoded, [*spelled, *wanted.targets.columns], is_packed)
    meanings: dict[Any, Meanings] = {}
    preparations: dict[Any, Preparation] = {}
    # Only the whole mix is padded, so a source need not know its own pad token.
    own = replace(options, pad_id=0) if options and isinstance(source, Mix) else options
    for name, plan in plans.items():
        with naming(name):
            pipelines[name] = (prepared := plan.prepare()).pipeline
            meanings[name], schema = plan.meanings(prepared), prepared.pipeline.schema
            schema = as_bytes(nested.empty_batch(schema)).schema
            tokens = TokenBatches(own, schema, named, meanings[name]) if own else None
            schema = tokens.schema if tokens else schema
            preparations[name] = Preparation(schema, tokens, as_bytes)
    if isinstance(source, Mix):
        common = lining_up.common_meanings(meanings)
        schema, preparations = lining_up.lined_up(preparations, into, spelled)
        tokens = TokenBatches(options, schema, named, common) if options else None
    layout = lay_out(
        schema, targets=wanted.targets, stack=wanted.stack, pad=wanted.pad, images=decoded
    )
    if into and layout.keys is None and spelled and into not in [*spelled, *layout.targets.columns]:
        raise UsageError(
            f"stack would make each row's source, {quoted(into)}, one of the features.\nTo get it "
            "beside them, make stack a dict, or name it in label. If that is meant, name it in "
            "columns."
        )
    if tokens:
        tokens.check(layout, wanted.pad, into)
    stream = TokenPacker(tokens) if tokens and tokens.options.is_stream else None
    if not stream and len(ranks := {each.ranks for each in pipelines.values()}) == 1:
        check_lanes(lanes, ranks.pop())

    packer = BlockPacker(schema, layout, apart=len(plans) > 1)
    is_as_piped = not (tokens or decoded or isinstance(source, Mix))
    pieces: dict[str | None, Pieces] = {}
    for name, pipeline in pipelines.items():
        is_small = name is not None and total(pipeline.piece_bytes) * len(plans) <= _MOST_BYTES_KEPT
        is_kept = cache or (is_small and all(step.is_quick for step in pipeline.steps))
        how = preparations[name], meanings[name], is_kept
        with naming(name):
            if stream:
                pieces[name] = TokenPieces(pipeline, stream, *how, name)
                continue
            if pipeline.has_filters and pipeline.known_rows() is None:
                warn(_COUNTING.format("the filter"))
            pieces[name] = RowPieces(pipeline, packer, *how, is_as_piped)
    for name, plan in plans.items():
        pieces[name].names = plan.source.digest_of_names()
        pieces[name].growth = Growth.of(plan, pipelines[name])
        if tokens or decoded:
            pieces[name].read_in_large_batches(len(plans))
    shuffled = {n for n in plans if any(step["step"] == "shuffle" for step in plans[n].records)}
    return Sources(pieces, layout, tokens, wanted.decode, shuffled)


@contextmanager
def naming(source: str | None) -> Iterator[None]:
    """Says which of a mix's sources an error is about."""
    try:
        yield
    except FeedmillError as error:
        if source is not None and len(error.args) == 1:
            error.args = (f"source {quoted(source)}: {error}",)
        raise


def _plans(source: Any, wanted: Wanted) -> tuple[dict[str | None, Plan], Wanted, list[str]]:
    """It spells out the patterns of the targets, the columns and `decode`.

    In a mix, a name need only be in one source.
    """
    given: dict[Any, Any] = source.sources if isinstance(source, Mix) else {None: source}
    datasets = {}
    for name, each in given.items():
        with naming(name):
            datasets[name] = _dataset(each, wanted)
    schemas, columns = [each.schema for each in datasets.values()], wanted.columns
    every = lining_up.union(schemas, source.into) if isinstance(source, Mix) else schemas[0]
    decode = images.by_column(wanted.decode, every)
    wanted = replace(wanted, targets=wanted.targets.among(every), decode=decode)
    spelled = fields.match([columns], fields.columns_of(every)) if columns else []
    plans = {}
    for name, dataset in datasets.items():
        schema = dataset.schema
        if columns is not None or (wanted.tokens and INPUT_IDS in schema.names):
            own = [each for each in spelled if fields.find(each, schema)]
            with naming(name):
                if not (needed := _needed(schema, own, wanted)) and spelled:
                    raise UsageError(
                        f"it has none of the columns {listed(spelled)}.\n"
                        "Name one of its own too, or leave it out of the mix."
                    )
                dataset = dataset.select(needed)
        plans[name] = dataset._plan.in_small_pieces
    return plans, wanted, spelled


def _dataset(source: Any, wanted: Wanted) -> Dataset:
    tokens = wanted.tokens
    of_tokens = (*USED, SEQ_LENGTHS, POSITION_IDS, *tokens.per_token) if tokens else ()
    implied = [*wanted.targets.columns, *of_tokens, *wanted.decode]
    dataset = source if isinstance(source, Dataset) else _read(source, wanted.columns, implied)
    for step in dataset._plan.steps:
        if step.needs_scratch:
            raise UsageError(
                f"a Dataset with a {step.name} step must be written before it is loaded.\n"
                "write() it, and give the Loader that folder."
            )
        if step.needs_count:
            warn(_COUNTING.format(f"the {step.name}"))
    if tokens:
        is_packs = any(step["step"] == "pack" for step in dataset._plan.records)
        tokens.check_packs(is_packs, dataset.schema)
    return _with_schema(dataset)


def _needed(schema: pa.Schema, columns: list[str], wanted: Wanted) -> list[str]:
    tokens, named = wanted.tokens, [*wanted.targets.columns, *wanted.decode]
    implied = {*named, *((*USED, *boundary_columns(schema)) if tokens else ())}
    own = [name for name in schema.names if name in implied]
    inner = [name for name in named if name not in own and fields.find(name, schema)]
    every = [columns, own, inner, tokens.per_token if tokens else ()]
    paths = [
        fields.path_of(name, schema) for name in fields.match(every, fields.columns_of(schema))
    ]
    # A struct brings all its fields into a batch.
    return list(map(fields.dotted, fields.outermost(paths)))


def _read(source: Any, columns: list[str] | None, implied: Sequence[str]) -> Dataset:
    """Files whose other columns cannot be read, as in many of HDF5, are opened without them."""
    if not columns or hasattr(source, "__arrow_c_stream__"):
        return read(source)
    source = list(source) if isinstance(source, Iterator) else source
    try:
        # Whole where it can be, since the columns may change the pieces that a state was saved for.
        return _with_schema(read(source))
    except StoreError:
        raise
    except FeedmillError:
        pass
    dataset = _with_schema(read(source, columns=columns))
    for name in implied:
        if not fields.find(name, dataset.schema):
            with suppress(UsageError):  # There is no such column.
                dataset = _with_schema(read(source, columns=[*columns, name]))
                columns = [*columns, name]
    return dataset


def _with_schema(dataset: Dataset) -> Dataset:
    """Some formats are scanned only when their schema is asked for."""
    _ = dataset.schema
    return dataset
