"""The estimates and text of a `Forecast`. All series and input files here are synthetic."""

import json
import math
import random
from datetime import date, datetime, timedelta

import pytest
from support import ROOT

from streamfit import BadPointError, NoFitError, Trend, read_points

approx = pytest.approx
HOUR, DAY = 3600, 86_400
START = datetime(2026, 5, 14)


def load_forecast(name):
    """Return the forecast of the file tests/series/<name>.csv."""
    return Trend(read_points(ROOT / "tests" / "series" / f"{name}.csv")).result()


def make_points(interval_minutes, ys, noise_sigma=0.0, seed=0):
    """Return (datetime, y) points at a fixed interval from `START`, with normal noise on `ys`."""
    rng = random.Random(seed)
    return [
        (START + timedelta(minutes=interval_minutes * i), y + rng.gauss(0, noise_sigma))
        for i, y in enumerate(ys)
    ]


def get_heading_and_times(crossing):
    return crossing.heading, crossing.x, crossing.earliest, crossing.latest


def test_crossing_after_cleanup_uses_rate_between_resets():
    forecast = load_forecast("cleanup")
    assert forecast.resets == (datetime(2026, 3, 4),)
    assert forecast.rate * DAY == approx(14.4, abs=0.2)
    crossing = forecast.until(100)
    assert (crossing.side, crossing.heading) == ("below", "toward")
    assert crossing.left == crossing.x - forecast.now
    assert crossing.left == approx(timedelta(hours=22), abs=timedelta(hours=1))
    assert str(crossing).startswith("reaches 100 in 22 hours (")


def test_leak_rate_is_estimated_across_restarts():
    forecast = load_forecast("leak_restarts")
    assert (forecast.rate * HOUR, forecast.level) == approx((10, 449), rel=0.01)
    assert len(forecast.resets) == 5
    assert forecast.until(800).heading == "toward"
    distant = forecast.until(2000)
    assert (distant.heading, distant.x) == ("unclear", None)
    assert distant.reset_due == datetime(2026, 3, 17, 18)
    assert str(distant) == (
        "below 2000; the next reset is due first, in 2.8 days; "
        "otherwise it would get there in 6.5 days"
    )


def test_recharged_battery_crosses_at_discharge_rate():
    forecast = load_forecast("recharge")
    assert forecast.rate * DAY == approx(-4, rel=0.01)
    assert forecast.until(0).x.date() == date(2026, 6, 22)


def test_counter_wrap_does_not_affect_rate():
    assert load_forecast("counter_reset").rate == approx(1000)


def test_timestamp_of_unset_clock_is_stray():
    forecast = load_forecast("unset_clock")
    assert forecast.strays == (datetime(1970, 1, 1, 0, 0, 9),)
    assert forecast.rate * HOUR == approx(-0.5, rel=0.02)
    assert forecast.until(0).x.date() == date(2026, 5, 21)
    assert forecast.span == 39 * HOUR
    assert str(forecast).endswith("; 1 stray stamp set aside")


def test_finished_warm_up_gives_no_crossing():
    forecast = load_forecast("warmup")
    assert (forecast.level, forecast.rate * 60) == approx((5, 0), abs=0.03)
    assert (forecast.until(8).heading, forecast.until(8).x) == ("unclear", None)


def test_crossing_text_after_reset_assumes_no_further_reset():
    forecast = load_forecast("rotation")
    assert forecast.rate * HOUR == approx(-0.5, rel=0.01)
    assert forecast.until(0).after_reset
    assert str(forecast.until(0)).endswith(", unless it is reset again")


def test_heading_is_away_when_trend_leaves_threshold():
    crossed = load_forecast("crossed").until(90)
    receding = load_forecast("receding").until(90)
    assert (crossed.side, crossed.heading, crossed.x) == ("above", "away", None)
    assert (receding.side, receding.heading, receding.x) == ("below", "away", None)
    assert str(crossed) == "already above 90, and rising"
    assert str(receding) == "below 90, and falling"


