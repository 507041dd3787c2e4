"""All the layers of BERT and its like in one native call, for float32 on a CPU.

transformers still makes the tokens' first vectors, and sentence-transformers pools their last.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from sentence_transformers.base.modules import Transformer
from torch import Tensor

from feedmill import _native
from feedmill.models import fused_layers, linear
from feedmill.models.loading import Floats
from feedmill.models.tokens import Features

_MODEL_TYPES = ("bert", "camembert", "distilbert", "roberta", "xlm-roberta")
# transformers heeds is_causal only in a batch with no padding, so the trial would miss it.
_UNSUPPORTED = ("is_decoder", "is_causal", "output_hidden_states")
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
    # The trial is too coarse to tell one GELU from another, and a config may have both keys.
    activation = "activation" if config.model_type == "distilbert" else "hidden_act"
    if not (
        config.model_type in _MODEL_TYPES
        and fused_layers.can_fuse(encoder)
        and getattr(config, activation, None) == "gelu"
        and not any(getattr(config, key, False) for key in _UNSUPPORTED)
    ):
        return
    layers = fused_layers.layers_of(encoder)

    def replace() -> None:
        # The whole of it: its wrappers, masks and unused pooler would hold the GIL for 2% of a run.
        encoder.forward = _FusedForward(encoder.embeddings, _packed(layers, config))

    if fused_layers.keeps_result(replace, partial(forward, _TRIAL)):
        del layers[:]
    else:
        vars(encoder).pop("forward", None)


@dataclass(frozen=True)
class _FusedForward:
    embeddings: torch.nn.Module
    layers: _native.BertLayers

    def __call__(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        **_: Any,
    ) -> dict[str, Tensor]:
        has_types = hasattr(self.embeddings, "token_type_embeddings")
        types = {"token_type_ids": token_type_ids} if has_types else {}
        tokens = self.embeddings(input_ids, **types)
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        self.layers.apply(tokens.numpy().data, mask.numpy().astype(bool, "C").data, mask.shape[1])
        return {"last_hidden_state": tokens}


def _packed(layers: Iterable[torch.nn.Module], config: Any) -> _native.BertLayers:
    """Raises ValueError if a layer has other parts."""
    heads = config.num_attention_heads
    (epsilon,) = {norm.eps for layer in layers for norm in _parts(layer, torch.nn.LayerNorm)}
    packed = _native.BertLayers(heads, config.hidden_size // heads, epsilon)
    for layer in layers:
        *three, output, up, down = map(linear.weights_of, _parts(layer, torch.nn.Linear))
        all_three = tuple(map(torch.cat, zip(*three, strict=True)))
        norms = [w for norm in _parts(layer, torch.nn.LayerNorm) for w in norm.parameters()]
        packed.add(
            linear.Packed(*all_three).native,
            linear.Packed(*output).native,
            linear.Packed(*up).native,
            linear.Packed(*down).native,
            torch.cat(norms).numpy().data,
        )
    return packed


def _parts(layer: torch.nn.Module, kind: type) -> list[Any]:
    return [each for each in layer.modules() if isinstance(each, kind)]
