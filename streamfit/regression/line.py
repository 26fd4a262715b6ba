"""`LineFit`: the exact least-squares line of a stream, in constant memory.

A line depends on its points only through six sums: Σw, Σwx, Σwy, Σwx², Σwxy and Σwy², where w is
the weight of a point. Without weights, Σw is n. The slope is

    (Σw·Σwxy − Σwx·Σwy) / (Σw·Σwx² − (Σwx)²)

In floats, those subtractions cancel badly. But a float is an integer times a power of two, so after
multiplying x by `2 ** x_scale`, y by `2 ** y_scale` and w by `2 ** weight_scale`, every sum is an
integer. Nothing is rounded until the final division, and the order of the points cannot matter.

The module has three classes:

- `LineSummary` holds the pure functions that update the sums.
- `LineQueries` derives the slope, predictions and other statistics from the sums. `WelfordFit`,
  `RollingFit` and `DecayFit` inherit it too.
- `LineFit` combines them with `Accumulator`, which provides validation, buffering, thread safety,
  merging and saving.

In the code, `sum_w`, `sum_x`, `sum_y`, `sum_xx`, `sum_xy` and `sum_yy` are the six weighted sums.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Self, cast, overload

from streamfit.core.errors import NoFitError
from streamfit.core.exact.layout import LINE_LAYOUT, ExactSums, LineState
from streamfit.core.exact.rational import divide_to_float
from streamfit.core.exact.scaling import POWERS_OF_TWO
from streamfit.core.inputs.types import Number, Point, Weighting, XInput, XValue
from streamfit.core.inputs.validators import SCALAR_VALIDATOR
from streamfit.core.mergeable import SeriesAccumulator
from streamfit.core.series_view import LineTotals, SeriesView
from streamfit.regression.exact_accumulator import ExactAccumulator, ProductSummary
from streamfit.regression.functions import LinearFunction
from streamfit.regression.line_solver import (
    convert_sums_to_totals,
    solve_line,
    solve_normal_equations,
)
from streamfit.regression.results import Line


class LineSummary(ProductSummary):
    """The summary of a line, whose state is `(n, scales, *six_sums)`.

    `ProductSummary` computes the same states for any number of columns. These overrides write out
    the case of one x and one y, which is several times faster.
    """

    def add_point(self, state: LineState, x: float, y: float, weight: float) -> ExactSums:  # type: ignore[override]
        """Return the line's sums `state` plus one valid point. A negative `weight` subtracts it."""
        n, scales, sum_w, sum_x, sum_y, sum_xx, sum_xy, sum_yy = state
        x_scale, y_scale, weight_scale = scales

        # Scale each value to an integer. This runs for every point, so it is inlined three times:
        # a call would cost as much as the conversion. `__trunc__` is faster than `int`. If a value
        # needs a larger scale, the general method raises the scale and adds the point.
        if type(x) is int:
            integer_x = x << x_scale
        elif (scaled := x * POWERS_OF_TWO[x_scale]).is_integer():
            integer_x = scaled.__trunc__()
        else:
            return LINE_LAYOUT.add_point(state, (x, y), weight)

        if type(y) is int:
            integer_y = y << y_scale
        elif (scaled := y * POWERS_OF_TWO[y_scale]).is_integer():
            integer_y = scaled.__trunc__()
        else:
            return LINE_LAYOUT.add_point(state, (x, y), weight)

        if weight == 1.0 and not weight_scale:  # an unweighted point needs no multiplication
            integer_weight, weighted_x, weighted_y = 1, integer_x, integer_y
        elif weight == -1.0 and not weight_scale:  # nor does its removal
            integer_weight, weighted_x, weighted_y = -1, -integer_x, -integer_y
        elif (
            type(weight) is float and (scaled := weight * POWERS_OF_TWO[weight_scale]).is_integer()
        ):
            integer_weight = scaled.__trunc__()
            weighted_x, weighted_y = integer_weight * integer_x, integer_weight * integer_y
        else:
            return LINE_LAYOUT.add_point(state, (x, y), weight)

        return (
            n + 1 if integer_weight > 0 else n - 1,
            scales,
            sum_w + integer_weight,
            sum_x + weighted_x,
            sum_y + weighted_y,
            sum_xx + weighted_x * integer_x,
            sum_xy + weighted_x * integer_y,
            sum_yy + weighted_y * integer_y,
        )

    def merge_states(self, a: ExactSums, b: ExactSums) -> ExactSums:
        """Return the line's exact sums over the points of both `a` and `b`."""
        a_state, b_state = cast("tuple[LineState, LineState]", LINE_LAYOUT.align_scales(a, b))
        a_n, scales, a_w, a_x, a_y, a_xx, a_xy, a_yy = a_state
        b_n, _, b_w, b_x, b_y, b_xx, b_xy, b_yy = b_state
        return (
            a_n + b_n,
            scales,
            a_w + b_w,
            a_x + b_x,
            a_y + b_y,
            a_xx + b_xx,
            a_xy + b_xy,
            a_yy + b_yy,
        )

    def validate_state(self, state: LineState) -> None:  # type: ignore[override]
        """Raise `StateError` if no set of points could produce the line's sums `state`."""
        n, _, sum_w, sum_x, sum_y, sum_xx, sum_xy, sum_yy = state
        # The centred sums, each multiplied by Σw.
        sxx = sum_w * sum_xx - sum_x * sum_x
        sxy = sum_w * sum_xy - sum_x * sum_y
        syy = sum_w * sum_yy - sum_y * sum_y
        # Three points with varying x can have any sums that satisfy Cauchy–Schwarz. Accepting that
        # usual case without elimination makes `remove` several times faster.
        if n >= 3 and sum_w > 0 and sxx > 0 and sxx * syy >= sxy * sxy:
            return
        super().validate_state(state)


