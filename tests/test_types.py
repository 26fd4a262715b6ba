"""The public type annotations, as mypy and an editor's completion use them."""

import inspect
import os
import re
import tokenize

import jedi
import pytest
from support import ROOT, run_python
from test_laws import read_manual_source

import streamfit

# mypy must report an error on each line that ends in "# invalid", and on no other line.
USER_SCRIPT = """
from collections.abc import Hashable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import assert_type

import numpy

from streamfit import *

fit = LineFit([(1, 2), (2.5, Decimal(3), 2)], skip_bad=True)
fit.add(datetime.now(), 3)
fit.add(numpy.datetime64("2026-01-01"), numpy.float32(1))
fit.extend(zip(range(3), [1.5, 2, None]))
fit.extend([[1, 2], [3, 4]])
fit.add_columns(numpy.arange(3), [1, 2, 3])
assert_type(fit.predict(3), float)
assert_type(fit.predict([3, 4]), list[float])
assert_type(fit.predict(numpy.arange(3)), list[float])
assert_type(fit.result().prediction_interval(3), tuple[float, float])
assert_type(fit.result().confidence_interval([3]), list[tuple[float, float]])
assert_type(fit.result().residual(1, 2), float)
assert_type(fit + fit, LineFit)
assert_type(load("state.json", LineFit).slope, float)

multi = MultiFit(["a", "b"], read_points("log.csv", ["a", "b"], "y"))
multi.add({"a": 1, "b": 2}, 3)
assert_type(multi.predict([1, 2]), float)
assert_type(multi.predict({"a": 1, "b": 2}), float)
assert_type(multi.predict([[1, 2]]), list[float])
assert_type(multi.result(ridge=1).prediction_interval([1, 2]), tuple[float, float])

assert_type(RollingFit(size=3).result(through_origin=True), Line)
assert_type(RollingFit(size=3).predict(4), float)
assert_type(RollingFit(span=timedelta(1), model=PolyFit(2)).result(degree=1), Model)
assert_type(Grouped()["k"], LineFit)
assert_type(Grouped(LineFit, read_points("log.csv", by="host")).result(), dict[Hashable, Line])
assert_type(Grouped(lambda: OutlierGate(DecayFit(5)))["k"].fit, DecayFit)
assert_type(OutlierGate(PolyFit(2)).result(degree=1), Model)
assert_type(theil_sen([1, 2], [3, 4]).slope, float)
LineFit(read_points("log.csv"))

Grouped(LineFit)["k"].slpoe  # invalid
OutlierGate(LineFit()).fit.slpoe  # invalid
OutlierGate(LineFit()).result().slpoe  # invalid
Grouped(LineFit).result(degree=2)  # invalid
RollingFit(size=3).result(ridge=1)  # invalid
LineFit([1, 2, 3], [3, 4, 5])  # invalid
LineFit([1, 2, 3])  # invalid
fit.add("1", 2)  # invalid
fit.add(1, "2")  # invalid
fit.add([1, 2], 3)  # invalid
fit.add(1, 2, at=3)  # invalid
fit.result(weighting="frequencies")  # invalid
fit.result().test_slope(0, "smaller")  # invalid
fit.predict([1, 2]) + 1  # invalid
fit.x_at(3).year  # invalid
fit + WelfordFit()  # invalid
fit.merge(PolyFit(2))  # invalid
WelfordFit().remove(1, 2)  # invalid
outliers([1], [2], "mad")  # invalid
load("state.json").slope  # invalid
"""


def test_mypy_reports_errors_only_on_invalid_lines(tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT, encoding="utf-8")
    (tmp_path / "manual.py").write_text(read_manual_source(), encoding="utf-8")
    process = run_python(
        *("-m", "mypy", "--strict", "--follow-imports=silent", "script.py", "manual.py"),
        check=False,
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(ROOT)},
        timeout=600,
    )
    error_locations = set(re.findall(r"^(\w+)\.py:(\d+): error", process.stdout, re.MULTILINE))
    expected_locations = {
        ("script", str(line_number))
        for line_number, line in enumerate(USER_SCRIPT.splitlines(), 1)
        if line.endswith("# invalid")
    }
    assert error_locations == expected_locations, process.stdout


@pytest.mark.parametrize(
    ("source", "expected_completion"),
    [
        ("import streamfit; streamfit.Lin", "LineFit"),
        ("from streamfit import LineFit; LineFit().sl", "slope"),
        ("from streamfit import LineFit; LineFit().result().slope_", "slope_interval"),
    ],
)
def test_jedi_completes_public_names(source, expected_completion):
    script = jedi.Script(source, project=jedi.Project(ROOT))
    assert expected_completion in [completion.name for completion in script.complete()]


def iter_public_functions():
    """Yield (label, function) for exported functions, and public methods and property getters.

    Dunder methods count as public.
    """
    for export_name in streamfit.__all__:
        export = getattr(streamfit, export_name)
        members = inspect.getmembers(export) if isinstance(export, type) else [("", export)]
        for member_name, member in members:
            function = member.fget if isinstance(member, property) else member
            is_private = re.match(r"_[^_]", member_name)
            if inspect.isfunction(function) and not is_private:
                yield f"{export_name}.{member_name}", function


def test_public_signatures_do_not_use_any():
    for label, function in iter_public_functions():
        assert not re.search(r"\bAny\b", str(function.__annotations__)), label


def count_any_identifiers(path):
    """Return the count of the identifier `Any` in a source file, outside strings and comments."""
    with path.open("rb") as file:
        return sum(token.string == "Any" for token in tokenize.tokenize(file.readline))


def test_package_uses_any_fewer_than_100_times():
    assert sum(map(count_any_identifiers, ROOT.glob("streamfit/**/*.py"))) < 100
