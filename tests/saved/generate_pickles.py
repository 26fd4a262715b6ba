"""Add a release's missing pickle fixtures to a directory, and their values to its expected.json.

    PYTHONPATH=RELEASE_CHECKOUT:tests python tests/saved/generate_pickles.py OUTPUT_DIRECTORY

Formats 1 to 4 were written by releases 0.1.0 to 0.4.0. Accumulators are written only for format 3:
all.pickle covers those of formats 1 and 2, and format 4 changes only the pickles of other classes.
Existing fixtures and their expected values are never rewritten. The protocol is 5 unless a
fixture's name ends in "protocol-0".
"""

import io
import json
import pickle
import random
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

import streamfit

START = datetime(2026, 1, 1, tzinfo=UTC)
# For each kind of x: a function from row index to x, and the source of an x after the last row.
AXES = {
    "float": (lambda index: index + 0.5, "200.5"),
    "datetime": (lambda index: START + timedelta(hours=index), "datetime(2026, 1, 9, tzinfo=UTC)"),
    "naive": (lambda index: datetime(2026, 1, 1) + timedelta(hours=index), "datetime(2026, 1, 9)"),
    "duration": (lambda index: timedelta(hours=index), "timedelta(hours=200)"),
}
REGRESSION_MEMBERS = """n dof intercept r2 adj_r2 sse residual_std intercept_stderr
    intercept_interval() predict({x}) residual({x},50) confidence_interval({x})
    prediction_interval({x}) prediction_stderr({x}) to_dict() __str__()"""
ROBUST_MEMBERS = "slope intercept n predict({x}) residual({x},50) x_at(50) to_dict()"
# Documented members by class, separated by whitespace. {x} is replaced by the source of an x.
MEMBERS = {
    "Line": f"""{REGRESSION_MEMBERS} slope r slope_stderr slope_interval() pvalue test_slope(1)
        x_at(50) x_interval(50)""",
    "Model": f"""{REGRESSION_MEMBERS} names coefficients stderrs pvalues coefficient_intervals()
        test_coefficient(0) intercept_pvalue f_statistic f_pvalue""",
    "RobustLine": f"{ROBUST_MEMBERS} __repr__()",
    "RansacLine": f"{ROBUST_MEMBERS} inliers threshold line.to_dict()",
    "Diagnosis": """warnings curvature_pvalue breusch_pagan_pvalue jarque_bera_pvalue skewness
        excess_kurtosis durbin_watson serial_pvalue robust_slope_stderr n line.to_dict()""",
    "Forecast": """level rate rate_interval() direction() predict({x}) prediction_interval({x})
        until(90).to_dict() now span resets strays stray_count daily weekly independent
        usual_silence line.to_dict() n axis to_dict() __str__()""",
    "Crossing": """y side heading x left wait earliest latest projected after_reset reset_due
        to_dict() __str__()""",
    "Alert": "above below within stale __repr__()",
    "Status": "state firing silent side limit level wait reason to_dict() __str__()",
    "Backtest": """crossings warned missed false_alarms crossed_at warning_times coverage
        share_firing line.coverage to_dict() __str__()""",
    "Figure": "svg",
    "Report": "firing failed",
    "SimpleLinearRegression": """coef_ intercept_ m c predict([6]) get_params() line.to_dict()
        accumulator.n partial_fit([[7]],[9]).coef_""",
}
if streamfit.__version__ == "0.2.0":
    # Release 0.3.0 added Crossing fields, which changed the output of to_dict() and str().
    MEMBERS["Crossing"] = "y side heading x left earliest latest after_reset reset_due"
    # A forecast is computed again on unpickling, and 0.3.0 changed the model. These members do not
    # depend on the model; the fixture "forecasts-with-trends" covers those that do.
    MEMBERS["Forecast"] = "now span strays stray_count line.to_dict() n axis"
# Release 0.2.0 appended this to the str() of a `Line` and a `Model`.
INDEPENDENCE_NOTE = "\nThe p-values and intervals assume independent errors."
FINDING_MEMBERS = "key fit.n level rate withheld"


