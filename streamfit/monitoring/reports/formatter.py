"""`ReportFormatter`: the levels, rates, crossings and alerts of a report as text."""

from collections.abc import Callable, Hashable, Sequence
from datetime import datetime, timedelta
from math import inf, isfinite, isnan
from typing import Self

from streamfit.core.formatting import (
    TIME_UNITS,
    escape_control_characters,
    format_datetime,
    format_number,
)
from streamfit.core.inputs.times import NUMBER
from streamfit.core.inputs.types import XValue
from streamfit.core.x_axis import XAxis, measure_distance
from streamfit.forecasting.crossing import Crossing
from streamfit.forecasting.forecast import ForecastStatistics
from streamfit.forecasting.formatting import (
    MAX_DISPLAY_HORIZON,
    format_count,
    format_interval,
    format_rate,
    format_rounded,
    format_uncertain_x,
    resolve_time_unit,
)
from streamfit.io.parsing.units import ColumnUnit
from streamfit.monitoring.groups import quote_key
from streamfit.monitoring.reports.finding import Finding, Prediction, ReportOptions
from streamfit.monitoring.status import Status
from streamfit.regression.functions import LinearFunction
from streamfit.regression.model_results import Model
from streamfit.regression.results import Interval, Line

_LEVEL_DIGITS = 4  # significant digits of an estimated level
_THRESHOLD_DIGITS = 10  # significant digits of a threshold, so that it reads as the user gave it


