"""`ReportBuilder`: evaluates predictions, crossings and alerts for one key.

By default, intervals come from the fit's forecast, if it has one, when x is a date or duration or
the residuals seem dependent. Otherwise they come from ordinary least squares (OLS) if the residuals
pass their tests, and are withheld if not. docs/command-line.md has the rules.
"""

import time
from collections.abc import Callable, Hashable
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple, cast

from streamfit.analysis.residual_bins import (
    ResidualAccumulator,
    build_residual_accumulator,
    has_independent_model_residuals,
)
from streamfit.core.errors import BadPointError, NoFitError, UsageError, format_value
from streamfit.core.inputs.times import NUMBER, get_ticks_per_unit, normalize_x, to_x_value
from streamfit.core.inputs.types import XValue
from streamfit.core.mergeable import Mergeable, SeriesAccumulator
from streamfit.core.series_view import SeriesView
from streamfit.core.x_axis import XAxis, measure_distance, shift_x
from streamfit.forecasting.crossing import Crossing
from streamfit.forecasting.forecast import Forecast
from streamfit.forecasting.residual_tests import is_curved, is_replicated
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.option_values import parse_relative_time, parse_x_option
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.monitoring.alert import Alert, compute_line_crossing
from streamfit.monitoring.groups import get_member
from streamfit.monitoring.monitor import Monitor
from streamfit.monitoring.reports.finding import (
    Finding,
    FittedCurve,
    Prediction,
    ReportOptions,
    format_line_required_message,
)
from streamfit.monitoring.staleness import SystemClock, get_evaluation_time
from streamfit.monitoring.status import Reason, Status, get_most_urgent
from streamfit.regression.functions import LinearFunction
from streamfit.regression.model_results import FeatureModel, Model
from streamfit.regression.results import Line, RegressionResult
from streamfit.regression.windows.rolling_fit import RollingFit
lazy from streamfit.analysis.diagnostics import Diagnostics
lazy from streamfit.analysis.theil_sen import theil_sen
lazy from streamfit.regression.sample import Sample

MAX_SAMPLE_SIZE = 10_000  # rows for a robust line or a plot; more would exceed the memory bound

# Reasons for which a forecast replaces the OLS intervals. Under curvature or replicate bias, a
# forecast would not be valid either.
_FORECAST_REASONS = Reason.DEPENDENT_ERRORS, Reason.UNTESTED_ERRORS, Reason.NO_FORECAST

# Limits within which a decayed line agrees with the line of the recent rows.
_SLOPE_CONFIDENCE = 0.998  # of the decayed line's slope interval
_SLOPE_TOLERANCE = 1e-9  # relative; decayed sums are floats
_MAX_RESIDUAL_STD_RATIO = 1.5  # decayed to recent

# Root finding for a polynomial, in fractions of its range of x.
_ROOT_GRID_STEPS = 256  # intervals that are tested for a sign change
_BISECTION_STEPS = 44  # narrows one interval to 2**-52, the precision of a float
_MIN_OFFSET_EXPONENT = -30  # the search for an interval's end starts 2**-30 from the root


class _IntervalBasis(NamedTuple):
    """What the intervals of one finding are based on.

    Attributes:
        withheld: Why the OLS intervals are not valid, or `Reason.NONE`.
        last_x: The last x, or None if it is unknown or not needed.
        forecast: The forecast for the alerts, if one was computed.
        is_forecast_reported: Whether predictions and crossings come from `forecast` too.
        residual_bins: The binned residuals of a `Model`, if they were needed and are available.
    """

    withheld: Reason
    last_x: XValue | None
    forecast: Forecast | None = None
    is_forecast_reported: bool = False
    residual_bins: ResidualAccumulator | None = None


