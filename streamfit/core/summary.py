"""The `Summary` protocol: how the state of a statistic grows, merges and is saved.

A *state* is an immutable value, usually a tuple, that summarizes any number of points. A *summary*
is a set of pure functions over such states. It may hold options, such as a window size, but never
data, and it changes nothing in place. `Accumulator` relies on this: it shares states between copies
and threads, and it discards or repeats a call whenever another thread updates the state first.

A summary receives only validated points (`add_unvalidated_chunk` is the one exception):

- x is a finite `int` or `float`, or a tuple of them for several features. A time is an `int` of
  nanoseconds. A point that was given a separate time with `at=` has a `TimestampedX`.
- y is a finite `int` or `float`.
- The weight is positive. Points of weight 0 never reach the summary.

The *axis* of an x column is the kind of value that the user passed for it: one of
`inputs.times.AXIS_KINDS`. Most summaries can ignore axes.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple, Protocol, Self

from streamfit.core.serialization.encoding import Json, JsonObject

# One validated x: a number, nanoseconds, or a row of these for several features.
type NormalizedX = float | tuple[float, ...]
# The axis of each x column, followed by that of the time if the accumulator has a clock. None
# means that no point has determined the axis yet.
type Axes = tuple[str | None, ...]
type TimedPoint = tuple[NormalizedX, float, float, float]  # x, y, weight and time

# `make_named_tuple(cls, fields)` equals `cls(*fields)` for a NamedTuple, at a third of the cost.
make_named_tuple = tuple.__new__


class TimestampedX:
    """A validated x, with the separate time that was passed as `at=`."""

    __slots__ = ("time", "x")

    def __init__(self, x: NormalizedX, time: float) -> None:
        """Pair a validated `x` with its `time`, which is a number or nanoseconds."""
        self.x = x
        self.time = time


class Chunk(NamedTuple):
    """One or more points, stored as columns of equal length.

    A column may be a view of the caller's array, so a state must not keep a reference to it.

    Attributes:
        columns: The x values, as one column for each feature.
        ys: The y values.
        weights: The weights, or None if all are 1.
        times: The times passed as `at=`, or None if x is the time.
    """

    columns: Sequence[Sequence[float]]
    ys: Sequence[float]
    weights: Sequence[float] | None = None
    times: Sequence[float] | None = None

    @classmethod
    def from_rows(
        cls,
        xs: Sequence[NormalizedX],
        ys: Sequence[float],
        weights: Sequence[float] | None,
        times: Sequence[float] | None = None,
    ) -> Chunk:
        """Build a chunk (points stored as columns) from one x or row of features per point.

        `weights` is replaced by None if all are 1. `times` is None if x is the time.
        """
        columns = list(zip(*xs)) if type(xs[0]) is tuple else [xs]
        is_unweighted = weights is None or weights.count(1.0) == len(weights)
        return cls(columns, ys, None if is_unweighted else weights, times)  # type: ignore[arg-type]

    @property
    def xs(self) -> Sequence[float]:
        """The first x column, which is the only one unless there are several features."""
        return self.columns[0]

    def iter_xs(self) -> Iterable[NormalizedX]:
        """Return the x of each point: a number, or a tuple if there are several features."""
        return self.columns[0] if len(self.columns) == 1 else zip(*self.columns)

    def iter_weights(self) -> Iterable[float]:
        """Return the weights, or an infinite iterator of 1.0 if the chunk is unweighted."""
        return repeat(1.0) if self.weights is None else self.weights

    def get_times(self) -> Sequence[float]:
        """Return the time of each point: `times` if present, and otherwise the first x column."""
        return self.xs if self.times is None else self.times

    def iter_timed_points(self) -> Iterable[TimedPoint]:
        """Return `(x, y, weight, time)` for each point."""
        return zip(self.iter_xs(), self.ys, self.iter_weights(), self.get_times())

    def iter_points(self) -> Iterable[tuple[NormalizedX | TimestampedX, float, float]]:
        """Return `(x, y, weight)` for each point. x is a `TimestampedX` if there are `times`."""
        xs = self.iter_xs() if self.times is None else map(TimestampedX, self.iter_xs(), self.times)
        return zip(xs, self.ys, self.iter_weights())

    def slice_rows(self, start: int, stop: int) -> Chunk:
        """Return a chunk of the points at the indices from `start` up to, but excluding, `stop`."""
        weights = None if self.weights is None else self.weights[start:stop]
        times = None if self.times is None else self.times[start:stop]
        return Chunk([xs[start:stop] for xs in self.columns], self.ys[start:stop], weights, times)


class Summary[State, X](Protocol):
    """Pure functions over an immutable `State`, for points whose validated x has the type `X`.

    A subclass must define `empty` and the six methods from `add_point` to `decode_state`. The other
    members have defaults. tests/test_laws.py checks these laws, which a summary in floating point
    need satisfy only up to rounding:

    - `add_chunk` equals `add_point` applied to each point in order. The accumulator chooses between
      them, and chooses the chunk boundaries, so the result must not depend on either.
    - `merge_states` is associative and commutative, has the identity `empty`, and equals adding the
      points of both states. A model that depends on arrival order, such as `Sample`, is exempt.
    - `decode_state(encode_state(state))` is equivalent to `state`.

    Attributes:
        empty: The state of no points.
        chunk_size_factor: The multiplier of the chunk length into which `add_columns` splits long
            columns. Raise it if `add_chunk` has a high fixed cost.
    """

    empty: State
    chunk_size_factor: int = 1

    def add_point(self, state: State, x: X, y: float, weight: float) -> State:
        """Return `state` with one validated point added. A window may evict or exclude points."""

    def add_chunk(self, state: State, chunk: Chunk) -> State:
        """Return `state` with the validated points of `chunk` added, as if one at a time."""

    def merge_states(self, a: State, b: State) -> State:
        """Return the state of the points of both `a` and `b`, except any that a window evicts.

        Raises:
            MergeError: States of this summary cannot be merged.
        """

    def count_points(self, state: State) -> int:
        """Return the number of points that `state` covers, which is the accumulator's `n`."""

    def encode_state(self, state: State) -> dict[str, Json]:
        """Return `state` as JSON values. Equivalent states should have equal encodings.

        Use the encoders in `serialization.encoding`, whose output survives tools that read every
        JSON number as a double.
        """

    def decode_state(self, saved: JsonObject) -> State:
        """Return the state that `encode_state` encoded as `saved`, which is untrusted input.

        `load` and `from_dict` convert the built-in errors that a malformed structure causes,
        such as `KeyError` and `TypeError`, to `StateError`.

        Raises:
            StateError: No set of points could have produced `saved`.
        """

    def get_comparison_key(self, state: State) -> object:
        """Return the form of `state` that `==` compares, which by default is its JSON encoding.

        An override should omit any counters of discarded points.
        """
        return self.encode_state(state)

    def bind_axes(self, axes: Axes) -> Self:
        """Return this model configured for x of the kinds `axes`. The default is `self`.

        Axes are the kinds (number, datetime or duration) of each x column and of any time. Override
        this if an option depends on them, as a window's length does on whether times are numbers or
        nanoseconds.
        """
        return self

    def get_bound_axes(self, state: State, axes: Axes) -> Axes:
        """Return `axes`, with None for each entry for which `state` still accepts any kind of x.

        Axes are the kinds (number, datetime or duration) of each x column and of any time. By
        default, all are None for an empty state, and none is for any other.
        """
        return axes if self.count_points(state) else (None,) * len(axes)

    def add_unvalidated_chunk(self, state: State, chunk: Chunk) -> State | None:
        """Return `state` plus the raw user values in `chunk`, or None if they need validation.

        This optional fast path of `add_columns` is for kernels that detect invalid values
        themselves. `chunk` has one x column and no weights, and its lists may contain any object.
        An override must return None if any value is invalid. The default always returns None.
        """
        return None

    def get_batch_size(self, state: State) -> int:
        """Return the minimum number of points to buffer for each `add_chunk` call on `state`.

        The default, 0, leaves the choice to the accumulator. A query adds the buffered points at
        once, however few they are.
        """
        return 0


class ReversibleSummary[State, X](Summary[State, X], Protocol):
    """A summary that can remove points exactly, as `remove`, `a - b` and the windows require."""

    def remove_point(self, state: State, x: X, y: float, weight: float) -> State:
        """Return `state` without a point that was added earlier. The result is not validated."""

    def subtract_states(self, a: State, b: State) -> State:
        """Return `a` without the points of `b`, undoing a merge. The result is not validated."""

    def validate_state(self, state: State) -> None:
        """Raise `StateError` if no set of points could have produced `state`."""


class TimedSummary[State, X](Summary[State, X], Protocol):
    """A summary with a clock, in which points expire or lose weight as time passes.

    A time is a number or nanoseconds, according to the last axis.
    """

    def get_latest_time(self, state: State) -> float | None:
        """Return the current time of `state` (a number or nanoseconds), or None if it has none.

        It can exclude outlier timestamps, and can decrease when a forward jump is reverted.
        """

    def advance_time(self, state: State, time: float) -> State:
        """Return `state` with its current time advanced to `time`, without adding a point.

        Old points expire or lose weight. `time` is a number or nanoseconds. It has no effect if it
        is before the current time, or in a window of the last N points.
        """
