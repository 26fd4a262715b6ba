"""State-space models of the bin means of one scale, their Kalman filter, and their weights.

`Mixture` is a Bayesian model average, in which each model is weighted by its restricted likelihood.

Within a model, the unit of time is the bin spacing. Variances are relative to the noise variance of
a typical bin's mean, which is estimated after filtering as the *variance scale*.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import exp, log, sqrt
from typing import NamedTuple

from streamfit.core.summary import make_named_tuple
from streamfit.forecasting.history.bins import Bin, compute_median

# Standard deviations beyond which a deviation is a jump. Normal noise exceeds it once in 16,000.
JUMP_SIGMAS = 4.0

# The relative variance of a diffuse prior.
_DIFFUSE_VARIANCE = 1e7
# A relative variance beside which the observation noise is negligible.
_DOMINANT_VARIANCE = 1e3
# The least relative variance of an innovation. Only rounding errors can make it smaller.
_MIN_INNOVATION_VARIANCE = 1e-9
# Limits on the relative noise variance of a bin's mean, however unequal the weights are.
_MIN_NOISE_VARIANCE = 1e-4
_MAX_NOISE_VARIANCE = 1e12
# The greatest width of a bin, in bin spacings. Beyond it, a mean's variance could become negative.
_MAX_RELATIVE_WIDTH = 1.2
# Readings per bin from which the white-noise model has its full prior weight. With fewer, noise can
# hide a random walk.
_FULL_PRIOR_READING_COUNT = 40
# The posterior weight up to which a model is dropped.
_NEGLIGIBLE_WEIGHT = 0.004
# The likelihood left to a model that does not explain the variance within the bins.
_MIN_WITHIN_BIN_LIKELIHOOD = 0.5
# The fraction of the variance within the bins that counts as noise under any model.
_MIN_NOISE_FRACTION = 0.05


class Observation(NamedTuple):
    """One input of the Kalman filter: the mean of a bin, or a single reading."""

    dt: float  # the time since the previous observation
    y: float
    noise_variance: float
    width: float = 0.0  # the duration over which y is a mean
    is_restart: bool = False  # whether the level restarts at y, after a jump


class FilterState(NamedTuple):
    """The Kalman filter's estimate and its covariance, with the terms of the log likelihood."""

    level: float
    slope: float
    ar: float  # the AR(1) component, which is the part of the level that will decay
    var_level: float
    cov_level_slope: float
    cov_level_ar: float
    var_slope: float
    cov_slope_ar: float
    var_ar: float
    sum_squares: float  # of the standardized innovations
    sum_log_variances: float  # of the innovations
    dof: int


