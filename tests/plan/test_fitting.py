"""Fits share a pass where they can, see only their own rows, and depend on nothing else."""

import pickle
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.columns import sizes
from tests.tables import write_parquet


def table_of(rows):
    random = np.random.default_rng(0)
    x, y = random.lognormal(0, 3, rows), random.integers(10**9, size=rows)
    return pa.table({"x": x, "y": y, "c": random.integers(50, size=rows).astype(str)})


TABLE = table_of(200)


def counting():
    """The rows, and a function that says how many times they have been read."""
    seen = []
    rows = fm.read(TABLE).map(lambda batch: seen.append(len(batch)) or batch, schema=TABLE.schema)
    return rows, lambda: sum(seen) / len(TABLE)


def step(name, *columns, **options):
    return lambda rows: getattr(rows, name)(*columns, **options)


def chained(rows, steps):
    return reduce(lambda rows, each: each(rows), steps, rows)


def apart(rows, steps):
    return reduce(lambda table, each: each(fm.read(table)).to_arrow(), steps, rows)


X, Y, C = step("normalize", "x"), step("normalize", "y"), step("vocab", "c")
X_BINS, Y_BINS = (step("bucketize", name, quantiles=7) for name in "xy")
CROSS = step("cross", "y", "c", into="both", buckets=9)
SWAP = step(
    "map",
    lambda batch: batch.select(["y", "x"]).rename_columns(["x", "y"]),
    schema=pa.schema({"x": "int64", "y": "float32"}),
)
SIDE = TABLE.select(["y", "x"]).rename_columns(["y", "z"])
CHAINS = {
    "in a row": (1, [X, Y_BINS, C]),
    "steps between": (1, [C, step("log1p", "x"), X, step("clip", "y", max=10**8), Y]),
    "a step on a fitted column": (1, [X, step("clip", "x", max=1), step("cast", {"x": float}), C]),
    "swapped names": (1, [X, step("rename", {"x": "y", "y": "x"}), X]),
    "a dropped column": (1, [X, step("drop", "x"), C]),
    "the kept input": (1, [step("bucketize", "x", quantiles=7, into="bin"), X]),
    "a cross of raw columns": (1, [X, CROSS, step("vocab", "both"), C]),
    "a lookup": (1, [X, step("lookup", SIDE, "y"), step("normalize", "z")]),
    "one on another": (2, [X, X_BINS]),
    "through a new name": (2, [X, step("rename", {"x": "y", "y": "x"}), Y_BINS]),
    "through a cross": (2, [C, CROSS, step("vocab", "both"), X]),
    "two on two": (2, [X, X_BINS, Y, Y_BINS, C, step("normalize", "c")]),
    "a filter between": (2, [X, step("filter", pc.field("x") < 0), Y, C]),
    "a map between": (2, [X, SWAP, Y]),
    "three deep": (3, [X, X_BINS, Y, X]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_fits_read_the_input_once_unless_one_needs_anothers_result(name, tmp_path):
    passes, steps = CHAINS[name]
    rows, reads = counting()
    made = chained(rows, steps)
    assert reads() == 0
    assert made.to_arrow().equals(expected := apart(TABLE, steps))
    assert reads() == passes + 1
    made.to_arrow(), made.vocab_sizes
    assert reads() == passes + 2
    rows, reads = counting()
    chained(rows, steps).write(tmp_path)
    assert fm.read(tmp_path).to_arrow().equals(expected)
    assert reads() == passes + 1


def test_a_vocabulary_knows_what_its_values_meant_whichever_pass_fitted_them(tmp_path):
    later = [Y_BINS, step("vocab", "y")]
    chained(fm.read(TABLE), [X, X_BINS, *later]).write(tmp_path / "shared")
    chained(fm.read(TABLE), later).write(tmp_path / "alone")
    with pytest.warns(fm.FeedmillWarning, match="other ids"):
        fm.read(TABLE).bucketize("y", quantiles=3).vocab("y", using=tmp_path / "shared")
    for name in ("shared", "alone"):
        Y_BINS(fm.read(TABLE)).vocab("y", using=tmp_path / name)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 0, 3, 2)])
