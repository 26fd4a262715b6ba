"""Realistic logs give the same points from a file, a live pipe, parallel jobs and a restart.

The files in examples/logs/ are synthetic.
"""

import gzip
import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsing_support import (
    allow_small_job_parts,
    copy_state_through_json,
    iter_reader_points,
    list_reader_points,
    read_as_live_pipe,
    run_failing_fit,
    split_into_line_blocks,
    write_input,
)
from support import ROOT, approx_digits

from streamfit import ColumnError, LineFit, ReadError, read_points
from streamfit.core.errors import BadPointError
from streamfit.core.inputs.times import AWARE, NAIVE
from streamfit.io.parsing.cell_parser import CellParser, ColumnFormat
from streamfit.io.parsing.option_values import parse_threshold, parse_x_option
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ParserState
from streamfit.io.parsing.problems import ParseError
from streamfit.io.parsing.reader import RowReader
from streamfit.io.parsing.source import LineBlock, LineFeed
from streamfit.io.parsing.units import ColumnUnit

LOG_DIRECTORY = ROOT / "examples" / "logs"
MINUTE = 60  # seconds
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MIB = 2**20
SYSLOG_REGEX = r"^(?P<time>\w+ +\d+ \S+) .* depth is (?P<depth>\d+)"
ACCESS_LOG_REGEX = r'\[(?<time>.*?)\] ".*?(?<!\\)" \d+ (?<bytes>\d+)'


class LogCase(NamedTuple):
    """A sample file, the arguments of `read_points` for it, and the expected result."""

    file_name: str
    x: str | None
    y: str | None
    options: dict[str, str]
    expected_count: int
    expected_slope: float  # per second
    expected_unit: str

    @property
    def path(self):
        return LOG_DIRECTORY / self.file_name

    @property
    def option_fields(self):
        """The same arguments as keywords for `ReadOptions`."""
        return {"xs": [self.x] if self.x else [], "y": self.y, **self.options}


LOG_CASE_ROWS = [
    ("units_by_number.csv", "1", "3", {}, 12, 120 / DAY, "MiB"),
    ("units.csv", "timestamp", "memory.used [MiB]", {}, 8, 3, "MiB"),
    ("units.csv", "1", "2", {}, 8, 1, "%"),
    ("split_date_time.csv", "Date", "level", {}, 8, -1 / HOUR, ""),
    ("split_date_time.csv", "Time", "level", {}, 8, -1 / HOUR, ""),
    ("split_date_time.csv", "Date", "level", {"time_format": "%Y-%m-%d"}, 8, -1 / HOUR, ""),
    ("split_date_time.csv", "Time", "level", {"time_format": "%H:%M:%S"}, 8, -1 / HOUR, ""),
    ("split_date_time.csv", None, None, {}, 8, -1 / HOUR, ""),
    ("sar_midnight.log", None, None, {}, 12, 1, ""),
    ("sar_midnight.log", None, None, {"time_format": "%H:%M:%S"}, 12, 1, ""),
    ("banner_vmstat.log", "UTC", "free", {}, 9, -40, ""),
    ("banner_vmstat.log", "5", "3", {}, 9, -40, ""),
    ("logger_toa5.dat", "TIMESTAMP", "BattV_Avg", {}, 8, -0.01 / HOUR, "Volts"),
    ("logger_toa5.dat", "1", "3", {}, 8, -0.01 / HOUR, "Volts"),
    ("logger_yy.csv", "2", "3", {}, 8, 4 / DAY, "°C"),
    ("logfmt.log", "ts", "heap_mb", {}, 8, 2 / MINUTE, ""),
    ("sar.log", "1", "kbmemused", {}, 6, 5 / HOUR, ""),
    ("sar.log", "time", "%memused", {}, 6, 0.1 / HOUR, "%"),
    ("sar.log", "1", "4", {}, 6, 5 / HOUR, ""),
    ("df.log", "time", "Used", {}, 12, 12 * MIB / HOUR, "B"),
    ("df.log", "time", "Use%", {}, 12, 0.5 / HOUR, "%"),
    ("df_ts.log", "time", "Used", {}, 6, 7 / HOUR, ""),
    ("df_ts.log", "1", "6", {}, 6, 7 / HOUR, ""),
    ("du.log", "1", "3", {}, 6, 512 * MIB / HOUR, "B"),
    ("iostat.log", "time", "kB_wrtn", {}, 6, 9 / HOUR, ""),
    ("docker_stats.log", "time", "MEM USAGE / LIMIT", {}, 6, MIB / HOUR, "B"),
    ("docker_stats.log", "time", "CPU %", {}, 6, 0.01 / HOUR, "%"),
    ("docker_stats.jsonl", "at", "MemUsage", {}, 6, MIB / HOUR, "B"),
    ("hobo.csv", "2", "3", {}, 6, 1 / HOUR, "°C"),
    ("grafana.csv", None, None, {}, 6, 250e6 / HOUR, "B"),
    ("heroku.log", "time", "service", {}, 6, 0.25 / HOUR, "s"),
    ("go.log", "1", "took", {}, 6, 5 / HOUR, "s"),
    ("access.log", "4", "8", {}, 6, 30 / HOUR, ""),
    ("access.log", None, None, {"regex": ACCESS_LOG_REGEX}, 6, 30 / HOUR, ""),
    ("syslog.log", None, None, {"regex": SYSLOG_REGEX}, 6, 3 / HOUR, ""),
    (
        "syslog.log",
        None,
        None,
        {"regex": SYSLOG_REGEX, "time_format": "%b %d %H:%M:%S"},
        6,
        3 / HOUR,
        "",
    ),
    ("psql.txt", "at", "rows", {}, 6, 4 / HOUR, ""),
    ("psql.txt", None, None, {}, 6, 4 / HOUR, ""),
]
parametrize_log_cases = pytest.mark.parametrize(
    "case",
    [LogCase(*row) for row in LOG_CASE_ROWS],
    ids=lambda case: f"{case.file_name} {case.x} {case.y}",
)


