"""Where a step's passes run, and where they may leave files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from feedmill.engines.engine import THREADS, Engine, Scratch
from feedmill.storage import LOCAL
from feedmill.storage.temporary import TemporaryFolder


def _temporary() -> Scratch:
    folder = TemporaryFolder()
    return Scratch(LOCAL, folder.path, folder)


@dataclass(frozen=True)
class Workspace:
    engine: Engine = THREADS
    scratch: Callable[[], Scratch] = _temporary
    checkpoints: bool = False
    """Whether a model runs in tasks of its own, which save its results and may ask for a GPU."""
    name: str = "step"
    """Starts the name of each file, so that the steps of one plan keep apart."""

    def named(self, name: str) -> Self:
        return replace(self, name=name)
