"""Score forecasts, alerts and backtests on real series: `python -m benchmarks.streams`.

`HELP_DESCRIPTION` describes the data and the scores. A forecaster is a function of
(xs, ys, target_xs) that returns a row of (low, prediction, high) for each target x, where low and
high are the ends of a 95% prediction interval.

Each row of questions.csv.gz is a query: predict the reading at index `row` of `series` from its
first `history` readings. The stored answers are in the columns NAME_low, NAME_mid and NAME_high.
"""

import argparse
import warnings
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from chronos import Chronos2Pipeline
lazy from statsforecast.models import MSTL, AutoETS

from benchmarks.methods import METHODS, TrendMethod
from benchmarks.timing import print_table_row
from streamfit import Alert, backtest
from streamfit.core.x_axis import SECONDS, XAxis
from streamfit.monitoring.backtest import format_comparison

HELP_DESCRIPTION = """\
Score forecasts and alerts on real series: `python -m benchmarks.streams [DIRECTORY]`.

Each forecast is of one reading, 1%, 5% or 25% of the history ahead (near, mid, far). "Interval" is
Winkler's score of the 95% interval and "point" the absolute error. Both are Chronos-2's over the
method's, as a geometric mean over series and horizons, so more is better.

DIRECTORY holds the series as FAMILY/NAME.csv.gz, and questions.csv.gz with the stored answers of
Chronos-2 ("chronos"), statsforecast ("ets") and release 0.2.0 ("v02"). `--peer` asks a peer afresh,
which needs `pip install ".[forecast-peers]"`. The peers take evenly spaced readings, and their
answers depend on that grid: on irregular series, fresh ones can differ from the stored ones.
"""
DEFAULT_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "streams"
QUERIES_FILE_NAME = "questions.csv.gz"
STORED_FORECASTERS = "v02", "chronos", "ets"
REFERENCE_FORECASTER = "chronos"  # every score is relative to its loss
HORIZON_NAMES = "near", "mid", "far"
WINKLER_MISS_FACTOR = 40  # the penalty per unit outside a 95% interval: 2 / 0.05
TOLERANCE_FACTOR = 1e-4  # of a series' standard deviation; added to each loss, to keep it positive

ALERT_HORIZON_FRACTION = 0.03  # of the history
MIN_HORIZON_READINGS = 4  # the shortest alert horizon, for short histories
CUTOFF_COUNT = 12  # history lengths at which each series' alerts are evaluated
THRESHOLD_FACTORS = np.array([0.7, 1.4, 3])  # multiples of the typical rise within the horizon

DAY = 86_400  # seconds
# The grid spacings, in seconds, to which a series can be resampled for the peers.
GRID_STEPS = (
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY,
)  # fmt: skip


class ForecastScores(NamedTuple):
    """The fraction of intervals that held, and the reference's losses divided by a forecaster's."""

    coverage: float
    interval_score: float
    point_score: float


class AlertScores(NamedTuple):
    """Classification scores of alerts, where a positive is a threshold that was reached."""

    recall: float
    precision: float
    f1: float


def read_series(directory=DEFAULT_DIRECTORY, series_names=None):
    """Return {"family/name": array of the two rows (xs, ys)}, for `series_names` or else all."""
    paths = {
        f"{path.parent.name}/{path.name.removesuffix('.csv.gz')}": path
        for path in sorted(directory.glob("*/*.csv.gz"))
    }
    return {
        name: np.loadtxt(paths[name], delimiter=",", skiprows=1).T.copy()
        for name in series_names or paths
    }


# Forecasters


def forecast_with_method(method_class, xs, ys, target_xs):
    """Fit a class of `benchmarks.methods`, and return (low, prediction, high) at each target x."""
    method = method_class(xs, ys)
    return [method.forecast_reading(float(x)) for x in target_xs]


