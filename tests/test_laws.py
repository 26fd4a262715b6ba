"""The laws that every accumulator obeys. To test a new accumulator, add it to `SUBJECTS`."""

import copy
import json
import math
import pickle
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, approx_digits, generate_noisy_line

import streamfit
from streamfit import BadPointError, MergeError

INVALID_VALUES = [math.nan, math.inf, -math.inf, None, "3", b"3", 1j, 10**400, object()]


class Subject(NamedTuple):
    """An accumulator under test.

    Attributes:
        name: The test id.
        create_fit: Returns an empty accumulator, given any keyword options.
        is_exact: Whether results are independent of the order of the points, to the last bit.
        is_mergeable: Whether two instances can be merged.
        adapt_point: Converts `(x, y)` to the arguments of the accumulator's `add`.
    """

    name: str
    create_fit: Callable
    is_exact: bool = True
    is_mergeable: bool = True
    adapt_point: Callable = lambda x, y: (x, y)


def read_manual_source():
    """Return the Python source of the doctest examples in docs/architecture.md."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    return "\n".join(re.findall(r"^(?:>>>|\.\.\.) (.*)", page, re.MULTILINE)) + "\n"


def load_manual_class(name):
    """Return the class `name` from docs/architecture.md, defined as a member of this module."""
    # The page's own doctest registers the original kind, so this copy needs another.
    source = read_manual_source().replace('kind="', 'kind="Laws')
    namespace = {"__name__": __name__}
    exec(source, namespace)
    return namespace[name]


def to_two_feature_point(x, y):
    """Return a point whose first feature is `x`, and whose second is valid even if `x` is not."""
    return [x, x % 7 if type(x) is float else 1], y


def to_keyed_point(x, y):
    """Return `(key, x, y)`, with a tuple key that depends on `x` but is always valid."""
    return ("host", x > 4 if type(x) is float else None), x, y


def create_gated_line(**options):
    """Return an `OutlierGate` over a `LineFit`, with a threshold that accepts all the test data."""
    return streamfit.OutlierGate(streamfit.LineFit(**options), z=9)


Peak = load_manual_class("Peak")  # pickle looks the class up under this name
SUBJECTS = [
    Subject("Peak from the manual", Peak),
    Subject(
        "polynomial window", partial(streamfit.RollingFit, span=60, model=streamfit.PolyFit(2))
    ),
    Subject(
        "multiple regression window",
        partial(streamfit.RollingFit, size=60, model=streamfit.MultiFit(2)),
        is_mergeable=False,
        adapt_point=to_two_feature_point,
    ),
    Subject("LineFit", streamfit.LineFit),
    Subject("Trend", streamfit.Trend),
    Subject("WelfordFit", streamfit.WelfordFit, is_exact=False),
    Subject("size window", partial(streamfit.RollingFit, size=60), is_mergeable=False),
    Subject("span window", partial(streamfit.RollingFit, span=60)),
    Subject("DecayFit", partial(streamfit.DecayFit, 20), is_exact=False),
    Subject("Diagnostics", streamfit.Diagnostics),
    Subject("Sample", partial(streamfit.Sample, 200)),
    Subject("OutlierGate", create_gated_line),
    Subject("PolyFit", partial(streamfit.PolyFit, 3)),
    Subject("MultiFit", partial(streamfit.MultiFit, ["a", "b"]), adapt_point=to_two_feature_point),
    Subject("Grouped", streamfit.Grouped, adapt_point=to_keyed_point),
]
for_each_subject = pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)
for_each_mergeable_subject = pytest.mark.parametrize(
    "subject",
    [subject for subject in SUBJECTS if subject.is_mergeable],
    ids=lambda subject: subject.name,
)
for_each_invalid_value = pytest.mark.parametrize(
    "invalid_value", INVALID_VALUES, ids=lambda value: repr(value)[:8]
)


@st.composite
def generate_shards(draw):
    """Draw a noisy line, split into three consecutive lists of points. Any may be empty."""
    points = generate_noisy_line(draw(st.integers(0, 90)), draw(st.integers(0, 999)))
    first_split, second_split = sorted(draw(st.integers(0, len(points))) for _ in range(2))
    return points[:first_split], points[first_split:second_split], points[second_split:]


def build_fit(subject, points, **options):
    """Return a new accumulator of `subject` with the `(x, y)` points added through an iterator."""
    fit = subject.create_fit(**options)
    fit.extend(subject.adapt_point(*point) for point in points)
    return fit


def assert_same_fit(subject, actual, expected):
    """Assert that two fits are equal, or agree to 9 digits if `subject` is not exact."""
    if subject.is_exact:
        assert actual == expected
        return
    assert (actual.n, actual.ready) == (expected.n, expected.ready)
    if actual.ready:
        expected_line = approx_digits([expected.slope, expected.intercept, expected.r2], 9)
        assert [actual.slope, actual.intercept, actual.r2] == expected_line


def to_columns(rows):
    return [list(column) for column in zip(*rows)]


@for_each_mergeable_subject
@given(generate_shards())
def test_empty_fit_and_zero_are_merge_identities(subject, shards):
    _, points, _ = shards
    fit = build_fit(subject, points)
    assert fit + subject.create_fit() == subject.create_fit() + fit == 0 + fit == sum([fit]) == fit


@for_each_mergeable_subject
@given(generate_shards())
def test_merge_is_associative_commutative_and_equals_sequential_adds(subject, shards):
    a, b, c = (build_fit(subject, shard) for shard in shards)
    expected = build_fit(subject, [point for shard in shards for point in shard])
    for merged in (a + b) + c, a + (b + c), sum([c, a, b]):
        assert_same_fit(subject, merged, expected)


@for_each_mergeable_subject
@given(generate_shards())
def test_merge_and_copy_share_no_mutable_state_with_operands(subject, shards):
    a, b, _ = (build_fit(subject, shard) for shard in shards)
    a_before, b_before = a.to_dict(), b.to_dict()
    for derived in (
        a + b,
        0 + a,
        a.copy(),
        copy.copy(a),
        copy.deepcopy(a),
        subject.create_fit().merge(b),
    ):
        derived.extend(subject.adapt_point(x, 1.5) for x in (100, 101))
    assert (a.to_dict(), b.to_dict()) == (a_before, b_before)
    expected = a + b
    assert a.merge(b) is a
    assert_same_fit(subject, a, expected)
    assert b.to_dict() == b_before


@for_each_mergeable_subject
def test_merge_with_itself_doubles_n(subject):
    fit = build_fit(subject, generate_noisy_line(9))
    fit += fit
    assert fit.n == 18


@for_each_subject
def test_merge_rejects_other_models(subject):
    fit = build_fit(subject, generate_noisy_line(9))
    for other_subject in SUBJECTS:
        if other_subject is not subject or not subject.is_mergeable:
            with pytest.raises(MergeError):
                fit.merge(build_fit(other_subject, generate_noisy_line(5)))
    with pytest.raises(MergeError):
        fit.merge([1, 2])
    assert fit == build_fit(subject, generate_noisy_line(9))


@for_each_subject
@given(generate_shards())
def test_json_and_pickle_round_trips_preserve_the_state(subject, shards):
    initial_points, later_points, _ = shards
    fit = build_fit(subject, initial_points)
    # Simulates a tool that sorts keys, and reads every number as a double.
    text = json.dumps(fit.to_dict(), allow_nan=False, sort_keys=True)
    restored_fits = [
        streamfit.from_dict(json.loads(text, parse_int=float)),
        pickle.loads(pickle.dumps(fit)),
    ]
    for restored in restored_fits:
        assert type(restored) is type(fit)
        assert restored == fit
        assert restored.to_dict() == fit.to_dict()
        restored.extend(subject.adapt_point(*point) for point in later_points)
        assert_same_fit(subject, restored, build_fit(subject, initial_points + later_points))


@for_each_subject
@given(generate_shards())
def test_add_extend_and_add_columns_agree(subject, shards):
    extend_points, add_points, column_points = shards
    fit = build_fit(subject, extend_points)
    for point in add_points:
        fit.add(*subject.adapt_point(*point))
        assert fit.n > 0
    if column_points:
        fit.add_columns(*to_columns(subject.adapt_point(*point) for point in column_points))
    assert_same_fit(subject, fit, build_fit(subject, extend_points + add_points + column_points))


@for_each_subject
@for_each_invalid_value
@pytest.mark.parametrize("field", ["x", "y", "weight"])
def test_invalid_point_is_rejected_or_skipped_without_side_effects(subject, invalid_value, field):
    valid_rows = [(*subject.adapt_point(*point), 1) for point in generate_noisy_line(40)]
    fields = {"x": 50.0, "y": 1.0, "weight": 1, field: invalid_value}
    invalid_row = (*subject.adapt_point(fields["x"], fields["y"]), fields["weight"])
    weighted_rows = [*valid_rows[:25], invalid_row, *valid_rows[25:]]
    # Unweighted points take separate fast paths.
    minimal_rows = weighted_rows if field == "weight" else [row[:-1] for row in weighted_rows]
    fit_before_error = build_fit(subject, generate_noisy_line(25))

    # `add` and `add_columns` add nothing.
    fit = build_fit(subject, generate_noisy_line(5))
    state_before = fit.to_dict()
    with pytest.raises(BadPointError):
        fit.add(*invalid_row)
    with pytest.raises(BadPointError) as caught:
        fit.add_columns(*to_columns(minimal_rows))
    assert caught.value.position == 25
    assert fit.to_dict() == state_before

    # `extend` keeps the earlier points of a list.
    fit = subject.create_fit()
    with pytest.raises(BadPointError) as caught:
        fit.extend(weighted_rows)
    assert caught.value.position == 25
    assert_same_fit(subject, fit, fit_before_error)

    # `extend` can resume an iterator.
    resumed_fit = subject.create_fit()
    row_iterator = iter(minimal_rows)
    with pytest.raises(BadPointError) as caught:
        resumed_fit.extend(row_iterator)
    assert caught.value.position == 25
    assert_same_fit(subject, resumed_fit, fit_before_error)
    resumed_fit.extend(row_iterator)
    assert_same_fit(subject, resumed_fit, build_fit(subject, generate_noisy_line(40)))

    # `skip_bad` drops the point and counts it.
    row_fit, column_fit = subject.create_fit(skip_bad=True), subject.create_fit(skip_bad=True)
    row_fit.extend(weighted_rows)
    column_fit.add_columns(*to_columns(weighted_rows))
    for fit in row_fit, column_fit:
        assert_same_fit(subject, fit, resumed_fit)
        assert fit.skipped == streamfit.from_dict(fit.to_dict()).skipped == 1


@for_each_subject
@for_each_invalid_value
@pytest.mark.parametrize("is_reversed", [False, True])
def test_add_columns_finds_an_invalid_value_in_long_columns(subject, invalid_value, is_reversed):
    valid_points = generate_noisy_line(150)
    if is_reversed:
        valid_points.reverse()
    for invalid_point in (invalid_value, 1.0), (50.5, invalid_value):
        fit = build_fit(subject, generate_noisy_line(40))
        points = [*valid_points[:70], invalid_point, *valid_points[70:]]
        with pytest.raises(BadPointError) as caught:
            fit.add_columns(*to_columns(subject.adapt_point(*point) for point in points))
        assert caught.value.position == 70


@for_each_subject
def test_zero_weight_adds_nothing_and_negative_weight_is_rejected(subject):
    fit = subject.create_fit()
    point = subject.adapt_point(1.0, 2.0)
    fit.add(*point, 0)
    fit.add_columns(*to_columns([point]), [0.0])
    with pytest.raises(BadPointError, match="weight is -1"):
        fit.add(*point, -1)
    with pytest.raises(BadPointError, match="weight is -1"):
        fit.add_columns(*to_columns([point]), [-1])
    assert fit == subject.create_fit()
    assert (fit.n, fit.skipped, fit.ready) == (0, 0, False)


@for_each_subject
def test_extend_keeps_earlier_points_when_the_iterable_raises(subject):
    def generate_points_then_raise():
        for index, point in enumerate(generate_noisy_line(12)):
            assert fit.n == index  # every yielded point is already visible to a query
            yield subject.adapt_point(*point)
        raise OSError

    fit = subject.create_fit()
    with pytest.raises(OSError):
        fit.extend(generate_points_then_raise())
    assert_same_fit(subject, fit, build_fit(subject, generate_noisy_line(12)))


@for_each_subject
def test_clear_resets_points_and_counters(subject):
    fit = build_fit(subject, [*generate_noisy_line(50), (1, None)], skip_bad=True)
    assert fit.ready
    fit.clear()
    assert fit.to_dict() == subject.create_fit(skip_bad=True).to_dict()
    fit.extend(subject.adapt_point(*point) for point in generate_noisy_line(9))
    assert_same_fit(subject, fit, build_fit(subject, generate_noisy_line(9)))
