"""`Grouped`: a mapping from keys to accumulators of the same model, called its members.

There is no lock. A new member is filled first and then inserted with `dict.setdefault`, so a point
that raises creates no key, and a thread that loses the race can retry on the winner's member.
"""

from collections.abc import (
    Callable,
    Hashable,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    ValuesView,
)
from typing import NamedTuple, Self, cast, overload

from streamfit.core.errors import BadPointError, MergeError, NoFitError, format_value
from streamfit.core.inputs.keys import KeyedColumns, decode_key, encode_key, read_key
from streamfit.core.inputs.points import DEFAULT_WEIGHT, add_each_point, try_add_table
from streamfit.core.inputs.times import format_axis_mismatch, normalize_x
from streamfit.core.inputs.types import ColumnLike, FeatureRow, Number, XInput
from streamfit.core.mergeable import (
    HasResult,
    Mergeable,
    SeriesAccumulator,
    copy_shallow,
    decode_accumulator,
)
from streamfit.core.point_buffer import AtomicCounter
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    encode_count,
    require_valid_state,
)
from streamfit.regression.line import LineFit

_KEY_FIELDS = ("key",)  # the fields that precede x in a row

type _Members = dict[Hashable, SeriesAccumulator]


class _StagedMember(NamedTuple):
    """The uncommitted update of one key during `Grouped.add_columns`.

    Attributes:
        member: The key's accumulator, which is not in the mapping yet if the key is new.
        working_copy: The accumulator that receives the rows.
        try_commit: Copies the working copy's state to `member`, or returns False if another thread
            has changed `member` in the meantime.
    """

    member: SeriesAccumulator
    working_copy: SeriesAccumulator
    try_commit: Callable[[], bool]


