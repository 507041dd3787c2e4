"""Which folders of a tree of files are its classes, and each file's label."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow.compute as pc

from feedmill.columns import nested
from feedmill.errors import FeedmillError, listed, quoted, warn
from feedmill.sources.file_tree import Level, Tree, not_utf8

_IMAGE = r"(?i)\.(jpe?g|png|webp|bmp|gif|tiff?|ppm|pgm|avif)$"


def labelled(tree: Tree, given: Sequence[str] | None) -> tuple[list[str], npt.NDArray[np.int32]]:
    """The classes, and each file's. Both are empty unless every file is in a subfolder."""
    level = tree.levels[0]
    if given is not None:
        known = set(given)
        level = max(
            tree.levels,
            key=lambda each: sum(c for n, c in _counts(tree, each).items() if n in known),
        )
    counts = _counts(tree, level)

    def first_file_in(subfolder: str | None) -> str:
        run = next(at for at, each in enumerate(level) if each == subfolder and tree.counts[at])
        return tree.files.file(int(nested.offsets_of(tree.counts)[run])).name

    if None in counts:
        loose = f"{first_file_in(None)} is in no subfolder, so"
        way_out = f"Move it, or leave it out with a pattern such as '{tree.files.name}*/*'"
        if given is not None:
            raise FeedmillError(f"{loose} it has no class.\n{way_out}, or leave out classes.")
        if _look_like_classes(counts) and _are_images(tree, counts[None]):
            warn(f'{loose} the rows have no "folder" or "label".\n{way_out}.')
        return [], np.zeros(0, np.int32)
    classes = sorted({each for each in level if each}) if given is None else list(given)
    numbers = {name: number for number, name in enumerate(classes)}
    if others := sorted(each for each in counts if each and each not in numbers):
        raise FeedmillError(
            f"{first_file_in(others[0])} is in the folder {quoted(others[0])}, and classes lacks "
            f"{listed(others)}: it has {listed(classes)}.\n"
            "Add each to classes= or --classes, or name just the folders that it has."
        )
    for name in classes:
        if not name.isascii() and name != name.encode(errors="replace").decode():
            raise not_utf8(tree.files.name + name)
    if given is None:
        _warn_of_other_levels(tree, classes)
    labels = np.array([numbers.get(each or "", 0) for each in level], np.int32)
    return classes, np.repeat(labels, tree.counts)


def _counts(tree: Tree, level: Level) -> dict[str | None, int]:
    """The files in each folder that has any. Under None, those that are in none."""
    found: dict[str | None, int] = {}
    for name, count in zip(level, tree.counts, strict=True):
        if count:
            found[name] = found.get(name, 0) + count
    return found


def _look_like_classes(counts: dict[str | None, int]) -> bool:
    """Several folders hold all the files but a few, such as a README."""
    inside = sum(counts.values()) - (loose := counts.get(None, 0))
    return len(counts.keys() - {None}) > 1 and loose < inside and loose <= max(3, inside // 10)


def _are_images(tree: Tree, loose: int) -> bool:
    images = pc.match_substring_regex(tree.files.paths, _IMAGE).true_count
    return bool(images >= 0.9 * (len(tree.files.paths) - loose))


def _warn_of_other_levels(tree: Tree, classes: list[str]) -> None:
    for level in tree.levels[1:]:
        counts = _counts(tree, level)
        if level != tree.levels[0] and _look_like_classes(counts):
            warn(
                f"the classes are the first folders of the paths, {listed(classes)}, and not those "
                f"below them, {listed(sorted(filter(None, counts)))}.\n"
                "Give either as classes= or --classes, which chooses, and spares this warning."
            )
            return
