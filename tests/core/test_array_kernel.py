"""The NumPy kernel returns exact sums, including for values at the limits of its limbs."""

import math
from itertools import combinations_with_replacement

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sums import compute_exact_sums, to_fractions
from support import VALUE_GENERATORS, generate_column

from streamfit.core.exact import array_kernel
from streamfit.core.exact.array_kernel import LIMB_BITS, MAX_BLOCK_LENGTH, sum_array_terms
from streamfit.core.exact.kernels import sum_terms
from streamfit.core.exact.terms import LINE_TERMS
from streamfit.core.exact.vector import (
    Vector,
    get_min_max,
    get_sort_indices,
    is_ascending,
    take_indices,
)

pytestmark = pytest.mark.filterwarnings("error")

WEIGHTED_DISTRIBUTIONS = {"counter", "epoch seconds", "every size", "huge", "log-normal"}


@pytest.fixture(autouse=True)
def _enable_kernel_for_short_arrays(monkeypatch):
    monkeypatch.setattr(array_kernel, "_MIN_VALUES_PER_LIMB_ROW", 0)


def list_terms(column_count, max_degree):
    """Return every product of up to `max_degree` columns, shortest first."""
    return tuple(
        term
        for degree in range(max_degree + 1)
        for term in combinations_with_replacement(range(column_count), degree)
    )


def verify_array_sums(terms, arrays, weight_array=None):
    """Assert that the sums are exact. Return how many points the array kernel did not sum."""
    columns = [Vector(array) for array in arrays]
    weights = None if weight_array is None else Vector(weight_array)
    vectors = columns if weights is None else [*columns, weights]
    for vector in vectors:
        vector.array.flags.writeable = False
    with numpy.errstate(all="raise"):
        scaled_totals = sum_terms(terms, columns, weights)
        kernel_result = sum_array_terms(terms, vectors, weights is not None)
    scales, _ = scaled_totals
    assert all(0 <= scale <= 1074 for scale in scales)
    assert to_fractions(terms, scaled_totals) == compute_exact_sums(terms, columns, weights)
    if kernel_result is None:
        return len(columns[0])
    _, excluded_columns = kernel_result
    return len(excluded_columns[0]) if excluded_columns else 0


@st.composite
def generate_arrays(draw, length, is_positive=False):
    """Draw a float64, int64 or uint64 array, often with extreme values or an extreme range."""
    rng = numpy.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = draw(st.sampled_from(["float64", "float64", "int64", "uint64"]))
    if dtype != "float64":
        minimum = 1 if is_positive else numpy.iinfo(dtype).min
        special_values = st.sampled_from([minimum, numpy.iinfo(dtype).max, 1, 2**53, 2**62])
        endpoints = special_values | st.integers(minimum, 2**63 - 1)
        low, high = sorted(draw(st.tuples(endpoints, endpoints)))
        high = min(high, low + 2 ** draw(st.integers(0, 70)))
        values = rng.integers(low, high, length, dtype, endpoint=True)
        values[:2] = low, high
        return values
    mantissa_bits = draw(st.sampled_from([1, 24, 53]))
    exponent_range = draw(st.sampled_from([1, 9, 40, 400]))
    max_exponent = draw(st.sampled_from([0, 31, 100, -600, 900, 1023]))
    mantissas = rng.integers(2 ** (mantissa_bits - 1), 2**mantissa_bits, length).astype(float)
    exponents = max_exponent - mantissa_bits - rng.integers(0, exponent_range, length)
    values = numpy.ldexp(mantissas, exponents)
    if is_positive:
        return values
    with_mixed_signs = values * rng.choice([1, -1, 0, -0.0], length)
    with_offset = values / 2**20 + math.ldexp(1, max_exponent)
    return draw(st.sampled_from([values, -values, with_mixed_signs, with_offset]))


@pytest.mark.parametrize(
    ("column_count", "terms"),
    [(2, LINE_TERMS), (5, list_terms(5, 2)), (2, list_terms(2, 4)), (1, list_terms(1, 9))],
)
@given(st.data())
def test_sums_are_exact_for_arbitrary_arrays(column_count, terms, data):
    arrays = [data.draw(generate_arrays(300)) for _ in range(column_count)]
    weights = data.draw(st.none() | generate_arrays(300, is_positive=True))
    verify_array_sums(terms, arrays, weights)


@pytest.mark.parametrize(
    "bit_count", [LIMB_BITS - 1, LIMB_BITS, 2 * LIMB_BITS - 1, 2 * LIMB_BITS, 52, 53, 62, 63]
)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_sums_are_exact_for_maximal_limbs(bit_count, dtype):
    # Each limb is odd and just under half its base, so that one bit too many would round.
    max_limb = 2 ** (LIMB_BITS - 1) - 1
    three_limbs = sum(max_limb << (LIMB_BITS * index) for index in range(3))
    max_limbs_value = (three_limbs % 2**bit_count) | (1 << (bit_count - 1))
    cases = (2**bit_count - 1, MAX_BLOCK_LENGTH + 1), (max_limbs_value, 2 * MAX_BLOCK_LENGTH)
    for value, length in cases:
        xs = numpy.full(length, value, dtype)
        xs[:3] = -xs[0], 1, 2
        assert verify_array_sums(LINE_TERMS, [xs, -xs[::-1]]) == 0
    block = xs[:MAX_BLOCK_LENGTH]
    assert verify_array_sums(list_terms(1, 6), [block], abs(block)) == 0


@pytest.mark.parametrize("range_bits", [52, 53, 54, 55])
def test_offset_is_subtracted_only_when_exact(range_bits):
    xs = 2**62 + numpy.random.default_rng(2).integers(2**range_bits, size=300)
    assert verify_array_sums(LINE_TERMS, [xs, -xs]) == 0


@pytest.mark.parametrize("distribution", sorted(set(VALUE_GENERATORS) - {"ints and floats"}))
def test_sums_are_exact_for_long_columns(distribution):
    length = 2000 if distribution in ("every size", "tiny", "huge") else 31_000
    xs = numpy.array(generate_column(distribution, length, 1))
    ys = numpy.array(generate_column("zero mean", length, 1))
    weights = abs(ys) if distribution in WEIGHTED_DISTRIBUTIONS else None
    excluded_count = verify_array_sums(LINE_TERMS, [xs, ys[::-1].copy()], weights)
    if distribution == "every size":
        assert excluded_count == length
    else:
        assert excluded_count < length / 8


def test_kernel_excludes_only_points_with_tiny_values():
    xs = numpy.random.default_rng(1).normal(1e9, 1e8, 31_000)
    xs[[0, 8191, 8192, -1]] = 5e-324, 1e-300, -1e-30, 0.1
    assert verify_array_sums(list_terms(1, 4), [xs]) == 4


@pytest.mark.parametrize("values", [[3, 1, 2**62], [0.5, 0.5, 7.0], [2.0]])
def test_vector_behaves_like_list(values):
    vector = Vector(numpy.array(values))
    assert [type(value) for value in (*vector, vector[-1])] == [type(values[0])] * (len(values) + 1)
    for column in values, vector:
        assert list(column[1:]) == values[1:]
        assert get_min_max(column) == (min(values), max(values))
        assert is_ascending(column) == (values == sorted(values))
        assert list(take_indices(column, get_sort_indices(column))) == sorted(values)
