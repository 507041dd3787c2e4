import pickle

import datasets
import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from tests.hugging_face import featured, labelled, stored, texts
from tests.tables import contents

# It must outlast every buffer that comes from it.
COUNTING_POOL = pa.proxy_memory_pool(pa.default_memory_pool())

CHANGES = {
    "as it is": lambda rows: rows,
    "shuffle": lambda rows: rows.shuffle(seed=1),
    "select": lambda rows: rows.select([7, 7, 299, 0, 150, 7]),
    "a range": lambda rows: rows.select(range(40, 250)),
    "no rows": lambda rows: rows.filter(lambda row: False),
    "filter": lambda rows: rows.shuffle(seed=2).filter(lambda row: row["id"] % 3),
    "split": lambda rows: rows.train_test_split(0.3, seed=3)["test"],
    "sort": lambda rows: rows.sort("text", reverse=True).rename_column("text", "words"),
    "concatenate": lambda rows: datasets.concatenate_datasets(
        [rows.shuffle(seed=4), texts(5, 900), rows.select([3, 1])]
    ),
    "add a column": lambda rows: rows.add_column("more", list(range(300))).shuffle(seed=5),
    "a format": lambda rows: rows.shuffle(seed=6).with_format("pandas"),
}


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 700)
    texts(300).save_to_disk(tmp_path / "saved", num_shards=7)
    return datasets.load_from_disk(tmp_path / "saved")


@pytest.mark.parametrize("change", CHANGES)
def test_a_dataset_reads_in_its_own_order(mapped, change):
    dataset = CHANGES[change](mapped)
    rows = fm.read(dataset)
    assert rows.to_arrow().to_pylist() == stored(dataset)
    assert pickle.loads(pickle.dumps(rows)).to_arrow() == rows.to_arrow()
    loader = fm.Loader(dataset, 32, columns=["id"], framework="numpy")
    assert [i for batch in loader for i in batch["id"]] == [row["id"] for row in stored(dataset)]


def test_nested_values_follow_a_shuffle():
    dataset = datasets.concatenate_datasets([featured(5), featured(9)]).shuffle(seed=0)
    assert fm.read(dataset).to_arrow().to_pylist() == stored(dataset)


def test_rows_too_long_for_one_array_come_in_several(mapped, monkeypatch):
    def at_most_three(batches, join=sizes.concatenated):
        if sum(map(len, batches)) > 3:
            raise fm.FeedmillError("offset overflow")
        return join(batches)

    monkeypatch.setattr(sizes, "concatenated", at_most_three)
    dataset = mapped.shuffle(seed=0)
    assert fm.read(dataset).to_arrow().to_pylist() == stored(dataset)


def test_a_mapped_dataset_is_neither_copied_whole_nor_pickled_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 100_000)
    datasets.Dataset.from_dict({"text": ["x" * 4000] * 5000}).save_to_disk(tmp_path)
    rows = fm.read(datasets.load_from_disk(tmp_path).shuffle(seed=0))
    before = pa.default_memory_pool()
    pa.set_memory_pool(COUNTING_POOL)
    try:
        assert len(rows.head(500)) == 500
    finally:
        pa.set_memory_pool(before)
    assert 0 < COUNTING_POOL.max_memory() < 5_000_000
    assert len(pickle.dumps(rows)) < 200_000


def test_a_formats_columns_are_those_that_are_read():
    dataset = texts(3).with_format("numpy", columns=["text"])
    assert fm.read(dataset).schema.names == ["text"]
    dataset.set_format("numpy", columns=["text"], output_all_columns=True)
    assert fm.read(dataset).schema.names == ["id", "text"]
    assert fm.read(dataset, columns="id", types={"id": "int8"}).schema.types == [pa.int8()]


def test_a_write_is_up_to_date_for_the_same_rows_and_no_others(mapped, tmp_path):
    fm.read(mapped.shuffle(seed=1)).write(dest := tmp_path / "out")
    before = contents(dest)
    fm.read(mapped.shuffle(seed=1)).write(dest)
    assert contents(dest) == before
    # The library takes a fingerprint on trust.
    other = mapped.shuffle(
        seed=2,
        new_fingerprint=mapped.shuffle(seed=1)._fingerprint,
        keep_in_memory=True,
        load_from_cache_file=False,
    )
    fm.read(other).write(dest, overwrite=True)
    assert fm.read(dest).to_arrow().to_pylist() == stored(other) != stored(mapped.shuffle(seed=1))


def test_a_stopped_write_resumes(mapped, tmp_path):
    dataset, seen, room = mapped.shuffle(seed=1), [], [200]

    def stops(batch):
        if len(seen) > room[0]:
            raise RuntimeError("stopped")
        seen.extend(batch["id"].to_pylist())
        return batch

    def write():
        rows = fm.read(dataset).map(stops, schema=fm.read(dataset).schema, version=1)
        rows.write(tmp_path / "out", shards=10, workers=1)

    with pytest.raises(fm.FeedmillError, match="stopped"):
        write()
    seen.clear()
    room[0] = 300
    write()
    assert len(seen) < 300
    assert fm.read(tmp_path / "out").to_arrow().to_pylist() == stored(dataset)


def test_a_write_is_not_up_to_date_for_other_names_of_labels(tmp_path):
    for names in (["a", "b"], ["b", "a"]):
        fm.read(labelled(names)).write(tmp_path, overwrite=True)
        assert fm.read(tmp_path).to_hf().features["label"].names == names


def test_a_dict_of_splits_is_refused_with_their_names():
    splits = texts(10).train_test_split(0.2)
    with pytest.raises(fm.FeedmillError, match=r'"train", "test".\n.*dataset\["train"\]'):
        fm.Loader(splits, 2, framework="numpy")
    with pytest.raises(fm.FeedmillError, match='IterableDatasetDict holds the splits "a"'):
        fm.read(datasets.IterableDatasetDict(a=texts(1).to_iterable_dataset()))


def test_an_iterable_dataset_is_refused_with_a_way_out_that_works(tmp_path):
    dataset = featured().to_iterable_dataset()
    with pytest.raises(fm.FeedmillError, match=r"from_generator\(dataset.__iter__, features="):
        fm.read(dataset)
    saved = datasets.Dataset.from_generator(dataset.__iter__, dataset.features, str(tmp_path))
    assert fm.read(saved).to_arrow()["grid"] == featured().data["grid"]


def test_a_transform_is_refused_with_ways_out_that_work():
    def transform(batch):
        return {"id": np.array(batch["id"]) + 1}

    dataset = texts(2).with_transform(transform)
    with pytest.raises(fm.FeedmillError, match=r"with_format\(None\).map\(transform, batched=True"):
        fm.read(dataset)
    plain = dataset.with_format(None)
    assert fm.read(plain).to_arrow()["id"].to_pylist() == [0, 1]
    assert fm.read(plain.map(transform, batched=True)).to_arrow()["id"].to_pylist() == [1, 2]
