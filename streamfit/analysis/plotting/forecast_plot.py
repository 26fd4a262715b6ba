"""The figure of a forecast: its readings, prediction interval, resets and threshold crossings."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf, isfinite
from textwrap import wrap
from typing import NamedTuple

from streamfit.analysis.plotting.axes import (
    FIGURE_WIDTH,
    FOOTER_HEIGHT,
    LEGEND_OFFSET,
    PANEL_OFFSET,
    PLOT_LEFT,
    PLOT_RIGHT,
    AxisScale,
    LegendEntry,
    Panel,
    create_x_scale,
    draw_band_swatch,
    draw_heading,
    draw_horizontal_line,
    draw_legend,
    draw_panel_frame,
    draw_vertical_line,
    draw_x_axis,
    make_line_swatch,
)
from streamfit.analysis.plotting.fit_plot import make_x_grid, read_plot_points
from streamfit.analysis.plotting.svg import (
    draw_points,
    draw_polygon,
    draw_polyline,
    render_document,
)
from streamfit.core.errors import BadPointError, NoFitError
from streamfit.core.inputs.scalars import MAX_FLOAT
from streamfit.core.inputs.times import (
    NANOSECOND_RANGES,
    NUMBER,
    format_axis_mismatch,
    get_ticks_per_unit,
    to_x_value,
)
from streamfit.core.inputs.types import ColumnLike, XInput
from streamfit.core.x_axis import XAxis
from streamfit.forecasting.crossing import Crossing
from streamfit.forecasting.forecast import Forecast

# Sizes in pixels.
_PANEL_HEIGHT = 340
_RESET_LINE_WIDTH = 1.5
_THRESHOLD_LINE_WIDTH = 1.3
_CROSSING_BAR_WIDTH = 4

_MAX_CAPTION_LINE_LENGTH = 92  # characters
_SMOOTH_SEGMENT_COUNT = 60  # of the curve
_PERIODIC_SEGMENT_COUNT = 240  # of a curve with seasonality or resets, which has more detail

# A crossing or a threshold beyond these distances does not extend its axis, since the readings
# would become too small to read.
_MAX_CROSSING_DISTANCE_FACTOR = 3  # in spans of the history
_MAX_THRESHOLD_DISTANCE_FACTOR = 8  # in half ranges of y


class _ForecastCurve(NamedTuple):
    """A forecast on a grid of internal x: each predicted y, and its 95% prediction interval."""

    xs: list[float]
    ys: Sequence[float]
    intervals: Sequence[tuple[float, float]]


def draw_forecast(
    xs: ColumnLike,
    ys: ColumnLike,
    forecast: Forecast,
    thresholds: Sequence[float],
    end_x: XInput | None,
    title: str | None,
    x_label: str,
    y_label: str,
) -> str:
    """Return an SVG document with the readings (xs, ys), and `forecast` from its last x to `end_x`.

    If `end_x` is None, it is chosen from the length of the history and the crossings. Each of
    `thresholds` gets a caption, and if it is near enough, a line with its crossing interval.

    Raises:
        BadPointError: A value is invalid, or `xs` or `end_x` is not the forecast's kind of x.
        ValueError: `end_x` is before `forecast.now`.
        NoFitError: There are no readings, or the forecast overflows.
    """
    x_values, y_values = _read_points_without_strays(xs, ys, forecast)
    crossings = [forecast.until(threshold) for threshold in thresholds]
    now = _to_internal_x(forecast.now, forecast)
    end = _choose_end_x(forecast, crossings) if end_x is None else _to_internal_x(end_x, forecast)
    if end < now:
        raise ValueError(
            f"ahead must not be before the last reading, at {forecast.now}; got {end_x}"
        )
    curve = _sample_forecast(forecast, now, end)

    elements, heading_bottom = draw_heading(title, _format_captions(forecast, crossings))
    top = heading_bottom + PANEL_OFFSET
    bottom = top + _PANEL_HEIGHT
    x_scale = create_x_scale(min(*x_values, now), max(*x_values, end), forecast.axis)
    min_y, max_y = _choose_y_range([*y_values, *curve.ys], curve.intervals, thresholds)
    y_scale = AxisScale(min_y, max_y, bottom, top, max_ticks=7)
    panel = Panel(x_scale, y_scale, top, bottom)

    grid_pixel_xs = list(map(x_scale.to_pixel, curve.xs))
    band = _draw_prediction_band(panel, grid_pixel_xs, curve.intervals)
    reset_lines = _draw_reset_lines(panel, forecast)
    visible_crossings = [
        crossing for crossing in crossings if top <= y_scale.to_pixel(crossing.y) <= bottom
    ]
    threshold_lines = [
        draw_horizontal_line(panel, crossing.y, "limit", _THRESHOLD_LINE_WIDTH)
        for crossing in visible_crossings
    ]
    crossing_bars = [
        _draw_crossing_bar(panel, crossing, forecast) for crossing in visible_crossings
    ]

    legend_entries: list[LegendEntry] = [(make_line_swatch("fit"), "forecast")]
    if band:
        legend_entries.append((draw_band_swatch, "95% of readings"))
    if reset_lines:
        legend_entries.append((make_line_swatch("reset", _RESET_LINE_WIDTH), "reset"))
    if threshold_lines:
        legend_entries.append((make_line_swatch("limit", _THRESHOLD_LINE_WIDTH), "limit"))
    if any(crossing_bars):
        bar_swatch = make_line_swatch("crossing", _CROSSING_BAR_WIDTH)
        legend_entries.append((bar_swatch, "first reached (95%)"))

    elements += [
        *draw_panel_frame(panel, y_label or "y"),
        band,
        *reset_lines,
        draw_points(x_scale.to_pixels(x_values), y_scale.to_pixels(y_values)),
        draw_polyline(zip(grid_pixel_xs, y_scale.to_pixels(curve.ys)), "fit", 2),
        *threshold_lines,
        *crossing_bars,
        *draw_legend(legend_entries, heading_bottom + LEGEND_OFFSET),
        *draw_x_axis(x_scale, bottom, x_label),
    ]
    document_title = str(forecast if title is None else title)
    return render_document(FIGURE_WIDTH, bottom + FOOTER_HEIGHT, document_title, elements)


def _to_internal_x(x: object, forecast: Forecast) -> float:
    """Convert `x` to a number or nanoseconds; raise `BadPointError` unless it suits `forecast`."""
    return XAxis(forecast.axis).to_internal(x)


def _read_points_without_strays(
    xs: ColumnLike, ys: ColumnLike, forecast: Forecast
) -> tuple[list[float], list[float]]:
    """Return the x (times in nanoseconds) and y of the points, without outlier timestamps.

    The points that remain lie strictly between the nearest of `forecast.strays` on either side of
    `forecast.now`. If none would remain, all are returned.
    """
    x_values, y_values, axis = read_plot_points(xs, ys)
    if axis != forecast.axis:
        raise BadPointError(format_axis_mismatch("x", forecast.axis, axis))
    now = _to_internal_x(forecast.now, forecast)
    stray_xs = [_to_internal_x(x, forecast) for x in forecast.strays]
    low = max([x for x in stray_xs if x < now], default=-inf)
    high = min([x for x in stray_xs if x > now], default=inf)
    indices = [index for index, x in enumerate(x_values) if low < x < high]
    if not indices:
        return x_values, y_values
    return [x_values[index] for index in indices], [y_values[index] for index in indices]


def _choose_end_x(forecast: Forecast, crossings: Sequence[Crossing]) -> float:
    """Return the last x to plot: a third of `forecast.span` after the last reading, or later.

    It is extended to include each threshold crossing that is less than three spans ahead. Times are
    in nanoseconds.
    """
    last_x = _to_internal_x(forecast.now, forecast)
    now = Fraction(last_x)
    span = Fraction(min(forecast.span, MAX_FLOAT)) * get_ticks_per_unit(forecast.axis)
    horizon = span / 3
    for crossing in crossings:
        distances = [
            Fraction(_to_internal_x(x, forecast)) - now
            for x in (crossing.x, crossing.latest)
            if x is not None
        ]
        if not distances:
            continue
        nearest, farthest = distances[0], distances[-1]
        if nearest < _MAX_CROSSING_DISTANCE_FACTOR * span:
            # Show 5% beyond the interval, but at most twice the distance to the crossing.
            horizon = max(horizon, min(farthest * 21 / 20, nearest * 2))
    if forecast.axis == NUMBER:
        end_x = float(min(now + horizon, Fraction(MAX_FLOAT)))
        return max(end_x, last_x)  # rounding to a float can move it below a large integer
    return min(round(now + horizon), NANOSECOND_RANGES[forecast.axis][-1])


def _sample_forecast(forecast: Forecast, start_x: float, end_x: float) -> _ForecastCurve:
    """Return evenly spaced x from `start_x` to `end_x`, with each predicted y and 95% interval.

    Times are in nanoseconds. Raise `NoFitError` if a prediction overflows.
    """
    is_periodic = forecast.daily or forecast.weekly or forecast.resets
    segment_count = _PERIODIC_SEGMENT_COUNT if is_periodic else _SMOOTH_SEGMENT_COUNT
    grid = make_x_grid(start_x, end_x, segment_count)
    axis = forecast.axis
    user_xs = [to_x_value(x if axis == NUMBER else round(x), axis) for x in grid]
    curve = _ForecastCurve(grid, forecast.predict(user_xs), forecast.prediction_interval(user_xs))
    if not all(map(isfinite, curve.ys)):
        raise NoFitError("the forecast is beyond the range of floats at these points")
    return curve


def _format_captions(forecast: Forecast, crossings: Sequence[Crossing]) -> list[str]:
    """Return wrapped lines of text on the current y and rate, any notes, and each crossing."""
    sentences = [
        forecast.format_level_and_rate(),
        "; ".join(forecast.notes()),
        *map(str, crossings),
    ]
    return [line for sentence in sentences for line in wrap(sentence, _MAX_CAPTION_LINE_LENGTH)]


def _choose_y_range(
    ys: list[float], intervals: Sequence[tuple[float, float]], thresholds: Sequence[float]
) -> tuple[float, float]:
    """Return the range of `ys`, extended for `intervals` and `thresholds` without flattening `ys`.

    The intervals extend it by at most half its size at each end. A threshold is included only if it
    is within four times its size. If all `ys` are equal, their magnitude counts as the size.
    """
    low, high = min(ys), max(ys)
    half_range = high / 2 - low / 2
    if not half_range:
        half_range = abs(high) / 2
    max_distance = _MAX_THRESHOLD_DISTANCE_FACTOR * half_range
    near_thresholds = [y for y in thresholds if low - max_distance <= y <= high + max_distance]
    clipped_ends = [
        min(max(y, low - half_range, -MAX_FLOAT), high + half_range, MAX_FLOAT)
        for interval in intervals
        for y in interval
    ]
    return min(low, *near_thresholds, *clipped_ends), max(high, *near_thresholds, *clipped_ends)


def _draw_prediction_band(
    panel: Panel, pixel_xs: Sequence[float], intervals: Sequence[tuple[float, float]]
) -> str:
    """Return an SVG polygon over the y interval at each pixel x, clipped to the plot area `panel`.

    Return "" if any interval is not finite.
    """
    if not all(isfinite(low) and isfinite(high) for low, high in intervals):
        return ""

    def to_clipped_pixel(y: float) -> float:
        """Convert the value `y` to a pixel between the top and the bottom of the panel."""
        return min(max(panel.y_scale.to_pixel(y), panel.top), panel.bottom)

    lower_edge = [(x, to_clipped_pixel(low)) for x, (low, _) in zip(pixel_xs, intervals)]
    upper_edge = [(x, to_clipped_pixel(high)) for x, (_, high) in zip(pixel_xs, intervals)]
    return draw_polygon([*lower_edge, *reversed(upper_edge)], "band")


def _draw_reset_lines(panel: Panel, forecast: Forecast) -> list[str]:
    """Return a vertical SVG line at each reset (a large jump against the trend) of `forecast`.

    Resets to the left of the plot area `panel` are omitted.
    """
    pixel_xs = [panel.x_scale.to_pixel(_to_internal_x(x, forecast)) for x in forecast.resets]
    return [
        draw_vertical_line(panel, x, "reset", _RESET_LINE_WIDTH) for x in pixel_xs if x >= PLOT_LEFT
    ]


def _draw_crossing_bar(panel: Panel, crossing: Crossing, forecast: Forecast) -> str:
    """Return an SVG bar on a threshold's line, from the earliest to the latest x of `crossing`.

    An open or distant end stops at the right edge of `panel`. Return "" if the series is not
    heading toward the threshold, or if the earliest x is unknown or beyond that edge.
    """
    if crossing.heading != "toward" or crossing.earliest is None:
        return ""
    start_pixel = panel.x_scale.to_pixel(_to_internal_x(crossing.earliest, forecast))
    if start_pixel >= PLOT_RIGHT:
        return ""
    end_pixel: float = PLOT_RIGHT
    if crossing.latest is not None:
        latest_pixel = panel.x_scale.to_pixel(_to_internal_x(crossing.latest, forecast))
        end_pixel = min(latest_pixel, PLOT_RIGHT)
    pixel_y = panel.y_scale.to_pixel(crossing.y)
    bar = [(start_pixel, pixel_y), (end_pixel, pixel_y)]
    return draw_polyline(bar, "crossing", _CROSSING_BAR_WIDTH)
