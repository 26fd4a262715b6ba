"""Exact numbers as JSON strings, so that tools which read JSON numbers as doubles lose nothing.

- A *number* is `<odd hex integer>p<power of two>`, as in `0x3p-1` for 1.5.
- A *count* is a JSON integer, or a hex string from 2 ** 53 up.
- A *column* of numbers is `<unit> <base64>`, or only the unit if every value is zero. The unit is
  the greatest number that divides every value. For each value, divided by the unit, the bytes hold
  its length and then its two's complement, low byte first.

All three are canonical: equal values give equal text, whether they were integers or floats.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from math import gcd, isfinite, ldexp
from typing import Any, cast
lazy from binascii import a2b_base64, b2a_base64

from streamfit.core.errors import StateError, format_value

type Json = Mapping[str, Json] | Sequence[Json] | str | float | None
type JsonObject = Mapping[str, Any]  # JSON input that has not been validated yet

MANTISSA_BITS = 53  # the precision of a float, including the implicit leading bit
MAX_FRACTION_BITS = 1074  # every float is a multiple of 2 ** -MAX_FRACTION_BITS
MAX_INTEGER_BITS = 1024  # the magnitude of every valid value is below 2 ** MAX_INTEGER_BITS
MAX_COUNT_BITS = 128  # a count of points is below 2 ** MAX_COUNT_BITS
SAFE_INTEGER_LIMIT = 2**53  # a double represents every integer of smaller magnitude exactly
_MAX_HEX_COUNT_LENGTH = len("0x") + MAX_COUNT_BITS // 4  # characters

# A value in a column is a sum of products, each of at most a weight and two values.
_MAX_FACTOR_COUNT = 3
_MAX_VALUE_BITS = _MAX_FACTOR_COUNT * (MAX_INTEGER_BITS + 1 + MAX_FRACTION_BITS) + MAX_COUNT_BITS
_MAX_VALUE_BYTES = _MAX_VALUE_BITS // 8 + 1
_LENGTH_CONTINUATION = 255  # a length byte of this value is added to the next length byte


def create_invalid_state_error(problem: str) -> StateError:
    """Return the `StateError` for a state that no points could have produced, citing `problem`."""
    return StateError(f"impossible state: {problem}")


def require_valid_state(condition: object, problem: str) -> None:
    """Raise a `StateError` that cites `problem`, unless `condition` is true."""
    if not condition:
        raise create_invalid_state_error(problem)


def strip_trailing_zeros(integer: int, exponent: int) -> tuple[int, int]:
    """Rewrite integer · 2 ** exponent as `(odd integer, exponent)`, or `(0, 0)` for zero."""
    if not integer:
        return 0, 0
    zero_count = (integer & -integer).bit_length() - 1
    return integer >> zero_count, exponent + zero_count


def encode_scaled(integer: int, exponent: int) -> str:
    """Return integer · 2 ** exponent as canonical text: "0x3p2" for 12, and "0x0p0" for zero."""
    mantissa, exponent = strip_trailing_zeros(integer, exponent)
    return f"{mantissa:#x}p{exponent}"


def decode_scaled(text: object, factor_count: int = 1) -> tuple[int, int]:
    """Parse text such as "0x3p-1" as `(odd integer, exponent of two)`, or `(0, 0)` for zero.

    Raises:
        StateError: `text` is not a string, or its size is impossible for a sum of products of
            `factor_count` floats each.
        ValueError: `text` is malformed.
    """
    max_bits = MAX_INTEGER_BITS * factor_count + MAX_COUNT_BITS
    if not isinstance(text, str) or len(text) > max_bits:
        raise StateError(
            f"a saved number must be a string of at most {max_bits} characters; "
            f"got {format_value(text)}"
        )
    hex_digits, _, exponent_digits = text.partition("p")
    mantissa, exponent = strip_trailing_zeros(int(hex_digits, 16), int(exponent_digits))
    min_exponent = -MAX_FRACTION_BITS * factor_count
    if exponent < min_exponent or mantissa.bit_length() + exponent > max_bits:
        raise StateError(
            f"the saved number {format_value(text)} is of an impossible size: "
            f"it must be a multiple of 2**{min_exponent} below 2**{max_bits}"
        )
    return mantissa, exponent


def encode_number(value: float) -> str:
    """Return a finite int or float as exact, canonical text, such as "0x3p-1" for 1.5."""
    numerator, denominator = value.as_integer_ratio()
    return encode_scaled(numerator, 1 - denominator.bit_length())


def encode_optional_number(value: float | None) -> str | None:
    """Return `value` as exact text, such as "0x3p-1" for 1.5, or None if it is None."""
    return None if value is None else encode_number(value)


def decode_number(text: object) -> float:
    """Parse exact text such as "0x3p-1" (1.5): to an int if it is integral, else to a float."""
    return to_exact_number(*decode_scaled(text))


def to_exact_number(integer: int, exponent: int) -> float:
    """Return integer · 2 ** exponent: as an int if it is integral, and otherwise as a float.

    Raises:
        StateError: The value is beyond the range of floats, or is a non-integer that a float
            would round.
    """
    mantissa, exponent = strip_trailing_zeros(integer, exponent)
    bit_count = mantissa.bit_length()
    if (
        bit_count + exponent > MAX_INTEGER_BITS
        or (exponent < 0 and bit_count > MANTISSA_BITS)
        or exponent < -MAX_FRACTION_BITS
    ):
        text = encode_scaled(mantissa, exponent)
        raise StateError(
            f"the saved number {format_value(text)} must be exactly a float, "
            f"or an integer below 2**{MAX_INTEGER_BITS}"
        )
    return mantissa << exponent if exponent >= 0 else ldexp(mantissa, exponent)


def encode_count(count: int) -> int | str:
    """Return `count` itself if it is below 2 ** 53, and otherwise as a hex string."""
    return count if count < SAFE_INTEGER_LIMIT else hex(count)


def decode_count(saved: object) -> int:
    """Parse a saved non-negative count (an int, integral float or hex string) to an int.

    Raise `ValueError` for malformed hex digits, and `StateError` for any other invalid value.
    """
    if isinstance(saved, str) and len(saved) <= _MAX_HEX_COUNT_LENGTH and saved.startswith("0x"):
        return int(saved, 16)
    if (
        (type(saved) is int or type(saved) is float)
        and 0 <= saved < SAFE_INTEGER_LIMIT
        and saved == int(saved)
    ):
        return int(saved)
    raise StateError(
        "a saved count must be a non-negative integer below 2**53, or a hex string; "
        f"got {format_value(saved)}"
    )


def encode_column(values: Sequence[int], scale: int = 0) -> str:
    """Pack the numbers `value / 2 ** scale` exactly into one string, for `decode_column`.

    The string holds their greatest common divisor, and then the quotients in base64.
    """
    divisor = gcd(*values)
    if not divisor:
        return encode_scaled(0, 0)
    packed = bytearray()
    for value in values:
        value //= divisor
        byte_count = value.bit_length() // 8 + 1 if value else 0
        if byte_count >= _LENGTH_CONTINUATION:
            packed += bytes([_LENGTH_CONTINUATION]) * (byte_count // _LENGTH_CONTINUATION)
        packed.append(byte_count % _LENGTH_CONTINUATION)
        packed += value.to_bytes(byte_count, "little", signed=True)
    return f"{encode_scaled(divisor, -scale)} {b2a_base64(packed, newline=False).decode()}"


def decode_column(text: str, count: int) -> tuple[list[int], int]:
    """Unpack `count` numbers from the output of `encode_column`.

    Returns:
        `(integers, scale)`, where each number is `integer / 2 ** scale` and `scale >= 0`.

    Raises:
        StateError: A value is too large, or the packed bytes do not end after `count` values.
        IndexError: The packed bytes end before the last value starts.
        ValueError: `text` is malformed.
    """
    unit_text, _, base64_text = text.partition(" ")
    mantissa, exponent = decode_scaled(unit_text, _MAX_FACTOR_COUNT)
    if not mantissa:
        return [0] * count, 0
    packed = a2b_base64(base64_text, strict_mode=True)
    multiplier = mantissa << max(exponent, 0)
    values = []
    offset = 0
    for _ in range(count):
        byte_count = packed[offset]
        while packed[offset] == _LENGTH_CONTINUATION:
            offset += 1
            byte_count += packed[offset]
            if byte_count > _MAX_VALUE_BYTES:
                raise create_invalid_state_error(
                    f"a packed number is of an impossible size: over {_MAX_VALUE_BYTES} bytes"
                )
        offset += 1 + byte_count
        value_bytes = packed[offset - byte_count : offset]
        values.append(multiplier * int.from_bytes(value_bytes, "little", signed=True))
    if offset != len(packed):
        raise create_invalid_state_error(
            f"a packed column has {len(packed)} bytes, but its {count} values take {offset}"
        )
    return values, max(-exponent, 0)


def to_json_value(value: object) -> Json:
    """Convert a field of a result to strict JSON, for output rather than for saving.

    A datetime becomes ISO 8601 text, a timedelta seconds, a tuple or list a list of converted
    items, and NaN or infinity None. Any other value is returned unchanged.
    """
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, tuple | list):
        return list(map(to_json_value, value))
    return None if isinstance(value, float) and not isfinite(value) else cast(Json, value)
