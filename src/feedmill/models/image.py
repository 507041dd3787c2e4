"""An image encoder. transformers supplies the model and its processor; the batches are ours."""

from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AutoModel
from transformers.models.clip.modeling_clip import CLIPVisionModelWithProjection

from feedmill.columns.images import encoded
from feedmill.columns.images.header import BadImage
from feedmill.errors import FeedmillError, RowError
from feedmill.models import fused_layers, image_models
from feedmill.models.batching import Integers
from feedmill.models.encoder import Encoder, Settings
from feedmill.models.image_processor import ImageProcessor
from feedmill.models.loading import Floats, loading

# For a model with no patches, or small ones that it soon merges.
_LEAST_PATCH = 14


class ImageEncoder(Encoder):
    _FAILURE = "on this image: {reason}.\nCheck that its preprocessor_config.json fits it."
    # Nothing is padded, and four images at once take a twentieth less time each than one.
    _CPU_TOKENS = 1024

    def __init__(self, settings: Settings) -> None:
        self._vector = image_models.vector_of(settings.files)
        super().__init__(settings)
        with loading(settings.files):
            self._processor = ImageProcessor(settings.files, settings.trust_remote_code)
        whole = self._model.config
        self._config = config = getattr(whole, "vision_config", whole)
        if config.num_channels != 3:
            raise FeedmillError(
                f"the model {self._name} has num_channels={config.num_channels}, and embed gives "
                "it red, green and blue.\nUse a model of RGB images."
            )
        if projection := getattr(self._model, "visual_projection", None):
            self.size = projection.out_features
        else:
            self.size = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        self.has_unused_code = not settings.trust_remote_code and (
            "AutoModel" in (getattr(whole, "auto_map", None) or {}) or self._processor.has_own_code
        )

    def encode(self, images: list[Any], column: str, dtype: str) -> Floats:
        """Each encoded image's vector. A RowError's row is in `images`."""

        def pixels(rows: Integers) -> torch.Tensor:
            # One at a time, so that a thread holds only one at its full size.
            batch = np.empty((len(rows), *self._processor.shape), np.float32)
            for place, row in enumerate(rows.tolist()):
                try:
                    batch[place] = self._processor(images[row])
                except BadImage as error:
                    way_out = encoded.how_to_skip(column)
                    raise RowError(row, encoded.problem(column, error, way_out)) from None
            return torch.from_numpy(batch)

        return self._vectors(np.full(len(images), self._usual_tokens()), pixels, dtype)

    def _load(self, **options: Any) -> Any:
        settings = self._settings
        kind: Any = CLIPVisionModelWithProjection if self._vector == "image_embeds" else AutoModel
        model = kind.from_pretrained(
            settings.files.location,
            dtype=getattr(torch, settings.precision),
            trust_remote_code=settings.trust_remote_code,
            **settings.files.arguments,
            **options,
        )
        for unused in ("text_model", "text_projection", *["pooler"] * (self._vector == "cls")):
            if hasattr(model, unused):
                setattr(model, unused, None)
        if model.config.model_type == "vit_mae":
            model.config.mask_ratio = 0.0
        return model.eval()

    def _usual_tokens(self) -> int:
        _, height, width = self._processor.shape
        side = max(int(np.max(getattr(self._config, "patch_size", 0))), _LEAST_PATCH)
        return max(1, (height // side) * (width // side))

    def _speed_up(self, model: Any, device: torch.device) -> None:
        if device.type == "cpu" and self._settings.precision == "float32":
            # SigLIP's vector draws on every token.
            only_first = not self._config.model_type.startswith("siglip")
            noise = np.random.default_rng(0).normal(size=(1, *self._processor.shape))
            trial = partial(self._forward, model, device, torch.from_numpy(noise))
            fused_layers.fuse(model, self._config, only_first, trial)
        super()._speed_up(model, device)

    def _forward(self, model: Any, device: torch.device, pixels: torch.Tensor) -> Floats:
        inputs = {"pixel_values": pixels.to(device, getattr(torch, self._settings.precision))}
        if self._config.model_type == "vit_mae":
            # Or it would draw the patches' order from the user's generator.
            patches = model.embeddings.patch_embeddings.num_patches
            inputs["noise"] = torch.arange(patches, device=device).expand(len(pixels), -1)
        if self._vector == "get_image_features":
            vectors = model.get_image_features(**inputs, return_dict=True).pooler_output
        elif self._vector == "cls":
            vectors = model(**inputs, return_dict=True).last_hidden_state[:, 0]
        else:
            vectors = model(**inputs, return_dict=True)[self._vector]
        result: Floats = vectors.flatten(1).float().cpu().numpy()
        return result
