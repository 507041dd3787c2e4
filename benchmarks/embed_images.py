"""Dataset.embed beside a tuned DataLoader loop, in float32, on photographs at ImageNet's size.

Both read a folder of JPEGs. Feedmill writes Parquet, and the loop keeps an array. The loop has
transformers' processor in its dataset, SDPA and inference_mode, and takes the best batch size,
number of workers and number of torch's threads that a search finds. Loading the model is left out.
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.utils.data import DataLoader
from transformers.image_utils import load_image

import feedmill as fm
from benchmarks import photographs
from benchmarks.embed import least_cosine
from feedmill.runtime.parallel import cores

MODELS = {"facebook/dinov2-small": 192, "google/vit-base-patch16-224": 64}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Files(torch.utils.data.Dataset):
    def __init__(self, paths, processor):
        self.paths, self.processor = paths, processor

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        image = load_image(str(self.paths[number]))
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


def timed(work):
    """Seconds, seconds of CPU with those of the processes that it has ended, and the result."""
    started, used = time.perf_counter(), sum(os.times()[:4])
    result = work()
    return time.perf_counter() - started, sum(os.times()[:4]) - used, result


def with_loop(model, files, batch_size, workers, threads):
    torch.set_num_threads(threads)
    loader = DataLoader(files, batch_size, num_workers=workers, pin_memory=DEVICE == "cuda")

    def vectors(batches):
        with torch.inference_mode():
            outputs = (model(each.to(DEVICE, non_blocking=True)) for each in batches)
            return torch.cat([each.last_hidden_state[:, 0] for each in outputs]).cpu().numpy()

    vectors([files[0][None]])
    return timed(partial(vectors, loader))


def tuned(model, files):
    """Changes one setting at a time, and keeps what is quicker."""
    best = {"batch_size": 8, "workers": 0, "threads": cores()}
    choices = {
        "batch_size": [32, 128, 512] if DEVICE == "cuda" else [1, 2, 4, 8, 16, 32],
        "workers": sorted({0, 1, 2, cores()}),
        "threads": sorted({max(1, cores() - 1), cores()}),
    }
    for name, values in choices.items():
        seconds = {each: with_loop(model, files, **best | {name: each})[0] for each in values}
        best[name] = min(seconds, key=seconds.get)
        rates = (f"{each}: {len(files) / taken:.2f}" for each, taken in seconds.items())
        print(f"  the loop's images/s by {name}: {', '.join(rates)}")
    return best


def with_feedmill(folder, name):
    dataset = fm.read(folder, format="files").embed("bytes", name).select("path", "embedding")
    dataset.head(2)
    with tempfile.TemporaryDirectory() as dest:
        *times, _ = timed(partial(dataset.write, dest))
        table = fm.read(dest).to_arrow().sort_by("path")
        return *times, np.array(table["embedding"].to_pylist())


def compare(name, count, rounds):
    print(f"{name}, {count:,} images")
    folder = photographs.folder(count)
    paths = sorted(Path(folder).glob("*/*.jpg"), key=str)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="sdpa").to(DEVICE)
    model.pooler = None
    best = tuned(model, Files(paths[: max(32, count // 3)], processor))
    theirs, ours = [], []
    # In turns, so that a change in the machine's speed falls on both.
    for _ in range(rounds):
        theirs.append(with_loop(model, Files(paths, processor), **best))
        ours.append(with_feedmill(folder, name))
    medians = []
    for title, runs in (f"the loop, {best}", theirs), ("feedmill", ours):
        seconds, cpu = (statistics.median(run[at] for run in runs) for at in (0, 1))
        medians.append(np.array([seconds, cpu]))
        print(f"  {count / seconds:7.2f} images/s, {1000 * cpu / count:4.0f} ms of CPU: {title}")
    by_clock, by_cpu = medians[0] / medians[1]
    print(
        f"  {by_clock:.2f} x the loop (target: 1.3), {by_cpu:.2f} x by CPU time, "
        f"least cosine {least_cosine(ours[0][2], theirs[0][2]):.7f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS))
    parser.add_argument("--images", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in given.models:
        count = given.images or (6144 if DEVICE == "cuda" else MODELS.get(name, 64))
        compare(name, count, given.rounds)


if __name__ == "__main__":
    main()
