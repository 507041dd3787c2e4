"""Masks, padding and other lists with a value for each token, by every way to a packed batch."""

import warnings
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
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
        labels = np.where(is_real, labels, np.where(ids % 2, ids, -100))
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
    with pytest.warns(fm.FeedmillWarning, match='^pack took the padding out of "gain"[^"]*$'):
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


@pytest.mark.parametrize("group", [1, 3])
def test_pack_decides_row_by_row_and_names_the_other_lists_that_lose_items(tmp_path, group):
    columns = {"input_ids": [[3, 0], [4, 5, 0], [6]], "attention_mask": [[1, 0], [1, 1, 0], [1]]}
    table = pa.table(columns | {"tags": [[7, 8], [9], [10]]})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=group)
    with pytest.warns(fm.FeedmillWarning, match='"tags" too, in 1 of the rows'):
        (pack,) = fm.read(path).pack({"input_ids": 4}).to_arrow().to_pylist()
    assert sorted(pack["tags"]) == [7, 9, 10]
    (pack,) = fm.read(path).pack({"input_ids": 4, "tags": 99}).to_arrow().to_pylist()
    assert (sorted(pack["input_ids"]), sorted(pack["tags"])) == ([3, 4, 5, 6], [7, 8, 9, 10])


PADDED = {"input_ids": [1, 2, 0, 0], "attention_mask": [1, 1, 0, 0]}
STRIPPED = {"input_ids": [1, 2], "attention_mask": [1, 1]}
SECOND = [11, 12, 13, 14]


def table_of(*rows):
    return pa.Table.from_pylist(rows)


def loaded(source, **options):
    (batch,) = fm.Loader(source, 99, **options)
    return batch


@pytest.mark.parametrize(
    ("second", "capacity", "first"),
    [
        (["labels"], ["input_ids", "labels"], PADDED),
        (["labels"], ["labels"], PADDED),
        (["other"], ["input_ids", "attention_mask"], PADDED),
        (["other"], ["other"], PADDED),
        (["other"], ["input_ids", "other"], STRIPPED),
        (["decoder_input_ids", "decoder_attention_mask", "labels"], ["input_ids"], STRIPPED),
    ],
)
def test_a_second_sequence_keeps_its_items(second, capacity, first):
    others = dict.fromkeys(second, SECOND)
    packs = fm.read(table_of(PADDED | others)).pack(dict.fromkeys(capacity, 8))
    assert packs.drop("seq_lens", "source_rows").to_arrow().to_pylist() == [first | others]


def test_packs_whose_labels_had_a_capacity_still_load():
    rows = fm.read(table_of(PADDED | {"labels": [1, 2, -100, -100]}))
    packs = rows.pack({"input_ids": 8, "labels": 8}).to_arrow()
    assert loaded(packs, packed=True)["labels"].tolist() == [[-100, 2]]


WAYS = {
    "pack": lambda rows: fm.read(table_of(*rows)).pack({"input_ids": 8}).count(),
    "packed": lambda rows: loaded(table_of(*rows), packed=True),
    "padded": lambda rows: loaded(table_of(*rows), padded="right", pad_id=0),
    "collate": fm.collate_packed,
}


@pytest.mark.parametrize("way", WAYS)
def test_labels_under_padding_that_look_real_are_counted(way):
    rows = [PADDED | {"labels": labels} for labels in (SECOND, [1, 2, 0, -100], [1, 2, 3, 0])]
    WAYS[way](rows[1:2])
    with pytest.warns(fm.FeedmillWarning, match="left out 3 of the labels"):
        WAYS[way](rows)


@pytest.mark.parametrize("way", ["packed", "padded", "collate"])
def test_positions_that_restart_within_a_sample_are_counted(way):
    row = {"input_ids": [5] * 5, "attention_mask": [1, 1, 1, 1, 0]}
    WAYS[way]([row | {"position_ids": [0, 1, 2, 3, 0]}] * 2)
    row["position_ids"] = [0, 1, 0, 0, 0]
    if way != "padded":
        WAYS[way]([row | {"seq_lens": [2, 1, 2]}])
    with pytest.warns(fm.FeedmillWarning, match="ignored 2 of the restarts"):
        WAYS[way]([row, row | {"position_ids": [0]}])


@pytest.mark.parametrize("way", ["packed", "collate"])
def test_trls_packs_come_as_their_samples(way):
    pack = {"input_ids": [1, 2, 3, 4, 5], "seq_lengths": [2, 3]}
    batch = WAYS[way]([pack, {"input_ids": [6, 7], "seq_lengths": None}])
    assert batch["position_ids"].tolist() == [[0, 1, 0, 1, 2, 0, 1]]
    assert "seq_lengths" not in batch
    assert WAYS[way]([pack | {"seq_lens": [4, 1]}])["cu_seq_lens_q"].tolist() == [0, 4, 5]
    assert WAYS[way]([pack | {"seq_lengths": 5}])["cu_seq_lens_q"].tolist() == [0, 5]
    with pytest.raises(fm.FeedmillError, match=r'"seq_lengths" has lengths .* add up to 4'):
        WAYS[way]([pack | {"seq_lengths": [2, 2]}])