def list_expressions(members, x_source="", target="value"):
    return [
        f"{member.strip('_()')}({target})"
        if member.startswith("__")
        else f"{target}.{member.format(x=x_source)}"
        for member in members.split()
    ]


def get_public_class_name(value):
    names = [base.__name__ for base in type(value).__mro__]
    return next((name for name in names if name in streamfit.__all__), None)


def describe_result(value, x_source="", *extra_expressions):
    members = MEMBERS[get_public_class_name(value)]
    expressions = list_expressions(members, x_source)
    if streamfit.__version__ == "0.1.0" and "str(value)" in expressions:
        expressions.remove("str(value)")
        expressions.append(f"str(value).removesuffix({INDEPENDENCE_NOTE!r})")
    return value, [*expressions, *extra_expressions]


def make_points(axis, row_count=24, period=10**6):
    """Return a noisy increasing series that resets every `period` rows."""
    generator = random.Random(1)
    return [
        (AXES[axis][0](index), 20 + index % period / 2 + round(generator.random() * 16) / 16)
        for index in range(row_count)
    ]


def generate_errors():
    for name in streamfit.__all__:
        if name.endswith("Error"):
            try:
                yield f"error-{name}", getattr(streamfit, name)("example message")
            except TypeError:
                continue  # The constructor requires more arguments; a call below raises it.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.csv")
        path.write_text("x,y\n1,2\n2,3\n3,text\n")
        failing_calls = {
            "bad-point": lambda: streamfit.LineFit([(1, 2), (2, float("nan"))]),
            "no-fit": lambda: streamfit.LineFit().result(),
            "merge": lambda: streamfit.PolyFit(2) + streamfit.PolyFit(3),
            "state": lambda: streamfit.from_dict({}),
            "read": lambda: list(streamfit.read_points(path.name)),
            "column": lambda: list(streamfit.read_points(path.name, "x", "absent")),
        }
        with chdir(directory):
            errors = {}
            for name, call in failing_calls.items():
                try:
                    call()
                except streamfit.StreamfitError as error:
                    errors[f"raised-{name}"] = error
    yield from errors.items()


def generate_results():
    for name, error in generate_errors():
        members = "__str__() position" if hasattr(error, "position") else "__str__()"
        yield name, (error, list_expressions(members))
    for axis in "float", "datetime":
        points, x_source = make_points(axis), AXES[axis][1]
        xs, ys = zip(*points)
        spiked_ys = [*ys[:5], 500, *ys[6:]]
        weighted_fit = streamfit.LineFit([(x, y, 1 + i % 3) for i, (x, y) in enumerate(points)])
        results = {
            "line": streamfit.LineFit(points).result(),
            "line-origin": streamfit.LineFit(points).result(through_origin=True),
            "line-frequency": weighted_fit.result(weighting="frequency"),
            "line-welford": streamfit.WelfordFit(points).result(),
            "line-decay": streamfit.DecayFit(9 if axis == "float" else 30000, points).result(),
            "model-poly": streamfit.PolyFit(2, points).result(),
            "theil-sen": streamfit.theil_sen(xs, spiked_ys),
            "ransac": streamfit.ransac(xs, spiked_ys),
            "diagnosis": streamfit.Diagnostics(zip(xs, spiked_ys)).result(),
            "figure": streamfit.plot(xs[:4], ys[:4], title="Title"),
        }
        if hasattr(streamfit, "Trend"):
            forecast = streamfit.Trend(points).result()
            reset_forecast = streamfit.Trend(make_points(axis, 100, period=30)).result()
            results |= {
                "forecast": forecast,
                "forecast-resets": reset_forecast,
                "forecast-stray": streamfit.Trend([*points, (AXES[axis][0](10**6), 3)]).result(),
                "crossing": forecast.until(40),
                "crossing-away": forecast.until(0),
                "crossing-resets": reset_forecast.until(60),
            }
        for name, result in results.items():
            yield f"result-{name}-{axis}", describe_result(result, x_source)
        multi_fit = streamfit.MultiFit(
            ["time", "load"], [([x, index % 3], y) for index, (x, y) in enumerate(points)]
        )
        for name, options in ("multi", {}), ("ridge", {"ridge": 2}), ("lasso", {"lasso": 0.1}):
            result = multi_fit.result(**options)
            yield f"result-model-{name}-{axis}", describe_result(result, f"[{x_source}, 1]")
    members = "slope intercept rvalue pvalue stderr intercept_stderr line.to_dict()"
    result = streamfit.linregress(*zip(*make_points("float")))
    yield "result-linregress", (result, [*list_expressions(members), "list(value)"])
    estimator_options = {"estimator": {}}
    if streamfit.__version__ != "0.1.0":
        estimator_options["estimator-origin"] = {"fit_intercept": False}
    for name, options in estimator_options.items():
        estimator = streamfit.SimpleLinearRegression(**options)
        yield name, describe_result(estimator.fit([[1], [2], [3], [4]], [2, 3, 5, 4]))
    expressions = ["value.get_params()", "value.fit([[1], [2]], [2, 5]).m"]
    yield "estimator-empty", (streamfit.SimpleLinearRegression(), expressions)


