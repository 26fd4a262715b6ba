"""Measure how often 95% intervals contain the true value: `python -m benchmarks.coverage`.

A forecaster is a function of (xs, ys, target_indices, threshold=None) that returns `Intervals`.
`ys` is the history, and `xs` continues past it, so that `target_indices` can refer to the future.
"""

import argparse
import warnings
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks.series import (
    ERROR_MODELS,
    NORMAL_QUANTILE_95,
    SAMPLING_INTERVAL,
    UNIDENTIFIABLE_ERROR_MODELS,
    read_real_series,
)
from benchmarks.timing import print_table_row
from streamfit import LineFit, Trend

HELP_DESCRIPTION = """\
Measure the coverage of 95% intervals: `python -m benchmarks.coverage [DIRECTORY]`.

Each cell is ordinary least squares / Trend. DIRECTORY holds real gauges as CSV files of x and y.
`--peer` adds a statsmodels forecaster between them, which is slow: give it a fraction of the runs,
such as 0.1.
"""
DEFAULT_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "series"
START_TIME = datetime(2026, 1, 1)
TIME_STEP = np.timedelta64(SAMPLING_INTERVAL, "s")
HORIZON_FRACTIONS = 0.25, 1 / 3, 0.5  # of the history length, for real series
MIN_CUTOFF_COUNT = 10  # forecasts per real series, however small the fraction of --peer
WINKLER_MISS_FACTOR = 40  # the penalty per unit outside a 95% interval: 2 / 0.05


class Intervals(NamedTuple):
    """A forecaster's 95% intervals. `rate` and `crossing` are empty if it had no threshold.

    Attributes:
        readings: (low, high) of the reading at each target index.
        rate: (low, high) of the slope per reading.
        crossing: (earliest, latest) index at which the threshold is reached. None is unbounded.
    """

    readings: list
    rate: tuple = ()
    crossing: tuple = ()


class SimulationResult(NamedTuple):
    """The percentage of runs in which each interval held, and the median width of the rate's."""

    rate_coverage: float
    reading_coverage: float
    crossing_coverage: float
    rate_width: float


def forecast_with_ols(xs, ys, target_indices, threshold=None):
    """Return the `Intervals` of ordinary least squares, which assumes independent errors."""
    line = fit_history(LineFit, xs, ys)
    readings = line.prediction_interval([xs[index] for index in target_indices])
    if threshold is None:
        return Intervals(readings)
    return convert_to_index_units(
        xs[0], readings, line.slope_interval(), line.x_interval(threshold)
    )


def forecast_with_trend(xs, ys, target_indices, threshold=None):
    """Return the `Intervals` of a `Trend` of the history `ys`, whose times start `xs`."""
    forecast = fit_history(Trend, xs, ys)
    readings = forecast.prediction_interval([xs[index] for index in target_indices])
    if threshold is None:
        return Intervals(readings)
    crossing = forecast.until(threshold)
    crossing_times = crossing.earliest, crossing.latest
    return convert_to_index_units(xs[0], readings, forecast.rate_interval(), crossing_times)


def forecast_with_statsmodels(xs, ys, target_indices, threshold=None):
    """Return the `Intervals` of a local linear trend with AR(1) errors, by maximum likelihood.

    The model treats `xs` as evenly spaced.
    """
    history_length = len(ys)
    scale = np.diff(ys).std() or 1.0  # the optimiser needs values of moderate magnitude
    with warnings.catch_warnings(action="ignore"):
        model = UnobservedComponents((ys - ys[-1]) / scale, "local linear trend", autoregressive=1)
        fit = model.fit(disp=False, cov_type="none")
        band = fit.get_forecast(len(xs) - history_length).conf_int() * scale + ys[-1]
    readings = [band[index - history_length] for index in target_indices]
    if threshold is None:
        return Intervals(readings)
    rate = fit.filtered_state[1, -1]  # the state vector is (level, slope, AR term)
    margin = NORMAL_QUANTILE_95 * abs(fit.filtered_state_cov[1, 1, -1]) ** 0.5
    lows, highs = band.T
    earliest = find_first_index(highs >= threshold, offset=history_length, default=None)
    latest = find_first_index(lows >= threshold, offset=history_length, default=None)
    return Intervals(
        readings, ((rate - margin) * scale, (rate + margin) * scale), (earliest, latest)
    )


