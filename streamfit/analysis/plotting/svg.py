"""The SVG primitives of a figure. Each `draw_` function returns the markup of one element.

Coordinates are in pixels, with y increasing downwards.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Literal, NamedTuple

type Pixel = tuple[float, float]
# The CSS class of an element, which selects its colours in `_PALETTE`.
type CssClass = Literal[
    "paper", "ink", "faint", "halo", "grid", "rule", "point", "fit", "band", "outlier", "limit",
    "crossing", "reset",
]  # fmt: skip


class _Paint(NamedTuple):
    """The SVG property that a CSS class sets, and its value in the light and dark themes."""

    property_name: Literal["fill", "stroke"]
    light_colour: str
    dark_colour: str


# The light colour is written as an attribute, which any viewer supports, and a style sheet adds the
# dark one. The figure has its own background, because an image cannot know the colour of its page.
_PALETTE: dict[CssClass, _Paint] = {
    "paper": _Paint("fill", "#ffffff", "#161b22"),  # the background
    "ink": _Paint("fill", "#1f2328", "#e6edf3"),  # primary text
    "faint": _Paint("fill", "#59636e", "#9da7b3"),  # secondary text
    "halo": _Paint("stroke", "#ffffff", "#161b22"),  # an outline in the background colour
    "grid": _Paint("stroke", "#e4e8ec", "#2d343d"),
    "rule": _Paint("stroke", "#818b98", "#768390"),  # axis lines
    "point": _Paint("stroke", "#1f6fc5", "#58a6ff"),
    "fit": _Paint("stroke", "#d9620a", "#ffa14a"),
    "band": _Paint("fill", "#d9620a", "#ffa14a"),
    "outlier": _Paint("stroke", "#c4162a", "#ff7b84"),
    "limit": _Paint("stroke", "#c4162a", "#ff7b84"),  # a threshold
    "crossing": _Paint("stroke", "#c4162a", "#ff7b84"),
    "reset": _Paint("stroke", "#6e40c9", "#bc8cff"),
}
_DASH_ATTRIBUTES: dict[CssClass, str] = {
    "limit": ' stroke-dasharray="7 5"',
    "reset": ' stroke-dasharray="2 4"',
}
_CONTROL_OR_INVALID_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

# Above these counts, marks are snapped to a grid, which bounds the size of the file.
_MAX_INDIVIDUAL_POINTS = 3000
_MAX_INDIVIDUAL_RINGS = 300
_POINT_CELL_SIZE = 2  # pixels; less than a dot's diameter, so that snapping hides no point
_RING_CELL_SIZE = 8  # pixels
_MAX_BRIDGED_ROW_DISTANCE = 2  # cells; dots this close in one column are drawn as one stroke


def render_document(width: int, height: int, title: str, elements: Iterable[str]) -> str:
    """Return a complete SVG document: a background, then the non-empty `elements` in order.

    `title` becomes the accessible name of the image, and is not drawn.
    """
    dark_rules = "".join(
        f".streamfit .{css_class}{{{paint.property_name}:{paint.dark_colour}}}"
        for css_class, paint in _PALETTE.items()
    )
    header = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="streamfit" role="img" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" font-size="12" '
        'font-family="Helvetica, Arial, sans-serif" stroke-linecap="round">',
        f"<title>{_escape_text(title)}</title>",
        f"<style>@media (prefers-color-scheme:dark){{{dark_rules}}}</style>",
        f'<rect width="{width}" height="{height}" rx="8" {_format_paint_attributes("paper")}/>',
    ]
    return "\n".join([*header, *filter(None, elements), "</svg>\n"])


def draw_text(
    x: float,
    y: float,
    text: str,
    css_class: CssClass = "faint",
    anchor: Literal["start", "middle", "end"] = "middle",
    attributes: str = "",
    max_length: int = 110,
) -> str:
    """Return a `<text>` element at (x, y), with `text` escaped and cut to `max_length` characters.

    `anchor` is the horizontal alignment. `attributes` is inserted into the tag unchanged.
    """
    position = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    content = _escape_text(truncate_text(text, max_length))
    return f"<text {position} {_format_paint_attributes(css_class)} {attributes}>{content}</text>"


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, or if it exceeds `max_length` characters, that many ending in an ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def draw_polyline(points: Iterable[Pixel], css_class: CssClass, width: float = 1) -> str:
    """Return an open `<path>` through `points`, with a stroke `width` pixels wide."""
    return _draw_stroked_path(_format_path_data(points), css_class, width)


def draw_polygon(points: Iterable[Pixel], css_class: CssClass) -> str:
    """Return a closed `<path>` through `points`, with a translucent fill and no stroke."""
    paint = _format_paint_attributes(css_class)
    return f'<path d="{_format_path_data(points)}Z" {paint} opacity="0.18"/>'


def draw_points(xs: Sequence[float], ys: Sequence[float]) -> str:
    """Return one `<path>` with a dot at each pixel (x, y), or "" if there are none.

    The dots are smaller when there are more of them. Above 3,000, they are snapped to a grid and
    merged into vertical strokes.
    """
    if len(xs) > _MAX_INDIVIDUAL_POINTS:
        return _draw_dense_points(xs, ys)
    diameter: float
    if len(xs) <= 50:
        diameter = 7
    elif len(xs) <= 400:
        diameter = 4.5
    else:
        diameter = 3
    path_data = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in zip(xs, ys))  # round caps make the dots
    return _draw_stroked_path(path_data, "point", diameter)


def draw_outlier_rings(xs: Sequence[float], ys: Sequence[float]) -> str:
    """Return one `<path>` with a circle around each pixel (x, y), or "" if there are none.

    Above 300, the circles are snapped to a grid, with one for each occupied cell.
    """
    centres: Iterable[Pixel] = zip(xs, ys)
    if len(xs) > _MAX_INDIVIDUAL_RINGS:
        cells = _list_occupied_cells(xs, ys, _RING_CELL_SIZE)
        centres = [(column * _RING_CELL_SIZE, row * _RING_CELL_SIZE) for column, row in cells]
    # Each circle is an almost closed arc of radius 6, which starts at its top.
    path_data = "".join(f"M{x:.1f} {y - 6:.1f}a6 6 0 1 0 .01 0" for x, y in centres)
    return _draw_stroked_path(path_data, "outlier", 1.4)


def _draw_dense_points(xs: Sequence[float], ys: Sequence[float]) -> str:
    """Return one `<path>` that covers the pixels (x, y) with vertical strokes on a fine grid."""
    size = _POINT_CELL_SIZE
    strokes = []
    for column, cells in groupby(_list_occupied_cells(xs, ys, size), itemgetter(0)):
        for first_row, last_row in _iter_row_spans([row for _, row in cells]):
            strokes.append(f"M{column * size} {first_row * size}v{(last_row - first_row) * size}")
    return _draw_stroked_path("".join(strokes), "point", 2.8)


def _iter_row_spans(rows: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Split ascending `rows` where neighbours differ by more than 2; yield each (first, last)."""
    first_row = rows[0]
    for row, next_row in pairwise(rows):
        if next_row - row > _MAX_BRIDGED_ROW_DISTANCE:
            yield first_row, row
            first_row = next_row
    yield first_row, rows[-1]


