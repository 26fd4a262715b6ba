"""Fitted functions, which predict from unrounded coefficients. Every result class extends one.

The coefficients are integers over one denominator. An x is converted to an exact ratio too, so each
prediction or residual is rounded only once, even where large terms cancel, as with timestamps.
"""

from collections.abc import Iterable, Sequence
from math import isfinite, lcm
from operator import mul
from typing import overload

from streamfit.core.errors import BadPointError
from streamfit.core.exact.linear_algebra import compute_dot_product
from streamfit.core.exact.rational import (
    divide_all_to_floats,
    divide_to_float,
    divide_to_nearest_int,
)
from streamfit.core.exact.scaling import scale_to_integers
from streamfit.core.formatting import format_axis_note, format_equation, format_power_of_x
from streamfit.core.inputs.columns import (
    CHUNK_SIZE,
    Column,
    get_common_length,
    is_sequence,
    iter_values,
)
from streamfit.core.inputs.points import get_point_columns, unpack_point
from streamfit.core.inputs.scalars import read_number
from streamfit.core.inputs.times import (
    NANOSECOND_RANGES,
    NUMBER,
    format_axis_mismatch,
    get_ticks_per_unit,
    normalize_x,
    to_x_value,
)
from streamfit.core.inputs.types import ColumnLike, FeatureRow, Number, Point, XInput, XValue

type RationalVector = tuple[Sequence[int], int]  # numerators, and their common denominator

_MICROSECONDS_PER_SECOND = 10**6
_NANOSECONDS_PER_MICROSECOND = 1000


