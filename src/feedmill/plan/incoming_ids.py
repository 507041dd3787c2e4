"""Checks the columns that hold ids already when they come to a vocabulary."""

from collections.abc import Container, Mapping, Sequence

import pyarrow as pa

from feedmill.columns import meaning
from feedmill.columns.meaning import HASH, UNKNOWN, VOCABULARY, Meaning, Meanings
from feedmill.errors import UsageError, listed, quoted, warn
from feedmill.manifest import vocabularies
from feedmill.plan.plan import Plan


def check_against_saved(
    plan: Plan, tables: Mapping[str, pa.Table], folder: str, *, may_grow: bool
) -> None:
    """Ids that are looked up in a vocabulary of other values become other values' ids.

    `may_grow`: an earlier step has a growing vocabulary from that folder. A hash of its ids gets a
    new meaning as it grows, though no value changes.
    """
    for name, ids in ids_in(plan, tables).items():
        expected = vocabularies.fitted_on(tables[name])
        if may_grow and expected and expected.kind == ids.kind == HASH:
            continue
        if expected and not ids.digests:
            ids = plan.meanings(plan.fitted()).get(name, ids)
        if expected and expected.is_same(ids):
            is_sure = bool(expected.digests and ids.digests)
        elif ids.kind == VOCABULARY or (ids.kind, ids.size) == (UNKNOWN, len(tables[name]) + 1):
            raise UsageError(
                f"column {quoted(name)} holds a vocabulary's ids already, and the one in {folder} "
                "was not fitted on those ids, so it would give wrong ones.\n"
                "Apply it to the raw data, or leave the column out."
            )
        else:
            # It may have been fitted on the same hashes or tokens, made by another tool.
            is_sure = not expected and ids.kind != UNKNOWN
        if not is_sure:
            warn(
                f"column {quoted(name)} may hold other ids than the vocabulary in {folder} was "
                "fitted on, and then it gives wrong ones.\n"
                "Start from the raw data, and take the steps that came before that vocabulary."
            )


def ids_in(plan: Plan, columns: Container[str]) -> Meanings:
    found = {name: each for name, each in plan.meanings().items() if name in columns}
    return meaning.in_first_rows(found, plan.sample)


def in_common(meanings: Meanings, columns: Sequence[str]) -> Meaning | None:
    """What the values of columns that share a vocabulary mean."""
    if len(columns) == 1:
        return meanings.get(columns[0])
    ids = {n: meanings[n] for n in columns if n in meanings and not meanings[n].feature}
    if ids and meaning.disagree(list(ids.values())):
        raise UsageError(
            f"{listed(ids)} hold the ids of different vocabularies, hashes or tokenizers, so one "
            "id may stand for several values.\nShare a vocabulary of their raw values."
        )
    return meaning.merged(list(ids.values()))
