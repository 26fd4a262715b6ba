"""`DecayFit`: a line whose points lose half of their weight in each half-life.

A point of weight w and decay factor d has the weight w·d in the fit. A second set of moments, with
the weights w·d², is needed for the standard errors. Ages are measured from the latest point and
not from the clock, so that a long idle period cannot underflow the state.

Standard errors: decay does not express precision, because an old point is as noisy as a new one
and only has less influence. With G and H the Gram matrices of (1, x) under the weights w·d and
w·d², the covariance is therefore the sandwich estimator s²·G⁻¹HG⁻¹, where
s² = sse / (Σd − trace(G⁻¹H)) is unbiased. The degrees of freedom are that denominator in units of
the typical decay factor, Σd²/Σd. Without decay, this reduces to ordinary least squares.
"""

from collections.abc import Iterable, Mapping
from math import exp2, log2
from operator import mul
from typing import NamedTuple, Self, cast

from streamfit.core.errors import NoFitError
from streamfit.core.exact.rational import Ratio, divide_to_float
from streamfit.core.exact.vector import Vector, get_min_max, get_numpy_module, subtract_origin
from streamfit.core.inputs.times import Period, to_x_value
from streamfit.core.inputs.types import DurationInput, Point, Weighting, XInput, XValue
from streamfit.core.inputs.validators import TimestampedValidator
from streamfit.core.metadata import Metadata, Snapshot
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_number,
    encode_number,
    encode_optional_number,
    require_valid_state,
)
from streamfit.core.serialization.points import decode_time
from streamfit.core.series_view import LineTotals, ModelTraits
from streamfit.core.summary import Axes, Chunk, TimedPoint, make_named_tuple
from streamfit.regression.line import LineQueries
from streamfit.regression.line_solver import LineCovariance, solve_line
from streamfit.regression.results import Line
from streamfit.regression.solution import UNDEFINED, Solution, is_frequency_weighting
from streamfit.regression.welford import (
    FLOAT_VALIDATOR,
    MAX_MAGNITUDE,
    MIN_TWO_PASS_POINTS,
    WELFORD_SUMMARY,
    Moments,
    clear_underflowed_moments,
    compute_array_dot,
    compute_chunk_moments,
    compute_moments_slope,
    convert_moments_to_totals,
    create_point_moments,
    scale_moment_weights,
)
from streamfit.regression.windows.base import TimedAccumulator
from streamfit.regression.windows.clock_guard import (
    ClockGuard,
    GuardedState,
    TimeDecaySummary,
    get_clock_record,
    get_inner_state,
)

# From this age in half-lives the decay factor d is 0, because d² would approach underflow.
_MAX_AGE_HALF_LIVES = 400
# After this idle time in half-lives, even the largest float has decayed to 0.
_MAX_IDLE_HALF_LIVES = 2200.0
# A lagging point counts in `behind` from this age in half-lives, where its weight is under 0.1%.
_MIN_LAG_HALF_LIVES = 10
# Points between updates of the moments' origins, which must stay near the points that have weight.
_ORIGIN_UPDATE_INTERVAL = 32
# If Σd − trace(G⁻¹H) is below this fraction of Σd, it is rounding error, and s² is undefined.
_MIN_RESIDUAL_MASS_FRACTION = 1e-9
# A bound on the relative rounding error that one point adds to the moments: 256 ulps.
_ROUNDING_TOLERANCE = 2.0**-44

_VALIDATOR = TimestampedValidator(FLOAT_VALIDATOR)


