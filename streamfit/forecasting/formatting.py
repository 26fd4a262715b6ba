"""Estimates as text, with no more digits than their uncertainty supports."""

from collections.abc import Callable
from datetime import datetime, timedelta
from math import ceil, floor, inf, log10

from streamfit.core.formatting import TIME_UNITS, choose_time_unit, format_number
from streamfit.core.inputs.types import XValue

# Seconds ahead beyond which no date is shown, because it would only mislead.
MAX_DISPLAY_HORIZON = 50 * TIME_UNITS["year"]

# Uncertainties in seconds from which a datetime is shown as only a date, a month or a year.
_MIN_DATE_UNCERTAINTY = 6 * 3600
_MIN_MONTH_UNCERTAINTY = 45 * 86_400
_MIN_YEAR_UNCERTAINTY = 365 * 86_400
# The steps in seconds to which a time of day can be rounded, from the coarsest.
_TIME_OF_DAY_STEPS = 3600, 600, 60, 1


def format_rounded(
    value: float,
    uncertainty: float,
    min_digits: int = 1,
    round_to_integer: Callable[[float], int] = round,
) -> str:
    """Format `value` down to the leading digit of `uncertainty`, with at least `min_digits` digits.

    `round_to_integer` sets the direction of rounding: `round`, `floor` or `ceil`. A value that is
    practically exact, zero or of extreme magnitude gets the default format of `format_number`.
    """
    if not 1e-290 < abs(value) < 1e300 or uncertainty < 1e-13 * abs(value):
        return format_number(value)
    # The decimal exponents of the first and the last digit that are shown.
    first_exponent = floor(log10(abs(value)))
    last_exponent = first_exponent + 1 - min_digits
    if uncertainty != inf:
        last_exponent = min(floor(log10(uncertainty)), last_exponent)
    unit = 10.0**last_exponent
    # The inner rounding keeps `floor` and `ceil` from moving a value that is nearly a whole unit.
    rounded = round_to_integer(round(value / unit, 2)) * unit
    digit_count = first_exponent - last_exponent + 1
    has_few_trailing_zeros = first_exponent < 7 or (first_exponent < 15 and digit_count > 4)
    if last_exponent > -7 and has_few_trailing_zeros:
        return f"{rounded:.{max(-last_exponent, 0)}f}"
    return format_number(rounded, digit_count)


def format_interval(low: float, high: float, uncertainty: float, min_digits: int = 1) -> str:
    """Return "low to high", rounded outward, or "" if both bounds round to the same text.

    Digits are shown down to the leading digit of `uncertainty`, and number at least `min_digits`.
    """
    low_text = format_rounded(low, uncertainty, min_digits, floor)
    high_text = format_rounded(high, uncertainty, min_digits, ceil)
    return "" if low_text == high_text else f"{low_text} to {high_text}"


def resolve_time_unit(seconds: float, unit: str | None) -> tuple[str, int]:
    """Return the name and length in seconds of `unit`; for None, of a unit that suits `seconds`.

    Raises:
        ValueError: `unit` is not a key of `TIME_UNITS`.
    """
    if unit is None:
        return choose_time_unit(seconds)
    if unit not in TIME_UNITS:
        raise ValueError(f"unit must be one of {', '.join(TIME_UNITS)}, not {unit!r}")
    return unit, TIME_UNITS[unit]


def format_rate(
    value: float, low: float, high: float, unit: tuple[str, int] | None, y_suffix: str = ""
) -> str:
    """Describe a rate and its interval, such as "rising 14.3 a day (13.9 to 14.7)" or "flat".

    An interval that includes 0 gives "no clear trend" or "flat", and (-inf, inf) gives "too few
    readings to tell a trend". None of those shows `value`.

    Args:
        value: The rate per unit of x, which for times is a second.
        low: The lower bound of its interval.
        high: The upper bound of its interval.
        unit: The name and length in seconds of the time unit to show, or None for "per unit of x".
        y_suffix: The unit of y, such as "%".
    """
    if (low, high) == (-inf, inf):
        return "too few readings to tell a trend"
    if unit:
        unit_name, unit_length = unit
        article = "an" if unit_name == "hour" else "a"
        suffix = f"{y_suffix} {article} {unit_name}"
    else:
        unit_length = 1
        suffix = f"{y_suffix} per unit of x"
    uncertainty = (high / 2 - low / 2) * unit_length
    if low <= 0 <= high:
        interval = format_interval(low * unit_length, high * unit_length, uncertainty)
        return f"no clear trend ({interval}{suffix})" if interval else "flat"

    direction = "rising" if low > 0 else "falling"
    text = f"{direction} {format_rounded(abs(value) * unit_length, uncertainty)}{suffix}"
    slowest, fastest = sorted((abs(low) * unit_length, abs(high) * unit_length))
    interval = format_interval(slowest, fastest, uncertainty)
    return f"{text} ({interval})" if interval else text


def format_count(amount: str, noun: str) -> str:
    """Return `amount` followed by `noun`, which gets a plural "s" unless `amount` is "1"."""
    return f"{amount} {noun}" if amount == "1" else f"{amount} {noun}s"


def format_uncertain_x(x: XValue, uncertainty: float) -> str:
    """Format `x` to the precision that `uncertainty` supports, which for times is in seconds.

    A number reads "x = 25", a timedelta "3.5 days", and a datetime is in ISO 8601 order.
    """
    if isinstance(x, datetime):
        return _format_uncertain_datetime(x, uncertainty)
    if isinstance(x, timedelta):
        seconds = x.total_seconds()
        unit_name, unit_length = choose_time_unit(abs(seconds))
        amount = format_rounded(seconds / unit_length, uncertainty / unit_length, 2)
        return format_count(amount, unit_name)
    return f"x = {format_rounded(x, uncertainty, 2)}"


def _format_uncertain_datetime(x: datetime, uncertainty: float) -> str:
    """Format `x` as a year, a month, a date or a rounded time, given `uncertainty` in seconds.

    The greater the uncertainty, the coarser the text. An aware `x` must be in UTC.
    """
    if uncertainty >= _MIN_YEAR_UNCERTAINTY:
        return f"{x.year:04}"
    if uncertainty >= _MIN_MONTH_UNCERTAINTY:
        return f"{x.year:04}-{x.month:02}"
    if uncertainty >= _MIN_DATE_UNCERTAINTY:
        return x.date().isoformat()

    step = next(step for step in _TIME_OF_DAY_STEPS if step <= max(2 * uncertainty, 1))
    if x.year < datetime.max.year:  # rounding up could overflow in the last year
        past_hour = timedelta(minutes=x.minute, seconds=x.second, microseconds=x.microsecond)
        x = x - past_hour + timedelta(seconds=round(past_hour.total_seconds() / step) * step)
    text = x.replace(tzinfo=None).isoformat(" ", "seconds" if step == 1 else "minutes")
    return text if x.tzinfo is None else f"{text} UTC"
