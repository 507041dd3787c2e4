"""What a dataset's vocabularies, Preprocessor and meanings become with the new rows."""

import json
from dataclasses import replace

import pyarrow as pa

from feedmill.appending import same_steps
from feedmill.appending.fits import OVERWRITE, Fits, starts_with
from feedmill.appending.remaking import Remade
from feedmill.columns import meaning, tables
from feedmill.columns.meaning import HASH, UNKNOWN, VOCABULARY, Meaning, Meanings
from feedmill.errors import FeedmillError, quoted, warn
from feedmill.manifest import saved_steps
from feedmill.manifest.saved_steps import SavedStep, SavedSteps
from feedmill.plan.plan import Prepared
from feedmill.sources.source import InputSource
from feedmill.steps.vocab import Vocab, effect_of
from feedmill.writing import preprocessor

Grown = dict[int, pa.Table]
"""The vocabularies that replace the dataset's, by the `id` of each of those."""

_KEEP_VALUES = {"select", "drop", "rename", "cast", "conform"}
_MADE_BY = {
    VOCABULARY: "a vocabulary's ids",
    HASH: "hashes",
    meaning.TOKENIZER: "a tokenizer's ids",
    meaning.BUCKETS: "buckets",
    meaning.CLASSES: "classes",
    meaning.FEATURE: "values of a Hugging Face feature",
}


def in_source(source: InputSource, fits: Fits) -> Grown:
    """Those of the datasets that it reads, where they extend this one's."""
    grown: Grown = {}
    own = saved_steps.digest_of(fits.dataset)
    for each in filter(None, source.datasets()):
        is_same = own != "older" and saved_steps.digest_of(each) == own
        if is_same or not any(ids.extends for ids in each.manifest._meanings.values()):
            continue
        theirs = list(Fits(each).every_vocabulary())
        for column, old in fits.every_vocabulary():
            for table in (table for name, table in theirs if name == column):
                if len(table) > len(best := grown.get(id(old), old)) and starts_with(table, best):
                    grown[id(old)] = table
    return grown


def in_steps(made: Remade, prepared: Prepared) -> Grown:
    return {
        id(old): new
        for at, tables in made.vocabularies.items()
        for name, old in tables.items()
        if (new := prepared.steps[at].fitted[name]) is not old and not new.equals(old)
    }


def has_same_preprocessor(source: InputSource, fits: Fits) -> bool | None:
    """But for vocabularies that have grown. None where that cannot be told."""
    datasets, own = source.datasets() or [None], saved_steps.digest_of(fits.dataset)
    digests = {saved_steps.digest_of(each): each for each in datasets}
    if "older" in (own, *digests):
        return None
    others = (each for digest, each in digests.items() if digest != own)
    return all(_are_alike(Fits(each).saved if each else None, fits) for each in others)


def check_meanings(own: Meanings, fits: Fits, rows: str, *, are_hashes_same: bool) -> None:
    """A hash of ids gets a new meaning when their vocabulary grows, though no value changes."""
    for name in fits.manifest.schema.names:
        old, new = fits.manifest._meanings.get(name), own.get(name)
        if old and new:
            is_same = old.is_same(new) or (are_hashes_same and old.kind == new.kind == HASH)
        elif new:
            # A map may have changed them there, and an older manifest does not know every kind.
            is_same = bool(new.feature or new.voided_by) or fits.manifest._preprocessor is None
        else:
            is_same = not old or bool(old.feature) or old.kind == UNKNOWN
        if not is_same:
            raise _other_meaning(name, old, new, rows, fits.name)


def warn_of_preprocessor(rows: str, fits: Fits) -> None:
    warn(
        f"{rows} was not made by the steps and fits that made {fits.name}, whose Preprocessor "
        "will not give these rows' values. If they are raw, call those steps first."
    )


def meanings(own: Meanings, fits: Fits, has_grown: bool) -> dict[str, Meaning]:
    """`own` are the new rows', which `check_meanings` has passed."""
    found = dict(fits.manifest._meanings)
    for name, old in found.items():
        if (new := own.get(name)) is None or new.feature or old.feature:
            continue
        size = None if old.size is None or new.size is None else max(old.size, new.size)
        if not has_grown or not old.digests.isdisjoint(new.digests) or old.grew_from(new):
            found[name] = replace(old, size=size or old.size)
            continue
        gone = [] if new.grew_from(old) else map(meaning.short, sorted(old.digests))
        line = dict.fromkeys([*old.extends.split(), *gone, *new.extends.split()])
        found[name] = replace(new, size=size, extends=" ".join(line))
    return found


def steps(fits: Fits, grown: Grown, made: Remade, prepared: Prepared) -> SavedSteps:
    """The dataset's Preprocessor, with the tables that have grown."""
    replaced: dict[int, SavedStep] = {}
    if made.lookups:
        now = preprocessor.saved(made.plan.source, prepared.steps, ()).steps
        for at, old in made.lookups.items():
            record = prepared.steps[at].record
            replaced[id(old)] = next(each for each in now if each.record == record)
    own = (replaced.get(id(step)) or _with_grown(step, grown) for step in fits.saved.steps)
    return replace(fits.saved, steps=list(own))


def _with_grown(step: SavedStep, grown: Grown) -> SavedStep:
    if not any(id(table) in grown for table in step.fitted.values()):
        return step
    fitted = {name: grown.get(id(table), table) for name, table in step.fitted.items()}
    # Those name the files that it had.
    record = {key: value for key, value in step.record.items() if key not in ("using", "extend")}
    effect = meaning.digest([json.dumps(effect_of(fitted))])
    return step._replace(record=record, effect=effect, fitted=fitted)


def _are_alike(other: SavedSteps | None, fits: Fits) -> bool:
    def making_values(saved: SavedSteps | None) -> list[SavedStep]:
        every = saved.steps if saved else ()
        return [step for step in every if step.record["step"] not in _KEEP_VALUES]

    new, old = making_values(other), making_values(fits.outline)
    if same_steps.first_difference([each.record for each in new], [each.record for each in old]):
        return False
    return not new or all(map(_has_same_fit, new, making_values(fits.saved)))


def _has_same_fit(new: SavedStep, old: SavedStep) -> bool:
    if new.effect == old.effect:
        return True
    pairs = [(table, old.fitted.get(name)) for name, table in new.fitted.items()]
    if new.record["step"] == Vocab.name:
        return all(starts_with(a, b) or starts_with(b, a) for a, b in pairs)
    return all(b is not None and tables.digest(a) == tables.digest(b) for a, b in pairs)


def _other_meaning(
    name: str, old: Meaning | None, new: Meaning | None, rows: str, dataset: str
) -> FeedmillError:
    there, here = (_MADE_BY.get(m.kind, "ids") if m else "plain values" for m in (old, new))
    found = f"other {here} than in" if there == here else f"{here}, and {there} in"
    if there == here == _MADE_BY[VOCABULARY]:
        found = "the ids of another vocabulary than in"
    way_out = "Append the raw rows, with the steps that made it."
    if old and old.classes:
        way_out = f"A new class needs all the rows written again, {OVERWRITE}."
    return FeedmillError(
        f"{rows}: column {quoted(name)} holds {found} {dataset}, so one value would stand for "
        f"several things.\n{way_out}"
    )
