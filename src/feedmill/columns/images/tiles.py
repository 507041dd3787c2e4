"""How many tiles InternVL cuts an image into."""

from functools import lru_cache

import numpy as np
import numpy.typing as npt


@lru_cache(maxsize=4096)
def count(width: int, height: int, tile: int, most: int, thumbnail: bool) -> int:
    """InternVL tries the grids from the fewest tiles up. Of those whose shape is nearest, it takes
    the first, or the last that the image fills by over half. So the order of grids with equal
    counts, which it leaves to a set, changes nothing here.
    """
    shapes, counts = _grids(most)
    # In floats, as there: their rounding decides whether two shapes are equally near.
    distances = np.abs(width / height - shapes)
    nearest: list[int] = counts[distances == distances.min()].tolist()
    filled = (each for each in nearest if 2 * width * height > each * tile**2)
    tiles = max(filled, default=min(nearest))
    return tiles + (thumbnail and tiles > 1)


@lru_cache(maxsize=64)
def _grids(most: int) -> tuple[npt.NDArray[np.float64], npt.NDArray[np.int64]]:
    """Each one's columns over its rows, and its tiles."""
    grids = [(wide, high) for wide in range(1, most + 1) for high in range(1, most // wide + 1)]
    columns, rows = np.array(grids, np.int64).T
    return columns / rows, columns * rows
