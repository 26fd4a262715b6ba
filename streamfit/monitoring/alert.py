"""`Alert`: a threshold rule, and its evaluation on a series."""

from collections.abc import Mapping
from datetime import timedelta
from math import inf, isnan
from typing import NamedTuple, Self

from streamfit.core.errors import format_value
from streamfit.core.formatting import format_number
from streamfit.core.inputs.scalars import read_number
from streamfit.core.inputs.times import Period, Seconds, get_ticks_per_unit
from streamfit.core.inputs.types import DurationInput, Number, XInput, XValue
from streamfit.core.mergeable import SeriesAccumulator
from streamfit.core.series_view import SeriesView
from streamfit.core.x_axis import SECONDS, XAxis, format_duration, measure_distance, subtract_x
from streamfit.forecasting.crossing import Crossing, Heading
from streamfit.forecasting.forecast import Forecast
from streamfit.forecasting.model.series import STALE_GAP_FACTOR
from streamfit.monitoring.staleness import get_evaluation_time
from streamfit.monitoring.status import Reason, Side, Status, get_most_urgent
from streamfit.regression.functions import LinearFunction
from streamfit.regression.results import Line

_SINGLE_READING_STALE_TIMEOUT = 86_400  # seconds; one reading gives no sampling interval


class _AlertFields(NamedTuple):
    """The fields of `Alert`, which is a subclass because a `NamedTuple` cannot define `__new__`."""

    above: float | None
    below: float | None
    within: float | None
    stale: float | None


