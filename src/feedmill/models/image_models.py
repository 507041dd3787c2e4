"""Which models take images, and which of a model's outputs is an image's vector.

Models name their outputs alike and mean other things by them, so only known ones are run.
"""

from typing import Any, Literal

from feedmill.errors import UsageError, listed, shown
from feedmill.models.files import ModelFiles

Vector = Literal["cls", "pooler_output", "image_embeds", "get_image_features"]

_VECTORS: dict[str, Vector] = {
    # Where these have a pooler with weights, those are mostly untrained, or not in the files.
    "deit": "cls",
    "dinov2": "cls",
    "dinov2_with_registers": "cls",
    "vit": "cls",
    "vit_mae": "cls",
    "vit_msn": "cls",
    "beit": "pooler_output",
    "clip_vision_model": "pooler_output",
    "convnext": "pooler_output",
    "convnextv2": "pooler_output",
    "regnet": "pooler_output",
    "resnet": "pooler_output",
    "siglip_vision_model": "pooler_output",
    "swin": "pooler_output",
    "swinv2": "pooler_output",
    "clip": "get_image_features",
    "siglip": "get_image_features",
}
AN_ENCODER = "an image encoder, such as facebook/dinov2-small"


def takes_only_images(files: ModelFiles) -> bool:
    return _VECTORS.get(_model_type(files)) not in (None, "get_image_features")


def may_take_images(files: ModelFiles) -> bool:
    """Whether or not embed can run it on them. "pretrained_cfg" marks timm's models."""
    return (
        _model_type(files) in _VECTORS
        or not _config(files).keys().isdisjoint(["vision_config", "pretrained_cfg"])
        or files.read("preprocessor_config.json") is not None
    )


def vector_of(files: ModelFiles) -> Vector:
    if (kind := _model_type(files)) not in _VECTORS:
        raise UsageError(
            f"embed cannot run the model {files.name} on images: its model_type is "
            f"{shown(kind or None)}.\nUse {AN_ENCODER}, of one of the types "
            f"{listed(sorted(_VECTORS), None)}."
        )
    if files.read("modules.json") is not None:
        raise UsageError(
            f"the model {files.name} has sentence-transformers' modules, which embed runs only on "
            "text.\nFor images, name the transformers model that it was made from."
        )
    if "CLIPVisionModelWithProjection" in (_config(files).get("architectures") or ()):
        return "image_embeds"
    return _VECTORS[kind]


def _model_type(files: ModelFiles) -> str:
    return str(_config(files).get("model_type", ""))


def _config(files: ModelFiles) -> dict[str, Any]:
    return config if isinstance(config := files.read("config.json"), dict) else {}
