"""A text encoder. sentence-transformers loads it and supplies its modules; the batches are ours."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import numpy.typing as npt
import sentence_transformers
import torch
from sentence_transformers.base.modules import Dense, Transformer

from feedmill.errors import FeedmillError, RowError, listed, quoted
from feedmill.models import devices, linear, tokens
from feedmill.models.batching import Integers
from feedmill.models.files import ModelFiles
from feedmill.models.loading import Floats, as_finite, load_weights, loading
from feedmill.models.runner import Runner
from feedmill.runtime import parallel
from feedmill.storage import reason

# What one small core computes in a minute or two.
_OPERATIONS_PER_CHECKPOINT = 1e13
_LONG_TEXT_TOKENS = 2048
_FEWEST_ROWS, _MOST_ROWS = 16, 16384

_lock = threading.Lock()


@dataclass(frozen=True)
class Settings:
    files: ModelFiles
    device: str | None
    precision: str
    trust_remote_code: bool


def encoder_for(settings: Settings) -> "TextEncoder":
    """Loaded once in a process, however many tasks ask."""
    with _lock:
        return _cached_encoder(settings)


@lru_cache(maxsize=2)
def _cached_encoder(settings: Settings) -> "TextEncoder":
    return TextEncoder(settings)


class TextEncoder:
    """Stays off its device until it first runs: whoever plans a job may not have one.

    The device may go by the caller's current GPU, so each one that is asked for gets its own model.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._name = settings, settings.files.name
        with loading(settings.files):
            self._model, self._missing = load_weights(partial(_load, settings), self._name)
            _check_nothing_ignored(settings)
            parts = [each for each in self._model.modules() if isinstance(each, Transformer)]
            for part in parts:
                _check_tokenizer(part.tokenizer, self._name)
            size = self._model.get_embedding_dimension()
        if not size:
            raise self._no_vectors()
        self.size: int = size
        self.has_unused_code = not settings.trust_remote_code and any(
            "AutoModel" in (getattr(part.config, "auto_map", None) or {}) for part in parts
        )
        self.most_tokens = tokens.most_tokens(self._model)
        default_prompt = self._model.default_prompt_name or ""
        self.default_prefix: str = self._model.prompts.get(default_prompt) or ""
        self._lock = threading.Lock()
        self._placed: dict[torch.device, tuple[Runner, Callable[[tokens.Features], Floats]]] = {}
        self._tokenizers: dict[str, Callable[[list[str]], tokens.Tokens]] = {}

    @property
    def checkpoint_rows(self) -> int:
        """Rows between saves: a power of two, for texts of half the maximum length."""
        weights = sum(
            weight.numel()
            for module in self._model.modules()
            if not isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
            for weight in module.parameters(recurse=False)
        )
        operations_per_row = weights * min(self.most_tokens or _LONG_TEXT_TOKENS, _LONG_TEXT_TOKENS)
        rows = int(_OPERATIONS_PER_CHECKPOINT / max(1, operations_per_row))
        return 1 << min(max(rows, _FEWEST_ROWS), _MOST_ROWS).bit_length() - 1

    def encode(
        self, texts: list[str], prefix: str, dtype: str
    ) -> tuple[Floats, npt.NDArray[np.bool_]]:
        """Each text's vector, and whether it was cut. A RowError's row is in `texts`."""
        runner, forward = self._on(devices.chosen(self._settings.device))
        found = self._tokenizer(prefix)(texts)
        vectors = np.empty((len(texts), self.size), dtype)

        def run(batch: Integers) -> None:
            try:
                parts = runner.run(batch, found.lengths, found.features, forward)
            except (RuntimeError, ValueError, IndexError, TypeError) as error:
                raise RowError(
                    int(batch[0]),
                    f"the model {self._name} raised {type(error).__name__} on a batch of texts as "
                    f"long as this one: {reason(error)}.\nCheck that it is a text encoder, and "
                    "that its tokenizer and maximum length fit it.",
                ) from error
            for rows, values in parts:
                vectors[rows] = as_finite(values, dtype, rows, self._name, self._missing)

        for _ in parallel.ordered(run, runner.batches(found.lengths)):
            pass
        return vectors, found.was_cut

    def _on(self, device: torch.device) -> tuple[Runner, Callable[[tokens.Features], Floats]]:
        with self._lock:
            if device not in self._placed:
                model = self._model
                if self._placed:
                    with loading(self._settings.files):
                        model, _ = load_weights(partial(_load, self._settings), self._name)
                devices.place(model, device, self._name)
                linear.speed_up(model)
                self._placed[device] = Runner(device), partial(self._forward, model, device)
            return self._placed[device]

    def _tokenizer(self, prefix: str) -> Callable[[list[str]], tokens.Tokens]:
        with self._lock:
            if prefix not in self._tokenizers:
                try:
                    self._tokenizers[prefix] = tokens.tokenizer_of(self._model, prefix)
                except (ValueError, TypeError) as error:
                    raise FeedmillError(
                        f"the model {self._name} does not take text: {reason(error)}.\n"
                        "Use a text encoder."
                    ) from error
            return self._tokenizers[prefix]

    def _forward(self, model: Any, device: torch.device, features: tokens.Features) -> Floats:
        moved = {
            key: value.to(device) if isinstance(value, torch.Tensor) else value
            for key, value in features.items()
        }
        if (vectors := model(moved).get("sentence_embedding")) is None:
            raise self._no_vectors()
        result: Floats = vectors[:, : model.truncate_dim].float().cpu().numpy()
        return result

    def _no_vectors(self) -> FeedmillError:
        return FeedmillError(
            f"the model {self._name} does not give one vector for a text.\n"
            "Use a text encoder, whose modules.json, if it has one, includes a Pooling."
        )


def _load(settings: Settings, **options: Any) -> torch.nn.Module:
    return sentence_transformers.SentenceTransformer(
        settings.files.location,
        device="cpu",
        trust_remote_code=settings.trust_remote_code,
        model_kwargs={"dtype": getattr(torch, settings.precision), **options},
        **settings.files.arguments,
    ).eval()


def _check_tokenizer(tokenizer: Any, model: str) -> None:
    """Where its files are missing, transformers makes one to which every word is unknown."""
    if tokenizer is not None and len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise FeedmillError(
            f"the model {model} has no tokenizer.\n"
            "Save one beside it, with the tokenizer's save_pretrained()."
        )


def _check_nothing_ignored(settings: Settings) -> None:
    """Refuses settings that sentence-transformers would only log, and then run without."""
    for path, configuration in settings.files.configurations():
        kind, problem = configuration.get("model_type", "SentenceTransformer"), None
        if path == "config_sentence_transformers.json" and kind != "SentenceTransformer":
            problem = f"makes it a {kind}, which does not give one dense vector for a text"
        elif {"in_features", "out_features"} <= configuration.keys():
            activation = configuration.get("activation_function", "torch.")
            if not (activation.startswith("torch.") or settings.trust_remote_code):
                raise ValueError(f"{quoted(activation)} needs trust_remote_code")
            if unknown := sorted(configuration.keys() - inspect.signature(Dense).parameters.keys()):
                problem = f"has {listed(unknown)}, which sentence-transformers would ignore"
        if problem:
            raise FeedmillError(
                f"the model {settings.files.name} cannot be run as it was saved: its {path} "
                f"{problem}.\nUse a model that SentenceTransformer loads without a warning."
            )
