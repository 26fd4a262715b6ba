"""Known failure cases of other libraries, for every line accumulator and every input method."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy
import pytest
from support import EPOCH, approx_digits

from streamfit import BadPointError, DecayFit, LineFit, NoFitError, RollingFit, WelfordFit

# The span and the half-life are so long that no point expires or decays.
FACTORIES = {
    "LineFit": LineFit,
    "WelfordFit": WelfordFit,
    "RollingFit": partial(RollingFit, span=1e200),
    "DecayFit": partial(DecayFit, 1e200),
}


class Fitter(NamedTuple):
    """One accumulator class, and one method of adding points to it."""

    class_name: str
    method: str

    @property
    def is_exact(self):
        return self.class_name in ("LineFit", "RollingFit")

    def fit_points(self, xs, ys, **options):
        """Create the accumulator with `options`, add the points by `method`, and return it."""
        fit = FACTORIES[self.class_name](**options)
        if self.method == "add_columns":
            fit.add_columns(xs, ys)
        elif self.method == "extend":
            fit.extend(zip(xs, ys))
        else:
            for count, point in enumerate(zip(xs, ys)):
                assert fit.n <= count  # a read makes the next `add` bypass the buffer
                fit.add(*point)
        return fit

    def add_tolerance(self, expected):
        """Return `expected` for an exact accumulator, and otherwise a 12-digit approximation."""
        return expected if self.is_exact else approx_digits(expected)


@pytest.fixture(params=list(product(FACTORIES, ["add", "extend", "add_columns"])), ids="-".join)
def fitter(request):
    return Fitter(*request.param)


def test_small_example_gives_known_line(fitter):
    fit = fitter.fit_points([1, 2, 3, 4, 5], [2, 3, 5, 4, 6])
    assert (fit.slope, fit.intercept, fit.predict(6)) == fitter.add_tolerance((0.9, 1.3, 6.7))
    assert fit.x_at(6.7) == approx_digits(6)


def test_epoch_seconds_do_not_cancel(fitter):
    xs = [EPOCH + float(seconds) for seconds in (0, 5, 10, 15)]
    fit = fitter.fit_points(xs, [20, 21, 23, 24])
    assert (fit.slope, fit.r2) == fitter.add_tolerance((0.28, 0.98))


@pytest.mark.parametrize("container", [list, numpy.array])
def test_nanosecond_integers_are_not_rounded(fitter, container):
    xs = container([EPOCH * 10**9 + nanoseconds for nanoseconds in (0, 100, 200, 300)])
    assert fitter.fit_points(xs, [1, 3, 4, 8]).slope == fitter.add_tolerance(0.022)


@pytest.mark.parametrize("repeat_count", [1, 40])
def test_constant_y_gives_zero_slope(fitter, repeat_count):
    fit = fitter.fit_points([0, 15, 31, 44, 61] * repeat_count, [20.1] * 5 * repeat_count)
    assert (fit.slope, fit.intercept) == (0, 20.1)
    assert math.isnan(fit.r2)


@pytest.mark.parametrize("x", [0.1, EPOCH * 10**9 + 77])
@pytest.mark.parametrize("repeat_count", [1, 40])
def test_constant_x_raises_no_fit_error(fitter, x, repeat_count):
    fit = fitter.fit_points([x] * 3 * repeat_count, [1, 2, 4] * repeat_count)
    assert not fit.ready
    with pytest.raises(NoFitError, match="constant"):
        _ = fit.slope


def test_two_points_give_nan_inference(fitter):
    line = fitter.fit_points([2, 6], [5, 7]).result()
    assert line.slope == 0.5
    statistics = line.slope_stderr, line.intercept_stderr, line.pvalue, *line.slope_interval()
    assert all(map(math.isnan, statistics))


def test_predict_raises_for_one_point(fitter):
    with pytest.raises(NoFitError, match="too few points"):
        fitter.fit_points([30], [12]).predict(31)


def test_r_is_exactly_minus_one_for_collinear_points(fitter):
    line = fitter.fit_points([1, 2, 4], [97, 94, 88]).result()
    assert line.r == -1
    if fitter.is_exact:
        assert line.sse == 0
    else:
        assert line.sse < 1e-28


def test_r_does_not_overflow_for_large_values(fitter):
    xs = [2.0**300 * x for x in (1, 2, 3, 4)]
    ys = [2.0**300 * y for y in (2, 1, 4, 3)]
    line = fitter.fit_points(xs, ys).result()
    assert (line.slope, line.r) == fitter.add_tolerance((0.6, 0.6))


def test_tiny_pvalue_does_not_round_to_zero(fitter):
    line = fitter.fit_points([0, 1, 2, 3], [1, 999999999, 1999999999, 3000000001]).result()
    assert (line.sse, line.pvalue) == approx_digits((4, 4e-19), 13 if fitter.is_exact else 6)


def test_nan_is_rejected_or_skipped(fitter):
    xs, ys = [1, 2, 3, 4], [2, math.nan, 3, 7]
    with pytest.raises(BadPointError, match="y is nan"):
        fitter.fit_points(xs, ys)
    fit = fitter.fit_points(xs, ys, skip_bad=True)
    assert (fit.n, fit.skipped, fit.slope, fit.r2) == fitter.add_tolerance((3, 1, 1.5, 0.75))


def test_r2_through_origin_is_uncentred(fitter):
    line = fitter.fit_points([1, 2, 3], [21, 23, 22]).result(through_origin=True)
    assert (line.slope, line.intercept, line.r2) == fitter.add_tolerance((9.5, 0, 2527 / 2908))


def test_merging_empty_shards_does_not_divide_by_zero(fitter):
    empty_fit = fitter.fit_points([], []) + fitter.fit_points([], [])
    fit = empty_fit + fitter.fit_points([1, 2, 4], [3, 5, 6])
    assert fit.slope == fitter.add_tolerance(13 / 14)
