"""An outlier timestamp excludes only its own point, and valid data in any order loses none."""

import random
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import approx_digits

import streamfit
from streamfit import DecayFit, Grouped, LineFit, MultiFit, NoFitError, RollingFit

START = datetime(2026, 1, 1)
HOUR = timedelta(hours=1)
SECONDS_PER_DAY = 86_400
SAMPLING_INTERVAL = timedelta(minutes=10)
SPAN = 6 * HOUR
POINTS_PER_SPAN = SPAN // SAMPLING_INTERVAL
OUTLIER_TIME = datetime(2062, 1, 1)
OUTLIER_POINT = OUTLIER_TIME, 5.0


def generate_points(count, interval=SAMPLING_INTERVAL, start=START):
    """Return `count` evenly spaced (time, y) points, where y rises by 1 per day with noise."""
    rng = random.Random(count)
    return [
        (start + i * interval, i * interval / (24 * HOUR) + rng.gauss(0, 0.1)) for i in range(count)
    ]


def feed_by_add(fit, points):
    """Add the points one at a time, reading `n` after each to flush the buffer; return `fit`."""
    for point in points:
        fit.add(*point)
        assert fit.n
    return fit


def feed_by_add_columns(fit, points):
    """Add the points with one `add_columns` call, and return `fit`."""
    fit.add_columns(*zip(*points))
    return fit


def feed_by_extend(fit, points):
    """Add the points by passing an iterator to `extend`, and return `fit`."""
    fit.extend(iter(points))
    return fit


def feed_with_reloads(fit, points):
    """Add the points one at a time, serializing and reloading after each; return the last fit."""
    for point in points:
        fit.add(*point)
        fit = streamfit.from_dict(fit.to_dict())
    return fit


parametrize_feed = pytest.mark.parametrize(
    "feed_points", [feed_by_add, feed_by_add_columns, feed_by_extend, feed_with_reloads]
)


@parametrize_feed
@pytest.mark.parametrize("index", [0, 1, 3, 20, 70, 95])
@pytest.mark.parametrize(
    "outlier", [OUTLIER_POINT, (START + 72 * HOUR, 5.0)], ids=["years ahead", "days ahead"]
)
def test_window_excludes_only_the_outlier_timestamp(feed_points, index, outlier):
    points = generate_points(100)
    window = feed_points(RollingFit(span=SPAN), [*points[:index], outlier, *points[index:]])
    last_time, _ = points[-1]
    assert window.points() == points[-POINTS_PER_SPAN:]
    assert (window.now, window.late, window.strays) == (last_time, 1, 1)


@parametrize_feed
def test_window_excludes_repeated_and_consecutive_outlier_timestamps(feed_points):
    valid_points = generate_points(100)
    outlier_count_by_index = {5: 1, 25: 1, 45: 1, 50: 3, 65: 1, 85: 1}
    points = []
    for index, point in enumerate(valid_points):
        points.append(point)
        for offset in range(outlier_count_by_index.get(index, 0)):
            points.append((OUTLIER_TIME + (index + offset) * SAMPLING_INTERVAL, 5.0))
    window = feed_points(RollingFit(span=SPAN), points)
    assert (window.points(), window.late) == (valid_points[-POINTS_PER_SPAN:], 8)


@pytest.mark.parametrize("feed_points", [feed_by_add, feed_by_add_columns, feed_by_extend])
@pytest.mark.parametrize("index", [0, 700, 1990])
def test_decay_excludes_only_the_point_with_a_wrong_year(feed_points, index):
    points = generate_points(2000, HOUR)
    time, y = points[index]
    before, after = points[:index], points[index + 1 :]
    half_life = 30 * SECONDS_PER_DAY
    fit = feed_points(DecayFit(half_life), [*before, (time.replace(year=2027), y), *after])
    assert (fit.n, fit.strays) == (1999, 1)
    assert fit.slope == approx_digits(DecayFit(half_life, before + after).slope, 9)
    assert fit.slope * SECONDS_PER_DAY == approx_digits(1, 3)


