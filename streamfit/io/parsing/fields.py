"""The lexical level of delimited text: fields, cells, comments and the choice of delimiter.

`dialect` builds on these functions to find the header and the rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum, auto
from functools import cache, lru_cache
from itertools import pairwise, product

from streamfit.io.parsing.options import MISSING_VALUES, ReadOptions, normalize_name
from streamfit.io.parsing.source import MAX_LINE_LENGTH
from streamfit.io.parsing.timestamps import (
    CLOCK_PATTERN,
    ZONE_OFFSETS,
    is_timestamp,
    parse_timestamp,
)
from streamfit.io.parsing.units import UNMISTAKABLE_UNITS, split_unit

# The number of a row's first line, its text, and its fields, or None if a quote is not closed.
type SplitRow = tuple[int, str, list[str] | None]

WHITESPACE = " "  # as a delimiter, any run of spaces and tabs
# In order of preference: a semicolon file often has commas, and any file can have spaces.
_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
# Factors that lower a delimiter's score when it is likely to occur without being the delimiter.
_WHITESPACE_SCORE_FACTOR = 0.5
_INCIDENTAL_SCORE_FACTOR = 0.25
_LAST_LINE_PENALTY = 0.1  # in lines; less than 1, so that it only breaks ties
# The sample in which `_is_incidental_delimiter` classifies cells, which is slow.
_MAX_INCIDENTAL_SAMPLE_ROWS = 5
_MAX_INCIDENTAL_SAMPLE_FIELDS = 10

_MAX_TIMESTAMP_SEARCH_FIELDS = 200  # bounds the time spent on very wide lines
_MAX_DATE_FIELDS = 4  # before a clock, as in "Thu 14 May 2026"
_MAX_LINES_PER_ROW = 2000  # after this many, an open quote is taken to be an error

# The content of a quoted field, in which a quote is escaped by doubling or by a backslash.
_CONTENT_WITH_DOUBLED_QUOTES = r'(?:[^"]|"")*+'
_CONTENT_WITH_BACKSLASHES = r'(?:[^"\\]|\\.)*+'
# A field that continues a timestamp after its clock: AM or PM, a zone name, or a UTC offset.
_CLOCK_SUFFIX_FIELD = re.compile(
    rf"(?:[AaPp][Mm]|\(?(?:{'|'.join(ZONE_OFFSETS)})\)?|[-+]\d\d:\d\d|[-+][01]\d[034][05])\]?:?"
)
# Spreadsheet error values are data, and so is a quoted "#…" that other fields follow.
_COMMENT = re.compile(r'\s*(?:#(?!N/A|(?:DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)|"#[^"]*"[,;\s]*$)')


class CellKind(StrEnum):
    """The type of a cell's content, from which headers and rows are told apart."""

    TEXT = auto()
    MISSING = auto()
    NUMBER = auto()
    QUANTITY = auto()  # a number with a unit
    TIMESTAMP = auto()


VALUE_KINDS = frozenset([CellKind.NUMBER, CellKind.QUANTITY, CellKind.TIMESTAMP])


@lru_cache(maxsize=1024)
def classify_cell(text: str, time_format: str | None = None) -> CellKind:
    """Return whether the stripped `text` is missing, a number, a quantity, a timestamp or text.

    A quantity is a number with a unit. A plain number is `NUMBER` even if it fits the `strptime`
    format `time_format`.
    """
    if text.casefold() in MISSING_VALUES:
        return CellKind.MISSING
    numeral, unit = split_unit(text) or ("", "")
    if numeral and not unit:
        return CellKind.NUMBER
    if parse_timestamp(text) or (time_format and parse_timestamp(text, time_format)):
        return CellKind.TIMESTAMP
    return CellKind.QUANTITY if numeral else CellKind.TEXT


def is_comment(line: str) -> bool:
    """Return whether `line` starts with `#` after any indent, except in an error such as `#N/A`.

    A line whose only content is a quoted field that starts with `#` is a comment too.
    """
    return "#" in line and bool(_COMMENT.match(line))


def strip_comment_prefix(line: str) -> str:
    """Remove the `#` and any label such as `Fields:` from a comment. Other lines are unchanged."""
    return re.sub(r"^[# ]+(?:\w+: +)?", "", line) if is_comment(line) else line


