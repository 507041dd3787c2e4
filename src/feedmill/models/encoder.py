"""What encoders of text and of images share: one copy for each process and device, and batches."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import torch

from feedmill.errors import RowError
from feedmill.models import devices, linear
from feedmill.models.batching import Integers
from feedmill.models.files import ModelFiles
from feedmill.models.loading import Floats, as_finite, load_weights, loading
from feedmill.models.runner import CPU_TOKENS, Runner
from feedmill.runtime import parallel
from feedmill.storage import reason

E = TypeVar("E", bound="Encoder")

# What one small core computes in a minute or two.
_OPERATIONS_PER_CHECKPOINT = 1e13
_FEWEST_ROWS, _MOST_ROWS = 16, 16384

_lock = threading.Lock()


@dataclass(frozen=True)
class Settings:
    files: ModelFiles
    device: str | None
    precision: str
    trust_remote_code: bool


def encoder_for(kind: Callable[[Settings], E], settings: Settings) -> E:
    """Loaded once in a process, however many tasks ask."""
    with _lock:
        return cast(E, _cached_encoder(kind, settings))


@lru_cache(maxsize=2)
def _cached_encoder(kind: Callable[[Settings], "Encoder"], settings: Settings) -> "Encoder":
    return kind(settings)


class Encoder:
    """Stays off its device until it first runs: whoever plans a job may not have one.

    The device may go by the caller's current GPU, so each one that is asked for gets its own model.
    """

    _FAILURE: ClassVar[str]
    """Goes on from "the model raised an error", and has a place for the `reason`."""
    _CPU_TOKENS: ClassVar[int] = CPU_TOKENS
    size: int
    has_unused_code: bool

    def __init__(self, settings: Settings) -> None:
        self._settings, self._name = settings, settings.files.name
        self._lock = threading.Lock()
        self._placed: dict[torch.device, tuple[Runner, Callable[[Any], Floats]]] = {}
        with loading(settings.files):
            self._model, self._missing = load_weights(self._load, self._name)
        self._weights = sum(
            weight.numel()
            for module in self._model.modules()
            if not isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
            for weight in module.parameters(recurse=False)
        )

    @property
    def checkpoint_rows(self) -> int:
        """Rows between saves: a power of two."""
        rows = int(_OPERATIONS_PER_CHECKPOINT / max(1, 2 * self._weights * self._usual_tokens()))
        return 1 << min(max(rows, _FEWEST_ROWS), _MOST_ROWS).bit_length() - 1

    def _load(self, **options: Any) -> torch.nn.Module:
        """`options` are for from_pretrained."""
        raise NotImplementedError

    def _usual_tokens(self) -> float:
        raise NotImplementedError

    def _forward(self, model: Any, device: torch.device, inputs: Any) -> Floats:
        raise NotImplementedError

    def _speed_up(self, model: Any, device: torch.device) -> None:
        linear.speed_up(model)

    def _vectors(self, lengths: Integers, inputs: Callable[[Integers], Any], dtype: str) -> Floats:
        """For rows of these lengths in tokens. `inputs` gives `_forward` those of some rows."""
        runner, forward = self._on(devices.chosen(self._settings.device))
        vectors = np.empty((len(lengths), self.size), dtype)

        def run(batch: Integers) -> None:
            try:
                parts = runner.run(batch, lengths, inputs, forward)
            except (RuntimeError, ValueError, IndexError, TypeError) as error:
                problem = self._FAILURE.format(reason=reason(error))
                raise RowError(
                    int(batch[0]), f"the model {self._name} raised {type(error).__name__} {problem}"
                ) from error
            for rows, values in parts:
                vectors[rows] = as_finite(values, dtype, rows, self._name, self._missing)

        for _ in parallel.ordered(run, runner.batches(lengths)):
            pass
        return vectors

    def _on(self, device: torch.device) -> tuple[Runner, Callable[[Any], Floats]]:
        with self._lock:
            if device not in self._placed:
                model = self._model
                if self._placed:
                    with loading(self._settings.files):
                        model, _ = load_weights(self._load, self._name)
                devices.place(model, device, self._name)
                self._speed_up(model, device)
                runner = Runner(device, self._CPU_TOKENS)
                self._placed[device] = runner, partial(self._forward, model, device)
            return self._placed[device]
