"""Sampling the first lines of a file, and detecting its format from them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from streamfit.core.errors import ReadError
from streamfit.io.parsing.delimited import DelimitedTable
from streamfit.io.parsing.dialect import Dialect, detect_dialect
from streamfit.io.parsing.fields import is_comment
from streamfit.io.parsing.options import ReadOptions, compile_regex
from streamfit.io.parsing.record_formats import (
    JsonTable,
    LogfmtTable,
    RegexTable,
    is_json,
    is_logfmt,
)
from streamfit.io.parsing.source import LineBlock
from streamfit.io.parsing.tables import NumberedLine, Table

# A delimited file is described by its dialect, and any other by the constructor of its table.
type _FileFormat = Dialect | Callable[[Sequence[NumberedLine], ReadOptions], Table]

_MAX_SAMPLE_LINES = 100  # non-comment lines from which the file format is detected
_MAX_SAMPLE_LENGTH = 2**16  # characters of rows from which the column formats are inferred
MAX_HEAD_LENGTH = 2**22  # characters buffered while looking for rows; bounds the memory
_MAX_CONSECUTIVE_COMMENTS = 4  # kept in the sample; one of the last may be the header
MAX_TITLE_LINES = 10  # a growing log with fewer lines and no row may still be writing its header


class FileHead(NamedTuple):
    """The beginning of a file, from which its format is inferred.

    Attributes:
        blocks: The blocks that were consumed from the input.
        lines: The sampled non-blank lines, with long runs of comments shortened. It is empty if
            there are only comments, unless a regex is given.
        last_sample_line: The last line from which column formats may be inferred. It depends on the
            block boundaries only for live input, or if the head reaches its length limit.
    """

    blocks: list[LineBlock]
    lines: Sequence[NumberedLine]
    last_sample_line: int


def read_head(blocks: Iterator[LineBlock], options: ReadOptions, is_live: bool) -> FileHead:
    """Consume enough `blocks` to infer a file's format, and return them with a sample of lines.

    If `is_live`, stop at the block with the first data row, so as not to wait for more input.

    Raises:
        ReadError: Over a quarter of the first block is NUL characters, or the text starts with too
            many comments or blanks.
    """
    head_blocks: list[LineBlock] = []
    lines: list[NumberedLine] = []
    content_line_count = 0  # the sampled lines that are not comments
    head_length = 0
    sample_length = 0  # the characters after the first content line
    line_number = 0
    for block in blocks:
        if not head_blocks and block.text.count("\0") > len(block.text) / 4:
            raise ReadError(
                f"the input has too many NUL characters to be {options.encoding} text; "
                "name its encoding with --encoding"
            )
        head_blocks.append(block)
        for line_number, text in enumerate(block.text.split("\n")[:-1], block.first_line_number):
            if content_line_count:
                sample_length += len(text) + 1
            if content_line_count >= _MAX_SAMPLE_LINES:
                if sample_length > _MAX_SAMPLE_LENGTH:
                    return FileHead(head_blocks, lines, line_number)
            elif text.strip():
                _append_sample_line(lines, NumberedLine(line_number, text))
                if options.regex is not None or not is_comment(text):  # a regex can match comments
                    content_line_count += 1
        head_length += len(block.text)
        if head_length > MAX_HEAD_LENGTH:
            if not content_line_count:
                raise ReadError(f"no rows within the first {MAX_HEAD_LENGTH:,} characters")
            break
        can_stop_early = is_live and content_line_count > 0
        if can_stop_early and (
            content_line_count >= _MAX_SAMPLE_LINES or has_data_row(lines, options)
        ):
            break
    return FileHead(head_blocks, lines if content_line_count else [], line_number)


def _append_sample_line(lines: list[NumberedLine], line: NumberedLine) -> None:
    """Append `line` to `lines`, dropping all but the last four of consecutive comments.

    `lines[0]` is always kept.
    """
    if (
        is_comment(line.text)
        and len(lines) > _MAX_CONSECUTIVE_COMMENTS
        and all(is_comment(previous.text) for previous in lines[-_MAX_CONSECUTIVE_COMMENTS:])
    ):
        del lines[-_MAX_CONSECUTIVE_COMMENTS]
    lines.append(line)


def has_data_row(lines: Sequence[NumberedLine], options: ReadOptions) -> bool:
    """Return whether the first `lines` of a file include a data row, so that its format is known.

    This is always true of JSON Lines, logfmt and text read by a regex. Three rows are required if
    timestamps have lines of their own and no header has the requested column names yet.
    """
    dialect = detect_file_format(lines, options)
    if not isinstance(dialect, Dialect):
        return True
    rows = dialect.data_rows
    has_timestamp_lines = bool(dialect.timestamp_lines)
    if has_timestamp_lines and options.requested_names and not dialect.has_requested_names:
        return len(rows) > 2  # the requested table may follow another one in the same section
    if dialect.column_names:
        return bool(rows)
    if len(rows) == 1 and rows[0].starts_with_text:
        return False  # it may be a title, whatever numbers it contains
    # Below a section timestamp, one value is enough for a row.
    return any(row.is_data or has_timestamp_lines for row in rows)


def detect_file_format(lines: Sequence[NumberedLine], options: ReadOptions) -> _FileFormat:
    """Detect the format of a file from its first `lines`.

    Return a `Dialect` (delimiter, header and first row) for delimited text, and otherwise the
    constructor of the `Table` that splits the format. The `regex` and `delimiter` options decide
    the format. Otherwise the order of preference is JSON Lines, delimited text with a suitable
    header, logfmt, and any other delimited text.
    """
    if options.regex is not None:
        return partial(RegexTable, compile_regex(options.regex))
    if not options.delimiter and is_json(lines):
        return JsonTable
    dialect = detect_dialect(lines, options)
    if options.requested_names:
        has_header = dialect.has_requested_names
    else:
        has_header = bool(dialect.column_names and dialect.data_rows)
    if not options.delimiter and not has_header and is_logfmt(lines, options):
        return LogfmtTable
    return dialect


def create_table(
    file_format: _FileFormat,
    lines: Sequence[NumberedLine],
    options: ReadOptions,
    is_from_start: bool,
) -> Table:
    """Return a new `Table`, which splits lines of `file_format` into the selected columns.

    `lines` are the file's first lines, and `options` selects the columns. `is_from_start` is
    whether the table will be given input from line 1, including any header.
    """
    if isinstance(file_format, Dialect):
        return DelimitedTable(file_format, options, is_from_start)
    return file_format(lines, options)
