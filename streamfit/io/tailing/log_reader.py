"""Parses the new lines of a text, and keeps its checkpoint in step with the rows yielded.

When a batch is yielded, the checkpoint list covers exactly the lines up to the end of that batch.
The consumer can therefore save the state after any batch. Files and pipes share this code.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import chain, islice, pairwise, repeat
from math import inf
from typing import Protocol

from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.reader import RowBatch, RowReader
from streamfit.io.parsing.source import (
    STANDARD_INPUT,
    LineBlock,
    LineFeed,
    LineSplitter,
    Source,
    get_last_line_number,
    read_source_bytes,
    select_line_range,
)
from streamfit.io.tailing.checkpoint import (
    Checkpoint,
    CheckpointList,
    compute_line_fingerprint,
    find_max_x,
)
from streamfit.io.tailing.log_text import (
    LogText,
    detect_table_shape,
    get_mtime_us,
    parse_rows_leniently,
    take_head_blocks,
)
from streamfit.io.tailing.resume_plan import (
    AmbiguousResumeError,
    FileEndState,
    ResumePlan,
    ResumePlanner,
)


class StateOwner(Protocol):
    """The consumer of a log's rows. It must add the whole of each batch before it saves."""

    def get_last_x(self, key: Hashable) -> float | None:
        """Return the last x of the group `key`, possibly estimated, or None if it is absent."""

    def infer_checkpoint(self, texts: Iterable[LogText]) -> None:
        """Work out which lines a fit has already read, if its saved state does not say.

        `texts` are the open candidate files. If the first rows of one reproduce the fit, or match
        its format 1 checksums, record those lines as read, so that they are not added again.
        """

    def send_notice(self, message: str) -> None:
        """Report `message` to the user."""


