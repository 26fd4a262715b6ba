"""`RollingFit` of a line: a window always equals a new fit of its points."""

import csv
import math
import pickle
import random
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EPOCH, NUMBERS, WEIGHTS, assert_exact_fit, get_public_data_path

import streamfit
from streamfit import BadPointError, LineFit, MergeError, RollingFit

TIME_OFFSETS = st.integers(0, 30) | st.integers(0, 300).map(lambda tenths: tenths / 10)


def assert_equals_refit(window, points):
    """Assert that `window` has the same points and results as a `LineFit` of `points`."""
    refit = LineFit(points)
    assert (window.n, window.ready) == (refit.n, refit.ready)
    assert LineFit(window.points()) == refit
    if refit.ready:
        assert (window.slope, window.result()) == (refit.slope, refit.result())


@given(st.lists(st.tuples(NUMBERS, NUMBERS, WEIGHTS), max_size=30), st.integers(1, 6))
def test_size_window_equals_a_refit_after_every_point(points, size):
    window = RollingFit(size=size)
    for count, point in enumerate(points, 1):
        window.add(*point)
        assert_exact_fit(window, points[:count][-size:])


@given(
    st.lists(st.tuples(NUMBERS, NUMBERS, TIME_OFFSETS, st.booleans()), max_size=40),
    st.sampled_from([0.1, 0.3, 1, 7, 12.5]),
    st.sampled_from([0, EPOCH, 2**53 - 10, EPOCH * 10**9]),
)
def test_span_window_equals_a_refit_after_every_add_or_advance(events, span, start):
    window = RollingFit(span=span)
    added_points = []
    now = -math.inf
    late_count = 0
    for x, y, time_offset, is_point in events:
        time = time_offset + start
        now = max(now, time)
        window_start = Fraction(now) - Fraction(span)
        if is_point:
            window.add(x, y, at=time)
            added_points.append((x, y, time))
            if time <= window_start:
                late_count += 1
        else:
            window.advance(time)
        assert_equals_refit(window, [(x, y) for x, y, time in added_points if time > window_start])
        assert (window.late, window.now) == (late_count, now)


@pytest.mark.parametrize("jitter", [0, 5, 250])
@pytest.mark.parametrize("options", [{"size": 200}, {"span": 200}], ids=str)
def test_window_equals_a_refit_after_batches_of_any_length(options, jitter):
    rng = random.Random(3)
    window = RollingFit(**options)
    points = []
    for _ in range(60):
        count = rng.choice([1, 5, 40, 150, 450])
        batch = [(len(points) + i - rng.random() * jitter, rng.gauss(0, 1)) for i in range(count)]
        if rng.random() < 0.5:
            window.extend(batch)
        else:
            window.add_columns(*zip(*batch))
        points += batch
        if "size" in options:
            expected = points[-200:]
        else:
            now, _ = max(points)
            expected = sorted((x, y) for x, y in points if x > now - 200)
        assert window.points() == expected
        assert_equals_refit(window, expected)


def test_window_equals_a_refit_on_real_disk_write_data():
    with get_public_data_path("nab_disk_writes.csv").open() as file:
        _, *rows = csv.reader(file)
    points = [(datetime.fromisoformat(time), float(value)) for time, value in rows]
    span = timedelta(hours=2)
    size_window, span_window = RollingFit(size=24), RollingFit(span=span)
    for count, (now, value) in enumerate(points, 1):
        recent_points = points[max(count - 40, 0) : count]
        span_points = [(time, y) for time, y in recent_points if time > now - span]
        for window, expected in (size_window, recent_points[-24:]), (span_window, span_points):
            window.add(now, value)
            refit = LineFit(expected)
            assert (window.n, window.ready) == (refit.n, refit.ready)
            if refit.ready:
                assert (window.slope, window.syy) == (refit.slope, refit.syy)


@pytest.mark.parametrize("options", [{"size": 4}, {"span": 4}], ids=str)
def test_evicted_outlier_leaves_no_rounding_error(options):
    window = RollingFit(enumerate([3, 4, 7e15, 5, 6, 8, 7, 9]), **options)
    assert (window.slope, window.r2) == (0.8, 0.64)


