"""A text encoder. sentence-transformers loads it and supplies its modules; the batches are ours."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import sentence_transformers
import torch
from sentence_transformers.base.modules import Dense, Transformer

from feedmill.errors import FeedmillError, listed, quoted
from feedmill.models import bert_layers, tokens
from feedmill.models.encoder import Encoder, Settings
from feedmill.models.loading import Floats, loading
from feedmill.storage import reason

_LONG_TEXT_TOKENS = 2048


class TextEncoder(Encoder):
    _FAILURE = (
        "on a batch of texts as long as this one: {reason}.\nCheck that it is a text encoder, and "
        "that its tokenizer and maximum length fit it."
    )

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        with loading(settings.files):
            _check_nothing_ignored(settings)
            parts = [each for each in self._model.modules() if isinstance(each, Transformer)]
            for part in parts:
                _check_tokenizer(part.tokenizer, self._name)
            size = self._model.get_embedding_dimension()
        if not size:
            raise self._no_vectors()
        self.size = size
        self.has_unused_code = not settings.trust_remote_code and any(
            "AutoModel" in (getattr(part.config, "auto_map", None) or {}) for part in parts
        )
        self.most_tokens = tokens.most_tokens(self._model)
        default_prompt = self._model.default_prompt_name or ""
        self.default_prefix: str = self._model.prompts.get(default_prompt) or ""
        self._tokenizers: dict[str, Callable[[list[str]], tokens.Tokens]] = {}

    def encode(
        self, texts: list[str], prefix: str, dtype: str
    ) -> tuple[Floats, npt.NDArray[np.bool_]]:
        """Each text's vector, and whether it was cut. A RowError's row is in `texts`."""
        found = self._tokenizer(prefix)(texts)
        return self._vectors(found.lengths, found.features, dtype), found.was_cut

    def _load(self, **options: Any) -> torch.nn.Module:
        settings = self._settings
        return sentence_transformers.SentenceTransformer(
            settings.files.location,
            device="cpu",
            trust_remote_code=settings.trust_remote_code,
            model_kwargs={"dtype": getattr(torch, settings.precision), **options},
            **settings.files.arguments,
        ).eval()

    def _usual_tokens(self) -> float:
        return min(self.most_tokens or _LONG_TEXT_TOKENS, _LONG_TEXT_TOKENS) / 2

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

    def _speed_up(self, model: Any, device: torch.device) -> None:
        if device.type == "cpu" and self._settings.precision == "float32":
            bert_layers.fuse(model, partial(self._forward, model, device))
        super()._speed_up(model, device)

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
