"""The commands detect wrong timestamps from the order of the rows. The rows are synthetic."""

import random
from datetime import datetime, timedelta

import pytest
from support import ROOT, make_hourly_points, write_csv

from streamfit import LineFit, read_points
from streamfit.monitoring.arrival_order import ArrivalOrder

XY_FLAGS = "-x", "x", "-y", "y"


def generate_rising_rows(count=576, minutes=5):
    """Return `count` noisy rows, `minutes` apart, that rise from 50 to 88."""
    rng = random.Random(0)
    ys = [50 + 38 * index / count + rng.gauss(0, 0.1) for index in range(count)]
    return make_hourly_points(ys, minutes)


def shift_timestamps(rows, indices, days):
    """Return `rows` with the timestamps at `indices` moved `days` into the future."""
    return [
        (x + timedelta(days=days) if index in indices else x, y)
        for index, (x, y) in enumerate(rows)
    ]


@pytest.mark.parametrize(("outlier_indices", "days"), [([300, 301, 302], 90), ([300], 3)])
@pytest.mark.parametrize("extra_flags", [(), ("--window", 600)], ids=str)
@pytest.mark.parametrize("command", ["fit", "watch"])
def test_later_rows_identify_outlier_timestamps(
    run_cli, command, extra_flags, outlier_indices, days
):
    rows = generate_rising_rows()
    last_x, _ = rows[-1]
    path = write_csv("log.csv", shift_timestamps(rows, outlier_indices, days))
    arguments = command, path, *extra_flags, "--above", 90
    record = run_cli.json(*arguments, "--within", "1d", status=3)[-1]
    assert record["n"] == 576
    assert record["forecast"]["stray_count"] == len(outlier_indices)
    assert record["forecast"]["now"] == last_x.isoformat()
    assert record["forecast"]["level"] == pytest.approx(88, abs=0.3)
    assert record["slope"] == LineFit(read_points(path)).slope
    run_cli(*arguments, "--within", "1h")


def test_every_command_excludes_the_same_outlier_timestamps(run_cli):
    rows = shift_timestamps(generate_rising_rows(60_000, minutes=1), [100, 101, 102], days=90)
    expected = run_cli.json("fit", write_csv("log.csv", rows))
    assert expected[0]["forecast"]["stray_count"] == 3
    assert run_cli.json("fit", "log.csv", "--jobs", 2) == expected
    assert run_cli.json("watch", "log.csv", "--every", 10**6) == expected
    for name, part in ("a", rows[:30_000]), ("b", rows[30_000:]):
        run_cli("fit", write_csv(f"{name}.csv", part), "--save", f"{name}.json")
    assert run_cli.json("merge", "a.json", "b.json") == expected
    for row_count in 59_998, 59_999, 60_000, 60_000:  # as under cron
        path = write_csv("growing.csv", rows[:row_count])
        records = run_cli.json("watch", path, "--state", "state", "--every", 10**6)
    assert records == expected


def test_outlier_timestamps_are_tracked_for_each_key(run_cli):
    valid_rows = generate_rising_rows()
    shifted_rows = shift_timestamps(valid_rows, [300, 301, 302], days=90)
    rows = [(*row, key) for pair in zip(shifted_rows, valid_rows) for row, key in zip(pair, "ab")]
    path = write_csv("log.csv", rows, "x,y,k")
    records = run_cli.json("fit", path, *XY_FLAGS, "--by", "k", "--above", 99)
    assert [record["forecast"]["stray_count"] for record in records] == [3, 0]


@pytest.mark.parametrize("row_count", [12, 60, 576])
@pytest.mark.parametrize("minutes", [1, 5])
def test_reordering_valid_rows_does_not_change_the_report(run_cli, row_count, minutes):
    rows = generate_rising_rows(row_count, minutes)
    permutations = [rows[::-1], rows[::2] + rows[1::2], rows[-3:] + rows[:-3], rows[9:] + rows[:9]]
    permutations += [random.Random(seed).sample(rows, row_count) for seed in range(8)]
    expected = run_cli.json("fit", write_csv("log.csv", rows), "--above", 99)
    for permutation in permutations:
        assert run_cli.json("fit", write_csv("log.csv", permutation), "--above", 99) == expected


def test_rows_after_an_outage_are_not_outliers(run_cli):
    rows = shift_timestamps(generate_rising_rows(), range(570, 576), days=90)
    last_x, _ = rows[-1]
    [record] = run_cli.json("fit", write_csv("log.csv", rows))
    assert record["forecast"]["now"] == last_x.isoformat()
    assert record["forecast"]["strays"] == []


