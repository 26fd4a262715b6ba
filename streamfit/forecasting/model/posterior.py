"""The predictive distributions of one scale, and their quantiles.

A distribution is a list of components: a mixture of Student's t distributions that share their
degrees of freedom.
"""

from collections.abc import Sequence
from math import erfc, exp, expm1, inf, log, log1p, pi, sqrt

from streamfit.core.summary import make_named_tuple
from streamfit.forecasting.history.bins import Bin
from streamfit.forecasting.model.mixture import (
    JUMP_SIGMAS,
    Member,
    Mixture,
    Observation,
    WeightedMember,
)
from streamfit.regression.distributions import invert_t_tail

# The greatest tail probability that the quantile functions accept. It approximates the median.
MAX_TAIL = 0.499
# Degrees of freedom of a future reading. Real readings have heavier tails than a long history
# suggests.
MAX_READING_DOF = 6

# The factor on the slope disturbance in a forecast. Real rates change in rare large steps, so the
# future slope varies more than the past one did.
_FUTURE_SLOPE_DISTURBANCE_FACTOR = 2.0
# The fraction of past jumps that is expected to recur in a span of the same length.
_JUMP_RECURRENCE_FRACTION = 0.3
# The standard deviation of a recurring jump, as a fraction of its past size.
_JUMP_RELATIVE_SIGMA = 0.3
# Structural breaks, which are rate changes of a kind not yet seen, expected per span of history.
_BREAKS_PER_HISTORY_SPAN = 0.3
# The standard deviation of a structural break, as a fraction of the rate.
_BREAK_RELATIVE_SIGMA = 0.2
# Iterations of the quantile search, enough for pure bisection to reach the precision of a float.
_MAX_QUANTILE_ITERATIONS = 60

type Component = tuple[float, float, float]  # weight, mean, variance