class ReportFormatter:
    """Formats the values of findings in one display unit of y and one unit of time.

    Args:
        options: The report's options, for the horizon and the requested unit of time.
        axis: The interpretation of x.
        x_span: The typical range of x, which selects the unit of time. It is in seconds for times.
        y_unit: The unit that y was parsed in.
        y_magnitude: The typical size of y, which selects a display unit such as GiB.

    Attributes:
        rate_unit: The name and the seconds of the unit of time, or None if rates are per unit of x.
        slope_scale: The factor that converts a slope to `slope_unit`.
        slope_unit: The text after a slope, such as " GiB per day".
    """

    def __init__(
        self,
        options: ReportOptions,
        axis: XAxis,
        x_span: float,
        y_unit: ColumnUnit,
        y_magnitude: float,
    ) -> None:
        """Choose the display unit of y, such as GiB, and the unit of time for rates.

        The first suits values of `y_magnitude` that were parsed in `y_unit`. The second is
        `options.per`, or suits a range of `x_span` seconds; a numeric `axis` has none by default.
        """
        self._axis = axis
        self._horizon = min((alert.within or 0 for alert in options.alerts), default=0)
        unit_name, self._y_scale = y_unit.choose_display_unit(y_magnitude)
        separator = "" if unit_name in ("", "%") else " "
        self._y_suffix = escape_control_characters(separator + unit_name)
        self.rate_unit: tuple[str, int] | None = None
        self.slope_scale = 1 / self._y_scale
        self.slope_unit = self._y_suffix
        if options.per or axis.kind != NUMBER:
            self.rate_unit = resolve_time_unit(x_span, options.per)
            time_unit_name, time_unit_seconds = self.rate_unit
            self.slope_scale = time_unit_seconds / self._y_scale
            self.slope_unit += f" per {time_unit_name}"

    @classmethod
    def from_findings(
        cls,
        findings: Sequence[Finding],
        options: ReportOptions,
        y_unit: ColumnUnit,
        resolve_x_axis: Callable[[XValue | None], XAxis],
        min_x_span: float = 0,
    ) -> Self:
        """Return a formatter whose units suit the widest x range and greatest mean y of `findings`.

        Findings without a line do not affect either. `resolve_x_axis` returns the axis of a series
        that ends at a given x. The x range is taken to be at least `min_x_span`.
        """
        axis = resolve_x_axis(findings[0].now if findings else None)
        x_span = min_x_span
        y_magnitude = 0.0
        for finding in findings:
            if isinstance(finding.curve, LinearFunction):
                totals = finding.totals
                axis = resolve_x_axis(finding.last_x)
                x_span = max(x_span, finding.span)
                y_magnitude = max(y_magnitude, abs(totals.sum_y / totals.sum_weights))
        return cls(options, axis, x_span, y_unit, y_magnitude)

    def format_threshold(self, threshold: float) -> str:
        """Format a threshold in the display unit of y, such as "90%" or "512 GiB"."""
        return self._format_y(threshold, _THRESHOLD_DIGITS)

    def format_level(self, finding: Finding) -> str:
        """Format a series' estimated current y in the display unit, such as "92.5%"."""
        if self._y_scale == 1 and finding.forecast:
            return finding.level_words + self._y_suffix
        return self._format_y(finding.level, _LEVEL_DIGITS)

    def format_trend(self, finding: Finding) -> str:
        """Format the rate of a series' forecast, or else "slope" and the slope of its line."""
        if finding.forecast:
            return self.format_rate(finding.forecast)
        return f"slope {self.format_slope(finding)}"

    def format_rate(self, forecast: ForecastStatistics) -> str:
        """Format a forecast's rate and its interval, such as "rising 2% a day (1.8 to 2.2)"."""
        low, high = forecast.rate_interval
        scale = self._y_scale
        return format_rate(
            forecast.rate / scale, low / scale, high / scale, self.rate_unit, self._y_suffix
        )

    def format_slope(self, finding: Finding) -> str:
        """Format a series' slope in display units, with its 95% interval if that is valid."""
        interval = None
        if isinstance(finding.curve, Line) and not finding.withheld:
            interval = finding.curve.slope_interval()
        return _format_estimate(finding.rate, interval, self.slope_scale, self.slope_unit, "95%")

    def format_intercept(self, line: Line, include_interval: bool) -> str:
        """Format the intercept of `line` in the display unit, optionally with its 95% interval."""
        interval = line.intercept_interval() if include_interval else None
        return _format_estimate(line.intercept, interval, 1 / self._y_scale, self._y_suffix, "95%")

    def format_queries(self, finding: Finding) -> list[tuple[str, str]]:
        """Return a label ("at X" or "until Y") and a result for each prediction and crossing."""
        rows = [
            (f"at {format_exact_x(prediction.x)}", self._format_prediction(prediction))
            for prediction in finding.predictions
        ]
        for crossing in finding.crossings:
            label = f"until {self.format_threshold(crossing.y)}"
            rows.append((label, self._format_until_result(finding, crossing)))
        return rows

    def format_forecast_crossing(self, crossing: Crossing) -> str:
        """Format a forecast's crossing as a sentence, showing Unix seconds as dates."""
        rounded_y = float(format_number(crossing.y / self._y_scale, _THRESHOLD_DIGITS))
        threshold = format_number(rounded_y, 15) + self._y_suffix
        to_datetime = self._axis.to_datetime
        now = to_datetime(crossing.now) if self._axis.is_time else None
        if now is None:
            return crossing.format_sentence(threshold)
        dated_crossing = crossing._replace(
            now=now,
            x=to_datetime(crossing.x),
            earliest=to_datetime(crossing.earliest),
            latest=to_datetime(crossing.latest),
            reset_due=to_datetime(crossing.reset_due),
            projected=to_datetime(crossing.projected),
        )
        sentence = dated_crossing.format_sentence(threshold)
        return f"{sentence} (x = {crossing.x:.0f})" if dated_crossing.x else sentence

    def format_alert_message(self, key: Hashable, status: Status) -> str:
        """Format a firing or unknown `status` as "ALERT for KEY: ..." or "no verdict for KEY: ...".

        The group `key` is omitted if it is None.
        """
        prefix = "ALERT" if status.firing else "no verdict"
        if key is not None:
            prefix += f" for {quote_key(key)}"
        return f"{prefix}: {self.format_alert(status)}"

    def format_alert(self, status: Status) -> str:
        """Return text that explains an alert's `status`, such as "already above 90%, at 92.5%".

        If the alert is clear and all the report's alerts have a horizon, the shortest is added. If
        it fires but the readings have stopped, a caveat is added.
        """
        text = self._format_alert_state(status)
        if status.state == "clear" and self._horizon:
            return f"{text}, nor expected to be within {self._format_horizon(self._horizon)}"
        if status.firing and status.silent:
            return f"{text}, as of readings that have since stopped"
        return text

    def _format_y(self, y: float, digits: int) -> str:
        """Format `y` to `digits` significant digits in the display unit, with its symbol."""
        return format_number(y / self._y_scale, digits) + self._y_suffix

    def _format_horizon(self, horizon: float) -> str:
        """Format `horizon` in the largest unit of time that divides it, or as a plain number."""
        if not self._axis.counts_seconds:
            return format_number(horizon)
        dividing_units = [name for name, seconds in TIME_UNITS.items() if horizon % seconds == 0]
        unit_name = dividing_units[-1] if dividing_units else "second"
        return format_count(format_number(horizon / TIME_UNITS[unit_name]), unit_name)

    def _format_prediction(self, prediction: Prediction) -> str:
        """Format the predicted y and any prediction interval in the display unit."""
        text = _format_estimate(
            prediction.y, prediction.interval, 1 / self._y_scale, self._y_suffix, "95% of readings"
        )
        return f"{text}, on the line of all the rows" if prediction.past else text

    def _format_until_result(self, finding: Finding, crossing: Crossing) -> str:
        """Format the x at which a series reaches an `--until` value, as suits its kind of fit."""
        if isinstance(finding.curve, Model):
            return self._format_crossing_x(crossing)
        if not finding.forecast:
            return self._format_line_crossing(crossing)
        text = self.format_forecast_crossing(crossing)
        if crossing.x is None and not self._axis.is_time:
            # A calibration asks for the x that gives y, even if that is within the data.
            assert isinstance(finding.curve, LinearFunction)
            line_x = finding.curve.x_at(crossing.y)
            if line_x is not None:
                text += f"; the line is there at {format_exact_x(line_x)}"
        return text

    def _format_line_crossing(self, crossing: Crossing) -> str:
        """Format where a line reaches `crossing.y`.

        If x is a time and the crossing is past, uncertain or too distant, describe the trend.
        """
        if crossing.x is None:
            return "never, on this line"
        if not self._axis.is_time:
            return self._format_crossing_x(crossing)
        now = crossing.now
        condition = f"{crossing.side} {self.format_threshold(crossing.y)}"
        if crossing.heading == "away":
            if crossing.side == "above":
                return f"already {condition}, and rising"
            return f"{condition}, and falling"
        if crossing.heading == "toward":
            is_in_future = crossing.left is not None
            if is_in_future and measure_distance(now, crossing.x) <= MAX_DISPLAY_HORIZON:
                return self._format_crossing_x(crossing)
            return f"{condition}, with no date in sight"
        for end in crossing.earliest, crossing.latest:
            if end and 0 <= (wait := measure_distance(now, end)) <= MAX_DISPLAY_HORIZON:
                earliest = self._format_x_with_date(end, uncertainty=wait / 10)
                return f"{condition}, with no clear trend; at the earliest {earliest}"
        return f"{condition}, with no clear trend"

    def _format_alert_state(self, status: Status) -> str:
        """Explain the state of `status` in display units, such as "already above 90%, at 92.5%"."""
        condition = f"{status.side} {self.format_threshold(status.limit)}"
        if status.state == "unknown":
            return f"cannot tell whether it goes {condition}: {status.reason}"
        if status.state == "beyond" and status.level is not None:
            prefix = "the line is" if status.is_from_line else "already"
            return f"{prefix} {condition}, at {self._format_y(status.level, _LEVEL_DIGITS)}"
        crossing = status.crossing
        if not (status.firing and crossing and crossing.x is not None):
            return f"not {condition}"
        if status.is_from_line:
            x = self._format_x_with_date(crossing.x, uncertainty=crossing.wait / 20)
            return f"the line goes {condition} at {x}"
        return self.format_forecast_crossing(crossing)

    def _format_crossing_x(self, crossing: Crossing) -> str:
        """Format `crossing.x` with any 95% interval, rounded as the interval warrants.

        An x of None gives "not within the range of x".
        """
        x, now = crossing.x, crossing.now
        if x is None:
            return "not within the range of x"
        earliest, latest = crossing.earliest, crossing.latest
        is_time = isinstance(now, datetime | timedelta)
        if is_time and latest and measure_distance(now, latest) > MAX_DISPLAY_HORIZON:
            latest = None
        margins = [abs(measure_distance(x, end)) for end in (earliest, latest) if end is not None]
        uncertainty = min(margins, default=inf) / 2
        if uncertainty == inf:
            uncertainty = abs(measure_distance(now, x)) / 100 if isinstance(x, datetime) else 0
            return self._format_x_with_date(x, uncertainty)
        text = self._format_x_with_date(x, uncertainty)
        low = None if earliest is None else self._format_rounded_x(earliest, uncertainty)
        high = None if latest is None else self._format_rounded_x(latest, uncertainty)
        if low == high:
            return text
        if high is None:
            return f"{text} (95%: {low} or later)"
        if low is None:
            return f"{text} (95%: {high} or earlier)"
        return f"{text} (95%: {low} to {high})"

    def _format_rounded_x(self, x: XValue, uncertainty: float) -> str:
        """Format `x` to a precision that suits `uncertainty`, which is in seconds for times."""
        if isinstance(x, datetime | timedelta):
            return format_uncertain_x(x, uncertainty)
        if self._axis.is_time and uncertainty >= 1:
            return f"{x:.0f}"
        return format_rounded(x, uncertainty / 5, 2) if uncertainty else format_exact_x(x)

    def _format_x_with_date(self, x: XValue, uncertainty: float) -> str:
        """Format `x` rounded to `uncertainty`, followed by its date if it is in Unix seconds."""
        text = self._format_rounded_x(x, uncertainty)
        date = self._axis.to_datetime(x) if self._axis.is_time else None
        return f"{text}, which is {format_uncertain_x(date, uncertainty)}" if date else text


