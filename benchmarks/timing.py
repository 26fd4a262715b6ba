"""Measurement of time and memory, and the synthetic points that the speed benchmarks share."""

import math
import platform
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

DEFAULT_ROUND_COUNT = 7  # timings per action, of which the minimum is reported


class TimedProgram(NamedTuple):
    """Python source to run in `directory`: first `setup`, untimed, and then `statement`."""

    directory: Path | str
    setup: str
    statement: str


def measure_min_times(*actions, round_count=DEFAULT_ROUND_COUNT, clock=time.perf_counter):
    """Call each action `round_count` times, and return the minimum duration of each in seconds.

    The actions alternate within each round, so that a change in machine load affects all of them.
    """
    min_times = [math.inf] * len(actions)
    for _ in range(round_count):
        for index, action in enumerate(actions):
            start = clock()
            action()
            min_times[index] = min(min_times[index], clock() - start)
    return min_times


def measure_min_subprocess_times(*programs):
    """Return the minimum CPU seconds of each `TimedProgram`, over several runs in new processes."""
    rounds = [
        [_time_in_subprocess(program) for program in programs] for _ in range(DEFAULT_ROUND_COUNT)
    ]
    return [min(times) for times in zip(*rounds)]


def _time_in_subprocess(program):
    """Run a `TimedProgram` in a new interpreter, and return the CPU seconds of its statement."""
    source_lines = [
        "import time",
        program.setup,
        "start = time.process_time()",
        program.statement,
        "print(time.process_time() - start)",
    ]
    # -E ignores PYTHONDONTWRITEBYTECODE, so that bytecode is cached as in an installed package.
    command = [sys.executable, "-E", "-c", "\n".join(source_lines)]
    return float(subprocess.check_output(command, cwd=program.directory))


def measure_peak_megabytes(*command, allowed_statuses=(0,)):
    """Run `command`, and return its peak resident memory in MB.

    A small intermediate process starts the command, because a child's peak is at least the size of
    its parent. Raises `CalledProcessError` if the exit status is not in `allowed_statuses`.
    """
    source_lines = [
        "import resource, subprocess, sys",
        "process = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)",
        f"assert process.returncode in {allowed_statuses}, process.stderr[-999:]",
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)",
    ]
    launcher = [sys.executable, "-S", "-c", "\n".join(source_lines)]
    max_rss = int(subprocess.check_output([*launcher, *command]))
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return max_rss * bytes_per_unit / 1e6


def describe_machine():
    """Return the Python implementation, its version and the processor model, on one line."""
    return f"{platform.python_implementation()} {platform.python_version()}, {_read_cpu_model()}"


def _read_cpu_model():
    """Return the processor model from /proc/cpuinfo, or else the architecture name."""
    cpuinfo_path = Path("/proc/cpuinfo")
    if cpuinfo_path.exists():
        for line in cpuinfo_path.read_text().splitlines():
            if line.startswith("model name"):
                return line.split(":")[1].strip()
    return platform.machine()


def print_table_row(*cells):
    """Print strings as one row of a Markdown table, and flush it."""
    print("|", " | ".join(cells), "|", flush=True)


def generate_sensor_stream(count):
    """Return lists (xs, ys): Unix seconds at 100 Hz, and a slow trend with Gaussian noise."""
    rng = random.Random(1)
    xs = [1_760_000_000 + i / 100 for i in range(count)]
    ys = [20 + i * 1e-5 + rng.gauss(0, 0.5) for i in range(count)]
    return xs, ys


def generate_zero_mean_stream(count):
    """Return lists (xs, ys) of standard normal x, and y = 2x plus standard normal noise.

    Values near zero have small exponents, so their exact sums need more bits than sensor readings.
    """
    rng = random.Random(1)
    xs = [rng.gauss(0, 1) for _ in range(count)]
    ys = [2 * x + rng.gauss(0, 1) for x in xs]
    return xs, ys