def capture_error(error_name, function, *arguments, **options):
    """Call `function`, and return the error that it raises, whose class must be `error_name`."""
    try:
        function(*arguments, **options)
    except streamfit.StreamfitError as error:
        if type(error).__name__ != error_name:
            raise
        return error
    raise AssertionError(f"{function} did not raise {error_name}")


def describe_error(error):
    return error, ["isinstance(value, AttributeError)", "str(value)"]


def generate_special_cases():
    """Yield the fixtures of classes and states that the results of typical fits do not contain."""
    version = streamfit.__version__
    # A program can pickle functions and accumulator classes by reference, for example as factories.
    members = {name: getattr(streamfit, name) for name in streamfit.__all__ if name not in MEMBERS}
    expression = "all(member is getattr(streamfit, name) for name, member in value.items())"
    yield "public-names", (members, [expression])
    sample = streamfit.Sample(3, make_points("datetime"), seed=1)
    yield "result-sample", (sample.result(), list_expressions("xs ys weights"))
    model = streamfit.MultiFit(["load"], [([x], y) for x, y in make_points("float")]).result()
    table_expression = "value.predict({'load': [1, 2]})"
    yield "result-model-one-feature", describe_result(model, "[200.5]", table_expression)
    if version == "0.1.0":
        return
    if version == "0.2.0":
        # Format 2 has buckets from 33 points on, but its `Forecast` has them for any point count.
        trends = [
            streamfit.Trend(make_points("float", 4)),
            streamfit.Trend((x, y, 1 + x.hour % 3) for x, y in make_points("datetime", 100, 30)),
        ]
        pairs = [(trend.result(), trend) for trend in trends]
        expression = "[forecast == trend.result() for forecast, trend in value]"
        yield "forecasts-with-trends", (pairs, [expression])
        crossing = streamfit.Trend(make_points("float")).result().until(40)
        expression = "getattr(value, 'projected', None)"
        yield "result-crossing-protocol-0", describe_result(crossing, "", expression)
        return

    # The remaining classes are the same in 0.2.0, or new in 0.3.0.
    window = streamfit.RollingFit(span=9, model=streamfit.MultiFit(2))
    yield "raised-no-clock", describe_error(capture_error("NoClockError", window.add, [1, 2], 3))
    error = capture_error("_NotFittedError", getattr, streamfit.SimpleLinearRegression(), "coef_")
    yield "raised-not-fitted", describe_error(error)
    forecast = streamfit.Trend(make_points("datetime", 150, period=40)).result()
    yield "result-forecast-tiers", describe_result(forecast, AXES["datetime"][1])
    # With 45 features, the model holds an iterative solver in place of an inverse matrix.
    rows = [([int(index % 46 == j) for j in range(45)], index % 7) for index in range(60)]
    model = streamfit.MultiFit(45, rows).result()
    members = "n r2 intercept_stderr stderrs[44] prediction_interval([1]*45)"
    yield "result-model-45-features", (model, list_expressions(members))
    trend = streamfit.Trend(make_points("float"))
    status = streamfit.Alert(above=99, stale=10).check(trend, 500)
    yield "status-protocol-0", describe_result(status)


