"""The figure of a fit: the points with the curve and its confidence band, above their residuals.

`build_plot_data` reduces any result to one curve over one x, and `draw_fit` renders that.
"""

from fractions import Fraction
from math import isfinite, isnan, log10
from typing import NamedTuple, cast

from streamfit.analysis.plotting.axes import (
    FIGURE_WIDTH,
    FOOTER_HEIGHT,
    LEGEND_OFFSET,
    PANEL_OFFSET,
    AxisScale,
    LegendEntry,
    Panel,
    create_x_scale,
    draw_band_swatch,
    draw_heading,
    draw_horizontal_line,
    draw_legend,
    draw_panel_frame,
    draw_x_axis,
    make_line_swatch,
)
from streamfit.analysis.plotting.svg import (
    draw_outlier_rings,
    draw_points,
    draw_polygon,
    draw_polyline,
    render_document,
    truncate_text,
)
from streamfit.analysis.robust import MAD_TO_SIGMA_FACTOR, RansacLine, outliers
from streamfit.core.errors import NoFitError
from streamfit.core.formatting import (
    choose_time_unit,
    format_axis_note,
    format_datetime,
    format_equation,
)
from streamfit.core.inputs.columns import Column, read_xy_columns
from streamfit.core.inputs.times import (
    AWARE,
    NAIVE,
    NANOSECONDS_PER_SECOND,
    NUMBER,
    to_datetime,
    to_x_value,
)
from streamfit.core.inputs.types import ColumnLike, FeatureTable
from streamfit.regression.distributions import invert_t_tail
from streamfit.regression.functions import LinearFunction, PolynomialFunction
from streamfit.regression.line import LineFit
from streamfit.regression.model_results import FeatureModel, Model
from streamfit.regression.results import RegressionResult

# The layout, in pixels.
_MAIN_PANEL_HEIGHT = 290
_PANEL_GAP = 26
_RESIDUAL_PANEL_HEIGHT = 120

_CURVE_SEGMENT_COUNT = 120
_MAX_POINTS_ABOVE_CURVE = 50  # more points would hide the curve, so it is drawn over them
_MAX_POINTS_WITHOUT_HALO = 20_000  # against more, the curve needs an outline to be visible
_MAX_FLOAT_GRID_X = 2**32  # larger integers, such as nanoseconds, get an integer grid

_FALSE_OUTLIER_PROBABILITY = 0.02  # that normal noise gets any point marked as an outlier
_MIN_OUTLIER_TEST_POINTS = 5
# Residuals up to these fractions of the largest |y| are rounding errors. For a robust fit, such a
# residual is not an outlier. For least squares, the test is skipped if no residual is larger.
_ROBUST_RESIDUAL_TOLERANCE = 1e-12
_LEAST_SQUARES_RESIDUAL_TOLERANCE = 1e-15

_MAX_CAPTION_LENGTH = 105  # characters
_MIN_EQUATION_DIGITS = 4  # significant digits of each coefficient
_MAX_CANCELLATION_RATIO = 1e11  # limits the coefficients to 15 digits


class PlotData(NamedTuple):
    """Everything that `draw_fit` draws, in data units. Each x is a number or nanoseconds.

    Attributes:
        xs, ys: The points.
        axis: The kind of x.
        residuals: The residual of each point.
        outlier_indices: The indices of the points to mark.
        curve: The (x, fitted y) on a grid of x.
        band: The (x, low, high) of the 95% confidence interval on that grid; it may be empty.
        caption: The equation and the statistics of the fit.
        default_x_label: The title of the x axis if the user gives none. It may be "".
    """

    xs: list[float]
    ys: list[float]
    axis: str
    residuals: list[float]
    outlier_indices: list[int]
    curve: list[tuple[float, float]]
    band: list[tuple[float, float, float]]
    caption: str
    default_x_label: str


