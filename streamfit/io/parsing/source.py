"""Reading files and pipes as blocks of complete lines, each yielded as soon as it arrives.

`streamfit --help` imports this module, so it must not import the parsers.
"""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple, cast

from streamfit.core.errors import ReadError

STANDARD_INPUT = "-"
MAX_LINE_LENGTH = 2**20  # characters; bounds the memory used for input without line ends
SNIFF_BYTES = 1024  # length of the prefix that is searched for `PROMETHEUS_RESPONSE_START`
# The start of a Prometheus API response, with its keys in any order. It is specific enough not to
# match a JSON log record that has a "status" or "error" field.
PROMETHEUS_RESPONSE_START = re.compile(
    r'[\s\ufeff]*\{(\s*"(status|isPartial|error)"\s*:\s*("(\\.|[^"\\])*"|\w+)\s*,)*\s*'
    r'("data"\s*:\s*\{\s*("resultType"|"result"\s*:\s*\[\s*(\]|\{\s*"(metric|values|histograms)"))'
    r'|"errorType"\s*:\s*"(bad_data|timeout|canceled|execution|internal|unavailable|not_\w+|\d+)")'
)
# Maximum bytes per read; large enough to amortise the per-block work of the parsers.
_CHUNK_SIZE = 2**16
_GZIP_MAGIC = b"\x1f\x8b\x08"
_DECOMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


class LineBlock(NamedTuple):
    """Consecutive complete lines, with the 1-based line number of the first."""

    first_line_number: int
    text: str  # every line ends in "\n"


class Source(NamedTuple):
    """A file or standard input, or a byte range of a file.

    Attributes:
        path: The path of the file, or `STANDARD_INPUT`.
        start: The offset of the first byte to read.
        stop: The offset after the last byte to read.
        open_stream: All the bytes of a pipe that is already open, to read instead of `path`.
    """

    path: str
    start: int = 0
    stop: int = sys.maxsize
    open_stream: Iterator[bytes] | None = None

    @property
    def name(self) -> str:
        """The name to use in messages: the path, or "standard input"."""
        return "standard input" if self.path == STANDARD_INPUT else self.path

    @property
    def compression(self) -> str:
        """The lower-case suffix of a compressed file, such as ".gz", and otherwise ""."""
        suffix = os.path.splitext(self.path)[1].lower()
        return suffix if suffix in _DECOMPRESSION_MODULES else ""


class LineFeed(NamedTuple):
    """Lines of a log that the caller has already decoded and selected.

    Attributes:
        name: The name to use in messages.
        blocks: The lines to parse. Their numbers increase, but may start anywhere and have gaps.
        head: The first lines of the log, if `blocks` starts later. They determine the format, and
            produce no rows.
        is_growing: Whether more lines may be appended, so that the last record may be incomplete.
    """

    name: str
    blocks: Iterable[LineBlock]
    head: Sequence[LineBlock] = ()
    is_growing: bool = False


class UnpackError(ReadError):
    """This Python was built without the module that decompresses a file."""


