"""The order of runs and mixtures, as pure functions."""

from collections import defaultdict
from fractions import Fraction
from itertools import accumulate, islice
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedmill.loader.budget import shared_out
from feedmill.loader.eras import Timeline
from feedmill.loader.mixing import Mixer, Phase
from feedmill.loader.order import Epoch, Order
from feedmill.loader.passes import Deal, Passes
from feedmill.loader.stretches import EpochStretches, RunStretches, Seat

FEW = 3


def shares_of(weights):
    return tuple((np.array(weights) / sum(weights)).tolist())


def mixer_of(weights, lanes):
    return Mixer(len(weights), np.arange(lanes), lanes, [Phase(0, shares_of(weights), 1)])


def random_weights(random, count):
    weights = [random.choice([0, 1e-6, random.random(), 2 ** -random.uniform(0, 9)]) for _ in count]
    return weights if any(weights) else [1, *weights[1:]]


def passes_of(counts, order, together=1):
    return Passes(Timeline((), sum(counts)), order.lanes, lambda _: Deal(counts, order, together))


def rows_of(windows, counts):
    firsts = [0, *accumulate(counts)]
    for window in windows:
        rows = [firsts[p] + row for p, start, stop in window.parts for row in range(start, stop)]
        order = range(len(rows)) if window.key is None else window.permutation().tolist()
        for at in range(window.start, window.stop):
            yield at, rows[order[at - window.start + window.skip]]


def taken(stretch):
    """For each row of each batch: its lane, its source, and what it takes of that."""
    units = [(lane, s, at) for lane, s, start, stop in stretch.spans for at in range(start, stop)]
    rows = zip(*(each.ravel().tolist() for each in stretch[-3:]), strict=True)
    for start, length, source in rows:
        own = units[start : start + length]
        assert len(own) == length
        assert {each[:2] for each in own} <= {(*own[0][:1], source)} if own else True
        yield own


@pytest.mark.parametrize(
    "weights",
    [[1, 1], [7, 3], [1] * 100, [700] + [1] * 99, [1.618**n for n in range(30)], [1, 1e-6, 0, 2]],
    ids=lambda weights: f"{len(weights)} from {weights[0]}",
)
def test_every_source_stays_within_a_few_rows_of_its_share_in_each_lane(weights):
    mixer, shares = mixer_of(weights, 3), np.array(shares_of(weights))
    for lane in range(3):
        sources, starts = mixer.draw(lane, range(20_000))
        counts = np.cumsum(sources[:, None] == np.arange(len(weights)), axis=0)
        assert abs(counts - np.arange(1, 20_001)[:, None] * shares).max() < FEW
        assert (starts == counts[np.arange(20_000), sources] - 1).all()
        assert (mixer.cursors(3 * 20_000)[:, lane] == counts[-1]).all()
    for rows in 10**6, 10**9, 10**13:
        assert abs(mixer.cursors(3 * rows) - rows * shares[:, None]).max() < FEW
        sources, starts = mixer.draw(1, range(rows, rows + 50))
        assert starts[0] == mixer.cursors(3 * rows)[sources[0], 1]


def test_many_lanes_together_meet_a_share_that_none_has_reached():
    mixer = mixer_of([0.6, 0.4, 1e-6], 1024)
    for rows in 1_000, 10_000, 100_000:
        assert mixer.cursors(1024 * rows)[2].sum() == pytest.approx(1024 * rows * 1e-6, abs=1)


@pytest.mark.parametrize(("weights", "lanes", "off"), [([1, 1], 2, 0), ([5, 3, 2], 256, 6)])
def test_lanes_count_out_of_phase_so_that_each_step_is_mixed(weights, lanes, off):
    # By chance, some step of 256 rows would be off by over 20.
    mixer = mixer_of(weights, lanes)
    steps = np.array([mixer.draw(lane, range(500))[0] for lane in range(lanes)])
    for source, share in enumerate(shares_of(weights)):
        assert abs((steps == source).sum(axis=0) - share * lanes).max() <= off


@pytest.mark.parametrize("seed", range(4))
def test_a_change_of_weights_at_every_step_adds_no_error_up(seed):
    random, sources = Random(seed), range(3 + 2 * seed)
    choices = [shares_of(random_weights(random, sources)) for _ in range(2 + 40 * (seed % 2))]
    mixer, due, place = Mixer(len(sources), np.arange(2), 2, [Phase(0, choices[0], 1)]), 0, 0
    for change in range(1, 1500):
        rows = random.randint(1, 3)
        due, place = due + rows * np.array(mixer.phase.shares), place + 2 * rows
        assert abs(mixer.cursors(place) - due[:, None]).max() < FEW
        mixer.enter(Phase(place, choices[change % len(choices)], 1))


