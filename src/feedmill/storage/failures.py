"""Sorts a store's errors by whether a retry may help, and words them without credentials."""

import errno
import os
import re
from collections.abc import Iterable
from enum import Enum, auto
from itertools import chain

from feedmill.storage.client import MOST_PARTS
from feedmill.storage.contract import StoreError


class Kind(Enum):
    NO_BUCKET = auto()
    MISSING = auto()
    EXPIRED = auto()
    REFUSED = auto()
    THROTTLED = auto()
    SILENT = auto()
    UNREACHABLE = auto()
    PERMANENT = auto()
    TRANSIENT = auto()


class Refused(StoreError):
    """Where one may not list, a missing file is refused too."""


class Silent(StoreError):
    """The store took the request, and may still be working on it."""


class Throttled(Exception):
    """Raised by a client whose store has said how many seconds to wait."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"it asks for a wait of {seconds:,.0f} s")
        self.seconds = seconds


# pyarrow gives these as text alone. Each is anchored, since the text holds the file's name too.
_CODE = r"(?:AWS Error |google::cloud::Status\()"
_PATTERNS = {
    Kind.NO_BUCKET: rf"{_CODE}NO_SUCH_BUCKET|specified bucket does not exist"
    r"|^Bucket '.*' not found",
    Kind.MISSING: rf"{_CODE}(NO_SUCH_KEY|RESOURCE_NOT_FOUND|NOT_FOUND)",
    Kind.EXPIRED: r"ExceptionName: (ExpiredToken|TokenRefreshRequired)",
    Kind.REFUSED: rf"{_CODE}(ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH"
    r"|PERMISSION_DENIED|UNAUTHENTICATED)|HTTP status 40[13]|ExceptionName: InvalidToken"
    r"|^Unable to locate credentials",
    # curl has one code for both kinds of timeout.
    Kind.SILENT: r"curlCode: 28,(?!.*Details: (Connection|Failed to connect|Resolving))"
    r"|CURL error \[28\]",
    Kind.UNREACHABLE: r"curlCode: (5|6|7|28|35|60),|CURL error \[(5|6|7|35|60)\]"
    r"|^Could not connect to the endpoint|Caused by (NewConnection|NameResolution)Error",
    Kind.TRANSIENT: r"ExceptionName: (RequestTimeout|NoSuchUpload|IncompleteBody|BadDigest"
    r"|XAmzContentSHA256Mismatch)|HTTP status 4(08|29)",
    Kind.PERMANENT: rf"HTTP status [34]\d\d|{_CODE}(INVALID_|FAILED_PRECONDITION|UNIMPLEMENTED)",
}
# By name, since their libraries may not be installed.
_CLASSES = {
    Kind.THROTTLED: {"Throttled"},
    Kind.UNREACHABLE: {
        "ConnectionRefusedError",
        "ConnectError",
        "ConnectTimeout",
        "ConnectTimeoutError",
    },
    Kind.SILENT: {"TimeoutError", "ReadTimeout", "ReadTimeoutError"},
    Kind.MISSING: {"FileNotFoundError", "NotADirectoryError"},
    Kind.REFUSED: {"PermissionError"},
}
_PERMANENT_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EISDIR, errno.EEXIST}
_MISUSE = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError, ImportError)
_SECRET_SETTING = re.compile(r"(AWS|AZURE|GOOGLE|GCS|HF)_.*(KEY|KEY_ID|TOKEN|SECRET)")
_SHORTEST_SECRET = 6
_MOST_CHARACTERS = 200

_MESSAGES = {
    Kind.NO_BUCKET: "the bucket does not exist.\nCheck its name, or create it.",
    Kind.EXPIRED: "the credentials' session token has expired.\n"
    "Renew it, and run the same call again. A write will resume.",
    Kind.REFUSED: "the store refused access.\n"
    "Check the credentials, and that they allow this in the bucket. Check the path too: "
    "without the right to list, a missing file is refused.",
    Kind.THROTTLED: "the store keeps limiting the rate of requests ({}).\n"
    "Run the same call again later. Logging in may raise the limit.",
    Kind.SILENT: "the store does not answer ({}).\nRun the same call again once it has recovered.",
    Kind.UNREACHABLE: "the store cannot be reached ({}).\nCheck the network, and the endpoint.",
    Kind.PERMANENT: "the store turned a request down ({}).\n"
    "Check the path, and the store's settings, such as its region.",
    Kind.TRANSIENT: "the store keeps failing ({}).\nRun the same call again once it has recovered.",
}


def kind_of(error: BaseException) -> Kind:
    text, classes = _with_code(error), {each.__name__ for each in type(error).__mro__}
    by_text = (kind for kind, pattern in _PATTERNS.items() if re.search(pattern, text))
    by_class = (kind for kind, names in _CLASSES.items() if names & classes)
    if kind := next(chain(by_text, by_class), None):
        return kind
    is_permanent = isinstance(error, _MISUSE) or getattr(error, "errno", None) in _PERMANENT_ERRNOS
    return Kind.PERMANENT if is_permanent else Kind.TRANSIENT


def is_bad_request(error: BaseException) -> bool:
    """Whether it is a status 400 with no reason that is known here."""
    return kind_of(error) is Kind.PERMANENT and "HTTP status 400" in _with_code(error)


def _with_code(error: BaseException) -> str:
    """s3fs keeps S3's code in the error's cause. Here it is worded as pyarrow words it."""
    if not isinstance(answer := getattr(error.__cause__, "response", None), dict):
        return str(error)
    code = answer.get("Error", {}).get("Code")
    is_bad = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") == 400
    return f"{error} ExceptionName: {code}{' (HTTP status 400)' * is_bad}"


def described(name: str, kind: Kind, detail: str = "") -> StoreError:
    error = {Kind.REFUSED: Refused, Kind.SILENT: Silent}.get(kind, StoreError)
    return error(f"{name}: {_MESSAGES[kind].format(detail)}")


def too_large(name: str, size: int, most: int) -> StoreError:
    return StoreError(
        f"{name} would take {size:,} bytes, and at most {most:,} fit in the {MOST_PARTS:,} parts "
        "that S3 allows.\nWrite smaller shards, with shard_size= or --shard-size, or more of them."
    )


def cannot_open(name: str, error: BaseException, secrets: Iterable[str]) -> StoreError:
    kind, detail = kind_of(error), detail_of(error, secrets)
    if kind in (Kind.NO_BUCKET, Kind.EXPIRED, Kind.REFUSED, Kind.SILENT, Kind.UNREACHABLE):
        return described(name, kind, detail)
    return StoreError(
        f"{name}: this address cannot be opened ({detail}).\n"
        "Check it, or download the data and give its path."
    )


def detail_of(error: BaseException, secrets: Iterable[str]) -> str:
    """The library's own message, without the credentials that it may quote."""
    text = str(error).strip().partition("\n")[0]
    settings = (value for key, value in os.environ.items() if _SECRET_SETTING.fullmatch(key))
    for secret in sorted({*secrets, *settings}, key=len, reverse=True):
        # A short one might be an ordinary word. It shows only in URIs, which are cleaned below.
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    text = re.sub(r"(?<=://)\S*@|\?[\w.%-]+=[^\s'\"]*", "", text)
    text = re.sub(r"^When .*?: (?=AWS Error)|; Details: .*| \(Request ID: \w*\)", "", text)
    text = re.sub(r"^AWS Error NETWORK_CONNECTION .*curlCode: \d+, ", "", text)
    text = re.sub(
        r"^google::.*CURL error \[\d+\]=|^google::cloud::Status\(| error_info=.*", "", text
    )
    return text[:_MOST_CHARACTERS].rstrip(". ") or type(error).__name__
