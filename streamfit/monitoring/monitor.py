"""`Monitor`: adds parsed rows to a fit in arrival order, and keeps the extra state for reports."""

import time
from collections.abc import Callable, Hashable, Sequence
from itertools import batched, chain, repeat
from math import inf, nan
from operator import itemgetter
from typing import Any, NamedTuple, cast

from streamfit.analysis.residual_bins import ResidualBins
from streamfit.core.errors import ReadError, UsageError, format_value
from streamfit.core.inputs.columns import Column
from streamfit.core.inputs.times import (
    NUMBER,
    InternalTime,
    get_ticks_per_unit,
    to_external_x,
    to_x_value,
)
from streamfit.core.inputs.types import XValue
from streamfit.core.mergeable import Mergeable, SeriesAccumulator
from streamfit.forecasting.forecast import Forecast
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.points import PointFields, iter_batch_points
from streamfit.io.parsing.reader import RowBatch
from streamfit.monitoring.arrival_order import MIN_CONFIRMING_ROWS, ArrivalOrder
from streamfit.monitoring.clocks import (
    TimedFit,
    get_clock_time,
    has_clock_reset,
    has_late_timestamp,
)
from streamfit.monitoring.groups import (
    get_member,
    get_members,
    get_template,
    matches_key_name,
    merge_fits,
    quote_key,
)
from streamfit.monitoring.staleness import InputActivity
from streamfit.regression.grouped import Grouped
from streamfit.regression.multiple import MultiFit
from streamfit.regression.polynomial import PolyFit
from streamfit.regression.windows.rolling_fit import RollingFit

MAX_FOLLOWED_KEYS = 100_000  # keys in a followed log; more suggest the wrong --by column
_MIN_RETAINED_HALF_LIVES = 6  # after these, the weight of a row has decayed to 1/64
_MAX_SEGMENTS = 512  # segments in `ExtremePoints`, which bounds its memory

type _Point = tuple[XValue, float]


class RecentTrend:
    """A `Trend` of the last 6 to 12 half-lives, for a line that has no forecast. It is not saved.

    A `Trend` cannot drop old rows, so a second one starts every six half-lives, to replace it.

    Args:
        half_life: The half-life of the line (nanoseconds for times), or infinity for no decay.
        is_complete: Whether the line has no rows from before this object was created.

    Attributes:
        trend: The recent rows.
        is_complete: Whether `trend` has all the rows that have significant weight in the line.
    """

    def __init__(self, half_life: float, is_complete: bool) -> None:
        """Create an empty `Trend` that will hold only the last 6 to 12 half-lives of a line's rows.

        `half_life` is in the unit of x (nanoseconds for times), or infinite to keep every row.
        `is_complete` is whether the line has no rows from before this call.
        """
        self.trend = Trend(skip_bad=True)
        self.is_complete = is_complete
        self._replacement_interval = _MIN_RETAINED_HALF_LIVES * half_life
        self._next_trend = Trend(skip_bad=True)
        self._next_start_x: float | None = None

    def add_point(self, normalized_x: float, point: PointFields) -> None:
        """Add `point` (x, y and any weight), first dropping the oldest rows every six half-lives.

        `normalized_x` is the x of `point` as a number, or nanoseconds for times.
        """
        if self._next_start_x is None:
            self._next_start_x = normalized_x
        elif (
            abs(normalized_x - self._next_start_x) > self._replacement_interval
            and self._next_trend.n > 2
        ):
            self.trend = self._next_trend
            self.is_complete = True
            self._next_trend = Trend(skip_bad=True)
            self._next_start_x = normalized_x
        self.trend.add(*point)
        self._next_trend.add(*point)


