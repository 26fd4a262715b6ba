"""Conversion of one column from text to values.

`CellParser` handles missing values, decides whether x holds numbers or times, and enforces limits.
It delegates numbers to `QuantityParser`, which infers the column's decimal mark and unit from its
values, and times to `TimestampParser`. All that they infer is held in an immutable `ColumnFormat`,
so it can be saved, restored after an error, and passed on to the next file.
"""

import re
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from functools import cache
from itertools import repeat
from math import hypot, isfinite
from string import ascii_letters
from typing import NamedTuple

from streamfit.core.errors import format_value
from streamfit.core.exact.rational import divide_to_nearest_int
from streamfit.core.inputs.times import AWARE, NANOSECOND_RANGES, NUMBER, are_within_range
from streamfit.core.x_axis import EPOCH_TICKS, infer_epoch_resolution
from streamfit.io.parsing.numerals import (
    AMBIGUOUS_PREFIX,
    DECIMAL_MARKS,
    DECIMAL_OPTION_ADVICE,
    JSON_EVIDENCE,
    NumberFormat,
    Scaling,
    collect_mark_evidence,
    mask_digits,
    parse_number,
)
from streamfit.io.parsing.options import MISSING_VALUES, SUMMARY_LABELS, ReadOptions
from streamfit.io.parsing.problems import (
    AmbiguousInputError,
    InvalidNumberError,
    InvalidTimestampError,
    ParseError,
)
from streamfit.io.parsing.timestamp_parser import CalendarState, TimestampParser
from streamfit.io.parsing.timestamps import MONTH_NUMBERS, is_timestamp, suggest_time_format
from streamfit.io.parsing.units import (
    BINARY_LETTERS,
    BYTES,
    DECIMAL_LETTERS,
    IDENTITY,
    MILLI_LETTERS,
    SECONDS,
    Quantity,
    UnitConversion,
    expand_unit_letter,
    find_conversion,
    infer_column_unit,
    infer_letter_convention,
    split_unit,
)

# Cells per retry after the fast path fails, so that one unusual cell slows only its neighbours.
_RETRY_BATCH_SIZE = 16
_MAX_MISSING_SPELLINGS = 16  # each one that is cached costs a scan of every block
_X_KIND_SAMPLE_SIZE = 40  # cells that decide whether x holds numbers or timestamps
_MAX_BYTES_WITHOUT_UNIT = 1024  # exclusive; ls -h and du -h write smaller sizes without a unit
_UNIT_CHARACTERS = ascii_letters + " %°µμ/"  # those that the fast path strips from a quantity
_IDENTITY_SCALING = ("e0", 1)

# Nanoseconds per tick, for each value of `time_format` that means Unix timestamps.
_EPOCH_FORMAT_TICKS = {"epoch": 10**9, "epoch-ms": 10**6, "epoch-us": 10**3, "epoch-ns": 1}
_TICK_NAMES = {10**6: "milliseconds", 10**3: "microseconds", 1: "nanoseconds"}
# A number that could also be a date, such as 20260314 or 202603141509.
_COMPACT_DATE = re.compile(
    r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?"
)


class QuantityFormat(NamedTuple):
    """What the numbers of a column have shown so far.

    Attributes:
        mark_evidence: The evidence for its decimal mark; see `numerals`.
        unit: The unit that values are converted to: "" for none, or None while it is unknown.
        header_unit: The unit in the header, which applies to values that have none.
        letter_convention: The meaning of one-letter units such as G, or "" while it is unknown.
    """

    mark_evidence: frozenset[str] = frozenset()
    unit: str | None = None
    header_unit: str = ""
    letter_convention: str = ""


class ColumnFormat(NamedTuple):
    """The inferred formats of a column, with which a new `CellParser` can continue it.

    Attributes:
        quantity_format: The state for numbers.
        calendar: The state for timestamps.
        inferred_epoch_tick: Nanoseconds per tick, if the numbers were inferred to be Unix
            timestamps, and otherwise 0.
    """

    quantity_format: QuantityFormat = QuantityFormat()
    calendar: CalendarState = CalendarState()
    inferred_epoch_tick: int = 0


