"""vocab beside polars doing the same count, sort and look-up, from Parquet to Parquet."""

import argparse
import shutil
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.write_overheads import peak_mib
from benchmarks.write_tfrecord import FOLDER, OUT, best

GROUP_ROWS = 1 << 17


def ids_file(name, rows, make):
    path = FOLDER / f"{name}-{rows}.parquet"
    if not path.exists():
        random, partial = np.random.default_rng(0), path.with_suffix(".partial")
        starts = range(0, rows, GROUP_ROWS)
        tables = (
            pa.table(make(random, np.arange(at, min(at + GROUP_ROWS, rows)))) for at in starts
        )
        first = next(tables)
        with pq.ParquetWriter(partial, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
        partial.rename(path)
    return path


def as_text(numbers):
    return pc.binary_join_element_wise("user_", pa.array(numbers).cast(pa.string()), "")


def skewed(random, rows, distinct):
    return (random.random(len(rows)) ** 3 * distinct).astype(np.int64) * 2654435761 % 2**32


def ranking(rows, name):
    counts = rows.select(name).drop_nulls().group_by(name).len("count")
    return counts.sort(["count", name], descending=[True, False]).with_row_index("id", 1)


def write_ids(rows, vocabularies):
    """For strings, an Enum is quicker than a join or replace_strict. It takes no integers."""
    for name, vocabulary in vocabularies.items():
        vocabulary.write_parquet(OUT / f"_{name}.parquet", compression_level=1)
        if vocabulary[name].dtype == pl.String:
            ids = pl.col(name).cast(pl.Enum(vocabulary[name]), strict=False).to_physical()
            ids = ids.cast(pl.Int64) + 1
        else:
            numbered = vocabulary.lazy().select(name, "id")
            rows, ids = (
                rows.join(numbered, on=name, how="left", maintain_order="left"),
                pl.col("id"),
            )
        rows = rows.with_columns(ids.cast(pl.Int64).fill_null(0).alias(name))
    rows.drop("id", strict=False).sink_parquet(OUT / "rows.parquet", compression_level=1)


def with_polars(source, columns):
    """Lazy, so that polars runs the columns' counts side by side, and streams the rows."""
    rows = pl.scan_parquet(source)
    ranked = pl.collect_all([ranking(rows, name) for name in columns], engine="streaming")
    write_ids(rows, dict(zip(columns, ranked, strict=True)))


def speed(repeats):
    rows = 10_000_000
    cases = {
        "10M strings, 2M distinct": (
            ids_file("strings", rows, lambda r, n: {"v": as_text(skewed(r, n, 2_200_000))}),
            ["v"],
        ),
        "10M integers, 2M distinct": (
            ids_file("integers", rows, lambda r, n: {"v": skewed(r, n, 2_200_000)}),
            ["v"],
        ),
        "click log, 26 columns": (
            shapes.parquet_file("click_log", FOLDER),
            [f"C{i + 1}" for i in range(26)],
        ),
    }
    print(f"{'seconds':30}{'Feedmill':>10}{'polars':>10}{'polars / Feedmill':>20}")
    for name, (source, columns) in cases.items():
        ours, _ = best(lambda: fm.read(source).vocab(columns).write(OUT), repeats)  # noqa: B023
        expected = pq.read_table(OUT, columns=columns)
        theirs, _ = best(lambda: with_polars(source, columns), repeats)  # noqa: B023
        assert pq.read_table(OUT, columns=columns).equals(expected)
        print(f"{name:30}{ours:10.2f}{theirs:10.2f}{theirs / ours:20.2f}")
    shutil.rmtree(OUT)


def memory():
    source = ids_file("distinct", 50_000_000, lambda _, n: {"v": as_text(n * 2654435761 % 2**32)})
    peak = peak_mib(source, "--vocab", "v") * 2**20 / 1e9
    print(f"50M distinct strings of about 15 bytes: peak {peak:.2f} GB (target: under 6)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if arguments.only != "memory":
        speed(arguments.repeats)
    if arguments.only != "speed":
        memory()


if __name__ == "__main__":
    main()
