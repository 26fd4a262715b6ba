"""A state saved by any release loads in every later one. Never rewrite a file in tests/saved."""

import pickle
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from support import ROOT, approx_digits

import streamfit

SAVED_DIRECTORY = ROOT / "tests" / "saved"

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
TIMES = [START_TIME + timedelta(minutes=index) for index in range(40)]
POINTS = [(time, 20 + index / 8 + index * 7 % 5 / 10) for index, time in enumerate(TIMES)]
POINTS[11] = (TIMES[11], None)  # counted in `skipped`
POINTS[29] = (TIMES[29], 900.0)  # an outlier, which is the gate's pending rejection when saved
UNSAVED_POINTS = POINTS[30:]  # each fixture holds the first 30 points

# The constructor of each fixture, by file name.
FORMAT_1_FACTORIES = {
    "line": streamfit.LineFit,
    "welford": streamfit.WelfordFit,
    "size-window": partial(streamfit.RollingFit, size=15),
    "span-window": partial(streamfit.RollingFit, span=timedelta(minutes=15)),
    "decay": partial(streamfit.DecayFit, timedelta(minutes=9)),
    "poly": partial(streamfit.PolyFit, 2),
    "multi": partial(streamfit.MultiFit, ["time", "load"]),
    "diagnostics": streamfit.Diagnostics,
    "sample": partial(streamfit.Sample, 50, seed=1),
    "grouped": streamfit.Grouped,
    "gate": lambda **options: streamfit.OutlierGate(streamfit.LineFit(**options)),
}
FORMAT_2_FACTORIES = FORMAT_1_FACTORIES | {
    "model-window": partial(streamfit.RollingFit, span=900, model=streamfit.PolyFit(2)),
    "dated-keys": streamfit.Grouped,
}
FORMAT_3_FACTORIES = FORMAT_2_FACTORIES | {"trend": streamfit.Trend}
FACTORIES_BY_FORMAT = {1: FORMAT_1_FACTORIES, 2: FORMAT_2_FACTORIES, 3: FORMAT_3_FACTORIES}


class Named(streamfit.LineFit):
    """A user's subclass. rarities.pickle refers to it by this module and name."""


def add_fixture_points(fixture_name, fit, points):
    """Add `points` to `fit` with the keys or features of the named fixture, and return `fit`."""
    for x, y in points:
        match fixture_name:
            case "grouped":
                fit.add(("rack", 2**60 + x.minute % 2), x, y)
            case "dated-keys":
                fit.add((x.date(), x.replace(minute=x.minute % 2)), x, y)
            case "multi":
                fit.add([x, x.minute % 3], y)
            case _:
                fit.add(x, y)
    return fit


def test_every_accumulator_class_has_a_saved_fixture():
    saved_kinds = {type(streamfit.load(path)).__name__ for path in SAVED_DIRECTORY.glob("*/*.json")}
    assert saved_kinds == {
        name for name in streamfit.__all__ if hasattr(getattr(streamfit, name), "kind")
    }


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version, factories in FACTORIES_BY_FORMAT.items() for name in factories],
)
def test_saved_state_loads_and_accepts_more_points(version, name):
    create_fit = FACTORIES_BY_FORMAT[version][name]
    expected = add_fixture_points(name, create_fit(skip_bad=True), POINTS)
    directory = SAVED_DIRECTORY / f"format-{version}"
    unpickled_fit = pickle.loads((directory / "all.pickle").read_bytes())[name]
    for fit in streamfit.load(directory / f"{name}.json"), unpickled_fit:
        add_fixture_points(name, fit, UNSAVED_POINTS)
        assert (fit.n, fit.skipped, fit.skip_bad) == (expected.n, 1, True)
        if name == "gate":
            assert fit.rejected == 1
        if name in ("welford", "decay"):
            assert fit.result().to_dict() == approx_digits(expected.result().to_dict(), 10)
        else:
            assert fit == expected


def test_format_1_pickles_of_subclass_nanosecond_key_and_gates_load():
    objects = pickle.loads((SAVED_DIRECTORY / "format-1" / "rarities.pickle").read_bytes())
    named_fit = objects["subclass"]
    assert (type(named_fit), named_fit.name, named_fit.slope) == (Named, "boiler", 1.5)
    [(key, fit)] = objects["nanosecond key"].items()
    assert (key.nanosecond, fit.slope) == (5, 1.5)
    for gate in objects["gates"]:  # one for each model of outlier detector
        assert (gate.n, gate.rejected) == (40, 1)
        accepted_flags = [gate.add(x, 100, at=1000 + x) for x in range(41, 45)]
        assert (accepted_flags, gate.n, gate.rejected) == ([False, False, False, True], 45, 0)


def test_format_2_pending_time_jump_is_reverted_after_loading():
    window = streamfit.load(SAVED_DIRECTORY / "format-2" / "doubting-window.json")
    assert (window.n, window.late) == (1, 3)
    window.add(22, 1)
    assert ([x for x, _ in window.points()], window.strays) == (list(range(13, 23)), 2)


def test_saved_residual_bins_load_and_accept_more_points():
    fit = streamfit.load(SAVED_DIRECTORY / "format-3" / "residual-bins.json")
    add_fixture_points("multi", fit, UNSAVED_POINTS)
    expected = streamfit.ResidualBins(["time", "load"], skip_bad=True)
    assert fit == add_fixture_points("multi", expected, POINTS)
