"""`Trend`, the accumulator for forecasts, and the summary that updates its `History`."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Self, cast, overload

from streamfit.core.accumulator import Accumulator
from streamfit.core.errors import NoFitError
from streamfit.core.exact.layout import LineState
from streamfit.core.exact.scaling import InvalidColumnError
from streamfit.core.inputs.times import NUMBER, to_x_value
from streamfit.core.inputs.types import Point, XInput, XValue
from streamfit.core.inputs.validators import SCALAR_VALIDATOR
from streamfit.core.metadata import Metadata, Snapshot
from streamfit.core.serialization.encoding import Json, JsonObject
from streamfit.core.series_view import LineTotals, ModelTraits, SeriesView
from streamfit.core.summary import Axes, Chunk, Summary, make_named_tuple
from streamfit.forecasting.forecast import Forecast, compute_line_from_sums
from streamfit.forecasting.history.buckets import Reading, get_day_length
from streamfit.forecasting.history.serialization import (
    decode_format2_history,
    decode_history,
    encode_history,
)
from streamfit.forecasting.history.state import (
    RECENT_READING_COUNT,
    BucketBuilder,
    History,
    compact_history,
    sort_chunk,
)
from streamfit.forecasting.model.series import Series
from streamfit.regression.line import LINE_SUMMARY, LineFit, compute_slope
from streamfit.regression.line_solver import convert_sums_to_totals
from streamfit.regression.results import Line

# Readings that `History.recent` may hold before the history is compacted.
_MAX_UNCOMPACTED_READINGS = 2 * RECENT_READING_COUNT
# Points that are buffered before they are added as a chunk. A chunk has a fixed cost for each of
# about fifty buckets, so batches should be large. They start small, so that a short series
# uses little memory, and grow to half of the points beyond `_BATCH_GROWTH_START`.
_MIN_BATCH_SIZE = 256
_MAX_BATCH_SIZE = 2800
_BATCH_GROWTH_START = 1500
# Points added without a forecast, after which the cached work of the last forecast is dropped.
_MAX_POINTS_BETWEEN_FORECASTS = 30

_TRAITS = ModelTraits(has_forecast=True)


class HistorySummary(Summary[History, float]):
    """The operations that add to, merge and serialize a `History`, for one kind of x.

    A numeric x is divided into cells as if it were in seconds, which it often is.
    """

    empty = History()
    chunk_size_factor = 8

    def __init__(self, axis: str = NUMBER) -> None:
        """Store the kind of x, `axis`, and the length of a day (nanoseconds for times)."""
        self.axis = axis
        self.day_length = get_day_length(axis)

    def bind_axes(self, axes: Axes) -> Self:
        """Return a new `HistorySummary` for the kind of x in `axes[0]`, or for numbers if None."""
        return type(self)(axes[0] or NUMBER)

    def add_point(self, state: History, x: float, y: float, weight: float) -> History:
        """Return `state` with one reading added to the recent readings that it stores singly.

        If those become too many, the older ones are compacted into sums over ranges of x.
        """
        line_sums, tiers, slots, recent = state
        line_sums = LINE_SUMMARY.add_point(line_sums, x, y, weight)  # type: ignore[arg-type]
        reading = x, y, weight
        if recent and reading < recent[-1]:
            recent = tuple(sorted((*recent, reading)))
        else:
            recent += (reading,)
        return self._compact_if_full(make_named_tuple(History, (line_sums, tiers, slots, recent)))

    def add_chunk(self, state: History, chunk: Chunk) -> History:
        """Return `state` with the readings of `chunk`, a batch of rows in any order, added."""
        row_count = len(chunk.ys)
        if row_count <= _MAX_UNCOMPACTED_READINGS:
            recent = tuple(_merge_readings(state.recent, chunk))
            line_sums = LINE_SUMMARY.add_chunk(state.line_sums, chunk)
            return self._compact_if_full(History(line_sums, state.tiers, state.slots, recent))

        # All but the last readings go directly into buckets. Those that share a timestamp with the
        # last readings stay out too, because the chunk is sorted only by x.
        chunk = sort_chunk(chunk)
        bucketed_count = bisect_left(chunk.xs, chunk.xs[-RECENT_READING_COUNT])
        builder = BucketBuilder(self.day_length, state.tiers, state.slots)
        chunk_sums = builder.add_readings(chunk, bucketed_count)
        line_sums = LINE_SUMMARY.merge_states(state.line_sums, chunk_sums)
        last_rows = chunk.slice_rows(bucketed_count, row_count)
        return compact_history(line_sums, builder, _merge_readings(state.recent, last_rows))

    def add_unvalidated_chunk(self, state: History, chunk: Chunk) -> History | None:
        """Return `state` with a batch of unvalidated rows added, as a fast path.

        Return None if `chunk` is short or may hold an invalid value; the caller must then validate
        it.
        """
        if len(chunk.ys) <= _MAX_UNCOMPACTED_READINGS:
            return None
        try:
            # The kernel checks every value, but x must be finite before it is divided into cells.
            sum_x = sum(chunk.xs, 0.0)
            if type(sum_x) is not float or not isfinite(sum_x):
                return None
            return self.add_chunk(state, chunk)
        except InvalidColumnError, TypeError, OverflowError, Warning:
            return None

    def merge_states(self, a: History, b: History) -> History:
        """Return the history of the readings of both `a` and `b`."""
        line_sums = LINE_SUMMARY.merge_states(a.line_sums, b.line_sums)
        recent = tuple(sorted(a.recent + b.recent))
        if not (a.tiers and b.tiers):
            _, tiers, slots, _ = a if a.tiers else b
            return self._compact_if_full(History(line_sums, tiers, slots, recent))
        slots = a.slots.add_keyed_sums(b.slots.list_keyed_sums())
        builder = BucketBuilder(self.day_length, a.tiers + b.tiers, slots)
        return compact_history(line_sums, builder, recent)

    def get_batch_size(self, state: History) -> int:
        """Return how many points to buffer before the next chunk, which grows with `state.n`."""
        return min(max((state.n - _BATCH_GROWTH_START) // 2, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)

    def count_points(self, state: History) -> int:
        """Return the number of readings in `state`."""
        return state.n

    def encode_state(self, state: History) -> dict[str, Json]:
        """Return `state` as JSON in the current saved format, with its older readings as sums."""
        return encode_history(state.compact_readings(self.day_length))

    def decode_state(self, saved: JsonObject) -> History:
        """Return the history in `saved`, of format 2 or 3. Raise `StateError` if it is invalid."""
        decode = decode_format2_history if "recent" in saved else decode_history
        return decode(saved, self.axis, self.day_length)

    def _compact_if_full(self, state: History) -> History:
        """Return `state`, with its older readings compacted into sums if it stores too many singly.

        The limit is `_MAX_UNCOMPACTED_READINGS`.
        """
        if len(state.recent) > _MAX_UNCOMPACTED_READINGS:
            return state.compact_readings(self.day_length)
        return state


_NUMERIC_SUMMARY = HistorySummary()


class Trend(Accumulator[History, XInput], kind="Trend"):
    """An accumulator that forecasts a time series, in bounded memory.

    Its intervals allow for a level and a rate that follow random walks, for resets, for outlier
    timestamps, and for daily and weekly seasonality. The state and the forecast have the same bits
    for any order and any sharding of the points.

    >>> used = [50, 52, 55, 56, 59, 60, 63, 64, 67, 68, 71, 72]
    >>> forecast = Trend(enumerate(used)).result()
    >>> print(forecast.until(100))
    reaches 100 at x = 25 (21 to 34)
    """

    __slots__ = ("_forecast_cache",)

    def __init__(self, points: Iterable[Point[XInput]] = (), *, skip_bad: bool = False) -> None:
        """Create a trend, and add any initial points.

        Args:
            points: Each is (x, y) or (x, y, weight). x is a number, a datetime or a timedelta.
            skip_bad: Whether to skip and count invalid points instead of raising an error.

        Raises:
            BadPointError: A point is invalid, and `skip_bad` is false.
        """
        # The point count at the last forecast, and its series if that is worth keeping.
        self._forecast_cache: tuple[int, Series | None] | None = None
        Accumulator.__init__(self, _NUMERIC_SUMMARY, SCALAR_VALIDATOR, points, skip_bad)

    def result(self) -> Forecast:
        """Forecast from the points so far.

        Returns:
            An immutable `Forecast`, which later points do not affect.

        Raises:
            NoFitError: There are fewer than two distinct x.
        """
        history, metadata = self.take_snapshot()
        previous_n, series = self._forecast_cache or (history.n, None)
        forecast = Forecast(history, metadata.axes[0], series)
        # Only a caller who forecasts as points arrive gains from the cache. Others save its memory.
        if previous_n < history.n:
            series = forecast.series
        self._forecast_cache = history.n, series
        return forecast

    def forecast(self) -> Forecast:
        """Return the `Forecast` of the points so far: `result()`, under `RollingFit`'s name."""
        return self.result()

    @overload
    def predict(self, x: Iterable[XInput]) -> list[float]: ...
    @overload
    def predict(self, x: XInput) -> float: ...
    def predict(self, x: XInput | Iterable[XInput]) -> float | list[float]:
        """Predict a future reading from the forecast. For the line's value, use `line.predict`.

        Args:
            x: One x, or a sequence of them, of the same kind as the points' x.

        Returns:
            The expected y, or a list of them for a sequence.

        Raises:
            NoFitError: There are fewer than two distinct x.
            BadPointError: `x` is invalid, or of another kind.
        """
        return self.result().predict(x)

    @property
    def ready(self) -> bool:
        """Whether there are at least two distinct x, so that `result()` succeeds."""
        _, _, weight, sum_x, _, sum_xx, _, _ = cast(LineState, self.state.line_sums)
        return weight * sum_xx != sum_x * sum_x

    @property
    def now(self) -> XValue | None:
        """The greatest x that is not an outlier timestamp, or None if there are no points."""
        history, metadata = self.take_snapshot()
        if not history.n:
            return None
        axis = metadata.axes[0]
        return to_x_value(Series(history, get_day_length(axis)).last_x, axis)

    @property
    def line(self) -> Line:
        """The exact least-squares line of all the points, as `LineFit` gives it."""
        history, metadata = self.take_snapshot()
        return compute_line_from_sums(history.line_sums, metadata.axes[0])

    @property
    def slope(self) -> float:
        """The slope of the least-squares line of all the points; for times, per second.

        The current rate is `result().rate`.
        """
        history, metadata = self.take_snapshot()
        try:
            return compute_slope(history.line_sums, metadata.ticks_per_unit)
        except ArithmeticError:  # no line, or a slope beyond the range of floats
            return self.line.slope

    @property
    def intercept(self) -> float:
        """The intercept of the least-squares line of all the points."""
        return self.line.intercept

    @property
    def r2(self) -> float:
        """The coefficient of determination of the least-squares line of all the points."""
        return self.line.r2

    @property
    def traits(self) -> ModelTraits:
        """The model's capability flags: it has a forecast, and never discards old points."""
        return _TRAITS

    def get_series_view(self) -> SeriesView:
        """Return what alerts are evaluated on: the last x, the level and any forecast."""
        try:
            return self.result().get_series_view()
        except NoFitError:
            return SeriesView.from_totals(self.get_line_totals())

    def get_line_totals(self) -> LineTotals:
        """Return the exact weighted sums of all the points, with times in seconds."""
        history, metadata = self.take_snapshot()
        return convert_sums_to_totals(history.line_sums, metadata.axes[0])

    def get_x_range(self) -> tuple[float, float] | None:
        """Return the least and greatest x (nanoseconds for times), or None without points.

        Outlier timestamps are included.
        """
        history = self.state
        if not history.recent:
            return None
        (first_recent_x, _, _), (last_x, _, _) = history.recent[0], history.recent[-1]
        return min([first_recent_x, *[bucket.first for bucket in history.list_buckets()]]), last_x

    def to_line_fit(self) -> LineFit:
        """Return a `LineFit` of the same points, with the same count of skipped points."""
        history, metadata = self.take_snapshot()
        line_fit = LineFit()
        empty_sums, line_metadata = line_fit.take_snapshot()
        line_metadata = line_metadata.bind_axes(empty_sums, metadata.axes)
        line_metadata = line_metadata.replace_skipped(metadata.skipped)
        return line_fit.copy_with_state(history.line_sums, line_metadata)

    def take_snapshot(self) -> Snapshot[History]:
        """Return a consistent (history, metadata) pair that covers all points added so far.

        This also drops the cached work of the last forecast if it is outdated.
        """
        history, _ = snapshot = Accumulator.take_snapshot(self)
        if cache := self._forecast_cache:
            previous_n, _ = cache
            if not 0 <= history.n - previous_n < _MAX_POINTS_BETWEEN_FORECASTS:
                self._forecast_cache = None
        return snapshot

    def copy_with_state(self, state: History, metadata: Metadata[History]) -> Self:
        """Return a new `Trend` that holds the history `state` and `metadata`, with no cache."""
        copy = super().copy_with_state(state, metadata)
        copy._forecast_cache = None
        return copy


def _merge_readings(readings: Sequence[Reading], chunk: Chunk) -> list[Reading]:
    """Return `readings` and the rows of `chunk` as one sorted list of (x, y, weight)."""
    return sorted((*readings, *zip(chunk.xs, chunk.ys, chunk.iter_weights())))
