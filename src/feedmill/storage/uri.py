"""The parts of a URI, and a name for it that holds no credential."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import unquote

_BUCKET_SCHEMES = ("s3", "gs", "gcs")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
# A secret key may hold a "/". So where there are hosts, "host:80/" must not be taken for one.
_USER_AT_BUCKET = re.compile(r"[^/:]*:[^@]*@(?:[^/?]*@)?|[^/?]*@")
_USER_AT_HOST = re.compile(r"[^/:]*:(?!\d+/)[^@]*@(?:[^/?]*@)?|[^/?]*@")
# Any other "?" is a wildcard.
_QUERY = re.compile(r"\?[\w.%-]+=.*", re.DOTALL)


@dataclass(frozen=True)
class Uri:
    """Each part keeps its separators, so joining them gives the URI. A missing part is empty."""

    scheme: str
    user: str
    place: str
    query: str

    @property
    def has_buckets(self) -> bool:
        return self.scheme[:-3].lower() in _BUCKET_SCHEMES

    @property
    def secrets(self) -> tuple[str, ...]:
        values = [pair.partition("=")[2] for pair in self.query.split("&")]
        parts = [*self.user[:-1].split(":", 1), *values]
        return tuple(form for part in parts if part for form in (part, unquote(part)))


def parsed(location: str) -> Uri | None:
    if not (scheme := _SCHEME.match(location)):
        return None
    rest = location[scheme.end() :]
    has_buckets = scheme[0][:-3].lower().removeprefix("fsspec+") in _BUCKET_SCHEMES
    found = (_USER_AT_BUCKET if has_buckets else _USER_AT_HOST).match(rest)
    user = found[0] if found else ""
    rest = rest[len(user) :]
    query = found[0] if (found := _QUERY.search(rest)) else ""
    return Uri(scheme[0], user, rest.removesuffix(query), query)


def public_name(location: str) -> str:
    """What messages call a path or URI: it lacks the user part, the query and a final "/"."""
    uri = parsed(location)
    return uri.scheme + uri.place.rstrip("/") if uri else location.rstrip("/") or location[:1]


def below(location: str, name: str) -> str:
    """The path or URI of `name` in a folder."""
    if uri := parsed(location):
        return uri.scheme + uri.user + posixpath.join(uri.place, name) + uri.query
    return posixpath.join(location, name)
