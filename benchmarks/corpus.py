"""Documents for the language benchmarks: made-up tokens, and the text of Python's own library."""

import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 50_257
END = VOCABULARY - 1


def documents(tokens, seed=0):
    """At least so many tokens. Lengths are log-normal, ids follow Zipf's law, and END ends each.

    The median document has 490 tokens, the mean 900, and one in 37 more than 4,096.
    """
    random, batches = np.random.default_rng(seed), []
    by_rank = np.random.default_rng(0).permutation(END).astype(np.int32)
    while tokens > 0:
        lengths = np.clip(random.lognormal(6.2, 1.1, 8192), 8, 100_000).astype(np.int32)
        ends = np.cumsum(lengths, dtype=np.int32)
        ends = ends[: np.searchsorted(ends, min(tokens, int(ends[-1]))) + 1]
        ids = by_rank[(END ** random.random(ends[-1], np.float32)).astype(np.int32) - 1]
        ids[ends - 1] = END
        lists = pa.ListArray.from_arrays(np.insert(ends, 0, 0), ids)
        batches.append(pa.record_batch({"input_ids": lists}))
        tokens -= int(ends[-1])
    return pa.Table.from_batches(batches)


def library_files():
    for path in sorted(Path(sysconfig.get_paths()["stdlib"]).rglob("*.py")):
        if "site-packages" not in path.parts:
            yield path.read_text("utf-8", "ignore")


def library_blocks():
    for text in library_files():
        yield from filter(None, (" ".join(block.split())[:8000] for block in text.split("\n\n\n")))


def as_chats(texts):
    """Of four turns each, which together fit in a pack."""
    roles = ["user", "assistant"] * 2
    for start in range(0, len(texts) - 3, 4):
        turns = zip(roles, texts[start : start + 4], strict=True)
        yield [{"role": role, "content": text[:1000]} for role, text in turns]
