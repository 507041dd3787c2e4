"""What the driver spends on 100,000 Parquet files of a billion rows, before any row is read.

The files are links to a hundred real ones. They are planned from a synthetic manifest, and then
with none, so that every footer is read. Each is followed by our baseline: the bare reading of what
it must read. They take turns, and each one's quickest run counts.
"""

import argparse
import gc
import json
import os
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.processes import fresh, peak_bytes
from benchmarks.write_tfrecord import FOLDER
from feedmill.engines import tasks
from feedmill.manifest import manifest
from feedmill.runtime import parallel
from feedmill.runtime.progress import in_bytes
from feedmill.steps import shuffle
from feedmill.storage import LOCAL

MANY = FOLDER / "many"
FILES, ROWS_A_FILE = 100_000, 10_000
SHARD_BYTES, BLOCK_BYTES = 256_000_000, 4 << 20


def write_manifest(schema, shards):
    found = fm.Manifest("parquet", schema, shards, {}, "0" * 16, "snappy", {}, [], None, {})
    return (MANY / manifest.MANIFEST).write_bytes(manifest.encode(found))


def make_files():
    shutil.rmtree(MANY, ignore_errors=True)
    MANY.mkdir(parents=True)
    table = pa.table(shapes.click_log(np.random.default_rng(0), ROWS_A_FILE))
    names = [f"part-{number:05}-{0:016}.parquet" for number in range(FILES)]
    for number, name in enumerate(names):
        if number < 100:
            pq.write_table(table, MANY / name)
        else:
            os.link(MANY / names[number % 100], MANY / name)
    rest = ROWS_A_FILE, (MANY / names[0]).stat().st_size, "crc32c:00000000", table.nbytes, ((0, 4),)
    write_manifest(table.schema, [manifest.Shard(name, *rest) for name in names])
    return table.schema


def plan():
    read = fm.read
    started = time.perf_counter()
    found = read(MANY)._plan
    found.source.check_destination("/elsewhere", "/elsewhere")
    json.dumps(found.identity())
    pipeline = found.pipeline
    tasks.by_size(pipeline.piece_bytes, SHARD_BYTES)
    tasks.by_count(pipeline.counts(), 10_000)
    planned = time.perf_counter()
    size = len(pickle.dumps(pipeline, 5))
    done = time.perf_counter()
    for_ray = f"{done - planned:.1f} s to pickle {in_bytes(size)} for Ray"
    return done - started, f", peak {in_bytes(peak_bytes())}; of that, {for_ray}"


def bare_manifest():
    started = time.perf_counter()
    gc.disable()
    shards = json.loads((MANY / manifest.MANIFEST).read_bytes())["shards"]
    sizes = {entry.name: entry.stat().st_size for entry in os.scandir(MANY)}
    assert all(sizes[shard["name"]] == shard["bytes"] for shard in shards)
    return time.perf_counter() - started, ""


def bare_footers():
    def rows_of(path):
        # The cheapest way that pyarrow has. pq.read_metadata does this and more.
        (reader := pq.ParquetReader()).open(path)
        return reader.metadata.num_rows

    started, cores = time.perf_counter(), parallel.cores()
    paths = [f"{MANY}/{name}" for name in os.listdir(MANY)]
    with ThreadPoolExecutor(cores) as threads:
        rows = threads.map(lambda first: sum(map(rows_of, paths[first::cores])), range(cores))
        assert sum(rows) == FILES * ROWS_A_FILE
    return time.perf_counter() - started, ""


def compare(cases, repeats):
    runs = {title: [] for title in cases}
    for title in [*cases] * repeats:
        runs[title].append(fresh(cases[title]))
    for title, (seconds, notes) in zip(runs, map(min, runs.values()), strict=True):
        print(f"{title:28}{seconds:6.1f} s{notes}")


def main(repeats):
    schema = make_files()
    print(f"{FILES:,} files of {len(schema)} columns (target: seconds, and under 1 GB)")
    compare({"from a manifest": plan, "  baseline: JSON and sizes": bare_manifest}, repeats)
    (MANY / manifest.MANIFEST).unlink()
    compare({"from every footer": plan, "  baseline: bare footers": bare_footers}, repeats)

    starts = tuple((at // 600, at) for at in range(0, SHARD_BYTES, BLOCK_BYTES))
    sums = tuple((at, 2**32 - 1) for _, at in starts[1:])
    rest = SHARD_BYTES // 600, SHARD_BYTES, "crc32c:00000000", SHARD_BYTES, starts, sums
    shards = [manifest.Shard(f"part-{i:05}-{0:016}", *rest) for i in range(10**12 // SHARD_BYTES)]
    size, started = write_manifest(schema, shards), time.perf_counter()
    manifest.load(LOCAL, str(MANY), "")
    print(f"the manifest of 1 TB: {in_bytes(size)}, read in {time.perf_counter() - started:.2f} s")
    for nbytes in (10**10, 10**12, shuffle.MOST_BYTES):
        run, _ = shuffle.sizes_for(nbytes, nbytes // 300, len(schema))
        print(f"a shuffle of {in_bytes(nbytes)}: {nbytes // run:,} spill files of {in_bytes(run)}")
    shutil.rmtree(MANY)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    main(parser.parse_args().repeats)
