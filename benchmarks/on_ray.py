"""Ray beside the local engine, and beside Ray Data, on one machine and off the network."""

import argparse
import os
import shutil
import sys
import time

import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.write_overheads import repeated
from benchmarks.write_tfrecord import FOLDER, OUT, best
from tests.engines.ray import offline

RAY_DATA_ROWS = 40_000


def start(ray):
    started = time.perf_counter()
    ray.init(**offline.NODE, log_to_driver=False, logging_level="error")
    return time.perf_counter() - started


def beside_local(ray, copies):
    source = repeated(shapes.parquet_file("click_log", FOLDER), copies)
    rows, options = fm.read(source).count(), {"format": "tfrecord", "compression": "gzip"}
    local, _ = best(lambda: fm.read(source).write(OUT, **options), 1)
    start_up = start(ray)
    remote, _ = best(lambda: fm.read(source).write(OUT, engine="ray", **options), 1)
    print(f"{rows:,} rows of click log to gzip TFRecord")
    print(f"  local {local:.1f} s, Ray {remote:.1f} s: {local / remote:.2f}x (target: 0.7x)")
    print(f"  with the {start_up:.1f} s to start a cluster: {local / (remote + start_up):.2f}x")


def beside_ray_data(ray):
    # Several files, so that Ray Data has a task for every core. It runs twice, to warm its workers.
    source = FOLDER / "for-ray-data"
    shutil.rmtree(source, ignore_errors=True)
    table = pq.read_table(shapes.parquet_file("click_log", FOLDER))[:RAY_DATA_ROWS]
    fm.read(table).write(source, shards=4, compression="snappy")
    files = sorted(map(os.path.abspath, source.glob("part-*")))
    ray.data.DataContext.get_current().enable_progress_bars = False
    theirs, _ = best(lambda: ray.data.read_parquet(files).write_tfrecords(os.path.abspath(OUT)), 2)
    ours, _ = best(lambda: fm.read(files).write(OUT, format="tfrecord", engine="ray"), 2)
    print(f"{RAY_DATA_ROWS:,} rows of click log to TFRecord")
    print(f"  Ray Data {theirs:.1f} s, Feedmill {ours:.2f} s: {theirs / ours:.0f}x (target: 5x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=25, help="of a million rows; 0 for none")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.offline:
        again = ["-m", "benchmarks.on_ray", "--offline", *sys.argv[1:]]
        sys.exit(offline.run(again).returncode)
    import ray

    if arguments.copies:
        beside_local(ray, arguments.copies)
    else:
        start(ray)
    beside_ray_data(ray)
    shutil.rmtree(OUT)


if __name__ == "__main__":
    main()
