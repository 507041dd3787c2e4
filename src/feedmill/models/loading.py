"""Loads a model without printing, and lets no made-up weight reach its output."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import getattr_static
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import transformers

from feedmill.errors import FeedmillError, RowError, listed, warn
from feedmill.models.batching import Integers
from feedmill.models.files import ModelFiles
from feedmill.storage import reason

Floats = npt.NDArray[np.floating[Any]]

_LOADED = "_is_hf_initialized"

_lock = threading.RLock()


@contextmanager
def loading(files: ModelFiles) -> Iterator[None]:
    """Keeps the block quiet, and turns its failure into an error that names the model."""
    files.check_unchanged()
    with _lock, _quiet(), torch.random.fork_rng(devices=[]):
        try:
            yield
        except FeedmillError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise FeedmillError(
                    f"the model {files.name} comes with code of its own, which was not run.\n"
                    "If you trust it, pass trust_remote_code=True or --trust-remote-code."
                ) from error
            raise FeedmillError(
                f"the model {files.name} cannot be loaded: {type(error).__name__}: "
                f"{reason(error)}.\nCheck that its files are whole, and fit its config.json."
            ) from error


def load_weights(load: Callable[..., torch.nn.Module], name: str) -> tuple[Any, list[str]]:
    """The model that `load` gives, and the names of the weights that its files lack.

    transformers makes those up. Here they become NaN, which reaches the output exactly if the
    output needs them: see `as_finite`. `load` passes its keywords on to from_pretrained.
    """
    _check_marks()
    try:
        model = load()
    except RuntimeError as error:
        # This message names no weight, so load once more to find them.
        if "ignore_mismatched_sizes" not in str(error):
            raise
        names = listed([key for key, _ in _not_loaded(load(ignore_mismatched_sizes=True), name)])
        raise ValueError(f"the weights {names} have the wrong shape, or are missing") from error
    missing = _not_loaded(model, name)
    for _, weight in missing:
        weight.detach().fill_(torch.nan)
    return model, [key for key, _ in missing]


def as_finite(values: Floats, dtype: str, rows: Integers, model: str, missing: list[str]) -> Floats:
    """The model's output for `rows` as `dtype`, unless some of it is not a finite number."""
    with np.errstate(over="ignore"):
        converted: Floats = values.astype(dtype, copy=False)
    finite = np.isfinite(converted).reshape(len(rows), -1).all(axis=1)
    if finite.all():
        return converted
    first = int(finite.argmin())
    if np.isfinite(values[first]).all():
        problem = f"a value too large for {dtype}.\nChoose float32 with dtype= or --dtype."
    elif missing:
        raise FeedmillError(
            f"the model {model} lacks weights that its output needs. Its files do not have "
            f"{listed(missing)}.\nUse a checkpoint that was saved with them."
        )
    else:
        problem = "NaN or infinity.\nCheck its weights, and that it runs in float32."
    raise RowError(int(rows[first]), f"the model {model} gives {problem}")


def _not_loaded(module: Any, name: str) -> list[tuple[str, torch.Tensor]]:
    """sentence-transformers cannot pass on from_pretrained's `output_loading_info`. So this goes
    by the mark that from_pretrained sets on each tensor that it reads from the files."""
    if not isinstance(module, transformers.PreTrainedModel):
        return [each for child in module.children() for each in _not_loaded(child, name)]
    weights = module.state_dict(keep_vars=True)
    unmarked = [key for key in sorted(weights) if not getattr(weights[key], _LOADED, False)]
    usual = getattr_static(transformers.PreTrainedModel, "from_pretrained")
    if len(unmarked) == len(weights) and getattr_static(module, "from_pretrained") is not usual:
        warn(
            f"the model {name} loads its weights with code of its own, so a missing one would go "
            "unnoticed.\nCheck that its files are whole."
        )
        return []
    computed = module._keys_to_ignore_on_load_missing or ()
    return [
        (key, weights[key])
        for key in unmarked
        if weights[key].is_floating_point() and not any(re.search(each, key) for each in computed)
    ]


@cache
def _check_marks() -> None:
    """The mark is not public, so it is tried first, on a tiny model that lacks one weight."""
    kind: Any = transformers.BertModel
    config = kind.config_class(vocab_size=1, hidden_size=12, num_hidden_layers=0)
    weights = kind(config).state_dict()
    del weights["pooler.dense.bias"]
    model = kind.from_pretrained(None, config=config, state_dict=weights)
    if [key for key, _ in _not_loaded(model, "")] != ["pooler.dense.bias"]:
        raise FeedmillError(
            f"with transformers {transformers.__version__}, Feedmill cannot tell whether a model "
            "lacks weights.\nUpgrade Feedmill, or install an earlier transformers."
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides the bar and the table that transformers prints. The hub's download bars stay."""
    logging: Any = transformers.utils.logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    set_hook = logging.set_tqdm_hook
    hook = set_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_hook(hook)
        logging.set_verbosity(level)
