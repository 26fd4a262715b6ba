"""Thresholds and durations whose unit may differ from that of the rows. The rows are synthetic."""

from pathlib import Path

import pytest
from support import write_csv

X_UNIT_ERROR = "x must be in seconds"


def make_rows(start, stop):
    """Return `(x, y)` rows for x in `range(start, stop)`, with y rising from 50 by 1 per row."""
    return [(x, 50 + x + x % 2 / 4) for x in range(start, stop)]


@pytest.mark.parametrize("command", ["fit", "watch", "backtest"])
@pytest.mark.parametrize("unit", ["G", "GiB", " MB"])
def test_small_threshold_on_sizes_requires_a_unit(run_cli, command, unit):
    path = write_csv("sizes.csv", [(x, f"{y}{unit}") for x, y in make_rows(0, 30)])
    arguments = command, path, "--within", 5
    assert "such as 20G or 20B" in run_cli(*arguments, "--below", 20, status=2).err
    for threshold in "20B", 0, 2000:
        run_cli(*arguments, "--below", threshold)


@pytest.mark.parametrize("unit", ["B", "GiB"])
def test_unit_in_header_allows_a_plain_threshold(run_cli, unit):
    path = write_csv("sizes.csv", make_rows(0, 30), f"x,y [{unit}]")
    run_cli("fit", path, "--above", 60, status=3)


@pytest.mark.parametrize("x_name", ["day", "elapsed_hours", "Minutes"])
@pytest.mark.parametrize(
    "arguments",
    [
        ("fit", "--below", 5, "--within", "2d"),
        ("fit", "--per", "day"),
        ("fit", "--predict", "+7d"),
        ("watch", "--window", "6h"),
        ("backtest", "--above", 500, "--within", "2d"),
    ],
)
def test_x_named_after_another_time_unit_is_not_read_as_seconds(run_cli, x_name, arguments):
    path = write_csv("series.csv", make_rows(0, 30), f"{x_name},y")
    assert X_UNIT_ERROR in run_cli(*arguments, path, status=2).err
    run_cli(*arguments, path, "--time-format", "number")


def test_horizon_has_a_unit_only_if_the_x_header_has_one(run_cli):
    without_unit = write_csv("without_unit.csv", make_rows(0, 30), "day,y")
    with_unit = write_csv("with_unit.csv", make_rows(0, 30), "day (d),y")
    for path, short_horizon, long_horizon in (without_unit, 2, 30), (with_unit, "2 days", "5weeks"):
        run_cli("fit", path, "--above", 100, "--within", short_horizon)
        run_cli("fit", path, "--above", 100, "--within", long_horizon, status=3)
    result = run_cli("fit", with_unit, "--above", 100, "--within", 30, status=2)
    assert "--within 30 requires a unit" in result.err


def test_state_rejects_a_second_unit_of_x(run_cli):
    header = "t (min),y"
    converts_to_seconds = "--per", "hour"
    run_cli("watch", write_csv("log", make_rows(0, 9), header), "--state", "minutes")
    saved_bytes = Path("minutes").read_bytes()

    write_csv("log", make_rows(0, 20), header)
    watch_arguments = "watch", "log", "--state", "minutes", *converts_to_seconds
    for extra_flags in (), ("--renamed",):
        assert "x in 'min'" in run_cli(*watch_arguments, *extra_flags, status=2).err
    assert Path("minutes").read_bytes() == saved_bytes

    run_cli("fit", write_csv("named", make_rows(50, 60), "minutes,y"), "--save", "by_name")
    run_cli("merge", "minutes", "by_name", "--renamed")
    other_path = write_csv("other", make_rows(30, 40), header)
    run_cli("fit", other_path, "--save", "seconds", *converts_to_seconds)
    for state_path in "minutes", "by_name":
        assert "x in 's'" in run_cli("merge", state_path, "seconds", "--renamed", status=2).err
    assert X_UNIT_ERROR in run_cli("merge", "minutes", *converts_to_seconds, status=2).err
