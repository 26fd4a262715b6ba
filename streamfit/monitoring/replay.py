"""Replay of a series through a fit, which only ever receives the readings up to the present.

The replay stops at some of the readings, to check the alert and to score a prediction interval.
A forecast takes milliseconds, so checks are less frequent while the alert's state is stable. The
schedule depends only on past readings.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from math import inf, isfinite
from typing import NamedTuple

from streamfit.core.inputs.columns import Column
from streamfit.core.inputs.times import get_ticks_per_unit, to_x_value
from streamfit.core.inputs.types import XValue
from streamfit.forecasting.forecast import Forecast
from streamfit.forecasting.trend import Trend
from streamfit.monitoring.alert import Alert
from streamfit.regression.line import LineFit
from streamfit.regression.results import Line
from streamfit.regression.windows.rolling_fit import RollingFit

# The base rate of alert checks, per horizon. To bound the run time, it falls to half the maximum
# after `_RATE_DECAY_CHECK_COUNT` undeferred checks, to a third after twice as many, and so on.
_MAX_CHECKS_PER_HORIZON = 48
_MIN_CHECKS_PER_HORIZON = 4
_RATE_DECAY_CHECK_COUNT = 600
# A check of a `Trend` may be deferred by at most the time since the first reading, and the time
# since the alert last changed state, over these divisors.
_HISTORY_DEFERRAL_DIVISOR = 200
_STABLE_TIME_DEFERRAL_DIVISOR = 4
# A move of this fraction of the distance to a threshold ends the deferral. A smaller one is
# ignored, because a forecast extrapolates a new rate only a few times as far as it has lasted.
_SIGNIFICANT_MOVE_FRACTION = 1 / 8
# A gap in the readings is an outage if it exceeds this times both the horizon and the prior gap.
_OUTAGE_GAP_FACTOR = 10

# Prediction intervals are scored from this reading on. The time between two of them is at least a
# quarter of the horizon, and at least the time since the first reading over the divisor.
_MIN_READINGS_FOR_SCORING = 10
_MAX_SCORES_PER_HORIZON = 4
_HISTORY_SCORING_DIVISOR = 60
_COVERAGE_TOLERANCE = 1e-9  # relative to y; the interval of an exact line has only rounding error


class Readings(NamedTuple):
    """A series in ascending order of x.

    Attributes:
        xs: The internal x values: numbers, or nanoseconds.
        ys: The y values.
        weights: The positive weights, or None if all are 1.
        axis: The kind of x.
    """

    xs: Sequence[float]
    ys: Sequence[float]
    weights: Sequence[float] | None
    axis: str


class ReplayResult(NamedTuple):
    """What happened in a replay.

    Attributes:
        firing_intervals: The internal (start, end) x of each period in which the alert fired: from
            the first check that fired, to the next that did not, to one horizon into an outage, or
            to the last reading.
        covered_count: The number of scored intervals that contained their reading.
        scored_count: The number of finite 95% prediction intervals that were compared with the
            reading one horizon later.
    """

    firing_intervals: list[tuple[float, float]]
    covered_count: int
    scored_count: int


def replay_readings(
    fit: Trend | RollingFit[LineFit],
    readings: Readings,
    alert: Alert | None,
    horizon: float,
    report_progress: Callable[[int], object],
) -> ReplayResult:
    """Add `readings` to `fit` in order; return when `alert` fired, and the interval coverage.

    The coverage is how often a 95% prediction interval contained the reading one `horizon` later.

    Args:
        fit: An empty accumulator, which is changed.
        readings: The series, which must not be empty.
        alert: The alert to check, or None to measure only the coverage.
        horizon: How far ahead to predict, in the units of `readings.xs`.
        report_progress: Called with the number of readings that each step adds.
    """
    xs, ys, weights, axis = readings
    scorer = _CoverageScorer(readings, horizon)
    checker = None if alert is None else _AlertChecker(readings, alert, horizon)
    can_defer_checks = isinstance(fit, Trend)  # checking a line costs almost nothing
    added_count = index = 0
    while index < len(xs):
        now = xs[index]
        stop = bisect_right(xs, now)
        x_column = Column.from_normalized_xs(list(xs[added_count:stop]), axis)
        new_weights = None if weights is None else weights[added_count:stop]
        fit.add_columns(x_column, ys[added_count:stop], new_weights)
        report_progress(stop - added_count)
        added_count = stop

        result = fit.result() if fit.ready else None
        if now >= scorer.next_x:
            scorer.score_prediction(result, now)
        next_index = bisect_left(xs, scorer.next_x, added_count)
        if checker:
            time_to_threshold = checker.check_alert(result, index, added_count)
            check_index = checker.schedule_check(
                now, added_count, time_to_threshold, can_defer_checks
            )
            next_index = min(next_index, check_index)
        index = next_index
    firing_intervals = checker.list_firing_intervals() if checker else []
    return ReplayResult(firing_intervals, scorer.covered_count, scorer.scored_count)


class _CoverageScorer:
    """Counts how often a 95% prediction interval contains the reading one `horizon` later.

    `next_x` is the internal x at which the next prediction is due.
    """

    def __init__(self, readings: Readings, horizon: float) -> None:
        """Prepare to count the prediction intervals that contain the reading `horizon` later.

        `horizon` is in the units of `readings.xs`. The first prediction is due at the tenth
        reading, or at the last if there are fewer.
        """
        self._readings = readings
        self._horizon = horizon
        self.covered_count = 0
        self.scored_count = 0
        self.next_x = readings.xs[min(_MIN_READINGS_FOR_SCORING, len(readings.xs)) - 1]

    def score_prediction(self, result: Forecast | Line | None, now: float) -> None:
        """Count whether the 95% prediction interval of `result` contains a later reading.

        That is the first reading at least one horizon after `now`. Nothing is counted if there is
        no result, no such reading, or no finite interval. Always set `next_x`, when to score next.
        """
        xs, ys, _, axis = self._readings
        self.next_x = now + max(
            self._horizon / _MAX_SCORES_PER_HORIZON, (now - xs[0]) / _HISTORY_SCORING_DIVISOR
        )
        target_index = bisect_left(xs, now + self._horizon)
        if result is None or target_index == len(xs):
            return
        low, high = result.prediction_interval(to_x_value(xs[target_index], axis))
        if not isfinite(high - low):
            return
        self.scored_count += 1
        y = ys[target_index]
        tolerance = _COVERAGE_TOLERANCE * abs(y)
        if low - tolerance <= y <= high + tolerance:
            self.covered_count += 1


class _AlertChecker:
    """Records when an alert starts and stops firing in a replay, and schedules its checks.

    Every x and every duration, including `horizon`, is in the units of `readings.xs`.
    """

    def __init__(self, readings: Readings, alert: Alert, horizon: float) -> None:
        """Prepare to record when `alert` fires in a replay of `readings`, starting as not firing.

        It fires when a threshold is expected within `horizon`, in the units of `readings.xs`.
        """
        self._readings = readings
        self._alert = alert
        self._horizon = horizon
        self._transition_xs: list[float] = []  # alternately a start and an end of firing
        self._base_rate_check_count = 0

    @property
    def _is_firing(self) -> bool:
        """Whether the alert is firing at the current point of the replay."""
        return len(self._transition_xs) % 2 == 1

    def check_alert(self, result: Forecast | Line | None, index: int, added_count: int) -> float:
        """Record whether the alert fires at reading `index`, and return the time to a threshold.

        That is in nanoseconds for times, and infinite if none is approached. `result` is the fit of
        the first `added_count` readings. If a long gap follows them, firing ends one horizon later,
        since an alarm that persists without data is not a warning.
        """
        xs, _, _, axis = self._readings
        now = xs[index]
        time_to_threshold = _compute_time_to_threshold(self._alert, result, to_x_value(now, axis))
        time_to_threshold *= get_ticks_per_unit(axis)
        should_fire = time_to_threshold <= self._horizon
        if should_fire != self._is_firing:
            self._transition_xs.append(now)
        if should_fire and added_count < len(xs):
            previous_gap = now - xs[max(index - 1, 0)]
            next_gap = xs[added_count] - now
            if next_gap > _OUTAGE_GAP_FACTOR * max(self._horizon, previous_gap):
                self._transition_xs.append(now + self._horizon)
        return time_to_threshold

    def schedule_check(
        self, now: float, added_count: int, time_to_threshold: float, can_defer: bool
    ) -> int:
        """Return the index of the reading at which to check the alert next. It may be past the end.

        That is the first reading after a delay of 1/48 to 1/4 of a horizon from `now`. With
        `can_defer`, it is later while the alert's state is stable, `time_to_threshold` does not
        fall to the horizon, and y changes little. `added_count` is the number of readings up to
        `now`.
        """
        xs = self._readings.xs
        rate_divisor = 1 + self._base_rate_check_count / _RATE_DECAY_CHECK_COUNT
        checks_per_horizon = max(_MAX_CHECKS_PER_HORIZON / rate_divisor, _MIN_CHECKS_PER_HORIZON)
        earliest_index = bisect_left(xs, now + self._horizon / checks_per_horizon, added_count)
        check_index = earliest_index
        if can_defer:
            max_deferral = self._compute_max_deferral(now)
            deferral = max_deferral
            if time_to_threshold > self._horizon:  # check again by the time it would fire
                deferral = min(max_deferral, time_to_threshold - self._horizon)
            candidates = range(earliest_index, bisect_left(xs, now + deferral))
            check_index = self._find_significant_move(added_count, max_deferral, candidates)
        if check_index == earliest_index:
            self._base_rate_check_count += 1
        return check_index

    def list_firing_intervals(self) -> list[tuple[float, float]]:
        """Return the (start, end) x of each period of firing. An open one ends at the last x."""
        starts = self._transition_xs[::2]
        ends = [*self._transition_xs[1::2], self._readings.xs[-1]]
        return list(zip(starts, ends))

    def _compute_max_deferral(self, now: float) -> float:
        """Return the longest allowed delay from `now` to the next check of the alert.

        It is the lesser of 1/200 of the time since the first reading, and 1/4 of the time since the
        alert last started or stopped firing.
        """
        first_x = self._readings.xs[0]
        stable_since = self._transition_xs[-1] if self._transition_xs else first_x
        return min(
            (now - first_x) / _HISTORY_DEFERRAL_DIVISOR,
            max(now - stable_since, 0) / _STABLE_TIME_DEFERRAL_DIVISOR,
        )

    def _find_significant_move(self, added_count: int, lookback: float, candidates: range) -> int:
        """Return the first reading index in `candidates` whose y changes significantly.

        Of the `added_count` readings so far, take those within the duration `lookback` of the
        latest. Such a y is outside their range, and differs from the latest y by more than an
        eighth of the distance from the latest y to the nearest threshold. If there is none, return
        `max(candidates.start, candidates.stop)`.
        """
        xs, ys, _, _ = self._readings
        last_index = added_count - 1
        last_y = ys[last_index]
        recent_ys = ys[bisect_left(xs, xs[last_index] - lookback, 0, last_index) : added_count]
        thresholds = [y for y in (self._alert.above, self._alert.below) if y is not None]
        margin = _SIGNIFICANT_MOVE_FRACTION * min(abs(y - last_y) for y in thresholds)
        low = min(min(recent_ys), last_y - margin)
        high = max(max(recent_ys), last_y + margin)
        for index in candidates:
            if not low <= ys[index] <= high:
                return index
        return max(candidates.start, candidates.stop)


def _compute_time_to_threshold(alert: Alert, result: Forecast | Line | None, now: XValue) -> float:
    """Return how long after `now` the result reaches a threshold of `alert`; in seconds for times.

    It is 0 if the result is already at or beyond one, and infinite if it reaches none or is None. A
    `Forecast` is checked at the default time of `Alert.check`, and `now` is ignored.
    """
    if result is None:
        return inf
    if isinstance(result, Forecast):
        return alert.check(result).wait
    level = result.predict(now)
    times = [inf]
    if alert.above is not None:
        times.append(_compute_travel_time(alert.above - level, result.slope))
    if alert.below is not None:
        times.append(_compute_travel_time(level - alert.below, -result.slope))
    return min(times)


def _compute_travel_time(distance: float, speed: float) -> float:
    """Return `distance / speed`, but 0 if `distance` <= 0, or else infinity if `speed` <= 0."""
    if distance <= 0:
        return 0.0
    return distance / speed if speed > 0 else inf
