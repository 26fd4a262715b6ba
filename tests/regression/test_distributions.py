"""The t and F distributions, against 40-digit numerical integration."""

import math

import mpmath
import pytest
from support import approx_digits

from streamfit.regression.distributions import (
    compute_chi2_tail,
    compute_f_tail,
    compute_t_critical,
    compute_t_tail,
    invert_t_tail,
)

DEGREES_OF_FREEDOM = [1, 1.5, 2, 3, 7, 19, 39, 41, 100, 1234.5, 1e5, 1e8, 1e12]
TAIL_PROBABILITIES = [0.999, 0.6, 0.3, 0.09, 0.05, 1e-3, 1e-9, 1e-40, 1e-150, 1e-300]


def compute_reference_beta(a, b, odds):
    """Return Iₓ(a, b) at x = 1 / (1 + odds), by 40-digit quadrature of the density in −log x."""
    with mpmath.workdps(40):
        a, b = mpmath.mpf(a), mpmath.mpf(b)
        start = mpmath.log1p(odds)

        def compute_relative_density(u):
            """Return the density at −log x = start + u / a, divided by that at `start`."""
            ratio = mpmath.expm1(-start - u / a) / mpmath.expm1(-start)
            return mpmath.exp(-u) * ratio ** (b - 1)

        integral = mpmath.quad(compute_relative_density, [0, 1e-6, 1e-3, 1, 10, 50, 150, 600])
        start_density = mpmath.exp(-a * start) * (-mpmath.expm1(-start)) ** (b - 1)
        return float(start_density * integral / a / mpmath.beta(a, b))


@pytest.mark.parametrize("dof", DEGREES_OF_FREEDOM)
def test_t_tail_and_its_inverse_match_quadrature(dof):
    for tail in TAIL_PROBABILITIES:
        t = invert_t_tail(tail, dof)
        expected = compute_reference_beta(dof / 2, 0.5, mpmath.mpf(t) ** 2 / dof)
        assert compute_t_tail(-t, dof) == compute_t_tail(t, dof) == approx_digits(expected)
        assert expected == approx_digits(tail, 11.5)


@pytest.mark.parametrize("dof", [1, 5, 60, 1e4, 1e12])
@pytest.mark.parametrize("model_dof", [2, 9, 100])
def test_f_tail_matches_quadrature(model_dof, dof):
    for f in 0.3, 1, 1.4, 9:
        expected = compute_reference_beta(dof / 2, model_dof / 2, mpmath.mpf(f) * model_dof / dof)
        assert compute_f_tail(math.sqrt(f), model_dof, dof) == approx_digits(expected)


@pytest.mark.parametrize("level", [1e-12, 0.01, 0.4, 0.5, 0.95, 1 - 1e-12])
def test_t_critical_matches_closed_form_for_two_dof(level):
    expected = level * math.sqrt(2 / ((1 - level) * (1 + level)))
    assert compute_t_critical(level, 2) == approx_digits(expected)


def test_t_distribution_handles_extreme_arguments():
    assert compute_t_tail(0, 5) == 1
    assert compute_t_tail(math.inf, 5) == 0
    assert math.isnan(compute_t_tail(1, 0))
    assert compute_t_critical(0.95, 1e-4) == math.inf


def test_t_critical_rejects_percentage_as_level():
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        compute_t_critical(95, 5)


def test_chi2_tail_rejects_unsupported_dof():
    with pytest.raises(ValueError, match="dof must be 1 or 2; got 3"):
        compute_chi2_tail(1.0, 3)
