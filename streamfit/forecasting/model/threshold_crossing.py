"""The first-passage time of a series: when its readings reach a threshold, with an interval.

Readings reach the threshold by their trend, unless similar rises have always reversed before it; by
a reset; or by their peaks.

Each time is a horizon from the last reading, and infinity means never. A *height* is `sign * y`,
with `sign` chosen so that the threshold lies above the current level.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import hypot, inf, log, log2, pi, sqrt

from streamfit.forecasting.history.bins import MAD_TO_SIGMA, Bin, compute_median
from streamfit.forecasting.model.forecaster import Forecaster
from streamfit.forecasting.model.peaks import (
    SAFETY_MARGIN,
    Envelope,
    estimate_peak_ceiling,
    find_earlier_peaks,
)
from streamfit.forecasting.model.posterior import compute_upper_quantile
from streamfit.forecasting.model.series import ScaleView
from streamfit.regression.distributions import invert_t_tail

# The greatest factor by which a long extrapolation reduces the tail probability in the test of a
# rate's sign. Without a limit, an ordinary trend could never reach a distant threshold.
_MAX_TAIL_DIVISOR = 64
# Earlier peaks that are needed to expect a rise to reverse. Two could be incidents that an operator
# resolved, except in a sawtooth.
_MIN_PEAK_COUNT = 3
_MIN_SAWTOOTH_PEAK_COUNT = 2
# The fraction of a trend's span below which a flat period may be only a pause.
_MAX_PAUSE_FRACTION = 0.2
# The longest period divided by the shortest, below which resets follow a schedule.
_MAX_SCHEDULED_PERIOD_RATIO = 1.12
# How far an envelope is extrapolated, in spacings of its maxima, unless it rises significantly.
_ENVELOPE_HORIZON_SPACINGS = 2.0
# Amplitudes below an envelope from which the level has left its peaks behind.
_MAX_AMPLITUDES_BELOW_ENVELOPE = 1.2
# The fraction of an envelope's amplitude that a finer one needs for each bin to contain a peak.
_MIN_FULL_AMPLITUDE_FRACTION = 0.8
# The fraction of an envelope's amplitude that seasonality must explain to give the time of a peak.
_MIN_SEASONAL_AMPLITUDE_FRACTION = 0.5
# The top fraction of the seasonal amplitude, anywhere in which a peak may occur.
_SEASONAL_CREST_FRACTION = 0.1
# Seasonal periods beyond which a float cannot resolve the time of day.
_MAX_RESOLVABLE_PERIODS = 1e9

# Degrees of freedom of an envelope's deviation, which is estimated from 5 to 16 maxima.
_ENVELOPE_DOF = 8
# The factor on the tail probability for the earliest crossing. A level can cross and return, which
# its distribution at one horizon does not count.
_FIRST_PASSAGE_TAIL_FACTOR = 0.7
# The fraction of a reading's noise variance for the latest crossing, which is delayed only if
# several readings in a row fall short.
_LATEST_CROSSING_NOISE_FRACTION = 0.25
# The relative tolerance of a bound, and the iterations allowed to reach it.
_ROOT_TOLERANCE = 0.003
_MAX_ROOT_ITERATIONS = 40
# Spans of the trend's scale beyond which a bound is infinite.
_MAX_SEARCH_SPANS = 1e6


class ThresholdCrossing:
    """The expected first passage of a forecast's readings through one threshold.

    Attributes:
        tail: The probability beyond each bound of an interval.
        sign: 1 if the level is below the threshold, and otherwise -1.
        threshold: The height of the threshold.
        seasonal_peak: The greatest height of the seasonal pattern, or 0 without one.
        expected_horizon: When the readings are expected to reach the threshold.
        projected_horizon: When a rise that is expected to reverse would otherwise reach it.
    """

    def __init__(self, forecaster: Forecaster, threshold: float, tail: float) -> None:
        """Compute when the readings of `forecaster` are expected to first reach `threshold`.

        `threshold` is a y in model units. `tail` is the probability beyond each bound of an
        interval.
        """
        self.forecaster = forecaster
        self.tail = tail
        self.sign = sign = 1 if forecaster.level < threshold else -1
        self.threshold = sign * threshold
        self._current_height = sign * forecaster.level
        self._pattern = pattern = forecaster.pattern
        low, high = (pattern.low, pattern.high) if pattern else (0.0, 0.0)
        self.seasonal_peak = high if sign > 0 else -low
        self._seasonal_amplitude = high - low

        self.projected_horizon = inf
        if self._is_threshold_reached():
            self.expected_horizon = 0.0
        else:
            trend_horizon, self.projected_horizon = self._find_trend_crossing()
            horizon = min(trend_horizon, self._find_reset_crossing(), self.find_peak_crossing(0.0))
            self.expected_horizon = max(horizon, forecaster.sampling_interval)

    def find_peak_crossing(self, z: float) -> float:
        """Return the time from the last reading until recurring peaks reach the threshold; or inf.

        The lines through the peaks are first raised by `z` standard deviations, so a positive `z`
        gives an early bound.
        """
        horizons = [self._find_envelope_crossing(envelope, z) for envelope in self._envelopes]
        return min(horizons, default=inf)

    def find_line_crossing(self, height: float, rate: float, min_horizon: float) -> float:
        """Return the first horizon ≥ `min_horizon` at which a line reaches the threshold, or inf.

        A horizon is a time after the last reading. The line is `height + rate * horizon` plus any
        seasonality, with y negated if the threshold is below the current level.
        """
        start = min_horizon
        required_rise = self.threshold - self.seasonal_peak - height
        if required_rise > rate * min_horizon:
            start = required_rise / rate if rate > 0 else inf
        pattern = self._pattern
        if not pattern or start > _MAX_RESOLVABLE_PERIODS * pattern.period:
            return start

        # From `start` on, the seasonal peak reaches the threshold, so it crosses within a period.
        previous_excess = None
        for index in range(round(pattern.period / pattern.resolution) + 2):
            horizon = start + index * pattern.resolution
            seasonal_height = self.sign * self.forecaster.get_seasonal_offset(horizon)
            excess = height + rate * horizon + seasonal_height - self.threshold
            if excess >= 0:
                if previous_excess is None:
                    return horizon
                return horizon - pattern.resolution * excess / (excess - previous_excess)
            previous_excess = excess
        return start + pattern.period if rate > 0 else inf

    def _is_threshold_reached(self) -> bool:
        """Return whether the current y, or the last three readings' median, reaches the threshold.

        The last reading alone also suffices, unless it is a spike.
        """
        heights = [self.sign * bin.y for bin in self.forecaster.series.latest_bins]
        reading_height = compute_median(heights)
        if not self.forecaster.is_last_reading_spike:
            reading_height = max(reading_height, heights[-1])
        return max(self._current_height, reading_height) >= self.threshold

    # Crossing by the trend.

    def _find_trend_crossing(self) -> tuple[float, float]:
        """Return the (expected, projected) time from the last reading until the trend crosses.

        The current rate is tried first. The rate that it overrode is tried next if it is a rise too
        new or too uncertain to extrapolate, a rise expected to reverse in a series without resets,
        or a possible pause. Otherwise, a rate with no significant approach crosses only by
        seasonality. The projected time is that of a rise that is expected to reverse first. Either
        is inf for never.
        """
        forecaster = self.forecaster
        projected_horizon = inf
        for view in reversed(forecaster.trend_views):
            rate, min_rate, max_rate = self._estimate_approach_rate(view, self.tail)
            if min_rate <= 0:
                is_receding = max_rate < 0
                horizon = self._find_seasonal_crossing(view, rate if is_receding else 0.0)
                if horizon == inf and not is_receding and self._is_possible_pause(view):
                    continue
                return horizon, projected_horizon

            horizon = self.find_line_crossing(self._get_trend_start_height(view), rate, 0.0)
            if horizon <= forecaster.get_max_horizon(view) and self._is_sign_certain(view, horizon):
                if not self._is_reversal_expected(view, rate, horizon):
                    return horizon, projected_horizon
                projected_horizon = min(projected_horizon, horizon)
                if forecaster.sawtooth.resets:  # the coarser rates end at a reset too
                    break
        return inf, projected_horizon

    def _estimate_approach_rate(self, view: ScaleView, tail: float) -> tuple[float, float, float]:
        """Return (rate, low, high) at the time scale `view`, positive towards the threshold.

        `tail` is the probability beyond each bound.
        """
        rate, low, high = self.forecaster.estimate_rate(tail, view)
        return (rate, low, high) if self.sign > 0 else (-rate, -high, -low)

    def _find_seasonal_crossing(self, view: ScaleView, rate: float) -> float:
        """Return the time until seasonality alone takes the readings to the threshold.

        `rate` ≤ 0 is the trend towards the threshold. The result is inf if that never happens,
        there is no pattern, or the time scale `view` is not the one that gives the current rate.
        """
        if not self._pattern or view is not self.forecaster.trend_views[-1]:
            return inf
        return self.find_line_crossing(self.sign * self.forecaster.get_trend(view).level, rate, 0.0)

    def _is_possible_pause(self, view: ScaleView) -> bool:
        """Return whether the flat recent period `view` may be only a pause in a longer trend.

        It may if it is short compared with the time scale whose rate it overrode. This is for
        growth in bursts, which is flat between them.
        """
        trend_views = self.forecaster.trend_views
        overridden_view = trend_views[max(trend_views.index(view) - 1, 0)]
        return view.scale.span < _MAX_PAUSE_FRACTION * overridden_view.scale.span

    def _get_trend_start_height(self, view: ScaleView) -> float:
        """Return the current y, without seasonality, from which to extend the rate of `view`.

        `view` is a time scale, and y is negated if the threshold is below the current level. For a
        quantized series, the result is half a step above the fitted line, because a rounded reading
        reaches the threshold that much before the line does.
        """
        if quantization_step := view.scale.quantization_step:
            return self.sign * self.forecaster.get_trend(view).level + quantization_step / 2
        return self._current_height - self.sign * self.forecaster.get_seasonal_offset(0.0)

    def _is_sign_certain(self, view: ScaleView, horizon: float) -> bool:
        """Return whether the rate of `view` is significant enough to extrapolate to `horizon`.

        `view` is a time scale (recent readings in bins of one width), and `horizon` is a time after
        the last reading. Below twice the span of `view`, the result is True without a test. The
        tail probability is halved for each doubling of `horizon` beyond that span, up to a factor
        of `_MAX_TAIL_DIVISOR`. This keeps a marginal trend from predicting a distant crossing.
        """
        span_count = min(horizon / view.scale.span, _MAX_TAIL_DIVISOR)
        if span_count < 2:
            return True
        _, min_rate, _ = self._estimate_approach_rate(view, self.tail / 2 ** int(log2(span_count)))
        return min_rate > 0

    def _is_reversal_expected(self, view: ScaleView, rate: float, horizon: float) -> bool:
        """Return whether the current rise is expected to reverse before it reaches the threshold.

        The time scale `view` shows that rise at `rate`, and it would cross after the time
        `horizon`. This is for cycles and periodic cleanups. The evidence is the heights of earlier
        peaks, and the time of the next reset (a jump against the trend) if the resets follow a
        schedule.
        """
        forecaster, scale = self.forecaster, view.scale
        series, sawtooth = forecaster.series, forecaster.sawtooth
        if view is series.top_view and not sawtooth.resets:  # all of history is one rise
            return False
        y_range = max([bin.high for bin in scale.bins]) - min([bin.low for bin in scale.bins])
        rise = min(rate * scale.span, y_range)
        if not rise or horizon == inf:
            return False

        peaks = find_earlier_peaks(series.finest_bins, self.sign, rise, rise / rate)
        min_peak_count = _MIN_SAWTOOTH_PEAK_COUNT if sawtooth.periods else _MIN_PEAK_COUNT
        peak_t = forecaster.now + min(horizon, scale.span)
        ceiling = estimate_peak_ceiling(peaks, min_peak_count, self._current_height, peak_t)
        has_peak_ceiling = ceiling < inf
        reset_horizon = self._predict_scheduled_reset(has_peak_ceiling)
        if reset_horizon is not None:
            # A rise that is faster than the earlier ones gets higher before the reset.
            height_at_reset = self._current_height + rate * reset_horizon
            ceiling = max(height_at_reset, ceiling) if has_peak_ceiling else height_at_reset
        return ceiling < self.threshold

    def _predict_scheduled_reset(self, has_peak_ceiling: bool) -> float | None:
        """Return the time after the last reading by which a scheduled reset (a cleanup) is due.

        Return None if resets are irregular or the next is overdue. A schedule takes two periods. If
        `has_peak_ceiling` says that earlier peaks already show a cycle, the time from the start of
        the series to the first reset can serve as one.
        """
        forecaster = self.forecaster
        resets, periods = forecaster.sawtooth.resets, forecaster.sawtooth.periods
        if len(periods) == 1 and has_peak_ceiling:
            periods = [*periods, max(resets[0].t - forecaster.series.start, periods[0])]
        if not _are_resets_scheduled(periods):
            return None
        horizon = resets[-1].t + max(periods) * (1 + SAFETY_MARGIN) - forecaster.now
        return horizon if horizon > 0 else None

    # Crossing by a reset.

    def _find_reset_crossing(self) -> float:
        """Return the time until the next periodic reset, if it takes y to the threshold; else inf.

        A reset is a large jump against the trend, such as a cleanup or a refill.
        """
        sawtooth = self.forecaster.sawtooth
        if sawtooth.resets and self.sign * sawtooth.reset_level >= self.threshold:
            return sawtooth.predict_next_reset(self.forecaster.now)
        return inf

    # Crossing by the peaks.

    @cached_property
    def _envelopes(self) -> list[Envelope]:
        """The lines through the peaks on the threshold's side, from wide bins to narrow ones."""
        top_view, *finer_views = self.forecaster.series.views
        # The top scale's bins can be narrower than a cycle, so they are also taken in pairs.
        envelopes = list(top_view.scale.get_envelopes(self.sign, max_group_size=2))
        for scale, _ in finer_views:
            envelopes += scale.get_envelopes(self.sign, max_group_size=1)
        return envelopes

    def _find_envelope_crossing(self, envelope: Envelope, z: float) -> float:
        """Return the time from the last reading until a peak reaches the threshold; or inf.

        The peaks follow the line `envelope`, raised by `z` standard deviations. A positive `z`
        gives an early bound, and a negative one a late bound.
        """
        slope = envelope.slope
        height = envelope.height + slope * (self.forecaster.now - envelope.t)
        raised_height = height + z * MAD_TO_SIGMA * envelope.deviation
        if self._is_out_of_envelope_range(envelope, raised_height):
            return inf
        if self._has_level_left_envelope(envelope, height):
            return inf

        # The time to wait for the next peak, even if the envelope is already high enough.
        peak_period = self._estimate_peak_period(envelope)
        if z > 0:
            horizon = 0.0
        elif envelope.is_rising or height < self.threshold:
            horizon = peak_period
        else:
            horizon = envelope.spacing
        pattern = self._pattern if self._are_peaks_seasonal(envelope) else None
        if pattern:  # it gives the time of the peak, within the last period of that wait
            horizon = max(horizon - pattern.period * (1 + _SEASONAL_CREST_FRACTION), 0.0)

        if raised_height + slope * horizon < self.threshold:
            horizon = (self.threshold - raised_height) / slope if slope > 0 else inf
        if pattern and horizon < inf:
            rate = max(slope, 0.0)
            crest_height = self.threshold + _SEASONAL_CREST_FRACTION * self._seasonal_amplitude
            peak_height = max(raised_height, crest_height - rate * horizon)
            horizon = self.find_line_crossing(peak_height - self.seasonal_peak, rate, horizon)
        return horizon + max(-z, 0.0) * peak_period

    def _is_out_of_envelope_range(self, envelope: Envelope, height: float) -> bool:
        """Return whether `envelope`, now at `height`, stays below the threshold while it is valid.

        `envelope` is a line through the peaks. It is valid for a few of their spacings, or for half
        its span if it rises significantly.
        """
        max_horizon = _ENVELOPE_HORIZON_SPACINGS * envelope.spacing
        if envelope.is_rising:
            max_horizon = max(max_horizon, envelope.span / 2)
        return height + max(envelope.slope, 0.0) * max_horizon < self.threshold

    def _has_level_left_envelope(self, envelope: Envelope, height: float) -> bool:
        """Return whether the current y is below even the troughs between the earlier peaks.

        `envelope` is the line through those peaks, and `height` is its value now; y is negated if
        the threshold is below the current level. This is for a lasting jump away from the
        threshold, after which the old peaks do not recur.
        """
        min_height = (
            height - 2 * envelope.deviation - _MAX_AMPLITUDES_BELOW_ENVELOPE * envelope.amplitude
        )
        return min_height > self._current_height

    def _estimate_peak_period(self, envelope: Envelope) -> float:
        """Return an upper bound on the time between the peaks that the line `envelope` follows.

        It is the least bin spacing at which the bins still show nearly the same amplitude, so that
        each contains a peak.
        """
        min_amplitude = _MIN_FULL_AMPLITUDE_FRACTION * envelope.amplitude
        return min([other.spacing for other in self._envelopes if other.amplitude >= min_amplitude])

    def _are_peaks_seasonal(self, envelope: Envelope) -> bool:
        """Return whether the seasonal pattern is large enough to predict when the peaks occur.

        It must explain enough of the amplitude of `envelope`, the line through those peaks.
        """
        return self._seasonal_amplitude > _MIN_SEASONAL_AMPLITUDE_FRACTION * envelope.amplitude


