"""Shares one window among a mix's sources. A pure function of their sizes.

It takes no notice of the weights, which may change while a source's order may not.
"""

from collections.abc import Sequence
from fractions import Fraction


def shared_out(budget: int, needs: Sequence[Fraction]) -> list[Fraction]:
    """Half goes in equal parts, so that a small source is shuffled too, and the rest by need.

    None gets more than it needs, and where the budget covers them all, none gets less.
    """
    given, left = list(needs), Fraction(budget, 2)
    for done, source in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        given[source] = min(needs[source], left / (len(needs) - done))
        left -= given[source]
    left, short = budget - sum(given, Fraction()), sum(needs) - sum(given)
    if short <= left:
        return list(needs)
    return [own + (need - own) * left / short for own, need in zip(given, needs, strict=True)]
