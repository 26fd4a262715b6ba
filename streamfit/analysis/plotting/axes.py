"""Axes and layout: scales from values to pixels, their ticks, and the parts common to all figures.

A figure has a heading, a legend, and framed panels above one x axis. Ticks are round numbers, or
calendar boundaries for times. They are computed in fractions, so that any finite range works.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from decimal import Context, Decimal
from fractions import Fraction
from math import ceil, floor, log10
from typing import NamedTuple

from streamfit.analysis.plotting.svg import CssClass, draw_polygon, draw_polyline, draw_text
from streamfit.core.inputs.times import (
    AWARE,
    DURATION,
    NAIVE,
    NANOSECOND_RANGES,
    NANOSECONDS_PER_DAY,
    NANOSECONDS_PER_SECOND,
    NUMBER,
    normalize_x,
    to_datetime,
)

# The layout, in pixels.
FIGURE_WIDTH = 760
PLOT_LEFT = 88  # the left edge of every panel; the y labels are left of it
PLOT_RIGHT = 732
LEGEND_OFFSET = 21  # from the heading's last baseline to the legend's baseline
PANEL_OFFSET = 34  # from the heading's last baseline to the top of the first panel
FOOTER_HEIGHT = 54  # below the last panel, for the x labels

_MAX_X_TICKS = 8
_MARGIN_FRACTION = Fraction(1, 25)  # of the data range, added at each end of a scale
_MAX_OVERSHOOT = Fraction(10)  # axis lengths; keeps the pixel of a distant value finite
_MAX_STEPS_FROM_ZERO = 10**6  # beyond this, tick labels are relative to a common offset
_MAX_OFFSET_NOTE_LENGTH = 60  # characters

# Times are in nanoseconds.
_MINUTE = 60 * NANOSECONDS_PER_SECOND
_HOUR = 60 * _MINUTE
_MEAN_MONTH = 2_629_746 * NANOSECONDS_PER_SECOND
_CLOCK_STEPS = [
    *[
        count * unit
        for unit in (NANOSECONDS_PER_SECOND, _MINUTE)
        for count in (1, 2, 5, 10, 15, 30)
    ],
    *[count * _HOUR for count in (1, 2, 3, 6, 12)],
    *[count * NANOSECONDS_PER_DAY for count in (1, 2, 3, 4, 7, 14)],
]
_DURATION_UNITS = {
    "days": NANOSECONDS_PER_DAY,
    "hours": _HOUR,
    "minutes": _MINUTE,
    "seconds": NANOSECONDS_PER_SECOND,
}
_MONTH_NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
_EXACT_DECIMAL_CONTEXT = Context(prec=800)  # enough digits for any float

type Tick = tuple[Fraction, str]  # the value, and its label
type Swatch = Callable[[float, float], str]  # draws a legend symbol centred on a pixel (x, y)
type LegendEntry = tuple[Swatch, str]  # the symbol, and its label


class AxisScale:
    """A linear map from values to pixels, with labelled ticks.

    Args:
        low, high: The range of the data, in internal units. A margin is added at each end.
        start_pixel, end_pixel: The pixels of the two ends, including those margins.
        axis: The kind of the values, which selects the style of the ticks.
        max_ticks: The approximate maximum number of ticks.

    Attributes:
        ticks: The value and label of each tick.
        note: What the labels omit, such as an offset, a date or a unit. It may be blank.
    """

    def __init__(
        self,
        low: float,
        high: float,
        start_pixel: float,
        end_pixel: float,
        axis: str = NUMBER,
        max_ticks: int = 6,
    ) -> None:
        """Map the data range `low` to `high`, plus margins, linearly onto a range of pixels.

        This also computes up to about `max_ticks` labelled ticks, in the style for `axis`, the kind
        of the values: numbers, or durations or datetimes in nanoseconds.
        """
        margin = _compute_margin(Fraction(low), Fraction(high))
        start, end = Fraction(low) - margin, Fraction(high) + margin
        self._data_low = low
        self._start = start
        self._span = end - start
        self._start_pixel = start_pixel
        self._pixel_length = end_pixel - start_pixel

        min_step = self._span / max_ticks
        if axis == NUMBER:
            self.ticks, self.note = _compute_number_ticks(start, end, min_step)
        elif axis == DURATION:
            self.ticks, self.note = _compute_duration_ticks(start, end, min_step)
        else:
            self.ticks, self.note = _compute_datetime_ticks(start, end, min_step, axis, (low, high))

    def to_pixel(self, value: float | Fraction) -> float:
        """Convert one value to a pixel, clamped to ten axis lengths from the start."""
        fraction = (Fraction(value) - self._start) / self._span
        clamped_fraction = min(max(fraction, -_MAX_OVERSHOOT), _MAX_OVERSHOOT)
        return self._start_pixel + float(clamped_fraction) * self._pixel_length

    def to_pixels(self, values: Sequence[float]) -> list[float]:
        """Convert many values within the scale's range to pixels, in floats for speed."""
        if not 1e-290 < self._span < 1e300:  # float arithmetic could overflow
            return list(map(self.to_pixel, values))
        low = self._data_low
        low_pixel = self.to_pixel(low)
        pixels_per_unit = self._pixel_length / float(self._span)
        # Subtract first, so that integer nanoseconds keep their last digits.
        return [low_pixel + (value - low) * pixels_per_unit for value in values]