def test_packs_that_were_renamed_for_trl_are_still_packs(tmp_path):
    fm.read(pa.table({"input_ids": [[1, 2], [3, 4]]})).pack({"input_ids": 8}).write(tmp_path)
    packs = fm.read(tmp_path).rename({"seq_lens": "seq_lengths"})
    for source in packs, packs.to_arrow():
        assert loaded(source, packed=True)["position_ids"].tolist() == [[0, 1, 0, 1]]
        with pytest.raises(fm.FeedmillError, match="these rows are packs"):
            loaded(source, padded="right", pad_id=0)


@pytest.mark.parametrize("kind", [pa.list_(pa.int64()), pa.list_(pa.bool_(), 4), pa.null()])
def test_a_null_attention_mask_means_no_padding(kind):
    masks = pa.nulls(2) if kind == pa.null() else pa.array([None, [1, 1, 0, 0]]).cast(kind)
    table = pa.table({"input_ids": [[3, 4, 5], [1, 2, 0, 0]], "attention_mask": masks})
    ids = [3, 4, 5, 1, 2] + [0, 0] * (kind == pa.null())
    assert loaded(table, packed=True)["input_ids"].tolist() == [ids]
    assert fm.collate_packed(table.to_pylist())["input_ids"].tolist() == [ids]
    if not pa.types.is_fixed_size_list(kind):
        packs = fm.read(table).pack({"input_ids": 8}).to_arrow()
        assert sorted(loaded(packs, packed=True)["input_ids"][0].tolist()) == sorted(ids)


def test_a_null_loss_mask_is_refused_with_advice_that_works():
    rows = [{"input_ids": [1, 2, 3], "loss_mask": mask} for mask in ([0, 0, 1], None)]
    for way in "packed", "collate":
        with pytest.raises(fm.FeedmillError, match=r'"loss_mask"\).is_valid.*drop\("loss_mask"'):
            WAYS[way](rows)
    dataset = fm.read(table_of(*rows))
    assert loaded(dataset.drop("loss_mask"), packed=True)["labels"].tolist() == [[-100, 2, 3] * 2]
    with pytest.warns(fm.FeedmillWarning, match="counting the rows"):
        batch = loaded(dataset.filter(pc.field("loss_mask").is_valid()), packed=True)
    assert batch["labels"].tolist() == [[-100, -100, 3]]


@pytest.mark.parametrize("name", ["gain", "loss_mask"])
def test_a_fixed_size_list_that_pack_did_not_join_names_its_cast(name):
    fixed = pa.array([[1, 2, 0, 0]], pa.list_(pa.float32(), 4))
    rows = fm.read(table_of(PADDED).append_column(name, fixed))
    packs = rows.pack({"input_ids": 8}).to_arrow()
    with pytest.raises(fm.FeedmillError, match=f'"{name}": "list<float32>"'):
        loaded(packs, packed=True, per_token=name)
    with warnings.catch_warnings(action="ignore"):
        packs = rows.cast({name: "list<float32>"}).pack({"input_ids": 8}).to_arrow()
    assert loaded(packs, packed=True, per_token=name)[name].tolist() == [[1, 2]]


def test_collate_packed_takes_patterns_and_bfloat16():
    gain = torch.tensor([0.1, 3e38, 0, 0], dtype=torch.bfloat16)
    batch = fm.collate_packed([PADDED | {"gain_a": gain, "gain_b": SECOND}], per_token="gain_*")
    assert batch["gain_a"].dtype == torch.bfloat16
    assert batch["gain_a"].tolist() == [gain[:2].tolist()]
    assert batch["gain_b"].tolist() == [[11, 12]]


def test_of_the_lists_named_in_columns_only_the_known_per_token_ones_lose_padding():
    row = {
        "input_ids": [0, 3, 4],
        "attention_mask": [0, 1, 1],
        "loss_mask": [1, 1, 0],
        "tags": [7, 8, 9],
    }
    (batch,) = fm.Loader(pa.Table.from_pylist([row]), 1, packed=True, columns="*")
    assert batch["labels"].tolist() == [[-100, -100]]
    assert [batch[name].values.tolist() for name in ("loss_mask", "tags")] == [[1, 0], [7, 8, 9]]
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
    lists = ["input_ids", "labels", "attention_mask", *MASKS, "kept", "gain"]
    sample = dict.fromkeys(lists, (1, 1)) | {"text": "ab", "words": ["a", "b"], "id": 7}
    sample["position_ids"] = (0, 1)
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
    [
        ("truncate", "left 2 of the samples with no label"),
        ("split", "left 4 of the parts with no label"),
    ],
)
def test_samples_whose_every_label_is_cut_off_are_counted(name, on, off, oversize, message):
    # The second keeps only its first token's label. The last two had none to lose.
    marks = [[0, 0, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 0, 0], [0, 0, 0, 0], [0, 0]]
    columns = {"input_ids": [[5] * len(row) for row in marks]}
    columns[name] = [[on if mark else off for mark in row] for row in marks]
    with pytest.warns(fm.FeedmillWarning, match=message):
        fm.read(pa.table(columns)).pack({"input_ids": 3}, oversize=oversize).count()
