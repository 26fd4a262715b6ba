"""Exact totals of terms over a chunk of points, with the loops in C built-ins or in NumPy.

All algorithms give the same totals. `sum_terms` uses the first of these that applies:

1. `array_kernel`, if every column is a long NumPy array.
2. `compensated_sum`, for unweighted float columns and terms up to degree 2.
3. Packed integers, for the terms of a line.
4. Plain integer products, for any terms.
"""

from collections.abc import Sequence
from math import frexp, hypot, inf
from operator import mul

from streamfit.core.exact.compensated_sum import HAS_EXACT_SUMPROD, compute_compensated_sums
from streamfit.core.exact.scaling import (
    POWERS_OF_TWO,
    PreparedColumn,
    convert_prepared_column,
    prepare_column,
    scale_to_integers,
)
from streamfit.core.exact.terms import LINE_TERMS, ScaledTotals, Term, merge_scaled_totals
from streamfit.core.exact.vector import Vector, to_python_sequence
from streamfit.core.serialization.encoding import MAX_INTEGER_BITS
lazy from streamfit.core.exact.array_kernel import sum_array_terms  # only for NumPy input

# The sizes from which each optimisation saves more time than its setup costs.
_MIN_COMPENSATED_ROWS = 64
_MIN_EXCLUSION_ROWS = 1000  # for summing the rows with very small values separately
_MIN_ARRAY_PRODUCTS = 1500  # rows times terms

_MAX_EXACT_FLOAT_NORM = 2.0**52  # integers with at most this Euclidean norm are exact as floats
_MAX_PACKED_NORM = 2.0**100  # of the scaled columns; longer packed integers are no faster
_ALL_ROWS = (slice(None),)


def sum_terms(
    terms: tuple[Term, ...], columns: Sequence[Sequence[float]], weights: Sequence[float] | None
) -> ScaledTotals:
    """Return `(scales, totals)`: the exact weighted sum of each product of columns in `terms`.

    The totals are integers, because each column is first multiplied by `2 ** scale`. There is one
    scale per column, and then one for the weights.

    Args:
        terms: Tuples of column indices, shortest first. Every prefix of a term must be a term too.
        columns: Lists or `Vector`s (wrapped NumPy arrays) of the same nonzero length.
        weights: One positive weight per row, or None if all are 1.

    Raises:
        InvalidColumnError: A value is not a finite, built-in float or integer.
    """
    all_columns = [*columns] if weights is None else [*columns, weights]
    if Vector in map(type, all_columns):
        scaled_totals = _try_array_kernel(terms, all_columns, weights is not None)
        if scaled_totals is not None:
            return scaled_totals
        columns = list(map(to_python_sequence, columns))
        if weights is not None:
            weights = to_python_sequence(weights)
    if len(columns[0]) < _MIN_EXCLUSION_ROWS:
        return _sum_prepared_columns(terms, list(map(prepare_column, columns)), weights)
    return _sum_long_lists(terms, columns, weights)


def sum_line_terms_by_slice(
    xs: Sequence[float],
    ys: Sequence[float],
    weights: Sequence[float] | None,
    slices: Sequence[slice],
) -> tuple[tuple[int, ...], list[list[int]]]:
    """Return `(scales, totals)`, with the exact Σw, Σwx, Σwy, Σwx², Σwxy, Σwy² of each slice.

    The totals are integers, because x, y and the weights are each multiplied by `2 ** scale`, with
    the same three scales for all slices. `slices` must partition the rows. `weights=None` means all
    1.
    """
    x_column = prepare_column(to_python_sequence(xs))
    y_column = prepare_column(to_python_sequence(ys))
    integer_weights, weight_scale = (None, 0) if weights is None else scale_to_integers(weights)
    slice_totals = _sum_packed_line_terms(x_column, y_column, integer_weights, slices)
    if slice_totals:
        return (x_column.scale, y_column.scale, weight_scale), slice_totals
    integer_xs, x_scale = convert_prepared_column(x_column)
    integer_ys, y_scale = convert_prepared_column(y_column)
    slice_totals = []
    for rows in slices:
        slice_columns = integer_xs[rows], integer_ys[rows]
        slice_weights = None if integer_weights is None else integer_weights[rows]
        slice_totals.append(sum_integer_terms(LINE_TERMS, slice_columns, slice_weights))
    return (x_scale, y_scale, weight_scale), slice_totals


