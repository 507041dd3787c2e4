"""One parallel pass over files, which checks every record and notes what each key holds."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

from feedmill.columns import sizes
from feedmill.engines import scanning
from feedmill.errors import FeedmillError
from feedmill.formats.tfrecord.content import Region
from feedmill.formats.tfrecord.damage import MOST_KEYS, READ_RAW, Damage, RecordPlace, Stop
from feedmill.formats.tfrecord.layout import Kind
from feedmill.formats.tfrecord.walk import UNLIMITED, RecordRun, RecordWalk, Walked, next_header
from feedmill.runtime import progress
from feedmill.runtime.progress import Advance

_KINDS: tuple[Kind, ...] = ("bytes", "float", "int64")
_SPANS_A_TASK = 16
# Where Examples lie one level down, a whole entry of their map passes for a key: the tag and
# length of its own key, that key, and the tag of its value.
_MAP_ENTRY = re.compile(rb"\n.+\x12", re.DOTALL)

_Walker = Callable[[Region, range, int | None], Walked | None]


@dataclass
class Sightings:
    """What a key held. Of a feature list, the counts of values are those of its steps."""

    first: RecordPlace
    fewest: int
    most: int
    rows: int = 0
    """In which it is not null."""
    kinds: dict[Kind, RecordPlace] = field(default_factory=dict)
    first_with_several: RecordPlace | None = None


@dataclass
class RecordSurvey:
    keys: dict[tuple[str, bool], Sightings] = field(default_factory=dict)
    """By the key, and whether it is a feature list's."""
    runs: dict[Region, list[RecordRun]] = field(default_factory=dict)
    damages: list[Damage] = field(default_factory=list)
    rows: int = 0

    def add(self, region: Region, walks: Iterable[Walked], *, skip: bool) -> None:
        """Takes the walks that cover `region`, in order."""
        rows, damages = self.rows, len(self.damages)
        has_keys, has_unknown_fields, record = False, False, region.first_record
        runs = self.runs[region] = []
        for walk in walks:
            # Before damage, since it tells more: such records soon pass the limit on keys.
            _refuse_nested_examples(region, walk, record)
            for damage in walk.damages:
                place = RecordPlace(region, record + damage.place.record, damage.place.offset)
                self.damages.append(replace(damage, place=place))
                if not skip or damage.stop is Stop.TOO_MANY_KEYS:
                    raise self.damages[-1].error()
            runs += [replace(run, first_record=run.first_record + record) for run in walk.runs]
            has_keys |= self._add_sightings(region, walk, record)
            has_unknown_fields |= walk.saw_unknown_field
            self.rows += walk.rows
            record += walk.rows + len(walk.damages)
        # Any message at all can pass for an Example with unknown fields and no features.
        if has_unknown_fields and self.rows > rows and not has_keys:
            raise Damage(RecordPlace(region, 0, 0), Stop.MALFORMED).error()
        stops = {damage.stop for damage in self.damages[damages:]}
        if stops == {Stop.MALFORMED} and not has_keys:
            raise self.damages[damages].error()

    def _add_sightings(self, region: Region, walk: Walked, record: int) -> bool:
        for name, steps, rows, fewest, most, firsts in walk.sightings:
            first, *of_kinds, several = firsts

            def place(at: tuple[int, int] | None) -> RecordPlace:
                within, offset = cast(tuple[int, int], at)
                return RecordPlace(region, record + within, offset)

            try:
                key = (name.decode(), steps)
            except UnicodeDecodeError:
                raise FeedmillError(
                    f"{place(first)}: a key is not UTF-8, so the record is some other protocol "
                    f"buffer than tf.train.Example.\n{READ_RAW}"
                ) from None
            if not (seen := self.keys.get(key)):
                if len(self.keys) == MOST_KEYS:
                    raise Damage(place(first), Stop.TOO_MANY_KEYS).error()
                seen = self.keys[key] = Sightings(place(first), fewest, most)
            seen.rows += rows
            seen.fewest, seen.most = min(seen.fewest, fewest), max(seen.most, most)
            for kind, at in zip(_KINDS, of_kinds, strict=True):
                if at and kind not in seen.kinds:
                    seen.kinds[kind] = place(at)
            if several and not seen.first_with_several:
                seen.first_with_several = place(several)
        return bool(walk.sightings)


def _refuse_nested_examples(region: Region, walk: Walked, record: int) -> None:
    for key, *_, (first, *of_kinds) in walk.sightings:
        if not any(of_kinds) and _MAP_ENTRY.match(key):
            place = RecordPlace(region, record + first[0], first[1])
            raise FeedmillError(
                f"{place}: the record has Examples inside it, "
                "so it is some other protocol buffer, such as TF-Ranking's "
                f"ExampleListWithContext.\n{READ_RAW}"
            )


def survey(regions: Sequence[Region], *, raw: bool, skip: bool) -> RecordSurvey:
    """Raises at the first damage, unless it is to `skip`."""
    spans = [_spans(region) for region in regions]
    total = sum(len(span) for each in spans for span in each)
    # A stream is one span, however long.
    together = 1 if any(region.is_stream for region in regions) else _SPANS_A_TASK
    walk_from = partial(_walk, raw=raw, skip=skip)
    with progress.bar("scanning", total, "bytes") as advance:
        jobs = (
            (region, span) for region, each in zip(regions, spans, strict=True) for span in each
        )
        guesses = scanning.each(partial(_guess, walk_from), jobs, advance, together=together)
        found = RecordSurvey()
        with closing(guesses):
            for region, each in zip(regions, spans, strict=True):
                walks = _chained(region, zip(each, guesses, strict=False), walk_from)
                found.add(region, walks, skip=skip)
    return found


def _walk(
    region: Region, span: range, start: int | None, *, raw: bool, skip: bool
) -> Walked | None:
    with region.open(sizes.BATCH_BYTES, prefetch=True) as content:
        start = next_header(content, span.start, span.stop) if start is None else start
        if start is None:
            return None
        walk = RecordWalk(region, start, raw=raw, skip=skip)
        walk.advance(content, UNLIMITED if region.is_stream else span.stop)
        return walk.found()


def _guess(walk_from: _Walker, job: tuple[Region, range], advance: Advance) -> Walked | None:
    region, span = job
    walk = walk_from(region, span, None if span.start else 0)
    advance(len(span))
    return walk


def _spans(region: Region) -> list[range]:
    """The stored bytes of each job. A stream has no places to start but its first."""
    size = region.input.file.size if region.block is None else len(region.block)
    step = max(1, size) if region.is_stream else sizes.PIECE_BYTES
    return [range(start, min(size, start + step)) for start in range(0, size, step)]


def _chained(
    region: Region, guesses: Iterable[tuple[range, Walked | None]], walk_from: _Walker
) -> Iterable[Walked]:
    """A job starts at the first thing that looks like a header, which may lie inside a record.

    So its walk counts only if it began where the one before it ended.
    """
    at = 0
    for span, walk in guesses:
        if at >= span.stop:
            continue
        if walk is None or walk.start != at:
            walk = walk_from(region, span, at)
        assert walk is not None
        yield walk
        at = walk.stop