class PolynomialFunction:
    """A polynomial in x with exact rational coefficients.

    Args:
        coefficients: The numerators of the coefficients of 1, x, x² and so on.
        denominator: Their common denominator.
        axis: The kind of x. A time enters the polynomial in seconds.
    """

    __slots__ = ("_coefficients", "_denominator", "axis")

    def __init__(self, coefficients: Sequence[int], denominator: int, axis: str) -> None:
        """Store a polynomial whose coefficient of xᵏ is `coefficients[k] / denominator`.

        `axis` is the kind of x: numbers, or a kind of time, which is measured in seconds.
        """
        self._coefficients = coefficients
        self._denominator = denominator
        self.axis = axis

    @property
    def intercept(self) -> float:
        """The fitted y at x = 0, which for datetimes is 1970-01-01 UTC."""
        return divide_to_float(self._coefficients[0], self._denominator)

    @property
    def exact_coefficients(self) -> RationalVector:
        """The numerators of the coefficients, intercept first, and their common denominator."""
        return self._coefficients, self._denominator

    @overload
    def predict(self, x: Iterable[XInput]) -> list[float]: ...
    @overload
    def predict(self, x: XInput) -> float: ...
    def predict(self, x: object) -> float | list[float]:
        """Return the fitted y at `x`, rounded once.

        Args:
            x: One x of the kind that was fitted, or a sequence of them. For a model of several
                features, one x is a row, and a sequence is a table.

        Returns:
            A float, or a list of floats if `x` is a sequence.

        Raises:
            BadPointError: An x is invalid, or of another kind.
        """
        # The type tests spare a plain number the slower test for a sequence.
        if type(x) is not float and type(x) is not int and self._is_x_sequence(x):
            return self._evaluate_columns(*self._get_x_columns(x))
        row, row_denominator = self._build_design_row(x)
        numerator = compute_dot_product(row, self._coefficients)
        return divide_to_float(numerator, self._denominator * row_denominator)

    @overload
    def residual(self, x: ColumnLike, y: Iterable[Number]) -> list[float]: ...
    @overload
    def residual(self, x: FeatureRow, y: Number) -> float: ...
    def residual(self, x: object, y: object) -> float | list[float]:
        """Return `y` minus the fitted value at `x`, rounded once.

        Args:
            x: One x of the kind that was fitted, or a sequence of them.
            y: The observed value, or a sequence as long as `x`.

        Returns:
            A float, or a list of floats if `y` is a sequence.

        Raises:
            BadPointError: A value is invalid, an x is of another kind, or the lengths differ.
        """
        if type(y) is not float and is_sequence(y):
            return self._evaluate_columns(*self._get_x_columns(x), Column(y, "y"))
        return self._compute_residual(x, y)

    def residuals(self, points: Iterable[Point[FeatureRow]]) -> list[float]:
        """Return y minus the fitted value for each point.

        Args:
            points: `(x, y)` or `(x, y, weight)` points, or a table of them. Weights are ignored.

        Returns:
            The unweighted residuals, in the order of `points`.

        Raises:
            BadPointError: A point is invalid. The error's `position` is its index.
        """
        if columns := get_point_columns(points):
            x_column, y_column, *_ = columns
            return self._evaluate_columns(*self._get_x_columns(x_column), y_column)
        residuals: list[float] = []
        for point in points:
            try:
                x, y = unpack_point(point)[:2]
                residuals.append(self._compute_residual(x, y))
            except BadPointError as error:
                raise BadPointError(error.cause, len(residuals)) from None
        return residuals

    def format_equation(self, digits: int = 6) -> str:
        """Return the equation, such as "y = 0.9x + 1.3", to `digits` significant digits."""
        terms = [
            (self._round_coefficient(index), variable)
            for index, variable in self._list_equation_terms()
            if not self._is_fixed_at_zero(index)
        ]
        return format_equation(terms, digits)

    def format_headline(self) -> str:
        """Return the equation, followed by a note on the unit of x if x is a time."""
        return self.format_equation() + format_axis_note(self.axis)

    def _round_coefficient(self, index: int) -> float:
        """Return the coefficient at `index` as a float. Index 0 is the intercept."""
        return divide_to_float(self._coefficients[index], self._denominator)

    def _compute_residual(self, x: object, y: object) -> float:
        """Validate one point, and return `y` minus the fitted value at `x`, rounded once."""
        row, row_denominator = self._build_design_row(x)
        y_numerator, y_denominator = read_number(y, "y").as_integer_ratio()
        fitted_numerator = compute_dot_product(row, self._coefficients)
        fitted_denominator = self._denominator * row_denominator
        return divide_to_float(
            y_numerator * fitted_denominator - fitted_numerator * y_denominator,
            fitted_denominator * y_denominator,
        )

    def _evaluate_columns(
        self, x_columns: list[Column], axes: Sequence[str], y_column: Column | None = None
    ) -> list[float]:
        """Return the fitted y at each row of `x_columns`, or `y_column` minus that if given.

        `axes` gives the required kind (numbers, or a kind of time) of each x column. Invalid values
        raise `BadPointError`.
        """
        get_common_length(x_columns if y_column is None else [*x_columns, y_column])
        results: list[float] = []
        for start in range(0, len(x_columns[0]), CHUNK_SIZE):  # bounds the memory for integers
            chunks = [_read_x_chunk(column, axis, start) for column, axis in zip(x_columns, axes)]
            numerators, denominator = self._predict_exactly(chunks)
            if y_column is not None:
                ys = y_column.read_valid_numbers(start, start + CHUNK_SIZE)
                integer_ys, y_scale = scale_to_integers(ys)
                numerators = [
                    y * denominator - (fitted << y_scale)
                    for y, fitted in zip(integer_ys, numerators)
                ]
                denominator <<= y_scale
            results += divide_all_to_floats(numerators, denominator)
        return results

    def _predict_exactly(self, x_columns: list[RationalVector]) -> tuple[list[int], int]:
        """Return the fitted value of each row, as numerators and their common denominator.

        `x_columns` is either the one column of a polynomial, or one column per feature. Each is a
        pair of integer numerators and their denominator.
        """
        integer_columns, column_denominators = zip(*x_columns)
        intercept, *slopes = self._coefficients
        degree = len(slopes) // len(x_columns)
        row_denominator = lcm(*column_denominators) ** degree
        numerators = [intercept * row_denominator] * len(integer_columns[0])
        for column_index, (xs, column_denominator) in enumerate(x_columns):
            powers = xs
            for exponent in range(1, degree + 1):
                if exponent > 1:
                    powers = list(map(mul, powers, xs))
                coefficient = slopes[column_index * degree + exponent - 1]
                factor = coefficient * row_denominator // column_denominator**exponent
                numerators = [total + factor * power for total, power in zip(numerators, powers)]
        return numerators, self._denominator * row_denominator

    # Subclasses override the following methods, for an x of several features or a fixed intercept.

    def _build_design_row(self, x: object) -> RationalVector:
        """Validate one x, and return 1, x, x², … as numerators and their common denominator."""
        normalized_x, axis = normalize_x(x, "x")
        if axis != self.axis:
            raise BadPointError(format_axis_mismatch("x", self.axis, axis))
        numerator, denominator = normalized_x.as_integer_ratio()
        denominator *= get_ticks_per_unit(axis)
        degree = len(self._coefficients) - 1
        if degree == 1:  # a fast path for lines
            return (denominator, numerator), denominator
        row = [numerator**k * denominator ** (degree - k) for k in range(degree + 1)]
        return row, denominator**degree

    def _is_x_sequence(self, x: object) -> bool:
        """Return whether `x` holds several x values rather than one."""
        return is_sequence(x)

    def _iter_xs(self, xs: object) -> Iterable[object]:
        """Return an iterable of the individual, unvalidated x values in `xs`."""
        return iter_values(xs, "x")

    def _get_x_columns(self, xs: object) -> tuple[list[Column], Sequence[str]]:
        """Return ([`xs` as a column], [the kind of x it must hold: numbers or a kind of time])."""
        return [Column(xs, "x")], [self.axis]

    def _list_equation_terms(self) -> list[tuple[int, str]]:
        """Return (coefficient index, variable text such as "x") per term, highest power first."""
        powers = reversed(range(len(self._coefficients)))
        return [(power, format_power_of_x(power)) for power in powers]

    def _is_fixed_at_zero(self, index: int) -> bool:
        """Return False. An override returns True if the coefficient at `index` is fixed at 0."""
        return False


