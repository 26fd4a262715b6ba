"""The output and the exit status of `--format nagios`, on synthetic readings."""

import json
import re
from pathlib import Path

import pytest
from support import make_hourly_points, write_csv

EXIT_STATUSES = {"OK": 0, "WARNING": 1, "CRITICAL": 2, "UNKNOWN": 3}

# The grammar of a plugin's first line.
NUMBER = r"-?\d+(\.\d+)?"
RANGE = rf"((~|{NUMBER}):({NUMBER})?)?"
PERFDATA_ITEM = rf"'([^'=|]|'')+'=(U|{NUMBER}(%|B|s)?);{RANGE};{RANGE};({NUMBER})?;({NUMBER})?"
STATUS_LINE = rf"STREAMFIT (?P<state>\w+): [^|]+( \|( {PERFDATA_ITEM})+)?"


def run_plugin(run_cli, *arguments, expected_state):
    """Run a command as a Nagios plugin, assert its state and syntax, and return its lines."""
    lines = run_cli(*arguments, "--format", "nagios", status=EXIT_STATUSES[expected_state]).lines
    status_line, *detail_lines = lines
    assert re.fullmatch(STATUS_LINE, status_line)["state"] == expected_state
    assert "|" not in "".join(detail_lines)
    return lines


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize(
    ("flags", "expected_state"),
    [
        ("--above 90 --within 5h", "OK"),
        ("--above 90 --within 1d", "WARNING"),
        ("--above 90 --within 1d --critical 5h", "WARNING"),
        ("--above 90 --within 1d --critical 12h", "CRITICAL"),
        ("--above 90 --critical 12h", "CRITICAL"),
        ("--above 1e30 --below 80", "CRITICAL"),
        ("--above 90 --stale 1d", "UNKNOWN"),
        ("--above 90 --within 1h --critical 1d", "UNKNOWN"),
        ("--above 90 -y nothing", "UNKNOWN"),
        ("--above ninety", "UNKNOWN"),
        ("--abave 90", "UNKNOWN"),
        ("", "UNKNOWN"),
        ("--above 90 --json", "UNKNOWN"),
        ("--above 90 --f", "UNKNOWN"),
        ("--above 60 --below 70", "UNKNOWN"),
    ],
)
def test_single_series_gives_one_line_with_its_state(run_cli, command, flags, expected_state):
    path = write_csv("rising.csv", make_hourly_points(range(50, 80)))
    lines = run_plugin(run_cli, command, path, *flags.split(), expected_state=expected_state)
    assert len(lines) == 1


def test_missing_file_is_unknown(run_cli):
    run_plugin(run_cli, "fit", "no|where", "--above", 9, expected_state="UNKNOWN")


def test_lost_rows_are_unknown(run_cli):
    arguments = "watch", write_csv("log", enumerate([1] * 9)), "--state", "state", "--above", 9
    run_plugin(run_cli, *arguments, expected_state="OK")
    write_csv("log", enumerate([1] * 9, start=9))
    status_line, *_ = run_plugin(run_cli, *arguments, expected_state="UNKNOWN")
    assert "lost" in status_line


@pytest.mark.parametrize(("extra_key_count", "expected_detail_count"), [(0, 2), (500, 19)])
def test_most_urgent_key_sets_the_state_and_keys_are_escaped(
    run_cli, extra_key_count, expected_detail_count
):
    levels = {"a|b='c'": 95, "two\nlines": 1e-9, "firing": 5}
    levels |= {str(number): 1 for number in range(extra_key_count)}
    records = [{"t": t, "v": y, "k": key} for key, y in levels.items() for t in range(4)]
    Path("fleet.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    arguments = "fit", "fleet.jsonl", "-x", "t", "-y", "v", "--by", "k", "--above", 90
    status_line, *detail_lines = run_plugin(run_cli, *arguments, expected_state="CRITICAL")
    assert status_line.startswith(
        f"STREAMFIT CRITICAL: 1 critical, {extra_key_count + 2} ok; a/b='c': already above"
    )
    assert len(status_line) < 300
    assert len(detail_lines) == expected_detail_count
