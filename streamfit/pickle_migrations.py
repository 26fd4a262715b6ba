"""Unpickling of objects from releases 0.1.0 to 0.3.0, whose classes have since moved or changed.

A pickle refers to a class by its module and name. `register_released_modules` installs a
placeholder for each former module, and `__getattr__` maps each former name to the current object or
to an adapter class. An adapter converts the former constructor arguments or attributes, and yields
an instance of the current class, so that a new pickle never refers to this module.

`import streamfit` loads this module, so its imports are lazy. The fixtures are in
tests/saved/format-*/pickles.
"""

import sys
lazy from collections.abc import Callable
lazy from importlib import import_module
lazy from types import SimpleNamespace
lazy from typing import Any

lazy import streamfit
lazy from streamfit.core.exact.linear_algebra import GramInverse
lazy from streamfit.core.inputs.validators import FeatureValidator
lazy from streamfit.core.serialization.encoding import encode_number
lazy from streamfit.core.serialization.points import encode_points
lazy from streamfit.core.x_axis import SECONDS, XAxis
lazy from streamfit.forecasting.crossing import Crossing
lazy from streamfit.forecasting.forecast import Forecast
lazy from streamfit.forecasting.history.buckets import get_day_length
lazy from streamfit.forecasting.history.serialization import decode_format2_history
lazy from streamfit.io.parsing.parser_state import ParserState, ReadStatistics
lazy from streamfit.io.parsing.schema import ColumnName, Schema
lazy from streamfit.io.parsing.units import ColumnUnit
lazy from streamfit.monitoring.reports.finding import Finding, ReportOptions
lazy from streamfit.monitoring.status import Reason, Status
lazy from streamfit.regression.line import LINE_SUMMARY
lazy from streamfit.regression.linear_solver import _CentredCovariance, _ScaledCovariance

# Former package or top-level module: its submodules that defined a public or a pickled name.
_RELEASED_MODULES = {
    "accumulators": "decay_fit grouped line_fit mergeable multi_fit poly_fit rolling_fit sample "
    "welford_fit",
    "backtesting": "score",
    "diagnostics": "accumulator diagnosis residual_bins residuals",
    "errors": "",
    "exact": "elimination refinement",
    "familiar": "",
    "fits": "decay_fit grouped line_fit multi_fit poly_fit rolling_columns rolling_fit sample "
    "trend welford_fit",
    "forecast": "crossing forecast",
    "history": "bucket slots state tiers",
    "inference": "elimination line linear solution",
    "intake": "features period",
    "monitor": "alert status",
    "pipeline": "tail",
    "plotting": "figure",
    "reading": "points source tally",
    "report": "finding questions report wording",
    "results": "line model robust",
    "robust": "consensus gate leave_one_out median_slope",
    "saving": "files",
    "storage": "",
    "summaries": "bucket buckets",
    "tail": "matching plan",
    "values": "features times",
}

# Former name: current path below `streamfit`. Public names are omitted, because they do not change.
_CURRENT_PATHS = {
    "Alarm": "monitoring.backtest.Alarm",
    "AmbiguousError": "io.tailing.resume_plan.AmbiguousResumeError",
    "Bucket": "forecasting.history.buckets.Bucket",
    "FeatureModel": "regression.model_results.FeatureModel",
    "Features": "core.inputs.validators.FeatureValidator",
    "Finding": "monitoring.reports.finding.Finding",
    "ForecastFigures": "forecasting.forecast.ForecastStatistics",
    "HalfLineError": "io.tailing.resume_plan.PartialLineError",
    "History": "forecasting.history.state.History",
    "LineSpread": "regression.line_solver.LineCovariance",
    "LinregressResult": "regression.compat.LinregressResult",
    "LockedError": "core.errors.LockedError",
    "NoClockError": "core.errors.NoClockError",
    "Points": "regression.sample.Points",
    "Prediction": "monitoring.reports.finding.Prediction",
    "Questions": "monitoring.reports.finding.ReportOptions",
    "Refinement": "core.exact.linear_algebra.RefinementSolver",
    "Seconds": "core.inputs.times.Seconds",
    "Slots": "forecasting.history.state.Slots",
    "Solution": "regression.solution.Solution",
    "Tally": "io.parsing.parser_state.ReadStatistics",
    "Tier": "forecasting.history.buckets.Tier",
    "UnpackError": "io.parsing.source.UnpackError",
    "Wording": "monitoring.reports.formatter.ReportFormatter",
    "_AboutMeans": "regression.linear_solver._CentredCovariance",
    "_NotFittedError": "regression.compat._NotFittedError",
    "_Spread": "regression.linear_solver._ScaledCovariance",
    "_as_subclass": "core.mergeable.restore_subclass_instance",
    "to_value": "core.inputs.times.to_x_value",
}

