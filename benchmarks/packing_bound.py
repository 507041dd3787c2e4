"""A lower bound on the number of packs, for tiles and tokens, that shares no code with the packer.

Give each sample a price. If no pack that fits is worth more than W, every plan has at least
(the price of all the samples) / W packs. `proven_by` finds W exactly, on integers, so its bound
holds for any prices. `best_prices` looks for good ones with scipy, and need not be trusted.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

PACK_PRICE = 1 << 22
MOST_ROUNDS = 60
# Prices swing wildly unless they are held this near the best so far, in packs.
REACH = 0.03


@dataclass(frozen=True)
class Kinds:
    """Each distinct size, in ascending order. All fit the capacity, and have a token or more."""

    tiles: np.ndarray
    tokens: np.ndarray
    counts: np.ndarray
    of_sample: np.ndarray

    @classmethod
    def of(cls, tiles, tokens):
        both = np.stack([tiles, tokens]).astype(np.int64)
        sizes, of_sample, counts = np.unique(both, axis=1, return_inverse=True, return_counts=True)
        return cls(*sizes, counts, of_sample.ravel())


def lower_bound(kinds, capacity, packs, knots):
    """`capacity` is (tiles, tokens). `packs` is any plan, from which the search starts. More
    `knots` take longer, and tend to give a higher bound."""
    searched = kinds if len(kinds.counts) <= knots else _with_every_length(kinds)
    prices = best_prices(searched, capacity, packs, knots)[searched.counts > 0]
    return proven_by(prices, kinds, capacity)


def proven_by(prices, kinds, capacity):
    worth = _knapsack(kinds, prices, np.arange(len(prices)), capacity)[-1, -1]
    return -(-int(prices @ kinds.counts) // max(1, int(worth)))


def _knapsack(kinds, prices, among, capacity):
    """At [a, b], the most that any samples of those kinds are worth within a tiles and b tokens."""
    items, dearest = [], {}
    for item in zip(*(x[among].tolist() for x in (kinds.tiles, kinds.tokens, prices)), strict=True):
        # A shorter sample of the same tiles that is worth as much could always take its place.
        if item[2] > dearest.get(item[0], 0):
            dearest[item[0]] = item[2]
            items.append(item)
    most = capacity[1] // kinds.tokens.min() * max(0, prices.max())
    table = np.zeros(np.add(capacity, 1), np.int32 if most < 2**31 else np.int64)
    for within, row in enumerate(table):
        row[:] = table[max(0, within - 1)]
        for tiles, tokens, price in items:
            if 0 < tiles <= within:
                np.maximum(row[tokens:], table[within - tiles, :-tokens] + price, out=row[tokens:])
            elif tiles == within == 0:
                for _ in range(capacity[1] // tokens):
                    np.maximum(row[tokens:], row[:-tokens] + price, out=row[tokens:])
    return table


def best_prices(kinds, capacity, packs, knots):
    """The dual of Gilmore and Gomory's linear program, with prices linear between a few kinds."""
    knots, blends = _blends(kinds, knots)
    demand, rising = kinds.counts @ blends, _rising(kinds.tiles[knots])
    some = [packs[i] for i in range(0, len(packs), 1 + len(packs) // (3 * len(knots)))]
    patterns = [kinds.of_sample[pack] for pack in some]
    limits = sparse.csr_array((0, len(knots)))
    shares = np.stack([kinds.tiles[knots] / capacity[0], kinds.tokens[knots] / capacity[1]])
    tried = best = shares[np.argmax(shares @ demand)]
    bound = 0
    for _ in range(MOST_ROUNDS):
        found, worth = _dearest_packs(kinds, _whole(blends @ tried), knots, capacity)
        if (proven := demand @ tried * PACK_PRICE / worth) > bound:
            bound, best = proven, tried * PACK_PRICE / worth
        if bound > len(packs) - 1:
            break
        limits = sparse.vstack([limits, _counted(patterns + found, len(kinds.counts)) @ blends])
        patterns = []
        box = np.stack([np.maximum(0, best - REACH), best + REACH], axis=1)
        most = np.concatenate([np.ones(limits.shape[0]), np.zeros(rising.shape[0])])
        solved = linprog(
            -demand, sparse.vstack([limits, rising]), most, bounds=box, options={"presolve": False}
        )
        if -solved.fun < bound + 0.5:
            break
        limits = limits[solved.slack[: limits.shape[0]] < 0.003]
        tried = best + 0.7 * (solved.x - best)
    return _whole(blends @ best)


def _with_every_length(kinds):
    """Kinds with no samples fill the gaps, as `_dearest_packs` needs between knots."""
    span = kinds.tokens.max() + 1
    present = kinds.tiles * span + kinds.tokens
    groups = np.split(present, np.flatnonzero(np.diff(kinds.tiles)) + 1)
    every = np.concatenate([np.arange(group[0], group[-1] + 1) for group in groups])
    counts, places = np.zeros_like(every), np.searchsorted(every, present)
    counts[places] = kinds.counts
    return Kinds(*np.divmod(every, span), counts, places[kinds.of_sample])


def _whole(prices):
    return np.rint(prices * PACK_PRICE).astype(np.int64)


def _blends(kinds, wanted):
    """The kinds that are knots, and each kind as a blend of the two beside it."""
    count = len(kinds.counts)
    is_first = np.diff(kinds.tiles, prepend=-1) > 0
    weights = np.cumsum(np.cbrt(kinds.counts + 0.1) * ~is_first)
    is_knot = np.diff(weights * wanted // max(1, weights[-1]), prepend=0) > 0
    knots = np.flatnonzero(is_knot | is_first | np.roll(is_first, -1) | (count <= wanted))
    along = kinds.tiles * (kinds.tokens.max() + 1) + kinds.tokens
    places = np.interp(along, along[knots], np.arange(len(knots)))
    return knots, sparse.csr_array(np.maximum(0, 1 - abs(places[:, None] - np.arange(len(knots)))))


def _rising(tiles):
    """Rows that hold each knot's price to the next one's of the same tiles."""
    each = np.eye(len(tiles))
    return sparse.csr_array((each[:-1] - each[1:])[np.diff(tiles) == 0])


def _counted(patterns, kinds):
    members = np.concatenate(patterns)
    starts = np.cumsum([0, *map(len, patterns)])
    return sparse.csr_array((np.ones(len(members)), members, starts), (len(patterns), kinds))


def _dearest_packs(kinds, prices, knots, capacity):
    """Some best pack is all knots but for one sample. For each stretch between knots, this gives
    the best whose odd sample is from there. Then the highest worth."""
    table = _knapsack(kinds, prices, knots, capacity)
    worth = prices + table[capacity[0] - kinds.tiles, capacity[1] - kinds.tokens]
    ends = [*knots[1:], len(worth)]
    last = np.array([a + worth[a:b].argmax() for a, b in zip(knots, ends, strict=True)])
    members, tiles, tokens = [], *(np.full((len(last), 1), most) for most in capacity)
    random = np.random.default_rng(0)
    while (last >= 0).any():
        members.append(last)
        tiles = tiles - np.where(last < 0, 0, kinds.tiles[last])[:, None]
        tokens = tokens - np.where(last < 0, 0, kinds.tokens[last])[:, None]
        a, b = tiles - kinds.tiles[knots], tokens - kinds.tokens[knots]
        rest = table[np.maximum(a, 0), np.maximum(b, 0)]
        is_best = (a >= 0) & (b >= 0) & (prices[knots] + rest >= table[tiles, tokens])
        drawn = (is_best * (1 + random.random(is_best.shape))).argmax(axis=1)
        last = np.where(is_best.any(axis=1), knots[drawn], -1)
    return [pack[pack >= 0] for pack in np.transpose(members)], max(1, worth.max())