class ExtremePoints:
    """The points of least and greatest y in each segment of a stream, in bounded memory.

    A plot adds them to its uniform sample, which would omit spikes.
    """

    def __init__(self) -> None:
        """Start an empty record of the least and greatest y in each run of consecutive batches."""
        self._segments: list[list[_Point]] = []
        self._batches_per_segment = 1
        self._batch_count = 0

    def add_columns(
        self, xs: Column, ys: list[float | None], weights: list[float | None] | None = None
    ) -> None:
        """Record the points of least and greatest y in one batch of rows.

        Incomplete rows and those of zero weight are ignored. Adjacent batches are merged to bound
        the memory.
        """
        rows = zip(xs.read_slice(0, len(xs)), ys, weights or repeat(1))
        points = [(x, y) for x, y, weight in rows if weight and x is not None and y is not None]
        if not points:
            return
        extremes = [(to_x_value(x, xs.axis or NUMBER), y) for x, y in _find_extremes(points)]
        if self._batch_count % self._batches_per_segment:  # the last segment is not full yet
            extremes = _find_extremes(self._segments.pop() + extremes)
        self._segments.append(extremes)
        self._batch_count += 1
        if len(self._segments) > _MAX_SEGMENTS:
            pairs = batched(self._segments, 2, strict=False)
            self._segments = [_find_extremes([*chain(*pair)]) for pair in pairs]
            self._batches_per_segment *= 2

    def list_points(self) -> list[_Point]:
        """Return the `(x, y)` points of least and greatest y in each run of consecutive batches."""
        return [point for segment in self._segments for point in segment]


def _find_extremes[X](points: list[tuple[X, float]]) -> list[tuple[X, float]]:
    """Return the point with the least y and the point with the greatest y."""
    return [min(points, key=itemgetter(1)), max(points, key=itemgetter(1))]


class AuxiliaryAccumulators(NamedTuple):
    """Optional accumulators that receive the same rows as a monitor's fit, and have the same keys.

    Attributes:
        residual_bins: For the residual test of a polynomial or of several features.
        diagnostics: For `--check`.
        sample: For `--robust` and `--plot`.
        extremes: For `--plot`.
    """

    residual_bins: Mergeable | None = None
    diagnostics: Mergeable | None = None
    sample: Mergeable | None = None
    extremes: ExtremePoints | None = None


def create_residual_bins(fit: Mergeable) -> Mergeable | None:
    """Return an empty accumulator for testing whether the residuals of `fit` are independent.

    It is grouped if `fit` is. Return None unless the model of `fit` is a `PolyFit` or a `MultiFit`.
    """
    model = get_template(fit)
    if not isinstance(model, PolyFit | MultiFit):
        return None
    bins = ResidualBins(model.features) if isinstance(model, MultiFit) else Trend()
    return Grouped(bins.copy) if isinstance(fit, Grouped) else bins


