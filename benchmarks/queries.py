"""Measure queries, merging, saving, scalability and memory: `python -m benchmarks.queries`."""

import pickle
import random
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy

import streamfit
from benchmarks.timing import (
    describe_machine,
    generate_sensor_stream,
    measure_min_times,
    measure_peak_megabytes,
)
from streamfit import Grouped, LineFit, MultiFit, RollingFit, WelfordFit

XS, YS = generate_sensor_stream(1_000_000)
WARM_UP_COUNT = 200_000  # points that bring the largest window to its steady state


def benchmark_action(label, action, repeat_count=1, item_count=1, round_count=3):
    """Print `label` and the minimum time of `action`, in microseconds per item.

    Each of `round_count` timings makes `repeat_count` calls, and a call handles `item_count` items.
    """
    [seconds] = measure_min_times(
        lambda: [action() for _ in range(repeat_count)], round_count=round_count
    )
    print(f"{label:52} {seconds / repeat_count / item_count * 1e6:14,.2f} µs", flush=True)


def fill_fit(fit):
    """Add the first 1,000 sensor readings to `fit`, and return it."""
    fit.add_columns(XS[:1000], YS[:1000])
    return fit


def add_points(fit, xs):
    """Add each of `xs` to `fit` with a sensor reading as y. Return `fit.n`, which flushes it."""
    for x, y in zip(xs, YS):
        fit.add(x, y)
    return fit.n


def benchmark_results():
    """Print the time of constructing a `LineFit`, and of `result()` for five accumulators."""
    benchmark_action("LineFit()", LineFit, repeat_count=2000)
    for fit in (
        LineFit(),
        WelfordFit(),
        streamfit.DecayFit(5),
        streamfit.PolyFit(3),
        streamfit.Diagnostics(),
    ):
        benchmark_action(f"{fit.kind}.result()", fill_fit(fit).result, repeat_count=200)


def benchmark_line_queries(fit):
    """Print the time of predictions, the p-value and intervals of the `LineFit` `fit`."""
    line = fit.result()
    rng = random.Random(0)
    benchmark_action("LineFit.predict(x)", partial(fit.predict, XS[5]), repeat_count=2000)
    benchmark_action(
        "LineFit.predict(x) on a fresh copy", lambda: fit.copy().predict(XS[5]), repeat_count=2000
    )
    benchmark_action("Line.pvalue", lambda: line.pvalue, repeat_count=500)
    # A random confidence level defeats the cache of critical values.
    benchmark_action(
        "Line.slope_interval(), at a new level",
        lambda: line.slope_interval(0.9 + rng.random() / 20),
        repeat_count=500,
    )
    benchmark_action("Line.x_interval(y)", partial(line.x_interval, 25), repeat_count=500)
    benchmark_action(
        "Line.predict, for each of 100,000 x",
        partial(line.predict, XS[:100_000]),
        item_count=100_000,
    )


def benchmark_merging():
    """Print the time per shard of summing 10,000 `LineFit`s of 100 points each."""
    # copy() flushes each shard's buffer, so that only merging is timed.
    shards = [
        LineFit(zip(XS[start : start + 100], YS[start : start + 100])).copy()
        for start in range(0, len(XS), 100)
    ]
    benchmark_action("sum of 10,000 shards, for each", partial(sum, shards), item_count=len(shards))


def benchmark_serialization(fit):
    """Print the time of a pickle round trip of `fit`, and of saving it to a file and loading it."""
    benchmark_action(
        "pickle there and back", lambda: pickle.loads(pickle.dumps(fit)), repeat_count=200
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "state.json")
        benchmark_action("save, with fsync", partial(streamfit.save, fit, path), repeat_count=20)
        benchmark_action("load", partial(streamfit.load, path), repeat_count=200)


def benchmark_outlier_gate():
    """Print the time per point of adding to a `LineFit` through an `OutlierGate`."""
    benchmark_action(
        "OutlierGate.add",
        lambda: add_points(streamfit.OutlierGate(LineFit()), XS[:5000]),
        item_count=5000,
    )


def benchmark_multiple_regression():
    """Print the time of adding to a `MultiFit`, alone and in windows, and of solving wide ones."""
    rows = numpy.random.default_rng(5).normal(size=(20_000, 5)).tolist()
    benchmark_action("MultiFit(5).add", lambda: add_points(MultiFit(5), rows), item_count=len(rows))
    for window_size in 50, 500, 10_000:
        window = RollingFit(size=window_size, model=MultiFit(5))
        benchmark_action(
            f"the same in a window of {window_size:,}",
            partial(add_points, window, rows),
            item_count=len(rows),
        )
    for feature_count in 10, 50, 100:
        rng = numpy.random.default_rng(feature_count)
        correlated_features = rng.normal(size=(1000, feature_count)) + rng.normal(size=(1000, 1))
        fit = MultiFit(feature_count)
        fit.add_columns(correlated_features, YS[:1000])
        benchmark_action(
            f"coefficients of {feature_count} features",
            lambda fit=fit: fit.result().coefficients,
            round_count=1,
        )


