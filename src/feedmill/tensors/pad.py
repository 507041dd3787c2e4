"""How a column of lists becomes a matrix."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from feedmill.errors import UsageError
from feedmill.runtime.arguments import one_of, whole_number

_ENDS = ("left", "right")
_LONGEST = 2**31 - 1


@dataclass(frozen=True)
class Pad:
    """Pads a column's lists with `value`, on one `side`, to `length` or else the batch's longest.

    A list that is longer than `length` is an error, unless `cut` names the end that loses items.
    """

    value: Any
    _: KW_ONLY
    length: int | None = None
    side: str = "right"
    cut: str | None = None

    def __post_init__(self) -> None:
        one_of("Pad's side", self.side, _ENDS)
        if self.cut is not None:
            one_of("Pad's cut", self.cut, _ENDS)
        if self.length is not None:
            length = whole_number("Pad's length", self.length, most=_LONGEST)
            object.__setattr__(self, "length", length)
        elif self.cut is not None:
            raise UsageError("Pad's cut needs a length to cut to. Give one, or leave cut out.")
