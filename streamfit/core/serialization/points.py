"""The saved form of individual points, for the accumulators that retain some.

A point is one string of space-separated numbers: each x, y, the weight, and any extra values.
"""

from collections.abc import Iterable
from typing import cast

from streamfit.core.errors import format_value
from streamfit.core.inputs.times import NANOSECOND_RANGES, NUMBER
from streamfit.core.serialization.encoding import (
    create_invalid_state_error,
    decode_number,
    encode_number,
)
from streamfit.core.summary import Axes, NormalizedX, TimedPoint

type StoredPoint = tuple[NormalizedX, float, float, *tuple[float, ...]]  # x, y, weight and extras


def encode_points(points: Iterable[StoredPoint]) -> list[str]:
    """Return one string of space-separated exact numbers per point, with a row of x flattened."""
    return [
        " ".join(map(encode_number, (*x, *rest) if isinstance(x, tuple) else (x, *rest)))
        for x, *rest in points
    ]


def decode_points(saved: object, x_axes: Axes, *extra_axes: str | None) -> list[StoredPoint]:
    """Parse the output of `encode_points` as `(x, y, weight, *extras)` tuples.

    x has one value for each of `x_axes`, and is a tuple if there are several. There is one extra
    value for each of `extra_axes`. Each axis is the kind of its value (number, datetime or
    duration); times stay in nanoseconds.

    Raises:
        StateError: A point has too few values, a non-positive weight or a time out of range.
        TypeError: `saved` is not a list.
        ValueError: A point has too many values, or a malformed one.
    """
    if not isinstance(saved, list):
        raise TypeError(f"the saved points must be a list; got {format_value(saved)}")
    axes = (*x_axes, NUMBER, NUMBER, *extra_axes)
    feature_count = len(x_axes)
    points: list[StoredPoint] = []
    for text in saved:
        values = tuple(map(decode_x, text.split(" ", len(axes) - 1), axes))
        if len(values) != len(axes):
            raise create_invalid_state_error(
                f"a point must have {len(axes)} values; got {format_value(text)}"
            )
        x = values[:feature_count] if feature_count > 1 else values[0]
        y, weight, *extras = values[feature_count:]
        if weight <= 0:
            raise create_invalid_state_error(
                f"a point's weight must be positive; got {format_value(weight)}"
            )
        points.append((x, y, weight, *extras))
    return points


def decode_timed_points(saved: object, axes: Axes) -> list[TimedPoint]:
    """Parse a saved list of strings as `(x, y, weight, time)` tuples, with times in nanoseconds.

    `axes` has the kind (number, datetime or duration) of each x column, and then of the time.
    """
    return cast("list[TimedPoint]", decode_points(saved, axes[:-1], axes[-1]))


def decode_x(text: object, axis: str | None) -> float:
    """Parse the saved number `text` as an x: a number, or the nanoseconds of a time.

    `axis` is the kind of x: `NUMBER`, or a kind of time.

    Raises:
        StateError: `axis` is a kind of time, and the value is not integer nanoseconds in its range.
    """
    x = decode_number(text)
    if axis != NUMBER and not (type(x) is int and x in NANOSECOND_RANGES[str(axis)]):
        raise create_invalid_state_error(
            f"a time must be integer nanoseconds in the range of {axis}; got {format_value(x)}"
        )
    return x


def decode_time(text: object, axes: Axes) -> float | None:
    """Parse the saved time `text` as a number or nanoseconds. Return None if it is None.

    The last of `axes` gives its kind: number, datetime or duration.
    """
    return None if text is None else decode_x(text, axes[-1])
