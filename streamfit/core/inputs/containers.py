"""Uniform access to the containers that a column can come from.

A `ColumnSource` wraps a Python sequence, or a NumPy, pandas, polars or Arrow column. No array
library is imported here: each container is recognized by its attributes. Arrays are converted a
slice at a time, so that extra memory is bounded. The user's container is never modified.

A column of times is read as integer *ticks*, whose length is the source's `tick_nanoseconds`.
"""

import sys
from collections.abc import Sequence
from math import nan
from typing import Any
lazy from importlib.util import find_spec

from streamfit.core.exact.vector import Array, get_numpy_module
from streamfit.core.inputs.times import (
    AWARE,
    DURATION,
    NAIVE,
    NOT_A_TIME,
    UNIT_NANOSECONDS,
    convert_numpy_times,
)

type ForeignValue = Any  # a container that a user passed, or a value from one
# An array of numbers or ticks, and a boolean mask of the missing ones, or None if none is missing.
type ArrayWithMask = tuple[Array, Array | None]

# The column length at which converting the values to Python objects costs as much as loading NumPy.
_MIN_LENGTH_TO_LOAD_NUMPY = 500_000
_ARROW_NUMERIC_TYPES = "int", "uint", "float", "double", "halffloat", "bool"  # without bit widths
_ARROW_DATE_UNITS = {"date32[day]": "D", "date64[ms]": "ms"}
_POLARS_NUMERIC_PREFIXES = "Int", "UInt", "Float", "Boolean"


class ColumnSource:
    """A column in any container that can be sliced. Subclasses adapt particular libraries.

    Attributes:
        values: The container.
        axis: The axis, if the container's type shows that it holds times; otherwise None.
        tick_nanoseconds: If `axis` is set, the values are integer multiples of this length.
        has_dates: Whether the times are dates rather than datetimes.
    """

    axis: str | None = None
    tick_nanoseconds = 1
    has_dates = False

    def __init__(self, values: ForeignValue) -> None:
        """Wrap the sliceable container `values`, without copying it."""
        self.values = values

    def read_list(self, start: int, stop: int) -> list[ForeignValue]:
        """Return the rows `start:stop` as a new list of Python objects."""
        rows = self.values[start:stop]
        if type(rows) is list:
            return rows
        return rows.tolist() if hasattr(rows, "tolist") else list(rows)

    def compute_group_codes(self, start: int, stop: int) -> Array | None:
        """Return an integer code array for the rows `start:stop`; equal codes mean equal values.

        Return None if the container has no fast way to compute it, as by default.
        """
        return None

    def slice_rows(self, start: int, stop: int) -> ColumnSource:
        """Return a list-backed copy of the rows `start:stop`, which supports `take_rows`."""
        return self._copy_time_type_to(ColumnSource(self.read_list(start, stop)))

    def take_rows(self, indices: Sequence[int]) -> ColumnSource:
        """Return a source of the rows at `indices`. This source must come from `slice_rows`."""
        index_list = ColumnSource(indices).read_list(0, len(indices))  # `indices` may be an array
        return self._copy_time_type_to(ColumnSource([self.values[index] for index in index_list]))

    def _copy_time_type_to(self, target: ColumnSource) -> ColumnSource:
        """Give `target` this column's kind of time, time unit and `has_dates`, and return it."""
        target.axis = self.axis
        target.tick_nanoseconds = self.tick_nanoseconds
        target.has_dates = self.has_dates
        return target


class ArraySource(ColumnSource):
    """A column of numbers or ticks that can be read as NumPy arrays.

    This class wraps a plain `ndarray`. Subclasses override `read_array` for other containers.

    Attributes:
        missing_mask: A boolean array that marks the missing values, or None.
    """

    missing_mask: Array | None = None

    def read_array(self, start: int, stop: int) -> ArrayWithMask:
        """Return the rows `start:stop` as an array, and a mask of the missing values or None."""
        missing_mask = None if self.missing_mask is None else self.missing_mask[start:stop]
        return self.values[start:stop], missing_mask

    def read_list(self, start: int, stop: int) -> list[ForeignValue]:
        """Return the rows `start:stop` as Python numbers, with None for missing values."""
        array, missing_mask = self.read_array(start, stop)
        values: list[ForeignValue] = array.tolist()
        if missing_mask is not None:
            for index in missing_mask.nonzero()[0].tolist():
                values[index] = None
        return values

    def compute_group_codes(self, start: int, stop: int) -> Array | None:
        """Return the rows `start:stop` as an array of integer codes for grouping equal values.

        The values are their own codes. Return None unless all are integers or booleans, with none
        missing.
        """
        array, missing_mask = self.read_array(start, stop)
        return array if missing_mask is None and array.dtype.kind in "biu" else None

    def slice_rows(self, start: int, stop: int) -> ColumnSource:
        """Return a source of the rows `start:stop` as a contiguous array, for `take_rows`."""
        array, missing_mask = self.read_array(start, stop)
        return self._wrap_array(get_numpy_module().ascontiguousarray(array), missing_mask)

    def take_rows(self, indices: Sequence[int]) -> ColumnSource:
        """Return a source of the rows at `indices`. This source must come from `slice_rows`."""
        missing_mask = None if self.missing_mask is None else self.missing_mask.take(indices)
        return self._wrap_array(self.values.take(indices), missing_mask)

    def _wrap_array(self, array: Array, missing_mask: Array | None) -> ColumnSource:
        """Return an `ArraySource` of `array` and `missing_mask`, with this one's time dtype."""
        source = ArraySource(array)
        source.missing_mask = missing_mask
        return self._copy_time_type_to(source)


