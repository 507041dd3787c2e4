"""Walks two datasets' columns side by side, and finds those that differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from feedmill.columns import display, meaning
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.errors import how_to_read_as
from feedmill.report import findings, leaves, pairing, profile, progression, shifts
from feedmill.report.pairing import Paired
from feedmill.report.profile import Profile
from feedmill.report.shifts import Shift, Tests
from feedmill.report.statistics import Entry

Path = tuple[str, ...]

_FALSE_ALARMS = 1e-3
"""The most often that two samples of the same rows give any finding."""
_FEW = 32
IDS = (meaning.VOCABULARY, meaning.HASH, meaning.TOKENIZER, meaning.BUCKETS)

_OF_VALUES = "Check what made the rows. If the change is real, train again on recent ones."
_SAME_STEPS = "Compare the raw rows, or make both with one Preprocessor's apply(), or --like."


class Vocabulary(NamedTuple):
    counts: Any
    """How often each value came in the rows that it was fitted on."""
    least: int
    """A value that came only so often would have been left out, had it come once less."""


@dataclass(frozen=True)
class Side:
    columns: Mapping[str, Profile]
    meanings: Meanings
    guesses_types: bool = False
    """Whether its format has no schema, so that another day's file may give other types."""
    is_sparse: bool = False
    """Whether it lacks any column or field for which no row has a value."""
    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)
    raw: Mapping[str, Profile] = field(default_factory=dict)
    """Columns as they were before a vocabulary gave nulls the id of unknown values."""


class Drawing(NamedTuple):
    """What the page lays over each other."""

    noun: str
    paired: Paired
    is_ordered: bool
    is_text: bool = False


