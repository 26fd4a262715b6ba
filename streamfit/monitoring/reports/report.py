"""`Report`: the findings of every key, independent of the output format."""

import time
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from streamfit.core.inputs.types import XValue
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.monitoring.groups import get_members, quote_key
from streamfit.monitoring.monitor import Monitor
from streamfit.monitoring.reports.builder import ReportBuilder
from streamfit.monitoring.reports.finding import Finding, ReportOptions
from streamfit.monitoring.reports.formatter import ReportFormatter
from streamfit.monitoring.staleness import SystemClock
from streamfit.monitoring.status import Side, Status, get_most_urgent

_MAX_KEYS_FOR_UNITS = 32  # findings from which the display units are chosen, to bound the cost


class Report(NamedTuple):
    """The results that the commands print and that `Tail.report` returns.

    Attributes:
        findings: A `Finding` for each key that the report covers, sorted by the text of the key.
        options: The queries that they answer.
        statistics: The column names, the unit of y, and the counts of skipped rows.
        formatter: Formats the findings in display units that suit all of them.
        notes: Messages about the input, for standard error.
        no_fit_reason: Why no key has a fit, or "" if one has.
        row_x: In a per-row report of `watch`, the x of that row. Otherwise None.
        loss_message: Which rows or keys may be missing from the report, or "".
    """

    findings: Sequence[Finding]
    options: ReportOptions
    statistics: ReadStatistics
    formatter: ReportFormatter
    notes: Sequence[str] = ()
    no_fit_reason: str = ""
    row_x: XValue | None = None
    loss_message: str = ""

    @property
    def alerts(self) -> list[Status]:
        """The status of every alert for every series."""
        return [status for finding in self.findings for status in finding.alerts]

    @property
    def firing(self) -> bool:
        """Whether any series has reached a threshold, or is expected to within the horizon."""
        return any(status.firing for status in self.alerts)

    @property
    def failed(self) -> bool:
        """Whether no series has a fit, data may have been lost, or any alert is "unknown"."""
        if self.no_fit_reason or self.loss_message:
            return True
        return any(status.state == "unknown" for status in self.alerts)

    @property
    def ranked(self) -> list[Finding]:
        """The results of each series, most urgent first.

        They are sorted by the severity and then the wait of their alerts, or without alerts, by the
        time until they reach the first value of `until`. That time counts as 0 for a series on the
        other side of that value from the majority.
        """
        if self.options.alerts:
            return sorted(
                self.findings, key=lambda finding: get_most_urgent(finding.alerts).urgency
            )
        # A value of `until` has no dangerous side, so the side with most keys is taken to be safe.
        sides = [finding.crossings[0].side for finding in self.findings if finding.crossings]
        safe_side: Side = "below" if 2 * sides.count("below") >= len(sides) else "above"
        return sorted(self.findings, key=lambda finding: _get_crossing_urgency(finding, safe_side))


def _get_crossing_urgency(finding: Finding, safe_side: Side) -> tuple[float, float]:
    """Return an ascending sort key: the time, then the distance in y, to a series' first threshold.

    The time is 0 unless y is on `safe_side` of that threshold. A series without crossings is last.
    """
    if not finding.crossings:
        return inf, inf
    crossing = finding.crossings[0]
    wait = crossing.wait if crossing.side == safe_side else 0.0
    margin = crossing.y - finding.level
    return wait, margin if safe_side == "below" else -margin


def build_report(
    monitor: Monitor,
    options: ReportOptions,
    statistics: ReadStatistics,
    idle_seconds: float | None = None,
    clock: SystemClock = time,
) -> Report:
    """Return the fit, alerts, predictions and crossings in `options` for each series of `monitor`.

    The monitor's pending messages are moved to the report. `statistics` describes the input.
    `idle_seconds` is how long no row has arrived, or None if that is not known.
    """
    builder = ReportBuilder(monitor, options, statistics, clock)
    now = None
    if options.alerts:
        now = builder.get_evaluation_time(monitor.get_latest_time(), idle_seconds)
    findings = [
        builder.build_finding(key, fit, now, always_test_residuals=key is None)
        for key, fit in get_members(monitor.fit).items()
    ]

    notes = [*statistics.messages, *monitor.take_notes()]
    if monitor.is_keyed:
        notes += [
            f"no fit for {quote_key(finding.key)}: {finding.no_fit_reason}"
            for finding in findings
            if finding.no_fit_reason
        ]
    keyless_row_count = monitor.fit.skipped - sum(finding.fit.skipped for finding in findings)
    if keyless_row_count:
        notes.append(f"{keyless_row_count:,} rows had no key and were skipped")

    formatter = ReportFormatter.from_findings(
        findings[:_MAX_KEYS_FOR_UNITS], options, statistics.schema.y_unit, builder.resolve_x_axis
    )
    no_fit_reason = ""
    if not any(finding.curve for finding in findings):
        no_fit_reason = describe_missing_fit(findings, monitor, statistics)
    return Report(findings, options, statistics, formatter, notes, no_fit_reason)


def describe_missing_fit(
    findings: Sequence[Finding], monitor: Monitor, statistics: ReadStatistics
) -> str:
    """Return the message that no series has a fit, which is constant if `monitor` is grouped.

    Otherwise it gives the cause, from the one result in `findings`, and any count of skipped rows.
    """
    if monitor.is_keyed:
        return "no fit: no group has enough rows"
    message = f"no fit: {findings[0].no_fit_reason}"
    if skipped_count := monitor.fit.skipped:
        message += f"; {skipped_count:,} rows were skipped{statistics.skip_reasons}"
    return message
