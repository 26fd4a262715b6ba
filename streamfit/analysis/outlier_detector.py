"""How an `OutlierGate` classifies readings, and the state that it keeps to do so.

`OutlierDetector` compares each reading with a fit of its own, over the recent accepted readings.
Using the wrapped fit would fail in three ways: one spike during the warm-up would permanently
inflate the noise estimate, so would a level shift, and a run of identical readings would shrink the
estimate to zero. So the detector discards the outliers of its warm-up, expires old readings (if
it fits a line), restarts after a level shift, and ignores repeated values.

`GatePolicy` adds the detection of level shifts, merging and serialization. Both classes are pure:
they take a state and return a new one.
"""

from collections.abc import Sequence
from functools import cache
from math import inf, isfinite, nan, ulp
from typing import Any, NamedTuple

from streamfit.core.accumulator import Accumulator
from streamfit.core.errors import NoFitError, format_value
from streamfit.core.exact.layout import ExactSums
from streamfit.core.inputs.points import to_user_x, validate_point
from streamfit.core.inputs.scalars import MAX_FLOAT
from streamfit.core.inputs.times import AXIS_KINDS, to_x_value
from streamfit.core.inputs.types import XValue
from streamfit.core.mergeable import Mergeable, decode_accumulator
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    decode_number,
    encode_count,
    encode_number,
    encode_optional_number,
    require_valid_state,
)
from streamfit.core.serialization.points import decode_points, decode_x, encode_points
from streamfit.core.summary import NormalizedX, TimestampedX, make_named_tuple
from streamfit.regression.distributions import compute_normal_tail, invert_t_tail
from streamfit.regression.line import LineFit
from streamfit.regression.line_solver import approximate_exact_sums, compute_sse
from streamfit.regression.multiple import MultiFit
from streamfit.regression.polynomial import PolyFit
from streamfit.regression.welford import WelfordFit
from streamfit.regression.windows.rolling_fit import RollingFit

# A line is fitted to at most this many recent readings, which expire half at a time.
_MAX_WINDOW_SIZE = 200
_HALF_WINDOW_SIZE = _MAX_WINDOW_SIZE // 2
# The noise assumed for a nearly constant signal, as a fraction of its level.
_CONSTANT_SIGNAL_NOISE_FRACTION = 0.01
# A refit discards a y that is more than this many spreads from the median.
_MAX_Y_SPREAD_FACTOR = 10
# The distance from the median that applies instead where the spread and the median are both 0.
_MAX_ZERO_SIGNAL_DEVIATION = 25
# An x is an outlier, such as a timestamp of 0, if it is this many x ranges from the other values.
# A refit measures in spreads from the median instead.
_MAX_X_RANGE_FACTOR = 1000
# The z score at which the small-sample correction equals Student's t; the default of `z`.
_REFERENCE_Z = 4

# Field of `GateSettings`: its name as a parameter of `OutlierGate`, and as a saved key.
_SETTING_KEYS = {
    "z": "z",
    "warmup": "warmup",
    "min_scale": "min_scale",
    "level_shift_run_length": "patience",
}
_DETECTOR_KEY = "judge"  # the saved key of `GateState.detector_state`
_PENDING_POINTS_KEY = "held"  # the saved key of `GateState.pending_points`

DetectorModel = LineFit | MultiFit | PolyFit  # not a `type` alias, since `isinstance` takes it
type Reading = tuple[NormalizedX, float, float]  # internal x, y and weight
type GatePoint = tuple[NormalizedX | TimestampedX, float, float]  # the same, with any `at` time


class GateSettings(NamedTuple):
    """The validated options of an `OutlierGate`.

    Attributes:
        z: The rejection threshold, in standard errors of a new reading.
        warmup: The number of initial readings that are accepted without a test.
        min_scale: The minimum noise to assume, in units of y, or None for the default.
        level_shift_run_length: The number of consecutive outliers that confirms a level shift.
    """

    z: float
    warmup: int
    min_scale: float | None
    level_shift_run_length: int

    def to_options(self) -> dict[str, float | None]:
        """Return the settings by their public names, as keyword arguments of `OutlierGate`."""
        return {key: getattr(self, field) for field, key in _SETTING_KEYS.items()}


