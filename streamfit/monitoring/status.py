"""`Status`, the result of an alert check, and the `Reason` codes of alerts and reports."""

from collections.abc import Iterable
from enum import StrEnum
from math import inf
from typing import Literal, NamedTuple

from streamfit.core.formatting import format_number
from streamfit.core.serialization.encoding import Json, to_json_value
from streamfit.forecasting.crossing import Crossing

type Side = Literal["above", "below"]
type AlertState = Literal["beyond", "due", "unknown", "clear"]

FIRING_STATES = "beyond", "due"
_STATES_BY_SEVERITY = "beyond", "due", "unknown", "clear"


class Reason(StrEnum):
    """Why an interval is withheld, or why the state of an alert is "unknown".

    Compare members by identity; the value is the message that users see. Members are strings
    because `Finding.withheld` is documented as text. Only `NONE` is false.
    """

    NONE = ""

    # Why the ordinary least-squares intervals and p-values are withheld.
    DEPENDENT_ERRORS = "the data speak against independent errors"
    CURVATURE = "the points follow a curve; try --degree 2"
    REPLICATE_BIAS = "the readings at each x miss the line together; fit their means"
    UNTESTED_ERRORS = "this state cannot show that its errors are independent"

    # Applies both to intervals and to alerts.
    NO_FORECAST = "this state holds no forecast"

    # Why an alert's state is "unknown".
    NO_READINGS = "there is no reading"
    TOO_FEW_READINGS = "there are too few readings to look ahead"
    STALE = "there has been no reading for {duration}"
    SUBSECOND_EPOCH = "x seems to be epoch ms, µs or ns, and not seconds; read it as times"

    def __repr__(self) -> str:
        """Return the `repr` of the message, as for a plain string."""
        return repr(self.value)


class Status(NamedTuple):
    """The result of `Alert.check` for the most urgent threshold of the alert.

    Attributes:
        state: "beyond" if the threshold has been reached, "due" if it is expected to be reached
            within the horizon, "clear" if neither, and "unknown" if the alert cannot be evaluated.
            Never treat "unknown" as "clear".
        side: The side of the threshold on which readings fire the alert.
        limit: The threshold, in the unit of y.
        level: The estimate of y at the latest reading, or None if there is no reading. If `state`
            is "beyond" before the estimate has reached the threshold, it is the threshold.
        crossing: When the series reaches the threshold, or None if there is no fit.
        is_from_line: Whether `level` and `crossing` come from a line instead of a forecast.
        unknown_reason: Why `state` is "unknown", or `Reason.NONE`.
        silent: Whether the series is stale. If so, an alert that fired at the latest reading keeps
            its state, and any other is "unknown".
        wait: The expected distance in x from the evaluation time (if stale, from the latest
            reading) to the crossing, in seconds if x is a time. It is 0 for "beyond", and otherwise
            infinite if no crossing is expected.
        stale_duration: The age of the latest reading, such as "3 days", for `Reason.STALE`.
    """

    state: AlertState
    side: Side
    limit: float
    level: float | None = None
    crossing: Crossing | None = None
    is_from_line: bool = False
    unknown_reason: Reason = Reason.NONE
    silent: bool = False
    wait: float = inf
    stale_duration: str = ""

    @property
    def firing(self) -> bool:
        """Whether the threshold is reached ("beyond"), or is expected to be soon ("due")."""
        return self.state in FIRING_STATES

    @property
    def urgency(self) -> tuple[int, float, float]:
        """An ascending sort key that puts the most urgent status first.

        It is the rank of `state` ("beyond", "due", "unknown", "clear"), then the time to the
        crossing, then the distance in y that remains to the threshold.
        """
        margin = 0.0 if self.level is None else self.limit - self.level
        if self.side == "below":
            margin = -margin
        return _STATES_BY_SEVERITY.index(self.state), self.wait, margin

    @property
    def reason(self) -> str:
        """A message that explains `state`, such as "already above 90, at 92.5"."""
        condition = f"{self.side} {format_number(self.limit, 15)}"
        if self.state == "beyond" and self.level is not None:
            prefix = "the line is" if self.is_from_line else "already"
            return f"{prefix} {condition}, at {format_number(self.level)}"
        if self.unknown_reason:
            return self.unknown_reason.value.format(duration=self.stale_duration)
        if self.crossing and self.crossing.heading == "toward":
            return str(self.crossing)
        return f"not {condition}, nor heading there"

    def to_dict(self) -> dict[str, Json]:
        """Convert the status to strict JSON values.

        Returns:
            The threshold under the key "above" or "below", and "state", "firing", "silent" (whether
            the series is stale), "reason", "level" (the current y) and "crossing".
        """
        return {
            self.side: self.limit,
            "state": self.state,
            "firing": self.firing,
            "silent": self.silent,
            "reason": self.reason,
            "level": to_json_value(self.level),
            "crossing": self.crossing.to_dict() if self.crossing else None,
        }

    def __str__(self) -> str:
        """Return "state: reason", such as "beyond: already above 90, at 92.5"."""
        return f"{self.state}: {self.reason}"


def get_most_urgent(statuses: Iterable[Status]) -> Status:
    """Return the status with the most severe state, and among those the soonest crossing.

    `statuses` must not be empty.
    """
    return min(statuses, key=lambda status: status.urgency)
