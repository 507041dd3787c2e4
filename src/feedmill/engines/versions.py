"""The libraries on which a shard's bytes depend."""

from functools import cache
from importlib import metadata

Versions = dict[str, str | None]


@cache
def library_versions() -> Versions:
    def version(package: str) -> str | None:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return None

    return {package: version(package) for package in ("feedmill", "pyarrow", "numpy", "isal")}
