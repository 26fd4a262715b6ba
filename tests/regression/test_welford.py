"""`WelfordFit`: its accuracy against `LineFit`, and its limits at the ends of the float range."""

import random

import pytest
from support import EPOCH, approx_digits, generate_column

from streamfit import BadPointError, LineFit, NoFitError, WelfordFit


def generate_points(scenario, count=6000):
    """Return `count` points with Unix timestamps as x, shaped for the named `scenario`."""
    rng = random.Random(1)
    xs = generate_column("nanoseconds" if scenario == "nanoseconds" else "epoch seconds", count)
    if scenario == "clock drift":
        return [(x, x + 2e-5 * (x - EPOCH) + rng.gauss(0, 1e-6)) for x in xs]
    points = [(x, 20 + i / 1000 + rng.gauss(0, 0.5)) for i, x in enumerate(xs)]
    if scenario == "weighted":
        return [(*point, rng.lognormvariate(0, 3)) for point in points]
    if scenario == "distant first point":
        return [(0, 0, 1e-30), *[(*point, 1) for point in points]]
    return points


@pytest.mark.parametrize(
    "scenario", ["epoch", "nanoseconds", "clock drift", "weighted", "distant first point"]
)
def test_every_input_method_is_accurate_to_twelve_digits(scenario):
    points = generate_points(scenario)
    pointwise_fit = WelfordFit()
    for point in points:
        pointwise_fit.add(*point)
        assert pointwise_fit.n  # the read flushes the buffer
    column_fit = WelfordFit()
    column_fit.add_columns(*zip(*points))
    merged_fit = sum(WelfordFit(points[i::7]) for i in range(7))

    exact = LineFit(points)
    expected = exact.slope, exact.mean_x, exact.sxx
    for fit in pointwise_fit, column_fit, WelfordFit(points), merged_fit:
        assert (fit.slope, fit.mean_x, fit.sxx) == approx_digits(expected)
        assert fit.result().sse == approx_digits(exact.result().sse, 8)


def test_add_rejects_overflowing_values():
    fit = WelfordFit([(1, 2), (2, 4)])
    with pytest.raises(BadPointError, match=r"1e\+120"):
        fit.add(3, 1e200)
    with pytest.raises(BadPointError, match=r"1e\+120"):
        fit.add_columns([3, 4, 5], [1, 1e130, 1])
    assert fit.slope == 2


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e-155, 1), (1e-200, 1), (1, 1e-170)])
def test_underflowing_squares_raise_no_fit_error(x_scale, y_scale):
    fit = WelfordFit((x * x_scale, y * y_scale) for x, y in [(1, 2), (2, 1), (3, 5)])
    with pytest.raises(NoFitError, match="varies too little"):
        fit.result()


def test_extreme_initial_slope_does_not_overflow():
    points = [(0, 0), (1e-140, 1e119), (1e119, 0)]
    assert WelfordFit(points).result().sse == approx_digits(LineFit(points).result().sse)
