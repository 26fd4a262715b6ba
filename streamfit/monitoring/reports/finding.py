"""`ReportOptions`, the queries of a report, and `Finding`, their results for one key."""

from collections.abc import Hashable, Sequence
from math import nan
from typing import NamedTuple

from streamfit.analysis.robust import RobustLine
from streamfit.core.errors import UsageError
from streamfit.core.inputs.times import Seconds
from streamfit.core.inputs.types import FeatureRow, XValue
from streamfit.core.mergeable import SeriesAccumulator
from streamfit.core.series_view import LineTotals
from streamfit.core.x_axis import XAxis
from streamfit.forecasting.crossing import Crossing
from streamfit.forecasting.forecast import ForecastStatistics
from streamfit.io.parsing.schema import Schema
from streamfit.monitoring.alert import Alert
from streamfit.monitoring.status import Reason, Status, get_most_urgent
from streamfit.regression.functions import LinearFunction
from streamfit.regression.model_results import Model
from streamfit.regression.results import Interval, Line
lazy from streamfit.analysis.diagnosis import Diagnosis

type FittedCurve = Line | Model | RobustLine
type _OptionalDiagnosis = Diagnosis | None  # evaluated lazily, unlike a field annotation


class ReportOptions(NamedTuple):
    """What a report computes and how it is presented. Most fields mirror a command-line flag.

    Attributes:
        alerts: The alerts to evaluate.
        until: The y values whose crossings to compute.
        predict: The x values at which to predict y. A string is parsed like the x column, or as an
            offset from the last x, such as "+7d".
        independent: Whether to give ordinary least-squares intervals without a residual test.
        per: The unit of time for rates, such as "day", or None to choose one.
        robust: Whether to report the Theil–Sen line.
        check: Whether to add regression diagnostics.
        time_format: The format of the x column, for parsing `predict`.
        top: How many of the most urgent keys to show, or None for all.
        critical: The horizon within which a due alert is CRITICAL for Nagios.
        labels: The `(name, value)` labels to add to every Prometheus metric.
    """

    alerts: Sequence[Alert] = ()
    until: Sequence[float] = ()
    predict: Sequence[FeatureRow | str] = ()
    independent: bool = False
    per: str | None = None
    robust: bool = False
    check: bool = False
    time_format: str | None = None
    top: int | None = None
    critical: float | None = None
    labels: Sequence[tuple[str, str]] = ()

    @property
    def stale(self) -> float | None:
        """The longest age at which an alert treats the last reading as outdated, or None."""
        return max((alert.stale for alert in self.alerts if alert.stale), default=None)

    def resolve_x_axis(self, schema: Schema, x_kind: str, last_x: XValue | None) -> XAxis:
        """Return how to interpret x, such as a date, Unix seconds or a plain number.

        That is inferred from the column names in `schema`, the type `x_kind`, the magnitude of
        `last_x`, and whether these options use a unit of time.
        """
        has_time_unit = bool(self.per) or any(
            isinstance(alert.within, Seconds) for alert in self.alerts
        )
        is_plain_number = self.time_format == "number"
        return schema.resolve_x_axis(x_kind, None if is_plain_number else last_x, has_time_unit)


class Prediction(NamedTuple):
    """The predicted reading at one x.

    Attributes:
        x: The x, or a list with the value of each feature.
        y: The predicted value.
        interval: Its 95% prediction interval, or None if that is withheld or not defined.
        past: Whether the report shows a forecast, but `x` is before the last reading, so that `y`
            comes from the least-squares line.
    """

    x: XValue | list[XValue]
    y: float
    interval: Interval | None
    past: bool = False


class Finding(NamedTuple):
    """The results of a report for one key.

    `forecast`, `level_words`, `notes` and `forecast_span` are set only if the predictions and
    crossings come from a forecast instead of `curve`.

    Attributes:
        key: The key, or None if the fit has no keys.
        fit: The key's accumulator.
        curve: The line or model of its rows, or None if they determine none; there are then no
            predictions or crossings. A robust line is fitted to a sample of the rows.
        no_fit_reason: Why `curve` is None, or "".
        withheld: Why the intervals and p-values of `curve` are not valid, or `Reason.NONE`.
        contradicted: Whether they are given on request, although the residual test failed.
        alerts: The status of each alert in `ReportOptions.alerts`.
        now: The last x, or None if the accumulator does not retain it. For a polynomial or a
            multiple regression, it can also be None if no query needs it.
        predictions: One for each x in `ReportOptions.predict`.
        crossings: One for each y in `ReportOptions.until`; a polynomial can have several.
        diagnosis: The regression diagnostics, if they were requested.
        forecast: The forecast's level, rate and other statistics.
        level_words: The forecast's level, formatted to the precision that its interval supports.
        notes: The forecast's messages about resets, seasonality and outlier timestamps.
        forecast_span: The range of x that the forecast is based on, in seconds for times.
    """

    key: Hashable
    fit: SeriesAccumulator
    curve: FittedCurve | None
    no_fit_reason: str = ""
    withheld: Reason = Reason.NONE
    contradicted: bool = False
    alerts: Sequence[Status] = ()
    now: XValue | None = None
    predictions: Sequence[Prediction] = ()
    crossings: Sequence[Crossing] = ()
    diagnosis: _OptionalDiagnosis = None
    forecast: ForecastStatistics | None = None
    level_words: str = ""
    notes: Sequence[str] = ()
    forecast_span: float = 0.0

    @property
    def state(self) -> str:
        """The most urgent alert's state ("beyond", "due", "unknown", "clear"); "" without one."""
        return get_most_urgent(self.alerts).state if self.alerts else ""

    @property
    def level(self) -> float:
        """The estimate of y at the last x, from the forecast or the line, or else the mean of y.

        It is NaN for an empty fit, a polynomial or a multiple regression.
        """
        if self.forecast:
            return self.forecast.level
        totals = self.fit.get_line_totals() if self.fit.n else None
        if totals is None or not totals.sum_weights:
            return nan
        if isinstance(self.curve, LinearFunction):
            return self.curve.predict(self.last_x)
        return totals.sum_y / totals.sum_weights

    @property
    def rate(self) -> float:
        """The forecast's rate, or else the line's slope, or else NaN. For times, per second."""
        return self.forecast.rate if self.forecast else getattr(self.curve, "slope", nan)

    @property
    def totals(self) -> LineTotals:
        """The fit's weighted sums of x and y. Raises `UsageError` unless it is a straight line."""
        totals = self.fit.get_line_totals()
        if totals is None:
            raise UsageError(format_line_required_message(self.fit))
        return totals

    @property
    def span(self) -> float:
        """The width of the range of x, in seconds for times; estimated if there is no forecast."""
        return self.forecast_span or self.totals.estimate_span()

    @property
    def last_x(self) -> XValue:
        """The series' last x, or an estimate from the line's sums if the fit does not keep it."""
        return self.totals.estimate_last_x() if self.now is None else self.now


def format_line_required_message(fit: SeriesAccumulator) -> str:
    """Return the error message for a query that needs a straight line, which `fit` is not."""
    return f"alerts and levels require a straight-line fit; got {fit.description}"
