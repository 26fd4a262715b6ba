"""`--format nagios`: the output and the exit status of a plugin for Nagios, Icinga or Checkmk."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import IntEnum
from math import inf, isfinite

from streamfit.core.errors import UsageError
from streamfit.core.formatting import escape_control_characters
from streamfit.monitoring.alert import Alert
from streamfit.monitoring.formats import Labels, OutputFormat
from streamfit.monitoring.groups import format_key
from streamfit.monitoring.reports.finding import Finding
from streamfit.monitoring.reports.report import Report
from streamfit.monitoring.status import FIRING_STATES, get_most_urgent


class ServiceState(IntEnum):
    """The result of a Nagios check. Its value is the plugin's exit status."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


_STATES_BY_SEVERITY = (
    ServiceState.CRITICAL,
    ServiceState.WARNING,
    ServiceState.UNKNOWN,
    ServiceState.OK,
)
_PERFDATA_UNITS = "%", "B", "s"  # the units of y that Nagios knows

# These limits keep the output within the 8 KB that Nagios retains.
_MAX_LISTED_KEYS = 20  # without --top
_MAX_PERFDATA_KEYS = 4
_MAX_NOTES = 5
_MAX_KEY_LENGTH = 100  # characters
_MAX_LINE_LENGTH = 250  # characters


def _get_exit_status(report: Report) -> int:
    """Return the Nagios exit status of `report`: 0 OK, 1 WARNING, 2 CRITICAL or 3 UNKNOWN."""
    return _get_report_state(report).value


def _get_report_state(report: Report) -> ServiceState:
    """Return the most severe Nagios state of any series; at least UNKNOWN for no fit or lost data.

    Raise `UsageError` if the report has no alerts.
    """
    if not report.options.alerts:
        raise UsageError("--format nagios requires --above or --below")
    states = [_get_finding_state(finding, report) for finding in report.findings]
    if report.failed:
        states.append(ServiceState.UNKNOWN)
    return min(states, key=_STATES_BY_SEVERITY.index)


def _get_finding_state(finding: Finding, report: Report) -> ServiceState:
    """Return the Nagios state for the alerts of one series.

    It is CRITICAL if a threshold is reached or expected within `--critical`, WARNING if one is
    expected within the horizon, UNKNOWN if an alert cannot be evaluated, and otherwise OK.
    """
    match finding.state:
        case "beyond":
            return ServiceState.CRITICAL
        case "due":
            wait = min(status.wait for status in finding.alerts)
            is_critical = wait <= (report.options.critical or 0)
            return ServiceState.CRITICAL if is_critical else ServiceState.WARNING
        case "unknown":
            return ServiceState.UNKNOWN
    return ServiceState.OK


def _format_report(report: Report) -> str:
    """Return the Nagios plugin output for `report`.

    It is a status line with performance data, then a line for each further series, most urgent
    first (up to `--top` or 20 series in all), and up to five messages about the input.
    """
    state = _get_report_state(report)
    findings = report.ranked[: report.options.top or _MAX_LISTED_KEYS]
    lines = [_format_finding(finding, report) for finding in findings]
    if not findings or state != _get_finding_state(findings[0], report):
        lines.insert(0, report.no_fit_reason or report.loss_message)  # no key explains the state
    summary, *details = lines
    if len(report.findings) > 1:
        summary = f"{_format_state_counts(report)}; {summary}"
    first_line = f"{_format_status_line(state, summary)} | {' '.join(_iter_perfdata(report))}"
    return "\n".join([first_line, *map(_sanitize_text, [*details, *report.notes[:_MAX_NOTES]])])


def _format_error(message: str, _labels: Labels) -> str:
    """Return an UNKNOWN status line with `message`."""
    return _format_status_line(ServiceState.UNKNOWN, message)


def _format_status_line(state: ServiceState, text: str) -> str:
    """Return "STREAMFIT STATE: text", with `text` escaped and truncated."""
    return f"STREAMFIT {state.name}: {_sanitize_text(text)}"


