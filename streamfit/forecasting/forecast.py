"""`Forecast`: the level, rate, future readings and threshold crossings of a series.

This module converts between the user's x and y and the normalized units of `model`, and handles a
series that lies exactly on a line without that model.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from math import inf, isfinite, isinf, sqrt
from typing import Literal, NamedTuple, cast, overload

from streamfit.core.exact.layout import ExactSums, LineState
from streamfit.core.exact.rational import divide_to_float, divide_to_nearest_int
from streamfit.core.inputs.columns import is_sequence, iter_values
from streamfit.core.inputs.scalars import read_number
from streamfit.core.inputs.times import NANOSECOND_RANGES, NUMBER, get_ticks_per_unit, to_x_value
from streamfit.core.inputs.types import Number, XInput, XValue
from streamfit.core.serialization.encoding import Json, to_json_value
from streamfit.core.series_view import SeriesView
from streamfit.core.x_axis import XAxis, subtract_x
from streamfit.forecasting.crossing import Crossing, Heading
from streamfit.forecasting.formatting import (
    format_count,
    format_rate,
    format_rounded,
    format_uncertain_x,
    resolve_time_unit,
)
from streamfit.forecasting.history.bins import Normalizers, compute_median, divide_and_scale
from streamfit.forecasting.history.buckets import Bucket, get_day_length
from streamfit.forecasting.history.state import History
from streamfit.forecasting.model.forecaster import Forecaster
from streamfit.forecasting.model.posterior import MAX_TAIL
from streamfit.forecasting.model.seasonality import SeasonalPattern
from streamfit.forecasting.model.series import Series
from streamfit.forecasting.model.threshold_crossing import (
    ThresholdCrossing,
    compute_earliest_crossing,
    compute_latest_crossing,
)
from streamfit.regression.distributions import compute_t_critical
from streamfit.regression.line_solver import convert_sums_to_totals, solve_line
from streamfit.regression.results import Line
lazy from streamfit.forecasting.residual_tests import has_independent_residuals

# The greatest magnitude of t in a query. Its cube, in bin spacings, is still a finite float.
_MAX_QUERY_T = 1e50
_NANOSECONDS_PER_MICROSECOND = 1000

type Interval = tuple[float, float]  # low, high


class ForecastStatistics(NamedTuple):
    """The values of a `Forecast`'s members of the same names, without its history."""

    n: int
    now: XValue
    level: float
    rate: float
    rate_interval: Interval
    direction: str
    daily: bool
    weekly: bool
    resets: tuple[XValue, ...]
    strays: tuple[XValue, ...]
    stray_count: int

    def to_dict(self) -> dict[str, Json]:
        """Return each field as strict JSON, with datetimes as ISO 8601 and infinity as None."""
        fields = {
            "n": self.n,
            "now": self.now,
            "level": self.level,
            "rate": self.rate,
            "rate_interval": self.rate_interval,
            "direction": self.direction,
            "daily": self.daily,
            "weekly": self.weekly,
            "resets": self.resets,
            "strays": self.strays,
            "stray_count": self.stray_count,
        }
        return {key: to_json_value(value) for key, value in fields.items()}


