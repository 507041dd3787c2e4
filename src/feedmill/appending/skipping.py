"""Which of a source's inputs a dataset holds already."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from feedmill.appending.fits import OVERWRITE
from feedmill.errors import FeedmillError, by_number, counted, warn
from feedmill.manifest.manifest import Manifest
from feedmill.plan.plan import Plan
from feedmill.sources import stream
from feedmill.sources.origins import Origin
from feedmill.writing import inputs
from feedmill.writing.inputs import Records

Mask = npt.NDArray[np.bool_]

_AGAIN = f"write all the rows again, {OVERWRITE}"
_MOST_CHECKED = 1000


class Selection(NamedTuple):
    new: list[int]
    """The numbers of the origins to add."""
    records: bytes
    """Theirs, and those of files that have moved, which then need not be read again."""


class _Record(NamedTuple):
    place: int
    size: int
    time: int
    tail: int
    content: int
    folders: int
    where: int

    def may_be(self, new: "_Record") -> bool:
        """Whether all that is known of it fits the content of `new`."""
        # A file that is read apart from its folders has no values from them.
        folders = self.folders in (0, new.folders) or not new.folders or self.place == new.place
        is_alike = self.tail in (0, new.tail) and self.content in (0, new.content)
        is_alike |= self.tail == inputs.BY_TIME and self.time == new.time
        return self.size == new.size and is_alike and folders

    def is_surely(self, new: "_Record") -> bool:
        """Of one that it `may_be`. A move keeps a file's time, which may be to the nanosecond."""
        return bool(self.content or (self.time == new.time and self.time % 10**9 > 1))

    def is_compressed_as(self, origin: Origin) -> bool:
        found = inputs.when_decompressed(origin, self.size)
        return found is not None and found[0] == self.tail and self.content in (0, found[1])


def unchanged(records: Records, origins: Sequence[Origin], known: Records) -> Mask:
    """Those that are known by their place, size and time, and were taken in the same way."""
    fields = ["place", "size", "time", "where"]
    near = known[among(known["place"], records["place"]) & (known["time"] != 0)]
    tails = dict(zip(near[fields].tolist(), near["tail"].tolist(), strict=True))
    found = [tails.get(each, tails.get((*each[:3], 0))) for each in records[fields].tolist()]
    is_in = np.array([each is not None for each in found], np.bool_)
    # On a disk, whole seconds come from a coarse clock, or from an archive that may fix them.
    coarse = np.flatnonzero(is_in & (records["time"] % 10**9 <= 1))[-_MOST_CHECKED:].tolist()
    coarse = [at for at in coarse if found[at] and origins[at].files[0].storage.is_local]
    inputs.add_tails(records, origins, coarse)
    is_in[coarse] = [int(records["tail"][at]) == found[at] for at in coarse]
    return is_in


def select(plan: Plan, origins: Sequence[Origin], dataset: Manifest, name: str) -> Selection:
    """`name` is the dataset's, for messages."""
    known, is_complete = inputs.of_dataset(dataset)
    records = inputs.stamps(origins, plan)
    others: list[int] = np.flatnonzero(~unchanged(records, origins, known)).tolist()
    inputs.add_contents(records, origins, others)
    own, namesakes = records[others], inputs.namesakes([origins[at] for at in others])
    moved = known[among(known["size"], own["size"])]
    moved = moved[among(moved["tail"], own["tail"]) | (moved["tail"] <= inputs.BY_TIME)]
    by_content = defaultdict(list)
    for each in map(_Record._make, moved.tolist()):
        by_content[each.size, each.tail, 0 if each.tail else each.folders].append(each)
    near = known[among(known["place"], np.append(own["place"], namesakes))]
    by_place = {each.place: each for each in map(_Record._make, near.tolist()) if each.place}
    places = dict(zip(records["place"].tolist(), origins, strict=True)) if len(moved) else {}
    new, twins, unsure = [], [], []
    for at, values, earlier in zip(others, own.tolist(), namesakes.tolist(), strict=True):
        origin, here = origins[at], by_place.get((record := _Record(*values)).place)
        keys = {(record.size, tail, 0) for tail in (record.tail, inputs.BY_TIME)}
        keys.add((record.size, 0, record.folders))
        alike = [here] if here else [each for key in keys for each in by_content.get(key, ())]
        if not (alike := [each for each in alike if each.may_be(record)]):
            if here:
                raise _changed(origin, name)
            if not (before := [by_place[place] for place in earlier if place in by_place]):
                new.append(at)
                continue
            if not (alike := [each for each in before if each.is_compressed_as(origin)]):
                raise _namesake(origin, name)
        if not any(each.where in (0, record.where) for each in alike):
            raise _taken_in_part(origin, name)
        records["where"][at] = min(each.where for each in alike)
        if not any(each.is_surely(record) for each in alike):
            if not any(each.tail or each.time == record.time for each in alike):
                raise _never_read(origin, name)
            unsure.append(origin.name)
        elif origin.place and not here:
            twins += [(origin.name, places[e.place].name) for e in alike if e.place in places][:1]
    _warn(name, twins, unsure)
    _warn_of_equals(records[new], [origins[at] for at in new])
    if new and not is_complete:
        warn(
            f"{name} does not name all the inputs that it was made from, since an earlier "
            "Feedmill wrote it, or a write of over 100,000 files without append=True. Of those, "
            "nothing can be skipped: any that is in this source is added again."
        )
    return Selection(new, records[others].tobytes())


