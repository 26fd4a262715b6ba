"""The output of the examples, and the code blocks, links and completeness of the manual."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
from support import ROOT, get_public_data_path, run_python

import streamfit
from examples import disk_full, memory_leak

EXPECTED_OUTPUT_PATTERNS = {
    "textbook": r"y = 0\.9x \+ 1\.3\n.*at x = 6: 6\.7\n",
    "sensor_drift": r"drift [45]\.\d ppm a day.*adds [12]\.\d\d ppm a degree",
    "log_trend": r"rising 1\.8 a day .*55 points has a slope of 2\.\d+e-05 a second\ndue: ",
    "shards": "same as one pass: True",
    "disk_full": r"reaches 500 in 9\d days \(\d+ to \d+\), about 2026-06",
    "clock_drift": r"drift 12\.[45]\d ppm",
    "calibration": r"18700 counts is 5\.000 kg \(95%: 4\.98",
    "memory_leak": r"leaking: .* rising 4\.\d an hour.*1 reset.*reaches 600 in",
}
# The examples with these prefixes are tested in test_engines.py and test_mqtt.py.
ENGINE_EXAMPLE_PREFIXES = "dask_", "spark_", "fleet", "mqtt_"
EXAMPLE_PATHS = sorted(ROOT.glob("examples/*.py"))
MANUAL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SUBPROCESS_ENVIRONMENT = {**os.environ, "PYTHONUTF8": "1", "PYTHONPATH": str(ROOT)}

CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)  # language, code
CONSOLE_COMMAND_PATTERN = re.compile(r"^\$ (.*)\n((?:[^$].*\n)*)", re.MULTILINE)  # command, output
RELATIVE_LINK_PATTERN = re.compile(r"\]\(([^)#:]*)#?([^)#:]*)\)")  # path, anchor


@pytest.mark.parametrize(
    "name",
    [path.stem for path in EXAMPLE_PATHS if not path.stem.startswith(ENGINE_EXAMPLE_PREFIXES)],
)
def test_example_prints_expected_output(name):
    output = run_python("-m", f"examples.{name}", env=SUBPROCESS_ENVIRONMENT).stdout
    assert re.search(EXPECTED_OUTPUT_PATTERNS[name], output, re.DOTALL)


def test_log_trend_example_finds_no_trend_in_real_disk_writes():
    path = get_public_data_path("nab_disk_writes.csv")
    output = run_python("-m", "examples.log_trend", path).stdout
    assert "no clear trend" in output
    assert "4730 points has a slope of 4.918341175 a second" in output


@pytest.mark.parametrize(
    ("ys", "expected_text"),
    [
        ([9, 8, 7], "below 100, and falling"),
        ([5, 7, 4, 6, 5, 7], "no clear trend"),
        ([97, 99, 101], "already above 100"),
        ([1], "too few"),
    ],
)
def test_disk_full_example_explains_missing_crossing_date(ys, expected_text):
    readings = [(datetime(2026, 1, 1) + timedelta(hours=i), y) for i, y in enumerate(ys)]
    assert expected_text in disk_full.describe_disk_forecast(readings, capacity=100)


def test_memory_leak_example_reports_no_leak_for_stable_heap(capsys):
    memory_leak.check_for_leak(memory_leak.generate_heap_readings(leak_mb_per_hour=0))
    assert capsys.readouterr().out.startswith("no sign of a leak")


def run_shell_command(command, directory):
    """Run `command` with `sh` in `directory`, and return (stdout and stderr merged, exit status).

    `streamfit` and `python3` use this interpreter, and `curl` prints a saved Prometheus response.
    """
    response_path = ROOT / "tests" / "series" / "query_range.json"
    script_lines = [
        'streamfit() { "$0" -u -m streamfit "$@"; }',
        'python3() { "$0" "$@"; }',
        f'curl() {{ cat "{response_path}"; }}',
        "exec 2>&1",
        command,
    ]
    process = subprocess.run(
        ["sh", "-c", "\n".join(script_lines), sys.executable],  # the interpreter becomes $0
        cwd=directory,
        env=SUBPROCESS_ENVIRONMENT,
        stdout=subprocess.PIPE,
    )
    return process.stdout.decode(), process.returncode


def check_doctest_block(code, namespace, page_name):
    """Assert that the doctest `code` passes in a copy of `namespace`, and return that copy."""
    test = doctest.DocTestParser().get_doctest(code, namespace, page_name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False)
    assert not results.failed
    return test.globs


def check_example_excerpt(code):
    """Assert that each line of `code`, without its indentation, occurs in an example program."""
    example_source = "".join(path.read_text(encoding="utf-8") for path in EXAMPLE_PATHS)
    missing_lines = [line for line in code.splitlines() if line.strip() not in example_source]
    assert missing_lines == []


def check_console_block(code, directory):
    """Run each `$ command` of `code` in `directory`, and assert the output that follows it.

    `...` matches any text, and `$?` is the exit status of the previous command.
    """
    status = 0
    for command, expected_output in CONSOLE_COMMAND_PATTERN.findall(code):
        output, status = run_shell_command(command.replace("$?", str(status)), directory)
        flags = doctest.ELLIPSIS | doctest.DONT_ACCEPT_BLANKLINE
        assert doctest.OutputChecker().check_output(expected_output, output, flags), output


def check_curl_block(code, directory):
    """Run a Prometheus `curl` pipeline in `directory`; assert that it alerts and writes metrics.

    It receives a saved response, whose samples are stale.
    """
    output, status = run_shell_command(re.sub(r"/var/lib/\S*/", "", code), directory)
    assert status == 3, output
    assert "ALERT" in output
    assert "streamfit_alert{" in (directory / "disk.prom").read_text()


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_manual_code_blocks_match_actual_behaviour(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}  # shared by the doctests of the page
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8")):
        if language == "pycon":
            namespace = check_doctest_block(code, namespace, page.name)
        elif language == "python":
            check_example_excerpt(code)
        elif language == "console":
            check_console_block(code, tmp_path)
        elif code.startswith("curl"):
            check_curl_block(code, tmp_path)
        else:  # CI runs the installation, and tests/io and tests/monitoring use the others
            assert "pip install" in code or language in ("crontab", "ini", "yaml")


def list_heading_anchors(page):
    """Return the anchor that GitHub generates for each heading of the Markdown file `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*MANUAL_PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in RELATIVE_LINK_PATTERN.findall(page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_heading_anchors(target), (path, anchor)


def test_command_line_reference_documents_every_flag(run_cli):
    commands = "fit", "watch", "merge", "backtest"
    help_text = "".join(run_cli(command, "--help").out for command in commands)
    flags = set(re.findall(r"--[a-z-]+", help_text)) - {"--help"}
    reference = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    assert [flag for flag in flags if f"`{flag}" not in reference] == []


def test_manual_mentions_every_public_name():
    manual = "".join(page.read_text(encoding="utf-8") for page in MANUAL_PAGES)
    assert [name for name in streamfit.__all__ if name not in manual] == []
