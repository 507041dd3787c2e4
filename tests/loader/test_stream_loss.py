"""A batch of several sequences, given whole to a Llama, against its documents' parts run apart."""

from itertools import groupby

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedmill as fm

LENGTH, ROWS, PAD = 16, 3, 0
LENGTHS = [7, 1, 1, 12, 3, 0, 9, 2, 16, 5, 11, 4, 14, 6, 13, 8, 3]

# Each token has an id of its own, so the ids alone say where documents end, and what is learned.
_DOCUMENT_OF = np.array([-1, *np.repeat(range(len(LENGTHS)), LENGTHS)])
_IS_LEARNED = np.random.default_rng(0).random(len(_DOCUMENT_OF)) < 0.7

each_labelling = pytest.mark.parametrize("column", [None, "labels", "loss_mask"])
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:counting the tokens")]


@pytest.fixture(scope="module", params=["sdpa", "eager"])
def llama(request):
    """Its weights are so large that each token sways its output."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(_DOCUMENT_OF),
        num_hidden_layers=2,
        initializer_range=0.5,
        attn_implementation=request.param,
        **sizes,
    )
    return LlamaForCausalLM(config).requires_grad_(False)


def documents(column=None):
    ids = [np.flatnonzero(number == _DOCUMENT_OF) for number in range(len(LENGTHS))]
    others = {
        "labels": [np.where(_IS_LEARNED[each], each, -100) for each in ids],
        "loss_mask": [_IS_LEARNED[each] for each in ids],
    }
    return fm.read(pa.table({"input_ids": ids} | ({column: others[column]} if column else {})))


def loss_apart(llama, batch, column=None):
    """The mean over the labelled tokens. It takes nothing from the batch but the ids."""
    losses = []
    for row in batch["input_ids"].tolist():
        for _, part in groupby((each for each in row if each != PAD), _DOCUMENT_OF.__getitem__):
            ids = torch.tensor(list(part))
            logits = llama(ids[None]).logits[0, :-1]
            each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
            losses += each[_IS_LEARNED[ids[1:].numpy()]].tolist() if column else each.tolist()
    return pytest.approx(np.mean(losses), rel=1e-5)


def check(llama, batches, column):
    assert {batch["input_ids"].shape[1] for batch in batches} == {LENGTH}
    assert len(batches[0]["input_ids"]) == ROWS
    for batch in batches:
        assert llama(**batch).loss.item() == loss_apart(llama, batch, column)


def tokens_of(batches):
    return sorted(each for batch in batches for each in batch["input_ids"].flatten().tolist())


@each_labelling
@pytest.mark.parametrize("length", [LENGTH, 5])
def test_a_stream_has_the_loss_of_its_parts(llama, column, length):
    """At the shorter length, some sequences lie wholly within a document."""
    # One pass: two could put the same document's end and start side by side.
    steps = sum(LENGTHS) // (ROWS * length)
    loader = fm.Loader(documents(column), ROWS, sequence_length=length, shuffle=True, steps=steps)
    for batch in loader:
        assert batch["input_ids"].shape == (ROWS, length)
        assert llama(**batch).loss.item() == loss_apart(llama, batch, column)


@each_labelling
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_padding_at_an_epochs_end_adds_nothing_to_the_loss(llama, column, ranks):
    batches = []
    for rank in range(ranks):
        options = {"pad_id": PAD, "shuffle": True, "rank": rank, "world_size": ranks}
        batches += fm.Loader(documents(column), ROWS, sequence_length=LENGTH, **options)
        assert PAD in batches[-1]["input_ids"]
    assert [each for each in tokens_of(batches) if each != PAD] == [*range(1, len(_DOCUMENT_OF))]
    check(llama, batches, column)


@each_labelling
def test_packs_padded_to_one_length_have_the_loss_of_their_documents(llama, column, tmp_path):
    documents(column).pack({"input_ids": LENGTH}).write(tmp_path)
    batches = list(fm.Loader(tmp_path, ROWS, packed=True, sequence_length=LENGTH, pad_id=PAD))
    assert [each for each in tokens_of(batches) if each != PAD] == [*range(1, len(_DOCUMENT_OF))]
    assert PAD in tokens_of(batches)
    check(llama, batches, column)


def test_a_mix_has_the_loss_of_its_parts(llama):
    table = documents().to_arrow()
    mix = fm.mix({"first": table[:8], "second": table[8:]})
    check(llama, list(fm.Loader(mix, ROWS, sequence_length=LENGTH, steps=2)), None)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("change", ["position_ids", "labels", "attention_mask", "use_cache"])
def test_the_loss_differs_where_the_boundaries_are_lost(llama, change, packed, tmp_path):
    source = documents()
    (source.pack({"input_ids": LENGTH}) if packed else source).write(tmp_path)
    batch = fm.Loader(tmp_path, ROWS, packed=packed, sequence_length=LENGTH).batch_at(0)
    spoiled = {
        "position_ids": None,
        "labels": batch["input_ids"],
        "attention_mask": torch.ones_like(batch["input_ids"]),
        "use_cache": True,
    }
    assert llama(**batch).loss.item() == loss_apart(llama, batch)
    assert llama(**batch | {change: spoiled[change]}).loss.item() != loss_apart(llama, batch)
