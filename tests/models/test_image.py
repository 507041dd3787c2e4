import json
import tracemalloc

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers.models.dinov2.modeling_dinov2 import Dinov2Layer

import feedmill as fm
from feedmill.models import fused_layers, image_processor, linear
from tests.encoders import assert_same_vectors, remove_weights
from tests.image_encoders import (
    CROPPING,
    by_transformers,
    cosines,
    embedded,
    first_token,
    jpegs,
    save_image_encoder,
)
from tests.images import drawing, encode, odd_kinds, photograph

IMAGES = jpegs(5)
SQUARE = {"height": 32, "width": 32}


def pooled(model, pixels):
    return model(pixels).pooler_output.flatten(1)


def projected(model, pixels):
    return model.get_image_features(pixel_values=pixels).pooler_output


@pytest.fixture
def fused_runs(monkeypatch):
    """The number of images in each call of a fused layer."""
    runs, forward = [], fused_layers._Layer.forward

    def watched(self, tokens, *more, **options):
        runs.append(len(tokens))
        return forward(self, tokens, *more, **options)

    monkeypatch.setattr(fused_layers._Layer, "forward", watched)
    return runs


@pytest.mark.parametrize(
    ("kind", "settings", "vector", "is_fused"),
    [
        ("dinov2", {"image_size": 64}, pooled, True),
        ("dinov2", {"use_swiglu_ffn": True}, pooled, False),
        ("dinov2_with_registers", {}, pooled, True),
        ("vit", {}, first_token, True),
        ("vit", {"qkv_bias": False, "hidden_act": "relu"}, first_token, True),
        ("vit", {"num_hidden_layers": 1}, first_token, True),
        ("vit_msn", {}, first_token, True),
        ("deit", {}, first_token, True),
        ("clip", {"projection_dim": 12}, projected, True),
        ("siglip", {}, projected, True),
        ("clip_vision_model", {}, pooled, True),
        ("siglip_vision_model", {}, pooled, True),
        *((kind, {}, pooled, False) for kind in ("beit", "swin", "swinv2")),
        *((kind, {}, pooled, False) for kind in ("resnet", "regnet", "convnext", "convnextv2")),
    ],
)
def test_each_kind_of_model_gives_transformers_vector(
    tmp_path, fused_runs, kind, settings, vector, is_fused
):
    save_image_encoder(tmp_path, kind, **settings)
    assert_same_vectors(embedded(IMAGES, tmp_path), by_transformers(IMAGES, tmp_path, vector))
    assert (len(IMAGES) in fused_runs) == (is_fused and linear.can_pack())


@pytest.mark.usefixtures("instructions")
def test_fused_layers_give_the_same_on_older_cpus(tmp_path, fused_runs):
    save_image_encoder(tmp_path)
    assert_same_vectors(embedded(IMAGES, tmp_path), by_transformers(IMAGES, tmp_path))
    assert (len(IMAGES) in fused_runs) == linear.can_pack()


def test_clips_image_tower_keeps_the_projection_that_it_was_saved_with(tmp_path):
    kind = transformers.CLIPVisionModelWithProjection
    save_image_encoder(tmp_path, "clip_vision_model", kind, projection_dim=12)
    expected = by_transformers(IMAGES, tmp_path, lambda model, x: model(x).image_embeds, kind)
    assert_same_vectors(embedded(IMAGES, tmp_path), expected)


