"""Data generators, exact reference results and command runners that the tests share."""

import math
import random
import subprocess
import sys
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import numpy
import pytest
from hypothesis import strategies as st

from streamfit.cli import main

ROOT = Path(__file__).parent.parent
EPOCH = 1_760_000_000  # a typical Unix timestamp in seconds, in October 2025

# Hypothesis strategies.
ORDINARY_NUMBERS = st.floats(-1e6, 1e6) | st.integers(-1000, 1000)
EXTREME_NUMBERS = (
    st.floats(allow_nan=False, allow_infinity=False)
    | st.integers(-(2**70), 2**70)
    | st.sampled_from([5e-324, -1e-300, 1e300, sys.float_info.max, 2**53 + 1, 2**1000 + 1, -0.0])
)
NUMBERS = ORDINARY_NUMBERS | EXTREME_NUMBERS
WEIGHTS = st.sampled_from([1, 1.0, 2, 0.1, 1e-300, 1e300]) | st.floats(1e-3, 1e3)

# Functions of (random.Random, row index) that return one value of a column.
VALUE_GENERATORS = {
    "uniform": lambda rng, i: rng.random(),
    "zero mean": lambda rng, i: rng.gauss(0, 1),
    "log-normal": lambda rng, i: rng.lognormvariate(0, 3),
    "epoch seconds": lambda rng, i: EPOCH + i / 100,
    "nanoseconds": lambda rng, i: EPOCH * 10**9 + i * 10**7 + rng.randrange(1000),
    "counter": lambda rng, i: i,
    "two decimals": lambda rng, i: round(rng.gauss(20, 3), 2),
    "zeros and spikes": lambda rng, i: 5e8 * rng.random() if i % 7 == 3 else 0.0,
    "ints and floats": lambda rng, i: rng.choice([i, i + 0.1, 2**60 + i]),
    "tiny": lambda rng, i: rng.gauss(0, 1e-200),
    "huge": lambda rng, i: rng.gauss(0, 1e200),
    "every size": lambda rng, i: math.ldexp(rng.gauss(0, 1), rng.randrange(-1074, 1020)),
}


def generate_column(distribution, count, seed=0):
    """Return a list of `count` seeded values from `VALUE_GENERATORS[distribution]`."""
    rng = random.Random(seed)
    return [VALUE_GENERATORS[distribution](rng, i) for i in range(count)]


def generate_noisy_line(count, seed=0, start=0.0):
    """Return `count` points of slope 0.5 with Gaussian noise, about 1 apart from x = `start`."""
    rng = random.Random(seed)
    return [(start + i + rng.random(), 3 + 0.5 * i + rng.gauss(0, 2)) for i in range(count)]


def generate_errors(count, is_random_walk, seed=0):
    """Return `count` standard normal values, or their running sums if `is_random_walk`."""
    rng = random.Random(seed)
    noise = [rng.gauss(0, 1) for _ in range(count)]
    return list(accumulate(noise)) if is_random_walk else noise


def generate_correlated_features(count, feature_count, is_weighted=False):
    """Return arrays (features, ys, weights) of a noisy linear model with `count` rows.

    The features are correlated, with scales from 0.1 to 100. The weights are all 1 by default, and
    random if requested.
    """
    rng = numpy.random.default_rng(7)
    scales = 10 ** numpy.linspace(-1, 2, feature_count)
    independent_parts = rng.normal(size=(count, feature_count))
    common_part = 2 * rng.normal(size=(count, 1))
    features = (independent_parts + common_part + 3) * scales
    coefficients = rng.normal(size=feature_count) / scales
    ys = features @ coefficients + 5 + rng.normal(size=count)
    weights = rng.uniform(0.2, 4, count) if is_weighted else numpy.ones(count)
    return features, ys, weights


def make_hourly_points(ys, interval_minutes=60):
    """Return (naive datetime, y) for each of `ys` from 2026-01-01, by default an hour apart."""
    start = datetime(2026, 1, 1)
    return [(start + timedelta(minutes=interval_minutes * i), y) for i, y in enumerate(ys)]


def round_to_float(fraction):
    """Return the float nearest to `fraction`, or a signed infinity if it overflows."""
    try:
        return float(fraction)
    except OverflowError:
        return math.inf if fraction > 0 else -math.inf


def compute_exact_line(points):
    """Return (slope, intercept, r², sse) of (x, y[, weight]) as fractions, by the two-pass formula.

    Returns None if there are fewer than two distinct x. r² is None if y is constant.
    """
    rows = [
        (Fraction(x), Fraction(y), Fraction(weights[0] if weights else 1))
        for x, y, *weights in points
    ]
    if len({x for x, _, _ in rows}) < 2:
        return None
    total_weight = sum(w for _, _, w in rows)
    mean_x = sum(w * x for x, _, w in rows) / total_weight
    mean_y = sum(w * y for _, y, w in rows) / total_weight
    sxx = sum(w * (x - mean_x) ** 2 for x, _, w in rows)
    syy = sum(w * (y - mean_y) ** 2 for _, y, w in rows)
    slope = sum(w * (x - mean_x) * (y - mean_y) for x, y, w in rows) / sxx
    intercept = mean_y - slope * mean_x
    sse = sum(w * (y - intercept - slope * x) ** 2 for x, y, w in rows)
    r2 = 1 - sse / syy if syy else None
    return slope, intercept, r2, sse


def assert_exact_fit(fit, points):
    """Assert that `fit` has the count of `points` and, if any, their correctly rounded line."""
    expected = compute_exact_line(points)
    assert fit.n == len(points)
    assert fit.ready == (expected is not None)
    if expected is None:
        return
    slope, intercept, r2, sse = expected
    line = fit.result()
    assert fit.slope == line.slope == round_to_float(slope)
    assert line.intercept == round_to_float(intercept)
    assert line.sse == round_to_float(sse)
    if r2 is None:
        assert math.isnan(line.r2)
    else:
        assert line.r2 == round_to_float(r2)


def approx_digits(expected, digits=12):
    """Return a `pytest.approx` that matches `digits` significant digits, and NaN with NaN.

    It has no absolute tolerance, which would accept any tiny value.
    """
    return pytest.approx(expected, rel=10.0**-digits, abs=0, nan_ok=True)


def get_public_data_path(name):
    """Return the path of `name` in ../shared/data, or skip the test if it does not exist."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {path} does not exist")
    return path


def write_csv(path, rows, header="x,y"):
    """Write the line `header` and the comma-separated `rows` to `path`, and return `path`."""
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    Path(path).write_text("".join(f"{line}\n" for line in lines))
    return path


def run_python(*arguments, check=True, timeout=120, **options):
    """Run Python with `arguments`, by default in `ROOT`, and return the `CompletedProcess`.

    Output is captured as text. With `check`, the exit status must be 0. `timeout` is in seconds,
    and `options` go to `subprocess.run`.
    """
    options.setdefault("cwd", ROOT)
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        **options,
    )
    if check:
        assert process.returncode == 0, process.stderr
    return process


def run_main(capsys, arguments, expected_status):
    """Run the `streamfit` command in this process, and return its (stdout, stderr).

    The exit status must equal `expected_status`, unless that is None.
    """
    try:
        status = main(list(map(str, arguments)))
    except SystemExit as system_exit:
        status = system_exit.code
    stdout, stderr = capsys.readouterr()
    if expected_status is not None:
        assert status == expected_status, stdout + stderr
    return stdout, stderr
