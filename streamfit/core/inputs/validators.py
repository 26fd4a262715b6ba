"""Validators, which convert the x that a user passes to normalized values and their axes.

`ScalarValidator` accepts one number or time, and `FeatureValidator` a row of them.
`TimestampedValidator` wraps either one, and adds the separate time that is passed as `at=`.
"""

from collections.abc import Container, Sequence
from math import hypot
from operator import itemgetter
from typing import NamedTuple, Protocol

from streamfit.core.errors import BadPointError, NoClockError, format_value
from streamfit.core.inputs.columns import Column, is_sequence
from streamfit.core.inputs.containers import (
    ForeignValue,
    get_column_names,
    get_table_columns,
    is_table,
)
from streamfit.core.inputs.scalars import MAX_FLOAT, InvalidValue, read_bounded_int
from streamfit.core.inputs.times import FAST_CONVERTERS, NUMBER, normalize_x
from streamfit.core.summary import Chunk, NormalizedX, TimestampedX

MAX_FEATURE_COUNT = 100  # the number of exact sums grows with the square of this


class ValueLimits(NamedTuple):
    """The values that a model accepts.

    Attributes:
        max_magnitude: The largest absolute value of a numeric x or y. It must be at least 1e100,
            because the fast paths accept smaller values without consulting it.
        max_weight: The largest weight. For the same reason, it must be at least 1e30.
        allows_weights: Whether a weight may be other than 0 or 1.
    """

    max_magnitude: float = MAX_FLOAT
    max_weight: float = MAX_FLOAT
    allows_weights: bool = True


class InputValidator[Normalized](Protocol):
    """Validates the x of a model, and converts it to the type `Normalized` that its summary takes.

    Attributes:
        labels: The name of each axis in error messages: each x column, then any time.
        numeric_axes: `NUMBER` for each of `labels`: the axes of a fit over plain numbers.
        width: The number of x columns, excluding any time.
        limits: The limits on x, y and the weight.
    """

    labels: tuple[str, ...]
    numeric_axes: tuple[str, ...]
    width: int
    limits: ValueLimits = ValueLimits()

    def validate_x(self, x: object) -> tuple[Normalized, tuple[str, ...]]:
        """Return `(x with times in nanoseconds, kind of each value)`, or raise `BadPointError`.

        A kind is one of `AXIS_KINDS`: number, naive or aware datetime, or duration.
        """

    def try_fast_validation(self, x: object, axes: tuple[str, ...]) -> Normalized | None:
        """Return `x` with times in nanoseconds, if it is of a common type and size.

        Each value must also be of its kind in `axes` (number, datetime or duration). Otherwise
        return None, which means that `validate_x` must decide.
        """

    def get_columns(self, xs: object) -> list[Column]:
        """Split `xs` into a `Column` per feature, then one for any times from `attach_time`."""

    def build_chunk(
        self, xs: list[Normalized], ys: list[float], weights: list[float] | None
    ) -> Chunk:
        """Return validated points as a `Chunk` of columns. `xs` has one x or row per point."""
        return Chunk.from_rows(xs, ys, weights)  # type: ignore[arg-type]

    def attach_time(self, x: object, at: object) -> object:
        """Combine `x` and its time `at` into the argument of `validate_x` or `get_columns`.

        The default ignores `at` and returns `x`, for models that do not track time.
        """
        return x


class ScalarValidator(InputValidator[float]):
    """The validator of an x that is a single number or time."""

    labels: tuple[str, ...] = ("x",)
    numeric_axes: tuple[str, ...] = (NUMBER,)
    width = 1

    def __init__(self, limits: ValueLimits = InputValidator.limits) -> None:
        """Store `limits`: the largest valid x, y and weight, and whether weights are allowed."""
        self.limits = limits

    def validate_x(self, x: object) -> tuple[float, tuple[str, ...]]:
        """Return `(x as a number or nanoseconds, (its kind,))`, or raise `BadPointError`."""
        normalized_x, axis = normalize_x(x, "x", self.limits.max_magnitude)
        return normalized_x, (axis,)

    def try_fast_validation(self, x: object, axes: tuple[str, ...]) -> float | None:
        """Return `x` as a number or nanoseconds, or None if it needs the full `validate_x`.

        The fast path accepts only common types of the kind `axes[0]` (number, datetime or
        duration), and numbers below 1e100 in magnitude.
        """
        try:
            normalized_x = FAST_CONVERTERS[axes[0]][type(x)](x)
        except KeyError, TypeError, ValueError, OverflowError:
            return None
        return normalized_x if axes[0] is not NUMBER or -1e100 < normalized_x < 1e100 else None

    def get_columns(self, xs: object) -> list[Column]:
        """Return `xs` as the only `Column`, named "x"."""
        return [Column(xs, "x")]


