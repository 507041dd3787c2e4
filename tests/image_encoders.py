"""Tiny image encoders with random weights, and transformers' own vectors from them."""

import io

import numpy as np
import pyarrow as pa
import torch
import transformers
from PIL import Image
from transformers.image_utils import load_image

import feedmill as fm
from tests.encoders import SIZE, matrix
from tests.images import drawing, encode

LAYERS = {
    "hidden_size": SIZE,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
PATCHES = {"image_size": 32, "patch_size": 8}
CROPPING = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}


def save_image_encoder(folder, kind="dinov2", make=None, processor=None, **settings):
    """No weight is left at 0 or 1, so that a bias or a scale that is skipped shows."""
    if kind in ("clip", "siglip"):
        words = {"vocab_size": 205, "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
        shape = {"vision_config": LAYERS | PATCHES, "text_config": LAYERS | words}
    elif kind in ("resnet", "regnet", "convnext", "convnextv2"):
        shape = {"hidden_sizes": [8, SIZE], "depths": [1, 1], "num_stages": 2, "groups_width": 4}
    elif kind.startswith("swin"):
        shape = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2, **PATCHES}
    else:
        shape = LAYERS | PATCHES
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **shape | settings)
    model = (make or transformers.AutoModel.from_config)(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    (processor or transformers.BitImageProcessorPil(**CROPPING)).save_pretrained(folder)
    return folder


def jpegs(count):
    """All different, and of mixed shape."""
    return [encode(drawing(40 + 7 * (row % 9), 90 - row % 50, row)) for row in range(count)]


def embedded(images, model, **options):
    dataset = fm.read(pa.table({"image": images})).embed("image", model, **options)
    return matrix(dataset.to_arrow()["embedding"])


def first_token(model, pixels):
    return model(pixels).last_hidden_state[:, 0]


def by_transformers(images, name, vector=first_token, kind=transformers.AutoModel, **options):
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = kind.from_pretrained(name, **options)
    opened = [load_image(Image.open(io.BytesIO(each))) for each in images]
    with torch.inference_mode():
        return vector(model, processor(opened, return_tensors="pt")["pixel_values"]).numpy()


def cosines(found, expected):
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return (found * expected).sum(axis=1) / norms
