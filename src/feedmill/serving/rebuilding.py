"""Makes saved steps again, with what they had fitted, on any source of the right columns."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from feedmill import steps
from feedmill.columns import as_json, json_text, nested
from feedmill.columns.types import with_wide_indices
from feedmill.errors import FeedmillError, UsageError, counted, listed, quoted, shown, warn
from feedmill.formats.contract import Piece
from feedmill.manifest.saved_steps import SavedStep, SavedSteps
from feedmill.plan.conform import Conform
from feedmill.plan.plan import Plan
from feedmill.plan.route import Route
from feedmill.plan.step import Step
from feedmill.sources.source import BaseSource
from feedmill.steps.embed import Embed
from feedmill.steps.map import BatchFunction, Map
from feedmill.steps.read_files import ReadFiles
from feedmill.steps.tokenize import Tokenize, with_texts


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
        wanted = outputs
        for step in reversed(plan.steps):
            if isinstance(step, Conform) and (absent := sorted(step.absent.intersection(wanted))):
                raise FeedmillError(
                    f"{self.name} was rewritten from rows that got {listed(absent)} from elsewhere "
                    "than its steps, as from folders' names, so no request can.\nLeave out what "
                    f"was made from that, as with drop={quoted(absent[0])}."
                )
            if isinstance(step, Embed | ReadFiles) and step.into in wanted:
                step.check_ready()
            wanted = step.inputs_for(wanted)
        return Route(plan.steps, outputs)

    def onto(self, plan: Plan, served: Route | None = None) -> Plan:
        """For other data, `served` is the route that requests take."""
        functions = iter(self.maps)
        for number, step in enumerate(self.saved.steps):
            like = served.steps[number] if served else None
            own = _own_types(plan.schema, like) if isinstance(like, Conform | Map) else {}
            match step.record["step"]:
                case Conform.name:
                    plan = plan.then(Conform(plan.schema, step.record["columns"] | own))
                case Map.name:
                    types = step.found["types"] | ({} if step.record.get("declared") else own)
                    found = step.found | {"types": types}
                    plan = plan.then(Map.saved(plan, next(functions), step.record, found))
                case Tokenize.name:
                    plan, texts = with_texts(plan, _taken_as_text(step, plan.schema, like))
                    plan = self._then(plan, step, texts=texts)
                case Embed.name | ReadFiles.name if (
                    served and like and step.record["into"] not in served.needed[number + 1]
                ):
                    # Nulls stand in, since a write would run the step though nothing needs it.
                    added = like.schema.field(step.record["into"])
                    plan = plan.then(Conform.to(plan.schema, plan.schema.append(added)))
                case Embed.name:
                    plan = self._then(plan, step, saved=step.found)
                case _:
                    plan = self._then(plan, step)
        return plan

    def _then(self, plan: Plan, step: SavedStep, **rest: Any) -> Plan:
        if step.record.get("trust_remote_code") and not self.trust_remote_code:
            raise UsageError(
                f"{self.name} uses the model {step.record['model']} with code of its own.\n"
                "If you trust that code, pass trust_remote_code=True or --trust-remote-code."
            )
        rest |= {"fitted": step.fitted, "fitted_in": self.name}
        return plan.then(steps.rebuild(step.record, plan.schema, **rest))


def _own_types(schema: pa.Schema, like: Step) -> dict[str, Any]:
    """Of the columns that `like` hands on, those that have another type here: a file's structs."""
    return {
        each.name: as_json.from_type(schema.field(each.name).type)
        for each in json_text.visible(like.schema)
        if like.origin(each.name) == each.name and schema.field(each.name).type != each.type
    }


def _taken_as_text(step: SavedStep, schema: pa.Schema, like: Step | None) -> list[str]:
    """Those that the writer took so. And any that are not the structs which it took instead."""
    if not isinstance(like, Tokenize):
        return list(step.found["texts"])
    others = (
        n for n in like.columns_read if schema.field(n).type != like.input_schema.field(n).type
    )
    return list(dict.fromkeys([*step.found["texts"], *others]))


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
