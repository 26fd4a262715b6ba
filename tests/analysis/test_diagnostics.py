"""`Diagnostics`: agreement with statsmodels, merging of shards, and the warnings."""

import json
import math
import random
from datetime import datetime, timedelta
from itertools import accumulate

import numpy
import pytest
import statsmodels.api as sm
from statsmodels.stats import diagnostic, stattools
from support import EPOCH, approx_digits

from streamfit import BadPointError, Diagnostics, LineFit, NoFitError

STATISTIC_NAMES = (
    "curvature_pvalue",
    "breusch_pagan_pvalue",
    "jarque_bera_pvalue",
    "durbin_watson",
    "robust_slope_stderr",
)


def generate_points(error_kind, count=200, seed=0):
    """Return points at uneven x about a line, with errors of the named kind."""
    rng = random.Random(seed)
    noise = [rng.gauss(0, 1) for _ in range(count)]
    errors = {
        "white noise": noise,
        "random walk": accumulate(noise),
        "parabola": [error + (x - count / 2) ** 2 / 2000 for x, error in enumerate(noise)],
        "heteroscedastic": [error * (1 + x / 20) for x, error in enumerate(noise)],
        "heavy tails": [error**3 for error in noise],
    }[error_kind]
    return [(x + x % 3 / 4, 2 + 0.3 * x + error) for x, error in enumerate(errors)]


def get_statistics(diagnostics):
    """Return the fields in `STATISTIC_NAMES` of the accumulator's result, by name."""
    diagnosis = diagnostics.result()
    return {name: getattr(diagnosis, name) for name in STATISTIC_NAMES}


@pytest.fixture(params=["white noise", "random walk", "parabola", "heteroscedastic"])
def points(request):
    """200 points, once for each kind of error."""
    return generate_points(request.param)


def test_statistics_match_statsmodels(points):
    xs, ys = map(numpy.array, zip(*points))
    reference = sm.OLS(ys, sm.add_constant(xs)).fit()
    _, breusch_pagan_pvalue, *_ = diagnostic.het_breuschpagan(reference.resid, reference.model.exog)
    _, jarque_bera_pvalue, *_ = stattools.jarque_bera(reference.resid)
    _, robust_slope_stderr = reference.HC1_se
    expected = {
        "curvature_pvalue": float(diagnostic.linear_reset(reference, power=2, use_f=True).pvalue),
        "breusch_pagan_pvalue": breusch_pagan_pvalue,
        "jarque_bera_pvalue": jarque_bera_pvalue,
        "durbin_watson": stattools.durbin_watson(reference.resid),
        "robust_slope_stderr": robust_slope_stderr,
    }
    diagnostics = Diagnostics(points)
    assert get_statistics(diagnostics) == approx_digits(expected, 9)
    assert diagnostics.result().line == LineFit(points).result()


def test_shards_merged_in_any_order_give_the_same_statistics(points):
    expected = get_statistics(Diagnostics(points))
    for ordered_points in points, points[::-1]:
        shards = [Diagnostics(ordered_points[start : start + 30]) for start in range(0, 200, 30)]
        random.Random(0).shuffle(shards)
        assert get_statistics(sum(shards)) == expected


def test_shifting_x_does_not_change_the_statistics(points):
    expected = get_statistics(Diagnostics(points))
    epoch_points = [(x + EPOCH, y) for x, y in points]
    datetime_points = [(datetime(2026, 1, 1) + timedelta(seconds=x), y) for x, y in points]
    assert get_statistics(Diagnostics(epoch_points)) == expected
    assert get_statistics(Diagnostics(datetime_points)) == expected


def test_overlapping_shards_make_only_durbin_watson_nan():
    points = generate_points("white noise")
    merged = Diagnostics(points[::2]) + Diagnostics(points[1::2])
    expected = get_statistics(Diagnostics(points)) | {"durbin_watson": math.nan}
    assert get_statistics(merged) == approx_digits(expected, 16)
    merged.add(500, 1)
    assert math.isnan(merged.result().durbin_watson)


@pytest.mark.parametrize(
    ("error_kind", "expected_text"),
    [
        ("random walk", "serially correlated"),
        ("parabola", "curved"),
        ("heteroscedastic", "grows with x"),
        ("heavy tails", "not normal"),
    ],
)
def test_each_violated_assumption_gets_its_warning(error_kind, expected_text):
    for seed in range(10):
        warnings = Diagnostics(generate_points(error_kind, seed=seed)).result().warnings
        assert expected_text in " ".join(warnings)


@pytest.mark.parametrize("count", [12, 60, 300])
def test_false_positive_rate_is_at_most_the_level(count):
    has_warnings = [
        bool(Diagnostics(generate_points("white noise", count, seed)).result(0.1).warnings)
        for seed in range(600)
    ]
    assert 0.02 < sum(has_warnings) / len(has_warnings) <= 0.1


@pytest.mark.parametrize("count", [2, 3, 4, 50])
@pytest.mark.parametrize("slope", [0, 2, 0.1])
def test_exact_line_gets_no_warning(count, slope):
    diagnosis = Diagnostics((x, slope * x + 1) for x in range(count)).result()
    assert json.loads(json.dumps(diagnosis.to_dict(), allow_nan=False))["warnings"] == []
    assert "No check found a problem" in str(diagnosis)


def test_result_raises_for_one_point():
    with pytest.raises(NoFitError):
        Diagnostics([(1, 1)]).result()


def test_weighted_points_are_rejected():
    with pytest.raises(BadPointError, match="only 0 or 1"):
        Diagnostics().add(1, 2, 3)
    with pytest.raises(BadPointError, match="only 0 or 1"):
        Diagnostics().add_columns([1], [2], [0.5])
