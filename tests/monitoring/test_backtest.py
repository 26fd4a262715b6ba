"""`backtest` and its command, on synthetic series whose incidents are known."""

import json
import pickle
import random
import sys
from datetime import timedelta
from xml.etree import ElementTree

import numpy
import pytest
from support import make_hourly_points, write_csv

from streamfit import Alert, BadPointError, NoFitError, Trend, backtest
from streamfit.cli import output

ALERT = Alert(above=90, within=24)


def generate_incidents(seed=0):
    """Return noisy points at 50, with a ramp past 90, a ramp that stops at 86, and a step to 95."""
    baseline = [50] * 200
    crossing_ramp = [50 + index / 2 for index in range(90)]
    interrupted_ramp = [50 + index / 2 for index in range(72)]
    step = [95] * 9
    ys = baseline + crossing_ramp + baseline + interrupted_ramp + baseline + step + baseline
    rng = random.Random(seed)
    return [(x, y + rng.gauss(0, 0.1)) for x, y in enumerate(ys)]


def list_outcomes(result):
    """Return the outcome of each alarm of a `Backtest`."""
    return [alarm.outcome for alarm in result.alarms]


def test_backtest_counts_a_warning_a_false_alarm_and_a_miss():
    points = generate_incidents()
    result = backtest(points, ALERT)
    first_crossing_x = next(x for x, y in points if y >= 90)
    assert result.crossed_at == (first_crossing_x, 762)
    assert (result.warned, result.missed, result.false_alarms) == (1, 1, 1)
    assert 22 <= result.warning_times[0] <= 26
    assert list_outcomes(result) == ["true", "false", "true"]
    assert (result.line.crossings, result.line.warned, result.line.line) == (2, 1, None)
    assert pickle.loads(pickle.dumps(result)) == result
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["line"]["warned"] == 1
    assert "false alarms" in str(result)


@pytest.mark.parametrize(("sign", "alert"), [(1, ALERT), (-1, Alert(below=-90, within=24))])
def test_alarms_match_a_check_after_every_reading(sign, alert):
    points = [(x, sign * y) for x, y in generate_incidents(1)]
    trend = Trend()
    trend_firing_xs, line_firing_xs = [], []
    for x, y in points:
        trend.add(x, y)
        if trend.n < 3:
            continue
        if alert.check(trend).firing:
            trend_firing_xs.append(x)
        window_xs, window_ys = zip(*points[max(x - 23, 0) : x + 1])
        predict_y = numpy.poly1d(numpy.polyfit(window_xs, window_ys, 1))
        if max(sign * predict_y(x), sign * predict_y(x + 24)) >= 90:
            line_firing_xs.append(x)

    result = backtest(points, alert)
    for alarms, firing_xs, tolerance in [
        (result.alarms, trend_firing_xs, 3),
        (result.line.alarms, line_firing_xs, 1),
    ]:
        expected_starts = [x for x in firing_xs if x - 1 not in firing_xs]
        assert [alarm.start for alarm in alarms] == pytest.approx(expected_starts, abs=tolerance)


@pytest.mark.parametrize("split_x", [255, 270, 545, 700])
def test_alarms_do_not_depend_on_later_readings(split_x):
    def list_earlier_transitions(result):
        """Return the x of each start and end of an alarm before the last common reading."""
        return [x for start, end, _ in result.alarms for x in (start, end) if x < split_x - 1]

    points = generate_incidents(2)
    expected = backtest(points, ALERT)
    high_future = [(x, 1000.0) for x, _ in points[split_x:]]
    falling_future = [(x, -x) for x in range(split_x, 3000)]
    for future_points in [], high_future, falling_future:
        actual = backtest(points[:split_x] + future_points, ALERT)
        assert list_earlier_transitions(actual) == list_earlier_transitions(expected)
        assert list_earlier_transitions(actual.line) == list_earlier_transitions(expected.line)