def compute_earliest_crossing(crossing: ThresholdCrossing) -> float:
    """Return the lower bound on the time from the last reading until the threshold is reached.

    It is in model units, and inf means never.
    """
    if not crossing.expected_horizon or crossing.forecaster.get_trend().dof < 1:
        return 0.0
    peak_horizon = crossing.find_peak_crossing(invert_t_tail(2 * crossing.tail, _ENVELOPE_DOF))
    trend_horizon = _find_curve_crossing(crossing, _create_max_height_curve(crossing))
    return min(trend_horizon, peak_horizon, crossing.expected_horizon, crossing.projected_horizon)


def compute_latest_crossing(crossing: ThresholdCrossing) -> float:
    """Return the upper bound on the time from the last reading until the threshold is reached.

    It is in model units, and inf means that there is no bound.
    """
    if not crossing.expected_horizon:
        return 0.0

    def compute_min_height(horizon: float) -> float:
        """Return the lower bound on the trend's y at `horizon` after the last reading.

        y is negated if the threshold is below the current level.
        """
        return -_compute_trend_bound(
            crossing.forecaster,
            horizon,
            -crossing.sign,
            crossing.tail,
            _LATEST_CROSSING_NOISE_FRACTION,
        )

    horizon = crossing.find_peak_crossing(-invert_t_tail(2 * crossing.tail, _ENVELOPE_DOF))
    if crossing.projected_horizon == inf and crossing.forecaster.get_trend().dof > 0:
        horizon = min(horizon, _find_curve_crossing(crossing, compute_min_height))
    # The level may cross just after one reading, and be observed only by the next.
    return max(horizon + crossing.forecaster.sampling_interval, crossing.expected_horizon)