@pytest.fixture(autouse=True)
def small_job_parts(monkeypatch):
    """Make `--jobs` use several processes even for the small files of these tests."""
    allow_small_job_parts(monkeypatch)


@parametrize_log_cases
def test_file_and_live_pipe_give_the_expected_points(case):
    stream = read_points(case.path, case.x, case.y, **case.options)
    points = list(stream)
    assert len(points) == case.expected_count
    assert LineFit(points).slope == approx_digits(case.expected_slope, 9)
    assert stream.unit == case.expected_unit
    assert read_as_live_pipe(case.path.read_text("utf-8"), **case.option_fields) == points


@parametrize_log_cases
def test_parallel_jobs_match_a_single_process(case, run_cli):
    flag_values = {"-x": case.x, "-y": case.y}
    flag_values |= {"--" + name.replace("_", "-"): value for name, value in case.options.items()}
    flags = [f"{flag}={value}" for flag, value in flag_values.items() if value]
    [serial_fit] = run_cli.json("fit", case.path, *flags)
    assert serial_fit["n"] == case.expected_count
    assert run_cli.json("fit", case.path, *flags, "--jobs", 3) == [serial_fit]


@parametrize_log_cases
def test_restart_or_rotation_after_any_line_gives_the_same_points(case):
    lines = split_into_line_blocks(case.path.read_text("utf-8"))
    options = ReadOptions(**case.option_fields)
    expected_points = list_reader_points(RowReader(LineFeed("log", lines), options))
    for restart_index in range(len(lines) // 2, len(lines)):
        old_lines, new_lines = lines[:restart_index], lines[restart_index:]
        first_reader = RowReader(LineFeed("log", old_lines, is_growing=True), options)
        first_points = list_reader_points(first_reader)
        assert first_reader.last_processed_line == restart_index
        state = copy_state_through_json(first_reader.parser_state)

        reader = RowReader(LineFeed("log", new_lines, head=lines), options, parser_state=state)
        assert first_points + list_reader_points(reader) == expected_points

        if len(first_points) < len(expected_points) and not state.heading:
            rotated_text = first_reader.header_text + "".join(block.text for block in new_lines)
            feed = LineFeed("log", split_into_line_blocks(rotated_text))
            reader = RowReader(feed, options, parser_state=state)
            assert first_points + list_reader_points(reader) == expected_points


def test_error_leaves_the_parser_state_of_the_previous_row():
    text = "t,v\n22:00,1\n23:00,2\n23:30,oops\n08:00,3\n20:00,4\n04:00,5\n"
    failed_reader = RowReader(LineFeed("log", [LineBlock(1, text)]), ReadOptions())
    first_points = []
    with pytest.raises(ReadError, match="line 4"):
        first_points.extend(iter_reader_points(failed_reader))
    lines = split_into_line_blocks(text)
    options = ReadOptions(skip_bad=True)
    feed = LineFeed("log", lines[failed_reader.last_processed_line :], head=lines)
    resumed_reader = RowReader(feed, options, parser_state=failed_reader.parser_state)
    expected_points = list_reader_points(RowReader(LineFeed("log", lines), options))
    assert first_points + list_reader_points(resumed_reader) == expected_points


@pytest.mark.parametrize(
    "saved_state", [{"names": 3}, {"names": [], "columns": [7], "heading": ""}]
)
def test_malformed_parser_state_decodes_to_none(saved_state):
    assert ParserState.from_json(saved_state) is None


@pytest.mark.parametrize(
    ("header", "cells", "expected_values", "expected_unit"),
    [
        ("v", ["41%", "42.5 %", "0"], [41, 42.5, 0], "%"),
        ("v", ["1.1G", "512K", "900", "2MiB"], [1.1 * 2**30, 2**19, 900, 2 * MIB], "B"),
        ("v", ["1.1MB", "3 kB", "2GB"], [1_100_000, 3000, 2e9], "B"),
        (
            "v",
            ["0", "12ms", "1.1µs", "2m", "1h0m1.5s", "1e3ms"],
            [0, 0.012, 1.1e-6, 120, 3601.5, 1],
            "s",
        ),
        ("v [MiB]", ["5", "2 GiB", "7 MiB"], [5, 2048, 7], "MiB"),
        ("latency_ms", ["12ms", "1.5s"], [12, 1500], "ms"),
        ("v", ["3m", "4.5 m"], [3, 4.5], "m"),
        ("v", ["300 K", "301 K"], [300, 301], "\N{KELVIN SIGN}"),
        ("v", ["21,5 °C", "−3 °C"], [21.5, -3], "°C"),
        ("v", ["$1,200.50", "-$3"], [1200.5, -3], "$"),
        ("v", ["1,024.5 kB", "2,048 kB", "0"], [1_024_500, 2_048_000, 0], "B"),
        ("v", ["1.024,5", "2.048", "3"], [1024.5, 2048, 3], ""),
        ("v (avg)", ["5%"], [5], "%"),
    ],
)
def test_values_are_converted_to_the_column_unit(
    tmp_path, header, cells, expected_values, expected_unit
):
    for repeat_count in 1, 40:  # repeated cells take the fast path
        rows = [f"1\t{cell}\n" for cell in cells for _ in range(repeat_count)]
        stream = read_points(write_input(tmp_path, f"t\t{header}\n" + "".join(rows)))
        assert [y for _, y in stream][::repeat_count] == expected_values
        assert stream.unit == expected_unit


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["20°C", "21°C", "70°F"], "'70°F' is in '°F', but the column is in '°C'"),
        (["5ms", "6ms", "7"], "'7' has no unit"),
        (["1G", "2G", "4096"], "'4096' has no unit"),
        (["5", "6", "7M"], "'7M' is not a number like those in the other rows"),
    ],
)
def test_incompatible_unit_within_a_column_is_rejected(tmp_path, run_cli, cells, message):
    text = "t,v\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells))
    with pytest.raises(ReadError, match=message):
        read_as_live_pipe(text)
    assert message in run_failing_fit(run_cli, write_input(tmp_path, text))


