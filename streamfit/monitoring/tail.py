"""`Tail`: keeps a fit up to date with a log file, across rotations and restarts."""

import glob
import os
import re
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from typing import Self, cast

from streamfit.core.errors import StateError, UsageError, format_value
from streamfit.core.inputs.columns import is_sequence
from streamfit.core.inputs.scalars import read_number
from streamfit.core.inputs.times import Period
from streamfit.core.inputs.types import DurationInput, FeatureRow, Number
from streamfit.core.mergeable import Mergeable
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.option_values import parse_threshold
from streamfit.io.parsing.options import ColumnSelectors, ReadOptions
from streamfit.io.tailing.log_file import ROWS_LOST_MESSAGE
from streamfit.io.tailing.log_reader import is_pipe
from streamfit.io.tailing.pipe import POLL_INTERVAL
from streamfit.monitoring.alert import Alert
from streamfit.monitoring.clocks import format_expired_key_message
from streamfit.monitoring.groups import get_template
from streamfit.monitoring.ingestion.checkpointer import TailOptions
from streamfit.monitoring.ingestion.session import (
    BatchAdded,
    KeyExpired,
    LogSession,
    Notice,
    PollStarted,
    SessionEvent,
)
from streamfit.monitoring.ingestion.state import MonitorState, lock_state_file
from streamfit.monitoring.reports.finding import ReportOptions
from streamfit.monitoring.reports.report import Report, build_report
from streamfit.regression.grouped import Grouped

type FilePath = str | os.PathLike[str]


class _UpdateListener:
    """The `SessionListener` of a `Tail`, which collects the results of the latest poll.

    Attributes:
        notes: The messages of the latest poll.
        loss_message: Describes the latest poll's lost rows or its last expired key, or is "".
        has_polled: Whether the log has been read since `reset_counts`.
        has_rows: Whether any row has been read since then, even a skipped one.
        added_count: The number of rows added since then, excluding skipped ones.
    """

    row_event_interval = 0
    allows_expiry = True

    def __init__(self) -> None:
        """Start with no messages and no rows counted, and not stopped."""
        self.is_stopped = False
        self.notes: list[str] = []
        self.loss_message = ""
        self.reset_counts()

    def reset_counts(self) -> None:
        """Reset `has_polled`, `has_rows` and `added_count`, but keep the collected messages."""
        self.has_polled = False
        self.has_rows = False
        self.added_count = 0

    def handle_event(self, event: SessionEvent) -> None:
        """Count the rows or store the message of `event`. A new poll clears earlier messages."""
        match event:
            case PollStarted():
                self.notes.clear()
                self.loss_message = ""
                self.has_polled = True
            case BatchAdded(row_count, skipped_count):
                self.added_count += row_count - skipped_count
                self.has_rows = True
            case KeyExpired(key):
                self.loss_message = format_expired_key_message(key)
                self.notes.append(self.loss_message)
            case Notice(message):
                self.notes.append(message)