def _format_state_counts(report: Report) -> str:
    """Return the number of series in each state, most severe first, such as "1 critical, 2 ok"."""
    counts = Counter(_get_finding_state(finding, report) for finding in report.findings)
    return ", ".join(
        f"{counts[state]:,} {state.name.lower()}" for state in _STATES_BY_SEVERITY if counts[state]
    )


def _format_finding(finding: Finding, report: Report) -> str:
    """Return the text of one series' most urgent alert, after its group key if it has one."""
    text = report.formatter.format_alert(get_most_urgent(finding.alerts))
    if finding.key is None:
        return text
    return f"{_truncate_middle(format_key(finding.key), _MAX_KEY_LENGTH)}: {text}"


def _iter_perfdata(report: Report) -> Iterator[str]:
    """Yield the Nagios performance data items, each as `'label'=value;warning;critical;min;max`.

    They are the current y of each series if there are few, the shortest time to a threshold, and
    for several series the number that fire.
    """
    findings, options = report.findings, report.options
    # A graph needs the same labels on every run, so the levels are given for all keys or for none.
    if len(findings) <= _MAX_PERFDATA_KEYS:
        y_symbol = report.statistics.schema.y_unit.symbol
        unit = y_symbol if y_symbol in _PERFDATA_UNITS else ""
        safe_range = _format_safe_range(options.alerts)
        used_labels = {"seconds_left", "firing"}
        for finding in findings:
            label = _format_level_label(finding)
            while label in used_labels:
                label += "_"
            used_labels.add(label)
            yield f"'{label}'={_format_number(finding.level, unit)};;{safe_range};;"
    wait = min((status.wait for status in report.alerts), default=inf)
    warning_range, critical_range = (
        f"{_format_number(horizon)}:" if horizon else ""
        for horizon in (options.alerts[0].within, options.critical)
    )
    yield f"'seconds_left'={_format_number(wait, 's')};{warning_range};{critical_range};0;"
    if len(findings) > 1:
        firing_count = sum(finding.state in FIRING_STATES for finding in findings)
        yield f"'firing'={firing_count};;;0;{len(findings)}"


def _format_level_label(finding: Finding) -> str:
    """Return the performance data label for a series' current y: its escaped key, or "level"."""
    name = "" if finding.key is None else _truncate_middle(format_key(finding.key), _MAX_KEY_LENGTH)
    return _sanitize_text(name).replace("=", ":").replace("'", "''") or "level"


def _format_safe_range(alerts: Sequence[Alert]) -> str:
    """Return the range of y between the thresholds of `alerts`, in the Nagios syntax `low:high`."""
    low = max((alert.below for alert in alerts if alert.below is not None), default=None)
    high = min((alert.above for alert in alerts if alert.above is not None), default=None)
    low_text = "~" if low is None else _format_number(low)  # "~" is negative infinity
    high_text = "" if high is None else _format_number(high)
    return f"{low_text}:{high_text}"


def _sanitize_text(text: str) -> str:
    """Escape control characters, replace "|" (which starts performance data), and truncate."""
    return _truncate_middle(escape_control_characters(text).replace("|", "/"), _MAX_LINE_LENGTH)


def _truncate_middle(text: str, max_length: int) -> str:
    """Replace the middle of `text` with "..." if it is longer than `max_length` characters."""
    if len(text) <= max_length:
        return text
    half_length = max_length // 2
    return f"{text[: half_length - 2]}...{text[1 - half_length :]}"


def _format_number(value: float, unit: str = "") -> str:
    """Format `value` to 12 significant digits, no exponent, plus `unit`; "U" if not finite."""
    return f"{Decimal(f'{value:.12g}'):f}{unit}" if isfinite(value) else "U"


FORMAT = OutputFormat(
    format_report=_format_report,
    format_error=_format_error,
    get_exit_status=_get_exit_status,
    error_exit_status=ServiceState.UNKNOWN.value,
)
