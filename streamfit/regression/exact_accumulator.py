"""The base of the exact accumulators: a summary of exact sums, and the removal of points."""

from collections.abc import Sequence
from typing import Self, cast

from streamfit.core.accumulator import Accumulator
from streamfit.core.errors import MergeError, StateError
from streamfit.core.exact.layout import COUNT_INDEX, ExactSums, SumLayout
from streamfit.core.exact.linear_algebra import validate_gram_matrix
from streamfit.core.exact.scaling import InvalidColumnError
from streamfit.core.exact.terms import Term
from streamfit.core.inputs.points import DEFAULT_WEIGHT, validate_point
from streamfit.core.inputs.types import Number
from streamfit.core.mergeable import Mergeable
from streamfit.core.metadata import Metadata, Snapshot
from streamfit.core.serialization.encoding import Json, JsonObject
from streamfit.core.summary import Chunk, NormalizedX, ReversibleSummary

MIN_KERNEL_POINTS = 10  # from this chunk length, a kernel is faster than adding each point


class ProductSummary(ReversibleSummary[ExactSums, NormalizedX]):
    """The summary whose state is the exact sums of products of the x columns and y.

    Attributes:
        layout: The products that are summed. Its last column is y.
        basis: The terms of the model's Gram matrix: the constant, the regressors, and y.
    """

    def __init__(self, layout: SumLayout, basis: Sequence[Term]) -> None:
        """Configure the operations on exact sums of products of the x columns and y.

        `layout` lists the products to sum. `basis` lists the constant, the regressors and y, each
        as a tuple of the column indices to multiply.
        """
        self.layout = layout
        self.basis = basis
        self.empty = layout.empty

    def add_point(self, state: ExactSums, x: NormalizedX, y: float, weight: float) -> ExactSums:
        """Return the sums `state` plus one validated point. A negative `weight` subtracts it.

        `x` is a number, a time in nanoseconds, or a tuple of those for several features.
        """
        values = (*x, y) if isinstance(x, tuple) else (x, y)
        return self.layout.add_point(state, values, weight)

    def remove_point(self, state: ExactSums, x: NormalizedX, y: float, weight: float) -> ExactSums:
        """Return the sums `state` minus one point, without checking that the point was added."""
        return self.layout.compact_if_oversized(self.add_point(state, x, y, -weight))

    def add_chunk(self, state: ExactSums, chunk: Chunk) -> ExactSums:
        """Return the sums `state` plus the validated points of `chunk`, a batch of columns."""
        # An empty state has no power-of-two scale factors yet; a kernel finds them in one pass.
        if len(chunk.ys) >= MIN_KERNEL_POINTS or not self.count_points(state):
            return self.layout.add_columns(state, (*chunk.columns, chunk.ys), chunk.weights)
        for x, y, weight in zip(chunk.iter_xs(), chunk.ys, chunk.iter_weights()):
            state = self.add_point(state, x, y, weight)
        return state

    def add_unvalidated_chunk(self, state: ExactSums, chunk: Chunk) -> ExactSums | None:
        """Return the sums `state` plus the points of `chunk`, a batch of unweighted columns.

        Return None if a value is not a finite float or int.
        """
        try:
            return self.layout.add_columns(state, (*chunk.columns, chunk.ys), None)
        except InvalidColumnError:
            return None

    def merge_states(self, a: ExactSums, b: ExactSums) -> ExactSums:
        """Return the exact sums over the points of both `a` and `b`."""
        return self.layout.add_sums(a, b)

    def subtract_states(self, a: ExactSums, b: ExactSums) -> ExactSums:
        """Return the exact sums `a` minus the sums `b`. The result is not validated."""
        return self.layout.subtract_sums(a, b)

    def count_points(self, state: ExactSums) -> int:
        """Return the number of points in `state`, regardless of their weights."""
        return state[COUNT_INDEX]

    def validate_state(self, state: ExactSums) -> None:
        """Raise `StateError` if no set of points could produce the sums `state`."""
        gram = self.layout.build_gram_matrix(state, self.basis)
        validate_gram_matrix(self.count_points(state), gram)

    def encode_state(self, state: ExactSums) -> dict[str, Json]:
        """Return the point count and the exact sums as JSON values."""
        return self.layout.encode_sums(state)

    def decode_state(self, saved: JsonObject) -> ExactSums:
        """Return the sums that `encode_state` saved; raise `StateError` if they are impossible."""
        sums = self.layout.decode_sums(saved)
        self.validate_state(sums)
        return sums


