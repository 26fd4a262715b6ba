"""`ClockGuard`: protects a span window or a decay from outlier timestamps and clock resets.

The *clock* is the greatest time seen, except that reverting a jump or rewinding sets it back. A
*jump* is a step of the clock that exceeds the inner summary's `jump_threshold`. It takes effect
immediately, because it may be a real gap in the data, but a *fallback state* without it is
maintained until one of these happens:

- Enough points arrive near the new time. The jump is confirmed.
- The fallback state's clock comes within the threshold of the new time. There was no gap.
- Points continue to advance the fallback state's clock, more steadily than shuffled data would by
  chance. The jump is reverted, and its points are excluded as *strays*. They are restored if the
  clock later comes near them.

The guard also records *lagging points*: the most recent arrivals, if they ascend in time from a
point that was at least the threshold behind the clock. They suggest that the source's clock was
reset, and `rewind` restarts from them.
"""

from collections.abc import Iterable
from math import inf, lgamma, log
from typing import NamedTuple, Protocol, Self

from streamfit.core.exact.vector import has_bounded_steps
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    encode_count,
    encode_number,
    encode_optional_number,
)
from streamfit.core.serialization.points import (
    decode_time,
    decode_timed_points,
    decode_x,
    encode_points,
)
from streamfit.core.summary import (
    Axes,
    Chunk,
    NormalizedX,
    TimedPoint,
    TimedSummary,
    TimestampedX,
    make_named_tuple,
)

# Points near the time of a jump, including the first, that confirm it. A shorter burst of outlier
# timestamps can still be reverted.
_MIN_CONFIRMING_POINTS = 5
# Points that must advance the fallback clock before a jump is reverted, however large the jump.
_MIN_REVERTING_RUN_LENGTH = 3
# A jump is reverted only if shuffled data would produce the run with a probability below 1e-5.
_MAX_RUN_LOG_PROBABILITY = log(1e-5)
_MIN_GAP_FRACTION = 1e-300  # keeps the logarithm of a fraction that underflows finite
# Strays are restored when the clock is within this multiple of its last step from them.
_RESTORE_STEP_FACTOR = 4
_MAX_LAGGING_POINTS = 64  # bounds the size of the state while a reset clock stays behind

# The inner summary's state; its clock; the time from which every point takes the slow path; and
# the guard's record. It is a plain tuple, because one is built for each point.
type GuardedState[S] = tuple[S, float | None, float, ClockRecord[S]]


class TimeDecaySummary[S](Protocol):
    """A summary in which points expire or decay with age, and which a `ClockGuard` can wrap.

    The methods that it shares with `TimedSummary` have the same meaning.
    """

    empty: S
    jump_threshold: float  # the span or half-life; a longer step of the clock is a jump

    def add_timed_points(
        self, state: S, points: Iterable[TimedPoint], advance_to: float | None = None
    ) -> S:
        """Return `state` aged to the time `advance_to`, if later, and then with `points` added.

        Each point is (x, y, weight, time).
        """

    def add_chunk(self, state: S, chunk: Chunk) -> S:
        """Return `state` with the validated points of `chunk`, a batch of columns, added."""

    def merge_states(self, a: S, b: S) -> S:
        """Return the state of the points of both `a` and `b`, aged to the later of their times."""

    def count_points(self, state: S) -> int:
        """Return the number of points in `state`, regardless of their weights."""

    def get_latest_time(self, state: S) -> float | None:
        """Return the latest time that `state` has seen, or None if it has seen none."""

    def bind_axes(self, axes: Axes) -> Self:
        """Return a copy for `axes`: the kind (number or time) of each x column and of the time."""

    def get_comparison_key(self, state: S) -> object:
        """Return the value that `==` compares in place of `state`."""

    def encode_state(self, state: S) -> dict[str, Json]:
        """Return `state` as a JSON object."""

    def decode_state(self, saved: JsonObject) -> S:
        """Return the state that `encode_state` saved, or raise `StateError` if it is invalid."""


class PendingTimeJump[S](NamedTuple):
    """A forward jump of the clock that is neither confirmed nor reverted yet.

    Attributes:
        fallback_state: The state as it would be without the jump and `jump_points`.
        jump_time: The time that the clock jumped to.
        jump_points: The points near or after `jump_time`. A jump by `advance` starts with none.
        run_start_time: The fallback clock when the current run began, or None if it was unset.
        run_length: The number of points in the run, each of which advanced the fallback clock.
    """

    fallback_state: GuardedState[S]
    jump_time: float
    jump_points: tuple[TimedPoint, ...]
    run_start_time: float | None
    run_length: int = 0


