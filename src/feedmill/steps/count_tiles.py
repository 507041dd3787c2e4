"""count_tiles: adds the number of tiles that InternVL cuts a row's images into."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedmill.columns import names, nested
from feedmill.columns.images import encoded, header, tiles
from feedmill.plan.step import AddingStep, check_new_column
from feedmill.runtime.arguments import flag, whole_number

_MOST_TILES = 10_000


@dataclass(eq=False)
class CountTiles(AddingStep):
    name = "count_tiles"

    tile: int
    most: int
    thumbnail: bool

    def __post_init__(self) -> None:
        names.require(self.column, self.input_schema.names)
        encoded.check_type(self.column, self.input_schema.field(self.column).type, self.name)
        check_new_column(self.into, self.input_schema)
        self.tile = whole_number("tile", self.tile)
        self.most = whole_number("most", self.most, most=_MOST_TILES)
        self.thumbnail = flag("thumbnail", self.thumbnail)
        header.check_installed()
        self.schema = self.input_schema.append(pa.field(self.into, pa.int64()))

    def make(self, images: pa.Array) -> pa.Array:
        rows, sizes = nested.rows_and_leaves(nested.convert_leaves(images, self._sizes))
        shares = np.maximum(1, self.most // np.bincount(rows)[rows]).tolist()
        widths, heights = (each.to_pylist() for each in sizes.flatten())
        counts = [
            tiles.count(width, height, self.tile, most, self.thumbnail)
            for width, height, most in zip(widths, heights, shares, strict=True)
        ]
        return nested.array_of(np.bincount(rows, counts, len(images)).astype(np.int64))

    def _sizes(self, images: pa.Array) -> pa.Array:
        found = encoded.each_image(images, header.stored_size, self.column)
        return pa.array(found, pa.struct({"width": pa.int64(), "height": pa.int64()}))
