"""feedmill head"""

from typing import Any

import click

from feedmill.cli import options


@click.command()
@options.sources
@click.option("-n", "rows", type=click.IntRange(0), default=5, help="How many rows [5].")
@click.option("--json", "as_json", is_flag=True, help="Print whole values, one object a line.")
@options.reading
def head(sources: tuple[str, ...], rows: int, as_json: bool, **flags: Any) -> None:
    """Print the first rows of any source, at once.

    \b
    Example:
      feedmill head train/ -n 10
    """
    from feedmill.cli import rows as display

    table = options.open_dataset(sources, flags).head(rows)
    display.show(display.as_json(table) if as_json else display.as_table(table))