class StateSpaceModel(NamedTuple):
    """A local linear trend with an AR(1) component. The defaults give a line plus white noise."""

    level_disturbance: float = 0.0  # the variance that the level's random walk gains per unit time
    slope_disturbance: float = 0.0  # the variance that the slope's random walk gains per unit time
    ar_variance: float = 0.0  # the stationary variance of the AR(1) component
    ar_time_constant: float = 1.0  # the time in which the AR(1) component decays to 1/e

    @property
    def has_process_noise(self) -> bool:
        """Whether the level can depart from a fixed line, unlike in the white-noise model."""
        return bool(self.level_disturbance or self.slope_disturbance or self.ar_variance)

    @property
    def diffusion_rate(self) -> float:
        """The variance that the level gains per unit time, in the limit of short times."""
        return self.level_disturbance + 2 * self.ar_variance / self.ar_time_constant

    def create_initial_state(self, first: Observation, slope: float, next_dt: float) -> FilterState:
        """Return a Kalman filter state at the `first` observation, with a diffuse prior on `slope`.

        `next_dt` is the time to the second observation, which sets the scale of that prior.
        """
        level_disturbance, slope_disturbance, ar_variance, _ = self
        walk_variance = (level_disturbance + slope_disturbance * next_dt * next_dt) * next_dt
        var_slope = _DIFFUSE_VARIANCE * (1 + ar_variance + walk_variance) / (next_dt * next_dt)
        var_level = first.noise_variance - self.diffusion_rate * first.width / 6
        # The second observation only determines the slope, so the last two fields cancel its terms.
        return FilterState(
            level=first.y,
            slope=slope,
            ar=0,
            var_level=var_level,
            cov_level_slope=0,
            cov_level_ar=0,
            var_slope=var_slope,
            cov_slope_ar=0,
            var_ar=ar_variance,
            sum_squares=0,
            sum_log_variances=-log(var_slope),
            dof=-1,
        )

    def run_filter(
        self,
        state: FilterState,
        observations: Iterable[tuple[float, float, float, float, bool]],
        is_scored: bool = True,
    ) -> FilterState:
        """Return the state of the Kalman filter after `observations`, starting from `state`.

        Each observation is (time step, y, noise variance, duration averaged over, whether the level
        restarts at y). Only those without a restart update the likelihood terms and `dof`, and only
        if `is_scored`.
        """
        # This is the inner loop of a forecast, so the 3×3 matrix algebra is inlined on locals.
        level_disturbance, slope_disturbance, ar_variance, ar_time_constant = self
        (
            level, slope, ar,
            var_level, cov_level_slope, cov_level_ar, var_slope, cov_slope_ar, var_ar,
            sum_squares, sum_log_variances, dof,
        ) = state  # fmt: skip
        averaging_correction = self.diffusion_rate / 6  # a mean over time varies less than a point
        for dt, y, noise_variance, width, is_restart in observations:
            # Prediction step.
            level += slope * dt
            var_level += dt * (2 * cov_level_slope + dt * var_slope + level_disturbance)
            cov_level_slope += dt * var_slope
            if slope_disturbance:
                added_slope_variance = slope_disturbance * dt
                var_level += added_slope_variance * dt * dt / 3
                cov_level_slope += added_slope_variance * dt / 2
                var_slope += added_slope_variance
            if ar_variance:
                phi = exp(-dt / ar_time_constant)
                decay = phi - 1
                added_ar_variance = ar_variance * (1 - phi * phi)
                cov_level_ar += dt * cov_slope_ar
                level += decay * ar
                var_level += decay * (2 * cov_level_ar + decay * var_ar) + added_ar_variance
                cov_level_slope += decay * cov_slope_ar
                cov_level_ar = phi * (cov_level_ar + decay * var_ar) + added_ar_variance
                ar *= phi
                cov_slope_ar *= phi
                var_ar = phi * phi * var_ar + added_ar_variance

            # Update step.
            noise_variance -= averaging_correction * width
            if is_restart:
                level = y
                var_level = noise_variance
                cov_level_slope = cov_level_ar = 0.0
                continue
            innovation = y - level
            innovation_variance = var_level + noise_variance
            if innovation_variance < _MIN_INNOVATION_VARIANCE:
                innovation_variance = _MIN_INNOVATION_VARIANCE
            weighted_innovation = innovation / innovation_variance
            slope_gain = cov_level_slope / innovation_variance
            noise_fraction = noise_variance / innovation_variance
            level += var_level * weighted_innovation
            slope += slope_gain * innovation
            var_slope -= slope_gain * cov_level_slope
            if ar_variance:
                ar += cov_level_ar * weighted_innovation
                cov_slope_ar -= slope_gain * cov_level_ar
                var_ar -= cov_level_ar * cov_level_ar / innovation_variance
                cov_level_ar *= noise_fraction
            var_level *= noise_fraction
            cov_level_slope *= noise_fraction
            if is_scored:
                sum_squares += innovation * weighted_innovation
                sum_log_variances += log(innovation_variance)
                dof += 1
        return make_named_tuple(FilterState, (
            level, slope, ar,
            var_level, cov_level_slope, cov_level_ar, var_slope, cov_slope_ar, var_ar,
            sum_squares, sum_log_variances, dof,
        ))  # fmt: skip

    def predict_level(
        self, state: FilterState, dt: float, slope_disturbance_factor: float = 1.0
    ) -> tuple[float, float]:
        """Return the mean and relative variance of the level at time `dt` after `state`.

        The variance is in units of the observation noise variance. The model's `slope_disturbance`
        is multiplied by `slope_disturbance_factor`.
        """
        level_disturbance, slope_disturbance, ar_variance, ar_time_constant = self
        (
            level, slope, ar,
            var_level, cov_level_slope, cov_level_ar, var_slope, cov_slope_ar, var_ar,
            _, _, _,
        ) = state  # fmt: skip
        distance = abs(dt)
        mean = level + slope * dt
        slope_walk_rate = slope_disturbance_factor * slope_disturbance * distance * distance / 3
        variance = (
            var_level
            + dt * (2 * cov_level_slope + dt * var_slope)
            + distance * (level_disturbance + slope_walk_rate)
        )
        if ar_variance:
            phi = exp(-distance / ar_time_constant)
            decay = phi - 1
            mean += decay * ar
            decay_variance = decay * (2 * (cov_level_ar + dt * cov_slope_ar) + decay * var_ar)
            variance += decay_variance + ar_variance * (1 - phi * phi)
        return mean, variance if variance > 0 else 0.0


