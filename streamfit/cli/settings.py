"""Validation of the flags, and their conversion to read options, a fit and report options."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from itertools import combinations
from math import inf

from streamfit.cli.output import Output
from streamfit.core.errors import BadPointError, UsageError, format_value
from streamfit.core.inputs.times import NUMBER, Seconds
from streamfit.core.mergeable import Mergeable, SeriesAccumulator
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.numerals import is_numeral
from streamfit.io.parsing.option_values import parse_threshold
from streamfit.io.parsing.options import ReadOptions
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.schema import Schema
from streamfit.io.parsing.source import STANDARD_INPUT
from streamfit.io.parsing.units import (
    BYTES,
    ColumnUnit,
    find_time_unit_in_name,
    find_unit_in_name,
    split_unit,
)
from streamfit.monitoring.alert import Alert
from streamfit.monitoring.formats import load_format
from streamfit.monitoring.groups import get_members
from streamfit.monitoring.ingestion.state import check_output_path, is_state_file
from streamfit.monitoring.monitor import Monitor
from streamfit.monitoring.reports.finding import ReportOptions
from streamfit.regression.grouped import Grouped
lazy from streamfit.regression.line import LineFit
lazy from streamfit.regression.multiple import MultiFit
lazy from streamfit.regression.polynomial import PolyFit
lazy from streamfit.regression.windows.decay import DecayFit
lazy from streamfit.regression.windows.rolling_fit import RollingFit

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_RELATIVE_TIME_PATTERN = r"[-+][\d.]+ ?[a-z]+"  # a value of --predict such as "+7d"
_SVG_SNIFF_LENGTH = 4096  # bytes at the start of a file in which to look for "<svg"
_MIN_UNITLESS_SIZE = 1024  # bytes; a smaller threshold on sizes has probably lost its unit

# In these tables, "several -x" and "--format NAME" count as flags.
_LINE_ONLY_FLAGS = ["--robust", "--check", "--per", "--above", "--below"]
_CONFLICTING_FLAGS = {
    "several -x": [*_LINE_ONLY_FLAGS, "--until", "--degree", "--plot", "--half-life"],
    "--degree": [*_LINE_ONLY_FLAGS, "--half-life"],
    "--weight": ["--robust", "--check"],
    "--save": ["--robust"],
    "--check": ["--robust"],
    "--window": ["--half-life"],
    "--json": ["--format"],
    "--format prometheus": ["--top", "--degree", "several -x"],
}
# Each flag requires at least one of those that it maps to.
_REQUIRED_FLAGS = {
    "--within": ["--above", "--below"],
    "--top": ["--above", "--below", "--until"],
    "--critical": ["--format nagios"],
    "--label": ["--format prometheus"],
    "--format nagios": ["--above", "--below"],
    "--stale": ["--above", "--below"],
    "--rotated": ["--state", "--follow"],
    "--retire": ["--by"],
}
# The commands to which a requirement does not apply. A backtest can score coverage alone, and keys
# can come from a Prometheus response or a saved state.
_EXEMPT_COMMANDS = {"--within": ["backtest"], "--retire": ["fit", "merge"]}


def configure_output(flags: Namespace, output: Output) -> None:
    """Set the format, labels and path of `output` from `flags`.

    Raise `UsageError` if any output file would overwrite something that it must not.
    """
    if flags.format:
        output.set_format(load_format(flags.format))
    elif flags.json:
        output.set_format(load_format("json"))
    output.labels = flags.label
    _validate_output_paths(flags)  # first, because an error would be written to `output.path`
    output.path = flags.output


def validate_flags(flags: Namespace) -> None:
    """Raise `UsageError` if flags conflict or lack one that they require.

    A `--critical` longer than `--within` is a conflict. Also replace `--degree 1` in `flags` with
    None, since that is the default line.
    """
    if flags.degree == 1:
        flags.degree = None
    used_flags = {f"--{name.replace('_', '-')}" for name, value in vars(flags).items() if value}
    used_flags.add(f"--format {get_format_name(flags)}")
    if len(flags.x) > 1:
        used_flags.add("several -x")
    for flag, conflicting_flags in _CONFLICTING_FLAGS.items():
        for other_flag in conflicting_flags:
            if flag in used_flags and other_flag in used_flags:
                raise UsageError(f"{other_flag} cannot be used with {flag}")
    for flag, required_flags in _REQUIRED_FLAGS.items():
        is_exempt = flags.command in _EXEMPT_COMMANDS.get(flag, ())
        if flag in used_flags and not is_exempt and used_flags.isdisjoint(required_flags):
            raise UsageError(f"{flag} requires {' or '.join(required_flags)}")
    if flags.critical and flags.within and flags.critical > flags.within:
        raise UsageError(
            f"--critical {_format_length(flags.critical)} must not exceed "
            f"--within {_format_length(flags.within)}"
        )


def get_input_paths(flags: Namespace) -> list[str]:
    """Return the FILE arguments, or else ["-"] for standard input.

    Raise `UsageError` if there is no FILE, and standard input is closed or a terminal.
    """
    if not flags.files and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError(
            "there is no input; name a FILE, or pipe rows to standard input; "
            f"see streamfit {flags.command} --help"
        )
    return flags.files or [STANDARD_INPUT]


def build_read_options(flags: Namespace) -> ReadOptions:
    """Return the parser options that `flags` give. Raise `UsageError` for an invalid value."""
    is_time_expected = _has_time_unit(flags) or flags.within or get_format_name(flags) == "nagios"
    options = ReadOptions(
        xs=flags.x,
        y=flags.y,
        weight=flags.weight,
        by=flags.by,
        delimiter=_DELIMITER_NAMES.get(flags.delimiter, flags.delimiter),
        decimal=flags.decimal,
        encoding=flags.encoding,
        time_format=flags.time_format,
        missing=flags.missing,
        skip_bad=flags.skip_bad,
        regex=flags.regex,
        size_base=flags.size_base,
        is_time_expected=bool(is_time_expected),
    )
    try:
        options.validate_values()
    except ValueError as error:
        raise UsageError(str(error)) from None
    return options


def create_empty_fit(flags: Namespace) -> Mergeable:
    """Return the empty accumulator that `flags` select, as a `Grouped` if they have `--by`.

    Raise `UsageError` for an invalid degree, window or half-life.
    """
    try:
        return create_optionally_grouped(lambda: _create_series_fit(flags), flags)
    except ValueError as error:
        raise UsageError(str(error)) from None


def create_optionally_grouped(
    create_accumulator: Callable[[], SeriesAccumulator], flags: Namespace
) -> Mergeable:
    """Return `Grouped(create_accumulator)` if `flags` have `--by`, and else one accumulator."""
    return Grouped(create_accumulator) if flags.by else create_accumulator()


def build_report_options(
    flags: Namespace, monitor: Monitor, statistics: ReadStatistics
) -> ReportOptions:
    """Return the report options that `flags` give, with thresholds in the unit of the y column.

    Raise `UsageError` if a threshold or a duration does not suit the units of the columns, or if a
    `--below` value is not less than every `--above` value.
    """
    validate_duration_units(flags, monitor.x_kind, statistics.schema)

    def parse_thresholds(flag_name: str) -> list[float]:
        """Return every value of the flag `--flag_name`, converted to the unit of y."""
        thresholds = []
        for text in getattr(flags, flag_name):
            schema = _infer_y_unit(statistics.schema, text, monitor)
            thresholds.append(parse_threshold_flag(flag_name, text, schema, flags.size_base))
        return thresholds

    upper_thresholds = parse_thresholds("above")
    lower_thresholds = parse_thresholds("below")
    horizon = flags.within or flags.critical
    alerts = [Alert(above=y, within=horizon, stale=flags.stale) for y in upper_thresholds]
    alerts += [Alert(below=y, within=horizon, stale=flags.stale) for y in lower_thresholds]
    validate_threshold_order(lower_thresholds, upper_thresholds)
    return ReportOptions(
        alerts=alerts,
        until=parse_thresholds("until"),
        predict=flags.predict,
        independent=flags.independent,
        per=flags.per,
        robust=flags.robust,
        check=flags.check,
        time_format=flags.time_format,
        top=flags.top,
        critical=flags.critical,
        labels=flags.label,
    )


def parse_threshold_flag(flag_name: str, text: str, schema: Schema, size_base: int | None) -> float:
    """Convert `text`, a value of `--flag_name` such as "1.5G", to the unit of y in `schema`.

    Raise `UsageError` if its unit does not match, or if it is a small size without a unit.
    `size_base` (1000 or 1024) is the base of size suffixes if the column has none.
    """
    y_unit = schema.y_unit.fill_from(ColumnUnit(size_base=size_base or 0))
    try:
        threshold = parse_threshold(text, y_unit)
    except BadPointError as error:
        raise UsageError(f"--{flag_name} {format_value(text)}: {error.cause}") from None
    # Next to readings such as 40G, a plain 50 would mean 50 bytes, and never be reached.
    _, y_name = schema.axis_names
    has_units_in_cells = schema.y_unit.symbol == BYTES and not find_unit_in_name(y_name)
    if has_units_in_cells and is_numeral(text.strip()) and 0 < threshold < _MIN_UNITLESS_SIZE:
        raise UsageError(
            f"--{flag_name} {text} requires a unit, such as {text}G or {text}B, because y is a size"
        )
    return threshold


def validate_threshold_order(
    lower_thresholds: Iterable[float], upper_thresholds: Iterable[float]
) -> None:
    """Raise `UsageError` unless every `--below` value is less than every `--above` value."""
    below = max(lower_thresholds, default=-inf)
    above = min(upper_thresholds, default=inf)
    if below >= above:
        raise UsageError(
            f"--below {below:.15g} must be less than --above {above:.15g}, "
            "or the alert would always fire"
        )


def validate_duration_units(flags: Namespace, x_kind: str, schema: Schema) -> None:
    """Raise `UsageError` if a duration in `flags` would be measured in another unit than x.

    That is so if x is a time and `--within`, `--critical` or `--stale` has no unit. Unless
    `--time-format number` is given, it is also so if a flag requires x in seconds and the name of a
    numeric x column suggests another unit.
    """
    if schema.resolve_x_axis(x_kind).counts_seconds:
        for flag_name in "within", "critical", "stale":
            length = getattr(flags, flag_name)
            if length and not isinstance(length, Seconds):
                raise UsageError(
                    f"--{flag_name} {length} requires a unit, such as {length}h or {length}d, "
                    "because x is a time"
                )
        return
    x_name, _ = schema.axis_names
    x_unit = find_time_unit_in_name(x_name) if x_kind == NUMBER else ""
    if x_unit and _has_time_unit(flags) and flags.time_format != "number":
        raise UsageError(
            f"a flag has a unit of time, so x must be in seconds, but the column name "
            f"{format_value(x_name)} suggests another unit; use the header "
            f"{format_value(f'x [{x_unit}]')}, give plain numbers in the flags, or add "
            "--time-format number if x is in seconds"
        )


def _validate_output_paths(flags: Namespace) -> None:
    """Raise `UsageError` if two outputs are one file, or `--plot` or `--output` is unsafe.

    Those two must name a file in an existing directory, and must not replace an input or a state.
    `--plot` must end in ".svg", and must not replace a non-empty file that is not SVG.
    """
    input_paths = (flags.files or [STANDARD_INPUT]) if "files" in flags else [flags.file]
    output_paths = {
        "--plot": flags.plot,
        "--output": flags.output,
        "--save": flags.save,
        "--state": flags.state,
    }
    for (flag, path), (other_flag, other_path) in combinations(output_paths.items(), 2):
        if path and other_path and os.path.realpath(path) == os.path.realpath(other_path):
            raise UsageError(f"{flag} {path} and {other_flag} {other_path} are the same file")
    if flags.plot and not flags.plot.lower().endswith(".svg"):
        raise UsageError(f"--plot writes SVG, so its path must end in .svg; got {flags.plot}")
    for flag in "--plot", "--output":
        path = output_paths[flag]
        check_output_path(flag, path, input_paths)
        if not (path and os.path.isfile(path)):
            continue
        with open(path, "rb") as file:
            prefix = file.read(_SVG_SNIFF_LENGTH)
        if is_state_file(path) or (flag == "--plot" and prefix and b"<svg" not in prefix):
            raise UsageError(
                f"{flag} {path} would overwrite a file of another kind; remove it first"
            )


def get_format_name(flags: Namespace) -> str:
    """Return the value of `--format` in lower case, or "" if it was not given."""
    return str(flags.format or "").lower()


def _format_length(length: float) -> str:
    """Format a count or duration from a flag, adding "s" if it was given in a unit of time."""
    return f"{length:.15g}s" if isinstance(length, Seconds) else f"{length:.15g}"


def _has_time_unit(flags: Namespace) -> bool:
    """Return whether a flag implies a unit of time for x, and so requires x to be in seconds.

    `--per` and `--format prometheus` always do. `--stale` and `--every` are not considered.
    """
    lengths = flags.within, flags.critical, flags.window, flags.half_life
    return bool(
        flags.per
        or get_format_name(flags) == "prometheus"
        or any(isinstance(length, Seconds) for length in lengths)
        or any(re.fullmatch(_RELATIVE_TIME_PATTERN, x) for x in flags.predict)
    )


def _create_series_fit(flags: Namespace) -> SeriesAccumulator:
    """Return an empty accumulator for one series, with the model, window or decay in `flags`."""
    if flags.half_life:
        return DecayFit(flags.half_life)
    model: SeriesAccumulator
    if len(flags.x) > 1:
        model = MultiFit([f"column {x}" if x.isdigit() else x for x in flags.x])
    elif flags.degree:
        model = PolyFit(flags.degree)
    else:
        model = LineFit() if flags.window else Trend()
    if not flags.window:
        return model
    if type(flags.window) is int:
        return RollingFit(size=flags.window, model=model)
    return RollingFit(span=flags.window, model=model)


def _infer_y_unit(schema: Schema, threshold_text: str, monitor: Monitor) -> Schema:
    """Return `schema` with the unit in `threshold_text` as that of y, if y has shown none yet.

    That requires `monitor` to fit lines whose every y is zero: zeros are written without a unit, so
    later rows may still have the threshold's. In any other case return `schema` unchanged.
    """
    _, symbol = split_unit(threshold_text.strip()) or ("", "")
    if schema.y_unit.symbol or not symbol:
        return schema
    all_totals = (fit.get_line_totals() for fit in get_members(monitor.fit).values())
    if all(totals and not totals.sum_yy for totals in all_totals):
        return schema._replace(y_unit=schema.y_unit._replace(symbol=symbol))
    return schema
