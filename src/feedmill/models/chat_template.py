"""Renders a chat as transformers does, in Jinja's sandbox, and finds the assistant's turns.

A template may mark those with {% generation %}, but most do not. Then calls are added to its loops,
and a turn is what it writes while a loop is on an assistant's message, less the role's header. That
takes one rendering. Unlike comparing prefixes of the chat, it also works for a template that
rewrites earlier turns.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from itertools import takewhile
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

Chat = Sequence[Mapping[str, Any]]
Span = tuple[int, int]
"""From one character of the text up to another."""

_TRACKER = "feedmill_tracker"


class ChatTemplate:
    """Raises whatever the template does. `render` may run on many threads."""

    def __init__(self, source: str, variables: Mapping[str, str], today: date) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(variables, tools=None, documents=None)
        sandbox.globals.update(raise_exception=_raise_exception, strftime_now=today.strftime)
        tree = sandbox.parse(source)
        self._has_generation_tags = any(name.name == _TRACKER for name in tree.find_all(nodes.Name))
        if not self._has_generation_tags:
            tree = _TrackLoops().visit(tree).set_environment(sandbox)
        self._template = sandbox.from_string(tree)
        self._header = "" if self._has_generation_tags else self._find_header()

    def render(self, chat: Chat) -> tuple[str, list[Span]]:
        """The text, and the parts of it that the assistant says."""
        text, turns = self._run(chat)
        if not turns and any(map(_is_from_assistant, chat)):
            raise TemplateError(
                "it does not show which text is the assistant's, which {% generation %} and "
                "{% endgeneration %} around that text would"
            )
        header = self._header
        return text, [
            (start + len(header) if text.startswith(header, start, stop) else start, stop)
            for start, stop in turns
        ]

    def _find_header(self) -> str:
        """What an assistant's turn and the prompt for one both start with."""
        try:
            return self._header_with("Text")
        except (TemplateError, TypeError):
            return self._header_with([{"type": "text", "text": "Text"}])

    def _header_with(self, content: object) -> str:
        chat = [{"role": role, "content": content} for role in ("user", "assistant") * 2]
        asked, _ = self._run(chat[:1], prompt=True)
        text, turns = self._run(chat[:2])
        start, stop = turns[0] if turns else (0, 0)
        header = _common_prefix(asked[start:], text[start:stop])
        # A prompt may go on to open the model's thinking, which earlier turns then lack.
        text, turns = self._run(chat)
        return _common_prefix(header, *(text[start:stop] for start, stop in turns))

    def _run(self, chat: Chat, *, prompt: bool = False) -> tuple[str, list[Span]]:
        tracker, parts = _TurnTracker(), []
        variables = {"messages": chat, "add_generation_prompt": prompt, _TRACKER: tracker}
        for part in self._template.generate(variables):
            parts.append(part)
            tracker.wrote(len(part))
        return "".join(parts), tracker.spans


class _TurnTracker:
    """Notes where the assistant's turns are in one rendering, and never changes its text."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._written = 0
        self._loops: list[Mapping[str, Any] | None] = [None]
        """The message that each open loop is on."""
        self._last: Mapping[str, Any] | None = None

    def wrote(self, count: int) -> None:
        start, message = self._written, self._loops[-1]
        self._written += count
        if count:
            if message is not None and _is_from_assistant(message):
                first = self.spans.pop()[0] if message is self._last else start
                self.spans.append((first, self._written))
            self._last = message

    def generation(self, caller: Callable[[], str]) -> str:
        text = caller()
        self.spans.append((self._written, self._written + len(text)))
        return text

    def enter_loop(self) -> None:
        self._loops.append(self._loops[-1])

    def next_item(self, item: object) -> None:
        self._loops[-1] = item if isinstance(item, dict) and "role" in item else self._loops[-2]

    def assigned(self, item: object) -> None:
        """Some templates scan ahead by index, and write tools' results within the caller's turn."""
        is_scan = len(self._loops) > 2 and self._loops[-1] is self._loops[-2]
        if is_scan and isinstance(item, dict) and item.get("role") == "tool":
            self._loops[-1] = item

    def leave_loop(self) -> None:
        self._loops.pop()


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(_call("generation"), [], [], body).set_lineno(line)


class _TrackLoops(NodeTransformer):
    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        loop.body.insert(
            0, nodes.ExprStmt(_call("next_item", nodes.Name(loop.target.name, "load")))
        )
        tracked = [nodes.ExprStmt(_call("enter_loop")), loop, nodes.ExprStmt(_call("leave_loop"))]
        return [node.set_lineno(loop.lineno) for node in tracked]

    def visit_Assign(self, assign: nodes.Assign) -> list[nodes.Node]:
        if not (isinstance(assign.target, nodes.Name) and isinstance(assign.node, nodes.Getitem)):
            return [assign]
        call = nodes.ExprStmt(_call("assigned", nodes.Name(assign.target.name, "load")))
        return [assign, call.set_lineno(assign.lineno)]


def _call(method: str, *arguments: nodes.Expr) -> nodes.Call:
    function = nodes.Getattr(nodes.Name(_TRACKER, "load"), method, "load")
    return nodes.Call(function, list(arguments), [], None, None)


def _is_from_assistant(message: Mapping[str, Any]) -> bool:
    return message.get("role") == "assistant"


def _common_prefix(*texts: str) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
