"""`--format text`, the default: a block for each key, a table of keys, or a line for each row."""

from collections import Counter
from math import inf

from streamfit.analysis.robust import RobustLine
from streamfit.core.formatting import (
    TIME_UNITS,
    escape_control_characters,
    format_axis_note,
    format_datetime,
    format_equation,
    format_left_aligned_table,
    format_number,
    format_probability,
    format_r_squared,
    format_table,
)
from streamfit.core.inputs.times import (
    AWARE,
    DURATION,
    NAIVE,
    NANOSECONDS_PER_SECOND,
    NUMBER,
    to_datetime,
)
from streamfit.forecasting.forecast import ForecastStatistics
from streamfit.forecasting.formatting import format_count
from streamfit.io.parsing.schema import SERIES_KEY_COLUMN
from streamfit.monitoring.formats import OutputFormat
from streamfit.monitoring.groups import format_key
from streamfit.monitoring.reports.finding import Finding
from streamfit.monitoring.reports.formatter import ReportFormatter, format_exact_x
from streamfit.monitoring.reports.report import Report
from streamfit.monitoring.status import Reason, Status, get_most_urgent
from streamfit.regression.functions import LinearFunction
from streamfit.regression.model_results import Model
from streamfit.regression.results import Line

type _LabelledRow = tuple[str, str]

# The table's label for each alert state, most severe first.
_STATE_LABELS = {"beyond": "ALERT", "due": "ALERT", "unknown": "no verdict", "clear": "clear"}
_EQUATION_DIGITS = 5  # significant digits of a coefficient, before those that cancel
_MAX_CANCELLATION = 1e11  # ratio of intercept to y; more would exceed the 17 digits of a float


def _format_report(report: Report) -> str:
    """Return `report` as text: a multi-line block for each series that has a fit, up to `--top`.

    Grouped series with thresholds give one table instead, unless diagnostics were requested.
    """
    options = report.options
    is_keyed = any(finding.key is not None for finding in report.findings)
    if is_keyed and (options.alerts or options.until) and not options.check:
        return _format_key_table(report)
    findings = report.ranked[: options.top]
    return "\n\n".join(_format_block(finding, report) for finding in findings if finding.curve)


# One line, which `watch` writes after a row.


def _format_row(report: Report) -> str:
    """Return a one-series `report` as one line.

    It has the key, x, fit, predictions, crossings, alerts and row counts.
    """
    [finding] = report.findings
    formatter = report.formatter
    fit = finding.fit
    parts = [] if finding.key is None else [f"[{format_key(finding.key)}]"]
    parts += [format_exact_x(report.row_x), f"n {fit.n}", *_summarize_fit(finding, formatter)]
    if finding.predictions or finding.crossings:
        parts += [f"{label}: {result}" for label, result in formatter.format_queries(finding)]
    if not finding.forecast and (isinstance(finding.curve, Line) or finding.predictions):
        parts.append("no bounds" if finding.withheld else "assuming independent errors")
    if finding.alerts:
        parts += _summarize_alerts(finding, formatter)
    if fit.skipped:
        parts.append(f"{fit.skipped} skipped")
    return "  ".join(parts + _format_discard_counts(finding))


def _summarize_fit(finding: Finding, formatter: ReportFormatter) -> list[str]:
    """Return the parts of a one-line report that give the forecast, line or model, or why not."""
    curve = finding.curve
    if curve is None:
        return [f"no fit yet: {finding.no_fit_reason}"]
    if forecast := finding.forecast:
        parts = [f"{formatter.format_level(finding)} now, {formatter.format_rate(forecast)}"]
        if forecast.resets:
            parts.append(format_count(str(len(forecast.resets)), "reset"))
        if forecast.stray_count:
            parts.append(format_count(str(forecast.stray_count), "stray stamp"))
        return parts
    if isinstance(curve, Line):
        return [f"slope {formatter.format_slope(finding)}", f"r² {format_r_squared(curve.r2)}"]
    if isinstance(curve, Model):
        return [curve.format_headline(), f"r² {format_r_squared(curve.r2)}"]
    return []


def _summarize_alerts(finding: Finding, formatter: ReportFormatter) -> list[str]:
    """Return a text for each firing alert and, given a fit, each distinct "unknown" reason."""
    statuses = finding.alerts
    parts = [f"ALERT: {formatter.format_alert(status)}" for status in statuses if status.firing]
    if finding.curve:
        reasons = [status.reason for status in statuses if status.state == "unknown"]
        parts += [f"no verdict: {reason}" for reason in dict.fromkeys(reasons)]
    return parts


def _format_discard_counts(finding: Finding) -> list[str]:
    """Return the non-zero counts of the late rows and outlier timestamps that a fit discarded."""
    counts = finding.fit.get_discard_counts()
    if not counts:
        return []
    outlier_count = counts["strays"]
    late_count = counts.get("late", outlier_count) - outlier_count  # "late" includes "strays"
    parts = [f"{late_count} late"] if late_count else []
    if outlier_count:
        parts.append(format_count(str(outlier_count), "stray stamp"))
    return parts


