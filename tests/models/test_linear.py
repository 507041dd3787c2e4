from functools import partial

import numpy as np
import pytest
import torch

from feedmill import _native
from feedmill.models import linear

pytestmark = pytest.mark.skipif(not linear.can_pack(), reason="needs AVX2")


@pytest.fixture(params=["avx2", "avx2 as on Intel", "avx512", "avx512 as on Intel"], autouse=True)
def kernel(request, monkeypatch):
    """Each test runs on each kernel, as far as this CPU goes."""
    kind = partial(_native.PackedLinear, as_on_intel="Intel" in request.param)
    monkeypatch.setattr(_native, "PackedLinear", kind)
    _native.limit_instructions(2 if "avx2" in request.param else 3)
    yield
    _native.limit_instructions(3)


def test_a_packed_layer_is_as_exact_as_float32_at_every_edge_of_a_tile_and_any_scale():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    sizes = [1, 5, 6, 7, 13, 16, 17, 47, 48, 49, 192, 193, 265, 384, 385, 800]
    for rows, inputs, outputs in random.choice(sizes, (25, 3)).tolist():
        x = torch.randn(rows, inputs) * 10 ** (4 * torch.randn(rows, 1)).clamp(-6, 6)
        weight = torch.randn(outputs, inputs) * 10 ** (2 * torch.randn(outputs, 1)).clamp(-6, 6)
        x[:, 0] *= 300
        x[1:2], weight[1:2] = 0, 0
        bias, plus = torch.randn(outputs), torch.randn(outputs, rows).T
        exact = x.double() @ weight.double().T + bias
        bound = 2e-6 * (x.norm(dim=1)[:, None] * weight.norm(dim=1) + 1 + bias.abs())
        layer = linear.Packed(weight, bias)
        assert ((layer(x) - exact).abs() <= bound).all()
        assert ((layer(x, plus) - exact - plus).abs() <= bound).all()
        assert ((layer(x, gelu=True) - torch.nn.functional.gelu(exact)).abs() <= 2 * bound).all()


def test_gelu_is_the_exact_one_and_keeps_nan():
    layer = linear.Packed(torch.ones(1, 1), torch.zeros(1))
    x = torch.cat([torch.linspace(-12, 12, 20001), torch.tensor([-1e9, 1e9, torch.nan])])[:, None]
    exact = torch.nn.functional.gelu(layer(x).double())
    found = layer(x, gelu=True).double()
    torch.testing.assert_close(found, exact, atol=2.5e-7, rtol=1e-7, equal_nan=True)


def test_no_row_affects_another():
    layer, x = linear.Packed(torch.randn(50, 400), torch.randn(50)), torch.randn(300, 400)
    x[3, 0] = torch.nan
    together = layer(x)
    assert together.isnan().any(dim=1).nonzero().tolist() == [[3]]
    assert torch.equal(together[4:], torch.cat([layer(row[None]) for row in x[4:]]))


@pytest.mark.parametrize("sizes", [(7, 4, 4), (6, 4, 3), (6, 2, 4)])
def test_buffers_of_the_wrong_size_are_refused(sizes):
    layer = _native.PackedLinear(np.ones((2, 3), np.float32), np.ones(2, np.float32))
    with pytest.raises(ValueError, match="these sizes"):
        layer.apply(*(np.ones(size, np.float32) for size in sizes), False)
