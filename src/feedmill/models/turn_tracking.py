"""Adds hooks to a chat template, which note the message that each part of its output is for.

They are filters, since Jinja calls those directly, and anything else through the sandbox's checks.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from jinja2 import Environment, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.visitor import NodeTransformer

VARIABLE = "feedmill_tracker"

# What these write goes into a string first, and may come out anywhere later, or never.
# A Block is one where `self.name()` calls it.
_BUFFERS = (nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock, nodes.Block)


class Part(NamedTuple):
    """From one character of the text up to another."""

    start: int
    stop: int
    message: Any
    """That of the loop, which may be the template's own copy. None outside any such loop."""


# A NamedTuple's own constructor is Python, and takes twice as long.
_part = partial(tuple.__new__, Part)


class TurnTracker:
    """Follows one rendering. Without a `mark`, it never changes the text."""

    def __init__(self, mark: str = "", marks_spaces: bool = True) -> None:
        self.output: list[str] = []
        self._mark, self._marks_spaces = mark, marks_spaces
        self._loops: list[Any] = [None]
        """The message that each open loop is on."""
        self._changes: list[tuple[int, Any]] = []
        self._generated: list[tuple[int, int, Any]] = []

    def in_loops(self) -> list[Part]:
        """What was written while a loop was on a message."""
        offsets = self._offsets()
        parts: list[Part] = []
        start, message = 0, None
        for end, following in (*self._changes, (-1, None)):
            stop = offsets[end]
            if message is not None and start < stop:
                if parts and parts[-1].message is message and parts[-1].stop == start:
                    start = parts.pop().start
                parts.append(_part((start, stop, message)))
            start, message = stop, following
        return parts

    def generated(self) -> list[Part]:
        """What generation tags enclosed, if none was in a buffer."""
        offsets = self._offsets()
        return [Part(offsets[at], offsets[at] + size, of) for at, size, of in self._generated]

    def between_marks(self, text: str) -> list[Part] | None:
        """As `generated`, wherever the tags are. None if the marks have changed the `text`."""
        pieces = re.split(f"{self._mark}(\\d*){self._mark}", "".join(self.output))
        if "".join(pieces[::2]) != text:
            return None
        parts, opened = [], list[tuple[int, str]]()
        for at, number in zip(accumulate(map(len, pieces[::2])), pieces[1::2], strict=False):
            if number:
                opened.append((at, number))
            elif not opened:
                return None
            elif (last := opened.pop()) and not opened:
                parts.append(Part(last[0], at, self._generated[int(last[1])][2]))
        return None if opened else parts

    def generation(self, caller: Callable[[], str]) -> str:
        text = caller()
        self._generated.append((len(self.output), len(text), self._loops[-1]))
        if not (mark := self._mark):
            return text
        inner = text if self._marks_spaces else text.strip()
        return text.replace(inner, f"{mark}{len(self._generated) - 1}{mark}{inner}{mark}{mark}", 1)

    def _enter_loop(self) -> None:
        self._loops.append(self._loops[-1])

    def _next_item(self, item: object) -> None:
        message = item if type(item) is dict and "role" in item else self._loops[-2]
        if message is not self._loops[-1]:
            self._loops[-1] = message
            self._changes.append((len(self.output), message))

    def _assigned(self, item: object) -> None:
        """Some templates scan ahead by index, and write tools' results within the caller's turn."""
        is_scan = len(self._loops) > 2 and self._loops[-1] is self._loops[-2]
        if is_scan and type(item) is dict and item.get("role") == "tool":
            self._next_item(item)

    def _leave_loop(self) -> None:
        if self._loops.pop() is not self._loops[-1]:
            self._changes.append((len(self.output), self._loops[-1]))

    def _offsets(self) -> list[int]:
        return list(accumulate(map(len, self.output), initial=0))


class GenerationTag(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        method = nodes.Getattr(nodes.Name(VARIABLE, "load"), "generation", "load")
        call = nodes.Call(method, [], [], None, None)
        return nodes.CallBlock(call, [], [], body).set_lineno(line)


def generation_tags(node: nodes.Node, is_buffered: bool = False) -> Iterator[bool]:
    """For each, whether it is in a buffer. Takes a tree that is not yet `tracked`."""
    if isinstance(node, nodes.Name) and node.name == VARIABLE:
        yield is_buffered
    buffers = isinstance(node, _BUFFERS) or getattr(node, "recursive", False)
    for child in node.iter_child_nodes():
        is_callee = isinstance(node, nodes.CallBlock) and child is node.call
        yield from generation_tags(child, is_buffered or (buffers and not is_callee))


def tracked(tree: nodes.Template, environment: Environment) -> nodes.Template:
    for hook in ("enter_loop", "next_item", "assigned", "leave_loop"):
        environment.filters[f"{VARIABLE} {hook}"] = getattr(TurnTracker, f"_{hook}")
    _TrackLoops().visit(tree).set_environment(environment)
    return tree


class _TrackLoops(NodeTransformer):
    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        loop.body.insert(0, _hook("next_item", loop.target))
        hooked = [_hook("enter_loop"), loop, _hook("leave_loop")]
        return [node.set_lineno(loop.lineno) for node in hooked]

    def visit_Assign(self, assign: nodes.Assign) -> list[nodes.Node]:
        if not (isinstance(assign.target, nodes.Name) and isinstance(assign.node, nodes.Getitem)):
            return [assign]
        return [assign, _hook("assigned", assign.target).set_lineno(assign.lineno)]


def _hook(name: str, *variables: nodes.Name) -> nodes.ExprStmt:
    tracker, arguments = (
        nodes.Name(VARIABLE, "load"),
        [nodes.Name(v.name, "load") for v in variables],
    )
    return nodes.ExprStmt(nodes.Filter(tracker, f"{VARIABLE} {name}", arguments, [], None, None))
