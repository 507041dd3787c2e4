"""PackSampler: a plan for each epoch, as a torch batch_sampler."""

import hashlib
from collections.abc import Iterator, Mapping
from math import lcm
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from feedmill.errors import START_AFRESH, FeedmillError, UsageError, shown, warn
from feedmill.packing import plan
from feedmill.packing.plan import PackNumbers, Plan
from feedmill.packing.samples import MOST, Samples
from feedmill.runtime import randomness
from feedmill.runtime.arguments import flag, whole_number
from feedmill.runtime.ranks import Ranks
from feedmill.runtime.repeats import PEEK, Starts

_TRIES = 3


class _Epoch(NamedTuple):
    number: int
    plan: Plan
    pack_of: PackNumbers


class PackSampler:
    """Yields this rank's pack for each step, as a list of sample indices.

    Every epoch is packed afresh, into the same number of steps. With `sp=k`, each k neighbouring
    ranks get the same k packs, joined. A full pass moves on to the next epoch.
    """

    def __init__(
        self,
        sizes: Mapping[str, npt.ArrayLike],
        capacity: Mapping[str, int],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        sp: int = 1,
        seed: int = 0,
        oversize: str = "error",
        drop_last: bool = False,
    ) -> None:
        self._ranks = Ranks(rank, world_size)
        self._sp = whole_number("sp", sp, most=MOST)
        self._samples = Samples.check(sizes, capacity, oversize)
        self._drop_last = flag("drop_last", drop_last)
        self._seed = whole_number("seed", seed, least=0)
        self._version = plan.version_for(self._samples.capacity)
        self._digest = _digest(self._samples)
        # Each is an epoch and a step: where the next pass starts, where the latest one started,
        # and how far that has come.
        self._next = self._start = self._reached = (0, 0)
        self._latest_pass: object = None
        self._starts = Starts()
        # What the packs are balanced for, which a state may say before the ranks are known.
        self._world_size = 0
        self._is_loaded = self._is_length_taken = False
        # The steps that a state's version has added to an epoch, which no change of ranks explains.
        self._added_steps = 0
        self._follow_ranks()

    def __len__(self) -> int:
        """The steps of a whole epoch."""
        self._follow_ranks()
        self._ranks.note_length(self._steps - self._added_steps, is_taken=True)
        self._is_length_taken = True
        return self._steps

    def __iter__(self) -> Iterator[list[int]]:
        self._ranks.start_pass()
        self._follow_ranks(is_final=True)
        steps = self._steps
        self._ranks.note_length(steps - self._added_steps, is_taken=False)
        world_size, first_of_mine = self._world_size, self._first_of_mine
        self._is_loaded = False
        this_pass = self._latest_pass = object()
        epoch, first = self._start = self._reached = self._next
        self._next = (epoch, 0)
        packs = self._plan_of(epoch)
        for step in range(first, steps):
            if step == PEEK and not first:
                self._starts = self._starts.again(epoch)
                self._starts.warn()
            if self._latest_pass is this_pass:
                self._reached = (epoch, step + 1)
                # With the last pack, since Lightning asks for nothing after it.
                self._next = (epoch + (step == steps - 1), 0)
            mine = step * world_size + first_of_mine
            yield [sample for each in packs[mine : mine + self._sp] for sample in each]
        if self._latest_pass is this_pass:
            self._next = self._reached = (epoch + 1, 0)

    def set_epoch(self, epoch: int) -> None:
        """Picks the epoch of the next pass. A loaded state of that epoch keeps its place."""
        epoch = whole_number("epoch", epoch, least=0)
        self._go_to(epoch, self._next[1] if epoch == self._next[0] else 0)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Plain JSON, the same on every rank.

        A DataLoader with workers draws batches ahead of the training loop. With one, pass
        `consumed`: how many batches the loop has had from the current pass.
        """
        self._follow_ranks()
        epoch, step = self._reached
        if consumed is not None:
            epoch, first = self._start
            drawn = (step if epoch == self._reached[0] else self._steps) - first
            step = first + whole_number("consumed", consumed, least=0, most=max(0, drawn))
        place = {"seed": self._seed, "epoch": epoch, "step": step}
        versions = {"version": self._version, "generator": randomness.VERSION}
        return {**versions, **place, "world_size": self._world_size, "data": self._digest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from the state's step, with its seed and its packer."""
        self._follow_ranks()
        try:
            self._check(state)
            world_size = whole_number("the state's world_size", state["world_size"], most=MOST)
            seed, epoch, step = (
                whole_number(f"the state's {name}", state[name], least=0)
                for name in ("seed", "epoch", "step")
            )
        except (KeyError, TypeError):
            raise UsageError(
                f"{shown(state)} is not a PackSampler's state. Pass what state_dict() returned."
            ) from None
        self._plan_for(seed, world_size)
        self._use_version(state["version"])
        whole_number("the state's step", step, least=0, most=-(-self._packs // self._world_size))
        self._go_to(epoch, step)

    @property
    def _first_of_mine(self) -> int:
        return self._ranks.rank - self._ranks.rank % self._sp

    @property
    def _steps(self) -> int:
        steps, short = divmod(self._packs, self._world_size)
        return steps + (self._first_of_mine < short and not self._drop_last)

    def _follow_ranks(self, *, is_final: bool = False) -> None:
        """Plans again if the world size has changed. Until it is known, any that could be does."""
        self._ranks.look_up()
        size = whole_number("world_size", self._ranks.world_size, most=MOST)
        if not (is_final or self._ranks.is_known):
            size = self._world_size or lcm(size, self._sp)
        if size % self._sp:
            raise UsageError(f"sp is {self._sp:,}, which does not divide the world size, {size:,}.")
        if self._is_loaded and size != self._world_size:
            raise _refused(_other_world(self._world_size, size))
        self._plan_for(self._seed, size)

    def _go_to(self, epoch: int, step: int) -> None:
        self._next = self._start = self._reached = (epoch, step)
        self._latest_pass, self._is_loaded = None, step > 0

    def _plan_for(self, seed: int, world_size: int) -> None:
        if (seed, world_size) == (self._seed, self._world_size):
            return
        is_new_world = world_size != self._world_size
        self._seed, self._world_size = seed, world_size
        self._plan_first_epoch()
        if is_new_world and (short := self._packs % world_size):
            self._warn_of_short_step(short)

    def _use_version(self, version: int) -> None:
        """For the rest of the run, whose schedule was made from that version's length."""
        if version == self._version:
            return
        before, self._version = self._steps, version
        self._plan_first_epoch()
        self._added_steps += self._steps - before
        if self._is_length_taken and self._steps != before:
            warn(
                f"len() was {before:,}, and is {self._steps:,} from now on, since this state was "
                "made by another version of the packer. A loop or a schedule that was made from "
                "it is wrong.\nLoad the state before len() is taken."
            )

    def _plan_first_epoch(self) -> None:
        pack_of = self._each_alone()
        first = self._plan(previous_packs=pack_of)
        self._planned, self._packs = _Epoch(0, first, pack_of), len(first)

    def _plan(self, **options: Any) -> Plan:
        return Plan(self._samples, self._world_size, self._seed, version=self._version, **options)

    def _plan_of(self, epoch: int) -> Plan:
        if epoch != self._planned.number:
            if epoch == self._planned.number + 1:
                earlier = self._planned.pack_of
            elif epoch:
                earlier = self._draw(epoch - 1, self._each_alone()).pack_of
            else:
                earlier = self._each_alone()
            self._planned = self._draw(epoch, earlier)
        return self._planned.plan

    def _draw(self, epoch: int, earlier: PackNumbers) -> _Epoch:
        # Trainers reckon their schedule from one len(), so no epoch may be longer than the first.
        # The first's count_draw always gives its length, and still deals the samples afresh.
        draws = [*range(epoch * _TRIES, (epoch + 1) * _TRIES), 0]
        while True:
            tried = self._plan(
                count_draw=draws.pop(0),
                order_draw=epoch,
                least_packs=self._packs,
                previous_packs=(pack_of := earlier.copy()),
            )
            if len(tried) == self._packs:
                return _Epoch(epoch, tried, pack_of)

    def _each_alone(self) -> PackNumbers:
        return np.arange(self._samples.sizes.shape[1], dtype=np.uint32)

    def _check(self, state: Mapping[str, Any]) -> None:
        version, generator = state["version"], state["generator"]
        if version not in plan.VERSIONS or generator != randomness.VERSION:
            problem = (
                f"by another version of the packer: {shown(version)} with generator "
                f"{shown(generator)}, and this Feedmill knows up to {plan.VERSIONS[-1]} with "
                f"generator {randomness.VERSION}. Upgrade Feedmill"
            )
        elif self._ranks.is_known and state["world_size"] != self._world_size:
            problem = _other_world(state["world_size"], self._world_size)
        elif state["data"] != self._digest:
            problem = "for other sizes, or another capacity or oversize"
        else:
            return
        raise _refused(problem)

    def _warn_of_short_step(self, short: int) -> None:
        cause = (
            f"there are too few samples to give all {self._world_size:,} ranks a pack at every step"
        )
        if self._drop_last:
            warn(f"{cause}, so each epoch leaves out {short:,} of them.")
        elif short <= self._world_size - self._sp:
            warn(
                f"{cause}, so some ranks have one step fewer, and the others may wait for them.\n"
                f"Pass drop_last=True to leave out {short:,} of the samples each epoch, "
                "or train under DistributedDataParallel.join()."
            )


def _digest(samples: Samples) -> str:
    digest = hashlib.blake2b(repr(samples.given).encode(), digest_size=8)
    resources = zip(samples.capacity.items(), samples.sizes, strict=True)
    for (_, most), row in sorted(resources, key=lambda resource: resource[0]):
        digest.update(most.to_bytes(4, "little") + row.astype("<i4").tobytes())
    if samples.numbers is not None:
        digest.update(samples.numbers.astype("<i8").tobytes())
    return digest.hexdigest()


def _other_world(saved: object, here: int) -> str:
    return f"for a world size of {shown(saved)}, and packs are balanced for one of {here:,} here"


def _refused(problem: str) -> FeedmillError:
    return FeedmillError(f"this state was made {problem}.\n{START_AFRESH}")
