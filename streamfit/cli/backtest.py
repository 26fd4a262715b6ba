"""`streamfit backtest`: replay historical readings, and score an alert on them."""

import json
from argparse import Namespace
from collections.abc import Hashable, Mapping
from contextlib import closing
from math import inf

from streamfit.cli.output import Output, ProgressBar, print_error
from streamfit.cli.settings import (
    build_read_options,
    get_input_paths,
    parse_threshold_flag,
    validate_duration_units,
    validate_threshold_order,
)
from streamfit.core.errors import NoFitError, UsageError
from streamfit.core.formatting import format_table
from streamfit.core.inputs.times import Seconds
from streamfit.core.x_axis import XAxis
from streamfit.monitoring.alert import Alert
from streamfit.monitoring.backtest import (
    Backtest,
    KeyedReadings,
    format_comparison,
    run_backtest,
    summarize_backtests,
)
from streamfit.monitoring.formats import EXIT_SUCCESS
from streamfit.monitoring.groups import format_key, quote_key
from streamfit.monitoring.ingestion.files import open_inputs
lazy from streamfit.monitoring.reports.plots import draw_backtests

_MAX_PLOT_PANELS = 12  # keys in one plot, to keep it legible
_REPLAYS_PER_KEY = 2  # each key is replayed with a forecast, and with a plain line for comparison


def run_backtest_command(flags: Namespace, output: Output) -> int:
    """Backtest the alert on each series of the input, write the results and any plot; return 0."""
    paths = get_input_paths(flags)
    read_options = build_read_options(flags)
    _validate_backtest_flags(flags)
    inputs = open_inputs(paths, read_options)
    if not isinstance(inputs, list):  # Prometheus responses define their own columns
        read_options = inputs.options
    with closing(ProgressBar.from_files(paths)) as progress:
        history = KeyedReadings(inputs, read_options, progress.advance)
    for note in history.statistics.messages:
        print_error(note)

    schema = history.statistics.schema
    validate_duration_units(flags, history.axis, schema)
    thresholds = {
        side: parse_threshold_flag(side, text, schema, flags.size_base)
        for side in ("above", "below")
        for text in getattr(flags, side)
    }
    validate_threshold_order([thresholds.get("below", -inf)], [thresholds.get("above", inf)])
    alert = Alert(**thresholds, within=flags.within) if thresholds else None

    backtests = _run_backtests(history, alert, flags.within)
    if flags.plot:
        _save_plot(backtests, history, list(thresholds.values()), flags.plot)
    if flags.json:
        output.write_text(_format_json(backtests))
    else:
        axis = XAxis.resolve(history.axis, counts_seconds=isinstance(flags.within, Seconds))
        output.write_text(_format_text(backtests, alert is not None, axis))
    return EXIT_SUCCESS


def _validate_backtest_flags(flags: Namespace) -> None:
    """Raise `UsageError` if `-x`, `--above` or `--below` is repeated, or `--within` is missing.

    `--within` is required only with `--above` or `--below`.
    """
    for flag, values in ("-x", flags.x), ("--above", flags.above), ("--below", flags.below):
        if len(values) > 1:
            raise UsageError(f"backtest takes at most one {flag}; got {len(values)}")
    if (flags.above or flags.below) and not flags.within:
        raise UsageError("backtest with --above or --below requires --within, the alert's horizon")


def _run_backtests(
    history: KeyedReadings, alert: Alert | None, horizon: float | None
) -> dict[Hashable, Backtest]:
    """Return the backtest of each series by key; print a message for any with too few readings.

    `horizon` is how far ahead to predict, or None for a default. Raise `NoFitError` if no series
    has enough readings.
    """
    backtests = {}
    with closing(ProgressBar(_REPLAYS_PER_KEY * history.row_count)) as progress:
        for key, readings in history.readings_by_key.items():
            try:
                backtests[key] = run_backtest(readings, alert, horizon, progress.advance)
            except NoFitError as error:
                prefix = "" if key is None else f"no backtest for {quote_key(key)}: "
                print_error(f"{prefix}{error}")
    if not backtests:
        raise NoFitError("there is nothing to replay")
    return backtests


def _save_plot(
    backtests: Mapping[Hashable, Backtest],
    history: KeyedReadings,
    thresholds: list[float],
    path: str,
) -> None:
    """Save at `path` an SVG with a panel per series, for the 12 with most crossings and alarms."""
    event_counts = {key: result.crossings + len(result.alarms) for key, result in backtests.items()}
    keys = sorted(backtests, key=lambda key: event_counts[key], reverse=True)[:_MAX_PLOT_PANELS]
    panels = [
        (_format_panel_title(key, backtests[key]), history.readings_by_key[key], backtests[key])
        for key in keys
    ]
    x_name, y_name = history.statistics.schema.axis_names
    draw_backtests(panels, thresholds, x_name, y_name).save(path)


def _format_panel_title(key: Hashable, result: Backtest) -> str:
    """Return the counts of warned crossings and false alarms, after `key` unless it is None."""
    score = f"warned of {result.warned} of {result.crossings}, with {result.false_alarms} false"
    return score if key is None else f"{format_key(key)}: {score}"


def _format_json(backtests: Mapping[Hashable, Backtest]) -> str:
    """Return one JSON line for each backtest, with its key unless that is None."""
    lines = []
    for key, result in backtests.items():
        key_field = {} if key is None else {"key": key}
        lines.append(json.dumps(key_field | result.to_dict(), allow_nan=False))
    return "\n".join(lines)


def _format_text(backtests: Mapping[Hashable, Backtest], has_threshold: bool, axis: XAxis) -> str:
    """Return a table of the pooled results of `backtests`, beside those of a baseline line.

    If the series are grouped, a table with a row for each comes first. Unless `has_threshold`, only
    the interval coverage is included. `axis` formats the durations.
    """
    comparison = format_comparison(list(backtests.values()), has_threshold, axis)
    if None in backtests:
        return comparison
    summaries = {
        format_key(key): summarize_backtests([result], has_threshold, axis)
        for key, result in backtests.items()
    }
    header = ["", *next(iter(summaries.values()))]
    rows = [[key_text, *summary.values()] for key_text, summary in summaries.items()]
    return f"{format_table([header, *rows])}\n\nAll keys together:\n{comparison}"
