"""The fine-tuning examples, against what transformers and TRL make of the same rows."""

import json
import math
import os
import sys
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import feedmill as fm

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Runs an example as `python` would, and notes the rows that each rank's model is called with.
_WATCHED = """
import json, os, runpy, sys, torch

def note(module, arguments, keywords, output):
    if type(module).__name__.endswith("ForCausalLM"):
        given = {name: each.tolist() for name, each in keywords.items() if torch.is_tensor(each)}
        with open(f"{calls}-{os.environ.get('RANK', 0)}.jsonl", "a") as file:
            print(json.dumps(given), file=file)

_, calls, *sys.argv = sys.argv
sys.path.insert(0, os.path.dirname(sys.argv[0]))
torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True)
runpy.run_path(sys.argv[0], run_name="__main__")
"""

# Prints the loss at each step of TRL's own DPO, which tokenizes the pairs itself.
_TRL_DPO = """
import json, sys, datasets, transformers, trl

_, source, model, folder = sys.argv
arguments = trl.DPOConfig(
    folder, num_train_epochs=1, per_device_train_batch_size=2, train_sampling_strategy="sequential",
    learning_rate=0.01, lr_scheduler_type="constant", weight_decay=0.01, max_grad_norm=0,
    logging_steps=1, use_cpu=True, bf16=False, report_to="none",
)
trainer = trl.DPOTrainer(
    model, args=arguments,
    train_dataset=datasets.Dataset.from_list([json.loads(line) for line in open(source)]),
    processing_class=transformers.PreTrainedTokenizerFast.from_pretrained(model),
)
trainer.train()
print(json.dumps([step["loss"] for step in trainer.state.log_history if "loss" in step]))
"""


def _write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def _says(role, content):
    return {"role": role, "content": content}


def _tokenizer(model):
    import transformers

    return transformers.PreTrainedTokenizerFast.from_pretrained(model)


