"""Makes three corpora for pretrain.py: each loses its duplicates, and is shuffled and tokenized.

They are text that is on this machine already: Python's library, its reference and Feedmill's
manual. For your own, give `fm.read` a path instead, such as "web/*.jsonl.gz".

    python examples/prepare_corpora.py build/corpora
"""

import argparse
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa

import feedmill as fm

LIBRARY = Path(sysconfig.get_path("stdlib"))
MANUAL = Path(__file__).resolve().parents[1] / "docs"


def read_files(folder: Path, pattern: str) -> list[str]:
    return [path.read_text(encoding="utf-8") for path in sorted(folder.glob(pattern))]


def documents(texts: list[str], between: str) -> pa.Table:
    return pa.table({"text": [each for text in texts for each in text.split(between) if each]})


def main(folder: Path, tokenizer: str) -> None:
    corpora = {
        "code": documents(read_files(LIBRARY, "*.py"), "\n\n\n"),  # Functions and classes.
        "prose": documents(list(topics.values()), "\n\n"),  # Paragraphs.
        "manual": documents(read_files(MANUAL, "*.md"), "\n\n"),
    }
    for name, source in corpora.items():
        # The Loader adds no token between documents: a model learns to stop from `eos`.
        tokens = fm.read(source).dedup("text").shuffle().tokenize("text", tokenizer, eos=True)
        tokens.write(folder / name, overwrite=True)
        print(f"{name}: {fm.read(folder / name).count():,} documents")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    main(**vars(parser.parse_args()))
