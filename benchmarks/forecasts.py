"""Measure the time and memory of a `Trend` and its forecasts: `python -m benchmarks.forecasts`."""

import json
import random
import tracemalloc
from functools import partial
from itertools import accumulate

from benchmarks.timing import describe_machine, generate_sensor_stream, measure_min_times
from streamfit import Alert, LineFit, Trend

POINT_COUNT = 100_000
QUERIED_POINT_COUNT = 1000  # the last points of a stream, each of which is followed by a query


def add_points(fit_class, points):
    """Add each (x, y) to a new `fit_class`, and return its `n`, which flushes its buffer."""
    fit = fit_class()
    for x, y in points:
        fit.add(x, y)
    return fit.n


def add_columns(fit_class, xs, ys):
    """Add two columns to a new `fit_class`, and discard it."""
    fit_class().add_columns(xs, ys)


def add_and_query(trend, points, query):
    """Add each (x, y) to a copy of `trend`, and call `query` with the copy after each."""
    trend = trend.copy()
    for x, y in points:
        trend.add(x, y)
        query(trend)


def compute_rate_interval(trend):
    """Return the confidence interval of the rate of the forecast of `trend`."""
    return trend.result().rate_interval()


def compute_prediction_interval(trend):
    """Return the prediction interval of a reading that is 1% of the history of `trend` ahead."""
    forecast = trend.result()
    return forecast.prediction_interval(forecast.now + forecast.span / 100)


def generate_gauge_points(count, sampling_interval):
    """Return an iterator of (Unix seconds, Gaussian value), `sampling_interval` seconds apart.

    The values use all the bits of a float, which is the worst case for the size of a state.
    """
    rng = random.Random(count)
    return ((1_760_000_000.0 + sampling_interval * i, rng.gauss(50, 1)) for i in range(count))


def measure_trend_memory(points, query_period=None):
    """Add `points` to a `Trend`, and return (final bytes, peak bytes between points) allocated.

    The rate is queried after every `query_period` points, or never if that is None.
    """
    tracemalloc.start()
    trend = Trend()
    peak_bytes = 0
    for count, point in enumerate(points, 1):
        trend.add(*point)
        if query_period is not None and count % query_period == 0 and count > 1:
            compute_rate_interval(trend)
        current_bytes, _ = tracemalloc.get_traced_memory()
        peak_bytes = max(peak_bytes, current_bytes)
    final_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return final_bytes, peak_bytes


def benchmark_adding(xs, ys, rng):
    """Print the time per point of adding to a `Trend`, and its speed relative to a `LineFit`."""
    points = list(zip(xs, ys))
    # Adding 0.0 allocates new floats in the shuffled order, as a parser would.
    shuffled_points = [(x + 0.0, y + 0.0) for x, y in rng.sample(points, len(points))]
    workloads = {
        "add, in time order": partial(add_points, points=points),
        "add, shuffled": partial(add_points, points=shuffled_points),
        "lists, in time order": partial(add_columns, xs=xs, ys=ys),
    }
    for name, run_workload in workloads.items():
        line_time, trend_time = measure_min_times(
            partial(run_workload, LineFit), partial(run_workload, Trend)
        )
        nanoseconds = trend_time / len(points) * 1e9
        print(f"{name}: {nanoseconds:.0f} ns a point, {line_time / trend_time:.2f} × LineFit")


def benchmark_queries(stream_name, points):
    """Print the time of each kind of forecast query: the first call, and a call after every add."""
    trend = Trend(points[:-QUERIED_POINT_COUNT])
    queried_points = points[-QUERIED_POINT_COUNT:]
    _, last_y = points[-1]
    queries = {
        "rate": compute_rate_interval,
        "alert": Alert(above=1.2 * last_y, within=60).check,
        "reading": compute_prediction_interval,
    }
    for query_name, query in queries.items():
        first_time, total_time = measure_min_times(
            partial(add_and_query, trend, queried_points[:1], query),
            partial(add_and_query, trend, queried_points, query),
        )
        microseconds = total_time / QUERIED_POINT_COUNT * 1e6
        print(
            f"{stream_name}, {query_name}: first {first_time * 1e3:.1f} ms;"
            f" on every row {microseconds:.0f} µs"
        )


def benchmark_sizes():
    """Print the size of a `Trend` as JSON and in memory, for several lengths of history."""
    for count, sampling_interval in (40, 300), (288, 300), (525_600, 60):
        state = Trend(generate_gauge_points(count, sampling_interval)).to_dict()
        json_bytes = len(json.dumps(state, separators=(",", ":")))
        print(f"saved, {count:,} readings: {json_bytes / 1000:.1f} KB")
    for sampling_interval in 60, 300, 3600:
        points = generate_gauge_points(2000, sampling_interval)
        final_bytes, _ = measure_trend_memory(points, query_period=2000)
        print(f"held, 2,000 readings {sampling_interval} s apart: {final_bytes / 1000:.0f} KB")
    for name, count, query_period in ("unasked", 40_000, None), ("asked on every row", 5000, 1):
        _, peak_bytes = measure_trend_memory(generate_gauge_points(count, 300), query_period)
        print(f"most held, {name}: {peak_bytes / 1000:.0f} KB")


def main():
    """Print the cost of adding points, of queries on a line and a random walk, and of storage."""
    print(describe_machine())
    xs, ys = generate_sensor_stream(POINT_COUNT)
    rng = random.Random(0)
    benchmark_adding(xs, ys, rng)
    random_walk = accumulate(rng.gauss(0.05, 1) for _ in xs)
    benchmark_queries("steady", list(zip(xs, ys)))
    benchmark_queries("random walk", list(zip(xs, random_walk)))
    benchmark_sizes()


if __name__ == "__main__":
    main()
