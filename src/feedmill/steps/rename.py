"""rename: other names for some columns."""

from dataclasses import dataclass

from feedmill.columns import names
from feedmill.errors import UsageError, quoted
from feedmill.steps.select import Projection


@dataclass(eq=False)
class Rename(Projection):
    name = "rename"

    columns: dict[str, str]
    """Each old name's new one."""

    def __post_init__(self) -> None:
        before = self.input_schema
        for old, new in self.columns.items():
            if before.get_field_index(old) < 0:
                raise names.missing(old, before.names)
            if not isinstance(new, str) or not new:
                raise UsageError(f"the new name of column {quoted(old)} must be text, not {new!r}.")
        renamed = [self.columns.get(name, name) for name in before.names]
        if repeated := names.repeated(renamed):
            raise UsageError(
                f"two columns would be named {repeated}. Drop or rename the other too."
            )
        self.project(dict(zip(renamed, before.names, strict=True)))
