"""The commands end to end: results, errors, parallel reading, signals and terminals."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest
from logs_support import requires_posix, wait_until
from support import (
    ROOT,
    approx_digits,
    generate_noisy_line,
    get_public_data_path,
    run_python,
    write_csv,
)

import streamfit
from streamfit import LineFit, RollingFit
from streamfit.cli import main, output
from streamfit.monitoring.ingestion import files as files_module
from streamfit.monitoring.status import Reason

DISK_USAGE_PATH = ROOT / "examples" / "disk_usage.csv"
HEADER = "x,y,host,w"
POINTS = generate_noisy_line(200)
MISSING_Y_INDICES = range(7, 200, 50)
ROWS = [
    (x, "NA" if index in MISSING_Y_INDICES else y, "ab"[index % 2], 1 + index % 3)
    for index, (x, y) in enumerate(POINTS)
]
COMPLETE_POINTS = [point for index, point in enumerate(POINTS) if index not in MISSING_Y_INDICES]
XY_FLAGS = "-x", "x", "-y", "y"
MODEL_FLAGS = [
    [],
    ["--by", "host"],
    ["--weight", "w"],
    ["--degree", 2],
    ["-x", "w"],
    ["-x", "w", "--by", "host"],
]


@pytest.fixture
def run_cli(run_cli):
    """Extend the shared fixture's directory with all.csv, and its two parts a.csv and b.csv."""
    for name, rows in ("all", ROWS), ("a", ROWS[:90]), ("b", ROWS[90:]):
        write_csv(f"{name}.csv", rows, HEADER)
    return run_cli


