"""Trains a language model on preference pairs with the DPO loss, in a plain loop on one device.

Each row has a prompt, and the answers "chosen" and "rejected", as messages or as text. The model is
a tiny one with random weights, so that a CPU will do, unless --pretrained is given.

    python examples/train_preferences.py pairs.jsonl build/preferences
    python examples/train_preferences.py sharegpt.json build/preferences --prompt conversations
"""

import argparse
import copy
from pathlib import Path

import torch
import torch.nn.functional as F
from train_chats import SMOL, load_model

import feedmill as fm


def log_probs(network: torch.nn.Module, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Of each row's answer, given its prompt."""
    # The padding is on the right, where no token attends to it, so it needs no mask.
    logits = network(input_ids=ids, use_cache=False).logits
    targets = F.pad(labels[:, 1:].long(), (0, 1), value=-100)
    losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return -losses.view_as(targets).sum(dim=1)


def dpo_loss(
    policy: torch.nn.Module, reference: torch.nn.Module, batch: dict, beta: float = 0.1
) -> torch.Tensor:
    def reward(side: str) -> torch.Tensor:
        tokens = batch[f"{side}_ids"], batch[f"{side}_labels"]
        return beta * (log_probs(policy, *tokens) - log_probs(reference, *tokens))

    return -F.logsigmoid(reward("chosen") - reward("rejected")).mean()


def train(source: str, folder: Path, prompt: str, model: str, lr: float, pretrained: bool) -> None:
    pairs = (
        fm.read(source)
        .tokenize("chosen", model, prompt=prompt, into="chosen_ids", labels="chosen_labels")
        .tokenize("rejected", model, prompt=prompt, into="rejected_ids", labels="rejected_labels")
    )
    pad = {"chosen_ids": 0, "chosen_labels": -100, "rejected_ids": 0, "rejected_labels": -100}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = fm.Loader(pairs, 2, columns=list(pad), pad=pad, shuffle=True, device=device)

    # No dropout, which would make the two models differ by chance.
    policy = load_model(model, pretrained).to(device).eval()
    reference = copy.deepcopy(policy).requires_grad_(False)
    optimizer = torch.optim.AdamW(policy.parameters(), lr=lr)
    for step, batch in enumerate(loader):
        loss = dpo_loss(policy, reference, batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.6f}")
    policy.save_pretrained(folder / "model")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prompt", default="prompt", help="the column that both answers follow")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--lr", type=float, default=1e-6, help="the learning rate")
    parser.add_argument("--pretrained", action="store_true")
    return parser.parse_args()


if __name__ == "__main__":
    train(**vars(parse()))
