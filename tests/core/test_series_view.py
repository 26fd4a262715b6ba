"""`traits` and `get_series_view()` of every accumulator, and the `LineTotals` behind a view."""

import math
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from support import approx_digits

import streamfit
from streamfit import (
    DecayFit,
    Diagnostics,
    LineFit,
    MultiFit,
    OutlierGate,
    PolyFit,
    ResidualBins,
    RollingFit,
    Sample,
    Trend,
    WelfordFit,
)
from streamfit.core.inputs.times import AWARE, DURATION, NAIVE, NUMBER
from streamfit.core.mergeable import SeriesAccumulator
from streamfit.core.series_view import ModelTraits, SeriesView

# y is 2x plus a deterministic error of at most 1. The last point is (495, 989).
POINTS = [(x, 2 * x + x * x % 3 - 1) for x in range(0, 500, 5)]
LAST_X, LAST_Y = POINTS[-1]

# Models whose view has a `line`, which they compute from sums.
LINE_FACTORIES = {
    "LineFit": LineFit,
    "WelfordFit": WelfordFit,
    "DecayFit": partial(DecayFit, 1000),
}
# Models whose view has a `forecast`. The windows are long enough to hold all of `POINTS`.
FORECAST_FACTORIES = {
    "Trend": Trend,
    "size window": partial(RollingFit, size=200),
    "span window": partial(RollingFit, span=1000),
}
VIEW_FACTORIES = LINE_FACTORIES | FORECAST_FACTORIES
NO_VIEW_FACTORIES = {
    "PolyFit": partial(PolyFit, 2),
    "MultiFit": partial(MultiFit, ["load"]),
    "polynomial window": partial(RollingFit, span=1000, model=PolyFit(2)),
    "multiple regression window": partial(RollingFit, size=200, model=MultiFit(["load"])),
    "Diagnostics": Diagnostics,
    "ResidualBins": partial(ResidualBins, ["load"]),
    "Sample": partial(Sample, 10),
}
ALL_FACTORIES = VIEW_FACTORIES | NO_VIEW_FACTORIES
EXPECTED_TRAITS = {
    "LineFit": ModelTraits(),
    "WelfordFit": ModelTraits(),
    "DecayFit": ModelTraits(time_constant=1000),
    "Trend": ModelTraits(has_forecast=True),
    "size window": ModelTraits(has_forecast=True, is_window=True),
    "span window": ModelTraits(has_forecast=True, is_window=True, time_constant=1000),
    "PolyFit": ModelTraits(),
    "MultiFit": ModelTraits(feature_names=("load",)),
    "polynomial window": ModelTraits(is_window=True, time_constant=1000),
    "multiple regression window": ModelTraits(is_window=True, feature_names=("load",)),
    "Diagnostics": ModelTraits(),
    "ResidualBins": ModelTraits(),
    "Sample": ModelTraits(),
}


def build_fit(model, points=POINTS):
    """Return a new accumulator of `ALL_FACTORIES[model]` that holds `points`."""
    fit = ALL_FACTORIES[model]()
    fit.extend(points)
    return fit


def test_every_public_series_accumulator_is_covered():
    public_objects = [getattr(streamfit, name) for name in streamfit.__all__]
    public_classes = {
        cls
        for cls in public_objects
        if isinstance(cls, type) and issubclass(cls, SeriesAccumulator)
    }
    covered_classes = {type(create_fit()) for create_fit in ALL_FACTORIES.values()}
    assert covered_classes | {OutlierGate} == public_classes


@pytest.mark.parametrize("model", ALL_FACTORIES)
def test_traits_describe_the_model_whatever_its_points(model):
    assert build_fit(model, []).traits == build_fit(model).traits == EXPECTED_TRAITS[model]
    assert build_fit(model).traits.is_decayed == (model == "DecayFit")


def test_time_constant_of_a_timedelta_is_in_seconds():
    for fit in RollingFit(span=timedelta(hours=1)), DecayFit(timedelta(hours=1)):
        assert fit.traits.time_constant == 3600


def test_unnamed_features_have_generated_names():
    assert MultiFit(2).traits.feature_names == ("x1", "x2")


@pytest.mark.parametrize("model", NO_VIEW_FACTORIES)
def test_other_models_have_no_view_and_no_line_totals(model):
    for fit in build_fit(model, []), build_fit(model):
        assert fit.get_series_view() is None
        assert fit.get_line_totals() is None


@pytest.mark.parametrize("model", VIEW_FACTORIES)
def test_view_of_an_empty_fit_has_only_defaults(model):
    assert build_fit(model, []).get_series_view() == SeriesView(NUMBER)


@pytest.mark.parametrize("model", VIEW_FACTORIES)
@pytest.mark.parametrize("points", [[(7, 4)], [(7, 3), (7, 5)]], ids=["one point", "constant x"])
def test_view_without_a_fit_has_the_x_and_the_mean_of_y(model, points):
    assert build_fit(model, points).get_series_view() == SeriesView(NUMBER, last_x=7, level=4)


@pytest.mark.parametrize("model", VIEW_FACTORIES)
def test_two_points_cannot_be_extrapolated(model):
    assert not build_fit(model, POINTS[:2]).get_series_view().can_extrapolate


