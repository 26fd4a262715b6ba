"""`MultiFit`, `PolyFit` and `Model`, against exact fractions, NIST and statsmodels."""

import collections
import math
import pickle
from datetime import datetime, timedelta
from fractions import Fraction

import numpy
import pandas
import polars
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from support import (
    EPOCH,
    NUMBERS,
    ORDINARY_NUMBERS,
    WEIGHTS,
    approx_digits,
    generate_column,
    generate_correlated_features,
    get_public_data_path,
    round_to_float,
)

from benchmarks import nist
from streamfit import BadPointError, LineFit, MergeError, MultiFit, NoFitError, PolyFit, StateError
from streamfit.regression import linear_solver

ROWS = [[1, 0.5], [2, 1.5], [3, 5.0], [0, 1.0]]
YS = [3, 4, 2, 0]
# The features of `ROWS` in another order, with an unrelated column between them.
NAMED_COLUMNS = {"b": [b for _, b in ROWS], "note": list("wxyz"), "a": [a for a, _ in ROWS]}


def compute_exact_coefficients(rows, ys, weights):
    """Return the least-squares coefficients as fractions, intercept first; None if not unique."""
    table = [[Fraction(value) for value in (1, *row, y)] for row, y in zip(rows, ys)]
    size = len(table[0]) - 1

    def sum_products(i, j):
        """Return the weighted sum of the products of columns `i` and `j` of `table`."""
        return sum(Fraction(weight) * row[i] * row[j] for row, weight in zip(table, weights))

    system = [[sum_products(i, j) for j in range(size + 1)] for i in range(size)]
    for k in range(size):  # Gauss–Jordan elimination
        if not system[k][k]:
            return None
        pivot_row = [value / system[k][k] for value in system[k]]
        system = [[a - row[k] * b for a, b in zip(row, pivot_row)] for row in system]
        system[k] = pivot_row
    return [row[-1] for row in system]


@given(
    st.lists(st.tuples(NUMBERS, NUMBERS, WEIGHTS), min_size=1, max_size=9),
    st.integers(1, 3),
    ORDINARY_NUMBERS,
)
def test_poly_fit_equals_rounded_exact_solution(points, degree, new_x):
    xs, ys, weights = zip(*points)
    rows = [[Fraction(x) ** power for power in range(1, degree + 1)] for x in xs]
    expected = compute_exact_coefficients(rows, ys, weights)
    fit = PolyFit(3, points)
    if expected is None:
        with pytest.raises(NoFitError, match="too few"):
            fit.result(degree)
        return
    model = fit.result(degree)
    assert [model.intercept, *model.coefficients] == list(map(round_to_float, expected))
    exact_y = sum(b * Fraction(new_x) ** power for power, b in enumerate(expected))
    assert model.predict(new_x) == model.predict([xs[0], new_x])[1] == round_to_float(exact_y)


@pytest.mark.parametrize("row_count", [9, 300])
@pytest.mark.parametrize(
    "distributions",
    [
        ("uniform", "zero mean", "two decimals"),
        ("nanoseconds", "log-normal", "zeros and spikes"),
        ("tiny", "huge", "counter"),
    ],
)
def test_multi_fit_equals_rounded_exact_solution(distributions, row_count):
    columns = [generate_column(name, row_count, seed) for seed, name in enumerate(distributions)]
    rows = list(zip(*columns))
    ys = generate_column("zero mean", row_count, 9)
    expected = compute_exact_coefficients(rows, ys, [1] * row_count)
    fit = MultiFit(3)
    fit.add_columns(rows, ys)
    model = fit.result()
    assert [model.intercept, *model.coefficients] == list(map(round_to_float, expected))
    exact_ys = [sum(b * Fraction(value) for b, value in zip(expected, (1, *row))) for row in rows]
    assert (
        model.predict(rows) == list(map(fit.predict, rows)) == list(map(round_to_float, exact_ys))
    )


