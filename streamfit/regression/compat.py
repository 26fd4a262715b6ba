"""Replacements for scipy's `linregress` and for scikit-learn's `LinearRegression` of one feature.

Neither library is imported.

Predictions for an array are bit-identical to those of `Line.predict`. Each is computed to about
100 bits in double-double arithmetic, which determines the rounding of nearly all of them. The few
that are too near a rounding boundary, or that overflow on the way, are recomputed in integers.
"""

import sys
from collections.abc import Iterable, Sequence, Sized
from itertools import zip_longest
from math import isfinite, nan
from typing import NamedTuple, Protocol, Self, TypeGuard, cast, overload

from streamfit.core.errors import BadPointError, NoFitError, format_value
from streamfit.core.exact.rational import (
    divide_all_to_floats,
    divide_to_float,
    to_common_denominator,
)
from streamfit.core.exact.vector import Array, Vector, get_numpy_module
from streamfit.core.inputs.columns import (
    Column,
    are_arrays,
    is_sequence,
    iter_values,
    read_validated_vector,
)
from streamfit.core.inputs.containers import get_table_columns, is_table
from streamfit.core.inputs.scalars import MAX_FLOAT, InvalidValue
from streamfit.core.inputs.times import NUMBER, format_axis_mismatch, get_ticks_per_unit
from streamfit.core.inputs.types import Alternative, ColumnLike, Number, Point, XInput
from streamfit.regression.line import LineFit
from streamfit.regression.results import Line

_PREDICTION_BLOCK_SIZE = 8192  # values; small enough that the temporary arrays stay in cache
_MAX_EXACT_INTEGER = 2**53  # a float cannot hold every integer of a greater magnitude
_LOW_BITS_MODULUS = 2**11  # a 64-bit integer without its low 11 bits fits in a float
_VELTKAMP_FACTOR = 2.0**27 + 1  # splits a float into two parts of 26 bits
# Bounds on the error of a prediction: relative to its double-double terms, relative to the term of
# the low bits (which is a plain float), and from underflow for each unit of |x|.
_MAX_DOUBLE_DOUBLE_ERROR = 2.0**-100
_MAX_LOW_BITS_ERROR = 2.0**-49
_MAX_UNDERFLOW_ERROR = 2.0**-1070


class _ArrayLike[A](Sized, Protocol):
    """A NumPy array or a pandas container. Unlike those of polars and Arrow, it implies NumPy."""

    @property
    def T(self) -> object:
        """The transpose. It is declared only to distinguish NumPy and pandas types from others."""

    def __array__(self) -> A:
        """Return the values as a NumPy array."""


class _ScipyFields(NamedTuple):
    """The five values that the result of scipy's `linregress` unpacks to."""

    slope: float
    intercept: float
    rvalue: float
    pvalue: float
    stderr: float


class LinregressResult(_ScipyFields):
    """The result of `linregress`, which unpacks as (slope, intercept, rvalue, pvalue, stderr).

    Attributes:
        intercept_stderr: The intercept's standard error. As in scipy, it is not a tuple item.
        line: The complete `Line`, with its intervals and predictions.
    """

    intercept_stderr: float
    line: Line


def linregress(
    x: ColumnLike, y: ColumnLike, alternative: Alternative = "two-sided"
) -> LinregressResult:
    """Fit the exact least-squares line, with the interface of `scipy.stats.linregress`.

    Args:
        x: A column or iterator of numbers or times. With times, the slope is per second.
        y: A column or iterator of numbers, of the same length.
        alternative: The alternative hypothesis for the slope: "two-sided", "less" or "greater".

    Returns:
        A tuple of (slope, intercept, rvalue, pvalue, stderr), which also has the attributes
        `intercept_stderr` and `line`.

    Raises:
        BadPointError: A value is invalid, or the lengths differ.
        NoFitError: There are fewer than two distinct x values.
        ValueError: `alternative` is invalid.

    >>> slope, intercept, r, p, stderr = linregress(range(1, 6), iter([2, 3, 5, 4, 6]))
    >>> slope, intercept, r
    (0.9, 1.3, 0.9)
    """
    fit = LineFit()
    if _is_unsized_iterable(x) or _is_unsized_iterable(y):
        padding = InvalidValue("x and y differ in length")  # `extend` raises when it reads this
        pairs = zip_longest(iter_values(x, "x"), iter_values(y, "y"), fillvalue=padding)
        fit.extend(cast("Iterable[Point[XInput]]", pairs))
    else:
        fit.add_columns(x, y)
    line = fit.result()
    result = LinregressResult(
        slope=line.slope,
        intercept=line.intercept,
        rvalue=line.r,
        pvalue=line.test_slope(0, alternative),
        stderr=line.slope_stderr,
    )
    result.intercept_stderr = line.intercept_stderr
    result.line = line
    return result


