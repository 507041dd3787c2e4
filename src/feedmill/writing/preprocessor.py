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
from feedmill.manifest.manifest import FITTED, Manifest, SideFile
from feedmill.manifest.saved_steps import Description, SavedStep, SavedSteps
from feedmill.plan.conform import Conform
from feedmill.plan.step import Step
from feedmill.sources.source import InputSource
from feedmill.storage import StoreError
from feedmill.storage.checksums import checksum_text

_STAGED = "fitted.tables"


def saved(source: InputSource, steps: Sequence[Step], counted: Container[str]) -> SavedSteps:
    """`steps` are fitted, and `counted` has the keys of the warning counts of their rows."""
    so_far, bridges = _of_source(source)
    for step in (*bridges, *steps):
        if so_far.is_ended or step.joins_rows:
            return replace(so_far, is_ended=True)
        if (kept := step.for_serving()) is None:
            continue
        if isinstance(kept, Conform) and not so_far.steps:
            # So what a Preprocessor's `apply` gives has that same Preprocessor.
            inputs = json_text.visible(kept.schema)
            so_far = replace(so_far, inputs=inputs, meanings=kept.meanings(so_far.meanings))
        else:
            effect = meaning.digest([json.dumps(kept.effect)])
            own = SavedStep(kept.record, effect, kept.fitted, kept.found(counted))
            so_far = replace(so_far, steps=[*so_far.steps, own])
    return so_far


def stage(
    steps: SavedSteps, vocabulary_of: Mapping[int, str], staging: Scratch, write_id: str
) -> tuple[Description, SideFile | None, dict[str, str]]:
    """Gives the manifest's entries, and the move that publishes the tables, if there are any."""
    description, contents = saved_steps.encode(steps, vocabulary_of, "zstd")
    if not contents:
        return description, None, {}
    with staging.storage.create(f"{staging.folder}/{_STAGED}") as new:
        new.write(contents)
        new.sync()
    crc = 0
    for content in contents:
        crc = _native.crc32c(content, crc)
    file = SideFile(f"{FITTED}-{write_id}.tables", sum(map(len, contents)), checksum_text(crc))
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
        earlier = saved_steps.missing(f"when the rows were rewritten, {error}")
    if earlier is None or earlier.problem:
        texts = map(json_text.column_of, filter(json_text.is_hidden, source.schema.names))
        own = SavedSteps(schema, (), source.meanings, list(texts))
        return replace(own, problem=earlier.problem if earlier else None), []
    manifests = [each.manifest for each in datasets if each]
    return earlier, list(_bridges(manifests[0], schema))


def _bridges(manifest: Manifest, as_read: pa.Schema) -> Iterator[Step]:
    schema = manifest.schema
    # TFRecord has no wider floats.
    stored = [each.with_type(_with_float32(each.type)) for each in schema]
    for wanted in [*[pa.schema(stored)] * (manifest.format == "tfrecord"), as_read]:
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
