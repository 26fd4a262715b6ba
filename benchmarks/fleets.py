"""Time commands on many keys, a Prometheus response and long backtests, all synthetic.

    python -m benchmarks.fleets [MAX_KEY_COUNT]

Each command runs once. Fleets with more than MAX_KEY_COUNT keys are skipped.
"""

import json
import math
import random
import sys
import tempfile
from itertools import chain
from pathlib import Path
from time import perf_counter

from benchmarks.timing import describe_machine, measure_peak_megabytes

START_TIME = 1_760_000_000  # Unix seconds
MINUTES_PER_YEAR = 525_600
FLEET_SIZES = (100, 2000), (5000, 40), (100_000, 40)  # (keys, rows per key)
DEFAULT_MAX_KEY_COUNT = 100_000
COLUMN_FLAGS = "-x", "time", "-y", "used", "--by", "host"
ALERT_FLAGS = "--above", "90", "--within", "1d"
ALLOWED_STATUSES = 0, 3  # success, and a firing alert


def benchmark_command(label, *arguments):
    """Run `streamfit` once with `arguments`, and print `label`, the wall time and peak memory."""
    start = perf_counter()
    peak_megabytes = measure_peak_megabytes(
        sys.executable, "-m", "streamfit", *arguments, allowed_statuses=ALLOWED_STATUSES
    )
    print(f"{label:58} {perf_counter() - start:7.2f} s {peak_megabytes:6.0f} MB", flush=True)


def generate_readings(host_count, rows_per_host):
    """Yield (Unix seconds, host name, value) five minutes apart, with a random slope per host."""
    rng = random.Random(host_count)
    slopes = [rng.gauss(0, 0.02) for _ in range(host_count)]
    for i in range(rows_per_host):
        for host_index, slope in enumerate(slopes):
            value = round(50 + slope * i + rng.gauss(0, 0.2), 2)
            yield START_TIME + 300 * i, f"host{host_index}", value


def write_csv(path, header, rows):
    """Write the tuple `header` and then the tuples `rows` to `path`, separated by commas."""
    with open(path, "w") as file:
        file.writelines(",".join(map(str, row)) + "\n" for row in chain([header], rows))


def benchmark_fleet(directory, key_count, rows_per_key):
    """Time `watch`, a resumed `watch` and `fit` on a log of many keys; print the state's size."""
    log_path = directory / "fleet.csv"
    state_path = directory / f"{key_count}.json"
    write_csv(log_path, ("time", "host", "used"), generate_readings(key_count, rows_per_key))
    common_arguments = log_path, *COLUMN_FLAGS, *ALERT_FLAGS
    watch_arguments = "watch", *common_arguments, "--state", state_path, "--every", "10000"
    benchmark_command(f"watch, {key_count:,} keys of {rows_per_key:,} rows", *watch_arguments)
    benchmark_command("  again, with no new rows", *watch_arguments, "--stale", "100y")
    benchmark_command("  fit, as metrics", "fit", *common_arguments, "--format", "prometheus")
    print(f"  the state takes {state_path.stat().st_size / 1e6:.1f} MB")


def benchmark_prometheus_response(directory):
    """Time `fit` on a Prometheus range query response of 100 series, written to `directory`."""
    samples_by_host = {}
    for timestamp, host, value in generate_readings(100, 11_000):
        samples_by_host.setdefault(host, []).append([timestamp, str(value)])
    result = [
        {"metric": {"instance": host}, "values": samples}
        for host, samples in samples_by_host.items()
    ]
    response = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    path = directory / "reply.json"
    path.write_text(json.dumps(response))
    benchmark_command("fit, a reply of 100 series of 11,000 samples", "fit", path, "--until", "90")


def benchmark_backtests(directory):
    """Time `backtest` on a year of one-minute readings, for a sawtooth and for a daily cycle."""
    rng = random.Random(0)
    value_functions = {
        "a disk that is cleaned up": lambda minute: 40 + minute % 18_500 / 360 + rng.gauss(0, 0.2),
        "a daily peak just below the limit": lambda minute: (
            84 + 3 * math.sin(minute * math.tau / 1440) + rng.gauss(0, 0.8)
        ),
    }
    path = directory / "year.csv"
    for name, generate_value in value_functions.items():
        rows = (
            (START_TIME + 60 * minute, f"{generate_value(minute):.2f}")
            for minute in range(MINUTES_PER_YEAR)
        )
        write_csv(path, ("time", "used"), rows)
        benchmark_command(f"backtest, a year of {name}", "backtest", path, *ALERT_FLAGS)


def main(max_key_count):
    """Time the fleets of up to `max_key_count` keys, the Prometheus response and the backtests."""
    print(describe_machine())
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for key_count, rows_per_key in FLEET_SIZES:
            if key_count <= max_key_count:
                benchmark_fleet(directory, key_count, rows_per_key)
        benchmark_prometheus_response(directory)
        benchmark_backtests(directory)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_MAX_KEY_COUNT)
