"""Samples, or packs of them, as one row of tokens in which no sample can see another."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import numpy.typing as npt

from feedmill import _native
from feedmill.columns import names
from feedmill.errors import (
    FeedmillError,
    UsageError,
    by_number,
    counted,
    how_to_set,
    import_extra,
    listed,
    quoted,
    shown,
    warn,
)

INPUT_IDS, LABELS, SEQ_LENS = "input_ids", "labels", "seq_lens"

SEQ_LENGTHS = "seq_lengths"
"""TRL's name for `seq_lens`."""

POSITION_IDS = "position_ids"

ATTENTION_MASK = "attention_mask"
"""A token whose value is 0 is padding."""

MASKS = ("completion_mask", "assistant_masks", "loss_mask")
"""A token whose value is 0 in any of them has no label."""

USED = (INPUT_IDS, LABELS, SEQ_LENS, ATTENTION_MASK, *MASKS)
"""The columns from which a model's arguments are made."""

PER_TOKEN = (LABELS, ATTENTION_MASK, "token_type_ids", "special_tokens_mask", *MASKS)
"""What transformers and TRL hold for each token. Other lists may have any length."""

MADE = (POSITION_IDS, "cu_seq_lens_q", "cu_seq_lens_k", "use_cache")
"""The arguments that keep samples apart, which no column may replace."""

IGNORED = -100
"""The label that torch's and transformers' losses skip."""

BESIDE = "feedmill_columns"
"""The attribute under which `to_torch` hangs a row's other lists on its `input_ids` as well.

By default transformers' Trainer drops every key that the model does not take before it collates.
The samples of a pack would then attend to each other, and masked tokens get labels, with no error.
"""

LOST_LABELS = (
    "left out {count} of the labels as padding, though they are neither -100 nor the padded id.\n"
    'If they are padding, make them -100. If "labels" is a second sequence, '
)
"""It ends with a way out."""

LOAD_APART = "load the rows with the Loader's pad=, and neither packed nor padded."
RESTARTS = (
    'ignored {count} of the restarts in "position_ids", so samples there attend to each other.\n'
    'Give their lengths as "seq_lens", in a packed batch. If that is meant, drop "position_ids".'
)

_MOST_TOKENS = 2**31 - 1

Array = npt.NDArray[Any]
Integers = npt.NDArray[np.integer[Any]]

_warned_of: set[str] = set()


def collate_packed(
    samples: Iterable[Mapping[str, Any]], *, per_token: names.Names | None = None
) -> dict[str, Any]:
    """Keyword arguments for a transformers model, from dicts with `input_ids`.

    A dict may also have `labels`, masks and an `attention_mask`, with a value for each token, and
    `seq_lens` or `seq_lengths` if it is a pack of several samples. The keys that `per_token` names
    or matches come in line with the tokens. Other keys are left out.
    """
    torch = import_extra("torch", "torch")
    if isinstance(samples, Mapping):
        raise UsageError("collate_packed takes a list of samples. Put this one in a list.")
    wanted = [] if per_token is None else names.flatten([per_token])
    check_per_token(wanted, MADE)
    whole = list(map(_whole, samples))
    if not whole:
        raise UsageError("collate_packed was given no samples.")
    if wanted:
        keys = dict.fromkeys(name for each in whole for name in each if isinstance(name, str))
        check_per_token(wanted := names.match(wanted, list(keys)), MADE)
    doubts = Counter[str]()
    parts = [_sample(number, sample, wanted, doubts) for number, sample in enumerate(whole)]
    _warn_of_left_out(whole, wanted)
    for message, count in doubts.items():
        if count and message not in _warned_of:
            _warned_of.add(message)
            warn(f"In one batch, collate_packed {message.format(count=f'{count:,}')}")
    tokens = {name: _concatenated(name, [part[name] for part in parts]) for name in parts[0]}
    lengths = tokens.pop(SEQ_LENS)
    batch = {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in model_arguments(tokens, lengths).items()
    }
    for name in wanted:
        if {_is_bfloat16(each[name]) for each in whole if len(each[name])} == {True}:
            batch[name] = batch[name].bfloat16()
    return batch


