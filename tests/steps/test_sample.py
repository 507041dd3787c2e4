import datetime as dt
import json
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill import steps
from tests.rebuilding import rebuilt
from tests.tables import contents, every_type, numbered, write_parquet


def clicks(rows=30_000):
    return numbered(rows).append_column("clicked", pa.array(np.arange(rows) % 10 == 0).cast("int8"))


def ids(dataset):
    return dataset.select("id").to_arrow()["id"].to_pylist()


def negatives(dataset, **options):
    return dataset.sample({0: 0.25}, per="clicked", weight="w", **options)


@pytest.mark.parametrize("fraction", [0, 1e-300, 0.1, 0.9, 1])
def test_about_the_fraction_is_kept_in_order_and_weighs_as_much_as_all(fraction):
    dataset = fm.read(clicks()).sample(fraction, weight="w")
    kept, weights = ids(dataset), dataset.to_arrow()["w"]
    assert kept == sorted(set(kept))
    assert dataset.count() == len(kept) == pytest.approx(30_000 * fraction, rel=0.05)
    assert weights.type == pa.float32()
    assert weights.to_pylist() == [np.float32(1 / fraction) for _ in kept]


def test_the_rows_of_a_seed_never_change():
    assert [ids(fm.read(numbered(12)).sample(0.5, seed=seed)) for seed in (0, 1)] == [
        [0, 1, 2, 4, 5, 7, 10, 11],
        [2, 3, 5, 11],
    ]


def test_other_values_are_all_kept_with_a_weight_of_one():
    frame = negatives(fm.read(clicks())).to_pandas()
    assert frame[frame.clicked == 1].id.tolist() == list(range(0, 30_000, 10))
    assert frame.groupby("clicked").w.unique().map(list).to_dict() == {0: [4], 1: [1]}
    # The weights undo the sampling, and the draws are those of a plain sample.
    assert np.average(frame.clicked, weights=frame.w) == pytest.approx(0.1, rel=0.05)
    plain = ids(fm.read(clicks()).sample(0.25))
    assert frame[frame.clicked == 0].id.tolist() == [row for row in plain if row % 10]


def test_the_rows_do_not_depend_on_files_or_workers_and_stay_as_data_grows(tmp_path):
    before = ids(negatives(fm.read(clicks(4_000))))
    write_parquet(tmp_path / "in/a.parquet", clicks(9_000)[:1_234], 700)
    write_parquet(tmp_path / "in/b.parquet", clicks(9_000)[1_234:], 333)
    for workers in (1, 3):
        negatives(fm.read(tmp_path / "in")).write(
            tmp_path / f"{workers}", workers=workers, shards=3
        )
    assert contents(tmp_path / "1") == contents(tmp_path / "3")
    assert [row for row in ids(fm.read(tmp_path / "1")) if row < 4_000] == before


def test_draws_are_independent_of_a_splits_and_an_earlier_samples(tmp_path):
    rows = fm.read(numbered(20_000))
    half = set(ids(rows.sample(0.5)))
    part = ids(rows.split({"a": 0.5, "b": 0.5})["a"])
    # This sample keeps every row, so each keeps its number.
    first = rows.sample(1 - 1e-12)
    first.write(tmp_path / "out")
    for other in (part, ids(first.sample(0.5)), ids(fm.read(tmp_path / "out").sample(0.5))):
        assert len(half.intersection(other)) == pytest.approx(5_000, rel=0.05)


def test_rows_are_numbered_after_a_filter():
    kept = pc.field("id") >= 1_000
    assert ids(negatives(fm.read(clicks()).filter(kept))) == ids(
        negatives(fm.read(clicks().filter(kept)))
    )


FLAT = [each.name for each in every_type().schema if not each.type.num_fields]


@pytest.mark.parametrize("name", sorted(set(FLAT) - {"tensor", "null"}))
def test_a_value_of_any_flat_type_and_none_name_their_rows(name):
    table = every_type().select([name]).append_column("id", [range(3)])
    for key, kept in ((table[name][0], [1, 2]), (None, [0, 2])):
        dataset = fm.read(table).sample({key: 0}, per=name)
        assert ids(dataset) == ids(rebuilt(dataset)) == kept


