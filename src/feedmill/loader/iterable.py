"""A Loader as torch's IterableDataset, right with any number of workers. Imports torch."""

import json
from collections.abc import Iterator
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from feedmill.loader.order import Order
from feedmill.loader.state import Place
from feedmill.tensors.for_torch import torch

if TYPE_CHECKING:
    from feedmill.loader.loader import Loader

_SHARED_BYTES = 1024


class SharedStart:
    """Shared memory that tells workers where to start. Persistent ones never see a new copy."""

    def __init__(self) -> None:
        self._text = torch.zeros(_SHARED_BYTES, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
        self._taken = torch.zeros((), dtype=torch.bool).share_memory_()  # type: ignore[no-untyped-call]

    @property
    def taken(self) -> bool:
        """Whether a worker has begun the pass that was last posted."""
        return bool(self._taken)

    def post(self, place: Place, order: Order) -> None:
        text = json.dumps([astuple(place), astuple(order)]).encode().ljust(_SHARED_BYTES)
        self._text.copy_(torch.frombuffer(bytearray(text), dtype=torch.uint8))
        self._taken.fill_(False)

    def take(self) -> tuple[Place, Order]:
        self._taken.fill_(True)
        place, order = json.loads(self._text.numpy().tobytes())
        return Place(*place), Order(*order)


class Batches(torch.utils.data.IterableDataset[Any]):
    """Workers take the steps in turn, as DataLoader takes from them, so the order is the same."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return iter(self._loader)
        return self._loader._share(worker.id, worker.num_workers)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)
