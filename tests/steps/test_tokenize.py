"""Text, against transformers' tokenizers. Chats are in test_tokenize_chats.py."""

import json
import pickle
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import feedmill as fm
from feedmill.steps.tokenize import Tokenize

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
SAVED_TO_CUT_AND_PAD = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Hello, world.", "", "  naïve 日本語 🙂\r\n\t", "a<|endoftext|>b</s>[SEP]", "word " * 700]


def ids_of(texts, model, **options):
    dataset = fm.read(pa.table({"text": texts})).tokenize("text", model, **options)
    return dataset.to_arrow()["input_ids"].to_pylist()


def reference(model):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model)


@pytest.fixture
def folder(tmp_path):
    """A tokenizer of three words, which fails on any other."""
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1, "<end>": 2}, "missing"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    (tmp_path / "model").mkdir()
    tokenizer.save(str(tmp_path / "model" / "tokenizer.json"))
    configure(tmp_path / "model", eos_token={"content": "<end>"})
    return tmp_path / "model"


def configure(folder, **config):
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.slow
@pytest.mark.parametrize("model", [GPT2, T5, SAVED_TO_CUT_AND_PAD, "FacebookAI/roberta-base"])
def test_ids_equal_transformers_and_are_never_cut_or_padded(model):
    found = ids_of(TEXTS, model)
    assert found == reference(model)(TEXTS)["input_ids"]
    assert len(found[0]) < 10 < 700 <= len(found[-1])


def test_eos_ends_each_text_once():
    assert ids_of(["Hello", ""], GPT2, eos=True) == [[15496, 50256], [50256]]
    assert ids_of(TEXTS, T5, eos=True) == ids_of(TEXTS, T5)
    with pytest.raises(fm.FeedmillError, match="no end-of-text token"):
        ids_of(["a"], SAVED_TO_CUT_AND_PAD, eos=True)


def test_the_tokens_take_the_texts_place(folder):
    table = pa.table({"id": [1, 2, 3], "text": ["b a", None, ""], "n": [4, 5, 6]})
    dataset = fm.read(table).tokenize("text", folder, into="tokens", eos=True)
    expected = {"id": [1, 2, 3], "tokens": [[1, 0, 2], None, [2]], "n": [4, 5, 6]}
    assert list(dataset.to_arrow().to_pydict().items()) == list(expected.items())
    assert dataset.schema.field("tokens").type == pa.list_(pa.int32())
    assert dataset.select("n").to_arrow()["n"].to_pylist() == [4, 5, 6]


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.binary(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_text_of_any_type_gives_the_same_ids(folder, kind):
    assert ids_of(pa.array(["a b", None]).cast(kind), folder) == [[0, 1], None]
    assert ids_of(pa.nulls(2), folder) == [None, None]


def test_rows_keep_their_tokens_across_many_calls_of_the_tokenizer(folder):
    counts = [0, 200_000, 3, None, 150_000, 1, 70_000, 70_000, 2]
    texts = [None if count is None else "b " * count for count in counts]
    assert ids_of(texts, folder) == [None if count is None else [1] * count for count in counts]


@pytest.mark.parametrize("bad", [b"c", b"\xff"])
def test_a_text_that_cannot_be_tokenized_names_its_file_and_row(folder, tmp_path, bad):
    pq.write_table(pa.table({"text": [b"a", None, bad, b"b"]}), tmp_path / "t.parquet")
    with pytest.raises(fm.FeedmillError, match='t.parquet, row 3: .*column "text"'):
        fm.read(tmp_path / "t.parquet").tokenize("text", folder).to_arrow()


def test_saved_dropout_does_not_make_the_ids_vary(tmp_path):
    model = models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=0.9)
    Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    assert ids_of(["aa"] * 50, tmp_path / "tokenizer.json") == [[1]] * 50


def test_tokens_that_only_the_config_adds_count_too(folder):
    added = {"3": {"content": "<tool>", "special": True, "normalized": False}}
    configure(folder, added_tokens_decoder=added, tokenizer_class="PreTrainedTokenizerFast")
    assert ids_of(["a<tool>b"], folder) == reference(folder)(["a<tool>b"])["input_ids"]
    assert ids_of(["a<tool>b"], folder) == [[0, 3, 1]]


def test_a_folders_own_code_is_never_run(folder):
    (folder / "own.py").write_text("raise SystemExit('ran')")
    configure(folder, auto_map={"AutoTokenizer": ["own.Slow", "own.Fast"]})
    assert ids_of(["b"], folder) == [[1]]


def test_a_pickled_step_needs_no_folder(folder):
    batch = pa.record_batch({"text": ["b a"]})
    step = Tokenize(batch.schema, "text", folder, into="ids", eos=True)
    content = pickle.dumps(step)
    shutil.rmtree(folder)
    assert pickle.loads(content).apply(batch, ["ids"]).to_pylist() == [{"ids": [1, 0, 2]}]


def test_a_changed_tokenizer_makes_another_dataset(folder, tmp_path):
    def write():
        dataset = fm.read(pa.table({"text": ["a"]})).tokenize("text", folder, eos=True)
        return dataset.write(tmp_path / "out", overwrite=True)

    first = write()
    assert (write().shards, first.vocab_sizes) == (first.shards, {"input_ids": 3})
    configure(folder, eos_token="b")
    second = write()
    file = folder / "tokenizer.json"
    file.write_text(file.read_text().replace('"a": 0', '"a": 7'))
    assert len({manifest.shards[0].name for manifest in (first, second, write())}) == 3
    assert fm.read(tmp_path / "out").to_arrow()["input_ids"].to_pylist() == [[7, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"col": "txt"}, 'Did you mean "text"'),
        ({"col": "id"}, "takes text, or lists of messages"),
        ({"into": "id"}, 'cannot make a column "id"'),
        ({"eos": "yes"}, "True or False"),
        ({"model": 3}, "a name on the Hub or a folder"),
        ({"model": "/no/such/folder"}, "is not a folder"),
    ],
)
def test_a_wrong_argument_fails_at_once(folder, options, message):
    dataset = fm.read(pa.table({"id": [1], "text": ["a"]}))
    with pytest.raises(fm.FeedmillError, match=message):
        dataset.tokenize(**{"col": "text", "model": folder, **options})


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json"])
def test_a_damaged_or_missing_file_is_an_error(folder, file):
    (folder / file).write_text("{")
    with pytest.raises(fm.FeedmillError, match="model cannot be read"):
        ids_of(["a"], folder)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(fm.FeedmillError, match="has no tokenizer.json"):
        ids_of(["a"], folder)


def test_tokenize_needs_neither_torch_nor_transformers(folder):
    script = (
        "import sys, pyarrow as pa, feedmill as fm\n"
        "fm.read(pa.table({'text': ['a']})).tokenize('text', sys.argv[1]).to_arrow()\n"
        "print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder]) == b"set()\n"
