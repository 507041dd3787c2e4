"""Times `feedmill movielens` on a million made-up ratings in each layout, start-up included.

Target: under two seconds.
"""

import argparse
import compileall
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import feedmill

MOVIES, USERS = 3883, 6040
ZIP = "zip of ratings.dat"
# Each file's name, separator and header.
LAYOUTS = [
    (("u.data", "\t", ""), ("u.item", "|", "")),
    (("ratings.dat", "::", ""), ("movies.dat", "::", "")),
    (
        ("ratings.csv", ",", "userId,movieId,rating,timestamp\n"),
        ("movies.csv", ",", "movieId,title,genres\n"),
    ),
]


def make_release(folder, layout, rows):
    random = np.random.default_rng(0)
    bounds = [(1, USERS + 1), (1, MOVIES + 1), (1, 6), (956_703_932, 1_046_454_590)]
    users, *rest = (random.integers(*each, rows) for each in bounds)
    ratings = zip(*(column.tolist() for column in (np.sort(users), *rest)), strict=True)
    movies = ((n, f"A Film Called {n} (1995)", "Drama") for n in range(1, MOVIES + 1))
    folder.mkdir()
    for (name, separator, header), table in zip(layout, (ratings, movies), strict=True):
        lines = (f"{separator.join(map(str, row))}\n" for row in table)
        (folder / name).write_text(header + "".join(lines))
    return folder


def seconds(source, dest, flags):
    shutil.rmtree(dest, ignore_errors=True)
    started = time.perf_counter()
    command = [sys.executable, "-m", "feedmill", "movielens", source, dest, *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    # As pip does when it installs a package. An editable install may have no bytecode.
    compileall.compile_dir(Path(feedmill.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        names = [layout[0][0] for layout in LAYOUTS]
        sources = {
            name: make_release(Path(scratch, name), layout, arguments.rows)
            for name, layout in zip(names, LAYOUTS, strict=True)
        }
        old = sources["ratings.dat"]
        sources[ZIP] = shutil.make_archive(old, "zip", old)
        cases = [(name, []) for name in sources]
        cases += [
            ("ratings.dat", flags.split())
            for flags in ("--shuffle", "--ids vocab", "--to tfrecord", "--to parquet")
        ]
        cases += [(name, ["--shuffle", "--ids", "vocab"]) for name in ("ratings.dat", ZIP)]
        print(f"{arguments.rows:,} ratings; the least and most seconds of {arguments.repeats}")
        dest = Path(scratch, "out")
        runs = [
            [seconds(sources[name], dest, flags) for name, flags in cases]
            for _ in range(arguments.repeats)
        ]
        for (name, flags), each in zip(cases, zip(*runs, strict=True), strict=True):
            print(f"  {' '.join([name, *flags]):42}{min(each):6.2f}{max(each):6.2f}")


if __name__ == "__main__":
    main()
