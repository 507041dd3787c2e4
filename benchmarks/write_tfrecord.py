"""Parquet to TFRecord on every core, beside tfx-bsl and two baselines of ours.

Every writer starts from one Parquet file in the page cache, and syncs what it wrote. One baseline
is a loop over tf.train.Example. The other does all of the work but encoding.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from feedmill.runtime import parallel
from feedmill.storage import LOCAL

FOLDER = Path("build/bench")
OUT = FOLDER / "written"
FLOOR_AND_AIM = {"narrow": (10, 20), "click_log": (6, 12), "tokens": (4, 6)}
BLOCK = os.urandom(2 << 20)


def best(work, repeats, out=OUT):
    """The quickest run's wall time, and the cores that it kept busy."""
    runs = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        os.sync()
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        wall = time.perf_counter() - wall
        runs.append((wall, (time.process_time() - cpu) / wall))
    return min(runs)


def decode_and_write_as_much(source, size, out):
    """All of the work but encoding, with each core on its own share."""
    metadata, cores = pq.read_metadata(source), parallel.cores()

    def share(number):
        file, owed = pq.ParquetFile(source, metadata=metadata, pre_buffer=False), 0
        groups = range(number, metadata.num_row_groups, cores)
        rows = max(256, (2 << 20) * 4 * metadata.num_rows // size)
        with LOCAL.create(str(out / str(number))) as sink:
            sink.expect_sync()
            for batch in file.iter_batches(min(rows, 1 << 16), groups, use_threads=False):
                blocks, owed = divmod(owed + size * len(batch) // metadata.num_rows, len(BLOCK))
                sink.write([BLOCK] * blocks)
            sink.sync()

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(share, range(cores)))


def peer_rates(python, source, out):
    command = [python, Path(__file__).with_name("write_tfrecord_peer.py"), source, out, "2"]
    done = subprocess.run(command, text=True, capture_output=True)
    if done.returncode:
        raise SystemExit(f"The peers failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def run(shape, peer_python, repeats, out):
    source, rows = shapes.parquet_file(shape, FOLDER), shapes.ROWS[shape]

    def convert(**options):
        return lambda: fm.read(source).write(out, format="tfrecord", **options)

    times = {"Feedmill": best(convert(), repeats, out)}
    size = sum(path.stat().st_size for path in out.glob("part-*"))
    times["Feedmill, shards=1"] = best(convert(shards=1), repeats, out)
    times["Feedmill, gzip"] = best(convert(compression="gzip"), repeats, out)
    times["baseline: decode, write as much"] = best(
        lambda: decode_and_write_as_much(source, size, out), repeats, out
    )
    rates = {name: rows / wall for name, (wall, _) in times.items()}
    rates |= peer_rates(peer_python, source, out) if peer_python else {}
    shutil.rmtree(out, ignore_errors=True)

    print(f"\n{shape}: {rows:,} rows to {size / 1e6:,.0f} MB, {parallel.cores()} cores")
    print(f"  {'':34}{'rows/s':>12}{'cores busy':>12}{'Feedmill / this':>17}")
    for name, rate in rates.items():
        busy = f"{times[name][1]:.2f}" if name in times else ""
        print(f"  {name:34}{rate:12,.0f}{busy:>12}{rates['Feedmill'] / rate:17.2f}")
    if peer_python:
        ratio = rates["Feedmill"] / max(rates["tfx-bsl"], rates["baseline: TensorFlow loop"])
        floor, aim = FLOOR_AND_AIM[shape]
        verdict = (
            "reaches the aim"
            if ratio >= aim
            else "reaches the floor"
            if ratio >= floor
            else "MISSES"
        )
        print(f"  {ratio:.1f}x tfx-bsl or our loop: {verdict} (floor {floor}x, aim {aim}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python with tfx-bsl; without it, no peers")
    parser.add_argument("--shapes", nargs="+", choices=shapes.ROWS, default=list(shapes.ROWS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where to write: another disk")
    arguments = parser.parse_args()
    for shape in arguments.shapes:
        run(shape, arguments.peer_python, arguments.repeats, arguments.folder / OUT.name)


if __name__ == "__main__":
    main()
