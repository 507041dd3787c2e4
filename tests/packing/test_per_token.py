"""Masks, padding and other lists with a value for each token, by every way to a packed batch."""

import warnings
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedmill as fm
from feedmill.packing import collate

MASKS = ["completion_mask", "assistant_masks", "loss_mask"]


@pytest.fixture(autouse=True)
def no_key_was_warned_of(monkeypatch):
    monkeypatch.setattr(collate, "_warned_of", set())


def drawn(seed):
    """Padded rows, and each one's real tokens as (id, label, gain). No two tokens share an id."""
    random, rows, real = np.random.default_rng(seed), [], []
    masks, has_labels = [name for name in MASKS if random.random() < 0.5], random.random() < 0.5
    for row in range(20):
        left, count, right = random.integers(0, 4), random.integers(0, 12), random.integers(0, 4)
        ids = 100 * row + np.arange(left + count + right)
        is_real = np.repeat([0, 1, 0], [left, count, right])
        own = {name: random.random(len(ids)) < 0.8 for name in masks}
        labels = np.where(random.random(len(ids)) < 0.8, ids + 1, -100) if has_labels else ids
        own |= {"input_ids": ids, "attention_mask": is_real, "gain": ids / 4}
        rows.append(
            {k: v.tolist() for k, v in (own | {"labels": labels} if has_labels else own).items()}
        )
        real.append(
            [
                (ids[at], labels[at] if all(own[name][at] for name in masks) else -100, ids[at] / 4)
                for at in np.flatnonzero(is_real)
            ]
        )
    return rows, real


def samples_in(batch):
    tokens = list(
        zip(*(batch[k][0].tolist() for k in ("input_ids", "labels", "gain")), strict=True)
    )
    bounds = batch["cu_seq_lens_q"].tolist()
    return sorted(tokens[bounds[at] : bounds[at + 1]] for at in range(len(bounds) - 1))


def expected(real):
    return sorted([(each[0][0], -100, each[0][2]), *each[1:]] for each in real if each)


@pytest.mark.parametrize("seed", range(8))
def test_padding_is_left_out_and_masked_tokens_get_no_label(seed):
    rows, real = drawn(seed)
    table = pa.Table.from_pylist(rows)
    packs = fm.read(table).pack({"input_ids": 11}).to_arrow()
    assert sum(map(sum, packs["seq_lens"].to_pylist())) == sum(map(len, real))
    # As packs were written before their padding was left out.
    whole = {name: [value for row in rows for value in row[name]] for name in rows[0]}
    padded_pack = whole | {"seq_lens": [len(row["input_ids"]) for row in rows]}
    for source in table, packs, pa.Table.from_pylist([padded_pack]):
        (loaded,) = fm.Loader(source, 20, packed=True, per_token="gain", shuffle=True)
        assert samples_in(loaded) == expected(real)
        assert not {"attention_mask", *MASKS} & loaded.keys()
        for samples in source.to_pylist(), list(fm.read(source).to_torch()):
            assert samples_in(fm.collate_packed(samples, per_token=["gain"])) == expected(real)


@pytest.mark.parametrize(("oversize", "parts"), [("split", 3), ("truncate", 1)])
def test_lists_stay_in_line_where_padded_samples_are_cut(oversize, parts):
    rows, real = drawn(8)
    with pytest.warns(fm.FeedmillWarning, match="4 items"):
        packs = (
            fm.read(pa.Table.from_pylist(rows)).pack({"input_ids": 4}, oversize=oversize).to_arrow()
        )
    (batch,) = fm.Loader(packs, 99, packed=True, per_token="gain")
    cut = [each[4 * part : 4 * part + 4] for each in real for part in range(parts)]
    assert samples_in(batch) == expected(cut)


def test_a_list_that_is_as_long_as_the_tokens_by_chance_loses_nothing():
    columns = {"input_ids": [[3, 0], [4, 5, 0]], "attention_mask": [[1, 0], [1, 1, 0]]}
    packs = fm.read(pa.table(columns | {"tags": [[7, 8], [9]]})).pack({"input_ids": 3})
    (pack,) = packs.to_arrow().to_pylist()
    assert (sorted(pack["input_ids"]), sorted(pack["tags"])) == ([3, 4, 5], [7, 8, 9])


