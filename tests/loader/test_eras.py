"""A source's passes, when it grows between them, against plain lists."""

from itertools import accumulate, islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from feedmill.loader.eras import Era, Timeline
from feedmill.loader.order import Order
from feedmill.loader.passes import Deal, Passes

eras = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 3)), max_size=4)
cursors = st.lists(st.integers(0, 20), min_size=1, max_size=5)


def timeline_of(earlier, size):
    made = [Era(0, (n + 1,), own, 5, passes) for n, (own, passes) in enumerate(earlier)]
    return Timeline(made, size), made


def passes_by_place(earlier, size):
    sizes = [own for own, passes in earlier for _ in range(passes)] + [size] * 200
    return [number for number, own in enumerate(sizes) for _ in range(own)], sizes


@given(eras, st.integers(1, 9))
def test_each_place_is_in_the_pass_that_counting_gives(earlier, size):
    (timeline, made), (numbers, sizes) = timeline_of(earlier, size), passes_by_place(earlier, size)
    owners = [era for era in made for _ in range(era.passes)] + [None] * 200
    for place, number in enumerate(numbers[:130]):
        start = numbers.index(number)
        assert timeline.pass_at(place) == (number, start, sizes[number])
        assert timeline.era_of(number) == owners[number]
        assert np.isclose(timeline.passes(place), number + (place - start) / sizes[number])


@given(eras, st.integers(1, 9), cursors)
def test_just_the_passes_that_a_lane_has_begun_keep_their_size(earlier, size, taken):
    (timeline, made), (numbers, _) = timeline_of(earlier, size), passes_by_place(earlier, size)
    lanes, ends = len(taken), list(accumulate(era.passes for era in made))
    begun = {numbers[row * lanes + lane] for lane in range(lanes) for row in range(taken[lane])}
    assert timeline.begun(np.array(taken)) == max(0, max(begun, default=-1) + 1 - sum(ends[-1:]))
    oldest = min(numbers[count * lanes + lane] for lane, count in enumerate(taken))
    unfinished = [era for era, end in zip(made, ends, strict=True) if oldest < end]
    assert timeline.unfinished(np.array(taken)) == unfinished


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 3)), min_size=1, max_size=4),
    st.integers(1, 7),
    st.integers(1, 4),
    st.booleans(),
    st.integers(0, 12),
)
def test_every_pass_holds_each_row_of_its_era_once(writes, lanes, together, shuffle, first):
    counts = [1 + writes[0][0], *(rows for rows, _ in writes[1:])]
    starts, together = [0, *accumulate(counts)], together if lanes == 1 else 1
    earlier = [(starts[n + 1], passes) for n, (_, passes) in enumerate(writes[:-1])]
    timeline, _ = timeline_of(earlier, starts[-1])
    numbers, sizes = passes_by_place(earlier, starts[-1])

    def deal_of(number):
        known = era.writes[0] if (era := timeline.era_of(number)) else len(counts)
        own = counts[:known] + [0] * (len(counts) - known)
        return Deal(own, Order(shuffle, 3, lanes, 2 + known), together if known < 3 else 1)

    def rows_from(lane, first):
        for window in Passes(timeline, lanes, deal_of).windows(lane, first):
            rows = [starts[p] + row for p, low, high in window.parts for row in range(low, high)]
            rows = rows if window.key is None else [rows[at] for at in window.permutation()]
            for at in range(max(first, window.start), window.stop):
                yield rows[at - window.start + window.skip]

    total = sum(sizes[:11])
    served = [list(islice(rows_from(lane, 0), total + 20)) for lane in range(lanes)]
    for number in range(11):
        places = range(start := numbers.index(number), start + sizes[number])
        assert sorted(served[p % lanes][p // lanes] for p in places) == list(range(sizes[number]))
    for lane in range(lanes):
        assert list(islice(rows_from(lane, first), 8)) == served[lane][first : first + 8]