class Panel(NamedTuple):
    """A plot area from `PLOT_LEFT` to `PLOT_RIGHT`: its scales, and the pixel y of its edges."""

    x_scale: AxisScale
    y_scale: AxisScale
    top: int
    bottom: int


def create_x_scale(low: float, high: float, axis: str) -> AxisScale:
    """Return the map from x values, `low` to `high`, to pixels across the plot area, with ticks.

    `axis` is the kind of x. Times are in nanoseconds.
    """
    return AxisScale(low, high, PLOT_LEFT, PLOT_RIGHT, axis, _MAX_X_TICKS)


def draw_heading(title: str | None, captions: Iterable[str]) -> tuple[list[str], int]:
    """Return the SVG elements for any `title` and the `captions`, and the last baseline y."""
    elements = []
    baseline = 8
    if title is not None:
        font = 'font-size="16" font-weight="bold"'
        elements.append(
            draw_text(PLOT_LEFT, baseline + 20, str(title), "ink", "start", font, max_length=68)
        )
        baseline += 24
    for caption in captions:
        baseline += 18
        elements.append(draw_text(PLOT_LEFT, baseline, caption, "ink", "start", 'font-size="13"'))
    return elements, baseline


def draw_legend(entries: Iterable[LegendEntry], baseline: float) -> list[str]:
    """Return the SVG elements of a one-row legend, whose text is at the pixel y `baseline`.

    Each entry is (function that draws its symbol at a pixel, label).
    """
    character_width = 6.5  # pixels; an estimate, since the font is the viewer's
    elements = []
    x = float(PLOT_LEFT)
    for draw_swatch, label in entries:
        elements.append(draw_swatch(x + 8, baseline - 4))
        elements.append(draw_text(x + 22, baseline, label, anchor="start"))
        x += 36 + character_width * len(label)
    return elements


def make_line_swatch(css_class: CssClass, width: float = 2) -> Swatch:
    """Return a function from a pixel (x, y) to the SVG of a short line, as a legend symbol."""
    return lambda x, y: draw_polyline([(x - 8, y), (x + 8, y)], css_class, width)


def draw_band_swatch(x: float, y: float) -> str:
    """Return the SVG legend symbol of a shaded interval: a rectangle centred on pixel (x, y)."""
    return draw_polygon([(x - 8, y - 6), (x + 8, y - 6), (x + 8, y + 6), (x - 8, y + 6)], "band")


def draw_horizontal_line(
    panel: Panel, y: float | Fraction, css_class: CssClass, width: float
) -> str:
    """Return an SVG line, `width` pixels thick, across the plot area at the data value `y`."""
    pixel_y = panel.y_scale.to_pixel(y)
    return draw_polyline([(PLOT_LEFT, pixel_y), (PLOT_RIGHT, pixel_y)], css_class, width)


def draw_vertical_line(panel: Panel, pixel_x: float, css_class: CssClass, width: float) -> str:
    """Return an SVG line, `width` pixels thick, down the plot area `panel` at `pixel_x`."""
    return draw_polyline([(pixel_x, panel.top), (pixel_x, panel.bottom)], css_class, width)


