"""Measure how often alerts fire on synthetic incidents and harmless series.

    python -m benchmarks.scenarios [--method NAME ...] [--unseen]

The threshold is 100. An incident is checked at random times in the last three quarters of the
horizon before a reading reaches it, and should alert. A harmless series is checked at random times
and at its highest and steepest readings, and should not. Every second run is mirrored, to test
`below`. Each cell is the fraction of checks that alert.
"""

import argparse
from typing import NamedTuple

import numpy as np

from benchmarks.methods import METHODS
from benchmarks.timing import print_table_row
lazy from benchmarks import held_out_scenarios  # lazy, because it imports this module

HOUR = 3600.0  # seconds
DAY = 86400.0  # seconds
THRESHOLD = 100.0
INCIDENT_CHECK_COUNT = 20  # random checks per incident
HARMLESS_CHECK_COUNT = 50  # random checks per harmless series
EXTREME_CHECK_COUNT = 5  # further checks at its highest readings, and as many at its steepest
MIN_INCIDENT_CHECK_INDEX = 20  # readings that precede the first check of an incident


class ScenarioSeries(NamedTuple):
    """One run of a scenario, which is a function that takes a NumPy generator and returns this.

    Attributes:
        xs: Unix seconds.
        ys: The readings.
        horizon: The alert's horizon in seconds.
        first_check_time: The x at which checks of a harmless series start; None for an incident.
    """

    xs: np.ndarray
    ys: np.ndarray
    horizon: float
    first_check_time: float | None = None


def generate_timestamps(rng, days, sampling_interval=300.0):
    """Return Unix seconds that cover `days` from a random start, `sampling_interval` s apart."""
    start = 1.8e9 + rng.uniform(0, 2e7)
    return start + np.arange(int(days * DAY / sampling_interval)) * sampling_interval


def compute_sawtooth(xs, period, amplitude):
    """Return a wave that rises linearly from 0 to `amplitude`, and resets, in every `period`."""
    return amplitude * (xs % period) / period


def compute_daily_sine(xs):
    """Return a sine of amplitude 1 and a period of one day, at the times `xs` in seconds."""
    return np.sin(2 * np.pi * xs / DAY)


def generate_autocorrelated_noise(rng, count):
    """Return `count` values of approximately AR(1) noise, with coefficient 0.97 and unit shocks."""
    return np.convolve(rng.standard_normal(count), 0.97 ** np.arange(200))[:count]


# Incidents


