"""Time every accumulator with `add`, `extend` and `add_columns`, on eight kinds of input.

    python -m benchmarks.interfaces [POINT_COUNT ...]

Times are nanoseconds per point, including construction and the final flush. The last column is the
time of the slowest kind of input divided by that of plain floats.
"""

import random
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy

import streamfit
from benchmarks.timing import describe_machine, measure_min_times

DEFAULT_POINT_COUNTS = [10, 1000, 1_000_000]
MIN_POINTS_PER_TIMING = 3000  # a smaller input is repeated, to exceed the clock's resolution
MAX_POINTS_FOR_REPEATED_ROUNDS = 200_000  # a larger input is timed once, to limit the run time
FIT_FACTORIES = {
    "LineFit": streamfit.LineFit,
    "WelfordFit": streamfit.WelfordFit,
    "Trend": streamfit.Trend,
    "size window": partial(streamfit.RollingFit, size=5000),
    "span window": partial(streamfit.RollingFit, span=5000),
    "DecayFit": partial(streamfit.DecayFit, 5000),
    "PolyFit(3)": partial(streamfit.PolyFit, 3),
    "MultiFit(2)": partial(streamfit.MultiFit, 2),
    "Diagnostics": streamfit.Diagnostics,
    "Sample": partial(streamfit.Sample, 100),
    "Grouped": streamfit.Grouped,
    "OutlierGate": lambda: streamfit.OutlierGate(streamfit.LineFit()),
}


def generate_inputs(point_count):
    """Return {kind of input: (xs, ys) or (xs, ys, weights)}, with about one point per second.

    The data are independent of those in `benchmarks.speed`.
    """
    rng = random.Random(point_count)
    start = datetime(2031, 5, 1, tzinfo=UTC)
    xs = [1.93e9 + i + rng.random() for i in range(point_count)]
    ys = [rng.uniform(900, 1100) for _ in xs]
    return {
        "floats": (xs, ys),
        "ints": (list(range(point_count)), [rng.randrange(4096) for _ in xs]),
        "ns": ([int(x * 1e9) + rng.randrange(999) for x in xs], ys),
        "datetime": ([start + timedelta(seconds=x - 1.93e9) for x in xs], ys),
        "NumPy": (numpy.array(xs), numpy.array(ys)),
        "weights": (xs, ys, [rng.uniform(0.5, 2) for _ in xs]),
        "zero mean": (xs, [rng.gauss(0, 1) for _ in xs]),
        "log-normal": (xs, [rng.lognormvariate(0, 2) for _ in xs]),
    }


def prepare_columns(fit_name, columns):
    """Convert (xs, ys[, weights]) to the columns that the accumulator `fit_name` takes.

    `Grouped` gets a column of ten keys, and `MultiFit` a second feature. Returns None for weighted
    input to `Diagnostics`, which takes no weights.
    """
    xs, ys, *weights = columns
    if fit_name == "Grouped":
        keys = [i % 10 for i in range(len(xs))]
        return keys, *columns
    if fit_name == "MultiFit(2)":
        if isinstance(xs, numpy.ndarray):
            features = numpy.column_stack([xs, ys[::-1]])
        else:
            features = list(zip(xs, ys[::-1]))
        return features, ys, *weights
    if fit_name == "Diagnostics" and weights:
        return None
    return columns


def call_add(fit, columns):
    """Call `fit.add` once for each row of `columns`."""
    for point in zip(*columns):
        fit.add(*point)


def call_extend(fit, columns):
    """Call `fit.extend` with an iterator over the rows of `columns`."""
    fit.extend(zip(*columns))


def call_add_columns(fit, columns):
    """Call `fit.add_columns` with the whole of `columns`."""
    fit.add_columns(*columns)


ADD_METHODS = {"add": call_add, "extend": call_extend, "add_columns": call_add_columns}


def fill_new_fits(make_fit, add_method, columns, repeat_count):
    """Create `repeat_count` accumulators in turn, and call `add_method(fit, columns)` on each."""
    for _ in range(repeat_count):
        fit = make_fit()
        add_method(fit, columns)
        assert fit.n  # reading n flushes the buffer


def measure_point_costs(make_fit, add_method, columns_by_kind, point_count):
    """Return {kind of input: nanoseconds per point}, omitting the kinds whose columns are None."""
    repeat_count = max(MIN_POINTS_PER_TIMING // point_count, 1)
    round_count = 3 if point_count <= MAX_POINTS_FOR_REPEATED_ROUNDS else 1
    actions = {
        kind: partial(fill_new_fits, make_fit, add_method, columns, repeat_count)
        for kind, columns in columns_by_kind.items()
        if columns is not None
    }
    times = measure_min_times(*actions.values(), round_count=round_count)
    return {
        kind: seconds / point_count / repeat_count * 1e9 for kind, seconds in zip(actions, times)
    }


def print_cost_table(point_count):
    """Time inputs of `point_count` points, and print a row for each accumulator and add method."""
    inputs = generate_inputs(point_count)
    title = f"{point_count:,} points"
    print(f"\n{title:24}", *[f"{kind:>10}" for kind in inputs], "  worst")
    for fit_name, make_fit in FIT_FACTORIES.items():
        columns_by_kind = {
            kind: prepare_columns(fit_name, columns) for kind, columns in inputs.items()
        }
        for method_name, add_method in ADD_METHODS.items():
            costs = measure_point_costs(make_fit, add_method, columns_by_kind, point_count)
            cells = [f"{costs[kind]:10,.0f}" if kind in costs else f"{'-':>10}" for kind in inputs]
            worst_ratio = max(costs.values()) / costs["floats"]
            print(f"{fit_name:12}{method_name:12}", *cells, f"{worst_ratio:6.1f}×", flush=True)


def main(point_counts):
    """Print one timing table for each of `point_counts`."""
    print(describe_machine())
    for point_count in point_counts:
        print_cost_table(point_count)


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or DEFAULT_POINT_COUNTS)
