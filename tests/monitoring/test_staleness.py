"""In the commands, the alert of a series that has stopped is "unknown". The rows are synthetic."""

import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from support import ROOT, make_hourly_points, write_csv

import streamfit
from streamfit.monitoring.status import Reason

KEYED_HEADER = "x,y,k"
KEYED_FLAGS = "-x", "x", "-y", "y", "--by", "k"
STALE_PREFIX = Reason.STALE.format(duration="")


def make_flat_readings(count, level=50):
    """Return `count` values of y that stay within 0.2 above `level`."""
    return [level + index % 3 / 10 for index in range(count)]


def make_stopped_rows(level=50, reading_count=100):
    """Return hourly rows: flat readings, and then 82 rows (3.4 days) without a y."""
    return make_hourly_points(make_flat_readings(reading_count, level) + ["NA"] * 82)


def make_keyed_rows(**row_counts):
    """Return flat hourly `(x, y, key)` rows from a common start, one key after the other."""
    return [
        (x, y, key)
        for key, row_count in row_counts.items()
        for x, y in make_hourly_points(make_flat_readings(row_count))
    ]


def write_flat_log(row_count, minutes=60):
    """Write log.csv with flat readings that are `minutes` apart, and return its path."""
    return write_csv("log.csv", make_hourly_points(make_flat_readings(row_count), minutes))


def get_final_states(records):
    """Map each key in the JSON `records` to the state of its first alert in its last record."""
    return {record.get("key"): record["alerts"][0]["state"] for record in records}


@pytest.fixture
def set_wall_clock(monkeypatch):
    """A function that freezes `time.time` at some hours after the start of the test."""
    start_time = time.time()
    return lambda hours: monkeypatch.setattr(time, "time", lambda: start_time + hours * 3600)


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize("extra_flags", [(), ("--window", 50), ("--within", "1d")], ids=str)
def test_trailing_rows_without_y_make_a_series_stale(run_cli, command, extra_flags):
    flags = "--above", 90, *extra_flags
    stopped_path = write_csv("stopped.csv", make_stopped_rows())
    result = run_cli(command, stopped_path, *flags, status=1)
    assert Reason.STALE.format(duration="3.4 days") in result.err
    record = run_cli.json(command, stopped_path, *flags, status=1)[-1]
    assert record["alerts"] == [{"above": 90, "state": "unknown"}]

    run_cli(command, write_csv("firing.csv", make_stopped_rows(level=95)), *flags, status=3)
    short_gap_rows = make_hourly_points(make_flat_readings(100) + ["NA"] * 3)
    run_cli(command, write_csv("short_gap.csv", short_gap_rows), *flags)


def test_state_retains_trailing_rows_without_y(run_cli):
    path = write_csv("log.csv", make_stopped_rows())
    run_cli("fit", path, "--save", "state.json")
    run_cli("merge", "state.json", "--above", 90, status=1)
    watch_arguments = "watch", path, "--state", "state.json", "--above", 90
    run_cli(*watch_arguments, status=1)
    write_csv(path, make_hourly_points(make_flat_readings(100) + ["NA"] * 82 + [50]))
    run_cli(*watch_arguments)


@pytest.mark.parametrize("command", ["fit", "watch"])
def test_outlier_timestamp_without_y_does_not_cause_staleness(run_cli, command):
    rows = make_hourly_points(make_flat_readings(100))
    rows[40] = datetime(2062, 1, 1), "NA"
    run_cli(command, write_csv("log.csv", rows), "--above", 90)


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize("is_sorted_by_time", [True, False])
def test_key_is_stale_if_other_keys_continue(run_cli, command, is_sorted_by_time):
    rows = make_keyed_rows(active=200, stopped=100)
    path = write_csv("log.csv", sorted(rows) if is_sorted_by_time else rows, KEYED_HEADER)
    arguments = command, path, *KEYED_FLAGS
    stderr = run_cli(*arguments, "--above", 90, status=1).err
    assert "'stopped'" in stderr
    assert "'active'" not in stderr
    records = run_cli.json(*arguments, "--above", 40, status=3)
    assert get_final_states(records)["stopped"] == "beyond"
    run_cli(*arguments, "--above", 90, "--retire", "stopped")


def test_far_future_timestamp_of_one_key_makes_no_other_key_stale(run_cli):
    rows = [*sorted(make_keyed_rows(a=100, b=100)), (datetime(2062, 1, 1), 50, "b")]
    run_cli("fit", write_csv("log.csv", rows, KEYED_HEADER), *KEYED_FLAGS, "--above", 90)


@pytest.mark.parametrize(("y", "key"), [(50, "new"), (50, "a"), ("NA", "a")])
@pytest.mark.parametrize("command", ["fit", "watch"])
def test_one_row_dated_days_ahead_makes_no_key_stale(run_cli, command, y, key):
    rows = [*sorted(make_keyed_rows(a=100, b=100)), (datetime(2026, 1, 8), y, key)]
    run_cli(command, write_csv("log.csv", rows, KEYED_HEADER), *KEYED_FLAGS, "--above", 90)


def test_retired_key_stays_out_of_the_state(run_cli):
    rows = sorted((*row, "/") for row in make_keyed_rows(active=200, stopped=100))
    path = write_csv("log.csv", rows, "x,y,k,mount")
    arguments = "watch", path, *KEYED_FLAGS, "--by", "mount", "--state", "state.json", "--above", 90
    run_cli(*arguments, status=1)
    run_cli(*arguments, "--retire", "stopped,/")
    run_cli(*arguments)
    assert list(streamfit.load("state.json")) == [("active", "/")]


