"""The two ways to place tasks on Ray. Neither retries: the engine does, and counts the losses.

What they ask of Ray and have not yet been given is what an autoscaler adds nodes for.
"""

from collections.abc import Collection
from typing import Any

from feedmill.engines import ray_worker
from feedmill.engines.ray_nodes import Request


class Tasks:
    """Plain tasks, which go wherever a core is free as the cluster grows and shrinks."""

    starting = ()

    def __init__(self, ray: Any, job: ray_worker.SharedWork, request: Request) -> None:
        self._ray, self._job, self._cpus = ray, job, request.cpus
        self._remote = ray.remote(num_cpus=request.cpus, max_retries=0)(ray_worker.execute)
        self._size = 0

    def resize(self, size: int) -> None:
        self._size = size

    def start(self, task: object, running: int) -> Any:
        """The running task, or None if enough are running already."""
        return self._remote.remote(self._job, task, self._cpus) if running < self._size else None

    def ended(self, ref: Any, *, lost: bool) -> None:
        pass

    def stop(self, running: Collection[Any]) -> None:
        for ref in running:
            self._ray.cancel(ref, force=True)


class Actors:
    """For tasks that run a model: each worker keeps its GPU and weights while tasks wait."""

    def __init__(
        self, ray: Any, job: ray_worker.SharedWork, request: Request, *, hides_gpus: bool
    ) -> None:
        self._ray, self._job, self._cpus, self._hides_gpus = ray, job, request.cpus, hides_gpus
        self._remote = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus)(ray_worker.Actor)
        self._idle: list[Any] = []
        self._busy: dict[Any, Any] = {}
        # An actor gets a task only once it is placed, or a lost node would hold that task forever.
        self.starting: dict[Any, Any] = {}

    def resize(self, size: int) -> None:
        """Ends no busy actor. The latest go first, since they have loaded nothing."""
        missing = size - len(self._idle) - len(self._busy) - len(self.starting)
        for _ in range(missing):
            actor = self._remote.remote(self._hides_gpus)
            self.starting[actor.ready.remote()] = actor
        for _ in range(min(-missing, len(self.starting) + len(self._idle))):
            self._ray.kill(self.starting.popitem()[1] if self.starting else self._idle.pop())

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
        else:
            self._idle.append(actor)

    def stop(self, running: Collection[Any]) -> None:
        for actor in (*self.starting.values(), *self._idle, *self._busy.values()):
            self._ray.kill(actor)
