"""An encoded image to a model's input, by the model's own processor.

No quicker resizing stands in for it: a grey level here and there shows in the vectors, and
the model takes twenty times as long anyway.
"""

from math import ceil, floor
from typing import Any

import numpy as np
import transformers
from PIL import Image

from feedmill.columns.images import header
from feedmill.columns.images.decoding import Pixels, decoded
from feedmill.columns.images.header import Encoded
from feedmill.errors import FeedmillError
from feedmill.models.files import ModelFiles
from feedmill.models.loading import Floats

_MOST_ENLARGED_PIXELS = 2**24
# Pixels on each side that the widest filter, Lanczos, reads when it enlarges.
_REACH = 3
# From this size, ConvNeXt's processor stretches an image to a square, and crops nothing.
_CONVNEXT_STRETCHES = 384


class ImageProcessor:
    def __init__(self, files: ModelFiles, trust_remote_code: bool) -> None:
        if all(files.read(f"{each}_config.json") is None for each in ("preprocessor", "processor")):
            raise FeedmillError(
                f"the model {files.name} has no preprocessor_config.json.\n"
                "Save one beside it, with the image processor's save_pretrained()."
            )
        # Pillow's, so that the vectors do not depend on whether torchvision is installed.
        self._processor: Any = transformers.AutoImageProcessor.from_pretrained(
            files.location, backend="pil", trust_remote_code=trust_remote_code, **files.arguments
        )
        self.has_own_code = "AutoImageProcessor" in getattr(self._processor, "auto_map", {})
        wide, tall = (self._process(np.zeros((*s, 3), np.uint8)) for s in ((24, 40), (48, 32)))
        if wide.shape != tall.shape or wide.ndim != 3:
            raise FeedmillError(
                f"the processor of the model {files.name} does not bring all images to one size.\n"
                'In a copy of it, give preprocessor_config.json a "size" with a "height" and a '
                '"width", or a "crop_size" and "do_center_crop": true.'
            )
        self.shape: tuple[int, ...] = wide.shape
        self._shorter_side = _shorter_side(self._processor)

    def __call__(self, data: Encoded) -> Floats:
        """Raises BadImage."""
        pixels = decoded(data)
        if self._processor.do_convert_rgb and (colour := _transparent_colour(data)) is not None:
            (image := Image.fromarray(pixels)).info["transparency"] = colour
            pixels = np.asarray(self._processor.convert_to_rgb(image))
        short, long = sorted(pixels.shape[:2])
        side = self._shorter_side
        if short < side and side * side * long > _MOST_ENLARGED_PIXELS * short:
            pixels = _enlarged_middle(
                pixels, side, max(side, *self.shape), self._processor.resample
            )
        return self._process(pixels)

    def _process(self, pixels: Pixels) -> Floats:
        made = self._processor(pixels, input_data_format="channels_last")
        return np.asarray(made["pixel_values"][0])


def _transparent_colour(data: Encoded) -> Any:
    """transformers' load_image drops alpha but keeps this, which a processor may then whiten."""
    if data[:2] == b"\xff\xd8":  # A JPEG has none.
        return None
    with header.opened(data) as image:
        # Bytes are a palette's alpha, and 16-bit grey is not decoded as Pillow would.
        if isinstance(image.info.get("transparency"), bytes | None) or image.mode.startswith("I"):
            return None
        return image.convert("RGB").info.get("transparency")


def _shorter_side(processor: Any) -> int:
    """What it brings that side to before it crops, however long the other gets. Else 0."""
    if not processor.do_resize or processor.size.get("longest_edge"):
        return 0
    side: int = processor.size.get("shortest_edge") or 0
    if type(processor).__name__.startswith("ConvNext"):
        return int(side / processor.crop_pct) if side < _CONVNEXT_STRETCHES else 0
    return side


def _enlarged_middle(pixels: Pixels, side: int, least: int, resample: int) -> Pixels:
    """A strip of 1 x 10,000 would be enlarged to gigabytes, only to be cropped. This gives at
    `least` the middle of that, which the processor has no need to resize and crops the same."""
    is_tall = pixels.shape[0] > pixels.shape[1]
    short, long = sorted(pixels.shape[:2])
    whole = int(side * long / short)
    kept = least + (whole - least) % 2
    start, stop = ((whole + sign * kept) / 2 * long / whole for sign in (-1, 1))
    # Pillow's box is in float32, so it must be near the origin to be exact.
    first, last = max(0, floor(start) - _REACH), ceil(stop) + _REACH
    start, stop = start - first, stop - first
    if is_tall:
        part, size, box = pixels[first:last], (side, kept), (0.0, start, float(short), stop)
    else:
        part, size, box = pixels[:, first:last], (kept, side), (start, 0.0, stop, float(short))
    return np.asarray(Image.fromarray(part).resize(size, resample, box))
