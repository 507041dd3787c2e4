"""From text files to packed shards, beside datasets.map with TRL's pack_dataset.

The texts are blocks of Python's own library, and the tools are its functions, in Qwen3's template.
Our baseline is the tokenizer alone, on texts that are in memory already, with its results dropped.
The peer's shards are the Arrow files of its cache. Each contender loads its tokenizer afresh from a
folder within its time, and imports outside it.
"""

import argparse
import ast
import json
import os
import random
import shutil
import tempfile
import time
import warnings
from functools import partial
from itertools import islice
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")

import datasets
import pyarrow.compute as pc
import trl
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from trl import pack_dataset

import feedmill as fm
from benchmarks.corpus import MODEL, as_chats, library_blocks, library_files
from feedmill.runtime import parallel

FOLDER = Path("build/bench/tokenize")
CAPACITY = 4096
FILES = 4
TOOL_CHATS = 20_000
CASES = ["text", "chats", "tools"]


def library_tools():
    """Each documented function, as JSON Schema."""
    for text in library_files():
        try:
            nodes = ast.walk(ast.parse(text))
        except (SyntaxError, ValueError):
            continue
        for node in nodes:
            if isinstance(node, ast.FunctionDef) and (about := ast.get_docstring(node)):
                names = [each.arg for each in node.args.args if each.arg != "self"]
                properties = {
                    name: {"type": "string", "description": f"The {name} to use."} for name in names
                }
                parameters = {"type": "object", "properties": properties, "required": names[:1]}
                about = " ".join(about.split()).encode(errors="ignore").decode()[:300]
                function = {"name": node.name, "description": about, "parameters": parameters}
                yield {"type": "function", "function": function}


def tool_chats(texts, rows):
    """Each has one to four tools, and calls two, with arguments whose types vary."""
    tools, chance = list(library_tools()), random.Random(0)

    def said(role):
        return {"role": role, "content": chance.choice(texts)[:300]}

    for _ in range(rows):
        own, messages = chance.sample(tools, chance.randint(1, 4)), []
        for function in (chance.choice(own)["function"] for _ in range(2)):
            values = [chance.randrange(1000), round(chance.random(), 2), function["name"], [1, 2]]
            arguments = {
                name: chance.choice(values) for name in function["parameters"]["properties"]
            }
            call = {
                "type": "function",
                "function": {"name": function["name"], "arguments": arguments},
            }
            calling = {"role": "assistant", "content": "", "tool_calls": [call]}
            messages += [said("user"), calling, said("tool"), said("assistant")]
        yield {"messages": messages, "tools": own}


def rendered_with_tools(tokenizer, line):
    row = json.loads(line)
    return tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), tokenize=False)


def saved(lines, suffix):
    FOLDER.mkdir(parents=True, exist_ok=True)
    files = [FOLDER / f"{number}{suffix}" for number in range(FILES)]
    for number, file in enumerate(files):
        file.write_text("".join(f"{line}\n" for line in lines[number::FILES]), "utf-8")
    return list(map(str, files))


def tokenizer_alone(texts, special):
    tokenizer = Tokenizer.from_file(str(FOLDER / "model" / "tokenizer.json"))
    encode = partial(tokenizer.encode_batch_fast, add_special_tokens=special)
    runs = (texts[start : start + 500] for start in range(0, len(texts), 500))
    return sum(parallel.ordered(lambda run: sum(map(len, encode(run))), runs))


def with_feedmill(files, case, scratch, keeps_tools=False):
    tokens = fm.read(files).tokenize("text" if case == "text" else "messages", FOLDER / "model")
    if case == "tools" and not keeps_tools:
        tokens = tokens.select("input_ids", "labels")
    tokens.pack({"input_ids": CAPACITY}, oversize="split").write(f"{scratch}/packs")
    return lambda: fm.read(f"{scratch}/packs").to_arrow()


