"""The RANSAC line and leave-one-out outlier detection over whole columns, and `RobustLine`."""

from collections.abc import Sequence
from itertools import compress
from math import inf, log, log1p, ulp
from operator import mul
from typing import Literal
lazy from random import Random
lazy from statistics import median_low, quantiles

from streamfit.core.errors import NoFitError, format_value
from streamfit.core.exact.rational import divide_all_to_floats, divide_to_float
from streamfit.core.exact.scaling import scale_to_integers
from streamfit.core.inputs.columns import Column, read_xy_columns
from streamfit.core.inputs.scalars import read_positive_number
from streamfit.core.inputs.times import NUMBER
from streamfit.core.inputs.types import ColumnLike
from streamfit.core.serialization.encoding import Json, to_json_value
from streamfit.regression.functions import LinearFunction
from streamfit.regression.line import LineFit
from streamfit.regression.line_solver import describe_missing_line, solve_normal_equations
from streamfit.regression.results import Line

# σ of a normal distribution, over its median absolute deviation.
MAD_TO_SIGMA_FACTOR = 1.4826

# RANSAC.
_MIN_TRIAL_COUNT = 150  # random pairs; this is ample if most points are inliers
_MAX_TRIAL_COUNT = 3000  # bounds the time if few are
_MAX_FAILURE_PROBABILITY = 1e-4  # that no trial draws two inliers, when a threshold is given
_MAX_INLIER_FRACTION = 0.9  # caps the estimate of that fraction, so that log(1 − f²) is finite
_MAX_SCORING_SAMPLE_SIZE = 1000  # points; makes the cost of a trial independent of n
_MAX_REFIT_COUNT = 20  # least-squares refits, in case the inliers never converge
_DEFAULT_THRESHOLD_SIGMAS = 3.0  # the default inlier threshold, in robust standard deviations
_RELATIVE_RESIDUAL_ERROR = 1e-14  # the rounding error of a residual that is computed in floats
_MAX_STANDARDIZED_VALUE = 1e150  # keeps the product of two values finite

# `outliers`.
_DEFAULT_THRESHOLD_BY_METHOD = {"zscore": 3.0, "iqr": 1.5}
_MIN_STUDENTIZED_POINT_COUNT = 4  # the line of the other points needs one degree of freedom
_MAX_QUARTILE_SCORE = 1e100  # keeps the quartiles finite where scores are infinite


class RobustLine(LinearFunction):
    """A line from a robust fit. It has no standard errors, as least-squares formulas do not apply.

    Args:
        coefficients: The numerators of the intercept and the slope.
        denominator: Their common denominator.
        axis: The kind of x.
        n: The number of points, including outliers.
    """

    __slots__ = ("_n",)

    def __init__(self, coefficients: Sequence[int], denominator: int, axis: str, n: int) -> None:
        """Store a line whose (intercept, slope) are `coefficients` divided by `denominator`.

        `axis` is the kind of x, such as "numbers", and `n` is the point count, including outliers.
        """
        super().__init__(coefficients, denominator, axis)
        self._n = n

    @property
    def n(self) -> int:
        """The number of points, including outliers."""
        return self._n

    def to_dict(self) -> dict[str, Json]:
        """Return `n`, `slope` and `intercept` as strict JSON values."""
        return {name: to_json_value(getattr(self, name)) for name in ("n", "slope", "intercept")}

    def __repr__(self) -> str:
        """Return the class name with the slope, the intercept and the point count."""
        return (
            f"{type(self).__name__}(slope={self.slope!r}, intercept={self.intercept!r}, n={self.n})"
        )

    def __str__(self) -> str:
        """Return two lines of text: the fitted line, and the point count."""
        return f"{self.format_headline()}\nn = {self.n}"


