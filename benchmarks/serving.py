"""A click log's features: fitted and written beside polars, and served beside a hand-written
function and Keras's FeatureSpace."""

import argparse
import math
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.vocab import ids_file, ranking, write_ids
from benchmarks.write_tfrecord import FOLDER, OUT, best

ROWS, LARGEST, BUCKETS, MOST, BATCH = 4_000_000, 2_000_000, 1_000_000, 10_000, 512
DENSE = [f"I{number}" for number in range(1, 14)]
SPARSE = [f"C{number}" for number in range(1, 27)]
SAVED = FOLDER / "click_log.feedmill"


def click_log(random, rows):
    ids = ((rows % LARGEST).astype(np.uint32) * np.uint32(2654435761)).astype(">u4")
    largest = pa.array(np.frombuffer(ids.tobytes().hex().encode(), "S8")).cast(pa.string())
    return shapes.click_log(random, len(rows)) | {"C7": largest}


def with_feedmill(source):
    dense = fm.read(source).fill_null({"I*": 0}).clip("I*", min=0, max=MOST).log1p("I*")
    crossed = dense.normalize("I*").cross("C1", "C2", into="cross", buckets=BUCKETS)
    crossed.vocab(SPARSE).write(OUT)


def with_polars(source):
    """All the fits run as one query, and the rows then stream. Its cross is its own hash."""
    rows = pl.scan_parquet(source)
    logs = [pl.col(name).fill_null(0).clip(0, MOST).log1p() for name in DENSE]
    means = [each.cast(pl.Float64).mean().name.suffix(" mean") for each in logs]
    deviations = [each.cast(pl.Float64).std(0).name.suffix(" deviation") for each in logs]
    ranked = [ranking(rows, name) for name in SPARSE]
    queries = [rows.select(*means, *deviations), *ranked]
    moments, *ranked = pl.collect_all(queries, engine="streaming")
    fits = moments.row(0, named=True)
    dense = [
        ((each - fits[f"{name} mean"]) / fits[f"{name} deviation"]).cast(pl.Float32)
        for name, each in zip(DENSE, logs, strict=True)
    ]
    cross = (pl.struct("C1", "C2").hash() % BUCKETS).cast(pl.Int64).alias("cross")
    write_ids(rows.with_columns(*dense, cross), dict(zip(SPARSE, ranked, strict=True)))


def fit_and_write(source, repeats):
    ours = theirs = math.inf
    # In turns, since the machine's speed drifts.
    for _ in range(repeats):
        theirs = min(theirs, best(lambda: with_polars(source), 1)[0])
        (OUT / "rows.parquet").rename(peers := FOLDER / "peers_rows.parquet")
        ours = min(ours, best(lambda: with_feedmill(source), 1)[0])
    expected = pq.read_table(peers)
    peers.unlink()
    found = pq.read_table(OUT)
    assert found.select(SPARSE).equals(expected.select(SPARSE))
    assert all(np.allclose(found[name], expected[name], atol=1e-5) for name in DENSE)
    print(f"fit and write: {ours:.2f} s, polars {theirs:.2f} s: {theirs / ours:.2f}x (1.5; aim 3)")


def load_time(path):
    """In a new process, with Feedmill imported."""
    program = (
        "import sys, time; from feedmill import Preprocessor; start = time.perf_counter(); "
        "Preprocessor.load(sys.argv[1]); print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", program, str(path)]
    return min(float(subprocess.check_output(command)) for _ in range(3))


def fits_of(source, pre):
    logs = np.log1p(pq.read_table(source, columns=DENSE).to_pandas().fillna(0).clip(0, MOST))
    logs = logs.astype(float)
    moments = [(name, float(logs[name].mean()), float(logs[name].std(ddof=0))) for name in DENSE]
    return moments, {name: pre.decode(name, range(1, pre.vocab_sizes[name])) for name in SPARSE}


def hand_written(moments, values):
    """It checks no type, and its cross is Python's own hash, which is cheaper than FarmHash."""
    ids = [(name, {v: n for n, v in enumerate(own, 1)}.get) for name, own in values.items()]

    def features(row, log1p=math.log1p):
        made = {}
        for name, mean, deviation in moments:
            value = row[name] or 0
            value = 0 if value < 0 else MOST if value > MOST else value
            made[name] = (log1p(value) - mean) / deviation
        for name, find in ids:
            made[name] = find(row[name], 0)
        made["cross"] = hash((row["C1"], row["C2"])) % BUCKETS
        return made

    return features


