"""The output of common tools: prefixed dates, banners and sizes. All inputs are synthetic."""

from pathlib import Path

import pytest
from support import approx_digits

from streamfit import ReadError, read_points

SECONDS_PER_DAY = 86_400


def write_y_column(cells, header="v"):
    """Write data.csv, with the row index as x and the semicolon-separated `cells` as y."""
    rows = "".join(f"{index},{cell}\n" for index, cell in enumerate(cells.split(";")))
    Path("data.csv").write_text(f"t,{header}\n{rows}")


def parse_y_column(cells, header="v", **options):
    """Write the semicolon-separated `cells` as a y column; return its parsed values and unit."""
    write_y_column(cells, header)
    points = read_points("data.csv", **options)
    return [y for _, y in points], points.unit


@pytest.mark.parametrize("name", ["klog.log", "syslog_priority.log"])
def test_date_prefixed_by_a_log_level_or_priority_is_parsed(run_cli, name):
    [fit] = run_cli.json("fit", name, "-x", "time", "-y", "size", "--above", 200, "--within", "1d")
    assert fit["slope"] * SECONDS_PER_DAY == approx_digits(10, 4)


@pytest.mark.parametrize(
    "date_template", ["app|2026/03/0{}", "web:Mar {}", "26030{}", "(2026-03-0{}"]
)
def test_time_after_an_unrecognised_date_is_rejected(run_cli, date_template):
    lines = [f"{date_template.format(day)} 03:00:0{day} size={day} n=1\n" for day in range(1, 6)]
    Path("app.log").write_text("".join(lines))
    with pytest.raises(ReadError, match="time"):
        list(read_points("app.log", "time", "size"))


@pytest.mark.parametrize("has_irregular_lines", [False, True])
def test_top_output_is_parsed_from_a_file_and_as_it_grows(run_cli, has_irregular_lines):
    text = Path("top.log").read_text()
    if has_irregular_lines:  # the summary changes its field count, and a command name has a space
        first_section, _, rest = text.partition("top - 09:11")
        rest = rest.replace("  3.0 us,", "100.0 us,").replace("up 2 days,  1:", "up 5 min, ")
        text = f"{first_section}top - 09:11{rest.replace('bash', 'Web Content')}"
        Path("top.log").write_text(text)
    points = read_points("top.log", "time", "RES", by="PID")
    worker_points = [(f"{x:%H:%M}", y) for pid, x, y in points if pid == "412"]
    assert worker_points[:3] == [("09:10", 900_000), ("09:11", 960_000), ("09:12", 2**20)]
    assert (len(worker_points), points.unit, points.skipped) == (text.count("top -"), "KiB", 0)

    flags = "-x", "time", "-y", "RES", "--by", "PID"
    for length in range(0, len(text) + 150, 150):
        Path("growing.log").write_text(text[:length])
        run_cli("watch", "growing.log", *flags, "--state", "state.json", status=None)
    assert run_cli.json("merge", "state.json") == run_cli.json("fit", "top.log", *flags)


@pytest.mark.parametrize(
    ("cells", "options", "expected_values", "expected_unit"),
    [
        ("999k;1.1M;2G", {}, [999e3, 1.1e6, 2e9], "B"),
        ("271G;1.5T", {}, [271 * 2**30, 1.5 * 2**40], "B"),
        ("271G;1.5T;1Ki", {"size_base": 1000}, [271e9, 1.5e12, 1024], "B"),
        ("1k;1M", {"size_base": 1024}, [2**10, 2**20], "B"),
        ("1G;900m", {"size_base": 1000}, [1e9, 0.9], "B"),
        ("900m;1;1500m;2", {}, [0.9, 1, 1.5, 2], ""),
        ("900m;1.5g", {}, [900 * 2**20, 1.5 * 2**30], "B"),
        ("900 kB/s;950 kB/s;1.1 MB/s", {}, [900, 950, 1100], "kB/s"),
        ("-1m30s;45s;+1h1s", {}, [-90, 45, 3601], "s"),
        ("1;2G;500M", {"size_base": 1000, "header": "used [G]"}, [1, 2, 0.5], "G"),
        ("5g;6g", {}, [5, 6], "g"),
        ("5m;6m", {}, [5, 6], "m"),
        ("5k;6k", {}, [5, 6], "k"),
        ("5m;1h", {}, [300, 3600], "s"),
    ],
)
def test_unit_letters_are_inferred_from_the_column(
    run_cli, cells, options, expected_values, expected_unit
):
    assert parse_y_column(cells, **options) == (approx_digits(expected_values), expected_unit)


def test_size_base_is_reported_and_applies_to_thresholds_and_saved_states(run_cli):
    write_y_column("270G;271G;272G")
    assert "1024" in run_cli("fit", "data.csv").out
    assert "GB" in run_cli("fit", "data.csv", "--size-base", 1000, "--save", "state.json").out
    for command in (
        ("fit", "data.csv", "--size-base", 1000),
        ("merge", "state.json"),
        ("watch", "data.csv", "--state", "state.json"),
    ):
        [fit] = run_cli.json(*command, "--above", "272G", status=3)
        assert (fit["size_base"], fit["alerts"][0]["above"]) == (1000, 272e9)
    assert (
        "1000"
        in run_cli("watch", "data.csv", "--state", "state.json", "--size-base", 1024, status=2).err
    )


def test_commented_header_can_have_spaces_and_units_in_its_names(run_cli):
    header = "# Elapsed time   CPU (%)     Real (MB)   Virtual (MB)\n"
    rows = "".join(f"  {t}.000   0.000   {5 + 2 * t}.0   15.8\n" for t in range(4))
    Path("usage.log").write_text(header + rows)
    for x in "Elapsed time", 1:
        [fit] = run_cli.json("fit", "usage.log", "-x", x, "-y", "Real")
        assert (fit["slope"], fit["unit"]) == (2, "MB")
