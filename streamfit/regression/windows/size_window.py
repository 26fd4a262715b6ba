"""`SizeWindow`: a reversible summary restricted to the last N points, with an immutable state.

The points form a persistent FIFO queue. They are pushed onto a linked list (`back`), and evicted
from a tuple (`front`) by advancing an index. When the tuple is exhausted, the list is reversed into
the next tuple. Each point therefore costs O(1), amortised, and nothing is mutated.
"""

from collections.abc import Sequence
from itertools import repeat
from math import inf
from typing import Self

from streamfit.core.errors import MergeError
from streamfit.core.exact.layout import MAX_TYPICAL_SCALE, LineState
from streamfit.core.exact.scaling import POWERS_OF_TWO
from streamfit.core.serialization.encoding import Json, JsonObject, require_valid_state
from streamfit.core.serialization.points import decode_points, encode_points
from streamfit.core.summary import Axes, Chunk, NormalizedX, ReversibleSummary
from streamfit.regression.windows.base import (
    LinkedList,
    WindowSummary,
    add_points,
    flatten_linked_list,
    remove_points,
)

SIZE_WINDOW_MERGE_MESSAGE = (
    "windows with size= cannot merge, because the arrival order of their points is unknown; "
    "use span="
)
_MAX_BATCH_SIZE = 512  # points; bounds the memory of the buffer in front of a large window
# 2 ** scale for each typical scale. Infinity fails `is_integer`, which sends a larger scale to the
# general path, where the sums are compacted once the extreme value has been evicted.
_TYPICAL_POWERS_OF_TWO = [
    power if scale <= MAX_TYPICAL_SCALE else inf for scale, power in enumerate(POWERS_OF_TWO)
]

# These are plain tuples, because one of each is built for each point.
# The scales of a line's sums, and x and y as integers at those scales.
type ScaledPoint = tuple[object, int, int]
# x, y, the weight, and the `ScaledPoint` if `LineSizeWindow` has cached it.
type WindowEntry = tuple[NormalizedX, float, float, ScaledPoint | None]
# sums, free_slots, front, front_index (of the oldest entry that is not evicted), back
type SizeState[S] = tuple[S, int, tuple[WindowEntry, ...], int, LinkedList[WindowEntry]]


