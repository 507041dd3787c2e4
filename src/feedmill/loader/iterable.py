"""A Loader as torch's IterableDataset, right with any number of workers. Imports torch."""

import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from feedmill.errors import START_AFRESH, UsageError, warn
from feedmill.loader.feed import Feed
from feedmill.loader.run_state import AFRESH
from feedmill.loader.settings import Ordering
from feedmill.loader.shared_start import SharedStart
from feedmill.loader.state import Place
from feedmill.runtime import ranks
from feedmill.runtime.arguments import whole_number
from feedmill.runtime.repeats import PEEK
from feedmill.tensors.for_torch import torch

if TYPE_CHECKING:
    from feedmill.loader.loader import Loader

# A worker cannot see the loop. By default, a DataLoader asks each for this many batches more.
_PREFETCHED = 2


@dataclass
class _Share:
    """How far one worker has come in a pass."""

    start: Place
    ordering: Ordering
    step: int
    """Its next, from the start."""


class _OwnPass(Iterator[Any]):
    """A pass with no workers.

    After its last batch, the Loader's state is at the next epoch. torchdata expects to resume this
    pass and find it empty, and saves an iterator's state beside its dataset's.
    """

    def __init__(self, loader: "Loader") -> None:
        # A state that is taken before the first batch must not be that of an earlier pass.
        loader._position.restart()
        self._position = loader._position
        self._batches = iter(loader)
        self._is_over = False

    def __next__(self) -> Any:
        if self._is_over:
            raise StopIteration
        epoch = self._position.place.epoch
        batch = next(self._batches)
        self._is_over = self._position.place.epoch > epoch
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"is_over": self._is_over}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._is_over = state_dict["is_over"]


class Batches(torch.utils.data.IterableDataset[Any]):
    """Workers take the steps in turn, as DataLoader takes from them, so the order is the same."""

    def __init__(self, loader: "Loader", shared: SharedStart) -> None:
        self._loader = loader
        self._shared = shared
        # These are a worker's own.
        self._passes = 0
        self._share: _Share | None = None
        self._loaded: _Share | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        loader, worker = self._loader, torch.utils.data.get_worker_info()
        loader._ranks.look_up()
        if loader._ranks.world_size > 1 and _is_called_by_accelerate():
            warn(
                "Accelerate shards these batches again, though they are this rank's already, so "
                "rows are lost.\nIterate the Loader itself, and do not prepare it. For "
                "transformers' Trainer, use Dataset.to_torch()."
            )
        if worker is None:
            return _OwnPass(loader)
        self._passes += 1
        pass_id = worker.seed - worker.id + self._passes
        # Taken at once, since torchdata may load a state for a pass that it then never reads.
        if not (posted := self._shared.take(loader._ranks.rank, pass_id)):
            # An error here would end a persistent worker, and not reach the loop.
            return _refuse_long_state()
        self._share, self._loaded = self._loaded or _Share(*posted, step=worker.id), None
        return self._serve(self._share, worker.num_workers, pass_id)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The Loader's. In a worker, the pass's start and that worker's own way from there."""
        loader = self._loader
        if self._share is None:
            return loader.state_dict()
        start, ordering = self._share.start, loader._settled(self._share.ordering)
        own = {"step": self._share.step, "of": self._sharing(start, ordering)}
        return loader._traversal.save(start, ordering) | {"worker": own}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if torch.utils.data.get_worker_info() is None and "worker" not in state_dict:
            self._loader.load_state_dict(state_dict)
            return
        start, ordering = self._loader._checked(state_dict, is_a_workers=True)
        own = state_dict.get("worker", {"of": {"num_workers": 0}})
        for name, value in self._sharing(start, ordering).items():
            if (saved := own["of"].get(name)) != value:
                old, new = (
                    ("other weights", "these") if name == "weights" else (f"{name}={saved}", value)
                )
                afresh = AFRESH if self._loader._steps else START_AFRESH
                raise UsageError(
                    f"this state was made with {old}, and a DataLoader's workers cannot go on with "
                    f"{new}.\nPass the same. Only a state from num_workers=0 goes on with any "
                    f"batch size and ranks. {afresh}"
                )
        self._loaded = _Share(start, ordering, whole_number("the state's step", own["step"], 0))
        worker, is_behind = (
            torch.utils.data.get_worker_info(),
            any(not e.passes for e in start.earlier),
        )
        if is_behind and self._loader._steps and worker and worker.id == 0:
            warn(
                "the data has grown since this state, and a DataLoader's workers finish a run on "
                "the rows that they had.\nFor a run that takes in new rows at each resume, pass "
                "num_workers=0: the Loader has threads of its own."
            )

    def _sharing(self, start: Place, ordering: Ordering) -> dict[str, Any]:
        """What a worker's steps depend on, besides the order."""
        how, worker = self._loader._delivery, torch.utils.data.get_worker_info()
        return {
            "num_workers": worker.num_workers if worker else 0,
            "world_size": self._loader._ranks.world_size,
            "batch_size": how.batch_size,
            "drop_last": how.drop_last,
            "even": how.even,
            **self._loader._traversal.settings(start, ordering),
        }

    def _serve(self, share: _Share, workers: int, pass_id: int) -> Generator[Any, None, None]:
        feed = _for_worker(self._loader._feed(share.start, share.ordering), workers)
        steps = range(share.step, len(feed), workers)
        # One worker alone gets this step, and as a rule only if the loop does more than peek.
        past_a_peek = max(PEEK, min(PEEK + _PREFETCHED * workers, len(feed) - 1))
        with closing(feed.batches(steps)) as batches:
            for step, batch in zip(steps, batches, strict=True):
                if step == past_a_peek:
                    self._note_pass(share, feed.rank, pass_id)
                share.step = step + workers
                yield batch

    def _note_pass(self, share: _Share, rank: int, pass_id: int) -> None:
        if self._loader._steps:
            # Every pass of a run starts from one place, so a second repeats its rows.
            if share.ordering.shuffle:
                self._shared.count_start(rank, share.start.row).warn(is_run=True)
        elif share.start.row:
            # A loaded place holds for this pass alone: the next starts the epoch afresh.
            self._shared.spend(rank, pass_id)
        elif share.ordering.shuffle:
            # Workers cannot move the epoch on, so without set_epoch its order repeats.
            self._shared.count_start(rank, share.start.epoch).warn()


def _refuse_long_state() -> Iterator[Any]:
    """Raises when its first batch is drawn."""
    yield from ()
    raise UsageError(
        "this state is too long to hand to persistent workers that are running.\n"
        "Load it before the DataLoader is first iterated."
    )


def _is_called_by_accelerate() -> bool:
    """Its wrappers leave no other sign on a dataset."""
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    return "accelerate.data_loader" in modules


def _for_worker(feed: Feed, workers: int) -> Feed:
    if feed.delivery.device is not None:
        raise UsageError(
            "device cannot be used in a DataLoader's workers.\n"
            "Iterate the Loader itself, or give the DataLoader pin_memory=True."
        )
    threads = feed.delivery.workers or ranks.default_workers(workers)
    return replace(feed, delivery=replace(feed.delivery, workers=threads))
