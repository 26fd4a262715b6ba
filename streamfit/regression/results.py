"""`Line`, the result of fitting a line, and `RegressionResult`, the base it shares with `Model`."""

from collections.abc import Iterable
from math import isfinite, isqrt, nan
from typing import ClassVar, overload

from streamfit.core.exact.rational import compute_ratio_sqrt, divide_to_float
from streamfit.core.formatting import format_coefficient_table, format_number
from streamfit.core.inputs.scalars import read_number, read_positive_number
from streamfit.core.inputs.types import Alternative, FeatureRow, Number, XInput, XValue
from streamfit.core.serialization.encoding import Json, to_json_value
from streamfit.regression.distributions import compute_t_critical
from streamfit.regression.functions import LinearFunction, PolynomialFunction
from streamfit.regression.solution import Solution

type Interval = tuple[float, float]  # (low, high)

INDEPENDENCE_NOTE = "The p-values and intervals assume independent errors."

# Indices into the coefficients of a `Solution`.
INTERCEPT_INDEX = 0
_SLOPE_INDEX = 1

_TABLE_LEVEL = 0.95  # the confidence level that the coefficient table's header states
_SQRT_GUARD_BITS = 128  # fraction bits of an integer square root, so that truncation is negligible


class RegressionResult(PolynomialFunction):
    """An immutable least-squares result, which rounds each statistic when it is requested.

    A statistic that is undefined, such as a standard error from two points, is NaN.
    """

    __slots__ = ("_solution",)
    _DICT_KEYS: ClassVar[tuple[str, ...]]  # the properties that `to_dict` returns, in order

    def __init__(self, solution: Solution, axis: str) -> None:
        """Wrap the unrounded fit `solution`. `axis` is the kind of x: numbers or a kind of time."""
        # The base constructor is inlined, because callers may request a result for every point.
        self._solution = solution
        self._coefficients = solution.coefficients
        self._denominator = solution.denominator
        self.axis = axis

    @property
    def n(self) -> int:
        """The number of points that were fitted."""
        return self._solution.n

    @property
    def dof(self) -> float:
        """The residual degrees of freedom: an int unless weights make it fractional.

        It is NaN for a penalised fit.
        """
        numerator, denominator = self._solution.dof
        if denominator and numerator % denominator == 0:
            return numerator // denominator
        return divide_to_float(numerator, denominator)

    @property
    def sse(self) -> float:
        """The weighted sum of squared residuals."""
        return divide_to_float(*self._solution.sse)

    @property
    def r2(self) -> float:
        """The coefficient of determination; NaN for constant y. Through the origin, uncentred."""
        explained, total = self._solution.compute_r2()
        return divide_to_float(explained, total) if total else nan

    @property
    def adj_r2(self) -> float:
        """r² adjusted for the number of coefficients; NaN unless `dof` is positive."""
        return self._solution.compute_adjusted_r2()

    @property
    def residual_std(self) -> float:
        """The estimated standard deviation of an observation of weight 1, in the unit of y."""
        return compute_ratio_sqrt(*self._solution.residual_variance)

    @property
    def intercept_stderr(self) -> float:
        """The standard error of the intercept; NaN for a fit through the origin."""
        return self._compute_coefficient_stderr(INTERCEPT_INDEX)

    def intercept_interval(self, level: float = 0.95) -> Interval:
        """Return the confidence interval of the intercept.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            `(low, high)` in the unit of y. Both are NaN for a fit through the origin.

        Raises:
            ValueError: `level` is out of range.
        """
        return self._compute_coefficient_interval(INTERCEPT_INDEX, level)

    @overload
    def confidence_interval(self, x: Iterable[XInput], level: float = 0.95) -> list[Interval]: ...
    @overload
    def confidence_interval(self, x: XInput, level: float = 0.95) -> Interval: ...
    def confidence_interval(self, x: object, level: float = 0.95) -> Interval | list[Interval]:
        """Return the confidence interval of the mean of y at `x`.

        Args:
            x: One x of the kind that was fitted, or a sequence of them.
            level: The confidence level, between 0 and 1.

        Returns:
            `(low, high)` in the unit of y, or a list of those if `x` is a sequence.

        Raises:
            BadPointError: An x is invalid, or of another kind.
            ValueError: `level` is out of range.
        """
        return self._compute_interval_at(x, level, None)

    @overload
    def prediction_interval(
        self, x: Iterable[XInput], level: float = 0.95, weight: float = 1
    ) -> list[Interval]: ...
    @overload
    def prediction_interval(
        self, x: XInput, level: float = 0.95, weight: float = 1
    ) -> Interval: ...
    def prediction_interval(
        self, x: object, level: float = 0.95, weight: float = 1
    ) -> Interval | list[Interval]:
        """Return the prediction interval of one new observation at `x`.

        Args:
            x: One x of the kind that was fitted, or a sequence of them.
            level: The confidence level, between 0 and 1.
            weight: The weight of the new observation, on the scale of the fitted weights.

        Returns:
            `(low, high)` in the unit of y, or a list of those if `x` is a sequence.

        Raises:
            BadPointError: An x is invalid, or of another kind.
            ValueError: `level` is out of range, or `weight` is not positive.
        """
        return self._compute_interval_at(x, level, read_positive_number(weight, "weight"))

    def prediction_stderr(self, x: FeatureRow, weight: float = 1) -> float:
        """Return the standard error of one new observation at `x`.

        Args:
            x: One x of the kind that was fitted.
            weight: The positive weight of the new observation, on the scale of the fitted weights.

        Returns:
            The standard error in the unit of y. It includes the residual variance.

        Raises:
            BadPointError: `x` is invalid, or of another kind.
            ValueError: `weight` is not a positive number.
        """
        weight = read_positive_number(weight, "weight")
        row, row_denominator = self._build_design_row(x)
        return compute_ratio_sqrt(*self._solution.compute_variance(row, row_denominator, weight))

    def to_dict(self) -> dict[str, Json]:
        """Return the statistics by name, as strict JSON values with None for NaN and infinity."""
        return {name: to_json_value(getattr(self, name)) for name in self._DICT_KEYS}

    def format_overview(self) -> str:
        """Return two lines of text: the equation, and n, r² and the residual standard deviation."""
        r2 = format_number(self.r2)
        residual_std = format_number(self.residual_std)
        return f"{self.format_headline()}\nn = {self.n}, r² = {r2}, residual std = {residual_std}"

    def __eq__(self, other: object) -> bool:
        """Return whether the kind of x and `to_dict()` match, where NaN and ±inf are all None."""
        if not isinstance(other, RegressionResult):
            return NotImplemented
        return self.axis == other.axis and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        """Hash `n` and the intercept, which equal results share."""
        return hash((self.n, self.intercept))

    def _is_fixed_at_zero(self, index: int) -> bool:
        """Return whether `index` is the intercept of a fit through the origin."""
        return index == INTERCEPT_INDEX and self._solution.through_origin

    def _compute_interval_at(
        self, x: object, level: float, weight: float | None
    ) -> Interval | list[Interval]:
        """Return the interval of y at `x`, or a list of intervals if `x` is a sequence.

        It is the confidence interval of the mean if `weight` is None, and otherwise the prediction
        interval of an observation of that weight. `level` is the confidence level.
        """
        solution = self._solution
        if not self._is_x_sequence(x):
            return solution.compute_interval(*self._build_design_row(x), level, weight)
        rows = map(self._build_design_row, self._iter_xs(x))
        return [
            solution.compute_interval(row, denominator, level, weight) for row, denominator in rows
        ]

    def _build_selector_row(self, index: int) -> list[int]:
        """Return a row with one entry per coefficient, which is 1 at `index` and 0 elsewhere."""
        row = [0] * len(self._coefficients)
        row[index] = 1
        return row

    def _compute_coefficient_stderr(self, index: int) -> float:
        """Return the standard error of the coefficient at `index`; NaN if it is fixed at 0."""
        if self._is_fixed_at_zero(index):
            return nan
        return compute_ratio_sqrt(*self._solution.compute_variance(self._build_selector_row(index)))

    def _compute_coefficient_interval(self, index: int, level: float) -> Interval:
        """Return the confidence interval of the coefficient at `index`; NaNs if fixed at 0."""
        # Computed first, so that an invalid `level` raises for a fixed coefficient too.
        interval = self._solution.compute_interval(self._build_selector_row(index), 1, level)
        return (nan, nan) if self._is_fixed_at_zero(index) else interval

    def _compute_coefficient_pvalue(self, index: int) -> float:
        """Return the two-sided p-value of the t test that the coefficient at `index` is 0."""
        return self._solution.compute_pvalue(self._build_selector_row(index))

    def _run_t_test(self, index: int, value: float, alternative: Alternative) -> float:
        """Return the p-value of the t test that the coefficient at `index` equals `value`.

        Index 0 is the intercept. `alternative` is "two-sided", "less" or "greater".
        """
        null_value = read_number(value, "value")
        row = self._build_selector_row(index)
        return self._solution.compute_pvalue(row, null_value, alternative)

    def _format_summary(self, labels: Iterable[tuple[int, str]]) -> str:
        """Return text with the equation, n, r², the residual std and a table of coefficients.

        The table has a row for each `(coefficient index, name)` in `labels`, unless that
        coefficient is fixed at 0: its estimate, standard error, p-value and 95% interval.
        """
        rows = [
            (
                name,
                self._round_coefficient(index),
                self._compute_coefficient_stderr(index),
                self._compute_coefficient_pvalue(index),
                self._compute_coefficient_interval(index, _TABLE_LEVEL),
            )
            for index, name in labels
            if not self._is_fixed_at_zero(index)
        ]
        return f"{self.format_overview()}\n{format_coefficient_table(rows)}"


