"""The keys of a `Grouped`: their validation, their saved form, and the grouping of rows by key."""

from array import array
from collections.abc import Callable, Hashable, Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Protocol

from streamfit.core.errors import BadPointError, StateError, format_value
from streamfit.core.exact.vector import Array, get_numpy_module
from streamfit.core.inputs.columns import Column, get_common_length
from streamfit.core.inputs.times import (
    NANOSECOND_RANGES,
    NUMPY_TIME_TYPE_NAMES,
    normalize_x,
    to_x_value,
)
from streamfit.core.serialization.encoding import SAFE_INTEGER_LIMIT, Json

# The values, in all columns together, that are grouped at a time: enough for each of a hundred keys
# to amortize a kernel's set-up.
_MAX_BLOCK_VALUES = 2**21
# Slicing one row from a data frame costs as much as converting this many values to Python objects.
_SLICE_COST_IN_VALUES = 100

type _RowGroups = list[tuple[object, Sequence[int]]]  # each key, with the indices of its rows


def read_key(key: object) -> Hashable:
    """Validate a group's `key` and return it, with a NumPy time as a datetime or timedelta.

    Raises:
        BadPointError: `key` is unhashable, is not equal to itself (NaN, NaT), or is a NumPy time
            that cannot be converted.
    """
    try:
        if type(key).__name__ in NUMPY_TIME_TYPE_NAMES:  # so that it equals the key from a column
            return to_x_value(*normalize_x(key, "key"))
        hash(key)
        if key == key:  # otherwise every occurrence would start a new group
            return key
    except TypeError, ValueError:
        pass
    raise BadPointError(f"key is {format_value(key)}, but must be hashable, and not NaN or NaT")


def encode_key(key: object) -> Json:
    """Return a group's `key` as JSON, or raise `StateError` if its type cannot be saved.

    None, booleans, strings and small integers stay as they are, and a tuple becomes a list. Large
    integers, floats, bytes, dates, datetimes and timedeltas become tagged objects, such as
    `{"float": "0x1.8p+0"}`. A time that is out of range in UTC raises `BadPointError`.
    """
    if getattr(getattr(key, "dtype", None), "kind", "?") in "biufU":  # a NumPy number or string
        key = key.item()  # type: ignore[attr-defined]
    if type(key).__name__ in NUMPY_TIME_TYPE_NAMES:
        key = read_key(key)
    if key is None or isinstance(key, bool):
        return key
    if isinstance(key, str):
        return str.__str__(key)  # the plain value of a subclass, such as an enum
    if isinstance(key, tuple):
        return list(map(encode_key, key))
    if isinstance(key, int):
        return int(key) if abs(key) < SAFE_INTEGER_LIMIT else {"int": hex(key)}
    if isinstance(key, float):
        return {"float": key.hex()}
    if isinstance(key, bytes):
        return {"bytes": key.hex()}
    if isinstance(key, date) and not isinstance(key, datetime):
        return {"date": key.isoformat()}
    if isinstance(key, datetime | timedelta):
        nanoseconds, axis = normalize_x(key, "key")
        return {"time": hex(int(nanoseconds)), "axis": axis}
    raise StateError(
        f"the key {format_value(key)} cannot be saved: "
        "use strings, numbers, bytes, dates, times, None or tuples of them"
    )


def decode_key(saved: object) -> Hashable:
    """Return the group key that `encode_key` encoded as `saved`.

    Raise `StateError` for an unknown form, and `ValueError` or `OverflowError` for invalid text.
    """
    match saved:
        case None | str() | int():
            return saved
        case list():
            return tuple(map(decode_key, saved))
        case {"int": str(text)}:
            return int(text, 16)
        case {"float": str(text)}:
            return read_key(float.fromhex(text))
        case {"bytes": str(text)}:
            return bytes.fromhex(text)
        case {"date": str(text)}:
            return date.fromisoformat(text)
        case {"time": str(text), "axis": str(axis)} if axis in NANOSECOND_RANGES:
            return to_x_value(int(text, 16), axis)
    raise StateError(
        "a saved key must be null, a string, an integer, a list or a tagged object; "
        f"got {format_value(saved)}"
    )


class _ColumnSink(Protocol):
    """The part of `SeriesAccumulator` that receives the rows of one key."""

    def stage_columns(
        self, xs: Sequence[Column], ys: object, weights: object
    ) -> Callable[[], None]:
        """Compute the state with the columns added, and return a function that commits it."""


