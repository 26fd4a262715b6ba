"""`Tail`: following a log from Python, with the same results as `streamfit watch`."""

import math
import os
from datetime import datetime, timedelta

import pytest
from logs_support import HEADER, format_log_rows, make_log_points
from support import approx_digits, generate_errors, make_hourly_points, write_csv

import streamfit
from streamfit import (
    Alert,
    DecayFit,
    Grouped,
    LineFit,
    MultiFit,
    OutlierGate,
    PolyFit,
    ReadError,
    RollingFit,
    StateError,
    Tail,
    Trend,
    UsageError,
    WelfordFit,
)
from streamfit.monitoring.monitor import Monitor
from streamfit.monitoring.status import Reason


def test_tail_and_watch_share_one_state_file(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 10))
    with Tail(log_directory.path / "log", "t", "v", state=log_directory.state_path) as tail:
        assert tail.update() == 10
        assert tail.update() == 0
        assert log_directory.count_saved_points() == 10
        assert "in use" in log_directory.run_rejected_command("watch", "log", "--state", "s")
        log_directory.append_to_file(format_log_rows(10, 15) + "15,1")
        assert tail.update() == 5
        assert "unfinished" in tail.notes[0]
    log_directory.append_to_file(format_log_rows(15, 20)[4:])
    log_directory.rotate_log()
    assert log_directory.run_watch().last_report["n"] == 20
    log_directory.append_to_file(format_log_rows(20, 30))
    with Tail("log", state="s") as tail:
        assert tail.fit.n == 20
        assert tail.update() == 10
        assert tail.fit == Trend(make_log_points(0, 30))
    with pytest.raises(StateError, match="closed"):
        tail.update()


@pytest.mark.parametrize(
    "create_fit",
    [
        Trend, LineFit, WelfordFit, lambda: PolyFit(2), lambda: RollingFit(size=7),
        lambda: RollingFit(span=9), lambda: DecayFit(9), lambda: OutlierGate(LineFit()),
    ],
)  # fmt: skip
@pytest.mark.parametrize("by", [None, "host"])
def test_every_accumulator_receives_same_rows_as_read_points(log_directory, create_fit, by):
    log_directory.write_file("t;host;v;w\n")
    for start in 0, 40:
        points = make_log_points(start, start + 40)
        log_directory.append_to_file("".join(f"{t};{t % 2};{v},5;{1 + t % 3}\n" for t, v in points))
        with Tail("log", "t", "v", weight="w", by=by, state="s", fit=create_fit()) as tail:
            assert tail.update() == 40
    expected = Grouped(create_fit) if by else create_fit()
    expected.extend(streamfit.read_points("log", "t", "v", weight="w", by=by))
    pairs = [(tail.fit[key], expected[key]) for key in "01"] if by else [(tail.fit, expected)]
    for actual_fit, expected_fit in pairs:
        assert actual_fit.n == expected_fit.n
        expected_y = expected_fit.result().predict(90)
        assert actual_fit.result().predict(90) == approx_digits(expected_y, 9)


def test_features_are_matched_by_name(log_directory):
    write_csv("log", [(a, a * a % 7, 2 * a - a * a % 7) for a in range(20)], "a,b,y")
    with Tail("log", ["b", "a"], "y", fit=MultiFit(["a", "b"])) as tail:
        tail.update()
    assert tail.fit.result().coefficients == (2, -1)


def test_follow_yields_after_each_batch_and_saves_on_close(log_directory):
    with Tail("log", state="s") as tail:
        row_counts = tail.follow(timeout=0.01)
        assert next(row_counts) == 0  # there is no file yet
        log_directory.write_file(HEADER + format_log_rows(0, 10))
        assert (next(row_counts), next(row_counts)) == (10, 0)
        log_directory.append_to_file(format_log_rows(10, 15))
        log_directory.rotate_log(compress=True)
        log_directory.append_to_file(format_log_rows(15, 20))
        assert next(row_counts) == 10
    assert log_directory.has_exact_points(make_log_points(0, 20))
    assert list(row_counts) == []


def test_update_can_be_retried_after_invalid_row_is_fixed(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 10) + "10,oops\n")
    with Tail("log", state="s") as tail:
        with pytest.raises(ReadError, match="line 12"):
            tail.update()
        log_directory.write_file(HEADER + format_log_rows(0, 15))
        tail.update()
    assert log_directory.has_exact_points(make_log_points(0, 15))


