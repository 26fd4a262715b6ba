"""Times as x values, which are stored as integer nanoseconds, and lengths of time.

An *axis* is the kind of the x values of a fit: one of `AXIS_KINDS`. A *normalized* x is the number
itself, or the nanoseconds of a time. A naive datetime is read as UTC, never in the machine's time
zone, and every datetime is measured from the Unix epoch, so daylight saving cannot distort it.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import repeat
from operator import sub
from typing import Any, Self, SupportsIndex, cast

from streamfit.core.errors import BadPointError, format_value
from streamfit.core.inputs.scalars import (
    MAX_FLOAT,
    NUMBER_CONVERTERS,
    read_number,
    read_positive_number,
)
from streamfit.core.inputs.types import XValue
from streamfit.core.serialization.encoding import (
    create_invalid_state_error,
    decode_number,
    encode_number,
)
lazy from streamfit.core.exact.rational import divide_to_nearest_int  # only `Period` needs it

# These strings appear in saved states and in messages. Hot paths compare them by identity.
NUMBER, NAIVE, AWARE, DURATION = AXIS_KINDS = "numbers", "naive times", "aware times", "durations"

NANOSECONDS_PER_SECOND = 10**9
NANOSECONDS_PER_DAY = 86_400 * NANOSECONDS_PER_SECOND
NOT_A_TIME = -(2**63)  # NumPy's NaT as an int64
NUMPY_TIME_TYPE_NAMES = "datetime64", "timedelta64"  # matched by name, to avoid importing NumPy
# Nanoseconds in each unit of fixed length, by the unit's name in NumPy.
UNIT_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": NANOSECONDS_PER_SECOND,
    "m": 60 * NANOSECONDS_PER_SECOND,
    "h": 3600 * NANOSECONDS_PER_SECOND,
    "D": NANOSECONDS_PER_DAY,
    "W": 7 * NANOSECONDS_PER_DAY,
}
_MAX_PERIOD = 1e290  # in x units; the nanoseconds must stay within the range of floats

_NAIVE_EPOCH = datetime(1970, 1, 1)
_AWARE_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_ORDINAL = _NAIVE_EPOCH.toordinal()

_DATETIME_RANGE = range(
    (date.min.toordinal() - _EPOCH_ORDINAL) * NANOSECONDS_PER_DAY,
    (date.max.toordinal() + 1 - _EPOCH_ORDINAL) * NANOSECONDS_PER_DAY,
)
# For each axis of times, the nanoseconds that can be converted back to a datetime or timedelta.
NANOSECOND_RANGES = {
    NAIVE: _DATETIME_RANGE,
    AWARE: _DATETIME_RANGE,
    DURATION: range(
        timedelta.min.days * NANOSECONDS_PER_DAY, (timedelta.max.days + 1) * NANOSECONDS_PER_DAY
    ),
}

# A subclass's own subtraction, such as that of a pandas Timestamp, may be slow or limited in range.
_subtract_datetimes: Callable[[datetime, datetime], timedelta] = datetime.__sub__


class _NanosecondMixin:
    """Makes the equality and the pickle of a datetime or timedelta include its nanoseconds."""

    def __eq__(self, other: object) -> bool:
        """Return whether `other` is an equal time that also has the same nanoseconds."""
        is_equal = super().__eq__(other) is True  # it may be NotImplemented
        return is_equal and _get_extra_nanoseconds(self) == _get_extra_nanoseconds(other)

    def __ne__(self, other: object) -> bool:
        """Return the negation of `==`, which also compares the nanoseconds."""
        return not self == other

    def __hash__(self) -> int:
        """Return the hash of the plain datetime or timedelta, which ignores the nanoseconds."""
        return super().__hash__()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Pickle as a call of `to_x_value` with the total nanoseconds and the kind of time."""
        return to_x_value, normalize_x(self, "x")


class NanoDatetime(_NanosecondMixin, datetime):
    """A datetime with a `nanosecond` field from 0 to 999, like a pandas Timestamp."""

    nanosecond = 0


class NanoTimedelta(_NanosecondMixin, timedelta):
    """A timedelta with a `nanoseconds` field from 0 to 999, like a pandas Timedelta."""

    nanoseconds = 0