def make_report_with_units():
    """Return a `Report` that has keys, a unit of y, a skipped row, and the parser's state."""
    rows = [f"2026-01-01 {i:02}:00,{40 + i + i % 3}G,{'ab'[i % 2]}\n" for i in range(12)]
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log.csv")
        log.write_text("time,used,host\n" + "".join(rows) + "2026-01-01 12:00,,a\n")
        with streamfit.Tail(log, "time", "used", by="host", size_base=1000, skip_bad=True) as tail:
            tail.update()
            alert = streamfit.Alert(above=60e9, within=timedelta(days=1))
            return tail.report(alert, until="70G", predict="+1h")


def collect_tail_fixtures():
    """Return the errors that only `Tail` raises, and a report with parser state, keys and units.

    Two of the errors are visible only as the `__context__` of a `ReadError`.
    """
    from streamfit.cli import main

    errors = {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        log = Path("log.csv")
        log.write_text("x,y\n" + "".join(f"{x},{x + 10}\n" for x in range(20)) + "20,3")
        other_text = "x,y\n" + "".join(f"{x},{x + 50}\n" for x in range(30))
        Path("other.csv").write_text(other_text)
        with redirect_stdout(io.StringIO()):
            main(["fit", "log.csv", "other.csv", "--save", "state.json"])
        with streamfit.Tail(log, state="state.json") as tail:
            errors["locked"] = capture_error("LockedError", streamfit.Tail, log, state="state.json")
            # The state has rows of two files, so it cannot be rebuilt when a saved line grows.
            log.write_text(log.read_text() + "0\n")
            errors["half-line"] = capture_error("ReadError", tail.update).__context__
        with streamfit.Tail("other.csv") as tail:
            tail.update()
            Path("other.csv").write_text(other_text.replace("\n", ".0\n").replace("y.0", "y"))
            errors["ambiguous"] = capture_error("ReadError", tail.update).__context__
        Path("log.csv.xz").write_bytes(b"\xfd7zXZ\0")
        with patch.dict(sys.modules, lzma=None), streamfit.Tail("log.csv.xz") as tail:
            errors["unpack"] = capture_error("UnpackError", tail.update)

    report = make_report_with_units()
    expressions = [
        *list_expressions(FINDING_MEMBERS, target="value.findings[1]"),
        "[finding.key for finding in value.ranked]",
        "[status.to_dict() for status in value.alerts]",
        "[finding.crossings[0].to_dict() for finding in value.findings]",
        "[finding.predictions for finding in value.findings]",
    ]
    fixtures = {f"raised-{name}": describe_error(error) for name, error in errors.items()}
    return fixtures | {"report-units": describe_result(report, "", *expressions)}


def generate_monitoring_results():
    for axis, span in ("float", 10), ("datetime", timedelta(hours=10)):
        points = make_points(axis)
        trend = streamfit.Trend(points)
        alert = streamfit.Alert(above=34, below=2, within=span)
        check_expression = "value.check(streamfit.Trend([(1, 30), (2, 31), (3, 35)]), 3).state"
        yield f"alert-{axis}", describe_result(alert, "", check_expression)
        stale_alert = streamfit.Alert(above=99, stale=span)
        yield f"alert-stale-{axis}", describe_result(stale_alert)
        statuses = {
            "due": alert.check(trend),
            "beyond": streamfit.Alert(above=25).check(trend),
            "clear": streamfit.Alert(below=2, within=span).check(trend),
            "unknown": alert.check(streamfit.Trend(points[:1])),
            "silent": stale_alert.check(trend, AXES[axis][0](500)),
        }
        for name, status in statuses.items():
            crossing_expression = "value.crossing and value.crossing.to_dict()"
            yield f"status-{name}-{axis}", describe_result(status, "", crossing_expression)
        history = make_points(axis, 70, period=32)
        backtest = streamfit.backtest(history, alert)
        alarms_expression = "[(alarm.start, alarm.end, alarm.outcome) for alarm in value.alarms]"
        yield f"backtest-{axis}", describe_result(backtest, "", alarms_expression)
        yield f"backtest-coverage-{axis}", describe_result(streamfit.backtest(points, within=span))
        yield f"alarm-{axis}", (backtest.alarms[0], list_expressions("start end outcome"))
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "input.csv")
            rows = [f"{x},{y}%,{'ab'[index % 2]}\n" for index, (x, y) in enumerate(points)]
            path.write_text("x,y,host\n" + "".join(rows))
            for name, options in {
                "trend": {},
                "keys": {"by": "host"},
                "poly": {"fit": streamfit.PolyFit(2)},
            }.items():
                with streamfit.Tail(path, "x", "y", **options) as tail:
                    tail.update()
                    alerts = [] if name == "poly" else [alert]
                    report = tail.report(*alerts, until=[40], predict=[AXES[axis][0](30)])
                expressions = [
                    *list_expressions(FINDING_MEMBERS, target="value.findings[0]"),
                    "[finding.key for finding in value.ranked]",
                    "[status.to_dict() for status in value.findings[0].alerts]",
                    "len(value.findings[0].crossings)",
                    "len(value.findings[0].predictions)",
                ]
                yield f"report-{name}-{axis}", describe_result(report, "", *expressions)
            yield f"finding-{axis}", (report.findings[0], list_expressions(FINDING_MEMBERS))


