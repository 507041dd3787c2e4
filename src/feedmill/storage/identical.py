"""A cache key that compares with `is`, for objects with no hash or too loose an equality."""

from typing import Any


class Identical:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identical) and other.value is self.value
