"""The step flags of `convert`, in the order in which they apply, and which of them go together."""

import re
from contextlib import suppress
from typing import Any

import click

from feedmill.cli import images, like, options, tokenizing
from feedmill.cli.options import Flags, by_name, listing, mapping, spelled


def _number(text: str) -> float:
    """An integer keeps every digit."""
    with suppress(ValueError):
        return int(text)
    return float(text)


def _bounds(text: str) -> tuple[float | None, float | None]:
    low, high = (_number(each) if each else None for each in re.split("[:,]", text))
    if low is None and high is None:
        raise ValueError
    return low, high


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(_number, text.split(",")))


def _groups(flag: str, metavar: str, help: str) -> Any:
    return click.option(flag, multiple=True, callback=options.groups, metavar=metavar, help=help)


_BEFORE_TOKENS = options.together(
    listing("--select", "Keep these columns. Patterns such as 'C*' work."),
    listing("--drop", "Leave these columns out."),
    mapping("--rename", "OLD=NEW", "Rename a column."),
    by_name(
        "--split-text",
        "COL=SEPARATOR",
        "Make text into lists, as in 'genres=|'.",
        options.separator,
        takes_bare=False,
    ),
    mapping("--cast", "COL=TYPE", "Cast a column, as in age=int32."),
    mapping("--fill-null", "COL=VALUE", "Fill a column's nulls."),
    listing("--dedup", "Keep the first of the rows that are equal in these columns, or in '*'."),
    by_name(
        "--clip",
        "COL=MIN:MAX",
        "Bound numbers, as in age=0:120, or on one side, 'I*=0:'.",
        _bounds,
        takes_bare=False,
    ),
    listing("--bucketize", "Number ranges of these columns, by --boundaries or --quantiles."),
    by_name("--boundaries", "[COL=]X,Y", "Where the buckets start, as in 18,65.", _numbers),
    click.option(
        "--bucketize-into", metavar="NAME", help="Keep the numbers, and add such as '{}_bin'."
    ),
    _groups(
        "--cross",
        "[NAME=]A,B",
        "Add a hash of these columns together [A_x_B]. Repeat it for more. "
        "A cross of quantiles waits for them.",
    ),
    by_name("--cross-buckets", "[NAME=]N", "Hash each cross into N buckets.", int),
    listing("--hash", "Hash these columns to int64, as TensorFlow does."),
    click.option("--buckets", type=int, metavar="N", help="Hash into N buckets."),
)
_AFTER_TOKENS = options.together(
    mapping("--split", "NAME=SHARE", "Write DEST/NAME for each, as in train=0.9,val=0.1."),
    listing("--split-by", "Keep the rows of each key in one part.", "COL"),
    by_name("--sample", "[VALUE=]SHARE", "Keep this share of rows, in the first part only.", float),
    click.option(
        "--sample-per", metavar="COL", help="The column of those values. Others are all kept."
    ),
    click.option(
        "--sample-weight", metavar="NAME", help="Add a column of 1 / share: 1 in the other parts."
    ),
    by_name("--quantiles", "[COL=]N", "Fit up to N equal buckets, for --bucketize.", int),
    listing("--log1p", "Take log(1 + x), as float32."),
    listing("--normalize", "Take (x - mean) / deviation, as fitted on the first part."),
    listing("--vocab", "Number these columns' values, as counted in the first part."),
    _groups("--vocab-shared", "A,B", "Number these with one vocabulary. Repeat it for more."),
    by_name("--min-count", "[COL=]N", "Rarer values get the id 0.", int),
    by_name("--max-size", "[COL=]N", "The last id of each vocabulary.", int),
    click.option(
        "--vocab-from", metavar="DIR", help="Apply the vocabularies of an earlier output."
    ),
    click.option("--vocab-extend", metavar="DIR", help="The same, and give new values new ids."),
    images.flags,
    click.option("--shuffle", is_flag=True, default=None, help="Shuffle all rows uniformly."),
    click.option("--seed", type=int, metavar="N", help="For --split, --sample and --shuffle [0]."),
)
flags = options.together(like.flags, _BEFORE_TOKENS, tokenizing.flags, _AFTER_TOKENS)

# A flag, and those of which it needs one.
_NEEDS = {
    "trust_remote_code": ["like"],
    **{name: ["bucketize"] for name in ("boundaries", "quantiles", "bucketize_into")},
    "bucketize": ["boundaries", "quantiles"],
    "cross": ["cross_buckets"],
    "cross_buckets": ["cross"],
    "buckets": ["hash"],
    "split_by": ["split"],
    **{name: ["sample"] for name in ("sample_per", "sample_weight")},
    **{name: ["vocab", "vocab_shared", "vocab_extend"] for name in ("min_count", "max_size")},
    **images.NEEDS,
    "seed": ["shuffle", "split", "sample"],
}
# They choose rows or columns, and make no values.
_WITH_LIKE = {
    *("like", "trust_remote_code", "select", "drop", "split", "split_by", "shuffle", "seed"),
    *("sample", "sample_per", "sample_weight", "dedup"),
}


def take(given: Flags) -> Flags:
    """Removes all but those of `tokenizing` from `given`, and gives those that were set."""
    found = _popped(given, like.flags, _BEFORE_TOKENS, _AFTER_TOKENS)
    _check(found, [name for name in ("to_chat", "tokenize") if given[name]])
    if "split" in found:
        found["split"] = {name: _share(name, each) for name, each in found["split"].items()}
    return found


def take_images(given: Flags) -> Flags:
    """As `take`, for a command that has only the flags of `images`."""
    _check(found := _popped(given, images.flags), [])
    return found


def _popped(given: Flags, *groups: Any) -> Flags:
    options.together(*groups)(own := click.Command(None))
    names = (str(each.name) for each in own.params)
    return {name: value for name in names if (value := given.pop(name)) is not None}


def _check(given: Flags, tokens: list[str]) -> None:
    if "like" in given and (others := [n for n in [*given, *tokens] if n not in _WITH_LIKE]):
        raise click.UsageError(
            f"--like brings its own steps, so {spelled(others[0])} cannot go with it. "
            "Leave that out, or give it to a convert of its own."
        )
    for name, needed in _NEEDS.items():
        if name in given and given.keys().isdisjoint(needed):
            raise click.UsageError(f"{spelled(name)} needs {' or '.join(map(spelled, needed))}.")
    if {"vocab_from", "vocab_extend"} <= given.keys():
        raise click.UsageError("--vocab-from and --vocab-extend contradict each other.")
    if any((value is None) == ("sample_per" in given) for value in given.get("sample", ())):
        raise click.UsageError(
            "--sample takes one share, as in --sample 0.1, or shares by value and their column, "
            "as in --sample 0=0.1 --sample-per clicked."
        )


def _share(name: str, share: str) -> float:
    if not name or name[0] in "._" or "/" in name:
        raise click.UsageError(f"--split: {name!r} cannot name a folder. Use a plain word.")
    try:
        return float(share)
    except ValueError:
        raise click.UsageError(f"--split: {share!r} should be such as 0.9.") from None