@pytest.mark.parametrize("jobs", [1, 2])
def test_later_file_continues_with_the_columns_and_units_of_the_first(tmp_path, run_cli, jobs):
    def write_files(first_text, second_text):
        return write_input(tmp_path, first_text, "first"), write_input(
            tmp_path, second_text, "second"
        )

    def fit_slope(first_text, second_text):
        """Return the slope that `fit` gives for two files with these contents."""
        [fit] = run_cli.json("fit", *write_files(first_text, second_text), "--jobs", jobs)
        return fit["slope"]

    assert fit_slope("load,temp\n1,12\n2,14\n", "temp,load\n16,3\n18,4\n") == 2
    assert fit_slope("load,temp\n1,12\n2,14\n", "a,b\n3,16\n4,18\n") == 2
    assert fit_slope("t,v\n22:00,0\n23:00,3600\n", "t,v\n00:00,7200\n01:00,10800\n") == 1
    assert fit_slope("t,v [MiB]\n0,0\n1,1024\n", "t,v [GiB]\n2,2\n3,3\n") == 1024
    assert fit_slope("t,v\n0,0.0\n1,1.125\n", "t;v\n2;2,25\n3;3,375\n") == 1.125

    paths = write_files('{"t": 1, "v": 2}\n', '{"t": 2, "w": 3}\n')
    error = run_failing_fit(run_cli, *paths, "-xt", "-yv", "--jobs", jobs, status=2)
    assert "second: there is no field 'v'" in error
    paths = write_files("t,v\n1,5\n2,6\n", "t,v\n3,7ms\n4,8ms\n")
    assert "'7ms'" in run_failing_fit(run_cli, *paths, "--jobs", jobs)


