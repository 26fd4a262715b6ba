"""`XAxis`: what the x values of a series are, and how to convert, measure and format them."""

from datetime import datetime, timedelta
from functools import lru_cache
from time import time
from typing import NamedTuple, Self
lazy import re

from streamfit.core.errors import BadPointError
from streamfit.core.formatting import choose_time_unit, format_number
from streamfit.core.inputs.times import (
    AWARE,
    NANOSECONDS_PER_SECOND,
    NUMBER,
    format_axis_mismatch,
    normalize_x,
    to_datetime,
)
from streamfit.core.inputs.types import XValue

SECONDS = "s"
# Nanoseconds per tick, for each resolution of Unix timestamps.
EPOCH_TICKS = {SECONDS: 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# The Unix timestamps of the years 1998 to 2128, in nanoseconds.
_MIN_EPOCH_NS, _MAX_EPOCH_NS = 9e17, 5e18
_MAX_CLOCK_SKEW = 1e8  # seconds that a timestamp may be in the future: about three years
_TIME_NAME_PATTERN = (
    r"(?i)^.?$|(^|[\W_])(ts?|at|s|secs?)($|[\W_])|time|stamp|epoch|date|unix|second|clock"
)


class XAxis(NamedTuple):
    """The interpretation of x. All code that asks whether x is a time asks this class.

    Attributes:
        kind: The type of x: `NUMBER`, `NAIVE`, `AWARE` or `DURATION`.
        unit: `SECONDS` if a distance in x is known to be in seconds, and otherwise "".
        epoch: If x is a number in the range of Unix timestamps, their resolution as a key of
            `EPOCH_TICKS`, and otherwise "".
    """

    kind: str = NUMBER
    unit: str = ""
    epoch: str = ""

    @classmethod
    def resolve(
        cls,
        kind: str,
        last_x: XValue | None = None,
        column_name: str | None = None,
        counts_seconds: bool = False,
    ) -> Self:
        """Decide whether x is a time, a Unix timestamp or a plain number, and return that `XAxis`.

        Args:
            kind: The type of x: `NUMBER`, `NAIVE` or `AWARE` (datetimes), or `DURATION`.
            last_x: The latest x, or None if a number must not be interpreted as a timestamp.
            column_name: The name of the column that x was read from, if any.
            counts_seconds: Whether an option or a header states that a numeric x is in seconds.
        """
        if kind != NUMBER:
            return cls(kind, SECONDS)
        if not isinstance(last_x, int | float):
            return cls(kind, SECONDS if counts_seconds else "")
        epoch = infer_epoch_resolution(last_x)
        if epoch == SECONDS and column_name is not None and not counts_seconds:
            # A frequency in Hz can be of the same magnitude, so the name must agree.
            counts_seconds = _is_time_name(column_name) and last_x < time() + _MAX_CLOCK_SKEW
        return cls(kind, SECONDS if counts_seconds else "", epoch)

    @property
    def counts_seconds(self) -> bool:
        """Whether a distance in x is known to be in seconds."""
        return self.unit == SECONDS

    @property
    def may_be_time(self) -> bool:
        """Whether x is a datetime, a duration, or a number in the range of Unix seconds.

        This is weaker than `is_time`. The check for a series that has stopped reporting uses it,
        because missing such a series is the worse error.
        """
        return self.kind != NUMBER or self.epoch == SECONDS

    @property
    def is_time(self) -> bool:
        """Whether x is known to be a time, so that reports show dates and durations."""
        return self.may_be_time and self.counts_seconds

    def to_internal(self, x: object, name: str = "x") -> float:
        """Return a user's `x` as an int or float if it is a number, or a time in nanoseconds.

        Raises:
            BadPointError: `x` is invalid (the message calls it `name`), or not of `self.kind`.
        """
        normalized_x, kind = normalize_x(x, name)
        if kind != self.kind:
            raise BadPointError(format_axis_mismatch("x", self.kind, kind))
        return normalized_x

    def to_datetime(self, x: XValue | None) -> datetime | None:
        """Convert `x` from Unix seconds to a UTC datetime, rounded to the second.

        Return None unless both `x` and this axis are numbers in the range of Unix seconds.
        """
        if self.epoch != SECONDS or not isinstance(x, int | float):
            return None
        if infer_epoch_resolution(x) != SECONDS:
            return None
        return to_datetime(round(x) * NANOSECONDS_PER_SECOND, AWARE)

    def format_distance(self, distance: float) -> str:
        """Format a distance in x to two significant digits, as a duration if it is in seconds."""
        return format_duration(distance) if self.counts_seconds else format_number(distance, 2)


def infer_epoch_resolution(number: float) -> str:
    """Return the unit ("s", "ms", "us" or "ns") in which `number` is a plausible Unix timestamp.

    Plausible means in the years 1998 to 2128. Return "" if there is no such unit.
    """
    for resolution, tick in EPOCH_TICKS.items():
        if _MIN_EPOCH_NS < number * tick < _MAX_EPOCH_NS:
            return resolution
    return ""


def subtract_x(start: XValue, end: XValue) -> float | timedelta:
    """Return `end - start`: a number for numbers, and a timedelta for times."""
    return end - start  # type: ignore[operator, return-value]


def measure_distance(start: XValue, end: XValue) -> float:
    """Return `end - start` as a number, which for times is in seconds."""
    difference = subtract_x(start, end)
    return difference.total_seconds() if isinstance(difference, timedelta) else difference


def shift_x(x: XValue, distance: float) -> XValue:
    """Return `x + distance`, where `distance` is in seconds if `x` is a time."""
    if isinstance(x, datetime | timedelta):
        return x + timedelta(seconds=distance)
    return x + distance


def format_duration(seconds: float) -> str:
    """Format `seconds` to two significant digits in a suitable unit, such as "3.5 days"."""
    unit_name, unit_seconds = choose_time_unit(seconds)
    amount = format_number(seconds / unit_seconds, 2)
    return f"{amount} {unit_name}" if amount == "1" else f"{amount} {unit_name}s"


@lru_cache(maxsize=64)
def _is_time_name(column_name: str) -> bool:
    """Return whether `column_name` suggests a timestamp, or has at most one character."""
    return re.search(_TIME_NAME_PATTERN, column_name) is not None