class Grouped[A](Mergeable, Mapping[Hashable, A], kind="Grouped"):
    """A mapping from keys to accumulators, which merges and saves as a whole.

    Under concurrent use each key's accumulator is consistent, but a read of several keys is not
    atomic.

    Args:
        factory: Returns an empty accumulator. It is called once, and each key starts from a copy.
        points: The initial rows, as for `extend`; or a mapping from keys to accumulators to copy.
        skip_bad: Whether to count invalid points in `skipped` instead of raising an error.
            It is also enabled if the accumulator from `factory` has it.

    Raises:
        BadPointError: A row of `points` is invalid, and `skip_bad` is false.
        ValueError: `factory` is not callable, or does not return an empty accumulator.
        MergeError: An accumulator in `points` has a different model.

    >>> fleet = Grouped(points=[("a", 0, 1), ("a", 1, 3), ("b", 0, 5), ("b", 2, 4)])
    >>> {key: fit.slope for key, fit in fleet.items()}
    {'a': 2.0, 'b': -0.5}
    """

    __slots__ = ("_members", "_template", "_unattributed_skips")

    @overload
    def __init__(
        self: Grouped[LineFit], *, points: Iterable[Iterable[object]] = (), skip_bad: bool = False
    ) -> None: ...
    @overload
    def __init__[K: Hashable](
        self,
        factory: Callable[[], A],
        points: Iterable[Iterable[object]] | Mapping[K, A] = (),
        *,
        skip_bad: bool = False,
    ) -> None: ...
    def __init__[K: Hashable](
        self,
        factory: Callable[[], object] = LineFit,
        points: Iterable[Iterable[object]] | Mapping[K, object] = (),
        *,
        skip_bad: bool = False,
    ) -> None:
        """Create a mapping that gives each key a copy of the empty accumulator `factory()`.

        `points` is the initial (key, x, y[, weight]) rows, or a mapping from keys to accumulators
        to copy. With `skip_bad`, invalid points are counted instead of raising an error.
        """
        template = factory() if callable(factory) else None
        if not isinstance(template, SeriesAccumulator) or template.n:
            raise ValueError(
                "factory must be a callable that returns an empty accumulator, such as LineFit or "
                f"lambda: RollingFit(size=100); got {format_value(factory)}"
            )
        self._template = template.copy()
        self._template.skip_bad = skip_bad or template.skip_bad
        self._members: _Members = {}
        # The skipped points that no member counts: the row or key was invalid, or the key pruned.
        self._unattributed_skips = AtomicCounter()
        if isinstance(points, Mapping):
            for key, member in points.items():
                self[key] = member
        else:
            self.extend(points)

    def add(
        self,
        key: Hashable,
        x: FeatureRow,
        y: Number | None,
        weight: Number = DEFAULT_WEIGHT,
        at: XInput | None = None,
    ) -> bool | None:
        """Add one point to the accumulator of `key`, which is created if necessary.

        Args:
            key: Any hashable value that equals itself, which excludes NaN.
            x: A number or a time, or a row of features if the model has several.
            y: The observed value.
            weight: A non-negative weight. A weight of 0 adds nothing.
            at: The time of the point, only for a `RollingFit` or another accumulator whose `add`
                accepts it. The default is `x`.

        Returns:
            The return value of the accumulator's `add`, which is None except for an `OutlierGate`.
            None if the key was invalid and skipped.

        Raises:
            BadPointError: The key or a value is invalid, and `skip_bad` is false.
        """
        try:
            member = self._members[key]
        except KeyError, TypeError:
            try:
                key = read_key(key)
            except BadPointError as error:
                self.handle_invalid_point(error)
                return None
            member = self._template.copy()
        is_accepted = member.add(x, y, weight) if at is None else member.add(x, y, weight, at=at)
        if self._members.get(key) is member or self._try_insert_member(key, member):
            return is_accepted
        return self.add(key, x, y, weight, at)  # another thread inserted the key first

    def extend(self, points: Iterable[Iterable[object]], at: ColumnLike | None = None) -> None:
        """Add each row of an iterable to the accumulator of its key.

        Args:
            points: Rows of (key, x, y) or (key, x, y, weight), or a data frame with those columns.
            at: The time of each row, for accumulators that track time. The default is its x.

        Raises:
            BadPointError: A row is invalid and `skip_bad` is false, or `at` has too few times.
        """
        if not try_add_table(self.add_columns, points, at, _KEY_FIELDS):
            add_each_point(self.add, self.handle_invalid_point, points, at, _KEY_FIELDS)

    def add_columns(
        self,
        keys: ColumnLike,
        xs: ColumnLike,
        ys: ColumnLike,
        weights: ColumnLike | None = None,
        at: ColumnLike | None = None,
    ) -> None:
        """Add each row of the columns to the accumulator of its key. An error adds no rows.

        Args:
            keys: The key of each row.
            xs: The x values, or a table of them if the model has several features.
            ys: The observed values.
            weights: The non-negative weights. The default is 1 for each row.
            at: The time of each row, for accumulators that track time. The default is its x.

        Raises:
            BadPointError: The lengths differ, or a key or value is invalid and `skip_bad` is false.
        """
        table = KeyedColumns(keys, self._template.get_x_columns(xs, at), ys, weights, self.skip_bad)
        staged_members: dict[Hashable, _StagedMember] = {}

        def get_working_copy(key: Hashable) -> SeriesAccumulator:
            """Return the temporary accumulator that receives the rows of `key` until commit.

            It is created on the first call for that key, and reused afterwards.
            """
            if key not in staged_members:
                staged_members[key] = self._stage_member(key)
            return staged_members[key].working_copy

        invalid_key_count = table.dispatch_rows(get_working_copy)
        self._unattributed_skips.add(invalid_key_count)
        conflicting_keys = set()
        for key, staged in staged_members.items():
            if not (staged.try_commit() and self._try_insert_member(key, staged.member)):
                conflicting_keys.add(key)
        if conflicting_keys:
            # Another thread changed these keys. Their rows are valid, so add them again directly.
            table.dispatch_rows(
                lambda key: self._get_or_create_member(key) if key in conflicting_keys else None
            )

    def result[**P, R](
        self: Grouped[HasResult[P, R]], *args: P.args, **kwargs: P.kwargs
    ) -> dict[Hashable, R]:
        """Compute the fit of each key, by calling `result` on its accumulator.

        Args:
            *args: Passed to each accumulator's `result`.
            **kwargs: Passed to each accumulator's `result`.

        Returns:
            A dict from key to result, which omits the keys that have no fit.
        """
        results = {}
        for key, member in self.items():
            try:
                results[key] = member.result(*args, **kwargs)
            except NoFitError:
                continue
        return results

    def records(self) -> list[dict[str, object]]:
        """Return the results as rows for a data frame.

        Returns:
            For each key that has a fit, a flat dict of "key" and the statistics of its result.

        Raises:
            ValueError: The results have no `to_dict` method, as with a `Sample`.
        """
        results = cast("Grouped[HasResult[[], object]]", self).result()
        return [{"key": key, **_to_flat_record(result)} for key, result in results.items()]

    def advance(self, now: XInput) -> None:
        """Advance every key's current time, so that the points of idle keys expire or decay too.

        Args:
            now: The current time. Keys that are past it, or do not track time, are unaffected.

        Raises:
            BadPointError: `now` is invalid, or is of another kind than the points' times.
        """
        for member in self._get_member_snapshot().values():
            member.advance(now)

    def prune(self, before: XInput | None = None) -> list[Hashable]:
        """Remove the keys that have no points or are stale. `skipped` still counts their skips.

        Args:
            before: If given, a key is stale if its accumulator's `now` is earlier than this. An
                accumulator that does not track time is never stale.

        Returns:
            The keys that were removed.

        Raises:
            BadPointError: `before` is invalid, or is of another kind than the points' times.
        """
        cutoff = None if before is None else normalize_x(before, "before")
        members = self._get_member_snapshot()
        candidate_keys = [key for key in members if _is_empty_or_stale(members[key], cutoff)]
        removed_keys = []
        for key in candidate_keys:
            member = self._members.pop(key, None)
            if member is None:
                continue
            # Another thread may have added a point since the first check. If so, reinsert the key.
            if _is_empty_or_stale(member, cutoff):
                self._unattributed_skips.add(member.skipped)
                removed_keys.append(key)
            elif not self._try_insert_member(key, member):
                self._members[key].merge(member)
        return removed_keys

    @property
    def n(self) -> int:
        """The total number of points in the accumulators of all keys."""
        return sum(member.n for member in self._get_member_snapshot().values())

    @property
    def skipped(self) -> int:
        """The number of invalid points dropped, with those of invalid or pruned keys.

        Deleting or replacing a key discards its count.
        """
        members = self._get_member_snapshot().values()
        return self._unattributed_skips.value + sum(member.skipped for member in members)

    @property
    def skip_bad(self) -> bool:
        """Whether invalid points are skipped. Setting it affects all current and future keys."""
        return self._template.skip_bad

    @skip_bad.setter
    def skip_bad(self, skip_bad: bool) -> None:
        """Set whether invalid points are skipped, for all current and future keys."""
        for accumulator in self._template, *self._get_member_snapshot().values():
            accumulator.skip_bad = skip_bad

    @property
    def ready(self) -> bool:
        """Whether any key's accumulator has enough points to return a result."""
        return any(member.ready for member in self._get_member_snapshot().values())

    @property
    def template(self) -> A:
        """A new, empty accumulator with the same type and options as that of each key."""
        return cast(A, self._template.copy())

    def merge(self, other: Self) -> Self:
        """Merge each accumulator of `other` into that of the same key, and copy new keys.

        Args:
            other: A `Grouped` with the same model. It is unchanged.

        Returns:
            This object.

        Raises:
            MergeError: The models differ, or a shared key cannot merge. Nothing has changed.
        """
        self.check_merge(other)
        for key, incoming in other._copy_members().items():
            incoming.skip_bad = self.skip_bad
            member = self._members.setdefault(key, incoming)
            if member is not incoming:
                member.merge(incoming)
        self._unattributed_skips.add(other._unattributed_skips.value)
        return self

    def map_members(self, convert: Callable[[A], SeriesAccumulator]) -> Grouped[SeriesAccumulator]:
        """Return a new `Grouped` that maps each key to `convert(accumulator)`.

        `convert` is also applied to the empty accumulator that new keys start from.
        """
        mapped = self._copy_with_members({key: convert(member) for key, member in self.items()})
        mapped._template = convert(self.template)
        return cast("Grouped[SeriesAccumulator]", mapped)

    def copy(self) -> Self:
        """Return an independent copy, in which each key's accumulator is copied too."""
        return self._copy_with_members(self._copy_members())

    def clear(self) -> None:
        """Remove every key and reset `skipped`. The accumulator type and options are retained."""
        self._members.clear()
        self._unattributed_skips.add(-self._unattributed_skips.value)

    def items(self) -> ItemsView[Hashable, A]:
        """Return the (key, accumulator) pairs as of now. Keys that are added later are absent."""
        return cast("dict[Hashable, A]", self._get_member_snapshot()).items()

    def values(self) -> ValuesView[A]:
        """Return the accumulators of the current keys. Keys that are added later are absent."""
        return cast("dict[Hashable, A]", self._get_member_snapshot()).values()

    def __getitem__(self, key: Hashable) -> A:
        """Return the accumulator of `key` itself, not a copy, or raise `KeyError`."""
        return self._members[key]  # type: ignore[return-value]

    def __setitem__(self, key: Hashable, fit: object) -> None:
        """Store a copy of the accumulator `fit` under `key`, with this object's `skip_bad`.

        Raise `MergeError` if its type or options differ from those of this mapping's accumulators.
        """
        if not (isinstance(fit, SeriesAccumulator) and self._template.has_same_model(fit)):
            actual = fit.description if isinstance(fit, Mergeable) else format_value(fit)
            raise MergeError(
                f"the value of key {format_value(key)} must be a {self._template.description}; "
                f"got {actual}"
            )
        member = fit.copy()
        member.skip_bad = self.skip_bad
        self._members[read_key(key)] = member

    def __delitem__(self, key: Hashable) -> None:
        """Remove `key` and its accumulator, or raise `KeyError`."""
        del self._members[key]

    def __iter__(self) -> Iterator[Hashable]:
        """Iterate over a copy of the current keys, so that threads may add keys meanwhile."""
        return iter(self._get_member_snapshot())

    def __len__(self) -> int:
        """Return the number of keys."""
        return len(self._members)

    def __reduce__(self) -> tuple[object, ...]:
        """Return pickle's (constructor, arguments, state), where `arguments` encode no keys.

        `state` is (a copy of each key's accumulator, `__dict__`). The accumulators are pickled that
        way because pickle supports keys that the JSON format does not.
        """
        constructor, arguments, *_ = Mergeable.__reduce__(self._copy_with_members({}))
        return constructor, arguments, (self._copy_members(), getattr(self, "__dict__", {}))

    def __setstate__(self, state: tuple[_Members, dict[str, object]]) -> None:
        """Restore from the pickled `state`: (accumulators by key, a subclass's attributes)."""
        self._members, attributes = state
        for name, value in attributes.items():
            setattr(self, name, value)

    @property
    def options(self) -> Mapping[str, object]:
        """{"factory": a description of the type and options of each key's accumulator}."""
        return {"factory": self._template.description}

    def has_same_model(self, other: Mergeable) -> bool:
        """Return whether `other` is a `Grouped` of accumulators of the same type and options."""
        return isinstance(other, Grouped) and self._template.has_same_model(other._template)

    def check_merge(self, other: Self) -> None:
        """Raise `MergeError` if `other` cannot be merged into this object. Nothing is changed.

        It cannot if its accumulators differ in type or options, or those of a shared key conflict.
        """
        super().check_merge(other)
        for key, incoming in other._get_member_snapshot().items():
            if (member := self._members.get(key)) is not None:
                try:
                    member.check_merge(incoming)
                except MergeError as error:
                    raise MergeError(f"key {format_value(key)}: {error}") from None

    def handle_invalid_point(self, error: BadPointError) -> None:
        """Raise `error`, or under `skip_bad` count one skipped point that belongs to no key."""
        if not self.skip_bad:
            raise error
        self._unattributed_skips.add(1)

    def get_comparison_key(self) -> object:
        """Return the value that `==` compares: a dict from each key to its accumulator's data.

        Keys whose accumulator equals an empty one are omitted.
        """
        empty_data = self._template.get_comparison_key()
        return {
            key: data
            for key, member in self._get_member_snapshot().items()
            if (data := member.get_comparison_key()) != empty_data
        }

    def encode_body(self) -> dict[str, Json]:
        """Return this mapping as JSON, with its (key, accumulator) pairs in a canonical order.

        It includes the empty accumulator that new keys start from, and the number of skipped points
        that belong to no key.
        """
        members = self._get_member_snapshot()
        groups = [[encode_key(key), member.encode_body()] for key, member in members.items()]
        groups.sort(key=lambda group: ascii(group[0]))  # keys of mixed types are not comparable
        return {
            "kind": self.kind,
            "template": self._template.encode_body(),
            "skipped": encode_count(self._unattributed_skips.value),
            "groups": groups,
        }

    @classmethod
    def decode_body(cls, body: JsonObject) -> Self:
        """Return the `Grouped` that `encode_body` saved, or raise `StateError` if it is invalid."""
        template = decode_accumulator(body["template"])
        members = {
            decode_key(saved_key): cast(SeriesAccumulator, decode_accumulator(saved_member))
            for saved_key, saved_member in body["groups"]
        }
        require_valid_state(len(members) == len(body["groups"]), "'groups' has a duplicate key")
        require_valid_state(
            all(map(template.has_same_model, members.values())),
            f"every state in 'groups' must have the template's model, {template.description}",
        )
        grouped = cls(cast("Callable[[], A]", template.copy))
        grouped._members = members
        grouped._unattributed_skips = AtomicCounter(decode_count(body["skipped"]))
        return grouped

    def _get_member_snapshot(self) -> _Members:
        """Return a shallow copy of the key-to-accumulator dict, for thread-safe iteration."""
        return self._members.copy()

    def _copy_members(self) -> _Members:
        """Return a dict from each key to an independent copy of its accumulator."""
        return {key: member.copy() for key, member in self._get_member_snapshot().items()}

    def _copy_with_members(self, members: _Members) -> Self:
        """Return a copy of this object whose key-to-accumulator dict is `members`."""
        grouped = copy_shallow(self, type(self))
        grouped._template = self._template.copy()
        grouped._unattributed_skips = AtomicCounter(self._unattributed_skips.value)
        grouped._members = members
        return grouped

    def _stage_member(self, key: Hashable) -> _StagedMember:
        """Return (the accumulator of `key`, a copy to update, a function that commits the copy).

        For a new key, both are one new accumulator, which is not inserted into the mapping.
        """
        member = self._members.get(key)
        if member is not None:
            return _StagedMember(member, *member.create_working_copy())
        member = self._template.copy()  # invisible to other threads, so it needs no working copy
        return _StagedMember(member, member, lambda: True)

    def _try_insert_member(self, key: Hashable, member: SeriesAccumulator) -> bool:
        """Insert the accumulator `member` under `key`; return False if another one is there.

        If `member` has neither points nor skipped points, insert nothing and return True.
        """
        if not (member.n or member.skipped):
            return True
        return self._members.setdefault(key, member) is member

    def _get_or_create_member(self, key: Hashable) -> SeriesAccumulator:
        """Return the accumulator of `key`, after inserting an empty one if the key is absent."""
        return self._members.setdefault(key, self._template.copy())


