"""`streamfit watch`: report on a log as its rows arrive.

A signal or a closed output ends the run between batches of rows, so the state is always consistent
when it is saved.
"""

import errno
import os
import re
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Self

from streamfit.cli.output import Output, is_broken_pipe, print_error, publish_final_report
from streamfit.cli.settings import (
    build_read_options,
    build_report_options,
    create_empty_fit,
    get_format_name,
)
from streamfit.core.errors import StreamfitError, UsageError
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.source import STANDARD_INPUT
from streamfit.io.tailing.log_file import ROWS_LOST_MESSAGE
from streamfit.monitoring.formats import EXIT_FAILURE, EXIT_SUCCESS
from streamfit.monitoring.groups import get_template
from streamfit.monitoring.ingestion.checkpointer import TailOptions
from streamfit.monitoring.ingestion.session import LogSession
from streamfit.monitoring.ingestion.state import MonitorState, lock_state_file
from streamfit.monitoring.monitor import Monitor
from streamfit.monitoring.reports.finding import Finding, ReportOptions
from streamfit.monitoring.reports.report import Report
from streamfit.monitoring.reports.reporters import (
    ReportSchedule,
    SnapshotReporter,
    StreamingReporter,
)
from streamfit.monitoring.status import Reason
from streamfit.regression.line import LineFit


