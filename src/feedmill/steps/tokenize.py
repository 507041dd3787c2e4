"""tokenize: text, or a chat, as a Hugging Face tokenizer's ids."""

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, json_text, json_values, names, nested
from feedmill.columns.meaning import Meanings
from feedmill.errors import RowError, UsageError, how_to_read_as, quoted, shown, warn
from feedmill.models import auto_tokenizer, encoding, saved_tokenizer, turns
from feedmill.models.chats import ChatRenderer
from feedmill.models.encoding import Encoded
from feedmill.models.labelling import TRAIN_ON
from feedmill.models.tokenizer import Tokenizer
from feedmill.models.turns import Mask
from feedmill.packing.collate import IGNORED, LABELS
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, Record, Step
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import flag, one_of

TOOLS = "tools"

_IDS = pa.list_(pa.int32())
# It changes whenever the same chats would give other ids or labels, so that no write is reused.
_CHAT_VERSION = 2
# With single quotes too, as pandas writes a list of dicts into a CSV file.
_JSON_CHAT = (
    r'(?s)^\s*(\{\s*"(messages|conversations)"\s*:\s*)?\[\s*\{.*'
    r'"(role|from)"\s*:\s*"(system|user|assistant|human|gpt)"'
).replace('"', "[\"']")
_MOST_FIELDS = 256
_TABLE = "tokenizer"


def tokenized(plan: Plan, column: str, prompt: str | None, tools: str | None, **rest: Any) -> Plan:
    """The plan with the step, and before it, whatever brings the chats as their file wrote them."""
    schema = plan.schema
    inputs = [column] if prompt is None else [column, prompt]
    for name in inputs:
        names.require(name, schema.names)
    if tools == "auto":
        has_chats = not all(_is_text(schema.field(name).type) for name in inputs)
        tools = TOOLS if has_chats and TOOLS in set(schema.names) - set(inputs) else None
    if tools is not None:
        names.require(tools, schema.names)
    plan, texts = with_texts(plan, inputs if tools is None else [*inputs, tools])
    return plan.then(Tokenize(plan.schema, column, prompt=prompt, tools=tools, texts=texts, **rest))


