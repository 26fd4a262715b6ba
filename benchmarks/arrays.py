"""Time fits of synthetic arrays and data frames against the fastest form of each peer library.

    python -m benchmarks.arrays [WORD ...]

Only the rows whose name contains every WORD are timed. A ratio is the peer's CPU time divided by
streamfit's, with one BLAS thread. All cases draw from one random generator, so reordering them
changes their data.
"""

import os

# These must be set before NumPy and polars are imported.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["POLARS_MAX_THREADS"] = "1"

import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy
import pandas
import polars
import pyarrow
from scipy.stats import linregress
from sklearn.linear_model import LinearRegression
from statsmodels.regression.rolling import RollingOLS

from benchmarks.timing import describe_machine, measure_min_times, print_table_row
from streamfit import (
    DecayFit,
    Diagnostics,
    Grouped,
    LineFit,
    MultiFit,
    PolyFit,
    RollingFit,
    Trend,
    WelfordFit,
    rolling,
)

ROW_COUNT = 1_000_000
WINDOW_SIZE = 500  # rows, in the rolling cases
HOST_NAMES = [f"host-{i}" for i in range(100)]
MIN_ROWS_PER_TIMING = 10_000  # a smaller case is repeated, to exceed the clock's resolution


class Peer(NamedTuple):
    """Another library's name, and a function without arguments that performs its fit."""

    name: str
    action: Callable


class Case(NamedTuple):
    """One row of the table: streamfit's `action` on `row_count` rows, and the peer's equivalent."""

    name: str
    row_count: int
    action: Callable
    peer: Peer


def make_fit_action(make_fit, *columns):
    """Return a function that adds `columns` to a new `make_fit()`, and returns its `result()`."""

    def fit_columns():
        """Add the columns to a new accumulator, and return its `result()`."""
        fit = make_fit()
        fit.add_columns(*columns)
        return fit.result()

    return fit_columns


def make_polyfit_peer(xs, ys, degree=1, weights=None):
    """Return a `Peer` that calls `numpy.polyfit`. `weights` multiply the squared residuals."""
    if weights is None:
        return Peer("polyfit", lambda: numpy.polyfit(xs, ys, degree))
    return Peer("polyfit", lambda: numpy.polyfit(xs, ys, degree, w=weights**0.5))


def fit_pandas_groups(frame):
    """Return the `polyfit` line of the columns "x" and "y" for each "key" of a pandas frame."""
    groups = frame.groupby("key", observed=True)[["x", "y"]]
    return groups.apply(lambda rows: numpy.polyfit(rows["x"].values, rows["y"].values, 1))


def fit_rolling_ols(design, ys, params_only):
    """Return `RollingOLS` coefficients, with the row counts and r² too unless `params_only`."""
    result = RollingOLS(ys, design, window=WINDOW_SIZE).fit(params_only=params_only)
    if params_only:
        return result.params
    return result.params, result.nobs, result.rsquared


def generate_datasets(rng, row_count=ROW_COUNT):
    """Yield (name, xs, ys) for two noisy lines: sensor readings far from zero, then zero-mean data.

    Values near zero have small exponents, so their exact sums need more bits.
    """
    indices = numpy.arange(row_count)
    noise = rng.normal(size=row_count)
    yield "epoch seconds", 1_760_000_000 + indices / 100, 20 + indices * 1e-5 + noise / 2
    xs = rng.normal(size=row_count)
    yield "zero mean", xs, 2 * xs + noise


def generate_single_feature_cases(rng):
    """Yield the `Case`s of a line and a cubic, against `polyfit` and `linregress`."""
    for dataset_name, xs, ys in generate_datasets(rng):
        linregress_peer = Peer("linregress", partial(linregress, xs, ys))
        for model_name, make_fit, peer in [
            ("Line", LineFit, make_polyfit_peer(xs, ys)),
            ("Line", LineFit, linregress_peer),
            ("WelfordFit", WelfordFit, linregress_peer),
            ("Cubic", partial(PolyFit, 3), make_polyfit_peer(xs, ys, degree=3)),
        ]:
            action = make_fit_action(make_fit, xs, ys)
            yield Case(f"{model_name}, {dataset_name}", ROW_COUNT, action, peer)


