"""The clocks of span windows in the commands: outlier timestamps, resets and key expiry."""

import json
import random
from datetime import datetime, timedelta
from itertools import batched

import pytest
from support import approx_digits

import streamfit

START_TIME = datetime(2026, 5, 14)
HOUR = timedelta(hours=1)
CLOCK_RESET_NOTE = "has stepped back"
KEYED_WINDOW_FLAGS = "--by", "id", "--window", "10s"


def make_log_lines(hours, compute_y=lambda hour: hour):
    """Return a CSV line for each of `hours` after `START_TIME`, with y = `compute_y(hour)`."""
    return [f"{START_TIME + hour * HOUR},{compute_y(hour)}\n" for hour in hours]


def run_watch_in_batches(log_directory, lines, batch_size, *flags, header="time,v\n"):
    """Append `lines` to a new log in batches, and run `watch --state` after each.

    Return the last JSON report, and the standard error of all the runs.
    """
    log_directory.write_file(header)
    stderr = ""
    for batch in batched(lines, batch_size, strict=False):
        log_directory.append_to_file("".join(batch))
        result = log_directory.run_watch("log", *flags, status=None)
        stderr += result.err
    return result.last_report, stderr


def run_keyed_watch(log_directory, rows, batch_size=10**6):
    """Watch `(timestamp, key)` rows in batches with a 10-second window; return the saved fit."""
    lines = [f"{timestamp},{timestamp % 7},{key}\n" for timestamp, key in rows]
    run_watch_in_batches(log_directory, lines, batch_size, *KEYED_WINDOW_FLAGS, header="t,v,id\n")
    return streamfit.load(log_directory.state_path)


def test_rows_without_y_advance_the_clock(log_directory):
    lines = make_log_lines([step / 120 for step in range(8)])
    lines += make_log_lines([0.75, 0.8], lambda _: "unavailable")
    log_directory.write_file("time,humidity\n" + "".join(lines))
    result = log_directory.run_cli("watch", "log", "--window", "4m", "--json", status=1)
    assert [json.loads(line)["n"] for line in result.out.splitlines()][-3:] == [8, 0, 0]


@pytest.mark.parametrize("batch_size", [1, 1000])
@pytest.mark.parametrize(("y", "expected_late_count"), [(5, 1), ("NA", 0)])
def test_window_recovers_from_one_far_future_timestamp(
    log_directory, batch_size, y, expected_late_count
):
    lines = make_log_lines(range(20))
    lines.insert(10, f"2062-05-14 10:00:00,{y}\n")
    record, _ = run_watch_in_batches(log_directory, lines, batch_size, "--window", "24h")
    assert record["n"] == 20
    assert record["slope"] == approx_digits(1 / 3600)
    assert streamfit.load(log_directory.state_path).late == expected_late_count


@pytest.mark.parametrize("batch_size", [250, 2000])
def test_decayed_fit_recovers_from_one_wrong_year(log_directory, batch_size):
    lines = make_log_lines(range(2000), lambda hour: hour / 24)
    lines[999] = lines[999].replace("2026", "2027")
    record, _ = run_watch_in_batches(log_directory, lines, batch_size, "--half-life", "30d")
    assert record["slope"] * 86400 == approx_digits(1, 6)


@pytest.mark.parametrize("batch_size", [1, 3, 1000])
def test_window_restarts_after_a_clock_reset(log_directory, batch_size):
    hours_after_reset = [16 + quarter / 4 for quarter in range(8)]
    lines = make_log_lines(range(25))
    lines += make_log_lines(hours_after_reset, lambda hour: 100 - 2 * hour)
    record, stderr = run_watch_in_batches(log_directory, lines, batch_size, "--window", "6h")
    assert record["n"] == 8
    assert record["slope"] == approx_digits(-2 / 3600)
    assert stderr.count(CLOCK_RESET_NOTE) == 1


