"""feedmill embed"""

from typing import Any

import click

from feedmill.cli import heap, options
from feedmill.cli.writing import Writing
from feedmill.runtime import progress

_OPTIONS = ("into", "dtype", "device", "prefix", "precision", "trust_remote_code")

device = click.option("--device", help="Such as cpu, cuda:1 or mps [CUDA, else MPS, else the CPU].")


@click.command()
@options.sources
@click.argument("dest")
@click.option("--column", required=True, metavar="COL", help="The column of text, or of images.")
@click.option("--model", required=True, metavar="NAME", help="A Hugging Face model, or a folder.")
@click.option("--into", default="embedding", metavar="COL", help="The new column [embedding].")
@click.option("--prefix", help="Goes before every text, such as 'passage: ' for E5.")
@click.option("--dtype", default="float32", metavar="TYPE", help="Store as [float32] or float16.")
@click.option(
    "--precision",
    default="float32",
    metavar="TYPE",
    help="Compute in [float32], or on a GPU, float16 or bfloat16.",
)
@device
@click.option("--trust-remote-code", is_flag=True, help="Run code that comes with the model.")
@options.writing
@options.reading
def embed(sources: tuple[str, ...], dest: str, column: str, model: str, **flags: Any) -> None:
    """Add each text's or image's vector from a sentence-transformers or transformers encoder.

    If a run is stopped, the same command resumes it, and runs the model only on what is missing.

    \b
    Examples:
      feedmill embed reviews.parquet vectors/ --column text \\
        --model sentence-transformers/all-MiniLM-L6-v2
      feedmill embed photos.parquet vectors/ --column image --model facebook/dinov2-small
    """
    writing = Writing(dest, flags)
    settings = {name: flags.pop(name) for name in _OPTIONS}
    with heap.trimmed(), progress.shown():
        (rows,) = writing.inputs(sources, flags)
        writing.write_any(rows.embed(column, model, **settings))
