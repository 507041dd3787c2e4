"""A folder of classes: listing it, a shuffled epoch of its bytes, and how well that mixes."""

import os
import random
import shutil
import time
from pathlib import Path

import numpy as np

import feedmill as fm
from benchmarks.write_tfrecord import FOLDER

BATCH = 256


def made(name, classes, files, size):
    top, content = Path(FOLDER) / name, random.Random(0).randbytes(size)
    for label in range(classes):
        (folder := top / f"n{label:08}").mkdir(parents=True, exist_ok=True)
        for number in range(files):
            (folder / f"n{label:08}_{number}.JPEG").write_bytes(content)
    return top


def walked(top):
    """As torchvision's ImageFolder lists, with no file's size or time."""
    return [
        (os.path.join(folder, file), label)
        for label, name in enumerate(sorted(os.listdir(top)))
        for folder, _, files in sorted(os.walk(top / name, followlinks=True))
        for file in sorted(files)
    ]


def compare(title, count, ours, baseline):
    times = np.zeros((3, 2))
    for repeat, side in np.ndindex(times.shape):
        started = time.process_time()
        (ours, baseline)[side]()
        times[repeat, side] = (time.process_time() - started) / count * 1e6
    own, plain = times.min(axis=0)
    print(f"{title}: {own:.1f} µs of CPU a file, baseline {plain:.1f}, ratio {own / plain:.2f}")


def main():
    top = made("many_files", 1000, 200, 0)
    compare("listing", 200_000, lambda: fm.read(top, format="files"), lambda: walked(top))
    # 4,650 images of 110 kB fill the default window.
    rows = fm.read(top, format="files")
    loader = fm.Loader(rows, BATCH, columns="label", shuffle=True, window=4650, framework="numpy")
    uniform = np.random.default_rng(0).permutation(200_000)[: 700 * BATCH].reshape(-1, BATCH) // 200
    own, best = (
        np.mean([len(set(labels)) for labels in batches])
        for batches in ((batch["label"] for batch in loader), uniform)
    )
    print(f"classes in a batch of {BATCH}: {own:.0f}, and with a uniform shuffle {best:.0f}")
    shutil.rmtree(top)

    top = made("large_files", 100, 100, 110_000)
    paths = [Path(path) for path, _ in walked(top)]
    random.Random(0).shuffle(paths)
    options = {"columns": ["bytes", "label"], "shuffle": True, "framework": "numpy"}
    loader = fm.Loader(fm.read(top, format="files"), BATCH, **options)
    compare(
        "an epoch of 110 kB files",
        len(paths),
        lambda: sum(1 for _ in loader),
        lambda: sum(len(path.read_bytes()) for path in paths),
    )
    shutil.rmtree(top)


if __name__ == "__main__":
    main()
