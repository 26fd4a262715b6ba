"""Exact totals of terms over NumPy arrays, by multiple-precision arithmetic in floats.

Each value is scaled to an integer and split into *limbs*: digits in base 2²¹, stored as floats.

    value * 2 ** scale - offset == Σ limbs[k] * 2 ** (21 * k)

No limb exceeds 2²⁰ in magnitude, so 8,192 products of two limbs sum to at most 2⁵³. A dot product
of that length is therefore exact, in whatever order the BLAS library sums it.

Each term is written as the product of two *factors*, which are themselves products of columns. For
one block of points, a scratch matrix holds one row per limb of each factor. NumPy computes the dot
products of those rows, and Python shifts and adds them to form the totals.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from math import frexp, ldexp
from operator import lshift, or_
from typing import NamedTuple

from streamfit.core.exact.scaling import get_last_bit_scale
from streamfit.core.exact.terms import (
    WEIGHT_COLUMN,
    ScaledTotals,
    Term,
    plan_column_shift,
    split_terms_into_factors,
)
from streamfit.core.exact.vector import Array, Vector, get_numpy_module
from streamfit.core.serialization.encoding import MANTISSA_BITS

LIMB_BITS = 21
_LIMB_BASE = 2.0**LIMB_BITS
_IMPLICIT_BIT = 1 << (MANTISSA_BITS - 1)  # the leading mantissa bit, which a float does not store
_STORED_MANTISSA_MASK = _IMPLICIT_BIT - 1

# Limits that keep the arithmetic exact.
MAX_BLOCK_LENGTH = 8192  # points whose dot product is exact in a float
_MAX_POINT_COUNT = 2**22  # points whose dot product fits in an int64
# Bits on either side of the binary point. A float can then still be shifted by a limb or two.
_MAX_VALUE_BITS = 960

# Limits that affect only speed and memory.
_MAX_LIMB_ROWS = 1500  # with more scratch rows, Python's integers are as fast
_MIN_VALUES_PER_LIMB_ROW = 12  # lists sum this many values in the time that a row takes to set up
_MAX_SCRATCH_SIZE = 2**20  # floats, or 8 MiB
_TYPICAL_VALUE_BITS = 3 * LIMB_BITS - 1  # three limbs, minus the sign
_MIN_EXCLUSION_POINTS = 30_000  # from this length, excluding very small values saves time
_MIN_POINTS_PER_EXCLUSION = 8  # at most one point in this many is excluded
# With more columns or fewer points, one large matrix product is faster than one per term.
_MAX_PER_TERM_COLUMNS = 4
_MIN_PER_TERM_POINTS = 4096
_MAX_SEPARATE_DOT_PRODUCTS = 100  # up to this many are faster separately than as a matrix product
_FLOATS_PER_CACHE_LINE = 8


class LimbPlan(NamedTuple):
    """How to convert a column to the integers `value * 2 ** scale - offset`, which form its limbs.

    Attributes:
        scale: The exponent that makes every value an integer. It may be negative.
        offset: The column's scaled minimum if subtracting it is exact and saves a limb; else 0.
        bit_count: None of the integers exceeds `2 ** bit_count` in magnitude.
    """

    scale: int
    offset: int
    bit_count: int


class _ScratchLayout(NamedTuple):
    """The assignment of limbs to the rows of the scratch matrix.

    Attributes:
        row_count: The number of rows, including any padding.
        factor_rows: The rows of each factor, which follow those of the factors that it is computed
            from. The empty factor is row 0, which holds ones.
        term_rows: For each term, the rows of its left factor and those of its right factor.
        covering_rows: One pair of row ranges that contains every pair in `term_rows`.
    """

    row_count: int
    factor_rows: dict[Term, slice]
    term_rows: list[tuple[slice, slice]]
    covering_rows: tuple[slice, slice]


def sum_array_terms(
    terms: tuple[Term, ...], columns: Sequence[Vector], is_weighted: bool
) -> tuple[ScaledTotals, list[Vector]] | None:
    """Sum products of columns exactly with NumPy, possibly excluding a few very small points.

    Args:
        terms: The products to sum, as tuples of column indices, shortest first.
        columns: Wrapped NumPy arrays of equal length.
        is_weighted: Whether the last of `columns` holds the weights.

    Returns:
        `((scales, totals), excluded points)`. The totals are the sums with each column multiplied
        by `2 ** scale` to make it integers; a scale may be negative. The caller must add the
        excluded points, whose list is empty if there are none. None if there are too many points,
        if their range is too wide, or if lists would be faster.
    """
    point_count = len(columns[0])
    if point_count > _MAX_POINT_COUNT:
        return None
    # An excluded value may underflow, and some BLAS libraries set spurious floating-point flags.
    with get_numpy_module().errstate(all="ignore"):
        scales, excluded_indices = _choose_scales(columns)
        plans = []
        for index, (column, scale) in enumerate(zip(columns, scales)):
            is_weight_column = is_weighted and index == len(columns) - 1
            plan = plan_limbs(column, scale, allow_offset=not is_weight_column)
            if plan is None:
                return None
            plans.append(plan)
        layout = _plan_scratch_layout(terms, is_weighted, tuple([plan.bit_count for plan in plans]))
        setup_cost = layout.row_count * _MIN_VALUES_PER_LIMB_ROW
        if layout.row_count > _MAX_LIMB_ROWS or setup_cost > point_count * len(columns):
            return None
        totals = _sum_limb_products(layout, columns, plans, excluded_indices)

    for index, plan in enumerate(plans):  # add the offsets back
        if plan.offset:
            for target, source in plan_column_shift(terms, index):
                totals[target] += plan.offset * totals[source]
    if not is_weighted:
        scales.append(0)
    excluded_columns = []
    if excluded_indices is not None:
        excluded_columns = [Vector(column.array.take(excluded_indices)) for column in columns]
    return (tuple(scales), totals), excluded_columns


def _choose_scales(columns: Sequence[Vector]) -> tuple[list[int], Array | None]:
    """Return for each column an s that makes `value * 2 ** s` integers, and the points excluded.

    In a column that comes near zero, a few very small values would lengthen the integers of every
    point, so s ignores them. Their indices are ascending, or None if no point is excluded.
    """
    scales = []
    excluded_mask = None
    for column in columns:
        values = column.array
        minimum, maximum = column.get_min_max()
        _, max_exponent = frexp(max(-minimum, maximum))
        typical_scale = _TYPICAL_VALUE_BITS - max_exponent
        # The least magnitude whose last mantissa bit is still an integer at `typical_scale`.
        threshold = ldexp(1.0, MANTISSA_BITS - 1 - typical_scale)
        is_near_zero = type(minimum) is float and minimum < threshold and maximum > -threshold
        if is_near_zero and len(values) >= _MIN_EXCLUSION_POINTS and has_full_mantissa(column):
            mask = (values < threshold) & (values > -threshold) & (values != 0)
            if excluded_mask is not None:
                mask |= excluded_mask
            if get_numpy_module().count_nonzero(mask) < len(values) // _MIN_POINTS_PER_EXCLUSION:
                scales.append(typical_scale)
                excluded_mask = mask
                continue
        scales.append(find_integer_scale(column))
    if excluded_mask is None or not excluded_mask.any():
        return scales, None
    (excluded_indices,) = excluded_mask.nonzero()
    return scales, excluded_indices


def find_integer_scale(column: Vector) -> int:
    """Return an exponent s for which every `value * 2 ** s` is an integer. It may be negative."""
    minimum, maximum = column.get_min_max()
    if type(minimum) is int or minimum == maximum == 0:
        return 0
    np = get_numpy_module()
    min_magnitude = max(minimum, -maximum)
    if min_magnitude <= 0:  # the column has a zero, or values of both signs
        # Positive floats sort as their bit patterns do. Subtracting 1 wraps zero to the maximum.
        magnitudes = abs(column.array).view("uint64")
        magnitudes -= np.uint64(1)
        min_magnitude = (magnitudes.min() + np.uint64(1)).view("float64").item()
    scale = get_last_bit_scale(min_magnitude)
    if has_full_mantissa(column) or scale > _MAX_VALUE_BITS:
        return scale
    # Trailing zeros that all mantissas share need no scaling.
    used_bits: int = np.bitwise_or.reduce(column.array.view("uint64")).item()
    used_bits = (used_bits & _STORED_MANTISSA_MASK) | _IMPLICIT_BIT
    trailing_zero_count = (used_bits & -used_bits).bit_length() - 1
    return scale - trailing_zero_count


def has_full_mantissa(column: Vector) -> bool:
    """Return whether any of up to 7 sampled floats has a nonzero bit among its lowest 8.

    Counts, and values that were converted from float32, have only zeros there.
    """
    bit_patterns = column.array.view("uint64")
    sample = bit_patterns[:: len(bit_patterns) // 7 + 1].tolist()
    return bool(reduce(or_, sample) & 0xFF)


def count_limbs(bit_count: int) -> int:
    """Return how many limbs (21-bit digits) hold a magnitude of `bit_count` bits and a sign."""
    return bit_count // LIMB_BITS + 1


def plan_limbs(column: Vector, scale: int, allow_offset: bool) -> LimbPlan | None:
    """Plan how to split the integers `value * 2 ** scale` into the fewest limbs (21-bit digits).

    Return `scale`, an offset to subtract, and the resulting bit count. With `allow_offset`, the
    offset is the column's scaled minimum if subtracting it is exact and saves a limb. Otherwise it
    is 0. Return None if the scale or the magnitudes are too large for float arithmetic.
    """
    minimum, maximum = column.get_min_max()
    integer_bits = int(max(-minimum, maximum)).bit_length()
    if max(scale, integer_bits, scale + integer_bits) > _MAX_VALUE_BITS:
        return None
    if type(minimum) is float:
        minimum, maximum = ldexp(minimum, scale), ldexp(maximum, scale)
    magnitude_bits = int(max(-minimum, maximum)).bit_length()
    range_bits = (int(maximum) - int(minimum)).bit_length()
    is_offset_exact = range_bits <= MANTISSA_BITS
    if allow_offset and is_offset_exact and count_limbs(range_bits) < count_limbs(magnitude_bits):
        return LimbPlan(scale, int(minimum), range_bits)
    return LimbPlan(scale, 0, magnitude_bits)


@lru_cache(maxsize=32)
def _plan_scratch_layout(
    terms: tuple[Term, ...], is_weighted: bool, column_bits: tuple[int, ...]
) -> _ScratchLayout:
    """Assign the rows of a work matrix to the partial products that are needed to sum `terms`.

    A term is a tuple of the indices of columns to multiply. Each partial product gets one row per
    limb (21-bit digit). `column_bits` is the bit count of each column as integers, with the weights
    last if `is_weighted`.
    """
    factor_pairs = split_terms_into_factors(terms, is_weighted)
    factors: set[Term] = set()
    for pair in factor_pairs:
        for factor in pair:
            # A factor is computed as its longest prefix times its last column.
            factors.update(factor[:length] for length in range(len(factor) + 1))
            factors.update((column,) for column in factor)

    factor_rows = {}
    row_count = 0
    for factor in sorted(factors, key=lambda term: (WEIGHT_COLUMN in term, len(term), term)):
        limb_count = count_limbs(sum(column_bits[column] for column in factor))
        factor_rows[factor] = slice(row_count, row_count + limb_count)
        row_count += limb_count

    term_rows = [(factor_rows[left], factor_rows[right]) for left, right in factor_pairs]
    left_rows, right_rows = map(_merge_slices, zip(*term_rows))
    if left_rows == right_rows:
        row_count = _divide_rounding_up(row_count, 4) * 4  # BLAS is 20% faster on multiples of 4
        left_rows = right_rows = slice(0, row_count)
    return _ScratchLayout(row_count, factor_rows, term_rows, (left_rows, right_rows))


def _sum_limb_products(
    layout: _ScratchLayout,
    columns: Sequence[Vector],
    plans: list[LimbPlan],
    excluded_indices: Array | None,
) -> list[int]:
    """Return the exact sum of each product of columns in `layout`, omitting `excluded_indices`.

    Each column is converted to the integers `value * 2 ** scale - offset` by its entry in `plans`,
    and split into limbs (21-bit digits), whose dot products are exact in floats.
    """
    np = get_numpy_module()
    point_count = len(columns[0])
    row_count = layout.row_count
    max_block_length = min(MAX_BLOCK_LENGTH, _MAX_SCRATCH_SIZE // row_count)
    block_count = _divide_rounding_up(point_count, max_block_length)
    block_length = _divide_rounding_up(point_count, block_count)

    scratch = _allocate_aligned_matrix(row_count + 1, block_length)
    padding_start = max(rows.stop for rows in layout.factor_rows.values())
    scratch[0] = 1.0
    scratch[padding_start:row_count] = 0.0
    *limb_rows, temporary_row = scratch
    factor_limbs = {
        factor: limb_rows[rows] for factor, rows in layout.factor_rows.items() if factor
    }

    block_dots = np.zeros((row_count, row_count))
    total_dots = np.zeros((row_count, row_count), "int64")
    is_per_term = len(columns) <= _MAX_PER_TERM_COLUMNS and point_count >= _MIN_PER_TERM_POINTS
    row_pairs = layout.term_rows if is_per_term else [layout.covering_rows]
    matmul_calls = [
        _build_matmul_arguments(scratch[left], scratch[right], block_dots[left, right])
        for left, right in row_pairs
    ]

    for summed_count in range(0, point_count, block_length):
        # The last block overlaps the previous one, so that all blocks have the same length.
        start = min(summed_count, point_count - block_length)
        stop = start + block_length
        for factor, limbs in factor_limbs.items():
            if len(factor) == 1:
                (index,) = factor
                split_into_limbs(columns[index].array[start:stop], plans[index], limbs)
            else:
                prefix_limbs, last_limbs = factor_limbs[factor[:-1]], factor_limbs[factor[-1:]]
                multiply_limbs(prefix_limbs, last_limbs, limbs, temporary_row)
        # A point whose limbs are zero contributes only to the count, which is replaced below.
        if start < summed_count:
            scratch[1:, : summed_count - start] = 0.0
        if excluded_indices is not None:
            first, last = excluded_indices.searchsorted((start, stop))
            scratch[1:, excluded_indices[first:last] - start] = 0.0
        for arguments in matmul_calls:
            np.matmul(*arguments)
        total_dots += block_dots.astype("int64")

    excluded_count = 0 if excluded_indices is None else len(excluded_indices)
    total_dots[0, 0] = point_count - excluded_count
    term_dots = [total_dots[rows] for rows in layout.term_rows]
    return [
        sum(map(lshift, dots.ravel().tolist(), _list_limb_shifts(*dots.shape)))
        for dots in term_dots
    ]


def split_into_limbs(values: Array, plan: LimbPlan, limbs: list[Array]) -> None:
    """Split the integers `values * 2 ** plan.scale - plan.offset` into signed base-2²¹ digits.

    The digits are written to `limbs`, which holds one array per digit, lowest first.
    """
    np = get_numpy_module()
    # The last positional argument of a ufunc is its output array, which is faster than `out=`.
    if values.dtype.kind == "f":
        if plan.offset:
            values = np.subtract(values, ldexp(plan.offset, -plan.scale), limbs[0])
    elif plan.offset:
        values = values - values.dtype.type(plan.offset)
    elif plan.bit_count > MANTISSA_BITS:
        # These integers fit in a float only after their lowest limb is removed.
        sign_shift = 64 - LIMB_BITS
        lowest_limb = (values.view("int64") << sign_shift) >> sign_shift
        limbs[0][:] = lowest_limb
        values = (values >> LIMB_BITS).view("int64") + (lowest_limb < 0)
        limbs = limbs[1:]
    # Extract the limbs from the highest down. What remains in `limbs[0]` is the lowest.
    multiplier = ldexp(1.0, plan.scale - LIMB_BITS * (len(limbs) - 1))
    remainder = np.multiply(values, multiplier, limbs[0])
    for limb in limbs[:0:-1]:
        np.rint(remainder, limb)
        remainder -= limb
        remainder *= _LIMB_BASE


def multiply_limbs(
    left: list[Array], right: list[Array], product: list[Array], temporary: Array
) -> None:
    """Multiply the long integers `left` and `right` elementwise, and write them to `product`.

    Each list holds one array per limb (base-2²¹ digit), lowest first. `temporary` is overwritten.
    """
    np = get_numpy_module()
    last_index = len(product) - 1
    for index, limb in enumerate(product):
        is_initialized = index > 0  # with the carry from the previous limb
        for left_index in range(max(0, index - len(right) + 1), min(index + 1, len(left))):
            if is_initialized:
                limb += np.multiply(left[left_index], right[index - left_index], temporary)
            else:
                np.multiply(left[left_index], right[index - left_index], limb)
                is_initialized = True
        if index < last_index:  # move the carry to the next limb
            limb *= 1 / _LIMB_BASE
            limb -= np.rint(limb, product[index + 1])
            limb *= _LIMB_BASE


def _allocate_aligned_matrix(row_count: int, row_length: int) -> Array:
    """Return an uninitialised float64 matrix whose rows each start on a cache line, for speed."""
    stride = _divide_rounding_up(row_length, _FLOATS_PER_CACHE_LINE) * _FLOATS_PER_CACHE_LINE
    size = row_count * stride
    memory = get_numpy_module().empty(size + _FLOATS_PER_CACHE_LINE)
    start = (-memory.ctypes.data // memory.itemsize) % _FLOATS_PER_CACHE_LINE
    return memory[start : start + size].reshape(row_count, stride)[:, :row_length]


def _build_matmul_arguments(left: Array, right: Array, output: Array) -> tuple[Array, Array, Array]:
    """Return the arguments with which `numpy.matmul` writes `left @ right.T` to `output`."""
    if output.size > _MAX_SEPARATE_DOT_PRODUCTS:
        return left, right.T, output
    # A matrix product first repacks its rows, which for so few takes longer than the arithmetic.
    # These shapes broadcast to one dot product per pair of rows.
    return left[:, None, None, :], right[:, :, None], output[:, :, None, None]


@lru_cache(maxsize=1024)
def _list_limb_shifts(left_count: int, right_count: int) -> list[int]:
    """Return the bit shift `21 * (i + j)` of each product of digits in a long multiplication.

    i is below `left_count`, and j below `right_count`. The list is in row-major order.
    """
    return [LIMB_BITS * (i + j) for i in range(left_count) for j in range(right_count)]


def _merge_slices(slices: Sequence[slice]) -> slice:
    """Return the smallest slice that contains all of `slices`."""
    return slice(min(rows.start for rows in slices), max(rows.stop for rows in slices))


def _divide_rounding_up(numerator: int, denominator: int) -> int:
    """Return the ceiling of `numerator / denominator`."""
    return -(-numerator // denominator)
