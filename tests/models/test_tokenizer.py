"""The checks on a sample: against AutoTokenizer, and of words against whole texts."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.models import auto_tokenizer, saved_tokenizer, words

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CODE = [f"x = [\n    {number},\n]" for number in range(40)]


def ids_of(texts, model=SMOL):
    dataset = fm.read(pa.table({"text": texts})).tokenize("text", model)
    return dataset.to_arrow()["input_ids"].to_pylist()


def by_the_file(texts):
    return [each.ids for each in saved_tokenizer.load(SMOL).build().encode_batch(texts)]


@pytest.mark.slow
def test_autotokenizers_other_ids_get_one_warning_whose_ways_out_work(tmp_path, monkeypatch):
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", 8)
    auto, texts = AutoTokenizer.from_pretrained(SMOL), [*CODE, *["Plain words."] * 40]
    with pytest.warns(
        fm.FeedmillWarning, match="AutoTokenizer gives other ids.* 40 of the sampled texts"
    ) as heard:
        found = ids_of(texts)
    assert len(heard) == 1
    assert found == by_the_file(texts) != auto(texts)["input_ids"]
    assert found == PreTrainedTokenizerFast.from_pretrained(SMOL)(texts)["input_ids"]
    auto.save_pretrained(tmp_path / "auto")
    assert ids_of(texts, tmp_path / "auto") == auto(texts)["input_ids"]

    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("it was asked again"))
    ids_of(texts[40:])
    with pytest.warns(fm.FeedmillWarning, match="AutoTokenizer"):
        ids_of(CODE)


def test_autotokenizers_twin_shares_the_files_model():
    saved = saved_tokenizer.load(SMOL)
    backend, definition = saved.build(), auto_tokenizer.definition(saved)
    assert 0 < len(definition) < len(saved.definition) // 100
    twin = auto_tokenizer.build(saved, definition, backend)
    assert twin.get_vocab() == backend.get_vocab()
    assert twin.encode(CODE[0]).ids != backend.encode(CODE[0]).ids


def test_without_transformers_there_is_no_check(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert ids_of(CODE) == by_the_file(CODE)


@pytest.fixture
def cut_within_words(monkeypatch):
    def boundaries(_):
        pairs = np.zeros((256, 256), np.bool_)
        pairs[ord("l"), ord("l")] = True
        return pairs

    monkeypatch.setattr(words, "_word_boundaries", boundaries)


def test_words_give_way_where_whole_texts_have_other_ids(cut_within_words):
    texts = ["Hello, mill."] * 3
    assert ids_of(texts) == by_the_file(texts)
    chats = pa.table({"m": [[{"role": "assistant", "content": texts[0]}]]})
    (labels,) = fm.read(chats).tokenize("m", SMOL).to_arrow()["labels"].to_pylist()
    assert [label for label in labels if label >= 0][:4] == by_the_file(texts)[0]


def test_giving_way_after_other_batches_is_a_warning(cut_within_words):
    tokens = fm.read(pa.table({"text": ["a"]})).tokenize("text", SMOL)
    tokens.to_arrow()
    with pytest.warns(fm.FeedmillWarning, match="Rows that came before it may have wrong ids"):
        tokens._plan.steps[0].apply(pa.record_batch({"text": ["Hello"]}), ["input_ids"])
