"""tokenize: text, or a chat, as a Hugging Face tokenizer's ids."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, meaning, names, nested
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.columns.nested import Offsets
from feedmill.errors import FeedmillError, RowError, UsageError, quoted, shown
from feedmill.models import encoding, saved_tokenizer, turns, words
from feedmill.models.chat_template import ChatTemplate, Span
from feedmill.models.encoding import Encoded, Ids
from feedmill.packing.collate import IGNORED, LABELS
from feedmill.plan.step import Step
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import flag
from feedmill.storage import reason

_IDS = pa.list_(pa.int32())
_TOKENS = pa.schema({"token": pa.large_string(), "id": pa.int64()})


@dataclass(eq=False)
class Tokenize(Step):
    name, libraries = "tokenize", ("tokenizers",)

    column: str
    model: Any
    tokenizer: str = field(init=False)
    """A digest of all that decides the ids."""
    into: str
    eos: bool
    today: str | None = None
    """For a chat template that writes the date into its system prompt."""

    def __post_init__(self) -> None:
        names.require(self.column, self.input_schema.names)
        self.eos = flag("eos", self.eos)
        self._is_chat = _holds_chats(self.input_schema.field(self.column))
        self._made = [self.into, LABELS] if self._is_chat else [self.into]
        self.schema = _replaced(self.input_schema, self.column, self._made)
        self._saved = saved_tokenizer.load(self.model)
        self.model, self.tokenizer = self._saved.name, self._saved.digest()
        self._today = date.fromisoformat(self.today) if self.today else date.today()
        if self._is_chat and "strftime_now" in (self._saved.chat_template or ""):
            self.today = self._today.isoformat()
        self._eos = self._find_eos() if self.eos else None
        self._meaning = replace(
            _meaning_of(self._tokenizer.get_vocab(), self.tokenizer),
            pad_id=self._saved.id_of(self._tokenizer, "pad_token", "eos_token"),
        )
        if self._is_chat:
            self._template  # noqa: B018 (a fault in it shows now, and not in the first row)

    def __getstate__(self) -> dict[str, Any]:
        built = ("_tokenizer", "_words", "_template")
        return {name: value for name, value in vars(self).items() if name not in built}

    def meanings(self, before: Meanings) -> Meanings:
        kept = {name: each for name, each in before.items() if name != self.column}
        return {**kept, self.into: self._meaning}

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(self.column if name in self._made else name for name in wanted))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if not set(wanted) & set(self._made):
            return batch
        column = nested.unwrapped(batch.column(self.column))
        offsets, *values = self._chats(column) if self._is_chat else self._texts(column)
        if column.null_count:
            offsets = offsets[nested.offsets_of(column.is_valid())]
        mask, bounds = nested.null_mask(column), pa.array(offsets, pa.int32())
        made = {
            name: pa.ListArray.from_arrays(bounds, each, _IDS, mask=mask)
            for name, each in zip(self._made, values, strict=True)
        }
        arrays = [made[name] if name in made else batch.column(name) for name in wanted]
        return pa.RecordBatch.from_arrays(arrays, wanted)

    @cached_property
    def _tokenizer(self) -> Any:
        return self._saved.build()

    @cached_property
    def _words(self) -> words.WordTokenizer | None:
        return words.WordTokenizer.of(self._tokenizer)

    @cached_property
    def _template(self) -> ChatTemplate:
        saved = self._saved
        if not saved.chat_template:
            raise UsageError(
                f"column {quoted(self.column)} holds chats, and {saved.name} has no chat template."
                "\nName an instruction-tuned model, or a folder that has a chat_template.jinja."
            )
        try:
            return ChatTemplate(saved.chat_template, saved.special_tokens, self._today)
        except Exception as error:
            raise FeedmillError(
                f"the chat template of {saved.name} fails: {reason(error)}.\n"
                "Name a folder that has a corrected chat_template.jinja."
            ) from error

    def _find_eos(self) -> int | None:
        """None where the tokenizer ends every text with it already."""
        token = self._saved.special_tokens.get("eos_token")
        eos = self._tokenizer.token_to_id(token) if token else self._saved.model_eos
        if eos is None:
            raise UsageError(
                f"{self._saved.name} has no end-of-text token.\n"
                'Leave out eos, or name a folder whose tokenizer_config.json has an "eos_token".'
            )
        return None if not self._is_chat and self._tokenizer.encode("").ids[-1:] == [eos] else eos

    def _texts(self, column: pa.Array) -> tuple[Offsets, Ids]:
        texts = casting.cast(column, pa.large_string(), self.column).drop_null()
        ending = [] if self._eos is None else [self._eos]
        if (known := self._words) is None:
            with self._naming_the_row(column):
                encoded = encoding.encode(self._tokenizer, texts, special=True)
            return encoding.with_special_tokens(encoded, [], ending)
        firsts, each_word = known.split(texts)
        offsets, ids = known.encode(each_word)
        return encoding.with_special_tokens(
            Encoded(offsets[firsts], ids), known.before, known.after + ending
        )

    def _chats(self, column: pa.Array) -> tuple[Offsets, Ids, Ids]:
        chats = enumerate(column.to_pylist())
        rendered = [self._render(row, chat) for row, chat in chats if chat is not None]
        warning_counts.add(
            f"{{count}} of the chats in column {quoted(self.column)} have no turn with the role "
            '"assistant", so all their labels are -100. If that role has another name, rename it.',
            sum(not spans for _, spans in rendered),
        )
        with self._naming_the_row(column):
            encoded, is_said = turns.encode(self._tokenizer, self._words, rendered)
        if self._eos is not None:
            encoded, is_said = turns.with_eos(encoded, is_said, self._eos)
        return *encoded, np.where(is_said, encoded.ids, np.int32(IGNORED))

    def _render(self, row: int, chat: Any) -> tuple[str, list[Span]]:
        try:
            if not chat or not all(message and message["role"] for message in chat):
                raise ValueError("it is empty, or has a message with no role")
            return self._template.render(_without_nulls(chat))
        except Exception as error:
            raise RowError(
                row,
                f"the chat template of {self._saved.name} fails on column {quoted(self.column)}: "
                f"{reason(error)}.\nCorrect the chat or the template, or filter the row out.",
            ) from error

    @contextmanager
    def _naming_the_row(self, column: pa.Array) -> Iterator[None]:
        """The tokenizer sees only the rows that are not null."""
        try:
            yield
        except RowError as error:
            raise RowError(
                int(np.flatnonzero(column.is_valid())[error.row]),
                f"{self._saved.name} cannot tokenize column {quoted(self.column)}: "
                f"{error.problem}.\nCorrect the text, or filter the row out.",
            ) from error.__cause__


def _meaning_of(ids: Mapping[str, int], tokenizer: str) -> Meaning:
    """Tokenizers with the same ids for the same tokens mean the same, whatever their templates."""
    table = pa.table([list(ids), list(ids.values())], schema=_TOKENS).sort_by("id")
    digests = frozenset({tokenizer, "+".join(map(meaning.digest_of_values, table.columns))})
    return Meaning(meaning.TOKENIZER, digests, max(ids.values(), default=-1) + 1)


def _holds_chats(column: pa.Field) -> bool:
    kind = nested.unwrapped_type(column.type)
    if nested.is_text(kind) or nested.is_binary(kind) or pa.types.is_null(kind):
        return False
    if nested.is_list(kind) and "role" in getattr(kind.value_type, "names", ()):
        return True
    raise UsageError(
        f"column {quoted(column.name)} is {column.type}, and tokenize takes text, or lists of "
        'messages with "role" and "content".\nName such a column, or make one with map().'
    )


def _replaced(schema: pa.Schema, column: str, made: list[str]) -> pa.Schema:
    others = [name for name in schema.names if name != column]
    for index, name in enumerate(made):
        if not isinstance(name, str) or not name or name in others + made[:index]:
            raise UsageError(
                f"tokenize cannot make a column {shown(name)}.\n"
                "Choose another name with into=, or rename or drop the column that has it."
            )
    fields, place = list(schema), schema.get_field_index(column)
    fields[place : place + 1] = [pa.field(name, _IDS) for name in made]
    return pa.schema(fields)


def _without_nulls(value: Any) -> Any:
    """Arrow gives every message the keys of all the others, and templates test for keys."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
