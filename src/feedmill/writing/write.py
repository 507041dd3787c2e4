"""A write from end to end: name it, plan its tasks, run them, commit."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import repeat

import pyarrow as pa

from feedmill.columns import features, meaning
from feedmill.engines import engine, scanning, tasks
from feedmill.engines.engine import Engine, Scratch
from feedmill.engines.tasks import Task
from feedmill.engines.versions import library_versions
from feedmill.errors import FeedmillError, UsageError, how_to_read_as, listed, warn
from feedmill.formats import table
from feedmill.formats.contract import Notices, Rows, Writer
from feedmill.formats.options import WriteOptions
from feedmill.manifest import value_ranges
from feedmill.manifest.manifest import FORMAT_VERSION, Manifest
from feedmill.manifest.shards import Shard, files_of
from feedmill.manifest.value_ranges import RangeFinder, Ranges
from feedmill.packing import per_token
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan, Prepared
from feedmill.plan.workspace import Workspace
from feedmill.runtime import parallel, progress, warning_counts
from feedmill.sources import memory
from feedmill.storage import locate, public_name, reason
from feedmill.storage.renaming import NoRename
from feedmill.writing import cutting, inputs, preprocessor, vocabularies
from feedmill.writing.commit import Destination
from feedmill.writing.shard_files import Finished, write_shards
from feedmill.writing.staging import record_end, record_shard, recover, shard_names

BY_UPLOAD = "Write to a disk, then upload the files to the bucket's s3:// or gs:// address."
_BY_ADDRESS = "Write to the bucket by its own address, as s3://bucket/folder or gs://bucket/folder."
# No shard depends on where batches end, and larger ones spare Python's work for each.
_BATCH_SCALE = 2


@dataclass
class Job:
    """What the stages of one write share."""

    destination: Destination
    runner: Engine
    warnings: warning_counts.WarningCounts
    notice: str = ""
    """The writer's warning, which waits for the commit."""
    is_locked: bool = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """It may be nested."""
        was_locked = self.is_locked
        with nullcontext() if was_locked else self.destination.locked():
            self.is_locked = True
            try:
                yield
            finally:
                self.is_locked = was_locked

    def check_reach(self) -> None:
        destination = self.destination
        self.runner.check_reach(Scratch(destination.storage, destination.path), destination.name)


def write(
    plan: Plan,
    dest: str,
    options: WriteOptions,
    *,
    overwrite: bool,
    workers: int | None,
    join_cluster: Callable[[], Engine] | None,
    filesystem: object = None,
) -> Manifest:
    with job_for(plan, find_destination(dest, filesystem), workers, join_cluster) as job:
        return write_dataset(job, plan, options, overwrite=overwrite, will_grow=False)


@contextmanager
def job_for(
    plan: Plan,
    destination: Destination,
    workers: int | None,
    join_cluster: Callable[[], Engine] | None,
) -> Iterator[Job]:
    runner = join_cluster() if join_cluster else engine.THREADS
    cluster = (lambda: runner) if join_cluster else None
    with parallel.limited_to(workers), scanning.on(cluster), warning_counts.collected() as warnings:
        resolved = destination.storage.resolve(destination.path)
        plan.source.check_destination(resolved, destination.name)
        try:
            with memory.unchanging():
                yield (job := Job(destination, runner, warnings))
        except OSError as error:
            raise cannot_write(destination, error) from error
    warning_counts.report(warnings)
    if job.notice:
        warn(job.notice)


def write_dataset(
    job: Job, plan: Plan, options: WriteOptions, *, overwrite: bool, will_grow: bool
) -> Manifest:
    """A new one, in place of any that is there."""
    destination, writer = job.destination, make_writer(plan, options)
    warn_of_altered_tools(plan)
    write_id = find_id(job, plan, options, writer)
    written = partial(destination.finished, write_id, overwrite=overwrite)
    # Before the lock, so that a finished dataset may be read-only.
    if not destination.is_untidy() and (manifest := written()):
        return _already_written(job, manifest)
    with job.locked():
        if manifest := written():
            destination.tidy(manifest)
            return _already_written(job, manifest)
        job.check_reach()
        write_id = destination.unused(write_id) if overwrite else write_id
        staging = destination.begin(write_id, options.format, plan.steps, overwrite=overwrite)
        records = inputs.of_write(plan, is_thorough=will_grow)
        prepared, shards, moves, ranges = write_rows(
            job, plan, writer, options, staging, write_id, will_grow=will_grow
        )
        meanings = meaning.confirmed(plan.meanings(prepared), job.warnings)
        saved, own_moves, keys = vocabularies.stage(prepared.steps, meanings, staging, write_id)
        steps = preprocessor.saved(plan.source, prepared.steps, job.warnings)
        description, fitted, own_move = preprocessor.stage(steps, keys, staging, write_id)
        manifest = Manifest(
            format=options.format,
            schema=plan.schema,
            shards=shards,
            vocab_sizes=meaning.vocab_sizes(meanings),
            _id=write_id,
            _compression=options.compression,
            _settings=dict(writer.settings),
            _steps=[*plan.source.history, *(s.record for s in plan.steps if not s.is_of_read)],
            _ranks=prepared.pipeline.ranks,
            _vocabularies=saved,
            _meanings=meanings,
            _preprocessor=description,
            _fitted=fitted,
            _inputs=records,
            _ranges=(ranges,),
        )
        return destination.publish(manifest, staging, own_moves | own_move | moves)