def split_fields(line: str, delimiter: str, is_strict: bool = False) -> list[str] | None:
    """Split `line` into unquoted fields, or return None if a quote is still open at its end.

    If `is_strict`, also return None if a field has text after its closing quote.
    """
    if '"' not in line:
        return line.split(None if delimiter == WHITESPACE else delimiter)
    if delimiter == WHITESPACE:
        line = line.strip()
    if '\\"' in line and (
        fields := _split_quoted_fields(line, delimiter, _CONTENT_WITH_BACKSLASHES, is_strict=True)
    ):
        return fields
    return _split_quoted_fields(line, delimiter, _CONTENT_WITH_DOUBLED_QUOTES, is_strict)


def _split_quoted_fields(
    line: str, delimiter: str, content_pattern: str, is_strict: bool
) -> list[str] | None:
    """Split `line` into unquoted fields, where `content_pattern` matches the text between quotes.

    Return None if a quote is not closed or, if `is_strict`, if text follows a closing quote.
    """
    field_pattern = _compile_field_pattern(delimiter, content_pattern)
    escaped_quote = '""' if content_pattern == _CONTENT_WITH_DOUBLED_QUOTES else '\\"'
    fields = []
    position = 0
    while match := field_pattern.match(line, position):
        quoted, unquoted, terminator = match.groups()
        if unquoted and unquoted[0] == '"':  # a malformed quoted field
            remainder = line[match.start("unquoted") :]
            if is_strict or not re.match(f'"{content_pattern}"', remainder):
                return None
        fields.append(unquoted if quoted is None else quoted.replace(escaped_quote, '"'))
        if not terminator:
            return fields
        position = match.end()
    return None


@cache
def _compile_field_pattern(delimiter: str, content_pattern: str) -> re.Pattern[str]:
    """Return a pattern for one field, with the groups (quoted, unquoted, delimiter after it).

    `content_pattern` matches the text between quotes. The last group is "" at the end of the line.
    """
    if delimiter == WHITESPACE:
        return re.compile(rf'(?:"({content_pattern})"|(?P<unquoted>\S*+))(\s++|\Z)')
    escaped = re.escape(delimiter)
    return re.compile(
        rf' *+(?:"({content_pattern})" *+|(?P<unquoted>[^{escaped}]*+))({escaped}|\Z)'
    )


def trim_empty_fields(fields: list[str], min_width: int = 0) -> list[str]:
    """Return `fields` without its trailing blank ones, but keep the first `min_width` fields."""
    end = len(fields)
    while end > min_width and not fields[end - 1].strip():
        end -= 1
    return fields[:end]


def find_timestamp_span(fields: list[str]) -> slice | None:
    """Return the slice of whitespace-split `fields` that is the first timestamp with a time of day.

    It includes any date, AM or PM, and zone. Return None if there is no such timestamp.
    """
    for clock_index, field in enumerate(fields[:_MAX_TIMESTAMP_SEARCH_FIELDS]):
        if ":" not in field or not CLOCK_PATTERN.search(field):
            continue
        zone_stop = clock_index + 1
        while zone_stop < len(fields) and _CLOCK_SUFFIX_FIELD.fullmatch(fields[zone_stop]):
            zone_stop += 1
        for start in range(max(clock_index - _MAX_DATE_FIELDS, 0), clock_index + 1):
            if not fields[start]:
                continue
            # The next field is a year only in the format of `date`: Thu May 14 10:00:00 UTC 2026.
            may_end_in_year = clock_index - start == 3 and fields[start].isalpha()
            for stop in (zone_stop + 1, zone_stop) if may_end_in_year else (zone_stop,):
                if stop <= len(fields) and is_timestamp(" ".join(fields[start:stop])):
                    return slice(start, stop)
    return None


def find_cell_spans(fields: list[str]) -> list[slice]:
    """Partition the whitespace-split words `fields` into one slice per column value (cell).

    The first timestamp, a number with a unit like `45 %`, and a ratio like `1GB / 2GB` each span
    several words. Any other word, including a one-letter unit, is a value of its own.
    """
    timestamp_span = find_timestamp_span(fields) or slice(0, 0)
    has_slash = "/" in fields
    starts = []
    for index, (previous, field) in enumerate(zip(["", *fields], fields)):
        if timestamp_span.start < index < timestamp_span.stop:
            continue
        is_unit = field in UNMISTAKABLE_UNITS and previous[-1:].isdigit()
        if is_unit and index != timestamp_span.stop:
            continue
        if has_slash and _is_ratio_slash(fields, index - 1 if previous == "/" else index):
            continue
        starts.append(index)
    return [slice(start, stop) for start, stop in pairwise([*starts, len(fields)])]


