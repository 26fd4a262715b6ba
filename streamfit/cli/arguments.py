"""The commands, their flags and help texts, and the parsing of the command line."""

import re
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

from streamfit import __version__
from streamfit.core.errors import UsageError, format_value
from streamfit.core.formatting import TIME_UNITS
from streamfit.io.parsing.source import STANDARD_INPUT

# This imports the cell parser, which `--help` does not need.
lazy from streamfit.io.parsing.option_values import is_threshold, parse_count_or_duration

_PROGRAM_DESCRIPTION = "Exact least squares for streams, with forecasts and alerts."
_PROGRAM_EPILOG = "For example: streamfit fit disk.csv --above 90% --within 3d"
_COMMAND_EPILOG = (
    "Y may have a unit, as in 90% or 1.5G. A SPAN is a number with ms, s, m, h, d, w or y. "
    "The exit status is 0 if all is well, 3 for an alert, 2 for bad usage, "
    "and 1 for bad data or an alert without a verdict."
)
_COMMAND_HELP = {
    "fit": "fit a trend to files or standard input",
    "watch": "report the trend as rows arrive",
    "merge": "combine saved states, and report on the result",
    "backtest": "replay a history, and say how an alert would have done",
}

# The commands that accept a flag, separated by spaces.
_FITTING_COMMANDS = "fit watch"
_REPORTING_COMMANDS = "fit watch merge"
_READING_COMMANDS = "fit watch backtest"
_ALL_COMMANDS = " ".join(_COMMAND_HELP)


class _Flag:
    """The definition of one flag.

    Args:
        usage: The flag and the name of any value, such as "--top N".
        commands: The commands that accept it, separated by spaces.
        help_text: Its description in `--help`.
        **options: Further arguments for `ArgumentParser.add_argument`.
    """

    def __init__(self, usage: str, commands: str, help_text: str, **options: Any) -> None:
        """Define a flag from `usage`, such as "--top N", for the space-separated `commands`.

        `help_text` and `options` are kept as arguments for `ArgumentParser.add_argument`.
        """
        self.name, _, metavar = usage.partition(" ")
        self.commands = commands.split()
        self.options: dict[str, Any] = options | {"help": help_text}
        if metavar:
            self.options["metavar"] = metavar


def _parse_positive_integer(text: str) -> int:
    """Parse a positive integer of at most 15 digits, or raise `ArgumentTypeError`."""
    if not re.fullmatch(r"0*[1-9][0-9]{0,14}", text):
        raise ArgumentTypeError(f"must be a positive integer; got {text!r}")
    return int(text)


def _parse_length(text: str) -> float:
    """Parse a positive number, or a duration as `Seconds`, or raise `ArgumentTypeError`."""
    length = parse_count_or_duration(text)
    if not length:
        raise ArgumentTypeError(
            f"must be a count such as 500, or a duration such as 30s, 5m, 6h or 7d; got {text!r}"
        )
    return length


def _parse_label(text: str) -> tuple[str, str]:
    """Split a Prometheus label `NAME=VALUE` into its two parts, or raise `ArgumentTypeError`."""
    name, _, value = text.partition("=")
    if not (re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]*", name) and value):
        raise ArgumentTypeError(f"must be NAME=VALUE, such as check=disk; got {format_value(text)}")
    return name, value


def _validate_threshold(text: str) -> str:
    """Return `text` if it is a number with an optional unit, or raise `ArgumentTypeError`.

    It is converted later, once the unit of y is known.
    """
    if not is_threshold(text):
        raise ArgumentTypeError(
            f"must be a number with an optional unit, such as 90%; got {format_value(text)}"
        )
    return text


# Options of `add_argument` that several flags share.
_BOOLEAN: dict[str, Any] = {"action": "store_true", "default": False}
_REPEATABLE: dict[str, Any] = {"action": "append", "default": []}
_THRESHOLDS = _REPEATABLE | {"type": _validate_threshold}

