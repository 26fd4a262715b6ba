"""`Vector`, a validated column in a NumPy array, and operations on either a `Vector` or a list.

A `Vector` is a sequence of built-in numbers, so code that is written for lists is correct for it
too. Array-aware code uses its `array` attribute, and avoids creating a Python object per value.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import le, sub
from typing import Any, overload

type Array = Any  # NumPy's own types cannot be named without importing it

_MAX_INT64 = 2**63 - 1  # a greater difference of two integers would wrap around in an array


def get_numpy_module() -> Array:
    """Return the `numpy` module without importing it. A caller that has an array has loaded it."""
    return sys.modules["numpy"]


class Vector(Sequence[float]):
    """A read-only sequence of finite values in a contiguous float64, int64 or uint64 array.

    The array may belong to the user, who can modify it later. A state must therefore copy the
    values that it retains, and not reference the vector.
    """

    __slots__ = ("_min_max", "array")

    def __init__(self, array: Array) -> None:
        """Wrap a contiguous 1-D NumPy `array` of finite 64-bit numbers, without copying it."""
        self.array = array
        self._min_max: tuple[float, float] | None = None

    def __len__(self) -> int:
        """Return the number of values."""
        return len(self.array)

    def __iter__(self) -> Iterator[float]:
        """Iterate over the values as built-in ints or floats."""
        return iter(to_python_sequence(self))

    @overload
    def __getitem__(self, index: int) -> float: ...
    @overload
    def __getitem__(self, index: slice) -> Vector: ...
    def __getitem__(self, index: int | slice) -> float | Vector:
        """Return one value as a built-in number, or a slice as a `Vector` that shares memory."""
        return Vector(self.array[index]) if isinstance(index, slice) else self.array.item(index)

    def get_min_max(self) -> tuple[float, float]:
        """Return the minimum and the maximum as built-in numbers. The result is cached."""
        if self._min_max is None:
            np = get_numpy_module()
            minimum = np.minimum.reduce(self.array).item()
            maximum = np.maximum.reduce(self.array).item()
            self._min_max = minimum, maximum
        return self._min_max


def to_python_sequence(column: Sequence[float]) -> Sequence[float]:
    """Convert a `Vector` (a wrapped NumPy array) to a list. Return other sequences unchanged."""
    return column.array.tolist() if type(column) is Vector else column


def get_min_max(column: Sequence[float]) -> tuple[float, float]:
    """Return the minimum and the maximum of a non-empty column."""
    return column.get_min_max() if type(column) is Vector else (min(column), max(column))


def to_searchable_view(column: Sequence[float]) -> Sequence[float]:
    """Return a `Vector` (a wrapped NumPy array) as a memoryview, which `bisect` indexes faster.

    Return any other sequence unchanged.
    """
    if type(column) is Vector:
        column = column.array.view("uint8").data.cast(column.array.dtype.char)
    return column


def is_ascending(column: Sequence[float]) -> bool:
    """Return whether every value is greater than or equal to the previous one."""
    if type(column) is Vector:
        return bool((column.array[:-1] <= column.array[1:]).all())
    return all(map(le, column, islice(column, 1, None)))


def has_bounded_steps(column: Sequence[float], max_step: float) -> bool:
    """Return whether each value minus the previous one is from 0 to `max_step`, inclusive."""
    if not is_ascending(column):
        return False
    if type(column) is not Vector or column[-1] - column[0] > _MAX_INT64:
        return max(map(sub, islice(column, 1, None), column), default=0) <= max_step
    steps = column.array[1:] - column.array[:-1]
    return bool(steps.max(initial=0).item() <= max_step)


def subtract_origin(column: Vector, origin: float) -> Array:
    """Return `column - origin` as a new float64 array. `origin` must be a value of the column.

    Unless their range overflows int64, integers are subtracted before they are converted, so that
    each result is rounded only once.
    """
    values = column.array
    minimum, maximum = column.get_min_max()
    # Over a range that overflows int64, the error of converting first is negligible.
    if type(minimum) is float or maximum - minimum > _MAX_INT64:
        return values - float(origin)
    return (values - values.dtype.type(origin)).view("int64").astype("float64")


def get_sort_indices(column: Sequence[float]) -> Sequence[int]:
    """Return the indices that sort `column` in ascending order. The sort need not be stable."""
    if type(column) is Vector:
        indices: Sequence[int] = column.array.argsort()
        return indices
    return sorted(range(len(column)), key=column.__getitem__)


def take_indices(column: Sequence[float], indices: Sequence[int]) -> Sequence[float]:
    """Return the values at `indices`: a `Vector` (NumPy wrapper) for a `Vector`, else a list."""
    if type(column) is Vector:
        return Vector(column.array.take(indices))
    return list(map(column.__getitem__, indices))
