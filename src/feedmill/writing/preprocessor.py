"""The Preprocessor that a write saves: its source's, and then its own steps."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from feedmill import _native
from feedmill.columns import fields, json_text, meaning, nested
from feedmill.engines.engine import Scratch
from feedmill.errors import FeedmillError, warn
from feedmill.manifest import saved_steps
from feedmill.manifest.manifest import FITTED
from feedmill.manifest.saved_steps import Description, SavedStep, SavedSteps
from feedmill.manifest.shards import SideFile
from feedmill.plan.conform import Conform
from feedmill.plan.step import Step
from feedmill.sources.source import InputSource
from feedmill.storage import StoreError
from feedmill.storage.checksums import checksum_text

_STAGED = "fitted.tables"


def saved(source: InputSource, steps: Sequence[Step], counted: Container[str]) -> SavedSteps:
    """`steps` are fitted, and `counted` has the keys of the warning counts of their rows."""
    so_far, bridges = _of_source(source)
    if so_far.is_ended:
        return so_far
    kept, outputs = list(so_far.steps), source.schema
    for step in (*bridges, *steps):
        if step.joins_rows:
            so_far = replace(so_far, is_ended=True)
            break
        outputs = step.schema
        if not kept and (step.is_of_read or (isinstance(step, Conform) and step.is_strict)):
            # So what a Preprocessor's `apply` gives has that same Preprocessor, and no request
            # needs a column that only a `where` has read.
            inputs = json_text.visible(step.schema)
            so_far = replace(so_far, inputs=inputs, meanings=step.meanings(so_far.meanings))
        elif own := step.for_serving():
            effect = meaning.digest([json.dumps(own.effect)])
            kept.append(SavedStep(own.record, effect, own.fitted, own.found(counted), _reads(own)))
    stored = {id(table) for step in steps for table in step.vocabularies.values()}
    return replace(so_far, steps=_without_unused(kept, set(outputs.names), stored))


def _reads(step: Step) -> dict[str, list[str]]:
    if always := step.inputs_for([]):
        return {"": always}
    inputs = ((name, step.inputs_for([name])) for name in step.schema.names)
    return {name: own for name, own in inputs if own != [name]}


def _without_unused(steps: list[SavedStep], wanted: set[str], stored: set[int]) -> list[SavedStep]:
    """Raw values that no output is made from must not go with it: it may be a part to hand out.

    `stored` has the `id`s of the vocabularies that the write stores in any case.
    """
    for at, step in reversed(list(enumerate(steps))):
        fitted = dict(step.fitted)
        for name, table in step.fitted.items():
            if step.record["step"] == "vocab" and name not in wanted and id(table) not in stored:
                fitted[name] = pa.table(nested.empty_batch(table.schema))
            elif step.record["step"] == "lookup":
                fitted[name] = _with_only(table, wanted, step.record["on"])
        steps[at] = step._replace(fitted=fitted)
        wanted = step.inputs_for(wanted)
    return steps


def _with_only(table: pa.Table, wanted: set[str], keys: list[str]) -> pa.Table:
    """The other columns become nulls, so that the later steps find them."""
    if not (used := wanted.intersection(table.schema.names).difference(keys)):
        return pa.table(nested.empty_batch(table.schema))
    used.update(keys)
    columns = [
        table[c.name] if c.name in used else pa.nulls(len(table), c.type) for c in table.schema
    ]
    return pa.Table.from_arrays(columns, schema=table.schema)


def stage(
    steps: SavedSteps,
    vocabulary_of: Mapping[int, str],
    staging: Scratch,
    write_id: str,
    earlier: SideFile | None = None,
) -> tuple[Description, SideFile | None, dict[str, str]]:
    """Gives the manifest's entries, and the move that publishes the tables, if there are any.

    `earlier` is the file of a dataset that grows, which stays if it has the same tables.
    """
    description, contents = saved_steps.encode(steps, vocabulary_of, in_dataset=True)
    if not contents:
        return description, None, {}
    crc = 0
    for content in contents:
        crc = _native.crc32c(content, crc)
    file = SideFile(f"{FITTED}-{write_id}.tables", sum(map(len, contents)), checksum_text(crc))
    if earlier and (earlier.bytes, earlier.checksum) == (file.bytes, file.checksum):
        return description, earlier, {}
    with staging.storage.create(f"{staging.folder}/{_STAGED}") as new:
        new.write(contents)
        new.sync()
    return description, file, {_STAGED: file.name}


def _of_source(source: InputSource) -> tuple[SavedSteps, list[Step]]:
    """Also gives steps for whatever changed the rows between their writer and their reader."""
    schema, datasets = json_text.visible(source.schema), source.datasets()
    try:
        earlier = saved_steps.common_to(datasets)
    except StoreError:
        raise
    except FeedmillError as error:
        # The rows are sound, and so is their copy.
        warn(f"the output will have no Preprocessor, since {error}")
        earlier = saved_steps.missing(f"{saved_steps.UNREADABLE}, {error}")
    manifests = [each.manifest for each in datasets if each]
    is_rounded = bool(manifests) and all(each.format == "tfrecord" for each in manifests)
    if earlier and not earlier.problem:
        return earlier, list(_bridges(manifests[0].schema, is_rounded, schema))
    texts = map(json_text.column_of, filter(json_text.is_hidden, source.schema.names))
    own = SavedSteps(
        schema, (), source.meanings, list(texts), problem=earlier.problem if earlier else None
    )
    return own, list(_bridges(schema, is_rounded, schema))


def _bridges(schema: pa.Schema, is_rounded: bool, as_read: pa.Schema) -> Iterator[Step]:
    """`is_rounded`: the rows were stored as TFRecord, which has no float64."""
    stored = pa.schema(each.with_type(_with_float32(each.type)) for each in schema)
    for wanted in [stored, as_read] if is_rounded else [as_read]:
        if fields.columns_of(wanted) != fields.columns_of(schema):
            yield Conform.to(schema, wanted)
            schema = wanted


def _with_float32(kind: pa.DataType) -> pa.DataType:
    if not nested.holds(kind, pa.types.is_float64):
        return kind
    if pa.types.is_struct(kind := nested.unwrapped_type(kind)):
        return pa.struct(each.with_type(_with_float32(each.type)) for each in kind)
    if nested.has_items(kind):
        return nested.list_type(kind, _with_float32(kind.field(0).type))
    return pa.float32()
