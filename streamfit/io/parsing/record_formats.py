"""Tables for the formats that have one record per line and no header.

- `JsonTable` reads JSON Lines. Nested fields have dotted names, and list items are numbered from 1.
- `LogfmtTable` reads `key=value` pairs, which may follow a timestamp and other words.
- `RegexTable` reads any text, with the named groups of a regular expression as its columns.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, islice, repeat
from operator import itemgetter
from typing import cast

from streamfit.core.errors import ReadError, format_value
from streamfit.io.parsing.fields import find_timestamp_span, is_comment
from streamfit.io.parsing.numerals import JSON_EVIDENCE
from streamfit.io.parsing.options import ReadOptions, normalize_name, select_columns
from streamfit.io.parsing.problems import ParseError
from streamfit.io.parsing.source import LineBlock
from streamfit.io.parsing.tables import TIME_COLUMN, NumberedLine, RecordTable, Table, TextColumns
from streamfit.io.parsing.timestamps import (
    MONTH_NUMBERS,
    ZONE_OFFSETS,
    is_timestamp,
    parse_timestamp,
)
from streamfit.io.parsing.units import ONE_LETTER_UNITS, UNMISTAKABLE_UNITS

type _JsonValue = dict[str, _JsonValue] | list[_JsonValue] | str | bool | None
type _JsonPath = tuple[str | int, ...]  # object keys and list indices

# These bound the time spent listing the fields of a very large or deeply nested record.
_MAX_JSON_FIELDS = 1000
_MAX_JSON_DEPTH = 16
_JSON_SAMPLE_LINES = 3  # more than one, because a log may start with a partial line

# Numbers are kept as text, so that they are parsed by the same rules as in any other format.
_decode_json = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
# With a decimal comma, an exponent stops the number literal 1.234 from being parsed as 1234.
_decode_json_with_exponents = json.JSONDecoder(
    parse_float=lambda text: text if "e" in text.lower() else text + "e0",
    parse_int=str,
    parse_constant=str,
).decode

# The syntax of logfmt. Programs that format their own pairs also pad numbers, and leave spaces
# inside timestamps and before units, so a value can extend over several words.
_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"|(?<==)'[^'\n]*+'(?![^\s,;])"""
_WORD = rf"""(?:[^\s"']++|{_QUOTED}|["'])++"""
_KEY = r"(?:[^\W\d]|@)[\w.#@/%-]*+"
_PADDING = r"(?: ++(?=[-\d][^\s=]*+(?!\S)))?"
_CLOCK = rf"\d\d?:\d\d\S*+(?: (?:[AaPp][Mm]|[-+]\d\d:?\d\d|{'|'.join(ZONE_OFFSETS)})(?![^\s,]))*+"
_UNIT = "|".join(sorted(UNMISTAKABLE_UNITS | ONE_LETTER_UNITS))
_VALUE = (
    rf"{_QUOTED}|{_PADDING}\S*+"
    rf"(?:(?<=\d) (?:{_CLOCK}|(?:{_UNIT})(?![^\s,]))|(?<=\d[dhm])(?: \d++[hms]\b)++)?"
)
_VALUE_PUNCTUATION = "\"',; "  # stripped from both ends of a value
_LEADING_NUMBER = r"\s*\[?[\d.]+\]?\s"  # a Unix timestamp or an uptime, as in "[1778716800.5] "
# The end of text that resembles a date, such as "app|2026/03/01", "260301" or "web:mar 1".
_TRAILING_DATE = rf"\S*(\d[-/.]\d\d?[-/.]\d+|(?<!\d)\d{{6}}|({'|'.join(MONTH_NUMBERS)}) \d\d?)$"
_FALLBACK_TIME_COLUMN = "stamp"  # names the leading timestamp if a key is called "time"


