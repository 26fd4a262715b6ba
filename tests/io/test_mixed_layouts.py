"""Logs that a naive parser would silently fit with a wrong slope. All are synthetic."""

import pytest
from parsing_support import (
    allow_small_job_parts,
    copy_state_through_json,
    list_reader_points,
    split_into_line_blocks,
    write_input,
)
from support import approx_digits

from streamfit import LineFit, ReadError, read_points
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.reader import RowReader
from streamfit.io.parsing.source import LineBlock, LineFeed

IOSTAT_LOG = "".join(
    f"05/14/2026 10:{i:02}:00 AM\navg-cpu:  %user %nice %system %iowait %steal %idle\n"
    f"   {3 * i}.00 0.00 0.50 0.10 0.00 98.00\n\n"
    f"Device: tps kB_read/s kB_wrtn/s kB_read kB_wrtn\nsda {6 * i}.00 10.00 20.00 1000 2000\n\n"
    for i in range(40)
)
SAR_LOG = "Linux 3.10.0 (web1) \t05/14/2026\n" + "".join(
    f"\n10:{i:02}:00 proc/s cswch/s\n10:{i:02}:30 {6 * i}.00 500.00\n"
    f"\n10:{i:02}:00 pswpin/s pswpout/s\n10:{i:02}:30 {3 * i}.00 0.00\n"
    for i in range(40)
)


@pytest.mark.parametrize(
    ("text", "y", "expected_slope"),
    [
        pytest.param(IOSTAT_LOG, "tps", 0.1, id="tps"),
        pytest.param(IOSTAT_LOG, "%user", 0.05, id="%user"),
        pytest.param(SAR_LOG, "proc/s", 0.1, id="proc/s"),
        pytest.param(SAR_LOG, "pswpin/s", 0.05, id="pswpin/s"),
    ],
)
def test_interleaved_tables_of_equal_width_are_separated(
    text, y, expected_slope, tmp_path, run_cli, monkeypatch
):
    allow_small_job_parts(monkeypatch)
    path = write_input(tmp_path, text)
    [fit] = run_cli.json("fit", path, "-x", "time", "-y", y, "--jobs", 2)
    assert (fit["n"], fit["slope"]) == (40, approx_digits(expected_slope))

    expected_points = list(read_points(path, "time", y))
    lines = split_into_line_blocks(text)
    options = ReadOptions(["time"], y)
    for restart_index in range(150, 160):  # covers every line of both tables
        first_reader = RowReader(LineFeed("", lines[:restart_index], is_growing=True), options)
        first_points = list_reader_points(first_reader)
        feed = LineFeed("", lines[restart_index:], head=lines[:100], is_growing=True)
        parser_state = copy_state_through_json(first_reader.parser_state)
        resumed_reader = RowReader(feed, options, parser_state=parser_state)
        assert first_points + list_reader_points(resumed_reader) == expected_points


def test_second_table_after_the_sampled_lines_is_rejected(tmp_path):
    rows = "".join(f"{10 + i // 60}:{i % 60:02}:00 {i}.00 5.00\n" for i in range(144))
    text = f"09:59:00 proc/s cswch/s\n{rows}\n09:59:00 pswpin/s pswpout/s\n{rows}"
    with pytest.raises(ReadError, match=r"line 147.*another table"):
        list(read_points(write_input(tmp_path, text), "time", "proc/s", skip_bad=True))


@pytest.mark.parametrize(
    ("lines", "y", "expected_slope"),
    [
        (["t=0 T=20", "t=1 T=22"], "T", 2),
        (["t=0 Size=5 size=10", "t=1 Size=5 size=20"], "size", 10),
        (["t=0 v=1023 M", "t=1 v=1 G"], "v", 2**20),
        (["t=0 v=750 ms", "t=1 v=1 s"], "v", 0.25),
        (["t=0 v=1h 10m", "t=1 v=1h 20m"], "v", 600),
        (["t=2026-05-14 11:00:00 am v=0", "t=2026-05-14 01:00:00 pm v=7200"], "v", 1),
        (["t=2026-11-01 01:30:00 -04:00 v=0", "t=2026-11-01 01:00:00 -05:00 v=1800"], "v", 1),
        (["t=2026-11-01 01:30:00 EDT v=0", "t=2026-11-01 01:00:00 EST v=1800"], "v", 1),
        (["t=0 msg='try n=99 later' n=0", "t=1 msg=don't n='5'"], "n", 5),
        (["t=0 frame= 100 fps= 30", "t=1 frame=  130 fps= 30"], "frame", 30),
    ],
)
def test_nonstandard_logfmt_is_parsed(lines, y, expected_slope, tmp_path):
    path = write_input(tmp_path, "\n".join(lines))
    assert LineFit(read_points(path, "t", y)).slope == expected_slope


