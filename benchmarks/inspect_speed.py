"""The speed of inspecting a source, as a share of the speed of reading it. Target: half or more.

With --against, a source is compared with itself, beside two plain reports.

python -m benchmarks.inspect_speed [NAME...]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.write_overheads import MEASURED, repeated, seconds
from feedmill.report.inspection import report
from feedmill.report.survey import survey

FOLDER = Path("build/bench")
REPEATS = 5


def wide(random):
    return {f"f{i}": random.random(20_000, np.float32) for i in range(500)}


def embeddings(random):
    return {"v": pa.FixedSizeListArray.from_arrays(random.random(384 * 20_000, np.float32), 384)}


def categories(random):
    names = [f"name {i}" for i in range(200)]
    codes = random.integers(0, 200, (4, 131_072), np.int32)
    return {f"c{i}": pa.DictionaryArray.from_arrays(row, names) for i, row in enumerate(codes)}


def parquet_file(make, groups=10):
    if not (path := FOLDER / f"{make.__name__}-{groups}.parquet").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(0)
        partial = path.with_suffix(".partial")
        with pq.ParquetWriter(partial, pa.table(make(random)).schema) as writer:
            for _ in range(groups):
                writer.write_table(pa.table(make(random)))
        partial.rename(path)
    return path


def click_log_as(format):
    dest = FOLDER / f"click_log-as-{format}"
    if not (dest / "_manifest.json").exists():
        fm.read(shapes.parquet_file("click_log", FOLDER)).write(dest, format=format)
    return dest


SOURCES = {
    "narrow": lambda: shapes.parquet_file("narrow", FOLDER),
    "click_log": lambda: shapes.parquet_file("click_log", FOLDER),
    "tokens": lambda: shapes.parquet_file("tokens", FOLDER),
    "wide": lambda: parquet_file(wide),
    "categories": lambda: parquet_file(categories, 100),
    "embeddings": lambda: parquet_file(embeddings),
    "tfrecord": lambda: click_log_as("tfrecord"),
    "csv": lambda: click_log_as("csv"),
    "arrow": lambda: click_log_as("arrow"),
}


def compare(path):
    """In turns, so that whatever disturbs the machine disturbs both."""

    def read():
        for _ in fm.read(path).batches():
            pass

    runs = (read, lambda: survey(fm.read(path)), lambda: report(fm.read(path), fm.read(path)))
    turns = [[seconds(run, 1) for run in runs] for _ in range(REPEATS)]
    return map(min, zip(*turns, strict=True))


def peak_mib(source):
    command = [sys.executable, "-c", MEASURED, "inspect", source]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return int(output.split()[-1]) / 1024


def memory():
    print(f"\n{'peak MiB':12}{'input':>9}{'10 x input':>12}")
    for name in ("click_log", "wide"):
        once, tenfold = (peak_mib(repeated(SOURCES[name](), times)) for times in (1, 10))
        print(f"{name:12}{once:9.0f}{tenfold:12.0f}")


def main(names):
    print(f"{'':12}{'read, s':>9}{'inspect, s':>12}{'share':>8}{'against, s':>12}{'of two':>8}")
    for name in names or SOURCES:
        reading, inspecting, comparing = compare(SOURCES[name]())
        print(f"{name:12}{reading:9.3f}{inspecting:12.3f}{reading / inspecting:8.2f}", end="")
        print(f"{comparing:12.3f}{comparing / inspecting / 2:8.2f}")
    if not names:
        memory()


if __name__ == "__main__":
    main(sys.argv[1:])
