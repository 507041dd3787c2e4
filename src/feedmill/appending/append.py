"""An append from end to end. All is decided under the lock, by the manifest that is read there."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from feedmill.appending import growth, remaking, same_steps, skipping
from feedmill.appending.fits import Fits
from feedmill.appending.remaking import Remade
from feedmill.columns import features, meaning
from feedmill.columns.types import with_wide_indices
from feedmill.engines.engine import Engine
from feedmill.errors import UsageError, quoted, warn
from feedmill.formats import megatron, table
from feedmill.formats.contract import Writer
from feedmill.formats.options import WriteOptions
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import Manifest
from feedmill.manifest.saved_steps import Written
from feedmill.manifest.shards import Shard
from feedmill.packing.collate import INPUT_IDS
from feedmill.plan.plan import Plan
from feedmill.runtime import progress
from feedmill.sources import stream
from feedmill.steps.vocab import Vocab
from feedmill.writing import preprocessor, vocabularies, write
from feedmill.writing.commit import Destination
from feedmill.writing.write import Job


def append(
    plan: Plan,
    dest: str,
    given: Mapping[str, Any],
    *,
    workers: int | None,
    join_cluster: Callable[[], Engine] | None,
    filesystem: object = None,
) -> Manifest:
    """`given` are the options of `check_write_options`, as the user gave them."""
    destination = write.find_destination(dest, filesystem)
    first = _as_first(plan, destination)
    if destination.storage.is_local and not os.path.exists(destination.path):
        # So that a wrong call leaves no folder.
        write.make_writer(first, table.check_write_options(dest, **given))
    with write.job_for(plan, destination, workers, join_cluster) as job, job.locked():
        if (old := destination.to_append_to()) is None:
            options = table.check_write_options(dest, **given)
            return write.write_dataset(job, first, options, overwrite=False, will_grow=True)
        fits = Fits(Written(old, destination.storage, destination.path, destination.name))
        options = _options(given, old, fits.name)
        records = same_steps.check(plan, fits)
        origins = plan.source.origins()
        assert origins is not None
        new, inputs = skipping.select(plan, origins, old, fits.name)
        added = progress.Added(inputs=len(new), skipped_inputs=len(origins) - len(new))
        progress.appended(added)
        if not new and not isinstance(plan.source, stream.StreamSource):
            return old
        rows = skipping.name_of([origins[at] for at in new])
        made = remaking.remake(plan, plan.source.only(new), records, fits, rows)
        return _add(job, made, fits, options, inputs, rows, added, has_steps=bool(records))


def _as_first(plan: Plan, destination: Destination) -> Plan:
    """On the first day, `vocab(extend=dest)` starts the vocabulary."""
    made, place = Plan(plan.source), destination.resolved
    for step in plan.steps:
        if isinstance(step, Vocab) and step.awaited:
            is_own = write.find_destination(step.awaited[0]).resolved == place
            step = replace(step, awaited=None) if is_own else step
        made = made.then(step)
    return plan if made.steps == plan.steps else made


def _add(
    job: Job,
    made: Remade,
    fits: Fits,
    options: WriteOptions,
    inputs: bytes,
    rows: str,
    added: progress.Added,
    *,
    has_steps: bool,
) -> Manifest:
    plan, old, destination = made.plan, fits.manifest, job.destination
    is_alike = None if has_steps else growth.has_same_preprocessor(plan.source, fits)
    # Several Preprocessors' hashes have no one meaning to take over.
    is_one = len({id(each and each.manifest) for each in plan.source.datasets()}) == 1
    are_hashes_same = bool(is_alike) and is_one
    growth.check_meanings(made.meanings(fits), fits, rows, are_hashes_same=are_hashes_same)
    if is_alike is False and len(plan.source.pieces):
        growth.warn_of_preprocessor(rows, fits)
    # The days' categories together may outgrow the indices that the first day needed.
    columns = (each.with_type(with_wide_indices(each.type)) for each in old.schema)
    schema = pa.schema(columns, old.schema.metadata)
    writer = _writer(old, schema, options)
    write.warn_of_altered_tools(plan)
    write_id = write.find_id(job, plan, options, writer, [old._id, old._writes, inputs.hex()])
    job.check_reach()
    staging = destination.begin(write_id, old.format, plan.steps, overwrite=False, after=old)
    prepared, shards, moves, ranges = write.write_rows(
        job, plan, writer, options, staging, write_id, old
    )
    if not shards and not inputs:
        destination.tidy(old)
        return old
    if any(each.voided_by for each in plan.meanings().values()):
        confirmed = made.meanings(fits, job.warnings)
        growth.check_meanings(confirmed, fits, rows, are_hashes_same=are_hashes_same)
    grown = growth.in_source(plan.source, fits) | growth.in_steps(made, prepared)
    own = meaning.confirmed(plan.meanings(prepared), job.warnings)
    meanings = growth.meanings(own, fits, bool(grown))
    files, description, fitted = old._vocabularies, old._preprocessor, old._fitted
    if grown or made.lookups:
        now = {key: grown.get(id(each), each) for key, each in fits.vocabularies.items()}
        changed = {key: each for key, each in now.items() if each is not fits.vocabularies[key]}
        files, own_moves = vocabularies.stage_grown(files, changed, staging, write_id)
        moves |= own_moves
        if description is not None:
            steps = growth.steps(fits, grown, made, prepared)
            keys = {id(each): key for key, each in reversed(now.items())}
            description, fitted, own_moves = preprocessor.stage(
                steps, keys, staging, write_id, fitted
            )
            moves |= own_moves
    head = replace(
        manifests.with_only(old, shards),
        schema=schema,
        vocab_sizes=meaning.vocab_sizes(meanings),
        _id=write_id,
        _ranks=_ranks(old, prepared.pipeline.ranks, shards, fits.name),
        _vocabularies=files,
        _meanings=meanings,
        _preprocessor=description,
        _fitted=fitted,
        _inputs=inputs,
        _ranges=(ranges,),
    )
    whole = destination.publish(head, staging, moves, after=old)
    size = sum(file.bytes for file in manifests.shard_files(head))
    progress.appended(added._replace(rows=head.rows, shards=len(shards), bytes=size))
    return whole


def _options(given: Mapping[str, Any], old: Manifest, name: str) -> WriteOptions:
    compression = old._compression or "none"
    own = {"format": old.format, "compression": compression}
    own["record"] = old._settings.get("record", "auto")
    for option, value in own.items():
        asked = given[option]
        asked = str(asked).lower() if option == "compression" else asked
        if asked not in (None, "auto", value):
            raise UsageError(
                f"{name} has the {option} {quoted(value)}, and an append cannot add "
                f"{quoted(str(asked))} to it.\nLeave out {option}= or "
                f"--{'to' if option == 'format' else option}."
            )
    return table.check_write_options(**{**given, **own})


def _writer(old: Manifest, schema: pa.Schema, options: WriteOptions) -> Writer:
    format, schema = table.named(old.format), features.with_features(schema, old._meanings)
    if format is megatron.FORMAT:
        schema = pa.schema({INPUT_IDS: pa.list_(pa.type_for_alias(old._settings["dtype"]))})
    assert format.writer is not None
    return format.writer(schema, options)


def _ranks(old: Manifest, ranks: int | None, shards: Sequence[Shard], name: str) -> int | None:
    """A step of packs must not take in the next write's."""
    if not shards or not old._ranks or (ranks == old._ranks and not old.rows % ranks):
        return old._ranks
    if old._ranks > 1:
        why = "its last step is short" if ranks == old._ranks else "the new packs are not so"
        warn(
            f"{name} is no longer balanced across {old._ranks:,} ranks, since {why}. To balance "
            "it, pack all the samples again."
        )
    return None
