"""`Alert`, `Status` and `Reason`. The series are synthetic."""

import json
import pickle
import random
from datetime import UTC, datetime, timedelta

import numpy
import pytest
from support import EPOCH, make_hourly_points

from benchmarks import scenarios
from streamfit import (
    Alert,
    BadPointError,
    DecayFit,
    Grouped,
    LineFit,
    OutlierGate,
    PolyFit,
    RollingFit,
    Trend,
    WelfordFit,
)
from streamfit.monitoring.status import Reason

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
SCENARIOS = scenarios.INCIDENTS | scenarios.HARMLESS


def generate_rising_points(count=200):
    """Return noisy hourly points that rise from 50 by 0.1 per hour."""
    rng = random.Random(0)
    return make_hourly_points(50 + hour / 10 + rng.gauss(0, 0.05) for hour in range(count))


def measure_firing_fraction(signal, start_hour, stop_hour, horizon_hours, noise=0.2):
    """Return the fraction of checks, every 15 minutes, at which an alert with `above=90` fires.

    The readings are `signal(hour)` plus noise, every 5 minutes from 14 days before hour 0. The
    checks run from `start_hour` to `stop_hour`.
    """
    steps_per_hour = 12
    rng = random.Random(0)
    trend = Trend()
    alert = Alert(above=90, within=horizon_hours * 3600)
    results = []
    for step in range(-14 * 24 * steps_per_hour, stop_hour * steps_per_hour):
        trend.add(1.8e9 + 300 * step, signal(step / steps_per_hour) + rng.gauss(0, noise))
        if step >= start_hour * steps_per_hour and step % 3 == 0:
            results.append(alert.check(trend).firing)
    return sum(results) / len(results)


def test_reason_messages_match_the_released_text():
    """This is the one check of these texts. Other tests refer to the members."""
    assert {reason.name: reason.value for reason in Reason} == {
        "NONE": "",
        "DEPENDENT_ERRORS": "the data speak against independent errors",
        "CURVATURE": "the points follow a curve; try --degree 2",
        "REPLICATE_BIAS": "the readings at each x miss the line together; fit their means",
        "UNTESTED_ERRORS": "this state cannot show that its errors are independent",
        "NO_FORECAST": "this state holds no forecast",
        "NO_READINGS": "there is no reading",
        "TOO_FEW_READINGS": "there are too few readings to look ahead",
        "STALE": "there has been no reading for {duration}",
        "SUBSECOND_EPOCH": "x seems to be epoch ms, µs or ns, and not seconds; read it as times",
    }


@pytest.mark.parametrize(
    ("arguments", "expected_state"),
    [
        ({"above": 60}, "beyond"),
        ({"above": 80}, "clear"),
        ({"above": 80, "within": 3 * DAY}, "clear"),
        ({"above": 80, "within": 5 * DAY}, "due"),
        ({"above": 80, "within": 5 * 86_400}, "due"),
        ({"above": 80, "within": numpy.timedelta64(5, "D")}, "due"),
        ({"below": 75}, "beyond"),
        ({"below": 60, "within": 99 * DAY}, "clear"),
        ({"below": 60, "above": 80, "within": 5 * DAY}, "due"),
        ({"below": 75, "above": 80, "within": 5 * DAY}, "beyond"),
    ],
    ids=str,
)
def test_every_line_accumulator_gives_the_same_state(arguments, expected_state):
    alert = Alert(**arguments)
    points = generate_rising_points()
    gate = OutlierGate(Trend())
    gate.extend(points)
    trend = Trend(points)
    for fit in trend, trend.result(), RollingFit(points, size=99), gate, DecayFit(DAY, points):
        status = alert.check(fit)
        assert status.state == expected_state
        assert status.firing == (expected_state != "clear")
    for cumulative_fit in LineFit(points), WelfordFit(points):
        assert alert.check(cumulative_fit, independent=True).state == expected_state
        status = alert.check(cumulative_fit)
        if expected_state == "clear":
            assert (status.state, status.unknown_reason) == ("unknown", Reason.NO_FORECAST)
        else:
            assert status.state == expected_state


def test_status_string_gives_the_state_and_its_reason():
    trend = Trend(generate_rising_points())
    assert str(Alert(above=80, within=5 * DAY).check(trend)) == f"due: {trend.result().until(80)}"
    assert str(Alert(above=60).check(trend)).startswith("beyond: already above 60, at 69.")
    assert str(Alert(above=60).check(Trend())) == f"unknown: {Reason.NO_READINGS}"


