"""Jinja's sandbox, with the settings and functions that transformers gives a chat template."""

import json
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension, loopcontrols
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))
_DATA = frozenset({str, int, bool, list, dict, type(None)})
_HARMLESS: dict[type, set[str]] = {
    str: {"startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"},
    dict: {"get", "items", "keys", "values"},
}
_LOOP_ATTRIBUTES = ("first", "last", "index", "index0")


class Reused(dict[str, Any]):
    """An object that many renderings get, and that `tojson` therefore spells only once."""

    _json: tuple[json.JSONEncoder, str] | None = None


class _Compiler(CodeGenerator):
    """Writes out the commonest cases, which a chat meets a hundred times, to spare their calls."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
            return
        key = repr(node.attr)
        is_loops = node.attr in _LOOP_ATTRIBUTES
        self.write(f"(_of.{node.attr}" if is_loops else f"(_of[{key}]")
        self.write(" if type(_of := ")
        self.visit(node.node, frame)
        self.write(") is LoopContext" if is_loops else f") is dict and {key} in _of")
        self.write(f" else environment.getattr(_of, {key}))")

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if not (isinstance(node.arg, nodes.Const) and type(node.arg.value) is str):
            super().visit_Getitem(node, frame)
            return
        key = repr(node.arg.value)
        self.write(f"(_of[{key}] if type(_of := ")
        self.visit(node.node, frame)
        self.write(f") is dict and {key} in _of else environment.getitem(_of, {key}))")


class Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler

    def __init__(self, variables: Mapping[str, str], today: date, tags: type[Extension]) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[tags, loopcontrols])
        self.filters["tojson"] = _to_json
        self.globals.update(variables, documents=None)
        self.globals.update(raise_exception=_raise_exception, strftime_now=today.strftime)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """As Jinja's, whose checks take half of a rendering. These cases need none."""
        kind = type(obj)
        if (kind is dict or kind is Reused) and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        is_variable = kind is Namespace and not attribute.startswith("_")
        if is_variable and type(value := getattr(obj, attribute, self)) in _DATA:
            return value
        if attribute in _HARMLESS.get(kind, ()):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        if type(__obj) is BuiltinMethodType and __obj.__name__ in _HARMLESS.get(
            type(__obj.__self__), ()
        ):
            # Jinja adds these for its own functions.
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return __obj(*args, **kwargs)
        return super().call(__context, __obj, *args, **kwargs)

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
    encoder = _encoder(bool(ensure_ascii), indent, separators, bool(sort_keys))
    if type(value) is not Reused:
        return encoder.encode(value)
    if (known := value._json) is None or known[0] is not encoder:
        known = value._json = encoder, encoder.encode(value)
    return known[1]


@lru_cache(16)
def _encoder(ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
