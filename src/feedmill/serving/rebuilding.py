"""Makes saved steps again, with what they had fitted, on any source of the right columns."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from feedmill import steps
from feedmill.columns import json_text, nested
from feedmill.columns.types import with_wide_indices
from feedmill.errors import FeedmillError, UsageError, counted, listed, quoted, shown, warn
from feedmill.formats.contract import Piece
from feedmill.manifest.saved_steps import SavedStep, SavedSteps
from feedmill.plan.conform import Conform
from feedmill.plan.plan import Plan
from feedmill.plan.route import Route
from feedmill.sources.source import BaseSource
from feedmill.steps.map import BatchFunction, Map


class RequestSource(BaseSource):
    """Has no rows, and the columns that a request may bring."""

    pieces: Sequence[Piece] = ()

    def __init__(self, saved: SavedSteps, schema: pa.Schema) -> None:
        self.schema, self.meanings, self._json_inputs = schema, saved.meanings, saved.json_inputs

    def identity(self) -> None:
        return None

    def with_json_text(self, column: str) -> Self | None:
        if column not in self._json_inputs:
            return None
        source = copy(self)
        source.schema = json_text.added(self.schema, json_text.field_for(column))
        return source


@dataclass(frozen=True)
class Rebuilder:
    saved: SavedSteps
    name: str
    """Of the folder or file, for messages."""
    maps: Sequence[BatchFunction]
    trust_remote_code: bool

    def for_requests(self) -> Plan:
        inputs = self.saved.inputs
        plan = self.onto(Plan(RequestSource(self.saved, inputs)))
        # Other rows may have more categories than pandas' 8 bits number. A function or an output
        # that is a dictionary must keep its type, though.
        wide = pa.schema(each.with_type(with_wide_indices(each.type)) for each in inputs)
        if wide == inputs or self.maps or any(map(nested.has_dictionary, plan.schema.types)):
            return plan
        return self.onto(Plan(RequestSource(self.saved, wide)))

    def route(self, plan: Plan, outputs: list[str]) -> Route:
        """To those of the plan's columns that were not dropped."""
        wanted, every = outputs, json_text.visible(plan.schema).names
        for step in reversed(plan.steps):
            if isinstance(step, Map) and (unwanted := set(every) - set(wanted)):
                step.do_without(unwanted)
            if isinstance(step, Conform) and (absent := [n for n in wanted if n in step.absent]):
                raise FeedmillError(
                    f"{self.name} was rewritten from rows that got {listed(absent)} from elsewhere "
                    "than its steps, as from folders' names, so no request can.\nLeave out what "
                    f"was made from that, as with drop={quoted(absent[0])}."
                )
            wanted, every = step.inputs_for(wanted), step.inputs_for(every)
        return Route(plan.steps, outputs)

    def onto(self, plan: Plan) -> Plan:
        functions = iter(self.maps)
        for step in self.saved.steps:
            match step.record["step"]:
                case Conform.name:
                    plan = plan.then(Conform(plan.schema, step.record["columns"]))
                case Map.name:
                    plan = plan.then(Map.saved(plan, next(functions), step.record, step.found))
                case _:
                    plan = self._then(plan, step)
        return plan

    def _then(self, plan: Plan, step: SavedStep) -> Plan:
        if step.record.get("trust_remote_code") and not self.trust_remote_code:
            raise UsageError(
                f"{self.name} uses the model {step.record['model']} with code of its own.\n"
                "If you trust that code, pass trust_remote_code=True or --trust-remote-code."
            )
        made = steps.rebuild(step.record, plan.schema, fitted=step.fitted, fitted_in=self.name)
        return plan.then(made)


def checked_maps(saved: SavedSteps, name: str, maps: Any) -> list[BatchFunction]:
    """Only their names can tell whether they are the right ones."""
    given = list(maps) if isinstance(maps, list | tuple) else [maps]
    if not all(map(callable, given)):
        raise UsageError(f"maps takes a list of functions, not {shown(maps)}.")
    records = (step.record for step in saved.steps if step.record["step"] == Map.name)
    expected = [record["function"].rpartition(".")[2] for record in records]
    if len(given) != len(expected):
        raise UsageError(
            f"{name} has {counted(len(expected), 'map step')}, and was given "
            f"{counted(len(given), 'function')}.\n"
            + (
                f"Functions are never stored: pass {listed(expected, None)}, in that order, to "
                "Preprocessor.load(path, maps=[...])."
                if expected
                else "Leave out maps."
            )
        )
    found = list(map(_name_of, given))
    if found != expected and sorted(found) == sorted(expected):
        raise UsageError(f"maps is out of order.\nPass {listed(expected, None)}, in that order.")
    for old, new in zip(expected, found, strict=True):
        if old != new and {old, new}.isdisjoint(["<lambda>", "partial"]):
            warn(f"{name} was made with the function {quoted(old)}, and is given {quoted(new)}.")
    return given


def with_fit_from(plan: Plan, saved: SavedSteps, name: str) -> Plan:
    """Gives the plan's last step the fit of the last saved step that has the same arguments."""
    step = plan.steps[-1]
    fits = [each.fitted for each in saved.steps if each.record == step.record]
    assert plan.before is not None
    return plan.before.then(replace(step, fitted=fits[-1], fitted_in=name))


def _name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
