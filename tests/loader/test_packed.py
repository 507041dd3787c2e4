import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import feedmill as fm

PACKS = [
    {"input_ids": [5, 6, 7, 8], "labels": [5, -100, 7, 8], "seq_lens": [3, 1], "tiles": [2, 0]},
    {"input_ids": [9, 4], "labels": [9, 4], "seq_lens": [0, 2], "tiles": [0, 7]},
]


def plain(batch):
    return {name: np.asarray(value).tolist() for name, value in batch.items()}


@pytest.mark.parametrize("left_out", [[], ["labels"], ["seq_lens"], ["labels", "seq_lens"]])
@pytest.mark.parametrize(("framework", "kind"), [("torch", torch.Tensor), ("numpy", np.ndarray)])
def test_a_batch_is_what_collate_packed_gives(left_out, framework, kind):
    table = pa.Table.from_pylist(PACKS).drop_columns(left_out)
    (batch,) = fm.Loader(table, 2, packed=True, framework=framework)
    assert plain(batch) == plain(fm.collate_packed(table.to_pylist()))
    assert isinstance(batch["position_ids"], kind)
    assert (batch["use_cache"], type(batch["max_length_q"])) == (False, int)


def test_other_columns_come_only_when_they_are_named():
    (batch,) = fm.Loader(pa.Table.from_pylist(PACKS), 2, packed=True, columns="tiles")
    assert batch["tiles"].values.tolist() == [2, 0, 0, 7]
    assert batch["cu_seq_lens_q"].tolist() == [0, 3, 4, 6]


def test_tokens_of_a_fixed_size_and_a_narrow_type_become_int64():
    column = pa.array([[1, 65535], [3, 4]], pa.list_(pa.uint16(), 2))
    (batch,) = fm.Loader(pa.table({"input_ids": column}), 2, packed=True)
    assert batch["input_ids"].dtype == torch.int64
    assert batch["labels"].tolist() == [[-100, 65535, -100, 4]]


@pytest.mark.parametrize("change", [{"labels": [9]}, {"seq_lens": [1]}, {"seq_lens": [3, -1]}])
def test_a_column_that_does_not_fit_the_tokens_names_its_file_and_row(tmp_path, change):
    pq.write_table(pa.Table.from_pylist([PACKS[0], PACKS[1] | change]), tmp_path / "p.parquet")
    with pytest.raises(fm.FeedmillError, match=f'p.parquet, row 2: column "{next(iter(change))}"'):
        list(fm.Loader(tmp_path, 2, packed=True, shuffle=True))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"input_id": [[1]]}, {}, 'Did you mean "input_id"'),
        ({"input_ids": ["text"]}, {}, "lists of integers"),
        ({"input_ids": [[1]], "labels": [1]}, {}, "lists of integers"),
        ({"input_ids": [[1]], "y": [1]}, {"label": "y"}, "Leave out label"),
        ({"input_ids": [[1]]}, {"pad": {"input_ids": 0}}, "no padding"),
        ({"input_ids": [[1]], "position_ids": [[0]]}, {"columns": "*"}, "position_ids"),
        ({"input_ids": [[1]], "position_ids": [[0]]}, {"per_token": "pos*"}, "out of per_token"),
        ({"input_ids": [[1]], "loss_mask": ["[1]"]}, {}, "a mask is a list of numbers"),
        ({"input_ids": [[1]], "w": [0.5]}, {"per_token": "w"}, "per_token takes lists of numbers"),
        ({"input_ids": [[1]], "weights": [[1]]}, {"per_token": "weight"}, 'mean "weights"'),
        ({"input_ids": [[1]]}, {"pad_id": 0}, "pad_id needs padded"),
    ],
)
def test_what_cannot_be_packed_fails_at_once(columns, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.Loader(pa.table(columns), 1, packed=True, **options)


def test_packs_without_their_boundaries_are_refused(tmp_path):
    fm.read(pa.table({"input_ids": [[1], [2, 3]]})).pack({"input_ids": 4}).write(tmp_path / "packs")
    bare = fm.read(tmp_path / "packs").select("input_ids")
    bare.write(tmp_path / "bare")
    for source in (bare, tmp_path / "bare"):
        with pytest.raises(fm.FeedmillError, match="attend to each other"):
            fm.Loader(source, 1, packed=True)