def generate_multiple_feature_cases(rng):
    """Yield the `Case`s of `MultiFit` with five features, against scikit-learn."""
    for dataset_name, mean in ("offset", 20), ("zero mean", 0):
        features = rng.normal(mean, size=(ROW_COUNT, 5))
        ys = features @ numpy.arange(1, 6) + rng.normal(size=ROW_COUNT)
        action = make_fit_action(partial(MultiFit, 5), features, ys)
        peer = Peer("scikit-learn", partial(LinearRegression().fit, features, ys))
        yield Case(f"5 features, {dataset_name}", ROW_COUNT, action, peer)


def generate_grouped_cases(rng):
    """Yield the `Case`s of `Grouped` with integer and string keys, against pandas' `groupby`."""
    for dataset_name, xs, ys in generate_datasets(rng):
        integer_keys = rng.integers(len(HOST_NAMES), size=ROW_COUNT)
        string_keys = numpy.array(HOST_NAMES, object)[integer_keys]
        for key_type, keys in ("integer", integer_keys), ("string", string_keys):
            frame = pandas.DataFrame({"key": keys, "x": xs, "y": ys})
            action = make_fit_action(Grouped, frame["key"], frame["x"], frame["y"])
            peer = Peer("groupby.apply", partial(fit_pandas_groups, frame))
            yield Case(f"100 {key_type} keys, {dataset_name}", ROW_COUNT, action, peer)


def generate_rolling_cases(rng):
    """Yield the `Case`s of `rolling`, against statsmodels' `RollingOLS` in both of its modes."""
    for dataset_name, xs, ys in generate_datasets(rng, 10_000):
        action = partial(rolling, xs, ys, size=WINDOW_SIZE)
        design = numpy.c_[numpy.ones(len(xs)), xs - xs[0]]
        for peer_name, params_only in ("RollingOLS", False), ("RollingOLS, params_only", True):
            peer = Peer(peer_name, partial(fit_rolling_ols, design, ys, params_only))
            yield Case(f"rolling, {dataset_name}", len(xs), action, peer)


def generate_list_cases(rng):
    """Yield the `Case`s of `LineFit` on Python lists, against `statistics.linear_regression`."""
    for dataset_name, xs, ys in generate_datasets(rng, 100_000):
        lists = xs.tolist(), ys.tolist()
        peer = Peer("statistics", partial(statistics.linear_regression, *lists))
        yield Case(f"Lists, {dataset_name}", len(xs), make_fit_action(LineFit, *lists), peer)


def generate_short_array_cases(rng):
    """Yield the `Case`s of `LineFit` on 10 to 100,000 rows, against `polyfit`."""
    for row_count in 10, 100, 1000, 10_000, 100_000:
        xs, ys = rng.normal(size=(2, row_count))
        action = make_fit_action(LineFit, xs, ys)
        yield Case(f"Line of {row_count:,}", row_count, action, make_polyfit_peer(xs, ys))


