"""`LineFit` equals the rounded `Fraction` result, for any order and method of adding the points."""

import math
import random
from fractions import Fraction
from itertools import combinations_with_replacement, product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sums import compute_exact_sums, to_fractions
from support import (
    NUMBERS,
    ORDINARY_NUMBERS,
    VALUE_GENERATORS,
    WEIGHTS,
    assert_exact_fit,
    generate_column,
    round_to_float,
)

from streamfit import LineFit, StateError
from streamfit.core.exact import compensated_sum
from streamfit.core.exact.kernels import sum_terms
from streamfit.core.exact.rational import compute_ratio_sqrt
from streamfit.core.exact.scaling import prepare_column
from streamfit.core.exact.terms import LINE_TERMS

POINT_LISTS = (
    st.lists(st.tuples(ORDINARY_NUMBERS, ORDINARY_NUMBERS), max_size=40)
    | st.lists(st.tuples(NUMBERS, NUMBERS), max_size=25)
    | st.lists(st.tuples(NUMBERS, NUMBERS, WEIGHTS), max_size=25)
)

requires_exact_sumprod = pytest.mark.skipif(
    not compensated_sum.HAS_EXACT_SUMPROD, reason="math.sumprod has no extended precision here"
)


def fit_in_random_shards(points, rng):
    """Add shuffled `points` to up to four fits, in random batches and ways, and merge the fits."""
    shards = [LineFit() for _ in range(rng.randint(1, 4))]
    remaining = list(points)
    rng.shuffle(remaining)
    while remaining:
        batch_size = rng.choice([1, 2, 13, 70, 700])
        batch, remaining = remaining[:batch_size], remaining[batch_size:]
        fit = rng.choice(shards)
        method = rng.choice(["extend", "add_columns", "add_and_read", "add"])
        if method == "extend":
            fit.extend(iter(batch))
        elif method == "add_columns":
            fit.add_columns(*map(list, zip(*batch)))
        else:
            for point in batch:
                fit.add(*point)
                if method == "add_and_read":  # a read makes the next `add` bypass the buffer
                    assert fit.n > 0
    return sum(shards)


def assert_exact_totals(terms, columns, weights):
    """Assert that `sum_terms` equals the reference implementation."""
    actual = to_fractions(terms, sum_terms(terms, columns, weights))
    assert actual == compute_exact_sums(terms, columns, weights)


@given(POINT_LISTS, st.integers(0, 2**32))
def test_fit_is_exact_for_any_order_sharding_and_method(points, seed):
    fit = fit_in_random_shards(points, random.Random(seed))
    assert_exact_fit(fit, points)
    assert fit.to_dict() == LineFit(points).to_dict()


@given(POINT_LISTS)
def test_fit_is_exact_after_every_point(points):
    fit = LineFit()
    for count, point in enumerate(points[:12], 1):
        fit.add(*point)
        assert_exact_fit(fit, points[:count])


@pytest.mark.parametrize(
    ("x_distribution", "y_distribution"), list(product(VALUE_GENERATORS, repeat=2))
)
def test_add_columns_equals_merging_single_points(x_distribution, y_distribution):
    xs = generate_column(x_distribution, 150, 1)
    ys = generate_column(y_distribution, 150, 2)
    for weights in None, generate_column("uniform", 150, 3), list(range(1, 151)):
        fit = LineFit()
        fit.add_columns(xs, ys, weights)
        merged = LineFit()
        for point in zip(xs, ys, weights or [1] * 150):
            merged += LineFit([point])
        assert fit == merged
    expected_sum_xy = sum(Fraction(x) * Fraction(y) for x, y in zip(xs, ys))
    assert LineFit(zip(xs, ys)).sum_xy == round_to_float(expected_sum_xy)


@pytest.mark.parametrize(
    "distribution", ["zero mean", "log-normal", "two decimals", "zeros and spikes"]
)
def test_fit_is_exact_across_several_chunks(distribution):
    points = list(zip(generate_column("epoch seconds", 4500), generate_column(distribution, 4500)))
    fit = LineFit()
    fit.add_columns(*zip(*points))
    assert_exact_fit(fit, points)
    assert fit == fit_in_random_shards(points, random.Random(0))


@requires_exact_sumprod
def test_compensated_sums_are_exact_or_none():
    rng = random.Random(5)

    def generate_worst_case_column(length, min_exponent, exponent_range, signs):
        """Return floats with full mantissas, eight in nine of them at the greatest exponent."""
        column = []
        for index in range(length):
            mantissa = rng.getrandbits(53) | 2**52 | 1
            exponent = min_exponent + exponent_range if index % 9 else min_exponent
            column.append(math.ldexp(mantissa, exponent) * rng.choice(signs))
        return column

    is_none_outcomes = set()
    for exponent_range, length in product(range(0, 30, 2), [64, 300, 2048]):
        columns = [
            generate_worst_case_column(length, -90, exponent_range, signs=[1]),
            generate_worst_case_column(length, -120, exponent_range, signs=[1, -1]),
        ]
        scales = [prepare_column(column).scale for column in columns]
        totals = compensated_sum.compute_compensated_sums(columns, scales)
        is_none_outcomes.add(totals is None)
        integer_columns = [
            [int(value * 2.0**scale) for value in column] for column, scale in zip(columns, scales)
        ]
        for term, total in (totals or {}).items():
            assert total == sum(math.prod(row[i] for i in term) for row in zip(*integer_columns))
    assert is_none_outcomes == {True, False}


