"""How a column of encoded images becomes a tensor."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from feedmill.columns.images import decoding
from feedmill.columns.images.crops import Cropping
from feedmill.columns.images.header import Encoded
from feedmill.errors import UsageError, shown
from feedmill.runtime.arguments import flag, one_of, whole_number
from feedmill.tensors.numbers import Array

_LONGEST_SIDE = 16_384
_DTYPES = ("uint8", "float16", "float32", "float64")


@dataclass(frozen=True)
class Image:
    """Decodes images to upright RGB, `size` pixels each way, or (height, width).

    `crop="center"` brings the shorter side to `resize`, or else `size`, and takes the middle.
    `"random"` is torchvision's RandomResizedCrop, with `scale`. A float `dtype` is scaled to 0-1
    before `mean` and `std`. With `on_error="zeros"`, a bad image is black, with a warning.
    """

    size: int | Sequence[int]
    _: KW_ONLY
    crop: str = "center"
    resize: int | None = None
    flip: bool = False
    scale: Sequence[float] = (0.08, 1.0)
    dtype: Any = "uint8"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    channels: str = "first"
    on_error: str = "error"

    def __post_init__(self) -> None:
        settle = partial(object.__setattr__, self)
        one_of("Image's crop", self.crop, ["center", "random"])
        one_of("Image's channels", self.channels, ["first", "last"])
        if self.on_error == "skip":
            raise UsageError(
                'Image\'s on_error cannot be "skip": ranks would fall out of step.\nPass "zeros" '
                "for a black image, or first write the data without such rows: "
                'resize_images(COLUMN, SHORTER_SIDE, on_error="skip").write(FOLDER).'
            )
        one_of("Image's on_error", self.on_error, ["error", "zeros"])
        settle("flip", flag("Image's flip", self.flip))
        side = partial(whole_number, "Image's size", most=_LONGEST_SIDE)
        is_pair = isinstance(self.size, tuple | list) and len(self.size) == 2
        settle(
            "size", tuple(map(side, np.array(self.size, object))) if is_pair else side(self.size)
        )
        if self.resize is not None:
            if self.crop == "random":
                raise UsageError(
                    'Image\'s resize is for crop="center": a random crop is taken from the whole '
                    "image.\nLeave it out, and set how much is taken with scale."
                )
            least = min(self._sides)
            settle("resize", whole_number("Image's resize", self.resize, least, _LONGEST_SIDE))
        scale = _numbers(self.scale)
        if len(scale) != 2 or not (0 <= scale[0] <= scale[1] <= 1 and scale[1]):
            raise UsageError(
                "Image's scale must be the least and the most of the area to take, from 0 to 1, "
                f"such as (0.08, 1.0), not {shown(self.scale)}."
            )
        settle("scale", scale)
        # A name, or one of numpy's or torch's types.
        name = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        one_of("Image's dtype", name, _DTYPES)
        settle("dtype", name)
        for option in "mean", "std":
            if (given := getattr(self, option)) is not None:
                settle(option, self._by_channel(option, given))

    def _by_channel(self, option: str, given: object) -> tuple[float, ...]:
        if self.dtype == "uint8":
            raise UsageError(
                f'Image\'s {option} needs a float dtype. Add dtype="float32", or leave it out.'
            )
        values = _numbers(given)
        if len(values) not in (1, 3) or (option == "std" and min(values) <= 0):
            what = "positive number" if option == "std" else "number"
            raise UsageError(
                f"Image's {option} must be a {what}, or one for each of R, G and B, "
                f"not {shown(given)}."
            )
        if option == "mean" and max(values) > 1:
            raise UsageError(
                f"Image's mean is {shown(given)}, and levels are from 0 to 1.\n"
                "Divide mean and std by 255."
            )
        return values * (3 // len(values))

    @cached_property
    def _sides(self) -> tuple[int, int]:
        size = self.size
        return (size, size) if isinstance(size, int) else (size[0], size[1])

    @cached_property
    def _cropping(self) -> Cropping:
        shorter_side = 0 if self.crop == "random" else self.resize or min(self._sides)
        return Cropping(self._sides, shorter_side, (self.scale[0], self.scale[1]), self.flip)

    @cached_property
    def _channels(self) -> decoding.Channels:
        levels: Array = np.tile(np.arange(256), (3, 1))
        if self.dtype != "uint8":
            # In float32 unless more is asked for, so that the bits are those of torchvision.
            kind = np.promote_types(self.dtype, np.float32)
            mean, std = (np.array(x, kind).reshape(-1, 1) for x in (self.mean or 0, self.std or 1))
            levels = (levels.astype(kind) / 255 - mean) / std
        return decoding.Channels(levels.astype(self.dtype), self.channels == "first")


def shape_of(how: Image) -> tuple[int, ...]:
    return (3, *how._sides) if how.channels == "first" else (*how._sides, 3)


def fill_usual(
    out: Array, how: Image, content: Array, offsets: Array, first_draws: Array, images: range
) -> list[int]:
    """Of a whole batch's images, these. It gives the numbers of those that are left to `fill`."""
    cropping, channels = how._cropping, how._channels
    return decoding.cropped_jpegs(content, offsets, first_draws, cropping, channels, out, images)


def fill(out: Array, how: Image, data: Encoded, first_draw: int) -> None:
    """Raises BadImage."""
    choose, is_flipped = partial(how._cropping.of, first_draw), how._cropping.is_flipped(first_draw)
    decoding.cropped(data, choose, how._channels, is_flipped, out)


def blacken(out: Array, how: Image) -> None:
    levels, are_planes = how._channels
    out[:] = levels[:, :1, None] if are_planes else levels[:, 0]


def _numbers(given: Any) -> tuple[float, ...]:
    """Empty unless it is one finite number, or a list or a tensor of them."""
    given = given.tolist() if hasattr(given, "tolist") else given
    values = given if isinstance(given, tuple | list) else [given]
    is_fine = all(isinstance(each, Real) and isfinite(each) for each in values)
    return tuple(map(float, values)) if is_fine else ()