@pytest.mark.parametrize("name", nist.DATASET_NAMES)
def test_model_matches_nist_certified_values(name):
    certified = nist.read_dataset(get_public_data_path(f"nist/{name}.dat"))
    model = nist.fit_dataset(name, certified)
    count = len(certified.coefficients)  # excludes the intercept if the data set has none
    coefficients = [model.intercept, *model.coefficients][-count:]
    assert coefficients == approx_digits(certified.coefficients, 13)
    if all(certified.stderrs):
        stderrs = [model.intercept_stderr, *model.stderrs][-count:]
        assert stderrs == approx_digits(certified.stderrs, 12)
    assert model.r2 == approx_digits(certified.r2, 12)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("through_origin", [False, True])
def test_inference_matches_statsmodels(is_weighted, through_origin):
    table, ys, weights = generate_correlated_features(80, 5, is_weighted)
    fit = MultiFit(5)
    fit.add_columns(table, ys, weights)
    model = fit.result(through_origin=through_origin)
    design = table if through_origin else sm.add_constant(table)
    reference = sm.WLS(ys, design, weights).fit(method="qr")
    prediction = reference.get_prediction(design[:3], weights=[1] * 3)

    comparisons = {
        "coefficients": (model.coefficients, reference.params[-5:]),
        "stderrs": (model.stderrs, reference.bse[-5:]),
        "pvalues": (model.pvalues, reference.pvalues[-5:]),
        "coefficient_intervals": (model.coefficient_intervals(0.9), reference.conf_int(0.1)[-5:]),
        "coefficient_interval": (model.coefficient_interval("x2"), reference.conf_int()[-4]),
        "test_coefficient": (model.test_coefficient(0, 1.5), reference.t_test("x1 = 1.5").pvalue),
        "r2": (model.r2, reference.rsquared),
        "adj_r2": (model.adj_r2, reference.rsquared_adj),
        "residual_std": (model.residual_std**2, reference.scale),
        "f_statistic": (model.f_statistic, reference.fvalue),
        "f_pvalue": (model.f_pvalue, reference.f_pvalue),
        "dof": (model.dof, reference.df_resid),
        "confidence_interval": (model.confidence_interval(table[:3]), prediction.conf_int()),
        "prediction_interval": (
            model.prediction_interval(table[0]),
            prediction.conf_int(obs=True)[0],
        ),
        "residual": (model.residual(table, ys), reference.resid),
    }
    if not through_origin:
        comparisons["intercept_stderr"] = model.intercept_stderr, reference.bse[0]
        comparisons["intercept_pvalue"] = model.intercept_pvalue, reference.pvalues[0]
    for name, (actual, expected) in comparisons.items():
        assert numpy.ravel(actual) == approx_digits(numpy.ravel(expected), 8), name


@pytest.mark.parametrize("which", ["x3", 2, -1])
def test_coefficient_interval_rejects_unknown_coefficient(which):
    with pytest.raises(ValueError, match="which must"):
        MultiFit(2, zip(ROWS, YS)).result().coefficient_interval(which)


def test_feature_subset_equals_fit_of_those_features():
    table, ys, _ = generate_correlated_features(40, 4)
    fit = MultiFit(list("abcd"), zip(table, ys))
    expected = MultiFit(["d", "b"], zip(table[:, [3, 1]], ys)).result()
    assert fit.result(features=["d", "b"]) == fit.result(features=[3, 1]) == expected

    line = LineFit(zip(table[:, 0], ys)).result()
    model = fit.result(features="a")
    assert model.coefficients == (line.slope,)
    assert model.stderrs == (line.slope_stderr,)
    assert model.pvalues == (line.pvalue,)
    with pytest.raises(ValueError, match="no feature 'e'"):
        fit.result(features=["e"])


def test_lower_degree_equals_fit_of_that_degree():
    table, ys, _ = generate_correlated_features(40, 4)
    points = list(zip(table[:, 0], ys))
    fit = PolyFit(7, points)
    assert fit.result(degree=2) == PolyFit(2, points).result()
    assert fit.result(degree=0).intercept == LineFit(points).mean_y


