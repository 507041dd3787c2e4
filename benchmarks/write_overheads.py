"""What a conversion costs besides its speed: peak memory, start-up, and planning many files."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes

FOLDER = Path("build/bench")
COMMAND = str(Path(sys.executable).with_name("feedmill"))
SMALL_FILES = 10_000

# Reports its own peak, since the one that a parent sees starts from the parent's size.
MEASURED = """
import sys
from feedmill import cli
assert cli.run(sys.argv[1:]) == 0
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""

# As in a container on a large machine. The work still runs on this machine's cores.
ON_96_CORES = """
import os, pyarrow
from feedmill.runtime import quotas
os.sched_getaffinity = lambda _: range(96)
pyarrow.set_cpu_count(96)
quotas.in_cores = lambda: {quota}
"""


def peak_mib(source, *flags, setup=""):
    dest = FOLDER / "written"
    arguments = ["convert", source, dest, "--to", "tfrecord", *flags]
    command = [sys.executable, "-c", setup + MEASURED, *arguments]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    shutil.rmtree(dest)
    return int(output.split()[-1]) / 1024


def repeated(path, times):
    folder = FOLDER / "repeated"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number in range(times):
        os.link(path, folder / f"{number}.parquet")
    return folder


def memory():
    print(f"\n{'peak MiB (target: under 1,024, and flat)':44}{'input':>8}{'10 x input':>12}")
    for shape in shapes.ROWS:
        path = shapes.parquet_file(shape, FOLDER)
        for flags in ([], ["--shards", "1", "--compression", "gzip"]):
            once, tenfold = (peak_mib(repeated(path, times), *flags) for times in (1, 10))
            print(f"  {' '.join([shape, *flags]):42}{once:8.0f}{tenfold:12.0f}")

    peaks = []
    for rows in (100_000, 1_000_000):
        table = pq.read_table(shapes.parquet_file("tokens", FOLDER)).slice(0, rows)
        pq.write_table(table, FOLDER / "one-group.parquet", row_group_size=rows)
        peaks.append(peak_mib(FOLDER / "one-group.parquet", "--shards", "16"))
    print(f"  {'tokens in one row group --shards 16':42}{peaks[0]:8.0f}{peaks[1]:12.0f}")


def memory_in_a_container():
    print(f"\n{'peak MiB with 96 cores in view':44}{'no quota':>8}{'quota of 2':>12}")
    source = repeated(shapes.parquet_file("click_log", FOLDER), 4)
    for flags in (["--to", "tfrecord"], ["--to", "arrow", "--compression", "zstd"]):
        setups = (ON_96_CORES.format(quota=quota) for quota in (None, 2))
        free, held = (peak_mib(source, *flags, setup=setup) for setup in setups)
        print(f"  {' '.join(['click_log', *flags]):42}{free:8.0f}{held:12.0f}")


def seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def planning():
    small = FOLDER / "small.parquet"
    pq.write_table(pa.table({f"c{i}": range(100) for i in range(10)}), small)
    folder = repeated(small, SMALL_FILES)
    print(f"planning {SMALL_FILES:,} files: {seconds(lambda: fm.read(folder).count(), 2):.2f} s")


def main():
    help_command = lambda: subprocess.run([COMMAND, "--help"], check=True, capture_output=True)  # noqa: E731
    print(f"feedmill --help: {seconds(help_command, 10):.3f} s (target: under 0.3)")
    FOLDER.mkdir(parents=True, exist_ok=True)
    planning()
    memory()
    memory_in_a_container()


if __name__ == "__main__":
    main()
