"""Reading ahead: how far, how often, and how it ends."""

import signal
import subprocess
import sys
import threading
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.runtime import parallel

load = partial(fm.Loader, framework="numpy")


def noting(source):
    """The dataset, and a list of the ids that have been decoded."""
    decoded, dataset = [], fm.read(source)

    def note(batch):
        decoded.extend(batch["id"].to_pylist())
        return batch

    return dataset.map(note, schema=dataset.schema), decoded


@pytest.mark.parametrize("shuffle", [False, True])
def test_reading_ahead_is_bounded(files, shuffle):
    dataset, decoded = noting(files(40_000, group=200))
    loader = load(dataset, 20, shuffle=shuffle, window=4000, workers=2, transform=lambda b: b)
    for step, _ in enumerate(loader):
        assert len(decoded) <= step * 20 + 2 * 4000 + 200
    assert sorted(decoded) == list(range(40_000))


def test_the_next_window_is_decoded_while_the_loop_is_busy(files):
    ready = threading.Event()

    def note(batch):
        if batch["id"][-1].as_py() == 999:
            ready.set()
        return batch

    dataset = fm.read(files(1000, group=50)).map(note, schema=pa.schema({"id": pa.int64()}))
    batches = iter(load(dataset, 10, window=500, transform=lambda batch: batch))
    assert len(list(islice(batches, 60))) == 60
    assert ready.wait(60)
    batches.close()


@pytest.mark.parametrize("shuffle", [False, True])
def test_pieces_that_wait_for_a_store_lend_their_core_to_others(files, shuffle):
    dataset, eight_in_flight = fm.read(files(6400, group=100)), threading.Event()
    waiting = []

    def request(batch):
        with parallel.waiting():
            waiting.append(None)
            if len(waiting) >= 8:
                eight_in_flight.set()
            eight_in_flight.wait(0.2)
            waiting.pop()
        return batch

    list(load(dataset.map(request, schema=dataset.schema), 50, shuffle=shuffle, workers=1))
    assert eight_in_flight.is_set()


def test_a_rank_decodes_only_its_own_lane(files):
    dataset, decoded = noting(files(4000, group=50))
    served = np.concatenate([b["id"] for b in load(dataset, 8, shuffle=True, rank=1, world_size=4)])
    assert sorted(decoded) == sorted(served)


def test_a_row_group_larger_than_the_window_is_decoded_once_and_warned_of_once(files):
    dataset, decoded = noting(files(5000))
    loader = load(dataset, 50, shuffle=True, window=200)
    with pytest.warns(fm.FeedmillWarning, match="convert --shuffle"):
        list(loader)
    assert sorted(decoded) == list(range(5000))
    list(loader)


def test_a_cache_decodes_once(files):
    dataset, decoded = noting(files(1000, group=10))
    loader = load(dataset, 16, shuffle=True, window=300, cache=True)
    assert [len(list(loader)) for _ in range(3)] == [63] * 3
    assert sorted(decoded) == list(range(1000))


@pytest.mark.parametrize(
    ("column", "row_bytes"),
    [
        (pa.array(np.arange(64)), 12),
        (pa.array([b"x" * 100_000] * 64), 100_000),
        (pa.array(["y" * 5000] * 64).dictionary_encode(), 5000),
        (pa.array([[0.5] * 1000] * 64), 8000),
    ],
)
def test_the_default_window_fits_512_mb_whatever_the_width(column, row_bytes):
    window = load(pa.table({"x": column}), 4, shuffle=True).state_dict()["window"]
    assert window * row_bytes == pytest.approx(512e6, rel=0.02)


