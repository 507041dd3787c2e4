"""What follows `hf://`: a repository on the Hugging Face Hub, a revision, and a path in it."""

import re
from typing import NamedTuple
from urllib.parse import unquote

# Only the Hub's own references may keep their "/". Any other is written %2F.
_ADDRESS = re.compile(
    r"(?:(datasets|models|spaces|kernels)/)?+([\w.-]+/[\w.-]+)"
    r"(?:@(refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(.*))?",
    re.DOTALL,
)
_COMMIT = re.compile("[0-9a-f]{40}")
_SHORTHANDS = {"~parquet": "refs/convert/parquet"}


class HubAddress(NamedTuple):
    kind: str
    repository: str
    revision: str
    path: str

    @property
    def is_pinned(self) -> bool:
        return bool(_COMMIT.fullmatch(self.revision))

    @property
    def root(self) -> str:
        """As it is in a URI, and in the address of a download."""
        return self.repository if self.kind == "models" else f"{self.kind}/{self.repository}"

    def below(self, path: str) -> str:
        """The store's path for `path` in this repository. It holds the revision."""
        return f"{self.root}@{self.revision}/{path}".rstrip("/")


def hub_address(text: str) -> HubAddress | None:
    if not (found := _ADDRESS.fullmatch(text)):
        return None
    kind, repository, revision, path = found.groups()
    revision = unquote(revision or "main")
    return HubAddress(
        kind or "models", repository, _SHORTHANDS.get(revision, revision), (path or "").strip("/")
    )
