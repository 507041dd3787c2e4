"""A conversion with --shuffle beside the same without, and its peak memory on a large input."""

import argparse
import os
import shutil
import time
from functools import partial

import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.write_overheads import peak_mib, repeated
from benchmarks.write_tfrecord import FOLDER, OUT, best


def speed(repeats, chosen):
    print("To be met by tokens to tfrecord: 2.5 times the seconds in order at most, aim 1.5.")
    print(f"{'seconds':24}{'in order':>10}{'shuffled':>10}{'ratio':>8}{'of CPU':>8}")
    for shape in chosen:
        source = fm.read(shapes.parquet_file(shape, FOLDER))
        for name in ("tfrecord", "parquet"):
            # In turn, so that a busy moment of the disk slows both.
            writes = [partial(each.write, OUT, format=name) for each in (source, source.shuffle())]
            runs = [[best(write, 1) for write in writes] for _ in range(repeats)]
            (plain, plain_cores), (shuffled, cores) = map(min, zip(*runs, strict=True))
            ratio = shuffled / plain
            ratios = f"{ratio:8.2f}{ratio * cores / plain_cores:8.2f}"
            print(f"{f'{shape} to {name}':24}{plain:10.2f}{shuffled:10.2f}{ratios}", flush=True)
    shutil.rmtree(OUT)


def large(gigabytes):
    one = shapes.parquet_file("click_log", FOLDER)
    source = repeated(one, round(gigabytes * 1e9 / pq.read_table(one).nbytes))
    print(f"\n{gigabytes} GB of click log to TFRecord (target: under 1,536 MiB)")
    for flags in ([], ["--shuffle"]):
        started, before = time.perf_counter(), children_cpu_seconds()
        peak = peak_mib(source, *flags)
        seconds, cpu = time.perf_counter() - started, children_cpu_seconds() - before
        name = " ".join(flags) or "in order"
        print(f"  {name:12}{seconds:8.1f} s{cpu:8.1f} s of CPU{peak:8.0f} MiB")


def children_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=shapes.ROWS, help=", ".join(shapes.ROWS))
    parser.add_argument("--gigabytes", type=float, help="shuffle so many instead, such as 10")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.gigabytes:
        large(arguments.gigabytes)
    else:
        speed(arguments.repeats, arguments.shapes)


if __name__ == "__main__":
    main()
