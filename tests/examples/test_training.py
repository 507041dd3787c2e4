"""The training examples, alone and on two gloo ranks on loopback."""

import json
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedmill as fm

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Runs the example, and notes what each rank's model is called with.
_WATCHED = """
import json, os, runpy, sys, torch

def note(module, arguments, keywords, output):
    if type(module).__name__.endswith("ForCausalLM"):
        given = {name: keywords[name][0].tolist() for name in ("input_ids", "position_ids")}
        with open(f"{sys.argv[2]}-{os.environ['RANK']}.jsonl", "a") as file:
            print(json.dumps(given), file=file)

torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_the_trainer_sees_every_chat_once_on_two_ranks(run, tmp_path):
    lengths = np.random.default_rng(0).integers(1, 25, 23)
    chats = [
        [
            {"role": "user", "content": f"Chat {row}"},
            {"role": "assistant", "content": "so " * words},
        ]
        for row, words in enumerate(lengths)
    ]
    source = tmp_path / "chats.jsonl"
    source.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    run(_WATCHED, EXAMPLES / "train_chats.py", source, tmp_path / "run", "--tokens=200", ranks=2)

    ranks = [fm.read(tmp_path / f"run-{rank}.jsonl").to_arrow().to_pylist() for rank in range(2)]
    calls = list(chain(*zip(*ranks, strict=True)))
    written = fm.read(tmp_path / "run" / "packs").to_arrow()["input_ids"].to_pylist()
    assert [call["input_ids"] for call in calls] == written
    seen = []
    for call in calls:
        starts = np.flatnonzero(np.equal([*call["position_ids"], 0], 0))
        seen += [call["input_ids"][start:stop] for start, stop in pairwise(starts)]
    expected = fm.read(source).tokenize("messages", SMOL).to_arrow()["input_ids"].to_pylist()
    assert sorted(seen) == sorted(expected)
    assert len(calls) < len(chats) / 2
    assert (tmp_path / "run" / "model" / "model.safetensors").exists()


def test_the_flights_train_alone_and_go_on_on_two_ranks(run, tmp_path):
    rows, random = 3000, np.random.default_rng(0)
    numbers = ["dep_delay", "distance", "hour", "month", "carrier", "origin", "dest"]
    flights = {name: random.integers(0, 40, rows) for name in numbers}
    flights["arr_delay"] = pa.array(flights["dep_delay"], mask=np.arange(rows) < 9)
    fm.read(pa.table(flights)).write(tmp_path / "flights", format="tfrecord", shards=4)
    command = [EXAMPLES / "train_flights.py", tmp_path / "flights"]
    command += ["--checkpoint", tmp_path / "late.pt"]

    assert run(*command, "--epochs=1").startswith("epoch 0: 2,991 flights")
    (line,) = [each for each in run(*command, ranks=2).splitlines() if each.startswith("epoch")]
    assert line.startswith("epoch 1: 2,991 flights")
    assert torch.load(tmp_path / "late.pt")["loader"]["epoch"] == 2
