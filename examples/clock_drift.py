"""Estimate a device clock's drift in parts per million, from pairs of nanosecond timestamps.

The timestamps have 19 digits and the drift affects only the last ones, so they remain integers.
"""

import random

from streamfit import LineFit


def generate_timestamp_pairs(drift_ppm=12.5, duration_seconds=600):
    """Yield synthetic (reference ns, device ns) once a second, with 3 ms ± 50 µs of latency."""
    rng = random.Random(1)
    start = 1_760_000_000 * 10**9
    for elapsed in range(0, duration_seconds * 10**9, 10**9):
        offset = round(elapsed * drift_ppm / 1e6 + rng.gauss(3e6, 50e3))
        yield start + elapsed, start + elapsed + offset


def fit_clock_offset(timestamp_pairs):
    """Return the `Line` of (device - reference) against reference time. Its slope is the drift."""
    offsets = ((reference, device - reference) for reference, device in timestamp_pairs)
    return LineFit(offsets).result()


if __name__ == "__main__":
    line = fit_clock_offset(generate_timestamp_pairs())
    low, high = line.slope_interval()
    print(f"drift {line.slope * 1e6:.2f} ppm (95%: {low * 1e6:.2f} to {high * 1e6:.2f})")
    print(f"jitter {line.residual_std / 1e3:.0f} µs")
