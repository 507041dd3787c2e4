"""How the Loader scales: memory, the cost of resuming and of planning, and how well it shuffles.

Each peak of memory is that of a fresh process, as Linux reports it. The target for the means of
sorted data's batches is at most 1.5 times their spread under a full shuffle.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks.load_data import BATCH, FOLDER, integer_files
from benchmarks.processes import fresh, peak_bytes
from feedmill.formats.contract import Piece
from feedmill.plan.pass_output import PassOutput
from feedmill.plan.plan import Plan

ROWS = 4_000_000

shuffled = partial(fm.Loader, batch_size=BATCH, shuffle=True, framework="numpy")
stacked = partial(shuffled, label="label", stack="int64")


def tenfold():
    """The same files ten times over, as hard links."""
    folder = FOLDER / "integers-tenfold"
    folder.mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(sorted(integer_files(ROWS, 1000).iterdir()) * 10):
        (link := folder / f"{number}.parquet").unlink(missing_ok=True)
        os.link(file, link)
    return folder


def load_epochs(folder, epochs):
    loader = stacked(folder)
    return sum(len(label) for _ in range(epochs) for _, label in loader), peak_bytes() / 1e6


def memory():
    small = integer_files(ROWS, 1000)
    for folder, epochs in (small, 1), (tenfold(), 1), (small, 10):
        rows, peak = fresh(load_epochs, folder, epochs)
        print(f"  {rows // epochs:10,} rows, {epochs:2} epochs: a peak of {peak:5,.0f} MB")


def resume():
    folder = tenfold()
    state = stacked(folder).state_dict()

    def first_batch(row):
        started, loader = time.perf_counter(), stacked(folder)
        if row:
            loader.load_state_dict(state | {"row": row})
        next(batches := iter(loader))
        seconds = time.perf_counter() - started
        batches.close()
        return seconds

    shares = 0, 0.5, 0.99
    times = [[first_batch(int(share * 10 * ROWS)) for share in shares] for _ in range(5)]
    for share, seconds in zip(shares, np.min(times, axis=0), strict=True):
        print(f"  {share:4.0%} into {10 * ROWS:,} rows: the first batch after {seconds:.2f} s")


def quality():
    """The windows of all the ranks together hold an eighth of the rows."""
    groups, group_rows, epochs, random = 256, 8192, 3, np.random.default_rng(0)
    kinds = "uniform", "normal", "exponential"
    table = pa.table({k: np.sort(getattr(random, k)(size=groups * group_rows)) for k in kinds})
    labels = np.column_stack(table.columns)

    def report(name, means):
        ratios = means.std(axis=0) / (labels.std(axis=0) / BATCH**0.5)
        print(f"  {name:28}" + "".join(f"{ratio:12.2f}" for ratio in ratios))

    print(f"  {'labels':28}" + "".join(f"{kind:>12}" for kind in kinds))
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table, f"{folder}/sorted.parquet", group_rows)
        for world in 1, 2, 8:
            options = {"batch_size": BATCH // world, "window": len(labels) // 8 // world}
            options |= {"world_size": world, "stack": "float64"}
            ranks = [shuffled(folder, rank=rank, **options) for rank in range(world)]
            means = [[batch.mean(axis=0) for _ in range(epochs) for batch in r] for r in ranks]
            report(f"Loader, world size {world}", np.mean(means, axis=0))

    rows = np.arange(len(labels)).reshape(groups, -1)
    windows = np.concatenate([random.permutation(rows).reshape(8, -1) for _ in range(epochs)])
    batches = random.permuted(windows, axis=1).reshape(-1, BATCH)
    report("baseline: random row groups", labels[batches].mean(axis=1))


def made_up_rows(first, rows, columns):
    yield pa.record_batch({"id": np.arange(first, first + rows)})


class MadeUp(PassOutput):
    history = ()
    meanings = MappingProxyType({})


def plan_one_rank(files, rows, world):
    """All that a rank does before its first batch, given the files' metadata, and a checkpoint."""
    cuts = np.sort(np.random.default_rng(0).choice(rows - 1, files - 1, replace=False) + 1)
    firsts, counts = [0, *cuts.tolist()], np.diff([0, *cuts, rows]).tolist()
    pieces = [
        Piece(f"{first}.parquet", 0, count, 8 * count, partial(made_up_rows, first, count))
        for first, count in zip(firsts, counts, strict=True)
    ]
    dataset = fm.Dataset(Plan(MadeUp(pa.schema({"id": pa.int64()}), pieces)))
    started = time.perf_counter()
    loader = shuffled(dataset, batch_size=64, window=200_000, rank=world - 1, world_size=world)
    next(iter(loader))
    loader.state_dict()
    return time.perf_counter() - started, peak_bytes() / 1e6


def planning():
    for files, rows in (10_000, 10**8), (100_000, 10**9):
        seconds, peak = fresh(plan_one_rank, files, rows, 1024)
        print(f"  1,024 ranks, {files:7,} files, {rows:13,} rows: {seconds:.2f} s, {peak:,.0f} MB")


CASES = {
    "memory": ("Peak memory of a shuffled load with the default window", memory),
    "resume": ("Resuming, from making the Loader", resume),
    "quality": ("Spread of the means of sorted data's batches, against a full shuffle", quality),
    "planning": ("Planning an epoch over made-up metadata", planning),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    for case in parser.parse_args().cases:
        title, measure = CASES[case]
        print(f"\n{title}")
        measure()