def _is_ratio_slash(fields: list[str], index: int) -> bool:
    """Return whether `fields[index]` is the slash in a ratio such as `1GB / 2GB` or `-- / --`."""
    if fields[index] != "/" or not 0 < index < len(fields) - 1:
        return False
    last_character = fields[index - 1][-1:]
    return last_character in ("B", "-") and fields[index + 1].endswith(last_character)


def join_cells(fields: list[str], delimiter: str) -> list[str]:
    """Return one stripped string per column value from `fields`, a line split at `delimiter`.

    If that is whitespace, the words of a timestamp or of a value like `45 %` are rejoined.
    """
    if delimiter != WHITESPACE:
        return list(map(str.strip, fields))
    return [" ".join(fields[span]) for span in find_cell_spans(fields)]


def infer_delimiter(lines: Sequence[str], options: ReadOptions) -> str:
    """Return the best-scoring delimiter of `lines`: tab, ";", ",", "|" or `WHITESPACE` (default).

    The score is the number of non-comment lines that split into the most common field count. It is
    reduced for whitespace and for a character that seems to be part of the values, and increased if
    some line splits into the column names in `options`.
    """
    content_lines = [line for line in lines if not is_comment(line)]
    candidates = [
        delimiter for delimiter in _DELIMITERS if any(delimiter in line for line in content_lines)
    ]
    if len(candidates) <= 1:
        return candidates[0] if candidates else WHITESPACE
    # Quoted text is masked, because no delimiter splits it, whichever one is chosen.
    masked_lines = [re.sub(f'"{_CONTENT_WITH_BACKSLASHES}"', "0", line) for line in content_lines]
    requested_names = set(map(normalize_name, options.requested_names))

    def score_candidate(delimiter: str) -> float:
        """Return how consistently `delimiter` splits the sampled lines; a higher score is better.

        The score is reduced for whitespace and for a character that seems to be part of the values,
        and increased if some line splits into the requested column names.
        """
        has_header = _has_header_line(lines, delimiter, requested_names)
        return _score_delimiter(delimiter, masked_lines, has_header)

    return max(candidates, key=score_candidate)


def _has_header_line(lines: Sequence[str], delimiter: str, names: set[str]) -> bool:
    """Return whether one of `lines`, even a comment, has all `names` when split at `delimiter`.

    `names` must be case-folded, with spaces for `_`. Return False if `names` is empty.
    """
    if not names:
        return False
    rows = (split_fields(strip_comment_prefix(line), delimiter) or [] for line in lines)
    return any(names <= set(map(normalize_name, fields)) for fields in rows)


def _score_delimiter(delimiter: str, lines: Sequence[str], has_header: bool) -> float:
    """Return a score for `delimiter` as the delimiter of `lines`; higher is better.

    It is the number of lines with the most common field count above 1, or 0 if no line is split. It
    is lower for whitespace, for a character that seems to be part of the values, and if the last
    line has another count. It is more than doubled if `has_header`: some line splits into the
    requested column names.
    """
    rows = [split_fields(line, delimiter) or [] for line in lines]
    width_counts = Counter(len(row) for row in rows if len(row) > 1)
    if not width_counts:
        return 0
    [(width, row_count)] = width_counts.most_common(1)
    score: float = row_count + 1 if has_header else row_count
    if len(rows[-1]) != width:  # titles come first, so the last line is the most likely to be a row
        score -= _LAST_LINE_PENALTY
    typical_rows = [row for row in rows if len(row) == width][:_MAX_INCIDENTAL_SAMPLE_ROWS]
    if delimiter == WHITESPACE:
        score *= _WHITESPACE_SCORE_FACTOR
    elif _is_incidental_delimiter(delimiter, typical_rows):
        score *= _INCIDENTAL_SCORE_FACTOR
    return 2 * score if has_header else score


