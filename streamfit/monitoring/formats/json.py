"""`--format json`: one line of JSON for each key. docs/command-line.md lists the fields."""

import json
from datetime import datetime, timedelta

from streamfit.core.serialization.encoding import to_json_value
from streamfit.forecasting.crossing import Crossing
from streamfit.monitoring.formats import OutputFormat
from streamfit.monitoring.reports.finding import Finding
from streamfit.monitoring.reports.report import Report
from streamfit.monitoring.status import Reason
from streamfit.regression.line import LineFit
from streamfit.regression.results import RegressionResult

# The fields that assume independent errors. When withheld they are null, so that the keys remain.
_INFERENCE_FIELDS = (
    "slope_stderr", "intercept_stderr", "pvalue", "stderrs", "pvalues", "intercept_pvalue",
    "f_statistic", "f_pvalue",
)  # fmt: skip
# The fields of a line with null values, for a key that has no fit.
_NULL_LINE_FIELDS = dict.fromkeys(LineFit([(0, 0), (1, 1)]).result().to_dict())


def _format_report(report: Report) -> str:
    """Return a JSON line for each series that has a fit or alerts, sorted by group key.

    With `--top`, only that many of the most urgent series are included.
    """
    top_keys = {finding.key for finding in report.ranked[: report.options.top]}
    return "\n".join(
        _format_finding(finding, report)
        for finding in report.findings
        if finding.key in top_keys and (finding.curve or finding.alerts)
    )


def _format_row(report: Report) -> str:
    """Return the JSON line for `report`, which must cover exactly one series."""
    return _format_finding(report.findings[0], report)


def _format_finding(finding: Finding, report: Report) -> str:
    """Return one series' JSON line: its key, fit, predictions, crossings, row counts and alerts."""
    fit = finding.fit
    fields: dict[str, object] = {} if finding.key is None else {"key": finding.key}
    if finding.curve is None:
        fields |= _NULL_LINE_FIELDS
        fields |= {"n": fit.n, "skipped": fit.skipped, "no_fit": finding.no_fit_reason}
    else:
        fields |= finding.curve.to_dict()
        fields["skipped"] = fit.skipped
        if finding.withheld:
            _clear_inference_fields(fields, finding.withheld)
        fields |= _encode_query_results(finding)
    y_unit = report.statistics.schema.y_unit
    optional_fields = {
        **fit.get_discard_counts(),
        "unmatched": report.statistics.unmatched_count,
        "unit": y_unit.symbol,
        "size_base": y_unit.size_base,
    }
    fields |= {name: value for name, value in optional_fields.items() if value}
    if finding.alerts:
        fields["alerts"] = [
            {status.side: status.limit, "state": status.state} for status in finding.alerts
        ]
    return _ENCODER.encode(fields)


def _clear_inference_fields(fields: dict[str, object], reason: Reason) -> None:
    """Set the standard errors and p-values in `fields` to None, in place.

    If there are any, also store `reason`, why they are not valid, under "withheld".
    """
    names = [name for name in _INFERENCE_FIELDS if name in fields]
    for name in names:
        value = fields[name]
        fields[name] = [None] * len(value) if isinstance(value, list) else None
    if names:
        fields["withheld"] = reason


def _encode_query_results(finding: Finding) -> dict[str, object]:
    """Return the fields "forecast", "predictions", "until" and "diagnostics" that apply."""
    fields: dict[str, object] = {}
    if finding.forecast:
        fields["forecast"] = finding.forecast.to_dict()
    elif finding.withheld is Reason.NO_FORECAST:
        fields["forecast"] = None
    if finding.predictions:
        fields["predictions"] = [
            {"x": x, "y": to_json_value(y), "interval": to_json_value(interval)}
            for x, y, interval, _ in finding.predictions
        ]
    if finding.crossings:
        has_ols_intervals = isinstance(finding.curve, RegressionResult) and not finding.withheld
        include_interval = has_ols_intervals or finding.forecast is not None
        fields["until"] = [
            _encode_crossing(crossing, include_interval) for crossing in finding.crossings
        ]
    if finding.diagnosis:
        fields["diagnostics"] = finding.diagnosis.to_dict()
    return fields


def _encode_crossing(crossing: Crossing, include_interval: bool) -> dict[str, object]:
    """Return the "until" entry for `crossing`. Its "interval" is null unless `include_interval`."""
    fields: dict[str, object] = {
        "y": crossing.y,
        "x": crossing.x,
        "interval": (crossing.earliest, crossing.latest) if include_interval else None,
        "side": crossing.side,
        "heading": crossing.heading,
        "left": crossing.left,
    }
    if crossing.reset_due is not None:
        fields["reset_due"] = crossing.reset_due
    if crossing.projected is not None:
        fields["projected"] = crossing.projected
    return fields


def _encode_non_json_value(value: object) -> object:
    """Convert a datetime to ISO 8601, a timedelta to seconds, and anything else to its `repr`."""
    return to_json_value(value) if isinstance(value, datetime | timedelta) else repr(value)


_ENCODER = json.JSONEncoder(default=_encode_non_json_value, allow_nan=False)

FORMAT = OutputFormat(format_report=_format_report, format_row=_format_row)
