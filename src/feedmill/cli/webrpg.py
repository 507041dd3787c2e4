"""feedmill webrpg"""

import time
from typing import Any

import click

from feedmill.cli import heap
from feedmill.cli.embed import device
from feedmill.errors import counted, printable
from feedmill.runtime import progress


@click.command(context_settings={"show_default": True})
@click.option("--input_dir", default="./input", metavar="DIR", help="Stage 1's HDF5 files.")
@click.option("--output_dir", default="./output", metavar="DIR", help="Where the results go.")
@click.option(
    "--markuplm_model_name_or_path",
    "model",
    default="./markuplm-large",
    metavar="NAME",
    help="A folder, or a Hugging Face model.",
)
@click.option(
    "--dataloader_batch_size", "batch_size", default=8, metavar="N", help="Most pages in a batch."
)
@device
@click.option("--random_seed", type=int, expose_value=False, metavar="N", help="Has no effect.")
@click.option("--start", default=0, metavar="I", help="The first file, counting from 0.")
@click.option("--end", default=-1, metavar="I", help="The file to stop before. -1 means all.")
@click.option(
    "--dtype", default="float64", metavar="TYPE", help="Or float32 or float16, for smaller files."
)
@click.option("--workers", type=int, metavar="N", help="Threads to use [every core].")
def webrpg(input_dir: str, output_dir: str, model: str, **flags: Any) -> None:
    """Add MarkupLM's embeddings to web pages, as stage 2 of WebRPG's data preparation does.

    If a run is stopped, the same command resumes it.

    \b
    Example:
      feedmill webrpg --input_dir stage1 --output_dir stage2 \\
        --markuplm_model_name_or_path microsoft/markuplm-large
    """
    started = time.perf_counter()
    from feedmill.recipes.webrpg import embed_pages

    with heap.trimmed(), progress.shown() as report:
        paths = embed_pages(input_dir, output_dir, model, **flags)
    seconds = time.perf_counter() - started
    kept = f"; {counted(report.reused_rows, 'page')} already done" if report.reused_rows else ""
    files = counted(len(paths), "file")
    click.echo(f"{files} ready in {printable(output_dir)} after {seconds:.2f} s{kept}")