def test_concatenated_files_with_reordered_columns_are_rejected(tmp_path):
    with pytest.raises(ReadError, match="line 3: the header is repeated .* in another order"):
        list(
            read_points(write_input(tmp_path, "load,temp\n1,12\ntemp,load\n16,3\n"), skip_bad=True)
        )


@pytest.mark.parametrize("zeros", ["", "000", "000000"])
def test_epoch_timestamps_become_times_only_with_a_time_flag(tmp_path, run_cli, zeros):
    path = write_input(
        tmp_path, (LOG_DIRECTORY / "epoch_ms.csv").read_text().replace("00,", f"00{zeros},")
    )
    assert run_cli.json("fit", path)[0]["slope"] == approx_digits(1.5 / HOUR / int("1000" + zeros))
    assert run_cli.json("fit", path, "--per", "hour")[0]["slope"] == approx_digits(1.5 / HOUR)
    assert run_cli.json("watch", path, "--window", "1h")[-1]["n"] == 6
    assert run_cli.json("fit", path, "--per", "hour", "--time-format", "number")[0]["slope"] < 1e-6
    reader = RowReader(
        LineFeed("log", split_into_line_blocks(path.read_text())),
        ReadOptions(is_time_expected=True),
    )
    assert list_reader_points(reader)[0][0] == datetime(2026, 5, 14, tzinfo=UTC)
    assert re.fullmatch("x was read as epoch (milli|micro|nano)seconds", *reader.statistics.notes)


def test_several_key_columns_give_tuple_keys(run_cli):
    path = LOG_DIRECTORY / "two_keys.csv"
    columns = ["-x", "time", "-y", "used_gb"]
    fits = run_cli.json("fit", path, *columns, "--by", "host", "--by", "mount")
    assert {tuple(fit["key"]): round(fit["slope"] * DAY, 9) for fit in fits} == {
        ("a", "/"): 0, ("a", "/var"): 6, ("b", "/"): 1, ("b", "/var"): -6,
    }  # fmt: skip
    assert next(read_points(path, "time", "used_gb", by=["host", "mount"]))[0] == ("a", "/")


@pytest.mark.parametrize(
    "flags", [["-y", "host"], ["--per", "day", "--per", "hour"], ["--jobs=1", "--jobs=2"]]
)
def test_single_valued_flag_cannot_be_repeated(run_cli, flags):
    arguments = LOG_DIRECTORY / "two_keys.csv", "-x", "time", "-y", "used_gb", *flags
    assert "takes one value" in run_failing_fit(run_cli, *arguments, status=2)


@pytest.mark.parametrize("jobs", [1, 3])
def test_key_whose_y_is_always_text_is_skipped(tmp_path, run_cli, jobs):
    flags = "-x", "last_changed", "-y", "state", "--by", "entity_id", "--jobs", jobs
    text = (LOG_DIRECTORY / "mixed_entities.csv").read_text()
    slopes = {
        fit["key"]: fit["slope"] for fit in run_cli.json("fit", write_input(tmp_path, text), *flags)
    }
    assert slopes["sensor.tank"] == approx_digits(-1 / DAY)
    assert slopes.get("binary_sensor.pump") is None

    text_after_numbers = write_input(tmp_path, text.replace(",76,", ",oops,"))
    assert "'oops' is not" in run_failing_fit(run_cli, text_after_numbers, *flags)
    text_before_numbers = write_input(tmp_path, text.replace(",80,", ",oops,"))
    assert "text on line 2" in run_failing_fit(run_cli, text_before_numbers, *flags)


def test_row_label_starting_with_a_hash_is_not_a_comment(tmp_path):
    text = "id,t,v\n#1,1,90\n# checked, twice, today\nA2,2,20\nA3,3,30\n"
    assert list(read_points(write_input(tmp_path, text), "t", "v")) == [(1, 90), (2, 20), (3, 30)]
    assert read_as_live_pipe(text, xs=["t"], y="v") == [(1, 90), (2, 20), (3, 30)]
    assert list(read_points(write_input(tmp_path, "id,t,v\n#1,1,9\n#2,2,8\n"), 2, 3)) == [
        (1, 9),
        (2, 8),
    ]
    assert list(read_points(write_input(tmp_path, "id,t,v\n#1,1,9\n2,2,8\n"), 2, 3)) == [(2, 8)]