def draw_panel_frame(panel: Panel, y_label: str) -> list[str]:
    """Return the SVG of a plot area's grid, left and bottom edges, y tick labels and y title."""
    x_scale, y_scale, top, bottom = panel
    elements = [draw_vertical_line(panel, x_scale.to_pixel(x), "grid", 1) for x, _ in x_scale.ticks]
    for y, label in y_scale.ticks:
        elements.append(draw_horizontal_line(panel, y, "grid", 1))
        elements.append(draw_text(PLOT_LEFT - 8, y_scale.to_pixel(y) + 4, label, anchor="end"))
    corners = [(PLOT_LEFT, top), (PLOT_LEFT, bottom), (PLOT_RIGHT, bottom)]
    elements.append(draw_polyline(corners, "rule"))

    title = _format_axis_title(y_label, y_scale)
    title_x, title_y = 20, (top + bottom) / 2
    rotation = f'transform="rotate(-90 {title_x} {title_y})"'
    elements.append(draw_text(title_x, title_y, title, "ink", attributes=rotation, max_length=50))
    return elements


def draw_x_axis(x_scale: AxisScale, bottom: int, x_label: str) -> list[str]:
    """Return the SVG elements of the x tick labels and the x title, below the pixel y `bottom`.

    The title is "x" if `x_label` is empty and `x_scale` has no note (an offset, date or unit that
    the tick labels omit).
    """
    tick_labels = [draw_text(x_scale.to_pixel(x), bottom + 18, label) for x, label in x_scale.ticks]
    if not x_label and not x_scale.note:
        x_label = "x"
    title = _format_axis_title(x_label, x_scale)
    return [*tick_labels, draw_text((PLOT_LEFT + PLOT_RIGHT) / 2, bottom + 40, title, "ink")]


def _format_axis_title(label: str, scale: AxisScale) -> str:
    """Return "label (note)" with the note of `scale`, or whichever of the two is not empty.

    The note is what the tick labels omit, such as an offset, a date or a unit.
    """
    note = scale.note.strip()
    if label and note:
        return f"{label} ({note})"
    return label or note


def _compute_margin(low: Fraction, high: Fraction) -> Fraction:
    """Return the padding for each end of a range: 4% of its length.

    If `low` equals `high`, the padding is 5% of their magnitude, or 1 if they are 0.
    """
    if low != high:
        return (high - low) * _MARGIN_FRACTION
    return abs(low) / 20 if low else Fraction(1)


def _round_step_up(min_step: Fraction) -> Fraction:
    """Return the least of 1, 2 or 5 times a power of ten that is at least `min_step`."""
    power = Fraction(10) ** floor(log10(min_step.numerator) - log10(min_step.denominator))
    # 20 allows for a logarithm that was rounded down across an integer.
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= min_step)


