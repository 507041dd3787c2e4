"""A Hugging Face tokenizer's files, from a folder or the Hub. They are data: no code is run."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from feedmill.columns import meaning
from feedmill.columns.meaning import Meaning
from feedmill.errors import FeedmillError, UsageError, import_extra, shown
from feedmill.storage import reason

TOKENIZER = "tokenizer.json"
_TEMPLATE = "chat_template.jinja"
_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json")
_TOKENS = pa.schema({"token": pa.large_string(), "id": pa.int64()})
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

_Read = Callable[[str], str | None]
"""The text of one of the model's files, if it has it."""


@dataclass(frozen=True, repr=False)
class SavedTokenizer:
    """All that decides the ids, so that another machine needs neither the folder nor the Hub."""

    name: str
    definition: str
    added_tokens: list[dict[str, Any]]
    splits_special_tokens: bool
    special_tokens: Mapping[str, str]
    """By role, such as "eos_token"."""
    model_eos: int | None
    """The model's own end-of-text id, for a tokenizer that names none."""
    chat_template: str | None
    tool_template: str | None
    """For chats with tools, where the model has another for those, and it was asked for."""
    settings: Mapping[str, str]
    """The text of the other files by which transformers would load it."""

    @cached_property
    def digest(self) -> str:
        left_out = ("name", "settings", *["tool_template"] * (self.tool_template is None))
        content = {key: value for key, value in vars(self).items() if key not in left_out}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def meaning(self, built: Any) -> Meaning:
        """Those with the same ids for the same tokens mean the same, whatever their templates."""
        ids = built.get_vocab()
        table = pa.table([list(ids), list(ids.values())], schema=_TOKENS).sort_by("id")
        digests = frozenset({self.digest, "+".join(map(meaning.digest_of_values, table.columns))})
        tokens = map(self.special_tokens.get, ("pad_token", "eos_token"))
        pad_id = next((ids[token] for token in tokens if token in ids), self.model_eos)
        return Meaning(meaning.TOKENIZER, digests, max(ids.values(), default=-1) + 1, pad_id=pad_id)

    def build(self) -> Any:
        tokenizers = import_extra("tokenizers", "text")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(self.definition)
        except Exception as error:  # The library raises nothing narrower.
            raise _damaged(self.name, error) from error
        # Whoever saved it may have left these on. They would cut, pad or vary rows in silence.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        if getattr(tokenizer.model, "dropout", None):
            tokenizer.model.dropout = None
        known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        tokenizer.add_tokens(
            [
                tokenizers.AddedToken(
                    token["content"], **{k: token[k] for k in _FLAGS if k in token}
                )
                for token in self.added_tokens
                if token["content"] not in known
            ]
        )
        tokenizer.encode_special_tokens = self.splits_special_tokens
        return tokenizer


def with_model(tokenizer: Any, model: Any) -> Any:
    """A copy of all but its model. It shares `model`, which is what takes long to build."""
    copy = type(tokenizer)(model)
    for part in ("normalizer", "pre_tokenizer", "post_processor"):
        if (own := getattr(tokenizer, part)) is not None:
            setattr(copy, part, own)
    copy.add_tokens([token for _, token in sorted(tokenizer.get_added_tokens_decoder().items())])
    copy.encode_special_tokens = tokenizer.encode_special_tokens
    return copy


def load(model: object, *, with_tools: bool = False) -> SavedTokenizer:
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"model must be a name on the Hub or a folder, not {shown(model)}.")
    name = os.fspath(model)
    try:
        folder = Path(name).expanduser()
        if folder.name == TOKENIZER:
            folder = folder.parent
        read = partial(_text, folder) if folder.is_dir() else _on_hub(name)
        return _parse(name, read, with_tools)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(name, error) from error


def _parse(name: str, read: _Read, with_tools: bool) -> SavedTokenizer:
    if (definition := read(TOKENIZER)) is None:
        raise FeedmillError(
            f"{name} has no {TOKENIZER}.\nMake one with transformers' "
            "AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER), and name that folder."
        )

    read = cache(read)

    def settings(file: str) -> dict[str, Any]:
        return dict(json.loads(read(file) or "{}"))

    config = settings("tokenizer_config.json")
    if "added_tokens_decoder" not in config:
        # As in transformers, where this older file yields to the newer key.
        config |= settings("special_tokens_map.json")
    special = {
        role: token["content"] if isinstance(token, dict) else token
        for role, token in config.items()
        if role.endswith("_token") and isinstance(token, str | dict)
    }
    eos = None if "eos_token" in special else settings("config.json").get("eos_token_id")
    if template := read(_TEMPLATE):
        tool_template = read(_TOOL_TEMPLATE) if with_tools else None
    elif isinstance(template := config.get("chat_template"), list):
        named = {each["name"]: each["template"] for each in template}
        template, tool_template = named.get("default"), named.get("tool_use")
    else:
        tool_template = None
    added, texts = config.get("added_tokens_decoder", {}), {}
    for file in _SETTINGS:
        with suppress(FeedmillError, OSError, ValueError):  # They serve only a check.
            texts[file] = read(file)
    return SavedTokenizer(
        name=name,
        definition=definition,
        added_tokens=[added[number] for number in sorted(added, key=int)],
        splits_special_tokens=bool(config.get("split_special_tokens")),
        special_tokens=special,
        model_eos=eos if isinstance(eos, int) else None,
        chat_template=template,
        tool_template=tool_template if with_tools else None,
        settings={file: text for file, text in texts.items() if text},
    )


def _text(folder: Path, file: str) -> str | None:
    return (folder / file).read_text("utf-8-sig") if (folder / file).exists() else None


def _on_hub(name: str) -> _Read:
    hub = import_extra("huggingface_hub", "text")
    errors = import_extra("huggingface_hub.errors", "text")
    commit: str | None = None

    def read(file: str) -> str | None:
        nonlocal commit
        try:
            path = Path(hub.hf_hub_download(name, file, revision=commit))
        except Exception as error:  # Which it raises depends on the release's HTTP client.
            if isinstance(error, errors.EntryNotFoundError):
                # A mirror answers with a bare 404, which the client takes for a failed connection.
                answer = getattr(error.__cause__, "response", None)
                is_absent = getattr(answer, "status_code", None) == 404
                if not isinstance(error, errors.LocalEntryNotFoundError) or (
                    commit and (is_absent or hub.constants.HF_HUB_OFFLINE)
                ):
                    return None
            raise FeedmillError(
                f"{shown(name)} is not a folder, and its {file} cannot be fetched from the Hub: "
                f"{reason(error)}.\nCheck the name and the network. A private or gated model "
                "needs HF_TOKEN."
            ) from error
        # The first file fixes the revision of the others, which then need no request if cached.
        commit = commit or path.parent.name
        return _text(path.parent, path.name)

    return read


def _damaged(name: str, error: Exception) -> FeedmillError:
    return FeedmillError(
        f"the tokenizer of {name} cannot be read: {reason(error)}.\n"
        "Download or save it again, or upgrade the tokenizers package."
    )
