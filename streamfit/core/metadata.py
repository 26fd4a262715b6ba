"""`Metadata` and `Snapshot`: the immutable values that an accumulator swaps as a whole."""

from collections.abc import Callable, Mapping
from typing import Any

from streamfit.core.errors import BadPointError, MergeError, StreamfitError
from streamfit.core.inputs.times import NANOSECONDS_PER_SECOND, NUMBER, format_axis_mismatch
from streamfit.core.inputs.validators import InputValidator
from streamfit.core.summary import Axes, Summary

_NO_WRAPPER_STATES: Mapping[object, object] = {}

# Every update creates a new tuple, because `compare_and_swap` compares snapshots by identity.
type Snapshot[State] = tuple[State, Metadata[State]]


class Metadata[State]:
    """The values that must be replaced atomically with a state, but seldom change. Immutable.

    Attributes:
        summary: The summary of the state, bound to `axes`.
        validator: The validator of new points.
        axes: The axis of each x column, and then that of the time if there is a clock. An emptied
            state keeps its last axes, although it accepts others: see `get_bound_axes`.
        skipped: The number of invalid points that were dropped.
        wrapper_states: The state of each wrapper, such as an `OutlierGate`, under its own key.
        ticks_per_unit: The number of internal units of x in the unit that slopes are given in:
            1 if the first x column holds numbers, and nanoseconds per second if it holds times.
    """

    __slots__ = ("axes", "skipped", "summary", "ticks_per_unit", "validator", "wrapper_states")

    def __init__(
        self,
        summary: Summary[State, Any],  # its x is whatever `validator` returns
        validator: InputValidator[Any],
        axes: tuple[str, ...],
        skipped: int = 0,
        wrapper_states: Mapping[object, object] = _NO_WRAPPER_STATES,
    ) -> None:
        """Store the values that accompany an accumulator's state, and derive `ticks_per_unit`.

        `summary` holds the model's functions, and `validator` checks new points. `axes` are the
        kinds (number, datetime or duration) of each x column and of any time. `skipped` counts
        dropped points, and `wrapper_states` holds the data of wrappers such as `OutlierGate`.
        """
        self.summary = summary
        self.validator = validator
        self.axes = axes
        self.skipped = skipped
        self.wrapper_states = wrapper_states
        self.ticks_per_unit = 1 if axes[0] is NUMBER else NANOSECONDS_PER_SECOND

    def get_bound_axes(self, state: State) -> Axes:
        """Return the kind (number, datetime or duration) of each x column and any time in `state`.

        An entry is None if `state` still accepts any kind there, as when it is empty.
        """
        return self.summary.get_bound_axes(state, self.axes)

    def bind_axes(
        self,
        state: State,
        new_axes: Axes,
        create_error: Callable[[str], StreamfitError] = BadPointError,
    ) -> Metadata[State]:
        """Return the metadata for adding points whose x is of the kinds `new_axes` to `state`.

        Axes are the kinds (number, datetime or duration) of each x column and of any time. A None
        in `new_axes` keeps the current kind. If `state` already holds a different kind, raise
        `create_error(message)`.
        """
        if new_axes == self.axes:
            return self
        bound_axes = self.get_bound_axes(state)
        for label, bound_axis, new_axis in zip(self.validator.labels, bound_axes, new_axes):
            if bound_axis and new_axis and bound_axis != new_axis:
                raise create_error(format_axis_mismatch(label, bound_axis, new_axis))
        axes = tuple(new_axis or axis for axis, new_axis in zip(self.axes, new_axes))
        summary = self.summary.bind_axes(axes)
        return Metadata(summary, self.validator, axes, self.skipped, self.wrapper_states)

    def merge_states(
        self, state: State, other_state: State, other_metadata: Metadata[State]
    ) -> Snapshot[State]:
        """Merge `state`, which this metadata describes, with `other_state`.

        Return `(merged state, its metadata)`. The `skipped` count of `other_metadata` is added.

        Raises:
            MergeError: The states hold different kinds of x, such as numbers and datetimes, or the
                model does not support merging.
        """
        metadata = self.bind_axes(state, other_metadata.get_bound_axes(other_state), MergeError)
        merged_state = metadata.summary.merge_states(state, other_state)
        return merged_state, metadata.replace_skipped(self.skipped + other_metadata.skipped)

    def replace_skipped(self, skipped: int) -> Metadata[State]:
        """Return metadata that is equal to this, except that its skipped count is `skipped`."""
        if skipped == self.skipped:
            return self
        return Metadata(self.summary, self.validator, self.axes, skipped, self.wrapper_states)

    def replace_wrapper_states(
        self, wrapper_states: Mapping[object, object] = _NO_WRAPPER_STATES
    ) -> Metadata[State]:
        """Return a copy with new `wrapper_states`: the data of wrappers such as `OutlierGate`.

        By default, the copy has no such data.
        """
        return Metadata(self.summary, self.validator, self.axes, self.skipped, wrapper_states)