class DecayState(NamedTuple):
    """The decayed moments, where each point's decay factor d is evaluated at `last_point_time`.

    Attributes:
        moments: The moments of (x, y) under the weights w·d.
        squared_decay_moments: The moments of (x, 0) under the weights w·d².
        decay_sum: Σd.
        squared_decay_sum: Σd².
        last_point_time: The greatest time of any point, or None if there are no points.
        now: The clock, which `advance` can move past `last_point_time`. None if it is unset.
    """

    moments: Moments = WELFORD_SUMMARY.empty
    squared_decay_moments: Moments = WELFORD_SUMMARY.empty
    decay_sum: float = 0.0
    squared_decay_sum: float = 0.0
    last_point_time: float | None = None
    now: float | None = None

    def compute_idle_decay(self, half_life: float) -> Ratio:
        """Return 0.5 ** ((`now` − `last_point_time`) / `half_life`), as a ratio of integers.

        It is 1 if either time is unset. A ratio cannot underflow; its size is bounded by capping
        the idle time where any float would have decayed to 0.
        """
        if self.last_point_time is None or self.now is None:
            return 1, 1
        half_lives = min((self.now - self.last_point_time) / half_life, _MAX_IDLE_HALF_LIVES)
        integer_part, fractional_part = divmod(half_lives, 1)
        numerator, denominator = exp2(-fractional_part).as_integer_ratio()
        return numerator, denominator << int(integer_part)

    def is_consistent_with_x_as_time(self, half_life: float) -> bool:
        """Return whether the moments could result from points whose time is their x.

        Let t be the time whose decay factor is Σwd²/Σwd. By Jensen's inequality, t lies between
        the mean time under the weights w·d and that under w·d². If x is the time, t must therefore
        lie between the two means of x. `half_life` is in the unit of the times.
        """
        _, weight_sum, origin, _, mean, *_ = self.moments
        _, squared_weight_sum, squared_origin, _, squared_mean, *_ = self.squared_decay_moments
        if self.last_point_time is None or not (weight_sum and squared_weight_sum):
            return False
        # These three values are relative to `last_point_time`.
        offset = half_life * log2(squared_weight_sum / weight_sum)
        min_offset = origin - self.last_point_time + mean
        max_offset = squared_origin - self.last_point_time + squared_mean
        tolerance = _ROUNDING_TOLERANCE * (self.decay_sum * half_life + abs(self.last_point_time))
        return min_offset - tolerance <= offset <= max_offset + tolerance