def make_disk_fill_scenario(stable_days, fill_hours, variant):
    """Return an incident scenario: a disk is stable for `stable_days`, then fills in `fill_hours`.

    `variant` is "plain", "noisy", "daily cycle", "one old spike" or "whole numbers".
    """

    def generate_series(rng):
        """Return a `ScenarioSeries` of a disk that is about half full, and then fills linearly."""
        sampling_interval = 60.0 if fill_hours < 10 else 300.0
        xs = generate_timestamps(rng, stable_days + fill_hours / 24 * 1.3, sampling_interval)
        n = len(xs)
        ys = 45 + 5 * np.arange(n) / n + rng.standard_normal(n).cumsum() * 2 / n**0.5
        noise_std = 1.5 if variant == "noisy" else 0.15
        ys += rng.standard_normal(n) * noise_std
        if variant == "daily cycle":
            ys += 4 * compute_daily_sine(xs)
        ys += np.maximum(xs - xs[0] - stable_days * DAY, 0) * 50 / (fill_hours * HOUR)
        if variant == "one old spike":
            ys[n // 2] = 99
        if variant == "whole numbers":
            ys = np.ceil(ys)
        return ScenarioSeries(xs, ys, horizon=fill_hours * HOUR / 2)

    return generate_series


def make_failed_cleanup_scenario(stable_days, period):
    """Return an incident scenario: a sawtooth of `period` s stops resetting after `stable_days`."""

    def generate_series(rng):
        """Return a `ScenarioSeries` of a sawtooth that keeps rising after its last reset."""
        xs = generate_timestamps(rng, stable_days + 3 * period / DAY, min(300.0, period / 100))
        last_reset = (xs[0] + stable_days * DAY) // period * period
        unbounded_growth = 25 * (xs - last_reset) / period
        ys = 45 + np.where(xs < last_reset, compute_sawtooth(xs, period, 25), unbounded_growth)
        return ScenarioSeries(xs, ys + 0.2 * rng.standard_normal(len(xs)), horizon=0.8 * period)

    return generate_series


def make_growing_cycle_scenario(compute_cycle, horizon):
    """Return an incident scenario: `compute_cycle(xs)` plus 70 days of linear growth.

    The peaks of the cycle reach the threshold before its mean does. `horizon` is in seconds.
    """
    days = 70

    def generate_series(rng):
        """Return a `ScenarioSeries` of linear growth plus the periodic component and noise."""
        xs = generate_timestamps(rng, days)
        ys = 45 + 38.5 * (xs - xs[0]) / (days * DAY) + compute_cycle(xs)
        return ScenarioSeries(xs, ys + 0.2 * rng.standard_normal(len(xs)), horizon)

    return generate_series


def generate_faster_growth_after_reset(rng):
    """Return an incident that resets every 90 days, and grows twice as fast after reset two."""
    xs = generate_timestamps(rng, 240, HOUR)
    days = (xs - xs[0]) / DAY
    ys = np.where(days < 180, 30 + days % 90 * 0.7, 30 + (days - 180) * 1.4)
    return ScenarioSeries(xs, ys + 0.7 * rng.standard_normal(len(xs)), horizon=20 * DAY)


def generate_bursty_leak(rng):
    """Return an incident of an hour of readings that grow in random bursts, under a sawtooth."""
    xs = generate_timestamps(rng, 0.04, 1.0)
    bursts = (rng.random(len(xs)) < 0.02) * rng.exponential(4, len(xs))
    return ScenarioSeries(xs, 10 + bursts.cumsum() + compute_sawtooth(xs, 37, 4), horizon=400.0)


# A scenario's seed depends on its index in its table, so add new scenarios at the end.
DISK_FILL_PARAMETERS = [
    (3, 2, "plain"),
    (60, 4, "noisy"),
    (365, 20, "whole numbers"),
    (365, 72, "whole numbers"),
    (30, 72, "daily cycle"),
    (180, 20, "one old spike"),
    (365, 336, "noisy"),
]
INCIDENTS = {
    **{
        f"fills in {fill_hours} h after {stable_days} d, {variant}": make_disk_fill_scenario(
            stable_days, fill_hours, variant
        )
        for stable_days, fill_hours, variant in DISK_FILL_PARAMETERS
    },
    "nightly cleanup fails": make_failed_cleanup_scenario(stable_days=40, period=DAY),
    "weekly cleanup fails": make_failed_cleanup_scenario(stable_days=70, period=7 * DAY),
    "nightly peaks grow": make_growing_cycle_scenario(
        lambda xs: 22 * (xs % DAY < HOUR), horizon=5 * DAY
    ),
    "sawtooth grows, 5 d ahead": make_growing_cycle_scenario(
        lambda xs: compute_sawtooth(xs, DAY, 22), horizon=5 * DAY
    ),
    "sawtooth grows, 8 h ahead": make_growing_cycle_scenario(
        lambda xs: compute_sawtooth(xs, DAY, 22), horizon=8 * HOUR
    ),
    "daily cycle grows": make_growing_cycle_scenario(
        lambda xs: 11 + 11 * compute_daily_sine(xs), horizon=3 * DAY
    ),
    "faster after a reset": generate_faster_growth_after_reset,
    "leak in bursts": generate_bursty_leak,
}


# Harmless series


def make_harmless_scenario(
    compute_signal, *, total_days, first_check_day, horizon, sampling_interval=300.0, noise_std=0.2
):
    """Return a harmless scenario: `compute_signal(xs, days, rng)` plus Gaussian noise.

    `xs` are Unix seconds, and `days` the same times in days from the start. `horizon` and
    `sampling_interval` are in seconds.
    """

    def generate_series(rng):
        """Return a `ScenarioSeries` of the signal plus noise, with the time of its first check."""
        xs = generate_timestamps(rng, total_days, sampling_interval)
        ys = compute_signal(xs, (xs - xs[0]) / DAY, rng) + noise_std * rng.standard_normal(len(xs))
        return ScenarioSeries(xs, ys, horizon, first_check_time=xs[0] + first_check_day * DAY)

    return generate_series


HARMLESS = {
    "small step": make_harmless_scenario(
        lambda xs, days, rng: 70 + 2 * (days > 9),
        total_days=10, first_check_day=8.99, horizon=DAY, noise_std=0.02,
    ),
    "large step": make_harmless_scenario(
        lambda xs, days, rng: 40 + 35 * (days > 9),
        total_days=10, first_check_day=8.99, horizon=DAY,
    ),
    "nightly file": make_harmless_scenario(
        lambda xs, days, rng: 60 + (xs % DAY < HOUR) * compute_sawtooth(xs, HOUR, 25),
        total_days=12, first_check_day=4, horizon=DAY,
    ),
    "two-hour sawtooth": make_harmless_scenario(
        lambda xs, days, rng: 50 + compute_sawtooth(xs, 7000, 35),
        total_days=4, first_check_day=1, horizon=4 * HOUR, sampling_interval=60.0,
    ),
    "nightly cleanup": make_harmless_scenario(
        lambda xs, days, rng: 50 + compute_sawtooth(xs, DAY, 35),
        total_days=30, first_check_day=4, horizon=DAY,
    ),
    "weekly cleanup": make_harmless_scenario(
        lambda xs, days, rng: 50 + compute_sawtooth(xs, 7 * DAY, 35),
        total_days=90, first_check_day=28, horizon=5 * DAY,
    ),
    "daily cycle": make_harmless_scenario(
        lambda xs, days, rng: 65 + 25 * compute_daily_sine(xs),
        total_days=60, first_check_day=4, horizon=12 * HOUR, noise_std=1,
    ),
    "working week": make_harmless_scenario(
        lambda xs, days, rng: 40 + 45 * (xs // DAY % 7 < 5) * np.sin(np.pi * xs / DAY) ** 2,
        total_days=90, first_check_day=21, horizon=2 * DAY, noise_std=1,
    ),
    "warm-up": make_harmless_scenario(
        lambda xs, days, rng: 80 - 60 * np.exp(-12 * days),
        total_days=5, first_check_day=0.5, horizon=DAY,
    ),
    "noisy gauge": make_harmless_scenario(
        lambda xs, days, rng: 70 + generate_autocorrelated_noise(rng, len(xs)),
        total_days=30, first_check_day=1, horizon=DAY, noise_std=2,
    ),
    "slow growth": make_harmless_scenario(
        lambda xs, days, rng: np.ceil(50 + 0.3 * days),
        total_days=100, first_check_day=5, horizon=7 * DAY, noise_std=0,
    ),
    "lone spikes": make_harmless_scenario(
        lambda xs, days, rng: 50 + 45 * (rng.random(len(xs)) < 0.002),
        total_days=30, first_check_day=1, horizon=DAY,
    ),
}  # fmt: skip


# Scoring


def choose_incident_checks(series, rng):
    """Return random indices in the last 75% of the horizon before `series` reaches `THRESHOLD`."""
    crossing_index = int(np.argmax(series.ys >= THRESHOLD))
    assert crossing_index, (
        f"an incident must start below THRESHOLD={THRESHOLD} and reach it;"
        f" got first={series.ys[0]}, max={series.ys.max()}"
    )
    start_index = np.searchsorted(series.xs, series.xs[crossing_index] - 0.75 * series.horizon)
    start_index = max(start_index, MIN_INCIDENT_CHECK_INDEX)
    return rng.integers(start_index, crossing_index, INCIDENT_CHECK_COUNT)


def choose_harmless_checks(series, rng):
    """Return indices from `first_check_time` on: random ones, the highest and the steepest."""
    ys = series.ys
    assert ys.max() < THRESHOLD, (
        f"a harmless series must stay below THRESHOLD={THRESHOLD}; got max={ys.max()}"
    )
    start_index = np.searchsorted(series.xs, series.first_check_time)
    two_step_rises = ys[start_index:] - ys[start_index - 2 : -2]
    highest_indices = np.argsort(ys[start_index:])[-EXTREME_CHECK_COUNT:] + start_index
    steepest_indices = np.argsort(two_step_rises)[-EXTREME_CHECK_COUNT:] + start_index
    random_indices = rng.integers(start_index, len(ys), HARMLESS_CHECK_COUNT)
    return np.concatenate([random_indices, highest_indices, steepest_indices])


def run_scenario(method_class, generate_series, rng, is_mirrored):
    """Generate one series, and return the fraction of its checks at which `method_class` alerts.

    Each check sees only the readings up to its index. If `is_mirrored`, the readings are
    subtracted from `THRESHOLD`, and the alert is for falling below 0.
    """
    series = generate_series(rng)
    if series.first_check_time is None:
        check_indices = choose_incident_checks(series, rng)
    else:
        check_indices = choose_harmless_checks(series, rng)
    side = "below" if is_mirrored else "above"
    threshold = 0.0 if is_mirrored else THRESHOLD
    ys = THRESHOLD - series.ys if is_mirrored else series.ys
    outcomes = []
    for index in check_indices:
        method = method_class(series.xs[: index + 1], ys[: index + 1])
        outcomes.append(method.should_alert(side, threshold, series.horizon))
    return np.mean(outcomes)


def measure_alert_rates(method_class, scenarios, seed=0, run_count=4):
    """Return {scenario name: fraction of checks that alert}, averaged over `run_count` series.

    `method_class` is a value of `METHODS`, and `scenarios` a dict such as `INCIDENTS`.
    """
    alert_rates = {}
    for scenario_index, (name, generate_series) in enumerate(scenarios.items()):
        run_rates = []
        for run_index in range(run_count):
            rng = np.random.default_rng([seed, scenario_index, run_index])
            is_mirrored = run_index % 2 == 1
            run_rates.append(run_scenario(method_class, generate_series, rng, is_mirrored))
        alert_rates[name] = float(np.mean(run_rates))
    return alert_rates


def print_alert_rate_table(title, scenarios, method_names, seed, run_count):
    """Run `scenarios`, and print their alert rates with a column per method and a row of means."""
    columns = [
        measure_alert_rates(METHODS[name], scenarios, seed, run_count) for name in method_names
    ]
    print()
    print_table_row(title, *method_names)
    print("|---|" + "--:|" * len(columns))
    for name in scenarios:
        print_table_row(name, *[f"{rates[name]:.0%}" for rates in columns])
    print_table_row("**All**", *[f"**{np.mean(list(rates.values())):.1%}**" for rates in columns])


def main():
    """Parse the command line, and print the alert rates on incidents and on harmless series."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--method", nargs="+", action="extend", choices=METHODS, help="by default, all"
    )
    parser.add_argument("--unseen", action="store_true", help="run the held-out scenarios instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=4, help="series made for each scenario")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error(f"--runs must be at least 1; got {options.runs}")
    if options.seed < 0:
        parser.error(f"--seed must be non-negative; got {options.seed}")

    if options.unseen:
        tables = {"Incident": held_out_scenarios.INCIDENTS, "Harmless": held_out_scenarios.HARMLESS}
    else:
        tables = {"Incident": INCIDENTS, "Harmless": HARMLESS}
    method_names = list(dict.fromkeys(options.method or METHODS))  # without repeats
    print("Each cell: the share of checks that alert, on synthetic series")
    for title, scenarios in tables.items():
        print_alert_rate_table(title, scenarios, method_names, options.seed, options.runs)


if __name__ == "__main__":
    main()
