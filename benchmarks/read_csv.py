"""Times each pass over a large CSV and JSON Lines file, beside pyarrow's own threaded read.

Target: at most 1.3 times pyarrow's time for each pass.

python -m benchmarks.read_csv [--megabytes 200] [--repeats 5]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json

import feedmill as fm
from benchmarks import shapes


def numbers(random, rows):
    """Ten small integers and six floats of full precision."""
    columns = {f"n{i}": random.integers(0, 10 ** (1 + i % 5), rows) for i in range(10)}
    return columns | {f"x{i}": random.normal(size=rows) for i in range(6)}


def documents(random, rows):
    """An id and about 500 bytes of prose, with commas, quotes and line breaks."""
    words = pa.array([*(f"word{i}" for i in range(200)), "so,", '"no"', "end.\n", "café"])
    offsets = np.concatenate([[0], np.cumsum(random.integers(20, 120, rows))]).astype(np.int32)
    chosen = words.take(random.integers(0, len(words), offsets[-1]))
    text = pc.binary_join(pa.ListArray.from_arrays(offsets, chosen), " ")
    return {"id": np.arange(rows), "text": text}


SHAPES = {"numbers": numbers, "click_log": shapes.click_log, "documents": documents}


def make_file(shape, form, megabytes, folder):
    """The same 50,000 rows over and over, in one file with no manifest."""
    table = pa.table(SHAPES[shape](np.random.default_rng(0), 50_000))
    fm.read(table).write(folder / "rows", format=form, shards=1, overwrite=True)
    [shard] = (folder / "rows").glob("part-*")
    rows = shard.read_bytes()
    header = rows[: rows.index(b"\n") + 1] if form == "csv" else b""
    path = folder / f"{shape}.{form}"
    with path.open("wb") as file:
        file.write(header)
        while file.tell() < megabytes * 1e6:
            file.write(memoryview(rows)[len(header) :])
    return path


def read_with_pyarrow(path, shape):
    if path.suffix == ".jsonl":
        return pyarrow.json.read_json(path)
    # Only where the file needs it, since it slows pyarrow.
    options = pyarrow.csv.ParseOptions(newlines_in_values=shape == "documents")
    return pyarrow.csv.read_csv(path, parse_options=options)


def one_round(path, shape):
    """The seconds of pyarrow's read, our scan and our read. Both reads end in a whole table."""
    times = [time.perf_counter()]
    rows = len(read_with_pyarrow(path, shape))
    times.append(time.perf_counter())
    dataset = fm.read(path)
    counted = dataset.count()
    times.append(time.perf_counter())
    read = len(dataset.to_arrow())
    times.append(time.perf_counter())
    assert rows == counted == read
    return np.diff(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print(f"pyarrow {pa.__version__}, {pa.cpu_count()} cores, best of {arguments.repeats}")
    print(f"{'file':18}{'MB':>6}{'pyarrow':>10}{'scan':>10}{'ratio':>7}{'read':>10}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        for form in ("csv", "jsonl"):
            for shape in SHAPES:
                path = make_file(shape, form, arguments.megabytes, Path(folder))
                rounds = [one_round(path, shape) for _ in range(arguments.repeats)]
                peer, scan, read = np.min(rounds, axis=0)
                print(
                    f"{path.name:18}{path.stat().st_size / 1e6:6.0f}{peer:9.3f}s"
                    f"{scan:9.3f}s{scan / peer:7.2f}{read:9.3f}s{read / peer:7.2f}",
                    flush=True,
                )
                path.unlink()


if __name__ == "__main__":
    main()