@pytest.mark.parametrize("model", LINE_FACTORIES)
def test_view_of_a_line_estimates_the_series_from_its_sums(model):
    fit = build_fit(model)
    view = fit.get_series_view()
    assert (view.x_kind, view.forecast, view.last_reading) == (NUMBER, None, None)
    assert view.line.to_dict() == fit.result().to_dict()
    assert view.last_x == pytest.approx(LAST_X, abs=2.5)  # half a sampling interval
    assert view.level == fit.predict(view.last_x)
    assert (view.span, view.sampling_interval) == pytest.approx((500, 5), rel=0.01)
    assert view.can_extrapolate
    assert view.is_cumulative == (model != "DecayFit")


def test_last_x_of_a_decay_fit_is_its_clock():
    fit = build_fit("DecayFit")
    assert fit.get_series_view().last_x == LAST_X
    fit.advance(600)
    assert fit.get_series_view().last_x == 600


@pytest.mark.parametrize("model", FORECAST_FACTORIES)
def test_view_of_a_forecast_has_the_exact_last_point(model):
    view = build_fit(model).get_series_view()
    assert (view.x_kind, view.last_x, view.line) == (NUMBER, LAST_X, None)
    assert view.last_reading == approx_digits(LAST_Y)
    assert view.level == view.forecast.level == pytest.approx(2 * LAST_X, abs=1)
    assert (view.span, view.sampling_interval) == approx_digits((LAST_X, 5))
    assert (view.can_extrapolate, view.is_cumulative) == (True, False)


def test_view_of_a_window_excludes_evicted_points():
    view = RollingFit(POINTS, size=11).get_series_view()
    assert (view.last_x, view.span, view.forecast.n) == (LAST_X, 50, 11)


@pytest.mark.parametrize("model", VIEW_FACTORIES)
@pytest.mark.parametrize(
    ("origin", "x_kind"),
    [
        (datetime(2026, 1, 1), NAIVE),
        (datetime(2026, 1, 1, tzinfo=UTC), AWARE),
        (timedelta(days=1), DURATION),
    ],
)
def test_view_over_times_has_a_time_as_last_x_and_distances_in_seconds(model, origin, x_kind):
    view = build_fit(
        model, [(origin + timedelta(seconds=x), y) for x, y in POINTS]
    ).get_series_view()
    expected = build_fit(model).get_series_view()
    assert view.x_kind == x_kind
    assert (view.last_x - origin).total_seconds() == pytest.approx(expected.last_x, abs=1e-3)
    assert (view.span, view.sampling_interval) == approx_digits(
        (expected.span, expected.sampling_interval), 9
    )


@pytest.mark.parametrize("model", VIEW_FACTORIES)
def test_view_is_unaffected_by_later_points(model):
    fit = build_fit(model)
    view = fit.get_series_view()
    fit.add(LAST_X + 5, 5000)
    assert (view.line or view.forecast).n == len(POINTS)
    assert fit.get_series_view().last_x > view.last_x


@pytest.mark.parametrize("model", VIEW_FACTORIES)
def test_gate_has_the_traits_and_view_of_its_fit_without_outliers(model):
    gate = OutlierGate(build_fit(model, []))
    gate.extend([*POINTS, (LAST_X + 5, 10**6)])
    view, expected = gate.get_series_view(), build_fit(model).get_series_view()
    assert gate.rejected == 1
    assert gate.traits == EXPECTED_TRAITS[model]
    assert (view.last_x, view.level) == approx_digits((expected.last_x, expected.level), 9)


def test_gate_over_a_model_without_a_view_has_none():
    gate = OutlierGate(MultiFit(["load"]))
    assert (gate.traits, gate.get_series_view()) == (EXPECTED_TRAITS["MultiFit"], None)


def test_line_totals_give_centred_sums():
    totals = LineFit([(1, 2), (2, 3.5), (6, 0.5)]).get_line_totals()
    assert totals.compute_centred_sum(totals.sum_xx, totals.sum_x, totals.sum_x) == 14
    assert totals.compute_centred_sum(totals.sum_xy, totals.sum_x, totals.sum_y) == -6
    assert LineFit().get_line_totals().compute_centred_sum(0, 0, 0) == 0


def test_scale_weights_scales_the_sums_but_not_the_count_or_the_span():
    totals = LineFit([(1, 2), (2, 3.5), (6, 0.5)]).get_line_totals()
    scaled = totals.scale_weights((3, 2))
    assert scaled.compute_centred_sum(scaled.sum_xx, scaled.sum_x, scaled.sum_x) == 21
    assert (scaled.n, scaled.estimate_span()) == (3, totals.estimate_span())


def test_span_and_last_x_are_estimated_from_the_variance_of_x():
    totals = LineFit([(9, 0), (11, 0)]).get_line_totals()
    assert totals.estimate_span() == math.sqrt(12)
    assert totals.estimate_last_x() == 10 + math.sqrt(3)


def test_estimated_last_x_is_clamped_to_the_datetime_range():
    totals = LineFit([(datetime(9000, 1, 1), 0), (datetime(9999, 1, 1), 1)]).get_line_totals()
    assert totals.estimate_last_x().date() == datetime.max.date()
