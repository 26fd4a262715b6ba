"""`plot`: the text and geometry of the SVG for fits and forecasts. Pixel y increases downwards."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    EPOCH,
    NUMBERS,
    ROOT,
    generate_column,
    generate_correlated_features,
    generate_noisy_line,
)

import streamfit
from streamfit import MultiFit, NoFitError, Trend, plot

POINTS = generate_noisy_line(40)
XS, YS = map(list, zip(*POINTS))


class Pixel(NamedTuple):
    """A position in the figure."""

    x: float
    y: float


def get_texts(figure):
    """Return the content of each `<text>` element, in document order."""
    return [element.text for element in ElementTree.fromstring(figure.svg).iterfind("{*}text")]


def get_path_data(figure, css_class):
    """Return the `d` attribute of each `<path>` of `css_class`, in document order."""
    paths = ElementTree.fromstring(figure.svg).iterfind(f"{{*}}path[@class='{css_class}']")
    return [path.get("d") for path in paths]


def get_stroke_starts(figure, css_class):
    """Return, for each `<path>` of `css_class`, the pixels at which its strokes start."""
    return [
        [Pixel(float(x), float(y)) for x, y in re.findall(r"M(\S+) ([-\d.]+)", path_data)]
        for path_data in get_path_data(figure, css_class)
    ]


def get_vertices(figure, css_class):
    """Return the vertices of the first `<path>` of `css_class`.

    In a forecast plot, that path is in the panel, since the legend is drawn later.
    """
    path_data, *_ = get_path_data(figure, css_class)
    return [Pixel(float(x), float(y)) for x, y in re.findall(r"([\d.]+) ([\d.]+)", path_data)]


def rank_bottom_to_top(pixels):
    """Return the indices of `pixels`, from the lowest in the figure to the highest."""
    return sorted(range(len(pixels)), key=lambda index: -pixels[index].y)


def is_inside_plot_area(pixel):
    """Return whether `pixel` is within the panels of a figure, with a small tolerance."""
    return 80 < pixel.x < 740 and 50 < pixel.y < 500


def load_series(name):
    """Return the xs, the ys and a `Trend` of the file tests/series/`name`.csv."""
    points = list(streamfit.read_points(ROOT / "tests" / "series" / f"{name}.csv"))
    xs, ys = zip(*points)
    return xs, ys, Trend(points)


def test_default_plot_shows_the_equation_points_and_residuals(tmp_path):
    figure = plot([1, 2, 3, 4, 5], [2, 3, 5, 4, 6])
    assert get_texts(figure)[0] == "y = 0.9x + 1.3  ·  r² = 0.81  ·  n = 5"
    point_pixels, residual_pixels = get_stroke_starts(figure, "point")
    assert rank_bottom_to_top(point_pixels) == [0, 1, 3, 2, 4]
    assert rank_bottom_to_top(residual_pixels) == [3, 0, 1, 4, 2]
    assert not get_path_data(figure, "outlier")
    figure.save(tmp_path / "fit.svg")
    assert (tmp_path / "fit.svg").read_text(encoding="utf-8") == figure.svg == figure._repr_svg_()


@pytest.mark.parametrize(
    "fit",
    [
        streamfit.WelfordFit(POINTS),
        streamfit.RollingFit(POINTS, size=9).result(through_origin=True),
        streamfit.DecayFit(5, POINTS),
        streamfit.PolyFit(12, POINTS),
        streamfit.PolyFit(3, POINTS).result(lasso=0.1),
        MultiFit(1, POINTS),
        streamfit.Diagnostics(POINTS),
        streamfit.theil_sen(XS, YS),
        streamfit.ransac(XS, YS),
        streamfit.linregress(XS, YS),
        streamfit.SimpleLinearRegression().fit(XS, YS),
    ],
    ids=lambda fit: type(fit).__name__,
)
def test_plot_accepts_any_accumulator_or_result(fit):
    figure = plot(XS, YS, fit)
    assert get_texts(figure)[0].startswith("y = ")
    assert list(map(len, get_stroke_starts(figure, "point"))) == [40, 40]


def test_several_features_are_drawn_against_the_fitted_value():
    table, ys, _ = generate_correlated_features(30, 3)
    assert "fitted value" in get_texts(plot(table, ys, MultiFit(3, zip(table, ys))))


@given(st.text(st.characters(codec=None) | st.sampled_from("<>&\"']\x00\x1b\ud800"), max_size=60))
def test_title_and_labels_are_escaped(title):
    figure = plot([1, 2, 3], [1, 3, 2], title=title, x_label=title, y_label=title)
    root = ElementTree.fromstring(figure.svg.encode())
    tags = {element.tag.removeprefix("{http://www.w3.org/2000/svg}") for element in root.iter()}
    assert tags == {"svg", "title", "style", "rect", "text", "path"}
    if title.isprintable():
        assert (get_texts(figure)[0] or "") == title


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=8))
def test_points_of_any_magnitude_are_inside_the_plot_area(points):
    try:
        figure = plot(*zip(*points))
    except NoFitError:
        return
    for pixels in get_stroke_starts(figure, "point"):
        assert all(map(is_inside_plot_area, pixels))


def test_plot_of_many_points_is_small_and_keeps_its_outlier():
    ys = generate_column("zero mean", 60_000)
    ys[30_000] = 12
    figure = plot(range(60_000), ys)
    assert len(figure.svg) < 150_000
    point_pixels, _ = get_stroke_starts(figure, "point")
    highest_pixel = min(point_pixels, key=lambda pixel: pixel.y)
    assert tuple(highest_pixel) == pytest.approx((410, 71), abs=2)
    assert "1 outlier" in get_texts(figure)


@pytest.mark.parametrize(
    ("step", "expected_label"),
    [
        (timedelta(microseconds=50), ":00.0005"),
        (timedelta(seconds=1), "22:00:10"),
        (timedelta(minutes=10), "2 Mar"),
        (timedelta(days=7), "Jul 2026"),
        (timedelta(days=365), "2040"),
    ],
)
def test_datetime_tick_labels_match_the_resolution(step, expected_label):
    start = datetime(2026, 3, 1, 22, tzinfo=UTC)
    assert expected_label in get_texts(plot([start + index * step for index in range(40)], YS))


def test_tick_labels_of_large_numbers_omit_a_common_offset():
    labels = get_texts(plot([EPOCH * 10**9 + 10 * index for index in range(40)], YS))
    assert {"100", "200", "offset by 1,760,000,000,000,000,000"} <= set(labels)


def test_forecast_plot_shows_the_band_threshold_crossing_and_resets():
    xs, ys, trend = load_series("cleanup")
    figure = plot(xs, ys, trend, limit=100)
    assert {str(trend.result().until(100)), "reset", "limit"} <= set(get_texts(figure))
    [point_pixels] = get_stroke_starts(figure, "point")
    reset_top, _ = get_vertices(figure, "reset")
    assert reset_top.x == point_pixels[72].x

    band, curve = get_vertices(figure, "band"), get_vertices(figure, "fit")
    assert band[0].x == curve[0].x == point_pixels[-1].x
    lower_edge, upper_edge = band[: len(curve)], band[::-1][: len(curve)]
    band_heights = [lower.y - upper.y for lower, upper in zip(lower_edge, upper_edge)]
    assert 0 < band_heights[0] < band_heights[-1]

    bar_start, bar_end = get_vertices(figure, "crossing")
    threshold_start, _ = get_vertices(figure, "limit")
    assert bar_start.y == threshold_start.y
    crossing_pixel = next(pixel for pixel in curve if pixel.y <= threshold_start.y)
    assert bar_start.x < crossing_pixel.x < bar_end.x


def test_outlying_timestamp_and_distant_threshold_do_not_extend_the_axes():
    xs, ys, trend = load_series("unset_clock")
    figure = plot(xs, ys, trend, limit=[-1e6], ahead=datetime(2026, 5, 16))
    [point_pixels] = get_stroke_starts(figure, "point")
    assert len(point_pixels) == 39
    assert point_pixels[-1].x - point_pixels[0].x > 400
    assert not get_path_data(figure, "limit")


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=2, max_size=8), NUMBERS)
def test_forecast_of_any_magnitude_is_inside_the_plot_area(points, threshold):
    try:
        figure = plot(*zip(*points), Trend(points), limit=threshold)
    except NoFitError:
        return
    assert all(map(is_inside_plot_area, get_vertices(figure, "fit")))


def test_limit_requires_a_forecast():
    with pytest.raises(ValueError, match="pass a Trend"):
        plot(XS, YS, limit=5)


def test_ahead_must_not_precede_the_last_reading():
    with pytest.raises(ValueError, match="before the last reading"):
        plot(XS, YS, Trend(POINTS), ahead=3)