def forecast_with_chronos(xs, ys, target_xs):
    """Return Chronos-2's rows of (low, median, high) at `target_xs`. It receives gaps as NaN."""
    grid_ys, _, steps_ahead = resample_to_grid(xs, ys, target_xs)
    scale = ys.std() or 1.0
    [quantiles], _ = load_chronos_model().predict_quantiles(
        [(grid_ys - ys.mean()) / scale],  # standardized, because the model uses single precision
        prediction_length=int(steps_ahead.max()),
        quantile_levels=[0.025, 0.5, 0.975],
    )
    return quantiles[0].numpy().astype(float)[steps_ahead - 1] * scale + ys.mean()


def forecast_with_ets(xs, ys, target_xs):
    """Return statsforecast's rows of (low, mean, high) at `target_xs`, with gaps interpolated.

    The model is MSTL with the daily and weekly seasons of which the history has over two cycles,
    or AutoETS if there is no such season.
    """
    grid_ys, step, steps_ahead = resample_to_grid(xs, ys, target_xs)
    observed_indices = np.flatnonzero(~np.isnan(grid_ys))
    filled_ys = np.interp(np.arange(len(grid_ys)), observed_indices, grid_ys[observed_indices])
    season_lengths = [
        length for length in (DAY // step, 7 * DAY // step) if 2 <= length < len(grid_ys) / 2
    ]
    scale = ys.std() or 1.0
    origin = ys.mean() - 10 * scale  # this offset scores better than raw or centred readings
    with warnings.catch_warnings(action="ignore"):
        model = MSTL(season_lengths) if season_lengths else AutoETS()
        forecast = model.forecast((filled_ys - origin) / scale, int(steps_ahead.max()), level=[95])
    rows = np.column_stack([forecast[key] for key in ("lo-95", "mean", "hi-95")])
    return rows[steps_ahead - 1] * scale + origin


PEER_FORECASTERS = {"chronos": forecast_with_chronos, "ets": forecast_with_ets}


@cache
def load_chronos_model():
    """Load the pretrained Chronos-2 pipeline for the CPU, once per process."""
    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def resample_to_grid(xs, ys, target_xs):
    """Average the readings in evenly spaced bins that end at the last x.

    The step is the largest of `GRID_STEPS` that is at most the median sampling interval, with a 1%
    allowance for clock drift.

    Returns:
        (bin means with NaN for an empty bin, step in seconds, number of steps to each target x).
    """
    max_step = 1.01 * np.median(np.diff(xs))
    step = max((step for step in GRID_STEPS if step <= max_step), default=GRID_STEPS[0])
    steps_back = np.rint((xs[-1] - xs) / step).astype(int)
    with np.errstate(invalid="ignore"):
        bin_means = np.bincount(steps_back, ys) / np.bincount(steps_back)
    steps_ahead = np.rint((target_xs - xs[-1]) / step).astype(int).clip(1)
    return bin_means[::-1], step, steps_ahead


# Forecast scores


def score_forecasts(method_class=TrendMethod, directory=DEFAULT_DIRECTORY, series_names=None):
    """Return the `ForecastScores` of `method_class`, over all queries of the selected series."""
    forecasters = {"method": partial(forecast_with_method, method_class)}
    table = build_forecast_table(forecasters, directory, series_names)
    return ForecastScores(*map(float, table["method"].loc["all"]))


def build_forecast_table(forecasters, directory=DEFAULT_DIRECTORY, series_names=None):
    """Return a data frame of scores, with a row for "all", each horizon and each series family.

    Its columns are (forecaster name, field of `ForecastScores`), for the dict `forecasters` and
    then the stored forecasters. A forecaster with the name of a stored one replaces its answers.
    """
    queries = run_forecast_queries(forecasters, directory, series_names)
    reference_losses = compute_mean_losses(queries, REFERENCE_FORECASTER)
    families = reference_losses.index.get_level_values("series").str.split("/").str[0]
    new_names = [name for name in forecasters if name not in STORED_FORECASTERS]
    score_columns = ["interval_score", "point_score"]
    tables = {}
    for name in [*new_names, *STORED_FORECASTERS]:
        scores = compute_mean_losses(queries, name)
        # The mean of the logarithms gives the geometric mean of the ratios.
        scores[score_columns] = np.log(reference_losses[score_columns] / scores[score_columns])
        overall = scores.mean().to_frame("all").T
        by_horizon = scores.groupby("horizon").mean().reindex(HORIZON_NAMES)
        by_family = scores.groupby(families).mean()
        table = pd.concat([overall, by_horizon, by_family])
        table[score_columns] = np.exp(table[score_columns])
        tables[name] = table
    return pd.concat(tables, axis=1)


def run_forecast_queries(forecasters, directory, series_names):
    """Return the stored queries of the selected series as a data frame, with new answers added.

    The added columns are the actual reading `y`, its `tolerance`, and the three answer columns of
    each forecaster in the dict `forecasters`.
    """
    series = read_series(directory, series_names)
    queries = pd.read_csv(directory / QUERIES_FILE_NAME)
    queries = queries[queries.series.isin(series)].copy()
    for (series_name, history_length), group in queries.groupby(["series", "history"]):
        xs, ys = series[series_name]
        queries.loc[group.index, "y"] = ys[group.row]
        queries.loc[group.index, "tolerance"] = TOLERANCE_FACTOR * ys.std()
        for name, forecaster in forecasters.items():
            answers = forecaster(xs[:history_length], ys[:history_length], xs[group.row])
            queries.loc[group.index, list_answer_columns(name)] = answers
    return queries


def list_answer_columns(forecaster_name):
    """Return the names of the three columns with a forecaster's low, middle and high answers."""
    return [f"{forecaster_name}_{suffix}" for suffix in ("low", "mid", "high")]


def compute_mean_losses(queries, forecaster_name):
    """Return a frame of a forecaster's mean coverage, Winkler score and absolute error.

    It is indexed by (series, horizon), and its columns are the fields of `ForecastScores`.
    """
    low, prediction, high = (queries[column] for column in list_answer_columns(forecaster_name))
    miss_distance = np.maximum(np.maximum(low - queries.y, queries.y - high), 0)
    interval_loss = high - low + WINKLER_MISS_FACTOR * miss_distance + queries.tolerance
    point_loss = abs(queries.y - prediction) + queries.tolerance
    assert np.isfinite(interval_loss + point_loss).all(), (
        f"forecaster {forecaster_name!r} must give finite values for every query"
    )
    losses = {
        "coverage": miss_distance <= queries.tolerance,
        "interval_score": interval_loss,
        "point_score": point_loss,
    }
    return pd.DataFrame(losses).groupby([queries.series, queries.horizon]).mean()


# Alert scores


def score_alerts(method_class=TrendMethod, directory=DEFAULT_DIRECTORY, series_names=None):
    """Return the `AlertScores` of `method_class`, pooled over many cutoffs of the real series."""
    reached_count = alert_count = true_positive_count = 0
    for xs, ys in read_series(directory, series_names).values():
        for history_length in np.linspace(0.3 * len(xs), 0.94 * len(xs), CUTOFF_COUNT).astype(int):
            for is_reached, is_firing in evaluate_alerts(method_class, xs, ys, history_length):
                reached_count += is_reached
                alert_count += is_firing
                true_positive_count += is_reached and is_firing
    return AlertScores(
        recall=divide_or_nan(true_positive_count, reached_count),
        precision=divide_or_nan(true_positive_count, alert_count),
        f1=divide_or_nan(2 * true_positive_count, reached_count + alert_count),
    )


def evaluate_alerts(method_class, xs, ys, history_length):
    """Yield (is_reached, is_firing) for thresholds above and below the end of a series' history.

    `method_class` sees the first `history_length` readings. A threshold is reached if a reading in
    the horizon, which is 3% as many readings, is at or beyond it.
    """
    method = method_class(xs[:history_length], ys[:history_length])
    horizon_length = max(MIN_HORIZON_READINGS, int(ALERT_HORIZON_FRACTION * history_length))
    horizon_end = history_length + horizon_length
    horizon_seconds = float(xs[horizon_end - 1] - xs[history_length - 1])
    for side, sign in ("above", 1), ("below", -1):
        future_peak = (sign * ys[history_length:horizon_end]).max()
        for threshold in choose_thresholds(sign * ys[:history_length], horizon_length):
            is_firing = method.should_alert(side, float(sign * threshold), horizon_seconds)
            yield bool(future_peak >= threshold), bool(is_firing)


def choose_thresholds(history, horizon_length):
    """Return up to three thresholds above the last three readings of the array `history`.

    They are 0.7, 1.4 and 3 typical rises above those readings' median. The typical rise is the
    upper quartile of the largest rise within `horizon_length` readings; if it is 0, there are none.
    """
    windows = np.lib.stride_tricks.sliding_window_view(history, horizon_length + 1)
    typical_rise = np.quantile(windows.max(axis=1) - windows[:, 0], 0.75)
    if not typical_rise:
        return []
    recent_ys = history[-3:]
    thresholds = np.median(recent_ys) + typical_rise * THRESHOLD_FACTORS
    return thresholds[thresholds > recent_ys.max()]


def divide_or_nan(numerator, denominator):
    """Return the quotient, or NaN if `denominator` is zero."""
    return numerator / denominator if denominator else float("nan")


def run_backtests(directory=DEFAULT_DIRECTORY, series_names=None):
    """Return a `Backtest` of each series: an alert on its 95th percentile, 3% of its span ahead."""
    backtests = []
    for xs, ys in read_series(directory, series_names).values():
        alert = Alert(above=np.quantile(ys, 0.95), within=ALERT_HORIZON_FRACTION * (xs[-1] - xs[0]))
        backtests.append(backtest(np.column_stack([xs, ys]), alert))
    return backtests


# The command


def print_forecast_table(peer_names, directory, series_names):
    """Print the forecast scores of `Trend` and the stored forecasters, rerunning `peer_names`."""
    forecasters = {"trend": partial(forecast_with_method, TrendMethod)}
    forecasters |= {name: PEER_FORECASTERS[name] for name in peer_names}
    table = build_forecast_table(forecasters, directory, series_names)
    print("Each cell:", " / ".join(table.columns.unique(0)))
    print("Asked afresh:", ", ".join(forecasters))
    print("\n| Questions | Covered | Interval score | Point score |\n|---|---|---|---|")
    format_specs = {"coverage": ".0%", "interval_score": ".2f", "point_score": ".2f"}
    for label, row in table.iterrows():
        cells = [
            " / ".join(format(value, format_spec) for value in row.xs(field, level=1))
            for field, format_spec in format_specs.items()
        ]
        print_table_row(label, *cells)


def print_alert_table(directory, series_names):
    """Print the recall, precision and F1 score of each alerting method on the real series."""
    print("\n| Alerts | Recall | Precision | F1 |\n|---|--:|--:|--:|")
    for name, method_class in METHODS.items():
        scores = score_alerts(method_class, directory, series_names)
        print_table_row(name, *[f"{score:.2f}" for score in scores])


def print_backtest_table(directory, series_names):
    """Backtest the real series, and print the pooled statistics beside those of a plain line."""
    backtests = run_backtests(directory, series_names)
    has_threshold = True
    print("\n" + format_comparison(backtests, has_threshold, XAxis(unit=SECONDS)))


def parse_options():
    """Return the command-line options, or exit with status 2 if a data file is missing."""
    parser = argparse.ArgumentParser(description=HELP_DESCRIPTION)
    parser.add_argument("directory", nargs="?", type=Path, default=DEFAULT_DIRECTORY)
    list_option = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--peer", choices=PEER_FORECASTERS, help="ask it afresh", **list_option)
    parser.add_argument("--series", metavar="FAMILY/NAME", help="by default, all", **list_option)
    options = parser.parse_args()
    directory = options.directory
    if not (directory / QUERIES_FILE_NAME).exists():
        parser.error(f"the data directory must contain {QUERIES_FILE_NAME}; got {directory}")
    for name in options.series:
        if "/" not in name or not (directory / f"{name}.csv.gz").exists():
            parser.error(f"--series must be the FAMILY/NAME of a file in {directory}; got {name!r}")
    return options


def main():
    """Print the forecast, alert and backtest tables for the series on the command line."""
    options = parse_options()
    print_forecast_table(options.peer, options.directory, options.series)
    print_alert_table(options.directory, options.series)
    print_backtest_table(options.directory, options.series)


if __name__ == "__main__":
    main()
