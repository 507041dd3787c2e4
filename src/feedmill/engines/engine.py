"""What runs tasks, and where they may leave files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol, TypeVar

from feedmill.runtime import parallel, progress, warning_counts
from feedmill.runtime.arguments import one_of
from feedmill.runtime.progress import Advance
from feedmill.storage import Storage
from feedmill.storage.temporary import TemporaryFolder

T = TypeVar("T")
R = TypeVar("R")

Heavy = Literal["cpu", "cuda", "best"] | None
"""The device of tasks that run a model, which each hold much memory and can use every core.

"cuda" needs a GPU, and "best" takes one if there is any.
"""

# A second task keeps the cores busy. More would only use more memory, and lose more to a kill.
_HEAVY_TASKS_AT_ONCE = 2


class Engine(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks it takes at once. That may change at any time, and no result with it."""

    def check_reach(self, dest: "Scratch", name: str) -> None:
        """Refuses a destination, which messages call `name`, that the workers cannot use."""

    def run(
        self, work: Callable[[T, Advance], R], tasks: Sequence[T], advance: Advance, heavy: Heavy
    ) -> list[R]:
        """`work` of each task, in order. `work` may be pickled, and may run twice for one task."""


class Threads:
    @property
    def slots(self) -> int:
        return parallel.workers()

    def check_reach(self, dest: "Scratch", name: str) -> None:
        pass

    def run(
        self, work: Callable[[T, Advance], R], tasks: Sequence[T], advance: Advance, heavy: Heavy
    ) -> list[R]:
        if heavy is None:
            return parallel.run_tasks(lambda task: work(task, advance), tasks)
        pending, results = enumerate(tasks), {}

        def run_pending(_: int) -> None:
            for number, task in pending:
                results[number] = work(task, advance)

        parallel.run_tasks(run_pending, range(_HEAVY_TASKS_AT_ONCE))
        return [results[number] for number in range(len(tasks))]


THREADS = Threads()


def _join_ray(workers: int | None) -> Engine:
    from feedmill.engines.ray_engine import RayEngine

    return RayEngine(workers)


CLUSTERS: dict[str, Callable[[int | None], Engine]] = {"ray": _join_ray}
"""The engines besides "local", each as the function that joins it, given `workers`."""


def cluster(name: str, workers: int | None = None) -> Callable[[], Engine] | None:
    """What joins the engine of this name, since that may take seconds. None for "local"."""
    one_of("engine", name, ["local", *CLUSTERS])
    return partial(CLUSTERS[name], workers) if name in CLUSTERS else None


def run(
    engine: Engine,
    work: Callable[[T, Advance], R],
    tasks: Sequence[T],
    title: str,
    rows: int | None,
    heavy: Heavy = None,
) -> list[R]:
    """Runs tasks under a progress bar, and passes on their warning counts."""
    with progress.bar(title, rows) as advance:
        results = engine.run(partial(_with_warnings, work), tasks, advance, heavy)
    totals: warning_counts.WarningCounts = {}
    for _, found in results:
        warning_counts.merge(totals, found)
    warning_counts.report(totals)
    return [result for result, _ in results]


def _with_warnings(
    work: Callable[[T, Advance], R], task: T, advance: Advance
) -> tuple[R, warning_counts.WarningCounts]:
    with warning_counts.collected() as found:
        return work(task, advance), found


@dataclass(frozen=True)
class Scratch:
    """A folder that every worker can reach."""

    storage: Storage
    folder: str
    temporary: TemporaryFolder | None = None
    """The same folder, if it is to be deleted once nothing refers to it."""