def test_a_masked_autoencoder_sees_every_patch_and_draws_nothing(tmp_path):
    save_image_encoder(tmp_path, "vit_mae")
    expected = by_transformers(IMAGES, tmp_path, mask_ratio=0.0)
    state = torch.get_rng_state()
    assert_same_vectors(embedded(IMAGES, tmp_path), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_classifier_needs_no_pooler_but_any_other_weight_is_missed(tmp_path):
    save_image_encoder(tmp_path, "vit", transformers.ViTForImageClassification)
    assert_same_vectors(embedded(IMAGES, tmp_path), by_transformers(IMAGES, tmp_path))
    remove_weights(tmp_path, "vit.layernorm.bias")
    with pytest.raises(fm.FeedmillError, match='lacks weights .* not have "layernorm.bias".\n'):
        embedded(IMAGES, tmp_path)


def test_layers_that_transformers_has_changed_are_not_fused(tmp_path, monkeypatch):
    forward = Dinov2Layer.forward
    monkeypatch.setattr(Dinov2Layer, "forward", lambda *a, **k: forward(*a, **k).flip(-1))
    save_image_encoder(tmp_path)
    assert_same_vectors(embedded(IMAGES, tmp_path), by_transformers(IMAGES, tmp_path))


def test_half_precision_computes_in_it(tmp_path):
    save_image_encoder(tmp_path)
    half = embedded(IMAGES, tmp_path, precision="bfloat16")
    assert 1e-3 < abs(half - embedded(IMAGES, tmp_path)).max() < 0.2


PROCESSORS = {
    "stretching": lambda: transformers.ViTImageProcessorPil(size=SQUARE, resample=0),
    "cropping": lambda: transformers.BitImageProcessorPil(**CROPPING, resample=1, image_std=0.3),
    "padding": lambda: transformers.BitImageProcessorPil(size={"shortest_edge": 21}, crop_size=32),
    "by a share": lambda: transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}),
    "raw": lambda: transformers.CLIPImageProcessorPil(**CROPPING, do_normalize=False),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_models_own_preprocessing_applies_to_every_shape(tmp_path, monkeypatch, name):
    monkeypatch.setattr(image_processor, "_MOST_ENLARGED_PIXELS", 20_000)
    shapes = [(1, 1), (3, 3), (3, 50), (50, 3), (1, 200), (7, 301), (302, 5), (900, 40), (32, 32)]
    random = np.random.default_rng(0)
    noise = (random.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes)
    images = [encode(Image.fromarray(each), "PNG") for each in noise]
    save_image_encoder(tmp_path, processor=PROCESSORS[name]())
    found, expected = embedded(images, tmp_path), by_transformers(images, tmp_path)
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_a_thin_strip_is_not_enlarged_whole(tmp_path):
    strip = encode(drawing(60_000, 1), "PNG")
    embedded(IMAGES, save_image_encoder(tmp_path))
    tracemalloc.start()
    try:
        embedded([strip], tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10e6  # Whole, it takes 230 MB.
    finally:
        tracemalloc.stop()


def test_odd_kinds_of_image_and_turned_ones_are_seen_as_transformers_sees_them(tmp_path):
    kinds = odd_kinds(drawing())
    images = [data for data, _ in kinds.values()]
    upright = [encode(image, "PNG") for _, image in kinds.values()]
    turned = [encode(drawing(), kind, turn) for turn in range(1, 9) for kind in ("JPEG", "PNG")]
    save_image_encoder(tmp_path)
    found = embedded(images + turned, tmp_path)
    assert cosines(found, by_transformers(upright + turned, tmp_path)).min() > 0.99999


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("processor", [None, transformers.ViTImageProcessorPil(size=SQUARE)])
def test_transparency_is_seen_as_after_load_image(tmp_path, processor):
    palette = drawing().quantize(4)
    (alpha := drawing().convert("RGBA")).putalpha(drawing().convert("L"))
    images = [encode(alpha, "PNG"), encode(alpha.convert("LA"), "PNG")]
    images += [encode(palette, "PNG", transparency=bytes([9, 99, 199, 255]))]
    images += [encode(palette, "GIF", transparency=1), encode(palette, "PNG", 6, transparency=1)]
    for image in map(palette.convert, ("P", "RGB", "L", "1")):
        images.append(encode(image, "PNG", transparency=image.getpixel((0, 0))))
    save_image_encoder(tmp_path, processor=processor)
    assert cosines(embedded(images, tmp_path), by_transformers(images, tmp_path)).min() > 0.99999


def with_processor(folder, **changes):
    path = save_image_encoder(folder, "vit") / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda at: save_image_encoder(at, "ijepa"), 'model_type is "ijepa".\nUse .*"vit"'),
        (lambda at: (at / "config.json").write_text('{"pretrained_cfg": {}}'), "cannot run the"),
        (lambda at: save_image_encoder(at, num_channels=1), "has num_channels=1"),
        (lambda at: (save_image_encoder(at) / "modules.json").write_text("[]"), "only on text"),
        (lambda at: (save_image_encoder(at) / "config.json").write_text("{"), "config.json cannot"),
        (lambda at: (save_image_encoder(at) / "preprocessor_config.json").unlink(), "has no prep"),
        (lambda at: with_processor(at, do_center_crop=False), "not bring all images to one size"),
        (lambda at: with_processor(at, crop_size=24), "row 1: .* raised ValueError on this image"),
    ],
)
def test_a_model_that_cannot_be_run_rightly_is_refused(tmp_path, save, message):
    save(tmp_path)
    with pytest.raises(fm.FeedmillError, match=message):
        embedded(IMAGES, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
def test_real_models_match_transformers_on_photographs(name):
    images = [
        encode(photograph("astronaut.png").resize((1500, 1300)), orientation=6),
        encode(photograph("chelsea.png").convert("CMYK")),
        encode(photograph("coffee.png").crop((0, 200, 600, 202)), "PNG"),
    ]
    assert cosines(embedded(images, name), by_transformers(images, name)).min() >= 0.9999