def write_rows(
    job: Job,
    plan: Plan,
    writer: Writer,
    options: WriteOptions,
    staging: Scratch,
    write_id: str,
    after: Manifest | None = None,
    *,
    will_grow: bool = True,
) -> tuple[Prepared, list[Shard], dict[str, str], Ranges]:
    """Gives the shards under their final names, and the moves that publish them."""
    prepared = plan.prepare(Workspace(job.runner, lambda: staging, checkpoints=True))
    ranged = value_ranges.columns_for(plan.schema, plan.meanings()) if will_grow else []
    finished = _run(job.runner, prepared.pipeline, writer, options, staging, after, ranged)
    job.notice = _notice(writer, finished)
    shards = _named(finished, write_id, writer, after._shard_count if after else 0)
    moves = {
        old.name: new.name
        for staged, final in zip(finished, shards, strict=True)
        for old, new in zip(files_of(staged.shard), files_of(final), strict=True)
    }
    return prepared, shards, moves, value_ranges.joined([each.ranges for each in finished])


def find_destination(dest: str, filesystem: object = None) -> Destination:
    if not dest:
        raise UsageError('the destination is empty. Name a folder, or "." for the current one.')
    return Destination(*locate(dest, filesystem), name=public_name(dest))


def local_destination(dest: str) -> Destination:
    if "://" in dest and not dest.startswith("file://"):
        raise UsageError(
            f"{public_name(dest)} is not on this machine's file system.\n"
            "Write to a local or mounted folder, then upload it."
        )
    return replace(find_destination(dest), may_be_store=False)


def cannot_write(destination: Destination, error: OSError) -> FeedmillError:
    way_out = "Mend that, then run the same call again."
    if isinstance(error, NoRename):
        way_out = _BY_ADDRESS if destination.may_be_store else BY_UPLOAD
    return FeedmillError(f"cannot write to {destination.name}: {reason(error)}.\n{way_out}")


def make_writer(plan: Plan, options: WriteOptions) -> Writer:
    format = table.named(options.format)
    assert format.writer is not None
    if not len(plan.schema) and plan.source.pieces:
        raise UsageError("there are no columns to write. Keep at least one.")
    for refusal in filter(None, (step.refusal for step in plan.steps)):
        raise UsageError(refusal)
    # For other tools. A map may yet turn out to change a column, so only the manifest has those.
    sure = {name: each for name, each in plan.meanings().items() if not each.voided_by}
    schema = features.with_features(plan.schema, sure)
    if format.narrowed:
        if any(step.needs_fit for step in plan.steps):
            # A fitted size is known only if an earlier call has run, which must change no byte.
            sure = {name: each for name, each in sure.items() if each.kind == meaning.TOKENIZER}
        schema = format.narrowed(schema, meaning.vocab_sizes(sure))
    return format.writer(schema, options)


def warn_of_altered_tools(plan: Plan) -> None:
    columns = plan.altered_tools()
    # Beside the tokens that were made from them, tools alone are only a record.
    if set(columns) - {record.get("tools") for record in plan.records}:
        warn(
            f"the tools or tool calls in {listed(columns)} are stored as structs, which give all "
            "rows the same keys, in one order and with one type each. Tokens made from those would "
            "differ from the file's. To keep them as they were written, read them with "
            f"{how_to_read_as('json', *columns)}."
        )


def warn_of(writer: Writer, finished: Iterable[Finished]) -> None:
    if notice := _notice(writer, finished):
        warn(notice)


def _notice(writer: Writer, finished: Iterable[Finished]) -> str:
    notices: Notices = frozenset().union(*(each.notices for each in finished))
    return writer.warning(notices) if notices else ""