class Forecast:
    """An immutable forecast, from `Trend.result()`. Rates are per unit of x: for times, per second.

    Attributes:
        n: The number of points.
        axis: The kind of x, such as "numbers" or "aware times".
        now: The last x that is not a stray (an outlier timestamp).
    """

    def __init__(
        self,
        history: History,
        axis: str,
        previous_series: Series | None = None,
        removed_strays: Sequence[Bucket] = (),
    ) -> None:
        """Prepare a forecast. The model is fitted when a property or method first needs it.

        Args:
            history: The readings.
            axis: The kind of x, such as "numbers" or "aware times".
            previous_series: The series of an earlier forecast, whose work is reused if possible.
            removed_strays: Readings with outlier timestamps that the caller has removed from
                `history`. They are only reported.

        Raises:
            NoFitError: There are fewer than two distinct x.
        """
        self.axis = axis
        self.n = history.n
        self._line_sums = history.line_sums
        _, _, weight, sum_x, sum_y, sum_xx, sum_xy, sum_yy = cast(LineState, history.line_sums)
        sxx = weight * sum_xx - sum_x * sum_x
        sxy = weight * sum_xy - sum_x * sum_y
        syy = weight * sum_yy - sum_y * sum_y
        if not sxx:
            compute_line_from_sums(history.line_sums, axis)  # raises `NoFitError` with the cause
        # If every point lies on the line, its exact answers are better than the model's.
        self._is_exact_line = sxx * syy == sxy**2
        # Any two points lie on a line, so only a third one makes the intervals finite.
        self._is_line_confirmed = self._is_exact_line and history.n > 2
        self.series = Series(history, get_day_length(axis), previous_series)
        self._removed_strays = removed_strays
        self._units = UnitConverter(self.series.normalizers, axis, self.series.last_x)
        self.now = self._units.to_external_x(self.series.last_x)

    @cached_property
    def line(self) -> Line:
        """The exact least-squares line of all the points, even those with outlier timestamps."""
        return compute_line_from_sums(self._line_sums, self.axis)

    @property
    def span(self) -> float:
        """The distance from the first x to the last, excluding outlier timestamps.

        For times, it is in seconds.
        """
        return self._units.restore_x_distance(self.series.now - self.series.start)

    @property
    def usual_silence(self) -> float:
        """The longest gap between readings that is still normal; for times, in seconds."""
        return self.series.max_normal_gap / get_ticks_per_unit(self.axis)

    @property
    def level(self) -> float:
        """The estimate of the current y, within the range of the readings at the last three x."""
        if self._is_exact_line:
            return self.line.predict(self.now)
        return self._units.restore_y(self._forecaster.level)

    @property
    def rate(self) -> float:
        """The current change of y per unit of x, apart from resets and seasonality."""
        if self._is_exact_line:
            return self.line.slope
        # The value is the same at any confidence level, and this one is usually cached.
        return self._units.restore_rate(self._forecaster.estimate_rate(_DEFAULT_TAIL).value)

    def rate_interval(self, level: float = 0.95) -> Interval:
        """Compute the confidence interval of `rate`.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            (low, high), per unit of x. Both are infinite if there are too few readings.

        Raises:
            ValueError: `level` is out of range.
        """
        tail = _to_tail_probability(level)
        if self._is_exact_line:
            return (self.rate, self.rate) if self._is_line_confirmed else (-inf, inf)
        _, low, high = self._forecaster.estimate_rate(tail)
        return self._units.restore_rate(low), self._units.restore_rate(high)

    def direction(self, level: float = 0.95) -> Literal["rising", "falling", "unclear"]:
        """Test the sign of `rate`.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            "rising" or "falling"; or "unclear" if `rate_interval(level)` includes zero.

        Raises:
            ValueError: `level` is out of range.
        """
        low, high = self.rate_interval(level)
        if low > 0:
            return "rising"
        return "falling" if high < 0 else "unclear"

    @overload
    def predict(self, x: Iterable[XInput]) -> list[float]: ...
    @overload
    def predict(self, x: XInput) -> float: ...
    def predict(self, x: XInput | Iterable[XInput]) -> float | list[float]:
        """Predict a future reading. For a past x, use `line`.

        Args:
            x: One x, or a sequence of them, of the same kind as the points' x.

        Returns:
            The expected y, or a list of them for a sequence.

        Raises:
            BadPointError: `x` is invalid, or of another kind.
        """
        if self._is_exact_line:
            return self.line.predict(x)
        if is_sequence(x):
            return [self._predict_reading(value) for value in iter_values(x, "x")]
        return self._predict_reading(x)

    @overload
    def prediction_interval(self, x: Iterable[XInput], level: float = 0.95) -> list[Interval]: ...
    @overload
    def prediction_interval(self, x: XInput, level: float = 0.95) -> Interval: ...
    def prediction_interval(self, x: object, level: float = 0.95) -> Interval | list[Interval]:
        """Compute the prediction interval of one future reading.

        Args:
            x: One x, or a sequence of them, of the same kind as the points' x.
            level: The probability that the interval contains the reading, between 0 and 1.

        Returns:
            (low, high), or a list of them for a sequence. Too few readings give infinite bounds.

        Raises:
            BadPointError: `x` is invalid, or of another kind.
            ValueError: `level` is out of range.
        """
        if is_sequence(x):
            return [self._predict_interval(value, level) for value in iter_values(x, "x")]
        return self._predict_interval(x, level)

    def until(self, y: Number, level: float = 0.95) -> Crossing:
        """Predict when the readings first reach a threshold, by trend, seasonality, reset or peak.

        Args:
            y: The threshold, which may be above or below the current level.
            level: The confidence level of the interval and of the trend's sign, between 0 and 1.

        Returns:
            A `Crossing`. Its `x` is None if the readings are not expected to reach `y`.

        Raises:
            BadPointError: `y` is not a finite number.
            ValueError: `level` is out of range.
        """
        threshold = read_number(y, "y")
        direction = self.direction(level)
        is_below = self.level < threshold
        reset_due = projected = latest = None
        if self._is_exact_line:
            is_approaching = direction == ("rising" if is_below else "falling")
            x = latest = self._find_exact_crossing(threshold, is_approaching)
            earliest = x if self._is_line_confirmed else self.now
        else:
            forecaster, to_x = self._forecaster, self._units.convert_horizon_to_x
            crossing = ThresholdCrossing(
                forecaster, self._units.normalize_y(threshold), _to_tail_probability(level)
            )
            is_approaching = crossing.expected_horizon < inf
            x = to_x(crossing.expected_horizon)
            earliest = to_x(compute_earliest_crossing(crossing))
            if x is not None:
                latest = to_x(compute_latest_crossing(crossing))
            if crossing.projected_horizon < crossing.expected_horizon:
                projected = to_x(crossing.projected_horizon)
                if not is_approaching:
                    reset_due = to_x(forecaster.sawtooth.predict_next_reset(forecaster.now))

        heading: Heading = "unclear"
        if is_approaching or x is not None:
            heading = "toward"
        elif direction == ("falling" if is_below else "rising"):
            heading = "away"
        return Crossing(
            y=threshold,
            side="below" if is_below else "above",
            heading=heading,
            x=x,
            earliest=earliest,
            latest=latest,
            left=None if x is None else subtract_x(self.now, x),
            now=self.now,
            after_reset=bool(self.resets),
            reset_due=reset_due,
            projected=projected,
        )

    @cached_property
    def resets(self) -> tuple[XValue, ...]:
        """The x of the first reading after each reset (a large jump against the trend).

        They are oldest first, and go back only as far as the history resolves them.
        """
        if self._is_exact_line:
            return ()
        resets = self._forecaster.sawtooth.resets
        xs = [self._units.convert_horizon_to_x(reset.t - self.series.now) for reset in resets]
        return tuple(x for x in xs if x is not None)

    @property
    def strays(self) -> tuple[XValue, ...]:
        """The outlier timestamps that were excluded; of a cluster, only the first and the last."""
        xs = {x for bucket in self._list_stray_buckets() for x in (bucket.first, bucket.last)}
        return tuple(map(self._units.to_external_x, sorted(xs)))

    @property
    def stray_count(self) -> int:
        """The number of readings that were excluded for their outlier timestamps."""
        return sum(bucket.n for bucket in self._list_stray_buckets())

    @property
    def daily(self) -> bool:
        """Whether the forecast includes daily seasonality."""
        return self._pattern is not None and self._pattern.is_daily

    @property
    def weekly(self) -> bool:
        """Whether the forecast includes weekly seasonality."""
        return self._pattern is not None and self._pattern.is_weekly

    @property
    def independent(self) -> bool:
        """Whether the readings are consistent with a line plus independent errors.

        It is False if a residual test rejects that at the 1% level, or if there are outlier
        timestamps and the points are not exactly on a line.
        """
        return self._is_exact_line or has_independent_residuals(self.series)

    def get_series_view(self) -> SeriesView:
        """Return what alerts are evaluated on: the last reading, level, span and this forecast."""
        span = self.span
        min_rate, _ = self.rate_interval()
        return SeriesView(
            self.axis,
            self.now,
            last_reading=self._units.restore_y(self.series.latest_bins[-1].y),
            level=self.level,
            forecast=self,
            span=span,
            sampling_interval=span / (self.n - 1),
            can_extrapolate=not isinf(min_rate),
        )

    def get_statistics(self, level: float = 0.95) -> ForecastStatistics:
        """Return the level, rate, seasonality flags, resets and outlier timestamps as a tuple.

        `level` is the confidence level of the rate's interval and direction.
        """
        return ForecastStatistics(
            n=self.n,
            now=self.now,
            level=self.level,
            rate=self.rate,
            rate_interval=self.rate_interval(level),
            direction=self.direction(level),
            daily=self.daily,
            weekly=self.weekly,
            resets=self.resets,
            strays=self.strays,
            stray_count=self.stray_count,
        )

    def to_dict(self, level: float = 0.95) -> dict[str, Json]:
        """Convert the current estimates to strict JSON values.

        Args:
            level: The confidence level of "rate_interval" and "direction", between 0 and 1.

        Returns:
            The fields of `get_statistics` by name, with datetimes as ISO 8601 text and infinity as
                None.

        Raises:
            ValueError: `level` is out of range.
        """
        return self.get_statistics(level).to_dict()

    def describe(self, unit: str | None = None, level: float = 0.95) -> str:
        """Describe the current y, its rate and any `notes()` in one line of text.

        Args:
            unit: The time unit of the rate, such as "hour" or "day". With it, a numeric x counts as
                seconds. By default, a suitable unit is chosen for times.
            level: The confidence level of the rate's interval, between 0 and 1.

        Returns:
            Text such as "94.6 now, rising 0.51 a day (0.48 to 0.53)".

        Raises:
            ValueError: `unit` is not a known time unit, or `level` is out of range.
        """
        return "; ".join([self.format_level_and_rate(unit, level), *self.notes()])

    def format_headline(self) -> str:
        """Return one line on the current y, its rate and any notes: `describe()` with defaults."""
        return self.describe()

    def format_level_and_rate(self, unit: str | None = None, level: float = 0.95) -> str:
        """Return text such as "94.6 now, rising 0.51 a day (0.48 to 0.53)", without any notes.

        `unit` is the time unit of the rate, and `level` is the confidence level of its interval.
        """
        return f"{self.level_words()} now, {self.rate_words(unit, level)}"

    def level_words(self) -> str:
        """Format the level, which is the estimate of the current y.

        Returns:
            Text such as "87.1", with as many digits as the level's uncertainty supports.
        """
        uncertainty = 0.0
        if not self._is_exact_line:
            level_sigma = sqrt(self._forecaster.get_trend().level_variance)
            uncertainty = self._units.restore_y_distance(2 * level_sigma)
        return format_rounded(self.level, uncertainty, 2)

    def rate_words(self, unit: str | None = None, level: float = 0.95) -> str:
        """Format the rate and its confidence interval.

        Args:
            unit: The time unit of the rate, as for `describe`.
            level: The confidence level, between 0 and 1.

        Returns:
            Text such as "rising 14.3 a day (13.9 to 14.7)" or "no clear trend (-3 to 2 an hour)".

        Raises:
            ValueError: `unit` is not a known time unit, or `level` is out of range.
        """
        is_per_time = self.axis != NUMBER or unit is not None
        time_unit = resolve_time_unit(self.span, unit) if is_per_time else None
        return format_rate(self.rate, *self.rate_interval(level), time_unit)

    def notes(self) -> list[str]:
        """Describe the series' seasonality, resets and excluded outlier timestamps.

        Returns:
            One clause for each of those that the series has.
        """
        notes = []
        if self.daily and self.weekly:
            notes.append("it follows a daily and weekly pattern")
        elif self.daily:
            notes.append("it follows a daily pattern")
        elif self.weekly:
            notes.append("it follows a weekly pattern")
        if self.resets:
            notes.append(self._describe_resets())
        if stray_count := self.stray_count:
            notes.append(f"{format_count(str(stray_count), 'stray stamp')} set aside")
        return notes

    def __str__(self) -> str:
        """Return `describe()`: one line on the current y, its rate and any notes."""
        return self.describe()

    def __repr__(self) -> str:
        """Return the class name with the level, the rate and the point count."""
        return f"Forecast(level={self.level!r}, rate={self.rate!r}, n={self.n})"

    def __eq__(self, other: object) -> bool:
        """Return whether both forecasts have the same line and the same current estimates."""
        if not isinstance(other, Forecast):
            return NotImplemented
        return self.line == other.line and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        """Return the hash of the least-squares line, which equal forecasts share."""
        return hash(self.line)

    def __reduce__(
        self,
    ) -> tuple[Callable[..., Forecast], tuple[History, str, None, Sequence[Bucket]]]:
        """Pickle only the constructor's arguments, so that the model is fitted again on use."""
        return Forecast, (self.series.timeline.history, self.axis, None, self._removed_strays)

    @cached_property
    def _forecaster(self) -> Forecaster:
        """The statistical model of the series, created on first use."""
        return Forecaster(self.series)

    @property
    def _pattern(self) -> SeasonalPattern | None:
        """The seasonality that the forecast follows, or None."""
        return None if self._is_exact_line else self._forecaster.pattern

    def _list_stray_buckets(self) -> list[Bucket]:
        """Return the readings excluded for outlier timestamps, as buckets (sums over an x range).

        Those that the caller removed come first, and then those that the forecast detected.
        """
        timeline = self.series.timeline
        detected = [timeline.get_range_bucket(*cell) for cell in self.series.stray_cells]
        return [*self._removed_strays, *detected]

    def _predict_reading(self, x: object) -> float:
        """Return the model's expected y at one `x`, both in the user's units."""
        horizon = self._units.normalize_x(x) - self.series.now
        return self._units.restore_y(self._forecaster.predict_reading(horizon))

    def _predict_interval(self, x: object, level: float) -> Interval:
        """Return the prediction interval at one `x` and confidence `level`, in the user's units."""
        tail = _to_tail_probability(level)
        horizon = self._units.normalize_x(x) - self.series.now  # this also validates x
        if not self._is_exact_line:
            low, high = self._forecaster.predict_interval(horizon, tail)
            return self._units.restore_y(low), self._units.restore_y(high)
        if not self._is_line_confirmed:
            return -inf, inf
        y = self.line.predict(cast(float, x))
        return y, y

    def _find_exact_crossing(self, threshold: float, is_approaching: bool) -> XValue | None:
        """Return the x, from `now` on, at which `line` equals `threshold`.

        `is_approaching` says whether the line moves towards `threshold`. Return None if it does not
        and is not there now, or if that x is beyond the range of its type.
        """
        if self.level == threshold:
            return self.now
        x = self.line.x_at(threshold) if is_approaching else None
        return None if x is None else max(x, self.now)

    def _describe_resets(self) -> str:
        """Return text on the one or more resets (large jumps against the trend) of the series.

        It gives the time of the last, and their period if another is expected, or else their count.
        """
        forecaster = self._forecaster
        uncertainty = self._units.restore_x_distance(forecaster.sampling_interval) / 2
        last_reset = format_uncertain_x(self.resets[-1], uncertainty)
        if forecaster.sawtooth.predict_next_reset(forecaster.now) < inf:
            period = self._units.restore_x_distance(compute_median(forecaster.sawtooth.periods))
            period_text = XAxis.resolve(self.axis).format_distance(period)
            return f"resets come about every {period_text}, the last at {last_reset}"
        count = len(self.resets)
        subject = "1 reset," if count == 1 else f"{count} resets, the last"
        return f"{subject} at {last_reset}, and no further one is assumed"


