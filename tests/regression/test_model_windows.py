"""`RollingFit` with `model=`: windows of a `MultiFit` or a `PolyFit`."""

import pickle
from datetime import datetime, timedelta
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NUMBERS, WEIGHTS, generate_correlated_features

from streamfit import BadPointError, LineFit, MergeError, MultiFit, PolyFit, RollingFit


@given(
    st.lists(st.tuples(st.tuples(NUMBERS, NUMBERS), NUMBERS, WEIGHTS), max_size=25),
    st.integers(1, 7),
    st.sampled_from(["size", "span"]),
    st.booleans(),
)
def test_model_window_equals_a_refit_after_every_point(points, length, option_name, is_polynomial):
    if is_polynomial:
        create_model = partial(PolyFit, 3)
        points = [(x, y, weight) for (x, _), y, weight in points]
    else:
        create_model = partial(MultiFit, 2)
    window = RollingFit(**{option_name: length}, model=create_model())
    for count, point in enumerate(points, 1):
        window.add(*point, at=count)
        refit = create_model(points[:count][-length:])
        assert window.model == refit == create_model(window.points())
        assert window.ready == refit.ready
        if refit.ready:
            assert window.result() == refit.result()


@pytest.mark.parametrize("options", [{"size": 150}, {"span": timedelta(minutes=150)}], ids=str)
def test_model_window_supports_tables_result_options_and_predictions(options):
    table, ys, weights = generate_correlated_features(700, 3, is_weighted=True)
    names = ["a", "b", "c"]
    timestamps = [datetime(2026, 1, 1) + timedelta(minutes=i) for i in range(700)]
    window = RollingFit(model=MultiFit(names), **options)
    for rows in slice(0, 400), slice(400, 620), slice(620, 700):
        window.add_columns(table[rows], ys[rows], weights[rows], at=timestamps[rows])
    window = pickle.loads(pickle.dumps(window))
    refit = MultiFit(names)
    refit.add_columns(table[-150:], ys[-150:], weights[-150:])
    assert window.result(ridge=2, features=["c", "a"]) == refit.result(ridge=2, features=["c", "a"])
    assert window.predict({"a": 1, "b": 2, "c": 3}) == refit.predict([1, 2, 3])
    assert (window.r2, window.intercept) == (refit.result().r2, refit.result().intercept)
    with pytest.raises(AttributeError, match=r"result\(\)"):
        _ = window.slope


def test_span_window_of_features_requires_at_even_with_skip_bad():
    window = RollingFit(span=5, model=MultiFit(2), skip_bad=True)
    with pytest.raises(BadPointError, match="at="):
        window.add([1, 2], 3)
    with pytest.raises(BadPointError, match="at="):
        window.add_columns([[1, 2]], [3])
    assert (window.n, window.skipped) == (0, 0)


def test_only_windows_of_the_same_model_merge():
    with pytest.raises(MergeError, match="degree=2.*degree=3"):
        RollingFit(span=5, model=PolyFit(2)).merge(RollingFit(span=5, model=PolyFit(3)))
    assert RollingFit(span=5, model=LineFit()) == RollingFit(span=5)


@pytest.mark.parametrize("model", [PolyFit, PolyFit(1, [(1, 1)]), RollingFit(size=3)], ids=repr)
def test_model_must_be_an_empty_exact_accumulator(model):
    with pytest.raises(ValueError, match="model must be"):
        RollingFit(size=5, model=model)
