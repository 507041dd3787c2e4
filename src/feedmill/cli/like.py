"""--like, which `convert` and `head` share: the steps and fits of an earlier output."""

from typing import TYPE_CHECKING

import click

from feedmill.cli import options
from feedmill.cli.options import Flags
from feedmill.errors import UsageError, listed

if TYPE_CHECKING:
    from feedmill.dataset import Dataset

flags = options.together(
    click.option(
        "--like",
        metavar="DIR",
        help="Apply the steps and fits of this output, or saved Preprocessor, in place of step "
        "flags. --drop leaves out its columns, such as a label that the input lacks.",
    ),
    click.option(
        "--trust-remote-code", is_flag=True, default=None, help="Run code that its model brings."
    ),
)


def apply(dataset: "Dataset", given: Flags) -> "Dataset":
    from feedmill.columns import names
    from feedmill.serving import files
    from feedmill.serving.preprocessor import Preprocessor
    from feedmill.serving.rebuilding import Rebuilder

    saved, name = files.load(given["like"])
    records = [step.record for step in saved.steps]
    if any(each["step"] == "map" for each in records):
        raise UsageError(
            f"{name} was made with a map step, and functions are never stored, so --like cannot "
            "apply it.\n"
            "In Python, use fm.Preprocessor.load(path, maps=[...]).apply(source)."
        )
    rebuilder = Rebuilder(saved, name, [], bool(given.get("trust_remote_code")))
    drop = list(given.get("drop", []))
    preprocessor = Preprocessor(rebuilder, drop)
    outputs = preprocessor.schema.names
    wanted = names.match(given.get("select", ["*"]), outputs)
    if unwanted := [column for column in outputs if column not in wanted]:
        preprocessor = Preprocessor(rebuilder, drop + unwanted)
    try:
        dataset = preprocessor.apply(dataset)
    except UsageError as error:
        if absent := [n for n in preprocessor.inputs.names if n not in dataset.schema.names]:
            raise UsageError(
                f"{name} needs {listed(absent)}, and the input has {listed(dataset.schema.names)}."
                "\nLeave out what is made from those with --drop, or name the columns with --names."
            ) from error
        raise
    return dataset if dataset.schema.names == wanted else dataset.select(wanted)