@requires_exact_sumprod
def test_compensated_sums_shorten_blocks_for_unsampled_outlier():
    rng = random.Random(6)
    xs = [1 + rng.random() for _ in range(2048)]
    xs[1] *= 2**15
    totals = compensated_sum.compute_compensated_sums([xs], [52])
    assert totals[0, 0] == sum(int(x * 2**52) ** 2 for x in xs)


def test_sumprod_self_test_detects_unfused_multiply_add(monkeypatch):
    def sum_exact_products(left, right):
        return float(sum(Fraction(a) * Fraction(b) for a, b in zip(left, right)))

    def sum_rounded_products(left, right):
        return float(sum(Fraction(a * b) for a, b in zip(left, right)))

    monkeypatch.setattr(compensated_sum, "sum", math.fsum, raising=False)
    for sumprod, expected in (sum_exact_products, True), (sum_rounded_products, False):
        monkeypatch.setattr(compensated_sum, "sumprod", sumprod)
        assert compensated_sum._has_extended_precision() is expected


@pytest.mark.parametrize("max_magnitude", [1.0, 2.0, 1e-37, 3e38, 1e39])
@pytest.mark.parametrize("small_fraction", [0.001, 0.03, 0.3])
def test_small_values_in_long_columns_are_summed_exactly(max_magnitude, small_fraction):
    rng = random.Random(7)

    def generate_value():
        """Return a large value, or with probability `small_fraction` one up to 2³⁹ times less."""
        factor = 0.9
        if rng.random() < small_fraction:
            # Just under a power of two, which the conversion to float32 rounds up.
            factor = math.nextafter(2.0 ** -rng.randrange(40), 0)
        return max_magnitude * factor * rng.choice([1, -1, 1 - rng.random() / 2])

    xs = [generate_value() for _ in range(1500)]
    ys = [generate_value() for _ in range(1500)]
    weights = [abs(generate_value()) for _ in range(1500)]
    assert_exact_totals(LINE_TERMS, [xs, ys], None)
    assert_exact_totals(LINE_TERMS, [xs, ys], weights)


def test_small_values_in_many_columns_are_summed_exactly():
    columns = [generate_column("zero mean", 1000, seed) for seed in range(12)]
    for index, column in enumerate(columns):
        column[index * 25 : (index + 1) * 25] = [value * 1e-9 for value in column[:25]]
    terms = ((), *[(index,) for index in range(12)], *combinations_with_replacement(range(12), 2))
    assert_exact_totals(terms, columns, None)


@given(POINT_LISTS, st.data())
def test_removal_restores_previous_state(points, data):
    kept_count = data.draw(st.integers(0, len(points)))
    removed_points = points[kept_count:]
    fit = LineFit(points)
    expected = LineFit(points[:kept_count]).to_dict()
    assert (fit - LineFit(removed_points)).to_dict() == expected
    for point in removed_points:
        fit.remove(*point)
    assert fit.to_dict() == expected


@pytest.mark.parametrize("absent_point", [(100, 1), (2, 100), (2, 3, 50), (1.5, 2.5)])
def test_impossible_removal_raises_and_changes_nothing(absent_point):
    points = [(1, 2), (2, 3), (3, 5)]
    fit = LineFit(points)
    with pytest.raises(StateError, match="never added"):
        fit.remove(*absent_point)
    with pytest.raises(StateError):
        fit -= LineFit([absent_point])
    assert fit == LineFit(points)
    with pytest.raises(StateError):
        LineFit().remove(*absent_point)


@given(st.integers(1, 2**900), st.integers(1, 2**900))
def test_ratio_sqrt_is_correctly_rounded(numerator, denominator):
    root = compute_ratio_sqrt(numerator, denominator)
    lower_midpoint = (Fraction(root) + Fraction(math.nextafter(root, 0))) / 2
    upper_midpoint = (Fraction(root) + Fraction(math.nextafter(root, math.inf))) / 2
    assert lower_midpoint**2 <= Fraction(numerator, denominator) <= upper_midpoint**2


def test_sums_and_moments_are_weighted():
    fit = LineFit([(1, 2), (2, 3.5, 2), (4, 5)])
    assert (fit.sum_x, fit.sum_y, fit.sum_xx, fit.sum_xy, fit.sum_yy) == (9, 14, 25, 36, 53.5)
    assert (fit.mean_x, fit.mean_y, fit.sxx, fit.sxy, fit.syy) == (2.25, 3.5, 4.75, 4.5, 4.5)
