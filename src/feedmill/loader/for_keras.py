"""A Loader as Keras 3's PyDataset. Imports keras."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from feedmill.errors import FeedmillError, UsageError, quoted
from feedmill.loader.feed import Feed
from feedmill.loader.state import Place
from feedmill.packing.collate import ATTENTION_MASK
from feedmill.tensors import forms
from feedmill.tensors.layout import WHOLE
from feedmill.tensors.narrowing import NarrowingCheck
from feedmill.tensors.ragged import Ragged

try:
    import keras
    from keras.utils import PyDataset
except ImportError as error:
    raise FeedmillError(
        f"to_keras needs Keras 3 and a back end, which cannot be imported ({error}).\n"
        "Install them with: pip install keras jax, and set KERAS_BACKEND=jax."
    ) from error

if TYPE_CHECKING:
    from feedmill.loader.loader import Loader


class _KerasCheck(NarrowingCheck):
    framework = "Keras"
    remedy = 'keras.config.set_x64_mode("explicit_x64")'

    def narrows(self) -> bool:
        return bool(keras.config.x64_mode() == "off")


@dataclass
class _Walk:
    """One of Keras's iterators, which asks for each index once."""

    start: Place
    batches: Generator[Any, None, None]
    left: int
    turn: int = 0
    """The position's, after its latest batch."""
    asked: set[int] = field(default_factory=set)


