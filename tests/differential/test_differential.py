"""Random tables, through random steps and formats, against plain Python.

For a long run, name the seeds: FEEDMILL_SEEDS=0:5000 pytest tests/differential
"""

import os
import random
from itertools import pairwise

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from tests.differential import columns
from tests.differential.chain import STEPS, Chain

SEEDS = range(*map(int, os.environ.get("FEEDMILL_SEEDS", "0:120").split(":")))


def draw_table(rng, rows, width):
    values = {"id": list(range(rows))}
    arrays = {"id": pa.array(values["id"], pa.int64())}
    for name in "abcde"[: rng.randint(1, width)]:
        kind = columns.draw_type(rng)
        nulls, extremes = rng.choice([0, 0, 0.05, 0.3, 0.9]), rng.choice([0, 0.01, 0.05, 0.5])
        values[name] = columns.draw_values(rng, kind, rows, nulls, extremes)
        cuts = [0, *sorted(rng.randint(0, rows) for _ in range(rng.choice([0, 1, 2, 12]))), rows]
        chunks = [columns.build(rng, kind, values[name][a:b]) for a, b in pairwise(cuts)]
        arrays[name] = pa.chunked_array(chunks, kind)
    table = pa.table(arrays)
    table.validate(full=True)
    return table, [
        dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)
    ]


def hasher(tf):
    def fingerprint(texts, buckets):
        texts = tf.constant(texts, tf.string)
        return tf.strings.to_hash_bucket_fast(texts, buckets).numpy().tolist()

    return fingerprint


def opened(rng, table, folder):
    source = rng.choice(["table", "table", "stream", "file"])
    if source == "file":
        with pa.ipc.new_stream(folder / "in.arrows", table.schema) as file:
            file.write_table(table)
        return fm.read(folder / "in.arrows")
    rows = fm.read(table if source == "table" else table.to_reader())
    # This saves a stream, so that it can be read again.
    assert rows.count() == len(table)
    return rows


@pytest.mark.filterwarnings("ignore:(TFRecord stores floats|NaN or Infinity was written)")
@pytest.mark.filterwarnings("ignore:dedup dropped")
@pytest.mark.parametrize(
    "seed", [*SEEDS[:20], *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[20:])]
)
def test_steps_and_formats_agree_with_plain_python(seed, tmp_path, monkeypatch, tf):
    rng = random.Random(seed)
    if is_large := seed % 100 == 99:
        table, rows = draw_table(rng, sizes.MOST_BATCH_ROWS * 2 + 5000, width=1)
    else:
        # So that a few hundred rows span many batches and pieces.
        monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", rng.choice([13, 32, 100]))
        monkeypatch.setattr(sizes, "PIECE_BYTES", rng.choice([4000, 20_000, sizes.PIECE_BYTES]))
        table, rows = draw_table(rng, rng.choice([0, 1, 9, *[150, 300] * 5]), width=5)
    print(table.schema)
    chain = Chain(rng, opened(rng, table, tmp_path), rows, tmp_path, hasher(tf))
    chain.check()
    for step in rng.choices(STEPS, k=2 if is_large else rng.randint(2, 6)):
        print(step, chain.dataset.schema.types)
        getattr(chain, step)()
        chain.check()
    chain.rebuild()
    print("the end", chain.dataset.schema.types)
    rng.choice([chain.load, chain.load, chain.pack])()