class Alert(_AlertFields):
    """An immutable rule that fires when a series reaches a threshold, or is expected to.

    A duration is a timedelta or a number. A number is in seconds if x is a time, and otherwise in
    the unit of x.

    Args:
        above: Fire if y is at least this value.
        below: Fire if y is at most this value.
        within: The horizon: also fire if a crossing is expected within this duration.
        stale: The age of the latest reading beyond which the alert is "unknown", unless it was
            firing. By default it is derived from the sampling interval.

    Raises:
        ValueError: There is no threshold, a threshold is not a finite number, `below >= above`, or
            a duration is not positive.

    >>> from streamfit import Trend
    >>> trend = Trend(enumerate([50, 52, 55, 56, 59, 60, 63, 64, 67, 68, 71, 72]))
    >>> [Alert(above=100, within=horizon).check(trend).state for horizon in (5, 20)]
    ['clear', 'due']
    """

    __slots__ = ()

    def __new__(
        cls,
        *,
        above: Number | None = None,
        below: Number | None = None,
        within: DurationInput | None = None,
        stale: DurationInput | None = None,
    ) -> Self:
        """Create a rule that fires if y is at least `above` or at most `below`, or soon will be.

        `within` is how far ahead an expected crossing also fires, and `stale` the age beyond which
        the latest reading is outdated. Both are stored as numbers, in seconds for times. Raise
        `ValueError` if there is no threshold, `below >= above`, or a value is invalid.
        """
        upper = None if above is None else read_number(above, "above")
        lower = None if below is None else read_number(below, "below")
        if upper is None and lower is None:
            raise ValueError("Alert requires a threshold: pass above=, below= or both")
        if upper is not None and lower is not None and lower >= upper:
            raise ValueError(
                f"below={lower} must be less than above={upper}, or the alert would always fire"
            )
        horizon = None if within is None else Period(within, "within").units
        if horizon and isinstance(within, timedelta | Seconds):
            horizon = Seconds(horizon)  # records that the caller gave a unit of time
        stale_timeout = None if stale is None else Period(stale, "stale").units
        return super().__new__(cls, upper, lower, horizon, stale_timeout)

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, float | None]]:
        """Make `pickle` pass the fields by keyword, as `__new__` requires."""
        return (), self._asdict()

    def check(
        self,
        fit: SeriesAccumulator | Forecast,
        now: XInput | None = None,
        *,
        independent: bool = False,
    ) -> Status:
        """Check whether one series has reached a threshold, or is expected to within the horizon.

        Args:
            fit: A `Trend`, a `Forecast`, or any accumulator of a line, even in an `OutlierGate`.
            now: The current x, from which the horizon and the age of the latest reading are
                measured. The default is the wall-clock time if the alert has `stale`, and otherwise
                the x of the latest reading.
            independent: Whether a line's residuals are known to be independent. A `LineFit` or
                `WelfordFit` has no forecast, so without this it can fire, but is never "clear".

        Returns:
            The status of the most urgent threshold.

        Raises:
            TypeError: `fit` is not one of those types.
            BadPointError: `now` is invalid, or of another kind than the x of `fit`.
            UsageError: The alert has `stale`, `now` is None, and x is not a date or Unix seconds.
        """
        view = fit.get_series_view() if isinstance(fit, SeriesAccumulator | Forecast) else None
        if view is None:
            received = fit.description if isinstance(fit, SeriesAccumulator) else format_value(fit)
            raise TypeError(
                f"fit must be a Trend, a Forecast or an accumulator of one line; got {received}"
            )
        axis = XAxis.resolve(view.x_kind, view.last_x)
        if now is None and self.stale:
            now = get_evaluation_time(axis, view.last_x, self.stale)
        return self.evaluate_view(view, axis, now, independent)

    def rank[Key](
        self,
        fleet: Mapping[Key, SeriesAccumulator | Forecast],
        now: XInput | None = None,
        *,
        independent: bool = False,
    ) -> list[tuple[Key, Status]]:
        """Evaluate the alert on each series of a mapping, and sort the results by urgency.

        Args:
            fleet: A `Grouped`, or any mapping from keys to fits that `check` accepts.
            now: The current x, with the same default as in `check`.
            independent: Whether a line's residuals are known to be independent.

        Returns:
            `(key, status)` pairs in the order "beyond", "due", "unknown", "clear". Within a state,
            the series that reaches its threshold soonest is first.

        Raises:
            TypeError: `fleet` is not a mapping, or `check` does not accept one of its values.
            BadPointError: `now` is invalid, or of another kind than the x of a series.
            UsageError: The alert has `stale`, `now` is None, and x is not a date or Unix seconds.
        """
        if not isinstance(fleet, Mapping):
            raise TypeError(
                f"fleet must be a Grouped or a mapping of fits; got {format_value(fleet)}"
            )
        statuses = {
            key: self.check(fit, now, independent=independent) for key, fit in fleet.items()
        }
        sorted_keys = sorted(statuses, key=lambda key: (statuses[key].urgency, str(key)))
        return [(key, statuses[key]) for key in sorted_keys]

    def evaluate_view(
        self, view: SeriesView, axis: XAxis, now: XInput | None, is_independent: bool
    ) -> Status:
        """Check each threshold on one series, and return the most urgent status.

        This is a pure function.

        Args:
            view: The series to evaluate: its last x and current y, and any forecast or line.
            axis: The interpretation of its x.
            now: The current time, or None to evaluate at the latest reading.
            is_independent: Whether a line's residuals can be assumed to be independent.
        """
        thresholds: list[tuple[Side, float | None]] = [("above", self.above), ("below", self.below)]
        return get_most_urgent(
            self._evaluate_threshold(view, axis, side, threshold, now, is_independent)
            for side, threshold in thresholds
            if threshold is not None
        )

    def _evaluate_threshold(
        self,
        view: SeriesView,
        axis: XAxis,
        side: Side,
        threshold: float,
        now: XInput | None,
        is_independent: bool,
    ) -> Status:
        """Return the status of the series `view` at `now`, for one `threshold` and its `side`.

        The state is "beyond" if it is reached, "due" if that is expected within `self.within`,
        "unknown" if the series is stale or cannot be judged, and otherwise "clear". A `now` of None
        means the latest reading. `is_independent` is whether a line's residuals are independent.
        """
        if view.last_x is None:
            return Status("unknown", side, threshold, unknown_reason=Reason.NO_READINGS)
        crossing = None
        if view.forecast:
            crossing = view.forecast.until(threshold)
        elif view.line:
            crossing = compute_line_crossing(view.line, view.last_x, threshold, is_independent)
        wait = crossing.wait if crossing else inf
        age = 0.0 if now is None else _measure_reading_age(axis, view.last_x, now)
        is_stale = age > 0 and age > (self.stale or _get_default_stale_timeout(view))
        # A stale series is evaluated as of its latest reading, so that it cannot become due.
        remaining_wait = wait if is_stale else max(wait - age, 0.0)
        status = Status(
            state="clear",
            side=side,
            limit=threshold,
            level=view.level,
            crossing=crossing,
            is_from_line=view.line is not None,
            silent=is_stale,
            wait=remaining_wait,
        )

        is_beyond = view.level >= threshold if side == "above" else view.level <= threshold
        if is_beyond or wait == 0:
            # The latest reading can be beyond the threshold before the smoothed level is.
            level = max(view.level, threshold) if side == "above" else min(view.level, threshold)
            return status._replace(state="beyond", level=level, wait=0.0)
        if self.within and remaining_wait <= self.within:
            return status._replace(state="due")
        if is_stale:
            duration = format_duration(age) if axis.may_be_time else format_number(age, 2)
            return status._replace(
                state="unknown", unknown_reason=Reason.STALE, stale_duration=duration
            )
        reason = self._find_unknown_reason(view, axis, is_independent)
        return status._replace(state="unknown", unknown_reason=reason) if reason else status

    def _find_unknown_reason(self, view: SeriesView, axis: XAxis, is_independent: bool) -> Reason:
        """Return why a series that is neither firing nor stale is "unknown", or `Reason.NONE`.

        The causes are a horizon in seconds on an x in epoch ms, µs or ns; a line of the whole
        history, without decay or a forecast, unless its residuals are independent
        (`is_independent`); and too few readings to extrapolate.
        """
        if isinstance(self.within, Seconds) and axis.epoch not in ("", SECONDS):
            return Reason.SUBSECOND_EPOCH
        if view.is_cumulative and not is_independent:
            return Reason.NO_FORECAST
        if self.within and not view.can_extrapolate:
            return Reason.TOO_FEW_READINGS
        return Reason.NONE