@dataclass
class Comparison:
    ours: Side
    theirs: Side
    tolerance: float = 1
    findings: list[Entry] = field(default_factory=list)
    moved_on: list[Path] = field(default_factory=list)
    blanks: dict[Path, tuple[float, float]] = field(default_factory=dict)
    drawings: dict[Path, list[Drawing]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        profiles = sum(map(_count, self.ours.columns.values()))
        self._tests = Tests(_FALSE_ALARMS / (shifts.MOST_TESTS * max(1, profiles)), self.tolerance)
        self._members((), self.ours.columns, self.theirs.columns, None)

    def _members(
        self,
        parent: Path,
        ours: Mapping[str, Profile],
        theirs: Mapping[str, Profile],
        slots: tuple[int, int] | None,
    ) -> None:
        """`slots` are the structs that are not null, since a field is null wherever they are."""
        for name in {**ours, **theirs}:
            path, a, b = (*parent, name), ours.get(name), theirs.get(name)
            if a and b:
                if parent or not self._ids_differ(path, a, b):
                    self._pair(path, a, b, slots or (a.slots, b.slots), "values")
            elif b and self._is_lacking(b, ours, self.ours):
                self.findings.append(missing(path, b.type))
            elif a and self._is_lacking(a, theirs, self.theirs):
                remedy = "Leave it out with --columns, or train again with it."
                figures = {"ours": _type(a), "theirs": None}
                self._add(path, Shift("column", "is new: the other lacks it.", figures), remedy)

    def _is_lacking(self, own: Profile, beside: Mapping[str, Profile], side: Side) -> bool:
        """A key that few rows have may be in none of a day's, by chance."""
        if not side.is_sparse or not beside or own.present == own.slots:
            return True
        draws = own.draws, next(iter(beside.values())).draws
        return any(self._tests.blanks(own.present / own.slots, 0, draws, ""))

    def _ids_differ(self, path: Path, ours: Profile, theirs: Profile) -> bool:
        a, b = (_ids(side.meanings.get(path[0])) for side in (self.ours, self.theirs))
        if a and b and not a.is_same(b):
            message = f"holds {_named(a)}, and the other {_named(b, a)}, so equal ids differ."
        elif (one := a or b) and one.kind in IDS and _innermost(ours) != _innermost(theirs):
            if a and b:
                return False
            own = [_named(m) if m else _type(p) for m, p in ((a, ours), (b, theirs))]
            message = f"holds {own[0]}, and the other {own[1]}."
        else:
            return False
        kinds = {"ours": a and a.kind, "theirs": b and b.kind}
        self._add(path, Shift("meaning", message, kinds), _SAME_STEPS)
        return True

    def _pair(self, path: Path, a: Profile, b: Profile, slots: tuple[int, int], noun: str) -> None:
        # A column of nulls has whatever type its reader chose.
        has_values = bool(a.present and b.present)
        is_comparable = profile.are_comparable(a.family, b.family)
        is_guess = self.ours.guesses_types or self.theirs.guesses_types
        if has_values and a.family != b.family and not (is_comparable and is_guess):
            self.findings.append(mistyped(path, a.type, b.type, noun))
        tests = replace(self._tests, noun=noun)
        (ours, our_draws), (theirs, their_draws) = map(profile.blank_share, (a, b), slots)
        self.blanks.setdefault(path, (ours, theirs))
        what = "null" + " or NaN" * bool(a.sketch.nans or b.sketch.nans)
        what += " or empty" * bool(a.empty or b.empty)
        self._first(path, tests.blanks(ours, theirs, (our_draws, their_draws), what))
        if not (has_values and is_comparable):
            return
        if a.family == "struct":
            self._members(path, a.fields, b.fields, (a.present, b.present))
        elif a.items and b.items:
            self._lengths(
                path, pairing.numbers(a, b), "lengths" if noun == "values" else "inner lengths"
            )
            self._pair(path, a.items, b.items, (a.items.slots, b.items.slots), "items")
        elif shift := next(_infinities(a, b, tests), None):
            self._add(path, shift)
            if a.sketch.count and b.sketch.count:
                self._draw(path, Drawing(noun, pairing.numbers(a, b), is_ordered=True))
        elif leaves.has_values(a.kind) and a.sketch.count and b.sketch.count:
            found = self._texts if a.family == "text" else self._numbers
            if shift := next(found(path, a, b, tests), None):
                is_plain = len(path) > 1 or not _ids(self.theirs.meanings.get(path[0]))
                if is_plain and progression.moves_on(path[-1], a, b):
                    self.moved_on.append(path)
                else:
                    self._add(path, shift)

    def _lengths(self, path: Path, paired: Paired, noun: str) -> None:
        if len(paired.values) > 1:
            self._draw(path, Drawing(noun, paired, is_ordered=True))
        self._first(path, self._of_lengths(paired, noun))

    def _of_lengths(self, paired: Paired, noun: str) -> Iterator[Shift]:
        tests = replace(self._tests, noun=noun)
        for shift in chain(tests.distribution(paired), tests.spread(paired), tests.classes(paired)):
            yield shift._replace(aspect="lengths")

    def _texts(self, path: Path, a: Profile, b: Profile, tests: Tests) -> Iterator[Shift]:
        paired, tests = pairing.texts(a, b), replace(tests, is_text=True)
        if paired.is_empty:
            return
        sizes = pairing.sizes(a, b)
        if len(paired.values) <= _FEW or paired.pooled.max() >= paired.pooled.sum() / 200:
            self._draw(path, Drawing(tests.noun, paired, is_ordered=False, is_text=True))
        if len(paired.values) > _FEW:
            self._draw(path, Drawing("sizes in bytes", sizes, is_ordered=True))
        yield from tests.unseen(paired, profile.rarest(b), b.sketch.is_exact)
        yield from tests.classes(paired)
        # Where values recur, their sizes say nothing more.
        if len(paired.values) > _FEW or paired.theirs.min() <= 1:
            yield from self._of_lengths(sizes, "sizes in bytes")

    def _numbers(self, path: Path, a: Profile, b: Profile, tests: Tests) -> Iterator[Shift]:
        paired = pairing.numbers(a, b)
        ids = _ids(self.theirs.meanings.get(path[0])) if len(path) == 1 else None
        is_ordered = not ids and "boolean" not in (a.family, b.family)
        self._draw(path, Drawing(tests.noun, paired, is_ordered and len(paired.values) > 6))
        if ids and ids.kind == meaning.VOCABULARY:
            yield from self._of_vocabulary(path[0], paired, b, ids, tests)
            return
        is_time = leaves.is_moment(a.kind)
        may_be_codes = paired.is_whole and not is_time
        unseen = tests.unseen(paired, profile.rarest(b), b.sketch.is_exact) if may_be_codes else ()
        if not is_ordered:
            yield from unseen
        else:
            if np.count_nonzero(paired.theirs) <= _FEW:
                # They may be codes or amounts. The larger difference says more.
                either = chain(unseen, tests.distribution(paired))
                yield from sorted(either, key=lambda each: -each.figures["size"])
            else:
                yield from chain(tests.distribution(paired), unseen)
            yield from tests.spread(paired)
            kind = pairing.common_type(a, b)
            low, high = pairing.ends(b, kind)
            if a.family in profile.MOMENTS:
                # Some, such as those of sign-ups, are always later than any before.
                high = max(high, pairing.ends(a, kind)[1])
            yield from tests.outside(paired, low, high)
        if not is_time:
            yield from tests.classes(paired)

    def _of_vocabulary(
        self, name: str, paired: Paired, theirs: Profile, ids: Meaning, tests: Tests
    ) -> Iterator[Shift]:
        # One that was extended gives the values that it lacked the ids after its own.
        is_unknown = (paired.values == 0) | (paired.values >= (ids.size or np.inf))
        if saved := self.theirs.vocabularies.get(name):
            counts, least = saved.counts, max(saved.least, theirs.burst)
        else:
            counts, least = paired.theirs[~is_unknown], profile.rarest(theirs)
        rare = float(counts[counts <= least].sum() / max(1, counts.sum()))
        # A null text that was split is a null list, which the vocabulary leaves so.
        if (raw := self.ours.raw.get(name)) and tests.noun == "values":
            nulls, zeros = 1 - raw.present / raw.slots, paired.theirs[is_unknown].sum()
            if nulls > (most := float(zeros / paired.theirs.sum())):
                yield from tests.blanks(nulls, most, paired.draws, "null")
        yield from tests.unknown(paired, is_unknown, rare)
        yield from replace(tests, noun="ids").classes(paired.only(~is_unknown), with_rare=False)

    def _draw(self, path: Path, drawing: Drawing) -> None:
        self.drawings.setdefault(path, []).append(drawing)

    def _first(self, path: Path, found: Iterator[Shift]) -> None:
        if shift := next(found, None):
            self._add(path, shift)

    def _add(self, path: Path, shift: Shift, remedy: str = _OF_VALUES) -> None:
        self.findings.append(_finding(path, shift, remedy))


def missing(path: Path, kind: Any) -> Entry:
    figures = {"ours": None, "theirs": display.type_name(kind)}
    shift = Shift("column", "is missing: only the other has it.", figures)
    return _finding(path, shift, "Check what made the rows, and the columns' names.")


def mistyped(path: Path, ours: Any, theirs: Any, noun: str = "values") -> Entry:
    figures = {"ours": display.type_name(ours), "theirs": display.type_name(theirs)}
    message = f"its {noun} are {figures['ours']}, against {figures['theirs']}."
    remedy = "Check what made the rows."
    if len(path) == 1 and noun == "values" and not (ours.num_fields or theirs.num_fields):
        wider = "string" if "text" in map(profile.family, (ours, theirs)) else "float64"
        target = figures["theirs"] if leaves.is_moment(theirs) else wider
        remedy += f" If they are right, read both with {how_to_read_as(target, path[0])}."
    return _finding(path, Shift("type", message, figures), remedy)


def _finding(path: Path, shift: Shift, remedy: str) -> Entry:
    is_sentence = shift.aspect not in ("column", "meaning")
    message = f"has drifted: {shift.message}" if is_sentence else shift.message
    found = findings.finding(path, "drift", message, remedy)
    return found | {"aspect": shift.aspect, "figures": shift.figures}


def _infinities(a: Profile, b: Profile, tests: Tests) -> Iterator[Shift]:
    """The sketches leave them out, so no other test sees them."""
    ours, theirs = (each.sketch.infinities / each.present for each in (a, b))
    draws = a.draws * a.present / a.slots, b.draws * b.present / b.slots
    return tests.infinities(ours, theirs, draws)


def _type(own: Profile) -> str:
    return display.type_name(own.type)


def _innermost(own: Profile) -> str:
    """Whether it could hold ids."""
    return _innermost(own.items) if own.items else "" if not own.present else own.family


def _ids(found: Meaning | None) -> Meaning | None:
    is_known = found and found.kind != meaning.UNKNOWN and (found.digests or not found.feature)
    return found if is_known else None


def _named(ids: Meaning, after: Meaning | None = None) -> str:
    nouns = {meaning.BUCKETS: "set of boundaries", meaning.CLASSES: "set of classes"}
    noun = "set of classes" if ids.feature else nouns.get(ids.kind, ids.kind)
    return f"the ids of {'another' if after and after.kind == ids.kind else 'a'} {noun}"


def _count(own: Profile) -> int:
    return 1 + sum(map(_count, [own.items] if own.items else own.fields.values()))
