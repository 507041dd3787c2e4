import numpy as np
import pytest
import torch

from feedmill import _native
from feedmill.models import linear

pytestmark = pytest.mark.skipif(not linear.can_pack(), reason="needs oneDNN on x86")
needs_kernel = pytest.mark.skipif(
    not _native.PackedLinear.is_quick(), reason="needs an AMD CPU with AVX-512"
)


@pytest.mark.usefixtures("instructions")
def test_a_packed_layer_is_as_exact_as_float32_at_every_edge_of_a_tile_and_any_scale():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    sizes = [1, 5, 6, 7, 16, 17, 47, 48, 49, 265, 384, 385, 800]
    for rows, inputs, outputs in random.choice(sizes, (25, 3)).tolist():
        x = torch.randn(rows, inputs) * 10 ** (4 * torch.randn(rows, 1)).clamp(-6, 6)
        weight = torch.randn(outputs, inputs) * 10 ** (2 * torch.randn(outputs, 1)).clamp(-6, 6)
        x[:, 0] *= 300
        x[1:2], weight[1:2] = 0, 0
        bias, plus = torch.randn(outputs), torch.randn(outputs, rows).T
        exact = x.double() @ weight.double().T + bias
        bound = 2e-6 * (x.norm(dim=1)[:, None] * weight.norm(dim=1) + 1 + bias.abs())
        layer = linear.packed(weight, bias)
        assert ((layer(x) - exact).abs() <= bound).all()
        assert ((layer(x, plus) - exact - plus).abs() <= bound).all()
        assert ((layer.gelu(x) - torch.nn.functional.gelu(exact)).abs() <= 2 * bound).all()


@needs_kernel
def test_no_row_affects_another():
    layer, x = linear.packed(torch.randn(50, 400), torch.randn(50)), torch.randn(300, 400)
    x[3, 0] = torch.nan
    together = layer(x)
    assert together.isnan().any(dim=1).nonzero().tolist() == [[3]]
    assert torch.equal(together[4:], torch.cat([layer(row[None]) for row in x[4:]]))


@needs_kernel
@pytest.mark.parametrize("sizes", [(7, 4, 4), (6, 4, 3), (6, 2, 4)])
def test_buffers_of_the_wrong_size_are_refused(sizes):
    layer = _native.PackedLinear(np.ones((2, 3), np.float32), np.ones(2, np.float32))
    with pytest.raises(ValueError, match="these sizes"):
        layer.apply(*(np.ones(size, np.float32) for size in sizes))