class LogReader:
    """Reads the successive texts of one log, and records them in `checkpoint_list`.

    Attributes:
        path: The path under which the log's checkpoints are stored.
        is_pipe: Whether the log is a stream that cannot be reopened.
    """

    def __init__(
        self, path: str, options: ReadOptions, checkpoint_list: CheckpointList, owner: StateOwner
    ) -> None:
        """Prepare to parse the unread lines of the log at `path` with `options`.

        `checkpoint_list` records the lines already read, and is updated in place. `owner` is the
        consumer of the rows, which supplies each group's latest x and receives notices.
        """
        self.path = get_checkpoint_path(path)
        self.is_pipe = is_pipe(path)
        self.options = options
        self.checkpoint_list = checkpoint_list
        self.owner = owner
        self.planner = ResumePlanner(self.path, checkpoint_list, options)
        self._earlier_statistics = ReadStatistics()  # of the texts before the cursor's
        self._cursor: _TextCursor | None = None

    @property
    def statistics(self) -> ReadStatistics:
        """The skipped-row counts and notes of all files so far, with the latest's column names."""
        if self._cursor is None:
            return self._earlier_statistics
        return self._cursor.reader.statistics.merge_with(self._earlier_statistics)

    def read_new_rows(
        self,
        plan: ResumePlan,
        previous: FileEndState,
        blocks: Iterable[LineBlock] | None = None,
        is_earlier_file: bool = False,
    ) -> Generator[RowBatch, None, FileEndState]:
        """Yield the rows of the file `plan.text` that were not read before, and record them.

        Return its checkpoint and any unterminated last line, for the next file to continue from.

        Args:
            plan: The open file or pipe, and which of its lines were already read.
            previous: The result of this method for the preceding file of the log.
            blocks: The lines after the already read start of the file. By default they are read
                from `plan.text`.
            is_earlier_file: Whether this is an already rotated file that has grown. Its checkpoint
                then does not become the log's current one.

        Raises:
            AmbiguousResumeError: It is impossible to determine which rows are new.
        """
        text = plan.text
        with text.add_name_to_errors():
            plan = self.planner.resume_from_previous(plan, previous)
            if blocks is None:
                blocks = text.read_blocks(plan.longest_prefix)
            cursor = _TextCursor(plan, blocks, self.checkpoint_list, self.options, is_earlier_file)
            if not plan.is_first_row_covered:
                self._check_x_overlap(plan, previous)
        self._earlier_statistics = self.statistics
        self._cursor = cursor
        # A rotated file without new lines is not parsed: its columns may have since been renamed.
        is_log_itself = get_checkpoint_path(text.source.path) == self.path
        yield from cursor.read_rows(should_always_parse=is_log_itself)
        self.checkpoint_list.evict_excess()
        return cursor.get_end_state(previous)

    def _check_x_overlap(self, plan: ResumePlan, previous: FileEndState) -> None:
        """Raise `AmbiguousResumeError` if the first rows of `plan.text` may already be fitted.

        This is the fallback for rows whose text matches no checkpoint, as after a tool has
        reformatted the file. Such rows are accepted as new only if their x is later than that of
        the fitted rows they may duplicate. `previous` describes the end of the preceding file.
        """
        rewritten_max_x, untracked_max_x = self._find_overlap_thresholds(plan, previous)
        max_x = max(rewritten_max_x, untracked_max_x)
        if max_x == -inf:
            return
        get_last_x = cache(self.owner.get_last_x)
        checkpoint = plan.checkpoint
        first_covered_line = min((match.first_line for match in plan.matches), default=sys.maxsize)
        unmatched_blocks = select_line_range(
            plan.text.read_blocks(), checkpoint.first_complete_line, first_covered_line - 1
        )
        head = [LineBlock(1, plan.read_head())]
        batches = parse_rows_leniently(
            unmatched_blocks, self.options, head, checkpoint.parser_state
        )
        for rows in batches:
            keys = rows.columns[-1] if self.options.by else repeat(None)
            for line_number, x, key in zip(rows.line_numbers, rows.columns[0], keys):
                if x is None or x > max_x:
                    continue
                last_x = get_last_x(key)
                if last_x is None:  # a rewrite may have reformatted a key, such as 1 to 1.0
                    last_x = rewritten_max_x
                if x <= last_x:
                    raise AmbiguousResumeError(
                        f"cannot determine which rows from line {line_number} on are new: their x "
                        "values overlap those in the state, but their text matches no checkpoint, "
                        "so the file was edited or is a different file"
                    )

    def _find_overlap_thresholds(
        self, plan: ResumePlan, previous: FileEndState
    ) -> tuple[float, float]:
        """Return two x values up to which seemingly new rows of `plan.text` may be duplicates.

        The first is the greatest x of the already read files that it may be a rewrite of, which can
        include the preceding file, `previous`. The second is that of the fitted rows that no
        checkpoint records. Either is -inf if it does not apply.
        """
        matched = [match.checkpoint for match in plan.matches]
        possible_originals = [
            checkpoint
            for checkpoint in self.checkpoint_list.checkpoints
            if checkpoint not in matched and plan.fingerprint_index.contains_most_lines(checkpoint)
        ]
        untracked_max_x = self.checkpoint_list.untracked_max_x
        if previous.is_rotated and not self._has_similar_rows(plan.read_head(), previous.head):
            # The file is new, so lines that are common in the log are no evidence of a rewrite.
            possible_originals = [
                checkpoint
                for checkpoint in possible_originals
                if not checkpoint.has_duplicate_lines
            ]
            untracked_max_x = -inf
        elif plan.text.mtime_us:  # a file may be a rewrite of the one that it replaces
            possible_originals.append(previous.checkpoint)
        rewritten_max_x = max((checkpoint.max_x for checkpoint in possible_originals), default=-inf)
        return rewritten_max_x, untracked_max_x

    def _has_similar_rows(self, head: str, other_head: str) -> bool:
        """Return whether `head` and `other_head`, two files' starts, share most parsed rows.

        They must share at least two distinct rows, and over half of the smaller set, as a rewritten
        file and its backup do.
        """
        rows = self._parse_row_set(head)
        other_rows = self._parse_row_set(other_head)
        return len(rows & other_rows) > max(min(len(rows), len(other_rows)) / 2, 1)

    def _parse_row_set(self, head: str) -> set[tuple[object, ...]]:
        """Return the distinct rows in `head`, the start of a file, as tuples of parsed values."""
        batches = parse_rows_leniently([LineBlock(1, head)], self.options)
        return {row for rows in batches for row in zip(*rows.columns)}