class RansacLine(RobustLine):
    """The result of `ransac`: the least-squares line of the inliers, and which points those are."""

    __slots__ = ("_inliers", "_line", "_threshold")

    def __init__(self, line: Line, inliers: Sequence[bool], threshold: float) -> None:
        """Store `line`, the least-squares fit of the points that are True in the mask `inliers`.

        `threshold` is the largest absolute residual that was allowed for an inlier, in units of y.
        """
        super().__init__(*line.exact_coefficients, line.axis, len(inliers))
        self._line = line
        self._inliers = list(inliers)
        self._threshold = threshold

    @property
    def inliers(self) -> list[bool]:
        """For each point, in the order given, whether the line was fitted to it."""
        return self._inliers

    @property
    def threshold(self) -> float:
        """The largest absolute residual of an inlier that was allowed, in units of y."""
        return self._threshold

    @property
    def line(self) -> Line:
        """The `Line` of the inliers. Its standard errors ignore the search that selected them."""
        return self._line

    def __str__(self) -> str:
        """Return two lines of text: the fitted line, and the counts of points and of inliers."""
        return f"{super().__str__()}, of which {self._line.n} are inliers"


def ransac(
    xs: ColumnLike, ys: ColumnLike, threshold: float | None = None, seed: int = 0
) -> RansacLine:
    """Find the line that most points agree on, and refit it to them by least squares (RANSAC).

    Args:
        xs: The x values: numbers or times.
        ys: The y values.
        threshold: The largest absolute residual of an inlier, in units of y. The default is three
            robust standard deviations of the residuals, which requires a majority of inliers.
            With an explicit threshold, far fewer are enough.
        seed: The seed for choosing candidate pairs of points.

    Returns:
        The line, with the mask of its inliers and the threshold that was used.

    Raises:
        BadPointError: A value is invalid, or the columns differ in length.
        NoFitError: There are fewer than two distinct x values.
        ValueError: `threshold` is not a positive number.

    >>> line = ransac(range(7), [4, 7, 10, 13, 500, 19, 22])
    >>> line.slope, line.inliers.index(False)
    (3.0, 4)
    """
    x_values, y_values, axis = read_xy_columns(xs, ys)
    if len(set(x_values)) < 2:
        raise NoFitError(describe_missing_line(len(x_values)))
    # The search works on standardized values: u for x, and v for y.
    us, x_unit = _standardize_values(x_values)
    vs, y_unit = _standardize_values(y_values)
    fixed_threshold = None
    if threshold is not None:
        fixed_threshold = read_positive_number(threshold, "threshold") / y_unit

    slope, intercept = _find_consensus_line(us, vs, fixed_threshold, Random(seed))
    inliers = [True] * len(us)
    input_rounding_error = 0.0
    for refit_count in range(_MAX_REFIT_COUNT):
        distances = [abs(v - intercept - slope * u) for u, v in zip(us, vs)]
        if fixed_threshold:
            max_distance = fixed_threshold
        else:
            sigma = _estimate_robust_sigma(list(compress(distances, inliers)))
            max_distance = max(_DEFAULT_THRESHOLD_SIGMAS * sigma, input_rounding_error)
        arithmetic_error = _RELATIVE_RESIDUAL_ERROR * (1 + abs(slope) + abs(intercept))
        max_distance = max(max_distance, arithmetic_error)

        next_inliers = [distance <= max_distance for distance in distances]
        has_converged = refit_count > 0 and next_inliers == inliers
        if has_converged or len(set(compress(us, next_inliers))) < 2:
            break
        inliers = next_inliers
        line = _fit_masked_line(us, vs, inliers, NUMBER)
        slope, intercept = line.slope, line.intercept
        # In data without noise, the rounding of the inputs must not create outliers.
        x_error = _estimate_rounding_error(list(compress(x_values, inliers)))
        y_error = _estimate_rounding_error(list(compress(y_values, inliers)))
        input_rounding_error = y_error / y_unit + abs(slope) * x_error / x_unit
    line = _fit_masked_line(x_values, y_values, inliers, axis)
    return RansacLine(line, inliers, max_distance * y_unit if threshold is None else threshold)


def _standardize_values(values: Sequence[float]) -> tuple[list[float], float]:
    """Return `(value - median) / unit` for each value, and `unit`: the median nonzero deviation.

    The subtraction is exact, so timestamps keep their digits. The results are clamped to ±1e150,
    and `unit` is 1 if all values are equal.
    """
    scaled_values, scale = scale_to_integers(values)
    scaled_one = 1 << scale
    median = median_low(scaled_values)
    offsets = [value - median for value in scaled_values]
    scaled_unit = median_low([abs(offset) for offset in offsets if offset] or [scaled_one])
    standardized = [
        min(max(value, -_MAX_STANDARDIZED_VALUE), _MAX_STANDARDIZED_VALUE)
        for value in divide_all_to_floats(offsets, scaled_unit)
    ]
    return standardized, divide_to_float(scaled_unit, scaled_one)


