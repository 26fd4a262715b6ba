"""`Model`, the result of a polynomial fit, and its subclass for a fit on several features."""

from collections.abc import Iterable, Sequence
from math import lcm
from typing import TYPE_CHECKING, overload

from streamfit.core.errors import BadPointError, format_value
from streamfit.core.exact.rational import divide_to_float
from streamfit.core.formatting import escape_control_characters, format_number, format_probability
from streamfit.core.inputs.columns import Column, get_common_length, iter_values
from streamfit.core.inputs.scalars import read_bounded_int
from streamfit.core.inputs.times import NUMBER, format_axis_mismatch, get_ticks_per_unit
from streamfit.core.inputs.types import Alternative, FeatureRow, FeatureTable
from streamfit.core.inputs.validators import FeatureValidator
from streamfit.regression.functions import RationalVector
from streamfit.regression.results import (
    INDEPENDENCE_NOTE,
    INTERCEPT_INDEX,
    Interval,
    RegressionResult,
)
from streamfit.regression.solution import UNDEFINED, Solution


class Model(RegressionResult):
    """An immutable least-squares result with one coefficient per feature, or per power of x.

    Its tuples exclude the intercept, and are in the order of the features, or of x¹ … xᵈ. A
    penalised fit has NaN for every standard error, p-value and interval.
    """

    __slots__ = ()
    _DICT_KEYS = (
        "n", "dof", "names", "intercept", "coefficients", "intercept_stderr", "stderrs",
        "intercept_pvalue", "pvalues", "r2", "adj_r2", "sse", "residual_std", "f_statistic",
        "f_pvalue",
    )  # fmt: skip

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient other than the intercept: "x", "x^2" and so on."""
        return tuple("x" if power == 1 else f"x^{power}" for power in self._regressor_indices)

    @property
    def coefficients(self) -> tuple[float, ...]:
        """The coefficients other than the intercept, in the order of `names`."""
        return tuple(map(self._round_coefficient, self._regressor_indices))

    @property
    def stderrs(self) -> tuple[float, ...]:
        """The standard error of each of `coefficients`."""
        return tuple(map(self._compute_coefficient_stderr, self._regressor_indices))

    @property
    def pvalues(self) -> tuple[float, ...]:
        """For each of `coefficients`, the two-sided p-value of the t test that it is 0."""
        return tuple(map(self._compute_coefficient_pvalue, self._regressor_indices))

    @property
    def intercept_pvalue(self) -> float:
        """The two-sided p-value of the t test that the intercept is 0; NaN through the origin."""
        return self._compute_coefficient_pvalue(INTERCEPT_INDEX)

    @property
    def f_statistic(self) -> float:
        """The F statistic of the test that all coefficients except the intercept are 0."""
        return divide_to_float(*self._solution.compute_f_ratio())

    @property
    def f_pvalue(self) -> float:
        """The p-value of the F test that all coefficients except the intercept are 0."""
        return self._solution.compute_f_pvalue()

    def coefficient_intervals(self, level: float = 0.95) -> tuple[Interval, ...]:
        """Return the confidence interval of every coefficient other than the intercept.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            One `(low, high)` for each of `coefficients`.

        Raises:
            ValueError: `level` is out of range.
        """
        return tuple(
            self._compute_coefficient_interval(index, level) for index in self._regressor_indices
        )

    def coefficient_interval(self, which: str | int, level: float = 0.95) -> Interval:
        """Return the confidence interval of one coefficient.

        Args:
            which: The coefficient's name, or its index in `names`.
            level: The confidence level, between 0 and 1.

        Returns:
            `(low, high)` in the unit of the coefficient.

        Raises:
            ValueError: There is no such coefficient, or `level` is out of range.
        """
        return self._compute_coefficient_interval(self._find_coefficient_index(which), level)

    def test_coefficient(
        self, which: str | int, value: float = 0, alternative: Alternative = "two-sided"
    ) -> float:
        """Run the t test that one coefficient equals `value`.

        Args:
            which: The coefficient's name, or its index in `names`.
            value: The coefficient under the null hypothesis.
            alternative: "two-sided", or "less" or "greater" for that side of `value`.

        Returns:
            The p-value. It is NaN if `dof` is not positive, or if the fit is perfect and the
            coefficient equals `value`.

        Raises:
            ValueError: There is no such coefficient, or `value` or `alternative` is invalid.
        """
        return self._run_t_test(self._find_coefficient_index(which), value, alternative)

    def __repr__(self) -> str:
        """Return a string that shows the intercept, the other coefficients and the point count."""
        return (
            f"Model(intercept={self.intercept!r}, coefficients={self.coefficients!r}, n={self.n})"
        )

    def __str__(self) -> str:
        """Return the equation, the fit statistics, a table of the coefficients and the F test.

        For a penalised fit, a note replaces the F test.
        """
        summary = self._format_summary(enumerate(("intercept", *self.names)))
        if self._solution.dof == UNDEFINED:
            return f"{summary}\nA penalised fit has no standard errors or p-values."
        f_test = f"F = {format_number(self.f_statistic, 4)}, p: {format_probability(self.f_pvalue)}"
        return f"{summary}\n{f_test}\n{INDEPENDENCE_NOTE}"

    @property
    def _regressor_indices(self) -> range:
        """The indices of the solution's coefficients, without index 0, which is the intercept."""
        return range(1, len(self._coefficients))

    def _find_coefficient_index(self, which: str | int) -> int:
        """Convert a name, or an index in `names`, to an index that counts the intercept as 0.

        Raises:
            ValueError: There is no such coefficient.
        """
        names = self.names
        if not isinstance(which, str):
            return 1 + read_bounded_int(which, "which", 0, len(names) - 1)
        if which not in names:
            raise ValueError(
                f"which must be an index or one of the names {list(names)}; "
                f"got {format_value(which)}"
            )
        return 1 + names.index(which)


