"""The flags that make chats and tokens, which `convert`, `pack` and `head` share."""

from typing import TYPE_CHECKING, Any

import click

from feedmill.cli import options
from feedmill.errors import listed

if TYPE_CHECKING:
    from feedmill.dataset import Dataset

_TO_CHAT = ("user", "assistant", "system", "into")
_KEYWORDS = (
    "eos",
    "prompt",
    "tools",
    "no_tools",
    "train_on",
    "generation_prompt",
    "no_labels",
    "into",
    "labels",
)


def _switch(flag: str, help: str) -> Any:
    return click.option(flag, is_flag=True, default=None, help=help)


flags = options.together(
    options.mapping(
        "--to-chat",
        "ROLE=COL",
        "Make a chat in the column messages, as in user=instruction,input,assistant=output.",
    ),
    click.option("--tokenize", metavar="COL", help="Turn this text, or chat, into input_ids."),
    click.option("--model", metavar="NAME", help="Its Hugging Face tokenizer, or a folder."),
    _switch("--eos", "End each text with the end-of-text token."),
    click.option("--prompt", metavar="COL", help="Put this before it, with no labels."),
    click.option("--tools", metavar="COL", help="The chats' tool definitions [tools]."),
    _switch("--no-tools", "Give the chat template no tools."),
    click.option("--train-on", metavar="TURNS", help="Label [assistant], last or all."),
    _switch("--generation-prompt", "End each chat with the header of an answer."),
    click.option("--into", metavar="COL", help="The column for the ids [input_ids]."),
    click.option("--labels", metavar="COL", help="The column for their labels [labels]."),
    _switch("--no-labels", "Make no column of labels."),
)


class Tokenizing:
    """Takes its flags out of `given`."""

    def __init__(self, given: dict[str, Any], *, takes_model_alone: bool = False) -> None:
        self._roles, self._column = given.pop("to_chat"), given.pop("tokenize")
        self.model = given.pop("model")
        found = {name: value for name in _KEYWORDS if (value := given.pop(name)) is not None}
        is_alone = self._column is None and takes_model_alone
        if (self._column is None) != (self.model is None) and not is_alone:
            raise click.UsageError("--tokenize COL and --model NAME go together.")
        for name in found if self._column is None else ():
            flag = name.replace("_", "-")
            raise click.UsageError(f"--{flag} needs --tokenize, to name the column of text.")
        for name in ("tools", "labels"):
            if {name, f"no_{name}"} <= found.keys():
                raise click.UsageError(f"--{name} and --no-{name} contradict each other.")
        if self._roles and ("user" not in self._roles or self._roles.keys() - _TO_CHAT):
            raise click.UsageError(
                f"--to-chat takes {listed(_TO_CHAT)}, and needs the first, as in "
                "--to-chat user=instruction,input,assistant=output."
            )
        self._keywords: dict[str, Any] = {
            name.removeprefix("no_"): None if name.startswith("no_") else value
            for name, value in found.items()
        }

    @property
    def is_given(self) -> bool:
        return bool(self._roles) or self._column is not None

    def apply(self, dataset: "Dataset") -> "Dataset":
        if roles := self._roles:
            user = (
                roles["user"] if roles["user"] in dataset.schema.names else roles["user"].split(",")
            )
            dataset = dataset.to_chat(**{"assistant": None, **roles, "user": user})
        if self._column is not None:
            dataset = dataset.tokenize(self._column, self.model, **self._keywords)
        return dataset
