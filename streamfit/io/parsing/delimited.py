"""`DelimitedTable`: the splitting of CSV, TSV and whitespace-separated text into selected columns.

A `ColumnLayout` gives the field indices of the columns. `BannerDetector` recognises *banners*:
titles and headers that recur among the rows, as in the output of `vmstat`.
"""

import csv
import re
from collections.abc import Iterable
from datetime import date

from streamfit.core.errors import format_value
from streamfit.io.parsing.column_layout import find_column_layout, has_implicit_time_column
from streamfit.io.parsing.dialect import (
    MAX_CLASSIFIED_CELLS,
    Dialect,
    build_sample_row,
    extract_section_timestamp,
)
from streamfit.io.parsing.fields import (
    VALUE_KINDS,
    WHITESPACE,
    CellKind,
    RowSplitter,
    SplitRow,
    classify_cell,
    is_comment,
    join_cells,
    trim_empty_fields,
)
from streamfit.io.parsing.numerals import SEMICOLON_EVIDENCE
from streamfit.io.parsing.options import SUMMARY_LABELS, ReadOptions, normalize_name
from streamfit.io.parsing.problems import AmbiguousInputError, ParseError
from streamfit.io.parsing.source import LineBlock
from streamfit.io.parsing.tables import Table, TextColumns
from streamfit.io.parsing.timestamps import parse_timestamp

type _Signature = tuple[str, ...]  # the cells of a line, with every value replaced by "#"
# With fewer banner words, searching a block for each word is faster than looking up each cell.
_MAX_SEARCHED_BANNER_WORDS = 20
_ROW_END_MARKER = "\0"
_POSSIBLE_COMMENT = re.compile(r'^[ \t]*+"?#', re.MULTILINE)


class BannerDetector:
    """Recognises lines that repeat a file's titles or header, or are the header of another table.

    Lines are compared with their values masked, since a banner's timestamps and counts can change.

    Attributes:
        words: The text cells of all banners. A row that has none of them is not a banner.
    """

    def __init__(self, dialect: Dialect, is_x_time_of_day: bool, is_from_start: bool) -> None:
        """Collect the banners: title and header lines above the rows, which may recur among them.

        Args:
            dialect: The detected structure of the file, with its title and header lines.
            is_x_time_of_day: Whether the rows have no dates, so that the banners' dates must be
                consecutive for the rollover at midnight to be correct.
            is_from_start: Whether reading starts at line 1, so that the first title's date applies.
        """
        self._delimiter = dialect.delimiter
        self._requires_consecutive_days = is_x_time_of_day
        row_signatures = {self._compute_signature(row.fields) for row in dialect.data_rows}
        preamble_signatures = {self._compute_signature(row.fields) for row in dialect.preamble_rows}
        # A line that looks like a truncated row must be reported, so it cannot be a banner.
        self._banner_signatures = {
            signature
            for signature in preamble_signatures
            if not any(signature == row[: len(signature)] for row in row_signatures)
        }
        self._header_signature = (
            self._compute_signature(dialect.header.fields) if dialect.header else None
        )
        self._other_header_signatures = {
            self._compute_signature(row.fields) for row in dialect.other_headers
        }
        self.words = set(dialect.column_names)
        for row in [*dialect.preamble_rows, *dialect.other_headers]:
            self.words.update(row.text_cells)
        self.words.discard("")
        self._previous_days: set[int] = set()
        if is_from_start:
            cells = (cell for row in dialect.preamble_rows for cell in row.cells)
            self._previous_days = _parse_day_ordinals(cells)

    def classify_line(
        self, fields: list[str], is_in_other_table: bool | None
    ) -> tuple[bool, bool | None]:
        """Return (whether a line is a recurring title or header, the new `is_in_other_table`).

        `fields` is the split line. `is_in_other_table` is whether the current rows belong to an
        interleaved table that is not being read. It changes only at a header, and is None
        throughout a file that has one table.

        Raises:
            AmbiguousInputError: The rows have no dates, and the title's date is neither that of the
                previous title nor the day after.
        """
        signature = self._compute_signature(fields)
        is_own_header = signature == self._header_signature
        is_header = is_own_header or signature in self._other_header_signatures
        if is_header and is_in_other_table is not None:
            is_in_other_table = not is_own_header
        elif signature not in self._banner_signatures:
            return False, is_in_other_table
        if self._requires_consecutive_days:
            self._check_consecutive_day(fields)
        return True, is_in_other_table

    def _check_consecutive_day(self, fields: list[str]) -> None:
        """Record any date in `fields`, a recurring title line, and check it against the last one.

        Raises:
            AmbiguousInputError: The date is neither that of the previous title nor the day after.
        """
        days = _parse_day_ordinals(fields)
        if not days:
            return
        previous_days = self._previous_days
        self._previous_days = days
        steps = {day - previous_day for day in days for previous_day in previous_days}
        if steps and steps.isdisjoint((0, 1)):
            raise AmbiguousInputError(
                f"the rows have no dates, and the title {format_value(' '.join(fields))} is not "
                "dated the day after the previous title; fit each day separately"
            )

    def _compute_signature(self, fields: list[str]) -> _Signature:
        """Return the cells of a line's first 60 fields, case-folded, "#" for a number or timestamp.

        Repetitions of a title or header thus compare equal. `fields` is the split line.
        """
        cells = join_cells(trim_empty_fields(fields)[:MAX_CLASSIFIED_CELLS], self._delimiter)
        return tuple(
            "#" if classify_cell(cell) in VALUE_KINDS else normalize_name(cell) for cell in cells
        )


