"""feedmill verify"""

from typing import Any

import click

from feedmill.cli import options
from feedmill.cli.terminal import printable_lines
from feedmill.errors import counted
from feedmill.runtime import progress


@click.command()
@options.sources
@options.reading
def verify(sources: tuple[str, ...], **flags: Any) -> None:
    """Check every shard against its manifest, or every record of other tools' files.

    Lists all that is wrong, and exits with 1 if anything is.

    \b
    Example:
      feedmill verify train/
    """
    from feedmill.formats import table
    from feedmill.formats.options import ReadOptions
    from feedmill.sources.verify import verify as check

    if flags["on_error"] == "skip" or flags["columns"] or flags["as_of"] is not None:
        raise click.UsageError(
            "verify reads everything: leave out --on-error, --columns and --as-of."
        )
    name = flags.pop("format")
    with progress.shown():
        report = check(sources, table.named(name) if name else None, ReadOptions.check(flags))
    for problem in report.problems:
        click.echo(printable_lines(problem).replace("\n", "\n  "))
    checked = f"{counted(report.sound_files, 'file')}, {counted(report.sound_rows, 'row')}"
    if report.problems:
        click.echo(f"FAILED: {counted(len(report.problems), 'problem')}. Sound: {checked}")
        raise click.exceptions.Exit(1)
    click.echo(f"ok: {checked}")
