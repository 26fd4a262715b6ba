"""The content of the commands' reports: forecasts, the choice of intervals, alerts and units."""

import random
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support import EPOCH, ROOT, generate_errors, make_hourly_points, write_csv

import streamfit
from streamfit import LineFit, MultiFit, PolyFit, RollingFit, Trend
from streamfit.monitoring.status import Reason

SAVED_DIRECTORY = ROOT / "tests" / "saved"
START_TIME = datetime(2026, 1, 1)
HOUR = 3600  # seconds
DAY = 86_400  # seconds
XY_FLAGS = "-x", "x", "-y", "y"
# The JSON fields that assume independent errors, and the text that states this assumption.
INFERENCE_FIELDS = {"pvalue", "pvalues", "f_pvalue", "slope_stderr", "stderrs", "intercept_stderr"}
INDEPENDENCE_TEXT = "assuming independent errors"


def write_line_csv(is_random_walk):
    """Write 300 rows of y = x / 2 plus errors, with an unrelated column z; return the path."""
    rng = random.Random(1000)
    errors = generate_errors(300, is_random_walk)
    rows = [(x, 0.5 * x + error, rng.uniform(1, 1.2)) for x, error in enumerate(errors)]
    return write_csv("random_walk.csv" if is_random_walk else "independent.csv", rows, "x,y,z")


def is_null(value):
    """Return whether a JSON value is null, or a list of nulls."""
    return all(map(is_null, value)) if isinstance(value, list) else value is None