class LineSplitter:
    """An incremental decoder from chunks of bytes to `LineBlock`s.

    It accepts LF, CRLF and CR line ends, and buffers a partial last line until its end arrives.
    """

    def __init__(self, encoding: str, first_line_number: int = 1) -> None:
        """Prepare to decode bytes in `encoding` into lines, numbered from `first_line_number`.

        The bytes must begin at the start of a line.
        """
        self.partial_line = ""  # the decoded text after the last line end
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._next_line_number = first_line_number
        self._is_after_carriage_return = False
        self._should_strip_nuls = first_line_number == 1 and has_ascii_newlines(encoding)

    @property
    def undecoded_bytes(self) -> bytes:
        """The bytes of an incomplete multibyte character at the end of the input so far."""
        pending_bytes, _ = self._decoder.getstate()
        return pending_bytes

    def split_blocks(self, chunks: Iterable[bytes]) -> Iterator[LineBlock]:
        """Yield the lines that each chunk completes.

        NUL bytes that start the file are dropped in UTF-8, ASCII, ISO 8859 and Windows-125x.

        Raises:
            ReadError: A read fails, a line is too long, or the data is not text in the encoding,
                is gzip data or is a Prometheus response.
            OSError: The file cannot be opened.
        """
        try:
            for chunk in chunks:
                if self._next_line_number == 1 and chunk.startswith(_GZIP_MAGIC):
                    raise ReadError(
                        "the input is gzip data; name the file *.gz, or pipe it through gzip -dc"
                    )
                if self._should_strip_nuls:
                    # A writer that keeps its offset after a truncation leaves a hole of NUL bytes.
                    chunk = chunk.lstrip(b"\0")
                    self._should_strip_nuls = not chunk
                yield from self._decode_lines(chunk, is_final=False)
        except OSError as error:
            if error.filename:  # only an error from `open` has one
                raise
            raise ReadError(f"line {self._next_line_number}: cannot be read: {error}") from None

    def flush_last_line(self) -> Iterator[LineBlock]:
        """At the end of the input, yield a last line that has no line end, with one appended."""
        yield from self._decode_lines(b"", is_final=True)
        if self.partial_line:
            yield LineBlock(self._next_line_number, self.partial_line + "\n")

    def _decode_lines(self, chunk: bytes, is_final: bool) -> Iterator[LineBlock]:
        """Decode `chunk`, yield the lines it completes as at most one block, and buffer the rest.

        `is_final` means that no chunk follows, so an incomplete character is an error.

        Raises:
            ReadError: The bytes are undecodable or a Prometheus response, or a line is too long.
        """
        first_line_number = self._next_line_number
        try:
            decoded = self._decoder.decode(chunk, is_final)
        except UnicodeError as error:
            line_number = first_line_number + chunk.count(b"\n", 0, getattr(error, "start", 0))
            raise ReadError(
                f"line {line_number}: the input is not valid {self._encoding} text; "
                "name its encoding with --encoding"
            ) from None
        text = self.partial_line + self._normalize_text(decoded)
        if first_line_number == 1 and PROMETHEUS_RESPONSE_START.match(text[:SNIFF_BYTES]):
            raise ReadError(
                "the input is a reply from Prometheus, which only fit and backtest read, "
                "and not after a file that is empty or in another format"
            )
        if len(text) > MAX_LINE_LENGTH and not 0 <= text.find("\n") <= MAX_LINE_LENGTH:
            raise ReadError(
                f"line {first_line_number}: longer than the limit of {MAX_LINE_LENGTH:,} characters"
            )
        end = text.rfind("\n") + 1
        complete_lines = text[:end]
        self.partial_line = text[end:]
        self._next_line_number += complete_lines.count("\n")
        if complete_lines:
            yield LineBlock(first_line_number, complete_lines)

    def _normalize_text(self, text: str) -> str:
        """Convert CRLF and CR to LF, and remove byte order marks.

        A CR at the end of `text` ends its line immediately, so that a live pipe is not delayed. An
        LF at the start of the next call is then dropped.
        """
        if text:
            is_split_crlf = self._is_after_carriage_return and text[0] == "\n"
            self._is_after_carriage_return = text[-1] == "\r"
            if is_split_crlf:
                text = text[1:]
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return text.replace("\ufeff", "")  # concatenated files can each have a BOM


def get_last_line_number(block: LineBlock) -> int:
    """Return the line number of the last line in `block`."""
    return block.first_line_number + block.text.count("\n") - 1


def select_line_range(
    blocks: Iterable[LineBlock], first: int, last: int = sys.maxsize
) -> Iterator[LineBlock]:
    """Yield the parts of `blocks` with line numbers from `first` to `last`, inclusive.

    No block is consumed after the one that reaches `last`.
    """
    for block in blocks:
        block_last = get_last_line_number(block)
        if first <= block.first_line_number and block_last <= last:
            yield block
        else:
            overlap_first = max(first, block.first_line_number)
            overlap_last = min(last, block_last)
            if overlap_first <= overlap_last:
                start = overlap_first - block.first_line_number
                stop = overlap_last - block.first_line_number + 1
                overlap = block.text.split("\n")[start:stop]
                yield LineBlock(overlap_first, "\n".join(overlap) + "\n")
        if block_last >= last:
            return


