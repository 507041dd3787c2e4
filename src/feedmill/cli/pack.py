"""feedmill pack"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from feedmill.cli import images, options, step_flags, tokenizing
from feedmill.cli.writing import Writing
from feedmill.errors import counted, printable
from feedmill.runtime import progress

if TYPE_CHECKING:
    from feedmill.packing.usage import PackUsage


@click.command()
@options.sources
@click.argument("dest")
@options.mapping("--capacity", "COL=N", "The most a pack holds: a list's length, an integer's sum.")
@tokenizing.flags
@images.flags
@click.option("--ranks", default=1, metavar="N", help="Balance each N packs in a row [1].")
@click.option("--seed", default=0, metavar="N", help="Another seed gives other packs [0].")
@click.option(
    "--oversize",
    default="error",
    metavar="HOW",
    help="For a sample over the capacity: [error], drop, alone, split or truncate.",
)
@options.writing
@options.reading
def pack(sources: tuple[str, ...], dest: str, **flags: Any) -> None:
    """Pack samples into rows of a fixed capacity, and balance those across ranks.

    If a run is stopped, the same command resumes it.

    \b
    Examples:
      feedmill pack chats.jsonl packed/ --tokenize messages --model Qwen/Qwen3-8B \\
        --capacity input_ids=4096 --ranks 8
      feedmill pack samples.jsonl packed/ --read-files image --count-tiles bytes \\
        --capacity input_ids=4096,tiles=10 --ranks 32
    """
    capacity = _numbers(flags.pop("capacity"))
    tokens, for_images = tokenizing.Tokenizing(flags), step_flags.take_images(flags)
    settings = {name: flags.pop(name) for name in ("ranks", "seed", "oversize")}
    writing = Writing(dest, flags)

    from feedmill.packing.usage import PackUsage

    with progress.shown():
        (samples,) = writing.inputs(sources, flags)
        dataset = images.apply(tokens.apply(samples), for_images)
        writing.write_any(packs := dataset.pack(capacity, **settings))
        survey = PackUsage(packs._plan.records[-1])
        if writing.file:
            rows = packs._pipeline
        else:
            # Measured on the shards, so that it is also there when they were up to date.
            rows = options.open_dataset([dest], {"columns": survey.columns})._pipeline
        pieces, total = None, rows.known_rows()
        if added := writing.added:
            pieces, total = rows.source.appended()[0][-1] if added.rows else range(0), added.rows
        with progress.bar("measuring", total) as advance:
            for batch in rows.stream(lambda batch: batch, pieces, columns=survey.columns):
                survey.add(batch)
                advance(len(batch))
    for line in _report(survey) if survey.packs else ():
        click.echo(printable(line), err=writing.is_to_stdout)


def _numbers(given: dict[str, str] | None) -> dict[str, int]:
    if given is None:
        raise click.UsageError("--capacity is needed, as in --capacity input_ids=4096.")
    try:
        return {name: int(text) for name, text in given.items()}
    except ValueError:
        raise click.UsageError("--capacity takes whole numbers, as in input_ids=4096.") from None


def _report(survey: "PackUsage") -> Iterator[str]:
    packs, bound, ranks = survey.packs, survey.lower_bound(), survey.ranks
    steps = f", {counted(-(-packs // ranks), 'step')} on {ranks:,} ranks" if ranks > 1 else ""
    yield f"{counted(survey.samples, 'sample')} in {counted(packs, 'pack')}{steps}"
    yield f"lower bound: {counted(bound, 'pack')}; these are {packs / bound - 1:.2%} more"
    ratios = survey.dist_ratios()
    for name, most in survey.capacity.items():
        balance = f", dist ratio {ratios[name]:.4f}" if ranks > 1 else ""
        yield (
            f"{name}={most}: fill {survey.fill(name, packs):.1%}{balance}; "
            f"padded, fill would be {survey.fill(name, survey.samples):.1%}"
        )
    yield f"padding each sample to the capacity would cost {survey.samples / packs:.2f}× as much"
    for name, larger, saved in survey.better_capacities():
        yield (
            f"hint: --capacity {name}={larger} in place of {survey.capacity[name]} "
            f"would save {saved:.0%} of the packs"
        )
