"""Peak memory of text -> tokenize -> pack -> shards -> Loader(packed=True), as the text grows.

The text is made up, and its tokenizer knows every word, so each token can be accounted for. The
write and the shuffled epoch each run in a process of their own. Needs thrice the text's disk.
"""

import argparse
import shutil
import tempfile
import time
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from benchmarks.processes import fresh, peak_bytes

FOLDER = Path("build/bench")
CAPACITY = 4096
WORDS = ["".join(each) for each in islice(product(ascii_lowercase, repeat=5), 0, None, 2377)]
WORD_BYTES = 6
FILE_BYTES = 125_000_000


def save_tokenizer(folder):
    """Word n has the id n after a space, and n + len(WORDS) at the start of a line."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokens = [*(f"Ġ{word}" for word in WORDS), *WORDS, "a"]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))


def account(ids, positions):
    """Samples, tokens, and a sum that changes if a token is altered or moved within its sample."""
    return np.array([np.count_nonzero(positions == 0), len(ids), (ids + 1) @ (positions + 1)])


def save_text(path, seed):
    random, count = np.random.default_rng(seed), FILE_BYTES // WORD_BYTES
    lengths = random.lognormal(5.5, 1, count // 100).astype(np.int64).clip(1, CAPACITY)
    lengths = lengths[np.cumsum(lengths) <= count]
    starts = np.cumsum(lengths) - lengths
    ids = random.integers(len(WORDS), size=lengths.sum())
    ids[starts] += len(WORDS)
    spellings = np.array([lead + word for lead in " \n" for word in WORDS], f"S{WORD_BYTES}")
    path.write_bytes(spellings[ids].view(np.uint8)[1:])
    return account(ids, np.arange(len(ids)) - np.repeat(starts, lengths))


def write(files, folder):
    import feedmill as fm

    packs = fm.read(files).tokenize("text", folder).pack({"input_ids": CAPACITY})
    return packs.write(folder / "packs").rows


def load(folder):
    import feedmill as fm

    batches = fm.Loader(folder / "packs", 8, packed=True, shuffle=True, framework="numpy")
    return sum(account(batch["input_ids"][0], batch["position_ids"][0]) for batch in batches)


def measured(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - started, peak_bytes()


def apart(work, *arguments):
    """The result, seconds and peak bytes."""
    return fresh(measured, work, *arguments)


def main(gigabytes):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        save_tokenizer(folder := Path(scratch))
        files, expected = [], 0
        for size in sorted(gigabytes):
            while len(files) * FILE_BYTES < size * 1e9:
                files.append(folder / f"{len(files)}.txt")
                expected += apart(save_text, files[-1], len(files))[0]
            packs, *writing = apart(write, files, folder)
            found, *loading = apart(load, folder)
            assert np.array_equal(found, expected), f"loaded {found}, and not {expected}"
            print(
                f"{size:g} GB, {found[1]:,} tokens, fill {found[1] / packs / CAPACITY:.2%}:",
                *(
                    f"{name} {seconds:.1f} s, peak {peak / 1e6:,.0f} MB;"
                    for name, (seconds, peak) in [("write", writing), ("epoch", loading)]
                ),
            )
            shutil.rmtree(folder / "packs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.5, 2, 6])
    main(**vars(parser.parse_args()))
