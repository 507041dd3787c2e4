"""to_chat: columns of text, such as Alpaca's, as one list of messages."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, names, nested
from feedmill.columns.meaning import Meanings
from feedmill.errors import RowError, UsageError, how_to_set, listed, quoted, shown
from feedmill.plan.step import Step

_TEXT = pa.large_string()
_MESSAGE = pa.struct({"role": pa.string(), "content": pa.string()})


@dataclass(eq=False)
class ToChat(Step):
    name = "to_chat"

    user: list[str]
    assistant: str | None
    system: str | None
    into: str

    def __post_init__(self) -> None:
        before = self.input_schema
        given = (self.system, *self.user, self.assistant)
        self._columns = [name for name in given if name is not None]
        if not self.user:
            raise UsageError("to_chat needs the column of what the user says. Name it in user.")
        for name in self._columns:
            names.require(name, before.names)
            kind = nested.unwrapped_type(before.field(name).type)
            if not nested.may_be_text(kind):
                raise UsageError(
                    f"column {quoted(name)} is {kind}, and to_chat takes text.\n"
                    f"Cast it first, with {how_to_set('cast', name, 'string')}."
                )
        if repeated := names.repeated(self._columns):
            raise UsageError(f"to_chat is given the column {repeated} twice. Name it once.")
        fields = [each for each in before if each.name not in self._columns]
        if not isinstance(self.into, str) or self.into in ["", *(each.name for each in fields)]:
            raise UsageError(
                f"to_chat cannot make a column {shown(self.into)}.\n"
                "Choose another name with into=, or rename or drop the column that has it."
            )
        place = min(map(before.get_field_index, self._columns))
        fields.insert(place, pa.field(self.into, pa.list_(_MESSAGE)))
        self.schema = pa.schema(fields)

    def meanings(self, before: Meanings) -> Meanings:
        return {name: each for name, each in before.items() if name not in self._columns}

    def origin(self, column: str) -> str | None:
        return None if column == self.into else column

    def inputs_for(self, wanted: list[str]) -> list[str]:
        each = (self._columns if name == self.into else [name] for name in wanted)
        return [name for some in each for name in some]

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        arrays = [self._chats(batch) if name == self.into else batch[name] for name in wanted]
        return pa.RecordBatch.from_arrays(arrays, wanted) if wanted else batch

    def _chats(self, batch: pa.RecordBatch) -> pa.Array:
        def text(name: str) -> pa.Array:
            return casting.cast(nested.unwrapped(batch.column(name)), _TEXT, name)

        def unless_empty(name: str) -> pa.Array:
            return pc.if_else(pc.equal(values := text(name), ""), None, values)

        user, *more = map(unless_empty, self.user)
        for each in more:
            both = pc.binary_join_element_wise(user, each, pa.scalar("\n\n", _TEXT))
            user = pc.coalesce(both, user, each)
        said = {"user": user}
        self._refuse_nulls(user, self.user, "the user says nothing")
        if self.system is not None:
            said = {"system": unless_empty(self.system), **said}
        if self.assistant is not None:
            said["assistant"] = text(self.assistant)
            self._refuse_nulls(said["assistant"], [self.assistant], "the chat has no answer")
        is_said = np.stack([each.is_valid() for each in said.values()], axis=1)
        rows, speakers = np.nonzero(is_said)
        contents = pa.concat_arrays(said.values()).take(speakers * len(batch) + rows)
        fields = [pa.array(list(said)).take(speakers), contents.cast(pa.string())]
        offsets = pa.array(nested.offsets_of(is_said.sum(axis=1)), pa.int32())
        return pa.ListArray.from_arrays(
            offsets, pa.StructArray.from_arrays(fields, fields=_MESSAGE)
        )

    def _refuse_nulls(self, texts: pa.Array, columns: list[str], meaning: str) -> None:
        if texts.null_count:
            raise RowError(
                pc.index(texts.is_null(), True).as_py(),
                f"there is no text in {listed(columns)}, so {meaning}.\n"
                "Correct such rows, or filter them out.",
            )