# Former class name: {former attribute name: current attribute name}.
_RENAMED_ATTRIBUTES = {
    "FeatureModel": {"_axes": "axes", "_axis": "axis", "_features": "features"},
    "Line": {"_axis": "axis"},
    "Model": {"_axis": "axis"},
    "RansacLine": {"_axis": "axis"},
    "Refinement": {
        "_even": "_equilibrated",
        "form_unit": "form_denominator",
        "usable": "is_well_conditioned",
    },
    "RobustLine": {"_axis": "axis"},
    "Solution": {
        "free": "model_dof",
        "noise": "residual_variance",
        "spread": "covariance_form",
        "spread_unit": "covariance_denominator",
        "total": "total_sum_of_squares",
    },
    "Wording": {
        "_size": "_y_scale",
        "_suffix": "_y_suffix",
        "_within": "_horizon",
        "per": "rate_unit",
    },
}

# The methods through which a tuple's fields are read.
_TUPLE_METHOD_NAMES = (
    "__eq__", "__getattribute__", "__getitem__", "__hash__", "__iter__", "__len__", "__ne__",
    "__repr__",
)  # fmt: skip

_STALE_MESSAGE_PREFIX = "there has been no reading for "  # as 0.3.0 wrote it


def register_released_modules() -> None:
    """Make `pickle` resolve the names in the former modules with this module's `__getattr__`.

    Packages are registered too, because an import of a submodule imports its package first if
    `streamfit` itself is not imported yet.
    """
    placeholder = type(sys)(__name__)  # empty, so that no global here shadows an adapter
    # `traceback` requires the `__spec__` of the package when it formats a `ModuleNotFoundError`.
    vars(placeholder).update(__getattr__=__getattr__, __spec__=__spec__)
    for package_name, module_names in _RELEASED_MODULES.items():
        sys.modules[f"streamfit.{package_name}"] = placeholder
        for module_name in module_names.split():
            sys.modules[f"streamfit.{package_name}.{module_name}"] = placeholder


def __getattr__(name: str) -> object:
    """Return the object to use for `name` in a released pickle, or raise `AttributeError`."""
    if name in _adapters:
        return _adapters[name]
    if name in streamfit.__all__:
        current = getattr(streamfit, name)
    elif name in _CURRENT_PATHS:
        module_name, _, current_name = _CURRENT_PATHS[name].rpartition(".")
        current = getattr(import_module(f"streamfit.{module_name}"), current_name)
    else:
        raise AttributeError(f"no released pickle of streamfit refers to {name!r}")
    if name in _ARGUMENT_CONVERTERS:
        return _adapters.setdefault(name, _create_constructor_adapter(name, current))
    if name in _RENAMED_ATTRIBUTES or name in _STATE_CONVERTERS:
        return _adapters.setdefault(name, _create_state_adapter(name, current))
    return current


def _create_constructor_adapter(name: str, current_class: type) -> type:
    """Return a subclass whose constructor returns `_ARGUMENT_CONVERTERS[name](*arguments)`.

    Protocols 0 and 1 create a named tuple without calling its constructor. The result is then an
    instance of the subclass with the former fields, which delegates to its converted value.
    """
    convert_arguments = _ARGUMENT_CONVERTERS[name]

    def create_delegate(method_name: str) -> Callable[..., object]:
        """Return a method that converts its tuple, and calls `method_name` of the result."""
        return lambda self, *arguments: getattr(
            convert_arguments(*tuple.__iter__(self)), method_name
        )(*arguments)

    namespace = {method_name: create_delegate(method_name) for method_name in _TUPLE_METHOD_NAMES}
    namespace["__new__"] = lambda _, *arguments: convert_arguments(*arguments)
    return type(name, (current_class,), namespace)


def _create_state_adapter(name: str, current_class: type) -> type:
    """Return a subclass whose instances become a `current_class` when pickle sets their state.

    The state passes through `_STATE_CONVERTERS[name]` and `_RENAMED_ATTRIBUTES[name]`, if present.
    """
    convert_state = _STATE_CONVERTERS.get(name, dict)
    current_names = _RENAMED_ATTRIBUTES.get(name, {})

    def set_state(instance: object, state: Any) -> None:
        """Convert `instance`, given its former `__dict__` or the pair (None, former slots)."""
        instance.__class__ = current_class
        attributes = state[1] if isinstance(state, tuple) else state
        for attribute, value in convert_state(attributes).items():
            setattr(instance, current_names.get(attribute, attribute), value)

    return type(name, (current_class,), {"__slots__": (), "__setstate__": set_state})


