"""Tries a request until the store answers, for a bounded time."""

import random
import time
from collections.abc import Callable, Sequence

from feedmill.errors import warn
from feedmill.runtime import parallel
from feedmill.storage import failures
from feedmill.storage.client import PART_BYTES, Client, Limits
from feedmill.storage.contract import R, StoreError
from feedmill.storage.failures import Kind

RETRY_SECONDS = 60.0
"""How long one request is tried for."""

SILENCES = (5.0, 15.0, 40.0)
"""How long each try may be silent. The first is short, since a new connection mends most stalls."""

THROTTLED_SECONDS = 900.0
"""How long a request waits in all, where the store says when to come back."""

# Until a store has answered once, a wrong address is likelier than an outage.
_FIRST_RETRY_SECONDS = 3.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 5.0
_UNANNOUNCED_SECONDS = 10.0
# A last try may overrun the time by this share.
_SLACK = 0.25
_PART_ATTEMPTS = 3
# From each size on, an upload may be silent so many times as long.
_UPLOAD_PATIENCE = {PART_BYTES: 1, 1 << 30: 4, 8 << 30: 16}

# Not the global generator, so that a retry does not disturb a user's seeded sequence.
_JITTER = random.SystemRandom()


def for_copy(size: int) -> list[Limits]:
    """A store is silent while it copies, and a large copy that is cut short starts from nothing."""
    return _usual() if size < PART_BYTES else [Limits(sum(SILENCES))]


def for_upload(size: int) -> list[Limits]:
    """Only the library can send one part again. Joining many parts may be silent for minutes."""
    if size < PART_BYTES:
        return _usual()
    times = max(times for least, times in _UPLOAD_PATIENCE.items() if size >= least)
    # One share is left for the library's pauses, and for curl, which is slow to call it silence.
    return [Limits(sum(SILENCES) / (_PART_ATTEMPTS + 1) * times, _PART_ATTEMPTS)]


def all_limits() -> set[Limits]:
    return {each for size in (0, *_UPLOAD_PATIENCE) for each in for_copy(size) + for_upload(size)}


def _usual() -> list[Limits]:
    return [Limits(seconds) for seconds in SILENCES]


class Retries:
    def __init__(self, client: Client, secrets: tuple[str, ...]) -> None:
        self._client, self._secrets = client, secrets
        self.has_answered = False
        self._gave_up_at = self._expired_at = 0.0

    def request(self, path: str, send: Callable[[Client], R], limits: Sequence[Limits] = ()) -> R:
        """`send` can be repeated. Each try that ends in silence moves on to the next `limits`."""
        tries = _Tries(limits or _usual())
        if self._expired_at and tries.started - self._expired_at >= _FIRST_RETRY_SECONDS:
            # This is a new call, so the token may have been renewed in its file.
            self._expired_at = 0.0
            self._client.reconnect()
        while True:
            client, began = self._client, time.monotonic()
            try:
                with parallel.waiting(for_store=True):
                    client = self._client.limited(tries.limits)
                    answer = send(client)
                self.has_answered, self._gave_up_at = True, 0.0
                return answer
            except (StoreError, MemoryError):
                raise
            except Exception as error:
                kind, detail = _kind(error, client, path), failures.detail_of(error, self._secrets)
                asked = error.seconds if isinstance(error, failures.Throttled) else 0.0
            # Raised out here, so that no traceback shows the library's error and what it quotes.
            name, took = self._client.name(path), time.monotonic() - began
            if kind is Kind.MISSING:
                self.has_answered = True
                raise FileNotFoundError(2, "", name)
            if kind is Kind.THROTTLED:
                goes_on = tries.wait_as_asked(asked, name)
            elif kind is Kind.EXPIRED:
                goes_on, self._expired_at = False, time.monotonic()
            elif kind in (Kind.SILENT, Kind.TRANSIENT, Kind.UNREACHABLE):
                goes_on = self._goes_on(tries, kind, took, is_limited=client is not self._client)
            else:
                goes_on = False
            if not goes_on:
                raise failures.described(name, kind, detail)

    def _goes_on(self, tries: "_Tries", kind: Kind, took: float, *, is_limited: bool) -> bool:
        if self._gave_up_at and tries.started - self._gave_up_at < _FIRST_RETRY_SECONDS:
            # Another request has just given up, so this one, or the clean-up after it, does too.
            if kind is Kind.SILENT:
                self._gave_up_at = time.monotonic()
            return False
        if kind is Kind.UNREACHABLE and not self.has_answered:
            is_early = time.monotonic() - tries.started < _FIRST_RETRY_SECONDS
            return is_early and tries.after_failure(took)
        if kind is Kind.SILENT:
            self._client.insist_on_limits()
            goes_on = tries.after_silence(took, is_limited=is_limited)
        else:
            goes_on = tries.after_failure(took)
        if not goes_on:
            self._gave_up_at = time.monotonic()
        return goes_on


class _Tries:
    """What one request has used up. Each method says whether there is to be another try."""

    def __init__(self, limits: Sequence[Limits]) -> None:
        self.started = time.monotonic()
        self.limits, *self._later = limits
        self._spent = self._throttled = 0.0
        self._failures = 0

    def after_failure(self, took: float) -> bool:
        self._failures += 1
        self._spent += took
        # A long upload can use up the time in its first try.
        if self._spent >= RETRY_SECONDS and self._failures >= 3:
            return False
        growth = 2 ** min(self._failures - 1, 32)
        pause = min(_FIRST_PAUSE_SECONDS * growth, _LONGEST_PAUSE_SECONDS) * _JITTER.uniform(0.5, 1)
        _pause(pause)
        self._spent += pause
        return True

    def after_silence(self, took: float, *, is_limited: bool) -> bool:
        parallel.check()
        expected = took
        if is_limited:
            if not self._later:
                return False
            # A long download may have gone well until then.
            took, self.limits = min(took, self.limits.silence), self._later.pop(0)
            expected = self.limits.silence
        self._spent += took
        return self._spent + expected <= RETRY_SECONDS * (1 + _SLACK)

    def wait_as_asked(self, seconds: float, name: str) -> bool:
        # Spread out, or all that wait would come back at one instant.
        seconds += _JITTER.uniform(0.1, 1)
        self._throttled += seconds
        if self._throttled > THROTTLED_SECONDS:
            return False
        if seconds > _UNANNOUNCED_SECONDS:
            store, most = name.partition("//")[0], f"{THROTTLED_SECONDS / 60:.0f} minutes"
            warn(f"{store}// is limiting the rate of requests, so reading waits, for up to {most}.")
        _pause(seconds)
        return True


def _kind(error: Exception, client: Client, path: str) -> Kind:
    kind = failures.kind_of(error)
    if client.scheme == "s3" and failures.is_bad_request(error):
        # An answer to HEAD has no body to say why. A listing's has, even where it is not allowed.
        try:
            with parallel.waiting(for_store=True):
                client.listing(f"{path}/_", False)
        except Exception as other:
            return Kind.EXPIRED if failures.kind_of(other) is Kind.EXPIRED else kind
    return kind


def _pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    with parallel.waiting(for_store=True):
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _FIRST_PAUSE_SECONDS))
            parallel.check()
