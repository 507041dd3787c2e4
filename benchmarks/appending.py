"""What the 365th append costs beside the first, and what recording its inputs costs a plain write.

A day is some Parquet files of clicks, which are hashed, normalized and numbered. The first append
and the last take turns, each on a fresh copy of its dataset's manifest, and the quickest run of
each counts. The store is in memory, and only its requests are counted.
"""

import argparse
import os
import shutil
import time
import warnings
from collections import Counter
from unittest import mock

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.write_tfrecord import FOLDER
from feedmill import cli
from feedmill.appending import skipping
from feedmill.sources import listing
from feedmill.storage import locate
from feedmill.writing import inputs

HOME = FOLDER / "appending"
DAYS = 365


def make_day(day, files, rows):
    rng, folder = np.random.default_rng(day), HOME / "days" / f"{day:03}"
    folder.mkdir(parents=True)
    for number in range(files):
        columns = {"user": rng.integers(1000, size=rows), "price": rng.random(rows)}
        pq.write_table(
            pa.table(columns | {"item": rng.integers(2**40, size=rows)}),
            folder / f"{number}.parquet",
        )
    return folder


def add(source, dest, **options):
    rows = fm.read(source).hash("item").normalize("price").vocab("user")
    return rows.write(dest, append=True, **options)


def add_by_command(source, dest):
    flags = ["--hash", "item", "--normalize", "price", "--vocab", "user", "--append"]
    with open(os.devnull, "w") as nowhere, mock.patch("sys.stdout", nowhere):
        assert cli.run(["convert", str(source), str(dest), *flags]) == 0


def timed(work, *arguments):
    started, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - started, time.process_time() - cpu


def copy_of(dataset):
    shutil.rmtree(HOME / "copy", ignore_errors=True)
    return shutil.copytree(dataset, HOME / "copy", copy_function=os.link)


def compare(title, first, last, repeats):
    runs = [(first(), last()) for _ in range(repeats)]
    (a, a_cpu), (b, b_cpu) = (min(each) for each in zip(*runs, strict=True))
    print(f"{title:44}{a:7.3f} s{b:7.3f} s{b / a:6.2f}×  (CPU {b_cpu / a_cpu:.2f}×)")


def requests_of(dataset, source):
    store, counts = fsspec.filesystem("memory"), Counter()
    store.put(f"{dataset}/", folder := f"/{dataset.name}", recursive=True)
    kind = type(locate(folder, store)[0]._client)

    def counting(name):
        real = getattr(kind, name)
        return lambda *given, **named: counts.update([name]) or real(*given, **named)

    calls = [
        "info",
        "listing",
        "size",
        "read",
        "upload",
        "copy",
        "rename",
        "delete",
        "make_folder",
        "delete_folder",
    ]
    with mock.patch.multiple(kind, **{name: counting(name) for name in calls}):
        add(source, folder, filesystem=store)
    return counts.total()


def a_year(files, rows, repeats):
    early, late = HOME / "early", HOME / "late"
    add(make_day(0, files, rows), early)
    shutil.copytree(early, late)
    for day in range(1, DAYS):
        (folder := HOME / "days" / f"{day:03}").mkdir()
        for number in range(files):
            (folder / f"{number}.csv").write_text(f"user,price,item\n1,0.5,{day}{number:04}\n")
        # To spare the time of scanning them, their records go with other rows.
        records = inputs.of_write(fm.read(folder)._plan, is_thorough=True)
        with mock.patch.object(skipping, "select", return_value=([0], records)):
            add(pa.table({"user": [1], "price": [0.5], "item": [day]}), late)
    today = make_day(DAYS, files, rows)
    print(
        f"days of {files} files and {files * rows:,} rows{'first':>19}{'365th':>9}  (target: 1.5×)"
    )
    compare(
        "given the day's folder",
        *(lambda d=d: timed(add, today, copy_of(d)) for d in (early, late)),
        repeats,
    )
    first, last = (requests_of(dataset, today) for dataset in (early, late))
    print(f"{'requests to a store':44}{first:9}{last:9}{last / first:6.2f}×")
    (folder := HOME / "days" / "today").mkdir()
    for path in today.iterdir():
        fm.read(path).write_file(folder / f"{path.stem}.csv")
    everything = HOME / "days" / "*" / "*.csv"
    compare(
        "the command, given every day's files",
        lambda: timed(add_by_command, folder, copy_of(early)),
        lambda: timed(add_by_command, everything, copy_of(late)),
        1,
    )
    roots, folders = listing.open_roots([str(everything)], None, None)
    seconds, _ = timed(lambda: listing.files_below(roots, folders, None, salvage=False))
    print(f"{'  of which, to list them':53}{seconds:7.3f} s")


def plain_writes(repeats):
    table = pa.table(shapes.click_log(np.random.default_rng(0), 400_000))
    (HOME / "many").mkdir()
    pq.write_table(table, HOME / "one.parquet")
    for number in range(100):
        pq.write_table(table.slice(4000 * number, 4000), HOME / "many" / f"{number}.parquet")

    def write(source):
        shutil.rmtree(HOME / "out", ignore_errors=True)
        return timed(lambda: fm.read(source).write(HOME / "out"))

    def without(source):
        with mock.patch.object(inputs, "of_write", return_value=None):
            return write(source)

    print(f"{'a plain write of 400,000 clicks':44}{'without':>9}{'with':>9}  its record of inputs")
    for title, source in {"one file": HOME / "one.parquet", "100 files": HOME / "many"}.items():
        compare(title, lambda s=source: without(s), lambda s=source: write(s), repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200, help="a day")
    parser.add_argument("--rows", type=int, default=1000, help="a file")
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    warnings.simplefilter("ignore", fm.FeedmillWarning)
    shutil.rmtree(HOME, ignore_errors=True)
    a_year(given.files, given.rows, given.repeats)
    plain_writes(given.repeats)
    shutil.rmtree(HOME)