def test_four_late_rows_are_not_a_clock_reset(log_directory):
    lines = make_log_lines([*range(25), 3, 4, 5, 6, 25])
    record, stderr = run_watch_in_batches(log_directory, lines, 1000, "--window", "6h")
    assert record["n"] == 6
    assert CLOCK_RESET_NOTE not in stderr


@pytest.mark.parametrize("batch_size", [10, 3000])
def test_keys_expire_when_their_rows_leave_the_window(log_directory, batch_size):
    rows = [(timestamp, f"k{timestamp // 2}") for timestamp in range(batch_size * 10)]
    _, last_key = rows[-1]
    fit = run_keyed_watch(log_directory, rows, batch_size)
    assert 5 <= len(fit) < 40
    assert fit[last_key].n == 2


@pytest.mark.parametrize("batch_size", [7, 1000])
def test_outlier_timestamps_of_one_key_expire_no_other_key(log_directory, batch_size):
    rows = [(timestamp, key) for timestamp in range(8) for key in "abcdef"]
    rows += [(3 * 10**9 + offset, "outlier") for offset in range(80)]
    fit = run_keyed_watch(log_directory, rows, batch_size)
    assert [fit[key].n for key in "abcdef"] == [8] * 6


def test_key_with_a_lagging_clock_does_not_expire_while_it_has_rows(log_directory):
    rows = []
    for timestamp in range(100):
        rows += [(timestamp, key) for key in "abcde"]
        rows.append((timestamp - 3600, "lagging"))
    assert run_keyed_watch(log_directory, rows)["lagging"].n == 10


def test_empty_window_expires_unless_an_outlier_timestamp_emptied_it(log_directory):
    rows = [(timestamp, key) for timestamp in range(8) for key in ("stopped", "outlier")]
    run_keyed_watch(log_directory, rows)
    for line in "3000000000,NA,outlier", "30,1,active", "30,NA,stopped":
        log_directory.append_to_file(line + "\n")
        log_directory.run_watch("log", *KEYED_WINDOW_FLAGS, status=None)
    assert set(streamfit.load(log_directory.state_path)) == {"outlier", "active"}


@pytest.mark.parametrize("command", [["fit"], ["fit", "--jobs", 2], ["watch"]], ids=str)
def test_span_window_over_several_features_uses_the_first(log_directory, command):
    rows = [(t, t * t % 5, t % 3) for t in range(20)]
    lines = [f"{t},{a},{y}\n" for t, a, y in rows]
    log_directory.write_file("".join(["t,a,y\n", *lines, "NA,1,1\n", "22,1,NA\n"]))
    flags = "-x", "t", "-x", "a", "-y", "y", "--window", "10s", "--json"
    expected = streamfit.MultiFit(2, [((t, a), y) for t, a, y in rows[13:]]).result()
    record = log_directory.run_cli(*command, "log", *flags).last_report
    assert record["n"] == 7
    assert record["coefficients"] == list(expected.coefficients)


@pytest.mark.parametrize("span", [50, 1000, 2500])
def test_shuffled_file_is_not_a_clock_reset(log_directory, span):
    for seed in range(8):
        timestamps = random.Random(seed).sample(range(4000), 4000)
        log_directory.write_file("".join(f"{t},{t % 7}\n" for t in timestamps))
        result = log_directory.run_cli("fit", "log", "--window", f"{span}s", "--json")
        assert result.last_report["n"] == span
        assert result.err == ""


def test_older_file_given_later_is_not_a_clock_reset(log_directory):
    log_directory.write_file("".join(make_log_lines(range(30))), "old")
    log_directory.write_file("".join(make_log_lines(range(30, 40), lambda hour: 2 * hour)), "new")
    flags = "--window", "12h", "--json"
    oldest_first = log_directory.run_cli("fit", "old", "new", *flags).last_report
    newest_first = log_directory.run_cli("fit", "new", "old", *flags).last_report
    assert oldest_first["n"] == 12
    assert newest_first == oldest_first