class Console(ExitStack):
    """The `ReportSink` of `watch`. As a context manager, it handles the termination signals.

    A signal only sets `is_stopped`, except inside `run_interruptibly`, where it also interrupts the
    action, because that may be blocked on a pipe.

    Args:
        output: The destination and the format of the reports.
        is_snapshot: Whether each report covers every key and replaces the previous one.
        explains_withheld: Whether to print on standard error why intervals are withheld, which a
            one-line report omits.

    Attributes:
        is_stopped: Whether a signal or an I/O error has ended the run.
        io_error: The I/O error that did so, or None.
    """

    def __init__(self, output: Output, is_snapshot: bool, explains_withheld: bool) -> None:
        """Prepare to write the reports of `watch` to `output`, and messages to standard error.

        If `is_snapshot`, each report covers every series and replaces the previous one. If
        `explains_withheld`, print once each reason why a one-line report has no intervals.
        """
        super().__init__()
        self.is_stopped = False
        self.io_error: OSError | None = None
        self._output = output
        self._format_row = None if is_snapshot else output.format.format_row
        self._explains_withheld = explains_withheld
        self._explained_reasons = {Reason.NONE}
        self._printed_note_patterns: set[str] = set()
        self._is_interruptible = False
        self._has_received_sighup = False

    def __enter__(self) -> Self:
        """Handle SIGINT, SIGTERM and, unless it is ignored, SIGHUP until the context exits."""
        signal_numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal_numbers.append(signal.SIGHUP)  # it stays ignored under nohup
        for signal_number in signal_numbers:
            previous_handler = signal.signal(signal_number, self._handle_signal)
            self.callback(signal.signal, signal_number, previous_handler)
        return self

    def run_interruptibly[Result, *Arguments](
        self, action: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result | None:
        """Return `action(*arguments)`, or None if the run is stopped before or during the call.

        An `OSError` from `action` is stored in `io_error`, and stops the run. A signal may abort
        `action`, so the data to be saved must not depend on its completing.
        """
        try:
            # The nested `try` lets the outer one catch a signal that arrives during `finally`.
            try:
                self._is_interruptible = True
                return None if self.is_stopped else action(*arguments)
            finally:
                self._is_interruptible = False
        except KeyboardInterrupt:
            self.is_stopped = True
        except OSError as error:
            self.is_stopped = True
            is_terminal_closed = error.errno == errno.EIO and self._has_received_sighup
            self.io_error = BrokenPipeError() if is_terminal_closed else error
        return None

    def write_report(self, report: Report) -> None:
        """Print a one-series `report` as a line, or replace the output with a report on all series.

        New messages about the input, or about missing intervals, go to standard error.
        """
        if self._format_row is None:
            self._print_new_notes(report)
            self._output.write_text(self._output.format.format_report(report))
            return
        [finding] = report.findings
        if self._explains_withheld and finding.withheld not in self._explained_reasons:
            self._print_withheld_reason(finding)
        print(self._format_row(report))

    def write_notice(self, message: str) -> None:
        """Print `message` on standard error."""
        print_error(message)

    def flush(self) -> None:
        """Flush standard output."""
        sys.stdout.flush()

    def _print_new_notes(self, report: Report) -> None:
        """Print on standard error each message of `report` that is new apart from its numbers."""
        for note in report.notes:
            pattern = re.sub(r"[\d,]+", "", note)  # the counts in a note grow
            if pattern not in self._printed_note_patterns:
                self._printed_note_patterns.add(pattern)
                print_error(note)

    def _print_withheld_reason(self, finding: Finding) -> None:
        """Print on standard error why a series has no intervals, and mark that reason as explained.

        Do nothing if `finding` has a forecast.
        """
        if finding.forecast:
            return
        reason = finding.withheld
        self._explained_reasons.add(reason)
        if reason is Reason.NO_FORECAST:
            print_error(f"{reason}, only a line; for one, start a new state")
        else:
            print_error(f"there are no bounds while {reason}; see --independent")

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        """Set `is_stopped`, and raise `KeyboardInterrupt` if inside `run_interruptibly`."""
        self.is_stopped = True
        if signal_number == getattr(signal, "SIGHUP", None):
            self._has_received_sighup = True
        if self._is_interruptible:
            self._is_interruptible = False
            raise KeyboardInterrupt


def run_watch_command(flags: Namespace, output: Output) -> int:
    """Report on one log until it ends or is stopped, save any `--state`; return the exit status."""
    if flags.file == STANDARD_INPUT:
        if flags.follow:
            raise UsageError("--follow requires a FILE; got standard input")
        if sys.stdin is None:
            raise UsageError("standard input is closed; name a FILE, or pipe rows in")
    empty_fit = create_empty_fit(flags)
    is_text = not flags.json and get_format_name(flags) in ("", "text")
    is_snapshot = bool(flags.output or flags.top or not output.format.format_row)
    if is_snapshot and flags.follow and not flags.output:
        raise UsageError("--follow requires --output when each report covers every key")
    read_options = build_read_options(flags).limit_to_accumulator(get_template(empty_fit))
    tail_options = TailOptions(
        flags.file, read_options, flags.state, flags.rotated, flags.as_new, flags.renamed
    )
    console = Console(output, is_snapshot, explains_withheld=is_text)
    with lock_state_file("--state", flags.state, [flags.file]) as saved_state, console:
        if saved_state:
            saved_state.check_model(empty_fit, flags.state)
        state = saved_state or MonitorState.from_fit(empty_fit)
        if _needs_recent_trends(flags, state.monitor):
            state.monitor.recent_trends = {}
        schedule = _create_schedule(flags, state.monitor, is_text, is_snapshot)
        reporter_class = SnapshotReporter if is_snapshot else StreamingReporter
        reporter = reporter_class(state.monitor, schedule, console, time)
        session = LogSession(state, tail_options, bool(saved_state), reporter, flags.retire)
        with closing(session):
            _read_log(session, flags, schedule, console)
        return _finish_run(session, reporter, console, output, flags)


def _needs_recent_trends(flags: Namespace, monitor: Monitor) -> bool:
    """Return whether a `Trend` of recent rows must be kept beside the fit, which cannot forecast.

    It is needed for alerts on a decayed or plain line, and to test a decayed line's residuals.
    """
    has_alerts = bool(flags.above or flags.below)
    if flags.half_life:
        return has_alerts or not flags.independent
    return has_alerts and isinstance(get_template(monitor.fit), LineFit)


def _create_schedule(
    flags: Namespace, monitor: Monitor, is_text: bool, is_snapshot: bool
) -> ReportSchedule:
    """Return when `watch` writes its reports and what they evaluate, according to `flags`.

    `is_text` is whether the format is text, and `is_snapshot` whether each report covers every
    series and replaces the previous one.
    """
    has_alerts = bool(flags.above or flags.below)
    is_model = bool(flags.degree or len(flags.x) > 1)
    # A model's line of text shows no intervals unless there are queries, so it needs no test.
    can_skip_residual_test = (
        is_model and is_text and not is_snapshot and not (flags.predict or flags.until)
    )

    def get_options(statistics: ReadStatistics) -> ReportOptions:
        """Return the report options in the flags, with thresholds in the y unit of `statistics`.

        `independent` is forced to True if the reports do not need the residual test.
        """
        options = build_report_options(flags, monitor, statistics)
        return options._replace(independent=True) if can_skip_residual_test else options

    is_input_growing = flags.follow or not os.path.isfile(flags.file)
    # A snapshot on standard output cannot be replaced, so it is written only at the end.
    is_live = is_input_growing and bool(flags.output or not is_snapshot)
    return ReportSchedule(
        get_options=get_options,
        interval=flags.every,
        has_alerts=has_alerts,
        is_live=is_live,
        tracks_idle_time=bool(flags.state or (is_live and has_alerts)),
        is_snapshot=is_snapshot,
    )


def _read_log(
    session: LogSession, flags: Namespace, schedule: ReportSchedule, console: Console
) -> None:
    """Read the log into `session` until the input ends or `console` is stopped.

    `flags` and `schedule` determine whether it is read once, resumed, followed or read as a pipe.
    """
    if not (flags.state or flags.follow or (schedule.is_snapshot and schedule.is_live)):
        session.read_untracked(
            lambda batches: console.run_interruptibly(lambda: next(batches, None))
        )
    elif session.is_pipe:
        session.read_pipe()
    elif flags.follow:
        for _ in session.follow_file():
            pass
    elif not console.is_stopped:
        session.poll_file()


def _finish_run(
    session: LogSession,
    reporter: SnapshotReporter | StreamingReporter,
    console: Console,
    output: Output,
    flags: Namespace,
) -> int:
    """Write the final report unless stopped, write any state file, and return the exit status.

    An I/O error other than a broken pipe is raised without saving. A broken pipe is raised after
    saving, unless rows were lost, which the exit status must report. Raise `StreamfitError` after
    saving if a signal prevented the only report, a snapshot on standard output.
    """
    is_snapshot = isinstance(reporter, SnapshotReporter)
    session.expire_keys()
    loss_message = ROWS_LOST_MESSAGE if session.loss_count else reporter.loss_message
    exit_status = None
    if report := console.run_interruptibly(reporter.finish_report, session.statistics):
        report = report._replace(loss_message=loss_message)
        exit_status = console.run_interruptibly(publish_final_report, report, output, is_snapshot)
    console.run_interruptibly(console.flush)

    io_error = console.io_error
    if io_error and not is_broken_pipe(io_error):
        raise io_error
    session.save_state()
    if io_error and not loss_message:
        raise io_error
    if exit_status is not None:
        return exit_status
    if is_snapshot and not (flags.output or io_error):
        raise StreamfitError("the run was stopped before it could write its report")
    # A signal is the usual way to end a run, and is not a failure.
    return EXIT_FAILURE if loss_message else EXIT_SUCCESS