@pytest.mark.parametrize("command", ["fit", "watch"])
@pytest.mark.parametrize("extra_flags", [(), ("--window", "6h")], ids=str)
def test_forecast_follows_the_second_pass_of_a_repeated_hour(run_cli, command, extra_flags):
    arguments = command, "autumn_clock_change.csv", "--above", 139, *extra_flags
    forecast = run_cli.json(*arguments, status=3)[-1]["forecast"]
    assert forecast["level"] == pytest.approx(140, abs=0.1)
    assert forecast["rate"] * 3600 == pytest.approx(6, rel=0.02)


@pytest.mark.parametrize("shift_minutes", [-60, 60], ids=["autumn", "spring"])
@pytest.mark.parametrize("minutes", [1, 5])
def test_rate_is_stable_across_a_daylight_saving_change(run_cli, shift_minutes, minutes):
    rng = random.Random(1)
    start = datetime(2026, 10, 24, 21)
    rows = []
    for elapsed in range(0, 900, minutes):
        clock_minutes = elapsed + shift_minutes if elapsed >= 360 else elapsed
        y = 100 + elapsed / 10 + rng.gauss(0, 0.01)
        rows.append((start + timedelta(minutes=clock_minutes), y))
    records = run_cli.json("watch", write_csv("log.csv", rows), "--above", 138, status=3)
    warmup_count = 100 // minutes
    for (_, y), record in zip(rows[warmup_count:], records[warmup_count:]):
        assert record["forecast"]["rate"] * 3600 == pytest.approx(6, rel=0.05)
        assert record["forecast"]["level"] == pytest.approx(y, abs=0.25 * minutes)
        assert y < 138.1 or record["alerts"][0]["state"] == "beyond"


@pytest.mark.parametrize("command", ["fit", "merge"])
def test_short_newer_file_given_first_is_not_an_outlier(run_cli, command):
    rows = make_hourly_points(
        [50 + index % 2 / 10 for index in range(300)] + [95] * 12, interval_minutes=10
    )
    paths = [write_csv("new", rows[300:]), write_csv("old", rows[:288])]
    if command == "merge":
        for path in paths:
            run_cli("fit", path, "--save", f"{path}.json")
        paths = [f"{path}.json" for path in paths]
    [record] = run_cli.json(command, *paths, "--above", 90, status=3)
    assert record["forecast"]["stray_count"] == 0


@pytest.mark.parametrize("late_indices", [[130], [130, 131], [120, 121]])
@pytest.mark.parametrize("following_count", [0, 1, 5])
def test_late_rows_are_not_a_daylight_saving_change(run_cli, late_indices, following_count):
    rows = make_hourly_points(
        [50 + index % 2 / 10 for index in range(140)] + [95] * 50, interval_minutes=1
    )
    timely_indices = [index for index in range(170) if index not in late_indices]
    indices = [*timely_indices, *late_indices, *range(170, 170 + following_count)]
    path = write_csv("log.csv", [rows[index] for index in indices])
    run_cli("fit", path, "--above", 90, status=3)


def test_format_3_state_restores_its_arrival_order(run_cli):
    """The state has 40 readings, with the 10th to 12th dated 90 days ahead, then 30 rows of NA."""
    state_path = ROOT / "tests" / "saved" / "format-3" / "bookmarks" / "arrivals.json"
    [record] = run_cli.json("merge", state_path, "--above", 99, status=1)
    assert record["n"] == 40
    assert record["forecast"]["stray_count"] == 3


@pytest.mark.parametrize("extra_flags", [(), ("--by", "host")], ids=str)
def test_series_is_stale_after_many_rows_of_zero_weight(run_cli, extra_flags):
    points = make_hourly_points([50 + index % 2 for index in range(400)])
    rows = [(x, y, int(index < 40), "a") for index, (x, y) in enumerate(points)]
    path = write_csv("log", rows, header="x,y,w,host")
    flags = *XY_FLAGS, "--weight", "w", "--above", 90, *extra_flags
    [record] = run_cli.json("fit", path, *flags, status=1)
    assert record["alerts"] == [{"above": 90, "state": "unknown"}]


@pytest.mark.parametrize("key_choices", [(), ("a", "b")], ids=str)
@pytest.mark.parametrize("seed", range(20))
def test_columns_with_zero_weights_are_recorded_like_single_rows(key_choices, seed):
    rng = random.Random(seed)
    zero_weight_start = rng.randrange(300)
    xs = list(range(300))
    ys = [rng.random() for _ in xs]
    weights = [int(x < zero_weight_start and rng.random() < 0.9) for x in xs]
    keys = [rng.choice(key_choices) for _ in xs] if key_choices else []
    expected, actual = ArrivalOrder(), ArrivalOrder()
    for x, y, weight in zip(xs, ys, weights):
        expected.record_row(keys[x] if keys else None, x, y, weight)
    actual.record_columns([xs, ys, weights], keys, skipped_indices=[])
    assert vars(actual) == vars(expected)
