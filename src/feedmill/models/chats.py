"""Rows of chats, prompts and tools as text, with the parts that are learnt."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from feedmill.errors import FeedmillError, RowError, UsageError, quoted, shown
from feedmill.models import chat_faults, labelling, messages
from feedmill.models.chat_template import ChatTemplate
from feedmill.models.labelling import Marked
from feedmill.models.messages import ASSISTANT, Tools
from feedmill.models.saved_tokenizer import SavedTokenizer
from feedmill.runtime import warning_counts
from feedmill.storage import reason


@dataclass(frozen=True)
class ChatRenderer:
    """It pickles, and may run on many threads. The columns are named only for messages."""

    saved: SavedTokenizer
    today: date
    column: str
    has_prompt: bool
    tools_column: str | None
    train_on: str | None
    """None where no labels are made."""
    generation_prompt: bool

    def __post_init__(self) -> None:
        self._templates  # noqa: B018 (a fault in one shows now, and not in the first row)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_templates"}

    def render(
        self, chats: Iterable[Any], prompts: Iterable[Any], tools: Iterable[Any]
    ) -> list[Marked | None]:
        """None for a chat that is None."""
        rendered, odd = list[Marked | None](), Counter[str]()
        for row, (chat, prompt, given) in enumerate(zip(chats, prompts, tools, strict=True)):
            if chat is None:
                rendered.append(None)
                continue
            own = self._tools(row, given, odd)
            try:
                rendered.append(self._rendered(chat, prompt, own, odd))
            except Exception as error:
                raise RowError(
                    row,
                    f"the chat template of {self.saved.name} fails on column "
                    f"{quoted(self.column)}: {reason(error)}.\n"
                    "Correct the chat or the template, or filter the row out.",
                ) from error
        for kind, message in self._warnings().items():
            warning_counts.add(message, odd[kind])
        return rendered

    def _tools(self, row: int, given: Any, odd: Counter[str]) -> Tools:
        try:
            tools = messages.tools_of(given)
        except (ValueError, RecursionError) as error:
            raise RowError(
                row,
                f"column {quoted(str(self.tools_column))} holds {shown(given)}, which is not JSON "
                f"({error}).\nCorrect it, or give no tools with tools=None or --no-tools.",
            ) from None
        odd["not tools"] += tools is None
        return tools or []

    def _rendered(self, value: Any, prompt: Any, tools: Tools, odd: Counter[str]) -> Marked:
        before = [] if prompt is None else messages.chat_of(prompt, "user")
        if not (own := messages.chat_of(value, ASSISTANT if self.has_prompt else None)):
            raise ValueError("it is empty")
        if before and chat_faults.repeats_prompt(own, before):
            odd["repeats"] += 1
        if chat_faults.has_filler_nulls(value, own):
            odd["nulls"] += 1
        if self.generation_prompt and own[-1]["role"] == ASSISTANT:
            odd["answered"] += 1
        template = self._templates[bool(tools)]
        rendering = template.render(before + own, tools, self.generation_prompt)
        if not rendering.text.isascii():
            rendering.text.encode()  # JSON within JSON may spell half of a surrogate pair.
        if chat_faults.lacks_content(rendering):
            odd["content"] += 1
        if tools and template.ignores_tools:
            odd["tools"] += 1
        if self.train_on is None:
            return rendering.text, []
        spans = labelling.spans(rendering, self.train_on, len(before))
        if not spans and not self.generation_prompt:
            odd["weights" if any(each["role"] == ASSISTANT for each in own) else "roles"] += 1
        if chat_faults.lacks_a_call(rendering):
            odd["calls"] += 1
        return rendering.text, spans

    def _warnings(self) -> dict[str, str]:
        chats = f"{{count}} of the chats in column {quoted(self.column)}"
        have, their = "{count:has|have}", "{count:its|their}"
        template = f"the chat template of {self.saved.name}"
        tools = f"column {quoted(str(self.tools_column))}"
        return {
            "roles": f'{chats} {have} no turn with the role "assistant", so all {their} labels are '
            "-100. If that role has another name, rename it.",
            "weights": f'{chats} {have} "weight": 0 on every turn to be learnt, so all {their} '
            "labels are -100. Filter {count:it|them} out.",
            "repeats": f"{chats} {{count:starts|start}} with {their} prompt, which is thus written "
            'twice. Leave prompt out, and label the answer with train_on="last".',
            "answered": f"{chats} {{count:ends|end}} with an answer, which generation_prompt "
            "leaves in the prompt for another. To evaluate on {count:it|them}, take the answer off "
            "with map().",
            "tools": f"{template} ignores tools, so {tools} does not reach {chats}. Choose a "
            "model that calls tools, or pass tools=None or --no-tools.",
            "calls": f"{template} leaves tool calls out, so {chats} {{count:lacks|lack}} some or "
            "all of {count:its own|theirs}. Choose a model whose template writes them.",
            "content": f"{chats} {have} a message whose text {template} leaves out, or writes as "
            'Python would. Give each message a string as its "content", and the role "system", '
            '"user", "assistant" or "tool". `feedmill head --decode` shows what is written.',
            "nulls": f"{chats} {{count:seems|seem}} to have been exported from structs, which "
            f"gave {their} tool calls other calls' arguments, as nulls. Those are tokenized too. "
            "Use the data as it was before, or write it to Parquet first, where null arguments are "
            "left out.",
            "not tools": f"{tools} holds no definitions of tools, which are objects, in "
            "{count} {count:row|rows}, so the chats there get none. If it has another use, pass "
            "tools=None or --no-tools.",
        }

    @cached_property
    def _templates(self) -> tuple[ChatTemplate, ChatTemplate]:
        """For chats without tools, and with."""
        saved = self.saved
        if not saved.chat_template:
            raise UsageError(
                f"column {quoted(self.column)} holds chats, and {saved.name} has no chat template."
                "\nName an instruction-tuned model, or a folder that has a chat_template.jinja."
            )
        sources = filter(None, (saved.chat_template, saved.tool_template))
        try:
            made = [ChatTemplate(each, saved.special_tokens, self.today) for each in sources]
        except Exception as error:
            raise FeedmillError(
                f"the chat template of {saved.name} fails: {reason(error)}.\n"
                "Name a folder that has a corrected chat_template.jinja."
            ) from error
        return made[0], made[-1]
