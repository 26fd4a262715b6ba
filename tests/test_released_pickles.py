"""Pickles written by each release load, and their documented members return the recorded values.

tests/saved/generate_pickles.py wrote the fixtures. Each expected.json maps a pickle's name to
Python expressions and their values. In an expression, `value` is the unpickled object.
"""

import json
import math
import pickle
import runpy
import traceback
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from importlib import import_module
from pathlib import Path

import pytest
from support import run_python

import streamfit

SAVED_DIRECTORY = Path(__file__).parent / "saved"
EXPECTED_VALUES = {
    path.with_name(f"{name}.pickle"): expressions
    for path in sorted(SAVED_DIRECTORY.glob("format-*/pickles/expected.json"))
    for name, expressions in json.loads(path.read_text(encoding="utf-8")).items()
}
UNPICKLABLE_CLASS_NAMES = {"Tail"}


def convert_to_json(value):
    """Return `value` as strict JSON values. Raise TypeError for an unsupported type."""
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case None | int() | float() | str():
            return value
        case date():
            return value.isoformat()
        case timedelta():
            return {"seconds": value.total_seconds()}
        case bytes():
            return {"bytes": value.hex()}
        case Mapping():
            return {str(key): convert_to_json(item) for key, item in value.items()}
        case list() | tuple():
            return [convert_to_json(item) for item in value]
    raise TypeError(f"cannot convert a value of type {type(value).__name__} to JSON")


def evaluate_expression(expression, pickled_bytes):
    """Evaluate `expression` on a newly unpickled object, so that mutations are isolated."""
    namespace = {
        "UTC": UTC,
        "datetime": datetime,
        "pickle": pickle,
        "streamfit": streamfit,
        "timedelta": timedelta,
        "value": pickle.loads(pickled_bytes),
    }
    return convert_to_json(eval(expression, namespace))


def add_float_tolerance(expected):
    """Wrap each float in pytest.approx, because libm results differ between platforms."""
    match expected:
        case float():
            return pytest.approx(expected, rel=1e-9, abs=0)
        case dict():
            return {key: add_float_tolerance(item) for key, item in expected.items()}
        case list():
            return [add_float_tolerance(item) for item in expected]
    return expected


def assert_expected_values(path, pickled_bytes):
    """Assert that `pickled_bytes` gives the values that are recorded for the fixture at `path`."""
    for expression, expected in EXPECTED_VALUES[path].items():
        actual = evaluate_expression(expression, pickled_bytes)
        assert actual == add_float_tolerance(expected), expression


def get_fixture_id(path):
    return f"{path.parent.parent.name}/{path.stem}"


def load_fixture(format_number, name):
    path = SAVED_DIRECTORY / f"format-{format_number}" / "pickles" / f"{name}.pickle"
    return pickle.loads(path.read_bytes())


@pytest.fixture(scope="module")
def generator():
    """The globals of generate_pickles.py, whose functions then build objects of this release."""
    return runpy.run_path(str(SAVED_DIRECTORY / "generate_pickles.py"))


@pytest.mark.parametrize("path", EXPECTED_VALUES, ids=get_fixture_id)
def test_released_pickle_returns_expected_values(path):
    assert_expected_values(path, path.read_bytes())


@pytest.mark.parametrize("path", EXPECTED_VALUES, ids=get_fixture_id)
def test_unpickled_object_pickles_again_without_adapters(path):
    value = pickle.loads(path.read_bytes())
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        pickled_bytes = pickle.dumps(value, protocol)
        assert b"pickle_migrations" not in pickled_bytes
        assert type(pickle.loads(pickled_bytes)) is value.__class__
    assert_expected_values(path, pickled_bytes)


def test_pickles_load_before_streamfit_is_imported():
    script = """
import pickle, sys
for path in sys.stdin.read().splitlines():
    # Only the top-level module matters here, and importing the others again would be slow.
    for name, module in list(sys.modules.items()):
        if name == "streamfit" or module.__name__ == "streamfit.pickle_migrations":
            del sys.modules[name]
    with open(path, "rb") as file:
        pickle.load(file)
"""
    run_python("-c", script, input="\n".join(map(str, EXPECTED_VALUES)))


def test_import_error_below_a_former_package_can_be_formatted():
    with pytest.raises(ModuleNotFoundError) as caught:
        import_module("streamfit.accumulators.timed")
    assert "streamfit.accumulators.timed" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("format_number", [1, 2, 3])
def test_unpickled_exact_result_equals_a_new_one(generator, format_number):
    exact_types = streamfit.Line, streamfit.Model, streamfit.Diagnosis
    for name, (expected, _) in generator["generate_results"]():
        # A `DecayFit` computes in floats, whose last bits depend on the release and the platform.
        if isinstance(expected, exact_types) and "decay" not in name:
            value = load_fixture(format_number, name)
            assert type(value) is type(expected), name
            assert value == expected, name


def test_status_of_protocol_0_behaves_as_a_new_one():
    value = load_fixture(3, "status-protocol-0")
    expected = pickle.loads(pickle.dumps(value))
    assert expected.stale_duration == "480"
    assert value == expected
    assert expected in {value}
    assert (list(value), len(value), value[-1]) == (list(expected), len(expected), expected[-1])
    assert repr(value) == repr(expected)


def test_unpickled_report_has_the_units_and_parser_state_of_a_new_one(generator):
    report = load_fixture(3, "report-units")
    expected = generator["make_report_with_units"]()
    assert report.options == expected.options
    assert report.statistics.parser_state is not None
    assert report.statistics.parser_state == expected.statistics.parser_state
    assert report.statistics.schema.y_unit == expected.statistics.schema.y_unit
    for finding, new_finding in zip(report.findings, expected.findings, strict=True):
        assert (finding.fit, finding.curve) == (new_finding.fit, new_finding.curve)
        assert report.formatter.format_level(finding) == expected.formatter.format_level(finding)


def test_every_pickle_has_expected_values():
    assert set(SAVED_DIRECTORY.glob("format-*/pickles/*.pickle")) == set(EXPECTED_VALUES)


def test_every_public_class_has_a_pickle():
    pickled_classes = {
        base for path in EXPECTED_VALUES for base in type(pickle.loads(path.read_bytes())).__mro__
    }
    missing_names = {
        name
        for name in streamfit.__all__
        if isinstance(member := getattr(streamfit, name), type) and member not in pickled_classes
    }
    assert missing_names == UNPICKLABLE_CLASS_NAMES
