"""Finds a model's files, in a folder or on the Hugging Face hub, and pins their version."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HFValidationError

from feedmill.errors import FeedmillError, UsageError, quoted, shown
from feedmill.storage import reason

_CONFIG_FILES = ("modules.json", "config.json", "adapter_config.json")
_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model", ".jinja", ".py")
_DIGEST_LENGTH = 64  # A commit has 40.


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """As the user spelled it."""
    location: str
    """A folder's full path, or a name on the hub."""
    revision: str
    """The hub's commit, or a digest of the folder's names, sizes and times."""
    is_folder: bool

    @classmethod
    def find(cls, model: str | os.PathLike[str]) -> Self:
        if not isinstance(model, str | os.PathLike) or not os.fspath(model):
            raise UsageError(f"model must be a folder or a name on the hub, not {shown(model)}.")
        name = os.fspath(model)
        folder = Path(name).expanduser().absolute()
        if folder.is_dir():
            if not any((folder / file).is_file() for file in _CONFIG_FILES):
                raise FeedmillError(
                    f"the folder {name} holds no model: it has no config.json or modules.json.\n"
                    "Name the folder that save_pretrained() wrote."
                )
            return cls(name, str(folder), _digest(folder), True)
        if folder.exists() or not isinstance(model, str) or name.startswith((".", "/", "~")):
            raise FeedmillError(
                f"there is no folder {name}.\nName a model's folder, or a model on the hub."
            )
        return cls(name, name, _snapshot(name).name, False)

    @classmethod
    def find_again(cls, name: str, revision: str, contents: str | None) -> Self:
        """The same model, perhaps on another machine. A copy of a folder has other times."""
        if len(revision) != _DIGEST_LENGTH:
            return cls(name, name, _snapshot(name, revision).name, False)
        folder = Path(name).expanduser().absolute()
        found = cls(name, str(folder), _digest(folder), True)
        if found.revision != revision and (contents is None or contents_of(found) != contents):
            problem = "is not the one that made the rows" if folder.is_dir() else "is not there"
            raise FeedmillError(
                f"the model in {folder} {problem}.\nPut a copy of that model's folder at this "
                "path, or a link to one. To do without its vectors, leave them out with drop=."
            )
        return found

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that pin from_pretrained to this version."""
        return {} if self.is_folder else {"revision": self.revision}

    def identity(self) -> object:
        return [self.revision, [version(name) for name in ("torch", "transformers")]]

    def check_unchanged(self) -> None:
        if self.is_folder and _digest(Path(self.location)) != self.revision:
            raise FeedmillError(
                f"the model in {self.location} has changed since it was named, or is not on this "
                "machine.\nKeep the folder as it is while the job runs, on every worker."
            )

    def read(self, name: str) -> Any:
        """One of its JSON files. None if it has none of that name."""
        try:
            if self.is_folder:
                return json.loads(Path(self.location, name).read_bytes())
            path = huggingface_hub.hf_hub_download(self.name, name, revision=self.revision)
            return json.loads(Path(path).read_bytes())
        except (FileNotFoundError, EntryNotFoundError):
            return None
        except (OSError, ValueError) as error:
            raise FeedmillError(
                f"the model {self.name} cannot be loaded: its {name} cannot be read: "
                f"{reason(error)}.\nCheck that its files are whole, and can be reached."
            ) from error

    def configurations(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each config*.json with its path in the model. From the hub, only those downloaded."""
        folder = Path(self.location) if self.is_folder else _snapshot(self.name, self.revision)
        for path in _files_in(folder):
            if path.match("config*.json") and isinstance(
                read := json.loads(path.read_bytes()), dict
            ):
                yield str(path.relative_to(folder)), read


@cache
def contents_of(files: ModelFiles) -> str | None:
    """A digest of a folder's names and bytes. None if it is no longer as it was found."""
    if not files.is_folder:
        return None
    folder, digests = Path(files.location), []
    with suppress(OSError):
        for path in _files_in(folder):
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            digests.append((str(path.relative_to(folder)), digest))
        if _digest(folder) == files.revision:
            return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    return None


def _files_in(folder: Path) -> Iterator[Path]:
    """Leaves out a trainer's checkpoints and a dataset's files, which may come and go."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if not name.startswith((".", "_", "checkpoint-"))
        )
        for name in sorted(names):
            path = Path(parent, name)
            if name.endswith(_SUFFIXES) and not name.startswith((".", "_")) and path.is_file():
                yield path


def _digest(folder: Path) -> str:
    stamps = [
        (str(path.relative_to(folder)), (status := path.stat()).st_size, status.st_mtime_ns)
        for path in _files_in(folder)
    ]
    return hashlib.sha256(json.dumps(stamps).encode()).hexdigest()


def _snapshot(name: str, revision: str | None = None) -> Path:
    """The cache's folder, which is named for the commit. With no network, the last one seen."""
    failure: Exception | None = None
    for file in _CONFIG_FILES:
        try:
            return Path(huggingface_hub.hf_hub_download(name, file, revision=revision)).parent
        except EntryNotFoundError as error:
            failure = failure or error
        except (OSError, HFValidationError) as error:
            failure = error
            break
    assert failure is not None
    raise FeedmillError(
        f"the model {quoted(name)} is not a folder, and the Hugging Face hub did not give it: "
        f"{reason(failure)}.\nCheck the name and the network; for a private model, set HF_TOKEN."
    ) from failure
