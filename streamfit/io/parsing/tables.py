"""`Table`: the interface of every file format, which splits lines into columns of text."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamfit.core.errors import ColumnError, format_value
from streamfit.io.parsing.options import (
    ReadOptions,
    describe_columns,
    normalize_name,
    select_columns,
)
from streamfit.io.parsing.problems import ParseError
from streamfit.io.parsing.source import LineBlock
from streamfit.io.parsing.timestamps import is_timestamp

TIME_COLUMN = "time"  # the name given to a timestamp that has none in the file


class NumberedLine(NamedTuple):
    """One line without its line end, and its 1-based line number."""

    number: int
    text: str


class TextColumns(NamedTuple):
    """The selected cells of some rows, as text.

    Attributes:
        line_numbers: The first line of each row.
        columns: The cells of each selected column.
        errors: The error of each row that cannot be split, by row index. Its cells are "", except
            for a section timestamp.
    """

    line_numbers: Sequence[int]
    columns: Sequence[Sequence[str]]
    errors: dict[int, ParseError]


class Table(ABC):
    """A stateful splitter for one file, which must be given the file's blocks in order.

    Attributes:
        column_names: The names of the selected columns: each x, y, and any weight and keys.
        column_labels: How error messages refer to those columns.
        column_units: Their cells in a row of units below the header, if the format has one.
        mark_evidence: What the format implies about the decimal mark; see `numerals`.
        notes: Messages for the report about lines that were ignored.
        first_row_line: The number of the line at which the rows begin, or 1 if there is no header.
        header_text: The lines that a file needs before its rows to be parsed in the same way.
        open_row_line: The first line of a row whose quote is still open, or 0.
        unmatched_count: The non-empty lines so far that did not match the `regex` option.
        section_timestamp: The timestamp above the current rows; None unless a selected column.
        section_timestamp_index: The index of that selected column, or None if there is none.
        is_in_other_table: Whether the current rows belong to another table in the same file; None
            if the file has only one table.
    """

    column_names: list[str]
    column_labels: list[str]
    column_units: Sequence[str] = ()
    mark_evidence: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    first_row_line = 1
    header_text = ""
    open_row_line = 0
    unmatched_count = 0
    section_timestamp: str | None = None
    section_timestamp_index: int | None = None
    is_in_other_table: bool | None = None

    @abstractmethod
    def split_block(self, block: LineBlock) -> TextColumns:
        """Return the text of the selected columns for the rows that end within `block`."""

    def rewind_to_row(self, text_columns: TextColumns, row_index: int) -> None:
        """Set `section_timestamp` and `is_in_other_table` to their values at an earlier row.

        `text_columns` is the result of the latest split, and `row_index` indexes its rows.
        """
        if self.section_timestamp_index is not None:
            self.section_timestamp = text_columns.columns[self.section_timestamp_index][row_index]
        if self.is_in_other_table:  # a split returns only the rows of the selected table
            self.is_in_other_table = False

    def flush_open_rows(self) -> TextColumns:
        """At the end of the file, return the lines buffered after an unclosed quote as rows.

        The default returns no rows.
        """
        return TextColumns((), (), {})

    def check_columns_found(self) -> None:  # noqa: B027
        """At the end of the file, raise `ReadError` if a selected column never appeared.

        The default does nothing.
        """


class RecordTable(Table):
    """A format in which each line names its own fields, so a field can first appear on any line."""

    def __init__(self, example_values: Mapping[str, str], options: ReadOptions) -> None:
        """Resolve the columns that `options` selects, in a format whose lines name their fields.

        `example_values` has one value for each field name in the first lines. A requested name that
        is not among them is accepted, since it may appear later.
        """
        # Names that differ only in case or spacing are one field, listed by its first spelling.
        first_spellings: dict[str, str] = {}
        for name in example_values:
            first_spellings.setdefault(normalize_name(name), name)
        self._known_names = list(first_spellings.values())
        requested_names = options.requested_names
        self._unseen_names = [
            name for name in requested_names if normalize_name(name) not in first_spellings
        ]
        exact_names = [name for name in requested_names if name in example_values]
        names = list(dict.fromkeys([*self._known_names, *exact_names, *self._unseen_names]))
        timestamp_indices = [
            i for i, name in enumerate(self._known_names) if is_timestamp(example_values[name])
        ]
        try:
            indices = select_columns(
                options, names, range(len(self._known_names)), timestamp_indices
            )
        except ColumnError:
            self.check_columns_found()  # an unknown name is the more likely cause
            raise
        self.column_names = [names[i] for i in indices]
        self.column_labels = [f"field {format_value(name)}" for name in self.column_names]

    def check_columns_found(self) -> None:
        """Raise `ColumnError` if a requested field is not in the first lines and has no value."""
        if self._unseen_names:
            raise ColumnError(
                f"there is no field {format_value(self._unseen_names[0])}; "
                + describe_columns(self._known_names)
            )

    def _mark_fields_seen(self, columns: Sequence[Sequence[str]]) -> None:
        """Record which selected `columns` have a non-empty cell, for `check_columns_found`."""
        if self._unseen_names:
            seen_names = {name for name, column in zip(self.column_names, columns) if any(column)}
            self._unseen_names = [name for name in self._unseen_names if name not in seen_names]
