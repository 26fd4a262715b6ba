"""The session listeners of `streamfit watch`, which decide when to compute and write a report.

`StreamingReporter` writes a report on one key after its rows. `SnapshotReporter` rewrites a report
on all keys. Both take their interval from a `ReportSchedule`, and write to a `ReportSink`.
"""

from collections.abc import Callable, Hashable, Sequence
from math import inf
from typing import NamedTuple, Protocol, cast

from streamfit.core.inputs.times import to_external_x
from streamfit.core.inputs.types import XValue
from streamfit.core.mergeable import SeriesAccumulator
from streamfit.forecasting.trend import Trend
from streamfit.io.parsing.parser_state import ReadStatistics
from streamfit.io.parsing.points import PointFields
from streamfit.monitoring.clocks import format_expired_key_message
from streamfit.monitoring.groups import get_member, get_members, get_template
from streamfit.monitoring.ingestion.session import (
    BatchAdded,
    BatchStarted,
    Heartbeat,
    KeyExpired,
    Notice,
    RowAdded,
    SessionEvent,
)
from streamfit.monitoring.monitor import Monitor
from streamfit.monitoring.reports.builder import ReportBuilder
from streamfit.monitoring.reports.finding import Finding, ReportOptions
from streamfit.monitoring.reports.formatter import ReportFormatter
from streamfit.monitoring.reports.report import Report, build_report, describe_missing_fit
from streamfit.monitoring.staleness import SystemClock
from streamfit.monitoring.status import Reason
from streamfit.regression.results import Line, RegressionResult
from streamfit.regression.windows.rolling_fit import RollingFit

# Limits of the approximations in `EvaluationCache`.
_MAX_DIRECT_WINDOW_SIZE = 160  # rows; for a larger window, a proxy trend is faster
_PROXY_OMITTED_FRACTION = 1 / 8  # of the window's rows, the oldest, which a new proxy leaves out
_MAX_CACHED_ROWS = 256  # new rows after which the residual test always runs again
_MAX_CACHED_FRACTION = 1 / 4  # the same limit, as a fraction of the fit's rows
_MAX_RESIDUAL_STD_CHANGE = 1 / 16  # relative change that invalidates a passed residual test
_EXACT_REPORT_COUNT = 256  # reports at the start of a run that never use the cache

_MIN_BULK_INTERVAL = 200  # rows between reports from which adding them in bulk is faster
_TYPICAL_ROW_COUNT = 200  # rows; the unit of time is chosen to suit a run of this length
_TYPICAL_HALF_LIVES = 4  # the same, for a fit with a half-life

_STALENESS_CHECK_INTERVAL = 1.0  # seconds between evaluations of the alerts without new rows
_SNAPSHOT_REFRESH_INTERVAL = 60.0  # seconds between snapshots without new rows or alerts
# Minimum delays as multiples of the time that the last evaluation took, to bound the CPU load.
_IDLE_DELAY_FACTOR = 200  # without new rows
_BUSY_DELAY_FACTOR = 4  # with new rows