def test_a_small_share_is_not_starved_by_a_schedule_of_short_phases():
    phases = [Phase(100 * n, shares_of([1 + n % 7, 4, (5 + n % 7) / 9999]), 1) for n in range(1000)]
    assert Mixer(3, np.arange(1), 1, phases).cursors(100_000)[2, 0] == 10


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(start, start + 1000) for start in (0, 1000)], ids=str)
def test_whatever_changes_each_lane_goes_on_from_its_next_unit_of_each_source(seeds):
    for seed in seeds:
        random, phases, place, served = Random(seed), [], 0, defaultdict(list)
        lanes, sources = random.randint(1, 6), 1
        for _ in range(random.randint(2, 5)):
            world, size, steps = (random.randint(1, 4) for _ in range(3))
            sources += random.randint(0, 2)
            together = random.choice([1, 1, 3]) if lanes == 1 else 1
            shares = shares_of(random_weights(random, range(sources)))
            phases.append(Phase(place, shares, random.randint(1, 5), together))
            for rank in range(world):
                stretches = RunStretches(phases, sources, place, Seat(rank, world, size, lanes))
                for stretch in stretches.of(iter([range(1), range(1, steps)])):
                    for lane, source, at in (unit for row in taken(stretch) for unit in row):
                        assert shares[source]
                        served[source, lane].append(at)
            place += world * size * steps
        cursors = Mixer(sources, np.arange(lanes), lanes, phases).cursors(place)
        for key, cursor in np.ndenumerate(cursors):
            assert sorted(served[key]) == list(range(cursor)), seed


@pytest.mark.slow
def test_whatever_changes_a_streams_epoch_holds_each_token_once():
    for seed in range(500):
        random, phases, place, served = Random(seed), [], 0, defaultdict(list)
        lanes, tokens, left = random.randint(1, 6), random.randint(1, 90), 1
        while left:
            world, size = random.randint(1, 4), random.randint(1, 3)
            spread = (size, world) if world * lanes > 1 else None
            phases.append(Phase(place, (1.0,), random.choice([2, 3, 8, 50]), spread=spread))
            most = random.randint(1, 9)
            for rank in range(world):
                epoch = EpochStretches(phases, tokens, place, Seat(rank, world, size, lanes), False)
                steps = min(most, epoch.steps)
                for stretch in epoch.of(iter([range(steps)] if steps else [])):
                    for lane, _, at in (unit for row in taken(stretch) for unit in row):
                        served[lane].append(at)
            place, left = place + steps * world * size, epoch.steps - steps
        for lane in range(lanes):
            assert sorted(served[lane]) == list(range(len(range(lane, tokens, lanes)))), seed


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=8).filter(any),
    st.integers(1, 9),
    st.integers(1, 30),
    st.booleans(),
    st.integers(0, 40),
)
def test_the_passes_are_a_plain_loaders_epochs_end_to_end(counts, lanes, window, shuffle, first):
    order, size, places = Order(shuffle, 3, lanes, window), sum(counts), []
    for number in range(-(-50 * lanes // size)):
        epoch, rows = Epoch(counts, order, number), {}
        for lane in range(lanes):
            rows |= {at * lanes + lane: row for at, row in rows_of(epoch.windows(lane), counts)}
        places += [rows[place] for place in range(size)]
    passes = passes_of(counts, order)
    for lane in range(lanes):
        found = (row for at, row in rows_of(passes.windows(lane, first), counts) if at >= first)
        assert list(islice(found, 50 - first)) == places[lane::lanes][first:50]


@given(
    st.lists(st.integers(0, 20), min_size=1, max_size=6).filter(any),
    st.integers(2, 6),
    st.integers(1, 40),
    st.booleans(),
    st.integers(0, 30),
)
def test_a_short_step_leaves_the_later_passes_steps_whole(counts, ranks, window, shuffle, first):
    passes, size = passes_of(counts, Order(shuffle, 3, 1, window), ranks), sum(counts)
    rows = [row for _, row in islice(rows_of(passes.windows(0, 0), counts), 40 + 6 * size)]
    for start in range(0, 6 * size, size):
        assert sorted(rows[start : start + size]) == list(range(size))
    for start in range(0, 6 * size - ranks, ranks):
        if start // size == (start + ranks - 1) // size:
            step = rows[start : start + ranks]
            assert step == list(range(step[0] // ranks * ranks, step[0] + ranks))
    later = (row for at, row in rows_of(passes.windows(0, first), counts) if at >= first)
    assert list(islice(later, 10)) == rows[first : first + 10]


@given(st.integers(1, 1000), st.lists(st.integers(0, 500).map(Fraction), min_size=1, max_size=9))
def test_the_window_is_one_budget_in_which_every_source_has_a_fair_part(budget, needs):
    given = shared_out(budget, needs)
    assert sum(given) == min(budget, sum(needs))
    for own, need in zip(given, needs, strict=True):
        assert min(need, Fraction(budget, 2 * len(needs))) <= own <= need