class ExponentialDecaySummary(TimeDecaySummary[DecayState]):
    """A summary of float moments in which each point's weight halves every `half_life`."""

    empty = DecayState()

    def __init__(self, half_life: Period, axes: Axes) -> None:
        """Configure the operations on a line's moments whose weights halve every `half_life`.

        `axes` is the kind (numbers, or a kind of time) of x, and then of the time.
        """
        self._half_life = half_life
        self._axes = axes
        # The half-life, in the times' unit.
        self.jump_threshold = float(half_life.get_length_on_axis(axes[-1]))

    def add_timed_points(
        self, state: DecayState, points: Iterable[TimedPoint], advance_to: float | None = None
    ) -> DecayState:
        """Return `state` advanced to the time `advance_to`, if later, and with `points` added.

        Each point is (x, y, weight, time).
        """
        if advance_to is not None and (state.now is None or advance_to > state.now):
            state = state._replace(now=advance_to)
        for x, y, weight, time in points:
            state = self._add_timed_point(state, x, y, weight, time)  # type: ignore[arg-type]
        return state

    def add_chunk(self, state: DecayState, chunk: Chunk) -> DecayState:
        """Return `state` plus the points of `chunk`, a batch of columns in any order of time."""
        if len(chunk.ys) < MIN_TWO_PASS_POINTS:
            return self.add_timed_points(state, chunk.iter_timed_points())
        times = chunk.get_times()
        if type(times) is Vector:
            return self.merge_states(state, self._summarize_array_chunk(chunk, times))
        return self.merge_states(state, self._summarize_list_chunk(chunk))

    def merge_states(self, a: DecayState, b: DecayState) -> DecayState:
        """Return the moments of `a` and `b` combined, decayed to the time of the newest point."""
        newer, older = a, b
        if a.last_point_time is None or (
            b.last_point_time is not None and b.last_point_time > a.last_point_time
        ):
            newer, older = b, a
        if newer.last_point_time is None or older.last_point_time is None:
            return self.add_timed_points(newer, (), advance_to=older.now)
        decay = self._compute_decay(newer.last_point_time - older.last_point_time)
        moments = WELFORD_SUMMARY.merge_states(
            newer.moments, scale_moment_weights(older.moments, decay)
        )
        squared_decay_moments = WELFORD_SUMMARY.merge_states(
            newer.squared_decay_moments,
            scale_moment_weights(older.squared_decay_moments, decay * decay),
        )
        decay_sum = newer.decay_sum + older.decay_sum * decay
        squared_decay_sum = newer.squared_decay_sum + older.squared_decay_sum * decay * decay
        merged = DecayState(
            moments,
            squared_decay_moments,
            decay_sum,
            squared_decay_sum,
            newer.last_point_time,
            newer.now,
        )
        return self.add_timed_points(merged, (), advance_to=older.now)

    def count_points(self, state: DecayState) -> int:
        """Return the number of points added, regardless of how far they have decayed."""
        return WELFORD_SUMMARY.count_points(state.moments)

    def get_latest_time(self, state: DecayState) -> float | None:
        """Return the latest time of any point or `advance` call, or None if there is none."""
        return state.now

    def bind_axes(self, axes: Axes) -> Self:
        """Return a copy for `axes`: the kind (number or time) of x, and then of the time.

        The half-life is converted to the unit of that time.
        """
        return type(self)(self._half_life, axes)

    def get_comparison_key(self, state: DecayState) -> object:
        """Return the value that `==` compares: all moments and times of `state`, as exact JSON."""
        return self.encode_state(state)

    def encode_state(self, state: DecayState) -> dict[str, Json]:
        """Return every field of `state` as JSON, under the keys of the saved format."""
        return {
            "weighted": WELFORD_SUMMARY.encode_state(state.moments),
            "squared": WELFORD_SUMMARY.encode_state(state.squared_decay_moments),
            "masses": [encode_number(state.decay_sum), encode_number(state.squared_decay_sum)],
            "latest": encode_optional_number(state.last_point_time),
            "now": encode_optional_number(state.now),
        }

    def decode_state(self, saved: JsonObject) -> DecayState:
        """Return the state that `encode_state` saved, or raise `StateError` if it is invalid."""
        decay_sum, squared_decay_sum = (float(decode_number(text)) for text in saved["masses"])
        state = DecayState(
            moments=WELFORD_SUMMARY.decode_state(saved["weighted"]),
            squared_decay_moments=WELFORD_SUMMARY.decode_state(saved["squared"]),
            decay_sum=decay_sum,
            squared_decay_sum=squared_decay_sum,
            last_point_time=decode_time(saved["latest"], self._axes),
            now=decode_time(saved["now"], self._axes),
        )
        _validate_decoded_state(state)
        return state

    def _add_timed_point(
        self, state: DecayState, x: float, y: float, weight: float, time: float
    ) -> DecayState:
        """Return `state` with one point added at `time`, which may precede the latest time seen."""
        moments, squared_decay_moments, decay_sum, squared_decay_sum, last_point_time, now = state
        if (
            last_point_time is None
            or now is None
            or time < now
            or WELFORD_SUMMARY.count_points(moments) % _ORIGIN_UPDATE_INTERVAL == 0
        ):
            # A merge accepts any order of times, and also moves the origins to the means.
            point_moments = create_point_moments(x, y, weight)
            x_moments = create_point_moments(x, 0.0, weight)
            point_state = DecayState(point_moments, x_moments, 1.0, 1.0, time, time)
            return self.merge_states(state, point_state)
        # Hot path: decay the state to `time`, and apply Welford's update.
        decay = self._compute_decay(time - last_point_time)
        moments = WELFORD_SUMMARY.add_point(scale_moment_weights(moments, decay), x, y, weight)
        squared_decay_moments = WELFORD_SUMMARY.add_point(
            scale_moment_weights(squared_decay_moments, decay * decay), x, 0.0, weight
        )
        decay_sum = decay_sum * decay + 1.0
        squared_decay_sum = squared_decay_sum * decay * decay + 1.0
        return make_named_tuple(
            DecayState, (moments, squared_decay_moments, decay_sum, squared_decay_sum, time, time)
        )

    def _summarize_list_chunk(self, chunk: Chunk) -> DecayState:
        """Return the decayed moments of the points of `chunk` alone, computed in pure Python.

        Each point's age is measured from the greatest time in `chunk`.
        """
        times = chunk.get_times()
        _, last_time = get_min_max(times)
        decays = [self._compute_decay(last_time - time) for time in times]
        weights = decays if chunk.weights is None else list(map(mul, chunk.weights, decays))
        squared_decay_weights = list(map(mul, weights, decays))
        zeros = [0.0] * len(times)
        return DecayState(
            moments=compute_chunk_moments(chunk.xs, chunk.ys, weights),
            squared_decay_moments=compute_chunk_moments(chunk.xs, zeros, squared_decay_weights),
            decay_sum=sum(decays),
            squared_decay_sum=sum(map(mul, decays, decays)),
            last_point_time=last_time,
            now=last_time,
        )

    def _summarize_array_chunk(self, chunk: Chunk, times: Vector) -> DecayState:
        """Return the decayed moments of the points of `chunk` alone, computed with NumPy.

        `times` holds their times. Each point's age is measured from the greatest of them.
        """
        np = get_numpy_module()
        _, last_time = get_min_max(times)
        with np.errstate(all="ignore"):
            exponents = subtract_origin(times, last_time) / self.jump_threshold  # at most 0
            has_weight = exponents > -_MAX_AGE_HALF_LIVES
            decays = np.exp2(exponents.clip(-_MAX_AGE_HALF_LIVES)) * has_weight
            weights = decays * chunk.weights.array if type(chunk.weights) is Vector else decays
            squared_decay_weights = Vector(weights * decays)
            decay_sum = float(decays.sum())
            squared_decay_sum = compute_array_dot(decays, decays)
        zeros = Vector(np.zeros(len(times)))
        return DecayState(
            moments=compute_chunk_moments(chunk.xs, chunk.ys, Vector(weights)),
            squared_decay_moments=compute_chunk_moments(chunk.xs, zeros, squared_decay_weights),
            decay_sum=decay_sum,
            squared_decay_sum=squared_decay_sum,
            last_point_time=last_time,
            now=last_time,
        )

    def _compute_decay(self, age: float) -> float:
        """Return 0.5 ** (age / half-life), or 0 from `_MAX_AGE_HALF_LIVES` half-lives on."""
        half_lives = age / self.jump_threshold
        return exp2(-half_lives) if half_lives < _MAX_AGE_HALF_LIVES else 0.0


