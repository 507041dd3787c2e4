"""Single requests to the Hugging Face Hub and its CDN, on huggingface_hub's own connections.

Its higher calls retry for minutes, or wait for ever, and follow every redirect anew.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from time import time
from typing import Any
from urllib.parse import urljoin, urlsplit

from feedmill.errors import import_extra, quoted
from feedmill.storage.contract import StoreError
from feedmill.storage.failures import Throttled
from feedmill.storage.hub_address import HubAddress

_MOST_REDIRECTS = 10
_LOG_IN = 'set HF_TOKEN or run "hf auth login"'


@dataclass(frozen=True)
class HubRequests:
    endpoint: str
    token: str | bool | None = field(repr=False)
    """As huggingface_hub takes it. With None, each process finds its own."""
    timeout: float | None = None

    def get(self, url: str, headers: Mapping[str, str] | None = None) -> Any:
        return self._followed("GET", url, headers or {})[1]

    def link(self, url: str, about: HubAddress) -> str:
        """Where a file's bytes are. The CDN's links are signed for GET, so it is not asked."""
        url, answer = self._followed("HEAD", url, {})
        self.check(answer, about)
        return url

    def check(self, answer: Any, about: HubAddress) -> None:
        if (status := answer.status_code) < 300 or status in (301, 302, 303, 307, 308):
            return
        code = answer.headers.get("X-Error-Code")
        if code == "EntryNotFound":
            raise FileNotFoundError(about.path)
        if self._is_hub(str(answer.url)) and (problem := self._problem(status, code, about)):
            raise StoreError(f"hf://{about.root}{problem}")
        if status in (401, 403):
            raise StoreError(
                f"hf://{about.root}: {urlsplit(str(answer.url)).hostname}, which serves its files, "
                "refused a download.\nCheck that no proxy or firewall blocks that host."
            )
        if status == 429 and (seconds := _seconds_to_wait(answer.headers)) is not None:
            raise Throttled(seconds)
        raise OSError(f"HTTP status {status} {answer.headers.get('X-Error-Message', '')}")

    def _problem(self, status: int, code: str | None, about: HubAddress) -> str | None:
        page = f"{self.endpoint}/{about.root}"
        if code == "GatedRepo":
            return f" is gated.\nAsk for access at {page}, and {_LOG_IN} as that user."
        if code == "RevisionNotFound":
            if about.revision == "refs/convert/parquet":
                return (
                    " has no conversion to Parquet.\nLeave the revision out, to read its own files."
                )
            return (
                f" has no revision {quoted(about.revision)}.\n"
                f'Name a branch, a tag or a commit from {page}, with any "/" written as %2F.'
            )
        # The Hub does not tell strangers which of the two it is.
        if code == "RepoNotFound" or status == 401:
            prefix = ' A dataset\'s address starts with "hf://datasets/".' * (
                about.kind == "models"
            )
            return (
                " does not exist, or is private.\n"
                f"Check its name, or {_LOG_IN} with a valid token that may read it.{prefix}"
            )
        if status == 403:
            return (
                f" may not be read with this token.\nGive it that right, or {_LOG_IN} with another."
            )
        return None

    def _followed(self, method: str, url: str, headers: Mapping[str, str]) -> tuple[str, Any]:
        for _ in range(_MOST_REDIRECTS):
            answer = self._sent(method, url, headers)
            if not (300 <= answer.status_code < 400 and "Location" in answer.headers):
                return url, answer
            url = urljoin(url, answer.headers["Location"])
            if method == "HEAD" and not self._is_hub(url):
                return url, answer
        raise ValueError("its redirects go round in a circle")

    def _sent(self, method: str, url: str, headers: Mapping[str, str]) -> Any:
        from huggingface_hub import constants, get_session

        if constants.HF_HUB_OFFLINE:
            raise StoreError("hf:// cannot be read while HF_HUB_OFFLINE is set.\nUnset it.")
        utils = import_extra("huggingface_hub.utils", "text")
        # The token goes to the Hub alone.
        own = utils.build_hf_headers(token=self.token if self._is_hub(url) else False)
        session: Any = get_session()
        # Before version 1, huggingface_hub was built on requests.
        option = "follow_redirects" if hasattr(session, "follow_redirects") else "allow_redirects"
        return session.request(
            method, url, headers={**own, **headers}, timeout=self.timeout, **{option: False}
        )

    def _is_hub(self, url: str) -> bool:
        return urlsplit(url)[:2] == urlsplit(self.endpoint)[:2]


def _seconds_to_wait(headers: Mapping[str, str]) -> float | None:
    if spent := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        return float(spent[1])
    if (after := headers.get("Retry-After", "").strip()).isdecimal():
        return float(after)
    return max(0.0, mktime_tz(date) - time()) if (date := parsedate_tz(after)) else None
