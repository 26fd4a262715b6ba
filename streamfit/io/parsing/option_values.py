"""Parsing of durations, thresholds and x values in options, with a file's units and time formats.

`streamfit --help` imports this module, so the parsers are imported lazily.
"""

import re

from streamfit.core.errors import BadPointError, format_value
from streamfit.core.formatting import TIME_UNITS
from streamfit.core.inputs.scalars import MAX_FLOAT
from streamfit.core.inputs.times import AWARE, NAIVE, NUMBER, Seconds, to_x_value
from streamfit.core.inputs.types import XValue
lazy from streamfit.io.parsing.cell_parser import CellParser, ColumnFormat
lazy from streamfit.io.parsing.numerals import NumberFormat, is_numeral
lazy from streamfit.io.parsing.options import ReadOptions
lazy from streamfit.io.parsing.parser_state import ParserState
lazy from streamfit.io.parsing.problems import ParseError
lazy from streamfit.io.parsing.units import (
    BYTES,
    DECIMAL_LETTERS,
    LOWER_CASE_LETTERS,
    SECONDS,
    ColumnUnit,
    expand_unit_letter,
    find_conversion,
    is_size_unit,
    split_unit,
)

# A unit of time can be written as its initial, its name or its plural.
_SECONDS_PER_UNIT = {"ms": 0.001, "min": 60} | {
    spelling: seconds
    for name, seconds in TIME_UNITS.items()
    for spelling in (name[0], name, name + "s")
}


def parse_count_or_duration(text: str) -> float | None:
    """Parse `500` as an int, `2.5` as a float, and `6h` as `Seconds`. Return None if invalid."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([a-z]*)", text)
    if not match:
        return None
    numeral, unit = match.groups()
    if not unit:
        return int(text) if text.isdigit() else float(text)
    if unit not in _SECONDS_PER_UNIT:
        return None
    return Seconds(float(numeral) * _SECONDS_PER_UNIT[unit])


def parse_relative_time(text: str) -> float | None:
    """Return the seconds in an offset such as `+7d`; None unless it is `+` and a valid duration."""
    if not text.startswith("+"):
        return None
    length = parse_count_or_duration(text[1:])
    return length if isinstance(length, Seconds) else None


def is_threshold(text: str) -> bool:
    """Return whether `text` is a number with an optional unit. A comma is ambiguous, so invalid."""
    return "," not in text and split_unit(text.strip()) is not None


def parse_threshold(text: str, column_unit: ColumnUnit) -> float:
    """Convert a threshold such as `90`, `90%` or `1.5G` to a number in `column_unit`.

    A number without a unit is taken to be in `column_unit` already.

    Raises:
        BadPointError: `text` is not a number, has an incompatible unit, or overflows a float.
    """
    raw_numeral, unit = split_unit(text.strip()) or ("", "")
    numeral = NumberFormat().normalize_numeral(raw_numeral) if is_threshold(text) else None
    if numeral is None:
        raise BadPointError(f"{format_value(text)} is not a number")
    target_unit = column_unit.symbol
    convention = ""
    if is_size_unit(target_unit):
        convention = DECIMAL_LETTERS if column_unit.size_base == 1000 else LOWER_CASE_LETTERS
    conversion = find_conversion(
        expand_unit_letter(unit or target_unit, convention),
        expand_unit_letter(target_unit, convention),
    )
    if conversion is None and target_unit:
        raise BadPointError(
            f"cannot convert {format_value(text)} from {format_value(unit)} "
            f"to the unit of y, {format_value(target_unit)}"
        )
    if conversion is None:
        raise BadPointError(
            f"y has no unit, so give a plain number instead of {format_value(text)}"
            + _suggest_plain_numbers(numeral, unit)
        )
    threshold = conversion.convert_numeral(numeral)
    if not abs(threshold) <= MAX_FLOAT:
        raise BadPointError(f"{format_value(text)} is beyond the limit of ±{MAX_FLOAT:.2g}")
    return threshold


def _suggest_plain_numbers(numeral: str, unit: str) -> str:
    """Return an error message's ending, ", such as …", that gives a value without its `unit`.

    The number `numeral` is converted to bytes, seconds or per cent. Return "" for any other unit.
    """
    for base_unit, name in [(BYTES, "bytes"), (SECONDS, "seconds"), ("%", "per cent")]:
        if conversion := find_conversion(unit, base_unit):
            value = conversion.convert_numeral(numeral)
            suggestion = f", such as {value:.15g} if y counts {name}"
            if base_unit == "%":
                suggestion += f", or {value / 100:.15g} if it is a ratio"
            return suggestion
    return ""


def parse_x_option(
    text: str,
    axis: str,
    time_format: str | None = None,
    parser_state: ParserState | None = None,
) -> XValue:
    """Parse an x value from an option in the unit or the time format of the file's x column.

    A number cannot have a decimal comma. A time without a zone is in UTC if `axis` is `AWARE`;
    otherwise the type of the result is not checked against `axis`.

    Args:
        text: The value of the option.
        axis: The type of x in the file: `NUMBER`, `DURATION`, or a datetime without (`NAIVE`) or
            with (`AWARE`) a time zone.
        time_format: The file's time format. If it does not match, the format is inferred.
        parser_state: The parser's state after the last row, for the unit, the day/month/year order
            and the current day of x.

    Raises:
        BadPointError: `text` cannot be parsed.
    """
    columns = parser_state.columns if parser_state else ()
    has_only_x_and_y = len(columns) == 2
    column_format = ColumnFormat()
    if has_only_x_and_y or (columns and axis != NUMBER):
        column_format = columns[0]
    if axis == NUMBER:
        quantity_format = column_format.quantity_format
        if is_numeral(text.strip()):
            text = f"{text} {quantity_format.header_unit}"
        return parse_threshold(text, ColumnUnit(quantity_format.unit or ""))
    for candidate_format in time_format, None:
        options = ReadOptions(time_format=candidate_format, is_time_expected=True)
        parser = CellParser("x", "", column_format, options)
        try:
            x = parser.parse_cell(text.strip()) or 0
        except ParseError as error:
            error.cell = text
            message = str(error)
            continue
        if parser.axis == NAIVE and axis == AWARE:
            return to_x_value(x, AWARE)  # a time without a zone is in UTC
        return to_x_value(x, parser.axis or axis)
    raise BadPointError(message)
