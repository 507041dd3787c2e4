"""Stage 1's files: finding them, checking their shapes, and reading their pages exactly."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedmill.errors import FeedmillError, RowError, counted, quoted
from feedmill.formats.detect import is_hidden, natural_order
from feedmill.formats.hdf5.reader import by_path
from feedmill.formats.hdf5.values import Values, h5py
from feedmill.models.batching import Integers
from feedmill.storage import reason

Pages = Mapping[str, Values]
"""WebRPG's datasets by name, each with a row for a page."""

OUTPUTS = ("all_sequence_embeddings", "all_pooled_embeddings", "all_xpath_embeddings")


# The axes after the pages. Those of one name must agree, and None may be anything.
_AXES: dict[str, tuple[str | None, ...]] = {
    "input_ids": ("tokens",),
    "input_mask": ("tokens",),
    "segment_ids": ("tokens",),
    "xpath_tags_seq": ("tokens", "steps in a path"),
    "xpath_subs_seq": ("tokens", "steps in a path"),
    "all_xpath_tags_seq": ("elements", "steps in a path"),
    "all_xpath_subs_seq": ("elements", "steps in a path"),
    "element_bos": ("elements", None),
    "meta_data_seq": ("elements", None),
    "element_mask": ("elements",),
    "element_text_len": ("elements",),
    "unique_tids": ("elements",),
    "file_id": (None,),
    "offset": (None,),
}
DTYPES = dict.fromkeys(_AXES, "int32") | dict.fromkeys(
    ("file_id", "offset", "unique_tids"), "float64"
)

_SUFFIXES = (".hdf5", ".h5", ".hdf", ".he5")
_RERUN = "Run stage 1 again for this file."


def files_in(folder: str) -> list[str]:
    """A damaged file with an HDF5 suffix counts, so that the rest keep their numbers."""
    try:
        names = sorted(os.listdir(folder), key=natural_order)
        paths = [os.path.join(folder, name) for name in names if not is_hidden(name)]
        found = [
            path
            for path in paths
            if not os.path.isdir(path)
            and (path.lower().endswith(_SUFFIXES) or h5py().is_hdf5(path))
        ]
        problem = "it holds no HDF5 file"
    except OSError as error:
        found, problem = [], reason(error)
    if not found:
        raise FeedmillError(
            f"no pages can be read from {folder}: {problem}.\n"
            "Name the folder that stage 1 wrote, with input_dir or --input_dir."
        )
    return found


@dataclass(frozen=True)
class PageFile:
    path: str
    stamp: tuple[int, int]
    """Its size and modification time."""
    shapes: dict[str, tuple[int, ...]]

    @classmethod
    def examine(cls, path: str) -> Self:
        with _opened(path) as file:
            stamp = _stamp(path)
            shapes = {name: _shape(path, name, file.get(name)) for name in _AXES}
        first: dict[str, tuple[str, int]] = {}
        for name, shape in shapes.items():
            for axis, size in zip(("pages", *_AXES[name]), shape, strict=True):
                other, expected = first.setdefault(axis, (name, size)) if axis else (name, size)
                if size != expected:
                    page = min(size, expected) if axis == "pages" else 0
                    raise FeedmillError(
                        f"{_place(path, page)}: dataset {quoted(name)} has {size:,} {axis}, "
                        f"but {quoted(other)} has {expected:,}.\n{_RERUN}"
                    )
        return cls(path, stamp, shapes)

    @property
    def pages(self) -> int:
        return self.shapes["input_ids"][0]

    def check_depth(self, depth: int) -> None:
        if (found := self.shapes["xpath_tags_seq"][2]) != depth:
            raise FeedmillError(
                f'{_place(self.path, 0)}: dataset "xpath_tags_seq" has '
                f"{counted(found, 'step')} in a path, but the model's max_depth is {depth}.\n"
                "Use the model that stage 1 was run for."
            )

    def read(self, pages: range) -> Pages:
        """In the types of the output."""
        found = {}
        with _opened(self.path) as file, self.locating_errors(pages):
            for name, dtype in DTYPES.items():
                try:
                    found[name] = _cast_exactly(name, file[name][pages.start : pages.stop], dtype)
                except OSError as error:
                    raise RowError(
                        0,
                        f"dataset {quoted(name)} is damaged in the {counted(len(pages), 'page')} "
                        f"from here: {reason(error)}.\n{_RERUN}",
                    ) from error
            if _stamp(self.path) != self.stamp:
                raise FeedmillError(
                    f"{self.path} changed while it was read.\nWait until stage 1 has finished."
                )
        return found

    @contextmanager
    def locating_errors(self, pages: range) -> Iterator[None]:
        """Turns a RowError among `pages` into an error that names the file and the page."""
        try:
            yield
        except RowError as error:
            place = _place(self.path, pages[error.row])
            raise FeedmillError(f"{place}: {error.problem}") from error.__cause__


def lengths_of(pages: Pages) -> Integers:
    """Each page's tokens, up to the last that is attended to or that an element lists.

    Where the mask is all zeros, the model attends to every token alike.
    """
    mask = pages["input_mask"]
    attended = mask.shape[1] - mask[:, ::-1].argmax(axis=1)
    in_elements = pages["element_bos"].max(axis=(1, 2), initial=0) + 1
    lengths: Integers = np.maximum(attended, in_elements).astype(np.int64)
    return lengths


def _place(path: str, page: int) -> str:
    return f"{path}, page {page + 1:,} (index {page})"


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _opened(path: str) -> Any:
    try:
        return by_path(path, path)
    except OSError as error:
        raise FeedmillError(f"{path} cannot be read as HDF5: {reason(error)}.\n{_RERUN}") from error


def _shape(path: str, name: str, dataset: Any) -> tuple[int, ...]:
    axes = 1 + len(_AXES[name])
    if not isinstance(dataset, h5py().Dataset):
        problem = "is missing, for every page"
    elif dataset.dtype.kind not in "biuf":
        problem = f"holds {dataset.dtype} in place of numbers"
    elif dataset.ndim != axes or 0 in dataset.shape[1:]:
        problem = f"has the shape {dataset.shape}, but needs {axes} axes, with the pages first"
    else:
        return tuple(dataset.shape)
    raise FeedmillError(f"{path}: dataset {quoted(name)} {problem}.\n{_RERUN}")


def _cast_exactly(name: str, values: Values, dtype: str) -> Values:
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype)
        changed = (converted != values) | (converted.astype(values.dtype) != values)
    # NaN differs from itself, and a float holds it.
    if (changed := changed & (converted == converted)).any():
        place = tuple(np.argwhere(changed)[0])
        raise RowError(
            int(place[0]),
            f"dataset {quoted(name)} holds {values[place]}, which {dtype} cannot.\n{_RERUN}",
        )
    return converted