class DetectorState(NamedTuple):
    """What an `OutlierDetector` retains of the accepted readings.

    Attributes:
        sums: The sums of the recent readings, except those that repeat the previous y.
        expiring_sums: The older part of `sums`, which is subtracted at the next expiry.
        reading_count: The number of readings accepted in all, which decides when the warm-up ends.
        last_y: The y of the last reading added, or None if none has been added individually.
        max_y_step: The largest change in y between successive readings. A refit recomputes it.
        repeat_count: The number of readings that repeated the previous y. A refit recomputes it.
        min_x, max_x: The range of x. It stays empty if x has several features.
        sse: The residual sum of squares of `sums`, or NaN if it has not been computed.
        warmup_readings: The last 200 readings at most during the warm-up, and empty after it.
    """

    sums: ExactSums
    expiring_sums: ExactSums
    reading_count: int = 0
    last_y: float | None = None
    max_y_step: float = 0
    repeat_count: int = 0
    min_x: float = inf
    max_x: float = -inf
    sse: float = nan
    warmup_readings: tuple[Reading, ...] = ()


class GateState(NamedTuple):
    """The state of an `OutlierGate`, apart from the fit that it wraps.

    Attributes:
        detector_state: The model of the recent accepted readings.
        axes: The kind of each x, and then of the `at` time if the fit takes one.
        pending_points: The current run of outliers, which are accepted if it becomes a level shift.
        rejected_count: The number of rejected points, including the pending ones.
    """

    detector_state: DetectorState
    axes: tuple[str, ...]
    pending_points: tuple[GatePoint, ...] = ()
    rejected_count: int = 0


