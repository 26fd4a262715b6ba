"""`OutlierGate`: a wrapper that rejects outliers before they reach an accumulator.

This module validates the input and updates the state atomically. The decisions are made in
`outlier_detector`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, cast

from streamfit.analysis.outlier_detector import GatePoint, GatePolicy, GateSettings, GateState
from streamfit.core.accumulator import Accumulator
from streamfit.core.errors import BadPointError, format_value
from streamfit.core.inputs.columns import Column
from streamfit.core.inputs.points import (
    DEFAULT_WEIGHT,
    ColumnBatch,
    add_each_point,
    try_add_table,
    validate_point,
)
from streamfit.core.inputs.scalars import read_bounded_int, read_positive_number
from streamfit.core.inputs.types import ColumnLike, FeatureRow, Number, Point, XInput, XValue
from streamfit.core.mergeable import HasResult, SeriesAccumulator, copy_shallow, decode_accumulator
from streamfit.core.metadata import Metadata, Snapshot
from streamfit.core.serialization.encoding import Json, JsonObject, decode_number
from streamfit.core.series_view import LineTotals, ModelTraits, SeriesView

_MAX_WARMUP = 10**9  # readings; a sanity limit on the argument
_MAX_LEVEL_SHIFT_RUN_LENGTH = 10**6  # readings; that many can be pending in memory


class OutlierGate[FitT](SeriesAccumulator, kind="OutlierGate"):
    """Wraps an accumulator, and rejects readings that are far from the recent trend.

    Args:
        fit: The accumulator that receives the accepted readings. It is changed in place.
        z: The rejection threshold, in standard errors of a new reading.
        warmup: The number of initial readings that are accepted without a test. Points that are
            already in `fit` count towards it if `fit` is a `LineFit`, `PolyFit`, `MultiFit`,
            `RollingFit` or `WelfordFit`.
        min_scale: The minimum noise to assume, in units of y, such as a sensor's resolution.
        patience: The number of consecutive outliers that confirms a level shift. They are then all
            accepted, and later readings are compared with the new level.

    Raises:
        ValueError: `fit` is not a single accumulator, or an option is out of range.

    >>> from streamfit import LineFit
    >>> gate = OutlierGate(LineFit())
    >>> gate.extend((x, x + x % 3) for x in range(50))
    >>> gate.add(50, 900), gate.add(51, 52), gate.rejected, gate.fit.n
    (False, True, 1, 51)
    """

    # The `GateState` is stored in the fit's `metadata.wrapper_states`, with `_policy` as its key.
    # So one compare-and-swap updates the gate and the fit together.
    __slots__ = ("_fit", "_policy")

    def __init__(
        self,
        fit: FitT,
        *,
        z: float = 4,
        warmup: int = 20,
        min_scale: float | None = None,
        patience: int = 5,
    ) -> None:
        """Wrap the accumulator `fit`, so that readings far from the recent trend are rejected.

        A reading is rejected beyond `z` standard errors, except among the first `warmup`.
        `min_scale` is the least noise to assume, in units of y. `patience` consecutive outliers are
        accepted as a level shift. An invalid argument raises `ValueError`.
        """
        if not isinstance(fit, Accumulator):
            raise ValueError(
                f"fit must be a single accumulator; got {format_value(fit)}. "
                "For keys, use Grouped(lambda: OutlierGate(LineFit()))"
            )
        z = read_positive_number(z, "z")
        warmup = read_bounded_int(warmup, "warmup", 0, _MAX_WARMUP)
        if min_scale is not None:
            min_scale = read_positive_number(min_scale, "min_scale", allow_zero=True)
        run_length = read_bounded_int(patience, "patience", 1, _MAX_LEVEL_SHIFT_RUN_LENGTH)
        self._fit: Accumulator[object, Any] = fit
        self._policy = GatePolicy(fit, GateSettings(z, warmup, min_scale, run_length))

    def add(
        self,
        x: FeatureRow,
        y: Number | None,
        weight: Number = DEFAULT_WEIGHT,
        at: XInput | None = None,
    ) -> bool:
        """Add one point to the fit, unless it is an outlier that does not confirm a level shift.

        Args:
            x: The x, or the row of features, as the fit takes it.
            y: The reading.
            weight: The weight of the point.
            at: The time of the point, for a fit that tracks time separately from x.

        Returns:
            Whether the point was added. False if it was rejected or skipped, or has a weight of 0.

        Raises:
            BadPointError: The point is invalid, and `skip_bad` is off.
        """
        metadata = self._fit.metadata
        try:
            user_x = x if at is None else metadata.validator.attach_time(x, at)
            valid_x, valid_y, valid_weight, axes = validate_point(
                metadata.validator, metadata.axes, user_x, y, weight
            )
        except BadPointError as error:
            self.handle_invalid_point(error)
            return False
        if not valid_weight:
            return False
        return self._add_valid_point((valid_x, valid_y, valid_weight), axes)

    def extend(self, points: Iterable[Point[FeatureRow]], at: ColumnLike | None = None) -> None:
        """Add each point that is not an outlier, in order.

        Args:
            points: Any iterable or table of (x, y) or (x, y, weight).
            at: The time of each point, for a fit that tracks time separately from x.

        Raises:
            BadPointError: A point is invalid, and `skip_bad` is off. Earlier points stay added.
        """
        if not try_add_table(self.add_columns, points, at):
            add_each_point(self.add, self.handle_invalid_point, points, at)

    def add_columns(
        self,
        xs: ColumnLike,
        ys: ColumnLike,
        weights: ColumnLike | None = None,
        at: ColumnLike | None = None,
    ) -> None:
        """Add each row of the columns that is not an outlier, in order.

        Args:
            xs: The x values, or the table of features.
            ys: The readings.
            weights: The weight of each row; by default, 1.
            at: The time of each row, for a fit that tracks time separately from x.

        Raises:
            BadPointError: A value is invalid, and `skip_bad` is off. No row is then added.
        """
        commit_columns = self.stage_columns(self.get_x_columns(xs, at), ys, weights)
        commit_columns()

    def result[**P, R](
        self: OutlierGate[HasResult[P, R]], *arguments: P.args, **options: P.kwargs
    ) -> R:
        """Return the result of the wrapped fit, passing on any arguments."""
        return self.fit.result(*arguments, **options)

    @property
    def fit(self) -> FitT:
        """The wrapped accumulator, which holds the accepted points."""
        return cast(FitT, self._fit)

    @property
    def rejected(self) -> int:
        """The number of readings rejected as outliers.

        It decreases when consecutive outliers are accepted after all, as a level shift.
        """
        return self._get_gate_state(self._fit.metadata).rejected_count

    def merge(self, other: Self) -> Self:
        """Merge the fit and the rejection count of `other` into this gate, and return this gate.

        It keeps its own model for detecting outliers, unless that has had no readings. `other` is
        unchanged.

        Raises:
            MergeError: The gates differ in their options, or their fits cannot be merged.
        """
        self.check_merge(other)
        other_state, other_metadata = other._fit.take_snapshot()

        def merge_snapshot(state: object, metadata: Metadata[object]) -> Snapshot[object]:
            """Return the fit's (state, metadata) plus the points and rejections of `other`."""
            gate_state = self._policy.merge_states(
                self._get_gate_state(metadata), other._get_gate_state(other_metadata)
            )
            state, metadata = metadata.merge_states(state, other_state, other_metadata)
            return state, self._replace_gate_state(metadata, gate_state)

        self._fit.apply_state_change(merge_snapshot)
        return self

    def copy(self) -> Self:
        """Return an independent `OutlierGate` with the same state, around a copy of the fit."""
        state, metadata = self._fit.take_snapshot()
        # Other gates may wrap the same fit, and their states are left out.
        metadata = metadata.replace_wrapper_states({self._policy: self._get_gate_state(metadata)})
        copied_gate = copy_shallow(self, type(self))
        copied_gate._fit = self._fit.copy_with_state(state, metadata)
        return copied_gate

    def clear(self) -> None:
        """Empty the wrapped fit, reset the counters, and restart the untested warm-up period."""

        def clear_snapshot(_: object, metadata: Metadata[object]) -> Snapshot[object]:
            """Return the (state, metadata) of an empty fit, with no outliers or skipped points."""
            metadata = self._replace_gate_state(metadata, self._policy.empty_state)
            return metadata.summary.empty, metadata.replace_skipped(0)

        self._fit.apply_state_change(clear_snapshot)

    def create_working_copy(self) -> tuple[Self, Callable[[], bool]]:
        """Return a copy of the gate, and a function that commits the copy's state to this gate.

        That function changes nothing, and returns False, if this gate has changed in between.
        """
        working_copy = copy_shallow(self, type(self))
        working_copy._fit, commit_changes = self._fit.create_working_copy()
        return working_copy, commit_changes

    def stage_columns(
        self, xs: Sequence[Column], ys: object, weights: object
    ) -> Callable[[], None]:
        """Validate the rows and filter out outliers; return a function that adds the others.

        Neither the gate nor the fit changes until that function is called.
        """
        state, metadata = snapshot = self._fit.take_snapshot()
        batch = ColumnBatch(metadata.validator, xs, ys, weights, self.skip_bad)
        gate_state = self._get_gate_state(metadata)
        skipped_count = 0
        for start in batch.chunk_starts:
            chunk, axes, invalid_count, _ = batch.validate_chunk(start)
            skipped_count += invalid_count
            if not chunk:
                continue
            metadata = metadata.bind_axes(state, axes, lambda cause: BadPointError(cause, start))  # noqa: B023
            chunk_points: list[GatePoint] = []
            for point in chunk.iter_points():
                gate_state, accepted_points = self._policy.process_point(gate_state, point, axes)
                chunk_points += accepted_points
            if chunk_points:
                accepted_chunk = metadata.validator.build_chunk(*map(list, zip(*chunk_points)))
                state = metadata.summary.add_chunk(state, accepted_chunk)

        def commit_columns() -> None:
            """Store the precomputed state that includes the new rows in the wrapped fit.

            If the fit has changed since, test and add the rows one by one instead.
            """
            staged_metadata = self._replace_gate_state(
                metadata.replace_skipped(metadata.skipped + skipped_count), gate_state
            )
            if not self._fit.replace_snapshot(snapshot, state, staged_metadata):
                for point in batch.iter_valid_points():
                    self._add_valid_point(point, metadata.axes)
                self._fit.increment_skipped(skipped_count)

        return commit_columns

    @property
    def options(self) -> Mapping[str, object]:
        """The gate's options and the fit's model, all of which must match for a merge."""
        return {"fit": (self._fit.kind, self._fit.options), **self._policy.settings.to_options()}

    def check_merge(self, other: Self) -> None:
        """Raise `MergeError` unless `other` has the same options and a fit that can be merged."""
        super().check_merge(other)
        self._fit.check_merge(other._fit)

    def encode_body(self) -> dict[str, Json]:
        """Return the settings, the wrapped fit and the outlier detector's state as JSON."""
        state, metadata = self._fit.take_snapshot()
        return {
            "kind": self.kind,
            "fit": self._fit.copy_with_state(state, metadata).encode_body(),
            **self._policy.encode_state(self._get_gate_state(metadata)),
        }

    @classmethod
    def decode_body(cls, body: JsonObject) -> Self:
        """Return the `OutlierGate`, with its wrapped fit, that `encode_body` saved as `body`."""
        options: JsonObject = {
            key: None if value is None else decode_number(value)
            for key, value in body["model"].items()
        }
        gate = cls(cast(FitT, decode_accumulator(body["fit"])), **options)
        gate._policy.initial_state = gate._policy.decode_state(body, gate._fit.metadata.axes)
        return gate

    def _add_valid_point(self, point: GatePoint, axes: tuple[str, ...]) -> bool:
        """Test one validated point for an outlier, and atomically update the gate and the fit.

        Return whether it was accepted. `axes` gives the kind of each x. The update is retried if
        another thread changes the fit.
        """
        while True:
            state, metadata = snapshot = self._fit.take_snapshot()
            if axes is not metadata.axes:
                metadata = metadata.bind_axes(state, axes)
            gate_state, accepted_points = self._policy.process_point(
                self._get_gate_state(metadata), point, axes
            )
            for x, y, weight in accepted_points:
                state = metadata.summary.add_point(state, x, y, weight)
            metadata = self._replace_gate_state(metadata, gate_state)
            if self._fit.replace_snapshot(snapshot, state, metadata):
                return bool(accepted_points)

    def _get_gate_state(self, metadata: Metadata[object]) -> GateState:
        """Return this gate's detection state from the fit's `metadata`, or else the initial one."""
        # `cast` would cost a call for every point.
        return metadata.wrapper_states.get(self._policy, self._policy.initial_state)  # type: ignore[return-value]

    def _replace_gate_state(
        self, metadata: Metadata[object], gate_state: GateState
    ) -> Metadata[object]:
        """Return a copy of the fit's `metadata` with `gate_state` as the detection state."""
        wrapper_states = {**metadata.wrapper_states, self._policy: gate_state}
        return metadata.replace_wrapper_states(wrapper_states)

    # The remaining members delegate to the wrapped fit.

    @property
    def n(self) -> int:
        """The number of points in the wrapped fit, which excludes the rejected ones."""
        return self._fit.n

    @property
    def skipped(self) -> int:
        """The number of invalid points dropped under `skip_bad`. Outliers are not included."""
        return self._fit.skipped

    @property
    def skip_bad(self) -> bool:
        """Whether invalid points are counted and dropped. The setting is the wrapped fit's."""
        return self._fit.skip_bad

    @skip_bad.setter
    def skip_bad(self, skip_bad: bool) -> None:
        """Set whether the wrapped fit counts and drops invalid points instead of raising."""
        self._fit.skip_bad = skip_bad

    @property
    def now(self) -> XValue | None:
        """The current time of the wrapped fit, or None if it has none or does not track time."""
        return self._fit.now

    def advance(self, now: XInput) -> None:
        """Advance the wrapped fit's time to `now`, if that is later and its old points can age."""
        self._fit.advance(now)

    @property
    def traits(self) -> ModelTraits:
        """The capability flags of the wrapped fit, such as whether it has a forecast."""
        return self._fit.traits

    def get_series_view(self) -> SeriesView | None:
        """Return what alerts are evaluated on: the wrapped fit's last x, level and trend.

        Return None if its model is not a line.
        """
        return self._fit.get_series_view()

    def get_line_totals(self) -> LineTotals | None:
        """Return the wrapped fit's weighted sums Σw, Σwx, …, Σwy², or None unless it is a line."""
        return self._fit.get_line_totals()

    def get_x_range(self) -> tuple[float, float] | None:
        """Return the wrapped fit's least and greatest x (times in nanoseconds), or None."""
        return self._fit.get_x_range()

    def get_discard_counts(self) -> dict[str, int]:
        """Return, by reason, how many points the wrapped fit excluded for their timestamps."""
        return self._fit.get_discard_counts()

    def get_x_columns(self, xs: object, at: object = None) -> list[Column]:
        """Split `xs` into the wrapped fit's x columns, followed by any times `at` that it uses."""
        return self._fit.get_x_columns(xs, at)

    def handle_invalid_point(self, error: BadPointError) -> None:
        """Raise `error`, or count it in `skipped` if the wrapped fit has `skip_bad`."""
        self._fit.handle_invalid_point(error)

    def get_comparison_key(self) -> object:
        """Return what equality compares: the wrapped fit's data, without the detector's state."""
        return self._fit.get_comparison_key()
