"""Exact sums of products of two floats, from the extended precision of `math.sumprod`.

CPython's `sumprod` accumulates in three doubles and returns the leading one. Calling it again with
that result subtracted returns the next one, and so on until the remainder fits in a single double.
The three doubles hold the sum exactly while

    n² · Σ|products| / quantum < 2¹⁵⁷

where the quantum is a power of two that divides every product. Beyond that bound this module
returns None, and the caller uses integers. The built-in `sum` accumulates in two doubles, which
within the same bound hold the sum of a column exactly.

The type of every element must be exactly `float`, or both functions drop their extra precision.
"""

import sys
from collections.abc import Sequence
from math import cbrt, hypot, sqrt, sumprod

from streamfit.core.exact.scaling import POWERS_OF_TWO
from streamfit.core.exact.terms import Term

# The bound in the module docstring, with a margin: the subtracted parts are summed too, and they
# are up to four more products whose sum is about as large as that of the rest.
_MAX_EXACT_BOUND = 2.0**157 / 2.5
# With magnitudes within 2 ** ±450, no product or rounding error leaves the float range.
_MAX_SCALE = 450
_MAX_SUM_OF_SQUARES = 4.0**_MAX_SCALE
_MIN_BLOCK_LENGTH = 96  # points; for shorter blocks, the calls cost more than integer arithmetic
_MAX_SAMPLE_SIZE = 64  # values per column, from which the block length is estimated
_MAX_EXACT_REMAINDER = 2.0**52  # quanta; a smaller remainder fits in one double without rounding


def compute_compensated_sums(
    columns: Sequence[list[float]], scales: Sequence[int]
) -> dict[Term, int] | None:
    """Return the row count, and the exact sum of each column and of each product of two.

    The keys are tuples of column indices: `()`, `(i,)` and `(i, j)` with i ≤ j. The sums are
    unweighted, and of the integers `value * 2 ** scale`, with one of `scales` per column. Return
    None if a value is not finite, or the values are too large, too small or too wide in range for
    `sumprod` to be exact.
    """
    if max(scales) > _MAX_SCALE:
        return None
    row_count = len(columns[0])
    multipliers = [POWERS_OF_TWO[scale] for scale in scales]
    # The length is only an estimate. Each block checks the exactness bound for itself.
    block_length = _estimate_block_length(columns, multipliers)
    min_block_length = min(row_count, _MIN_BLOCK_LENGTH)
    totals: dict[Term, int] = {}
    start = 0
    while start < row_count:
        if block_length < min_block_length:
            return None
        block = [column[start : start + block_length] for column in columns]
        block_totals = _sum_block(block, multipliers)
        if block_totals is None:
            block_length //= 2
            continue
        if totals:
            totals = {term: totals[term] + total for term, total in block_totals.items()}
        else:
            totals = block_totals
        start += block_length
    return totals


def _estimate_block_length(columns: Sequence[list[float]], multipliers: list[float]) -> int:
    """Estimate from a sample how many rows `sumprod` can sum exactly, up to all of them.

    Each of `multipliers` is the power of two that makes its column integers. Return 0 if the
    sampled values are too large or not finite.
    """
    row_count = len(columns[0])
    stride = row_count // _MAX_SAMPLE_SIZE + 1
    max_norm = max(
        hypot(*column[::stride]) * multiplier for column, multiplier in zip(columns, multipliers)
    )
    rms = max_norm * sqrt(stride / row_count)
    if not rms < _MAX_EXACT_BOUND:  # NaN fails the comparison too
        return 0
    # Solve n² · (n · rms²) = bound for n, with a margin of 1.5 for the sampling error.
    return min(row_count, int(cbrt(_MAX_EXACT_BOUND / (1.0 + 1.5 * rms * rms))))


def _sum_block(columns: list[list[float]], multipliers: list[float]) -> dict[Term, int] | None:
    """Return the row count, and the exact sum of each column and of each product of two.

    The keys are tuples of column indices: `()`, `(i,)` and `(i, j)` with i ≤ j. The sums are of the
    integers `value * multiplier`, with one multiplier per column. Return None if one might be
    inexact. The lists in `columns` must be copies, because values are temporarily appended to them.
    """
    row_count = len(columns[0])
    # The two operands of `sumprod` get different values appended, so a square needs a second list.
    copies = [column.copy() for column in columns]
    totals: dict[Term, int] = {(): row_count}
    column_sums: list[float] = []
    for i, (left, right, multiplier) in enumerate(zip(columns, copies, multipliers)):
        column_sum = sum(left)
        column_sums.append(column_sum)
        # For data with a large offset, (Σx)² / n is most of Σx². Subtracting it saves one pass.
        mean_part = column_sum * column_sum / row_count
        left.append(mean_part)
        right.append(-1.0)
        centred_part = sumprod(left, right)
        del left[-1], right[-1]
        # By Cauchy–Schwarz, the bound on the squares implies the bound on the cross products.
        sum_of_squares = abs(mean_part + centred_part)
        bound = (row_count + 4) ** 2 * sum_of_squares * multiplier * multiplier
        if not (sum_of_squares < _MAX_SUM_OF_SQUARES and bound < _MAX_EXACT_BOUND):
            return None
        totals[i,] = _refine_sum(left, None, [column_sum], multiplier)
        totals[i, i] = _refine_sum(left, right, [mean_part, centred_part], multiplier * multiplier)
        for j in range(i):
            estimate = column_sum * column_sums[j] / row_count
            totals[j, i] = _refine_sum(left, copies[j], [estimate], multiplier * multipliers[j])
    return totals


def _refine_sum(
    left: list[float], right: list[float] | None, estimates: list[float], multiplier: float
) -> int:
    """Return the exact integer `multiplier * Σ left·right`, or `multiplier * Σ left` if no `right`.

    `estimates` add up to an approximation of the unscaled sum. They are subtracted, and then each
    rounded remainder in turn, until the remainder is exact. The lists are restored on return.
    """
    row_count = len(left)
    total = 0
    while True:
        for estimate in estimates:
            scaled_estimate = int(estimate * multiplier)  # it must be a multiple of the quantum
            total += scaled_estimate
            left.append(-scaled_estimate / multiplier)
            if right:
                right.append(1.0)
        remainder = sumprod(left, right) if right else sum(left)
        if -_MAX_EXACT_REMAINDER < remainder * multiplier < _MAX_EXACT_REMAINDER:
            del left[row_count:]
            if right:
                del right[row_count:]
            return total + int(remainder * multiplier)
        estimates = [remainder]


def _has_extended_precision() -> bool:
    """Return whether `sumprod` and `sum` pass a self-test of CPython's extended precision."""
    odd = 2.0**53 - 1.0  # uses every mantissa bit
    left = [odd * 2.0**40, 3.0, odd, -odd * 2.0**40, -odd]
    right = [odd, 1.0, odd - 2.0, odd, odd - 2.0]
    return (
        sys.implementation.name == "cpython"
        and sumprod(left, right) == 3.0
        # Some C libraries (Cygwin, mingw-w64) have an `fma` that rounds the product first.
        and sumprod([odd, -(odd * odd)], [odd, 1.0]) == 1.0
        and sum(left) == 3.0
    )


HAS_EXACT_SUMPROD = _has_extended_precision()
