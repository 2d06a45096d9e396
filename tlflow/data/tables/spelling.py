"""How numbers and dates are spelt in a table's cells."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from datetime import datetime

import numpy as np

# Missing in a column of numbers or dates. In a column of categories these are values like any other.
MISSING = {"", "na", "n/a", "nan", "nat", "null", "none", "?", "-", "–", "—", ".", "#n/a", "<na>", "\\n"}


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    mark = f"[{thousands} '’]"
    grouped = rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}}"
    return re.compile(rf"[+-]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_ACCOUNTANTS_NEGATIVE = re.compile(r"^([^\d(]*)\((.*)\)([^\d)]*)$")
_CODE = re.compile(r"0\d+")
_SIGNS = re.compile(r"R?\$|[%‰°¢£¤¥\u20a0-\u20cf]")  # of a share, an angle or a currency
_INFINITY = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE)

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ].*)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:,?[T ]| at )\d\d?:\d\d.*"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/]|\. ?)\d\d?\1\d\d?\.?|\d\d?([-/]|\. ?)\d\d?\2(?:\d\d){{1,2}}|\d{{4}}年\d\d?月\d\d?日"
    rf"|(?:19|20)\d\d(?:-(?:0[1-9]|1[0-2])|(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))|(?:0[1-9]|1[0-2])/(?:19|20)\d\d"
    rf"|(?:[a-z]{{3,9}}, )?(?:\d\d?[- /]?{_MONTH}[- /]?\d{{2,4}}|{_MONTH}(?: \d\d?,?)? \d{{4}}))(?:{_TIME})?",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(?P<day>.+?)(?:,?[T ]| at )(?P<hour>\d\d?):(?P<rest>\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?:UTC|GMT|Z)?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)
_NAMED_DAYS = [day.replace("%b", month) for day in ("%d %b %Y", "%b %d, %Y", "%b %d %Y") for month in ("%b", "%B")]
_DAY_FORMATS = (
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "")),
    *(day.replace("/", mark) for day in ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y") for mark in "/-"),
    *("%d.%m.%Y", "%d.%m.%y", "%y-%m-%d", "%d. %m. %Y", "%Y.%m.%d.", "%Y. %m. %d.", "%Y年%m月%d日"),
    *("%Y-%m", "%m/%Y", "%b %Y", "%B %Y"),
    *(f"%d{mark}%b{mark}{year}" for mark in ("-", "/", "") for year in ("%Y", "%y")),
    *(weekday + day for weekday in ("", "%a, ", "%A, ") for day in _NAMED_DAYS),
)  # fmt: skip
_YEAR_FIRST = {"%d/%m/%y": "%y/%m/%d", "%d.%m.%y": "%y.%m.%d"}


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def parse_number(text: str, decimal: str, units: Sequence[str] = ()) -> float | None:
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    text = _ACCOUNTANTS_NEGATIVE.sub(r"-\1\2\3", text) if "(" in text else text
    for unit in (unicodedata.normalize("NFKC", unit) for unit in units):
        sign = text[:1] if text[:1] in "+-" else ""
        text = sign + text.removeprefix(sign).removeprefix(unit).removesuffix(unit).strip()
    if not _NUMBER[decimal].fullmatch(text):
        return None
    number = float(text.translate(_PLAIN[decimal]))
    return number if math.isfinite(number) else None


def looks_numeric(text: str, units: Sequence[str] = ()) -> bool:
    """Whether it is plainly a number, if perhaps with a sign such as `$` or `%`."""
    if _NUMBER["."].fullmatch(text) or _INFINITY.fullmatch(text):
        return True
    return any(parse_number(each, mark, units) is not None for each in (text, _SIGNS.sub("", text)) for mark in _NUMBER)


@functools.cache
def missing_numbers(marks: tuple[str, ...]) -> tuple[float, ...]:
    """The numbers among the marks of a missing value. A fraction may have passed through an f32."""
    readings = ([parse_number(mark, decimal) for decimal in ".,"] for mark in marks)
    numbers = [number for first, second in readings if (number := second if first is None else first) is not None]
    return (*numbers, *(float(np.float32(number)) for number in numbers if number % 1))


def is_code(text: str) -> bool:
    """Whether a leading zero marks it as a code, such as a postcode, whose spelling matters."""
    return bool(_CODE.fullmatch(text))


def looks_like_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text.strip()))


def parse_date(text: str, date_format: str) -> datetime | None:
    """A date in the given `strptime` format, with or without a time of day, or in ISO 8601."""
    text = " ".join(text.split())
    if date := _parse_exactly(text, date_format):
        return date
    if (clock := _CLOCK.fullmatch(text)) and (day := _parse_exactly(clock["day"], date_format)):
        hour = int(clock["hour"])
        if clock["half"] and hour <= 12:
            hour = hour % 12 + (12 if clock["half"].lower() == "pm" else 0)
        zone = f"{clock['sign']}{clock['hours']:0>2}:{clock['minutes'] or '00'}" if clock["sign"] else ""
        return _parse_exactly(f"{day.date()}T{hour:02}:{clock['rest']}{zone}", "")
    return None


def _parse_exactly(text: str, date_format: str) -> datetime | None:
    if date_format:
        with contextlib.suppress(ValueError, re.error):
            date = datetime.strptime(text, date_format)
            if not text.isdigit() or date.strftime(date_format) == text:  # `%Y%m%d` would read 123456
                return date
    if _ISO_DATE.fullmatch(text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text.removesuffix(" UTC"))
    return None


def date_formats(texts: Collection[str]) -> list[str]:
    """The formats that read the most of these dates: one, unless they are ambiguous. ISO 8601 needs none."""
    days = sorted({re.sub(_TIME, "", text) for text in texts if not _ISO_DATE.fullmatch(text)})
    if not days:
        return [""]
    days = days[:: len(days) // 500 + 1]
    readings = {form: tuple(parse_date(day, form) for day in days) for form in _DAY_FORMATS}
    for day_first, year_first in _YEAR_FIRST.items():  # the rarer order is likely only where it spans fewer years
        dates = tuple(parse_date(day, year_first) for day in days)
        if _years_spanned(dates) < _years_spanned(readings[day_first]):
            readings[year_first] = dates
    most = max(sum(date is not None for date in dates) for dates in readings.values())
    best = {dates: form for form, dates in readings.items() if len(dates) - dates.count(None) == most}
    return list(best.values()) if most else [""]


def _years_spanned(dates: Sequence[datetime | None]) -> int:
    years = [date.year for date in dates if date]
    return max(years, default=0) - min(years, default=0)
