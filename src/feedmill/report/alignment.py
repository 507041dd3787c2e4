"""Brings a source's columns to the form of the other's, so that like is compared with like."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from feedmill.columns import json_text
from feedmill.dataset import Dataset
from feedmill.errors import FeedmillError, UsageError, printable
from feedmill.manifest import saved_steps
from feedmill.manifest.saved_steps import SavedSteps
from feedmill.plan.plan import Plan
from feedmill.plan.route import Route
from feedmill.report import drift, profile, survey
from feedmill.report.drift import Side, Vocabulary
from feedmill.report.profile import Profile
from feedmill.report.statistics import Entry
from feedmill.runtime import warning_counts
from feedmill.serving.preprocessor import Preprocessor
from feedmill.serving.rebuilding import Rebuilder
from feedmill.sources.files import FileSource

_OF_COLUMNS = {"select", "drop", "conform"}
# Above this, chance hardly decides which values make it into a vocabulary of a fixed size.
_MOST_AT_THE_CUT = 100


@dataclass(frozen=True)
class Aligned:
    ours: Side
    theirs: Side
    steps: str | None
    """Is "applied" if the source went through the other's, and "different" if each had its own."""
    findings: list[Entry] = field(default_factory=list)
    """Of the columns that those steps cannot take."""


class Alignment:
    """Refuses at once what cannot be compared, before any pass."""

    def __init__(self, dataset: Dataset, other: Dataset, is_asked: Callable[[str], bool]) -> None:
        """`is_asked` tells whether the source was read with a column, if it has it."""
        self._dataset, self._other = dataset, other
        implied = _implied_by_folders(dataset)
        self._is_asked = lambda name: name not in implied and is_asked(name)
        written = other._plan.source.datasets()
        has_steps = any(saved_steps.digest_of(each) for each in written)
        self._saved = saved_steps.common_to(written) if has_steps else None
        self._name = next((printable(each.name) for each in written if each), "")
        self._rebuilder = self._steps_to_apply()
        self._inputs: dict[str, list[str]] = {}
        self._passed: list[str] = []
        if self._rebuilder:
            self._plan_steps(self._rebuilder)
        if self._inputs:
            # A stream can then be read twice.
            dataset._plan.source.count_rows()

    def aligned(self, columns: Mapping[str, Profile]) -> Aligned:
        """`columns` are the source's as it is."""
        ours, other = _side(self._dataset, columns), self._other
        if self._rebuilder:
            wanted = [*self._inputs, *filter(self._is_asked, self._passed)]
        else:
            wanted = list(filter(self._is_asked, other.schema.names))
        theirs = _side(other, _profiles(other, wanted))
        if theirs.columns and not any(each.slots for each in theirs.columns.values()):
            raise FeedmillError(
                "there are no rows to compare with.\nCheck against= or --against, and its filter."
            )
        theirs = replace(theirs, vocabularies=_vocabularies(self._saved) if self._saved else {})
        ours = _with_texts(self._dataset, ours, theirs)
        if not _is_csv(self._dataset):
            theirs = _with_texts(other, theirs, ours)
        if self._rebuilder:
            return self._through_steps(self._rebuilder, columns, ours, theirs)
        digests = [_digests(self._dataset), _digests(other)]
        refits = any(step.needs_fit for each in (self._dataset, other) for step in each._plan.steps)
        differ = refits or (all(digests) and digests[0] != digests[1])
        are_made = all(map(_made_by, (self._dataset, other)))
        return Aligned(ours, theirs, "different" if differ and are_made else None)

    def _steps_to_apply(self) -> Rebuilder | None:
        saved, dataset = self._saved, self._dataset
        if saved is None or saved.problem:
            return None
        own = {step.record["step"] for step in saved.steps} | {*["pack"] * saved.is_ended}
        is_as_stored = all(
            step.changes in ("rows", "order") or step.name in (*_OF_COLUMNS, "sample")
            for step in self._other._plan.steps
        )
        has_ids = any(each.kind in drift.IDS for each in dataset._plan.meanings().values())
        has_ids &= not saved.meanings
        if not is_as_stored or has_ids or _made_by(dataset) & own or self._looks_made(saved):
            return None
        if saved.is_ended:
            raise UsageError(
                f"{self._name} holds packs, and the source does not, so their rows cannot be "
                "compared.\nName the data that was packed instead, or pack the source too."
            )
        if "map" in own:
            raise UsageError(
                f"{self._name} was made with a map step, and functions are never stored, so the "
                "source cannot be given its steps.\nName its raw data instead, or in Python, "
                "inspect fm.Preprocessor.load(path, maps=[...]).apply(source)."
            )
        return Rebuilder(saved, self._name, [], False)

    def _looks_made(self, saved: SavedSteps) -> bool:
        """A frame of the other's own rows has their types, but no record of their steps."""
        given, raw = self._dataset.schema, {each.name: each.type for each in saved.inputs}
        changed = [each for each in self._other.schema if raw.get(each.name) != each.type]
        own = dict(zip(given.names, given.types, strict=True))
        is_typed = not _guesses_types(self._dataset)
        return is_typed and bool(changed) and all(own.get(e.name) == e.type for e in changed)

    def _plan_steps(self, rebuilder: Rebuilder) -> None:
        try:
            plan = rebuilder.for_requests()
        except FeedmillError as error:
            raise self._cannot(error) from error
        self._outputs = set(json_text.visible(plan.schema).names)
        for name in filter(self._outputs.__contains__, self._other.schema.names):
            if _origin(plan, name) == name:
                self._passed.append(name)
                continue
            inputs = list(map(json_text.column_of, Route(plan.steps, [name]).needed[0]))
            # A sample's weight is made from no column, and is 1 for any new row.
            if inputs and all(map(self._is_asked, inputs)):
                self._inputs[name] = inputs

    def _through_steps(
        self, rebuilder: Rebuilder, raw: Mapping[str, Profile], ours: Side, theirs: Side
    ) -> Aligned:
        inputs = rebuilder.saved.inputs
        needed = dict.fromkeys(name for each in self._inputs.values() for name in each)
        faults = {n: self._fault(inputs.field(n), raw.get(n)) for n in needed}
        made = [name for name, own in self._inputs.items() if not any(map(faults.get, own))]
        columns = {
            n: each
            for n, each in ours.columns.items()
            if n in self._passed or n not in inputs.names
        }
        meanings = {n: each for n, each in ours.meanings.items() if n in self._passed}
        if made:
            try:
                steps = Preprocessor(rebuilder, sorted(self._outputs.difference(made)))
                # Unknown values become findings, where they are more than chance would give.
                with warning_counts.collected():
                    applied = steps.apply(self._dataset)
                    columns |= _profiles(applied, made)
            except FeedmillError as error:
                raise self._cannot(error) from error
            meanings |= applied._plan.meanings()
        kept = {n: each for n, each in theirs.columns.items() if n in self._passed or n in made}
        keeps_nulls = all(step.record["step"] != "fill_null" for step in rebuilder.saved.steps)
        before = {n: raw[n] for n in made if keeps_nulls and self._inputs[n] == [n]}
        return Aligned(
            replace(ours, columns=columns, meanings=meanings, raw=before),
            replace(theirs, columns=kept),
            "applied",
            list(filter(None, faults.values())),
        )

    def _fault(self, wanted: pa.Field, given: Profile | None) -> Entry | None:
        if given is None:
            return drift.missing((wanted.name,), wanted.type)
        family = profile.family(wanted.type)
        is_free = self._saved and wanted.name in self._saved.json_inputs
        if is_free or not given.present or (family == "text" and _can_reread(self._dataset)):
            return None
        loses_fractions = family == "integer" and given.sketch.has_fraction
        if loses_fractions or not profile.are_comparable(given.family, family):
            remedy = f"The steps of {self._name} cannot take it. Mend the rows, or fit those again."
            return drift.mistyped((wanted.name,), given.type, wanted.type) | {"remedy": remedy}
        return None

    def _cannot(self, error: FeedmillError) -> FeedmillError:
        problem = str(error).partition("\n")[0]
        return FeedmillError(
            f"the source cannot be given the steps of {self._name}: {problem}\n"
            "Leave the column out with --columns, or compare with the raw data instead."
        )


