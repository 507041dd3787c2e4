"""Finds numbers that JAX or Keras would change, as they do in silence without 64-bit types."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from feedmill.errors import warn
from feedmill.tensors.numbers import Array

# A transform's result may refer to itself.
_DEEPEST = 6

_NARROWED: dict[Any, Any] = {
    np.dtype(np.int64): np.iinfo(np.int32),
    np.dtype(np.uint64): np.iinfo(np.uint32),
    np.dtype(np.float64): np.finfo(np.float32),
}


class NarrowingCheck:
    """Workers look at the batches, and the consumer gives one warning."""

    framework = "JAX"
    remedy = 'jax.config.update("jax_enable_x64", True)'

    def __init__(self) -> None:
        self._found: str | None = None
        self._has_warned = False

    def is_needed(self) -> bool:
        return not self._has_warned and self.narrows()

    def narrows(self) -> bool:
        jax = sys.modules.get("jax")
        return jax is not None and not jax.config.jax_enable_x64

    def checked(self, batch: Any, transform: Callable[[Any], Any] | None) -> Any:
        """The transform's result. It may mend the values, or itself hand them to JAX."""
        if self._found:
            return transform(batch) if transform else batch
        found = _first_misfit(batch)
        if transform:
            batch = transform(batch)
            has_jax = any(_is_a(leaf, "jax", "Array") for _, leaf in _leaves(batch))
            found = (found if has_jax else None) or _first_misfit(batch)
        self._found = self._found or found
        return batch

    def warn_once(self) -> None:
        if self._found and not self._has_warned:
            self._has_warned = True
            warn(
                f"{self.framework} is loaded without 64-bit types, and would change {self._found}."
                "\nIf it gets the batches, make ids smaller with hash(..., buckets=N) or vocab(), "
                f"or call {self.remedy}."
            )


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Not JAX's own walk, which refuses a dict whose keys it cannot sort."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in fields(value)}
    if not isinstance(value, Mapping | list | tuple) or len(path) == _DEEPEST:
        yield path, value
        return
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        if isinstance(item, np.ndarray):
            yield (*path, key), item
        elif not isinstance(item, str | bytes):
            yield from _leaves(item, (*path, key))


def _is_a(value: Any, module: str, kind: str) -> bool:
    return not isinstance(value, np.ndarray) and isinstance(
        value, getattr(sys.modules.get(module), kind, ())
    )


def _first_misfit(batch: Any) -> str | None:
    # Columns of one type are rows of one array, so one look at that clears them all.
    wholes: dict[int, Array] = {}
    fits = cache(lambda key: not len(_misfits(wholes[key])))
    for path, leaf in _leaves(batch):
        if _is_a(leaf, "torch", "Tensor") and leaf.is_cpu and str(leaf.dtype) == "torch.int64":
            leaf = leaf.to_dense().numpy()
        if not isinstance(leaf, np.ndarray) or leaf.dtype not in _NARROWED:
            continue
        whole: Any = leaf.base if getattr(leaf.base, "dtype", None) is leaf.dtype else leaf
        wholes[id(whole)] = whole
        if not fits(id(whole)) and len(values := _misfits(leaf)):
            place, narrow = "".join(f"[{key!r}]" for key in path), _NARROWED[leaf.dtype].dtype
            return f"{values[0]} in batch{place}, which does not fit {narrow}"
    return None


def _misfits(values: Array) -> Array:
    limits = _NARROWED[values.dtype]
    if not values.size or (limits.min <= values.min() and values.max() <= limits.max):
        return values.ravel()[:0]
    misfits: Array = values[((values < limits.min) | (values > limits.max)) & np.isfinite(values)]
    return misfits
