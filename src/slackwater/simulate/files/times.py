"""Times, as numbers since 1970 or as dates."""

import contextlib
import re
from datetime import UTC, datetime

import numpy as np

from slackwater.simulate.files import limits
from slackwater.simulate.files.amounts import PLAIN, Readings, parse_amount
from slackwater.simulate.trace import Floats

# The year 2000. From there to 2100, seconds, milli-, micro- and nanoseconds cannot be confused.
_EARLIEST_FINE_TIME = 946_684_800
_TICKS_PER_SECOND = (1e3, 1e6, 1e9)
_ADVICE = "write epoch seconds or a date such as 2024-01-31T12:00:00Z"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)?|\d{8}T\d{4,6}Z?")
_DATE = re.compile(
    r"""(?:[a-z]{3,9},\ )?
    (?P<first>\d{1,4}|[a-z]{3,9}) (?P<mark>[-/. ])\ ? (?P<second>\d\d?|[a-z]{3,9})
    [-/., ]\ ? (?P<third>\d{1,4})
    (?: (?:T|,?\s{1,2}) (?P<hour>\d\d?) : (?P<minute>\d\d) (?: : (?P<seconds>\d\d (?:[.,]\d+)?) )?
        \s? (?P<half>[AP]M)? \s? (?:Z|UTC|GMT)? (?P<offset>[+-]\d\d(?::?\d\d)?)? (?:\ UTC)? )?""",
    re.VERBOSE | re.IGNORECASE,
)


def epoch_seconds(numbers: Floats) -> Floats:
    """Each number's size tells its unit. One that fits none is left as it is."""
    for ticks in _TICKS_PER_SECOND:
        fits = (numbers >= _EARLIEST_FINE_TIME * ticks) & (numbers <= limits.LATEST_TIME * ticks)
        numbers = np.where(fits, numbers / ticks, numbers)
    return numbers


def parse_time(text: str) -> Readings:
    """With the month first, and with the day first. Raises ValueError with the rest of a sentence."""
    if _ISO.fullmatch(text):
        month_first = day_first = _from_iso(text)
    elif date := _DATE.fullmatch(text):
        month_first, day_first = _from_date(date)
    else:
        month_first = day_first = _from_number(text)
    time = day_first if month_first is None else month_first
    if time is None:
        raise ValueError(f"is not a time; {_ADVICE}, or remove the row")
    if not 0 <= time <= limits.LATEST_TIME:
        raise ValueError(f"is not between 1970 and 2100; {_ADVICE}")
    return month_first, day_first


def _from_iso(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _from_date(date: re.Match[str]) -> Readings:
    first, second, third = date.group("first", "second", "third")
    if len(first) == 4 and first.isdecimal():
        time = _on_day(first, second, third, date)
    elif first.isalpha():
        time = _on_day(third, first, second, date)
    elif second.isalpha() or date["mark"] == ".":
        time = _on_day(third, second, first, date)
    else:
        return _on_day(third, first, second, date), _on_day(third, second, first, date)
    return time, time


def _on_day(year: str, month: str, day: str, date: re.Match[str]) -> float | None:
    hour = int(date["hour"] or 0)
    if date["half"] and hour <= 12:
        hour = hour % 12 + (12 if date["half"].upper() == "PM" else 0)
    if month[:3].lower() in _MONTHS:
        month = str(_MONTHS.index(month[:3].lower()) + 1)
    clock = f"{hour:02}:{date['minute'] or '00'}:{date['seconds'] or '00'}{date['offset'] or 'Z'}"
    return _from_iso(f"{'20' if len(year) == 2 else ''}{year}-{month:0>2}-{day:0>2}T{clock}")


def _from_number(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        point, comma = parse_amount(PLAIN, PLAIN.units[""], text)
        # 1,200 could be either, and 1.200 is what the format says that it is.
        if point is None or comma is None or "," not in text:
            number = (comma or 0.0) if point is None else point
            return number if number <= limits.LATEST_TIME else float(epoch_seconds(np.array(number)))
    return None