class _TextCursor:
    """One pass over a text, which parses its new lines and advances its checkpoint.

    The parser reads ahead of the rows that it yields. Blocks therefore wait in a queue, and join
    the checkpoint only when the parser has finished with them. See `LogReader.read_new_rows` for
    the arguments.
    """

    def __init__(
        self,
        plan: ResumePlan,
        blocks: Iterable[LineBlock],
        checkpoint_list: CheckpointList,
        options: ReadOptions,
        is_earlier_file: bool,
    ) -> None:
        """Prepare one pass that parses those lines of `blocks` that `plan` shows to be unread.

        Progress is recorded in `checkpoint_list`. `is_earlier_file` means an already rotated file
        that has grown, whose checkpoint must not become the log's latest one.
        """
        self._plan = plan
        self._checkpoint_list = checkpoint_list
        self._is_earlier_file = is_earlier_file
        self._checkpoint = plan.checkpoint
        self._covered_ranges = plan.find_covered_ranges()
        self._head = plan.read_head()

        # Checkpoints that were read from another path are neither replaced nor superseded.
        path = plan.checkpoint.path
        self._stored_checkpoint = next(
            (prefix for prefix in plan.prefixes if prefix.path == path), None
        )
        self._checkpoints_to_supersede = [
            match.checkpoint
            for match in plan.matches
            if match.checkpoint.path == path and match.checkpoint is not self._stored_checkpoint
        ]

        self._pending_blocks: deque[tuple[LineBlock, bool]] = deque()  # (block, is_new)
        self._has_new_lines = False
        self._new_blocks = self._iter_new_blocks(blocks)
        self._peeked_blocks: list[LineBlock] = []
        feed = LineFeed(
            plan.text.source.name,
            chain(self._peeked_blocks, self._new_blocks),
            [LineBlock(1, self._head)],
            is_growing=True,
        )
        self.reader = RowReader(feed, options, parser_state=plan.checkpoint.parser_state)

    def read_rows(self, should_always_parse: bool) -> Iterator[RowBatch]:
        """Yield the unread rows, recording the lines read before each batch and at the end.

        With `should_always_parse`, the parser resolves the columns even if no line is new.
        """
        if not should_always_parse:
            self._peeked_blocks.extend(islice(self._new_blocks, 1))
        if should_always_parse or self._peeked_blocks:
            for rows in self.reader:
                max_x = find_max_x(rows, self._checkpoint.max_x)
                self._checkpoint = self._checkpoint._replace(max_x=max_x)
                self._advance_checkpoint()
                yield rows
        for _ in self._new_blocks:  # a parser that finds no row in the head consumes no block
            pass
        self._advance_checkpoint()
        self._finalize_checkpoint()

    def get_end_state(self, previous: FileEndState) -> FileEndState:
        """Return this file's checkpoint, first lines and any unterminated last line.

        Call it after `read_rows` has finished. If the file has no newline and continues no
        checkpoint, return `previous`, the end state of the preceding file, with this file's bytes
        appended to its unterminated line.
        """
        text = self._plan.text
        if not self._plan.prefixes and text.read_line(1) is None:
            fragment = text.leading_continuation_bytes + text.unterminated_bytes
            return previous._replace(unterminated_bytes=previous.unterminated_bytes + fragment)
        return FileEndState(self._checkpoint, self._head, text.unterminated_bytes, is_rotated=True)

    def _iter_new_blocks(self, blocks: Iterable[LineBlock]) -> Iterator[LineBlock]:
        """Yield the lines of `blocks` that were not read before, for parsing.

        All lines below the header, new or not, are queued to be recorded in the checkpoint. A line
        1 that a rotation has split is replaced by the rejoined line, or by an empty one.
        """
        first_line_override = self._plan.first_line_override
        for block in select_line_range(blocks, self._checkpoint.first_line):
            for part, is_new in _split_by_coverage(block, self._covered_ranges):
                self._pending_blocks.append((part, is_new))
                if is_new and part.first_line_number == 1 and first_line_override is not None:
                    _, _, later_lines = part.text.partition("\n")
                    yield LineBlock(1, f"{first_line_override}\n{later_lines}")
                elif is_new:
                    yield part
                self._advance_checkpoint()

    def _advance_checkpoint(self) -> None:
        """Record in the checkpoint the queued lines that are now parsed, or were read before.

        The checkpoint is stored in the checkpoint list only once it includes a new line.
        """
        checkpoint = self._checkpoint
        last_parsed_line = self.reader.last_processed_line
        while self._pending_blocks:
            block, is_new = self._pending_blocks[0]
            if is_new and block.first_line_number > last_parsed_line:
                break
            self._pending_blocks.popleft()
            if is_new and get_last_line_number(block) > last_parsed_line:
                [unparsed] = select_line_range([block], last_parsed_line + 1)
                self._pending_blocks.appendleft((unparsed, True))
                [block] = select_line_range([block], block.first_line_number, last_parsed_line)
            checkpoint = checkpoint.append_block(block)
            if is_new:
                checkpoint = checkpoint._replace(parser_state=self.reader.parser_state)
                self._has_new_lines = True
        if checkpoint is not self._checkpoint:
            self._checkpoint = checkpoint
            if self._has_new_lines:
                self._store_checkpoint()

    def _finalize_checkpoint(self) -> None:
        """Add the file's resume offset and any unterminated line to its checkpoint, and store it.

        Nothing is stored if the file has no new line and ends among lines that were read before, or
        if it has no lines and its path already has a checkpoint.
        """
        plan, checkpoint = self._plan, self._checkpoint
        text = plan.text
        if plan.has_match_past_end and not self._has_new_lines:
            return  # when the text grows, it may prove to be a different source after all
        if not checkpoint.has_lines:
            if self._checkpoint_list.get_current(checkpoint.path):
                return  # the next run must still continue from the previous file
            if checkpoint.mtime_us and text.unterminated_bytes:
                # Backdate it, so that the fragment is read again even if the file is then rotated.
                checkpoint = checkpoint._replace(mtime_us=checkpoint.mtime_us - 1)
        unterminated_fingerprints = [
            match.checkpoint.unterminated_fingerprint
            for match in plan.matches
            if match.last_line >= checkpoint.last_line
        ]
        self._checkpoint = checkpoint._replace(
            resume_offset=None if self._pending_blocks else text.compute_resume_offset(),
            has_unterminated_line=bool(text.unterminated_bytes),
            unterminated_fingerprint=max(unterminated_fingerprints, default=""),
        )
        self._store_checkpoint()

    def _store_checkpoint(self) -> None:
        """Store this file's checkpoint in the checkpoint list, replacing its earlier version.

        Other checkpoints of the same path whose lines the file repeats are marked as superseded.
        """
        while self._checkpoints_to_supersede:
            self._checkpoint_list.mark_superseded(self._checkpoints_to_supersede.pop())
        if self._is_earlier_file:
            self._checkpoint_list.replace_checkpoint(self._checkpoint, self._stored_checkpoint)
        else:
            self._checkpoint_list.push_checkpoint(self._checkpoint, self._stored_checkpoint)
        self._stored_checkpoint = self._checkpoint


