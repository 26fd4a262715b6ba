"""Resets, such as a cleanup, restart, refill or counter wrap, and the sawtooth that they form.

A reset is a level shift against a significant trend, by a large fraction of the range of y. Looser
rules do harm: small recoveries are noise, and growth that comes in bursts is still growth.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from math import inf, sqrt
from typing import NamedTuple

from streamfit.forecasting.history.bins import Bin, compute_median
from streamfit.forecasting.model.mixture import JUMP_SIGMAS
from streamfit.forecasting.model.posterior import (
    Component,
    Posterior,
    compute_mixture_moments,
    scale_component_weights,
)
from streamfit.forecasting.model.scale import MIN_INCREMENT_COUNT, Jump, Scale
from streamfit.forecasting.model.series import Series
from streamfit.regression.distributions import invert_t_tail

# Fractions of the range of y: the size of at least one reset; and the size of each other reset, and
# of the trend between them.
_MIN_LARGEST_RESET_FRACTION = 0.4
_MIN_RESET_FRACTION = 0.1
# A nearby opposite jump of this fraction of a jump's size makes it a spike or an outage.
_MIN_REBOUND_FRACTION = 0.6
# The fraction of a jump that must be an actual change of level, and not the trend missed in a gap.
_MIN_LEVEL_CHANGE_FRACTION = 0.2
# Readings that a bin needs for its own slope to be reliable.
_MIN_READINGS_FOR_SLOPE = 9
# Consecutive bins that may contain a jump. Beyond this, the resets are too close to be resolved.
_MAX_CONSECUTIVE_JUMP_BINS = 2
# The last resets, whose periods and levels predict the next one.
_RECENT_RESET_COUNT = 4
# The longest recent period divided by the shortest, beyond which resets are not periodic.
_MAX_PERIOD_RATIO = 2.0
# Multiples of the longest recent period without a reset, after which the sawtooth has ended.
_MAX_OVERDUE_FACTOR = 1.5
# A standard deviation that is added to the sample, as a fraction of a period or of a cycle's rise,
# because so few values can agree by chance.
_PRIOR_RELATIVE_SIGMA = 0.07
# Periods that a prediction averages over, at evenly spaced quantiles of Student's t.
_SCENARIO_COUNT = 40
_SCENARIO_DOF = 3


class Reset(NamedTuple):
    """The time of the first reading after a reset, and the level at that time."""

    t: float
    level: float


class Sawtooth(NamedTuple):
    """The resets of a series, if any, and what they imply for its future."""

    view_index: int = 0  # in `Series.views`, of the coarsest scale with the trend between resets
    resets: Sequence[Reset] = ()  # oldest first

    @property
    def recent_resets(self) -> Sequence[Reset]:
        """The last `_RECENT_RESET_COUNT` resets (large jumps against the trend), oldest first."""
        return self.resets[-_RECENT_RESET_COUNT:]

    @property
    def periods(self) -> list[float]:
        """The durations between the recent resets (large jumps against the trend).

        The list is empty if there are fewer than two resets.
        """
        return [b.t - a.t for a, b in pairwise(self.recent_resets)]

    @property
    def reset_level(self) -> float:
        """The median y just after the recent resets (large jumps against the trend)."""
        return compute_median([reset.level for reset in self.recent_resets])

    @property
    def drift_rate(self) -> float:
        """The rate at which the y just after a reset (a jump against the trend) changes over time.

        It is the median slope between the recent resets if all slopes have one sign, or else 0.
        """
        rates = [(b.level - a.level) / (b.t - a.t) for a, b in pairwise(self.recent_resets)]
        return compute_median(rates) if rates and min(rates) * max(rates) > 0 else 0.0

    def predict_range(self, bins: Sequence[Bin], horizon: float) -> tuple[float, float]:
        """Return the likely (low, high) limits of y at `horizon` after the last reading.

        It is the range of y in `bins` since one period before the first reset, widened by a margin
        and by any drift in the y that the resets return to.
        """
        start_t = self.resets[0].t - compute_median(self.periods)
        sawtooth_bins = [bin for bin in bins if bin.end >= start_t]
        low = min([bin.low for bin in sawtooth_bins])
        high = max([bin.high for bin in sawtooth_bins])
        margin = (high - low) / (len(self.resets) + 1)
        drift = 2 * self.drift_rate * horizon
        return low - margin + min(drift, 0.0), high + margin + max(drift, 0.0)

    def predict_next_reset(self, now: float) -> float:
        """Return the time from `now` until the next reset is due, which is 0 if it is late.

        A reset is a large jump against the trend, such as a cleanup. The result is infinite if the
        resets are not periodic, or the next one is long overdue.
        """
        periods = self.periods
        if not _are_periods_regular(periods):
            return inf
        elapsed = now - self.resets[-1].t
        if _is_reset_long_overdue(elapsed, periods):
            return inf
        return max(compute_median(periods) - elapsed, 0.0)

    def predict_reading(
        self, now: float, horizon: float, current_trend: Posterior, typical_trend: Posterior
    ) -> list[Component]:
        """Return the distribution of a reading at `horizon` after `now`, if the resets continue.

        It is a list of (weight, mean, variance), and averages over scenarios with different
        periods. A reading follows `current_trend` until the next reset, and `typical_trend` after
        it.
        """
        typical_rate = typical_trend.rate
        median_period, period_sigma = _estimate_median_and_sigma(self.periods)
        drift_rate = self.drift_rate
        reset_levels = [
            reset.level + drift_rate * (now + horizon - reset.t) for reset in self.recent_resets
        ]
        reset_level, reset_level_sigma = _estimate_median_and_sigma(
            reset_levels, typical_rate * median_period
        )
        # The second term smooths the distribution between the scenarios.
        added_variance = reset_level_sigma**2 + (typical_rate * period_sigma / 4) ** 2

        periods = [
            max(median_period + quantile * period_sigma, median_period / 4)
            for quantile in _get_scenario_quantiles()
        ]
        # The current cycle can only have one of the periods that have not yet elapsed.
        elapsed = now - self.resets[-1].t
        reset_horizons = [period - elapsed for period in periods if period > elapsed]
        reset_horizons = reset_horizons or [period_sigma]
        components = []
        for index, period in enumerate(periods):
            reset_horizon = reset_horizons[index * len(reset_horizons) // _SCENARIO_COUNT]
            if horizon >= reset_horizon:
                cycle_age = (horizon - reset_horizon) % period
                _, variance = compute_mixture_moments(typical_trend.predict_level(cycle_age, 1.0))
                mean = reset_level + typical_rate * cycle_age
                components.append((1 / _SCENARIO_COUNT, mean, variance + added_variance))
        if no_reset_weight := 1 - len(components) / _SCENARIO_COUNT:
            without_reset = current_trend.predict_level(horizon, 1.0)
            components += scale_component_weights(without_reset, no_reset_weight)
        return components


def find_sawtooth(series: Series) -> Sawtooth:
    """Return the resets of `series`: large, lasting jumps against its trend, such as cleanups.

    The trend is that of the coarsest time scale that shows such a jump. If none does, the result
    has no resets.
    """
    current_t = series.latest_bins[-1].t
    current_y = compute_median([bin.y for bin in series.latest_bins])
    top_bins = series.top_view.scale.inlier_bins
    max_y = max(current_y, *[bin.high for bin in top_bins])
    min_y = min(current_y, *[bin.low for bin in top_bins])
    y_range = max_y - min_y
    for index, (scale, _) in enumerate(series.views):
        if index and _is_too_short_for_resets(scale):
            break
        if _has_large_trend(scale, y_range) and _has_large_opposing_shift(
            scale, current_t, current_y, y_range
        ):
            bins = series.finest_bins
            jumps = _find_reset_jumps(bins, scale, y_range)
            if any(abs(jump.size) > _MIN_LARGEST_RESET_FRACTION * y_range for jump in jumps):
                return Sawtooth(index, [_locate_reset(jump, bins, scale.rate) for jump in jumps])
    return Sawtooth()


def _are_periods_regular(periods: Sequence[float]) -> bool:
    """Return whether there are two or more `periods`, similar enough to predict the next reset.

    `periods` are the durations between past resets, such as cleanups.
    """
    return len(periods) >= 2 and max(periods) <= _MAX_PERIOD_RATIO * min(periods)


def _is_reset_long_overdue(elapsed: float, periods: Sequence[float]) -> bool:
    """Return whether the time `elapsed` since the last reset far exceeds all recent `periods`.

    `periods` are the durations between resets. This is for a periodic cleanup that has stopped
    running.
    """
    return elapsed > _MAX_OVERDUE_FACTOR * max(periods)


def _is_too_short_for_resets(scale: Scale) -> bool:
    """Return whether `scale` has so few bins that noise would often resemble a rise and a drop."""
    return len(scale.bins) <= 2 * MIN_INCREMENT_COUNT


def _has_large_trend(scale: Scale, y_range: float) -> bool:
    """Return whether the bins of `scale` have a trend that is both significant and large.

    It must change y by over `_MIN_RESET_FRACTION` of `y_range`, the range of the whole series.
    """
    return (
        scale.has_trend and abs(scale.rate) * scale.jump_free_span > _MIN_RESET_FRACTION * y_range
    )


def _has_large_opposing_shift(
    scale: Scale, current_t: float, current_y: float, y_range: float
) -> bool:
    """Return whether the bins of `scale` show a large, lasting jump against their trend.

    It must exceed `_MIN_LARGEST_RESET_FRACTION` of `y_range`, the range of the whole series. The
    change from the last complete bin to the point (`current_t`, `current_y`) counts too.
    """
    sign = 1 if scale.rate > 0 else -1
    last_bin = scale.inlier_bins[-1]
    sizes = [shift.size for shift in scale.level_shifts]
    sizes.append(current_y - last_bin.y - scale.rate * (current_t - last_bin.t))
    return max([-sign * size for size in sizes]) > _MIN_LARGEST_RESET_FRACTION * y_range


def _find_reset_jumps(bins: Sequence[Bin], scale: Scale, y_range: float) -> list[Jump]:
    """Return the lasting jumps in `bins` against the trend of `scale`, oldest first.

    `scale` is the same series in bins of one width. Each jump must exceed the noise, and a fraction
    of `y_range`, the range of the series. They go back only as far as the bins are narrow enough to
    resolve them.
    """
    rate = scale.rate
    sign = 1 if rate > 0 else -1
    noise_sigma = sqrt(compute_median([bin.residual_variance for bin in scale.bins]))
    min_size = max(_MIN_RESET_FRACTION * y_range, JUMP_SIGMAS * noise_sigma)
    jumps = _find_jumps(_select_jump_free_bins(bins, min_size), rate, min_size / 2)

    min_reset_size = max(min_size, JUMP_SIGMAS * scale.increment_sigma)
    candidate_indices = [
        index
        for index, jump in enumerate(jumps)
        if -sign * jump.size > min_reset_size and _is_actual_level_change(jump, rate)
    ]
    # A rebound is sought among the jumps between the previous candidate and the next one.
    boundaries = [-1, *candidate_indices, len(jumps)]
    return [
        jumps[index]
        for previous_index, index, next_index in zip(boundaries, candidate_indices, boundaries[2:])
        if not _has_rebound(jumps[index], jumps[previous_index + 1 : next_index])
        and not _is_unconfirmed_jump(jumps[index], bins)
    ]


def _select_jump_free_bins(bins: Sequence[Bin], min_jump_size: float) -> list[Bin]:
    """Return the `bins` whose residual variance shows no jump much larger than `min_jump_size`.

    Bins before the last run of over `_MAX_CONSECUTIVE_JUMP_BINS` excluded ones are omitted too.
    """
    # A jump in the middle of a bin leaves a standard deviation of a quarter of its size, even about
    # the bin's own line. The limit is twice that variance.
    max_variance = min_jump_size * min_jump_size / 8
    selected = []
    excluded_run_length = 0
    for bin in reversed(bins):
        if bin.residual_variance > max_variance:
            excluded_run_length += 1
            if excluded_run_length > _MAX_CONSECUTIVE_JUMP_BINS:
                break
        else:
            excluded_run_length = 0
            selected.append(bin)
    return selected[::-1]


def _find_jumps(bins: Sequence[Bin], rate: float, min_size: float) -> list[Jump]:
    """Return the level changes between consecutive `bins` that exceed `min_size`, net of `rate`.

    Consecutive changes in one direction are merged, since a slow reset can span several bins.
    """
    jumps: list[Jump] = []
    for before, after in pairwise(bins):
        size = _measure_level_change(before, after, rate) - rate * (after.start - before.end)
        if abs(size) > min_size:
            if jumps and jumps[-1].after is before and jumps[-1].size * size > 0:
                jumps[-1] = Jump(jumps[-1].before, after, size + jumps[-1].size)
            else:
                jumps.append(Jump(before, after, size))
    return jumps


def _is_actual_level_change(jump: Jump, rate: float) -> bool:
    """Return whether y itself moved in the direction of `jump`, by enough of the jump's size.

    That size is net of the trend. This excludes a series that only paused during a gap, and so fell
    behind its trend `rate`.
    """
    level_change = _measure_level_change(jump.before, jump.after, rate)
    return level_change / jump.size > _MIN_LEVEL_CHANGE_FRACTION


def _has_rebound(jump: Jump, nearby_jumps: Sequence[Jump]) -> bool:
    """Return whether one of `nearby_jumps` cancels most of `jump`, as in a spike or an outage."""
    return max([other.size / -jump.size for other in nearby_jumps]) >= _MIN_REBOUND_FRACTION


def _is_unconfirmed_jump(jump: Jump, bins: Sequence[Bin]) -> bool:
    """Return whether either side of `jump` is a first or last bin that has a single reading.

    Such a jump at an end of `bins` may be only a spike.
    """
    single_reading_ends = [bin for bin in (bins[0], bins[-1]) if bin.n == 1]
    return jump.before in single_reading_ends or jump.after in single_reading_ends


def _measure_level_change(before: Bin, after: Bin, rate: float) -> float:
    """Return the fitted y at the start of the bin `after` minus that at the end of `before`.

    A bin of few readings is fitted with the slope `rate`. One of many uses its own slope, since the
    rate can change at a reset.
    """
    before_rate = before.slope if before.n >= _MIN_READINGS_FOR_SLOPE else rate
    after_rate = after.slope if after.n >= _MIN_READINGS_FOR_SLOPE else rate
    end_level = before.y + before_rate * (before.end - before.t)
    start_level = after.y - after_rate * (after.t - after.start)
    return start_level - end_level


def _locate_reset(jump: Jump, bins: Sequence[Bin], rate: float) -> Reset:
    """Return the time and fitted y of the first reading after `jump`, estimated from `bins`.

    The fraction of the jump that a bin's mean shows is the fraction of its readings that follow it.
    `rate` is the slope of the trend.
    """
    before, after, size = jump
    t = after.start
    for bin in bins:
        if before.t < bin.t <= after.t:
            fraction_after = (bin.y - before.y - rate * (bin.t - before.t)) / size
            count_before = round((1 - min(max(fraction_after, 0.0), 1.0)) * bin.n)
            if count_before < bin.n:
                offset = (bin.end - bin.start) * count_before / max(bin.n - 1, 1)
                t = min(bin.start + offset, t)
                break
    return Reset(t, after.y - rate * (after.t - t))


def _estimate_median_and_sigma(
    values: Sequence[float], reference_size: float = 0.0
) -> tuple[float, float]:
    """Return the median of a few `values`, and their standard deviation about it.

    The sum of squares includes a prior term, which is relative to `reference_size` or, if that is
    0, to the median.
    """
    median = compute_median(values)
    squares = [(value - median) ** 2 for value in values]
    prior_square = (_PRIOR_RELATIVE_SIGMA * (reference_size or median)) ** 2
    return median, sqrt((sum(squares) + prior_square) / len(values))


@cache
def _get_scenario_quantiles() -> list[float]:
    """Return `_SCENARIO_COUNT` ascending quantiles of Student's t, at even steps of probability."""
    upper_quantiles = [
        invert_t_tail((2 * index + 1) / _SCENARIO_COUNT, _SCENARIO_DOF)
        for index in range(_SCENARIO_COUNT // 2)
    ]
    return [*[-quantile for quantile in upper_quantiles], *reversed(upper_quantiles)]
