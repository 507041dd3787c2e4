"""The native layers, against transformers' own."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as st
from tokenizers.processors import TemplateProcessing
from transformers.models.bert.modeling_bert import BertLayer

from feedmill import _native
from feedmill.models import bert_layers, linear
from tests.encoders import (
    SIZE,
    assert_same_vectors,
    embedded,
    encoded,
    save_encoder,
    texts,
    tiny_tokenizer,
)

pytestmark = pytest.mark.skipif(not linear.can_pack(), reason="needs AVX2")
TEXTS = [*texts(30), ""]


@pytest.fixture
def fused_rows(monkeypatch):
    """The number of texts in each call of the native layers, the trial's first."""
    rows, forward = [], bert_layers._FusedForward.__call__

    def watched(self, **inputs):
        rows.append(len(inputs["input_ids"]))
        return forward(self, **inputs)

    monkeypatch.setattr(bert_layers._FusedForward, "__call__", watched)
    return rows


@pytest.mark.parametrize(
    ("kind", "settings", "is_fused"),
    [
        ("bert", {"layer_norm_eps": 0.5}, True),
        ("camembert", {}, True),
        ("distilbert", {"hidden_dim": 32}, True),
        ("roberta", {}, True),
        ("xlm-roberta", {}, True),
        ("bert", {"hidden_act": "gelu_new"}, False),
        ("bert", {"hidden_act": "gelu_new", "activation": "gelu"}, False),
        ("bert", {"is_decoder": True}, False),
    ],
)
def test_each_kind_of_model_gives_encodes_vectors(tmp_path, fused_rows, kind, settings, is_fused):
    save_encoder(tmp_path, kind, **settings)
    assert_same_vectors(embedded(TEXTS, tmp_path), encoded(TEXTS, tmp_path))
    assert sum(fused_rows[1:]) == len(TEXTS) * is_fused


def test_a_causal_encoder_keeps_its_layers(tmp_path):
    save_encoder(tmp_path, is_causal=True)
    assert_same_vectors(embedded(TEXTS[:1], tmp_path), encoded(TEXTS[:1], tmp_path))


@pytest.mark.usefixtures("instructions")
def test_older_cpus_give_the_same(tmp_path, fused_rows):
    save_encoder(tmp_path)
    assert_same_vectors(embedded(TEXTS, tmp_path), encoded(TEXTS, tmp_path))
    assert sum(fused_rows[1:]) == len(TEXTS) * linear.can_pack()


def test_a_tokenizers_token_types_are_used(tmp_path, fused_rows):
    tokenizer = tiny_tokenizer().backend_tokenizer
    tokenizer.post_processor = TemplateProcessing("[CLS]:0 $A:1", special_tokens=[("[CLS]", 2)])
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    typed = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", model_input_names=inputs
    )
    save_encoder(tmp_path, tokenizer=typed)
    assert SentenceTransformer(str(tmp_path)).preprocess(["w1"])["token_type_ids"].any()
    assert_same_vectors(embedded(TEXTS, tmp_path), encoded(TEXTS, tmp_path))
    assert sum(fused_rows[1:]) == len(TEXTS)


def test_layers_that_transformers_has_changed_stay(tmp_path, monkeypatch):
    forward = BertLayer.forward
    monkeypatch.setattr(BertLayer, "forward", lambda *a, **k: forward(*a, **k).flip(-1))
    save_encoder(tmp_path)
    assert_same_vectors(embedded(TEXTS, tmp_path), encoded(TEXTS, tmp_path))


def test_a_model_that_pools_every_layers_output_keeps_its_layers(tmp_path):
    plain = save_encoder(tmp_path / "plain", output_hidden_states=True)
    weighted = st.WeightedLayerPooling(SIZE, num_hidden_layers=2, layer_start=0)
    modules = [st.Transformer(str(plain)), weighted, st.Pooling(SIZE)]
    model = tmp_path / "model"
    SentenceTransformer(modules=modules, device="cpu").save(str(model), create_model_card=False)
    assert_same_vectors(embedded(TEXTS, model), encoded(TEXTS, model))


def one_layer(heads, head_size, inner, spread=1.0):
    torch.manual_seed(0)
    sizes = {"hidden_size": heads * head_size, "intermediate_size": inner}
    config = transformers.BertConfig(num_attention_heads=heads, **sizes)
    config._attn_implementation = "eager"
    layer = BertLayer(config).eval().requires_grad_(False)
    for weight in layer.parameters():
        weight.normal_(std=weight.shape[-1] ** -0.5 if weight.dim() == 2 else 1)
    layer.attention.self.query.weight *= spread
    with torch.inference_mode():
        packed = bert_layers._packed([layer], config)

    def fused(tokens, mask=None):
        forward = bert_layers._FusedForward(lambda _: tokens.clone(), packed)
        return forward(tokens[..., 0], mask)["last_hidden_state"]

    return layer, fused


@pytest.mark.usefixtures("instructions")
@pytest.mark.parametrize(
    ("heads", "head_size", "inner", "spread"),
    [(3, 1, 5, 1), (3, 7, 400, 1), (2, 26, 17, 40), (13, 32, 64, 1), (1, 64, 33, 3)],
)
def test_a_layer_is_as_exact_as_float32_at_any_size_and_mask(heads, head_size, inner, spread):
    if not linear.can_pack():
        pytest.skip("needs AVX2")
    stock, fused = one_layer(heads, head_size, inner, spread)
    lengths = torch.tensor([0, 1, 3, 7, 8, 9, 15, 16, 17, 33, 50])
    is_real = torch.rand(len(lengths), 50).argsort() < lengths[:, None]
    tokens = torch.randn(*is_real.shape, heads * head_size)
    added = torch.where(is_real, 0, -1e30)[:, None, None]
    exact = deepcopy(stock).double()(tokens.double(), added.double())[is_real]
    usual_error = (stock(tokens, added)[is_real] - exact).abs().max()
    found = fused(tokens, is_real)
    assert (found[is_real] - exact).abs().max() <= 8 * usual_error
    assert torch.equal(found[~is_real], tokens[~is_real])


def test_no_text_affects_another():
    _, fused = one_layer(2, 12, 30)
    tokens = torch.randn(5, 21, 24)
    tokens[1, 20, 3] = torch.nan
    together = fused(tokens)
    assert together[1].isnan().all()
    for row in (0, 2, 3, 4):
        assert torch.equal(together[row], fused(tokens[row, None])[0])


def test_parts_of_the_wrong_size_are_refused():
    def floats(*shape):
        return np.ones(shape, np.float32)

    layers = _native.BertLayers(2, 2, 1e-12)
    right = [(12, 4), (4, 4), (5, 4), (4, 5)]
    for place in range(len(right) + 1):
        shapes = [(6, 6) if at == place else shape for at, shape in enumerate(right)]
        parts = [_native.PackedLinear(floats(*shape), floats(shape[0])) for shape in shapes]
        with pytest.raises(ValueError, match="these sizes"):
            layers.add(*parts, floats(15 if place == len(right) else 16))
    for size, flags, length in [(23, 6, 3), (24, 6, 4), (24, 6, 0)]:
        with pytest.raises(ValueError, match="these sizes"):
            layers.apply(floats(size), bytes(flags), length)