class ReportSink(Protocol):
    """The destination of a reporter's output.

    Attributes:
        is_stopped: Whether a signal or a write error has ended the run.
    """

    is_stopped: bool

    def run_interruptibly[Result, *Arguments](
        self, action: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result | None:
        """Return `action(*arguments)`, or None if the run is stopped before or during the call.

        A signal may abort `action`, so the data to be saved must not depend on its completing.
        """

    def write_report(self, report: Report) -> None:
        """Format `report` and write it to the output."""

    def write_notice(self, message: str) -> None:
        """Write a diagnostic `message`, separately from the reports."""

    def flush(self) -> None:
        """Flush any buffered reports."""


class ReportSchedule(NamedTuple):
    """When a reporter writes, and what it evaluates.

    Attributes:
        get_options: Returns the report options for the input read so far. They can change, because
            a threshold such as 90% depends on the unit of y.
        interval: The distance between reports: rows if it is an int, and otherwise seconds.
        has_alerts: Whether the options include alerts.
        is_live: Whether rows are still being written, so that alerts must not wait for `interval`.
        tracks_idle_time: Whether the run can measure how long no row has arrived.
        is_snapshot: Whether each report covers every key, and replaces the previous one.
    """

    get_options: Callable[[ReadStatistics], ReportOptions]
    interval: float
    has_alerts: bool
    is_live: bool
    tracks_idle_time: bool
    is_snapshot: bool = False


class EvaluationCache:
    """Speeds up repeated findings for one key in a backlog, where later rows supersede them.

    It has two approximations. The result of the residual test is reused until a quarter of the rows
    (at most 256) are new, or the residual standard deviation changes. And a large window is
    forecast from a proxy: a `Trend` of most of its rows, which only grows and so is much faster to
    update.

    Attributes:
        proxy_trend: The current proxy, or None. The caller must add each new point to it.
    """

    __slots__ = (
        "_late_count",
        "_residual_std",
        "_rows_until_retest",
        "_uses_forecast",
        "_withheld",
        "proxy_trend",
    )

    def __init__(self) -> None:
        """Start with no cached residual test, and no `Trend` that approximates a window's rows."""
        self.proxy_trend: Trend | None = None
        self._late_count = 0  # of the window, when the proxy was built
        self._uses_forecast = False  # whether the previous finding needed a forecast
        self._withheld: Reason | None = None  # the cached result of the residual test
        self._residual_std = 0.0  # at the time of that test
        self._rows_until_retest = 0.0

    def build_finding(
        self,
        builder: ReportBuilder,
        key: Hashable,
        fit: SeriesAccumulator,
        now: XValue | None,
        new_row_count: int | None,
    ) -> Finding:
        """Return the results of `builder` for the series `key` at `now`, possibly approximate.

        To save time, it may reuse an earlier residual test, and forecast from most of the rows of a
        window `fit`. `new_row_count` is the number of rows since the previous call, or None for
        exact results.
        """
        if new_row_count is None:
            self._rows_until_retest = 0
        else:
            self._rows_until_retest -= new_row_count
        cached_withheld = self._withheld if self._rows_until_retest > 0 else None
        if new_row_count is not None and self._uses_forecast and isinstance(fit, RollingFit):
            self._refresh_proxy_trend(fit)
        else:
            self.proxy_trend = None

        finding = builder.build_finding(key, fit, now, cached_withheld, self.proxy_trend)
        curve = finding.curve
        self._uses_forecast = isinstance(curve, Line) and bool(finding.forecast or finding.alerts)
        if not isinstance(curve, RegressionResult):
            self._withheld = None
        elif cached_withheld is None:
            self._withheld = finding.withheld
            self._residual_std = curve.residual_std
            self._rows_until_retest = min(fit.n * _MAX_CACHED_FRACTION, _MAX_CACHED_ROWS)
        elif not finding.withheld:
            std_change = abs(curve.residual_std - self._residual_std)
            if std_change > self._residual_std * _MAX_RESIDUAL_STD_CHANGE:
                return self.build_finding(builder, key, fit, now, new_row_count=None)
        return finding

    def _refresh_proxy_trend(self, window: RollingFit[object]) -> None:
        """Rebuild `proxy_trend`, a `Trend` of the newest 7/8 of the rows of `window`, if needed.

        That is if it is missing, has more rows than `window`, or was given a row that `window`
        rejected as late. For a small window it is set to None.
        """
        proxy = self.proxy_trend
        if proxy and proxy.n <= window.n and window.late == self._late_count:
            return
        self.proxy_trend = None
        self._late_count = window.late
        if window.n > _MAX_DIRECT_WINDOW_SIZE:
            points = cast("list[PointFields]", window.points())
            self.proxy_trend = Trend(points[int(len(points) * _PROXY_OMITTED_FRACTION) :])


class _KeyState:
    """What a `StreamingReporter` retains for one key between its reports."""

    __slots__ = (
        "cache",
        "is_firing",
        "is_stale",
        "last_report_time",
        "last_x",
        "unevaluated_row_count",
        "unreported_row_count",
    )

    def __init__(self) -> None:
        """Start one series' reporting record: no rows, never reported, not firing or stale."""
        self.cache = EvaluationCache()
        self.last_x: object = None  # of the latest row, as in `RowAdded.point`
        self.last_report_time = -inf  # by the monotonic clock
        self.unevaluated_row_count = 0
        self.unreported_row_count = 0
        self.is_firing = False  # as of the last row that was evaluated
        self.is_stale = False  # as of the last report


class StreamingReporter:
    """A session listener that writes a report on one key after each `schedule.interval`.

    It also reports at once when a key becomes stale or recovers, and on a live input when an alert
    starts or stops firing.

    Attributes:
        row_event_interval: The number of rows for which the session sends one `RowAdded`.
        loss_message: The message about the last key that expired under an alert, or "".
    """

    allows_expiry = True

    def __init__(
        self, monitor: Monitor, schedule: ReportSchedule, sink: ReportSink, clock: SystemClock
    ) -> None:
        """Prepare to write a report on one series of `monitor` to `sink` as its rows arrive.

        `schedule` gives the interval and the report options, and `clock` the time.
        """
        self._monitor = monitor
        self._schedule = schedule
        self._sink = sink
        self._clock = clock
        self._has_live_alerts = schedule.has_alerts and schedule.is_live
        self._key_states: dict[Hashable, _KeyState] = {}
        self._statistics = ReadStatistics()
        self._written_notes: set[str] = set()
        self._builder: ReportBuilder | None = None
        self._formatter: ReportFormatter | None = None
        self._has_rows = False
        self._report_count = 0
        self._next_staleness_check = -inf  # by the monotonic clock
        self.loss_message = ""
        self.row_event_interval = 1
        interval = schedule.interval
        can_add_in_bulk = isinstance(monitor.fit, Trend) and not self._has_live_alerts
        if can_add_in_bulk and type(interval) is int and interval >= _MIN_BULK_INTERVAL:
            self.row_event_interval = interval

    @property
    def is_stopped(self) -> bool:
        """Whether a signal or a write error has ended the run, so that reading should stop."""
        return self._sink.is_stopped

    def handle_event(self, event: SessionEvent) -> None:
        """Write to the sink the reports and messages that are due after a log-reading `event`."""
        sink = self._sink
        match event:
            case RowAdded():
                sink.run_interruptibly(self._handle_row, event)
            case BatchStarted(statistics):
                self._update_statistics(statistics)
            case BatchAdded(row_count):
                self._has_rows |= row_count > 0
                for note in self._monitor.take_notes():
                    sink.run_interruptibly(sink.write_notice, note)
                sink.run_interruptibly(sink.flush)
            case Heartbeat(statistics, is_idle) if is_idle or self._schedule.is_live:
                sink.run_interruptibly(self._check_staleness, statistics)
            case KeyExpired(key):
                self._key_states.pop(key, None)
                if self._schedule.has_alerts:
                    self.loss_message = format_expired_key_message(key)
                    sink.run_interruptibly(sink.write_notice, self.loss_message)
            case Notice(message):
                sink.run_interruptibly(sink.write_notice, message)

    def finish_report(self, statistics: ReadStatistics) -> Report:
        """Write the reports that are pending at the end of the input, and return a final report.

        The final report is for the exit status and the messages, and is not written. It covers
        every series if there are alerts. `statistics` describes the whole input.
        """
        self._update_statistics(statistics)
        monitor = self._monitor
        fits = get_members(monitor.fit)
        has_only_saved_rows = not self._has_rows and monitor.fit.n > 0
        idle_seconds = 0.0  # rows that this run has read from a file have only just arrived
        if has_only_saved_rows or self._has_live_alerts:
            idle_seconds = monitor.activity.get_idle_seconds(self._clock.time())
        now = self._get_evaluation_time(idle_seconds)

        if has_only_saved_rows:
            due_keys = list(fits)
        else:
            due_keys = [
                key for key, state in self._key_states.items() if state.unreported_row_count
            ]
        findings = {key: self._report_key(key, fits[key], now, is_due=True) for key in due_keys}
        if self._schedule.has_alerts:
            for key, fit in fits.items():
                if key not in findings:
                    findings[key] = self._report_key(key, fit, now, is_due=False)
        report = self._create_report([findings[key] for key in fits if key in findings])

        no_fit_reason = ""
        if not monitor.fit.ready:
            unkeyed = [] if monitor.is_keyed else [self._build_finding(None, fits[None], now)]
            no_fit_reason = describe_missing_fit(unkeyed, monitor, statistics)
        all_notes = [*statistics.messages, *monitor.take_notes()]
        new_notes = [note for note in all_notes if note not in self._written_notes]
        return report._replace(notes=new_notes, no_fit_reason=no_fit_reason)

    def _handle_row(self, event: RowAdded) -> None:
        """Count a row, and write a report on its series if one is due.

        That is if the interval has passed. With alerts on a live input, the series' last row in a
        batch is also reported if the series started or stopped firing, or resumed after being
        stale.
        """
        key, point, row_count, is_latest = event
        fit = get_member(self._monitor.fit, key)
        if fit is None:
            return
        state = self._ensure_key_state(key)
        state.last_x = point[0]
        state.unreported_row_count += row_count
        state.unevaluated_row_count += row_count
        is_complete = None not in point
        if is_complete and (proxy_trend := state.cache.proxy_trend):
            proxy_trend.add(*point)

        schedule = self._schedule
        if type(schedule.interval) is int:
            is_due = state.unreported_row_count >= schedule.interval
        else:
            is_due = self._clock.monotonic() >= state.last_report_time + schedule.interval
        if not (is_due or (self._has_live_alerts and is_latest)):
            return

        now = None
        if schedule.has_alerts:
            builder = self._ensure_builder()
            if builder.options.stale or not is_complete:  # a row without y still gives the time
                idle_seconds = 0.0 if schedule.tracks_idle_time else None
                now = builder.get_evaluation_time(to_external_x(state.last_x), idle_seconds)
        use_cache = not is_latest and self._report_count >= _EXACT_REPORT_COUNT
        finding = self._build_finding(key, fit, now, use_cache)
        was_firing = state.is_firing
        state.is_firing = any(status.firing for status in finding.alerts)
        if is_due or state.is_firing != was_firing or (state.is_stale and is_complete):
            self._write_finding(finding, state)

    def _check_staleness(self, statistics: ReadStatistics) -> None:
        """If there are alerts, report each series whose readings have stopped or resumed.

        Do nothing if the previous check was too recent. `statistics` describes the input so far.
        """
        if not self._schedule.has_alerts:
            return
        start_time = self._clock.monotonic()
        if start_time < self._next_staleness_check:
            return
        self._update_statistics(statistics)
        now = self._get_evaluation_time(self._monitor.activity.get_idle_seconds(self._clock.time()))
        for key, fit in get_members(self._monitor.fit).items():
            was_stale = self._ensure_key_state(key).is_stale
            finding = self._report_key(key, fit, now, is_due=False)
            stale_statuses = [status for status in finding.alerts if status.silent]
            if stale_statuses and not was_stale:
                formatter = self._create_report([finding]).formatter
                self._sink.write_notice(formatter.format_alert_message(key, stale_statuses[0]))
        self._sink.flush()
        end_time = self._clock.monotonic()
        delay = max(_STALENESS_CHECK_INTERVAL, _IDLE_DELAY_FACTOR * (end_time - start_time))
        self._next_staleness_check = end_time + delay

    def _report_key(
        self, key: Hashable, fit: SeriesAccumulator, now: XValue | None, is_due: bool
    ) -> Finding:
        """Return the exact results of the series `key` at `now`.

        Also write them if `is_due`, or if the series has become stale or has recovered.
        """
        finding = self._build_finding(key, fit, now)
        state = self._ensure_key_state(key)
        if is_due or state.is_stale != any(status.silent for status in finding.alerts):
            self._write_finding(finding, state)
        return finding

    def _build_finding(
        self, key: Hashable, fit: SeriesAccumulator, now: XValue | None, use_cache: bool = False
    ) -> Finding:
        """Return the results of the series `key` at `now`; approximate only if `use_cache`."""
        state = self._ensure_key_state(key)
        new_row_count = state.unevaluated_row_count if use_cache else None
        state.unevaluated_row_count = 0
        return state.cache.build_finding(self._ensure_builder(), key, fit, now, new_row_count)

    def _write_finding(self, finding: Finding, state: _KeyState) -> None:
        """Write one series' results to the sink, and record in `state` that it was reported."""
        state.unreported_row_count = 0
        state.last_report_time = self._clock.monotonic()
        state.is_stale = any(status.silent for status in finding.alerts)
        self._report_count += 1
        self._sink.write_report(self._create_report([finding], to_external_x(state.last_x)))

    def _create_report(self, findings: Sequence[Finding], row_x: XValue | None = None) -> Report:
        """Wrap `findings` in a `Report` with this run's options, statistics and formatter.

        `row_x` is the x of the row that triggered the report, if any.
        """
        options = self._ensure_builder().options
        formatter = self._formatter or self._choose_formatter(findings, options)
        return Report(findings, options, self._statistics, formatter, row_x=row_x)

    def _choose_formatter(
        self, findings: Sequence[Finding], options: ReportOptions
    ) -> ReportFormatter:
        """Return a formatter whose units suit the first of `findings` with a line, if any.

        If any of `findings` has a fit, keep the formatter until the unit of y changes.
        """
        y_unit = self._statistics.schema.y_unit
        resolve_x_axis = self._ensure_builder().resolve_x_axis
        line_findings = (finding for finding in findings if isinstance(finding.curve, Line))
        first_line = next(line_findings, None)
        if first_line is None:
            formatter = ReportFormatter.from_findings(findings[:1], options, y_unit, resolve_x_axis)
        else:
            x_span = self._estimate_final_span(first_line)
            formatter = ReportFormatter.from_findings(
                [first_line], options, y_unit, resolve_x_axis, x_span
            )
        if any(finding.curve for finding in findings):
            self._formatter = formatter
        return formatter

    def _estimate_final_span(self, finding: Finding) -> float:
        """Estimate the width in x that the fit will eventually cover, in seconds for times.

        It is the window's span or four half-lives, or else extrapolated from the spacing of the
        rows in `finding` to the window's size, or to 200 rows.
        """
        model = get_template(self._monitor.fit)
        if window_span := getattr(model, "span", None):
            return cast(float, window_span)
        if half_life := getattr(model, "half_life", None):
            return _TYPICAL_HALF_LIVES * cast(float, half_life)
        row_count = getattr(model, "size", None) or _TYPICAL_ROW_COUNT
        return row_count * finding.span / (finding.fit.n - 1)

    def _get_evaluation_time(self, idle_seconds: float) -> XValue | None:
        """Return the x at which to evaluate the alerts, or None without alerts or a last x.

        `idle_seconds`, how long no row has arrived, is ignored unless the schedule tracks idle
        time.
        """
        if not self._schedule.has_alerts:
            return None
        return self._ensure_builder().get_evaluation_time(
            self._monitor.get_latest_time(),
            idle_seconds if self._schedule.tracks_idle_time else None,
        )

    def _ensure_key_state(self, key: Hashable) -> _KeyState:
        """Return the row counts and last alert state of the series `key`, created if needed."""
        state = self._key_states.get(key)
        if state is None:
            state = self._key_states[key] = _KeyState()
        return state

    def _ensure_builder(self) -> ReportBuilder:
        """Return the cached `ReportBuilder`, creating it for the input's units if needed."""
        if self._builder is None:
            options = self._schedule.get_options(self._statistics)
            self._builder = ReportBuilder(self._monitor, options, self._statistics, self._clock)
        return self._builder

    def _update_statistics(self, statistics: ReadStatistics) -> None:
        """Store the parser's `statistics`, and write those of its `notes` that are new.

        Also discard the cached report builder, and the formatter if the unit of y changed.
        """
        if statistics.schema.y_unit.symbol != self._statistics.schema.y_unit.symbol:
            self._formatter = None
        self._statistics = statistics
        self._builder = None
        for note in statistics.notes:
            if note not in self._written_notes:
                self._written_notes.add(note)
                self._sink.run_interruptibly(self._sink.write_notice, note)


class SnapshotReporter:
    """A session listener that periodically rewrites one report that covers every key.

    Attributes:
        allows_expiry: Whether the session may remove keys. It may not if there are alerts, because
            a key that vanished would look like a safe one.
        loss_message: Always "", since no key expires under an alert.
    """

    row_event_interval = 0
    loss_message = ""

    def __init__(
        self, monitor: Monitor, schedule: ReportSchedule, sink: ReportSink, clock: SystemClock
    ) -> None:
        """Prepare to rewrite periodically, to `sink`, one report on every series of `monitor`.

        `schedule` gives the interval and the report options, and `clock` the time.
        """
        self._monitor = monitor
        self._schedule = schedule
        self._sink = sink
        self._clock = clock
        self._has_rows = False
        self._unreported_row_count = 0
        self._last_report_time = -inf  # by the monotonic clock
        self._last_report_duration = 0.0  # seconds
        self.allows_expiry = not schedule.has_alerts

    @property
    def is_stopped(self) -> bool:
        """Whether a signal or a write error has ended the run, so that reading should stop."""
        return self._sink.is_stopped

    def handle_event(self, event: SessionEvent) -> None:
        """Count added rows, write a message, or on a periodic event rewrite the report if due."""
        match event:
            case BatchAdded(row_count):
                self._unreported_row_count += row_count
                self._has_rows = True
            case Heartbeat(statistics, is_idle) if is_idle or self._schedule.is_live:
                self._sink.run_interruptibly(self._refresh_report, statistics)
            case Notice(message):
                self._sink.run_interruptibly(self._sink.write_notice, message)

    def finish_report(self, statistics: ReadStatistics) -> Report:
        """Return the report on every series at the end of the input, without writing it."""
        idle_seconds = 0.0  # rows that this run has read from a file have only just arrived
        if self._schedule.is_live or not self._has_rows:
            idle_seconds = self._monitor.activity.get_idle_seconds(self._clock.time())
        return self._build_report(statistics, idle_seconds)

    def _refresh_report(self, statistics: ReadStatistics) -> None:
        """Write the report on every series if it is due, and record how long that took."""
        if not self._is_report_due():
            return
        start_time = self._clock.monotonic()
        idle_seconds = self._monitor.activity.get_idle_seconds(self._clock.time())
        self._sink.write_report(self._build_report(statistics, idle_seconds))
        self._unreported_row_count = 0
        self._last_report_time = self._clock.monotonic()
        self._last_report_duration = self._last_report_time - start_time

    def _is_report_due(self) -> bool:
        """Return whether there is no report yet, or enough rows or time have passed since the last.

        With alerts, one new row is enough. The minimum delay grows with the last report's duration.
        """
        schedule = self._schedule
        elapsed = self._clock.monotonic() - self._last_report_time
        if elapsed == inf:
            return True
        if not self._unreported_row_count:  # a key may have become stale
            delay = _STALENESS_CHECK_INTERVAL if schedule.has_alerts else _SNAPSHOT_REFRESH_INTERVAL
            return elapsed >= max(delay, _IDLE_DELAY_FACTOR * self._last_report_duration)
        if elapsed < _BUSY_DELAY_FACTOR * self._last_report_duration:
            return False
        progress = self._unreported_row_count if type(schedule.interval) is int else elapsed
        return schedule.has_alerts or progress >= schedule.interval

    def _build_report(self, statistics: ReadStatistics, idle_seconds: float) -> Report:
        """Return the report on every series, for the input that `statistics` describes.

        `idle_seconds`, how long no row has arrived, is ignored unless the schedule tracks idle
        time.
        """
        return build_report(
            self._monitor,
            self._schedule.get_options(statistics),
            statistics,
            idle_seconds if self._schedule.tracks_idle_time else None,
            self._clock,
        )
