"""Exact ratios of integers.

A ratio is a plain `(numerator, denominator)` pair that is rounded once, when it is divided.
`Fraction` would spend most of its time cancelling common factors, which the division does not need.
"""

from collections.abc import Iterable
from math import inf, isqrt, nan

from streamfit.core.serialization.encoding import MANTISSA_BITS

type Ratio = tuple[int, int]  # numerator and denominator, not necessarily in lowest terms

# Bits of an integer square root: a mantissa, and guard bits for the final rounding.
_SQRT_BITS = MANTISSA_BITS + 5


def divide_to_float(numerator: int, denominator: int) -> float:
    """Return the float nearest to `numerator / denominator`, without raising.

    The result is NaN for 0 / 0. It is a signed infinity if any other numerator is divided by 0, or
    if the quotient overflows.
    """
    try:
        return numerator / denominator
    except OverflowError, ZeroDivisionError:
        if not numerator:
            return nan
        is_positive = (numerator > 0) == (denominator >= 0)
        return inf if is_positive else -inf


def divide_all_to_floats(numerators: list[int], denominator: int) -> list[float]:
    """Divide each numerator by a nonzero `denominator`. A quotient that overflows is infinite."""
    try:
        return [numerator / denominator for numerator in numerators]
    except OverflowError:
        return [divide_to_float(numerator, denominator) for numerator in numerators]


def divide_to_nearest_int(numerator: int, denominator: int) -> int:
    """Return the integer nearest to `numerator / denominator`. Ties round up."""
    return (2 * numerator + denominator) // (2 * denominator)


def compute_ratio_sqrt(numerator: int, denominator: int) -> float:
    """Return the correctly rounded square root of a ratio, even one that overflows a float.

    The result is NaN for 0 / 0 or a negative argument, and infinite for a positive number over 0.
    """
    if numerator <= 0 or denominator <= 0:
        if numerator == 0 and denominator > 0:
            return 0.0
        if numerator > 0 and denominator == 0:
            return inf
        return nan
    shift = _SQRT_BITS - (numerator.bit_length() - denominator.bit_length()) // 2
    left_shift, right_shift = max(shift, 0), max(-shift, 0)
    square, remainder = divmod(numerator << 2 * left_shift, denominator << 2 * right_shift)
    root = isqrt(square)
    if remainder or root * root != square:
        root |= 1  # a sticky bit, so that the division does not mistake an inexact root for a tie
    return divide_to_float(root << right_shift, 1 << left_shift)


def to_common_denominator(values: Iterable[float]) -> tuple[list[int], int]:
    """Return finite floats or integers as exact numerators, and their power-of-two denominator."""
    ratios = [value.as_integer_ratio() for value in values]
    common_denominator = max([denominator for _, denominator in ratios], default=1)
    bit_count = common_denominator.bit_length()
    numerators = [
        numerator << (bit_count - denominator.bit_length()) for numerator, denominator in ratios
    ]
    return numerators, common_denominator
