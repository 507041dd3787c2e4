"""The Loader on S3 at 30 ms a request, beside the same files on disk; and planning many files.

The store is moto's server on loopback, behind a proxy in another process that adds the delay. A
real store costs this machine no CPU, so the proxy answers repeated reads from its memory. The
contenders take turns, and each one's quickest run counts. Target: 0.7 of the speed on disk.
"""

import argparse
import multiprocessing
import os
import time
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.dataset as pads
import pyarrow.fs as pafs
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import shapes
from benchmarks.load import BATCH, FOLDER, integer_files
from tests.storage import servers
from tests.storage.bucket import s3_filesystem
from tests.storage.proxy import Proxy

DELAY = 0.030
ROWS, TIMES = 4_000_000, 3
SMALL_FILES = 1000

Run = namedtuple("Run", "seconds cpu result requests nbytes proxy_cpu")


def serve(store_port, pipe):
    """Answers each message with the requests, bytes and CPU time since the last one."""
    with Proxy(store_port) as proxy:
        proxy.delay, proxy.remembered = DELAY, {}
        pipe.send(proxy.port)
        used = 0
        while pipe.recv():
            taken, before, used = proxy.taken(), used, time.process_time()
            kinds = Counter(each.kind for each in taken)
            pipe.send((kinds, sum(each.sent for each in taken), used - before))


@contextmanager
def store_holding(folder):
    """Gives the folder's URI, and a function that counts requests."""
    ours, theirs = multiprocessing.Pipe()
    with servers.s3_server() as port:
        proxy = multiprocessing.Process(target=serve, args=[port, theirs], daemon=True)
        proxy.start()
        os.environ.update(servers.s3_environment(ours.recv()))
        direct = s3_filesystem(port, allow_bucket_creation=True, allow_delayed_open=True)
        direct.create_dir("bench")
        pafs.copy_files(str(folder.resolve()), "bench/data", destination_filesystem=direct)
        yield "s3://bench/data", lambda: ours.send(True) or ours.recv()
        ours.send(False)
        proxy.join()


def quickest(contenders, requests, repeats):
    """By name, the quickest Run."""
    runs = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, work in contenders.items():
            requests()
            started, used = time.perf_counter(), time.process_time()
            result = work()
            spent = time.perf_counter() - started, time.process_time() - used
            runs[name].append(Run(*spent, result, *requests()))
    return {name: min(each[1:], key=lambda run: run.seconds) for name, each in runs.items()}


def loading(folder, repeats, **options):
    def loader(source):
        return fm.Loader(source, BATCH, label="label", shuffle=True, **options)

    def epoch(source):
        """Gives the seconds to its first batch."""
        started = time.perf_counter()
        batches = iter(source if isinstance(source, fm.Loader) else loader(source))
        _, first = next(batches)
        waited = time.perf_counter() - started
        assert len(first) + sum(len(label) for _, label in batches) == rows
        return waited

    def download():
        """What the transfer alone costs, with pyarrow's client."""
        filesystem, top = pafs.FileSystem.from_uri(uri)
        files = filesystem.get_file_info(pafs.FileSelector(top))
        with ThreadPoolExecutor(4) as threads:
            sizes = threads.map(
                lambda f: len(filesystem.open_input_file(f.path).read_buffer()), files
            )
            assert sum(sizes) == sum(each.size for each in files)

    rows = fm.read(folder).count()
    with store_holding(folder) as (uri, requests):
        contenders = {
            "disk, first epoch": partial(epoch, folder),
            "store, first epoch": partial(epoch, uri),
            "disk, later epoch": partial(epoch, loader(folder)),
            "store, later epoch": partial(epoch, loader(uri)),
        }
        found = quickest(contenders | ({} if options else {"bare": download}), requests, repeats)
    bare = found.pop("bare", None)
    print(
        f"  {'':20}{'seconds':>8}{'rows/s':>12}{'ratio':>7}{'1st batch':>10}{'CPU':>7}{'proxy':>7}"
    )
    for name, run in found.items():
        ratio = found[name.replace("store", "disk")].seconds / run.seconds
        traffic = f"{run.nbytes / 1e6:6.0f} MB  {dict(run.requests)}" if run.requests else ""
        print(
            f"  {name:20}{run.seconds:8.2f}{rows / run.seconds:12,.0f}{ratio:7.2f}"
            f"{run.result:10.2f}{run.cpu:7.2f}{run.proxy_cpu:7.2f}{traffic}"
        )
    if bare:
        ours = found["disk, later epoch"].cpu
        limit = ours / (ours + bare.cpu + bare.proxy_cpu)
        print(
            f"  baseline: a download takes {bare.cpu:.2f} s of CPU, and {bare.proxy_cpu:.2f} s "
            f"in the proxy: with every core busy, that alone gives a ratio of {limit:.2f}"
        )


def integers():
    """The files of the Loader's own benchmark, several times over, for an epoch of seconds."""
    folder = FOLDER / "store-integers"
    if not folder.exists():
        files = sorted(integer_files(ROWS, 1000).glob("*.parquet"))
        folder.mkdir()
        for number, path in enumerate(files * TIMES):
            os.link(path, folder / f"{number}.parquet")
    return folder


def shards(format_name):
    if format_name == "parquet":
        dataset = fm.read(integers())
    else:
        clicks = fm.read(shapes.parquet_file("click_log", FOLDER, 500_000))
        dataset = clicks.hash("C*").fill_null({"*": 0})
    folder = FOLDER / f"store-{format_name}"
    dataset.write(folder, format=format_name, shards=24, overwrite=True)
    return folder


def planning(repeats):
    folder = FOLDER / f"store-{SMALL_FILES}-files"
    for number in range(0 if folder.exists() else SMALL_FILES):
        (folder / f"day={number // 10}").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": range(100)}), folder / f"day={number // 10}/{number}.parquet")

    def with_pyarrow():
        dataset = pads.dataset(uri, partitioning="hive")
        # Its own count_rows() reads one footer after another.
        with ThreadPoolExecutor(32) as threads:
            counts = threads.map(lambda each: each.metadata.num_rows, dataset.get_fragments())
            assert sum(counts) == 100 * SMALL_FILES

    def with_feedmill():
        # A new connection, as pyarrow's is, so that no file is open from the last run.
        filesystem = pafs.FileSystem.from_uri(uri)[0]
        assert fm.read(uri, filesystem=filesystem).count() == 100 * SMALL_FILES

    pa.set_io_thread_count(32)
    with store_holding(folder) as (uri, requests):
        found = quickest({"Feedmill": with_feedmill, "pyarrow": with_pyarrow}, requests, repeats)
    for name, run in found.items():
        print(f"  {name:20}{run.seconds:6.2f} s  {dict(run.requests)}")


CASES = {
    "parquet": lambda repeats: loading(integers(), repeats),
    "4-columns": lambda repeats: loading(integers(), repeats, columns=["c41", "c42", "c43"]),
    "parquet-shards": lambda repeats: loading(shards("parquet"), repeats),
    "tfrecord-shards": lambda repeats: loading(shards("tfrecord"), repeats),
    "planning": planning,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases:
        print(case)
        CASES[case](arguments.repeats)
