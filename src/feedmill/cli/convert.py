"""feedmill convert"""

from collections.abc import Container
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from feedmill.cli import options
from feedmill.cli.writing import Writing
from feedmill.errors import FeedmillError, listed, warn
from feedmill.runtime import progress

if TYPE_CHECKING:
    from feedmill.dataset import Dataset

# A flag, and those of which it needs one.
_NEEDS = {
    "buckets": ["hash"],
    "split_by": ["split"],
    "min_count": ["vocab"],
    "max_size": ["vocab"],
    "root": ["read_files"],
    "seed": ["shuffle", "split"],
}


@dataclass(frozen=True)
class _Steps:
    select: list[str] | None
    drop: list[str] | None
    rename: dict[str, str] | None
    cast: dict[str, str] | None
    fill_null: dict[str, str] | None
    hash: list[str] | None
    buckets: int | None
    split: dict[str, str] | None
    split_by: list[str] | None
    vocab: list[str] | None
    min_count: int | None
    max_size: int | None
    vocab_from: str | None
    read_files: str | None
    root: str | None
    shuffle: bool | None
    seed: int | None

    def __post_init__(self) -> None:
        given = {name for name, value in vars(self).items() if value is not None}
        for name, needed in _NEEDS.items():
            if name in given and given.isdisjoint(needed):
                raise click.UsageError(f"{_flag(name)} needs {' or '.join(map(_flag, needed))}.")

    def shares(self) -> dict[str, float]:
        shares = {}
        for name, share in (self.split or {}).items():
            if not name or name[0] in "._" or "/" in name:
                raise click.UsageError(f"--split: {name!r} cannot name a folder. Use a plain word.")
            try:
                shares[name] = float(share)
            except ValueError:
                raise click.UsageError(f"--split: {share!r} should be such as 0.9.") from None
        return shares

    def before_split(self, dataset: "Dataset") -> "Dataset":
        for name in ("select", "drop", "rename", "cast", "fill_null"):
            if argument := getattr(self, name):
                dataset = getattr(dataset, name)(argument)
        if self.hash:
            dataset = dataset.hash(self.hash, **self._given("buckets"))
        return dataset

    def after_split(self, dataset: "Dataset", first_part: str | None) -> "Dataset":
        """`first_part` is its folder, once it is written."""
        if self.vocab and first_part and self.vocab_from is None:
            dataset = dataset.vocab(self.vocab, using=first_part)
        elif self.vocab or self.vocab_from is not None:
            shape = self._given("min_count", "max_size")
            dataset = dataset.vocab(self.vocab or [], using=self.vocab_from, **shape)
        if self.read_files is not None:
            dataset = dataset.read_files(self.read_files, root=self.root)
        return dataset.shuffle(self.seed or 0) if self.shuffle else dataset

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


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
@options.listing("--select", "Keep these columns. Patterns such as 'C*' work.")
@options.listing("--drop", "Leave these columns out.")
@options.mapping("--rename", "OLD=NEW", "Rename a column.")
@options.mapping("--cast", "COL=TYPE", "Cast a column, as in age=int32.")
@options.mapping("--fill-null", "COL=VALUE", "Fill a column's nulls.")
@options.listing("--hash", "Hash these columns to int64, as TensorFlow does.")
@click.option("--buckets", type=int, metavar="N", help="Hash into N buckets.")
@options.mapping("--split", "NAME=SHARE", "Write DEST/NAME for each, as in train=0.9,val=0.1.")
@options.listing("--split-by", "Keep the rows of each key in one part.", "COL")
@options.listing("--vocab", "Number these columns' values, as counted in the first part.")
@click.option("--min-count", type=int, metavar="N", help="Rarer values get the id 0.")
@click.option("--max-size", type=int, metavar="N", help="The last id of each vocabulary.")
@click.option("--vocab-from", metavar="DIR", help="Apply the vocabularies of an earlier output.")
@click.option("--read-files", metavar="COL", help="Add the bytes of the file that each path names.")
@click.option("--root", metavar="DIR", help="The folder that those paths start from, and stay in.")
@click.option("--shuffle", is_flag=True, default=None, help="Shuffle all rows uniformly.")
@click.option("--seed", type=int, metavar="N", help="For --shuffle and --split [0].")
@options.reading
@options.debug
def convert(sources: tuple[str, ...], dest: str, **flags: Any) -> None:
    """Convert files, folders or patterns into a folder of shards.

    Steps apply in the order listed below. If a run is stopped, the same command resumes it.

    \b
    Example:
      feedmill convert 'clicks/*.parquet' train/ --to tfrecord \\
        --hash user_id,item_id --shuffle --shards 64 --compression gzip
    """
    writing = Writing(dest, flags)
    steps = _Steps(**{each.name: flags.pop(each.name) for each in fields(_Steps)})
    shares = steps.shares()
    with progress.shown():
        dataset = steps.before_split(options.open_dataset(sources, flags))
        if not shares:
            writing.write(steps.after_split(dataset, None))
            return
        parts = dataset._split(shares, steps.split_by, steps.seed or 0, set_aside=True)
        _check_folder_of_parts(dest, shares)
        from feedmill.storage import below

        first = None
        for name, part in parts.items():
            writing.write(steps.after_split(part, first), folder := below(dest, name))
            first = first or folder
