"""The pretraining example: on two ranks under torchrun, killed, and resumed on one."""

import json
import math
import re
import runpy
from collections import Counter
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import feedmill as fm

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
GPT2, VOCABULARY = "openai-community/gpt2", 50257
NAMES = ["code", "prose", "manual"]
SAVED, KILLED, STEPS, LENGTH = 10, 14, 40, 32

# torchrun would listen on every address. Its store joins this one instead, which is on loopback.
_TORCHRUN = """
import socket, sys, torch.distributed.run
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = torch.distributed.TCPStore(
    "127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
)
try:
    torch.distributed.run.main(["--master-addr=127.0.0.1", f"--master-port={port}", *sys.argv[1:]])
except ChildFailedError as error:
    print("ended by", error.get_first_failure()[1].signal_name())
"""

# Runs an example, and notes what each rank's model is called with. It also notes the weights and
# gradients of one step: the first, or on two ranks the first in which they differ in their labels.
_WATCHED = """
import json, os, runpy, signal, sys, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

def note(module, arguments, keywords, output):
    if type(module).__name__ == "LlamaForCausalLM":
        given = {name: keywords[name].tolist() for name in ("input_ids", "position_ids", "labels")}
        with open(f"{notes}-{rank}.jsonl", "a") as file:
            print(json.dumps(given), file=file)
        calls.append((module, (keywords["labels"] != -100).sum()))

def before_step(*_):
    model, labelled = calls[-1]
    total = labelled.clone()
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(total)
    if total != 2 * labelled and not os.path.exists(path := f"{notes}-{rank}.pt"):
        found = {name: (each.data, each.grad) for name, each in model.named_parameters()}
        torch.save((len(calls), found), path)
    if len(calls) == int(os.environ.get("KILLED", 0)):
        os.kill(os.getpid(), signal.SIGKILL)

_, notes, *sys.argv = sys.argv
rank, calls = os.environ.get("RANK", 0), []
torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True)
register_optimizer_step_pre_hook(before_step)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def _written(folder):
    return pq.read_table(sorted(folder.glob("*.parquet")))["input_ids"].to_pylist()


def _calls(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def _losses(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (.*)", output)}


def _text(ids):
    """A character for each token, so that `in` finds a run of them."""
    return "".join(map(chr, ids))


@pytest.fixture(scope="module")
def tokenizer():
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained(GPT2)


@pytest.fixture(scope="module")
def prepared(forked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    assert forked(EXAMPLES / "prepare_corpora.py", folder)[0] == {0}
    return folder


@pytest.fixture(scope="module")
def trained(forked, tokenizer, prepared, tmp_path_factory):
    """Both runs, on so little of each corpus that they finish a pass of it."""
    folder, written = tmp_path_factory.mktemp("run"), {}
    for name in NAMES:
        short = [ids for ids in _written(prepared / name) if len(ids) < 100]
        written[name] = short[: np.searchsorted(np.cumsum(list(map(len, short))), 1000)]
        # By way of text, since the example takes its vocabulary's size from the tokenizer.
        texts = tokenizer.decode_batch([ids[:-1] for ids in written[name]], False)
        fm.read(pa.table({"text": texts})).tokenize("text", GPT2, eos=True).write(folder / name)
        assert _written(folder / name) == written[name]

    (watched := folder / "watched.py").write_text(_WATCHED)
    command = [EXAMPLES / "pretrain.py", folder, folder / "llama.pt"]
    command += [f"--steps={STEPS}", f"--save-every={SAVED}"]
    launch = [_TORCHRUN, "--nproc-per-node=2", watched, folder / "first"]
    statuses, first = forked(*launch, *command, f"--length={LENGTH}", KILLED=KILLED)
    assert statuses == {0}
    saved = torch.load(folder / "llama.pt")

    changes = [f"--length={2 * LENGTH}", "--weights", "code=1", "prose=2", "manual=2"]
    statuses, second = forked(watched, folder / "second", *command, *changes)
    assert statuses == {0}
    return SimpleNamespace(folder=folder, written=written, first=first, second=second, saved=saved)


@pytest.fixture(scope="module")
def served(trained):
    """By run, the source, lane and tokens of each sequence that the final model has learned."""
    corpora = {name: list(map(_text, documents)) for name, documents in trained.written.items()}

    def source(ids, positions):
        starts = np.flatnonzero(np.equal([*positions, 0], 0))
        parts = [_text(ids[start:stop]) for start, stop in pairwise(starts)]
        [name] = [
            name
            for name, documents in corpora.items()
            if all(any(part in document for document in documents) for part in parts)
        ]
        return name

    def sequences(calls):
        rows = (zip(call["input_ids"], call["position_ids"], strict=True) for call in calls)
        return [(source(ids, positions), _text(ids)) for each in rows for ids, positions in each]

    # Each of two ranks has a lane. One rank takes their sequences in turn.
    first = [
        (name, rank, text)
        for rank in range(2)
        for name, text in sequences(_calls(trained.folder / f"first-{rank}.jsonl")[:SAVED])
    ]
    second = sequences(_calls(trained.folder / "second-0.jsonl"))
    return first, [(name, row % 2, text) for row, (name, text) in enumerate(second)]


def test_each_distinct_document_is_written_once_with_the_end_token(tokenizer, prepared):
    paragraphs = [each for text in topics.values() for each in text.split("\n\n") if each]
    assert len(set(paragraphs)) < 0.9 * len(paragraphs)
    end = tokenizer.token_to_id("<|endoftext|>")
    expected = [[*each.ids, end] for each in tokenizer.encode_batch(list(set(paragraphs)))]
    assert sorted(_written(prepared / "prose")) == sorted(expected)
    for name in NAMES:
        documents = _written(prepared / name)
        assert len(set(map(tuple, documents))) == len(documents) > 100
        assert {ids[-1] for ids in documents} == {end}


def test_a_killed_run_goes_on_from_its_checkpoint_and_learns(trained):
    assert trained.first.endswith("ended by SIGKILL\n")
    first, second = _losses(trained.first), _losses(trained.second)
    assert list(first) == list(range(1, KILLED))
    assert list(second) == list(range(SAVED + 1, STEPS + 1))

    for name, (weights, _) in torch.load(trained.folder / "second-0.pt")[1].items():
        assert torch.equal(weights, trained.saved["model"][name])
    moments = torch.load(trained.folder / "llama.pt")["optimizer"]["state"]
    assert {int(each["step"]) for each in moments.values()} == {STEPS}
    assert first[1] == pytest.approx(math.log(VOCABULARY), abs=0.3)
    assert np.mean(list(second.values())[-10:]) < first[1] - 3


@pytest.mark.parametrize("name", NAMES)
def test_no_token_of_a_pass_is_lost_or_repeated_across_the_kill(trained, served, name):
    documents = list(map(_text, trained.written[name]))
    tokens = Counter("".join(documents))
    lanes, before = ["", ""], 0
    for run in served:
        for source, lane, text in run:
            lanes[lane] += text * (source == name)
        before = before or len("".join(lanes))
    assert 0 < before < tokens.total() < len("".join(lanes))

    halves = (tokens.total() + 1) // 2, tokens.total() // 2
    passed = [text[:half] for text, half in zip(lanes, halves, strict=True)]
    assert Counter("".join(passed)) == tokens
    # Only the edge between the lanes cuts a document. The kill does not.
    assert sum(not any(each in text for text in passed) for each in documents) <= 1


def test_the_shares_follow_each_runs_weights_and_are_printed(trained, served):
    had = Counter()
    runs = (trained.first, LENGTH, [0.6, 0.3, 0.1]), (trained.second, 2 * LENGTH, [0.2, 0.4, 0.4])
    for sequences, (output, length, shares) in zip(served, runs, strict=True):
        assert {len(text) for _, _, text in sequences} == {length}
        counts = Counter(name for name, _, _ in sequences)
        expected = [share * len(sequences) for share in shares]
        assert [counts[name] for name in NAMES] == pytest.approx(expected, abs=3)
        had += {name: count * length for name, count in counts.items()}
        passes = {name: had[name] / sum(map(len, trained.written[name])) for name in NAMES}
        stats = [f"{name}: {had[name]:,} tokens, {passes[name]:.3f} passes" for name in NAMES]
        assert re.findall(r"\w+: .* passes", output)[-3:] == stats


def test_two_ranks_have_the_loss_and_gradients_of_one_with_both_batches(trained):
    from transformers import LlamaConfig, LlamaForCausalLM

    step, noted = torch.load(trained.folder / "first-0.pt")
    calls = [_calls(trained.folder / f"first-{rank}.jsonl")[step - 1] for rank in range(2)]
    # With as many labels on each rank, a mean of their means would pass too.
    assert len({np.not_equal(call["labels"], -100).sum() for call in calls}) == 2
    sizes = runpy.run_path(str(EXAMPLES / "pretrain.py"))["TINY"]
    model = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, **sizes))
    for name, each in model.named_parameters():
        each.data = noted[name][0]
    batch = {name: torch.tensor(calls[0][name] + calls[1][name]) for name in calls[0]}
    (loss := model(**batch, use_cache=False).loss).backward()
    assert _losses(trained.first)[step] == pytest.approx(loss.item(), abs=1e-4)
    for name, each in model.named_parameters():
        torch.testing.assert_close(noted[name][1], each.grad, rtol=1e-3, atol=1e-6)
