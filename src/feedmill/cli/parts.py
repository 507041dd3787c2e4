"""Writes the parts of a split. The first is fitted, and the others take its fits."""

from collections.abc import Container
from dataclasses import replace
from functools import cache, reduce

from feedmill.cli.options import Flags
from feedmill.cli.steps import Steps
from feedmill.cli.writing import Writing
from feedmill.columns import names
from feedmill.dataset import Dataset
from feedmill.errors import FeedmillError, listed, warn
from feedmill.formats import detect
from feedmill.manifest.manifest import MANIFEST, MARKER
from feedmill.plan.plan import Plan
from feedmill.serving.files import load_partial
from feedmill.serving.rebuilding import with_fit_from
from feedmill.steps.sample import Sample
from feedmill.steps.vocab import Vocab
from feedmill.storage import below
from feedmill.writing.write import cannot_write, find_destination


def write_parts(dataset: Dataset, steps: Steps, writing: Writing) -> None:
    parts = _split(dataset, steps.given)
    (first_name, part), *others = parts.items()
    first = steps.after_split(part)
    _check_folder_of_parts(writing.dest, parts)
    writing.write(first, folder := below(writing.dest, first_name))
    for name, other in others:
        writing.write(_like_first(other, first._plan, folder), below(writing.dest, name))


def _split(dataset: Dataset, given: Flags) -> dict[str, Dataset]:
    """Before any vocabulary of --like numbers a key, so that a key has the part it had there."""
    keys, plans = given.get("split_by"), dataset._plan._prefixes()
    numbers_key = (
        before
        for before, step in zip(plans, dataset._plan.steps, strict=False)
        if names.matching(keys or [], list(step.vocabularies))
    )
    before = next(numbers_key, dataset._plan)
    parts = Dataset(before)._split(given["split"], keys, given.get("seed", 0), set_aside=True)
    rest = dataset._plan.steps[len(before.steps) :]
    return {name: reduce(Dataset._then, rest, part) for name, part in parts.items()}


def _like_first(part: Dataset, first: Plan, folder: str) -> Dataset:
    """The fits come from `folder`, since a repeated run does not make them."""
    saved = cache(lambda: load_partial(folder))
    for at, step in enumerate(first.steps[(start := len(part._plan.steps)) :], start):
        if isinstance(step, Sample):
            part = part._then(weighing) if (weighing := step.for_serving()) else part
        elif not step.needs_fit:
            part = part._then(step)
        elif isinstance(step, Vocab):
            part = part.vocab(step.columns, using=folder)
        elif saved()[0].is_ended:
            # No step is saved after a pack, so the first part is fitted again.
            part = part._then(replace(first.fitted().steps[at], fitted_in=saved()[1]))
        else:
            part = Dataset(with_fit_from(part._plan.then(step), *saved()))
    return part


def _check_folder_of_parts(dest: str, parts: Container[str]) -> None:
    """Each part's write looks into its own folder alone."""
    folder = find_destination(dest)
    try:
        held = {info.base_name for info in folder.storage.children(folder.path)}
        others = detect.data_files(folder.storage, folder.path, parts)
    except OSError as error:
        raise cannot_write(folder, error) from error
    if held & {MANIFEST, MARKER}:
        raise FeedmillError(
            f"{folder.name} holds a dataset, and readers would mix the parts in with its rows.\n"
            "Delete it, or choose another destination."
        )
    if others:
        tops = sorted({path.partition("/")[0] for path in others})
        warn(
            f"{folder.name} also holds {listed(tops)}, which this split leaves alone. "
            "A read of the whole folder would mix those rows in."
        )
