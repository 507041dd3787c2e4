"""Has a language model answer chats, alone or on several ranks, and writes each with its answer.

Each line of the file is {"id": 7, "messages": [{"role": "user", "content": "..."}]}, with an id of
its own. The model is a tiny one with random weights, so that a CPU will do, unless --pretrained is
given.

    python examples/evaluate_chats.py questions.jsonl build/answers
    torchrun --nproc-per-node 2 examples/evaluate_chats.py questions.jsonl build/answers
"""

import argparse
import os
from itertools import chain

import torch
import torch.distributed as dist
from train_chats import SMOL, load_model
from transformers import PreTrainedTokenizerFast

import feedmill as fm


def answer(chats: fm.Dataset, model: str, batch_size: int, tokens: int, pretrained: bool) -> list:
    """This rank's pairs of an id and its answer."""
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    network = load_model(model, pretrained).to(device).eval()
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    prompts = chats.tokenize("messages", model, generation_prompt=True, labels=None)
    # On the left, so that each answer follows its prompt. With even=False any number of rows is
    # served, and ranks may differ by a step, so nothing in the loop may wait for another rank.
    loader = fm.Loader(prompts, batch_size, columns="id", padded="left", even=False, device=device)
    answers = []
    for batch in loader:
        ids, width = batch.pop("id"), batch["input_ids"].shape[1]
        output = network.generate(**batch, max_new_tokens=tokens, do_sample=False)
        texts = tokenizer.batch_decode(output[:, width:], skip_special_tokens=True)
        answers += zip(ids.tolist() if torch.is_tensor(ids) else ids, texts, strict=True)
    return answers


def evaluate(source: str, folder: str, **options) -> None:
    chats = fm.read(source)
    table = chats.to_arrow()
    ids = table["id"].to_pylist()
    if len(set(ids)) < len(ids):
        raise SystemExit(f"{source}: rows share an id, so their answers could not be told apart.")
    by_rank = [answer(chats, **options)]
    if dist.is_initialized():
        own, by_rank = by_rank[0], [None] * dist.get_world_size()
        dist.all_gather_object(by_rank, own)
        if dist.get_rank() > 0:
            return
    answers = dict(chain(*by_rank))
    table = table.append_column("answer", [[answers[each] for each in ids]])
    fm.read(table).write(folder, format="jsonl", overwrite=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("folder")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=64, help="in an answer, at most")
    parser.add_argument("--pretrained", action="store_true")
    return parser.parse_args()


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")  # Only text passes between the ranks.
    evaluate(**vars(parse()))
    if dist.is_initialized():
        dist.destroy_process_group()
