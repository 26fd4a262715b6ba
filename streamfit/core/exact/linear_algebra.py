"""Exact solvers for integer Gram matrices. Entry (i, j) of one is Σw·columnᵢ·columnⱼ.

`eliminate_columns` is fraction-free elimination in the form of Gram–Schmidt. Each column becomes an
integer combination of itself and the earlier columns that is orthogonal to those. Every division is
exact, as in Bareiss's algorithm, but back-substitution replaces its products of two long integers
with products of a long and a short one. With y as the last column, its combination is the
least-squares fit, and its pivot is proportional to the residual sum of squares.

`RefinementSolver` is several times faster for a large, well-conditioned system. It uses iterative
refinement: a float inverse estimates the next few bits of the solution, and the residual is kept in
integers, so that no error accumulates. With enough bits, continued fractions recover the exact
solution, which is then verified.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import ldexp, sqrt
from operator import mul
lazy from fractions import Fraction

from streamfit.core.exact.rational import compute_ratio_sqrt, divide_to_nearest_int
from streamfit.core.serialization.encoding import create_invalid_state_error

# Indices of the columns of a Gram matrix. The regressors are between them.
INTERCEPT_COLUMN = 0
Y_COLUMN = -1

type EliminationStep = tuple[list[int], int]  # a column's combination and its pivot

# Columns² · bits of the longest entry. Up to this cost, elimination takes a few milliseconds.
_MAX_EXACT_VALIDATION_COST = 40_000
_VALIDATION_TOLERANCE = 1e-9  # the negative eigenvalue of a correlation matrix that rounding allows

_BITS_PER_ITERATION = 28  # of the solution, gained by each iteration of refinement
# The trace of the equilibrated inverse, which is about the sum of the variance inflation factors.
# Beyond it, the float inverse may be too inaccurate to give `_BITS_PER_ITERATION` correct bits.
_MAX_INVERSE_TRACE = 2.0**14
_SOLUTION_GUARD_BITS = 64  # beyond those that recovering the exact solution requires
_QUADRATIC_FORM_BITS = 160  # the precision of an approximate quadratic form


class CollinearError(Exception):
    """Some columns of a Gram matrix are linearly dependent.

    Attributes:
        columns: The indices of those columns.
        is_exact: True if they are exactly dependent, and False if only up to rounding.
    """

    def __init__(self, columns: list[int], is_exact: bool) -> None:
        """Store the dependent `columns` (indices); `is_exact` is False if only up to rounding."""
        self.columns = columns
        self.is_exact = is_exact


class GramInverse:
    """The inverse of a nonsingular Gram matrix G, from the steps of `eliminate_columns(G)`.

    Results are multiplied by `determinant`, which makes them integers.
    """

    def __init__(self, steps: Sequence[EliminationStep]) -> None:
        """Represent the inverse of a Gram matrix by the `steps` of `eliminate_columns` on it.

        Each step is `(combination, pivot)`. The determinant is the last pivot, or 1 if there are no
        steps.
        """
        self._steps = steps
        self.determinant = 1
        if steps:
            _, self.determinant = steps[-1]

    def evaluate_quadratic_form(self, row: Sequence[int]) -> int:
        """Return rowᵀ·G⁻¹·row times det G, for the Gram matrix G. A short `row` is zero-padded."""
        total = 0
        previous_pivot = 1
        for combination, pivot in self._steps:
            total = (total * pivot + compute_dot_product(combination, row) ** 2) // previous_pivot
            previous_pivot = pivot
        return total

    def compute_diagonal(self) -> list[int]:
        """Return the diagonal of G⁻¹ times det G, for the Gram matrix G."""
        return [self.evaluate_quadratic_form([0] * j + [1]) for j in range(len(self._steps))]


class RefinementSolver:
    """Solves systems in a symmetric integer matrix A by iterative refinement.

    Attributes:
        is_well_conditioned: Whether A is positive definite and far enough from singular for the
            iteration to converge. If not, the methods must not be called.
        form_denominator: The denominator of the results of `evaluate_quadratic_form`.
    """

    def __init__(self, matrix: list[list[int]]) -> None:
        """Prepare to solve systems in the symmetric `matrix` by iterative refinement.

        Scale it to a diagonal of uniform magnitude, invert it in floats, and set
        `is_well_conditioned`.
        """
        self._matrix = matrix
        # Equilibrate: shift row and column i by `_shifts[i]`, so that every diagonal entry has
        # about `_bits` bits.
        root_bits = [row[i].bit_length() // 2 for i, row in enumerate(matrix)]
        max_root_bits = max(root_bits)
        self._bits = 2 * max_root_bits
        self._shifts = [max_root_bits - bits for bits in root_bits]
        self._equilibrated = [
            [entry << (row_shift + column_shift) for entry, column_shift in zip(row, self._shifts)]
            for row, row_shift in zip(matrix, self._shifts)
        ]
        divisor = 1 << self._bits
        normalized = [[entry / divisor for entry in row] for row in self._equilibrated]
        self._inverse = _invert_positive_definite(normalized)
        inverse_trace = sum(row[i] for i, row in enumerate(self._inverse))
        self.is_well_conditioned = 0 < inverse_trace < _MAX_INVERSE_TRACE
        self.form_denominator = 1 << (self._bits + _QUADRATIC_FORM_BITS)

    def solve_exactly(self, right_side: list[int]) -> tuple[list[int], int] | None:
        """Solve A·x = `right_side`, and return x as numerators and their common denominator.

        A is the solver's matrix. Return None if the recovered x does not satisfy the system
        exactly.
        """
        # The denominator divides the determinant, which by Hadamard's inequality is at most the
        # product of the diagonal.
        determinant_bits = sum(row[i].bit_length() for i, row in enumerate(self._matrix))
        right_side_bits = max(map(abs, right_side)).bit_length() + 2 * max(self._shifts)
        integer_part_bits = max(right_side_bits - self._bits, 0)
        precision = 2 * determinant_bits + integer_part_bits + _SOLUTION_GUARD_BITS
        estimates, divisor = self._solve_approximately(right_side, precision)

        denominator = _recover_common_denominator(estimates, divisor, determinant_bits)
        numerators = [divide_to_nearest_int(value * denominator, divisor) for value in estimates]
        is_solution = all(
            compute_dot_product(row, numerators) == value * denominator
            for row, value in zip(self._matrix, right_side)
        )
        return (numerators, denominator) if is_solution else None

    def evaluate_quadratic_form(self, row: list[int]) -> int:
        """Return rowᵀ·A⁻¹·row times `form_denominator`, to about 40 significant digits.

        A is the solver's matrix.
        """
        numerators, denominator = self._solve_approximately(row, _QUADRATIC_FORM_BITS)
        return compute_dot_product(row, numerators) * self.form_denominator // denominator

    def _solve_approximately(self, right_side: list[int], precision: int) -> tuple[list[int], int]:
        """Solve A·x = `right_side` to at least `precision` significant bits.

        A is the solver's matrix. Return x as numerators and their common denominator, a power of
        two.
        """
        residual = [value << shift for value, shift in zip(right_side, self._shifts)]
        # Shift the matrix or the residual left, whichever is shorter, to give both the same length.
        excess_bits = max(map(abs, residual)).bit_length() - self._bits
        matrix_shift, residual_shift = max(excess_bits, 0), max(-excess_bits, 0)
        matrix = self._equilibrated
        if matrix_shift:
            matrix = [[entry << matrix_shift for entry in row] for row in matrix]
        residual = [value << residual_shift for value in residual]
        divisor = 1 << (self._bits + matrix_shift)

        iteration_count = precision // _BITS_PER_ITERATION + 2
        solution = [0] * len(right_side)
        for _ in range(iteration_count):
            float_residual = [ldexp(value / divisor, _BITS_PER_ITERATION) for value in residual]
            corrections = [round(sum(map(mul, row, float_residual))) for row in self._inverse]
            residual = [
                (value << _BITS_PER_ITERATION) - compute_dot_product(row, corrections)
                for value, row in zip(residual, matrix)
            ]
            solution = [
                (value << _BITS_PER_ITERATION) + correction
                for value, correction in zip(solution, corrections)
            ]
        numerators = [
            value << (shift + matrix_shift) for value, shift in zip(solution, self._shifts)
        ]
        return numerators, 1 << (iteration_count * _BITS_PER_ITERATION + residual_shift)


def compute_dot_product(a: Iterable[int], b: Iterable[int]) -> int:
    """Return Σ aᵢ·bᵢ, over the length of the shorter argument."""
    return sum(map(mul, a, b))


def select_submatrix(matrix: Sequence[Sequence[int]], indices: Sequence[int]) -> list[list[int]]:
    """Return a new square matrix of the rows and columns at `indices`, in that order."""
    return [[matrix[i][j] for j in indices] for i in indices]


def eliminate_columns(
    gram: Sequence[Sequence[int]], require_semidefinite: bool = True
) -> Iterator[EliminationStep]:
    """Orthogonalise the columns of a Gram matrix, and yield `(combination, pivot)` for each.

    The combination of column k holds the integer multipliers of columns 0 to k whose sum is
    orthogonal to columns 0 to k − 1. The pivot is the Gram determinant of column k and the
    independent columns before it. It is 0 if column k depends on those, and the combination is then
    the dependency. For p columns, this takes O(p³) operations on integers of O(p) words.

    Raises:
        StateError: `require_semidefinite` is set, and `gram` is not positive semidefinite.
    """
    # For each independent column: its index, and its row of the triangular factor, pivot first.
    pivot_rows: list[tuple[int, list[int]]] = []
    determinant = 1
    for k in range(len(gram)):
        combination = [0] * k + [determinant]
        for i, row in reversed(pivot_rows):  # back-substitution
            combination[i] = -compute_dot_product(row[1:], combination[i + 1 :]) // row[0]
        row = [compute_dot_product(combination, column) for column in gram[k:]]
        pivot = row[0]
        if require_semidefinite and pivot <= 0 and any(row):
            raise create_invalid_state_error(
                f"the Gram matrix of sums is not positive semidefinite at column {k}"
            )
        yield combination, pivot
        if pivot:
            pivot_rows.append((k, row))
            determinant = pivot


def validate_gram_matrix(n: int, gram: list[list[int]]) -> None:
    """Raise `StateError` if the sums of products in `gram` prove impossible for `n` points.

    Column 0 must stand for the constant 1. A small matrix is checked exactly. A large one is
    checked in floats, without comparing its rank with `n`. That misses errors of the size of
    rounding, which the exact solver detects later.
    """
    if n < 0:
        raise create_invalid_state_error(f"the point count must not be negative; got n={n}")
    total_weight = gram[0][0]
    if (total_weight > 0) != (n > 0):
        requirement = "must be positive" if n else "must be 0"
        raise create_invalid_state_error(f"the total weight {requirement} for n={n}")
    size = len(gram)
    max_bits = max(row[k].bit_length() for k, row in enumerate(gram))
    if not n or size <= 3 or size**2 * max_bits < _MAX_EXACT_VALIDATION_COST:
        rank = sum(pivot > 0 for _, pivot in eliminate_columns(gram))
        if rank > n:
            raise create_invalid_state_error(f"rank={rank} of the Gram matrix exceeds n={n}")
    else:
        correlations = compute_correlations(compute_centred_gram(gram))
        if compute_cholesky_factor(correlations, diagonal_offset=_VALIDATION_TOLERANCE) is None:
            raise create_invalid_state_error("the Gram matrix of sums is not positive semidefinite")


def compute_centred_gram(gram: list[list[int]]) -> list[list[int]]:
    """Return the sums of products about the means, multiplied by the total weight.

    Column 0 of `gram` must be the constant 1. The result omits that row and column.
    """
    total_weight, *column_sums = gram[0]
    return [
        [
            total_weight * entry - row_sum * column_sum
            for entry, column_sum in zip(row[1:], column_sums)
        ]
        for row, row_sum in zip(gram[1:], column_sums)
    ]


def compute_correlations(matrix: list[list[int]]) -> list[list[float]]:
    """Return the matrix of mᵢⱼ / √(mᵢᵢ·mⱼⱼ). An entry of 0 gives 0.0, even on the diagonal."""
    diagonal = [row[i] for i, row in enumerate(matrix)]
    correlations = []
    for row, row_variance in zip(matrix, diagonal):
        correlation_row = []
        for entry, column_variance in zip(row, diagonal):
            magnitude = 0.0
            if entry:
                magnitude = compute_ratio_sqrt(entry * entry, row_variance * column_variance)
            correlation_row.append(-magnitude if entry < 0 else magnitude)
        correlations.append(correlation_row)
    return correlations


def compute_cholesky_factor(
    matrix: list[list[float]], diagonal_offset: float = 0.0
) -> list[list[float]] | None:
    """Return the lower Cholesky factor of `matrix + diagonal_offset·I`. Row i has i + 1 entries.

    Return None if that matrix is not positive definite.
    """
    factor: list[list[float]] = []
    for i, row in enumerate(matrix):
        factor_row: list[float] = []
        for entry, earlier_row in zip(row, factor):
            factor_row.append((entry - sum(map(mul, factor_row, earlier_row))) / earlier_row[-1])
        pivot = row[i] + diagonal_offset - sum(map(mul, factor_row, factor_row))
        if not pivot > 0:  # NaN fails the comparison too
            return None
        factor.append([*factor_row, sqrt(pivot)])
    return factor


def _invert_positive_definite(matrix: list[list[float]]) -> list[list[float]]:
    """Return the inverse of a symmetric matrix, or an empty list if it is not positive definite."""
    factor = compute_cholesky_factor(matrix)
    if factor is None:
        return []
    inverse_factor_columns = []
    for j in range(len(factor)):
        column = [0.0] * j
        for i, row in enumerate(factor[j:], j):  # forward substitution
            identity_entry = 1.0 if i == j else 0.0
            column.append((identity_entry - sum(map(mul, row, column))) / row[-1])
        inverse_factor_columns.append(column)
    return [[sum(map(mul, a, b)) for b in inverse_factor_columns] for a in inverse_factor_columns]


def _recover_common_denominator(estimates: list[int], divisor: int, max_bits: int) -> int:
    """Return the common denominator of the fractions that `estimate / divisor` approximate.

    It must be at most `2 ** max_bits`, and each approximation must have over twice that many bits.
    """
    tolerance = divisor >> (max_bits + 1)
    denominator = 1
    for estimate in estimates:
        numerator = estimate * denominator
        # Continued fractions are slow, and the first one usually finds the entire denominator.
        is_near_integer = (numerator + tolerance) % divisor <= divisor >> max_bits
        if not is_near_integer:
            max_factor = (1 << max_bits) // denominator
            denominator *= Fraction(numerator, divisor).limit_denominator(max_factor).denominator
    return denominator
