"""The jobs that `gil` and `cores` measure. Each is made from its copies of an input, and then runs
on a number of workers, and gives its count of rows, tokens or images.

Most writes go to a RAM disk, so that no wait for a disk hides the CPU's work.
"""

import os
import shutil
import tempfile
import warnings
from functools import cache, partial

import pyarrow as pa

import feedmill as fm
from benchmarks import corpus, load_data, shapes
from benchmarks.load_data import BATCH, FOLDER
from benchmarks.write_tfrecord import RAM_DISK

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


def kept(name, rows, steps=lambda dataset: dataset, **options):
    """A dataset or, by its name's suffix, a file of `rows()`. Made once."""
    if not (path := FOLDER / "jobs" / name).exists():
        dataset = steps(fm.read(rows()))
        (dataset.write_file if path.suffix else dataset.write)(path, **options)
    return path


def clicks():
    return shapes.parquet_file("click_log", FOLDER)


def clicks_csv():
    return kept("clicks.csv", clicks)


def texts():
    return kept("texts", lambda: pa.table({"text": list(corpus.library_blocks())}))


def chats():
    def rows():
        return pa.table({"messages": list(corpus.as_chats(list(corpus.library_blocks())))})

    return kept("chats", rows)


def write(source, steps, copies, to=RAM_DISK, **options):
    """Its count is of the rows that it reads."""
    paths = linked(source(), copies)
    rows = fm.read(paths).count()

    def run(workers):
        with tempfile.TemporaryDirectory(dir=to) as out:
            steps(fm.read(paths)).write(out, workers=workers, **options)
        return rows

    return run


def epochs(source, batch_size, count, **options):
    """Each run is the next epoch of one Loader, as in training."""

    @cache
    def loader(workers):
        return fm.Loader(source, batch_size, shuffle=True, workers=workers, **options)

    return lambda workers: sum(map(count, loader(workers)))


def _rows(batch):
    return batch[1].numel()


def load_integers(copies, **options):
    source = linked(load_data.integer_files(4_000_000, 1000), copies)
    return epochs(source, BATCH, _rows, label="label", **options)


def load_tfrecord(copies):
    source = linked(kept("records", clicks, _filled_and_hashed, format="tfrecord"), copies)
    return epochs(source, BATCH, _rows, label="label")


def stream_tokens(copies):
    source = linked(kept("tokens", partial(corpus.documents, _TOKENS)), 4 * copies)
    return epochs(source, 8, lambda batch: batch["labels"].numel(), sequence_length=4096)


def load_images(copies):
    from benchmarks import photographs

    source = linked(photographs.tars(_IMAGES), copies)
    decode = {"jpg": fm.Image(224, crop="random", flip=True)}
    return epochs(source, 256, _rows, decode=decode, label="cls")


def _as_it_is(dataset):
    return dataset


def _hashed(dataset):
    return dataset.hash(_STRINGS)


def _filled_and_hashed(dataset):
    return _hashed(dataset.fill_null({"I*": 0, _STRINGS: ""}))


def _numbered_and_shuffled(dataset):
    return dataset.vocab(_STRINGS).shuffle()


def _with_features(dataset):
    dense = dataset.fill_null({"I*": 0}).clip("I*", min=0).log1p("I*").normalize("I*")
    return dense.cross("C1", "C2", into="cross", buckets=1_000_000).vocab(_STRINGS)


def tokenize_and_pack(source, column, copies):
    """Of enough copies that loading the tokenizer is a small part."""

    def steps(rows):
        return rows.tokenize(column, corpus.MODEL).pack({"input_ids": 8192})

    return write(source, steps, 8 * copies)


JOBS = {
    "tfrecord": partial(write, clicks, _as_it_is, format="tfrecord"),
    "hashed-tfrecord": partial(write, clicks, _hashed, format="tfrecord"),
    "tfrecord-to-disk": partial(write, clicks, _as_it_is, to=FOLDER, format="tfrecord"),
    "one-shard": partial(write, clicks, _as_it_is, format="tfrecord", shards=1),
    "vocab-shuffle": partial(write, clicks, _numbered_and_shuffled, format="parquet"),
    "stack": partial(load_integers, stack="int64"),
    "dicts": load_integers,
    "stream": stream_tokens,
    "images": load_images,
    "load-tfrecord": load_tfrecord,
    "features": partial(write, clicks, _with_features),
    "csv": partial(write, clicks_csv, _as_it_is),
    "texts": partial(tokenize_and_pack, texts, "text"),
    "chats": partial(tokenize_and_pack, chats, "messages"),
}
