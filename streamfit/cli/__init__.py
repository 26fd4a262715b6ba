"""The command line: a thin layer that turns flags into library calls, and returns an exit status.

Reading order: `main` below; `arguments` (the flags); `settings` (from flags to library objects);
`output` (writing reports and errors); then one module for each command: `fit`, `merge`, `watch`
and `backtest`.
"""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from streamfit.cli.arguments import parse_arguments, parse_output_flags
from streamfit.cli.output import Output, discard_stdout, is_broken_pipe, print_error
from streamfit.core.errors import ColumnError, LockedError, StreamfitError, UsageError
from streamfit.monitoring.formats import EXIT_FAILURE, EXIT_SUCCESS, EXIT_USAGE, load_format

# These are lazy so that `--help` loads no command, and each command loads only itself.
lazy from streamfit.cli.backtest import run_backtest_command
lazy from streamfit.cli.fit import run_fit_command
lazy from streamfit.cli.merge import run_merge_command
lazy from streamfit.cli.settings import configure_output, validate_flags
lazy from streamfit.cli.watch import run_watch_command

_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (by default `sys.argv[1:]`), and return its exit status.

    Except under `--format nagios`, the status is 0 for success, 2 for bad usage, 3 for a firing
    alert, and 1 for another failure, such as bad data, no fit or an "unknown" alert. An unhandled
    SIGINT gives 130. Errors are printed, not raised. `--help` and `--version` raise `SystemExit`.
    """
    if sys.stderr is None:  # otherwise `print` would send messages to standard output
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        print_error(f"standard output is closed; to discard the report, redirect to {os.devnull}")
        return EXIT_FAILURE
    output = Output()
    try:
        # Select the format first, because it also applies to errors in the other flags.
        output_flags = parse_output_flags(arguments)
        if output_flags.format:
            output.set_format(load_format(output_flags.format))
            output.set_path_if_previous_report(output_flags.output)
        flags = parse_arguments(arguments)
        configure_output(flags, output)
        validate_flags(flags)
        exit_status = _run_command(flags, output)
        sys.stdout.flush()
        return exit_status
    except (UsageError, ColumnError) as error:
        return output.report_error(str(error), EXIT_USAGE)
    except StreamfitError as error:
        if isinstance(error, LockedError):  # the process that holds the lock writes the file
            output.path = None
        return output.report_error(str(error), EXIT_FAILURE)
    except OSError as error:
        _flush_or_discard_stdout()
        if is_broken_pipe(error):
            return EXIT_SUCCESS
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return output.report_error(message, EXIT_FAILURE)
    except MemoryError:
        return output.report_error(
            "out of memory; use a smaller --window, or fewer --by keys", EXIT_FAILURE
        )
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


def _run_command(flags: Namespace, output: Output) -> int:
    """Run the command that `flags.command` names, and return its exit status."""
    # A dict of the functions would import every command.
    match flags.command:
        case "fit":
            return run_fit_command(flags, output)
        case "watch":
            return run_watch_command(flags, output)
        case "merge":
            return run_merge_command(flags, output)
        case "backtest":
            return run_backtest_command(flags, output)
    raise AssertionError(f"command={flags.command!r} has no implementation")


def _flush_or_discard_stdout() -> None:
    """Flush standard output, or on failure discard it, so that the flush at exit succeeds."""
    try:
        sys.stdout.flush()
    except OSError:
        discard_stdout()
