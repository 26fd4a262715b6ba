"""Support for states without checkpoints: formats 1 and 2, and fits saved by `streamfit.save`.

Format 2 has equivalent records under other keys. For the others, the file that the rows came from
is identified by reading it, and then gets a checkpoint. Few runs need this module, so it is
imported lazily.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from streamfit.core.errors import BadPointError
from streamfit.core.inputs.times import normalize_x
from streamfit.core.mergeable import Mergeable
from streamfit.core.serialization.encoding import JsonObject, encode_number
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.points import PointFields, iter_batch_points
from streamfit.io.parsing.source import LineBlock, get_last_line_number, select_line_range
from streamfit.io.tailing.checkpoint import Checkpoint, compute_line_fingerprint, encode_max_x
from streamfit.io.tailing.log_reader import LogReader
from streamfit.io.tailing.log_text import (
    LogText,
    detect_table_shape,
    parse_rows_leniently,
    take_head_blocks,
)
from streamfit.io.tailing.resume_plan import AmbiguousResumeError, PartialLineError
from streamfit.monitoring.groups import get_last_x, get_members
from streamfit.monitoring.monitor import Monitor

_MAX_TRUNCATION_LENGTH = 1000  # characters; each truncation of a line costs a separate parse
# Key in a format 2 mark: key in a format 3 checkpoint.
_CHECKPOINT_KEYS = {"start": "first", "lines": "last", "shortcut": "offset", "outrun": "superseded"}


class LegacyBookmark(NamedTuple):
    """Format 1's record of the rows read so far. Its CRCs are of parsed values, not of text."""

    row_count: int
    first_row_crc: int
    all_rows_crc: int


def migrate_saved_keys(document: JsonObject, fit: Mergeable) -> JsonObject:
    """Return a copy of `document`, an older state file's JSON, with the keys of file format 3.

    It adds "checkpoints" (the record of the lines read) and "residual_bins". `fit`, the decoded
    accumulator, supplies the last x.
    """
    sources = document.get("sources", {"marks": [], "whole": not fit.n})
    # Format 2 has no last x for each source, so they all get that of the whole state.
    max_x = encode_max_x(max(map(get_last_x, get_members(fit).values()), default=-inf))
    checkpoints = {
        "each": [_convert_mark(mark, max_x) for mark in sources["marks"]],
        "horizon": None if sources["whole"] else max_x,
    }
    # Replacing text reaches the class name at any depth, such as inside a `Grouped`.
    bins_json = json.dumps(document.get("witness"))
    bins_json = bins_json.replace('"kind": "Stretches"', '"kind": "ResidualBins"')
    return {**document, "checkpoints": checkpoints, "residual_bins": json.loads(bins_json)}


def _convert_mark(mark: JsonObject, encoded_max_x: str | None) -> dict[str, Any]:
    """Convert `mark`, file format 2's record of the lines read from one source, to format 3 JSON.

    `encoded_max_x` is stored as the source's last x.
    """
    checkpoint = {_CHECKPOINT_KEYS.get(key, key): value for key, value in mark.items()}
    checkpoint["last_x"] = encoded_max_x
    checkpoint["unfinished"] = "waiting" in mark
    checkpoint["counted"] = mark["waiting"] if mark.get("counted") else ""
    return checkpoint


def infer_missing_checkpoint(
    texts: Iterable[LogText], reader: LogReader, fit: Mergeable, bookmark: LegacyBookmark | None
) -> bool:
    """Return whether one of the log files `texts` starts with the rows of `fit`.

    If so, give `reader` a checkpoint (a record of the lines read) for those rows of the first such
    file. The rows are identified by `bookmark`, file format 1's row count and CRCs, or without one,
    by fitting them again.

    Raises:
        AmbiguousResumeError: No text matches, but one of them matches `bookmark` in part.
    """
    covers_all_rows = bookmark is None or fit.n + fit.skipped == bookmark.row_count
    first_error = None
    for text in texts:
        try:
            with text.add_name_to_errors():
                if bookmark is None:
                    row_count = _match_by_refitting(text, reader.options, fit)
                else:
                    row_count = _match_bookmark(text, reader.options, bookmark, covers_all_rows)
        except AmbiguousResumeError as error:
            first_error = first_error or error
            continue
        if row_count:
            checkpoint = _create_checkpoint(text, row_count, reader)
            reader.checkpoint_list.push_checkpoint(checkpoint, None)
            if covers_all_rows:
                reader.checkpoint_list.untracked_max_x = -inf
            return True
    if first_error:
        raise first_error
    return False


