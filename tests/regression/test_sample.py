"""`Sample`: uniformity across merges, and reproducibility with a seed."""

import random
from collections import Counter
from datetime import datetime
from itertools import pairwise

import pytest
import scipy.stats

import streamfit
from streamfit import Sample


@pytest.mark.parametrize("has_shared_seed", [False, True])
@pytest.mark.parametrize("boundaries", [(0, 200), (0, 3, 10, 200), (0, 100, 150)], ids=str)
def test_merged_samples_are_uniform(boundaries, has_shared_seed):
    """The shards can be of very unequal size, and points can be added after the merge."""
    trial_count = 1000
    inclusion_counts = Counter()
    first_half_histogram = Counter()  # trials by their number of sampled x below 100
    for trial in range(trial_count):
        shards = []
        for start, stop in pairwise(boundaries):
            seed = trial * 1000 + (0 if has_shared_seed else start)
            shards.append(Sample(10, [(x, 0) for x in range(start, stop)], seed=seed))
        merged = sum(shards)
        merged.extend((x, 0) for x in range(boundaries[-1], 200))
        assert (merged.n, len(set(merged.xs))) == (200, merged.size) == (200, 10)
        inclusion_counts.update(merged.xs)
        first_half_count = sum(x < 100 for x in merged.xs)
        first_half_histogram[min(max(first_half_count, 2), 8)] += 1  # pools the sparse tails
    assert scipy.stats.chisquare([inclusion_counts[x] for x in range(200)]).pvalue > 0.001

    distribution = scipy.stats.hypergeom(200, 100, 10)
    probabilities = distribution.cdf(2), *distribution.pmf(range(3, 8)), distribution.sf(7)
    expected = [trial_count * probability for probability in probabilities]
    observed = [first_half_histogram[count] for count in range(2, 9)]
    assert scipy.stats.chisquare(observed, expected).pvalue > 0.001


def test_seed_determines_the_sample_regardless_of_batching():
    points = [(x, x / 2) for x in range(5000)]
    sample = Sample(20, points, seed=3)
    resumed = streamfit.from_dict(Sample(20, points[:777], seed=3).to_dict())
    resumed.add_columns(*zip(*points[777:]))
    assert sample.result() == resumed.result() != Sample(20, points, seed=4).result()
    assert sample.xs == sorted(sample.xs) == [2 * y for y in sample.ys]


def test_copies_without_a_seed_draw_independently():
    empty_sample = Sample(20)
    first, second = empty_sample.copy(), empty_sample.copy()
    for sample in first, second:
        random.seed(0)
        sample.extend((x, 0) for x in range(5000))
        assert sample.n == 5000  # the read flushes the buffer under this seed
    assert first.xs != second.xs


def test_result_preserves_times_and_weights():
    time = datetime(2026, 1, 1)
    assert Sample(3, [(time, 2, 0.5)]).result() == ([time], [2], [0.5])
