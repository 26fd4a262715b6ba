"""Compare speed and correct digits with other libraries, on synthetic points and lists.

    python -m benchmarks.speed [WORD ...]

Only the rows whose names contain every WORD are timed. The implementations alternate, and the
minimum CPU time of each is reported. A ratio is the peer's time divided by streamfit's, so above 1
streamfit is faster. Digits are those of the final slope, compared with the exact slope.
`benchmarks.arrays` covers NumPy arrays.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # must be set before NumPy is imported

import io
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy
import scipy.stats
from river import linear_model

from benchmarks import peers, timing
from benchmarks.nist import count_correct_digits
from benchmarks.timing import (
    TimedProgram,
    describe_machine,
    generate_sensor_stream,
    generate_zero_mean_stream,
    measure_min_subprocess_times,
    measure_min_times,
    print_table_row,
)
from streamfit import LineFit, MultiFit, RollingFit, Trend, WelfordFit, theil_sen

POINT_COUNT = 200_000
GATE_POINT_COUNT = 20_000
WINDOW_SIZE = 500  # points
ROOT = Path(__file__).parent.parent
FIRST_RELEASE_COMMIT = "41ad4e9"  # streamfit 0.1.0
PURE_RUNSTATS = "runstats, pure Python"
COMPILED_RUNSTATS = "runstats, compiled"
XS, YS = generate_sensor_stream(POINT_COUNT)
POINTS = list(zip(XS, YS))


class Comparison(NamedTuple):
    """The names that identify a table row: a workload, a streamfit class and a peer."""

    workload: str
    subject: str
    peer: str

    def matches_all(self, filter_words):
        """Return whether each of `filter_words` is a substring of the three names joined."""
        return all(word in " ".join(self) for word in filter_words)


class Measurement(NamedTuple):
    """The CPU seconds per point of an implementation, and its formatted correct digits, if any."""

    seconds: float
    digits: str = ""


class Workload(NamedTuple):
    """One task, with its implementations by name as functions that take no arguments.

    If `compute_exact_slope` is not None, each implementation returns a slope to compare with it.
    """

    name: str
    subject_actions: dict[str, Callable]
    peer_actions: dict[str, Callable]
    compute_exact_slope: Callable | None = None
    point_count: int = POINT_COUNT


GATE_COMPARISON = Comparison("add, through the gate", "OutlierGate", "streamfit 0.1.0")
IMPORT_COMPARISON = Comparison("import", "LineFit", "river.stats")
# Comparison: (minimum acceptable ratio, target ratio), printed in the columns "Floor" and "Aim".
REQUIRED_RATIOS = {
    ("add", "LineFit", "river"): (0.8, 1),
    ("add", "WelfordFit", "river"): (1, 1.5),
    ("add, then slope", "LineFit", PURE_RUNSTATS): (1, 2),
    ("add, then slope", "WelfordFit", "river"): (1.1, 1.5),
    ("extend(generator)", "LineFit", "river"): (0.95, 1.3),
    ("extend(generator)", "WelfordFit", "river"): (1.25, 2),
    ("Two lists", "LineFit", "statistics"): (0.5, 1),
    ("Two lists, zero mean", "LineFit", "statistics"): (0.5, 1),
    (f"Window of {WINDOW_SIZE}, with slope", "RollingFit", "river Rolling"): (1, 3),
    ("add, in time order", "Trend", "LineFit"): (0.7, 1),
    GATE_COMPARISON: (3, 8),
}


def fit_by_point(points, make_fit):
    """Call `add` on a new `make_fit()` for each (x, y), and return the final slope."""
    fit = make_fit()
    for x, y in points:
        fit.add(x, y)
    return fit.slope


def track_slope(points, make_fit):
    """Read the slope after adding each (x, y) of an iterator but the first; return the last."""
    fit = make_fit([next(points)])
    for x, y in points:
        fit.add(x, y)
        slope = fit.slope
    return slope


def fit_from_iterable(points, make_fit):
    """Pass all (x, y) to the constructor `make_fit`, and return the slope."""
    return make_fit(points).slope


def fit_from_columns(columns, make_fit):
    """Call `add_columns(*columns)` on a new `make_fit()`, and return the slope."""
    fit = make_fit()
    fit.add_columns(*columns)
    return fit.slope


def fit_feature_rows(rows):
    """Add dicts of features to a `MultiFit`, with sensor readings as y; return its coefficients."""
    fit = MultiFit(list(rows[0]))
    for row, y in zip(rows, YS):
        fit.add(row, y)
    return fit.result().coefficients


def fit_river_feature_rows(rows):
    """Train river's Bayesian regression on dicts of features; return its prediction for row 0."""
    model = linear_model.BayesianLinearRegression()
    for row, y in zip(rows, YS):
        model.learn_one(row, y)
    return model.predict_one(rows[0])


def fit_river_point_list():
    """Convert the list `POINTS` to arrays, and return their slope by river's `update_many`."""
    interleaved = numpy.fromiter(chain.from_iterable(POINTS), float, 2 * POINT_COUNT)
    return peers.fit_river_arrays(interleaved[::2], interleaved[1::2])