def benchmark_window(label, window, xs, ys):
    """Warm up the empty `RollingFit` `window`, then print the time of `add` plus `slope`.

    Each timing adds the points (`xs`, `ys`) to a copy of the warmed-up window.
    """
    for x, y in zip(XS[:WARM_UP_COUNT], YS):
        window.add(x, y)
        assert window.n  # reading n flushes the buffer, as reading the slope does

    def track_slope():
        """Add the points to a copy of the window, reading each slope, and return the last."""
        fit = window.copy()
        for x, y in zip(xs, ys):
            fit.add(x, y)
            slope = fit.slope
        return slope

    benchmark_action(label, track_slope, item_count=len(xs))


def benchmark_windows():
    """Print the time per point of small and large windows, also with late and extreme points."""
    xs = XS[WARM_UP_COUNT : 2 * WARM_UP_COUNT]
    ys = YS[WARM_UP_COUNT : 2 * WARM_UP_COUNT]
    rng = random.Random(0)
    jittered_xs = [x - rng.random() / 10 for x in xs]
    for size in 100, 100_000:
        span = size / 100  # the stream has 100 points per second
        benchmark_window(f"add and slope, size={size:,}", RollingFit(size=size), xs, ys)
        benchmark_window(f"add and slope, a span of {size:,} points", RollingFit(span=span), xs, ys)
        label = "  with times out of order by up to 10 points"
        benchmark_window(label, RollingFit(span=span), jittered_xs, ys)
    # An extreme value widens the exact sums, which must shrink again after it leaves the window.
    for extreme_y in 1e-300, 1e300:
        label = f"add and slope, size=100, after a {extreme_y:g}"
        benchmark_window(label, RollingFit(size=100), xs, [extreme_y, *ys[1:]])


def benchmark_batch_functions():
    """Print the time per point of the robust fits and `plot`, and the memory of `theil_sen`."""
    for point_count in 10_000, 100_000:
        for function in streamfit.theil_sen, streamfit.ransac, streamfit.outliers, streamfit.plot:
            benchmark_action(
                f"{function.__name__} of {point_count:,} points, for each",
                partial(function, XS[:point_count], YS[:point_count]),
                item_count=point_count,
                round_count=1,
            )
    source = (
        "from benchmarks.timing import generate_sensor_stream\n"
        "from streamfit import theil_sen\n"
        "theil_sen(*generate_sensor_stream(100_000))"
    )
    peak_megabytes = measure_peak_megabytes(sys.executable, "-c", source)
    print(f"theil_sen of 100,000 points, whole process: {peak_megabytes:.0f} MB")


def measure_peak_bytes_per_key(fit_class, key_count, points_per_key):
    """Fill a `Grouped(fit_class)`, and return the peak bytes per key allocated between calls."""
    tracemalloc.start()
    groups = Grouped(fit_class)
    peak_bytes = 0
    for i in range(points_per_key):
        for key in range(key_count):
            groups.add(key, XS[i] + key, YS[i] + key)
        current_bytes, _ = tracemalloc.get_traced_memory()
        peak_bytes = max(peak_bytes, current_bytes)
    tracemalloc.stop()
    return peak_bytes / key_count


def benchmark_memory():
    """Print the peak memory per key of `LineFit` and `WelfordFit`, for one key and for many."""
    for fit_class in LineFit, WelfordFit:
        for key_count, points_per_key in (1, 30_000), (1, 300_000), (10_000, 1000):
            bytes_per_key = measure_peak_bytes_per_key(fit_class, key_count, points_per_key)
            print(
                f"{fit_class.__name__}, {key_count:,} key(s) of {points_per_key:,} points:"
                f" {bytes_per_key:,.0f} bytes a key"
            )


def main():
    """Run every benchmark of this module, and print one line per measurement."""
    print(describe_machine())
    fit = fill_fit(LineFit())
    benchmark_results()
    benchmark_line_queries(fit)
    benchmark_merging()
    benchmark_serialization(fit)
    benchmark_outlier_gate()
    benchmark_multiple_regression()
    benchmark_windows()
    benchmark_batch_functions()
    benchmark_memory()


if __name__ == "__main__":
    main()
