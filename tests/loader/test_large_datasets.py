"""Past 10,000 shards, a Loader deals shards first. Here the limit is lowered."""

import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from feedmill.columns.nested import offsets_of
from feedmill.formats.parquet.writer import ParquetWriter
from feedmill.loader import shard_groups
from feedmill.loader.order import Order
from feedmill.loader.passes import epoch_of
from feedmill.loader.pieces import RowPieces
from feedmill.manifest import manifest as manifests
from feedmill.sources.by_shard import ByShard, place_of, starts_of
from feedmill.storage.disk import Disk

pytestmark = pytest.mark.filterwarnings("ignore:a window")


def by_shard(shards, asked=None):
    def of_shards(numbers):
        (asked if asked is not None else set()).update(numbers)
        return [shards[each] for each in numbers]

    totals, firsts = np.array(list(map(sum, shards))), offsets_of(list(map(len, shards)))
    return ByShard(totals, firsts, of_shards, None)


def rows_of(epoch, lane, starts, first=0):
    """Those of each window, in the order served, by the lane's row."""
    found = {}
    for window in epoch.windows(lane, first):
        rows = np.concatenate([starts[p.piece] + np.arange(p.start, p.stop) for p in window.parts])
        order = window.permutation()
        served = (rows if order is None else rows[order]).tolist()
        found.update(zip(range(window.start, window.stop), served, strict=True))
    return found


SHARDS = st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1, max_size=30)


@given(SHARDS, st.booleans(), st.integers(1, 5), st.integers(1, 30), st.integers(1, 4), st.data())
def test_every_row_comes_once_and_from_any_place(shards, shuffle, lanes, window, together, data):
    counts = [count for shard in shards for count in shard]
    lanes, starts = 1 if together > 1 else lanes, offsets_of(np.array(counts, np.int64))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_groups, "_SHARDS_A_GROUP", 3)
        epoch = epoch_of(by_shard(shards), Order(shuffle, 0, lanes, window), together, 0)
    served = [rows_of(epoch, lane, starts) for lane in range(lanes)]
    rows = [row for lane in served for row in lane.values()]
    assert (sorted(rows) if shuffle else rows) == list(range(sum(counts)))
    for at in range(0, len(rows) - together + 1, together):
        assert rows[at : at + together] == list(range(rows[at], rows[at] + together))
    first = data.draw(st.integers(0, len(served[0])))
    resumed = rows_of(epoch, 0, starts, first)
    assert all(resumed[row] == served[0][row] for row in range(first, len(served[0])))


@given(SHARDS)
def test_rows_and_pieces_are_found_as_in_a_list(shards):
    counts, lazy = [count for shard in shards for count in shard], by_shard(shards)
    assert [lazy[piece] for piece in range(len(lazy))] == counts
    for row in range(sum(counts)):
        assert place_of(row, starts_of(lazy)) == place_of(row, starts_of(counts))