def test_poly_fit_is_exact_for_timestamps():
    ys = [5, 4, 5, 8, 13, 20]
    epoch_points = [(EPOCH + 60.0 * minute, y) for minute, y in enumerate(ys)]
    assert PolyFit(2, epoch_points).predict(EPOCH + 360) == 29

    times = [datetime(2026, 1, 1) + timedelta(minutes=minute) for minute in range(7)]
    model = PolyFit(2, zip(times, ys)).result()
    assert model.predict(times) == [*ys, 29]
    assert model.coefficients[1] == 1 / 3600


def test_multi_fit_accepts_datetime_feature():
    data_frame = pandas.DataFrame(
        {"at": pandas.date_range("2026", periods=5, freq="h"), "load": [1, 4, 2, 8, 5]}
    )
    ys = [3600 * hour + 2 * load for hour, load in enumerate(data_frame["load"])]
    fit = MultiFit(["at", "load"])
    fit.add_columns(data_frame, ys)
    assert fit == MultiFit(["at", "load"], zip(data_frame.to_dict("records"), ys))
    assert fit.result().coefficients == (1, 2)
    assert fit.predict(data_frame) == ys
    assert fit.predict(data_frame.iloc[1]) == ys[1]
    with pytest.raises(BadPointError, match="feature 'at' holds naive times"):
        fit.predict([1, 2])


@pytest.mark.parametrize(
    "table",
    [
        numpy.array(ROWS),
        NAMED_COLUMNS,
        pandas.DataFrame(NAMED_COLUMNS),
        polars.DataFrame(NAMED_COLUMNS),
        pandas.DataFrame(NAMED_COLUMNS).to_dict("records"),
    ],
    ids=["numpy", "dict", "pandas", "polars", "records"],
)
def test_multi_fit_accepts_every_table_type(table):
    expected = MultiFit(["a", "b"], zip(ROWS, YS))
    fit = MultiFit(["a", "b"])
    fit.add_columns(table, YS)
    assert fit == expected
    assert fit.predict(table) == list(map(expected.predict, ROWS))


@pytest.mark.parametrize(
    "data_frame", [pandas.DataFrame(ROWS), polars.DataFrame(numpy.array(ROWS))]
)
def test_unnamed_features_read_data_frame_columns_in_order(data_frame):
    fit = MultiFit(2)
    fit.add_columns(data_frame, YS)
    assert fit == MultiFit(2, zip(ROWS, YS))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"a": 1}, "feature 'b' is missing"),
        (collections.defaultdict(float, a=1), "feature 'b' is missing"),
        ([1, 2, 3], "length 3, but there are 2 features"),
        (7, "length 1"),
        ([1, math.nan], "feature 'b' is nan"),
    ],
)
def test_invalid_row_raises_with_cause(row, message):
    fit = MultiFit(["a", "b"])
    with pytest.raises(BadPointError, match=message):
        fit.add(row, 1)
    with pytest.raises(BadPointError, match=message):
        fit.add_columns([[1, 2], row], [1, 1])
    assert fit.n == 0


def test_add_copies_mutable_row():
    fit = MultiFit(2)
    reused_row = [0, 0]
    for row, y in zip(ROWS, YS):
        reused_row[:] = row
        fit.add(reused_row, y)
    assert fit == MultiFit(2, zip(ROWS, YS))


@pytest.mark.parametrize(
    ("compute_third", "message"),
    [
        (lambda celsius: 2 * celsius, "'celsius', 'third' are collinear;"),
        (
            lambda celsius: celsius * 9 / 5 + 32,
            "'celsius', 'third' are collinear up to the rounding",
        ),
        (lambda celsius: celsius + 273.15, "'celsius', 'third' are collinear up to the rounding"),
        (lambda celsius: 0.1, "'third' is constant"),
    ],
    ids=["double", "fahrenheit", "kelvin", "constant"],
)
def test_no_fit_error_names_collinear_features(compute_third, message):
    temperatures = generate_column("two decimals", 50)
    wind_speeds = generate_column("uniform", 50, 1)
    rows = zip(temperatures, wind_speeds, map(compute_third, temperatures))
    fit = MultiFit(["celsius", "wind", "third"], zip(rows, generate_column("zero mean", 50, 2)))
    assert not fit.ready
    with pytest.raises(NoFitError, match=message):
        fit.result()
    assert max(map(abs, fit.result(ridge=0.1).coefficients)) < 10