SCALAR_VALIDATOR = ScalarValidator()


class _XWithTime:
    """An x and its time `at`, or a column of each, before validation."""

    __slots__ = ("at", "x")

    def __init__(self, x: object, at: object) -> None:
        """Pair an unvalidated `x` with its time `at`. Both may be columns."""
        self.x = x
        self.at = at


class TimestampedValidator(InputValidator[NormalizedX | TimestampedX]):
    """Adds a time to the x of the validator `inner`. The time is `at` if given, and otherwise x."""

    def __init__(self, inner: InputValidator[float] | InputValidator[NormalizedX]) -> None:
        """Extend `inner`, the validator of x, to validate a time for each point too."""
        self._inner = inner
        self.width = inner.width
        self.limits = inner.limits
        self.labels = (*inner.labels, "the time")
        self.numeric_axes = (*inner.numeric_axes, NUMBER)

    def validate_x(self, x: object) -> tuple[NormalizedX | TimestampedX, tuple[str, ...]]:
        """Return `x` with times in nanoseconds, and the kinds of its values and then of its time.

        A kind is number, datetime or duration. The first result is a `TimestampedX` if
        `attach_time` gave `x` a time. Otherwise x itself is the time.

        Raises:
            BadPointError: x or its time is invalid.
            NoClockError: x has several features and no time.
        """
        if type(x) is not _XWithTime:
            self._require_single_feature()
            normalized_x, axes = self._inner.validate_x(x)
            return normalized_x, axes * 2
        normalized_x, axes = self._inner.validate_x(x.x)
        time, time_axis = normalize_x(x.at, "at", self.limits.max_magnitude)
        return TimestampedX(normalized_x, time), (*axes, time_axis)

    def try_fast_validation(
        self, x: object, axes: tuple[str, ...]
    ) -> NormalizedX | TimestampedX | None:
        """Return `x` and any attached time as numbers or nanoseconds, or None to use `validate_x`.

        The fast path accepts only common types of the kinds in `axes` (number, datetime or
        duration), whose last entry is for the time. With an attached time, the result is a
        `TimestampedX`.
        """
        if type(x) is not _XWithTime:
            can_be_time = self.width == 1 and axes[0] is axes[1]
            return self._inner.try_fast_validation(x, axes[:1]) if can_be_time else None
        normalized_x = self._inner.try_fast_validation(x.x, axes[:-1])
        time = SCALAR_VALIDATOR.try_fast_validation(x.at, axes[-1:])
        return None if normalized_x is None or time is None else TimestampedX(normalized_x, time)

    def get_columns(self, xs: object) -> list[Column]:
        """Return the x columns, followed by the column "at" if `attach_time` gave `xs` one.

        Raise `NoClockError` if there are several features and no such column.
        """
        if type(xs) is not _XWithTime:
            self._require_single_feature()
            return self._inner.get_columns(xs)
        return [*self._inner.get_columns(xs.x), Column(xs.at, "at")]

    def build_chunk(
        self, xs: list[NormalizedX | TimestampedX], ys: list[float], weights: list[float] | None
    ) -> Chunk:
        """Return validated points as a `Chunk` of columns. `xs` has one x or row per point.

        If any x is a `TimestampedX`, the chunk has a `times` column, in which the other points use
        x.
        """
        if TimestampedX not in map(type, xs):
            return Chunk.from_rows(xs, ys, weights)  # type: ignore[arg-type]
        times = [x.time if isinstance(x, TimestampedX) else x for x in xs]
        plain_xs = [x.x if isinstance(x, TimestampedX) else x for x in xs]
        return Chunk.from_rows(plain_xs, ys, weights, times)  # type: ignore[arg-type]

    def attach_time(self, x: object, at: object) -> object:
        """Pair `x` with `at` for `validate_x` or `get_columns`. Return `x` if `at` is None."""
        return x if at is None else _XWithTime(x, at)

    def _require_single_feature(self) -> None:
        """Raise `NoClockError` if x has several features, and so cannot serve as the time."""
        if self.width > 1:
            raise NoClockError(
                f"at= is required, because a row of {self.width} features has no time of its own"
            )


