"""`Diagnosis`: tests of a line's assumptions, computed from the 15 sums Σxⁱyʲ with i + j ≤ 4.

A residual e is a linear form in x and y, so Σeᵏxⁱ for k + i ≤ 4 expands into those sums. The
expansion uses integers only, so no statistic changes when x is shifted.
"""

from math import asinh, cbrt, comb, isnan, log, nan, sqrt
from typing import NamedTuple, cast

from streamfit.core.exact.layout import LINE_LAYOUT, ExactSums, LineState, SumLayout
from streamfit.core.exact.linear_algebra import eliminate_columns
from streamfit.core.exact.rational import compute_ratio_sqrt, divide_to_float
from streamfit.core.exact.terms import LINE_TERMS
from streamfit.core.formatting import format_number, format_probability, format_table
from streamfit.core.inputs.times import get_ticks_per_unit
from streamfit.core.serialization.encoding import Json, to_json_value
from streamfit.regression.distributions import (
    compute_chi2_tail,
    compute_f_tail,
    compute_normal_tail,
)
from streamfit.regression.line_solver import (
    convert_sums_to_totals,
    solve_line,
    solve_normal_equations,
)
from streamfit.regression.results import Line

# A term is a tuple of column indices to multiply: (_X, _X, _Y) stands for x²y.
_X, _Y = 0, 1
QUARTIC_LAYOUT = SumLayout((_X,) * i + (_Y,) * j for i in range(5) for j in range(5 - i))

_TEST_COUNT = 4  # tests that can warn; they share the significance level equally (Bonferroni)
_MIN_NORMALITY_TEST_POINTS = 8  # D'Agostino's transformation is undefined for fewer
_FLOAT_FRACTION_BITS = 52  # a residual this many bits below y is rounding error


class Diagnosis(NamedTuple):
    """The result of `Diagnostics`. A statistic that is undefined for the data is NaN.

    Attributes:
        n: The number of points.
        line: The least-squares line whose residuals were tested.
        curvature_pvalue: Ramsey's RESET with power 2, in its F form.
        breusch_pagan_pvalue: The test of heteroscedasticity, in Koenker's form.
        jarque_bera_pvalue: The test of normal residuals.
        durbin_watson: The statistic of serial correlation, in order of arrival, with merged shards
            ordered by x. It is NaN if those overlap in x.
        robust_slope_stderr: The HC1 standard error of the slope, in y per unit of x (per second
            for times).
        serial_pvalue: The two-sided p-value of `durbin_watson`, by the normal approximation.
        skewness: The skewness of the residuals.
        excess_kurtosis: The kurtosis of the residuals, minus 3.
        warnings: One message for each failed test, with advice. It is empty if the residuals are
            only float rounding errors.
    """

    n: int
    line: Line
    curvature_pvalue: float
    breusch_pagan_pvalue: float
    jarque_bera_pvalue: float
    durbin_watson: float
    robust_slope_stderr: float
    serial_pvalue: float
    skewness: float
    excess_kurtosis: float
    warnings: list[str]

    def to_dict(self) -> dict[str, Json]:
        """Return every field except `line` as a strict JSON value."""
        return {
            name: to_json_value(value) for name, value in self._asdict().items() if name != "line"
        }

    def __str__(self) -> str:
        """Return `format_report()`: a table of the test statistics, followed by the warnings."""
        return self.format_report()

    def format_report(self, slope_scale: float = 1.0, slope_unit: str = "") -> str:
        """Return a table of the statistics, followed by the warnings.

        The slope's standard error is multiplied by `slope_scale`, and followed by `slope_unit`.
        """
        stderr = self.robust_slope_stderr * slope_scale
        rows = [
            ("curvature (RESET) p", format_probability(self.curvature_pvalue)),
            ("uneven noise (Breusch–Pagan) p", format_probability(self.breusch_pagan_pvalue)),
            ("non-normal residuals (Jarque–Bera) p", format_probability(self.jarque_bera_pvalue)),
            ("serial correlation (Durbin–Watson)", format_number(self.durbin_watson, 3)),
            ("robust slope std error (HC1)", format_number(stderr, 4)),
        ]
        last_row_unit = "" if isnan(stderr) else slope_unit
        messages = self.warnings or ["No check found a problem."]
        return "\n".join([format_table(rows) + last_row_unit, *messages])


