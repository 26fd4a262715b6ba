"""The figures of the commands: a report on one series, and a set of backtests."""

from collections.abc import Sequence

from streamfit.analysis.plotting.axes import (
    FIGURE_WIDTH,
    FOOTER_HEIGHT,
    PLOT_LEFT,
    AxisScale,
    Panel,
    create_x_scale,
    draw_heading,
    draw_horizontal_line,
    draw_legend,
    draw_panel_frame,
    draw_x_axis,
    make_line_swatch,
)
from streamfit.analysis.plotting.figure import Figure, plot
from streamfit.analysis.plotting.svg import (
    CssClass,
    draw_points,
    draw_polyline,
    draw_text,
    render_document,
)
from streamfit.core.inputs.times import AWARE, NANOSECONDS_PER_SECOND, normalize_x
from streamfit.core.inputs.types import XValue
from streamfit.core.x_axis import SECONDS, XAxis, measure_distance
from streamfit.monitoring.backtest import Alarm, AlarmOutcome, Backtest
from streamfit.monitoring.monitor import Monitor
from streamfit.monitoring.replay import Readings
from streamfit.monitoring.reports.builder import ReportBuilder
from streamfit.monitoring.reports.report import Report

# The layout of one backtest, in pixels: a caption, a panel, and a row of alarms for each method.
_CAPTION_HEIGHT = 26
_PANEL_HEIGHT = 230
_ALARM_ROW_HEIGHT = 20
_ALARM_ROWS_HEIGHT = 2 * _ALARM_ROW_HEIGHT + 12
_BACKTEST_HEIGHT = _CAPTION_HEIGHT + _PANEL_HEIGHT + _ALARM_ROWS_HEIGHT + FOOTER_HEIGHT
_THRESHOLD_LINE_WIDTH = 1.3
_CROSSING_LINE_WIDTH = 1.5
_ALARM_BAR_WIDTH = 6

# These classes are borrowed for their colours: blue, red and grey.
_ALARM_CSS_CLASSES: dict[AlarmOutcome, CssClass] = {
    "true": "point",
    "false": "crossing",
    "open": "rule",
}
_BACKTEST_LEGEND = [
    (make_line_swatch("limit", _THRESHOLD_LINE_WIDTH), "limit"),
    (make_line_swatch("reset", _CROSSING_LINE_WIDTH), "crossing"),
    (make_line_swatch(_ALARM_CSS_CLASSES["true"], _ALARM_BAR_WIDTH), "alarm"),
    (make_line_swatch(_ALARM_CSS_CLASSES["false"], _ALARM_BAR_WIDTH), "false alarm"),
    (make_line_swatch(_ALARM_CSS_CLASSES["open"], _ALARM_BAR_WIDTH), "too soon to tell"),
]


def plot_report(report: Report, monitor: Monitor) -> Figure:
    """Plot the fit of the only series in `report`, over the sample of points in `monitor`.

    A forecast is drawn with the report's thresholds, up to its farthest future prediction. Any
    other fit is drawn with its confidence band, unless its intervals are not valid.
    """
    [finding] = report.findings
    schema = report.statistics.schema
    x_label, y_label = schema.axis_names
    title = f"{y_label} against {x_label}"
    if schema.y_unit.symbol not in y_label:
        y_label += f" [{schema.y_unit.symbol}]"

    sample = ReportBuilder(monitor, report.options, report.statistics).get_sample(None, finding.fit)
    xs, ys, _ = sample.result()
    if len(xs) < sample.n:
        extremes = monitor.auxiliaries.extremes
        title += " (a sample, with the extremes)" if extremes else " (a sample)"
        if extremes:
            unsampled_extremes = sorted(set(extremes.list_points()) - set(zip(xs, ys)))
            xs = xs + [x for x, _ in unsampled_extremes]
            ys = ys + [y for _, y in unsampled_extremes]

    forecast = monitor.compute_forecast(None, finding.fit) if finding.forecast else None
    if not forecast:
        has_band = not finding.withheld
        return plot(xs, ys, finding.curve, title, x_label=x_label, y_label=y_label, band=has_band)
    thresholds = sorted({*report.options.until, *[status.limit for status in finding.alerts]})
    future_xs = [
        prediction.x
        for prediction in finding.predictions
        if not prediction.past and not isinstance(prediction.x, list)
    ]
    end_x = max(future_xs, key=lambda x: measure_distance(forecast.now, x), default=None)
    return plot(
        xs, ys, forecast, title, x_label=x_label, y_label=y_label, limit=thresholds, ahead=end_x
    )