class Line(RegressionResult, LinearFunction):
    """An immutable least-squares line. Its intervals and p-values assume independent errors.

    >>> from streamfit import LineFit
    >>> line = LineFit(zip([1, 2, 3, 4, 5], [2, 3, 5, 4, 6])).result()
    >>> line.slope, line.intercept, line.predict(6)
    (0.9, 1.3, 6.7)
    """

    __slots__ = ()
    _DICT_KEYS = (
        "n", "dof", "slope", "intercept", "r", "r2", "adj_r2", "sse", "residual_std",
        "slope_stderr", "intercept_stderr", "pvalue",
    )  # fmt: skip

    @property
    def r(self) -> float:
        """√`r2` with the sign of the slope: Pearson's correlation, uncentred through the origin."""
        magnitude = compute_ratio_sqrt(*self._solution.compute_r2())
        return -magnitude if self._coefficients[_SLOPE_INDEX] < 0 else magnitude

    @property
    def slope_stderr(self) -> float:
        """The standard error of the slope, in the unit of the slope."""
        return self._compute_coefficient_stderr(_SLOPE_INDEX)

    @property
    def pvalue(self) -> float:
        """The two-sided p-value of the t test that the slope is 0."""
        return self._compute_coefficient_pvalue(_SLOPE_INDEX)

    def test_slope(self, value: float = 0, alternative: Alternative = "two-sided") -> float:
        """Run the t test that the slope equals `value`.

        Args:
            value: The slope under the null hypothesis, in y per unit of x or per second.
            alternative: "two-sided", or "less" or "greater" for a slope on that side of `value`.

        Returns:
            The p-value. It is NaN if `dof` is not positive, or a perfect fit has slope `value`.

        Raises:
            ValueError: `value` is not a finite number, or `alternative` is invalid.
        """
        return self._run_t_test(_SLOPE_INDEX, value, alternative)

    def slope_interval(self, level: float = 0.95) -> Interval:
        """Return the confidence interval of the slope.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            `(low, high)` in y per unit of x, or per second if x is a time.

        Raises:
            ValueError: `level` is out of range.
        """
        return self._compute_coefficient_interval(_SLOPE_INDEX, level)

    def x_interval(
        self, y: Number, level: float = 0.95, observed: bool = False
    ) -> tuple[XValue | None, XValue | None]:
        """Return Fieller's confidence interval of the x at which the line equals `y`.

        Args:
            y: The value to solve for, in the unit of y.
            level: The confidence level, between 0 and 1.
            observed: Whether `y` is one new, noisy observation, as in calibration, rather than an
                exact value of the line.

        Returns:
            `(low, high)` as x values of the kind that was fitted. An end is None if it is out of
            range, or unbounded, which happens when the slope is not significant at `level`. If the
            region is then two rays, only the one that contains the estimate is returned.

        Raises:
            ValueError: `y` is not a finite number, or `level` is out of range.
        """
        solution = self._solution
        # The line minus y is (offset + slope·x) / denominator.
        offset, denominator = solution.compute_estimate((1, 0), baseline=read_number(y, "y"))
        slope = self._coefficients[_SLOPE_INDEX] * (denominator // self._denominator)
        t_critical = compute_t_critical(level, divide_to_float(*solution.dof))
        if not (slope and isfinite(t_critical)):
            return None, None
        t_numerator, t_denominator = t_critical.as_integer_ratio()
        weight = 1 if observed else None

        def evaluate_boundary(x: int) -> int:
            """Return (line(x) − y)² − t²·variance(x), times a positive constant.

            y is the target value and t the critical value. The result is at most 0 exactly where
            `x` is in the confidence region for the x at which the line equals y.
            """
            variance_numerator, variance_denominator = solution.compute_variance((1, x), 1, weight)
            squared_distance = ((offset + slope * x) * t_denominator) ** 2 * variance_denominator
            squared_margin = (t_numerator * denominator) ** 2 * variance_numerator
            return squared_distance - squared_margin

        # That function is a·x² + b·x + c, and the confidence region is where it is at most 0.
        at_minus_one, c, at_plus_one = map(evaluate_boundary, (-1, 0, 1))
        a = (at_plus_one + at_minus_one) // 2 - c
        b = (at_plus_one - at_minus_one) // 2
        discriminant = b * b - 4 * a * c
        if not a or (a < 0 and discriminant <= 0):
            return None, None
        centre = -b << _SQRT_GUARD_BITS
        margin = isqrt(discriminant << (2 * _SQRT_GUARD_BITS))
        root_denominator = (2 * a) << _SQRT_GUARD_BITS
        low = self._convert_ratio_to_x(centre - margin, root_denominator)
        high = self._convert_ratio_to_x(centre + margin, root_denominator)
        if a > 0:
            return low, high
        # Now `high` < `low`, and the region is the two rays x ≥ `low` and x ≤ `high`. Return the
        # one that contains the estimate −offset / slope, by comparing it with the vertex −b / 2a.
        is_estimate_above_vertex = (2 * a * offset - b * slope) * slope > 0
        return (low, None) if is_estimate_above_vertex else (None, high)

    def __repr__(self) -> str:
        """Return a string that shows the slope, the intercept and the point count."""
        return f"Line(slope={self.slope!r}, intercept={self.intercept!r}, n={self.n})"

    def __str__(self) -> str:
        """Return the equation, the fit statistics and a table of the slope and the intercept."""
        summary = self._format_summary([(_SLOPE_INDEX, "slope"), (INTERCEPT_INDEX, "intercept")])
        return f"{summary}\n{INDEPENDENCE_NOTE}"
