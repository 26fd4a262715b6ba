"""`Crossing`: when readings first reach a threshold, as data and as text."""

from datetime import datetime, timedelta
from math import floor, inf
from typing import Literal, NamedTuple

from streamfit.core.formatting import format_number
from streamfit.core.inputs.types import XValue
from streamfit.core.serialization.encoding import Json, to_json_value
from streamfit.core.x_axis import measure_distance
from streamfit.forecasting.formatting import (
    MAX_DISPLAY_HORIZON,
    format_count,
    format_interval,
    format_rounded,
    format_uncertain_x,
    resolve_time_unit,
)

type Heading = Literal["toward", "away", "unclear"]


class Crossing(NamedTuple):
    """When the readings first reach the threshold `y`. No x in it is before `now`.

    Attributes:
        y: The threshold.
        side: "below" if the level is now below the threshold, and otherwise "above".
        heading: "toward" if the readings are expected to reach it; otherwise "away" or "unclear".
        x: When they are expected to reach it. None if the heading is not "toward", or the value is
            beyond the range of its type.
        earliest: The lower bound on `x`, or None for never. It is given for any heading, because a
            series with no clear trend can still reach the threshold.
        latest: The upper bound on `x`. None if there is no bound, or the heading is not "toward".
        left: The distance from `now` to `x`, as a timedelta for times. None if `x` is None.
        now: The x of the last reading, excluding outlier timestamps.
        after_reset: Whether the series has been reset. If so, `x` assumes no further reset.
        reset_due: When the next periodic reset is due, if it is expected to prevent the crossing.
        projected: When a rise that is expected to reverse would otherwise reach the threshold.
    """

    y: float
    side: Literal["below", "above"]
    heading: Heading
    x: XValue | None
    earliest: XValue | None
    latest: XValue | None
    left: float | timedelta | None
    now: XValue
    after_reset: bool = False
    reset_due: XValue | None = None
    projected: XValue | None = None

    @property
    def wait(self) -> float:
        """The time or x distance from `now` until the expected crossing; for times, in seconds.

        It is infinite if `x` is None, as when the readings are not expected to reach the threshold.
        """
        if self.x is None or self.heading != "toward":
            return inf
        return self._measure_horizon(self.x)

    def to_dict(self) -> dict[str, Json]:
        """Convert the crossing to JSON values.

        Returns:
            Each field by name, with datetimes as ISO 8601 text and durations as seconds.
        """
        fields = {
            "y": self.y,
            "side": self.side,
            "heading": self.heading,
            "x": self.x,
            "earliest": self.earliest,
            "latest": self.latest,
            "left": self.left,
            "now": self.now,
            "after_reset": self.after_reset,
            "reset_due": self.reset_due,
            "projected": self.projected,
        }
        return {key: to_json_value(value) for key, value in fields.items()}

    def describe(self, unit: str | None = None) -> str:
        """Describe the crossing in one line of text.

        Args:
            unit: The unit of durations, such as "hour" or "day". With it, a numeric x counts as
                seconds. By default, a suitable unit is chosen for times.

        Returns:
            Text such as "reaches 100 at x = 25 (21 to 34)" or "below 90, and falling".

        Raises:
            ValueError: The text has a duration, and `unit` is not a known time unit.
        """
        return self.format_sentence(format_number(self.y, 15), unit)

    def format_sentence(self, threshold_text: str, unit: str | None = None) -> str:
        """Describe the crossing in one line, with the threshold as `threshold_text`, such as "90%".

        `unit` is the unit of durations, such as "hour"; None chooses one.
        """
        position = f"{self.side} {threshold_text}"
        if self.heading == "away":
            if self.side == "above":
                return f"already {position}, and rising"
            return f"{position}, and falling"
        if self.x == self.now:
            return f"readings are at {threshold_text} now"
        if self.x is not None and not self._is_too_distant(self.x):
            text = f"reaches {threshold_text} {self._format_time_with_interval(self.x, unit)}"
            if self.after_reset and self.projected is None:
                return f"{text}, unless it is reset again"
            return text
        if self.projected is not None and not self._is_too_distant(self.projected):
            return f"{position}; {self._format_reversal(self.projected, unit)}"
        return f"{position}, {self._format_undated_outlook(unit)}"

    def __str__(self) -> str:
        """Return `describe()`: one line on when the readings reach the threshold."""
        return self.describe()

    def _format_reversal(self, projected: XValue, unit: str | None) -> str:
        """Return text on why a rise is expected to reverse before it reaches the threshold.

        The text ends with `projected`, the x at which it would otherwise cross. `unit` is the unit
        of durations, such as "hour"; None chooses one.
        """
        if self.reset_due is None:
            reason = "such moves have turned back before"
        else:
            reason = f"the next reset is due first, {self._format_time(self.reset_due, unit)}"
        return f"{reason}; otherwise it would get there {self._format_time(projected, unit)}"

    def _format_undated_outlook(self, unit: str | None) -> str:
        """Return text for a crossing with no date to show: the trend, and any earliest time.

        `unit` is the unit of durations, such as "hour"; None chooses one.
        """
        if self.heading == "unclear":
            trend = "with no clear trend"
        else:
            direction = "falling" if self.side == "above" else "rising"
            trend = f"and {direction} too slowly to give a date"
        if self.earliest is None or self._is_too_distant(self.earliest):
            return trend
        if self.earliest == self.now:
            return f"{trend}; a reading could reach it at any time"
        return f"{trend}; at the earliest it gets there {self._format_time(self.earliest, unit)}"

    def _format_time_with_interval(self, x: XValue, unit: str | None) -> str:
        """Format the expected `x` with the interval from `earliest` to `latest`.

        The text is like "in 22 hours (20 to 25), about 2026-03-08", or "at x = 25 (21 to 34)" for a
        numeric x without a `unit`. `unit` is the unit of durations; for times, None chooses one.
        """
        horizon = self._measure_horizon(x)
        min_horizon = 0.0 if self.earliest is None else self._measure_horizon(self.earliest)
        if self.latest is None or self._is_too_distant(self.latest):
            max_horizon = inf
        else:
            max_horizon = self._measure_horizon(self.latest)
        # A distant or missing upper bound should not remove all digits from the estimate.
        uncertainty = min((max_horizon - min_horizon) / 2, max(horizon - min_horizon, horizon / 10))
        x_text = format_uncertain_x(x, uncertainty)

        if not (unit or isinstance(self.now, datetime | timedelta)):
            low, high = self.now + min_horizon, self.now + max_horizon
            return f"at {x_text}{_format_interval_suffix(low, high, uncertainty, min_digits=2)}"
        unit_name, unit_length = resolve_time_unit(horizon, unit)
        uncertainty /= unit_length
        duration = format_count(format_rounded(horizon / unit_length, uncertainty, 2), unit_name)
        low, high = min_horizon / unit_length, max_horizon / unit_length
        interval_suffix = _format_interval_suffix(low, high, uncertainty, min_digits=1)
        return f"in {duration}{interval_suffix}, about {x_text}"

    def _format_time(self, x: XValue, unit: str | None) -> str:
        """Format a future `x` like "in 2.8 days", or "at x = 25" for a number without a `unit`."""
        horizon = self._measure_horizon(x)
        if not (unit or isinstance(x, datetime | timedelta)):
            return f"at {format_uncertain_x(x, horizon / 10)}"
        unit_name, unit_length = resolve_time_unit(horizon, unit)
        return f"in {format_count(format_number(horizon / unit_length, 2), unit_name)}"

    def _measure_horizon(self, x: XValue) -> float:
        """Return the distance from `now` (the last reading's x) to `x`, in seconds for times."""
        return measure_distance(self.now, x)

    def _is_too_distant(self, x: XValue) -> bool:
        """Return whether `x` is a time too far ahead to display: over 50 years after `now`."""
        return (
            isinstance(x, datetime | timedelta) and self._measure_horizon(x) > MAX_DISPLAY_HORIZON
        )


def _format_interval_suffix(low: float, high: float, uncertainty: float, min_digits: int) -> str:
    """Return " (low to high)", rounded outward, or "" if both bounds round to the same text.

    If `high` is inf, return " (low at the earliest, or perhaps never)". Digits are shown down to
    the leading digit of `uncertainty`, and number at least `min_digits`.
    """
    if high == inf:
        earliest = format_rounded(low, uncertainty, min_digits, floor)
        return f" ({earliest} at the earliest, or perhaps never)"
    interval = format_interval(low, high, uncertainty, min_digits)
    return f" ({interval})" if interval else ""
