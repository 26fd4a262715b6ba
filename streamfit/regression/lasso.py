"""The exact lasso solver.

The lasso minimises ½bᵀGb − gᵀb + Σ thresholdⱼ·|bⱼ| for an integer matrix G and vector g. Once the
signs of the coefficients are known, that is a linear system. Coordinate descent in floats estimates
the signs, and an active-set method in exact arithmetic corrects them until the optimality
conditions hold with no tolerance. A coefficient of zero is therefore exactly zero.
"""

from math import copysign, isqrt
from operator import mul
lazy from fractions import Fraction  # only for the lasso

from streamfit.core.errors import NoFitError
from streamfit.core.exact.linear_algebra import (
    INTERCEPT_COLUMN,
    Y_COLUMN,
    compute_centred_gram,
    compute_correlations,
    compute_dot_product,
    eliminate_columns,
    select_submatrix,
)
from streamfit.core.exact.rational import compute_ratio_sqrt

_MAX_DESCENT_SWEEPS = 300  # passes of coordinate descent over all coefficients
_DESCENT_TOLERANCE = 1e-9  # on the change of a standardised coefficient in one sweep
# Each active-set step lowers the objective. No known input needs more than a few per column.
_MAX_LASSO_STEPS_PER_COLUMN = 50


def solve_lasso(
    gram: list[list[int]], thresholds: list[int], columns: list[int]
) -> tuple[list[int], int, list[int]]:
    """Minimise ½bᵀGb − gᵀb + Σ thresholdⱼ·|bⱼ| exactly, by an active-set method.

    This is the lasso for coefficients b. An active column is one that is currently in the model.

    Args:
        gram: The Gram matrix G = XᵀWX, extended by a last row and column that hold g = XᵀWy.
        thresholds: The L1 penalty of each column of G. Unpenalised `columns` are always active.
        columns: The columns whose coefficients may be nonzero.

    Returns:
        The numerators of b, their denominator, and the columns whose gradient equals their
        threshold in magnitude: the active columns, and any that are tied with them.

    Raises:
        NoFitError: The method stopped before it reached the optimum.
    """
    unpenalised_columns = [j for j in columns if not thresholds[j]]
    # The current value and the assumed sign of each active, penalised coefficient.
    values: dict[int, Fraction] = {}
    if any(thresholds):
        values = _estimate_lasso(gram, thresholds, has_intercept=INTERCEPT_COLUMN in columns)
    signs = {j: 1 if value > 0 else -1 for j, value in values.items()}

    for _ in range(_MAX_LASSO_STEPS_PER_COLUMN * (len(columns) + 1)):
        numerators, denominator = _solve_with_signs(gram, thresholds, unpenalised_columns, signs)
        if not denominator:
            # The active columns are dependent, and `numerators` is a direction that does not change
            # the fit. Follow it whichever way does not increase the penalty.
            penalty_change = sum(thresholds[j] * sign * numerators[j] for j, sign in signs.items())
            orientation = -1 if penalty_change >= 0 else 1
            direction = {j: Fraction(orientation * numerators[j]) for j in signs}
            _move_to_first_zero(values, signs, direction)
            continue
        if any(numerators[j] * sign <= 0 for j, sign in signs.items()):
            # The solution contradicts an assumed sign, so move only part of the way towards it.
            direction = {j: Fraction(numerators[j], denominator) - values[j] for j in signs}
            _move_to_first_zero(values, signs, direction)
            continue

        # At the optimum, the negative gradient g − Gb equals the signed threshold in each active
        # column, and does not exceed the threshold in any other.
        gradients = {
            j: gram[j][Y_COLUMN] * denominator - compute_dot_product(gram[j], numerators)
            for j in columns
        }
        active_columns = [*unpenalised_columns, *signs]
        if any(
            gradients[j] != thresholds[j] * denominator * signs.get(j, 0) for j in active_columns
        ):
            break
        excess = {j: abs(gradients[j]) - thresholds[j] * denominator for j in columns}
        violating_columns = [j for j in columns if excess[j] > 0]
        if not violating_columns:
            return numerators, denominator, [j for j in columns if not excess[j]]

        # Activate the column that alone would lower the objective the most.
        entering_column = max(violating_columns, key=lambda j: excess[j] ** 2 // gram[j][j])
        values = {j: Fraction(numerators[j], denominator) for j in signs}
        values[entering_column] = Fraction(0)
        signs[entering_column] = 1 if gradients[entering_column] > 0 else -1
    raise NoFitError("the lasso did not reach its optimum; a little ridge usually helps")


def _solve_with_signs(
    gram: list[list[int]],
    thresholds: list[int],
    unpenalised_columns: list[int],
    signs: dict[int, int],
) -> tuple[list[int], int]:
    """Return the lasso coefficients for assumed `signs`, as numerators and a denominator.

    `gram` is the Gram matrix with y last, `thresholds` is the L1 penalty of each column, and
    `signs` maps a column to ±1. The solution is a stationary point, and may contradict `signs`.

    Coefficients in neither `unpenalised_columns` nor `signs` are 0. If the others are linearly
    dependent, the denominator is 0, and the numerators are a null vector of their columns.
    """
    active_columns = [*unpenalised_columns, *signs]
    system = select_submatrix(gram, [*active_columns, Y_COLUMN])
    for index, j in enumerate(active_columns):
        right_side = gram[j][Y_COLUMN] - thresholds[j] * signs.get(j, 0)
        system[index][Y_COLUMN] = system[Y_COLUMN][index] = right_side
    # With its y column modified, the system is no longer a true Gram matrix.
    steps = eliminate_columns(system, require_semidefinite=False)
    for _ in active_columns:
        combination, pivot = next(steps)
        if not pivot:
            denominator = 0
            break
    else:
        combination, _ = next(steps)
        denominator = combination[Y_COLUMN]
    multipliers = dict(zip(active_columns, combination))
    return [-multipliers.get(j, 0) for j in range(len(thresholds))], denominator


def _move_to_first_zero(
    values: dict[int, Fraction], signs: dict[int, int], direction: dict[int, Fraction]
) -> None:
    """Move the coefficients `values` along `direction` until the first of them reaches 0.

    All three dicts are keyed by column; `signs` holds each coefficient's assumed sign, ±1. `values`
    is updated in place, and the columns that reach 0 are deleted from it and from `signs`. If no
    coefficient moves towards 0, the distance is 0.
    """
    distances = [-values[j] / rate for j, rate in direction.items() if rate * signs[j] < 0]
    distance = min(distances, default=Fraction(0))
    for j, rate in direction.items():
        values[j] += distance * rate
        if not values[j] and rate * signs[j] <= 0:
            del values[j], signs[j]


def _estimate_lasso(
    gram: list[list[int]], thresholds: list[int], has_intercept: bool
) -> dict[int, Fraction]:
    """Approximate the lasso by coordinate descent in floats, on the standardised problem.

    `gram` is the Gram matrix of the constant, the regressors and y, and `thresholds` is the L1
    penalty of each column. Return the nonzero coefficients by column, in the units of `gram` and
    without the intercept.
    """
    if has_intercept:
        products = compute_centred_gram(gram)
        threshold_factor = gram[INTERCEPT_COLUMN][INTERCEPT_COLUMN]  # as centring applied
    else:
        products = select_submatrix(gram, range(1, len(gram)))
        threshold_factor = 1
    *x_squares, y_squares = [row[i] for i, row in enumerate(products)]
    standard_thresholds = [
        compute_ratio_sqrt((threshold * threshold_factor) ** 2, squares * y_squares)
        for threshold, squares in zip(thresholds[1:], x_squares)
    ]
    correlations = compute_correlations(products)[:Y_COLUMN]

    values = [0.0] * len(x_squares)
    for _ in range(_MAX_DESCENT_SWEEPS):
        previous_values = values.copy()
        for j, (row, threshold) in enumerate(zip(correlations, standard_thresholds)):
            unpenalised = row[Y_COLUMN] - sum(map(mul, row, values)) + values[j]
            if abs(unpenalised) > threshold:  # soft thresholding
                values[j] = copysign(abs(unpenalised) - threshold, unpenalised)
            else:
                values[j] = 0.0
        if max(abs(new - old) for new, old in zip(values, previous_values)) < _DESCENT_TOLERANCE:
            break
    return {
        j: Fraction(value) * isqrt(y_squares) / isqrt(squares)
        for j, (value, squares) in enumerate(zip(values, x_squares), 1)
        if value
    }
