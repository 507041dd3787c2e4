"""The share of a job's time that holds the GIL. No number of cores can pass its inverse.

The job runs again and again with workers=1, pinned to one core, and py-spy samples it from another.
A sample that py-spy fails to read counts as held, since running Python is what makes it fail.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from multiprocessing import get_context
from pathlib import Path

from benchmarks.jobs import JOBS

RATE = 250
PY_SPY = Path(sys.executable).with_name("py-spy")
MOST_AND_AIM = {
    "tfrecord": (4, 2),
    "hashed-tfrecord": (4, 2),
    "tfrecord-to-disk": (4, 2),
    "vocab-shuffle": (8, 3),
    "stack": (5, 2),
    "dicts": (8, 4),
    "stream": (5, 2),
    "images": (5, 2),
}


def repeat(name, core, warm, sampled):
    os.sched_setaffinity(0, {core})
    run = JOBS[name](copies=1)
    run(workers=1)
    warm.set()
    while not sampled.is_set():
        run(workers=1)


def sample(process, core, seconds):
    """How often each stack held the GIL, its thread first, and how many samples failed."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as stacks:
        options = f"--gil --nonblocking --idle --threads -f raw -r {RATE} -d {seconds} -p {process}"
        said = subprocess.run(
            ["taskset", "-c", str(core), PY_SPY, "record", *options.split(), "-o", stacks.name],
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        # A name that was read as it changed may hold any bytes, even a line's end.
        lines = re.findall(r"(?s)(.*?) (\d+)\n", stacks.read())
        held = Counter({tuple(stack.split(";")): int(count) for stack, count in lines})
    return held, int(re.search(r"Errors: (\d+)", said)[1])


def measure(name, seconds):
    first, second, *_ = sorted(os.sched_getaffinity(0))
    context = get_context("spawn")
    warm, sampled = context.Event(), context.Event()
    job = context.Process(target=repeat, args=(name, first, warm, sampled))
    job.start()
    try:
        while not warm.wait(1):
            if not job.is_alive():
                sys.exit(f"{name} failed")
        return sample(job.pid, second, seconds)
    finally:
        sampled.set()
        job.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=MOST_AND_AIM, help=", ".join(JOBS))
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--top", type=int, default=0, help="show the lines that hold it most")
    arguments = parser.parse_args()
    percent = 100 / (RATE * arguments.seconds)
    print(f"{'% of the time':18}{'held':>8}{'by the caller':>15}{'unread':>8}{'at most, aim':>15}")
    for name in arguments.jobs:
        held, failed = measure(name, arguments.seconds)
        callers = sum(count for stack, count in held.items() if "MainThread" in stack[0])
        shares = [percent * each for each in (held.total() + failed, callers, failed)]
        targets = ", ".join(map(str, MOST_AND_AIM.get(name, ())))
        print(
            f"{name:18}{shares[0]:8.1f}{shares[1]:15.1f}{shares[2]:8.1f}{targets:>15}", flush=True
        )
        lines = Counter()
        for stack, count in held.items():
            lines[" < ".join(reversed(stack[-2:]))] += count
        for line, count in lines.most_common(arguments.top):
            print(f"  {percent * count:6.2f}  {line}")


if __name__ == "__main__":
    main()
