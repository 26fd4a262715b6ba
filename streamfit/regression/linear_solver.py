"""Exact least squares for any number of regressors, with optional ridge and lasso penalties.

`build_normal_equations` selects a model from an accumulator's sums, and `solve_linear` solves it.
An unpenalised model uses elimination, or iterative refinement if it has an intercept and many
well-conditioned columns.
"""

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import NamedTuple

from streamfit.core.errors import NoFitError
from streamfit.core.exact.layout import ExactSums, SumLayout
from streamfit.core.exact.linear_algebra import (
    INTERCEPT_COLUMN,
    Y_COLUMN,
    CollinearError,
    EliminationStep,
    GramInverse,
    RefinementSolver,
    compute_centred_gram,
    compute_dot_product,
    eliminate_columns,
    select_submatrix,
)
from streamfit.core.exact.terms import Term
from streamfit.core.inputs.scalars import read_positive_number
from streamfit.core.inputs.times import get_ticks_per_unit
from streamfit.core.inputs.types import Weighting
from streamfit.core.metadata import Snapshot
from streamfit.regression.lasso import solve_lasso
from streamfit.regression.solution import UNDEFINED, QuadraticForm, Solution, compute_residual_dof

# A column is collinear up to rounding if it exceeds both of these limits, given as powers of two.
# Σx²·(XᵀX)⁻¹ is 1 / (the fraction of a column's norm that the others cannot explain)². A float has
# 53 bits, so beyond 2¹⁰⁰ only rounding error is unexplained. Nanosecond integers can reach that by
# their offset alone, so the centred form, the variance inflation factor, must be large too.
_MAX_UNCENTRED_INFLATION_BITS = 100
_MAX_VARIANCE_INFLATION_BITS = 20

_MIN_REFINEMENT_COLUMNS = 45  # from this many, refinement is faster than elimination


class NormalEquations(NamedTuple):
    """A least-squares problem in integers.

    Attributes:
        n: The number of points.
        gram: The weighted sums of products of the constant 1, the regressors and y, in that order.
        multipliers: For each column, the factor by which its values were scaled to integers.
        weight_multiplier: The factor by which the weights were scaled.
        has_rounded_inputs: Whether regressors can be collinear up to rounding. This is false for
            powers of x, which are computed exactly.
    """

    n: int
    gram: list[list[int]]
    multipliers: Sequence[int]
    weight_multiplier: int
    has_rounded_inputs: bool


class _ScaledSolution(NamedTuple):
    """The coefficients of the selected columns of `NormalEquations`, in its scaled units.

    Attributes:
        numerators: One for each selected column.
        denominator: Their common denominator.
        inverse_form: Returns rowᵀ·G⁻¹·row times `inverse_denominator`, for the Gram matrix G.
    """

    numerators: list[int]
    denominator: int
    inverse_form: QuadraticForm
    inverse_denominator: int


class _ScaledCovariance(NamedTuple):
    """Adapts the quadratic form of a scaled inverse Gram matrix to rows in the user's units.

    `first_column` is 1 if the matrix has no intercept column, and otherwise 0.
    """

    inverse_form: QuadraticForm
    first_column: int
    multipliers: Sequence[int]
    weight_multiplier: int

    def evaluate_quadratic_form(self, row: Sequence[int]) -> int:
        """Return the numerator of rowᵀ·(XᵀWX)⁻¹·row, for the design matrix X and weights W.

        `row` has one multiplier per coefficient, intercept first, in the units of the input data
        rather than the solver's scaled integers.
        """
        scaled_row = list(map(mul, row, self.multipliers))[self.first_column :]
        return self.inverse_form(scaled_row) * self.weight_multiplier