def format_exact_x(x: XValue | list[XValue] | tuple[XValue | None, ...] | None) -> str:
    """Format an x that has no uncertainty, or a row of them with commas. A missing x is "-"."""
    if x is None:
        return "-"
    if isinstance(x, list | tuple):
        return ", ".join(map(format_exact_x, x))
    if isinstance(x, datetime):
        return format_datetime(x)
    if isinstance(x, timedelta | int):
        return str(x)
    # Unix seconds need more digits, to keep their milliseconds.
    return format_number(x, 13 if isfinite(x) and abs(x) > 1e6 else 7)


def _format_estimate(
    value: float, interval: Interval | None, scale: float, unit: str, interval_label: str
) -> str:
    """Format `value * scale` and `unit`, then any scaled `interval` as "(label: low to high)".

    The value is rounded to the precision that the interval supports.
    """
    if not interval or isnan(interval[0]):
        return format_number(value * scale) + unit
    low, high = (end * scale for end in interval)
    uncertainty = high / 4 - low / 4  # about one standard error; dividing first avoids overflow
    text = format_rounded(value * scale, uncertainty, 2) + unit
    ends = format_interval(low, high, uncertainty) if isfinite(uncertainty) else "no bounds"
    return f"{text} ({interval_label}: {ends})" if ends else text
