"""A vision transformer's layers in fewer operations, for float32 on a CPU.

Weights are laid out for the kernel once, each product takes in the step that follows it, and the
last layer works out only the token that is the vector.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers.activations import ACT2FN

from feedmill.models import linear
from feedmill.models.loading import Floats

_MODEL_TYPES = (
    "clip_vision_model",
    "deit",
    "dinov2",
    "dinov2_with_registers",
    "siglip_vision_model",
    "vit",
    "vit_mae",
    "vit_msn",
)
_MOST_ERROR = 1e-3


def fuse(model: Any, config: Any, only_first: bool, trial: Callable[[], Floats]) -> None:
    """Replaces the layers in place, if `trial`, a run of the model, then gives what it gave."""
    if config.model_type not in _MODEL_TYPES or not can_fuse(model):
        return
    layers = layers_of(model)
    stock = list(layers)

    def replace() -> None:
        kinds = [_Layer] * (len(stock) - 1) + [_FirstTokenLayer if only_first else _Layer]
        _fill(layers, [kind(each, config) for kind, each in zip(kinds, stock, strict=True)])

    if not keeps_result(replace, trial):
        _fill(layers, stock)


def can_fuse(model: Any) -> bool:
    return type(model).__module__.startswith("transformers.") and linear.can_pack()


def layers_of(model: Any) -> torch.nn.ModuleList:
    lists = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    return next(lists, torch.nn.ModuleList())


def keeps_result(change: Callable[[], None], trial: Callable[[], Floats]) -> bool:
    """transformers may change what a layer does, and how it is called, in any release."""
    try:
        with torch.inference_mode():
            expected = trial()
            change()
            error = np.linalg.norm(trial() - expected)
    except (RuntimeError, ValueError, LookupError, TypeError, AttributeError):
        return False  # If the stock layers fail too, the first batch says why.
    return bool(error <= _MOST_ERROR * np.linalg.norm(expected))


def _fill(layers: torch.nn.ModuleList, wanted: list[Any]) -> None:
    for number, layer in enumerate(wanted):
        layers[number] = layer


class _Layer(torch.nn.Module):
    """Attention and an MLP, each after a LayerNorm, and each added to its input."""

    def __init__(self, layer: torch.nn.Module, config: Any) -> None:
        """Raises ValueError if `layer` has other parts."""
        super().__init__()
        norms = (each for each in layer.modules() if isinstance(each, torch.nn.LayerNorm))
        self._attention_norm, self._mlp_norm = norms
        named = {n: each for n, each in layer.named_modules() if isinstance(each, torch.nn.Linear)}
        # Such as "q_proj" or "query". They come first, but not in one order.
        query, key, value = (
            linear.weights_of(each)
            for letter in "qkv"
            for name, each in named.items()
            if name.rpartition(".")[2].startswith(letter)
        )
        output, up, down = list(named.values())[3:]
        scales = [each for name, each in layer.named_parameters() if name.endswith("lambda1")]
        attention_scale, mlp_scale = scales or (None, None)
        self._heads = config.num_attention_heads
        self._set_attention(query, key, value)
        self._output = linear.Packed(*linear.weights_of(output, attention_scale))
        self._up = linear.Packed(*linear.weights_of(up))
        self._down = linear.Packed(*linear.weights_of(down, mlp_scale))
        self._activation = None if config.hidden_act == "gelu" else ACT2FN[config.hidden_act]

    def forward(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        attended = self._attend(self._attention_norm(tokens))
        tokens = self._output(attended, plus=tokens[:, : attended.shape[1]])
        inner = self._up(self._mlp_norm(tokens), gelu=not self._activation)
        return self._down(self._activation(inner) if self._activation else inner, plus=tokens)

    def _set_attention(self, *parts: tuple[Tensor, Tensor]) -> None:
        self._all_three = linear.Packed(*map(torch.cat, zip(*parts, strict=True)))

    def _attend(self, tokens: Tensor) -> Tensor:
        parts = self._all_three(tokens).view(*tokens.shape[:2], 3, self._heads, -1)
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


class _FirstTokenLayer(_Layer):
    """Gives only the first token. For one query, no token needs a key or a value: the keys'
    weights go on the query, and the values' on the tokens' weighted mean."""

    def _set_attention(self, *parts: tuple[Tensor, Tensor]) -> None:
        # The keys' bias adds the same to every score, which softmax takes away.
        query, (key, _), (value, self._value_bias) = parts
        self._query = linear.Packed(*query)
        self._key, self._value = (w.view(self._heads, -1, w.shape[1]) for w in (key, value))

    def _attend(self, tokens: Tensor) -> Tensor:
        query = self._query(tokens[:, 0]).view(len(tokens), self._heads, -1)
        sought = torch.einsum("bhd,hdc->bhc", query * query.shape[-1] ** -0.5, self._key)
        means = (sought @ tokens.mT).softmax(-1) @ tokens
        values = torch.einsum("bhc,hdc->bhd", means, self._value)
        return (values.flatten(1) + self._value_bias)[:, None]
