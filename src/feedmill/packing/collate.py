"""Samples, or packs of them, as one row of tokens in which no sample can see another."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import numpy.typing as npt

from feedmill.columns import names
from feedmill.errors import FeedmillError, UsageError, import_extra, listed, quoted, shown, warn

INPUT_IDS, LABELS, SEQ_LENS = "input_ids", "labels", "seq_lens"

ATTENTION_MASK = "attention_mask"
"""A token whose value is 0 is padding."""

MASKS = ("completion_mask", "assistant_masks", "loss_mask")
"""A token whose value is 0 in any of them has no label."""

USED = (INPUT_IDS, LABELS, SEQ_LENS, ATTENTION_MASK, *MASKS)
"""The columns from which a model's arguments are made."""

MADE = ("position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "use_cache")
"""The arguments that keep samples apart, which no column may replace."""

IGNORED = -100
"""The label that torch's and transformers' losses skip."""

BESIDE = "feedmill_columns"
"""The attribute under which `to_torch` hangs a row's other lists on its `input_ids` as well.

By default transformers' Trainer drops every key that the model does not take before it collates.
The samples of a pack would then attend to each other, and masked tokens get labels, with no error.
"""

_MOST_TOKENS = 2**31 - 1

Array = npt.NDArray[Any]
Integers = npt.NDArray[np.integer[Any]]

_warned_of: set[str] = set()


def collate_packed(
    samples: Iterable[Mapping[str, Any]], *, per_token: names.Names | None = None
) -> dict[str, Any]:
    """Keyword arguments for a transformers model, from dicts with `input_ids`.

    A dict may also have `labels`, masks and an `attention_mask`, with a value for each token, and
    `seq_lens` if it is a pack of several samples. The keys in `per_token` come in line with the
    tokens. Other keys are left out.
    """
    torch = import_extra("torch", "torch")
    if isinstance(samples, Mapping):
        raise UsageError("collate_packed takes a list of samples. Put this one in a list.")
    wanted = [] if per_token is None else names.flatten([per_token])
    check_per_token(wanted, MADE)
    whole = list(map(_whole, samples))
    if not whole:
        raise UsageError("collate_packed was given no samples.")
    parts = [_sample(number, sample, wanted) for number, sample in enumerate(whole)]
    _warn_of_left_out(whole, wanted)
    tokens = {name: _joined(name, [part[name] for part in parts]) for name in parts[0]}
    lengths = tokens.pop(SEQ_LENS)
    return {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in model_arguments(tokens, lengths).items()
    }


def model_arguments(tokens: Mapping[str, Array], lengths: Integers) -> dict[str, Any]:
    """As numpy arrays. With an attention mask or a cache, transformers ignores the boundaries.

    `tokens` has a value for each token: `input_ids`, and any `labels` or other columns.
    """
    ids = tokens[INPUT_IDS]
    if len(ids) > _MOST_TOKENS:
        raise FeedmillError(
            f"a batch has {len(ids):,} tokens, and the limit is {_MOST_TOKENS:,}.\nMake it smaller."
        )
    lengths = lengths[lengths > 0].astype(np.int64)
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    labels = tokens.get(LABELS, ids).astype(np.int64)
    # Models shift the labels by one, so a sample's first would be predicted from the one before.
    labels[bounds[:-1]] = IGNORED
    longest = int(lengths.max(initial=0))
    return {
        INPUT_IDS: ids.astype(np.int64)[None],
        "position_ids": (np.arange(len(ids)) - np.repeat(bounds[:-1], lengths))[None],
        LABELS: labels[None],
        "cu_seq_lens_q": bounds.astype(np.int32),
        "cu_seq_lens_k": bounds.astype(np.int32),
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    } | {name: values[None] for name, values in tokens.items() if name not in (INPUT_IDS, LABELS)}


def check_per_token(wanted: Iterable[str], made: Collection[str]) -> None:
    if taken := [name for name in wanted if name in made or (name in USED and name not in MASKS)]:
        raise UsageError(f"a batch sets {listed(taken)} itself. Leave it out of per_token.")


def counts_within(chosen: npt.NDArray[np.bool_], lengths: Integers) -> npt.NDArray[np.int64]:
    """How many tokens are chosen in each run of these lengths."""
    counts = np.zeros(len(lengths), np.int64)
    starts, full = np.cumsum(lengths) - lengths, lengths > 0
    counts[full] = np.add.reduceat(chosen, starts[full], dtype=np.int64)
    return counts


def mismatch(column: str, found: int, tokens: int) -> str:
    """Why one of a row's lists does not fit its tokens."""
    has = "lengths that are negative or add up to" if column == SEQ_LENS else "a length of"
    other = (
        "" if column == SEQ_LENS or column not in USED else " If it is not per token, rename it."
    )
    return (
        f"{quoted(column)} has {has} {found:,}, and {quoted(INPUT_IDS)} has {tokens:,} tokens.\n"
        f"Keep them in step wherever the tokens are changed.{other}"
    )


def _whole(sample: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        raise UsageError(
            f"collate_packed takes dicts with {quoted(INPUT_IDS)}, not {shown(sample)}."
        )
    return {**getattr(sample.get(INPUT_IDS), BESIDE, {}), **sample}


def _array(value: Any) -> Array:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return np.asarray(None)


def _sample(number: int, sample: Mapping[str, Any], wanted: Sequence[str]) -> dict[str, Array]:
    """Its ids, labels and `wanted`, without padding, and its `seq_lens`."""
    where = f"sample {number:,} of the batch"

    def numbers(name: str, default: Any = None) -> Array:
        array = _array(value := sample.get(name, default))
        are_ids = name in (INPUT_IDS, LABELS, SEQ_LENS)
        is_list = array.ndim == 1 if name in USED else array.ndim >= 1
        if not is_list or (len(array) and array.dtype.kind not in ("iu" if are_ids else "biuf")):
            what = "flat list of integers" if are_ids else "list with a number for each token"
            raise UsageError(f"{where}: {quoted(name)} must be a {what}, not {shown(value)}.")
        return array.astype(np.int64, copy=False) if are_ids else array

    ids = numbers(INPUT_IDS)
    present = [name for name in (ATTENTION_MASK, *MASKS) if name in sample]
    tokens = {INPUT_IDS: ids, LABELS: numbers(LABELS, ids)}
    tokens |= {name: numbers(name) for name in (*present, *wanted)}
    lengths = numbers(SEQ_LENS, [len(ids)])
    counts = {name: len(values) for name, values in tokens.items()} | {SEQ_LENS: int(lengths.sum())}
    for column, found in counts.items():
        if found != len(ids) or (column == SEQ_LENS and (lengths < 0).any()):
            raise FeedmillError(f"{where}: {mismatch(column, found, len(ids))}")
    for name in tokens.keys() & MASKS:
        tokens[LABELS] = np.where(tokens[name] != 0, tokens[LABELS], IGNORED)
    kept = {name: tokens[name] for name in (INPUT_IDS, LABELS, *wanted)}
    if ATTENTION_MASK in tokens and not (real := tokens[ATTENTION_MASK] != 0).all():
        kept = {name: values[real] for name, values in kept.items()}
        lengths = counts_within(real, lengths)
    return kept | {SEQ_LENS: lengths}


def _joined(name: str, parts: list[Array]) -> Array:
    # numpy takes an empty list for floats.
    parts = [part for part in parts if len(part)] or parts[:1]
    if len({part.shape[1:] for part in parts}) > 1:
        raise FeedmillError(
            f"the samples' {quoted(name)} differ in shape.\nGive every token as many numbers."
        )
    return np.concatenate(parts)


def _warn_of_left_out(samples: list[dict[str, Any]], wanted: Sequence[str]) -> None:
    """Once for each key in a process, since a collator is called at every step."""

    def is_per_token(name: str) -> bool:
        pairs = [(each[name], len(each[INPUT_IDS])) for each in samples if name in each]
        # With one token, a list that has a value for each sample would be as long.
        return max(count for _, count in pairs) > 1 and all(
            isinstance(value, Sized)
            and (array := _array(value)).shape[:1] == (count,)
            and array.dtype.kind in "biuf"
            for value, count in pairs
        )

    quiet = {*USED, *MADE, *wanted, *_warned_of}
    others = dict.fromkeys(name for each in samples for name in each if name not in quiet)
    if found := list(filter(is_per_token, others)):
        _warned_of.update(found)
        warn(
            f"collate_packed leaves out {listed(found)}, with a value for each token.\n"
            "To get them in line with the tokens, collate with functools.partial("
            f"fm.collate_packed, per_token=[{listed([*wanted, *found], None)}]). Or drop them."
        )
