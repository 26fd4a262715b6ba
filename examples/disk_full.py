"""Forecast when a disk will be full: `python -m examples.disk_full [FILE [CAPACITY]]`."""

import sys
from pathlib import Path

from streamfit import Trend, read_points

DEFAULT_PATH = Path(__file__).with_name("disk_usage.csv")
DEFAULT_CAPACITY = 500  # in the unit of the readings, which is GB in the default file


def describe_disk_forecast(readings, capacity):
    """Return text with the trend of (time, space used) `readings`, and when it reaches `capacity`.

    The forecast accounts for cleanups and for changes in the growth rate.
    """
    trend = Trend(readings)
    if not trend.ready:
        return "too few readings to say"
    forecast = trend.result()
    return f"{forecast}\n{forecast.until(capacity)}"


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_PATH
    capacity = float(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_CAPACITY
    print(describe_disk_forecast(read_points(path), capacity))
