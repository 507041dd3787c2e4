"""Flags that several commands share, and how their text becomes Python's values."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from feedmill.dataset import Dataset

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]


def names(_: click.Context, __: click.Parameter, given: Sequence[str]) -> list[str] | None:
    """`--flag a,b --flag c`. A comma that belongs to a name is written `\\,`."""
    return [part for text in given for part in _split(text)] or None


def pairs(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str] | None:
    """`--flag a=1,b=2 --flag c=3`. A comma ends a value only where another `name=` follows."""
    found: dict[str, str] = {}
    for text in given:
        key = None
        for part in _split(text):
            if key is not None and (
                "=" not in part or found[key].count("[") > found[key].count("]")
            ):
                found[key] += f",{part}"
                continue
            key, equals, value = part.partition("=")
            if not equals:
                raise click.BadParameter(f"{part!r} should have the form COLUMN=VALUE.")
            if key in found:
                raise click.BadParameter(f"{key!r} is given twice.")
            found[key] = value
    return found or None


def groups(_: click.Context, __: click.Parameter, given: Sequence[str]) -> list[list[str]] | None:
    """`--flag a,b --flag c,d` is two lists."""
    return list(map(_split, given)) or None


def _split(text: str) -> list[str]:
    return [part.replace("\\,", ",") for part in re.split(r"(?<!\\),", text)]


def separator(given: str | None) -> str | None:
    return "\t" if given in ("\\t", "tab") else given


def listing(flag: str, help: str, metavar: str = "A,B") -> Callable[[F], F]:
    return click.option(flag, multiple=True, callback=names, metavar=metavar, help=help)


def mapping(flag: str, metavar: str, help: str) -> Callable[[F], F]:
    return click.option(flag, multiple=True, callback=pairs, metavar=metavar, help=help)


def by_name(
    flag: str, metavar: str, help: str, parse: Callable[[str], Any], *, takes_bare: bool = True
) -> Callable[[F], F]:
    """A `mapping` of parsed values that also takes `a,b=1`. A bare value has the key None."""

    def convert(context: click.Context, option: click.Parameter, given: Sequence[str]) -> Any:
        found: dict[str | None, Any] = {}
        for text in given:
            head, equals, rest = text.partition("=")
            try:
                if not equals:
                    if not takes_bare:
                        raise ValueError
                    found[None] = parse(text)
                    continue
                values = pairs(context, option, [f"={rest}"]) or {}
                first = values.pop("")
                for name, value in [*((name, first) for name in _split(head)), *values.items()]:
                    if name in found:
                        raise click.BadParameter(f"{name!r} is given twice.")
                    found[name] = parse(value)
            except ValueError:
                raise click.BadParameter(f"{text!r} should have the form {metavar}.") from None
        return found or None

    return click.option(flag, multiple=True, callback=convert, metavar=metavar, help=help)


def spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorate in reversed(decorators):
            command = decorate(command)
        return command

    return apply


sources = click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")

reading = together(
    click.option(
        "--from",
        "format",
        metavar="FORMAT",
        help="The input's format, if not as it seems. files: each file is a row.",
    ),
    listing("--columns", "Read only these columns."),
    click.option(
        "--where",
        multiple=True,
        callback=lambda _, __, given: " and ".join(given) if given else None,
        metavar="FILTER",
        help="Read only the rows that match, as in 'day >= 5 and country = DE'.",
    ),
    click.option("--as-of", type=int, metavar="N", help="Read a dataset's first N writes."),
    mapping("--types", "COL=TYPE", "Read a column as this type."),
    click.option(
        "--delimiter",
        callback=lambda _, __, given: separator(given),
        help=r"CSV: the separator, such as ';', tab or '\s+'.",
    ),
    click.option(
        "--header/--no-header", default=None, help="CSV: whether a row names the columns."
    ),
    listing("--names", "CSV: names for the columns."),
    click.option("--encoding", help="Text formats: such as utf-8 or cp1252."),
    listing("--null-values", "CSV: what stands for null in every column.", "NA,..."),
    click.option("--skip-rows", type=int, metavar="N", help="CSV: the lines above the table."),
    click.option("--decimal", metavar=".|,", help="CSV: the decimal mark."),
    click.option("--thousands", metavar="MARK", help="CSV: what groups digits, as in 1,234.5."),
    click.option("--quoting", metavar="KIND", help="CSV: double, backslash (Spark) or none."),
    click.option("--date-format", metavar="FORMAT", help="CSV: such as %d/%m/%Y."),
    click.option(
        "--keep-blank-rows", is_flag=True, default=None, help="CSV: read ',,' as a row of nulls."
    ),
    click.option(
        "--record", metavar="KIND", help="TFRecord: auto, example, sequence, or to read, raw."
    ),
    listing("--classes", "--from files: the subfolders, in the order of their labels."),
    click.option("--on-error", metavar="error|skip", help="skip: read past damage, and warn."),
)

writing = together(
    click.option(
        "--to",
        metavar="FORMAT",
        help="tfrecord, parquet, csv, jsonl, arrow, hdf5, megatron or webdataset. "
        "By default DEST's suffix, else parquet.",
    ),
    click.option(
        "--single-file",
        is_flag=True,
        help="Write DEST as one plain file. A DEST of - is standard output, as CSV by default.",
    ),
    click.option("--shards", type=int, metavar="N", help="Write exactly N shards."),
    click.option("--shard-size", metavar="SIZE", help="Most uncompressed bytes a shard [256MB]."),
    click.option(
        "--compression", default="auto", metavar="NAME", help="gzip, zstd, none and so on."
    ),
    click.option("--compression-level", type=int, metavar="N", help="Smaller, and slower."),
    click.option("--overwrite", is_flag=True, help="Replace another dataset, or file, at DEST."),
    click.option(
        "--append", is_flag=True, help="Add the inputs that DEST lacks, with its types and fits."
    ),
    click.option("--workers", type=int, metavar="N", help="Threads to use [every core]."),
    click.option("--engine", default="local", metavar="local|ray", help="Where the tasks run."),
)


def open_dataset(locations: Sequence[str], read_options: dict[str, Any]) -> "Dataset":
    from feedmill.dataset import read

    return read(list(locations), **read_options)
