"""Trains a language model on packed chats with transformers' Trainer, alone or on several ranks.

Each line of the file is {"messages": [{"role": "user", "content": "..."}, ...]}. The source may
also be a folder that `feedmill pack` wrote. The model is a tiny one with random weights, so that a
CPU will do, unless --pretrained is given.

    python examples/train_chats.py chats.jsonl build/chats
    torchrun --nproc-per-node 2 examples/train_chats.py chats.jsonl build/chats
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments

import feedmill as fm

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
}


def load_model(model: str, pretrained: bool) -> torch.nn.Module:
    # In bfloat16, as most weights are stored, small updates would round to nothing.
    if pretrained:
        return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    torch.manual_seed(0)  # The same weights on every rank.
    config = AutoConfig.from_pretrained(model, **TINY)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def make_trainer(source: str, folder: Path, model: str, tokens: int, pretrained: bool) -> Trainer:
    arguments = TrainingArguments(
        str(folder / "model"),
        num_train_epochs=1,
        # One pack a rank, in the order written: the packs of a step were balanced together.
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        # The loss is the mean over all the ranks' labelled tokens, however they are spread.
        average_tokens_across_devices=True,
        use_cpu=not torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
        report_to="none",
    )
    if "seq_lens" not in fm.read(source).schema.names:
        with arguments.main_process_first(local=False):
            if arguments.process_index == 0:
                chats = fm.read(source).tokenize("messages", model)
                packing = chats.pack({"input_ids": tokens}, ranks=arguments.world_size)
                # In a later run of the same chats, this finds its work done.
                packing.write(folder / "packs", overwrite=True)
        source = str(folder / "packs")
    # A map-style dataset, which the Trainer shards. A Loader is sharded already, and would lose
    # rows to a second sharding.
    packs = fm.read(source).to_torch()
    network = load_model(model, pretrained)
    return Trainer(network, arguments, data_collator=fm.collate_packed, train_dataset=packs)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--tokens", type=int, default=2048, help="in a pack")
    parser.add_argument("--pretrained", action="store_true")
    return parser.parse_args()


if __name__ == "__main__":
    trainer = make_trainer(**vars(parse()))
    trainer.train()
    trainer.save_model()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