def test_status_converts_to_strict_json():
    status = Alert(above=80, within=5 * DAY).check(Trend(generate_rising_points()))
    fields = json.loads(json.dumps(status.to_dict(), allow_nan=False))
    assert (fields["above"], fields["state"], fields["firing"]) == (80, "due", True)
    assert fields["crossing"] == status.crossing.to_dict()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_alert_agrees_with_forecast_until(scenario):
    xs, ys, base_horizon, _ = SCENARIOS[scenario](numpy.random.default_rng(9))
    row_count = len(xs) * 9 // 10
    trend = Trend()
    trend.add_columns(xs[:row_count], ys[:row_count])
    for threshold in trend.result().level + numpy.array([0.5, 5, 25]):
        crossing = trend.result().until(threshold)
        for horizon in base_horizon / 4, base_horizon, 4 * base_horizon:
            status = Alert(above=threshold, within=horizon).check(trend)
            assert status.crossing == crossing
            assert status.firing == (crossing.left is not None and crossing.left <= horizon)


def test_spike_fires_only_when_a_second_reading_confirms_it():
    *earlier_points, (first_x, _), (second_x, _) = generate_rising_points()
    trend = Trend([*earlier_points, (first_x, 99)])
    alert = Alert(above=90, within=DAY)
    assert alert.check(trend).state == "clear"
    trend.add(second_x, 99)
    assert alert.check(trend).state == "beyond"


def test_horizon_is_measured_from_now():
    trend = Trend(generate_rising_points())
    alert = Alert(above=80, within=4 * DAY)
    states = [alert.check(trend, now=trend.now + hours * HOUR).state for hours in (-99, 0, 2, 8)]
    assert states == ["clear", "clear", "clear", "due"]


@pytest.mark.parametrize(
    ("age_hours", "arguments", "expected_state"),
    [
        (3, {"above": 90}, "clear"),
        (82, {"above": 90}, "unknown"),
        (9999, {"above": 90}, "unknown"),
        (3, {"above": 90, "stale": 2 * HOUR}, "unknown"),
        (3, {"above": 90, "stale": 4 * HOUR}, "clear"),
        (9999, {"above": 90, "within": DAY}, "unknown"),
        (82, {"above": 60}, "beyond"),
        (82, {"above": 80, "within": 5 * DAY}, "due"),
    ],
    ids=str,
)
def test_stale_series_is_unknown_unless_it_was_firing(age_hours, arguments, expected_state):
    trend = Trend(generate_rising_points())
    status = Alert(**arguments).check(trend, now=trend.now + age_hours * HOUR)
    assert status.state == expected_state
    assert status.silent == (expected_state != "clear")


def test_stale_status_gives_the_age_of_the_last_reading():
    trend = Trend(generate_rising_points())
    status = Alert(above=90).check(trend, now=trend.now + 82 * HOUR)
    assert status.unknown_reason is Reason.STALE
    assert status.reason == Reason.STALE.format(duration="3.4 days")


@pytest.mark.parametrize(
    "fit",
    [
        Trend(generate_rising_points(1)),
        LineFit(generate_rising_points()),
        DecayFit(DAY, generate_rising_points()),
    ],
    ids=["one reading", "LineFit", "DecayFit"],
)
def test_fit_without_a_forecast_becomes_stale(fit):
    status = Alert(above=99).check(fit, now=datetime(2027, 1, 1), independent=True)
    assert (status.state, status.unknown_reason) == ("unknown", Reason.STALE)


def test_recurring_night_and_weekend_gaps_are_not_stale():
    points = make_hourly_points([5, 6, 4] * 1400, interval_minutes=10)
    trend = Trend([(x, y) for x, y in points if x.weekday() < 5 and 9 <= x.hour < 17])
    assert trend.now.weekday() == 3
    assert Alert(above=9).check(trend, now=trend.now + 64 * HOUR).state == "clear"
    assert Alert(above=9).check(trend, now=trend.now + 7 * DAY).state == "unknown"


@pytest.mark.parametrize("reading_count", [1, 2])
def test_too_few_readings_allow_a_threshold_check_but_no_horizon(reading_count):
    trend = Trend(generate_rising_points(reading_count))
    assert Alert(above=40, within=DAY).check(trend).state == "beyond"
    assert Alert(above=90).check(trend).state == "clear"
    status = Alert(above=90, within=DAY).check(trend)
    assert (status.state, status.unknown_reason) == ("unknown", Reason.TOO_FEW_READINGS)