def test_am_pm_column_is_joined_to_the_time(tmp_path):
    text = "Date,Time,Half,v\n2026-05-14,11:00,AM,0\n2026-05-14,12:00,PM,1\n2026-05-14,01:00,PM,2\n"
    assert LineFit(read_points(write_input(tmp_path, text), "Date", "v")).slope == 1 / 3600


def test_12_hour_clock_without_am_pm_requires_a_time_format(tmp_path):
    path = write_input(tmp_path, "t,v\n11:00:00,0\n12:00:00,3600\n01:00:00,7200\n02:00:00,10800\n")
    with pytest.raises(ReadError, match="12-hour clock.*'%I:%M:%S'"):
        list(read_points(path, skip_bad=True))
    assert LineFit(read_points(path, time_format="%I:%M:%S")).slope == 1
    assert LineFit(read_points(path, time_format="%H:%M:%S")).slope < 0.2


def test_minutes_and_seconds_roll_over_every_hour(tmp_path):
    path = write_input(tmp_path, "t,v\n59:20.0,0\n59:40.0,20\n00:00.0,40\n00:20.0,60\n")
    assert LineFit(read_points(path, time_format="%M:%S.%f")).slope == 1


def test_concatenated_daily_reports_must_have_consecutive_dates(tmp_path):
    def write_reports(*days):
        """Write a `sar` report with hourly rows for each of `days` of May; return the path."""
        text = "".join(
            f"Linux 5.15.0 (web1) \t05/{day}/2026 \t(4 CPU)\n\n00:00:01 free used\n"
            + "".join(f"{hour:02}:10:00 5000 {day * 24 + hour}\n" for hour in range(24))
            for day in days
        )
        return write_input(tmp_path, text)

    assert LineFit(read_points(write_reports(14, 15, 16), "time", "used")).slope == 1 / 3600
    with pytest.raises(ReadError, match=r"05/17/2026.*day after"):
        list(read_points(write_reports(14, 15, 17), "time", "used", skip_bad=True))


def test_last_text_column_can_contain_spaces(tmp_path):
    rows = "".join(f"{t} 50G {t} /\n{t} 2T {2 * t} /mnt/My Disk\n{t} 1G 0 /run\n" for t in range(3))
    path = write_input(tmp_path, "t Size Used Mount\n" + rows)
    points = list(read_points(path, "t", "Used", by="Mount"))
    assert points[-2] == ("/mnt/My Disk", 2, 4)


@pytest.mark.parametrize("command", ["fit", "watch"])
def test_time_window_requires_the_time_as_the_first_x(command, tmp_path, run_cli):
    rows = "".join(f"2026-05-14 {i:02}:00,{i * i % 7},{i}\n" for i in range(9))
    arguments = command, write_input(tmp_path, "t,a,v\n" + rows), "--window", "6h", "-y", "v"
    assert "first -x" in run_cli(*arguments, "-x", "a", "-x", "t", "--json", status=2).err
    assert run_cli.json(*arguments, "-x", "t", "-x", "a")[-1]["n"] == 6


def test_half_life_fit_restarts_after_a_clock_reset(tmp_path, run_cli):
    points = [(10**6 + t, t) for t in range(300)] + [(t, -2 * t) for t in range(50)]
    path = write_input(tmp_path, "".join(f"{t},{y}\n" for t, y in points))
    assert run_cli.json("watch", path, "--half-life", "60s")[-1]["slope"] == approx_digits(-2)


def read_until_error(text, options):
    """Return a reader that has stopped at the invalid row of `text`."""
    reader = RowReader(LineFeed("log", [LineBlock(1, text)]), options)
    with pytest.raises(ReadError):
        list(reader)
    return reader


def test_reader_resumes_in_its_own_table_after_an_invalid_row():
    text = (
        "t used free\n1 10 5\n2 11 5\nt rx tx\n1 7 7\n2 8 8\n"
        "t used free\n3 12 5\n4 x13 5\n5 14 5\nt rx tx\n3 7 7\n4 8 8\n"
    )
    options = ReadOptions(xs=["t"], y="used")
    reader = read_until_error(text, options)
    line_count = reader.last_processed_line
    unread_block = LineBlock(line_count + 1, "".join(text.splitlines(keepends=True)[line_count:]))
    resumed_reader = RowReader(
        LineFeed("log", [unread_block], [LineBlock(1, text)]),
        options._replace(skip_bad=True),
        parser_state=reader.parser_state,
    )
    assert [y for batch in resumed_reader for y in batch.columns[1]] == [None, 14]


def test_section_timestamp_used_as_a_key_is_restored_after_an_invalid_row():
    text = (
        "2026-05-14 10:00:00\nn used\n1 10\n2 11\n"
        "2026-05-14 11:00:00\nn used\n3 12\n4 x1\n5 14\n"
        "2026-05-14 12:00:00\nn used\n6 15\n"
    )
    reader = read_until_error(text, ReadOptions(xs=["n"], y="used", by=["time"]))
    assert reader.parser_state.heading == "2026-05-14 11:00:00"