@pytest.mark.parametrize("rows", ["1;950\n2;990\n3;1,030\n", "3;1,030\n1;950\n2;990\n"])
def test_ambiguous_decimal_mark_is_rejected_in_any_row_order(tmp_path, rows):
    text = "d;v\n" + rows
    path = write_input(tmp_path, text)
    with pytest.raises(ReadError, match="--decimal"):
        list(read_points(path))
    with pytest.raises(ReadError, match="--decimal"):
        read_as_live_pipe(text)
    assert LineFit(read_points(path, decimal=".")).slope == 40


def test_decimal_comma_applies_to_json_strings_but_not_literals(tmp_path):
    path = write_input(
        tmp_path, '{"x": 1, "y": 1.234}\n{"x": 2, "y": "1.234"}\n{"x": 3, "y": "1,5"}\n'
    )
    assert list(read_points(path, decimal=",")) == [(1, 1.234), (2, 1234), (3, 1.5)]
    with pytest.raises(ReadError, match="--decimal"):
        list(read_points(path))


@pytest.mark.parametrize("next_cell", ['"b"', "b"])
def test_unclosed_quote_invalidates_only_its_own_row(tmp_path, next_cell):
    stream = read_points(
        write_input(tmp_path, f'x,y,n\n1,1,"a\n2,2,{next_cell}\n3,3,c\n'), "x", "y", skip_bad=True
    )
    assert (list(stream), stream.skipped) == ([(2, 2), (3, 3)], 1)


