"""A source and its steps, with nothing run yet, and the one walk that runs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import Literal, NamedTuple

import pyarrow as pa

from feedmill.columns import json_text, json_values, meaning, nested
from feedmill.columns.meaning import Meanings
from feedmill.engines.engine import Engine
from feedmill.errors import FeedmillError, UsageError
from feedmill.formats.options import ReadOptions
from feedmill.plan import fitting
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.step import Record, Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import parallel, warning_counts
from feedmill.runtime.caching import cached, once
from feedmill.sources.memory import MemorySource
from feedmill.sources.source import InputSource

Purpose = Literal["all", "head", "sample", "fitted sample"]
"""Which rows a walk is for: all of them; just the first; any few that have the right types; or
any few with the right values, for which every fit must be made."""


class Prepared(NamedTuple):
    pipeline: Pipeline
    steps: tuple[Step, ...]
    """All of the plan's, with what they have fitted."""
    counted: frozenset[str] = frozenset()
    """The keys of the warning counts of its passes. They show where a `map` changed ids."""
    fits: Mapping[Step, Step] = {}
    """Steps with their fitted copies, among them later ones that shared a pass."""


@dataclass(frozen=True, eq=False)
class Plan:
    source: InputSource
    steps: tuple[Step, ...] = ()
    before: "Plan | None" = None
    """The plan less its last step, so that plans with a common start share its passes."""
    _with_json_text: "dict[str, tuple[Plan, str] | None]" = field(default_factory=dict)

    def then(self, step: Step) -> "Plan":
        return Plan(self.source, (*self.steps, step), self)

    def as_read_from(self, source: InputSource) -> "Plan":
        """Just the steps that `read` added, made again on another source."""
        made = Plan(source)
        for step in self.steps:
            if step.is_of_read:
                made = made.then(replace(step, input_schema=made.schema))
        return made

    @property
    def schema(self) -> pa.Schema:
        return self.steps[-1].schema if self.steps else self.source.schema

    def with_json_text(self, column: str) -> "tuple[Plan, str] | None":
        """This plan with a hidden column more, and its name: `column` as the JSON file wrote it.

        None unless the column comes from such a file, and no step changes it.
        """
        if column not in self._with_json_text:
            self._with_json_text[column] = self._carrying_json_text(column)
        return self._with_json_text[column]

    @once
    def in_small_pieces(self) -> "Plan":
        """The same rows, for a Loader to shuffle."""
        if self.before is None:
            source = self.source.in_small_pieces()
            return self if source is self.source else Plan(source)
        before = self.before.in_small_pieces
        return self if before is self.before else before.then(self.steps[-1])

    def altered_tools(self) -> list[str]:
        """The columns that hold tools, or calls of them, as structs that were made from JSON."""

        def was_json(column: pa.Field) -> bool:
            has_tools = json_values.holds_tools_as_structs(column.type)
            is_text = has_tools and self.source.with_json_text(column.name) is not None
            return is_text or json_values.is_json(column.type)

        found = [each.name for each in self.schema if json_values.holds_tools_as_structs(each.type)]
        # One that is handed on from the source is only as good as it is there.
        found = [name for name in found if self.with_json_text(name) or not self._is_read(name)]
        return found if found and any(map(was_json, self.source.schema)) else []

    def _is_read(self, column: str) -> bool:
        """Whether it is one of the source's, unchanged."""
        origin = self.steps[-1].origin(column) if self.before else column
        return origin is not None and (self.before is None or self.before._is_read(origin))

    def _carrying_json_text(self, column: str) -> "tuple[Plan, str] | None":
        if self.before is None:
            source = self.source.with_json_text(column)
            return (Plan(source), json_text.field_for(column).name) if source else None
        origin = (step := self.steps[-1]).origin(column)
        if not (found := None if origin is None else self.before.with_json_text(origin)):
            return None
        before, name = found
        return before.then(step.carrying(before.schema.field(name), column)), name

    @property
    def records(self) -> list[Record]:
        """Those of the steps that made the source, if Feedmill wrote it, and then its own."""
        return [*self.source.history, *(step.record for step in self.steps)]

    @property
    def pipeline(self) -> Pipeline:
        return self.prepare().pipeline

    def prepare(self, workspace: Workspace | None = None, purpose: Purpose = "all") -> Prepared:
        """The one walk: it makes the passes that the steps need, on the workspace's engine.

        With no workspace they run here, once for the life of the plan, and use temporary files.
        """
        # The first steps must run on all their rows. Later ones may make do with a few.
        exact_steps = {
            "all": len(self.steps),
            "head": self._last(lambda step: step.needs_pass),
            "fitted sample": self._last(lambda step: step.needs_fit),
            "sample": 0,
        }[purpose]
        is_cached = True
        prepared = (prefixes := self._prefixes())[0]._start
        for plan, step in zip(prefixes[1:], self.steps, strict=True):
            for_step: Purpose = "all" if len(plan.steps) <= exact_steps else purpose
            if step.needs_pass or step.needs_count or step.needs_files or step.needs_model:
                is_cached &= workspace is None and for_step == "all"
            later = prefixes[len(plan.steps) + 1 : exact_steps + 1] if step.needs_fit else []
            if is_cached:
                # Every plan that starts with these steps shares it.
                prepared = cached(plan, "_prepared", partial(plan._after_here, prepared, later))
            else:
                prepared = plan._after(prepared, later, workspace, for_step)
        return prepared

    @once
    def _start(self) -> Prepared:
        return Prepared(Pipeline(self.source), ())

    def _after_here(self, before: Prepared, later: Sequence["Plan"]) -> Prepared:
        with parallel.limited_to(None):
            return self._after(before, later, None, "all")

    def _after(
        self,
        before: Prepared,
        later: Sequence["Plan"],
        workspace: Workspace | None,
        purpose: Purpose,
    ) -> Prepared:
        """Runs the last step. Its pass may also fit the last steps of the `later` plans."""
        step, (rows, done, counted, fits) = self.steps[-1], before
        if purpose == "all" and step.refusal:
            raise UsageError(step.refusal)
        if purpose != "all":
            if not step.needs_pass:
                # Its `run` would only size tasks or count rows, which a few rows do not need.
                return Prepared(rows.then(step), (*done, step), counted, fits)
            if step.changes != "values":
                # It may add a column too, as a sample does its weights.
                rows = rows.then(adding) if (adding := step.for_serving()) else rows
                return Prepared(rows, (*done, step), counted, fits)
            first = rows.head(self.sample_rows)
            rows = Pipeline(MemorySource(first, ReadOptions(), may_widen=False))
        workspace = (workspace or Workspace()).named(f"step{len(self.steps)}")
        with warning_counts.collected() as found:
            if step.needs_fit and step not in fits:
                fits = _fitted([self, *later], before._replace(pipeline=rows), workspace.engine)
            step = fits.get(step, step)
            rows = step.run(rows, workspace)
        warning_counts.report(found)
        return Prepared(rows, (*done, step), counted.union(found), fits)

    def head(self, rows: int) -> pa.Table:
        if not rows:
            return pa.table(nested.empty_batch(self.schema))
        return self.prepare(purpose="head").pipeline.head(rows)

    @property
    def sample_rows(self) -> int:
        return 16 if any(step.needs_files or step.needs_model for step in self.steps) else 1024

    def sample(self, purpose: Purpose = "sample") -> pa.Table:
        """A few rows, for which no shuffle or split is made. The caller collects warnings."""
        try:
            return self.prepare(purpose=purpose).pipeline.head(self.sample_rows)
        except FeedmillError:
            # Only the pass can tell whether the bad row is in this part of a split, or is bad
            # under a fit of all the rows.
            if not any(s.needs_fit or (s.needs_pass and s.changes == "rows") for s in self.steps):
                raise
        return self.head(self.sample_rows)

    def meanings(self, prepared: Prepared | None = None) -> Meanings:
        """`prepared` covers the first steps, or all. Only a fitted vocabulary has a size."""
        _, fitted, counted, fits = prepared or self._prefixes()[0]._start
        found = self.source.meanings
        for step in (*fitted, *self.steps[len(fitted) :]):
            found = fits.get(step, step).meanings(meaning.confirmed(found, counted))
        return meaning.confirmed(found, counted)

    def fitted(self) -> Prepared:
        """The steps up to the last that needs a fit, which this makes."""
        return self._prefixes()[self._last(lambda step: step.needs_fit)].prepare()

    def identity(self, workspace: Workspace | None = None) -> object | None:
        """JSON that differs whenever the rows might. None where that cannot be told."""
        is_repeatable = all(step.is_repeatable for step in self.steps)
        if (source := self.source.identity() if is_repeatable else None) is None:
            return None
        # The schema shows some changes to a map's function that its version does not.
        steps = [
            [step.record, step.schema.serialize().hex().decode(), *map(version, step.libraries)]
            + ([step.effect] if step.fitted_in and step.fitted else [])
            for step in self.steps
        ]
        files, engine = [], (workspace or Workspace()).engine
        for paths, step in zip(self._prefixes(), self.steps, strict=False):
            if step.needs_files:
                # A shuffle names the same files, and would spill every row for nothing.
                unordered = paths._prefixes()[paths._last(lambda each: each.changes != "order")]
                if workspace:
                    column = step.inputs_for(json_text.visible(step.schema).names[-1:])
                    workspace = replace(workspace, checkpoints=unordered._runs_model_for(column))
                with warning_counts.collected():
                    rows = unordered.prepare(workspace, "head").pipeline
                    files.append(step.digest_of_files(rows, engine))
        return [source, steps, files]

    def _runs_model_for(self, wanted: list[str]) -> bool:
        for step in reversed(self.steps):
            if step.needs_model and not set(wanted) <= set(step.input_schema.names):
                return True
            spills = step.needs_scratch or step.needs_files
            wanted = step.input_schema.names if spills else step.inputs_for(wanted)
        return False

    def _prefixes(self) -> list["Plan"]:
        """The plans of its first 0, 1, 2... steps. The last is itself."""
        plans = [self]
        while plans[-1].before:
            plans.append(plans[-1].before)
        return plans[::-1]

    def _last(self, test: Callable[[Step], bool]) -> int:
        """The number, from 1, of the last step that passes `test`. 0 if none does."""
        return max((count for count, step in enumerate(self.steps, 1) if test(step)), default=0)


def _fitted(plans: Sequence[Plan], before: Prepared, runner: Engine) -> dict[Step, Step]:
    """Fits the first plan's last step, and those of the next that can share its pass."""
    steps = [before.fits.get(plan.steps[-1], plan.steps[-1]) for plan in plans]
    summaries, counted = fitting.summarise(before.pipeline, steps, runner)
    before = before._replace(counted=before.counted | counted)
    return dict(before.fits) | {
        step: step.with_fit(summaries.pop(step), plan.before.meanings(before))
        for plan in plans
        if plan.before and (step := plan.steps[-1]) in summaries
    }
