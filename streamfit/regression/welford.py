"""`WelfordFit`: a line from centred moments in floats.

Single points use Welford's update, chunks use a two-pass algorithm, and merges use Chan's formula.
Means are stored relative to an origin near the data, so timestamps lose no digits. The residual sum
of squares is accumulated directly, because Syy − Sxy²/Sxx cancels completely when r² is near 1.
"""

from collections.abc import Iterable, Sequence
from math import dist, hypot, inf, isfinite, sqrt, sumprod
from operator import mul, sub
from typing import cast

from streamfit.core.accumulator import Accumulator
from streamfit.core.errors import NoFitError
from streamfit.core.exact.rational import divide_to_float, to_common_denominator
from streamfit.core.exact.vector import (
    Array,
    Vector,
    get_numpy_module,
    subtract_origin,
    to_python_sequence,
)
from streamfit.core.inputs.times import NUMBER
from streamfit.core.inputs.types import Point, Weighting, XInput
from streamfit.core.inputs.validators import ScalarValidator, ValueLimits
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    decode_number,
    encode_count,
    encode_number,
    require_valid_state,
)
from streamfit.core.series_view import LineTotals
from streamfit.core.summary import Chunk, Summary, make_named_tuple
from streamfit.regression.line import LineQueries
from streamfit.regression.line_solver import convert_totals_to_seconds, solve_line
from streamfit.regression.results import Line

# n, total_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse
# The means are relative to the origins. It is a plain tuple, because one is built for each point.
type Moments = tuple[int, float, float, float, float, float, float, float, float]

# The limits on |x| and |y|, and on a weight, that keep weight · value² · n finite.
MAX_MAGNITUDE = 1e120
MAX_WEIGHT = 1e40
MIN_SUM_OF_SQUARES = 1e-290  # a smaller sum of squares has lost digits to underflow
MIN_TWO_PASS_POINTS = 10  # from this chunk length, two passes are faster than Welford's update
_MIN_ARRAY_POINTS = 100  # from this chunk length, NumPy is faster than lists
_MIN_UPDATE_SXX = 1e-20  # below this Sxx, the slope in Welford's update could overflow
_MAX_FLOAT_ORIGIN = 2.0**52  # a larger origin is an int, so that int values subtract exactly
# y is not centred if |y| is below this multiple of its variation, which costs about 7 bits.
_MAX_UNCENTRED_Y_FACTOR = 128
# If sse is below this fraction of the sum of squares it derives from, three digits have cancelled.
_MIN_SSE_FRACTION = 1e-3
# The norm of a chunk's moments times this factor is an upper bound on every |x| and |y| in it.
_MAGNITUDE_BOUND_FACTOR = 3.0
_SAVED_MOMENT_COUNT = 8  # the fields of `Moments` after n

FLOAT_VALIDATOR = ScalarValidator(ValueLimits(MAX_MAGNITUDE, MAX_WEIGHT))


