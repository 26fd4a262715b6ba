"""The peaks of a series: the envelope that they follow, and how high earlier rises reached.

A *height* is `sign * y`, so that troughs are peaks when the threshold lies below the series.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import inf, sqrt
from operator import sub
from typing import NamedTuple

from streamfit.forecasting.history.bins import MAD_TO_SIGMA, Bin, compute_median
from streamfit.regression.distributions import invert_t_tail

# A fraction of a rise or of a period. This near the threshold, a false alert is the safer error.
SAFETY_MARGIN = 0.03

# The number of bin maxima that an envelope is fitted to.
_MIN_ENVELOPE_POINTS = 5
_MAX_ENVELOPE_POINTS = 16
# The maxima's median deviation from an envelope, as a fraction of their range plus the amplitude.
_MAX_ENVELOPE_DEVIATION = 0.1
# The excess of a bin's maximum over its mean, as a multiple of the trend's rise across the bin.
_MIN_PEAK_EXCESS_FACTOR = 2.0
# Median deviations by which an envelope must rise over its span for the rise to be significant.
_MIN_RISE_DEVIATIONS = 4.0
# Readings that make a peak, as opposed to a spike.
_MIN_PEAK_READINGS = 3
# The last bins, from which the current amplitude is estimated.
_AMPLITUDE_BIN_COUNT = 3

# How far an earlier rise must have risen and fallen back, as a fraction of the current rise.
_MIN_REVERSAL_FRACTION = 0.6
# Standard deviations above a bin's mean that a peak can reach. Anything higher was a spike.
_MAX_PEAK_SIGMAS = 3.0
# The last peaks, which predict the next one.
_MAX_PREDICTIVE_PEAKS = 8
# Peaks that are needed to extrapolate a trend in their heights.
_MIN_PEAKS_FOR_TREND = 4
# How far below the current level a comparable peak may be, as a fraction of its own rise.
_MAX_PEAK_SHORTFALL = 0.1
# The probability that the next peak exceeds the ceiling.
_CEILING_TAIL = 0.1


class Envelope(NamedTuple):
    """A Theil–Sen line through the maximum heights of consecutive bins, or groups of bins."""

    t: float  # of the last maximum
    height: float  # of the line at t, or of the last maximum if that is lower
    slope: float
    deviation: float  # the median absolute deviation of the maxima from the line
    amplitude: float  # the recent difference between a bin's maximum and its minimum
    spacing: float  # the distance between the maxima
    span: float  # the range of t that the bins cover

    @property
    def is_rising(self) -> bool:
        """Whether this line through the peaks rises significantly, given their scatter about it."""
        return self.slope * self.span > _MIN_RISE_DEVIATIONS * self.deviation


class Peak(NamedTuple):
    """The top of an earlier rise, after which the series fell back."""

    t: float
    height: float
    rise: float  # from the preceding trough


def fit_envelope(
    bins: Sequence[Bin], bin_spacing: float, sign: int, group_size: int
) -> Envelope | None:
    """Return the line through the maxima of `sign * y` in the last groups of `group_size` bins.

    `sign` is 1 for peaks and -1 for troughs, and `bin_spacing` is the typical distance between the
    bins. Return None unless there are enough groups, the series oscillates within them, and their
    maxima lie near a line.
    """
    group_count = min(len(bins) // group_size, _MAX_ENVELOPE_POINTS)
    if group_count < _MIN_ENVELOPE_POINTS:
        return None
    bins = bins[-group_count * group_size :]
    if group_size == 1 and bins[0].n == bins[-1].n == 1:  # single readings cannot oscillate
        return None
    ts, highs, means, lows = _summarize_groups(bins, sign, group_size)
    amplitudes = list(map(sub, highs, lows))
    amplitude = compute_median(amplitudes)
    if not amplitude:
        return None

    spacing = bin_spacing * group_size
    slope, projected_highs = _project_along_theil_sen(ts, highs, ts[-1])
    height = compute_median(projected_highs)
    deviation = compute_median([abs(high - height) for high in projected_highs])
    if not _are_maxima_near_line(highs, deviation, amplitude):
        return None
    if not _are_maxima_peaks(highs, means, abs(slope), spacing):
        return None
    return Envelope(
        t=ts[-1],
        height=min(height, projected_highs[-1]),  # a low last peak may mean that the peaks ended
        slope=slope,
        deviation=deviation,
        amplitude=compute_median(amplitudes[-_AMPLITUDE_BIN_COUNT:]),
        spacing=spacing,
        span=bins[-1].end - bins[0].start,
    )


def find_earlier_peaks(
    bins: Sequence[Bin], sign: int, current_rise: float, rise_duration: float
) -> list[Peak]:
    """Return the peaks of `sign * y` that ended earlier rises like the current one, oldest first.

    The current rise has a height of `current_rise` and has lasted `rise_duration`. An earlier one
    counts if it both rose and fell back by `_MIN_REVERSAL_FRACTION` of that height. `sign` is 1 for
    peaks and -1 for troughs.
    """
    min_reversal = _MIN_REVERSAL_FRACTION * current_rise
    peaks = []
    candidate = None  # the highest point of a rise that has not yet fallen back
    is_candidate_cyclic = False
    trough = inf
    for bin in bins:
        low, high = (bin.low, bin.high) if sign > 0 else (-bin.high, -bin.low)
        if candidate and _has_fallen_back(candidate, is_candidate_cyclic, low, high, min_reversal):
            peaks.append(candidate)
            candidate = None
            trough = inf

        width = bin.end - bin.start
        net_change = sign * bin.slope * width
        # In a falling bin, the minimum comes after the maximum, so no rise to it began there.
        is_falling = net_change < (low - high) / 2
        rise_start = trough if is_falling else min(low, trough)
        if low < trough:
            trough = low
        min_height = candidate.height if candidate else rise_start + min_reversal
        if high > min_height:
            # A rise as long as the current one would have given the bin this standard deviation.
            sigma = sqrt(bin.compute_mean_square(0.0) * max(width / rise_duration, 1))
            height = min(high, sign * bin.y + _MAX_PEAK_SIGMAS * sigma)
            if height > min_height:
                candidate = Peak(bin.t, height, height - rise_start)
                is_candidate_cyclic = _contains_full_cycle(
                    net_change, height - low, sigma, min_reversal
                )
    return peaks


def estimate_peak_ceiling(
    peaks: Sequence[Peak], min_peak_count: int, current_height: float, t: float
) -> float:
    """Return the height that the current rise is unlikely to exceed by time `t`, from past `peaks`.

    A height is y, or -y for troughs. The result is infinite if fewer than `min_peak_count` of the
    peaks nearly reached, or exceeded, `current_height`.
    """
    comparable_peaks = [
        peak for peak in peaks if peak.height > current_height - _MAX_PEAK_SHORTFALL * peak.rise
    ][-_MAX_PREDICTIVE_PEAKS:]
    count = len(comparable_peaks)
    if count < min_peak_count:
        return inf
    ts, heights, rises = zip(*comparable_peaks)
    slope, projected_heights = _project_along_theil_sen(ts, heights, t)
    if not _should_extrapolate_peaks(count, slope):
        projected_heights = list(heights)
    median = compute_median(projected_heights)
    sigma = MAD_TO_SIGMA * compute_median([abs(height - median) for height in projected_heights])
    upper_bound = median + invert_t_tail(2 * _CEILING_TAIL, count - 1) * sigma
    return upper_bound + SAFETY_MARGIN * compute_median(rises)


def _are_maxima_near_line(highs: Sequence[float], deviation: float, amplitude: float) -> bool:
    """Return whether the median `deviation` of `highs` from their line is small enough to use it.

    `highs` are the maxima of consecutive bins. The limit is a fraction of their range plus
    `amplitude`, the typical range of y in a bin. This excludes irregular bursts, whose heights do
    not predict the next one.
    """
    return deviation < _MAX_ENVELOPE_DEVIATION * (max(highs) - min(highs) + amplitude)


def _are_maxima_peaks(
    highs: Sequence[float], means: Sequence[float], abs_slope: float, spacing: float
) -> bool:
    """Return whether the median of `highs` − `means` is over twice the trend across one `spacing`.

    `highs` and `means` are those of consecutive bins, `spacing` apart, and `abs_slope` is the
    magnitude of the trend. This excludes a plain trend, in which each bin's maximum is only its
    first or last reading.
    """
    return compute_median(map(sub, highs, means)) > _MIN_PEAK_EXCESS_FACTOR * abs_slope * spacing


def _has_fallen_back(
    peak: Peak, is_cyclic: bool, low: float, high: float, min_reversal: float
) -> bool:
    """Return whether a later bin, with heights `low` to `high`, shows that `peak` has ended.

    `low` must be `min_reversal` below the peak. To exclude a downward spike, `high` must also be
    clearly below it, unless `is_cyclic` says that the peak's own bin held a full cycle.
    """
    return low < peak.height - min_reversal and (is_cyclic or high < peak.height - min_reversal / 4)


def _contains_full_cycle(
    net_change: float, height_range: float, sigma: float, min_reversal: float
) -> bool:
    """Return whether a bin rose and fell by `min_reversal` within its own width.

    Its line's `net_change` must be smaller than that, and both its `height_range` and four times
    its standard deviation `sigma` larger. This is for bins that are wider than the cycle.
    """
    return abs(net_change) < min_reversal < min(height_range, 4 * sigma)


def _should_extrapolate_peaks(peak_count: int, slope: float) -> bool:
    """Return whether there are enough peaks to trust the `slope` of their heights, and it is ≥ 0.

    A falling slope is ignored, since a lower estimate of the next peak could suppress an alert.
    """
    return peak_count >= _MIN_PEAKS_FOR_TREND and slope >= 0


def _summarize_groups(bins: Sequence[Bin], sign: int, group_size: int) -> list[list[float]]:
    """Return the columns [time, high, mean, low] of `sign * y`, per group of `group_size` bins.

    The time and the mean are medians over the group. Each high is limited to what
    `_MIN_PEAK_READINGS` readings could reach given the bin's variance, so that single spikes do not
    count.
    """
    ts = [bin.t for bin in bins]
    means = [sign * bin.y for bin in bins]
    if sign > 0:
        highs, lows = [bin.high for bin in bins], [bin.low for bin in bins]
    else:
        highs, lows = [-bin.low for bin in bins], [-bin.high for bin in bins]
    max_excesses = [sqrt(bin.compute_mean_square(0.0) * bin.n / _MIN_PEAK_READINGS) for bin in bins]
    highs = [min(high, mean + excess) for high, mean, excess in zip(highs, means, max_excesses)]
    columns = [ts, highs, means, lows]
    if group_size == 1:
        return columns
    aggregators: list[Callable[[list[float]], float]] = [compute_median, max, compute_median, min]
    starts = range(0, len(bins), group_size)
    return [
        [aggregate(column[start : start + group_size]) for start in starts]
        for aggregate, column in zip(aggregators, columns)
    ]


def _project_along_theil_sen(
    ts: Sequence[float], ys: Sequence[float], target_t: float
) -> tuple[float, list[float]]:
    """Return the median pairwise slope of the points, and each y moved along it to `target_t`."""
    pairs = combinations(zip(ts, ys), 2)
    slope = compute_median(
        [(y2 - y1) / (t2 - t1) for (t1, y1), (t2, y2) in pairs if t2 - t1 > 1e-30]
    )
    return slope, [y + slope * (target_t - t) for t, y in zip(ts, ys)]