def test_grouped_model_window_excludes_an_outlier_timestamp():
    grouped = Grouped(lambda: RollingFit(span=SPAN, model=MultiFit(2)))
    for i, (time, y) in enumerate(generate_points(60)):
        grouped.add("a", [i, i * i], y, at=OUTLIER_TIME if i == 40 else time)
    assert (grouped.n, grouped["a"].strays) == (POINTS_PER_SPAN - 1, 1)


def test_shard_ending_with_an_outlier_timestamp_recovers_after_a_merge():
    points = generate_points(60)
    even_shard = RollingFit([*points[:50:2], OUTLIER_POINT], span=SPAN)
    odd_shard = RollingFit(points[1:50:2], span=SPAN)
    window = even_shard + odd_shard
    window.extend(points[50:])
    assert window.points() == points[-POINTS_PER_SPAN:]


@pytest.mark.parametrize("late_count", [0, 2, 12])
def test_real_gap_applies_immediately_and_survives_late_points(late_count):
    before_gap = generate_points(60)
    after_gap = generate_points(9, start=START + 100 * HOUR)
    window = RollingFit(before_gap[:48], span=SPAN)
    window.add(*after_gap[0])
    assert window.points() == after_gap[:1]
    window.extend(before_gap[48 : 48 + late_count] + after_gap[1:])
    assert (window.points(), window.strays) == (after_gap, 0)


@given(st.permutations(range(40)), st.sampled_from([2, 5, 15]), st.integers(0, 40))
def test_valid_data_gives_the_same_fit_in_any_order(xs, span, split_index):
    points = [(x, x * x % 7) for x in xs]
    shards = points[:split_index], points[split_index:]
    merged = sum(RollingFit(shard, span=span) for shard in shards)
    for window in RollingFit(points, span=span), merged:
        assert window.points() == sorted(points)[-span:]
    assert DecayFit(span, points).slope == approx_digits(DecayFit(span, sorted(points)).slope, 9)


@pytest.mark.parametrize("moved_index", [999, 990, 500])
def test_valid_point_that_arrives_far_too_early_is_restored(moved_index):
    points = [(x, x % 7) for x in range(1000)]
    reordered = points.copy()
    reordered.insert(10, reordered.pop(moved_index))
    assert RollingFit(reordered, span=50).points() == points[-50:]
    assert DecayFit(50, reordered).n == 1000


def test_swapped_halves_and_reversed_data_keep_the_latest_window():
    points = generate_points(200)
    for reordered in points[100:] + points[:100], points[::-1]:
        assert RollingFit(reordered, span=SPAN).points() == points[-POINTS_PER_SPAN:]


def test_rewind_restarts_from_the_points_after_a_clock_reset():
    before_reset = generate_points(100)
    after_reset = generate_points(30, start=START + 8 * HOUR)
    window = RollingFit(before_reset + after_reset[:5], span=SPAN)
    assert (window.behind, window.late) == (5, 5)
    assert window.points() == before_reset[-POINTS_PER_SPAN:]

    window = streamfit.from_dict(window.to_dict())
    window.rewind()
    assert (window.behind, window.late, window.points()) == (0, 0, after_reset[:5])

    next_time, _ = after_reset[5]
    later_points = generate_points(99, start=next_time)
    window.extend(later_points)
    assert window.points() == later_points[-POINTS_PER_SPAN:]


def test_rewound_points_are_restored_when_the_original_clock_resumes():
    points = generate_points(200)
    backlog = generate_points(8)
    window = RollingFit(points[:190] + backlog, span=SPAN)
    window.rewind()
    window.extend(points[190:])
    assert window.points() == points[-POINTS_PER_SPAN:]


def test_jump_by_advance_is_reverted_only_by_rewind():
    points = generate_points(50)
    window = RollingFit(points[:45], span=SPAN)
    window.advance(OUTLIER_TIME)
    window.extend(points[45:])
    with pytest.raises(NoFitError, match=r"last 5 point.*2062-01-01.*stepped back"):
        _ = window.slope
    window.rewind()
    assert window.result() == LineFit(points[-POINTS_PER_SPAN:]).result()