def create_column_source(values: ForeignValue, name: str) -> ColumnSource:
    """Return the adapter that reads slices of the 1-D container or iterable `values`.

    `name` is used in error messages. An iterable that is not a tuple, a range or a recognized array
    is copied to a list.
    """
    if isinstance(values, tuple | range):
        return ColumnSource(values)
    if sys.modules.get("numpy") and isinstance(values, get_numpy_module().ndarray):
        return _create_numpy_source(values, name)
    container_type = type(values)  # a pandas Series instance also has its labels as attributes
    if hasattr(container_type, "to_pylist") and hasattr(container_type, "null_count"):
        return _create_arrow_source(values)
    if hasattr(container_type, "to_physical"):
        return _create_polars_source(values)
    if hasattr(container_type, "levels"):  # a pandas MultiIndex
        return ColumnSource(values)
    if hasattr(container_type, "factorize"):
        return _create_pandas_source(getattr(values, "array", values), name)
    if hasattr(values, "to_numpy") and _is_numpy_dtype(getattr(values, "dtype", None)):
        return _create_numpy_source(values.to_numpy(), name)
    return ColumnSource(values if hasattr(values, "tolist") else list(values))


def is_table(value: object) -> bool:
    """Return whether `value` is a data frame, an Arrow table or a 2-D array."""
    shape = getattr(value, "shape", None)
    return (isinstance(shape, tuple) and len(shape) == 2) or _is_arrow_table(value)


def get_column_names(table: ForeignValue) -> Sequence[object] | None:
    """Return the column names of a data frame or an Arrow table, or None for a 2-D array."""
    names = getattr(table, "column_names" if _is_arrow_table(table) else "columns", None)
    return None if names is None else list(names)


def get_table_columns(table: ForeignValue) -> list[ForeignValue]:
    """Return the columns of a data frame, an Arrow table or a 2-D array, from left to right."""
    if _is_arrow_table(table):
        return list(table.columns)
    if hasattr(type(table), "getA"):  # a numpy.matrix, whose columns would be matrices too
        table = table.getA()
    indexer: ForeignValue = getattr(table, "iloc", table)
    return [indexer[:, index] for index in range(table.shape[1])]


def _is_arrow_table(value: object) -> bool:
    """Return whether `value` is an Arrow table or record batch."""
    return hasattr(type(value), "column_names") and hasattr(type(value), "columns")


def _is_numpy_dtype(dtype: object) -> bool:
    """Return whether `dtype` is one of NumPy's, rather than of pandas or another library."""
    return hasattr(dtype, "isnative")


def _is_numeric_dtype(dtype: ForeignValue) -> bool:
    """Return whether `dtype` is a NumPy boolean, integer or float type of at most 64 bits."""
    return getattr(dtype, "kind", "?") in "biuf" and dtype.itemsize <= 8


def _try_load_numpy(column: ForeignValue) -> bool:
    """Return whether NumPy is imported, first importing it if `column` is long enough to gain.

    `column` is a polars or Arrow column, whose `to_numpy` performs the import if NumPy is
    installed.
    """
    is_worth_loading = "numpy" not in sys.modules and len(column) >= _MIN_LENGTH_TO_LOAD_NUMPY
    if is_worth_loading and find_spec("numpy"):
        column[:0].to_numpy()
    return sys.modules.get("numpy") is not None


def _choose_time_axis(is_duration: bool, time_zone: object) -> str:
    """Return the kind of time: `DURATION`, or else `AWARE` with a `time_zone`, or `NAIVE`."""
    if is_duration:
        return DURATION
    return AWARE if time_zone else NAIVE


# NumPy


def _create_numpy_source(array: Array, name: str) -> ColumnSource:
    """Return the adapter that reads slices of a NumPy `array`. `name` is used in errors.

    It is an `ArraySource` for times or real numbers of at most 64 bits, and otherwise a
    `ColumnSource`, which reads lists.
    """
    if array.dtype.kind in "mM":
        source = _NumpySource(array)
        _, source.tick_nanoseconds, source.axis = convert_numpy_times(array[:0], name)
        return source
    if not _is_numeric_dtype(array.dtype):
        return ColumnSource(array)
    return ArraySource(array) if type(array) is get_numpy_module().ndarray else _NumpySource(array)


