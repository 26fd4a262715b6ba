"""The state of a `Trend`: its content, size and saved form, and its independence of order."""

import gc
import itertools
import json
import math
import pickle
import random
import tracemalloc
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NUMBERS, ROOT, VALUE_GENERATORS, WEIGHTS, generate_column, generate_noisy_line

import streamfit
from streamfit import (
    Alert,
    Grouped,
    LineFit,
    NoFitError,
    OutlierGate,
    RollingFit,
    StateError,
    Trend,
)
from streamfit.core.serialization.encoding import decode_column, encode_column
from streamfit.forecasting.trend import HistorySummary

START = datetime(2026, 1, 1, tzinfo=UTC)

SAVED_DIRECTORY = ROOT / "tests" / "saved"


def generate_long_series():
    """Return the 200 days of synthetic hourly points whose halves are in saved/*/trends."""
    return [(START + timedelta(hours=i), 40 + i / 480 + i * 7 % 5 / 10) for i in range(4800)]


def generate_seasonal_walk(count, seed=0):
    """Return a random walk with daily seasonality and one reset, sampled every ten minutes."""
    rng = random.Random(seed)
    level = 0.0
    points = []
    for i in range(count):
        reset_size = 250 if i == 600 else 0
        level += rng.gauss(0.5, 0.2) - reset_size
        points.append((START + timedelta(minutes=10 * i), level + 4 * math.sin(i / 144 * math.tau)))
    return points


def format_results(forecast):
    """Return the estimates, a crossing and an interval of `forecast` as text with all bits."""
    crossing = forecast.until(forecast.line.intercept if forecast.axis == "numbers" else 1000)
    return repr(
        (forecast.to_dict(), crossing.to_dict(), forecast.prediction_interval(forecast.now))
    )


