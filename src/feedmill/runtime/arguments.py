"""Checks of the arguments that users give, each with a message that names the argument."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from feedmill.errors import UsageError, listed, quoted, shown


def one_of(option: str, value: object, choices: Iterable[str]) -> None:
    if value not in (choices := list(choices)):
        raise UsageError(f"{option} cannot be {shown(value)}. Choose from {listed(choices)}.")


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise UsageError(f"{option} must be True or False, not {shown(value)}.")
    return bool(value)


def whole_number(option: str, value: object, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise UsageError(f"{option} must be a whole number {bounds}, not {shown(value)}.")


def by_column(option: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise UsageError(f"{option} takes a dict by column name, not {shown(value)}.")
    return dict(value)


def parse_size(option: str, size: int | str) -> int:
    """Bytes, from a number or from text such as "256MB" (powers of 1000) or "1GiB" (of 1024)."""
    if not isinstance(size, str):
        return whole_number(option, size)
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", size.lower())
    if not found:
        raise UsageError(f'{option} must be a size such as "256MB" or "1GiB", not {quoted(size)}.')
    power = " kmgt".index(found[2] or " ")
    return whole_number(option, int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power))
