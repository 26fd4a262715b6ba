"""`Checkpointer`: connects a state to the reader of its log, and decides when to save it."""

from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from math import inf
from typing import NamedTuple

from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.source import Source
from streamfit.io.tailing.checkpoint import CheckpointList
from streamfit.io.tailing.log_file import LogFile
from streamfit.io.tailing.log_reader import LogReader
from streamfit.io.tailing.log_text import LogText
from streamfit.io.tailing.resume_plan import PartialLineError
from streamfit.monitoring.groups import get_last_x, get_member
from streamfit.monitoring.ingestion.state import MonitorState
from streamfit.monitoring.staleness import SystemClock
lazy from streamfit.monitoring.ingestion.state_migrations import infer_missing_checkpoint

_MIN_SAVE_INTERVAL = 1.0  # seconds between periodic saves, to limit the wear on flash memory
_SAVE_INTERVAL_FACTOR = 10  # times the duration of the last save, so that saving takes under 10%


class TailOptions(NamedTuple):
    """Which log to read, and where to save its state.

    Attributes:
        path: The log, or "-" for standard input.
        read_options: How to parse it.
        state_path: The state file, or None to save nothing.
        rotated_globs: Patterns for rotated files that the search beside the log would miss.
        as_new: Whether to ignore the saved checkpoints, and treat every row as new.
        renamed: Whether to accept column names that differ from those in the state.
    """

    path: str
    read_options: ReadOptions
    state_path: str | None = None
    rotated_globs: Sequence[str] = ()
    as_new: bool = False
    renamed: bool = False


class Checkpointer:
    """The `StateOwner` of a log. It saves the fit and its checkpoints together, in one file.

    Args:
        state: The state that receives the log's rows.
        options: The log and the state file.
        is_saved: Whether `state` equals its file, and so needs no save until it changes.
        on_notice: Receives the messages for the user.
        clock: The source of the time for periodic saves.
    """

    def __init__(
        self,
        state: MonitorState,
        options: TailOptions,
        is_saved: bool,
        on_notice: Callable[[str], None],
        clock: SystemClock,
    ) -> None:
        """Create the reader of the log in `options`, to resume after the rows already in `state`.

        `is_saved` is whether `state` equals its file. `on_notice` receives the messages for the
        user, and `clock` times the periodic saves.
        """
        self._state = state
        self._options = options
        self._on_notice = on_notice
        self._clock = clock
        # With `as_new`, the reader starts from an empty list, which is merged in at each save.
        checkpoint_list = CheckpointList() if options.as_new else state.checkpoint_list
        self.log_reader = LogReader(options.path, options.read_options, checkpoint_list, self)
        self.log_file = LogFile(self.log_reader, options.path, options.rotated_globs)
        self._sent_notices: set[str] = set()
        self._row_count = 0
        self._next_save_time = clock.monotonic() + _MIN_SAVE_INTERVAL
        self._saved_version = self._compute_version() if is_saved else None

    def record_rows(self, row_count: int) -> None:
        """Record that `row_count` rows were added, so that the next save writes the state file.

        Messages that were already sent may then be sent again.
        """
        self._row_count += row_count
        self._sent_notices.clear()

    def save_state(self, only_if_due: bool = False) -> None:
        """Write the state file, if there is one and the state has changed since the last save.

        With `only_if_due`, do nothing until the save interval has elapsed.
        """
        start_time = self._clock.monotonic()
        path = self._options.state_path
        if not path or (only_if_due and start_time < self._next_save_time):
            return
        version = self._compute_version()
        if version == self._saved_version:
            return
        checkpoint_list = self._state.checkpoint_list
        if self._options.as_new:
            checkpoint_list = checkpoint_list.merge_with(self.log_reader.checkpoint_list)
        self._state.save_file(path, checkpoint_list)
        self._saved_version = version
        end_time = self._clock.monotonic()
        interval = max(_MIN_SAVE_INTERVAL, _SAVE_INTERVAL_FACTOR * (end_time - start_time))
        self._next_save_time = end_time + interval

    def merge_schema(self) -> None:
        """Merge the log's column names and units into those to be saved with the fit.

        Raise `UsageError` if they conflict.
        """
        options = self._options
        source_names = options.state_path or "this run", Source(options.path).name
        self._state.schema = self._state.schema.merge_compatible(
            self.log_reader.statistics.schema, source_names, options.renamed
        )

    def reset_after_partial_line(self, error: PartialLineError) -> None:
        """Empty the fit and the record of lines read, so that the log is read again from its start.

        `error` reports that the fit has a row that was read while half written. Raise it instead if
        the fit may have rows from another source, or the log is a pipe.
        """
        state = self._state
        checkpoint_list = self.log_reader.checkpoint_list
        source_count = sum(
            checkpoint.has_lines or bool(checkpoint.unterminated_fingerprint)
            for checkpoint in checkpoint_list.checkpoints
        )
        if state.legacy_bookmark:  # it stands for one source, which has no checkpoint yet
            has_one_source = source_count == 0
        else:
            has_one_source = source_count == 1 and checkpoint_list.untracked_max_x == -inf
        if not has_one_source or error.sole_source != self._options.path or self.log_reader.is_pipe:
            raise error
        self.send_notice(f"{error}, so it is made anew from the whole file")
        state.monitor.clear_rows()
        state.legacy_bookmark = None
        checkpoint_list.checkpoints = []
        checkpoint_list.untracked_max_x = -inf

    # The `StateOwner` protocol.

    def get_last_x(self, key: Hashable) -> float | None:
        """Return the last x of the series `key` (nanoseconds for times), or None if it is absent.

        It is -inf if the series is empty. If only sums are stored, it is an estimate for a line,
        and `MAX_FLOAT` for another model.
        """
        monitor = self._state.monitor
        fit = get_member(monitor.fit, key)
        if fit is None:
            return None
        # A polynomial's sums do not reveal its last x, but the `Trend` kept beside it does.
        residual_bins = get_member(monitor.auxiliaries.residual_bins, key)
        return get_last_x(residual_bins if isinstance(residual_bins, Trend) else fit)

    def infer_checkpoint(self, texts: Iterable[LogText]) -> None:
        """If the fit has rows but no checkpoint (a record of the lines read), try to add one.

        It is for the first of `texts`, the candidate log files, that starts with those rows. Do
        nothing with `as_new`. Raise `AmbiguousResumeError` if the only match is a partial one.
        """
        state, reader = self._state, self.log_reader
        if self._options.as_new or reader.checkpoint_list.get_current(reader.path):
            return
        fit = state.monitor.fit
        needs_checkpoint = state.legacy_bookmark or (
            not reader.checkpoint_list.checkpoints and fit.n
        )
        if needs_checkpoint and infer_missing_checkpoint(texts, reader, fit, state.legacy_bookmark):
            state.legacy_bookmark = None

    def send_notice(self, message: str) -> None:
        """Send `message` to the user, unless it was already sent since rows were last added."""
        if message not in self._sent_notices:
            self._sent_notices.add(message)
            self._on_notice(message)

    def _compute_version(self) -> object:
        """Return the row count, key count, schema and checkpoints, to detect unsaved changes."""
        fit = self._state.monitor.fit
        key_count = len(fit) if isinstance(fit, Sized) else 0
        checkpoints = list(self.log_reader.checkpoint_list.checkpoints)
        return self._row_count, key_count, self._state.schema, checkpoints