def test_interrupted_batch_is_not_saved(log_directory, monkeypatch):
    def add_two_rows_and_interrupt(monitor, rows):
        monitor.add_each_row(rows.slice_rows(0, 2))
        raise KeyboardInterrupt

    log_directory.write_file(HEADER + format_log_rows(0, 10))
    log_directory.run_watch()
    log_directory.append_to_file(format_log_rows(10, 20))
    with monkeypatch.context() as patch, Tail("log", state="s") as tail:
        patch.setattr(Monitor, "add_rows", add_two_rows_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            tail.update()
    assert log_directory.count_saved_points() == 10
    log_directory.run_watch()
    assert log_directory.has_exact_points(make_log_points(0, 20))


def test_interrupted_rebuild_after_a_partial_line_is_not_saved(log_directory, monkeypatch):
    def interrupt_batch(monitor, rows):
        raise KeyboardInterrupt

    text = HEADER + format_log_rows(0, 12)
    log_directory.write_file(text[:-3])
    log_directory.run_cli("fit", "log", "--save", "s")
    log_directory.append_to_file(text[-3:])
    with monkeypatch.context() as patch, Tail("log", state="s") as tail:
        patch.setattr(Monitor, "add_rows", interrupt_batch)
        with pytest.raises(KeyboardInterrupt):
            tail.update()
    log_directory.run_watch()
    assert log_directory.has_exact_points(make_log_points(0, 12))


def test_lost_rotation_warns_unless_rotated_glob_finds_it(log_directory):
    log_directory.write_file(HEADER + format_log_rows(0, 10))
    with Tail("log") as default_tail, Tail("log", rotated="old/*") as glob_tail:
        assert default_tail.update() == glob_tail.update() == 10
        log_directory.append_to_file(format_log_rows(10, 20))
        os.renames("log", "old/log.1")
        log_directory.write_file(format_log_rows(20, 30))
        with pytest.warns(RuntimeWarning, match="are lost"):
            assert (default_tail.update(), default_tail.lost) == (10, 1)
        assert (glob_tail.update(), glob_tail.lost) == (20, 0)


def test_incompatible_arguments_are_rejected_and_release_lock(log_directory):
    log_directory.write_file("t,v,w\n1,2,3\n2,3,5\n")
    log_directory.run_watch("log", "-x", "t", "-y", "v")
    for options, message in [
        ({"fit": RollingFit(size=5)}, "holds Trend"),
        ({"fit": Grouped()}, "by= must name"),
        ({"x": ["t", "w"]}, "2 columns"),
        ({"y": "w"}, "holds -x 't' -y 'v'"),
        ({"state": "log"}, "overwrite an input"),
        ({"path": "-"}, "pipe"),
    ]:
        arguments = {"path": "log", "x": "t", "y": "v", "state": "s"} | options
        with pytest.raises(UsageError, match=message), Tail(**arguments) as tail:
            tail.update()
    assert sorted(os.listdir()) == ["log", "s"]


def test_report_handles_clock_change_like_fit_command(run_cli):
    with Tail("autumn_clock_change.csv") as tail:
        tail.update()
        report = tail.report(Alert(above=139), until=[150], predict=["+1h"])
    [finding] = report.findings
    [command_report] = run_cli.json("fit", "autumn_clock_change.csv", "--above", 139, status=3)
    assert report.firing is True
    assert finding.forecast.to_dict() == command_report["forecast"]
    assert finding.predictions[0].y == approx_digits(146, 2)
    assert finding.crossings[0].heading == "toward"


def test_report_withholds_intervals_for_autocorrelated_errors(log_directory):
    write_csv("log", enumerate(generate_errors(300, is_random_walk=True)))
    with Tail("log", fit=PolyFit(2), state="s") as tail:
        tail.update()
    with Tail("log", fit=PolyFit(2), state="s") as tail:
        assert tail.report().findings[0].withheld is Reason.DEPENDENT_ERRORS
    command_report = log_directory.run_watch("log", "--degree", 2).last_report
    assert command_report["withheld"] == Reason.DEPENDENT_ERRORS


def test_stale_key_has_unknown_status(log_directory):
    table = [(x, "a", y) for x, y in make_hourly_points([5] * 99)]
    table += [(x, "b", y) for x, y in make_hourly_points([5] * 9)]
    with Tail(write_csv("log", table, "t,host,v"), "t", "v", by="host") as tail:
        tail.update()
        report = tail.report(Alert(above=9))
    assert [status.state for status in report.alerts] == ["clear", "unknown"]


@pytest.mark.parametrize("later_row_count", [8, 300])
@pytest.mark.parametrize("by", [None, "host"])
def test_fit_watch_and_tail_agree_after_clock_steps_back(log_directory, later_row_count, by):
    start = datetime(2026, 5, 1)
    table = [(start + timedelta(minutes=i), "a", 2 * i) for i in range(2000)]
    table += [(start + timedelta(minutes=900 + i), "a", 5 * i) for i in range(later_row_count)]
    write_csv("log", table, "t,host,v")
    flags = ["log", "-x", "t", "-y", "v", "--window", "1h", "--json"]
    if by:
        flags += ["--by", by]
    fit_result = log_directory.run_cli("fit", *flags)
    watch_result = log_directory.run_cli("watch", *flags, "--every", 10**6)
    with Tail("log", "t", "v", by=by, fit=RollingFit(span=3600)) as tail:
        tail.update()
    window = tail.fit["a"] if by else tail.fit
    assert fit_result.last_report == watch_result.last_report
    assert fit_result.last_report["slope"] == window.slope == approx_digits(5 / 60)
    for message in fit_result.err, watch_result.err, tail.notes[0]:
        assert "stepped back" in message


def test_expired_key_is_reported_and_fails_report(log_directory):
    # The key "a" is above the threshold, and stops after t = 9.
    table = [
        (t, key, 95 if key == "a" else 5)
        for t in range(99)
        for key in "abcd"
        if key != "a" or t <= 9
    ]
    with Tail(write_csv("log", table, "t,k,v"), "t", "v", by="k", fit=RollingFit(span=9)) as tail:
        tail.update()
        report = tail.report(Alert(above=90), predict="+7s", until="90")
    assert report.failed is True
    assert "'a'" in report.loss_message
    assert "'a'" in tail.notes[0]
    assert report.findings[0].predictions[0].x == 105


def test_level_is_nan_for_a_polynomial_with_too_few_rows(tmp_path):
    path = tmp_path / "log"
    path.write_text("t,v\n1,5\n2,7\n")
    with Tail(path, fit=PolyFit(3)) as tail:
        tail.update()
        [finding] = tail.report().findings
    assert finding.fit.n == 2
    assert math.isnan(finding.level)
