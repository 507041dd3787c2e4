"""Random chains of steps: `row`, `batch`, `apply` and the shards agree, bit for bit.

For a long run, name the seeds: FEEDMILL_SEEDS=0:3000 pytest tests/serving/test_same_values.py
"""

import os
import pickle
import random
import shutil
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import nested, picking
from tests.differential import chain as chains
from tests.differential import columns
from tests.differential.test_differential import draw_table

SEEDS = range(*map(int, os.environ.get("FEEDMILL_SEEDS", "0:120").split(":")))
# Those that one native call serves, so that half the chains test it.
FLAT = [*columns.INTEGERS, *columns.FLOATS[1:] * 3, *columns.TEXTS * 3, pa.binary(), pa.bool_()]
KERNELS = ["fill_null", "cast", "clip", "log1p", "normalize", "bucketize", "cross", "hash", "vocab"]

pytestmark = pytest.mark.filterwarnings("ignore::feedmill.FeedmillWarning")


def drawn(seed, folder, monkeypatch, tf, steps=chains.STEPS):
    """The raw rows that reached the shards, the shards' rows, and the functions of the maps."""
    rng, maps = random.Random(seed), []
    with monkeypatch.context() as patch:
        # Their drawn values, such as JSON that is none, have no spelling in Python.
        patch.setattr(columns, "ODD", [t for t in columns.ODD if t not in (pa.json_(), pa.bool8())])
        patch.setattr(columns, "MOMENTS", [t for t in columns.MOMENTS if t != pa.time64("ns")])
        if is_flat := seed % 2:
            patch.setattr(columns, "draw_type", lambda rng: rng.choice(FLAT))
        raw, rows = draw_table(rng, rng.choice([1, 9, 60, 60]), width=5)

    def fingerprint(texts, buckets):
        texts = tf.constant(texts, tf.string)
        return tf.strings.to_hash_bucket_fast(texts, buckets).numpy().tolist()

    chain = chains.Chain(rng, fm.read(raw), rows, folder, fingerprint)
    for step in rng.choices(steps + KERNELS * 6 * is_flat, k=rng.randint(2, 9)):
        print(step, chain.dataset.schema.types)
        earlier = chain.dataset._plan.steps
        with monkeypatch.context() as patch:
            # What TFRecord does to these is not repeated.
            lossy = lambda kind: pa.types.is_decimal(kind) or pa.types.is_struct(kind)  # noqa: E731
            if any(nested.holds(kind, lossy) for kind in chain.dataset.schema.types):
                patch.delitem(chains.COMPRESSIONS, "tfrecord")
            getattr(chain, step)()
        if step == "sample":
            # A request's weight is 1.
            chain.dataset = chain.dataset.drop(chain.dataset.schema.names[-1])
        maps += [s.fn for s in chain.dataset._plan.steps if s.name == "map" and s not in earlier]
        chain.check()
    chain.dataset.write(folder / "shards", format="arrow")
    shards = fm.read(folder / "shards").to_arrow()
    raw = fm.read(raw).to_arrow()
    parts = [
        picking.take(raw.slice(row, 1).to_batches()[0], [0]) for row in shards["id"].to_pylist()
    ]
    return pa.Table.from_batches(parts, raw.schema), shards, maps


def as_requests(raw):
    """By row number. Python has no dates past the year 9999, and pandas' least time is NaT."""
    requests = {}
    for row in range(len(raw)):
        with suppress(OverflowError, ValueError):
            (requests[row],) = raw.slice(row, 1).to_pylist()
    return {row: each for row, each in requests.items() if "NaT" not in repr(each)}


def values(table, names):
    return {name: columns.comparable(columns.plain(table[name])) for name in names}


def check(pre, raw, shards):
    names = shards.schema.names
    expected = values(shards, names)
    for made in (pre.batch(raw), pre.apply(raw).to_arrow()):
        assert made.schema.names == names
        assert [made.schema.field(n).type for n in names] == [shards[n].type for n in names]
        assert values(made, names) == expected
    requests = as_requests(raw)
    expected = {name: [own[row] for row in requests] for name, own in expected.items()}
    by_column = {name: [each[name] for each in requests.values()] for name in raw.schema.names}
    for given in (list(requests.values()), by_column):
        assert values(pre.batch(given), names) == expected
    for row, answer in as_requests(shards).items():
        if row in requests:
            found = pre.row(requests[row])
            assert list(found) == names
            assert columns.comparable(found) == columns.comparable(answer)


@pytest.mark.parametrize(
    "seed", [*SEEDS[:20], *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[20:])]
)
def test_requests_and_other_data_get_the_values_of_the_shards(seed, tmp_path, monkeypatch, tf):
    raw, shards, maps = drawn(seed, tmp_path, monkeypatch, tf)
    pre = fm.Preprocessor.load(tmp_path / "shards", maps=maps)
    check(pre, raw, shards)
    assert pre.vocab_sizes == fm.read(tmp_path / "shards").vocab_sizes


@pytest.mark.slow
def test_a_saved_file_gives_the_same_in_a_new_process_with_the_data_gone(tmp_path, monkeypatch, tf):
    steps = [s for s in chains.STEPS if s not in ("map", "read_files", "images", "to_chat")]
    for seed in range(1000, 1030):
        (data := tmp_path / "data").mkdir()
        raw, shards, maps = drawn(seed, data, monkeypatch, tf, steps)
        if not maps:
            fm.Preprocessor.load(data / "shards").save(tmp_path / f"{seed}.saved")
            (tmp_path / f"{seed}.rows").write_bytes(pickle.dumps((raw, shards)))
        shutil.rmtree(data)
    program = f"""
import pathlib, pickle, warnings
import feedmill as fm
from tests.serving.test_same_values import check
warnings.simplefilter("ignore")
for path in pathlib.Path({str(tmp_path)!r}).glob("*.saved"):
    raw, shards = pickle.loads(path.with_suffix(".rows").read_bytes())
    check(fm.Preprocessor.load(path), raw, shards)
    print(path)
"""
    done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True)
    assert len(done.stdout.splitlines()) > 20