def _labelled(tokenizer, labels):
    """The text of each run of labels."""
    runs = groupby(labels, lambda label: label != -100)
    return [tokenizer.decode(list(ids)) for labelled, ids in runs if labelled]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A folder with a tiny model whose weights are so large that each token sways its output."""
    import transformers

    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=49152, num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    network = transformers.LlamaForCausalLM(config)
    # So many tokens end an answer that those of one batch end at different steps.
    network.generation_config.update(eos_token_id=list(range(2, 8000)), pad_token_id=2)
    network.save_pretrained(folder)
    _tokenizer(SMOL).save_pretrained(folder)
    return folder


def test_sft_trainer_learns_every_tool_call_whole_and_as_it_was_written(run, tmp_path):
    # The last call starts past the 1,024 tokens at which TRL would cut.
    asked = [("Tip", {"bill": 100, "tip": 15}), ("Again", {"tip": 0.3, "bill": 2.5})]
    asked.append(("so " * 1000, {"bill": 7}))
    tools = [{"type": "function", "function": {"name": "tip", "description": "Adds a tip."}}]
    rows = []
    for question, arguments in asked:
        call = {"type": "function", "function": {"name": "tip", "arguments": arguments}}
        messages = [_says("user", question), _says("assistant", "") | {"tool_calls": [call]}]
        messages += [_says("tool", "Added."), _says("assistant", "Done.")]
        rows.append({"messages": messages, "tools": tools})
    source = _write(tmp_path / "chats.jsonl", rows)
    run(_WATCHED, tmp_path / "calls", EXAMPLES / "train_tool_calls.py", source, tmp_path)

    # The tokenizer that a user would serve the model with.
    tokenizer, seen = _tokenizer(tmp_path / "model"), []
    for call in _read(tmp_path / "calls-0.jsonl"):
        columns = call["input_ids"], call["attention_mask"], call["labels"]
        for ids, mask, labels in zip(*columns, strict=True):
            seen.append((ids[: sum(mask)], _labelled(tokenizer, labels)))
    expected = []
    for row, (_, arguments) in zip(rows, asked, strict=True):
        ids = tokenizer.apply_chat_template(row["messages"], tools=tools)["input_ids"]
        assert "Adds a tip." in tokenizer.decode(ids)
        call = json.dumps({"name": "tip", "arguments": arguments})
        answers = [f"<tool_call>\n{call}\n</tool_call><|im_end|>\n", "Done.<|im_end|>\n"]
        expected.append((ids, answers))
    assert sorted(seen) == sorted(expected)
    assert (tmp_path / "model" / "model.safetensors").exists()


def test_preferences_have_the_loss_of_trls_dpo_at_every_step(run, model, tmp_path):
    rows = [
        {
            "id": row,
            "prompt": [_says("user", "Hi"), _says("assistant", "Hello")] * (row % 2)
            + [_says("user", "Well? " * (row + 1))],
            "chosen": [_says("assistant", "Gladly" + ", yes" * row)],
            "rejected": [_says("assistant", "No" + ", never" * (7 - row))],
        }
        for row in range(7)
    ]
    source = _write(tmp_path / "pairs.jsonl", rows)
    command = [EXAMPLES / "train_preferences.py", source, tmp_path, "--lr=0.01"]
    output = run(_WATCHED, tmp_path / "calls", *command, "--model", model, "--pretrained")
    losses = [float(line.split()[-1]) for line in output.splitlines()]

    batches = fm.Loader(source, 2, columns="id", shuffle=True)
    in_order = [rows[row] for batch in batches for row in batch["id"]]
    output = run(_TRL_DPO, _write(tmp_path / "in_order.jsonl", in_order), model, tmp_path / "trl")
    assert losses == pytest.approx(json.loads(output.splitlines()[-1]), rel=1e-3)
    assert losses[0] == pytest.approx(math.log(2), abs=1e-6)
    assert losses[-1] < 0.6
    assert (tmp_path / "model" / "model.safetensors").exists()


def test_alpaca_goes_from_the_command_line_to_a_model_that_sees_each_row_once(run, tmp_path):
    rows = [
        {"instruction": "Say so.", "input": "Twice." * (row % 2), "output": "So" + " so" * row}
        for row in range(9)
    ]
    (source := tmp_path / "alpaca data.json").write_text(json.dumps(rows, indent=1))
    # The script's `python` notes its arguments, and the test then runs them under watch.
    (python := tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > "$0.arguments"\n')
    python.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = "import os, sys; os.execvp('sh', ['sh', *sys.argv[1:]])"
    folder = tmp_path / "my run"
    output = run(shell, EXAMPLES / "alpaca.sh", source, folder, PATH=path, TOKENS=128)
    assert "Say so.\n\nTwice.<|im_end|>\n<|im_start|>assistant\n⟦So so<|im_end|>\n⟧" in output
    assert "No findings." in output
    run(_WATCHED, tmp_path / "calls", *(tmp_path / "python.arguments").read_text().splitlines())

    tokenizer, seen = _tokenizer(SMOL), []
    calls = _read(tmp_path / "calls-0.jsonl")
    for call in calls:
        (ids,), (labels,), (positions,) = call["input_ids"], call["labels"], call["position_ids"]
        for start, stop in pairwise(np.flatnonzero(np.equal([*positions, 0], 0))):
            seen.append((ids[start:stop], _labelled(tokenizer, labels[start:stop])))
    expected = []
    for row in rows:
        question = f"{row['instruction']}\n\n{row['input']}".strip()
        chat = [_says("user", question), _says("assistant", row["output"])]
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        expected.append((ids, [row["output"] + "<|im_end|>\n"]))
    assert sorted(seen) == sorted(expected)
    assert 1 < len(calls) == fm.read(folder / "packs").count() < len(rows)
    assert (folder / "model" / "model.safetensors").exists()


# Seven rows in batches of three leave the second of two ranks a step short.
@pytest.mark.parametrize(("ranks", "kind"), [(1, int), (2, str)])
def test_each_id_gets_the_answer_that_its_chat_gets_alone(run, model, tmp_path, ranks, kind):
    import transformers

    rows = [
        {"id": kind(90 - 7 * row), "messages": [_says("user", "Why" + " and why" * words)]}
        for row, words in enumerate([3, 0, 9, 1, 14, 5, 7])
    ]
    source, dest = _write(tmp_path / "questions.jsonl", rows), tmp_path / "answers"
    command = [EXAMPLES / "evaluate_chats.py", source, dest, "--batch-size=3", "--tokens=8"]
    run(_WATCHED, tmp_path / "calls", *command, "--model", model, "--pretrained", ranks=ranks)

    tokenizer, network = _tokenizer(model), transformers.AutoModelForCausalLM.from_pretrained(model)
    lengths = set()
    for row in rows:
        prompt = tokenizer.apply_chat_template(
            row["messages"], add_generation_prompt=True, return_tensors="pt"
        )
        ids = network.generate(**prompt, max_new_tokens=8)[0, prompt["input_ids"].shape[1] :]
        row["answer"] = tokenizer.decode(ids, skip_special_tokens=True)
        lengths.add(len(ids))
    assert fm.read(dest).to_arrow().to_pylist() == rows
    assert len(lengths) > 1
    assert len({row["answer"] for row in rows}) == len(rows)

    # Only the first call of a generation has more than one token a row.
    calls = [_read(tmp_path / f"calls-{rank}.jsonl") for rank in range(ranks)]
    prompts = [sum(len(ids) > 1 for call in own for ids in call["input_ids"]) for own in calls]
    assert sum(prompts) == len(rows)
    assert min(prompts) > 0


def test_evaluation_refuses_rows_that_share_an_id(forked, tmp_path, capsys):
    source = _write(tmp_path / "questions.jsonl", [{"id": 1, "messages": [_says("user", "?")]}] * 2)
    command = [EXAMPLES / "evaluate_chats.py", source, tmp_path / "answers"]
    statuses, _ = forked(_WATCHED, tmp_path / "calls", *command)
    assert statuses == {1}
    assert "rows share an id" in capsys.readouterr().err
