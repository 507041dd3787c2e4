"""`large/` has a dataset in parts, and the order of one that is dealt by shards. It never changes:

python -m tests.stored.test_large
"""

import json
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.loader.order import Epoch, Order
from feedmill.manifest import manifest as manifests
from tests.loader.test_large_datasets import by_shard

FOLDER = Path(__file__).with_name("large")
# A real one has over 10,000 shards.
LIMIT = 4


def loader():
    return fm.Loader(FOLDER / "data", 5, shuffle=True, window=50, framework="numpy")


def first_windows():
    shards = [[10 + (shard * piece) % 7 for piece in range(1 + shard % 3)] for shard in range(900)]
    epoch = Epoch(by_shard(shards), Order(True, 3, 2, 40), 1)
    windows = [*islice(epoch.windows(0), 2), *islice(epoch.windows(1, 9000), 2)]
    return [[window.key, *map(list, window.parts)] for window in windows]


def test_its_order_is_what_it_was():
    assert first_windows() == json.loads((FOLDER / "place.json").read_text())["windows"]


@pytest.mark.filterwarnings("ignore:a window of")
def test_it_opens_and_a_saved_place_goes_on_with_the_same_rows(monkeypatch, feedmill):
    assert fm.read(FOLDER / "data").to_arrow()["x"].to_pylist() == list(range(60))
    assert feedmill("verify", FOLDER / "data")[0] == 0
    monkeypatch.setattr(manifests, "MOST_LISTED", LIMIT)
    place = json.loads((FOLDER / "place.json").read_text())
    (resumed := loader()).load_state_dict(place["state"])
    assert [batch["x"].tolist() for batch in resumed] == place["rest"]


if __name__ == "__main__":
    manifests.MOST_LISTED = LIMIT
    fm.read(pa.table({"x": range(60)})).write(FOLDER / "data", format="csv", shards=6)
    next(batches := iter(stopped := loader()))
    place = {"state": stopped.state_dict(), "rest": [b["x"].tolist() for b in batches]}
    (FOLDER / "place.json").write_text(json.dumps(place | {"windows": first_windows()}))
