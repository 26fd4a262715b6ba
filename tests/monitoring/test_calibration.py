"""Reports on lines and polynomials over an x that is not a time. The files are synthetic."""

import random
from itertools import product
from pathlib import Path

import numpy
import pytest
import statsmodels.api as sm
from support import approx_digits, generate_errors, write_csv

from streamfit import LineFit, PolyFit, RollingFit, Trend
from streamfit.monitoring.status import Reason


def fit_with_statsmodels(path, degree):
    """Return the OLS polynomial of a two-column CSV file, with the highest power first."""
    xs, ys = numpy.loadtxt(path, delimiter=",", skiprows=1).T
    return sm.OLS(ys, numpy.vander(xs, degree + 1)).fit()


def compute_reference_interval(reference, x):
    """Return the 95% prediction interval at `x` of a result of `fit_with_statsmodels`."""
    prediction = reference.get_prediction(numpy.vander([x], len(reference.params)))
    return prediction.conf_int(obs=True)[0]


def assert_intervals_withheld(run_cli, arguments, reason):
    """Assert that a command withholds the OLS intervals for `reason`, and gives no forecast."""
    [record] = run_cli.json(*arguments)
    assert record["withheld"] == reason
    assert "forecast" not in record
    assert [crossing["interval"] for crossing in record["until"]] == [None]
    text = run_cli(*arguments).out
    assert reason in text
    assert "95%" not in text


@pytest.mark.parametrize(
    ("path", "degree", "expected_text"),
    [("calibration.csv", 1, "5.32 (95%: 5.05 to 5.59)"), ("curved_calibration.csv", 2, " 4.94")],
)
def test_until_inverts_the_prediction_interval(run_cli, path, degree, expected_text):
    arguments = "fit", path, "--degree", degree, "--until", 0.4
    assert expected_text in run_cli(*arguments).out
    [record] = run_cli.json(*arguments)
    [crossing] = record["until"]
    min_x, max_x = crossing["interval"]
    reference = fit_with_statsmodels(path, degree)
    _, upper_y_at_min_x = compute_reference_interval(reference, min_x)
    centre_y = sum(compute_reference_interval(reference, crossing["x"])) / 2
    lower_y_at_max_x, _ = compute_reference_interval(reference, max_x)
    assert [upper_y_at_min_x, centre_y, lower_y_at_max_x] == approx_digits([0.4] * 3, 7)


def test_curvature_withholds_intervals_without_a_forecast(run_cli):
    arguments = "fit", "curved_calibration.csv", "--until", 0.4
    assert_intervals_withheld(run_cli, arguments, Reason.CURVATURE)
    assert "already" not in run_cli(*arguments).out


def test_alert_makes_a_curved_series_use_a_forecast(run_cli):
    [record] = run_cli.json("fit", "curved_calibration.csv", "--above", 9)
    min_rate, _ = record["forecast"]["rate_interval"]
    assert min_rate > 0


def test_noise_and_random_walks_are_rarely_reported_as_curvature(run_cli):
    curvature_count = 0
    for row_count, is_random_walk, seed in product((6, 12, 200), (False, True), range(25)):
        path = write_csv("noise.csv", enumerate(generate_errors(row_count, is_random_walk, seed)))
        [record] = run_cli.json("fit", path)
        curvature_count += record.get("withheld") == Reason.CURVATURE
    assert curvature_count <= 3


def test_polynomial_crossings_are_limited_to_the_range_of_x(run_cli):
    rng = random.Random(0)
    path = write_csv("parabola.csv", [(x, (x - 10) ** 2 + rng.gauss(0, 0.1)) for x in range(21)])
    queries = "--until", 25, "--until", 400
    run_cli("fit", path, "--degree", 2, "--save", "state")
    for command in (
        ("fit", path, "--degree", 2),
        ("watch", path, "--degree", 2, "--window", 21),
        ("merge", "state"),
    ):
        record = run_cli.json(*command, *queries)[-1]
        crossings = [(crossing["y"], crossing["x"]) for crossing in record["until"]]
        assert crossings == [(25, approx_digits(5, 2)), (25, approx_digits(15, 2)), (400, None)]
    assert "not within the range of x" in run_cli("fit", path, "--degree", 2, *queries).out


@pytest.mark.parametrize(
    ("x_name", "leading_digits", "flags"),
    [
        ("freq_hz", 24, []),
        ("freq_hz", 14, []),
        ("x", 24, []),
        ("t", 14, ["--time-format", "number"]),
    ],
)
def test_frequency_in_the_epoch_range_is_not_formatted_as_a_date(
    run_cli, x_name, leading_digits, flags
):
    text = Path("frequency_sweep.csv").read_text().replace("freq_hz", x_name)
    Path("sweep.csv").write_text(text.replace("\n24", f"\n{leading_digits}"))
    lines = run_cli("fit", "sweep.csv", "--until", 4, "--until", 6, *flags).lines
    until_lines = [line for line in lines if "until" in line]
    x_prefixes = [line.split()[2][:4] for line in until_lines]
    assert x_prefixes == [f"{leading_digits}40", f"{leading_digits + 1}19"]
    assert "which is" not in "".join(until_lines)


def test_text_report_gives_the_confidence_interval_of_the_intercept(run_cli):
    _, expected_interval = fit_with_statsmodels("calibration.csv", 1).conf_int()
    lines = run_cli("fit", "calibration.csv").lines
    [intercept_line] = [line for line in lines if line.startswith("intercept")]
    *_, low, _, high = intercept_line.removesuffix(")").split()
    assert [float(low), float(high)] == pytest.approx(list(expected_interval), abs=0.001)


def test_str_of_a_fit_is_its_equation():
    points = [(1, 2), (2, 3), (3, 5), (4, 4), (5, 6)]
    assert str(LineFit(points)) == str(RollingFit(points, size=9)) == "y = 0.9x + 1.3"
    assert str(PolyFit(2, [(x, x * x) for x in range(4)])) == "y = 1x² + 0x + 0"
    assert str(Trend(points)) == str(Trend(points).result())
    assert str(LineFit()) == repr(LineFit())


def test_only_replicates_with_a_shared_error_withhold_intervals(run_cli):
    rng = random.Random(0)
    xs = 0, 0.5, 1, 2, 5, 10, 20
    biased_means = [(x, 3 * x + 0.2 * (-1) ** index) for index, x in enumerate(xs)]
    biased_rows = [(x, y + rng.gauss(0, 0.002)) for x, y in biased_means for _ in range(3)]
    arguments = "fit", write_csv("biased.csv", biased_rows), "--until", 9
    assert_intervals_withheld(run_cli, arguments, Reason.REPLICATE_BIAS)

    unbiased_rows = [(x, 3 * x + rng.gauss(0, 0.2)) for x in xs for _ in range(3)]
    [record] = run_cli.json("fit", write_csv("unbiased.csv", unbiased_rows), "--until", 9)
    assert record.keys().isdisjoint(["withheld", "forecast"])
    assert None not in record["until"][0]["interval"]


def test_r_squared_is_printed_as_one_only_for_a_perfect_line(run_cli):
    almost_perfect = write_csv("almost.csv", [(0, 0), (1, 1.001), (2, 2), (3, 3)])
    assert "r²         0.999999" in run_cli("fit", almost_perfect).out
    perfect = write_csv("perfect.csv", [(0, 0), (1, 1), (2, 2)])
    assert "r²         1\n" in run_cli("fit", perfect).out