type ModelPriors = Sequence[tuple[StateSpaceModel, float]]  # each model, and its log prior weight

_WHITE_NOISE_MODELS = [StateSpaceModel()]
_RANDOM_WALK_MODELS = [
    StateSpaceModel(level_disturbance=variance)
    for variance in (0.06, 0.4, 2.5, 16, _DOMINANT_VARIANCE)
]
_AUTOREGRESSIVE_MODELS = [
    StateSpaceModel(ar_variance=variance, ar_time_constant=1.2)
    for variance in (2, _DOMINANT_VARIANCE)
]
_STOCHASTIC_SLOPE_MODELS = [
    StateSpaceModel(slope_disturbance=0.005),
    StateSpaceModel(slope_disturbance=0.2),
    StateSpaceModel(slope_disturbance=_DOMINANT_VARIANCE),
    StateSpaceModel(level_disturbance=3, slope_disturbance=0.2),
    StateSpaceModel(level_disturbance=_DOMINANT_VARIANCE, slope_disturbance=40),
    StateSpaceModel(level_disturbance=_DOMINANT_VARIANCE, slope_disturbance=500),
]
# Each family's prior weight is divided equally among its models.
ALL_MODEL_PRIORS: ModelPriors = [
    (model, log(family_weight / len(models)))
    for family_weight, models in [
        (0.62, _WHITE_NOISE_MODELS),
        (0.20, _RANDOM_WALK_MODELS),
        (0.07, _AUTOREGRESSIVE_MODELS),
        (0.11, _STOCHASTIC_SLOPE_MODELS),
    ]
    for model in models
]
# For a quantized series, whose equal steps are a line plus rounding errors.
WHITE_NOISE_PRIORS: ModelPriors = ALL_MODEL_PRIORS[:1]


class Member(NamedTuple):
    """One model of a mixture after filtering, before the models are weighted."""

    model: StateSpaceModel
    state: FilterState
    log_prior: float  # includes the likelihood of the variance within the bins


class WeightedMember(NamedTuple):
    """One model of a mixture with its posterior weight. Members are ordered by that weight."""

    weight: float
    model: StateSpaceModel
    state: FilterState
    variance_scale: float  # converts the relative variances of `model` and `state` to units of y²
    reading_variance: float  # of one reading about the level, in units of y²


