"""Ridge and lasso penalties, against scikit-learn and the optimality conditions."""

import math
from fractions import Fraction

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet, Ridge
from support import EPOCH, approx_digits, generate_correlated_features

from streamfit import MultiFit, NoFitError, PolyFit
from streamfit.regression import lasso as lasso_module


def fit_table(table, ys, weights=None):
    """Return a `MultiFit` of the rows of `table`."""
    fit = MultiFit(len(table[0]))
    fit.add_columns(table, ys, weights)
    return fit


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("through_origin", [False, True])
@pytest.mark.parametrize(
    ("ridge", "lasso"), [(0.3, 0), (500, 0), (0, 0.01), (0, 0.7), (0, 1e9), (20, 0.3)]
)
def test_penalties_match_scikit_learn(ridge, lasso, through_origin, is_weighted):
    table, ys, weights = generate_correlated_features(60, 6, is_weighted)
    fit = fit_table(table, ys, weights)
    model = fit.result(ridge=ridge, lasso=lasso, through_origin=through_origin)

    if lasso:
        alpha = lasso + ridge / weights.sum()
        reference = ElasticNet(alpha, l1_ratio=lasso / alpha, tol=1e-13, max_iter=10**6)
    else:
        reference = Ridge(ridge, solver="svd")
    reference.set_params(fit_intercept=not through_origin).fit(table, ys, weights)

    expected_coefficients = [reference.intercept_, *reference.coef_]
    assert [model.intercept, *model.coefficients] == approx_digits(expected_coefficients, 8)
    assert model.sse == approx_digits(weights @ (ys - reference.predict(table)) ** 2, 8)
    interval = model.confidence_interval(table[0])
    assert all(map(math.isnan, [*model.pvalues, *model.stderrs, model.f_pvalue, *interval]))
    assert "penalised" in str(model)


def test_ridge_gives_constant_feature_zero_coefficient():
    model = fit_table([[1, 0.1], [2, 0.1], [4, 0.1]], [2, 3, 7], [1, 2, 3]).result(ridge=1)
    assert (model.intercept, model.coefficients) == (16 / 59, (95 / 59, 0))


@pytest.mark.parametrize("use_initial_estimate", [True, False])
@given(
    st.lists(st.lists(st.integers(-3, 3), min_size=6, max_size=6), min_size=2, max_size=8),
    st.sampled_from([0.01, 0.125, 0.5, 2]),
)
def test_lasso_is_optimal_on_degenerate_data(use_initial_estimate, rows, penalty):
    table, ys = numpy.array(rows)[:, :-1], numpy.array(rows)[:, -1]
    with pytest.MonkeyPatch.context() as patch:
        if not use_initial_estimate:
            patch.setattr(lasso_module, "_MAX_DESCENT_SWEEPS", 0)
        try:
            model = fit_table(table, ys).result(lasso=penalty)
        except NoFitError as error:
            assert "collinear" in str(error)  # noqa: PT017
            return
    negative_gradients = table.T @ model.residual(table, ys) / len(ys)
    for gradient, coefficient in zip(negative_gradients, model.coefficients):
        if coefficient:
            assert gradient == approx_digits(math.copysign(penalty, coefficient), 9)
        else:
            assert abs(gradient) < penalty + 1e-12


def test_lasso_selects_larger_of_two_rescaled_features():
    table, ys, _ = generate_correlated_features(40, 1)
    model = fit_table(numpy.c_[table, table * 1.8 + 32], ys).result(lasso=0.01)
    assert model.coefficients[0] == 0


def test_lasso_rejects_duplicate_features():
    table, ys, _ = generate_correlated_features(40, 1)
    with pytest.raises(NoFitError, match="'x1', 'x2' are collinear"):
        fit_table(numpy.c_[table, table], ys).result(lasso=0.01)


def test_lasso_converges_on_powers_of_timestamps():
    # These columns are too nearly collinear for coordinate descent in floats.
    points = [(EPOCH + 60 * i, (i - 3) ** 2) for i in range(9)]
    model = PolyFit(3, points).result(lasso=1e-6)
    assert model.r2 > 0.999999
    assert 0 in model.coefficients


def test_lasso_raises_at_step_limit(monkeypatch):
    monkeypatch.setattr(lasso_module, "_MAX_DESCENT_SWEEPS", 0)
    monkeypatch.setattr(lasso_module, "_MAX_LASSO_STEPS_PER_COLUMN", 0)
    with pytest.raises(NoFitError, match="did not reach"):
        fit_table(*generate_correlated_features(30, 3)).result(lasso=0.1)


@pytest.mark.parametrize("ridge", [-1, math.nan, "1", Fraction(-1, 2)])
def test_result_rejects_invalid_penalty(ridge):
    with pytest.raises(ValueError, match="ridge"):
        fit_table(*generate_correlated_features(9, 2)).result(ridge=ridge)