class _CentredCovariance(NamedTuple):
    """The inverse of a Gram matrix G with an intercept, from a solver of its centred form."""

    solver: RefinementSolver
    total_weight: int
    column_sums: list[int]

    def evaluate_quadratic_form(self, row: Sequence[int]) -> int:
        """Return rowᵀ·G⁻¹·row times `solver.form_denominator * total_weight`, as an integer.

        It is accurate to about 40 significant digits. G is the uncentred Gram matrix. `row` has one
        multiplier per coefficient, intercept first.
        """
        constant, *values = row
        centred_row = [
            self.total_weight * value - constant * column_sum
            for value, column_sum in zip(values, self.column_sums)
        ]
        mean_part = constant * constant * self.solver.form_denominator
        return mean_part + self.solver.evaluate_quadratic_form(centred_row)


def build_normal_equations(
    snapshot: Snapshot[ExactSums],
    layout: SumLayout,
    basis: Sequence[Term],
    has_rounded_inputs: bool,
) -> NormalEquations:
    """Return the integer normal equations for regressing the last term of `basis` on the others.

    `snapshot` is an accumulator's (exact sums, metadata), and `layout` says which product each sum
    holds. A term is a tuple of the column indices to multiply; the first is the constant, ().
    `has_rounded_inputs` says whether the solver should check for regressors that are collinear up
    to rounding. The solution will have times in seconds.
    """
    sums, metadata = snapshot
    sums = layout.compact_sums(sums)  # shorter integers are faster to solve
    n, scales, *_ = sums
    *column_multipliers, weight_multiplier = (1 << scale for scale in scales)
    for column, axis in enumerate(metadata.axes):
        column_multipliers[column] *= get_ticks_per_unit(axis)
    multipliers = [prod(column_multipliers[column] for column in term) for term in basis]
    gram = layout.build_gram_matrix(sums, basis)
    return NormalEquations(n, gram, multipliers, weight_multiplier, has_rounded_inputs)


def solve_linear(
    problem: NormalEquations, through_origin: bool, weighting: Weighting, ridge: float, lasso: float
) -> Solution:
    """Return the exact coefficients b that minimise (sse + ridge·‖b‖²) / 2Σw + lasso·‖b‖₁.

    sse is the weighted sum of squared residuals of `problem`, and b is in the units of the input
    data. The intercept is not penalised, and is 0 if `through_origin`. `weighting` ("precision" or
    "frequency") determines the degrees of freedom, which are `UNDEFINED` if there is a penalty.

    Raises:
        CollinearError: The solution is not unique, or the regressors are rounded inputs that are
            collinear up to that rounding. The error lists the dependent columns.
        NoFitError: There are too few points, or the lasso did not converge.
        ValueError: `ridge`, `lasso` or `weighting` is invalid.
    """
    ridge = read_positive_number(ridge, "ridge", allow_zero=True)
    lasso = read_positive_number(lasso, "lasso", allow_zero=True)
    is_penalised = bool(ridge or lasso)
    n, gram, multipliers, weight_multiplier, _ = problem
    total_weight = gram[INTERCEPT_COLUMN][INTERCEPT_COLUMN]
    first_column = 1 if through_origin else 0
    columns = list(range(first_column, len(gram) - 1))
    dof = compute_residual_dof(n, (total_weight, weight_multiplier), len(columns), weighting)
    min_count = 2 if is_penalised else max(len(columns), 1)
    if n < min_count:
        raise NoFitError(f"too few points: this fit needs at least {min_count}, and has {n}")

    y_multiplier = multipliers[Y_COLUMN]
    squares_multiplier = weight_multiplier * y_multiplier**2  # of any weighted sum of y²
    sum_y, sum_yy = gram[INTERCEPT_COLUMN][Y_COLUMN], gram[Y_COLUMN][Y_COLUMN]
    inverse_form: QuadraticForm
    if is_penalised:
        numerators, denominator = _solve_penalised(problem, columns, ridge, lasso)
        sse_numerator = _compute_scaled_sse(gram, numerators, denominator)
        sse = sse_numerator, denominator**2 * squares_multiplier
        # Penalised estimates are biased, so the usual standard errors would be wrong.
        dof = UNDEFINED
        inverse_form, inverse_denominator = GramInverse([]).evaluate_quadratic_form, 1
    else:
        scaled = _solve_by_refinement(problem, columns) or _solve_by_elimination(problem, columns)
        numerators, denominator, inverse_form, inverse_denominator = scaled
        if through_origin:
            numerators = [0, *numerators]
        # The residuals are orthogonal to the regressors, so sse = Σy² − b·Xᵀy.
        sse_numerator = sum_yy * denominator - compute_dot_product(numerators, gram[Y_COLUMN])
        sse = sse_numerator, denominator * squares_multiplier

    if through_origin:
        total_sum_of_squares = sum_yy, squares_multiplier
    else:
        total_sum_of_squares = total_weight * sum_yy - sum_y**2, total_weight * squares_multiplier
    covariance = _ScaledCovariance(inverse_form, first_column, multipliers, weight_multiplier)
    return Solution(
        n=n,
        coefficients=list(map(mul, numerators, multipliers)),
        denominator=denominator * y_multiplier,
        sse=sse,
        total_sum_of_squares=total_sum_of_squares,
        through_origin=through_origin,
        dof=dof,
        covariance_form=covariance.evaluate_quadratic_form,
        covariance_denominator=inverse_denominator,
    )