def _parse_day_ordinals(cells: Iterable[str]) -> set[int]:
    """Return `date.toordinal()` of every date with a year that one of `cells` can mean.

    An ambiguous date such as 03/04/2026 counts under each order of day, month and year.
    """
    timestamps = filter(None, map(parse_timestamp, cells))
    dates = [day for timestamp in timestamps for day in timestamp.dates.values()]
    return {date(year, month, day).toordinal() for year, month, day in dates if year}


class DelimitedTable(Table):
    """Delimited text. A block of uniform rows is split in one pass, and any other line by line."""

    def __init__(self, dialect: Dialect, options: ReadOptions, is_from_start: bool) -> None:
        """Prepare to split the columns that `options` selects from a file described by `dialect`.

        If `is_from_start`, the input will begin at line 1, and the titles and header are skipped.
        """
        layout = find_column_layout(dialect, options)
        self._layout = layout
        self._options = options
        self._delimiter = dialect.delimiter
        self._header_names = dialect.column_names
        self._first_split_line = dialect.first_row_line if is_from_start else 1
        self._row_splitter = RowSplitter(dialect.delimiter, self._is_comment_line)
        self._banners = BannerDetector(dialect, layout.is_x_time_of_day, is_from_start)
        self._is_top_output = dialect.is_top_output
        self._has_implicit_time_column = has_implicit_time_column(dialect)
        self._has_row_labels = bool(dialect.column_names) and layout.has_row_labels
        self._is_after_blank_line = False  # where another whitespace-delimited table may begin

        self.column_names = layout.names
        self.column_labels = layout.labels
        self.column_units = layout.units
        if dialect.delimiter == ";":
            self.mark_evidence = frozenset([SEMICOLON_EVIDENCE])
        self.notes = tuple(
            f"line {row.line_number}, below the header, was passed over: {format_value(row.text)}"
            for row in dialect.subheader_rows
        )
        timestamp_line = ""  # the last one above the rows
        for line in dialect.timestamp_lines:
            if line.number < dialect.first_row_line:
                timestamp_line = line.text
        self.section_timestamp_index = layout.section_timestamp_index
        uses_section_timestamp = layout.section_timestamp_index is not None
        # These two are read for every row, which is faster from the instance than from the class.
        self.section_timestamp = (
            extract_section_timestamp(timestamp_line) if uses_section_timestamp else None
        )
        self.is_in_other_table = False if dialect.other_headers or dialect.is_top_output else None
        if dialect.column_names:
            self.first_row_line = dialect.first_row_line
            header_lines = [timestamp_line] if timestamp_line else []
            header_lines += [row.text for row in dialect.preamble_rows]
            self.header_text = "".join(line + "\n" for line in header_lines)

    def split_block(self, block: LineBlock) -> TextColumns:
        """Return the text of the selected columns for the data rows in `block`.

        Titles, headers and comments are omitted. A row whose quote is still open is returned with a
        later block.
        """
        first_line, text = block
        preamble_line_count = self._first_split_line - first_line
        if preamble_line_count > 0:
            first_line = self._first_split_line
            text = "".join(text.split("\n", preamble_line_count)[preamble_line_count:])
        depends_on_earlier_lines = (
            self.open_row_line
            or self.section_timestamp is not None
            or self.is_in_other_table
            or self._is_after_blank_line
        )
        if not depends_on_earlier_lines and (fields := self._try_split_uniform_rows(text)):
            columns = self._extract_columns(fields)
            if not self._has_possible_banner(text, columns):
                return TextColumns(range(first_line, first_line + len(columns[0])), columns, {})
        lines = enumerate(text.split("\n")[:-1], first_line)
        return self._collect_rows(self._row_splitter.split_rows(lines))

    def flush_open_rows(self) -> TextColumns:
        """At the end of the file, return the lines buffered after an unclosed quote as rows."""
        return self._collect_rows(self._row_splitter.flush_open_lines())

    def _extract_columns(self, fields: list[str]) -> list[list[str]]:
        """Return the selected columns from `fields`, the fields of all rows in one flat list.

        Each row has the table's width plus one trailing item. A value that spans several fields,
        such as a date and a time, is joined by spaces, or is "" if any of them is empty.
        """
        stride = self._layout.width + 1
        columns = []
        for field_indices in self._layout.field_indices:
            parts = [fields[i::stride] for i in field_indices]
            if len(parts) == 1:
                columns.append(parts[0])
            else:
                columns.append([" ".join(cell) if all(cell) else "" for cell in zip(*parts)])
        return columns

    def _try_split_uniform_rows(self, text: str) -> list[str] | None:
        """Return the fields of all lines in `text` as a flat list, with a marker after each row.

        Return None if a line has the wrong number of fields, may be a comment, or has unusual
        quoting.
        """
        if _ROW_END_MARKER in text or ("#" in text and _POSSIBLE_COMMENT.search(text)):
            return None
        # Hot path: the block is split as one long row. If the markers are then evenly spaced, all
        # rows have the same width.
        delimiter = self._delimiter
        joined = text.replace("\n", delimiter + _ROW_END_MARKER + delimiter)[:-1]
        row_count = (len(joined) + 1 - len(text)) // 2  # each line end grew by two characters
        if '"' not in text:
            fields = joined.split(None if delimiter == WHITESPACE else delimiter)
        elif delimiter == WHITESPACE or '\\"' in text:
            return None
        else:
            reader = csv.reader([joined], delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                [fields] = reader
            except csv.Error:
                return None
        stride = self._layout.width + 1
        is_aligned = fields[stride - 1 :: stride].count(_ROW_END_MARKER) == row_count
        return fields if is_aligned and len(fields) == row_count * stride else None

    def _has_possible_banner(self, text: str, columns: list[list[str]]) -> bool:
        """Return whether the lines `text` may include a repeated title or header, or an empty row.

        `columns` are their selected columns, x first. The result is True if a cell of the first
        column is empty, or one of the first two columns has a cell from a known title or header.
        """
        if not all(columns[0]):
            return True
        words = self._banners.words
        if len(words) < _MAX_SEARCHED_BANNER_WORDS:
            words = {word for word in words if word in text}
        if not words:
            return False
        return not all(words.isdisjoint(map(str.strip, column)) for column in columns[:2])

    def _collect_rows(self, rows: Iterable[SplitRow]) -> TextColumns:
        """Return the text of the selected columns of `rows`, with an error for each malformed row.

        Blank lines, repeated titles and headers, lines that are only a timestamp, and the rows of
        interleaved tables are omitted. They update the table's current timestamp, and its record of
        which table is being read.
        """
        width, min_width = self._layout.width, self._layout.min_width
        banner_words = self._banners.words
        has_timestamp_lines = self.section_timestamp is not None or self._is_top_output
        # A banner has text in the first two selected columns, so only those fields are looked up.
        probe_indices = [
            indices[-1] for indices in self._layout.field_indices[:2] if indices[-1] < width
        ]
        line_numbers: list[int] = []
        all_fields: list[str] = []
        errors = {}
        # Hot path: the tests for an ordinary row are inlined, so that it costs no method call.
        for line_number, line, fields in rows:
            if fields is None:
                errors[len(line_numbers)] = ParseError("a quote opens here and does not close")
                fields = []
            elif not "".join(fields).strip():
                self._is_after_blank_line = self._delimiter == WHITESPACE and bool(
                    self._header_names
                )
                continue
            elif has_timestamp_lines and (timestamp := extract_section_timestamp(line)):
                self._start_section(timestamp)
                continue
            else:
                if len(fields) > width:
                    fields = self._reduce_to_width(fields)
                has_valid_width = min_width <= len(fields) <= width
                probes = [fields[i].strip() for i in probe_indices if i < len(fields)]
                is_ordinary = has_valid_width and banner_words.isdisjoint(probes)
                if not is_ordinary or self.is_in_other_table or self._is_after_blank_line:
                    try:
                        if self._should_skip_line(line, fields, has_valid_width):
                            continue
                    except ParseError as error:
                        errors[len(line_numbers)] = error
                        fields = []
                    if not has_valid_width:
                        fields = []
            all_fields += [*fields, *[""] * (width - len(fields)), self.section_timestamp or ""]
            line_numbers.append(line_number)
        self.open_row_line = self._row_splitter.open_row_line
        return TextColumns(line_numbers, self._extract_columns(all_fields), errors)

    def _start_section(self, timestamp: str) -> None:
        """Record `timestamp`, from a line of its own, as the time of the rows below it.

        It is recorded only if such lines are a selected column. In the output of `top`, the lines
        up to the next header are then skipped.
        """
        if self.section_timestamp is not None:
            self.section_timestamp = timestamp
        if self._is_top_output:
            self.is_in_other_table = True

    def _reduce_to_width(self, fields: list[str]) -> list[str]:
        """Return a row's `fields` shortened to the table's width, as far as that is possible.

        If the last column is text that whitespace has split, and the row has numbers or timestamps
        in the expected columns, that text is rejoined. Otherwise trailing blank fields are dropped.
        """
        width, kinds = self._layout.width, self._layout.field_kinds
        if self._delimiter == WHITESPACE and len(kinds) == width and kinds[-1:] == [CellKind.TEXT]:
            value_mask = [classify_cell(field) in VALUE_KINDS for field in fields[:width]]
            if value_mask == [kind in VALUE_KINDS for kind in kinds]:
                return [*fields[: width - 1], " ".join(fields[width - 1 :])]
        return trim_empty_fields(fields, width)

    def _should_skip_line(self, line: str, fields: list[str], has_valid_width: bool) -> bool:
        """Return whether `line` is a repeated title or header, or belongs to an interleaved table.

        This also updates `is_in_other_table`. `fields` is the split line, and `has_valid_width` is
        whether the field count suits this table.

        Raises:
            AmbiguousInputError: `line` is the header in another order, starts an unknown table, or
                is a title whose date is out of sequence while the rows have no dates.
            ParseError: `line` has the wrong field count, and is not a summary such as "Total".
        """
        is_after_blank_line = self._is_after_blank_line
        self._is_after_blank_line = False
        is_banner, self.is_in_other_table = self._banners.classify_line(
            fields, self.is_in_other_table
        )
        if is_banner or self.is_in_other_table:
            return True
        if sorted(map(normalize_name, fields)) == sorted(map(normalize_name, self._header_names)):
            raise AmbiguousInputError(
                "the header is repeated with its columns in another order; give each part as a file"
            )
        if is_after_blank_line and has_valid_width:
            row = build_sample_row(0, line, self._delimiter, self._options)
            if row and row.is_header_like and len(row.cells) > 2:
                raise AmbiguousInputError(
                    f"{format_value(line)} begins another table; give each table as a file"
                )
        if has_valid_width or fields[0].casefold() in SUMMARY_LABELS:
            return False
        if self._has_implicit_time_column and extract_section_timestamp(line):
            raise ParseError(
                f"{format_value(line)} is a timestamp on its own line; "
                "give -x time to use it for the rows below it"
            )
        raise ParseError(
            f"{format_value(line)} has {len(fields)} field(s) "
            f"where {self._layout.min_width} are expected"
        )

    def _is_comment_line(self, line: str) -> bool:
        """Return whether `line` is a comment, and not a full data row with a label such as `#1`."""
        if not is_comment(line):
            return False
        if not self._has_row_labels:
            return True
        # With a letter in place of the "#", the first cell is classified as a label.
        row = build_sample_row(0, line.replace("#", "n", 1), self._delimiter, self._options)
        width = self._layout.width
        return not (row and row.is_data and len(trim_empty_fields(row.fields, width)) == width)
