"""`LogSession`: the loop that adds a log's rows to a state, expires keys and saves, and its events.

Events are pushed to a listener rather than yielded, because a pipe becomes idle inside the parser's
own read loop, from where a generator could not yield.
"""

import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

from streamfit.core.errors import BadPointError, ReadError
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.points import PointFields
from streamfit.io.parsing.reader import RowBatch, RowReader
from streamfit.io.parsing.source import Source
from streamfit.io.tailing.pipe import POLL_INTERVAL, read_pipe_rows
from streamfit.io.tailing.resume_plan import AmbiguousResumeError, PartialLineError
from streamfit.monitoring.clocks import KeyExpiry
from streamfit.monitoring.groups import matches_key_name
from streamfit.monitoring.ingestion.checkpointer import Checkpointer, TailOptions
from streamfit.monitoring.ingestion.state import MonitorState
from streamfit.monitoring.monitor import MAX_FOLLOWED_KEYS
from streamfit.monitoring.staleness import SystemClock

_MAX_BATCH_PIPE_DURATION = 1.0  # seconds; a pipe that stays open for longer is taken to be live


class PollStarted(NamedTuple):
    """The session is about to read the new rows of its log file."""


class BatchStarted(NamedTuple):
    """A batch of rows is about to be added. `statistics` already covers it."""

    statistics: ReadStatistics


class RowAdded(NamedTuple):
    """A row has been added. It is sent only if the listener's `row_event_interval` is positive.

    Attributes:
        key: The row's key, or None if there are no keys.
        point: Its x, y and any weight, with None for a missing value and times as `InternalTime`.
        row_count: The number of rows that this event stands for, including its own.
        is_latest: Whether the batch has no later row for `key`. It is always true if
            `row_event_interval` exceeds 1.
    """

    key: Hashable
    point: PointFields
    row_count: int
    is_latest: bool


class BatchAdded(NamedTuple):
    """A batch of `row_count` rows has been added, of which `skipped_count` have no valid point."""

    row_count: int
    skipped_count: int


class KeyExpired(NamedTuple):
    """`key` has been removed, because its time window is empty or lags those of other keys."""

    key: Hashable


class Heartbeat(NamedTuple):
    """A trigger for periodic work. Sent on idle input, and after each batch from a pipe."""

    statistics: ReadStatistics
    is_idle: bool


class Notice(NamedTuple):
    """A message for the user about the input, such as a rotation that lost rows."""

    message: str


type SessionEvent = (
    PollStarted | BatchStarted | RowAdded | BatchAdded | KeyExpired | Heartbeat | Notice
)


class SessionListener(Protocol):
    """The consumer of a session's events. It reads the state, and never changes it."""

    @property
    def is_stopped(self) -> bool:
        """Whether reading of the log should stop after the current batch of rows."""

    @property
    def row_event_interval(self) -> int:
        """The maximum number of rows per `RowAdded` event, or 0 for no such events."""

    @property
    def allows_expiry(self) -> bool:
        """Whether expired groups, whose time windows are empty or stale, may be removed."""

    def handle_event(self, event: SessionEvent) -> None:
        """Process one event, such as added rows or a message, before the log is read further."""


