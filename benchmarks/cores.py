"""Each job's speed on 1, 2, 4... cores, up to all of them. It needs a large machine.

The process is pinned to as many cores as it has workers, and the quickest run counts. Whole cores
come before their second hardware threads. The input grows with the cores, so that runs are as long.
"""

import argparse
import os
import time
from pathlib import Path

from benchmarks.jobs import JOBS


def whole_cores_first():
    def place_among_siblings(cpu):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return int(siblings.read_text().replace("-", ",").split(",")[0]) != cpu, cpu

    return sorted(os.sched_getaffinity(0), key=place_among_siblings)


def timed(run, workers):
    """Its speed, and the cores that it kept busy."""
    wall, cpu = time.perf_counter(), time.process_time()
    count = run(workers)
    wall = time.perf_counter() - wall
    return count / wall, (time.process_time() - cpu) / wall


def main():
    cpus = whole_cores_first()
    doubling = sorted({*(2**power for power in range(len(cpus).bit_length())), len(cpus)})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help=", ".join(JOBS))
    parser.add_argument("--cores", type=int, nargs="+", default=doubling)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("For each number of cores: the speed over the first's, and in brackets, the cores busy.")
    print(f"{'':16}{'first, a second':>16}" + "".join(f"{n:>14}" for n in arguments.cores))
    for name in arguments.jobs:
        runs = []
        for cores in arguments.cores:
            os.sched_setaffinity(0, cpus)
            run = JOBS[name](copies=-(-cores // 2))
            os.sched_setaffinity(0, cpus[:cores])
            runs.append(max(timed(run, cores) for _ in range(arguments.repeats)))
        cells = (f"{speed / runs[0][0]:.1f} ({busy:.1f})" for speed, busy in runs)
        print(f"{name:16}{runs[0][0]:16,.0f}" + "".join(f"{c:>14}" for c in cells), flush=True)


if __name__ == "__main__":
    main()