# A block of labelled rows for one key.


def _format_block(finding: Finding, report: Report) -> str:
    """Return the text for one series that has a fit: a headline, then lines of label and value."""
    curve = finding.curve
    assert curve is not None
    formatter = report.formatter
    rows: list[_LabelledRow] = []
    if isinstance(curve, Model):
        headline = _format_model_estimates(curve) if finding.withheld else str(curve)
    elif forecast := finding.forecast:
        x_name, y_name = report.statistics.schema.axis_names
        x_prefix = f"{x_name} = " if curve.axis == NUMBER else ""
        level = formatter.format_level(finding)
        headline = f"{y_name} is {level} at {x_prefix}{format_exact_x(forecast.now)}"
        rows += _list_forecast_rows(forecast, finding, report)
    else:
        headline = _format_line_equation(curve, finding, report)
        rows += _list_line_rows(curve, finding, formatter)
    rows += formatter.format_queries(finding)
    for status in finding.alerts:
        rows.append(("ALERT" if status.firing else "alert", formatter.format_alert(status)))
    rows.append(("rows", _format_row_counts(finding, report)))
    y_unit = report.statistics.schema.y_unit
    if y_unit.size_base:
        rows.append(("sizes", y_unit.describe_size_base()))
    rows.append(("bounds", _describe_interval_basis(finding)))

    label_width = max(len(label) for label, _ in rows)
    lines = [] if finding.key is None else [f"[{format_key(finding.key)}]"]
    lines.append(headline)
    lines += [f"{label:{label_width}}  {value}" for label, value in rows]
    if finding.diagnosis:
        lines += ["", finding.diagnosis.format_report(formatter.slope_scale, formatter.slope_unit)]
    return "\n".join(lines)


def _list_forecast_rows(
    forecast: ForecastStatistics, finding: Finding, report: Report
) -> list[_LabelledRow]:
    """Return a forecast's (label, text) rows: its rate, its notes, and for a numeric x its line."""
    rows = [("trend", report.formatter.format_rate(forecast))]
    rows += [("note", note) for note in finding.notes]
    line = finding.curve
    if isinstance(line, Line) and line.axis == NUMBER:
        equation = _format_line_equation(line, finding, report)
        rows.append(("line", f"{equation}, r² {format_r_squared(line.r2)}"))
    return rows


def _list_line_rows(
    line: Line | RobustLine, finding: Finding, formatter: ReportFormatter
) -> list[_LabelledRow]:
    """Return a line's (label, text) rows: slope, then method if robust, else intercept, r², p.

    The intercept is omitted if x is a date, and p if `finding` withholds it.
    """
    rows = [("slope", formatter.format_slope(finding))]
    if isinstance(line, RobustLine):
        method = "Theil–Sen"
        if line.n < finding.fit.n:
            method += f", on a uniform sample of {line.n:,} rows"
        return [*rows, ("method", method)]
    if line.axis in (NUMBER, DURATION):  # over dates, the intercept would be the value in 1970
        intercept = formatter.format_intercept(line, include_interval=not finding.withheld)
        rows.append(("intercept", intercept))
    rows.append(("r²", format_r_squared(line.r2)))
    if not finding.withheld:
        rows.append(("p", format_probability(line.pvalue)))
    return rows


def _format_line_equation(line: LinearFunction, finding: Finding, report: Report) -> str:
    """Return the equation of `line` with the column names.

    Over dates, t counts from the mean x, rounded down to the unit of time or at most to a day.
    """
    totals = finding.totals
    schema = report.statistics.schema
    x_name, y_name = schema.axis_names
    y_symbol = escape_control_characters(schema.y_unit.symbol)
    if y_symbol not in y_name:
        y_name += f" [{y_symbol}]"
    rate_unit = report.formatter.rate_unit
    if line.axis not in (NAIVE, AWARE) or not rate_unit:
        terms = [(line.slope, "x" if x_name == "x" else f"·{x_name}"), (line.intercept, "")]
        # Show the digits that cancel between the two terms, as they do for Unix seconds.
        y_magnitude = abs(totals.sum_y / totals.sum_weights) or 1
        cancellation = min(abs(line.intercept) / y_magnitude, _MAX_CANCELLATION)
        digits = _EQUATION_DIGITS + len(f"{cancellation:.0f}")
        return format_equation(terms, digits, y_name) + format_axis_note(line.axis)
    unit_name, unit_seconds = rate_unit
    resolution = min(unit_seconds, TIME_UNITS["day"])
    origin_seconds = totals.sum_x // (totals.sum_weights * resolution) * resolution
    origin = to_datetime(origin_seconds * NANOSECONDS_PER_SECOND, line.axis)
    terms = [(line.slope * unit_seconds, "t"), (line.predict(origin), "")]
    equation = format_equation(terms, name=y_name)
    return f"{equation}, t in {unit_name}s since {format_datetime(origin)}"


