"""Uniform access to a single fit and to a `Grouped` one.

A member is the accumulator of one key. A single fit is its own only member, with the key None.
"""

from collections.abc import Hashable, Sequence
from math import inf
from typing import cast

from streamfit.core.errors import format_value
from streamfit.core.formatting import escape_control_characters
from streamfit.core.inputs.scalars import MAX_FLOAT
from streamfit.core.inputs.times import normalize_x
from streamfit.core.mergeable import Mergeable, SeriesAccumulator
from streamfit.forecasting.trend import Trend
from streamfit.regression.grouped import Grouped

_MAX_QUOTED_KEY_LENGTH = 400  # characters; a Prometheus series name includes all its labels


def get_members(fit: Mergeable) -> dict[Hashable, SeriesAccumulator]:
    """Return the accumulator of each group key of `fit`, sorted by `str(key)`.

    A fit that is not a `Grouped` gives `{None: fit}`. Any `OutlierGate` wrapper is removed.
    """
    if not isinstance(fit, Grouped):
        return {None: _unwrap_gate(fit)}
    sorted_items = sorted(fit.items(), key=lambda item: str(item[0]))
    return {key: _unwrap_gate(member) for key, member in sorted_items}


def get_member(fit: object, key: Hashable) -> SeriesAccumulator | None:
    """Return the accumulator of the group `key`, or None if `fit` is a `Grouped` that lacks it.

    For any other `fit`, which may be None, ignore `key` and return `fit`. Any `OutlierGate` wrapper
    is removed.
    """
    return _unwrap_gate(fit.get(key) if isinstance(fit, Grouped) else fit)


def get_template(fit: Mergeable) -> SeriesAccumulator:
    """Return an empty accumulator like those of a `Grouped`, or any other `fit` itself.

    Any `OutlierGate` wrapper is removed.
    """
    return _unwrap_gate(fit.template if isinstance(fit, Grouped) else fit)


def _unwrap_gate(fit: object) -> SeriesAccumulator:
    """Return the accumulator inside an `OutlierGate`, and any other `fit` unchanged."""
    return cast(SeriesAccumulator, getattr(fit, "fit", fit))


def format_key(key: Hashable) -> str:
    """Format a group key for a report: unquoted, comma-separated, control characters escaped."""
    text = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
    return escape_control_characters(text)


def quote_key(key: Hashable) -> str:
    """Format a group key for a message, with each part quoted, and truncated if very long."""
    parts = key if isinstance(key, tuple) else (key,)
    return ", ".join(format_value(part, max_length=_MAX_QUOTED_KEY_LENGTH) for part in parts)


def matches_key_name(key: Hashable, names: Sequence[str]) -> bool:
    """Return whether the text of a group key is in `names`, ignoring a space after each comma."""
    return format_key(key).replace(", ", ",") in [name.replace(", ", ",") for name in names]


def convert_trends_to_lines(fit: Mergeable) -> Mergeable:
    """Convert a `Trend` to a `LineFit`, also in a `Grouped`. Return any other `fit` unchanged."""
    if isinstance(fit, Grouped) and isinstance(fit.template, Trend):
        return fit.map_members(Trend.to_line_fit)
    return fit.to_line_fit() if isinstance(fit, Trend) else fit


def merge_fits(target: Mergeable, source: Mergeable) -> Mergeable:
    """Return the merge of two fits, which may modify `target`.

    If one holds `Trend`s and the other `LineFit`s, the result holds `LineFit`s.
    """
    if not target.has_same_model(source):
        target_lines = convert_trends_to_lines(target)
        source_lines = convert_trends_to_lines(source)
        if target_lines.has_same_model(source_lines):
            return target_lines.merge(source_lines)
    return target.merge(source)


def get_last_x(fit: SeriesAccumulator) -> float:
    """Return the latest x of `fit`, as a number or nanoseconds for times, or -inf if it is empty.

    It is `fit.now` if that is set, which can exclude outlier timestamps. It is an estimate if `fit`
    holds only the sums of a line, and `MAX_FLOAT` if it holds only those of another model, which
    could cover any x.
    """
    if not fit.n:
        return -inf
    if (now := fit.now) is not None:
        last_x, _ = normalize_x(now, "x")
    elif x_range := fit.get_x_range():
        _, last_x = x_range
    elif totals := fit.get_line_totals():
        last_x, _ = normalize_x(totals.estimate_last_x(), "x")
    else:
        last_x = MAX_FLOAT
    return last_x