def test_alert_is_immutable_hashable_and_picklable():
    alert = Alert(above=90, within=DAY)
    assert alert == pickle.loads(pickle.dumps(alert)) == Alert(above=90.0, within=86_400)
    assert len({alert, Alert(above=90, within=DAY), Alert(below=90, within=DAY)}) == 2
    with pytest.raises(AttributeError):
        alert.above = 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "requires a threshold"),
        ({"within": 5}, "requires a threshold"),
        ({"above": float("nan")}, "above is nan"),
        ({"above": "90"}, "above is"),
        ({"above": 1, "below": 2}, "below=2 must be less than above=1"),
        ({"above": 1, "within": 0}, "within must be"),
        ({"above": 1, "stale": -DAY}, "stale must be"),
    ],
    ids=str,
)
def test_alert_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Alert(**arguments)


def test_check_rejects_an_unsupported_fit():
    for fit in PolyFit(2), Grouped(Trend), RollingFit(size=9, model=PolyFit(2)), [1, 2]:
        with pytest.raises(TypeError, match="fit must be a Trend"):
            Alert(above=90).check(fit)


def test_check_rejects_now_of_another_kind_than_x():
    for now in 5, datetime.now(UTC):
        with pytest.raises(BadPointError, match="cannot be mixed"):
            Alert(above=90).check(Trend(generate_rising_points()), now=now)


def test_two_resolved_incidents_do_not_suppress_a_third():
    def compute_level(hour):
        """Return 50, plus 8 per hour during two past incidents and from hour 0."""
        past_incident_ages = [hour - start for start in (-216, -120) if 0 < hour - start < 4.4]
        return 50 + 8 * max([*past_incident_ages, hour, 0])

    assert measure_firing_fraction(compute_level, start_hour=1, stop_hour=5, horizon_hours=6) == 1


def test_steeper_sawtooth_cycle_fires_before_its_reset():
    def compute_level(hour):
        """Return a daily sawtooth that peaks below 90, and from hour 0 a steeper rise."""
        return 50 + (2.5 * hour if hour > 0 else hour % 24 * 1.45)

    assert measure_firing_fraction(compute_level, start_hour=11, stop_hour=16, horizon_hours=6) == 1


def test_stepwise_rise_that_has_ended_does_not_fire():
    def compute_level(hour):
        """Return a level that rises by 1 every 12 hours, and stays at 88 from hour 0."""
        return 88 + min(hour // 12, 0)

    fraction = measure_firing_fraction(
        compute_level, start_hour=48, stop_hour=200, horizon_hours=72, noise=0
    )
    assert fraction == 0


def test_recurring_isolated_spikes_do_not_fire():
    def compute_level(hour):
        """Return 99 at every 97th reading, and otherwise 50."""
        return 99 if round(hour * 12) % 97 == 0 else 50

    fraction = measure_firing_fraction(
        compute_level, start_hour=0, stop_hour=72, horizon_hours=6, noise=1
    )
    assert fraction == 0


def test_short_noisy_series_rarely_fire():
    rng = random.Random(0)
    alert = Alert(above=90, within=DAY)
    firing_count = 0
    for index in range(500):
        ys = [rng.gauss(50, 1) for _ in range(10 + index % 40)]
        firing_count += alert.check(Trend(make_hourly_points(ys, interval_minutes=5))).firing
    assert firing_count <= 1


def test_stale_without_now_uses_the_wall_clock():
    start = datetime.now(UTC) - 9 * HOUR
    trend = Trend([(start + hour * HOUR, 50 + hour % 2) for hour in range(7)])
    states = [Alert(above=90, stale=hours * HOUR).check(trend).state for hours in (2, 4)]
    assert states == ["unknown", "clear"]
    with pytest.raises(ValueError, match="wall clock"):
        Alert(above=90, stale=5).check(Trend(enumerate([1, 2, 4])))


@pytest.mark.parametrize("ticks_per_second", [10**3, 10**6, 10**9])
def test_timedelta_horizon_over_subsecond_epoch_x_is_unknown(ticks_per_second):
    trend = Trend(
        [((EPOCH + 3600 * hour) * ticks_per_second, hour + hour % 2) for hour in range(40)]
    )
    status = pickle.loads(pickle.dumps(Alert(above=60, within=2 * DAY))).check(trend)
    assert (status.state, status.unknown_reason) == ("unknown", Reason.SUBSECOND_EPOCH)
    ticks_per_hour = 3600 * ticks_per_second
    assert Alert(above=60, within=ticks_per_hour).check(trend).state == "clear"
    assert Alert(above=60, within=48 * ticks_per_hour).check(trend).state == "due"
