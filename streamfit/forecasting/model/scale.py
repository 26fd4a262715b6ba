"""`Scale`: the bins of one width, with their robust rate, jumps and level shifts.

One rule handles all outliers: a deviation of more than `JUMP_SIGMAS` typical deviations is treated
separately. A bin with that much variance is excluded, and an increment of that size is a jump.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from math import hypot, inf, sqrt
from typing import NamedTuple

from streamfit.forecasting.history.bins import MAD_TO_SIGMA, Bin, compute_median
from streamfit.forecasting.model.mixture import (
    ALL_MODEL_PRIORS,
    JUMP_SIGMAS,
    WHITE_NOISE_PRIORS,
    Mixture,
)
from streamfit.forecasting.model.peaks import Envelope, fit_envelope
from streamfit.forecasting.model.seasonality import SeasonalPattern

# Standard errors from which a trend is significant enough to act on.
TREND_SIGMAS = 3.0
# Increments that are needed to estimate their typical size.
MIN_INCREMENT_COUNT = 5

# The least distance in t that is safe as a divisor.
_MIN_DISTANCE = 1e-30
# Bin spacings in a span. Across a longer gap, the Kalman filter would lose its precision.
_MAX_SPACINGS_PER_SPAN = 1e4
# The rounding error of a bin's mean, as a fraction of its magnitude.
_RELATIVE_ROUNDING_ERROR = 1e-13
# The fraction of bins that may be outliers. If more hold jumps, those count as typical variance.
_MAX_OUTLIER_BIN_FRACTION = 0.34
# The fraction of the greatest variance that never makes a bin an outlier, even if most have none.
_NEGLIGIBLE_VARIANCE_FRACTION = 1e-3
# Readings that a bin needs for its residual variance to be meaningful.
_MIN_READINGS_FOR_VARIANCE = 4
# The least standard deviation per mean absolute increment, for readings that seldom change and so
# have a median increment of 0. For normal increments, the ratio is 1.25.
_MIN_SIGMA_PER_MEAN_INCREMENT = 0.8


class Jump(NamedTuple):
    """An unusually large change of level between two bins."""

    before: Bin
    after: Bin
    size: float  # signed, and net of the trend


class Scale:
    """The robust statistics of two or more bins of one width.

    Attributes:
        bins: The bins, in the order of t.
        inlier_bins: The bins whose residual variance shows no jump or spike.
        span: The range of t that the bins cover.
        bin_spacing: The median distance between the means of consecutive bins, with a lower limit.
        rounding_error: The magnitude of y below which a difference is only a rounding error.
        increment_sigma: A robust standard deviation of the increments between inlier bins.
        jumps: The increments that exceed `JUMP_SIGMAS` times that, or a larger multiple across a
            gap. It is empty if there are fewer than `MIN_INCREMENT_COUNT` increments.
        level_shifts: The jumps that last, with consecutive jumps merged.
        jump_free_span: The range of t between the inlier bins, less the durations of the jumps.
        rate: The mean slope over `jump_free_span`.
        walk_sigma: The standard deviation of a random walk of the other increments over that span.
        has_trend: Whether `rate` is significant compared with that random walk.
        has_stepwise_growth: Whether the level shifts are part of the trend, not separate events.
    """

    def __init__(self, bins: Sequence[Bin]) -> None:
        """Estimate the slope of `bins` (equal ranges of x), and the typical change between them.

        This also finds the jumps (unusually large changes), and the level shifts (jumps that last).
        """
        self.bins = bins
        self.inlier_bins = inliers = _select_inlier_bins(bins)
        self.span = max(bins[-1].end - bins[0].start, _MIN_DISTANCE)
        self.bin_spacing = spacing = max(
            compute_median([b.t - a.t for a, b in pairwise(bins)]),
            self.span / _MAX_SPACINGS_PER_SPAN,
            _MIN_DISTANCE,
        )
        magnitude = max(abs(bins[-1].y), abs(bins[0].y))
        self.rounding_error = _RELATIVE_ROUNDING_ERROR * magnitude + 1e-100

        differences = [(b.y - a.y, b.t - a.t) for a, b in pairwise(inliers)]
        median_rate = compute_median([dy / dt for dy, dt in differences if dt > _MIN_DISTANCE])
        increments = [dy - median_rate * dt for dy, dt in differences]
        # Across a gap, a random walk moves farther by the square root of the gap's length.
        magnitudes = [
            abs(increment) / sqrt(dt / spacing) if dt > spacing else abs(increment)
            for increment, (_, dt) in zip(increments, differences)
        ]
        self.increment_sigma = max(
            MAD_TO_SIGMA * compute_median(magnitudes),
            _MIN_SIGMA_PER_MEAN_INCREMENT * sum(magnitudes) / len(magnitudes),
            self.rounding_error,
        )
        can_detect_jumps = len(magnitudes) >= MIN_INCREMENT_COUNT
        jump_threshold = JUMP_SIGMAS * self.increment_sigma if can_detect_jumps else inf

        self.jumps: list[Jump] = []
        self.jump_free_span = inliers[-1].t - inliers[0].t
        net_increment = sum(increments)
        if max(magnitudes) > jump_threshold:
            self.jumps = [
                Jump(inliers[index], inliers[index + 1], increments[index])
                for index, magnitude in enumerate(magnitudes)
                if magnitude > jump_threshold
            ]
            self.jump_free_span -= sum([after.t - before.t for before, after, _ in self.jumps])
            net_increment -= sum([jump.size for jump in self.jumps])
        self.rate = median_rate + net_increment / (self.jump_free_span or 1)
        ordinary_magnitudes = [magnitude for magnitude in magnitudes if magnitude <= jump_threshold]
        self.walk_sigma = hypot(*ordinary_magnitudes) + self.rounding_error
        self.has_trend = abs(self.rate) * self.jump_free_span > TREND_SIGMAS * self.walk_sigma
        self.level_shifts = self._find_level_shifts()
        self.has_stepwise_growth = self._are_shifts_aligned() and (
            self._are_shifts_recurring() or self._is_single_shift_a_burst()
        )
        self._deseasonalized: tuple[SeasonalPattern, Scale] | None = None
        self._envelopes_by_sign: dict[int, list[Envelope]] = {}

    @cached_property
    def reading_mixture(self) -> Mixture:
        """The weighted state-space models of these bins, for predicting readings.

        Their level restarts at each jump (an unusually large change between bins).
        """
        return Mixture(
            self.inlier_bins,
            jump_size_by_t={jump.after.t: jump.size for jump in self.jumps},
            priors=ALL_MODEL_PRIORS,
            bin_spacing=self.bin_spacing,
            initial_rate=self.rate,
            rounding_error=self.rounding_error,
        )

    @cached_property
    def trend_mixture(self) -> Mixture:
        """The weighted state-space models of these bins, for estimating the slope.

        Jumps count towards the slope only if the series grows in steps.
        """
        if not self.has_stepwise_growth:
            return self.reading_mixture
        return Mixture(
            self.bins,
            jump_size_by_t={},
            priors=WHITE_NOISE_PRIORS if self.quantization_step else ALL_MODEL_PRIORS,
            bin_spacing=self.bin_spacing,
            initial_rate=self.rate,
            rounding_error=self.rounding_error,
        )

    @cached_property
    def range_of_means(self) -> float:
        """The difference between the greatest and the least mean y of the bins."""
        means = [bin.y for bin in self.bins]
        return max(means) - min(means)

    @property
    def quantization_step(self) -> float:
        """The step size if the series changes only by equal steps, as a rounded line does; or 0."""
        if not self.has_stepwise_growth:
            return 0.0
        step_sizes = [
            max(after.high - before.low, before.high - after.low)
            for before, after, _ in self.level_shifts
        ]
        min_step = min(step_sizes)
        is_flat_between_steps = self.walk_sigma < 1e-6 * min_step
        are_steps_equal = max(step_sizes) < 1.01 * min_step
        return min_step if is_flat_between_steps and are_steps_equal else 0.0

    def remove_seasonality(self, pattern: SeasonalPattern | None) -> Scale:
        """Return a (cached) `Scale` of these bins with `pattern` subtracted; `self` for None."""
        if pattern is None:
            return self
        if self._deseasonalized:
            cached_pattern, scale = self._deseasonalized
            if cached_pattern is pattern:
                return scale
        scale = Scale(list(map(pattern.subtract_from_bin, self.bins)))
        self._deseasonalized = pattern, scale
        return scale

    def get_envelopes(self, sign: int, max_group_size: int) -> list[Envelope]:
        """Return the lines through the peaks of `sign * y`, one for each group size that fits.

        The bins are taken in groups of 1 to `max_group_size`. The result is cached by `sign` alone,
        so `max_group_size` must be the same in every call.
        """
        if sign not in self._envelopes_by_sign:
            envelopes = [
                fit_envelope(self.bins, self.bin_spacing, sign, group_size)
                for group_size in range(1, max_group_size + 1)
            ]
            self._envelopes_by_sign[sign] = [envelope for envelope in envelopes if envelope]
        return self._envelopes_by_sign[sign]

    def _find_level_shifts(self) -> list[Jump]:
        """Return the jumps (unusually large changes between bins) that last, oldest first.

        Consecutive jumps are merged, so those of a spike cancel.
        """
        merged: list[Jump] = []
        for jump in self.jumps:
            if merged and merged[-1].after is jump.before:
                previous = merged[-1]
                merged[-1] = Jump(previous.before, jump.after, previous.size + jump.size)
            else:
                merged.append(jump)
        return [jump for jump in merged if abs(jump.size) > JUMP_SIGMAS * self.increment_sigma]

    def _are_shifts_aligned(self) -> bool:
        """Return whether there are level shifts (lasting jumps), all in the same direction.

        If there is a significant trend, that must be its direction too.
        """
        directions = {shift.size > 0 for shift in self.level_shifts}
        if self.has_trend:
            return directions == {self.rate > 0}
        return len(directions) == 1

    def _are_shifts_recurring(self) -> bool:
        """Return whether there are enough lasting jumps to expect more, as in stepwise growth.

        That takes two. It takes three if a significant trend is of comparable or greater size,
        since two jumps may then be one event, such as a clock change.
        """
        total_size = sum([abs(shift.size) for shift in self.level_shifts])
        are_minor = (
            self.has_trend and total_size < TREND_SIGMAS * abs(self.rate) * self.jump_free_span
        )
        return len(self.level_shifts) >= (3 if are_minor else 2)

    def _is_single_shift_a_burst(self) -> bool:
        """Return whether there is one lasting jump, no larger than the ordinary changes explain.

        Those changes between bins are treated as a random walk. This is for a series that grows in
        bursts, one of which happens to be large.
        """
        shifts = self.level_shifts
        return len(shifts) == 1 and abs(shifts[0].size) < TREND_SIGMAS * self.walk_sigma


def _select_inlier_bins(bins: Sequence[Bin]) -> Sequence[Bin]:
    """Return `bins` without those whose residual variance shows that they hold a jump or a spike.

    The mean of such a bin is not a level of the series. Bins of few readings are always kept, and
    all bins are if fewer than `MIN_INCREMENT_COUNT` have enough readings.
    """
    variances = [bin.residual_variance for bin in bins if bin.n >= _MIN_READINGS_FOR_VARIANCE]
    if len(variances) < MIN_INCREMENT_COUNT:
        return bins
    typical_variance = sorted(variances)[int(len(variances) * (1 - _MAX_OUTLIER_BIN_FRACTION))]
    negligible_variance = _NEGLIGIBLE_VARIANCE_FRACTION * max(variances)
    max_variance = JUMP_SIGMAS**2 * typical_variance + negligible_variance
    return [
        bin
        for bin in bins
        if bin.residual_variance <= max_variance or bin.n < _MIN_READINGS_FOR_VARIANCE
    ]
