"""The first batch of one of 1,024 ranks, given the metadata of 100 TB in 400,000 shards.

The shards are links to one real one of the default size, under a made-up manifest of 365 writes.
Each run is a fresh process, and the quickest counts. The store is the same folder, with a wait
for each request. Our baseline is the parsing of the same entries as one list.
"""

import argparse
import json
import os
import shutil
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

import feedmill as fm
from benchmarks import corpus, shapes
from benchmarks.load_data import FOLDER
from benchmarks.processes import fresh, peak_bytes
from feedmill.manifest import manifest as manifests
from feedmill.manifest.parts import PARTS
from feedmill.runtime.progress import in_bytes
from feedmill.storage import LOCAL

ROOT = (FOLDER / "large").resolve()
SHARDS, WRITES, RANKS, LATENCY = 400_000, 365, 1024, 0.03
KINDS = {
    "clicks": {"batch_size": 4096},
    "tokens": {"batch_size": 8, "sequence_length": 4096, "steps": 10**6},
}

warnings.filterwarnings("ignore", "a window", fm.FeedmillWarning)


class SlowStore(LocalFileSystem):
    protocol, cachable = "slow", False

    def __init__(self):
        super().__init__()
        self.requests = self.metadata_bytes = 0

    def info(self, path, **options):
        self._wait()
        return super().info(os.path.realpath(path), **options) | {"name": path}

    def ls(self, path, **options):
        raise AssertionError(f"{path} was listed")

    def cat_file(self, path, start=None, end=None, **options):
        self._wait()
        content = super().cat_file(path, start, end, **options)
        self.metadata_bytes += len(content) * ("/part-" not in path)
        return content

    def _wait(self):
        self.requests += 1
        time.sleep(LATENCY)


def real_shard(kind):
    folder = ROOT / f"{kind}-real"
    if not (found := manifests.load(LOCAL, str(folder), kind)):
        if kind == "tokens":
            found = fm.read(corpus.documents(70_000_000)).write(folder)
        else:
            rows = pa.table(shapes.click_log(np.random.default_rng(0), 450_000))
            ids = fm.read(rows).fill_null({"I*": 0, "C*": ""}).hash("C*")
            found = ids.write(folder, format="tfrecord")
    return replace(found, shards=found.shards[:1], _inputs=b"")


def linked(kind):
    """Made once and kept."""
    folder, real = ROOT / kind, real_shard(kind)
    if (done := folder.with_suffix(".done")).exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    (folder / PARTS).mkdir(parents=True)
    (shard,), so_far = real.shards, None
    for write, numbers in enumerate(np.array_split(np.arange(SHARDS), WRITES)):
        name = f"part-{{:06}}-{write:016x}{Path(shard.name).suffix}"
        shards = [replace(shard, name=name.format(number)) for number in numbers]
        for each in shards:
            os.symlink(f"../{kind}-real/{shard.name}", folder / each.name)
        day = replace(real, shards=shards, _id=f"{write:016x}")
        root, parts = manifests.encode_in_parts(day, so_far, LOCAL, str(folder), kind)
        for part, content in parts.items():
            (folder / PARTS / part).write_bytes(b"".join(content))
        so_far = manifests.decoded(root, LOCAL, str(folder), kind)
    (folder / manifests.MANIFEST).write_bytes(root)
    done.touch()
    return folder


def first_batch(folder, on_store, options, state=None):
    _ = fm.Loader, fm.read  # Imports them.
    store, started = SlowStore() if on_store else None, time.perf_counter()
    source = fm.read(folder, filesystem=store)
    ranks = {"rank": 700, "world_size": RANKS}
    loader = fm.Loader(source, framework="numpy", **ranks, **KINDS[folder.name], **options)
    if state:
        loader.load_state_dict(state)
    opened = time.perf_counter()
    next(batches := iter(loader))
    seconds = time.perf_counter() - started
    notes = f"open {opened - started:.2f}; peak {in_bytes(peak_bytes())}"
    if store:
        notes += f"; {store.requests} requests, {in_bytes(store.metadata_bytes)} of metadata"
    state = loader.state_dict()
    batches.close()
    return seconds, notes, state


def late(state):
    """As it would be nine tenths of the way through."""
    if state.get("step"):
        return state | {"step": 900_000, "row": state["row"] * 900_000}
    return state | {"row": state["data"]["rows"] * 9 // 10 // state["row"] * state["row"]}


def parsing(folder):
    """All the entries, as format 1 lists them. One write's are timed, and scaled up."""
    lines = manifests.load(LOCAL, str(folder), "")._parts.lines(0)
    text = b"[" + b",".join(lines) + b"]"
    started = time.perf_counter()
    json.loads(text)
    return (time.perf_counter() - started) * WRITES


def main(repeats):
    for kind in KINDS:
        folder, (shard,) = linked(kind), real_shard(kind).shards
        metadata = sum(each.stat().st_size for each in (folder / PARTS).iterdir())
        size, pieces = in_bytes(SHARDS * shard._raw_bytes), SHARDS * len(shard._starts)
        print(
            f"{kind}: {size} in {pieces:,} pieces, "
            f"with {in_bytes(metadata)} of metadata (target: 5 s and 500 MB)"
        )
        shuffled = {"shuffle": True}
        state = late(fresh(first_batch, folder, False, shuffled)[2])
        cases = {
            "in order": (False, {}),
            "shuffled": (False, shuffled),
            "shuffled, resumed": (False, shuffled, state),
            "in order, store": (True, {}),
            "shuffled, store": (True, shuffled),
            "shuffled, resumed, store": (True, shuffled, state),
        }
        for title, case in cases.items():
            seconds, notes = min(fresh(first_batch, folder, *case)[:2] for _ in range(repeats))
            print(f"  {title:26}{seconds:6.2f} s   {notes}", flush=True)
        print(f"  {'baseline: json.loads':26}{parsing(folder):6.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    main(parser.parse_args().repeats)
