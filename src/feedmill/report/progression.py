"""Tells a column that merely moves on with the days from one that has drifted."""

import re

from feedmill.report import pairing, statistics
from feedmill.report.profile import MOMENTS, Profile

_CLOCK_NAME = re.compile(
    r"(?i:(^|[\W_])(day|date|dt|ds|week|month|year|ts|time|timestamp|epoch)(_?[mun]?s)?$|_at$)"
    r"|[a-z](Day|Date|Time|Timestamp|At)$"
)
_CALENDAR_NAME = re.compile(
    r"(?i)(^|[\W_])(day|weekday|dow|day_?of_?(?:week|month|year)|week|month|quarter|year)$"
)
# A rate, or how long something took.
_AMOUNT_NAME = re.compile(
    r"(?i:(^|[\W_])per[\W_]|.time(_?[mun]?s)?$|(day|week|month|year)s$)|Per[A-Z]"
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|seq|no|number)$)|[a-z]I[dD]$")
_DATE = re.compile(rb"\d{4}[-/]?(0\d|1[012])")
_SERIAL = re.compile(rb"(\D*)\d+")
# Further than this is more likely a mistake of the unit.
_LONGEST_LEAP = 10 * 366 * 86_400
_LONGEST_LEAPS = {"day": 10 * 366, "week": 10 * 53, "month": 10 * 12, "year": 10}
# In seconds from 1970, three years.
_LEAST_EPOCH = 10**8
_MOST_THINNING = 10


def moves_on(name: str, ours: Profile, theirs: Profile) -> bool:
    """Both have values, of families that can be compared."""
    is_part = ours.sketch.distinct <= max(1, theirs.sketch.distinct / 2)
    is_calendar = is_part and bool(_calendar_unit(name))
    if ours.family == "text":
        if is_calendar and not (named := pairing.texts(ours, theirs)).ours[named.theirs == 0].any():
            return True
        return _texts_move_on(name, ours, theirs)
    paired = pairing.numbers(ours, theirs)
    kind = pairing.common_type(ours, theirs)
    (low, high), (their_low, their_high) = pairing.ends(ours, kind), pairing.ends(theirs, kind)
    # One day has one weekday, and a month's first follows its last.
    first = min(their_low, 1) if their_high <= 366 else their_low
    if is_calendar and low >= first and high <= their_high:
        return True
    # Not from their greatest on: some rows come late, and they may have been appended already.
    early, middle = *paired.quantiles(paired.ours, 0.05), *paired.quantiles(paired.theirs, 0.5)
    if early < middle or high < their_high:
        return False
    if ours.family in MOMENTS:
        return bool(high - their_high <= _LONGEST_LEAP)
    if ours.family not in ("integer", "float") or theirs.family == "boolean" or their_low < 0:
        return False
    steps = (
        (high - low) / max(1, ours.sketch.distinct - 1),
        (their_high - their_low + 1) / theirs.sketch.distinct,
    )
    # Values that were multiplied lie further apart, as well as further on.
    if high > 2 * their_high and steps[0] >= _MOST_THINNING * steps[1]:
        return False
    is_serial = paired.is_whole and (_ID_NAME.search(name) or steps[1] <= _MOST_THINNING)
    if _rises(ours) or (is_serial and _is_unique(ours) and _is_unique(theirs)):
        return True
    if not _CLOCK_NAME.search(name):
        return False
    if their_low >= _LEAST_EPOCH and their_high <= 3 * their_low:
        return bool(high <= 1.25 * their_high)
    if leap := _LONGEST_LEAPS.get(_calendar_unit(name)):
        # The hundredth is for the likes of 20241231.
        return bool(high - their_high <= max(leap, their_high / 100))
    return not _AMOUNT_NAME.search(name)


def _calendar_unit(name: str) -> str:
    found = _CALENDAR_NAME.search(name)
    return found[2].lower() if found and not _AMOUNT_NAME.search(name) else ""


def _texts_move_on(name: str, ours: Profile, theirs: Profile) -> bool:
    a, b = ours.sketch.texts, theirs.sketch.texts
    bounds = (ours.sketch.high, theirs.sketch.high)
    high, their_high = (each[0] for each in bounds if isinstance(each, tuple))
    if not a or not b or high < their_high:
        return False
    early, middle = a.quantile(0.05), b.quantile(0.5)
    if early < middle:
        return False
    heads = early, middle, high, their_high
    is_spelled = all(b"-" in head[:5] or b"/" in head[:5] for head in heads)
    if all(map(_DATE.match, heads)) and (is_spelled or _CLOCK_NAME.search(name)):
        return int(high[:4]) - int(their_high[:4]) <= _LONGEST_LEAPS["year"]
    prefixes = {found[1] if (found := _SERIAL.fullmatch(head)) else None for head in heads}
    return len(prefixes) == 1 and None not in prefixes and _rises(ours) and _rises(theirs)


def _rises(own: Profile) -> bool:
    return own.burst == 1 and statistics.order(own.sketch) == "ascending"


def _is_unique(own: Profile) -> bool:
    return own.sketch.distinct >= 0.9 * own.sketch.count
