"""All the layers of BERT and its like in one native call, for float32 on a CPU.

transformers still makes the tokens' first vectors, and sentence-transformers pools their last.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from sentence_transformers.base.modules import Transformer
from torch import Tensor

from feedmill import _native
from feedmill.models import fused_layers, linear
from feedmill.models.loading import Floats
from feedmill.models.tokens import Features

_MODEL_TYPES = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
# One text is padded, so the trial fails if a later module reads what the layers have skipped.
_TRIAL = {
    "input_ids": torch.tensor([[2, 9, 5, 14, 7, 11, 3], [2, 12, 6, 3, 0, 0, 0]], device="cpu"),
    "attention_mask": torch.tensor([[1] * 7, [1] * 4 + [0] * 3], device="cpu"),
}


def fuse(model: Any, forward: Callable[[Features], Floats]) -> None:
    """Changes a SentenceTransformer in place, if it is of this kind. `forward` runs it."""
    if type(model[0]) is not Transformer:
        return
    encoder = model[0].auto_model
    config = encoder.config
    if (
        config.model_type in _MODEL_TYPES
        and getattr(config, "activation", getattr(config, "hidden_act", None)) == "gelu"
        and not (getattr(config, "is_decoder", False) or config.output_hidden_states)
    ):
        fused_layers.replace_layers(
            encoder, lambda stock: [_Layers(stock, config)], partial(forward, _TRIAL)
        )


class _Layers(torch.nn.Module):
    def __init__(self, layers: list[torch.nn.Module], config: Any) -> None:
        """Raises ValueError if a layer has other parts."""
        super().__init__()
        heads = config.num_attention_heads
        (epsilon,) = {norm.eps for layer in layers for norm in _parts(layer, torch.nn.LayerNorm)}
        self._native = _native.BertLayers(heads, config.hidden_size // heads, epsilon)
        for layer in layers:
            *three, output, up, down = map(linear.weights_of, _parts(layer, torch.nn.Linear))
            all_three = tuple(map(torch.cat, zip(*three, strict=True)))
            norms = [w for norm in _parts(layer, torch.nn.LayerNorm) for w in norm.parameters()]
            self._native.add(
                linear.Packed(*all_three).native,
                linear.Packed(*output).native,
                linear.Packed(*up).native,
                linear.Packed(*down).native,
                torch.cat(norms).numpy().data,
            )

    def forward(self, tokens: Tensor, mask: Tensor | None = None, *_: Any, **__: Any) -> Tensor:
        """`mask` is by text, head, query and key. It holds flags, or what to add to the scores."""
        if mask is None:
            is_real = torch.ones(tokens.shape[:2], dtype=torch.bool, device="cpu")
        else:
            is_real = mask[:, 0, 0] if mask.dtype == torch.bool else mask[:, 0, 0] == 0
        tokens = tokens.contiguous()
        self._native.apply(tokens.numpy().data, is_real.contiguous().numpy().data, tokens.shape[1])
        return tokens


def _parts(layer: torch.nn.Module, kind: type) -> list[Any]:
    return [each for each in layer.modules() if isinstance(each, kind)]
