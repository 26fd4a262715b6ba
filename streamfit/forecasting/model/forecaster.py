"""`Forecaster`: the level, the rate and future readings of a series, from all of its scales.

The current rate is that of the coarsest scale that no finer scale overrides (Lepski's method). A
future reading is a weighted combination of the scales' predictions, or comes from the sawtooth.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from math import exp, inf, sqrt
from operator import sub
from typing import NamedTuple

from streamfit.forecasting.history.bins import Bin, compute_median
from streamfit.forecasting.model.mixture import JUMP_SIGMAS, Mixture
from streamfit.forecasting.model.posterior import (
    MAX_READING_DOF,
    MAX_TAIL,
    Component,
    Posterior,
    compute_lower_quantile,
    compute_mixture_moments,
    compute_upper_quantile,
)
from streamfit.forecasting.model.resets import find_sawtooth
from streamfit.forecasting.model.scale import MIN_INCREMENT_COUNT, TREND_SIGMAS, Scale
from streamfit.forecasting.model.seasonality import SeasonalPattern
from streamfit.forecasting.model.series import ScaleView, Series

# The probability that the slope is a random walk, above which old bins say little about it.
_MIN_STOCHASTIC_SLOPE_WEIGHT = 0.7
# Coarse bins without any change, after which a series has stopped.
_MIN_STOPPED_BINS = 2
# Standard errors for a trend that only a fine scale shows. Noise does not reach this many at any of
# a dozen scales.
_FINE_TREND_SIGMAS = 2 * TREND_SIGMAS
# Level shifts that may follow in a span as long as the one that had a single shift. It is generous.
_MAX_FUTURE_SHIFTS = 3.0
# Multiples of the rounding error. A rate whose interval implies a smaller change is exactly 0.
_ZERO_RATE_ROUNDING_FACTOR = 100
# A steady rise as a multiple of its greatest drawdown. A random walk seldom rises so far.
_MIN_RISE_TO_DRAWDOWN = 4.0
# The fraction of a rise that may come within two bins. With more, it is a level shift.
_MAX_SINGLE_STEP_FRACTION = 0.7

# How far a new rate is extrapolated to a threshold, in multiples of the time that it has lasted.
_MAX_EXTRAPOLATION_FACTOR = 6.0
# How far predicted readings follow a new rate, in spans of its scale.
_NEW_RATE_PERSISTENCE_SPANS = 1.5
# Standard errors by which a new rate must differ from the old one before predicted readings follow
# it. Most new rates do not last.
_NEW_RATE_SIGMAS = 10.0
# The factor by which a rate may have grown and still count as the same trend.
_MAX_SAME_TREND_RATIO = 4.0
# The fraction of a scale's span over which its weight falls to 0, for continuous predictions.
_WEIGHT_TAPER_FRACTION = 0.25
# Days that a scale must span to show a seasonal cycle.
_MIN_SEASONAL_SPAN_DAYS = 0.7
# The range that subtracting a pattern must leave to show that it has ended, as a fraction of its
# amplitude.
_ENDED_PATTERN_FRACTION = 0.4


class RateEstimate(NamedTuple):
    """A rate per unit of t, with the bounds of its interval."""

    value: float
    low: float
    high: float


class _WeightedScale(NamedTuple):
    """One scale's contribution to the prediction of a reading."""

    posterior: Posterior
    weight: float  # from 0 to 1
    offset: float  # to add to its prediction, if a finer scale has overridden its rate


