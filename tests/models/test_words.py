"""Tokenizing by words must give the ids, and the labels, of tokenizing whole texts."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

import feedmill as fm
from feedmill import _native
from feedmill.models import saved_tokenizer, turns, words
from feedmill.models.words import PATTERNS, WordTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BITS = [
    *"aAsZ09'/.(<=_-\0\x1c\x7f \t\r\n\v\f",
    *"éÉ\u0301\u0338ж日٣½\u212a🙂—\x85\xa0\u1680\u180e\u2003\u2028\u202f\u3000\ufeff",
    *[" ", " ", "  ", "'s", "'LL", "the", "1234", "<|im_end|>", "<x1>", "<mask>", "a≠"],
]
SPLITS = {
    "GPT-2": [],
    "digits": [Digits(individual_digits=True)],
    "runs of digits": [Digits()],
    **{f"pattern {n}": [Split(Regex(each), "isolated")] for n, each in enumerate(PATTERNS)},
    "inverted": [Split(Regex(PATTERNS[0]), "removed", invert=True)],
}


def texts(count, seed=0):
    chance = random.Random(seed)
    return ["".join(chance.choices(BITS, k=chance.randrange(30))) for _ in range(count)]


def made(splits=(), *, use_regex=True, add_prefix_space=False):
    """Every two bytes merge, so a split in the wrong place changes the ids."""
    letters = sorted(ByteLevel.alphabet())
    whole = ByteLevel(add_prefix_space=False, use_regex=False)
    used = sorted({*whole.pre_tokenize_str("".join(BITS))[0][0]})
    merges = [(a, b) for a in used for b in used]
    random.Random(0).shuffle(merges)
    vocabulary = {token: id for id, token in enumerate([*letters, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    last = ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    tokenizer.pre_tokenizer = Sequence([*splits, last])
    return tokenizer


def ids_of(some, folder, **options):
    dataset = fm.read(pa.table({"text": some})).tokenize("text", folder, **options)
    return dataset.to_arrow()["input_ids"].to_pylist()


def by_words(known, some):
    offsets, ids = known.encode(pa.array(["unseen", *some], pa.large_string())[1:], special=False)
    return [ids[start:stop].tolist() for start, stop in pairwise(offsets)]


def check(tokenizer, folder, some):
    tokenizer.save(str(folder / "tokenizer.json"))
    assert ids_of(some, folder) == [each.ids for each in tokenizer.encode_batch(some)]


@pytest.mark.slow
@pytest.mark.parametrize("has_extras", [False, True])
@pytest.mark.parametrize("splits", SPLITS.values(), ids=SPLITS)
def test_words_give_the_ids_of_whole_texts(tmp_path, splits, has_extras):
    tokenizer = made(splits, use_regex=not any(isinstance(each, Split) for each in splits))
    if has_extras:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_tokens(["<x1>", "  ", "a≠", "K.", AddedToken("<mask>", lstrip=True)])
        around = [("<s>", 1), ("</s>", 2)]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s> <s>", None, around)
    assert WordTokenizer.of(tokenizer)
    check(tokenizer, tmp_path, [*texts(2000), "\u212a.", "a=\u0338"])


@pytest.mark.slow
@pytest.mark.parametrize("model", [SMOL, "openai-community/gpt2", "FacebookAI/roberta-base"])
def test_real_tokenizers_go_by_words(tmp_path, model):
    tokenizer = saved_tokenizer.load(model).build()
    assert WordTokenizer.of(tokenizer)
    check(tokenizer, tmp_path, texts(2000))
    check(tokenizer, tmp_path, [f"{'日本語。' * n} {'語' * n}" for n in range(60)])


def with_token(token):
    tokenizer = made()
    tokenizer.add_tokens([token])
    return tokenizer


def with_normalizer(normalizer):
    tokenizer = made()
    tokenizer.normalizer = normalizer
    return tokenizer


@pytest.mark.parametrize(
    "make",
    [
        lambda: made(use_regex=False),
        lambda: made(add_prefix_space=True),
        lambda: made([Split(Regex("..."), "isolated")], use_regex=False),
        lambda: made([Split(Regex(PATTERNS[0]), "contiguous")], use_regex=False),
        lambda: with_token(AddedToken("<x1>", rstrip=True)),
        lambda: with_token(AddedToken("the", single_word=True)),
        lambda: with_normalizer(normalizers.Strip()),
    ],
)
def test_a_tokenizer_that_looks_past_a_word_gets_whole_texts(tmp_path, make):
    check(make(), tmp_path, texts(500))


def test_few_words_are_kept_however_many_come(monkeypatch):
    monkeypatch.setattr(words, "_MOST_CACHED", 50)
    known = WordTokenizer.of(tokenizer := made())
    for seed, count in enumerate([2, 3, 100, 1, 3]):
        some = texts(count, seed)
        assert by_words(known, some) == [each.ids for each in tokenizer.encode_batch(some)]
        _, each_word = known.split(pa.array(some, pa.large_string()))
        distinct = each_word.unique()
        unknown = _native.WordLookup(known._cache, distinct, known._boundaries).unknown("", 0)
        assert 0 < len(distinct) - len(unknown) <= 50


@pytest.mark.parametrize("most", [300, 1 << 16])
def test_threads_share_the_words_that_are_kept(monkeypatch, most):
    monkeypatch.setattr(words, "_MOST_CACHED", most)
    known = WordTokenizer.of(tokenizer := made())
    batches = [[*texts(150, seed % 8), "a" * (60 + seed)] for seed in range(16)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(partial(by_words, known), batches))
    assert found == [[each.ids for each in tokenizer.encode_batch(some)] for some in batches]


@pytest.mark.parametrize("added", [[], ["\uffff"], ["a\uffff", "\uffffZ"]])
def test_the_character_between_new_words_is_text_like_any_other(added):
    (tokenizer := made()).add_tokens(added)
    for some in (["a Z.a", "Z9Z"], ["a\uffff b", "\uffff", "a.Z"]):
        found = by_words(WordTokenizer.of(tokenizer), some)
        assert found == [each.ids for each in tokenizer.encode_batch(some)]


def test_a_text_that_is_not_utf8_is_named_by_its_row():
    rows = [b"some words"] * 5000
    rows[4001] = b"a b \xff"
    with pytest.raises(fm.FeedmillError, match=r"row 4,002.*not UTF-8"):
        ids_of(pa.array(rows, pa.binary()).view(pa.string()), SMOL)


@pytest.mark.parametrize("model", [SMOL, "FacebookAI/roberta-base"])
def test_a_token_is_said_if_it_has_a_character_in_a_turn(model):
    tokenizer, chance = saved_tokenizer.load(model).build(), random.Random(0)
    chats, expected = [], []
    for text in texts(1000):
        edges = sorted(chance.choices(range(len(text) + 1), k=2 * chance.randrange(3)))
        spans = list(zip(edges[::2], edges[1::2], strict=True))
        said = {place for span in spans for place in range(*span)}
        chats.append((text, spans))
        offsets = tokenizer.encode(text, add_special_tokens=False).offsets
        expected += [not said.isdisjoint(range(min(a, b - 1), b)) for a, b in offsets]
    whole = pa.array([text for text, _ in chats], pa.large_string())
    _, is_said = turns.encode(tokenizer, WordTokenizer.of(tokenizer), whole, chats)
    assert np.array_equal(is_said, expected)


@pytest.mark.parametrize("some", [[None], [""], [None, "", "a b", None, ""]])
def test_null_and_empty_texts_stay_so(some):
    ids = {None: None, "": [2], "a b": [81, 278, 2]}
    assert ids_of(pa.array(some, pa.string()), SMOL, eos=True) == [ids[text] for text in some]
