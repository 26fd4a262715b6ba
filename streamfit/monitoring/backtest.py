"""`backtest`: how an alert and its prediction intervals would have performed on a history.

`replay` finds when the alert would have fired. This module loads the history, scores that outcome
against the actual crossings, and formats the scores. Each backtest runs twice: with a `Trend`, and
as a baseline with a line fitted to the last horizon of readings.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import islice, repeat
from math import inf, nan
from operator import itemgetter
from typing import Literal, NamedTuple

from streamfit.core.errors import BadPointError, NoFitError, ReadError, format_value
from streamfit.core.formatting import format_table
from streamfit.core.inputs.columns import Column, read_xy_columns
from streamfit.core.inputs.points import try_add_table, unpack_point
from streamfit.core.inputs.scalars import read_weight
from streamfit.core.inputs.times import (
    DURATION,
    NUMBER,
    Period,
    format_axis_mismatch,
    get_ticks_per_unit,
    to_x_value,
)
from streamfit.core.inputs.types import DurationInput, Point, XInput, XValue
from streamfit.core.serialization.encoding import Json, to_json_value
from streamfit.core.x_axis import XAxis, subtract_x
from streamfit.forecasting.history.bins import compute_median
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.prometheus import PrometheusResponses
from streamfit.io.parsing.reader import RowBatch, RowReader
from streamfit.io.parsing.source import Source
from streamfit.monitoring.alert import Alert
from streamfit.monitoring.replay import Readings, replay_readings
from streamfit.regression.line import LineFit
from streamfit.regression.windows.rolling_fit import RollingFit

MAX_BACKTEST_ROWS = 10_000_000  # the whole history is held in memory
_MIN_READING_COUNT = 3  # an alert with a horizon has no verdict on fewer
_DEFAULT_HORIZON_DIVISOR = 20  # the default horizon is the span of the history over this
_MAX_TIMEDELTA_SECONDS = 1e13  # a round number within the range of `timedelta`

type AlarmOutcome = Literal["true", "false", "open"]
type _WeightedPoint = tuple[float, float, float]  # internal x, y and weight


class Alarm(NamedTuple):
    """A period for which an alert kept firing.

    Attributes:
        start: The x at which it started firing.
        end: The x at which it stopped, or the last x.
        outcome: "true" if a reading reached a threshold during it or within one horizon after it.
            Otherwise "false", or "open" if the history ends too soon to tell.
    """

    start: XValue
    end: XValue
    outcome: AlarmOutcome


class Backtest(NamedTuple):
    """How an alert performed on a history. Durations are timedeltas if x is a time.

    Attributes:
        crossed_at: The x of each crossing.
        warning_times: For each crossing that was warned of, how long before it the warning began.
        alarms: The periods for which the alert kept firing.
        share_firing: The fraction of the history's span for which it fired.
        held: The number of scored readings that were inside their interval.
        scored: The number of readings that were compared with a 95% prediction interval from one
            horizon earlier.
        within: The horizon.
        alert: The alert, or None if only the coverage was measured.
        line: The same backtest for a line fitted to the last horizon of readings. That backtest's
            own `line` is None.
    """

    crossed_at: tuple[XValue, ...]
    warning_times: tuple[float | timedelta, ...]
    alarms: tuple[Alarm, ...]
    share_firing: float
    held: int
    scored: int
    within: float | timedelta
    alert: Alert | None
    line: Backtest | None = None

    @property
    def crossings(self) -> int:
        """How many times the readings reached a threshold, after a whole horizon clear of it."""
        return len(self.crossed_at)

    @property
    def warned(self) -> int:
        """The number of threshold crossings for which the alert fired in the preceding horizon."""
        return len(self.warning_times)

    @property
    def missed(self) -> int:
        """The number of threshold crossings with no firing in the preceding horizon."""
        return self.crossings - self.warned

    @property
    def false_alarms(self) -> int:
        """The number of firing periods with no threshold reached in them or one horizon after.

        Those that are still undecided ("open") at the end of the history are not counted.
        """
        return sum(alarm.outcome == "false" for alarm in self.alarms)

    @property
    def coverage(self) -> float:
        """The fraction of tested readings inside their 95% prediction interval; NaN if none."""
        return self.held / self.scored if self.scored else nan

    def to_dict(self) -> dict[str, Json]:
        """Return the results as strict JSON, with times in ISO 8601 and durations in seconds."""
        statistics = {
            "crossings": self.crossings,
            "warned": self.warned,
            "missed": self.missed,
            "false_alarms": self.false_alarms,
            "coverage": self.coverage,
            "crossed_at": self.crossed_at,
            "warning_times": self.warning_times,
            "share_firing": self.share_firing,
            "held": self.held,
            "scored": self.scored,
            "within": self.within,
        }
        fields = {key: to_json_value(value) for key, value in statistics.items()}
        fields["alarms"] = [
            {"start": to_json_value(start), "end": to_json_value(end), "outcome": outcome}
            for start, end, outcome in self.alarms
        ]
        if self.line:
            fields["line"] = self.line.to_dict()
        return fields

    def __str__(self) -> str:
        """Return a table of these results, beside those of the baseline, a rolling line."""
        kind = DURATION if isinstance(self.within, timedelta) else NUMBER
        return format_comparison([self], self.alert is not None, XAxis.resolve(kind))


def backtest(
    points: Iterable[Point[XInput]],
    alert: Alert | None = None,
    *,
    within: DurationInput | None = None,
) -> Backtest:
    """Replay a history in order of x, and check an alert using only the readings up to each time.

    A crossing is a reading at or beyond a threshold, other than the first reading, after a whole
    horizon without one. It is warned of if the alert fired during the horizon before it. An alarm
    is false if no reading reaches a threshold while it fires, or during the horizon after it.

    Args:
        points: Any iterable or table of (x, y) or (x, y, weight), in any order.
        alert: The alert, whose `within` is the horizon. Its `stale` is ignored. Without an alert,
            only the coverage of the prediction intervals is measured.
        within: The horizon, if there is no alert: a timedelta, or a number of seconds or of units
            of x. The default is a twentieth of the history.

    Returns:
        The crossings, warnings, alarms and coverage for a `Trend`. Its `line` has the same for a
        line fitted to the last horizon of readings.

    Raises:
        TypeError: `alert` is not an `Alert`.
        ValueError: `alert` has no `within`, or `within` is invalid or given beside `alert`.
        BadPointError: A point is invalid, or there are more than 10,000,000.
        NoFitError: There are fewer than three readings, or they all have the same x.
    """
    if not isinstance(alert, Alert | None):
        raise TypeError(f"alert must be an Alert or None; got {format_value(alert)}")
    if alert is not None:
        if within is not None or not alert.within:
            raise ValueError(
                "with an alert, the horizon must be set on it, as in Alert(above=90, within=3600); "
                f"got alert.within={format_value(alert.within)} and within={format_value(within)}"
            )
        within = alert.within
        alert = alert._replace(stale=None)  # it would compare past readings with the wall clock
    return run_backtest(_load_readings(points), alert, within)


def run_backtest(
    readings: Readings,
    alert: Alert | None,
    within: DurationInput | None,
    report_progress: Callable[[int], object] = lambda row_count: None,
) -> Backtest:
    """Replay sorted `readings` with a `Trend` and with a rolling line, and score both.

    Return the `Trend`'s warnings, false alarms and interval coverage, with the line's as `line`.

    Args:
        readings: The history.
        alert: The alert to check, or None to measure only the coverage.
        within: The horizon (how far ahead to predict), or None for a twentieth of the history.
        report_progress: Called with each number of rows replayed. Rows are replayed twice.

    Raises:
        NoFitError: There are fewer than three readings, or they all have the same x.
    """
    xs = readings.xs
    if len(xs) < _MIN_READING_COUNT or xs[0] == xs[-1]:
        raise NoFitError("too few readings for a backtest")
    if within is None:
        span = (xs[-1] - xs[0]) / get_ticks_per_unit(readings.axis)
        within = span / _DEFAULT_HORIZON_DIVISOR
    horizon = Period(within, "within")
    baseline_fit: RollingFit[LineFit] = RollingFit(span=horizon.units)
    trend_result = _evaluate_fit(Trend(), readings, alert, horizon, report_progress)
    baseline_result = _evaluate_fit(baseline_fit, readings, alert, horizon, report_progress)
    return trend_result._replace(line=baseline_result)


def _evaluate_fit(
    fit: Trend | RollingFit[LineFit],
    readings: Readings,
    alert: Alert | None,
    horizon: Period,
    report_progress: Callable[[int], object],
) -> Backtest:
    """Replay `readings` into the empty `fit`, and return how well it predicted `horizon` ahead.

    The result has the crossings, warnings and alarms of any `alert`, and the interval coverage; its
    `line` is None. `report_progress` is called with the number of readings that each step adds.
    """
    xs, _, _, axis = readings
    horizon_length = horizon.get_length_on_axis(axis)
    replay = replay_readings(fit, readings, alert, horizon_length, report_progress)
    firing_intervals = replay.firing_intervals
    breach_indices = _find_breach_indices(readings.ys, alert)
    crossings = list(_iter_crossings(xs, breach_indices, horizon_length))

    warning_times = []
    for x, previous_breach_x in crossings:
        start = _find_warning_start(firing_intervals, x, horizon_length)
        if start is not None:
            start = max(start, previous_breach_x)  # earlier firing belongs to the previous breach
            warning_times.append(subtract_x(to_x_value(start, axis), to_x_value(x, axis)))

    breach_xs = [xs[index] for index in breach_indices]
    alarms = []
    for start, end in firing_intervals:
        outcome = _classify_alarm(start, end, breach_xs, horizon_length, last_x=xs[-1])
        alarms.append(Alarm(to_x_value(start, axis), to_x_value(end, axis), outcome))

    within: float | timedelta = horizon.units
    if axis != NUMBER:
        within = timedelta(seconds=min(horizon.units, _MAX_TIMEDELTA_SECONDS))
    return Backtest(
        crossed_at=tuple(to_x_value(x, axis) for x, _ in crossings),
        warning_times=tuple(warning_times),
        alarms=tuple(alarms),
        share_firing=sum(end - start for start, end in firing_intervals) / (xs[-1] - xs[0]),
        held=replay.covered_count,
        scored=replay.scored_count,
        within=within,
        alert=alert,
    )


def _find_breach_indices(ys: Sequence[float], alert: Alert | None) -> list[int]:
    """Return the indices of the `ys` at or beyond a threshold of `alert`; none if it is None."""
    if alert is None:
        return []
    low = -inf if alert.below is None else alert.below
    high = inf if alert.above is None else alert.above
    return [index for index, y in enumerate(ys) if not low < y < high]


def _iter_crossings(
    xs: Sequence[float], breach_indices: Sequence[int], horizon: float
) -> Iterator[tuple[float, float]]:
    """Yield (x, x of the previous breach or -inf) for each breach that starts a new episode.

    A breach is a reading at or beyond a threshold, and `breach_indices` are their ascending indices
    in `xs`. It starts an episode (a crossing) if it directly follows a reading that is not a
    breach, and is more than `horizon` after the previous breach. So the first reading never does.
    """
    previous_index, previous_x = -1, -inf
    for index in breach_indices:
        x = xs[index]
        if index > previous_index + 1 and x - previous_x > horizon:
            yield x, previous_x
        previous_index, previous_x = index, x


def _find_warning_start(
    firing_intervals: Sequence[tuple[float, float]], crossing_x: float, horizon: float
) -> float | None:
    """Return the start of the first firing period that overlaps the `horizon` before `crossing_x`.

    Return None if there is none. `firing_intervals` are the ascending (start, end) periods in which
    the alert fired.
    """
    index = bisect_right(firing_intervals, crossing_x - horizon, key=itemgetter(1))
    if index == len(firing_intervals):
        return None
    start, _ = firing_intervals[index]
    return start if start < crossing_x else None


def _classify_alarm(
    start: float, end: float, breach_xs: Sequence[float], horizon: float, last_x: float
) -> AlarmOutcome:
    """Return whether an alert that fired from `start` to `end` was "true", "false" or undecided.

    It is "true" if any of the sorted `breach_xs` (readings at or beyond a threshold) is between
    `start` and `end + horizon`. Otherwise it is "false" if the history, which ends at `last_x`,
    extends one horizon past `end` or two past `start`, and "open" if it does not.
    """
    if bisect_right(breach_xs, end + horizon) > bisect_left(breach_xs, start):
        return "true"
    return "false" if min(end + horizon, start + 2 * horizon) <= last_x else "open"


def summarize_backtests(
    backtests: Sequence[Backtest], has_threshold: bool, axis: XAxis
) -> dict[str, str]:
    """Return the pooled statistics of `backtests`, as {row label: formatted value}.

    Only the coverage is included unless `has_threshold`. The time firing is the unweighted mean
    over `backtests`. `axis` formats the median warning time.
    """
    summary = {}
    if has_threshold:
        warning_times = [_to_number(time) for result in backtests for time in result.warning_times]
        median_warning = "n/a"
        if warning_times:
            median_warning = axis.format_distance(compute_median(warning_times))
        mean_share_firing = sum(result.share_firing for result in backtests) / len(backtests)
        summary = {
            "crossings": f"{sum(result.crossings for result in backtests):,}",
            "warned of": f"{len(warning_times):,}",
            "missed": f"{sum(result.missed for result in backtests):,}",
            "median warning": median_warning,
            "false alarms": f"{sum(result.false_alarms for result in backtests):,}",
            "time firing": f"{mean_share_firing:.1%}",
        }
    covered_count = sum(result.held for result in backtests)
    scored_count = sum(result.scored for result in backtests)
    coverage = f"{covered_count / scored_count:.0%}" if scored_count else "n/a"
    return summary | {"coverage of 95% bounds": coverage}


def format_comparison(backtests: Sequence[Backtest], has_threshold: bool, axis: XAxis) -> str:
    """Return a table of the pooled statistics of `backtests`, beside those of their baseline lines.

    Unless `has_threshold`, only the interval coverage is included. `axis` formats the durations.
    """
    baselines = [result.line or result for result in backtests]
    summary = summarize_backtests(backtests, has_threshold, axis)
    baseline_summary = summarize_backtests(baselines, has_threshold, axis)
    median_horizon = compute_median([_to_number(result.within) for result in backtests])
    header = f"looking {axis.format_distance(median_horizon)} ahead", "streamfit", "plain line"
    rows = [(label, value, baseline_summary[label]) for label, value in summary.items()]
    return format_table([header, *rows])


def _to_number(duration: float | timedelta) -> float:
    """Convert a timedelta to seconds, and return a number unchanged."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def _load_readings(points: Iterable[Point[XInput]]) -> Readings:
    """Validate an iterable or table of points, and return those of nonzero weight, sorted by x.

    Raises:
        BadPointError: A point is invalid, or there are more than `MAX_BACKTEST_ROWS`.
    """
    columns: list[object] = []
    is_table = try_add_table(lambda *table_columns: columns.extend(table_columns), points)
    if not is_table:
        # The appended 1.0 is the third field only if the point has no weight of its own.
        rows = [(*unpack_point(point), 1.0) for point in islice(points, MAX_BACKTEST_ROWS + 1)]
        columns = [[row[field_index] for row in rows] for field_index in range(3)]
    x_column, y_column, *weight_columns = columns
    xs, ys, axis = read_xy_columns(x_column, y_column)
    if len(xs) > MAX_BACKTEST_ROWS:
        raise BadPointError(
            f"points has at least {len(xs):,} rows, but a backtest is limited to "
            f"{MAX_BACKTEST_ROWS:,}"
        )
    weights: Iterable[float] = repeat(1.0)
    if weight_columns:
        weights = map(read_weight, Column(weight_columns[0], "weight").read_slice(0, len(xs)))
    return _sort_readings([(x, y, weight) for x, y, weight in zip(xs, ys, weights) if weight], axis)