def fit_history(fit_class, xs, ys):
    """Return the `result()` of a `fit_class` fitted to `ys` and the first `len(ys)` of `xs`."""
    fit = fit_class()
    fit.add_columns(xs[: len(ys)], ys)
    return fit.result()


def convert_to_index_units(first_x, readings, rate_per_second, crossing_times):
    """Return `Intervals` with the rate per reading, and crossing times as indices from `first_x`.

    `readings`, and a crossing time of None, are passed through unchanged.
    """
    rate = tuple(bound * SAMPLING_INTERVAL for bound in rate_per_second)
    crossing = tuple(
        None if time is None else (np.datetime64(time) - first_x) / TIME_STEP
        for time in crossing_times
    )
    return Intervals(readings, rate, crossing)


def find_first_index(mask, offset, default):
    """Return `offset` plus the index of the first true value in `mask`, or `default` if none."""
    return offset + mask.argmax() if mask.any() else default


def is_in_interval(value, interval):
    """Return whether `value` is in the closed `interval` (low, high), where None is unbounded."""
    low, high = interval
    return (low is None or low <= value) and (high is None or value <= high)


def simulate_coverage(error_model, forecaster, run_count):
    """Run `forecaster` on `run_count` seeded series of `error_model`; return a `SimulationResult`.

    The target reading, and the expected crossing, are a third of the history length ahead.
    """
    rng = np.random.default_rng(1)
    n = error_model.history_length
    indices = np.arange(4 * n)  # long enough to contain a late crossing
    target_index = n + n // 3
    rate_hits, reading_hits, crossing_hits, rate_widths = [], [], [], []
    for _ in range(run_count):
        start = np.datetime64(START_TIME + timedelta(seconds=int(rng.integers(10**7))))
        xs = start + indices * TIME_STEP
        ys = error_model.rate * indices + error_model.generate_errors(rng, len(indices))
        threshold = ys[n - 10 : n].mean() + error_model.rate * n / 3
        crossing_index = find_first_index(ys[n:] >= threshold, offset=n, default=np.inf)

        intervals = forecaster(xs, ys[:n], [target_index], threshold)
        [reading_interval] = intervals.readings
        rate_low, rate_high = intervals.rate
        rate_hits.append(is_in_interval(error_model.rate, intervals.rate))
        reading_hits.append(is_in_interval(ys[target_index], reading_interval))
        crossing_hits.append(is_in_interval(crossing_index, intervals.crossing))
        rate_widths.append(rate_high - rate_low)
    return SimulationResult(
        rate_coverage=100 * np.mean(rate_hits),
        reading_coverage=100 * np.mean(reading_hits),
        crossing_coverage=100 * np.mean(crossing_hits),
        rate_width=np.median(rate_widths),
    )


def score_intervals(forecaster, xs, ys, history_length):
    """Forecast three later readings from the first `history_length` of a series, and score them.

    Returns (the sum of their Winkler scores, an array of whether each interval held its reading).
    """
    target_indices = [
        history_length - 1 + int(history_length * fraction) for fraction in HORIZON_FRACTIONS
    ]
    intervals = forecaster(xs[: target_indices[-1] + 1], ys[:history_length], target_indices)
    lows, highs = np.array(intervals.readings).T
    actual = ys[target_indices]
    miss_distances = np.maximum(lows - actual, actual - highs).clip(0)
    return (highs - lows + WINKLER_MISS_FACTOR * miss_distances).sum(), miss_distances == 0


