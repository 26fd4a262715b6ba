"""`LogText`, a re-readable snapshot of an open log, and trial parses of its lines.

The trial parses answer questions about a text, such as where its header ends. They add no rows to
any state, and leave parse errors for the actual read to report.
"""

import codecs
import io
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import NamedTuple

from streamfit.core.errors import ColumnError, ReadError
from streamfit.io.parsing.format_detection import MAX_HEAD_LENGTH
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ParserState
from streamfit.io.parsing.reader import RowBatch, RowReader
from streamfit.io.parsing.source import (
    LineBlock,
    LineFeed,
    LineSplitter,
    Source,
    has_ascii_newlines,
    read_byte_chunks,
    select_line_range,
)
from streamfit.io.tailing.checkpoint import Checkpoint, ResumeOffset

_VERIFIED_BYTE_COUNT = 4096  # compared before a position, to verify that the content is unchanged
_MIN_SIZE_FOR_SEEK = 2**20  # bytes; a smaller file is cheap to verify in full on every run
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))  # the bytes of a character after its first
_MAX_CONTINUATION_LENGTH = 3  # bytes per character
_MIN_HEAD_LINES = 200  # non-comment lines; more than the parser uses to detect a format


class FileChangedError(Exception):
    """A file was truncated, rewritten or renamed while it was being read. The caller retries."""