class KeyedColumns:
    """The columns of one `Grouped.add_columns` call, which have a key for each row."""

    def __init__(
        self, keys: object, xs: Sequence[Column], ys: object, weights: object, skip_bad: bool
    ) -> None:
        """Wrap the columns, or raise `BadPointError` if their lengths differ.

        `keys` holds each row's group key, `xs` the x columns, and `weights` may be None. `skip_bad`
        makes `dispatch_rows` skip the rows with invalid keys.
        """
        self._key_column = Column(keys, "key")
        self._x_column_count = len(xs)
        self._has_weights = weights is not None
        self._skip_bad = skip_bad
        self._value_columns = [*xs, Column(ys, "y")]
        if self._has_weights:
            self._value_columns.append(Column(weights, "weight"))
        self._row_count = get_common_length([self._key_column, *self._value_columns])

    def dispatch_rows(self, get_sink: Callable[[Hashable], _ColumnSink | None]) -> int:
        """Add each group's rows, in order, to the accumulator `get_sink(key)`, unless it is None.

        Rows are grouped in blocks to bound memory, so `get_sink` may be called again for a key.

        Returns:
            The number of rows that were skipped for an invalid key.

        Raises:
            BadPointError: For the first invalid row that is not skipped. The accumulators may have
                received other rows, so they should be disposable copies.
        """
        invalid_key_count = 0
        block_size = _MAX_BLOCK_VALUES // len(self._value_columns)
        for start in range(0, self._row_count, block_size):
            invalid_key_count += self._dispatch_block(get_sink, start, start + block_size)
        return invalid_key_count

    def _dispatch_block(
        self, get_sink: Callable[[Hashable], _ColumnSink | None], start: int, stop: int
    ) -> int:
        """Add each of the rows `start:stop` to the accumulator `get_sink(key)` of its group.

        Rows for which that is None are ignored. Return the number of rows skipped for an invalid
        key.

        Raises:
            BadPointError: For the first invalid row that is not skipped, after trying every key.
        """
        indices_by_key, invalid_groups = _group_rows_by_key(self._key_column, start, stop)
        block_columns = [column.slice_rows(start, stop) for column in self._value_columns]
        errors = []  # the index in the block, and the cause
        if not self._skip_bad:
            errors = [(int(indices[0]), cause) for indices, cause in invalid_groups]
        for key, indices in indices_by_key.items():
            if (sink := get_sink(key)) is None:
                continue
            columns = [column.take_rows(indices) for column in block_columns]
            xs = columns[: self._x_column_count]
            ys = columns[self._x_column_count]
            weights = columns[-1] if self._has_weights else None
            try:
                commit_columns = sink.stage_columns(xs, ys, weights)
                commit_columns()
            except BadPointError as error:
                errors.append((int(indices[error.position or 0]), error.cause))
        if errors:
            index, cause = min(errors)
            raise BadPointError(cause, start + index)
        return sum(len(indices) for indices, _ in invalid_groups)


def _group_rows_by_key(
    keys: Column, start: int, stop: int
) -> tuple[dict[Hashable, Sequence[int]], list[tuple[Sequence[int], str]]]:
    """Group the rows `start:stop` by key, as indices relative to `start`.

    Returns:
        The indices of each valid key, in order of first appearance; and `(indices, error message)`
        for each invalid key.
    """
    groups = _group_by_code(keys, start, stop)
    if groups is None:
        groups = _group_by_value(keys.read_user_values(start, stop))
    indices_by_key = {}
    invalid_groups = []
    for key, indices in groups:
        try:
            indices_by_key[read_key(key)] = indices
        except BadPointError as error:
            invalid_groups.append((indices, error.cause))
    return indices_by_key, invalid_groups


def _group_by_code(keys: Column, start: int, stop: int) -> _RowGroups | None:
    """Group the rows `start:stop` of `keys` with NumPy, as `(key, indices relative to start)`.

    Return None if the container cannot encode its keys as integers, or gives equal keys different
    integers.
    """
    if (codes := keys.source.compute_group_codes(start, stop)) is None:
        return None
    index_groups = _group_indices_by_code(codes)
    if len(index_groups) * _SLICE_COST_IN_VALUES < len(codes):
        first_rows = [start + int(indices[0]) for indices in index_groups]
        group_keys = [keys.read_user_values(row, row + 1)[0] for row in first_rows]
    else:
        all_keys = keys.read_user_values(start, stop)
        group_keys = [all_keys[indices[0]] for indices in index_groups]
    if len(_group_by_value(group_keys)) < len(group_keys):  # as with 0.0 and −0.0
        return None
    return list(zip(group_keys, index_groups))


def _group_indices_by_code(codes: Array) -> list[Sequence[int]]:
    """Return the ascending indices of each distinct integer in `codes`, by first appearance."""
    # NumPy sorts integers of up to 16 bits in linear time. Narrowing wraps around, but codes stay
    # distinct if their range fits the type.
    code_range = int(codes.max()) - int(codes.min())
    if code_range < 2**16:
        codes = codes.astype("uint8" if code_range < 2**8 else "uint16")
    sort_indices = codes.argsort(kind="stable")
    sorted_codes = codes.take(sort_indices)
    change_indices = get_numpy_module().flatnonzero(sorted_codes[1:] != sorted_codes[:-1]) + 1
    boundaries = [0, *change_indices.tolist(), len(codes)]
    index_groups = [sort_indices[start:stop] for start, stop in pairwise(boundaries)]
    first_rows = sort_indices.take(boundaries[:-1])
    return [index_groups[group] for group in first_rows.argsort().tolist()]


def _group_by_value(keys: list[object]) -> _RowGroups:
    """Return `(key, its indices in keys)` for each distinct key, in order of first appearance.

    Each occurrence of an unhashable key is a separate group.
    """
    indices_by_key: dict[object, array[int]] = {}  # NumPy can index with an `array` without a copy
    groups: _RowGroups = []
    for index, key in enumerate(keys):
        try:
            indices_by_key[key].append(index)
        except KeyError:
            indices_by_key[key] = indices = array("q", [index])
            groups.append((key, indices))
        except TypeError:  # unhashable
            groups.append((key, [index]))
    return groups
