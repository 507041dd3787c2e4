"""Megatron's format holds one list of numbers, so the other chains can seldom be written in it."""

import random

import pyarrow as pa
import pytest
from pyarrow import types

import feedmill as fm
from feedmill.columns import sizes
from tests.differential import columns
from tests.differential.chain import Chain
from tests.differential.columns import comparable, is_list, item_of, unwrapped
from tests.differential.test_differential import SEEDS, draw_table, opened
from tests.pairs import documents_in, prefixes


def fits(kind, rows=()):
    kind = unwrapped(kind)
    item = unwrapped(item_of(kind)) if is_list(kind) and not types.is_map(kind) else pa.null()
    if not (types.is_integer(item) or item in (pa.float32(), pa.float64())) or None in rows:
        return False
    ids = [each for row in rows for each in row]
    return None not in ids and (item != pa.uint64() or max(ids, default=0) < 2**63)


@pytest.mark.parametrize(
    "seed", [*SEEDS[:20], *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[20:])]
)
def test_any_column_is_refused_or_reads_back_here_and_in_megatron(seed, tmp_path, monkeypatch):
    rng, any_type, any_values = random.Random(seed), columns.draw_type, columns.draw_values

    def draw_type(rng):
        with monkeypatch.context() as inner:
            inner.setattr(columns, "draw_type", any_type)
            while not fits(kind := any_type(rng)) and seed % 5:
                pass
        return kind

    def draw_values(rng, kind, count, nulls, extremes):
        return any_values(rng, kind, count, 0 if seed % 4 else nulls, extremes)

    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", rng.choice([13, 100]))
    monkeypatch.setattr(sizes, "PIECE_BYTES", 1000)
    with monkeypatch.context() as patch:
        patch.setattr(columns, "draw_type", draw_type)
        patch.setattr(columns, "draw_values", draw_values)
        table, rows = draw_table(rng, rng.choice([0, 1, 9, *[150] * 5]), width=3)
    chain = Chain(rng, opened(rng, table, tmp_path), rows, tmp_path, None)
    for step in rng.choices(["filter", "map", "cast", "fill_null", "shuffle", "clip"], k=2):
        getattr(chain, step)()
        chain.check()

    for name, kind in chain.kinds.items():
        dest, values = tmp_path / f"pairs-{name}", [row[name] for row in chain.rows]
        ids = chain.dataset.select(name).rename({name: "input_ids"})
        options = rng.choice([{}, {"shards": 3}, {"shard_size": 2000}])
        if not fits(kind, values):
            with pytest.raises(fm.FeedmillError, match='column "input_ids"'):
                ids.write(dest, format="megatron", **options)
            continue
        ids.write(dest, format="megatron", **options)
        assert fm.read(dest).schema == ids.schema
        ours = columns.plain(fm.read(dest).to_arrow()["input_ids"])
        (dest / "_manifest.json").unlink()
        bare = columns.plain(fm.read(dest).to_arrow()["input_ids"])
        theirs = [row for each in prefixes(dest) for row in documents_in(each, mmap=False)]
        for found in (ours, bare, theirs):
            assert comparable(found) == comparable(values), name
