"""Our baselines, the published methods in plain Python, and measures of a plan. Tests use them."""

from bisect import bisect_left, insort

import numpy as np


def best_fit_decreasing(lengths, capacity):
    """How many packs it makes."""
    rooms, packs_with, packs = [], {}, 0
    for length in sorted(lengths, reverse=True):
        place = bisect_left(rooms, length)
        if place == len(rooms):
            room, packs = capacity, packs + 1
        else:
            packs_with[room := rooms[place]] -= 1
            if not packs_with[room]:
                del rooms[place], packs_with[room]
        if room - length not in packs_with:
            insort(rooms, room - length)
        packs_with[room - length] = packs_with.get(room - length, 0) + 1
    return packs


def isf(samples, most_tiles=9, most_tokens=4096, enough_tokens=4050, rounds=10, seed=1024):
    """OmniBal's groups of samples, each of which is [index, tiles, tokens]."""

    def walk(samples, seed):
        order = list(range(len(samples)))
        np.random.RandomState(seed).shuffle(order)
        groups, tiles, tokens = [], 0, 0
        for sample in (samples[position] for position in order):
            if sample[1] > most_tiles or sample[2] > most_tokens:
                continue
            tiles, tokens = tiles + sample[1], tokens + sample[2]
            if not groups or tiles > most_tiles or tokens > most_tokens:
                groups.append([])
                _, tiles, tokens = sample
            groups[-1].append(sample)
        return groups

    kept, groups = [], walk(samples, seed)
    for i in range(rounds - 1):
        again = []
        for group in groups:
            _, tiles, tokens = map(sum, zip(*group, strict=True))
            if tiles == most_tiles or tokens >= enough_tokens:
                kept.append(group)
            else:
                again += group
        groups = walk(again, seed + i)
    return kept + groups


def dist_ratio(loads, ranks):
    steps = [loads[start : start + ranks] for start in range(0, len(loads), ranks)]
    ratios = [1 - sum(step) / (max(step) * ranks) if max(step) else 0 for step in steps]
    return sum(ratios) / max(1, len(ratios))


def loads_of(packs, sizes):
    sizes = np.asarray(sizes).tolist()
    return [sum(sizes[sample] for sample in pack) for pack in packs]


def pairs_met_again(packs, next_packs):
    """The share of the pairs in `packs` that also share one of `next_packs`."""
    home = {sample: number for number, pack in enumerate(next_packs) for sample in pack}
    pairs = again = 0
    for pack in packs:
        homes = [home[sample] for sample in pack]
        pairs += len(pack) * (len(pack) - 1)
        again += sum(homes.count(each) - 1 for each in homes)
    return again / pairs