def is_json(lines: Sequence[NumberedLine]) -> bool:
    """Return whether one of the first three non-comment `lines` starts a JSON object or array."""
    texts = [line.text.strip() for line in lines if not is_comment(line.text)]
    return any(
        re.match(r"\{|\[\s*(\{|$)", text) or _parse_json_record(text)
        for text in texts[:_JSON_SAMPLE_LINES]
    )


class JsonTable(RecordTable):
    """JSON Lines: one object or array on each line."""

    mark_evidence = frozenset([JSON_EVIDENCE])

    def __init__(self, lines: Sequence[NumberedLine], options: ReadOptions) -> None:
        """Resolve the columns that `options` selects to fields of the first JSON Lines `lines`.

        Raise `ReadError` if the file is a single JSON value instead of one record per line.
        """
        self._decode = _decode_json_with_exponents if options.decimal == "," else _decode_json
        parsed_lines = [_parse_json_record(line.text) for line in lines]
        records = [record for record in parsed_lines if record is not None]
        # A file of one line may be one record, or a whole document with a list of records inside.
        self._only_record = records[0] if len(records) == len(lines) == 1 else None
        first_line = lines[0]
        if not records or re.match(r"\s*(\{\s*$|\[\s*($|[\[{]))", first_line.text):
            document = _parse_json_record("\n".join(line.text for line in lines))
            default_filter = ".[]" if "[" in first_line.text else "."
            jq_filter = _suggest_jq_filter(document) or default_filter
            raise _create_document_error(first_line.number, jq_filter)
        paths: dict[str, _JsonPath] = {}
        example_values: dict[str, str] = {}
        for record in records:
            for path, value in islice(_iter_leaves(record), _MAX_JSON_FIELDS):
                name = ".".join(map(_format_path_step, path))
                paths.setdefault(name, path)
                example_values.setdefault(name, _format_json_cell(value))
        if not options.requested_names:
            self._reject_single_document()
        super().__init__(example_values, options)
        self._paths = [paths.get(name) or tuple(name.split(".")) for name in self.column_names]

    def split_block(self, block: LineBlock) -> TextColumns:
        """Return the selected fields of each record as text, with "" for one that is absent.

        Blank lines and comments are omitted. A line that is not a JSON object or array is an error.
        """
        lines = block.text.split("\n")[:-1]
        line_numbers: Sequence[int] = range(
            block.first_line_number, block.first_line_number + len(lines)
        )
        try:
            records = self._decode("[" + ",\n".join(lines) + "]")  # hot path: one call per block
        except ValueError, RecursionError:
            records = []
        errors = {}
        if len(records) != len(lines) or set(map(type, records)) != {dict}:
            line_numbers, lines = _drop_blank_and_comment_lines(block)
            records = [_parse_json_record(line, self._decode) for line in lines]
            for index, (line, record) in enumerate(zip(lines, records)):
                if record is None:
                    errors[index] = ParseError(f"{format_value(line)} is not a JSON record")
        columns = [
            _extract_json_column(records, name, path)
            for name, path in zip(self.column_names, self._paths)
        ]
        self._mark_fields_seen(columns)
        return TextColumns(line_numbers, columns, errors)

    def check_columns_found(self) -> None:
        """Raise `ReadError` if a requested field is not in the first lines and has no value.

        If the file is a single line of JSON that contains a list of records, the error suggests a
        `jq` command to convert it.
        """
        if self._unseen_names:
            self._reject_single_document()
        super().check_columns_found()

    def _reject_single_document(self) -> None:
        """Raise `ReadError` if the file is one line of JSON that contains a list of records."""
        if jq_filter := _suggest_jq_filter(self._only_record):
            raise _create_document_error(1, jq_filter)


def _create_document_error(line_number: int, jq_filter: str) -> ReadError:
    """Return the error for input that is a single JSON value instead of one record per line.

    It names `line_number`, and suggests converting the input with `jq_filter`.
    """
    return ReadError(
        f"line {line_number}: the input is one JSON document, not JSON Lines with a record on each "
        f"line; convert it with jq -c '{jq_filter}'"
    )


