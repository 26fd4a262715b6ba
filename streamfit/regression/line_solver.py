"""The least-squares line in closed form, and conversions between the two forms of its sums.

`ExactSums` has a separate power-of-two scale for x, y and the weights, and times in nanoseconds.
`LineTotals` has one denominator for all sums, and times in seconds. In both, every sum is weighted,
and `sum_w` is the sum of the weights.
"""

from collections.abc import Sequence
from math import ldexp, nan

from streamfit.core.errors import NoFitError
from streamfit.core.exact.layout import ExactSums, LineState
from streamfit.core.inputs.times import NUMBER, get_ticks_per_unit
from streamfit.core.inputs.types import Weighting
from streamfit.core.series_view import LineTotals
from streamfit.core.summary import make_named_tuple
from streamfit.regression.solution import Solution, compute_residual_dof

_APPROXIMATION_SCALE = 256  # fraction bits of approximated sums, far more than a float result needs
# Added to the last bit of each diagonal entry of an approximated Gram matrix. It outweighs the
# truncation of the three entries in that row, so the matrix stays positive semidefinite.
_DIAGONAL_MARGIN = 3


class LineCovariance:
    """The quadratic form of the symmetric 2 × 2 covariance matrix of an intercept and a slope."""

    __slots__ = ("_entries",)

    def __init__(self, intercept_variance: int, covariance: int, slope_variance: int) -> None:
        """Store the covariance matrix of the intercept and the slope, up to a common factor."""
        self._entries = intercept_variance, covariance, slope_variance

    def __call__(self, row: Sequence[int]) -> int:
        """Return the variance of `row[0]`·intercept + `row[1]`·slope, up to a constant factor.

        It is rowᵀ·M·row, for the stored 2 × 2 covariance matrix M.
        """
        constant, x = row
        intercept_variance, covariance, slope_variance = self._entries
        cross_term = 2 * covariance * x
        return (intercept_variance * constant + cross_term) * constant + slope_variance * x * x


def solve_normal_equations(
    sum_w: int, sum_x: int, sum_y: int, sum_xx: int, sum_xy: int
) -> tuple[int, int, int]:
    """Return the numerators of a line's intercept and slope, and their common denominator.

    The arguments are the weighted sums Σw, Σwx, Σwy, Σwx² and Σwxy. The denominator is the
    determinant, which is 0 if there are fewer than two distinct x values.
    """
    intercept = sum_xx * sum_y - sum_x * sum_xy
    slope = sum_w * sum_xy - sum_x * sum_y
    determinant = sum_w * sum_xx - sum_x * sum_x
    return intercept, slope, determinant


def solve_line(totals: LineTotals, through_origin: bool, weighting: Weighting) -> Solution:
    """Return the exact least-squares line of the weighted sums `totals`.

    `through_origin` fixes the intercept at 0. `weighting` is "precision" if weights are 1 /
    variance, or "frequency" if they are counts; it determines the degrees of freedom.

    Raises:
        NoFitError: There are too few points, or x is constant (all 0, if `through_origin`).
        ValueError: `weighting` is not "precision" or "frequency".
    """
    n, denominator, sum_w, sum_x, sum_y, sum_xx, sum_xy, sum_yy, _ = totals
    coefficient_count = 1 if through_origin else 2
    dof = compute_residual_dof(n, (sum_w, denominator), coefficient_count, weighting)
    if through_origin:
        intercept, slope, determinant = 0, sum_xy, sum_xx
        covariance = LineCovariance(0, 0, denominator)
        total_squares = sum_yy, denominator
    else:
        intercept, slope, determinant = solve_normal_equations(sum_w, sum_x, sum_y, sum_xx, sum_xy)
        covariance = LineCovariance(sum_xx * denominator, -sum_x * denominator, sum_w * denominator)
        total_squares = sum_w * sum_yy - sum_y * sum_y, sum_w * denominator
    if not determinant:
        raise NoFitError(describe_missing_line(n, through_origin))
    coefficients = intercept, slope
    sse = sum_yy * determinant - intercept * sum_y - slope * sum_xy, determinant * denominator
    # Keyword arguments would slow down callers that request a result after every point.
    return Solution(
        n,
        coefficients,
        determinant,
        sse,
        total_squares,
        through_origin,
        dof,
        covariance,
        determinant,
    )


