"""What a column's values stand for: a vocabulary's values, a hash's buckets, tokens, classes,
or what a Hugging Face feature says."""

import base64
import hashlib
import json
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedmill import _native
from feedmill.columns import content
from feedmill.columns.buffers import bytes_of
from feedmill.runtime import warning_counts

VOCABULARY, HASH, TOKENIZER = "vocabulary", "hash", "tokenizer"
BUCKETS, CLASSES, FEATURE, UNKNOWN = "buckets", "classes", "feature", "unknown"


@dataclass(frozen=True)
class Meaning:
    kind: str
    digests: frozenset[str] = frozenset()
    """Each identifies the vocabulary, hash or tokenizer. Empty where it is not known which."""
    size: int | None = None
    """The rows that an embedding table needs."""
    voided_by: tuple[str, ...] = field(default=(), compare=False)
    """Keys of warning counts. A `map` counts one if it changes ids that it seemed to hand on."""
    pad_id: int | None = field(default=None, compare=False)
    """A tokenizer's pad token, or else its end token."""
    feature: str | None = field(default=None, compare=False)
    """Of the kind FEATURE: Hugging Face's own JSON. It holds for just these values in this type."""
    extends: str = field(default="", compare=False)
    """The short digests of the vocabularies that it grew from, with spaces between.

    They are short, and one string, since a daily job adds one each day to each column.
    """
    classes: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """Of the kind CLASSES: each id's name. Its digest is that of a ClassLabel with those names."""

    def is_same(self, other: "Meaning") -> bool:
        """As far as can be told."""
        if self.kind != other.kind and {self.kind, other.kind} != {CLASSES, FEATURE}:
            return UNKNOWN in (self.kind, other.kind)
        if self.digests and other.digests:
            is_grown = self.grew_from(other) or other.grew_from(self)
            return is_grown or not self.digests.isdisjoint(other.digests)
        return None in (self.size, other.size) or self.size == other.size

    def grew_from(self, other: "Meaning") -> bool:
        return bool(self.extends) and any(short(each) in self.extends for each in other.digests)

    def applied_to(self, earlier: "Meaning | None") -> Self:
        """Ids that were made from other ids also depend on what those meant."""
        if earlier is None or earlier.feature:
            return self
        pairs = ((own, other) for own in self.digests for other in earlier.digests)
        return replace(self, digests=frozenset(map(digest, pairs)), extends="")

    def to_json(self) -> dict[str, Any]:
        padding = {} if self.pad_id is None else {"pad_id": self.pad_id}
        feature = {"feature": json.loads(self.feature)} if self.feature else {}
        extends = {"extends": self.extends} if self.extends else {}
        classes = {"classes": list(self.classes)} if self.classes else {}
        optional = padding | feature | extends | classes
        return {"kind": self.kind, "digests": sorted(self.digests), **optional}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any], size: int | None = None) -> Self:
        digests = frozenset(map(str, entry["digests"]))
        feature = json.dumps(entry["feature"]) if "feature" in entry else None
        pad_id, extends = entry.get("pad_id"), str(entry.get("extends", ""))
        classes = tuple(map(str, entry.get("classes", ())))
        return cls(str(entry["kind"]), digests, size, (), pad_id, feature, extends, classes)


Meanings = Mapping[str, Meaning]
"""By column. A column that is absent holds no ids, or none that Feedmill made."""


def of_hash(buckets: int) -> Meaning:
    """No table has a row for each of 2**63 - 1 buckets, so such a column has no size."""
    return Meaning(
        HASH, frozenset({f"farmhash:{buckets}"}), None if buckets >= 2**63 - 1 else buckets
    )


def digest_of_values(values: pa.ChunkedArray) -> str:
    """Of 64-bit integers or large strings in id order. A CRC, since they may be gigabytes."""
    of_lengths = of_content = 0
    for chunk in filter(len, values.chunks):
        if pa.types.is_integer(values.type):
            held = content.of_fixed_width(chunk)
        else:
            offsets, text = bytes_of(chunk)
            of_lengths = _native.crc32c(np.diff(offsets).data.cast("B"), of_lengths)
            held = text.data
        of_content = _native.crc32c(held, of_content)
    return f"values:{len(values)}:{of_lengths:08x}{of_content:08x}"


def disagree(meanings: Sequence[Meaning]) -> bool:
    known = sorted(_latest(meanings), key=lambda each: (not each.digests, each.kind == UNKNOWN))
    named = [each.digests for each in known if each.digests]
    return not all(map(known[0].is_same, known)) or bool(
        named and not frozenset.intersection(*named)
    )


def merged(meanings: Sequence[Meaning | None]) -> Meaning | None:
    """Of a column whose rows come from several places. A mixture is unlike any of its parts."""
    if not (known := [each for each in meanings if each]):
        return None
    latest = _latest(known)
    kinds, named = {each.kind for each in known}, [each.digests for each in latest if each.digests]
    kind = next(each for each in (VOCABULARY, TOKENIZER, HASH, *sorted(kinds)) if each in kinds)
    sizes = [each.size for each in meanings if each and each.size is not None]
    is_mixture = len(known) < len(meanings) or disagree(latest)
    has_size = len(sizes) == len(meanings) and not (is_mixture and len(set(sizes)) > 1)
    if is_mixture:
        named = [frozenset({digest(sorted(frozenset().union(*named)))})]
    digests = frozenset.intersection(*named) if named else frozenset()
    pads = {each.pad_id for each in known} - {None}
    pad_id = pads.pop() if len(pads) == 1 and not is_mixture else None
    extends = "" if is_mixture else max((each.extends for each in latest), key=len)
    classes = () if is_mixture else max(each.classes for each in known)
    size = max(sizes) if has_size else None
    return Meaning(kind, digests, size, pad_id=pad_id, extends=extends, classes=classes)


def _latest(meanings: Sequence[Meaning]) -> Sequence[Meaning]:
    """Less those that another grew from. Two extensions of one base both stay, and so differ."""
    grown = sorted((each for each in meanings if each.extends), key=lambda m: -len(m.extends))
    return [each for each in meanings if not any(g.grew_from(each) for g in grown)] or meanings


def without_features(meanings: Meanings, changed: Container[str]) -> dict[str, Meaning]:
    """Ids outlast a cast, a fill or a pack of their column, and a feature does not."""
    return {name: each for name, each in meanings.items() if not (each.feature and name in changed)}


def confirmed(meanings: Meanings, counted: Container[str]) -> dict[str, Meaning]:
    """Those that still hold after rows that gave these warning counts."""
    return {
        name: meaning
        for name, meaning in meanings.items()
        if not any(key in counted for key in meaning.voided_by)
    }


def in_first_rows(meanings: Meanings, make_rows: Callable[[], object]) -> Meanings:
    """Less those whose ids a `map` changes there. It makes no rows where none could."""
    with warning_counts.collected() as counted:
        if any(each.voided_by and not each.feature for each in meanings.values()):
            make_rows()
    return confirmed(meanings, counted)


def vocab_sizes(meanings: Meanings) -> dict[str, int]:
    return {name: meaning.size for name, meaning in meanings.items() if meaning.size is not None}


def digest(parts: Sequence[str]) -> str:
    return hashlib.blake2b("\n".join(parts).encode(), digest_size=8).hexdigest()


def short(whole: str) -> str:
    """Eight characters that stand for a digest."""
    return base64.b64encode(hashlib.blake2b(whole.encode(), digest_size=6).digest()).decode()