def test_coverage_is_measured_out_of_sample():
    rng = random.Random(3)
    noise_result = backtest([(x, rng.gauss(0, 1)) for x in range(3000)], within=10)
    steps_result = backtest([(x, 4.0 ** (x // 10) + rng.random()) for x in range(300)], within=10)
    assert (noise_result.crossings, noise_result.alarms) == (0, ())
    assert noise_result.scored > 150
    assert 0.9 < noise_result.coverage < 0.995
    assert steps_result.line.coverage < 0.1


def test_series_that_starts_beyond_the_threshold_has_one_alarm_and_no_crossing():
    result = backtest([(x, 95) for x in range(300)], ALERT)
    assert (result.crossings, len(result.alarms), result.false_alarms) == (0, 1, 0)


def test_alarm_at_the_end_of_the_history_is_open():
    result = backtest(generate_incidents()[:270], ALERT)
    assert list_outcomes(result) == ["open"]
    assert result.false_alarms == 0


def test_result_is_independent_of_order_container_and_zero_weight_points():
    points = generate_incidents()
    expected = backtest(points, ALERT)
    weighted_points = [(*point, 1) for point in points] + [(5, 99, 0)]
    for equivalent_points in reversed(points), weighted_points, numpy.array(weighted_points):
        assert backtest(equivalent_points, ALERT) == expected


def test_warning_times_are_timedeltas_for_datetimes():
    points = make_hourly_points([y for _, y in generate_incidents()])
    result = backtest(points, Alert(above=90, within=timedelta(days=1)))
    assert result.warned == 1
    assert result.warning_times[0].days in (0, 1)


def test_backtest_rejects_invalid_arguments():
    for points in [], [(1, 2)] * 5:
        with pytest.raises(NoFitError, match="too few"):
            backtest(points, ALERT)
    with pytest.raises(BadPointError) as raised:
        backtest([(0, 1), (1, None), (2, 3)], ALERT)
    assert raised.value.position == 1
    with pytest.raises(ValueError, match="horizon must be set"):
        backtest(generate_incidents(), Alert(above=90))


def test_alarm_before_an_outage_is_not_a_warning():
    points = [(x, x) for x in range(85)] + [(1000 + x, 95) for x in range(20)]
    result = backtest(points, Alert(above=90, within=10))
    assert (result.crossings, result.warned) == (1, 0)
    assert result.share_firing < 0.05
    assert "false alarms" in str(backtest(points, Alert(above=9999, within=10)))


@pytest.fixture
def command(run_cli):
    """The arguments that backtest a file with two equal series, and a key with only one row."""
    rows = [(x, key, y) for key in ("a<&", "b") for x, y in generate_incidents()]
    path = write_csv("f.csv", [*rows, (1, "single", 1)], "t,host,v")
    return "backtest", path, "-x", "t", "-y", "v", "--by", "host"


def test_command_json_matches_the_library_for_each_key(run_cli, command):
    expected = backtest(generate_incidents(), ALERT).to_dict()
    records = run_cli.json(*command, "--above", 90, "--within", 24)
    assert records == [{"key": "a<&", **expected}, {"key": "b", **expected}]


def test_command_writes_a_table_progress_and_a_plot(run_cli, command, monkeypatch):
    monkeypatch.setattr(output, "_PROGRESS_DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    completed = run_cli(*command, "--above", 90, "--within", 24, "--plot", "b.svg")
    assert ["warned", "of", "2", "2"] in [line.split() for line in completed.lines]
    assert "no backtest for 'single'" in completed.err
    assert "%" in completed.err
    assert "a<&: warned of 1 of 2, with 1 false" in ElementTree.parse("b.svg").getroot().itertext()


def test_command_without_a_threshold_omits_the_alert_statistics(run_cli, command):
    assert "crossings" not in run_cli(*command).out


def test_command_with_a_threshold_requires_within(run_cli, command):
    assert "--within" in run_cli(*command, "--above", 90, status=2).err