class ReportBuilder:
    """Computes the `Finding` of any key of `monitor`, without modifying it.

    Args:
        monitor: The fit and its auxiliary state.
        options: The queries to evaluate.
        statistics: The schema and parser state of the input, for interpreting x.
        clock: The source of the wall-clock time, for alerts with `stale`.
    """

    def __init__(
        self,
        monitor: Monitor,
        options: ReportOptions,
        statistics: ReadStatistics,
        clock: SystemClock = time,
    ) -> None:
        """Prepare to evaluate the alerts, predictions and crossings in `options` on `monitor`.

        `statistics` says how the input's x was parsed, and `clock` supplies the wall-clock time.
        """
        self.options = options
        self._monitor = monitor
        self._statistics = statistics
        self._clock = clock
        self._parsed_xs: dict[tuple[str, str], XValue] = {}  # by text and kind of x

    def resolve_x_axis(self, last_x: XValue | None) -> XAxis:
        """Return how to interpret x (date, Unix seconds or number), given the last, `last_x`."""
        return self.options.resolve_x_axis(self._statistics.schema, self._monitor.x_kind, last_x)

    def get_evaluation_time(
        self, last_x: XValue | None, idle_seconds: float | None
    ) -> XValue | None:
        """Return the x at which to evaluate the alerts, or None if `last_x` is None.

        It is the wall-clock time if an alert has a `stale` timeout and x is a date or Unix seconds.
        Otherwise it is `last_x`, plus `idle_seconds` (how long no row has arrived, or None if
        unknown) if x may be a time or there is such a timeout. Raise `UsageError` if there is a
        timeout, but neither x nor `idle_seconds` gives an age.
        """
        axis = self.resolve_x_axis(last_x)
        return get_evaluation_time(axis, last_x, self.options.stale, idle_seconds, self._clock)

    def build_finding(
        self,
        key: Hashable,
        fit: SeriesAccumulator,
        now: XValue | None,
        cached_withheld: Reason | None = None,
        proxy_trend: Trend | None = None,
        always_test_residuals: bool = False,
    ) -> Finding:
        """Return the fitted curve, alerts, predictions and crossings of one series.

        Args:
            key: Its group key, or None if the fit is not grouped.
            fit: Its accumulator. If that determines no curve, only the alerts are evaluated.
            now: The x at which to evaluate the alerts, or None for the latest reading.
            cached_withheld: An earlier result of the test for independent residuals (why the
                least-squares intervals are invalid, or `Reason.NONE`), or None to run the test.
            proxy_trend: A `Trend` of most of a window's rows, to forecast from in place of `fit`.
            always_test_residuals: Whether to test a line even under `options.independent`, so as to
                set `Finding.contradicted`.

        Raises:
            UsageError: A query is invalid, or the model of `fit` does not support it.
        """
        options = self.options
        try:
            curve = fit.line if isinstance(fit, Trend) else fit.result()
        except NoFitError as error:
            return Finding(
                key,
                fit,
                curve=None,
                no_fit_reason=str(error),
                alerts=self._evaluate_alerts(fit, None, now, is_independent=True),
                now=fit.now,
            )
        withheld = Reason.NONE if options.independent else cached_withheld
        if isinstance(curve, Line):
            needs_forecast = always_test_residuals or bool(options.alerts)
            basis = self._choose_line_basis(key, fit, curve, withheld, needs_forecast, proxy_trend)
        elif isinstance(curve, Model):
            basis = self._choose_model_basis(key, fit, curve, withheld)
        else:
            raise UsageError(
                f"a report requires a line or a model; got a saved {fit.kind}; "
                "open it with streamfit.load"
            )

        forecast = basis.forecast
        is_contradicted = False
        if always_test_residuals and options.independent and forecast:
            is_contradicted = not forecast.independent
        alerts = self._evaluate_alerts(fit, forecast, now, is_independent=not basis.withheld)
        finding = Finding(
            key,
            fit,
            curve,
            withheld=basis.withheld,
            contradicted=is_contradicted,
            alerts=alerts,
            now=basis.last_x,
        )

        if options.check:
            diagnostics = _get_auxiliary(
                key, fit, self._monitor.auxiliaries.diagnostics, Diagnostics
            )
            finding = finding._replace(diagnosis=diagnostics.result())
        if options.robust:
            xs, ys, _ = self.get_sample(key, fit).result()
            finding = finding._replace(curve=theil_sen(xs, ys))
        elif forecast and basis.is_forecast_reported:
            return self._add_forecast_results(finding, basis, forecast)
        if options.predict or options.until:
            return finding._replace(
                predictions=self._compute_predictions(finding, basis, forecast=None),
                crossings=self._compute_curve_crossings(finding, basis),
            )
        return finding

    def get_sample(self, key: Hashable, fit: SeriesAccumulator) -> Sample:
        """Return the uniform sample of the rows of the series `key`, whose accumulator is `fit`."""
        return _get_auxiliary(key, fit, self._monitor.auxiliaries.sample, create_empty_sample)

    def _choose_line_basis(
        self,
        key: Hashable,
        fit: SeriesAccumulator,
        line: Line,
        withheld: Reason | None,
        needs_forecast: bool,
        proxy_trend: Trend | None,
    ) -> _IntervalBasis:
        """Decide whether `line` gets least-squares intervals, a forecast's intervals, or none.

        `fit` is its accumulator, for the series `key`. `withheld` is why the least-squares
        intervals are invalid, `Reason.NONE` if they are valid, or None to test the residuals. It is
        overridden if `fit` lacks the history for that test, unless `options.independent`. If
        `needs_forecast`, compute a forecast even if the intervals do not require one.
        `proxy_trend`, if given, is forecast in place of `fit`.
        """
        traits = fit.traits
        assumes_independence = self.options.independent
        prefers_forecast = traits.has_forecast and line.axis != NUMBER and not assumes_independence
        recent_trends = self._monitor.recent_trends
        recent = recent_trends.get(key) if recent_trends else None
        if not (assumes_independence or traits.has_forecast):
            if not traits.is_decayed:
                withheld = Reason.NO_FORECAST
            elif not (recent and recent.is_complete):
                withheld = Reason.UNTESTED_ERRORS
        if prefers_forecast or (traits.has_forecast and withheld):
            needs_forecast = True
        if withheld is not None and not needs_forecast:
            return _IntervalBasis(withheld, fit.now)

        forecast_source = proxy_trend or (recent.trend if recent else fit)
        forecast = self._monitor.compute_forecast(key, forecast_source)
        if withheld is None:
            withheld = self._test_line_residuals(line, forecast, traits.has_forecast)
        is_forecast_reported = prefers_forecast or (
            traits.has_forecast and withheld in _FORECAST_REASONS
        )
        last_x = forecast.now if forecast else fit.now
        return _IntervalBasis(withheld, last_x, forecast, is_forecast_reported)

    def _test_line_residuals(
        self, line: Line, forecast: Forecast | None, has_same_rows: bool
    ) -> Reason:
        """Return why the least-squares intervals of `line` are not valid, or `Reason.NONE`.

        The test uses the history in `forecast`; None gives `Reason.UNTESTED_ERRORS`. Unless
        `has_same_rows`, `line` is a decayed fit and `forecast` covers only its recent rows.
        """
        if forecast is None:
            return Reason.UNTESTED_ERRORS
        is_independent = forecast.independent
        if not has_same_rows:
            is_independent = is_independent and _matches_recent_line(line, forecast.line)
        elif not self._is_time_series(forecast.now):
            if is_curved(forecast.series):
                return Reason.CURVATURE
            if not is_independent and is_replicated(forecast.series):
                return Reason.REPLICATE_BIAS
        return Reason.NONE if is_independent else Reason.DEPENDENT_ERRORS

    def _is_time_series(self, last_x: XValue) -> bool:
        """Return whether x is a time, or an alert, `--per` or a relative `--predict` implies so.

        `last_x`, the series' last x, serves to recognize Unix timestamps.
        """
        options = self.options
        if options.alerts or options.per:
            return True
        if any(isinstance(x, str) and parse_relative_time(x) for x in options.predict):
            return True
        return self.resolve_x_axis(last_x).is_time

    def _choose_model_basis(
        self, key: Hashable, fit: SeriesAccumulator, model: Model, withheld: Reason | None
    ) -> _IntervalBasis:
        """Decide whether a polynomial or multiple regression gets least-squares intervals, or none.

        `fit` is the accumulator of `model`, for the series `key`. `withheld` is why the intervals
        are invalid, `Reason.NONE` if they are valid, or None to test the residuals for
        independence.
        """
        needs_last_x = bool(self.options.predict or self.options.until)
        if withheld is not None and not needs_last_x:
            return _IntervalBasis(withheld, last_x=None)
        bins: ResidualAccumulator | None
        if isinstance(fit, RollingFit):
            bins = build_residual_accumulator(model, fit.points())
        else:
            all_bins = self._monitor.auxiliaries.residual_bins
            bins = cast("ResidualAccumulator | None", get_member(all_bins, key))
        if withheld is None:
            if not bins:
                withheld = Reason.UNTESTED_ERRORS
            elif has_independent_model_residuals(model, bins):
                withheld = Reason.NONE
            else:
                withheld = Reason.DEPENDENT_ERRORS
        last_x = fit.now
        if last_x is None and needs_last_x and bins:
            last_x = bins.now
        return _IntervalBasis(withheld, last_x, residual_bins=bins)

    def _evaluate_alerts(
        self,
        fit: SeriesAccumulator,
        forecast: Forecast | None,
        now: XValue | None,
        is_independent: bool,
    ) -> list[Status]:
        """Return the status of each alert at `now`, from `forecast` if there is one, or from `fit`.

        If `fit` has no forecast of its own, `forecast` covers only recent rows of this run. Then
        `fit` is evaluated, as is a `forecast` of at least three rows, and the more urgent status
        counts. `is_independent` is whether a line's residuals are independent. Raise `UsageError`
        if there are alerts and `fit` is not a line.
        """
        if not self.options.alerts:
            return []
        views = []
        if forecast and (fit.traits.has_forecast or forecast.n > 2):
            views.append(forecast.get_series_view())
        if not (forecast and fit.traits.has_forecast):
            if (fit_view := fit.get_series_view()) is None:
                raise UsageError(format_line_required_message(fit))
            views.append(fit_view)
        return [
            get_most_urgent(
                self._evaluate_alert(alert, view, now, is_independent) for view in views
            )
            for alert in self.options.alerts
        ]

    def _evaluate_alert(
        self, alert: Alert, view: SeriesView, now: XValue | None, is_independent: bool
    ) -> Status:
        """Return the status of `alert` on the series `view` at `now`.

        A `now` of None means the wall-clock time if the alert has a `stale` timeout, and otherwise
        the latest reading. `is_independent` is whether a line's residuals are independent.
        """
        axis = self.resolve_x_axis(view.last_x)
        if now is None and alert.stale:
            now = get_evaluation_time(axis, view.last_x, alert.stale, clock=self._clock)
        return alert.evaluate_view(view, axis, now, is_independent)

    def _add_forecast_results(
        self, finding: Finding, basis: _IntervalBasis, forecast: Forecast
    ) -> Finding:
        """Return `finding` with the predictions, crossings, statistics and notes of `forecast`.

        `basis` supplies the last x, and whether least-squares intervals are valid.
        """
        return finding._replace(
            predictions=self._compute_predictions(finding, basis, forecast),
            crossings=list(map(forecast.until, self.options.until)),
            forecast=forecast.get_statistics(),
            level_words=forecast.level_words(),
            notes=forecast.notes(),
            forecast_span=forecast.span,
        )

    def _compute_curve_crossings(self, finding: Finding, basis: _IntervalBasis) -> list[Crossing]:
        """Return where the line or polynomial of `finding` equals each y given with `--until`.

        A polynomial is searched only over its range of x. The crossings have intervals, unless the
        line is robust or `basis` marks them as invalid. Raise `UsageError` for any other model, or
        a polynomial whose range of x is unknown.
        """
        curve = cast(FittedCurve, finding.curve)
        include_interval = not basis.withheld
        crossings = []
        for y in self.options.until:
            if isinstance(curve, LinearFunction):
                crossings.append(compute_line_crossing(curve, finding.last_x, y, include_interval))
            elif isinstance(basis.residual_bins, Trend):
                series = basis.residual_bins.result().series
                first_x = to_x_value(series.first_x, curve.axis)
                last_x = to_x_value(series.last_x, curve.axis)
                crossings += _find_polynomial_crossings(curve, first_x, last_x, y, include_interval)
            else:
                raise UsageError(
                    "--until requires a line, or a polynomial whose state holds its range of x; "
                    f"got {finding.fit.description}"
                )
        return crossings

    def _compute_predictions(
        self, finding: Finding, basis: _IntervalBasis, forecast: Forecast | None
    ) -> list[Prediction]:
        """Predict y at each `--predict` value, from any `forecast` or the curve of `finding`.

        `basis` supplies the last x, and whether least-squares intervals are valid. Raise
        `UsageError` for an invalid x.
        """
        predictions = []
        for x in self.options.predict:
            curve = cast(FittedCurve, finding.curve)
            try:
                if isinstance(curve, FeatureModel):
                    predictions.append(self._predict_from_features(x, curve, basis))
                else:
                    predictions.append(self._predict_from_x(x, curve, basis, forecast))
            except BadPointError as error:
                raise UsageError(f"--predict {format_value(x)}: {error}") from None
        return predictions

    def _predict_from_features(
        self, features: Any, model: FeatureModel, basis: _IntervalBasis
    ) -> Prediction:
        """Predict y from `model` at `features`: a sequence of values, or comma-separated text.

        The result has a prediction interval unless `basis` marks that as invalid. Raise
        `BadPointError` if the number of values is wrong.
        """
        values = features.split(",") if isinstance(features, str) else list(features)
        if len(values) != len(model.axes):
            raise BadPointError(
                f"expected {len(model.axes)} comma-separated values, one for each feature; "
                f"got {len(values)}"
            )
        # Only the first feature, the timestamp of a time window, has a last value.
        row = [
            self._resolve_x(value, x_kind, basis.last_x if index == 0 else None)
            for index, (value, x_kind) in enumerate(zip(values, model.axes))
        ]
        interval = None if basis.withheld else model.prediction_interval(row)
        return Prediction(row, model.predict(row), interval)

    def _predict_from_x(
        self, x_option: Any, curve: FittedCurve, basis: _IntervalBasis, forecast: Forecast | None
    ) -> Prediction:
        """Predict y at `x_option`, which is an x, its text, or an offset such as "+7d".

        Use any `forecast` unless x is before the last reading, and otherwise `curve`. `basis`
        supplies the last x, and whether the interval of `curve` is valid.
        """
        x = self._resolve_x(x_option, curve.axis, basis.last_x)
        y = curve.predict(x)  # first, because it rejects an x of the wrong kind
        if forecast and measure_distance(forecast.now, x) >= 0:
            return Prediction(x, forecast.predict(x), forecast.prediction_interval(x))
        interval = None
        if isinstance(curve, RegressionResult) and not basis.withheld:
            interval = curve.prediction_interval(x)
        return Prediction(x, y, interval, past=forecast is not None)

    def _resolve_x(self, x_option: str | XValue, x_kind: str, last_x: XValue | None) -> XValue:
        """Parse a string as an x of `x_kind`, or as an offset from `last_x` such as "+7d".

        Return any other `x_option` unchanged. Raise `BadPointError` if it gives no valid x.
        """
        if not isinstance(x_option, str):
            return x_option
        if offset := parse_relative_time(x_option):
            if last_x is None:
                raise BadPointError(
                    "an offset requires the last x, which this fit does not retain; "
                    "give an absolute x"
                )
            try:
                return shift_x(last_x, offset)
            except OverflowError:
                raise BadPointError(
                    f"the offset from {last_x} is outside the supported range of times"
                ) from None
        if (x_option, x_kind) not in self._parsed_xs:
            self._parsed_xs[x_option, x_kind] = parse_x_option(
                x_option, x_kind, self.options.time_format, self._statistics.parser_state
            )
        return self._parsed_xs[x_option, x_kind]


