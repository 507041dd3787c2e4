"""Random tables and steps, appended day by day, against plain Python.

For a long run, name the seeds: FEEDMILL_SEEDS=0:5000 pytest tests/differential/test_append.py
"""

import os
import random
from itertools import pairwise

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns.types import with_wide_indices
from feedmill.writing import inputs
from tests.differential import columns, model
from tests.differential.chain import COMPRESSIONS, STEPS, Chain, settled
from tests.differential.columns import comparable
from tests.differential.test_differential import draw_table, hasher, opened

SEEDS = range(*map(int, os.environ.get("FEEDMILL_SEEDS", "0:20").split(":")))

pytestmark = [
    pytest.mark.filterwarnings("ignore:(TFRecord stores floats|NaN or Infinity was written)"),
    pytest.mark.filterwarnings("ignore:(dedup dropped|.*unknown to the vocabulary)"),
    pytest.mark.parametrize("seed", SEEDS),
]


def test_days_in_any_format_and_order_of_columns_add_up(seed, tmp_path):
    rng = random.Random(seed)
    table, rows = draw_table(rng, 60, width=5)
    form = rng.choice(list(COMPRESSIONS))
    expected = {}
    for name, kind in zip(table.schema.names, table.schema.types, strict=True):
        try:
            if model.holds_type(form, kind):
                expected[name] = [model.stored(form, row[name], kind) for row in rows]
        except model.Refused:
            continue
    options = {"format": form, "compression": rng.choice(COMPRESSIONS[form])}
    names, days = list(expected), []
    for start, stop in pairwise([0, *sorted(rng.choices(range(61), k=3)), 60]):
        days.append(table.select(names)[start:stop])
        for day in (days[-1], rng.choice(days)):
            fm.read(day).write(tmp_path, append=True, shards=rng.choice([None, 2]), **options)
        rng.shuffle(names)
        options = {}
    found = fm.read(tmp_path).to_arrow()
    assert found.schema.names == list(expected)
    for name, values in expected.items():
        stored = columns.plain(found[name])
        assert comparable(stored) == comparable(settled(values, stored)), name


@pytest.mark.slow
def test_any_steps_give_the_same_rows_again_from_the_datasets_fits(seed, tmp_path, monkeypatch, tf):
    rng = random.Random(seed)
    table, rows = draw_table(rng, 100, width=5)
    chain = Chain(rng, opened(rng, table, tmp_path), rows, tmp_path, hasher(tf))
    for step in rng.choices(STEPS, k=rng.randint(2, 6)):
        print(step, chain.dataset.schema.types)
        getattr(chain, step)()
        chain.check()
    if any("extend" in step.record for step in chain.dataset._plan.steps):
        # No later write may extend what the dataset's vocabulary has outgrown.
        chain.write()
        chain.check()
    # So that the same input is taken twice.
    monkeypatch.setattr(inputs, "of_write", lambda *_, **__: b"")
    first = chain.dataset.write(tmp_path / "out", format="arrow")
    assert chain.dataset.write(tmp_path / "out", append=True).vocab_sizes == first.vocab_sizes
    once, found = chain.dataset.to_arrow(), fm.read(tmp_path / "out").to_arrow()
    assert found.schema.names == once.schema.names
    assert found.schema.types in (once.schema.types, [*map(with_wide_indices, once.schema.types)])
    for name in once.schema.names:
        twice = pa.chunked_array(once[name].chunks * 2, once[name].type)
        assert comparable(columns.plain(found[name])) == comparable(columns.plain(twice)), name
