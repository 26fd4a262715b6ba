"""`theil_sen`, `ransac` and `outliers`, against brute force, scipy and statsmodels."""

import random
import statistics
import tracemalloc
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import combinations, compress

import pytest
import scipy.stats
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from support import (
    EPOCH,
    NUMBERS,
    approx_digits,
    generate_column,
    generate_noisy_line,
    round_to_float,
)

from streamfit import BadPointError, LineFit, NoFitError, outliers, ransac, theil_sen
from streamfit.analysis import theil_sen as theil_sen_module

# The line y = 3x + 4, with one outlier.
XS = range(7)
YS = [4, 7, 10, 13, 500, 19, 22]
OUTLIER_INDEX = 4


def assert_theil_sen_matches_brute_force(points):
    """Compare `theil_sen` with the exact median of all pairwise slopes, or expect `NoFitError`."""
    xs, ys = [x for x, _ in points], [y for _, y in points]
    exact_points = [(Fraction(x), Fraction(y)) for x, y in points]
    slopes = [
        (y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in combinations(exact_points, 2) if x1 != x2
    ]
    if not slopes:
        with pytest.raises(NoFitError):
            theil_sen(xs, ys)
        return
    slope = statistics.median(slopes)
    intercept = statistics.median(y - slope * x for x, y in exact_points)
    line = theil_sen(xs, ys)
    assert (line.slope, line.intercept) == (round_to_float(slope), round_to_float(intercept))
    assert line.predict(xs[0]) == round_to_float(intercept + slope * Fraction(xs[0]))


@given(st.lists(st.tuples(NUMBERS, NUMBERS), max_size=25))
def test_theil_sen_matches_brute_force(points):
    assert_theil_sen_matches_brute_force(points)


@given(
    st.integers(15, 70),
    st.integers(1, 30),
    st.integers(0, 30),
    st.sampled_from([0, 1, 0.1]),
    st.integers(0, 999),
)
def test_theil_sen_matches_brute_force_with_many_ties(count, max_x, max_error, slope, seed):
    rng = random.Random(seed)
    xs = [rng.randint(0, max_x) for _ in range(count)]
    points = [(x, slope * x + rng.randint(0, max_error)) for x in xs]
    with pytest.MonkeyPatch.context() as patch:
        # Small blocks make these few points exercise the merge phase too.
        patch.setattr(theil_sen_module, "_MAX_INSERTION_BLOCK_SIZE", 6)
        assert_theil_sen_matches_brute_force(points)


def test_theil_sen_matches_scipy_in_linear_memory():
    xs, ys = zip(*generate_noisy_line(3000))
    expected = scipy.stats.theilslopes(ys, xs, method="joint")
    tracemalloc.start()
    line = theil_sen(xs, ys)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (line.slope, line.intercept) == approx_digits((expected.slope, expected.intercept), 11)
    assert peak_bytes < 1000 * len(xs)


@pytest.mark.parametrize(
    ("y_scale", "expected_coefficients"), [(1, (3, 4)), (0.1, approx_digits((0.3, 0.4)))]
)
def test_outlier_is_found_when_the_inliers_have_no_noise(y_scale, expected_coefficients):
    ys = [y * y_scale for y in YS]
    for line in theil_sen(XS, ys), ransac(XS, ys):
        assert (line.slope, line.intercept) == expected_coefficients
    assert ransac(XS, ys).inliers == [index != OUTLIER_INDEX for index in range(len(XS))]
    assert outliers(XS, ys) == outliers(XS, ys, method="iqr") == [OUTLIER_INDEX]


@pytest.mark.parametrize("fit_line", [theil_sen, ransac])
def test_robust_lines_accept_datetimes_as_x(fit_line):
    times = [datetime(2026, 1, 1) + timedelta(hours=x) for x in XS]
    line = fit_line(times, YS)
    assert line.slope == 3 / 3600
    assert line.predict(times[4]) == 16
    assert line.x_at(7) == times[1]


@pytest.mark.parametrize("function", [theil_sen, ransac, outliers])
def test_invalid_value_is_reported_with_its_index(function):
    with pytest.raises(BadPointError, match="index 1: y is None"):
        function([1, 2, 3], [1, None, 3])


@pytest.mark.parametrize("function", [theil_sen, ransac, outliers])
def test_fewer_than_two_distinct_xs_raise_no_fit_error(function):
    for xs in [], [1], [0.1] * 5:
        with pytest.raises(NoFitError):
            function(xs, xs)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "outlier_kind", ["scattered", "one-sided", "second line", "high leverage", "1e300"]
)
def test_ransac_finds_the_line_among_40_percent_outliers(outlier_kind, seed):
    rng = random.Random(seed)
    expected_inliers = [index % 5 >= 2 for index in range(300)]
    points = []
    for index, is_inlier in enumerate(expected_inliers):
        x, y = EPOCH + index, 50.0 * index + rng.gauss(0, 1)
        if not is_inlier:
            x, y = {
                "scattered": (x, rng.uniform(-2e4, 2e4)),
                "one-sided": (x, y + rng.uniform(30, 90)),
                "second line": (x, 9000 - 70.0 * index),
                "high leverage": (EPOCH + 5000 + rng.random(), rng.random()),
                "1e300": (x, 1e300 * rng.random()),
            }[outlier_kind]
        points.append((x, y))
    xs, ys = zip(*points)

    line = ransac(xs, ys, seed=seed)
    assert abs(line.slope - 50) < 0.004
    assert 2 < line.threshold < 4.5
    inlier_pairs = zip(line.inliers, expected_inliers, strict=True)
    assert sum(actual != expected for actual, expected in inlier_pairs) <= 4
    assert line.line == LineFit(compress(points, line.inliers)).result()
    assert line.inliers == ransac(xs, ys, seed=seed).inliers


def test_ransac_with_a_threshold_finds_a_minority_of_inliers():
    rng = random.Random(1)
    ys = [2 * x + rng.gauss(0, 0.3) if x % 5 == 0 else rng.uniform(-999, 999) for x in range(400)]
    line = ransac(range(400), ys, threshold=1)
    assert (line.slope, line.threshold) == (approx_digits(2, 3), 1)


@pytest.mark.parametrize("first_x", [0, EPOCH])
def test_rounding_errors_are_not_outliers(first_x):
    xs = [first_x + index / 10 for index in range(200)]
    ys = [0.7 * index + 0.1 for index in range(200)]
    assert outliers(xs, ys) == outliers(xs, ys, "iqr") == []
    assert all(ransac(xs, ys).inliers)


def test_outliers_match_the_studentized_residuals_of_statsmodels():
    xs, ys = generate_column("uniform", 300), generate_column("zero mean", 300, 1)
    scores = sm.OLS(ys, sm.add_constant(xs)).fit().get_influence().resid_studentized_external
    expected_by_zscore = [index for index, score in enumerate(scores) if abs(score) > 1.5]
    assert outliers(xs, ys, threshold=1.5) == expected_by_zscore

    first_quartile, third_quartile = scipy.stats.scoreatpercentile(scores, [25, 75])
    margin = (third_quartile - first_quartile) / 2
    low, high = first_quartile - margin, third_quartile + margin
    expected_by_iqr = [index for index, score in enumerate(scores) if not low <= score <= high]
    assert outliers(xs, ys, "iqr", 0.5) == expected_by_iqr


def test_outliers_finds_one_among_ten_points():
    xs, ys = map(list, zip(*generate_noisy_line(10, seed=3)))
    ys[9] += 40
    assert outliers(xs, ys) == [9]
