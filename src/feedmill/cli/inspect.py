"""feedmill inspect"""

import json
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
@options.reading
def inspect(
    sources: tuple[str, ...], as_json: bool, html: str | None, tf_features: bool, **flags: Any
) -> None:
    """Profile every column in one pass, and find what would spoil training.

    \b
    Example:
      feedmill inspect train/ --html report.html
    """
    from feedmill.cli.rows import show
    from feedmill.report import survey, text, tf_code
    from feedmill.storage import public_name

    if as_json and tf_features:
        raise click.UsageError("--json and --tf-features both print: choose one.")
    if html is not None:
        _check_page(html)
    more = len(sources[_SOURCES_IN_A_TITLE:])
    named = [public_name(each) if "://" in each else each for each in sources[:_SOURCES_IN_A_TITLE]]
    title = ", ".join(named) + (f" and {more:,} more" if more else "")
    with progress.shown():
        dataset = options.open_dataset(sources, flags)
        if tf_features:
            show(list(tf_code.as_python(dataset)))
            if html is None:
                return
        report = survey.survey(dataset)
    if as_json:
        show([json.dumps(report.facts, indent=2, allow_nan=False)])
    elif not tf_features:
        show(text.as_text(title, report.facts))
    if html is not None:
        from feedmill.report.page import as_page

        _write_page(html, as_page(title, report))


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
