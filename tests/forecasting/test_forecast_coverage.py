"""Seeded runs of the forecast and alert benchmarks, and error rates of `Forecast.independent`."""

import random

import numpy
import pytest
from support import get_public_data_path, run_python

from benchmarks import coverage, scenarios, streams
from benchmarks.methods import TrendMethod
from benchmarks.series import ERROR_MODELS, read_real_series
from streamfit import Trend

RUN_COUNT = 100
MIN_COVERAGE = 88  # percent: three standard errors below 95, for RUN_COUNT runs
# The maximum width of the rate's interval, as a multiple of the ideal width.
DEFAULT_MAX_WIDTH_RATIO = 1.8
MAX_WIDTH_RATIOS = {"AR(1), 0.7": 2.2, "AR(1), 0.99": 7, "A noisy walk, 100 points": 2.2}


def measure_alert_rate(name, generate_series):
    """Return the fraction of checks at which a `Trend` alerts, in two runs of one scenario."""
    return scenarios.measure_alert_rates(TrendMethod, {name: generate_series}, run_count=2)[name]


@pytest.mark.parametrize("name", ERROR_MODELS)
def test_intervals_cover_synthetic_series(name):
    error_model = ERROR_MODELS[name]
    result = coverage.simulate_coverage(error_model, coverage.forecast_with_trend, RUN_COUNT)
    assert result.rate_coverage >= MIN_COVERAGE
    assert result.reading_coverage >= MIN_COVERAGE
    assert result.crossing_coverage >= MIN_COVERAGE
    max_width_ratio = MAX_WIDTH_RATIOS.get(name, DEFAULT_MAX_WIDTH_RATIO)
    assert result.rate_width < max_width_ratio * error_model.compute_ideal_width()


def test_simulation_detects_undercoverage_of_ols_on_random_walk():
    error_model = ERROR_MODELS["Random walk"]
    result = coverage.simulate_coverage(error_model, coverage.forecast_with_ols, RUN_COUNT)
    assert result.rate_coverage < 20
    assert result.reading_coverage < 70


def test_intervals_cover_real_gauges_and_counters():
    gauges, counters = read_real_series(get_public_data_path("series")).values()
    for series, min_coverage, min_score in (gauges, 90, 0.8), (counters, 85, 2.3):
        actual_coverage, score = coverage.backtest_forecaster(
            series, coverage.forecast_with_trend, cutoff_count=20
        )
        assert actual_coverage >= min_coverage
        assert score >= min_score


def test_forecasts_of_real_streams_outscore_chronos():
    scores = streams.score_forecasts(directory=get_public_data_path("streams"))
    assert scores.coverage >= 0.92
    assert scores.interval_score >= 1.45
    assert scores.point_score >= 1.3


def test_alerts_on_real_streams_meet_minimum_precision_and_f1():
    scores = streams.score_alerts(directory=get_public_data_path("streams"))
    assert scores.precision >= 0.7
    assert scores.f1 >= 0.62


def test_streams_command_prints_backtest_horizon_as_duration():
    directory = get_public_data_path("streams")
    process = run_python("-m", "benchmarks.streams", directory, "--series", "battery/calce_cs2_35")
    assert " days ahead" in process.stdout


@pytest.mark.parametrize("name", scenarios.INCIDENTS)
def test_incident_triggers_alert(name):
    assert measure_alert_rate(name, scenarios.INCIDENTS[name]) >= 0.85


@pytest.mark.parametrize("name", scenarios.HARMLESS)
def test_harmless_series_does_not_trigger_alert(name):
    assert measure_alert_rate(name, scenarios.HARMLESS[name]) <= 0.01


@pytest.mark.parametrize(
    "xs", [range(12), range(300), [x for x in range(8) for _ in range(5)]], ids=len
)
def test_independent_errors_are_rarely_reported_as_dependent(xs):
    rng = random.Random(0)
    forecasts = [Trend([(x, 3 * x + rng.gauss(0, 1)) for x in xs]).result() for _ in range(300)]
    assert sum(not forecast.independent for forecast in forecasts) <= 8


@pytest.mark.parametrize("name", ["AR(1), 0.7", "Random walk", "Growth in bursts", "Daily cycle"])
def test_autocorrelated_errors_are_reported_as_dependent(name):
    rng = numpy.random.default_rng(0)
    for _ in range(20):
        errors = ERROR_MODELS[name].generate_errors(rng, 1500)
        assert not Trend(enumerate(errors)).result().independent