class _ResidualMoments:
    """The exact moments of the residuals about the least-squares line of some quartic sums.

    x and y are the scaled integers of the sums. To keep it an integer, each residual is multiplied
    by the determinant of the normal equations: e = determinant·y − intercept − slope·x.

    Attributes:
        line_sums: The subset of the sums that defines the line.
        intercept, slope: The numerators of the line's coefficients.
        determinant: Their denominator, nΣx² − (Σx)².
        sum_e2, sum_e3, sum_e4, sum_e2_x, sum_e2_xx: Σe², Σe³, Σe⁴, Σe²x and Σe²x².
    """

    def __init__(self, sums: ExactSums) -> None:
        """Fit the least-squares line, and compute the exact moments of its residuals.

        `sums` are the sums Σxⁱyʲ of the points, for i + j ≤ 4.
        """
        self._sums = sums
        n, scales, *_ = sums
        total_weight, sum_x, sum_y, sum_xx, sum_xy, sum_yy = (
            QUARTIC_LAYOUT.get_total(sums, term) for term in LINE_TERMS
        )
        self.line_sums = cast(
            LineState, (n, scales, total_weight, sum_x, sum_y, sum_xx, sum_xy, sum_yy)
        )
        self.n, self.sum_x, self.sum_yy = n, sum_x, sum_yy
        self.x_scale, self.y_scale, _ = scales
        self.intercept, self.slope, self.determinant = solve_normal_equations(
            n, sum_x, sum_y, sum_xx, sum_xy
        )
        self.sum_e2 = self._compute_moment(2)
        self.sum_e3 = self._compute_moment(3)
        self.sum_e4 = self._compute_moment(4)
        self.sum_e2_x = self._compute_moment(2, x_power=1)
        self.sum_e2_xx = self._compute_moment(2, x_power=2)

    def _compute_moment(self, residual_power: int, x_power: int = 0) -> int:
        """Return the sum of `e ** residual_power * x ** x_power`, by multinomial expansion.

        e is a point's residual, multiplied by `determinant` to make it an integer.
        """
        moment = 0
        for y_power in range(residual_power + 1):
            remaining_power = residual_power - y_power
            for slope_power in range(remaining_power + 1):
                coefficient = (
                    comb(residual_power, y_power)
                    * comb(remaining_power, slope_power)
                    * self.determinant**y_power
                    * (-self.slope) ** slope_power
                    * (-self.intercept) ** (remaining_power - slope_power)
                )
                term = (_X,) * (slope_power + x_power) + (_Y,) * y_power
                moment += coefficient * QUARTIC_LAYOUT.get_total(self._sums, term)
        return moment


def compute_diagnosis(
    sums: ExactSums, difference_sums: ExactSums | None, axis: str, level: float
) -> Diagnosis:
    """Fit a line to the sums of some points, and run every test on its residuals.

    Args:
        sums: The sums Σxⁱyʲ of the points for i + j ≤ 4, in `QUARTIC_LAYOUT`.
        difference_sums: The sums of the differences between successive points, in `LINE_LAYOUT`,
            or None if their order is unknown. Serial correlation is then not tested.
        axis: The kind of x, such as "numbers" or "aware times".
        level: The nominal probability that data which meet the assumptions get any warning.

    Raises:
        NoFitError: The points do not define a line.
    """
    sums = QUARTIC_LAYOUT.compact_sums(sums)
    _, scales, *_ = sums
    has_integer_ys = scales[_Y] == 0
    if difference_sums:
        _, difference_scales, *_ = difference_sums
        common_scales = tuple(map(max, scales, difference_scales))
        sums = QUARTIC_LAYOUT.rescale_sums(sums, common_scales)
        difference_sums = LINE_LAYOUT.rescale_sums(difference_sums, common_scales)

    moments = _ResidualMoments(sums)
    line_totals = convert_sums_to_totals(moments.line_sums, axis)
    line = Line(solve_line(line_totals, through_origin=False, weighting="precision"), axis)

    n, sum_e2, sum_e3, sum_e4 = moments.n, moments.sum_e2, moments.sum_e3, moments.sum_e4
    e2_x_covariance = n * moments.sum_e2_x - sum_e2 * moments.sum_x  # times n²
    breusch_pagan = divide_to_float(
        n * e2_x_covariance**2, moments.determinant * (n * sum_e4 - sum_e2**2)
    )
    skewness = compute_ratio_sqrt(n * sum_e3**2, sum_e2**3) * (1 if sum_e3 >= 0 else -1)
    excess_kurtosis = divide_to_float(n * sum_e4 - 3 * sum_e2**2, sum_e2**2)
    jarque_bera = n / 6 * (skewness**2 + excess_kurtosis**2 / 4)
    durbin_watson, serial_pvalue = _compute_durbin_watson(moments, difference_sums)

    diagnosis = Diagnosis(
        n=n,
        line=line,
        curvature_pvalue=_compute_curvature_pvalue(sums, moments),
        breusch_pagan_pvalue=compute_chi2_tail(breusch_pagan, 1),
        jarque_bera_pvalue=compute_chi2_tail(jarque_bera, 2),
        durbin_watson=durbin_watson,
        robust_slope_stderr=_compute_hc1_slope_stderr(moments, axis),
        serial_pvalue=serial_pvalue,
        skewness=skewness,
        excess_kurtosis=excess_kurtosis,
        warnings=[],
    )
    if not has_integer_ys and _are_residuals_rounding_errors(moments):
        return diagnosis  # rounding errors have patterns, which say nothing about the data
    warnings = _format_warnings(diagnosis, level, is_variance_increasing=e2_x_covariance > 0)
    return diagnosis._replace(warnings=warnings)


