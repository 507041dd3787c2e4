"""Whole files, under the chat templates of real models, against transformers."""

import json
import shutil

import pytest

import feedmill as fm
from tests.chats import calling, real_template, said, save_lines

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:the chat template .* (ignores tools|leaves tool calls)"),
]

TEMPLATES = [
    *("qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_vl", "llama3_1", "llama3_2", "llama3"),
    *("gemma4", "mistral_large_4", "deepseekv4_1_flash", "qwen3_training", "llama3_1_training"),
]
SPECIAL = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
ROLES = {"system": "system", "human": "user", "gpt": "assistant", "observation": "tool"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from huggingface_hub import hf_hub_download
    from transformers import PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("model")
    file = shutil.copy(
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"), folder
    )
    (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL))
    return folder, PreTrainedTokenizerFast(tokenizer_file=file, **SPECIAL)


@pytest.fixture(params=TEMPLATES)
def model(request, saved):
    folder, tokenizer = saved
    tokenizer.chat_template = real_template(request.param)
    (folder / "chat_template.jinja").write_text(tokenizer.chat_template, "utf-8")
    return folder, tokenizer


def as_openai(message):
    if "role" in message:
        return message
    if message["from"] == "function_call":
        function = json.loads(message["value"])
        return calling(function["arguments"], function["name"])
    return said(ROLES[message["from"]], message["value"])


def tools_in(row):
    if not isinstance(tools := row.get("tools"), str):
        return tools
    return [{"type": "function", "function": each} for each in json.loads(tools)] or None


def check(path, rows, model, folder, column, prompt=None):
    """From the file, and after a trip through Parquet as JSON."""
    saved, tokenizer = model
    has_tags = "endgeneration" in tokenizer.chat_template and prompt is None
    expected = [
        tokenizer.apply_chat_template(
            [*map(as_openai, [*row[prompt], row[column]] if prompt else row[column])],
            tools=tools_in(row),
            return_assistant_tokens_mask=has_tags,
        )
        for row in rows
    ]
    fm.read(path, types=dict.fromkeys(rows[0], "json")).write(folder / column)
    for source in (path, folder / column):
        found = fm.read(source).tokenize(column, saved, prompt=prompt).to_arrow()
        assert found["input_ids"].to_pylist() == [each["input_ids"] for each in expected]
        masks = [[int(label >= 0) for label in row] for row in found["labels"].to_pylist()]
        assert all(0 < sum(mask) < len(mask) for mask in masks)
        assert not has_tags or masks == [each["assistant_masks"] for each in expected]


def test_made_up_calls(model, tmp_path):
    def row(arguments):
        properties = {name: {"type": "number", "description": name} for name in arguments}
        parameters = {"type": "object", "properties": properties, "required": []}
        function = {"name": "f", "description": "Tips <é>", "parameters": parameters}
        answer = said("assistant", "Done.", reasoning="It adds up.")
        messages = [said("user", "Tip?"), calling(arguments), said("tool", "15"), answer]
        return {"messages": messages, "tools": [{"type": "function", "function": function}]}

    rows = list(map(row, [{"tip": 2.5, "bill": 7}, {"bill": 100, "tip": 15}, {"to": None}, {}]))
    check(save_lines(tmp_path / "chats.jsonl", rows), rows, model, tmp_path, "messages")


@pytest.mark.parametrize(
    ("file", "column", "prompt"),
    [
        ("drone_training.jsonl", "messages", None),
        ("glaive_tool_calls.json", "conversations", None),
        ("preference_pairs.json", "chosen", "conversations"),
        ("preference_pairs.json", "rejected", "conversations"),
    ],
)
def test_public_files(shared_data, model, tmp_path, file, column, prompt):
    text = (path := shared_data / "chats" / file).read_text("utf-8")
    rows = json.loads(text) if path.suffix == ".json" else [*map(json.loads, text.splitlines())]
    check(path, rows, model, tmp_path, column, prompt)
