"""The conversion of float columns to integers without rounding.

A finite float is an integer times a power of two. The *scale* of a column is an exponent for which
every `value * 2 ** scale` is an integer. The nonzero value of least magnitude determines it.
"""

import struct
import sys
from collections.abc import Sequence
from math import frexp, inf, isfinite, ldexp
from operator import countOf
from typing import NamedTuple, cast

from streamfit.core.exact.rational import to_common_denominator
from streamfit.core.exact.vector import to_python_sequence
from streamfit.core.serialization.encoding import MANTISSA_BITS, MAX_FRACTION_BITS, MAX_INTEGER_BITS

# 2.0 ** scale for every possible scale. A power beyond the float range is infinite, so a value that
# is multiplied by it fails every caller's test for an integer.
POWERS_OF_TWO = [ldexp(1.0, scale) for scale in range(MAX_INTEGER_BITS)]
POWERS_OF_TWO += [inf] * (MAX_FRACTION_BITS + 1 - MAX_INTEGER_BITS)

# The *exponent byte* of a value is the most significant byte of its float32 form, without the sign.
# Byte b means a magnitude of about 4ᵇ / 2¹²⁷, and 0 means zero or a very small value.
_ALL_EXPONENT_BYTES = bytes(range(128))
_SIGN_CLEARING_TABLE = _ALL_EXPONENT_BYTES * 2  # for `bytes.translate`
_EXPONENT_BYTE_OFFSET = 3 if sys.byteorder == "little" else 0  # within a packed float32
# The column length from which scanning exponent bytes is faster than `min` of `abs`.
_MIN_EXPONENT_SCAN_LENGTH = 400
# A value is *small* if its exponent byte is more than this below the greatest one in its column.
# That applies to only one or two in a thousand normally distributed values.
_MAX_TYPICAL_EXPONENT_RANGE = 5
# Small values are excluded only if there is at most one in this many, as each is summed separately.
_MIN_VALUES_PER_EXCLUSION = 32


class InvalidColumnError(Exception):
    """A column contains something other than finite, built-in floats and integers."""


class PreparedColumn(NamedTuple):
    """A type-checked column and its scale, before conversion to integers.

    Attributes:
        values: Unscaled floats, or integers that are already multiplied by `2 ** scale`.
        scale: The exponent that makes every value an integer, except those at `small_indices`.
        is_float: Whether `values` holds unscaled floats.
        small_indices: The ascending indices of the values that were excluded from `scale`.
    """

    values: Sequence[float]
    scale: int
    is_float: bool
    small_indices: Sequence[int] = ()


def get_last_bit_scale(value: float) -> int:
    """Return the exponent s for which the last mantissa bit of `value * 2 ** s` has the value 1.

    It is negative for magnitudes of 2⁵³ and above. `value` must be a nonzero float.
    """
    _, exponent = frexp(value)
    return min(MANTISSA_BITS - exponent, MAX_FRACTION_BITS)


def get_integer_scale(value: float) -> int:
    """Return an exponent s ≥ 0 for which `value * 2 ** s` is an integer.

    For a nonzero float, s also serves every float of greater magnitude. For an int or zero it is 0.
    """
    if type(value) is int or not value:
        return 0
    return max(get_last_bit_scale(value), 0)


def scale_to_integers(column: Sequence[float]) -> tuple[Sequence[int], int]:
    """Return `(integers, scale)`, where each integer is exactly `value * 2 ** scale`.

    Raises:
        InvalidColumnError: A value is not a built-in float or integer within the float range.
    """
    if not column:
        return [], 0
    return convert_prepared_column(prepare_column(to_python_sequence(column)))


def prepare_column(column: Sequence[float], exclude_small: bool = False) -> PreparedColumn:
    """Check the types in a non-empty column, and return its values with their scale.

    The scale is an exponent s that makes every `value * 2 ** s` an integer.

    Args:
        column: Built-in floats and integers.
        exclude_small: Whether the scale may ignore a few values that are much smaller than the
            rest. The result lists them in `small_indices`, and the caller must remove them.

    Raises:
        InvalidColumnError: A value has another type, or an integer is beyond the float range. NaN
            and infinity may remain undetected until `convert_prepared_column`.
    """
    float_count = countOf(map(type, column), float)
    if float_count == len(column):
        return _prepare_float_column(column, exclude_small)
    if float_count + countOf(map(type, column), int) != len(column):
        raise InvalidColumnError
    try:
        total = sum(column, 0.0)  # converts each integer, so an oversized one overflows
        if float_count and isfinite(total):
            floats = list(map(float, column))
            if floats == list(column):  # no integer was rounded
                return _prepare_float_column(floats, exclude_small)
    except OverflowError:
        raise InvalidColumnError from None
    if not float_count:
        return PreparedColumn(column, 0, False)
    integers, scale = _scale_by_integer_ratios(column)
    return PreparedColumn(integers, scale, False)


