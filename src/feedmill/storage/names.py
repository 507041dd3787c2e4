"""Checks the file names that are found in stored JSON."""

from feedmill.errors import shown


class ForeignName(ValueError):
    """A name that Feedmill never writes. No write acts on a manifest that holds one."""


def plain_name(name: object) -> str:
    """Stored names get read and deleted, so none may lead out of the folder."""
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name or "\0" in name:
        raise ForeignName(f"{shown(name)} is not the name of a file in this folder")
    return name
