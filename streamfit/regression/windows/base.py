"""The protocol and helpers that the windows share, and the base of accumulators with a clock."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, cast

from streamfit.core.accumulator import Accumulator
from streamfit.core.inputs.points import DEFAULT_WEIGHT, add_each_point, try_add_table
from streamfit.core.inputs.times import normalize_x, to_x_value
from streamfit.core.inputs.types import ColumnLike, Number, Point, XInput, XValue
from streamfit.core.metadata import Metadata, Snapshot
from streamfit.core.summary import Chunk, NormalizedX, ReversibleSummary, TimedSummary, TimestampedX
from streamfit.regression.exact_accumulator import MIN_KERNEL_POINTS

# An immutable singly linked list, (newest, (older, …)), which is None when empty.
type LinkedList[T] = tuple[T, LinkedList[T]] | None
# Each point is x, y, the weight, and a fourth field that depends on the kind of window.
type WindowPoints = Sequence[tuple[NormalizedX, float, float, object]]

_accumulator_add = Accumulator.add  # bound once, because `super().add` is slower for each point


class DiscardCounts(NamedTuple):
    """The values of the `RollingFit` properties of the same names.

    Attributes:
        late: The number of points that were older than the window on arrival, plus `strays`.
        strays: The number of points that are excluded for an outlier timestamp.
        behind: The number of distinct timestamps in the current run of lagging points.
    """

    late: int = 0
    strays: int = 0
    behind: int = 0


class WindowSummary[S, Sums](TimedSummary[S, NormalizedX | TimestampedX], Protocol):
    """A summary whose state `S` holds the recent points, and an inner summary's `Sums` of them."""

    def get_sums(self, state: S) -> Sums:
        """Return the regression's sums over the points that are in the window `state`."""

    def list_points(self, state: S) -> WindowPoints:
        """Return the points in the window, oldest first. Each starts with x, y and the weight."""

    def get_discard_counts(self, state: S) -> DiscardCounts:
        """Return the counts of late points, future outlier timestamps and distinct lagging times.

        By default all are 0.
        """
        return DiscardCounts()

    def rewind_clock(self, state: S) -> S:
        """Return the window restarted at an earlier time, after the source's clock was reset.

        It restarts from the latest arrivals, if they ascend from a time far before the window's
        end. The default implementation returns `state` unchanged.
        """
        return state


def flatten_linked_list[T](node: LinkedList[T]) -> list[T]:
    """Return the items of the linked list whose head is `node`, oldest first (the head last)."""
    items = []
    while node:
        item, node = node
        items.append(item)
    items.reverse()
    return items


def add_points[S](summary: ReversibleSummary[S, NormalizedX], state: S, points: WindowPoints) -> S:
    """Return the sums `state` plus `points`, using the update operations of `summary`.

    Each point is (x, y, weight, an ignored field). Many points are added as one batch.
    """
    if len(points) >= MIN_KERNEL_POINTS:
        xs, ys, weights, _ = zip(*points)
        return summary.add_chunk(state, Chunk.from_rows(xs, ys, weights))
    for x, y, weight, _ in points:
        state = summary.add_point(state, x, y, weight)
    return state


def remove_points[S](
    summary: ReversibleSummary[S, NormalizedX], state: S, points: WindowPoints
) -> S:
    """Return the sums `state` minus `points`, using the update operations of `summary`.

    Each point is (x, y, weight, an ignored field). Many points are subtracted as one batch.
    """
    if len(points) >= MIN_KERNEL_POINTS:
        return summary.subtract_states(state, add_points(summary, summary.empty, points))
    for x, y, weight, _ in points:
        state = summary.remove_point(state, x, y, weight)
    return state


class TimedAccumulator[S, G](Accumulator[S, G]):
    """An accumulator over a `TimedSummary`. A point's time is `at` if given, and otherwise x."""

    __slots__ = ()

    def add(
        self, x: G, y: Number | None, weight: Number = DEFAULT_WEIGHT, at: XInput | None = None
    ) -> None:
        """Add one point. Times may repeat or arrive out of order.

        Args:
            x: A number or a time, or a row of features if the model has several.
            y: The observed value.
            weight: A non-negative weight. A weight of 0 adds nothing.
            at: The time of the point, as a number or a time. The default is `x`.

        Raises:
            BadPointError: A value is invalid and `skip_bad` is false, or a required time is absent.
        """
        timed_x = x if at is None else self.metadata.validator.attach_time(x, at)
        _accumulator_add(self, timed_x, y, weight)  # type: ignore[misc]

    def extend(self, points: Iterable[Point[G]], at: ColumnLike | None = None) -> None:
        """Add each point of an iterable.

        Args:
            points: Tuples of (x, y) or (x, y, weight), or a data frame with those columns.
            at: The time of each point. The default is its x.

        Raises:
            BadPointError: A point is invalid and `skip_bad` is false, or `at` has too few times.
        """
        if at is None:
            super().extend(points)
        elif not try_add_table(self.add_columns, points, at):
            add_each_point(self.add, self.handle_invalid_point, points, at)

    def add_columns(
        self,
        xs: ColumnLike,
        ys: ColumnLike,
        weights: ColumnLike | None = None,
        at: ColumnLike | None = None,
    ) -> None:
        """Add columns of points atomically: after an error, no point has been added.

        Args:
            xs: The x values, or a table of them if the model has several features.
            ys: The observed values.
            weights: The non-negative weights. The default is 1 for each point.
            at: The time of each point. The default is its x.

        Raises:
            BadPointError: The lengths differ, or a value is invalid and `skip_bad` is false.
        """
        commit = self.stage_columns(self.get_x_columns(xs, at), ys, weights)
        commit()

    def advance(self, now: XInput) -> None:
        """Advance the current time without adding a point, so that old points expire or decay.

        Args:
            now: The current time. The call has no effect if `self.now` is later, or in a window of
                the last N points.

        Raises:
            BadPointError: `now` is invalid, or is of another kind than the points' times.
        """
        time, time_axis = normalize_x(now, "now", self.metadata.validator.limits.max_magnitude)

        def advance_snapshot(state: S, metadata: Metadata[S]) -> Snapshot[S]:
            """Return (`state` aged to the time passed to `advance`, the updated `metadata`).

            The metadata records that time's kind (number or time), except in a size window.
            """
            x_axes = (None,) * metadata.validator.width  # None leaves an axis as it is
            has_time_axis = len(metadata.axes) > len(x_axes)  # a size window has none
            metadata = metadata.bind_axes(state, (*x_axes, time_axis) if has_time_axis else x_axes)
            summary = cast("TimedSummary[S, object]", metadata.summary)
            return summary.advance_time(state, time), metadata

        self.apply_state_change(advance_snapshot)

    @property
    def now(self) -> XValue | None:
        """The current time: the greatest of any point or `advance` call, without known outliers.

        It decreases when an outlier timestamp is detected, and on `rewind`. It is None until a time
        is seen, and in a window of the last N points, which ignores time.
        """
        state, metadata = self.take_snapshot()
        now = cast("TimedSummary[S, object]", metadata.summary).get_latest_time(state)
        return None if now is None else to_x_value(now, metadata.axes[-1])
