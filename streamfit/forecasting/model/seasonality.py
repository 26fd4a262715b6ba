"""Daily and weekly seasonality, by classical decomposition of the means of three-hour slots."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import floor
from operator import sub
from typing import NamedTuple

from streamfit.forecasting.history.bins import Bin, compute_median

SLOTS_PER_DAY = 8
SLOTS_PER_WEEK = 56
# Slots that are needed to look for seasonality: two days.
MIN_SLOT_COUNT = 2 * SLOTS_PER_DAY

# Periods that the slots must span before seasonality of that period is considered.
_MIN_CYCLE_COUNT = 2.4
# Slots whose phase occurs in another cycle too, which cross-validation needs.
_MIN_VALIDATION_COUNT = 6
# The ratio of the cross-validated errors with and without a pattern, from which it is rejected.
_MAX_ERROR_RATIO = 0.9
# Increments, up or down, that must reach a size for it to count as recurring. Even a weekly job
# makes more in three weeks.
_MIN_RECURRING_COUNT = 5
# An increment is a level shift if it exceeds the greatest recurring size by this factor.
_LEVEL_SHIFT_FACTOR = 3.0
# The amplitude, as a fraction of y, up to which a pattern is only rounding error.
_RELATIVE_ROUNDING_ERROR = 1e-12
# Times that each slot is halved to smooth the pattern.
_SUBDIVISION_COUNT = 3


class SlotMean(NamedTuple):
    """The mean of the readings in one three-hour slot."""

    key: int  # consecutive slots have consecutive keys
    position: float  # of the mean x within the slot, from 0 to 1
    y: float


class SeasonalPattern:
    """A periodic step function with mean 0, whose prefix integrals give any range's mean in O(1).

    Attributes:
        is_daily: Whether it has a daily component.
        is_weekly: Whether it has a weekly component.
        period: Its period in t, which is a day or a week.
        day_length: The length of a day in t.
        resolution: The width in t of one of its steps.
        low: Its minimum.
        high: Its maximum.
    """

    def __init__(
        self,
        slot_values: Sequence[float],
        is_daily: bool,
        unexplained_fraction: float,
        origin: float,
        slot_width: float,
    ) -> None:
        """Build a smooth periodic pattern from `slot_values`, one per three hours of a day or week.

        The period begins at time `origin`, and `slot_width` is three hours in the same units.
        `is_daily` says whether there is a daily component. `unexplained_fraction` is the fraction
        of the variance that remained in cross-validation.
        """
        values = list(slot_values)
        for _ in range(_SUBDIVISION_COUNT):
            values = _refine_cycle(values)
        self.is_daily = is_daily
        self.is_weekly = len(slot_values) == SLOTS_PER_WEEK
        self.period = len(slot_values) * slot_width
        self.day_length = SLOTS_PER_DAY * slot_width
        self.resolution = self.period / len(values)
        self.low, self.high = min(values), max(values)
        self._unexplained_fraction = unexplained_fraction
        self._origin = origin
        self._values = values
        # Integrals from the origin to the start of each step, with the step as the unit of time.
        self._integrals = [0.0, *accumulate(values)]
        self._double_integrals = [
            0.0,
            *accumulate([(a + b) / 2 for a, b in pairwise(self._integrals)]),
        ]
        self._square_integrals = [0.0, *accumulate([value * value for value in values])]

    def evaluate_at(self, t: float) -> float:
        """Return the seasonal part of y at time `t`, by linear interpolation."""
        position = (t - self._origin) / self.resolution - 0.5
        index, count = floor(position), len(self._values)
        before, after = self._values[index % count], self._values[(index + 1) % count]
        return before + (after - before) * (position - index)

    def subtract_from_bin(self, bin: Bin) -> Bin:
        """Return `bin` with the pattern removed, assuming that its readings are evenly spaced."""
        t, y, n, weight, start, end, low, high, t_variance, slope, residual_variance = bin
        half_width = (3 * t_variance) ** 0.5  # of a uniform distribution with that variance
        half_step = self.resolution / 2
        if half_width < half_step:  # the pattern is nearly linear within the bin
            pattern_mean = self.evaluate_at(t)
            pattern_rise = self.evaluate_at(t + half_step) - self.evaluate_at(t - half_step)
            pattern_slope = pattern_rise / self.resolution
            pattern_variance = 0.0
            pattern_values = [self.evaluate_at(start), self.evaluate_at(end)]
        else:
            pattern_mean, pattern_slope, pattern_variance = self._fit_line(
                t, half_width, t_variance
            )
            pattern_values = self._list_values(start, end)
        y -= pattern_mean
        low = min(low - min(pattern_values), y)
        high = max(high - max(pattern_values), y)
        if n > 1:
            slope -= pattern_slope
        residual_variance = max(
            residual_variance - pattern_variance, residual_variance * self._unexplained_fraction
        )
        return Bin(t, y, n, weight, start, end, low, high, t_variance, slope, residual_variance)

    def _fit_line(
        self, t: float, half_width: float, t_variance: float
    ) -> tuple[float, float, float]:
        """Return the mean, slope and residual variance of the pattern's least-squares line.

        The line is fitted over `t ± half_width`, a range whose variance is `t_variance`.
        """
        start_integral, start_double, start_square = self._compute_integrals(t - half_width)
        end_integral, end_double, end_square = self._compute_integrals(t + half_width)
        width = 2 * half_width
        mean = (end_integral - start_integral) / width
        # The first moment about t, by integration by parts.
        moment = half_width * (start_integral + end_integral) - (end_double - start_double)
        slope = moment / (width * t_variance)
        variance = (end_square - start_square) / width - mean * mean - slope * slope * t_variance
        return mean, slope, max(variance, 0.0)

    def _compute_integrals(self, t: float) -> tuple[float, float, float]:
        """Return ∫p, ∫∫p and ∫p² from the origin to time `t`, where p is the pattern."""
        resolution, count = self.resolution, len(self._values)
        cycle_count, position = divmod((t - self._origin) / resolution, count)
        index = min(int(position), count - 1)
        fraction = position - index
        value = self._values[index]
        integral = self._integrals[index] + fraction * value  # each whole cycle adds 0
        double_integral = (
            cycle_count * self._double_integrals[-1]
            + self._double_integrals[index]
            + fraction * (self._integrals[index] + fraction * value / 2)
        )
        square_integral = (
            cycle_count * self._square_integrals[-1]
            + self._square_integrals[index]
            + fraction * value * value
        )
        return (
            integral * resolution,
            double_integral * resolution * resolution,
            square_integral * resolution,
        )

    def _list_values(self, start: float, end: float) -> list[float]:
        """Return the pattern's stored values from time `start` to `end`, for at most one period."""
        count = len(self._values)
        first = floor((start - self._origin) / self.resolution) % count
        stop = first + min(int((end - start) / self.resolution) + 1, count)
        return self._values[first:stop] + self._values[: max(stop - count, 0)]


