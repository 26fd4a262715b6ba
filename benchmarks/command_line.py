"""Time whole `streamfit` commands on synthetic files: `python -m benchmarks.command_line`.

If Miller (`mlr`) is on the PATH, its regression is timed on the formats that it can read.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.timing import (
    describe_machine,
    generate_sensor_stream,
    measure_min_times,
    measure_peak_megabytes,
)

ROW_COUNT = 1_000_000
STREAMFIT_COMMAND = sys.executable, "-m", "streamfit"
ALERT_FLAGS = "--above", "90", "--within", "1d"
SYSLOG_PATTERN = r"^(?P<x>\w+ +\d+ \S+) \S+ queue\S+ depth is (?P<y>\S+)"
# The flags that `streamfit fit` needs for a file, if any.
FIT_FLAGS = {"logfmt.log": ("-x", "x", "-y", "y"), "syslog.log": ("--regex", SYSLOG_PATTERN)}

MILLER_REGRESSION = "stats2", "-a", "linreg-ols", "-f", "x,y"
# The files of the first table, each with Miller's arguments, or None if Miller is not timed on it.
MILLER_ARGUMENTS = {
    "numbers.csv": ("--icsv", "--ojson", *MILLER_REGRESSION),
    "iso.csv": ("--icsv", "--ojson", "put", "$x = gmt2sec($x)", "then", *MILLER_REGRESSION),
    "quoted.csv": None,
    "missing.csv": ("--icsv", "--ojson", *MILLER_REGRESSION),
    "commas.csv": None,
    "numbers.jsonl": ("--ijsonl", "--ojson", *MILLER_REGRESSION),
    "shuffled.csv": ("--icsv", "--ojson", *MILLER_REGRESSION),
    "units.csv": None,
    "logfmt.log": None,
    "syslog.log": None,
}


def write_input_files(directory):
    """Write the synthetic sensor readings to `directory`, in every format and size to be timed."""
    points = [(f"{x:.2f}", f"{y:.4f}") for x, y in zip(*generate_sensor_stream(ROW_COUNT))]
    timestamped_points = [
        (datetime.fromtimestamp(1_760_000_000 + i, UTC), y) for i, (_, y) in enumerate(points)
    ]
    number_lines = [f"{x},{y}" for x, y in points]
    iso_lines = [f"{time:%FT%TZ},{y}" for time, y in timestamped_points]

    def write_lines(name, lines, header="x,y"):
        """Write `lines` to the file `name` in the directory, after `header` unless that is None."""
        with open(directory / name, "w") as file:
            if header is not None:
                file.write(f"{header}\n")
            file.writelines(f"{line}\n" for line in lines)

    write_lines("numbers.csv", number_lines)
    write_lines("short.csv", number_lines[:100_000])
    write_lines("long.csv", number_lines * 10, header=None)
    write_lines("shuffled.csv", random.Random(1).sample(number_lines, ROW_COUNT))
    write_lines("iso.csv", iso_lines)
    write_lines("times.csv", iso_lines[:10_000])
    write_lines("quoted.csv", (f'"{x}","{y}"' for x, y in points))
    write_lines("missing.csv", (f"{x},{y if i % 100 else ''}" for i, (x, y) in enumerate(points)))
    write_lines("commas.csv", (f"{x};{y}".replace(".", ",") for x, y in points), header="x;y")
    unit_lines = (f"{x},{y}{'MiB' if i % 3 else 'G'}" for i, (x, y) in enumerate(points))
    write_lines("units.csv", unit_lines)
    json_lines = (json.dumps({"x": float(x), "y": float(y)}) for x, y in points)
    write_lines("numbers.jsonl", json_lines, header=None)
    logfmt_lines = (
        f'x={time:%FT%TZ} level=info msg="heap sample" y={y}' for time, y in timestamped_points
    )
    write_lines("logfmt.log", logfmt_lines, header=None)
    syslog_lines = (
        f"{time:%b %e %T} web1 queue[812]: depth is {y} jobs" for time, y in timestamped_points
    )
    write_lines("syslog.log", syslog_lines, header=None)


def make_command_action(*command):
    """Return a function that runs `command`, discards its output, and raises if it fails."""
    return partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def benchmark_file_formats(directory):
    """Print the time and peak memory of `streamfit fit` on each input format, beside Miller's."""
    print("1M rows           ours, s  --jobs 2  peak MB  Miller   ratio  with jobs")
    for name, miller_arguments in MILLER_ARGUMENTS.items():
        command = *STREAMFIT_COMMAND, "fit", directory / name, *FIT_FLAGS.get(name, ())
        actions = [make_command_action(*command), make_command_action(*command, "--jobs", "2")]
        if miller_arguments and shutil.which("mlr"):
            actions.append(make_command_action("mlr", *miller_arguments, directory / name))
        serial_time, parallel_time, *miller_times = measure_min_times(*actions, round_count=5)
        peak_megabytes = measure_peak_megabytes(*command)
        row = f"{name:16} {serial_time:8.2f} {parallel_time:9.2f} {peak_megabytes:8.1f}"
        if miller_times:
            [miller_time] = miller_times
            row += f" {miller_time:7.2f} {miller_time / serial_time:6.2f}×"
            row += f" {miller_time / parallel_time:9.2f}×"
        print(row, flush=True)


def benchmark_commands(directory):
    """Print the time and peak memory of one run of `fit`, `merge` and `watch` with common flags."""
    state_path = directory / "state.json"
    print(f"\n{'command':46} {'s':>6} {'peak MB':>8}")
    for arguments in [
        ("fit", directory / "long.csv", "--save", state_path),
        ("merge", state_path),
        ("fit", directory / "numbers.csv", "--check"),
        ("fit", directory / "numbers.csv", "--degree", "3"),
        ("fit", directory / "numbers.csv", "--robust", "--plot", directory / "plot.svg"),
        ("watch", directory / "short.csv", "--window", "500"),
        ("watch", directory / "numbers.csv", "--every", "10000"),
        ("watch", directory / "times.csv"),
        ("watch", directory / "times.csv", *ALERT_FLAGS),
    ]:
        command = *STREAMFIT_COMMAND, *arguments
        [seconds] = measure_min_times(make_command_action(*command), round_count=1)
        label = " ".join(
            argument.name if isinstance(argument, Path) else argument for argument in arguments
        )
        print(f"{label:46} {seconds:6.2f} {measure_peak_megabytes(*command):8.1f}", flush=True)
    print("Rows: long.csv ten million, short.csv 100,000, times.csv 10,000.")


def main():
    """Write the input files to a temporary directory, and print both timing tables."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_input_files(directory)
        print(describe_machine())
        benchmark_file_formats(directory)
        benchmark_commands(directory)
        print("syslog.log is read by --regex.")


if __name__ == "__main__":
    main()