def sum_integer_terms(
    terms: Sequence[Term], columns: Sequence[Sequence[int]], weights: Sequence[int] | None
) -> list[int]:
    """Return the weighted sum of each product of integer `columns` that `terms` lists.

    A term is a tuple of the indices of columns to multiply. `terms` must be sorted shortest first,
    and every prefix of a term must be a term too. `weights=None` means all 1.
    """
    prefixes = {term[:-1] for term in terms}
    # The per-row products of a term are stored only while a longer term still needs them.
    row_products: dict[Term, Sequence[int] | None] = {(): weights}
    totals = [len(columns[0]) if weights is None else sum(weights)]
    for term in terms[1:]:
        prefix_products = row_products[term[:-1]]
        last_column = columns[term[-1]]
        if len(term) > 2:
            row_products.pop(term[:-2], None)
        products = (
            last_column if prefix_products is None else map(mul, prefix_products, last_column)
        )
        if term in prefixes:
            products = row_products[term] = list(products)
        totals.append(sum(products))
    return totals


def _try_array_kernel(
    terms: tuple[Term, ...], columns: list[Sequence[float]], is_weighted: bool
) -> ScaledTotals | None:
    """Return `(scales, totals)`, the exact sums of `terms` over all rows, computed with NumPy.

    A term is a product of columns, and its total is its weighted sum over the rows, after each
    column is multiplied by `2 ** scale` to make it integers. If `is_weighted`, the last column
    holds the weights. Return None if a column is not a `Vector` (a wrapped NumPy array), if the
    values are too many or too wide in range, or if lists would be faster.
    """
    vectors = [column for column in columns if type(column) is Vector]
    if len(vectors) < len(columns) or len(columns[0]) * len(terms) < _MIN_ARRAY_PRODUCTS:
        return None
    result = sum_array_terms(terms, vectors, is_weighted)
    if result is None:
        return None
    main_totals, excluded_columns = result
    parts = [main_totals]
    if excluded_columns:
        excluded_weights = excluded_columns.pop() if is_weighted else None
        parts.append(sum_terms(terms, excluded_columns, excluded_weights))
    return merge_scaled_totals(terms, parts)


def _sum_long_lists(
    terms: tuple[Term, ...], columns: Sequence[Sequence[float]], weights: Sequence[float] | None
) -> ScaledTotals:
    """Return `(scales, totals)`, the exact sums of `terms`, summing rare tiny values separately.

    A term is a product of columns, and its total is its weighted sum over the rows, after each
    column is multiplied by `2 ** scale` to make it integers. A few values near zero would otherwise
    raise the scale, and lengthen every integer.
    """
    prepared = [prepare_column(column, exclude_small=True) for column in columns]
    small_rows = sorted({row for column in prepared for row in column.small_indices}, reverse=True)
    if not small_rows:
        return _sum_prepared_columns(terms, prepared, weights)
    if len(small_rows) > len(columns[0]) // 4:  # too many for the split to save time
        return _sum_prepared_columns(terms, list(map(prepare_column, columns)), weights)

    main_columns = [
        column._replace(values=_copy_without_rows(column.values, small_rows)) for column in prepared
    ]
    main_weights = None if weights is None else _copy_without_rows(weights, small_rows)
    main_totals = _sum_prepared_columns(terms, main_columns, main_weights)

    small_columns = [[column[row] for row in small_rows] for column in columns]
    small_weights = None if weights is None else [weights[row] for row in small_rows]
    small_totals = sum_terms(terms, small_columns, small_weights)
    return merge_scaled_totals(terms, [main_totals, small_totals])


def _copy_without_rows(column: Sequence[float], descending_indices: list[int]) -> list[float]:
    """Return a copy of `column` without the values at `descending_indices`."""
    values = list(column)
    for index in descending_indices:
        del values[index]
    return values