class _NumpySource(ArraySource):
    """A NumPy array that needs conversion: one of times, a masked array or another subclass."""

    def read_array(self, start: int, stop: int) -> ArrayWithMask:
        """Return the rows `start:stop` as an array, and a mask of masked or NaT values or None.

        Times become integer multiples of `tick_nanoseconds`.
        """
        np = get_numpy_module()
        rows = self.values[start:stop]
        array = np.asarray(rows)
        missing_mask = getattr(rows, "mask", False)
        if self.axis:
            array, _, _ = convert_numpy_times(array, "")
            missing_mask = (array == NOT_A_TIME) | missing_mask
        return array, missing_mask if np.any(missing_mask) else None


# pandas


def _create_pandas_source(array: ForeignValue, name: str) -> ColumnSource:
    """Return the adapter that reads slices of a pandas array, such as `Series.array`.

    The dtype selects the adapter. `name` is used in error messages.
    """
    dtype = array.dtype
    if getattr(dtype, "tz", None):
        source = _create_numpy_source(array.to_numpy(dtype=f"datetime64[{dtype.unit}]"), name)
        source.axis = AWARE
        return source
    if hasattr(array, "categories"):
        return _PandasCategoricalSource(array)
    if _is_numpy_dtype(dtype) or type(array).__name__ == "NumpyExtensionArray":
        numpy_array = get_numpy_module().asarray(array)
        if numpy_array.dtype.kind == "O":
            return _PandasSource(array)
        return _create_numpy_source(numpy_array, name)
    if hasattr(dtype, "pyarrow_dtype") and dtype.kind in "mMbiuf":
        return _create_arrow_source(array.__arrow_array__())
    if _is_numeric_dtype(getattr(dtype, "numpy_dtype", None)):
        return _PandasNullableSource(array)
    return _PandasSource(array)


class _PandasSource(ColumnSource):
    """A pandas array of Python objects or strings."""

    def compute_group_codes(self, start: int, stop: int) -> Array | None:
        """Return an integer per row of `start:stop` from `factorize`, for grouping equal values.

        Return None if `factorize` fails, or may have given unequal values the same integer.
        """
        rows = self.values[start:stop]
        try:
            codes, uniques = rows.factorize()
        except TypeError, NotImplementedError:  # for unhashable values, such as lists
            return None
        if rows.dtype.name != "object" and getattr(rows.dtype, "storage", None) != "python":
            return codes
        # For Python objects, pandas equates None with NaN, and some releases end a string at a NUL.
        np = get_numpy_module()
        is_exact = codes.min() >= 0 and (np.asarray(uniques).take(codes) == np.asarray(rows)).all()
        return codes if is_exact else None


class _PandasCategoricalSource(_PandasSource):
    """A pandas categorical array."""

    def read_list(self, start: int, stop: int) -> list[ForeignValue]:
        """Return the category of each of the rows `start:stop`, with NaN for missing values."""
        # `tolist()` would round integers to floats if any value is missing.
        rows = self.values[start:stop]
        values_by_code = [*rows.categories.tolist(), nan]  # the code of a missing value is -1
        return list(map(values_by_code.__getitem__, rows.codes.tolist()))

    def compute_group_codes(self, start: int, stop: int) -> Array:
        """Return the integer category code of each of the rows `start:stop`; -1 if missing."""
        return self.values[start:stop].codes


class _PandasNullableSource(ArraySource, _PandasSource):
    """A pandas array of a nullable numeric dtype, such as "Int64"."""

    read_list = _PandasSource.read_list
    compute_group_codes = _PandasSource.compute_group_codes

    def read_array(self, start: int, stop: int) -> ArrayWithMask:
        """Return the rows `start:stop` as an array with 0 for NA, and a mask of those or None."""
        rows = self.values[start:stop]
        dtype = rows.dtype.numpy_dtype
        missing_mask = rows.isna()
        if missing_mask.any():  # by default, `to_numpy()` would round integers to floats
            return rows.to_numpy(dtype=dtype, na_value=dtype.type(0).item()), missing_mask
        return rows.to_numpy(dtype=dtype), None


# polars


