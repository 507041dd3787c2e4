"""How transformers' AutoTokenizer departs from a tokenizer.json, which it rebuilds by its rules.

Another process asks it, since importing it takes seconds and brings torch into the caller's. The
answer is kept among the Hugging Face cache's assets, for each tokenizer and release.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from feedmill.models.saved_tokenizer import TOKENIZER, SavedTokenizer, with_model

_SECONDS = 120
_DECIDE_IDS = ("added_tokens", "normalizer", "pre_tokenizer", "post_processor")
_NO_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
# Of the answers that are kept.
_VERSION = 2
_ASK = """
import sys
sys.modules["torch"] = None
from transformers import AutoTokenizer
try:
    backend = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=False).backend_tokenizer
except Exception:
    sys.exit()
backend.save(sys.argv[2], pretty=False)
"""


def definition(saved: SavedTokenizer) -> str:
    """Its own tokenizer.json, less a model that is the file's. Empty if there is no difference,
    or it cannot be asked."""
    # With no class and no model's type to go by, it takes the file as it is.
    is_named = any(key in text for text in saved.settings.values() for key in ('_class"', '_type"'))
    if not is_named:
        return ""
    try:
        if not find_spec("transformers"):
            return ""
        basis = [_VERSION, version("transformers"), version("tokenizers"), saved.settings]
        return _cached(hashlib.sha256(f"{basis}{saved.definition}".encode()).hexdigest(), saved)
    except (ImportError, ValueError, OSError, subprocess.SubprocessError):
        return ""


def build(saved: SavedTokenizer, definition: str, backend: Any) -> Any:
    """`backend` is the file's own tokenizer."""
    built = replace(saved, definition=definition).build()
    has_model = built.get_vocab_size(with_added_tokens=False)
    return built if has_model else with_model(built, backend.model)


def _cached(key: str, saved: SavedTokenizer) -> str:
    assets = import_module("huggingface_hub.constants").HF_ASSETS_CACHE
    path = Path(assets, "feedmill", "auto_tokenizer", f"{key}.json")
    with suppress(OSError):
        return path.read_text("utf-8")
    found = _ask(saved)
    with suppress(OSError):  # It is only a cache.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", -1, "utf-8", dir=path.parent, delete=False) as file:
            file.write(found)
        os.replace(file.name, path)
    return found


def _ask(saved: SavedTokenizer) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {**saved.settings, TOKENIZER: saved.definition}.items():
            Path(folder, name).write_text(text, "utf-8")
        answer = Path(folder, "answer")
        settings = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        subprocess.run(
            [sys.executable, "-P", "-c", _ASK, folder, answer],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | settings,
            timeout=_SECONDS,
            check=True,
        )
        if not answer.exists():
            return ""
        found = answer.read_text("utf-8")
    backend = saved.build()
    ours, theirs = json.loads(backend.to_str()), json.loads(found)
    if _deciding(ours) == _deciding(theirs):
        return ""
    short = json.dumps(theirs | {"model": _NO_MODEL})
    is_enough = _deciding(json.loads(build(saved, short, backend).to_str())) == _deciding(theirs)
    return short if is_enough else found


def _deciding(content: dict[str, Any]) -> list[object]:
    # An empty prefix or suffix is the same as none.
    model = {key: None if value == "" else value for key, value in content["model"].items()}
    return [model, *(content[part] for part in _DECIDE_IDS)]