def _compute_scaled_sse(gram: list[list[int]], numerators: list[int], denominator: int) -> int:
    """Return Σw(y − Xb)² times `denominator ** 2`, for any b = `numerators / denominator`.

    `gram` holds the weighted sums of products of the columns of X and, last, y.
    """
    residual_row = [*[-numerator for numerator in numerators], denominator]
    products = [compute_dot_product(residual_row, row) for row in gram]
    return compute_dot_product(residual_row, products)


def _solve_by_elimination(problem: NormalEquations, columns: list[int]) -> _ScaledSolution:
    """Regress y on the column indices `columns` of `problem`, by exact Gaussian elimination.

    Return the coefficients and the inverse Gram matrix, in the problem's scaled integer units.
    Raise `CollinearError` if the columns are linearly dependent: exactly, or up to rounding if
    `problem.has_rounded_inputs`.
    """
    gram = select_submatrix(problem.gram, [*columns, Y_COLUMN])
    *regressor_steps, (y_combination, _) = eliminate_columns(gram)
    inverse = _invert_independent_columns(problem, columns, regressor_steps)
    # The combination is the residual y − Xb, multiplied by the determinant.
    *negated_numerators, determinant = y_combination
    numerators = [-value for value in negated_numerators]
    return _ScaledSolution(numerators, determinant, inverse.evaluate_quadratic_form, determinant)


def _solve_by_refinement(problem: NormalEquations, columns: list[int]) -> _ScaledSolution | None:
    """Regress y on the column indices `columns` of `problem` exactly, by iterative refinement.

    Return the coefficients and the inverse Gram matrix, in the problem's scaled integer units.
    Return None if there are too few columns to gain speed, if there is no intercept, if the columns
    are nearly collinear, or if refinement does not recover the exact solution.
    """
    if len(columns) < _MIN_REFINEMENT_COLUMNS or INTERCEPT_COLUMN not in columns:
        return None
    gram = select_submatrix(problem.gram, [*columns, Y_COLUMN])
    total_weight, *column_sums, sum_y = gram[INTERCEPT_COLUMN]
    *matrix, right_side = [row[:Y_COLUMN] for row in compute_centred_gram(gram)]
    solver = RefinementSolver(matrix)
    if not solver.is_well_conditioned:
        return None
    solution = solver.solve_exactly(right_side)
    if solution is None:
        return None
    slopes, denominator = solution
    intercept = sum_y * denominator - compute_dot_product(slopes, column_sums)
    covariance = _CentredCovariance(solver, total_weight, column_sums)
    return _ScaledSolution(
        numerators=[intercept, *[slope * total_weight for slope in slopes]],
        denominator=denominator * total_weight,
        inverse_form=covariance.evaluate_quadratic_form,
        inverse_denominator=solver.form_denominator * total_weight,
    )


