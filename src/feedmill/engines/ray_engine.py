"""Runs tasks on a Ray cluster. The driver sends plans and gets small results, never rows."""

import os
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from feedmill.engines import ray_nodes, ray_worker
from feedmill.engines.engine import Heavy, Scratch
from feedmill.engines.ray_nodes import Node, Request
from feedmill.engines.ray_placement import Actors, Tasks
from feedmill.engines.versions import library_versions
from feedmill.errors import FeedmillError, UsageError, import_extra, warn
from feedmill.runtime import parallel
from feedmill.runtime.progress import Advance
from feedmill.storage import reason

T = TypeVar("T")
R = TypeVar("R")

_ATTEMPTS = 5
# One runs and one waits, which also tells an autoscaler that there is more to do.
_TASKS_PER_PLACE = 2
_SECONDS_TO_STOP = 30
_SECONDS_BETWEEN_LOOKS = 1.0
_QUIET_SECONDS_FOR_NODE, _QUIET_SECONDS_FOR_WORKER = 10, 120
# Ray does not say whether a node may ever come. A cloud starts one with a GPU within minutes.
_MINUTES_FOR_GPU = 30
_GET_A_GPU = 'Add a node with `ray start --num-gpus`, or pass device="cpu" or --device cpu.'

_started_here: set[str] = set()
"""The ids of the nodes that Feedmill started itself. No other will join them."""


@dataclass
class _Run:
    tasks: Sequence[Any]
    advance: Advance
    results: dict[int, Any] = field(default_factory=dict)
    losses: Counter[int] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)

    @property
    def left(self) -> int:
        return len(self.tasks) - len(self.results)


