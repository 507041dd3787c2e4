import pickle
import random

import numpy as np
import pytest

from feedmill.loader.dealing import deal
from tests.loader import first_dealing


def even(total, lanes):
    return [len(range(lane, total, lanes)) for lane in range(lanes)]


@pytest.mark.parametrize("most", [1, 3, 1000, 10**13, 2**55])
def test_lanes_are_those_that_saved_states_rely_on(most):
    draw = random.Random(most)
    for _ in range(300):
        least = draw.choice([0, 0, most - most // 8, most])
        counts = [draw.randint(least, most) for _ in range(draw.choice([0, 1, 2, 7, 40, 200]))]
        lengths = even(sum(counts), draw.choice([1, 2, 3, 8, 64]))
        rounds, key = draw.choice([1, 2, 5, 999]), draw.choice([None, *[draw.getrandbits(64)] * 5])
        expected = first_dealing.deal(counts, lengths, rounds, key)
        assert list(deal(counts, lengths, rounds, key)) == expected


def test_lanes_take_arrays_and_pickle_and_give_plain_numbers():
    counts, lengths = [5, 0, 9, 4], [7, 0, 11]
    lanes = pickle.loads(pickle.dumps(deal(np.array(counts, np.int32), np.array(lengths), 2, 7)))
    assert list(lanes) == first_dealing.deal(counts, lengths, 2, 7)
    assert {type(number) for part in lanes[2] for number in part} == {int}


@pytest.mark.parametrize("counts", [[3, -1], [2**62, 2**62]])
def test_counts_that_cannot_be_right_are_refused(counts):
    with pytest.raises(ValueError, match="negative, too large"):
        deal(counts, [2], 1, 0)