class LogText:
    """An open file, limited to its initial size (unless compressed or a pipe) so that passes agree.

    Args:
        file: A seekable binary file.
        path: Its name, whose suffix selects any decompression.
        encoding: The text encoding.
        stat_result: The file's status, or None if `file` buffers a pipe and so may still grow.

    Attributes:
        mtime_us: The modification time in microseconds, or 0 for a pipe.
        leading_continuation_bytes: The remainder of a UTF-8 character that started in the previous
            file. It is set by reading the start of the file, and is not part of line 1.
        unterminated_bytes: What follows the last newline, in UTF-8. A full read sets it.
    """

    def __init__(
        self, file: io.BufferedIOBase, path: str, encoding: str, stat_result: os.stat_result | None
    ) -> None:
        """Wrap the open, seekable `file` for repeated reading as lines in `encoding`.

        The suffix of `path` selects any decompression. Reads of an uncompressed file stop at the
        size in `stat_result`, which is None if `file` buffers a pipe and so may still grow.
        """
        self.file = file
        self.source = Source(path)
        self.mtime_us = 0 if stat_result is None else get_mtime_us(stat_result)
        self.leading_continuation_bytes = b""
        self.unterminated_bytes = b""
        self._encoding = encoding
        self._size = 0  # remains 0 if the length of the text is unknown
        if stat_result is not None and not self.source.compression:
            self._size = stat_result.st_size
            self.source = self.source._replace(stop=self._size)
        self._seekable_size = self._size if self._size and has_ascii_newlines(encoding) else 0
        self._initial_bytes = self._read_bytes_before(_VERIFIED_BYTE_COUNT)

    def read_blocks(
        self, prefix: Checkpoint | None = None, extra_chunks: Iterable[bytes] = ()
    ) -> Iterator[LineBlock]:
        """Yield the newline-terminated lines, then store what follows in `unterminated_bytes`.

        Args:
            prefix: The record of lines at the start of the file that were already read. Only the
                lines after them are yielded.
            extra_chunks: Bytes to read after the end of the file, such as the rest of a pipe.

        Raises:
            FileChangedError: The file was truncated or rewritten.
        """
        first_line = prefix.last_line + 1 if prefix else 1
        position = 0
        if prefix and prefix.resume_offset and self.can_seek_past(prefix):
            position = prefix.resume_offset.position
        splitter = LineSplitter(self._encoding, first_line if position else 1)
        chunks = chain(self._read_chunks(position), extra_chunks)
        yield from select_line_range(splitter.split_blocks(chunks), first_line)
        self.unterminated_bytes = (
            splitter.partial_line.encode(errors="replace") + splitter.undecoded_bytes
        )

    def read_line(self, line_number: int) -> str | None:
        """Return a line (1-based) without its newline, or None if it is absent or unterminated."""
        block = next(select_line_range(self.read_blocks(), line_number, line_number), None)
        return None if block is None else block.text[:-1]

    def read_head(self, first_line: int = 1) -> str:
        """Return the text from `first_line` on, up to the length that format detection needs."""
        blocks = take_head_blocks(select_line_range(self.read_blocks(), first_line))
        return "".join(block.text for block in blocks)

    def can_seek_past(self, checkpoint: Checkpoint) -> bool:
        """Return whether reading can resume by a seek to the byte offset saved in `checkpoint`.

        It must have an offset within the file, and the 4 KiB before it must still have the saved
        CRC.
        """
        offset = checkpoint.resume_offset
        if offset is None or offset.position > self._seekable_size:
            return False
        return offset.crc == zlib.crc32(self._read_bytes_before(offset.position))

    def compute_resume_offset(self) -> ResumeOffset | None:
        """Return the byte offset after the last newline, with a CRC of the 4 KiB before it.

        Return None if the file is under 1 MiB, or if a later seek would be unsafe, as in compressed
        or UTF-16 text.
        """
        if self._seekable_size < _MIN_SIZE_FOR_SEEK:
            return None
        _, newline, remainder = self._read_bytes_before(self._seekable_size).rpartition(b"\n")
        if not newline or b"\r" in remainder:  # a bare CR terminates a line too
            return None
        position = self._seekable_size - len(remainder)
        return ResumeOffset(position, zlib.crc32(self._read_bytes_before(position)))

    def take_new_snapshot(self) -> LogText:
        """Return a `LogText` of the same open file, with its current size and modification time."""
        return LogText(self.file, self.source.path, self._encoding, os.fstat(self.file.fileno()))

    @contextmanager
    def add_name_to_errors(self) -> Iterator[None]:
        """Prefix the file's name to the message of any `ReadError` raised in the `with` block."""
        try:
            yield
        except ReadError as error:
            error.prefix_source_name(self.source.name)
            raise

    def _read_bytes_before(self, stop: int) -> bytes:
        """Return up to 4 KiB that precede the position `stop`. The file position is preserved."""
        original_position = self.file.tell()
        start = max(stop - _VERIFIED_BYTE_COUNT, 0)
        self.file.seek(0, os.SEEK_END)  # discards the read buffer, which may be out of date
        self.file.seek(start)
        data = self.file.read(stop - start)
        self.file.seek(original_position)
        return data

    def _read_chunks(self, position: int) -> Iterator[bytes]:
        """Yield the decompressed bytes from `position`.

        A partial character at the start of a UTF-8 file goes to `leading_continuation_bytes`
        instead.

        Raises:
            FileChangedError: The first bytes of the file have changed, or it has become shorter.
        """
        is_utf8_start = position == 0 and codecs.lookup(self._encoding).name.startswith("utf-8")
        self.file.seek(0)
        for chunk in read_byte_chunks(self.file, self.source._replace(start=position)):
            if not self._read_bytes_before(_VERIFIED_BYTE_COUNT).startswith(self._initial_bytes):
                raise FileChangedError
            position += len(chunk)
            # `copytruncate` may leave NUL padding, and any rotation may split a character.
            if is_utf8_start and (content := chunk.lstrip(b"\0")):
                is_utf8_start = False
                start = content[:_MAX_CONTINUATION_LENGTH]
                continuation_length = len(start) - len(start.lstrip(_UTF8_CONTINUATION_BYTES))
                self.leading_continuation_bytes = content[:continuation_length]
                chunk = content[continuation_length:]
            yield chunk
        if position < self._size:
            raise FileChangedError