def with_texts(plan: Plan, columns: Iterable[str]) -> tuple[Plan, dict[str, str]]:
    """The plan with the JSON text of those columns that have any, and the names that it has."""
    texts = {}
    for name in columns:
        if plan.schema.field(name).type.num_fields and (found := plan.with_json_text(name)):
            plan, texts[name] = found
        elif name in plan.altered_tools():
            warn(
                f"a step has made column {quoted(name)} as structs, which do not keep tools and "
                "their calls as the file wrote them. Read the file's column with the type "
                '"json" in types=, have a map return JSON as strings, and cast those to "json".'
            )
    return plan, texts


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
    prompt: str | None = None
    tools: str | None = None
    train_on: str = "assistant"
    labels: str | None = LABELS
    generation_prompt: bool = False
    chat_version: int | None = field(default=None, init=False)
    texts: Mapping[str, str] = field(default_factory=dict, metadata=UNRECORDED)
    """The hidden columns that it reads in place of these."""

    def __post_init__(self) -> None:
        self.eos = flag("eos", self.eos)
        self.generation_prompt = flag("generation_prompt", self.generation_prompt)
        one_of("train_on", self.train_on, TRAIN_ON)
        is_chat = self._check_columns()
        has_labels = self.labels is not None and (
            is_chat or self.prompt is not None or self.labels != LABELS
        )
        self._made: list[Any] = [self.into, self.labels] if has_labels else [self.into]
        self._as_json = {
            name: text
            for name, text in self.texts.items()
            if _is_unwieldy(self.input_schema.field(name).type)
        }
        kept = pa.schema(
            each.with_type(json_values.JSON) if each.name in self._as_json else each
            for each in json_text.visible(self.input_schema)
        )
        self.schema = _replaced(kept, self.column, self._made)
        if self.fitted:
            # Not kept as a table too, which would double what each worker is sent.
            self._tokenizer, self.fitted = Tokenizer.from_table(self.fitted[_TABLE]), {}
        else:
            saved = saved_tokenizer.load(self.model, with_tools=self.tools is not None)
            self._tokenizer = Tokenizer(saved, auto_tokenizer.definition(saved))
        saved = self._tokenizer.saved
        self.model, self.tokenizer = saved.name, saved.digest
        self._meaning = saved.meaning(self._tokenizer.backend)
        self._eos = self._find_eos(is_chat) if self.eos else None
        self._chats: ChatRenderer | None = None
        if is_chat:
            today = date.fromisoformat(self.today) if self.today else date.today()
            if "strftime_now" in f"{saved.chat_template}{saved.tool_template}":
                self.today = today.isoformat()
            self.chat_version, train_on = _CHAT_VERSION, self.train_on if has_labels else None
            has_prompt, asks = self.prompt is not None, self.generation_prompt
            self._chats = ChatRenderer(
                saved, today, self.column, has_prompt, self.tools, train_on, asks
            )

    @property
    def columns_read(self) -> list[str]:
        return [name for name in (self.column, self.prompt, self.tools) if name is not None]

    @property
    def effect(self) -> object:
        return self.record | {"model": None}

    def for_serving(self) -> Self:
        step = copy(self)
        step.fitted = {_TABLE: self._tokenizer.to_table()}
        return step

    def found(self, counted: Container[str]) -> Record:
        return {"texts": list(self.texts)}

    def remade(self, plan: Plan, changes: Record, found: Record) -> Plan:
        structs = [n for n in self.columns_read if n in self.texts or n not in plan.altered_tools()]
        plan, texts = with_texts(plan, structs)
        own = {"texts": texts, "fitted": self.for_serving().fitted}
        return super().remade(plan, changes | own, found)

    def meanings(self, before: Meanings) -> Meanings:
        kept = {name: each for name, each in before.items() if name != self.column}
        return {**kept, self.into: self._meaning}

    def origin(self, column: str) -> str | None:
        return None if column in [*self._made, *self._as_json] else column

    def inputs_for(self, wanted: list[str]) -> list[str]:
        read = [self.texts.get(name, name) for name in self.columns_read]
        each = (read if name in self._made else [self._as_json.get(name, name)] for name in wanted)
        return list(dict.fromkeys(name for some in each for name in some))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        made = self._make(batch) if set(wanted) & set(self._made) else {}
        arrays = [made[n] if n in made else batch.column(self._as_json.get(n, n)) for n in wanted]
        return pa.RecordBatch.from_arrays(arrays, wanted) if wanted else batch

    def _make(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        encode = self._encode_chats if self._chats else self._encode_texts
        is_valid, (offsets, ids), is_learnt = encode(batch)
        values = [ids, ids if is_learnt is None else np.where(is_learnt, ids, np.int32(IGNORED))]
        mask = None if len(offsets) > len(batch) else pa.array(~is_valid)
        bounds = pa.array(
            offsets if mask is None else offsets[nested.offsets_of(is_valid)], pa.int32()
        )
        return {
            name: pa.ListArray.from_arrays(bounds, each, _IDS, mask=mask)
            for name, each in zip(self._made, values, strict=False)
        }

    def _check_columns(self) -> bool:
        """Whether they make chats."""
        inputs = [self.column] if self.prompt is None else [self.column, self.prompt]
        if repeated := names.repeated([*inputs, *filter(None, [self.tools])]):
            raise UsageError(f"tokenize is given the column {repeated} twice. Name it once.")
        is_chat = any([_holds_chats(self.input_schema.field(name)) for name in inputs])  # noqa: C419
        if not is_chat and (self.tools is not None or self.generation_prompt):
            raise UsageError(
                f"tools and generation_prompt are for chats, and column {quoted(self.column)} is "
                "text.\nMake a chat of it with to_chat() or --to-chat, or leave them out."
            )
        if self.eos and self.generation_prompt:
            raise UsageError(
                "generation_prompt leaves a chat open, and eos ends it. Leave one of them out."
            )
        return is_chat

    def _find_eos(self, is_chat: bool) -> int | None:
        """None where the tokenizer ends every text with it already."""
        saved, backend = self._tokenizer.saved, self._tokenizer.backend
        token = saved.special_tokens.get("eos_token")
        eos = backend.token_to_id(token) if token else saved.model_eos
        if eos is None:
            raise UsageError(
                f"{saved.name} has no end-of-text token.\n"
                'Leave out eos, or name a folder whose tokenizer_config.json has an "eos_token".'
            )
        return None if not is_chat and backend.encode("").ids[-1:] == [eos] else eos

    def _encode_texts(self, batch: pa.RecordBatch) -> tuple[Mask, Encoded, Mask | None]:
        """Which rows are not null, their ids, and unless it is all of them, those to be learnt."""
        texts, ending = self._text(batch, self.column), [] if self._eos is None else [self._eos]
        is_valid = texts.is_valid().to_numpy(zero_copy_only=False)
        if self.prompt is None:
            with self._naming_the_row(is_valid):
                encoded = self._tokenizer.encode(texts.drop_null())
            return is_valid, encoding.with_special_tokens(encoded, [], ending), None
        # As one text, since a token may span the two.
        pairs = zip(
            self._text(batch, self.prompt).fill_null("").to_pylist(), texts.to_pylist(), strict=True
        )
        marked = [(a + b, [(len(a), len(a) + len(b))]) for a, b in pairs if b is not None]
        with self._naming_the_row(is_valid):
            encoded, is_learnt = self._tokenizer.encode_marked(marked, special=True)
        if ending:
            is_learnt = np.insert(is_learnt, encoded.offsets[1:], True)
        return is_valid, encoding.with_special_tokens(encoded, [], ending), is_learnt

    def _encode_chats(self, batch: pa.RecordBatch) -> tuple[Mask, Encoded, Mask]:
        assert self._chats is not None
        chats, prompts = self._values(batch, self.column), self._values(batch, self.prompt)
        rendered = self._chats.render(chats, prompts, self._values(batch, self.tools))
        is_valid = np.array([chat is not None for chat in rendered], np.bool_)
        with self._naming_the_row(is_valid):
            # A template writes its own special tokens.
            found = self._tokenizer.encode_marked([*filter(None, rendered)], special=False)
        return is_valid, *(found if self._eos is None else turns.with_eos(*found, self._eos))

    def _text(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        texts = casting.cast(nested.unwrapped(batch.column(name)), pa.large_string(), name)
        warning_counts.add(
            f"{{count}} of the texts in column {quoted(name)} "
            "{count:spells a chat and is|spell chats and are} tokenized as "
            "that raw text. For the chat template to get them, they must be JSON, with double "
            f'quotes: read the column with {how_to_read_as("json", name)}, cast it to "json", or '
            'read a file of JSON Lines with format="jsonl".',
            pc.match_substring_regex(texts, _JSON_CHAT).true_count,
        )
        return texts

    def _values(self, batch: pa.RecordBatch, name: str | None) -> Iterable[Any]:
        if name is None:
            return [None] * len(batch)
        column = batch.column(self.texts.get(name, name))
        if name == self.tools and (_is_text(column.type) or json_values.is_json(column.type)):
            # Left as text, by which tools that repeat are known.
            column = casting.cast(nested.unwrapped(column), pa.large_string(), name)
        elif _is_text(column.type):
            column = self._text(batch, name)
        return json_values.to_python(column, name)

    @contextmanager
    def _naming_the_row(self, is_valid: Mask) -> Iterator[None]:
        """The tokenizer sees only the rows that are not null."""
        try:
            yield
        except RowError as error:
            raise RowError(
                int(np.flatnonzero(is_valid)[error.row]),
                f"{self.model} cannot tokenize column {quoted(self.column)}: "
                f"{error.problem}.\nCorrect the text, or filter the row out.",
            ) from error.__cause__


def _is_text(kind: pa.DataType) -> bool:
    return nested.may_be_text(kind) and not json_values.is_json(kind)


def _holds_chats(column: pa.Field) -> bool:
    if _is_text(kind := column.type):
        return False
    plain = kind if json_values.is_json(kind) else nested.unwrapped_type(kind)
    message = plain.value_type if nested.is_list(plain) else plain
    if json_values.is_json(message) or {"role", "from"} & {*getattr(message, "names", ())}:
        return True
    raise UsageError(
        f"column {quoted(column.name)} is {column.type}, and tokenize takes text, or lists of "
        'messages with "role" and "content", or with "from" and "value".\n'
        "Name such a column, or make one with to_chat() or map()."
    )


def _is_unwieldy(kind: pa.DataType) -> bool:
    """A field for each parameter of many tools takes dozens of times as long as their tokens, and
    Parquet cannot store an object with none."""

    def fields(each: pa.DataType) -> int:
        return 1 + sum(fields(each.field(index).type) for index in range(each.num_fields))

    return json_values.holds_tools_as_structs(kind) and (
        fields(kind) > _MOST_FIELDS or nested.holds(kind, pa.struct([]).equals)
    )


def _replaced(schema: pa.Schema, column: str, made: list[Any]) -> pa.Schema:
    others = [name for name in schema.names if name != column]
    for index, name in enumerate(made):
        if not isinstance(name, str) or not name or name in others + made[:index]:
            option = "labels" if index else "into"
            raise UsageError(
                f"tokenize cannot make a column {shown(name)}.\nChoose another name with "
                f"{option}= or --{option}, or rename or drop the column that has it."
            )
    fields, place = list(schema), schema.get_field_index(column)
    fields[place : place + 1] = [pa.field(name, _IDS) for name in made]
    return pa.schema(fields)