def _suggest_jq_filter(document: _JsonValue) -> str:
    """Return a jq filter such as `.data[]` that extracts the records from the JSON `document`.

    It selects the list whose items are the objects or lists that directly hold the most scalars.
    Return "" if there is no such list, or only ones whose path needs quoting.
    """
    leaf_counts = Counter(
        "".join("[]" if type(step) is int else f".{step}" for step in path[:-1])
        for path, _ in islice(_iter_leaves(document), _MAX_JSON_FIELDS)
    )
    for parent_path, _ in leaf_counts.most_common():
        if re.fullmatch(r"[\w.\[\]]*\]", parent_path):  # a list item, and needs no quoting
            return "." + parent_path.lstrip(".")
    return ""


def _extract_json_column(records: list[_JsonValue], name: str, path: _JsonPath) -> list[str]:
    """Return the value at `path` in each record as text, or "" if it is absent or null.

    Where `path` does not exist, the dotted `name` is looked up without regard to case.
    """
    values = records
    for key in map(_format_path_step, path):
        try:
            values = list(map(itemgetter(key), cast(list[dict[str, _JsonValue]], values)))
        except KeyError, TypeError:
            values = [value.get(key) if type(value) is dict else None for value in values]
    if set(map(type, values)) == {str}:
        return cast(list[str], values)
    normalized_name = normalize_name(name)
    return [
        _format_json_cell(_find_json_field(record, normalized_name) if value is None else value)
        for value, record in zip(values, records)
    ]


def _parse_json_record(text: str, decode: Callable[[str], _JsonValue] = _decode_json) -> _JsonValue:
    """Return `text` decoded if it is a JSON object or array, and otherwise None."""
    try:
        record = decode(text)
    except ValueError, RecursionError:
        return None
    return record if isinstance(record, dict | list) else None


def _iter_children(value: _JsonValue) -> Iterable[tuple[str | int, _JsonValue]]:
    """Return the (key, child) pairs of an object, the (index, child) pairs of a list, or none."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def _format_path_step(step: str | int) -> str:
    """Format one step of a JSON path: an object key unchanged, and a list index plus 1."""
    return step if isinstance(step, str) else str(step + 1)


def _iter_leaves(value: _JsonValue, path: _JsonPath = ()) -> Iterator[tuple[_JsonPath, _JsonValue]]:
    """Yield (path, leaf) depth first for each scalar inside `value`, which is itself at `path`.

    A container that is nested deeper than `_MAX_JSON_DEPTH` counts as a leaf.
    """
    for step, child in _iter_children(value):
        if isinstance(child, dict | list) and len(path) < _MAX_JSON_DEPTH:
            yield from _iter_leaves(child, (*path, step))
        else:
            yield (*path, step), child


def _find_json_field(value: _JsonValue, name: str) -> _JsonValue:
    """Return the nested field of `value` at the dotted `name`, or None if there is none.

    `name` must be case-folded, with spaces for `_`. Object keys are compared in that form, and may
    contain dots themselves. List items are numbered from 1.
    """
    for step, child in _iter_children(value):
        child_name = normalize_name(_format_path_step(step))
        if child_name == name:
            return child
        remainder = name.removeprefix(child_name + ".")
        if remainder != name and (field := _find_json_field(child, remainder)) is not None:
            return field
    return None


def _format_json_cell(value: _JsonValue) -> str:
    """Return a decoded value as cell text: "" for null, and a placeholder for an object or list."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    return "{…}" if isinstance(value, dict) else "[…]"


def _drop_blank_and_comment_lines(block: LineBlock) -> tuple[list[int], list[str]]:
    """Return the numbers and the text of the lines in `block` that are not blank or comments."""
    lines_by_number = {
        number: line
        for number, line in enumerate(block.text.split("\n"), block.first_line_number)
        if line.strip() and not is_comment(line)
    }
    return list(lines_by_number), list(lines_by_number.values())


