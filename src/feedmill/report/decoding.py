"""Rows of tokens as text again, with the parts that have labels told apart."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.columns import meaning, nested
from feedmill.errors import FeedmillError, UsageError, quoted, warn
from feedmill.models import saved_tokenizer
from feedmill.packing import per_token
from feedmill.packing.collate import (
    ATTENTION_MASK,
    IGNORED,
    INPUT_IDS,
    LABELS,
    MASKS,
    SEQ_LENGTHS,
    SEQ_LENS,
    mismatch,
)
from feedmill.plan.plan import Plan


class Sample(NamedTuple):
    row: int
    column: str
    sample: int | None
    """Its place in its pack. Both count from 1."""
    tokens: int
    labelled: int | None
    """None where the rows have no labels or mask."""
    padding: int
    parts: list[tuple[str, bool]]
    """Its text, in runs that have labels or have none. Padding is left out."""


def samples(plan: Plan, rows: int, model: str | None) -> Iterator[Sample]:
    table, meanings = plan.head(rows), plan.meanings()
    known = {name: each for name, each in meanings.items() if each.kind == meaning.TOKENIZER}
    columns = [
        each.name
        for each in table.schema
        if (each.name in known or each.name == INPUT_IDS) and per_token.is_integers(each.type)
    ]
    if not columns:
        raise UsageError(
            f"there are no tokens to decode: no column is named {quoted(INPUT_IDS)}, or was made "
            "by tokenize.\nMake them with --tokenize COL --model NAME."
        )
    tokenizers = {name: _tokenizer(plan, name, known.get(name), model) for name in columns}
    labels = _labels_of_columns(plan)
    # `pack` notes the lengths of one column alone.
    packs = [record["seq_lens"] for record in plan.records if record["step"] == "pack"]
    measured = packs[-1] if packs and packs[-1] in columns else INPUT_IDS
    for number in range(len(table)):
        row = _lists(table.slice(number, 1))
        for name in columns:
            beside = (*MASKS, ATTENTION_MASK) if name == INPUT_IDS else ()
            own = {mask: row[mask] for mask in beside if mask in row}
            own |= {LABELS: row[key]} if (key := labels.get(name)) and key in row else {}
            lengths = row.get(SEQ_LENS, row.get(SEQ_LENGTHS)) if name == measured else None
            if name in row:
                yield from _samples(number + 1, name, row[name], own, lengths, tokenizers[name])


def _labels_of_columns(plan: Plan) -> dict[str, str | None]:
    """For each column of ids, the name that its labels have, if there are any."""
    found: dict[str, str | None] = {}
    for record in plan.records:
        if record["step"] == "tokenize" and record.keys() & {"chat_version", "prompt", "labels"}:
            found[record["into"]] = record.get("labels", LABELS)
        elif record["step"] == "rename":
            new = record["columns"]
            found = {new.get(ids, ids): new.get(own, own) for ids, own in found.items()}
    return {INPUT_IDS: LABELS} | found


def _lists(row: pa.Table) -> dict[str, np.ndarray[Any, Any]]:
    """Those of numbers that are not null."""
    return {
        name: nested.list_parts(nested.unwrapped(column.combine_chunks()))[1].to_numpy(False)
        for name, column in zip(row.column_names, row.columns, strict=True)
        if per_token.is_numbers(column.type) and not column.null_count
    }


def _tokenizer(plan: Plan, column: str, ids: meaning.Meaning | None, model: str | None) -> Any:
    made = [each for each in plan.records if ids and each.get("tokenizer") in ids.digests]
    if model is None and not made:
        raise UsageError(
            f"the tokenizer of column {quoted(column)} is not known.\nName it with --model NAME."
        )
    try:
        saved = saved_tokenizer.load(model or made[-1]["model"])
    except FeedmillError as error:
        if model:
            raise
        raise FeedmillError(f"{error} Or name its folder with --model.") from error
    tokenizer = saved.build()
    if ids and not ids.is_same(saved.meaning(tokenizer)):
        warn(
            f"{saved.name} is not the tokenizer that made column {quoted(column)}, or has changed "
            "since, so the text may be wrong. Name the right one with --model."
        )
    return tokenizer


def _samples(
    row: int, column: str, ids: Any, beside: dict[str, Any], lengths: Any, tokenizer: Any
) -> Iterator[Sample]:
    counts = {name: len(values) for name, values in beside.items()}
    for name, count in (counts | ({} if lengths is None else {SEQ_LENS: lengths.sum()})).items():
        if count != len(ids):
            raise FeedmillError(f"row {row:,}: column {mismatch(name, count, len(ids))}")
    is_real = beside.pop(ATTENTION_MASK, np.ones(len(ids))) != 0
    has_label = np.full(len(ids), bool(beside))
    for name, values in beside.items():
        has_label &= values != (IGNORED if name == LABELS else 0)
    bounds = nested.offsets_of([len(ids)] if lengths is None else lengths)
    for place, (start, stop) in enumerate(pairwise(bounds.tolist()), 1):
        kept = start + np.flatnonzero(is_real[start:stop])
        if unknown := [id for id in ids[kept].tolist() if not _is_known(tokenizer, id)]:
            raise FeedmillError(
                f"row {row:,}: column {quoted(column)} has the id {unknown[0]}, which the "
                "tokenizer lacks.\nName the one that made it with --model."
            )
        yield Sample(
            row,
            column,
            None if lengths is None else place,
            len(kept),
            int(has_label[kept].sum()) if beside else None,
            stop - start - len(kept),
            _parts(tokenizer, ids[kept].tolist(), has_label[kept]),
        )


def _is_known(tokenizer: Any, id: object) -> bool:
    return isinstance(id, int) and 0 <= id < 2**32 and tokenizer.id_to_token(id) is not None


def _parts(tokenizer: Any, ids: list[int], has_label: Any) -> list[tuple[str, bool]]:
    """By prefixes, since a run alone may lose its first space, or start within a character."""
    firsts = np.flatnonzero(np.diff(has_label, prepend=~has_label[:1])).tolist()
    text = tokenizer.decode(ids, skip_special_tokens=False)
    before = (tokenizer.decode(ids[:first], skip_special_tokens=False) for first in firsts)
    # A prefix that ends within a character ends with the replacement character.
    starts = [min(len(each.rstrip("\ufffd")), len(text)) for each in before]
    edges = np.maximum.accumulate([*starts, len(text)])
    runs = zip(pairwise(edges.tolist()), firsts, strict=True)
    return [(text[start:stop], bool(has_label[first])) for (start, stop), first in runs]