def _split_by_coverage(
    block: LineBlock, covered_ranges: list[range]
) -> Iterator[tuple[LineBlock, bool]]:
    """Split `block` into runs of new and already read lines, and yield each as (run, is_new).

    `covered_ranges` are the line numbers that were already read.
    """
    block_stop = get_last_line_number(block) + 1
    boundaries = {
        boundary
        for lines in covered_ranges
        for boundary in (lines.start, lines.stop)
        if block.first_line_number < boundary < block_stop
    }
    for start, stop in pairwise([block.first_line_number, *sorted(boundaries), block_stop]):
        is_new = not any(start in lines for lines in covered_ranges)
        for part in select_line_range([block], start, stop - 1):
            yield part, is_new


class CheckpointRecorder:
    """Builds the checkpoint of a source while it is read in full, as by `streamfit fit --save`."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        """Prepare to read `source` with `options`, and to record its lines in `checkpoint`."""
        self._source = source
        self._options = options
        self.checkpoint = Checkpoint(get_checkpoint_path(source.path))

    def read_blocks(self, progress: Callable[[int], None] | None = None) -> Iterator[LineBlock]:
        """Yield all the lines, even an unterminated one, and record them as read in `checkpoint`.

        If the source is seekable, `progress` is called with the number of bytes in each read.
        """
        splitter = LineSplitter(self._options.encoding)
        path = self._source.path
        mtime_us = 0 if is_pipe(path) else get_mtime_us(os.stat(path))
        with closing(read_source_bytes(self._source, progress)) as chunks:
            blocks = splitter.split_blocks(chunks)
            head_blocks = take_head_blocks(blocks)
            shape = detect_table_shape("".join(block.text for block in head_blocks), self._options)
            self.checkpoint = self.checkpoint._replace(
                first_line=shape.first_row_line, header=shape.header, mtime_us=mtime_us
            )
            for block in chain(head_blocks, blocks):
                for data_block in select_line_range([block], shape.first_row_line):
                    self.checkpoint = self.checkpoint.append_block(data_block)
                yield block
        for block in splitter.flush_last_line():
            self.checkpoint = self.checkpoint._replace(
                has_unterminated_line=True,
                unterminated_fingerprint=compute_line_fingerprint(block.text[:-1]),
            )
            yield block


def compute_checkpoint(source: Source, options: ReadOptions) -> Checkpoint:
    """Read `source`, and return a checkpoint that records all its lines as read.

    `options` is used to find the header. `max_x` and `parser_state` are left unset.
    """
    recorder = CheckpointRecorder(source, options)
    for _ in recorder.read_blocks():
        pass
    return recorder.checkpoint


def get_checkpoint_path(path: str) -> str:
    """Return the path to store in checkpoints: "-" for any pipe, and otherwise an absolute path.

    Symbolic links are resolved in the directory, but not in the file name, whose target may change.
    """
    directory, name = os.path.split(os.path.abspath(path))
    return STANDARD_INPUT if is_pipe(path) else os.path.join(os.path.realpath(directory), name)


def is_pipe(path: str) -> bool:
    """Return whether `path` is standard input, or exists and is neither a file nor a directory."""
    if path in (STANDARD_INPUT, "/dev/stdin"):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