class OutlierDetector:
    """Classifies readings by their residuals from a fit of the recent accepted ones.

    Args:
        model: An empty accumulator of the model to fit. It is used only as a template.
        settings: The options of the gate.
    """

    def __init__(self, model: DetectorModel, settings: GateSettings) -> None:
        """Create a detector that compares each reading with a fit of the recent accepted ones.

        `model` is an empty accumulator of the type to fit. `settings` hold the rejection threshold
        and the warm-up length.
        """
        self._model = model
        self._summary = model.product_summary
        self._settings = settings
        self._is_line = isinstance(model, LineFit)
        self.empty_state = DetectorState(self._summary.empty, self._summary.empty)

    def try_add_reading(
        self, state: DetectorState, reading: Reading, axes: tuple[str, ...]
    ) -> DetectorState | None:
        """Return `state` with `reading` added, or None if its x or y is an outlier.

        Every reading of the warm-up (the first `warmup` readings) is accepted. After it, a y that
        repeats the previous one is not tested, but its x is. `axes` gives the kind of each x.
        """
        next_state = self._add_reading(state, reading)
        if state.reading_count < self._settings.warmup:
            warmup_readings = (*state.warmup_readings, reading)[-_MAX_WINDOW_SIZE:]
            return self._advance_warmup(next_state, warmup_readings)
        x, y, _ = reading
        min_x, max_x = state.min_x, state.max_x
        x_margin = _MAX_X_RANGE_FACTOR * (max_x - min_x)
        # The margin is negative if x is a tuple, so the second test compares only numbers.
        if x_margin > 0 and not min_x - x_margin <= x <= max_x + x_margin:  # type: ignore[operator]
            return None
        if y == state.last_y or self._is_inlier(state, next_state, reading, axes):
            return next_state
        return None

    def fit_readings(self, readings: Sequence[Reading], reading_count: int) -> DetectorState:
        """Return a new state of `readings` alone, without those far from the median in x or y.

        `reading_count` is stored in the state as the number of readings accepted in all.
        """
        rows = [x if isinstance(x, tuple) else (x,) for x, _, _ in readings]
        ys = [y for _, y, _ in readings]
        median_y, y_spread = _compute_median_and_spread(ys)
        max_y_deviation = _MAX_Y_SPREAD_FACTOR * max(y_spread, self._settings.min_scale or 0)
        if not max_y_deviation:  # a constant signal has no spread to measure by
            max_y_deviation = abs(median_y) / 2 or _MAX_ZERO_SIGNAL_DEVIATION
        feature_statistics = [_compute_median_and_spread(column) for column in zip(*rows)]
        state = self.empty_state
        for reading, row, y in zip(readings, rows, ys):
            has_outlying_x = any(
                x_spread > 0 and abs(x - median_x) > _MAX_X_RANGE_FACTOR * x_spread
                for x, (median_x, x_spread) in zip(row, feature_statistics)
            )
            if abs(y - median_y) <= max_y_deviation and not has_outlying_x:
                state = self._add_reading(state, reading)
        return state._replace(reading_count=reading_count)

    def encode_state(self, state: DetectorState, axes: tuple[str, ...]) -> dict[str, Json]:
        """Return `state` as JSON, with `axes`, the kind of each x. Its `sse` is not saved."""
        return {
            "fit": self._build_fit(state.sums, axes).encode_body(),
            "older": self._summary.encode_state(state.expiring_sums),
            "axes": list(axes),
            "seen": encode_count(state.reading_count),
            "repeats": encode_count(state.repeat_count),
            "last": encode_optional_number(state.last_y),
            "largest_step": encode_number(state.max_y_step),
            "range": [encode_number(x) for x in (state.min_x, state.max_x) if isfinite(x)],
            "warm": encode_points(state.warmup_readings),
        }

    def decode_state(self, saved: JsonObject, x_axes: tuple[str, ...]) -> DetectorState:
        """Return the state that `encode_state` saved, or raise `StateError` if it is invalid.

        `x_axes` gives the kind of each x. Format 1 lacks the keys "older", "range" and "warm".
        """
        sums = _get_exact_sums(decode_accumulator(saved["fit"]))
        require_valid_state(
            sums is not None and len(sums) == len(self._summary.empty),
            f"the 'fit' of {_DETECTOR_KEY!r} must be a {self._model.description}",
        )
        assert sums is not None
        expiring_sums = self._summary.decode_state(saved["older"]) if "older" in saved else sums
        self._summary.validate_state(self._summary.subtract_states(sums, expiring_sums))
        warmup_points = decode_points(saved.get("warm", []), x_axes)
        min_x, max_x = list(map(decode_number, saved.get("range", ()))) or (inf, -inf)
        return DetectorState(
            sums=sums,
            expiring_sums=expiring_sums,
            reading_count=decode_count(saved["seen"]),
            last_y=None if saved["last"] is None else decode_number(saved["last"]),
            max_y_step=decode_number(saved["largest_step"]),
            repeat_count=decode_count(saved["repeats"]),
            min_x=min_x,
            max_x=max_x,
            warmup_readings=tuple((x, y, weight) for x, y, weight, *_ in warmup_points),
        )

    def _advance_warmup(
        self, state: DetectorState, warmup_readings: tuple[Reading, ...]
    ) -> DetectorState:
        """Return `state` holding `warmup_readings`, the initial readings that are not tested.

        `state` already includes the latest of them. If that one ends the warm-up, return a refit of
        them without their outliers instead, or `state` unchanged if they omit earlier readings that
        are known only as sums.
        """
        warmup = self._settings.warmup
        if state.reading_count < warmup:
            return state._replace(warmup_readings=warmup_readings)
        if len(warmup_readings) < min(warmup, _MAX_WINDOW_SIZE):
            return state  # the earlier readings came as sums, which a refit would lose
        return self.fit_readings(warmup_readings, state.reading_count)

    def _add_reading(self, state: DetectorState, reading: Reading) -> DetectorState:
        """Return `state` with `reading` added unconditionally, and with no `warmup_readings`.

        A y that repeats the previous one is counted, but is not added to the sums. For a line, the
        older half of the window expires when the newer half is full.
        """
        # This runs for every point, so it unpacks and builds the tuple by position.
        sums, expiring, count, last_y, max_y_step, repeat_count, min_x, max_x, sse, _ = state
        x, y, weight = reading
        summary = self._summary
        if y == last_y:
            repeat_count += 1
        else:
            if (
                self._is_line
                and summary.count_points(sums) - summary.count_points(expiring) >= _HALF_WINDOW_SIZE
            ):
                sums = expiring = summary.subtract_states(sums, expiring)
            sums = summary.add_point(sums, x, y, weight)
            sse = compute_sse(sums) if self._is_line else nan
            if last_y is not None and abs(y - last_y) > max_y_step:
                max_y_step = min(abs(y - last_y), MAX_FLOAT)
        if not isinstance(x, tuple):
            if x < min_x:
                min_x = x
            if x > max_x:
                max_x = x
        fields = sums, expiring, count + 1, y, max_y_step, repeat_count, min_x, max_x, sse, ()
        return make_named_tuple(DetectorState, fields)

    def _is_inlier(
        self,
        state: DetectorState,
        next_state: DetectorState,
        reading: Reading,
        axes: tuple[str, ...],
    ) -> bool:
        """Return whether the y of `reading` is within `z` standard errors of what `state` predicts.

        A nearly constant signal is compared with its last y instead, and any other is accepted if
        its noise cannot be estimated yet. `next_state` is `state` with `reading` added, which
        allows a fast test for a line. `axes` gives the kind of each x.
        """
        z, warmup, _, _ = self._settings
        n = self._summary.count_points(state.sums)
        if (
            n < state.repeat_count
            and n < min(warmup, _HALF_WINDOW_SIZE)
            and state.last_y is not None
        ):
            # The signal is nearly constant, with too few distinct readings to estimate its noise.
            _, y, _ = reading
            noise = self._estimate_constant_signal_noise(state.last_y, state.max_y_step)
            return abs(y - state.last_y) <= z * noise
        if self._is_line and n > 2 and next_state.expiring_sums is state.expiring_sums:
            # Unless readings have just expired, a reading adds the square of its standardized
            # residual to `sse`. So most readings are accepted without solving for the line.
            sse = state.sse
            dof = n - 2 if n < _MAX_WINDOW_SIZE else _MAX_WINDOW_SIZE
            threshold = z * _compute_small_sample_factor(dof)
            if (next_state.sse - sse) * (n - 2) < threshold * threshold * sse < inf:
                return True
        return self._is_within_prediction_interval(state.sums, reading, axes)

    def _estimate_constant_signal_noise(self, level: float, max_y_step: float) -> float:
        """Return the noise, in units of y, to assume for a signal that stays near y = `level`.

        It is `max_y_step`, the largest change between readings, but at least `min_scale`, or at
        least 1% of |`level`| if `min_scale` is None. In that case, a result of 0 is replaced by 1.
        """
        min_scale = self._settings.min_scale
        if min_scale is not None:
            return max(min_scale, max_y_step)
        return max(_CONSTANT_SIGNAL_NOISE_FRACTION * abs(level), max_y_step) or 1.0

    def _is_within_prediction_interval(
        self, sums: ExactSums, reading: Reading, axes: tuple[str, ...]
    ) -> bool:
        """Return whether `reading` is within `z` standard errors of the solved fit of `sums`.

        The standard error is widened for a small sample, and is at least `min_scale`. Return True
        if `sums` has no fit or no residual degrees of freedom. `axes` gives the kind of each x.
        """
        try:
            result = self._build_fit(sums, axes).result()
        except NoFitError:
            return True
        if result.dof < 1:
            return True
        x, y, weight = reading
        user_x = to_user_x(x, axes)
        small_sample_factor = _compute_small_sample_factor(min(result.dof, _MAX_WINDOW_SIZE))
        stderr = small_sample_factor * result.prediction_stderr(user_x, weight)
        noise = max(stderr, self._settings.min_scale or 0, ulp(y))
        return abs(result.residual(user_x, y)) <= self._settings.z * noise

    def _build_fit(self, sums: ExactSums, axes: tuple[str, ...]) -> DetectorModel:
        """Return an accumulator of the detector's model with `sums`, for x of the kinds `axes`."""
        metadata = self._model.metadata
        x_axes = axes[: metadata.validator.width]
        return self._model.copy_with_state(sums, metadata.bind_axes(self._summary.empty, x_axes))