class ExactAccumulator[X](Accumulator[ExactSums, X]):
    """An accumulator of exact sums, from which points can be removed without rounding error.

    `X` is the type of x that users pass.
    """

    __slots__ = ()

    @property
    def product_summary(self) -> ProductSummary:
        """The stateless object that lists the products to sum, and adds points to such sums."""
        return cast(ProductSummary, self.metadata.summary)

    def remove(self, x: X, y: Number, weight: Number = DEFAULT_WEIGHT) -> None:
        """Remove a point, leaving exactly the sums that would exist had it not been added.

        The points are not stored, so removing a plausible point that was never added is not
        detected. After an error, the accumulator is unchanged.

        Args:
            x: The x of the point, as it was passed to `add`.
            y: The y of the point.
            weight: The weight that it was added with. A weight of 0 removes nothing.

        Raises:
            BadPointError: The point is invalid or its x is of another kind, even under `skip_bad`.
            StateError: No set of points has the remaining sums.
        """
        normalized_x, valid_y, valid_weight, axes = validate_point(
            self.metadata.validator, self.metadata.axes, x, y, weight
        )
        if not valid_weight:
            return

        def subtract_point(sums: ExactSums, metadata: Metadata[ExactSums]) -> Snapshot[ExactSums]:
            """Return (`sums` minus the point being removed, `metadata` with its kinds of x set).

            Raise `StateError` if no set of points could produce the remaining sums.
            """
            metadata = metadata.bind_axes(sums, axes)
            remaining = self.product_summary.remove_point(sums, normalized_x, valid_y, valid_weight)
            self._validate_remaining_sums(remaining)
            return remaining, metadata

        self.apply_state_change(subtract_point)

    def __isub__(self, other: Self) -> Self:
        """Remove all points of `other` in place, and subtract its `skipped` count, down to 0.

        Raises:
            MergeError: `other` has a different model or kind of x.
            StateError: No set of points has the remaining sums. The accumulator is unchanged.
        """
        if not isinstance(other, Mergeable):
            return NotImplemented
        Mergeable.check_merge(self, other)
        other_sums, other_metadata = other.take_snapshot()

        def subtract_other(sums: ExactSums, metadata: Metadata[ExactSums]) -> Snapshot[ExactSums]:
            """Return (`sums`, `metadata`) minus the subtracted accumulator's sums and skips.

            The count of skipped invalid points stops at 0. Raise `MergeError` if the kinds of x
            differ, or `StateError` if no set of points could produce the remaining sums.
            """
            other_axes = other_metadata.get_bound_axes(other_sums)
            metadata = metadata.bind_axes(sums, other_axes, MergeError)
            remaining = self.product_summary.subtract_states(sums, other_sums)
            self._validate_remaining_sums(remaining)
            skipped = max(metadata.skipped - other_metadata.skipped, 0)
            return remaining, metadata.replace_skipped(skipped)

        self.apply_state_change(subtract_other)
        return self

    def __sub__(self, other: Self) -> Self:
        """Return a copy without the points of `other`. It raises the same errors as `-=`."""
        return self.copy().__isub__(other)

    def _validate_remaining_sums(self, sums: ExactSums) -> None:
        """Raise `StateError` if no set of points could produce `sums`, the result of a removal."""
        try:
            self.product_summary.validate_state(sums)
        except StateError as cause:
            raise StateError(f"cannot remove points that were never added ({cause})") from None