def _validate_decoded_state(state: DecayState) -> None:
    """Raise `StateError` if the counts, times and summed decay factors of `state` conflict."""
    n = WELFORD_SUMMARY.count_points(state.moments)
    decay_sums = [state.decay_sum, state.squared_decay_sum]
    if n and state.last_point_time is not None and state.now is not None:
        require_valid_state(
            -MAX_MAGNITUDE <= state.last_point_time <= state.now <= MAX_MAGNITUDE,
            f"'latest' must not exceed 'now', and both must be within ±{MAX_MAGNITUDE:g}",
        )
        # The last point alone contributes 1 to each sum.
        require_valid_state(min(decay_sums) >= 1, f"'masses' must be at least 1; got {decay_sums}")
    else:
        require_valid_state(
            n == 0 and state.last_point_time is None and not any(decay_sums),
            "a state with points requires 'latest' and 'now', "
            "and one without requires a null 'latest' and zero 'masses'",
        )
    require_valid_state(
        n == WELFORD_SUMMARY.count_points(state.squared_decay_moments),
        "'weighted' and 'squared' must have the same 'n'",
    )


def _solve_decayed_line(
    state: DecayState, x_axis: str, half_life: float, through_origin: bool, weighting: Weighting
) -> Solution:
    """Return the least-squares line of the decayed moments `state`, with a sandwich covariance.

    The result's sse and total sum of squares are decayed to `state.now`, using `half_life` in the
    times' unit. `x_axis` is the kind of x (numbers, or a kind of time). `through_origin` fixes the
    intercept at 0, and `weighting` says whether weights are precisions or frequencies.

    Raises:
        NoFitError: The points that still have weight do not determine a line.
    """
    totals = convert_moments_to_totals(state.moments, x_axis)
    # These moments decay twice as fast, so they can underflow while the fit is still valid.
    squared_decay_moments = clear_underflowed_moments(state.squared_decay_moments)
    squared_decay_totals = convert_moments_to_totals(squared_decay_moments, x_axis)
    solution = solve_line(totals, through_origin, weighting)
    trace = _set_sandwich_covariance(solution, totals, squared_decay_totals)

    if is_frequency_weighting(weighting):  # a point of weight w stands for w points
        decay_sum = divide_to_float(totals.sum_weights, totals.denominator)
        squared_decay_sum = divide_to_float(
            squared_decay_totals.sum_weights, squared_decay_totals.denominator
        )
    else:
        decay_sum, squared_decay_sum = state.decay_sum, state.squared_decay_sum
    residual_mass = decay_sum - trace
    if residual_mass > _MIN_RESIDUAL_MASS_FRACTION * decay_sum and squared_decay_sum:
        numerator, denominator = residual_mass.as_integer_ratio()
        solution.residual_variance = _multiply_ratios(solution.sse, (denominator, numerator))
        solution.dof = (residual_mass * (decay_sum / squared_decay_sum)).as_integer_ratio()
    else:
        solution.residual_variance = UNDEFINED
        solution.dof = 0, 1

    idle_decay = state.compute_idle_decay(half_life)
    solution.sse = _multiply_ratios(solution.sse, idle_decay)
    solution.total_sum_of_squares = _multiply_ratios(solution.total_sum_of_squares, idle_decay)
    return solution