class LogSession:
    """Keeps a state up to date with one log. `Tail` and `streamfit watch` are its listeners.

    Args:
        state: The state to update.
        options: The log, how to parse it, and where to save the state.
        is_saved: Whether `state` was loaded from its file, and so needs no save until it changes.
        listener: Receives the events.
        retired_keys: The keys to remove from the state and to skip in the log, as users type them.
        clock: The source of the time, and of delays.

    Attributes:
        is_consistent: Whether the last read ended with the fit holding exactly the rows that the
            checkpoints cover. The caller must not save the state otherwise.
    """

    def __init__(
        self,
        state: MonitorState,
        options: TailOptions,
        is_saved: bool,
        listener: SessionListener,
        retired_keys: Sequence[str] = (),
        clock: SystemClock = time,
    ) -> None:
        """Prepare to add the new rows of the log in `options` to `state`, and to notify `listener`.

        `is_saved` is whether `state` was loaded from its file. The groups named in `retired_keys`
        are removed from a loaded state, and their rows are skipped. `clock` supplies the time and
        the delays.
        """
        self._monitor = state.monitor
        self._options = options
        self._listener = listener
        self._retired_keys = retired_keys
        self._clock = clock
        self._checkpointer = Checkpointer(state, options, is_saved, self._send_notice, clock)
        self._expiry = KeyExpiry(self._monitor.fit)
        self._untracked_reader: RowReader | None = None
        self._is_idle = True  # no row has arrived since the input was last idle
        self._has_been_idle = False
        self._rows_since_interval_start = 0
        self.is_consistent = True
        if is_saved:
            self._monitor.retire_keys(retired_keys)
        else:
            self._monitor.activity = self._monitor.activity.record_arrival(
                clock.time(), is_after_pause=False
            )

    @property
    def statistics(self) -> ReadStatistics:
        """The column names and units, and the counts of skipped rows so far."""
        return (self._untracked_reader or self._checkpointer.log_reader).statistics

    @property
    def is_pipe(self) -> bool:
        """Whether the log is a pipe or another stream that cannot be reopened."""
        return self._checkpointer.log_reader.is_pipe

    @property
    def loss_count(self) -> int:
        """How many times a log rotation may have lost rows."""
        return self._checkpointer.log_file.loss_count

    def read_untracked(self, fetch_batch: Callable[[Iterator[RowBatch]], RowBatch | None]) -> None:
        """Add the whole log to the fit, without the record of lines read that resuming needs.

        `fetch_batch` returns the iterator's next batch, or None to stop. It lets the caller make
        the blocking read interruptible.
        """
        path = self._options.path
        self._untracked_reader = RowReader(
            Source(path), self._options.read_options, is_live=not os.path.isfile(path)
        )
        batches = iter(self._untracked_reader)
        while (rows := fetch_batch(batches)) is not None:
            self._add_batch(rows)

    def poll_file(self, is_following: bool = False) -> None:
        """Add to the fit the rows that are new in the log file and in its rotated files.

        If `is_following`, a missing log is not an error, and the state is saved periodically.
        """
        self._listener.handle_event(PollStarted())
        self._is_idle = True
        log_file = self._checkpointer.log_file
        self._ingest_rows(
            lambda: log_file.read_new_rows(is_following), should_save_periodically=is_following
        )

    def follow_file(self, poll_interval: float = POLL_INTERVAL) -> Iterator[None]:
        """Add the log's new rows every `poll_interval` seconds, until the listener stops.

        Yield after each check, whether or not the file had changed.
        """
        has_changed = True
        while not self._listener.is_stopped:
            if has_changed:
                self.poll_file(is_following=True)
            if self._listener.is_stopped:
                return
            self._handle_idle_input()
            yield
            self._clock.sleep(poll_interval)
            has_changed = self._checkpointer.log_file.has_changed()

    def read_pipe(self) -> None:
        """Add the new rows of a pipe until it ends or the listener stops, and save periodically."""
        start_time = self._clock.monotonic()

        def read_batches() -> Iterator[RowBatch]:
            """Open the pipe, and yield the batches of its rows that the fit does not have yet."""
            return read_pipe_rows(
                self._checkpointer.log_reader,
                self._options.path,
                should_stop=lambda: self._listener.is_stopped,
                on_idle=self._handle_idle_input,
            )

        self.save_state()
        try:
            self._ingest_rows(read_batches, should_save_periodically=True)
        except ReadError:
            # Unlike the output of a batch job, the rows of a live pipe cannot be read again.
            is_long_lived = self._clock.monotonic() > start_time + _MAX_BATCH_PIPE_DURATION
            if self.is_consistent and (self._has_been_idle or is_long_lived):
                self.save_state()
            raise

    def expire_keys(self) -> None:
        """If the listener allows, remove the groups with empty or stale windows, and notify it."""
        if self._listener.allows_expiry:
            self._remove_keys(self._expiry.find_expired_keys())

    def save_state(self) -> None:
        """Write the state file, if there is one and the state has changed."""
        self._checkpointer.save_state()

    def close(self) -> None:
        """Close the log file. This does not save the state."""
        self._checkpointer.log_file.close()

    def _ingest_rows(
        self, read_batches: Callable[[], Iterable[RowBatch]], should_save_periodically: bool
    ) -> None:
        """Add the batches that `read_batches()` returns, saving when due if requested.

        If the fit turns out to have a row that was read while half written, empty it and call
        `read_batches` again, provided that the log is a file and the only source of the fit's rows.

        Raises:
            ReadError: The input is invalid, or it is impossible to determine which rows are new.
        """
        self.is_consistent = False
        try:
            try:
                self._add_tracked_batches(read_batches(), should_save_periodically)
            except PartialLineError as error:
                self._reset_after_partial_line(error)
                self._add_tracked_batches(read_batches(), should_save_periodically)
        except AmbiguousResumeError as error:
            advice = "remove the state file to start again"
            if not isinstance(error, PartialLineError):
                advice = f"add --as-new if all the rows of this input are new, or {advice}"
            raise ReadError(f"{error}; {advice}") from None

    def _reset_after_partial_line(self, error: PartialLineError) -> None:
        """Empty the state for a rebuild from the whole log, or raise `error` if that loses rows.

        `is_consistent` is False from the start of the reset, so that no interruption of the reset
        or the rebuild causes a save.
        """
        was_consistent = self.is_consistent
        self.is_consistent = False
        try:
            self._checkpointer.reset_after_partial_line(error)
        except PartialLineError:  # the state is unchanged
            self.is_consistent = was_consistent
            raise

    def _add_tracked_batches(
        self, batches: Iterable[RowBatch], should_save_periodically: bool
    ) -> None:
        """Add `batches` from a reader that records the lines read, saving when due if requested.

        Stop early if the listener stops, except on a pipe. On return, `BadPointError` or `OSError`,
        set `is_consistent` to whether the fit has exactly the recorded lines. Other exceptions
        leave it unchanged.
        """
        checkpointer = self._checkpointer
        is_adding = False
        try:
            for rows in batches:
                is_adding = True
                checkpointer.merge_schema()
                self._add_batch(rows)
                is_adding = False
                checkpointer.record_rows(len(rows.line_numbers))
                if should_save_periodically:
                    checkpointer.save_state(only_if_due=True)
                # A pipe stops by itself, once it has delivered the bytes that it has consumed.
                if self._listener.is_stopped and not self.is_pipe:
                    break
        except BadPointError, OSError:  # the reader raises these between batches
            self.is_consistent = not is_adding
            raise
        checkpointer.merge_schema()
        self.is_consistent = True

    def _add_batch(self, rows: RowBatch) -> None:
        """Add all of `rows` to the fit and send their events, even if the listener stops.

        Rows of retired keys are dropped. Raise `ReadError` if there are too many group keys.
        """
        send_event = self._listener.handle_event
        self._record_activity()
        send_event(BatchStarted(self.statistics))
        if self._retired_keys:
            rows = _remove_retired_rows(rows, self._retired_keys)
        interval = self._listener.row_event_interval
        if interval == 0:
            self._monitor.add_rows(rows)
            self._track_key_activity(rows.columns[-1])
        elif interval == 1:
            self._add_each_row(rows)
        else:
            self._add_row_intervals(rows, interval)
        send_event(BatchAdded(len(rows.columns[0]), len(rows.skipped_indices)))
        self._record_activity()  # the time spent in the listener is not idle time
        if self.is_pipe:  # a busy pipe may never become idle
            send_event(Heartbeat(self.statistics, is_idle=False))
            self._record_activity()
        self._monitor.check_key_count(MAX_FOLLOWED_KEYS)

    def _add_each_row(self, rows: RowBatch, rows_per_event: int = 1) -> None:
        """Add `rows` one at a time, and send the listener a `RowAdded` event after each.

        Each event says that it stands for `rows_per_event` rows.
        """
        is_keyed = self._monitor.is_keyed
        send_event = self._listener.handle_event
        keys = rows.columns[-1] if is_keyed else [None] * len(rows.columns[0])
        last_indices = {key: index for index, key in enumerate(keys)}

        def send_row_event(index: int, fields: PointFields) -> None:
            """Send the listener `RowAdded` for row `index`; periodically remove expired keys."""
            key = keys[index]
            point = fields[1:] if is_keyed else fields
            send_event(RowAdded(key, point, rows_per_event, index == last_indices[key]))
            if is_keyed:
                self._track_key_activity((key,))

        self._monitor.add_each_row(rows, send_row_event)

    def _add_row_intervals(self, rows: RowBatch, interval: int) -> None:
        """Add `rows` in bulk; send the listener `RowAdded` every `interval` rows and at the end.

        The count towards `interval` carries over between calls.
        """
        row_count = len(rows.columns[0])
        start = 0
        while start < row_count:
            stop = min(start + interval - self._rows_since_interval_start, row_count)
            self._monitor.add_rows(rows.slice_rows(start, stop - 1))
            self._add_each_row(rows.slice_rows(stop - 1, stop), rows_per_event=stop - start)
            self._rows_since_interval_start += stop - start
            self._rows_since_interval_start %= interval
            start = stop

    def _track_key_activity(self, keys: Sequence[Hashable]) -> None:
        """Record that the groups `keys` had rows; periodically remove any expired groups.

        Do nothing if the listener does not allow expiry.
        """
        if self._listener.allows_expiry:
            self._remove_keys(self._expiry.record_rows(keys))

    def _remove_keys(self, keys: Iterable[Hashable]) -> None:
        """Remove the groups `keys` from the fit, and send the listener `KeyExpired` for each."""
        for key in keys:
            self._monitor.remove_key(key)
            self._listener.handle_event(KeyExpired(key))

    def _record_activity(self) -> None:
        """Record the current wall-clock time as when rows last arrived, and end any idle period."""
        self._monitor.activity = self._monitor.activity.record_arrival(
            self._clock.time(), self._is_idle
        )
        self._is_idle = False

    def _handle_idle_input(self) -> None:
        """When no rows are waiting, send the listener a `Heartbeat` and write any state file.

        The file is written at once the first time, and later only when the save interval has
        elapsed.
        """
        self._checkpointer.merge_schema()
        self._listener.handle_event(Heartbeat(self.statistics, is_idle=True))
        self._checkpointer.save_state(only_if_due=self._has_been_idle)
        self._is_idle = True
        self._has_been_idle = True

    def _send_notice(self, message: str) -> None:
        """Send the listener `message`, for the user, as a `Notice` event."""
        self._listener.handle_event(Notice(message))


def _remove_retired_rows(rows: RowBatch, retired_keys: Sequence[str]) -> RowBatch:
    """Return `rows` without those whose group key (last column), as text, is in `retired_keys`."""
    keys = rows.columns[-1]
    retired = {key for key in set(keys) if matches_key_name(key, retired_keys)}
    is_kept = [key not in retired for key in keys]
    columns = [list(compress(column, is_kept)) for column in rows.columns]
    skipped_indices = [index for index, row in enumerate(zip(*columns)) if None in row]
    return RowBatch(columns, rows.axes, skipped_indices, line_numbers=())
