"""What a `RowReader` produces besides rows: its resumable state, and its counts and notes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from streamfit.io.parsing.cell_parser import ColumnFormat, QuantityFormat
from streamfit.io.parsing.numerals import DECIMAL_MARKS, NEARBY_PREFIX
from streamfit.io.parsing.schema import Schema
from streamfit.io.parsing.timestamp_parser import CalendarState, RolloverState
from streamfit.io.parsing.timestamps import DATE_ORDERS

_MAX_SAVED_MINUTE = 10**9  # minutes either side of 1970, which is within the range of `date`


class ParserState(NamedTuple):
    """The state that one reader passes to the next, to continue this file or start another.

    Attributes:
        names: The names of each x, of y, and of any weight column.
        columns: The format of each of those columns.
        heading: The section timestamp that applies to the next rows, or "".
        aside: Whether the next rows belong to another table in the same file.
    """

    names: Sequence[str] = ()
    columns: Sequence[ColumnFormat] = ()
    heading: str = ""
    aside: bool = False

    @classmethod
    def from_json(cls, saved: object) -> Self | None:
        """Decode the result of `to_json`. Return None if `saved` lacks the required structure."""
        match saved:
            case {"names": list(names), "columns": list(columns), "heading": str(heading), **rest}:
                formats = list(filter(None, map(_decode_column_format, columns)))
                if len(formats) == len(names) >= 2:
                    return cls(list(map(str, names)), formats, heading, aside="aside" in rest)
        return None

    def to_json(self) -> dict[str, object]:
        """Return the state as a JSON-compatible dict, for a state file."""
        saved: dict[str, object] = {
            "names": list(self.names),
            "columns": list(map(_encode_column_format, self.columns)),
            "heading": self.heading,
        }
        if self.aside:
            saved["aside"] = True
        return saved

    def reset_for_new_file(self) -> Self:
        """Return a copy in which proven decimal marks are only hints, as a new file may differ.

        Weaker hints about the decimal mark are dropped. Units, the day/month/year order and the
        last date are kept.
        """
        columns = []
        for column in self.columns:
            proven_marks = column.quantity_format.mark_evidence & DECIMAL_MARKS
            hints = frozenset(NEARBY_PREFIX + mark for mark in proven_marks)
            quantity_format = column.quantity_format._replace(mark_evidence=hints)
            columns.append(column._replace(quantity_format=quantity_format))
        return self._replace(columns=columns)


class ReadStatistics(NamedTuple):
    """A summary of the input that has been read.

    Attributes:
        schema: The selected columns and their units.
        missing_count: The rows skipped for a missing value.
        invalid_count: The rows skipped for an error.
        unmatched_count: The lines that did not match the `regex` option.
        notes: Messages for the report about how the text was interpreted.
        parser_state: The state for the reader of the next file, or None if nothing was parsed.
    """

    schema: Schema = Schema()
    missing_count: int = 0
    invalid_count: int = 0
    unmatched_count: int = 0
    notes: tuple[str, ...] = ()
    parser_state: ParserState | None = None

    @property
    def skip_reasons(self) -> str:
        """Text to follow a count of skipped rows, such as " (2 missing, 1 bad)"; "" if none."""
        if self.invalid_count:
            return f" ({self.missing_count:,} missing, {self.invalid_count:,} bad)"
        return " (missing values)" if self.missing_count else ""

    @property
    def messages(self) -> list[str]:
        """The report's notes on the input, then any count of lines that did not match the regex."""
        messages = list(self.notes)
        if self.unmatched_count:
            noun = "line" if self.unmatched_count == 1 else "lines"
            messages.append(f"{self.unmatched_count:,} {noun} did not match --regex")
        return messages

    def merge_with(self, other: ReadStatistics) -> ReadStatistics:
        """Return the statistics of this input followed by `other`: counts added, notes joined.

        The schema of `self` and the parser state of `other` take precedence.
        """
        return ReadStatistics(
            schema=self.schema.fill_from(other.schema),
            missing_count=self.missing_count + other.missing_count,
            invalid_count=self.invalid_count + other.invalid_count,
            unmatched_count=self.unmatched_count + other.unmatched_count,
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            parser_state=other.parser_state or self.parser_state,
        )

    def has_same_parser_state(self, other: ReadStatistics) -> bool:
        """Return whether `parser_state`, the inferred formats, is equal or is None in either."""
        if self.parser_state is None or other.parser_state is None:
            return True
        return self.parser_state == other.parser_state


def _encode_column_format(column_format: ColumnFormat) -> dict[str, object]:
    """Return `column_format` as a JSON-compatible dict, with the keys that state files use."""
    quantity_format = column_format.quantity_format
    saved_rollover = None
    if rollover := column_format.calendar.rollover:
        saved_rollover = [rollover.direction, rollover.last_minute, *rollover.extra_feb_29_years]
    saved: dict[str, object] = {
        "signs": sorted(quantity_format.mark_evidence),
        "unit": quantity_format.unit,
        "bare": quantity_format.header_unit,
        "orders": sorted(column_format.calendar.date_orders),
        "rollover": saved_rollover,
        "tick": column_format.inferred_epoch_tick,
    }
    if quantity_format.letter_convention:
        saved["letters"] = quantity_format.letter_convention
    return saved


def _decode_column_format(saved: object) -> ColumnFormat | None:
    """Rebuild a column's inferred format from its JSON dict `saved`; None if it is malformed.

    Unknown date orders and an invalid "rollover" entry are ignored instead.
    """
    match saved:
        case {
            "signs": list(mark_evidence),
            "unit": str() | None as unit,
            "bare": str(header_unit),
            "orders": list(date_orders),
            "rollover": saved_rollover,
            "tick": 0 | 1 | 1000 | 1_000_000 as epoch_tick,
            **rest,
        }:
            quantity_format = QuantityFormat(
                mark_evidence=frozenset(map(str, mark_evidence)),
                unit=unit,
                header_unit=header_unit,
                letter_convention=str(rest.get("letters", "")),
            )
            calendar = CalendarState(
                date_orders=DATE_ORDERS.intersection(map(str, date_orders)) or DATE_ORDERS,
                rollover=_decode_rollover(saved_rollover),
            )
            return ColumnFormat(quantity_format, calendar, epoch_tick)
    return None


def _decode_rollover(saved: object) -> RolloverState | None:
    """Rebuild the state that completes timestamps without a date or a year; None if invalid.

    `saved` is the JSON list `[direction, last_minute, *extra_feb_29_years]`. A null `last_minute`
    also gives None.
    """
    match saved:
        case [-1 | 0 | 1 as direction, int(last_minute), *years]:
            if abs(last_minute) < _MAX_SAVED_MINUTE:
                feb_29_years = tuple(year for year in years if type(year) is int)
                return RolloverState(direction, last_minute, feb_29_years)
    return None