LINE_SUMMARY = LineSummary(LINE_LAYOUT, basis=[(), (0,), (1,)])  # the constant, x and y


def compute_slope(sums: ExactSums, ticks_per_unit: int) -> float:
    """Return the correctly rounded least-squares slope of the exact `sums`, in y per unit of x.

    `ticks_per_unit` is the number of stored units in one unit of x: 1 for numbers, and 10⁹ for
    times, which are stored in nanoseconds and give a slope per second.

    Raises:
        ArithmeticError: There are fewer than two distinct x values, or the slope overflows.
    """
    state: LineState = sums  # type: ignore[assignment]
    _, (x_scale, y_scale, _), sum_w, sum_x, sum_y, sum_xx, sum_xy, _ = state
    numerator = sum_w * sum_xy - sum_x * sum_y
    denominator = sum_w * sum_xx - sum_x * sum_x
    if ticks_per_unit != 1:
        numerator *= ticks_per_unit
    # Undo the scaling. Python rounds the quotient of two integers of any size correctly.
    shift = x_scale - y_scale
    if shift > 0:
        return (numerator << shift) / denominator
    return numerator / (denominator << -shift)


class LineQueries(SeriesAccumulator):
    """The statistics of every accumulator of a line, derived from its `compute_totals`.

    Each takes O(1) time and reflects the current state, including buffered points. If x is a time,
    it is measured in seconds, from 1970-01-01 UTC unless it is a duration.
    """

    __slots__ = ()

    @abstractmethod
    def compute_totals(self) -> LineTotals:
        """Return n and Σw, Σwx, Σwy, Σwx², Σwxy and Σwy², as integers over one denominator."""

    @abstractmethod
    def get_cached_value[T](self, compute: Callable[[Self], T], /) -> T:
        """Return `compute(self)`, reusing the previous result until the accumulator changes."""

    def compute_line(
        self, through_origin: bool = False, weighting: Weighting = "precision"
    ) -> Line:
        """Return the least-squares line of the points in the fit, with its inference statistics.

        Args:
            through_origin: Whether to fix the intercept at 0, which makes r² uncentred.
            weighting: "precision" if weights are 1 / variance, or "frequency" if they count
                repeated observations.

        Returns:
            An immutable `Line`, which later points do not affect.

        Raises:
            NoFitError: There are too few points, or x is constant (all 0, if `through_origin`).
            ValueError: `weighting` has another value.
        """
        totals = self.compute_totals()
        solution = solve_line(totals, bool(through_origin), weighting)
        return Line(solution, totals.axis)

    @property
    def slope(self) -> float:
        """The change in y per unit of x, or per second for times. Raises `NoFitError` if none."""
        return self.get_cached_value(_compute_linear_function).slope

    @property
    def intercept(self) -> float:
        """The fitted y at x = 0 (the Unix epoch for datetimes). Raises `NoFitError` if no line."""
        return self.get_cached_value(_compute_linear_function).intercept

    @property
    def r2(self) -> float:
        """The coefficient of determination; NaN for constant y. Raises `NoFitError` if no line."""
        return self.compute_line().r2

    @overload
    def predict(self, x: Iterable[XInput]) -> list[float]: ...
    @overload
    def predict(self, x: XInput) -> float: ...
    def predict(self, x: XInput | Iterable[XInput]) -> float | list[float]:
        """Return the fitted y at `x`, computed from the unrounded coefficients.

        Args:
            x: A number or a time, of the same kind as the points' x, or a sequence of them.

        Returns:
            A float, or a list of floats if `x` is a sequence.

        Raises:
            BadPointError: An x is invalid, or of another kind.
            NoFitError: There are too few points, or their x is constant.
        """
        return self.get_cached_value(_compute_linear_function).predict(x)

    def x_at(self, y: Number) -> XValue | None:
        """Return the x at which the line equals `y`, whether before or after the points.

        Args:
            y: The value to solve for, in the unit of y.

        Returns:
            An x of the same kind as the points' x, or None if the slope is 0 or that x is out of
            range for its type.

        Raises:
            BadPointError: `y` is not a finite number.
            NoFitError: There are too few points, or their x is constant.
        """
        return self.get_cached_value(_compute_linear_function).x_at(y)

    @property
    def mean_x(self) -> float:
        """The weighted mean of x, in seconds for times. Raises `NoFitError` without points."""
        totals = self._compute_nonempty_totals()
        return divide_to_float(totals.sum_x, totals.sum_weights)

    @property
    def mean_y(self) -> float:
        """The weighted mean of y. Raises `NoFitError` without points."""
        totals = self._compute_nonempty_totals()
        return divide_to_float(totals.sum_y, totals.sum_weights)

    @property
    def sxx(self) -> float:
        """The centred sum of squares Σw(x − mean_x)², or 0 without points."""
        totals = self.compute_totals()
        return totals.compute_centred_sum(totals.sum_xx, totals.sum_x, totals.sum_x)

    @property
    def sxy(self) -> float:
        """The centred sum of products Σw(x − mean_x)(y − mean_y), or 0 without points."""
        totals = self.compute_totals()
        return totals.compute_centred_sum(totals.sum_xy, totals.sum_x, totals.sum_y)

    @property
    def syy(self) -> float:
        """The centred sum of squares Σw(y − mean_y)², or 0 without points."""
        totals = self.compute_totals()
        return totals.compute_centred_sum(totals.sum_yy, totals.sum_y, totals.sum_y)

    def get_line_totals(self) -> LineTotals | None:
        """Return the weighted sums Σw, Σwx, …, Σwy². An override returns None if not a line."""
        return self.compute_totals()

    def get_series_view(self) -> SeriesView | None:
        """Return the values that alerts need: the line, the latest x, and the fitted y at that x.

        If there is no line yet, the result's `line` is None and its `level` is the mean of y, if
        there are points.
        """
        totals = self.compute_totals()
        try:
            line = self.compute_line()
        except NoFitError:
            return SeriesView.from_totals(totals)
        last_x = self._get_last_x(totals)
        span = totals.estimate_span()
        effective_count = line.dof + 2  # less than n if old points have decayed
        return SeriesView(
            totals.axis,
            last_x,
            level=line.predict(last_x),
            line=line,
            span=span,
            sampling_interval=span / effective_count,
            can_extrapolate=self.n > 2,
            is_cumulative=self.traits.time_constant is None,
        )

    def _get_last_x(self, totals: LineTotals) -> XValue:
        """Return the latest x, estimated from `totals`, the sums of the line."""
        return totals.estimate_last_x()

    def _compute_nonempty_totals(self) -> LineTotals:
        """Return the weighted sums Σw, Σwx, …, Σwy², or raise `NoFitError` if Σw is 0."""
        totals = self.compute_totals()
        if not totals.sum_weights:
            raise NoFitError("too few points: a mean needs at least 1, and there are 0")
        return totals