def _are_resets_scheduled(periods: Sequence[float]) -> bool:
    """Return whether two or more `periods` are nearly equal, as for a cleanup run by a timer."""
    return len(periods) > 1 and max(periods) < _MAX_SCHEDULED_PERIOD_RATIO * min(periods)


def _create_max_height_curve(crossing: ThresholdCrossing) -> Callable[[float], float]:
    """Return a function from a time ahead to a y that no reading until then is likely to exceed.

    y excludes seasonality, and is negated if the threshold of `crossing` is below the current
    level.
    """
    forecaster, sign, tail = crossing.forecaster, crossing.sign, crossing.tail
    trend = forecaster.get_trend()
    scale = forecaster.get_deseasonalized_scale(forecaster.trend_views[-1])
    rate = sign * trend.rate
    noise_sigma = sqrt(trend.reading_variance)
    sampling_interval = forecaster.sampling_interval
    mean_excess, gumbel_scale = _fit_gumbel_to_maxima(scale.bins, sign, rate)

    def compute_max_height(horizon: float) -> float:
        """Return the upper bound on the y of all readings up to `horizon` after the last one.

        y excludes seasonality, and is negated if the threshold is below the current level.
        """
        mean = sign * trend.level + rate * horizon
        level_tail = _FIRST_PASSAGE_TAIL_FACTOR * tail
        level_margin = _compute_trend_bound(forecaster, horizon, sign, level_tail, 0.0) - mean
        # Each reading can cross while the trend is within its noise of the final height.
        bound_rate = max(rate + level_margin / (horizon + scale.span), 1e-300)
        reading_count = 1 + min(horizon, noise_sigma / 3 / bound_rate) / sampling_interval
        bin_count = (
            min(horizon, gumbel_scale / bound_rate)
            + min(horizon + sampling_interval, scale.bin_spacing)
        ) / scale.bin_spacing

        # The likely greatest excess over the level, plus a margin: for normal noise, and for the
        # distribution of the bins' maxima, whose tail may be heavier.
        normal_excess = noise_sigma * sqrt(2 * log(reading_count))
        normal_margin = noise_sigma * sqrt(2 * log(1 + reading_count / (4 * tail))) - normal_excess
        gumbel_excess = mean_excess + gumbel_scale * log(bin_count + 1e-300)
        return mean + max(
            normal_excess + hypot(level_margin, normal_margin),
            gumbel_excess + hypot(level_margin, gumbel_scale * log(tail)),
        )

    return compute_max_height


