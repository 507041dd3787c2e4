"""feedmill movielens"""

import time
from typing import Any

import click

from feedmill.cli.writing import Writing
from feedmill.errors import counted, printable
from feedmill.runtime import progress

_FORMATS = ("csv", "tfrecord", "parquet")


@click.command()
@click.argument("source")
@click.argument("dest")
@click.option("--shards", type=click.IntRange(1), default=4, metavar="N", help="Write N files [4].")
@click.option(
    "--to",
    type=click.Choice(_FORMATS),
    help="csv is what Monolith's trainer reads; the others are ordinary datasets "
    "[DEST's suffix, else csv].",
)
@click.option(
    "--ids",
    type=click.Choice(["hash", "vocab"]),
    default="hash",
    help="Hash titles and users as TensorFlow does, or number them from 1 [hash].",
)
@click.option("--shuffle", is_flag=True, help="Shuffle the ratings, which come sorted by user.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Of the shuffle [0].")
@click.option("--overwrite", is_flag=True, help="Replace other data in DEST.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Threads to use [every core].")
@click.option("--engine", default="local", metavar="local|ray", help="Where the tasks run.")
def movielens(
    source: str, dest: str, ids: str, shuffle: bool, seed: int | None, **flags: Any
) -> None:
    """Turn MovieLens ratings into rows of mov, uid and label.

    SOURCE is a GroupLens folder or zip, or a size to download: 100k, 1m, 10m, 20m, 25m, 32m,
    latest-small or latest.

    \b
    Example:
      feedmill movielens 1m data/ --shuffle
    """
    started = time.perf_counter()
    if seed is not None and not shuffle:
        raise click.UsageError("--seed needs --shuffle.")
    from feedmill.formats.table import by_suffix
    from feedmill.recipes.movielens import ratings
    from feedmill.recipes.movielens.parts import write_parts
    from feedmill.runtime import parallel

    if flags["to"] is None:
        named = by_suffix(dest)
        flags["to"] = named.name if named and named.name in _FORMATS else "csv"
    if flags["to"] == "csv" and flags["engine"] != "local":
        raise click.UsageError("--engine needs --to tfrecord or --to parquet.")
    writing = None if flags["to"] == "csv" else Writing(dest, flags.copy())
    with progress.shown(), parallel.limited_to(flags["workers"]):
        dataset = ratings(source, ids)
    if shuffle:
        dataset = dataset.shuffle(seed or 0)
    if writing:
        writing.write(dataset)
        return
    with progress.shown(), parallel.limited_to(flags["workers"]):
        rows, size = write_parts(dataset, dest, flags["shards"], overwrite=flags["overwrite"])
    click.echo(
        f"wrote {counted(rows, 'row')} in {counted(flags['shards'], 'CSV file')} "
        f"({progress.in_bytes(size)}) to {printable(dest)} in {time.perf_counter() - started:.2f} s"
    )