def test_a_window_asks_for_few_shards_and_is_a_fair_sample_of_sorted_data():
    asked, shards = set(), [[100] * 16] * 20_000
    epoch = epoch_of(by_shard(shards, asked), Order(True, 0, 8, 3200), 1, 0)
    next(epoch.windows(3))
    assert len(asked) < 70
    for window in islice(epoch.windows(3), 100):
        tenths = Counter(10 * part.piece // (16 * len(shards)) for part in window.parts)
        assert len(tenths) == 10
        assert max(tenths.values()) < 7


def test_a_lane_in_order_asks_for_few_shards_however_large_its_window():
    asked = set()
    epoch = epoch_of(by_shard([[3]] * 20_000, asked), Order(False, 0, 1, 10**8), 1, 0)
    assert next(epoch.windows(0, 301)).parts == [(100, 1, 3)]
    assert len(asked) < 70


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(manifests, "MOST_LISTED", 10)
    monkeypatch.setattr(shard_groups, "_SHARDS_A_GROUP", 4)
    monkeypatch.setattr(ParquetWriter, "block_bytes", 200)


def documents(start, stop):
    ids = [[row] * (1 + row % 5) for row in range(start, stop)]
    return pa.table({"x": range(start, stop), "input_ids": pa.array(ids, pa.list_(pa.int32()))})


@pytest.fixture
def large(low_limit, ram_path):
    fm.read(documents(0, 600)).write(ram_path / "large", shards=30)
    return ram_path / "large"


def loader_of(source, **options):
    usual = {"columns": ["x"], "shuffle": True, "window": 20, "framework": "numpy"}
    return fm.Loader(source, 10, **usual | options)


def served(loader, steps=None):
    return [row for batch in islice(loader, steps) for row in batch["x"].tolist()]


@pytest.mark.parametrize(
    "format", ["parquet", "tfrecord", "arrow", "csv", "jsonl", "hdf5", "webdataset"]
)
def test_each_format_gives_its_rows_to_the_ranks_and_to_a_rewrite(low_limit, ram_path, format):
    table = pa.table({"x": range(120)})
    fm.read(table).write(ram_path / "a", format=format, shards=12)
    rows = [served(loader_of(ram_path / "a", rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(sum(rows, [])) == list(range(120))  # noqa: RUF017
    fm.read(ram_path / "a").write(ram_path / "b", shards=2)
    assert fm.read(ram_path / "b").select("x").to_arrow().equals(table)


def test_a_first_batch_lists_nothing_and_reads_few_entries(large, monkeypatch):
    read, shard_of = [], manifests.shard_of
    monkeypatch.setattr(manifests, "shard_of", lambda line: read.append(line) or shard_of(line))
    monkeypatch.setattr(Disk, "children", None)
    assert fm.read(large).count() == 600
    assert fm.read(large).head(3)["x"].to_pylist() == [0, 1, 2]
    for options in ({}, {"columns": None, "sequence_length": 4, "steps": 9}):
        read.clear()
        next(iter(loader := loader_of(large, rank=1, world_size=6, **options)))
        loader.load_state_dict(loader.state_dict())
        assert len(set(read)) < 15


def test_a_state_goes_on_with_another_world_size_and_in_a_pickled_loader(large):
    whole = served(loader_of(large, lanes=2))
    first = served(stopped := loader_of(large, lanes=2), 17)
    rest = []
    for rank in range(2):
        resumed = pickle.loads(pickle.dumps(loader_of(large, rank=rank, world_size=2)))
        resumed.load_state_dict(stopped.state_dict())
        rest.append(served(resumed))
    assert first + [row for pair in zip(*rest, strict=True) for row in pair] == whole


def test_every_token_comes_once(large):
    batches = fm.Loader(large, 2, sequence_length=9, shuffle=True, window=20, framework="numpy")
    found = Counter(token for batch in batches for token in batch["input_ids"].ravel().tolist())
    assert found == {row: 1 + row % 5 for row in range(600)}


@pytest.mark.parametrize("shards", [8, 30], ids=["past the limit", "large already"])
@pytest.mark.parametrize("steps", [None, 200])
def test_a_state_outlives_an_append(low_limit, ram_path, shards, steps):
    fm.read(documents(0, 600)).write(ram_path, shards=shards)
    whole = served(loader_of(ram_path, steps=steps), 60)
    first = served(stopped := loader_of(ram_path, steps=steps), 17)
    fm.read(documents(600, 700)).write(ram_path, shards=5, append=True)
    assert served(loader_of(fm.read(ram_path, as_of=1), steps=steps), 60) == whole
    (resumed := loader_of(ram_path, steps=steps)).load_state_dict(stopped.state_dict())
    later = served(resumed, 43 + 70) if steps else served(resumed) + served(resumed)
    assert first + later[:430] == whole
    assert sorted(later[430:]) == list(range(700))


@pytest.mark.parametrize("added", [[100], [0], [0, 100]], ids=str)
def test_a_format_1_folder_past_the_limit_keeps_its_order(ram_path, low_limit, monkeypatch, added):
    with monkeypatch.context() as patch:
        patch.setattr(manifests, "MOST_LISTED", 100)
        fm.read(documents(0, 600)).write(ram_path, shards=30)
        whole = served(loader_of(ram_path))
    first = served(stopped := loader_of(ram_path), 17)
    for rows in added:
        fm.read(documents(600, 700)[:rows]).write(ram_path, append=True)
    for writes in range(1, 2 + added.count(0)):
        assert served(loader_of(fm.read(ram_path, as_of=writes))) == whole
    (resumed := loader_of(ram_path)).load_state_dict(stopped.state_dict())
    assert first + served(resumed) == whole


def test_a_state_refuses_another_large_dataset(large):
    served(stopped := loader_of(large), 3)
    state = stopped.state_dict()
    fm.read(documents(1, 601)).write(large, shards=30, overwrite=True)
    with pytest.raises(fm.FeedmillError, match="made for other data"):
        loader_of(large).load_state_dict(state)


def test_a_missing_shard_is_named_when_it_is_reached_and_by_verify(large, feedmill):
    (gone := sorted(large.glob("part-*"))[20]).unlink()
    with pytest.raises(fm.FeedmillError, match=f"{gone.name} is missing"):
        served(loader_of(large))
    status, out, err = feedmill("verify", large)
    assert status == 1
    assert gone.name in out + err


def test_inspect_tells_the_format_and_the_shards(large):
    facts = fm.inspect(large)
    assert (facts["format"], facts["rows"], len(facts["shards"])) == ("parquet", 600, 30)


@pytest.mark.parametrize("steps", [None, 5])
def test_the_default_window_shrinks_only_for_hundreds_of_lanes(low_limit, ram_path, steps):
    def window(shards, lanes):
        fm.read(documents(0, 20)).write(folder := ram_path / f"{shards}", shards=shards)
        with pytest.MonkeyPatch.context() as patch:
            # As if each row took a megabyte, and there were plenty.
            patch.setattr(RowPieces, "unit_bytes", 10**6)
            loader = loader_of(folder, window=None, lanes=lanes, steps=steps)
            loader._sources.pieces[None].size = 10**9
            ordering = loader._settled()
        return ordering.members[0].window if steps else ordering.window

    assert [window(20, lanes) for lanes in (8, 400, 4000)] == [512, 250, 100]
    assert window(5, 4000) == 512