def _fit_gumbel_to_maxima(bins: Sequence[Bin], sign: int, rate: float) -> tuple[float, float]:
    """Return the mean and the Gumbel scale of the excess of each bin's maximum over its trend.

    The maxima are of `sign * y`, the trend has slope `rate`, and the fit is by moments.
    """
    excesses = [
        (bin.high - bin.y if sign > 0 else bin.y - bin.low) - abs(rate) * (bin.end - bin.start) / 2
        for bin in bins
    ]
    mean = sum(excesses) / len(excesses)
    return mean, hypot(*[excess - mean for excess in excesses]) * sqrt(6 / len(excesses)) / pi


def _compute_trend_bound(
    forecaster: Forecaster, horizon: float, sign: int, tail: float, noise_fraction: float
) -> float:
    """Return the value that `sign * y` exceeds with probability `tail`, at `horizon` ahead.

    y follows the current trend of `forecaster`, with `noise_fraction` of a reading's noise
    variance.
    """
    trend = forecaster.get_trend()
    components = [
        (weight, sign * mean, variance)
        for weight, mean, variance in trend.predict_level(horizon, noise_fraction)
    ]
    return compute_upper_quantile(components, trend.dof, tail)


def _find_curve_crossing(
    crossing: ThresholdCrossing, compute_height: Callable[[float], float]
) -> float:
    """Return the first time ahead at which a curve plus any seasonality reaches the threshold.

    `compute_height` maps a time after the last reading to y, negated if the threshold of `crossing`
    is below the current level. The result is inf for never.
    """
    forecaster = crossing.forecaster
    target_height = crossing.threshold - crossing.seasonal_peak
    horizon = _find_first_root(
        lambda horizon: compute_height(horizon) - target_height,
        approximate_slope=crossing.sign * forecaster.get_trend().rate,
        span=forecaster.trend_views[-1].scale.span,
    )
    if not forecaster.pattern or horizon == inf:
        return horizon
    # The crossing comes within a period, over which the curve is treated as a line.
    period = forecaster.pattern.period
    height = compute_height(horizon)
    slope = (compute_height(horizon + period) - height) / period
    return crossing.find_line_crossing(height - slope * horizon, slope, horizon)


