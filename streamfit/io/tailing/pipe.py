"""Reads the new rows of a pipe, which may start by replaying rows that are already in the state.

Matching checkpoints takes several passes, but a pipe can be read only once. Its initial burst, the
backlog, is therefore buffered in a temporary file until it is clear where the new rows start.
"""

import io
import os
from collections.abc import Callable, Iterator
from math import inf
from queue import Empty, Queue
from threading import Thread
from time import monotonic
from typing import cast
lazy from tempfile import SpooledTemporaryFile  # slow to import, and only pipes need it

from streamfit.core.errors import ReadError
from streamfit.io.parsing.reader import RowBatch
from streamfit.io.parsing.source import LineBlock, open_source, select_line_range
from streamfit.io.tailing.checkpoint import REDUCED_BUDGET, Checkpoint, CheckpointList
from streamfit.io.tailing.log_reader import LogReader
from streamfit.io.tailing.log_text import LogText, needs_more_lines
from streamfit.io.tailing.resume_plan import AmbiguousResumeError, FileEndState, ResumePlan

POLL_INTERVAL = 0.2  # seconds without data after which an input is idle
_DRAIN_TIMEOUT = POLL_INTERVAL / 10  # seconds to wait for each remaining chunk after a stop request
_MAX_CHUNKS_IN_FLIGHT = 2  # one in the queue, and one in the reader thread
_MAX_CHUNK_SIZE = 2**16  # bytes per read; the capacity of a pipe on Linux
_MIN_BACKLOG_RATE = 2**14  # bytes per poll interval; slower input is taken to be live
_MIN_BACKLOG_STEP = 2**24  # bytes to buffer before matching, which rereads the whole buffer
_MAX_BUFFER_MEMORY = 2**20  # bytes; a larger backlog moves to disk
# Evenly spaced fingerprints are at most `2 * last_line / spaced_count` lines apart, so this
# multiple of the quotient spans two of them.
_FINGERPRINT_SPACING_FACTOR = 4