def is_logfmt(lines: Sequence[NumberedLine], options: ReadOptions) -> bool:
    """Return whether the first `lines` of a file that has no matching header are logfmt.

    They are if a key has the name `options.y`, or if most non-comment lines have at least two
    `key=value` pairs. If `options.y` is a column number, those lines must also start with a pair.
    """
    texts = [line.text for line in lines if not is_comment(line.text)]
    records = [_parse_logfmt_pairs(text) for text in texts if "=" in text]
    y_name = normalize_name(options.y) if options.y in options.requested_names else None
    if any(normalize_name(key) == y_name for record in records for key in record):
        return True
    if options.y and not y_name:
        # A column number suggests a table, which may have pairs in its later columns.
        records = [_parse_logfmt_pairs(text) for text in texts if re.match(rf"\s*{_KEY}=", text)]
    return sum(len(record) >= 2 for record in records) > len(texts) / 2


class LogfmtTable(RecordTable):
    """logfmt. A timestamp before the pairs is the field "time", or "stamp" if that is a key."""

    def __init__(self, lines: Sequence[NumberedLine], options: ReadOptions) -> None:
        """Resolve the columns that `options` selects to `key=value` pairs in the first `lines`.

        A timestamp before the pairs is the column "time", or "stamp" if "time" is a key. One regex
        is compiled per column.
        """
        records = [_parse_logfmt_pairs(line.text) for line in lines]
        example_values: dict[str, str] = {}
        for record in records:
            for key, value in record.items():
                example_values.setdefault(key, value)
        timestamp_name = None
        timestamp_pattern = ""
        record_lines = [line.text for line, record in zip(lines, records) if record]
        if leading_timestamp := _infer_leading_timestamp(record_lines):
            timestamp_pattern, example_timestamp = leading_timestamp
            has_time_key = TIME_COLUMN in map(normalize_name, example_values)
            timestamp_name = _FALLBACK_TIME_COLUMN if has_time_key else TIME_COLUMN
            example_values = {timestamp_name: example_timestamp} | example_values
        super().__init__(example_values, options)

        self._y_index = options.x_count
        self._timestamp_indices = []
        self._column_patterns = []
        for index, name in enumerate(self.column_names):
            if name == timestamp_name:
                self._timestamp_indices.append(index)
                pattern = timestamp_pattern
            else:
                pattern = _build_logfmt_value_pattern(name, records)
            # This matches every line, so `findall` gives one cell per line, which may be "".
            self._column_patterns.append(re.compile(rf"(?:[ \t]*+{pattern})?.*\n"))

    def split_block(self, block: LineBlock) -> TextColumns:
        """Return the selected values of each line, with "" for a key that is absent.

        Blank lines and comments are omitted. The leading timestamp is "" in a line without y.
        """
        text = block.text
        line_numbers: Sequence[int] = range(
            block.first_line_number, block.first_line_number + text.count("\n")
        )
        if re.search(r"\n[ \t]*+[#\n]", "\n" + text):
            line_numbers, lines = _drop_blank_and_comment_lines(block)
            text = "\n".join([*lines, ""])
        columns = [
            list(map(str.strip, pattern.findall(text), repeat(_VALUE_PUNCTUATION)))
            for pattern in self._column_patterns
        ]
        for index in self._timestamp_indices:
            # A line without y, such as a stack trace, can start with any text instead of a time.
            columns[index] = [
                timestamp.strip("[]: \t") if y else ""
                for timestamp, y in zip(columns[index], columns[self._y_index])
            ]
        self._mark_fields_seen(columns)
        return TextColumns(line_numbers, columns, {})


def _parse_logfmt_pairs(line: str) -> dict[str, str]:
    """Return the `key=value` pairs in `line` with their values unquoted; none for a comment."""
    if is_comment(line):
        return {}
    # Matching every other word too prevents a match inside quoted text.
    matches = re.findall(rf"({_KEY})=({_VALUE})|{_WORD}", line)
    return {key: value.strip(_VALUE_PUNCTUATION) for key, value in matches if key}


