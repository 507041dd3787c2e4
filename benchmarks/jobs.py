"""The jobs that `gil` and `cores` measure. Each is made from its copies of an input, and then runs
on a number of workers, and gives its count of rows, tokens or images.

Writes go to a RAM disk, so that no wait for a disk hides the CPU's work.
"""

import os
import shutil
import tempfile
import warnings
from functools import partial

import feedmill as fm
from benchmarks import corpus, load_data, shapes
from benchmarks.load_data import BATCH, FOLDER

RAM_DISK = "/dev/shm"
_STRINGS, _TOKENS, _IMAGES = "C*", 100_000_000, 4096

# The made-up documents are not sorted.
warnings.filterwarnings("ignore", "a window holds few", fm.FeedmillWarning)


def linked(source, copies):
    """So many copies of a file or a folder, made of links."""
    paths = [FOLDER / "linked" / str(number) / source.name for number in range(copies)]
    for path in paths:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (partial(shutil.copytree, copy_function=os.link) if source.is_dir() else os.link)(
                source, path
            )
    return paths


def write(shape, steps, copies, **options):
    source = linked(shapes.parquet_file(shape, FOLDER), copies)

    def run(workers):
        with tempfile.TemporaryDirectory(dir=RAM_DISK) as out:
            return steps(fm.read(source)).write(out, workers=workers, **options).rows

    return run


def load_integers(copies, batch_size=BATCH, **options):
    source = linked(load_data.integer_files(4_000_000, 1000), copies)
    make = partial(fm.Loader, source, batch_size, label="label", shuffle=True, **options)
    return lambda workers: sum(len(label) for _, label in make(workers=workers))


def stream_tokens(copies):
    if not ((folder := FOLDER / "stream") / "_manifest.json").exists():
        fm.read(corpus.documents(_TOKENS)).write(folder)
    source = linked(folder, 4 * copies)
    make = partial(fm.Loader, source, 8, sequence_length=4096, shuffle=True)
    return lambda workers: sum(batch["labels"].numel() for batch in make(workers=workers))


def load_images(copies):
    from benchmarks import photographs

    source = linked(photographs.tars(_IMAGES), copies)
    decode = {"jpg": fm.Image(224, crop="random", flip=True)}
    make = partial(fm.Loader, source, 256, decode=decode, label="cls", shuffle=True)
    return lambda workers: sum(len(label) for _, label in make(workers=workers))


def _as_it_is(dataset):
    return dataset


def _hashed(dataset):
    return dataset.hash(_STRINGS)


def _numbered_and_shuffled(dataset):
    return dataset.vocab(_STRINGS).shuffle()


JOBS = {
    "tfrecord": partial(write, "click_log", _as_it_is, format="tfrecord"),
    "hashed-tfrecord": partial(write, "click_log", _hashed, format="tfrecord"),
    "one-shard": partial(write, "click_log", _as_it_is, format="tfrecord", shards=1),
    "vocab-shuffle": partial(write, "click_log", _numbered_and_shuffled, format="parquet"),
    "stack": partial(load_integers, stack="int64"),
    "dicts": load_integers,
    "stream": stream_tokens,
    "images": load_images,
}
