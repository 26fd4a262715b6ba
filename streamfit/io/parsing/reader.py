"""`RowReader`: a file or a feed of lines as batches of values, in constant memory.

The reader samples the first lines (`read_head`) and detects the format from them, once. It then
passes each block through a `Table`, and each of the resulting columns through a `CellParser`.
"""

import sys
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

from streamfit.core.errors import ReadError, format_value
from streamfit.core.inputs.times import NUMBER
from streamfit.io.parsing.cell_parser import CellParser, ColumnFormat, ParsedCells
from streamfit.io.parsing.format_detection import (
    MAX_TITLE_LINES,
    FileHead,
    create_table,
    detect_file_format,
    has_data_row,
    read_head,
)
from streamfit.io.parsing.numerals import DECIMAL_MARKS, NEARBY_PREFIX, collect_mark_evidence
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ParserState, ReadStatistics
from streamfit.io.parsing.problems import AmbiguousInputError, InvalidNumberError, ParseError
from streamfit.io.parsing.schema import Schema
from streamfit.io.parsing.source import (
    LineBlock,
    LineFeed,
    Source,
    get_last_line_number,
    read_blocks,
)
from streamfit.io.parsing.tables import Table, TextColumns
from streamfit.io.parsing.units import SIZE_BASES, ColumnUnit, find_unit_in_name

type _Key = str | tuple[str, ...] | None
_MAX_TRACKED_KEYS = 100_000  # bounds the memory of `TextKeyTracker`


class RowBatch(NamedTuple):
    """Consecutive parsed rows, stored by column.

    Attributes:
        columns: The values of each x, y, any weight, and any key. Times are in nanoseconds. A
            skipped row has None in at least one column.
        axes: The kind of each x: `NUMBER`, `NAIVE` or `AWARE`.
        skipped_indices: The indices of the skipped rows, in ascending order.
        line_numbers: The first line of each row; empty in a batch that is not directly from a file.
    """

    columns: list[list[Any]]
    axes: list[str]
    skipped_indices: Sequence[int]
    line_numbers: Sequence[int]

    @property
    def is_complete(self) -> bool:
        """Whether no row is marked as skipped for a missing or invalid value."""
        return not self.skipped_indices

    def get_complete_columns(self) -> list[list[Any]]:
        """Return the columns without the rows that have a missing or invalid value.

        They are copied only if there is such a row.
        """
        if not self.skipped_indices:
            return self.columns
        columns = list(map(list, self.columns))
        for column in columns:
            for index in reversed(self.skipped_indices):
                del column[index]
        return columns

    def slice_rows(self, start: int, stop: int) -> RowBatch:
        """Return a batch of the rows from index `start` up to `stop`, without line numbers."""
        columns = [column[start:stop] for column in self.columns]
        skipped_indices = [index - start for index in self.skipped_indices if start <= index < stop]
        return RowBatch(columns, self.axes, skipped_indices, ())

    def partition_by_completeness(self) -> list[RowBatch]:
        """Return a batch of the valid rows, then one of any rows with a missing or invalid value.

        A batch of only valid rows is much faster to add to an accumulator.
        """
        if not self.skipped_indices:
            return [self]
        skipped_columns = [[column[i] for i in self.skipped_indices] for column in self.columns]
        return [
            RowBatch(self.get_complete_columns(), self.axes, (), ()),
            RowBatch(skipped_columns, self.axes, range(len(self.skipped_indices)), ()),
        ]


class _RowError(NamedTuple):
    """An error, with the index of its row in a batch and the label of its column, if it has one."""

    row_index: int
    column_label: str
    error: ParseError

    @property
    def is_skippable(self) -> bool:
        """Whether the `skip_bad` option may skip the row with this error.

        It may not if the input has two valid interpretations, as `1,234` or `03/04/2026` can.
        """
        return not isinstance(self.error, AmbiguousInputError)

    def to_read_error(self, line_number: int) -> ReadError:
        """Return a `ReadError` that names the line, the column and, if it applies, `--skip-bad`."""
        location = f"line {line_number}"
        if self.column_label:
            location += f", {self.column_label}"
        advice = " (--skip-bad skips such rows)" if self.is_skippable else ""
        return ReadError(f"{location}: {self.error}{advice}")


