"""Token streams and mixtures, beside megatron-core, Mosaic Streaming and Grain.

All read the same 500M tokens from the page cache, in batches of 8 sequences of 4,096, and may use
every core. They take turns, and each one's quickest run counts. From Parquet, a run is an epoch,
opening the files included. Elsewhere it leaves out the start: a pass of ours, or 2 s of a peer's.
"""

import argparse
import subprocess
import time
import warnings
from functools import cache, partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import torch

import feedmill as fm
from benchmarks import corpus, pretraining_peer
from benchmarks.load import decode_only
from benchmarks.pretraining_peer import BATCH, LENGTH
from benchmarks.processes import fresh, peak_bytes
from benchmarks.write_tfrecord import FOLDER
from feedmill.runtime import parallel
from feedmill.runtime.progress import in_bytes

ROOT = FOLDER / "pretraining"
TOKENS, SOURCES, ROWS_BATCH = 500_000_000, 100, 256

# These documents are not sorted, and a long one is meant to be split.
warnings.filterwarnings("ignore", "a window holds few|pack split", fm.FeedmillWarning)


def written(name, dataset, **options):
    """Made once, and kept."""
    if not (ROOT / name / "_manifest.json").exists():
        dataset().write(ROOT / name, **options)
    return ROOT / name


def sources():
    """The largest has eleven times the tokens of the smallest."""
    shares = 1 / np.arange(10, 10 + SOURCES)
    sizes = (TOKENS * shares / shares.sum()).astype(int).tolist()

    def rows(number):
        return fm.read(corpus.documents(sizes[number], number))

    return {f"{i:02}": written(f"sources/{i:02}", partial(rows, i)) for i in range(SOURCES)}


def joined():
    return fm.read(list(sources().values()))


def timed(work):
    """Tokens a second, and a note."""
    wall, cpu = time.perf_counter(), time.process_time()
    tokens = work()
    wall = time.perf_counter() - wall
    return tokens / wall, f"{(time.process_time() - cpu) / wall:.1f} cores busy"


