"""Units in cells and in column names, and conversion between sizes and between durations.

A *base unit* is the one that a family of units converts to: bytes for sizes, and seconds for
durations. Any other unit, such as `%`, is its own base unit and converts only to itself, except
that rates such as kB/s and MB/s convert to each other.

The meaning of a one-letter unit depends on the tool that wrote it: `m` can be minutes, mebibytes or
thousandths. Each column therefore has a *letter convention*, which is inferred from its values.
"""

import re
from collections import Counter
from collections.abc import Sequence
from math import fsum
from typing import NamedTuple

from streamfit.io.parsing.numerals import is_numeral, parse_number

type Quantity = tuple[str, str]  # a numeral, and its unit or ""

BYTES = "B"
SECONDS = "s"

# The letter conventions. These strings are stored in saved states, so they must not change.
BINARY_LETTERS = "binary"  # df -h
DECIMAL_LETTERS = "decimal"  # df -H, and memory in Kubernetes
LOWER_CASE_LETTERS = "lower case"  # top and Java
MILLI_LETTERS = "milli"  # CPUs in Kubernetes
SIZE_BASES = {BINARY_LETTERS: 1024, DECIMAL_LETTERS: 1000, LOWER_CASE_LETTERS: 1024}
_LETTER_EXPANSIONS = {
    BINARY_LETTERS: {"k": "KiB", "m": "millibytes"} | {prefix: f"{prefix}iB" for prefix in "KMGTP"},
    DECIMAL_LETTERS: {"k": "kB", "m": "millibytes"} | {prefix: f"{prefix}B" for prefix in "KMGTP"},
    LOWER_CASE_LETTERS: {prefix: f"{prefix.upper()}iB" for prefix in "kmgtpKMGTP"},
    MILLI_LETTERS: {"m": "thousandths"},
}

_KELVIN = "\N{KELVIN SIGN}"  # represents a K that a space separates from its numeral
# These are minutes or kilobytes only in a column that has other durations or sizes.
_AMBIGUOUS_UNITS = {"m", "k", _KELVIN}

# Character limits, which bound the time spent in the patterns below.
_MAX_QUANTITY_LENGTH = 80
_MAX_SEARCHED_NAME_LENGTH = 200

_UNIT = r"(?:[^\W\d_]|[%°‰/$€£¥℃℉]|'(?=[CF]))(?:[^\W\d_]|[%°/·]|(?<=m)\^?[23]\b)*+"
_QUANTITY = re.compile(
    rf"(?P<numeral>.*?[\d.])(?P<space>\s?)(?P<unit>{_UNIT})"
    rf"(?: / [\d.,]++ ?{_UNIT})?"  # a capacity, which is ignored, as in 100MiB / 2GiB
)
_CURRENCY_AMOUNT = re.compile(r"([-+−]?)([$€£¥]) ?(.*)")
_DURATION_PART = r"(\d++(?:\.\d++)?)([nuµμm]s|[dhms])"
_COMPOUND_DURATION = rf"[-+]?(?:{_DURATION_PART} ?){{2,}}"  # such as 1m30s
_UNIT_IN_NAME = re.compile(
    rf"\[({_UNIT})\]|\((?=.{{1,7}}\))({_UNIT})\)|, ((?=.{{1,5}}(?: \(|$)){_UNIT})|(^%|%$)"
)

# The multiples that a report can show in place of the unit that the parser has converted to.
_DISPLAY_UNITS = {
    BYTES: [(f"{prefix}iB", 1024.0**power) for power, prefix in enumerate("KMGTP", 1)],
    SECONDS: [("µs", 1e-6), ("ms", 1e-3), (SECONDS, 1.0)],
}
_DECIMAL_SIZE_UNITS = [(f"{prefix}B", 1000.0**power) for power, prefix in enumerate("kMGTP", 1)]


