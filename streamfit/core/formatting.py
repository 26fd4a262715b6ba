"""Formatting of numbers, times, equations and tables for reports and `str()`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import zip_longest
from math import isnan

from streamfit.core.inputs.times import DURATION, NUMBER

# Seconds in each unit. A year is 365.25 days.
TIME_UNITS = {
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86_400,
    "week": 604_800,
    "year": 31_557_600,
}
_MAX_COLUMN_WIDTH = 160  # characters; a longer cell overflows, instead of widening every row
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_number(value: float, digits: int = 6) -> str:
    """Round `value` to `digits` significant digits, and format it. NaN gives "n/a".

    A rounded magnitude of at least 1e-4 and below 1e7 has no exponent.

    >>> format_number(1234.5, 2), format_number(1.5e-9), format_number(-0.0)
    ('1200', '1.5e-9', '0')
    """
    if isnan(value):
        return "n/a"
    text = f"{value + 0.0:.{digits}g}"  # adding 0.0 removes the sign of −0.0
    mantissa, _, exponent = text.partition("e")
    if not exponent:
        return text
    return f"{float(text):.0f}" if 0 < int(exponent) < 7 else f"{mantissa}e{int(exponent)}"


def format_r_squared(r2: float) -> str:
    """Format `r2` to 4 significant digits, or up to 12 if fewer would round it to 1."""
    for digits in range(4, 12):
        if (text := format_number(r2, digits)) != "1":
            return text
    return format_number(r2, 12)


def format_probability(p: float) -> str:
    """Format a p-value to 3 significant digits, or as "< 1e-300" if it is smaller than that."""
    return "< 1e-300" if p < 1e-300 else format_number(p, 3)


def escape_control_characters(text: str) -> str:
    """Backslash-escape the unprintable characters of `text`, so it cannot control a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_equation(terms: Iterable[tuple[float, str]], digits: int = 6, name: str = "y") -> str:
    """Format `(coefficient, variable)` terms as an equation for the variable `name`.

    Each coefficient is rounded to `digits` significant digits.

    >>> format_equation([(-2e-9, "x²"), (0.9, "x"), (-1.3, "")])
    'y = -2e-9·x² + 0.9x - 1.3'
    """
    text = f"{name} ="
    for index, (coefficient, variable) in enumerate(terms):
        plus, minus = ("", "-") if index == 0 else ("+ ", "- ")
        sign = minus if coefficient < 0 else plus
        magnitude = format_number(abs(coefficient), digits)
        # Without the dot, a variable would read as part of the exponent.
        separator = "·" if "e" in magnitude and variable[:1].isalpha() else ""
        text += f" {sign}{magnitude}{separator}{variable}"
    return text


def format_power_of_x(power: int) -> str:
    """Return "" for the power 0, "x" for 1, and x with a superscript, such as "x²", for others."""
    if power == 0:
        return ""
    return "x" if power == 1 else "x" + str(power).translate(_SUPERSCRIPTS)


def format_axis_note(axis: str) -> str:
    """Return a suffix for an equation that gives the unit of x, such as "  (x in seconds)".

    `axis` is the kind of x: numbers (for which the suffix is ""), datetimes or durations.
    """
    if axis == NUMBER:
        return ""
    return "  (x in seconds)" if axis == DURATION else "  (x in seconds since 1970-01-01 UTC)"


def choose_time_unit(seconds: float) -> tuple[str, int]:
    """Return the name and length in seconds of the largest unit that fits twice in `seconds`.

    The candidates are year, day, hour and minute, and the default is second.
    """
    for name in "year", "day", "hour", "minute":
        if seconds >= 2 * TIME_UNITS[name]:
            return name, TIME_UNITS[name]
    return "second", TIME_UNITS["second"]


def format_datetime(time: datetime) -> str:
    """Format `time` as "YYYY-MM-DD HH:MM:SS", without ":SS" if 0, and as a date at midnight.

    An aware `time` must be in UTC, and gets the suffix " UTC".
    """
    text = time.isoformat(" ")[:19].removesuffix(":00").removesuffix(" 00:00")
    return text if time.tzinfo is None else f"{text} UTC"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` as a text table: the first column left-aligned, the rest right-aligned."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )


def format_left_aligned_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` as a text table with every column left-aligned. Rows may differ in length.

    A string longer than `_MAX_COLUMN_WIDTH` is written in full, but does not widen its column.
    """
    widths = [
        max((len(cell) for cell in column if len(cell) <= _MAX_COLUMN_WIDTH), default=0)
        for column in zip_longest(*rows, fillvalue="")
    ]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_coefficient_table(
    rows: Iterable[tuple[str, float, float, float, tuple[float, float]]],
) -> str:
    """Format `(name, estimate, standard error, p-value, 95% interval)` rows under a header."""
    table = [("", "estimate", "std error", "p", "95% low", "95% high")]
    table += [
        (
            escape_control_characters(name),
            format_number(estimate),
            format_number(standard_error, 4),
            format_probability(pvalue),
            format_number(low),
            format_number(high),
        )
        for name, estimate, standard_error, pvalue, (low, high) in rows
    ]
    return format_table(table)