def _build_logfmt_value_pattern(key: str, records: Sequence[dict[str, str]]) -> str:
    """Return a regex that matches from a line's start, and captures the value in `key=value`.

    It ignores case, unless one of the sample `records` has `key` in two different cases.
    """
    is_case_sensitive = any(
        sum(other_key.casefold() == key.casefold() for other_key in record) > 1
        for record in records
    )
    flags = "" if is_case_sensitive else "i"
    return rf"(?:{_WORD}[^\S\n]++)*?(?{flags}:{re.escape(key)})=({_VALUE})"


def _infer_leading_timestamp(lines: Sequence[str]) -> tuple[str, str] | None:
    """Return a regex that captures the timestamp before the `key=value` pairs, and an example.

    The pattern takes the words at the position that is most common in the logfmt `lines`. Return
    None if no line has a timestamp before its pairs or starts with a number.
    """
    span_counts: Counter[tuple[int, int]] = Counter()
    example = ""
    for line in lines:
        words = line.partition("=")[0].split()
        span = find_timestamp_span(words)
        if span is None and re.match(_LEADING_NUMBER, line):
            span = slice(0, 1)
        if span is not None:
            span = _extend_span_to_date(words, span)
            span_counts[span.start, span.stop] += 1
            example = " ".join(words[span])
    if not span_counts:
        return None
    [((start, stop), _)] = span_counts.most_common(1)
    word = r"\S++[ \t]++"
    return rf"(?:{word}){{{start}}}((?:{word}){{{stop - start}}})", example


def _extend_span_to_date(words: list[str], span: slice) -> slice:
    """Extend the `span` of a time of day in `words` over a preceding date in an unknown format.

    The timestamp is then rejected, instead of being parsed without its date. Other spans are
    unchanged.
    """
    timestamp = parse_timestamp(" ".join(words[span]))
    if timestamp is None or timestamp.dates:
        return span
    if match := re.search(_TRAILING_DATE, " ".join(words[: span.start]).lower()):
        return slice(span.start - len(match[0].split()), span.stop)
    return span


class RegexTable(Table):
    """Any text, in which each line that matches a pattern is a row of its named groups."""

    def __init__(
        self, pattern: re.Pattern[str], lines: Sequence[NumberedLine], options: ReadOptions
    ) -> None:
        """Resolve the columns that `options` selects to the named groups of `pattern`.

        Its first match in `lines` shows which groups hold timestamps, which are preferred as x.
        """
        self._pattern = pattern
        self._has_matched = False
        self._example_line = lines[0].text if lines else ""
        names = list(pattern.groupindex)
        timestamp_indices = []
        if match := next(filter(None, (pattern.search(line.text) for line in lines)), None):
            timestamp_indices = [
                i for i, name in enumerate(names) if is_timestamp(match[name] or "")
            ]
        indices = select_columns(options, names, range(len(names)), timestamp_indices)
        self.column_names = [names[i] for i in indices]
        self.column_labels = [f"group {format_value(name)}" for name in self.column_names]
        self._group_numbers = [pattern.groupindex[name] for name in self.column_names]

    def split_block(self, block: LineBlock) -> TextColumns:
        """Return the selected groups of each matching line, and count the other non-empty lines."""
        lines = block.text.split("\n")[:-1]
        results = list(map(self._pattern.search, lines))
        matches = list(filter(None, results))
        if matches:
            self._has_matched = True
        if len(matches) < len(lines):
            self.unmatched_count += sum(
                1 for line, match in zip(lines, results) if line and not match
            )
        columns = [[match[group] or "" for match in matches] for group in self._group_numbers]
        return TextColumns(list(compress(count(block.first_line_number), results)), columns, {})

    def check_columns_found(self) -> None:
        """Raise `ReadError` if no line so far has matched the pattern."""
        if not self._has_matched:
            raise ReadError(
                f"none of its {self.unmatched_count:,} lines matches the regex; "
                f"one of the first is {format_value(self._example_line)}"
            )