class WelfordSummary(Summary[Moments, float]):
    """The summary whose state is the `Moments` of a line."""

    empty: Moments = (0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

    def add_point(self, state: Moments, x: float, y: float, weight: float) -> Moments:
        """Return `state` (running means and centred sums) plus one point, by Welford's update."""
        n, total_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse = state
        if sxx < _MIN_UPDATE_SXX or weight > total_weight:
            # A merge also sets or moves the origin, and cannot overflow on a tiny Sxx.
            return self.merge_states(state, create_point_moments(x, y, weight))
        dx, dy = x - origin_x - mean_x, y - origin_y - mean_y
        new_total_weight = total_weight + weight
        weight_fraction = weight / new_total_weight
        effective_weight = total_weight * weight_fraction
        weighted_dx = effective_weight * dx
        residual = dy - sxy / sxx * dx
        new_sxx = sxx + weighted_dx * dx
        return (
            n + 1,
            new_total_weight,
            origin_x,
            origin_y,
            mean_x + dx * weight_fraction,
            mean_y + dy * weight_fraction,
            new_sxx,
            sxy + weighted_dx * dy,
            sse + sxx / new_sxx * residual * residual * effective_weight,
        )

    def add_chunk(self, state: Moments, chunk: Chunk) -> Moments:
        """Return `state` (running means and centred sums) plus `chunk`, a batch of valid points.

        It uses the two-pass algorithm, or adds the points one by one if there are few.
        """
        if len(chunk.ys) >= MIN_TWO_PASS_POINTS:
            chunk_moments = compute_chunk_moments(chunk.xs, chunk.ys, chunk.weights)
            return self.merge_states(state, chunk_moments)
        for x, y, weight in zip(chunk.xs, chunk.ys, chunk.iter_weights()):
            state = self.add_point(state, x, y, weight)
        return state

    def add_unvalidated_chunk(self, state: Moments, chunk: Chunk) -> Moments | None:
        """Return `state` (running means and centred sums) plus `chunk`, an unweighted batch.

        Return None if a value may be invalid: not a finite float or int, or too large.
        """
        chunk_moments = _compute_unvalidated_moments(chunk.xs, chunk.ys)
        return None if chunk_moments is None else self.merge_states(state, chunk_moments)

    def merge_states(self, a: Moments, b: Moments) -> Moments:
        """Return the means and centred sums of the points of both `a` and `b`, by Chan's formula.

        The origins (the offsets that the means are stored relative to) move to the new means,
        unless `a` or `b` has no weight.
        """
        n, a_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse = a
        b_n, b_weight, b_origin_x, b_origin_y, b_mean_x, b_mean_y, b_sxx, b_sxy, b_sse = b
        if a_weight < b_weight:  # a small correction to the mean of greater weight rounds least
            return self.merge_states(b, a)
        if not b_weight:
            return n + b_n, a_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse
        dx = b_origin_x - origin_x + (b_mean_x - mean_x)
        dy = b_origin_y - origin_y + (b_mean_y - mean_y)
        total_weight = a_weight + b_weight
        weight_fraction = b_weight / total_weight
        effective_weight = a_weight * weight_fraction

        # The difference between the means acts as a third group of points with its own slope.
        sxx, sxy, within_sse = _merge_slopes(sxx, sxy, b_sxx, b_sxy)
        between_sxx = effective_weight * dx * dx
        sxx, sxy, between_sse = _merge_slopes(sxx, sxy, between_sxx, effective_weight * dx * dy)
        if not between_sxx:  # the means share their x, so no slope explains dy
            between_sse = effective_weight * dy * dy
        sse += b_sse + within_sse + between_sse

        # The origin follows the mean, which preserves precision after old points have decayed.
        mean_x += dx * weight_fraction
        mean_y += dy * weight_fraction
        new_origin_x = _choose_origin(origin_x + mean_x)
        new_origin_y = _choose_origin(origin_y + mean_y)
        mean_x -= new_origin_x - origin_x
        mean_y -= new_origin_y - origin_y
        return n + b_n, total_weight, new_origin_x, new_origin_y, mean_x, mean_y, sxx, sxy, sse

    def count_points(self, state: Moments) -> int:
        """Return n, the number of points added."""
        return state[0]

    def encode_state(self, state: Moments) -> dict[str, Json]:
        """Return the point count, total weight, means and centred sums as JSON, unrounded."""
        n, *moments = state
        return {"n": encode_count(n), "moments": list(map(encode_number, moments))}

    def decode_state(self, saved: JsonObject) -> Moments:
        """Return the moments that `encode_state` saved, or raise `StateError` if invalid."""
        n = decode_count(saved["n"])
        moment_count = len(saved["moments"])
        require_valid_state(
            moment_count == _SAVED_MOMENT_COUNT,
            f"'moments' must have {_SAVED_MOMENT_COUNT} values; got {moment_count}",
        )
        values = [float(decode_number(text)) for text in saved["moments"]]
        total_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse = values
        require_valid_state(
            min(total_weight, sxx, sse) >= 0,
            f"the total weight, sxx and sse must not be negative; got {total_weight}, {sxx}, {sse}",
        )
        require_valid_state(n > 0 or not any(values), "'moments' must be all zero when n=0")
        require_valid_state(
            n > 1 or not (sxx or sxy or sse), "sxx, sxy and sse must be zero when n=1"
        )
        max_location = max(map(abs, (origin_x, origin_y, mean_x, mean_y)))
        require_valid_state(
            max_location <= 2 * MAX_MAGNITUDE,
            f"origins and means must be within ±{2 * MAX_MAGNITUDE:g}; got {max_location:g}",
        )
        origin_x, origin_y = _choose_origin(origin_x), _choose_origin(origin_y)
        return n, total_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse


WELFORD_SUMMARY = WelfordSummary()


class WelfordFit(Accumulator[Moments, XInput], LineQueries, kind="WelfordFit"):
    """The least-squares line from float moments: the fastest fit, accurate to about 12 digits.

    The last digits may depend on the order and sharding of the points. There is no `remove`.
    |x| and |y| are limited to 1e120, and weights to 1e40.

    Args:
        points: The initial points, as for `extend`.
        skip_bad: Whether to count invalid points in `skipped` instead of raising an error.

    Raises:
        BadPointError: One of `points` is invalid, and `skip_bad` is false.

    >>> fit = WelfordFit(zip([1_760_000_000 + 5 * i for i in range(4)], [20, 21, 23, 24]))
    >>> round(fit.slope, 12)
    0.28
    """

    __slots__ = ()

    def __init__(self, points: Iterable[Point[XInput]] = (), *, skip_bad: bool = False) -> None:
        """Create a floating-point line accumulator, and add the (x, y[, weight]) `points` to it.

        With `skip_bad`, invalid points are counted instead of raising `BadPointError`.
        """
        super().__init__(WELFORD_SUMMARY, FLOAT_VALIDATOR, points, skip_bad)

    @property
    def slope(self) -> float:
        """The slope of the line, per second if x is a time. Raises `NoFitError` without a line."""
        # Hot path: `take_snapshot` is inlined for callers that read the slope after every point.
        buffer = self._buffer
        self._buffer_capacity = 0
        moments, metadata = buffer[0] if len(buffer) == 1 else self.take_snapshot()
        _, _, _, _, _, _, sxx, sxy, _ = moments
        if sxx > MIN_SUM_OF_SQUARES and metadata.ticks_per_unit == 1:
            return sxy / sxx
        return compute_moments_slope(moments, metadata.ticks_per_unit) or super().slope

    def compute_line(
        self, through_origin: bool = False, weighting: Weighting = "precision"
    ) -> Line:
        """Return the least-squares line. This method is also named `result`.

        Args:
            through_origin: Whether to fix the intercept at 0.
            weighting: "precision" if weights are 1 / variance, or "frequency" if they are counts.

        Returns:
            An immutable `Line`.

        Raises:
            NoFitError: The points do not determine a line, or the moments overflow or underflow.
        """
        moments, metadata = self.take_snapshot()
        if _has_y_underflow(moments):
            raise NoFitError("y varies too little for floats to square; LineFit has no such limit")
        [axis] = metadata.axes
        totals = convert_moments_to_totals(moments, axis)
        return Line(solve_line(totals, bool(through_origin), weighting), axis)

    result = compute_line

    def compute_totals(self) -> LineTotals:
        """Return n and Σw, Σwx, Σwy, Σwx², Σwxy and Σwy², as integers over one denominator.

        They are derived from the stored float means and centred sums.
        """
        moments, metadata = self.take_snapshot()
        return convert_moments_to_totals(moments, metadata.axes[0])


def create_point_moments(x: float, y: float, weight: float) -> Moments:
    """Return the `Moments` (count, weight, means and centred sums) of a single point.

    The means are stored relative to origins, which are x and y rounded to float precision.
    """
    origin_x, origin_y = _choose_origin(x), _choose_origin(y)
    # Adding 0.0 converts an int difference to a float, and is faster than calling `float`.
    mean_x, mean_y = 0.0 + (x - origin_x), 0.0 + (y - origin_y)
    return 1, float(weight), origin_x, origin_y, mean_x, mean_y, 0.0, 0.0, 0.0


def scale_moment_weights(moments: Moments, factor: float) -> Moments:
    """Return `moments` (means and centred sums) as if every weight were multiplied by `factor`."""
    n, total_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse = moments
    return (
        n, total_weight * factor, origin_x, origin_y, mean_x, mean_y,
        sxx * factor, sxy * factor, sse * factor,
    )  # fmt: skip


def clear_underflowed_moments(moments: Moments) -> Moments:
    """Return `moments` with its centred sums Sxx, Sxy and sse set to 0 if Sxx has underflowed.

    Otherwise it is returned unchanged.
    """
    n, total_weight, origin_x, origin_y, mean_x, mean_y, sxx, _, _ = moments
    if sxx < MIN_SUM_OF_SQUARES:
        return n, total_weight, origin_x, origin_y, mean_x, mean_y, 0.0, 0.0, 0.0
    return moments


def compute_moments_slope(moments: Moments, ticks_per_unit: int) -> float | None:
    """Return the slope Sxy / Sxx · `ticks_per_unit`, bit-identical to that of the fitted `Line`.

    `ticks_per_unit` is 1 for numbers, or 10⁹ to convert from per nanosecond to per second. Return
    None if Sxx is zero or has underflowed, or if Sxx or Sxy is not finite.
    """
    _, _, _, _, _, _, sxx, sxy, _ = moments
    if not (MIN_SUM_OF_SQUARES < sxx < inf and -inf < sxy < inf):
        return None
    if ticks_per_unit == 1:
        return sxy / sxx
    sxy_numerator, sxy_denominator = sxy.as_integer_ratio()
    sxx_numerator, sxx_denominator = sxx.as_integer_ratio()
    return divide_to_float(
        sxy_numerator * sxx_denominator * ticks_per_unit, sxx_numerator * sxy_denominator
    )


def convert_moments_to_totals(moments: Moments, axis: str) -> LineTotals:
    """Convert `moments` (means and centred sums) to Σw, Σwx, …, Σwy² over one denominator.

    If `axis`, the kind of x, is a time, x is converted to seconds. The conversion is exact, so no
    later step can cancel or overflow.

    Raises:
        NoFitError: A moment is not finite, or Sxx has underflowed.
    """
    if not all(map(isfinite, moments)):
        raise NoFitError("the moments overflowed the range of floats; LineFit has no such limit")
    if _has_x_underflow(moments):
        raise NoFitError("x varies too little for floats to square; LineFit has no such limit")
    n, *values = moments
    numerators, denominator = to_common_denominator(values)
    total_weight, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse = numerators
    mean_x += origin_x
    mean_y += origin_y
    denominator_squared = denominator * denominator
    # Syy is sse + Sxy²/Sxx, so Sxx becomes a factor of the common denominator.
    sxx_factor, sxy = (sxx, sxy) if sxx else (1, 0)
    total_weight *= sxx_factor
    fields = (
        n,
        denominator * denominator_squared * sxx_factor,
        total_weight * denominator_squared,
        total_weight * mean_x * denominator,
        total_weight * mean_y * denominator,
        total_weight * mean_x * mean_x + sxx * sxx_factor * denominator_squared,
        total_weight * mean_x * mean_y + sxy * sxx_factor * denominator_squared,
        total_weight * mean_y * mean_y + (sse * sxx_factor + sxy * sxy) * denominator_squared,
        axis,
    )
    return make_named_tuple(
        LineTotals, fields if axis is NUMBER else convert_totals_to_seconds(*fields)
    )


def compute_chunk_moments(
    xs: Sequence[float], ys: Sequence[float], weights: Sequence[float] | None
) -> Moments:
    """Return the count, total weight, means and centred sums of non-empty, valid columns.

    `weights` is None if all are 1. Long NumPy columns are processed with NumPy.
    """
    if type(xs) is not Vector:
        return _compute_list_moments(xs, ys, weights)
    if len(xs) >= _MIN_ARRAY_POINTS and type(ys) is Vector and not isinstance(weights, list):
        return _compute_array_moments(xs, ys, cast("Vector | None", weights))
    if weights is not None:
        weights = to_python_sequence(weights)
    return _compute_list_moments(to_python_sequence(xs), to_python_sequence(ys), weights)


def compute_array_dot(a: Array, b: Array) -> float:
    """Return the dot product of two one-dimensional NumPy arrays, using a single thread."""
    # On long arrays `@` starts the BLAS thread pool, which costs more than it saves.
    return float(get_numpy_module().einsum("i,i", a, b))


def _compute_list_moments(
    xs: Sequence[float], ys: Sequence[float], weights: Sequence[float] | None
) -> Moments:
    """Return the count, total weight, means and centred sums of columns of Python numbers.

    It uses the two-pass algorithm. `weights` is None if all are 1.
    """
    n = len(xs)
    # Centring on one of the points makes a constant column exactly zero.
    centre_index = n // 2 if weights is None else weights.index(max(weights))
    origin_x, offset_x, dxs = _subtract_centre(xs, centre_index)
    if weights is None and _is_near_zero(ys, centre_index):
        origin_y, offset_y, dys = 0.0, 0.0, ys  # saves a pass
    else:
        origin_y, offset_y, dys = _subtract_centre(ys, centre_index)

    # `hypot` and `dist` are the fastest sums of squares in the standard library.
    if weights is None:
        total_weight = float(n)
        sum_x = sum(dxs)
        mean_y = sum(dys) / total_weight
        sum_xx = hypot(*dxs) ** 2
        sum_xy = sumprod(dxs, dys)
        syy = cancellation_scale = dist(dys, (mean_y,) * n) ** 2
    else:
        total_weight = float(sum(weights))
        weighted_dxs = list(map(mul, weights, dxs))
        weighted_dys = list(map(mul, weights, dys))
        sum_x = sum(weighted_dxs)
        mean_y = sum(weighted_dys) / total_weight
        sum_xx = sumprod(weighted_dxs, dxs)
        sum_xy = sumprod(weighted_dxs, dys)
        sum_yy = cancellation_scale = sumprod(weighted_dys, dys)
        syy = sum_yy - total_weight * mean_y * mean_y
    mean_x = sum_x / total_weight
    sxx = max(sum_xx - sum_x * mean_x, 0.0)
    sxy = sum_xy - sum_x * mean_y

    slope = sxy / sxx if sxx else 0.0
    sse = syy - slope * sxy
    if sse < _MIN_SSE_FRACTION * cancellation_scale:
        sse = _sum_squared_residuals(dxs, dys, weights, slope, intercept=mean_y - slope * mean_x)
    return n, total_weight, origin_x, origin_y, mean_x + offset_x, mean_y + offset_y, sxx, sxy, sse


def _is_near_zero(values: Sequence[float], centre_index: int) -> bool:
    """Return whether `values` are near enough to 0, for their spread, to need no centring.

    They are if |`values[centre_index]`| is less than a fixed multiple of its larger distance from
    the first and the last value.
    """
    centre = values[centre_index]
    variation = max(abs(values[0] - centre), abs(values[-1] - centre))
    return abs(centre) < _MAX_UNCENTRED_Y_FACTOR * variation


def _subtract_centre(
    values: Sequence[float], centre_index: int
) -> tuple[float, float, Sequence[float]]:
    """Return (origin, centre − origin, each value − centre), for centre = `values[centre_index]`.

    The origin is the centre rounded to float precision, so the second item is non-zero only for an
    integer that a float cannot hold.
    """
    origin = _choose_origin(values[centre_index])
    if type(origin) is float:
        return origin, 0.0, [value - origin for value in values]
    offset = float(values[centre_index] - origin)
    return origin, offset, [value - origin - offset for value in values]


def _sum_squared_residuals(
    xs: Sequence[float],
    ys: Sequence[float],
    weights: Sequence[float] | None,
    slope: float,
    intercept: float,
) -> float:
    """Return Σw(y − slope·x − intercept)², from the residuals. `weights` is None if all are 1."""
    fitted = [slope * x + intercept for x in xs]
    if weights is None:
        return dist(ys, fitted) ** 2
    return hypot(*map(mul, map(sqrt, weights), map(sub, ys, fitted))) ** 2


def _compute_array_moments(xs: Vector, ys: Vector, weights: Vector | None) -> Moments:
    """Return the count, total weight, means and centred sums of columns that wrap NumPy arrays.

    It uses the two-pass algorithm. `weights` is None if all are 1.
    """
    n = len(xs)
    centre_index = n // 2 if weights is None else int(weights.array.argmax())
    centre_x, centre_y = xs[centre_index], ys[centre_index]
    float_weights = None if weights is None else weights.array.astype("float64", copy=False)
    total_weight = float(n if float_weights is None else float_weights.sum())

    def compute_mean(values: Array) -> float:
        """Return the weighted mean of `values`."""
        if float_weights is None:
            return float(values.sum()) / total_weight
        return compute_array_dot(float_weights, values) / total_weight

    def apply_weights(values: Array) -> Array:
        """Return `values` times the points' weights, or `values` itself if they are unweighted."""
        return values if float_weights is None else float_weights * values

    with get_numpy_module().errstate(all="ignore"):  # the queries detect underflow
        dxs, dys = subtract_origin(xs, centre_x), subtract_origin(ys, centre_y)
        mean_x, mean_y = compute_mean(dxs), compute_mean(dys)
        dxs -= mean_x
        dys -= mean_y
        weighted_dxs = apply_weights(dxs)
        sxx = compute_array_dot(weighted_dxs, dxs)
        sxy = compute_array_dot(weighted_dxs, dys)
        # To avoid allocations, `dxs` becomes the fitted values and `dys` the residuals.
        dxs *= sxy / sxx if sxx else 0.0
        dys -= dxs
        sse = compute_array_dot(apply_weights(dys), dys)
    centre_moments = create_point_moments(centre_x, centre_y, 1.0)
    _, _, origin_x, origin_y, offset_x, offset_y, _, _, _ = centre_moments
    return n, total_weight, origin_x, origin_y, mean_x + offset_x, mean_y + offset_y, sxx, sxy, sse


def _compute_unvalidated_moments(xs: Sequence[float], ys: Sequence[float]) -> Moments | None:
    """Return the means and centred sums of unweighted columns; None if a value may be invalid.

    A valid value is a finite float or int within `MAX_MAGNITUDE`. No validation pass is needed:
    text and None raise in the arithmetic, NaN and infinity propagate, and a NumPy scalar propagates
    its type to the mean.
    """
    if not (type(xs[0]) in (float, int) and type(ys[0]) in (float, int)):
        return None
    try:
        moments = compute_chunk_moments(xs, ys, None)
    except TypeError, ValueError, ArithmeticError, Warning:  # NumPy's warnings can be errors
        return None
    _, _, origin_x, origin_y, mean_x, mean_y, sxx, sxy, sse = moments
    if type(mean_x) is not float or type(mean_y) is not float:
        return None
    explained_y_norm = sxy / sqrt(sxx) if sxx else 0.0
    norm = hypot(origin_x, origin_y, mean_x, mean_y, sqrt(sxx + sse), explained_y_norm)
    return moments if _MAGNITUDE_BOUND_FACTOR * norm < MAX_MAGNITUDE else None


def _choose_origin(value: float) -> float:
    """Return an offset to subtract from values near `value`: `value` rounded to float precision.

    It is an int from ±2 ** 52 outwards, so that nearby floats and ints both subtract exactly.
    """
    return float(value) if -_MAX_FLOAT_ORIGIN < value < _MAX_FLOAT_ORIGIN else int(float(value))


def _merge_slopes(
    a_sxx: float, a_sxy: float, b_sxx: float, b_sxy: float
) -> tuple[float, float, float]:
    """Return (Sxx, Sxy, increase in squared residuals) when groups a and b share one slope.

    The arguments are each group's centred sums of x² and x·y; the first two results are their sums.
    """
    sxx = a_sxx + b_sxx
    if not (a_sxx and b_sxx):
        return sxx, a_sxy + b_sxy, 0.0
    # The increase is (slope difference)² · a_sxx · b_sxx / sxx, in an order that cannot overflow.
    slope_difference = a_sxy / a_sxx - b_sxy / b_sxx
    root_increase = slope_difference * sqrt(max(a_sxx, b_sxx) / sxx * min(a_sxx, b_sxx))
    return sxx, a_sxy + b_sxy, root_increase * root_increase


def _has_x_underflow(moments: Moments) -> bool:
    """Return whether x varies, but so little that its centred sum of squares has underflowed."""
    _, _, _, _, _, _, sxx, sxy, _ = moments
    return sxx < MIN_SUM_OF_SQUARES and bool(sxx or sxy)


def _has_y_underflow(moments: Moments) -> bool:
    """Return whether x and y both vary, but the centred sum of squares of y has underflowed."""
    _, _, _, _, _, _, sxx, sxy, sse = moments
    if not sxx or not (sxy or sse):
        return False
    return sse + sxy / sxx * sxy < MIN_SUM_OF_SQUARES