def _find_first_root(
    function: Callable[[float], float], approximate_slope: float, span: float
) -> float:
    """Return the least argument ≥ 0 at which an increasing `function` reaches 0, approximately.

    The root is bracketed by geometric steps, which `approximate_slope` and the typical distance
    `span` initialize, and refined by the Illinois method. The result is inf if there is none up to
    `_MAX_SEARCH_SPANS * span`.
    """
    low, low_value = 0.0, function(0.0)
    if not low_value < 0:
        return 0.0
    high = min(-low_value / approximate_slope, 4 * span) if approximate_slope > 0 else span
    while not (high_value := function(high)) >= 0:  # NaN continues the search too
        if high > _MAX_SEARCH_SPANS * span or not high:
            return inf
        low, low_value = high, high_value
        high *= 2 if high < 4 * span else 16

    last_moved_end = None
    for _ in range(_MAX_ROOT_ITERATIONS):
        root = low + (high - low) * low_value / (low_value - high_value)
        value = function(root)
        estimated_error = min(abs(value) / (high_value - low_value), 1) * (high - low)
        if estimated_error <= _ROOT_TOLERANCE * root:
            break
        # If one end moves twice in a row, halving the other's value keeps convergence fast.
        if value < 0:
            low, low_value = root, value
            if last_moved_end == "low":
                high_value /= 2
            last_moved_end = "low"
        else:
            high, high_value = root, value
            if last_moved_end == "high":
                low_value /= 2
            last_moved_end = "high"
    return root