def test_unclear_trend_still_gives_earliest_crossing():
    forecast = load_forecast("unsure")
    crossing = forecast.until(90)
    assert (crossing.heading, crossing.x, crossing.latest) == ("unclear", None, None)
    assert forecast.now <= crossing.earliest < forecast.until(99).earliest
    assert "no clear trend" in str(crossing)


def test_describe_uses_requested_time_unit():
    forecast = load_forecast("crossed")
    assert str(forecast) == "94.6 now, rising 0.51 a day (0.48 to 0.53)"
    assert forecast.describe("week").startswith("94.6 now, rising 3.6 a week (")
    assert " hours (" in forecast.until(100).describe("hour")
    with pytest.raises(ValueError, match="unit must be one of"):
        forecast.describe("fortnight")


def test_crossing_text_omits_date_centuries_ahead():
    crossing = load_forecast("crossed").until(1e5)
    assert crossing.x.year > 2500
    assert str(crossing).startswith("below 100000, and rising too slowly to give a date")


def test_to_dict_round_trips_through_json():
    forecast = load_forecast("cleanup")
    forecast_json = json.loads(json.dumps(forecast.to_dict()))
    crossing_json = json.loads(json.dumps(forecast.until(100).to_dict()))
    assert forecast_json["rate_interval"] == list(forecast.rate_interval())
    assert forecast_json["resets"] == ["2026-03-04T00:00:00"]
    assert crossing_json["left"] == forecast.until(100).left.total_seconds()


@pytest.mark.parametrize(
    ("points", "message"),
    [([], "too few"), ([(1, 2)], "too few"), ([(5, y) for y in range(99)], "x is constant")],
)
def test_result_raises_without_two_distinct_x(points, message):
    assert not Trend(points).ready
    with pytest.raises(NoFitError, match=message):
        Trend(points).result()


def test_two_points_give_rate_with_infinite_intervals():
    forecast = Trend([(0, 1), (2, 5)]).result()
    assert (forecast.level, forecast.rate, forecast.predict(3)) == (5, 2, 7)
    assert forecast.rate_interval() == forecast.prediction_interval(3) == (-math.inf, math.inf)
    assert get_heading_and_times(forecast.until(9)) == ("unclear", None, 2, None)
    assert str(forecast) == "5 now, too few readings to tell a trend"


@pytest.mark.parametrize("count", [3, 50, 5000])
def test_exact_line_and_constant_give_exact_forecasts(count):
    line = Trend((x, 3 * x + 1) for x in range(count)).result()
    assert (line.level, line.rate_interval()) == (3 * count - 2, (3, 3))
    assert get_heading_and_times(line.until(30_001)) == ("toward", 10_000, 10_000, 10_000)
    flat = Trend((x, 0.1) for x in range(count)).result()
    assert (str(flat), flat.prediction_interval(1e9)) == ("0.1 now, flat", (0.1, 0.1))
    assert get_heading_and_times(flat.until(1)) == ("unclear", None, None, None)


def test_rounding_errors_cause_no_resets_strays_or_autocorrelation():
    forecast = Trend((x / 10, x * 0.3 + 0.7) for x in range(1000)).result()
    assert forecast.rate_interval() == approx((3, 3), rel=1e-12)
    assert (forecast.resets, forecast.strays, forecast.independent) == ((), (), True)


def test_queries_reject_invalid_arguments():
    forecast = load_forecast("crossed")
    with pytest.raises(BadPointError, match="cannot be mixed"):
        forecast.predict(5)
    with pytest.raises(BadPointError, match="not a finite number"):
        forecast.until(math.nan)
    with pytest.raises(ValueError, match="level must be"):
        forecast.rate_interval(95)


