import re
from decimal import Decimal
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

from feedmill import FeedmillError, FeedmillWarning
from feedmill.recipes.mortgage import (
    MortgageParquetDataset,
    dataset_from_parquet,
    load_tensors_from_parquet,
)


@pytest.fixture
def root(tmp_path):
    """Ten rows in three files, whose columns are in different orders."""
    for number, (start, stop) in enumerate([(0, 3), (3, 8), (8, 10)]):
        ids = np.arange(start, stop)
        table = pa.table({"a": ids, "delinquency_12": ids % 2 == 1, "b": ids * 10.0})
        order = np.roll([0, 1, 2], number).tolist()
        pq.write_table(table.select(order), tmp_path / f"{number}.parquet")
    (tmp_path / "notes.txt").write_text("not data")
    return tmp_path


def one_pass(dataset, **options):
    return torch.cat([batch[0][:, 0] for batch in DataLoader(dataset, 3, **options)]).tolist()


def test_a_file_gives_an_int64_matrix_and_a_float32_target(root):
    features, target = load_tensors_from_parquet(root / "0.parquet")
    assert (features.dtype, features.tolist()) == (torch.int64, [[0, 0], [1, 10], [2, 20]])
    assert (target.dtype, target.tolist()) == (torch.float32, [0, 1, 0])


def test_target_name_is_heeded(root):
    features, target = MortgageParquetDataset(root, target_name="b")[3]
    assert (features.tolist(), target.tolist()) == ([3, 1], 30.0)
    (features,) = load_tensors_from_parquet(root / "2.parquet", "absent")
    assert features.tolist() == [[0, 80, 8], [1, 90, 9]]


@pytest.mark.parametrize("name", [None, "loan"])
def test_a_stored_pandas_index_is_no_feature(tmp_path, name):
    frame = pd.DataFrame({"a": [1, 2], "delinquency_12": [0, 1]}, pd.Index(["x", "y"], name=name))
    frame.to_parquet(tmp_path / "0.parquet")
    assert load_tensors_from_parquet(tmp_path / "0.parquet")[0].tolist() == [[1], [2]]


def test_an_empty_file_gives_empty_tensors(tmp_path):
    pq.write_table(pa.table({"a": [1], "delinquency_12": [0]})[:0], tmp_path / "0.parquet")
    features, target = load_tensors_from_parquet(tmp_path / "0.parquet")
    assert (features.shape, target.shape) == ((0, 1), (0,))


@pytest.mark.parametrize(
    ("value", "message"), [(0.9, "holds 0.9, .*\nPass truncate=True"), (None, "has a null")]
)
def test_a_fraction_or_a_null_is_an_error(tmp_path, value, message):
    pq.write_table(pa.table({"a": [1.0, value]}), tmp_path / "0.parquet")
    with pytest.raises(FeedmillError, match=f'0.parquet, row 2: column "a" {message}'):
        load_tensors_from_parquet(tmp_path / "0.parquet")
    with pytest.raises(FeedmillError, match=message):
        dataset_from_parquet(tmp_path)


@pytest.mark.parametrize("kind", [pa.float16(), pa.float32(), pa.float64(), pa.decimal128(6, 2)])
def test_truncate_cuts_features_as_numpy_does_and_leaves_the_target(tmp_path, kind):
    values = np.array([0.75, -0.75, 2.5, -3.5, 7, 99.75])
    stored = pa.array(map(Decimal, values), kind) if pa.types.is_decimal(kind) else values
    table = pa.table({"a": stored, "id": [2**53 + 1] * 6, "delinquency_12": values})
    pq.write_table(table.cast(table.schema.set(0, pa.field("a", kind))), tmp_path / "0.parquet")
    found = [load_tensors_from_parquet(tmp_path / "0.parquet", truncate=True)]
    for make in (MortgageParquetDataset, dataset_from_parquet):
        found += DataLoader(make(tmp_path, truncate=True), 6)
    expected = [[cut, 2**53 + 1] for cut in values.astype(np.int64)], values.tolist()
    assert [(features.tolist(), target.tolist()) for features, target in found] == [expected] * 3


