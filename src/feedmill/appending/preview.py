"""For the command line, which knows where the rows go before it makes their steps.

Steps are made from a schema, which takes a scan of every file and guesses at the types. A preview
spares both. It is made without the lock, so the append still decides for itself.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.appending import input_types, skipping
from feedmill.appending.fits import Fits
from feedmill.appending.skipping import Mask
from feedmill.errors import FeedmillError
from feedmill.manifest import manifest as manifests
from feedmill.manifest.saved_steps import SavedSteps, Written
from feedmill.plan.plan import Plan
from feedmill.sources import opening
from feedmill.sources.origins import Origin, of_file
from feedmill.sources.walk import Listed
from feedmill.steps.select import Select
from feedmill.writing import inputs
from feedmill.writing.inputs import Records
from feedmill.writing.write import cannot_write, find_destination


class Preview(NamedTuple):
    plan: Plan
    left_out: int
    """How many of the inputs."""


def dataset_at(dest: str) -> Written | None:
    folder = find_destination(dest)
    place = folder.storage, folder.path, folder.name
    try:
        is_file = folder.storage.info(folder.path).is_file
        manifest = None if is_file else manifests.load(*place)
    except OSError as error:
        raise cannot_write(folder, error) from error
    return Written(manifest, *place) if manifest else None


def previews(
    read: Callable[[], Plan],
    parts: Sequence[Written | None],
    *,
    has_steps: bool,
    splits_by_row: bool,
) -> list[Preview]:
    """`parts` are the destination, or those of a split.

    There are two if the last run was stopped between the parts of a split that goes by the rows'
    numbers. Those that it left behind must first get just the files that the first part got.
    """
    none, unopened = np.zeros(0, inputs.RECORD), 0
    known = [inputs.of_dataset(each.manifest)[0] if each else none for each in parts]

    def choose(files: list[Listed]) -> list[Listed]:
        nonlocal unopened
        chosen = _worth_opening(files, known)
        unopened = len(files) - len(chosen)
        return chosen

    with opening.choosing(choose):
        plan = read()
    origins = plan.source.origins()
    if not (first := parts[0]) or not origins:
        return [Preview(plan, 0)]
    records = inputs.stamps(origins, plan)
    is_in = [skipping.unchanged(records, origins, each) for each in known]
    rounds = [~np.logical_and.reduce(is_in)]
    if splits_by_row and (is_late := is_in[0] & rounds[0]).any():
        _check_one_behind(
            first, [each for each, own in zip(parts, is_in, strict=True) if not own[is_late].all()]
        )
        rounds = [is_late, *filter(np.any, [~is_in[0]])]
    found = []
    for wanted in rounds:
        originals = _originals(records, origins, wanted, known[0]) & np.logical_and.reduce(is_in)
        kept = np.flatnonzero(wanted | originals).tolist()
        if not records["size"][kept].any():
            # With no new rows, an old file still gives the steps their columns.
            kept = sorted({*kept, *np.flatnonzero(records["size"])[-1:].tolist()})
        own = plan.as_read_from(plan.source.only(kept))
        if has_steps:
            own = _typed(own, Fits(first), skipping.name_of([origins[at] for at in kept]))
        found.append(Preview(own, unopened + len(origins) - len(kept)))
    return found


def _worth_opening(files: list[Listed], known: Sequence[Records]) -> list[Listed]:
    """Without most of those that every part holds, as to tell a file's format takes a read."""
    # The others' records are not of just the file.
    plain = [
        each.file
        for each in files
        if not (each.shard or each.index_file or each.file.path.endswith(".zip"))
    ]
    if not plain or len({file.storage for file in plain}) > 1:
        return files
    places = plain[0].storage.resolve_all([file.path for file in plain])
    origins = [of_file(file.name, [file], place) for file, place in zip(plain, places, strict=True)]
    records = inputs.stamps(origins, None)
    is_in = np.logical_and.reduce([skipping.unchanged(records, origins, each) for each in known])
    is_in &= ~_originals(records, origins, ~is_in, known[0])
    spare = [file for file in compress(plain, is_in) if file.size]
    # Each folder keeps one, since its name has a say in a partition's type.
    lasts = {file.path.rpartition("/")[0]: file.path for file in spare}
    left_out = {file.path for file in spare}.difference(lasts.values())
    return [each for each in files if each.file.path not in left_out]


def _originals(records: Records, origins: Sequence[Origin], new: Mask, known: Records) -> Mask:
    """Those of which a new one may be a copy. The append must see them, to warn of that."""
    known = known[skipping.among(known["size"], records["size"][new])]
    alike = np.flatnonzero(new & skipping.among(records["size"], known["size"])).tolist()
    inputs.add_tails(records, origins, alike)
    known = known[skipping.among(known["tail"], records["tail"][alike])]
    return skipping.among(records["place"], known["place"])


def _check_one_behind(first: Written, late: Sequence[Written | None]) -> None:
    if any(first.manifest._writes - (each.manifest._writes if each else 0) != 1 for each in late):
        raise FeedmillError(
            f"{first.name} has inputs that another part of the split lacks, and not just those of "
            "its last write, so a row could get into both.\nAppend each day's files in turn, or "
            "write all the rows again, with --overwrite in place of --append."
        )


def _typed(plan: Plan, fits: Fits, rows: str) -> Plan:
    saved = fits.outline
    if saved.problem or any(each and each.manifest._steps for each in plan.source.datasets()):
        return plan
    needed = _needed(saved, fits.manifest.schema)
    types = {each.name: each.type for each in saved.inputs if each.name in needed}
    plan = input_types.parsed_as(plan, types, fits)
    input_types.require(list(types), plan.schema, rows, fits.name)
    # So that a pattern names the columns in the order that it did.
    present = plan.schema.names
    order = list(dict.fromkeys([*(n for n in saved.inputs.names if n in present), *present]))
    return plan if order == present else plan.then(Select(plan.schema, order, is_of_read=True))


def _needed(saved: SavedSteps, outputs: pa.Schema) -> set[str]:
    wanted = set(outputs.names)
    for step in reversed(saved.steps):
        wanted = step.inputs_for(wanted)
    return wanted
