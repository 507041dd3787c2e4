"""How far two samples differ, and how seldom chance would part them so far.

Each test takes the two sides' counts of the same values, and how many independent draws each
side is worth. Each `chance` is an upper bound, so that it holds for small and lopsided samples.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Counts = npt.NDArray[Any]
Draws = tuple[float, float]

LEAST_ANGLE = 0.2
"""Cohen's h for a small effect: from 0 to 1%, from 3 to 7%, or from 50 to 60%."""
LEAST_GAP = 0.1
"""As far as a normal distribution's shares move when it shifts by a quarter of its deviation."""

_LEAST_EXPECTED = 5
# With as few as that to expect in each class, G is a few percent over chi-squared.
_G_EXCESS = 1.05


class Difference(NamedTuple):
    size: float
    chance: float
    least: float
    """The size from which one of its kind is large."""


NONE = Difference(0.0, 1.0, math.inf)


def of_shares(ours: float, theirs: float, draws: Draws) -> Difference:
    """Cohen's h, and Chernoff's bound on Fisher's exact test."""
    if not min(draws):
        return NONE
    size = 2 * abs(math.asin(math.sqrt(ours)) - math.asin(math.sqrt(theirs)))
    g = _g(np.array([ours, 1 - ours]), np.array([theirs, 1 - theirs]), draws)
    return Difference(size, min(1, 2 * math.exp(-g / 2)), LEAST_ANGLE)


def of_ordered(ours: Counts, theirs: Counts, draws: Draws, ends: Any = slice(None)) -> Difference:
    """Kolmogorov and Smirnov's gap between running shares, taken at `ends` where values tie."""
    if not min(*draws, ours.sum(), theirs.sum()):
        return NONE
    gaps = np.cumsum(ours / ours.sum() - theirs / theirs.sum())[ends]
    size = min(1, float(np.abs(gaps).max()))
    # For two samples, Dvoretzky, Kiefer and Wolfowitz's 2 must be e.
    return Difference(size, min(1, math.exp(1 - 2 * size**2 / _noise(draws))), LEAST_GAP)


def of_classes(ours: Counts, theirs: Counts, draws: Draws, *, with_rare: bool = True) -> Difference:
    """Cohen's h for many classes, less what noise adds, and Chernoff's bound on the G-test.

    Those that are too rare to judge are one class together, or are left out.
    """
    if not min(*draws, ours.sum(), theirs.sum()):
        return NONE
    a, b = ours / ours.sum(), theirs / theirs.sum()
    is_common = _pooled(a, b, draws) * min(draws) >= _LEAST_EXPECTED
    a, b = (np.append(each[is_common], each[~is_common].sum() * with_rare) for each in (a, b))
    draws = draws[0] * a.sum(), draws[1] * b.sum()
    if not min(draws) or not (freedom := int(np.count_nonzero(a + b)) - 1):
        return NONE
    a, b = a / a.sum(), b / b.sum()
    angle = 2 * math.acos(min(1, np.sqrt(a * b).sum()))
    size = math.sqrt(max(0, angle**2 - freedom * _noise(draws)))
    ratio = max(1, _g(a, b, draws) / _G_EXCESS / freedom)
    return Difference(size, math.exp(freedom / 2 * (1 - ratio + math.log(ratio))), LEAST_ANGLE)


def _noise(draws: Draws) -> float:
    return 1 / draws[0] + 1 / draws[1]


def _pooled(a: Counts, b: Counts, draws: Draws) -> Counts:
    return (a * draws[0] + b * draws[1]) / sum(draws)


def _g(a: Counts, b: Counts, draws: Draws) -> float:
    pooled = _pooled(a, b, draws)
    return 2 * sum(
        count * float((own[own > 0] * np.log(own[own > 0] / pooled[own > 0])).sum())
        for own, count in zip((a, b), draws, strict=True)
    )
