"""The conversion of exact sums to `Bin`s, the floating-point statistics that a forecast uses.

Each value is measured exactly from an origin near the data, and then rounded once. The resulting
*normalized* floats are of moderate magnitude whatever the scale of x and y, and equal sets of
readings give equal bits. Normalized x is called t.
"""

from collections.abc import Iterable
from typing import NamedTuple, cast

from streamfit.core.exact.layout import ExactSums, LineState
from streamfit.core.exact.rational import Ratio, divide_to_float
from streamfit.core.summary import make_named_tuple

# The standard deviation of normal noise divided by its median absolute deviation.
MAD_TO_SIGMA = 1.48
# A normalizer's exponent is a multiple of this many bits, so that it seldom changes as a series
# grows, and cached bins stay valid.
_EXPONENT_STEP = 4
# Limits on a bin's normalized weight, which keep ratios of weights finite.
_MIN_WEIGHT = 1e-30
_MAX_WEIGHT = 1e30
# The variance of t up to which a bin counts as one timestamp, and has no slope.
_MIN_T_VARIANCE = 1e-60


class Normalizer(NamedTuple):
    """The map from a value of x or y to `value / 2 ** exponent - origin`."""

    origin: int  # in units of 2 ** exponent
    exponent: int

    @classmethod
    def from_range(cls, low: float, high: float) -> Normalizer:
        """Return a shift and scale that map values from `low` to `high` to magnitudes near 1.

        The origin is no farther from zero than any value, so subtracting it loses no digit.
        """
        low_numerator, low_denominator = low.as_integer_ratio()
        high_numerator, high_denominator = high.as_integer_ratio()
        width_numerator = high_numerator * low_denominator - low_numerator * high_denominator
        if not width_numerator:  # a single value, whose magnitude sets the unit
            width_numerator = high_numerator * low_denominator
        width_bits = (
            width_numerator.bit_length() - (high_denominator * low_denominator).bit_length()
        )
        exponent = -(-width_bits // _EXPONENT_STEP) * _EXPONENT_STEP  # rounded up
        if low_numerator > 0:
            origin = _count_whole_units(low_numerator, low_denominator, exponent)
        elif high_numerator < 0:
            origin = -_count_whole_units(-high_numerator, high_denominator, exponent)
        else:
            origin = 0
        return cls(origin, exponent)

    def normalize_value(self, value: float) -> float:
        """Return `value / 2 ** exponent - origin`, correctly rounded."""
        return self.normalize_ratio(*value.as_integer_ratio())

    def normalize_ratio(self, numerator: int, denominator: int) -> float:
        """Return `numerator / denominator / 2 ** exponent - origin`, correctly rounded."""
        origin, exponent = self
        if exponent > 0:
            denominator <<= exponent
        else:
            numerator <<= -exponent
        return divide_to_float(numerator - origin * denominator, denominator)

    def restore_distance(self, distance: float) -> Ratio:
        """Return a normalized `distance` in the original units, as (numerator, denominator).

        That is `distance * 2 ** exponent`; a difference needs no shift by the origin.
        """
        numerator, denominator = distance.as_integer_ratio()
        if self.exponent > 0:
            return numerator << self.exponent, denominator
        return numerator, denominator << -self.exponent

    def restore_value(self, normalized: float) -> float:
        """Invert `normalize_value`: return `(normalized + origin) * 2 ** exponent`.

        Infinity and NaN are unchanged.
        """
        if normalized - normalized:  # NaN, and so true, unless it is finite
            return normalized
        numerator, denominator = normalized.as_integer_ratio()
        return divide_and_scale(numerator + self.origin * denominator, denominator, self.exponent)


class Bin(NamedTuple):
    """The weighted statistics of the readings in one range of x, in normalized units."""

    t: float  # the mean t
    y: float  # the mean y
    n: int  # the number of readings
    weight: float  # their total weight
    start: float  # the minimum t
    end: float  # the maximum t
    low: float  # the minimum y
    high: float  # the maximum y
    t_variance: float
    slope: float  # of the least-squares line through these readings
    residual_variance: float  # the mean square of y about that line

    @property
    def centred_width(self) -> float:
        """Twice the distance from the bin's mean t (normalized x) to its nearer end.

        That is the width of the widest range that is centred on the mean and lies in the bin.
        """
        return 2 * min(self.t - self.start, self.end - self.t)

    def compute_mean_square(self, rate: float) -> float:
        """Return the mean square of y about the line of slope `rate` through the bin's mean."""
        return self.residual_variance + (self.slope - rate) ** 2 * self.t_variance


class Normalizers(NamedTuple):
    """The normalized units of x, y and weight for one series."""

    x: Normalizer
    y: Normalizer
    weight_exponent: int  # weights are in units of 2 ** weight_exponent

    def create_bin(
        self, sums: ExactSums, first_x: float, last_x: float, min_y: float, max_y: float
    ) -> Bin:
        """Return the means, extremes, slope and variances of some readings, as normalized floats.

        `sums` are their exact regression sums, and the other arguments are their extremes in the
        original units. Normalized values are shifted and scaled to magnitudes near 1.
        """
        x, y, weight_exponent = self
        n, scales, sum_w, sum_x, sum_y, sum_xx, sum_xy, sum_yy = cast(LineState, sums)
        x_scale, y_scale, weight_scale = scales
        weight = divide_and_scale(sum_w, 1, -weight_scale - weight_exponent)
        weight = min(max(weight, _MIN_WEIGHT), _MAX_WEIGHT)
        start, low = x.normalize_value(first_x), y.normalize_value(min_y)
        # A forecast creates about a hundred bins, so they bypass the slower constructor.
        if n == 1:
            return make_named_tuple(
                Bin, (start, low, 1, weight, start, start, low, low, 0.0, 0.0, 0.0)
            )

        mean_t = x.normalize_ratio(sum_x, sum_w << x_scale)
        mean_y = y.normalize_ratio(sum_y, sum_w << y_scale)
        x_exponent, y_exponent = -x.exponent - x_scale, -y.exponent - y_scale
        sum_w_squared = sum_w * sum_w
        sxx, syy = sum_w * sum_xx - sum_x * sum_x, sum_w * sum_yy - sum_y * sum_y
        t_variance = divide_and_scale(sxx, sum_w_squared, 2 * x_exponent)
        if t_variance > _MIN_T_VARIANCE:
            sxy = sum_w * sum_xy - sum_x * sum_y
            slope = divide_and_scale(sxy, sxx, y_exponent - x_exponent)
            residual_variance = divide_and_scale(
                syy * sxx - sxy * sxy, sum_w_squared * sxx, 2 * y_exponent
            )
        else:
            t_variance = slope = 0.0
            residual_variance = divide_and_scale(syy, sum_w_squared, 2 * y_exponent)
        end, high = x.normalize_value(last_x), y.normalize_value(max_y)
        return make_named_tuple(
            Bin,
            (
                mean_t,
                mean_y,
                n,
                weight,
                start,
                end,
                low,
                high,
                t_variance,
                slope,
                residual_variance,
            ),
        )


def divide_and_scale(numerator: int, denominator: int, exponent: int) -> float:
    """Return `numerator / denominator * 2 ** exponent`, correctly rounded."""
    if exponent > 0:
        return divide_to_float(numerator << exponent, denominator)
    return divide_to_float(numerator, denominator << -exponent)


def compute_median(values: Iterable[float]) -> float:
    """Return the median of `values`, or 0.0 if there are none.

    This replaces `statistics.median`, whose module is slow to import.
    """
    ordered = sorted(values)
    if not ordered:
        return 0.0
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[-middle - 1]) / 2


def _count_whole_units(numerator: int, denominator: int, exponent: int) -> int:
    """Return ⌊numerator / denominator / 2 ** exponent⌋."""
    if exponent > 0:
        return numerator // (denominator << exponent)
    return (numerator << -exponent) // denominator