def read_blocks(
    source: Source, encoding: str, progress: Callable[[int], None] | None = None
) -> Generator[LineBlock]:
    """Open `source` and yield all of its lines, numbered from 1, even a last one with no line end.

    If the source is seekable, `progress` is called with the number of bytes in each read.
    """
    splitter = LineSplitter(encoding)
    with closing(read_source_bytes(source, progress)) as chunks:
        yield from splitter.split_blocks(chunks)
    yield from splitter.flush_last_line()


def read_source_bytes(
    source: Source, progress: Callable[[int], None] | None = None
) -> Generator[bytes]:
    """Yield the decompressed bytes of `source` in chunks, opening it unless it is already open.

    If the source is seekable, `progress` is called with the number of bytes in each read.
    """
    if source.open_stream:
        yield from source.open_stream
        return
    with open_source(source.path) as file:
        yield from read_byte_chunks(file, source, progress)


def open_source(path: str) -> AbstractContextManager[io.BufferedIOBase]:
    """Open `path` for binary reading. "-" gives standard input, which is left open on exit.

    Raises:
        ReadError: `path` is "-" and standard input is closed.
    """
    if path != STANDARD_INPUT:
        return open(path, "rb")
    if sys.stdin is None:
        raise ReadError("the stream is closed; name a FILE, or pipe rows in")
    return nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))


def read_byte_chunks(
    file: io.BufferedIOBase, source: Source, progress: Callable[[int], None] | None = None
) -> Iterator[bytes]:
    """Yield the decompressed byte range of `source` from the open `file`, as the bytes arrive.

    If `file` is seekable, `progress` is called with the number of bytes that each read consumed
    from it, before decompression.
    """
    position = reported_offset = source.start
    if source.start:
        file.seek(source.start)
    read_chunk = _open_decompressor(file, source.compression) if source.compression else file.read1
    while chunk := read_chunk(min(_CHUNK_SIZE, source.stop - position)):
        position += len(chunk)
        if progress and file.seekable():
            offset = file.tell()
            progress(offset - reported_offset)
            reported_offset = offset
        yield chunk


def _open_decompressor(file: io.BufferedIOBase, suffix: str) -> Callable[[int], bytes]:
    """Return a function that reads up to a given number of decompressed bytes from `file`.

    Raises:
        UnpackError: The module for the file name `suffix`, such as ".xz", is unavailable.
    """
    module_name = _DECOMPRESSION_MODULES[suffix]
    try:
        stream: io.BufferedIOBase = import_module(module_name).open(file)
    except ImportError:
        raise UnpackError(
            f"this Python has no {module_name} module, which is required for {suffix} files"
        ) from None

    def read_chunk(max_size: int) -> bytes:
        """Return up to `max_size` decompressed bytes, and raise any failure as `OSError`."""
        try:
            return stream.read1(max_size)
        except Exception as error:  # the modules' exceptions have no other common base class
            raise OSError(error) from None

    return read_chunk


def has_ascii_newlines(encoding: str) -> bool:
    """Return whether `encoding` is UTF-8, ASCII, ISO 8859 or Windows-125x.

    Text in these can be split at any LF byte and decoded piece by piece.
    """
    return codecs.lookup(encoding).name.startswith(("utf-8", "ascii", "iso8859", "cp125"))


def split_file(path: str, part_count: int) -> list[Source]:
    """Split a file at line ends into at most `part_count` byte ranges of about equal size."""
    size = os.path.getsize(path)
    offsets = [0]
    with open(path, "rb") as file:
        for part_index in range(1, part_count):
            file.seek(size * part_index // part_count)
            is_at_line_start = file.readline(MAX_LINE_LENGTH).endswith(b"\n")
            if is_at_line_start and offsets[-1] < file.tell() < size:
                offsets.append(file.tell())
    return [Source(path, start, stop) for start, stop in pairwise([*offsets, size])]