class _PipeReader:
    """Reads a pipe in a background thread, which allows a timeout on every platform.

    Attributes:
        has_ended: Whether the input has ended, or has been drained after `should_stop()` held.
    """

    def __init__(self, path: str, should_stop: Callable[[], bool]) -> None:
        """Start a daemon thread that reads the pipe at `path`, or standard input for "-".

        `should_stop` is polled between chunks, and returns whether to stop reading.
        """
        self._queue: Queue[bytes | OSError | ReadError] = Queue(1)
        self._should_stop = should_stop
        self._reads_since_stop = 0
        self.has_ended = False
        Thread(target=self._enqueue_chunks, args=[path], daemon=True).start()

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield chunks as they arrive, and b"" after each timeout and at the end of the input.

        After a stop request it still yields the chunks that the thread has already read, since a
        pipe cannot deliver them again. A read error is raised here, unless a stop was requested.
        """
        while not self.has_ended:
            if self._should_stop():
                self._reads_since_stop += 1
            is_draining = self._reads_since_stop > 0
            try:
                chunk = self._queue.get(timeout=_DRAIN_TIMEOUT if is_draining else POLL_INTERVAL)
            except Empty:
                self.has_ended = is_draining
                yield b""
                continue
            if isinstance(chunk, Exception):
                if not self._should_stop():  # after SIGHUP, reading the terminal fails too
                    raise chunk
                chunk = b""
            self.has_ended = not chunk or self._reads_since_stop > _MAX_CHUNKS_IN_FLIGHT
            yield chunk

    def iter_nonempty_chunks(self, on_idle: Callable[[], None]) -> Iterator[bytes]:
        """Yield the chunks that have data, and call `on_idle` after each timeout and at the end."""
        for chunk in self.iter_chunks():
            if chunk:
                yield chunk
            else:
                on_idle()

    def _enqueue_chunks(self, path: str) -> None:
        """Put each chunk of `path` in the queue, followed by b"" or by the error that ended it."""
        try:
            with open_source(path) as file:  # blocks until a named pipe has a writer
                while chunk := os.read(file.fileno(), _MAX_CHUNK_SIZE):
                    self._queue.put(chunk)
            self._queue.put(b"")
        except (OSError, ReadError) as error:
            self._queue.put(error)


class _Backlog:
    """The burst of existing lines that a pipe delivers first, as from `cat` or `tail -f`.

    Attributes:
        is_complete: Whether the last read ended because the input paused, slowed down or ended.
    """

    def __init__(self, pipe: _PipeReader) -> None:
        """Prepare to read the initial burst of existing lines from `pipe`, as `tail -f` sends."""
        self._pipe = pipe
        self._total_size = 0
        self.is_complete = False

    def read_chunks(self, should_read_burst: bool) -> Iterator[bytes]:
        """Wait for the pipe's next chunk of bytes, and yield it, unless the input ends first.

        With `should_read_burst`, continue until the input pauses, slows down or ends, which sets
        `is_complete`, or until the total size read has doubled and is at least `_MIN_BACKLOG_STEP`
        bytes.
        """
        target_size = max(2 * self._total_size, _MIN_BACKLOG_STEP)
        interval_start = None
        interval_size = 0
        for chunk in self._pipe.iter_chunks():
            if not chunk and interval_start is None:
                continue
            yield chunk
            if interval_start is None:
                interval_start = monotonic()
            self._total_size += len(chunk)
            interval_size += len(chunk)
            has_interval_elapsed = monotonic() - interval_start >= POLL_INTERVAL
            is_slow = has_interval_elapsed and interval_size < _MIN_BACKLOG_RATE
            self.is_complete = not chunk or is_slow
            if self.is_complete or not should_read_burst or self._total_size >= target_size:
                return
            if has_interval_elapsed:
                interval_start = monotonic()
                interval_size = 0


def read_pipe_rows(
    reader: LogReader, path: str, should_stop: Callable[[], bool], on_idle: Callable[[], None]
) -> Iterator[RowBatch]:
    """Yield the rows of the pipe at `path` that no earlier run read, until EOF or a stop request.

    Args:
        reader: Parses the lines and records which have been read.
        path: A named pipe, or "-" for standard input.
        should_stop: Polled between chunks; returns whether to stop.
        on_idle: Called whenever the input pauses or ends after its initial burst of lines.

    Raises:
        AmbiguousResumeError: It is impossible to determine which rows are new.
    """
    pipe = _PipeReader(path, should_stop)
    checkpoint_list = reader.checkpoint_list
    send_notice = reader.owner.send_notice
    with SpooledTemporaryFile(_MAX_BUFFER_MEMORY) as buffer:
        text = LogText(cast(io.BufferedIOBase, buffer), path, reader.options.encoding, None)
        with text.add_name_to_errors():
            plan = _read_backlog(pipe, text, reader)
        if plan.matches:
            send_notice(f"{text.source.name} repeats rows that the state holds; they count once")
        previous = FileEndState(checkpoint_list.get_current(reader.path) or Checkpoint(reader.path))
        blocks = text.read_blocks(plan.longest_prefix, pipe.iter_nonempty_chunks(on_idle))
        blocks = _reject_late_replay(blocks, plan, checkpoint_list)
        end_state = yield from reader.read_new_rows(plan, previous, blocks)
        if end_state.unterminated_bytes and not end_state.checkpoint.unterminated_fingerprint:
            send_notice(f"{text.source.name} ends in an unfinished line, which is left out")


def _read_backlog(pipe: _PipeReader, text: LogText, reader: LogReader) -> ResumePlan:
    """Buffer `pipe` in the file of `text` until it is clear which lines were read before.

    Buffering also stops when the pipe ends. `reader` has the checkpoints of earlier runs. Return
    the plan that says which lines to skip.
    """
    checkpoint_list = reader.checkpoint_list
    is_replay_possible = bool(checkpoint_list.checkpoints) or checkpoint_list.untracked_max_x > -inf
    backlog = _Backlog(pipe)
    while True:
        text.file.seek(0, io.SEEK_END)
        for chunk in backlog.read_chunks(should_read_burst=is_replay_possible):
            text.file.write(chunk)
        if pipe.has_ended or not needs_more_lines(text.read_blocks(), reader.options):
            reader.owner.infer_checkpoint([text])
            plan = reader.planner.create_plan(text)
            if pipe.has_ended or _is_plan_final(plan, checkpoint_list, backlog.is_complete):
                return plan


def _is_plan_final(
    plan: ResumePlan, checkpoint_list: CheckpointList, is_backlog_complete: bool
) -> bool:
    """Return whether enough of a pipe is buffered for `plan` to show where its new rows start.

    `checkpoint_list` records the lines of earlier runs, which the pipe may repeat.
    `is_backlog_complete` is whether its initial burst of data has ended.
    """
    if plan.has_match_past_end:
        return False  # a replay is still in progress
    max_line_count = max((source.last_line for source in checkpoint_list.checkpoints), default=0)
    if is_backlog_complete or plan.matches or max_line_count == 0:
        return True
    # A replay of any source would have reached one of its fingerprints by this line.
    min_line_count = _FINGERPRINT_SPACING_FACTOR * max_line_count // REDUCED_BUDGET.spaced_count
    return plan.fingerprint_index.last_line > min_line_count


def _reject_late_replay(
    blocks: Iterator[LineBlock], plan: ResumePlan, checkpoint_list: CheckpointList
) -> Iterator[LineBlock]:
    """Yield `blocks`, but raise `AmbiguousResumeError` at one that repeats already read lines.

    A checkpoint in `checkpoint_list` is checked only if `plan` did not match it at the start of the
    pipe, and it has two or more line hashes, all distinct.
    """
    index = plan.fingerprint_index
    matched = [match.checkpoint for match in plan.matches]
    unmatched = [
        checkpoint
        for checkpoint in checkpoint_list.checkpoints
        if checkpoint.is_distinctive
        and not checkpoint.has_duplicate_lines
        and checkpoint not in matched
    ]
    if not unmatched:
        yield from blocks
        return
    for block in blocks:
        for unscanned in select_line_range([block], index.last_line + 1):
            if index.scan_block(unscanned) and any(
                index.find_match(checkpoint, is_expected=True) for checkpoint in unmatched
            ):
                raise AmbiguousResumeError(
                    f"line {unscanned.first_line_number}: rows that are already in the "
                    "state follow new rows after a pause in the input"
                )
        yield block
