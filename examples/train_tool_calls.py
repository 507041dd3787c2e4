"""Fine-tunes a language model on tool calls with TRL's SFTTrainer.

The chats are in OpenAI's form or ShareGPT's, with their tools' definitions in a column "tools". The
model is a tiny one with random weights, so that a CPU will do, unless --pretrained is given.

    python examples/train_tool_calls.py chats.jsonl build/tools
    python examples/train_tool_calls.py sharegpt.json build/tools --column conversations
"""

import argparse
from importlib.resources import files
from pathlib import Path

import torch
from train_chats import SMOL, load_model
from transformers import PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

import feedmill as fm


def make_trainer(
    source: str, folder: Path, column: str, model: str, pretrained: bool
) -> SFTTrainer:
    arguments = SFTConfig(
        str(folder / "model"),
        num_train_epochs=1,
        per_device_train_batch_size=2,
        # By default TRL cuts chats at 1,024 tokens, and drops those that then have no answer,
        # without a word. The tools' definitions alone can be longer.
        max_length=None,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
        report_to="none",
    )
    # Unlike AutoTokenizer, this follows tokenizer.json, as Feedmill does.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    if model == SMOL:
        # Its own template leaves tools out. Qwen's marks turns with the same special tokens.
        template = files("trl") / "chat_templates" / "qwen3_instruct_2507.jinja"
        tokenizer.chat_template = template.read_text(encoding="utf-8")
    with arguments.main_process_first(local=False):
        if arguments.process_index == 0:
            tokenizer.save_pretrained(folder / "tokenizer")
    # Tokenize before to_hf(): `datasets` would read an argument of 0.3 as 0.30000000000000004.
    # SFTTrainer takes ids and labels as they are.
    chats = fm.read(source).tokenize(column, folder / "tokenizer").select("input_ids", "labels")
    network = load_model(model, pretrained)
    return SFTTrainer(network, arguments, train_dataset=chats.to_hf(), processing_class=tokenizer)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--column", default="messages", help="that holds the chats")
    parser.add_argument("--model", default=SMOL, help="any other needs a template with tools")
    parser.add_argument("--pretrained", action="store_true")
    return parser.parse_args()


if __name__ == "__main__":
    trainer = make_trainer(**vars(parse()))
    trainer.train()
    trainer.save_model()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