def backtest_forecaster(series, forecaster, cutoff_count):
    """Forecast from `cutoff_count` prefixes of each (xs, ys), and return (coverage in %, score).

    The score is the geometric mean, over `series`, of the Winkler score of ordinary least squares
    divided by that of `forecaster`, so higher is better.
    """
    hits, score_ratios = [], []
    for xs, ys in series:
        min_length = max(len(ys) // 20, 30)
        max_length = len(ys) / (1 + max(HORIZON_FRACTIONS)) - 1
        baseline_total = forecaster_total = 0.0
        for history_length in np.linspace(min_length, max_length, cutoff_count).astype(int):
            baseline_score, _ = score_intervals(forecast_with_ols, xs, ys, history_length)
            score, is_covered = score_intervals(forecaster, xs, ys, history_length)
            baseline_total += baseline_score
            forecaster_total += score
            hits.extend(is_covered)
        score_ratios.append(baseline_total / forecaster_total)
    return 100 * np.mean(hits), np.exp(np.log(score_ratios).mean())


def print_result_row(label, results, format_specs):
    """Print a table row with one cell per statistic, which joins the forecasters' values by "/".

    `results` has a tuple of statistics per forecaster, and `format_specs` a format per statistic.
    """
    cells = [
        " / ".join(format(value, format_spec) for value in values)
        for values, format_spec in zip(zip(*results), format_specs)
    ]
    print_table_row(label, *cells)


def print_simulation_table(forecasters, run_count):
    """Print the coverage on every synthetic error model, and the width relative to the ideal.

    `forecasters` has pairs of (forecaster, the fraction of `run_count` that it runs).
    """
    print("\n| Errors | Rate | A reading | First crossing | Width |\n|---|---|---|---|---|")
    for label, error_model in (ERROR_MODELS | UNIDENTIFIABLE_ERROR_MODELS).items():
        ideal_width = error_model.compute_ideal_width()
        results = []
        for forecaster, fraction in forecasters:
            result = simulate_coverage(error_model, forecaster, max(int(run_count * fraction), 1))
            results.append(result._replace(rate_width=result.rate_width / ideal_width))
        print_result_row(label, results, [".0f", ".0f", ".0f", ".2f"])


def print_backtest_table(forecasters, directory, cutoff_count):
    """Print the coverage and the relative Winkler score on the real series in `directory`.

    `forecasters` has pairs of (forecaster, the fraction of `cutoff_count` that it runs).
    """
    print("\n| Series | Covered | Score |\n|---|---|---|")
    for label, series in read_real_series(directory).items():
        if not series:
            print(f"| {label} | not at hand in {directory} | |")
            continue
        results = []
        for forecaster, fraction in forecasters:
            reduced_count = min(max(int(cutoff_count * fraction), MIN_CUTOFF_COUNT), cutoff_count)
            results.append(backtest_forecaster(series, forecaster, reduced_count))
        print_result_row(f"{label} ({len(series)})", results, [".0f", ".2f"])


def main():
    """Parse the command line, and print the coverage tables of synthetic and real series."""
    parser = argparse.ArgumentParser(description=HELP_DESCRIPTION)
    parser.add_argument("directory", nargs="?", type=Path, default=DEFAULT_DIRECTORY)
    parser.add_argument("--runs", type=int, default=400, help="simulations of each shape")
    parser.add_argument("--cuts", type=int, default=40, help="backtests of each real series")
    parser.add_argument("--peer", type=float, default=0.0, help="the share that statsmodels sees")
    options = parser.parse_args()

    forecasters = {"OLS": (forecast_with_ols, 1)}
    if options.peer > 0:
        forecasters["statsmodels"] = forecast_with_statsmodels, options.peer
    forecasters["trend"] = forecast_with_trend, 1
    print("Each cell:", " / ".join(forecasters))
    print_simulation_table(forecasters.values(), options.runs)
    print_backtest_table(forecasters.values(), options.directory, options.cuts)


if __name__ == "__main__":
    main()