def running(make, steps, tokens_in):
    """A pass after half of one, since a mix fills its windows as it goes and one source at once.

    The Loader reads on beyond the pass, so no decoding is spared.
    """
    started = time.perf_counter()
    batches = iter(make(shuffle=True, steps=steps // 2 + steps))
    before = sum(map(tokens_in, islice(batches, steps // 2)))
    start = time.perf_counter() - started
    speed, note = timed(lambda: sum(map(tokens_in, batches)))
    whole = (before + TOKENS) / (start + TOKENS / speed)
    return speed, f"{note}, {whole / 1e6:.0f}M with the start"


def labels_in(batch):
    return batch["labels"].numel()


def stream(source):
    make = partial(fm.Loader, source, BATCH, sequence_length=LENGTH)
    return running(make, TOKENS // (BATCH * LENGTH), labels_in)


def plain_rows(source, rows):
    make = partial(fm.Loader, source, ROWS_BATCH)
    return running(make, rows // ROWS_BATCH, lambda batch: len(batch["input_ids"].values))


def of_mix(load, named):
    return load(fm.mix(named))


def with_peak(run):
    speed, note = run()
    return speed, f"{note}, peak {in_bytes(peak_bytes())}"


def in_fresh_process(work):
    return fresh(with_peak, work)


def tuned(run):
    """`run` with whichever number of worker processes was the quickest in a trial."""
    workers = max(sorted({0, parallel.cores() - 1, parallel.cores()}), key=run)
    return lambda: (run(workers), f"{workers} workers")


def parquet(_):
    folder = written("parquet", joined)
    packs = written("packs", lambda: joined().pack({"input_ids": LENGTH}, oversize="split"))

    def epoch(source, **options):
        return sum(map(labels_in, fm.Loader(source, BATCH, shuffle=True, **options)))

    def pyarrow_decodes():
        decode_only(sorted(folder.glob("*.parquet")))
        return TOKENS

    def feedmill_decodes():
        return sum(len(batch["input_ids"].flatten()) for batch in fm.read(folder).batches())

    yield (
        "From Parquet (target: 2 times the packs' speed; aim: 0.8 of decoding's)",
        {
            "Loader, a stream": partial(timed, partial(epoch, folder, sequence_length=LENGTH)),
            "Loader, packs": partial(timed, partial(epoch, packs, packed=True)),
            "baseline: pyarrow decodes": partial(timed, pyarrow_decodes),
            "baseline: Feedmill decodes": partial(timed, feedmill_decodes),
        },
    )


def megatron(_):
    with warnings.catch_warnings(action="ignore"):
        # GPTDataset builds its index with this C++ module, and has no other way.
        from megatron.core.datasets import gpt_dataset, helpers_cpp, utils  # noqa: F401

    as_uint16 = {"input_ids": "list<uint16>"}
    folder = written("megatron", lambda: joined().cast(as_uint16), format="megatron", shards=1)
    (path,) = folder.glob("*.bin")
    # Linked out of the folder, so that Feedmill too has the pair alone, with no manifest.
    for suffix in (".bin", ".idx"):
        (link := ROOT / f"pair{suffix}").unlink(missing_ok=True)
        link.hardlink_to(path.with_suffix(suffix))
    prefix = str(ROOT / "pair")

    @cache
    def batches(restarts, workers):
        config = gpt_dataset.GPTDatasetConfig(
            random_seed=0,
            sequence_length=LENGTH,
            blend=([prefix], None),
            split="1,0,0",
            path_to_cache=str(ROOT / "megatron-cache"),
            tokenizer=SimpleNamespace(
                eod=corpus.END, vocab_size=corpus.VOCABULARY, unique_identifiers={}
            ),
            reset_position_ids=restarts,
            reset_attention_mask=False,
            eod_mask_loss=False,
            create_attention_mask=False,
        )
        pair = gpt_dataset.GPTDataset.build_low_level_dataset(prefix, config)
        every = np.arange(len(pair), dtype=np.int32)
        dataset = gpt_dataset.GPTDataset(pair, prefix, every, None, utils.Split.train, config)
        return pretraining_peer.endless(dataset, workers)

    def run(restarts, workers):
        return pretraining_peer.rate(batches(restarts, workers), "tokens")

    yield (
        "From a .bin (target: 3 times GPTDataset's speed; aim: 10)",
        {
            "Loader, a stream": partial(stream, f"{prefix}.bin"),
            "GPTDataset, positions restart": tuned(partial(run, True)),
            "GPTDataset, fixed positions": tuned(partial(run, False)),
        },
    )


def mix(_):
    named, rows = sources(), joined().count()
    for title, load in {"a stream": stream, "rows": partial(plain_rows, rows=rows)}.items():
        yield (
            f"{SOURCES} sources as {title} (target: 0.7 of one's speed, in 2 GB; aim: 0.9)",
            {
                "Loader, a mix": partial(in_fresh_process, partial(of_mix, load, named)),
                "Loader, as one source": partial(
                    in_fresh_process, partial(load, [*named.values()])
                ),
            },
        )


def peers(python):
    named = sources()
    command = [python, "-m", pretraining_peer.__name__, ROOT / "sources"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

        def run(name, workers):
            peer.stdin.write(f"{name} {workers}\n".encode())
            peer.stdin.flush()
            return float(peer.stdout.readline())

        yield (
            f"Mixtures of {SOURCES} sources",
            {
                "Loader, from documents": partial(of_mix, stream, named),
                **{name: tuned(partial(run, name)) for name in pretraining_peer.CONTENDERS},
            },
        )


CASES = {"parquet": parquet, "megatron": megatron, "mix": mix, "peers": peers}


def compare(title, contenders, repeats):
    runs = {name: [] for name in contenders}
    for name in [*contenders] * repeats:
        runs[name].append(contenders[name]())
    ours, _ = max(next(iter(runs.values())))
    print(f"\n{title}\n  {'':32}{'tokens/s':>10}{'the first is':>14}")
    for name, each in runs.items():
        speed, note = max(each)
        print(f"  {name:32}{speed / 1e6:9,.1f}M{ours / speed:13.2f}x   {note}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", default=".venv-mixtures/bin/python")
    arguments = parser.parse_args()
    # Its threads only slow operations on tensors as small as a sample.
    torch.set_num_threads(1)
    for case in arguments.cases:
        for table in CASES[case](arguments.peer_python):
            compare(*table, arguments.repeats)