class InternalTime:
    """A time in nanoseconds on the axis `kind`, which `add` accepts in place of a datetime."""

    __slots__ = ("kind", "nanoseconds")

    def __init__(self, nanoseconds: int, kind: str) -> None:
        """Store a time as `nanoseconds`, with its `kind`: `NAIVE`, `AWARE` or `DURATION`."""
        self.nanoseconds = nanoseconds
        self.kind = kind


class Seconds(float):
    """A length in seconds that was given with a unit of time, rather than in the units of x."""


class Period:
    """A positive length of time, such as a span or a half-life, for use on any axis.

    Attributes:
        units: The length on an axis of numbers. A timedelta is converted to seconds.
        nanoseconds: The length on an axis of times, at least 1. A number is read as seconds.
    """

    __slots__ = ("nanoseconds", "units")
    units: float
    nanoseconds: int

    def __init__(self, value: object, name: str) -> None:
        """Store the length of time `value` both in x units (or seconds) and in nanoseconds.

        Raise `ValueError`, which calls it `name`, unless it is a positive number, timedelta or
        `Period`.
        """
        if isinstance(value, Period):
            self.units = value.units
            self.nanoseconds = value.nanoseconds
        elif isinstance(value, timedelta) or type(value).__name__ == "timedelta64":
            nanoseconds, _ = normalize_x(value, name)
            if nanoseconds <= 0:
                raise ValueError(f"{name} must be positive; got {format_value(value)}")
            self.nanoseconds = int(nanoseconds)
            seconds, remainder = divmod(self.nanoseconds, NANOSECONDS_PER_SECOND)
            self.units = self.nanoseconds / NANOSECONDS_PER_SECOND if remainder else seconds
        else:
            length = read_positive_number(value, name)
            if length > _MAX_PERIOD:
                raise ValueError(f"{name} must be at most {_MAX_PERIOD}; got {format_value(value)}")
            numerator, denominator = length.as_integer_ratio()
            self.units = numerator if denominator == 1 else length
            rounded_nanoseconds = divide_to_nearest_int(
                numerator * NANOSECONDS_PER_SECOND, denominator
            )
            self.nanoseconds = max(rounded_nanoseconds, 1)

    def get_length_on_axis(self, axis: str | None) -> float:
        """Return the length in x units if `axis` (the kind of x) is `NUMBER`, else nanoseconds."""
        return self.units if axis == NUMBER else self.nanoseconds

    def encode_json(self) -> list[str]:
        """Return the length in x units (or seconds) and in nanoseconds, as two exact strings."""
        return [encode_number(self.units), encode_number(self.nanoseconds)]

    @classmethod
    def decode_json(cls, saved: Iterable[object]) -> Self:
        """Parse the output of `encode_json`, or raise `StateError` if its two lengths disagree."""
        units, nanoseconds = map(decode_number, saved)
        period = cls(units, "a period")
        # A long timedelta has more digits than a float of seconds, so the tolerance is 2 ** -50.
        if (
            type(nanoseconds) is not int
            or abs(nanoseconds - period.nanoseconds) << 50 > nanoseconds
        ):
            raise create_invalid_state_error(
                f"a period of {format_value(units)} seconds "
                f"is saved as {format_value(nanoseconds)} nanoseconds"
            )
        period.nanoseconds = nanoseconds
        return period

    def __float__(self) -> float:
        """Return the length in x units, which are seconds if it was given as a timedelta."""
        return float(self.units)

    def __eq__(self, other: object) -> bool:
        """Return whether `other` is a `Period` of exactly the same length."""
        return isinstance(other, Period) and self.encode_json() == other.encode_json()

    def __repr__(self) -> str:
        """Return the `repr` of the length in x units, or in seconds for a timedelta."""
        return repr(self.units)


def _get_extra_nanoseconds(time: object) -> int:
    """Return the nanoseconds below a microsecond in a datetime or timedelta; 0 if it has none."""
    return getattr(time, "nanosecond", getattr(time, "nanoseconds", 0))


def _convert_timedelta(duration: timedelta) -> int:
    """Return `duration` in nanoseconds, to microsecond precision."""
    return (
        duration.days * 86_400 + duration.seconds
    ) * NANOSECONDS_PER_SECOND + duration.microseconds * 1000


def _convert_naive_datetime(time: datetime) -> int:
    """Return a naive `time` in nanoseconds since the epoch. Raise TypeError if it is aware."""
    return _convert_timedelta(_subtract_datetimes(time, _NAIVE_EPOCH))