def iter_points():
    """Return a `zip` iterator over the sensor points (x, y)."""
    return zip(XS, YS)


def generate_points():
    """Yield the sensor points (x, y) from a Python generator, which is slower than `zip`."""
    yield from zip(XS, YS)


def get_point_list():
    """Return the sensor points as a prebuilt list of (x, y)."""
    return POINTS


def bind_input(get_input, fit_function, *arguments):
    """Return a function that calls `fit_function(get_input(), *arguments)`.

    The input is obtained again for every call, because a call exhausts an iterator.
    """
    return lambda: fit_function(get_input(), *arguments)


def build_line_actions(get_input, fit_function):
    """Return {class name: action} that run `fit_function` with `LineFit` and with `WelfordFit`."""
    return {
        fit_class.__name__: bind_input(get_input, fit_function, fit_class)
        for fit_class in (LineFit, WelfordFit)
    }


def build_streaming_peer_actions(get_input, fit_river, fit_runstats):
    """Return {peer name: action} for river, pure runstats and, if it builds, compiled runstats."""
    actions = {
        "river": bind_input(get_input, fit_river),
        PURE_RUNSTATS: bind_input(get_input, fit_runstats),
    }
    if compiled_class := peers.compile_runstats():
        actions[COMPILED_RUNSTATS] = bind_input(get_input, fit_runstats, compiled_class)
    return actions


@cache
def compute_exact_sensor_slope():
    """Return the slope of all the sensor points as a `Fraction`."""
    return peers.compute_exact_slope(XS, YS)


def generate_point_workloads():
    """Yield the `Workload`s that give (x, y) pairs to a line, by `add` and by the constructor."""
    yield Workload(
        "add",
        build_line_actions(iter_points, fit_by_point),
        build_streaming_peer_actions(
            iter_points, peers.fit_river_by_point, peers.fit_runstats_by_point
        ),
        compute_exact_sensor_slope,
    )
    yield Workload(
        "add, then slope",
        build_line_actions(iter_points, track_slope),
        build_streaming_peer_actions(
            iter_points, peers.track_river_slope, peers.track_runstats_slope
        ),
        compute_exact_sensor_slope,
    )
    yield Workload(
        "extend(generator)",
        build_line_actions(generate_points, fit_from_iterable),
        build_streaming_peer_actions(
            generate_points, peers.fit_river_by_point, peers.fit_runstats_from_iterable
        ),
        compute_exact_sensor_slope,
    )
    list_peer_actions = build_streaming_peer_actions(
        get_point_list, peers.fit_river_by_point, peers.fit_runstats_from_iterable
    )
    del list_peer_actions[PURE_RUNSTATS]
    list_peer_actions["river update_many"] = fit_river_point_list
    yield Workload(
        "extend(list)",
        build_line_actions(get_point_list, fit_from_iterable),
        list_peer_actions,
        compute_exact_sensor_slope,
    )


def build_column_workload(name, xs, ys):
    """Return the `Workload` that fits a line to the lists `xs` and `ys` in one call."""
    return Workload(
        name,
        build_line_actions(lambda: (xs, ys), fit_from_columns),
        {
            "statistics": partial(peers.fit_standard_library, xs, ys),
            "river update_many": partial(peers.fit_river_lists, xs, ys),
            "scipy linregress": partial(peers.fit_scipy_linregress, xs, ys),
        },
        partial(peers.compute_exact_slope, xs, ys),
    )


def generate_workloads():
    """Yield every `Workload` that is timed in this process, in table order."""
    yield from generate_point_workloads()
    yield build_column_workload("Two lists", XS, YS)
    yield build_column_workload("Two lists, zero mean", *generate_zero_mean_stream(POINT_COUNT))
    yield Workload(
        f"Window of {WINDOW_SIZE}, with slope",
        {"RollingFit": bind_input(iter_points, track_slope, partial(RollingFit, size=WINDOW_SIZE))},
        {"river Rolling": bind_input(iter_points, peers.track_river_rolling_slope, WINDOW_SIZE)},
        partial(peers.compute_exact_slope, XS[-WINDOW_SIZE:], YS[-WINDOW_SIZE:]),
    )
    yield Workload(
        "add, in time order",
        {"Trend": bind_input(iter_points, fit_by_point, Trend)},
        {"LineFit": bind_input(iter_points, fit_by_point, LineFit)},
        compute_exact_sensor_slope,
    )
    features = numpy.random.default_rng(1).normal(size=(20_000, 5)).tolist()
    rows = [dict(zip("abcde", values)) for values in features]
    yield Workload(
        "add, 5 features",
        {"MultiFit": partial(fit_feature_rows, rows)},
        {"river BayesianLinearRegression": partial(fit_river_feature_rows, rows)},
        point_count=len(rows),
    )
    xs, ys = XS[:5000], YS[:5000]
    yield Workload(
        "5,000 points",
        {"theil_sen": partial(theil_sen, xs, ys)},
        {"scipy theilslopes": partial(scipy.stats.theilslopes, ys, xs)},
        point_count=len(xs),
    )