def _compute_linear_function(fit: LineQueries) -> LinearFunction:
    """Return the exact intercept and slope of `fit`, without the cost of the other statistics.

    Raises:
        NoFitError: There are too few points, or x is constant.
    """
    _, _, sum_w, sum_x, sum_y, sum_xx, sum_xy, _, axis = fit.compute_totals()
    intercept, slope, determinant = solve_normal_equations(sum_w, sum_x, sum_y, sum_xx, sum_xy)
    if not determinant:
        return fit.compute_line()  # raises the error that states the cause
    return LinearFunction((intercept, slope), determinant, axis)


class LineFit(ExactAccumulator[XInput], LineQueries, kind="LineFit"):
    """The exact least-squares line of a stream of points, in constant memory.

    Each coefficient is the true value rounded once, and every statistic has the same bits for any
    order of the points and any division into merged shards.

    Args:
        points: Initial `(x, y)` or `(x, y, weight)` points. x is a number or a time.
        skip_bad: Whether to drop invalid points and count them in `skipped`, instead of raising.

    Raises:
        BadPointError: A point is invalid, and `skip_bad` is not set.

    >>> fit = LineFit([(1, 2), (2, 3), (3, 5)]) + LineFit([(4, 4)])
    >>> fit.add(5, 6)
    >>> fit.n, fit.slope, fit.intercept
    (5, 0.9, 1.3)
    """

    __slots__ = ()

    def __init__(self, points: Iterable[Point[XInput]] = (), *, skip_bad: bool = False) -> None:
        """Create an exact line accumulator, and add the (x, y[, weight]) `points` to it.

        With `skip_bad`, invalid points are counted instead of raising `BadPointError`.
        """
        super().__init__(LINE_SUMMARY, SCALAR_VALIDATOR, points, skip_bad)

    result = LineQueries.compute_line

    def compute_totals(self) -> LineTotals:
        """Return n and Σw, Σwx, Σwy, Σwx², Σwxy and Σwy², as integers over one denominator."""
        sums, metadata = self.take_snapshot()
        return convert_sums_to_totals(sums, metadata.axes[0])

    @property
    def slope(self) -> float:
        """The change in y per unit of x, or per second for times. Raises `NoFitError` if none."""
        # Callers often read the slope after every point, so the fast path of `take_snapshot` is
        # inlined: a buffer of length 1 holds only the snapshot, and no pending points.
        buffer = self._buffer
        self._buffer_capacity = 0  # makes the next `add` update the sums without buffering
        sums, metadata = buffer[0] if len(buffer) == 1 else self.take_snapshot()
        try:
            return compute_slope(sums, metadata.ticks_per_unit)
        except ArithmeticError:  # the general path raises `NoFitError`, or returns an infinity
            return super().slope

    @property
    def sum_x(self) -> float:
        """The weighted sum Σwx, with times in seconds."""
        totals = self.compute_totals()
        return divide_to_float(totals.sum_x, totals.denominator)

    @property
    def sum_y(self) -> float:
        """The weighted sum Σwy."""
        totals = self.compute_totals()
        return divide_to_float(totals.sum_y, totals.denominator)

    @property
    def sum_xx(self) -> float:
        """The weighted sum Σwx², with times in seconds."""
        totals = self.compute_totals()
        return divide_to_float(totals.sum_xx, totals.denominator)

    @property
    def sum_xy(self) -> float:
        """The weighted sum Σwxy, with times in seconds."""
        totals = self.compute_totals()
        return divide_to_float(totals.sum_xy, totals.denominator)

    @property
    def sum_yy(self) -> float:
        """The weighted sum Σwy²."""
        totals = self.compute_totals()
        return divide_to_float(totals.sum_yy, totals.denominator)