def test_nanosecond_integers_are_not_collinear_with_intercept():
    points = []
    for i in range(8):
        load = i * i % 5
        points.append(((EPOCH * 10**9 + 100 * i, load), i + load))
    assert MultiFit(2, points).result().coefficients == (0.01, 1)


@pytest.mark.parametrize("feature_count", [2, 30])
def test_multi_fit_removes_points_exactly(feature_count):
    table, ys, _ = generate_correlated_features(50, feature_count)
    points = list(zip(table, ys))
    fit = MultiFit(feature_count, points)
    fit.remove(*points[-1])
    assert fit - MultiFit(feature_count, points[5:-1]) == MultiFit(feature_count, points[:5])
    with pytest.raises(StateError):
        fit.remove(table[0], ys[0] + 1e4)
    assert fit == MultiFit(feature_count, points[:-1])


def test_constructors_accept_maximum_size():
    assert MultiFit(100).n == 0
    assert PolyFit(20).degree == 20


@pytest.mark.parametrize(
    ("fit_class", "argument"),
    [
        (MultiFit, 101),
        (MultiFit, 10**12),
        (MultiFit, 0),
        (MultiFit, "ab"),
        (MultiFit, ["a", "a"]),
        (PolyFit, 21),
        (PolyFit, 2.5),
    ],
)
def test_constructors_reject_invalid_features_or_degree(fit_class, argument):
    with pytest.raises(ValueError, match="must"):
        fit_class(argument)


def test_merge_rejects_different_feature_order():
    with pytest.raises(MergeError):
        MultiFit(["a", "b"]).merge(MultiFit(["b", "a"]))


def test_str_escapes_control_characters_in_feature_names():
    model = MultiFit(["a\x1b[2J", "b"], zip(ROWS, YS)).result()
    assert "a\\x1b[2J" in str(model)
    assert "\x1b" not in str(model)
    assert pickle.loads(pickle.dumps(model)).to_dict() == model.to_dict()


def test_str_starts_with_polynomial_equation():
    model = PolyFit(2, [(0, 1), (1, 0), (2, 3), (3, 10)]).result()
    assert str(model).startswith("y = 2x² - 3x + 1\n")


@pytest.mark.parametrize("case", ["weighted", "perfect", "constant y", "timestamps", "wide range"])
def test_refinement_equals_elimination(case, monkeypatch):
    table, ys, weights = generate_correlated_features(120, 32, case == "weighted")
    if case == "perfect":
        table = table.round()
        table[:, :9] = numpy.random.default_rng(1).integers(99, size=(120, 9))
        ys = table[:, 3] * 3 + 1
    elif case == "constant y":
        ys = ys * 0
    elif case == "timestamps":
        table[:, 0] += 1.76e9
    elif case == "wide range":
        table = table * numpy.logspace(-12, 12, 32)
        ys = ys * 1e60
    fit = MultiFit(32)
    fit.add_columns(table, ys, weights)

    eliminated = fit.result()
    monkeypatch.setattr(linear_solver, "_MIN_REFINEMENT_COLUMNS", 30)
    monkeypatch.delattr(linear_solver, "_solve_by_elimination")  # a fallback to it would raise
    refined = fit.result()
    assert pickle.loads(pickle.dumps(refined)) == eliminated
    assert refined.prediction_interval(table[5]) == eliminated.prediction_interval(table[5])


def test_refinement_falls_back_to_name_collinear_features(monkeypatch):
    monkeypatch.setattr(linear_solver, "_MIN_REFINEMENT_COLUMNS", 30)
    table, ys, _ = generate_correlated_features(120, 32)
    table[:, 9] = table[:, 4] * 1.8 + 32
    fit = MultiFit(32)
    fit.add_columns(table, ys)
    with pytest.raises(NoFitError, match="'x5', 'x10' are collinear"):
        fit.result()
