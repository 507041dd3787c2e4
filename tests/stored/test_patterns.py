"""`patterns/` has a PackSampler's state from each version of the packer, where their plans differ.

Each version made its own by running this module, and none changes.
"""

import hashlib
import json
import sys
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest

import feedmill as fm

FOLDER = Path(__file__).with_name("patterns")
NUMBERS = np.arange(6000)
TILES = np.array([1, 3, 3, 3, 5, 5, 5, 5, 5, 5, 5])[NUMBERS % 11]
SIZES = {"tiles": TILES, "tokens": 256 * TILES + 30 + (NUMBERS**2 * 7919 % 1009) ** 2 // 4000}


def sampler(rank=0):
    return fm.PackSampler(SIZES, {"tiles": 15, "tokens": 4400}, rank=rank, world_size=2, seed=5)


def digest(packs):
    return hashlib.sha256(json.dumps(list(packs)).encode()).hexdigest()[:16]


def stored(version):
    return json.loads((FOLDER / f"sampler-{version}.json").read_text())


@pytest.mark.parametrize("version", [1, 2])
def test_a_state_goes_on_with_its_own_version_of_the_packer(version):
    saved, rests = stored(version), []
    for rank in range(2):
        resumed = sampler(rank)
        resumed.load_state_dict(saved["state"])
        assert resumed.state_dict() == saved["state"]
        assert len(resumed) == saved["steps"]
        rests.append(list(resumed))
        assert [digest(rests[-1]), digest(resumed)] == saved["rest and next epoch"][rank]
        assert resumed.state_dict()["version"] == version
    assert sorted(chain(saved["served"], *chain(*rests))) == NUMBERS.tolist()


def test_a_length_that_an_old_state_outdates_is_warned_of_once():
    resumed, saved = sampler(), stored(1)
    assert len(resumed) == stored(2)["steps"] < saved["steps"]
    with pytest.warns(fm.FeedmillWarning, match=f"is {saved['steps']:,} from now on"):
        resumed.load_state_dict(saved["state"])
    assert digest(resumed) == saved["rest and next epoch"][0][0]
    assert len(resumed) == saved["steps"]


if __name__ == "__main__":
    served, later = [], []
    for each in map(sampler, range(2)):
        each.set_epoch(1)
        served += chain(*islice(packs := iter(each), 7))
        state = each.state_dict()
        later.append([digest(packs), digest(each)])
    saved = {"state": state, "steps": len(each), "served": served, "rest and next epoch": later}
    Path(sys.argv[1], f"sampler-{state['version']}.json").write_text(json.dumps(saved) + "\n")