def model_arguments(tokens: Mapping[str, Array], lengths: Integers) -> dict[str, Any]:
    """As numpy arrays. With an attention mask or a cache, transformers ignores the boundaries.

    `tokens` has a value for each token: `input_ids`, and any `labels` or other columns.
    """
    return arrays_of(joined(tokens, lengths)) | {
        name: values[None] for name, values in tokens.items() if name not in (INPUT_IDS, LABELS)
    }


def joined(tokens: Mapping[str, Array], lengths: Integers) -> _native.Sequences:
    """Just the ids and any labels."""
    check_size(len(ids := tokens[INPUT_IDS]))
    arrays = ids, tokens.get(LABELS, ids), lengths
    return _native.join_samples(*[(each, each.itemsize, each.dtype.kind == "i") for each in arrays])


def arrays_of(batch: _native.Sequences) -> dict[str, Any]:
    """Without its extras."""
    ids, positions, labels = np.ndarray((3, batch.rows, batch.length), np.int64, batch.matrices)
    queries, keys = np.frombuffer(batch.bounds, np.int32).reshape(2, -1)
    return as_arguments(ids, positions, labels, queries, keys, batch.longest)


def as_arguments(
    ids: Any, positions: Any, labels: Any, queries: Any, keys: Any, longest: int
) -> dict[str, Any]:
    """From arrays or tensors. The `queries` and `keys` are the same bounds."""
    return {
        INPUT_IDS: ids,
        POSITION_IDS: positions,
        LABELS: labels,
        "cu_seq_lens_q": queries,
        "cu_seq_lens_k": keys,
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    }


def check_size(tokens: int) -> None:
    if tokens > _MOST_TOKENS:
        raise FeedmillError(
            f"a batch has {tokens:,} tokens, and the limit is {_MOST_TOKENS:,}.\nMake it smaller."
        )


def check_per_token(wanted: Iterable[str], made: Collection[str]) -> None:
    if taken := [name for name in wanted if name in made or (name in USED and name not in MASKS)]:
        raise UsageError(
            f"a batch sets {listed(taken)} itself. "
            f"Leave {by_number(taken, 'it', 'them')} out of per_token."
        )


def counts_within(chosen: npt.NDArray[np.bool_], lengths: Integers) -> npt.NDArray[np.int64]:
    """How many tokens are chosen in each run of these lengths."""
    counts = np.zeros(len(lengths), np.int64)
    starts, full = np.cumsum(lengths) - lengths, lengths > 0
    counts[full] = np.add.reduceat(chosen, starts[full], dtype=np.int64)
    return counts


def count_lost_labels(ids: Array, labels: Array, real: npt.NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(~real & (labels != IGNORED) & (labels != ids)))


def count_restarts(positions: Array, lengths: Integers) -> int:
    """Those within samples of these lengths."""
    restarts = np.zeros(len(positions) + 1, np.bool_)
    restarts[1:-1] = positions[1:] <= positions[:-1]
    restarts[np.cumsum(lengths)] = False
    return int(np.count_nonzero(restarts))


def mismatch(column: str, found: int, tokens: int) -> str:
    """Why one of a row's lists does not fit its tokens."""
    are_lengths = column in (SEQ_LENS, SEQ_LENGTHS)
    has = "lengths that are negative or add up to" if are_lengths else "a length of"
    meant = "a pack's lengths" if are_lengths else "per token"
    is_optional = column == SEQ_LENGTHS or (column in USED and column != SEQ_LENS)
    other = f" If it is not {meant}, rename it." if is_optional else ""
    return (
        f"{quoted(column)} has {has} {found:,}, and {quoted(INPUT_IDS)} has "
        f"{counted(tokens, 'token')}.\n"
        f"Keep them in step wherever the tokens are changed.{other}"
    )


def how_to_join(column: str, dtype: np.dtype[Any] | None) -> str:
    """For a list of fixed-size lists of `dtype`, where a list of numbers was expected."""
    cast = how_to_set("cast", column, f"list<{dtype}>")
    hint = f" If it had a fixed size, pack did not join it: before pack, use {cast}."
    return "" if dtype is None else hint


def null_mask(column: str) -> str:
    return (
        f"{quoted(column)} has a null, so it is not known which tokens have labels.\n"
        f"Leave such rows out with filter(pc.field({quoted(column)}).is_valid()), or train on "
        f"every token with drop({quoted(column)})."
    )