def _implied_by_folders(dataset: Dataset) -> set[str]:
    """lake/day=7/, named alone, has no column "day", and is not amiss for that."""
    source = dataset._plan.source
    first = source.pieces[:1] if isinstance(source, FileSource) else []
    folders = [folder for piece in first for folder in piece.name.split("/")[:-1] if "=" in folder]
    return {folder.partition("=")[0] for folder in folders} - set(dataset.schema.names)


def _side(dataset: Dataset, columns: Mapping[str, Profile]) -> Side:
    guesses = _guesses_types(dataset)
    meanings = dataset._plan.meanings(dataset._plan.fitted())
    return Side(columns, meanings, guesses, guesses and not _is_csv(dataset))


def _profiles(dataset: Dataset, names: list[str]) -> dict[str, Profile]:
    if not names:
        return {}
    chosen = dataset if names == dataset.schema.names else dataset.select(names)
    return survey.profiles(chosen)


def _with_texts(dataset: Dataset, own: Side, other: Side) -> Side:
    """One day's ids may all look like numbers. They are read again, as the text that they are."""
    names = [
        name
        for name, each in own.columns.items()
        if each.present and each.family != "text" and (like := other.columns.get(name))
        if like.present and like.family == "text"
    ]
    if not names or not _can_reread(dataset):
        return own
    source = dataset._plan.source.with_types(dict.fromkeys(names, pa.string()))
    return replace(own, columns={**own.columns, **_profiles(Dataset(Plan(source)), names)})


def _guesses_types(dataset: Dataset) -> bool:
    source = dataset._plan.source
    has_no_schema = isinstance(source, FileSource) and source.format.sample is not None
    return has_no_schema and not all(source.datasets())


def _is_csv(dataset: Dataset) -> bool:
    source = dataset._plan.source
    return (
        _guesses_types(dataset) and isinstance(source, FileSource) and source.format.name == "csv"
    )


def _can_reread(dataset: Dataset) -> bool:
    return _is_csv(dataset) and not dataset._plan.steps


def _made_by(dataset: Dataset) -> set[str]:
    return {record["step"] for record in dataset._plan.records} - _OF_COLUMNS


def _digests(dataset: Dataset) -> set[object]:
    return set(map(saved_steps.digest_of, dataset._plan.source.datasets())) - {None}


def _origin(plan: Plan, name: str | None) -> str | None:
    """The input that comes out under this name with its values unchanged."""
    for step in reversed(plan.steps):
        name = None if name is None else step.origin(name)
    return name


def _vocabularies(saved: SavedSteps) -> dict[str, Vocabulary]:
    found: dict[str, Vocabulary] = {}
    for step in saved.steps:
        if (record := step.record)["step"] == "rename":
            found = {record["columns"].get(name, name): each for name, each in found.items()}
        for name, table in step.fitted.items() if record["step"] == "vocab" else ():
            limits = record["min_count"], record["max_size"]
            least, most = (each[name] if isinstance(each, dict) else each for each in limits)
            counts = table["count"].to_numpy()
            if most and len(counts) >= most and counts.min() <= _MOST_AT_THE_CUT:
                least = max(least, int(counts.min()) + 1)
            found[name] = Vocabulary(counts, least)
    return found