def _list_multiples[T: (int, Fraction)](low: T, high: T, step: T) -> list[T]:
    """Return the integer multiples of `step` from `low` to `high`, inclusive."""
    first_index = -(-low // step)  # rounded up
    return [index * step for index in range(first_index, high // step + 1)]


def _compute_number_ticks(
    low: Fraction, high: Fraction, min_step: Fraction
) -> tuple[list[Tick], str]:
    """Return ticks at round numbers from `low` to `high`, at least `min_step` apart, and a note.

    If the labels would be long and nearly equal, they omit a common offset, which the note states.
    Otherwise the note is "". Each tick is (value, label).
    """
    step = _round_step_up(min_step)
    values = _list_multiples(low, high, step)
    offset, note = Fraction(0), ""
    if values and max(map(abs, values)) >= _MAX_STEPS_FROM_ZERO * step:
        offset_unit = _round_step_up(min_step * 100)
        offset = values[0] // offset_unit * offset_unit
        note = f"offset by {_to_decimal(offset):,f}"[:_MAX_OFFSET_NOTE_LENGTH]
    return [(value, _format_number_label(value - offset, step)) for value in values], note


def _format_number_label(value: Fraction, step: Fraction) -> str:
    """Format a tick value with the decimals that `step` needs, and a typographic minus sign.

    The label is in scientific notation if `step` is below 1e-5 or at least 1e6, and otherwise has
    thousands separators if `step` is at least 1,000.
    """
    step_exponent = _to_decimal(step).adjusted()
    if -6 < step_exponent < 6:
        separator = "," if step_exponent > 2 else ""
        label = format(_to_decimal(value), f"{separator}.{max(-step_exponent, 0)}f")
    elif value:
        label = format(_to_decimal(value), "e").replace("e+", "e")
    else:
        label = "0"
    return label.replace("-", "−")


def _to_decimal(value: Fraction) -> Decimal:
    """Convert `value` to a `Decimal` of up to 800 digits, without trailing zeros."""
    quotient = _EXACT_DECIMAL_CONTEXT.divide(value.numerator, value.denominator)
    return quotient.normalize(_EXACT_DECIMAL_CONTEXT)


def _compute_duration_ticks(
    low: Fraction, high: Fraction, min_step: Fraction
) -> tuple[list[Tick], str]:
    """Return (value, label) ticks for a range of nanoseconds, and text that names the labels' unit.

    The unit is the largest of days, hours and minutes that is at most twice `min_step`, or else
    seconds.
    """
    unit_name = next(
        (name for name, length in _DURATION_UNITS.items() if min_step >= length / 2), "seconds"
    )
    unit = _DURATION_UNITS[unit_name]
    ticks, offset_note = _compute_number_ticks(low / unit, high / unit, min_step / unit)
    return [(value * unit, label) for value, label in ticks], f"{unit_name} {offset_note}"


def _compute_datetime_ticks(
    low: Fraction, high: Fraction, min_step: Fraction, axis: str, data_range: tuple[float, float]
) -> tuple[list[Tick], str]:
    """Return (value, label) ticks for a range of Unix nanoseconds, and a note for the axis title.

    The ticks are at calendar or clock boundaries, about `min_step` or more apart. Unless the labels
    show the year, the note gives the dates of `data_range`. It ends in "UTC" if `axis` is
    timezone-aware.
    """
    valid_range = NANOSECOND_RANGES[axis]
    first, last = max(ceil(low), valid_range[0]), min(floor(high), valid_range[-1])
    if min_step > _CLOCK_STEPS[-1]:
        ticks, note = _compute_month_ticks(first, last, min_step), ""
    else:
        if min_step < NANOSECONDS_PER_SECOND:
            step = ceil(_round_step_up(min_step))
        else:
            step = next(step for step in _CLOCK_STEPS if step >= min_step)
        times = _list_multiples(first, last, step)
        ticks = [(Fraction(time), _format_clock_label(time, step)) for time in times]
        note = _format_date_range(*data_range, has_minutes=step < NANOSECONDS_PER_SECOND)
    return ticks, f"{note} UTC" if axis == AWARE else note


def _compute_month_ticks(low: int, high: int, min_step: Fraction) -> list[Tick]:
    """Return (value, label) ticks at the starts of months or years, from `low` to `high`.

    They are about `min_step` or more apart. All three arguments are in nanoseconds.
    """
    step_months = next((count for count in (1, 2, 3, 6) if count * _MEAN_MONTH >= min_step), None)
    if step_months is None:
        step_months = 12 * ceil(_round_step_up(min_step / (12 * _MEAN_MONTH)))
    ticks = []
    for month_index in _list_multiples(_to_month_index(low), _to_month_index(high), step_months):
        year, month_offset = divmod(month_index, 12)
        time, _ = normalize_x(date(year, month_offset + 1, 1), "tick")
        if time >= low:  # the first month may start before the range
            label = f"{_MONTH_NAMES[month_offset]} {year}" if step_months < 12 else str(year)
            ticks.append((Fraction(time), label))
    return ticks


def _to_month_index(time: int) -> int:
    """Convert Unix nanoseconds to the number of whole months since January of the year 0."""
    value = to_datetime(time, NAIVE)
    return value.year * 12 + value.month - 1


def _format_clock_label(time: int, step: int) -> str:
    """Format a tick at `time` to the resolution of `step`, both in nanoseconds.

    The result is like ":07.25" for a step below a second, and "22:00:10" for one below a minute.
    Otherwise it is like "22:00", or "2 Mar" at midnight.
    """
    value = to_datetime(time, NAIVE)
    if step < NANOSECONDS_PER_SECOND:
        decimal_count = 10 - len(str(step))
        decimals = f"{time % NANOSECONDS_PER_SECOND:09}"[:decimal_count]
        return f":{value:%S}.{decimals}"
    if step < _MINUTE:
        return f"{value:%H:%M:%S}"
    if time % NANOSECONDS_PER_DAY:
        return f"{value:%H:%M}"
    return f"{value.day} {_MONTH_NAMES[value.month - 1]}"


def _format_date_range(low: float, high: float, has_minutes: bool) -> str:
    """Format two Unix times in nanoseconds as dates: "first to last", or one if both are the same.

    With `has_minutes`, each date is followed by the hour and minute.
    """
    length = len("YYYY-MM-DD hh:mm" if has_minutes else "YYYY-MM-DD")
    first, last = (to_datetime(time, NAIVE).isoformat(" ")[:length] for time in (low, high))
    return first if first == last else f"{first} to {last}"