@pytest.mark.parametrize(
    ("values", "key"),
    [
        (pa.array([0, 1], pa.int8()), "0"),
        ([False, True], "false"),
        ([False, True], "0"),
        ([False, True], 0),
        ([-0.0, 1.0], "0"),
        ([-float("nan"), 1.0], float("nan")),
        (pa.array([0.1, 1], pa.float32()), 0.1),
        (["0", "1"], 0),
        ([Decimal("1.50"), Decimal(2)], "1.5"),
        ([dt.date(2024, 1, 2), dt.date(2024, 1, 3)], "2024-01-02"),
        (pa.DictionaryArray.from_arrays([0, 1, 0], ["b", None])[1:], None),
    ],
)
def test_a_key_is_parsed_to_the_columns_type(values, key):
    assert ids(fm.read(pa.table({"id": [0, 1], "x": values})).sample({key: 0}, per="x")) == [1]


def test_a_column_of_nothing_but_nulls_has_only_none():
    rows = fm.read(pa.table({"id": [0, 1], "x": pa.nulls(2)}))
    assert [ids(rows.sample({key: 0}, per="x")) for key in (0, None)] == [[0, 1], []]


@pytest.mark.parametrize(
    ("fraction", "options", "message"),
    [
        (1.5, {}, "from 0 to 1, not 1.5"),
        (True, {}, "from 0 to 1, not True"),
        ({0: float("nan")}, {"per": "clicked"}, "from 0 to 1, not nan"),
        ({0: 0.5}, {}, "a dict and a column"),
        (0.5, {"per": "clicked"}, "a dict and a column"),
        ({0: 0.5}, {"per": "click"}, 'Did you mean "clicked"'),
        ({0: 0.5}, {"per": "tags"}, "one plain value in each row"),
        *(({k: 0.5}, {"per": "clicked"}, "no row can hold") for k in ("no", 300, 0.5, "nan", (0,))),
        ({0: 0.5, "0": 0.1}, {"per": "clicked"}, "has two fractions"),
        (0.5, {"weight": "id"}, 'cannot go into a column "id"'),
        (0.5, {"seed": -1}, "seed must be"),
    ],
)
def test_a_wrong_call_fails_at_once(fraction, options, message):
    rows = fm.read(clicks(1).append_column("tags", pa.array([[0]])))
    with pytest.raises(fm.FeedmillError, match=message):
        rows.sample(fraction, **options)


def test_later_steps_and_the_loader_see_the_weights():
    dataset = negatives(fm.read(clicks(2_000)).hash("text", buckets=7))
    assert dataset.vocab_sizes == {"text": 7}
    assert dataset.head(9).equals(dataset.to_arrow()[:9])
    assert dataset.select("w").to_arrow()["w"].equals(dataset.to_arrow()["w"])
    assert dataset.filter(pc.field("w") == 1).count() == 200
    doubled = dataset.map(lambda rows: rows.append_column("v", pc.multiply(rows["w"], 2)))
    batches = list(fm.Loader(doubled, 64, framework="numpy"))
    assert sorted(row for batch in batches for row in batch["id"]) == ids(dataset)
    assert all((batch["v"] == 8 - 6 * batch["clicked"]).all() for batch in batches)


def test_a_later_error_names_the_row_of_the_file(tmp_path):
    table = pa.table({"clicked": [0] * 99 + [1], "n": [0] * 99 + [999]})
    with pytest.raises(fm.FeedmillError, match=r"in\.parquet, row 100: "):
        negatives(fm.read(write_parquet(tmp_path / "in.parquet", table))).cast({"n": "int8"}).head(
            99
        )


def test_serving_keeps_every_row_and_needs_no_column_for_its_weights():
    assert fm.read(clicks(9)).sample(0.5)._plan.steps[0].for_serving() is None
    (step,) = negatives(fm.read(clicks(9)), seed=3)._plan.steps
    record = json.loads(json.dumps(step.for_serving().record))
    served = pickle.loads(pickle.dumps(steps.rebuild(record, step.input_schema)))
    assert (served.needs_pass, served.inputs_for(["w"])) == (False, [])
    assert served.apply(clicks(2).to_batches()[0].select([]), ["w"]).to_pydict() == {"w": [1, 1]}
    applied = fm.read(clicks(9))._then(served)
    assert applied.head(9)["w"].to_pylist() == [1] * applied.count() == [1] * 9