def test_truncate_reaches_both_ends_of_int64(tmp_path):
    ends = [-(2**63), 2**63 - 1024]
    pq.write_table(pa.table({"a": np.array(ends, np.float64)}), tmp_path / "0.parquet")
    (features,) = load_tensors_from_parquet(tmp_path / "0.parquet", truncate=True)
    assert features.flatten().tolist() == ends


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        *(pa.array([1.0, bad]) for bad in (np.nan, np.inf, -np.inf, 2.0**63, -1e19, None)),
        pa.array([1, 2.0**63], pa.float32()),
        pa.array(np.array([1, -np.inf], np.float16)),
        pa.array([2**63 - 1, 2**63], pa.uint64()),
        pa.array([Decimal(1), Decimal(2**63) + Decimal("0.5")]),
    ],
    ids=lambda values: f"{values.type} {values[1]}",
)
def test_what_int64_has_no_value_for_is_an_error_even_with_truncate(tmp_path, values, truncate):
    pq.write_table(pa.table({"a": values[:1]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": values}), tmp_path / "1.parquet")
    found = re.escape(f"holds {values[1]}" if values[1].is_valid else "has a null")
    with pytest.raises(FeedmillError, match=f'1.parquet, row 2: column "a" {found}') as caught:
        dataset_from_parquet(tmp_path, truncate=truncate)
    assert "truncate=" not in str(caught.value)


def test_truncate_is_true_or_false(root):
    with pytest.raises(FeedmillError, match="truncate must be"):
        dataset_from_parquet(root, truncate="no")


def test_items_match_columns_by_name_and_batch_in_a_plain_dataloader(root):
    dataset = dataset_from_parquet(root, num_samples=99)
    ((features, target),) = DataLoader(dataset, 10)
    assert features.tolist() == [[i, 10 * i] for i in range(10)]
    assert target.tolist() == [0, 1] * 5
    assert [item[0].tolist() for item in dataset] == features.tolist()


def test_each_pass_serves_the_next_rows_and_wraps(root):
    dataset = dataset_from_parquet(root, num_samples=4)
    assert [one_pass(dataset) for _ in range(3)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1]]
    assert [int(dataset[i][0][0]) for i in (1, 0, 2, 3, 0)] == [3, 2, 4, 5, 6]


def test_num_samples_is_the_length_and_may_be_set(root):
    lengths = [dataset_from_parquet(root, asked).num_samples for asked in (None, 4, 99)]
    assert lengths == [10, 4, 10]
    dataset = dataset_from_parquet(root)
    dataset.num_samples = 6
    assert [one_pass(dataset) for _ in range(2)] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 0, 1]]


@pytest.mark.parametrize("shuffle_files", [False, True])
def test_parquet_files_are_in_the_order_of_the_rows(root, shuffle_files):
    np.random.seed(3)
    dataset = dataset_from_parquet(root, shuffle_files=shuffle_files)
    assert sorted(dataset.parquet_files) == [str(root / f"{i}.parquet") for i in range(3)]
    rows = [row for file in dataset.parquet_files for row in pq.read_table(file)["a"].to_pylist()]
    assert one_pass(dataset) == rows


@pytest.mark.parametrize("batch_size", [None, 32])
def test_a_shuffled_sampler_warns_until_set_epoch_gives_each_row_once(tmp_path, batch_size):
    pq.write_table(pa.table({"a": range(3000)}), tmp_path / "0.parquet")
    dataset = dataset_from_parquet(tmp_path, 1000)
    seeded = torch.Generator().manual_seed(0)
    batches = DataLoader(dataset, batch_size, shuffle=True, generator=seeded)

    def rows():
        return [row for (features,) in batches for row in features.flatten().tolist()]

    with pytest.warns(FeedmillWarning, match="before all its 1,000 rows were.*\n.*set_epoch"):
        assert len(set(rows() + rows() + rows())) < 3000
    served = []
    for epoch in range(3):
        dataset.set_epoch(epoch)
        served += rows()
    assert sorted(served) == list(range(3000))


def test_a_shuffled_sampler_that_can_miss_no_row_draws_no_warning(root):
    assert sorted(one_pass(dataset_from_parquet(root), shuffle=True)) == list(range(10))
    dataset = dataset_from_parquet(root, 3)
    passes = [sorted(one_pass(dataset, shuffle=True)) for _ in range(2)]
    assert passes == [[0, 1, 2], [3, 4, 5]]


def test_a_look_at_the_last_row_warns_that_it_ends_the_pass(root):
    dataset = dataset_from_parquet(root, 4)
    assert one_pass(dataset) == [0, 1, 2, 3]
    with pytest.warns(FeedmillWarning, match="the last index ends a pass"):
        assert dataset[-1][0][0] == 7


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_set_epoch_serves_shuffled_samplers_and_workers(root, options):
    dataset = dataset_from_parquet(root, num_samples=4)
    batches = DataLoader(dataset, 1, shuffle=True, **options)
    for epoch, expected in [(2, [0, 1, 8, 9]), (1, [4, 5, 6, 7]), (1, [4, 5, 6, 7])]:
        dataset.set_epoch(epoch)
        assert sorted(int(features[0, 0]) for features, _ in batches) == expected


def test_workers_without_set_epoch_warn_that_rows_will_repeat(root):
    # The worker inherits the test run's filter, which makes the warning an error.
    with pytest.raises(FeedmillWarning, match="set_epoch"):
        one_pass(dataset_from_parquet(root, 4), num_workers=1, multiprocessing_context="fork")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_last_index_that_is_never_read_is_warned_of(root, workers):
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    batches = DataLoader(dataset_from_parquet(root, 5), 2, drop_last=True, **options)
    with pytest.raises(FeedmillWarning, match="(?s)repeat.*set_epoch"):
        list(chain(batches, batches))


def test_shuffle_files_follows_numpys_global_generator(root):
    np.random.seed(3)
    order = np.random.permutation(3)
    np.random.seed(3)
    files = [[0, 1, 2], [3, 4, 5, 6, 7], [8, 9]]
    rows = one_pass(dataset_from_parquet(root, shuffle_files=True))
    assert rows == [row for i in order for row in files[i]] != list(range(10))


def test_a_folder_with_no_parquet_is_an_error(tmp_path):
    with pytest.raises(FeedmillError, match="holds no"):
        dataset_from_parquet(tmp_path)
