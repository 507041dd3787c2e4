"""What runs in a Ray worker's process."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from feedmill.engines.versions import Versions, library_versions
from feedmill.errors import FeedmillError, FeedmillWarning, import_extra
from feedmill.runtime import parallel
from feedmill.storage import Storage, reason

_CACHE_SECONDS = 20


@dataclass(frozen=True)
class SharedWork:
    id: str
    versions: Versions
    work: Any
    """A reference to the function, which holds the whole plan."""


@dataclass(frozen=True)
class Outcome:
    result: Any
    advanced: int
    warnings: list[str]
    node: str


class _CachedWork(threading.Timer):
    """The last job's function, since a plan of many files or a vocabulary is slow to unpickle.

    A timer drops it, and not a pool's job, since it must outlive the task and that task's pool.
    """

    def __init__(self, job: str, work: Any) -> None:
        super().__init__(_CACHE_SECONDS, _cache.clear)
        self.job, self.work, self.daemon = job, work, True


_cache: list[_CachedWork] = []


def execute(job: SharedWork, task: object, threads: int) -> Outcome:
    # The driver checked the nodes at the start, but this one may have joined since.
    check_versions(job.versions, library_versions(), "a Ray worker")
    work = _work_of(job)
    advanced: list[int] = []
    with (
        warnings.catch_warnings(record=True, action="always", category=FeedmillWarning) as caught,
        parallel.limited_to(threads),
    ):
        (result,) = parallel.run_tasks(lambda _: work(task, advanced.append), [None])
    _cache[:] = [cached := _CachedWork(job.id, work)]
    try:
        cached.start()
    except RuntimeError:  # No thread is left to drop it later.
        _cache.clear()
    ours = [str(each.message) for each in caught if each.category is FeedmillWarning]
    node = import_extra("ray", "ray").get_runtime_context().get_node_id()
    return Outcome(result, sum(advanced), ours, node)


class Actor:
    def __init__(self, hides_gpus: bool) -> None:
        # Ray may show a worker the GPUs that it gave to others. This process is ours alone.
        if hides_gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def ready(self) -> None:
        pass

    def execute(self, job: SharedWork, task: object, threads: int) -> Outcome:
        return execute(job, task, threads)


def _work_of(job: SharedWork) -> Any:
    for cached in _cache[:]:
        cached.cancel()
        if cached.job == job.id:
            return cached.work
    _cache.clear()
    return import_extra("ray", "ray").get(job.work)


def portable_versions(packages: Iterable[str]) -> Callable[[], Versions]:
    """Ray pickles a nested function by value, so it runs whatever Feedmill a node has, or none."""
    names = list(packages)

    def versions() -> dict[str, str | None]:
        from importlib import metadata

        return {
            name: next((each.version for each in metadata.distributions(name=name)), None)
            for name in names
        }

    return versions


def check_versions(wanted: Versions, found: Mapping[str, str | None], who: str) -> None:
    for package, version in wanted.items():
        if (other := found.get(package)) != version:
            raise FeedmillError(
                f"{who} has {package} {other or 'missing'}, and the driver has version {version}."
                "\nInstall the same versions on every node: the shards' bytes depend on them."
            )


def probe_error(storage: Storage, probe: str, token: bytes) -> str | None:
    """Why this node cannot read the file that the driver wrote, or None if it can."""
    try:
        is_same = storage.read_if_present(probe) == token
    except (OSError, FeedmillError) as error:
        return reason(error)
    return None if is_same else "a file that the driver wrote is not there"