def _are_residuals_rounding_errors(moments: _ResidualMoments) -> bool:
    """Return whether the RMS residual is below the last bit of a float as large as the RMS y."""
    magnified_sse = moments.sum_e2 << (2 * _FLOAT_FRACTION_BITS)
    return magnified_sse < moments.sum_yy * moments.determinant**2


def _compute_hc1_slope_stderr(moments: _ResidualMoments, axis: str) -> float:
    """Return the heteroscedasticity-robust (HC1) standard error of the slope, in user units.

    That is y per unit of x, or per second if `axis`, the kind of x, is a time.
    """
    n, sum_x = moments.n, moments.sum_x
    weighted_sxx = (  # n² · Σe²(x − mean x)²
        n * n * moments.sum_e2_xx - 2 * n * sum_x * moments.sum_e2_x + sum_x**2 * moments.sum_e2
    )
    x_unit = get_ticks_per_unit(axis) << moments.x_scale
    variance_numerator = n * weighted_sxx * x_unit**2
    variance_denominator = ((n - 2) * moments.determinant**4) << (2 * moments.y_scale)
    return compute_ratio_sqrt(variance_numerator, variance_denominator)


def _compute_durbin_watson(
    moments: _ResidualMoments, difference_sums: ExactSums | None
) -> tuple[float, float]:
    """Return the Durbin–Watson statistic and its two-sided p-value.

    `difference_sums` are the sums of the differences between successive points, in the same
    fixed-point units as `moments`. Both results are NaN if it is None, or if every residual is 0.
    """
    if not difference_sums or not moments.sum_e2:
        return nan, nan
    n, slope, determinant = moments.n, moments.slope, moments.determinant
    sum_dx2, sum_dx_dy, sum_dy2 = (
        LINE_LAYOUT.get_total(difference_sums, term) for term in ((_X, _X), (_X, _Y), (_Y, _Y))
    )
    sum_de2 = determinant**2 * sum_dy2 - 2 * determinant * slope * sum_dx_dy + slope**2 * sum_dx2
    statistic = divide_to_float(sum_de2, moments.sum_e2)
    # Under independence the statistic is approximately normal, with this exact mean.
    mean = (2 * (n - 1) - divide_to_float(n * sum_dx2, determinant)) / (n - 2)
    standard_deviation = sqrt(4 * (n - 2) / (n * n - 1))
    return statistic, compute_normal_tail((statistic - mean) / standard_deviation)


def _compute_curvature_pvalue(sums: ExactSums, moments: _ResidualMoments) -> float:
    """Return the p-value of the F test of adding x² to the line; NaN below 3 distinct x values.

    For one regressor this is Ramsey's RESET with power 2. `sums` are Σxⁱyʲ for i + j ≤ 4, and
    `moments` are those of the line's residuals.
    """
    gram = QUARTIC_LAYOUT.build_gram_matrix(sums, [(), (_X,), (_X, _X), (_Y,)])
    *_, quadratic_determinant, full_determinant = (pivot for _, pivot in eliminate_columns(gram))
    if not quadratic_determinant:
        return nan
    # Both sums of squares are multiplied by `quadratic_determinant * moments.determinant**2`.
    line_sse = moments.sum_e2 * quadratic_determinant
    quadratic_sse = full_determinant * moments.determinant**2
    dof = moments.n - 3
    root_f = compute_ratio_sqrt((line_sse - quadratic_sse) * dof, quadratic_sse)
    return compute_f_tail(root_f, 1, dof)


