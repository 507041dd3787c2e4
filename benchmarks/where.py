"""Reads 7 of 60 days with `where`, beside naming those folders, pyarrow.dataset and DuckDB.

The store is that of load_from_store.py, at 30 ms a request. The contenders take turns, and each
one's quickest run counts. Target: `where` takes at most 1.2 times as long as naming the folders.
"""

import os
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as pads
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks.load_from_store import quickest, store_holding
from benchmarks.write_tfrecord import FOLDER
from tests.storage.bucket import s3_filesystem

DAYS, FIRST = 60, 53


def make(top, rows):
    rng = np.random.default_rng(0)
    for day in range(DAYS):
        numbers = {f"c{number}": rng.integers(0, 1000, rows) for number in range(7)}
        table = pa.table({"price": rng.random(rows, np.float32), **numbers})
        (top / f"plain/day={day}").mkdir(parents=True)
        pq.write_table(table, top / f"plain/day={day}/rows.parquet")
        fm.read(table).write(top / f"datasets/day={day}")
        dated = table.append_column("day", pa.repeat(day, rows))
        fm.read(dated).write(top / "grown", append=True)


def ours(source, **options):
    return len(fm.read(source, **options).to_arrow())


def by_pyarrow(source):
    filesystem = None
    if source.startswith("s3://"):
        port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
        source, filesystem = source.removeprefix("s3://"), s3_filesystem(port)
    dataset = pads.dataset(source, partitioning="hive", filesystem=filesystem)
    return len(dataset.to_table(filter=pc.field("day") >= FIRST))


def by_duckdb(db, source):
    query = f"select * from read_parquet('{source}/**/*.parquet') where day >= {FIRST}"
    return len(db.sql(query).to_arrow_table())


def compare(place, top, shards, rows, requests, repeats, db=None):
    for layout in ("plain", "datasets", "grown"):
        source = f"{top}/{layout}"
        names = shards if layout == "grown" else [f"day={day}" for day in range(DAYS)]
        contenders = {
            "where": partial(ours, source, where=f"day >= {FIRST}"),
            "named": partial(ours, [f"{source}/{name}" for name in names[FIRST:]]),
            "pyarrow": partial(by_pyarrow, source),
        }
        if db:
            contenders["DuckDB"] = partial(by_duckdb, db, source)
        runs = quickest(contenders, requests, repeats)
        assert {run.result for run in runs.values()} == {(DAYS - FIRST) * rows}
        each = (
            f"{name} {run.seconds * 1e3:.0f} ms ({run.cpu * 1e3:.0f} of CPU"
            + (f", {run.requests.total()} requests)" if run.requests else ")")
            for name, run in runs.items()
        )
        ratio = runs["where"].seconds / runs["named"].seconds
        print(f"{place}, {layout}: {ratio:.2f} of naming them. {', '.join(each)}")


def main():
    top = Path(FOLDER) / "where"
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    # The smaller days show what `where` costs whatever their size.
    for rows in (500_000, 100_000):
        shutil.rmtree(top, ignore_errors=True)
        make(top, rows)
        shards = sorted(each.name for each in (top / "grown").glob("*.parquet"))
        compare(f"disk, {rows:,} rows a day", top, shards, rows, lambda: (Counter(), 0, 0), 10, db)
    with store_holding(top) as (uri, requests):
        compare(f"store, {rows:,} rows a day", uri, shards, rows, requests, 3)
    shutil.rmtree(top)


if __name__ == "__main__":
    main()