def _whole(sample: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(sample, Mapping):
        raise UsageError(
            f"collate_packed takes dicts with {quoted(INPUT_IDS)}, not {shown(sample)}."
        )
    return {**getattr(sample.get(INPUT_IDS), BESIDE, {}), **sample}


def _is_bfloat16(value: Any) -> bool:
    """numpy lacks it, and float32 holds it exactly."""
    return hasattr(value, "bfloat16") and str(value.dtype) == "torch.bfloat16"


def _array(value: Any) -> Array:
    try:
        return np.asarray(value.float() if _is_bfloat16(value) else value)
    except (TypeError, ValueError, RuntimeError):
        return np.asarray(None)


def _sample(
    number: int, sample: Mapping[str, Any], wanted: Sequence[str], doubts: Counter[str]
) -> dict[str, Array]:
    """Its ids, labels and `wanted`, without padding, and its `seq_lens`. It adds to `doubts`."""
    where = f"sample {number:,} of the batch"

    def numbers(name: str, default: Any = None) -> Array:
        array = _array(value := sample.get(name, default))
        are_ids = name in (INPUT_IDS, LABELS, SEQ_LENS, SEQ_LENGTHS)
        is_list = array.ndim == 1 if name in USED else array.ndim >= 1
        if value is None and name in MASKS:
            raise UsageError(f"{where}: {null_mask(name)}")
        if not is_list or (len(array) and array.dtype.kind not in ("iu" if are_ids else "biuf")):
            what = "flat list of integers" if are_ids else "list with a number for each token"
            raise UsageError(f"{where}: {quoted(name)} must be a {what}, not {shown(value)}.")
        return array.astype(np.int64, copy=False) if are_ids else array

    ids = numbers(INPUT_IDS)
    present = [ATTENTION_MASK] * (sample.get(ATTENTION_MASK) is not None)
    present += [name for name in MASKS if name in sample]
    tokens = {INPUT_IDS: ids, LABELS: numbers(LABELS, ids)}
    tokens |= {name: numbers(name) for name in (*present, *wanted)}
    is_trls = SEQ_LENS not in sample and _array(sample.get(SEQ_LENGTHS)).ndim == 1
    lengths = numbers(bounds := SEQ_LENGTHS if is_trls else SEQ_LENS, [len(ids)])
    for name, values in tokens.items():
        if len(values) != len(ids):
            hint = how_to_join(name, values.dtype if values.ndim == 2 else None)
            raise FeedmillError(f"{where}: {mismatch(name, len(values), len(ids))}{hint}")
    if (found := int(lengths.sum())) != len(ids) or (lengths < 0).any():
        raise FeedmillError(f"{where}: {mismatch(bounds, found, len(ids))}")
    labels, positions = tokens[LABELS], _array(sample.get(POSITION_IDS))
    has_positions = positions.shape == ids.shape and positions.dtype.kind in "iu"
    for name in tokens.keys() & MASKS:
        tokens[LABELS] = np.where(tokens[name] != 0, tokens[LABELS], IGNORED)
    kept = {name: tokens[name] for name in (INPUT_IDS, LABELS, *wanted)}
    if ATTENTION_MASK in tokens and not (real := tokens[ATTENTION_MASK] != 0).all():
        kept = {name: values[real] for name, values in kept.items()}
        lengths = counts_within(real, lengths)
        positions = positions[real] if has_positions else positions
        doubts[LOST_LABELS + LOAD_APART] += count_lost_labels(ids, labels, real)
    if has_positions:
        doubts[RESTARTS] += count_restarts(positions, lengths)
    return kept | {SEQ_LENS: lengths}


def _concatenated(name: str, parts: list[Array]) -> Array:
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

    quiet = {*USED, SEQ_LENGTHS, *MADE, *wanted, *_warned_of}
    others = dict.fromkeys(name for each in samples for name in each if name not in quiet)
    if found := list(filter(is_per_token, others)):
        _warned_of.update(found)
        warn(
            f"collate_packed leaves out {listed(found)}, with a value for each token.\n"
            "To get them in line with the tokens, collate with functools.partial("
            f"fm.collate_packed, per_token=[{listed([*wanted, *found], None)}]). Or drop them."
        )