class Monitor:
    """Adds rows to a fit, and detects wrong timestamps and clock resets from their order.

    Attributes:
        fit: The accumulator, which is a `Grouped` if the rows have keys.
        auxiliaries: The other accumulators that receive the rows.
        arrival_order: The out-of-order and blank rows of each key.
        activity: When rows last arrived, by the wall clock.
        recent_trends: A `RecentTrend` for each key. They are maintained only if the caller replaces
            the default of None with a dict.
        is_keyed: Whether `fit` is a `Grouped`.
        traits: The properties of the model of `fit`.
        time_constant: The window span or half-life of that model, or None. For times, in seconds.
    """

    def __init__(self, fit: Mergeable, auxiliaries: AuxiliaryAccumulators | None = None) -> None:
        """Prepare to add parsed rows to `fit`, and the same rows to any `auxiliaries`.

        Neither is copied, and `skip_bad` is set on them.
        """
        self.fit = fit
        self.auxiliaries = auxiliaries or AuxiliaryAccumulators()
        self.arrival_order = ArrivalOrder()
        self.activity = InputActivity(time.time())
        self.recent_trends: dict[Hashable, RecentTrend] | None = None
        self.is_keyed = isinstance(fit, Grouped)
        self.traits = get_template(fit).traits
        self.time_constant = self.traits.time_constant
        self._notes: list[str] = []
        self._x_kind = ""
        for accumulator in self._list_accumulators():
            accumulator.skip_bad = True  # so that it counts the rows that the reader has marked

    @property
    def x_kind(self) -> str:
        """The type of the first x column, such as `NUMBER` or `DURATION`; `NUMBER` until known."""
        if not self._x_kind:  # no row has been added since the state was loaded
            all_totals = (fit.get_line_totals() for fit in get_members(self.fit).values() if fit.n)
            self._x_kind = next((totals.axis for totals in all_totals if totals), "")
        return self._x_kind or NUMBER

    def add_rows(self, rows: RowBatch) -> None:
        """Add `rows` to the fit and its auxiliary accumulators, and record their arrival order.

        They are added in bulk, unless `recent_trends` is maintained or a clock may have been set
        back. Then `add_each_row` adds them, which updates no auxiliary except `residual_bins`.
        """
        keys = rows.columns[-1] if self.is_keyed else []
        if self.recent_trends is not None or self._can_reset_clock(rows, keys):
            self.add_each_row(rows)
            return
        if not self.traits.feature_names:
            value_columns = rows.columns[:-1] if self.is_keyed else rows.columns
            self.arrival_order.record_columns(value_columns, keys, rows.skipped_indices)
        if self.time_constant or self.is_keyed:
            self._add_columns(rows)
        else:
            for partition in rows.partition_by_completeness():
                self._add_columns(partition)
        if self.traits.is_window and self.time_constant and rows.skipped_indices:
            self._advance_windows(rows, keys)

    def add_each_row(
        self, rows: RowBatch, on_row_added: Callable[[int, PointFields], object] | None = None
    ) -> None:
        """Add `rows` one at a time, and restart a series' fit if its timestamps were set back.

        After each row, call `on_row_added` with its index and its fields: any group key, x, y and
        any weight. Of the auxiliary accumulators, only `residual_bins` receives the rows.
        """
        self._record_x_kind(rows)
        # This loop runs for every row of `watch`, so it reads locals and has few calls.
        is_keyed = self.is_keyed
        has_features = bool(self.traits.feature_names)
        has_clock = bool(self.time_constant)
        record_arrival = self.arrival_order.record_row
        add_point = self.fit.add
        residual_bins = self.auxiliaries.residual_bins
        skipped_indices = set(rows.skipped_indices)
        x_index = 1 if is_keyed else 0
        value_columns = rows.columns[:-1] if is_keyed else rows.columns
        xs, ys, *weight_columns = value_columns  # meaningful only without features
        readings = zip(xs, ys, weight_columns[0] if weight_columns else repeat(1.0))
        points = iter_batch_points(
            rows, is_keyed, has_features, keep_skipped=True, convert_time=InternalTime
        )
        for index, (point, (normalized_x, y, weight)) in enumerate(zip(points, readings)):
            key = point[0] if is_keyed else None
            timestamp = point[x_index][0] if has_features else point[x_index]
            # `Grouped` accepts None as a key, but skips NaN.
            arguments = (nan, *point[1:]) if is_keyed and key is None else point
            if not has_features:
                record_arrival(key, normalized_x, y, weight)
            if has_features and has_clock:
                add_point(*arguments, at=nan if timestamp is None else timestamp)
            else:
                add_point(*arguments)
            if residual_bins is not None:
                residual_bins.add(*arguments)
            if has_clock and timestamp is not None:
                self._update_clock(key, timestamp, is_skipped=index in skipped_indices)
            if self.recent_trends is not None and None not in point:
                self._ensure_recent_trend(key).add_point(normalized_x, point[x_index:])
            if on_row_added:
                on_row_added(index, point)

    def merge_later(self, later: Monitor) -> None:
        """Merge in the fit, arrival order and messages of `later`, whose rows arrived after ours.

        Of the auxiliary accumulators, only `residual_bins` is kept, and only if both have it.
        """
        self.arrival_order.merge_later(later.arrival_order, get_members(later.fit))
        self.fit = merge_fits(self.fit, later.fit)
        self.activity = max(self.activity, later.activity)
        bins = self.auxiliaries.residual_bins
        later_bins = later.auxiliaries.residual_bins
        merged_bins = None if bins is None or later_bins is None else bins.merge(later_bins)
        self.auxiliaries = AuxiliaryAccumulators(residual_bins=merged_bins)
        self._notes += later.take_notes()

    def remove_key(self, key: Hashable) -> None:
        """Delete the group `key` from the fit and from all other per-group data, where present."""
        self.arrival_order.remove_key(key)
        for mapping in *self._list_accumulators(), self.recent_trends:
            if isinstance(mapping, Grouped | dict) and key in mapping:
                del mapping[key]

    def retire_keys(self, names: Sequence[str]) -> None:
        """Delete the groups whose keys, as text, are in `names`.

        Queue a message for each name that matches no key.
        """
        keys = list(get_members(self.fit)) if names and self.is_keyed else []
        for name in names:
            matching_keys = [key for key in keys if matches_key_name(key, [name])]
            if not matching_keys:
                example = f"; keys look like {quote_key(keys[0])}" if keys else ""
                self._notes.append(f"there is no key {format_value(name)} to retire{example}")
            for key in matching_keys:
                self.remove_key(key)

    def clear_rows(self) -> None:
        """Empty the fit, arrival order, recent trends and auxiliaries, except `extremes`."""
        for accumulator in self._list_accumulators():
            accumulator.clear()
        self.arrival_order = ArrivalOrder()
        if self.recent_trends is not None:
            self.recent_trends = {}

    def compute_forecast(self, key: Hashable, fit: SeriesAccumulator) -> Forecast | None:
        """Return the forecast of `fit`, the accumulator of the series `key`.

        It is corrected for timestamps that the arrival order shows to be wrong. Return None if the
        model has no forecast, or if it has too few points.
        """
        if not (fit.traits.has_forecast and fit.ready):
            return None
        forecast = cast("Trend | RollingFit[object]", fit).forecast()
        return self.arrival_order.correct_forecast(key, forecast)

    def get_latest_time(self) -> XValue | None:
        """Return the latest timestamp of any series, ignoring one that too few rows confirm.

        Rows without y count too, and an unconfirmed timestamp is used if no series has enough rows.
        Return None if there is no reading, or the model is not a line with a known last x.
        """
        fits = get_members(self.fit)
        max_xs = self.arrival_order.max_xs
        keys = sorted(
            (key for key in max_xs if key in fits and fits[key].n), key=max_xs.__getitem__
        )
        keys.reverse()
        if not (keys and (totals := fits[keys[0]].get_line_totals())):
            return None
        confirmed_blank_xs = [
            blank_rows.max_x
            for blank_rows in self.arrival_order.blank_rows.values()
            if blank_rows.row_count >= MIN_CONFIRMING_ROWS
        ]
        latest_x = max(confirmed_blank_xs, default=-inf)
        confirmed_keys = [key for key in keys if fits[key].n >= MIN_CONFIRMING_ROWS]
        # Even an unconfirmed timestamp lets the caller fall back on the wall clock.
        for key in confirmed_keys or keys[:1]:
            if max_xs[key] <= latest_x:
                break
            if forecast := self.compute_forecast(key, fits[key]):
                latest_x = max(latest_x, forecast.series.last_confirmed_x)
            else:
                clock_time = get_clock_time(fits[key])
                latest_x = max(latest_x, clock_time if clock_time > -inf else max_xs[key])
        return to_x_value(latest_x, totals.axis)

    def take_notes(self) -> list[str]:
        """Return and clear the pending messages: on clock resets, and on unknown keys to retire."""
        notes, self._notes = self._notes, []
        return notes

    def check_key_count(self, max_key_count: int) -> None:
        """Raise `ReadError` if the fit has more than `max_key_count` group keys."""
        if isinstance(self.fit, Grouped) and len(self.fit) > max_key_count:
            raise ReadError(
                f"--by gave {len(self.fit):,} keys, which exceeds the limit of "
                f"{max_key_count:,} keys; check that it names the right column"
            )

    def _list_accumulators(self) -> list[Mergeable]:
        """Return the fit and the other accumulators that receive its rows, except `extremes`."""
        candidates = self.fit, *self.auxiliaries
        return [candidate for candidate in candidates if isinstance(candidate, Mergeable)]

    def _add_columns(self, rows: RowBatch) -> None:
        """Add `rows` in bulk to the fit and to each auxiliary accumulator, with `add_columns`."""
        self._record_x_kind(rows)
        feature_names = self.traits.feature_names
        xs = list(map(Column.from_normalized_xs, rows.columns, rows.axes))
        x_argument = dict(zip(feature_names, xs)) if feature_names else xs[0]
        arguments: list[Any] = [x_argument, *rows.columns[len(xs) :]]
        if self.is_keyed:
            keys = arguments.pop()
            # `Grouped` accepts None as a key, but skips NaN.
            arguments.insert(0, [nan if key is None else key for key in keys])
        if feature_names and self.time_constant:
            self.fit.add_columns(*arguments, at=xs[0])
        else:
            self.fit.add_columns(*arguments)
        for accumulator in self.auxiliaries:
            if accumulator is not None:
                accumulator.add_columns(*arguments)

    def _advance_windows(self, rows: RowBatch, keys: Sequence[Hashable]) -> None:
        """Advance each series' time window to its last timestamp in `rows`, even if that has no y.

        `keys` has the group key of each row, and is empty if the fit is not grouped.
        """
        keyed_xs = zip(keys or repeat(None), rows.columns[0])
        last_xs = {key: x for key, x in keyed_xs if x is not None}
        for key, last_x in last_xs.items():
            if (window := get_member(self.fit, key)) is not None:
                window.advance(to_x_value(last_x, rows.axes[0]))

    def _can_reset_clock(self, rows: RowBatch, keys: Sequence[Hashable]) -> bool:
        """Return whether a row is late enough to suggest that the source's clock was set back.

        That is at least a window span or half-life behind the latest timestamp of its series.
        `keys` has the group key of each row, and is empty if the fit is not grouped.
        """
        if not self.time_constant:
            return False
        min_lag = self.time_constant * get_ticks_per_unit(rows.axes[0])
        return has_late_timestamp(self.fit, rows.columns[0], keys, min_lag)

    def _update_clock(self, key: Hashable, timestamp: Any, is_skipped: bool) -> None:
        """Update the time window or decayed fit of the series `key` after a row with `timestamp`.

        If the row `is_skipped` and the fit is a window, only advance the window. Otherwise, if
        enough rows now show that the source's clock was set back, restart the fit from that point
        and queue a message. `timestamp` is a number or an `InternalTime`.
        """
        fit = cast("TimedFit | None", get_member(self.fit, key))
        if fit is None:
            return
        if is_skipped and self.traits.is_window:
            fit.advance(timestamp)
        elif fit.behind and has_clock_reset(fit):
            subject = f"the clock of {quote_key(key)}" if self.is_keyed else "the clock"
            previous_time = fit.now
            fit.rewind()
            self._notes.append(
                f"{subject} has stepped back, from {previous_time} to {to_external_x(timestamp)} "
                "by now; the fit starts again from the step"
            )

    def _ensure_recent_trend(self, key: Hashable) -> RecentTrend:
        """Return the `RecentTrend` (the recent rows) of the series `key`, created if needed.

        The current row must already be in the fit.
        """
        assert self.recent_trends is not None
        if key not in self.recent_trends:
            is_first_row = cast(SeriesAccumulator, get_member(self.fit, key)).n <= 1
            half_life = (self.time_constant or inf) * get_ticks_per_unit(self._x_kind)
            self.recent_trends[key] = RecentTrend(half_life, is_complete=is_first_row)
        return self.recent_trends[key]

    def _record_x_kind(self, rows: RowBatch) -> None:
        """Store whether the first x column of `rows` holds numbers or a kind of time.

        Raise `UsageError` if the fit has a time window, and that column holds numbers while a later
        x column holds times.
        """
        self._x_kind = rows.axes[0]
        if self.time_constant and self._x_kind == NUMBER and set(rows.axes) != {NUMBER}:
            raise UsageError(
                "--window with a duration applies to the first -x, which holds numbers while a "
                "later -x holds times; give the time column first"
            )
