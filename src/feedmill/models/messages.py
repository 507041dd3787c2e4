"""Chats and tools as people store them, in the form that transformers hands to a template."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from feedmill.columns.json_values import parsed
from feedmill.errors import shown
from feedmill.models.sandbox import Reused

Message = dict[str, Any]
Tools = list[dict[str, Any]]

ASSISTANT = "assistant"

_SHAREGPT_ROLES = {"human": "user", "gpt": ASSISTANT, "observation": "tool"}
_REASONING = ("reasoning_content", "thinking", "reasoning")


def chat_of(value: Any, speaker: str | None = None) -> list[Message]:
    """Takes messages, or one, or text that `speaker` says. Raises ValueError for anything else."""
    if isinstance(value, str) and speaker:
        return [{"role": speaker, "content": value}]
    if not isinstance(value, list | dict):
        raise ValueError(f"{shown(value)} is not a list of messages")
    return [_message(each) for each in (value if isinstance(value, list) else [value])]


def other_forms(chat: list[Message]) -> Iterator[list[Message]]:
    """Some templates need a call to have content, and its arguments as an object, or as text."""

    def as_text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    for convert in (parsed, as_text):
        if (other := [_with_arguments(message, convert) for message in chat]) != chat:
            yield other


def _with_arguments(message: Message, convert: Callable[[Any], Any]) -> Message:
    def call(given: Any) -> Any:
        function = given.get("function") if isinstance(given, dict) else None
        if not isinstance(function, dict) or "arguments" not in function:
            return given
        return {**given, "function": {**function, "arguments": convert(function["arguments"])}}

    if not isinstance(calls := message.get("tool_calls"), list):
        return message
    return {"content": "", **message, "tool_calls": list(map(call, calls))}


def functions_called(message: Message) -> list[dict[str, Any]]:
    calls = [each for each in message.get("tool_calls") or () if type(each) is dict]
    functions = [each.get("function", each) for each in calls]
    return [each for each in functions if type(each) is dict and "name" in each]


def tools_of(value: Any) -> Tools | None:
    """An empty list if there are none, and None if `value` is something else than tools.

    Raises ValueError for JSON that is broken.
    """
    return _tools_in_text(value) if isinstance(value, str) else _tools(value)


# Most files repeat a few sets of tools, which are longer than the chats.
@lru_cache(64)
def _tools_in_text(text: str) -> Tools | None:
    # JSON may be a string that holds more JSON.
    return _tools(_from_text(_from_text(text)))


def _tools(value: Any) -> Tools | None:
    if value is None or value == "":
        return []
    tools = list(map(_from_text, value if isinstance(value, list) else [value]))
    return list(map(_tool, tools)) if all(isinstance(each, dict) for each in tools) else None


def _from_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    try:
        return json.loads(text) if text[:1] in ("{", "[", '"') or text == "null" else text
    except ValueError:
        if "{" in text:
            raise
        return text


def _tool(given: dict[str, Any]) -> dict[str, Any]:
    is_bare = "name" in given and "function" not in given
    if not is_bare or given.get("type", "function") != "function":
        return Reused(given)
    return Reused(type="function", function={k: v for k, v in given.items() if k != "type"})


def _message(given: Any) -> Message:
    message = given if isinstance(given, dict) else {}
    if None in message.values():
        message = {key: value for key, value in message.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(dict(message))
    if not message.get("role"):
        raise ValueError("it has a message with no role")
    # Most templates fail on an answer that is a bare number, or leave it out.
    if type(message.get("content")) in (int, float) and message["role"] != "tool":
        message = {**message, "content": json.dumps(message["content"])}
    # As in transformers: templates differ in what they call a model's reasoning.
    for key in _REASONING if len(message) > 2 else ():
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _from_sharegpt(message: Message) -> Message:
    speaker = message.pop("from")
    said = {"content": message.pop("value")} if "value" in message else {}
    if speaker != "function_call":
        return {"role": _SHAREGPT_ROLES.get(speaker, speaker), **said, **message}
    called = parsed(said.get("content"))
    functions = called if isinstance(called, list) else [called]
    if not all(isinstance(each, dict) and "name" in each for each in functions):
        raise ValueError(f'the function_call {shown(called)} is not JSON with a "name"')
    calls = [{"type": "function", "function": each} for each in functions]
    return {"role": ASSISTANT, "content": "", "tool_calls": calls, **message}
