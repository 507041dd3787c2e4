"""drop: leaves some columns out."""

from dataclasses import dataclass

from feedmill.steps.select import Projection


@dataclass(eq=False)
class Drop(Projection):
    name = "drop"

    columns: list[str]

    def __post_init__(self) -> None:
        dropped = set(self.columns)
        self.project({name: name for name in self.input_schema.names if name not in dropped})
