"""Renders a chat as transformers does, and finds the assistant's turns.

A template may mark those with {% generation %}, but most do not. Then a turn is what it writes
while a loop is on an assistant's message, less the role's header. That takes one rendering. Unlike
comparing prefixes of the chat, it also works for a template that rewrites earlier turns.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from jinja2 import TemplateError
from jinja2.runtime import Context

from feedmill.models import turn_tracking
from feedmill.models.messages import ASSISTANT, Message, Tools, other_forms
from feedmill.models.sandbox import Sandbox
from feedmill.models.turn_tracking import GenerationTag, Part, TurnTracker

# Unicode keeps these for a program's own use.
_MARKS = [chr(code) for code in range(0xFDD0, 0xFDF0)]


class Rendering(NamedTuple):
    chat: list[Message]
    text: str
    turns: list[Part]
    """What the assistant says."""
    parts: list[Part]
    """All that is written for each message, of any role."""


class ChatTemplate:
    """Raises whatever the template does. `render` may run on many threads."""

    def __init__(self, source: str, variables: Mapping[str, str], today: date) -> None:
        sandbox = Sandbox(variables, today, GenerationTag)
        tree = sandbox.parse(source)
        tags = list(turn_tracking.generation_tags(tree))
        self._has_tags, self._has_buffered_tags = bool(tags), any(tags)
        self._template = sandbox.from_string(turn_tracking.tracked(tree, sandbox))
        self._header = "" if self._has_tags else self._find_header()

    def render(self, chat: list[Message], tools: Tools, generation_prompt: bool) -> Rendering:
        try:
            return self._render(chat, tools, generation_prompt)
        except Exception:
            for other in other_forms(chat):
                with suppress(Exception):
                    return self._render(other, tools, generation_prompt)
            raise

    @cached_property
    def ignores_tools(self) -> bool:
        parameters = {"type": "object", "properties": {}}
        function = {"name": "some_tool", "description": "Text", "parameters": parameters}
        chat = [{"role": "user", "content": "Text"}]
        try:
            tracker = self._run(chat, [{"type": "function", "function": function}])
        except Exception:  # It may need another chat. A row's own rendering will tell.
            return False
        return "some_tool" not in "".join(tracker.output)

    def _render(self, chat: list[Message], tools: Tools, prompt: bool) -> Rendering:
        tracker = self._run(chat, tools, prompt)
        text, parts = "".join(tracker.output), tracker.in_loops()
        if self._has_buffered_tags:
            turns = self._by_marks(chat, tools, prompt, text)
        elif self._has_tags:
            turns = tracker.generated()
        else:
            turns = [
                self._less_header(text, each, each is parts[0]) for each in _of_assistant(parts)
            ]
        return Rendering(chat, text, turns, parts)

    def _less_header(self, text: str, part: Part, is_first: bool) -> Part:
        # With the first message, a template may write a system prompt of its own.
        start, stop, message = part
        at = text.find(self._header, start, stop if is_first else start + len(self._header))
        return part if at < 0 else Part(min(at + len(self._header), stop), stop, message)

    def _by_marks(self, chat: list[Message], tools: Tools, prompt: bool, text: str) -> list[Part]:
        """Where a macro's text ends up is known only by marking it, in a second rendering."""
        mark = next((each for each in _MARKS if each not in text), _MARKS[0])
        # A mark outside a turn's spaces would keep `trim` from removing them.
        for marks_spaces in (True, False):
            tracker = self._run(chat, tools, prompt, TurnTracker(mark, marks_spaces))
            if (turns := tracker.between_marks(text)) is not None:
                return turns
        raise TemplateError(
            "it changes the text of a {% generation %} block in a macro, so the assistant's turns "
            "cannot be found. They can with the tags around the macro's call"
        )

    def _find_header(self) -> str:
        """What an assistant's turn and the prompt for one both start with."""
        try:
            return self._header_with("Text")
        except (TemplateError, TypeError):
            return self._header_with([{"type": "text", "text": "Text"}])

    def _header_with(self, content: object) -> str:
        def turns_of(messages: list[Message]) -> list[tuple[int, str]]:
            tracker = self._run(messages, [])
            text = "".join(tracker.output)
            return [
                (start, text[start:stop]) for start, stop, _ in _of_assistant(tracker.in_loops())
            ]

        chat = [{"role": role, "content": content} for role in ("user", ASSISTANT) * 2]
        asked = "".join(self._run(chat[:1], [], prompt=True).output)
        (start, first), *_ = turns_of(chat[:2]) or [(0, "")]
        # A prompt may go on to open the model's thinking, which earlier turns then lack.
        return _common_prefix(asked[start:], first, *(turn for _, turn in turns_of(chat)))

    def _run(
        self,
        chat: list[Message],
        tools: Tools,
        prompt: bool = False,
        tracker: TurnTracker | None = None,
    ) -> TurnTracker:
        tracker = tracker or TurnTracker()
        template = self._template
        variables = {
            **template.globals,
            "messages": chat,
            "tools": tools or None,
            "add_generation_prompt": prompt,
            turn_tracking.VARIABLE: tracker,
        }
        # As `new_context`, less its copies, which only a template that imports another needs.
        context = Context(template.environment, variables, None, template.blocks)
        # The list grows as the template writes, so the hooks can tell how far it has come.
        tracker.output.extend(template.root_render_func(context))
        return tracker


def _of_assistant(parts: list[Part]) -> list[Part]:
    return [part for part in parts if part.message["role"] == ASSISTANT]


def _common_prefix(*texts: str) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)