def test_branches_of_one_plan_each_get_their_own_fits(order):
    trunk = X(fm.read(TABLE))
    branches = [[], [Y, C], [step("log1p", "y"), Y], [step("filter", pc.field("y") > 10**8), Y]]
    datasets = [chained(trunk, steps) for steps in branches]
    for at in order:
        assert datasets[at].to_arrow().equals(apart(TABLE, [X, *branches[at]]))


def test_a_plan_fits_nothing_for_the_plans_that_were_made_from_it():
    trunk = fm.read(pa.table({"x": [1, 3], "y": [np.inf, 0]})).normalize("x")
    with pytest.raises(fm.FeedmillError, match='row 1: column "y" holds inf'):
        Y(trunk).to_arrow()
    assert trunk.to_arrow()["x"].to_pylist() == [-1, 1]


@pytest.mark.parametrize("by", [None, "c"])
def test_fits_after_a_split_see_only_that_part(by):
    for part in fm.read(TABLE).split({"train": 0.7, "val": 0.3}, by=by).values():
        steps = [X, Y_BINS, C]
        assert chained(part, steps).to_arrow().equals(apart(part.to_arrow(), steps))


def test_a_fit_before_a_split_does_not_share_its_rows_with_one_after():
    steps = [X, lambda rows: rows.split({"a": 0.5, "b": 0.5})["a"], Y]
    assert chained(fm.read(TABLE), steps).to_arrow().equals(apart(TABLE, steps))


def test_fits_are_identical_for_any_workers_and_batches(tmp_path, monkeypatch):
    source = write_parquet(tmp_path / "in.parquet", table_of(330_000), 150_000)
    fits = []
    for workers, batch_rows in ((1, 65_536), (2, 9_999), (5, 40_000)):
        monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", batch_rows)
        made = fm.read(source).bucketize("x", "y", quantiles=999, into="{}_bin").normalize("x", "y")
        made.vocab("c").write(dest := tmp_path / str(workers), workers=workers, format="arrow")
        fits.append(fm.read(dest).to_arrow())
    assert fits[0].equals(fits[1])
    assert fits[0].equals(fits[2])


def test_moments_are_identical_in_any_order_and_any_pieces(monkeypatch):
    expected = X(fm.read(TABLE))._plan.fitted().steps[0].fitted
    monkeypatch.setattr(sizes, "PIECE_BYTES", 300)
    assert X(fm.read(TABLE[::-1]))._plan.fitted().steps[0].fitted == expected


EVERY = [
    *(step("clip", "x", max=50), step("log1p", "x"), X, Y_BINS, C, CROSS),
    step("bucketize", "x", boundaries=[0], into="sign"),
]


def test_head_comes_from_fits_of_all_rows():
    table = table_of(3000)
    made, expected = chained(fm.read(table), EVERY), apart(table, EVERY)
    assert made.head(3).equals(expected[:3])


def test_a_fault_that_only_a_fit_of_the_first_rows_has_does_not_stop_a_map():
    rows = fm.read(pa.table({"x": [*range(2000), 10**9]})).normalize("x").log1p("x")
    assert rows.map(lambda batch: batch).to_arrow().equals(rows.to_arrow())


def test_a_loader_and_its_pickled_copy_give_the_datasets_values_and_sizes():
    expected = apart(TABLE, EVERY)
    loader = fm.Loader(chained(fm.read(TABLE), EVERY), 200, framework="numpy")
    for _ in range(2):
        (batch,) = loader
        assert {name: each.tolist() for name, each in batch.items()} == expected.to_pydict()
        assert loader.vocab_sizes == {"y": 7, "c": 51, "both": 9, "sign": 2}
        loader = pickle.loads(pickle.dumps(loader))


def test_a_dataset_pickles_before_and_after_its_fits():
    made = chained(fm.read(TABLE), EVERY)
    assert pickle.loads(pickle.dumps(made)).to_arrow().equals(expected := made.to_arrow())
    assert pickle.loads(pickle.dumps(made)).to_arrow().equals(expected)


def test_a_stream_is_fitted_and_then_read():
    assert chained(fm.read(TABLE.to_reader(30)), EVERY).to_arrow().equals(apart(TABLE, EVERY))
