"""Validation of points as `add`, `extend` and `add_columns` receive them.

The functions handle single points and iterables of points. `ColumnBatch` handles columns. Where a
function takes `leading_names`, these name the fields before x, such as the key of a `Grouped`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import reduce
from itertools import compress, islice, repeat
from operator import itemgetter, or_
from typing import NamedTuple

from streamfit.core.errors import BadPointError, format_value
from streamfit.core.exact.vector import Array, Vector, get_numpy_module
from streamfit.core.inputs.columns import (
    CHUNK_SIZE,
    Column,
    are_arrays,
    get_common_length,
    is_sequence,
    iter_values,
    read_validated_vector,
)
from streamfit.core.inputs.containers import ForeignValue, get_table_columns, is_table
from streamfit.core.inputs.scalars import InvalidValue, read_number, read_weight
from streamfit.core.inputs.times import NUMBER, to_x_value
from streamfit.core.inputs.types import XValue
from streamfit.core.inputs.validators import InputValidator
from streamfit.core.summary import Chunk, NormalizedX, TimestampedX

DEFAULT_WEIGHT = 1.0  # hot paths recognize an omitted weight by this object's identity

_MIN_POINTS_TO_TRANSPOSE = 32  # a shorter list is faster to add point by point than as columns
_MIN_ARRAY_VALUES = 400  # in all columns together; fewer are faster to validate as lists
# The limits on a chunk of arrays: enough to amortize NumPy's overhead, in little extra memory.
_MAX_ARRAY_CHUNK_ROWS = 2**17
_MAX_ARRAY_CHUNK_VALUES = 2**21

type AddFunction = Callable[..., object]
type InvalidPointHandler = Callable[[BadPointError], None]


def validate_point[Normalized](
    validator: InputValidator[Normalized],
    axes: tuple[str, ...],
    x: object,
    y: object,
    weight: object,
) -> tuple[Normalized, float, float, tuple[str, ...]]:
    """Return `(x, y, weight, axes)` with times in nanoseconds, or raise `BadPointError`.

    Axes are the kinds (number, datetime or duration) of each x column and of any time. The argument
    `axes` is only a guess that selects a fast path, so the caller must check the returned ones. The
    weight may be 0.
    """
    normalized_x = validator.try_fast_validation(x, axes)
    if normalized_x is None:
        normalized_x, axes = validator.validate_x(x)
    if type(y) is not float or not -1e100 < y < 1e100:  # inlined, for the common case
        y = read_number(y, "y", validator.limits.max_magnitude)
    if weight is DEFAULT_WEIGHT:
        return normalized_x, y, DEFAULT_WEIGHT, axes
    limits = validator.limits
    return normalized_x, y, read_weight(weight, limits.max_weight, limits.allows_weights), axes


def unpack_point(point: object, leading_names: tuple[str, ...] = ()) -> tuple[object, ...]:
    """Return the unvalidated fields of `point` as a tuple: any leading ones, x, y and any weight.

    `leading_names` names the fields that precede x, such as a group's key.

    Raises:
        BadPointError: `point` is not an ordered iterable with that many fields.
    """
    if type(point) is tuple:
        fields = point
    elif type(point) is list or (is_sequence(point) and not isinstance(point, Mapping | Set)):
        fields = tuple(islice(point, len(leading_names) + 4))  # one more than is valid
    else:
        fields = ()
    if 2 <= len(fields) - len(leading_names) <= 3:
        return fields
    names = ", ".join((*leading_names, "x", "y"))
    message = f"a point must be ({names}) or ({names}, weight); got {format_value(point)}"
    if isinstance(point, float | int):
        message += "; to pass columns, use add_columns"
    raise BadPointError(message)


def unpack_or_reject_point(
    point: object, handle_invalid_point: InvalidPointHandler, leading_names: tuple[str, ...] = ()
) -> tuple[object, ...]:
    """Return `point` as a tuple: a field per name in `leading_names`, x, y and any weight.

    If it is malformed, pass the `BadPointError` to `handle_invalid_point`, and return `()`.
    """
    try:
        return unpack_point(point, leading_names)
    except BadPointError as error:
        handle_invalid_point(error)
        return ()


def add_as_columns(
    add_columns: AddFunction, points: Iterable[object]
) -> tuple[int, Iterable[object]]:
    """Pass as many leading `points` as possible to `add_columns`, which is faster than `add`.

    A table is added entirely. A list is transposed in chunks, until one is short, has points of
    different shapes, or raises `BadPointError`. Any other iterable is not consumed.

    Returns:
        The index of the first remaining point (0 for a table), and the remaining points.

    Raises:
        BadPointError: Only for a table that is malformed or has an invalid row.
    """
    if type(points) is not list:
        return (0, ()) if try_add_table(add_columns, points) else (0, points)
    added_count = 0
    while len(rows := points[added_count : added_count + CHUNK_SIZE]) >= _MIN_POINTS_TO_TRANSPOSE:
        if not set(map(type, rows)) <= {tuple, list} or set(map(len, rows)) not in ({2}, {3}):
            break
        columns = [list(map(itemgetter(index), rows)) for index in range(len(rows[0]))]
        try:
            add_columns(*columns)
        except BadPointError:
            break  # the caller continues point by point, which keeps those before the invalid one
        added_count += len(rows)
    return added_count, islice(points, added_count, None) if added_count else points


def get_point_columns(points: object, leading_names: tuple[str, ...] = ()) -> list[Column]:
    """Return the columns of a table of points: any leading ones, x, y and any weight.

    Return [] unless `points` is a data frame, an Arrow table or a 2-D array that is not of objects.
    `leading_names` names the columns that precede x, such as a group's key.

    Raises:
        BadPointError: The table has the wrong number of columns.
    """
    if not is_table(points):
        return []
    if hasattr(type(points), "dtype") and getattr(points, "dtype", None) == "object":
        return []  # each x may be a row of features
    columns = get_table_columns(points)
    required_names = (*leading_names, "x", "y")
    if len(columns) not in (len(required_names), len(required_names) + 1):
        raise BadPointError(
            f"a table of points has the columns {', '.join(required_names)} and optionally weight, "
            f"but this has {len(columns)}; to select columns, or for several features, "
            "use add_columns"
        )
    return list(map(Column, columns, (*required_names, "weight")))


def try_add_table(
    add_columns: AddFunction,
    points: object,
    at: object = None,
    leading_names: tuple[str, ...] = (),
) -> bool:
    """Pass the columns of `points` to `add_columns` if it is a table, and return whether it is.

    A table is a data frame, an Arrow table or a 2-D array that is not of objects. `at` is an
    optional column of times, and `leading_names` names the columns that precede x.

    Raises:
        BadPointError: The table is malformed, or a row is invalid. As in `extend`, the rows before
            an invalid one have been added.
    """
    if not (columns := get_point_columns(points, leading_names)):
        return False
    keyword_columns = {} if at is None else {"at": Column(at, "at")}
    _add_valid_prefix(add_columns, columns, keyword_columns)
    return True


def _add_valid_prefix(
    add_columns: AddFunction, columns: list[Column], keyword_columns: dict[str, Column]
) -> None:
    """Call `add_columns`. If a row is invalid, add the rows before it and raise `BadPointError`.

    Columns are validated one at a time, so the first error need not be that of the first invalid
    row. The error that is raised is.
    """
    earliest_error = None
    while True:
        try:
            add_columns(*columns, **keyword_columns)
            break
        except BadPointError as error:
            if not (stop := error.position):
                raise
            earliest_error = error
        columns = [column.slice_rows(0, stop) for column in columns]
        keyword_columns = {
            name: column.slice_rows(0, stop) for name, column in keyword_columns.items()
        }
    if earliest_error:
        raise earliest_error


def add_each_point(
    add: AddFunction,
    handle_invalid_point: InvalidPointHandler,
    points: Iterable[object],
    at: object,
    leading_names: tuple[str, ...] = (),
) -> None:
    """Call `add` with the fields of each point, and with its time if `at` is a column of times.

    The error for a malformed point goes to `handle_invalid_point`. A `BadPointError` about a point
    propagates with its index as `position`. One is also raised if `at` differs from `points` in
    length. `leading_names` names the fields that precede x, such as a group's key.
    """
    for index, (point, time) in enumerate(_iter_points_with_times(points, at)):
        try:
            if fields := unpack_or_reject_point(point, handle_invalid_point, leading_names):
                if time is None:
                    add(*fields)
                else:
                    add(*fields, at=time)
        except BadPointError as error:
            raise BadPointError(error.cause, index) from None


def to_user_x(x: NormalizedX, axes: tuple[str, ...]) -> XValue | tuple[XValue, ...]:
    """Convert a stored x (a number or nanoseconds), or a row of them, back to the user's types.

    `axes` gives the kind of each value: number, naive or aware datetime, or duration.
    """
    return tuple(map(to_x_value, x, axes)) if isinstance(x, tuple) else to_x_value(x, axes[0])


def _iter_points_with_times(
    points: Iterable[object], at: object
) -> Iterator[tuple[object, object]]:
    """Yield each point with its time from the column `at`, or with None if `at` is None.

    A None inside `at` becomes an `InvalidValue`, so that the point's time does not default to x.

    Raises:
        BadPointError: `at` and `points` differ in length.
    """
    if at is None:
        yield from zip(points, repeat(None))
        return
    times = iter_values(at, "at")
    exhausted = object()
    missing_time = InvalidValue("at is None, not a time")
    for index, point in enumerate(points):
        if (time := next(times, exhausted)) is exhausted:
            raise BadPointError("at has fewer values than there are points", index)
        yield point, missing_time if time is None else time
    if next(times, exhausted) is not exhausted:
        raise BadPointError("at has more values than there are points")


class ValidatedChunk(NamedTuple):
    """The result of validating one chunk of a `ColumnBatch`.

    Attributes:
        chunk: The valid points of nonzero weight, or None if there are none.
        axes: The axis of each x column, and then that of the time if the validator has one.
        invalid_count: The number of invalid rows that were dropped.
        row_mask: For each input row, a true value if it is in `chunk`; or None if all are.
    """

    chunk: Chunk | None
    axes: tuple[str, ...]
    invalid_count: int
    row_mask: Sequence[object] | None = None


class ColumnBatch:
    """The columns of one `add_columns` call, which are validated one chunk at a time.

    Attributes:
        chunk_starts: The first row of each chunk.
    """

    def __init__[Normalized](
        self,
        validator: InputValidator[Normalized],
        xs: Sequence[Column],
        ys: object,
        weights: object,
        skip_bad: bool,
        chunk_size_factor: int = 1,
    ) -> None:
        """Check that the columns are of equal length, and divide their rows into chunks.

        Args:
            validator: The model's validator, which supplies the limits and the number of features.
            xs: The x columns, followed by the `at` column if there is one.
            ys: The y column.
            weights: The weight column, or None.
            skip_bad: Whether to drop and count invalid rows, instead of raising `BadPointError`.
            chunk_size_factor: The multiplier of the default chunk length.
        """
        self._feature_count = validator.width
        self._axis_count = len(validator.labels)
        self._limits = validator.limits
        self._skip_bad = skip_bad
        self._x_columns = xs
        self._y_column = Column(ys, "y")
        self._weight_column = None if weights is None else Column(weights, "weight")
        columns = [*xs, self._y_column]
        if self._weight_column is not None:
            columns.append(self._weight_column)
        row_count = get_common_length(columns)
        self._uses_arrays = (
            row_count * len(columns) >= _MIN_ARRAY_VALUES
            and are_arrays(columns)
            # Only the list path reports the error for times as y or as weights.
            and not any(column.axis for column in columns[len(xs) :])
        )
        chunk_size = CHUNK_SIZE
        if self._uses_arrays:
            chunk_size = min(_MAX_ARRAY_CHUNK_ROWS, _MAX_ARRAY_CHUNK_VALUES // len(columns))
        self.chunk_starts = range(0, row_count, chunk_size * chunk_size_factor)

    def get_unvalidated_chunk(self, start: int) -> Chunk | None:
        """Return the block of rows that begins at `start` as a `Chunk` of unvalidated lists.

        Return None if the batch is validated as arrays, or has weights, several features or a time
        dtype, or if the model tracks time.
        """
        if self._uses_arrays or self._weight_column is not None or self._axis_count > 1:
            return None
        x_column, y_column = self._x_columns[0], self._y_column
        if x_column.axis or y_column.axis:
            return None
        stop = start + self.chunk_starts.step
        return Chunk([x_column.read_slice(start, stop)], y_column.read_slice(start, stop))

    def validate_chunk(self, start: int) -> ValidatedChunk:
        """Validate the block of rows at `start`, and return its valid points of nonzero weight.

        The result also has their kinds of x, and the count of invalid rows that were dropped.

        Raises:
            BadPointError: A row is invalid and `skip_bad` is unset, a column mixes kinds of x, or
                the y or weight column has a time dtype.
        """
        stop = start + self.chunk_starts.step
        if self._uses_arrays and (validated := self._validate_arrays(start, stop)):
            return validated
        return self._validate_lists(start, stop)

    def iter_valid_points(self) -> Iterator[tuple[NormalizedX | TimestampedX, float, float]]:
        """Yield `(x, y, weight)` for each valid row of nonzero weight; times in nanoseconds."""
        for start in self.chunk_starts:
            if chunk := self.validate_chunk(start).chunk:
                yield from chunk.iter_points()

    def _validate_lists(self, start: int, stop: int) -> ValidatedChunk:
        """Validate the rows `start:stop` as lists, and return the valid points of nonzero weight.

        An invalid row is dropped and counted if `skip_bad` is set, and otherwise raises
        `BadPointError`. Mixed kinds of x, or a time dtype for y or the weights, always raise it.
        """
        max_magnitude = self._limits.max_magnitude
        xs, x_validities, axes = zip(
            *[column.read_xs(start, stop, max_magnitude) for column in self._x_columns]
        )
        ys, are_ys_valid = self._y_column.read_numbers(start, stop, max_magnitude)
        weights, are_weights_positive = self._read_weight_list(start, stop)
        columns = [*xs, ys]
        if are_ys_valid and are_weights_positive and all(x_validities):
            return self._build_result(columns, weights, axes)

        valid_mask = [None not in row for row in zip(*columns, weights or ys)]
        invalid_count = valid_mask.count(False)
        if invalid_count and not self._skip_bad:
            index = valid_mask.index(False)
            invalid_flags = [column[index] is None for column in columns]
            raise self._create_row_error(start + index, invalid_flags)
        row_mask = valid_mask
        if weights is not None:
            row_mask = [is_valid and weight != 0 for is_valid, weight in zip(valid_mask, weights)]
            weights = list(compress(weights, row_mask))
        columns = [list(compress(column, row_mask)) for column in columns]
        return self._build_result(columns, weights, axes, invalid_count, row_mask)

    def _read_weight_list(self, start: int, stop: int) -> tuple[list[ForeignValue] | None, bool]:
        """Return the weights of the rows `start:stop`, and whether all are known to be positive.

        An invalid weight becomes None. The list itself is None if all weights are 1 or absent.
        """
        if self._weight_column is None:
            return None, True
        _, max_weight, allows_weights = self._limits
        weights, are_all_numbers = self._weight_column.read_numbers(start, stop, max_weight)
        if weights.count(1) == len(weights):
            return None, True
        if are_all_numbers and allows_weights and min(weights) > 0:
            return weights, True
        return [_read_weight_or_none(weight, allows_weights) for weight in weights], False

    def _validate_arrays(self, start: int, stop: int) -> ValidatedChunk | None:
        """Validate the rows `start:stop` as arrays, and return the valid points of nonzero weight.

        An invalid row is dropped and counted if `skip_bad` is set, and otherwise raises
        `BadPointError`. Return None if nanoseconds would overflow an int64, so that lists must be
        used instead.
        """
        max_magnitude, max_weight, allows_weights = self._limits
        masked_vectors = [
            read_validated_vector(column, start, stop, -max_magnitude, max_magnitude)
            for column in (*self._x_columns, self._y_column)
        ]
        if self._weight_column is not None:
            masked_vectors.append(
                read_validated_vector(self._weight_column, start, stop, 0, max_weight)
            )
        if not all(masked_vectors):
            return None
        vectors, invalid_masks = map(list, zip(*filter(None, masked_vectors)))
        weights = None if self._weight_column is None else vectors.pop()
        if weights and not allows_weights:
            invalid_masks.append((weights.array != 0) & (weights.array != 1))
        row_mask, invalid_count = self._combine_invalid_masks(start, invalid_masks)
        if weights:
            min_weight, _ = weights.get_min_max()
            if not min_weight > 0:  # also if it is NaN
                nonzero_mask = weights.array != 0
                row_mask = nonzero_mask if row_mask is None else row_mask & nonzero_mask
        if row_mask is not None:
            vectors = [Vector(vector.array[row_mask]) for vector in vectors]
            weights = Vector(weights.array[row_mask]) if weights else None
        if weights and weights.get_min_max() == (1, 1):
            weights = None
        axes = tuple(column.axis or NUMBER for column in self._x_columns)
        return self._build_result(vectors, weights, axes, invalid_count, row_mask)

    def _combine_invalid_masks(
        self, start: int, invalid_masks: list[Array | None]
    ) -> tuple[Array | None, int]:
        """Return a mask of the rows that are valid in every column, and the count of the others.

        `invalid_masks` has a mask or None for each column of the chunk at row `start`. If all are
        None, so is the returned mask.

        Raises:
            BadPointError: A row is invalid, and `skip_bad` is unset.
        """
        present_masks = [mask for mask in invalid_masks if mask is not None]
        if not present_masks:
            return None, 0
        valid_mask = ~reduce(or_, present_masks)
        invalid_count = len(valid_mask) - int(get_numpy_module().count_nonzero(valid_mask))
        if invalid_count and not self._skip_bad:
            index = int(valid_mask.argmin())
            invalid_flags = [mask is not None and mask[index] for mask in invalid_masks]
            raise self._create_row_error(start + index, invalid_flags)
        return valid_mask, invalid_count

    def _build_result(
        self,
        columns: Sequence[Sequence[float]],
        weights: Sequence[float] | None,
        axes: tuple[str, ...],
        invalid_count: int = 0,
        row_mask: Sequence[object] | None = None,
    ) -> ValidatedChunk:
        """Build a `ValidatedChunk` from valid `columns`: each x, the times if given, and then y.

        `weights` is None if all are 1, and `axes` has the kind of each x or time column.
        `invalid_count` counts the dropped invalid rows, and `row_mask` marks the input rows that
        were kept (None for all).
        """
        *x_columns, ys = columns
        times = x_columns.pop() if len(x_columns) > self._feature_count else None
        if len(axes) < self._axis_count:  # the model has a clock, and x is the time
            axes += axes[:1]
        chunk = Chunk(x_columns, ys, weights, times) if ys else None
        return ValidatedChunk(chunk, axes, invalid_count, row_mask)

    def _create_row_error(self, index: int, invalid_flags: list[bool]) -> BadPointError:
        """Return the error for the first invalid value in the row at `index`.

        `invalid_flags` marks the row's invalid x and y values. If none is, the weight is invalid.
        """
        max_magnitude, max_weight, allows_weights = self._limits
        for column in compress([*self._x_columns, self._y_column], invalid_flags):
            is_x = column is not self._y_column
            return column.create_value_error(index, max_magnitude, is_x=is_x)
        if self._weight_column is not None:
            [weight] = self._weight_column.read_slice(index, index + 1)
            try:
                read_weight(weight, max_weight, allows_weights)
            except BadPointError as error:
                return BadPointError(error.cause, index)
        raise AssertionError(f"row {index} was marked as invalid, but all its values are valid")


def _read_weight_or_none(weight: float | None, allows_weights: bool) -> float | None:
    """Return `weight`, or None if it is None, negative, or not 0 or 1 unless `allows_weights`."""
    try:
        return read_weight(weight, allows_weights=allows_weights)
    except BadPointError:
        return None
