"""What a source's columns of ids mean, where several writes have each had their say."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from feedmill.columns import meaning
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.errors import listed, warn
from feedmill.manifest.manifest import Manifest

ByWrite = Mapping[str, Sequence[Meaning | None]]
"""For each column of ids. A write that lacks the column adds only nulls to it."""

_MIXED = {
    meaning.VOCABULARY: (
        "vocabularies",
        "vocab(using=) or --vocab-from for all but the first, or vocab(extend=) of the one before",
    ),
    meaning.TOKENIZER: ("tokenizers", "one tokenizer"),
    meaning.HASH: ("hashes", "the same buckets"),
    meaning.BUCKETS: ("boundaries", "the same boundaries"),
    meaning.CLASSES: ("classes", "the same classes= or --classes"),
}


def by_column(writes: Sequence[Manifest | None]) -> ByWrite:
    ids = [meaning.without_features(w._meanings, w._meanings) if w else {} for w in writes]
    return {
        name: [
            own.get(name)
            for each, own in zip(writes, ids, strict=True)
            if each is None or each.schema.get_field_index(name) >= 0
        ]
        for name in dict.fromkeys(name for own in ids for name in own)
    }


def merged(by_write: ByWrite, schema: pa.Schema, features: Meanings) -> Meanings:
    ids = {}
    for name, found in by_write.items():
        # A ClassLabel that holds for every file has the names of these classes.
        if name in features:
            found = [each for each in found if each and each.classes] or found
        if (common := meaning.merged(found)) and schema.get_field_index(name) >= 0:
            ids[name] = common
    return {**features, **ids}


def warn_if_mixed(by_write: ByWrite, schema: pa.Schema) -> None:
    mixed: dict[str, list[str]] = {}
    for name, meanings in by_write.items():
        known = [each for each in meanings if each]
        if schema.get_field_index(name) >= 0 and meaning.disagree(known):
            kinds = {each.kind for each in known} - {meaning.UNKNOWN}
            mixed.setdefault(kinds.pop() if len(kinds) == 1 else "", []).append(name)
    for kind, columns in mixed.items():
        what, how = _MIXED.get(kind, ("vocabularies, hashes or tokenizers", "the same steps"))
        warn(
            f"the source's datasets have different {what} for {listed(columns)}, so one id may "
            f"stand for several values.\nWrite them again from the raw data, with {how}."
        )
