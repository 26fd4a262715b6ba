"""`plot`: a fit or a forecast with its points, as one SVG `Figure`."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from streamfit.analysis.plotting.fit_plot import build_plot_data, draw_fit
from streamfit.analysis.plotting.forecast_plot import draw_forecast
from streamfit.core.errors import format_value
from streamfit.core.inputs.columns import is_sequence, iter_values
from streamfit.core.inputs.scalars import read_number
from streamfit.core.inputs.types import ColumnLike, Number, XInput
from streamfit.core.serialization.files import write_atomically
from streamfit.forecasting.forecast import Forecast
from streamfit.regression.functions import PolynomialFunction

_NON_SVG_EXTENSIONS = ".png", ".jpg", ".jpeg", ".pdf", ".gif"


class Figure(NamedTuple):
    """A finished plot, which notebooks display.

    Attributes:
        svg: The complete SVG document.
    """

    svg: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the SVG document to a file, atomically.

        Args:
            path: The file to create or replace.

        Raises:
            ValueError: `path` ends in ".png", ".jpg", ".jpeg", ".pdf" or ".gif".
            OSError: The file cannot be written.
        """
        _, extension = os.path.splitext(path)
        if extension.lower() in _NON_SVG_EXTENSIONS:
            raise ValueError(
                f"a figure is SVG, so its path should end in .svg; got {os.fspath(path)!r}"
            )
        write_atomically(path, self.svg.encode())

    def _repr_svg_(self) -> str:
        """Return the SVG document. IPython calls this to display the figure."""
        return self.svg

    def __repr__(self) -> str:
        """Return a short description with the length of the SVG, instead of its content."""
        return f"<Figure: {len(self.svg):,} characters of SVG>"


def plot(
    xs: ColumnLike,
    ys: ColumnLike,
    fit: object = None,
    title: str | None = None,
    *,
    x_label: str = "",
    y_label: str = "",
    limit: Number | Iterable[Number] | None = None,
    ahead: XInput | None = None,
    band: bool = True,
) -> Figure:
    """Draw points with a fit above their residuals, or with a forecast.

    A model of several features is drawn as y against the fitted value. A forecast is drawn with
    its 95% prediction interval and its resets. The time is O(n), and the figure's size is bounded.

    Args:
        xs: The x values, or the table of features.
        ys: The y values.
        fit: The accumulator or result of one series; by default, the least-squares line of the
            points. A `Trend` or a `Forecast` selects the forecast plot.
        title: The heading of the figure.
        x_label: The title of the x axis.
        y_label: The title of the y axis.
        limit: For a forecast, one threshold or several, in units of y. Each gets a caption, and if
            it is near the readings, a line with the interval in which it is first reached.
        ahead: For a forecast, the last x to draw. The default is a third of the history ahead, or
            far enough to show the nearer crossings.
        band: Whether to draw the 95% confidence band of a line or model. Turn it off if the errors
            are not independent.

    Returns:
        The figure.

    Raises:
        BadPointError: A value is invalid.
        NoFitError: There are too few points, or the fit overflows at them.
        ValueError: `fit` cannot be plotted, `limit` or `ahead` is given without a forecast, or
            `ahead` is before the last reading.
    """
    result = _get_plottable_result(fit)
    x_label, y_label = str(x_label), str(y_label)
    if isinstance(result, Forecast):
        thresholds = _read_thresholds(limit)
        return Figure(draw_forecast(xs, ys, result, thresholds, ahead, title, x_label, y_label))
    if limit is not None or ahead is not None:
        raise ValueError(
            "limit and ahead require a forecast, so pass a Trend as the fit; "
            f"got limit={format_value(limit)} and ahead={format_value(ahead)}"
        )
    plot_data = build_plot_data(xs, ys, result)
    if not band:
        plot_data = plot_data._replace(band=[])
    return Figure(draw_fit(plot_data, title, x_label, y_label))


def _get_plottable_result(fit: object) -> PolynomialFunction | Forecast | None:
    """Return the function or forecast of an accumulator or result, or None if `fit` is None.

    Raises:
        ValueError: `fit` has neither.
    """
    result = fit.result() if hasattr(fit, "result") else fit
    if result is None or isinstance(result, PolynomialFunction | Forecast):
        return result
    line = getattr(result, "line", None)  # of a `Diagnosis`, or of the result of `linregress`
    if isinstance(line, PolynomialFunction):
        return line
    raise ValueError(
        f"fit must be an accumulator or a result with a line; got {format_value(result)}"
    )


def _read_thresholds(limit: Number | Iterable[Number] | None) -> list[float]:
    """Validate `limit`, one y threshold or several, and return it as a list; empty for None."""
    if limit is None:
        return []
    values = iter_values(limit, "limit") if is_sequence(limit) else [limit]
    return [read_number(value, "limit") for value in values]
