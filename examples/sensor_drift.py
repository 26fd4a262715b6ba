"""Estimate a gas sensor's drift over the last day, controlling for temperature."""

import math
import random
from datetime import UTC, datetime, timedelta

from streamfit import MultiFit, RollingFit

DAY = timedelta(days=1)
MINUTES_PER_DAY = 1440


def generate_readings():
    """Yield four days of synthetic (time, °C, ppm) in clean air.

    The reading rises by 2 ppm per degree, and drifts by 5 ppm a day after the second day.
    """
    rng = random.Random(1)
    start = datetime(2026, 6, 1, tzinfo=UTC)
    for minute in range(0, 4 * MINUTES_PER_DAY, 5):
        days = minute / MINUTES_PER_DAY
        celsius = 20 + 6 * math.sin(2 * math.pi * days) + rng.gauss(0, 0.3)
        ppm = 400 + 2 * (celsius - 20) + 5 * max(days - 2, 0) + rng.gauss(0, 0.5)
        yield start + days * DAY, celsius, ppm


def main():
    """Print the drift of the last day, with and without temperature as a second feature."""
    compensated_fit = RollingFit(span=DAY, model=MultiFit(["time", "celsius"]))
    uncompensated_fit = RollingFit(span=DAY)
    for time, celsius, ppm in generate_readings():
        compensated_fit.add({"time": time, "celsius": celsius}, ppm, at=time)
        uncompensated_fit.add(time, ppm)

    seconds_per_day = DAY.total_seconds()
    model = compensated_fit.result()
    ppm_per_second, ppm_per_degree = model.coefficients
    low, high = (bound * seconds_per_day for bound in model.coefficient_interval("time"))
    uncompensated_drift = uncompensated_fit.slope * seconds_per_day
    print(f"drift {ppm_per_second * seconds_per_day:.1f} ppm a day (95%: {low:.1f} to {high:.1f})")
    print(f"temperature adds {ppm_per_degree:.2f} ppm a degree")
    print(f"without it, the drift would seem {uncompensated_drift:.1f} ppm a day")


if __name__ == "__main__":
    main()
