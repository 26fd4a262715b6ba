"""`Grouped`: pruning, flat records, and columns of NumPy and pandas types."""

from datetime import date, timedelta

import numpy
import pandas
import pytest
from support import generate_noisy_line

import streamfit
from streamfit import BadPointError, DecayFit, Grouped, LineFit, MultiFit, OutlierGate, RollingFit


def test_prune_removes_empty_windows_and_keeps_their_skip_counts():
    grouped = Grouped(lambda: RollingFit(span=10), skip_bad=True)
    grouped.extend([("a", 0, 1), ("a", 1, None), ("b", 50, 1)])
    assert grouped.prune() == []
    grouped.advance(55)
    assert (grouped.prune(), list(grouped), grouped.skipped) == (["a"], ["b"], 1)


@pytest.mark.parametrize("factory", [lambda: DecayFit(5), lambda: OutlierGate(RollingFit(span=5))])
def test_prune_removes_stale_keys(factory):
    days = [date(2026, 1, 1) + timedelta(i) for i in range(3)]
    grouped = Grouped(factory, [(i, day, 1) for i, day in enumerate(days)])
    with pytest.raises(BadPointError, match="naive times"):
        grouped.prune(5)
    assert (grouped.prune(before=days[1]), list(grouped)) == ([0], [1, 2])


def test_records_convert_to_a_data_frame():
    points = generate_noisy_line(9)
    grouped = Grouped(LineFit, [("single point", 1, 1), *[("a", *point) for point in points]])
    assert pandas.DataFrame(grouped.records()).to_dict("records") == [
        {"key": "a", **LineFit(points).result().to_dict()}
    ]


def test_records_of_a_model_are_flat():
    grouped = Grouped(lambda: MultiFit(["load", "age"]))
    grouped.extend(("a", [x, x * x], y) for x, y in generate_noisy_line(9))
    [record] = grouped.records()
    model = grouped["a"].result()
    assert record["coefficient_age"] == model.coefficients[1]
    assert record["pvalue_load"] == model.pvalues[0]
    assert all(isinstance(value, str | int | float) for value in record.values())


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
@pytest.mark.parametrize("rows_per_key", [2, 600])
def test_numpy_time_keys_select_the_same_group_in_add_and_add_columns(unit, rows_per_key):
    keys = numpy.array([0, 1] * rows_per_key, f"datetime64[{unit}]")
    grouped = Grouped()
    grouped.add_columns(keys, range(2 * rows_per_key), range(2 * rows_per_key))
    grouped.add(keys[1], 5, 5)
    for original_or_reloaded in grouped, streamfit.from_dict(grouped.to_dict()):
        assert sorted(fit.n for fit in original_or_reloaded.values()) == [
            rows_per_key,
            rows_per_key + 1,
        ]


def test_categorical_large_integers_stay_exact_with_a_null():
    fit = LineFit(skip_bad=True)
    fit.add_columns(pandas.Series(pandas.Categorical([2**62, 2**62 + 1, None])), [0, 1, 2])
    assert (fit.slope, fit.skipped) == (1, 1)