def list_factories(span):
    return {
        "line": streamfit.LineFit,
        "welford": streamfit.WelfordFit,
        "trend": streamfit.Trend,
        "poly": partial(streamfit.PolyFit, 2),
        "multi": partial(streamfit.MultiFit, 2),
        "multi-named": partial(streamfit.MultiFit, ["time", "load"]),
        "size-window": partial(streamfit.RollingFit, size=8),
        "span-window": partial(streamfit.RollingFit, span=span),
        "poly-window": partial(streamfit.RollingFit, span=span, model=streamfit.PolyFit(2)),
        "multi-window": partial(streamfit.RollingFit, size=8, model=streamfit.MultiFit(2)),
        "decay": partial(streamfit.DecayFit, span),
        "diagnostics": streamfit.Diagnostics,
        "multi-residual-bins": partial(streamfit.ResidualBins, 2),
        "sample": partial(streamfit.Sample, 8, seed=1),
        "gate": lambda **options: streamfit.OutlierGate(streamfit.LineFit(**options)),
        "gate-options": lambda **options: streamfit.OutlierGate(
            streamfit.Trend(**options), z=3, warmup=10, min_scale=0.5, patience=3
        ),
    }


def describe_accumulator(fit, *extra_expressions):
    expressions = list_expressions("n skipped ready __repr__()")
    return fit, [*expressions, "streamfit.from_dict(value.to_dict()) == value", *extra_expressions]


def get_result_expression(name, target="value"):
    if name == "sample":
        return f"{target}.result()"
    if name == "multi-residual-bins":
        return f"{target}.n"
    if name == "diagnostics":
        return f"({target}.result().skewness, {target}.result().durbin_watson)"
    return f"{target}.result().to_dict()"


