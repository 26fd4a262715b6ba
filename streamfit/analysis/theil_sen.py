"""The Theil–Sen line: the exact median of the pairwise slopes, in about n log n time.

Sort the points by y − t·x. As t rises, two points swap exactly when t passes their slope, so the
slopes between two values of t are the inversions between two orders. Each round samples those
slopes, narrows the interval around the median, and counts the slopes that remain in it. The
sampling affects only the running time, never the result.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from math import isqrt
from random import Random
from typing import NamedTuple

from streamfit.analysis.robust import RobustLine
from streamfit.core.errors import NoFitError
from streamfit.core.exact.rational import Ratio
from streamfit.core.exact.scaling import scale_to_integers
from streamfit.core.inputs.columns import read_xy_columns
from streamfit.core.inputs.times import get_ticks_per_unit
from streamfit.core.inputs.types import ColumnLike
from streamfit.regression.line_solver import describe_missing_line

# Up to this many values, insertion into a sorted list is faster than merging.
_MAX_INSERTION_BLOCK_SIZE = 2048


def theil_sen(xs: ColumnLike, ys: ColumnLike) -> RobustLine:
    """Fit the Theil–Sen line, which tolerates up to 29% of outliers. It is exact, in O(n) memory.

    Args:
        xs: The x values: numbers or times.
        ys: The y values.

    Returns:
        The line whose slope is the median slope of all pairs with different x, and whose intercept
        is the median of y − slope·x.

    Raises:
        BadPointError: A value is invalid, or the columns differ in length.
        NoFitError: There are fewer than two distinct x values.

    >>> theil_sen(range(7), [4, 7, 10, 13, 500, 19, 22])
    RobustLine(slope=3.0, intercept=4.0, n=7)
    """
    x_values, y_values, axis = read_xy_columns(xs, ys)
    scaled_xs, x_scale = scale_to_integers(x_values)
    scaled_ys, y_scale = scale_to_integers(y_values)
    n = len(scaled_xs)
    rise, run = _PairwiseSlopes(zip(scaled_xs, scaled_ys)).compute_median().as_integer_ratio()
    intercepts = sorted([y * run - x * rise for x, y in zip(scaled_xs, scaled_ys)])  # times `run`
    # The median may be the mean of two values, so the common denominator has a factor of 2.
    denominator = (2 * run) << y_scale
    intercept_numerator = intercepts[(n - 1) // 2] + intercepts[n // 2]
    slope_numerator = (2 * rise * get_ticks_per_unit(axis)) << x_scale
    return RobustLine((intercept_numerator, slope_numerator), denominator, axis, n)


class _SlopeBound(NamedTuple):
    """A value t that lies between the pairwise slopes, and so can bound an interval of them.

    Attributes:
        rank: The number of slopes below t.
        order: The indices of the points, sorted by y − t·x.
    """

    rank: int
    order: list[int]


class _PairwiseSlopes:
    """Selection by rank among the slopes of all pairs of integer points, without listing them.

    Pairs with equal x have no slope, and are excluded. If no pair remains, the constructor raises
    `NoFitError`.
    """

    def __init__(self, points: Iterable[tuple[int, int]]) -> None:
        """Sort the integer (x, y) `points`, and count the pairs with different x.

        Raise `NoFitError` if there is no such pair.
        """
        sorted_points = sorted(points)
        self._point_count = n = len(sorted_points)
        min_x = min((x for x, _ in sorted_points), default=0)
        self._xs = [x - min_x for x, _ in sorted_points]
        self._ys = [y for _, y in sorted_points]
        self._slope_count = n * (n - 1) // 2 - _count_tied_pairs(self._xs)
        if not self._slope_count:
            raise NoFitError(describe_missing_line(n))
        self._identical_pair_count = _count_tied_pairs(sorted_points)
        # The order for a t above every slope. Points with equal x never swap, as sorts are stable.
        self._final_order = sorted(range(n), key=self._xs.__getitem__, reverse=True)
        self._rng = Random(0)

    def compute_median(self) -> Fraction:
        """Return the exact median slope; for an even count, the mean of the two middle slopes."""
        n = self._point_count
        max_listed_slopes = 2 * n + 64  # so few are cheaper to sort than to sample again
        pending_ranks = sorted({(self._slope_count - 1) // 2, self._slope_count // 2})
        middle_slopes: list[Ratio] = []
        # Invariant: `low.rank <= rank < high.rank` for each pending rank.
        low = _SlopeBound(0, list(range(n)))
        high = _SlopeBound(self._slope_count, self._final_order)
        while pending_ranks:
            candidate_count = high.rank - low.rank
            if candidate_count <= max_listed_slopes:
                relative_ranks = [rank - low.rank for rank in pending_ranks]
                all_indices = range(candidate_count)
                middle_slopes += self._select_slopes(low, high, all_indices, relative_ranks)
                break
            for pivot in self._choose_pivots(low, high, pending_ranks[0]):
                below, above = self._compute_bounds_around(pivot)
                pivot_ranks = range(below.rank, above.rank)  # of the slopes that equal the pivot
                middle_slopes += [pivot for rank in pending_ranks if rank in pivot_ranks]
                pending_ranks = [rank for rank in pending_ranks if rank not in pivot_ranks]
                if not pending_ranks:
                    break
                if pending_ranks[0] < below.rank:
                    high = below
                    break
                low = above
        return sum((Fraction(*slope) for slope in middle_slopes), Fraction(0)) / len(middle_slopes)

    def _choose_pivots(self, low: _SlopeBound, high: _SlopeBound, rank: int) -> list[Ratio]:
        """Return two slopes, in ascending order, that probably enclose the slope of this `rank`.

        `rank` is an index among all pairwise slopes in ascending order. The results are (rise, run)
        pairs, and come from a random sample of the slopes between `low` and `high`.
        """
        sample_size = self._point_count
        candidate_count = high.rank - low.rank
        sample_indices = sorted(self._rng.choices(range(candidate_count), k=sample_size))
        expected_rank = (rank - low.rank) * sample_size // candidate_count
        margin = isqrt(sample_size)  # at least two standard deviations of the rank in the sample
        ranks = [max(expected_rank - margin, 0), min(expected_rank + margin, sample_size - 1)]
        return self._select_slopes(low, high, sample_indices, ranks)

    def _compute_bounds_around(self, slope: Ratio) -> tuple[_SlopeBound, _SlopeBound]:
        """Return the bounds just below and just above `slope`, which is a (rise, run) pair.

        A bound holds the number of pairwise slopes below a value t, and the order of the points
        by y − t·x.
        """
        rise, run = slope
        intercepts = [y * run - x * rise for x, y in zip(self._xs, self._ys)]
        # Tied points have this slope. The sorts are stable, so the input order breaks their ties.
        order_below = sorted(range(self._point_count), key=intercepts.__getitem__)
        order_above = sorted(self._final_order, key=intercepts.__getitem__)
        smaller_count = _count_inversions(order_below)
        equal_count = _count_tied_pairs(intercepts) - self._identical_pair_count
        return (
            _SlopeBound(smaller_count, order_below),
            _SlopeBound(smaller_count + equal_count, order_above),
        )

    def _select_slopes(
        self, low: _SlopeBound, high: _SlopeBound, indices: Iterable[int], ranks: list[int]
    ) -> list[Ratio]:
        """Sort a subset of the slopes between two bounds, and return those at `ranks` in it.

        `indices` selects the subset. They ascend, and refer to a fixed but unsorted numbering of
        the slopes between `low` and `high`. Each result is a (rise, run) pair.
        """
        n = self._point_count
        # Renumber the points by their position in `high.order`. The slopes between the bounds are
        # then the inversions of `low.order`.
        positions = sorted(range(n), key=high.order.__getitem__)
        xs = [self._xs[index] for index in high.order]
        ys = [self._ys[index] for index in high.order]
        permutation = [positions[index] for index in low.order]
        # Different slopes differ by at least 1 / run², so this precision orders them exactly.
        fraction_bits = 2 * self._xs[-1].bit_length() + 1
        # Each slope is packed with its pair into one integer, at a third of the memory of a tuple.
        packed_slopes = [
            (((ys[i] - ys[j]) << fraction_bits) // (xs[i] - xs[j]) * n + i) * n + j
            for i, j in _select_inversions(permutation, indices)
        ]
        packed_slopes.sort()
        pairs = [divmod(packed_slopes[rank] % (n * n), n) for rank in ranks]
        return [(ys[i] - ys[j], xs[i] - xs[j]) for i, j in pairs]


def _count_tied_pairs(values: Iterable[Hashable]) -> int:
    """Return the number of unordered pairs of equal elements in `values`."""
    return sum([count * (count - 1) // 2 for count in Counter(values).values() if count > 1])


def _count_inversions(values: list[int]) -> int:
    """Return the number of pairs in which a larger value comes before a smaller one."""
    return sum([len(earlier) - start for _, earlier, start in _iter_inversion_groups(values)])


def _select_inversions(values: list[int], indices: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield the inversion of `values` at each index, as (later smaller, earlier larger value).

    An inversion is a pair of values that is out of order. `indices` must not descend. They count
    inversions in the order of `_iter_inversion_groups`.
    """
    groups = _iter_inversion_groups(values)
    group_start = group_stop = 0  # the range of indices in the current group
    for index in indices:
        while index >= group_stop:
            value, earlier, start = next(groups)
            group_start = group_stop
            group_stop += len(earlier) - start
        yield value, earlier[start + index - group_start]


def _iter_inversion_groups(values: list[int]) -> Iterator[tuple[int, list[int], int]]:
    """Yield (value, earlier, start), where `earlier[start:]` exceed `value` and precede it.

    Each inversion occurs in exactly one group. This is a merge sort, which takes O(n log² n) time
    at worst. `earlier` is modified in place, so it is valid only until the next group.
    """
    blocks = []
    for offset in range(0, len(values), _MAX_INSERTION_BLOCK_SIZE):
        block: list[int] = []
        for value in values[offset : offset + _MAX_INSERTION_BLOCK_SIZE]:
            start = bisect(block, value)
            yield value, block, start
            block.insert(start, value)
        blocks.append(block)
    while len(blocks) > 1:
        for left, right in zip(blocks[::2], blocks[1::2]):
            for value in right:
                yield value, left, bisect(left, value)
            left += right
            left.sort()
        blocks = blocks[::2]
