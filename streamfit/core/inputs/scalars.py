"""Validation of one number. Integers and floats stay exact; other reals go through `float()`."""

import sys
from collections.abc import Callable
from operator import index
from typing import Any
lazy from numbers import Complex, Integral, Number, Real

from streamfit.core.errors import BadPointError, format_value

MAX_FLOAT = sys.float_info.max

# The conversion to int or float for each numeric type seen so far. It is a cache, because
# `isinstance` is slow for the abstract classes in `numbers`.
NUMBER_CONVERTERS: dict[type, Callable[[Any], float]] = {bool: int, int: int, float: float}


class InvalidValue:
    """A placeholder for a value that is known to be invalid. Reading it raises with its `cause`."""

    def __init__(self, cause: str) -> None:
        """Store `cause`, the error message to raise when this placeholder is read as a number."""
        self.cause = cause


def read_number(value: object, name: str, max_magnitude: float = MAX_FLOAT) -> float:
    """Return `value` as a plain int or float.

    Raises:
        BadPointError: `value` is not a finite real number within ±`max_magnitude`. The message
            calls it `name`.
    """
    if type(value) is float or type(value) is int:
        number: float = value
    else:
        try:
            number = NUMBER_CONVERTERS.get(type(value), _convert_unknown_type)(value)
        except TypeError, ValueError, OverflowError:
            if type(value) is InvalidValue:
                raise BadPointError(value.cause) from None
            raise BadPointError(f"{name} is {format_value(value)}, not a finite number") from None
    if -max_magnitude <= number <= max_magnitude:
        return number
    if number - number != 0:  # NaN or infinity; `isfinite` would overflow on a huge int
        raise BadPointError(f"{name} is {format_value(value)}, not a finite number")
    raise BadPointError(
        f"{name} is {format_value(value)}, beyond the limit of ±{max_magnitude:.2g}"
    )


def read_weight(value: object, max_weight: float = MAX_FLOAT, allows_weights: bool = True) -> float:
    """Return a weight as a plain int or float from 0 to `max_weight`, or raise `BadPointError`.

    Unless `allows_weights`, only 0 and 1 are valid.
    """
    weight = read_number(value, "weight", max_weight)
    if not allows_weights and weight not in (0, 1):
        raise BadPointError(
            f"weight is {format_value(value)}, but this accumulator takes only 0 or 1"
        )
    if weight < 0:
        raise BadPointError(f"weight is {format_value(value)}, but must not be negative")
    return weight


def read_bounded_int(value: object, name: str, minimum: int, maximum: int) -> int:
    """Return `value` as an int from `minimum` to `maximum`, or raise `ValueError` about `name`.

    Booleans and floats are rejected.
    """
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ValueError(f"{name} must be an integer; got {format_value(value)}")
    integer = index(value)
    if not minimum <= integer <= maximum:
        raise ValueError(f"{name} must be from {minimum} to {maximum:,}; got {format_value(value)}")
    return integer


def read_positive_number(value: object, name: str, *, allow_zero: bool = False) -> float:
    """Return `value` as a finite, positive int or float, or raise `ValueError` about `name`.

    With `allow_zero`, 0 is valid too.
    """
    try:
        number = read_number(value, name)
    except BadPointError as error:
        raise ValueError(error.cause) from None
    if number < 0 or (number == 0 and not allow_zero):
        requirement = "non-negative" if allow_zero else "positive"
        raise ValueError(f"{name} must be {requirement}; got {format_value(value)}")
    return number


def _convert_unknown_type(value: Any) -> float:
    """Convert a real number to int or float, and cache its type in `NUMBER_CONVERTERS`.

    A NumPy bool, or a 0-d array or tensor, is converted by its value and is not cached.

    Raises:
        TypeError: `value` is not a real number.
        ValueError: `value` is a 0-d array that is masked or not finite.
    """
    if hasattr(value, "dtype") and not isinstance(value, Real):
        # A torch dtype has no `kind`.
        if getattr(value, "shape", None) != () or getattr(value.dtype, "kind", "f") not in "biuf":
            raise TypeError
        return read_number(value.tolist(), "value")  # tolist() gives None for a masked value
    if getattr(getattr(value, "dtype", None), "kind", "") == "m":
        raise TypeError  # timedelta64 is registered as Integral
    is_decimal = isinstance(value, Number) and not isinstance(value, Complex)
    if isinstance(value, Integral):
        NUMBER_CONVERTERS[type(value)] = int
    elif isinstance(value, Real) or is_decimal:
        NUMBER_CONVERTERS[type(value)] = float
    else:
        raise TypeError
    return NUMBER_CONVERTERS[type(value)](value)
