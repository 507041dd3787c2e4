"""Which part of an image is taken. Pure functions of its size, and of draws from 0 up to 1."""

from collections.abc import Sequence
from math import exp, log, sqrt

from feedmill.columns.images.decoding import Crop, Span

_NARROWEST, _WIDEST = 3 / 4, 4 / 3
_TRIES = 10

DRAWS = 2 + 2 * _TRIES
"""How many a random crop may use."""


def centre(size: tuple[int, int], shorter_side: int, width: int, height: int) -> Crop:
    """torchvision's Resize and CenterCrop. An image that would not cover `size` is made larger."""
    shorter = min(width, height)
    tall, wide = shorter_side * height // shorter, shorter_side * width // shorter
    if tall < size[0] or wide < size[1]:
        tall = max(size[0], size[1] * height // width)
        wide = max(size[1], size[0] * width // height)
    return Crop(_middle(size[0], tall, height), _middle(size[1], wide, width), is_exact=True)


def random(
    size: tuple[int, int],
    scale: tuple[float, float],
    draws: Sequence[float],
    width: int,
    height: int,
) -> Crop:
    """torchvision's RandomResizedCrop: `scale` bounds its share of the area."""
    for at in range(2, DRAWS, 2):
        area = width * height * (scale[0] + (scale[1] - scale[0]) * draws[at])
        ratio = _NARROWEST * exp(log(_WIDEST / _NARROWEST) * draws[at + 1])
        wide, tall = round(sqrt(area * ratio)), round(sqrt(area / ratio))
        if 0 < wide <= width and 0 < tall <= height:
            top, left = int(draws[0] * (height - tall + 1)), int(draws[1] * (width - wide + 1))
            break
    else:
        wide, tall = min(width, round(height * _WIDEST)), min(height, round(width / _NARROWEST))
        top, left = (height - tall) // 2, (width - wide) // 2
    return Crop(Span(top, top + tall, size[0]), Span(left, left + wide, size[1]), is_cut_first=True)


def _middle(size: int, resized: int, length: int) -> Span:
    start = round((resized - size) / 2)
    return Span(start * length / resized, (start + size) * length / resized, size)
