"""`linregress` and `SimpleLinearRegression`, against scipy, scikit-learn and exact fractions."""

import math
import pickle
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy
import pandas
import polars
import pyarrow
import pytest
import scipy.stats
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.base import clone, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted
from support import ROOT, approx_digits, run_python

from streamfit import BadPointError, LineFit, NoFitError, SimpleLinearRegression, linregress

RNG = numpy.random.default_rng(4)
X = RNG.normal(3, size=(60, 1))
Y = 2 * X[:, 0] + 5 + RNG.normal(size=60)
WEIGHTS = RNG.uniform(0.5, 2, 60)
FLOATS = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-9, 9)
CONTAINERS = {
    "list": list,
    "iterator": iter,
    "rows": lambda values: [[value] for value in values],
    "array": numpy.array,
    "array rows": numpy.vstack,
    "objects": lambda values: numpy.array(values, object),
    "pandas": pandas.DataFrame,
    "labelled": lambda values: pandas.Series(values, index=[f"r{v}" for v in values]),
    "polars": lambda values: polars.DataFrame({"v": values}),
    "Arrow": lambda values: pyarrow.table({"v": values}),
}


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("to_container", [list, iter, numpy.array, pyarrow.array])
def test_linregress_agrees_with_scipy(alternative, to_container):
    reference = scipy.stats.linregress(X[:, 0], Y, alternative=alternative)
    expected = [*reference, reference.intercept_stderr]
    for ys in to_container(Y), iter(Y):
        result = linregress(to_container(X[:, 0]), ys, alternative)
        assert [*result, result.intercept_stderr] == approx_digits(expected, 10)


def test_linregress_rejects_mismatched_columns():
    with pytest.raises(BadPointError, match="differ in length"):
        linregress(iter(Y), iter(Y[1:]))
    with pytest.raises(BadPointError, match="y must be a sequence"):
        linregress(Y, None)


@pytest.mark.parametrize("to_container", CONTAINERS.values(), ids=CONTAINERS)
def test_estimator_accepts_every_container(to_container):
    xs, ys = [1, 2, 3, 4, 5], [2, 3, 5, 4, 6]
    model = (
        SimpleLinearRegression().fit([0, 9], [9, 0]).fit(to_container(xs[:2]), to_container(ys[:2]))
    )
    model.partial_fit(to_container(xs[2:4]), to_container(ys[2:4])).partial_fit(5, 6)
    assert model.get_params() == {"slope": 0.9, "intercept": 1.3}
    assert (model.m, model.c, model.coef_, model.intercept_) == (0.9, 1.3, [0.9], 1.3)
    new_xs = to_container([6, 7])
    predictions = model.predict(new_xs)
    is_array = isinstance(new_xs, numpy.ndarray | pandas.DataFrame | pandas.Series)
    assert type(predictions) is (numpy.ndarray if is_array else list)
    assert (list(predictions), model.predict(6)) == ([6.7, 7.6], 6.7)
    assert model.score(to_container(xs), to_container(ys)) == 0.81
    assert model.score(to_container(xs), to_container(ys[::-1])) == -2.43


@pytest.mark.parametrize(
    ("xs", "error_type", "message_pattern"),
    [
        ([[1, 2], [3, 4]], BadPointError, r"x is \[1, 2\]"),
        (numpy.eye(2), BadPointError, "one column, not of shape"),
        ({1, 2}, BadPointError, "must be a sequence"),
        (numpy.array([1, math.nan]), BadPointError, "index 1: x is nan"),
        ([1, 2, 3], BadPointError, "x has 3 values but y has 2"),
        ([1, 1], NoFitError, "x is constant"),
    ],
)
def test_failed_fit_reports_the_cause_and_keeps_the_previous_fit(xs, error_type, message_pattern):
    model = SimpleLinearRegression().fit([0, 1], [1, 3])
    with pytest.raises(error_type, match=message_pattern):
        model.fit(xs, [1, 2])
    assert model.get_params() == {"slope": 2, "intercept": 1}


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_estimator_agrees_with_scikit_learn(fit_intercept, weights):
    model = SimpleLinearRegression(fit_intercept=fit_intercept).fit(X, Y, weights)
    reference = LinearRegression(fit_intercept=fit_intercept).fit(X, Y, weights)
    assert [*model.coef_, model.intercept_] == approx_digits(
        [*reference.coef_, reference.intercept_]
    )
    assert model.predict(X) == approx_digits(reference.predict(X))
    assert model.score(X, Y[::-1], weights) == approx_digits(reference.score(X, Y[::-1], weights))


@pytest.mark.parametrize(
    "wrap_estimator",
    [
        lambda estimator: estimator,
        lambda estimator: make_pipeline(StandardScaler(), estimator),
        lambda estimator: make_pipeline(StandardScaler(), estimator).set_output(transform="pandas"),
        lambda estimator: GridSearchCV(estimator, {"fit_intercept": [False, True]}),
        lambda estimator: TransformedTargetRegressor(estimator, transformer=StandardScaler()),
        lambda estimator: ensemble.BaggingRegressor(estimator, random_state=0),
        lambda estimator: ensemble.StackingRegressor([("line", estimator)], LinearRegression()),
    ],
)
def test_estimator_replaces_linear_regression_in_meta_estimators(wrap_estimator):
    model, reference = wrap_estimator(SimpleLinearRegression()), wrap_estimator(LinearRegression())
    for scoring in None, "neg_mean_absolute_error":
        actual = cross_val_score(model, X, Y, scoring=scoring)
        expected = cross_val_score(reference, X, Y, scoring=scoring)
        assert actual == approx_digits(expected, 10)
    assert cross_val_predict(model, X, Y) == approx_digits(cross_val_predict(reference, X, Y), 10)
    model.set_params(**model.get_params())
    assert "SimpleLinearRegression()" in repr(model)
    assert "SimpleLinearRegression" in estimator_html_repr(model.fit(X, Y))