def draw_backtests(
    backtests: Sequence[tuple[str, Readings, Backtest]],
    thresholds: Sequence[float],
    x_label: str,
    title: str,
) -> Figure:
    """Return a figure with one panel for each (caption, readings, backtest), stacked vertically.

    A panel shows the readings, `thresholds` and the crossings, above bars for the periods in which
    the forecast and the baseline line fired.
    """
    elements, heading_bottom = draw_heading(title, [])
    elements += draw_legend(_BACKTEST_LEGEND, heading_bottom + 22)
    top = heading_bottom + 30
    for caption, readings, backtest in backtests:
        elements.append(draw_text(PLOT_LEFT, top + 18, caption, "ink", "start"))
        elements += _draw_backtest(readings, backtest, thresholds, x_label, top + _CAPTION_HEIGHT)
        top += _BACKTEST_HEIGHT
    return Figure(render_document(FIGURE_WIDTH, top, title, elements))


def _draw_backtest(
    readings: Readings, backtest: Backtest, thresholds: Sequence[float], x_label: str, top: int
) -> list[str]:
    """Return the SVG elements of one backtest's panel, from the pixel row `top` down.

    It shows `readings`, `thresholds` and the crossings, then a row of firing periods for the
    forecast and one for the baseline line, then the x axis.
    """
    xs, ys = readings.xs, readings.ys
    panel_bottom = top + _PANEL_HEIGHT
    bottom = panel_bottom + _ALARM_ROWS_HEIGHT
    x_scale = create_x_scale(xs[0], xs[-1], readings.axis)
    y_scale = AxisScale(min(*ys, *thresholds), max(*ys, *thresholds), panel_bottom, top)
    tick_scale = x_scale
    if all(XAxis.resolve(readings.axis, x).epoch == SECONDS for x in (xs[0], xs[-1])):
        tick_scale = create_x_scale(
            xs[0] * NANOSECONDS_PER_SECOND, xs[-1] * NANOSECONDS_PER_SECOND, AWARE
        )  # label it with dates
    panel = Panel(tick_scale, y_scale, top, panel_bottom)

    elements = draw_panel_frame(panel, "")
    elements.append(draw_points(x_scale.to_pixels(xs), y_scale.to_pixels(ys)))
    for threshold in thresholds:
        elements.append(draw_horizontal_line(panel, threshold, "limit", _THRESHOLD_LINE_WIDTH))
    for pixel_x in sorted({_to_integer_pixel(x, x_scale) for x in backtest.crossed_at}):
        line = [(pixel_x, top), (pixel_x, bottom)]
        elements.append(draw_polyline(line, "reset", _CROSSING_LINE_WIDTH))
    baseline_alarms = backtest.line.alarms if backtest.line else ()
    first_row_y = panel_bottom + _ALARM_ROW_HEIGHT
    second_row_y = first_row_y + _ALARM_ROW_HEIGHT
    elements += _draw_alarm_row("streamfit", backtest.alarms, x_scale, first_row_y)
    elements += _draw_alarm_row("plain line", baseline_alarms, x_scale, second_row_y)
    return elements + draw_x_axis(tick_scale, bottom, x_label)


def _draw_alarm_row(
    label: str, alarms: Sequence[Alarm], x_scale: AxisScale, pixel_y: int
) -> list[str]:
    """Return SVG for `label`, and a bar at `pixel_y` per firing period, coloured by outcome."""
    bars = []
    for alarm in alarms:
        ends = [(_to_integer_pixel(x, x_scale), pixel_y) for x in (alarm.start, alarm.end)]
        bars.append(draw_polyline(ends, _ALARM_CSS_CLASSES[alarm.outcome], _ALARM_BAR_WIDTH))
    distinct_bars = dict.fromkeys(bars)  # many alarms may round to the same pixels
    return [draw_text(PLOT_LEFT - 8, pixel_y + 4, label, anchor="end"), *distinct_bars]


def _to_integer_pixel(x: XValue, x_scale: AxisScale) -> int:
    """Convert a number, datetime or timedelta to the nearest pixel on `x_scale`."""
    internal_x, _ = normalize_x(x, "x")
    return round(x_scale.to_pixel(internal_x))
