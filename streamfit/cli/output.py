"""The output of a command: reports, and on standard error its messages and progress bar."""

import errno
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic, time
from typing import Self

from streamfit.core.formatting import escape_control_characters
from streamfit.monitoring.formats import Labels, OutputFormat, load_format

# `--help` needs none of these.
lazy from streamfit.core.serialization.files import write_atomically
lazy from streamfit.monitoring.ingestion.state import MonitorState
lazy from streamfit.monitoring.reports.report import Report

_FORMAT_PREFIX_LENGTH = 10  # bytes that every report and error of a format starts with
_REWRITE_INTERVAL = 60  # seconds; rewriting an unchanged file shows that the process is alive
_PROGRESS_DELAY = 0.5  # seconds before the progress bar first appears
_PROGRESS_REDRAW_INTERVAL = 0.1  # seconds
_PROGRESS_BAR_WIDTH = 30  # characters between the brackets
_PROGRESS_LINE_WIDTH = _PROGRESS_BAR_WIDTH + 8  # with the brackets and the percentage


def print_error(message: str) -> None:
    """Print "streamfit: message" on standard error, with control characters escaped."""
    print(f"streamfit: {escape_control_characters(message)}", file=sys.stderr)


def discard_stdout() -> None:
    """Redirect standard output to the null device, so that later writes cannot fail."""
    with suppress(OSError, AttributeError):  # a replacement for `sys.stdout` may have no descriptor
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def is_broken_pipe(error: Exception) -> bool:
    """Return whether `error` is a `BrokenPipeError`, or its Windows form: EINVAL with no path."""
    if isinstance(error, BrokenPipeError):
        return True
    return isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename


class Output:
    """The destination and the format of a command's reports.

    Attributes:
        path: The file that each report replaces, or None for standard output.
        labels: The `--label` values, for formats that write errors as metrics.
    """

    def __init__(self) -> None:
        """Select standard output, and make it escape the characters that it cannot encode."""
        self.path: str | None = None
        self.labels: Labels = ()
        self._format: OutputFormat | None = None
        self._last_write: tuple[str, float] | None = None  # the text, and its period of time
        if hasattr(sys.stdout, "reconfigure"):  # a terminal that lacks "²" must not end the run
            sys.stdout.reconfigure(errors="backslashreplace")

    @property
    def format(self) -> OutputFormat:
        """The selected format, or by default the text format."""
        return self._format or load_format("text")

    def set_format(self, output_format: OutputFormat) -> None:
        """Select `output_format`, and switch standard output to its encoding if it has one."""
        self._format = output_format
        if output_format.encoding and hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(encoding=output_format.encoding, newline="\n")

    def set_path_if_previous_report(self, path: str | None) -> None:
        """Direct the output to `path` if that file starts like a report in the selected format.

        This is safe before the flags are validated, and lets a usage error replace an old report.
        It does nothing for formats without `format_error`.
        """
        if not (path and os.path.isfile(path) and self.format.format_error):
            return
        expected_prefix = self.format.format_error("", ()).encode()[:_FORMAT_PREFIX_LENGTH]
        with open(path, "rb") as file:
            if file.read(_FORMAT_PREFIX_LENGTH) == expected_prefix:
                self.path = path

    def write_text(self, text: str) -> None:
        """Print `text` and a newline, or atomically replace the file at `path` with them.

        Empty text gets no newline. Unchanged text is not rewritten within one wall-clock minute.
        """
        if text:
            text += "\n"
        if self.path is None:
            print(text, end="", flush=True)
            return
        this_write = text, time() // _REWRITE_INTERVAL
        if this_write != self._last_write:
            write_atomically(self.path, text.encode(errors="backslashreplace"))
            self._last_write = this_write

    def report_error(self, message: str, exit_status: int) -> int:
        """Print `message` on standard error, and return the exit status for the error.

        That is `exit_status`, unless the format has its own. So that no outdated report remains, a
        format with `format_error` also writes the error in place of the report, and any other
        format empties an existing file at `path`.
        """
        print_error(message)
        output_format = self._format  # not `format`, which would import the text format
        with suppress(OSError):  # the output itself may be what failed
            if output_format and output_format.format_error:
                self.write_text(output_format.format_error(message, self.labels))
            elif self.path and os.path.exists(self.path):
                self.write_text("")
        if output_format and output_format.error_exit_status:
            return output_format.error_exit_status
        return exit_status


class ProgressBar:
    """A bar on standard error, which is drawn only on a terminal and after a noticeable delay.

    Args:
        total: The amount of work that counts as 100%, in the unit of `advance`.
    """

    def __init__(self, total: int) -> None:
        """Create a bar in which `total` is 100%. It is drawn only on a terminal, after a delay."""
        self._total = total if sys.stderr.isatty() else 0
        self._completed = 0
        self._next_draw_time = monotonic() + _PROGRESS_DELAY
        self._is_drawn = False

    @classmethod
    def from_files(cls, paths: Iterable[str]) -> Self:
        """Return a bar whose total is the size in bytes of the regular files among `paths`."""
        return cls(sum(os.path.getsize(path) for path in paths if os.path.isfile(path)))

    def advance(self, amount: int) -> None:
        """Add `amount` to the completed work, and redraw the bar if that is due."""
        self._completed += amount
        if self._total and monotonic() >= self._next_draw_time:
            fraction = min(self._completed / self._total, 1)
            bar = ("#" * int(fraction * _PROGRESS_BAR_WIDTH)).ljust(_PROGRESS_BAR_WIDTH)
            print(f"\r[{bar}] {fraction:4.0%}", end="", file=sys.stderr, flush=True)
            self._next_draw_time = monotonic() + _PROGRESS_REDRAW_INTERVAL
            self._is_drawn = True

    def close(self) -> None:
        """Erase the bar, if it was drawn."""
        if self._is_drawn:
            print(f"\r{' ' * _PROGRESS_LINE_WIDTH}\r", end="", file=sys.stderr, flush=True)


def publish_final_report(report: Report, output: Output, include_findings: bool = True) -> int:
    """Print the messages and the firing or unknown alerts of `report` on standard error.

    If `include_findings`, also write the formatted report to `output`. Return the exit status.
    """
    exit_status = output.format.get_exit_status(report)
    for note in report.notes:
        print_error(note)
    if include_findings:
        try:
            output.write_text(output.format.format_report(report))
        except OSError as error:
            if not is_broken_pipe(error):
                raise
            discard_stdout()  # the caller must still get the exit status
    for finding in report.ranked:
        for status in finding.alerts:
            if status.state != "clear":
                print_error(report.formatter.format_alert_message(finding.key, status))
    if report.no_fit_reason:
        print_error(report.no_fit_reason)
    return exit_status


def publish_report_and_save_state(
    report: Report, output: Output, state: MonitorState, path: str | None, has_saved_state: bool
) -> int:
    """Write `report`, save `state` unless `path` is None, and return the exit status.

    A state with too few rows for a fit is saved for a later merge, unless it is empty or it would
    replace an existing one (`has_saved_state`).
    """
    exit_status = publish_final_report(report, output)
    has_fit = not report.no_fit_reason
    if path and (has_fit or (state.monitor.fit.n and not has_saved_state)):
        state.save_file(path)
    return exit_status