class RayEngine:
    def __init__(self, workers: int | None) -> None:
        self._ray: Any = import_extra("ray", "ray")
        self._workers = workers
        self._dest: tuple[Scratch, str] | None = None
        self._checked: set[str] = set()
        self._seen: tuple[float, list[Node]] = (-_SECONDS_BETWEEN_LOOKS, [])
        if not self._ray.is_initialized():
            self._connect(os.environ.get("RAY_ADDRESS"))

    @property
    def slots(self) -> int:
        return self._in_flight(Request())

    def check_reach(self, dest: Scratch, name: str) -> None:
        self._dest, self._checked = (dest, name), set()
        self._check_new_nodes()

    def run(
        self, work: Callable[[T, Advance], R], tasks: Sequence[T], advance: Advance, heavy: Heavy
    ) -> list[R]:
        if not tasks:
            return []
        job = ray_worker.SharedWork(secrets.token_hex(8), library_versions(), self._put(work))
        run, request = _Run(tasks, advance), Request(gpus=int(heavy == "cuda"))
        while run.left:
            nodes = self._await_node(Request(gpus=request.gpus), run.left)
            # Settled once, since a GPU does not round as a CPU does.
            if request.gpus or (heavy == "best" and not run.results and Request(1, 1).room(nodes)):
                request = Request(gpus=1)
            else:
                # With few tasks, each takes several cores, as it would on one machine.
                cores = [Request().room([node]) for node in nodes]
                share = (self._workers or sum(cores)) // len(tasks)
                request = Request(cpus=max(1, min(share, *cores)))
            if heavy is None:
                self._gather(run, Tasks(self._ray, job, request), request)
            else:
                hides_gpus = heavy == "best" and not request.gpus
                self._gather(run, Actors(self._ray, job, request, hides_gpus=hides_gpus), request)
        for message in run.warnings:
            warn(message)
        return [run.results[number] for number in range(len(tasks))]

    def _await_node(self, request: Request, tasks: int) -> list[Node]:
        """The nodes, once one has room. Only then can the tasks be sized, so stand-ins ask."""
        if request.room(nodes := self._nodes(fresh=True)):
            return nodes
        if request.gpus and any(node["NodeID"] in _started_here for node in nodes):
            raise FeedmillError(
                "Ray found no GPU on this machine.\nName a cluster that has one in RAY_ADDRESS, "
                'or pass device="cpu" or --device cpu.'
            )
        stand_in = self._ray.remote(num_cpus=1, num_gpus=request.gpus, max_retries=0)(lambda: None)
        refs, since, is_quiet = [], time.monotonic(), True
        try:
            for _ in range(min(tasks, self._in_flight(request))):
                refs.append(stand_in.remote())
            while not request.room(nodes := self._nodes(fresh=True)):
                waited = time.monotonic() - since
                if request.gpus and waited > 60 * _MINUTES_FOR_GPU:
                    raise FeedmillError(
                        f"no Ray node has had {request} for {_MINUTES_FOR_GPU} minutes.\n"
                        f"{_GET_A_GPU} The same call again resumes."
                    )
                if is_quiet and waited > _QUIET_SECONDS_FOR_NODE:
                    is_quiet = False
                    warn(
                        f"no Ray node has {request}, so the job waits for one. An autoscaler may "
                        "be starting it: see `ray status`.\n"
                        + (_GET_A_GPU if request.gpus else 'Else add one, or use engine="local".')
                    )
                time.sleep(_SECONDS_BETWEEN_LOOKS / 4)
        finally:
            for ref in refs:
                self._ray.cancel(ref)
        return nodes

    def _gather(self, run: _Run, placement: Tasks | Actors, request: Request) -> None:
        """Goes on until the tasks are done, or the last node with room for one has left."""
        pending = deque(number for number in range(len(run.tasks)) if number not in run.results)
        running: dict[Any, int] = {}
        quiet_until = time.monotonic() + _QUIET_SECONDS_FOR_WORKER
        try:
            while run.left:
                placement.resize(min(run.left, self._in_flight(request)))
                while pending and (ref := placement.start(run.tasks[pending[0]], len(running))):
                    running[ref] = pending.popleft()
                refs = [*running, *placement.starting]
                for ref in (ended := self._ray.wait(refs, timeout=_SECONDS_BETWEEN_LOOKS)[0]):
                    number = running.pop(ref, -1)
                    is_lost = not self._collect(run, number, ref)
                    placement.ended(ref, lost=is_lost)
                    pending.extendleft([number] if is_lost and number >= 0 else [])
                if not ended and not request.room(self._nodes()):
                    return
                if ended or running:
                    quiet_until = max(quiet_until, time.monotonic() + _QUIET_SECONDS_FOR_WORKER)
                elif time.monotonic() > quiet_until:
                    quiet_until = float("inf")
                    warn(
                        f"the job waits for Ray to start a worker with {request}. "
                        "Other work may hold them all: see `ray status`."
                    )
        finally:
            # No task may still be writing when the caller goes on to release its lock.
            placement.stop(running)
            if running:
                self._ray.wait(list(running), num_returns=len(running), timeout=_SECONDS_TO_STOP)

    def _collect(self, run: _Run, number: int, ref: Any) -> bool:
        """Takes in a task's outcome, or with -1 an actor's start. False if its worker was lost."""
        try:
            outcome = self._ray.get(ref)
        except self._ray.exceptions.RayTaskError as error:
            # A node that lacks a package or a mount explains itself better than its task does.
            self._check_new_nodes()
            raise error.cause from error
        except self._ray.exceptions.RayError as error:
            run.losses[number] += 1
            if run.losses[number] >= _ATTEMPTS * (1 if number >= 0 else len(run.tasks)):
                self._check_new_nodes()
                raise _too_many_losses(error) from error
            return False
        if outcome:
            if self._dest and outcome.node not in self._checked:
                self._check_new_nodes()
                self._checked.add(outcome.node)
            run.results[number] = outcome.result
            run.advance(outcome.advanced)
            run.warnings |= dict.fromkeys(outcome.warnings)
        return True

    def _in_flight(self, request: Request) -> int:
        return self._workers or _TASKS_PER_PLACE * max(1, request.room(self._nodes()))

    def _nodes(self, *, fresh: bool = False) -> list[Node]:
        if fresh or time.monotonic() - self._seen[0] >= _SECONDS_BETWEEN_LOOKS:
            self._seen = time.monotonic(), ray_nodes.alive(self._ray)
        return self._seen[1]

    def _check_new_nodes(self) -> None:
        new = [node for node in self._nodes(fresh=True) if node["NodeID"] not in self._checked]
        ray_nodes.check(self._ray, new, self._dest)
        self._checked.update(node["NodeID"] for node in new)

    def _connect(self, address: str | None) -> None:
        try:
            if address:
                self._ray.init(address, logging_level="error", log_to_driver=False)
                return
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            options = {"include_dashboard": False, "logging_level": "error", "log_to_driver": False}
            self._ray.init("local", num_cpus=parallel.cores(), **options)
            _started_here.update(node["NodeID"] for node in self._ray.nodes())
        except (OSError, RuntimeError, ValueError) as error:
            where = f"at {address}" if address else "on this machine"
            raise FeedmillError(
                f"Ray cannot be reached {where}: {reason(error)}.\n"
                'Check RAY_ADDRESS and that the cluster is up, or use engine="local".'
            ) from error

    def _put(self, work: object) -> Any:
        try:
            return self._ray.put(work)
        except TypeError as error:
            raise UsageError(
                f"the steps cannot be sent to Ray's workers: {reason(error.__cause__ or error)}.\n"
                "Make a map's function open its files, locks and connections itself."
            ) from error


def _too_many_losses(error: BaseException) -> FeedmillError:
    return FeedmillError(
        f"Ray lost the worker of one task {_ATTEMPTS} times: {reason(error)}.\n"
        "If memory ran out, lower workers or shard_size. The same call again resumes."
    )