class FeatureModel(Model):
    """A `Model` whose x is a row of features. A sequence of x is a table of such rows.

    Attributes:
        features: The validator of rows, which holds the feature names.
        axes: The kind of each feature. `axis` is the first of them that is a time, if any is.
    """

    __slots__ = ("axes", "features")

    def __init__(
        self, solution: Solution, features: FeatureValidator, axes: tuple[str, ...]
    ) -> None:
        """Create the result of a multiple regression from its unrounded `solution`.

        `features` names the features and validates rows of them. `axes` gives the kind of each
        feature: numbers, or a kind of time.
        """
        time_axes = (axis for axis in axes if axis != NUMBER)
        super().__init__(solution, next(time_axes, NUMBER))
        self.features = features
        self.axes = axes

    if TYPE_CHECKING:  # the inherited methods, with a row as one x and a table as a sequence

        @overload  # type: ignore[override,no-overload-impl]
        def predict(self, x: FeatureTable) -> list[float]: ...  # type: ignore[overload-overlap]
        @overload
        def predict(self, x: FeatureRow) -> float: ...
        @overload  # type: ignore[override,no-overload-impl]
        def confidence_interval(self, x: FeatureTable, level: float = 0.95) -> list[Interval]: ...  # type: ignore[overload-overlap]
        @overload
        def confidence_interval(self, x: FeatureRow, level: float = 0.95) -> Interval: ...
        @overload  # type: ignore[override,no-overload-impl]
        def prediction_interval(  # type: ignore[overload-overlap]
            self, x: FeatureTable, level: float = 0.95, weight: float = 1
        ) -> list[Interval]: ...
        @overload
        def prediction_interval(
            self, x: FeatureRow, level: float = 0.95, weight: float = 1
        ) -> Interval: ...

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each feature, in the order of `coefficients`."""
        return self.features.names

    def _build_design_row(self, x: object) -> RationalVector:
        """Validate the feature row `x`; return [1, *features] as numerators and a denominator.

        Times are in seconds. Raise `BadPointError` if a feature is invalid or of another kind.
        """
        normalized_x, axes = self.features.validate_x(x)
        for label, expected_axis, axis in zip(self.features.labels, self.axes, axes):
            if axis != expected_axis:
                raise BadPointError(format_axis_mismatch(label, expected_axis, axis))
        values = normalized_x if isinstance(normalized_x, tuple) else (normalized_x,)
        numerators, denominators = zip(*[value.as_integer_ratio() for value in values])
        if self.axis != NUMBER:  # convert each time from nanoseconds to seconds
            denominators = tuple(
                denominator * get_ticks_per_unit(axis)
                for denominator, axis in zip(denominators, axes)
            )
        row_denominator = lcm(*denominators)
        row = [
            numerator * (row_denominator // denominator)
            for numerator, denominator in zip(numerators, denominators)
        ]
        return [row_denominator, *row], row_denominator

    def _is_x_sequence(self, x: object) -> bool:
        """Return whether `x` is a table of rows rather than one row."""
        return self.features.has_multiple_rows(x)

    def _iter_xs(self, xs: object) -> Iterable[object]:
        """Return an iterable of the rows of the table `xs`, as tuples in the order of `names`."""
        columns = self.features.get_columns(xs)
        get_common_length(columns)
        return zip(*[iter_values(column, column.name) for column in columns])

    def _get_x_columns(self, xs: object) -> tuple[list[Column], Sequence[str]]:
        """Return (each feature's column of the table `xs`, the kind of value each must hold).

        A kind is numbers, or a kind of time.
        """
        return self.features.get_columns(xs), self.axes

    def _list_equation_terms(self) -> list[tuple[int, str]]:
        """Return (coefficient index, variable text such as "·load") per term, intercept last."""
        feature_terms = [
            (index, f"·{escape_control_characters(name)}")
            for index, name in enumerate(self.names, 1)
        ]
        return [*feature_terms, (INTERCEPT_INDEX, "")]