class TextKeyTracker:
    """Tracks the keys whose y has always been text, so that their rows are skipped without error.

    An export can mix numeric sensors with on/off switches, which must not stop the others.

    Attributes:
        first_text_lines: For each such key, up to 100,000, the line on which it first had text.
    """

    def __init__(self) -> None:
        """Start with no group key known to have text or numbers as its y values."""
        self.first_text_lines: dict[_Key, int] = {}
        self._numeric_keys: set[_Key] = set()

    @property
    def note(self) -> str:
        """A message for the report about the groups skipped because their y is text, or "".

        It names the first group's key, and counts the others.
        """
        if not self.first_text_lines:
            return ""
        keys = format_value(next(iter(self.first_text_lines)))
        if other_count := len(self.first_text_lines) - 1:
            keys += f" and {other_count:,} more"
        return f"y is text for {keys}, so those rows were skipped"

    def track_rows(
        self, keys: list[_Key], ys: ParsedCells, line_numbers: Sequence[int]
    ) -> set[int]:
        """Return the indices of the rows whose y is text, in a group that has had no numeric y.

        `keys`, `ys` and `line_numbers` give each row's group key, parsed y and line. Which groups
        have text or numbers is recorded for later calls. If a group that had text now has a number,
        an error is added to `ys.errors` for that row.
        """
        if len(self._numeric_keys) > _MAX_TRACKED_KEYS:
            self._numeric_keys.clear()
        if not (ys.skipped_indices or self.first_text_lines):
            self._numeric_keys.update(keys)
            return set()
        text_indices = set()
        for index, (key, y) in enumerate(zip(keys, ys.values)):
            if y is not None:
                self._numeric_keys.add(key)
                if key is not None and key in self.first_text_lines:
                    ys.errors[index] = ParseError(
                        f"this key has a number, but had text on line {self.first_text_lines[key]}"
                    )
            elif type(ys.errors.get(index)) is InvalidNumberError and key not in self._numeric_keys:
                text_indices.add(index)
                if len(self.first_text_lines) < _MAX_TRACKED_KEYS:
                    self.first_text_lines.setdefault(key, line_numbers[index])
        return text_indices