def print_comparison(comparison, subject, peer):
    """Print the table row of two `Measurement`s, and whether their ratio meets its requirements."""
    ratio = round(peer.seconds / subject.seconds, 2)
    requirement_cells = ["", ""]
    if comparison in REQUIRED_RATIOS:
        requirement_cells = [
            f"{required_ratio} {'met' if ratio >= required_ratio else 'missed'}"
            for required_ratio in REQUIRED_RATIOS[comparison]
        ]
    subject_cells = comparison.subject, f"{subject.seconds * 1e9:,.0f}", subject.digits
    peer_cells = comparison.peer, f"{peer.seconds * 1e9:,.0f}", peer.digits
    print_table_row(
        comparison.workload, *subject_cells, *peer_cells, f"{ratio:.2f}", *requirement_cells
    )


def measure_workload(workload, selected_names):
    """Return {name: `Measurement`} for the implementations of `workload` in `selected_names`."""
    all_actions = workload.subject_actions | workload.peer_actions
    actions = {name: action for name, action in all_actions.items() if name in selected_names}
    digits = dict.fromkeys(actions, "")
    if workload.compute_exact_slope is not None:
        exact_slope = workload.compute_exact_slope()
        for name, action in actions.items():
            digits[name] = f"{count_correct_digits(Fraction(action()), exact_slope):.1f}"
    times = measure_min_times(*actions.values(), round_count=11, clock=time.process_time)
    return {
        name: Measurement(seconds / workload.point_count, digits[name])
        for name, seconds in zip(actions, times)
    }


def benchmark_workload(workload, filter_words):
    """Time and print each (streamfit class, peer) pair of `workload` that matches the filter."""
    all_comparisons = [
        Comparison(workload.name, subject, peer)
        for subject in workload.subject_actions
        for peer in workload.peer_actions
    ]
    comparisons = [
        comparison for comparison in all_comparisons if comparison.matches_all(filter_words)
    ]
    if not comparisons:
        return
    selected_names = {name for _, subject, peer in comparisons for name in (subject, peer)}
    measurements = measure_workload(workload, selected_names)
    for comparison in comparisons:
        print_comparison(
            comparison, measurements[comparison.subject], measurements[comparison.peer]
        )


def benchmark_outlier_gate():
    """Print the row that compares `OutlierGate.add` with release 0.1.0, extracted from Git."""
    # The data generator is loaded by path, because the release has its own `benchmarks` package.
    setup = (
        "import runpy\n"
        "from streamfit import LineFit, OutlierGate\n"
        f"generate_stream = runpy.run_path({timing.__file__!r})['generate_sensor_stream']\n"
        f"points = list(zip(*generate_stream({GATE_POINT_COUNT})))\n"
        "gate = OutlierGate(LineFit())"
    )
    statement = "for x, y in points: gate.add(x, y)"
    archive_command = ["git", "archive", "--format=zip", FIRST_RELEASE_COMMIT]
    archive = subprocess.check_output(archive_command, cwd=ROOT)
    with tempfile.TemporaryDirectory() as release_directory:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(release_directory)
        current_time, release_time = measure_min_subprocess_times(
            TimedProgram(ROOT, setup, statement), TimedProgram(release_directory, setup, statement)
        )
    print_comparison(
        GATE_COMPARISON,
        Measurement(current_time / GATE_POINT_COUNT),
        Measurement(release_time / GATE_POINT_COUNT),
    )


def benchmark_import():
    """Print the row that compares importing `LineFit` with importing `river.stats`."""
    streamfit_time, river_time = measure_min_subprocess_times(
        TimedProgram(ROOT, setup="", statement="from streamfit import LineFit"),
        TimedProgram(ROOT, setup="", statement="import river.stats"),
    )
    print_comparison(IMPORT_COMPARISON, Measurement(streamfit_time), Measurement(river_time))


def main(filter_words):
    """Time and print the comparisons whose names contain all of `filter_words`."""
    print(f"{describe_machine()}; {peers.format_versions('numpy', 'river', 'runstats', 'scipy')}")
    if peers.compile_runstats():
        print(f"{COMPILED_RUNSTATS}: built with {peers.format_versions('Cython')}\n")
    else:
        print(f"{COMPILED_RUNSTATS}: not timed, since Cython is not installed\n")
    print("| Work | Ours | ns | Digits | Peer | Its ns | Its digits | Ratio | Floor | Aim |")
    print("|---|---|--:|--:|---|--:|--:|--:|---|---|")
    for workload in generate_workloads():
        benchmark_workload(workload, filter_words)
    if GATE_COMPARISON.matches_all(filter_words):
        benchmark_outlier_gate()
    if IMPORT_COMPARISON.matches_all(filter_words):
        benchmark_import()


if __name__ == "__main__":
    main(sys.argv[1:])
