"""`seems_independent` and `ResidualBins`, on synthetic white noise and random walks."""

import random

import pytest
from support import approx_digits, generate_errors, write_csv

from streamfit import LineFit, MultiFit, PolyFit, ResidualBins, RollingFit, Trend, seems_independent


@pytest.mark.parametrize("count", [30, 1000])
@pytest.mark.parametrize("has_two_features", [False, True])
def test_white_noise_usually_passes_and_a_random_walk_fails(count, has_two_features):
    def is_rejected(is_random_walk, seed):
        """Return whether `seems_independent` is False for one generated data set."""
        if has_two_features:
            rng = random.Random(-seed - 1)
            xs = [[index, rng.random()] for index in range(count)]
            fit, bins = MultiFit(2), ResidualBins(["a", "b"])
        else:
            xs = list(range(count))
            fit, bins = PolyFit(2), Trend()
        errors = generate_errors(count, is_random_walk, seed)
        ys = [index + error for index, error in enumerate(errors)]
        fit.add_columns(xs, ys)
        bins.add_columns(xs, ys)
        return not seems_independent(fit, bins)

    false_positive_count = sum(is_rejected(False, seed) for seed in range(100))
    true_positive_count = sum(is_rejected(True, seed) for seed in range(40))
    assert false_positive_count <= 5
    assert true_positive_count >= (40 if count > 100 else 24)


def test_merged_shards_have_the_same_bins_as_one_accumulator():
    points = [((index, index % 7), y) for index, y in enumerate(generate_errors(5000, True))]
    shards = []
    for shard_points in points[:9], points[9:3000], points[3000:]:
        shard = ResidualBins(["a", "b"])
        for point in shard_points:
            shard.add(*point)
        shards.append(shard)
    expected_bins = ResidualBins(["a", "b"], points).state.bins
    assert 20 < len(expected_bins) <= 64
    for actual, expected in zip(sum(shards).state.bins, expected_bins, strict=True):
        assert actual.n == expected.n
        assert actual.means == approx_digits(expected.means, 9)


@pytest.mark.parametrize("is_random_walk", [False, True])
@pytest.mark.parametrize(
    ("model", "model_flags"),
    [(LineFit(), []), (PolyFit(2), ["--degree", 2]), (MultiFit(["x", "z"]), ["-x", "z"])],
    ids=["line", "polynomial", "two features"],
)
def test_library_and_command_agree_on_independence(run_cli, model, model_flags, is_random_walk):
    errors = generate_errors(400, is_random_walk)
    table = [(x, x * x % 11, x + error) for x, error in enumerate(errors)]
    write_csv("rows.csv", table, "x,z,y")
    [report] = run_cli.json("fit", "rows.csv", "-x", "x", "-y", "y", *model_flags)
    assert ("withheld" in report) is is_random_walk

    rows = [((x, z) if isinstance(model, MultiFit) else x, y) for x, z, y in table]
    fit = model.copy()
    fit.extend(rows)
    assert seems_independent(fit, iter(rows)) is (not is_random_walk)
    assert seems_independent(RollingFit(rows, size=400, model=model)) is (not is_random_walk)


def test_seems_independent_requires_the_rows_of_the_fit():
    rows = list(enumerate(generate_errors(50, False)))
    fit = PolyFit(2, rows)
    with pytest.raises(TypeError, match="rows is required"):
        seems_independent(fit)
    for mismatched_rows in rows[1:], iter(()), ResidualBins(2):
        with pytest.raises(ValueError, match="the 50 rows"):
            seems_independent(fit, mismatched_rows)
