"""`Column`: one named column of user input, which is validated a slice at a time.

The methods of `Column` return lists, with None for invalid values. `read_validated_vector` is the
equivalent for arrays, and creates no Python object per value.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from math import hypot
from operator import countOf
from typing import TypeGuard

from streamfit.core.errors import BadPointError, format_value
from streamfit.core.exact.vector import Array, Vector, get_numpy_module
from streamfit.core.inputs.containers import (
    ArraySource,
    ColumnSource,
    ForeignValue,
    create_column_source,
)
from streamfit.core.inputs.scalars import MAX_FLOAT, read_number
from streamfit.core.inputs.times import (
    NANOSECOND_RANGES,
    NUMBER,
    are_within_range,
    format_axis_mismatch,
    normalize_x,
    read_datetimes,
    to_x_value,
)
from streamfit.core.serialization.encoding import SAFE_INTEGER_LIMIT

CHUNK_SIZE = 4096  # rows: enough to amortize a kernel's set-up, and few enough to stay in cache
_INT64_RANGE = range(1 - 2**63, 2**63)  # without the least value, which is NaT
_WIDE_DTYPES = {"f": "float64", "u": "uint64"}  # by `dtype.kind`; any other kind widens to int64

# A vector, and a boolean mask of its invalid values, or None if all are valid.
type MaskedVector = tuple[Vector, Array | None]


class Column:
    """A named column in any container, which is read in slices as plain lists.

    Attributes:
        name: The name in error messages, such as "x".
        source: The adapter of the container.
        axis: The axis, if the container's type shows that it holds times; otherwise None.
    """

    __slots__ = ("axis", "name", "source")
    source: ColumnSource

    def __init__(self, values: ForeignValue, name: str) -> None:
        """Wrap a 1-D container, iterable, `Column` or `ColumnSource`, or raise `BadPointError`.

        `values` is the container, and `name` is what error messages call the column.
        """
        if type(values) is list:
            source = ColumnSource(values)
        elif type(values) is Column:
            source = values.source
        elif isinstance(values, ColumnSource):
            source = values
        else:
            if not is_sequence(values) or isinstance(values, dict | set | frozenset):
                raise BadPointError(
                    f"{name} must be a sequence of values; got {format_value(values)}"
                )
            if len(shape := getattr(values, "shape", (0,))) != 1:
                raise BadPointError(f"{name} must be one column, not of shape {shape}")
            source = create_column_source(values, name)
        self.name = name
        self.source = source
        self.axis = source.axis

    @classmethod
    def from_normalized_xs(cls, xs: list[ForeignValue], axis: str | None) -> Column:
        """Return a column named "x" of `xs`, which are numbers, or times in nanoseconds.

        `axis` says which: `NUMBER` or None for numbers, and otherwise the kind of time.
        """
        source = ColumnSource(xs)
        source.axis = None if axis == NUMBER else axis
        return cls(source, "x")

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.source.values)

    def read_slice(self, start: int, stop: int) -> list[ForeignValue]:
        """Return the rows `start:stop` as a new list, without validating them.

        If the container has a time dtype, the values are nanoseconds, with None for missing times.
        """
        values = self.source.read_list(start, stop)
        tick_nanoseconds = self.source.tick_nanoseconds
        if tick_nanoseconds == 1:
            return values
        return [None if ticks is None else ticks * tick_nanoseconds for ticks in values]

    def read_user_values(self, start: int, stop: int) -> list[object]:
        """Return the rows `start:stop` as the objects that a user would pass one at a time.

        If the container has a time dtype, they are dates, datetimes or timedeltas, exact to the
        nanosecond, with None for times that are missing or out of range.
        """
        values = self.read_slice(start, stop)
        if not (axis := self.axis):
            return values
        times: list[ForeignValue] = [
            None if nanoseconds is None else to_x_value(nanoseconds, axis)
            for nanoseconds in _mask_times_out_of_range(values, axis)
        ]
        if self.source.has_dates:
            return [None if time is None else time.date() for time in times]
        return times

    def slice_rows(self, start: int, stop: int) -> Column:
        """Return a column of the rows `start:stop`, which supports `take_rows`."""
        return Column(self.source.slice_rows(start, stop), self.name)

    def take_rows(self, indices: Sequence[int]) -> Column:
        """Return a column of the rows at `indices`. This column must come from `slice_rows`."""
        return Column(self.source.take_rows(indices), self.name)

    def read_numbers(
        self, start: int, stop: int, max_magnitude: float
    ) -> tuple[list[ForeignValue], bool]:
        """Return the rows `start:stop` as ints and floats, and whether all are valid.

        A value that is not a finite number within ±`max_magnitude` becomes None.

        Raises:
            BadPointError: The container has a time dtype.
        """
        if self.axis:
            raise BadPointError(f"{self.name} holds {self.axis}, not numbers")
        return _validate_numbers(self.read_slice(start, stop), max_magnitude)

    def read_xs(
        self, start: int, stop: int, max_magnitude: float
    ) -> tuple[list[ForeignValue], bool, str]:
        """Return the rows `start:stop` as `(numbers or nanoseconds, are all valid, kind of x)`.

        The slice must not be empty. A value becomes None unless it is a time in range, or a finite
        number within ±`max_magnitude`.

        Raises:
            BadPointError: The valid values mix kinds, such as numbers and datetimes.
        """
        values = self.read_slice(start, stop)
        if self.axis:
            if None not in values and are_within_range(values, self.axis):
                return values, True, self.axis
            return _mask_times_out_of_range(values, self.axis), False, self.axis
        if isinstance(values[0], float | int):
            numbers, are_all_valid = _validate_numbers(values, max_magnitude)
            # A value that is invalid as a number might be a time, unless it is None or a float.
            if are_all_valid or all(value is None or type(value) is float for value in values):
                return numbers, are_all_valid, NUMBER
        elif countOf(map(type, values), datetime) == len(values):
            converted = read_datetimes(values)
            if converted is not None:
                nanoseconds, axis = converted
                return nanoseconds, True, axis
        return self._normalize_each_x(values, start, max_magnitude)

    def read_valid_numbers(self, start: int, stop: int) -> list[float]:
        """Return the rows `start:stop` as numbers, or raise `BadPointError` if one is invalid."""
        numbers, are_all_valid = self.read_numbers(start, stop, MAX_FLOAT)
        if not are_all_valid:
            raise self.create_value_error(start + numbers.index(None), MAX_FLOAT, is_x=False)
        return numbers

    def read_valid_xs(self, start: int, stop: int) -> tuple[list[float], str]:
        """Return the rows `start:stop` as `(numbers or nanoseconds, kind of x)`.

        The kind is one of `AXIS_KINDS`. Raise `BadPointError` if a value is invalid, or kinds are
        mixed.
        """
        xs, are_all_valid, axis = self.read_xs(start, stop, MAX_FLOAT)
        if not are_all_valid:
            raise self.create_value_error(start + xs.index(None), MAX_FLOAT, is_x=True)
        return xs, axis

    def create_value_error(self, index: int, max_magnitude: float, *, is_x: bool) -> BadPointError:
        """Return a `BadPointError` that explains why the value at row `index` is invalid.

        The value must be known to be invalid. `max_magnitude` is the limit on a number, and `is_x`
        is whether times are accepted too.
        """
        [value] = self.read_slice(index, index + 1)
        if not self.axis:
            validate_value = normalize_x if is_x else read_number
            try:
                validate_value(value, self.name, max_magnitude)
            except BadPointError as error:
                return BadPointError(error.cause, index)
        problem = "NaT, not a time" if value is None else "beyond the range of datetime"
        return BadPointError(f"{self.name} is {problem}", index)

    def _normalize_each_x(
        self, values: list[ForeignValue], start: int, max_magnitude: float
    ) -> tuple[list[ForeignValue], bool, str]:
        """Convert `values` in place to numbers or nanoseconds, and the invalid ones to None.

        Return the list, whether all are valid, and their kind (one of `AXIS_KINDS`). A number
        beyond ±`max_magnitude` is invalid. `start` is the row of `values[0]`, for errors.

        Raises:
            BadPointError: The valid values mix kinds, such as numbers and datetimes.
        """
        column_axis = ""
        for index, value in enumerate(values):
            try:
                values[index], axis = normalize_x(value, self.name, max_magnitude)
            except BadPointError:
                values[index] = None
                continue
            if column_axis and axis != column_axis:
                message = format_axis_mismatch(self.name, column_axis, axis)
                raise BadPointError(message, start + index)
            column_axis = axis
        return values, None not in values, column_axis or NUMBER


def is_sequence(value: object) -> TypeGuard[ForeignValue]:
    """Return whether `value` is any iterable other than a string, bytes or a 0-d array."""
    return (
        hasattr(value, "__iter__")
        and not isinstance(value, str | bytes | bytearray)
        and getattr(value, "ndim", 1) != 0
    )


def iter_values(values: object, name: str) -> Iterator[object]:
    """Yield the values of a column or an iterator lazily, keeping the nanoseconds of times.

    `name` is used in error messages.
    """
    if type(values) is not Column and is_sequence(values) and not hasattr(values, "__len__"):
        yield from values
        return
    column = Column(values, name)
    for start in range(0, len(column), CHUNK_SIZE):
        yield from column.read_user_values(start, start + CHUNK_SIZE)


def get_common_length(columns: Sequence[Column]) -> int:
    """Return the length that all `columns` share, or raise `BadPointError` if they differ."""
    first_column, *other_columns = columns
    row_count = len(first_column)
    for column in other_columns:
        if len(column) != row_count:
            raise BadPointError(
                f"{first_column.name} has {row_count} values but {column.name} has {len(column)}"
            )
    return row_count


def read_xy_columns(xs: object, ys: object) -> tuple[list[float], list[float], str]:
    """Read two entire columns into memory as `(xs as numbers or nanoseconds, ys, kind of x)`.

    Raises:
        BadPointError: The lengths differ, a value is invalid, or `xs` mixes kinds of x.
    """
    x_column, y_column = Column(xs, "x"), Column(ys, "y")
    row_count = get_common_length([x_column, y_column])
    normalized_xs, axis = x_column.read_valid_xs(0, row_count) if row_count else ([], NUMBER)
    return normalized_xs, y_column.read_valid_numbers(0, row_count), axis


def are_arrays(columns: Sequence[Column]) -> bool:
    """Return whether at least one column is an array, and the rest are arrays or `range`s.

    A range qualifies only if its bounds and step are below 2 ** 53 in magnitude.
    """
    non_arrays = [
        column.source.values for column in columns if not isinstance(column.source, ArraySource)
    ]
    return len(non_arrays) < len(columns) and all(map(_is_safe_range, non_arrays))


def read_validated_vector(
    column: Column, start: int, stop: int, minimum: float, maximum: float
) -> MaskedVector | None:
    """Return the rows `start:stop` of an array or `range` as `(64-bit array, invalid mask)`.

    The array is wrapped in a `Vector`. The mask marks values that are missing, NaN or outside
    `minimum` to `maximum`, and is None if there are none. Times become nanoseconds. If those would
    overflow an int64, return None.
    """
    np = get_numpy_module()
    source = column.source
    if isinstance(source, ArraySource):
        array, invalid_mask = source.read_array(start, stop)
    else:
        rows = source.values[start:stop]
        array, invalid_mask = np.arange(rows.start, rows.stop, rows.step), None
    with np.errstate(all="ignore"):  # a signalling NaN would warn
        array = np.ascontiguousarray(array, _WIDE_DTYPES.get(array.dtype.kind, "int64"))
        if column.axis and invalid_mask is not None:
            array = np.where(invalid_mask, 0, array)  # keeps NaT out of the overflow check
        vector = Vector(array)
        low, high = vector.get_min_max()
        if (tick_nanoseconds := source.tick_nanoseconds) != 1:
            extreme_ticks = int(low), int(high), 1  # the multiplier itself must fit too
            if not all(ticks * tick_nanoseconds in _INT64_RANGE for ticks in extreme_ticks):
                return None
            return Vector(array * tick_nanoseconds), invalid_mask
        if not minimum <= low <= high <= maximum:
            range_mask = ~((array >= float(minimum)) & (array <= float(maximum)))  # includes NaN
            invalid_mask = range_mask if invalid_mask is None else range_mask | invalid_mask
    return vector, invalid_mask if invalid_mask is not None and invalid_mask.any() else None


def _is_safe_range(values: object) -> bool:
    """Return whether `values` is a `range` whose bounds and step are within ±(2 ** 53 - 1)."""
    if type(values) is not range:
        return False
    return max(abs(values.start), abs(values.stop), abs(values.step)) < SAFE_INTEGER_LIMIT


def _mask_times_out_of_range(times: list[int | None], axis: str) -> list[int | None]:
    """Return `times` (nanoseconds), with None for those that the type `axis` cannot represent.

    `axis` is `NAIVE` or `AWARE` for `datetime`, or `DURATION` for `timedelta`.
    """
    valid_range = NANOSECOND_RANGES[axis]
    return [time if time is not None and time in valid_range else None for time in times]


def _validate_numbers(
    values: list[ForeignValue], max_magnitude: float
) -> tuple[list[ForeignValue], bool]:
    """Return `values` as plain ints and floats, and whether all are valid.

    A value that is not a finite number within ±`max_magnitude` becomes None.
    """
    value_types = set(map(type, values))
    are_plain = value_types <= {float, int}
    if not are_plain and all(issubclass(value_type, float) for value_type in value_types):
        values = list(map(float, values))  # such as numpy.float64
        are_plain = True
    try:
        if are_plain and hypot(*values) < max_magnitude:  # one call bounds every value
            return values, True
    except OverflowError:  # an int beyond the range of floats
        pass
    values = [
        value
        if type(value) is float and -max_magnitude <= value <= max_magnitude
        else _read_number_or_none(value, max_magnitude)
        for value in values
    ]
    return values, None not in values


def _read_number_or_none(value: object, max_magnitude: float) -> float | None:
    """Return `value` as an int or float if it is finite and within ±`max_magnitude`; else None."""
    try:
        return read_number(value, "", max_magnitude)
    except BadPointError:
        return None
