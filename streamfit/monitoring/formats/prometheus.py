"""`--format prometheus`: gauges in the text format of node_exporter's textfile collector."""

import re
from collections.abc import Container, Hashable, Iterator, Sequence
from datetime import datetime
from math import inf, isinf, isnan, nan
from typing import NamedTuple

from streamfit.core.inputs.times import NUMBER
from streamfit.core.x_axis import SECONDS, measure_distance
from streamfit.forecasting.crossing import Crossing
from streamfit.io.parsing.prometheus import parse_series_labels
from streamfit.io.parsing.schema import Schema
from streamfit.monitoring.formats import Labels, OutputFormat
from streamfit.monitoring.reports.finding import Finding
from streamfit.monitoring.reports.report import Report
from streamfit.monitoring.status import Status

# The help text of each metric, in output order. The names get the prefix "streamfit_".
_METRIC_HELP = {
    "level": "Where the readings are now.",
    "rate_per_second": "How fast the readings move now.",
    "seconds_until_limit": "When readings are expected to reach the limit, or +Inf.",
    "seconds_until_limit_earliest": "The lower 95% bound of that time.",
    "seconds_until_limit_latest": "The upper 95% bound of that time.",
    "alert": "1 if the alert fires, 0 if it is clear, and NaN if there is no verdict.",
    "last_reading_timestamp_seconds": "The time of the last reading.",
}
_WAIT_METRICS = "seconds_until_limit", "seconds_until_limit_earliest", "seconds_until_limit_latest"
_ALERT_VALUES = {"beyond": 1, "due": 1, "clear": 0, "unknown": nan}
_RESERVED_LABEL_NAMES = "le", "quantile"  # for histograms and summaries
_UNPRINTABLE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LABEL_VALUE_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_UNIX_EPOCH_YEAR = 1970

type _Waits = tuple[float, float, float]  # the values of `_WAIT_METRICS`, in seconds


class _MetricSample(NamedTuple):
    """One line of the output. `name` is a key of `_METRIC_HELP`; `label_text` is formatted."""

    name: str
    label_text: str
    value: float


def _format_report(report: Report) -> str:
    """Return the Prometheus gauges of every series, or a lone NaN alert gauge if there is none."""
    samples: list[_MetricSample] = []
    used_label_sets: set[str] = set()
    for finding in report.findings:
        labels = [*report.options.labels, *_get_key_labels(finding.key, report.statistics.schema)]
        if _format_labels(labels) in used_label_sets:  # as for the keys 1 and "1"
            labels.append(("duplicate", str(len(used_label_sets))))
        used_label_sets.add(_format_labels(labels))
        samples += _iter_samples(finding, report, labels)
    return _format_samples(samples) if samples else _format_error("", report.options.labels)


def _format_error(_message: str, labels: Labels) -> str:
    """Return only a NaN alert gauge with `labels`, so that an old file is not taken as current."""
    return _format_samples([_MetricSample("alert", _format_labels(labels), nan)])


def _iter_samples(finding: Finding, report: Report, labels: Labels) -> Iterator[_MetricSample]:
    """Yield one series' gauges with `labels`: current y, rate, times to thresholds, alert, last x.

    The alert is omitted if there is none, and the last x unless it is a datetime or Unix seconds.
    If there are several thresholds, their gauges also get the label "limit".
    """
    label_text = _format_labels(labels)
    yield _MetricSample("level", label_text, finding.level)
    yield _MetricSample("rate_per_second", label_text, finding.rate)
    waits_by_threshold = {
        crossing.y: _get_crossing_waits(crossing) for crossing in finding.crossings
    }
    waits_by_threshold |= {status.limit: _get_alert_waits(status) for status in finding.alerts}
    for threshold, waits in waits_by_threshold.items():
        wait_label_text = label_text
        if len(waits_by_threshold) > 1:
            wait_label_text = _format_labels([*labels, ("limit", f"{threshold:.15g}")])
        for name, wait in zip(_WAIT_METRICS, waits):
            yield _MetricSample(name, wait_label_text, wait)
    if finding.alerts:
        yield _MetricSample("alert", label_text, _ALERT_VALUES[finding.state])
    if (timestamp := _get_last_timestamp(finding, report)) is not None:
        yield _MetricSample("last_reading_timestamp_seconds", label_text, timestamp)


