"""Parsing of one timestamp to the nanosecond, and suggestion of `--time-format` values.

This module is stateless. A timestamp whose date order is ambiguous, or that lacks its date or year,
is returned as it is, and `timestamp_parser` resolves it from the rest of the column.

A *clock* is a time of day, such as `15:09:00`. A *date order* is "dmy", "mdy" or "ymd".
"""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

from streamfit.core.inputs.times import NANOSECONDS_PER_DAY, NANOSECONDS_PER_SECOND

MINUTE = 60 * NANOSECONDS_PER_SECOND
HOUR = 3600 * NANOSECONDS_PER_SECOND
DATE_ORDERS = frozenset(["dmy", "mdy", "ymd"])
FIXED_ORDER = ""  # in place of a date order, for a date whose syntax allows only one
CLOCK_PATTERN = re.compile(
    r"(?<!\d)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d++))?)?"
    r"(?:\s?(?P<meridiem>[AaPp])\.?[Mm]\b\.?)?"
)
# Nanoseconds ahead of UTC. The American names are those of RFC 5322. IST is omitted, because it has
# three meanings.
ZONE_OFFSETS = {
    name: round(hours * HOUR)
    for hours, names in {
        0: "Z UTC UT GMT WET", 1: "BST WEST CET", 2: "CEST EET SAST", 3: "EEST MSK",
        8: "AWST HKT SGT", 9: "JST KST", 9.5: "ACST", 10: "AEST", 10.5: "ACDT", 11: "AEDT",
        12: "NZST", 13: "NZDT", -4: "EDT", -5: "EST CDT", -6: "CST MDT", -7: "MST PDT",
        -8: "PST AKDT", -9: "AKST", -10: "HST",
    }.items()
    for name in names.split()
}  # fmt: skip
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
# Keyed by the full name, and by its first three and four letters.
MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}

_MAX_TIMESTAMP_LENGTH = 80  # characters; longer text is rejected without running the patterns
_MIN_TWO_DIGIT_YEAR_OF_1900S = 69  # as in POSIX: 69 is 1969, and 68 is 2068

# String patterns are compiled on first use, by the cache of `re`, to keep the import fast.
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*+"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DATE_PATTERNS = [
    # 2026-03-14, 2026/mar/14
    rf"(?P<year>\d{{4}})(?P<separator>[-/.])(?P<month>\d\d?|[a-z]{{3}})(?P=separator){_DAY}",
    # 14.03.2026, 3/14/26
    rf"(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)(?P=separator){_YEAR}",
    # 03/14
    r"(?P<first>\d\d)[-/](?P<second>\d\d)",
    # 14 mar 2026, 14-mar
    rf"{_DAY}\.?[-/ ](?P<month>[a-z]{{3,9}})\.?(?:,?[-/ ]{_YEAR})?",
    # march 14th, 2026
    rf"(?P<month>[a-z]{{3,9}})\.?[- ]+{_DAY}(?:,?[- ](?P<year>\d{{4}}))?",
    # i0314: the log level, month and day of Kubernetes and glog
    r"[iwef](?P<month>\d\d)(?P<day>\d\d)",
    # 2026-03
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    # march 2026
    r"(?P<month>[a-z]{3,9})[- ](?P<year>\d{4})",
]
# What can follow a clock: a UTC offset or a zone name, a comment in parentheses, and a year.
_CLOCK_SUFFIX = (
    r" ?(?:(?:UTC|GMT)?([-+])(\d\d??):?(\d\d)?(?: [A-Z]{3,5})?|([A-Z]+))?(?: ?\([^()]*\))?"
    r"(?: ?(?<= )(\d{4}))?"
)
_HOUR_24_OR_SECOND_60 = r"(?<![\d:])24(?=:00)(?!:00:(?!00))|(?<=:\d\d:)60"
# ISO 8601 without colons, such as 20260314T150900Z.
_COMPACT_ISO_TIMESTAMP = re.compile(
    r"(\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d))[T ](\d\d)(\d\d)?(\d\d)?((?:[.,]\d+)?(?:[-+Z].*)?)"
)