class Posterior:
    """The mixture of one scale, updated to the time of the last reading.

    Attributes:
        dof: The residual degrees of freedom. Below 1, every interval is infinite.
        level: The posterior mean of the level at the last reading, without seasonality.
        rate: The posterior mean of the slope, per unit of t.
        reading_variance: The variance of one reading about the level.
    """

    def __init__(
        self,
        mixture: Mixture,
        open_bin: Bin | None,
        now: float,
        current_y: float,
        history_span: float,
    ) -> None:
        """Update the models of `mixture` with the readings that follow its last complete bin.

        Args:
            mixture: The models, fitted to the complete bins (groups of adjacent readings).
            open_bin: The bin that is still filling, if any. It is ignored if it has one reading.
            now: The t (normalized x) of the last reading.
            current_y: The deseasonalized y of the last reading, or its replacement if a spike.
            history_span: The range of t of the whole series.
        """
        self._bin_spacing = mixture.bin_spacing
        self._scale_span = mixture.span
        self._history_span = history_span
        self._jump_sizes = mixture.jump_sizes
        members = mixture.likely_members
        last_t = mixture.last_t
        if open_bin and open_bin.n > 1:
            observation = mixture.create_observation(open_bin, last_t, is_restart=False)
            if jump_size := _measure_jump(mixture.best_member, observation):
                observation = observation._replace(is_restart=True)
                self._jump_sizes = [*self._jump_sizes, jump_size]
            members = [
                make_named_tuple(Member, (model, model.run_filter(state, [observation]), log_prior))
                for model, state, log_prior in members
            ]
            last_t = open_bin.t
        weighted = mixture.assign_weights(members)
        if dt := (now - last_t) / self._bin_spacing:
            weighted = _update_with_reading(weighted, dt, current_y)

        self._members = weighted
        self._process_noise_weight = sum(
            [member.weight for member in weighted if member.model.has_process_noise]
        )
        self.dof = weighted[0].state.dof
        self.level = sum([member.weight * member.state.level for member in weighted])
        slope = sum([member.weight * member.state.slope for member in weighted])
        self.rate = slope / self._bin_spacing
        self.reading_variance = sum(
            [member.weight * member.reading_variance for member in weighted]
        )

    @property
    def level_variance(self) -> float:
        """The weighted mean of each model's level variance, without the spread between models."""
        variances = [
            weight * variance_scale * state.var_level
            for weight, _, state, variance_scale, _ in self._members
        ]
        return max(sum(variances), 0.0)

    def get_rate_distribution(self) -> list[Component]:
        """Return the distribution of the current slope, as (weight, mean, variance) per model."""
        spacing = self._bin_spacing
        components = []
        for weight, _, state, variance_scale, _ in self._members:
            variance = variance_scale * max(state.var_slope, 0.0) / spacing / spacing
            components.append((weight, state.slope / spacing, variance))
        return components

    def predict_level(self, horizon: float, noise_fraction: float) -> list[Component]:
        """Return the distribution of the trend's y at `horizon` after the last reading.

        It is a list of (weight, mean, variance), and assumes that no jump occurs. It includes
        `noise_fraction` times the noise variance of a reading. Its last component is for a
        structural break in the rate.
        """
        dt = horizon / self._bin_spacing
        components = []
        for weight, model, state, variance_scale, reading_variance in self._members:
            mean, variance = model.predict_level(state, dt, _FUTURE_SLOPE_DISTURBANCE_FACTOR)
            variance = variance_scale * variance + noise_fraction * reading_variance
            components.append((weight, mean, variance))
        return self._add_structural_break(components, horizon)

    def predict_reading(self, horizon: float) -> list[Component]:
        """Return the distribution of y at `horizon` after the last reading, with noise and jumps.

        It is a list of (weight, mean, variance). Past jumps recur at Poisson times.
        """
        jump_free = self.predict_level(horizon, noise_fraction=1.0)
        jump_sizes = self._jump_sizes
        expected_count = _JUMP_RECURRENCE_FRACTION * len(jump_sizes) * horizon / self._scale_span
        if not expected_count > 0:
            return jump_free
        probability = -expm1(-expected_count)  # of at least one jump
        # The expected number of further recurrences of each past jump, given that one has occurred.
        further_count = (expected_count / probability - 1) / len(jump_sizes)
        mean, variance = compute_mixture_moments(jump_free)
        mean += further_count * sum(jump_sizes)
        variance += further_count * sum([size * size for size in jump_sizes])
        weight = probability / len(jump_sizes)
        return scale_component_weights(jump_free, 1 - probability) + [
            (weight, mean + size, variance + (_JUMP_RELATIVE_SIGMA * size) ** 2)
            for size in jump_sizes
        ]

    def _add_structural_break(self, components: list[Component], horizon: float) -> list[Component]:
        """Return `components` mixed with a wider one, for a change of rate before `horizon`.

        Each is (weight, mean, variance), and `horizon` is the time ahead. A break is less probable
        the better the white-noise model explains the series.
        """
        probability = -expm1(-_BREAKS_PER_HISTORY_SPAN * abs(horizon) / self._history_span)
        probability *= self._process_noise_weight
        mean, variance = compute_mixture_moments(components)
        break_sigma = _BREAK_RELATIVE_SIGMA * self.rate * horizon
        break_component = probability, mean, variance + break_sigma * break_sigma
        return [*scale_component_weights(components, 1 - probability), break_component]


def scale_component_weights(components: Sequence[Component], factor: float) -> list[Component]:
    """Return the (weight, mean, variance) `components` with each weight multiplied by `factor`."""
    return [(weight * factor, mean, variance) for weight, mean, variance in components]


def compute_mixture_moments(components: Sequence[Component]) -> tuple[float, float]:
    """Return the mean of a mixture, and its variance if its components were normal.

    Each of `components` is (weight, mean, variance).
    """
    mixture_mean = sum([weight * mean for weight, mean, _ in components])
    variances = [
        weight * (variance + (mean - mixture_mean) * (mean - mixture_mean))
        for weight, mean, variance in components
    ]
    return mixture_mean, sum(variances)