def build_plot_data(xs: ColumnLike, ys: ColumnLike, result: PolynomialFunction | None) -> PlotData:
    """Compute the curve, confidence band, residuals, outliers and caption of the fit `result`.

    `xs` and `ys` are the points to plot. If `result` is None, the least-squares line of the points
    is used. For a model of several features, x is replaced by the fitted value, so the curve is the
    identity.

    Raises:
        NoFitError: There are too few points, or the fit overflows at them.
    """
    x_label = ""
    function = result  # of the plotted x
    if isinstance(result, FeatureModel):
        if len(result.names) > 1:
            x_label = "fitted value"
            xs = result.predict(cast("FeatureTable", xs))
            function = LinearFunction((0, 1), 1, NUMBER)
        else:
            [x_label] = result.names
            [xs] = result.features.get_columns(xs)
    x_values, y_values, axis = read_plot_points(xs, ys)
    x_column = Column.from_normalized_xs(x_values, axis)
    if result is None or function is None:
        default_fit = LineFit()
        default_fit.add_columns(x_column, y_values)
        function = result = default_fit.result()

    features = {x_label: x_column} if isinstance(function, FeatureModel) else x_column
    residuals = function.residual(features, y_values)
    grid = make_x_grid(min(x_values), max(x_values), _CURVE_SEGMENT_COUNT)
    curve = [(x, function.predict(to_x_value(x, axis))) for x in grid]
    band = _compute_confidence_band(function, grid, axis)
    if not (all(map(isfinite, residuals)) and all(isfinite(y) for _, y in curve)):
        raise NoFitError("the fit is beyond the range of floats at these points")
    return PlotData(
        xs=x_values,
        ys=y_values,
        axis=axis,
        residuals=residuals,
        outlier_indices=_find_outlier_indices(result, x_values, y_values, residuals),
        curve=curve,
        band=band,
        caption=_format_caption(result, x_values, y_values, axis),
        default_x_label=x_label,
    )


def read_plot_points(xs: ColumnLike, ys: ColumnLike) -> tuple[list[float], list[float], str]:
    """Validate two columns; return the x values (times in nanoseconds), the ys and the kind of x.

    Raises:
        NoFitError: The columns are empty.
    """
    x_values, y_values, axis = read_xy_columns(xs, ys)
    if not x_values:
        raise NoFitError("too few points: there is nothing to plot")
    return x_values, y_values, axis


def make_x_grid(low: float, high: float, segment_count: int) -> list[float]:
    """Return `segment_count + 1` evenly spaced values from `low` to `high`, inclusive.

    They are integers if both ends are and one exceeds 2³² in magnitude, and otherwise floats.
    """
    step = (Fraction(high) - Fraction(low)) / segment_count
    values = [Fraction(low) + step * index for index in range(segment_count + 1)]
    if type(low) is int and type(high) is int and max(-low, high) > _MAX_FLOAT_GRID_X:
        return [round(value) for value in values]
    return [float(value) for value in values]


def _compute_confidence_band(
    function: PolynomialFunction, grid: list[float], axis: str
) -> list[tuple[float, float, float]]:
    """Return (x, low, high) of the 95% confidence interval of `function` at each x of `grid`.

    The result is empty if `function` has no intervals, or if any of them is not finite. `axis` is
    the kind of x; times are in nanoseconds.
    """
    if not isinstance(function, RegressionResult):
        return []
    band = [(x, *function.confidence_interval(to_x_value(x, axis))) for x in grid]
    return band if all(isfinite(low + high) for _, low, high in band) else []


