"""This process's rank and world size, and its share of the machine's cores."""

import os
import sys

from feedmill.errors import UsageError, shown
from feedmill.runtime import parallel
from feedmill.runtime.arguments import whole_number

# Past this, the threads spend their time waiting for the GIL.
_MOST_DEFAULT_WORKERS = 16


def rank_and_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torch.distributed, or else from torchrun's variables."""
    if rank is None or world_size is None:
        found_rank, found_size = _launched()
        world_size = found_size if world_size is None else world_size
        if rank is None and world_size not in (1, found_size):
            raise UsageError(f"world_size is {shown(world_size)}, so rank must be given too.")
        if rank is None:
            rank = 0 if world_size == 1 else found_rank
    world_size = whole_number("world_size", world_size)
    named = f"rank, with a world_size of {world_size:,},"
    return whole_number(named, rank, least=0, most=world_size - 1), world_size


def default_workers(sharers: int = 1) -> int:
    """`sharers` is how many processes load for this rank."""
    processes = sharers * max(1, _variable("LOCAL_WORLD_SIZE") or 1)
    return max(1, min(_MOST_DEFAULT_WORKERS, parallel.cores() // processes))


def _launched() -> tuple[int, int]:
    # Where torch is not imported, no process group can exist.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, size = _variable("RANK"), _variable("WORLD_SIZE") or 1
    if rank is None and size > 1:
        raise UsageError(
            f"WORLD_SIZE is {size:,}, but RANK is not set and torch.distributed is not initialised."
            "\nCall init_process_group first, or pass rank and world_size."
        )
    return (rank or 0) if size > 1 else 0, size


def _variable(name: str) -> int | None:
    if not (text := os.environ.get(name)):
        return None
    return whole_number(f"the variable {name}", int(text) if text.isdecimal() else text, least=0)