def _is_incidental_delimiter(delimiter: str, rows: list[list[str]]) -> bool:
    """Return whether `delimiter` seems to be part of the values, as the comma is in `1 2,5`.

    `rows` are lines split at it. The result is False if one has no number, and so may be a header.
    """
    if not all(re.search(r"\b\d", " ".join(row)) for row in rows):
        return False
    rows = [row[:_MAX_INCIDENTAL_SAMPLE_FIELDS] for row in rows]
    cells = {field.strip() for row in rows for field in row}
    text_cells = [cell for cell in cells if classify_cell(cell) is CellKind.TEXT]
    other_delimiters = _DELIMITERS if delimiter in "\t," else "\t;,"
    if any(
        _can_split_into_values(cell, other) for cell, other in product(text_cells, other_delimiters)
    ):
        return True
    # In `10:00:00,123 INFO heap 45` the comma splits a value, and only one value remains.
    has_split_value = any(re.match(r"\d\S*\s", field) for row in rows for field in row[1:])
    min_value_count = 2 if has_split_value else 1
    value_counts = (
        sum(classify_cell(field.strip()) is not CellKind.TEXT for field in row) for row in rows
    )
    return max(value_counts) < min_value_count


def _can_split_into_values(text: str, delimiter: str) -> bool:
    """Return whether `delimiter` splits `text` into mostly numbers and timestamps, at least two.

    Whitespace-separated text that has words and no timestamp is prose, and does not count.
    """
    cells = join_cells(split_fields(text, delimiter) or [], delimiter)
    kinds = list(map(classify_cell, cells))
    if delimiter == WHITESPACE and CellKind.TEXT in kinds and CellKind.TIMESTAMP not in kinds:
        return False
    return sum(kind in VALUE_KINDS for kind in kinds) > max(len(kinds) / 2, 1)


class RowSplitter:
    """Splits lines into rows of fields, joining the lines of a quoted field with line breaks.

    A quote that is not closed correctly invalidates only its own line. The lines that were buffered
    after it are then split as separate rows.
    """

    def __init__(self, delimiter: str, is_comment_line: Callable[[str], bool]) -> None:
        """Prepare to split lines at `delimiter`. `is_comment_line` decides which are skipped."""
        self._delimiter = delimiter
        self._is_comment_line = is_comment_line
        self._open_lines: list[tuple[int, str]] = []  # the numbered lines of an incomplete row
        self._open_length = 0  # in characters

    @property
    def open_row_line(self) -> int:
        """The first line number of a row whose quote is still open, or 0 if there is none."""
        if not self._open_lines:
            return 0
        line_number, _ = self._open_lines[0]
        return line_number

    def split_rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[SplitRow]:
        """Yield (line number, text, fields) for each row that the numbered `lines` complete.

        Comments are skipped, and a row with an open quote is buffered for the next call. The fields
        are None for a line whose quote turned out not to close.
        """
        delimiter = self._delimiter
        for line_number, line in lines:
            if self._open_lines:
                if self._try_extend_open_row(line_number, line):
                    continue
                if row := self._try_close_open_row(line):
                    yield row
                    continue
                yield from self.flush_open_lines()
            if "#" in line and self._is_comment_line(line):  # the first test saves a call per row
                continue
            fields = split_fields(line, delimiter)
            if fields is None:
                self._open_lines = [(line_number, line)]
                self._open_length = len(line)
            else:
                yield line_number, line, fields

    def flush_open_lines(self) -> list[SplitRow]:
        """Clear the lines buffered after an unclosed quote, and return them as separate rows.

        Each is (line number, text, fields), with None as the fields if its own quote does not
        close. Comments are omitted.
        """
        lines = self._open_lines
        self._open_lines = []
        return [
            (line_number, line, split_fields(line, self._delimiter))
            for line_number, line in lines
            if not self._is_comment_line(line)
        ]

    def _try_extend_open_row(self, line_number: int, line: str) -> bool:
        """Buffer `line` as part of a row whose quoted field spans several lines, and return True.

        Return False, without buffering `line`, if it ends the row or makes the row too long.
        """
        # The line starts inside a quote, so it alone determines whether the row ends.
        is_last_line = split_fields('"' + line, self._delimiter) is not None
        self._open_length += len(line) + 1
        if (
            is_last_line
            or len(self._open_lines) >= _MAX_LINES_PER_ROW
            or self._open_length > MAX_LINE_LENGTH
        ):
            return False
        self._open_lines.append((line_number, line))
        return True

    def _try_close_open_row(self, last_line: str) -> SplitRow | None:
        """Complete a row whose quoted field spans the buffered lines and `last_line`.

        Return its (first line number, text, fields), and clear the buffer. Return None, and keep
        the buffer, if the quoting is malformed.
        """
        text = "\n".join([*(line for _, line in self._open_lines), last_line])
        fields = split_fields(text, self._delimiter, is_strict=True)
        if not fields:
            return None
        line_number = self.open_row_line
        self._open_lines = []
        return line_number, text, fields