def _is_empty_or_stale(member: SeriesAccumulator, cutoff: tuple[float, str] | None) -> bool:
    """Return whether the accumulator `member` has no points, or its `now` precedes `cutoff`.

    `cutoff` is (a number or nanoseconds, the kind of time), or None to test only for emptiness. An
    accumulator that does not track time is never stale.

    Raises:
        BadPointError: `member.now` and `cutoff` are different kinds of time.
    """
    if not member.n:
        return True
    if cutoff is None or member.now is None:
        return False
    now, time_axis = normalize_x(member.now, "now")
    cutoff_time, cutoff_axis = cutoff
    if cutoff_axis != time_axis:
        raise BadPointError(format_axis_mismatch("the time", time_axis, cutoff_axis))
    return now < cutoff_time


def _to_flat_record(result: object) -> dict[str, object]:
    """Return `result.to_dict()` flattened to scalars; raise `ValueError` without that method."""
    to_dict = getattr(result, "to_dict", None)
    if to_dict is None:
        raise ValueError(
            f"records() requires results with a to_dict() method; got {type(result).__name__}"
        )
    return _flatten_fields(to_dict(), prefix="")


def _flatten_fields(fields: Mapping[str, object], prefix: str) -> dict[str, object]:
    """Return `fields` with only scalar values, and with `prefix` before each name.

    A nested mapping "a" becomes "a_…" fields, and an interval becomes "…_low" and "…_high". If
    `fields` has a list of feature "names", that list is omitted and any other becomes one field for
    each feature, such as "coefficient_load". Otherwise a list, such as of resets or warnings,
    becomes its length.
    """
    record: dict[str, object] = {}
    feature_names = fields.get("names")
    for name, value in fields.items():
        if isinstance(value, Mapping):
            record |= _flatten_fields(value, f"{prefix}{name}_")
        elif not isinstance(value, list):
            record[prefix + name] = value
        elif name.endswith("interval"):
            record |= zip((f"{prefix}{name}_low", f"{prefix}{name}_high"), value)
        elif not isinstance(feature_names, Sequence):
            record[prefix + name] = len(value)
        elif value is not feature_names:
            singular_name = prefix + name.removesuffix("s")
            record |= zip((f"{singular_name}_{feature}" for feature in feature_names), value)
    return record