class Forecaster:
    """The forecast of one series, in normalized units.

    Attributes:
        now: The t of the last reading, from which horizons are measured.
        sawtooth: The resets, if any.
        pattern: The seasonality that the forecast follows, or None.
        is_last_reading_spike: Whether the last reading is far from the two before it.
        sampling_interval: The mean distance between recent readings.
    """

    def __init__(self, series: Series) -> None:
        """Find the resets and seasonality of `series`, and test its last reading for a spike.

        A reset is a large jump against the trend, such as a cleanup.
        """
        self.series = series
        self.now = series.now
        self.sawtooth = find_sawtooth(series)
        # A nightly cleanup is seasonal too, but its resets describe it better than a pattern can.
        self.pattern = None if self.sawtooth.periods else _find_active_pattern(series)
        self._posterior_cache: dict[Mixture, Posterior] = {}
        self._rate_cache: dict[tuple[ScaleView, float], RateEstimate] = {}

        second_finest_view = series.views[-2:][0]
        recent_scale = self.get_deseasonalized_scale(second_finest_view)
        latest_bins = list(map(self._remove_seasonality, series.latest_bins))
        robust_y = _estimate_robust_last_y(latest_bins, recent_scale.rate, self.now)
        self.is_last_reading_spike = _is_last_reading_spike(
            latest_bins, robust_y, recent_scale, self.now
        )
        self._current_y = robust_y if self.is_last_reading_spike else latest_bins[-1].y
        self.sampling_interval = recent_scale.span / (sum([bin.n for bin in recent_scale.bins]) - 1)

    @cached_property
    def trend_views(self) -> list[ScaleView]:
        """The time scales that determine the rate, from coarse to fine.

        A time scale is the recent readings in bins of one width. Each in the list overrides the
        rate of the one before, so the last gives the current rate.
        """
        coarsest_view, *finer_views = self.series.views[self.sawtooth.view_index :]
        trend_views = [coarsest_view]
        coarse = self.get_deseasonalized_scale(coarsest_view)
        for view in finer_views:
            fine = self.get_deseasonalized_scale(view)
            if _should_override_rate(fine, coarse):
                trend_views.append(view)
                coarse = fine
        return trend_views

    @cached_property
    def level(self) -> float:
        """The estimated current y, with seasonality, clamped to the mean y at the last three x."""
        ys = [bin.y for bin in self.series.latest_bins]
        level = self.get_trend().level + self.get_seasonal_offset(0.0)
        return min(max(level, min(ys)), max(ys))

    def get_deseasonalized_scale(self, view: ScaleView) -> Scale:
        """Return the bins and statistics of the time scale `view`, less any seasonal pattern."""
        return view.scale.remove_seasonality(self.pattern)

    def get_seasonal_offset(self, horizon: float) -> float:
        """Return the seasonal part of y at `horizon` after the last reading; 0.0 without one."""
        return self.pattern.evaluate_at(self.now + horizon) if self.pattern else 0.0

    def get_trend(self, view: ScaleView | None = None) -> Posterior:
        """Return the posterior level and rate, without seasonality, at the time scale `view`.

        A time scale is the recent readings in bins of one width. The default gives the current
        rate.
        """
        view = view or self.trend_views[-1]
        return self._get_posterior(view, self.get_deseasonalized_scale(view).trend_mixture)

    def estimate_rate(self, tail: float, view: ScaleView | None = None) -> RateEstimate:
        """Return (rate, low, high), with probability `tail` beyond each bound of the interval.

        `view` is the time scale (recent readings in bins of one width) to estimate from; by
        default, the one that gives the current rate.
        """
        view = view or self.trend_views[-1]
        if (estimate := self._rate_cache.get((view, tail))) is None:
            scale = self.get_deseasonalized_scale(view)
            estimate = _estimate_scale_rate(self.get_trend(view), scale, tail)
            self._rate_cache[view, tail] = estimate
        return estimate

    def get_max_horizon(self, view: ScaleView) -> float:
        """Return how far past the last reading the rate of the time scale `view` may be extended.

        `view` is one of `trend_views`. The result is a multiple of the span of the coarsest of
        those with a similar rate, and is infinite if that one is the first.
        """
        rate = self.get_trend(view).rate
        coarsest_view = next(
            other for other in self.trend_views if _is_same_trend(self.get_trend(other).rate, rate)
        )
        if coarsest_view is self.trend_views[0]:
            return inf
        return _MAX_EXTRAPOLATION_FACTOR * coarsest_view.scale.span

    def predict_reading(self, horizon: float) -> float:
        """Return the expected y at `horizon` after the last reading, both in model units.

        If periodic resets are expected, it is the median over their possible times. Otherwise it is
        the precision-weighted mean of the predictions of the time scales (bin widths). For
        `horizon` ≤ 0, it is the current level extended along the trend.
        """
        seasonal_offset = self.get_seasonal_offset(horizon)
        if horizon <= 0:
            trend_y = self.level + self.get_trend().rate * horizon
            return trend_y + seasonal_offset - self.get_seasonal_offset(0.0)
        if components := self._predict_sawtooth(horizon):
            return _compute_sawtooth_median(components)
        return self._combine_scale_predictions(horizon) + seasonal_offset

    def predict_interval(self, horizon: float, tail: float) -> tuple[float, float]:
        """Return (low, high) for a reading at `horizon`, with probability `tail` beyond each.

        `horizon` is the time after the last reading. If periodic resets are expected, the bounds
        are clamped to the likely range of y. They always enclose `predict_reading(horizon)`.
        """
        if components := self._predict_sawtooth(horizon):
            # Resets often come on demand, so a late one does not take readings out of their range.
            min_y, max_y = self.sawtooth.predict_range(self.series.finest_bins, horizon)
            low = max(compute_lower_quantile(components, MAX_READING_DOF, tail), min_y)
            high = min(compute_upper_quantile(components, MAX_READING_DOF, tail), max_y)
            expected = _compute_sawtooth_median(components)
        else:
            low, high = self._combine_scale_intervals(horizon, tail)
            expected = self.predict_reading(horizon)
        return min(low, expected), max(high, expected)

    def _combine_scale_predictions(self, horizon: float) -> float:
        """Return the expected y, without seasonality, at `horizon` after the last reading.

        It is the precision-weighted mean of the predictions of the time scales (bin widths).
        """
        scales = self._list_weighted_scales(horizon)
        moments = [
            compute_mixture_moments(scale.posterior.predict_level(horizon, 1.0)) for scale in scales
        ]
        min_variance = min([variance for _, variance in moments]) + 1e-300
        total_weight = weighted_sum = 0.0
        for (_, scale_weight, offset), (mean, variance) in zip(scales, moments):
            relative_precision = min_variance / (variance + 1e-300) if min_variance < inf else 1.0
            if weight := scale_weight * relative_precision:
                total_weight += weight
                weighted_sum += weight * (mean + offset)
        return weighted_sum / total_weight

    def _combine_scale_intervals(self, horizon: float, tail: float) -> tuple[float, float]:
        """Return (low, high) for y, with seasonality, at `horizon` after the last reading.

        Each time scale (bin width) gives bounds with probability `tail` beyond each. The result is
        their weighted medians, so that no single time scale can make the interval too wide.
        """
        lows, highs, weights = [], [], []
        for posterior, weight, offset in self._list_weighted_scales(horizon):
            components = posterior.predict_reading(horizon)
            dof = min(posterior.dof, MAX_READING_DOF)
            # An overridden rate may return, so the interval covers both rates.
            lows.append(compute_lower_quantile(components, dof, tail) + min(offset, 0.0))
            highs.append(compute_upper_quantile(components, dof, tail) + max(offset, 0.0))
            weights.append(weight)
        seasonal_offset = self.get_seasonal_offset(horizon)
        return (
            _compute_weighted_median(lows, weights) + seasonal_offset,
            _compute_weighted_median(highs, weights) + seasonal_offset,
        )

    def _list_weighted_scales(self, horizon: float) -> list[_WeightedScale]:
        """Return (posterior, weight, offset to y) of each time scale that can predict at `horizon`.

        A time scale is the recent readings in bins of one width. The coarsest always counts, and
        any other does if it spans more than |`horizon`|, the time from the last reading.
        """
        scales = []
        for view in self.series.views:
            if view is self.series.top_view:
                weight = 1.0
            else:
                weight = min((1 - abs(horizon) / view.scale.span) / _WEIGHT_TAPER_FRACTION, 1.0)
            if weight > 0:
                mixture = self.get_deseasonalized_scale(view).reading_mixture
                posterior = self._get_posterior(view, mixture)
                offset = self._compute_new_rate_offset(view, posterior.rate, horizon)
                scales.append(_WeightedScale(posterior, weight, offset))
        return scales

    def _compute_new_rate_offset(self, view: ScaleView, view_rate: float, horizon: float) -> float:
        """Return the correction to a predicted y at `horizon` for a recent change of rate.

        The prediction is that of the time scale `view`, whose slope is `view_rate`. The result is
        0.0 unless the current rate comes from a shorter time scale that overrode another, and
        differs significantly from `view_rate`.
        """
        current_view = self.trend_views[-1]
        if current_view is self.trend_views[0] or view.scale.span <= current_view.scale.span:
            return 0.0
        rate_change = self.get_trend().rate - view_rate
        if not _is_rate_change_significant(
            rate_change, self.get_deseasonalized_scale(current_view)
        ):
            return 0.0
        if self._has_rare_resets():
            max_duration = self.get_max_horizon(current_view)
        else:
            max_duration = _NEW_RATE_PERSISTENCE_SPANS * current_view.scale.span
        return rate_change * min(horizon, max_duration)

    def _has_rare_resets(self) -> bool:
        """Return whether there are resets so far apart that the widest bins resolve them.

        A reset is a large jump against the trend. After a rare one, such as a replaced battery, the
        old rate does not return.
        """
        return bool(self.sawtooth.resets) and self.trend_views[0] is self.series.top_view

    def _predict_sawtooth(self, horizon: float) -> list[Component]:
        """Return the distribution of y at `horizon` ahead, if periodic resets (cleanups) continue.

        It is a list of (weight, mean, variance), and is empty if `horizon` ≤ 0 or no further reset
        is expected.
        """
        if horizon <= 0 or self.sawtooth.predict_next_reset(self.now) == inf:
            return []
        typical_trend = self.get_trend(self.trend_views[0])
        return self.sawtooth.predict_reading(self.now, horizon, self.get_trend(), typical_trend)

    def _get_posterior(self, view: ScaleView, mixture: Mixture) -> Posterior:
        """Return the models of `mixture`, updated to the time of the last reading (cached).

        They are updated with the still incomplete bin of the time scale `view`, and that reading,
        or a robust estimate if it is a spike.
        """
        if (posterior := self._posterior_cache.get(mixture)) is None:
            open_bin = None
            if view.open_cell:
                open_bin = self._remove_seasonality(self.series.get_bin(view.open_cell))
            history_span = max(self.now - self.series.start, mixture.bin_spacing)
            posterior = Posterior(mixture, open_bin, self.now, self._current_y, history_span)
            self._posterior_cache[mixture] = posterior
        return posterior

    def _remove_seasonality(self, bin: Bin) -> Bin:
        """Return `bin` with the active seasonal pattern, if any, subtracted."""
        return self.pattern.subtract_from_bin(bin) if self.pattern else bin