class UnitConversion(NamedTuple):
    """Multiplication by `10**exponent * factor`.

    The exponent is added to that of the numeral before it is parsed, to avoid a second rounding.
    """

    exponent: int = 0
    factor: float = 1

    def convert_numeral(self, numeral: str) -> float:
        """Return the number `numeral`, in `float()` syntax, times `10**exponent * factor`.

        The identity conversion returns an integer as an int.
        """
        if self == IDENTITY:
            return parse_number(numeral)
        mantissa, _, exponent = numeral.lower().partition("e")
        return float(f"{mantissa}e{int(exponent or 0) + self.exponent}") * self.factor


IDENTITY = UnitConversion()

# Unit: (its base unit, the conversion to that base unit).
_KNOWN_UNITS = {
    unit: (base_unit, conversion)
    for base_unit, units, conversion in [
        (BYTES, "B byte bytes", IDENTITY),
        (BYTES, "kB", UnitConversion(exponent=3)),
        (BYTES, f"kiB {_KELVIN}", UnitConversion(factor=1024)),
        *[
            (BYTES, f"{prefix}B", UnitConversion(exponent=3 * power))
            for power, prefix in enumerate("KMGTP", 1)
        ],
        *[
            (BYTES, f"{prefix} {prefix}i {prefix}iB", UnitConversion(factor=1024**power))
            for power, prefix in enumerate("KMGTP", 1)
        ],
        (SECONDS, "ns nsec", UnitConversion(exponent=-9)),
        (SECONDS, "us µs μs usec", UnitConversion(exponent=-6)),
        (SECONDS, "ms msec", UnitConversion(exponent=-3)),
        (SECONDS, "s sec secs second seconds", IDENTITY),
        (SECONDS, "m min mins minute minutes", UnitConversion(factor=60)),
        (SECONDS, "h hr hrs hour hours", UnitConversion(factor=3600)),
        (SECONDS, "d day days", UnitConversion(factor=86_400)),
    ]
    for unit in units.split()
}
# The units that cannot be mistaken for a word or a separate column in whitespace-delimited text.
UNMISTAKABLE_UNITS = frozenset(unit for unit in _KNOWN_UNITS if len(unit) > 1) | {"%", "°C", "°F"}
ONE_LETTER_UNITS = frozenset(_KNOWN_UNITS) - UNMISTAKABLE_UNITS
# These are added afterwards, because they are never joined to a numeral across a space.
_KNOWN_UNITS |= {
    "k": (BYTES, UnitConversion(exponent=3)),
    "thousandths": ("", UnitConversion(exponent=-3)),
    "millibytes": (BYTES, UnitConversion(exponent=-3)),
}


class ColumnUnit(NamedTuple):
    """The unit of a column's values, shared by the parser, the thresholds and the report.

    Attributes:
        symbol: The unit that the values were converted to, or "" if they have none.
        size_base: 1000 or 1024 if the column has the size prefixes K, M and G, and otherwise 0.
    """

    symbol: str = ""
    size_base: int = 0

    def fill_from(self, other: ColumnUnit) -> ColumnUnit:
        """Return a copy that takes `symbol` and `size_base` from `other` where they are unset."""
        return ColumnUnit(self.symbol or other.symbol, self.size_base or other.size_base)

    def is_compatible(self, other: ColumnUnit) -> bool:
        """Return whether `symbol` and `size_base` are each equal, or unset in one of the two."""
        return self.fill_from(other) == other.fill_from(self)

    def choose_display_unit(self, magnitude: float) -> tuple[str, float]:
        """Return the largest display unit, such as MiB or ms, that does not exceed `magnitude`.

        The result is (its symbol, its size in this unit), or `(self.symbol, 1.0)` if there is none.
        The sign of `magnitude` is ignored.
        """
        multiples = (
            _DECIMAL_SIZE_UNITS if self == (BYTES, 1000) else _DISPLAY_UNITS.get(self.symbol, [])
        )
        candidates = [(symbol, size) for symbol, size in multiples if size <= abs(magnitude)]
        return candidates[-1] if candidates else (self.symbol, 1.0)

    def describe_size_base(self) -> str:
        """Return the report's note on whether K, M and G were read as powers of 1000 or 1024.

        The caller must check that `size_base` is nonzero.
        """
        return f"K, M and G are powers of {self.size_base} (see --size-base)"