class ParsedCells(NamedTuple):
    """The result of parsing some cells of one column.

    Attributes:
        values: One value per cell, which is None if the cell is missing or invalid.
        skipped_indices: The indices of the None values, in ascending order.
        errors: The error of each invalid cell, by index.
    """

    values: list[float | None]
    skipped_indices: list[int]
    errors: dict[int, ParseError]


class QuantityParser:
    """Converts the cells of one column to numbers in a common unit, and updates `format`."""

    def __init__(
        self,
        column_name: str,
        quantity_format: QuantityFormat,
        decimal_mark: str | None,
        size_base: int | None,
    ) -> None:
        """Create a parser for one column's numbers and units, continuing from `quantity_format`.

        `column_name` may end in a unit, as `latency_ms` does. If given, `decimal_mark` ("." or ",")
        and `size_base` (1000 or 1024, the base of K, M and G) override what is inferred.
        """
        self.format = quantity_format
        self._column_name = column_name
        self._size_base = size_base
        if size_base and quantity_format.letter_convention in (BINARY_LETTERS, DECIMAL_LETTERS):
            convention = DECIMAL_LETTERS if size_base == 1000 else BINARY_LETTERS
            self.format = quantity_format._replace(letter_convention=convention)
        self._explicit_number_format: NumberFormat | None = None
        if decimal_mark:
            self._explicit_number_format = NumberFormat(
                is_dot_decimal=decimal_mark == ".", is_comma_decimal=decimal_mark == ","
            )

    def infer_format(self, cells: Sequence[str], external_evidence: Set[str]) -> None:
        """Infer the unit and the decimal mark from a file's first `cells`, before parsing them.

        `external_evidence` holds hints about the decimal mark from the file's format and its other
        columns. The result is stored in `format`.
        """
        quantities = list(filter(None, map(cache(split_unit), mask_digits(cells))))
        self._infer_unit(quantities)
        own_evidence = collect_mark_evidence([numeral for numeral, _ in quantities])
        with suppress(AmbiguousInputError):  # it is raised again for the row that causes it
            self._add_mark_evidence(external_evidence | own_evidence)

    def parse_cell(self, text: str) -> tuple[float, str]:
        """Return the value of `text` in the column's unit, and its number as written, as a string.

        That string is in the syntax of `float()`, without the unit and before any unit conversion.

        Raises:
            ParseError: `text` is not a finite number, is ambiguous, or has an incompatible unit.
        """
        raw_numeral, unit = split_unit(text) or ("", "")
        numeral = self._resolve_number_format([raw_numeral]).normalize_numeral(raw_numeral)
        if numeral is None:
            raise InvalidNumberError("is not a number")
        if self.format.unit is None:
            self._infer_unit([(raw_numeral, unit)])
        conversion = self._find_unit_conversion(unit)
        if conversion is None:
            self._check_unit_is_optional(numeral, unit)
            conversion = IDENTITY
        value = conversion.convert_numeral(numeral)
        if type(value) is float and not isfinite(value):
            raise InvalidNumberError("is not a number")
        return value, numeral

    def try_parse_cells(self, cells: Sequence[str]) -> list[float] | None:
        """Return the values of all `cells` in the column's unit, converted in one fast pass.

        Return None if any cell is missing, invalid, ambiguous or otherwise needs `parse_cell`. A
        value that overflows, such as 1e999, is returned as infinity.
        """
        numerals = cells
        suffixes = [""]
        unit = self.format.unit
        if unit and (
            cells[0][-1:] in _UNIT_CHARACTERS or self._find_unit_conversion("") != IDENTITY
        ):
            if "0" in cells:  # zero needs no unit
                cells = [f"0 {unit}" if cell == "0" else cell for cell in cells]
            numerals = list(map(str.rstrip, cells, repeat(_UNIT_CHARACTERS)))
            suffixes = list(map(str.removeprefix, cells, numerals))
        scalings = self._find_scalings(suffixes)
        if scalings is None:
            return None
        try:
            values = self._resolve_number_format(numerals).try_parse_numerals(numerals, scalings)
        except AmbiguousInputError:
            return None
        if values and self.format.unit is None and any(values):
            return None  # the first nonzero value determines the unit, which `parse_cell` records
        return values

    def _find_scalings(self, suffixes: Sequence[str]) -> list[Scaling] | None:
        """Return the conversion to the column's unit for each of `suffixes`, such as " kB".

        Each is (an exponent to append to the number's text, such as "e3", and a factor). The list
        is empty if no value needs converting. Return None if a suffix cannot be converted.
        """
        scalings_by_suffix = {}
        for suffix in set(suffixes):
            quantity = split_unit("1" + suffix.rstrip())
            if quantity is None:
                return None
            _, unit = quantity
            conversion = self._find_unit_conversion(unit)
            if conversion is None:
                return None
            scalings_by_suffix[suffix] = f"e{conversion.exponent}", conversion.factor
        if set(scalings_by_suffix.values()) == {_IDENTITY_SCALING}:
            return []
        return list(map(scalings_by_suffix.__getitem__, suffixes))

    def _check_unit_is_optional(self, numeral: str, unit: str) -> None:
        """Raise `ParseError` unless a value that does not convert to the column's unit needs none.

        `numeral` is its number as text. It is accepted only if `unit` is "", and it is zero or, in
        a column of bytes, under 1024.
        """
        column_unit = self.format.unit
        if not unit:
            magnitude = abs(float(numeral))
            if magnitude == 0 or (column_unit == BYTES and magnitude < _MAX_BYTES_WITHOUT_UNIT):
                return
        description = f"is in {format_value(unit)}" if unit else "has no unit"
        if not column_unit:
            raise InvalidNumberError(
                f"is not a number like those in the other rows: it {description}"
            )
        raise ParseError(f"{description}, but the column is in {format_value(column_unit)}")

    def _find_unit_conversion(self, unit: str) -> UnitConversion | None:
        """Return the conversion from a cell's `unit` to the column's, or None if there is none.

        A `unit` of "" stands for the header's unit. In a column of byte sizes, a one-letter unit
        can also record in `format` what such letters mean (G as GB or GiB).
        """
        _, column_unit, header_unit, convention = self.format
        column_unit = column_unit or ""
        is_new_letter = len(unit) == 1 and unit != column_unit and not convention
        if is_new_letter and find_conversion(column_unit, BYTES):
            quantities = [("1", unit), ("1", column_unit)]
            convention = infer_letter_convention(quantities, header_unit, self._size_base)
            self.format = self.format._replace(letter_convention=convention)
        return find_conversion(
            expand_unit_letter(unit or header_unit, convention),
            expand_unit_letter(column_unit, convention),
        )

    def _infer_unit(self, quantities: Sequence[Quantity]) -> None:
        """Set the column's unit, and the meaning of one-letter units such as G, unless known.

        `quantities` are sample (number text, unit) pairs. The header's unit is preferred, but is
        discarded if it is incompatible with them.
        """
        mark_evidence, column_unit, header_unit, convention = self.format
        if not convention and (column_unit is None or find_conversion(column_unit, BYTES)):
            convention = infer_letter_convention(quantities, header_unit, self._size_base)
        # K is not expanded, because it tells `infer_column_unit` that plain numbers are bytes.
        expanded_quantities = [
            (numeral, unit if unit == "K" else expand_unit_letter(unit, convention))
            for numeral, unit in quantities
        ]
        values_unit = infer_column_unit(expanded_quantities, self._column_name)
        if header_unit and values_unit and not find_conversion(values_unit, header_unit):
            header_unit = ""  # the brackets held something else, as in "v (avg)"
        if header_unit and not column_unit:
            column_unit = header_unit
        elif column_unit is None:
            column_unit = values_unit
        self.format = QuantityFormat(mark_evidence, column_unit, header_unit, convention)

    def _resolve_number_format(self, numerals: Sequence[str]) -> NumberFormat:
        """Return whether "." and "," are decimal marks or thousands separators in `numerals`.

        What these number strings show about the decimal mark is first recorded in `format`, unless
        the `decimal` option has set it. Raises `AmbiguousInputError` if that changes the meaning of
        earlier values.
        """
        if self._explicit_number_format:
            return self._explicit_number_format
        proven_marks = self.format.mark_evidence & DECIMAL_MARKS
        # Once a mark is proven, only numerals that contain the other mark can add evidence.
        other_marks = DECIMAL_MARKS - proven_marks
        if not proven_marks or any(mark in "".join(numerals) for mark in other_marks):
            self._add_mark_evidence(collect_mark_evidence(numerals))
        return NumberFormat.from_evidence(self.format.mark_evidence)

    def _add_mark_evidence(self, new_evidence: Set[str]) -> None:
        """Merge `new_evidence`, hints on whether "." or "," is the decimal mark, into `format`.

        Raises:
            AmbiguousInputError: It changes the meaning of values like `1,234` that were already
                parsed. `format` is then unchanged.
        """
        old_evidence = self.format.mark_evidence
        evidence = old_evidence | new_evidence
        old_format = NumberFormat.from_evidence(old_evidence)
        new_format = NumberFormat.from_evidence(evidence)
        for mark in DECIMAL_MARKS:
            if AMBIGUOUS_PREFIX + mark not in old_evidence:
                continue
            was_decimal = old_format.is_decimal_mark(mark)
            if was_decimal is not None and was_decimal != new_format.is_decimal_mark(mark):
                raise AmbiguousInputError(
                    f"makes earlier values like 1{mark}234 ambiguous; {DECIMAL_OPTION_ADVICE}"
                )
        if evidence & DECIMAL_MARKS:
            # Weaker evidence no longer matters, and would make parallel readers' states differ.
            evidence &= DECIMAL_MARKS | {JSON_EVIDENCE}
        self.format = self.format._replace(mark_evidence=evidence)