# For suggestions: the directives for a run of digits, by its length.
_DIGIT_RUN_FORMATS = {4: "%H%M", 6: "%H%M%S", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DIGIT_RUN_FORMATS_BESIDE_CLOCK = _DIGIT_RUN_FORMATS | {4: "%m%d", 6: "%y%m%d"}
# The results of `_list_format_fields` that describe a plausible date or time.
_PLAUSIBLE_FORMAT_FIELDS = r"[ymd]*(?:md|dm|my|ym)[ymd]*(?:HM?S?f?)?|(?:md|dm)?(?:HM|H?MS)f?y?"


class Date(NamedTuple):
    """A calendar date whose year may be unknown."""

    year: int | None
    month: int
    day: int


class Timestamp(NamedTuple):
    """A parsed timestamp, whose date may be ambiguous, incomplete or absent.

    Attributes:
        dates: The date under each date order that gives a valid one. An unambiguous syntax has the
            single key `FIXED_ORDER`, and a clock without a date has none.
        time_of_day: Nanoseconds since the date's midnight. The UTC offset has been subtracted, so
            it can be negative or exceed a day.
        is_aware: Whether the text has a time zone.
    """

    dates: dict[str, Date]
    time_of_day: int
    is_aware: bool


def parse_timestamp(text: str, time_format: str | None = None) -> Timestamp | None:
    """Parse a date with a year, or a time of day with or without a date; None for other text.

    `time_format` is a `strptime` format for the whole of `text` or for its date alone, and its
    date need not have a year. Without it, the format is inferred, and the result has a date for
    each valid order of day, month and year.
    """
    if time_format and (timestamp := _parse_with_format(text, time_format)):
        return timestamp
    if len(text) > _MAX_TIMESTAMP_LENGTH:
        return None
    if not time_format and (compact := _COMPACT_ISO_TIMESTAMP.fullmatch(text)):
        text = "{}T{}:{}:{}{}".format(*compact.groups("00"))
    clock = CLOCK_PATTERN.search(text)
    if not clock:
        if time_format or text.isdigit():  # 20260314 could be a number
            return None
        dates = _parse_date(text.strip("[]"))
        has_year = any(candidate.year for candidate in dates.values())
        return Timestamp(dates, 0, False) if has_year else None
    midnight = _parse_date_and_zone(text[: clock.start()], text[clock.end() :], time_format)
    if midnight is None:
        return None

    # The clock is converted inline, because this runs for every row of a non-ISO column.
    hour_text, minute_text, second_text, fraction, meridiem = clock.groups("")
    hour, minute, second = int(hour_text), int(minute_text), int(second_text or 0)
    time_of_day = ((hour * 60 + minute) * 60 + second) * NANOSECONDS_PER_SECOND + int(
        fraction[:9].ljust(9, "0")
    )
    # A leap second (:60) and 24:00 are valid.
    if minute > 59 or second > 60 or (hour > 23 and time_of_day > NANOSECONDS_PER_DAY):
        return None
    if meridiem:
        if not 1 <= hour <= 12:
            return None
        if hour == 12:
            time_of_day -= 12 * HOUR
        if meridiem in "Pp":
            time_of_day += 12 * HOUR
    return Timestamp(midnight.dates, midnight.time_of_day + time_of_day, midnight.is_aware)


def is_timestamp(text: str) -> bool:
    """Return whether `text` has an inferable format, and a time of day or a date with a year."""
    return parse_timestamp(text) is not None


@lru_cache(maxsize=256)
def _parse_date_and_zone(prefix: str, suffix: str, date_format: str | None) -> Timestamp | None:
    """Parse the date in `prefix` and the zone in `suffix`, the text around a time of day.

    Return the midnight that starts that date, adjusted by the UTC offset, or None if the date or
    the zone is not recognised. `date_format` is a `strptime` format for the date, or None to infer
    it. Without `date_format`, an empty `prefix` gives a timestamp without a date, and `suffix` may
    end in the year.
    """
    match = re.fullmatch(_CLOCK_SUFFIX, suffix.upper().rstrip("]:"))
    if not match:
        return None
    sign, hours, minutes, zone, year = match.groups("")
    date_text = re.sub(r"(?i)(?:,? +(?:at )?|(?<=\d)[t:_-])$", "", prefix.removeprefix("["))
    if not date_format:
        dates = _parse_date(f"{date_text} {year}".strip())
    elif not year and (timestamp := _parse_with_format(date_text, date_format)):
        dates = timestamp.dates
    else:
        dates = {}
    if not dates and (date_text or year or date_format):
        return None
    if zone:
        return Timestamp(dates, -ZONE_OFFSETS[zone], True) if zone in ZONE_OFFSETS else None
    utc_offset = int(hours or 0) * HOUR + int(minutes or 0) * MINUTE
    if sign == "-":
        utc_offset = -utc_offset
    return Timestamp(dates, -utc_offset, is_aware=bool(sign))


@lru_cache(maxsize=256)
def _parse_date(text: str) -> dict[str, Date]:
    """Return the valid dates that `text` can mean, keyed by "dmy", "mdy" or "ymd"; {} if none.

    A syntax with one interpretation has the key `FIXED_ORDER`. The result is cached: do not mutate.
    """
    if not re.search(r"\d", text):
        return {}
    if re.fullmatch(r"\d{4}-?W\d\d-?\d|\d{8}", text):
        with suppress(ValueError):
            iso_date = date.fromisoformat(text)
            return {FIXED_ORDER: Date(iso_date.year, iso_date.month, iso_date.day)}
    text = re.sub(rf"^<\d+>|^{_WEEKDAY}\.?,? +", "", text.lower())  # <14> is a syslog priority
    for pattern in _DATE_PATTERNS:
        if match := re.fullmatch(pattern, text):
            return _build_candidate_dates(match.groupdict(""))
    return {}


def _build_candidate_dates(groups: dict[str, str]) -> dict[str, Date]:
    """Return the valid dates that a date regex's named `groups` can mean, keyed by order.

    The orders are "dmy", "mdy" and "ymd", or `FIXED_ORDER` if the syntax allows only one.
    """
    year = groups.get("year", "")
    if "first" in groups:
        first, second = groups["first"], groups["second"]
        candidates = {"dmy": _build_date(year, second, first)}
        candidates["mdy"] = _build_date(year, first, second)
        if len(year) == len(first) == 2:
            candidates["ymd"] = _build_date(year=first, month=second, day=year)
    else:
        candidates = {FIXED_ORDER: _build_date(year, groups["month"], groups.get("day", "1"))}
    return {order: candidate for order, candidate in candidates.items() if candidate}


def _build_date(year: str, month: str, day: str) -> Date | None:
    """Convert the parts of a date to a `Date`, or return None if there is no such date.

    `year` has four digits or two (1969 to 2068), or is "". `month` is a number or a name.
    """
    full_year = int(year or 2000)  # a leap year, so that 29 February is valid without a year
    if len(year) == 2:
        full_year += 1900 if full_year >= _MIN_TWO_DIGIT_YEAR_OF_1900S else 2000
    try:
        valid_date = date(full_year, int(MONTH_NUMBERS.get(month, month)), int(day))
    except ValueError:
        return None
    return Date(full_year if year else None, valid_date.month, valid_date.day)


def _parse_with_format(text: str, time_format: str) -> Timestamp | None:
    """Parse `text` with `strptime`, also accepting 24:00 and leap seconds; None on a mismatch."""
    correction = 0
    if ("24:" in text or ":60" in text) and (match := re.search(_HOUR_24_OR_SECOND_60, text)):
        # Parse hour 23 or second 59 instead, and add the difference afterwards.
        text = f"{text[: match.start()]}{int(match[0]) - 1}{text[match.end() :]}"
        correction = HOUR if match[0] == "24" else NANOSECONDS_PER_SECOND
    has_year = re.search("%[YyGcxDF]", time_format)
    has_date = has_year or re.search("%[djmbB]", time_format)
    # `strptime` rejects %d without a year, so prepend a common year, then a leap year.
    full_format = time_format if has_year else "%Y|" + time_format
    for year_prefix in [""] if has_year else ["1900|", "1904|"]:
        try:
            parsed = datetime.strptime(year_prefix + text, full_format)
        except ValueError, re.error:
            continue
        seconds = (parsed.hour * 60 + parsed.minute) * 60 + parsed.second
        time_of_day = seconds * NANOSECONDS_PER_SECOND + parsed.microsecond * 1000 + correction
        if utc_offset := parsed.utcoffset():
            time_of_day -= utc_offset // parsed.resolution * 1000
        dates = {}
        if has_date:
            dates[FIXED_ORDER] = Date(parsed.year if has_year else None, parsed.month, parsed.day)
        return Timestamp(dates, time_of_day, utc_offset is not None)
    return None


def suggest_time_format(
    text: str, date_orders: tuple[str, ...] = ("dmy", "mdy", "ymd"), lead_in: str = "; give "
) -> str:
    """Return `lead_in` and the `--time-format` options guessed for `text`, or "" if none fits.

    A format is guessed for each of `date_orders`, and is suggested only if it does parse `text`.
    """
    # A single quote could not be pasted into a shell inside the quoted format.
    if len(text) > _MAX_TIMESTAMP_LENGTH or not text.isprintable() or "'" in text:
        return ""
    examples = [text]
    if clock := CLOCK_PATTERN.search(text):
        # If `strptime` cannot parse the clock, a format for the date alone is sufficient.
        examples.append(text[: clock.start()].rstrip("T:_, ").lstrip("["))
    for example in examples:
        guesses = [_infer_format(example, order) for order in date_orders]
        options = [
            f"--time-format '{time_format}'"
            for time_format in dict.fromkeys([*guesses, "%M:%S", "%M:%S.%f"])
            if re.fullmatch(_PLAUSIBLE_FORMAT_FIELDS, _list_format_fields(time_format))
            and parse_timestamp(text, time_format)
            and "Q%" not in time_format  # Q1 is a quarter, not a month
        ]
        if options:
            return lead_in + " or ".join(options)
    return ""


def _infer_format(text: str, date_order: str) -> str:
    """Guess a `strptime` format for `text`, by replacing each of its parts with a directive.

    Return "" if the position of a four-digit year contradicts `date_order`, such as "dmy".
    """
    guess = CLOCK_PATTERN.sub(_infer_clock_format, text.replace("%", "%%"), count=1)
    guess = re.sub(r"(?<=%[MSfp])( ?)[-+]\d\d:?\d\d", r"\1%z", guess)
    guess = re.sub(r"(?<![%A-Za-z])[A-Za-z]{3,}", _infer_word_format, guess)
    guess = re.sub(r"(?<!\d)(19|20)\d\d(?!\d)", "%Y", guess, count=1)
    run_formats = _DIGIT_RUN_FORMATS_BESIDE_CLOCK if "%M" in guess else _DIGIT_RUN_FORMATS
    guess = re.sub(r"\d{4,}", lambda run: run_formats.get(len(run[0]), run[0]), guess)
    is_year_first = bool(re.match(r"\D*%Y", guess))
    if "%Y" in guess and is_year_first != (date_order == "ymd"):
        return ""
    used_fields = _list_format_fields(guess)
    unused_fields = (field for field in date_order + "HMS" if field not in used_fields)
    return re.sub(r"\d+", lambda _: "%" + next(unused_fields, "f"), guess)


def _list_format_fields(time_format: str) -> str:
    """Return the date and time parts of a format, as letters: "dmyHM" for `%d %b %Y %I:%M %p`.

    Equivalent directives share a letter. The weekday, AM/PM and the zone are omitted.
    """
    directives = "".join(re.findall("%(.)", time_format))
    return directives.translate(str.maketrans("YIbB", "yHmm", "%aApz"))


def _infer_clock_format(clock: re.Match[str]) -> str:
    """Return the `strptime` format, such as `%I:%M:%S %p`, for the matched time of day `clock`."""
    time_format = "%I:%M" if clock["meridiem"] else "%H:%M"
    if clock["second"]:
        time_format += ":%S"
    if clock["fraction"]:
        decimal_mark = clock.string[clock.start("fraction") - 1]
        time_format += decimal_mark + "%f"
    if clock["meridiem"]:
        time_format += " %p" if " " in clock[0] else "%p"
    return time_format


def _infer_word_format(match: re.Match[str]) -> str:
    """Return the `strptime` directive for a month or weekday name, and any other word unchanged."""
    word = match[0]
    is_abbreviated = len(word) <= 3
    if word.lower() in MONTH_NUMBERS:
        return "%b" if is_abbreviated else "%B"
    if re.fullmatch(_WEEKDAY, word.lower()):
        return "%a" if is_abbreviated else "%A"
    return word
