"""Parquet to TFRecord on every core, beside tfx-bsl and three baselines of ours.

Every writer starts from one Parquet file in the page cache, and syncs what it wrote: to a RAM disk,
where the CPU decides, and to a disk. One baseline is a loop over tf.train.Example. One does all of
the work but encoding, and the last only writes: no writer can pass that.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from feedmill.runtime import parallel
from feedmill.storage import LOCAL

FOLDER = Path("build/bench")
OUT = FOLDER / "written"
RAM_DISK = Path("/dev/shm")
FLOOR_AND_AIM = {
    "RAM disk": {"narrow": (35, 50), "click_log": (15, 25), "tokens": (13, 20)},
    "disk": {"narrow": (10, 20), "click_log": (6, 12), "tokens": (4, 6)},
}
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


def write_as_much(size, out):
    """From one block in the CPU's cache, to a file for each core."""

    def share(number):
        with LOCAL.create(str(out / str(number))) as sink:
            sink.expect_sync()
            for _ in range(size // cores // len(BLOCK)):
                sink.write([BLOCK])
            sink.sync()

    with ThreadPoolExecutor(cores := parallel.cores()) as pool:
        list(pool.map(share, range(cores)))


class Peer:
    """One process for every measure, since importing TensorFlow takes longer than most."""

    def __init__(self, python, stack):
        command = [python, Path(__file__).with_name("write_tfrecord_peer.py")]
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        self._answer()

    def rate(self, name, source, out):
        print(json.dumps([name, str(source), str(out)]), file=self._process.stdin, flush=True)
        return float(self._answer())

    def _answer(self):
        if not (line := self._process.stdout.readline()):
            self._errors.seek(0)
            raise SystemExit(f"The peers failed:\n{self._errors.read()}")
        return line


def run(shape, place, peer, turns, out):
    source, rows = shapes.parquet_file(shape, FOLDER), shapes.ROWS[shape]
    rates, busy = {}, {}

    def measure(name, work, repeats=1):
        wall, cores = best(work, repeats, out)
        if rows / wall > rates.get(name, 0):
            rates[name], busy[name] = rows / wall, f"{cores:.2f}"

    def convert(**options):
        return lambda: fm.read(source).write(out, format="tfrecord", **options)

    in_memory = place == "RAM disk"
    for _ in range(turns if in_memory else 1):
        measure("Feedmill", convert(), 3)
        size = sum(path.stat().st_size for path in out.glob("part-*"))
        measure("Feedmill, shards=1", convert(shards=1))
        if peer:
            rates["tfx-bsl"] = max(rates.get("tfx-bsl", 0), peer.rate("tfx-bsl", source, out))
    if in_memory:
        measure("Feedmill, gzip", convert(compression="gzip"))
        if peer:
            rates["baseline: TensorFlow loop"] = peer.rate("loop", source, out)
    measure("baseline: decode, write as much", lambda: decode_and_write_as_much(source, size, out))
    measure("baseline: only write as much", lambda: write_as_much(size, out), 3)
    shutil.rmtree(out, ignore_errors=True)

    print(f"\n{shape}, {place}: {rows:,} rows to {size / 1e6:,.0f} MB, {parallel.cores()} cores")
    print(f"  {'':34}{'rows/s':>12}{'cores busy':>12}{'Feedmill / this':>17}")
    for name, rate in rates.items():
        print(f"  {name:34}{rate:12,.0f}{busy.get(name, ''):>12}{rates['Feedmill'] / rate:17.2f}")
    if peer:
        ratio, (floor, aim) = rates["Feedmill"] / rates["tfx-bsl"], FLOOR_AND_AIM[place][shape]
        verdict = "MISSES" if ratio < floor else f"reaches the {'floor' if ratio < aim else 'aim'}"
        print(f"  {ratio:.1f}x tfx-bsl: {verdict} (floor {floor}x, aim {aim}x)", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python with tfx-bsl; without it, no peers")
    parser.add_argument("--shapes", nargs="+", choices=shapes.ROWS, default=list(shapes.ROWS))
    parser.add_argument("--places", nargs="+", choices=FLOOR_AND_AIM, default=list(FLOOR_AND_AIM))
    parser.add_argument("--turns", type=int, default=2, help="ours and the peer's, on the RAM disk")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where to write: another disk")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        peer = Peer(arguments.peer_python, stack) if arguments.peer_python else None
        folders = {"disk": arguments.folder}
        if RAM_DISK.is_dir():
            folders["RAM disk"] = stack.enter_context(tempfile.TemporaryDirectory(dir=RAM_DISK))
        for place in filter(folders.get, arguments.places):
            for shape in arguments.shapes:
                run(shape, place, peer, arguments.turns, Path(folders[place], OUT.name))


if __name__ == "__main__":
    main()
