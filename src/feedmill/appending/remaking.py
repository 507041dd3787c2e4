"""Makes a plan again on the new inputs alone, with a dataset's types and fits."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import pyarrow as pa

from feedmill.appending import input_types, same_steps
from feedmill.appending.fits import OVERWRITE, Fits, starts_with
from feedmill.columns import json_text, meaning, nested, tables
from feedmill.columns.meaning import Meanings
from feedmill.columns.names import MissingColumn
from feedmill.errors import FeedmillError, quoted
from feedmill.formats.options import ReadOptions
from feedmill.manifest.saved_steps import SavedStep
from feedmill.plan.conform import Conform
from feedmill.plan.plan import Plan
from feedmill.plan.step import Record, Step
from feedmill.sources.memory import MemorySource
from feedmill.sources.source import InputSource
from feedmill.steps.lookup import Lookup
from feedmill.steps.vocab import Vocab
from feedmill.storage import public_name

Tables = Mapping[str, pa.Table]

# Equal, but for the order and the types of the day's columns, or the date.
_FROM_DATASET = ("columns", "fraction", "today")


@dataclass
class Remade:
    plan: Plan
    vocabularies: dict[int, Tables] = field(default_factory=dict)
    """The dataset's, by the place in the plan of the step that takes or extends them."""
    lookups: dict[int, SavedStep] = field(default_factory=dict)
    """In the same way, the dataset's steps whose side tables have since gained rows."""

    def meanings(self, fits: Fits, counted: Container[str] = ()) -> Meanings:
        """As they would be if no vocabulary grew, and so as the dataset's must be."""
        found = self.plan.source.meanings
        for at, step in enumerate(self.plan.steps):
            if isinstance(step, Vocab):
                step = _applying(step, self.vocabularies[at], fits)
            found = step.meanings(meaning.confirmed(found, counted))
        return meaning.confirmed(found, counted)


def remake(
    plan: Plan, source: InputSource, records: Sequence[Record | None], fits: Fits, rows: str
) -> Remade:
    """`source` has the new inputs, which messages call `rows`. `records` are from `check`."""
    own, schema = same_steps.own_steps(plan), fits.manifest.schema
    types = input_types.of_inputs(own, fits)
    try:
        made = Remade(input_types.parsed_as(plan.as_read_from(source), types, fits))
    except MissingColumn as error:
        # One that an option names, and that only the skipped files have.
        if any(each.size for each in source.origins() or ()):
            raise MissingColumn(f"{rows}: {error}") from None
        return Remade(Plan(_no_rows(fits)))
    if not made.plan.source.schema.names and not made.plan.source.pieces:
        return Remade(Plan(_no_rows(fits)))
    if own:
        needed = input_types.needed_by(own)
        input_types.require(sorted(needed), made.plan.schema, rows, fits.name)
        # Structs that were made from JSON have the fields that their own file happens to have.
        chats = map(json_text.column_of, filter(json_text.is_hidden, plan.source.schema.names))
        free = {*chats, *fits.outline.json_inputs}
        made.plan = input_types.conformed(made.plan, types, free, rows, fits.name)
    for at, (step, record, saved) in enumerate(zip(own, records, _paired(own, fits), strict=True)):
        changes = _from_dataset(step, saved.record if saved else record)
        if isinstance(step, Vocab):
            old = saved.fitted if saved else _in_files(step, own[at + 1 :], fits)
            made.vocabularies[len(made.plan.steps)] = old
            changes |= _with_vocabularies(step, old, fits) | {"are_types_guessed": False}
        elif isinstance(step, Lookup):
            if _has_grown(step, saved, record, fits) and saved:
                made.lookups[len(made.plan.steps)] = saved
        elif step.needs_fit or step.fitted:
            changes |= _with_fit(step, saved, fits)
        made.plan = step.remade(made.plan, changes, saved.found if saved else {})
    input_types.require(schema.names, made.plan.schema, rows, fits.name)
    input_types.refuse_extra(made.plan.schema, schema, rows, fits.name)
    stored = dict(zip(schema.names, schema.types, strict=True))
    made.plan = input_types.conformed(made.plan, stored, (), rows, fits.name)
    return made


def _no_rows(fits: Fits) -> MemorySource:
    """In place of empty files, which have no columns for the steps."""
    source = MemorySource(pa.table(nested.empty_batch(fits.manifest.schema)), ReadOptions())
    source.meanings = fits.manifest._meanings
    return source