def _create_polars_source(series: ForeignValue) -> ColumnSource:
    """Return the adapter that reads slices of a polars Series, with times as integers."""
    dtype_name = str(series.dtype)
    has_dates = dtype_name == "Date"
    time_unit = "D" if has_dates else getattr(series.dtype, "time_unit", None)
    if not (time_unit or dtype_name.startswith(_POLARS_NUMERIC_PREFIXES)) or "128" in dtype_name:
        return _PolarsSource(series)  # NumPy has no such numeric type
    numbers = series.to_physical()  # `to_list()` on times would drop their nanoseconds
    source = _PolarsArraySource(numbers) if _try_load_numpy(numbers) else _PolarsSource(numbers)
    if time_unit:
        time_zone = getattr(series.dtype, "time_zone", None)
        source.axis = _choose_time_axis(dtype_name.startswith("Duration"), time_zone)
        source.tick_nanoseconds = UNIT_NANOSECONDS[time_unit]
        source.has_dates = has_dates
    return source


class _PolarsSource(ColumnSource):
    """A polars Series that is read as lists: no NumPy number type fits, or NumPy is not loaded."""

    def read_list(self, start: int, stop: int) -> list[ForeignValue]:
        """Return the rows `start:stop` as a list of Python objects, with None for nulls."""
        return list(self.values[start:stop].to_list())

    def compute_group_codes(self, start: int, stop: int) -> Array | None:
        """Return an integer per row of `start:stop`, such that equal integers mean equal values.

        Return None unless the rows are strings or categories, and NumPy is loaded.
        """
        rows = self.values[start:stop]
        dtype_name = str(rows.dtype)
        if not (dtype_name.startswith(("String", "Cat", "Enum")) and _try_load_numpy(rows)):
            return None
        if dtype_name == "String":
            rows = rows.cast(sys.modules["polars"].Enum(rows.unique().drop_nulls()))
        return rows.to_physical().cast(int).fill_null(-1).to_numpy()


class _PolarsArraySource(ArraySource):
    """A polars Series of numbers or ticks that is read as NumPy arrays."""

    def read_array(self, start: int, stop: int) -> ArrayWithMask:
        """Return the rows `start:stop` as an array with 0 for nulls, and their mask or None."""
        rows = self.values[start:stop]
        if rows.null_count():
            return rows.fill_null(strategy="zero").to_numpy(), rows.is_null().to_numpy()
        return rows.to_numpy(), None


# Arrow


def _create_arrow_source(array: ForeignValue) -> ColumnSource:
    """Return the adapter that reads slices of an Arrow (chunked) array, with times as integers."""
    type_name = str(array.type)
    has_times = type_name.startswith(("date", "timestamp", "duration"))
    if not (has_times or type_name.rstrip("0123456789") in _ARROW_NUMERIC_TYPES):
        return _ArrowSource(array)
    numbers = array.cast(f"int{array.type.bit_width}") if has_times else array  # without a copy
    source = _ArrowArraySource(numbers) if _try_load_numpy(numbers) else _ArrowSource(numbers)
    if has_times:
        time_zone = getattr(array.type, "tz", None)
        time_unit = _ARROW_DATE_UNITS.get(type_name) or array.type.unit
        source.axis = _choose_time_axis(type_name.startswith("duration"), time_zone)
        source.tick_nanoseconds = UNIT_NANOSECONDS[time_unit]
        source.has_dates = type_name.startswith("date")
    return source


class _ArrowSource(ColumnSource):
    """An Arrow array that is read as lists: no NumPy number type fits, or NumPy is not loaded."""

    def read_list(self, start: int, stop: int) -> list[ForeignValue]:
        """Return the rows `start:stop` as a list of Python objects, with None for nulls."""
        return list(self.values[start:stop].to_pylist())

    def compute_group_codes(self, start: int, stop: int) -> Array | None:
        """Return an integer per row of `start:stop`, such that equal integers mean equal values.

        Return None unless the rows are strings or bytes, and NumPy is loaded.
        """
        rows = self.values[start:stop]
        if hasattr(rows.type, "index_type"):
            # A dictionary array must be decoded first, because each chunk has its own dictionary,
            # which may have duplicates. Arrow cannot decode a dictionary of string views.
            if str(rows.type.value_type).endswith("view"):
                return None
            rows = rows.cast(rows.type.value_type)
        if not (str(rows.type).endswith(("string", "binary")) and _try_load_numpy(rows)):
            return None
        encoded = rows.dictionary_encode(null_encoding="encode")
        chunks = getattr(encoded, "chunks", [encoded])
        return get_numpy_module().concatenate([chunk.indices for chunk in chunks])


class _ArrowArraySource(ArraySource):
    """An Arrow array of numbers or ticks that is read as NumPy arrays."""

    def read_array(self, start: int, stop: int) -> ArrayWithMask:
        """Return the rows `start:stop` as an array with 0 for nulls, and their mask or None."""
        np = get_numpy_module()
        rows = self.values[start:stop]
        if rows.null_count:
            fill_value = False if rows.type == "bool" else 0
            return np.asarray(rows.fill_null(fill_value)), np.asarray(rows.is_null())
        return np.asarray(rows), None
