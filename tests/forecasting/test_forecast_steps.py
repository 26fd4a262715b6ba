"""A level shift is not a trend, and a random walk is not seasonal. The series are synthetic."""

import random
from itertools import accumulate

import pytest

from streamfit import Trend

START = 1_767_225_600
HOUR = 3600


def create_random_walk_trend(seed):
    """Return a `Trend` of 300 readings of a random walk with drift, ten minutes apart."""
    rng = random.Random(seed)
    ys = accumulate(rng.gauss(0.1, 1) for _ in range(300))
    return Trend((START + 600 * i, y) for i, y in enumerate(ys))


@pytest.mark.parametrize("shift_index", [100, 184, 400])
@pytest.mark.parametrize("shift_size", [500, -100])
@pytest.mark.parametrize("seed", range(5))
def test_level_shift_causes_no_overshoot_or_steep_rate(shift_index, shift_size, seed):
    rng = random.Random(seed)
    start = START + rng.randrange(100) * HOUR
    trend = Trend()
    for i in range(shift_index + 30):
        level = shift_size if i >= shift_index else 0
        trend.add(start + i * HOUR, level + rng.gauss(0, 1))
        if i > shift_index + 2:
            forecast = trend.result()
            assert forecast.level / shift_size < 1.05
            relative_hourly_rate = abs(forecast.rate * HOUR / shift_size)
            assert forecast.direction() == "unclear" or relative_hourly_rate < 1 / 40


def test_short_random_walk_seldom_has_daily_seasonality():
    assert sum(create_random_walk_trend(seed).result().daily for seed in range(100)) <= 8