def run_task(
    pipeline: Pipeline,
    writer: Writer,
    shard_size: int | None,
    staging: Scratch,
    task: Task,
    advance: progress.Advance,
    earlier: tuple[int, int] = (0, 0),
    ranged: Sequence[str] = (),
) -> tuple[list[Finished], int]:
    """Writes those of the task's shards that are missing. Also gives the rows that were not.

    `earlier` are the shards and rows that it appends to, after which any new keys are numbered.
    `ranged` are the columns whose ranges it finds.
    """
    finished, warnings, is_done = recover(staging, task.number)
    written = reused_rows = sum(each.shard.rows for each in finished)
    advance(reused_rows)
    if not is_done:
        rest = task.after(len(finished), reused_rows)
        limits: Iterable[cutting.Limit] = (
            [cutting.Limit(rows=rows) for rows in rest.quotas or ()]
            if shard_size is None
            else repeat(cutting.Limit(bytes=shard_size - writer.header_bytes))
        )
        finder = RangeFinder(ranged, [each.ranges for each in finished[-1:]])
        has_tokens = bool(per_token.counted_columns(pipeline.schema))
        prepare = partial(_prepared, writer, has_tokens, finder)
        # Which texts get a range does depend on the batches.
        scale = 1 if ranged else _BATCH_SCALE
        rows = pipeline.stream(prepare, rest.pieces, rest.skip, rest.rows, scale=scale)
        in_order = writer.in_order(rows, earlier[0] + task.number, earlier[1] + written)
        blocks = cutting.cut(in_order, limits, writer.block_bytes)
        names = shard_names(task.number, len(finished))
        storage, folder = staging.storage, staging.folder
        with warning_counts.collected() as counted:
            for shard in write_shards(blocks, writer, storage, folder, names, advance):
                finished.append(replace(shard, ranges=finder.found))
                record_shard(staging, finished[-1], written, {*warnings, *counted})
                written += shard.shard.rows
        warning_counts.merge(warnings, counted)
        if task.quotas is not None and tuple(each.shard.rows for each in finished) != task.quotas:
            raise FeedmillError(
                "fewer rows came than were counted.\nMake sure that the input does not change, "
                "and that any map before a filter gives the same result every time."
            )
        record_end(staging, task.number, len(finished), written, warnings)
    warning_counts.report(warnings)
    return finished, reused_rows


def _prepared(writer: Writer, has_tokens: bool, finder: RangeFinder, batch: pa.RecordBatch) -> Rows:
    rows = writer.prepare(batch)
    if finder.found:
        finder.add(batch)
    return replace(rows, tokens=per_token.real_tokens(batch)) if has_tokens else rows


def _already_written(job: Job, manifest: Manifest) -> Manifest:
    job.warnings.clear()
    progress.reused(manifest.rows)
    return manifest


def _run(
    runner: Engine,
    pipeline: Pipeline,
    writer: Writer,
    options: WriteOptions,
    staging: Scratch,
    after: Manifest | None,
    ranged: Sequence[str],
) -> list[Finished]:
    if options.shard_size is not None:
        planned = tasks.by_size(pipeline.piece_bytes, options.shard_size)
    else:
        planned = tasks.by_count(pipeline.counts(runner), options.shards or 1)
    work = partial(run_task, pipeline, writer, options.shard_size, staging, ranged=ranged)
    if after:
        work = partial(work, earlier=(after._shard_count, after.rows))
    results = engine.run(runner, work, planned, "writing", pipeline.known_rows())
    if not after and not any(shards for shards, _ in results):
        # One empty shard, so that other tools find the columns.
        no_rows = Task(len(planned), range(0), quotas=(0,))
        results = [run_task(pipeline, writer, None, staging, no_rows, lambda _: None)]
    progress.reused(sum(rows for _, rows in results))
    return [shard for shards, _ in results for shard in shards if shard.shard.rows or not after]


def _named(finished: list[Finished], write_id: str, writer: Writer, first: int) -> list[Shard]:
    # One width for all, so that name order is row order past 100,000 shards too.
    digits = max(5, len(str(first + len(finished) - 1)))

    def named(number: int, shard: Shard) -> Shard:
        stem = f"part-{number:0{digits}}-{write_id}"
        index = shard._index and replace(shard._index, name=f"{stem}{writer.index_suffix}")
        return replace(shard, name=stem + writer.suffix, _index=index)

    return [named(number, each.shard) for number, each in enumerate(finished, first)]


def find_id(
    job: Job, plan: Plan, options: WriteOptions, writer: Writer, besides: object = None
) -> str:
    """`besides` is JSON for whatever else decides the write."""
    runner, destination = job.runner, job.destination
    with ExitStack() as stack:

        @cache
        def scratch() -> Scratch:
            """On shared storage, for passes that run before the write's id is known."""
            stack.enter_context(job.locked())
            job.check_reach()
            folder = stack.enter_context(destination.folder_for_naming())
            return Scratch(destination.storage, folder)

        identity = plan.identity(None if runner is engine.THREADS else Workspace(runner, scratch))
    if identity is None:
        return secrets.token_hex(8)
    everything = [FORMAT_VERSION, library_versions(), identity, asdict(options)]
    if table.named(options.format).narrowed:
        # Its types come from the input's manifest, which the identity does not cover.
        everything.append(dict(writer.settings))
    if besides is not None:
        everything.append(besides)
    return hashlib.sha256(json.dumps(everything).encode()).hexdigest()[:16]