def generate_accumulators():
    for axis, (_, x_source) in AXES.items():
        span = 9 if axis == "float" else timedelta(hours=9)
        for name, factory in list_factories(span).items():
            if axis in ("naive", "duration") and name not in ("line", "trend", "span-window"):
                continue
            points, row_source = make_points(axis), x_source
            if name.startswith("multi"):
                points = [([x, index % 3], y) for index, (x, y) in enumerate(points)]
                row_source = f"[{x_source}, 1]"
            result_expression = get_result_expression(name)
            add_expression = f"(value.add({row_source}, 120), value.n)"
            fit = factory(skip_bad=axis == "datetime")
            fit.extend([*points, (points[0][0], None)] if axis == "datetime" else points)
            yield f"{name}-{axis}", describe_accumulator(fit, result_expression, add_expression)
            if axis != "float":
                continue
            yield f"{name}-empty", describe_accumulator(factory(), add_expression)
            if name != "diagnostics":
                fit = factory()
                fit.extend((x, y, 0.5 + index % 3) for index, (x, y) in enumerate(points))
                yield f"{name}-weighted", describe_accumulator(fit, result_expression)
            rows = [("ab"[index % 2], x, y) for index, (x, y) in enumerate(points)]
            expressions = "list(value)", get_result_expression(name, "value['a']")
            grouped = streamfit.Grouped(factory, rows)
            yield f"grouped-{name}", describe_accumulator(grouped, *expressions)
    points = make_points("datetime")
    yield "grouped-empty", describe_accumulator(streamfit.Grouped(), "list(value)")
    keys = ["a", 2**60, 1.5, b"b", None, ("rack", 1), START, date(2026, 1, 1)]
    grouped = streamfit.Grouped(points=[(key, *point) for key in keys for point in points[:3]])
    expression = "[(key, fit.slope) for key, fit in value.items()]"
    yield "grouped-key-types", describe_accumulator(grouped, expression)
    grouped = streamfit.Grouped(points=[(frozenset([1]), *point) for point in points])
    yield "grouped-pickle-only-key", (grouped, ["value[frozenset([1])].slope"])
    trend = streamfit.Trend(make_points("datetime", 150, period=40))
    yield "trend-buckets", describe_accumulator(trend, get_result_expression("trend"))
    gate = streamfit.OutlierGate(streamfit.LineFit())
    gate.extend([*points, (START + timedelta(hours=24), 900)])
    yield "gate-rejected", describe_accumulator(gate, "value.rejected", "value.fit.slope")
    for name in "span-window", "decay":
        factory = list_factories(timedelta(hours=9))[name]
        expressions = "value.now", "value.strays", "value.behind"
        fit = factory()
        for index, (x, y) in enumerate(points):
            fit.add(index, y, at=x)
        yield f"{name}-at", describe_accumulator(fit, *expressions, "value.slope")
        fit = factory()
        fit.extend([*points[:20], (START.replace(year=2062), 1), *points[20:22]])
        resume_expression = (
            "(value.extend((datetime(2026, 1, 2, hour, tzinfo=UTC), 33) for hour in range(3)),"
            " value.strays, value.slope)"
        )
        yield f"{name}-time-jump", describe_accumulator(fit, *expressions, resume_expression)


def collect_fixtures():
    """Map the name of each fixture of this release to its object and its expressions."""
    fixtures = dict(generate_results())
    fixtures.update(generate_special_cases())
    if hasattr(streamfit, "Alert"):
        fixtures.update(generate_monitoring_results())
        fixtures.update(collect_tail_fixtures())
    if streamfit.__version__ == "0.3.0":
        fixtures.update(generate_accumulators())
    return fixtures


def write_fixtures(output_directory):
    """Write each fixture that `output_directory` lacks, and append its values to expected.json."""
    from test_released_pickles import evaluate_expression

    output_directory.mkdir(parents=True, exist_ok=True)
    expected_path = output_directory / "expected.json"
    lines = []
    if expected_path.exists():
        lines.append(expected_path.read_text().removeprefix("{\n").removesuffix("\n}\n"))
    for name, (value, expressions) in collect_fixtures().items():
        pickle_path = output_directory / f"{name}.pickle"
        if pickle_path.exists():
            continue
        try:
            pickled_bytes = pickle.dumps(value, protocol=0 if name.endswith("protocol-0") else 5)
            pickle.loads(pickled_bytes)
        except Exception as error:
            print(f"{name}: pickle round trip failed: {error!r}", file=sys.stderr)
            continue
        pickle_path.write_bytes(pickled_bytes)
        if class_name := get_public_class_name(value):
            expressions = [f"isinstance(value, streamfit.{class_name})", *expressions]
        entries = []
        for expression in expressions:
            try:
                expected = evaluate_expression(expression, pickled_bytes)
            except Exception as error:
                print(f"{name}: omitted {expression}: {error!r}", file=sys.stderr)
            else:
                entries.append(f"  {json.dumps(expression)}: {json.dumps(expected)}")
        lines.append(f' "{name}": {{\n' + ",\n".join(entries) + "\n }")
    expected_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
