from collections import Counter

import pytest

from feedmill.runtime import randomness


def plain_permutation(count, key):
    order = []
    for index in range(count):
        bits = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        place = (bits ^ bits >> 31) * (index + 1) >> 64
        order.append(index)
        order[index], order[place] = order[place], index
    return order


@pytest.mark.parametrize("count", [0, 1, 2, 63, 64, 65, 1000])
def test_permutation_is_fisher_yates_on_splitmix64(count):
    key = 2**64 - 12345
    assert randomness.permutation(count, key).tolist() == plain_permutation(count, key)


def test_version_one_never_changes():
    key = randomness.key(0, "example", 1)
    assert (randomness.VERSION, key) == (1, 7544809263620760381)
    assert randomness.permutation(8, key).tolist() == [7, 6, 4, 1, 2, 0, 5, 3]


def test_every_order_is_as_likely_as_any_other():
    seen = Counter(tuple(randomness.permutation(4, randomness.key(n))) for n in range(24_000))
    chi_square = sum((count - 1000) ** 2 / 1000 for count in seen.values())
    assert len(seen) == 24
    assert chi_square < 49.7  # The 99.9th percentile, with 23 degrees of freedom.