@pytest.mark.parametrize("options", [{"size": 3}, {"span": 3}], ids=str)
def test_eviction_starts_exactly_when_the_window_is_full(options):
    window = RollingFit(**options)
    slopes = []
    for point in enumerate([9, 1, 4, 2, 8, 3], 1):
        window.add(*point)
        if window.n == 3:
            slopes.append(window.slope)
    assert slopes == [-2.5, 0.5, 2, 0.5]


def test_emptied_window_accepts_new_points():
    window = RollingFit(zip([0, 100, 102, 105], [4, 7, 8, 12]), span=10)
    assert (window.n, window.slope) == (3, 39 / 38)
    window.advance(1000)
    assert (window.n, window.ready, window.points()) == (0, False, [])
    window.extend([(999, 1), (1001, 2)])
    assert window.slope == 0.5


@pytest.mark.parametrize("options", [{"size": 50}, {"span": 50}], ids=str)
@pytest.mark.parametrize("should_read_each_point", [False, True])
@pytest.mark.parametrize("extreme_value", [1e-300, 1e300, 1e-60])
@pytest.mark.parametrize("field", ["x", "y", "weight"])
def test_sums_shrink_after_an_extreme_value_is_evicted(
    options, should_read_each_point, extreme_value, field
):
    window = RollingFit(**options)
    for i in range(150):
        point = {"x": i + 0.1, "y": math.sin(i + 1), "weight": 1.0}
        if i == 70:
            point[field] = extreme_value
        window.add(**point, at=i)
        if should_read_each_point:
            assert window.n
    _n, _scales, *sums = window.model.state
    assert max(total.bit_length() for total in sums) < 200


def test_points_preserves_nanosecond_timestamps():
    timestamps = pandas.date_range("2026-01-01", periods=9, freq="333ns", tz="UTC")
    expected = LineFit(zip(timestamps[6:], [6, 7, 8]))
    for span in numpy.timedelta64(999, "ns"), pandas.Timedelta(999), 999e-9:
        window = RollingFit(span=span)
        window.add_columns(timestamps, range(9))
        assert LineFit(pickle.loads(pickle.dumps(window.points()))) == expected


def test_at_sets_the_time_independently_of_x():
    timestamps = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=i) for i in range(6)]
    xs, ys = [5, 1, 4, 2, 9, 3], [1, 2, 3, 4, 5, 6]
    window = RollingFit(span=timedelta(minutes=3))
    window.extend(zip(xs, ys), at=iter(timestamps))
    column_window = RollingFit(span=180)
    column_window.add_columns(xs, ys, at=pandas.Series(timestamps))
    assert window == column_window == streamfit.from_dict(window.to_dict())
    assert (window.size, window.span) == (None, 180)
    assert (RollingFit(size=4).size, RollingFit(size=4).span) == (4, None)
    assert (window.points(), window.now) == ([(2, 4), (9, 5), (3, 6)], timestamps[-1])

    with pytest.raises(BadPointError):
        window.add(1, 2)
    with pytest.raises(BadPointError):
        window.advance(5)
    with pytest.raises(BadPointError):
        window.add(1, 2, at=math.nan)
    with pytest.raises(BadPointError, match="fewer"):
        window.extend([(1, 2)], at=[])
    assert window == column_window


def test_merge_uses_the_later_clock():
    earlier = RollingFit([(1, 1), (8, 2), (9, 4)], span=5)
    later = RollingFit(span=5)
    later.advance(12)
    assert (earlier + later).points() == (later + earlier).points() == [(8, 2), (9, 4)]
    with pytest.raises(MergeError):
        earlier.merge(RollingFit(span=6))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 3, "span": 3},
        {"size": 0},
        {"size": 2.5},
        {"span": 0},
        {"span": "6h"},
        {"span": timedelta(0)},
    ],
)
def test_constructor_rejects_invalid_size_or_span(options):
    with pytest.raises(ValueError, match=r"size|span"):
        RollingFit(**options)