# The flags under each heading of `--help`.
_FLAG_GROUPS = {
    "columns (a name, or a number from 1; a file of two columns needs neither -x nor -y)": [
        _Flag("-x COL", _READING_COMMANDS,
            "the time, or other input; repeat it for several features", **_REPEATABLE),
        _Flag("-y COL", _READING_COMMANDS, "the reading"),
        _Flag("--weight COL", _READING_COMMANDS, "weights, as 1 / variance"),
        _Flag("--by COL", _READING_COMMANDS,
            "one fit for each value; may be repeated", **_REPEATABLE),
    ],
    "reading": [
        _Flag("--regex PATTERN", _READING_COMMANDS,
            "read any text: the named groups are the columns"),
        _Flag("--delimiter CHAR", _READING_COMMANDS, "a character, 'tab' or 'space'"),
        _Flag("--decimal MARK", _READING_COMMANDS, "'.' or ',', where 1,234 could be either"),
        _Flag("--encoding NAME", _READING_COMMANDS, "default: utf-8", default="utf-8"),
        _Flag("--time-format FORMAT", _READING_COMMANDS,
            "as for strptime; or epoch, epoch-ms, epoch-us, epoch-ns, number"),
        _Flag("--size-base 1000|1024", _READING_COMMANDS,
            "what K, M and G mean in sizes such as 271G", type=int, choices=[1000, 1024]),
        _Flag("--missing VALUE", _READING_COMMANDS,
            "one more way to write 'no value'", **_REPEATABLE),
        _Flag("--skip-bad", _READING_COMMANDS, "skip and count unreadable rows", **_BOOLEAN),
        _Flag("--jobs N", "fit", "read with N processes", type=_parse_positive_integer, default=1),
        _Flag("--follow", "watch",
            "wait for more rows, through rotations, as tail -F does", **_BOOLEAN),
        _Flag("--rotated GLOB", "watch", "where else to look for rotated files", **_REPEATABLE),
    ],
    "the fit": [
        _Flag("--degree N", _FITTING_COMMANDS, "fit a polynomial", type=_parse_positive_integer),
        _Flag("--window 500|6h", _FITTING_COMMANDS,
            "keep the last rows, or a span of time", type=_parse_length),
        _Flag("--half-life 1h", "watch", "let old rows fade", type=_parse_length),
        _Flag("--robust", "fit", "fit the Theil–Sen line, which outliers cannot pull", **_BOOLEAN),
        _Flag("--check", "fit", "test the assumptions behind the line", **_BOOLEAN),
    ],
    "questions": [
        _Flag("--predict X|+7d", _REPORTING_COMMANDS,
            "forecast y at X, or that long after the last row; commas between features",
            **_REPEATABLE),
        _Flag("--until Y", _REPORTING_COMMANDS,
            "say when readings reach Y, or which x gives Y", **_THRESHOLDS),
        _Flag("--above Y", _ALL_COMMANDS, "alert if readings are at Y or above", **_THRESHOLDS),
        _Flag("--below Y", _ALL_COMMANDS, "alert if readings are at Y or below", **_THRESHOLDS),
        _Flag("--within SPAN", _ALL_COMMANDS,
            "also alert if the limit is expected within this time", type=_parse_length),
        _Flag("--critical SPAN", _REPORTING_COMMANDS,
            "with --format nagios: CRITICAL if the limit is reached this soon", type=_parse_length),
        _Flag("--stale SPAN", _REPORTING_COMMANDS,
            "never say 'clear' if the last reading is this old by the wall clock",
            type=_parse_length),
    ],
    "the report": [
        _Flag("--format NAME", _REPORTING_COMMANDS,
            "text (the default), json, prometheus or nagios"),
        _Flag("--output FILE", _REPORTING_COMMANDS,
            "write the report on all keys here, replacing the last"),
        _Flag("--top N", _REPORTING_COMMANDS,
            "show only the N most urgent keys", type=_parse_positive_integer),
        _Flag("--label NAME=VALUE", _REPORTING_COMMANDS,
            "with --format prometheus: a label for every metric", type=_parse_label, **_REPEATABLE),
        _Flag("--json", _ALL_COMMANDS, "write one line of JSON for each key", **_BOOLEAN),
        _Flag("--per UNIT", _REPORTING_COMMANDS,
            f"give rates per {', '.join(TIME_UNITS)}", choices=list(TIME_UNITS)),
        _Flag("--independent", _REPORTING_COMMANDS,
            "give ordinary least-squares bounds, which assume independent errors", **_BOOLEAN),
        _Flag("--every 100|10s", "watch", "report less often", type=_parse_length, default=1),
        _Flag("--plot OUT.svg", "fit backtest", "draw the readings, with the fit or the alarms"),
    ],
    "saved state": [
        _Flag("--save STATE", "fit merge", "save the state, for merge or watch --state"),
        _Flag("--state STATE", "watch", "resume from this file, and keep it up to date"),
        _Flag("--retire KEY", _REPORTING_COMMANDS,
            "drop this key of --by, also from the state", **_REPEATABLE),
        _Flag("--renamed", "watch merge",
            "accept other names for the columns of a state", **_BOOLEAN),
        _Flag("--as-new", "watch merge",
            "count every row, even if a state seems to hold it", **_BOOLEAN),
    ],
}  # fmt: skip