def compute_upper_quantile(components: Sequence[Component], dof: int, tail: float) -> float:
    """Return the value that a mixture of t distributions exceeds with probability `tail` (< 0.5).

    Each of `components` is (weight, mean, variance), and has `dof` degrees of freedom. The result
    is approximate, and is infinite if `dof` is below 1.
    """
    if dof < 1:
        return inf
    t = invert_t_tail(2 * tail, dof)
    quantiles = [mean + t * sqrt(variance) for _, mean, variance in components]
    low, high = min(quantiles), max(quantiles)  # these bracket the mixture's quantile
    if not low < high < inf:
        return high

    # Wallace's map from t to normal, z = c·√log(1 + t²/ν), with c chosen to be exact at this tail.
    # Here z is also divided by √2, as `erfc` requires.
    c = invert_t_tail(2 * tail, 1e9) / sqrt(2 * log1p(t * t / dof))
    terms = [
        (weight, mean, 1 / sqrt(dof * variance + 1e-300)) for weight, mean, variance in components
    ]
    value = sum([weight * quantile for (weight, _, _), quantile in zip(terms, quantiles)])
    # A Newton step leaves about the square of the error in a tail, but not between two modes.
    tolerance = 0.1 if tail < 0.25 else 1e-4
    for _ in range(_MAX_QUANTILE_ITERATIONS):
        # The distribution function is inlined, since each threshold crossing takes many quantiles.
        doubled_tail = density = 0.0
        for weight, mean, inverse_width in terms:
            u = (value - mean) * inverse_width
            root = sqrt(log1p(u * u)) + 1e-300
            z = c * root
            doubled_tail += weight * erfc(z if u > 0 else -z)
            density += weight * exp(-z * z) * inverse_width * abs(u) / ((1 + u * u) * root)
        if doubled_tail > 2 * tail:
            low = value
        else:
            high = value
        # Newton's method on the logarithm of the tail, which is nearly linear, or else bisection.
        log_error = log(doubled_tail / (2 * tail)) if doubled_tail > 0 else -inf
        value += log_error * doubled_tail / (density * c * 2 / sqrt(pi)) if density > 0 else inf
        if not low <= value <= high:
            value = low / 2 + high / 2
        elif abs(log_error) < tolerance:
            break
    return value


def compute_lower_quantile(components: Sequence[Component], dof: int, tail: float) -> float:
    """Return the value that a mixture of t distributions falls below with probability `tail`.

    Each of `components` is (weight, mean, variance), and has `dof` degrees of freedom. The result
    is approximate, and is -inf if `dof` is below 1.
    """
    mirrored = [(weight, -mean, variance) for weight, mean, variance in components]
    return -compute_upper_quantile(mirrored, dof, tail)


def _update_with_reading(
    members: Sequence[WeightedMember], dt: float, y: float
) -> list[WeightedMember]:
    """Return the models `members`, Kalman-filtered through a reading `y`, `dt` bin spacings later.

    The level restarts if the reading is a jump. The weights are unchanged, because one reading says
    little about which model is right.
    """
    best = max(members)
    noise_variance = best.reading_variance / best.variance_scale
    is_restart = bool(_measure_jump(best, Observation(dt, y, noise_variance)))
    updated = []
    for weight, model, state, variance_scale, reading_variance in members:
        observation = dt, y, reading_variance / variance_scale, 0.0, is_restart
        new_state = model.run_filter(state, (observation,), is_scored=False)
        fields = weight, model, new_state, variance_scale, reading_variance
        updated.append(make_named_tuple(WeightedMember, fields))
    return updated


def _measure_jump(member: WeightedMember, observation: Observation) -> float:
    """Return the y of `observation` minus the prediction of the model `member`, if it is a jump.

    A jump exceeds `JUMP_SIGMAS` standard deviations. Return 0.0 for any smaller difference.
    """
    mean, variance = member.model.predict_level(member.state, observation.dt)
    innovation = observation.y - mean
    max_square = JUMP_SIGMAS**2 * member.variance_scale * (variance + observation.noise_variance)
    return innovation if innovation * innovation > max_square else 0.0
