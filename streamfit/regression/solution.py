"""`Solution`: an unrounded least-squares fit, and the inference formulas that all results share."""

from collections.abc import Callable, Sequence
from math import nan

from streamfit.core.errors import format_value
from streamfit.core.exact.linear_algebra import compute_dot_product
from streamfit.core.exact.rational import Ratio, compute_ratio_sqrt, divide_to_float
from streamfit.core.inputs.types import Alternative, Weighting
from streamfit.regression.distributions import compute_f_tail, compute_t_critical, compute_t_tail

type QuadraticForm = Callable[[Sequence[int]], int]  # maps a row to rowᵀ·M·row, for some matrix M

UNDEFINED: Ratio = (0, 0)  # rounds to NaN


class Solution:
    """The coefficients of a fit and the quantities for inference on them, as exact integer ratios.

    A *row* is a list of integers that selects a linear combination of the coefficients, intercept
    first: [1, x] for a prediction, or [0, 1] for the slope. A row of fractions is passed as its
    numerators and a `row_denominator`.

    Attributes:
        n: The number of points.
        coefficients: The numerators of the coefficients, intercept first.
        denominator: Their common denominator.
        sse: The weighted sum of squared residuals.
        total_sum_of_squares: That of y about its mean, or about 0 if `through_origin`.
        through_origin: Whether the intercept is fixed at 0.
        dof: The residual degrees of freedom, or `UNDEFINED` for a penalised fit.
        model_dof: The number of coefficients other than the intercept.
        residual_variance: The variance of an observation of weight 1, or `UNDEFINED`.
        covariance_form: With `covariance_denominator`, gives the variance of a row's estimate as
            `residual_variance * covariance_form(row) / covariance_denominator`.
    """

    __slots__ = (
        "coefficients",
        "covariance_denominator",
        "covariance_form",
        "denominator",
        "dof",
        "model_dof",
        "n",
        "residual_variance",
        "sse",
        "through_origin",
        "total_sum_of_squares",
    )

    def __init__(
        self,
        n: int,
        coefficients: Sequence[int],
        denominator: int,
        sse: Ratio,
        total_sum_of_squares: Ratio,
        through_origin: bool,
        dof: Ratio,
        covariance_form: QuadraticForm,
        covariance_denominator: int,
    ) -> None:
        """Store an unrounded fit of `n` points, and derive its residual variance sse / dof.

        `coefficients` are numerators over `denominator`, intercept first. Each `Ratio` is
        (numerator, denominator). The variance of `row · coefficients` is the residual variance
        times `covariance_form(row) / covariance_denominator`. The residual variance is `UNDEFINED`
        unless `dof` is positive.
        """
        self.n = n
        self.coefficients = coefficients
        self.denominator = denominator
        self.sse = sse
        self.total_sum_of_squares = total_sum_of_squares
        self.through_origin = through_origin
        self.dof = dof
        self.model_dof = len(coefficients) - 1
        self.covariance_form = covariance_form
        self.covariance_denominator = covariance_denominator
        sse_numerator, sse_denominator = sse
        dof_numerator, dof_denominator = dof
        if dof_numerator > 0:
            self.residual_variance = (
                sse_numerator * dof_denominator,
                sse_denominator * dof_numerator,
            )
        else:
            self.residual_variance = UNDEFINED

    def compute_estimate(
        self, row: Sequence[int], row_denominator: int = 1, baseline: float = 0
    ) -> Ratio:
        """Return `row · coefficients / row_denominator - baseline` as an exact ratio.

        `row` has one multiplier per coefficient, intercept first: [1, x] gives a line's y at x.
        """
        numerator = compute_dot_product(row, self.coefficients)
        denominator = self.denominator * row_denominator
        if not baseline:
            return numerator, denominator
        baseline_numerator, baseline_denominator = baseline.as_integer_ratio()
        return (
            numerator * baseline_denominator - baseline_numerator * denominator,
            denominator * baseline_denominator,
        )

    def compute_variance(
        self, row: Sequence[int], row_denominator: int = 1, weight: float | None = None
    ) -> Ratio:
        """Return the variance of `row · coefficients / row_denominator`, as an exact ratio.

        If `weight` is given, the variance of one new observation of that weight is added. The
        result is `UNDEFINED`, (0, 0), if the fit has no residual variance estimate.
        """
        if self.residual_variance == UNDEFINED:
            return UNDEFINED
        numerator = self.covariance_form(row)
        denominator = self.covariance_denominator * row_denominator * row_denominator
        if weight is not None:  # add 1 / weight
            weight_numerator, weight_denominator = weight.as_integer_ratio()
            numerator = numerator * weight_numerator + denominator * weight_denominator
            denominator *= weight_numerator
        variance_numerator, variance_denominator = self.residual_variance
        return variance_numerator * numerator, variance_denominator * denominator

    def compute_interval(
        self, row: Sequence[int], row_denominator: int, level: float, weight: float | None = None
    ) -> tuple[float, float]:
        """Return the confidence interval `(low, high)` of `row · coefficients / row_denominator`.

        It is two-sided, at the confidence `level`. If `weight` is given, it is the prediction
        interval of one new observation of that weight.
        """
        estimate = divide_to_float(*self.compute_estimate(row, row_denominator))
        t_critical = compute_t_critical(level, divide_to_float(*self.dof))
        stderr = compute_ratio_sqrt(*self.compute_variance(row, row_denominator, weight))
        margin = t_critical * stderr
        return estimate - margin, estimate + margin

    def compute_pvalue(
        self, row: Sequence[int], null_value: float = 0, alternative: Alternative = "two-sided"
    ) -> float:
        """Return the p-value of the t test that `row · coefficients` equals `null_value`.

        Raises:
            ValueError: `alternative` is not "two-sided", "less" or "greater".
        """
        if alternative not in ("two-sided", "less", "greater"):
            raise ValueError(
                "alternative must be 'two-sided', 'less' or 'greater'; "
                f"got {format_value(alternative)}"
            )
        numerator, denominator = self.compute_estimate(row, baseline=null_value)
        variance_numerator, variance_denominator = self.compute_variance(row)
        t_magnitude = compute_ratio_sqrt(
            numerator * numerator * variance_denominator,
            denominator * denominator * variance_numerator,
        )
        two_sided_pvalue = compute_t_tail(t_magnitude, divide_to_float(*self.dof))
        if alternative == "two-sided":
            return two_sided_pvalue
        supports_alternative = (numerator > 0) == (alternative == "greater")
        return two_sided_pvalue / 2 if supports_alternative else 1 - two_sided_pvalue / 2

    def compute_r2(self) -> Ratio:
        """Return r² as (explained, total) sums of squares, both multiplied by the same factor."""
        sse_numerator, sse_denominator = self.sse
        total_numerator, total_denominator = self.total_sum_of_squares
        total = total_numerator * sse_denominator
        return total - sse_numerator * total_denominator, total

    def compute_adjusted_r2(self) -> float:
        """Return r² adjusted for the number of coefficients, or NaN unless `dof` is positive."""
        dof_numerator, dof_denominator = self.dof
        if dof_numerator <= 0:
            return nan
        explained, total = self.compute_r2()
        total_dof_numerator = dof_numerator + self.model_dof * dof_denominator
        return divide_to_float(
            total * dof_numerator - (total - explained) * total_dof_numerator, total * dof_numerator
        )

    def compute_f_ratio(self) -> Ratio:
        """Return the F statistic of the test that all coefficients except the intercept are 0.

        It is (numerator, denominator), or `UNDEFINED`, (0, 0), unless `dof` is positive.
        """
        dof_numerator, dof_denominator = self.dof
        if dof_numerator <= 0:
            return UNDEFINED
        explained, total = self.compute_r2()
        return explained * dof_numerator, (total - explained) * dof_denominator * self.model_dof

    def compute_f_pvalue(self) -> float:
        """Return the p-value of the F test that all coefficients except the intercept are 0."""
        sqrt_f = compute_ratio_sqrt(*self.compute_f_ratio())
        return compute_f_tail(sqrt_f, self.model_dof, divide_to_float(*self.dof))


def is_frequency_weighting(weighting: Weighting) -> bool:
    """Return True for "frequency" and False for "precision". Otherwise raise `ValueError`."""
    if weighting not in ("precision", "frequency"):
        raise ValueError(
            f"weighting must be 'precision' or 'frequency'; got {format_value(weighting)}"
        )
    return weighting == "frequency"


def compute_residual_dof(
    n: int, total_weight: Ratio, coefficient_count: int, weighting: Weighting
) -> Ratio:
    """Return the residual degrees of freedom, as a (numerator, denominator) that may be negative.

    It is the number of observations minus `coefficient_count`. That number is `total_weight` if
    `weighting` is "frequency", and otherwise the point count `n`.
    """
    numerator, denominator = total_weight if is_frequency_weighting(weighting) else (n, 1)
    return numerator - coefficient_count * denominator, denominator