# Which scale gives the rate.


def _should_override_rate(fine: Scale, coarse: Scale) -> bool:
    """Return whether the rate should come from the `fine` scale in place of the `coarse` one.

    A scale is the recent readings in bins of one width; `fine` covers a shorter, later period.
    """
    return (
        _is_coarse_slope_outdated(fine, coarse)
        or _has_series_stopped(fine, coarse)
        or _has_trend_only_at_fine_scale(fine, coarse)
        or _has_left_coarse_trend(fine, coarse)
    )


def _is_coarse_slope_outdated(fine: Scale, coarse: Scale) -> bool:
    """Return whether the slope of `coarse` is probably a random walk, and `fine` has enough bins.

    This is for a curved series, such as a warm-up, whose old bins say little about its rate now.
    Both arguments are the series in bins of one width; `fine` covers a shorter, later period.
    """
    return (
        coarse.trend_mixture.stochastic_slope_weight > _MIN_STOCHASTIC_SLOPE_WEIGHT
        and len(fine.bins) > 2 * MIN_INCREMENT_COUNT
    )


def _has_series_stopped(fine: Scale, coarse: Scale) -> bool:
    """Return whether `fine` is constant for longer than a few bins of `coarse`.

    This is for a meter that has stopped. A series that grows in steps is constant between them, so
    it is exempt. Both arguments are the series in bins of one width; `fine` covers a shorter, later
    period.
    """
    max_change = max(fine.walk_sigma, abs(fine.rate) * fine.span)
    is_constant = not fine.jumps and max_change < 2 * fine.rounding_error
    return (
        is_constant
        and fine.span > _MIN_STOPPED_BINS * coarse.bin_spacing
        and not coarse.has_stepwise_growth
    )