class CellParser:
    """Converts the cells of one column, in row order, to numbers or to nanoseconds since 1970.

    Attributes:
        axis: The kind of the values: `NUMBER`, `NAIVE` or `AWARE`, or None while it is unknown.
    """

    def __init__(
        self, role: str, column_name: str, column_format: ColumnFormat, options: ReadOptions
    ) -> None:
        """Create a parser for one column, continuing from the already inferred `column_format`.

        `role` is "x", "y" or "weight"; only x can hold times. `column_name` may end in a unit, as
        `latency_ms` does. `options` gives the missing values, the limits and any explicit formats.
        """
        self.axis: str | None = None if role == "x" else NUMBER
        self._role = role
        self._options = options
        self._quantity_parser = QuantityParser(
            column_name, column_format.quantity_format, options.decimal, options.size_base
        )
        self._timestamp_parser = TimestampParser(options.time_format, column_format.calendar)
        self._has_timestamps = False
        self._has_compact_dates = False  # all sampled values are like 20260314, so ambiguous
        self._inferred_epoch_tick = column_format.inferred_epoch_tick
        self._epoch_tick = 0  # nanoseconds per tick, if the values are Unix timestamps

        self._custom_missing_values = {text.strip().casefold() for text in options.missing}
        self._missing_values = MISSING_VALUES | self._custom_missing_values
        # A numeric sentinel matches by value, so that -99.99 also matches -99.990.
        number_format = NumberFormat(is_dot_decimal=True, is_comma_decimal=True)
        sentinels = map(number_format.normalize_numeral, self._custom_missing_values)
        self._missing_numbers = {parse_number(numeral) for numeral in sentinels if numeral}
        self._missing_spellings: set[str] = set()  # a cache of the exact text of missing cells

        if role == "x":
            self._missing_values |= SUMMARY_LABELS
            self._epoch_tick = _EPOCH_FORMAT_TICKS.get(options.time_format or "", 0)

    @property
    def column_format(self) -> ColumnFormat:
        """The decimal mark, unit and timestamp state that have been inferred so far.

        Assigning an earlier value rolls the parser back.
        """
        return ColumnFormat(
            self._quantity_parser.format, self._timestamp_parser.calendar, self._inferred_epoch_tick
        )

    @column_format.setter
    def column_format(self, column_format: ColumnFormat) -> None:
        """Restore the inferred decimal mark, unit and timestamp state from `column_format`."""
        self._quantity_parser.format = column_format.quantity_format
        self._timestamp_parser.calendar = column_format.calendar
        self._inferred_epoch_tick = column_format.inferred_epoch_tick

    @property
    def note(self) -> str:
        """A message for the report about an assumption made in parsing this column, or ""."""
        _, unit, header_unit, convention = self._quantity_parser.format
        if convention == MILLI_LETTERS:
            return f"in {self._role}, m was read as thousandths, as Kubernetes writes it"
        if self._role == "x" and unit == SECONDS and header_unit not in ("", SECONDS):
            return f"x was turned from {header_unit} into seconds"
        if self._inferred_epoch_tick and self._inferred_epoch_tick == self._epoch_tick:
            return f"x was read as epoch {_TICK_NAMES[self._epoch_tick]}"
        return self._timestamp_parser.note

    def infer_format(self, cells: Sequence[str], external_evidence: Set[str] = frozenset()) -> None:
        """Infer a column's type (number or time), unit, decimal mark and day/month/year order.

        `cells` are its first values in a file. This precedes parsing, so that the result does not
        depend on how the file is divided. `external_evidence` holds hints about the decimal mark
        from the file's format and its other columns. With the `is_time_expected` option, an x in a
        unit of time other than "m" will be converted to seconds.
        """
        texts = [text for text in map(str.strip, cells) if not self._is_missing(text)]
        if texts and not (self.axis or self._has_timestamps):
            self._infer_x_kind(texts)
        if not self._has_timestamps:
            self._quantity_parser.infer_format(texts, external_evidence)
        if self._role == "x" and self._options.is_time_expected and self.axis == NUMBER:
            # Options with a unit of time assume that a numeric x is in seconds. "m" may be metres.
            quantity_format = self._quantity_parser.format
            unit = quantity_format.unit or ""
            if unit != "m" and find_conversion(unit, SECONDS):
                self._quantity_parser.format = quantity_format._replace(unit=SECONDS)

    def parse_cells(self, cells: Sequence[str]) -> ParsedCells:
        """Parse the column's next `cells` to numbers, or for times to nanoseconds since 1970.

        A missing or invalid cell gives None. Errors are returned by cell index, and never raised.
        """
        if parsed := self._try_parse_except_missing(cells):
            return parsed
        spellings = {cell for cell in set(cells) if cell.strip().casefold() in self._missing_values}
        if not spellings <= self._missing_spellings:
            if len(self._missing_spellings) >= _MAX_MISSING_SPELLINGS:
                self._missing_spellings.clear()
            self._missing_spellings |= spellings
            if parsed := self._try_parse_except_missing(cells):
                return parsed
        return self._parse_in_small_batches(cells)

    def parse_cell(self, text: str) -> float | None:
        """Parse one stripped cell to a number, or for a time to nanoseconds since 1970.

        Return None if it equals a number in the `missing` option. Other spellings of a missing
        value are for the caller to exclude.

        Raises:
            ParseError: `text` is invalid, ambiguous, out of range, or a negative weight.
        """
        if not (self.axis or self._has_timestamps):
            self.infer_format([text])
        if self._has_timestamps:
            time, axis = self._timestamp_parser.parse_cell(text)
            if self.axis not in (None, axis):
                raise AmbiguousInputError(f"cannot be mixed with the {self.axis} above")
            self.axis = axis
            return time
        if self._has_compact_dates:
            raise AmbiguousInputError(
                f"may be a date{suggest_time_format(text)} or --time-format number"
            )
        if not self.axis:
            raise InvalidTimestampError("is not a number or a recognised time")
        number, numeral = self._quantity_parser.parse_cell(text)
        if number in self._missing_numbers:
            return None
        if not abs(number) <= self._options.max_magnitude:
            raise ParseError(f"is beyond the limit of ±{self._options.max_magnitude:.2g}")
        if self._role == "weight" and number < 0:
            raise ParseError("is a negative weight")
        return self._convert_epoch_time(numeral, number) if self._epoch_tick else number

    def _is_missing(self, text: str) -> bool:
        """Return whether the stripped cell `text` means "no value" in this column."""
        return text.casefold() in self._missing_values

    def _infer_x_kind(self, texts: list[str]) -> None:
        """Decide whether x holds numbers, Unix timestamps or dates, and configure the parser.

        `texts` are its first non-missing cells. If they are none of these and there is no
        `time_format` option, the kind stays undecided, and the next cell is tried.
        """
        time_format = self._options.time_format
        if self._epoch_tick or time_format == "number":
            self.axis = AWARE if self._epoch_tick else NUMBER
            return
        sample = texts[:_X_KIND_SAMPLE_SIZE]
        other_texts = [text for text in sample if not is_timestamp(text)]
        timestamp_count = len(sample) - len(other_texts)
        quantities = filter(None, map(split_unit, other_texts))
        # "14 Mar" is a date, and not a quantity in the unit "Mar".
        numerals = [numeral for numeral, unit in quantities if unit.lower() not in MONTH_NUMBERS]
        is_numeric = len(numerals) > timestamp_count
        if is_numeric and not time_format:
            self._has_compact_dates = all(map(_COMPACT_DATE.fullmatch, texts))
            if self._options.is_time_expected or self._inferred_epoch_tick:
                self._epoch_tick = self._inferred_epoch_tick = _infer_epoch_tick(numerals)
            self.axis = AWARE if self._epoch_tick else NUMBER
        elif is_numeric and len(self._options.xs) > 1:
            self.axis = NUMBER  # `time_format` is meant for another x column
        elif time_format or timestamp_count:
            self._has_timestamps = True
            self._timestamp_parser.infer_calendar(texts)

    def _try_parse_except_missing(self, cells: Sequence[str]) -> ParsedCells | None:
        """Parse this column's `cells` in one pass, skipping cached missing-value markers ("NA").

        A skipped cell has the value None. Return None instead of a result if any other cell is
        missing, invalid or needs to be parsed on its own.
        """
        # Hot path: `index`, `del` and `insert` avoid a Python-level loop over all the cells.
        missing_indices: list[int] = []
        for spelling in self._missing_spellings:
            with suppress(ValueError):  # raised when there is no further occurrence
                index = -1
                while True:
                    index = cells.index(spelling, index + 1)
                    missing_indices.append(index)
        if missing_indices:
            missing_indices.sort()
            cells = list(cells)
            for index in reversed(missing_indices):
                del cells[index]
        values = self._try_parse_cells(cells) if cells else []
        if values is None:
            return None
        for index in missing_indices:
            values.insert(index, None)
        return ParsedCells(values, missing_indices, {})

    def _parse_in_small_batches(self, cells: Sequence[str]) -> ParsedCells:
        """Parse `cells` in small batches, and cell by cell in any batch where the fast path fails.

        A missing or invalid cell gives None. Errors are returned by cell index, and never raised.
        """
        values: list[float | None] = []
        skipped_indices = []
        errors = {}
        for start in range(0, len(cells), _RETRY_BATCH_SIZE):
            texts = list(map(str.strip, cells[start : start + _RETRY_BATCH_SIZE]))
            if batch_values := self._try_parse_cells(texts):
                values += batch_values
                continue
            for index, text in enumerate(texts, start):
                value = None
                try:
                    if text.casefold() not in self._missing_values:  # `_is_missing`, inlined
                        value = self.parse_cell(text)
                except ParseError as error:
                    error.cell = text
                    errors[index] = error.with_traceback(None)  # releases the stack frames
                values.append(value)
                if value is None:
                    skipped_indices.append(index)
        return ParsedCells(values, skipped_indices, errors)

    def _try_parse_cells(self, cells: Sequence[str]) -> list[float | None] | None:
        """Parse `cells` in one pass, to numbers or, for times, to nanoseconds since 1970.

        Return None if any is missing, invalid or needs to be parsed on its own.
        """
        if self._has_timestamps:
            return self._try_parse_timestamps(cells)
        if self._has_compact_dates or not self.axis:
            return None
        values = self._quantity_parser.try_parse_cells(cells)
        if values is None:
            return None
        try:
            # The norm bounds every value in one C call, and is not finite if any value is not.
            if not hypot(*values) < self._options.max_magnitude:
                return None
        except OverflowError:
            return None
        if self._role == "weight" and min(values) < 0:
            return None
        if self._missing_numbers and not self._missing_numbers.isdisjoint(values):
            return None
        if not self._epoch_tick:
            return [*values]
        # Fractional ticks need `_convert_epoch_time`, so only ints are converted here.
        times = [value * self._epoch_tick for value in values if type(value) is int]
        return [*times] if len(times) == len(values) and are_within_range(times, AWARE) else None

    def _try_parse_timestamps(self, cells: Sequence[str]) -> list[float | None] | None:
        """Parse `cells` to nanoseconds since 1970 in one pass, and set `axis` (naive or aware).

        Return None, with the parser's date state unchanged, if any is missing or needs to be parsed
        on its own, or if times with and without a time zone are mixed.
        """
        custom_missing_values = self._custom_missing_values
        if custom_missing_values and not custom_missing_values.isdisjoint(map(str.casefold, cells)):
            return None
        calendar = self._timestamp_parser.calendar
        if parsed := self._timestamp_parser.try_parse_cells(cells):
            times, axis = parsed
            if self.axis in (None, axis):
                self.axis = axis
                return [*times]
        self._timestamp_parser.calendar = calendar
        return None

    def _convert_epoch_time(self, numeral: str, number: float) -> int:
        """Convert the Unix timestamp `number`, in the column's s, ms, µs or ns, to nanoseconds.

        `numeral` is the text of `number`, and keeps digits that a float loses. Raises `ParseError`
        if the time is outside the years 1 to 9999.
        """
        integer_digits, _, fraction_digits = numeral.partition(".")
        if integer_digits.isdigit() and fraction_digits.isdigit():
            scaled = int(integer_digits + fraction_digits)
            time: int = scaled * self._epoch_tick // 10 ** len(fraction_digits)
        else:
            numerator, denominator = number.as_integer_ratio()
            time = divide_to_nearest_int(numerator * self._epoch_tick, denominator)
        if time not in NANOSECOND_RANGES[AWARE]:
            message = "is outside the years 1 to 9999 as a Unix timestamp of this resolution"
            likely_tick = _infer_epoch_tick([numeral])
            for time_format, tick in _EPOCH_FORMAT_TICKS.items():
                if tick == likely_tick:
                    message += f"; give --time-format {time_format}"
            raise ParseError(message)
        return time


def _infer_epoch_tick(numerals: list[str]) -> int:
    """Return 10**6, 10**3 or 1 if most `numerals` are Unix timestamps in ms, µs or ns; else 0.

    The result is the nanoseconds per unit. Timestamps in seconds also give 0, because they need no
    conversion. So does a list in which some numeral has a comma or digit grouping.
    """
    numbers = NumberFormat().try_parse_numerals(numerals) or []
    for resolution, count in Counter(map(infer_epoch_resolution, numbers)).items():
        if resolution not in ("", SECONDS) and 2 * count > len(numbers):
            return EPOCH_TICKS[resolution]
    return 0