def compute_reference_buckets(xs):
    """Return the sorted (first x, last x, count) of the buckets of all but the last 64 `xs`.

    It applies the definition in `streamfit.forecasting.history.buckets` directly, in fractions.
    """
    exact_xs = sorted(map(Fraction, xs))

    def compute_keys(level):
        """Return the cell key of each x on the grid of `level`."""
        return [x // (86_400 * Fraction(2) ** level) for x in exact_xs]

    too_fine_level, top_level = -1122, 1100
    while top_level - too_fine_level > 1:
        middle_level = (too_fine_level + top_level) // 2
        if len(set(compute_keys(middle_level))) <= 32:
            top_level = middle_level
        else:
            too_fine_level = middle_level
    bottom_level = max(top_level - 20, -1121)

    xs_by_cell = defaultdict(list)
    unassigned_indices = range(len(exact_xs) - 64)
    for level in range(top_level, bottom_level - 1, -1):
        keys = compute_keys(level)
        split_keys = sorted(set(keys))[-8:] if level > bottom_level else []
        for i in unassigned_indices:
            if keys[i] not in split_keys:
                xs_by_cell[level, keys[i]].append(exact_xs[i])
        unassigned_indices = [i for i in unassigned_indices if keys[i] in split_keys]
    return sorted((cell_xs[0], cell_xs[-1], len(cell_xs)) for cell_xs in xs_by_cell.values())


@pytest.mark.parametrize("shape", VALUE_GENERATORS)
def test_buckets_match_reference_definition(shape):
    xs = generate_column(shape, 900)
    trend = Trend(zip(xs, generate_column("uniform", 900, 1)))
    buckets = trend.state.compact_readings(86_400).list_buckets()
    actual = sorted((bucket.first, bucket.last, bucket.n) for bucket in buckets)
    assert actual == compute_reference_buckets(xs)


def test_slots_hold_last_168_cells_of_bucketed_points():
    points = [(1000 * i + i % 7, i * 0.1, 1 + i % 3) for i in range(3000)]
    expected = defaultdict(lambda: numpy.zeros(3, object))
    for x, y, weight in points[:-64]:
        expected[x // 10_800] += weight, weight * x, weight * Fraction(y)
    slots = Trend(points).state.compact_readings(86_400).slots
    x_unit, y_unit, weight_unit = (Fraction(1, 2**scale) for scale in slots.scales)
    actual = [
        (key, weight * weight_unit, sum_x * weight_unit * x_unit, sum_y * weight_unit * y_unit)
        for key, weight, sum_x, sum_y in slots.iter_rows()
    ]
    assert actual == [(key, *sums) for key, sums in expected.items()][-168:]


@pytest.mark.parametrize("shape", VALUE_GENERATORS)
@pytest.mark.parametrize("count", [20, 65, 130, 700])
def test_any_order_or_sharding_gives_same_bits(shape, count):
    points = list(zip(generate_column(shape, count), generate_column("two decimals", count, 1)))
    combined = Trend(points)
    random.Random(count).shuffle(points)
    incremental = Trend()
    for point in points[: count // 3]:
        incremental.add(*point)
        assert incremental.n  # reading `n` flushes the buffer, so each point is added separately
    shards = [incremental, *[Trend(iter(points[count // 3 + k :: 4])) for k in range(4)]]
    merged = sum(streamfit.from_dict(shard.to_dict()) for shard in reversed(shards))
    assert merged.to_dict() == combined.to_dict()
    assert format_results(merged.result()) == format_results(combined.result())


@given(st.lists(st.tuples(NUMBERS, NUMBERS, WEIGHTS), min_size=2, max_size=70))
def test_line_matches_line_fit_and_intervals_are_ordered(points):
    trend, fit = Trend(points), LineFit(points)
    assert (trend.n, trend.ready) == (fit.n, fit.ready)
    if fit.ready:
        forecast = trend.result()
        assert trend.line == forecast.line == fit.result()
        assert repr((trend.slope, trend.intercept, trend.r2)) == repr(
            (fit.slope, fit.intercept, fit.r2)
        )
        low, high = forecast.rate_interval()
        assert low <= forecast.rate <= high
        crossing = forecast.until(points[0][1])
        times = [forecast.now, crossing.earliest, crossing.x, crossing.latest]
        times = [x for x in times if x is not None]
        assert times == sorted(times)
        assert "nan" not in f"{forecast} {crossing}"


@pytest.mark.parametrize("start", [0, -(86_400 << 6), 86_400 << 39])
def test_shuffled_points_on_cell_boundaries_give_same_state(start):
    boundaries = [start + 86_400.0 * k for k in range(-15, 15)]
    xs = [
        x
        for boundary in boundaries
        for x in (boundary, math.nextafter(boundary, -math.inf), int(boundary) - 1)
    ] * 30
    points = list(zip(xs, generate_column("uniform", len(xs))))
    assert Trend(iter(random.Random(0).sample(points, len(xs)))) == Trend(sorted(points))


@pytest.mark.parametrize("disorder", ["none", "late", "ties", "strays"])
def test_forecasting_after_every_point_changes_no_bits(disorder):
    points = generate_seasonal_walk(900)
    if disorder == "late":
        points = [points[i - 90 if i > 90 and i % 41 == 0 else i] for i in range(900)]
    elif disorder == "ties":
        points = [(points[i // 3 * 3][0], y) for i, (_, y) in enumerate(points)]
    elif disorder == "strays":
        for i, year in (50, 1970), (200, 2062), (400, 2070):
            x, y = points[i]
            points[i] = x.replace(year=year), y
    trend = Trend()
    for count, point in enumerate(points, 1):
        trend.add(*point)
        if count <= 3:
            continue
        forecast = trend.result()
        actual = format_results(forecast)
        if count % 7 == 0:
            assert actual == format_results(Trend(points[:count]).result())
        if count % 31 == 0:
            assert actual == format_results(pickle.loads(pickle.dumps(trend)).result())
    assert (len(forecast.resets), forecast.daily) == (1, True)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_arrays_give_same_state_as_lists(is_shuffled):
    rng = numpy.random.default_rng(0)
    xs = numpy.datetime64("2026-01-01") + (numpy.arange(20_000) // 50).astype("timedelta64[m]")
    columns = (
        rng.permutation(xs) if is_shuffled else xs,
        rng.normal(size=20_000),
        rng.random(20_000),
    )
    trend = Trend()
    trend.add_columns(*columns)
    assert trend == Trend(zip(*[values.tolist() for values in columns]))


def test_cleared_trend_accepts_another_kind_of_x():
    trend = Trend(generate_seasonal_walk(100))
    trend.clear()
    trend.extend(generate_noisy_line(100))
    assert trend.result() == Trend(generate_noisy_line(100)).result()


def test_forecast_is_same_through_grouped_outlier_gate_and_rolling_fit():
    points = generate_seasonal_walk(500)
    expected = Trend(points).result()
    groups = Grouped(Trend)
    groups.extend((key, x, y) for x, y in points for key in "ab")
    assert groups["a"].result() == expected == pickle.loads(pickle.dumps(expected))
    assert groups["b"].now == points[-1][0]
    gate = OutlierGate(Trend(), z=50)
    gate.extend([*points[:300], (points[300][0], 1e9), *points[300:]])
    assert gate.result() == expected
    assert RollingFit(points, size=200).forecast() == Trend(points[-200:]).result()
    assert RollingFit(points, span=timedelta(days=1)).forecast() == Trend(points[-144:]).result()
    with pytest.raises(NoFitError, match="too few points"):
        RollingFit(size=5).forecast()


@pytest.mark.parametrize(
    ("count", "max_bytes"), [(10, 4_000), (30, 6_000), (2000, 60_000), (30_000, 300_000)]
)
def test_memory_usage_is_bounded(count, max_bytes):
    rng = random.Random(0)

    def measure_peak_memory():
        """Fill a `Trend`, and return the greatest traced memory, in bytes, near the end."""
        peak_bytes = 0
        trend = Trend()
        for i in range(count):
            trend.add(START + timedelta(seconds=i), i % 9000 + rng.random())
            if i % 4000 == 9:
                trend.result()
            if i % 211 == 9 and i > count - 5000:
                gc.collect()
                peak_bytes = max(peak_bytes, tracemalloc.get_traced_memory()[0])
        return peak_bytes

    measure_peak_memory()  # fills the library's caches before tracing starts
    tracemalloc.start()
    try:
        assert 0 < measure_peak_memory() < max_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("count", "max_bytes"), [(40, 1000), (288, 3300), (525_600, 16_000)])
def test_saved_size_is_bounded(count, max_bytes):
    trend, rng = Trend(), numpy.random.default_rng(0)
    trend.add_columns(1.8e9 + 60 * numpy.arange(count), rng.normal(50, 1, count))
    assert len(json.dumps(trend.to_dict(), separators=(",", ":"))) < max_bytes


@given(
    st.lists(st.integers(-(2**70), 2**70) | st.sampled_from([0, -128, 2**3000])), st.integers(0, 99)
)
def test_column_encoding_round_trips_and_ignores_scale(values, scale):
    text = encode_column(values, scale)
    decoded, decoded_scale = decode_column(text, len(values))
    assert [Fraction(v, 2**decoded_scale) for v in decoded] == [
        Fraction(v, 2**scale) for v in values
    ]
    assert encode_column([8 * value for value in values], scale + 3) == text


def test_small_format2_state_loads_and_accepts_more_points():
    points = [
        (START + timedelta(hours=i), 20 + i / 8 + i * 7 % 5 / 10, 1 + i % 2) for i in range(900)
    ]
    saved = streamfit.load(SAVED_DIRECTORY / "format-2" / "trend.json")
    assert saved.line == Trend(points[:70]).line
    assert saved.result().rate * 3600 == pytest.approx(1 / 8, rel=0.01)
    saved.extend(points[70:])
    assert saved == Trend(points)


@pytest.mark.parametrize("version", [2, 3])
def test_long_saved_state_forecasts_merges_and_detects_rate_change(version):
    points = generate_long_series()
    directory = SAVED_DIRECTORY / f"format-{version}" / "trends"
    pickled = pickle.loads((directory / "halves.pickle").read_bytes())
    halves = [streamfit.load(directory / f"{name}.json") for name in ("even", "odd")]
    assert halves == pickled
    trend = sum(halves)
    assert trend.line == Trend(points).line
    assert trend.result().rate * 86_400 == pytest.approx(0.05, rel=0.05)
    assert trend.result().level == pytest.approx(points[-1][1], abs=0.5)
    last_x, last_y = points[-1]
    steep_points = [(last_x + timedelta(hours=i + 1), last_y + i / 2) for i in range(40)]
    late_points = [(x + timedelta(minutes=1), y) for x, y in points[-500::9]]
    parts = [*halves, Trend(steep_points), Trend(late_points)]
    combined = sum(parts)
    assert Alert(above=100, within=timedelta(days=3)).check(combined).state == "due"
    for order in itertools.permutations(parts):
        assert streamfit.from_dict(sum(order).to_dict()).to_dict() == combined.to_dict()
    # The buckets of format 2 cannot be split, so only format 3 gives the canonical state.
    assert (combined == Trend(points + steep_points + late_points)) == (version == 3)


def replace_delta_part(table, name, index, text):
    """Replace the first value (`index` 0) or the deltas (`index` 1) of a delta-encoded column."""
    table[name][index] = text


def reverse_column(table, name):
    """Reverse the order of the values in the encoded column `name` of a saved `table`."""
    values, scale = decode_column(table[name], sum(table.get("counts", [])) or table["count"])
    table[name] = encode_column(values[::-1], scale)


@pytest.mark.parametrize(
    ("corrupt_state", "message"),
    [
        (lambda state: state["readings"].update(count=65), "count=65 exceeds max_count=64"),
        (lambda state: state["readings"].update(count=63), "a packed column has"),
        (lambda state: state["readings"].update(w=encode_column([-1] * 64)), "weight"),
        (
            lambda state: replace_delta_part(state["readings"], "x", 1, encode_column([-1] * 63)),
            "must be sorted",
        ),
        (
            lambda state: replace_delta_part(state["readings"], "x", 0, "0x0p0"),
            "must follow the buckets",
        ),
        (lambda state: state["readings"].update(y="0x1p0 " + "/" * 4000), "impossible size"),
        (
            lambda state: state["buckets"].update(level=state["buckets"]["level"] - 1),
            "must each lie in one cell",
        ),
        (lambda state: state["buckets"].update(level=10**9), "buckets.level must be in"),
        (lambda state: state["buckets"].update(counts=[1] * 99), "99 exceeds max_count=21"),
        (lambda state: reverse_column(state["buckets"], "wyy"), "impossible state"),
        (lambda state: replace_delta_part(state["slots"], "key", 0, "0x7p0"), "slots"),
    ],
)
def test_decode_rejects_invalid_state(corrupt_state, message):
    state = HistorySummary().encode_state(Trend(generate_noisy_line(900)).state)
    corrupt_state(state)
    with pytest.raises(StateError, match=message):
        HistorySummary().decode_state(state)


@pytest.mark.parametrize(
    ("corrupt_state", "message"),
    [
        (lambda state: state["buckets"].insert(0, state["buckets"].pop(1)), "in ascending order"),
        (lambda state: state["buckets"].extend(state["buckets"] * 2), "exceeds max_count=32"),
        (lambda state: state["buckets"].pop(), "must end at the same x"),
        (lambda state: state["buckets"][3].update(y=["0x0p0", "0x1p0"]), "extremes"),
        (lambda state: state["recent"].insert(0, state["recent"].pop(1)), "must be sorted"),
    ],
)
def test_decode_rejects_invalid_format2_state(corrupt_state, message):
    state = json.loads((SAVED_DIRECTORY / "format-2" / "trend.json").read_bytes())["state"]
    corrupt_state(state)
    with pytest.raises(StateError, match=message):
        HistorySummary("aware times").decode_state(state)
