"""A source and its steps, with nothing run yet. A stage turns all before it into a new source."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from feedmill.columns import nested
from feedmill.engines.engine import THREADS, Engine, Workspace
from feedmill.errors import FeedmillError
from feedmill.formats.options import ReadOptions
from feedmill.plan.checkpoint import checkpointed
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.stage import Stage
from feedmill.plan.step import Step, runs_model
from feedmill.runtime import parallel, warning_counts
from feedmill.runtime.caching import once
from feedmill.sources.memory import MemorySource
from feedmill.sources.source import InputSource
from feedmill.steps.filter import Filter
from feedmill.steps.read_files import ReadFiles
from feedmill.steps.recut import digest_of_files, recut
from feedmill.steps.shuffle import Shuffle
from feedmill.steps.split import Part
from feedmill.writing.feed import Lender

AnyStep = Step | Filter | Stage


@dataclass(frozen=True, eq=False)
class Plan:
    source: InputSource
    steps: tuple[AnyStep, ...] = ()
    before: "Plan | None" = None
    """The plan less its last step, so that plans with a common start share its passes."""

    def then(self, step: AnyStep) -> "Plan":
        return Plan(self.source, (*self.steps, step), self)

    @property
    def schema(self) -> pa.Schema:
        return self.steps[-1].schema if self.steps else self.source.schema

    def is_empty(self) -> bool:
        return not self.source.pieces

    def describe_steps(self) -> list[dict[str, Any]]:
        """From the first: those that made the source, if Feedmill wrote it, and then its own."""
        return [*self.source.history, *(step.description for step in self.steps)]

    @property
    def stages(self) -> list[Stage]:
        return [step for step in self.steps if isinstance(step, Stage)]

    def identity(self, runner: Engine = THREADS, lend: Lender | None = None) -> object | None:
        steps = [step.identity for step in self.steps]
        source = None if None in steps else self.source.identity()
        return None if source is None else [source, steps, self._digests_of_files(runner, lend)]

    def check_destination(self, path: str, name: str) -> None:
        self.source.check_destination(path, name)

    @once
    def pipeline(self) -> Pipeline:
        """Its stages run once, on this machine, and spill to temporary files."""
        if self.before is None:
            return Pipeline(self.source)
        step, rows = self.steps[-1], self.before.pipeline
        if not isinstance(step, Stage | ReadFiles):
            return rows.then(step)
        with parallel.limited_to(None), warning_counts.collected() as found:
            ready = _after(rows, step, Workspace())
        warning_counts.report(found)
        return ready

    def prepared(self, workspace: Workspace) -> Pipeline:
        """For a write: its stages run on the write's engine, and resume with it."""
        if self.before is None or not self._needs_workspace():
            return self.pipeline
        step, rows = self.steps[-1], self.before.prepared(workspace)
        return _after(rows, step, workspace.named(f"step{len(self.steps)}"))

    def head(self, rows: int) -> pa.Table:
        return self._unplanned().head(rows) if rows else pa.table(nested.empty_batch(self.schema))

    def sample(self, rows: int) -> pa.Table:
        """Rows of the right types, with no pass over the input: stages see the first rows alone."""
        with warning_counts.collected():
            try:
                return self._sampled(rows).head(rows)
            except FeedmillError:
                # Only the pass can tell whether the bad row is in this part of a split.
                if not any(isinstance(step, Part) for step in self.steps):
                    raise
            return self.head(rows)

    def _sampled(self, rows: int) -> Pipeline:
        if self.before is None:
            return self.pipeline
        step, before = self.steps[-1], self.before._sampled(rows)
        if not isinstance(step, Stage):
            return before.then(step)
        if step.keeps_values:
            return before
        sample = MemorySource(before.head(rows), ReadOptions(), may_widen=False)
        return step.run(Pipeline(sample), Workspace())

    def _needs_workspace(self) -> bool:
        return any(isinstance(step, Stage | ReadFiles) or runs_model(step) for step in self.steps)

    def _unplanned(self, workspace: Workspace | None = None) -> Pipeline:
        """Gives the same rows, without looking for every file first."""
        if self.before is None or isinstance(step := self.steps[-1], Stage):
            return self._staged(workspace) if workspace else self.pipeline
        return self.before._unplanned(workspace).then(step)

    def _staged(self, workspace: Workspace) -> Pipeline:
        """The very pieces of `pipeline`, made in `workspace`."""
        if self.before is None:
            return self.pipeline
        step, rows = self.steps[-1], self.before._staged(workspace)
        if not isinstance(step, Stage | ReadFiles):
            return rows.then(step)
        return _after(rows, step, workspace.named(f"step{len(self.steps)}"))

    def _spills_unplanned(self) -> bool:
        if self.before is None:
            return False
        if not isinstance(self.steps[-1], Stage):
            return self.before._spills_unplanned()
        reads_files = any(isinstance(step, ReadFiles) for step in self.steps)
        return reads_files or any(stage.spills for stage in self.stages)

    def _digests_of_files(self, runner: Engine, lend: Lender | None) -> list[str]:
        if self.before is None:
            return []
        step, earlier = self.steps[-1], self.before._digests_of_files(runner, lend)
        if not isinstance(step, ReadFiles):
            return earlier
        paths = self.before
        # A shuffle names the same files, and here would spill every row for nothing.
        while paths.before and isinstance(paths.steps[-1], Shuffle):
            paths = paths.before
        with warning_counts.collected(), ExitStack() as stack:
            workspace = None if runner is THREADS else Workspace(runner)
            if workspace and lend and paths._spills_unplanned():
                # Only this machine would see a temporary folder.
                workspace = Workspace(runner, stack.enter_context(lend()))
            return [*earlier, digest_of_files(paths._unplanned(workspace), step, runner)]


def _after(rows: Pipeline, step: AnyStep, workspace: Workspace) -> Pipeline:
    if isinstance(step, Stage):
        return step.run(rows, workspace)
    if isinstance(step, ReadFiles):
        return recut(rows, step, workspace)
    return checkpointed(rows, step, workspace) if runs_model(step) else rows.then(step)