def _set_sandwich_covariance(solution: Solution, g: LineTotals, h: LineTotals) -> float:
    """Set the unscaled covariance of `solution` to G⁻¹HG⁻¹ in place, and return trace(G⁻¹H).

    `g` holds the sums of the Gram matrix G, from which `solution` was solved, and `h` those of H,
    in which each decay factor is squared. Unscaled means not multiplied by the residual variance.
    """
    # The rows of the adjugate of G, which is G⁻¹ times the determinant.
    if solution.through_origin:
        intercept_row, slope_row = (0, 0), (0, 1)
    else:
        intercept_row, slope_row = (g.sum_xx, -g.sum_x), (-g.sum_x, g.sum_weights)

    def evaluate_bilinear_form(left: tuple[int, int], right: tuple[int, int]) -> int:
        """Return the integer leftᵀ·H·right, multiplied by the square of G's denominator.

        G and H are the 2 × 2 Gram matrices of (1, x), weighted by the decay factors and by their
        squares. H enters as its integer numerators.
        """
        (left_0, left_1), (right_0, right_1) = left, right
        product_0 = h.sum_weights * right_0 + h.sum_x * right_1
        product_1 = h.sum_x * right_0 + h.sum_xx * right_1
        return (left_0 * product_0 + left_1 * product_1) * g.denominator * g.denominator

    determinant = solution.denominator
    solution.covariance_form = LineCovariance(
        evaluate_bilinear_form(intercept_row, intercept_row),
        evaluate_bilinear_form(intercept_row, slope_row),
        evaluate_bilinear_form(slope_row, slope_row),
    )
    solution.covariance_denominator = determinant * determinant * h.denominator
    (adjugate_00, adjugate_01), (_, adjugate_11) = intercept_row, slope_row
    trace_numerator = (
        adjugate_00 * h.sum_weights + 2 * adjugate_01 * h.sum_x + adjugate_11 * h.sum_xx
    )
    return divide_to_float(trace_numerator * g.denominator, determinant * h.denominator)