def _estimate_robust_sigma(distances: list[float]) -> float:
    """Estimate the standard deviation of the noise from the median of absolute residuals.

    `distances` are those residuals. The median is taken one rank high, so that the two points that
    define a candidate line, whose residuals are 0, cannot make it 0.
    """
    count = len(distances)
    median = sorted(distances)[min((count + 1) // 2, count - 1)]
    small_sample_factor = 1 + 5 / max(count - 2, 1)  # Rousseeuw's correction
    return MAD_TO_SIGMA_FACTOR * small_sample_factor * median


def _find_consensus_line(
    xs: list[float], ys: list[float], threshold: float | None, rng: Random
) -> tuple[float, float]:
    """Return the (slope, intercept) of the best of many lines through random pairs of points.

    Without `threshold`, the best has the least median absolute residual. With it, the best has the
    least sum of squared residuals, each residual capped at `threshold`. Lines are scored on a
    sample of up to 1,000 points. Return (0, 0) if no drawn pair has different x.
    """
    points = list(zip(xs, ys))
    sample = rng.sample(points, min(len(points), _MAX_SCORING_SAMPLE_SIZE))
    best_line = 0.0, 0.0
    best_cost = inf
    required_trial_count: float = _MIN_TRIAL_COUNT
    for trial in range(_MAX_TRIAL_COUNT):
        if trial >= required_trial_count and best_cost < inf:
            break
        x1, y1 = rng.choice(points)
        x2, y2 = rng.choice(points)
        if x1 == x2:
            continue
        slope = (y2 - y1) / (x2 - x1)
        intercept = y1 - slope * x1
        distances = [abs(y - intercept - slope * x) for x, y in sample]
        if threshold is None:
            cost = _estimate_robust_sigma(distances)
        else:
            inlier_ratios = [distance / threshold for distance in distances if distance < threshold]
            outlier_count = len(sample) - len(inlier_ratios)
            cost = outlier_count + sum([ratio * ratio for ratio in inlier_ratios])
        if cost < best_cost:
            best_line = slope, intercept
            best_cost = cost
            if threshold is not None:
                required_trial_count = _compute_required_trials(len(inlier_ratios), len(sample))
    return best_line


def _compute_required_trials(inlier_count: int, point_count: int) -> float:
    """Return how many random pairs must be drawn for one to be two inliers, with 99.99% certainty.

    `inlier_count` of the `point_count` points are inliers. The result is at least
    `_MIN_TRIAL_COUNT`.
    """
    inlier_fraction = min(max(inlier_count, 1) / point_count, _MAX_INLIER_FRACTION)
    trial_count = log(_MAX_FAILURE_PROBABILITY) / log1p(-inlier_fraction * inlier_fraction)
    return max(_MIN_TRIAL_COUNT, trial_count)


def _fit_masked_line(xs: list[float], ys: list[float], mask: list[bool], axis: str) -> Line:
    """Return the least-squares line of the points where `mask` is True.

    `axis` is the kind of x. If it is a time, `xs` are in nanoseconds.
    """
    x_column = Column.from_normalized_xs(list(compress(xs, mask)), axis)
    fit = LineFit()
    fit.add_columns(x_column, list(compress(ys, mask)))
    return fit.result()


def outliers(
    xs: ColumnLike,
    ys: ColumnLike,
    method: Literal["zscore", "iqr"] = "zscore",
    threshold: float | None = None,
) -> list[int]:
    """Find the points that are far from the line of all the other points, without refitting it.

    Each point is scored by its externally studentized residual: its distance from the line fitted
    without it, in standard errors. Many outliers can mask each other; use `ransac` for those.
    The time is O(n), plus one sort for "iqr".

    Args:
        xs: The x values: numbers or times.
        ys: The y values.
        method: "zscore" flags scores beyond ±`threshold`. "iqr" flags scores that are more than
            `threshold` interquartile ranges outside the quartiles.
        threshold: By default, 3 for "zscore" and 1.5 for "iqr".

    Returns:
        The indices of the outliers, in ascending order. Fewer than four points have none.

    Raises:
        BadPointError: A value is invalid, or the columns differ in length.
        NoFitError: There are fewer than two distinct x values.
        ValueError: `method` is unknown, or `threshold` is not a positive number.

    >>> outliers(range(7), [4, 7, 10, 13, 500, 19, 22])
    [4]
    """
    if method not in _DEFAULT_THRESHOLD_BY_METHOD:
        raise ValueError(f"method must be 'zscore' or 'iqr'; got {format_value(method)}")
    if threshold is None:
        threshold = _DEFAULT_THRESHOLD_BY_METHOD[method]
    else:
        threshold = read_positive_number(threshold, "threshold")
    x_values, y_values, _ = read_xy_columns(xs, ys)
    scores = _compute_studentized_residuals(x_values, y_values)
    low, high = (
        _compute_iqr_fences(scores, threshold) if method == "iqr" else (-threshold, threshold)
    )
    # A score of 0 is never an outlier, even if it lies outside the fences.
    return [index for index, score in enumerate(scores) if score and not low <= score <= high]


def _compute_iqr_fences(scores: Sequence[float], iqr_factor: float) -> tuple[float, float]:
    """Return the first and third quartiles, moved outwards by `iqr_factor` interquartile ranges."""
    clamped = [min(max(score, -_MAX_QUARTILE_SCORE), _MAX_QUARTILE_SCORE) for score in scores]
    first_quartile, _, third_quartile = quantiles(clamped, method="inclusive")
    margin = iqr_factor * (third_quartile - first_quartile)
    return first_quartile - margin, third_quartile + margin


def _compute_studentized_residuals(
    x_values: Sequence[float], y_values: Sequence[float]
) -> list[float]:
    """Return each point's externally studentized residual from the least-squares line.

    It is 0 if the residual is within the rounding error of the inputs, or if there are fewer than
    four points. It is infinite if the other points lie exactly on a line. The arithmetic is in
    integers, since one huge spike would cancel every digit of a float.

    Raises:
        NoFitError: There are fewer than two distinct x values.
    """
    n = len(x_values)
    xs, x_scale = scale_to_integers(x_values)
    ys, y_scale = scale_to_integers(y_values)
    sum_x, sum_y = sum(xs), sum(ys)
    sum_xx, sum_xy, sum_yy = sum(map(mul, xs, xs)), sum(map(mul, xs, ys)), sum(map(mul, ys, ys))
    intercept, slope, determinant = solve_normal_equations(n, sum_x, sum_y, sum_xx, sum_xy)
    if not determinant:
        raise NoFitError(describe_missing_line(n))
    if n < _MIN_STUDENTIZED_POINT_COUNT:
        return [0.0] * n

    # `intercept`, `slope`, `sse`, `tolerance` and each `residual` are multiplied by `determinant`.
    sse = sum_yy * determinant - intercept * sum_y - slope * sum_xy
    y_tolerance = _scale_rounding_error(y_values, determinant << y_scale)
    x_tolerance = _scale_rounding_error(x_values, abs(slope) << x_scale)
    tolerance = y_tolerance + x_tolerance

    scores = []
    for x, y in zip(xs, ys):
        residual = y * determinant - intercept - slope * x
        if -tolerance <= residual <= tolerance:
            scores.append(0.0)
            continue
        squared_residual = residual * residual
        one_minus_leverage = determinant - sum_xx + (2 * sum_x - n * x) * x  # times `determinant`
        # The sum of squares of the line without this point, times the same complement.
        deleted_sse = sse * one_minus_leverage - squared_residual
        if deleted_sse:
            score = divide_to_float(squared_residual * (n - 3), deleted_sse) ** 0.5
        else:
            score = inf
        scores.append(score if residual > 0 else -score)
    return scores


def _scale_rounding_error(values: Sequence[float], factor: int) -> int:
    """Return `factor` times the rounding error of `values`, exactly, rounded down to an integer.

    That error is 4 ulps of the float of largest magnitude.
    """
    numerator, denominator = _estimate_rounding_error(values).as_integer_ratio()
    return numerator * factor // denominator


def _estimate_rounding_error(values: Sequence[float]) -> float:
    """Return 4 ulps of the float of largest magnitude in `values`, ignoring the exact integers."""
    return 4 * ulp(max([abs(value) for value in values if type(value) is float], default=0.0))