class _NotFittedError(NoFitError, AttributeError):
    """A `NoFitError` that also makes `hasattr(model, "coef_")` false until there is a line."""


class SimpleLinearRegression:
    """The exact line y = m·x + c, as a scikit-learn estimator. X and y may be flat or n × 1.

    After a fit on NumPy or pandas data, `coef_` and `intercept_` have scikit-learn's shapes.

    Args:
        fit_intercept: Whether to fit c. If false, the line passes through the origin.

    Attributes:
        accumulator: The `LineFit` of the points so far.

    >>> model = SimpleLinearRegression().fit([[1], [2], [3], [4], [5]], [2, 3, 5, 4, 6])
    >>> model.coef_, model.intercept_, model.predict([6])
    ([0.9], 1.3, [6.7])
    """

    # These two are the defaults for pickles of format 1, which hold only the accumulator.
    fit_intercept = True
    _y_dimensions = 0  # of the y last fitted, or 0 if neither X nor y was an array

    _estimator_type = "regressor"  # for scikit-learn before 1.6
    n_features_in_ = 1

    def __init__(self, *, fit_intercept: bool = True) -> None:
        """Create an unfitted estimator. Without `fit_intercept`, the intercept is fixed at 0."""
        self.fit_intercept = fit_intercept
        self.accumulator = LineFit()

    def fit(
        self, X: ColumnLike, y: ColumnLike, sample_weight: ColumnLike | Number | None = None
    ) -> Self:
        """Replace the fit with that of these points. After an error, the previous fit remains.

        Args:
            X: The x values, as numbers or times.
            y: The observed values.
            sample_weight: A non-negative weight for each point, or one for all. The default is 1.

        Returns:
            This estimator.

        Raises:
            BadPointError: A value is invalid, the lengths differ, or X has several columns.
            NoFitError: The points do not determine a line.
        """
        accumulator = _create_line_fit(X, y, sample_weight)
        accumulator.result(through_origin=not self.fit_intercept)  # raises if there is no line
        self.accumulator = accumulator
        self._y_dimensions = _count_y_dimensions(X, y)
        return self

    def partial_fit(
        self,
        X: ColumnLike | XInput,
        y: ColumnLike | Number,
        sample_weight: ColumnLike | Number | None = None,
    ) -> Self:
        """Add one point, or columns of points, to the fit. After an error, none has been added.

        Args:
            X: One x, or a column of them.
            y: One observed value, or a column of them.
            sample_weight: A non-negative weight for each point, or one for all. The default is 1.

        Returns:
            This estimator.

        Raises:
            BadPointError: A value is invalid, the lengths differ, or X has several columns.
        """
        if _is_column_or_table(X):
            xs, ys = cast("ColumnLike", X), cast("ColumnLike", y)
            _add_columns(self.accumulator, xs, ys, sample_weight)
            self._y_dimensions = _count_y_dimensions(X, y)
        else:
            weight = 1 if sample_weight is None else sample_weight
            self.accumulator.add(cast("XInput", X), cast("Number", y), cast("Number", weight))
        return self

    @overload
    def predict[A](self, X: _ArrayLike[A]) -> A: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, X: ColumnLike) -> list[float]: ...
    @overload
    def predict(self, X: XInput) -> float: ...
    def predict(self, X: object) -> object:
        """Evaluate the fitted line.

        Args:
            X: One x, or a flat or n × 1 column of them.

        Returns:
            A float for one x, a NumPy array for NumPy or pandas input, and otherwise a list. The
            array is n × 1 if the fitted y was.

        Raises:
            NoFitError: There is no line yet.
            BadPointError: A value is invalid, or is of another kind than the fitted x.
        """
        line = self.line
        xs = _flatten_column(X)
        if not _is_array(X):
            return line.predict(cast("XInput", xs))
        predictions = _try_predict_array(line, Column(xs, "x"))
        if predictions is None:
            predictions = get_numpy_module().array(line.predict(cast("XInput", xs)))
        return predictions.reshape(-1, 1) if self._y_dimensions == 2 else predictions

    def score(
        self, X: ColumnLike, y: ColumnLike, sample_weight: ColumnLike | Number | None = None
    ) -> float:
        """Compute the r² of the fitted line on the given points.

        Args:
            X: The x values.
            y: The observed values.
            sample_weight: A non-negative weight for each point, or one for all. The default is 1.

        Returns:
            r², which is negative if the line is worse than the mean of y. It is NaN if y is
            constant, except that an array of several equal values scores as in scikit-learn: 1 if
            the predictions are perfect, and otherwise 0.

        Raises:
            NoFitError: There is no line yet.
            BadPointError: A value is invalid, or X is of another kind than the fitted x.
        """
        line = self._compute_line()
        totals = _create_line_fit(X, y, sample_weight).compute_totals()
        if totals.n and totals.axis != line.axis:
            raise BadPointError(format_axis_mismatch("x", line.axis, totals.axis))
        # The line is (c + m·x) / d. Σw(d·y − c − m·x)² is expanded in integers, so nothing cancels.
        (c, m), d = line.exact_coefficients
        scaled_sse = (
            d * (d * totals.sum_yy - 2 * c * totals.sum_y - 2 * m * totals.sum_xy)
            + c * (c * totals.sum_weights + 2 * m * totals.sum_x)
            + m * m * totals.sum_xx
        )
        scaled_syy = d * d * (totals.sum_weights * totals.sum_yy - totals.sum_y**2)
        if scaled_syy:
            return divide_to_float(scaled_syy - totals.sum_weights * scaled_sse, scaled_syy)
        if totals.n > 1 and _is_array(y):
            # With a NaN score, scikit-learn's parameter searches would select an arbitrary model.
            return 0.0 if scaled_sse else 1.0
        return nan

    def get_params(self, deep: bool | None = None) -> dict[str, float]:
        """Return the fitted coefficients, or the constructor's parameters for scikit-learn.

        Args:
            deep: Any value but None selects the constructor's parameters. scikit-learn passes it,
                except to the unfitted estimators inside its wrappers.

        Returns:
            {"fit_intercept": …} if `deep` is given or there are no points, and otherwise
            {"slope": …, "intercept": …}.

        Raises:
            NoFitError: `deep` is None, and there are points that do not determine a line.
        """
        if deep is not None or not self.accumulator.n:
            return {"fit_intercept": self.fit_intercept}
        line = self.line
        return {"slope": line.slope, "intercept": line.intercept}

    def set_params(self, **settings: bool) -> Self:
        """Set the constructor's parameters, as scikit-learn requires.

        Args:
            **settings: The new values. The only parameter is `fit_intercept`.

        Returns:
            This estimator.

        Raises:
            ValueError: A name is unknown. No parameter has been set.
        """
        valid_names = self.get_params(deep=False).keys()
        if unknown_names := settings.keys() - valid_names:
            raise ValueError(
                f"unknown parameter {format_value(min(unknown_names))}; "
                f"the valid parameters are: {', '.join(valid_names)}"
            )
        vars(self).update(settings)
        return self

    @property
    def line(self) -> Line:
        """The fitted `Line`, with standard errors and intervals. Raises `NoFitError` if none."""
        try:
            return self._compute_line()
        except NoFitError as error:
            raise _NotFittedError(*error.args) from None

    @property
    def m(self) -> float:
        """The slope of y = m·x + c, per second if x is a time. Raises `NoFitError` if unfitted."""
        return self.line.slope

    @property
    def c(self) -> float:
        """The intercept c of y = m·x + c. Raises `NoFitError` if unfitted."""
        return self.line.intercept

    @property
    def coef_(self) -> Sequence[float]:
        """The slope in a list; or after a fit on arrays, in an array with the dimensions of y."""
        if not self._y_dimensions:
            return [self.m]
        return cast("list[float]", get_numpy_module().array([self.m], ndmin=self._y_dimensions))

    @property
    def intercept_(self) -> float:
        """The intercept; or after a fit on arrays with an n × 1 y, an array that holds it."""
        if self._y_dimensions == 2:
            return cast(float, get_numpy_module().array([self.c]))
        return self.c

    def __repr__(self) -> str:
        """Return the constructor call, showing `fit_intercept` only if it is false."""
        arguments = "" if self.fit_intercept else "fit_intercept=False"
        return f"{type(self).__name__}({arguments})"

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether the points so far determine a line, for `check_is_fitted`."""
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> object:
        """Return the scikit-learn `Tags` of a regressor that requires a target."""
        utils = sys.modules["sklearn.utils"]  # only scikit-learn calls this, so it is imported
        return utils.Tags(
            "regressor",
            target_tags=utils.TargetTags(required=True),
            regressor_tags=utils.RegressorTags(),
        )

    def _compute_line(self) -> Line:
        """Return the least-squares line of the points so far, or raise `NoFitError`."""
        return self.accumulator.result(through_origin=not self.fit_intercept)


def _create_line_fit(
    xs: ColumnLike, ys: ColumnLike, weights: ColumnLike | Number | None
) -> LineFit:
    """Return a new `LineFit` of flat or n × 1 columns. A scalar weight applies to every point."""
    fit = LineFit()
    _add_columns(fit, xs, ys, weights)
    return fit


def _add_columns(
    fit: LineFit, xs: ColumnLike, ys: ColumnLike, weights: ColumnLike | Number | None
) -> None:
    """Add flat or n × 1 columns to `fit`. A scalar weight applies to every point."""
    flat_ys = _flatten_column(ys)
    if weights is not None and not _is_column_or_table(weights):
        weights = cast("ColumnLike", [weights] * len(Column(flat_ys, "y")))
    fit.add_columns(_flatten_column(xs), flat_ys, cast("ColumnLike | None", weights))


def _is_column_or_table(values: object) -> bool:
    """Return whether `values` is a sequence, iterator or table, as opposed to a scalar."""
    return is_sequence(values) or is_table(values)


def _is_array(values: object) -> bool:
    """Return whether `values` is a NumPy array or a pandas container, without importing either."""
    return is_sequence(values) and hasattr(type(values), "T") and hasattr(values, "__array__")


def _is_unsized_iterable(values: object) -> TypeGuard[Iterable[object]]:
    """Return whether `values` is an iterable of values without a length, such as a generator."""
    return not isinstance(values, Sized) and is_sequence(values)


def _count_y_dimensions(xs: object, ys: object) -> int:
    """Return 2 if `ys` is a 2-D array or a data frame, and otherwise 1, even for nested lists.

    Return 0 instead if neither `xs` nor `ys` is a NumPy array or a pandas container.
    """
    if not (_is_array(xs) or _is_array(ys)):
        return 0
    return 2 if is_table(ys) else 1


def _flatten_column(values: object) -> ColumnLike:
    """Return an n × 1 table or sequence of rows as a flat column, and an iterator as a list.

    Anything else is returned unchanged, for the accumulator to accept or reject.
    """
    if is_table(values):
        columns = get_table_columns(values)
        values = columns[0] if len(columns) == 1 else values
    elif _is_unsized_iterable(values):
        return _flatten_column(list(values))
    elif isinstance(values, Sequence) and values and is_sequence(values[0]):
        # Testing for a list first avoids a call for each row.
        return [
            row[0] if (type(row) is list or is_sequence(row)) and len(row) == 1 else row
            for row in values
        ]
    return cast("ColumnLike", values)


def _try_predict_array(line: Line, xs: Column) -> Array | None:
    """Return a NumPy array of the correctly rounded values of `line` at `xs`.

    Return None if `xs` is not backed by an array, has an invalid value, or is not of the kind
    `line.axis` (numbers, or a kind of time).
    """
    if not are_arrays([xs]) or (xs.axis or NUMBER) != line.axis:
        return None
    # The slope is per second for times, whereas the array holds nanoseconds.
    ticks_per_unit = get_ticks_per_unit(line.axis)
    (intercept_numerator, slope_numerator), denominator = line.exact_coefficients
    intercept_numerator *= ticks_per_unit
    denominator *= ticks_per_unit
    predictions = get_numpy_module().empty(len(xs))
    for start in range(0, len(xs), _PREDICTION_BLOCK_SIZE):
        stop = start + _PREDICTION_BLOCK_SIZE
        validated = read_validated_vector(xs, start, stop, -MAX_FLOAT, MAX_FLOAT)
        if validated is None:
            return None
        block, invalid_mask = validated
        if invalid_mask is not None:
            return None
        predictions[start:stop] = _evaluate_line(
            intercept_numerator, slope_numerator, denominator, block
        )
    return predictions


def _evaluate_line(
    intercept_numerator: int, slope_numerator: int, denominator: int, xs: Vector
) -> Array:
    """Return (intercept_numerator + slope_numerator·x) / denominator for each x, rounded once."""
    np = get_numpy_module()
    c, c_remainder = _divide_to_double_double(intercept_numerator, denominator)
    m, m_remainder = _divide_to_double_double(slope_numerator, denominator)
    min_x, max_x = xs.get_min_max()
    max_magnitude = max(-min_x, max_x)
    # The low bits of a large integer do not fit in a float, so they are multiplied separately.
    has_large_integers = type(min_x) is int and max_magnitude > _MAX_EXACT_INTEGER
    x_low_bits = np.fmod(xs.array, _LOW_BITS_MODULUS) if has_large_integers else 0
    x = (xs.array - x_low_bits).astype("float64", copy=False)

    with np.errstate(all="ignore"):  # an overflow results in NaN, which counts as ambiguous
        # The rounding error of m·x, by Dekker's product.
        m_high, m_low = _split_mantissa(m)
        x_high, x_low = _split_mantissa(x)
        product = m * x
        correction = m_high * x_high - product + m_high * x_low + m_low * x_high + m_low * x_low
        # The rounding error of product + c, by Knuth's TwoSum.
        estimate = product + c
        rounded_c = estimate - product
        correction += (product - (estimate - rounded_c)) + (c - rounded_c)
        # The terms that the floats m, c and x omit.
        low_bits_term = m * x_low_bits
        correction += m_remainder * x + c_remainder + low_bits_term

        underflow_error = _MAX_UNDERFLOW_ERROR * (max_magnitude + 1)
        error_bound = (abs(product) + abs(c)) * _MAX_DOUBLE_DOUBLE_ERROR + (
            abs(low_bits_term) * _MAX_LOW_BITS_ERROR + underflow_error
        )
        # The rounding is certain if both ends of the error interval round to the same float.
        predictions = estimate + (correction + error_bound)
        ambiguous_indices = np.flatnonzero(predictions != estimate + (correction - error_bound))

    x_numerators, x_denominator = to_common_denominator(xs.array[ambiguous_indices].tolist())
    numerators = [intercept_numerator * x_denominator + slope_numerator * x for x in x_numerators]
    predictions[ambiguous_indices] = divide_all_to_floats(numerators, denominator * x_denominator)
    return predictions


def _divide_to_double_double(numerator: int, denominator: int) -> tuple[float, float]:
    """Return the float nearest to the quotient, and the float nearest to the quotient minus that.

    If the quotient overflows, both are infinite.
    """
    quotient = divide_to_float(numerator, denominator)
    if not isfinite(quotient):
        return quotient, quotient
    quotient_numerator, quotient_denominator = quotient.as_integer_ratio()
    error_numerator = numerator * quotient_denominator - quotient_numerator * denominator
    return quotient, divide_to_float(error_numerator, denominator * quotient_denominator)


def _split_mantissa(value: Array) -> tuple[Array, Array]:
    """Return (high, low), which sum to `value` and have 26 bits each, so their products are exact.

    This is Veltkamp's splitting. `value` is a float or an array of floats.
    """
    scaled = value * _VELTKAMP_FACTOR
    high = scaled - (scaled - value)
    return high, value - high
