"""Compare correct digits and speed with other libraries.

    python -m benchmarks.accuracy [NIST_DIRECTORY]

Slopes of synthetic lines are compared with the exact slope of the same numbers. If NIST_DIRECTORY
is given, a second table has the digits of the least accurate coefficient of each NIST data set.
A count of 15 means 15 or more.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # must be set before NumPy is imported

import random
import sys
import time
import warnings
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy
import scipy.linalg
from numpy.polynomial import Legendre, Polynomial
from sklearn.linear_model import LinearRegression
from statsmodels.api import OLS

from benchmarks import nist, peers
from benchmarks.timing import (
    describe_machine,
    generate_sensor_stream,
    measure_min_times,
    print_table_row,
)
from streamfit import LineFit, WelfordFit

POINT_COUNT = 10_000


def print_table_header(*titles):
    """Print a blank line and a Markdown table header, with all but column 1 right-aligned."""
    print()
    print_table_row(*titles)
    print_table_row("---", *["--:"] * (len(titles) - 1))


# Slopes of synthetic lines


def generate_line_datasets():
    """Return {name: (xs, ys)} of synthetic lines whose x is large compared with its range."""
    seconds, readings = generate_sensor_stream(POINT_COUNT)
    rng = random.Random(2)
    nanoseconds = [1_760_000_000 * 10**9 + 100 * i + rng.randrange(50) for i in range(POINT_COUNT)]
    device_seconds = [t + 2e-5 * (t - seconds[0]) + rng.gauss(0, 1e-6) for t in seconds]
    return {
        "Epoch seconds": (seconds, readings),
        "Nanosecond integers": (nanoseconds, readings),
        "Clock drift": (seconds, device_seconds),
    }


def compute_streamfit_slope(fit_class, xs, ys):
    """Return the slope of a new `fit_class` accumulator after `add_columns(xs, ys)`."""
    fit = fit_class()
    fit.add_columns(xs, ys)
    return fit.slope


def build_slope_functions():
    """Return {row label: function of (xs, ys) that returns a slope}, for streamfit and its peers.

    runstats is compiled if Cython is installed.
    """
    if compiled_class := peers.compile_runstats():
        runstats_label = "runstats, compiled"
        fit_runstats = partial(peers.fit_runstats_from_iterable, regression_class=compiled_class)
    else:
        runstats_label = "runstats, pure Python"
        fit_runstats = peers.fit_runstats_from_iterable
    return {
        "`LineFit`": partial(compute_streamfit_slope, LineFit),
        "`WelfordFit`": partial(compute_streamfit_slope, WelfordFit),
        "river `update`": lambda xs, ys: peers.fit_river_by_point(zip(xs, ys)),
        "river `update_many`": peers.fit_river_lists,
        runstats_label: lambda xs, ys: fit_runstats(zip(xs, ys)),
        "`statistics`": peers.fit_standard_library,
        "scipy `linregress`": peers.fit_scipy_linregress,
        "NumPy `polyfit`, `rcond=0`": peers.fit_numpy_polyfit,
        "NumPy `Polynomial.fit`": peers.fit_numpy_polynomial,
        "Textbook sums in floats": lambda xs, ys: peers.compute_naive_slope(
            list(map(float, xs)), ys
        ),
    }


def format_slope_digits(compute_slope, columns, exact_slope):
    """Return the correct digits of `compute_slope(*columns)` as text, or "fails" if it raises."""
    try:
        slope = Fraction(compute_slope(*columns))
        return f"{nist.count_correct_digits(slope, exact_slope):.1f}"
    except ArithmeticError, ValueError:
        return "fails"


def print_slope_table():
    """Print each library's time per point, and the correct digits of its slope on each data set.

    A cell has two counts: on the original data, and after the first point is subtracted from all.
    """
    datasets = generate_line_datasets()
    exact_slopes = {name: peers.compute_exact_slope(*columns) for name, columns in datasets.items()}
    slope_functions = build_slope_functions()
    actions = [
        partial(function, *datasets["Epoch seconds"]) for function in slope_functions.values()
    ]
    print_table_header("From two lists", "ns a point", *datasets)
    times = measure_min_times(*actions, clock=time.process_time)
    for (label, compute_slope), seconds in zip(slope_functions.items(), times):
        cells = []
        for name, columns in datasets.items():
            shifted_columns = [[value - column[0] for value in column] for column in columns]
            digits = format_slope_digits(compute_slope, columns, exact_slopes[name])
            shifted_digits = format_slope_digits(compute_slope, shifted_columns, exact_slopes[name])
            cells.append(f"{digits} / {shifted_digits}")
        print_table_row(label, f"{seconds / POINT_COUNT * 1e9:,.0f}", *cells)


# NIST's data sets. A solver takes (name, dataset), and returns the coefficients in NIST's order, or
# None if it cannot fit that kind of model.


def build_design_matrix(name, dataset):
    """Return the matrix of the NIST data set `name`, with a column per certified coefficient."""
    features = numpy.array(dataset.rows)
    if name in nist.POLYNOMIAL_DEGREES:
        return features ** numpy.arange(nist.POLYNOMIAL_DEGREES[name] + 1)
    if name in nist.NO_INTERCEPT_NAMES:
        return features
    return numpy.c_[numpy.ones(len(features)), features]


def make_matrix_solver(solve_matrix, should_scale=False, **options):
    """Return a solver of (name, dataset) that calls `solve_matrix(design, ys, **options)`.

    With `should_scale`, each column is first divided by the power of two nearest to its largest
    magnitude, which adds no rounding error.
    """

    def solve_dataset(name, dataset):
        """Return the coefficients of a NIST data set, solved from its design matrix."""
        design = build_design_matrix(name, dataset)
        scales = 2 ** numpy.log2(abs(design).max(axis=0)).round() if should_scale else 1
        return solve_matrix(design / scales, numpy.array(dataset.ys), **options) / scales

    return solve_dataset


def make_polynomial_solver(fit_polynomial):
    """Return a solver of (name, dataset) that calls `fit_polynomial(xs, ys, degree)`."""

    def solve_dataset(name, dataset):
        """Return the coefficients of a NIST data set, or None if its model is not a polynomial."""
        if name not in nist.POLYNOMIAL_DEGREES:
            return None
        return fit_polynomial(numpy.ravel(dataset.rows), dataset.ys, nist.POLYNOMIAL_DEGREES[name])

    return solve_dataset


def solve_with_streamfit(name, dataset):
    """Return streamfit's coefficients of a NIST data set, led by the intercept if it has one."""
    model = nist.fit_dataset(name, dataset)
    if name in nist.NO_INTERCEPT_NAMES:
        return list(model.coefficients)
    return [model.intercept, *model.coefficients]


