"""`rolling`: the fit of a sliding window after each row, as columns for a data frame.

If each window is a contiguous range of rows, its sums are differences of integer prefix sums, which
are exact. Otherwise, the rows are replayed through the summary of a `RollingFit`.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count, repeat
from math import nan
from operator import mul, sub
from typing import TypedDict, cast

from streamfit.core.errors import BadPointError
from streamfit.core.exact.layout import LineState
from streamfit.core.exact.rational import divide_to_float
from streamfit.core.exact.scaling import scale_to_integers
from streamfit.core.exact.vector import is_ascending
from streamfit.core.inputs.points import ColumnBatch
from streamfit.core.inputs.times import Period
from streamfit.core.inputs.types import ColumnLike, DurationInput
from streamfit.core.metadata import Metadata
from streamfit.core.summary import Chunk
from streamfit.regression.windows.base import WindowSummary
from streamfit.regression.windows.rolling_fit import RollingFit
from streamfit.regression.windows.span_window import compute_window_start

type _FitRow = tuple[int, float, float, float]  # n, slope, intercept, r2

# Rows that share their integer scales. An extreme value enlarges the integers of only its block.
_MIN_BLOCK_ROWS = 4096
_EMPTY_FIT_ROW: _FitRow = 0, nan, nan, nan


class RollingColumns(TypedDict):
    """The result of `rolling`: four lists, each with one value for each input row."""

    n: list[int]
    slope: list[float]
    intercept: list[float]
    r2: list[float]


def rolling(
    xs: ColumnLike,
    ys: ColumnLike,
    weights: ColumnLike | None = None,
    *,
    size: int | None = None,
    span: DurationInput | None = None,
    at: ColumnLike | None = None,
    skip_bad: bool = False,
) -> RollingColumns:
    """Compute the line of a sliding window after each row, in O(1) per row if times ascend.

    Args:
        xs: The x values: numbers or times.
        ys: The observed values.
        weights: The non-negative weights. The default is 1 for each row.
        size: The number of points in the window.
        span: The length of the window: a timedelta, or a number in the unit of the times, which is
            seconds for datetimes.
        at: The time of each row, if `span` is given. The default is its x.
        skip_bad: Whether to skip invalid rows instead of raising an error.

    Returns:
        A dict of the lists `n`, `slope`, `intercept` and `r2`. Each value is bit-identical to that
        of a `RollingFit` just after the row, or NaN if there is no fit. A row that is skipped or
        has a weight of 0 repeats the previous values.

    Raises:
        ValueError: Both or neither of `size` and `span` are given, or either is invalid.
        BadPointError: The lengths differ, or a value is invalid and `skip_bad` is false.

    >>> rolling([0, 1, 2, 3], [1, 3, 4, 4], size=2)["slope"]
    [nan, 2.0, 1.0, 0.0]
    """
    fit = RollingFit(size=size, span=span)
    batch = ColumnBatch(fit.metadata.validator, fit.get_x_columns(xs, at), ys, weights, skip_bad)
    points, metadata, row_mask = _read_valid_points(batch, fit.metadata)
    times = points.get_times()
    if fit.size:
        window_starts = _list_size_window_starts(len(times), fit.size)
        rows = list(_fit_contiguous_windows(points, window_starts, metadata.ticks_per_unit))
    elif is_ascending(times):
        span_length = Period(span, "span").get_length_on_axis(metadata.axes[-1])
        window_starts = _list_span_window_starts(times, span_length)
        rows = list(_fit_contiguous_windows(points, window_starts, metadata.ticks_per_unit))
    else:
        rows = list(_fit_windows_by_replay(points, metadata))
    if len(rows) < len(row_mask):
        rows = _fill_skipped_rows(rows, row_mask)
    return RollingColumns(
        n=[n for n, _, _, _ in rows],
        slope=[slope for _, slope, _, _ in rows],
        intercept=[intercept for _, _, intercept, _ in rows],
        r2=[r2 for _, _, _, r2 in rows],
    )


def _read_valid_points(
    batch: ColumnBatch, metadata: Metadata[object]
) -> tuple[Chunk, Metadata[object], list[bool]]:
    """Validate every row of the input columns `batch`, and collect the points of non-zero weight.

    Returns:
        The valid points as columns; `metadata` updated with the kinds (numbers or times) of their x
        and time; and for each input row, whether it is among those points.
    """
    xs: list[float] = []
    ys: list[float] = []
    weights: list[float] = []
    times: list[float] = []
    row_mask: list[bool] = []
    state = metadata.summary.empty
    for start in batch.chunk_starts:
        chunk, axes, _, chunk_mask = batch.validate_chunk(start)
        if chunk_mask is not None:
            row_mask += map(bool, chunk_mask)
        elif chunk:
            row_mask += repeat(True, len(chunk.ys))
        if not chunk:
            continue
        metadata = metadata.bind_axes(state, axes, lambda cause: BadPointError(cause, start))  # noqa: B023
        # A non-empty state makes `bind_axes` reject a later chunk with another kind of x.
        state = metadata.summary.add_chunk(metadata.summary.empty, chunk.slice_rows(0, 1))
        xs += chunk.xs
        ys += chunk.ys
        weights += chunk.weights or repeat(1, len(chunk.ys))
        times += chunk.times or ()
    is_unweighted = weights.count(1) == len(weights)
    return Chunk([xs], ys, None if is_unweighted else weights, times or None), metadata, row_mask


def _list_size_window_starts(row_count: int, size: int) -> list[int]:
    """Return, for each row, the index of the first row in the `size`-row window that ends there."""
    partial_window_count = min(size - 1, row_count)
    return [*repeat(0, partial_window_count), *range(row_count - partial_window_count)]


def _list_span_window_starts(times: Sequence[float], span: float) -> list[int]:
    """Return, for each of the ascending `times`, the index of the first time after time − span."""
    start_times = map(compute_window_start, times, repeat(span))
    return list(map(bisect_right, repeat(times), start_times))


def _fit_contiguous_windows(
    points: Chunk, window_starts: Sequence[int], ticks_per_unit: int
) -> Iterator[_FitRow]:
    """Yield (n, slope, intercept, r2) for each index i, over points `window_starts[i]` to i.

    `window_starts` must ascend. An undefined statistic is NaN. `ticks_per_unit` multiplies the
    slope: it is 1 for numbers, or 10⁹ to convert from per nanosecond to per second.
    """
    start = 0
    while start < len(window_starts):
        # A block also covers the earlier rows of its first window. It has at least as many new
        # rows as those, so the overlap at most doubles the work.
        block_start = window_starts[start]
        overlap = start - block_start
        stop = start + max(_MIN_BLOCK_ROWS, overlap)
        block = points.slice_rows(block_start, stop)
        relative_starts = [index - block_start for index in window_starts[start:stop]]
        point_counts = list(map(sub, count(overlap + 1), relative_starts))

        xs, x_scale = scale_to_integers(block.xs)
        ys, y_scale = scale_to_integers(block.ys)
        total_weights: Sequence[int] = point_counts
        wx, wy = xs, ys
        if block.weights:
            weights, _ = scale_to_integers(block.weights)  # the scale cancels in every result
            total_weights = list(_sum_windows(weights, relative_starts))
            wx, wy = list(map(mul, weights, xs)), list(map(mul, weights, ys))
        terms = wx, wy, map(mul, wx, xs), map(mul, wx, ys), map(mul, wy, ys)
        term_sums = [_sum_windows(values, relative_starts) for values in terms]
        window_sums = zip(point_counts, total_weights, *term_sums)
        yield from _solve_windows(window_sums, ticks_per_unit << x_scale, 1 << y_scale)
        start = stop


def _sum_windows(values: Iterable[int], window_starts: list[int]) -> Iterator[int]:
    """Return an iterator of the sum of each sliding window over `values`.

    With k = `len(window_starts)`, the windows end at each of the last k values, inclusive. Window i
    starts at the index `window_starts[i]`.
    """
    prefix_sums = list(accumulate(values, initial=0))
    sums_at_ends = prefix_sums[-len(window_starts) :]
    return map(sub, sums_at_ends, map(prefix_sums.__getitem__, window_starts))


def _fit_windows_by_replay(points: Chunk, metadata: Metadata[object]) -> Iterator[_FitRow]:
    """Add `points` one by one to an empty time window; yield (n, slope, intercept, r2) after each.

    `metadata.summary` implements the window. This is slower than prefix sums, but handles
    out-of-order and outlier timestamps.
    """
    window = cast("WindowSummary[object, LineState]", metadata.summary)
    state = window.empty
    for x, y, weight in points.iter_points():
        state = window.add_point(state, x, y, weight)
        n, (x_scale, y_scale, _), *sums = window.get_sums(state)
        yield from _solve_windows([(n, *sums)], metadata.ticks_per_unit << x_scale, 1 << y_scale)


def _solve_windows(
    window_sums: Iterable[Sequence[int]], x_denominator: int, y_denominator: int
) -> Iterator[_FitRow]:
    """Yield (n, slope, intercept, r2) for each window's (n, Σw, Σwx, Σwy, Σwx², Σwxy, Σwy²).

    The sums are of x · `x_denominator` and y · `y_denominator`. An undefined statistic is NaN.
    """
    # Hot path: the normal equations are inlined, because this runs for each row.
    for n, total_weight, sum_x, sum_y, sum_xx, sum_xy, sum_yy in window_sums:
        sxx = total_weight * sum_xx - sum_x * sum_x
        if not sxx:
            yield n, nan, nan, nan
            continue
        sxy = total_weight * sum_xy - sum_x * sum_y
        syy = total_weight * sum_yy - sum_y * sum_y
        slope_numerator = sxy * x_denominator
        intercept_numerator = sum_xx * sum_y - sum_x * sum_xy
        denominator = sxx * y_denominator
        r2 = sxy * sxy / (sxx * syy) if syy else nan
        try:
            yield n, slope_numerator / denominator, intercept_numerator / denominator, r2
        except OverflowError:
            slope = divide_to_float(slope_numerator, denominator)
            yield n, slope, divide_to_float(intercept_numerator, denominator), r2


def _fill_skipped_rows(rows: list[_FitRow], row_mask: list[bool]) -> list[_FitRow]:
    """Expand `rows`, one fit per accepted input row, to one fit per entry of `row_mask`.

    A true entry takes the next of `rows`, and a false one repeats the previous fit. Before the
    first true entry, the fit has n = 0 and NaN statistics.
    """
    row_by_valid_count = [_EMPTY_FIT_ROW, *rows]
    return [row_by_valid_count[valid_count] for valid_count in accumulate(row_mask)]
