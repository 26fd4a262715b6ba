"""Residual tests for independence, which ordinary least squares assumes, and for curvature.

The rows are grouped into bins. The bins' mean residuals must be no larger (an F test of lack of
fit), and no more autocorrelated (a Durbin–Watson test), than chance allows. Up to three such tests
share a false-positive rate of 1%.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import cos, pi, sqrt
from operator import mul
from typing import NamedTuple

from streamfit.forecasting.history.bins import Bin
from streamfit.forecasting.model.series import Series
from streamfit.regression.distributions import compute_f_tail

# The nominal significance level of all tests together. They are approximate, so it gives about 1%.
_INDEPENDENCE_ALPHA = 0.007
# Residuals that the Durbin–Watson test needs.
_MIN_DURBIN_WATSON_COUNT = 6
# The last readings, whose residuals are tested individually.
_LATEST_READING_COUNT = 32
# The mean square residual, as a fraction of y², up to which it is only rounding error.
_RELATIVE_ROUNDING_VARIANCE = 1e-27

# Bins that the test of curvature needs.
_MIN_CURVATURE_BINS = 5
# The fraction of the line's residual sum of squares that a parabola may leave, and the significance
# level of its improvement. A random walk is seldom so near a parabola.
_MAX_PARABOLA_RESIDUAL_FRACTION = 0.03
_CURVATURE_ALPHA = 0.002
# The fraction of the total sum of squares up to which a line's residuals are only rounding error.
_EXACT_LINE_RESIDUAL_FRACTION = 1e-20


class WithinBinVariance(NamedTuple):
    """The variation of the residuals in one or more bins, about the bins' own means."""

    sum_squares: float
    dof: int


def are_residuals_independent(
    bin_residuals: Sequence[float],
    parameter_count: int,
    within_bins: Sequence[WithinBinVariance],
    latest_residuals: Sequence[float] = (),
) -> bool:
    """Return False if the residuals fail a test of lack of fit or of autocorrelation.

    A bin is a group of adjacent readings. The result is True if there is too little data to test.

    Args:
        bin_residuals: Each bin's mean residual times the square root of its weight, in order.
        parameter_count: The number of parameters that were fitted to those means.
        within_bins: The variation within the bins. If it is empty, lack of fit is not tested.
        latest_residuals: The residuals of the last single readings. They reveal a cycle that is
            short enough to average out within a bin.
    """
    p_values = []
    if within_bins:
        between_dof = len(bin_residuals) - parameter_count
        p_values.append(_compute_lack_of_fit_p_value(bin_residuals, between_dof, within_bins))
    for residuals in bin_residuals, latest_residuals:
        if len(residuals) >= _MIN_DURBIN_WATSON_COUNT:
            p_values.append(_compute_durbin_watson_p_value(residuals, parameter_count))
    return all(p_value > _INDEPENDENCE_ALPHA / len(p_values) for p_value in p_values)


def has_independent_residuals(series: Series) -> bool:
    """Return whether `series` is consistent with a line plus independent errors.

    It is False if any reading has an outlier timestamp, since it lies far from the line through the
    other readings.
    """
    if series.stray_cells:
        return False
    bins = series.list_top_bins()
    total_weight = sum(bin.weight for bin in bins)
    mean_t = sum(bin.weight * bin.t for bin in bins) / total_weight
    mean_y = sum(bin.weight * bin.y for bin in bins) / total_weight
    sxx = sum(bin.weight * ((bin.t - mean_t) ** 2 + bin.t_variance) for bin in bins)
    sxy = sum(
        bin.weight * ((bin.t - mean_t) * (bin.y - mean_y) + bin.slope * bin.t_variance)
        for bin in bins
    )
    slope = sxy / sxx
    bin_residuals = _compute_weighted_residuals(bins, mean_t, mean_y, slope)
    max_square = max(bin.y * bin.y for bin in bins)
    rounding_squares = _RELATIVE_ROUNDING_VARIANCE * total_weight * max_square
    if len(bins) < 3 or _sum_squares(bin_residuals) <= rounding_squares:
        return True

    within_bins = [
        WithinBinVariance(bin.weight * bin.compute_mean_square(slope), bin.n - 1)
        for bin in bins
        if bin.n > 1
    ]
    is_long = sum(bin.n for bin in bins) > 2 * _LATEST_READING_COUNT
    latest_residuals = _compute_latest_residuals(series) if is_long else []
    return are_residuals_independent(bin_residuals, 2, within_bins, latest_residuals)


def is_curved(series: Series) -> bool:
    """Return whether a parabola fits `series` significantly, and far, better than a line does.

    It must remove nearly all of the line's squared residuals. The result is False if there are too
    few bins of readings to test, or any outlier timestamps.
    """
    bins = series.list_top_bins()
    if len(bins) < _MIN_CURVATURE_BINS or series.stray_cells:
        return False
    constant_sse, line_sse, parabola_sse = _compute_polynomial_sses(bins)
    is_line_inexact = line_sse > _EXACT_LINE_RESIDUAL_FRACTION * constant_sse
    if not (is_line_inexact and parabola_sse < _MAX_PARABOLA_RESIDUAL_FRACTION * line_sse):
        return False
    dof = len(bins) - 3
    f_statistic = (line_sse - parabola_sse) * dof / (parabola_sse + 1e-300)
    return compute_f_tail(sqrt(f_statistic), 1, dof) < _CURVATURE_ALPHA


