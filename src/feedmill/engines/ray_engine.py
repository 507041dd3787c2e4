"""Runs tasks on a Ray cluster. The driver sends plans and gets small results, never rows."""

import os
import secrets
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from feedmill.engines import ray_worker
from feedmill.engines.engine import Heavy, Scratch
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
_TASKS_PER_CPU = 2
_SECONDS_TO_STOP = 30


class RayEngine:
    def __init__(self, workers: int | None) -> None:
        self._ray: Any = import_extra("ray", "ray")
        self._workers = workers
        if not self._ray.is_initialized():
            self._connect(os.environ.get("RAY_ADDRESS"))

    @property
    def slots(self) -> int:
        return self._workers or max(1, int(self._ray.cluster_resources().get("CPU", 0)))

    def check_reach(self, dest: Scratch, name: str) -> None:
        nodes = self._nodes()
        for node, found in self._on_each(nodes, ray_worker.portable_versions(library_versions())):
            ray_worker.check_versions(library_versions(), found, _node_name(node))
        probe = f"{dest.folder}/_probe"
        try:
            dest.storage.put(probe, token := secrets.token_hex(8).encode())
            look = partial(ray_worker.probe_error, dest.storage, probe, token)
            for node, problem in self._on_each(nodes, lambda: look()):
                if problem:
                    raise FeedmillError(
                        f"{_node_name(node)} cannot see {name}: {problem}.\nWrite to an object "
                        "store, or to a folder that every node mounts at the same path."
                    )
        finally:
            dest.storage.delete(probe)

    def run(
        self, work: Callable[[T, Advance], R], tasks: Sequence[T], advance: Advance, heavy: Heavy
    ) -> list[R]:
        if not tasks:
            return []
        job = ray_worker.SharedWork(secrets.token_hex(8), library_versions(), self._put(work))
        gpus = int(self._ray.cluster_resources().get("GPU", 0)) if heavy == "gpu" else 0
        # With few tasks, each takes several cores, as it would on one machine.
        smallest = min((int(node["Resources"]["CPU"]) for node in self._nodes()), default=1)
        cpus = 1 if gpus else max(1, min(smallest, self.slots // len(tasks)))
        placement: Tasks | Actors
        if heavy is None:
            placement = Tasks(
                self._ray, job, cpus, lambda: self._workers or _TASKS_PER_CPU * self.slots
            )
        else:
            size = min(gpus or self.slots // cpus, self.slots, len(tasks))
            placement = Actors(self._ray, job, cpus, size, bool(gpus))
        return self._gather(placement, tasks, advance)

    def _gather(
        self, placement: Tasks | Actors, tasks: Sequence[Any], advance: Advance
    ) -> list[Any]:
        pending = deque(range(len(tasks)))
        results: dict[int, Any] = {}
        running: dict[Any, int] = {}
        losses: Counter[int] = Counter()
        notices: dict[str, None] = {}
        try:
            while len(results) < len(tasks):
                while pending and (ref := placement.start(tasks[pending[0]], len(running))):
                    running[ref] = pending.popleft()
                for ref in self._ray.wait([*running, *placement.starting], timeout=1)[0]:
                    number = running.pop(ref, -1)
                    try:
                        outcome = self._ray.get(ref)
                    except self._ray.exceptions.RayTaskError as error:
                        raise error.cause from error
                    except self._ray.exceptions.RayError as error:
                        losses[number] += 1
                        if losses[number] >= _ATTEMPTS * (1 if number >= 0 else len(tasks)):
                            raise _too_many_losses(error) from error
                        pending.extendleft([number] if number >= 0 else [])
                        placement.ended(ref, lost=True)
                        continue
                    placement.ended(ref, lost=False)
                    if outcome:
                        results[number] = outcome.result
                        advance(outcome.advanced)
                        notices |= dict.fromkeys(outcome.warnings)
        finally:
            # No task may still be writing when the caller goes on to release its lock.
            placement.stop(list(running))
            if running:
                self._ray.wait(list(running), num_returns=len(running), timeout=_SECONDS_TO_STOP)
        for notice in notices:
            warn(notice)
        return [results[number] for number in range(len(tasks))]

    def _connect(self, address: str | None) -> None:
        try:
            if address:
                self._ray.init(address, logging_level="error", log_to_driver=False)
                return
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            options = {"include_dashboard": False, "logging_level": "error", "log_to_driver": False}
            self._ray.init("local", num_cpus=parallel.cores(), **options)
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

    def _nodes(self) -> list[dict[str, Any]]:
        return [node for node in self._ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]

    def _on_each(
        self, nodes: Sequence[dict[str, Any]], call: Callable[[], R]
    ) -> list[tuple[dict[str, Any], R]]:
        """Leaves out a node that dies meanwhile: its tasks will go elsewhere."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pinned

        remote = self._ray.remote(num_cpus=0)(call)
        refs = [
            remote.options(scheduling_strategy=Pinned(node["NodeID"], soft=False)).remote()
            for node in nodes
        ]
        found = []
        for node, ref in zip(nodes, refs, strict=True):
            try:
                found.append((node, self._ray.get(ref)))
            except self._ray.exceptions.RayTaskError as error:
                raise FeedmillError(
                    f"{_node_name(node)} cannot run Feedmill: {reason(error.cause)}.\n"
                    "Install the same packages on every node."
                ) from error
            except self._ray.exceptions.RayError:
                continue
        return found


def _node_name(node: dict[str, Any]) -> str:
    return f"the Ray node {node['NodeManagerAddress']}"


def _too_many_losses(error: BaseException) -> FeedmillError:
    return FeedmillError(
        f"Ray lost the worker of one task {_ATTEMPTS} times: {reason(error)}.\n"
        "If memory ran out, lower workers or shard_size. The same call again resumes."
    )
