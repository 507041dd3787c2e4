"""The meanings of an older manifest, which states none, as far as its steps tell.

Only the steps of that time can be in it, so a new step needs nothing here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedmill.columns import meaning
from feedmill.columns.meaning import TOKENIZER, UNKNOWN, VOCABULARY, Meaning


def add_to(manifest: dict[str, Any], columns: Sequence[str]) -> None:
    """Gives its JSON the key "meanings", and its vocabularies "fitted_on"."""
    steps, files = manifest["steps"], manifest["vocabularies"]
    vocabs = [step for step in steps if step["step"] == "vocab"]
    # A rewrite copies no vocabulary, so a file belongs to the last step that names its column.
    owners = {name: step for step in vocabs for name in step["columns"] if name in files}
    found: dict[str, Meaning] = {}
    for step in steps:
        match step["step"]:
            case "vocab":
                for name in step["columns"]:
                    checksums = [step.get("using", {}).get(name)]
                    if owners.get(name) is step:
                        checksums.append(files[name]["checksum"])
                        files[name]["fitted_on"] = found[name].to_json() if name in found else None
                    own = Meaning(VOCABULARY, frozenset(filter(None, checksums)))
                    found[name] = own.applied_to(found.get(name))
            case "hash":
                for name, buckets in step["buckets"].items():
                    found[name] = meaning.of_hash(buckets).applied_to(found.get(name))
            case "tokenize":
                found[step["into"]] = Meaning(TOKENIZER, frozenset({step["tokenizer"]}))
            case "map":
                found = {name: replace(each, kind=UNKNOWN) for name, each in found.items()}
            case "rename":
                found = {step["columns"].get(name, name): each for name, each in found.items()}
            case "select" | "drop":
                keeps = step["step"] == "select"
                found = {n: each for n, each in found.items() if (n in step["columns"]) == keeps}
    found = dict.fromkeys(manifest["vocab_sizes"], Meaning(UNKNOWN)) | found
    manifest["meanings"] = {name: found[name].to_json() for name in columns if name in found}
