"""A shuffled epoch of random crops to 224 with flips, beside webdataset, DALI and bare decoding.

All read the same JPEGs from the page cache into uint8 batches of 256 x 3 x 224 x 224, and may use
every core. They take turns, and each one's quickest epoch counts. Ours includes opening the files.
"""

import argparse
import io
import math
import os
import random
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

import feedmill as fm
from benchmarks import images_peer, photographs
from benchmarks.images_peer import AREAS, BATCH, BUFFER, RATIOS, SIDE
from benchmarks.pack_memory import apart
from feedmill.runtime import parallel
from feedmill.runtime.progress import in_bytes

IMAGES, SHORTER_SIDE, SMALL_WINDOW = 4096, 256, 1024
CORES = parallel.cores()


def cpu_seconds():
    """With those of the child processes that have ended."""
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in both)


def timed(work):
    """The seconds that it takes for all the images, and the CPU's."""
    wall, cpu = time.perf_counter(), cpu_seconds()
    assert work() == IMAGES
    return time.perf_counter() - wall, cpu_seconds() - cpu


def images_in(batches):
    count = 0
    for images, labels in batches:
        assert images.shape == (len(labels), 3, SIDE, SIDE)
        assert images.element_size() == 1
        count += len(labels)
    return count


def epoch(source, column="jpg", label="cls", **options):
    decode = {column: fm.Image(SIDE, crop="random", flip=True)}
    loader = fm.Loader(source, BATCH, decode=decode, label=label, shuffle=True, **options)
    return images_in((features[column], labels) for features, labels in loader)


def epoch_of_files(folder):
    return epoch(fm.read(folder, format="files").select("bytes", "label"), "bytes", "label")


def random_box(width, height):
    for _ in range(10):
        area = width * height * random.uniform(*AREAS)
        ratio = math.exp(random.uniform(*map(math.log, RATIOS)))
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if wide <= width and high <= height:
            break
    else:
        wide = high = min(width, height)
    left, top = random.randint(0, width - wide), random.randint(0, height - high)
    return left, top, left + wide, top + high


def with_pillow(sample):
    image = Image.open(io.BytesIO(sample["jpg"]))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, random_box(*image.size))
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(image).transpose(2, 0, 1), int(sample["cls"])


def into_shared_memory(samples):
    """One copy, straight to where the main process reads it."""
    import torch

    images, labels = zip(*samples, strict=True)
    batch = torch.empty(0, dtype=torch.uint8)
    storage = batch.untyped_storage()._new_shared(len(images) * images[0].size)
    batch.set_(storage, 0, (len(images), *images[0].shape))
    np.stack(images, out=batch.numpy())
    return batch, torch.tensor(labels)


def webdataset_epoch(folder):
    import webdataset
    from torch.utils.data import DataLoader

    tars = [str(each) for each in sorted(folder.glob("*.tar"))]
    samples = webdataset.WebDataset(tars, shardshuffle=len(tars)).shuffle(BUFFER).map(with_pillow)
    workers = min(CORES, len(tars))
    return images_in(DataLoader(samples, BATCH, num_workers=workers, collate_fn=into_shared_memory))


def bare_decoding(images):
    def decode(share):
        return sum(simplejpeg.decode_jpeg(each).ndim == 3 for each in images[share::CORES])

    with ThreadPoolExecutor(CORES) as threads:
        return sum(threads.map(decode, range(CORES)))


@contextmanager
def dali(python, folder):
    """Gives the way to decode that was the quickest in a trial, and an epoch of it."""
    command = [python, "-m", images_peer.__name__, folder, str(CORES)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

        def run(batches, way):
            peer.stdin.write(f"{batches} {way}\n".encode())
            peer.stdin.flush()
            wall, cpu = map(float, peer.stdout.readline().split())
            return wall, cpu

        _, way = min((run(4, way), way) for way in images_peer.WAYS * 2)
        yield way, partial(run, IMAGES // BATCH, way)


def speed(arguments):
    tars, folder = photographs.tars(IMAGES), photographs.folder(IMAGES)
    images = [each.read_bytes() for each in sorted(folder.glob("*/*.jpg"))]
    with (
        tempfile.TemporaryDirectory(dir=photographs.ROOT) as smaller,
        dali(arguments.peer_python, tars) as (way, dali_epoch),
    ):
        resized = fm.read(tars).resize_images("jpg", SHORTER_SIDE)
        wall, cpu = timed(lambda: resized.write(smaller, format="webdataset").rows)
        size = sum(each.stat().st_size for each in Path(smaller).glob("*.tar"))
        print(
            f"{IMAGES:,} JPEGs of {in_bytes(sum(map(len, images)) // IMAGES)}, on {CORES} cores. "
            f"DALI decodes {way}.\nresize_images({SHORTER_SIDE}) writes {IMAGES / wall:,.0f} a "
            f"second, of {in_bytes(size // IMAGES)}, with {cpu / wall:.1f} cores busy.",
            flush=True,
        )
        contenders = {
            "Loader, from tars": (partial(timed, partial(epoch, tars)), ""),
            "webdataset with Pillow": (
                partial(timed, partial(webdataset_epoch, tars)),
                "target: 1.8; aim: 2.4",
            ),
            "DALI on the CPU": (dali_epoch, "target: 1.3; aim: 1.8"),
            "baseline: bare decoding": (
                partial(timed, partial(bare_decoding, images)),
                "target: 0.75; aim: 1",
            ),
            "Loader, from a folder": (partial(timed, partial(epoch_of_files, folder)), ""),
            "Loader, after resize_images": (partial(timed, partial(epoch, smaller)), ""),
        }
        compare(contenders, arguments.repeats)


def compare(contenders, repeats):
    runs = {name: [] for name in contenders}
    for name in [*contenders] * repeats:
        runs[name].append(contenders[name][0]())
    ours, _ = min(next(iter(runs.values())))
    print(f"\n  {'':30}{'images/s':>9}{'CPU ms each':>13}{'the first is':>14}")
    for name, each in runs.items():
        wall, cpu = min(each)
        figures = f"{IMAGES / wall:9,.0f}{cpu / IMAGES * 1e3:13.2f}{wall / ours:13.2f}x"
        print(f"  {name:30}{figures}   {contenders[name][1]}".rstrip(), flush=True)


def epoch_in_small_windows(folder):
    return epoch(folder, window=SMALL_WINDOW)


def memory(_):
    """The default window would hold all of the smaller set, and so hide any growth."""
    tars = sorted(photographs.tars(IMAGES).glob("*.tar"))
    print(f"\nPeak memory of an epoch, with window={SMALL_WINDOW} (target: flat)")
    peaks = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory(dir=photographs.ROOT) as folder:
            for number, tar in enumerate(tars * copies):
                os.link(tar, Path(folder, f"{number:03}.tar"))
            count, _, peak = apart(epoch_in_small_windows, folder)
        assert count == IMAGES * copies
        peaks.append(peak)
        size = in_bytes(copies * sum(each.stat().st_size for each in tars))
        print(
            f"  {count:6,} images, {size:>7}: {in_bytes(peak)}, {peak / peaks[0]:.2f}x", flush=True
        )


# Memory is first, while this process is small: a child inherits its peak.
CASES = {"memory": memory, "speed": speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", default=".venv-dali/bin/python")
    arguments = parser.parse_args()
    os.environ["FEEDMILL_CACHE_DIR"] = str(photographs.ROOT / "cache")
    apart(photographs.tars, IMAGES)
    for name, case in CASES.items():
        if name in arguments.cases:
            case(arguments)
