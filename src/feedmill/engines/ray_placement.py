"""The two ways to place tasks on Ray. Neither retries: the engine does, and counts the losses."""

from collections.abc import Callable, Sequence
from typing import Any

from feedmill.engines import ray_worker


class Tasks:
    """Plain tasks, which go wherever a core is free as the cluster grows and shrinks."""

    starting = ()

    def __init__(
        self, ray: Any, job: ray_worker.SharedWork, cpus: int, most: Callable[[], int]
    ) -> None:
        self._ray, self._job, self._cpus, self._most = ray, job, cpus, most
        self._remote = ray.remote(num_cpus=cpus, max_retries=0)(ray_worker.execute)

    def start(self, task: object, running: int) -> Any:
        """The running task, or None if enough are running already."""
        return self._remote.remote(self._job, task, self._cpus) if running < self._most() else None

    def ended(self, ref: Any, *, lost: bool) -> None:
        pass

    def stop(self, running: Sequence[Any]) -> None:
        for ref in running:
            self._ray.cancel(ref, force=True)


class Actors:
    """For tasks that run a model: each worker keeps its GPU and weights until the end."""

    def __init__(
        self, ray: Any, job: ray_worker.SharedWork, cpus: int, size: int, gpu: bool
    ) -> None:
        self._ray, self._job, self._cpus = ray, job, cpus
        self._remote = ray.remote(num_cpus=cpus, num_gpus=int(gpu))(ray_worker.Actor)
        self._idle: list[Any] = []
        self._busy: dict[Any, Any] = {}
        # An actor gets a task only once it is placed, or a lost node would hold that task forever.
        self.starting: dict[Any, Any] = {}
        for _ in range(size):
            self._add_actor()

    def start(self, task: object, running: int) -> Any:
        if not self._idle:
            return None
        actor = self._idle.pop()
        self._busy[ref := actor.execute.remote(self._job, task, self._cpus)] = actor
        return ref

    def ended(self, ref: Any, *, lost: bool) -> None:
        actor = (self._busy if ref in self._busy else self.starting).pop(ref)
        if lost:
            self._ray.kill(actor)
            self._add_actor()
        else:
            self._idle.append(actor)

    def stop(self, running: Sequence[Any]) -> None:
        for actor in (*self._idle, *self._busy.values(), *self.starting.values()):
            self._ray.kill(actor)

    def _add_actor(self) -> None:
        actor = self._remote.remote()
        self.starting[actor.ready.remote()] = actor
