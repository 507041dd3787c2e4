"""dedup of text from Parquet to Parquet beside DuckDB's ways to do it, and its memory for each row.

Each way is tried once, and its rows are compared with Feedmill's. Those near the fastest of their
kind are then timed in turns with Feedmill.
"""

import argparse
import shutil
import time
import warnings
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks.write_overheads import peak_mib
from feedmill.runtime import parallel

FOLDER = Path("build/bench/dedup")
OUT = FOLDER / "out"
# Rows, the median words in one, and the rows of a row group.
SHAPES = {"documents": (200_000, 200, 8_192), "lines": (4_000_000, 8, 131_072)}
COPIES = 0.25
NEAR = 1.2
OURS = ("Feedmill",)

FIRSTS = "SELECT min(n) AS n FROM rows GROUP BY {}"
BY_JOIN = f"SELECT id, text FROM rows SEMI JOIN ({FIRSTS}) USING (n)"
# A filter, unlike a join, keeps the order with no sort.
BY_BITMAP = (
    f"SET VARIABLE kept = (SELECT bitstring_agg(n, 0, {{{{rows}}}}) FROM ({FIRSTS}));"
    "SELECT id, text FROM rows WHERE get_bit(getvariable('kept'), n::INTEGER) = 1"
)
BY_GROUP = "SELECT arg_min(id, n) AS id, text FROM rows GROUP BY text"
BY_WINDOW = "SELECT id, text FROM rows QUALIFY row_number() OVER (PARTITION BY text ORDER BY n) = 1"
SAME, SHORT_HASH, UNORDERED = "the same result", "by a 64-bit hash", "any order, and any copy"
WAYS = {
    SAME: {
        "QUALIFY": f"{BY_WINDOW} ORDER BY n",
        "DISTINCT ON": "SELECT DISTINCT ON (text) id, text FROM rows ORDER BY n",
        "GROUP BY": f"{BY_GROUP} ORDER BY min(n)",
        "join, by text": BY_JOIN.format("text") + " ORDER BY n",
        "join, by MD5": BY_JOIN.format("md5_number(text)") + " ORDER BY n",
        "bitmap, by text": BY_BITMAP.format("text"),
        "bitmap, by MD5": BY_BITMAP.format("md5_number(text)"),
    },
    # Among a billion rows, it takes two distinct texts for one in about 3% of runs.
    SHORT_HASH: {
        "join": BY_JOIN.format("hash(text)") + " ORDER BY n",
        "bitmap": BY_BITMAP.format("hash(text)"),
    },
    UNORDERED: {
        "DISTINCT ON": "SELECT DISTINCT ON (text) id, text FROM rows",
        "GROUP BY": "SELECT any_value(id) AS id, text FROM rows GROUP BY text",
        "join, by text": BY_JOIN.format("text"),
    },
}


def text_file(shape, codec):
    """Words by Zipf's law. A quarter of the rows copy another, from anywhere in the file."""
    rows, median, group_rows = SHAPES[shape]
    if not (path := FOLDER / f"{shape}-{codec}.parquet").exists():
        random, letters = np.random.default_rng(0), list(ascii_lowercase)
        words = ["".join(random.choice(letters, size)) for size in random.integers(2, 10, 50_000)]
        distinct = int(rows * (1 - COPIES))
        lengths = random.lognormal(np.log(median), 0.8, distinct).astype(np.int64) + 3
        ranks = (len(words) ** random.random(lengths.sum(), np.float32)).astype(np.int32) - 1
        lists = pa.ListArray.from_arrays(
            np.append(0, np.cumsum(lengths)), pa.array(words).take(ranks)
        )
        picks = np.append(np.arange(distinct), random.integers(0, distinct, rows - distinct))
        texts = pc.binary_join(lists, " ").take(random.permutation(picks))
        table = pa.table({"id": np.arange(rows), "text": texts})
        pq.write_table(
            table, unfinished := path.with_suffix(".partial"), group_rows, compression=codec
        )
        unfinished.rename(path)
    return path


def with_feedmill(source, codec):
    level = 1 if codec == "zstd" else None
    fm.read(source).dedup("text").write(OUT, compression=codec, compression_level=level)


def with_duckdb(source, codec, kind, way):
    *before, query = WAYS[kind][way].format(rows=pq.read_metadata(source).num_rows).split(";")
    settings = {"threads": parallel.cores(), "preserve_insertion_order": kind != UNORDERED}
    options = f"COMPRESSION {codec}" + ", COMPRESSION_LEVEL 1" * (codec == "zstd")
    with duckdb.connect(config=settings) as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(f"CREATE VIEW rows AS SELECT *, file_row_number AS n FROM '{source}'")
        for statement in before:
            database.execute(statement)
        database.execute(f"COPY ({query}) TO '{OUT}/all.parquet' ({options})")


def timed(work):
    """Seconds, and seconds of CPU."""
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    started, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - started, time.process_time() - cpu


def written():
    return pq.read_table(sorted(OUT.glob("*.parquet"))).columns


def speed(shape, codec, repeats):
    source = text_file(shape, codec)
    runs = {OURS: partial(with_feedmill, source, codec)}
    times = {OURS: [timed(runs[OURS])]}
    kept = len((expected := written())[0])
    for kind, ways in WAYS.items():
        tried = {(kind, way): partial(with_duckdb, source, codec, kind, way) for way in ways}
        for name, work in tried.items():
            times[name], found = [timed(work)], written()
            assert len(found[0]) == kept if kind == UNORDERED else found == expected, name
        least = np.min([times[name][0] for name in tried], axis=0)
        runs |= {name: tried[name] for name in tried if any(times[name][0] <= least * NEAR)}
    for _ in range(repeats):
        for name, work in runs.items():
            times[name].append(timed(work))
    shutil.rmtree(OUT)

    print(f"\n{shape}, {codec}: {SHAPES[shape][0]:,} rows, of which {kept:,} are kept")
    print(f"  {'target: 1x for the same result':44} seconds  of CPU   ratio  of CPU")
    best = {name: np.min(each, axis=0) for name, each in times.items()}
    for name, own in best.items():
        figures = "".join(f"{each:8.2f}" for each in (*own, *own / best[OURS]))
        print(f"  {': '.join(name):44}{figures}")


def memory(millions):
    """Of distinct rows, which cost the most."""
    print(f"\n{'peak MiB (target: about 30 bytes a row)':40}{'plain':>8}{'--dedup':>9}{'a row':>8}")
    for rows in (int(each * 1e6) for each in millions):
        path, step = FOLDER / "distinct.parquet", 1 << 18
        with pq.ParquetWriter(path, pa.schema({"text": pa.string()})) as writer:
            for start in range(0, rows, step):
                numbers = pa.array(np.arange(start, min(rows, start + step)))
                writer.write_table(pa.table({"text": numbers.cast(pa.string())}))
        plain, peak = peak_mib(path), peak_mib(path, "--dedup", "text")
        print(f"  {f'{rows:,} rows':38}{plain:8.0f}{peak:9.0f}{(peak - plain) * 2**20 / rows:8.1f}")
        path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--codecs", nargs="+", default=["zstd", "snappy"])
    parser.add_argument("--millions", nargs="+", type=float, default=[20, 100])
    parser.add_argument("--repeats", type=int, default=4)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "dedup dropped")
    FOLDER.mkdir(parents=True, exist_ok=True)
    for shape in arguments.shapes if arguments.only != "memory" else ():
        for codec in arguments.codecs:
            speed(shape, codec, arguments.repeats)
    if arguments.only != "speed":
        memory(arguments.millions)


if __name__ == "__main__":
    main()
