"""The inference and predictions of `Line`, against statsmodels, NIST and exact fractions."""

import json
import math
import pickle
import random
from fractions import Fraction

import numpy
import pytest
import statsmodels.api as sm
from support import (
    EPOCH,
    approx_digits,
    compute_exact_line,
    generate_noisy_line,
    get_public_data_path,
)

from benchmarks import nist
from streamfit import BadPointError, LineFit, WelfordFit

POINTS = generate_noisy_line(30)
XS, YS = map(list, zip(*POINTS))


@pytest.mark.parametrize("fit_class", [LineFit, WelfordFit])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("through_origin", [False, True])
def test_inference_matches_statsmodels(fit_class, is_weighted, through_origin):
    rng = random.Random(2)
    weights = [rng.uniform(0.2, 5) if is_weighted else 1 for _ in XS]
    line = fit_class(zip(XS, YS, weights)).result(through_origin=through_origin)
    reference = sm.WLS(YS, XS if through_origin else sm.add_constant(XS), weights).fit()
    prediction = reference.get_prediction([[40] if through_origin else [1, 40]], weights=[2])

    comparisons = {
        "slope": (line.slope, reference.params[-1]),
        "slope_stderr": (line.slope_stderr, reference.bse[-1]),
        "r2": (line.r2, reference.rsquared),
        "adj_r2": (line.adj_r2, reference.rsquared_adj),
        "sse": (line.sse, reference.ssr),
        "dof": (line.dof, reference.df_resid),
        "residual_std": (line.residual_std**2, reference.scale),
        "pvalue": (line.pvalue, reference.pvalues[-1]),
        "slope_interval": (line.slope_interval(0.9), reference.conf_int(0.1)[-1]),
        "confidence_interval": (
            line.confidence_interval(40, 0.99),
            prediction.conf_int(alpha=0.01),
        ),
        "prediction_interval": (
            line.prediction_interval(40, weight=2),
            prediction.conf_int(obs=True),
        ),
        "residuals": (line.residuals(POINTS), reference.resid),
        "test_slope": (line.test_slope(0.45), reference.t_test("x1 = 0.45").pvalue),
    }
    if not through_origin:
        comparisons["intercept_stderr"] = line.intercept_stderr, reference.bse[0]
        comparisons["intercept_interval"] = line.intercept_interval(), reference.conf_int()[0]
    for name, (actual, expected) in comparisons.items():
        assert numpy.ravel(actual) == approx_digits(numpy.ravel(expected), 10), name


def test_frequency_weights_equal_repeated_rows():
    weighted_points = [(x, y, 1 + index % 3) for index, (x, y) in enumerate(POINTS)]
    repeated_points = [(x, y) for x, y, count in weighted_points for _ in range(count)]
    expected = LineFit(repeated_points).result().to_dict() | {"n": len(POINTS)}
    assert LineFit(weighted_points).result(weighting="frequency").to_dict() == expected


def test_result_rejects_unknown_weighting():
    with pytest.raises(ValueError, match="weighting"):
        LineFit(POINTS).result(weighting="counts")


@pytest.mark.parametrize("name", ["Norris", "NoInt1", "NoInt2"])
def test_line_matches_nist_certified_values(name):
    certified = nist.read_dataset(get_public_data_path(f"nist/{name}.dat"))
    fit = LineFit((x, y) for [x], y in zip(certified.rows, certified.ys))
    line = fit.result(through_origin=name != "Norris")
    count = len(certified.coefficients)  # 1 for the data sets without an intercept
    coefficients = [line.intercept, line.slope][-count:]
    stderrs = [line.intercept_stderr, line.slope_stderr][-count:]
    assert coefficients == approx_digits(certified.coefficients, 13)
    assert stderrs == approx_digits(certified.stderrs, 13)
    assert (line.r2, line.residual_std) == approx_digits((certified.r2, certified.residual_std), 13)


def test_predictions_use_unrounded_coefficients():
    points = generate_noisy_line(20, start=EPOCH * 1000.0)
    xs = [x for x, _ in points]
    slope, intercept, _, _ = compute_exact_line(points)
    exact_ys = [intercept + slope * Fraction(x) for x in xs]
    expected = list(map(float, exact_ys))
    line = LineFit(points).result()

    assert [line.predict(x) for x in xs] == expected
    assert line.predict(numpy.array(xs)) == expected
    assert line.predict(iter(xs)) == expected
    assert [line.slope * x + line.intercept for x in xs] != expected
    assert line.residual(xs, [1.5] * 20) == [float(Fraction(1.5) - y) for y in exact_ys]
    assert line.x_at(7) == float((7 - intercept) / slope)
    assert line.confidence_interval(xs[:2]) == [line.confidence_interval(x) for x in xs[:2]]


def test_predict_reports_index_of_invalid_x():
    with pytest.raises(BadPointError) as caught:
        LineFit(POINTS).result().predict([1, math.nan])
    assert caught.value.position == 1


def get_leading_and_trailing_limits(interval, sign):
    """Order an interval's ends as a line with slope `sign` reaches a y: first, and then last."""
    low, high = interval
    return (high, low) if sign > 0 else (low, high)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("observed", [False, True])
def test_x_interval_ends_where_y_interval_crosses_target(sign, observed):
    line = LineFit((x, sign * y) for x, y in POINTS).result()
    compute_y_interval = line.prediction_interval if observed else line.confidence_interval
    target_y = sign * 25
    low, high = line.x_interval(target_y, 0.9, observed=observed)
    assert low < line.x_at(target_y) < high
    leading_limit, _ = get_leading_and_trailing_limits(compute_y_interval(low, 0.9), sign)
    _, trailing_limit = get_leading_and_trailing_limits(compute_y_interval(high, 0.9), sign)
    assert (leading_limit, trailing_limit) == approx_digits((target_y, target_y))


@pytest.mark.parametrize("sign", [1, -1])
def test_x_interval_is_unbounded_for_insignificant_slope(sign):
    line = LineFit(enumerate(sign * y for y in [5, 7, 4, 6, 5, 7])).result()
    future_y, past_y, central_y = sign * 50, -sign * 50, sign * 5.5

    low, high = line.x_interval(future_y)
    assert high is None
    leading_limit, _ = get_leading_and_trailing_limits(line.confidence_interval(low), sign)
    assert leading_limit == approx_digits(future_y)
    assert 5 < low < line.x_at(future_y)

    low, high = line.x_interval(past_y)
    assert low is None
    assert line.x_at(past_y) < high < 0

    assert line.x_interval(central_y) == (None, None)


def test_horizontal_line_has_no_x_at_y():
    line = LineFit([(0, 1), (1, 1), (2, 1)]).result()
    assert line.x_at(2) is None
    assert line.x_interval(2) == (None, None)


def test_result_is_immutable_snapshot():
    fit = LineFit([(2, 5), (6, 7)])
    line = fit.result()
    fit.add(9, 0)
    with pytest.raises(AttributeError):
        line.slope = 1
    assert pickle.loads(pickle.dumps(line)) == line != fit.result()
    assert json.loads(json.dumps(line.to_dict(), allow_nan=False))["pvalue"] is None
    assert str(line).startswith("y = 0.5x + 4\nn = 2, r² = 1")


@pytest.mark.parametrize("weight", [0, -1, float("nan")])
def test_prediction_stderr_rejects_a_weight_that_is_not_positive(weight):
    line = LineFit([(1, 2), (2, 3), (3, 5)]).result()
    with pytest.raises(ValueError, match="weight"):
        line.prediction_stderr(4, weight)