def start_piped_process(*arguments):
    """Start `streamfit` with `arguments` and all three standard streams piped."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-m", "streamfit", *arguments]
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


@pytest.mark.parametrize(
    ("name", "threshold", "expected_rate", "expected_pattern"),
    [
        ("cleanup", 100, 14.4 / DAY, r"1 reset.*reaches 100 in 2\d hours \(\d+ to \d+\)"),
        ("leak_restarts", 2000, 10 / HOUR, r"rss_mb is 4(49|50)"),
        ("recharge", 0, -4 / DAY, r"falling 4\.0\d? a day.*about 2026-06-22"),
        ("counter_reset", 0, 1000, r"rising 60000 a minute"),
        ("unset_clock", 0, -0.5 / HOUR, r"1 stray stamp.*about 2026-05-21"),
        ("rotation", 0, -0.5 / HOUR, r"unless it is reset again"),
        ("crossed", 90, 0.5 / DAY, r"already above 90, and rising"),
        ("receding", 90, -0.5 / DAY, r"below 90, and falling"),
        ("warmup", 8, None, r"below 8, with no clear trend"),
        ("unsure", 90, None, r"no clear trend; (a reading could reach it|at the earliest)"),
    ],
)
def test_forecast_report_describes_each_kind_of_series(
    run_cli, name, threshold, expected_rate, expected_pattern
):
    arguments = f"{name}.csv", "--until", threshold
    text = run_cli("fit", *arguments).out
    assert re.search(expected_pattern, text, re.DOTALL)
    assert "from a forecast" in text
    [record] = run_cli.json("fit", *arguments)
    if expected_rate is None:
        [crossing] = record["until"]
        assert (crossing["x"], crossing["heading"]) == (None, "unclear")
    else:
        assert record["forecast"]["rate"] == pytest.approx(expected_rate, rel=0.03)
    assert run_cli.json("watch", *arguments)[-1] == record


def test_json_has_the_line_and_the_forecast(run_cli):
    forecast = Trend(streamfit.read_points("cleanup.csv")).result()
    line_fields = forecast.line.to_dict()
    [record] = run_cli.json("fit", "cleanup.csv", "--until", 100, "--predict", "+7d")
    withheld_fields = dict.fromkeys(INFERENCE_FIELDS & line_fields.keys())
    assert {name: record[name] for name in line_fields} == line_fields | withheld_fields
    assert record["forecast"] == forecast.to_dict()

    crossing = forecast.until(100).to_dict()
    expected_crossing = {name: crossing[name] for name in ("y", "x", "side", "heading", "left")}
    expected_crossing["interval"] = [crossing["earliest"], crossing["latest"]]
    assert record["until"] == [expected_crossing]

    x = datetime(2026, 3, 14, 23)
    interval = list(forecast.prediction_interval(x))
    assert record["predictions"] == [
        {"x": x.isoformat(), "y": forecast.predict(x), "interval": interval}
    ]


def test_independent_flag_overrides_the_residual_test_with_a_warning(run_cli):
    line = Trend(streamfit.read_points("cleanup.csv")).line
    arguments = "fit", "cleanup.csv", "--independent"
    assert run_cli.json(*arguments) == [line.to_dict() | {"skipped": 0}]
    assert f"as asked; {Reason.DEPENDENT_ERRORS}" in run_cli(*arguments).out


def test_numeric_x_with_independent_errors_gets_least_squares_intervals(run_cli):
    arguments = "fit", write_line_csv(is_random_walk=False), *XY_FLAGS
    assert f"95%, {INDEPENDENCE_TEXT}" in run_cli(*arguments).out
    assert run_cli.json(*arguments) == run_cli.json(*arguments, "--independent")
    [record] = run_cli.json(*arguments, "--predict", "+5")
    assert record["predictions"][0]["x"] == 5


def test_numeric_x_with_a_random_walk_gets_a_forecast_and_the_line_for_past_x(run_cli):
    path = write_line_csv(is_random_walk=True)
    text = run_cli("fit", path, *XY_FLAGS, "--predict", 50, "--until", 20).out
    assert f"since {Reason.DEPENDENT_ERRORS}" in text
    assert "on the line of all the rows" in text
    assert "the line is there at" in text


@pytest.mark.parametrize("is_random_walk", [False, True])
@pytest.mark.parametrize(
    "command_line",
    [
        "fit --predict 100",
        "fit --predict 100 --weight z",
        "fit --predict 100 --window 200",
        "fit --predict 100 --degree 2",
        "fit --predict 100 --degree 2 --window 200",
        "fit --predict 100,1 -x z",
        "fit --predict 100,1 -x z --weight z --window 200s",
        "watch --every 100 --predict 100",
        "watch --every 100 --predict 100 --half-life 50",
        "watch --every 100 --predict 100 --window 200",
        "watch --every 100 --predict 100 --window 200s --degree 2",
        "watch --every 100 --predict 100,1 --window 200 -x z",
    ],
)
def test_inference_is_withheld_exactly_when_errors_are_dependent(
    run_cli, command_line, is_random_walk
):
    command, *flags = command_line.split()
    arguments = command, write_line_csv(is_random_walk), *XY_FLAGS, *flags
    record = run_cli.json(*arguments)[-1]
    inference_values = [record[name] for name in INFERENCE_FIELDS & record.keys()]
    inference_values.append(record["predictions"][0]["interval"])
    assert set(map(is_null, inference_values)) == {is_random_walk}
    assert record.get("withheld") == (Reason.DEPENDENT_ERRORS if is_random_walk else None)
    assert (INDEPENDENCE_TEXT in run_cli(*arguments).lines[-1]) != is_random_walk
    assert run_cli.json(*arguments, "--independent")[-1]["intercept_stderr"] > 0


def test_decayed_fit_withholds_intervals_while_a_jump_biases_it(run_cli):
    records = run_cli.json("watch", "cleanup.csv", "--half-life", "4h")[80:]
    for record in records:
        if standard_error := record["slope_stderr"]:
            assert abs(record["slope"] - 14.4 / DAY) < 4 * standard_error
    assert records[-1]["slope_stderr"]


def test_resumed_decayed_fit_withholds_intervals_for_untested_rows(run_cli):
    path = write_line_csv(is_random_walk=False)
    arguments = "watch", path, *XY_FLAGS, "--half-life", 50, "--state", "state.json"
    assert run_cli.json(*arguments, "--every", 1000)[-1]["pvalue"] is not None
    record = run_cli.json(*arguments)[-1]
    assert (record["pvalue"], record["withheld"]) == (None, Reason.UNTESTED_ERRORS)


@pytest.mark.parametrize("flags", [("--degree", 2), ("-x", "z")], ids=str)
def test_merged_models_retain_their_residual_test(run_cli, flags):
    path = write_line_csv(is_random_walk=True)
    header, *lines = Path(path).read_text().splitlines(keepends=True)
    for name, part in ("a", lines[:100]), ("b", lines[100:]):
        Path(f"{name}.csv").write_text(header + "".join(part))
        run_cli("fit", f"{name}.csv", *XY_FLAGS, *flags, "--save", f"{name}.json")
    [record] = run_cli.json("merge", "a.json", "b.json")
    assert [record] == run_cli.json("fit", path, *XY_FLAGS, *flags)
    assert record["withheld"] == Reason.DEPENDENT_ERRORS


def test_format_2_state_restores_its_residual_bins(run_cli):
    [record] = run_cli.json("merge", SAVED_DIRECTORY / "format-2" / "witnesses" / "multi.json")
    assert (record["n"], record["withheld"]) == (300, Reason.DEPENDENT_ERRORS)


def test_diagnostics_give_the_robust_standard_error_in_the_slope_unit(run_cli):
    diagnosis = streamfit.Diagnostics(streamfit.read_points("unsure.csv")).result()
    text = run_cli("fit", "unsure.csv", "--check").out
    assert re.search(rf"\(HC1\) +{diagnosis.robust_slope_stderr * HOUR:.4g} per hour", text)


@pytest.mark.parametrize("flags", [(), ("--independent",), ("--half-life", "1d")], ids=str)
def test_watch_uses_one_time_unit_throughout(run_cli, flags):
    text = run_cli("watch", "cleanup.csv", *flags).out
    assert set(re.findall(r" (?:an?|per) (second|minute|hour|day|week|year)", text)) == {"day"}


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("crossed.csv --above 90", 3),
        ("crossed.csv --below 90 --within 1y", 0),
        ("receding.csv --above 90 --within 1y", 0),
        ("receding.csv --below 70", 3),
        ("cleanup.csv --above 100", 0),
        ("cleanup.csv --above 100 --within 12h", 0),
        ("cleanup.csv --above 100 --within 2d", 3),
        ("cleanup.csv --above 100 --within 2d --independent", 3),
        ("cleanup.csv --above 100 --within 2d --window 1d", 3),
        ("cleanup.csv --above 200 --below 90", 3),
        ("recharge.csv --below 0 --within 3w", 3),
        ("warmup.csv --above 8 --within 1h", 0),
        ("cleanup.csv --within 1d", 2),
        ("cleanup.csv --above 100 --within 5", 2),
        ("cleanup.csv --above 1G", 2),
        ("cleanup.csv --above 1 --degree 2 --window 9", 2),
    ],
)
def test_alert_flags_set_the_exit_status(run_cli, command, arguments, status):
    result = run_cli(command, *arguments.split(), status=status)
    assert ("ALERT" in result.err) == (status == 3)


@pytest.mark.parametrize("command", ["fit", "watch"])
def test_alerts_name_their_keys_with_or_without_a_fit(run_cli, command):
    rows = [(x, y, "db", "/var") for x, y in make_hourly_points([70, 75, 80, 85])]
    rows += [(x, y, "web", "/") for x, y in make_hourly_points([10, 10, 10, 10])]
    rows.append((START_TIME, 99, "new", "/"))
    path = write_csv("fleet.csv", rows, "x,y,host,mount")
    arguments = command, path, *XY_FLAGS, "--by", "host", "--by", "mount", "--within", "2h"

    result = run_cli(*arguments, "--above", 90, status=3)
    assert re.findall(r"ALERT for (.*?):", result.err) == ["'new', '/'", "'db', '/var'"]
    assert "db, /var" in result.out
    records = run_cli.json(*arguments, "--above", 90, status=3)
    assert {tuple(record["key"]): record["alerts"] for record in records} == {
        ("db", "/var"): [{"above": 90, "state": "due"}],
        ("web", "/"): [{"above": 90, "state": "clear"}],
        ("new", "/"): [{"above": 90, "state": "beyond"}],
    }
    assert "no verdict for 'new'" in run_cli(*arguments, "--above", 999, status=1).err


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize(
    ("ys", "flags", "reason"),
    [
        ([80, 85], "--above 90 --within 1d", Reason.TOO_FEW_READINGS),
        ([], "--above 9G", Reason.NO_READINGS),
    ],
    ids=["two readings", "no readings"],
)
def test_unknown_alert_is_a_failure(run_cli, command, ys, flags, reason):
    path = write_csv("short.csv", make_hourly_points(ys))
    assert reason in run_cli(command, path, *flags.split(), status=1).err


@pytest.mark.parametrize("command", ["fit", "watch"])
def test_single_reading_at_the_threshold_fires(run_cli, command):
    path = write_csv("single.csv", make_hourly_points([0]))
    assert "already below 0, at 0" in run_cli(command, path, "--below", 0, status=3).err


def test_expired_key_under_an_alert_is_a_failure(run_cli):
    rows = [
        (x, 50, key)
        for x, _ in make_hourly_points(range(40))
        for key in ("abcd" if x.day == 1 else "abc")
    ]
    path = write_csv("fleet.csv", rows, "x,y,k")
    flags = *XY_FLAGS, "--by", "k", "--window", "4h", "--above", 90, "--every", 999
    assert "no verdict for 'd'" in run_cli("watch", path, *flags, status=1).err


def test_alert_on_a_pipe_is_reported_before_the_interval_ends():
    with start_piped_process("watch", "--above", "90", "--every", "1000") as process:
        process.stdin.write("x,y\n1,80\n2,86\n3,92\n")
        process.stdin.flush()
        assert "ALERT" in process.stdout.readline()
        process.stdin.close()
        assert process.wait(30) == 3


def test_alert_sets_the_exit_status_despite_a_broken_pipe():
    with start_piped_process("fit", "--above", "90") as process:
        process.stdout.close()
        process.stdin.write("1,80\n2,86\n3,92\n")
        process.stdin.close()
        assert process.wait(30) == 3


@pytest.mark.parametrize("is_keyed", [False, True])
def test_state_without_a_forecast_merges_and_resumes_as_a_line(run_cli, is_keyed):
    points = make_hourly_points(generate_errors(60, is_random_walk=True))
    if is_keyed:
        flags = *XY_FLAGS, "--by", "k"
        streamfit.save(streamfit.Grouped(points=[("a", x, y) for x, y in points[:30]]), "line")
    else:
        flags = XY_FLAGS
        streamfit.save(LineFit(points[:30]), "line")
    later_path = write_csv("later.csv", [(x, y, "a") for x, y in points[30:]], "x,y,k")
    run_cli("fit", later_path, *flags, "--save", "trend")

    assert Reason.NO_FORECAST in run_cli("merge", "line").out
    assert Reason.NO_FORECAST in run_cli("merge", "line", "trend", "--above", 999, status=1).err
    assert "the line is above" in run_cli("merge", "line", "trend", "--above", -999, status=3).err
    expected_line = LineFit(points).result()
    expected_fields = {"n": 60, "slope": expected_line.slope, "forecast": None, "pvalue": None}
    for arguments in (
        ("merge", "line", "trend"),
        ("merge", "trend", "line"),
        ("watch", later_path, *flags, "--state", "line"),
    ):
        record = run_cli.json(*arguments)[-1]
        assert {name: record[name] for name in expected_fields} == expected_fields
    [record] = run_cli.json("merge", "line", "--independent")
    assert record["pvalue"] == expected_line.pvalue


@pytest.mark.parametrize("name", ["line", "grouped", "gate", "welford"])
def test_format_1_line_is_reported_without_a_forecast(run_cli, name):
    records = run_cli.json("merge", SAVED_DIRECTORY / "format-1" / f"{name}.json")
    assert {record["withheld"] for record in records if "no_fit" not in record} == {
        Reason.NO_FORECAST
    }


def test_saved_trend_has_the_least_squares_line(run_cli):
    run_cli("fit", "cleanup.csv", "--save", "state")
    trend = streamfit.load("state")
    line = LineFit(streamfit.read_points("cleanup.csv"))
    assert (trend.slope, trend.intercept, trend.r2) == (line.slope, line.intercept, line.r2)


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize("window", [50, "50s"])
def test_window_fits_only_the_last_rows_for_every_model(run_cli, command, window):
    path = write_line_csv(is_random_walk=False)
    feature_points = list(streamfit.read_points(path, ["x", "z"], "y"))[-50:]
    points = [(x, y) for (x, _), y in feature_points]
    arguments = command, path, *XY_FLAGS, "--window", window, "--independent"
    assert run_cli.json(*arguments)[-1]["slope"] == LineFit(points).slope
    for model_flags, expected_fit in (
        (("--degree", 2), PolyFit(2, points)),
        (("-x", "z"), MultiFit(2, feature_points)),
    ):
        record = run_cli.json(*arguments, *model_flags)[-1]
        assert record["coefficients"] == list(expected_fit.result().coefficients)


def test_cached_evaluation_follows_a_jump_and_ends_with_an_exact_report(run_cli):
    errors = generate_errors(700, is_random_walk=False)
    points = make_hourly_points(errors[:400] + [500 + error for error in errors[400:]])
    records = run_cli.json("watch", write_csv("jump.csv", points), "--window", 200)
    assert records[-1]["forecast"] == RollingFit(points, size=200).forecast().to_dict()
    assert all(175 <= record["forecast"]["n"] <= 200 for record in records[200:])
    assert records[402]["pvalue"] is None
    assert all(abs(record["forecast"]["level"] - 500) < 10 for record in records[420:])


def test_window_reports_its_late_rows_and_outlier_timestamps(run_cli):
    points = make_hourly_points(range(30))
    points[10] = datetime(2062, 1, 1), 10
    points[20] = START_TIME, 20
    arguments = "watch", write_csv("clock.csv", points), "--window", "6h"
    assert run_cli(*arguments).lines[-1].endswith("1 late  1 stray stamp")
    record = run_cli.json(*arguments)[-1]
    assert (record["late"], record["strays"]) == (2, 1)


def test_report_uses_the_unit_of_y(run_cli):
    sizes = ["0", *[f"{size}G" for size in range(1, 9)]]
    sizes_path = write_csv("sizes.csv", make_hourly_points(sizes))
    text = run_cli("fit", sizes_path, "--until", "0.5T", "--above", "4096M", status=3).out
    for expected in "is 8 GiB", "rising 1 GiB an hour", "reaches 512 GiB in 21 days", "above 4 GiB":
        assert expected in text
    [record] = run_cli.json("fit", sizes_path)
    assert record["unit"] == "B"
    percentages_path = write_csv("percentages.csv", make_hourly_points(["40%", "41%", "42%"]))
    assert "rising 1% an hour" in run_cli("fit", percentages_path, "--until", "90%").out


@pytest.mark.parametrize("is_random_walk", [False, True])
def test_crossing_in_epoch_seconds_is_also_formatted_as_a_date(run_cli, is_random_walk):
    errors = generate_errors(100, is_random_walk)
    rows = [(EPOCH + 600 * index, 5 * index + error) for index, error in enumerate(errors)]
    arguments = "fit", write_csv("epoch.csv", rows), "--until", 600
    [record] = run_cli.json(*arguments)
    x = record["until"][0]["x"]
    text = run_cli(*arguments).out
    assert f"{x:.0f}" in text
    assert f"{datetime.fromtimestamp(x, UTC):%Y-%m-%d}" in text


@pytest.mark.parametrize("command", ["fit", "watch"])
def test_reader_notes_are_printed_once(run_cli, command):
    Path("app.log").write_text("".join(f"at {(EPOCH + y) * 1000} is {y}\nidle\n" for y in range(5)))
    arguments = command, "app.log", "--regex", r"at (?P<x>\d+) is (?P<y>\d+)", "--per", "hour"
    stderr = run_cli(*arguments).err
    assert stderr.count("epoch milliseconds") == 1
    assert stderr.count("5 lines did not match") == 1
    assert run_cli.json(*arguments)[-1]["unmatched"] == 5


def test_plot_of_a_forecast_marks_its_resets(run_cli):
    run_cli("fit", "cleanup.csv", "--until", 100, "--plot", "plot.svg")
    assert "reset" in Path("plot.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("is_random_walk", [False, True])
def test_plot_has_a_confidence_band_only_for_independent_errors(run_cli, is_random_walk):
    run_cli("fit", write_line_csv(is_random_walk), *XY_FLAGS, "--degree", 2, "--plot", "plot.svg")
    has_band = "confidence band" in Path("plot.svg").read_text(encoding="utf-8")
    assert has_band != is_random_walk


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("is_random_walk", [False, True])
def test_text_report_handles_extreme_magnitudes(run_cli, scale, is_random_walk):
    errors = generate_errors(100, is_random_walk)
    path = write_csv("extreme.csv", [(x * scale, y * scale) for x, y in enumerate(errors)])
    queries = "--until", 99 * scale, "--predict", 200 * scale, "--above", 999 * scale
    for extra_flags in (), ("--independent",), ("--window", 50):
        assert " used" in run_cli("fit", path, *queries, *extra_flags).out
    assert " used" in run_cli("fit", path, "--degree", 2).out


def test_watch_with_a_long_interval_gives_the_same_report_as_fit(run_cli):
    errors = generate_errors(40_000, is_random_walk=True)
    rows = [(x, "" if x % 97 == 0 else y, x % 3) for x, y in enumerate(errors)]
    arguments = write_csv("long.csv", rows, "x,y,k"), *XY_FLAGS
    assert run_cli.json("watch", *arguments, "--every", 10**6) == run_cli.json("fit", *arguments)
    records = run_cli.json("watch", *arguments, "--by", "k", "--every", 10**6)
    records.sort(key=lambda record: record["key"])
    assert records == run_cli.json("fit", *arguments, "--by", "k")


@pytest.mark.parametrize(
    ("first_xs", "expected_x"),
    [(range(5), "3"), ([x for x, _ in make_hourly_points(range(5))], "2026-01-01 03:00")],
    ids=["numbers", "datetimes"],
)
def test_watch_prints_a_dash_for_a_missing_feature(run_cli, first_xs, expected_x):
    rows = [[x, index**2, index % 2] for index, x in enumerate(first_xs)]
    rows[2][0] = rows[3][1] = "NA"
    path = write_csv("features.csv", rows, "t,a,y")
    lines = run_cli("watch", path, "-x", "t", "-x", "a", "-y", "y").lines
    assert [line.split("  ")[0] for line in lines[2:4]] == ["-, 4", f"{expected_x}, -"]
    assert len(lines) == 5
