"""The inputs of `benchmarks.coverage`: random errors around a known line, and real series."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve, toeplitz
from scipy.signal import lfilter

from streamfit import read_points

SAMPLING_INTERVAL = 300  # seconds between synthetic readings
READINGS_PER_DAY = 86_400 // SAMPLING_INTERVAL
DEFAULT_HISTORY_LENGTH = 1500  # readings
NORMAL_QUANTILE_95 = 1.96  # standard deviations on each side of a 95% interval


class ErrorModel(NamedTuple):
    """A random process of errors around a line.

    Attributes:
        generate_errors: A function of (rng, n) that returns an array of n errors.
        compute_covariance: A function of n that returns the true covariance matrix of n errors.
        history_length: The number of readings that a forecaster is given.
    """

    generate_errors: Callable
    compute_covariance: Callable
    history_length: int = DEFAULT_HISTORY_LENGTH

    @property
    def rate(self):
        """The true slope of the line, per reading."""
        return 0.8 / self.history_length**0.5

    def compute_ideal_width(self):
        """Return the width of the rate's 95% interval by GLS with the true error covariance."""
        n = self.history_length
        design = np.column_stack([np.ones(n), np.arange(n)])
        information = design.T @ solve(self.compute_covariance(n), design, assume_a="pos")
        rate_variance = np.linalg.inv(information)[1, 1]
        return 2 * NORMAL_QUANTILE_95 * rate_variance**0.5


def make_independent_model(generate_errors, variance):
    """Return an `ErrorModel` of `generate_errors(rng, n)`, whose covariance is `variance` × I."""
    return ErrorModel(generate_errors, lambda n: variance * np.eye(n))


def make_autoregressive_model(phi):
    """Return the `ErrorModel` of a stationary AR(1) process with coefficient `phi`, variance 1."""

    def generate_errors(rng, n):
        """Return `n` values of the AR(1) process, starting from its stationary distribution."""
        innovations = rng.normal(size=n) * np.sqrt(1 - phi * phi)
        innovations[0] = rng.normal()
        return lfilter([1], [1, -phi], innovations)

    return ErrorModel(generate_errors, lambda n: toeplitz(phi ** np.arange(n)))


def make_random_walk_model(
    generate_steps, step_variance, noise_std=0.0, history_length=DEFAULT_HISTORY_LENGTH
):
    """Return the `ErrorModel` of a random walk plus Gaussian measurement noise of `noise_std`.

    `generate_steps(rng, n)` returns n independent steps, whose variance is `step_variance`.
    """

    def generate_errors(rng, n):
        """Return the running sum of `n` random steps, plus measurement noise."""
        return np.cumsum(generate_steps(rng, n)) + rng.normal(0, noise_std, n)

    def compute_covariance(n):
        """Return the covariance matrix of `n` noisy observations of the random walk."""
        step_counts = np.arange(1, n + 1)
        return step_variance * np.minimum.outer(step_counts, step_counts) + noise_std**2 * np.eye(n)

    return ErrorModel(generate_errors, compute_covariance, history_length)


def make_gaussian_walk_model(noise_std=0.0, history_length=DEFAULT_HISTORY_LENGTH):
    """Return the `ErrorModel` of a walk with N(0, 0.1²) steps, plus noise of `noise_std`."""
    return make_random_walk_model(
        lambda rng, n: rng.normal(0, 0.1, n),
        step_variance=0.01,
        noise_std=noise_std,
        history_length=history_length,
    )


def make_burst_model(burst_probability):
    """Return the `ErrorModel` of a series that grows only in random bursts.

    Each reading has an exponentially distributed burst with probability `burst_probability`.
    """
    mean_step = 0.02  # about the model's rate, so that the series is flat between bursts

    def generate_steps(rng, n):
        """Return `n` steps of mean zero: a random burst or 0, minus the mean step."""
        has_burst = rng.random(n) < burst_probability
        return has_burst * rng.exponential(mean_step / burst_probability, n) - mean_step

    return make_random_walk_model(generate_steps, mean_step**2 * (2 / burst_probability - 1))


def generate_daily_cycle_errors(rng, n):
    """Return `n` values of a daily sine of amplitude 2 and random phase, plus unit normal noise."""
    days = np.arange(n) / READINGS_PER_DAY + rng.random()
    return 2 * np.sin(2 * np.pi * days) + rng.normal(size=n)


ERROR_MODELS = {
    "Independent": make_independent_model(lambda rng, n: rng.normal(size=n), variance=1),
    "AR(1), 0.7": make_autoregressive_model(0.7),
    "AR(1), 0.99": make_autoregressive_model(0.99),
    "Random walk": make_gaussian_walk_model(),
    "Random walk with noise": make_gaussian_walk_model(noise_std=1),
    "Growth in bursts": make_burst_model(0.05),
    # The ideal estimator knows the cycle, so only the noise counts as variance.
    "Daily cycle": make_independent_model(generate_daily_cycle_errors, variance=1),
    "Spikes: t, 4 degrees": make_independent_model(lambda rng, n: rng.standard_t(4, n), variance=2),
    "A noisy walk, 100 points": make_gaussian_walk_model(noise_std=0.3, history_length=100),
}
# The history is too short to identify these processes, so the rate's interval undercovers.
UNIDENTIFIABLE_ERROR_MODELS = {
    "A walk that hides in the noise": make_gaussian_walk_model(noise_std=8),
    "Four or five bursts": make_burst_model(0.003),
}


def read_real_series(directory):
    """Return {label: list of (xs, ys)} of the CSV gauges in `directory` and their running sums."""
    gauges = []
    for path in sorted(directory.glob("*.csv")):
        xs, ys = zip(*sorted(read_points(path, skip_bad=True)))
        gauges.append((np.array(xs, dtype=object), np.array(ys, dtype=float)))
    return {
        "Server and traffic gauges": gauges,
        "The same, summed into counters": [(xs, np.cumsum(ys)) for xs, ys in gauges],
    }