class GatePolicy:
    """The pure operations on a `GateState`: processing a point, merging and serialization.

    Args:
        fit: The accumulator that the gate wraps. It is not changed.
        settings: The options of the gate.

    Attributes:
        empty_state: The state of a gate that has had no points.
        initial_state: The state until the first point is processed. It is derived from the points
            that `fit` already has, if its type allows, and they then count towards the warm-up.
    """

    def __init__(self, fit: Accumulator[Any, Any], settings: GateSettings) -> None:
        """Create the outlier detector for the accumulator `fit`, with the options `settings`.

        The initial state reflects the points in `fit`, if its type allows. `fit` is not changed.
        """
        model = _create_detector_model(fit)
        self.settings = settings
        self._detector = OutlierDetector(model, settings)
        self._validator = fit.metadata.validator
        self.empty_state = GateState(self._detector.empty_state, self._validator.numeric_axes)
        self.initial_state = self._derive_initial_state(fit, model)

    def process_point(
        self, state: GateState, point: GatePoint, axes: tuple[str, ...]
    ) -> tuple[GateState, tuple[GatePoint, ...]]:
        """Test `point` for an outlier. Return the next state, and the points to add to the fit.

        Those are `point` alone for an inlier, none for an outlier, and the whole run of consecutive
        outliers if `point` confirms a level shift. `axes` gives the kind of each x.
        """
        detector_state, previous_axes, pending_points, rejected_count = state
        if axes != previous_axes:  # the fit was empty, and now has another kind of x
            detector_state = self._detector.empty_state
            pending_points = ()
        if updated := self._detector.try_add_reading(detector_state, _to_reading(point), axes):
            return make_named_tuple(GateState, (updated, axes, (), rejected_count)), (point,)
        outlier_run = (*pending_points, point)
        if len(outlier_run) < self.settings.level_shift_run_length:
            return GateState(detector_state, axes, outlier_run, rejected_count + 1), ()
        restarted = self._detector.fit_readings(
            list(map(_to_reading, outlier_run)), detector_state.reading_count + len(outlier_run)
        )
        return GateState(restarted, axes, (), rejected_count - len(pending_points)), outlier_run

    def merge_states(self, state: GateState, other: GateState) -> GateState:
        """Return the outlier filter's `state` with the count of rejected points of `other` added.

        If `state` has had no readings, it takes the detector state of `other`, without the
        consecutive outliers that are pending there.
        """
        rejected_count = state.rejected_count + other.rejected_count
        if state.detector_state.reading_count:
            return state._replace(rejected_count=rejected_count)
        return other._replace(pending_points=(), rejected_count=rejected_count)

    def encode_state(self, state: GateState) -> dict[str, Json]:
        """Return the settings and `state` as JSON: a saved `OutlierGate` less "kind" and "fit"."""
        detector_state, axes, pending_points, rejected_count = state
        detector_axes = axes if detector_state.reading_count else self.empty_state.axes
        options = self.settings.to_options()
        return {
            "model": {key: encode_optional_number(value) for key, value in options.items()},
            _DETECTOR_KEY: self._detector.encode_state(detector_state, detector_axes),
            _PENDING_POINTS_KEY: [_encode_pending_point(point, axes) for point in pending_points],
            "rejected": encode_count(rejected_count),
        }

    def decode_state(self, body: JsonObject, fit_axes: tuple[str, ...]) -> GateState:
        """Return the state in `body`, a saved `OutlierGate`, or raise `StateError` if invalid.

        Format 1 did not save the kind of each x. It is then that of the pending outliers, or else
        `fit_axes`, that of the wrapped fit.
        """
        saved_detector = body[_DETECTOR_KEY]
        decoded = [self._decode_pending_point(saved) for saved in body[_PENDING_POINTS_KEY]]
        pending_points = tuple(point for point, _ in decoded)
        pending_axes = [point_axes for _, point_axes in decoded]

        axis_names = saved_detector.get("axes", pending_axes[0] if pending_axes else fit_axes)
        # The lookup rejects an unknown name, and returns the constant that identity tests expect.
        axes = tuple(AXIS_KINDS[AXIS_KINDS.index(name)] for name in axis_names)
        axis_count = len(self.empty_state.axes)
        require_valid_state(
            len(axes) == axis_count, f"'axes' must have {axis_count} entries; got {len(axes)}"
        )
        require_valid_state(
            all(point_axes == axes for point_axes in pending_axes),
            f"every point in {_PENDING_POINTS_KEY!r} must have the axes {axes}",
        )

        detector_state = self._detector.decode_state(saved_detector, axes[: self._validator.width])
        rejected_count = decode_count(body["rejected"])
        max_pending_count = min(rejected_count, self.settings.level_shift_run_length - 1)
        require_valid_state(
            len(pending_points) <= max_pending_count,
            f"{_PENDING_POINTS_KEY!r} must have at most {max_pending_count} points; "
            f"got {len(pending_points)}",
        )
        return GateState(detector_state, axes, pending_points, rejected_count)

    def _derive_initial_state(self, fit: Accumulator[Any, Any], model: DetectorModel) -> GateState:
        """Return an outlier filter state that reflects the points already in `fit`.

        It is the empty state unless `fit` is a non-empty `LineFit`, `PolyFit`, `MultiFit`,
        `RollingFit` or `WelfordFit`. `model` is an empty accumulator of the detector's model.
        """
        axes = fit.metadata.axes
        if isinstance(fit, RollingFit) and (points := fit.points()[-_MAX_WINDOW_SIZE:]):
            validator, x_axes = model.metadata.validator, axes[: self._validator.width]
            readings: list[Reading] = []
            for user_x, user_y, *optional_weight in points:
                user_weight = optional_weight[0] if optional_weight else 1.0
                x, y, weight, _ = validate_point(validator, x_axes, user_x, user_y, user_weight)
                readings.append((x, y, weight))
            return GateState(self._detector.fit_readings(readings, len(points)), axes)
        if fit.n and (sums := _get_exact_sums(fit)):
            return GateState(DetectorState(sums, expiring_sums=sums, reading_count=fit.n), axes)
        return self.empty_state

    def _decode_pending_point(self, saved: JsonObject) -> tuple[GatePoint, tuple[str, ...]]:
        """Decode a saved outlier that may yet be accepted as part of a level shift.

        Return the validated point, and the kind of each of its x.
        """
        xs = [_decode_x_value(encoded_x, axis) for encoded_x, axis in saved["x"]]
        time = None if saved["at"] is None else _decode_x_value(*saved["at"])
        user_x = self._validator.attach_time(xs[0] if len(xs) == 1 else xs, time)
        y, weight = decode_number(saved["y"]), decode_number(saved["weight"])
        require_valid_state(weight > 0, f"'weight' must be positive; got {format_value(weight)}")
        x, y, weight, axes = validate_point(
            self._validator, self.empty_state.axes, user_x, y, weight
        )
        return (x, y, weight), axes


