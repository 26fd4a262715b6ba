"""A reference implementation of the summation kernels, in exact rational arithmetic."""

import math
from fractions import Fraction

from streamfit.core.exact.terms import WEIGHT_COLUMN

_COMMON_DENOMINATOR = 2**1074  # of all floats


def compute_exact_sums(terms, columns, weights):
    """Return the true weighted sum of each term. `weights=None` means all 1."""
    integer_columns, quanta = [], []
    for column in (*columns, weights or [1]):
        integers = [int(Fraction(value) * _COMMON_DENOMINATOR) for value in column]
        # Dividing out the column's common power of two keeps the products short.
        divisor = math.gcd(_COMMON_DENOMINATOR, *integers)
        integer_columns.append([integer // divisor for integer in integers])
        quanta.append(Fraction(divisor, _COMMON_DENOMINATOR))

    sums = []
    for term in terms:
        factors = (*term, WEIGHT_COLUMN) if weights else term
        if not factors:
            sums.append(len(columns[0]))
            continue
        total = sum(map(math.prod, zip(*[integer_columns[index] for index in factors])))
        sums.append(total * math.prod(quanta[index] for index in factors))
    return sums


def to_fractions(terms, scaled_totals):
    """Convert a kernel's `(scales, totals)` to the unscaled sum of each term, as a `Fraction`."""
    scales, totals = scaled_totals
    return [
        total / Fraction(2) ** sum(scales[index] for index in (*term, WEIGHT_COLUMN))
        for term, total in zip(terms, totals, strict=True)
    ]
