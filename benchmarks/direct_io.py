"""Parquet to TFRecord with Feedmill's direct I/O, beside two baselines that use the page cache.

All three sync every shard. They take turns, and the median counts.
"""

import argparse
import os
import shutil
from statistics import median
from unittest import mock

import feedmill as fm
from benchmarks import shapes
from benchmarks.write_tfrecord import FOLDER, OUT, best
from feedmill.runtime import parallel
from feedmill.storage import disk


class Buffered:
    """Through the page cache, with one fsync."""

    def __init__(self, path):
        self.file = open(path, "wb")  # noqa: SIM115

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()

    def write(self, buffers):
        self.file.writelines(buffers)

    def expect_sync(self):
        pass

    def sync(self):
        self.file.flush()
        with parallel.waiting():
            os.fsync(self.file.fileno())


class WrittenBack(Buffered):
    """Also starts a shard's write-back as it goes, which is what this advice does on Linux."""

    is_shard = False

    def write(self, buffers):
        start = self.file.tell()
        super().write(buffers)
        if self.is_shard:
            os.posix_fadvise(self.file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)

    def expect_sync(self):
        self.is_shard = True


def seconds(dataset, sink):
    """Of wall time and of CPU time."""
    with mock.patch.object(disk, "Sink", sink):
        wall, cores = best(lambda: dataset.write(OUT, format="tfrecord"), 1)
    return wall, wall * cores


def main(repeats):
    jobs = {shape: fm.read(shapes.parquet_file(shape, FOLDER)) for shape in shapes.ROWS}
    if not os.major(FOLDER.stat().st_dev):
        raise SystemExit(f"{FOLDER} is not on a block device, so nothing there is direct.")
    sinks = {"direct": disk.Sink, "buffered": Buffered, "written back": WrittenBack}
    print(f"{'seconds: wall, CPU':20}" + "".join(f"{name:>16}" for name in sinks))
    for title, dataset in jobs.items():
        turns = [[seconds(dataset, sink) for sink in sinks.values()] for _ in range(repeats)]
        medians = [map(median, zip(*runs, strict=True)) for runs in zip(*turns, strict=True)]
        print(f"{title:20}" + "".join(f"{wall:10.2f}{cpu:6.2f}" for wall, cpu in medians))
    shutil.rmtree(OUT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    main(parser.parse_args().repeats)
