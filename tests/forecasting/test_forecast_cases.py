"""Regression tests: series that are prone to a wrong forecast or a missed alert.

They are synthetic, except for the public data sets and series/node_leak.log, which is the memory
usage of a real process with a deliberate leak.
"""

import gzip
import math
import random
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EPOCH, ROOT, get_public_data_path, make_hourly_points, write_csv

from streamfit import Alert, Trend, plot, read_points

approx = pytest.approx
HOUR, DAY = 3600, 86_400


def add_noise(ys, sigma, seed=0):
    """Return `ys` plus seeded normal noise with standard deviation `sigma`."""
    rng = random.Random(seed)
    return [y + rng.gauss(0, sigma) for y in ys]


def load_public_stream(name):
    """Return the (x, y) rows of a public data set, or skip the test if it is not available."""
    with gzip.open(get_public_data_path("streams") / f"{name}.csv.gz", "rt") as file:
        return [tuple(map(float, line.split(","))) for line in list(file)[1:]]


def list_alert_states(reports):
    """Return the state of the first alert in each JSON report."""
    return [report["alerts"][0]["state"] for report in reports]


@pytest.mark.parametrize(("earlier_y", "spike_y", "current_y"), [(50, 99, 95), (95, 0, 50)])
def test_old_spike_does_not_affect_level(earlier_y, spike_y, current_y):
    ys = add_noise([earlier_y] * 8760 + [current_y] * 48, 0.2)
    ys[4000] = spike_y
    trend = Trend(make_hourly_points(ys))
    assert trend.result().level == approx(current_y, abs=0.5)
    assert Alert(above=90).check(trend).firing == (current_y > 90)


def test_watch_alerts_on_every_row_of_full_disk(run_cli):
    reports = run_cli.json("watch", "full_disk.csv", "--below", 0, status=3)
    readings = [y for _, y in read_points("full_disk.csv")]
    states = list_alert_states(reports)
    assert {state for state, y in zip(states, readings) if y == 0} == {"beyond"}
    assert {state for state, y in zip(states, readings) if y > 0.5} == {"clear"}
    assert "is 0 at" in run_cli("fit", "full_disk.csv", "--below", 0, status=3).out


@pytest.mark.parametrize("window_flags", [(), ("--window", "1d")])
def test_integer_reading_at_threshold_alerts(run_cli, window_flags):
    run_cli("fit", "whole_percents.csv", "--above", 90, *window_flags, status=3)