class Tail[F: Mergeable]:
    """A fit that receives each row of a log file once, across rotations and restarts.

    Its state file is interchangeable with that of `streamfit watch --state`, and is locked until
    `close` is called or the `with` block ends.

    Args:
        path: The log file. It need not exist yet.
        x: The name or 1-based number of the x column, or a list of them for several features.
        y: The name or 1-based number of the y column.
        state: The state file to resume from and save to, or None to keep the fit in memory only.
        fit: The accumulator that a new state starts from; by default an empty `Trend`. It is
            copied, with `by` once for each key, and a saved state replaces it, so read the result
            from the `fit` property.
        rotated: One or more glob patterns for rotated files, such as those in another directory.
        as_new: Whether to add every row of the log, even if the state appears to contain it.
        renamed: Whether to accept column names that differ from those in the state.
        weight: The column of weights.
        by: The column or columns whose values are the keys of separate fits.
        regex: A pattern whose named groups are the columns. Lines that do not match are ignored.
        delimiter: The field separator. By default it is detected.
        decimal: The decimal mark, "." or ",". By default it is detected.
        encoding: The text encoding.
        time_format: The `strptime` format of x. By default it is detected.
        missing: One or more further values that denote a missing reading.
        skip_bad: Whether to skip and count invalid rows, instead of raising `ReadError`.
        size_base: 1000 or 1024, the base of size suffixes such as "K" and "G".

    Attributes:
        notes: The messages of the last update.

    Raises:
        TypeError: `fit` is not an accumulator.
        ValueError: `delimiter`, `decimal`, `encoding`, `regex` or `size_base` is invalid.
        UsageError: `path` is a pipe, `state` names a file that is not a state, or `fit` does not
            match the columns or the saved model.
        StateError: The state file is corrupt, or is locked by another writer.
    """

    def __init__(
        self,
        path: FilePath,
        x: ColumnSelectors = None,
        y: str | int | None = None,
        *,
        state: FilePath | None = None,
        fit: F | None = None,
        rotated: FilePath | Iterable[FilePath] = (),
        as_new: bool = False,
        renamed: bool = False,
        weight: str | int | None = None,
        by: ColumnSelectors = None,
        regex: str | re.Pattern[str] | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8",
        time_format: str | None = None,
        missing: Iterable[str | float] | str | float = (),
        skip_bad: bool = False,
        size_base: int | None = None,
    ) -> None:
        """Prepare to fit the columns `x` and `y` of the log at `path`, without reading it yet.

        Lock the file `state`, if given, and resume from it; a new state starts from a copy of
        `fit`. `rotated` are globs for rotated logs, `as_new` treats every row as new, and `renamed`
        accepts changed column names. The other arguments say how to parse the log; see the class
        docstring.
        """
        read_options = ReadOptions.from_arguments(
            x, y, weight, by, missing, regex=regex, delimiter=delimiter, decimal=decimal,
            encoding=encoding, time_format=time_format, skip_bad=skip_bad, size_base=size_base,
        )  # fmt: skip
        read_options.validate_values()
        log_path = os.fspath(path)
        if is_pipe(log_path):
            raise UsageError(
                f"path must be a regular file, but {log_path} is a pipe; use read_points instead"
            )
        initial_fit, read_options = _prepare_fit(Trend() if fit is None else fit, read_options)
        # All paths are made absolute, because the program may change its working directory.
        state_path = None if state is None else os.path.abspath(state)
        options = TailOptions(
            path=os.path.abspath(log_path),
            read_options=read_options,
            state_path=state_path,
            rotated_globs=_make_globs_absolute(rotated),
            as_new=as_new,
            renamed=renamed,
        )
        self._listener = _UpdateListener()
        self.notes = self._listener.notes
        with ExitStack() as resources:  # releases the lock if the rest of this block fails
            saved_state = resources.enter_context(lock_state_file("state", state_path, [log_path]))
            if saved_state and state_path:
                saved_state.check_model(initial_fit, state_path)
            self._state = saved_state or MonitorState.from_fit(initial_fit)
            self._session = LogSession(
                self._state, options, is_saved=saved_state is not None, listener=self._listener
            )
            resources.callback(self._session.close)
            self._resources = resources.pop_all()
        self._time_format = time_format
        self._monitor = self._state.monitor
        # A decayed fit has no forecast, so alerts need a `Trend` of its recent rows.
        self._monitor.recent_trends = {} if self._monitor.traits.is_decayed else None

    @property
    def fit(self) -> F:
        """The accumulator with the rows so far. Read it, but do not add to it."""
        return cast(F, self._monitor.fit)

    @property
    def lost(self) -> int:
        """How many times a log rotation may have lost rows, since this `Tail` was created."""
        return self._session.loss_count

    def update(self) -> int:
        """Add the log's new rows to the fit, and write the state file if there is one.

        A `RuntimeWarning` is issued if rows may have been lost to a rotation.

        Returns:
            The number of rows added, excluding skipped ones.

        Raises:
            FileNotFoundError: Neither the log nor the file that was last read from it exists.
            ReadError: A row is invalid, or it is impossible to determine which rows are new.
            UsageError: The log's columns or units differ from those in the state. This `Tail` is
                then closed.
            StateError: This `Tail` is closed.
        """
        if self._listener.is_stopped:
            raise StateError(
                "cannot update a closed Tail; create a new one, which resumes from the last save"
            )
        with self._track_update():
            self._session.poll_file()
        if self._listener.has_rows:
            self._session.expire_keys()
        self._session.save_state()
        return self._listener.added_count

    def follow(self, timeout: DurationInput | None = None) -> Iterator[int]:
        """Wait for new rows and add them, until this `Tail` is closed.

        A missing log is waited for. The state is saved about once a second, and on closing.

        Args:
            timeout: The longest wait for a row, in seconds or as a timedelta, or None for no limit.

        Yields:
            The number of rows added, excluding skipped ones, or 0 each time `timeout` elapses.

        Raises:
            ValueError: `timeout` is not positive.
            ReadError: A row is invalid, or it is impossible to determine which rows are new.
            UsageError: The log's columns or units differ from those in the state. This `Tail` is
                then closed.
        """
        timeout_seconds = inf if timeout is None else Period(timeout, "timeout").units
        deadline = time.monotonic() + timeout_seconds
        polls = self._session.follow_file(min(POLL_INTERVAL, timeout_seconds))
        while not self._listener.is_stopped:
            with self._track_update():
                next(polls, None)
            if self._listener.has_rows or time.monotonic() >= deadline:
                yield self._listener.added_count
                deadline = time.monotonic() + timeout_seconds

    def report(
        self,
        *alerts: Alert,
        until: Number | str | Iterable[Number | str] = (),
        predict: FeatureRow | str | Iterable[FeatureRow | str] = (),
        independent: bool = False,
    ) -> Report:
        """Return the fit, alerts and predictions for the rows so far, without reading the log.

        Unlike `fit` alone, the report allows for out-of-order timestamps and for stale series.

        Args:
            *alerts: The alerts to check for each key.
            until: One or more thresholds of y whose crossings to estimate. Each is a number, or a
                string with a unit, such as "90%".
            predict: One or more x values at which to predict y. A string may be an offset from the
                last x, such as "+1h".
            independent: Whether to assume independent errors, and so give ordinary least-squares
                intervals without testing the residuals.

        Returns:
            A `Report` with the results for each group key, or for the only series.

        Raises:
            BadPointError: A value in `until` is not a finite number in the unit of y.
            UsageError: A value in `predict` is not a valid x for this log.
        """
        statistics = self._session.statistics
        schema = statistics.schema.fill_from(self._state.schema)
        statistics = statistics._replace(schema=schema)
        thresholds = [
            parse_threshold(y, schema.y_unit) if isinstance(y, str) else read_number(y, "until")
            for y in (until if is_sequence(until) else [until])
        ]
        xs = cast("list[FeatureRow]", list(predict) if is_sequence(predict) else [predict])
        options = ReportOptions(alerts, thresholds, xs, independent, time_format=self._time_format)
        idle_seconds = self._monitor.activity.get_idle_seconds(time.time())
        report = build_report(self._monitor, options, statistics, idle_seconds)
        return report._replace(loss_message=self._listener.loss_message)

    def close(self) -> None:
        """Write any state file, close the log and release the lock. Further calls do nothing.

        The state is not saved if a read was interrupted at a point where the fit may not match the
        record of the lines read.
        """
        if self._listener.is_stopped:
            return
        self._listener.is_stopped = True
        with self._resources:
            if self._session.is_consistent:
                self._session.save_state()

    def __enter__(self) -> Self:
        """Return this `Tail`, which is closed when the `with` block ends."""
        return self

    def __exit__(self, *_: object) -> None:
        """Call `close` to save any state and release the log and lock, even after an exception."""
        self.close()

    @contextmanager
    def _track_update(self) -> Iterator[None]:
        """Wrap one poll of the log: reset the row counts before it, and collect messages after it.

        Issue a `RuntimeWarning` if a rotation may have lost rows. If an exception may have left the
        fit inconsistent with the record of the lines read, close this `Tail` without saving.
        """
        listener = self._listener
        previous_loss_count = self.lost
        listener.reset_counts()
        try:
            yield
        finally:
            if listener.has_polled:
                self.notes.extend([*self._session.statistics.notes, *self._monitor.take_notes()])
            if not self._session.is_consistent:
                self.close()
        if self.lost > previous_loss_count:
            listener.loss_message = "; ".join(self.notes) or ROWS_LOST_MESSAGE
            # The stack level skips this generator, `contextlib`, and `update` or `follow`.
            warnings.warn(listener.loss_message, RuntimeWarning, stacklevel=4)