def _sort_readings(points: Iterable[_WeightedPoint], axis: str) -> Readings:
    """Return `points` as columns in ascending order of x. Points with equal x keep their order.

    `axis` is the kind of x. The weights are None if all are 1.
    """
    sorted_points = sorted(points, key=itemgetter(0))
    xs = [x for x, _, _ in sorted_points]
    ys = [y for _, y, _ in sorted_points]
    weights = [weight for _, _, weight in sorted_points]
    return Readings(xs, ys, None if set(weights) == {1} else weights, axis)


class KeyedReadings:
    """All the rows of some inputs, read into memory and grouped by key for a backtest.

    Args:
        inputs: The files or Prometheus responses to read.
        options: How to parse them, and which columns to use.
        report_progress: Passed to the `RowReader` of each file, to report how much has been read.

    Attributes:
        readings_by_key: The rows of nonzero weight, with the keys in the order of their text. The
            only key is None if `options.by` is not set.
        axis: The kind of x.
        row_count: The number of complete rows, including those of zero weight.
        statistics: The schema, counts and messages from parsing.

    Raises:
        ReadError: The inputs mix kinds of x, or have more than `MAX_BACKTEST_ROWS` rows.
    """

    def __init__(
        self,
        inputs: Sequence[Source] | PrometheusResponses,
        options: ReadOptions,
        report_progress: Callable[[int], None],
    ) -> None:
        """Read all of `inputs` into memory, as `readings_by_key`: one series per key, sorted by x.

        `options` select the columns, and `report_progress` receives each number of bytes read.
        Raise `ReadError` if the inputs mix kinds of x, or have more than `MAX_BACKTEST_ROWS` rows.
        """
        self.statistics = ReadStatistics()
        self.axis = NUMBER
        self.row_count = 0
        points_by_key: dict[Hashable, list[_WeightedPoint]] = defaultdict(list)
        for batch in self._iter_batches(inputs, options, report_progress):
            xs, ys, *optional_columns = batch.get_complete_columns()  # the weight, then the key
            if not xs:
                continue
            self._count_rows(len(xs), batch.axes[0])
            weights = optional_columns[0] if options.weight else repeat(1.0)
            keys = optional_columns[-1] if options.by else repeat(None)
            for key, x, y, weight in zip(keys, xs, ys, weights):
                if weight:
                    points_by_key[key].append((x, y, weight))
        # `pop` frees each list of points as soon as its columns exist.
        self.readings_by_key: dict[Hashable, Readings] = {
            key: _sort_readings(points_by_key.pop(key), self.axis)
            for key in sorted(points_by_key, key=str)
        }

    def _count_rows(self, row_count: int, axis: str) -> None:
        """Add `row_count` to the total of rows read, and store `axis`, the kind of their x.

        Raises:
            ReadError: Earlier rows had another kind of x, or the total is too large.
        """
        if self.row_count and axis != self.axis:
            raise ReadError(format_axis_mismatch("x", self.axis, axis))
        self.axis = axis
        self.row_count += row_count
        if self.row_count > MAX_BACKTEST_ROWS:
            raise ReadError(
                f"the input has at least {self.row_count:,} rows, but a backtest is limited to "
                f"{MAX_BACKTEST_ROWS:,}"
            )

    def _iter_batches(
        self,
        inputs: Sequence[Source] | PrometheusResponses,
        options: ReadOptions,
        report_progress: Callable[[int], None],
    ) -> Iterator[RowBatch]:
        """Yield the parsed rows of each input in turn, and update `statistics` after each.

        `report_progress` receives each number of bytes read from a file.
        """
        if isinstance(inputs, PrometheusResponses):
            yield from inputs
            self.statistics = inputs.statistics
            return
        for source in inputs:
            is_live = False
            parser_state = self.statistics.parser_state
            reader = RowReader(source, options, is_live, report_progress, parser_state)
            yield from reader
            self.statistics = self.statistics.merge_with(reader.statistics)