def _match_bookmark(
    text: LogText, options: ReadOptions, bookmark: LegacyBookmark, covers_all_rows: bool
) -> int:
    """Return the row count of `bookmark` if the log `text` starts with those rows, and else 0.

    `bookmark` is file format 1's count and CRCs of the rows read. `covers_all_rows` is whether the
    saved fit has no rows beyond those.

    Raises:
        PartialLineError: The rows match, except that the last was read while incomplete.
        AmbiguousResumeError: The first row matches, but a later one differs or is missing.
    """
    points = islice(_iter_points(_read_all_lines(text), options), bookmark.row_count)
    crc = crc_before_last_row = 0
    row_count = last_line_number = 0
    for line_number, point in points:
        row_count += 1
        last_line_number = line_number
        crc_before_last_row = crc
        crc = _update_point_crc(point, crc)
        if row_count == 1 and bookmark.row_count > 1 and crc != bookmark.first_row_crc:
            return 0
    if row_count == bookmark.row_count:
        if crc == bookmark.all_rows_crc:
            return row_count
        for point in _iter_truncated_points(text, last_line_number, options):
            if _update_point_crc(point, crc_before_last_row) == bookmark.all_rows_crc:
                sole_source = text.source.path if covers_all_rows else ""
                raise PartialLineError(last_line_number, sole_source)
    if row_count > 0 and bookmark.row_count > 1:
        raise AmbiguousResumeError(
            "the file has changed: its first row matches the state, but the checksum of its first "
            f"{bookmark.row_count:,} rows does not"
        )
    return 0


def _match_by_refitting(text: LogText, options: ReadOptions, fit: Mergeable) -> int:
    """Return `fit.n + fit.skipped` if that many first rows of `text` reproduce `fit`, else 0."""
    trial_monitor = Monitor(fit.copy())
    trial_monitor.clear_rows()
    row_count = fit.n + fit.skipped
    remaining_count = row_count
    with suppress(BadPointError):
        for rows in parse_rows_leniently(_read_all_lines(text), options):
            trial_monitor.add_rows(rows.slice_rows(0, remaining_count))
            remaining_count -= len(rows.line_numbers)
            if remaining_count <= 0:
                return row_count if trial_monitor.fit == fit else 0
    return 0


def _create_checkpoint(text: LogText, row_count: int, reader: LogReader) -> Checkpoint:
    """Return a record that `reader` has read the lines of the first `row_count` rows of `text`."""
    # A row may span several lines, so the covered lines end where the next row starts.
    later_points = islice(_iter_points(_read_all_lines(text), reader.options), row_count, None)
    next_row_line = next((line_number for line_number, _ in later_points), None)
    if next_row_line is None:
        last_line = max(map(get_last_line_number, _read_all_lines(text)))
    else:
        last_line = next_row_line - 1
    shape = detect_table_shape(text.read_head(), reader.options)
    checkpoint = Checkpoint(
        reader.path,
        shape.first_row_line,
        max_x=reader.checkpoint_list.untracked_max_x,
        header=shape.header,
        mtime_us=text.mtime_us,
    )
    for block in select_line_range(text.read_blocks(), shape.first_row_line, last_line):
        checkpoint = checkpoint.append_block(block)
    if checkpoint.last_line < last_line:
        fingerprint = compute_line_fingerprint(text.unterminated_bytes.decode(errors="ignore"))
        return checkpoint._replace(has_unterminated_line=True, unterminated_fingerprint=fingerprint)
    return checkpoint


def _read_all_lines(text: LogText) -> Iterator[LineBlock]:
    """Yield every line of `text`, including an unterminated one, as older releases read it."""
    block = None
    for block in text.read_blocks():
        yield block
    if text.unterminated_bytes:
        line_number = 1 if block is None else get_last_line_number(block) + 1
        yield LineBlock(line_number, text.unterminated_bytes.decode(errors="ignore") + "\n")


def _iter_points(
    blocks: Iterable[LineBlock], options: ReadOptions, head: Sequence[LineBlock] = ()
) -> Iterator[tuple[int, PointFields]]:
    """Yield the line number and the point of each row of `blocks`, including skipped rows.

    `head`, if given, holds the first lines of the file, from which its layout is detected.
    """
    for rows in parse_rows_leniently(blocks, options, head):
        points = iter_batch_points(rows, bool(options.by), False, keep_skipped=True)
        yield from zip(rows.line_numbers, points)


def _iter_truncated_points(
    text: LogText, line_number: int, options: ReadOptions
) -> Iterator[PointFields]:
    """Yield the point that each prefix of the line `line_number` of `text` parses to.

    These are the points that a reader could have seen while the line was being written. Only
    prefixes shorter than `_MAX_TRUNCATION_LENGTH` characters are tried.
    """
    [line] = select_line_range(_read_all_lines(text), line_number, line_number)
    head = take_head_blocks(text.read_blocks())
    for length in range(1, min(len(line.text), _MAX_TRUNCATION_LENGTH)):
        truncated = LineBlock(line_number, line.text[:length] + "\n")
        for _, point in _iter_points([truncated], options, head):
            yield point


def _update_point_crc(point: PointFields, previous_crc: int) -> int:
    """Return the CRC-32 `previous_crc`, continued over `point` as file format 1 encoded it."""
    encoded_fields: list[str | None] = []
    for field in point:
        if field is None or isinstance(field, str):
            encoded_fields.append(field)
        else:
            number, _ = normalize_x(field, "x")
            encoded_fields.append(encode_number(number))
    return zlib.crc32(ascii(encoded_fields).encode(), previous_crc)