def _get_last_timestamp(finding: Finding, report: Report) -> float | None:
    """Return the series' last x in Unix seconds, or NaN for a datetime in or before 1970.

    Return None if that x is unknown, or is neither a datetime nor Unix seconds.
    """
    last_x = finding.now
    if isinstance(last_x, datetime):
        # A timestamp without a date is parsed as 1900. One without a zone is taken as local.
        return last_x.timestamp() if last_x.year > _UNIX_EPOCH_YEAR else nan
    if not isinstance(last_x, int | float):
        return None
    x_axis = report.options.resolve_x_axis(report.statistics.schema, NUMBER, last_x)
    return last_x if x_axis.epoch == SECONDS else None


def _get_crossing_waits(crossing: Crossing) -> _Waits:
    """Return the expected, earliest and latest seconds from `crossing.now` to the crossing.

    The first is infinite if no crossing is expected, and each bound if `crossing` lacks it. All are
    infinite if the crossing is past.
    """
    earliest, latest = (
        inf if x is None else measure_distance(crossing.now, x)
        for x in (crossing.earliest, crossing.latest)
    )
    if latest < 0 or (earliest < 0 and crossing.heading == "away"):  # a line crossed in the past
        return inf, inf, inf
    return crossing.wait, max(earliest, 0.0), latest


def _get_alert_waits(status: Status) -> _Waits:
    """Return the expected, earliest and latest seconds until the threshold of `status` is reached.

    They count from the last reading. All are 0 if the threshold has been reached, and NaN if the
    alert is "unknown" or has no fit.
    """
    if status.state == "beyond":
        return 0.0, 0.0, 0.0
    if status.state == "unknown" or status.crossing is None:
        return nan, nan, nan
    return _get_crossing_waits(status.crossing)


def _get_key_labels(key: Hashable, schema: Schema) -> Labels:
    """Return a group key as labels: those of a Prometheus series, or one for each `--by` column.

    `schema` supplies the column names. A `key` of None gives no labels.
    """
    if key is None:
        return []
    if schema.has_series_keys:
        return list(parse_series_labels(str(key)).items())
    parts = key if isinstance(key, tuple) else (key,)
    # The key columns are last, after x, y and any weight.
    column_names = schema.names[2:][-len(parts) :] or [""] * len(parts)
    return [(name or "key", str(part)) for name, part in zip(column_names, parts)]


def _format_samples(samples: Sequence[_MetricSample]) -> str:
    """Return `samples` in the exposition format, grouped by metric under HELP and TYPE lines."""
    lines_by_metric: dict[str, list[str]] = {name: [] for name in _METRIC_HELP}
    for name, label_text, value in samples:
        lines_by_metric[name].append(f"streamfit_{name}{label_text} {_format_number(value)}")
    lines = []
    for name, metric_lines in lines_by_metric.items():
        if metric_lines:
            lines.append(f"# HELP streamfit_{name} {_METRIC_HELP[name]}")
            lines.append(f"# TYPE streamfit_{name} gauge")
            lines += metric_lines
    return "\n".join(lines)


def _format_labels(labels: Labels) -> str:
    """Return `{name="value",...}`, sorted, with valid unique names and escaped values.

    Labels with empty values are omitted. Return "" if none remain.
    """
    values: dict[str, str] = {}
    for name, value in labels:
        printable_value = _UNPRINTABLE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], value)
        values[_make_label_name(name, values)] = printable_value.translate(_LABEL_VALUE_ESCAPES)
    pairs = ",".join(f'{name}="{value}"' for name, value in sorted(values.items()) if value)
    return f"{{{pairs}}}" if pairs else ""


def _make_label_name(text: str, used_names: Container[str]) -> str:
    """Convert `text` to a label name that promtool accepts and that is not in `used_names`."""
    name = "metric" if text == "__name__" else text
    # Split camel case, which promtool rejects, and replace invalid characters.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[^a-zA-Z0-9_]+", "_", name)
    # A name cannot start with a digit, and two leading underscores are reserved.
    name = re.sub(r"^(?=\d)|^_+", "_", name)
    while name in used_names or name in _RESERVED_LABEL_NAMES:
        name += "key" if name == "_" else "_"
    return name


def _format_number(value: float) -> str:
    """Return `repr(value)`, or "NaN", "+Inf" or "-Inf" as Prometheus spells them."""
    if isnan(value):
        return "NaN"
    if isinf(value):
        return "+Inf" if value > 0 else "-Inf"
    return repr(value)


FORMAT = OutputFormat(format_report=_format_report, format_error=_format_error, encoding="utf-8")