def _format_model_estimates(model: Model) -> str:
    """Return an overview of `model` and a table of its coefficients, without standard errors."""
    rows = [("", "estimate"), ("intercept", format_number(model.intercept))]
    for name, coefficient in zip(model.names, model.coefficients):
        rows.append((escape_control_characters(name), format_number(coefficient)))
    return f"{model.format_overview()}\n{format_table(rows)}"


def _format_row_counts(finding: Finding, report: Report) -> str:
    """Return the counts of used, skipped and discarded rows, such as "55 used, 1 skipped"."""
    skipped = f"{finding.fit.skipped:,} skipped"
    if finding.key is None:  # the reader does not count its reasons by key
        skipped += report.statistics.skip_reasons
    return ", ".join([f"{finding.fit.n:,} used", skipped, *_format_discard_counts(finding)])


def _describe_interval_basis(finding: Finding) -> str:
    """Return the text that names the method behind the intervals, or says why there are none."""
    if isinstance(finding.curve, RobustLine):
        return "none for a robust line"
    if finding.forecast:
        text = "95%, from a forecast that allows for wandering"
        has_numeric_x = isinstance(finding.forecast.now, int | float)
        return f"{text}, since {finding.withheld}" if has_numeric_x else text
    if finding.withheld is Reason.CURVATURE:
        return f"none, since {finding.withheld}"
    if finding.withheld:
        return f"none, since {finding.withheld} (--independent gives the textbook's)"
    if finding.contradicted:
        return f"95%, assuming independent errors as asked; {Reason.DEPENDENT_ERRORS}"
    return "95%, assuming independent errors"


# A table with one row for each key.


def _format_key_table(report: Report) -> str:
    """Return a table with a row per series, most urgent first and up to `--top`, and a summary."""
    findings = report.ranked[: report.options.top]
    header = _list_table_header(report, findings[0])
    rows = [_list_table_cells(finding, report.formatter) for finding in findings]
    return f"{format_left_aligned_table([header, *rows])}\n{_summarize_table(report, len(rows))}"


def _list_table_header(report: Report, first_finding: Finding) -> list[str]:
    """Return the column titles of the table that has a row per series.

    The first names the `--by` columns, whose number is taken from the key of `first_finding`.
    """
    options = report.options
    key_column_count = len(first_finding.key) if isinstance(first_finding.key, tuple) else 1
    # The key columns are last, after x, y and any weight.
    key_column_names = report.statistics.schema.names[2:][-key_column_count:]
    key_title = ", ".join(key_column_names).replace(SERIES_KEY_COLUMN, "series").strip(", ")
    titles = [escape_control_characters(key_title) or "key"]
    if options.alerts:
        titles += ["status", "rows", "now", "trend", "outlook"]
    else:
        titles += ["rows", "now", "trend"]
    titles += [f"at {x}" for x in options.predict]
    titles += [f"until {report.formatter.format_threshold(y)}" for y in options.until]
    return titles


def _list_table_cells(finding: Finding, formatter: ReportFormatter) -> list[str]:
    """Return the table row of one series.

    It has the key, any alert state, the row count, the current y, the trend, any explanation of the
    alert, and the predictions and crossings.
    """
    fit = finding.fit
    cells = [
        f"{fit.n:,} ({fit.skipped:,} skipped)" if fit.skipped else f"{fit.n:,}",
        formatter.format_level(finding) if fit.n else "",
        formatter.format_trend(finding) if finding.curve else "no fit",
    ]
    if finding.alerts:
        status = get_most_urgent(finding.alerts)
        cells = [_STATE_LABELS[status.state], *cells, _format_outlook(status, formatter)]
    query_results = [result for _, result in formatter.format_queries(finding)]
    return [format_key(finding.key), *cells, *query_results]


def _format_outlook(status: Status, formatter: ReportFormatter) -> str:
    """Return the text that explains the alert `status` in a table.

    If it is clear, but a forecast expects a crossing after the horizon, describe that crossing.
    """
    has_distant_crossing = status.state == "clear" and status.wait < inf and not status.is_from_line
    if has_distant_crossing and status.crossing:
        return formatter.format_forecast_crossing(status.crossing)
    return formatter.format_alert(status)


def _summarize_table(report: Report, listed_key_count: int) -> str:
    """Return the footer of the table of series, such as "5 keys: 2 ALERT, 3 clear", with notes.

    If `listed_key_count` is less than the number of series, it adds that only those are listed.
    """
    key_count = len(report.findings)
    summary = f"{key_count:,} keys" if key_count > 1 else f"{key_count} key"
    counts = Counter(_STATE_LABELS[finding.state] for finding in report.findings if finding.alerts)
    if counts:
        labels = [label for label in dict.fromkeys(_STATE_LABELS.values()) if counts[label]]
        summary += ": " + ", ".join(f"{counts[label]:,} {label}" for label in labels)
    if listed_key_count < key_count:
        summary += f"; these are the {listed_key_count:,} most urgent"
    summary += ". Bounds are 95%."
    y_unit = report.statistics.schema.y_unit
    if y_unit.size_base:
        summary += f" In sizes, {y_unit.describe_size_base()}."
    return summary


FORMAT = OutputFormat(format_report=_format_report, format_row=_format_row)
