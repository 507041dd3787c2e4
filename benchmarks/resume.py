"""The first batch of a resume, given the metadata of a trillion tokens, on one of 1,024 ranks.

The shards are links to four real ones of the default size, under made-up manifests. Each run is a
fresh process that has imported torch, and the quickest counts. Our baseline is the bare reading of
what a resume must read: the manifests' JSON, each file's size, and a window's worth of row groups.
"""

import argparse
import gc
import json
import os
import shutil
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle

import torch  # noqa: F401

import feedmill as fm
from benchmarks import corpus
from benchmarks.load import read_group, row_groups
from benchmarks.processes import fresh, peak_bytes
from benchmarks.write_tfrecord import FOLDER
from feedmill.loader.settings import WINDOW_BYTES
from feedmill.manifest import manifest as manifests
from feedmill.runtime import parallel
from feedmill.runtime.progress import in_bytes
from feedmill.storage import LOCAL

ROOT = FOLDER / "resume"
TOKENS, RANKS, BATCH, LENGTH = 10**12, 1024, 8, 4096
STEPS = TOKENS // (RANKS * BATCH * LENGTH)

# These documents are not sorted.
warnings.filterwarnings("ignore", "a window holds few", fm.FeedmillWarning)


def real_shards():
    if not (found := manifests.load(LOCAL, str(ROOT / "real"), "real")):
        found = fm.read(corpus.documents(260_000_000)).write(ROOT / "real")
    return replace(found, shards=found.shards[:-1])


def linked(real, name, tokens):
    """A dataset of so many tokens, made once and kept."""
    folder, shards = ROOT / name, []
    if (folder / manifests.MANIFEST).exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for shard in cycle(real.shards):
        shards.append(replace(shard, name=f"part-{len(shards):05}-{real._id}.parquet"))
        os.link(ROOT / "real" / shard.name, folder / shards[-1].name)
        if (tokens := tokens - sum(shard._tokens)) <= 0:
            break
    (folder / manifests.MANIFEST).write_bytes(manifests.encode(replace(real, shards=shards)))
    return folder


def loader_of(folders):
    source = fm.mix({each.name: each for each in folders}) if len(folders) > 1 else folders[0]
    ranks = {"rank": 700, "world_size": RANKS}
    return fm.Loader(source, BATCH, sequence_length=LENGTH, shuffle=True, steps=STEPS, **ranks)


def late_state(folders):
    """As it would be after nine tenths of the run."""
    next(batches := iter(loader := loader_of(folders)))
    state, step = loader.state_dict(), STEPS * 9 // 10
    batches.close()
    return state | {"step": step, "row": state["row"] * step}


def resume(folders, state):
    _ = fm.Loader, fm.mix  # Imports them.
    times = [time.perf_counter()]
    loader = loader_of(folders)
    times.append(time.perf_counter())
    loader.load_state_dict(state)
    times.append(time.perf_counter())
    batch = next(batches := iter(loader))
    times.append(time.perf_counter())
    assert batch["input_ids"].shape == (BATCH, LENGTH)
    peak = peak_bytes()
    assert loader.state_dict()["step"] == state["step"] + 1
    batches.close()
    start, opened, loaded, end = times
    parts = f"open {opened - start:.2f}, state {loaded - opened:.2f}, batch {end - loaded:.2f}"
    return end - start, f"{parts}; peak {in_bytes(peak)}"


def bare(folders):
    groups = row_groups(sorted((ROOT / "real").glob("*.parquet"))[:-1])
    window = groups[: WINDOW_BYTES // 2 // read_group(groups[0]).nbytes]
    started = time.perf_counter()
    gc.disable()
    for folder in folders:
        shards = json.loads((folder / manifests.MANIFEST).read_bytes())["shards"]
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
        assert all(sizes[shard["name"]] == shard["bytes"] for shard in shards)
    opened = time.perf_counter()
    with ThreadPoolExecutor(parallel.cores()) as threads:
        list(threads.map(read_group, window))
    end = time.perf_counter()
    return end - started, f"metadata {opened - started:.2f}, a window {end - opened:.2f}"


def main(repeats):
    real = real_shards()
    one = [linked(real, "one", TOKENS)]
    cases = {"one source": partial(resume, one, late_state(one))}
    for count in (10, 100):
        shares = [1 / (rank + 1) for rank in range(count)]
        sizes = [TOKENS * share / sum(shares) for share in shares]
        folders = [linked(real, f"{count}/{at}", size) for at, size in enumerate(sizes)]
        cases[f"a mix of {count}"] = partial(resume, folders, late_state(folders))
    cases["baseline: bare reading"] = partial(bare, one)
    runs = {title: [] for title in cases}
    for title in [*cases] * repeats:
        runs[title].append(fresh(cases[title]))
    shards = manifests.load(LOCAL, str(one[0]), "").shards
    pieces = sum(len(each._starts) for each in shards)
    print(f"{pieces:,} pieces in {len(shards):,} shards (target: 5 s; aim: 1 s)")
    for title, (seconds, notes) in zip(runs, map(min, runs.values()), strict=True):
        print(f"  {title:24}{seconds:6.2f} s   {notes}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    main(parser.parse_args().repeats)