def split_unit(text: str) -> Quantity | None:
    """Split `text` such as `1.5 GB` into (number text, unit); None if it is not of that form.

    The unit of a plain number is "". A currency symbol may come first, as in `$5`, and a compound
    duration such as `1m30s` is converted to seconds. The capacity in `1GB / 2GB` is dropped, and a
    K after a space is returned as the Kelvin sign.
    """
    if is_numeral(text):
        return text, ""
    if len(text) > _MAX_QUANTITY_LENGTH:
        return None
    if match := _CURRENCY_AMOUNT.fullmatch(text):
        sign, unit, amount = match.groups()
        numeral = sign + amount
    elif re.fullmatch(_COMPOUND_DURATION, text):
        numeral = f"{_parse_compound_duration(text):.16e}"  # 17 digits preserve any float
        unit = SECONDS
    elif match := _QUANTITY.fullmatch(text):
        numeral = match["numeral"]
        unit = _KELVIN if match["space"] and match["unit"] == "K" else match["unit"]
    else:
        return None
    return (numeral, unit) if is_numeral(numeral) else None


def _parse_compound_duration(text: str) -> float:
    """Return the signed total seconds of a duration such as `-1m30s`."""
    part_seconds = []
    for numeral, unit in re.findall(_DURATION_PART, text):
        _, to_seconds = _KNOWN_UNITS[unit]
        part_seconds.append(to_seconds.convert_numeral(numeral))
    total = fsum(part_seconds)
    return -total if text.startswith("-") else total


def find_conversion(unit: str, target_unit: str) -> UnitConversion | None:
    """Return the conversion from `unit` to `target_unit`, or None if they are incompatible.

    Sizes convert to sizes, durations to durations, and rates such as kB/s to rates with the same
    denominator. Any other unit converts only to itself.
    """
    if unit == target_unit:
        return IDENTITY
    numerator, _, denominator = unit.partition("/")
    target_numerator, _, target_denominator = target_unit.partition("/")
    if denominator and denominator == target_denominator and is_size_unit(numerator):
        return find_conversion(numerator, target_numerator)
    base_unit, to_base = _KNOWN_UNITS.get(unit, (unit, IDENTITY))
    target_base_unit, target_to_base = _KNOWN_UNITS.get(target_unit, (target_unit, IDENTITY))
    if base_unit != target_base_unit:
        return None
    return UnitConversion(
        to_base.exponent - target_to_base.exponent, to_base.factor / target_to_base.factor
    )


def _get_base_unit(unit: str) -> str:
    """Return `BYTES` for a size, `SECONDS` for a duration, and an unknown `unit` unchanged."""
    base_unit, _ = _KNOWN_UNITS.get(unit, (unit, IDENTITY))
    return base_unit


def is_size_unit(unit: str) -> bool:
    """Return whether `unit` is a multiple of bytes in any context, which `k` alone is not."""
    return unit not in _AMBIGUOUS_UNITS and _get_base_unit(unit) == BYTES


def is_unit_like(text: str) -> bool:
    """Return whether a header cell is a known unit or `%`, or starts with `[`, `(` or `°`."""
    return text in _KNOWN_UNITS or text.startswith(("[", "(", "°")) or text == "%"


def expand_unit_letter(unit: str, convention: str) -> str:
    """Return the full unit that the one-letter `unit` means, such as GiB for G.

    `convention` names the column's meaning of such letters, such as `BINARY_LETTERS` or
    `DECIMAL_LETTERS`. Any unit that it does not define is returned unchanged.
    """
    return _LETTER_EXPANSIONS.get(convention, {}).get(unit, unit)


