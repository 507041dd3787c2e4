"""A shuffled epoch through the Loader, beside two baselines of ours, and tf.data.

Everything reads the same files from the page cache and may use every core. The contenders take
turns, and each one's quickest epoch counts. An epoch includes opening the files.

One baseline only decodes. The other is a loop that also shuffles and converts. Targets, for the
integers: 0.65 of decoding's speed (aim: 0.8), and with stack="int64", 2.5 times the loop's.
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import feedmill as fm
from benchmarks import shapes
from benchmarks.load_data import BATCH, FOLDER, integer_files
from feedmill.runtime import parallel

TOKENS_BATCH = SMALL_BATCH = 256
# The numpy loop shuffles this many row groups together. More would mix better, and slow it.
LOOP_GROUPS = 2


def row_groups(files):
    return [
        (path, group) for path in files for group in range(pq.read_metadata(path).num_row_groups)
    ]


def read_group(place):
    return pq.ParquetFile(place[0]).read_row_group(place[1], use_threads=False)


def decode_only(files):
    with ThreadPoolExecutor(parallel.cores()) as threads:
        return sum(threads.map(lambda place: len(read_group(place)), row_groups(files)))


def loop_windows(files):
    groups = row_groups(files)
    np.random.default_rng(0).shuffle(groups)
    return [groups[i : i + LOOP_GROUPS] for i in range(0, len(groups), LOOP_GROUPS)]


def baseline_loop(files, prepare, batch_size):
    """Threads decode, shuffle and convert a few row groups each, ahead of the consumer."""
    windows = loop_windows(files)

    def batches(window):
        table = pa.concat_tables(map(read_group, window))
        order, take = np.random.default_rng(0).permutation(len(table)), prepare(table)
        return [take(order[i : i + batch_size]) for i in range(0, len(table), batch_size)]

    return sum(len(batch[-1]) for made in parallel.ordered(batches, windows) for batch in made)


def as_matrix(table):
    """Arrow's own transposition, which is quicker than numpy's column_stack."""
    parts = table.drop_columns("label").to_batches()
    matrix = np.concatenate([part.to_tensor(row_major=True).to_numpy() for part in parts])
    arrays = matrix, table["label"].to_numpy()
    return lambda rows: [torch.from_numpy(array.take(rows, axis=0)) for array in arrays]


def as_columns(table):
    arrays = [column.to_numpy() for column in table.columns]
    return lambda rows: [torch.from_numpy(array.take(rows)) for array in arrays]


def split_loop(files):
    """As that loop, but it shuffles whole columns, and a batch's tensors are views of those."""

    def batches(window):
        table = pa.concat_tables(map(read_group, window))
        order = np.random.default_rng(0).permutation(len(table))
        columns = (torch.from_numpy(each.to_numpy().take(order)) for each in table.columns)
        return table.column_names, list(columns)

    rows = 0
    for names, columns in parallel.ordered(batches, loop_windows(files)):
        # A little at a time, or the collector would go through all of a window's tensors.
        for start in range(0, len(columns[0]), 8 * SMALL_BATCH):
            parts = (each[start : start + 8 * SMALL_BATCH].split(SMALL_BATCH) for each in columns)
            for batch in zip(*parts, strict=True):
                rows += len(dict(zip(names, batch, strict=True))["label"])
    return rows


def as_ragged(table):
    column = table["input_ids"].combine_chunks()

    def take(rows):
        lists = column.take(rows)
        return lists.values.to_numpy(), lists.offsets.to_numpy()[1:]

    return take


def epoch(loader):
    return sum(len(label) for _, label in loader)


def load(source, batch_size=BATCH, **options):
    return epoch(fm.Loader(source, batch_size, label="label", shuffle=True, **options))


def integers(rows, most):
    folder = integer_files(rows, most)
    files = sorted(folder.glob("*.parquet"))
    cached = fm.Loader(folder, BATCH, label="label", shuffle=True, stack="int64", cache=True)
    return rows, {
        "baseline: pyarrow decodes": partial(decode_only, files),
        'Loader, stack="int64"': partial(load, folder, stack="int64"),
        "Loader, stack, cached": partial(epoch, cached),
        "baseline: numpy, a matrix": partial(baseline_loop, files, as_matrix, BATCH),
        "Loader, dicts": partial(load, folder),
        "baseline: numpy, columns": partial(baseline_loop, files, as_columns, BATCH),
    }


def small_batches(rows):
    folder = integer_files(rows, 1000)
    files = sorted(folder.glob("*.parquet"))
    return rows, {
        "baseline: pyarrow decodes": partial(decode_only, files),
        "Loader, dicts of 256": partial(load, folder, SMALL_BATCH),
        "baseline: torch, views": partial(split_loop, files),
    }


def tokens(rows):
    path = shapes.parquet_file("tokens", FOLDER, rows)

    def ragged():
        loader = fm.Loader(path, TOKENS_BATCH, shuffle=True)
        return sum(len(batch["input_ids"].offsets) - 1 for batch in loader)

    def padded():
        loader = fm.Loader(path, TOKENS_BATCH, shuffle=True, pad={"input_ids": 0})
        return sum(len(batch["input_ids"]) for batch in loader)

    return rows, {
        "baseline: pyarrow decodes": partial(decode_only, [path]),
        "Loader, ragged": ragged,
        "Loader, padded": padded,
        "baseline: pyarrow, ragged": partial(baseline_loop, [path], as_ragged, TOKENS_BATCH),
    }


def tfrecord(rows):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow as tf

    folder = FOLDER / "load-click_log"
    clicks = fm.read(shapes.parquet_file("click_log", FOLDER, rows)).hash("C*")
    manifest = clicks.fill_null({"*": 0}).write(folder, format="tfrecord", shards=8, overwrite=True)
    spec = {
        column.name: tf.io.FixedLenFeature([], tf.as_dtype(column.type.to_pandas_dtype()))
        for column in manifest.schema
    }
    records = tf.data.Dataset.from_tensor_slices([str(folder / s.name) for s in manifest.shards])
    batches = (
        records.interleave(
            partial(tf.data.TFRecordDataset, buffer_size=4 << 20), cycle_length=8, block_length=256
        )
        .shuffle(100_000)
        .batch(BATCH)
        .map(partial(tf.io.parse_example, features=spec), tf.data.AUTOTUNE, deterministic=False)
        .prefetch(tf.data.AUTOTUNE)
    )
    return rows, {
        "baseline: Feedmill decodes": lambda: sum(map(len, fm.read(folder).batches())),
        "Loader, dicts": partial(load, folder),
        "tf.data, shuffle(100_000)": lambda: sum(len(batch["label"]) for batch in batches),
    }


CASES = {
    "integers": partial(integers, 4_000_000, 1000),
    "wider integers": partial(integers, 4_000_000, 4_000_000),
    "small batches": partial(small_batches, 4_000_000),
    "tokens": partial(tokens, 250_000),
    "tfrecord": partial(tfrecord, 500_000),
}


def run(case, repeats):
    rows, contenders = CASES[case]()
    times = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, work in contenders.items():
            wall, cpu = time.perf_counter(), time.process_time()
            assert work() == rows
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    decoding, *_ = map(min, times.values())
    print(f"\n{case}: {rows:,} rows, {parallel.cores()} cores")
    print(f"  {'':28}{'rows/s':>12}{'of decoding':>14}{'CPU s':>8}")
    for name, runs in times.items():
        wall, cpu = min(runs)
        print(f"  {name:28}{rows / wall:12,.0f}{decoding[0] / wall:14.2f}{cpu:8.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for case in arguments.cases:
        run(case, arguments.repeats)
