"""The meanings of a manifest that does not state them, as far as its steps tell."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedmill.columns import meaning
from feedmill.columns.meaning import TOKENIZER, UNKNOWN, VOCABULARY, Meaning

Records = Sequence[Mapping[str, Any]]


def of_columns(
    steps: Records, checksums: Mapping[str, str], sizes: Mapping[str, int], columns: Sequence[str]
) -> dict[str, Meaning]:
    """`checksums` are of its vocabularies' files."""
    found = _after(steps, checksums)
    return {
        name: replace(found.get(name, Meaning(UNKNOWN)), size=sizes.get(name))
        for name in columns
        if name in found or name in sizes
    }


def fitted_on(steps: Records, column: str) -> Meaning | None:
    """What the column meant when its vocabulary was applied."""
    return _after(steps[: _last_vocab_steps(steps).get(column, 0)], {}).get(column)


def _last_vocab_steps(steps: Records) -> dict[str, int]:
    """A rewrite copies no vocabulary, so a file belongs to the last step that names its column."""
    vocabs = [(number, step) for number, step in enumerate(steps) if step["step"] == "vocab"]
    return {name: number for number, step in vocabs for name in step["columns"]}


def _after(steps: Records, checksums: Mapping[str, str]) -> dict[str, Meaning]:
    found: dict[str, Meaning] = {}
    last = _last_vocab_steps(steps)
    for number, step in enumerate(steps):
        match step["step"]:
            case "vocab":
                for name in step["columns"]:
                    own = checksums.get(name) if last[name] == number else None
                    digests = filter(None, (own, step.get("using", {}).get(name)))
                    found[name] = Meaning(VOCABULARY, frozenset(digests))
            case "hash":
                for name, buckets in step["buckets"].items():
                    found[name] = meaning.of_hash(buckets).applied_to(found.get(name))
            case "tokenize":
                found[step["into"]] = Meaning(TOKENIZER, frozenset({step["tokenizer"]}))
            case "rename":
                found = {step["columns"].get(name, name): each for name, each in found.items()}
            case "select" | "drop":
                keeps = step["step"] == "select"
                found = {n: each for n, each in found.items() if (n in step["columns"]) == keeps}
    return found