def test_multiline_field_can_start_with_an_escaped_quote(tmp_path):
    path = write_input(tmp_path, 'x,y,n\n1,1,"""Hello"",\nshe said"\n2,2,b\n')
    assert list(read_points(path, "x", "y")) == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("timestamp", "time_format", "expected_iso"),
    [
        ("2026-05-14 24:00", None, "2026-05-15"),
        ("20260514T240000", None, "2026-05-15"),
        ("14/05/2026 24:00:00", "%d/%m/%Y %H:%M:%S", "2026-05-15"),
        ("2016-12-31T23:59:60Z", None, "2017-01-01T00:00Z"),
        ("2016-12-31 23:59:60", "%Y-%m-%d %H:%M:%S", "2017-01-01"),
        ("Thu, 14 May 2026 10:00:00 +0000 (UTC)", None, "2026-05-14T10:00Z"),
        ("2026-05-14 10:00:00 EST", None, "2026-05-14T15:00Z"),
        ("Thu May 14 10:00:00 CEST 2026", None, "2026-05-14T08:00Z"),
        ("2026-05-14 10:00:00.5 +0200 CEST", None, "2026-05-14T08:00:00.5Z"),
        ("2026-W20-4T10", None, "2026-05-14T10:00"),
        ("26:05:14 10:00:00", "%y:%m:%d %H:%M:%S", "2026-05-14T10:00"),
        ("2026-05-14 10:00:00", "%F %T", "2026-05-14T10:00"),
        ("05/04/26 10:00", "%D %R", "2026-05-04T10:00"),
        ("14-May-26", None, "2026-05-14"),
        ("May 14 10:00:00", "%b %d %H:%M:%S", "1900-05-14T10:00"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_unusual_timestamps_are_parsed(tmp_path, timestamp, time_format, expected_iso):
    [(x, _)] = read_points(
        write_input(tmp_path, f"t\tv\n{timestamp}\t1\n"), time_format=time_format
    )
    assert x == datetime.fromisoformat(expected_iso)


@pytest.mark.parametrize(
    ("time_format", "start", "step"),
    [
        ("%H:%M:%S", datetime(2026, 1, 1, 23, 58), 7),
        ("%I:%M:%S %p", datetime(2026, 1, 1), 5 * HOUR),
        ("%H:%M", datetime(2026, 1, 1), -20 * MINUTE),
        ("%H:%M", datetime(2026, 1, 1), 16 * HOUR),
        ("%b %d %H:%M:%S", datetime(2023, 12, 1), 9 * HOUR),  # over New Year and a leap day
        ("%d/%m/%Y %H:%M:%S.%f", datetime(2026, 1, 13, 23, 59), 0.75),
    ],
)
def test_timestamps_roll_over_at_midnight_and_new_year(tmp_path, time_format, start, step):
    if step > 12 * HOUR:  # the direction of so long a step is ambiguous without shorter ones
        offsets = [0, 60, 120, 180, 240, 240 + step]
    else:
        offsets = [i * step for i in range(300)]
    rows = [f"{start + timedelta(seconds=offset):{time_format}};{offset}\n" for offset in offsets]
    path = write_input(tmp_path, "".join(rows))
    for format_option in time_format, None:
        times = [x for x, _ in read_points(path, time_format=format_option, decimal=".")]
        assert [(time - times[0]).total_seconds() for time in times] == offsets


def test_out_of_order_times_of_day_do_not_start_a_new_day(tmp_path):
    late_rows = "23:59:57,0\n23:59:58,1\n00:00:01,4\n23:59:59,2\n00:00:02,5\n"
    shuffled_rows = "".join(
        f"{hour}:00:00,{hour * HOUR}\n" for hour in [9, 2, 22, 15, 1, 17, 11, 4]
    )
    assert LineFit(read_points(write_input(tmp_path, late_rows))).slope == 1
    assert (
        LineFit(read_points(write_input(tmp_path, shuffled_rows), time_format="%H:%M:%S")).slope
        == 1
    )
    with pytest.raises(ReadError, match="unordered.* --time-format '%H:%M:%S'"):
        list(read_points(write_input(tmp_path, shuffled_rows)))


def test_date_without_a_year_is_in_the_past_year(tmp_path):
    for day_offset in -300, -1, 0:
        time = datetime.now().replace(microsecond=0) + timedelta(days=day_offset)
        assert list(read_points(write_input(tmp_path, f"{time:%b %e %T} 1\n"))) == [(time, 1)]


@pytest.mark.parametrize(
    "time_format",
    [
        "%d/%m/%Y", "%m/%d/%y %I:%M:%S %p", "%y-%m-%d %H:%M", "%Y%m%d", "%Y%m%d%H%M%S",
        "%Y-%m-%d_%H-%M-%S", "%Y%m%d-%H%M%S", "%Y.%m.%d %H.%M", "%Y-%m-%d %H:%M:%S IST",
        "%d/%m/%Y %H:%M:%S.123456789", "%d/%m/%Y %H:%M +0100", "%d %B %Y, %Hh%M",
        "D%m%d %H:%M:%S.%f", "%d %b",
    ],
)  # fmt: skip
def test_suggested_time_formats_work_as_shell_arguments(tmp_path, run_cli, time_format):
    times = [datetime(2011, 3, 4, 5, 6, 7) + timedelta(days=i) for i in range(3)]
    rows = "".join(f"{time:{time_format}};{i}\n" for i, time in enumerate(times))
    path = write_input(tmp_path, "t;v\n" + rows)
    suggestions = re.findall(r"--time-format (?:'[^']*'|number)", run_failing_fit(run_cli, path))
    slopes = [run_cli.json("fit", path, *shlex.split(flags))[0]["slope"] for flags in suggestions]
    assert approx_digits(1 / DAY) in slopes


LOGFMT_TEXT = "".join(
    f'ts={x} level=info msg="a v=0 \\" v=0" v={y}\n' for x, y in [(1, 2.5), (2, 4)]
)


@pytest.mark.parametrize(
    "text",
    [
        LOGFMT_TEXT,
        "\ufeff" + LOGFMT_TEXT.replace("\n", "\r\n\r\n").strip(),
        "# v=7 ts=7\n" + LOGFMT_TEXT.replace(" level", "\tlevel").replace("ts=", "  TS="),
        LOGFMT_TEXT.replace("v=4", 'debug v="4"').replace("info", 'info, 5" pipe"'),
        LOGFMT_TEXT.replace(" level", ", level"),
        "ts=0 msg=starting\n" * 150 + LOGFMT_TEXT + "goroutine 1 [running]:\nts=3 v=\nts=4 dv=1\n",
    ],
)
def test_logfmt_variants_give_the_same_points(tmp_path, text):
    assert list(read_points(write_input(tmp_path, text), "ts", "v")) == [(1, 2.5), (2, 4)]


def test_unknown_logfmt_key_error_lists_the_keys(tmp_path):
    with pytest.raises(ColumnError, match="no field 'heap'; .* 1 'ts', 2 'level', 3 'msg', 4 'v'$"):
        list(read_points(write_input(tmp_path, LOGFMT_TEXT), "ts", "heap"))


def test_logfmt_is_distinguished_from_a_table_that_contains_pairs(tmp_path):
    assert list(read_points(write_input(tmp_path, "t=1 v=2\nt=2 v=3\n"))) == [(1, 2), (2, 3)]
    assert list(read_points(write_input(tmp_path, "t,v,note\n1,2,a=1 v=9\n"), "t", "v")) == [(1, 2)]
    assert list(read_points(write_input(tmp_path, "1 2 a=1 b=2\n"), 1, 2)) == [(1, 2)]
    path = write_input(tmp_path, "at=2026-05-14 10:00:00 v=12 ms\n")
    assert list(read_points(path)) == [(datetime(2026, 5, 14, 10), 0.012)]


def test_regex_counts_unmatched_lines_separately_from_skipped_rows(tmp_path):
    stream = read_points(LOG_DIRECTORY / "syslog.log", regex=re.compile(SYSLOG_REGEX))
    assert (len(list(stream)), stream.skipped, stream.unmatched) == (6, 0, 6)
    path = write_input(tmp_path, "noise\n" * 20_000 + "# 2026-05-14 is 3ms\n2026-05-15 is \n")
    stream = read_points(path, regex=r"(?P<t>\S+) is (?P<v>\S+)?")
    assert (list(stream), stream.skipped) == ([(datetime(2026, 5, 14), 0.003)], 1)


def test_invalid_or_never_matching_regex_is_an_error(run_cli):
    path = LOG_DIRECTORY / "go.log"
    assert "none of its 8 lines" in run_failing_fit(run_cli, path, "--regex", SYSLOG_REGEX)
    assert "named groups" in run_failing_fit(run_cli, path, "--regex", r"(\d+) (\d+)", status=2)
    assert "not valid" in run_failing_fit(run_cli, path, "--regex", "(", status=2)


@pytest.mark.parametrize(
    ("text", "x", "y"),
    [
        ("2026-05-14 10:00:00: 5\n2026-05-14 10:00:01: 7\n", 1, 3),
        ("Thu 14 May 2026 10:00:00 AM UTC\n5\nThu 14 May 2026 10:00:01 AM UTC\n7\n", None, None),
        ("#Fields: date time took\n2026-05-14 10:00:00 5\n2026-05-14 10:00:01 7\n", "date", "took"),
        ("d,t,v\n2026-05-14,10:00:00,5\n2026-05-14,,9\n2026-05-14,10:00:01,7\n", "d", "v"),
        ("2026-05-14 10:00:00,123 INFO heap 5\n2026-05-14 10:00:01,123 INFO heap 7\n", 1, 5),
        ("0 5\nprocs --memory-- cpu\nt v\n1 7\n", "t", "v"),
        ("t v\n2026-05-14 10:00:00 -5\n2026-05-14 10:00:01 -3\n", None, None),
        ("time,1m,5m\n10:00:00,5,1\n10:00:01,7,1\n", 1, 2),
        ("TOA5,1,2\nt,n,v\ns,,V\n0,0,5\n1,1,7\n", 1, 3),
        ("t, name, power [W]\n0, A 100, 5 W\n1, A 100, [N/A]\n1, A 100, 7 W\n", "t", "power"),
        ("[1778716800.5] heap=5\n[1778716801.5] heap=7\n", 1, "heap"),
        ("Tank report, site 7\n0 5,0\n1 7,0\n", None, None),
        ("| t | v |\n|---|--:|\n| 0 | 5 |\n| 1 | 7 |\n", None, None),
        ("t,v\n0,5\n1,7\nTotal,12\n", None, None),
    ],
)
def test_uncommon_table_layouts_are_detected(tmp_path, text, x, y):
    assert LineFit(read_points(write_input(tmp_path, text), x, y)).slope == 2


def test_x_in_minutes_becomes_seconds_only_with_a_time_flag(tmp_path, run_cli):
    path = write_input(tmp_path, "elapsed (min),v\n0,0\n1,120\n2,240\n")
    assert run_cli.json("fit", path)[0]["slope"] == 120
    assert run_cli.json("fit", path, "--per", "hour")[0]["slope"] == 2


def test_unsupported_file_format_is_named_in_the_error(tmp_path):
    series = {"metric": {"job": "a"}, "values": [[1778716800 + i, "1"] for i in range(5)]}
    response = {"status": "success", "data": {"resultType": "matrix", "result": [series]}}
    for text in json.dumps(response), json.dumps(response, indent=1):
        for columns in (), (1, 2), ("time", "value"):
            with pytest.raises(ReadError, match="reply from Prometheus"):
                list(read_points(write_input(tmp_path, text), *columns))
    with pytest.raises(ReadError, match=re.escape("jq -c '.values[]'")):
        list(read_points(write_input(tmp_path, json.dumps(series))))
    path = tmp_path / "compressed.txt"
    path.write_bytes(gzip.compress(b"1,2\n"))
    with pytest.raises(ReadError, match="gzip"):
        list(read_points(path))


def test_json_lines_can_be_arrays(tmp_path):
    assert list(read_points(write_input(tmp_path, '[1,"2"]\n[2,"3"]\n'))) == [(1, 2), (2, 3)]


def test_blank_file_gives_no_points_and_a_note():
    reader = RowReader(LineFeed("a.csv", split_into_line_blocks("\n")), ReadOptions())
    assert (list_reader_points(reader), reader.statistics.notes) == ([], ("a.csv is empty",))


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("90", "MiB", 90),
        ("1.5G", "MiB", 1536),
        ("512 KiB", "MiB", 0.5),
        ("90%", "%", 90),
        ("250ms", "s", 0.25),
    ],
)
def test_threshold_is_converted_to_the_column_unit(text, unit, expected):
    assert parse_threshold(text, ColumnUnit(unit)) == expected


