"""Which part of an image is taken. native/images/crops.cpp does the arithmetic."""

from typing import NamedTuple

from feedmill import _native

DRAWS = _native.IMAGE_DRAWS
"""An image has this many random numbers, which follow on from its `first_draw`."""


class Span(NamedTuple):
    """Along one axis, what lies from `start` to `stop` becomes `size` pixels."""

    start: float
    stop: float
    size: int


class Crop(NamedTuple):
    rows: Span
    columns: Span
    is_cut_first: bool = False
    """Whether it is cut out and then resized, so that no pixel beyond its edge counts."""
    is_exact: bool = False
    """Whether to decode at full size. At a smaller one, coloured text strays by some levels."""


class Cropping(NamedTuple):
    size: tuple[int, int]
    shorter_side: int = 0
    """For torchvision's Resize and CenterCrop. With 0, it is their RandomResizedCrop."""
    scale: tuple[float, float] = (1, 1)
    """Bounds a random crop's share of the area."""
    flips: bool = False

    def of(self, first_draw: int, width: int, height: int) -> Crop:
        rows, columns = _native.crop_of(self, first_draw, width, height)
        is_random = not self.shorter_side
        return Crop(Span(*rows), Span(*columns), is_cut_first=is_random, is_exact=not is_random)

    def is_flipped(self, first_draw: int) -> bool:
        return _native.is_flipped(self, first_draw)
