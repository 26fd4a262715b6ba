"""`Diagnostics`: the accumulator of the exact sums from which a `Diagnosis` is computed.

Most tests need only sums that are independent of the order of the points. Serial correlation needs
the order, so the state also holds runs: sequences of consecutive points, reduced to their endpoints
and the sums of their successive differences. Each shard is one run, and runs are joined in x order.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations_with_replacement, pairwise
from operator import attrgetter, sub
from typing import NamedTuple, Self

from streamfit.analysis.diagnosis import QUARTIC_LAYOUT, Diagnosis, compute_diagnosis
from streamfit.core.accumulator import Accumulator
from streamfit.core.exact.kernels import sum_integer_terms, sum_terms
from streamfit.core.exact.layout import LINE_LAYOUT, ExactSums
from streamfit.core.exact.scaling import scale_to_integers
from streamfit.core.exact.terms import LINE_TERMS, rescale_totals
from streamfit.core.exact.vector import Vector, get_min_max
from streamfit.core.inputs.times import NUMBER
from streamfit.core.inputs.types import Point, XInput
from streamfit.core.inputs.validators import ScalarValidator, ValueLimits
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    encode_number,
    require_valid_state,
)
from streamfit.core.serialization.points import decode_x
from streamfit.core.summary import Axes, Chunk, Summary
from streamfit.regression.exact_accumulator import ProductSummary
from streamfit.regression.line import LINE_SUMMARY

# Merging keeps up to this many runs separate, so that a later shard can fill the gap between two.
_MAX_RUN_COUNT = 128
_QUARTIC_SUMMARY = ProductSummary(QUARTIC_LAYOUT, LINE_TERMS)
# Weighted residuals involve √weight, which has no exact representation.
_UNWEIGHTED_VALIDATOR = ScalarValidator(ValueLimits(allows_weights=False))
# The terms up to degree 2 in four columns: x and y of a point, then x and y of its predecessor.
_LAGGED_TERMS = tuple(
    term for degree in range(3) for term in combinations_with_replacement(range(4), degree)
)

type _ScaledColumn = tuple[Sequence[int], int]  # the values times 2 ** scale, and that scale


class _Run(NamedTuple):
    """A sequence of consecutive points, in their order of arrival.

    Attributes:
        min_x, max_x: The range of x.
        first_point, last_point: The (x, y) at either end.
        difference_sums: The sums, in `LINE_LAYOUT`, of the differences between successive points.
            None if the order of the points is unknown; the two points are then placeholders.
    """

    min_x: float
    max_x: float
    first_point: tuple[float, float]
    last_point: tuple[float, float]
    difference_sums: ExactSums | None

    @property
    def x_direction(self) -> int:
        """1 if the last x is greater than the first, -1 if it is less, and 0 if they are equal."""
        (first_x, _), (last_x, _) = self.first_point, self.last_point
        if first_x == last_x:
            return 0
        return 1 if first_x < last_x else -1


class _DiagnosticsState(NamedTuple):
    """The sums of all points in `QUARTIC_LAYOUT`, and the runs that are not yet joined."""

    sums: ExactSums
    runs: tuple[_Run, ...]


class Diagnostics(Accumulator[_DiagnosticsState, XInput], kind="Diagnostics"):
    """Tests a line for curvature, heteroscedasticity, non-normal residuals and serial correlation.

    It takes one pass and constant memory, and its sums are exact. Serial correlation is tested in
    the order of arrival, with merged shards ordered by x.

    Args:
        points: The initial (x, y) points. A weight, if given, must be 0 or 1.
        skip_bad: Whether to count invalid points in `skipped` instead of raising `BadPointError`.

    >>> parabola = Diagnostics((x, x * x + x * 37 % 11) for x in range(40)).result()
    >>> parabola.curvature_pvalue < 1e-9, parabola.warnings[0][:20]
    (True, 'The data are curved,')
    """

    __slots__ = ()

    def __init__(self, points: Iterable[Point[XInput]] = (), *, skip_bad: bool = False) -> None:
        """Create an accumulator that tests a line's assumptions, and add the (x, y) `points`.

        With `skip_bad`, invalid points are counted and dropped instead of raising `BadPointError`.
        """
        super().__init__(_DiagnosticsSummary(), _UNWEIGHTED_VALIDATOR, points, skip_bad)

    def result(self, level: float = 0.01) -> Diagnosis:
        """Test the residuals for curvature, unequal variance, non-normality and autocorrelation.

        Args:
            level: The nominal probability that data which meet the assumptions get any warning.

        Returns:
            The test statistics, and a warning for each failed test.

        Raises:
            ValueError: `level` is not strictly between 0 and 1.
            NoFitError: The points do not define a line.
        """
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.01; got {level!r}")
        state, metadata = self.take_snapshot()
        difference_sums = _join_runs(state.runs).difference_sums if state.runs else None
        [axis] = metadata.axes
        return compute_diagnosis(state.sums, difference_sums, axis, level)


class _DiagnosticsSummary(Summary[_DiagnosticsState, float]):
    """The pure operations on a `_DiagnosticsState`, for x values of the kind `axis`."""

    empty = _DiagnosticsState(_QUARTIC_SUMMARY.empty, ())

    def __init__(self, axis: str | None = NUMBER) -> None:
        """Store `axis`, the kind of x (such as "numbers"), against which saved x are decoded."""
        self._axis = axis

    def add_point(
        self, state: _DiagnosticsState, x: float, y: float, weight: float
    ) -> _DiagnosticsState:
        """Return `state` with one point appended. `weight` is always 1, and is ignored."""
        return self.add_chunk(state, Chunk([[x]], [y]))

    def add_chunk(self, state: _DiagnosticsState, chunk: Chunk) -> _DiagnosticsState:
        """Return `state` with the points of `chunk` appended, in their order.

        Any separate runs (point sequences from merged shards) are first joined into one.
        """
        xs, ys = chunk.xs, chunk.ys
        if type(xs) is Vector and len(xs) > 1:
            sums = _QUARTIC_SUMMARY.add_chunk(_QUARTIC_SUMMARY.empty, chunk)
            difference_sums = _sum_array_differences(xs, ys)
        else:  # one conversion to integers serves both sets of sums
            scaled_xs, x_scale = x_column = scale_to_integers(xs)
            scaled_ys, y_scale = y_column = scale_to_integers(ys)
            totals = sum_integer_terms(QUARTIC_LAYOUT.terms, (scaled_xs, scaled_ys), None)
            sums = (len(xs), (x_scale, y_scale, 0), *totals)
            difference_sums = _sum_integer_differences(x_column, y_column)
        min_x, max_x = get_min_max(xs)
        run = _Run(min_x, max_x, (xs[0], ys[0]), (xs[-1], ys[-1]), difference_sums)
        if state.runs:
            run = _concatenate_runs(_join_runs(state.runs), run)
        return _DiagnosticsState(_QUARTIC_SUMMARY.merge_states(state.sums, sums), (run,))

    def merge_states(self, a: _DiagnosticsState, b: _DiagnosticsState) -> _DiagnosticsState:
        """Return the state of the points of both `a` and `b`.

        Their runs (sequences of consecutive points) stay separate, up to `_MAX_RUN_COUNT` of them.
        """
        runs = a.runs + b.runs
        if len(runs) > _MAX_RUN_COUNT:
            runs = (_join_runs(runs),)
        return _DiagnosticsState(_QUARTIC_SUMMARY.merge_states(a.sums, b.sums), runs)

    def count_points(self, state: _DiagnosticsState) -> int:
        """Return the number of points in `state`."""
        return _QUARTIC_SUMMARY.count_points(state.sums)

    def bind_axes(self, axes: Axes) -> Self:
        """Return a new instance for the one kind of x in `axes`, which decoding must know."""
        [axis] = axes
        return type(self)(axis)

    def encode_state(self, state: _DiagnosticsState) -> dict[str, Json]:
        """Return `state` as JSON, with its runs (sequences of consecutive points) joined into one.

        "ends" holds the run's range of x, its first point and its last point, and "steps" holds its
        difference sums. Both are None for an empty state, as is "steps" for an unknown order.
        """
        saved = _QUARTIC_SUMMARY.encode_state(state.sums) | {"ends": None, "steps": None}
        if state.runs:
            run = _join_runs(state.runs)
            endpoints = run.min_x, run.max_x, *run.first_point, *run.last_point
            saved["ends"] = list(map(encode_number, endpoints))
            if run.difference_sums:
                saved["steps"] = LINE_SUMMARY.encode_state(run.difference_sums)
        return saved

    def decode_state(self, saved: JsonObject) -> _DiagnosticsState:
        """Return the state that `encode_state` saved, or raise `StateError` if it is invalid."""
        sums = _QUARTIC_SUMMARY.decode_state(saved)
        point_count = _QUARTIC_SUMMARY.count_points(sums)
        if not point_count:
            return _DiagnosticsState(sums, ())
        axes = self._axis, self._axis, self._axis, NUMBER, self._axis, NUMBER
        min_x, max_x, first_x, first_y, last_x, last_y = map(decode_x, saved["ends"], axes)
        require_valid_state(
            min_x <= first_x <= max_x and min_x <= last_x <= max_x,
            "the first and last x in 'ends' must be within its range of x",
        )
        difference_sums = None
        if saved["steps"] is not None:
            difference_sums = LINE_SUMMARY.decode_state(saved["steps"])
            difference_count = LINE_SUMMARY.count_points(difference_sums)
            require_valid_state(
                difference_count == point_count - 1,
                f"'steps' must have n={point_count - 1}; got n={difference_count}",
            )
        run = _Run(min_x, max_x, (first_x, first_y), (last_x, last_y), difference_sums)
        return _DiagnosticsState(sums, (run,))


def _concatenate_runs(earlier: _Run, later: _Run) -> _Run:
    """Return the run of the points of `earlier` followed by those of `later`.

    A run holds the endpoints of a point sequence, and the sums of its successive differences. The
    result's `difference_sums` is None if that of either run is.
    """
    difference_sums = None
    if earlier.difference_sums and later.difference_sums:
        boundary_xs, boundary_ys = zip(earlier.last_point, later.first_point)
        boundary_sums = _sum_integer_differences(
            scale_to_integers(boundary_xs), scale_to_integers(boundary_ys)
        )
        difference_sums = LINE_LAYOUT.add_sums(earlier.difference_sums, boundary_sums)
        difference_sums = LINE_LAYOUT.add_sums(difference_sums, later.difference_sums)
    min_x, max_x = min(earlier.min_x, later.min_x), max(earlier.max_x, later.max_x)
    return _Run(min_x, max_x, earlier.first_point, later.last_point, difference_sums)


def _join_runs(runs: Sequence[_Run]) -> _Run:
    """Concatenate one or more runs in ascending x, or descending if some descend and none ascend.

    A run is a sequence of consecutive points. If the runs overlap in x, or one lacks
    `difference_sums`, the order of the points is unknown. The result then has no `difference_sums`,
    and its endpoints are placeholders that are independent of the merge order.
    """
    ordered = sorted(runs, key=attrgetter("min_x", "max_x"))
    has_overlap = any(left.max_x > right.min_x for left, right in pairwise(ordered))
    if {run.x_direction for run in runs} - {0} == {-1}:
        ordered.reverse()
    joined = reduce(_concatenate_runs, ordered)
    if has_overlap or not joined.difference_sums:
        return joined._replace(
            first_point=(joined.min_x, 0), last_point=(joined.max_x, 0), difference_sums=None
        )
    return joined


def _sum_integer_differences(x_column: _ScaledColumn, y_column: _ScaledColumn) -> ExactSums:
    """Return the regression sums of the differences (Δx, Δy) between successive points.

    Each column is (integers, scale), and represents the values `integer / 2 ** scale`.
    """
    (xs, x_scale), (ys, y_scale) = x_column, y_column
    x_differences = list(map(sub, xs[1:], xs))
    y_differences = list(map(sub, ys[1:], ys))
    totals = sum_integer_terms(LINE_TERMS, (x_differences, y_differences), None)
    return (len(x_differences), (x_scale, y_scale, 0), *totals)


def _sum_array_differences(xs: Sequence[float], ys: Sequence[float]) -> ExactSums:
    """Return the exact regression sums of the differences (Δx, Δy) between successive points.

    A difference of floats would be rounded, so each product (a − a′)(b − b′) is expanded into sums
    over the columns and their copies lagged by one row.
    """
    scaled_totals = sum_terms(_LAGGED_TERMS, (xs[1:], ys[1:], xs[:-1], ys[:-1]), None)
    scales, _ = scaled_totals
    x, y, previous_x, previous_y = range(4)  # column indices
    x_scale = max(scales[x], scales[previous_x])
    y_scale = max(scales[y], scales[previous_y])
    common_scales = x_scale, y_scale, x_scale, y_scale, 0
    totals = dict(zip(_LAGGED_TERMS, rescale_totals(_LAGGED_TERMS, scaled_totals, common_scales)))

    count = totals[()]
    sum_dx = totals[x,] - totals[previous_x,]
    sum_dy = totals[y,] - totals[previous_y,]
    sum_dx2 = totals[x, x] - 2 * totals[x, previous_x] + totals[previous_x, previous_x]
    sum_dy2 = totals[y, y] - 2 * totals[y, previous_y] + totals[previous_y, previous_y]
    sum_dx_dy = (
        totals[x, y]
        - totals[x, previous_y]
        - totals[y, previous_x]
        + totals[previous_x, previous_y]
    )
    return count, (x_scale, y_scale, 0), count, sum_dx, sum_dy, sum_dx2, sum_dx_dy, sum_dy2
