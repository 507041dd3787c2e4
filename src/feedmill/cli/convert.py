"""feedmill convert"""

from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING, Any

import click

from feedmill.cli import options, tokenizing
from feedmill.cli.writing import Writing
from feedmill.errors import FeedmillError, listed, warn
from feedmill.runtime import progress

if TYPE_CHECKING:
    from feedmill.dataset import Dataset

Option = Callable[[Any], Any]
Flags = dict[str, Any]


class _Step:
    """The flag that is named for a Dataset method, and the flags for its keyword arguments."""

    def __init__(self, method: str, option: Option, /, **keywords: Option) -> None:
        self.method, self.keywords = method, list(keywords)
        self.options = options.together(option, *keywords.values())


_BEFORE_SPLIT = (
    _Step("select", options.listing("--select", "Keep these columns. Patterns such as 'C*' work.")),
    _Step("drop", options.listing("--drop", "Leave these columns out.")),
    _Step("rename", options.mapping("--rename", "OLD=NEW", "Rename a column.")),
    _Step("cast", options.mapping("--cast", "COL=TYPE", "Cast a column, as in age=int32.")),
    _Step("fill_null", options.mapping("--fill-null", "COL=VALUE", "Fill a column's nulls.")),
    _Step(
        "hash",
        options.listing("--hash", "Hash these columns to int64, as TensorFlow does."),
        buckets=click.option("--buckets", type=int, metavar="N", help="Hash into N buckets."),
    ),
)
_AFTER_VOCAB = (
    _Step(
        "read_files",
        click.option(
            "--read-files", metavar="COL", help="Add the bytes of the file that each path names."
        ),
        root=click.option(
            "--root", metavar="DIR", help="The folder that those paths start from, and stay in."
        ),
    ),
)

# A flag, and those of which it needs one.
_NEEDS = {
    **{name: [step.method] for step in _BEFORE_SPLIT + _AFTER_VOCAB for name in step.keywords},
    "split_by": ["split"],
    "min_count": ["vocab"],
    "max_size": ["vocab"],
    "seed": ["shuffle", "split"],
}
_STEP_FLAGS = {*_NEEDS, "split", "vocab", "vocab_from", "shuffle"} | {
    step.method for step in _BEFORE_SPLIT + _AFTER_VOCAB
}


def _take_step_flags(flags: Flags) -> Flags:
    """Removes them from `flags`, and gives those that were set."""
    given = {name: value for name in _STEP_FLAGS if (value := flags.pop(name)) is not None}
    for name, needed in _NEEDS.items():
        if name in given and given.keys().isdisjoint(needed):
            raise click.UsageError(f"{_flag(name)} needs {' or '.join(map(_flag, needed))}.")
    return given


def _shares(given: Flags) -> dict[str, float]:
    shares = {}
    for name, share in given.get("split", {}).items():
        if not name or name[0] in "._" or "/" in name:
            raise click.UsageError(f"--split: {name!r} cannot name a folder. Use a plain word.")
        try:
            shares[name] = float(share)
        except ValueError:
            raise click.UsageError(f"--split: {share!r} should be such as 0.9.") from None
    return shares


def _apply(steps: Iterable[_Step], dataset: "Dataset", given: Flags) -> "Dataset":
    for step in steps:
        if step.method in given:
            method = getattr(dataset, step.method)
            dataset = method(given[step.method], **_among(given, step.keywords))
    return dataset


def _after_split(dataset: "Dataset", given: Flags, first_part: str | None) -> "Dataset":
    """`first_part` is its folder, once it is written."""
    columns, using = given.get("vocab", []), given.get("vocab_from")
    if columns and first_part and using is None:
        dataset = dataset.vocab(columns, using=first_part)
    elif columns or using is not None:
        dataset = dataset.vocab(columns, using=using, **_among(given, ["min_count", "max_size"]))
    dataset = _apply(_AFTER_VOCAB, dataset, given)
    return dataset.shuffle(given.get("seed", 0)) if "shuffle" in given else dataset


def _among(given: Flags, names: Iterable[str]) -> Flags:
    return {name: given[name] for name in names if name in given}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _check_folder_of_parts(dest: str, parts: Container[str]) -> None:
    """Each part's write looks into its own folder alone."""
    from feedmill.formats import detect
    from feedmill.manifest.manifest import MANIFEST, MARKER
    from feedmill.writing.write import cannot_write, find_destination

    folder = find_destination(dest)
    try:
        held = {info.base_name for info in folder.storage.children(folder.path)}
        others = detect.data_files(folder.storage, folder.path, parts)
    except OSError as error:
        raise cannot_write(folder, error) from error
    if held & {MANIFEST, MARKER}:
        raise FeedmillError(
            f"{folder.name} holds a dataset, and readers would mix the parts in with its rows.\n"
            "Delete it, or choose another destination."
        )
    if others:
        names = sorted({path.partition("/")[0] for path in others})
        warn(
            f"{folder.name} also holds {listed(names)}, which this split leaves alone. "
            "A read of the whole folder would mix those rows in."
        )


@click.command()
@options.sources
@click.argument("dest")
@options.writing
@options.together(*(step.options for step in _BEFORE_SPLIT))
@tokenizing.flags
@options.mapping("--split", "NAME=SHARE", "Write DEST/NAME for each, as in train=0.9,val=0.1.")
@options.listing("--split-by", "Keep the rows of each key in one part.", "COL")
@options.listing("--vocab", "Number these columns' values, as counted in the first part.")
@click.option("--min-count", type=int, metavar="N", help="Rarer values get the id 0.")
@click.option("--max-size", type=int, metavar="N", help="The last id of each vocabulary.")
@click.option("--vocab-from", metavar="DIR", help="Apply the vocabularies of an earlier output.")
@options.together(*(step.options for step in _AFTER_VOCAB))
@click.option("--shuffle", is_flag=True, default=None, help="Shuffle all rows uniformly.")
@click.option("--seed", type=int, metavar="N", help="For --shuffle and --split [0].")
@options.reading
def convert(sources: tuple[str, ...], dest: str, **flags: Any) -> None:
    """Convert files, folders or patterns into a folder of shards.

    Steps apply in the order listed below. If a run is stopped, the same command resumes it.

    \b
    Example:
      feedmill convert 'clicks/*.parquet' train/ --to tfrecord \\
        --hash user_id,item_id --shuffle --shards 64 --compression gzip
    """
    writing = Writing(dest, flags)
    given, tokens = _take_step_flags(flags), tokenizing.Tokenizing(flags)
    shares = _shares(given)
    with progress.shown():
        dataset = tokens.apply(_apply(_BEFORE_SPLIT, options.open_dataset(sources, flags), given))
        if not shares:
            writing.write(_after_split(dataset, given, None))
            return
        parts = dataset._split(shares, given.get("split_by"), given.get("seed", 0), set_aside=True)
        _check_folder_of_parts(dest, shares)
        from feedmill.storage import below

        first = None
        for name, part in parts.items():
            writing.write(_after_split(part, given, first), folder := below(dest, name))
            first = first or folder
