"""Each row of `rolling` is bit-identical to a `RollingFit` after that row."""

import math
from datetime import datetime, timedelta

import numpy
import pandas
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NUMBERS, ORDINARY_NUMBERS, VALUE_GENERATORS, WEIGHTS, generate_column

from streamfit import BadPointError, RollingFit, rolling
from streamfit.regression.windows import rolling_columns

SIZE_OPTIONS = st.builds(dict, size=st.integers(1, 50))
SPAN_OPTIONS = st.builds(dict, span=st.sampled_from([0.1, 3, 900, 1e290]))
ROWS = st.tuples(
    ORDINARY_NUMBERS | NUMBERS, ORDINARY_NUMBERS | NUMBERS | st.none(), WEIGHTS | st.just(0)
)


@pytest.fixture(autouse=True)
def _use_short_blocks(monkeypatch):
    """Make even short inputs cross block boundaries."""
    monkeypatch.setattr(rolling_columns, "_MIN_BLOCK_ROWS", 7)


def assert_matches_rolling_fit(actual, xs, ys, weights=None, at=None, **options):
    """Assert that `actual` holds the statistics of a `RollingFit(**options)` after each row."""
    fit = RollingFit(**options)
    expected = {"n": [], "slope": [], "intercept": [], "r2": []}
    for i, (x, y) in enumerate(zip(xs, ys)):
        fit.add(x, y, 1 if weights is None else weights[i], at=None if at is None else at[i])
        line = fit.result() if fit.ready else None
        expected["n"].append(fit.n)
        for name in "slope", "intercept", "r2":
            expected[name].append(math.nan if line is None else getattr(line, name))
    assert repr(actual) == repr(expected)  # unlike ==, this matches NaN and distinguishes -0.0


@given(st.lists(ROWS, max_size=40), SIZE_OPTIONS | SPAN_OPTIONS, st.booleans(), st.booleans())
def test_arbitrary_rows_match_rolling_fit(rows, options, is_sorted, is_weighted):
    if is_sorted:
        rows = sorted(rows, key=lambda row: row[0])
    xs = [x for x, _, _ in rows]
    ys = [y for _, y, _ in rows]
    weights = [weight for _, _, weight in rows] if is_weighted else None
    actual = rolling(xs, ys, weights, skip_bad=True, **options)
    assert_matches_rolling_fit(actual, xs, ys, weights, skip_bad=True, **options)


@pytest.mark.parametrize("distribution", sorted(set(VALUE_GENERATORS) - {"ints and floats"}))
def test_arrays_of_every_distribution_match_rolling_fit(distribution):
    xs = generate_column(distribution, 150)
    ys = generate_column("zero mean", 150)
    ys[0] = ys[70] = math.nan
    at = [i // 3 * 0.1 for i in range(150)]
    for options in {"size": 20}, {"span": 0.3}:
        x_array, y_array, at_array = map(numpy.array, (xs, ys, at))
        actual = rolling(x_array, y_array, at=at_array, skip_bad=True, **options)
        assert_matches_rolling_fit(actual, xs, ys, at=at, skip_bad=True, **options)


@pytest.mark.parametrize("outlier_offset_minutes", [0, 3, 40 * 365 * 1440, -500])
def test_times_with_a_gap_and_an_outlier_match_rolling_fit(outlier_offset_minutes):
    minutes = [i if i <= 100 else i + 999 for i in range(150)]
    minutes[50] += outlier_offset_minutes
    xs = [datetime(2026, 1, 1) + timedelta(minutes=minute) for minute in minutes]
    ys = generate_column("two decimals", 150)
    span = timedelta(minutes=10)
    for container in list, pandas.Series, polars.Series:
        actual = rolling(container(xs), container(ys), span=span)
        assert_matches_rolling_fit(actual, xs, ys, span=span)


def test_rolling_rejects_invalid_input():
    with pytest.raises(BadPointError, match="index 1: y is None"):
        rolling([1, 2], [1, None], size=2)
    with pytest.raises(BadPointError, match="x has 2 values but y has 1"):
        rolling([1, 2], [1], size=2)
    with pytest.raises(BadPointError, match="cannot be mixed"):
        rolling([*range(4096), datetime(2026, 1, 1)], range(4097), size=2)
    with pytest.raises(ValueError, match="either size"):
        rolling([], [])
