"""feedmill webrpg beside a baseline of ours, with a base-size MarkupLM of random weights.

Each side runs in a process of its own, and is timed from loading the model to closing the output.
The baseline is our rewrite of the original's method: it pads every page, gathers
[batch, 128, 512, 768] and holds a file's results.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import transformers
from transformers import MarkupLMConfig, MarkupLMModel

from benchmarks.processes import fresh, peak_bytes
from feedmill.recipes.webrpg import embed_pages
from tests import pages

FOLDER = Path("build/bench/webrpg")
MODEL = FOLDER / "model"
RESULT = "t2w_websrc_features_2_0.hdf5"
# The shortest and longest page, and the speed-up to reach.
KINDS = {"40%": (40, 370, 4), "full": (512, 512, 2)}


def make_input(kind, count):
    if not (MODEL / "model.safetensors").exists():
        pages.save_markuplm(MODEL, vocab_size=50267, max_position_embeddings=514)
    folder = FOLDER / f"{kind}-{count}"
    if not folder.exists():
        lengths = np.linspace(*KINDS[kind][:2], count).astype(int)
        np.random.default_rng(0).shuffle(lengths)
        made = pages.make_pages(MarkupLMConfig.from_pretrained(MODEL), lengths)
        pages.save_pages(folder / "pages.hdf5", made)
    return folder


def baseline(source, dest, batch_size):
    model = MarkupLMModel.from_pretrained(MODEL).eval()
    read = pages.load_pages(source / "pages.hdf5")
    pages.save_pages(dest / RESULT, pages.plain_stage_two(model, read, batch_size))


def feedmill(source, dest, batch_size):
    embed_pages(source, dest, MODEL, batch_size=batch_size, device="cpu")


def measured(way, source, batch_size):
    transformers.logging.disable_progress_bar()
    dest = FOLDER / way.__name__
    shutil.rmtree(dest, ignore_errors=True)
    started = time.perf_counter()
    way(source, dest, batch_size)
    return time.perf_counter() - started, peak_bytes() / 1e9


def run(way, kind, count, batch_size=8):
    source = make_input(kind, count)
    seconds, peak = fresh(measured, way, source, batch_size)
    label = f"{count} pages, {kind}: {way.__name__}, batches of {batch_size}"
    print(f"{label:46}{count / seconds:7.2f} pages/s{peak:7.2f} GB", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=16)
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=list(KINDS))
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8], help="Baseline's.")
    parser.add_argument("--long", type=int, default=320, help="Pages for the run on memory.")
    given = parser.parse_args()
    for kind in given.kinds:
        theirs = min(run(baseline, kind, given.pages, size) for size in given.batch_sizes)
        ours = run(feedmill, kind, given.pages)
        found, expected = (pages.load_pages(FOLDER / w / RESULT) for w in ("feedmill", "baseline"))
        difference = max(abs(found[name] - expected[name]).max() for name in expected)
        print(f"  {theirs / ours:.2f} x (target: {KINDS[kind][2]}), differing by {difference:.1e}")
    if given.long:
        run(feedmill, "40%", given.long)
        print("  (target: under 1.5 GB)")


if __name__ == "__main__":
    main()