def is_replicated(series: Series) -> bool:
    """Return whether `series` mostly repeats readings at the same x, as a calibration does.

    Over half of its coarsest bins (ranges of x) must hold several readings at a single x.
    """
    bins = series.list_top_bins()
    return sum(bin.n > 1 and bin.start == bin.end for bin in bins) > len(bins) / 2


def _compute_lack_of_fit_p_value(
    bin_residuals: Sequence[float], between_dof: int, within_bins: Sequence[WithinBinVariance]
) -> float:
    """Return the p-value of the F test of `bin_residuals` against the variance within the bins.

    `bin_residuals` are each bin's mean residual times √weight, and have `between_dof` degrees of
    freedom. A small p-value indicates lack of fit.
    """
    within_dof = sum(within.dof for within in within_bins)
    variance = sum(within.sum_squares for within in within_bins) / within_dof
    # Heteroscedasticity between the bins reduces the effective degrees of freedom.
    fourth_moment = sum(
        within.sum_squares * within.sum_squares / (within.dof + 2) for within in within_bins
    )
    dof_divisor = max(1.0, fourth_moment / (within_dof * variance * variance or 1))
    f_statistic = _sum_squares(bin_residuals) / between_dof / (variance or 1e-300)
    return compute_f_tail(sqrt(f_statistic), between_dof / dof_divisor, within_dof / dof_divisor)


def _compute_durbin_watson_p_value(residuals: Sequence[float], parameter_count: int) -> float:
    """Return the p-value of the Durbin–Watson test for positive autocorrelation of `residuals`.

    The null distribution of the statistic d is approximated by a beta distribution with the same
    range, mean and variance. `parameter_count` is the number of parameters of the fit that left the
    residuals.
    """
    count = len(residuals)
    eigenvalues = [2 - 2 * cos(pi * k / count) for k in range(parameter_count, count)]
    min_d = eigenvalues[0]
    d_range = eigenvalues[-1] - min_d
    # From here on, d and the eigenvalues are rescaled to the range from 0 to 1.
    eigenvalues = [(eigenvalue - min_d) / d_range for eigenvalue in eigenvalues]
    dof = len(eigenvalues)
    mean = sum(eigenvalues) / dof
    variance = 2 * sum((eigenvalue - mean) ** 2 for eigenvalue in eigenvalues) / (dof * (dof + 2))
    concentration = mean * (1 - mean) / variance - 1  # the sum of the beta's shape parameters

    differences = [b - a for a, b in pairwise(residuals)]
    d = (_sum_squares(differences) / (_sum_squares(residuals) + 1e-300) - min_d) / d_range
    if not 0 < d < 1:
        return 1.0 if d > 0 else 0.0
    f_statistic = (1 - d) / d * mean / (1 - mean)
    return compute_f_tail(
        sqrt(f_statistic), 2 * (1 - mean) * concentration, 2 * mean * concentration
    )


def _compute_polynomial_sses(bins: Sequence[Bin]) -> list[float]:
    """Fit a constant, a line and a parabola to the mean points of `bins`, by least squares.

    Return the three weighted residual sums of squares, in that order.
    """
    root_weights = [sqrt(bin.weight) for bin in bins]
    columns = [
        [root_weight * bin.t**power for root_weight, bin in zip(root_weights, bins)]
        for power in (0, 1, 2)
    ]
    residuals = [root_weight * bin.y for root_weight, bin in zip(root_weights, bins)]
    sses = []
    while columns:  # Gram–Schmidt: remove each power of t from y and from the higher powers
        basis, *columns = columns
        columns = [_subtract_projection(column, basis) for column in columns]
        residuals = _subtract_projection(residuals, basis)
        sses.append(_sum_squares(residuals))
    return sses


def _subtract_projection(vector: list[float], basis: list[float]) -> list[float]:
    """Return the component of `vector` that is orthogonal to the vector `basis`."""
    coefficient = sum(map(mul, basis, vector)) / (_sum_squares(basis) or 1)
    return [value - coefficient * basis_value for value, basis_value in zip(vector, basis)]


def _compute_latest_residuals(series: Series) -> list[float]:
    """Return the weighted residuals of the last `_LATEST_READING_COUNT` readings about their line.

    The list is empty if there are fewer, if they lie exactly on a line, or if any share a timestamp
    and so have no order to test.
    """
    cells = series.timeline.find_last_timestamps(series.main_range, _LATEST_READING_COUNT)
    if len(cells) != _LATEST_READING_COUNT:
        return []
    (start, _), (_, stop) = cells[0], cells[-1]
    if stop - start != _LATEST_READING_COUNT:
        return []
    pooled = series.get_bin((start, stop))
    if pooled.residual_variance <= _RELATIVE_ROUNDING_VARIANCE * pooled.y * pooled.y:
        return []
    bins = list(map(series.get_bin, cells))
    return _compute_weighted_residuals(bins, pooled.t, pooled.y, pooled.slope)


def _compute_weighted_residuals(
    bins: Sequence[Bin], t: float, y: float, slope: float
) -> list[float]:
    """Return √weight times each bin mean's residual from the line through (t, y) with `slope`.

    `t` is an x in the units of the bins.
    """
    return [sqrt(bin.weight) * (bin.y - y - slope * (bin.t - t)) for bin in bins]


def _sum_squares(values: Sequence[float]) -> float:
    """Return the sum of the squares of `values`."""
    return sum(value * value for value in values)