def _paired(own: Sequence[Step], fits: Fits) -> list[SavedStep | None]:
    """Each step's counterpart in the dataset's Preprocessor, which may start with earlier ones."""
    found: list[SavedStep | None] = [None] * len(own)
    served = list(takewhile(lambda step: not step.joins_rows, own))
    if not own or (fits.outline.is_ended and len(served) == len(own)):
        return found
    by_name = defaultdict[str, list[SavedStep]](list)
    for each in fits.saved.steps:
        by_name[each.record["step"]].append(each)
    for at, step in reversed(list(enumerate(served))):
        if same := by_name[step.name]:
            each = same.pop()
            found[at] = None if same_steps.differences(step.record, each.record) else each
    return found


def _from_dataset(step: Step, record: Record | None) -> dict[str, Any]:
    if record is None or isinstance(step, Conform) or step.fitted:
        return {}
    return {
        key: record[key]
        for key in _FROM_DATASET
        if key in record and record[key] != step.record.get(key)
    }


def _in_files(step: Vocab, later: Sequence[Step], fits: Fits) -> Tables:
    """For a step that no Preprocessor has. A later one of the same column took its file's key."""
    taken = {name for each in later if isinstance(each, Vocab) for name in each.columns}
    files, found = fits.manifest._vocabularies, {}
    for name in step.columns:
        keys = [key for key in files if files[key].fitted_as == name] if name in taken else [name]
        if len(keys) != 1 or keys[0] not in files:
            raise _not_saved(step, fits)
        found[name] = fits.vocabularies[keys[0]]
    return found


def _with_vocabularies(step: Vocab, old: Tables, fits: Fits) -> dict[str, Any]:
    if step.awaited:
        raise FeedmillError(
            f"{public_name(step.awaited[0])} held no vocabularies when vocab(extend=) was called, "
            f"and {fits.name} has some now.\n"
            f"Make the Dataset again, with vocab(extend={quoted(fits.name)})."
        )
    if not (given := step.bases or step.fitted):
        return {"fitted": old, "fitted_in": fits.name, "using": fits.checksums(old)}
    for name, table in given.items():
        # One that has grown from it gives the old rows the same ids, as a split's later parts need.
        if not starts_with(table, old[name]) or (step.bases and len(table) > len(old[name])):
            option = "extend" if step.bases else "using"
            raise FeedmillError(
                f"the vocabulary of {quoted(name)} from {step.fitted_in or step.folder} is not the "
                f"one that {fits.name} has now, so one id would stand for several values.\n"
                f"Make the Dataset again, with vocab({option}={quoted(fits.name)})."
            )
    if step.bases:
        return {"bases": old}
    return {"fitted": {n: old[n] if len(old[n]) == len(own) else own for n, own in given.items()}}


def _applying(step: Vocab, old: Tables, fits: Fits) -> Vocab:
    return replace(step, fitted=old, bases={}, extend=None, using=fits.checksums(old))


def _with_fit(step: Step, saved: SavedStep | None, fits: Fits) -> dict[str, Any]:
    if step.needs_fit:
        if saved is None:
            raise _not_saved(step, fits)
        return {"fitted": saved.fitted, "fitted_in": fits.name}
    if saved and any(
        tables.digest(saved.fitted[n]) != tables.digest(t) for n, t in step.fitted.items()
    ):
        raise FeedmillError(
            f"{step.name} has the fit from {step.fitted_in}, and {fits.name} was made with another."
            f"\nApply its own, with Preprocessor.load({quoted(fits.name)}) or --like."
        )
    return {}


def _has_grown(step: Lookup, saved: SavedStep | None, record: Record | None, fits: Fits) -> bool:
    way_out = f"Keep the rows that it had, and only add others. Or write all again, {OVERWRITE}."
    if saved is None:
        if record and record["digest"] != step.digest:
            raise FeedmillError(
                f"lookup's side table is not the one that made {fits.name}, which has not saved "
                f"it.\nUse that table, or write all the rows again, {OVERWRITE}."
            )
        return False
    if saved.record["digest"] == step.digest:
        return False
    if change := step.change_from(saved.fitted):
        raise FeedmillError(
            f"lookup's side table has changed since {fits.name} was made: {change}.\n{way_out}"
        )
    return True


def _not_saved(step: Step, fits: Fits) -> FeedmillError:
    return FeedmillError(
        f"{fits.name} has not saved what {step.name} fitted, as the step comes after a pack or an "
        f"earlier Feedmill wrote it.\nWrite all the rows again, {OVERWRITE}, "
        "and with the step before any pack."
    )