@pytest.mark.parametrize(
    ("text", "unit", "message"), [("9G", "%", "convert"), ("1K", "", "1024"), ("x", "", "not a")]
)
def test_invalid_or_incompatible_threshold_is_rejected(text, unit, message):
    with pytest.raises(BadPointError, match=message):
        parse_threshold(text, ColumnUnit(unit))


def test_x_option_without_a_date_follows_the_last_row():
    reader = RowReader(LineFeed("log", split_into_line_blocks("23:00,1\n01:00,2\n")), ReadOptions())
    last_x, _ = list_reader_points(reader)[-1]
    assert parse_x_option("03:00", NAIVE, parser_state=reader.parser_state) == last_x + timedelta(
        hours=2
    )


def test_x_option_uses_the_date_order_of_the_file():
    reader = RowReader(LineFeed("log", split_into_line_blocks("13/01/2026,1\n")), ReadOptions())
    list_reader_points(reader)
    assert parse_x_option("03/04/2026", NAIVE, parser_state=reader.parser_state) == datetime(
        2026, 4, 3
    )


def test_x_option_accepts_epoch_milliseconds():
    assert parse_x_option("1778716800000", AWARE) == datetime(2026, 5, 14, tzinfo=UTC)


NUMERALS = st.builds(
    lambda number, format_spec, mark_table: format(number, format_spec).translate(mark_table),
    st.floats(-1e7, 1e7) | st.integers(0, 3000),
    st.sampled_from([".0f", ".1f", ".3f", ",.0f", ",.2f", ".2e"]),
    st.shared(st.sampled_from([{}, str.maketrans(".,", ",.")])),
)
UNITS = st.shared(st.sampled_from([[""], [" %"], ["K", " MB", "GiB"], ["ms", "s", "µs", "m"]]))
BEFORE_NEW_YEAR = datetime(2026, 12, 31, 23, 58)
TIMESTAMPS = st.builds(
    lambda seconds, time_format: format(BEFORE_NEW_YEAR + timedelta(seconds=seconds), time_format),
    st.floats(0, 200),
    st.shared(
        st.sampled_from(["%FT%TZ", "%T.%f", "%b %e %T", "%m/%d/%Y %I:%M:%S %p", "%F %T EST"])
    ),
)


@given(
    st.lists(st.builds(str.__add__, NUMERALS, UNITS.flatmap(st.sampled_from)), min_size=1)
    | st.lists(TIMESTAMPS, min_size=1)
)
def test_fast_path_matches_parsing_each_cell(cells):
    batch_parser = CellParser("x", "", ColumnFormat(), ReadOptions())
    single_parser = CellParser("x", "", ColumnFormat(), ReadOptions())
    batch_parser.infer_format(cells)
    single_parser.infer_format(cells)

    def parse_or_none(cell):
        """Return the value of `cell` from the slow path, or None if it is invalid."""
        try:
            return single_parser.parse_cell(cell)
        except ParseError:
            return None

    assert batch_parser.parse_cells(cells).values == list(map(parse_or_none, cells))