def create_empty_sample() -> Sample:
    """Return an empty `Sample` of `MAX_SAMPLE_SIZE`, seeded so that reports are repeatable."""
    return Sample(MAX_SAMPLE_SIZE, seed=0)


def _get_auxiliary[Auxiliary: SeriesAccumulator](
    key: Hashable,
    fit: SeriesAccumulator,
    auxiliary: Mergeable | None,
    create_empty: Callable[[], Auxiliary],
) -> Auxiliary:
    """Return a secondary accumulator, such as a sample, with the same rows as `fit`.

    It is the one for the series `key` in `auxiliary`. If `fit` is a window, which retains its rows,
    return `create_empty()` filled with those instead.
    """
    if not isinstance(fit, RollingFit):
        return cast(Auxiliary, get_member(auxiliary, key))
    accumulator = create_empty()
    accumulator.extend(fit.points())
    return accumulator


def _matches_recent_line(decayed_line: Line, recent_line: Line) -> bool:
    """Return whether `decayed_line` has about the slope of `recent_line`, and not much more noise.

    A jump that the recent rows no longer include can still bias a decayed line.
    """
    min_slope, max_slope = decayed_line.slope_interval(_SLOPE_CONFIDENCE)
    tolerance = _SLOPE_TOLERANCE * abs(recent_line.slope)
    if recent_line.slope < min_slope - tolerance or recent_line.slope > max_slope + tolerance:
        return False
    recent_std = recent_line.residual_std
    return not (recent_std and decayed_line.residual_std > _MAX_RESIDUAL_STD_RATIO * recent_std)