def _has_trend_only_at_fine_scale(fine: Scale, coarse: Scale) -> bool:
    """Return whether `fine` shows a smooth, faster trend where `coarse` has no significant one.

    This is for a rise that begins in a series whose earlier swings make the coarse rate uncertain.
    Both arguments are the series in bins of one width; `fine` covers a shorter, later period.
    """
    mixture = coarse.trend_mixture
    is_coarse_trend_unclear = abs(mixture.rate) < TREND_SIGMAS * mixture.rate_stderr
    divergence = abs(fine.rate - coarse.rate) * fine.jump_free_span
    return (
        is_coarse_trend_unclear
        and abs(mixture.rate) < abs(fine.rate)
        and divergence > _FINE_TREND_SIGMAS * fine.walk_sigma
    )


def _has_left_coarse_trend(fine: Scale, coarse: Scale) -> bool:
    """Return whether `fine` moved farther off the line of `coarse` than the coarse models allow.

    This is for a sudden change of rate, such as a disk that starts to fill. Unless `fine` grows in
    steps, the departure must hold both with and without its jumps, so that a level shift alone does
    not count. Both arguments are the series in bins of one width; `fine` covers a shorter, later
    period.
    """
    mixture = coarse.trend_mixture
    first_bin, last_bin = fine.inlier_bins[0], fine.inlier_bins[-1]
    duration = last_bin.t - first_bin.t
    departure = last_bin.y - first_bin.y - mixture.rate * duration
    if fine.has_stepwise_growth:
        trend_departure = departure
    else:
        trend_departure = (fine.rate - mixture.rate) * duration

    # The variance of the difference between two levels, under the best coarse model.
    _, model, state, variance_scale, _ = mixture.best_member
    dt = duration / coarse.bin_spacing
    slope_variance = state.var_slope + dt * model.slope_disturbance / 3
    relative_variance = 2 + dt * (model.diffusion_rate + dt * slope_variance)
    variance = max(
        2 * mixture.residual_variance + variance_scale * relative_variance,
        fine.increment_sigma**2,
        fine.walk_sigma**2 / 4,
    )
    min_square = min(departure * departure, trend_departure * trend_departure)
    return departure * trend_departure > 0 and min_square > JUMP_SIGMAS**2 * variance


