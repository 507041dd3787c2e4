"""What Feedmill raises and warns, and the phrases that its messages share."""

import contextlib
import difflib
import json
import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Sized
from importlib import import_module
from types import FrameType, ModuleType

START_AFRESH = "To start afresh, call set_epoch and load no state."

_NAMES_LISTED = 8
# Control characters, those that reorder or break lines, and what undecodable file names become.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class FeedmillError(Exception):
    """Bad data, wrong usage or a failed job. The message says where, and the way out."""


class FeedmillWarning(UserWarning):
    """Something was guessed, rounded or skipped, and the job went on."""


class UsageError(FeedmillError):
    """The call is wrong, whatever the data. The command line exits with 2."""


class RowError(FeedmillError):
    """A fault in one row of a batch. Whoever knows where the batch came from calls `at`."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row + 1:,}: {self.problem}"

    def at(self, source: str, row: int, key: str | None = None) -> FeedmillError:
        """`row` counts from 0, and messages from 1."""
        known_as = "" if key is None else f", key {printable(quoted(key[:300]))}"
        return FeedmillError(f"{source}, row {row + 1:,}{known_as}: {self.problem}")


def warn(message: str) -> None:
    """Warns from the first frame outside Feedmill, which is the line that the user wrote."""
    ours = os.path.dirname(__file__) + os.sep, contextlib.__file__
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FeedmillWarning, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise FeedmillError(
            f"this needs {module}, which cannot be imported ({error}).\n"
            f'Install it from Feedmill\'s folder with: pip install ".[{extra}]"'
        ) from error


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def shown(value: object) -> str:
    """A value from the data, short enough for a message."""
    text = quoted(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def printable(text: str) -> str:
    """One line in which nothing can steer the terminal."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def by_number(names: Sized, one: str, several: str) -> str:
    """The words that agree with `listed(names)`."""
    return one if len(names) == 1 else several


def listed(names: Iterable[str], most: int | None = _NAMES_LISTED) -> str:
    every = [quoted(name) for name in names]
    rest = len(every) - len(every[:most])
    return ", ".join(every[:most]) + (f" and {rest:,} more" if rest else "")


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of `known`, or else lists them."""
    by_folded = {option.casefold(): option for option in known}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {quoted(by_folded[close[0]])}?"
    return f"Choose from {listed(by_folded.values())}." if by_folded else "There are none."


def how_to_drop(column: str) -> str:
    return f"drop({quoted(column)}) or --drop {shlex.quote(column)}"


def how_to_clip(column: str, least: str, most: str = "") -> str:
    bounds = f"min={least}, max={most}" if most else f"min={least}"
    return f"clip({quoted(column)}, {bounds}) or --clip {shlex.quote(f'{column}={least}:{most}')}"


def how_to_read_as(kind: str, *columns: str) -> str:
    flag = shlex.quote(",".join(f"{column}={kind}" for column in columns))
    return f"types={json.dumps(dict.fromkeys(columns, kind), ensure_ascii=False)} or --types {flag}"


def how_to_set(step: str, column: str, value: str) -> str:
    """Both spellings of a step that takes a value by column, such as `cast`."""
    in_python = value if value.isupper() or value == "[]" else quoted(value)
    flag = step.replace("_", "-")
    return (
        f"{step}({{{quoted(column)}: {in_python}}}) or --{flag} {shlex.quote(f'{column}={value}')}"
    )