def _invert_independent_columns(
    problem: NormalEquations, columns: list[int], steps: list[EliminationStep]
) -> GramInverse:
    """Return the inverse Gram matrix of `columns`, given the `steps` of their elimination.

    Raises:
        CollinearError: The columns are dependent: exactly, or up to rounding if
            `problem.has_rounded_inputs`.
    """
    for combination, pivot in steps:
        if not pivot:
            dependent_columns = [j for j, multiplier in zip(columns, combination) if multiplier]
            raise CollinearError(dependent_columns, is_exact=True)
    inverse = GramInverse(steps)
    if problem.has_rounded_inputs:
        _reject_rounding_collinearity(problem.gram, columns, inverse)
    return inverse


def _reject_rounding_collinearity(
    gram: list[list[int]], columns: list[int], inverse: GramInverse
) -> None:
    """Raise `CollinearError` if one of `columns` is a combination of the others up to rounding.

    `columns` are indices into the Gram matrix `gram`, and `inverse` is the inverse of their
    submatrix. The error lists every column with a large variance inflation factor.
    """
    column_sums = gram[INTERCEPT_COLUMN]
    total_weight = column_sums[INTERCEPT_COLUMN]
    centred_limit = (total_weight * inverse.determinant) << _MAX_VARIANCE_INFLATION_BITS
    uncentred_limit = inverse.determinant << _MAX_UNCENTRED_INFLATION_BITS
    inflated_columns = []
    is_collinear = False
    for j, inverse_entry in zip(columns, inverse.compute_diagonal()):
        centred_squares = total_weight * gram[j][j] - column_sums[j] ** 2
        if centred_squares * inverse_entry > centred_limit:
            inflated_columns.append(j)
            if gram[j][j] * inverse_entry > uncentred_limit:
                is_collinear = True
    if is_collinear:
        raise CollinearError(inflated_columns, is_exact=False)


def _solve_penalised(
    problem: NormalEquations, columns: list[int], ridge: float, lasso: float
) -> tuple[list[int], int]:
    """Minimise (sse + ridge·‖b‖²) / 2Σw + lasso·‖b‖₁ over `columns`; the intercept is unpenalised.

    Return the coefficients b of the intercept and all regressors, in the scaled integer units of
    `problem`, as numerators and their denominator. Raise `CollinearError` if `ridge` is 0 and the
    lasso's active or tied columns are collinear, or `NoFitError` if the lasso does not converge.
    """
    _, gram, multipliers, weight_multiplier, _ = problem
    ridge_numerator, ridge_denominator = ridge.as_integer_ratio()
    lasso_numerator, lasso_denominator = lasso.as_integer_ratio()

    # Multiplying the matrix by the ridge's denominator makes the ridge term an integer.
    penalised_gram = [[entry * ridge_denominator for entry in row] for row in gram]
    total_weight = penalised_gram[INTERCEPT_COLUMN][INTERCEPT_COLUMN]
    thresholds = [0] * (len(gram) - 1)
    for j in range(1, len(gram) - 1):
        penalised_gram[j][j] += ridge_numerator * weight_multiplier * multipliers[j] ** 2
        thresholds[j] = lasso_numerator * total_weight * multipliers[j] * multipliers[Y_COLUMN]
    # Multiplying y by the lasso's denominator does the same for the thresholds.
    for row in penalised_gram:
        row[Y_COLUMN] *= lasso_denominator
    penalised_gram[Y_COLUMN] = [entry * lasso_denominator for entry in penalised_gram[Y_COLUMN]]

    numerators, denominator, tight_columns = solve_lasso(penalised_gram, thresholds, columns)
    if not ridge:  # without a ridge, the lasso is not unique if these columns are collinear
        steps = list(eliminate_columns(select_submatrix(gram, tight_columns)))
        _invert_independent_columns(problem, tight_columns, steps)
    return numerators, denominator * lasso_denominator