def _sum_prepared_columns(
    terms: tuple[Term, ...], columns: list[PreparedColumn], weights: Sequence[float] | None
) -> ScaledTotals:
    """Return `(scales, totals)`, the exact sums of `terms`, by the fastest algorithm for lists.

    A term is a product of columns, and its total is its weighted sum over the rows, after each
    column is multiplied by `2 ** scale` to make it integers. `columns` are type-checked, and carry
    their scales. `weights=None` means all 1.
    """
    scales = [column.scale for column in columns]
    if (
        HAS_EXACT_SUMPROD
        and weights is None
        and len(columns[0].values) >= _MIN_COMPENSATED_ROWS
        and len(terms[-1]) == 2  # the highest degree
    ):
        float_columns = _convert_to_float_lists(columns)
        if float_columns and (totals := compute_compensated_sums(float_columns, scales)):
            return (*scales, 0), [totals[term] for term in terms]

    integer_weights, weight_scale = (None, 0) if weights is None else scale_to_integers(weights)
    if terms == LINE_TERMS:
        x_column, y_column = columns
        if slice_totals := _sum_packed_line_terms(x_column, y_column, integer_weights, _ALL_ROWS):
            return (*scales, weight_scale), slice_totals[0]

    integer_columns, final_scales = zip(*map(convert_prepared_column, columns))
    return (*final_scales, weight_scale), sum_integer_terms(terms, integer_columns, integer_weights)


def _convert_to_float_lists(columns: list[PreparedColumn]) -> list[list[float]] | None:
    """Return the original values of every column as a list of floats.

    Return None if all columns are integers, or if converting one might round a value.
    """
    integer_columns = [column for column in columns if not column.is_float]
    if len(integer_columns) == len(columns):
        return None
    for column in integer_columns:
        if column.scale or hypot(*column.values) > _MAX_EXACT_FLOAT_NORM:
            return None
    floats = [column.values if column.is_float else map(float, column.values) for column in columns]
    return [values if type(values) is list else list(values) for values in floats]


def _sum_packed_line_terms(
    x_column: PreparedColumn,
    y_column: PreparedColumn,
    weights: Sequence[int] | None,
    slices: Sequence[slice],
) -> list[list[int]] | None:
    """Return the exact Σw, Σwx, Σwy, Σwx², Σwxy and Σwy² of each slice of the rows.

    x and y are first multiplied by `2 ** column.scale` to make them integers. With z = x + y·2ᵏ and
    k large enough, Σz² holds Σx², 2Σxy and Σy² in separate bit fields, which takes one product per
    row instead of three. `slices` must partition the rows. Return None if y is not a float column,
    x holds integers with a nonzero scale, or the values are too large or not finite.
    """
    xs, x_scale, is_x_float, _ = x_column
    ys, y_scale, is_y_float, _ = y_column
    if not is_y_float or (x_scale and not is_x_float):
        return None
    x_multiplier = POWERS_OF_TWO[x_scale]
    x_norm = hypot(*xs) * x_multiplier
    y_norm = hypot(*ys) * POWERS_OF_TWO[y_scale]
    if not x_norm + y_norm < _MAX_PACKED_NORM:  # NaN fails the comparison too
        return None

    # A field must hold Σx² or 2Σxy with its sign. For integers, Σ|x| is at most Σx².
    _, magnitude_bits = frexp((x_norm + 1.0) * (x_norm + 2.0 * y_norm + 1.0))
    field_bits = magnitude_bits + 2
    if weights is not None:
        field_bits += max(weights).bit_length()
    y_multiplier = POWERS_OF_TWO[y_scale] * POWERS_OF_TWO[min(field_bits, MAX_INTEGER_BITS)]
    if y_multiplier * (y_norm + 1.0) == inf:
        return None

    # Scaling and packing share one pass, and `__trunc__` is faster than `int`.
    if is_x_float:
        packed = [
            (x * x_multiplier).__trunc__() + (y * y_multiplier).__trunc__() for x, y in zip(xs, ys)
        ]
    else:
        integer_xs, _ = convert_prepared_column(x_column)
        packed = [x + (y * y_multiplier).__trunc__() for x, y in zip(integer_xs, ys)]

    slice_totals = []
    for rows in slices:
        zs = packed[rows] if len(slices) > 1 else packed
        weighted_zs = zs if weights is None else list(map(mul, weights[rows], zs))
        sum_x, sum_y = _split_low_field(sum(weighted_zs), field_bits)
        sum_xx, high_fields = _split_low_field(sum(map(mul, weighted_zs, zs)), field_bits)
        twice_sum_xy, sum_yy = _split_low_field(high_fields, field_bits)
        sum_w = len(zs) if weights is None else sum(weights[rows])
        slice_totals.append([sum_w, sum_x, sum_y, sum_xx, twice_sum_xy >> 1, sum_yy])
    return slice_totals


def _split_low_field(packed: int, field_bits: int) -> tuple[int, int]:
    """Return `(low, high)` with `packed == low + (high << field_bits)`, where `low` is signed."""
    high = (packed + (1 << (field_bits - 1))) >> field_bits
    return packed - (high << field_bits), high