def _convert_aware_datetime(time: datetime) -> int:
    """Return an aware `time` in nanoseconds since the epoch.

    Raise TypeError if it is naive, or in the year 1 or 9999, where UTC may be out of range.
    """
    if not 1 < time.year < 9999:
        raise TypeError
    return _convert_timedelta(time - _AWARE_EPOCH)


def _make_internal_time_converter(axis: str) -> Callable[[InternalTime], int]:
    """Return a function that gives the nanoseconds of an `InternalTime` of the kind `axis`.

    That function raises TypeError for another kind of time, such as naive instead of aware.
    """

    def unwrap_time(time: InternalTime) -> int:
        """Return the nanoseconds of `time`, or raise TypeError if its kind is not as expected."""
        if time.kind != axis:
            raise TypeError
        return time.nanoseconds

    return unwrap_time


# For each axis, the exact types that a single call can normalize. A converter raises TypeError for
# a value that needs `normalize_x` instead.
FAST_CONVERTERS: dict[str, dict[type, Callable[[Any], float]]] = {
    NUMBER: NUMBER_CONVERTERS,
    NAIVE: {datetime: _convert_naive_datetime, InternalTime: _make_internal_time_converter(NAIVE)},
    AWARE: {datetime: _convert_aware_datetime, InternalTime: _make_internal_time_converter(AWARE)},
    DURATION: {timedelta: _convert_timedelta},
}


def normalize_x(value: object, name: str, max_magnitude: float = MAX_FLOAT) -> tuple[float, str]:
    """Return `(number, NUMBER)` for a number, or `(nanoseconds, kind of time)` for a time.

    The kind is `NAIVE` or `AWARE` for a date or datetime, which is measured from the Unix epoch, or
    `DURATION` for a timedelta.

    Raises:
        BadPointError: `value` is neither a finite number within ±`max_magnitude` nor a time in the
            range of `datetime` or `timedelta`. The message calls it `name`.
    """
    # One function with early returns, because it runs for every point that is not on a fast path.
    if type(value) is float or type(value) is int:
        return read_number(value, name, max_magnitude), NUMBER
    if isinstance(value, datetime):
        is_subclass = type(value) is not datetime  # such as a pandas Timestamp or NaT
        if is_subclass and value != value:
            raise BadPointError(f"{name} is NaT, not a time")
        if is_subclass and not 1 <= value.year <= 9999:
            raise BadPointError(f"{name} is in the year {value.year}, beyond the range of datetime")
        if value.tzinfo is None:
            nanoseconds, axis = _convert_naive_datetime(value), NAIVE
        elif value.utcoffset() is None:
            return normalize_x(value.replace(tzinfo=None), name)
        else:
            nanoseconds, axis = _convert_timedelta(_subtract_datetimes(value, _AWARE_EPOCH)), AWARE
        if is_subclass:
            nanoseconds += getattr(value, "nanosecond", 0)
        if axis is NAIVE or 1 < value.year < 9999:  # no UTC offset can take it out of range
            return nanoseconds, axis
    elif isinstance(value, date):
        return (value.toordinal() - _EPOCH_ORDINAL) * NANOSECONDS_PER_DAY, NAIVE
    elif isinstance(value, timedelta):
        if hasattr(value, "asm8"):  # a pandas Timedelta can exceed the range of its base class
            return normalize_x(value.asm8, name)
        return _convert_timedelta(value) + getattr(value, "nanoseconds", 0), DURATION
    elif type(value) is InternalTime:
        return value.nanoseconds, value.kind
    elif type(value).__name__ in NUMPY_TIME_TYPE_NAMES:
        ticks, tick_nanoseconds, axis = convert_numpy_times(value, name)
        if ticks == NOT_A_TIME:
            raise BadPointError(f"{name} is NaT, not a time")
        nanoseconds = int(ticks) * tick_nanoseconds
    else:
        return read_number(value, name, max_magnitude), NUMBER
    if nanoseconds not in NANOSECOND_RANGES[axis]:
        raise BadPointError(f"{name} is {format_value(value)}, beyond the range of datetime")
    return nanoseconds, axis


