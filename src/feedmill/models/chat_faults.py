"""Signs that a chat is not trained on as its author meant, though its template takes it."""

import re
from typing import Any

from feedmill.models.chat_template import Rendering
from feedmill.models.messages import ASSISTANT, Message, functions_called

_ROLES = ("user", ASSISTANT, "system", "tool")
_SAY_SOMETHING = {"content", "tool_calls", "reasoning_content"}


def repeats_prompt(chat: list[Message], prompt: list[Message]) -> bool:
    asked, said = ([each for each in some if each["role"] != "system"] for some in (prompt, chat))
    return bool(asked) and asked[-1]["role"] == "user" and said[: len(asked)] == asked


def has_filler_nulls(given: Any, chat: list[Message]) -> bool:
    """Only an export of structs gives the first message, which calls nothing, null calls."""
    first = given[0] if type(given) is list else {}
    if first.get("tool_calls", ()) is not None or first.get("role") == ASSISTANT:
        return False
    arguments = (each.get("arguments") for message in chat for each in functions_called(message))
    return any(type(each) is dict and None in each.values() for each in arguments)


def lacks_a_call(rendering: Rendering) -> bool:
    """Whether a message that is nothing but tool calls is written without one."""
    for message in rendering.chat:
        if "tool_calls" in message and not message.get("content"):
            text, turns = rendering.text, rendering.turns
            own = [turn for turn in turns if turn.message is message] or turns
            said = "".join([text[start:stop] for start, stop, _ in own])
            for function in functions_called(message):
                if str(function["name"]) not in said:
                    return True
    return False


def lacks_content(rendering: Rendering) -> bool:
    """Of an unusual message. What a template does with a usual one is its own choice."""
    for message in rendering.chat:
        if type(content := message.get("content")) is str and message["role"] in _ROLES:
            continue
        if _SAY_SOMETHING.isdisjoint(message):
            return True
        is_parts = type(content) is list and any(type(each) is dict for each in content)
        if is_parts and str(content) in rendering.text:
            return True
        # A word, since the template may have quoted or escaped the rest.
        if (words := re.findall(r"\w+", _last_text(content))) and words[-1] not in rendering.text:
            return True
    return False


def _last_text(content: Any) -> str:
    """Of a string, of parts, or of a tool's result. An image has none."""
    if isinstance(content, dict):
        content = content.get("text", "") if "type" in content else list(content.values())
    if isinstance(content, list):
        return next(filter(None, map(_last_text, reversed(content))), "")
    return str(content) if type(content) in (str, int) else ""
