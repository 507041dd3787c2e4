"""Sorts a store's errors by whether a retry may help, and words them without credentials."""

import errno
import os
import re
from collections.abc import Iterable
from enum import Enum, auto

from feedmill.storage.contract import StoreError


class Kind(Enum):
    NO_BUCKET = auto()
    MISSING = auto()
    REFUSED = auto()
    UNREACHABLE = auto()
    PERMANENT = auto()
    TRANSIENT = auto()


# pyarrow gives these as text alone. Each is anchored, since the text holds the file's name too.
_CODE = r"(?:AWS Error |google::cloud::Status\()"
_PATTERNS = {
    Kind.NO_BUCKET: rf"{_CODE}NO_SUCH_BUCKET|specified bucket does not exist"
    r"|^Bucket '.*' not found",
    Kind.MISSING: rf"{_CODE}(NO_SUCH_KEY|RESOURCE_NOT_FOUND|NOT_FOUND)",
    Kind.REFUSED: rf"{_CODE}(ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH"
    r"|PERMISSION_DENIED|UNAUTHENTICATED)|HTTP status 40[13]|ExceptionName: ExpiredToken"
    r"|^Unable to locate credentials",
    Kind.UNREACHABLE: r"curlCode: (5|6|7|28|35|60),|CURL error \[(5|6|7|28|35|60)\]"
    r"|^Could not connect to the endpoint",
    Kind.TRANSIENT: r"ExceptionName: RequestTimeout|HTTP status 4(08|29)",
    Kind.PERMANENT: rf"HTTP status [34]\d\d|{_CODE}(INVALID_|FAILED_PRECONDITION|UNIMPLEMENTED)",
}
_PERMANENT_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EISDIR, errno.EEXIST}
_MISUSE = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError, ImportError)
_SECRET_SETTING = re.compile(r"(AWS|AZURE|GOOGLE|GCS|HF)_.*(KEY|KEY_ID|TOKEN|SECRET)")
_SHORTEST_SECRET = 6
_MOST_CHARACTERS = 200

_MESSAGES = {
    Kind.NO_BUCKET: "the bucket does not exist.\nCheck its name, or create it.",
    Kind.REFUSED: "the store refused access.\n"
    "Check the credentials, and that they allow this in the bucket.",
    Kind.UNREACHABLE: "the store cannot be reached ({}).\nCheck the network, and the endpoint.",
    Kind.PERMANENT: "the store turned a request down ({}).\n"
    "Check the path, and the store's settings, such as its region.",
    Kind.TRANSIENT: "the store keeps failing ({}).\nRun the same call again once it has recovered.",
}


def kind_of(error: BaseException) -> Kind:
    text = str(error)
    if kind := next(
        (kind for kind, pattern in _PATTERNS.items() if re.search(pattern, text)), None
    ):
        return kind
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Kind.MISSING
    if isinstance(error, PermissionError):
        return Kind.REFUSED
    if isinstance(error, ConnectionRefusedError):
        return Kind.UNREACHABLE
    is_permanent = isinstance(error, _MISUSE) or getattr(error, "errno", None) in _PERMANENT_ERRNOS
    return Kind.PERMANENT if is_permanent else Kind.TRANSIENT


def described(name: str, kind: Kind, detail: str = "") -> StoreError:
    return StoreError(f"{name}: {_MESSAGES[kind].format(detail)}")


def cannot_open(name: str, error: BaseException, secrets: Iterable[str]) -> StoreError:
    kind, detail = kind_of(error), detail_of(error, secrets)
    if kind in (Kind.NO_BUCKET, Kind.REFUSED, Kind.UNREACHABLE):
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