def solve_with_polyfit(xs, ys, degree):
    """Return the coefficients from `numpy.polyfit`, in order of increasing power."""
    return numpy.polyfit(xs, ys, degree)[::-1]


def solve_in_basis(basis_class, xs, ys, degree):
    """Fit a NumPy series of `basis_class`, and return its coefficients of increasing powers."""
    return basis_class.fit(xs, ys, degree).convert(kind=Polynomial).coef


def solve_with_gelsy(design, ys):
    """Return the least-squares coefficients from LAPACK's gelsy, with no rank truncation."""
    coefficients, *_ = scipy.linalg.lstsq(design, ys, cond=0, lapack_driver="gelsy")
    return coefficients


def solve_with_statsmodels(design, ys, **options):
    """Return the coefficients from statsmodels' `OLS`. `options` go to its `fit`."""
    return OLS(ys, design).fit(**options).params


def solve_with_scikit_learn(design, ys, **options):
    """Return a coefficient for each column of `design`, from `LinearRegression(**options)`.

    A leading column of ones is fitted as scikit-learn's own intercept.
    """
    has_intercept = (design[:, 0] == 1).all()
    if not has_intercept:
        return LinearRegression(fit_intercept=False, **options).fit(design, ys).coef_
    estimator = LinearRegression(**options).fit(design[:, 1:], ys)
    return numpy.r_[estimator.intercept_, estimator.coef_]


NIST_SOLVERS = {
    "streamfit": solve_with_streamfit,
    "NumPy `polyfit`": make_polynomial_solver(solve_with_polyfit),
    "NumPy `Polynomial.fit`": make_polynomial_solver(partial(solve_in_basis, Polynomial)),
    "NumPy `Legendre.fit`": make_polynomial_solver(partial(solve_in_basis, Legendre)),
    "scipy `lstsq`, gelsy, scaled": make_matrix_solver(solve_with_gelsy, should_scale=True),
    "statsmodels": make_matrix_solver(solve_with_statsmodels),
    'statsmodels, `method="qr"`': make_matrix_solver(solve_with_statsmodels, method="qr"),
    "scikit-learn": make_matrix_solver(solve_with_scikit_learn),
    "scikit-learn, `tol=0`": make_matrix_solver(solve_with_scikit_learn, tol=0),
    "scikit-learn, `tol=0`, scaled": make_matrix_solver(
        solve_with_scikit_learn, should_scale=True, tol=0
    ),
}


def format_min_digits(coefficients, dataset):
    """Return the correct digits of the worst coefficient as text; "" if `coefficients` is None."""
    if coefficients is None:
        return ""
    pairs = zip(coefficients, dataset.coefficients, strict=True)
    return f"{min(nist.count_correct_digits(actual, expected) for actual, expected in pairs):.1f}"


def print_nist_table(directory):
    """Print each solver's time on Filip, and its digits on each NIST data set in `directory`."""
    datasets = {name: nist.read_dataset(directory / f"{name}.dat") for name in nist.DATASET_NAMES}
    actions = [partial(solve, "Filip", datasets["Filip"]) for solve in NIST_SOLVERS.values()]
    times = measure_min_times(*actions, round_count=50, clock=time.process_time)
    print_table_header("NIST", "µs on Filip", *datasets)
    for (label, solve), seconds in zip(NIST_SOLVERS.items(), times):
        cells = [
            format_min_digits(solve(name, dataset), dataset) for name, dataset in datasets.items()
        ]
        print_table_row(label, f"{seconds * 1e6:,.0f}", *cells)


def main():
    """Print the slope table, and the NIST table if the command line names a directory."""
    warnings.simplefilter("ignore")  # the peers warn about ill-conditioned matrices
    print(describe_machine())
    packages = "numpy", "river", "runstats", "scikit-learn", "scipy", "statsmodels"
    print(peers.format_versions(*packages))
    print_slope_table()
    if len(sys.argv) > 1:
        print_nist_table(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