def describe_missing_line(n: int, through_origin: bool = False) -> str:
    """Return the `NoFitError` message for `n` points that do not determine a line."""
    min_count = 1 if through_origin else 2
    if n < min_count:
        verb = "is" if n == 1 else "are"
        return f"too few points: a line needs at least {min_count}, and there {verb} {n}"
    if through_origin:
        return "x is 0 at every point, so no line through the origin fits"
    return f"x is constant: all {n} points have the same x"


def compute_sse(sums: ExactSums) -> float:
    """Return the line's sum of squared residuals, faster than `solve_line` but rounded three times.

    The result is NaN if there is no line, or if an intermediate value overflows a float.
    """
    state: LineState = sums  # type: ignore[assignment]
    _, (_, y_scale, weight_scale), sum_w, sum_x, sum_y, sum_xx, sum_xy, sum_yy = state
    sxx = sum_w * sum_xx - sum_x * sum_x
    sxy = sum_w * sum_xy - sum_x * sum_y
    syy = sum_w * sum_yy - sum_y * sum_y
    try:
        return ldexp(float(sxx * syy - sxy * sxy) / float(sxx * sum_w), -2 * y_scale - weight_scale)
    except ArithmeticError:
        return nan


def convert_sums_to_totals(sums: ExactSums, axis: str) -> LineTotals:
    """Convert a line's `sums`, each scaled by a power of two, to integers over one denominator.

    If `axis`, the kind of x, is a time, x is also converted from nanoseconds to seconds.
    """
    state: LineState = sums  # type: ignore[assignment]
    n, (x_scale, y_scale, weight_scale), sum_w, sum_x, sum_y, sum_xx, sum_xy, sum_yy = state
    scale = max(x_scale, y_scale)
    x_shift, y_shift = scale - x_scale, scale - y_scale
    fields = (
        n,
        1 << (2 * scale + weight_scale),
        sum_w << (2 * scale),
        sum_x << (scale + x_shift),
        sum_y << (scale + y_shift),
        sum_xx << (2 * x_shift),
        sum_xy << (x_shift + y_shift),
        sum_yy << (2 * y_shift),
        axis,
    )
    if axis is NUMBER:
        return make_named_tuple(LineTotals, fields)
    return make_named_tuple(LineTotals, convert_totals_to_seconds(*fields))


def convert_totals_to_seconds(
    n: int,
    denominator: int,
    sum_w: int,
    sum_x: int,
    sum_y: int,
    sum_xx: int,
    sum_xy: int,
    sum_yy: int,
    axis: str,
) -> tuple[object, ...]:
    """Convert the fields of a `LineTotals` from x in nanoseconds to x in seconds, exactly.

    The result is a plain tuple of the same fields. They are unchanged if `axis`, the kind of x, is
    numbers rather than times.
    """
    ticks = get_ticks_per_unit(axis)
    ticks_squared = ticks * ticks
    return (
        n,
        denominator * ticks_squared,
        sum_w * ticks_squared,
        sum_x * ticks,
        sum_y * ticks_squared,
        sum_xx,
        sum_xy * ticks,
        sum_yy * ticks_squared,
        axis,
    )


def approximate_exact_sums(totals: LineTotals) -> ExactSums:
    """Return a `LineFit` state (integer sums) that approximates `totals` to 256 fraction bits.

    Times are converted to nanoseconds. Σw, Σwx² and Σwy² are rounded up, so that the result passes
    validation as the sums of real points.
    """
    n, denominator, sum_w, sum_x, sum_y, sum_xx, sum_xy, sum_yy, axis = totals
    ticks = get_ticks_per_unit(axis)
    numerators = sum_w, sum_x * ticks, sum_y, sum_xx * ticks * ticks, sum_xy * ticks, sum_yy
    margins = _DIAGONAL_MARGIN, 0, 0, _DIAGONAL_MARGIN, 0, _DIAGONAL_MARGIN
    scaled_totals = [
        (numerator << _APPROXIMATION_SCALE) // denominator + margin
        for numerator, margin in zip(numerators, margins)
    ]
    scales = 0, 0, _APPROXIMATION_SCALE  # the scale of the weights applies to every total
    return (n, scales, *scaled_totals)
