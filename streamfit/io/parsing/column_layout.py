"""`find_column_layout`: which fields of a delimited row form each selected column.

A section timestamp is treated as one more field at the end of each row, at index `width`.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from streamfit.core.errors import ColumnError, ReadError, format_value
from streamfit.io.parsing.dialect import MAX_CLASSIFIED_CELLS, Dialect, extract_section_timestamp
from streamfit.io.parsing.fields import (
    VALUE_KINDS,
    WHITESPACE,
    CellKind,
    classify_cell,
    find_cell_spans,
    find_timestamp_span,
    trim_empty_fields,
)
from streamfit.io.parsing.options import ReadOptions, normalize_name, select_columns
from streamfit.io.parsing.tables import TIME_COLUMN
from streamfit.io.parsing.timestamps import CLOCK_PATTERN, is_timestamp, parse_timestamp

type _FieldIndices = tuple[int, ...]  # the fields that are joined to form one column's cell

_TOP_SIZE_COLUMNS = ("VIRT", "RES", "SHR", "SWAP", "CODE", "DATA", "USED")  # in KiB by default


class ColumnLayout(NamedTuple):
    """Where the selected columns are in the rows of a delimited table.

    Attributes:
        field_indices: The fields of each selected column: each x, y, and any weight and keys.
        names: The names of those columns, or "" for each if there is no header.
        labels: How error messages refer to them.
        units: Their cells in the row of units, or "".
        width: The number of fields in a complete row.
        min_width: The number of fields below which a row is invalid.
        section_timestamp_index: Which selected column is the section timestamp, or None.
        has_row_labels: Whether the first column mostly holds text, and is neither x nor y.
        is_x_time_of_day: Whether the first x is a time of day without a date.
        field_kinds: The kinds of the fields in the first data row.
    """

    field_indices: list[_FieldIndices]
    names: list[str]
    labels: list[str]
    units: list[str]
    width: int
    min_width: int
    section_timestamp_index: int | None
    has_row_labels: bool
    is_x_time_of_day: bool
    field_kinds: list[CellKind]


def find_column_layout(dialect: Dialect, options: ReadOptions) -> ColumnLayout:
    """Return where the x, y, weight and group-key columns are among the fields of a row.

    `dialect` is the file's detected structure. `options` selects the columns, and an omitted x or y
    is inferred. The result also has their names and units, and the valid numbers of fields per row.

    Raises:
        ReadError: The table has only one column.
        ColumnError: The columns are not found or cannot be inferred.
    """
    rows = [row.fields for row in dialect.data_rows]
    columns = _group_fields_into_columns(dialect)
    names = dialect.column_names or [""] * len(columns)
    width = columns[-1][-1] + 1 if columns else 0
    section_column = (width,)
    if has_implicit_time_column(dialect):
        names = [*names, TIME_COLUMN]
        columns = [*columns, section_column]
        section_timestamp = extract_section_timestamp(dialect.timestamp_lines[0].text)
        rows = [[*(row + [""] * width)[:width], section_timestamp] for row in rows]
    if len(names) < 2:
        raise ReadError("found only one column; if there are more, give --delimiter")

    x_columns = _merge_date_and_time_columns(columns, rows, options.time_format)
    candidate_indices = _list_candidate_columns(dialect, names, columns, x_columns, rows, width)
    timestamp_indices = [
        i
        for i in candidate_indices[:MAX_CLASSIFIED_CELLS]
        if is_timestamp(_find_example_cell(rows, x_columns[i]))
    ]
    indices = select_columns(options, names, candidate_indices, timestamp_indices)
    x_indices, other_indices = indices[: options.x_count], indices[options.x_count :]
    x_field_indices = [x_columns[i] for i in x_indices]
    if len(set(x_field_indices)) < len(set(x_indices)):
        raise ColumnError("a date and its time of day are read as one value, so give -x once")
    field_indices = x_field_indices + [columns[i] for i in other_indices]

    units = _list_column_units(dialect, names)
    is_first_column_fitted = 0 in indices[: options.x_count + 1]
    labelled_row_count = sum(row.starts_with_text for row in dialect.data_rows)
    x_example = parse_timestamp(_find_example_cell(rows, field_indices[0]))
    return ColumnLayout(
        field_indices=field_indices,
        names=[names[i] for i in indices],
        labels=[_format_column_label(i, names[i]) for i in indices],
        units=[units[i] if i < len(units) else "" for i in indices],
        width=width,
        min_width=_compute_min_width(dialect, rows, field_indices, width),
        section_timestamp_index=(
            field_indices.index(section_column) if section_column in field_indices else None
        ),
        has_row_labels=not is_first_column_fitted and 2 * labelled_row_count >= len(rows),
        is_x_time_of_day=x_example is not None and not x_example.dates,
        field_kinds=list(map(classify_cell, rows[0][:width])) if rows else [],
    )


def has_implicit_time_column(dialect: Dialect) -> bool:
    """Return whether timestamps on lines of their own supply the file's column "time".

    That is so if it has such lines, which date the rows below them, and no column of that name.
    """
    names = map(normalize_name, dialect.column_names)
    return bool(dialect.timestamp_lines) and TIME_COLUMN not in names


def _group_fields_into_columns(dialect: Dialect) -> list[_FieldIndices]:
    """Return, for each column of the table, the indices of the delimited fields that form it.

    Only a whitespace delimiter splits one value, such as `2026-05-14 10:00` or `45 %`, into several
    fields. If the header names that value once, it is one column. Otherwise each of its fields is a
    column that stands for the whole value, except that a field with a name of its own is not
    treated as the unit of the previous one.
    """
    rows = [row.fields for row in dialect.data_rows]
    column_count = len(dialect.column_names or (rows[0] if rows else ()))
    single_fields: list[_FieldIndices] = [(i,) for i in range(column_count)]
    if dialect.delimiter != WHITESPACE or not rows:
        return single_fields
    grouping_counts = Counter(
        tuple(tuple(range(span.start, span.stop)) for span in find_cell_spans(row)) for row in rows
    )
    [(cells, _)] = grouping_counts.most_common(1)
    if column_count != len(rows[0]):
        return list(cells) if column_count == len(cells) else single_fields
    timestamp_span = find_timestamp_span(rows[0])
    columns: list[_FieldIndices] = []
    for cell in cells:
        is_timestamp_cell = timestamp_span is not None and cell[0] == timestamp_span.start
        if dialect.column_names and not is_timestamp_cell:
            columns += [(i,) for i in cell]
        else:
            columns += [cell] * len(cell)
    return columns


def _find_example_cell(rows: Sequence[list[str]], field_indices: _FieldIndices) -> str:
    """Return the fields at `field_indices`, space-joined, of the first row with text there.

    Return "" if they are blank or absent in all `rows`.
    """
    for row in rows:
        if max(field_indices) < len(row):
            cell = " ".join(row[i].strip() for i in field_indices)
            if cell.strip():
                return cell
    return ""


def _merge_date_and_time_columns(
    columns: list[_FieldIndices], rows: Sequence[list[str]], time_format: str | None
) -> list[_FieldIndices]:
    """Return, for each of `columns`, the field indices to read if it is selected as x.

    Adjacent columns that hold a date, a time of day, and AM or PM in the sample `rows` each stand
    for the whole timestamp. Other columns are unchanged. `time_format` is a `strptime` format, or
    None to infer it.
    """
    merged = list(columns)
    adjacent_pairs = list(pairwise(range(len(columns))))
    reversed_pairs = [(right, left) for left, right in adjacent_pairs]
    for date_index, clock_index in adjacent_pairs + reversed_pairs:
        date_fields, clock_fields = columns[date_index], columns[clock_index]
        if merged[date_index] != date_fields or merged[clock_index] != clock_fields:
            continue
        date_text = _find_example_cell(rows, date_fields)
        if _are_date_and_clock(date_text, _find_example_cell(rows, clock_fields), time_format):
            merged[date_index] = merged[clock_index] = date_fields + clock_fields
    for clock_index, meridiem_index in adjacent_pairs[: MAX_CLASSIFIED_CELLS - 1]:
        clock_fields, meridiem_fields = merged[clock_index], merged[meridiem_index]
        if (
            meridiem_fields != clock_fields
            and _find_example_cell(rows, meridiem_fields).upper() in ("AM", "PM")
            and is_timestamp(_find_example_cell(rows, clock_fields))
        ):
            parts = (clock_fields, meridiem_fields)
            combined = clock_fields + meridiem_fields
            merged = [combined if fields in parts else fields for fields in merged]
    return merged


def _are_date_and_clock(date_text: str, clock_text: str, time_format: str | None) -> bool:
    """Return whether `date_text` is a date and `clock_text` a time of day that parse together.

    `time_format` is a `strptime` format, or None to infer it.
    """
    if not CLOCK_PATTERN.match(clock_text) or CLOCK_PATTERN.search(date_text):
        return False
    timestamp = parse_timestamp(f"{date_text} {clock_text}", time_format)
    return bool(timestamp and timestamp.dates)


def _list_candidate_columns(
    dialect: Dialect,
    names: list[str],
    columns: list[_FieldIndices],
    x_columns: list[_FieldIndices],
    rows: Sequence[list[str]],
    width: int,
) -> list[int]:
    """Return the indices of the columns from which an omitted x or y is inferred.

    These are the columns with `names` or, without a header, those that are not blank in the sample
    `rows`. `columns` has each column's field indices, and `x_columns` the same with adjacent date
    and time columns merged; those count once. The extra column at field `width`, a timestamp from a
    line of its own above the rows, counts only if there is just one other candidate. In a table of
    two columns, an unnamed first column counts too.
    """
    section_column = (width,)
    distinct_indices = [
        i
        for i, fields in enumerate(columns)
        if fields != section_column and (i == 0 or x_columns[i] != x_columns[i - 1])
    ]
    if dialect.column_names:
        candidates = [i for i in distinct_indices if names[i]]
    else:
        candidates = [i for i in distinct_indices if _find_example_cell(rows, columns[i])]
    if len(candidates) == 1:
        if len(trim_empty_fields(names)) == len(distinct_indices) == 2:
            return [0, 1]  # a pandas Series and its unnamed index
        if columns[-1] == section_column:
            candidates.append(len(columns) - 1)
    return candidates


def _list_column_units(dialect: Dialect, names: list[str]) -> list[str]:
    """Return each column's text in the row of units below the header.

    Return [] if that row is absent or narrower than the header. For the output of `top`, which has
    none, the result is "KiB" for the memory columns among `names`, and "" for the others.
    """
    if dialect.is_top_output:
        return ["KiB" if name in _TOP_SIZE_COLUMNS else "" for name in names]
    units = dialect.subheader_rows[0].cells if dialect.subheader_rows else []
    return units if len(units) >= len(trim_empty_fields(dialect.column_names)) else []


def _compute_min_width(
    dialect: Dialect, rows: Sequence[list[str]], field_indices: list[_FieldIndices], width: int
) -> int:
    """Return the fewest fields that a valid row has: normally those of the header, or `width`.

    `width` is the field count of a complete row. Data loggers omit trailing columns of events and
    remarks while they are empty. So if at least half of the sample `rows` are shorter, a row need
    only reach the last number or timestamp column and the last of the selected `field_indices`.
    """
    min_width = width
    if dialect.column_names and dialect.delimiter != WHITESPACE:
        min_width = len(trim_empty_fields(dialect.column_names))
    short_row_count = sum(len(trim_empty_fields(row)) < min_width for row in rows)
    if not rows or 2 * short_row_count < len(rows):
        return min_width
    required_indices = [max(indices) for indices in field_indices]
    for row in dialect.data_rows:
        required_indices += [i for i, kind in enumerate(row.kinds) if kind in VALUE_KINDS]
    return min(min_width, max(required_indices) + 1)


def _format_column_label(index: int, name: str) -> str:
    """Return how errors refer to the column at a 0-based `index`, such as "column 2 'used'"."""
    return f"column {index + 1} {format_value(name)}" if name else f"column {index + 1}"