def _find_outlier_indices(
    result: PolynomialFunction, xs: list[float], ys: list[float], residuals: list[float]
) -> list[int]:
    """Return the indices of the points to mark as outliers from `result`.

    A RANSAC line with the same point count supplies its own. Otherwise the `residuals` are tested,
    at a threshold that nominally gives normal noise a false outlier in 2% of plots. Fewer than five
    points, or points with one distinct x, are not tested.
    """
    n = len(xs)
    if isinstance(result, RansacLine) and result.n == n:
        return [index for index, is_inlier in enumerate(result.inliers) if not is_inlier]
    if n < _MIN_OUTLIER_TEST_POINTS or min(xs) == max(xs):
        return []
    t_threshold = invert_t_tail(_FALSE_OUTLIER_PROBABILITY / n, n - 3)  # Bonferroni
    max_abs_y = max(map(abs, ys))
    if isinstance(result, RegressionResult):
        if max(map(abs, residuals)) <= _LEAST_SQUARES_RESIDUAL_TOLERANCE * max_abs_y:
            return []
        return outliers(xs, residuals, threshold=t_threshold)
    # A robust line suggests many outliers, which would mask each other in a leave-one-out test.
    robust_sigma = MAD_TO_SIGMA_FACTOR * sorted(map(abs, residuals))[n // 2]
    threshold = max(robust_sigma * t_threshold, _ROBUST_RESIDUAL_TOLERANCE * max_abs_y)
    return [index for index, residual in enumerate(residuals) if abs(residual) > threshold]


def _format_caption(result: PolynomialFunction, xs: list[float], ys: list[float], axis: str) -> str:
    """Return one line with the equation of `result`, its r² if it has one, and its point count.

    The equation is truncated if the line would be too long. `xs` and `ys` are the plotted points,
    and `axis` is the kind of x.
    """
    statistics = []
    if isinstance(result, RegressionResult) and not isnan(result.r2):
        statistics.append(f"r² = {result.r2:.4g}")
    statistics.append(f"n = {getattr(result, 'n', len(xs)):,}")
    suffix = "".join(f"  ·  {statistic}" for statistic in statistics)
    equation = _format_plot_equation(result, xs, ys, axis)
    return truncate_text(equation, _MAX_CAPTION_LENGTH - len(suffix)) + suffix


def _format_plot_equation(
    result: PolynomialFunction, xs: list[float], ys: list[float], axis: str
) -> str:
    """Return the equation of `result`, with the unit and origin of x if x is a time.

    A line over datetimes is written in the time since the earliest x, rounded down to a second,
    because an intercept in 1970 is not informative.
    """
    slopes = (
        result.coefficients if isinstance(result, Model) else [cast(LinearFunction, result).slope]
    )
    if axis not in (NAIVE, AWARE) or len(slopes) != 1:
        return result.format_equation(_choose_digit_count(result, ys)) + format_axis_note(axis)
    [slope] = slopes
    origin = to_datetime(min(xs) // NANOSECONDS_PER_SECOND * NANOSECONDS_PER_SECOND, axis)
    unit_name, unit_seconds = choose_time_unit((max(xs) - min(xs)) / NANOSECONDS_PER_SECOND)
    terms = [(slope * unit_seconds, "t"), (result.predict(origin), "")]
    equation = format_equation(terms, _MIN_EQUATION_DIGITS)
    return f"{equation}, t in {unit_name}s since {format_datetime(origin)}"


def _choose_digit_count(result: PolynomialFunction, ys: list[float]) -> int:
    """Return how many significant digits to print for the coefficients of `result`: 4 to 15.

    If the intercept is much larger than the range of `ys`, leading digits cancel between the terms,
    and each of those adds a digit. A `FeatureModel` always gets 4.
    """
    if isinstance(result, FeatureModel):
        return _MIN_EQUATION_DIGITS
    y_range = max(ys) - min(ys)
    if not y_range:
        y_range = abs(ys[0]) or 1
    cancellation_ratio = min(max(abs(result.intercept) / y_range, 1), _MAX_CANCELLATION_RATIO)
    return _MIN_EQUATION_DIGITS + int(log10(cancellation_ratio))


def draw_fit(data: PlotData, title: str | None, x_label: str, y_label: str) -> str:
    """Return an SVG document with the points and curve of `data`, above a panel of residuals."""
    elements, heading_bottom = draw_heading(title, [data.caption])
    elements += draw_legend(_list_legend_entries(data), heading_bottom + LEGEND_OFFSET)

    x_scale = create_x_scale(min(data.xs), max(data.xs), data.axis)
    pixel_xs = x_scale.to_pixels(data.xs)
    main_top = heading_bottom + PANEL_OFFSET
    residual_top = main_top + _MAIN_PANEL_HEIGHT + _PANEL_GAP
    bottom = residual_top + _RESIDUAL_PANEL_HEIGHT
    elements += _draw_main_panel(data, x_scale, pixel_xs, main_top, y_label or "y")
    elements += _draw_residual_panel(data, x_scale, pixel_xs, residual_top)
    elements += draw_x_axis(x_scale, bottom, x_label or data.default_x_label)
    document_title = data.caption if title is None else str(title)
    return render_document(FIGURE_WIDTH, bottom + FOOTER_HEIGHT, document_title, elements)


def _list_legend_entries(data: PlotData) -> list[LegendEntry]:
    """Return (symbol function, label) for the curve, any confidence band and any outliers."""
    entries = [(make_line_swatch("fit"), "fit")]
    if data.band:
        entries.append((draw_band_swatch, "95% confidence band"))
    if outlier_count := len(data.outlier_indices):
        label = "1 outlier" if outlier_count == 1 else f"{outlier_count:,} outliers"
        entries.append((lambda x, y: draw_outlier_rings([x], [y]), label))
    return entries


def _draw_main_panel(
    data: PlotData, x_scale: AxisScale, pixel_xs: list[float], top: int, y_label: str
) -> list[str]:
    """Return the SVG of the upper plot area: confidence band, points, curve and circled outliers.

    `pixel_xs` are the x pixels of the points, and `top` is the y pixel of the panel's top edge.
    """
    drawn_ys = [min(data.ys), max(data.ys), *[y for _, y in data.curve]]
    min_y, max_y = min(drawn_ys), max(drawn_ys)
    # Clip the band at half the range beyond the data, so that a wide one cannot flatten the points.
    half_range = max_y / 2 - min_y / 2
    lower_edge = [(x, max(low, min_y - half_range)) for x, low, _ in data.band]
    upper_edge = [(x, min(high, max_y + half_range)) for x, _, high in data.band]
    min_y = min([min_y, *[y for _, y in lower_edge]])
    max_y = max([max_y, *[y for _, y in upper_edge]])
    bottom = top + _MAIN_PANEL_HEIGHT
    y_scale = AxisScale(min_y, max_y, bottom, top, max_ticks=7)

    elements = draw_panel_frame(Panel(x_scale, y_scale, top, bottom), y_label)
    if data.band:
        outline = [*lower_edge, *reversed(upper_edge)]
        outline_pixels = [(x_scale.to_pixel(x), y_scale.to_pixel(y)) for x, y in outline]
        elements.append(draw_polygon(outline_pixels, "band"))
    curve_pixels = [(x_scale.to_pixel(x), y_scale.to_pixel(y)) for x, y in data.curve]
    curve = draw_polyline(curve_pixels, "fit", 2)
    if len(pixel_xs) > _MAX_POINTS_WITHOUT_HALO:
        curve = draw_polyline(curve_pixels, "halo", 4) + curve
    pixel_ys = y_scale.to_pixels(data.ys)
    return elements + _draw_points_with_curve(pixel_xs, pixel_ys, curve, data.outlier_indices)


def _draw_residual_panel(
    data: PlotData, x_scale: AxisScale, pixel_xs: list[float], top: int
) -> list[str]:
    """Return the SVG of the lower plot area: residuals, their zero line and circled outliers.

    `pixel_xs` are the x pixels of the points, and `top` is the y pixel of the panel's top edge.
    """
    bottom = top + _RESIDUAL_PANEL_HEIGHT
    inset = 3  # pixels; keeps the extreme points inside this short panel
    max_residual = max(map(abs, data.residuals))
    y_scale = AxisScale(-max_residual, max_residual, bottom - inset, top + inset, max_ticks=5)
    panel = Panel(x_scale, y_scale, top, bottom)
    zero_line = draw_horizontal_line(panel, 0, "fit", 1.2)
    pixel_ys = y_scale.to_pixels(data.residuals)
    return [
        *draw_panel_frame(panel, "residual"),
        *_draw_points_with_curve(pixel_xs, pixel_ys, zero_line, data.outlier_indices),
    ]


def _draw_points_with_curve(
    pixel_xs: list[float], pixel_ys: list[float], curve: str, outlier_indices: list[int]
) -> list[str]:
    """Return the SVG of the points, the given `curve` and circles on outliers, in stacking order.

    The points are drawn over the curve if there are at most 50, and otherwise under it. The circles
    are on top.
    """
    points = draw_points(pixel_xs, pixel_ys)
    rings = draw_outlier_rings(
        [pixel_xs[index] for index in outlier_indices],
        [pixel_ys[index] for index in outlier_indices],
    )
    if len(pixel_xs) <= _MAX_POINTS_ABOVE_CURVE:
        return [curve, points, rings]
    return [points, curve, rings]