class ClockRecord[S](NamedTuple):
    """What a `ClockGuard` stores in addition to the inner summary's state.

    Attributes:
        stray_count: The number of points that are excluded for an outlier timestamp.
        excluded_state: An inner state of the strays, or of the points that a rewind removed.
        is_rewound: Whether `excluded_state` comes from a rewind.
        lagging_points: The most recent arrivals, if they ascend from a point far behind the clock.
        pending_jump: The unconfirmed jump, if there is one.
    """

    stray_count: int = 0
    excluded_state: S | None = None
    is_rewound: bool = False
    lagging_points: tuple[TimedPoint, ...] = ()
    pending_jump: PendingTimeJump[S] | None = None


def get_inner_state[S](state: GuardedState[S]) -> S:
    """Return the window or decay state inside `state`, without the outlier-timestamp tracking."""
    inner_state, _, _, _ = state
    return inner_state


def get_clock_record[S](state: GuardedState[S]) -> ClockRecord[S]:
    """Return the part of `state` that tracks anomalous timestamps.

    It holds the excluded points, the recent arrivals that are far behind the latest time, and any
    unconfirmed forward jump in time.
    """
    _, _, _, record = state
    return record


class ClockGuard[S](TimedSummary[GuardedState[S], NormalizedX | TimestampedX]):
    """A summary that forwards points to `inner`, and reverts jumps caused by outlier timestamps."""

    def __init__(self, inner: TimeDecaySummary[S], axes: Axes) -> None:
        """Wrap `inner`, a time window's or decay's operations, to exclude outlier timestamps.

        `axes` is the kind (numbers, or a kind of time) of each x column, and then of the time.
        """
        self.inner = inner
        self._axes = axes
        self._jump_threshold = inner.jump_threshold
        self.empty = self._build_state(inner.empty, ClockRecord())

    def add_point(
        self, state: GuardedState[S], x: NormalizedX | TimestampedX, y: float, weight: float
    ) -> GuardedState[S]:
        """Return `state` with one point added, after checking its time for a jump or a lag.

        Its time is `x`, unless `x` is a `TimestampedX`, which pairs an x with a separate time.
        """
        point: TimedPoint = (
            (x.x, y, weight, x.time) if type(x) is TimestampedX else (x, y, weight, x)  # type: ignore[assignment]
        )
        inner_state, now, slow_path_time, record = state
        time = point[-1]
        threshold = self._jump_threshold
        if now is None or time >= slow_path_time or not -threshold < time - now <= threshold:
            return self._add_point_with_checks(state, point)
        # Hot path: the record cannot change, so `_build_state` is unnecessary.
        inner_state = self.inner.add_timed_points(inner_state, (point,))
        return inner_state, time if time > now else now, slow_path_time, record

    def add_chunk(self, state: GuardedState[S], chunk: Chunk) -> GuardedState[S]:
        """Return `state` with the points of `chunk`, a batch of columns, added.

        They are added in bulk. Those around a time that jumps ahead or lags far behind are added
        one at a time, so that a wrong timestamp can be detected.
        """
        row_count = len(chunk.ys)
        if (
            self.get_latest_time(state) is None
            and row_count >= _MIN_CONFIRMING_POINTS
            and has_bounded_steps(chunk.get_times(), self._jump_threshold)
        ):
            # The first point ever counts as a jump, which these points would confirm.
            return self._build_state(self.inner.add_chunk(self.inner.empty, chunk), ClockRecord())
        start = 0
        while start < row_count:
            stop = self._find_next_slow_path_index(state, chunk, start)
            if stop > start:
                inner_state, _, _, record = state
                inner_state = self.inner.add_chunk(inner_state, chunk.slice_rows(start, stop))
                state = self._build_state(inner_state, record)
            start = stop + _MIN_CONFIRMING_POINTS
            for point in chunk.slice_rows(stop, start).iter_timed_points():
                state = self._add_point_with_checks(state, point)
        return state

    def advance_time(self, state: GuardedState[S], time: float) -> GuardedState[S]:
        """Return `state` aged to `time`, without adding a point. An earlier `time` has no effect.

        A step longer than the span or half-life is recorded as an unconfirmed, revertible jump,
        unless `state` has no time yet.
        """
        inner_state, now, _, record = state
        if now is not None and time - now > self._jump_threshold:
            jump = PendingTimeJump(
                self._build_fallback_state(state), time, jump_points=(), run_start_time=now
            )
            record = record._replace(pending_jump=jump)
        return self._build_state(self.inner.add_timed_points(inner_state, (), time), record)

    def merge_states(self, a: GuardedState[S], b: GuardedState[S]) -> GuardedState[S]:
        """Return the state of the points of both `a` and `b`, at the later of their times.

        Only the state with the later time keeps its unconfirmed forward jump, and the record of
        recent out-of-order arrivals is cleared. Points that were excluded for a future timestamp
        are restored if the latest of them is at most one span or half-life after the merged time,
        and otherwise stay excluded.
        """
        earlier, later = sorted((a, b), key=self._get_clock_sort_key)
        later_inner_state, now, _, later_record = later
        inner_state = self.inner.merge_states(later_inner_state, get_inner_state(earlier))
        record = self._merge_strays(later_record, get_clock_record(earlier))
        if jump := later_record.pending_jump:
            fallback = self.merge_states(jump.fallback_state, self._build_fallback_state(earlier))
            jump = jump._replace(fallback_state=fallback)
            if not self._is_gap_closed(jump):
                record = record._replace(pending_jump=jump)
        inner_state, record = self._restore_excluded_points(
            inner_state, record, now, max_distance=self._jump_threshold, is_jump=False
        )
        return self._build_state(inner_state, record)

    def restart_after_clock_reset(
        self, state: GuardedState[S], restarted_state: S, excluded_state: S
    ) -> GuardedState[S]:
        """Return the state that continues from an earlier time, after the source's clock reset.

        If a forward jump in time is unconfirmed and later points have continued from the time
        before it, that jump is reverted instead, and the other two arguments are unused.

        Args:
            state: The current state.
            restarted_state: The window or decay state to continue from.
            excluded_state: The window or decay state of the other points, which is restored if
                the times jump forward to them again. It replaces any points excluded earlier.
        """
        record = get_clock_record(state)
        if record.pending_jump and record.pending_jump.run_length:
            return self._revert_jump(record.pending_jump)
        record = ClockRecord(record.stray_count, excluded_state, is_rewound=True)
        return self._build_state(restarted_state, record)

    def get_latest_time(self, state: GuardedState[S]) -> float | None:
        """Return the current time of `state`, or None if it has seen no time.

        It includes an unconfirmed forward jump, and decreases if that is reverted or on a rewind.
        """
        _, now, _, _ = state
        return now

    def count_points(self, state: GuardedState[S]) -> int:
        """Return the number of points in the fit, without those excluded for their timestamps."""
        return self.inner.count_points(get_inner_state(state))

    def bind_axes(self, axes: Axes) -> Self:
        """Return a copy for `axes`: the kind (number or time) of each x column and of the time."""
        return type(self)(self.inner.bind_axes(axes), axes)

    def get_bound_axes(self, state: GuardedState[S], axes: Axes) -> Axes:
        """Return `axes` with None for each entry whose kind the data in `state` does not yet fix.

        `axes` is the kind (numbers, or a kind of time) of each x column, and then of the time. Any
        stored point, even an excluded one, fixes the x kinds. Any time seen fixes the last.
        """
        *x_axes, time_axis = axes
        bound_x_axes = x_axes if self._has_stored_points(state) else [None] * len(x_axes)
        is_clock_set = self.get_latest_time(state) is not None
        return *bound_x_axes, time_axis if is_clock_set else None

    def get_comparison_key(self, state: GuardedState[S]) -> object:
        """Return the value that `==` compares: that of the wrapped window or decay state.

        Excluded points and the rest of the tracking of anomalous timestamps are ignored.
        """
        return self.inner.get_comparison_key(get_inner_state(state))

    def encode_state(self, state: GuardedState[S]) -> dict[str, Json]:
        """Return the window or decay state as JSON, with its timestamp tracking under "clock"."""
        inner_state, _, _, record = state
        return self.inner.encode_state(inner_state) | {"clock": self._encode_record(record)}

    def decode_state(self, saved: JsonObject) -> GuardedState[S]:
        """Return the state that `encode_state` saved, or raise `StateError` if it is invalid.

        Without the key "clock", the state has no excluded points or other anomalous timestamps.
        """
        inner_state = self.inner.decode_state(saved)
        if saved_record := saved.get("clock"):  # format 1 has none
            return self._build_state(inner_state, self._decode_record(saved_record))
        return self._build_state(inner_state, ClockRecord())

    def _build_state(self, inner_state: S, record: ClockRecord[S]) -> GuardedState[S]:
        """Return (`inner_state`, its latest time, the slow-path time, `record`).

        `inner_state` is the window or decay state, and `record` tracks its anomalous timestamps.
        Points from the slow-path time on need the full timestamp checks. It is −inf while `record`
        has an unconfirmed jump or recent arrivals far behind the latest time. Otherwise it is the
        time from which excluded points could be restored, or inf if there are none.
        """
        slow_path_time = -inf if record.pending_jump or record.lagging_points else inf
        if record.excluded_state is not None:
            excluded_time = self.inner.get_latest_time(record.excluded_state)
            if excluded_time is not None:
                slow_path_time = min(slow_path_time, excluded_time - self._jump_threshold)
        return inner_state, self.inner.get_latest_time(inner_state), slow_path_time, record

    def _build_fallback_state(self, state: GuardedState[S]) -> GuardedState[S]:
        """Return `state` as the restore point for reverting a forward jump in time.

        Its points are intact, but its own unconfirmed jump and its record of recent out-of-order
        arrivals are cleared.
        """
        inner_state, _, _, (stray_count, excluded_state, is_rewound, _, _) = state
        record = make_named_tuple(ClockRecord, (stray_count, excluded_state, is_rewound, (), None))
        return self._build_state(inner_state, record)

    def _get_clock_sort_key(self, state: GuardedState[S]) -> float:
        """Return the current time of `state`, or −inf if it has none, for sorting states."""
        now = self.get_latest_time(state)
        return -inf if now is None else now

    def _has_stored_points(self, state: GuardedState[S]) -> bool:
        """Return whether `state` stores any point, in the fit or in its timestamp tracking.

        The latter holds excluded points, recent late arrivals, and those of an unconfirmed jump.
        """
        record = get_clock_record(state)
        if self.count_points(state) or record.lagging_points or record.excluded_state is not None:
            return True
        if jump := record.pending_jump:
            return bool(jump.jump_points) or self._has_stored_points(jump.fallback_state)
        return False

    def _find_next_slow_path_index(self, state: GuardedState[S], chunk: Chunk, start: int) -> int:
        """Return the index of the first row of `chunk` from `start` that needs timestamp checks.

        A row does if `state` has no time yet, or if the row's time jumps far ahead, lags far behind
        near the end of the chunk, or could resolve an anomaly that `state` tracks. If none does,
        return the row count.
        """
        _, now, slow_path_time, _ = state
        times = chunk.get_times()
        threshold = self._jump_threshold
        if now is None or times[start] >= slow_path_time or times[start] - now > threshold:
            return start
        # The common case needs no Python loop. It is tried only near the start of the chunk,
        # because rescanning the remainder after every jump would take quadratic time.
        if (
            start <= _MIN_CONFIRMING_POINTS
            and now <= times[start]
            and times[-1] < slow_path_time
            and has_bounded_steps(times[start:], threshold)
        ):
            return len(times)
        # An old point before this index would not be retained among the lagging points.
        min_lagging_index = len(times) - _MAX_LAGGING_POINTS
        for index in range(start, len(times)):
            time = times[index]
            if (
                time >= slow_path_time
                or time - now > threshold
                or (index >= min_lagging_index and now - time >= threshold)
            ):
                return index
            if time > now:
                now = time
        return len(times)

    def _add_point_with_checks(self, state: GuardedState[S], point: TimedPoint) -> GuardedState[S]:
        """Return `state` with `point` (x, y, weight, time) added, after full timestamp checks.

        The point may start, confirm or revert a forward jump in time, be recorded as lagging far
        behind the latest time, or restore points that were excluded for their timestamps.
        """
        # In a sparse series every point is a jump, so this is one function and it builds its named
        # tuples with `make_named_tuple`.
        inner_state, now, _, record = state
        stray_count, excluded_state, is_rewound, lagging_points, jump = record
        time = point[-1]
        threshold = self._jump_threshold
        step = inf if now is None else time - now

        if step > threshold:  # a new jump, which supersedes any pending one
            fallback = self._build_fallback_state(state)
            jump = make_named_tuple(PendingTimeJump, (fallback, time, (point,), now, 0))
        elif jump and jump.jump_time - time < threshold:  # the point supports the jump
            fallback, jump_time, jump_points, run_start_time, run_length = jump
            if len(jump_points) + 1 >= _MIN_CONFIRMING_POINTS:
                jump = None
            else:
                fields = fallback, jump_time, (*jump_points, point), run_start_time, run_length
                jump = make_named_tuple(PendingTimeJump, fields)
        elif jump:  # the point precedes the jump
            jump = self._add_to_fallback_state(jump, point)
            if self._is_gap_closed(jump):
                jump = None
            elif jump.jump_points and self._is_outlier_jump(jump):
                # A jump by `advance` alone is explicit, so only `rewind` reverts it.
                return self._revert_jump(jump)

        if step < 0 and lagging_points and 0 <= time - lagging_points[-1][-1] <= threshold:
            lagging_points = (*lagging_points[1 - _MAX_LAGGING_POINTS :], point)
        elif step <= -threshold:
            lagging_points = (point,)
        else:
            lagging_points = ()

        inner_state = self.inner.add_timed_points(inner_state, (point,))
        record = make_named_tuple(
            ClockRecord, (stray_count, excluded_state, is_rewound, lagging_points, jump)
        )
        if excluded_state is not None:
            max_distance = min(_RESTORE_STEP_FACTOR * step, threshold)
            inner_state, record = self._restore_excluded_points(
                inner_state, record, time, max_distance, is_jump=step > threshold
            )
        return self._build_state(inner_state, record)

    def _add_to_fallback_state(
        self, jump: PendingTimeJump[S], point: TimedPoint
    ) -> PendingTimeJump[S]:
        """Return the unconfirmed time `jump`, with `point` added to its state without the jump.

        The result also counts a run of points that advance that state's latest time, as evidence
        against the jump. `point` resets the run if that state has no time yet, or if `point` is at
        least a span or half-life behind that time.
        """
        fallback, jump_time, jump_points, run_start_time, run_length = jump
        inner_state, fallback_now, _, record = fallback
        time = point[-1]
        if fallback_now is None:
            run_start_time, run_length = time, 0
        elif fallback_now - time >= self._jump_threshold:
            run_start_time, run_length = fallback_now, 0
        elif time > fallback_now:
            run_length += 1
        fallback = self._build_state(self.inner.add_timed_points(inner_state, (point,)), record)
        return PendingTimeJump(fallback, jump_time, jump_points, run_start_time, run_length)

    def _is_gap_closed(self, jump: PendingTimeJump[S]) -> bool:
        """Return whether the other points have caught up with the unconfirmed time `jump`.

        They have if their latest time is within one span or half-life of the time jumped to.
        """
        fallback_now = self.get_latest_time(jump.fallback_state)
        return fallback_now is not None and jump.jump_time - fallback_now <= self._jump_threshold

    def _is_outlier_jump(self, jump: PendingTimeJump[S]) -> bool:
        """Return whether later arrivals show the forward time `jump` to be an outlier timestamp.

        They do if they keep ascending from the time before the jump, in a run that is too
        improbable for shuffled data. The probability that k uniformly distributed times all fall
        within a given fraction of the gap, in order, is fraction^k / k!.
        """
        fallback_now = self.get_latest_time(jump.fallback_state)
        run_start_time, run_length = jump.run_start_time, jump.run_length
        if run_length < _MIN_REVERTING_RUN_LENGTH or fallback_now is None or run_start_time is None:
            return False
        gap_fraction = (fallback_now - run_start_time) / (jump.jump_time - run_start_time)
        gap_fraction = max(gap_fraction, _MIN_GAP_FRACTION)
        log_probability = run_length * log(gap_fraction) - lgamma(run_length + 1)
        return log_probability < _MAX_RUN_LOG_PROBABILITY

    def _revert_jump(self, jump: PendingTimeJump[S]) -> GuardedState[S]:
        """Return the state as it would be without the forward time `jump`.

        The points that supported the jump, if any, are counted as outliers, and stored outside the
        fit so that they can be restored.
        """
        inner_state, _, _, record = jump.fallback_state
        if jump.jump_points:
            stray_state = _get_stray_state(record)
            if stray_state is None:
                stray_state = self.inner.empty
            record = ClockRecord(
                stray_count=record.stray_count + len(jump.jump_points),
                excluded_state=self.inner.add_timed_points(stray_state, jump.jump_points),
            )
        return self._build_state(inner_state, record)

    def _merge_strays(self, later: ClockRecord[S], earlier: ClockRecord[S]) -> ClockRecord[S]:
        """Return a record with the strays (points excluded for a future timestamp) of both.

        `later` is the record of the state with the later time. Unconfirmed jumps and recent late
        arrivals are dropped. Points that were excluded after a clock reset are kept only from
        `later`, and only if `earlier` stores no strays, because a record has a single excluded
        state.
        """
        stray_count = later.stray_count + earlier.stray_count
        stray_state = _get_stray_state(earlier)
        if stray_state is None:
            return ClockRecord(stray_count, later.excluded_state, later.is_rewound)
        if (later_stray_state := _get_stray_state(later)) is not None:
            stray_state = self.inner.merge_states(later_stray_state, stray_state)
        return ClockRecord(stray_count, stray_state)

    def _restore_excluded_points(
        self,
        inner_state: S,
        record: ClockRecord[S],
        time: float | None,
        max_distance: float,
        is_jump: bool,
    ) -> tuple[S, ClockRecord[S]]:
        """Return `inner_state` and `record`, with the excluded points merged back if they are due.

        `record` stores the points that are excluded from the window or decay state `inner_state`
        for their timestamps. They are due if their latest time is at most `max_distance` after the
        current `time`. Points that were excluded after a clock reset also require that `time` was
        reached by a forward jump (`is_jump`). Without one they are discarded when `time` reaches
        their latest time, because a reset clock repeats the same times.
        """
        excluded_state = record.excluded_state
        if excluded_state is None or time is None:
            return inner_state, record
        excluded_time = self.inner.get_latest_time(excluded_state)
        if excluded_time is None:
            return inner_state, record
        if record.is_rewound and not is_jump:
            if time >= excluded_time:
                record = record._replace(excluded_state=None, is_rewound=False)
            return inner_state, record
        if excluded_time - time > max_distance:
            return inner_state, record
        stray_count = record.stray_count
        if not record.is_rewound:
            stray_count = max(stray_count - self.inner.count_points(excluded_state), 0)
        merged_state = self.inner.merge_states(inner_state, excluded_state)
        return merged_state, ClockRecord(stray_count, pending_jump=record.pending_jump)

    # The JSON keys below are part of the saved format (docs/saved-state.md), and must not change.

    def _encode_record(self, record: ClockRecord[S]) -> dict[str, Json]:
        """Return `record`, the tracking of anomalous timestamps and excluded points, as JSON."""
        excluded_state, jump = record.excluded_state, record.pending_jump
        return {
            "strays": encode_count(record.stray_count),
            "aside": None if excluded_state is None else self.inner.encode_state(excluded_state),
            "rewound": record.is_rewound,
            "behind": encode_points(record.lagging_points),
            "doubt": None if jump is None else self._encode_jump(jump),
        }

    def _encode_jump(self, jump: PendingTimeJump[S]) -> dict[str, Json]:
        """Return the unconfirmed time `jump` as JSON, with the state that reverting restores."""
        return {
            "before": self.encode_state(jump.fallback_state),
            "leap": encode_number(jump.jump_time),
            "ahead": encode_points(jump.jump_points),
            "since": encode_optional_number(jump.run_start_time),
            "run": jump.run_length,
        }

    def _decode_record(self, saved: JsonObject) -> ClockRecord[S]:
        """Return the tracking of anomalous timestamps that `_encode_record` saved as JSON."""
        saved_excluded, saved_jump = saved["aside"], saved["doubt"]
        excluded_state = None if saved_excluded is None else self.inner.decode_state(saved_excluded)
        return ClockRecord(
            stray_count=decode_count(saved["strays"]),
            excluded_state=excluded_state,
            is_rewound=bool(saved["rewound"]),
            lagging_points=tuple(decode_timed_points(saved["behind"], self._axes)),
            pending_jump=self._decode_jump(saved_jump) if saved_jump else None,
        )

    def _decode_jump(self, saved: JsonObject) -> PendingTimeJump[S]:
        """Return the unconfirmed forward jump in time that `_encode_jump` saved as JSON."""
        return PendingTimeJump(
            fallback_state=self.decode_state(saved["before"]),
            jump_time=decode_x(saved["leap"], self._axes[-1]),
            jump_points=tuple(decode_timed_points(saved["ahead"], self._axes)),
            run_start_time=decode_time(saved["since"], self._axes),
            run_length=decode_count(saved["run"]),
        )


def _get_stray_state[S](record: ClockRecord[S]) -> S | None:
    """Return the state of the points that `record` excludes for an outlier future timestamp.

    Return None if it excludes no points, or if they were excluded after a clock reset instead.
    """
    return None if record.is_rewound else record.excluded_state
