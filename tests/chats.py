"""Chats in files, and tokenizers whose ids can be read."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
BYTES = Tokenizer(models.BPE({letter: id for id, letter in enumerate(_ALPHABET)}, []))
BYTES.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
BYTES.decoder = decoders.ByteLevel()

TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}|{% endif %}"
    "{% for m in messages %}{{ m.role }}:"
    "{% if m.content is defined %}{{ m.content if m.content is string else m.content | tojson }}"
    "{% endif %}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %};{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def save_model(folder, template=TEMPLATE, **config):
    """Its tokens are single bytes, and "~" ends a text."""
    folder.mkdir(exist_ok=True)
    BYTES.save(str(folder / "tokenizer.json"))
    config = {"chat_template": template, "eos_token": "~", **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def save_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def shown(dataset, ids="input_ids", labels="labels"):
    """Each row's text, with what is labelled in ⟦ and ⟧."""

    def text(row):
        if row[ids] is None:
            return None
        marks, was_on = [], False
        for id, label in zip(row[ids], row.get(labels) or [-100] * len(row[ids]), strict=True):
            assert label in (id, -100)
            marks += BYTES.encode("⟧⟦"[label == id]).ids * (was_on != (label == id)) + [id]
            was_on = label == id
        return BYTES.decode(marks) + "⟧" * was_on

    return [text(row) for row in dataset.to_arrow().to_pylist()]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(arguments, name="f"):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return said("assistant", "", tool_calls=[call])


def real_template(name):
    if not (trl := find_spec("trl")):
        pytest.skip("needs the chat templates that trl ships")
    return (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")