# The interval of the rate.


def _estimate_scale_rate(posterior: Posterior, scale: Scale, tail: float) -> RateEstimate:
    """Return the rate of `posterior` and its interval, with probability `tail` beyond each bound.

    `scale` holds the bins that it was fitted to. An isolated level shift in them can widen the
    interval, and a steady direction narrows it to exclude 0. Mere rounding error gives (0, 0, 0).
    """
    rate = posterior.rate
    components = posterior.get_rate_distribution()
    low = min(compute_lower_quantile(components, posterior.dof, tail), rate)
    high = max(compute_upper_quantile(components, posterior.dof, tail), rate)
    if _has_isolated_level_shift(scale):
        shift_rate = _MAX_FUTURE_SHIFTS * scale.level_shifts[0].size / scale.span
        if _can_shift_start_trend(shift_rate, rate, low, high):
            low += min(shift_rate, 0.0)
            high += max(shift_rate, 0.0)
    if _is_rate_rounding_error(low, high, scale):
        return RateEstimate(0.0, 0.0, 0.0)
    if low <= 0 <= high and _has_steady_direction(scale, rate):
        # Only the magnitude is uncertain, so the bound nearer 0 is taken on a logarithmic scale.
        if rate > 0:
            low = rate * exp(low / rate - 1)
        else:
            high = rate * exp(high / rate - 1)
    return RateEstimate(rate, low, high)


def _has_isolated_level_shift(scale: Scale) -> bool:
    """Return whether the bins of `scale` show exactly one lasting jump, separate from the trend.

    A shift directly after the first bin does not count, because it is probably a warm-up.
    """
    return (
        not scale.has_stepwise_growth
        and len(scale.level_shifts) == 1
        and scale.level_shifts[0].before is not scale.inlier_bins[0]
    )


def _can_shift_start_trend(shift_rate: float, rate: float, low: float, high: float) -> bool:
    """Return whether an isolated level shift may be the first of many, and so widens the interval.

    A level shift is a lasting jump in y. `shift_rate` is the rate that `_MAX_FUTURE_SHIFTS` such
    shifts per span would give. One shift must outweigh the trend `rate`, and must not oppose it if
    (`low`, `high`) excludes 0.
    """
    outweighs_trend = abs(shift_rate) > _MAX_FUTURE_SHIFTS * abs(rate)
    return outweighs_trend and (low <= 0 <= high or shift_rate * rate > 0)


def _is_rate_rounding_error(low: float, high: float, scale: Scale) -> bool:
    """Return whether every rate from `low` to `high` is indistinguishable from 0.

    Over the period that the bins of `scale` cover, it would change y by only rounding errors.
    """
    return max(high, -low) * scale.span < _ZERO_RATE_ROUNDING_FACTOR * scale.rounding_error


def _has_steady_direction(scale: Scale, rate: float) -> bool:
    """Return whether the bin means of `scale` move in the direction of `rate` with few reversals.

    This is for growth at an uneven rate, whose sign is certain although its interval includes 0.
    The change must not come mostly from one step, nor far exceed what `rate` explains. The result
    is False for few bins, or if they have a lasting jump that is separate from the trend.
    """
    has_separate_shifts = bool(scale.level_shifts) and not scale.has_stepwise_growth
    if not rate or has_separate_shifts or len(scale.bins) <= MIN_INCREMENT_COUNT + 2:
        return False
    sign = 1 if rate > 0 else -1
    heights = [sign * bin.y for bin in scale.bins]
    rise = heights[-1] - heights[0]
    rise_at_rate = abs(rate) * scale.span
    max_drawdown = max(map(sub, accumulate(heights, max), heights))
    max_two_bin_rise = max(map(sub, heights[2:], heights))
    return (
        _MIN_RISE_TO_DRAWDOWN * max_drawdown < rise < 2 * rise_at_rate
        and max_two_bin_rise < _MAX_SINGLE_STEP_FRACTION * rise
    )