def _multiply_ratios(a: Ratio, b: Ratio) -> Ratio:
    """Return the product of two (numerator, denominator) pairs, without reducing it."""
    (a_numerator, a_denominator), (b_numerator, b_denominator) = a, b
    return a_numerator * b_numerator, a_denominator * b_denominator


class DecayFit(TimedAccumulator[GuardedState[DecayState], XInput], LineQueries, kind="DecayFit"):
    """The least-squares line under the weights 0.5 ** (age / half_life), in constant memory.

    Points may arrive in any order. Like `WelfordFit`, it computes in floats. `n` counts the points
    in the fit, regardless of how far they have decayed, but not `strays` or those that `rewind`
    excluded.

    Args:
        half_life: The age at which a weight is halved: a timedelta, or a number in the unit of the
            times, which is seconds for datetimes.
        points: The initial points, as for `extend`.
        skip_bad: Whether to count invalid points in `skipped` instead of raising an error.

    Raises:
        BadPointError: One of `points` is invalid, and `skip_bad` is false.
        ValueError: `half_life` is not a positive number or timedelta.

    >>> fit = DecayFit(10, [(t, 5.0) for t in range(500)])
    >>> fit.extend((t, 2.0 * t) for t in range(500, 1000))
    >>> round(fit.slope, 9)
    2.0
    """

    __slots__ = ("_half_life",)

    def __init__(
        self,
        half_life: DurationInput,
        points: Iterable[Point[XInput]] = (),
        *,
        skip_bad: bool = False,
    ) -> None:
        """Create a line fit whose weights halve every `half_life`, and add `points` to it.

        With `skip_bad`, invalid points are counted instead of raising `BadPointError`.
        """
        self._half_life = Period(half_life, "half_life")
        axes = _VALIDATOR.numeric_axes
        summary = ClockGuard(ExponentialDecaySummary(self._half_life, axes), axes)
        super().__init__(summary, _VALIDATOR, points, skip_bad)

    @property
    def slope(self) -> float:
        """The slope of the line, per second if x is a time. Raises `NoFitError` without a line."""
        guarded_state, metadata = self.take_snapshot()
        moments = get_inner_state(guarded_state).moments
        return compute_moments_slope(moments, metadata.ticks_per_unit) or super().slope

    @property
    def half_life(self) -> float:
        """The half-life, in seconds if it was given as a timedelta."""
        return self._half_life.units

    @property
    def strays(self) -> int:
        """The number of points that are excluded for an outlier timestamp in the future."""
        return get_clock_record(self.state).stray_count

    @property
    def behind(self) -> int:
        """The number of distinct times at least ten half-lives old among the latest arrivals.

        Only the last 64 points of the current run of lagging arrivals count. A run starts at a
        point that is at least one half-life old, and lasts while times ascend by at most a
        half-life but stay before `now`. A long run suggests that the source's clock was reset; see
        `rewind`.
        """
        guarded_state, metadata = self.take_snapshot()
        now = get_inner_state(guarded_state).now or 0
        max_time = now - _MIN_LAG_HALF_LIVES * self._half_life.get_length_on_axis(metadata.axes[-1])
        lagging_points = get_clock_record(guarded_state).lagging_points
        return len({time for *_, time in lagging_points if time <= max_time})

    def rewind(self) -> None:
        """Restart with an empty fit at the time of the last arrival, after a source clock reset.

        The call has no effect unless the latest arrivals ascend from a time at least one half-life
        before `now`, which is possible while `behind` is 0. The earlier points are restored if the
        times jump forward to them again. If later points have continued from before an unconfirmed
        forward jump in time, that jump is reverted instead.
        """
        self.apply_state_change(_rewind_snapshot)

    def compute_line(
        self, through_origin: bool = False, weighting: Weighting = "precision"
    ) -> Line:
        """Return the line under the decayed weights. This method is also named `result`.

        Args:
            through_origin: Whether to fix the intercept at 0.
            weighting: "precision" if weights are 1 / variance, or "frequency" if they are counts.

        Returns:
            An immutable `Line`, whose standard errors account for the decay.

        Raises:
            NoFitError: The points that still have weight do not determine a line.
        """
        guarded_state, metadata = self.take_snapshot()
        state = get_inner_state(guarded_state)
        x_axis, time_axis = metadata.axes
        half_life = self._half_life.get_length_on_axis(time_axis)
        try:
            solution = _solve_decayed_line(
                state, x_axis, half_life, bool(through_origin), weighting
            )
        except NoFitError:
            # Decay can be the cause only if it has removed the weight of at least one point.
            n = metadata.summary.count_points(guarded_state)
            if state.last_point_time is None or state.decay_sum > n - 1:
                raise
            raise NoFitError(
                "x is constant among the points that have not faded; the latest is at "
                f"{to_x_value(state.last_point_time, time_axis)}"
            ) from None
        return Line(solution, x_axis)

    result = compute_line

    def compute_totals(self) -> LineTotals:
        """Return n and Σw, Σwx, …, Σwy² over one denominator, with weights decayed to `now`."""
        guarded_state, metadata = self.take_snapshot()
        state = get_inner_state(guarded_state)
        x_axis, time_axis = metadata.axes
        idle_decay = state.compute_idle_decay(self._half_life.get_length_on_axis(time_axis))
        return convert_moments_to_totals(state.moments, x_axis).scale_weights(idle_decay)

    def _get_last_x(self, totals: LineTotals) -> XValue:
        """Return `now` if x is the time, and otherwise `totals.estimate_last_x()`.

        The state does not record whether the times came from `at=`, so x is taken to be the time
        unless the moments contradict that.
        """
        guarded_state, metadata = self.take_snapshot()
        state = get_inner_state(guarded_state)
        x_axis, time_axis = metadata.axes
        half_life = self._half_life.get_length_on_axis(time_axis)
        is_x_time = x_axis == time_axis and state.is_consistent_with_x_as_time(half_life)
        if is_x_time and state.now is not None:
            return to_x_value(state.now, time_axis)
        return totals.estimate_last_x()

    @property
    def traits(self) -> ModelTraits:
        """The data-independent model properties: the time constant is the half-life."""
        return ModelTraits(time_constant=self.half_life)

    def get_discard_counts(self) -> dict[str, int]:
        """Return {"strays": the number of points excluded for an outlier timestamp}."""
        return {"strays": self.strays}

    @property
    def options(self) -> Mapping[str, object]:
        """{"half_life": the half-life}, which must match for a merge."""
        return {"half_life": self._half_life}

    def encode_options(self) -> dict[str, Json]:
        """Return the half-life as JSON, under the key "half_life"."""
        return {"half_life": self._half_life.encode_json()}

    @classmethod
    def from_options(cls, saved: JsonObject) -> Self:
        """Return an empty fit with the half-life that `encode_options` saved."""
        return cls(Period.decode_json(saved["half_life"]))


def _rewind_snapshot(
    guarded_state: GuardedState[DecayState], metadata: Metadata[GuardedState[DecayState]]
) -> Snapshot[GuardedState[DecayState]]:
    """Return (a decay state restarted after a reset of the source's clock, `metadata`).

    The new state is empty, at the time of the last arrival, and stores the old points outside the
    fit. If an unconfirmed forward jump caused the lag, it is reverted instead. `guarded_state` is
    returned unchanged unless its latest arrivals lag far behind its latest time.
    """
    lagging_points = get_clock_record(guarded_state).lagging_points
    if not lagging_points:
        return guarded_state, metadata
    *_, restart_time = lagging_points[-1]
    guard = cast("ClockGuard[DecayState]", metadata.summary)
    restarted = guard.restart_after_clock_reset(
        guarded_state, DecayState(now=restart_time), excluded_state=get_inner_state(guarded_state)
    )
    return restarted, metadata