@pytest.mark.filterwarnings("ignore:counting the rows")
@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows,
        lambda rows: rows.map(lambda batch: batch),
        lambda rows: rows.dedup("id"),
        lambda rows: rows.sample(0.5),
    ],
)
def test_the_default_window_of_short_texts_is_the_released_one(tmp_path, steps):
    """A seed's order rests on it. The first rows decide, however large a reader's batches are."""
    texts = ["x" * (30 if row < 256 else 1) for row in range(10_000)]
    pq.write_table(pa.table({"id": range(10_000), "text": texts}), tmp_path / "a.parquet")
    for workers in (1, 32):
        loader = load(steps(fm.read(tmp_path / "a.parquet")), 4, shuffle=True, workers=workers)
        assert loader.state_dict()["window"] == 7_757_575


@pytest.mark.slow
def test_memory_is_given_back_as_the_epochs_go(tmp_path):
    # Lists, since Arrow does not count the memory of a window's numbers.
    lists = pa.ListArray.from_arrays(np.arange(2_000_001, dtype=np.int32), np.arange(2_000_000))
    pq.write_table(pa.table({"ids": lists}), tmp_path / "a.parquet", 2000)
    loader = load(tmp_path / "a.parquet", 2000, shuffle=True, window=20_000, workers=2)
    before = pa.total_allocated_bytes()
    peaks = [max(pa.total_allocated_bytes() for _ in loader) - before for _ in range(3)]
    row_bytes = 8 + 8  # A value and an offset.
    assert 20_000 * row_bytes < max(peaks) < 2_000_000 * row_bytes / 5
    assert pa.total_allocated_bytes() <= before


def test_a_break_ends_every_thread(files):
    for _ in load(files(10_000, group=100), 10, shuffle=True, window=1000):
        break
    assert "feedmill" not in [thread.name for thread in threading.enumerate()]


def test_an_error_in_transform_comes_in_its_turn(files):
    def check(batch):
        if batch["id"][0] == 20:
            raise ValueError("no image")
        return batch

    loader = load(files(100), 10, transform=check)
    with pytest.raises(ValueError, match="no image"):
        list(loader)
    assert loader.state_dict()["row"] == 20


def test_a_bad_shard_raises_in_the_loop_and_the_run_resumes_once_it_is_mended(files, ids):
    folder = files(100, 100, 100)
    good = (folder / "2.parquet").read_bytes()
    (folder / "2.parquet").write_bytes(good[:4] + bytes(200) + good[204:])
    loader, seen = load(folder, 50, transform=lambda batch: batch), []
    with pytest.raises(fm.FeedmillError, match="2.parquet cannot be read"):
        seen.extend(batch["id"].tolist() for batch in loader)
    state = loader.state_dict()
    (folder / "2.parquet").write_bytes(good)
    loader = load(folder, 50)
    loader.load_state_dict(state)
    assert np.concatenate(seen + ids(loader)).tolist() == list(range(300))


_SLOW = """
import sys, threading, time, feedmill as fm
def slow(batch):
    print(flush=True)
    time.sleep(0.1)
    return batch
data = fm.read(sys.argv[1])
try:
    list(fm.Loader(data.map(slow, schema=data.schema), 8, shuffle=True, framework="numpy"))
except KeyboardInterrupt:
    print("threads", threading.active_count())
"""


def test_ctrl_c_ends_without_filling_the_window(files):
    command = [sys.executable, "-c", _SLOW, files(1000, group=1)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        *decoded, last = process.stdout.read().splitlines()
    assert last == "threads 1"
    assert len(decoded) < 500


def test_an_abandoned_pass_does_not_hold_up_the_exit(files):
    script = "import sys, feedmill as fm; it = iter(fm.Loader(sys.argv[1], 4, framework='numpy'))"
    command = [sys.executable, "-c", f"{script}; next(it)", files(5000, group=100)]
    result = subprocess.run(command, capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.slow
def test_an_abandoned_pass_ends_quietly_after_torch_has_outlived_our_modules(files):
    script = "import sys, feedmill as fm, torch; it = iter(fm.Loader(sys.argv[1], 4)); next(it)"
    command = [sys.executable, "-c", script, files(1000)]
    result = subprocess.run(command, capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")
