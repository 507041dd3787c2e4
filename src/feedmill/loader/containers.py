"""Replaces the tensors in whatever a transform returns, and keeps its types. Imports torch."""

import copy
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from feedmill.tensors.for_torch import torch

_Convert = Callable[[Any], Any]

_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})


def with_tensors(batch: Any, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Nothing is changed in place: a container is copied if a tensor in it is replaced."""
    parents: set[int] = set()

    def visit(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return convert(value)
        if id(value) in parents:
            return value
        parents.add(id(value))
        result = _container(value, visit)
        parents.remove(id(value))
        return result

    return visit(batch)


def _container(value: Any, visit: _Convert) -> Any:
    if isinstance(value, list | tuple):
        return _sequence(value, visit)
    if isinstance(value, dict):
        return _mapping(value, visit)
    if isinstance(value, Mapping):
        # Most keep a dict in an attribute, which copy.copy would share with the original.
        result = _attributes(value, visit)
        return _mapping(value, visit) if result is value else result
    return _attributes(value, visit) if is_dataclass(type(value)) else value


def _sequence(values: Any, visit: _Convert) -> Any:
    if _SCALARS.issuperset(map(type, values)):
        return values
    if isinstance(values, torch.nn.utils.rnn.PackedSequence):
        # Its batch_sizes must stay on the CPU.
        items = [each if each is values.batch_sizes else visit(each) for each in values]
    else:
        items = [visit(each) for each in values]
    if all(map(operator.is_, items, values)):
        return values
    if isinstance(values, tuple):
        return getattr(values, "_make", type(values))(items)
    result = copy.copy(values)
    result[:] = items
    return result


def _mapping(mapping: Any, visit: _Convert) -> Any:
    if not (changed := _changed(mapping, visit)):
        return mapping
    if isinstance(mapping, dict):
        # Even a dict's subclass may be read-only.
        with suppress(TypeError):
            result = copy.copy(mapping)
            if getattr(mapping, "__dict__", None) is mapping:
                result.__dict__ = result
            # Not `update`, which transformers' ModelOutput refuses.
            for key, value in changed.items():
                result[key] = value
            return result
    items = {**mapping, **changed}
    try:
        return type(mapping)(items)
    except TypeError:
        return items


def _attributes(instance: Any, visit: _Convert) -> Any:
    """Calls none of its methods, so it may be frozen, and need not take its fields as arguments."""
    state: Any = object.__getstate__(instance)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, {})
    attributes = {**(in_dict or {}), **in_slots}
    if not (changed := _changed(attributes, visit)):
        return instance
    result = object.__new__(type(instance))
    for name, value in (attributes | changed).items():
        if name in in_slots:
            object.__setattr__(result, name, value)
        else:
            vars(result)[name] = value
    return result


def _changed(mapping: Mapping[Any, Any], visit: _Convert) -> dict[Any, Any]:
    return {key: new for key, old in mapping.items() if (new := visit(old)) is not old}