def test_watch_ends_with_an_unknown_record_for_a_stale_key_unless_retired(run_cli):
    path = write_csv("log.csv", sorted(make_keyed_rows(active=200, stopped=100)), KEYED_HEADER)
    arguments = "watch", path, *KEYED_FLAGS, "--above", 90
    records = run_cli.json(*arguments, status=1)
    assert get_final_states(records) == {"active": "clear", "stopped": "unknown"}
    records = run_cli.json(*arguments, "--retire", "stopped")
    assert get_final_states(records) == {"active": "clear"}


def test_log_becomes_stale_between_runs_and_recovers(run_cli, set_wall_clock):
    arguments = "watch", write_flat_log(100), "--state", "state.json", "--every", 999
    run_cli(*arguments, "--above", 90)
    set_wall_clock(hours=3)
    run_cli(*arguments, "--above", 90)
    set_wall_clock(hours=72)
    result = run_cli(*arguments, "--above", 90, status=1)
    assert Reason.STALE.format(duration="3 days") in result.err
    run_cli(*arguments, "--above", 40, status=3)
    write_flat_log(101)
    run_cli(*arguments, "--above", 90)


def test_log_written_in_batches_is_not_stale_between_them(run_cli, set_wall_clock):
    arguments = "watch", "log.csv", "--state", "state.json", "--every", 999, "--above", 90
    for hour in range(3):
        set_wall_clock(hours=hour)
        write_flat_log(60 * hour + 60, minutes=1)
        run_cli(*arguments)
    set_wall_clock(hours=2.9)
    run_cli(*arguments)
    set_wall_clock(hours=5)
    run_cli(*arguments, status=1)


def test_single_outage_does_not_extend_the_expected_pause(run_cli, set_wall_clock):
    arguments = "watch", "log.csv", "--state", "state.json", "--above", 90
    for hours, row_count in (0, 100), (1, 101), (200, 102):
        set_wall_clock(hours=hours)
        write_flat_log(row_count)
        run_cli(*arguments)
    set_wall_clock(hours=224)
    assert Reason.STALE.format(duration="24 hours") in run_cli(*arguments, status=1).err


def test_row_index_x_becomes_stale_only_with_the_stale_flag(run_cli, set_wall_clock):
    path = write_csv("log.csv", enumerate(make_flat_readings(100)))
    arguments = "watch", path, "--state", "state.json", "--above", 90
    run_cli(*arguments)
    set_wall_clock(hours=72)
    run_cli(*arguments)
    run_cli(*arguments, "--stale", "1d", status=1)


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize(
    "convert_x",
    [str, lambda x: x.astimezone(UTC), datetime.timestamp],
    ids=["naive", "aware", "epoch"],
)
def test_stale_flag_uses_the_wall_clock(run_cli, command, convert_x):
    last_time = datetime.now().replace(microsecond=0) - timedelta(hours=3)
    rows = [
        (convert_x(last_time - timedelta(minutes=99 - index)), y)
        for index, y in enumerate(make_flat_readings(100))
    ]
    path = write_csv("log.csv", rows)
    run_cli(command, path, "--above", 90)
    run_cli(command, path, "--above", 90, "--stale", "5h")
    assert STALE_PREFIX in run_cli(command, path, "--above", 90, "--stale", "1h", status=1).err
    run_cli(command, path, "--above", 40, "--stale", "1h", status=3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--stale 1h", "--stale requires --above"),
        ("--above 9 --stale 5", "--stale 5 requires a unit"),
        ("--retire z", "--retire requires --by"),
    ],
)
def test_incomplete_staleness_flags_are_rejected(run_cli, flags, message):
    assert message in run_cli("fit", "cleanup.csv", *flags.split(), status=2).err


def test_stale_flag_is_rejected_if_x_is_not_a_time(run_cli):
    path = write_csv("log.csv", enumerate(make_flat_readings(100)))
    result = run_cli("fit", path, "--above", 90, "--stale", "1h", status=2)
    assert "x must be a date or epoch seconds; got x=99" in result.err


def test_follow_reports_when_a_log_stops_and_when_it_resumes(tmp_path):
    start_time = datetime(2026, 1, 1)
    rows = [
        ((start_time + timedelta(seconds=index / 20)).isoformat(timespec="milliseconds"), y)
        for index, y in enumerate(make_flat_readings(100))
    ]
    path = write_csv(tmp_path / "log.csv", rows)
    flags = "--follow", "--above", "90", "--every", "999"
    command = [sys.executable, "-m", "streamfit", "watch", path, *flags]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            assert f"no verdict: {STALE_PREFIX}" in process.stdout.readline()
            assert STALE_PREFIX in process.stderr.readline()
            with path.open("a") as file:
                file.write("2026-01-01T00:00:05.000,50\n")
            line = process.stdout.readline()
            assert "n 101" in line
            assert "no verdict" not in line
        finally:
            watchdog.cancel()
            process.terminate()


def test_rows_without_y_in_a_file_given_first_make_a_series_stale(run_cli):
    rows = make_stopped_rows()
    paths = write_csv("new.csv", rows[100:]), write_csv("old.csv", rows[:100])
    run_cli("fit", *paths, "--above", 90, status=1)


def test_resumed_decayed_fit_detects_staleness(run_cli):
    path = write_flat_log(300)
    arguments = "watch", path, "--state", "state.json", "--half-life", "1d", "--above", 90
    run_cli(*arguments)
    write_csv(path, make_stopped_rows(reading_count=300))
    run_cli(*arguments, status=1)