@pytest.mark.parametrize("x_scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("y_scale", [1e-100, -1, 1e100])
def test_forecast_is_invariant_to_scale_and_sign(x_scale, y_scale):
    rng = random.Random(1)
    points = [((i - 700) * x_scale, (i % 400 + rng.gauss(0, 2)) * y_scale) for i in range(600)]
    forecast = Trend(points).result()
    assert forecast.rate * x_scale / y_scale == approx(1, rel=0.01)
    assert [x / x_scale for x in forecast.resets] == approx([-300], abs=1)
    assert forecast.until(300 * y_scale).x / x_scale == approx(0, abs=3)


def test_forecast_handles_many_readings_per_timestamp():
    rng = random.Random(2)
    forecast = Trend((x, x + rng.gauss(0, 5)) for x in range(50) for _ in range(100)).result()
    assert (forecast.level, forecast.rate) == approx((49, 1), rel=0.02)


def test_long_gap_is_neither_stray_nor_reset():
    points = make_points(5, [i / 100 for i in range(6000)], 0.2)
    forecast = Trend(points[:500] + points[-20:]).result()
    assert (forecast.now, forecast.strays, forecast.resets) == (points[-1][0], (), ())
    paused = Trend(points[:500] + [(x, y - 54.8) for x, y in points[-20:]]).result()
    assert (paused.strays, paused.resets, paused.level) == ((), (), approx(5.2, abs=0.4))


@pytest.mark.parametrize("years", [[1970], [2062], [2027], [1970] * 9 + [2000, 2062, 9999]])
def test_outlier_timestamps_do_not_affect_forecast(years):
    points = make_points(60, [i / 24 for i in range(2000)], 0.3)
    outliers = [(x.replace(year=year), y) for year, (x, y) in zip(years, points[900:])]
    forecast = Trend(points + outliers).result()
    assert (forecast.stray_count, forecast.now) == (len(years), points[-1][0])
    assert (forecast.rate * DAY, forecast.level) == approx((1, 83.3), rel=0.005)


def test_readings_that_resume_after_long_gap_are_not_strays():
    first_run = make_points(1, [5] * 100, 0.1)
    second_run = [(x + timedelta(days=30), y) for x, y in first_run[:5]]
    points = first_run + second_run
    last_x, _ = points[-1]
    assert Trend(points).now == Trend(points).result().now == last_x


def test_x_in_powers_of_ten_has_no_strays():
    assert not Trend((10**k, math.sqrt(10**k)) for k in range(8)).result().strays


@pytest.mark.parametrize("count", [40, 300, 20_000])
@pytest.mark.parametrize("new_count", [2, 3, 7, 15])
def test_reset_is_detected_from_second_reading(count, new_count):
    ys = [100 + 500 * i / count for i in (*range(count), *range(new_count))]
    points = make_points(1, ys, 1)
    forecast = Trend(points).result()
    assert forecast.resets == (points[count][0],)
    assert forecast.level == approx(ys[-1], abs=4)
    assert forecast.until(700).heading == "toward"


@pytest.mark.parametrize("outlier_slice", [slice(-1, None), slice(700, 701), slice(700, 900)])
@pytest.mark.parametrize("outlier_y", [0, 1500])
def test_spike_or_outage_is_not_reset(outlier_slice, outlier_y):
    ys = [100 + i / 3 for i in range(1500)]
    ys[outlier_slice] = [outlier_y] * len(ys[outlier_slice])
    forecast = Trend(make_points(1, ys, 1)).result()
    assert (forecast.resets, forecast.level) == ((), approx(600, rel=0.03))


@pytest.mark.parametrize("new_count", [30, 100, 300, 1000])
def test_sudden_fill_gives_crossing_at_new_rate(new_count):
    ys = [40.0] * 10_000 + [40 + 30 * i / new_count for i in range(new_count)]
    forecast = Trend(make_points(1, ys, 0.05)).result()
    crossing = forecast.until(100)
    assert (forecast.level, crossing.heading) == (approx(70, abs=2), "toward")
    assert crossing.left / timedelta(minutes=new_count) == approx(1, rel=0.3)


@pytest.mark.parametrize("new_count", [3, 40, 400, 2000])
def test_level_shift_moves_level_without_trend(new_count):
    forecast = Trend(make_points(1, [40] * 10_000 + [70] * new_count, 0.5)).result()
    assert (forecast.level, forecast.direction()) == (approx(70, abs=2), "unclear")


@pytest.mark.parametrize("days", [3, 7, 14])
def test_predictions_and_crossing_follow_daily_seasonality(days):
    def compute_true_y(i):
        """Return the noise-free y of reading `i`: a trend plus a daily sine."""
        return 50 + i / 288 + 10 * math.sin(i / 288 * math.tau + 1)

    count = 288 * days + 50
    forecast = Trend(make_points(5, map(compute_true_y, range(count)), 0.5)).result()
    assert forecast.daily
    future_indices = range(count, count + 288, 24)
    predicted = forecast.predict([START + timedelta(minutes=5 * i) for i in future_indices])
    assert predicted == approx(list(map(compute_true_y, future_indices)), abs=0.7)
    threshold = 60 + count / 288 + 3
    crossing_index = next(i for i in range(count, 10**4) if compute_true_y(i) >= threshold)
    crossing = forecast.until(threshold)
    assert crossing.earliest <= START + timedelta(minutes=5 * crossing_index) <= crossing.latest


@pytest.mark.parametrize("hour", [3, 9, 15, 21])
def test_level_and_interval_follow_seasonality_in_long_history(hour):
    ys = [50 + 10 * math.sin(i / 288 * math.tau) for i in range(288 * 60 + 12 * hour)]
    forecast = Trend(make_points(5, ys, 0.3)).result()
    assert forecast.level == approx(ys[-1], abs=1)
    low, high = forecast.prediction_interval(forecast.now + timedelta(days=5))
    assert ys[-1] - 2 < low < ys[-1] < high < ys[-1] + 2


def test_slow_leak_is_detected_after_warm_up():
    ys = [min(i, 300) + i / 100 for i in range(3000)]
    low, high = Trend(make_points(1, ys, 1)).result().rate_interval()
    assert 0.009 < low * 60 < 0.01 < high * 60 < 0.011


@pytest.mark.parametrize("cycle_count", [2, 5, 40])
def test_rate_excludes_resets_for_any_cycle_count(cycle_count):
    ys = [(i * cycle_count / 3000 + 0.3) % 1 for i in range(3000)]
    forecast = Trend(make_points(1, ys, 0.005)).result()
    assert (forecast.rate * 60, forecast.level) == approx((cycle_count / 3000, 0.29), rel=0.06)
    assert min(cycle_count, 3) <= len(forecast.resets) <= cycle_count
    if cycle_count < 40:  # the history resolves only the most recent of many resets
        assert len(forecast.resets) == cycle_count


def test_zigzag_has_no_resets():
    assert not Trend(enumerate([5, 7, 4, 6, 5, 7])).result().resets


@pytest.mark.parametrize("seed", range(5))
def test_first_reading_after_gap_gives_accurate_prediction(seed):
    points = make_points(1, [70] * 2001, 1, seed)
    forecast = Trend([*points[:-1], (points[-1][0] + timedelta(days=3), 70)]).result()
    assert forecast.predict(forecast.now + timedelta(hours=1)) == approx(70, abs=3)


def test_slow_trend_in_heavy_noise_gives_crossing():
    crossing = Trend(make_points(5, [i / 2000 for i in range(5000)], 1)).result().until(20)
    assert crossing.left / timedelta(minutes=5) == approx(35_000, rel=0.1)


@pytest.mark.parametrize("new_count", [30, 300, 3000])
def test_prediction_follows_sudden_rate_change(new_count):
    ys = [40.0] * 20_000 + [40 + 30 * i / new_count for i in range(new_count)]
    forecast = Trend(make_points(1, ys, 0.5)).result()
    assert forecast.predict(forecast.now + timedelta(minutes=new_count / 2)) == approx(85, abs=3)
