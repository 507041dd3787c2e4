"""Pretrains a tiny Llama on a mix of tokenized corpora, such as prepare_corpora.py writes.

Kill it at any moment and run it again: it goes on from the last checkpoint's next token. The ranks,
the weights, the batch size and the length may all differ then.

    torchrun --nproc-per-node 2 examples/pretrain.py build/corpora build/llama.pt
    python examples/pretrain.py build/corpora build/llama.pt --steps 200 --length 256 \\
        --weights code=1 prose=2 manual=2
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

import feedmill as fm

TINY = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "tie_word_embeddings": True,
}


def save(parts: dict[str, Any], checkpoint: Path) -> None:
    """One file, renamed once it is on the disk, so that the model and the data never disagree."""
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{checkpoint}~", "wb") as file:
        torch.save({name: part.state_dict() for name, part in parts.items()}, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, checkpoint)


def summed(value: torch.Tensor) -> torch.Tensor:
    """Over all the ranks."""
    if dist.is_initialized():
        dist.all_reduce(value)
    return value


def main(
    corpora: Path,
    checkpoint: Path,
    weights: list[tuple[str, float]],
    length: int,
    batch_size: int,
    steps: int,
    save_every: int,
) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if distributed := "RANK" in os.environ:
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)

    mix = fm.mix({name: corpora / name for name, _ in weights}, dict(weights))
    loader = fm.Loader(
        mix, batch_size, sequence_length=length, shuffle=True, steps=steps, device=device
    )
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=loader.vocab_sizes["input_ids"], **TINY)
    model = LlamaForCausalLM(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    # The Loader's state is the same on every rank, so one rank saves it for all.
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
    forward = torch.nn.parallel.DistributedDataParallel(model) if distributed else model

    for step, batch in enumerate(loader, loader.state_dict()["step"] + 1):
        # A document's first token has no label, so ranks differ in how many they have. Each
        # divides by the count of all, and every token weighs the same.
        labelled = summed((batch["labels"] != -100).sum())
        loss = forward(**batch, num_items_in_batch=labelled).loss
        (loss * ranks).backward()  # DDP takes the mean of the ranks' gradients.
        optimizer.step()
        optimizer.zero_grad()
        loss = summed(loss.detach())
        if rank == 0:
            print(f"step {step}: loss {loss:.4f}", flush=True)
            if step % save_every == 0 or step == steps:
                save(parts, checkpoint)
                for name, had in loader.mix_stats().items():
                    print(f"  {name}: {had['tokens']:,} tokens, {had['passes']:.3f} passes")
    if distributed:
        # If the wrapper outlives the group, torch can deadlock with gloo's threads as it frees it.
        del forward
        dist.destroy_process_group()


def weight(text: str) -> tuple[str, float]:
    name, share = text.split("=")
    return name, float(share)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path, help="has a folder for each")
    parser.add_argument("checkpoint", type=Path)
    shares = [("code", 0.6), ("prose", 0.3), ("manual", 0.1)]
    parser.add_argument("--weights", type=weight, nargs="+", default=shares, metavar="NAME=SHARE")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--batch-size", type=int, default=2, help="sequences a rank")
    parser.add_argument("--steps", type=int, default=100, help="with those of earlier runs")
    parser.add_argument("--save-every", type=int, default=20, metavar="STEPS")
    main(**vars(parser.parse_args()))