class LinearFunction(PolynomialFunction):
    """A straight line with exact rational coefficients, fitted by any method."""

    __slots__ = ()

    @property
    def slope(self) -> float:
        """The change in y per unit of x, or per second if x is a time."""
        return divide_to_float(self._coefficients[1], self._denominator)

    def x_at(self, y: Number) -> XValue | None:
        """Return the x at which the line equals `y`, whether before or after the fitted points.

        Args:
            y: The value to solve for, in the unit of y.

        Returns:
            An x of the kind that was fitted, or None if the slope is 0 or that x is out of range
            for its type. A time is rounded to microseconds.

        Raises:
            BadPointError: `y` is not a finite number.
        """
        intercept, slope = self._coefficients
        y_numerator, y_denominator = read_number(y, "y").as_integer_ratio()
        return self._convert_ratio_to_x(
            y_numerator * self._denominator - intercept * y_denominator, slope * y_denominator
        )

    def _convert_ratio_to_x(self, numerator: int, denominator: int) -> XValue | None:
        """Return `numerator / denominator` as an x: a float, or the time at that many seconds.

        It is a time if the line was fitted on times. Return None if `denominator` is 0, or the
        value is out of range for its type.
        """
        if not denominator:
            return None
        if self.axis == NUMBER:
            x = divide_to_float(numerator, denominator) + 0.0  # turns -0.0 into 0.0
            return x if isfinite(x) else None
        # `datetime` and `timedelta` have a resolution of one microsecond.
        microseconds = divide_to_nearest_int(numerator * _MICROSECONDS_PER_SECOND, denominator)
        nanoseconds = microseconds * _NANOSECONDS_PER_MICROSECOND
        if nanoseconds not in NANOSECOND_RANGES[self.axis]:
            return None
        return to_x_value(nanoseconds, self.axis)


def _read_x_chunk(column: Column, expected_axis: str, start: int) -> RationalVector:
    """Return up to `CHUNK_SIZE` values of `column` from index `start`, as exact ratios.

    The result is (numerators, common denominator), with times in seconds. Raise `BadPointError` if
    a value is invalid or is not of the kind `expected_axis` (numbers, or a kind of time).
    """
    xs, axis = column.read_valid_xs(start, start + CHUNK_SIZE)
    if axis != expected_axis:
        raise BadPointError(format_axis_mismatch(column.name, expected_axis, axis), start)
    integers, scale = scale_to_integers(xs)
    return integers, get_ticks_per_unit(axis) << scale