@pytest.mark.parametrize("minutes", [1, 5, 15])
@pytest.mark.parametrize("rounding", [math.floor, round])
def test_integer_readings_in_short_window_alert_on_every_due_row(run_cli, minutes, rounding):
    ys = [rounding(60 + 12 * i * minutes / 1440) for i in range(4000 // minutes)]
    flags = "--above", 90, "--window", "6h", "--within", "1d"
    path = write_csv("f.csv", make_hourly_points(ys, minutes))
    states = list_alert_states(run_cli.json("watch", path, *flags, status=3))
    crossing_index = ys.index(90)
    rows_per_hour = 60 // minutes
    assert set(states[crossing_index - 20 * rows_per_hour : crossing_index]) == {"due"}
    assert set(states[6 * rows_per_hour : crossing_index - 30 * rows_per_hour]) == {"clear"}


def test_daily_peak_above_threshold_gives_crossing(run_cli):
    flags = "--above", 85, "--within", "1d", "--predict", "+12h", "--until", 85
    [fit] = run_cli.json("fit", "daily_cycle.csv", *flags, status=3)
    assert fit["predictions"][0]["y"] == approx(92, abs=1)
    yesterday = list(read_points("daily_cycle.csv"))[-288:]
    expected_x = next(x for x, y in yesterday if y >= 85) + timedelta(days=1)
    crossing = fit["until"][0]
    earliest, latest = map(datetime.fromisoformat, crossing["interval"])
    assert abs(datetime.fromisoformat(crossing["x"]) - expected_x) < timedelta(hours=1)
    tolerance = timedelta(hours=2)
    assert expected_x - tolerance < earliest < expected_x < latest < expected_x + tolerance
    run_cli("fit", "daily_cycle.csv", "--above", 85, "--within", "6h")
    run_cli("fit", "daily_cycle.csv", "--above", 99, "--within", "3d")


@pytest.mark.parametrize("days", [17, 24, 100, 800])
@pytest.mark.parametrize("has_weekends", [False, True])
def test_daily_and_weekly_seasonality_is_followed_for_any_history_length(days, has_weekends):
    def compute_true_y(hour):
        """Return the noise-free load, which has a daily peak except on any weekend days."""
        is_weekend = has_weekends and hour // 24 % 7 >= 5
        return 40 if is_weekend else 40 + 45 * math.sin(math.pi * hour / 24) ** 2

    hours = 24 * days + 7
    points = make_hourly_points(add_noise(map(compute_true_y, range(hours + 168)), 1))
    forecast = Trend(points[:hours]).result()
    assert (forecast.daily, forecast.resets) == (True, ())
    if days > 17 or not has_weekends:  # weekly seasonality needs nearly three weeks
        assert forecast.weekly == has_weekends
        predicted = forecast.predict([x for x, _ in points[hours:]])
        assert predicted == approx(list(map(compute_true_y, range(hours, hours + 168))), abs=3)


def test_weekly_cleanup_is_expected_before_crossing(run_cli):
    forecast = Trend(read_points("weekly_cleanup.csv")).result()
    crossing = forecast.until(95)
    assert forecast.rate * DAY == approx(4, rel=0.01)
    assert (crossing.x, crossing.reset_due) == (None, datetime(2026, 5, 11))
    output = run_cli("fit", "weekly_cleanup.csv", "--until", 95).out
    assert "reset is due first, in 3.4 days" in output
    assert forecast.predict(datetime(2026, 5, 12)) == approx(54, abs=1)


def test_heap_growth_rate_excludes_garbage_collections():
    forecast = Trend(load_public_stream("memory/jvm_parnew")).result()
    assert forecast.rate * DAY == approx(870_000, rel=0.07)


def test_tank_intervals_allow_for_refills():
    forecast = Trend(load_public_stream("level/industrial_tank")).result()
    for days in range(1, 11):
        low, high = forecast.prediction_interval(forecast.now + days * DAY)
        assert 0 < low < high < 100
    crossing = forecast.until(0)
    assert (crossing.projected - crossing.now) / DAY == approx(42 / 15.7, rel=0.05)
    assert crossing.now < crossing.reset_due < crossing.projected
    assert "otherwise it would get there in 2.6 days" in crossing.describe("day")


def test_rate_after_battery_replacement_is_that_of_new_battery():
    forecast = Trend(read_points(ROOT / "tests" / "series" / "replaced_battery.csv")).result()
    low, high = forecast.rate_interval()
    assert -0.009 < low * DAY < -0.008 < high * DAY < -0.007
    assert forecast.until(2.5).left / timedelta(days=1) == approx(65, abs=2)


def test_real_leak_in_bursts_alerts(run_cli):
    flags = "--time-format", "epoch", "--above", 550000, "--within", "1h"
    assert "rising" in run_cli("fit", "node_leak.log", *flags, status=3).out


def test_on_off_series_has_no_crossing_above_its_range(run_cli):
    [fit] = run_cli.json("fit", "on_off.csv", "--time-format", "epoch", "--until", 150)
    assert (fit["until"][0]["side"], fit["until"][0]["x"]) == ("below", None)


@given(
    st.lists(st.tuples(st.sampled_from([0, 0, 100, 1, 0.1]), st.integers(1, 40)), min_size=2),
    st.sampled_from([1, 300, HOUR, DAY]),
    st.sampled_from([0, 0, 1e-3, 1]),
    st.sampled_from([-1, 0, 0.1, 50, 100, 150]),
)
def test_queries_are_consistent_on_step_series(constant_runs, x_step, y_step, threshold):
    ys = [y for y, count in constant_runs for _ in range(count)]
    points = [(EPOCH + i * x_step, y + y_step * i) for i, y in enumerate(ys)]
    forecast = Trend(points).result()
    last_ys = [y for _, y in points[-3:]]
    assert min(last_ys) - 1e-9 <= forecast.level <= max(last_ys) + 1e-9
    low, high = forecast.rate_interval()
    assert low <= forecast.rate <= high
    for horizon in -x_step, 0, x_step, 30 * x_step, 1e4 * x_step:
        low, high = forecast.prediction_interval(forecast.now + horizon)
        assert low <= forecast.predict(forecast.now + horizon) <= high
    crossing = forecast.until(threshold)
    times = [x for x in (crossing.now, crossing.earliest, crossing.x, crossing.latest) if x]
    assert times == sorted(times)
    status = Alert(above=threshold, within=10 * x_step).check(forecast, now=forecast.now + x_step)
    text = f"{forecast} {crossing} {status} {status.to_dict()} {forecast.independent}"
    assert "nan" not in text + str(plot(*zip(*points), forecast, limit=threshold))


@pytest.mark.parametrize("stopped_count", [30, 300, 3000])
@pytest.mark.parametrize("noise_sigma", [0, 0.1])
def test_stopped_meter_has_zero_rate(stopped_count, noise_sigma):
    ys = add_noise([0.37 * i for i in range(1000)], noise_sigma)
    forecast = Trend(make_hourly_points(ys + [ys[-1]] * stopped_count)).result()
    assert (forecast.level, forecast.rate, forecast.rate_interval()) == (ys[-1], 0, (0, 0))
    assert str(forecast).endswith("flat")


def test_numeric_x_counts_as_seconds_when_unit_is_given():
    ys = add_noise([i / 12 for i in range(200)], 0.05)
    forecast = Trend((EPOCH + HOUR * i, y) for i, y in enumerate(ys)).result()
    assert re.search(r"rising (2\.00|1\.99)\d? a day", forecast.describe("day"))
    assert re.match(r"reaches 26.6 in 5(\.0\d?)? days", forecast.until(26.6).describe("day"))
    assert "per unit of x" in forecast.describe()


@pytest.mark.parametrize("name", ["level/industrial_tank", "memory/jvm_parnew"])
def test_sawtooth_intervals_stay_near_range_of_readings(run_cli, name):
    points = load_public_stream(name)
    run_cli("fit", write_csv("f.csv", points), "--time-format", "epoch", "--plot", "f.svg")
    assert "95% of readings" in Path("f.svg").read_text(encoding="utf-8")
    forecast = Trend(points).result()
    ys = [y for _, y in points]
    intervals = forecast.prediction_interval(
        [forecast.now + forecast.span * k / 60 for k in range(20)]
    )
    margin = 0.3 * (max(ys) - min(ys))
    lows, highs = zip(*intervals)
    assert min(ys) - margin < min(lows) < max(highs) < max(ys) + margin