def generate_input_variant_cases(rng):
    """Yield the `Case`s of weights, other dtypes, containers and accumulators, and missing values.

    These have no direct equivalent, so the peer is always `polyfit` of the zero-mean float arrays.
    """
    (_, seconds, readings), (_, xs, ys) = generate_datasets(rng)
    weights = rng.uniform(0.5, 2, ROW_COUNT)
    weighted_peer = make_polyfit_peer(xs, ys, weights=weights)
    for name, fit_class in ("Weights", LineFit), ("WelfordFit, weights", WelfordFit):
        yield Case(name, ROW_COUNT, make_fit_action(fit_class, xs, ys, weights), weighted_peer)

    timestamps = (seconds * 1e6).astype("datetime64[us]")
    ys_with_nan = numpy.where(rng.random(ROW_COUNT) < 0.01, numpy.nan, ys)
    string_keys = numpy.array(HOST_NAMES)[rng.integers(len(HOST_NAMES), size=ROW_COUNT)]
    arrow_columns = [pyarrow.chunked_array(numpy.split(column, 100)) for column in (xs, ys)]
    make_skipping_fit = partial(LineFit, skip_bad=True)
    actions = {
        "float32": make_fit_action(LineFit, xs.astype("float32"), ys.astype("float32")),
        "64-bit integers": make_fit_action(LineFit, *rng.integers(-(2**63), 2**63, (2, ROW_COUNT))),
        "Log-normal": make_fit_action(LineFit, *rng.lognormal(0, 4, (2, ROW_COUNT))),
        "datetime64": make_fit_action(LineFit, timestamps, readings),
        "1% NaN, skipped": make_fit_action(make_skipping_fit, xs, ys_with_nan),
        "pandas Float64 with NA": make_fit_action(
            make_skipping_fit, xs, pandas.Series(ys_with_nan, dtype="Float64")
        ),
        "polars times": make_fit_action(
            LineFit, polars.Series(timestamps), polars.Series(readings)
        ),
        "Arrow chunks": make_fit_action(LineFit, *arrow_columns),
        "LineFit(frame)": partial(LineFit, pandas.DataFrame({"x": xs, "y": ys})),
        "100 keys, NumPy strings": make_fit_action(Grouped, string_keys, xs, ys),
        "100 keys, polars strings": make_fit_action(Grouped, polars.Series(string_keys), xs, ys),
        "100 keys, Arrow strings": make_fit_action(Grouped, pyarrow.array(string_keys), xs, ys),
        "10,000 keys": make_fit_action(Grouped, rng.integers(10_000, size=ROW_COUNT), xs, ys),
        "Diagnostics": make_fit_action(Diagnostics, seconds, readings),
        "Trend": make_fit_action(Trend, seconds, readings),
        "DecayFit": make_fit_action(partial(DecayFit, 600), seconds, readings),
        "RollingFit, span": make_fit_action(partial(RollingFit, span=60), seconds, readings),
    }
    for name, action in actions.items():
        yield Case(name, ROW_COUNT, action, make_polyfit_peer(xs, ys))


def generate_cases():
    """Yield every `Case` in table order, with seeded data that is created on demand."""
    rng = numpy.random.default_rng(1)
    yield from generate_single_feature_cases(rng)
    yield from generate_multiple_feature_cases(rng)
    yield from generate_grouped_cases(rng)
    yield from generate_rolling_cases(rng)
    yield from generate_list_cases(rng)
    yield from generate_short_array_cases(rng)
    yield from generate_input_variant_cases(rng)


def call_repeatedly(action, repeat_count):
    for _ in range(repeat_count):
        action()


def benchmark_case(case):
    """Time a `Case`, and print its row: CPU ns per row for streamfit and the peer, and a ratio."""
    repeat_count = max(MIN_ROWS_PER_TIMING // case.row_count, 1)
    times = measure_min_times(
        partial(call_repeatedly, case.action, repeat_count),
        partial(call_repeatedly, case.peer.action, repeat_count),
        round_count=5,
        clock=time.process_time,
    )
    streamfit_ns, peer_ns = (1e9 * seconds / repeat_count / case.row_count for seconds in times)
    ratio = peer_ns / streamfit_ns
    print_table_row(
        case.name, f"{streamfit_ns:,.1f}", case.peer.name, f"{peer_ns:,.1f}", f"{ratio:.2f}"
    )


def main(filter_words):
    """Time and print the cases whose name contains all of `filter_words`."""
    warnings.simplefilter("ignore", numpy.exceptions.RankWarning)  # from polyfit on Unix seconds
    print(f"{describe_machine()}\n")
    print("| Work | ns a row | Peer | Its ns | Ratio |")
    print("|---|--:|---|--:|--:|")
    for case in generate_cases():
        if all(word in case.name for word in filter_words):
            benchmark_case(case)


if __name__ == "__main__":
    main(sys.argv[1:])
