"""The slope of a line by other libraries, each in its fastest form, and the exact reference slope.

The per-point loops are what the benchmarks time, so they repeat code instead of calling helpers.
"""

import importlib.util
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from fractions import Fraction
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy
import runstats.core
import scipy.stats
from river import stats, utils


def format_versions(*packages):
    """Return the installed versions of `packages`, as in "numpy 2.6.0, scipy 1.18.1"."""
    return ", ".join(f"{package} {version(package)}" for package in packages)


def compute_naive_slope(xs, ys):
    """Return the least-squares slope from uncentred sums, in the arithmetic of the inputs.

    With floats, this formula suffers catastrophic cancellation when x is far from zero.
    """
    n = len(xs)
    sum_x, sum_y = sum(xs), sum(ys)
    numerator = n * sum(x * y for x, y in zip(xs, ys)) - sum_x * sum_y
    denominator = n * sum(x * x for x in xs) - sum_x**2
    return numerator / denominator


def compute_exact_slope(xs, ys):
    """Return the least-squares slope as a `Fraction`, with no rounding."""
    return compute_naive_slope(list(map(Fraction, xs)), list(map(Fraction, ys)))


@cache
def compile_runstats():
    """Build runstats with Cython and return its `Regression` class, or None without Cython.

    Its compiled wheels stop at Python 3.9, and its source release lacks the type declarations, so
    pip installs pure Python. This compiles the installed source with runstats_core.pxd.
    """
    if not importlib.util.find_spec("Cython"):
        return None
    module_name = "runstats_core"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as build_directory:
        shutil.copy(runstats.core.__file__, Path(build_directory, f"{module_name}.py"))
        shutil.copy(Path(__file__).with_name(f"{module_name}.pxd"), build_directory)
        cythonize = "import setuptools, Cython.Build.Cythonize as tool; tool.main()"
        command = [sys.executable, "-c", cythonize, "-i3", "-Xbinding=False", f"{module_name}.py"]
        subprocess.run(command, cwd=build_directory, check=True, stdout=subprocess.DEVNULL)
        extension_path = Path(build_directory, module_name + sysconfig.get_config_var("EXT_SUFFIX"))
        spec = importlib.util.spec_from_file_location(module_name, extension_path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module.Regression


def fit_runstats_by_point(points, regression_class=runstats.core.Regression):
    """Push each (x, y) into a runstats regression, and return the final slope."""
    regression = regression_class()
    for x, y in points:
        regression.push(x, y)
    return regression.slope()


def fit_runstats_from_iterable(points, regression_class=runstats.core.Regression):
    """Pass all (x, y) to the constructor of a runstats regression, and return the slope."""
    return regression_class(points).slope()


def track_runstats_slope(points, regression_class=runstats.core.Regression):
    """Compute runstats' slope after each (x, y) of an iterator but the first; return the last."""
    regression = regression_class([next(points)])
    for x, y in points:
        regression.push(x, y)
        slope = regression.slope()
    return slope


def fit_river_by_point(points):
    """Add each (x, y) to river's `Cov` and two `Var`, and return the final slope.

    The slope does not need the variance of y, but r² does, and streamfit provides r².
    """
    covariance, x_variance, y_variance = stats.Cov(), stats.Var(), stats.Var()
    for x, y in points:
        covariance.update(x, y)
        x_variance.update(x)
        y_variance.update(y)
    return covariance.get() / x_variance.get()


def track_river_slope(points):
    """Compute river's slope after each (x, y) of an iterator but the first; return the last."""
    covariance, x_variance, y_variance = stats.Cov(), stats.Var(), stats.Var()
    x, y = next(points)
    covariance.update(x, y)
    x_variance.update(x)
    for x, y in points:
        covariance.update(x, y)
        x_variance.update(x)
        y_variance.update(y)
        slope = covariance.get() / x_variance.get()
    return slope


def track_river_rolling_slope(points, window_size):
    """Compute river's slope of the latest `window_size` points at each point; return the last.

    `points` is an iterator of (x, y). The variance of y is omitted, which saves river a third of
    the work.
    """
    covariance = utils.Rolling(stats.Cov, window_size)
    x_variance = utils.Rolling(stats.Var, window_size)
    x, y = next(points)
    covariance.update(x, y)
    x_variance.update(x)
    for x, y in points:
        covariance.update(x, y)
        x_variance.update(x)
        slope = covariance.get() / x_variance.get()
    return slope


def convert_to_arrays(*columns):
    """Return a float array for each list, by `fromiter`, which is faster than `numpy.array`."""
    return [numpy.fromiter(column, float, len(column)) for column in columns]


def fit_river_lists(xs, ys):
    """Convert two lists to arrays, and return their slope by river's `update_many`."""
    return fit_river_arrays(*convert_to_arrays(xs, ys))


def fit_river_arrays(xs, ys):
    """Return the slope of two arrays, by `update_many` of river's `Cov` and two `Var`."""
    covariance, x_variance, y_variance = stats.Cov(), stats.Var(), stats.Var()
    covariance.update_many(xs, ys)
    x_variance.update_many(xs)
    y_variance.update_many(ys)
    return covariance.get() / x_variance.get()


def fit_standard_library(xs, ys):
    """Return the slope of two lists by `statistics.linear_regression`."""
    return statistics.linear_regression(xs, ys).slope


def fit_scipy_linregress(xs, ys):
    """Return the slope of two lists by `scipy.stats.linregress`."""
    return scipy.stats.linregress(*convert_to_arrays(xs, ys)).slope


def fit_numpy_polyfit(xs, ys):
    """Return the slope of two lists by `numpy.polyfit`, with no singular value discarded."""
    slope, _ = numpy.polyfit(*convert_to_arrays(xs, ys), 1, rcond=0)
    return slope


def fit_numpy_polynomial(xs, ys):
    """Return the slope of two lists by `Polynomial.fit`, which first maps x to [-1, 1]."""
    return numpy.polynomial.Polynomial.fit(*convert_to_arrays(xs, ys), 1).convert().coef[1]
