"""Scans, reads and writes of WebDataset tars, beside the webdataset library. No image is decoded.

The tars are in the page cache. The two take turns, and each one's quickest run counts.
"""

import argparse
import os
import random
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import webdataset

import feedmill as fm
from benchmarks.write_overheads import peak_mib

TARS = 4
# The samples, and an image's mean bytes.
SHAPES = {"large": (8_000, 110_000), "small": (60_000, 3_000)}


def samples(count, size):
    rng = random.Random(0)
    noise = rng.randbytes(4 * size)
    for number in range(count):
        start = rng.randrange(2 * size)
        image = noise[start : start + rng.randrange(size // 2, size * 3 // 2)]
        yield {"__key__": f"n{number:08}", "cls": number % 1000, "jpg": image}


def written_by_library(rows, folder, suffix=".tar"):
    folder.mkdir(exist_ok=True)
    for tar in range(TARS):
        with webdataset.TarWriter(str(folder / f"{tar}{suffix}")) as writer:
            for row in rows[tar::TARS]:
                writer.write(row)
    return len(rows)


def read_by_library(folder, **options):
    tars = [str(each) for each in sorted(folder.iterdir())]
    rows = webdataset.WebDataset(tars, shardshuffle=False, **options)
    return sum(int(row["cls"]) >= 0 for row in rows)


def scanned(folder, cache=None):
    if cache:
        shutil.rmtree(cache, ignore_errors=True)
    return fm.read(folder).count()


def read(folder, **options):
    return sum(map(len, fm.read(folder, **options).batches()))


def loaded(folder, count):
    loader = fm.Loader(folder, 256, shuffle=True, framework="numpy", window=count // 4)
    return sum(len(batch["cls"]) for batch in loader)


def written(table, folder):
    shutil.rmtree(folder, ignore_errors=True)
    return fm.read(table).write(folder, format="webdataset", shards=TARS).rows


def compare(name, count, repeats, ours, theirs=None):
    runs = {work: [] for work in (ours, theirs) if work}
    for _ in range(repeats):
        for work, found in runs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            assert work() == count
            found.append((time.perf_counter() - wall, time.process_time() - cpu))
    best = [min(found) for found in runs.values()]
    cells = [f"{count / wall:>11,.0f}/s {1e6 * cpu / count:6.1f} µs" for wall, cpu in best]
    print(f"  {name:<22}{'  '.join(cells)}{f'{best[1][0] / best[0][0]:8.1f}x' if theirs else ''}")


def measure(folder, count, size, repeats):
    tars, packed, cache = folder / "tars", folder / "gzip", folder / "cache"
    os.environ["FEEDMILL_CACHE_DIR"] = str(cache)
    rows = list(samples(count, size))
    written_by_library(rows, tars)
    written_by_library(rows[: count // 4], packed, ".tar.gz")
    timed = partial(compare, count=count, repeats=repeats)
    labels = partial(read_by_library, tars, select_files=lambda name: name.endswith(".cls"))
    timed("scan", ours=partial(scanned, tars, cache), theirs=labels)
    timed("open, from the cache", ours=partial(scanned, tars))
    timed("read", ours=partial(read, tars), theirs=partial(read_by_library, tars))
    timed("read cls alone", ours=partial(read, tars, columns=["cls"]), theirs=labels)
    timed("shuffled Loader", ours=partial(loaded, tars, count))
    theirs = partial(read_by_library, packed)
    timed("read gzip", count=count // 4, ours=partial(read, packed), theirs=theirs)
    ours = partial(written, fm.read(tars).to_arrow(), folder / "out")
    timed("write", ours=ours, theirs=partial(written_by_library, rows, folder / "theirs"))
    timed("read our own", ours=partial(read, folder / "out"))


def memory(folder):
    for suffix in (".tar", ".tar.gz"):
        peaks = []
        for count in (1_000, 10_000):
            tar = folder / f"{count}{suffix}"
            with webdataset.TarWriter(str(tar)) as writer:
                for row in samples(count, SHAPES["large"][1]):
                    writer.write(row)
            peaks.append(f"{peak_mib(tar):.0f}")
            tar.unlink()
        print(f"Peak MiB to convert one {suffix} of 110 MB, and of 1.1 GB: {', '.join(peaks)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    Path("build/bench").mkdir(parents=True, exist_ok=True)
    for shape, (count, size) in SHAPES.items():
        print(f"{count:,} {shape} samples: their rate and CPU time, Feedmill's and the library's")
        with tempfile.TemporaryDirectory(dir="build/bench") as folder:
            measure(Path(folder), count, size, repeats)
    with tempfile.TemporaryDirectory(dir="build/bench") as folder:
        memory(Path(folder))
