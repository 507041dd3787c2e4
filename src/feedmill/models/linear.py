"""Linear layers through oneDNN, which is part of torch, or through a kernel of ours.

On x86, torch gives float32 products to MKL, which leaves half of an AMD core idle. oneDNN picks
its kernels by the instructions that a CPU has, whoever made it, and is as exact.
"""

import platform
from functools import cache

import torch

from feedmill import _native

_LEAST_STEP, _SIGNIFICANT_BITS = 32, 5


class _OneDnnLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype != torch.float32 or input.dim() < 2 or not input.numel():
            return super().forward(input)
        rows = input.reshape(-1, self.in_features)
        count = len(rows)
        # oneDNN compiles and keeps a kernel for each shape. Left to see every count of rows, it
        # would take some 300 MB for them.
        step = max(_LEAST_STEP, 1 << count.bit_length() >> _SIGNIFICANT_BITS)
        if extra := -count % step:
            rows = torch.cat([rows, rows.new_zeros(extra, self.in_features)])
        product = _product(rows.contiguous(), self.weight, self.bias)
        return product[:count].view(*input.shape[:-1], self.out_features)


class Packed:
    """A float32 layer, with a copy of its weights laid out once for our kernel, if `can_pack`."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self.native, self._outputs = _native.PackedLinear(_memory(weight), _memory(bias)), len(bias)

    def __call__(
        self, input: torch.Tensor, plus: torch.Tensor | None = None, *, gelu: bool = False
    ) -> torch.Tensor:
        result = input.new_empty(*input.shape[:-1], self._outputs)
        other = None if plus is None else _memory(plus)
        self.native.apply(_memory(input), other, _memory(result), gelu)
        return result


def can_pack() -> bool:
    return _native.PackedLinear.runs_here()


def weights_of(
    layer: torch.nn.Linear, scale: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    weight = layer.weight.detach()
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
    return (weight, bias) if scale is None else (weight * scale[:, None], bias * scale)


def speed_up(model: torch.nn.Module) -> None:
    """Changes the model in place, and copies no weights."""
    for layer in model.modules() if _is_usable() else ():
        if type(layer) is torch.nn.Linear:
            weight = layer.weight
            if weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous():
                layer.__class__ = _OneDnnLinear


def _memory(values: torch.Tensor) -> memoryview:
    return values.contiguous().numpy().data


def _product(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    made: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return made


@cache
def _is_usable() -> bool:
    """The operator is the one that torch.compile emits. It is not public, so it is tried first."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return False
    input, weight = torch.arange(24, dtype=torch.float32, device="cpu").reshape(2, 3, 4)
    try:
        return torch.equal(_product(input, weight, None), input @ weight.T)
    except (AttributeError, RuntimeError):
        return False