@contextmanager
def start_watch_process(*arguments):
    """Yield a `watch --json` process with piped, buffered streams, and kill it afterwards."""
    command = [sys.executable, "-m", "streamfit", "watch", "--json", *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    with subprocess.Popen(command, cwd=ROOT, text=True, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def send_row(process, row):
    """Write `row` to a `watch --json` process, and return the next report that it prints."""
    process.stdin.write(row + "\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def list_loaded_modules(*arguments):
    """Return the names of the modules that a command imports, in a new process."""
    code = (
        "import atexit, sys; from streamfit.cli import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    return set(run_python("-c", code, *arguments).stderr.split())


@pytest.mark.parametrize(
    ("file_name", "flags", "n", "slope"),
    [
        ("co2_mm_mlo.txt", ["-x", 3, "-y", 4, "--missing=-99.99"], 712, 1.543760573),
        ("nab_disk_writes.csv", [], 4730, 4.918341175),
        ("grafana_data_export.csv", ["-x", "Time", "-y", "Value"], 5954, 0.000651960814),
    ],
)
def test_fit_gives_known_slopes_for_public_files(run_cli, file_name, flags, n, slope):
    [record] = run_cli.json("fit", get_public_data_path(file_name), *flags)
    assert record["n"] == n
    assert record["slope"] == approx_digits(slope, 9)


def test_by_gives_one_fit_for_each_series(run_cli):
    records = run_cli.json("fit", get_public_data_path("grafana_data_export.csv"), "--by", "Series")
    assert [record["key"] for record in records] == [f"Probe-{number}" for number in range(1, 5)]
    assert sum(record["n"] for record in records) == 5954


def test_json_equals_the_library_result_plus_the_skipped_count(run_cli):
    expected = LineFit(COMPLETE_POINTS).result().to_dict() | {"skipped": 4}
    assert run_cli.json("fit", "a.csv", *XY_FLAGS, "b.csv") == [expected]
    [robust] = run_cli.json("fit", "all.csv", *XY_FLAGS, "--robust")
    assert robust["slope"] == streamfit.theil_sen(*zip(*COMPLETE_POINTS)).slope
    [checked] = run_cli.json("fit", "all.csv", *XY_FLAGS, "--check")
    assert checked["diagnostics"] == streamfit.Diagnostics(COMPLETE_POINTS).result().to_dict()
    [cubic] = run_cli.json("fit", "all.csv", *XY_FLAGS, "--degree", 3, "--predict", 7)
    assert cubic["predictions"][0]["y"] == streamfit.PolyFit(3, COMPLETE_POINTS).predict(7)


def test_least_squares_text_report_gives_slope_counts_and_crossings(run_cli):
    line = LineFit(streamfit.read_points(DISK_USAGE_PATH)).result()
    arguments = "fit", DISK_USAGE_PATH, "--independent"
    queries = "--until", 500, "--until", 1e6, "--predict", "2026-04-01"
    text = run_cli(*arguments, *queries).out
    assert f"{line.slope * 86400:.2f} per day (95%: " in text
    assert "55 used, 1 skipped" in text
    assert f"{line.x_at(500):%Y-%m-%d}" in text
    assert "below 1000000, with no date in sight" in text
    assert "already above 0, and rising" in run_cli(*arguments, "--until", 0).out
    assert f"{line.slope * 3600:.3f} per hour" in run_cli(*arguments, *queries, "--per", "hour").out


@pytest.mark.parametrize("flags", MODEL_FLAGS, ids=str)
def test_merged_parts_give_the_json_of_the_whole_file(run_cli, flags):
    for part in "ab":
        run_cli("fit", f"{part}.csv", *XY_FLAGS, *flags, "--save", f"{part}.json")
    expected = run_cli("fit", "all.csv", *XY_FLAGS, *flags, "--json").out
    assert run_cli("merge", "b.json", "a.json", "--json", "--save", "merged.json").out == expected
    assert run_cli("merge", "merged.json", "--json").out == expected
    assert "used" in run_cli("merge", "merged.json").out
    assert not streamfit.load("merged.json").skip_bad


@pytest.mark.parametrize("flags", [*MODEL_FLAGS, ["--check"]], ids=str)
def test_jobs_give_bit_identical_results(run_cli, flags, monkeypatch):
    monkeypatch.setattr(files_module, "_MIN_PART_SIZE", 500)
    arguments = "fit", "all.csv", "a.csv", *XY_FLAGS, *flags, "--json"
    expected = run_cli(*arguments).out
    if "--check" not in flags:  # the fallback to one process must not be what passes this test
        read_in_parallel = files_module.FileIngestor._read_in_parallel
        monkeypatch.setattr(
            files_module.FileIngestor,
            "_read_in_parallel",
            lambda *args: read_in_parallel(*args) or pytest.fail("fell back to one process"),
        )
    assert run_cli(*arguments, "--jobs", 3).out == expected


def test_jobs_use_the_default_start_method_in_a_multithreaded_process():
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(files_module._choose_start_method).result() is None


@pytest.mark.skipif(sys.platform != "linux", reason="fork is selected only on Linux")
def test_jobs_use_fork_in_a_single_threaded_process():
    code = f"import {files_module.__name__} as module; print(module._choose_start_method())"
    assert run_python("-c", code).stdout == "fork\n"


def test_jobs_keep_quoted_fields_and_line_numbers_intact(run_cli, monkeypatch):
    monkeypatch.setattr(files_module, "_MIN_PART_SIZE", 100)
    multiline_field = '"' + "9,9,z\n" * 300 + '"'
    write_csv("quoted.csv", [(1, 2, "a"), (2, 5, multiline_field), (3, 7, "b")], "x,y,note")
    [record] = run_cli.json("fit", "quoted.csv", *XY_FLAGS, "--jobs", 4)
    assert record["n"] == 3
    write_csv("invalid.csv", [*ROWS, (1, "oops", "a", 1)], HEADER)
    result = run_cli("fit", "invalid.csv", *XY_FLAGS, "--jobs", 4, status=1)
    assert "line 202, column 2 'y': 'oops'" in result.err


@pytest.mark.parametrize(
    ("command_line", "status", "message"),
    [
        ("fit nowhere.csv", 1, "nowhere.csv: No such file"),
        ("fit .", 1, "directory" if os.name == "posix" else "denied"),
        ("fit a.csv -x x -y z", 2, "no column 'z'; the columns are 1 'x', 2 'y', 3 'host', 4 'w'"),
        ("fit a.csv -x x -y host", 1, "a.csv, line 2, column 3 'host': 'a' is not a number"),
        ("fit a.csv -x x -y host --skip-bad", 1, "90 rows were skipped"),
        ("fit a.csv -x x -y y --degree 21", 2, "degree must be"),
        ("fit a.csv -x x -y y --robust --weight w", 2, "--robust cannot be used with --weight"),
        ("fit a.csv -x x -y y --predict soon", 2, "--predict 'soon'"),
        ("fit a.csv -x x -y y --encoding hex", 2, "not a known text encoding"),
        ("fit a.csv -x x -y y --time-format %Q", 1, "not a time in the format"),
        ("fit a.csv -x x -y y --save ./a.csv", 2, "would overwrite an input"),
        ("fit -x x -y y --save a.csv b.csv", 2, "a file that is not a state file"),
        ("fit a.csv -x x -y y --save no/such.json", 2, "no such directory"),
        ("fit a.csv --nonsense", 2, "unrecognised"),
        ("fit a.csv -y y -y w", 2, "-y: takes one value; got 'y' and 'w'"),
        ("watch a.csv -x x -y y --state a.csv", 2, "would overwrite an input"),
        ("watch a.csv -x x -y y --window soon", 2, "--window: must be a count"),
        ("merge a.csv", 1, "a.csv: the state is damaged"),
    ],
)
def test_error_names_its_cause_and_leaves_the_input_intact(run_cli, command_line, status, message):
    original_text = Path("a.csv").read_text()
    assert message in run_cli(*command_line.split(), status=status).err
    assert Path("a.csv").read_text() == original_text


def test_control_characters_from_a_file_are_escaped(run_cli):
    key = "\x1b]0;"
    write_csv("escapes.csv", [(1, 2, key), (2, 3, key), (3, "\x1b[1m", key)], "x\x1b[2J,y\x07,k")
    arguments = "escapes.csv", "-x", 1, "-y", 2, "--by", 3
    text = (
        run_cli("fit", *arguments, "--skip-bad").out
        + run_cli("fit", *arguments, status=1).err
        + run_cli("watch", *arguments, "--skip-bad").out
    )
    assert "\\x1b]0;" in text
    assert text.replace("\n", "").isprintable()


def test_plot_of_a_sampled_file_includes_its_spike(run_cli):
    Path("long.csv").write_text(
        "".join(f"{x},{1e6 if x == 54_321 else x % 10}\n" for x in range(90_000))
    )
    run_cli("fit", "long.csv", "--plot", "plot.svg")
    labels = [node.text for node in ElementTree.parse("plot.svg").iterfind("{*}text")]
    assert "1,000,000" in labels


@pytest.mark.usefixtures("run_cli")
@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_is_drawn_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(output, "_PROGRESS_DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    main(["fit", "a.csv", *XY_FLAGS])
    assert ("100%" in capsys.readouterr().err) == is_terminal


def test_help_loads_no_command_and_no_accumulator():
    unexpected_prefixes = (
        "streamfit.cli.settings",
        "streamfit.core.accumulator",
        "streamfit.io.parsing.cell_parser",
        "streamfit.monitoring.reports",
    )
    modules = list_loaded_modules("--help")
    assert [name for name in modules if name.startswith(unexpected_prefixes)] == []


def test_command_loads_no_other_command():
    modules = list_loaded_modules("fit", DISK_USAGE_PATH)
    commands = "fit", "watch", "merge", "backtest"
    assert [command for command in commands if f"streamfit.cli.{command}" in modules] == ["fit"]


def test_watch_reports_after_each_row_and_ends_with_the_library_result(run_cli):
    arguments = "watch", "all.csv", *XY_FLAGS
    records = run_cli.json(*arguments, "--window", 20)
    assert len(records) == 200
    assert records[0]["slope"] is None
    assert records[-1] == RollingFit(COMPLETE_POINTS, size=20).result().to_dict() | {"skipped": 4}
    *_, last_record = run_cli.json(*arguments, "--window", "1m")
    assert last_record["slope"] == RollingFit(COMPLETE_POINTS, span=60).slope
    *_, last_record = run_cli.json(*arguments, "--half-life", 9)
    assert last_record["slope"] == approx_digits(streamfit.DecayFit(9, COMPLETE_POINTS).slope)


def test_every_counts_the_rows_of_each_key(run_cli):
    assert len(run_cli("watch", "all.csv", *XY_FLAGS, "--every", 60).lines) == 4
    arguments = "all.csv", *XY_FLAGS, "--by", "host"
    assert run_cli.json("watch", *arguments, "--every", 100) == run_cli.json("fit", *arguments)


def test_watch_counts_each_row_of_a_growing_file_once(run_cli):
    flags = *XY_FLAGS, "--state", "state.json"
    for path in "a.csv", "a.csv", "all.csv":
        run_cli("watch", path, *flags)
    assert streamfit.load("state.json") == streamfit.Trend(COMPLETE_POINTS)
    assert run_cli.json("watch", "a.csv", *flags)[-1]["n"] == 196
    assert "holds Trend()" in run_cli("watch", "b.csv", *flags, "--window", 5, status=2).err
    assert run_cli.json("watch", "b.csv", *flags)[-1]["n"] == 196


@requires_posix
@pytest.mark.parametrize(
    ("signal_name", "expected_status"), [("SIGINT", 0), ("SIGTERM", 0), ("SIGKILL", -9)]
)
def test_watch_reports_piped_rows_at_once_and_resumes_after_a_signal(
    tmp_path, signal_name, expected_status
):
    state_path = tmp_path / "state.json"
    with start_watch_process("--state", state_path) as process:
        assert send_row(process, "x,y\n1,2")["slope"] is None
        assert send_row(process, "2,4")["slope"] == 2
        if signal_name == "SIGKILL":  # the process cannot save on exit
            wait_until(lambda: streamfit.load(state_path).n == 2)
        process.send_signal(getattr(signal, signal_name))
        assert process.wait(30) == expected_status
        assert process.stderr.read() == ""
    with start_watch_process("--state", state_path) as process:
        assert send_row(process, '{"x": 3, "y": 9}')["slope"] == 3.5


@requires_posix
def test_broken_pipe_ends_watch_without_an_error():
    with start_watch_process() as process:
        send_row(process, "1,2")
        process.stdout.close()
        process.stdin.write("2,3\n")
        process.stdin.flush()
        assert process.wait(30) == 0
        assert process.stderr.read() == ""


def test_fit_reads_standard_input_with_an_ascii_terminal():
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    rows = "1 2\n2 3\n3 5\n4 4\n5 6\n"
    result = run_python("-m", "streamfit", "fit", input=rows, env=environment)
    assert result.stdout.startswith("y = 0.9x + 1.3\n")


def test_watch_explains_missing_intervals_for_any_letter_case_of_the_format(run_cli):
    arguments = "watch", "curved_calibration.csv", "--format"
    expected = run_cli(*arguments, "text")
    assert Reason.CURVATURE in expected.err
    assert run_cli(*arguments, "TEXT") == expected