@cache
def _compute_small_sample_factor(dof: float) -> float:
    """Return the factor, above 1, that widens a z threshold when the noise estimate has few `dof`.

    It is the ratio of Student's t to the normal quantile, at the tail probability of z = 4.
    """
    return invert_t_tail(compute_normal_tail(_REFERENCE_Z), dof) / _REFERENCE_Z


def _compute_median_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """Return the upper median of `values`, and the 80th percentile of the distances from it."""
    median = sorted(values)[len(values) // 2]
    distances = sorted(abs(value - median) for value in values)
    return median, distances[(4 * len(values) - 1) // 5]


def _create_detector_model(fit: Mergeable) -> DetectorModel:
    """Return an empty accumulator of the model with which to detect outliers for `fit`.

    A `MultiFit` or `PolyFit`, also inside a `RollingFit`, keeps its own model, since a line could
    not follow its shape. Any other accumulator gets a `LineFit`.
    """
    model = fit.model if isinstance(fit, RollingFit) else fit
    if not isinstance(model, MultiFit | PolyFit):
        return LineFit()
    empty_model = model.copy()
    empty_model.clear()
    return empty_model


def _get_exact_sums(fit: Mergeable) -> ExactSums | None:
    """Return the sums of a `LineFit`, `PolyFit`, `MultiFit`, `RollingFit` or `WelfordFit`.

    Those of a `WelfordFit` are approximate, and empty if it has fewer than three points. For any
    other accumulator, return None.
    """
    model = fit.model if isinstance(fit, RollingFit) else fit
    if isinstance(model, WelfordFit):
        return approximate_exact_sums(model.compute_totals()) if model.n > 2 else LineFit().state
    return model.state if isinstance(model, DetectorModel) else None


def _to_reading(point: GatePoint) -> Reading:
    """Return `point` as (x, y, weight), without the separate timestamp that its x may carry."""
    x, y, weight = point
    return (x.x, y, weight) if isinstance(x, TimestampedX) else point  # type: ignore[return-value]


def _encode_pending_point(point: GatePoint, axes: tuple[str, ...]) -> Json:
    """Return an outlier that may yet be accepted as part of a level shift, as a JSON object.

    Each x of `point`, and any separate time, is paired with its kind from `axes`.
    """
    x, y, weight = point
    encoded_time: Json = None
    if isinstance(x, TimestampedX):
        encoded_time = [encode_number(x.time), axes[-1]]
        x = x.x
    xs = x if isinstance(x, tuple) else (x,)
    return {
        "x": [[encode_number(value), axis] for value, axis in zip(xs, axes)],
        "y": encode_number(y),
        "weight": encode_number(weight),
        "at": encoded_time,
    }


def _decode_x_value(encoded_x: object, axis: str) -> XValue:
    """Decode one saved x of the kind `axis` to a number, datetime or timedelta."""
    return to_x_value(decode_x(encoded_x, axis), axis)
