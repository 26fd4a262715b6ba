"""Detect a memory leak: `python -m examples.memory_leak [OUT.svg]`.

This takes one pass in bounded memory. A `Trend` handles restarts and spikes, and a `Sample` keeps
the points for the plot.
"""

import random
import sys
from datetime import UTC, datetime, timedelta

from streamfit import Sample, Trend, plot

MEMORY_LIMIT_MB = 600


def generate_heap_readings(leak_mb_per_hour=4.0):
    """Yield three days of synthetic (time, MB), with a leak, a restart, noise and spikes."""
    rng = random.Random(3)
    start = datetime(2026, 3, 1, tzinfo=UTC)
    random_walk = 0.0
    for minute in range(0, 72 * 60, 5):
        random_walk += rng.gauss(0, 0.6)
        spike = rng.uniform(20, 35) if minute % 415 == 410 else 0
        uptime_minutes = minute % (41 * 60)  # the process restarts after 41 hours
        leaked_mb = leak_mb_per_hour * uptime_minutes / 60
        megabytes = 400 + leaked_mb + random_walk + rng.gauss(0, 4) + spike
        yield start + timedelta(minutes=minute), megabytes


def check_for_leak(readings):
    """Print whether (time, MB) `readings` rise and when they reach the limit; return their plot."""
    trend = Trend()
    sample = Sample(2000, seed=0)
    for time, megabytes in readings:
        trend.add(time, megabytes)
        sample.add(time, megabytes)

    forecast = trend.result()
    verdict = "leaking" if forecast.direction(0.99) == "rising" else "no sign of a leak"
    print(f"{verdict}: {forecast.describe('hour')}")
    print(forecast.until(MEMORY_LIMIT_MB))
    title = "Heap size (synthetic data)"
    return plot(sample.xs, sample.ys, forecast, title, y_label="MB", limit=MEMORY_LIMIT_MB)


if __name__ == "__main__":
    figure = check_for_leak(generate_heap_readings())
    if len(sys.argv) > 1:
        figure.save(sys.argv[1])