def _convert_features_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a `FeatureValidator` with the names of a former `Features`."""
    return vars(FeatureValidator(state["names"], state["named"]))


def _convert_formatter_state(state: dict[str, Any]) -> dict[str, Any]:
    """Replace the two flags that described x in a 0.3.0 `Wording` with an `XAxis`."""
    attributes = dict(state)
    is_time = attributes.pop("_is_dated")
    counts_seconds = attributes.pop("_in_seconds")
    attributes["_axis"] = XAxis(
        unit=SECONDS if is_time or counts_seconds else "", epoch=SECONDS if is_time else ""
    )
    return attributes


# A `Solution` holds its covariance as a bound method, which is pickled as an object and the name of
# its method. These three adapters provide the current bound method under the former name.


class _InverseAdapter:
    """Receives the attributes of a former `Inverse`."""

    _steps: Any

    @property
    def form(self) -> Callable[..., int]:
        """The quadratic form of the equivalent `GramInverse`."""
        return GramInverse(self._steps).evaluate_quadratic_form


def _convert_scaled_covariance(inverse: Any, *fields: Any) -> SimpleNamespace:
    """Convert a former `_Spread`, whose `inverse` is an `Inverse` in 0.1.0 and later a method."""
    inverse_form = inverse.form if isinstance(inverse, _InverseAdapter) else inverse
    return SimpleNamespace(of=_ScaledCovariance(inverse_form, *fields).evaluate_quadratic_form)


def _convert_centred_covariance(*fields: Any) -> SimpleNamespace:
    """Convert a former `_AboutMeans`, whose only method was `form`."""
    return SimpleNamespace(form=_CentredCovariance(*fields).evaluate_quadratic_form)


def _convert_forecast(history: Any, axis: str, *arguments: Any) -> Forecast:
    """Build a `Forecast`. Without `arguments`, `history` has the fields of 0.2.0, and is converted.

    The conversion decodes it as a saved `Trend` of format 2, so that both give the same forecast.
    """
    if arguments:
        return Forecast(history, axis, *arguments)
    line_sums, _, buckets, recent = history
    if LINE_SUMMARY.count_points(line_sums) == len(recent):
        buckets = ()  # format 2 omits them while `recent` has every point
    saved_buckets = [
        {
            "x": [encode_number(first_x), encode_number(last_x)],
            "y": [encode_number(min_y), encode_number(max_y)],
            **LINE_SUMMARY.encode_state(sums),
        }
        for _, first_x, last_x, min_y, max_y, sums in buckets
    ]
    saved = {"buckets": saved_buckets, "recent": encode_points(recent)}
    return Forecast(decode_format2_history(saved, axis, get_day_length(axis)), axis)


def _convert_crossing(*fields: Any) -> Crossing:
    """Build a `Crossing`, with the default of `projected` if the fields are those of 0.2.0."""
    return Crossing(*fields)


def _convert_status(*fields: Any) -> Status:
    """Build a `Status` from the fields of 0.3.0, which held a message in place of a `Reason`."""
    status = Status(*fields)
    message = str(status.unknown_reason)
    if message.startswith(_STALE_MESSAGE_PREFIX):
        duration = message.removeprefix(_STALE_MESSAGE_PREFIX)
        return status._replace(unknown_reason=Reason.STALE, stale_duration=duration)
    return status._replace(unknown_reason=Reason(message))


def _convert_finding(*fields: Any) -> Finding:
    """Build a `Finding` from the fields of 0.3.0, which held a message in place of a `Reason`."""
    finding = Finding(*fields)
    return finding._replace(withheld=Reason(finding.withheld))


def _convert_report_options(*fields: Any) -> ReportOptions:
    """Build `ReportOptions` from a 0.3.0 `Questions`, whose `in_seconds` is now derived."""
    in_seconds_index = 8
    return ReportOptions(*fields[:in_seconds_index], *fields[in_seconds_index + 1 :])


def _convert_read_statistics(*fields: Any) -> ReadStatistics:
    """Build `ReadStatistics` from a 0.3.0 `Tally`, which did not record the columns' flags."""
    names, missing, invalid, unmatched, y_unit, notes, parser_json, size_base, x_unit = fields
    columns = tuple(ColumnName("", name, "") for name in names)
    schema = Schema(columns, ColumnUnit(y_unit, size_base), x_unit)
    parser_state = ParserState.from_json(parser_json)
    return ReadStatistics(schema, missing, invalid, unmatched, notes, parser_state)


# These three tables are keyed by the former class name.
_STATE_CONVERTERS: dict[str, Callable[..., dict[str, Any]]] = {
    "Features": _convert_features_state,
    "Wording": _convert_formatter_state,
}
_ARGUMENT_CONVERTERS: dict[str, Callable[..., object]] = {
    "Crossing": _convert_crossing,
    "Finding": _convert_finding,
    "Forecast": _convert_forecast,
    "Questions": _convert_report_options,
    "Status": _convert_status,
    "Tally": _convert_read_statistics,
    "_AboutMeans": _convert_centred_covariance,
    "_Spread": _convert_scaled_covariance,
}
_adapters: dict[str, type] = {"Inverse": _InverseAdapter}  # the others are added on first use
