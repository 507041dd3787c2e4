"""feedmill inspect"""

import json
import math
import os
import sys
from typing import Any

import click

from feedmill.cli import options
from feedmill.errors import FeedmillError, printable
from feedmill.runtime import progress

_SOURCES_IN_A_TITLE = 3


@click.command()
@options.sources
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, readable=False, writable=True),
    help="Also write it as one self-contained page.",
)
@click.option("--tf-features", is_flag=True, help="Print a parsing spec for TensorFlow instead.")
@click.option(
    "--against",
    multiple=True,
    metavar="OTHER",
    help="Also find the columns that have drifted from this source's. Repeat it for several paths.",
)
@click.option("--against-where", metavar="FILTER", help="As --where, for the rows of OTHER.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 10),
    metavar="TIMES",
    help="Report only drift of so many times the least size that counts [1].",
)
@click.option("--strict", is_flag=True, help="Exit with 1 if there are findings.")
@options.listing("--ignore", "Leave out the findings of these kinds, and on these columns.")
@options.reading
def inspect(
    sources: tuple[str, ...],
    as_json: bool,
    html: str | None,
    tf_features: bool,
    against: tuple[str, ...],
    against_where: str | None,
    tolerance: float | None,
    strict: bool,
    ignore: list[str] | None,
    **flags: Any,
) -> None:
    """Profile every column in one pass, and find what would spoil training.

    \b
    Examples:
      feedmill inspect train/ --html report.html
      feedmill inspect new/ --against train/ --strict --ignore sorted,day
    """
    from feedmill.cli.against import asked_by, open_both
    from feedmill.cli.rows import show
    from feedmill.report import findings, inspection, text, tf_code

    if as_json and tf_features:
        raise click.UsageError("--json and --tf-features both print: choose one.")
    if tf_features and html is None and (against or strict):
        raise click.UsageError("--tf-features makes no findings: leave out --against and --strict.")
    if not against and (against_where, tolerance) != (None, None):
        flag = "--tolerance" if against_where is None else "--against-where"
        raise click.UsageError(f"{flag} needs --against.")
    if tolerance is not None and math.isnan(tolerance):
        raise click.UsageError("--tolerance must be a number from 0 to 10.")
    if html is not None:
        _check_page(html)
    titles = _title(sources), _title(against)
    with progress.shown():
        if against:
            dataset, other = open_both(sources, against, flags, against_where)
        else:
            dataset, other = options.open_dataset(sources, flags), None
        if tf_features:
            show(list(tf_code.as_python(dataset)))
            if html is None:
                return
        schemas = [each.schema for each in (dataset, other) if each is not None]
        is_ignored = findings.ignoring(ignore or [], schemas)
        report = inspection.report(
            dataset, other, asked_by(flags["columns"]), 1 if tolerance is None else tolerance
        )
    report.facts["findings"] = [each for each in report.facts["findings"] if not is_ignored(each)]
    if as_json:
        show([json.dumps(report.facts, indent=2, allow_nan=False)])
    elif not tf_features:
        show(text.as_text(titles[0], report.facts, titles[1]))
    if html is not None:
        from feedmill.report.page import as_page

        _write_page(html, as_page(titles[0], report, titles[1]))
    if strict and report.facts["findings"]:
        sys.stdout.flush()
        raise click.exceptions.Exit(1)


def _title(sources: tuple[str, ...]) -> str:
    from feedmill.storage import public_name

    more = len(sources[_SOURCES_IN_A_TITLE:])
    named = [public_name(each) if "://" in each else each for each in sources[:_SOURCES_IN_A_TITLE]]
    return ", ".join(named) + (f" and {more:,} more" if more else "")


def _check_page(path: str) -> None:
    """Before the pass, which may be long."""
    if not path or not os.path.isdir(os.path.dirname(path) or "."):
        raise click.UsageError(f"--html {printable(path)}: there is no such folder. Make it first.")
    # `--html *.parquet` would otherwise write the page over the first shard.
    is_taken = os.path.isfile(path) and os.path.getsize(path)
    if is_taken and not path.lower().endswith((".html", ".htm")):
        raise click.UsageError(
            f"--html would replace {printable(path)}. Name a new file, or one that ends in .html."
        )


def _write_page(path: str, page: str) -> None:
    from feedmill.storage import reason

    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise FeedmillError(
            f"{path} cannot be written: {reason(error)}.\nGive --html another place."
        ) from error
    sys.stdout.flush()
    click.echo(f"wrote {printable(path)}", err=True)
