"""Output formats, which render a `Report` as text.

Each module here defines a `FORMAT`, and its name is a value of `--format`; adding a module adds a
format. Read `OutputFormat` below, then `json` (the simplest), `text`, `prometheus` and `nagios`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple, cast
lazy from pkgutil import iter_modules

from streamfit.core.errors import UsageError, format_value
lazy from streamfit.monitoring.reports.report import Report

# A `type` statement is evaluated lazily, so `streamfit --help` does not import `Report`.
type ReportFunction[Result] = Callable[[Report], Result]
type Labels = Sequence[tuple[str, str]]

# Exit statuses, unless the format defines its own.
EXIT_SUCCESS = 0
EXIT_FAILURE = 1  # bad data, no fit, possibly lost rows, or an alert that is "unknown"
EXIT_USAGE = 2
EXIT_ALERT = 3


def _get_default_exit_status(report: Report) -> int:
    """Return 3 if an alert fires; else 1 for no fit, lost data or an "unknown" alert; else 0."""
    if report.firing:
        return EXIT_ALERT
    return EXIT_FAILURE if report.failed else EXIT_SUCCESS


class OutputFormat(NamedTuple):
    """The functions and conventions of one value of `--format`.

    Attributes:
        format_report: Renders a report on every key.
        format_row: Renders the one-key report that follows a row in `watch`. If it is None, `watch`
            writes only reports on every key.
        format_error: Renders an error message and the `--label` values in place of a report. If it
            is None, errors go only to standard error.
        get_exit_status: Returns the exit status for a report.
        error_exit_status: The exit status for any error, or None for the default statuses.
        encoding: The encoding of the output, or None to use that of the terminal.
    """

    format_report: ReportFunction[str]
    format_row: ReportFunction[str] | None = None
    format_error: Callable[[str, Labels], str] | None = None
    get_exit_status: ReportFunction[int] = _get_default_exit_status
    error_exit_status: int | None = None
    encoding: str | None = None


def load_format(name: str) -> OutputFormat:
    """Import and return the format `name`, ignoring case. Raise `UsageError` if it is unknown."""
    if name.isalpha():
        with suppress(ModuleNotFoundError):
            return cast(OutputFormat, import_module(f"{__name__}.{name.lower()}").FORMAT)
    format_names = ", ".join(module.name for module in iter_modules(__path__))
    raise UsageError(f"--format must be one of {format_names}; got {format_value(name)}")
