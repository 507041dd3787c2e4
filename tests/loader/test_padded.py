import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

import feedmill as fm

PAD = 1
SIDES = ["right", "left"]


def plain(batch):
    return {name: np.asarray(value).tolist() for name, value in batch.items()}


def words():
    vocab = {word: number for number, word in enumerate(["?", "<pad>", "<end>", "a", "b"])}
    tokenizer = Tokenizer(models.WordLevel(vocab, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


@pytest.fixture(scope="module")
def rows():
    random, made = np.random.default_rng(0), []
    for length in [7, 2, 12, 3, 9, 5]:
        ids = random.integers(3, 50, length)
        ids[length // 2] = PAD  # As where the end token also pads.
        labels = np.where(np.arange(length) <= length // 4, -100, ids)
        made.append({"input_ids": ids.tolist(), "labels": labels.tolist()})
    return made


def collated(rows, side):
    from transformers import DataCollatorForSeq2Seq, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words(), pad_token="<pad>")
    tokenizer.padding_side = side
    return DataCollatorForSeq2Seq(tokenizer)(rows)


def tiny(kind, **options):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=50, num_hidden_layers=1, initializer_range=0.5, **sizes, **options
    )
    return getattr(transformers, kind)(config).eval().requires_grad_(False)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(("framework", "int64"), [("torch", torch.int64), ("numpy", np.int64)])
def test_a_batch_is_what_transformers_collator_gives(rows, side, framework, int64):
    narrow = pa.schema({"input_ids": pa.list_(pa.uint8()), "labels": pa.list_(pa.int8())})
    table = pa.Table.from_pylist(rows, narrow)
    (batch,) = fm.Loader(table, 6, padded=side, pad_id=PAD, framework=framework)
    assert plain(batch) == plain(collated(rows, side))
    assert all(each.dtype == int64 for each in batch.values())


@pytest.mark.parametrize("stored", SIDES)
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kind", [pa.list_(pa.int32()), pa.list_(pa.int32(), 12)])
def test_rows_that_are_padded_already_are_padded_anew(rows, stored, side, kind):
    table = pa.table({k: pa.array(v, kind) for k, v in plain(collated(rows, stored)).items()})
    batches = fm.Loader(table, 2, padded=side, pad_id=PAD)
    expected = [collated(rows[at : at + 2], side) for at in (0, 2, 4)]
    assert list(map(plain, batches)) == list(map(plain, expected))


@pytest.mark.parametrize("side", SIDES)
def test_a_llama_gives_the_same_loss_padded_as_packed(rows, side):
    # Each row's first token has a label, which padding on its left must not be made to predict.
    table = pa.table(
        {
            "input_ids": [row["input_ids"] for row in rows],
            "loss_mask": [[at != 2 for at in range(len(row["labels"]))] for row in rows],
        }
    )
    llama = tiny("LlamaForCausalLM")
    (padded,), (packed,) = (
        fm.Loader(table, 6, **how) for how in ({"padded": side, "pad_id": PAD}, {"packed": True})
    )
    assert llama(**padded).loss.item() == pytest.approx(llama(**packed).loss.item(), rel=1e-5)


def test_prompts_padded_on_the_left_get_the_answers_that_they_get_alone(rows):
    table = pa.table({"input_ids": [row["input_ids"] for row in rows], "id": list("abcdef")})
    llama, found = tiny("LlamaForCausalLM", eos_token_id=None), {}

    def answers(**batch):
        return llama.generate(**batch, max_new_tokens=3, do_sample=False)[:, -3:].tolist()

    for rank in range(4):
        share = {"rank": rank, "world_size": 4, "even": False}
        for batch in fm.Loader(table, 2, columns="id", padded="left", pad_id=PAD, **share):
            assert list(batch) == ["id", "input_ids", "attention_mask"]
            found.update(zip(batch.pop("id"), answers(**batch), strict=True))
    alone = (torch.tensor([row["input_ids"]]) for row in rows)
    expected = [answers(input_ids=ids, attention_mask=torch.ones_like(ids))[0] for ids in alone]
    assert found == dict(zip("abcdef", expected, strict=True))


def test_a_classifiers_labels_come_as_its_loss_takes_them():
    ids, classes = [[3, 4, 5], [6]], pa.array([2, 0], pa.int8())
    table = pa.table({"input_ids": ids, "labels": classes})
    model = tiny("LlamaForSequenceClassification", num_labels=3, pad_token_id=PAD)
    alone = torch.cat([model(torch.tensor([row])).logits for row in ids])
    expected = torch.nn.functional.cross_entropy(alone, torch.tensor([2, 0])).item()
    (batch,) = fm.Loader(table, 2, padded="right", pad_id=PAD)
    assert model(**batch).loss.item() == pytest.approx(expected, rel=1e-5)
    ((features, label),) = fm.Loader(table, 2, label="labels", padded="right", pad_id=PAD)
    assert model(**features, labels=label).loss.item() == pytest.approx(expected, rel=1e-5)


def test_per_token_columns_keep_their_type_and_other_columns_their_values():
    table = pa.table(
        {
            "input_ids": [[3, 4, 0], [0, 0, 5], [0, 0, 0]],
            "attention_mask": [[1, 1, 0], [0, 0, 1], [0, 0, 0]],
            "completion_mask": [[False, True, False], [False, False, True], [True] * 3],
            "gain": pa.array([[0.5, 1.5, 9], [9, 9, 2.5], [9] * 3], pa.list_(pa.float32())),
            "span": pa.array([[[1, 2], [3, 4], [5, 6]]] * 3, pa.list_(pa.list_(pa.int16(), 2))),
            "answer": [[7, 8, 9]] * 3,
        }
    )
    extras = {"per_token": ["gain", "span", "completion_mask"], "pad": {"answer": -1}}
    (batch,) = fm.Loader(table, 3, columns="answer", padded="left", pad_id=PAD, **extras)
    assert plain(batch) == {
        "input_ids": [[3, 4], [PAD, 5], [PAD, PAD]],
        "attention_mask": [[1, 1], [0, 1], [0, 0]],
        "labels": [[-100, 4], [-100, -100], [-100, -100]],
        "gain": [[0.5, 1.5], [0, 2.5], [0, 0]],
        "span": [[[1, 2], [3, 4]], [[0, 0], [5, 6]], [[0, 0], [0, 0]]],
        "completion_mask": [[False, True], [False, True], [False, False]],
        "answer": [[7, 8, 9]] * 3,
    }
    kinds = [batch[name].dtype for name in extras["per_token"]]
    assert kinds == [torch.float32, torch.int16, torch.bool]


@pytest.mark.parametrize(
    ("special", "expected"),
    [({"pad_token": "<pad>", "eos_token": "<end>"}, 1), ({"eos_token": "<end>"}, 2)],
)
def test_the_pad_id_is_the_tokenizers_unless_one_is_given(tmp_path, special, expected):
    words().save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(special))
    dataset = fm.read(pa.table({"text": ["a b", "b"]})).tokenize("text", tmp_path)
    dataset.write(tmp_path / "ids")
    for source in dataset, tmp_path / "ids":
        for given, pad in (None, expected), (0, 0):
            (batch,) = fm.Loader(source, 2, padded="right", pad_id=given)
            assert batch["input_ids"].tolist() == [[3, 4], [4, pad]]


def test_every_way_of_asking_gives_the_same_batches(rows):
    def loader(**options):
        table = pa.Table.from_pylist(rows)
        return fm.Loader(table, 2, padded="left", pad_id=PAD, shuffle=True, **options)

    expected = list(map(plain, loader()))
    assert [plain(loader().batch_at(step)) for step in range(3)] == expected
    assert list(map(plain, loader().to_iterable())) == expected
    assert {each.device.type for each in loader(device="meta").batch_at(0).values()} == {"meta"}
    first, resumed = loader(), loader(cache=True)
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert list(map(plain, resumed)) == expected[1:]


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        (name, wrong)
        for name in ("labels", "attention_mask", "assistant_masks", "gain")
        for wrong in (None, [1], [1, None])
        if wrong or name != "attention_mask"
    ],
)
def test_a_list_that_does_not_fit_the_tokens_names_its_file_and_row(tmp_path, name, wrong):
    table = pa.table({"input_ids": [[3], [4, 5]], "gain": [[1], [1, 1]]} | {name: [[1], wrong]})
    pq.write_table(table, tmp_path / "p.parquet")
    with pytest.raises(fm.FeedmillError, match=f'p.parquet, row 2: column "{name}"'):
        list(fm.Loader(tmp_path, 2, padded="right", pad_id=PAD, per_token="gain", shuffle=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad_id": None}, "needs pad_id"),
        ({"pad_id": -1}, "pad_id must be a whole number"),
        ({"padded": True}, 'Choose from "right", "left"'),
        ({"packed": True}, "Leave out packed or padded"),
        ({"label": "labels"}, 'pads "labels" itself'),
        ({"pad": {"input_ids": 0}}, 'pads "input_ids" itself'),
        ({"per_token": "labels"}, "Leave it out of per_token"),
        ({"padded": None, "pad_id": None, "per_token": "labels"}, "needs packed or padded"),
    ],
)
def test_a_wrong_call_fails_at_once(rows, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.Loader(pa.Table.from_pylist(rows), 1, **{"padded": "left", "pad_id": PAD} | options)


def test_packs_are_refused(rows, tmp_path):
    fm.read(pa.Table.from_pylist(rows)).pack({"input_ids": 16}).write(tmp_path)
    packs = fm.read(tmp_path)
    for source in packs, packs.drop("seq_lens"), packs.to_arrow():
        with pytest.raises(fm.FeedmillError, match="Use packed=True"):
            fm.Loader(source, 1, padded="right", pad_id=PAD)