def find_seasonal_pattern(
    slots: Sequence[SlotMean], origin: float, slot_width: float
) -> SeasonalPattern | None:
    """Return the daily and weekly pattern of `slots`, or None if cross-validation supports none.

    `slots` are the means of three-hour intervals, oldest first. The interval with key 0 begins at
    time `origin`, and `slot_width` is three hours in the same units.
    """
    if len(slots) < MIN_SLOT_COUNT:
        return None
    # Move each mean along the trend to the same position in its slot. Otherwise, uneven timestamps
    # on a slope would look like seasonality.
    position = compute_median([slot.position for slot in slots])
    rate = compute_median([(b.y - a.y) / (b.key - a.key) for a, b in pairwise(slots)])
    aligned = {slot.key: slot.y + rate * (position - slot.position) for slot in slots}
    remainder = _remove_level_shifts(aligned, rate)

    slot_values: list[float] = []
    is_daily = False
    unexplained_fraction = 1.0
    for period in SLOTS_PER_DAY, SLOTS_PER_WEEK:
        if slots[-1].key - slots[0].key < _MIN_CYCLE_COUNT * period:
            continue
        if (fit := _fit_seasonal_component(remainder, period)) is None:
            continue
        component, error_ratio = fit
        remainder = {key: y - component[key % period] for key, y in remainder.items()}
        daily_values = slot_values or [0.0] * SLOTS_PER_DAY
        slot_values = [
            value + daily_values[phase % SLOTS_PER_DAY] for phase, value in enumerate(component)
        ]
        is_daily = is_daily or period == SLOTS_PER_DAY
        unexplained_fraction *= error_ratio * error_ratio

    rounding_error = _RELATIVE_ROUNDING_ERROR * max([abs(slot.y) for slot in slots])
    if max(slot_values, default=0.0) <= rounding_error:
        return None
    aligned_origin = origin + (position - 0.5) * slot_width
    return SeasonalPattern(slot_values, is_daily, unexplained_fraction, aligned_origin, slot_width)


def _refine_cycle(values: list[float]) -> list[float]:
    """Return periodic `values` at twice the resolution.

    Each value becomes two with the same mean, on a parabola through it and its neighbours.
    """
    triples = zip(values[-1:] + values, values, values[1:] + values[:1])
    return [
        value + side * (after - before) / 8 for before, value, after in triples for side in (-1, 1)
    ]