def read_datetimes(values: Sequence[datetime]) -> tuple[list[int], str] | None:
    """Convert non-empty plain datetimes to `(nanoseconds since the epoch, NAIVE or AWARE)`.

    Return None if they mix naive and aware datetimes, or one is out of range in UTC.
    """
    is_naive = values[0].tzinfo is None
    epoch, axis = (_NAIVE_EPOCH, NAIVE) if is_naive else (_AWARE_EPOCH, AWARE)
    try:
        nanoseconds = list(map(_convert_timedelta, map(sub, values, repeat(epoch))))
    except TypeError:  # a naive datetime minus an aware one, or the reverse
        return None
    return (nanoseconds, axis) if is_naive or are_within_range(nanoseconds, axis) else None


def are_within_range(nanoseconds: Sequence[int], axis: str) -> bool:
    """Return whether all of the non-empty `nanoseconds` are in the range of a time type.

    The type is `timedelta` if `axis` is `DURATION`, and otherwise `datetime`.
    """
    valid_range = NANOSECOND_RANGES[axis]
    return min(nanoseconds) in valid_range and max(nanoseconds) in valid_range


def convert_numpy_times(times: Any, name: str) -> tuple[Any, int, str]:
    """Convert a datetime64 or timedelta64 scalar or array to int64 counts of its unit.

    Return `(counts, nanoseconds per count, NAIVE or DURATION)`. A datetime64 in years or months is
    counted in days.

    Raises:
        BadPointError: The unit has no fixed integer length in nanoseconds. The message calls the
            values `name`.
    """
    axis = NAIVE if times.dtype.kind == "M" else DURATION
    resolution = times.dtype.str[4:-1]  # '<M8[10ms]' gives '10ms'
    unit = resolution.lstrip("0123456789")
    if axis is NAIVE and unit in ("Y", "M", ""):  # years and months vary in length
        return convert_numpy_times(times.astype("datetime64[D]"), name)
    if unit not in UNIT_NANOSECONDS:
        raise BadPointError(
            f"{name} has dtype {times.dtype}, whose unit is not a fixed number of nanoseconds"
        )
    units_per_tick = int(resolution.removesuffix(unit) or 1)
    return times.astype("int64"), units_per_tick * UNIT_NANOSECONDS[unit], axis


def get_ticks_per_unit(axis: str) -> int:
    """Return 1 if `axis` (the kind of x) is `NUMBER`, and for times 10⁹ nanoseconds per second.

    This converts from the unit of x in which slopes are reported to the unit in which x is stored.
    """
    return 1 if axis == NUMBER else NANOSECONDS_PER_SECOND


def to_x_value(normalized_x: float, axis: str) -> XValue:
    """Convert a stored x (a number or nanoseconds) to a number, datetime or timedelta.

    `axis` selects the type: `NUMBER`, `NAIVE`, `AWARE` or `DURATION`. An aware datetime is in UTC.
    A time with a fraction of a microsecond is a `NanoDatetime` or a `NanoTimedelta`.
    """
    if axis == NUMBER:
        return normalized_x
    microseconds, nanoseconds = divmod(int(normalized_x), 1000)
    duration = timedelta(microseconds=microseconds)
    if axis == DURATION:
        if nanoseconds:
            duration = NanoTimedelta(microseconds=microseconds)
            duration.nanoseconds = nanoseconds
        return duration
    time = (_NAIVE_EPOCH if axis == NAIVE else _AWARE_EPOCH) + duration
    if nanoseconds:
        time = NanoDatetime.combine(time, time.timetz())
        time.nanosecond = nanoseconds
    return time


def to_datetime(nanoseconds: float, axis: str) -> datetime:
    """Return the datetime that is `nanoseconds` after the epoch. `axis` is `NAIVE` or `AWARE`."""
    return cast(datetime, to_x_value(nanoseconds, axis))


def to_external_x(x: Any) -> Any:
    """Return `x` with each `InternalTime` (wrapped nanoseconds) as a datetime or timedelta.

    `x` is one value or a tuple of them. Other values are unchanged.
    """
    if type(x) is tuple:
        return tuple(map(to_external_x, x))
    return to_x_value(x.nanoseconds, x.kind) if type(x) is InternalTime else x


def format_axis_mismatch(name: str, existing_axis: str, new_axis: str) -> str:
    """Return the error message for mixing two kinds of x, such as "numbers" and "durations".

    The column `name` holds the kind `existing_axis`, and has received a value of `new_axis`.
    """
    return f"{name} holds {existing_axis}, and {new_axis} cannot be mixed with them"