class RowReader:
    """An iterable of the `RowBatch`es of one source, which can be iterated once.

    Iteration raises `ReadError` at the first invalid row that cannot be skipped, after yielding the
    rows before it. The attributes are updated before each batch is yielded.

    Attributes:
        statistics: The schema, the counts of skipped rows, and the notes.
        last_processed_line: The number of the last line that has been fully processed.
        parser_state: The state after that line, from which another reader can continue this file or
            start the next.
        first_row_line: The number of the line at which the rows begin, or 1 if there is no header.
        header_text: The header lines, or "".
    """

    def __init__(
        self,
        source: Source | LineFeed,
        options: ReadOptions,
        is_live: bool = False,
        progress: Callable[[int], None] | None = None,
        parser_state: ParserState | None = None,
    ) -> None:
        """Validate `options`, raising `ValueError`. Nothing is read until iteration begins.

        Args:
            source: A file, a byte range of one, or lines that are already decoded.
            options: Which columns to read, and how.
            is_live: Whether to infer the format from the first row, without waiting for more.
            progress: Called with the number of bytes in each read from a seekable file.
            parser_state: The column formats that an earlier reader inferred, to continue from. It
                is ignored if its column count differs.
        """
        options.validate_values()
        self.statistics = ReadStatistics()
        self.last_processed_line = 0
        self.parser_state = parser_state
        self.first_row_line = 1
        self.header_text = ""

        self._source = source
        self._is_live = is_live
        self._progress = progress
        self._x_count = options.x_count
        self._column_roles = ["x"] * options.x_count + ["y"]
        if options.weight is not None:
            self._column_roles.append("weight")
        self._state = ParserState()
        if parser_state and len(parser_state.columns) == len(self._column_roles):
            self._state = parser_state
        self._is_resumed = bool(self._state.columns)
        self._options = options._replace(previous_column_names=self._state.names)
        self._is_byte_range = isinstance(source, Source) and (
            source.start > 0 or source.stop < sys.maxsize
        )
        self._cell_parsers: list[CellParser] = []
        self._text_keys = TextKeyTracker()

    def __iter__(self) -> Iterator[RowBatch]:
        """Yield batches of parsed rows. Any `ReadError` is prefixed with the source's name."""
        try:
            yield from self._read_source()
        except ReadError as error:
            error.prefix_source_name(self._source.name)
            raise

    def _read_source(self) -> Iterator[RowBatch]:
        """Open the source, and yield batches of parsed rows.

        If the source is a byte range, the format and header come from the start of its file.
        """
        source = self._source
        if isinstance(source, LineFeed):
            yield from self._read_batches(iter(source.blocks), source.head, source.is_growing)
            return
        encoding = self._options.encoding
        context_blocks: list[LineBlock] = []
        if source.start:
            with closing(read_blocks(Source(source.path), encoding)) as first_blocks:
                context_blocks = read_head(first_blocks, self._options, is_live=False).blocks
        with closing(read_blocks(source, encoding, self._progress)) as blocks:
            yield from self._read_batches(blocks, context_blocks, is_growing=False)

    def _read_batches(
        self, blocks: Iterator[LineBlock], context_blocks: Sequence[LineBlock], is_growing: bool
    ) -> Iterator[RowBatch]:
        """Detect the format, and yield a batch for each of `blocks` that has rows.

        Args:
            blocks: The lines to parse.
            context_blocks: The start of the file, if `blocks` begins later.
            is_growing: Whether more lines may be appended, so that incomplete input is no error.
        """
        options = self._options
        is_from_start = not context_blocks
        head = read_head(iter(context_blocks), options, is_live=False)
        if not (head.lines and has_data_row(head.lines, options)):
            head = read_head(chain(context_blocks, blocks), options, self._is_live)
        if not head.lines:
            notes = (f"{self._source.name} is empty",) if is_from_start else ()
            self.statistics = ReadStatistics(notes=notes)
            return
        may_be_only_titles = is_growing and len(head.lines) < MAX_TITLE_LINES
        if may_be_only_titles and not has_data_row(head.lines, options):
            return

        table = self._initialize_parsers(head, is_from_start)
        for block in chain(head.blocks[len(context_blocks) :], blocks):
            text_columns = table.split_block(block)
            last_line = (
                table.open_row_line - 1 if table.open_row_line else get_last_line_number(block)
            )
            yield from self._parse_batch(table, text_columns, last_line)
            if self._is_byte_range and self._is_order_dependent(table):
                raise ReadError("the rows depend on earlier ones, so they cannot be read in parts")
        if table.open_row_line and self._is_byte_range:
            raise ReadError(
                f"line {table.open_row_line}: a quote is still open where this part ends"
            )
        if table.open_row_line and not is_growing:
            last_line = get_last_line_number(block)
            yield from self._parse_batch(table, table.flush_open_rows(), last_line)
        if self._should_check_columns(is_from_start, is_growing):
            table.check_columns_found()

    def _should_check_columns(self, is_from_start: bool, is_growing: bool) -> bool:
        """Return whether it is an error if a selected column, or a regex match, never appeared.

        `is_from_start` is whether reading began at line 1, and `is_growing` whether lines may still
        be appended. The new lines of a resumed log may lack a column that its old lines had. A
        regex may also match only in another file, or in lines that a growing log does not have yet.
        """
        if self._options.regex is not None:
            return not (self._is_resumed or is_growing)
        return not self._is_resumed or (is_from_start and not is_growing)

    def _initialize_parsers(self, head: FileHead, is_from_start: bool) -> Table:
        """Detect the format from `head`, the file's first lines, and create each column's parser.

        Return a new `Table`, which splits lines into columns. `is_from_start` is whether its input
        will begin at line 1, as opposed to continuing a file.
        """
        file_format = detect_file_format(head.lines, self._options)
        # A table is stateful, so the sample is split by a separate one.
        sample_table = create_table(file_format, head.lines, self._options, is_from_start=True)
        state = self._state.reset_for_new_file() if is_from_start else self._state
        self._cell_parsers = self._create_cell_parsers(sample_table, head, state)

        table = create_table(file_format, head.lines, self._options, is_from_start)
        self.first_row_line = table.first_row_line
        self.header_text = table.header_text
        if table.section_timestamp is not None and state.heading:
            table.section_timestamp = state.heading
        if table.is_in_other_table is not None and not is_from_start:
            table.is_in_other_table = state.aside
        self._update_state(table, missing_count=0, invalid_count=0)
        return table

    def _create_cell_parsers(
        self, table: Table, head: FileHead, state: ParserState
    ) -> list[CellParser]:
        """Return a parser for each x, y and weight column, continuing from `state`.

        Each has inferred its format from `head`, the file's first lines, which this splits into
        columns with `table`.
        """
        samples: list[list[str]] = [[] for _ in self._column_roles]
        for text_columns in map(table.split_block, head.blocks):
            row_count = sum(line <= head.last_sample_line for line in text_columns.line_numbers)
            for sample, column in zip(samples, text_columns.columns):
                sample += column[:row_count]
        mark_evidence = set(table.mark_evidence)
        for sample in samples:
            proven_marks = collect_mark_evidence(sample) & DECIMAL_MARKS
            mark_evidence.update(NEARBY_PREFIX + mark for mark in proven_marks)

        parsers = []
        for index, (role, sample) in enumerate(zip(self._column_roles, samples)):
            column_format = state.columns[index] if state.columns else ColumnFormat()
            if header_unit := _find_header_unit(table, index):
                quantity_format = column_format.quantity_format._replace(header_unit=header_unit)
                column_format = column_format._replace(quantity_format=quantity_format)
            parser = CellParser(role, table.column_names[index], column_format, self._options)
            parser.infer_format(sample, mark_evidence)
            parsers.append(parser)
        return parsers

    def _update_state(self, table: Table, missing_count: int, invalid_count: int) -> None:
        """Store the column parsers' current formats in `parser_state`, and update `statistics`.

        `missing_count` and `invalid_count` are the skipped rows of one batch, which are added to
        the totals. `table` supplies the column names and notes.
        """
        parsers = self._cell_parsers
        formats = [parser.column_format for parser in parsers]
        self._state = self.parser_state = ParserState(
            names=table.column_names[: len(formats)],
            columns=formats,
            heading=table.section_timestamp or "",
            aside=bool(table.is_in_other_table),
        )
        y_format = formats[self._x_count].quantity_format
        y_unit = ColumnUnit(y_format.unit or "", SIZE_BASES.get(y_format.letter_convention, 0))
        x_unit = formats[0].quantity_format.unit if parsers[0].axis == NUMBER else None
        notes = [*table.notes, *[parser.note for parser in parsers], self._text_keys.note]
        self.statistics = ReadStatistics(
            schema=Schema.from_names(self._options, table.column_names, y_unit, x_unit or ""),
            missing_count=self.statistics.missing_count + missing_count,
            invalid_count=self.statistics.invalid_count + invalid_count,
            unmatched_count=table.unmatched_count,
            notes=tuple(filter(None, notes)),
            parser_state=self._state,
        )

    def _is_order_dependent(self, table: Table) -> bool:
        """Return whether parsing a row needs the rows before it, which rules out parallel reading.

        That is so with timestamps that lack a date or a year, timestamps on lines of their own,
        interleaved tables, or groups whose y is text.
        """
        return (
            any(column.calendar.rollover for column in self._state.columns)
            or table.section_timestamp is not None
            or table.is_in_other_table is not None
            or bool(self._text_keys.first_text_lines)
        )

    def _parse_batch(
        self, table: Table, text_columns: TextColumns, last_line: int
    ) -> Iterator[RowBatch]:
        """Parse `text_columns`, which end at line `last_line`, and yield at most one batch.

        `table` is the splitter that produced them. At an error that cannot be skipped, yield only
        the rows before it, roll the column formats and the counts of skipped rows back to that row,
        and raise `ReadError`.
        """
        line_numbers, cell_columns, _ = text_columns
        parsed_columns = [
            parser.parse_cells(cells) for parser, cells in zip(self._cell_parsers, cell_columns)
        ]
        columns: list[list[Any]] = [parsed.values for parsed in parsed_columns]
        skipped_indices = {index for parsed in parsed_columns for index in parsed.skipped_indices}
        text_y_row_indices: Set[int] = frozenset()
        if self._options.by:
            keys = _parse_keys(cell_columns[len(parsed_columns) :])
            columns.append(keys)
            if not all(keys):
                skipped_indices.update(index for index, key in enumerate(keys) if not key)
            if not self._options.skip_bad:
                ys = parsed_columns[self._x_count]
                text_y_row_indices = self._text_keys.track_rows(keys, ys, line_numbers)

        invalid_indices = set(text_columns.errors)
        for parsed in parsed_columns:
            invalid_indices.update(parsed.errors)
        fatal_error = None
        if invalid_indices:
            fatal_error = self._find_fatal_error(
                table, text_columns, parsed_columns, text_y_row_indices
            )
        row_count = len(line_numbers)
        if fatal_error:
            row_count = fatal_error.row_index
            self._rewind_cell_parsers(cell_columns, row_count)
            columns = [column[:row_count] for column in columns]
            skipped_indices = {index for index in skipped_indices if index < row_count}
            invalid_indices = {index for index in invalid_indices if index < row_count}
            last_line = line_numbers[row_count] - 1
            table.rewind_to_row(text_columns, row_count)

        invalid_count = len(invalid_indices)
        missing_count = len(skipped_indices) - invalid_count
        self._update_state(table, missing_count, invalid_count)
        self.last_processed_line = last_line
        if row_count:
            axes = [parser.axis or NUMBER for parser in self._cell_parsers[: self._x_count]]
            yield RowBatch(columns, axes, sorted(skipped_indices), line_numbers[:row_count])
        if fatal_error:
            raise fatal_error.to_read_error(line_numbers[row_count])

    def _find_fatal_error(
        self,
        table: Table,
        text_columns: TextColumns,
        parsed_columns: Sequence[ParsedCells],
        text_y_row_indices: Set[int],
    ) -> _RowError | None:
        """Return the first error in a batch that stops reading, or None if all can be skipped.

        `text_columns` has the errors of whole rows, `parsed_columns` those of single values, and
        `table` the column labels. A value with two valid interpretations always stops reading, and
        takes precedence within its row. Any other error does so unless `skip_bad` is set or its row
        is in `text_y_row_indices`: the rows of groups whose y has only been text.
        """
        errors_by_label = [("", text_columns.errors)]
        errors_by_label += zip(table.column_labels, (parsed.errors for parsed in parsed_columns))
        fatal_errors = [
            _RowError(index, label, error)
            for label, errors in errors_by_label
            for index, error in errors.items()
            if isinstance(error, AmbiguousInputError)
            or not (self._options.skip_bad or index in text_y_row_indices)
        ]
        return min(
            fatal_errors, key=lambda error: (error.row_index, error.is_skippable), default=None
        )

    def _rewind_cell_parsers(self, cell_columns: Sequence[Sequence[str]], row_count: int) -> None:
        """Roll the column parsers back to their state after a batch's first `row_count` rows.

        They are reset to the start of the batch, and parse those rows of its text, `cell_columns`,
        again.
        """
        for parser, column_format, cells in zip(
            self._cell_parsers, self._state.columns, cell_columns
        ):
            parser.column_format = column_format
            parser.parse_cells(cells[:row_count])


def _find_header_unit(table: Table, index: int) -> str:
    """Return the unit of the selected column `index`, from its name or the unit row, or ""."""
    unit_cell = table.column_units[index].strip("[]()") if table.column_units else ""
    return find_unit_in_name(table.column_names[index]) or find_unit_in_name(f"[{unit_cell}]")


def _parse_keys(columns: Sequence[Sequence[str]]) -> list[_Key]:
    """Return each row's group key from the key `columns`: a str for one, a tuple for several.

    Values are stripped, and the key is None if any of them is blank.
    """
    stripped_columns = [list(map(str.strip, column)) for column in columns]
    if len(stripped_columns) == 1:
        return [key or None for key in stripped_columns[0]]
    return [key if all(key) else None for key in zip(*stripped_columns)]