class SizeWindow[S](WindowSummary[SizeState[S], S]):
    """A summary that holds the last `size` points to arrive, and the `inner` state of them."""

    def __init__(self, inner: ReversibleSummary[S, NormalizedX], size: int, axes: Axes) -> None:
        """Configure a window of the last `size` points, whose sums `inner` adds and subtracts.

        `axes` is the kind (numbers, or a kind of time) of each x column, for decoding saved points.
        """
        self._inner = inner
        self._size = size
        self._axes = axes
        self.empty = inner.empty, size, (), 0, None

    def add_point(  # type: ignore[override]
        self, state: SizeState[S], x: NormalizedX, y: float, weight: float
    ) -> SizeState[S]:
        """Return `state` with one point added, and the oldest evicted if the window was full."""
        return self._push_entry(state, (x, y, weight, None))

    def add_chunk(self, state: SizeState[S], chunk: Chunk) -> SizeState[S]:
        """Return `state` plus the batch `chunk`, with the oldest points beyond the size evicted."""
        row_count = len(chunk.ys)
        if row_count >= self._size:  # the end of the chunk replaces the whole window
            state = self.empty
            chunk = chunk.slice_rows(row_count - self._size, row_count)
            row_count = self._size
        sums, free_slots, front, front_index, back = state
        for entry in zip(chunk.iter_xs(), chunk.ys, chunk.iter_weights(), repeat(None)):
            back = entry, back
        eviction_count = max(row_count - free_slots, 0)
        if front_index + eviction_count > len(front):
            front = (*front[front_index:], *flatten_linked_list(back))
            front_index, back = 0, None
        evicted = front[front_index : front_index + eviction_count]
        sums = remove_points(self._inner, self._inner.add_chunk(sums, chunk), evicted)
        return sums, max(free_slots - row_count, 0), front, front_index + eviction_count, back

    def merge_states(self, a: SizeState[S], b: SizeState[S]) -> SizeState[S]:
        """Raise `MergeError`: the arrival order across two windows of the last N is unknown."""
        raise MergeError(SIZE_WINDOW_MERGE_MESSAGE)

    def get_sums(self, state: SizeState[S]) -> S:
        """Return the regression's sums over the points that are in the window `state`."""
        return state[0]

    def count_points(self, state: SizeState[S]) -> int:
        """Return the number of points in the window."""
        return self._inner.count_points(self.get_sums(state))

    def list_points(self, state: SizeState[S]) -> Sequence[WindowEntry]:
        """Return (x, y, weight, cached integer form or None) for each point, in arrival order."""
        _, _, front, front_index, back = state
        return [*front[front_index:], *flatten_linked_list(back)]

    def get_latest_time(self, state: SizeState[S]) -> None:
        """Return None, because a window of the last N points does not track time."""
        return None

    def advance_time(self, state: SizeState[S], time: float) -> SizeState[S]:
        """Return `state` unchanged, because a window of the last N points does not track time."""
        return state

    def bind_axes(self, axes: Axes) -> Self:
        """Return a copy that decodes saved x columns as `axes` says: numbers or a kind of time."""
        return type(self)(self._inner, self._size, axes)

    def get_batch_size(self, state: SizeState[S]) -> int:
        """Return how many points to buffer per update: half the window's size, up to a maximum."""
        # The buffer adds little memory, because the window holds at least twice as many points.
        return min(self._size // 2, _MAX_BATCH_SIZE)

    def get_comparison_key(self, state: SizeState[S]) -> object:
        """Return the (x, y, weight) of each point in arrival order, for equality tests."""
        return [(x, y, weight) for x, y, weight, _ in self.list_points(state)]

    def encode_state(self, state: SizeState[S]) -> dict[str, Json]:
        """Return the window's points as JSON. The sums are omitted, and recomputed on loading."""
        points = ((x, y, weight) for x, y, weight, _ in self.list_points(state))
        return {"points": encode_points(points)}

    def decode_state(self, saved: JsonObject) -> SizeState[S]:
        """Return the state that `encode_state` saved, or raise `StateError` if it is invalid."""
        points = decode_points(saved["points"], self._axes)
        entries = tuple((x, y, weight, None) for x, y, weight, *_ in points)
        require_valid_state(
            len(entries) <= self._size, f"the point count {len(entries)} exceeds size={self._size}"
        )
        sums = add_points(self._inner, self._inner.empty, entries)
        return sums, self._size - len(entries), entries, 0, None

    def _push_entry(self, state: SizeState[S], entry: WindowEntry) -> SizeState[S]:
        """Return `state` with `entry` added, and the oldest evicted if the window was full.

        `entry` is a point: (x, y, weight, its cached integer form or None).
        """
        sums, free_slots, front, front_index, back = state
        x, y, weight, _ = entry
        sums = self._inner.add_point(sums, x, y, weight)
        if free_slots:
            return sums, free_slots - 1, front, front_index, (entry, back)
        if front_index == len(front):
            front = tuple(flatten_linked_list(back))
            front_index, back = 0, None
        old_x, old_y, old_weight, _ = front[front_index]
        sums = self._inner.remove_point(sums, old_x, old_y, old_weight)
        return sums, 0, front, front_index + 1, (entry, back)


class LineSizeWindow(SizeWindow[LineState]):
    """A size window of a line, optimised for callers that read the slope after every point."""

    def add_point(  # type: ignore[override]
        self, state: SizeState[LineState], x: float, y: float, weight: float
    ) -> SizeState[LineState]:
        """Return `state` with one point added, and the oldest evicted if the window was full.

        If the window is full and unweighted, the addition and the eviction are usually a single
        update of the sums. For that, a point added to a full window caches its x and y as integers,
        multiplied by the powers of two that the sums use.
        """
        # Hot path: the conversions are inlined, because a call would cost as much as they do.
        sums, free_slots, front, front_index, back = state
        n, scales, total_weight, sum_x, sum_y, sum_xx, sum_xy, sum_yy = sums
        x_scale, y_scale, weight_scale = scales
        if free_slots or weight != 1.0 or weight_scale:
            return super().add_point(state, x, y, weight)
        if type(x) is int:
            new_x = x << x_scale
        elif (scaled := x * _TYPICAL_POWERS_OF_TWO[x_scale]).is_integer():
            new_x = scaled.__trunc__()
        else:
            return super().add_point(state, x, y, weight)
        if type(y) is int:
            new_y = y << y_scale
        elif (scaled := y * _TYPICAL_POWERS_OF_TWO[y_scale]).is_integer():
            new_y = scaled.__trunc__()
        else:
            return super().add_point(state, x, y, weight)
        entry = x, y, weight, (scales, new_x, new_y)
        if front_index == len(front):
            return self._push_entry(state, entry)
        _, _, _, old_scaled_point = front[front_index]
        if old_scaled_point is None:
            return self._push_entry(state, entry)
        old_scales, old_x, old_y = old_scaled_point
        if old_scales is not scales:
            return self._push_entry(state, entry)
        dx, dy = new_x - old_x, new_y - old_y
        sums = (
            n, scales, total_weight, sum_x + dx, sum_y + dy,
            sum_xx + dx * (new_x + old_x),
            sum_xy + (new_x * new_y - old_x * old_y),
            sum_yy + dy * (new_y + old_y),
        )  # fmt: skip
        return sums, 0, front, front_index + 1, (entry, back)