class KerasBatches(PyDataset):  # type: ignore[misc]
    """In `fit`, Keras shuffles the indices, and to follow them would decode a window for each.

    So its iterators get the Loader's next batch, whichever index they name. Each starts by reading
    `num_batches` in an epoch that has begun, and with `steps_per_epoch` it lasts for several.
    Whoever else names an index gets that step's batch, and moves nothing.
    """

    def __init__(self, loader: "Loader") -> None:
        # Earlier ones do not say when an epoch begins, or lose their place with steps_per_epoch.
        if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 8):
            raise FeedmillError(
                f"to_keras needs Keras 3.8 or later, and this is {keras.__version__}.\n"
                "Upgrade it with: pip install --upgrade keras"
            )
        super().__init__()
        self._loader = loader
        self._adapt = partial(_adapted, _narrowing_check())
        self._walk: _Walk | None = None
        self._has_just_begun = False
        self._is_new_walk = False
        self._ended_by: threading.Thread | None = None
        """Between epochs, the user's thread. TensorFlow's own may still be reading ahead."""

    def __setattr__(self, name: str, value: Any) -> None:
        if (name == "workers" and value > 1) or (name == "use_multiprocessing" and value):
            raise UsageError(
                "Keras's workers would repeat a Loader's batches.\n"
                f"Leave {name} as it is: the Loader has threads of its own."
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if not self._loader._steps:
            return len(self._loader)
        # What is left of a run, which has no next epoch to run on into.
        position, last = self._loader._position, self._walk
        is_live = last and last.left and last.turn == position.turn
        return max(0, len(self._loader) - (last.start if last and is_live else position.start).step)

    def __iter__(self) -> Iterator[Any]:
        with closing(self._loader._pass(self._adapt)) as batches:
            yield from map(_for_keras, batches)

    def __getitem__(self, index: int) -> Any:
        if self._is_new_walk:
            self._start_walk()
        self._has_just_begun = self._is_new_walk = False
        walk = self._walk
        is_by_user = self._ended_by is threading.current_thread()
        if walk is None or not walk.left or index in walk.asked or is_by_user:
            return self._at(index)
        batch = next(walk.batches)
        walk.asked.add(index)
        walk.left -= 1
        position = self._loader._position
        walk.turn, position.is_read_ahead = position.turn, walk.left > 0 and _reads_ahead()
        if not walk.left:
            walk.batches.close()
        return _for_keras(batch)

    @property
    def num_batches(self) -> int:
        # Just after `on_epoch_begin`, this is the one sign that a new iterator has started.
        self._is_new_walk = self._has_just_begun
        return len(self)

    def on_epoch_begin(self) -> None:
        spread = keras.distribution.distribution()
        if (
            getattr(spread, "auto_shard_dataset", False)
            and getattr(spread, "num_data_shards", 1) > 1
        ):
            raise UsageError(
                "Keras would share out the Loader's batches itself, and rows would be lost.\nSet "
                "the distribution's auto_shard_dataset=False, and the Loader's rank and world_size."
            )
        self._has_just_begun, self._ended_by = True, None

    def on_epoch_end(self) -> None:
        self._ended_by = threading.current_thread()
        self._has_just_begun = self._is_new_walk = False

    def _start_walk(self) -> None:
        position, last = self._loader._position, self._walk
        if last:
            last.batches.close()
            if last.turn == position.turn:
                # Keras peeks before it trains, which must not use up a loaded place.
                place = last.start if last.left else position.onward
                position.move(place, is_loaded=place.row > 0)
        self._walk = _Walk(position.start, _endless(self._loader, self._adapt), len(self))

    def _at(self, index: int) -> Any:
        loader = self._loader
        feed = self._adapt(loader._feed(loader._position.origin))
        batch = feed.batch(range(len(feed))[index])
        if index == 1 and keras.backend.backend() == "tensorflow" and not feed.delivery.transform:
            # Keras fixes any width in which batches 0 and 1 agree, and then refuses the others.
            batch = _widened(batch, feed)
        return _for_keras(batch)


def _reads_ahead() -> bool:
    if keras.backend.backend() == "jax":
        return bool(import_module("jax").default_backend() != "cpu")
    return bool(keras.backend.backend() == "tensorflow")


def _endless(loader: "Loader", adapt: Callable[[Feed], Feed]) -> Generator[Any, None, None]:
    """Keras's epochs are all of one length, so a resumed one runs on into the Loader's next."""
    while True:
        yield from loader._pass(adapt)


def _narrowing_check() -> NarrowingCheck | None:
    if hasattr(keras.config, "x64_mode"):
        return _KerasCheck()
    # A Keras without that setting leaves 64-bit types to its back end.
    return NarrowingCheck() if keras.backend.backend() == "jax" else None


def _adapted(narrowing: NarrowingCheck | None, feed: Feed) -> Feed:
    how = feed.delivery
    if how.transform is None and how.device is None:
        how = replace(how, framework="numpy")
    return replace(feed, delivery=how, narrowing=narrowing)


def _widened(batch: Any, feed: Feed) -> Any:
    layout, tokens = feed.sources.layout, feed.sources.tokens
    if (tokens and not tokens.options.padded) or feed.delivery.framework != "numpy":
        return batch
    keys = layout.arranged(
        {key: key for key in (WHOLE, *(layout.keys or ()), *layout.targets.columns)}
    )
    if tokens:
        (keys[0] if isinstance(keys, tuple) else keys)[ATTENTION_MASK] = ATTENTION_MASK

    def widen(key: str, values: Any) -> Any:
        values = tokens.widened(key, values) if tokens else values
        return forms.widened(layout.forms[key], values) if key in layout.forms else values

    return keras.tree.map_structure_up_to(keys, widen, keys, batch)


def _for_keras(batch: Any) -> Any:
    batch = _converted(batch, "")
    return batch if isinstance(batch, dict | tuple | list) else (batch,)


def _converted(value: Any, key: str) -> Any:
    """Keras would take a Ragged's parts, and each string of a list, as inputs of their own."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Mapping):
        return {name: _converted(each, name) for name, each in value.items()}
    if isinstance(value, Ragged):
        tf = _tensorflow(key, "lists", f"pad={{{quoted(key)}: fm.Pad(0, length=N)}}")
        return tf.RaggedTensor.from_row_splits(_converted(value.values, key), value.offsets)
    if isinstance(value, list) and all(isinstance(each, str | bytes | None) for each in value):
        if None in value:
            raise UsageError(
                f"{quoted(key)} has a null, which Keras cannot take.\n"
                "Name just the fields that you need in columns=."
            )
        tf = _tensorflow(key, "strings", "hash() or vocab()")
        return tf.constant(value, tf.string)
    if type(value) in (tuple, list):
        return type(value)(_converted(each, key) for each in value)
    return value


def _tensorflow(key: str, what: str, remedy: str) -> Any:
    if (backend := keras.backend.backend()) != "tensorflow":
        named = f"column {quoted(key)}" if key else "the batch"
        raise UsageError(
            f"{named} holds {what}, which Keras cannot take on {backend}.\n"
            f"Use {remedy}, or leave it out with columns=."
        )
    return import_module("tensorflow")
