"""From a path or URI to its storage."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import pyarrow.fs as pafs

from feedmill.errors import FeedmillError, UsageError, import_extra
from feedmill.storage import failures
from feedmill.storage.arrow_client import client_for
from feedmill.storage.contract import Storage
from feedmill.storage.disk import LOCAL
from feedmill.storage.fsspec_client import FsspecClient
from feedmill.storage.hub_address import HubAddress, hub_address
from feedmill.storage.hub_client import HubClient
from feedmill.storage.hub_requests import HubRequests
from feedmill.storage.identical import Identical
from feedmill.storage.store import Store
from feedmill.storage.uri import Uri, parsed, public_name

_SETTINGS = ("AWS_", "GOOGLE_")


def locate(location: str, filesystem: object = None) -> tuple[Storage, str]:
    """The storage and the absolute path that a path or URI names."""
    uri = parsed(location)
    if filesystem is not None:
        return _locate_in(filesystem, location, uri)
    if uri is None:
        path = os.path.expanduser(location)
        # After a symbolic link, ".." is the parent of its target.
        return LOCAL, os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)
    bucket = uri.place.partition("/")[0]
    if uri.has_buckets and not bucket:
        raise UsageError(f"{uri.scheme} lacks a bucket. Write {uri.scheme}BUCKET/FOLDER.")
    try:
        if not uri.has_buckets:
            filesystem, path = pafs.FileSystem.from_uri(location)
            return _locate_in(filesystem, path, None, uri.secrets)
        # Object names are not URL-decoded, as in the stores' own tools.
        start = Uri(uri.scheme.lower(), uri.user, bucket, uri.query)
        settings = frozenset(each for each in os.environ.items() if each[0].startswith(_SETTINGS))
        return _store_for_bucket(start, settings), uri.place.rstrip("/")
    except FeedmillError:
        raise
    except Exception as error:
        # Not chained, since Arrow's message may repeat the whole address.
        raise failures.cannot_open(public_name(location), error, uri.secrets) from None


def locate_sources(
    locations: Sequence[str], filesystem: object = None
) -> list[tuple[Storage, str]]:
    """`locate`, for reading. Paths in one revision of a repository on the Hub get one commit."""
    commits: dict[HubAddress, str] = {}
    places = []
    for location in locations:
        if not (found := _on_hub(location, filesystem)):
            places.append(locate(location, filesystem))
            continue
        store, address = found
        if (revision := address._replace(path="")) not in commits:
            commits[revision] = _commit(store, revision)
        places.append((store, address._replace(revision=commits[revision]).below(address.path)))
    return places


def _on_hub(location: str, filesystem: Any) -> tuple[Store, HubAddress] | None:
    uri, given = parsed(location), _unwrapped(filesystem)
    if given is None and uri and uri.scheme in ("hf://", "fsspec+hf://"):
        # Through fsspec, whose own settings may hold a token or an endpoint.
        given = import_extra("huggingface_hub", "text").HfFileSystem()
    if not any(kind.__name__ == "HfFileSystem" for kind in type(given).__mro__):
        return None
    # The Hub's buckets have no commits.
    if (place := uri.place if uri else location).startswith("buckets/"):
        return None
    if not (address := hub_address(place)):
        raise UsageError(
            f"{public_name(location)} does not name a repository.\n"
            "Write hf://datasets/OWNER/NAME/PATH, or hf://datasets/OWNER/NAME@REVISION/PATH."
        )
    return _store_for_hub(HubRequests(given.endpoint.rstrip("/"), given.token)), address


@lru_cache(maxsize=8)
def _store_for_hub(requests: HubRequests) -> Store:
    return Store(HubClient(requests), (requests.token,) if isinstance(requests.token, str) else ())


def _commit(store: Store, address: HubAddress) -> str:
    if address.is_pinned:
        return address.revision
    return store.ask(address.root, lambda client: HubClient.commit(client, address))


def _unwrapped(filesystem: Any) -> Any:
    handler = getattr(filesystem, "handler", None)
    return handler.fs if handler and isinstance(handler, pafs.FSSpecHandler) else filesystem


@lru_cache(maxsize=32)
def _store_for_bucket(bucket: Uri, settings: object) -> Store:
    """Cached, since a list may name thousands of files, and finding a region takes a request."""
    user = ":".join(quote(unquote(part), safe="") for part in bucket.user[:-1].split(":", 1))
    query = bucket.query
    if bucket.scheme == "s3://" and "allow_delayed_open=" not in query:
        # A small file then takes one request, and not three.
        query += f"{'&' if query else '?'}allow_delayed_open=true"
    address = f"{bucket.scheme}{user}{'@' if user else ''}{bucket.place}{query}"
    # pyarrow takes some of its options for TLS only from a URI.
    client = client_for(pafs.FileSystem.from_uri(address)[0], takes_limits="tls_" not in query)
    return Store(client, bucket.secrets)


def _locate_in(
    filesystem: Any, location: str, uri: Uri | None, secrets: tuple[str, ...] = ()
) -> tuple[Storage, str]:
    secrets = uri.secrets if uri else secrets
    if isinstance(filesystem, pafs.SubTreeFileSystem):
        path = filesystem.base_path + location.lstrip("/")
        return _locate_in(filesystem.base_fs, path, None, secrets)
    filesystem = _unwrapped(filesystem)
    if isinstance(filesystem, pafs.FileSystem):
        path = uri.place if uri else location
        is_local = isinstance(filesystem, pafs.LocalFileSystem)
    elif any(kind.__module__ == "fsspec.spec" for kind in type(filesystem).__mro__):
        path = filesystem._strip_protocol(location)
        is_local = type(filesystem).__module__ == "fsspec.implementations.local"
    else:
        raise UsageError(
            f"filesystem takes one of pyarrow's or fsspec's, not a {type(filesystem).__name__}."
        )
    if is_local:
        return locate(path)
    return _store_for_filesystem(Identical(filesystem), secrets), path.rstrip("/") or "/"


@lru_cache(maxsize=8)
def _store_for_filesystem(filesystem: Identical, secrets: tuple[str, ...]) -> Store:
    given = filesystem.value
    client = client_for(given) if isinstance(given, pafs.FileSystem) else FsspecClient(given)
    return Store(client, secrets)
