"""Terms, the products of columns that an exact accumulator sums, and operations on their totals."""

from collections.abc import Sequence
from functools import lru_cache

# The indices of the columns to multiply, in ascending order. If x is column 0 and y is column 1,
# (0, 0, 1) is x·x·y. The empty term is the constant 1, whose total is the sum of the weights.
type Term = tuple[int, ...]
type FactorPair = tuple[Term, Term]  # two products of columns, whose own product is a term
# The scales (of each column, and then of the weights), and the total of each term at those scales.
type ScaledTotals = tuple[tuple[int, ...], Sequence[int]]

LINE_TERMS: tuple[Term, ...] = (), (0,), (1,), (0, 0), (0, 1), (1, 1)  # 1, x, y, x², xy, y²
WEIGHT_COLUMN = -1  # the index of the weights, which follow the other columns


def rescale_totals(
    terms: Sequence[Term], scaled_totals: ScaledTotals, new_scales: Sequence[int]
) -> Sequence[int]:
    """Return the integer sums in `scaled_totals`, shifted left from its scales to `new_scales`.

    A column with scale s is multiplied by `2 ** s` to make its values integers. No scale may
    decrease. `terms` has, for each sum, the indices of the columns in its product.
    """
    old_scales, totals = scaled_totals
    increases = [new - old for new, old in zip(new_scales, old_scales)]
    if not any(increases):
        return totals
    get_increase = increases.__getitem__
    return [
        total << sum(map(get_increase, term), increases[WEIGHT_COLUMN])
        for term, total in zip(terms, totals)
    ]


def merge_scaled_totals(terms: Sequence[Term], parts: Sequence[ScaledTotals]) -> ScaledTotals:
    """Add the exact sums of several sets of points, and return `(common scales, totals)`.

    Each of `parts` is `(scales, totals)`, with one total for each of `terms` (products of columns).
    A column with scale s is multiplied by `2 ** s` to make its values integers. The common scales
    are not negative.
    """
    part_scales = [scales for scales, _ in parts]
    if len(parts) == 1 and min(part_scales[0]) >= 0:
        return parts[0]
    common_scales = tuple(max(0, *column_scales) for column_scales in zip(*part_scales))
    part_totals = [rescale_totals(terms, part, common_scales) for part in parts]
    return common_scales, list(map(sum, zip(*part_totals)))


@lru_cache
def split_terms_into_factors(terms: tuple[Term, ...], is_weighted: bool) -> tuple[FactorPair, ...]:
    """Split each term (a tuple of indices of columns to multiply) into a left and a right part.

    Parts that are short, or shared between terms, are preferred. If `is_weighted`, every left part
    starts with `WEIGHT_COLUMN`.
    """
    prefix = (WEIGHT_COLUMN,) if is_weighted else ()
    known_factors: set[Term] = {()}
    pair_by_term = {}

    def compute_cost(pair: FactorPair) -> tuple[int, int]:
        """Return the cost of splitting a product of columns into `pair`. Lower is better.

        It is the column count of the longest factor that is not yet computed, then of the longest
        factor.
        """
        new_lengths = [len(factor) for factor in pair if factor not in known_factors]
        return max(new_lengths, default=0), max(map(len, pair))

    for term in reversed(terms):  # longest first, so that shorter terms can reuse their factors
        candidates = [(prefix + term[:k], term[k:]) for k in range(len(term), -1, -1)]
        pair_by_term[term] = min(candidates, key=compute_cost)
        for factor in pair_by_term[term]:
            # Computing a factor computes each of its prefixes too.
            known_factors.update(factor[:length] for length in range(1, len(factor) + 1))
    return tuple(pair_by_term[term] for term in terms)


@lru_cache(maxsize=256)
def plan_column_shift(terms: tuple[Term, ...], column: int) -> list[tuple[int, int]]:
    """Return the steps that update sums of products when a constant c is added to `column`.

    `terms` lists the products, as tuples of column indices, and `totals` below are their sums. Each
    step is a pair `(target, source)` of indices into `terms`. Applying
    `totals[target] += c * totals[source]` in order expands every power of `column` binomially, as
    in Pascal's triangle.
    """
    term_indices = {term: index for index, term in enumerate(terms)}
    affected_terms = [term for term in reversed(terms) if column in term]
    max_power = max(term.count(column) for term in affected_terms)
    steps = []
    for min_power in range(1, max_power + 1):
        for term in affected_terms:
            if term.count(column) >= min_power:
                index = term.index(column)
                lower_term = term[:index] + term[index + 1 :]
                steps.append((term_indices[term], term_indices[lower_term]))
    return steps