def parse_output_flags(arguments: Sequence[str] | None) -> Namespace:
    """Parse only `--format` and `--output`, ignoring all other arguments, even invalid ones."""
    parser = _RaisingArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--format", nargs="?")
    parser.add_argument("--output", nargs="?")
    flags, _ = parser.parse_known_args(arguments)
    return flags


def parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    """Parse the command line, or raise `UsageError`. `--help` and `--version` print and exit.

    The result has a value for every flag. Those of other commands have their default.
    """
    parser = _RaisingArgumentParser(
        prog="streamfit", description=_PROGRAM_DESCRIPTION, epilog=_PROGRAM_EPILOG
    )
    parser.add_argument("--version", action="version", version=f"streamfit {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for command, help_text in _COMMAND_HELP.items():
        subparser = subparsers.add_parser(
            command,
            help=help_text,
            description=f"{help_text.capitalize()}.",
            epilog=_COMMAND_EPILOG,
        )
        _add_flags(subparser, command)
        _add_file_arguments(subparser, command)

    # File names may appear between flags, which argparse alone does not allow.
    flags, unparsed = parser.parse_known_args(arguments)
    if unparsed:
        has_unknown_flag = any(word.startswith("-") and word != STANDARD_INPUT for word in unparsed)
        if has_unknown_flag or "files" not in flags:
            subparsers.choices[flags.command].error(f"unrecognised arguments: {' '.join(unparsed)}")
        flags.files += unparsed
    return flags


def _add_flags(parser: ArgumentParser, command: str) -> None:
    """Add the flags that `command` accepts to `parser`, and set defaults for all the others."""
    parser.register("action", None, _StoreOnceAction)
    for title, flags in _FLAG_GROUPS.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            if command in flag.commands:
                group.add_argument(flag.name, **flag.options)
            else:
                attribute_name = flag.name.lstrip("-").replace("-", "_")
                parser.set_defaults(**{attribute_name: flag.options.get("default")})


def _add_file_arguments(parser: ArgumentParser, command: str) -> None:
    """Add the positional arguments of `command`: `file` for "watch", and otherwise `files`."""
    if command == "watch":
        parser.add_argument("file", nargs="?", default=STANDARD_INPUT, metavar="FILE")
    elif command == "merge":
        parser.add_argument("files", nargs="+", metavar="STATE")
    else:
        help_text = "CSV, other text, JSON Lines, or a reply from Prometheus"
        parser.add_argument("files", nargs="*", metavar="FILE", help=help_text)


class _RaisingArgumentParser(ArgumentParser):
    """An argument parser whose errors are exceptions, so that `--format` can apply to them."""

    def error(self, message: str) -> NoReturn:
        """Raise `UsageError` with `message` and a pointer to `--help`, instead of exiting."""
        raise UsageError(f"{message}; see {self.prog} --help")


class _StoreOnceAction(Action):
    """Stores a flag's value, but rejects a second, different one, which argparse would accept."""

    _last_namespace: Namespace | None = None

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, value: object, flag: str | None = None
    ) -> None:
        """Store `value` in `namespace`; raise `ArgumentError` if `flag` already got another."""
        previous_value = getattr(namespace, self.dest, None)
        if flag and self._last_namespace is namespace and previous_value != value:
            raise ArgumentError(
                self,
                f"takes one value; got {format_value(previous_value)} and {format_value(value)}",
            )
        self._last_namespace = namespace
        setattr(namespace, self.dest, value)
