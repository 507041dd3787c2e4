"""A Ray cluster's nodes, which come and go: what they have room for, and whether they will do."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from feedmill.engines import ray_worker
from feedmill.engines.engine import Scratch
from feedmill.engines.versions import library_versions
from feedmill.errors import FeedmillError, counted
from feedmill.storage import reason

R = TypeVar("R")

Node = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What one task asks of Ray."""

    cpus: int = 1
    gpus: int = 0

    def room(self, nodes: Sequence[Node]) -> int:
        """How many such tasks the nodes could run at once."""
        wanted = [("CPU", self.cpus), ("GPU", self.gpus)]
        return sum(
            min(int(node["Resources"].get(name, 0)) // count for name, count in wanted if count)
            for node in nodes
        )

    def __str__(self) -> str:
        return counted(self.cpus, "CPU") + (" and a GPU" if self.gpus else "")


def alive(ray: Any) -> list[Node]:
    """Leaves out those that run no tasks, as a head often does."""
    return [node for node in ray.nodes() if node["Alive"] and Request().room([node])]


def check(ray: Any, nodes: Sequence[Node], dest: tuple[Scratch, str] | None) -> None:
    """Refuses a node with other versions, or that cannot see the folder that goes by that name."""
    for node, found in _on_each(ray, nodes, ray_worker.portable_versions(library_versions())):
        ray_worker.check_versions(library_versions(), found, _name(node))
    if dest is None or not nodes:
        return
    folder, name = dest
    probe = f"{folder.folder}/_probe"
    try:
        folder.storage.put(probe, token := secrets.token_hex(8).encode())
        look = partial(ray_worker.probe_error, folder.storage, probe, token)
        for node, problem in _on_each(ray, nodes, lambda: look()):
            if problem:
                raise FeedmillError(
                    f"{_name(node)} cannot see {name}: {problem}.\nWrite to an object "
                    "store, or to a folder that every node mounts at the same path."
                )
    finally:
        folder.storage.delete(probe)


def _on_each(ray: Any, nodes: Sequence[Node], call: Callable[[], R]) -> list[tuple[Node, R]]:
    """Leaves out a node that dies meanwhile: its tasks will go elsewhere."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pinned

    remote = ray.remote(num_cpus=0)(call)
    refs = [
        remote.options(scheduling_strategy=Pinned(node["NodeID"], soft=False)).remote()
        for node in nodes
    ]
    found = []
    for node, ref in zip(nodes, refs, strict=True):
        try:
            found.append((node, ray.get(ref)))
        except ray.exceptions.RayTaskError as error:
            raise FeedmillError(
                f"{_name(node)} cannot run Feedmill: {reason(error.cause)}.\n"
                "Install the same packages on every node."
            ) from error
        except ray.exceptions.RayError:
            continue
    return found


def _name(node: Node) -> str:
    return f"the Ray node {node['NodeManagerAddress']}"
