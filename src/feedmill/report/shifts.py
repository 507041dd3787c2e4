"""The ways in which two columns' values may differ, each as a test and a sentence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedmill.report import significance, wording
from feedmill.report.pairing import Paired
from feedmill.report.significance import Difference, Draws
from feedmill.report.statistics import Entry

MOST_TESTS = 8
"""Of one profile."""

_EXAMPLES = 3
# A value this common hides what happens to the others.
_DOMINANT = 0.25
_PERCENTILES = (5, 50, 95)


class Shift(NamedTuple):
    aspect: str
    message: str
    figures: Entry


@dataclass(frozen=True)
class Tests:
    """Each method yields what is both large and beyond chance."""

    most_chance: float
    tolerance: float
    """How many times the usual size a difference must have."""
    noun: str = "values"
    is_text: bool = False

    def blanks(self, ours: float, theirs: float, draws: Draws, what: str) -> Iterator[Shift]:
        found = significance.of_shares(ours, theirs, draws)
        if self._holds(found):
            message = f"{wording.share(ours)} of its {self.noun} are {what}, against "
            yield Shift("nulls", f"{message}{wording.share(theirs)}.", _of(found, ours, theirs))

    def infinities(self, ours: float, theirs: float, draws: Draws) -> Iterator[Shift]:
        for shift in self.blanks(ours, theirs, draws, "infinite"):
            yield shift._replace(aspect="range")

    def distribution(self, paired: Paired) -> Iterator[Shift]:
        yield from self._ordered(paired, self.noun)
        pooled = paired.pooled
        if len(pooled) > 2 and pooled.max() > _DOMINANT * pooled.sum():
            usual = paired.values[pooled.argmax()]
            noun = f"{self.noun} other than {self._said(paired.as_json(usual.item()))}"
            yield from self._ordered(paired.only(paired.values != usual), noun)

    def spread(self, paired: Paired) -> Iterator[Shift]:
        """Goes by the distance from the middle, which shows a change of scale far sooner."""
        middle = paired.quantiles(paired.pooled, 0.5)[0]
        distances = np.abs(paired.values / 2 - middle / 2)
        order = distances.argsort(kind="stable")
        ends = np.append(np.diff(distances[order]) > 0, True)
        found = significance.of_ordered(
            paired.ours[order], paired.theirs[order], paired.draws, ends
        )
        if self._holds(found):
            yield self._moved(paired, self.noun, found)

    def outside(self, paired: Paired, low: Any, high: Any) -> Iterator[Shift]:
        """Any one of their draws was as likely as one of ours to be the least or the greatest."""
        is_outside = (paired.values < low) | (paired.values > high)
        share, expected = _share(paired.ours, is_outside), 2 / (paired.draws[1] + 2)
        found = significance.of_shares(share, expected, paired.draws)
        if share > expected and self._holds(found):
            ends = [paired.as_json(low), paired.as_json(high)]
            message = f"{wording.share(share)} of its {self.noun} lie outside the other's range, "
            message += " to ".join(map(self._said, ends))
            yield Shift("range", f"{message}.", _of(found, share, expected) | {"range": ends})

    def unseen(self, paired: Paired, rarest: int, is_exact: bool) -> Iterator[Shift]:
        """Good and Turing: a new value is unseen as often as one of theirs is alone."""
        is_unseen = paired.theirs == 0
        share, expected = (
            _share(paired.ours, is_unseen),
            _share(paired.theirs, paired.theirs <= rarest),
        )
        # That estimate is about twice as noisy as a plain share.
        found = significance.of_shares(share, expected, (paired.draws[0], paired.draws[1] / 2))
        if share >= min(2 * expected, expected + 0.1) and self._holds(found):
            counts = paired.ours * is_unseen
            commonest = np.argsort(-counts, kind="stable")[: min(_EXAMPLES, is_unseen.sum())]
            examples = [paired.as_json(value) for value in paired.values[commonest].tolist()]
            yield Shift(
                "unseen",
                f"{wording.share(share)} of its {self.noun} are unseen in "
                f"{'the other' if is_exact else 'a sample of the other'}, such as "
                f"{', '.join(map(self._said, examples))}, where chance would give "
                f"{wording.share(expected)}.",
                _of(found, share, expected) | {"examples": examples},
            )

    def unknown(self, paired: Paired, is_unknown: Any, rare: float) -> Iterator[Shift]:
        """The share `rare` of a vocabulary's own rows is known to it only for being among them."""
        share, theirs = _share(paired.ours, is_unknown), _share(paired.theirs, is_unknown)
        rare *= 1 - theirs
        expected = min(max(share, theirs - rare), theirs + rare)
        found = significance.of_shares(share, expected, (paired.draws[0], paired.draws[1] / 2))
        if self._holds(found):
            yield Shift(
                "unseen",
                f"{wording.share(share)} of its {self.noun} are null or unseen by the vocabulary, "
                f"where chance would give {wording.share(expected)}.",
                _of(found, share, expected) | {"examples": []},
            )

    def classes(self, paired: Paired, *, with_rare: bool = True) -> Iterator[Shift]:
        found = significance.of_classes(
            paired.ours, paired.theirs, paired.draws, with_rare=with_rare
        )
        if self._holds(found):
            ours, theirs = paired.ours / paired.ours.sum(), paired.theirs / paired.theirs.sum()
            # The last of equals, so that it is true, and not false.
            at = len(ours) - 1 - int(np.abs(ours - theirs).round(12)[::-1].argmax())
            value = paired.as_json(paired.values[at].item())
            yield Shift(
                "shares",
                f"its {self.noun} come in other shares: {self._said(value)} is "
                f"{wording.share(ours[at])} of them, against {wording.share(theirs[at])}.",
                _of(found, float(ours[at]), float(theirs[at])) | {"value": value},
            )

    def _ordered(self, paired: Paired, noun: str) -> Iterator[Shift]:
        found = significance.of_ordered(paired.ours, paired.theirs, paired.draws)
        if self._holds(found):
            yield self._moved(paired, noun, found)

    def _moved(self, paired: Paired, noun: str, found: Difference) -> Shift:
        shares = [each / 100 for each in _PERCENTILES]
        ours, theirs = (
            dict(zip(map(str, _PERCENTILES), map(paired.as_json, marks), strict=True))
            for marks in (paired.quantiles(side, *shares) for side in (paired.ours, paired.theirs))
        )
        said = [
            "{1} (90% from {0} to {2})".format(*map(self._said, e.values())) for e in (ours, theirs)
        ]
        message = f"its {noun} have the median {said[0]}, against {said[1]}."
        if said[0] == said[1]:
            moved = wording.share(found.size)
            message = f"{moved} of its {noun} have shifted, though the median is still {said[0]}."
        return Shift("distribution", message, _of(found, ours, theirs))

    def _holds(self, found: Difference) -> bool:
        return found.size >= found.least * self.tolerance and found.chance <= self.most_chance

    def _said(self, value: Any) -> str:
        return wording.compared(value, self.is_text)


def _share(counts: Any, chosen: Any) -> float:
    return float(counts[chosen].sum() / counts.sum())


def _of(found: Difference, ours: Any, theirs: Any) -> Entry:
    return {"ours": ours, "theirs": theirs, "size": found.size, "chance": found.chance}
