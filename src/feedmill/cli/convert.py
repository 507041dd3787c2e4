"""feedmill convert"""

from typing import Any

import click

from feedmill.cli import options, step_flags
from feedmill.cli.tokenizing import Tokenizing
from feedmill.cli.writing import Writing
from feedmill.runtime import progress


@click.command()
@options.sources
@click.argument("dest")
@options.writing
@step_flags.flags
@options.reading
def convert(sources: tuple[str, ...], dest: str, **flags: Any) -> None:
    """Convert files, folders or patterns into a folder of shards, or one file.

    Steps apply in the order listed below. If a run is stopped, the same command resumes it.

    With --split, the first part alone is sampled, and every fit is made on it alone. The other
    parts keep all their rows, with a weight of 1, and take the first part's fits.

    \b
    Examples:
      feedmill convert 'clicks/*.parquet' train/ --to tfrecord \\
        --hash user_id,item_id --shuffle --shards 64 --compression gzip
      feedmill convert day1.csv data/ --split train=0.9,val=0.1 \\
        --clip 'I*=0:' --log1p 'I*' --normalize 'I*' --vocab 'C*'
      feedmill convert day2.csv test/ --like data/train
      feedmill convert days/ all/ --vocab user --vocab-extend all/ --append
      feedmill convert data/val val.csv --single-file
    """
    writing = Writing(dest, flags)
    given, tokens = step_flags.take(flags), Tokenizing(flags)
    if writing.file and "split" in given:
        raise click.UsageError(
            "--split makes several parts, and --single-file one file.\n"
            "Split into a folder first, then convert each part with --single-file."
        )
    from feedmill.cli.steps import Steps

    if "vocab_extend" in given:
        given["vocab_extend"] = writing.to_extend(given["vocab_extend"])
    # A Preprocessor brings its own types.
    has_steps = "like" not in given and bool(given or tokens.is_given)
    by_row = "split" in given and "split_by" not in given
    with progress.shown():
        for rows in writing.inputs(sources, flags, has_steps=has_steps, by_row=by_row):
            steps = Steps(given, tokens)
            dataset = steps.before_split(rows)
            if "split" in given:
                from feedmill.cli.parts import write_parts

                write_parts(dataset, steps, writing)
            else:
                writing.write_any(steps.after_split(dataset))
