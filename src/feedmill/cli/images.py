"""The flags that read files, resize images and count tiles, which `convert` and `pack` share."""

from typing import TYPE_CHECKING

import click

from feedmill.cli import options
from feedmill.cli.options import Flags

if TYPE_CHECKING:
    from feedmill.dataset import Dataset

flags = options.together(
    click.option(
        "--read-files", metavar="COL", help="Add the bytes of the file that each path names."
    ),
    click.option(
        "--root", metavar="DIR", help="The folder that those paths start from, and stay in."
    ),
    options.by_name(
        "--resize-images",
        "COL=SIDE",
        "Store larger images as JPEGs with this shorter side, as in jpg=256.",
        int,
        takes_bare=False,
    ),
    click.option("--quality", type=int, metavar="N", help="Of those JPEGs, up to 100 [90]."),
    click.option(
        "--bad-images",
        type=click.Choice(["error", "skip"]),
        metavar="HOW",
        help="For one that cannot be decoded: [error], or skip its row.",
    ),
    click.option("--count-tiles", metavar="COL", help="Add InternVL's count of the images' tiles."),
    click.option("--tile", type=int, metavar="N", help="A tile's side, in pixels [448]."),
    click.option("--most-tiles", type=int, metavar="N", help="Before thumbnails, in a row [6]."),
    click.option("--no-thumbnail", is_flag=True, default=None, help="Count no thumbnails."),
    click.option("--tiles-into", metavar="COL", help="The column for the counts [tiles]."),
)

# Each flag's keyword in Python.
_FOR_RESIZING = {"quality": "quality", "bad_images": "on_error"}
_FOR_TILES = {"tile": "tile", "most_tiles": "most", "tiles_into": "into"}

NEEDS = {
    "root": ["read_files"],
    **{name: ["resize_images"] for name in _FOR_RESIZING},
    **{name: ["count_tiles"] for name in (*_FOR_TILES, "no_thumbnail")},
}


def apply(dataset: "Dataset", given: Flags) -> "Dataset":
    from feedmill.columns import names

    def keywords(by_flag: dict[str, str]) -> Flags:
        return {keyword: given[name] for name, keyword in by_flag.items() if name in given}

    if "read_files" in given:
        dataset = dataset.read_files(given["read_files"], root=given.get("root"))
    if "resize_images" in given:
        sides = names.per_column("resize_images", given["resize_images"], dataset.schema.names)
        for column, side in sides.items():
            dataset = dataset.resize_images(column, side, **keywords(_FOR_RESIZING))
    if "count_tiles" in given:
        dataset = dataset.count_tiles(
            given["count_tiles"], thumbnail="no_thumbnail" not in given, **keywords(_FOR_TILES)
        )
    return dataset