def compute_line_crossing(
    line: LinearFunction, last_x: XValue, y: float, include_interval: bool
) -> Crossing:
    """Return where `line` equals `y`. Unlike a forecast's crossing, it may be before `last_x`.

    If `include_interval` and `line` is a least-squares `Line`, the result has the 95% interval of
    x, and its heading is "unclear" unless the slope differs significantly from zero.
    """
    x = line.x_at(y)
    is_below = line.predict(last_x) < y
    has_direction = bool(line.slope)
    earliest = latest = None
    if include_interval and isinstance(line, Line):
        earliest, latest = line.x_interval(y, observed=True)
        min_slope, max_slope = line.slope_interval()
        if isnan(min_slope) or min_slope <= 0 <= max_slope:
            has_direction = False
    heading: Heading = "unclear"
    if has_direction:
        heading = "toward" if (line.slope > 0) == is_below else "away"
    distance = None
    if x is not None and measure_distance(last_x, x) >= 0:
        distance = subtract_x(last_x, x)
    return Crossing(
        y=y,
        side="below" if is_below else "above",
        heading=heading,
        x=x,
        earliest=earliest,
        latest=latest,
        left=distance,
        now=last_x,
    )


def _get_default_stale_timeout(view: SeriesView) -> float:
    """Return the age, in seconds for times, at which the latest reading of `view` is stale.

    It applies if the alert has no `stale`. It is 86,400 if there is no fit, the whole span for a
    line without decay or a forecast, and otherwise derived from the spacing of the readings.
    """
    if view.forecast:
        return view.forecast.usual_silence
    if view.line is None:
        return _SINGLE_READING_STALE_TIMEOUT
    if view.is_cumulative:  # `last_x` is only an estimate, so allow the whole span
        return view.span
    return min(STALE_GAP_FACTOR * view.sampling_interval, view.span)


def _measure_reading_age(axis: XAxis, last_x: XValue, now: XInput) -> float:
    """Return `now - last_x`, in seconds for times, or 0 if `last_x` is later than `now`."""
    age = axis.to_internal(now, "now") - axis.to_internal(last_x)
    return max(age / get_ticks_per_unit(axis.kind), 0.0)
