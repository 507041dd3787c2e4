"""feedmill head"""

from typing import Any

import click

from feedmill.cli import like, options, tokenizing


@click.command()
@options.sources
@click.option("-n", "rows", type=click.IntRange(0), default=5, help="How many rows [5].")
@click.option("--json", "as_json", is_flag=True, help="Print whole values, one object a line.")
@click.option("--decode", is_flag=True, help="Print tokens as text, and mark the labelled parts.")
@like.flags
@options.listing("--drop", "Leave these columns out.")
@tokenizing.flags
@options.reading
def head(sources: tuple[str, ...], rows: int, as_json: bool, decode: bool, **flags: Any) -> None:
    """Print the first rows of any source, at once.

    \b
    Examples:
      feedmill head train/ -n 10
      feedmill head today.csv --like train/
      feedmill head packs/ --decode
      feedmill head chats.jsonl --tokenize messages --model Qwen/Qwen3-8B --decode
    """
    tokens = tokenizing.Tokenizing(flags, takes_model_alone=decode)
    given = {
        n: each for n in ("like", "trust_remote_code", "drop") if (each := flags.pop(n)) is not None
    }
    from feedmill.cli import rows as display

    dataset = options.open_dataset(sources, flags)
    if "like" in given:
        dataset = like.apply(dataset, given)
    elif "drop" in given:
        dataset = dataset.drop(given["drop"])
    dataset = tokens.apply(dataset)
    if decode:
        from feedmill.report.decoding import samples

        found = samples(dataset._plan, rows, tokens.model)
        display.show(display.samples_as_json(found) if as_json else display.samples_as_text(found))
    else:
        table = dataset.head(rows)
        display.show(display.as_json(table) if as_json else display.as_table(table))