def infer_letter_convention(
    quantities: Sequence[Quantity], header_unit: str, size_base: int | None
) -> str:
    """Return what one-letter units such as G or m mean in a column, or "" if not yet known.

    The result is `BINARY_LETTERS` (G is GiB), `DECIMAL_LETTERS` (G is GB), `LOWER_CASE_LETTERS` (g
    is GiB) or `MILLI_LETTERS` (m is thousandths).

    Args:
        quantities: The first values of the column, as (number text, unit).
        header_unit: The unit in the column's header, or "".
        size_base: 1000 or 1024 if the user has chosen the base of K, M and G.
    """
    units = set(_list_units(quantities))
    if is_size_unit(header_unit) and not units.isdisjoint("kmgtp"):
        return LOWER_CASE_LETTERS
    if "g" in units and not units.isdisjoint("kmt"):  # g alone may be grams
        return LOWER_CASE_LETTERS
    has_size_letters = (
        not units.isdisjoint("KMGTP")
        or (any(map(is_size_unit, units)) and not units.isdisjoint("km"))
        or (size_base is not None and "k" in units)
    )
    if has_size_letters:
        is_decimal = size_base == 1000 if size_base else "k" in units
        return DECIMAL_LETTERS if is_decimal else BINARY_LETTERS
    if units == {"m", ""} and not header_unit:
        return MILLI_LETTERS
    return ""


def infer_column_unit(quantities: Sequence[Quantity], column_name: str) -> str | None:
    """Return the unit to convert a column to, given its first (number text, unit) `quantities`.

    This is their most common base unit: bytes for any size, seconds for any duration, "" for plain
    numbers, and otherwise the unit itself. If `column_name` ends in one of their units with that
    base, as `latency_ms` does, that unit is returned instead. Return None if there are no values
    other than zeros without a unit.

    `m`, `k` and the Kelvin sign are durations or sizes only beside other such units, and plain
    numbers beside `K` are bytes.
    """
    units = _list_units(quantities)
    base_units = {unit: _get_base_unit(unit) for unit in units}
    certain_bases = {base for unit, base in base_units.items() if unit not in _AMBIGUOUS_UNITS}
    for unit in _AMBIGUOUS_UNITS & base_units.keys():
        if base_units[unit] not in certain_bases:
            base_units[unit] = unit
    if "K" in base_units:  # ls -h and du -h write small sizes without a unit
        base_units[""] = BYTES
    counts = Counter(base_units[unit] for unit in units)
    # In a tie, a unit is preferred to none.
    common_base = max(counts, key=lambda base: (counts[base], bool(base)), default=None)
    name_suffix = _get_last_word(column_name)
    for unit, base in base_units.items():
        if unit and unit.casefold() == name_suffix and base == common_base:
            return unit
    return common_base


def _list_units(quantities: Sequence[Quantity]) -> list[str]:
    """Return the unit of each (number text, unit) pair, omitting zeros without a unit."""
    return [unit for numeral, unit in quantities if unit or numeral.strip("+-0.,")]


def find_unit_in_name(name: str) -> str:
    """Return the unit in a name such as `used [MiB]`, `depth (m)`, `Temp, °C` or `Use%`, or ""."""
    match = _UNIT_IN_NAME.search(name[:_MAX_SEARCHED_NAME_LENGTH])
    return match[match.lastindex or 0] if match else ""


def find_time_unit_in_name(name: str) -> str:
    """Return the unit of time in a name such as `t (min)` or `elapsed_days`.

    Return "" if there is none, if it is seconds, or if it is `m`, which may be metres.
    """
    unit = find_unit_in_name(name) or _get_last_word(name)
    if unit in _AMBIGUOUS_UNITS or find_conversion(unit, SECONDS) in (None, IDENTITY):
        return ""
    return unit


def _get_last_word(name: str) -> str:
    """Return the case-folded text after the last character of `name` that is not alphanumeric."""
    return re.split(r"[\W_]", name.casefold())[-1]
