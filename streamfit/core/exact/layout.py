"""`ExactSums`, the state of every exact accumulator, and `SumLayout`, the arithmetic on it.

Each total is the true weighted sum of its term. It therefore does not depend on the order of the
points or on how they were sharded, and removing a point restores the previous value exactly.

A state is the tuple `(n, scales, *totals)`. Column i was multiplied by `2 ** scales[i]` to make it
integers, and the weights by `2 ** scales[-1]`. The scales affect only the representation. The
state is a plain tuple because one is created for every point, and a `NamedTuple` is slower.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import add, lshift, sub
from typing import Final

from streamfit.core.exact.kernels import sum_terms
from streamfit.core.exact.scaling import POWERS_OF_TWO, get_integer_scale
from streamfit.core.exact.terms import LINE_TERMS, WEIGHT_COLUMN, Term
from streamfit.core.serialization.encoding import (
    MAX_FRACTION_BITS,
    Json,
    JsonObject,
    create_invalid_state_error,
    decode_count,
    decode_scaled,
    encode_count,
    encode_scaled,
    strip_trailing_zeros,
)

type ExactSums = tuple[int, tuple[int, ...], *tuple[int, ...]]
# The `ExactSums` of `LINE_LAYOUT`: n, the scales of x, y and w, Σw, Σwx, Σwy, Σwx², Σwxy and Σwy².
type LineState = tuple[int, tuple[int, int, int], int, int, int, int, int, int]

# Indices into `ExactSums`, for code that would be slowed by unpacking all the totals.
COUNT_INDEX: Final = 0
_SCALES_INDEX: Final = 1
_TOTALS_START: Final = 2

MAX_TYPICAL_SCALE = 96  # bits; enough for any float of magnitude 1e-13 or more
# If these bits of a sum of squares are zero, its column's scale is almost certainly too large.
_LOW_BITS_MASK = 2**60 - 1


class SumLayout:
    """A set of terms, and pure functions on the `ExactSums` that hold their totals.

    The prefix of every term (the term without its last column) must be a term too, and so must the
    square of every column.

    Attributes:
        terms: The terms in the order of their totals: shortest first, then by column.
        empty: The state of no points.
    """

    def __init__(self, terms: Iterable[Term]) -> None:
        """Prepare to sum `terms`, which are products of columns, as tuples of column indices.

        Sort and deduplicate them, and precompute their index tables and the sums of no points.
        """
        self.terms = tuple(sorted(set(terms), key=lambda term: (len(term), term)))
        self._term_indices = {term: index for index, term in enumerate(self.terms)}
        # Each term after the constant, as the index of its prefix and the column to multiply by.
        self._product_steps = [(self._term_indices[term[:-1]], term[-1]) for term in self.terms[1:]]
        column_count = 1 + max(column for _, column in self._product_steps)

        # For each column and then the weights: {index of a term: power of the column in it}.
        self._column_powers: list[dict[int, int]] = [{} for _ in range(column_count)]
        for index, term in enumerate(self.terms):
            for column in term:
                self._column_powers[column][index] = term.count(column)
        self._column_powers.append(dict.fromkeys(range(len(self.terms)), 1))

        # For each scale, the total whose low bits show whether any value still needs that scale.
        probe_terms = [*[(column, column) for column in range(column_count)], ()]
        self._probe_indices = [self._term_indices[term] for term in probe_terms]

        self._zero_scales = (0,) * (column_count + 1)
        self.empty: ExactSums = (0, self._zero_scales, *[0] * len(self.terms))

    def add_columns(
        self, sums: ExactSums, columns: Sequence[Sequence[float]], weights: Sequence[float] | None
    ) -> ExactSums:
        """Return the exact `sums` plus the points in non-empty `columns`. `weights=None` means 1s.

        Raises:
            InvalidColumnError: A value is not a finite, built-in float or integer.
        """
        scales, totals = sum_terms(self.terms, columns, weights)
        return self.add_sums(sums, (len(columns[0]), scales, *totals))

    def add_point(self, sums: ExactSums, values: Sequence[float], weight: float) -> ExactSums:
        """Return the exact `sums` plus one point, which has one of `values` per column.

        A negative `weight` removes the point instead.
        """
        n, scales, *totals = sums
        integers = []
        for value, scale in zip((*values, weight), scales):
            # The conversion is inlined, because a call would cost as much again.
            if type(value) is int:
                integers.append(value << scale)
            elif (scaled := value * POWERS_OF_TWO[scale]).is_integer():
                integers.append(scaled.__trunc__())
            else:
                return self._rescale_and_add_point(sums, values, weight)
        products = [integers[WEIGHT_COLUMN]]
        for prefix_index, column in self._product_steps:
            products.append(products[prefix_index] * integers[column])
        return (n + 1 if weight > 0 else n - 1, scales, *map(add, totals, products))

    def add_sums(self, a: ExactSums, b: ExactSums) -> ExactSums:
        """Return the count and exact sums of the points of both `a` and `b`."""
        return self._combine_sums(add, a, b) if a[COUNT_INDEX] else b

    def subtract_sums(self, a: ExactSums, b: ExactSums) -> ExactSums:
        """Return the count and exact sums of `a` without the points of `b`, unvalidated."""
        return self.compact_if_oversized(self._combine_sums(sub, a, b))

    def align_scales(self, a: ExactSums, b: ExactSums) -> tuple[ExactSums, ExactSums]:
        """Return `a` and `b` with the same values, each column at the greater of its two scales.

        A column with scale s is multiplied by `2 ** s` to make its values integers.
        """
        a_scales, b_scales = a[_SCALES_INDEX], b[_SCALES_INDEX]
        if a_scales == b_scales:
            return a, b
        scales = tuple(map(max, a_scales, b_scales))
        return self.rescale_sums(a, scales), self.rescale_sums(b, scales)

    def rescale_sums(self, sums: ExactSums, scales: tuple[int, ...]) -> ExactSums:
        """Return `sums` with the same values, but represented at the new `scales`.

        A column with scale s is multiplied by `2 ** s` to make its values integers. No scale may
        decrease.
        """
        old_scales = sums[_SCALES_INDEX]
        if old_scales == scales:
            return sums
        shifts = self.compute_term_scales(list(map(sub, scales, old_scales)))
        return (sums[COUNT_INDEX], scales, *map(lshift, sums[_TOTALS_START:], shifts))

    def compact_sums(self, sums: ExactSums) -> ExactSums:
        """Return `sums` with the same values, but stored in integers without needless low bits.

        Each column's scale (the exponent of the power of two that multiplies it) is reduced in
        turn, as far as all sums stay integers, but not below 0.
        """
        n, scales, *totals = sums
        term_scales = self.compute_term_scales(scales)
        binary_totals = [
            strip_trailing_zeros(total, -scale) for total, scale in zip(totals, term_scales)
        ]
        return self._build_compact_sums(n, binary_totals)

    def compact_if_oversized(self, sums: ExactSums) -> ExactSums:
        """Return `sums` with the same values, in shorter integers if they are needlessly long.

        That is so if a column is multiplied by more than `2 ** MAX_TYPICAL_SCALE`, and the low
        bits of its sums suggest that no value still needs that factor. Without this, one tiny value
        would slow down all arithmetic even after it was removed.
        """
        scales = sums[_SCALES_INDEX]
        if max(scales) > MAX_TYPICAL_SCALE:
            totals = sums[_TOTALS_START:]
            for scale, index in zip(scales, self._probe_indices):
                if scale > MAX_TYPICAL_SCALE and not totals[index] & _LOW_BITS_MASK:
                    return self.compact_sums(sums)
        return sums

    def compute_term_scales(self, scales: Sequence[int]) -> list[int]:
        """Return for each stored sum the exponent e for which it is the true sum times `2 ** e`.

        `scales` has that exponent for each column, and then for the weights. e is the weights'
        exponent plus those of the columns in the sum's product.
        """
        term_scales = [scales[WEIGHT_COLUMN]]
        for prefix_index, column in self._product_steps:
            term_scales.append(term_scales[prefix_index] + scales[column])
        return term_scales

    def get_total(self, sums: ExactSums, term: Term) -> int:
        """Return the weighted sum of the product of the columns whose indices are in `term`.

        It is the integer that `sums` stores: the true sum times a power of two.
        """
        return sums[_TOTALS_START:][self._term_indices[term]]

    def build_gram_matrix(self, sums: ExactSums, basis: Sequence[Term]) -> list[list[int]]:
        """Return the matrix whose entry (i, j) is the weighted sum of `basis[i]` × `basis[j]`.

        Each element of `basis` is a product of columns, as a tuple of their indices. The entries
        are the integers that `sums` stores: the true sums times powers of two.
        """
        totals = sums[_TOTALS_START:]
        indices = self._term_indices
        return [
            [totals[indices[tuple(sorted(row_term + column_term))]] for column_term in basis]
            for row_term in basis
        ]

    def encode_sums(self, sums: ExactSums) -> dict[str, Json]:
        """Return `sums` as JSON: the point count under "n", and exact strings under "sums".

        Equal values give equal JSON, whichever powers of two they are stored with.
        """
        n, scales, *totals = sums
        term_scales = self.compute_term_scales(scales)
        return {
            "n": encode_count(n),
            "sums": [encode_scaled(total, -scale) for total, scale in zip(totals, term_scales)],
        }

    def decode_sums(self, saved: JsonObject) -> ExactSums:
        """Return the sums that `encode_sums` saved, without checking that points can produce them.

        Raises:
            StateError: The number of totals is wrong, or a number has an impossible size.
        """
        encoded_totals = saved["sums"]
        if len(encoded_totals) != len(self.terms):
            raise create_invalid_state_error(
                f"sums must have {len(self.terms)} entries; got {len(encoded_totals)}"
            )
        binary_totals = [
            decode_scaled(text, len(term) + 1)  # the weight is one more factor
            for text, term in zip(encoded_totals, self.terms)
        ]
        return self._build_compact_sums(decode_count(saved["n"]), binary_totals)

    def _rescale_and_add_point(
        self, sums: ExactSums, values: Sequence[float], weight: float
    ) -> ExactSums:
        """Return `sums` plus one point whose `values` or `weight` need more fractional bits.

        Each column's multiplier, a power of two, is first raised until the point's value is an
        integer.
        """
        weight_scale = get_integer_scale(weight) if weight % 1 else 0
        required_scales = *map(get_integer_scale, values), weight_scale
        scales = tuple(map(max, sums[_SCALES_INDEX], required_scales))
        ratios = [value.as_integer_ratio() for value in (*values, weight)]
        *integers, integer_weight = [
            (numerator << scale) // denominator
            for (numerator, denominator), scale in zip(ratios, scales)
        ]
        n, _, *totals = self.rescale_sums(sums, scales)
        # The integers are scaled already, so `add_point` must not scale them again.
        n, _, *totals = self.add_point((n, self._zero_scales, *totals), integers, integer_weight)
        return (n, scales, *totals)

    def _combine_sums(
        self, operation: Callable[[int, int], int], a: ExactSums, b: ExactSums
    ) -> ExactSums:
        """Return `operation` (add or subtract) of the counts and of each sum of `a` and `b`.

        Both are first converted to the same power-of-two multiplier for each column.
        """
        a, b = self.align_scales(a, b)
        n = operation(a[COUNT_INDEX], b[COUNT_INDEX])
        return (n, a[_SCALES_INDEX], *map(operation, a[_TOTALS_START:], b[_TOTALS_START:]))

    def _build_compact_sums(self, n: int, binary_totals: list[tuple[int, int]]) -> ExactSums:
        """Return the `ExactSums` of `n` points, with each scale reduced in turn towards 0.

        `binary_totals` has a `(mantissa, exponent)` for each sum, whose true value is
        `mantissa * 2 ** exponent`.
        """
        mantissas, exponents = zip(*binary_totals)
        scales = [MAX_FRACTION_BITS] * len(self._column_powers)
        # The left shift of each mantissa at the current scales. It must not become negative.
        shifts = list(map(add, exponents, self.compute_term_scales(scales)))
        # The weights are reduced first, because they are a factor of every term.
        for column in (WEIGHT_COLUMN, *range(len(scales) - 1)):
            powers = [
                (index, power)
                for index, power in self._column_powers[column].items()
                if mantissas[index]  # a zero total is an integer at any scale
            ]
            reduction = min([scales[column], *[shifts[index] // power for index, power in powers]])
            scales[column] -= reduction
            for index, power in powers:
                shifts[index] -= reduction * power
        totals = [
            mantissa << shift if mantissa else 0 for mantissa, shift in zip(mantissas, shifts)
        ]
        return (n, tuple(scales), *totals)


LINE_LAYOUT = SumLayout(LINE_TERMS)