# The current level, seasonality and future readings.


def _estimate_robust_last_y(latest_bins: Sequence[Bin], rate: float, now: float) -> float:
    """Return an estimate of y at `now` from the last three readings that ignores a single spike.

    `latest_bins` hold those readings. Across a gap, the level may have followed `rate` or stayed
    constant. The result is the median of the last reading and of the readings' medians under those
    two assumptions.
    """
    constant_y = compute_median([bin.y for bin in latest_bins])
    trending_y = compute_median([bin.y + rate * (now - bin.t) for bin in latest_bins])
    return compute_median([constant_y, trending_y, latest_bins[-1].y])


def _is_last_reading_spike(
    latest_bins: Sequence[Bin], robust_y: float, scale: Scale, now: float
) -> bool:
    """Return whether the last of `latest_bins` is too far from `robust_y`, the estimate of its y.

    The tolerance is `JUMP_SIGMAS` typical changes between the bins of `scale`. It grows like a
    random walk with the time from the middle reading to `now`, so that the first reading after a
    gap is not mistaken for a spike.
    """
    middle_t = latest_bins[len(latest_bins) // 2].t
    elapsed_bins = max((now - middle_t) / scale.bin_spacing, 1.0)
    tolerance = JUMP_SIGMAS * scale.increment_sigma * sqrt(elapsed_bins)
    return abs(latest_bins[-1].y - robust_y) > tolerance


def _is_same_trend(earlier_rate: float, rate: float) -> bool:
    """Return whether `earlier_rate / rate` is at least a quarter, or `rate` is 0."""
    return (earlier_rate - rate / _MAX_SAME_TREND_RATIO) * rate >= 0


def _is_rate_change_significant(rate_change: float, scale: Scale) -> bool:
    """Return whether |`rate_change`| is at least `_NEW_RATE_SIGMAS` standard errors of a rate.

    That rate is the one fitted to the bins of `scale`.
    """
    return abs(rate_change) >= _NEW_RATE_SIGMAS * scale.trend_mixture.rate_stderr


def _find_active_pattern(series: Series) -> SeasonalPattern | None:
    """Return the seasonal pattern of `series`, or None if it has none or the pattern has ended."""
    pattern = series.pattern
    return None if pattern is None or _has_pattern_ended(pattern, series) else pattern


def _has_pattern_ended(pattern: SeasonalPattern, series: Series) -> bool:
    """Return whether the seasonal `pattern` is absent from the recent readings of `series`.

    Subtracting it then adds a cycle instead of removing one. This is for a periodic job that has
    stopped. The test uses the shortest time scale that spans most of a day or more, and the result
    is False if there is none.
    """
    min_span = _MIN_SEASONAL_SPAN_DAYS * pattern.day_length
    scales = [scale for scale, _ in series.views if scale.span >= min_span]
    if not scales:
        return False
    finest_scale = scales[-1]
    max_range = max(
        2 * finest_scale.range_of_means, _ENDED_PATTERN_FRACTION * (pattern.high - pattern.low)
    )
    return finest_scale.remove_seasonality(pattern).range_of_means > max_range


def _compute_sawtooth_median(components: Sequence[Component]) -> float:
    """Return the approximate median of a future reading, if periodic resets (cleanups) continue.

    `components` are its distribution: the (weight, mean, variance) of a mixture of t distributions.
    """
    return compute_upper_quantile(components, MAX_READING_DOF, MAX_TAIL)


def _compute_weighted_median(values: list[float], weights: list[float]) -> float:
    """Return the weighted median of `values`, interpolated to be continuous in `weights`."""
    pairs = sorted(zip(values, weights))
    excess_weight = -sum(weights) / 2  # the cumulative weight, less half of the total
    for (value, weight), (next_value, next_weight) in pairwise(pairs):
        excess_weight += weight
        if excess_weight + next_weight / 2 > 0 and next_value - value < inf:
            fraction = max(weight - 2 * excess_weight, 0.0) / (weight + next_weight)
            return value + (next_value - value) * fraction
    max_value, _ = pairs[-1]
    return max_value
