"""Jinja's sandbox, with the settings and functions that transformers gives a chat template."""

import json
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

_DICT_ATTRIBUTES = frozenset(dir(dict))


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, variables: Mapping[str, str], today: date, tags: type[Extension]) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[tags, loopcontrols])
        self.filters["tojson"] = _to_json
        self.globals.update(variables, documents=None)
        self.globals.update(raise_exception=_raise_exception, strftime_now=today.strftime)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja finds `message.role` only after an exception, which is a third of a rendering.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def make_globals(self, d: Any) -> dict[str, Any]:
        """Jinja's own is a ChainMap, which is slow to copy for each rendering."""
        return {**self.globals, **(d or {})}


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts the keys."""
    separators = separators and tuple(separators)  # type: ignore[assignment]
    return _encoder(bool(ensure_ascii), indent, separators, bool(sort_keys)).encode(value)


@lru_cache(16)
def _encoder(ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
