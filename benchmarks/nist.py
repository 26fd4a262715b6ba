"""A reader for NIST's Statistical Reference Datasets for linear regression."""

import math
import re
from typing import NamedTuple

from streamfit import MultiFit, PolyFit

POLYNOMIAL_DEGREES = {"Norris": 1, "Pontius": 2, "Filip": 10} | {
    f"Wampler{number}": 5 for number in range(1, 6)
}
NO_INTERCEPT_NAMES = "NoInt1", "NoInt2"
DATASET_NAMES = [*POLYNOMIAL_DEGREES, *NO_INTERCEPT_NAMES, "Longley"]

MAX_CORRECT_DIGITS = 15.0  # the significant digits that NIST certifies
# Every file has the same layout: certified values on lines 31 to 60, and then the data.
_CERTIFIED_LINES = slice(30, 60)
_DATA_LINES = slice(60, None)


class Dataset(NamedTuple):
    """The observations of one data set, and the certified results of its regression.

    `coefficients` and `stderrs` start with the intercept, if the model has one.
    """

    rows: list[list[float]]
    ys: list[float]
    coefficients: list[float]
    stderrs: list[float]
    residual_std: float
    r2: float


def read_dataset(path):
    """Parse one of NIST's .dat files into a `Dataset`."""
    lines = path.read_text().splitlines()
    certified_text = "\n".join(lines[_CERTIFIED_LINES])
    parameters = re.findall(r"^\s*B\d+\s+(\S+)\s+(\S+)", certified_text, re.MULTILINE)
    records = [list(map(float, line.split())) for line in lines[_DATA_LINES] if line.strip()]
    return Dataset(
        rows=[features for _, *features in records],
        ys=[y for y, *_ in records],
        coefficients=[float(coefficient) for coefficient, _ in parameters],
        stderrs=[float(stderr) for _, stderr in parameters],
        residual_std=float(re.search(r"Standard Deviation +([\d.]\S*)", certified_text)[1]),
        r2=float(re.search(r"R-Squared +(\S+)", certified_text)[1]),
    )


def fit_dataset(name, dataset):
    """Fit the model that NIST specifies for the data set `name`, and return streamfit's `Model`."""
    if name in POLYNOMIAL_DEGREES:
        xs = [x for [x] in dataset.rows]
        return PolyFit(POLYNOMIAL_DEGREES[name], zip(xs, dataset.ys)).result()
    feature_count = len(dataset.rows[0])
    fit = MultiFit(feature_count, zip(dataset.rows, dataset.ys))
    return fit.result(through_origin=name in NO_INTERCEPT_NAMES)


def count_correct_digits(actual, expected):
    """Return -log10 of the relative error of `actual`, clamped to the range 0 to 15.

    The absolute error is used if `expected` is zero. A NaN has no correct digits.
    """
    error = abs((actual - expected) / expected) if expected else abs(actual)
    if not error < 1:
        return 0.0
    if error < 1e-15:
        return MAX_CORRECT_DIGITS
    return -math.log10(error)
