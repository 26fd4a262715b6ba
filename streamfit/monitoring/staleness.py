"""The current time for an alert, so that a series that has stopped is not reported as clear."""

import time
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from streamfit.core.errors import UsageError
from streamfit.core.inputs.types import XValue
from streamfit.core.x_axis import SECONDS, XAxis, shift_x

_MIN_IDLE_SECONDS = 1.0  # a loaded machine can delay rows this long, at any sampling rate
_IDLE_PAUSE_FACTOR = 2  # multiple of the writer's usual pause after which the input is idle
_MIN_EXPLICIT_YEAR = 1970  # timestamps without a year are parsed as 1900


class SystemClock(Protocol):
    """The functions of the `time` module that monitoring uses. Tests inject a simulated clock."""

    def time(self) -> float:
        """Return the wall-clock time in Unix seconds."""

    def monotonic(self) -> float:
        """Return the seconds on a clock that never goes backwards."""

    def sleep(self, seconds: float, /) -> None:
        """Block for `seconds`."""


class InputActivity(NamedTuple):
    """When rows arrived, by the wall clock. State files store the fields in this order.

    Attributes:
        last_arrival_time: When rows last arrived, in Unix seconds.
        last_pause: The length in seconds of the latest completed period without rows.
        previous_pause: The length of the one before it.
    """

    last_arrival_time: float
    last_pause: float = 0.0
    previous_pause: float = 0.0

    def record_arrival(self, now: float, is_after_pause: bool) -> InputActivity:
        """Return a copy in which rows arrived at `now`, in Unix seconds.

        If `is_after_pause`, the input was idle until now, and that period becomes `last_pause`.
        """
        if not is_after_pause:
            return self._replace(last_arrival_time=now)
        pause = max(now - self.last_arrival_time, 0.0)
        return InputActivity(
            last_arrival_time=now, last_pause=pause, previous_pause=self.last_pause
        )

    def get_idle_seconds(self, now: float) -> float:
        """Return the seconds from the last arrival to `now`, or 0 if such a pause is normal.

        A pause is normal up to one second, or up to twice the shorter of the last two pauses, which
        allows for a writer that sends batches.
        """
        elapsed = now - self.last_arrival_time
        usual_pause = min(self.last_pause, self.previous_pause)  # ignores a single outage
        is_idle = elapsed > max(_IDLE_PAUSE_FACTOR * usual_pause, _MIN_IDLE_SECONDS)
        return elapsed if is_idle else 0.0


def get_evaluation_time(
    axis: XAxis,
    last_x: XValue | None,
    stale_timeout: float | None,
    idle_seconds: float | None = None,
    clock: SystemClock = time,
) -> XValue | None:
    """Return the x at which to evaluate alerts, or None if `last_x` is None.

    It is the wall-clock time if there is a `stale_timeout` and x is Unix seconds or a date from
    1970 on. Otherwise it is `last_x`, plus `idle_seconds` if x may be a time or there is a
    `stale_timeout`.

    Args:
        axis: The interpretation of x.
        last_x: The latest x of any series.
        stale_timeout: The age at which the alert treats a reading as outdated, if it sets one.
        idle_seconds: How long no row has arrived, or None if this run cannot measure that.
        clock: The source of the wall-clock time.

    Raises:
        UsageError: There is a `stale_timeout`, but neither x nor `idle_seconds` gives an age.
    """
    if last_x is None:
        return None
    if stale_timeout:
        if isinstance(last_x, datetime) and last_x.year >= _MIN_EXPLICIT_YEAR:
            return datetime.fromtimestamp(clock.time(), UTC if last_x.tzinfo else None)
        if axis.epoch == SECONDS:
            return clock.time()
        if idle_seconds is None:
            raise UsageError(
                "--stale compares x with the wall clock, so x must be a date or epoch seconds; "
                f"got x={last_x}; set its format with --time-format, or use watch --state; "
                "in Python, pass now="
            )
    if idle_seconds and (stale_timeout or axis.may_be_time):  # any other x need not be in seconds
        return shift_x(last_x, idle_seconds)
    return last_x