def test_clone_has_the_parameters_and_no_points():
    model = SimpleLinearRegression().set_params(fit_intercept=False).fit(X, Y)
    check_is_fitted(model)
    cloned = clone(model)
    assert is_regressor(cloned)
    assert repr(cloned) == "SimpleLinearRegression(fit_intercept=False)"
    assert cloned.get_params() == model.get_params(deep=True) == {"fit_intercept": False}
    assert not hasattr(cloned, "coef_")
    with pytest.raises(NotFittedError):
        check_is_fitted(cloned)
    for query in lambda: cloned.predict(X), lambda: cloned.score(X, Y), lambda: cloned.intercept_:
        with pytest.raises(NoFitError, match="too few points"):
            query()
    with pytest.raises(ValueError, match="unknown parameter 'alpha'.*: fit_intercept"):
        cloned.set_params(fit_intercept=True, alpha=1)
    assert pickle.loads(pickle.dumps(model)).get_params() == model.get_params()


def test_estimator_pickled_in_format_1_supports_partial_fit():
    model = pickle.loads((ROOT / "tests/saved/format-1/estimator.pickle").read_bytes())
    assert model.partial_fit([4, 5], [4, 6]).get_params() == {"slope": 0.9, "intercept": 1.3}
    assert repr(clone(model)) == "SimpleLinearRegression()"


def test_score_is_exact_on_timestamps():
    xs = [1_760_000_000 * 10**9 + 100 * i for i in range(60)]
    model = SimpleLinearRegression().fit(xs[:2], [1.0, 1.25])
    ys = list(map(Fraction, Y))
    sse = sum((y - 1 - Fraction(i, 4)) ** 2 for i, y in enumerate(ys))
    syy = sum((y - sum(ys) / 60) ** 2 for y in ys)
    assert model.score(numpy.array(xs), Y) == float(1 - sse / syy)
    assert math.isnan(model.score(xs, [1] * 60))


@given(
    st.lists(st.tuples(FLOATS | st.integers(-(2**64), 2**64), FLOATS), min_size=2, max_size=3),
    st.lists(FLOATS) | st.lists(st.integers(-(2**63), 2**63 - 1)) | st.lists(st.integers(0, 9)),
)
def test_array_predictions_are_bit_identical_to_list_predictions(points, xs):
    assume(LineFit(points).ready)
    model = SimpleLinearRegression().fit(*zip(*points))
    for values in xs, [float(x) for x, _ in points]:
        actual = model.predict(numpy.array(values)).tolist()
        assert list(map(float.hex, actual)) == list(map(float.hex, model.predict(values)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint64"])
@pytest.mark.parametrize("offset", [0, 1_760_000_000, 1_760_000_000 * 10**9])
def test_array_predictions_are_correctly_rounded_under_cancellation(dtype, offset):
    xs = (offset + RNG.integers(10**3, size=9000)).astype(dtype)
    model = SimpleLinearRegression().fit([offset, offset + 700, offset + 701], [-1.1, 0.3, 0.7])
    assert model.predict(xs).tolist() == model.predict(xs.tolist())


def test_times_are_in_seconds_and_do_not_mix_with_numbers():
    timestamps = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=i) for i in range(60)]
    table = pandas.DataFrame({"time": timestamps})
    model = SimpleLinearRegression().fit(table, Y)
    assert model.predict(table).tolist() == LineFit(enumerate(Y)).predict(range(60))
    assert model.score(table, Y) == LineFit(enumerate(Y)).r2
    for query in lambda: model.predict(X), lambda: model.score(X, Y):
        with pytest.raises(BadPointError, match="numbers"):
            query()
    with pytest.raises(BadPointError, match="index 60: x is NaT"):
        model.predict(pandas.Series([*timestamps, None]))


def test_list_input_imports_neither_numpy_nor_scikit_learn():
    code = (
        "import sys, streamfit; streamfit.linregress([1, 2], [3, 5]);"
        "model = streamfit.SimpleLinearRegression().fit([[1], [2]], [3, 5]);"
        "print(model, model.coef_, model.predict([3]), model.score([1, 2], [3, 5]),"
        " {'numpy', 'sklearn'} & set(sys.modules))"
    )
    assert run_python("-c", code).stdout == "SimpleLinearRegression() [2.0] [7.0] 1.0 set()\n"


@pytest.mark.parametrize("y_shape", [(-1,), (-1, 1)], ids=str)
def test_array_outputs_have_the_shapes_of_linear_regression(y_shape):
    X = numpy.arange(9.0).reshape(-1, 1)
    y = (numpy.arange(9.0) ** 2).reshape(y_shape)
    model = SimpleLinearRegression().fit(X, y, sample_weight=2.0)
    reference = LinearRegression().fit(X, y, sample_weight=2.0)
    for query in (
        lambda estimator: y - estimator.predict(X),
        lambda estimator: estimator.coef_ * 2,
        lambda estimator: estimator.intercept_,
        lambda estimator: estimator.score(X, y * 0 + 3),
        lambda estimator: estimator.fit(X, y * 0).score(X, y * 0),
    ):
        actual, expected = query(model), query(reference)
        assert numpy.shape(actual) == numpy.shape(expected)
        assert numpy.allclose(actual, expected)
    assert is_regressor(model)
    assert model._estimator_type == "regressor"  # read by scikit-learn before 1.6