def with_peer(files, case, processes, scratch):
    column = "messages" if case == "chats" else "text"
    tokenizer = AutoTokenizer.from_pretrained(FOLDER / "model")

    def texts(batch):
        return tokenizer(batch[column], return_attention_mask=False, verbose=False)

    def chats(batch):
        # The template has no generation markers, so the peer is spared making labels.
        return {"input_ids": tokenizer.apply_chat_template(batch[column], return_dict=False)}

    def tools(batch):
        # Python parses the lines: `datasets` decodes JSON's floats inexactly.
        rendered = [rendered_with_tools(tokenizer, line) for line in batch[column]]
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return tokenizer(rendered, **options)

    datasets.disable_progress_bars()
    read = datasets.Dataset.from_text if column == "text" else datasets.Dataset.from_json
    options = {"num_proc": processes}
    tokens = read(files, cache_dir=scratch).map(
        {"text": texts, "chats": chats, "tools": tools}[case],
        batched=True,
        remove_columns=column,
        **options,
    )
    packs = pack_dataset(tokens, CAPACITY, "bfd_split", options)
    return lambda: packs.data.table


def timed(work):
    """Seconds, tokens and packs. `work` gives a function that reads back what it wrote."""
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        started = time.perf_counter()
        read_back = work(scratch)
        seconds, packs = time.perf_counter() - started, read_back()
        return seconds, pc.sum(pc.list_value_length(packs["input_ids"])).as_py(), len(packs)


def compare(files, case, texts, repeats):
    def baseline():
        started = time.perf_counter()
        tokens = tokenizer_alone(texts, special=case == "text")
        return time.perf_counter() - started, tokens, 0

    cores, peer = parallel.cores(), partial(with_peer, files, case)
    contenders = {
        "baseline: the tokenizer alone": baseline,
        "Feedmill": partial(timed, partial(with_feedmill, files, case)),
        "datasets + TRL": partial(timed, partial(peer, None)),
        f"datasets + TRL, {cores} processes": partial(timed, partial(peer, cores)),
    }
    if case == "tools":
        keeping = partial(with_feedmill, files, case, keeps_tools=True)
        contenders["Feedmill, storing the tools too"] = partial(timed, keeping)
    runs = [[work() for work in contenders.values()] for _ in range(repeats)]
    best = [min(each) for each in zip(*runs, strict=True)]
    (least, tokens, _), *_ = best
    print(f"\n{case}: {len(texts):,} rows, {tokens:,} tokens, {cores} cores")
    print(f"  {'':32}{'s':>7}{'tokens/s':>12}{'of baseline':>14}{'packs':>8}")
    for name, (seconds, found, packs) in zip(contenders, best, strict=True):
        assert found == tokens, f"{name} made {found:,} tokens"
        speeds = f"{seconds:7.2f}{tokens / seconds:12,.0f}{least / seconds:14.2f}"
        print(f"  {name:32}{speeds}{packs or '':>8}")


def main(model, cases, rows, repeats, tool_file):
    warnings.filterwarnings("ignore", "pack split")
    tokenizer = AutoTokenizer.from_pretrained(model)
    shutil.rmtree(FOLDER, ignore_errors=True)
    tokenizer.save_pretrained(FOLDER / "model")
    texts = list(islice(library_blocks(), rows))
    if "text" in cases:
        compare(saved(texts, ".txt"), "text", texts, repeats)
    if "chats" in cases:
        chats = list(as_chats(texts))
        files = saved([json.dumps({"messages": chat}) for chat in chats], ".jsonl")
        rendered = tokenizer.apply_chat_template(chats, tokenize=False)
        compare(files, "chats", rendered, repeats)
    if "tools" in cases:
        if "tools" not in tokenizer.chat_template:
            template = Path(trl.__file__).parent / "chat_templates" / "qwen3.jinja"
            tokenizer.chat_template = template.read_text("utf-8")
            tokenizer.save_pretrained(FOLDER / "model")
        if tool_file:
            lines = Path(tool_file).read_text("utf-8").split("\n")[:-1]
        else:
            lines = list(map(json.dumps, tool_chats(texts, rows or TOOL_CHATS)))
        rendered = [rendered_with_tools(tokenizer, line) for line in lines]
        compare(saved(lines, ".jsonl"), "tools", rendered, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="for chats, one with a chat template")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--tool-file", help="JSON Lines of messages and tools, in OpenAI's form")
    parser.add_argument("--rows", type=int, help="at most this many texts")
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