def _list_occupied_cells(
    xs: Sequence[float], ys: Sequence[float], cell_size: int
) -> list[tuple[int, int]]:
    """Return the sorted, distinct (column, row) indices of the grid cells that hold the pixels."""
    return sorted({(round(x / cell_size), round(y / cell_size)) for x, y in zip(xs, ys)})


def _format_path_data(points: Iterable[Pixel]) -> str:
    """Return the SVG path commands for straight segments through `points`."""
    return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)


def _draw_stroked_path(path_data: str, css_class: CssClass, width: float) -> str:
    """Return an unfilled `<path>` with a stroke `width` pixels wide; "" if `path_data` is empty."""
    if not path_data:
        return ""
    paint = _format_paint_attributes(css_class)
    dashes = _DASH_ATTRIBUTES.get(css_class, "")
    return f'<path d="{path_data}" fill="none" {paint} stroke-width="{width}"{dashes}/>'


def _format_paint_attributes(css_class: CssClass) -> str:
    """Return the `class` attribute, and the `fill` or `stroke` attribute of the light theme."""
    paint = _PALETTE[css_class]
    return f'class="{css_class}" {paint.property_name}="{paint.light_colour}"'


def _escape_text(text: str) -> str:
    """Escape markup, and replace the characters that XML cannot hold or display.

    Whitespace controls become a space, and other controls and surrogates become U+FFFD.
    """
    printable = _CONTROL_OR_INVALID_CHARACTER.sub(
        lambda match: " " if match.group().isspace() else "\ufffd", text
    )
    return escape(printable)
