"""`SpanWindow`: a reversible summary restricted to the times (now − span, now].

As in a size window, the state is immutable, and points are pushed onto a linked list (`back`) and
evicted from a tuple (`front`). Here the list is sorted by time when it becomes the tuple. A point
that is older than the tuple's last would be evicted too late that way, so it goes into a pairing
heap instead. Each point costs O(1), amortised, or O(log n) if it goes into the heap.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from math import fsum, inf, nextafter
from operator import itemgetter
from typing import Final, Self

from streamfit.core.exact.rational import to_common_denominator
from streamfit.core.exact.vector import is_ascending
from streamfit.core.inputs.times import Period
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    encode_count,
    encode_optional_number,
    require_valid_state,
)
from streamfit.core.serialization.points import decode_time, decode_timed_points, encode_points
from streamfit.core.summary import Axes, Chunk, NormalizedX, ReversibleSummary, TimedPoint
from streamfit.regression.windows.base import (
    DiscardCounts,
    LinkedList,
    WindowPoints,
    WindowSummary,
    add_points,
    flatten_linked_list,
    remove_points,
)
from streamfit.regression.windows.clock_guard import (
    ClockGuard,
    GuardedState,
    TimeDecaySummary,
    get_clock_record,
    get_inner_state,
)

_TIME_INDEX: Final = 3  # of the time in a `TimedPoint`
_get_point_time = itemgetter(_TIME_INDEX)
_FRACTION_BITS = 52  # of a float; from 2 ** 52 up, every float is an integer
# Below this magnitude (under 2 ** 52), integer times and their differences are exact as floats.
_MAX_FLOAT_PATH_TIME = 4e15

# These are plain tuples, because they are built for each point.
# A min-heap by time: the root's time, the root's point, and the subheaps. It is None when empty.
type PairingHeap = tuple[float, TimedPoint, LinkedList[PairingHeap]] | None
# front, front_index (of the oldest point that is not evicted), back, heap
type PointQueue = tuple[tuple[TimedPoint, ...], int, LinkedList[TimedPoint], PairingHeap]
# sums, now, queue, late_count
type SpanState[S] = tuple[S, float | None, PointQueue, int]


class SpanWindow[S](TimeDecaySummary[SpanState[S]]):
    """A summary that holds the points less than `span` old, and the `inner` state of them."""

    def __init__(self, inner: ReversibleSummary[S, NormalizedX], span: Period, axes: Axes) -> None:
        """Configure a window of the last `span` of time, whose sums `inner` adds and subtracts.

        `axes` is the kind (numbers, or a kind of time) of each x column, and then of the time.
        """
        self._inner = inner
        self._span = span
        self._axes = axes
        self.jump_threshold = span.get_length_on_axis(axes[-1])  # the span, in the times' unit
        self.empty = inner.empty, None, ((), 0, None, None), 0

    def add_timed_points(
        self, state: SpanState[S], points: Iterable[TimedPoint], advance_to: float | None = None
    ) -> SpanState[S]:
        """Return `state` with `points` (x, y, weight, time) added, and expired ones evicted.

        First, the window's end moves to the time `advance_to` if that is given and later. A point
        that is already outside the window on arrival is only counted as late.
        """
        # Hot path: insertion and eviction are inlined, because this runs for each point.
        sums, now, (front, front_index, back, heap), late_count = state
        span = self.jump_threshold
        if advance_to is not None and (now is None or advance_to > now):
            now = advance_to

        inserted = []
        for point in points:
            time = point[_TIME_INDEX]
            if now is None or time >= now:
                now = time
            elif time <= compute_window_start(now, span):
                late_count += 1
                continue
            inserted.append(point)
            if front_index < len(front) and time < front[-1][_TIME_INDEX]:
                heap = _merge_heaps(heap, (time, point, None))
            else:
                back = point, back

        evicted = []
        window_start = -inf if now is None else compute_window_start(now, span)
        while heap:
            time, point, subheaps = heap
            if time > window_start:
                break
            evicted.append(point)
            heap = _merge_heap_list(flatten_linked_list(subheaps))
        while front_index < len(front) or back:
            if front_index == len(front):
                front = tuple(sorted(flatten_linked_list(back), key=_get_point_time))
                front_index, back = 0, None
            if front[front_index][_TIME_INDEX] > window_start:
                break
            evicted.append(front[front_index])
            front_index += 1

        sums = remove_points(self._inner, add_points(self._inner, sums, inserted), evicted)
        return sums, now, (front, front_index, back, heap), late_count

    def add_chunk(self, state: SpanState[S], chunk: Chunk) -> SpanState[S]:
        """Return `state` with the points of `chunk` added, and expired points evicted."""
        times = chunk.get_times()
        now = self.get_latest_time(state)
        if (now is None or times[0] >= now) and is_ascending(times):
            # No row is late, so the rows that would be evicted again can be skipped.
            window_start = compute_window_start(times[-1], self.jump_threshold)
            chunk = chunk.slice_rows(bisect_right(times, window_start), len(times))
        return self.add_timed_points(state, chunk.iter_timed_points())

    def merge_states(self, a: SpanState[S], b: SpanState[S]) -> SpanState[S]:
        """Return the window over the points of both `a` and `b`, ending at the later end time.

        Their counts of points that were too old on arrival are summed.
        """
        merged = self.add_timed_points(a, self.list_points(b), self.get_latest_time(b))
        return _replace_late_count(merged, self.get_late_count(a) + self.get_late_count(b))

    def split_at_clock_reset(
        self, state: SpanState[S], lagging_points: Sequence[TimedPoint]
    ) -> tuple[SpanState[S], SpanState[S]]:
        """Return a new window of `lagging_points`, and a window of the other points of `state`.

        `lagging_points` are the arrivals since the source's clock was set back. The first window
        inherits the count of points dropped as too old, less those among `lagging_points`. The
        second inherits the end time of `state`.
        """
        stored = Counter(self.list_points(state))
        lagging = Counter(lagging_points)
        late_count = max(self.get_late_count(state) - (lagging - stored).total(), 0)
        restarted = self.add_timed_points(self.empty, lagging_points)
        other_points = (stored - lagging).elements()
        remainder = self.add_timed_points(self.empty, other_points, self.get_latest_time(state))
        return _replace_late_count(restarted, late_count), remainder

    def get_latest_time(self, state: SpanState[S]) -> float | None:
        """Return the end of the window, or None if no time has been seen."""
        _, now, _, _ = state
        return now

    def get_late_count(self, state: SpanState[S]) -> int:
        """Return the number of points that were dropped for being too old on arrival."""
        _, _, _, late_count = state
        return late_count

    def count_points(self, state: SpanState[S]) -> int:
        """Return the number of points in the window."""
        sums, _, _, _ = state
        return self._inner.count_points(sums)

    def list_points(self, state: SpanState[S]) -> list[TimedPoint]:
        """Return each (x, y, weight, time) in the window, sorted by time and then by value."""
        _, _, (front, front_index, back, heap), _ = state
        points = [*front[front_index:], *flatten_linked_list(back), *_list_heap_points(heap)]
        return sorted(sorted(points), key=_get_point_time)

    def bind_axes(self, axes: Axes) -> Self:
        """Return a copy for `axes`: the kind (number or time) of each x column and of the time.

        The span is converted to the unit of that time.
        """
        return type(self)(self._inner, self._span, axes)

    def get_comparison_key(self, state: SpanState[S]) -> object:
        """Return the value that `==` compares: (the window's end time, its sorted points)."""
        return self.get_latest_time(state), self.list_points(state)

    def encode_state(self, state: SpanState[S]) -> dict[str, Json]:
        """Return the points, the end time and the count of points dropped as too old, as JSON.

        The sums are omitted, and recomputed on loading.
        """
        return {
            "points": encode_points(self.list_points(state)),
            "now": encode_optional_number(self.get_latest_time(state)),
            "late": encode_count(self.get_late_count(state)),
        }

    def decode_state(self, saved: JsonObject) -> SpanState[S]:
        """Return the state that `encode_state` saved, or raise `StateError` if it is invalid."""
        points = decode_timed_points(saved["points"], self._axes)
        now = decode_time(saved["now"], self._axes)
        state = self.add_timed_points(self.empty, points, now)
        require_valid_state(
            self.get_latest_time(state) == now, "the time of a point is later than the field 'now'"
        )
        expired_count = len(points) - self.count_points(state)
        require_valid_state(
            expired_count == 0,
            f"{expired_count} of {len(points)} points are too old for span={self._span!r}",
        )
        return _replace_late_count(state, decode_count(saved["late"]))


class GuardedSpanWindow[S](ClockGuard[SpanState[S]], WindowSummary[GuardedState[SpanState[S]], S]):
    """A `SpanWindow` wrapped in a `ClockGuard`, with the interface of a `WindowSummary`."""

    inner: SpanWindow[S]

    def get_sums(self, state: GuardedState[SpanState[S]]) -> S:
        """Return the model's sums over the points in the window."""
        (sums, _, _, _), _, _, _ = state  # `get_inner_state` is inlined, for `RollingFit.slope`
        return sums

    def list_points(self, state: GuardedState[SpanState[S]]) -> WindowPoints:
        """Return the (x, y, weight, time) of each point in the window, sorted by time."""
        return self.inner.list_points(get_inner_state(state))

    def get_discard_counts(self, state: GuardedState[SpanState[S]]) -> DiscardCounts:
        """Return the counts of points that were excluded for their timestamps.

        `strays` counts outlier timestamps in the future; `late` counts those plus the points too
        old on arrival; `behind` counts the distinct times in the latest run of lagging arrivals.
        """
        record = get_clock_record(state)
        return DiscardCounts(
            late=self.inner.get_late_count(get_inner_state(state)) + record.stray_count,
            strays=record.stray_count,
            behind=len(set(map(_get_point_time, record.lagging_points))),
        )

    def rewind_clock(self, state: GuardedState[SpanState[S]]) -> GuardedState[SpanState[S]]:
        """Return the window restarted at an earlier time, after the source's clock was reset.

        It restarts from the latest arrivals, if they ascend from a time too old for the window.
        Otherwise `state` is returned unchanged. If later points have continued from before an
        unconfirmed forward jump in time, that jump is reverted in place of a restart.
        """
        lagging_points = get_clock_record(state).lagging_points
        if not lagging_points:
            return state
        restarted, others = self.inner.split_at_clock_reset(get_inner_state(state), lagging_points)
        return self.restart_after_clock_reset(state, restarted, others)


def compute_window_start(now: float, span: float) -> float:
    """Return `now - span`, rounded down if it is not representable.

    For any int or float `time`, `time <= result` is true exactly when `time <= now - span` is true
    in exact arithmetic.
    """
    if type(now) is int and type(span) is int:
        return now - span
    if -_MAX_FLOAT_PATH_TIME < now < _MAX_FLOAT_PATH_TIME and span < _MAX_FLOAT_PATH_TIME:
        start = now - span
        # If now >= span, then now − start is exact (Dekker's Fast2Sum), so `fsum` is not needed.
        is_lower_bound = now - start >= span if now >= span else fsum((now, -span, -start)) >= 0
        return start if is_lower_bound else nextafter(start, -inf)
    (now_numerator, span_numerator), denominator = to_common_denominator((now, span))
    numerator = now_numerator - span_numerator
    if abs(numerator) >= denominator << _FRACTION_BITS:  # all times this large are integers
        return numerator // denominator
    start = numerator / denominator
    start_numerator, start_denominator = start.as_integer_ratio()
    is_lower_bound = start_numerator * denominator <= numerator * start_denominator
    return start if is_lower_bound else nextafter(start, -inf)


def _replace_late_count[S](state: SpanState[S], late_count: int) -> SpanState[S]:
    """Return a copy of `state` with `late_count` as its count of points too old on arrival."""
    sums, now, queue, _ = state
    return sums, now, queue, late_count


def _merge_heaps(a: PairingHeap, b: PairingHeap) -> PairingHeap:
    """Return the union of two pairing heaps in O(1). The root with the earlier time stays root."""
    if a is None:
        return b
    if b is None:
        return a
    if b[0] < a[0]:  # compares the times of the roots
        a, b = b, a
    time, point, subheaps = a
    return time, point, (b, subheaps)


def _merge_heap_list(heaps: list[PairingHeap]) -> PairingHeap:
    """Return the union of `heaps`, merged in pairs first for an amortised cost of O(log n)."""
    unpaired_count = len(heaps) % 2
    merged = heaps[0] if unpaired_count else None
    for index in range(unpaired_count, len(heaps), 2):
        merged = _merge_heaps(merged, _merge_heaps(heaps[index], heaps[index + 1]))
    return merged


def _list_heap_points(heap: PairingHeap) -> list[TimedPoint]:
    """Return all the points in `heap`, unsorted."""
    points = []
    stack = [heap]
    while stack:
        if node := stack.pop():
            _, point, subheaps = node
            points.append(point)
            stack += flatten_linked_list(subheaps)
    return points
