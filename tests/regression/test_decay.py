"""`DecayFit` against weighted least squares and the sandwich formula."""

import math
import random
from datetime import datetime, timedelta

import pytest
from support import EPOCH, approx_digits, generate_noisy_line

from streamfit import Alert, DecayFit, LineFit


def fit_with_decayed_weights(points, half_life):
    """Return the `LineFit` of (x, y, weight) points, with each weight decayed to the greatest x."""
    now = max(x for x, _, _ in points)
    return LineFit((x, y, weight * 0.5 ** ((now - x) / half_life)) for x, y, weight in points)


def get_statistics(fit):
    """Return the slope, intercept, r², sse, Sxx and mean y of `fit`."""
    return fit.slope, fit.intercept, fit.r2, fit.result().sse, fit.sxx, fit.mean_y


@pytest.mark.parametrize("half_life", [2, 50, 1e6])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_matches_weighted_least_squares_in_any_order_and_sharding(half_life, is_weighted):
    rng = random.Random(4)
    points = [
        (x, y, rng.uniform(0.1, 9) if is_weighted else 1)
        for x, y in generate_noisy_line(3000, start=EPOCH)
    ]
    expected = fit_with_decayed_weights(points, half_life)
    pointwise_fit = DecayFit(half_life)
    for point in points:
        pointwise_fit.add(*point)
        assert pointwise_fit.n  # the read flushes the buffer
    rng.shuffle(points)
    column_fit = DecayFit(half_life)
    column_fit.add_columns(*zip(*points))
    merged_fit = sum(DecayFit(half_life, points[i::9]) for i in range(9))

    expected_stderr = pointwise_fit.result().slope_stderr
    for fit in pointwise_fit, column_fit, merged_fit, DecayFit(half_life, points):
        assert get_statistics(fit) == approx_digits(get_statistics(expected), 10)
        assert fit.result().slope_stderr == approx_digits(expected_stderr, 10)


def test_standard_errors_follow_the_sandwich_formula():
    points = generate_noisy_line(80)
    fit = DecayFit(9, points)
    now, _ = points[-1]
    decays = [0.5 ** ((now - x) / 9) for x, _ in points]
    decay_sum = sum(decays)
    squared_decay_sxx = sum((d * (x - fit.mean_x)) ** 2 for d, (x, _) in zip(decays, points))
    trace = sum(d * d for d in decays) / decay_sum + squared_decay_sxx / fit.sxx
    residual_variance = fit.result().sse / (decay_sum - trace)
    expected = math.sqrt(residual_variance * squared_decay_sxx) / fit.sxx
    assert fit.result().slope_stderr == approx_digits(expected, 10)


@pytest.mark.parametrize("weighting", ["precision", "frequency"])
@pytest.mark.parametrize("through_origin", [False, True])
def test_negligible_decay_matches_line_fit(weighting, through_origin):
    points = [(x, y, 1 + i % 4) for i, (x, y) in enumerate(generate_noisy_line(25))]
    actual = DecayFit(1e30, points).result(through_origin, weighting)
    expected = LineFit(points).result(through_origin, weighting)
    for name in expected.to_dict():
        assert getattr(actual, name) == approx_digits(getattr(expected, name), 10)
    assert actual.prediction_interval(30) == approx_digits(expected.prediction_interval(30), 10)


@pytest.mark.parametrize("half_life", [4, 25])
def test_slope_interval_has_95_percent_coverage(half_life):
    rng = random.Random(6)
    trial_count = 2000
    covered_count = 0
    for _ in range(trial_count):
        fit = DecayFit(half_life)
        fit.add_columns(range(120), [1 + 0.3 * t + rng.gauss(0, 2) for t in range(120)])
        low, high = fit.result().slope_interval()
        covered_count += low < 0.3 < high
    assert 0.93 <= covered_count / trial_count <= 0.97


@pytest.mark.parametrize("gap", [60, 390, 1070, 1e6])
def test_long_gap_preserves_the_fit_until_new_points_replace_it(gap):
    fit = DecayFit(1, generate_noisy_line(30))
    before = fit.result()
    fit.advance(30 + gap)
    assert (fit.slope, fit.r2) == (before.slope, before.r2)
    assert fit.result().slope_stderr == before.slope_stderr
    assert fit.result().sse < before.sse * 1e-15
    later_points = generate_noisy_line(8, seed=1, start=30 + gap)
    for point in later_points:
        fit.add(*point)
        assert fit.n > 30
    assert fit.slope == approx_digits(DecayFit(1, later_points).slope, 10)


def test_at_accepts_datetimes_and_numbers():
    start = datetime(2026, 5, 1)
    points = generate_noisy_line(40)
    datetime_fit = DecayFit(timedelta(minutes=5))
    datetime_fit.extend(points, at=[start + timedelta(minutes=i) for i in range(40)])
    number_fit = DecayFit(5)
    number_fit.add_columns(*zip(*points), at=range(40))
    assert (datetime_fit.half_life, datetime_fit.slope) == (300, approx_digits(number_fit.slope))
    assert (DecayFit(300) + datetime_fit).result() == datetime_fit.result()


@pytest.mark.parametrize(
    "start_time", [1, 100, 1000, EPOCH, -5, -100, -1000, datetime(2026, 1, 1)], ids=str
)
def test_alert_does_not_take_a_separate_time_for_x(start_time):
    step = timedelta(seconds=1) if isinstance(start_time, datetime) else 1
    fit = DecayFit(100)
    for x in range(20):
        fit.add(x, 2 * x + x % 2, at=start_time + x * step)
    status = Alert(above=100, below=-100).check(fit, independent=True)
    assert status.state == "clear"
    assert status.level == pytest.approx(39, abs=3)
    assert fit.get_series_view().last_x != fit.now


@pytest.mark.parametrize("seed", range(30))
def test_series_view_ends_at_now_if_x_is_the_time(seed):
    rng = random.Random(seed)
    fit, x = DecayFit(rng.choice([2, 50, 5000])), EPOCH
    weight_scale = rng.choice([1e-6, 1, 1e6])
    for _ in range(rng.randrange(3, 300)):
        x += rng.expovariate(1)
        fit.add(x, rng.random(), weight_scale * rng.uniform(0.1, 10))
    fit.advance(x + rng.choice([0, 20]))
    assert fit.get_series_view().last_x == fit.now
