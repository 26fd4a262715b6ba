"""What monitoring code reads from an accumulator, so that it need not know the class."""

from typing import NamedTuple

import streamfit
from streamfit.core.exact.rational import Ratio, compute_ratio_sqrt, divide_to_float
from streamfit.core.inputs.times import NANOSECOND_RANGES, NUMBER, get_ticks_per_unit, to_x_value
from streamfit.core.inputs.types import XValue

# These classes belong to packages that import this one. `NamedTuple` evaluates its annotations, but
# not the value of a `type` statement, so the aliases cause no import.
type _Line = streamfit.Line
type _Forecast = streamfit.Forecast


class LineTotals(NamedTuple):
    """The exact weighted sums of a line, as integer numerators over one denominator.

    Attributes:
        n: The number of points.
        denominator: The common denominator of the six sums.
        sum_weights: Σw.
        sum_x: Σwx. In every sum, a time is in seconds.
        sum_y: Σwy.
        sum_xx: Σwx².
        sum_xy: Σwxy.
        sum_yy: Σwy².
        axis: The kind of x: one of `AXIS_KINDS`.
    """

    n: int
    denominator: int
    sum_weights: int
    sum_x: int
    sum_y: int
    sum_xx: int
    sum_xy: int
    sum_yy: int
    axis: str

    def compute_centred_sum(self, sum_ab: int, sum_a: int, sum_b: int) -> float:
        """Return Σw(a − mean a)(b − mean b), where a and b are each x or y, or 0 if empty.

        The arguments are this tuple's integer fields for Σwab, Σwa and Σwb.
        """
        return divide_to_float(
            self.sum_weights * sum_ab - sum_a * sum_b, self.sum_weights * self.denominator or 1
        )

    def scale_weights(self, factor: Ratio) -> LineTotals:
        """Return the totals of the same points with every weight multiplied by `factor`.

        `factor` is a `(numerator, denominator)` pair.
        """
        numerator, denominator = factor
        n, sums_denominator, *sums, axis = self
        scaled_sums = [total * numerator for total in sums]
        return LineTotals._make((n, sums_denominator * denominator, *scaled_sums, axis))

    def estimate_span(self) -> float:
        """Estimate max x − min x from the variance, assuming uniform spacing; seconds for times."""
        # The variance of a uniform distribution is the square of its range, divided by 12.
        return compute_ratio_sqrt(
            12 * (self.sum_weights * self.sum_xx - self.sum_x**2), self.sum_weights**2
        )

    def estimate_last_x(self) -> XValue:
        """Estimate the greatest x, assuming uniform spacing: the mean of x plus half its range."""
        mean_x = self.sum_x / self.sum_weights
        last_x = (mean_x + self.estimate_span() / 2) * get_ticks_per_unit(self.axis)
        if self.axis != NUMBER:
            last_x = min(last_x, NANOSECOND_RANGES[self.axis][-1])
        return to_x_value(last_x, self.axis)


class ModelTraits(NamedTuple):
    """The properties of an accumulator's model, which do not depend on its points.

    Attributes:
        has_forecast: Whether it retains enough history to compute a `Forecast`.
        is_window: Whether it retains its points, and evicts the old ones.
        time_constant: The window's span or the half-life, if old points lose weight by their age.
            For times, it is in seconds.
        feature_names: The names of the features, if x is a row of them.
    """

    has_forecast: bool = False
    is_window: bool = False
    time_constant: float | None = None
    feature_names: tuple[str, ...] = ()

    @property
    def is_decayed(self) -> bool:
        """Whether the weights of old points decay exponentially."""
        return self.time_constant is not None and not self.is_window


class SeriesView(NamedTuple):
    """An immutable snapshot of a series: all that an alert needs, apart from the current time.

    Distances in x are in seconds if x is a time.

    Attributes:
        x_kind: The type of x, as in `XAxis.kind`.
        last_x: The greatest x that is not an outlier timestamp, or None if there is no reading.
            Without a forecast, it is the current time of a decayed line, or else an estimate.
        last_reading: The y of the last reading, or None if there is no forecast.
        level: The estimate of y at `last_x`.
        line: The least-squares line, if there is one and no forecast.
        forecast: The forecast, if the accumulator can compute one.
        span: The distance from the first x to the last: estimated for a `line`, 0 without a fit.
        sampling_interval: The mean distance between readings, estimated or 0 as `span` is.
        can_extrapolate: Whether there are enough readings for finite prediction intervals.
        is_cumulative: Whether `line` weights all of history equally, so that `level` can be far
            from the latest readings.
    """

    x_kind: str
    last_x: XValue | None = None
    last_reading: float | None = None
    level: float = 0.0
    line: _Line | None = None
    forecast: _Forecast | None = None
    span: float = 0.0
    sampling_interval: float = 0.0
    can_extrapolate: bool = False
    is_cumulative: bool = False

    @classmethod
    def from_totals(cls, totals: LineTotals) -> SeriesView:
        """Describe points that determine no line (none, or all with the same x) from their sums.

        The result has the kind of x and, if there are points, their x and their mean y as `level`.
        """
        if not (totals.n and totals.sum_weights):
            return cls(totals.axis)
        return cls(
            totals.axis,
            totals.estimate_last_x(),
            level=divide_to_float(totals.sum_y, totals.sum_weights),
        )