def feature_space(moments, values):
    """On TensorFlow, which alone takes strings, and traced. It is given the fits."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf

    space, layers = keras.utils.FeatureSpace, keras.layers
    features = {
        name: space.feature("float32", layers.Normalization(None, mean, spread**2), "float")
        for name, mean, spread in moments
    } | {
        name: space.feature("string", layers.StringLookup(vocabulary=tf.constant(own)), "int")
        for name, own in values.items()
    }
    crosses = [space.cross(("C1", "C2"), BUCKETS, "int")]
    built = space(features, output_mode="dict", crosses=crosses)
    built._is_adapted = True

    def eager(dense, sparse):
        logs = tf.unstack(tf.math.log1p(tf.clip_by_value(dense, 0, MOST)), axis=1)
        return built(dict(zip(DENSE + SPARSE, logs + tf.unstack(sparse, axis=1), strict=True)))

    # Its layers are built by their first call, which must not be a traced one.
    eager(tf.zeros([1, len(DENSE)]), tf.fill([1, len(SPARSE)], ""))
    traced = tf.function(eager)

    def serve(rows):
        dense = tf.constant([[row[name] or 0.0 for name in DENSE] for row in rows], tf.float32)
        return traced(dense, tf.constant([[row[name] or "" for name in SPARSE] for row in rows]))

    return serve


def microseconds(runs, repeats):
    """Of each one's call, on average over items that differ, so that the caches are as a server's.

    They take turns, and each has its best.
    """
    times = dict.fromkeys(runs, math.inf)
    for name, (call, items) in list(runs.items()) * repeats:
        start = time.perf_counter()
        for item in items:
            call(item)
        times[name] = min(times[name], (time.perf_counter() - start) / len(items) * 1e6)
    return times


def serve(source, repeats):
    fm.Preprocessor.load(OUT, drop="label").save(SAVED)
    pre = fm.Preprocessor.load(SAVED)
    values = sum(pre.vocab_sizes[name] - 1 for name in SPARSE)
    print(
        f"{values:,} values in the vocabularies, in a file of {SAVED.stat().st_size / 1e6:.0f} MB"
    )
    print(f"load: {load_time(SAVED):.2f} s from the file, {load_time(OUT):.2f} s from the folder")

    table = pq.ParquetFile(source).read_row_group(3).slice(0, 100 * BATCH)
    rows, tables = table.to_pylist(), table.to_batches(BATCH)
    lists = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
    fits = fits_of(source, pre)
    by_hand, by_keras = hand_written(*fits), feature_space(*fits)
    ours = pre.batch(lists[0]).to_pydict()
    for theirs in (pa.Table.from_pylist(list(map(by_hand, lists[0]))), by_keras(lists[0])):
        assert all(np.allclose(np.ravel(theirs[n]), ours[n], atol=1e-4) for n in DENSE + SPARSE)

    one = {
        "by hand": (by_hand, rows),
        "row": (pre.row, rows),
        "FeatureSpace": (lambda each: by_keras([each]), rows[:500]),
    }
    many = {
        "by hand": (lambda some: list(map(by_hand, some)), lists),
        "batch of dicts": (pre.batch, lists),
        "batch of a table": (pre.batch, tables),
        "FeatureSpace": (by_keras, lists),
    }
    for title, runs in {"one row (1/15; aim 1/3)": one, f"{BATCH} rows (2; aim 10)": many}.items():
        print(f"{title}:")
        times = microseconds(runs, 2 * repeats)
        for name, taken in times.items():
            print(f"  {name:18}{taken:9,.1f} us{times['by hand'] / taken:7.2f}x as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["write", "serve"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    source = ids_file("click_log_with_2m_ids", ROWS, click_log)
    if arguments.only == "serve":
        best(lambda: with_feedmill(source), 1)
    else:
        fit_and_write(source, arguments.repeats)
    if arguments.only != "write":
        serve(source, arguments.repeats)
        SAVED.unlink()
    shutil.rmtree(OUT)


if __name__ == "__main__":
    main()