def _make_globs_absolute(patterns: FilePath | Iterable[FilePath]) -> list[str]:
    """Return one or more glob patterns as a list, resolved against the working directory."""
    if isinstance(patterns, str | os.PathLike):
        patterns = [patterns]
    return [os.path.join(glob.escape(os.getcwd()), pattern) for pattern in patterns]


def _prepare_fit(fit: Mergeable, options: ReadOptions) -> tuple[Mergeable, ReadOptions]:
    """Return a copy of `fit`, grouped if `options` has key columns, and options adapted to it.

    If the x columns are the fit's named features, they are put in the order of the features.

    Raises:
        TypeError: `fit` is not an accumulator.
        UsageError: The key columns or the number of x columns do not match `fit`.
    """
    if not isinstance(fit, Mergeable):
        raise TypeError(f"fit must be an accumulator, such as Trend(); got {format_value(fit)}")
    if isinstance(fit, Grouped) and not options.by:
        raise UsageError("fit is a Grouped, so by= must name the column of its keys")
    template = get_template(fit)
    feature_names = template.traits.feature_names
    expected_count = max(len(feature_names), 1)
    if max(len(options.xs), 1) != expected_count:
        raise UsageError(
            f"x names {len(options.xs)} columns, but fit is {fit.description}, "
            f"which requires {expected_count}"
        )
    if set(feature_names) == set(options.xs):
        options = options._replace(xs=feature_names)
    needs_grouping = bool(options.by) and not isinstance(fit, Grouped)
    initial_fit = Grouped(fit.copy) if needs_grouping else fit.copy()
    return initial_fit, options.limit_to_accumulator(template)
