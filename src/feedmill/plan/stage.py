"""What every stage provides."""

from abc import ABC, abstractmethod
from typing import Any

import pyarrow as pa

from feedmill.engines.engine import Workspace
from feedmill.plan.pipeline import Pipeline


class Stage(ABC):
    schema: pa.Schema
    """Of its output."""
    description: dict[str, Any]
    """JSON for the manifest."""
    keeps_values = False
    """Whether it only picks or orders rows."""
    spills = False

    @property
    def identity(self) -> object | None:
        """JSON that differs whenever the output might."""
        return self.description

    @abstractmethod
    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        """Makes its passes over `rows` on the workspace's engine, and gives its output."""
