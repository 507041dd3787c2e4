"""Mosaic Streaming's and Grain's mixtures. pretraining.py runs this in their own environment.

It takes a contender and its workers on each line, and answers with the tokens a second.
"""

import gc
import sys
import time
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow.parquet as pq

BATCH, LENGTH = 8, 4096


def rate(batches, key, seconds=2.0):
    """Goes on with an iterator. Its start, and what it made ahead meanwhile, are not timed."""
    for _ in range(100):
        next(batches)
    tokens, started = 0, time.perf_counter()
    while (spent := time.perf_counter() - started) < seconds:
        rows, length = next(batches)[key].shape
        tokens += rows * length
    return tokens / spent


def endless(dataset, workers, **options):
    from torch.utils.data import DataLoader

    if workers:
        options |= {"num_workers": workers, "prefetch_factor": 8, "persistent_workers": True}
    loader = DataLoader(dataset, BATCH, **options)
    while True:
        yield from loader


def converted(name, write, cut):
    """Each source as uint16 in a peer's format, made once, and each one's share of the tokens."""
    paths, sizes = [], []
    for source in sorted(Path(sys.argv[1]).iterdir()):
        path = source.parent.with_name(name) / source.name
        if not (done := path.with_suffix(".tokens")).exists():
            lists = pq.read_table(source)["input_ids"].combine_chunks()
            ids = lists.values.to_numpy().astype(np.uint16)
            if cut:
                rows = ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)
            else:
                rows = np.split(ids, lists.offsets.to_numpy()[1:-1])
            path.parent.mkdir(exist_ok=True)
            write(str(path), (row.tobytes() for row in rows))
            done.write_text(str(len(ids)))
        paths.append(str(path))
        sizes.append(int(done.read_text()))
    return paths, [size / sum(sizes) for size in sizes]


def mosaic(workers):
    # Its image datasets need a torchvision that was built for the same torch.
    sys.modules["streaming.vision"] = ModuleType("vision")
    import torch
    from streaming import MDSWriter, Stream, StreamingDataset

    def write(path, rows):
        with MDSWriter(out=path, columns={"ids": "bytes"}, exist_ok=True) as out:
            for row in rows:
                out.write({"ids": row})

    def collate(samples):
        ids = np.frombuffer(b"".join(each["ids"] for each in samples), np.uint16)
        return {"ids": torch.from_numpy(ids.astype(np.int64).reshape(-1, LENGTH))}

    paths, shares = converted("mds", write, cut=True)
    streams = [Stream(local=p, proportion=share) for p, share in zip(paths, shares, strict=True)]
    dataset = StreamingDataset(streams=streams, batch_size=BATCH, shuffle=True, predownload=1024)
    return endless(dataset, workers, collate_fn=collate)


def parsed(record):
    return {"ids": np.frombuffer(record, np.uint16).astype(np.int32)}


def in_grain(workers, cut):
    import grain
    from array_record.python.array_record_module import ArrayRecordWriter

    def write(path, rows):
        out = ArrayRecordWriter(path, "group_size:1,uncompressed")
        for row in rows:
            out.write(row)
        out.close()

    paths, shares = converted("grain-sequences" if cut else "grain-documents", write, cut)
    # Its default of 16 threads is for slow storage, and only slows a read from the page cache.
    unthreaded = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    sources = [
        grain.MapDataset.source(grain.sources.ArrayRecordDataSource(path)).shuffle(seed).repeat()
        for seed, path in enumerate(paths)
    ]
    if cut:
        mixed = grain.MapDataset.mix(sources, shares).map(parsed).to_iter_dataset(unthreaded)
    else:
        # Each source is cut before the mix, so that the shares are of tokens.
        join = partial(grain.experimental.ConcatThenSplitIterDataset, length_struct={"ids": LENGTH})
        sequences = [join(each.map(parsed).to_iter_dataset(unthreaded)) for each in sources]
        mixed = grain.IterDataset.mix(sequences, shares)
    options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=8)
    return iter(mixed.batch(BATCH).mp_prefetch(options))


CONTENDERS = {
    "Mosaic, cut beforehand": mosaic,
    "Grain, cut beforehand": partial(in_grain, cut=True),
    "Grain, from documents": partial(in_grain, cut=False),
}


if __name__ == "__main__":
    with ExitStack() as stack:
        started = cache(lambda name, n: stack.enter_context(closing(CONTENDERS[name](n))))
        for line in sys.stdin:
            name, _, workers = line.strip().rpartition(" ")
            print(rate(started(name, int(workers)), "ids"), flush=True)
    # Grain's iterators cannot be collected while Python exits.
    started.cache_clear()
    gc.collect()