def get_mtime_us(stat_result: os.stat_result) -> int:
    """Return the modification time in microseconds. It is at least 1, because 0 denotes a pipe."""
    return max(stat_result.st_mtime_ns // 1000, 1)


class TableShape(NamedTuple):
    """The layout of the start of a text.

    Attributes:
        first_row_line: The number of the first line below any title and header.
        header: The header text, or "" if there is none.
        is_readable: Whether the text has the requested columns and at least one valid row.
    """

    first_row_line: int
    header: str
    is_readable: bool


def take_head_blocks(blocks: Iterable[LineBlock]) -> list[LineBlock]:
    """Consume and return as many of `blocks` as the parser needs to detect a file's format."""
    head = []
    line_count = length = 0
    for block in blocks:
        head.append(block)
        line_count += block.text.count("\n") - block.text.count("\n#")
        length += len(block.text)
        if line_count >= _MIN_HEAD_LINES or length > MAX_HEAD_LENGTH:
            break
    return head


def detect_table_shape(head: str, options: ReadOptions) -> TableShape:
    """Return the first data line's number, the header text, and whether any row is valid.

    `head` is the start of a file, which is parsed with `options`. Parse errors are ignored. If it
    has no row yet, all of `head` is returned as the header.
    """
    feed = LineFeed("", [LineBlock(1, head)], is_growing=True)
    reader = RowReader(feed, options._replace(skip_bad=True))
    row_count = 0
    try:
        row_count = sum(len(rows.line_numbers) for rows in reader)
        if not reader.statistics.schema.columns:
            # There is no row yet, so all of these lines may be the header.
            return TableShape(head.count("\n") + 1, head, is_readable=False)
    except ColumnError:
        # The text has no header, or one with other names. Select columns by number instead.
        by_number = options._replace(xs=["1"], y="2", weight=None, by=ReadOptions().by)
        reader = RowReader(feed, by_number)
        with suppress(ReadError):
            next(iter(reader), None)
    except ReadError:
        pass
    is_readable = row_count > reader.statistics.invalid_count
    return TableShape(reader.first_row_line, reader.header_text, is_readable)


def parse_rows_leniently(
    blocks: Iterable[LineBlock],
    options: ReadOptions,
    head: Sequence[LineBlock] = (),
    parser_state: ParserState | None = None,
) -> Iterator[RowBatch]:
    """Yield the rows of `blocks`, with invalid ones marked as skipped. Stop at any `ReadError`.

    `head` is the start of the file, for format detection, if `blocks` starts elsewhere.
    `parser_state` has column formats inferred earlier, to continue from.
    """
    with suppress(ReadError):
        feed = LineFeed("", blocks, head, is_growing=True)
        yield from RowReader(feed, options._replace(skip_bad=True), parser_state=parser_state)


def can_parse_line(line: str, head: str, options: ReadOptions) -> bool:
    """Return whether `line` parses without an error in a file that starts with the text `head`."""
    terminated = line + "\n"
    head_blocks = [LineBlock(1, head + terminated)]
    feed = LineFeed("", [LineBlock(1, terminated)], head_blocks, is_growing=True)
    try:
        list(RowReader(feed, options._replace(skip_bad=False)))
    except ReadError:
        return False
    return True


def needs_more_lines(blocks: Iterable[LineBlock], options: ReadOptions) -> bool:
    """Return whether `blocks` are too few lines for the parser to detect the format and start.

    That is so if a trial parse with `options` exhausts them before it yields rows or fails.
    """
    is_exhausted = False

    def iter_blocks() -> Iterator[LineBlock]:
        """Yield the enclosing function's `blocks`, and set its `is_exhausted` once they run out."""
        nonlocal is_exhausted
        yield from blocks
        is_exhausted = True

    with suppress(ReadError):
        feed = LineFeed("", iter_blocks(), is_growing=True)
        next(iter(RowReader(feed, options, is_live=True)), None)
    return is_exhausted