def convert_prepared_column(column: PreparedColumn) -> tuple[Sequence[int], int]:
    """Return `(integers, scale)`, where each integer is an original value times `2 ** scale`.

    The returned scale can differ from `column.scale` if the values span a very wide range.

    Raises:
        InvalidColumnError: A value is NaN or infinite.
    """
    values, scale, is_float, _ = column
    if not is_float:
        return cast("Sequence[int]", values), scale
    multiplier = POWERS_OF_TWO[scale]
    try:
        return [(value * multiplier).__trunc__() for value in values], scale  # faster than `int`
    except OverflowError, ValueError:  # a scaled value is beyond the float range, or is NaN
        return _scale_by_integer_ratios(values)


def _prepare_float_column(column: Sequence[float], exclude_small: bool) -> PreparedColumn:
    """Return a non-empty float `column` with an s that makes every `value * 2 ** s` an integer.

    The smallest nonzero magnitude determines s. With `exclude_small`, s may ignore a few very small
    values, which the result lists in `small_indices`.
    """
    if len(column) >= _MIN_EXPONENT_SCAN_LENGTH and not _has_narrow_positive_range(column):
        prepared = _prepare_by_exponent_scan(column, exclude_small)
        if prepared is not None:
            return prepared
    min_magnitude = min(column)
    if not min_magnitude > 0.0:
        min_magnitude = min(filter(None, map(abs, column)), default=0.0)
    return PreparedColumn(column, get_integer_scale(min_magnitude), True)


def _has_narrow_positive_range(column: Sequence[float]) -> bool:
    """Return whether about 16 evenly spaced values are all positive and within a factor of 3."""
    sample = column[:: len(column) // 16]
    return max(sample) < 3 * min(sample)


def _prepare_by_exponent_scan(
    column: Sequence[float], exclude_small: bool
) -> PreparedColumn | None:
    """Return a float `column` with an s that makes every `value * 2 ** s` an integer, or None.

    s is found from the exponents of the values as float32. With `exclude_small`, it may ignore a
    few very small values, which the result lists in `small_indices`. Return None if a value that s
    must cover is zero or outside the float32 range.
    """
    exponent_bytes = _extract_exponent_bytes(column)
    if exponent_bytes is None:
        return None
    # Two deletions give the distinct bytes in ascending order, without a Python loop.
    absent_bytes = _ALL_EXPONENT_BYTES.translate(None, exponent_bytes)
    present_bytes = _ALL_EXPONENT_BYTES.translate(None, absent_bytes)
    min_byte = present_bytes[0]
    min_typical_byte = present_bytes[-1] - _MAX_TYPICAL_EXPONENT_RANGE
    if exclude_small and min_byte < min_typical_byte:
        max_count = len(column) // _MIN_VALUES_PER_EXCLUSION
        small_indices = _find_bytes_below(exponent_bytes, min_typical_byte, max_count)
        if small_indices is not None:
            scale = _get_exponent_byte_scale(min_typical_byte)
            return PreparedColumn(column, scale, True, small_indices)
    if not min_byte:
        return None
    return PreparedColumn(column, _get_exponent_byte_scale(min_byte), True)


def _extract_exponent_bytes(column: Sequence[float]) -> bytes | None:
    """Return the most significant byte of each value as a float32, with the sign bit cleared.

    Return None if a value overflows float32. This is five times faster than `min` of `abs`.
    """
    try:
        packed = struct.Struct(f"{len(column)}f").pack(*column)
    except OverflowError:
        return None
    return packed[_EXPONENT_BYTE_OFFSET::4].translate(_SIGN_CLEARING_TABLE)


def _find_bytes_below(data: bytes, threshold: int, max_count: int) -> list[int] | None:
    """Return the indices of the bytes below `threshold`, or None if there are over `max_count`."""
    flags = data.translate(bytes(threshold).ljust(256, b"\1"))  # 0 below the threshold, else 1
    count = flags.count(0)
    if count > max_count:
        return None
    indices = []
    index = -1
    for _ in range(count):
        index = flags.index(0, index + 1)
        indices.append(index)
    return indices


def _get_exponent_byte_scale(exponent_byte: int) -> int:
    """Return an s that makes `value * 2 ** s` an integer for every sufficiently large float.

    That is every float whose float32 form has a top byte, without the sign, of at least
    `exponent_byte`.
    """
    # The factor 0.75 allows for a smaller value that the conversion to float32 rounded up.
    return get_integer_scale(ldexp(0.75, 2 * exponent_byte - 127))


def _scale_by_integer_ratios(column: Sequence[float]) -> tuple[list[int], int]:
    """Return `(integers, scale)` by `as_integer_ratio`, which is slow but handles any range.

    Each integer is `value * 2 ** scale`. Raise `InvalidColumnError` for NaN or infinity.
    """
    try:
        integers, denominator = to_common_denominator(column)
    except OverflowError, ValueError:
        raise InvalidColumnError from None
    return integers, denominator.bit_length() - 1