def test_lists_that_are_named_in_columns_stay_in_line_with_packed_tokens():
    row = {"input_ids": [0, 3, 4], "attention_mask": [0, 1, 1], "loss_mask": [1, 1, 0], "tags": [7]}
    (batch,) = fm.Loader(pa.Table.from_pylist([row]), 1, packed=True, columns="*")
    assert batch["labels"].tolist() == [[-100, -100]]
    assert [batch[name].values.tolist() for name in ("loss_mask", "tags")] == [[1, 0], [7]]
    assert "attention_mask" not in batch


def test_masks_and_per_token_keys_outlive_the_trainers_removal_of_unused_columns(tmp_path):
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, input_ids, labels):
            raise NotImplementedError

    rows, real = drawn(3)
    assert rows[0].keys() & MASKS
    trainer = Trainer(
        Model(1, 1),
        TrainingArguments(tmp_path, use_cpu=True, report_to="none", per_device_train_batch_size=20),
        data_collator=partial(fm.collate_packed, per_token=["gain"]),
        train_dataset=fm.read(pa.Table.from_pylist(rows)).to_torch(),
    )
    (batch,) = trainer.get_train_dataloader()
    assert samples_in(batch) == expected(real)


def test_collated_per_token_keys_keep_their_type_and_shape():
    sample = {"input_ids": [3, 4], "gain": np.float16([1, 2]), "span": torch.ones(2, 3).int()}
    empty = {"input_ids": [], "gain": [], "span": []}
    batch = fm.collate_packed([empty, sample, sample], per_token=["gain", "span"])
    assert (batch["gain"].dtype, batch["gain"].shape) == (torch.float16, (1, 4))
    assert (batch["span"].dtype, batch["span"].shape) == (torch.int32, (1, 4, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gain": [0.5]}, '"gain" has a length of 1'),
        ({"gain": None}, '"gain" must be a list with a number for each token'),
        ({"loss_mask": [1]}, '"loss_mask" has a length of 1'),
        ({"attention_mask": [[1, 1], [1, 1]]}, '"attention_mask" must be a list'),
    ],
)
def test_a_sample_whose_list_does_not_fit_its_tokens_is_named(change, message):
    sample = {"input_ids": [3, 4], "gain": [0.5, 1.5]}
    with pytest.raises(fm.FeedmillError, match=f"sample 1 of the batch: {message}"):
        fm.collate_packed([sample, sample | change], per_token="gain")


def test_collate_packed_warns_once_of_the_per_token_keys_that_it_leaves_out():
    lists = ["input_ids", "labels", "attention_mask", "position_ids", *MASKS, "kept", "gain"]
    sample = dict.fromkeys(lists, (1, 1)) | {"text": "ab", "words": ["a", "b"], "id": 7}
    sample["scale"] = torch.ones(5, requires_grad=True)
    samples = [sample | {"tags": [1, 2]}, sample | {"tags": [1]}]
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for _ in range(3):
            assert "gain" not in fm.collate_packed(samples, per_token="kept")
    (message,) = (str(each.message) for each in heard)
    assert message.startswith('collate_packed leaves out "gain", with')
    assert 'per_token=["kept", "gain"]' in message


@pytest.mark.parametrize(("name", "on", "off"), [("labels", 5, -100), ("assistant_masks", 1, 0)])
@pytest.mark.parametrize(
    ("oversize", "message"),
    [("truncate", "That left 2 samples with no label"), ("split", "4 of the parts have no label")],
)
def test_samples_whose_every_label_is_cut_off_are_counted(name, on, off, oversize, message):
    # The second keeps only its first token's label. The last two had none to lose.
    marks = [[0, 0, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 0, 0], [0, 0, 0, 0], [0, 0]]
    columns = {"input_ids": [[5] * len(row) for row in marks]}
    columns[name] = [[on if mark else off for mark in row] for row in marks]
    with pytest.warns(fm.FeedmillWarning, match=message):
        fm.read(pa.table(columns)).pack({"input_ids": 3}, oversize=oversize).count()
