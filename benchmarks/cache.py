"""The Loader's cache_dir on S3 at 30 ms a request, beside no cache, a disk, and fsspec's cache.

The peer is simplecache over s3fs, used at its best: it downloads every file at once, and the Loader
then reads the copies as plain local files. It checks neither size, damage nor change. Each
contender makes a new Loader, as a new run does. Targets: a first epoch at 0.8 of the speed with no
cache, and a later one at 0.8 of the speed on a disk.
"""

import argparse
import shutil
import tempfile
from functools import partial

import fsspec

import feedmill as fm
from benchmarks.load import BATCH, FOLDER
from benchmarks.load_from_store import integers, quickest, shards, store_holding


def compare(folder, repeats):
    def epoch(source, **options):
        loader = fm.Loader(source, BATCH, label="label", shuffle=True, **options)
        assert sum(len(label) for _, label in loader) == rows

    def with_fsspec(cache):
        names = [each for each in s3.find(uri, refresh=True) if "/_" not in each]
        paths = fsspec.open_local(
            [f"simplecache::s3://{name}" for name in names],
            simplecache={"cache_storage": cache, "same_names": True},
        )
        # With its manifest, a dataset needs no scan.
        for side_file in folder.glob("_*"):
            shutil.copy(side_file, cache)
        assert len(paths) == len(names)
        epoch(cache)

    def fresh():
        return tempfile.mkdtemp(dir=top)

    def between_runs():
        for each in used:
            shutil.rmtree(each)
        used.clear()
        return requests()

    def first(work):
        used.append(cache := fresh())
        work(cache)

    def with_feedmill(cache):
        epoch(uri, cache_dir=cache)

    rows, used = fm.read(folder).count(), []
    with store_holding(folder) as (uri, requests), tempfile.TemporaryDirectory(dir=FOLDER) as top:
        s3 = fsspec.filesystem("s3", skip_instance_cache=True)
        contenders = {
            "disk": partial(epoch, folder),
            "no cache": partial(epoch, uri),
            "cache_dir, first": partial(first, with_feedmill),
            "fsspec, first": partial(first, with_fsspec),
            "cache_dir, later": partial(with_feedmill, fresh()),
            "fsspec, later": partial(with_fsspec, fresh()),
        }
        found = quickest(contenders, between_runs, repeats)
        fsspec.AbstractFileSystem.clear_instance_cache()
        type(s3).clear_instance_cache()
    print(f"  {'':20}{'seconds':>8}{'CPU':>7}{'÷ disk':>8}{'÷ none':>8}{'MB':>7}")
    for name, run in found.items():
        disk, none = (found[each].seconds / run.seconds for each in ("disk", "no cache"))
        print(
            f"  {name:20}{run.seconds:8.2f}{run.cpu:7.2f}{disk:8.2f}{none:8.2f}"
            f"{run.nbytes / 1e6:7.0f}  {dict(run.requests)}"
        )


CASES = {
    "parquet": integers,
    "parquet-shards": partial(shards, "parquet"),
    "tfrecord-shards": partial(shards, "tfrecord"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["parquet", "tfrecord-shards"])
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    for case in arguments.cases:
        print(case)
        compare(CASES[case](), arguments.repeats)
