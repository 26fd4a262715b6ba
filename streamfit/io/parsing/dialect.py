"""Detection of a delimited table in the first lines of a file: its header, units and first row.

From the top, a file may have a `sep=` line, titles, the header, *subheader* rows (units, or a rule
of dashes) and then data rows. Comments and section timestamps can be anywhere. Tools such as `sar`
interleave several tables, each with its own header.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

from streamfit.io.parsing.fields import (
    VALUE_KINDS,
    WHITESPACE,
    CellKind,
    classify_cell,
    find_timestamp_span,
    infer_delimiter,
    is_comment,
    join_cells,
    split_fields,
    strip_comment_prefix,
    trim_empty_fields,
)
from streamfit.io.parsing.options import ReadOptions, normalize_name, normalize_name_without_unit
from streamfit.io.parsing.tables import TIME_COLUMN, NumberedLine
from streamfit.io.parsing.units import is_unit_like

MAX_CLASSIFIED_CELLS = 60  # per line; bounds the time spent on very wide tables
_MAX_SUBHEADER_ROWS = 3  # data loggers write up to two, and a rule may follow
# If more of the lines are a timestamp alone, those lines are rows, not section timestamps.
_MAX_TIMESTAMP_LINE_FRACTION = 2 / 3
_ROW_VOTE = 1000  # exceeds the number of sampled rows, so that subtracting 1 only breaks ties

_SEP_LINE = r'(?i)"?sep=(.)"?[,;\t]*'  # Excel's declaration of the delimiter
# `top -b` prints this banner, then summary lines such as "MiB Mem :", and then its table.
_TOP_BANNER = re.compile(r"top - (\d\d:\d\d:\d\d) up ")
_TOP_SUMMARY_LINE = re.compile(r"[^\s:]+( \w+)? *:")
# Separators to try if column names contain spaces: a wide gap, a space that is not before a
# bracketed unit, and a space that is also not before a lower-case word or a per cent sign.
_NAME_SEPARATORS = (r"\s{2,}|\t", r"\s+(?![(\[])", r"\s+(?![a-z(\[%])")


class SampleRow(NamedTuple):
    """A non-blank line, split and classified. It may be a title, a header, a comment or data.

    Attributes:
        line_number: Its 1-based line number.
        text: The line as it is in the file.
        fields: The line split at the delimiter, without any comment prefix.
        cells: The stripped fields, with the values that whitespace has split joined again.
        kinds: The kinds of the first `MAX_CLASSIFIED_CELLS` cells. The properties that test kinds
            ignore later cells.
    """

    line_number: int
    text: str
    fields: list[str]
    cells: list[str]
    kinds: list[CellKind]

    @property
    def has_value(self) -> bool:
        """Whether any cell is a number, with or without a unit, or a timestamp."""
        return not VALUE_KINDS.isdisjoint(self.kinds)

    @property
    def has_number(self) -> bool:
        """Whether any cell is a number without a unit. A header can have `5m` or a timestamp."""
        return CellKind.NUMBER in self.kinds

    @property
    def is_data(self) -> bool:
        """Whether the row could hold an (x, y) point.

        It must have a number or a timestamp, and two cells that are numbers, timestamps or missing.
        """
        return self.has_value and len(self.kinds) - self.kinds.count(CellKind.TEXT) >= 2

    @property
    def is_header_like(self) -> bool:
        """Whether the row has at least two text cells and no plain number."""
        return not self.has_number and self.kinds.count(CellKind.TEXT) >= 2

    @property
    def is_rule(self) -> bool:
        """Whether the line is a horizontal rule: only punctuation, including `---` or `===`."""
        return bool(re.fullmatch(r"[\W_]*", self.text) and re.search("---|===", self.text))

    @property
    def starts_with_text(self) -> bool:
        """Whether the first cell is text, not a number, a timestamp or a missing value."""
        return self.kinds[0] is CellKind.TEXT

    @property
    def text_cells(self) -> list[str]:
        """The cells that are text, as opposed to numbers, timestamps or missing values."""
        return [cell for cell, kind in zip(self.cells, self.kinds) if kind is CellKind.TEXT]


class Dialect(NamedTuple):
    """The structure of a delimited file, as inferred from its first lines.

    Attributes:
        delimiter: One character, or `WHITESPACE`.
        column_names: The names of all columns; empty if there is no header.
        first_row_line: The number of the line at which the rows begin.
        preamble_rows: The titles, header and subheader rows, any of which may recur among the rows.
        subheader_rows: The lines between the header and the rows.
        data_rows: The sampled rows that look like data and have the most common width.
        header: The line with the column names, if any.
        timestamp_lines: The sampled lines that are section timestamps.
        other_headers: The headers of other tables of the same width, interleaved with this one.
        has_requested_names: Whether columns were requested by name and the header has them all.
    """

    delimiter: str
    column_names: list[str]
    first_row_line: int
    preamble_rows: list[SampleRow]
    subheader_rows: list[SampleRow]
    data_rows: list[SampleRow]
    header: SampleRow | None
    timestamp_lines: Sequence[NumberedLine]
    other_headers: list[SampleRow]
    has_requested_names: bool

    @property
    def is_top_output(self) -> bool:
        """Whether the file is the output of `top -b`."""
        return bool(self.timestamp_lines and _TOP_BANNER.match(self.timestamp_lines[0].text))


def detect_dialect(lines: Sequence[NumberedLine], options: ReadOptions) -> Dialect:
    """Infer the delimiter, the header and the first row from the first non-blank `lines` of a file.

    The header is the line that has the column names in `options`, or else is found by its position
    above the first data row.
    """
    delimiter = options.delimiter
    preamble_rows = []
    if sep_match := re.fullmatch(_SEP_LINE, lines[0].text):
        sep_line, *lines = lines
        delimiter = delimiter or sep_match[1]
        preamble_rows.append(SampleRow(*sep_line, fields=[sep_line.text], cells=[], kinds=[]))
    timestamp_lines, lines = _partition_timestamp_lines(lines)
    if timestamp_lines:  # they supply the column "time", so it is not sought in the header
        options = options._replace(xs=[x for x in options.xs if normalize_name(x) != TIME_COLUMN])
    delimiter = delimiter or infer_delimiter([line.text for line in lines], options)
    all_rows = [row for line in lines if (row := build_sample_row(*line, delimiter, options))]
    rows = [row for row in all_rows if not is_comment(row.text)]

    header, column_names = _find_header_by_names(all_rows, rows, delimiter, options)
    has_requested_names = header is not None
    body_rows = _list_rows_below(header, rows) if header else rows
    data_rows = _select_data_rows(body_rows, delimiter, len(column_names))
    data_row = data_rows[0] if data_rows else None
    line_after_sample = lines[-1].number + 1 if lines else 1
    first_row_line = data_row.line_number if data_row else line_after_sample
    if header is None:
        header, first_row_line = _find_header_above(rows, first_row_line, data_row, delimiter)
        if header:
            column_names = _split_column_names(header, data_row, delimiter) or header.cells

    subheader_rows: list[SampleRow] = []
    if header:
        candidates = _list_rows_below(header, rows)[:_MAX_SUBHEADER_ROWS]
        subheader_rows += takewhile(lambda row: _is_subheader_row(row, data_row), candidates)
        first_row_line = (subheader_rows[-1] if subheader_rows else header).line_number + 1
    preamble_rows += [
        row
        for row in all_rows
        if row.line_number < first_row_line and (row is header or not is_comment(row.text))
    ]

    other_headers = []
    if header and data_row:
        if rows[0].line_number < header.line_number and _has_same_kinds(rows[0], data_row):
            # The file starts in the middle of a log, and the header is a later repetition.
            first_row_line = rows[0].line_number
            preamble_rows = [row for row in preamble_rows if not row.is_data]
        if delimiter == WHITESPACE:
            other_headers = _find_other_headers(rows, header, len(data_row.fields))
    return Dialect(
        delimiter=delimiter,
        column_names=column_names,
        first_row_line=first_row_line,
        preamble_rows=preamble_rows,
        subheader_rows=subheader_rows,
        data_rows=data_rows,
        header=header,
        timestamp_lines=timestamp_lines,
        other_headers=other_headers,
        has_requested_names=has_requested_names,
    )


def extract_section_timestamp(line: str) -> str:
    """Return the timestamp if `line` has nothing else, or is the title `top - 10:00:00 up …`.

    Such a line dates the rows below it. Return "" for any other line, including a date without a
    time of day, and a timestamp with a decimal comma.
    """
    if banner := _TOP_BANNER.match(line):
        return banner[1]
    words = line.split()
    is_only_timestamp = find_timestamp_span(words) == slice(0, len(words))
    # 10:00:00,5 is more likely a CSV row than a time with a decimal comma.
    return line if is_only_timestamp and not re.search(r"\d,\d", line) else ""


def build_sample_row(
    line_number: int, text: str, delimiter: str, options: ReadOptions
) -> SampleRow | None:
    """Split the line `text`, and classify each value as text, number, timestamp or missing.

    Return None if all its fields are blank. `options` gives the time format and further missing
    values. A comment prefix is ignored, and an open quote is closed at the end of the line.
    """
    content = strip_comment_prefix(text)
    fields = split_fields(content, delimiter) or split_fields(content + '"', delimiter) or []
    if not "".join(fields).strip():
        return None
    cells = join_cells(fields, delimiter)
    kinds = [
        CellKind.MISSING if cell in options.missing else classify_cell(cell, options.time_format)
        for cell in cells[:MAX_CLASSIFIED_CELLS]
    ]
    return SampleRow(line_number, text, fields, cells, kinds)


def _partition_timestamp_lines(
    lines: Sequence[NumberedLine],
) -> tuple[list[NumberedLine], Sequence[NumberedLine]]:
    """Return (the lines that are only a timestamp and date the rows below, the other lines).

    For `top`, its title lines are the former, and its summary lines such as "MiB Mem :" are
    dropped. If two thirds or more of `lines` are a timestamp alone, they are data, and the result
    is `([], lines)`.
    """
    timestamp_lines = [line for line in lines if extract_section_timestamp(line.text)]
    if not 0 < len(timestamp_lines) < len(lines) * _MAX_TIMESTAMP_LINE_FRACTION:
        return [], lines
    other_lines = [line for line in lines if line not in timestamp_lines]
    if _TOP_BANNER.match(timestamp_lines[0].text):
        other_lines = [line for line in other_lines if not _TOP_SUMMARY_LINE.match(line.text)]
    return timestamp_lines, other_lines


def _list_rows_below(reference_row: SampleRow, rows: list[SampleRow]) -> list[SampleRow]:
    """Return the `rows` that come after `reference_row` in the file."""
    return [row for row in rows if row.line_number > reference_row.line_number]


def _select_data_rows(
    rows: list[SampleRow], delimiter: str, column_count: int = 0
) -> list[SampleRow]:
    """Return the `rows` that look like data and have the most common number of fields.

    If no row could hold an (x, y) point, one number or timestamp is enough. Leading titles are
    dropped. For whitespace-delimited text, a nonzero `column_count` excludes rows with any other
    number of columns.
    """
    data_rows = [row for row in rows if row.is_data] or [row for row in rows if row.has_value]
    if column_count and delimiter == WHITESPACE:  # other tables may be interleaved with this one
        data_rows = [row for row in data_rows if column_count in (len(row.fields), len(row.cells))]
    if not data_rows:
        return []
    # In a tie, the width whose rows have text loses, since they may be titles or totals.
    width_votes: Counter[int] = Counter()
    for row in data_rows:
        width_votes[len(row.fields)] += _ROW_VOTE - 1 if CellKind.TEXT in row.kinds else _ROW_VOTE
    [(width, _)] = width_votes.most_common(1)
    data_rows = [row for row in data_rows if len(row.fields) == width]
    if 2 * sum(row.starts_with_text for row in data_rows) <= len(data_rows):
        # Above rows that start with a value, such a row is a title, or a header like "time,1m,5m".
        data_rows = list(dropwhile(lambda row: row.starts_with_text, data_rows))
    return data_rows


def _find_header_by_names(
    all_rows: list[SampleRow], rows: list[SampleRow], delimiter: str, options: ReadOptions
) -> tuple[SampleRow | None, list[str]]:
    """Return the first line that has every column name in `options`, and all its column names.

    `rows` are `all_rows` without the comments. If none of them matches, the comments above the data
    are tried, last first. Return (None, []) if no line matches or no column is requested by name.
    """
    requested_names = set(map(normalize_name, options.requested_names))
    if not requested_names:
        return None, []
    data_rows = _select_data_rows(rows, delimiter)
    first_data_line = data_rows[0].line_number if data_rows else 0
    comments = [
        row for row in all_rows if row.line_number < first_data_line and is_comment(row.text)
    ]
    for candidate in [*rows, *reversed(comments)]:
        # "time" can be implied by a timestamp on the header's line, so it need not be in the text.
        normalized_text = normalize_name(candidate.text)
        if not all(name in normalized_text for name in requested_names - {TIME_COLUMN}):
            continue
        data_row = _find_data_row_below(candidate, rows, delimiter)
        names = _split_column_names(candidate, data_row, delimiter) or []
        available_names = {*map(normalize_name, names), *map(normalize_name_without_unit, names)}
        if requested_names <= available_names:
            return candidate, names
    return None, []


def _find_data_row_below(
    header: SampleRow, rows: list[SampleRow], delimiter: str
) -> SampleRow | None:
    """Return the first typical data row below `header`, or None.

    Only the first run of consecutive `rows` that have a number or a timestamp is searched.
    """
    rows_from_first_value = dropwhile(lambda row: not row.has_value, _list_rows_below(header, rows))
    section_rows = list(takewhile(lambda row: row.has_value, rows_from_first_value))
    data_rows = _select_data_rows(section_rows, delimiter)
    return data_rows[0] if data_rows else None


def _find_header_above(
    rows: list[SampleRow], first_row_line: int, data_row: SampleRow | None, delimiter: str
) -> tuple[SampleRow | None, int]:
    """Search `rows` upwards from `first_row_line` for a header that suits the typical `data_row`.

    Return the header or None, and the line at which the rows begin. That is before `first_row_line`
    if malformed rows precede it, so that they are reported and not mistaken for titles.
    """
    header = None
    for row in reversed([row for row in rows if row.line_number < first_row_line]):
        if row.is_rule:
            continue
        has_data_width = _has_data_width(row, data_row, delimiter)
        if header:
            # The line below may have been units, in which case this one has the names.
            if not has_data_width or row.has_value:
                break
            header = row
            continue
        if not (has_data_width and _is_evident_header(row, data_row)):
            if _is_malformed_data_row(row, has_data_width, delimiter):
                first_row_line = row.line_number
                continue
            if not (has_data_width or _is_header_of_other_width(row, delimiter)):
                break  # a title
        header = row
        if not _is_possible_unit_row(row):
            break
    return header, first_row_line


def _has_data_width(row: SampleRow, data_row: SampleRow | None, delimiter: str) -> bool:
    """Return whether `row`, as a header, has a name per column of `data_row` (True if None)."""
    if data_row is None or delimiter == WHITESPACE:
        return _split_column_names(row, data_row, delimiter) is not None
    width = len(data_row.fields)
    has_several_fields = len(trim_empty_fields(row.fields)) > 1
    return has_several_fields and len(trim_empty_fields(row.fields, width)) == width


def _is_evident_header(row: SampleRow, data_row: SampleRow | None) -> bool:
    """Return whether `row` is clearly a header for `data_row`; False if that is None.

    It must have no plain number, and differ in type (text, number, number with a unit, timestamp)
    in at least two columns where `data_row` has a number or a timestamp.
    """
    return (
        data_row is not None and not row.has_number and _count_kind_mismatches(row, data_row) >= 2
    )


def _is_malformed_data_row(row: SampleRow, has_data_width: bool, delimiter: str) -> bool:
    """Return whether `row`, which is above the well-formed rows, is data and not a title or header.

    `has_data_width` is whether it has as many columns as those rows.
    """
    if row.kinds[0] in VALUE_KINDS or CellKind.TEXT not in row.kinds:
        return True
    if has_data_width and _has_number_or_timestamp(row):
        return True
    # A whitespace-separated title can contain numbers, but rarely ends in two cells of one kind.
    return row.is_data and (delimiter != WHITESPACE or row.kinds[-1] == row.kinds[-2])


def _is_header_of_other_width(row: SampleRow, delimiter: str) -> bool:
    """Return whether `row` is a header although its field count differs from the data's.

    It must have several fields, a delimiter other than whitespace, and no number or timestamp.
    """
    has_several_fields = len(trim_empty_fields(row.fields)) > 1
    return delimiter != WHITESPACE and has_several_fields and not _has_number_or_timestamp(row)


def _has_number_or_timestamp(row: SampleRow) -> bool:
    """Return whether any cell of `row` is a timestamp or a number without a unit."""
    return row.has_number or CellKind.TIMESTAMP in row.kinds


def _is_possible_unit_row(row: SampleRow) -> bool:
    """Return whether `row` may be a row of units below a header.

    It must have a cell like a unit, or a blank cell after its first and before its last non-blank
    one.
    """
    has_blank_cell = not all(trim_empty_fields(row.cells)[1:])
    return has_blank_cell or any(map(is_unit_like, row.cells))


def _split_column_names(
    header: SampleRow, data_row: SampleRow | None, delimiter: str
) -> list[str] | None:
    """Return the column names in `header`, or None if they cannot be aligned with `data_row`.

    Only whitespace needs alignment, since names can contain spaces: several splits are tried until
    one gives a name for each word of `data_row`, or for each of its values (a timestamp can span
    several words). A timestamp at the start of the header, as `sar` writes, becomes the column
    "time".
    """
    if delimiter != WHITESPACE or data_row is None:
        return list(map(str.strip, header.fields))
    span = find_timestamp_span(header.fields)
    timestamp_field_count = span.stop if span and span.start == 0 else 0
    timestamp_cell_count = 1 if timestamp_field_count else 0
    words = header.fields[timestamp_field_count:]
    candidates = [words]
    if not header.has_number:
        content = strip_comment_prefix(header.text)
        names_text = content.split(maxsplit=timestamp_field_count)[-1].strip()
        candidates += [re.split(separator, names_text) for separator in _NAME_SEPARATORS]
    if data_row.kinds[timestamp_cell_count:][:1] == [CellKind.TEXT]:
        candidates.append(["", *words])  # a column of row labels may have no name
    if words and words[0].endswith(":"):
        candidates.append(words[1:])  # the first word labels the table, as "avg-cpu:" does
    alignments = [
        (timestamp_field_count, len(data_row.fields)),
        (timestamp_cell_count, len(data_row.cells)),
    ]
    for names in candidates:
        for timestamp_width, row_width in alignments:
            if timestamp_width + len(names) == row_width:
                timestamp_names = [TIME_COLUMN if i == 0 else "" for i in range(timestamp_width)]
                return timestamp_names + names
    return None


def _is_subheader_row(row: SampleRow, data_row: SampleRow | None) -> bool:
    """Return whether `row`, directly below the header, holds dashes, units or similar non-data.

    `data_row` is a typical data row, if there is one yet.
    """
    # A cell that starts with a digit is data, even if it is invalid, unless it is a unit like 1/s.
    if any(re.match(r"[-+]?\d(?!/[^\d])", cell) for cell in row.cells):
        return False
    if row is data_row and row.has_value:
        return False
    if row.is_rule:
        return True
    if data_row is None:
        return CellKind.TEXT in row.kinds
    return _count_kind_mismatches(row, data_row) > 0


def _count_kind_mismatches(row: SampleRow, data_row: SampleRow) -> int:
    """Count the columns where `data_row` has a number or timestamp, and `row` has another type.

    The types are text, number, number with a unit, and timestamp. A missing value in `row` is not a
    mismatch.
    """
    return sum(
        data_kind in VALUE_KINDS and kind not in (CellKind.MISSING, data_kind)
        for kind, data_kind in zip(row.kinds, data_row.kinds)
    )


def _has_same_kinds(row: SampleRow, data_row: SampleRow) -> bool:
    """Return whether `row` has the same type (text, number, …) as `data_row` in every column.

    At least two of the columns must be numbers or timestamps.
    """
    return row.kinds == data_row.kinds and sum(kind in VALUE_KINDS for kind in row.kinds) >= 2


def _find_other_headers(rows: list[SampleRow], header: SampleRow, width: int) -> list[SampleRow]:
    """Return the headers, other than `header`, of interleaved tables with `width` fields per row.

    A line counts if it is directly above such a row, and either precedes `header` or recurs. Return
    [] if `header` itself is never directly above such a row.
    """
    candidates = [
        row
        for row, next_row in pairwise(rows)
        if row.is_header_like and next_row.has_number and len(next_row.fields) == width
    ]
    candidate_words = [row.text_cells for row in candidates]
    if header.text_cells not in candidate_words:  # units or a rule are above the rows instead
        return []
    return [
        row
        for row, words in zip(candidates, candidate_words)
        if words != header.text_cells
        and (row.line_number < header.line_number or candidate_words.count(words) > 1)
    ]
