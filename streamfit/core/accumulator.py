"""`Accumulator`: the mutable object that users hold, which a new model subclasses.

An accumulator passes each point through an `InputValidator`, and appends it to a point buffer. When
the buffer is full or the accumulator is queried, the `Summary` adds the pending points to the state
as one chunk. The state and its `Metadata` form an immutable `Snapshot`, which is only ever replaced
by a compare-and-swap. The module `point_buffer` explains why that is safe without a lock.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress, islice, repeat
from operator import length_hint
from sys import maxsize
from typing import Self, cast

from streamfit.core.errors import BadPointError, MergeError, NoClockError, StateError, format_value
from streamfit.core.inputs.columns import Column
from streamfit.core.inputs.points import (
    DEFAULT_WEIGHT,
    ColumnBatch,
    add_as_columns,
    unpack_or_reject_point,
    validate_point,
)
from streamfit.core.inputs.times import AXIS_KINDS
from streamfit.core.inputs.types import ColumnLike, Number, Point
from streamfit.core.inputs.validators import InputValidator
from streamfit.core.mergeable import SeriesAccumulator, copy_shallow
from streamfit.core.metadata import Metadata, Snapshot
from streamfit.core.point_buffer import HEAD_SLICE, IS_GIL_ENABLED, PointBuffer, compare_and_swap
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    create_invalid_state_error,
    decode_count,
    encode_count,
)
from streamfit.core.summary import Summary

# Buffer capacities, in list items: two per point. Points are buffered until there are enough to
# amortize a kernel's set-up. The capacity grows with n, so that rarely updated keys stay small, up
# to a size at which a full buffer is still well under 64 KB. `get_batch_size` may exceed it.
_MIN_BUFFER_CAPACITY = 2 * 32
_MAX_BUFFER_CAPACITY = 2 * 800
_POINTS_PER_BUFFER_ITEM = 12  # between those limits, the capacity is n divided by this
_MAX_UNCHECKED_WEIGHT = 1e30  # below the weight limit of every validator

_EMPTY_CACHE: tuple[object, object, object] = None, None, None  # snapshot, function and value


class Accumulator[State, UserX](SeriesAccumulator):
    """The base class of models: it holds a `Summary`'s state, and adds validated points to it.

    `State` is the summary's state type, and `UserX` the type of x that `add` accepts. The class
    provides `add`, `extend`, `add_columns`, `skip_bad`, merging, copying, equality and saving, all
    safe under threads and signal handlers. A subclass:

    1. Passes `kind="Name"` in its class statement, which is the name that it is saved under.
    2. Passes a summary and a validator to `__init__`. Its own constructor must be callable as
       `cls(**options)`, unless it overrides `from_options`.
    3. Defines `result()`, which raises `NoFitError` while there is no fit, and any other queries.
       A query reads `state` or `take_snapshot()` once, so that its values are consistent.
    4. Overrides `options` if the model has parameters.

    Any other change of the state, such as removing a point, goes through `apply_state_change`.
    "Adding an accumulator" in docs/architecture.md has a complete example.
    """

    __slots__ = (
        "_buffer",
        "_buffer_capacity",
        "_cache",
        "_fast_x_type",
        "_max_unchecked_weight",
        "_skip_bad",
    )

    def __init__[X](
        self,
        summary: Summary[State, X],
        validator: InputValidator[X],
        points: Iterable[Point[UserX]] = (),
        skip_bad: bool = False,
    ) -> None:
        """Create an accumulator with the empty state `summary.empty`, and add `points`.

        Args:
            summary: The model's functions that add points to a state, merge it and save it.
            validator: Converts the user's x to the summary's: `SCALAR_VALIDATOR` for one number or
                time, or a `FeatureValidator` for a row of features.
            points: The initial points, as for `extend`.
            skip_bad: Whether to drop and count invalid points, instead of raising `BadPointError`.
        """
        metadata = Metadata(summary, validator, validator.numeric_axes)
        self._buffer: PointBuffer = [(summary.empty, metadata)]
        # The buffer length above which it is flushed. A query sets it to 0, as a hint to `add`.
        self._buffer_capacity = _MIN_BUFFER_CAPACITY
        self._skip_bad = bool(skip_bad)
        self._cache = _EMPTY_CACHE
        # The type of x that may bypass the validator, or None if x is a time or a row.
        self._fast_x_type: type | None = float if validator.width == 1 else None
        # Weights below this may bypass the validator. It becomes nonzero, permanently, before the
        # first weight is buffered, so 0 also tells `take_snapshot` that there are no weights.
        self._max_unchecked_weight = 0.0
        if type(points) is not tuple or points:  # an array has no truth value
            self.extend(points)

    def add(self, x: UserX, y: Number | None, weight: Number = DEFAULT_WEIGHT) -> None:
        """Add one point, in amortized constant time.

        Args:
            x: A number or a time, or a row of them if the model has several features.
            y: A finite real number. None is an invalid point, which `skip_bad` counts.
            weight: A finite, non-negative number. A weight of 0 adds nothing.

        Raises:
            BadPointError: A value is invalid and `skip_bad` is unset, or `x` is of a different kind
                from the earlier points, such as a number after datetimes.
        """
        # Hot path: plain numbers of moderate size are validated inline, in one expression. NaN and
        # infinity fail the comparison.
        try:
            if not (
                type(x) is self._fast_x_type
                and (type(y) is float or type(y) is int)
                and x * x + y * y < 1e200  # type: ignore[operator]
                and (
                    weight is DEFAULT_WEIGHT
                    or (type(weight) is float and 0.0 < weight < self._max_unchecked_weight)
                )
            ):
                if (point := self._validate_point(x, y, weight)) is None:
                    return
                x, y, weight = point  # type: ignore[assignment]
        except OverflowError:  # the square of an integer is too large to add to a float
            if self._fast_x_type is None:
                raise
            self._fast_x_type = None
            return Accumulator.add(self, x, y, weight)
        buffer = self._buffer
        if not self._buffer_capacity and len(buffer) == 1 and IS_GIL_ENABLED:
            # The caller has just queried, and probably will again, so buffering would not pay.
            self._buffer_capacity = _MIN_BUFFER_CAPACITY
            state, metadata = snapshot = buffer[0]
            updated = metadata.summary.add_point(state, x, y, weight), metadata
            # This is `compare_and_swap`, inlined. It must stay one line.
            if buffer[0] is snapshot: buffer[0] = updated; return  # noqa: E701, E702  # fmt: skip
        buffer += x, y if weight is DEFAULT_WEIGHT else (y, weight)
        if len(buffer) > self._buffer_capacity:
            self._flush_buffer()

    def extend(self, points: Iterable[Point[UserX]]) -> None:
        """Add the points of any iterable, in bounded memory.

        An iterator is not read ahead: each point counts as soon as it is yielded.

        Args:
            points: Each `(x, y)` or `(x, y, weight)`, or a data frame or 2-D array of such rows.

        Raises:
            BadPointError: As for `add`, with the point's index as `position`. The earlier points
                have been added, and passing the same iterator again resumes at the next point.
        """
        added_count, remaining_points = add_as_columns(self.add_columns, points)
        # Hot path. `compress` consumes one item of `countdown` per point, so that its remaining
        # length gives the index of the point, without the cost of a counter in the loop.
        countdown = repeat(True, maxsize - added_count)
        counted_points = compress(remaining_points, countdown)
        buffer = self._buffer
        add = self.add
        handle_invalid_point = self.handle_invalid_point
        fast_point_type = fast_x_type = None  # the types that the inlined check accepts
        x: float
        y: float
        while True:
            free_items = max(self._buffer_capacity, _MIN_BUFFER_CAPACITY) - len(buffer)
            batch_size = max(free_items, 2) // 2
            countdown_after_batch = length_hint(countdown) - batch_size
            for point in islice(counted_points, batch_size):
                if type(point) is fast_point_type:
                    try:  # the check of `add` is inlined, because a call would double the cost
                        x, y = point
                        if (
                            type(x) is fast_x_type
                            and (type(y) is float or type(y) is int)
                            and x * x + y * y < 1e200
                        ):
                            buffer += point
                            continue
                    except ValueError, OverflowError:
                        pass
                try:
                    if type(point) is tuple and (
                        len(point) == 3 or (len(point) == 2 and not self._fast_x_type)
                    ):  # the inlined check cannot apply, and the tuple needs no unpacking
                        add(*point)
                        continue
                    if fields := unpack_or_reject_point(point, handle_invalid_point):
                        add(*fields)  # type: ignore[arg-type]
                except BadPointError as error:
                    index = maxsize - length_hint(countdown) - 1
                    raise BadPointError(error.cause, index) from None
                # After one pair of plain numbers, expect more in the same type of container. Only
                # tuples and lists qualify, because the inlined check iterates over a point twice.
                fast_x_type = self._fast_x_type
                if fast_x_type and len(fields) == 2 and isinstance(point, (tuple, list)):
                    fast_point_type = type(point)
                else:
                    fast_point_type = None
            if length_hint(countdown) > countdown_after_batch:  # `points` is exhausted
                return
            if len(buffer) + 2 > self._buffer_capacity:
                self._flush_buffer()

    def add_columns(
        self, xs: ColumnLike, ys: ColumnLike, weights: ColumnLike | None = None
    ) -> None:
        """Add columns of equal length, all or nothing. This is the fastest way to add points.

        A column is a sequence, or a NumPy, pandas, polars or Arrow column.

        Args:
            xs: The x column, or a table if the model has several features.
            ys: The y column.
            weights: The weight column, or None for weights of 1.

        Raises:
            BadPointError: As for `add`, with the row's index as `position`, or the columns are
                malformed. Nothing has been added.
        """
        commit_columns = self.stage_columns(self.get_x_columns(xs), ys, weights)
        commit_columns()

    @property
    def n(self) -> int:
        """The number of points in the fit."""
        state, metadata = self.take_snapshot()
        return metadata.summary.count_points(state)

    @property
    def skipped(self) -> int:
        """The number of invalid points that were dropped because `skip_bad` was set."""
        return self.metadata.skipped

    @property
    def skip_bad(self) -> bool:
        """Whether an invalid point is dropped and counted, instead of raising `BadPointError`."""
        return self._skip_bad

    @skip_bad.setter
    def skip_bad(self, skip_bad: bool) -> None:
        """Set whether later invalid points are dropped and counted, instead of raising."""
        self._skip_bad = bool(skip_bad)

    def merge(self, other: Self) -> Self:
        """Add the points and the `skipped` count of `other` to this accumulator, atomically.

        Args:
            other: An accumulator of the same model. It is not modified.

        Returns:
            This accumulator.

        Raises:
            MergeError: The two differ in their model or their kind of x, or are windows of the last
                N points. Nothing has changed.
        """
        SeriesAccumulator.check_merge(self, other)  # `merge_states` checks the axes
        other_snapshot = other.take_snapshot()
        self.apply_state_change(
            lambda state, metadata: metadata.merge_states(state, *other_snapshot)
        )
        return self

    def copy(self) -> Self:
        """Return an independent accumulator with the same model, points and `skipped` count.

        Data that a wrapper such as `OutlierGate` stores in this accumulator is not copied.
        """
        state, metadata = self.take_snapshot()
        if metadata.wrapper_states:
            metadata = metadata.replace_wrapper_states()
        return self.copy_with_state(state, metadata)

    def clear(self) -> None:
        """Remove every point and reset `skipped`. The model and `skip_bad` are kept."""
        self.apply_state_change(
            lambda _, metadata: (metadata.summary.empty, metadata.replace_skipped(0))
        )
        self._cache = _EMPTY_CACHE

    # The interface for subclasses and wrappers.

    @property
    def state(self) -> State:
        """The model's immutable statistics of all points so far. Reading it flushes the buffer."""
        state, _ = self.take_snapshot()
        return state

    @property
    def metadata(self) -> Metadata[State]:
        """The model's functions, validator, kinds of x and `skipped` count, as a `Metadata`.

        Reading it does not add the buffered points to the state.
        """
        metadata: Metadata[State] = self._buffer[0][1]
        return metadata

    def take_snapshot(self) -> Snapshot[State]:
        """Add the buffered points to the model's state, and return `(state, metadata)`.

        The pair is immutable, and covers all points added so far.
        """
        buffer = self._buffer
        self._buffer_capacity = 0  # tells the next `add` that there has been a query
        # The length is tested again on the copy, because another thread may flush in between.
        if len(buffer) == 1 or len(items := [*buffer]) == 1:
            return buffer[0]  # type: ignore[no-any-return]
        old_snapshot: Snapshot[State] = items[0]
        state, metadata = old_snapshot
        xs, ys = items[1::2], items[2::2]
        weights = None
        if self._max_unchecked_weight:
            weights = [y[1] if type(y) is tuple else DEFAULT_WEIGHT for y in ys]
            ys = [y[0] if type(y) is tuple else y for y in ys]
        chunk = metadata.validator.build_chunk(xs, ys, weights)
        snapshot = metadata.summary.add_chunk(state, chunk), metadata
        # If the swap fails, no point is lost: the new head covers it, or it is still pending.
        compare_and_swap(buffer, old_snapshot, slice(len(items)), (snapshot,))
        return snapshot

    def replace_snapshot(
        self,
        expected_snapshot: Snapshot[State],
        state: State,
        metadata: Metadata[State],
        *pending_items: object,
    ) -> bool:
        """Atomically install `(state, metadata)`, if `expected_snapshot` is still the current pair.

        Buffered points stay in the buffer. `pending_items` are more points to buffer in the same
        step, as two items each: x, then y or `(y, weight)`.

        Returns:
            Whether the snapshot was replaced. If not, the state is unchanged.
        """
        if metadata.axes != metadata.validator.numeric_axes:
            self._fast_x_type = None
        items = (state, metadata), *pending_items
        return compare_and_swap(self._buffer, expected_snapshot, HEAD_SLICE, items)

    def apply_state_change(
        self, change: Callable[[State, Metadata[State]], Snapshot[State]], *pending_items: object
    ) -> None:
        """Atomically replace the current `(state, metadata)` with `change(state, metadata)`.

        `change` must be pure, because it is called again if another thread replaces the pair first.
        If it raises, nothing changes. `pending_items` are points to buffer in the same step, as two
        items each: x, then y or `(y, weight)`.
        """
        while True:
            snapshot = self.take_snapshot()
            if self.replace_snapshot(snapshot, *change(*snapshot), *pending_items):
                return

    def copy_with_state(self, state: State, metadata: Metadata[State]) -> Self:
        """Return a new accumulator of this class and model, with the given state and metadata."""
        copy = copy_shallow(self, type(self))
        copy._buffer = [(state, metadata)]
        copy._cache = _EMPTY_CACHE
        if metadata.axes != metadata.validator.numeric_axes:
            copy._fast_x_type = None
        return copy

    def get_cached_value[T](self, derive: Callable[[Self], T]) -> T:
        """Return `derive(self)`, reusing the last result until the state or metadata changes.

        The cache holds one result, keyed by the identity of `derive`, so do not pass a new lambda.
        """
        snapshot = self.take_snapshot()
        cached_snapshot, cached_derive, value = self._cache
        if snapshot is not cached_snapshot or derive is not cached_derive:
            value = derive(self)
            self._cache = snapshot, derive, value
        return cast(T, value)

    def create_working_copy(self) -> tuple[Self, Callable[[], bool]]:
        """Return a copy to modify, and a function that commits the copy's state to the original.

        The function returns whether it succeeded. It changes nothing if the original's state or
        metadata has been replaced since the copy was made.
        """
        snapshot = self.take_snapshot()
        copy = self.copy_with_state(*snapshot)
        return copy, lambda: self.replace_snapshot(snapshot, *copy.take_snapshot())

    def get_x_columns(self, xs: object, at: object = None) -> list[Column]:
        """Return a `Column` for each feature in `xs`, then any for the time column `at`.

        `at` is ignored if it is None, or if the model does not track time.
        """
        validator = self.metadata.validator
        return validator.get_columns(validator.attach_time(xs, at))

    def stage_columns(
        self, xs: Sequence[Column], ys: object, weights: object
    ) -> Callable[[], None]:
        """Compute the state with the columns added, and return a function that commits it.

        The accumulator is unchanged until that function is called. `xs` comes from `get_x_columns`,
        and `weights` is None for weights of 1.

        Raises:
            BadPointError: The columns are malformed, kinds of x (such as numbers and datetimes) are
                mixed, or a value is invalid and `skip_bad` is unset.
        """
        state, metadata = snapshot = self.take_snapshot()
        batch = ColumnBatch(
            metadata.validator, xs, ys, weights, self._skip_bad, metadata.summary.chunk_size_factor
        )
        skipped_count = 0
        for start in batch.chunk_starts:
            is_numeric = metadata.axes == metadata.validator.numeric_axes
            if is_numeric and (raw_chunk := batch.get_unvalidated_chunk(start)):
                new_state = metadata.summary.add_unvalidated_chunk(state, raw_chunk)
                if new_state is not None:
                    state = new_state
                    continue
            chunk, axes, invalid_count, _ = batch.validate_chunk(start)
            skipped_count += invalid_count
            if chunk:
                metadata = metadata.bind_axes(state, axes, partial(BadPointError, position=start))
                state = metadata.summary.add_chunk(state, chunk)

        def commit_columns() -> None:
            """Install the precomputed state that includes the new columns in the accumulator.

            If the accumulator's snapshot has been replaced since that state was computed, add the
            valid rows to the current state instead.
            """
            staged_metadata = metadata.replace_skipped(metadata.skipped + skipped_count)
            if not self.replace_snapshot(snapshot, state, staged_metadata):
                # Staging again could lose the race indefinitely, whereas appending always succeeds.
                self._enqueue_points(metadata.axes, batch.iter_valid_points())
                self.increment_skipped(skipped_count)
                self._flush_buffer()

        return commit_columns

    def check_merge(self, other: Self) -> None:
        """Raise `MergeError` if `other` differs in its model or its kind of x; change nothing."""
        SeriesAccumulator.check_merge(self, other)
        state, metadata = self.take_snapshot()
        other_state, other_metadata = other.take_snapshot()
        metadata.bind_axes(state, other_metadata.get_bound_axes(other_state), MergeError)

    def handle_invalid_point(self, error: BadPointError) -> None:
        """Count one skipped point if `skip_bad` is set, and otherwise raise `error`.

        A `NoClockError` (the required time `at=` is missing) is always raised.
        """
        if not self._skip_bad or isinstance(error, NoClockError):
            raise error
        self.increment_skipped(1)

    def increment_skipped(self, count: int) -> None:
        """Add `count` to `skipped` atomically, leaving the buffered points in the buffer."""
        while True:
            state, metadata = snapshot = self._buffer[0]
            new_metadata = metadata.replace_skipped(metadata.skipped + count)
            if self.replace_snapshot(snapshot, state, new_metadata):
                return

    def get_comparison_key(self) -> object:
        """Return what `==` compares: `(kind of each x column, comparable form of the state)`.

        The kinds, such as numbers or durations, are None if there are no points.
        """
        state, metadata = self.take_snapshot()
        has_points = metadata.summary.count_points(state)
        x_axes = metadata.axes[: metadata.validator.width] if has_points else None
        return x_axes, metadata.summary.get_comparison_key(state)

    def encode_options(self) -> dict[str, Json]:
        """Return the model's constructor arguments, `options`, as JSON values for saving.

        If they are not JSON values already, override this and `from_options`.
        """
        return cast("dict[str, Json]", self.options)

    @classmethod
    def from_options(cls, saved: JsonObject) -> Self:
        """Return an empty accumulator of the model that `encode_options` encoded as `saved`."""
        return cls(**saved)

    def encode_body(self) -> dict[str, Json]:
        """Return the accumulator as JSON values, without a format number or a checksum.

        They hold its class name, options, kinds of x ("axes"), `skip_bad`, `skipped` and state.
        """
        state, metadata = self.take_snapshot()
        return {
            "kind": self.kind,
            "model": self.encode_options(),
            "axes": list(metadata.get_bound_axes(state)),
            "skip_bad": self._skip_bad,
            "skipped": encode_count(metadata.skipped),
            "state": metadata.summary.encode_state(state),
        }

    @classmethod
    def decode_body(cls, body: JsonObject) -> Self:
        """Return the accumulator that `encode_body` encoded as `body`.

        Raises:
            StateError: The kinds of x, `skip_bad`, `skipped` or the state do not suit the model.
        """
        template = cls.from_options(body["model"])
        empty_state, metadata = template.take_snapshot()
        axes = tuple(map(_decode_axis, body["axes"]))
        if len(axes) != len(metadata.axes):
            raise create_invalid_state_error(
                f"axes has length {len(axes)}, but the model needs {len(metadata.axes)}"
            )
        skip_bad = body["skip_bad"]
        if not isinstance(skip_bad, bool):
            raise create_invalid_state_error(
                f"skip_bad must be true or false; got {format_value(skip_bad)}"
            )
        metadata = metadata.bind_axes(empty_state, axes)
        metadata = metadata.replace_skipped(decode_count(body["skipped"]))
        state = metadata.summary.decode_state(body["state"])
        if metadata.get_bound_axes(state) != axes:
            raise create_invalid_state_error(
                f"axes={format_value(list(axes))} must be null exactly where the state is empty"
            )
        template.skip_bad = skip_bad
        return template.copy_with_state(state, metadata)

    def _validate_point(
        self, x: object, y: object, weight: object
    ) -> tuple[object, float, float] | None:
        """Validate a point for `add`, and return `(x, y, weight)` with any time in nanoseconds.

        Return None if the caller has nothing to buffer: the point was skipped as invalid, has
        weight 0, or was buffered here because it sets a new kind of x, such as datetimes. Also
        adapt the fast path of `add` to the point. Raise `BadPointError` as `add` does.
        """
        metadata = self._buffer[0][1]
        try:
            normalized_x, y, weight, axes = validate_point(
                metadata.validator, metadata.axes, x, y, weight
            )
        except BadPointError as error:
            self.handle_invalid_point(error)
            return None
        if not weight:
            return None
        if axes != metadata.axes:
            self._enqueue_points(axes, [(normalized_x, y, weight)])
            return None
        if normalized_x is x and type(x) is not tuple:  # a plain number, so expect more of its type
            self._fast_x_type = type(x)
        if weight == 1:
            return normalized_x, y, DEFAULT_WEIGHT
        self._max_unchecked_weight = _MAX_UNCHECKED_WEIGHT
        return normalized_x, y, weight

    def _enqueue_points(
        self, axes: tuple[str, ...], points: Iterable[tuple[object, float, float]]
    ) -> None:
        """Atomically buffer validated `(x, y, weight)` points, and record their `axes`.

        Axes are the kinds (number, datetime or duration) of each x column and of any time.

        Raises:
            BadPointError: The earlier points have other axes. `skip_bad` does not apply, because
                it is unknown whether the old points or the new ones are wrong.
        """
        items: list[object] = []
        for x, y, weight in points:
            items += x, y if weight == 1 else (y, weight)
        if tuple in map(type, items[1::2]):
            self._max_unchecked_weight = _MAX_UNCHECKED_WEIGHT
        if axes == self.metadata.axes or not items:
            self._buffer += items
        else:
            self.apply_state_change(
                lambda state, metadata: (state, metadata.bind_axes(state, axes)), *items
            )

    def _flush_buffer(self) -> None:
        """Add the buffered points to the state, and set the buffer's capacity for the new `n`."""
        state, metadata = self.take_snapshot()
        capacity = metadata.summary.count_points(state) // _POINTS_PER_BUFFER_ITEM
        capacity = min(max(capacity, _MIN_BUFFER_CAPACITY), _MAX_BUFFER_CAPACITY)
        self._buffer_capacity = max(capacity, 2 * metadata.summary.get_batch_size(state))


def _decode_axis(name: str | None) -> str | None:
    """Return the `AXIS_KINDS` constant (a kind of x, such as "numbers") that equals `name`.

    Return None for None, which means that no point had determined the kind. Raise `StateError` for
    an unknown `name`. Kinds are compared by identity, so an equal string from JSON is not usable.
    """
    if not name:
        return name
    if name not in AXIS_KINDS:
        raise StateError(
            f"the state is damaged: an axis must be null or one of {AXIS_KINDS}; "
            f"got {format_value(name)}"
        )
    return AXIS_KINDS[AXIS_KINDS.index(name)]