def name_of(new: Sequence[Origin]) -> str:
    if len(new) > 1:
        return f"{new[0].name} (with {counted(len(new) - 1, 'more file')})"
    return new[0].name if new else stream.NAME


def among(many: npt.NDArray[np.uint64], few: npt.NDArray[np.uint64]) -> Mask:
    """As np.isin, which would sort a year's inputs each day."""
    if not len(few):
        return np.zeros(len(many), np.bool_)
    ordered = np.sort(few)
    found: Mask = ordered.take(np.searchsorted(ordered, many), mode="clip") == many
    return found


def _warn(name: str, twins: list[tuple[str, str]], unsure: list[str]) -> None:
    if twins:
        copies = counted(len(twins) - 1, "more copy", "more copies")
        more = f" So {by_number(twins[1:], 'was', 'were')} {copies}." if twins[1:] else ""
        warn(
            f"{twins[0][0]} was skipped, as it has the same bytes as {twins[0][1]}, whose rows "
            f"are in {name}.{more} To add a copy's rows too, read them into memory first."
        )
    if unsure:
        more = (
            f" So {'was' if len(unsure) == 2 else 'were'} {counted(len(unsure) - 1, 'more file')}."
        )
        warn(
            f"{unsure[0]} was skipped, as it seems to be in {name}: it has the size of an input "
            f"there, and all else that was noted of that, which is not its whole content."
            f"{more if unsure[1:] else ''} If its rows are new, read them into memory first. A "
            "first write with append=True notes more."
        )


def _warn_of_equals(records: Records, new: Sequence[Origin]) -> None:
    firsts: dict[tuple[int, int], str] = {}
    for (content, folders), each in zip(records[["content", "folders"]].tolist(), new, strict=True):
        first = firsts.setdefault((content, folders), each.name)
        if content and each.size and first != each.name:
            warn(f"{first} and {each.name} have the same bytes, and the rows of both were added.")
            return


def _changed(origin: Origin, name: str) -> FeedmillError:
    changed = origin.name
    if origin.dataset:
        changed = f"the dataset in {posixpath.dirname(origin.name) or '.'}"
    return FeedmillError(
        f"{changed} has changed since its rows were written to {name}.\nIf it holds only new "
        f"rows, give it a new name. Else leave it out of the source, or {_AGAIN}."
    )


def _namesake(origin: Origin, name: str) -> FeedmillError:
    return FeedmillError(
        f"{origin.name} has the path of an input in {name}, but for its compression, so its rows "
        "may be in.\nIf it holds only new rows, give it a new name. Else leave it out of the "
        "source."
    )


def _never_read(origin: Origin, name: str) -> FeedmillError:
    return FeedmillError(
        f"{origin.name} has the name and the size of a file in {name}, whose first write noted no "
        "more of it, so it may or may not be in.\nIf it is new, give it a new name. Else leave it "
        "out of the source. A first write with append=True notes every file's content."
    )


def _taken_in_part(origin: Origin, name: str) -> FeedmillError:
    return FeedmillError(
        f"{name} holds the rows of {origin.name} that another `where` chose, or only those that "
        "were in some shards or undamaged, so rows could repeat or be lost.\n"
        "Leave it out of the source, as with a `where` for just the new day, such as day = 7. "
        f"Or {_AGAIN}."
    )