class Mixture:
    """The state-space models of one scale, fitted to its bins and weighted by their likelihood.

    Attributes:
        bin_spacing: The models' unit of time, in units of t.
        last_t: The mean t of the last bin.
        span: The range of t that the bins cover, and at least `bin_spacing`.
        jump_sizes: The size of each jump at which the level restarted.
        residual_variance: The pooled variance of the readings about their own bins' lines.
        likely_members: The members whose weight is not negligible.
        best_member: The member with the greatest weight.
        stochastic_slope_weight: The posterior probability that the slope is a random walk.
        rate: The posterior mean of the slope at `last_t`, per unit of t.
        rate_stderr: Its posterior standard deviation.
    """

    def __init__(
        self,
        bins: Sequence[Bin],
        jump_size_by_t: Mapping[float, float],
        priors: ModelPriors,
        bin_spacing: float,
        initial_rate: float,
        rounding_error: float,
    ) -> None:
        """Kalman-filter two or more `bins` with each model in `priors`, and weight the models.

        Args:
            bins: The statistics of groups of adjacent readings, in the order of t (normalized x).
            jump_size_by_t: The size of each jump, by the mean t of the bin after it. The level
                restarts at those bins.
            priors: The models, with their log prior weights.
            bin_spacing: The typical distance between the bins.
            initial_rate: A robust estimate of the slope, per unit of t.
            rounding_error: The least standard deviation of y that is not a rounding error.
        """
        self.bin_spacing = bin_spacing
        self.last_t = bins[-1].t
        self.span = max(bins[-1].end - bins[0].start, bin_spacing)
        self.jump_sizes = list(jump_size_by_t.values())
        self._min_variance = rounding_error * rounding_error
        self._median_weight = compute_median([bin.weight for bin in bins])
        self._median_reading_count = compute_median([bin.n for bin in bins])
        self._median_width = self._to_relative_width(
            compute_median([bin.centred_width for bin in bins])
        )

        # A bin that follows a jump may contain part of it, which would inflate these variances.
        pooled_bins = [bin for bin in bins if bin.t not in jump_size_by_t]
        self._within_bin_dof = sum([bin.n - 1 for bin in pooled_bins])
        divisor = max(self._within_bin_dof, 1)
        self._within_bin_variance = (
            sum([bin.n * bin.compute_mean_square(initial_rate) for bin in pooled_bins]) / divisor
        )
        self.residual_variance = (
            sum([bin.n * bin.residual_variance for bin in pooled_bins]) / divisor
        )

        previous_ts = [bins[0].t, *[bin.t for bin in bins]]
        observations = [
            self.create_observation(bin, previous_t, bin.t in jump_size_by_t)
            for bin, previous_t in zip(bins, previous_ts)
        ]
        members = self._fit_members(priors, observations, initial_rate * bin_spacing)
        weighted_members = self.assign_weights(members)
        self.likely_members = [
            member
            for member, weighted in zip(members, weighted_members)
            if weighted.weight > _NEGLIGIBLE_WEIGHT
        ]
        self.best_member = max(weighted_members)
        self.stochastic_slope_weight = sum(
            [member.weight for member in weighted_members if member.model.slope_disturbance]
        )
        slope, slope_variance = _compute_slope_moments(weighted_members)
        self.rate = slope / bin_spacing
        self.rate_stderr = sqrt(max(slope_variance, 0.0)) / bin_spacing

    def create_observation(self, bin: Bin, previous_t: float, is_restart: bool) -> Observation:
        """Return the mean of `bin` as a Kalman filter input, with times in bin spacings.

        `previous_t` is the time of the preceding observation. `is_restart` says that a jump
        precedes the bin, so that the level restarts at its mean.
        """
        dt = (bin.t - previous_t) / self.bin_spacing
        noise_variance = self._median_weight / bin.weight
        noise_variance = min(max(noise_variance, _MIN_NOISE_VARIANCE), _MAX_NOISE_VARIANCE)
        width = self._to_relative_width(bin.centred_width)
        return make_named_tuple(Observation, (dt, bin.y, noise_variance, width, is_restart))

    def assign_weights(self, members: Sequence[Member]) -> list[WeightedMember]:
        """Return the filtered models `members` with posterior weights that sum to 1.

        A weight is the prior times the restricted likelihood, at the model's best-fitting noise
        variance. Each result also has that variance, and the variance of one reading.
        """
        dof = max(members[0].state.dof, 1)
        variance_scales = [state.sum_squares / dof + self._min_variance for _, state, _ in members]
        log_weights = [
            log_prior - (state.sum_log_variances + dof * log(variance_scale)) / 2
            for (_, state, log_prior), variance_scale in zip(members, variance_scales)
        ]
        max_log_weight = max(log_weights)
        weights = [exp(log_weight - max_log_weight) for log_weight in log_weights]
        total_weight = sum(weights)
        min_noise_variance = _MIN_NOISE_FRACTION * self._within_bin_variance
        weighted_members = []
        for weight, (model, state, _), variance_scale in zip(weights, members, variance_scales):
            # The model's own diffusion explains part of the variance within a bin.
            diffusion_variance = variance_scale * model.diffusion_rate * self._median_width / 6
            noise_variance = max(self._within_bin_variance - diffusion_variance, min_noise_variance)
            reading_variance = variance_scale + noise_variance
            fields = weight / total_weight, model, state, variance_scale, reading_variance
            weighted_members.append(make_named_tuple(WeightedMember, fields))
        return weighted_members

    def _fit_members(
        self, priors: ModelPriors, observations: Sequence[Observation], initial_slope: float
    ) -> list[Member]:
        """Kalman-filter `observations` with each model in `priors`, starting from `initial_slope`.

        Return (model, final filter state, adjusted log prior weight) for each.
        """
        first, *later = observations
        next_dt = max(later[0].dt, 1.0)
        white_noise_log_discount = log(_compute_white_noise_discount(self._median_reading_count))
        members = []
        for model, log_prior in priors:
            state = model.create_initial_state(first, initial_slope, next_dt)
            state = model.run_filter(state, later)
            log_adjustment = self._score_within_bin_variance(model, state)
            if not model.has_process_noise:
                log_adjustment += white_noise_log_discount
            members.append(make_named_tuple(Member, (model, state, log_prior + log_adjustment)))
        return members

    def _to_relative_width(self, width: float) -> float:
        """Return the duration `width` as a number of bin spacings, up to `_MAX_RELATIVE_WIDTH`."""
        return min(width / self.bin_spacing, _MAX_RELATIVE_WIDTH)

    def _score_within_bin_variance(self, model: StateSpaceModel, state: FilterState) -> float:
        """Return the log likelihood of the variance within the bins under a filtered `model`.

        Higher is better. `state` is the model's final Kalman filter state. The ratio of the
        observed variance to the model's is treated as log-normal. Short-range autocorrelation and
        cycles distort it, so the likelihood has a floor. The result is 0 if there is too little
        variance within the bins to measure.
        """
        if self._within_bin_dof < 3 or self._within_bin_variance <= self._min_variance:
            return 0.0
        dof = max(state.dof, 1)
        diffusion_rate = model.diffusion_rate
        variance_scale = state.sum_squares / dof + self._min_variance
        expected_variance = variance_scale * (
            diffusion_rate * self._median_width / 6 + self._median_reading_count
        )
        log_ratio = log(self._within_bin_variance / expected_variance)
        # The diffusion rates of the models are widely spaced, so those models get more tolerance.
        tolerance = 0.1 if diffusion_rate else 0.01
        log_ratio_variance = 2 / dof + 2 / self._within_bin_dof + tolerance
        density = exp(-log_ratio * log_ratio / (2 * log_ratio_variance)) / sqrt(log_ratio_variance)
        return log(_MIN_WITHIN_BIN_LIKELIHOOD + density)


def _compute_white_noise_discount(readings_per_bin: float) -> float:
    """Return the factor, up to 1, on the white-noise model's prior weight.

    It is for bins of few readings, whose noise can hide a random walk.
    """
    return sqrt(min(readings_per_bin / _FULL_PRIOR_READING_COUNT, 1.0))


def _compute_slope_moments(members: Sequence[WeightedMember]) -> tuple[float, float]:
    """Return the mean and variance of the slope, per bin spacing, over the models `members`."""
    mean = sum([member.weight * member.state.slope for member in members])
    variance = sum(
        [
            weight * (variance_scale * state.var_slope + (state.slope - mean) ** 2)
            for weight, _, state, variance_scale, _ in members
        ]
    )
    return mean, variance