def _compute_normality_pvalue(skewness: float, excess_kurtosis: float, n: int) -> float:
    """Return a conservative p-value that `n` normal values have this skewness and kurtosis.

    Jarque–Bera tests the same two numbers, but its χ² approximation gives several times too many
    false positives below a few thousand points. The result can exceed 1.
    """
    skewness_pvalue = compute_normal_tail(_compute_skewness_z_score(skewness, n))
    kurtosis_pvalue = compute_normal_tail(_compute_kurtosis_z_score(excess_kurtosis, n))
    # A factor of 2 for the two tests, and another because both are inaccurate in the far tails.
    return 4 * min(skewness_pvalue, kurtosis_pvalue)


def _compute_skewness_z_score(skewness: float, n: int) -> float:
    """Transform the skewness of `n` normal values to a standard normal score (D'Agostino)."""
    standardized = skewness * sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    beta2 = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w_squared = sqrt(2 * (beta2 - 1)) - 1
    if w_squared <= 1 + 1e-9:  # with billions of points, `standardized` is already normal
        return standardized
    return asinh(standardized * sqrt((w_squared - 1) / 2)) / sqrt(log(w_squared) / 2)


def _compute_kurtosis_z_score(excess_kurtosis: float, n: int) -> float:
    """Transform the kurtosis of `n` normal values to a standard normal score (Anscombe–Glynn)."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    standardized = (excess_kurtosis + 6 / (n + 1)) / sqrt(variance)
    sampling_skewness = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    sampling_skewness *= sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    # The degrees of freedom of a fitted inverse χ², which a cube root then makes normal.
    dof = 6 + 8 / sampling_skewness * (2 / sampling_skewness + sqrt(1 + 4 / sampling_skewness**2))
    ratio = (1 - 2 / dof) / max(1 + standardized * sqrt(2 / (dof - 4)), 1e-9)
    return (1 - 2 / (9 * dof) - cbrt(ratio)) * sqrt(4.5 * dof)


def _format_warnings(diagnosis: Diagnosis, level: float, is_variance_increasing: bool) -> list[str]:
    """Return a message for each failed test, at the family-wise significance level `level`.

    `is_variance_increasing` says whether the squared residuals grow with x.
    """
    test_level = level / _TEST_COUNT
    n, skewness, excess_kurtosis = diagnosis.n, diagnosis.skewness, diagnosis.excess_kurtosis
    warnings = []
    if diagnosis.curvature_pvalue < test_level:
        warnings.append(
            f"The data are curved, not straight (p = {diagnosis.curvature_pvalue:.2g}), so "
            "forecasts will drift off. Try a polynomial, a shorter window, or the logarithm of y."
        )
    if diagnosis.breusch_pagan_pvalue < test_level:
        direction = "grows" if is_variance_increasing else "shrinks"
        warnings.append(
            f"The noise is uneven: it {direction} with x "
            f"(p = {diagnosis.breusch_pagan_pvalue:.2g}), so the usual standard errors are off. "
            "Use the robust standard error, or weight each point by 1 / variance."
        )
    if (
        n >= _MIN_NORMALITY_TEST_POINTS
        and _compute_normality_pvalue(skewness, excess_kurtosis, n) < test_level
    ):
        warnings.append(
            f"The residuals are not normal (skewness {skewness:.2g}, excess kurtosis "
            f"{excess_kurtosis:.2g}), so prediction intervals are off. "
            "Look for outliers, or try a robust fit."
        )
    if diagnosis.serial_pvalue < test_level:
        if diagnosis.durbin_watson < 2:  # positive autocorrelation
            advice = (
                "so the trend looks surer than it is, and may be a random walk. "
                "Fit the differences, or average over longer periods."
            )
        else:
            advice = "alternating in sign, so the intervals are too wide. Look for over-correction."
        warnings.append(
            "The residuals are serially correlated, not independent "
            f"(Durbin–Watson {diagnosis.durbin_watson:.2g}), {advice}"
        )
    return warnings