def _remove_level_shifts(y_by_key: dict[int, float], rate: float) -> dict[int, float]:
    """Return `y_by_key` with each step that far exceeds any recurring one subtracted from later y.

    One such step would dominate a seasonal pattern. The keys are ascending indices of three-hour
    intervals, and `rate` is the trend per interval.
    """
    increments = [
        next_y - y - rate * (next_key - key)
        for (key, y), (next_key, next_y) in pairwise(y_by_key.items())
    ]
    max_magnitude = _LEVEL_SHIFT_FACTOR * sorted(map(abs, increments))[-_MIN_RECURRING_COUNT]
    shifts = [increment if abs(increment) > max_magnitude else 0.0 for increment in increments]
    offsets = accumulate(shifts, initial=0.0)
    return {key: y - offset for (key, y), offset in zip(y_by_key.items(), offsets)}


def _fit_seasonal_component(
    y_by_key: dict[int, float], period: int
) -> tuple[list[float], float] | None:
    """Return the seasonal value of each phase (`key % period`), and the validation error ratio.

    The keys are indices of three-hour intervals. A value is the phase's mean deviation from a
    moving average, shrunk towards 0, and the values are centred on 0. Return None unless the other
    cycles predict each cycle well enough. The ratio is the error with the pattern over that without
    it, so lower is better.
    """
    first_key = min(y_by_key)
    trend = _compute_moving_average(_interpolate_gaps(y_by_key), period)
    deviations_by_phase: dict[int, list[float]] = {}
    for key, y in y_by_key.items():
        deviations_by_phase.setdefault(key % period, []).append(y - trend[key - first_key])

    if (scores := _score_leave_one_out(list(deviations_by_phase.values()))) is None:
        return None
    shrinkage, error_ratio = scores
    if error_ratio >= _MAX_ERROR_RATIO:
        return None

    value_by_phase = {
        phase: shrinkage * sum(deviations) / len(deviations)
        for phase, deviations in sorted(deviations_by_phase.items())
    }
    # Repeat the first phase one period later, so that missing phases are interpolated cyclically.
    first_phase = min(value_by_phase)
    value_by_phase[first_phase + period] = value_by_phase[first_phase]
    cycle = _interpolate_gaps(value_by_phase)[:-1]
    mean = sum(cycle) / period
    return [cycle[(phase - first_phase) % period] - mean for phase in range(period)], error_ratio


def _score_leave_one_out(groups: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """Predict each value from the mean of the others in its group; return (shrinkage, error ratio).

    The shrinkage is the least-squares factor on those means, from 0 to 1. The error ratio is the
    absolute error of the shrunk predictions divided by that of predicting 0. Return None if there
    are too few predictions, or all are 0.
    """
    pairs = []
    for values in groups:
        if len(values) > 1:
            total = sum(values)
            pairs += [(actual, (total - actual) / (len(values) - 1)) for actual in values]
    sum_squares = sum([predicted * predicted for _, predicted in pairs])
    if len(pairs) < _MIN_VALIDATION_COUNT or not sum_squares:
        return None
    sum_products = sum([actual * predicted for actual, predicted in pairs])
    shrinkage = min(max(sum_products / sum_squares, 0.0), 1.0)
    error = sum([abs(actual - shrinkage * predicted) for actual, predicted in pairs])
    return shrinkage, error / sum([abs(actual) for actual, _ in pairs])


def _interpolate_gaps(y_by_key: dict[int, float]) -> list[float]:
    """Return y for every integer from the first key to the last, interpolating linearly.

    The keys of `y_by_key` must be in ascending order.
    """
    ys = [
        y + (next_y - y) * offset / (next_key - key)
        for (key, y), (next_key, next_y) in pairwise(y_by_key.items())
        for offset in range(next_key - key)
    ]
    return [*ys, y_by_key[max(y_by_key)]]


def _compute_moving_average(values: list[float], period: int) -> list[float]:
    """Return the centred moving average over an even `period`, with one entry for each value.

    The half period at each end is extrapolated linearly.
    """
    prefix_sums = [0.0, *accumulate(values)]
    window_sums = list(map(sub, prefix_sums[period:], prefix_sums))
    averages = [(a + b) / (2 * period) for a, b in pairwise(window_sums)]
    lag = min(period, len(averages) - 1)
    backward_slope = (averages[0] - averages[lag]) / lag
    forward_slope = (averages[-1] - averages[-1 - lag]) / lag
    offsets = range(1, period // 2 + 1)
    return [
        *[averages[0] + backward_slope * offset for offset in reversed(offsets)],
        *averages,
        *[averages[-1] + forward_slope * offset for offset in offsets],
    ]
