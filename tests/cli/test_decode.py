"""feedmill head --decode, and the flags that tokenize."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from tests.chats import BYTES, said, save_lines, save_model, shown

TO_CHAT = ["--to-chat", "user=instruction,input,assistant=output"]


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model")


@pytest.fixture
def alpaca(tmp_path):
    rows = [("Add.", "1+1", "2é"), ("Say ⟦\x1b.", "", "Hi")]
    rows = [dict(zip(["instruction", "input", "output"], row, strict=True)) for row in rows]
    return save_lines(tmp_path / "alpaca.jsonl", rows)


def test_packs_are_parted_into_samples_with_their_labels_marked(feedmill, alpaca, model, tmp_path):
    flags = [*TO_CHAT, "--tokenize", "messages", "--model", model]
    assert feedmill("pack", alpaca, tmp_path / "p", *flags, "--capacity", "input_ids=99")[0] == 0
    texts = [
        "29 tokens, 4 labelled\nuser:Add.\n\n1+1;assistant:⟦2é;⟧\n",
        "28 tokens, 3 labelled\nuser:Say \\u27e6\\x1b.;assistant:⟦Hi;⟧\n",
    ]
    (order,) = fm.read(tmp_path / "p").to_arrow()["source_rows"].to_pylist()
    packed = [f"--- row 1, sample {n + 1}, input_ids: {texts[row]}" for n, row in enumerate(order)]
    assert feedmill("head", tmp_path / "p", "--decode") == (0, "\n".join(packed), "")
    fm.read(tmp_path / "p").rename({"seq_lens": "seq_lengths"}).write(tmp_path / "trl")
    assert feedmill("head", tmp_path / "trl", "--decode")[1] == "\n".join(packed)
    first = f"--- row 1, input_ids: {texts[0]}"
    assert feedmill("head", alpaca, *flags, "--decode", "-n", 1) == (0, first, "")


def test_masks_and_padding_of_other_tools_rows_show_too(feedmill, model, tmp_path):
    lists = {"input_ids": BYTES.encode("~qéa").ids, "attention_mask": [0, 1, 1, 1, 1]}
    lists["completion_mask"] = [0, 0, 0, 1, 1]
    pq.write_table(pa.Table.from_pylist([lists]), path := tmp_path / "rows.parquet")
    status, _, error = feedmill("head", path, "--decode")
    assert (status, "Name it with --model" in error) == (2, True)
    found = json.loads(feedmill("head", path, "--decode", "--json", "--model", model)[1])
    assert (found["tokens"], found["labelled"], found["padding"]) == (4, 2, 1)
    assert found["parts"] == [{"text": "q", "labelled": False}, {"text": "éa", "labelled": True}]


def test_each_side_of_a_pair_shows_its_own_labels(feedmill, model, tmp_path):
    pairs = fm.read(pa.table({"q": ["Q"], "yes": ["y"], "no": ["n"]}))
    for name in ("yes", "no"):
        pairs = pairs.tokenize(name, model, prompt="q", into=name, labels=f"{name}_labels")
    pairs.tokenize("q", model).rename({"yes": "y", "no_labels": "n"}).write(tmp_path / "pairs")
    lines = feedmill("head", tmp_path / "pairs", "--decode")[1].splitlines()
    assert (lines[0], lines[1::3]) == ("--- row 1, input_ids: 1 token", ["Q", "Q⟦y⟧", "Q⟦n⟧"])


def test_a_tokenizer_that_has_moved_or_changed_is_told_of(feedmill, model, tmp_path):
    fm.read(pa.table({"text": ["a"]})).tokenize("text", model).write(out := tmp_path / "out")
    moved = shutil.move(model, tmp_path / "moved")
    status, _, error = feedmill("head", out, "--decode")
    assert (status, "--model" in error) == (1, True)
    assert feedmill("head", out, "--decode", "--model", moved)[1:] == (
        "--- row 1, input_ids: 1 token\na\n",
        "",
    )
    definition = json.loads(BYTES.to_str())
    definition["model"]["vocab"]["ab"] = 256
    (moved / "tokenizer.json").write_text(json.dumps(definition))
    assert (
        "is not the tokenizer that made" in feedmill("head", out, "--decode", "--model", moved)[2]
    )


def test_convert_tokenizes_with_every_option(feedmill, model, tmp_path):
    chat = [said("user", "a"), said("assistant", "b")]
    path = save_lines(tmp_path / "c.jsonl", [{"p": chat, "m": chat * 2, "f": '{"name": "f"}'}])

    def converted(*flags):
        common = ["--tokenize", "m", "--model", model, "--overwrite"]
        assert feedmill("convert", path, tmp_path / "out", *common, *flags)[::2] == (0, "")
        return shown(fm.read(tmp_path / "out"))[0]

    turn = "user:a;assistant:b;"
    assert converted("--prompt", "p", "--train-on", "last") == f"{turn * 2}{turn[:-2]}⟦b;⟧"
    assert converted("--no-labels") == turn * 2
    converted("--into", "input_ids", "--labels", "own")
    assert "own" in fm.read(tmp_path / "out").schema.names
    assert converted("--tools", "f").startswith('[{"type": "function"')
    assert converted("--rename", "f=tools", "--no-tools", "--eos").endswith("⟦b;~⟧")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "m"], "go together"),
        (["--train-on", "all"], "--train-on needs --tokenize"),
        (["--to-chat", "assistant=output"], "--to-chat takes"),
        (["--decode"], "there are no tokens to decode"),
    ],
)
def test_flags_that_cannot_work_are_wrong_usage(feedmill, alpaca, flags, message):
    status, _, error = feedmill("head", alpaca, *flags)
    assert (status, message in error) == (2, True)


def test_questions_alone_become_prompts(feedmill, alpaca, model):
    flags = ["--to-chat", "user=instruction", "--tokenize", "messages", "--model", model]
    out = feedmill("head", alpaca, *flags, "--generation-prompt", "--decode", "-n", 1)[1]
    assert out.splitlines()[1] == "user:Add.;assistant:"