class FeatureValidator(InputValidator[NormalizedX]):
    """The validator of an x that is a row of features.

    Sequences and arrays are read by index. Mappings, named tuples and data frames are read by name,
    but without `has_names`, named tuples, Series and data frames are read by index. So is a named
    tuple that has none of the names.

    Attributes:
        names: The names of the features: x1, x2 and so on if only their count was given.
        has_names: Whether the user chose `names`.
    """

    def __init__(self, features: object, has_names: bool = True) -> None:
        """Take `features` as a sequence of distinct names or as a count, or raise `ValueError`.

        `has_names=False` marks a sequence of names as generated, rather than chosen by the user.
        """
        if is_sequence(features) and not isinstance(features, set | frozenset):
            self.names = _validate_feature_names(tuple(features))
            self.has_names = has_names
        else:
            feature_count = read_bounded_int(
                features, "features, if not a list of names,", 1, MAX_FEATURE_COUNT
            )
            self.names = tuple(f"x{index + 1}" for index in range(feature_count))
            self.has_names = False
        self.width = len(self.names)
        self.labels = tuple(f"feature {name!r}" for name in self.names)
        self.numeric_axes = (NUMBER,) * self.width
        self._get_named_values = itemgetter(*self.names)

    def select_features(self, features: object) -> tuple[FeatureValidator, list[int]]:
        """Return a validator for a subset of the features, and their indices in this one.

        `features` is a name, an index from 0, a sequence of these, or None for all.
        """
        if features is None:
            return self, list(range(self.width))
        selected = features if is_sequence(features) else [features]
        indices = list(map(self._get_feature_index, selected))
        return FeatureValidator([self.names[index] for index in indices], self.has_names), indices

    def validate_x(self, x: object) -> tuple[NormalizedX, tuple[str, ...]]:
        """Return `(row as numbers or nanoseconds, kind of each value)`, or raise `BadPointError`.

        `x` is one row of features. The row is returned as a tuple, or as a scalar for a single
        feature.
        """
        values = self._extract_row(x)
        if numeric_row := self.try_fast_validation(values, self.numeric_axes):
            return numeric_row, self.numeric_axes
        row, axes = zip(*map(normalize_x, values, self.labels))
        return row if self.width > 1 else row[0], axes

    def try_fast_validation(self, x: object, axes: tuple[str, ...]) -> NormalizedX | None:
        """Return a list, tuple or dict `x` of one finite, built-in number per feature as a tuple.

        Otherwise return None, so that `validate_x` decides. The result is always None for a single
        feature, or if `axes` (the expected kind of each feature) includes times.
        """
        try:
            if self.width == 1 or axes != self.numeric_axes:
                return None
            if type(x) is dict:
                row: tuple[float, ...] = self._get_named_values(x)
            elif (type(x) is list or type(x) is tuple) and len(x) == self.width:
                row = tuple(x)
            else:
                return None
            for value in row:
                if type(value) is not float and type(value) is not int:
                    return None
            return row if hypot(*row) < MAX_FLOAT else None  # one call tests that all are finite
        except KeyError, OverflowError:
            return None

    def get_columns(self, xs: ForeignValue) -> list[Column]:
        """Return a `Column` per feature from a data frame, 2-D array, mapping of columns or rows.

        With a single feature, `xs` may also be a 1-D array or Series. A malformed row does not
        raise here: it becomes `InvalidValue`s, so that `skip_bad` can skip it.

        Raises:
            BadPointError: `xs` is not a table, lacks a feature, or has the wrong width.
        """
        if is_table(xs):
            columns = self._select_table_columns(xs)
        elif self.width == 1 and (type(xs) is Column or _is_scalar_column(xs)):
            columns = [xs]
        elif type(xs) is Column:
            raise BadPointError(
                f"a table of points has one x, but there are {self.width} features; "
                "use add_columns(table, ys)"
            )
        elif hasattr(xs, "keys"):
            self._require_all_names(xs)
            columns = [xs[name] for name in self.names]
        elif is_sequence(xs):
            rows = list(map(self._extract_row_or_placeholders, xs))
            columns = [[row[index] for row in rows] for index in range(self.width)]
        else:
            raise BadPointError(f"x must be a table of features; got {format_value(xs)}")
        return list(map(Column, columns, self.labels))

    def has_multiple_rows(self, x: ForeignValue) -> bool:
        """Return whether `x` is many rows of features, rather than a single row.

        An empty sequence and an iterator count as many rows.
        """
        if hasattr(x, "columns") or hasattr(x, "ndim"):
            return bool(getattr(x, "ndim", 2) == 2)
        if hasattr(x, "keys"):
            return self.names[0] in x and is_sequence(x[self.names[0]])
        if isinstance(x, Sequence):
            return is_sequence(x) and (not x or is_sequence(x[0]))
        return is_sequence(x) and not hasattr(x, "__len__")

    def _get_feature_index(self, feature: object) -> int:
        """Return the index of a feature that is given by name or index, or raise `ValueError`."""
        if not isinstance(feature, str):
            return read_bounded_int(feature, "a feature's index", 0, self.width - 1)
        if feature not in self.names:
            raise ValueError(
                f"there is no feature {format_value(feature)} among {list(self.names)}"
            )
        return self.names.index(feature)

    def _select_table_columns(self, table: ForeignValue) -> list[ForeignValue]:
        """Return the feature columns of `table`: by name if both have names, otherwise in order."""
        column_names = get_column_names(table)
        if column_names is not None and self.has_names:
            self._require_all_names(column_names)
            return [table[name] for name in self.names]
        columns = get_table_columns(table)
        if len(columns) != self.width:
            raise self._create_width_error(len(columns))
        return columns

    def _extract_row(self, x: ForeignValue) -> tuple[object, ...]:
        """Return the unvalidated feature values of one row, in the order of `names`.

        Raises:
            BadPointError: `x` lacks a feature, has the wrong length, or is a set.
        """
        if type(x) is list or type(x) is tuple:
            values = tuple(x)
        elif type(x) is dict or (hasattr(x, "keys") and (self.has_names or not hasattr(x, "iloc"))):
            self._require_all_names(x.keys())  # a defaultdict would create a missing feature
            return tuple(map(x.__getitem__, self.names))
        elif self.has_names and not set(self.names).isdisjoint(getattr(x, "_fields", ())):
            self._require_all_names(x._fields)  # a named tuple with at least one of the names
            return tuple(getattr(x, name) for name in self.names)
        elif not is_sequence(x):
            values = (x,)
        elif isinstance(x, set | frozenset):
            raise BadPointError(f"x is {format_value(x)}, which has no order")
        else:
            is_numeric_array = getattr(getattr(x, "dtype", None), "kind", "?") in "iuf"
            values = tuple(x.tolist() if is_numeric_array else x)
        if len(values) != self.width:
            raise self._create_width_error(len(values))
        return values

    def _extract_row_or_placeholders(self, x: object) -> tuple[object, ...]:
        """Return the feature values of one row, or an `InvalidValue` each if it is malformed."""
        try:
            return self._extract_row(x)
        except BadPointError as error:
            return (InvalidValue(error.cause),) * self.width

    def _require_all_names(self, available_names: Container[object]) -> None:
        """Raise `BadPointError` for the first feature that is not in `available_names`."""
        for name in self.names:
            if name not in available_names:
                raise BadPointError(f"feature {name!r} is missing")

    def _create_width_error(self, actual_width: int) -> BadPointError:
        """Return the error for a row or table of `actual_width` values instead of `width`."""
        return BadPointError(
            f"x has length {actual_width}, "
            f"but there are {self.width} features: {format_value(self.names)}"
        )


def _validate_feature_names(names: tuple[object, ...]) -> tuple[str, ...]:
    """Return 1 to `MAX_FEATURE_COUNT` distinct names as plain strings, or raise `ValueError`."""
    read_bounded_int(len(names), "the number of features", 1, MAX_FEATURE_COUNT)
    # `str.__str__` gives the plain value of a subclass, even one that overrides `__str__`.
    plain_names = tuple(str.__str__(name) for name in names if isinstance(name, str))
    if len(plain_names) < len(names):
        raise ValueError(f"feature names must be strings; got {format_value(list(names))}")
    if len(set(names)) < len(names):
        raise ValueError(f"feature names must be distinct; got {format_value(list(names))}")
    return plain_names


def _is_scalar_column(values: ForeignValue) -> bool:
    """Return whether `values` is a 1-D array or Series whose first value, if any, is not a row."""
    is_array = hasattr(values, "null_count") or getattr(values, "ndim", 0) == 1
    return is_array and not any(map(is_sequence, Column(values, "x").read_slice(0, 1)))