class UnitConverter:
    """Converts between the user's x and y and the normalized units of one series."""

    def __init__(self, normalizers: Normalizers, axis: str, last_x: float) -> None:
        """Store the `normalizers` that shift and scale x and y, and the kind of x, `axis`.

        `last_x` is the x of the last reading (nanoseconds for times), from which horizons count.
        """
        self._x_normalizer = normalizers.x
        self._y_normalizer = normalizers.y
        self._axis = axis
        self._last_x = last_x

    def normalize_x(self, x: object) -> float:
        """Return a user's `x` shifted and scaled to model units, and clamped to ±`_MAX_QUERY_T`.

        Raise `BadPointError` if `x` is invalid, or of another kind than the readings' x.
        """
        t = self._x_normalizer.normalize_value(XAxis(self._axis).to_internal(x))
        return min(max(t, -_MAX_QUERY_T), _MAX_QUERY_T)

    def normalize_y(self, y: float) -> float:
        """Return a user's `y` shifted and scaled to the model's normalized units."""
        return self._y_normalizer.normalize_value(y)

    def restore_y(self, y: float) -> float:
        """Convert `y` from the model's normalized (shifted and scaled) units to the user's."""
        return self._y_normalizer.restore_value(y)

    def restore_rate(self, rate: float) -> float:
        """Convert `rate` from model units to the user's y per unit of x; for times, per second."""
        if not isfinite(rate):
            return rate
        numerator, denominator = rate.as_integer_ratio()
        exponent = self._y_normalizer.exponent - self._x_normalizer.exponent
        numerator *= get_ticks_per_unit(self._axis)
        return divide_and_scale(numerator, denominator, exponent) + 0.0  # turns -0.0 into 0.0

    def restore_y_distance(self, distance: float) -> float:
        """Convert a difference of y from the model's normalized units to the user's."""
        return divide_to_float(*self._y_normalizer.restore_distance(distance))

    def restore_x_distance(self, distance: float) -> float:
        """Convert a difference of x from the model's units to the user's; for times, to seconds."""
        numerator, denominator = self._x_normalizer.restore_distance(distance)
        return divide_to_float(numerator, denominator * get_ticks_per_unit(self._axis))

    def to_external_x(self, internal_x: float) -> XValue:
        """Return `internal_x` (nanoseconds for times) as a datetime, a timedelta or a number.

        A number is a float if that is exact, because a saved state does not record its type.
        """
        if self._axis == NUMBER and float(internal_x) == internal_x:
            return internal_x + 0.0
        return to_x_value(internal_x, self._axis)

    def convert_horizon_to_x(self, horizon: float) -> XValue | None:
        """Return the user's x that lies `horizon` (signed, in model units) after the last reading.

        A time is rounded to whole microseconds from that reading. Return None if `horizon` is not
        finite, or the x is beyond the range of its type.
        """
        if not isfinite(horizon):
            return None
        numerator, denominator = self._x_normalizer.restore_distance(horizon)
        if self._axis != NUMBER:
            microseconds = divide_to_nearest_int(
                numerator, _NANOSECONDS_PER_MICROSECOND * denominator
            )
            x = self._last_x + microseconds * _NANOSECONDS_PER_MICROSECOND
            return self.to_external_x(x) if x in NANOSECOND_RANGES[self._axis] else None
        last_numerator, last_denominator = self._last_x.as_integer_ratio()
        x = divide_to_float(
            last_numerator * denominator + numerator * last_denominator,
            last_denominator * denominator,
        )
        if x == inf:
            return None
        # Rounding to a float can move x before a last x that is a large integer.
        return self.to_external_x(max(x, self._last_x) if horizon >= 0 else x)


def compute_line_from_sums(line_sums: ExactSums, axis: str) -> Line:
    """Return the least-squares line of `line_sums`, or raise `NoFitError` if there is none.

    `line_sums` are the exact sums of the points, and `axis` is the kind of x, such as "numbers".
    """
    return Line(solve_line(convert_sums_to_totals(line_sums, axis), False, "precision"), axis)


@lru_cache(16, typed=True)
def _to_tail_probability(level: float) -> float:
    """Return the probability beyond each bound at confidence `level`, capped at `MAX_TAIL`.

    Raise `ValueError` if `level` is out of range.
    """
    compute_t_critical(level, 1)  # validates `level`
    return min((1 - level) / 2, MAX_TAIL)


_DEFAULT_TAIL = _to_tail_probability(0.95)