def _find_polynomial_crossings(
    polynomial: Model, first_x: XValue, last_x: XValue, y: float, include_interval: bool
) -> list[Crossing]:
    """Return the crossings of `y` by `polynomial` from about `first_x` to `last_x`.

    The search is for sign changes on a grid, so it can miss a tangent or two close roots. If it
    finds none, return one crossing whose x is None. With `include_interval`, each has the range of
    x around it whose prediction intervals contain `y`.
    """
    start, x_kind = normalize_x(first_x, "x")
    width = measure_distance(first_x, last_x) * get_ticks_per_unit(x_kind)

    def interpolate_x(fraction: float) -> XValue:
        """Return the x that is `fraction` of the way from `first_x` to `last_x`."""
        return to_x_value(start + fraction * width, x_kind)

    def is_above_y(fraction: float) -> bool:
        """Return whether the polynomial exceeds `y` at `fraction` of the range of x."""
        return polynomial.predict(interpolate_x(fraction)) > y

    def is_y_outside_interval(fraction: float) -> bool:
        """Return whether a finite prediction interval at `fraction` of the range excludes `y`."""
        low, high = polynomial.prediction_interval(interpolate_x(fraction))
        return isfinite(high - low) and not low <= y <= high

    def find_interval_end(root: float, direction: int) -> XValue | None:
        """Return the x at which the prediction interval stops containing `y`, or None.

        Search from the fraction `root` in `direction` (-1 or 1), over up to half the range of x.
        The result is always None unless `include_interval`.
        """
        if not include_interval:
            return None
        probes = [root + direction * 2.0**exponent for exponent in range(_MIN_OFFSET_EXPONENT, 0)]
        for inner, outer in pairwise([root, *probes]):
            if is_y_outside_interval(outer):
                return interpolate_x(_find_transition(is_y_outside_interval, inner, outer))
        return None

    # The grid has an extra step at each end, so that a root at the very end of the range is found.
    grid = [step / _ROOT_GRID_STEPS for step in range(-1, _ROOT_GRID_STEPS + 2)]
    is_above = {fraction: is_above_y(fraction) for fraction in grid}
    roots = [
        _find_transition(is_above_y, left, right)
        for left, right in pairwise(grid)
        if is_above[left] != is_above[right]
    ]
    no_crossing = Crossing(
        y=y,
        side="above" if is_above_y(1) else "below",
        heading="unclear",
        x=None,
        earliest=None,
        latest=None,
        left=None,
        now=last_x,
    )
    crossings = [
        no_crossing._replace(
            x=interpolate_x(root),
            earliest=find_interval_end(root, -1),
            latest=find_interval_end(root, 1),
        )
        for root in roots
    ]
    return crossings or [no_crossing]


def _find_transition(predicate: Callable[[float], bool], start: float, end: float) -> float:
    """Return the point between `start` and `end` at which `predicate` changes, by bisection."""
    value_at_end = predicate(end)
    for _ in range(_BISECTION_STEPS):
        middle = (start + end) / 2
        if predicate(middle) == value_at_end:
            end = middle
        else:
            start = middle
    return (start + end) / 2
